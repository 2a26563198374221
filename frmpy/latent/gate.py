"""The mixing weights: a multinomial logit against the last regular class.

Without covariates the M-step is the classes' shares. With them (Dayton and Macready, 1988,
"Concomitant-variable latent-class models", JASA 83) it is one Newton step.

Let s_k be a unit's score if it were in class k, and r_k its posterior. Its score is sum_k r_k s_k.
We write the missing information, which is the variance of s_k, as a sum over pairs of classes,

    sum over k < l of r_k r_l (s_k - s_l)(s_k - s_l)',

because a unit is in doubt between few pairs, and adds nothing to the rest.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import softmax

from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.predictors import LONGEST_STEP, Predictor, Predictors, apply, weighted_sums
from frmpy.data import Moments, Rows
from frmpy.latent.base import Latent
from frmpy.latent.logits import LogitStats, softmax_with_logs
from frmpy.latent.posterior import normalise
from frmpy.latent.scores import ClassScores, MissingInformation, Term
from frmpy.linalg import Array
from frmpy.parameters import Parameter

# A unit is left out of a pair whose r_k r_l is under this, which changes the information by a few
# parts in 1e8.
_NEGLIGIBLE = 1e-10


class Gate(Latent[Array, LogitStats]):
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
        self.is_shares, self.terms = self.constant or K == r == 1, list(combinations(range(K), 2))
        self._plain = K > 1 and not any(predictor.explicit for predictor in predictors)
        # The reference can trade places with a class whose terms every other logit contains.
        terms = [set(predictor.columns) for predictor in predictors]
        untied = len(self._block.parameters) == sum(map(len, terms))
        least = [k for k, few in enumerate(terms) if untied and all(few <= t for t in terms)]
        labels = [label for k, label in enumerate(logits.labels) if k != self.reference]
        labels.insert(self.reference, labels[least[0]] if least else "reference")
        self.labels = labels

    def prepare(self, rows: Rows, precompute: bool) -> Array:
        return self.basis.project(rows.first_rows())

    def weights(self, state: Array, x: Array) -> tuple[Array, Array]:
        """Return the log-weights and weights (..., K, U or 1)."""
        return softmax_with_logs(state if self.constant else apply(state, x))

    def expect(self, kernel: Array, data: Array) -> tuple[Array, Accumulator[LogitStats]]:
        log_weights, weights = self.weights(kernel, data)
        return log_weights, lambda resp: self.summed(resp, weights, data)

    def infer(
        self, kernel: Array, data: Array, logs: Array, weights: Array, pseudo_weight: float
    ) -> tuple[Array, Array, LogitStats]:
        log_weights, accumulate = self.expect(kernel, data)
        logs += log_weights
        resp, log_density = normalise(logs, weights, floored=True)
        if pseudo_weight:
            resp += pseudo_weight * weights
            log_density += pseudo_weight * log_weights.sum(1)
        return log_density @ weights, resp, accumulate(resp)

    def posterior(self, kernel: Array, data: Array, logs: Array) -> tuple[Array, Array]:
        logs += self.weights(kernel, data)[0]
        return normalise(logs)

    def summed(self, resp: Array, weights: Array, x: Array) -> LogitStats:
        """Sum responsibilities (S, K, U), given the `weights` at basis columns x (r, U)."""
        if self.constant:
            return LogitStats(weighted_sums(resp, x))
        return LogitStats.of(resp, weights, x)

    def update(self, kernel: Array, stats: LogitStats, step: Array) -> Array:
        if self.constant:
            return np.log(stats.sums / stats.sums[:, self.reference, None])
        S, K, r = stats.gradient.shape
        information, gradient = stats.information.reshape(S, 1, K * r, -1), stats.gradient
        move = self._block.newton_step(information, gradient.reshape(S, 1, -1), LONGEST_STEP, True)
        return kernel + step * move.reshape(S, K, r)

    def covariates(self, data: Array) -> Array:
        return data

    def to_local(self, state: Array) -> Array:
        return state - state[self.reference]

    def gradient(self, local: Array, kernel: Array, stats: LogitStats) -> Array:
        if self.constant:
            return stats.sums[0] - stats.sums.sum() * self.weights(local, local)[1]
        return stats.gradient[0]

    def information_diagonal(self, local: Array, kernel: Array, stats: LogitStats) -> Array:
        if self.constant:
            return stats.sums[0] * (1 - stats.sums[0] / stats.sums.sum())
        return np.einsum("kiki->ki", stats.information[0])

    def differentiate(self, kernel: Array, data: Array) -> UnitDerivatives:
        return UnitDerivatives(lambda k, units: data.take(units, 1), common=True)

    def unit_scores(self, kernel: Array, data: Array, logs: Array, scores: ClassScores) -> Array:
        maps, normaliser = scores.maps, self.normaliser(kernel, data)
        (posterior,), total = self.posterior(kernel, data, logs)[0], np.zeros((maps.P, len(data.T)))
        for k, used in enumerate(maps.used):
            features = scores.features(k)
            features *= posterior[k]
            features[maps.feature_slots[0]] -= normaliser[k]
            total[used] += maps.to_scores(k, features)
        return total

    def missing_information(
        self, kernel: Array, data: Array, logs: Array, scores: ClassScores, terms: Sequence[Term]
    ) -> MissingInformation:
        logs += self.weights(kernel, data)[0]
        posterior = normalise(logs[0], floored=True)[0]
        missing: MissingInformation = {}
        for k, other in filter(None, terms):
            doubt = posterior[k] * posterior[other]
            if len(units := np.flatnonzero(~(doubt < _NEGLIGIBLE))):
                missing |= scores.contrast(k, other, units, doubt[units])
        return missing

    def normaliser(self, kernel: Array, data: Array) -> Array:
        """Return the derivative (K, r, U) of the log of the logits' normaliser."""
        return self.weights(kernel[0], data)[1][:, None] * data

    def normaliser_hessian(self, stats: LogitStats, kernel: Array) -> Array:
        if self.constant:
            shares = self.weights(kernel[0], kernel)[1][:, 0]
            spread = np.diag(shares) - np.outer(shares, shares)
            return stats.sums.sum() * spread[:, None, :, None]
        return stats.information[0]

    def contains(self, other: Latent) -> bool:
        return isinstance(other, Gate)

    def quantities(self) -> list[Quantities]:
        entries = [Parameter(f"theta{k + 1}", "theta", k + 1) for k in range(len(self.initial))]
        shares = Quantities("further", entries, (0, 1), lambda state: softmax(state[:, 0]))
        return [shares] if self._plain else []

    def probabilities(self, state: Array, rows: Rows) -> Array:
        weights = self.weights(state, self.prepare(rows, False))[1]
        return np.broadcast_to(weights, (len(state), len(rows)))
