"""The mixing weights: a multinomial logit against the last regular class.

Without covariates the M-step is the classes' shares. With them (Dayton and Macready, 1988,
"Concomitant-variable latent-class models", JASA 83) it is one Newton step.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import softmax

from frmpy.components.base import Accumulator, Component, Data, Quantities, Stats, UnitDerivatives
from frmpy.components.categorical import draw_categories
from frmpy.components.logits import LONGEST_STEP, LogitStats, softmax_with_logs
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_sums
from frmpy.data import Moments, Rows
from frmpy.linalg import Array

# The squared distance, in SDs of a unit, under which two classes are one. The likelihood is so flat
# there that a converged fit may leave them this far apart.
SAME_CLASS = 2.5e-3


class LatentStructure(Component[Data, Array, Stats]):
    """What gives the classes their probabilities before any response is seen.

    Its statistics have `sums` (S, K, ...), of which the first counts each class's units.

    Attributes
    ----------
    reference : int
        The class, from 0, that the logits `theta` are against.
    constant : bool
        Whether it has no covariates.
    """

    reference: int
    constant: bool

    @abstractmethod
    def probabilities(self, state: Array, rows: Rows) -> Array:
        """Return each unit's prior class probabilities (K, U), for a state (K, M)."""

    def draw_classes(self, state: Array, rows: Rows, rng: np.random.Generator) -> Array:
        """Draw each unit's class (U,), for a state (K, M)."""
        return draw_categories(self.probabilities(state, rows), rng)

    def contexts(self, coordinates: Array, data: Data) -> list[Array]:
        """Return what a unit's neighbours say of its class (d, U), given everyone's `embed`."""
        return []

    def reordered(self, local: Array, order: Sequence[int]) -> Array:
        """Return the local coordinates (K, q) in which the old class ``order[k]`` is class k."""
        return self.to_local(local[list(order)])

    def is_seen_directly(self, data: Iterable[Data]) -> bool:
        """Say whether the units' classes, if they were known, would plainly identify it."""
        return True

    def most_telling(self, data: Data) -> Array:
        """Return a state (K, M) near which the units say most about its parameters."""
        return self.initial

    def still_alike(self, state: Array, data: Iterable[Data], alike: Array) -> Array:
        """Of the classes with the same densities (K, K), keep those that it does not tell apart."""
        return alike

    @abstractmethod
    def normaliser_hessian(self, stats: Stats, kernel: Array) -> Array:
        """Return the summed second derivative (K, q, K, q) of the logits' log normalisers."""

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        weights = rows.per_row(self.probabilities(state, rows))
        return {f"theta{k}": own for k, own in enumerate(weights, 1)}


class Gate(LatentStructure[Array, LogitStats]):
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

    def weights(self, state: Array, x: Array) -> tuple[Array, Array]:
        """Return the log-weights and weights (..., K, U or 1)."""
        return softmax_with_logs(state if self.constant else apply(state, x))

    def expect(self, kernel: Array, data: Array) -> tuple[Array, Accumulator[LogitStats]]:
        log_weights, weights = self.weights(kernel, data)
        return log_weights, lambda resp: self.summed(resp, weights, data)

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

    def normaliser(self, kernel: Array, data: Array) -> Array:
        """Return the derivative (K, r, U) of the log of the logits' normaliser."""
        return self.weights(kernel[0], data)[1][:, None] * data

    def normaliser_hessian(self, stats: LogitStats, kernel: Array) -> Array:
        if self.constant:
            shares = self.weights(kernel[0], kernel)[1][:, 0]
            spread = np.diag(shares) - np.outer(shares, shares)
            return stats.sums.sum() * spread[:, None, :, None]
        return stats.information[0]

    def quantities(self) -> list[Quantities]:
        names = [f"theta{k + 1}" for k in range(len(self.initial))]
        shares = Quantities("further", names, (0, 1), lambda state: softmax(state[:, 0]))
        return [shares] if self._plain else []

    def probabilities(self, state: Array, rows: Rows) -> Array:
        weights = self.weights(state, self.prepare(rows, False))[1]
        return np.broadcast_to(weights, (len(state), len(rows)))
