"""Estimates of any smooth functions of the parameters, with delta-method errors."""

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.inference.quantities import (
    ParameterFunction,
    delta_method,
    labelled_params,
    labelled_values,
)
from frmpy.inference.small_classes import UNITS_A_PARAMETER, parameter_support, withheld_notes
from frmpy.inference.wald import Wald, critical_value
from frmpy.report import Number, PValue, Report, as_estimates, estimates_table


class Delta(Wald):
    """What `MixtureResults.delta_method` returns.

    Attributes
    ----------
    statistic, df, pvalue : float, int, float
        The joint Wald test that all are zero.
    """

    def __init__(self, fit: Fit, function: ParameterFunction, alpha: float) -> None:
        critical_value(alpha)
        estimates, covariance = delta_method(fit, function)
        params = labelled_params(fit, fit.working)
        support, least = parameter_support(fit), np.full(len(estimates), np.inf)
        for j in np.flatnonzero(support < UNITS_A_PARAMETER):
            moved = params + 1e-6 * (1 + params.abs()) * (np.arange(len(params)) == j)
            is_involved = labelled_values(function(moved)) != estimates
            least = np.minimum(least, np.where(is_involved, support[j], np.inf))
        super().__init__(estimates, covariance, fit.degrees_of_freedom, least)
        self._alpha = alpha
        self.statistic, self.df, self.pvalue, *_ = self.joint_test()

    def conf_int(self, alpha: float | None = None) -> pd.DataFrame:
        """Return Wald intervals, with the limits in the columns 0 and 1."""
        return super().conf_int(self._alpha if alpha is None else alpha)

    def summary_frame(self) -> pd.DataFrame:
        """Return the columns of `fixef`, then ``z`` and ``pvalue``."""
        table = as_estimates(self.table(self._alpha), self._alpha)
        return table.assign(z=self.tvalues, pvalue=self.pvalues)

    def summary(self, *, digits: int | None = None) -> Report:
        """Tabulate the estimates, with the joint test below.

        `digits` sets the decimals; by default each row shows two digits of its error.
        """
        test = self.joint_test()
        found = f"chi-square = {Number(test.statistic)}, df = {test.df}"
        if test.df_denom > 0:
            found = f"F = {Number(test.F)}, df = {test.df} and {test.df_denom:.10g}"
        note = f"Wald test that all are zero: {found}, p = {PValue(test.pvalue)}."
        table = estimates_table(self.table(self._alpha), self._alpha, self.df_resid)
        return Report([], {"Delta Method": table}, [note, *withheld_notes(self.table())], digits)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
