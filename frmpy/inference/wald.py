"""Wald tests and intervals, for any estimates that have a covariance matrix.

A covariance from clusters has only d degrees of freedom. The statistic W of q constraints is then
Hotelling's T-squared, so it is referred as (d - q + 1) W / (d q) to F(q, d - q + 1): the adjusted
Wald test of survey analysis. With more constraints than d there is no test.
"""

from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from frmpy.core.survey import DegreesOfFreedom
from frmpy.exceptions import InputError
from frmpy.inference.small_classes import guarded
from frmpy.linalg import Array

Bounds = tuple[float, float]
LINE, POSITIVE, UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)


def critical_value(alpha: float, df_resid: float | None = None) -> float:
    """Return the normal or t quantile for a two-sided interval of level 1 - alpha."""
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise InputError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    level = 1 - alpha / 2
    return float(special.ndtri(level) if df_resid is None else special.stdtrit(df_resid, level))


@np.errstate(all="ignore")
def interval(values: Array, errors: Array, bounds: Bounds, critical: float) -> Array:
    """Return limits (2, m), symmetric on the scale that stretches `bounds` over the line."""
    low, high = bounds
    margins = critical * np.array([-errors, errors])
    if np.isfinite(low) and np.isfinite(high):
        share = (values - low) / (high - low)
        stretch = (high - low) * share * (1 - share)
        return low + (high - low) * special.expit(special.logit(share) + margins / stretch)
    if np.isfinite(end := low if np.isfinite(low) else high):
        return end + (values - end) * np.exp(margins / (values - end))
    return values + margins


class JointTest(NamedTuple):
    """Wald's `statistic` on the chi-square scale and, where the reference is F, on that scale."""

    statistic: float
    df: int
    pvalue: float
    F: float = np.nan
    df_denom: float = np.nan

    @classmethod
    def of(cls, statistic: float, df: int, degrees: DegreesOfFreedom) -> "JointTest":
        """Refer a statistic of `df` independent constraints to its distribution."""
        resid, design = degrees
        if not 0 < df <= (design or df):
            return cls(np.nan, df, np.nan)
        if resid is None:
            return cls(statistic, df, float(special.chdtrc(df, statistic)))
        denominator = resid - df + 1 if design else resid
        F = statistic / df * denominator / resid
        return cls(statistic, df, float(special.fdtrc(df, denominator, F)), F, denominator)


class Wald:
    """Named estimates (m,) that are approximately normal, with their covariance (m, m).

    Attributes
    ----------
    df_resid : float or None
        The degrees of freedom of t and F tests; None where tests are normal and chi-square.
    support : (m,) ndarray
        The members of a class behind each estimate. With too few, its tests have no p-value.
    """

    def __init__(
        self,
        estimates: pd.Series,
        covariance: Array,
        degrees: DegreesOfFreedom,
        support: Array | float = np.inf,
    ) -> None:
        self._estimates, self._matrix, self._degrees = estimates, covariance, degrees
        self.df_resid, self.support = degrees.resid, np.full(len(estimates), support)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._estimates.copy()

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of `params`."""
        return pd.DataFrame(self._matrix, self._estimates.index, self._estimates.index, copy=True)

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN for an estimate on a boundary or not identified."""
        return pd.Series(np.sqrt(np.abs(self._matrix.diagonal())), self._estimates.index)

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their errors; NaN for one that is fixed."""
        return self._estimates / self.bse.replace(0.0, np.nan)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, for a true value of zero; NaN where a class is too small for the test."""
        tail, df = -self.tvalues.abs().to_numpy(), self.df_resid
        pvalues = 2 * (special.ndtr(tail) if df is None else special.stdtr(df, tail))
        return pd.Series(guarded(pvalues, self.support), self._estimates.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals, with the limits in the columns 0 and 1."""
        margin = critical_value(alpha, self.df_resid) * self.bse
        return pd.DataFrame({0: self._estimates - margin, 1: self._estimates + margin})

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the columns estimate, error, lower, upper, z and p."""
        columns = [self._estimates, self.bse, self.conf_int(alpha), self.tvalues, self.pvalues]
        names = ["estimate", "error", "lower", "upper", "z", "p"]
        return pd.DataFrame(np.column_stack(columns), self._estimates.index, names)

    def joint_test(self) -> JointTest:
        """Test that all are zero."""
        errors = self.bse.to_numpy()
        if not (len(errors) and (errors > 0).all()):
            return JointTest(np.nan, len(errors), np.nan)
        # On the correlation scale, the rank does not depend on the parameters' units.
        values, vectors = np.linalg.eigh(self._matrix / np.outer(errors, errors))
        kept = values > 1e-13 * len(values)
        along = self.tvalues.to_numpy() @ vectors[:, kept]
        # A rank that reaches the design's limit shows too few clusters, not repeated constraints.
        df = len(errors) if kept.sum() >= (self._degrees.design or np.inf) else int(kept.sum())
        test = JointTest.of(float((along**2 / values[kept]).sum()), df, self._degrees)
        return test._replace(pvalue=float(guarded(test.pvalue, self.support.min())))


def joint_tests(hypotheses: dict[str, Wald]) -> pd.DataFrame:
    """Return a `JointTest` for each named set of effects, with its F only where that is used."""
    rows = [effects.joint_test() for effects in hypotheses.values()]
    table = pd.DataFrame(rows, list(hypotheses), JointTest._fields)
    uses_f = any(effects.df_resid is not None for effects in hypotheses.values())
    return table if uses_f else table.drop(columns=["F", "df_denom"])


@np.errstate(over="ignore", invalid="ignore")
def ratios(logs: Wald, alpha: float) -> pd.DataFrame:
    """Return `Wald.table` for the exponentials of log-ratios, with tests of a ratio of 1."""
    table = logs.table(alpha)
    table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
    return table.assign(error=table["error"] * table["estimate"])
