"""A problem at its estimate, with the few sums over the data that every answer draws on.

Each sum, such as the covariance or the classification, is worked out when first needed and then
kept in `Sums`. That is what lets a summary print after the rows have been removed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from frmpy.components import Component
from frmpy.core.classification import Classification, classification_of
from frmpy.core.information import Covariance, observed_covariance
from frmpy.core.labels import permuted
from frmpy.core.moves import Departures, average_moves, departures_of, tables_at
from frmpy.core.outliers import lone_value
from frmpy.core.problem import Problem
from frmpy.core.record import SearchRecord
from frmpy.core.ridges import Identification, coinciding_classes, identification_of, share_trades
from frmpy.core.survey import DegreesOfFreedom, ErrorSettings
from frmpy.exceptions import InputError
from frmpy.likelihood import Derivatives, MixtureLikelihood
from frmpy.linalg import Array
from frmpy.observations import Observations

Part = TypeVar("Part", bound=Component)
Value = TypeVar("Value")

# The criteria are -2 llf plus a penalty for each parameter, which depends on the n units.
_PENALTIES: dict[str, Callable[[float], float]] = {
    "aic": lambda n: 2.0,
    "bic": np.log,
    "sabic": lambda n: np.log((n + 2) / 24),
    "caic": lambda n: np.log(n) + 1,
    "icl": np.log,
}
CRITERIA = tuple(_PENALTIES)
# The same criteria, with the effective number of parameters of a survey design.
DESIGN_CRITERIA = {"daic": "aic", "dbic": "bic"}


class NotForThisModelError(InputError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` works on members that only some models have."""


@dataclass(eq=False)
class Sums:
    """What a fit has worked out from its rows so far. It outlives the rows, and is saved.

    Attributes
    ----------
    unpenalised : (P,) ndarray or None
        The working estimate with no prior, where the prior was found to swamp the data.
    """

    covariance: Covariance | None = None
    classification: Classification | None = None
    class_means: Array | None = None
    design_effects: Array | None = None
    identification: Identification | None = None
    coinciding: Array | None = None
    unpenalised: Array | None = None
    far_outlier: float | None = None
    average_moves: Array | None = None
    average_move_errors: Array | None = None
    departures: Departures | None = None


class _Kept(Generic[Value]):
    """A property of a fit that is worked out once, and kept under its own name in `Sums`."""

    def __init__(self, work_out: Callable[["Fit"], Value]) -> None:
        self._work_out, self._name = work_out, work_out.__name__

    def __get__(self, fit: "Fit", owner: type) -> Value:
        if getattr(fit.sums, self._name) is None:
            setattr(fit.sums, self._name, self._work_out(fit))
        return getattr(fit.sums, self._name)


@dataclass(frozen=True, eq=False)
class Fit:
    """A problem, its estimate as working parameters (P,), and how errors are computed."""

    problem: Problem
    working: Array
    record: SearchRecord = field(default_factory=SearchRecord)
    errors: ErrorSettings = field(default_factory=ErrorSettings)
    sums: Sums = field(default_factory=Sums)

    @property
    def likelihood(self) -> MixtureLikelihood:
        return self.problem.likelihood

    @property
    def observations(self) -> Observations:
        return self.problem.observations

    @property
    def params(self) -> Array:
        """The public parameters (P,)."""
        return self.likelihood.parameters.to_public(self.working)

    @cached_property
    def state(self) -> Array:
        """The estimate as a state (K, M)."""
        return self.likelihood.to_state(self.working)

    @property
    def components(self) -> list[tuple[Component, Array]]:
        """Each component, with its own part of the state."""
        return self.likelihood.with_states(self.state)

    def component(self, kind: type[Part], member: str, models: str) -> tuple[Part, Array]:
        """Return this kind of component and its regular classes, or say which `models` have one."""
        for part, state in self.components:
            if isinstance(part, kind):
                return part, state
        raise NotForThisModelError(f"{member} is only for {models}.")

    def criterion(self, name: str, n: float | None = None) -> float:
        """Return one of `CRITERIA` or `DESIGN_CRITERIA` at a sample size; ICL has mclust's form."""
        df = self.effective_df if name in DESIGN_CRITERIA else self.likelihood.df
        penalty = df * _PENALTIES[DESIGN_CRITERIA.get(name, name)](n or self.problem.sample.nobs)
        doubt = self.classification.certainty if name == "icl" else 0.0
        return float(penalty - 2 * (self.record.llf + doubt))

    @property
    def survey_design(self) -> str:
        return self.errors.survey_design(self.observations)

    @_Kept
    @np.errstate(all="ignore")
    def design_effects(self) -> Array:
        """The design effects' sum, and their number (2,)."""
        if self.problem.too_large_note:
            return np.full(2, np.nan)
        # The copy holds the prepared rows, so that a grid does not keep them for every cell.
        problem = replace(self.problem)
        bread = observed_covariance(problem, self.working)
        scores = Derivatives(self.likelihood, self.working).unit_scores
        return self.errors.design_effects(bread, scores, problem.arranged)

    @property
    def scaling_factor(self) -> float:
        """The mean design effect. As in Mplus, that of a parameter on a boundary is 1."""
        total, count = self.design_effects
        return float(1 + (total - count) / max(len(self.working), 1))

    @property
    def effective_df(self) -> float:
        """The number of parameters times their mean design effect (Lumley and Scott, 2015).

        That mean is held to at least 1, since a few clusters can put it far below by chance.
        """
        if not self.survey_design:
            return self.likelihood.df
        total, count = self.design_effects
        return self.likelihood.df * float(np.maximum(total / max(count, 1), 1.0))

    @property
    def degrees_of_freedom(self) -> DegreesOfFreedom:
        return self.errors.degrees_of_freedom(self.problem.sample.nobs - len(self.working))

    @property
    def df_resid(self) -> float | None:
        """The degrees of freedom of t tests; None where tests use the normal distribution."""
        return self.degrees_of_freedom.resid

    @_Kept
    def identification(self) -> Identification:
        return identification_of(self.problem)

    @_Kept
    def coinciding(self) -> Array:
        """The pairs of classes (m, 2), from 0, that the data do not tell apart."""
        return coinciding_classes(self.problem, self.state)

    @property
    def arbitrary(self) -> Array:
        """Which public parameters (P,) are not identified, or belong to classes that coincide."""
        classes = set((self.coinciding + 1).ravel().tolist())
        coincides = [
            bool({p.k, p.other} & classes)
            or (p.kind == "theta" and self.likelihood.regular_classes in classes)
            for p in self.likelihood.parameters.entries
        ]
        return self.identification.at_fault | np.array(coincides, dtype=bool)

    @property
    def nearly_collinear(self) -> list[str]:
        """The responses that are so correlated within a class that no error can be trusted."""
        return [name for part, state in self.components for name in part.nearly_collinear(state)]

    def with_ridges(self, covariance: Covariance) -> Covariance:
        """Return a covariance under which every `arbitrary` parameter is undetermined."""
        if self.nearly_collinear:
            return covariance.with_flat(np.eye(len(self.working)))
        if not self.arbitrary.any():
            return covariance
        parameters, steps = self.likelihood.parameters, np.eye(len(self.working))
        trades = share_trades(self.likelihood, self.coinciding, self.classification.shares)
        covariance = covariance.with_flat(trades)
        # Where the information has found a ridge itself, what is constant along it keeps its error.
        gradients = parameters.public_steps(steps)
        missed = self.arbitrary & gradients.any(1) & ~covariance.undetermined(gradients)
        return covariance.with_flat(parameters.working_steps(np.eye(len(missed))[:, missed]))

    @cached_property
    def inverse_information(self) -> Covariance:
        """The inverse of the observed information, whatever the `errors`."""
        return self.with_ridges(observed_covariance(self.problem, self.working))

    @_Kept
    @np.errstate(all="ignore")
    def covariance(self) -> Covariance:
        """The covariance of the working parameters."""
        problem, errors = self.problem, self.errors
        problem.require_information()
        if errors.cov_type == "nonrobust":
            return self.inverse_information
        scores = Derivatives(self.likelihood, self.working).unit_scores
        if errors.cov_type == "opg":
            products = errors.score_products(scores, problem.arranged)
            return self.with_ridges(observed_covariance(problem, self.working, products))
        bread = self.inverse_information
        return errors.sandwich(bread, scores, problem.arranged, problem.sample.nobs)

    @_Kept
    def classification(self) -> Classification:
        return classification_of(self.problem, self.state)

    @_Kept
    def class_means(self) -> Array:
        """Each class's expected outcomes (K, len(outcomes)), averaged over the covariates."""
        return self.likelihood.average_means(self.state, self.problem.source.chunks())

    @_Kept
    def far_outlier(self) -> float:
        """The distance in SDs of the furthest row, if no normal class explains it; else 0."""
        if self.likelihood.noise:  # which explains any row
            return 0.0
        chunks, n = self.problem.source.chunks(self.likelihood.chunk_rows), self.problem.sample.nobs
        found = [part.far_outlier(state, chunks, n) for part, state in self.components]
        return max([*found, lone_value(self.problem)])

    @_Kept
    def average_moves(self) -> Array:
        """A chain's first probabilities, above its transition matrix (1 + K, K)."""
        return average_moves(self.problem)(self.working)

    @_Kept
    def average_move_errors(self) -> Array:
        """The standard errors (1 + K, K) of `average_moves`."""
        errors = self.errors_of(average_moves(self.problem), self.likelihood.parameters_of(0))
        return errors.reshape(self.average_moves.shape)

    @_Kept
    def departures(self) -> Departures | None:
        """Where a chain's moves set out from; None without a chain, or the rows to tell by."""
        is_chain = self.likelihood.latent.changes and self.likelihood.K > 1
        can_tell = is_chain and self.observations.has_rows
        return departures_of(self.problem, self.state) if can_tell else None

    def unknown_origins(self, columns: Array | None = None) -> Array:
        """Say from which classes the moves are unknown: anywhere (K,), or at columns (r, G) (K, G).

        Nobody is in such a class to make them, and no tie or fixed value gives them either.
        """
        K, departures = self.likelihood.K, self.departures
        if departures is None:
            return np.zeros(K if columns is None else (K, columns.shape[1]), dtype=bool)
        if columns is None:
            at_mean = np.eye(departures.products.shape[1], 1)
            return departures.never & self.unknown_origins(at_mean)[:, 0]
        unknown = departures.never_at(columns)
        if len(x := columns[:, (at := unknown.any(0))].T):
            errors = self.errors_of(
                lambda working: np.log(tables_at(self.problem, working, x.T) + 1e-300),
                self.likelihood.parameters_of(0),
            )
            unknown[:, at] &= np.isnan(errors).reshape(K, K, -1).any(1)
        return unknown

    def errors_of(self, function: Callable[[Array], Array], which: Array) -> Array:
        """Return the errors (m,) of a function of some working parameters, if a fit has any."""
        if self.problem.too_large_note:
            return np.full(np.size(function(self.working)), np.nan)
        return self.covariance.errors(self.covariance.differentiate(function, self.working, which))

    def all_sums(self) -> Sums:
        """Work out, while the rows can be reached, all that a summary needs of them."""
        covariance = None if self.problem.too_large_note else self.covariance
        effects = self.design_effects if self.survey_design else self.sums.design_effects
        known = covariance, self.classification, self.class_means, effects
        checks = self.identification, self.coinciding, self.sums.unpenalised, self.far_outlier
        if self.likelihood.latent.changes:
            moves = self.average_moves, self.average_move_errors, self.departures
            return Sums(*known, *checks, *moves)
        return Sums(*known, *checks)

    def reordered(self, order: Sequence[int]) -> "Fit":
        """Return the fit in which the old class ``order[k]``, from 0, is class k."""
        likelihood, known, P = self.likelihood, self.sums, len(self.working)
        order = [*order, *range(len(order), likelihood.K)]  # noise stays last
        for k, old in enumerate(order):
            if likelihood.labels[k] != likelihood.labels[old]:
                raise InputError(
                    f"class{old + 1} cannot become class{k + 1}: they differ in family, formulas, "
                    "ties, fixed values or labels. For odds against another class, use "
                    "odds_ratios(reference=)."
                )
        # What is known already is carried over, since the rows may have been removed.
        sums = replace(known)
        if known.class_means is not None:
            sums.class_means = known.class_means[order]
        for name in ("average_moves", "average_move_errors"):
            if (moves := getattr(known, name)) is not None:
                setattr(sums, name, moves[np.ix_([0, *np.add(order, 1)], order)])
        if known.departures is not None:
            sums.departures = known.departures._replace(products=known.departures.products[order])
        if known.coinciding is not None:
            sums.coinciding = np.sort(np.argsort(order)[known.coinciding])
        if known.unpenalised is not None:
            sums.unpenalised = permuted(likelihood, known.unpenalised, order)
        if known.covariance is not None:
            # Renumbering is affine, so unit steps give its derivative exactly.
            moved = np.transpose([permuted(likelihood, e, order) for e in np.eye(P + 1, P)])
            sums.covariance = known.covariance.mapped((moved[:, :P] - moved[:, P:]).dot)
        if known.classification is not None:
            prior, crossing, *totals = known.classification
            sums.classification = Classification(prior[order], crossing[order][:, order], *totals)
        return replace(self, working=permuted(likelihood, self.working, order), sums=sums)
