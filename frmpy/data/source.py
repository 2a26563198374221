"""A model's rows, wherever they are: in chunks for sums, or as a systematic sample for starts."""

from typing import Protocol

import numpy as np

from frmpy.data.chunks import Chunks, LocalChunks
from frmpy.data.rows import Rows
from frmpy.linalg import Array
from frmpy.parallel import CORES

SCAN_ROWS = 8192
# A sample of long series has this many pieces: more would hide how long the classes last.
_PIECES = 40


class Source(Protocol):
    """All the rows of a model, in memory or not."""

    n_rows: int
    n_units: int
    threads: int
    total_weight: float

    def using(self, threads: int) -> "Source":
        """Return the same rows, to be worked on by this many threads."""

    def chunks(self, size: int = SCAN_ROWS) -> Chunks[Rows]:
        """Return the rows in chunks of about `size`."""

    def sample(self, size: int, keys: Chunks[Array]) -> Rows:
        """Return about `size` units, by their `MixtureLikelihood.sampling_keys` (2, U)."""


class LocalSource:
    """A `Source` in this process's memory."""

    def __init__(self, rows: Rows, threads: int = CORES) -> None:
        self.rows, self.threads = rows, threads
        self.n_rows, self.n_units = len(rows.responses), len(rows)
        self.total_weight = float(rows.weights.sum())

    def using(self, threads: int) -> Source:
        return self if threads == self.threads else LocalSource(self.rows, threads)

    def chunks(self, size: int = SCAN_ROWS) -> Chunks[Rows]:
        return LocalChunks(self.rows.split(size), self.threads)

    def sample(self, size: int, keys: Chunks[Array]) -> Rows:
        return sample_by_keys(self.rows, np.hstack(list(keys.using(1).map(lambda key: key))), size)


def sample_by_keys(rows: Rows, keys: Array, size: int) -> Rows:
    """Do `Source.sample` for rows in memory, with their keys (2, U)."""
    rows = rows.pieces(size // _PIECES + 1)
    weights, keys = rows.units.weights, rows.unit_keys(keys)
    step = weights @ keys[1] / size * (len(rows) / len(weights))
    return rows.take_units(*spaced_units(weights, keys, step, 0.5))


def spaced_units(weights: Array, keys: Array, step: float, phase: float) -> tuple[Array, Array]:
    """Pick a unit for each `step` of boosted weight along the keys (2, U), from `phase` of one.

    Returns
    -------
    units, copies : (u,) ndarray
        A unit is never copied more often than its own weight allows.
    """
    order = keys[0].argsort()
    cumulative = (weights * keys[1])[order].cumsum()
    picks = cumulative[:-1].searchsorted(np.arange(phase * step, cumulative[-1], step))
    picks, copies = np.unique(picks, return_counts=True)
    return order[picks], np.minimum(copies, np.ceil(weights[order[picks]]))
