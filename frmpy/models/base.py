"""What the three models share: they turn arguments into a `Problem`, and face statsmodels.

The builder supplies the likelihood, and this class adds the data and any restrictions.
It estimates nothing: `fit` checks its arguments and calls `search`.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import ClassVar, NoReturn, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from frmpy import storage
from frmpy.core import ErrorSettings, Fit, Problem, Sample
from frmpy.core.information import TOLERANCE
from frmpy.core.problem import require_valid
from frmpy.data import Moments, Rows
from frmpy.estimation import SearchOptions, search
from frmpy.exceptions import (
    DegenerateFitError,
    InputError,
    as_numbers,
    random_generator,
    require_size,
    warn,
)
from frmpy.inference import predictions
from frmpy.inference.priors import with_prior_checked
from frmpy.likelihood import Derivatives, MixtureLikelihood
from frmpy.linalg import Array
from frmpy.models import faults
from frmpy.models.builder import likelihood_of
from frmpy.models.censoring import check_censoring
from frmpy.models.checks import objections
from frmpy.models.grid import Formulas, Sizes, Structures, fit_grid
from frmpy.models.keywords import (
    MAX_PARAMETERS,
    Terms,
    keywords_for,
    read_structure,
    unknown_keyword,
)
from frmpy.models.markov import model_moments
from frmpy.models.options import keywords_of, read_constraints
from frmpy.models.outcomes import has_indicators
from frmpy.models.partitions import given_partition, partition_like
from frmpy.models.suitability import require_suited
from frmpy.observations import Observations
from frmpy.parallel import Progress, thread_count
from frmpy.report import list_names
from frmpy.restrictions import Restrictions
from frmpy.results import MixtureResults
from frmpy.results.markov import results_of
from frmpy.selection.comparable import fits_of
from frmpy.selection.grid import Selection
from frmpy.specification import Specification
from frmpy.typing import Data, Labelled, RowValues, Seed

Self = TypeVar("Self", bound="MixtureModel")
Params = ArrayLike | Mapping[str, float]


class MixtureModel(GenericLikelihoodModel):
    """The base of `MixtureMVN`, `Mixture` and `LCA`.

    Attributes
    ----------
    K : int
    nobs : int or float
        The independent units: rows, or groups, counting frequency weights. A chain counts its rows
        if its series are fewer than their mean length.
    param_names : list of str
    specification : Specification
    observations : Observations
    problem : Problem
    """

    kind: ClassVar[str]
    # The values of `model` that `select` ranges over.
    structures: ClassVar[Sequence[str]] = ()
    _most_parameters: ClassVar[int] = MAX_PARAMETERS

    # What a subclass supplies

    def _label(self) -> str:
        """Return the summary's Family line."""
        raise NotImplementedError

    def require_enough_rows(self) -> None:
        """Refuse data too few for the model."""
        K, n, needed = self.K, self.observations.n_rows, self.problem.likelihood.rows_needed
        if n < needed or (n if "transitions" in self.specification.options else self.nobs) < K:
            raise InputError(
                f"Too few rows: this model with K={K} needs at least {needed:g} in {K} independent "
                f"units, and the data have {n:g} in {self.nobs:g}."
            )

    # Construction

    def __init__(
        self,
        observations: Observations,
        specification: Specification,
        known: Moments | Sample | None = None,
    ) -> None:
        """Build the problem. Data whose moments are `known` have been checked already."""
        self.observations, self.K = observations, specification.K
        self.formula = specification.formula
        _require_distinct_names(observations.recipe.classes, self.K)
        options, terms = specification.options, Terms(specification, observations)
        if known is None and "model" not in options:
            require_suited(terms.outcomes, options, observations.roles)
        sample = known or model_moments(observations)
        if isinstance(sample, Moments):
            sample = Sample(observations, sample, has_indicators(options))
        likelihood = likelihood_of(terms, sample.moments)
        terms.require_all_used(self.arguments)
        require_size("parameters", len(likelihood.parameters), self._most_parameters)
        if (given := specification.unread_constraints) is not None:
            options = options | read_constraints(given, likelihood.parameters.names)
            specification = replace(specification, options=options, unread_constraints=None)
        self.specification, self._outcomes = specification, terms.outcomes
        restrictions = specification.restrictions
        if restrictions.names:  # Without any, a wide model's parameters need never be named.
            if known is None:
                restrictions.require_among(likelihood.parameters.names)
            restrictions = restrictions.among(likelihood.parameters.names)
        baseline = self._baseline(restrictions, sample.moments)
        if known is None and baseline:
            ruled_out = dict.fromkeys(options.get("ruled_out", ()), 0.0)
            Restrictions(ruled_out).require_among(baseline.parameters.names)
        # `loglike` and its derivatives take every parameter, even those that are held or tied.
        described = terms.predictors, self._label(), observations.recipe.classes
        self._whole = Problem(likelihood, sample, *described, baseline, specification.free_groups)
        # Without restrictions they are one problem, whose rows are then prepared only once.
        self.problem = self._whole
        if restrictions.names:
            self.problem = replace(self._whole, likelihood=likelihood.restricted(restrictions))
        if known is None:
            require_valid(likelihood, terms.predictors, observations)
        self._face_statsmodels()

    def _baseline(self, restrictions: Restrictions, moments: Moments) -> MixtureLikelihood | None:
        """Return the model that is the same in all classes and groups, unless this one is.

        The classes are numbered as they are in that model.
        """
        specification, options = self.specification, self.specification.options
        general = keywords_for(0, specification.keywords)
        is_uneven = self.K > 1 and (general != specification.keywords or specification.free_groups)
        if not (restrictions.names or options.get("ruled_out") or is_uneven):
            return None
        even = options | {"ruled_out": ()}
        if by := options.get("by"):
            even["by"] = by | {"within": {}}
        simpler = replace(specification, keywords=general, options=even)
        return likelihood_of(Terms(simpler, self.observations), moments)

    def _face_statsmodels(self) -> None:
        """Set the attributes that statsmodels expects of a model."""
        observations, likelihood = self.observations, self.problem.likelihood
        responses, held = observations.recipe.responses, observations.has_rows
        # The base class gets only the responses: it would count parameters from `exog`.
        super().__init__(observations.table.responses if held else np.empty((0, len(responses))))
        self.exog = observations.table.designs.get(self.specification.main) if held else None
        self.param_names = likelihood.parameters.names
        self.data.ynames = responses[0] if len(responses) == 1 else _Names(responses)
        self.data.xnames = list(self.param_names)
        self.nobs = int(n) if (n := observations.sample_size).is_integer() else n
        self.nparams, self.df_model = len(self.param_names), likelihood.df
        self.k_constant, self.df_resid = 0, self.nobs - self.df_model

    @classmethod
    def from_parts(
        cls: type[Self],
        observations: Observations,
        specification: Specification,
        known: Moments | Sample | None = None,
    ) -> Self:
        """Return the model of data that have been read already."""
        model = cls.__new__(cls)
        MixtureModel.__init__(model, observations, specification, known)
        return model

    @classmethod
    def arguments(cls) -> list[str]:
        """List what `from_formula` takes, besides the formulas of distributional parameters."""
        return [*inspect.signature(cls.from_formula).parameters][:-1] + keywords_of(cls.kind)

    def variant(self: Self, name: str, K: int) -> Self:
        """Return the model of the same data with another K and, if it has one, structure."""
        options = self.specification.options.copy()
        if name in self.structures:
            options["model"] = name
        given = dict(self.specification.keywords)
        # The noise class comes last, so its logit's number moves with K.
        of_noise = given.pop(f"theta{self.K + 1}", None) if "noise" in options else None
        keywords = keywords_for(K, given) | ({f"theta{K + 1}": of_noise} if of_noise else {})
        specification = replace(self.specification, K=K, options=options, keywords=keywords)
        return self.from_parts(self.observations, specification, self.problem.sample)

    def without_rows(self: Self) -> Self:
        """Return the same model, holding no rows."""
        moments = self.problem.sample.moments
        return self.from_parts(self.observations.without_rows(), self.specification, moments)

    # Fitting

    def fit(
        self,
        start_params: Params | None = None,
        starts: int | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        cov_type: str = "nonrobust",
        progress: bool | None = None,
        *,
        like: MixtureResults | None = None,
        start_classes: RowValues = None,
        assign: str = "same",
        cov_kwds: Mapping[str, object] | None = None,
        prior: float = 0.0,
        allow_spurious: bool = False,
        method: str | None = None,
        maxiter: int | None = None,
        tol: float = TOLERANCE,
        callback: Callable[[Array], object] | None = None,
        use_t: bool | None = None,
        disp: bool = False,
        gtol: float | None = None,
        full_output: bool = True,
        skip_hessian: bool = False,
        **unknown: object,
    ) -> MixtureResults:
        """Fit by maximum likelihood.

        Parameters
        ----------
        start_params : (P,) array_like or mapping, optional
            Climb from here, with no search, and keep the classes in this order.
        starts : int, optional
            The number of starts; 1 is one deterministic start. By default the effort is chosen
            from the problem, and the best starts are improved by moving one class at a time.
        rng : int, Generator or None
            Seeds the random starts.
        n_jobs : int, optional
            Threads for large data; by default every core. The result does not depend on it.
        cov_type : {"nonrobust", "HC0", "cluster", "opg"}
            The observed information, a sandwich, or the outer product of the scores.
            Sampling weights make "nonrobust" mean "HC0".
        progress : bool, optional
            By default a bar appears on long work, on a terminal or in a notebook.
        like : MixtureResults, optional
            Climb from the classes of another fit with the same K, and number and name them as it
            does.
        start_classes : str or array_like, optional
            Climb from these classes, and keep their order: a column of K labels, in their sorted
            order and missing where unknown, or probabilities (n, K). With groups, either may
            have a row for each group.
        assign : {"same", "best"}
            Whom a keyword such as ``mu2=`` is for. By default it is class 2 of the same call
            without such keywords. "best" gives the formulas to whichever classes they fit best,
            and lets classes trade places within a factor's level for any gain.
        cov_kwds : mapping, optional
            For "cluster": ``groups`` and ``strata``, each a column name or an array, of which one
            may be left out; and ``use_correction``.
        prior : float
            Regularise with this many imaginary units, spread like the data and shared equally
            among the classes. 1 is enough to stop classes collapsing. The default is no prior.
            A warning says if it swamps a variance, as it can when classes lie far apart.
        allow_spurious : bool
            Let a maximum win although a class is both very small and very narrow.
        method : str, optional
            The `scipy.optimize.minimize` method that finishes the fit, by scipy's or statsmodels'
            name. With `start_params` it does all the work.
        maxiter : int, optional
            A cap on scipy's iterations. With `start_params`, 0 gives the results at that point.
        tol : float
            For the largest entry of the gradient, scaled by the information and the root of n.
        callback : callable, optional
            Called with the parameters after each of scipy's iterations.
        use_t : bool, optional
            Use the t distribution, and not the normal, for tests and intervals. That is the
            default with clusters, on as many degrees of freedom as clusters less strata.
        disp : bool
            Print how the optimiser ended.
        gtol : float, optional
            statsmodels' name for `tol`.
        full_output, skip_hessian : bool
            Accepted as in statsmodels: `mle_retvals` is always filled, and the Hessian always waits
            until it is needed.
        **unknown
            Refused, with the name to use in place of another package's.

        Returns
        -------
        MixtureResults

        Raises
        ------
        DegenerateFitError
            If every start collapses. The message says onto what.
        """
        for name in unknown:
            raise unknown_keyword(name, "help(model.fit) lists the arguments of fit.")
        errors = ErrorSettings.read(self.observations, cov_type, cov_kwds, use_t)
        parameters = self.problem.likelihood.parameters
        bar = Progress(progress, "Searching")
        options = SearchOptions(
            *(starts, allow_spurious, method, maxiter, tol if gtol is None else gtol),
            assign=assign,
            em=method is None and maxiter is None,
            callback=None if callback is None else lambda at: callback(parameters.to_public(at)),
            tick=bar.tick,
        )
        random_generator(rng)  # checked here, since a climb from given values never uses it
        self.require_fittable(prior, n_jobs)
        if not prior:
            self.require_enough_rows()
        problem = self.problem.with_settings(prior, thread_count(n_jobs))
        given = [x is not None for x in (start_params, like, start_classes)]
        if sum(given) + (starts not in (None, 1)) > 1:
            raise InputError("Give only one of start_params, like, start_classes and starts.")
        if start_params is not None:
            options = replace(options, start=parameters.to_working(self._public(start_params)))
        elif like is not None:
            (other,) = fits_of(like)
            options = replace(options, partition=partition_like(problem, other))
            if not other.likelihood.labelled:  # names that were given to its classes carry over
                problem = replace(problem, names=problem.names or other.problem.names)
        elif start_classes is not None:
            options = replace(options, partition=given_partition(problem, start_classes))
        try:
            with bar:
                fit = search(problem, options, rng)
        except DegenerateFitError as error:
            raise self.explained(error) from None
        if self.K > 1 and not prior and start_params is None:
            structure = self.specification.options.get("model", "VVV")
            faults.refuse_false_responses(self.problem, totals=read_structure(structure).diagonal)
        fit = with_prior_checked(fit)
        found, results = objections(fit), results_of(self, replace(fit, errors=errors))
        if disp:
            print(f"{results.mle_retvals}, log-likelihood {results.llf:.6f}")
        for note, category, _ in found:
            if maxiter != 0 or category is not ConvergenceWarning:
                warn(note, category)
        return results

    @classmethod
    def select(
        cls,
        formula: Formulas,
        data: Data | None = None,
        K: Sizes = range(1, 10),
        model: Structures = None,
        **keywords: object,
    ) -> Selection[MixtureResults]:
        """Fit a grid of models of this kind, and rank them by an information criterion.

        Parameters
        ----------
        formula, data, K, model, **keywords
            As for `frmpy.formula.api.select`.

        Returns
        -------
        Selection
        """
        return fit_grid(lambda _: cls, formula, data, K, model, keywords)

    def require_fittable(self, prior: float, n_jobs: int | None) -> None:
        """Refuse arguments, or responses, that no number of classes could be fitted with."""
        thread_count(n_jobs)
        if not (isinstance(prior, Real) and 0 <= prior < np.inf):
            raise InputError(
                f"prior must be a number of imaginary units, such as 1, not {prior!r}."
            )
        names = np.array(self.observations.recipe.responses)[self.problem.sample.moments.constant]
        if constant := ", ".join(map(repr, names.tolist())):
            raise InputError(f"The response {constant} is constant; remove it.")
        with_zi = self.specification.options.get("inflated", ())
        check_censoring(self.problem.likelihood.components, self.observations, with_zi)

    def explained(self, error: DegenerateFitError) -> ValueError:
        """Return the error for a collapse of every start, naming a cause in the data if any."""
        try:
            faults.refuse_collinear_responses(self.problem)
            # A prior is spread like the data, so it cannot make up for fewer rows than columns.
            self.require_enough_rows()
        except InputError as cause:
            return cause
        hint = faults.outlier_hint(self.problem, self.specification)
        return DegenerateFitError(f"{error} {hint}") if hint else error

    # The likelihood

    def to_working(self, params: Params) -> Array:
        """Return the working parameters (P,) of public ones, with none held or tied."""
        return self._whole.likelihood.parameters.to_working(self._public(params))

    def _public(self, params: Params) -> Array:
        """Check public parameters, matching them by name if they have names."""
        names = self.param_names
        if isinstance(params, pd.Series) and not pd.api.types.is_integer_dtype(params.index):
            params = params.to_dict()
        if isinstance(params, Mapping):
            if odd := set(names) ^ set(params):
                raise InputError(f"params and the model's param_names differ in {sorted(odd)[:8]}.")
            params = [params[name] for name in names]
        values = as_numbers("params", params)
        if values.shape != (len(names),):
            raise InputError(f"params must have {len(names)} entries, not shape {values.shape}.")
        if not np.isfinite(values).all():
            raise InputError(f"params is not finite at {names[np.isfinite(values).argmin()]}.")
        return values

    def loglike(self, params: Params) -> float:
        """Return the log-likelihood at parameters (P,)."""
        return self._whole.loglike(self.to_working(params))

    def loglikeobs(self, params: Params) -> Array:
        """Return each unit's log-likelihood times its weight (U,), at parameters (P,)."""
        score = self._whole.likelihood.scorer(self._at(params).state)
        return self.observations.evaluate(
            lambda rows: rows.to_units(score(rows)[1] * rows.weights), 0
        )

    def score(self, params: Params) -> Array:
        """Return the exact gradient (P,) of `loglike`."""
        working = self._whole.score(self.to_working(params))
        return self._whole.likelihood.parameters.public_derivatives(working)

    def score_obs(self, params: Params) -> Array:
        """Return the exact gradient (U, P) of `loglikeobs`."""
        likelihood = self._whole.likelihood
        derivatives = Derivatives(likelihood, self.to_working(params))

        def scores(rows: Rows) -> Array:
            working = derivatives.unit_scores(likelihood.prepare(rows)) * rows.units.weights
            return likelihood.parameters.public_derivatives(working).T

        return self.observations.evaluate(scores, self.nparams)

    def hessian(self, params: Params) -> Array:
        """Return the exact Hessian (P, P) of `loglike`."""
        return -self.information(params)

    def information(self, params: Params) -> Array:
        """Return the observed information (P, P), which is minus `hessian`."""
        to_public = self._whole.likelihood.parameters.public_derivatives
        return to_public(to_public(self._whole.information(self.to_working(params))).T)

    def _at(self, params: Params) -> Fit:
        return Fit(self._whole, self.to_working(params))

    def predict(
        self, params: Params, exog: Data | None = None, which: str = "mean", **extras: RowValues
    ) -> Labelled:
        """Predict from given parameters (P,), as `MixtureResults.predict` does from estimates."""
        return predictions.predict(self._at(params), exog, which, **extras)  # type: ignore[arg-type]

    def simulate(
        self,
        params: Params,
        nsim: int = 1,
        newdata: Data | None = None,
        rng: Seed = None,
        classes: bool = False,
        **extras: RowValues,
    ) -> pd.DataFrame:
        """Draw from given parameters (P,), as `MixtureResults.simulate` does from estimates."""
        return predictions.simulate(self._at(params), nsim, newdata, rng, classes, **extras)

    # The rest of statsmodels' and Python's protocols

    def initialize(self) -> None:
        """Do nothing: the model is complete once it is built."""

    def hessian_factor(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuse: a mixture's Hessian is not a weighted cross-product of one design."""
        raise NotImplementedError("A mixture has no single linear predictor; use hessian().")

    def expandparams(self, params: Params) -> NoReturn:
        """Refuse: `fixed` and `equal` restrict the parameters."""
        raise NotImplementedError("Hold parameters with the model's fixed=, or tie them by equal=.")

    reduceparams = expandparams

    def __repr__(self) -> str:
        return f"<{self.problem.label}: {self.df_model} parameters, {self.nobs} observations>"

    def __copy__(self: Self) -> Self:
        # The saved state would lose the formulas' local functions and the frame's other columns.
        return self.from_parts(self.observations, self.specification, self.problem.sample)

    def __deepcopy__(self: Self, memo: object) -> Self:
        return self.__copy__()  # what the copies share never changes

    def __getstate__(self) -> storage.State:
        return storage.model_state(self)

    def __setstate__(self, state: storage.State) -> None:
        # As with any pickle, functions from the main script are found there by name.
        MixtureModel.__init__(self, *storage.read_model(state, vars(sys.modules["__main__"])))


def _require_distinct_names(labels: Sequence[Hashable], K: int) -> None:
    """Refuse more labels than classes, or one that an unlabelled class would be called."""
    if len(labels) > K:
        raise InputError(
            f"labels has {len(labels)} different values ({list_names(labels)}), but K={K}."
        )
    if taken := {f"class{k + 1}" for k in range(len(labels), K)} & set(labels):
        raise InputError(
            f"The label {min(taken)!r} is also the name of a class that has no label, since "
            "those come last. Give the labels other names."
        )


class _Names(list[str]):
    """The responses, which read as a formula's left side where statsmodels prints them."""

    def __str__(self) -> str:
        return " + ".join(self)
