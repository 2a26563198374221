"""The ways to carry the fitted classes into the last step, and the choice among them.

BCH is the weighting of Bolck, Croon and Hagenaars (2004), ML the three-step likelihood of Vermunt
(2010), and the two-step method that of Bakk and Kuha (2018). Every method has weights for the
classes. A likelihood method inherits those that make the same correction, and is tested by them.

`units` holds positions among the fit's U units, and `at` among the u that have the variables.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from frmpy.data.roles import keyword_of
from frmpy.exceptions import InputError
from frmpy.likelihood import Chunk
from frmpy.linalg import Array
from frmpy.report import list_names
from frmpy.stepwise.first import FirstStep, by_class, check_error_matrix
from frmpy.stepwise.last import LastStep
from frmpy.stepwise.variables import Variables
from frmpy.stepwise.variance import Equations, OfUnits, sum_over_classes

# Keeps the logarithm of an error that never happens finite.
_RAREST_ERROR = 1e-100


class Method:
    """The naive method, which takes the assigned classes for the true ones.

    Parameters
    ----------
    used : (u,) ndarray
        The units that have the variables.
    assignment : {"modal", "proportional"} or None
        None if the method assigns no one.

    Attributes
    ----------
    posterior : (K, u) ndarray
    is_likelihood : bool
        Whether the method models the outcome's whole distribution, and not only its mean.
    errors : (K, K) ndarray or None
        The error matrix, if the method has one.
    problems : list of str
        What the user must be warned of, among empty notes.
    """

    name, title = "naive", "naive three-step"
    is_likelihood = False
    errors: Array | None = None
    _failure = "The weighted regression does not converge; check the covariates for extreme values."

    def __init__(self, first: FirstStep, used: Array, assignment: str | None) -> None:
        self.first, self.used, self.posterior = first, used, first.posterior.take(used, 1)
        self.problems: list[str] = []
        self.assignment, self._places = assignment, np.full(first.U, -1)
        self._places[used] = np.arange(len(used))

    @cached_property
    def weights(self) -> Array:
        """Each unit's weight (K, U) in each class."""
        return self.first.assigned(self.assignment == "modal", blind=False)

    @cached_property
    def class_weights(self) -> Array:
        """Those (K, u) of the units that are used."""
        return self.weights.take(self.used, 1)

    def solve(self, last: LastStep) -> Equations:
        """Solve the last step, and return its equations."""
        last.solve_weighted(self.class_weights, self._failure)
        return self.weighted(lambda at: last.derivatives.class_scores(last.chunk(at)))

    def weighted(self, terms: Callable[[Array], Array]) -> Equations:
        """Return the weighted sums of the terms (K, Q, len(at)) that units have in each class."""
        return Equations(
            self._or_zero(lambda at: sum_over_classes(self.class_weights.take(at, 1), terms(at)))
        )

    def _or_zero(self, function: Callable[[Array], Array]) -> OfUnits:
        """Extend a function of `at` to all the fit's units."""

        def extended(units: Array) -> Array:
            at = self._places[units]
            return function(at) if at.min() >= 0 else function(at.clip(0)) * (at >= 0)

        return extended


class Calibrated(Method):
    """Weights that undo errors of assignment, even if those vary with the fit's covariates.

    For any function u of the outcome, E[u | y, x] = sum_k t_k m_k(x), where t_k are the posteriors
    given the responses y and covariates x, and m_k the class means. So u is regressed on T, the
    posteriors times a basis b(x), with instruments Z. Then each m_k is summed over class k. That
    sum is linear in u, with the weights A'Z. Here Z is T itself.
    """

    name, title = "bch", "BCH three-step, calibrated on the fit's covariates"
    _failure = (
        "The calibrated BCH estimate is out of range: some weights are negative, and imply a "
        "negative probability or mean. Merge rare categories, or add the covariates of the "
        'responses to covariates= and use method="two-step".'
    )

    @cached_property
    def _basis(self) -> Array:
        """That (B, U) of a constant and the fit's covariates, with zeros for the unused units."""
        of_used = self.first.covariate_basis(self.used)
        return self._or_zero(lambda at: of_used.take(at, 1))(np.arange(self.first.U))

    @cached_property
    def _instruments(self) -> Array:
        return self._regressors

    @cached_property
    def _regressors(self) -> Array:
        return by_class(self.first.posterior, self._basis)

    @cached_property
    def _inverse(self) -> Array:
        products = (self._regressors * self.first.rows.weights) @ self._instruments.T
        return np.linalg.pinv(products, 1e-12)

    @cached_property
    def _to_weights(self) -> Array:
        """A (K B, K)."""
        totals = (self._regressors @ self.first.rows.weights).reshape(self.first.K, -1, 1)
        return self._inverse @ block_diag(*totals)

    @cached_property
    def weights(self) -> Array:
        return self._to_weights.T @ self._instruments

    def weighted(self, terms: Callable[[Array], Array]) -> Equations:
        first, K, of_units = self.first, self.first.K, self._or_zero(terms)

        def products(units: Array) -> Array:
            instruments = self._instruments.take(units, 1) * first.rows.weights[units]
            return of_units(units) @ instruments.T

        # Those (K, Q, K B) of each class's terms on T; then with the two class axes exchanged.
        coefficients = first.blocks().total(products) @ self._inverse
        shape = K, -1, K, len(self._basis)
        by_member = coefficients.reshape(shape).swapaxes(0, 2).reshape(coefficients.shape)

        def effects(units: Array) -> Array:
            errors = np.eye(K)[..., None] - self.weights.take(units, 1)
            return by_member @ by_class(errors, self._basis.take(units, 1))

        def by_posterior(units: Array) -> Array:
            residuals = of_units(units) - coefficients @ self._regressors.take(units, 1)
            slopes = self._to_weights.reshape(K, -1, K).swapaxes(1, 2) @ self._basis.take(units, 1)
            return np.einsum("lku,kqu->lqu", slopes, residuals)

        moves = by_posterior if self._instruments is self._regressors else None
        return super().weighted(terms)._replace(effects=effects, by_posterior=moves)


class BCH(Calibrated):
    """Weights by the inverse of the error matrix: b is a constant, and Z the assignments."""

    name, title = "bch", "BCH three-step"
    errors: Array
    _failure = (
        "The BCH estimate is out of range: some BCH weights are negative, and at some "
        "covariate values they imply a negative probability or mean, which no finite "
        'coefficient gives. Use method="ml" or "two-step", or merge rare categories.'
    )

    def __init__(self, first: FirstStep, used: Array, assignment: str | None) -> None:
        super().__init__(first, used, assignment)
        self._basis = np.ones((1, first.U))
        self._instruments = first.assigned(assignment == "modal", blind=True)
        self.errors = first.error_matrix(self._instruments)
        self.problems += check_error_matrix(self.errors)


class ML(BCH):
    """Takes the assigned class for an indicator whose probabilities are the error matrix."""

    name, title, is_likelihood = "ml", "ML three-step", True

    def solve(self, last: LastStep) -> Equations:
        first, assigned, is_modal = self.first, self._instruments, self.assignment == "modal"
        logs = np.log(np.maximum(self.errors, _RAREST_ERROR))

        def copies(at: Array) -> list[Chunk]:
            """Return the units or, if they are shared out, their part in each class."""
            chunk, shares = last.chunk(at), assigned.take(self.used[at], 1)
            if is_modal:
                return [chunk._replace(evidence=logs @ shares)]
            evidence = np.broadcast_to(logs.T[..., None], (first.K, *shares.shape))
            pairs = zip(chunk.weights * shares, evidence, strict=True)
            return [chunk._replace(weights=weights, evidence=given) for weights, given in pairs]

        def by_logs(at: Array) -> Array:
            if is_modal:
                return last.by_evidence(*copies(at)) @ assigned.take(self.used[at], 1).T
            return np.stack([last.by_evidence(copy).sum(-1) for copy in copies(at)], axis=-1)

        self.problems.append(last.maximise(copies, self.title))
        # The derivative (K, Q, K) of the summed u by the error matrix, over each class's count.
        by_errors = last.blocks.total(by_logs) / (np.exp(logs) * first.counts[:, None])[:, None]
        return Equations(
            self._or_zero(lambda at: last.scores(copies(at))),
            lambda units: by_errors @ (assigned.take(units, 1) - self.errors[..., None]),
        )


class TwoStep(Calibrated):
    """Holds the classes' own distributions at their estimates, and assigns no one."""

    name, title, is_likelihood = "two-step", "two-step", True

    def solve(self, last: LastStep) -> Equations:
        def chunk(at: Array) -> Chunk:
            return last.chunk(at)._replace(evidence=self.first.log_density.take(self.used[at], 1))

        self.problems.append(last.maximise(lambda at: [chunk(at)], self.title))
        return Equations(
            self._or_zero(lambda at: last.derivatives.unit_scores(chunk(at))),
            by_log_density=self._or_zero(lambda at: last.by_evidence(chunk(at))),
        )


def choose_method(first: FirstStep, variables: Variables, asked: str, assignment: str) -> Method:
    """Return the method that was asked for or, with a note, one that avoids its bias."""
    methods = {kind.name: kind for kind in (BCH, ML, TwoStep, Method)}
    if (name := str(asked).lower()) not in methods:
        raise InputError(f"method={asked!r} is not available; use {', '.join(methods)}.")
    if assignment not in ("modal", "proportional"):
        raise InputError(f"assignment must be 'modal' or 'proportional', not {assignment!r}.")
    kind, note = (Method, "") if name == "naive" else _unbiased(methods[name], first, variables)
    rules: dict[type[Method], str | None] = {TwoStep: None, Calibrated: "proportional"}
    method = kind(first, variables.units, rules.get(kind, assignment))
    method.problems.insert(0, note)
    return method


def _unbiased(
    method: type[Method], first: FirstStep, variables: Variables
) -> tuple[type[Method], str]:
    """Return a correction that suits the variables, and a note if it is not this `method`."""
    name, used = method.name, set(variables.names)
    recipe = first.observations.recipe
    events = [column for role, column in recipe.extras.items() if keyword_of(role) == "event"]
    if shared := sorted(used.intersection([*recipe.response_variables, *events])):
        raise InputError(
            f"{shared[0]!r} is a response of the fit, but the corrections are for variables that "
            "took no part in measuring the classes. See class_means for the responses."
        )
    rows, covariates = variables.rows, first.measurement_covariates
    columns, outcomes = np.vstack([x.T for x in rows.designs.values()]), rows.responses.T
    listed = list_names([repr(name) for name in sorted(covariates)])
    depend = f"The responses depend on {listed} within the classes"
    if levels := next(iter(variables.recipe.levels.values()), ()):
        outcomes = 1.0 * (outcomes == np.c_[: len(levels)])
    # The two-step likelihood is right for an outcome that is itself one of the covariates.
    is_covariate = {*variables.recipe.response_variables} <= covariates
    left_out = covariates - used
    if left_out and not is_covariate and first.explains(variables.units, outcomes, columns):
        note = (
            f"{depend}, and so does the outcome, so method={name!r} would be biased. BCH weights "
            "that are calibrated on those covariates were used instead."
        )
        return Calibrated, "" if method is BCH else note
    if method is not TwoStep and (used & covariates or first.confounds(variables.units, columns)):
        return TwoStep, (
            f"{depend}, so errors of assignment vary with these variables and method={name!r} "
            "would be biased. The two-step method, which allows for that, was used instead."
        )
    return method, ""
