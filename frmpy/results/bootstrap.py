"""Errors and intervals from bootstrap replicates."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from frmpy.core import Fit
from frmpy.inference.quantities import ParameterFunction, labelled_params, labelled_values
from frmpy.inference.replicates import Replicates
from frmpy.inference.wald import critical_value
from frmpy.linalg import Array
from frmpy.report import Report, as_estimates, estimates_table


class Bootstrap:
    """What `MixtureResults.bootstrap` returns. Its intervals are percentile intervals.

    Attributes
    ----------
    params : DataFrame
        A row for each replicate that succeeded, and a column for each parameter.
    estimate : Series
        The parameters of the fit itself.
    failed : int
        The replicates left out.
    failures : Series
        The reason for each: "degenerate", "spurious", "not converged", or "collinear design",
        as when a rare level of a factor was not drawn.
    method : str
    """

    def __init__(self, fit: Fit, replicates: Replicates, method: str) -> None:
        self._likelihood, self._working, self._replicates = fit.likelihood, fit.working, replicates
        parameters, working = fit.likelihood.parameters, fit.working
        self.method, self.failures = method, replicates.failures
        self.failed = len(self.failures)
        self.estimate = labelled_params(fit, working)
        changes = parameters.public_steps((replicates.values - working).T).T
        numbers = pd.Index(replicates.numbers, name="replicate")
        self.params = pd.DataFrame(self.estimate.to_numpy() + changes, numbers, parameters.names)

    @property
    def bse(self) -> pd.Series:
        """The SD of each parameter over the replicates."""
        return self.params.std()

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the parameters over the replicates."""
        return self.params.cov()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the parameters' intervals, with the limits in the columns 0 and 1."""
        table = _tabulate(self.estimate, self.params, alpha)
        return table[["lower", "upper"]].set_axis([0, 1], axis=1)

    def apply(self, function: ParameterFunction, alpha: float = 0.05) -> pd.DataFrame:
        """Return errors and intervals for any function, in the columns of `fixef`.

        Parameters
        ----------
        function : callable
            From the labelled parameters to a number, an array, a Series or a dict.
        """
        values = [labelled_values(function(params)) for _, params in self.params.iterrows()]
        estimate = labelled_values(function(self.estimate.copy()))
        return as_estimates(_tabulate(estimate, values, alpha), alpha)

    def natural_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return class and item probabilities, sigmas, SDs and correlations, as `apply` does."""
        return as_estimates(self._natural(alpha), alpha)

    def _natural(self, alpha: float) -> pd.DataFrame:
        likelihood = self._likelihood
        groups = [(i, g) for i, part in enumerate(likelihood.parts) for g in part.quantities()]

        @np.errstate(all="ignore")
        def at(working: Array) -> Array:
            states = likelihood.split_state(likelihood.to_state(working))
            return np.concatenate([[], *(group.values(states[i]) for i, group in groups)])

        estimate = pd.Series(at(self._working), [name for _, g in groups for name in g.names])
        return _tabulate(estimate, [at(working) for working in self._replicates.values], alpha)

    def summary(self, alpha: float = 0.05) -> Report:
        """Tabulate the estimates with their bootstrap errors and intervals."""
        tables = {
            "Parameters": _tabulate(self.estimate, self.params, alpha),
            "On Their Natural Scale": self._natural(alpha),
        }
        return Report(
            [("Bootstrap", self.method), ("Replicates", self._replicates.describe())],
            {title: estimates_table(table, alpha) for title, table in tables.items() if len(table)},
            ["The intervals are percentiles of the replicates."],
        )

    def __repr__(self) -> str:
        return f"<Bootstrap, {self.method}: {self._replicates.describe()}>"


def _tabulate(estimate: pd.Series, replicates: ArrayLike, alpha: float) -> pd.DataFrame:
    """Give estimates (m,) the error and limits of their replicates (B, m)."""
    critical_value(alpha)
    values = np.asarray(replicates, dtype=float)
    # This rule takes the 5th and 195th of 199 replicates, and errs on neither side for others.
    lower, upper = np.quantile(values, [alpha / 2, 1 - alpha / 2], axis=0, method="weibull")
    error = pd.DataFrame(values).std(skipna=False).to_numpy()
    return pd.DataFrame({"estimate": estimate, "error": error, "lower": lower, "upper": upper})
