"""The mixing weights: a multinomial logit against the last regular class.

Without covariates the M-step is the classes' shares. With them (Dayton and Macready, 1988,
"Concomitant-variable latent-class models", JASA 83) it is one Newton step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from frmpy.components.base import Accumulator, Component, Quantities, UnitDerivatives
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_gram, weighted_sums
from frmpy.data import Moments, Rows
from frmpy.linalg import Array, upper_triangle

_LONGEST_STEP = 3.0


class _Stats(NamedTuple):
    """A constant gate needs only the sums, and leaves the rest empty."""

    sums: Array  # (S, K, r) of the covariates by the responsibilities; the first is the count
    gradient: Array = np.empty(0)  # (S, K, r)
    pairs: Array = np.empty(0)  # (S, K (K - 1) / 2, r, r) the information of each pair of classes


class Gate(Component[Array, Array, _Stats]):
    """The probability of each class, given a unit's covariates.

    The state holds each class's r logit coefficients. `differentiate` covers the logits alone:
    their normaliser is common to the classes, and `normaliser` supplies what it adds.

    Parameters
    ----------
    predictors : sequence of Predictor
        The logit of each class but the reference.
    reference : int, optional
        That class, from 0. It is the last, unless a noise class follows it.
    """

    def __init__(
        self, predictors: Sequence[Predictor], moments: Moments, reference: int | None = None
    ) -> None:
        K = len(predictors) + 1
        table: list[list[Predictor | None]] = [[predictor] for predictor in predictors]
        self.reference = K - 1 if reference is None else reference
        table.insert(self.reference, [None])
        logits = Predictors(table, moments, "gate")
        self.basis, self._block = logits.basis, logits.block
        r = self.basis.size
        self.blocks = [self._block]
        self.initial = np.zeros((K, r))
        self.constant = r == 1 and len(self._block.parameters) == K - 1
        self.footprint = 0 if self.constant else r * r // 2 + K * K // 2
        self.rows_needed = 0.0
        self._pairs = upper_triangle(K, 1)
        self._plain = K > 1 and not any(predictor.explicit for predictor in predictors)
        # The reference can trade places with a class whose terms every other logit contains.
        terms = [set(predictor.columns) for predictor in predictors]
        untied = len(self._block.parameters) == sum(map(len, terms))
        least = [k for k, own in enumerate(terms) if untied and all(own <= t for t in terms)]
        labels = [label for k, label in enumerate(logits.labels) if k != self.reference]
        labels.insert(self.reference, labels[least[0]] if least else "reference")
        self.labels = labels

    def prepare(self, rows: Rows, precompute: bool) -> Array:
        return self.basis.project(rows.first_rows())

    def _weights(self, state: Array, x: Array) -> tuple[Array, Array]:
        """Return the log-weights and weights (..., K, U or 1)."""
        logits = state if self.constant else apply(state, x)
        logits = logits - logits.max(-2, keepdims=True)
        weights = np.exp(logits)
        total = weights.sum(-2, keepdims=True)
        logits -= np.log(total)
        weights /= total
        return logits, weights

    def expect(self, kernel: Array, data: Array) -> tuple[Array, Accumulator[_Stats]]:
        log_weights, weights = self._weights(kernel, data)
        if self.constant:
            return log_weights, lambda resp: _Stats(weighted_sums(resp, data))

        def accumulate(resp: Array) -> _Stats:
            expected = weights * resp.sum(-2, keepdims=True)
            first, second = self._pairs
            sums = weighted_sums(resp, data)
            pairs = weighted_gram(expected[:, first] * weights[:, second], data)
            return _Stats(sums, sums - weighted_sums(expected, data), pairs)

        return log_weights, accumulate

    def update(self, kernel: Array, stats: _Stats, step: Array) -> Array:
        if self.constant:
            return np.log(stats.sums / stats.sums[:, self.reference, None])
        _, gradient, pairs = stats
        S, K, r = gradient.shape
        information = self._information(pairs).swapaxes(2, 3).reshape(S, 1, K * r, K * r)
        move = self._block.newton_step(information, gradient.reshape(S, 1, -1), _LONGEST_STEP, True)
        return kernel + step * move.reshape(S, K, r)

    def _information(self, pairs: Array) -> Array:
        """Assemble the information (S, K, K, r, r) from sums over pairs of distinct classes."""
        K, r = self.initial.shape
        information = np.zeros((len(pairs), K, K, r, r))
        first, second = self._pairs
        information[:, first, second] = information[:, second, first] = -pairs
        information[:, range(K), range(K)] = -information.sum(2)
        return information

    def covariates(self, data: Array) -> Array:
        return data

    def to_local(self, state: Array) -> Array:
        return state - state[self.reference]

    def gradient(self, local: Array, kernel: Array, stats: _Stats) -> Array:
        if self.constant:
            return stats.sums[0] - stats.sums.sum() * self._weights(local, local)[1]
        return stats.gradient[0]

    def information_diagonal(self, local: Array, kernel: Array, stats: _Stats) -> Array:
        if self.constant:
            return stats.sums[0] * (1 - stats.sums[0] / stats.sums.sum())
        return np.einsum("kkii->ki", self._information(stats.pairs)[0])

    def differentiate(self, kernel: Array, data: Array) -> UnitDerivatives:
        return UnitDerivatives(lambda k, units: data.take(units, 1), common=True)

    def normaliser(self, kernel: Array, data: Array) -> Array:
        """Return the derivative (K, r, U) of the log of the logits' normaliser."""
        return self._weights(kernel[0], data)[1][:, None] * data

    def normaliser_hessian(self, stats: _Stats, kernel: Array) -> Array:
        """Return the summed second derivative (K, r, K, r) of the log of the normaliser."""
        if self.constant:
            shares = self._weights(kernel[0], kernel)[1][:, 0]
            spread = np.diag(shares) - np.outer(shares, shares)
            return stats.sums.sum() * spread[:, None, :, None]
        return self._information(stats.pairs)[0].swapaxes(1, 2)

    def quantities(self) -> list[Quantities]:
        names = [f"theta{k + 1}" for k in range(len(self.initial))]
        shares = Quantities("further", names, (0, 1), lambda state: softmax(state[:, 0]))
        return [shares] if self._plain else []

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        weights = rows.per_row(self.probabilities(state, rows))
        return {f"theta{k}": own for k, own in enumerate(weights, 1)}

    def probabilities(self, state: Array, rows: Rows) -> Array:
        """Return each unit's prior class probabilities (K, U), for a state (K, r)."""
        weights = self._weights(state, self.prepare(rows, False))[1]
        return np.broadcast_to(weights, (len(state), len(rows)))
