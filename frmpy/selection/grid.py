"""The result of `select`: a table of models, and each one's fit."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import cache, cached_property
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.core.fit import CRITERIA, DESIGN_CRITERIA
from frmpy.exceptions import DegenerateFitError, InputError, whole_number
from frmpy.inference.priors import prior_note
from frmpy.linalg import Array
from frmpy.plots import plot_criteria
from frmpy.plots.style import Panels
from frmpy.report import Report
from frmpy.selection.comparable import Results
from frmpy.selection.compare import fit_statistics
from frmpy.selection.lmr import lmr_of_fits
from frmpy.selection.tables import ABSENT, TIE, as_cells, check_criterion, legend, shown_criteria

# Of one alternative from each dimension of a grid.
Labels = tuple[Hashable, ...]
# A cell as the user names it: the labels, the model and K.
Place = tuple[Hashable, ...]
Fitted = TypeVar("Fitted", bound=Results)

# A grid of more than twice this many cells prints only this many, unless `summary` is called.
_GLANCE = 15
_FEW_UNITS = 5
# With more parameters than this, a cell's Lo-Mendell-Rubin test could take longer than its fit.
_MOST_TESTED = 500
_LMR = ["vlmr_pvalue", "lmr_pvalue"]
_GLOSS = (
    "Smallest is the smallest class's share. Agreed counts the independent starts that reached "
    "the maximum."
)
_SHORT_TITLES = {"Classes": "K", "Log-likelihood": "logLik", "Parameters": "df"}
_DESIGN_NOTE = (
    "With sampling weights or clusters the usual criteria favour too many classes. DAIC and DBIC "
    "are the design-based AIC and BIC, which count the effective parameters (Eff. df)."
)


class Key(NamedTuple):
    """Which cell of a grid.

    Attributes
    ----------
    model : str
        The covariance structure, or else the kind of model.
    """

    labels: Labels
    model: str
    K: int


class Verdict(Enum):
    """The kinds of reason why a model cannot win, in the words of the enumeration table."""

    NOT_FITTED = "not fitted"
    COLLAPSED = "collapsed"
    POINT_MASS = "point mass"
    NOT_IDENTIFIED = "not identified"
    NOT_CONVERGED = "not converged"
    SPURIOUS = "spurious"
    BELOW_NESTED = "local maximum"
    FLOOR_OR_CEILING = "floor or ceiling"


class Unfinished:
    """Results that are built when they are asked for. `fit` has only what a table needs."""

    def __init__(self, fit: Fit, finish: Callable[[], Results]) -> None:
        self.fit, self.finish = fit, cache(finish)


class Cell(NamedTuple):
    """One model of a grid.

    Attributes
    ----------
    reason : str
        Why the cell cannot win; empty if it can.
    verdict : Verdict or None
        The kind of that reason, which a grid pickled before format 4 does not say.
    """

    results: Results | None
    df: float
    reason: str = ""
    verdict: Verdict | None = None

    def finished(self) -> Results:
        """Return the whole results, or raise the reason why there are none."""
        if self.results is None:
            raise DegenerateFitError(self.reason)
        return self.results.finish() if isinstance(self.results, Unfinished) else self.results

    def row(self, by_design: bool) -> dict[str, float]:
        if self.results is None or not self.results.fit.record.converged:
            added = ["effective_df", *DESIGN_CRITERIA] if by_design else []
            names = ["llf", "df", *CRITERIA, *added, "entropy", "smallest", "agreed"]
            return dict.fromkeys(names, np.nan) | {"df": self.df}
        fit = self.results.fit
        smallest = fit.classification.shares.min()
        return fit_statistics(fit, by_design) | {"smallest": smallest, "agreed": fit.record.agreed}


class Selection(Generic[Fitted]):
    """A grid of fits. ``grid["VVV", 3]`` is one cell's results, or ``grid[3]`` for one model.

    The labels of any alternatives come first, in the order of `dimensions`, as in
    ``grid["quadratic", "VVV", 3]``. Any label or structure that is not needed may be left out.

    A large grid prints its best cells, and `summary` prints them all. `enumeration_table` is the
    table for a paper.

    Attributes
    ----------
    table : DataFrame
        A row for each cell: its label in a column for each of the `dimensions`, then
        ``model``, ``K``, ``llf``, ``df``, the five criteria, ``entropy``,
        the ``smallest`` class's share, the starts that ``agreed`` on the maximum, the bootstrap
        test's ``pvalue`` against one class fewer if that was asked for, and the ``reason`` why a
        cell cannot win. Such a cell still has its figures, if its fit converged.
        Sampling weights or clusters add ``effective_df``, ``daic`` and ``dbic``.
        ``vlmr_pvalue`` and ``lmr_pvalue`` are those of `frmpy.lmr_test` against one class fewer,
        plain and adjusted; NaN with a prior, a Dask frame or more than 500 parameters.
    criterion : str
        What chooses `best`.
    dimensions : tuple of str
        The arguments that were given as dicts of alternatives.
    """

    dimensions: tuple[str, ...] = ()  # older pickles have none

    def __init__(
        self,
        cells: Mapping[Key, Cell],
        criterion: str,
        by_design: bool,
        pvalues: Mapping[Key, float] | None = None,
        dimensions: Sequence[str] = (),
    ) -> None:
        self.criterion, self.dimensions = criterion, tuple(dimensions)
        self._cells: dict[Place, Cell] = {
            (*key.labels, key.model, key.K): cell for key, cell in cells.items()
        }
        figures = pd.DataFrame(
            {"model": key.model, "K": key.K, **cell.row(by_design)}
            | ({} if pvalues is None else {"pvalue": pvalues.get(key, np.nan)})
            | {"reason": cell.reason}
            for key, cell in cells.items()
        )
        # As objects, the labels None and 1 stay what they are, and do not become NaN and 1.0.
        labels = pd.DataFrame([key.labels for key in cells], None, list(dimensions), object)
        self._untested = labels.join(figures)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The figures of every cell. Its tests need the information, so they wait until now."""
        self._finish(self._cells)
        table = self._untested
        tests = pd.DataFrame(np.nan, table.index, _LMR)
        smaller: dict[Place, Fit] = {}
        for row, (place, cell) in enumerate(self._cells.items()):
            fit = self._with_rows.pop(place, cell.results and cell.results.fit)
            if cell.reason or not (fit and fit.observations.has_rows):
                continue
            if len(fit.working) > _MOST_TESTED:
                continue
            # The copy holds the prepared rows, so that they last no longer than its two tests.
            fit = replace(fit, problem=replace(fit.problem))
            with suppress(InputError):
                if (fewer := (*place[:-1], table["K"][row] - 1)) in smaller:
                    test = lmr_of_fits(smaller[fewer], fit)
                    tests.iloc[row] = [test.pvalue, test.adjusted_pvalue]
            smaller = {place: fit}
        return pd.concat([table.drop(columns="reason"), tests, table["reason"]], axis=1)

    @cached_property
    def _with_rows(self) -> dict[Place, Fit]:
        """The fits that were looked up before `table` was, since a user may remove their rows."""
        return {}

    @property
    def _figures(self) -> pd.DataFrame:
        """The table, without its tests if no one has asked for them yet."""
        return self.table if "table" in vars(self) else self._untested

    @property
    def _by_design(self) -> bool:
        return "effective_df" in self._figures

    def __getitem__(self, key: Place | int) -> Fitted:
        parts = key if isinstance(key, tuple) else (key,)
        found = [place for place in self._cells if _identifies(parts, place)]
        if len(found) != 1:
            raise KeyError(f"{key!r} is not one cell of the grid; use grid{[*[*self._cells][-1]]}.")
        self._finish(found)
        results = self._cells[found[0]].finished()
        if "table" not in vars(self):
            self._with_rows.setdefault(found[0], results.fit)
        return cast(Fitted, results)

    def _finish(self, places: Container[Place]) -> None:
        """Build the results of some cells, and give their rows those very fits' figures."""
        for row, (place, cell) in enumerate(self._cells.items()):
            if place in places and isinstance(cell.results, Unfinished):
                self._cells[place] = cell = cell._replace(results=cell.finished())
                for name, figure in cell.row(self._by_design).items():
                    self._untested.at[row, name] = figure

    def __getstate__(self) -> dict[str, object]:
        self._finish(self._cells)
        if any(self._cells[at].finished().fit is not fit for at, fit in self._with_rows.items()):
            self.table  # noqa: B018  (whose tests need the rows that a pickle must not hold)
        return vars(self) | {"_with_rows": {}}

    def best_by(self, criterion: str) -> Fitted:
        """Return the fit with the smallest value of one of the table's criteria."""
        if (ranked := self._ranked(check_criterion(criterion, self._by_design))).empty:
            reason = next(iter(self._cells.values())).reason
            raise DegenerateFitError(f"No cell of the grid could be fitted. The first: {reason}")
        return self._first_of(ranked)

    def _first_of(self, rows: pd.DataFrame) -> Fitted:
        return self[list(self._cells)[rows.index[0]]]

    def _ranked(self, criterion: str) -> pd.DataFrame:
        """Return the rows that can win, best first; of equals, the simplest model comes first."""
        sound = self._figures[self._figures["reason"] == ""]
        table = sound.dropna(subset=criterion).sort_values(criterion)
        places = (table[criterion].diff() > TIE).cumsum()
        return table.iloc[np.lexsort((table.index, places))]

    @property
    def best(self) -> Fitted:
        """The fit with the smallest `criterion`."""
        return self.best_by(self.criterion)

    def summary(
        self,
        top: int | None = None,
        criteria: str | Sequence[str] | None = None,
        lmr: bool = False,
        digits: int | None = None,
    ) -> Report:
        """Return every figure of the grid, with the reasons to doubt a cell or the winner.

        Parameters
        ----------
        top : int, optional
            Show only this many of the best cells, best first.
        criteria : str or sequence of str, optional
            The criteria to show; two or three fit the width of a page.
        lmr : bool
            Show the p-values of the Lo-Mendell-Rubin tests too.
        digits : int, optional
            The decimals, as for every `frmpy.Report`.
        """
        shown = shown_criteria(criteria, self._by_design, CRITERIA)
        table, ranked = self._rows(top, lmr)
        tests = [name for name in (*_LMR, "pvalue") if name in table]
        names = [name for name in ("K", "llf", "df", "effective_df") if name in table]
        names += [*shown, "entropy", "smallest", "agreed", *tests]
        header = []
        if len(ranked):
            header.append((f"Best by {self.criterion.upper()}", self._list(ranked.head(1))))
        if top is not None:
            header.append(("Shown", f"the best {len(table)} of {len(self._figures)} models"))
        cells = as_cells(table, names, ranked, small_pvalues=True).rename(columns=_SHORT_TITLES)
        notes = [f"{legend(tests)} {_GLOSS}"]
        if self._by_design:
            notes.append(_DESIGN_NOTE)
        notes += self._cautions(ranked)
        for _, alike in self._set_aside(self._figures):
            lead = " The first (the others are in .table):" if alike["reason"].nunique() > 1 else ""
            notes.append(f"Set aside: {self._list(alike)}.{lead} {alike['reason'].iloc[0]}")
        body = _led_by(table[self._varying or ["model"]], cells)
        return Report(header, {"Model Selection": body}, notes, digits)

    def enumeration_table(
        self,
        top: int | None = None,
        criteria: str | Sequence[str] | None = None,
        lmr: bool = True,
        digits: int | None = None,
        sizes: bool = False,
    ) -> Report:
        """Return the table of class enumeration, as journals print it.

        Each model has a row, with its classes, parameters, log-likelihood, criteria, entropy,
        smallest class in percent, and the p-values of its tests against one class fewer. The
        bootstrap test is there if `select` was given `nrep`. A star marks each criterion's lowest
        value, and the note spells out the abbreviations.

        Parameters
        ----------
        top : int, optional
            Show only this many of the best models, best first.
        criteria : str or sequence of str, optional
            By default AIC, BIC, SABIC and the grid's own `criterion`, and with sampling weights or
            clusters DAIC and DBIC too.
        lmr : bool
            Show the adjusted Lo-Mendell-Rubin test.
        digits : int, optional
            The decimals, as for every `frmpy.Report`.
        sizes : bool
            Show every class's share, largest first, in place of the smallest.

        Returns
        -------
        Report
            It prints, and converts to Markdown, LaTeX, Word and the rest.
        """
        shown = shown_criteria(criteria, self._by_design)
        if criteria is None and self.criterion not in shown:
            shown.append(self.criterion)
        table, ranked = self._rows(top, lmr)
        table = table.assign(smallest_percent=100 * table["smallest"])
        tests = table.filter(["lmr_pvalue", "pvalue"]).dropna(axis=1, how="all")
        names = ["df", "llf", *shown, "entropy", "smallest_percent", *tests]
        labels = table[self._varying].assign(classes=table["K"])
        body = _led_by(labels, as_cells(table, names, ranked))
        cells = list(self._cells.values())
        if sizes:
            body[smallest := "Smallest class (%)"] = [_shares(cells[row]) for row in table.index]
            body = body.rename(columns={smallest: "Class sizes (%)"})
        size = f"N = {self.best.fit.problem.sample.nobs:,.10g}. " if len(ranked) else ""
        notes = [size + legend(names)]
        if (is_failed := table["reason"] != "").any():
            body["Note"] = [_mark(cells[row]) for row in table.index]
        for mark, alike in self._set_aside(table):
            cause = alike["reason"].iloc[0].partition(". ")[0].rstrip(".")  # without the advice
            notes.append(f"{mark.capitalize()} (cannot be chosen): {self._list(alike)}. {cause}.")
        results = [cells[row].results for row in table.index]
        replicated = [found and found.fit.record.replicated for found in results]
        if len(rare := table[~is_failed & (table["K"] > 1) & ~np.array(replicated, dtype=bool)]):
            notes.append(f"Few starts reached the maximum of {self._list(rare)}.")
        return Report([], {"Class Enumeration": body}, notes, digits)

    def _rows(self, top: int | None, lmr: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return all the rows or the `top` ones, with or without `lmr` tests; then `_ranked`."""
        table = self.table if lmr else self._figures.drop(columns=_LMR, errors="ignore")
        ranked = self._ranked(self.criterion)
        if top is not None:
            table = table.loc[ranked.index[: whole_number("top", top, 1, 10**6)]]
        return table, ranked

    @property
    def _varying(self) -> list[str]:
        """The columns besides K that tell the cells apart."""
        has_models = self._figures["model"].nunique() > 1
        return [*self.dimensions, "model"] if has_models else [*self.dimensions]

    def _list(self, rows: pd.DataFrame) -> str:
        """List rows of the table, as in "EEE, K = 3-5; VVV, K = 2, 4"."""
        places, sizes = list(self._cells), defaultdict(list)
        for *labels, model, K in (places[row] for row in rows.index):
            name = f"{describe(self.dimensions, labels)}, {model}" if labels else model
            sizes[name].append(K)
        return "; ".join(f"{name}, K = {_ranges(np.array(Ks))}" for name, Ks in sizes.items())

    def _set_aside(self, rows: pd.DataFrame) -> Iterable[tuple[str, pd.DataFrame]]:
        """Group the rows that cannot win by the kind of their reason."""
        failed, cells = rows[rows["reason"] != ""], list(self._cells.values())
        return failed.groupby(np.array([_mark(cells[row]) for row in failed.index]), sort=False)

    def _cautions(self, ranked: pd.DataFrame) -> list[str]:
        """Return the reasons not to take the winner at its word."""
        if ranked.empty or (winner := ranked.iloc[0])["K"] == 1:
            return []
        sizes, fit = self._figures["K"], self._first_of(ranked).fit
        units = winner["smallest"] * fit.classification.prior.sum()
        notes = [note] if (note := prior_note(fit)) else []
        if sizes.min() < winner["K"] == sizes.max():
            notes.append("The best model has the largest K tried, so a larger K may be better.")
        if units < _FEW_UNITS:
            notes.append(f"The best model's smallest class has only {units:.1f} units.")
        if not fit.record.replicated:
            notes.append("The best model's maximum was not replicated; try another rng.")
        return notes

    def plot(self, criterion: str | None = None, ax: Panels = None) -> Panels:
        """Plot a criterion against K by `frmpy.plots.plot_criteria`, and return the axes."""
        return plot_criteria(self._figures, criterion or self.criterion, ax=ax)

    def _glance(self) -> Report:
        return self.summary(_GLANCE if len(self._figures) > 2 * _GLANCE else None)

    def __repr__(self) -> str:
        return self._glance().as_text()

    def _repr_html_(self) -> str:
        return self._glance().as_html()


def describe(dimensions: Iterable[str], labels: Iterable[Hashable]) -> str:
    """Write a combination of alternatives as "formula = linear, family = t"."""
    return ", ".join(f"{name} = {label}" for name, label in zip(dimensions, labels, strict=True))


def _identifies(parts: Place, place: Place) -> bool:
    """Say whether `parts` are a cell's K, after some of its labels and its model in their order."""
    remaining = iter(place[:-1])
    return parts[-1:] == place[-1:] and all(part in remaining for part in parts[:-1])


_HEADINGS = {"re_formula": "Random effects", "equal": "Held equal", "theta": "Class covariates"}


def _led_by(labels: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Make columns of labels the index of the cells."""
    return cells.set_index(
        [labels[name].map(str).rename(_HEADINGS.get(name, name.capitalize())) for name in labels]
    )


def _mark(cell: Cell) -> str:
    """Say in a word or two why a cell cannot win, if it cannot."""
    if cell.verdict:
        return cell.verdict.value
    return "not ranked" if cell.reason else ""


def _shares(cell: Cell) -> str:
    if cell.results is None:
        return ABSENT
    shares = sorted(cell.results.fit.classification.shares, reverse=True)
    return " / ".join(f"{100 * share:.1f}" for share in shares)


def _ranges(numbers: Array) -> str:
    """Write ascending whole numbers as "2, 4-7"."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
