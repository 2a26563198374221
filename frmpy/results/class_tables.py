"""The tables of a paper that set the classes side by side: DataFrames that export as reports do."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.inference.class_profiles import class_profiles
from frmpy.inference.predictions import NewData
from frmpy.inference.transitions import labelled_first_shares, labelled_tables
from frmpy.report import Report, checked_digits
from frmpy.report.tables import PAIR, searchable
from frmpy.results.base import method
from frmpy.typing import Data, RowValues


class ClassTable(pd.DataFrame):
    """What ``profile_table`` and ``transition_table`` return: a DataFrame that prints as a table.

    It has the exports of `Report`, and keeps them when you select, rename or round its rows and
    columns. So `to_excel` is that of `Report`; ``pd.DataFrame(table)`` is a plain frame.

    Attributes
    ----------
    title : str
    notes : sequence of str
    digits : int or None
        Set any of these to change what is printed and exported.
    """

    _metadata: ClassVar[list[str]] = ["title", "notes", "digits"]
    title: str = "Class Profiles"
    notes: Sequence[str] = ()
    digits: int | None = None

    @property
    def _constructor(self) -> type["ClassTable"]:
        return ClassTable

    def summary(self) -> Report:
        """Return the table as a report."""
        return Report.from_table(self, self.title, notes=self.notes, digits=self.digits)

    as_text = method(Report.as_text, summary)
    as_markdown = method(Report.as_markdown, summary)
    as_html = method(Report.as_html, summary)
    as_latex = method(Report.as_latex, summary)
    as_csv = method(Report.as_csv, summary)
    to_docx = method(Report.to_docx, summary)
    to_excel = method(Report.to_excel, summary)
    __repr__ = as_text
    _repr_html_ = as_html


def profile_table(
    fit: Fit, newdata: Data | None = None, *, digits: int | None = None, **extras: RowValues
) -> ClassTable:
    """Set the classes side by side: their sizes, and each response's mean or probabilities.

    The numbers are `class_shares`, the units that `classify` assigns to each class, and
    `class_means`. With covariates, those are averages over the whole sample, so a growth
    model's are averages over its times. The standard errors are by the delta method.

    Parameters
    ----------
    newdata, **extras
        Values of the covariates, as for `predict`, such as ``{"age": [12, 15, 18]}``. Each
        response then has a row for each, under a third level of the index, and no average.
    digits : int, optional
        The decimals to print. By default each row shows two digits of its errors.

    Returns
    -------
    ClassTable
        A DataFrame that also has the exports of `Report`, such as ``to_docx``. Each class has
        the columns ``Estimate`` and ``Est.Error``. The rows are ("Class size", "share"),
        ("Class size", "count"), and then (response, "mean") or (item, level). A choice has
        (attribute, "coefficient") or, for new data, numbers their sets from 1.

    Examples
    --------
    ::

        table = res.relabel(names=["short", "long"]).profile_table(digits=2)
        table.loc[("waiting", "mean"), ("long", "Estimate")]
        table.rename(index={"waiting": "Wait (minutes)"}).to_docx("table2.docx")
    """
    estimates, errors = class_profiles(fit, NewData(newdata, extras))
    observations = fit.observations
    units = observations.groups_word if "groups" in observations.roles else "observations"
    counted = f"{observations.nobs:.10g} {units}"
    if "groups" in observations.roles and not observations.has_group_classes:
        counted = f"{observations.n_rows:.10g} observations of {counted}"
    weighted = ", with its sampling weight" if "sampling_weights" in observations.roles else ""
    notes = [
        f"N = {counted}. The share is the model's estimate, and the count puts each in its most "
        f"probable class{weighted}."
    ]
    if any(response.levels for response in fit.likelihood.responses):
        notes.append("The row of a level holds its probability.")
    if any(len(predictor.columns) > 1 for predictor in fit.problem.predictors):
        averaged = (
            "Shares" if errors.index.nlevels > 2 or "sets" in observations.roles else "Estimates"
        )
        notes.append(f"{averaged} are averaged over the covariates of the whole sample.")
    notes.append(fit.problem.too_large_note or fit.errors.description)
    # Neither the counts nor the share of a lone class is an estimate.
    rows = np.r_[: int(fit.likelihood.K > 1), 2 : len(errors)]
    estimated = errors.iloc[rows, : fit.likelihood.regular_classes]
    if estimated.isna().any(axis=None) and not fit.problem.too_large_note:
        removed = "" if observations.has_rows else ", or averaged over rows that were removed"
        notes.append(
            f"An estimate with no standard error is on the boundary or not identified{removed}."
        )
    doubts = fit.record.convergence_note, fit.record.spurious_note
    return _side_by_side(estimates, errors, [*notes, *filter(None, doubts)], digits)


def transition_table(fit: Fit, data: Data | None, digits: int | None) -> ClassTable:
    """Return the table that `MarkovResults.transition_table` describes."""
    classes, tables = fit.problem.classes, labelled_tables(fit, data, 0.05)
    first = labelled_first_shares(fit, data, 0.05)
    rows = [
        *((f"First wave ({where})" if where else "First wave", "share") for where in first),
        *((f"From ({where})" if where else "From", k) for where in tables for k in classes),
    ]
    estimates, errors = (
        pd.DataFrame(
            pd.concat([*first.values(), *tables.values()])[name].to_numpy().reshape(len(rows), -1),
            pd.MultiIndex.from_tuples(rows),
            classes,
        )
        for name in ("estimate", "error")
    )
    note = "A row holds the probabilities of being in each class at the next wave, and sums to 1."
    notes = [note, fit.problem.too_large_note or fit.errors.description]
    if errors.isna().any(axis=None):
        notes.append(
            "An estimate with no standard error is on the boundary, fixed or not identified."
        )
    table = _side_by_side(estimates, errors, notes, digits)
    table.title = "Transition Probabilities"
    return table


def _side_by_side(
    estimates: pd.DataFrame, errors: pd.DataFrame, notes: Sequence[str], digits: int | None
) -> ClassTable:
    pair = dict(zip(PAIR, (estimates, errors), strict=True))
    table = ClassTable({(k, name): pair[name][k] for k in estimates for name in PAIR})
    table.index, table.columns = searchable(table.index), searchable(table.columns)
    table.notes, table.digits = notes, checked_digits(digits)
    return table
