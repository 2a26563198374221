"""Errors and intervals from bootstrap replicates."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.core.information import Covariance
from frmpy.inference.quantities import ParameterFunction, labelled_params, labelled_values
from frmpy.inference.replicates import Replicates
from frmpy.inference.wald import critical_value
from frmpy.linalg import Array
from frmpy.report import Report, as_estimates, class_key, estimates_table


class Bootstrap:
    """What `MixtureResults.bootstrap` returns. Its intervals are percentile intervals.

    Few clusters make those too short, so the replicates are first stretched about the estimate to
    match a t distribution. What the fit leaves arbitrary, or what rests on one cluster, has no
    error: the replicates cannot show how it varies.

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
        self._names = fit.problem.names
        self.method, self.failures = method, replicates.failures
        self.failed, self.estimate = len(self.failures), labelled_params(fit, fit.working)
        numbers = pd.Index(replicates.numbers, name="replicate")
        self.params = pd.DataFrame([*map(self._labelled, replicates.values)], numbers)
        self._errors, none = fit.errors, np.empty((len(fit.working), 0))
        known = Covariance(np.broadcast_to(0.0, (len(none), len(none))), none, none)
        if fit.errors.n_clusters and not fit.problem.too_large_note:
            known = fit.covariance
        self._covariance = fit.with_ridges(known._replace(flat=none))

    def _labelled(self, working: Array) -> pd.Series:
        parameters = self._likelihood.parameters
        return pd.Series(parameters.to_public(working), parameters.names)

    def _tabulate(self, function: Callable[[Array], pd.Series], alpha: float) -> pd.DataFrame:
        """Give a function (m,) of the working parameters the error and limits of its replicates."""

        def values(working: Array) -> Array:
            return function(working).to_numpy()

        working, points, covariance = self._working, self._replicates.values, self._covariance
        found, normal = np.array([values(point) for point in points]), critical_value(alpha)
        error = pd.DataFrame(found).std(skipna=False).to_numpy()
        if (df := self._errors.degrees_of_freedom().resid) is not None:
            # Draws within strata have been rescaled already.
            rescaling = 1.0 if self._errors.strata else np.sqrt(1 + 1 / df)
            stretch = rescaling * critical_value(alpha, df) / normal
            found = np.array([values(working + stretch * (point - working)) for point in points])
        # This rule takes the 5th and 195th of 199 replicates, and errs on neither side for others.
        lower, upper = np.quantile(found, [alpha / 2, 1 - alpha / 2], axis=0, method="weibull")
        columns = {"estimate": function(working), "error": error, "lower": lower, "upper": upper}
        table = pd.DataFrame(columns)
        if covariance.flat.size or covariance.unseen.size:
            slopes = covariance.differentiate(values, working)
            # On a boundary there is no slope to judge by.
            table.iloc[covariance.undetermined(slopes) | ~slopes.any(1), 1:] = np.nan
        return table

    @property
    def bse(self) -> pd.Series:
        """The SD of each parameter over the replicates."""
        return self._tabulate(self._labelled, 0.05)["error"].rename(None)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the parameters over the replicates."""
        return (self.params + 0 * self.bse).cov()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the parameters' intervals, with the limits in the columns 0 and 1."""
        return self._tabulate(self._labelled, alpha)[["lower", "upper"]].set_axis([0, 1], axis=1)

    def apply(self, function: ParameterFunction, alpha: float = 0.05) -> pd.DataFrame:
        """Return errors and intervals for any function, in the columns of `fixef`.

        Parameters
        ----------
        function : callable
            From the labelled parameters to a number, an array, a Series or a dict.
        """
        table = self._tabulate(lambda at: labelled_values(function(self._labelled(at))), alpha)
        return as_estimates(table, alpha)

    def natural_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return class and item probabilities, sigmas, SDs and correlations, as `apply` does."""
        return as_estimates(self._natural(alpha), alpha)

    def _natural(self, alpha: float) -> pd.DataFrame:
        likelihood = self._likelihood
        groups = [(i, g) for i, part in enumerate(likelihood.parts) for g in part.quantities()]
        names = pd.Index([name for _, group in groups for name in group.names])

        @np.errstate(all="ignore")
        def at(working: Array) -> pd.Series:
            states = likelihood.split_state(likelihood.to_state(working))
            return pd.Series(np.concatenate([[], *(g.values(states[i]) for i, g in groups)]), names)

        return self._tabulate(at, alpha)

    def summary(self, alpha: float = 0.05, *, digits: int | None = None) -> Report:
        """Tabulate the estimates with their bootstrap errors and intervals.

        `digits` sets the decimals; by default each row shows two digits of its error.
        """
        tables = {
            "Parameters": self._tabulate(self._labelled, alpha),
            "On Their Natural Scale": self._natural(alpha),
        }
        note = "The intervals are percentiles of the replicates"
        if self._errors.degrees_of_freedom().resid is not None:
            note += f", widened for {self._errors.n_clusters} clusters"
        return Report(
            [("Bootstrap", self.method), ("Replicates", self._replicates.describe())],
            {title: estimates_table(table, alpha) for title, table in tables.items() if len(table)},
            [f"{note}.", *class_key(self._names)],
            digits,
        )

    def __repr__(self) -> str:
        return f"<Bootstrap, {self.method}: {self._replicates.describe()}>"
