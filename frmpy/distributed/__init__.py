"""Fits and predictions on a Dask DataFrame, whose rows stay in their partitions.

Each partition is read by the code that reads a pandas frame. Importing this package does not
import Dask.
"""

from frmpy.distributed.observations import is_dask_frame, observe, observe_new
