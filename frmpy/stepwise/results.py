"""What the results of both stepwise analyses share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from frmpy.core.information import Covariance
from frmpy.core.labels import class_number
from frmpy.exceptions import warn
from frmpy.inference.small_classes import least_support, withheld_notes
from frmpy.inference.wald import Wald
from frmpy.linalg import Array
from frmpy.report import Count, Number, PValue, Report, imputation_notes, list_names
from frmpy.report.tables import estimates_table
from frmpy.stepwise.methods import Method
from frmpy.stepwise.variables import Variables

_CORRECTED = ", and include the uncertainty of the fitted classes."
_NAIVE = (
    ". The naive method takes the assigned classes for the true ones, so it understates both the "
    "differences between classes and their errors."
)


class StepwiseWarning(UserWarning):
    """A stepwise estimate is unstable or out of range, or needed another method."""


class StepwiseResults(Wald, ABC):
    """Estimates, with errors that carry the uncertainty of the fitted classes.

    Attributes
    ----------
    classes : list
        Their labels.
    names : sequence
        Those labels that are names, from ``labels=`` or `MixtureResults.relabel`.
    method : str
    assignment : str or None
        None for the two-step method, which assigns no one.
    nobs : int or float
        The units used, counting frequency weights.
    dropped : dict of str to int
        The rows or groups of the fit that lack a variable, by reason.
    error_matrix : DataFrame or None
        For BCH and ML, the chance that a member of each class (row) is assigned to each (column).
    error_source : str
        Where the standard errors come from, in words.
    problems : list of str
        What was warned of. The summary repeats it.
    subject : str
        The formula or the outcome.
    signatures : (K, d) ndarray
        What `frmpy.pool` recognises the classes by.
    logit_slopes : sequence of str
        Those of `params` that are effects on the log odds of a class.
    """

    logit_slopes: Sequence[str] = ()
    _heading: list[tuple[str, str]]  # the summary's lines about the model

    def __init__(
        self,
        method: Method,
        variables: Variables,
        estimates: pd.Series,
        jacobian: Array,
        covariance: Covariance,
    ) -> None:
        first, labels = method.first, method.first.fit.problem.classes
        errors = first.fit.errors.among(variables.units)
        super().__init__(estimates, covariance.of(jacobian), errors.degrees_of_freedom())
        self.K, self.method, self._title = first.K, method.name, method.title
        self.classes, self.names = labels, first.fit.problem.names
        self.subject, self.signatures = self._heading[0][1], first.signatures
        self.assignment, self.nobs = method.assignment, variables.nobs
        self.dropped = dict(variables.dropped)
        self._jacobian, self._covariance = jacobian, covariance
        self._units = "groups" if "groups" in first.observations.roles else "observations"
        self.error_source = errors.source if errors.n_clusters else "the sandwich estimator"
        scope = _NAIVE if self.method == "naive" else _CORRECTED
        self._notes = [f"Standard errors are from {self.error_source}{scope}"]
        self._notes += imputation_notes(self.dropped, variables.recipe.variables)
        self.error_matrix = None
        if method.errors is not None:
            self.error_matrix = pd.DataFrame(method.errors, labels, labels)
            if not first.likelihood.latent.constant:
                self._notes.append(
                    "Units were assigned from their responses alone, without the fit's gating "
                    "covariates, as the correction requires."
                )
        self.problems = [note for note in method.problems if note]

    def _warn_of_problems(self, on_boundary: Array | bool = False) -> None:
        """Give a `StepwiseWarning` for each of the `problems`, and of any missing errors.

        Estimates (m,) that are known to be `on_boundary` are routine, and get a note instead.
        """
        names, unknown = self.bse.index, self.bse.isna().to_numpy()
        if len(routine := names[unknown & on_boundary]):
            self._notes.append(
                f"On the boundary, with no standard error: {list_names([*routine])}."
            )
        if len(others := names[unknown].drop(routine)):
            self.problems.append(
                f"There is no standard error for {list_names([*others])}: infinite, resting on one "
                "unit or cluster, or not determined by the fit of the classes. Merge any rare "
                "levels, or use fewer classes."
            )
        for problem in self.problems:
            warn(problem, StepwiseWarning)

    def _reference(self, given: Hashable) -> tuple[int, list[Hashable]]:
        """Return a class's position, by default the last, and the labels of the others."""
        base = (self.K if given is None else class_number(given, self.classes)) - 1
        return base, [label for k, label in enumerate(self.classes) if k != base]

    def _contrasts(self, matrix: Array, index: pd.Index | None = None) -> Wald:
        """Return a matrix (m, len(params)) times `params`."""
        effects = pd.Series(matrix @ self._estimates.to_numpy(), index)
        covariance = self._covariance.of(matrix @ self._jacobian)
        return Wald(effects, covariance, self._degrees, least_support(matrix, self.support))

    @abstractmethod
    def renumbered(self, order: Sequence[int]) -> Wald:
        """Return the estimates, had class ``order[k]``, from 0, been class k."""

    @abstractmethod
    def _sections(self, alpha: float) -> dict[str, pd.DataFrame]:
        """Return the summary's tables."""

    def summary(self, alpha: float = 0.05, *, digits: int | None = None) -> Report:
        """Summarise the analysis, with intervals of level 1 - alpha.

        `digits` sets the decimals; by default each row shows two digits of its error.
        """
        data = f"{self.nobs:.10g} {self._units}"
        if self.dropped:
            reasons = ", ".join(f"{count} {reason}" for reason, count in self.dropped.items())
            data += f"; dropped: {sum(self.dropped.values())} [{reasons}]"
        method = self._title + (f", {self.assignment} assignment" if self.assignment else "")
        sections = {title: table for title, table in self._sections(alpha).items() if len(table)}
        header = [*self._heading, ("Method", method), ("Data", data)]
        notes = [*self._notes, *withheld_notes(self.table()), *self.problems]
        return Report(header, sections, notes, digits)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.subject}: {self._title}>"


def format_tests(tests: pd.DataFrame) -> pd.DataFrame:
    """Return cells for a table of `joint_tests`, and its ``pvalue_holm`` if it has one."""
    name, column = ("F", "F") if "F" in tests else ("Chi2", "statistic")
    cells = {name: [*map(Number, tests[column])], "df": [*map(Count, tests["df"])]}
    if "difference" in tests:
        figures = tests.assign(estimate=tests["difference"], lower=np.nan, upper=np.nan)
        shown = estimates_table(figures, 0.05)
        cells = {"Difference": [*shown["Estimate"]], "Est.Error": [*shown["Est.Error"]], **cells}
    if "F" in tests:
        cells["Den. df"] = [*map(Count, tests["df_denom"])]
    for title, column in {f"Pr(>{name})": "pvalue", "Holm": "pvalue_holm"}.items():
        if column in tests:
            cells[title] = [*map(PValue, tests[column])]
    return pd.DataFrame(cells, index=tests.index)
