"""A chain whose series begin in the stationary distribution of their first step's table.

For a table P that is d = 1'A, where A is the inverse of I - P + 11'. A change dP changes it by
d dP A (Schweitzer, 1968, Journal of Applied Probability 5), which gives all the derivatives here.

The first class then says something of the moves, and the M-step has no closed form. So the moves'
counts are joined by those of an unseen past, which are chosen to have the first class's gradient.
"""

import numpy as np

from frmpy.data import Rows, add
from frmpy.latent.chain import Chain, ChainStats
from frmpy.latent.gate import Gate
from frmpy.latent.logits import LogitStats
from frmpy.latent.schedule import Schedule
from frmpy.latent.transitions import Transitions, stationary
from frmpy.linalg import Array


class StationaryChain(Chain):
    """A `Chain` whose gate has no parameters. Its `first_columns` are those of the moves."""

    is_stationary = True

    def __init__(self, first: Gate, transitions: Transitions) -> None:
        super().__init__(first, transitions)
        self.constant = transitions.constant

    def prepare(self, rows: Rows, precompute: bool) -> Schedule:
        return Schedule(rows, None, self.transitions.basis)

    def _solved(self, state: Array, columns: Array) -> tuple[Array, Array, Array]:
        """Return P (..., G, K, K), d (..., G, K) and A (..., G, K, K) at basis columns (r, G)."""
        tables = np.moveaxis(self.transitions.tables(self.split(state)[1], columns), -1, -3)
        return tables, *stationary(tables)

    def first_probabilities(self, state: Array, columns: Array) -> Array:
        return self._solved(state, columns)[1].swapaxes(-1, -2)

    def _first_stats(self, data: Schedule, initial: Array, first: Array) -> LogitStats:
        counts = first.sum(-1, keepdims=True)
        return LogitStats.of(counts, np.full(counts.shape, 1 / len(self.initial)), np.ones((1, 1)))

    def _with_past(self, kernel: Array, stats: ChainStats) -> ChainStats:
        """Add to the moves those of a past that is long enough to forget where it began.

        A shorter one would have the same gradient, but steps of EM would overshoot.
        """
        moves = stats.moves
        for columns, first in stats.begun:
            tables, shares, inverse = self._solved(kernel, columns)
            counts = first.swapaxes(-1, -2)
            gains = np.einsum("sgkm,sgm->sgk", inverse, counts / shares)
            steps = 2 * counts.sum(-1) * np.trace(inverse, axis1=-2, axis2=-1)
            gains += (steps - gains.min(-1))[..., None]
            past = np.einsum("sgj,sgjk,sgk->sjkg", shares, tables, gains)
            moves = add(moves, self.transitions.summed(past, np.moveaxis(tables, 1, -1), columns))
        return stats._replace(moves=moves)

    def update(self, kernel: Array, stats: ChainStats, step: Array) -> Array:
        (first, moves), stats = self.split(kernel), self._with_past(kernel, stats)
        return self._join(first, self.transitions.update(moves, stats.moves, step))

    def _of_moves(self, kernel: Array, stats: ChainStats) -> LogitStats:
        return super()._of_moves(kernel, self._with_past(kernel, stats))

    def _first_scores(self, kernel: Array, data: Schedule, pull: Array) -> Array:
        tables, shares, inverse = self._solved(kernel[0], data.first_columns)
        slopes = _slopes(tables, shares, inverse) / shares[:, None, None]
        return np.einsum("pjkg,gjkm->pmg", self.split(pull)[1] @ data.first_columns, slopes)

    def normaliser_hessian(self, stats: ChainStats, kernel: Array) -> Array:
        """Add the exact information of the first classes, in place of the past's."""
        total = super().normaliser_hessian(stats._replace(begun=[]), kernel)
        for columns, (first,) in stats.begun:
            by_logits = _curvature(*self._solved(kernel[0], columns), first.T)
            products = np.einsum("rg,sg->grs", columns, columns)
            of_moves = np.tensordot(by_logits, products, (0, 0)).transpose(0, 1, 4, 2, 3, 5)
            total[:, 1:, :, 1:] -= of_moves.reshape(total[:, 1:, :, 1:].shape)
        return total


def _slopes(tables: Array, shares: Array, inverse: Array) -> Array:
    """Return the derivatives (G, K, K, K) of d, on the last axis, by the logit of each move."""
    contrasts = inverse[:, None] - (tables @ inverse)[:, :, None]
    return (shares[..., None] * tables)[..., None] * contrasts


def _curvature(tables: Array, shares: Array, inverse: Array, counts: Array) -> Array:
    """Return the Hessians (G, K, K, K, K) of counts (G, K) times log d, by the moves' logits."""
    slopes, eye = _slopes(tables, shares, inverse), np.eye(shares.shape[1])
    gains = inverse @ (counts / shares)[..., None]
    effects = tables * (gains.swapaxes(1, 2) - tables @ gains)
    # Half of the terms; the others are their transposes.
    within = np.einsum("gj,gjk,gjkl->gjkl", shares, effects, eye / 2 - tables[:, :, None])
    half = np.einsum("gjkl,ji->gjkil", within, eye) + np.einsum("gjki,gil->gjkil", slopes, effects)
    outer = np.einsum("gjkm,gilm->gjkil", slopes * (counts / shares**2)[:, None, None], slopes)
    return half + half.transpose(0, 3, 4, 1, 2) - outer
