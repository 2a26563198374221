"""What the three models share: the likelihood that they build, and its public face."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel

from frmpy.components import Component, Gate
from frmpy.data import Chunks, Moments, Source, moments_of
from frmpy.data.arguments import as_numbers
from frmpy.exceptions import InputError, require_size
from frmpy.likelihood import Chunk, Derivatives, MixtureLikelihood
from frmpy.linalg import Array
from frmpy.models import faults, fitting, selecting, state
from frmpy.models.reading import COMMON_KEYWORDS
from frmpy.models.specification import MAX_PARAMETERS, Specification, Terms, keywords_for
from frmpy.observations import Observations
from frmpy.results import MixtureResults
from frmpy.results.simulation import simulate

Model = TypeVar("Model", bound="MixtureModel")


class MixtureModel(GenericLikelihoodModel):
    """The base of `MixtureMVN`, `Mixture` and `LCA`.

    Attributes
    ----------
    K : int
    nobs : int or float
        The independent units: rows, or groups, counting frequency weights.
    param_names : list of str
    """

    # Whether the main formula is for the mixing logits, and not the means.
    _main_is_gate: ClassVar[bool] = False
    # The values of `model` that `select` ranges over.
    _structures: ClassVar[Sequence[str]] = ()

    # What a subclass supplies

    def _components(self, terms: Terms) -> list[Component]:
        """Return the components for the responses."""
        raise NotImplementedError

    def _family_label(self) -> str:
        """Return the summary's Family line."""
        raise NotImplementedError

    def _known_problem(self) -> str:
        """Return why the model cannot be identified, if counting parameters shows that."""
        return ""

    def _require_enough_rows(self) -> None:
        """Refuse data too few for the model."""
        K, needed = self.K, self._likelihood.rows_needed
        if self._observations.n_rows < needed or self.nobs < K:
            raise InputError(
                f"Too few rows: this model with K={K} needs at least {needed:g} in {K} independent "
                f"units, and the data have {self._observations.n_rows:g} in {self.nobs:g}."
            )

    def _explain_collapse(self) -> None:
        """Raise an InputError if the data themselves are why every start collapsed."""

    # Construction

    @classmethod
    def _of(
        cls: type[Model],
        observations: Observations,
        specification: Specification,
        moments: Moments | None = None,
    ) -> Model:
        model = cls.__new__(cls)
        model._set_up(observations, specification, moments)
        return model

    def _set_up(
        self,
        observations: Observations,
        specification: Specification,
        moments: Moments | None = None,
    ) -> None:
        self._observations, self._specification = observations, specification
        self.K, self.formula = specification.K, specification.formula
        self._moments = moments or moments_of(observations.source().chunks())
        terms = Terms(specification, observations.recipe.designs)
        components = self._components(terms)
        logits = [terms.predictor("theta", k, main=self._main_is_gate) for k in range(1, self.K)]
        terms.require_all_used(self._arguments)
        self._gate_designs = {logit.design for logit in logits}
        self._predictors = terms.predictors
        self._likelihood = MixtureLikelihood(Gate(logits, self._moments), components)
        self.param_names = self._likelihood.parameters.names
        require_size("parameters", len(self.param_names), MAX_PARAMETERS)
        if moments is None:
            self._require_valid(observations)
            faults.refuse_extreme_covariates(self)
        self._set_up_statsmodels()

    def _set_up_statsmodels(self) -> None:
        """Set the attributes that statsmodels expects of a model."""
        observations = self._observations
        responses, held = observations.recipe.responses, observations.has_rows
        # The base class gets only the responses: it would count parameters from `exog`.
        super().__init__(observations.table.responses if held else np.empty((0, len(responses))))
        self.exog = observations.table.designs[self._specification.main] if held else None
        self.data.ynames = responses[0] if len(responses) == 1 else _Names(responses)
        self.data.xnames = list(self.param_names)
        self.nobs = int(n) if (n := observations.nobs).is_integer() else n
        self.nparams = self.df_model = len(self.param_names)
        self.k_constant, self.df_resid = 0, self.nobs - self.nparams

    def _require_valid(self, observations: Observations, responses: bool = True) -> None:
        """Refuse a gating covariate that varies in a group, or a response that cannot occur."""
        for key in self._gate_designs:
            observations.require_unit_level(key)
        if responses and "families" in self._specification.options:
            parts, chunks = self._likelihood.components, observations.source().chunks()
            if found := chunks.total(lambda rows: [m for p in parts if (m := p.objection(rows))]):
                raise InputError(found[0])

    @classmethod
    def _arguments(cls) -> list[str]:
        own = list(inspect.signature(cls.from_formula).parameters)[:-1]
        return [*own, *COMMON_KEYWORDS]

    def _variant(self: Model, K: int, **options: Any) -> Model:
        """Return the model of the same data with another K, and other options."""
        options = {**self._specification.options, **options}
        keywords = keywords_for(K, self._specification.keywords)
        specification = replace(self._specification, K=K, options=options, keywords=keywords)
        other = self._of(self._observations, specification, self._moments)
        if "_source" in vars(self):
            other._source = self._source
        return other

    def _without_rows(self: Model) -> Model:
        """Return the same model, holding no rows."""
        return self._of(self._observations.without_rows(), self._specification, self._moments)

    @cached_property
    def _source(self) -> Source:
        return self._observations.source(collapse=self._main_is_gate)

    @cached_property
    def _data(self) -> Chunks[Chunk]:
        return self._likelihood.prepare_all(self._source)

    def _working(self, params: ArrayLike) -> Array:
        """Check public parameters, matching them by name if they have names, and convert them."""
        names = self.param_names
        if isinstance(params, Mapping) or (
            isinstance(params, pd.Series) and not pd.api.types.is_integer_dtype(params.index)
        ):
            labelled: Any = params
            if odd := set(names) ^ set(labelled.keys()):
                raise InputError(f"params and the model's param_names differ in {sorted(odd)[:8]}.")
            params = [labelled[name] for name in names]
        values = as_numbers("params", params)
        if values.shape != (len(names),):
            raise InputError(f"params must have {len(names)} entries, not shape {values.shape}.")
        if not np.isfinite(values).all():
            raise InputError(f"params is not finite at {names[np.isfinite(values).argmin()]}.")
        return self._likelihood.parameters.to_working(values)

    # The likelihood

    @np.errstate(all="ignore")
    def loglike(self, params: ArrayLike) -> float:
        """Return the log-likelihood at parameters (P,)."""
        state = self._likelihood.to_state(self._working(params))
        return self._likelihood.log_likelihood(state, self._data)

    def loglikeobs(self, params: ArrayLike) -> Array:
        """Return each unit's log-likelihood times its weight (U,), at parameters (P,)."""
        score = self._likelihood.scorer(self._likelihood.to_state(self._working(params)))
        return self._observations.evaluate(lambda rows: score(rows)[1] * rows.weights, 0)

    @np.errstate(all="ignore")
    def score(self, params: ArrayLike) -> Array:
        """Return the exact gradient (P,) of `loglike`."""
        likelihood, working = self._likelihood, self._working(params)
        expectation = likelihood.expect_at(working, self._data)
        return likelihood.parameters.public_derivatives(likelihood.gradient(working, expectation))

    def score_obs(self, params: ArrayLike) -> Array:
        """Return the exact gradient (U, P) of `loglikeobs`."""
        likelihood = self._likelihood
        derivatives = Derivatives(likelihood, self._working(params))

        def scores(rows: Any) -> Array:
            working = derivatives.unit_scores(likelihood.prepare(rows)) * rows.weights
            return likelihood.parameters.public_derivatives(working).T

        return self._observations.evaluate(scores, self.nparams)

    @np.errstate(all="ignore")
    def hessian(self, params: ArrayLike) -> Array:
        """Return the exact Hessian (P, P) of `loglike`."""
        to_public = self._likelihood.parameters.public_derivatives
        working = Derivatives(self._likelihood, self._working(params)).hessian(self._data)
        return to_public(to_public(working).T)

    def information(self, params: ArrayLike) -> Array:
        """Return the observed information (P, P), which is minus `hessian`."""
        return -self.hessian(params)

    def initialize(self) -> None:
        """Do nothing: the model is complete once it is built."""

    def hessian_factor(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse: a mixture's Hessian is not a weighted cross-product of one design."""
        raise NotImplementedError("A mixture has no single linear predictor; use hessian().")

    def expandparams(self, params: ArrayLike) -> Any:
        """Refuse: parameters are tied with `equal`, or left out of a formula."""
        raise NotImplementedError("Fixed parameters are not supported; use equal= or a formula.")

    reduceparams = expandparams

    # Using the model

    fit = fitting.fit
    select = classmethod(selecting.select)

    def predict(
        self, params: ArrayLike, exog: Any = None, which: str = "mean", **extras: Any
    ) -> Any:
        """Predict from given parameters (P,), as `MixtureResults.predict` does from estimates."""
        return MixtureResults(self, self._working(params)).predict(exog, which, **extras)

    def simulate(
        self,
        params: ArrayLike,
        nsim: int = 1,
        newdata: Any = None,
        rng: Any = None,
        classes: bool = False,
        **extras: Any,
    ) -> pd.DataFrame:
        """Draw from given parameters (P,), as `MixtureResults.simulate` does from estimates."""
        return simulate(self, self._working(params), nsim, newdata, rng, classes, extras)

    def __repr__(self) -> str:
        return f"<{self._family_label()}: {self.nparams} parameters, {self.nobs} observations>"

    def __copy__(self: Model) -> Model:
        # The saved state would lose the formulas' local functions and the frame's other columns.
        return self._of(self._observations, self._specification, self._moments)

    def __deepcopy__(self: Model, memo: Any) -> Model:
        return self.__copy__()  # what the copies share never changes

    __getstate__ = state.model_state

    def __setstate__(self, saved: Mapping[str, Any]) -> None:
        # As with any pickle, functions from the main script are found there by name.
        self._set_up(*state.model_parts(saved, vars(sys.modules["__main__"])))


class _Names(list[str]):
    """The responses, which read as a formula's left side where statsmodels prints them."""

    def __str__(self) -> str:
        return " + ".join(self)
