"""Estimates of any smooth functions of the parameters, with delta-method errors."""

import pandas as pd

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
        self, estimates: pd.Series, covariance: Array, df_resid: float | None, alpha: float
    ) -> None:
        critical_value(alpha)
        super().__init__(estimates, covariance, df_resid)
        self._alpha = alpha
        self.statistic, self.df, self.pvalue = self.joint_test()

    def conf_int(self, alpha: float | None = None) -> pd.DataFrame:
        """Return Wald intervals, with the limits in the columns 0 and 1."""
        return super().conf_int(self._alpha if alpha is None else alpha)

    def summary_frame(self) -> pd.DataFrame:
        """Return the columns of `fixef`, then ``z`` and ``pvalue``."""
        table = as_estimates(self.table(self._alpha), self._alpha)
        return table.assign(z=self.tvalues, pvalue=self.pvalues)

    def summary(self) -> Report:
        """Tabulate the estimates, with the joint test below."""
        test = (
            f"Wald test that all are zero: chi-square = {format_number(self.statistic, 2)}, "
            f"df = {self.df}, p = {format_pvalue(self.pvalue)}."
        )
        table = estimates_table(self.table(self._alpha), self._alpha, self.df_resid)
        return Report([], {"Delta Method": table}, [test])

    def __repr__(self) -> str:
        return self.summary().as_text()
