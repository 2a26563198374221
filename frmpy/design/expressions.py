"""Evaluating one factor or response of a formula on chosen rows.

Most terms give a row a value from that row alone, and are evaluated on the rows in use. Others,
such as ``x.shift(1)`` or ``x - x.mean()``, are evaluated on all the rows before any is dropped, as
in statsmodels, and are refused for new data. A trial on a few rows tells the two kinds apart.
"""

import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from numpy.typing import ArrayLike

from frmpy.design.columns import Column, plain_level, read_column, read_numbers
from frmpy.design.dependence import is_elementwise, needed_inputs
from frmpy.design.frames import ColumnReader
from frmpy.design.plain import Unresolved, restore_variable, store_variable
from frmpy.design.transforms import TRANSFORMS, CallersTransform, Counts, Learned
from frmpy.exceptions import FormulaError, InputError
from frmpy.typing import State


@dataclass(frozen=True)
class _Categorised:
    """The result of ``C(data, contrast, levels)``."""

    data: "ArrayLike | _Categorised"
    contrast: object = None
    levels: Iterable[object] | None = None


_CONTRASTS = ("ContrastMatrix", "Treatment", "Poly", "Sum", "Helmert", "Diff")
HELPERS: dict[str, object] = {
    "np": np,
    "C": _Categorised,
    "I": lambda values: values,
    **{name: getattr(patsy, name) for name in _CONTRASTS},
}


class Lag(NamedTuple):
    """An expression's value some steps earlier in the same series, as the column `name`."""

    name: str
    expression: "Expression"
    steps: int


@dataclass(frozen=True)
class Expression:
    """A column, or Python code over columns, with all that it needs to run on new data.

    Attributes
    ----------
    label : str
        The expression as the caller wrote it.
    code : str or None
        Python code over ``_inputs[i]``, ``_variables[name]``, `HELPERS` and
        ``_transform(number, name, ...)``; None for the only input as it is.
    inputs : tuple
        A column's name for each Series that the code uses, or several for a 2-D array.
    variables : mapping
        The caller's variables that the code uses, and what each transform has learned.
    by_row : bool
        False if a row's value depends on the other rows, as that of ``x - x.mean()`` does.
    lags : tuple of Lag
        Those of the inputs that ``lag()`` stands for, which are computed before any term.
    """

    label: str
    code: str | None
    inputs: tuple[str | tuple[str, ...], ...]
    variables: Mapping[str, Any] = field(default_factory=dict)
    by_row: bool = True
    lags: tuple[Lag, ...] = ()

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        """Stand for a column as it is."""
        return cls(name, None, (name,))

    @property
    def columns(self) -> list[str]:
        """The raw columns used."""
        return [name for x in self.inputs for name in ([x] if isinstance(x, str) else x)]

    @cached_property
    def needed(self) -> list[str]:
        """The raw columns without which a row has no value; see `dependence`."""
        if self.code is None:
            return self.columns
        inputs = tuple(self.inputs[i] for i in sorted(needed_inputs(self.code, self.variables)))
        return replace(self, inputs=inputs).columns

    @property
    def has_transforms(self) -> bool:
        """Whether the expression learns from the rows that it is fitted to."""
        return "_transform(" in (self.code or "")

    def gaps(self, source: ColumnReader) -> np.ndarray:
        """Mark the rows (N,) that lack a needed column."""
        masks = (source[name].missing for name in self.needed)
        return reduce(np.logical_or, masks, np.zeros(len(source.index), dtype=bool))

    def learn(
        self, source: ColumnReader, rows: np.ndarray, counts: Counts
    ) -> tuple["Expression", Column]:
        """Fit any unfitted transforms to `rows`, each `counts` times, and evaluate there."""
        if self.code is None:
            return self, self.evaluate_alone(source, rows)
        variables = dict(self.variables)  # Evaluation adds what the transforms learn.
        if ".codes" in self.code:  # They are positions among the categories of the fit.
            for name in self.columns:
                if source[name].kind == "category":
                    empty = pd.CategoricalIndex([], dtype=source[name].values.dtype)
                    variables.setdefault(f"categories of {name}", empty)
        fitted = replace(self, variables=variables)
        values = fitted.evaluate_alone(source, rows, variables, counts)
        if values.kind == "text" and re.search("[*+]", self.label):
            self._refuse_written_numbers(source)  # Python multiplies and adds text without error.
        if self.by_row and fitted.is_by_row(source, rows, values):
            return fitted, values
        variables = dict(self.variables)
        fitted = replace(self, variables=variables, by_row=False)
        return fitted, fitted.evaluate(source, rows, variables)

    def evaluate(
        self, source: ColumnReader, rows: np.ndarray, learned: Learned | None = None
    ) -> Column:
        """Evaluate on the data of the fit, which all count if a row's value depends on others."""
        if self.by_row:
            return self.evaluate_alone(source, rows)
        complete = np.flatnonzero(~self.gaps(source))
        if len(complete) < len(everything := np.arange(len(source.index))):
            # One gap makes np.median(x) NaN, and with it the term the same in every row.
            with suppress(FormulaError):
                values = self.evaluate_alone(source, everything, learned).take(rows)
                if _sizes(values).nunique() > 1:
                    return values
        return self.evaluate_alone(source, complete, learned).take(complete.searchsorted(rows))

    def apply(self, source: ColumnReader, rows: np.ndarray) -> Column:
        """Evaluate on new data."""
        for name, value in self.variables.items():
            if isinstance(value, Unresolved):
                raise FormulaError(
                    f"{self.label!r} needs {name!r}, which could not be saved with the model or "
                    "imported again. Define it in a module, or supply it when loading."
                )
        self.require_by_row()
        values = self.evaluate_alone(source, rows)
        # The fitted rows may have hidden a dependence, as they do if a cap did not bind.
        replace(self, by_row=self.is_by_row(source, rows, values)).require_by_row()
        return values

    def require_by_row(self) -> None:
        """Refuse a term whose value in a row depends on the other rows."""
        if not self.by_row:
            raise FormulaError(
                f"{self.label!r} depends on all the rows at once, so it would mean something else "
                "on new data, or in each partition of a Dask frame. Use center(x), standardize(x) "
                "or bs(x), which remember the fitted data, or compute it as a column beforehand."
            )

    def require_defined(self, values: Column) -> None:
        """Refuse a term that has gaps again, after the rows of its first ones were dropped."""
        if values.missing.any():
            raise FormulaError(
                f"{self.label!r} is undefined in further rows whenever some are dropped. "
                "Compute it as a column beforehand."
            )

    def evaluate_alone(
        self,
        source: ColumnReader,
        rows: np.ndarray,
        learned: Learned | None = None,
        counts: Counts = None,
    ) -> Column:
        """Evaluate on `rows` alone, fitting transforms into `learned`."""
        if self.code is None and isinstance(self.inputs[0], str):
            return source[self.inputs[0]].take(rows)

        def transform(number: int, function: Any, /, *args: object, **kwargs: object) -> object:
            method = TRANSFORMS.get(function) or CallersTransform(function)
            key = f"transform {number} of {self.label}"
            if learned is not None and key not in learned:
                learned[key] = method.fit(counts, args, kwargs)
            return method.run(self.variables[key], args, kwargs)

        inputs = [self._input(source, columns, rows) for columns in self.inputs]
        scope = HELPERS | {"_inputs": inputs, "_variables": self.variables, "_transform": transform}
        try:
            with np.errstate(all="ignore"):  # NaN and infinity are reported by name afterwards.
                result = eval(self.code or "_inputs[0]", scope)
            column = _as_column(self.label, result, len(rows))
            is_raw = isinstance(result, _Categorised) and result.data is inputs[0]
            return _name_reference(column, source[self.columns[0]] if is_raw else column)
        except Exception as error:
            self._refuse_written_numbers(source)
            raise FormulaError(f"Cannot evaluate {self.label!r}: {error}.") from error

    def _input(
        self, source: ColumnReader, columns: str | tuple[str, ...], rows: np.ndarray
    ) -> pd.Series | np.ndarray:
        if not isinstance(columns, str):
            return np.column_stack([source[x].take(rows).numbers() for x in columns]).astype(float)
        column = source[columns].take(rows)
        if (known := self.variables.get(f"categories of {columns}")) is None:
            return column.series()
        codes = column.codes_among([plain_level(label) for label in known.categories])
        return pd.Series(pd.Categorical.from_codes(codes, dtype=known.dtype))

    def _refuse_written_numbers(self, source: ColumnReader) -> None:
        for column in map(source.__getitem__, self.columns):
            if column.hides_numbers(self.label):
                raise InputError(column.describe_text())

    def is_by_row(self, source: ColumnReader, rows: np.ndarray, values: Column) -> bool:
        """Check that rows keep their values among more rows, among fewer, and each alone."""
        if self.code is None or is_elementwise(self.code):
            return True
        sizes = _sizes(values)
        spread = sizes.max() - sizes.min()
        if len(complete := np.flatnonzero(~self.gaps(source))) > len(rows):
            with suppress(InputError):  # A dropped row may be outside a spline's range.
                among_more = self.evaluate_alone(source, complete).take(complete.searchsorted(rows))
                if not _same(among_more, values, spread):
                    return False
        # The telling rows are the ends and a gap of the result, and of each input.
        telling = {len(rows) // 2}
        for x in (sizes, *(_sizes(source[name].take(rows)) for name in self.columns)):
            telling |= {x.isna().idxmax(), *([x.idxmin(), x.idxmax()] if x.count() else [])}
        spaced = np.arange(0, len(rows), max(2, len(rows) // 500))
        for some in (spaced, *np.array(sorted(telling)[:: len(telling) // 30 + 1])[:, None]):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    among_fewer = self.evaluate_alone(source, rows[some])
            except InputError:
                return False
            if not _same(among_fewer, values.take(some), spread):
                return False
        return True

    def to_state(self) -> State:
        """Give the plain state."""
        return {
            "label": self.label,
            "code": self.code,
            "inputs": self.inputs,
            "variables": {name: store_variable(value) for name, value in self.variables.items()},
            "by_row": self.by_row,
            "lags": [[name, lagged.to_state(), steps] for name, lagged, steps in self.lags],
        }

    @classmethod
    def from_state(cls, state: State, namespace: Mapping[str, object]) -> "Expression":
        """Invert `to_state`."""
        inputs = tuple(x if isinstance(x, str) else tuple(x) for x in state["inputs"])
        stored = state["variables"]
        variables = {name: restore_variable(name, stored[name], namespace) for name in stored}
        lags = tuple(
            Lag(name, cls.from_state(lagged, namespace), steps)
            for name, lagged, steps in state.get("lags", ())
        )
        return cls(state["label"], state["code"], inputs, variables, state["by_row"], lags)


def _as_column(label: str, result: "ArrayLike | _Categorised", n: int) -> Column:
    if isinstance(result, _Categorised):
        column = _as_column(label, result.data, n)
        if column.values.ndim > 1:
            raise ValueError("C() takes one column")
        values = column.values
        if not isinstance(values, pd.Categorical):
            values = pd.Categorical(values)
        levels = None if result.levels is None else tuple(map(plain_level, result.levels))
        contrast = column.contrast if result.contrast is None else result.contrast
        levels = levels or column.declared_levels  # An outer C() keeps what an inner one said.
        return Column(label, "category", values, column.missing, contrast, levels)
    shape = np.shape(result)
    if shape[:1] != (n,) or len(shape) > 2:
        raise ValueError(f"it must give one value for each of {n} rows, but has shape {shape}")
    if len(shape) == 2:
        matrix = np.asarray(result, dtype=float)
        return read_numbers(label, matrix[:, 0] if shape[1] == 1 else matrix)
    return read_column(label, pd.Series(result, copy=False))


def _name_reference(column: Column, raw: Column) -> Column:
    """Turn the position in Treatment(2) or Sum(2) into a level, counting unused ones as patsy."""
    contrast = column.contrast
    position = getattr(contrast, "reference", getattr(contrast, "omit", None))
    kind = next((x for x in (patsy.Treatment, patsy.Sum) if isinstance(contrast, x)), None)
    if kind is None or not isinstance(position, int) or column.declared_levels:
        return column
    levels = raw.labels or raw.codes()[1]
    if position not in levels and not -len(levels) <= position < len(levels):
        return column
    level = position if position in levels else levels[position]
    return replace(column, contrast=kind(level), reference=level)


def _sizes(column: Column) -> pd.Series:
    """Give a number for each row (n,) that orders its values, or NaN."""
    if column.kind == "number":
        sizes = column.numbers().reshape(len(column.values), -1)[:, 0]
        return pd.Series(np.where(np.isinf(sizes), np.nan, sizes))
    return pd.Series(np.where((codes := column.codes()[0]) < 0, np.nan, codes))


def _same(first: Column, second: Column, spread: float) -> bool:
    if first.kind != "number" or second.kind != "number":
        if first.values.ndim > 1 or second.values.ndim > 1:
            return False
        coded = first.codes(), second.codes()
        return np.array_equal(*(np.array([*labels, None], object)[at] for at, labels in coded))
    if len(first.values) == 1 and first.missing[0] and second.missing[0]:
        return True  # A transform of nothing but gaps does not know its number of columns.
    return first.values.shape == second.values.shape and np.allclose(
        first.numbers(), second.numbers(), 1e-12, 1e-9 * np.nan_to_num(spread), equal_nan=True
    )
