"""The estimates, their errors and the fit statistics, under statsmodels' names."""

import sys
import traceback
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModelResults

from frmpy.components import Component
from frmpy.exceptions import IdentificationWarning, InputError
from frmpy.inference.covariance import Covariance, blanked
from frmpy.inference.quantities import critical_value, estimate_quantities
from frmpy.linalg import Array
from frmpy.report import as_estimates, list_names
from frmpy.results.errors import DESCRIPTIONS, ErrorSettings

if TYPE_CHECKING:
    from frmpy.models import MixtureModel

Part = TypeVar("Part", bound=Component)


class FitRecord(NamedTuple):
    """How a fit ended, in plain values. The defaults describe parameters that were not fitted.

    Attributes
    ----------
    gradient : float
        The largest entry of the scaled gradient.
    starts : mapping of str to list
        The columns of `MixtureResults.starts`.
    """

    llf: float = np.nan
    converged: bool = False
    gradient: float = np.nan
    iterations: int = 0
    method: str = "none"
    spurious: bool = False
    prior: float = 0.0
    allow_spurious: bool = False
    starts: Any = None
    requested_starts: int | None = None


class Estimates(GenericLikelihoodModelResults):
    """A model at its estimates. Nothing about the estimates can change afterwards."""

    # The base constructors count parameters from one design and invert the Hessian at once.
    def __init__(
        self,
        model: "MixtureModel",
        working: Array,
        record: FitRecord | None = None,
        errors: ErrorSettings | None = None,
    ) -> None:
        self.model, self._working = model, working
        self._record, self._errors = record or FitRecord(), errors or ErrorSettings()
        self._likelihood = model._likelihood.with_prior(self._record.prior / (model.K * model.nobs))
        self.nobs, self.df_model, self.df_resid = model.nobs, model.df_model, model.df_resid
        self.K, self.k_constant, self.scale, self._use_t = model.K, 0, 1.0, False
        self._cache: dict[str, Any] = {}

    def initialize(self, *args: Any, **kwargs: Any) -> None:
        """Refuse: results cannot be pointed at other parameters."""
        raise NotImplementedError("Use model.fit(start_params=params, maxiter=0) instead.")

    @cached_property
    def _state(self) -> Array:
        return self._likelihood.to_state(self._working)

    def _part(self, kind: type[Part], member: str, models: str) -> tuple[Part, Array]:
        """Return the component of this kind and its state, or say which `models` have one."""
        states = self._likelihood.split_state(self._state)
        for part, state in zip(self._likelihood.parts, states, strict=True):
            if isinstance(part, kind):
                return part, state
        raise NotForThisModelError(f"{member} is only for {models}.")

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self.model.param_names)

    # The fit

    @property
    def params(self) -> pd.Series:
        """Every free parameter."""
        return self._labelled(self._likelihood.parameters.to_public(self._working))

    @property
    def endog(self) -> Array:
        return self.model.endog

    @property
    def exog(self) -> Array | None:
        return self.model.exog

    @property
    def llf(self) -> float:
        """The log-likelihood, without any prior."""
        return self._record.llf

    @property
    def converged(self) -> bool:
        """Whether the scaled gradient is within the tolerance."""
        return self._record.converged

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """How scipy's optimiser ended."""
        record = self._record
        return {
            "converged": record.converged,
            "iterations": record.iterations,
            "gradient": record.gradient,
        }

    @property
    def mle_settings(self) -> dict[str, Any]:
        """The scipy method that finished the fit, and the prior."""
        return {"optimizer": self._record.method, "prior": self._record.prior}

    @property
    def starts(self) -> pd.DataFrame:
        """A row for each start: its last ``llf``, its ``status`` and its ``kind``.

        The status is "best", "local maximum", "stopped early", "spurious" or "degenerate".
        ``llf`` is NaN for a start that collapsed, or that ran only on a sample of large data.
        With a prior it includes the log-prior.
        """
        return pd.DataFrame(self._record.starts).rename_axis("start")

    @property
    def aic(self) -> float:
        """-2 llf + 2 p, for p free parameters."""
        return -2 * self.llf + 2 * self.df_model

    @property
    def bic(self) -> float:
        """-2 llf + p ln n, for n independent units. Smaller is better."""
        return -2 * self.llf + self.df_model * float(np.log(self.nobs))

    @property
    def sabic(self) -> float:
        """The sample-size adjusted BIC: -2 llf + p ln((n + 2) / 24)."""
        return -2 * self.llf + self.df_model * float(np.log((self.nobs + 2) / 24))

    @property
    def caic(self) -> float:
        """The consistent AIC: -2 llf + p (ln n + 1)."""
        return self.bic + self.df_model

    def _convergence_note(self) -> str:
        if self.converged:
            return ""
        return f"The fit has not converged: its scaled gradient is {self._record.gradient:.2g}."

    def _spurious_note(self) -> str:
        if not self._record.spurious:
            return ""
        return (
            "This maximum may be spurious: a class is one outlier, is a few rows very close "
            "together, or sits on one value of a rounded response. Compare fewer classes or equal "
            "variances; columns with few distinct values suit lca()."
        )

    # Errors

    @property
    def cov_type(self) -> str:
        return self._errors.cov_type

    @property
    def cov_kwds(self) -> dict[str, str]:
        return {"description": f"Standard errors are from {DESCRIPTIONS[self.cov_type]}."}

    @cached_property
    def _covariance(self) -> Covariance:
        covariance = self._errors.covariance(self.model, self._likelihood, self._working)
        if note := self._flat_note(covariance):
            warnings.warn(note, IdentificationWarning, stacklevel=_callers_level())
        return covariance

    def _undetermined(self, covariance: Covariance) -> Array:
        """Say which public parameters (P,) change along a flat direction."""
        if not covariance.flat.size:
            return np.zeros(self.df_model, dtype=bool)
        return covariance.undetermined(
            self._likelihood.parameters.public_steps(np.eye(self.df_model))
        )

    def _boundaries(self, covariance: Covariance) -> tuple[list[str], bool]:
        """Name the quantities on a boundary, and say whether they explain every flat direction."""
        names: list[str] = []
        for section in ("further", "spread", "items"):
            table = estimate_quantities(self._likelihood, self._working, covariance, section, 0.05)
            table = table[table["boundary"].astype(bool)]
            # An item's probability of 1 only repeats that its other levels have 0.
            names += list(table.index[(table["estimate"] < 0.5) | (section != "items")])
        return names, covariance.flat.shape[1] <= len(names) and not self.model._known_problem()

    def _flat_note(self, covariance: Covariance) -> str:
        names = [self.model.param_names[j] for j in np.flatnonzero(self._undetermined(covariance))]
        if not names:
            return ""
        on_boundary, explained = self._boundaries(covariance)
        cause = (
            f"Estimates lie on the boundary of their range: {list_names(on_boundary)}. So these "
            "parameters have no standard error"
            if explained
            else "The information matrix is singular. These parameters are not identified, or are "
            "infinite, and have no standard error"
        )
        rest = "are valid" if self.converged else "hold only at a maximum, which this is not"
        others = f" The other errors {rest}." if len(names) < self.df_model else ""
        return f"{cause}: {list_names(names)}.{others}"

    def _public_covariance(self, covariance: Covariance) -> Array:
        to_public = self._likelihood.parameters.public_steps
        return blanked(to_public(to_public(covariance.matrix).T), self._undetermined(covariance))

    @cached_property
    def _cov_params(self) -> Array:
        return self._public_covariance(self._covariance)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(
            self._cov_params, self.model.param_names, self.model.param_names, copy=True
        )

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of the estimates, or a part of it as in statsmodels."""
        if r_matrix is None and column is None and cov_p is None and other is None:
            return self.normalized_cov_params * (scale or 1.0)
        if r_matrix is not None and cov_p is None and other is None and column is None:
            return self._covariance.of(self._gradients(np.atleast_2d(r_matrix))) * (scale or 1.0)
        matrix = self._cov_params * (scale or 1.0) if cov_p is None else np.asarray(cov_p)
        return super().cov_params(r_matrix, column, None, matrix, other)

    def _gradients(self, by_public: Array) -> Array:
        """Turn gradients (m, P) by the public parameters into those by the working ones."""
        return self._likelihood.parameters.working_derivatives(by_public.T).T

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN for a parameter on a boundary or not identified."""
        return self._labelled(np.sqrt(self._cov_params.diagonal()))

    @property
    def tvalues(self) -> pd.Series:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        size = self.tvalues.abs()
        return self._labelled(
            2 * (stats.t.sf(size, self.df_resid) if self.use_t else stats.norm.sf(size))
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals, with the limits in the columns 0 and 1."""
        quantile = critical_value(alpha)
        margin = (stats.t.isf(alpha / 2, self.df_resid) if self.use_t else quantile) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def _coefficient_table(self, alpha: float) -> pd.DataFrame:
        limits = self.conf_int(alpha)
        columns = {
            "estimate": self.params,
            "error": self.bse,
            "lower": limits[0],
            "upper": limits[1],
        }
        table = pd.DataFrame(columns | {"z": self.tvalues, "p": self.pvalues})
        shown = {own.name for p in self.model._predictors if p.explicit for own in p.parameters}
        return table[table.index.isin(shown)]

    def _quantities(self, section: str, alpha: float) -> pd.DataFrame:
        return estimate_quantities(
            self._likelihood, self._working, self._covariance, section, alpha
        )

    def fixef(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficients of the means, and of other parameters that have a formula.

        Returns
        -------
        DataFrame
            On the link scale, with columns Estimate, Est.Error, Q2.5 and Q97.5.
        """
        return as_estimates(self._coefficient_table(alpha), alpha)

    def natural_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return class probabilities, sigmas, SDs and correlations, in the columns of `fixef`.

        The errors are by the delta method, and the intervals stay in range.
        """
        tables = [self._quantities(section, alpha) for section in ("further", "spread")]
        return as_estimates(pd.concat([t for t in tables if len(t)] or tables), alpha)

    # statsmodels' other covariances, which its own code would get wrong under weights

    @property
    def score_obsv(self) -> Array:
        return self.model.score_obs(self.params)

    @property
    def hessv(self) -> Array:
        return self.model.hessian(self.params)

    def _other_covariance(self, cov_type: str) -> Array:
        errors = ErrorSettings.check(self.model._observations, cov_type, None)
        return self._public_covariance(
            errors.covariance(self.model, self._likelihood, self._working)
        )

    @property
    def covjac(self) -> Array:
        return self._other_covariance("opg")

    @property
    def covjhj(self) -> Array:
        return self._other_covariance("HC0")

    def get_nlfun(self, fun: Any) -> Any:
        """Refuse: see `delta_method`."""
        raise NotImplementedError("Use delta_method(function) for a function of the parameters.")


class NotForThisModelError(InputError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` works on members that only some models have."""


def _callers_level() -> int:
    """Return the `stacklevel` of the user's code, which reaches lazy errors by many routes."""
    for level, (frame, _) in enumerate(traceback.walk_stack(sys._getframe(1)), 1):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("frmpy", "functools", "statsmodels"):
            return level
    return 1
