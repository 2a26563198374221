"""The last step's estimators, each of which solves sum_i u_i = 0 for Q parameters.

BCH is the weighting of Bolck, Croon and Hagenaars (2004), ML the three-step likelihood of Vermunt
(2010), and the two-step method that of Bakk and Kuha (2018).

In this module `at` holds positions among the last step's units.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from frmpy.components import Component, Gate, Predictor
from frmpy.core import Problem, Sample
from frmpy.core.information import Covariance, invert_information, observed_covariance
from frmpy.data import Chunks, LocalChunks
from frmpy.estimation import SearchOptions, search
from frmpy.exceptions import DegenerateFitError, InputError
from frmpy.likelihood import Chunk, Derivatives, Expectation, MixtureLikelihood, WeightedDerivatives
from frmpy.linalg import Array
from frmpy.report import list_names
from frmpy.stepwise.first import FirstStep, check_error_matrix
from frmpy.stepwise.variables import Variables

_TOLERANCE = 1e-9
_MOST_STEPS, _STARTING_STEPS = 150, 6
# Keeps the logarithm of an error that never happens finite.
_RAREST_ERROR = 1e-100


def sum_over_classes(weights: Array, scores: Array) -> Array:
    """Combine scores (K, Q, U) by weights (K, U), giving (Q, U)."""
    return np.einsum("ku,kqu->qu", weights, scores)


class Method(ABC):
    """A last step, solved when it is built. The classes are regressed on the design `gate`.

    Attributes
    ----------
    is_likelihood : bool
        Whether the method models the outcome's whole distribution, and not only its mean.
    likelihood : MixtureLikelihood
        Of the gate and the outcome.
    working : (Q,) ndarray
    bread : Covariance
        The inverse of minus the derivative of the summed u.
    problems : list of str
        What the user must be warned of, among empty notes.
    """

    name: str
    title: str
    is_likelihood = False
    working: Array
    bread: Covariance

    def __init__(
        self,
        first: FirstStep,
        variables: Variables,
        gate: str,
        components: Sequence[Component],
        assignment: str,
        note: str,
    ) -> None:
        if assignment not in ("modal", "proportional"):
            raise InputError(f"assignment must be 'modal' or 'proportional', not {assignment!r}.")
        self.first, self.variables, self.problems = first, variables, [note]
        self.assignment, self.modal = assignment, assignment == "modal"
        columns = variables.recipe.designs[gate].columns
        logits = [Predictor("theta", k, gate, columns) for k in range(1, first.K)]
        self.likelihood = MixtureLikelihood(Gate(logits, variables.moments), components)
        self._solve()

    @abstractmethod
    def _solve(self) -> None:
        """Set `working` and `bread`."""

    @abstractmethod
    def scores(self, at: Array) -> Array:
        """Return u (Q, len(at))."""

    def _chunk(self, at: Array) -> Chunk:
        rows = self.variables.rows
        return self.likelihood.prepare(rows.take(at, rows.weights[at]))

    def _blocks(self) -> list[Array]:
        count = len(self.variables.rows)
        return np.array_split(np.arange(count), -(-count // self.likelihood.chunk_rows))

    def _weighted(self, responsibilities: Array) -> Chunks[Chunk]:
        """Return chunks whose weights (K, u) come from shares (K, U) of the fit's units."""

        def prepare(at: Array) -> Chunk:
            chunk, units = self._chunk(at), self.variables.units[at]
            return chunk._replace(weights=chunk.weights * responsibilities[:, units])

        return LocalChunks(self._blocks(), self.first.threads).transform(prepare)

    def _statistics(self, state: Array, data: Chunks[Chunk]) -> Expectation:
        """Return what the M-step needs at a state (1, K, M), from `_weighted` chunks."""
        kernels = self.likelihood.kernels(state)

        def statistics(chunk: Chunk) -> tuple[Array, ...]:
            accumulators = self.likelihood.log_joint(kernels, chunk)[1]
            return tuple(accumulate(chunk.weights[None]) for accumulate in accumulators)

        return Expectation(np.zeros(1), kernels, data.total(statistics))


class ThreeStep(Method):
    """A method that corrects for the errors of an assignment.

    Attributes
    ----------
    assigned : (K, U) ndarray
    errors : (K, K) ndarray
    """

    def _assign(self) -> None:
        self.assigned = self.first.assigned(self.modal, blind=True)
        self.errors = self.first.error_matrix(self.assigned)
        self.problems += check_error_matrix(self.errors)

    @abstractmethod
    def _by_errors(self, at: Array) -> Array:
        """Return these units' part of `by_errors`."""

    def by_errors(self) -> Array:
        """Return the derivative (K, Q, K) of the summed u by entry [k, s] of the error matrix."""
        return LocalChunks(self._blocks(), self.first.threads).total(self._by_errors)


class Naive(Method):
    """Treats the assigned classes as if they were the true ones."""

    name, title = "naive", "naive three-step"
    _failure = "The weighted regression does not converge; check the covariates for extreme values."

    def _class_weights(self) -> Array:
        """Return each unit's weight (K, U) in each class."""
        return self.first.assigned(self.modal, blind=False)

    def _solve(self) -> None:
        self._weights, likelihood = self._class_weights(), self.likelihood
        data, state = self._weighted(self._weights), likelihood.initial[None]
        here = self._statistics(state, data)
        if len(empty := np.flatnonzero(here.counts[0] <= 0)):
            raise InputError(
                f"Class {empty[0] + 1} has a total weight of {here.counts[0, empty[0]]:.3g} among "
                "the units that have these variables, so its estimates would be out of range. "
                'Try method="two-step".'
            )
        # With negative weights the root need not be a maximum, so a Newton step is judged by
        # whether it shrinks the gradient, and not by the log-likelihood.
        n, step = self.variables.moments.rows, 1.0
        self.working = likelihood.to_working(state[0])
        gradient = likelihood.gradient(self.working, here)
        scale = np.sqrt(n * (np.abs(likelihood.information_diagonal(self.working, here)) + 1))
        for _ in range(_MOST_STEPS):
            if (size := np.linalg.norm(gradient / scale)) < _TOLERANCE or step < 1e-6:
                break
            state = likelihood.update(here, step)
            there, working = self._statistics(state, data), likelihood.to_working(state[0])
            slope = likelihood.gradient(working, there)
            if np.linalg.norm(slope / scale) < size:
                here, self.working, gradient, step = there, working, slope, min(2 * step, 1.0)
            else:
                step /= 4
        # Rounding can stop the steps a little short of the tolerance.
        if not np.linalg.norm(gradient / scale) < 1000 * _TOLERANCE:
            raise InputError(self._failure)
        self._derivatives = WeightedDerivatives(likelihood, self.working)
        self.bread = invert_information(-self._derivatives.hessian(data), gradient, n)

    def scores(self, at: Array) -> Array:
        weights = self._weights[:, self.variables.units[at]]
        return sum_over_classes(weights, self._derivatives.class_scores(self._chunk(at)))


class BCH(Naive, ThreeStep):
    """Weights the units by the inverse of the error matrix."""

    name, title = "bch", "BCH three-step"
    _failure = (
        "The BCH estimate is out of range: some BCH weights are negative, and at some "
        "covariate values they imply a negative probability or mean, which no finite "
        'coefficient gives. Use method="ml" or "two-step", or merge rare categories.'
    )

    def _class_weights(self) -> Array:
        self._assign()
        return np.linalg.solve(self.errors.T, self.assigned)

    def _by_errors(self, at: Array) -> Array:
        chunk = self._chunk(at)
        weights = self._weights[:, self.variables.units[at]] * chunk.weights
        sums = self._derivatives.class_scores(chunk) @ weights.T
        return -np.einsum("sl,lqk->kqs", np.linalg.inv(self.errors), sums)


class _Latent(Method):
    """Maximises a mixture likelihood in which the first step is `Chunk.evidence`."""

    is_likelihood = True

    @abstractmethod
    def _evidence(self, units: Array) -> list[tuple[Array | float, Array]]:
        """Return, for each copy of the units, its share (u,) of them and log-densities (K, u)."""

    def _copies(self, at: Array, chunk: Chunk) -> Iterator[tuple[Array | float, Chunk]]:
        """Yield the copies of a chunk, which hold its prepared variables in common."""
        for share, fixed in self._evidence(self.variables.units[at]):
            yield share, Chunk(chunk.weights * share, None, chunk.parts, fixed)

    def _start(self) -> Array:
        """Return working parameters (Q,) near the uncorrected estimates."""
        state, data = self.likelihood.initial[None], self._weighted(self.first.posterior)
        for _ in range(_STARTING_STEPS):
            state = self.likelihood.update(self._statistics(state, data))
        return self.likelihood.to_working(self.likelihood.to_interior(state)[0])

    def _solve(self) -> None:
        start = self._start()
        copies = (self._copies(at, self._chunk(at)) for at in self._blocks())
        chunks = LocalChunks([copy for own in copies for _, copy in own])
        sample = Sample(self.variables.rows, self.variables.moments)
        problem = Problem(self.likelihood, sample, threads=self.first.threads, prepared=chunks)
        try:
            fit = search(problem, SearchOptions(allow_spurious=True, start=start, em=False))
        except DegenerateFitError as error:
            raise DegenerateFitError(
                f"The {self.title} likelihood of {', '.join(map(repr, self.variables.names))} has "
                "no regular maximum: a class empties, or collapses onto one value. Try "
                'method="bch", or for an outcome with few values family="categorical".'
            ) from error
        self.problems.append(fit.record.convergence_note.replace("fit", "last step"))
        self.working, self.bread = fit.working, observed_covariance(problem, fit.working)
        self._derivatives = Derivatives(self.likelihood, self.working)

    def scores(self, at: Array) -> Array:
        copies = self._copies(at, self._chunk(at))
        return np.sum([share * self._derivatives.unit_scores(copy) for share, copy in copies], 0)

    def _by_log_density(self, copy: Chunk) -> Array:
        """Return the derivative (K, Q, u) of each unit's weighted u by its fixed log-densities."""
        posterior, scores = self._derivatives.posterior(copy), self._derivatives.class_scores(copy)
        scores -= sum_over_classes(posterior, scores)
        scores *= (posterior * copy.weights)[:, None]
        return scores


class ML(_Latent, ThreeStep):
    """Takes the assigned class for an indicator whose probabilities are the error matrix."""

    name, title = "ml", "ML three-step"

    def _solve(self) -> None:
        self._assign()
        self._logs = np.log(np.maximum(self.errors, _RAREST_ERROR))
        super()._solve()

    def _evidence(self, units: Array) -> list[tuple[Array | float, Array]]:
        assigned = self.assigned[:, units]
        if self.modal:
            return [(1.0, self._logs @ assigned)]
        return [
            (share, np.broadcast_to(logs[:, None], assigned.shape))
            for share, logs in zip(assigned, self._logs.T, strict=True)
        ]

    def _by_errors(self, at: Array) -> Array:
        slopes = (self._by_log_density(copy) for _, copy in self._copies(at, self._chunk(at)))
        if self.modal:
            by_logs = next(slopes) @ self.assigned[:, self.variables.units[at]].T
        else:
            by_logs = np.stack([own.sum(-1) for own in slopes], axis=-1)
        return by_logs / np.exp(self._logs)[:, None]


class TwoStep(_Latent):
    """Holds the classes' own distributions at their estimates, and assigns no one."""

    name, title = "two-step", "two-step"

    def _evidence(self, units: Array) -> list[tuple[Array | float, Array]]:
        return [(1.0, self.first.log_density[:, units])]

    def by_log_density(self, at: Array) -> Array:
        """Return the derivative (K, Q, len(at)) of the weighted u by the first step's densities."""
        ((_, copy),) = self._copies(at, self._chunk(at))
        return self._by_log_density(copy)


def choose_method(first: FirstStep, variables: Variables, asked: str) -> tuple[type[Method], str]:
    """Return the method, and a note if it is not the one that was asked for, or is biased."""
    methods: dict[str, type[Method]] = {own.name: own for own in (BCH, ML, TwoStep, Naive)}
    if (name := str(asked).lower()) not in methods:
        raise InputError(f"method={asked!r} is not available; use {', '.join(methods)}.")
    method, used = methods[name], set(variables.names)
    if method is Naive:
        return method, ""
    if shared := sorted(used & {*first.observations.recipe.response_variables}):
        raise InputError(
            f"{shared[0]!r} is a response of the fit, but the corrections are for variables that "
            "took no part in measuring the classes. See class_means for the responses."
        )
    rows, covariates = variables.rows, sorted(first.measurement_covariates)
    columns, notes = np.hstack(list(rows.designs.values())), []
    depend = f"The responses depend on {list_names([*map(repr, covariates)])} within the classes"
    if method is not TwoStep and (
        used & {*covariates} or first.confounds(variables.units, columns, columns[:, :0])
    ):
        notes.append(
            f"{depend}, so errors of assignment vary with these variables and method={name!r} "
            "would be biased. The two-step method, which allows for that, was used instead."
        )
        method = TwoStep
    if first.confounds(variables.units, rows.responses, columns):
        notes.append(
            f"{depend}, and so does the outcome, which biases its class means. Adjust for that "
            f'with covariates="~ {" + ".join(covariates)}".'
        )
    return method, " ".join(notes)
