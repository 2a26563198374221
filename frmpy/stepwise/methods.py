"""The last step's estimators, each of which solves sum_i u_i = 0 for Q parameters.

BCH is the weighting of Bolck, Croon and Hagenaars (2004), ML the three-step likelihood of Vermunt
(2010), and the two-step method that of Bakk and Kuha (2018).

In this module `at` holds positions among the last step's units.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import cast

import numpy as np
from scipy import optimize

from frmpy.components import Component, Predictor
from frmpy.core import Problem, Sample
from frmpy.core.information import Covariance, invert_information, observed_covariance
from frmpy.data import INTERCEPT, Chunks, LocalChunks
from frmpy.design.rows import is_event
from frmpy.estimation import SearchOptions, search
from frmpy.exceptions import DegenerateFitError, InputError
from frmpy.latent import Gate
from frmpy.likelihood import Chunk, Derivatives, Expectation, MixtureLikelihood, WeightedDerivatives
from frmpy.linalg import Array
from frmpy.report import list_names
from frmpy.stepwise.first import FirstStep, by_class, check_error_matrix
from frmpy.stepwise.variables import Variables

# Rounding can stop the steps a little short of the tolerance; beyond the second, they have failed.
_TOLERANCE, _STALLED = 1e-9, 1e-6
_MOST_STEPS, _STARTING_STEPS = 150, 6
# Keeps the logarithm of an error that never happens finite.
_RAREST_ERROR = 1e-100


def sum_over_classes(weights: Array, scores: Array) -> Array:
    """Combine scores (K, Q, U) by weights (K, U), giving (Q, U)."""
    return np.einsum("ku,kqu->qu", weights, scores)


class Method(ABC):
    """A last step, in which the classes are regressed on the design `gate`.

    Attributes
    ----------
    is_likelihood : bool
        Whether the method models the outcome's whole distribution, and not only its mean.
    likelihood : MixtureLikelihood
        Of the gate and the outcome.
    logits : list of Predictor
        The gate's.
    size : int
        Q.
    posterior : (K, u) ndarray
        The first step's, for the last step's u units.
    blocks : Chunks
        The positions of the last step's units, a chunk's worth at a time.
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
    _by_weights: "type[Naive] | None" = None  # for a method that does not weight the units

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
        self.posterior = first.posterior[:, variables.units]
        columns = variables.recipe.designs[gate].columns
        self.logits = [Predictor("theta", k, gate, columns) for k in range(1, first.K)]
        self.likelihood = MixtureLikelihood(Gate(self.logits, variables.moments), components)
        self.size, count = len(self.likelihood.parameters), len(variables.rows)
        blocks = np.array_split(np.arange(count), -(-count // self.likelihood.chunk_rows))
        self.blocks = LocalChunks(blocks, first.threads)

    @abstractmethod
    def solve(self) -> None:
        """Set `working` and `bread`."""

    @abstractmethod
    def scores(self, at: Array) -> Array:
        """Return u (Q, len(at))."""

    def weighting(self) -> "Naive":
        """Return the method that makes the same correction by weights; it need not be solved."""
        kind = cast("type[Naive]", self._by_weights or type(self))
        return kind(self.first, self.variables, INTERCEPT, [], self.assignment, "")

    def _chunk(self, at: Array) -> Chunk:
        return self.likelihood.prepare(self.variables.rows.subset(at))

    def _weighted(self, shares: Array) -> Chunks[Chunk]:
        """Return chunks whose weights (K, u) are the units' own times shares (K, u)."""
        weights = self.variables.rows.weights * shares
        return self.blocks.transform(lambda at: self._chunk(at)._replace(weights=weights[:, at]))

    def _statistics(self, state: Array, data: Chunks[Chunk]) -> Expectation:
        """Return what the M-step needs at a state (1, K, M), from `_weighted` chunks."""
        kernels = self.likelihood.kernels(state)

        def statistics(chunk: Chunk) -> tuple[Array, ...]:
            return self.likelihood.statistics(kernels, chunk, chunk.weights[None])

        return Expectation(np.zeros(1), kernels, data.total(statistics))

    def _start(self) -> Array:
        """Return working parameters (Q,) near the uncorrected estimates."""
        state, data = self.likelihood.initial[None], self._weighted(self.posterior)
        for _ in range(_STARTING_STEPS):
            state = self.likelihood.update(self._statistics(state, data))
        return self.likelihood.to_working(self.likelihood.to_interior(state)[0])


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
    def by_errors(self, at: Array) -> Array:
        """Return the derivative (K, Q, K) of these units' summed u by the error matrix's [k, s]."""


class Naive(Method):
    """Treats the assigned classes as if they were the true ones.

    Attributes
    ----------
    terms : callable
        From `at` to the terms (K, Q, len(at)) that the class weights combine into u. `solve` sets
        them to the scores that the units would have in each class.
    """

    name, title = "naive", "naive three-step"
    _failure = "The weighted regression does not converge; check the covariates for extreme values."

    terms: Callable[[Array], Array]

    @cached_property
    def class_weights(self) -> Array:
        """Each unit's weight (K, u) in each class."""
        return self.first.assigned(self.modal, blind=False)[:, self.variables.units]

    def solve(self) -> None:
        likelihood = self.likelihood
        data, state = self._weighted(self.class_weights), likelihood.initial[None]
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
        if not np.linalg.norm(gradient / scale) < _STALLED:
            # Scoring takes one parameter at a time, and stalls where they are strongly correlated,
            # as a Weibull's are when most times are censored.
            self.working, gradient = self._newton(data)
        if not np.linalg.norm(gradient / scale) < _STALLED:
            raise InputError(self._failure)
        derivatives = WeightedDerivatives(likelihood, self.working)
        self.bread = invert_information(-derivatives.hessian(data), gradient, n)
        self.terms = lambda at: derivatives.class_scores(self._chunk(at))

    def _newton(self, data: Chunks[Chunk]) -> tuple[Array, Array]:
        """Seek a root (Q,) with the exact Hessian, and return it with its gradient (Q,)."""

        def gradient(working: Array) -> Array:
            statistics = self._statistics(self.likelihood.to_state(working)[None], data)
            return self.likelihood.gradient(working, statistics)

        def hessian(working: Array) -> Array:
            return WeightedDerivatives(self.likelihood, working).hessian(data)

        found = optimize.root(gradient, self._start(), jac=hessian)
        return found.x, found.fun

    def scores(self, at: Array) -> Array:
        return sum_over_classes(self.class_weights[:, at], self.terms(at))


class BCH(Naive, ThreeStep):
    """Weights the units by the inverse of the error matrix."""

    name, title = "bch", "BCH three-step"
    _failure = (
        "The BCH estimate is out of range: some BCH weights are negative, and at some "
        "covariate values they imply a negative probability or mean, which no finite "
        'coefficient gives. Use method="ml" or "two-step", or merge rare categories.'
    )

    @cached_property
    def class_weights(self) -> Array:
        self._assign()
        return np.linalg.solve(self.errors.T, self.assigned[:, self.variables.units])

    def by_errors(self, at: Array) -> Array:
        weights = self.class_weights[:, at] * self.variables.rows.weights[at]
        sums = self.terms(at) @ weights.T
        return -np.einsum("sl,lqk->kqs", np.linalg.inv(self.errors), sums)


class Calibrated(Naive):
    """BCH weights for an outcome that shares covariates x with the responses y.

    Errors of assignment then vary with x, so no one error matrix undoes them. But for any function
    u of the outcome, E[u | y, x] = sum_k t_k m_k(x), with posteriors t_k and class means m_k. So u
    is regressed on T, the posteriors times a basis b(x), and each m_k is summed over class k. That
    sum is linear in u, with the weights T A.
    """

    name, title = "bch", "BCH three-step, calibrated on the fit's covariates"
    _failure = (
        "The calibrated BCH estimate is out of range: some weights are negative, and imply a "
        "negative probability or mean. Merge rare categories, or add the covariates of the "
        'responses to covariates= and use method="two-step".'
    )

    @cached_property
    def class_weights(self) -> Array:
        first, units, weights = self.first, self.variables.units, self.variables.rows.weights
        self.assignment, self._basis = "proportional", first.covariate_basis(units)
        T = self._regressors = by_class(self.posterior.T, self._basis)
        self._inverse = np.linalg.pinv((T.T * weights) @ T, 1e-12, hermitian=True)
        totals = np.eye(first.K).repeat(self._basis.shape[1], axis=0) * (weights @ T)[:, None]
        self._to_weights = self._inverse @ totals
        return (T @ self._to_weights).T

    @cached_property
    def _coefficients(self) -> Array:
        """Those (K, Q, K B) of each class's scores on T."""

        def products(at: Array) -> Array:
            return (self.terms(at) * self.variables.rows.weights[at]) @ self._regressors[at]

        return self.blocks.total(products) @ self._inverse

    def _class_means(self, at: Array) -> Array:
        """Return the fitted mean (K, K, Q, u) of class k's scores among members of class l."""
        K, Q, _ = self._coefficients.shape
        return self._coefficients.reshape(K, Q, K, -1).swapaxes(1, 2) @ self._basis[at].T

    def through_weights(self, at: Array) -> Array:
        """Return each unit's effect (Q, u) on the summed u, by way of the weights."""
        expected = np.einsum("ku,kkqu->qu", self.posterior[:, at], self._class_means(at))
        fitted = self._coefficients @ self._regressors[at].T
        return expected - sum_over_classes(self.class_weights[:, at], fitted)

    def by_posterior(self, at: Array) -> Array:
        """Return the derivative (K, Q, u) of the summed u by each unit's weighted posteriors."""
        K, means = self.first.K, self._class_means(at)
        residuals = self.terms(at) - self._coefficients @ self._regressors[at].T
        slopes = self._basis[at] @ self._to_weights.reshape(K, -1, K)
        return (
            np.einsum("luk,kqu->lqu", slopes, residuals)
            - np.einsum("ku,klqu->lqu", self.class_weights[:, at], means)
            + np.einsum("kkqu->kqu", means)
        )


class _Latent(Method):
    """Maximises a mixture likelihood in which the first step is `Chunk.evidence`."""

    is_likelihood = True

    @abstractmethod
    def _copies(self, at: Array) -> list[tuple[Array | float, Chunk]]:
        """Return copies of the units, which hold their variables in common, with shares (u,)."""

    def solve(self) -> None:
        start = self._start()
        chunks = LocalChunks([copy for at in self.blocks.items for _, copy in self._copies(at)])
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
        copies = self._copies(at)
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
    _by_weights = BCH

    def solve(self) -> None:
        self._assign()
        self._logs = np.log(np.maximum(self.errors, _RAREST_ERROR))
        super().solve()

    def _copies(self, at: Array) -> list[tuple[Array | float, Chunk]]:
        chunk, assigned = self._chunk(at), self.assigned[:, self.variables.units[at]]
        if self.modal:
            return [(1.0, chunk._replace(evidence=self._logs @ assigned))]
        evidence = np.broadcast_to(self._logs.T[..., None], (len(assigned), *assigned.shape))
        return [
            (share, chunk._replace(weights=chunk.weights * share, evidence=logs))
            for share, logs in zip(assigned, evidence, strict=True)
        ]

    def by_errors(self, at: Array) -> Array:
        slopes = (self._by_log_density(copy) for _, copy in self._copies(at))
        if self.modal:
            by_logs = next(slopes) @ self.assigned[:, self.variables.units[at]].T
        else:
            by_logs = np.stack([slope.sum(-1) for slope in slopes], axis=-1)
        return by_logs / np.exp(self._logs)[:, None]


class TwoStep(_Latent):
    """Holds the classes' own distributions at their estimates, and assigns no one."""

    name, title = "two-step", "two-step"
    _by_weights = Calibrated

    def _copies(self, at: Array) -> list[tuple[Array | float, Chunk]]:
        log_density = self.first.log_density[:, self.variables.units[at]]
        return [(1.0, self._chunk(at)._replace(evidence=log_density))]

    def by_log_density(self, at: Array) -> Array:
        """Return the derivative (K, Q, len(at)) of the weighted u by the first step's densities."""
        return self._by_log_density(self._copies(at)[0][1])


def choose_method(first: FirstStep, variables: Variables, asked: str) -> tuple[type[Method], str]:
    """Return the method, and a note if it is not the one that was asked for."""
    methods: dict[str, type[Method]] = {kind.name: kind for kind in (BCH, ML, TwoStep, Naive)}
    if (name := str(asked).lower()) not in methods:
        raise InputError(f"method={asked!r} is not available; use {', '.join(methods)}.")
    method, used = methods[name], set(variables.names)
    if method is Naive:
        return method, ""
    recipe = first.observations.recipe
    events = [column for role, column in recipe.extras.items() if is_event(role)]
    if shared := sorted(used.intersection([*recipe.response_variables, *events])):
        raise InputError(
            f"{shared[0]!r} is a response of the fit, but the corrections are for variables that "
            "took no part in measuring the classes. See class_means for the responses."
        )
    rows, covariates = variables.rows, first.measurement_covariates
    columns, outcomes = np.hstack(list(rows.designs.values())), rows.responses
    listed = list_names([repr(name) for name in sorted(covariates)])
    depend = f"The responses depend on {listed} within the classes"
    if levels := next(iter(variables.recipe.levels.values()), ()):
        outcomes = 1.0 * (outcomes == np.arange(len(levels)))
    # The two-step likelihood is right for an outcome that is itself one of the covariates.
    is_covariate = {*variables.recipe.response_variables} <= covariates
    left_out = covariates - used
    if left_out and not is_covariate and first.explains(variables.units, outcomes, columns):
        return Calibrated, (method is not BCH) * (
            f"{depend}, and so does the outcome, so method={name!r} would be biased. BCH weights "
            "that are calibrated on those covariates were used instead."
        )
    if method is not TwoStep and (used & covariates or first.confounds(variables.units, columns)):
        return TwoStep, (
            f"{depend}, so errors of assignment vary with these variables and method={name!r} "
            "would be biased. The two-step method, which allows for that, was used instead."
        )
    return method, ""
