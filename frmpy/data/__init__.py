"""Numeric data, split into chunks of whole units, and sums over those chunks."""

from frmpy.data.basis import Basis
from frmpy.data.chunks import Chunks, LocalChunks, add, one_blas_thread
from frmpy.data.moments import INTERCEPT, Moments, moments_of
from frmpy.data.rows import Rows
from frmpy.data.source import LocalSource, Source, sample_by_keys
