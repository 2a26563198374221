"""The result of `select`: a table of models, and each one's fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.core.fit import CRITERIA, DESIGN_CRITERIA
from frmpy.exceptions import DegenerateFitError, InputError, whole_number
from frmpy.inference.identification import identification_note, prior_note
from frmpy.plots import plot_criteria
from frmpy.plots.style import Panel
from frmpy.report import Report, format_number, format_pvalue
from frmpy.selection.comparable import Results
from frmpy.selection.compare import fit_statistics
from frmpy.selection.lmr import lmr_of_fits

# A covariance structure, or else the kind of model, and K.
Key = tuple[str, int]
Fitted = TypeVar("Fitted", bound=Results)


# Criteria this close are one model under two names, as VVV and EEE are at K=1.
_TIE = 1e-4
# A grid of more than twice this many cells prints only this many, unless `summary` is called.
_GLANCE = 15
_FEW_UNITS = 5
# With more parameters than this, a cell's Lo-Mendell-Rubin test could take longer than its fit.
_MOST_TESTED = 500
_ABSENT = "-"
_LEGEND = (
    "* marks the lowest value of each criterion. Smallest is the smallest class's share. "
    "Agreed counts the independent starts that reached the maximum."
)
_DESIGN_NOTE = (
    "With sampling weights or clusters the usual criteria favour too many classes. DAIC and DBIC "
    "are the design-based AIC and BIC, which count the effective parameters (Eff. df)."
)


class Cell(NamedTuple):
    """One model of a grid.

    Attributes
    ----------
    reason : str
        Why the cell cannot win; empty if it can.
    """

    results: Results | None
    df: float
    reason: str = ""

    def row(self, by_design: bool) -> dict[str, float]:
        # Enumeration tables report the likelihood of a model that is merely not identified.
        if self.results is None or self.reason not in ("", identification_note(self.results.fit)):
            added = ["effective_df", *DESIGN_CRITERIA] * by_design
            names = ["llf", "df", *CRITERIA, *added, "entropy", "smallest", "agreed"]
            return dict.fromkeys(names, np.nan) | {"df": self.df}
        fit = self.results.fit
        smallest, agreed = (
            fit.classification.shares.min(),
            fit.record.agreed,
        )
        return fit_statistics(fit, by_design) | {"smallest": smallest, "agreed": agreed}


class Selection(Generic[Fitted]):
    """A grid of fits. ``grid["VVV", 3]`` is one cell's results, or ``grid[3]`` for one model.

    A large grid prints its best cells; `summary` prints them all.

    Attributes
    ----------
    table : DataFrame
        A row for each cell: ``model``, ``K``, ``llf``, ``df``, the five criteria, ``entropy``,
        the ``smallest`` class's share, the starts that ``agreed`` on the maximum, the bootstrap
        test's ``pvalue`` against one class fewer if that was asked for, and the ``reason`` why a
        cell cannot win. Such a cell has figures only if it was fitted but is not identified.
        Sampling weights or clusters add ``effective_df``, ``daic`` and ``dbic``.
        ``vlmr_pvalue`` and ``lmr_pvalue`` are those of `frmpy.lmr_test` against one class fewer,
        plain and adjusted; NaN with a prior, a Dask frame or more than 500 parameters.
    criterion : str
        What chooses `best`.
    """

    def __init__(
        self,
        cells: Mapping[Key, Cell],
        criterion: str,
        by_design: bool,
        pvalues: Mapping[Key, float] | None = None,
    ) -> None:
        self._cells, self.criterion = cells, criterion
        self._untested = pd.DataFrame(
            {"model": model, "K": K, **cell.row(by_design)}
            | ({} if pvalues is None else {"pvalue": pvalues.get((model, K), np.nan)})
            | {"reason": cell.reason}
            for (model, K), cell in cells.items()
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """The figures of every cell. Its tests need the information, so they wait until now."""
        names, table = ["vlmr_pvalue", "lmr_pvalue"], self._untested
        tests = pd.DataFrame(np.nan, table.index, names)
        smaller: dict[Key, Fit] = {}
        for row, ((model, K), cell) in enumerate(self._cells.items()):
            fit = None if cell.results is None or cell.reason else cell.results.fit
            if fit is None or len(fit.working) > _MOST_TESTED or not fit.observations.has_rows:
                continue
            # The copy holds the prepared rows, so that they last no longer than its two tests.
            fit = replace(fit, problem=replace(fit.problem))
            with suppress(InputError):
                if (model, K - 1) in smaller:
                    test = lmr_of_fits(smaller[model, K - 1], fit)
                    tests.iloc[row] = [test.pvalue, test.adjusted_pvalue]
            smaller = {(model, K): fit}
        return pd.concat([table.drop(columns="reason"), tests, table["reason"]], axis=1)

    @property
    def _figures(self) -> pd.DataFrame:
        """The table, without its tests if no one has asked for them yet."""
        return self.table if "table" in vars(self) else self._untested

    @property
    def _by_design(self) -> bool:
        return "effective_df" in self._figures

    def __getitem__(self, key: Key | int) -> Fitted:
        found = [cell for place, cell in self._cells.items() if key in (place, place[1])]
        if len(found) != 1:
            raise KeyError(f"{key!r} is not one cell of the grid; use grid{[*self._cells][-1:]}.")
        if found[0].results is None:
            raise DegenerateFitError(found[0].reason)
        return cast(Fitted, found[0].results)

    def best_by(self, criterion: str) -> Fitted:
        """Return the fit with the smallest value of one of the table's criteria."""
        if (ranked := self._ranked(check_criterion(criterion, self._by_design))).empty:
            reason = next(iter(self._cells.values())).reason
            raise DegenerateFitError(f"No cell of the grid could be fitted. The first: {reason}")
        return self[ranked["model"].iloc[0], ranked["K"].iloc[0]]

    def _ranked(self, criterion: str) -> pd.DataFrame:
        """Return the rows that can win, best first; of equals, the simplest model comes first."""
        table = (
            self._figures[self._figures["reason"] == ""]
            .dropna(subset=criterion)
            .sort_values(criterion)
        )
        places = (table[criterion].diff() > _TIE).cumsum()
        return table.iloc[np.lexsort((table.index, places))]

    @property
    def best(self) -> Fitted:
        """The fit with the smallest `criterion`."""
        return self.best_by(self.criterion)

    def summary(
        self, top: int | None = None, criteria: str | Sequence[str] | None = None, lmr: bool = False
    ) -> Report:
        """Return the table for print, as text, HTML, LaTeX or CSV.

        Parameters
        ----------
        top : int, optional
            Show only this many of the best cells, best first.
        criteria : str or sequence of str, optional
            The criteria to show; two or three fit the width of a page.
        lmr : bool
            Show the p-values of the Lo-Mendell-Rubin tests too.
        """
        if criteria is None:
            criteria = [name for name in (*CRITERIA, *DESIGN_CRITERIA) if name in self._figures]
        names = [check_criterion(name, self._by_design) for name in np.atleast_1d(criteria)]
        table, header = self.table if lmr else self._figures, []
        ranked = self._ranked(self.criterion)
        if len(ranked):
            model, K = ranked[["model", "K"]].iloc[0]
            header.append((f"Best by {self.criterion.upper()}", f"{model}, K = {K}"))
        if top is not None:
            table = ranked.head(whole_number("top", top, 1, 10**6))
            header.append(("Shown", f"the best {len(table)} of {len(self._figures)} models"))

        text = {"K": table["K"].astype(str), "logLik": _column(table["llf"], 2)}
        text["df"] = _column(table["df"], 0)
        if self._by_design:
            text["Eff. df"] = _column(table["effective_df"], 1)
        for name in names:
            # A mark in front leaves the digits aligned in every format.
            marks = np.where(
                (table[name] <= ranked[name].min() + _TIE) & (table["reason"] == ""), "*", ""
            )
            text[name.upper()] = marks.astype(object) + _column(table[name], 1)
        text |= {"Entropy": _column(table["entropy"], 3), "Smallest": _column(table["smallest"], 3)}
        text["Agreed"] = _column(table["agreed"], 0)
        legend = _LEGEND
        if lmr:
            for title, name in (("VLMR p", "vlmr_pvalue"), ("LMR p", "lmr_pvalue")):
                text[title] = table[name].map(format_pvalue).replace("NA", _ABSENT)
            legend += " VLMR and LMR are the Lo-Mendell-Rubin tests against one class fewer."
        if "pvalue" in table:
            text["BLRT p"] = table["pvalue"].map(format_pvalue).replace("NA", _ABSENT)
            legend += " BLRT p is from the bootstrap test against one class fewer."
        body = pd.DataFrame(text).set_axis(table["model"])
        notes = [
            legend,
            *[_DESIGN_NOTE] * self._by_design,
            *self._cautions(ranked),
            *_failure_notes(self._figures),
        ]
        return Report(header, {"Model Selection": body}, notes)

    def _cautions(self, ranked: pd.DataFrame) -> list[str]:
        """Return the reasons not to take the winner at its word."""
        if ranked.empty or (winner := ranked.iloc[0])["K"] == 1:
            return []
        sizes, units = self._figures["K"], winner["smallest"] * self.best.fit.problem.sample.nobs
        notes = [note] if (note := prior_note(self.best.fit)) else []
        if sizes.min() < winner["K"] == sizes.max():
            notes.append("The best model has the largest K tried, so a larger K may be better.")
        if units < _FEW_UNITS:
            notes.append(f"The best model's smallest class has only {units:.1f} units.")
        if not self.best.fit.record.replicated:
            notes.append("The best model's maximum was not replicated; try another rng.")
        return notes

    def plot(self, criterion: str | None = None, ax: Panel = None) -> Panel:
        """Plot a criterion against K, and return the axes."""
        return plot_criteria(self._figures, criterion or self.criterion, ax=ax)

    def _glance(self) -> Report:
        return self.summary(_GLANCE if len(self._figures) > 2 * _GLANCE else None)

    def __repr__(self) -> str:
        return self._glance().as_text()

    def _repr_html_(self) -> str:
        return self._glance().as_html()


def check_criterion(criterion: str, by_design: bool) -> str:
    """Return the name of a criterion as the table spells it, with or without a survey design."""
    known, name = [*CRITERIA, *(DESIGN_CRITERIA if by_design else ())], str(criterion).lower()
    if name not in known:
        fault = "needs sampling_weights or clusters" if name in DESIGN_CRITERIA else "is not known"
        raise InputError(f"criterion={criterion!r} {fault}; use {', '.join(known)}.")
    return name


def _column(values: pd.Series, decimals: int) -> pd.Series:
    text = [_ABSENT if np.isnan(value) else format_number(value, decimals) for value in values]
    return pd.Series(text, values.index, dtype=object)


def _failure_notes(table: pd.DataFrame) -> list[str]:
    """Return a note for each kind of failure, which lists its cells and gives the first reason."""
    failed = table[table["reason"] != ""]
    # Reasons of one kind open with the same words, and go on to name a K, a column or a value.
    kinds = [" ".join(reason.split()[:3]) for reason in failed["reason"]]
    notes = []
    for _, alike in failed.groupby(np.array(kinds), sort=False):
        by_model = alike.groupby("model", sort=False)["K"]
        cells = "; ".join(f"{model}, K = {_ranges(sizes)}" for model, sizes in by_model)
        lead = " The first (the others are in .table):" if alike["reason"].nunique() > 1 else ""
        notes.append(f"Set aside: {cells}.{lead} {alike['reason'].iloc[0]}")
    return notes


def _ranges(numbers: pd.Series) -> str:
    """Write ascending whole numbers as "2, 4-7"."""
    runs = numbers.groupby((numbers.diff() != 1).cumsum()).agg(["min", "max"]).to_numpy()
    return ", ".join(f"{low}-{high}" if high > low else f"{low}" for low, high in runs)
