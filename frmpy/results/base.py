"""What statsmodels expects of any results, given by a `Fit`: estimates, errors and Wald tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from inspect import Signature, signature
from operator import attrgetter, methodcaller
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults

from frmpy.core import ErrorSettings, Fit
from frmpy.exceptions import IdentificationWarning, warn
from frmpy.inference import (
    hypotheses,
    quantities,
)
from frmpy.inference.hypotheses import Hypothesis
from frmpy.inference.identification import errors_warning
from frmpy.inference.small_classes import parameter_support
from frmpy.inference.wald import Wald
from frmpy.linalg import Array
from frmpy.specification import Model

P = ParamSpec("P")
T = TypeVar("T")
Subject = TypeVar("Subject")


class LikelihoodResults(GenericLikelihoodModelResults):
    """A model and its fit. It replaces each inherited member that would be wrong for a mixture."""

    # The base constructors count parameters from one design and invert the Hessian at once.
    def __init__(self, model: Model, fit: Fit) -> None:
        self.model, self.fit = model, fit
        self.K, self.df_model = fit.likelihood.regular_classes, fit.likelihood.df
        self.nobs, self.endog, self.exog = model.nobs, model.endog, model.exog
        self.df_resid, self.k_constant, self.scale = self.nobs - self.df_model, 0, 1.0
        self._cache: dict[str, object] = {}

    # The maximum

    @property
    def params(self) -> pd.Series:
        """Every free parameter."""
        return quantities.labelled_params(self.fit, self.fit.working)

    @property
    def llf(self) -> float:
        """The log-likelihood, without any prior."""
        return self.fit.record.llf

    @property
    def converged(self) -> bool:
        """Whether the scaled gradient is within the tolerance."""
        return self.fit.record.converged

    @property
    def mle_retvals(self) -> dict[str, float]:
        """How scipy's optimiser ended."""
        keys = "converged", "iterations", "gradient"
        return {key: getattr(self.fit.record, key) for key in keys}

    @property
    def mle_settings(self) -> dict[str, str | float]:
        """The scipy method that finished the fit, and the prior."""
        return {"optimizer": self.fit.record.method, "prior": self.fit.problem.prior}

    @property
    def aic(self) -> float:
        """-2 llf + 2 p, for p free parameters."""
        return self.fit.criterion("aic")

    @property
    def bic(self) -> float:
        """-2 llf + p ln n, for n independent units. Smaller is better."""
        return self.fit.criterion("bic")

    # Standard errors

    @property
    def cov_type(self) -> str:
        return self.fit.errors.cov_type

    @property
    def cov_kwds(self) -> dict[str, str]:
        return {"description": self.fit.errors.description}

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use the t distribution, and not the normal."""
        return self.fit.errors.use_t

    @use_t.setter
    def use_t(self, value: bool) -> None:
        self.fit = self._using_t(value)

    @property
    def df_resid_inference(self) -> float:
        """The degrees of freedom of t tests: the clusters less the strata, or else `df_resid`."""
        return self.fit.errors.design_df or self.df_resid

    def _using_t(self, use_t: bool | None) -> Fit:
        errors = replace(self.fit.errors, use_t=bool(self.use_t if use_t is None else use_t))
        return replace(self.fit, errors=errors)

    @cached_property
    def _missing_errors(self) -> str:
        warn(note := errors_warning(self.fit), IdentificationWarning)
        return note

    def _with_errors(self, use_t: bool | None = None) -> Fit:
        """Return the fit for an answer that has errors, and warn once if the user must act."""
        _ = self._missing_errors
        return self.fit if use_t is None else self._using_t(use_t)

    @cached_property
    def _public_covariance(self) -> Array:
        return quantities.public_covariance(self._with_errors())

    @property
    def _estimates(self) -> Wald:
        """For errors and intervals, which need no classification of the rows. See `_tests`."""
        return Wald(self.params, self._public_covariance, self.fit.degrees_of_freedom)

    @property
    def _tests(self) -> Wald:
        """The `_estimates` for p-values, which are withheld where a class is too small."""
        degrees, support = self.fit.degrees_of_freedom, parameter_support(self.fit)
        return Wald(self.params, self._public_covariance, degrees, support)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        return self._estimates.cov_params()

    def cov_params(
        self,
        r_matrix: ArrayLike | None = None,
        column: ArrayLike | None = None,
        scale: float | None = None,
        cov_p: ArrayLike | None = None,
        other: ArrayLike | None = None,
    ) -> pd.DataFrame | Array:
        """Return the covariance of the estimates, or a part of it as in statsmodels."""
        if column is not None or cov_p is not None or other is not None:
            matrix = self._public_covariance * (scale or 1.0) if cov_p is None else cov_p
            return super().cov_params(r_matrix, column, None, np.asarray(matrix), other)
        if r_matrix is None:
            return self.normalized_cov_params * (scale or 1.0)
        contrasts = np.atleast_2d(r_matrix)
        return hypotheses.contrast_covariance(self._with_errors(), contrasts) * (scale or 1.0)

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN for a parameter on a boundary or not identified."""
        return self._estimates.bse

    @property
    def tvalues(self) -> pd.Series:
        return self._estimates.tvalues

    @property
    def pvalues(self) -> pd.Series:
        return self._tests.pvalues

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals, with the limits in the columns 0 and 1."""
        return self._estimates.conf_int(alpha)

    # statsmodels' own versions of these two would be wrong under weights.

    @property
    def covjac(self) -> Array:
        return self._covariance_by("opg")

    @property
    def covjhj(self) -> Array:
        return self._covariance_by("HC0")

    def _covariance_by(self, cov_type: str) -> Array:
        errors = ErrorSettings.read(self.fit.observations, cov_type)
        sums = replace(self.fit.sums, covariance=None)
        return quantities.public_covariance(replace(self.fit, errors=errors, sums=sums))

    # Tests

    def t_test(
        self, r_matrix: Hypothesis, cov_p: ArrayLike | None = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses such as ``"mu1d1_x = mu2d1_x"`` one by one, as in statsmodels."""
        return hypotheses.t_test(self._with_errors(use_t), r_matrix, cov_p)

    def wald_test(
        self,
        r_matrix: Hypothesis,
        cov_p: ArrayLike | None = None,
        invcov: ArrayLike | None = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly, as in statsmodels."""
        fit = self._with_errors(use_f)
        return hypotheses.wald_test(fit, r_matrix, cov_p, invcov, df_constraints, scalar)

    # What statsmodels' base offers, and a mixture cannot

    def initialize(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuse: results cannot be pointed at other parameters."""
        raise NotImplementedError("Use model.fit(start_params=params, maxiter=0) instead.")

    @classmethod
    def load(cls, fname: object) -> NoReturn:
        """Refuse, since statsmodels' loader reads only pickles."""
        raise NotImplementedError("Use frmpy.load(path) to open a saved fit.")

    def get_nlfun(self, fun: object) -> NoReturn:
        """Refuse: see `delta_method`."""
        raise NotImplementedError("Use delta_method(function) for a function of the parameters.")

    def t_test_pairwise(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuse: statsmodels' version knows of only one linear predictor."""
        raise NotImplementedError(
            "A factor has coefficients in several predictors here. Name the pairs in t_test, as "
            'in t_test("mu1_g[T.b] = mu1_g[T.c]"), or see wald_test_terms() and test_equal().'
        )


def method(
    function: Callable[Concatenate[Subject, P], T],
    subject_of: Callable[[Any], Subject] = attrgetter("fit"),
) -> Callable[Concatenate[Any, P], T]:
    """Offer a function as a method of the same name, with its arguments and its docs.

    Its first argument is then taken from the object: by default, the object's `Fit`.
    """

    @wraps(function)
    def bound(self: object, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(subject_of(self), *args, **kwargs)

    # help() would show `fit` in place of `self`, and spell out every alias in the annotations.
    first, *rest = (p.replace(annotation=p.empty) for p in signature(function).parameters.values())
    vars(bound)["__signature__"] = Signature([first.replace(name="self"), *rest])
    return bound


def method_with_errors(
    function: Callable[Concatenate[Fit, P], T],
) -> Callable[Concatenate[Any, P], T]:
    """Do as `method` does, for an answer that has standard errors."""
    return method(function, methodcaller("_with_errors"))
