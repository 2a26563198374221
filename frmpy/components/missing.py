"""Conditional distributions of the missing responses of a multivariate normal.

With precision P, the missing part m of a residual e has covariance inverse(P_mm) given the rest,
and mean -inverse(P_mm) (P e)_m when e is filled with zeros. So the work grows with the number of
responses missing in a row. Rows are batched by that number, never looped over by pattern.
The E-step is that of Ghahramani and Jordan (1994), "Supervised learning from incomplete data via
an EM approach".
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frmpy.linalg import Array, Packing, invert_leading


class _Gaps(NamedTuple):
    """The u rows that lack exactly m responses, sorted into g patterns."""

    rows: Array  # (u,)
    repeats: Array  # (g,) rows in each pattern
    patterns: Array  # (m, g) the missing responses


class Filled(NamedTuple):
    """Residuals in which the missing ones are their conditional means.

    Attributes
    ----------
    residuals : (B, D, U) ndarray
    distances : (B, U) ndarray
        The squared Mahalanobis distance of the observed part.
    log_ratio : (B, U) ndarray or float
        The log-determinant of the observed part's covariance, less that of the whole.
    blocks : sequence of ndarray
        The conditional covariances, in the form that the methods of `Missingness` take.
    """

    residuals: Array
    distances: Array
    log_ratio: Array | float = 0.0
    blocks: Sequence[Array] = ()


class DiagonalMissingness:
    """Where one chunk's responses are missing, for diagonal precisions (B, D, 1).

    Parameters
    ----------
    missing : (D, U) boolean ndarray
    """

    def __init__(self, missing: Array) -> None:
        self.missing = missing

    def fill(self, residuals: Array, precision: Array) -> Filled:
        """Replace the missing residuals (B, D, U) by their conditional means, in place."""
        residuals *= 1.0 - self.missing
        distances = (precision.swapaxes(1, 2) @ np.square(residuals))[:, 0]
        log_ratio = np.log(precision[..., 0]) @ self.missing
        return Filled(residuals, distances, log_ratio, [1 / precision])

    def conditional_scatter(self, blocks: Sequence[Array], weights: Array) -> Array:
        """Sum the rows' conditional covariances by weights (B, U), giving (B, D, c)."""
        return blocks[0] * (weights @ self.missing.T)[..., None]

    def conditional_covariances(self, blocks: Sequence[Array], b: int, pairs: Packing) -> Array:
        """Return every row's conditional covariance under precision b, packed by `pairs` (F, U)."""
        return blocks[0][b] * self.missing


class Missingness(DiagonalMissingness):
    """The same for dense precisions (B, D, D). A block (m, m, B, g) covers one `_Gaps`."""

    def __init__(self, missing: Array) -> None:
        super().__init__(missing)
        lacking = missing.sum(0)
        order = np.lexsort((*np.packbits(missing, axis=0), lacking))
        self._gaps = []
        for m in np.unique(lacking[lacking > 0]):
            rows = order[lacking[order] == m]
            columns = np.nonzero(missing[:, rows].T)[1].reshape(-1, m).T
            starts = np.flatnonzero(np.r_[True, np.diff(columns).any(0)])
            self._gaps.append(
                _Gaps(rows, np.diff(starts, append=len(rows)), columns.take(starts, 1))
            )

    def _cells(self, gaps: _Gaps) -> Array:
        """Return where each pattern's block (m, m, g) lies in a flattened D by D matrix."""
        return gaps.patterns[:, None] * len(self.missing) + gaps.patterns

    def fill(self, residuals: Array, precision: Array) -> Filled:
        residuals *= 1.0 - self.missing
        gradients = precision @ residuals
        distances = np.einsum("bdu,bdu->bu", residuals, gradients)
        log_ratio, blocks = np.zeros(distances.shape), []
        for gaps in self._gaps:
            block = precision.reshape(len(precision), -1).take(self._cells(gaps), axis=1)
            block, pivots = invert_leading(block.transpose(1, 2, 0, 3).copy())
            at = np.s_[:, gaps.patterns.repeat(gaps.repeats, axis=1), gaps.rows]
            gradient = gradients[at]
            shift = np.einsum("ijbu,bju->biu", block.repeat(gaps.repeats, axis=-1), gradient)
            residuals[at] = -shift
            log_ratio[:, gaps.rows] = np.log(pivots).sum(0).repeat(gaps.repeats, axis=-1)
            distances[:, gaps.rows] -= np.einsum("biu,biu->bu", shift, gradient)
            blocks.append(block)
        return Filled(residuals, distances, log_ratio, blocks)

    def conditional_scatter(self, blocks: Sequence[Array], weights: Array) -> Array:
        B, D = len(weights), len(self.missing)
        total = np.zeros(B * D * D)
        for gaps, block in zip(self._gaps, blocks, strict=True):
            starts = gaps.repeats.cumsum() - gaps.repeats
            mass = np.add.reduceat(weights.take(gaps.rows, 1), starts, axis=1)
            cells = self._cells(gaps)[:, :, None] + D * D * np.arange(B)[:, None]
            total += np.bincount(cells.ravel(), (block * mass).ravel(), len(total))
        return total.reshape(B, D, D)

    def conditional_covariances(self, blocks: Sequence[Array], b: int, pairs: Packing) -> Array:
        packed = np.zeros((len(pairs), self.missing.shape[1]))
        for gaps, block in zip(self._gaps, blocks, strict=True):
            entries = pairs.positions.take(self._cells(gaps)).repeat(gaps.repeats, axis=-1)
            packed[entries, gaps.rows] = block[:, :, b].repeat(gaps.repeats, axis=-1)
        return packed
