"""Tabular input of any kind as a pandas frame, and its columns by name.

pandas objects are aligned by label, and everything else by position. A `ColumnReader` is the one
way to a column's values, so it is where declared codes become missing.
"""

import sys
from collections.abc import Mapping, Sized
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from frmpy.design.columns import Column, read_column, show
from frmpy.design.missing import MissingValues
from frmpy.exceptions import InputError

if TYPE_CHECKING:
    import polars as pl

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def as_frame(data: object) -> pd.DataFrame:
    """Take a snapshot of `data` that the caller's later edits do not change.

    Parameters
    ----------
    data : pandas or polars DataFrame, dict of columns, or structured array
        A 2-D array under the name ``Y`` becomes the columns ``Y[0]``, ``Y[1]``, ...
    """
    refuse_dask("data", data)
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=not _COPY_ON_WRITE)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        index = common_index(data)
        columns: dict[str, pd.Series] = {}
        for name, values in data.items():
            columns |= named_columns(str(name), values, index)
        return pd.DataFrame(columns, index=index, copy=True)
    if hasattr(data, "to_pandas") and hasattr(data, "columns"):
        return as_pandas("data", data)
    raise InputError(
        "data must be a pandas or polars DataFrame, a dict of columns or a structured array, "
        f"not {type(data).__name__}."
    )


def refuse_dask(name: str, values: object) -> None:
    """Raise rather than let NumPy collect what may not fit in memory."""
    if hasattr(type(values), "__dask_graph__"):
        raise InputError(
            f"{name} is a Dask collection. Only the formula calls and predictions take one, as a "
            "whole DataFrame; elsewhere, bring it into memory with .compute()."
        )


def common_index(arrays: Mapping[str, object]) -> pd.Index:
    """Give the first pandas index among `arrays`, or else number the rows of the first array."""
    for values in arrays.values():
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.index
    lengths = (len(x) for x in arrays.values() if isinstance(x, Sized) and not is_scalar(x))
    return pd.RangeIndex(next(lengths, 1))


def is_scalar(values: object) -> bool:
    """Say whether `values` is one value rather than one a row."""
    return pd.api.types.is_scalar(values) or getattr(values, "shape", None) == ()


def aligned(name: str, values: object, index: pd.Index) -> pd.Series | pd.DataFrame:
    """Put `values` on the rows `index`: pandas objects by label, anything else by position."""
    if isinstance(values, pd.Series | pd.DataFrame):
        if values.index.equals(index):
            return values
        if values.index.is_unique and index.isin(values.index).all():
            return values.reindex(index)
        raise InputError(
            f"The index of {name} does not match the data's. Align it, or pass an array "
            "(.to_numpy()) to match rows by position."
        )
    if is_scalar(values):
        return pd.Series(np.asarray(values).item(), index=index)
    table = as_pandas(name, values)
    if len(table) != len(index):
        raise InputError(f"{name} has {len(table)} rows, but the data have {len(index)}.")
    table.index = index
    return table


def as_pandas(name: str, values: Any) -> pd.Series | pd.DataFrame:
    """Wrap a 1-D or 2-D array, of numpy, polars or nested lists, without copying it."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values
    refuse_dask(name, values)
    polars = sys.modules.get("polars")
    if polars and isinstance(values, polars.DataFrame):
        return pd.DataFrame({column.name: _from_polars(column) for column in values}, copy=False)
    if polars and isinstance(values, polars.Series):
        return _from_polars(values)
    if hasattr(values, "to_pandas"):
        return values.to_pandas()
    try:
        if np.ndim(values) == 1 and not getattr(getattr(values, "dtype", None), "names", None):
            return pd.Series(values, copy=False)
        return pd.DataFrame(values, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be a 1-D or 2-D array: {error}") from None


def _from_polars(column: "pl.Series") -> pd.Series:
    """Convert through NumPy, since polars' own to_pandas needs pyarrow."""
    dtype, kind = column.dtype, type(column.dtype).__name__
    if kind in ("Enum", "Categorical"):
        levels = dtype.categories.to_list() if kind == "Enum" else None
        values = pd.Categorical(column.to_numpy(), levels, ordered=kind == "Enum")
    elif dtype.is_integer() and column.null_count():  # As floats, long identifiers would merge.
        values = pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    elif dtype.is_nested() or getattr(dtype, "time_zone", None):
        values = column.to_list()
    else:
        values = column.to_numpy()
    return pd.Series(values, name=column.name)


def named_columns(name: str, values: object, index: pd.Index) -> dict[str, pd.Series]:
    """Align `values`, and name the columns of a 2-D array ``name[0]``, ``name[1]``, ..."""
    table = aligned(repr(name), values, index)
    if isinstance(table, pd.Series):
        return {name: table}
    return {f"{name}[{j}]": table.iloc[:, j] for j in range(table.shape[1])}


class ColumnReader:
    """The columns of one data set, each read at most once, with the `declared` codes missing."""

    def __init__(self, data: object, declared: MissingValues | None = None) -> None:
        self.declared = declared or MissingValues()
        self.frame = data if isinstance(data, pd.DataFrame) else as_frame(data)
        self.index = self.frame.index
        self._labels = {str(label): label for label in self.frame.columns.tolist()}
        self._added: dict[str, pd.Series] = {}
        self._read: dict[str, Column] = {}

    @property
    def names(self) -> list[str]:
        """The names of the columns, as text."""
        return [*self._labels, *self._added]

    def add(self, columns: Mapping[str, pd.Series]) -> None:
        """Treat further aligned Series as columns."""
        self._added.update(columns)

    def __contains__(self, name: str) -> bool:
        return name in self._labels or name in self._added

    def block(self, name: str) -> list[str]:
        """List the columns that `name` stands for: itself, those of a 2-D array, or none."""
        if name in self:
            return [name]
        names: list[str] = []
        while (following := f"{name}[{len(names)}]") in self:
            names.append(following)
        return names

    def series(self, name: str) -> pd.Series:
        """Give a column as the caller stored it."""
        if name in self._added:
            return self._added[name]
        if name not in self._labels:
            raise InputError(f"The data have no column {name!r}. {self.suggestion(name)}")
        series = self.frame[self._labels[name]]
        if isinstance(series, pd.DataFrame):
            raise InputError(f"The data have {series.shape[1]} columns named {name!r}.")
        return series

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            self._read[name] = self.declared.blank(read_column(name, self.series(name)))
        return self._read[name]

    def __setitem__(self, name: str, column: Column) -> None:
        self._read[name] = column

    def suggestion(self, name: str) -> str:
        """Name the column that was probably meant, or else those that exist."""
        close = get_close_matches(name, self._labels, n=1)
        return f"Did you mean {close[0]!r}?" if close else f"The columns are {show(self._labels)}."

    def row_name(self, position: int) -> str:
        """Name a row by the caller's label."""
        return f"row {self.index[position : position + 1].tolist()[0]!r}"

    def refuse_infinite(self, name: str, values: np.ndarray, rows: np.ndarray) -> None:
        """Raise if `values`, which belong to the positions `rows`, hold an infinity."""
        infinite = np.isinf(values)
        if infinite.any():
            row = self.row_name(rows[np.nonzero(infinite)[0][0]])
            raise InputError(f"{name!r} is infinite in {row}. Use NaN for a missing value.")
