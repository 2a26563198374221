"""Estimates of any smooth functions of the parameters, with delta-method errors."""

import pandas as pd

from frmpy.core.survey import DegreesOfFreedom
from frmpy.inference.wald import Wald, critical_value
from frmpy.linalg import Array
from frmpy.report import Report, as_estimates, estimates_table, format_number, format_pvalue


class Delta(Wald):
    """What `MixtureResults.delta_method` returns.

    Attributes
    ----------
    statistic, df, pvalue : float, int, float
        The joint Wald test that all are zero.
    """

    def __init__(
        self, estimates: pd.Series, covariance: Array, degrees: DegreesOfFreedom, alpha: float
    ) -> None:
        critical_value(alpha)
        super().__init__(estimates, covariance, degrees)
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
        found = f"chi-square = {format_number(test.statistic, 2)}, df = {test.df}"
        if test.df_denom > 0:
            found = f"F = {format_number(test.F, 2)}, df = {test.df} and {test.df_denom:.10g}"
        note = f"Wald test that all are zero: {found}, p = {format_pvalue(test.pvalue)}."
        table = estimates_table(self.table(self._alpha), self._alpha, self.df_resid)
        return Report([], {"Delta Method": table}, [note], digits)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
