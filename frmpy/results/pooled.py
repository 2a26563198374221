"""Rubin's (1987) rules for fits to m imputed data sets, once their classes are matched.

The estimate is the mean of the m estimates. Its covariance is T = W + (1 + 1 / m) B, where W is the
mean of their covariances and B the covariance between them. Each parameter has its own degrees of
freedom, those of Barnard and Rubin (1999).
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar, cast

import numpy as np
import pandas as pd
from scipy import special

from frmpy.core import Fit
from frmpy.core.labels import in_chart_of
from frmpy.core.survey import DegreesOfFreedom
from frmpy.estimation.partition import LEAST_SIMILARITY, Partition
from frmpy.exceptions import InputError
from frmpy.inference.quantities import labelled_params, public_covariance
from frmpy.inference.small_classes import guarded, parameter_support, withheld_notes
from frmpy.inference.wald import Wald, critical_value, ratios
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS
from frmpy.report import Count, Number, Report, as_estimates, class_key, estimates_table, list_names
from frmpy.selection.comparable import IMPUTED_FITS, IMPUTED_STEPS, Results, difference, fits_of
from frmpy.stepwise.results import StepwiseResults

T = TypeVar("T")


class Pooled(Wald):
    """What `pool` returns. The classes are numbered and named as in the first imputation.

    Attributes
    ----------
    m : int
        The number of imputations.
    df : Series
        Each parameter's degrees of freedom, for its t test and interval.
    frac_miss_info : Series
        Each parameter's fraction of missing information.
    estimates : DataFrame
        A row for each imputation, with its classes matched.
    df_resid : float
        The least of `df`, which is the denominator's of the F in `joint_test`.
    """

    def __init__(
        self,
        parts: Sequence[Wald],
        complete_df: float,
        source: str,
        names: Sequence[Hashable],
        logit_slopes: Sequence[str],
    ) -> None:
        self.m, self.estimates = len(parts), pd.DataFrame([part.params for part in parts])
        within = np.mean([part.cov_params() for part in parts], axis=0)
        between = (1 + 1 / self.m) * (self.estimates - self.estimates.iloc[0]).cov().to_numpy()
        total = pd.Series((within + between).diagonal(), self.estimates.columns)
        share = between.diagonal() / total.replace(0.0, np.inf)
        observed = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
        self.df = 1 / (share**2 / (self.m - 1) + 1 / observed)
        self.frac_miss_info = share + (1 - share) * 2 / (self.df + 3)
        self._source, self._names, self._logit_slopes = source, names, list(logit_slopes)
        degrees, support = DegreesOfFreedom(self.df.min()), [part.support for part in parts]
        super().__init__(self.estimates.mean(), within + between, degrees, np.min(support, 0))

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, for a true value of zero; NaN where a class is too small for the test."""
        pvalues = 2 * special.stdtr(self.df, -self.tvalues.abs()).to_numpy()
        return pd.Series(guarded(pvalues, self.support), self.df.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return t intervals, with the limits in the columns 0 and 1."""
        margin = self.df.map(lambda df: critical_value(alpha, df)) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the exponentials of the class logits' slopes, with intervals and p-values."""
        table = ratios(self, alpha).loc[self._logit_slopes]
        if table.empty:
            raise InputError("odds_ratios needs slopes of the class logits, and these have none.")
        return as_estimates(table, alpha).assign(pvalue=table["p"])

    def summary(self, alpha: float = 0.05, *, digits: int | None = None) -> Report:
        """Tabulate the estimates, with intervals of level 1 - alpha.

        `digits` sets the decimals; by default each row shows two digits of its error.
        """
        table = estimates_table(self.table(alpha), alpha, self.df.min())
        table["df"] = [Count(df, 1) for df in self.df]
        table["FMI"] = [Number(share) for share in self.frac_miss_info]
        notes = ["FMI is the fraction of missing information.", *withheld_notes(self.table())]
        if unknown := list(self.bse.index[self.bse.isna()]):
            notes.append(f"Some imputation has no standard error for {list_names(unknown)}.")
        header = [("Method", f"Rubin's rules over {self.m} imputations")]
        header.append(("Errors in each", self._source))
        return Report(header, {"Pooled Estimates": table}, notes + class_key(self._names), digits)

    def __repr__(self) -> str:
        return f"<Pooled: {len(self.df)} parameters over {self.m} imputations>"


def pool(results: Iterable[Results] | Iterable[StepwiseResults]) -> Pooled:
    """Combine the analyses of several imputed data sets by Rubin's rules.

    The classes are first matched to those of the first analysis, by the units that they share.

    Parameters
    ----------
    results : iterable
        Two or more fits of one model, or results of the same `membership` or `distal` call.

    Returns
    -------
    Pooled

    Raises
    ------
    InputError
        If the classes of some imputation do not correspond to those of the first, the analyses
        differ, or a fit has not converged.
    """
    given = list(results) if isinstance(results, Iterable) else [results]
    if len(given) < 2:
        raise InputError("pool needs a list of two or more results, one for each imputation.")
    if len(kinds := {type(result).__name__ for result in given}) > 1:
        raise InputError(f"pool needs results of one kind, not {list_names(sorted(kinds))}.")
    if steps := [result for result in given if isinstance(result, StepwiseResults)]:
        return _pool_stepwise(steps)
    return _pool_fits(fits_of(*cast("list[Results]", given)))


def _pool_fits(fits: Sequence[Fit]) -> Pooled:
    _require_alike(fits, IMPUTED_FITS)
    first, parts = fits[0], []
    for number, fit in enumerate(fits, 1):
        if not fit.record.converged:
            raise InputError(f"The fit to imputation {number} has not converged. Fit it again.")
        likelihood = fit.likelihood
        order = _matched(Partition.of(first, fit.problem.source).similarity(fit), number)
        if [likelihood.labels[k] for k in order] != likelihood.labels:
            raise _mismatch(number, "its classes have traded their formulas or restrictions")
        fit = fit.reordered(order)
        chart = likelihood.parameters.to_working(first.params)
        turned = in_chart_of(likelihood, fit.working, chart)
        fit = fit if turned is fit.working else Fit(fit.problem, turned, fit.record, fit.errors)
        estimates, covariance = labelled_params(fit, fit.working), public_covariance(fit)
        parts.append(Wald(estimates, covariance, fit.degrees_of_freedom, parameter_support(fit)))
    complete_df = first.errors.design_df or max(first.problem.sample.nobs - len(first.working), 1)
    logits = [p for p in first.likelihood.parameters.entries if p.kind == "theta"]
    slopes = [p.name for p in logits if p.column not in CONSTANTS]
    return Pooled(parts, complete_df, first.errors.source, first.problem.names, slopes)


def _pool_stepwise(steps: Sequence[StepwiseResults]) -> Pooled:
    _require_alike(steps, IMPUTED_STEPS)
    first = steps[0]
    parts = [
        step.renumbered(_matched(first.signatures @ step.signatures.T, number))
        for number, step in enumerate(steps, 1)
    ]
    complete_df = first.df_resid or max(first.nobs - len(first.params), 1)
    return Pooled(parts, complete_df, first.error_source, first.names, first.logit_slopes)


def _require_alike(analyses: Sequence[T], aspects: Sequence[Callable[[T, T], str]]) -> None:
    for number, analysis in enumerate(analyses, 1):
        if reason := difference(analyses[0], analysis, aspects):
            raise InputError(
                f"Imputations 1 and {number} have different {reason}. pool needs the same analysis "
                "of the same units in each."
            )


def _matched(similarity: Array, number: int) -> list[int]:
    """Return each first class's counterpart, by similarities (K, K): each is the other's best."""
    order = similarity.argmax(1)
    mutual = similarity.argmax(0)[order] == np.arange(len(order))
    if len(lost := np.flatnonzero(~(mutual & (similarity.max(1) > LEAST_SIMILARITY)))):
        raise _mismatch(number, f"it has no counterpart of class {lost[0] + 1}")
    return order.tolist()


def _mismatch(number: int, reason: str) -> InputError:
    return InputError(
        f"The classes of imputation {number} do not correspond to those of the first: {reason}. "
        "Start each fit from the first with fit(like=), or use fewer classes."
    )
