"""One column of any dtype, read as numbers or as levels.

`read_column` sorts pandas' many dtypes into five kinds. The rest of the module notices text that
is really numbers, and one label that is spelt in two ways.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import compress, islice
from typing import Any, Literal

import numpy as np
import pandas as pd

from frmpy.exceptions import InputError

Level = str | int | float | bool

# Digits as people write them: 1,5  1 234.5  $12  (3.0)  <0.1  45%  and dates, 2020-01-31.
_WRITTEN_NUMBER = re.compile(
    r"""[\s'"=(<>$€£¥+\-\u2212\u2013]*[.,]?\d[\d.,'\u2019_\s]*([eE][-+]?\d+)?[\s%$€£)"*\-]*"""
    r"|\s*\d{1,4}[-/]\d{1,2}[-/]\d{1,4}([ T].*)?"
)
_NUMBER_WITH_UNIT = re.compile(r"\W*\d")
# A few labels such as 10mg and 20mg are a factor; many are measurements.
_MOST_LEVELS_WITH_UNITS = 20
# Case is meaningful in short codes, such as the genotypes AA and Aa, but not in these.
_SHORT_WORDS = {"no", "y", "n", "m", "f"}
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_TIME_OBJECTS = {"datetime", "datetime64", "date", "time", "timedelta", "timedelta64", "period"}


@dataclass(frozen=True)
class Column:
    """Values in one of a few known forms, whatever dtype the caller used.

    Attributes
    ----------
    values : ndarray or pandas array, (n,)
        A Categorical for the kinds "text" and "category". Computed numbers may be (n, m).
    missing : ndarray of bool, (n,)
    contrast, declared_levels
        The arguments of ``C()``.
    reference : optional
        The level that the contrast names by an integer, which the rows in use must have.
    """

    name: str
    kind: Literal["number", "flag", "text", "category", "time"]
    values: Any
    missing: np.ndarray
    contrast: object = None
    declared_levels: tuple[Level, ...] | None = None
    reference: Level | None = None

    def take(self, rows: np.ndarray) -> "Column":
        """Select rows by ascending positions."""
        if len(rows) == len(self.values):
            return self
        missing = self.missing[rows] if self.missing.any() else np.zeros(len(rows), dtype=bool)
        return replace(self, values=self.values[rows], missing=missing)

    def series(self) -> pd.Series:
        """Copy the values into the Series that a formula's expression sees."""
        if self.kind == "text":
            return pd.Series(np.asarray(self.values, dtype=object), dtype=object)
        if self.kind == "flag" and self.missing.any():
            return pd.Series(pd.arrays.BooleanArray(self.values, self.missing, copy=True))
        if self.kind == "number" and self.missing.any():
            return pd.Series(self.numbers(), dtype=float, copy=True)
        if self.kind == "number" and self.values.dtype.itemsize < 8:  # Narrow types overflow.
            return pd.Series(self.values, dtype=float if self.values.dtype.kind == "f" else "int64")
        return pd.Series(self.values, copy=True)

    def numbers(self) -> np.ndarray:
        """Give the values as numbers, with NaN where missing; the result may be a view."""
        values = self.values
        self.refuse_times()
        if self.kind in ("text", "category"):
            codes, levels = self.codes()
            if any(isinstance(level, str) for level in levels):
                raise InputError(self.describe_text())
            values = np.array([*levels, np.nan])[codes]
        if values.dtype.kind == "f" or not self.missing.any():
            return values
        return np.where(self.missing, np.nan, values)

    @cached_property
    def labels(self) -> tuple[Level, ...]:
        """The categories of text or of a categorical, whether or not a row has them."""
        if self.kind not in ("text", "category"):
            return ()
        return tuple(map(plain_level, self.values.categories.tolist()))

    def codes(self) -> tuple[np.ndarray, tuple[Level, ...]]:
        """Give each row's position (-1 if missing) among the levels that occur, and those."""
        if self.kind in ("text", "category"):
            codes, labels = self.values.codes, self.labels
        else:
            codes, distinct = pd.factorize(self.values, sort=True)
            labels = tuple(map(plain_level, distinct.tolist()))
        if self.missing.any():
            codes = np.where(self.missing, -1, codes)
        used = np.zeros(len(labels) + 1, dtype=bool)  # The last place takes the code -1.
        used[codes] = True
        renumbered = used.cumsum() - 1
        renumbered[-1] = -1
        return renumbered[codes], tuple(compress(labels, used))

    def codes_among(self, known: Sequence[Level]) -> np.ndarray:
        """Give each row's position (-1 if missing) among the `known` levels."""
        codes, levels = self.codes()
        position = {level: i for i, level in enumerate(known)}
        numerals = {str(level): i for level, i in position.items()}
        for level in levels:
            # Whether "2" is read as text or as a number depends on the rows that come with it.
            if position.setdefault(level, numerals.get(str(level), -1)) < 0:
                raise InputError(
                    f"{self.name!r} has the level {level!r}, which is not among the model's "
                    f"levels: {show(known)}."
                )
        return np.array([*(position[level] for level in levels), -1])[codes]

    @property
    def is_labelled_number(self) -> bool:
        """Whether these are numbers, some of which a Stata or SPSS file has replaced by labels."""
        texts = [label for label in self.labels if isinstance(label, str)]
        # A few counts that end in "3+" are a factor.
        least = 11 if any(_NUMBER_WITH_UNIT.match(text) for text in texts) else 3
        return self.kind == "category" and 0 < len(texts) <= len(self.labels) - least

    def hides_numbers(self, term: str) -> bool:
        """Say whether these are misread numbers, and not the levels that `term` takes them for."""
        if self.kind == "text":
            return are_written_numbers(self.codes()[1])
        return self.is_labelled_number and not term.startswith("C(")

    def require_one_spelling(self, levels: Collection[Level]) -> None:
        """Refuse levels of this column that are one label spelt in two ways."""
        refuse_split_levels(self.name, levels, loose=self.kind == "text", keep_short=True)

    def describe_text(self) -> str:
        """Say that the column is text, quoting a value that keeps it from being numeric."""
        # The culprit, such as a line of units, may be in a row that was dropped.
        levels = self.labels
        texts = [level for level in levels if isinstance(level, str)]
        unreadable = pd.isna(pd.to_numeric(np.array(texts, dtype=object), errors="coerce"))
        message = f"{self.name!r} holds text, such as {texts[unreadable.argmax()]!r}, not numbers."
        if self.is_labelled_number:
            message += (
                " If that labels a number, read the file with convert_categoricals=False; if it "
                "stands for missing, name it in missing_values=."
            )
        elif are_written_numbers(levels):
            message += (
                " Convert it with pd.to_numeric, read the file with decimal= or thousands=, or "
                "name a mark for missing in missing_values=."
            )
        elif len(levels) == 2:
            name = self.name if self.name.isidentifier() else f"Q({self.name!r})"
            message += f" For a binomial response, name the success: I({name} == {levels[1]!r})."
        return message

    def refuse_times(self) -> None:
        """Raise if these are dates, which are neither numbers nor levels."""
        if self.kind == "time":
            raise InputError(
                f"{self.name!r} holds dates or times. Convert it to a number, such as days since a "
                "start, or to a categorical."
            )


def read_column(name: str, series: pd.Series) -> Column:
    """Sort a Series of any dtype into one of the kinds of `Column`."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return read_numbers(name, series.to_numpy())
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "fiub":
        return read_column(name, series.array.__arrow_array__().to_pandas())
    if isinstance(dtype, pd.CategoricalDtype):
        labels = dtype.categories
        filled = [not isinstance(x, str) or bool(x.strip()) for x in labels]
        values = series.array if all(filled) else series.array.set_categories(labels[filled])
        return Column(name, "category", values, values.isna())
    content = pd.api.types.infer_dtype(series)
    if content == "complex":
        raise InputError(f"{name!r} holds complex numbers.")
    if content in _TIME_OBJECTS:
        return Column(name, "time", series.array, series.array.isna())
    if content == "boolean":
        return Column(name, "flag", series.to_numpy(bool, na_value=False), series.array.isna())
    if dtype.kind in "iu":  # nullable, and not exact as floats
        return Column(name, "number", series.to_numpy(np.int64, na_value=0), series.array.isna())
    if dtype.kind == "f" or content in _NUMERIC_OBJECTS:
        return read_numbers(name, series.array.to_numpy(float, na_value=np.nan))
    return _read_text(name, series)


def read_numbers(name: str, values: np.ndarray) -> Column:
    """Wrap a numeric or boolean array, (n,) or (n, m)."""
    missing = np.zeros(len(values), dtype=bool)
    if values.dtype.kind == "f":
        missing |= np.isnan(values) if values.ndim == 1 else np.isnan(values).any(axis=1)
    return Column(name, "flag" if values.dtype.kind == "b" else "number", values, missing)


def _read_text(name: str, series: pd.Series) -> Column:
    try:
        codes, uniques = series.array.factorize()
    except TypeError:
        raise InputError(f"{name!r} holds lists or arrays; each cell must be one value.") from None
    labels = [plain_level(label) for label in uniques.tolist()]
    # A blank cell is how spreadsheets and Stata files write missing text.
    filled = {label for label in labels if not isinstance(label, str) or label.strip()}
    ordered = sorted(filled, key=lambda label: (isinstance(label, str), label))
    position = {label: i for i, label in enumerate(ordered)}
    codes = np.array([*(position.get(label, -1) for label in labels), -1])[codes]
    if not any(isinstance(label, str) for label in ordered):
        return read_numbers(name, np.array([*ordered, np.nan])[codes])
    values = pd.Categorical.from_codes(codes, pd.Index(ordered, dtype=object))
    return Column(name, "text", values, codes < 0)


def plain_level(label: object) -> Level:
    """Make a label storable, and the same whether or not a NaN made its column float."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if isinstance(label, Decimal):
        label = float(label)
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, Level) and type(label) in Level.__args__ else str(label)


def are_written_numbers(levels: Sequence[Level]) -> bool:
    """Say whether text levels are more likely misread numbers than the labels of a factor."""
    sample = levels[:: len(levels) // 1000 + 1]
    if len(levels) > _MOST_LEVELS_WITH_UNITS:
        count = sum(bool(_NUMBER_WITH_UNIT.match(str(level))) for level in sample)
        if 2 * count >= len(sample):
            return True
    return 2 * sum(bool(_WRITTEN_NUMBER.fullmatch(str(level))) for level in sample) >= len(sample)


def spellings(labels: Iterable[object], loose: bool) -> list[str]:
    """Write labels alike that differ in spaces or encoding; if `loose`, in case or zeros too."""
    # As one string, a million identifiers take a few passes and no Python loop.
    text = unicodedata.normalize("NFKC", "\0".join(["", *map(str, labels), ""]))
    text = text.replace("\ufeff", "").replace("\u200b", "")  # byte-order marks, zero-width spaces
    text = " ".join((text.casefold() if loose else text).split())
    text = text.replace(" \0", "\0").replace("\0 ", "\0")
    if loose:
        text = re.sub(r"\.0+\0", "\0", re.sub(r"0(?<![\d.,:]0)0*(?=\d)", "", text))
    return text.split("\0")[1:-1]


def refuse_split_levels(
    name: str, levels: Collection[Level], loose: bool, keep_short: bool = False
) -> None:
    """Raise if two spellings have split one label in two; `keep_short` spares AA and Aa."""
    seen: dict[str, Level] = {}
    for level, spelling in zip(levels, spellings(levels, loose), strict=False):
        is_short = len(spelling) <= 2 and spelling.isalpha() and spelling not in _SHORT_WORDS
        if keep_short and is_short:
            spelling = spellings([level], False)[0]
        twin = seen.setdefault(spelling.rstrip(".") if loose else spelling, level)
        if twin != level:
            hint = ", or use .astype('category') if they differ in meaning" if loose else ""
            raise InputError(
                f"{name!r} has both {twin!a} and {level!a} as levels. Give them one spelling{hint}."
            )


def show(values: Collection[object], limit: int = 12) -> str:
    """List the first few values for a message."""
    return ", ".join(map(repr, islice(values, limit))) + (", ..." if len(values) > limit else "")
