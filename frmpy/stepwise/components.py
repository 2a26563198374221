"""Components and families that only the last step of a stepwise analysis uses."""

from collections.abc import Hashable, Sequence
from types import MappingProxyType

import numpy as np
from scipy.special import log_softmax

from frmpy.components import Component, Predictor
from frmpy.components.base import Accumulator, UnitDerivatives
from frmpy.components.predictors import Predictors, apply, weighted_gram, weighted_sums
from frmpy.data import Moments, Rows
from frmpy.families import Poisson
from frmpy.families.base import Canonical, Etas
from frmpy.linalg import Array, diagonal

_LONGEST_STEP = 3.0
_Pair = tuple[Array, Array]


class MultinomialRegression(Component[_Pair, Array, _Pair]):
    """One categorical response of L levels, with logits against the first.

    The state holds the r coefficients of each of the L - 1 logits in turn. The data are the
    covariates (r, U) and chosen levels (L, U), and the statistics the gradient and information.

    Parameters
    ----------
    table : (K, L - 1) nested sequence of Predictor
    """

    def __init__(
        self, table: Sequence[Sequence[Predictor]], levels: Sequence[Hashable], moments: Moments
    ) -> None:
        logits = Predictors(table, moments, "location")
        self._basis, self._block, self.labels = logits.basis, logits.block, logits.labels
        self.blocks, self.initial = [logits.block], logits.block.origin
        self.columns, self.outcomes = [0], [str(level) for level in levels]
        self.footprint = len(table) * len(levels) * (len(levels) + self._basis.size)

    def prepare(self, rows: Rows, precompute: bool) -> _Pair:
        chosen = rows.responses[:, 0] == np.arange(len(self.outcomes))[:, None]
        return self._basis.project(rows), chosen

    def _logs(self, state: Array, x: Array) -> Array:
        """Return the levels' log-probabilities (..., K, L, U)."""
        logits = apply(state.reshape(*state.shape[:-1], -1, len(x)), x)
        return log_softmax(np.insert(logits, 0, 0.0, axis=-2), axis=-2)

    @staticmethod
    def _information(p: Array, x: Array, resp: Array) -> Array:
        """Sum the information (..., K, q, q), given the later levels' p (..., K, L - 1, U)."""
        spread = np.eye(p.shape[-2])[..., None] - p[..., None, :, :]
        blocks = weighted_gram((resp[..., None, :] * p)[..., None, :] * spread, x)
        q = p.shape[-2] * len(x)
        return blocks.swapaxes(-2, -3).reshape(*resp.shape[:-1], q, q)

    def expect(self, kernel: Array, data: _Pair) -> tuple[Array, Accumulator[_Pair]]:
        x, chosen = data
        logs = self._logs(kernel, x)

        def accumulate(resp: Array) -> _Pair:
            p = np.exp(logs[:, :, 1:])
            gradient = weighted_sums(resp[:, :, None] * (chosen[1:] - p), x)
            return gradient.reshape(kernel.shape), self._information(p, x, resp)

        return (logs * chosen).sum(-2), accumulate

    def update(self, kernel: Array, stats: _Pair, step: Array) -> Array:
        return kernel + step * self._block.newton_step(stats[1], stats[0], _LONGEST_STEP, True)

    def gradient(self, local: Array, kernel: Array, stats: _Pair) -> Array:
        return stats[0][0]

    def information_diagonal(self, local: Array, kernel: Array, stats: _Pair) -> Array:
        return diagonal(stats[1][0])

    def differentiate(self, kernel: Array, data: _Pair) -> UnitDerivatives:
        x, chosen = data
        p = np.exp(self._logs(kernel[0], x)[:, 1:])
        scores = ((chosen[1:] - p)[:, :, None] * x).reshape(len(p), -1, x.shape[1])
        return UnitDerivatives(
            lambda k, units: scores[k].take(units, 1),
            lambda k, resp: -self._information(p[k], x, resp),
        )

    def means(self, state: Array, rows: Rows) -> Array:
        return np.exp(self._logs(state, self._basis.project(rows))).swapaxes(1, 2)


class LeastSquares(Canonical[Array]):
    """A linear mean alone. Under negative weights an estimated variance could be negative."""

    name = "least squares"
    links = MappingProxyType({"mu": "identity"})

    def __init__(self, sd: float) -> None:
        self.sd = sd

    def log_density(self, y: Array, eta: Etas) -> Array:
        return -0.5 * np.square((y - eta[0]) / self.sd)

    def scoring(self, y: Array, eta: Etas) -> tuple[Etas, Etas]:
        return [(y - eta[0]) / self.sd**2], [np.array(self.sd**-2)]

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.normal(eta[0], self.sd)


class QuasiPoisson(Poisson):
    """A log-linear mean alone, for any response that is not negative."""

    def supports(self, y: Array, trials: Array) -> Array:
        return y >= 0
