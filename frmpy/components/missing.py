"""Where a chunk's responses are missing, and their distribution given the others.

`compiled.gaps` has the arithmetic. Rows are sorted by their pattern of gaps, so that each pattern's
conditional covariance is found once.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import Gaps, dense
from frmpy.linalg import Array, Packing


class Filled(NamedTuple):
    """Residuals in which the missing ones are their conditional means.

    Attributes
    ----------
    residuals : (B, D, U) ndarray
    distances : (B, U) ndarray
        The squared Mahalanobis distance of the observed part.
    log_ratio : (B, U) ndarray or float
        The log-determinant of the observed part's covariance, less that of the whole.
    blocks : (B, size) ndarray
        The conditional covariances, as `Missingness` takes them.
    """

    residuals: Array
    distances: Array
    log_ratio: Array | float = 0.0
    blocks: Array = np.empty((0, 0))


class Missingness:
    """The gaps in one chunk, for precisions (B, D, c) that are dense, or diagonal with c = 1.

    Parameters
    ----------
    missing : (D, U) boolean ndarray
    """

    def __init__(self, missing: Array, c: int) -> None:
        self.missing, self._c = missing, c
        rows = np.flatnonzero(missing.any(0))
        codes = np.packbits(missing[:, rows], axis=0)
        order = np.lexsort(codes)
        firsts = np.flatnonzero(np.r_[True, np.diff(codes[:, order]).any(0)])
        patterns = missing[:, rows[order[firsts]]].T
        columns, starts = np.nonzero(patterns)[1].copy(), np.append(0, patterns.sum(1).cumsum())
        self.gaps = Gaps(rows[order], np.append(firsts, len(rows)), columns, starts)
        self._size = self.gaps.block_size(c)

    @cached_property
    def of_incomplete(self) -> "Missingness":
        """The same for the rows with gaps alone, in the order of `gaps`."""
        return Missingness(self.missing[:, self.gaps.rows], self._c)

    def fill(self, residuals: Array, precision: Array) -> Filled:
        """Replace the missing residuals (B, D, U) by their conditional means, in place."""
        (B, D, U), c = residuals.shape, self._c
        distances, log_ratio, blocks = np.empty((B, U)), np.zeros((B, U)), np.empty((B, self._size))
        filled = Filled(dense(residuals), distances, log_ratio, blocks)
        room = np.empty((D, U)), np.empty((c + 1, c))
        found = filled.residuals, dense(precision), distances, log_ratio, blocks
        compiled.gaps.fill(self.gaps, *found, *room)
        return filled

    def conditional_scatter(self, blocks: Array, weights: Array) -> Array:
        """Sum the rows' conditional covariances by weights (B, U), giving (B, D, c)."""
        scatter = np.zeros((len(weights), len(self.missing), self._c))
        compiled.gaps.add_blocks(self.gaps, blocks, dense(weights), scatter)
        return scatter

    @cached_property
    def _entries(self) -> tuple[Array, Array, Array, Array]:
        """For each conditional covariance of each row: its responses, its row and its place."""
        rows, bounds, columns, starts = self.gaps
        lacking = np.diff(starts)
        sizes = lacking * lacking if self._c > 1 else lacking
        of_row = np.arange(len(sizes)).repeat(np.diff(bounds))
        counts = sizes[of_row]
        pattern = of_row.repeat(counts)
        within = np.arange(len(pattern)) - (counts.cumsum() - counts).repeat(counts)
        pair = np.divmod(within, lacking[pattern]) if self._c > 1 else (within, within)
        first, second = (columns[starts[pattern] + at] for at in pair)
        return first, second, rows.repeat(counts), (sizes.cumsum() - sizes)[pattern] + within

    def conditional_covariances(self, blocks: Array, b: int, pairs: Packing) -> Array:
        """Return every row's conditional covariance under precision b, packed by `pairs` (F, U)."""
        first, second, rows, places = self._entries
        packed = np.zeros((len(pairs), self.missing.shape[1]))
        packed[pairs.index(first, second), rows] = blocks[b, places]
        return packed
