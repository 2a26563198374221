"""The probabilities of moving between classes: a multinomial logit for each class of origin.

The log odds of moving from j to k, against staying in j, are x'b_jk + z'(g_k - g_j). Each origin
has its own b, as in Bartolucci, Farcomeni and Pennoni (2013), "Latent Markov Models for
Longitudinal Data". The g are shared by the origins, and are zero for the reference class. A move
that is ruled out has no coefficient, and is left out of its origin's sum.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from frmpy.components.predictors import (
    LONGEST_STEP,
    MAX_COEFFICIENTS,
    Predictor,
    apply,
    weighted_sums,
)
from frmpy.data import Basis, Moments
from frmpy.exceptions import require_size
from frmpy.latent.logits import LogitStats
from frmpy.linalg import Array
from frmpy.parameters import LinearBlock, Loadings

MOVE, SHARED_MOVE = "transition", "transition_to"
# Keeps logits finite on the boundary, at a cost to the log-likelihood below its rounding error.
_SMALLEST_PROBABILITY = 1e-15
# A class with a smaller share of the long run than this is one that the chain leaves for good.
_TRANSIENT = 1e-7
# With this chance of every move, a chain has just one stationary distribution.
_LEAST_MIXING = 1e-13


def stationary(tables: Array) -> tuple[Array, Array]:
    """Return the stationary distributions d (..., K) of tables P, and the inverses of I - P + 11'.

    They solve d (I - P + 11') = 1' (Zucchini, MacDonald and Langrock, 2016, "Hidden Markov Models
    for Time Series", chapter 1).
    """
    K = tables.shape[-1]
    inverse = np.linalg.inv((1 + K * _LEAST_MIXING) * np.eye(K) - tables + (1 - _LEAST_MIXING))
    shares = np.maximum(inverse.sum(-2), _LEAST_MIXING)
    return shares / shares.sum(-1, keepdims=True), inverse


class Transitions:
    """The logits of K origins and K destinations, as coefficients (..., K, K, r) on one basis.

    Parameters
    ----------
    predictors : sequence of Predictor
        One of the kind `MOVE` for each pair of different classes, and any of `SHARED_MOVE`.
    designs : mapping of str to sequence of str
        The columns of their designs.
    ruled_out : sequence of Predictor
        Each names columns of 0 and 1, where any of which is 1 its move cannot happen.

    Attributes
    ----------
    basis : Basis
    average : (r, 1) ndarray
        The basis columns at the average of the covariates.
    block : LinearBlock
    constant : bool
        Whether there is one table for all steps.
    ruled_out : set of str
        The names of those columns' coefficients.
    pinned : set of int
        The classes, from 1, that a move is ruled out from or to.
    """

    def __init__(
        self,
        K: int,
        predictors: Sequence[Predictor],
        designs: Mapping[str, Sequence[str]],
        moments: Moments,
        ruled_out: Sequence[Predictor] = (),
    ) -> None:
        self.basis = Basis(moments, designs)
        self.shape, self.average = (K, K, self.basis.size), np.eye(self.basis.size, 1)
        require_size("transition coefficients", int(np.prod(self.shape)), MAX_COEFFICIENTS)
        self._designs, self._bars = designs, np.zeros(self.shape)
        self.ruled_out = {entry.name for p in ruled_out for entry in p.parameters}
        self.pinned = {k for p in ruled_out for k in (p.k, p.other)}
        for p in ruled_out:
            self._bars[p.k - 1, p.other - 1] = self._columns(p).sum(1)
        eye, loadings = np.eye(K), [np.empty((np.prod(self.shape), 0))]
        for p in predictors:
            is_k = eye[p.k - 1]
            cells = np.outer(is_k, eye[p.other - 1]) if p.kind == MOVE else is_k - is_k[:, None]
            cells[self._bars[..., 0] > 1 - 1e-9] = 0.0  # where the move is ruled out in every row
            loadings.append(np.kron(cells.reshape(-1, 1), self._columns(p)))
        values = np.hstack(loadings)[None]
        slots, places = (np.arange(size)[None] for size in values.shape[1:])
        parameters = [parameter for p in predictors for parameter in p.parameters]
        sets = [Loadings(slots, places, values)] if parameters else []
        self.block = LinearBlock(parameters, sets, np.zeros((K, K * self.basis.size)), "gate")
        self.constant = self.basis.size == 1 or K == 1

    def _columns(self, predictor: Predictor) -> Array:
        """Return the coefficients (r, c) of a predictor's columns on the basis."""
        at = [*map(self._designs[predictor.design].index, predictor.columns)]
        return self.basis.loadings(predictor.design)[:, at]

    def barred(self, x: Array) -> Array:
        """Say which moves (K, K, G) are ruled out at basis columns x (r, G)."""
        return apply(self._bars, x) > 0.5

    def tables(self, coefficients: Array, x: Array) -> Array:
        """Return the transition matrices (..., K, K, G) at basis columns x (r, G)."""
        logits = apply(coefficients, x)
        logits -= logits.max(-2, keepdims=True)
        # Only a move that is ruled out may be exactly zero, so nothing underflows.
        odds = np.exp(np.maximum(logits, -600.0, out=logits), out=logits)
        if self.pinned:
            odds[..., self.barred(x)] = 0.0
        return odds / odds.sum(-2, keepdims=True)

    def average_table(self, coefficients: Array) -> Array:
        """Return the transition matrices (..., K, K) at the average of the covariates."""
        return self.tables(coefficients, self.average)[..., 0]

    def long_run(self, coefficients: Array) -> Array:
        """Return the first class probabilities (..., K) of chains that are met at a random time.

        They are the `stationary` distribution of the `average_table`. If that rules a class out, as
        it does all but the last in a chain with no way back, the classes are equally likely.
        """
        shares = stationary(self.average_table(coefficients))[0]
        return np.where((shares > _TRANSIENT).all(-1, keepdims=True), shares, 1 / self.shape[0])

    def summed(self, counts: Array, tables: Array, x: Array) -> LogitStats:
        """Sum the counts (S, K, K, G) of moves, given their tables at basis columns x (r, G)."""
        if self.constant:
            return LogitStats(weighted_sums(counts, x))
        return LogitStats.of(counts, tables, x)

    def update(self, coefficients: Array, stats: LogitStats, step: Array) -> Array:
        """Return the M-step's coefficients (S, K, K, r): the moves' shares, or a Newton step."""
        if self.constant:
            counts = stats.sums[..., :1] + 1e-200
            shares = np.maximum(counts / counts.sum(2, keepdims=True), _SMALLEST_PROBABILITY)
            return np.log(shares) + np.zeros(self.shape)
        S, K, _, r = coefficients.shape
        information, gradient = stats.information.reshape(S, K, K * r, -1), stats.gradient
        move = self.block.newton_step(information, gradient.reshape(S, K, -1), LONGEST_STEP, True)
        return coefficients + step[..., None] * move.reshape(coefficients.shape)
