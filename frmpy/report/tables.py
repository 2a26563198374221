"""From tables of numbers to tables of cells, with the decimals that suit each."""

import re
from collections.abc import Hashable, Sequence
from numbers import Integral, Real

import numpy as np
import pandas as pd

from frmpy.linalg import Array
from frmpy.report.cells import Cell, Count, Number, PValue

# The package's own names, and statsmodels', for the columns that are not measurements.
_PVALUES = re.compile(r"(.+_)?pvalue(_holm)?|p-value|Pr?\(?>.+")
_COUNTS = re.compile(r"df([_ ].+)?|(modal_)?count|K|failed|agreed")
# A whole number of this size is no measurement.
_LONG = 1e9
# Under each class's heading, these columns are an estimate and its error.
PAIR = ("Estimate", "Est.Error")
_CLASSIFICATION = {
    "share": "Share",
    "posterior_count": "Expected count",
    "modal_count": "Assigned count",
    "avg_posterior": "Mean P: own class",
    "occ": "Odds of correct classification",
}


def _decimals(scale: float) -> int:
    """Return two decimals, or as many as show two digits of a positive number."""
    return max(2, 1 - int(np.floor(np.log10(scale)))) if 0 < scale < 1 else 2


def _unpadded(decimals: int, values: Array) -> int:
    """Return `decimals`, or fewer where the values have been rounded to fewer."""
    exact = (d for d in range(decimals) if np.array_equal(np.round(values, d), values, True))
    return next(exact, decimals)


def estimates_table(
    table: pd.DataFrame, alpha: float, df_resid: float | None = None
) -> pd.DataFrame:
    """Return cells for the columns estimate, error, lower and upper, and z and p if present.

    Each row gets two decimals, or as many as show two digits of its error. With `df_resid`, the
    statistic is headed t.
    """
    level = f"{100 * (1 - alpha):g}%"
    rows = []
    for values in table[["estimate", "error", "lower", "upper"]].to_numpy(float):
        decimals = _decimals(values[1] or 1e-3)  # a fixed value has no error
        # A huge number in an interval as wide as itself has no more digits worth reading.
        vague = (np.abs(values) >= 1e7) & (np.abs(values) / 2 <= values[3] - values[2])
        pairs = zip(values, vague, strict=True)
        rows.append([Number(x, None if short else decimals) for x, short in pairs])
    columns = ["Estimate", "Est.Error", f"l-{level} CI", f"u-{level} CI"]
    cells = pd.DataFrame(rows, index=table.index, columns=columns)
    if "z" in table:
        letter = "z" if df_resid is None else "t"
        cells[f"{letter} value"] = [*map(Number, table["z"])]
        cells[f"Pr(>|{letter}|)"] = [*map(PValue, table["p"])]
    return cells


def side_by_side(estimates: pd.DataFrame, errors: pd.DataFrame) -> pd.DataFrame:
    """Return cells (m, 2 K) that set each class's estimates (m, K) beside their errors (m, K).

    A row's decimals show two digits of its median error, or else three of its largest estimate.
    """
    rows = []
    for values, ses in zip(estimates.to_numpy(float), errors.to_numpy(float), strict=True):
        known, largest = ses[ses > 0], np.fmax.reduce(np.abs(values))
        # What is zero but for rounding error, as on a boundary, must not set the scale.
        scale = np.median(known) if len(known) else largest / 10 * (largest > 1e-6)
        decimals = _unpadded(_decimals(scale), np.r_[values, ses])
        kind = Number if decimals or len(known) else Count
        pairs = [
            (kind(x, decimals, missing=""), Number(error, decimals, bracketed=True, missing=""))
            for x, error in zip(values, ses, strict=True)
        ]
        rows.append([cell for pair in pairs for cell in pair])
    columns = pd.MultiIndex.from_tuples([(k, name) for k in estimates for name in ("Est.", "(SE)")])
    return pd.DataFrame(rows, estimates.index, columns)


def searchable(index: pd.MultiIndex) -> pd.MultiIndex:
    """Code the labels in order of appearance, so that pandas takes the index for sorted."""
    coded = [index.get_level_values(i).factorize() for i in range(index.nlevels)]
    codes, levels = zip(*coded, strict=True)
    return pd.MultiIndex(levels, codes, names=index.names)


def as_estimates(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Give the columns estimate, error, lower and upper the names that `fixef` uses."""
    names = ["Estimate", "Est.Error", f"Q{50 * alpha:g}", f"Q{100 - 50 * alpha:g}"]
    return table[["estimate", "error", "lower", "upper"]].astype(float).set_axis(names, axis=1)


def for_readers(cells: pd.DataFrame) -> pd.DataFrame:
    """Give the package's own tables the headings that a paper would, and drop an idle flag."""
    if {"avg_posterior", "occ"} <= set(cells.columns):
        return cells.rename(
            columns=lambda x: _CLASSIFICATION.get(x, x.replace("avg_", "Mean P: ", 1))
        )
    if cells.columns.nlevels > 1 or not set(PAIR) <= set(cells.columns):
        return cells
    if "boundary" in cells and (cells["boundary"] == "False").all():
        cells = cells.drop(columns="boundary")
    names: dict[Hashable, str] = {"Est.Error": "SE", "pvalue": "p", "boundary": "On boundary"}
    if len(limits := [x for x in cells.columns if re.fullmatch(r"Q[\d.]+", str(x))]) == 2:
        level = float(limits[1][1:]) - float(limits[0][1:])
        names |= {limits[0]: f"{level:g}% CI lower", limits[1]: f"{level:g}% CI upper"}
    return cells.rename(columns=names)


def table_of(frame: pd.DataFrame) -> pd.DataFrame:
    """Return cells for any table. Its labels and types tell p-values and counts from the rest."""
    classes = frame.columns.get_level_values(0).unique()
    paired = list(frame.columns) == [(k, name) for k in classes for name in PAIR]
    if paired and {dtype.kind for dtype in frame.dtypes} == {"f"}:
        figures = frame.astype(float).droplevel(1, axis=1)
        return side_by_side(figures.iloc[:, ::2], figures.iloc[:, 1::2])
    # In a Series, such as one test's figures, it is the rows that say what each number is.
    rows = frame.index.get_level_values(-1)
    columns = {
        j: _column(list(frame.iloc[:, j]), [(name, row) for row in rows])
        for j, name in enumerate(frame.columns.get_level_values(-1))
    }
    return pd.DataFrame(columns, frame.index, dtype=object).set_axis(frame.columns, axis=1)


def _column(values: Sequence[object], labels: Sequence[tuple[Hashable, ...]]) -> list[Cell]:
    """Give a column three decimals, or as many as show two digits of its median size."""
    sizes = np.abs([float(x) for x in values if isinstance(x, Real)])
    sizes = sizes[np.isfinite(sizes)]
    # A probability on the boundary is zero but for rounding error, and must not set the scale.
    telling = sizes[sizes > 1e-4 * sizes.max(initial=0.0)]
    decimals = _unpadded(max(3, _decimals(np.median(telling))) if len(telling) else 3, sizes)

    def cell(value: object, label: tuple[Hashable, ...]) -> Cell:
        names = [*map(str, label)]
        if pd.isna(value) is True:
            return Number(np.nan, missing="")
        if isinstance(value, bool) or not isinstance(value, Real):
            return str(value)
        if any(map(_PVALUES.fullmatch, names)):
            return PValue(float(value), 3)
        # A missing value turns a column of identifiers into floats.
        is_identifier = not decimals and _LONG <= abs(float(value)) <= 2**53
        counted = any(map(_COUNTS.fullmatch, names)) and float(value).is_integer()
        if isinstance(value, Integral):
            return Count(int(value))
        if counted or is_identifier:
            return Count(int(float(value)))
        return Number(float(value), decimals)

    return [*map(cell, values, labels)]
