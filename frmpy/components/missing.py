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
from scipy import sparse

from frmpy.linalg import Array, Packing, invert_leading


class _Gaps(NamedTuple):
    """The u rows that lack exactly m responses, sorted into g patterns."""

    rows: Array  # (u,)
    columns: Array  # (m, u)
    repeats: Array  # (g,) rows in each pattern
    starts: Array  # (g,) where each pattern's rows begin
    pattern_columns: Array  # (m, g)
    scatter: sparse.csr_array  # (D * D, m * m * g) puts each pattern's block in its place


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
        D = len(missing)
        lacking = missing.sum(0)
        order = np.lexsort((*np.packbits(missing, axis=0), lacking))
        self._gaps = []
        for m in np.unique(lacking[lacking > 0]):
            rows = order[lacking[order] == m]
            columns = np.nonzero(missing[:, rows].T)[1].reshape(-1, m).T.copy()
            starts = np.flatnonzero(np.r_[True, np.diff(columns).any(0)])
            own = columns[:, starts]
            cells = (own[:, None] * D + own).ravel()
            entries = (np.ones(len(cells)), (cells, np.arange(len(cells))))
            scatter = sparse.csr_array(entries, shape=(D * D, len(cells)))
            repeats = np.diff(starts, append=len(rows))
            self._gaps.append(_Gaps(rows, columns, repeats, starts, own, scatter))

    def fill(self, residuals: Array, precision: Array) -> Filled:
        residuals *= 1.0 - self.missing
        gradients = precision @ residuals
        distances = np.einsum("bdu,bdu->bu", residuals, gradients)
        log_ratio, blocks = np.zeros(distances.shape), []
        for gaps in self._gaps:
            own = gaps.pattern_columns
            block = precision[:, own[:, None], own].transpose(1, 2, 0, 3).copy()
            block, pivots = invert_leading(block)
            gradient = gradients[:, gaps.columns, gaps.rows]
            shift = np.einsum("ijbu,bju->biu", block.repeat(gaps.repeats, axis=-1), gradient)
            residuals[:, gaps.columns, gaps.rows] = -shift
            log_ratio[:, gaps.rows] = np.log(pivots).sum(0).repeat(gaps.repeats, axis=-1)
            distances[:, gaps.rows] -= np.einsum("biu,biu->bu", shift, gradient)
            blocks.append(block)
        return Filled(residuals, distances, log_ratio, blocks)

    def conditional_scatter(self, blocks: Sequence[Array], weights: Array) -> Array:
        B, D = len(weights), len(self.missing)
        total = np.zeros((D * D, B))
        for gaps, block in zip(self._gaps, blocks, strict=True):
            mass = np.add.reduceat(weights[:, gaps.rows], gaps.starts, axis=1)
            total += gaps.scatter @ (block * mass).swapaxes(2, 3).reshape(-1, B)
        return total.T.reshape(B, D, D)

    def conditional_covariances(self, blocks: Sequence[Array], b: int, pairs: Packing) -> Array:
        packed = np.zeros((len(pairs), self.missing.shape[1]))
        for gaps, block in zip(self._gaps, blocks, strict=True):
            entries = pairs.positions[gaps.columns[:, None], gaps.columns]
            packed[entries, gaps.rows] = block[:, :, b].repeat(gaps.repeats, axis=-1)
        return packed
