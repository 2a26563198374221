"""The argument ``missing_values=``: which values of which columns are read as missing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
import pandas as pd

from frmpy.design.columns import Column, Level, plain_level, read_numbers, show
from frmpy.exceptions import InputError

Declared = tuple[Level, ...]


@dataclass(frozen=True)
class MissingValues:
    """The codes of every column, and those of named columns, which replace them.

    None declares nothing. An empty tuple says that every value is real, so none is screened.
    """

    everywhere: Declared | None = None
    by_column: Mapping[str, Declared | None] = field(default_factory=dict)

    @classmethod
    def read(cls, given: object) -> "MissingValues":
        """Read the caller's argument: codes, or a mapping from columns to codes."""
        if isinstance(given, MissingValues):
            return given
        if isinstance(given, Mapping):
            return cls(None, {str(name): _codes(codes) for name, codes in given.items()})
        return cls(None if given is None else _codes(given))

    def require_among(self, names: Collection[str]) -> None:
        """Refuse a misspelt column, whose codes would otherwise be taken as data."""
        for name in self.by_column:
            if name not in names and f"{name}[0]" not in names:
                raise InputError(f"missing_values names {name!r}, which is not in {show(names)}.")

    def extended(self, later: "MissingValues") -> "MissingValues":
        """Add a later analysis's codes; its named columns, and its empty list, replace these."""
        if later.everywhere == ():
            return later
        more = later.everywhere or ()
        by_column = {
            name: (codes or ()) + more if more else codes for name, codes in self.by_column.items()
        }
        everywhere = (self.everywhere or ()) + more if more else self.everywhere
        return MissingValues(everywhere, by_column | dict(later.by_column))

    def sparing(self, column: Column, real: Collection[float] = ()) -> "MissingValues":
        """Keep the list for all columns from blanking the real values of one that has no answers.

        A list is meant for the answers, and 9 is a frequency or a wave like any other. So a code is
        real here if it lies among the other values or continues their scale, or is known as `real`.
        """
        if not self.everywhere or column.name in self.by_column or column.kind != "number":
            return self
        values = np.unique(column.numbers())
        others = values[np.isfinite(values) & ~among(values, self.everywhere)].astype(float)
        low, high = np.inf, -np.inf
        if len(others) > 1:
            low, high = others[0] - (step := np.diff(others).min()), others[-1] + step
        codes = tuple(
            code
            for code, x in zip(self.everywhere, _numbers(self.everywhere), strict=True)
            if not (low <= x <= high or x in real)
        )
        return replace(self, by_column={**self.by_column, column.name: codes or None})

    def of(self, name: str) -> Declared | None:
        """Return the codes of a column, or of the 2-D array that it is a column of."""
        return self.by_column.get(name, self.by_column.get(name.split("[")[0], self.everywhere))

    def blank(self, column: Column) -> Column:
        """Make a column's codes missing. If only they kept it from being numbers, it is numbers."""
        if not (codes := self.of(column.name)) or column.kind in ("flag", "time"):
            return column
        if column.kind == "number":
            if not (coded := among(column.values, codes)).any():
                return column
            return read_numbers(column.name, np.where(coded, np.nan, column.numbers()))
        labels = column.values.categories
        coded = among(labels.to_numpy(object), codes)
        rest = labels[~coded]
        values = column.values.set_categories(rest)  # remove_categories would sort them.
        if column.kind == "text":
            numeric = any(isinstance(code, str) for code in codes)
        else:
            numeric = any(isinstance(label, str) for label in labels[coded])
            numeric &= all(isinstance(label, Real) for label in rest)
        if numeric and not np.isnan(numbers := _numbers(rest)).any():
            return read_numbers(column.name, np.append(numbers, np.nan)[values.codes])
        return replace(column, values=values, missing=values.isna())


def among(values: np.ndarray, codes: Declared) -> np.ndarray:
    """Mark the values (n,) that are codes, whether either is a number or that number's text."""
    found = np.zeros(len(values), dtype=bool)
    if values.dtype.kind not in "fiu":
        texts = {code.strip() for code in codes if isinstance(code, str)}
        found, values = np.array([str(x).strip() in texts for x in values], bool), _numbers(values)
    for code in _numbers(codes):
        found |= values == code
        if abs(code) < 1e38 and (code % 1 or abs(code) > 2**53):  # as a float32 stored -99.9
            found |= values == float(np.float32(code))
    return found


def _numbers(labels: Iterable[object]) -> np.ndarray:
    return pd.to_numeric(pd.Series(map(str, labels), dtype=object), errors="coerce").to_numpy(float)


def _codes(given: object) -> Declared:
    codes = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(code, str | Real) and not isinstance(code, bool) for code in codes):
        raise InputError(
            "missing_values must be a list of numbers or text, such as [-999, '.'], or a dict of "
            f"such lists by column, not {given!r}."
        )
    return tuple(map(plain_level, codes))
