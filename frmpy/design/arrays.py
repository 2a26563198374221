"""Arrays given in place of a formula, as named columns.

Each column of each array becomes a variable, so that arrays are then read as formulas' columns are.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from frmpy.design.frames import ColumnReader, aligned, as_pandas, common_index, is_scalar
from frmpy.design.matrices import Design, design_of_columns
from frmpy.design.missing import MissingValues
from frmpy.exceptions import InputError


@dataclass(frozen=True)
class Layout:
    """The variable that each column of each array stands for.

    Attributes
    ----------
    variables : mapping of str to list of str
        By array: "endog", "exog", ...
    constants : list of str
        The columns of ones, which new data may leave out.
    """

    variables: Mapping[str, list[str]]
    constants: list[str]

    def source(self, data: object, bare_key: str, declared: MissingValues) -> ColumnReader:
        """Name the columns of new data; an array without names is the one under `bare_key`."""
        if isinstance(data, Mapping) and data and set(data) <= set(self.variables):
            source = self._source_of_arrays(data)
        elif isinstance(data, Mapping):
            source = ColumnReader(data)
        else:
            table = as_pandas("The new data", [data] if is_scalar(data) else data)
            is_named = isinstance(table, pd.DataFrame) and _given_names(table) is not None
            source = ColumnReader(table) if is_named else self._source_of_arrays({bare_key: table})
        absent = [name for name in self.constants if name not in source]
        source.add({name: pd.Series(1.0, index=source.index) for name in absent})
        source.declared = declared
        return source

    def _source_of_arrays(self, arrays: Mapping[str, ArrayLike]) -> ColumnReader:
        source, tables = _on_common_rows({k: self._as_rows(k, x) for k, x in arrays.items()})
        for key, table in tables.items():
            if key in self.variables:
                source.add(self._columns(key, table))
        return source

    def _as_rows(self, key: str, values: ArrayLike) -> ArrayLike:
        """Take a vector with a value for each of several columns as one row."""
        width = len(self.variables.get(key, ()))
        return pd.DataFrame([values]) if width > 1 and np.shape(values) == (width,) else values

    def _columns(self, key: str, table: pd.DataFrame) -> dict[str, pd.Series]:
        variables, names = self.variables[key], _given_names(table)
        expected = [variable.removeprefix(f"{key}.") for variable in variables]
        if names is not None and set(expected) <= set(names):
            positions = [names.index(name) for name in expected]
        elif table.shape[1] != len(variables):
            raise InputError(f"{key} needs {len(variables)} columns, but has {table.shape[1]}.")
        elif names is not None and set(expected) & set(names) - {"const"}:
            raise InputError(f"{key} has the columns {names}, but the fit had {expected}.")
        else:
            positions = list(range(len(variables)))
        return {v: table.iloc[:, j] for v, j in zip(variables, positions, strict=True)}


def read_arrays(arrays: Mapping[str, object]) -> tuple[ColumnReader, Layout, dict[str, Design]]:
    """Gather "endog" and the designs in one source, and describe each design that is given."""
    for key, x in arrays.items():
        if is_scalar(x) and (x is not None or key == "endog"):
            guess = f" Did you mean K={x}?" if key == "exog" and hasattr(x, "__index__") else ""
            raise InputError(f"{key} must be a 1-D or 2-D array, not {x!r}.{guess}")
    source, tables = _on_common_rows(arrays)
    variables: dict[str, list[str]] = {key: [] for key in tables}
    constants: list[str] = []
    designs = {}
    for key, table in tables.items():
        columns = [column for _, column in table.items()]
        ones = [
            key != "endog" and x.dtype.kind in "fiub" and x.dropna().eq(1).all() for x in columns
        ]
        names = _given_names(table) or _default_names(key, ones)
        if len(set(names)) < len(columns):
            raise InputError(f"{key} has two columns of the same name: {names}.")
        for name, column in zip(names, columns, strict=True):
            # The x1 of one design need not be the x1 of another.
            is_taken = name in source and not source.series(name).equals(column)
            variables[key].append(f"{key}.{name}" if is_taken else name)
            source.add({variables[key][-1]: column})
        constants += compress(variables[key], ones)
        if key != "endog":
            designs[key] = design_of_columns(key, names, variables[key])
    if not variables["endog"]:
        raise InputError("endog has no columns.")
    return source, Layout(variables, constants), designs


def _on_common_rows(arrays: Mapping[str, object]) -> tuple[ColumnReader, dict[str, pd.DataFrame]]:
    """Align the arrays that are given, and start a source on their rows."""
    given = {key: values for key, values in arrays.items() if values is not None}
    index = common_index(given)
    tables = {key: pd.DataFrame(aligned(key, values, index)) for key, values in given.items()}
    return ColumnReader(pd.DataFrame(index=index)), tables


def _given_names(table: pd.DataFrame) -> list[str] | None:
    labels = table.columns.tolist()
    return None if labels in (list(range(len(labels))), [""]) else list(map(str, labels))


def _default_names(key: str, ones: list[bool]) -> list[str]:
    if key == "endog":
        return ["y"] if len(ones) == 1 else [f"y{j + 1}" for j in range(len(ones))]
    names = [f"x{j + 1}" for j in range(len(ones) - any(ones))]
    if any(ones):
        names.insert(ones.index(True), "const")
    return names
