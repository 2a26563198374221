"""Wald tests and intervals, for any estimates that have a covariance matrix."""

import numpy as np
import pandas as pd
from scipy import special

from frmpy.exceptions import InputError
from frmpy.linalg import Array

Bounds = tuple[float, float]
LINE, POSITIVE, UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)


def critical_value(alpha: float, df_resid: float | None = None) -> float:
    """Return the normal or t quantile for a two-sided interval of level 1 - alpha."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    level = 1 - alpha / 2
    return float(special.ndtri(level) if df_resid is None else special.stdtrit(df_resid, level))


@np.errstate(all="ignore")
def interval(values: Array, errors: Array, bounds: Bounds, critical: float) -> Array:
    """Return limits (2, m), symmetric on the scale that stretches `bounds` over the line."""
    low, high = bounds
    margins = critical * np.array([-errors, errors])
    if np.isfinite(high):
        share = (values - low) / (high - low)
        stretch = (high - low) * share * (1 - share)
        return low + (high - low) * special.expit(special.logit(share) + margins / stretch)
    return values * np.exp(margins / values) if np.isfinite(low) else values + margins


class Wald:
    """Named estimates (m,) that are approximately normal, with their covariance (m, m).

    Attributes
    ----------
    df_resid : float or None
        The degrees of freedom of t and F tests; None where tests are normal and chi-square.
    """

    def __init__(self, estimates: pd.Series, covariance: Array, df_resid: float | None) -> None:
        self._estimates, self._matrix, self.df_resid = estimates, covariance, df_resid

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
        """The estimates over their errors."""
        return self._estimates / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, for a true value of zero."""
        tail, df = -self.tvalues.abs(), self.df_resid
        return 2 * (special.ndtr(tail) if df is None else special.stdtr(df, tail))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals, with the limits in the columns 0 and 1."""
        margin = critical_value(alpha, self.df_resid) * self.bse
        return pd.DataFrame({0: self._estimates - margin, 1: self._estimates + margin})

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the columns estimate, error, lower, upper, z and p."""
        columns = [self._estimates, self.bse, self.conf_int(alpha), self.tvalues, self.pvalues]
        names = ["estimate", "error", "lower", "upper", "z", "p"]
        return pd.DataFrame(np.column_stack(columns), self._estimates.index, names)

    def joint_test(self) -> tuple[float, int, float]:
        """Test that all are zero: the chi-square statistic, its degrees of freedom and p."""
        errors = self.bse.to_numpy()
        if not (len(errors) and (errors > 0).all()):
            return np.nan, len(errors), np.nan
        # On the correlation scale, the rank does not depend on the parameters' units.
        values, vectors = np.linalg.eigh(self._matrix / np.outer(errors, errors))
        kept = values > 1e-13 * len(values)
        along = self.tvalues.to_numpy() @ vectors[:, kept]
        statistic, df = float((along**2 / values[kept]).sum()), int(kept.sum())
        if self.df_resid is None:
            return statistic, df, float(special.chdtrc(df, statistic))
        return statistic, df, float(special.fdtrc(df, self.df_resid, statistic / df))


def joint_tests(hypotheses: dict[str, Wald]) -> pd.DataFrame:
    """Return a row for each named set of effects: ``statistic``, ``df`` and ``pvalue``."""
    rows = [effects.joint_test() for effects in hypotheses.values()]
    return pd.DataFrame(rows, list(hypotheses), ["statistic", "df", "pvalue"])


@np.errstate(over="ignore", invalid="ignore")
def ratios(logs: Wald, alpha: float) -> pd.DataFrame:
    """Return `Wald.table` for the exponentials of log-ratios, with tests of a ratio of 1."""
    table = logs.table(alpha)
    table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
    return table.assign(error=table["error"] * table["estimate"])
