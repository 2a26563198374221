"""Finding codes for missing data, such as -999 or ".", in the columns that a model uses.

Each column is reduced to a *tally*: its distinct values with their counts, and for numbers only
those near the two ends. Tallies add over partitions, so a Dask frame is judged as a whole. A
suspect value is refused with the way to declare it, and is never dropped or recoded on a guess.
The manual's page on data has the rules in one table.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.design.columns import Column, Level, are_written_numbers, plain_level, read_numbers, show
from frmpy.design.missing import MissingValues
from frmpy.exceptions import InputError
from frmpy.linalg import Array

# The lowest and highest value of each numeric column of a fit, which new data are judged by.
Ranges = Mapping[str, Sequence[float]]

_SATURATED = (-32768, -32767, 32767, 65535)
_LONG_CODES = frozenset(
    float(sign + digits)
    for n in range(2, 13)
    for digits in (
        *(digit * n for digit in "678"),
        *("9" * (n - 1) + last for last in "56789"),
        *(["5" * n] if n > 2 else []),
        *("9" * n + fraction for fraction in (".9", ".99", ".999")),
    )
    for sign in "+-"
) | {-9.9, -9.99, -9.999, *_SATURATED, 2**31 - 1, -(2**31)}
_CODES = _LONG_CODES | {*range(-9, 0), 7, 8, 9}
MARKS = frozenset(
    {"na", "n/a", "n.a.", "n.a", "<na>", "nan", "nat", "null", "\\n", "missing", "(missing)"}
    | {"#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}  # spreadsheets
    | {".", "..", "...", "*", "?", "??", "-", "--", "---", "\u2013", "\u2014", "_"}
    | {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}  # Stata and SAS
)
# These may be answers to a question, but they name no person and no class.
UNKNOWN = frozenset({"unknown", "unk", "not known", "unlabeled", "unlabelled", "unclassified"})
_SYMBOLS, _WORD = re.compile(r"\W+"), re.compile(r"\W*[^\W\d]")
_END_VALUES = 24
_MOST_LABELS = 2000  # Text with more is no factor, and is refused or parsed elsewhere.
_EXPECTED_IN_GAP = 15
# In ranges of the other values. Doses and populations span orders of magnitude, so a value in
# several rows must be further out if it is positive, and one in a single row further still.
_FAR_IF_NEGATIVE, _FAR_IF_REPEATED, _FAR = 10, 100, 5000


class Tally(NamedTuple):
    """Distinct values and their counts: numbers in ascending order, or text as it appears."""

    name: str
    values: Array
    counts: Array

    @property
    def is_text(self) -> bool:
        """Whether the values are labels."""
        return self.values.dtype.kind == "O"

    def suspects(self, strays: bool = True) -> list[Level]:
        """List the values that look like codes; `strays` adds rare words among written numbers."""
        if self.is_text:
            return _suspect_labels(self, strays)
        values, counts = self.values.astype(float), self.counts
        found = {*_codes_at_end(values, counts), *_codes_at_end(values[::-1], counts[::-1])}
        return [plain_level(_as_written(value)) for value in sorted(found)]


def screen_matrix(
    matrix: Array, names: Sequence[str], missing_values: object = None, new: bool = False
) -> Array:
    """Return features (n, D) with NaN for the declared codes, having refused any other code.

    Features such as pixels share a scale, and are often sparse or saturated. So a suspect must be
    written as codes are, and either be long or lie outside the values of every column. `new`
    rows are not screened, since scoring outliers is one use of a density.
    """
    declared = MissingValues.read(missing_values)
    declared.require_among(names)
    if any(map(declared.of, names)):
        columns = map(declared.blank, map(read_numbers, names, matrix.T))
        matrix = np.column_stack([column.numbers() for column in columns])
    if new:
        return matrix
    ends = np.fmin.reduce(matrix).tolist(), np.fmax.reduce(matrix).tolist()
    found, spans = {}, []
    for name, values, low, high in zip(names, matrix.T, *ends, strict=True):
        if declared.of(name) == ():
            continue
        if is_code(low) or is_code(high):
            counted = tally(read_numbers(name, values))
            found[name] = [x for x in counted.suspects() if is_code(x) and x not in _SATURATED]
            others = [x for x in counted.values.tolist() if x not in found[name]]
            low, high = min(others, default=np.nan), max(others, default=np.nan)
        spans.append((max(low, -98), min(high, 998)))
    for name, suspects in found.items():
        if codes := [x for x in suspects if not any(a <= float(x) <= b for a, b in spans)]:
            raise code_error(name, codes)
    return matrix


def tally(column: Column, whole: bool = True) -> Tally:
    """Count a column's values, and of numbers only those near the two ends.

    If the column is `whole`, and no partition, numbers that cannot hold a code are spared the sort
    and give only their range.
    """
    name = column.name
    if column.kind == "category" and column.values.categories.dtype.kind in "fi":
        # A categorical's levels are declared, so only one that nobody would choose is in doubt.
        values = column.numbers()
        chosen = [x for x in column.values.categories if -99 < x < 999 and is_code(x)]
        column = read_numbers(name, values[~np.isin(values, chosen)])
    if column.kind == "text" and len(column.values.categories) <= _MOST_LABELS:
        order = pd.unique(codes := column.values.codes[~column.missing])
        return Tally(name, np.array(column.labels, dtype=object)[order], np.bincount(codes)[order])
    if column.kind != "number" or not len(values := np.ascontiguousarray(column.numbers())):
        return Tally(name, np.empty(0), np.empty(0, dtype=int))
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if whole and not (is_code(low) or is_code(high)):
        sample = values[:: len(values) // 1000 + 1]
        inner = sample[(sample > low) & (sample < high)].astype(float)
        is_two_valued = not len(inner) and len(sample) == len(values)
        is_compact = len(inner) and high - low <= _FAR_IF_NEGATIVE * np.ptp(inner)
        if is_compact or (is_two_valued and low <= high):
            return Tally(name, np.array([low, high]), np.ones(2))
    distinct, counts = map(_ends, np.unique(values[np.isfinite(values)], return_counts=True))
    return Tally(name, distinct.astype(float), counts)


def add_tallies(parts: Sequence[Tally]) -> Tally:
    """Return the tally of a column from those of its partitions."""
    filled = [part for part in parts if len(part.values)] or parts
    values = np.concatenate([part.values for part in filled])
    is_text = values.dtype.kind == "O"
    counts = pd.Series(np.concatenate([part.counts for part in filled]))
    total = counts.groupby(values, sort=not is_text).sum()
    distinct = total.index.to_numpy(values.dtype), total.to_numpy()
    return Tally(filled[0].name, *(distinct if is_text else map(_ends, distinct)))


def _ends(values: Array) -> Array:
    if len(values) <= 2 * _END_VALUES:
        return values
    return np.concatenate([values[:_END_VALUES], values[-_END_VALUES:]])


def screen(tallies: Mapping[str, Tally], handled: Collection[tuple[str, object]] = ()) -> Ranges:
    """Refuse the first column with a code, unless a term has `handled` that (column, code)."""
    _refuse_header_rows([counted for counted in tallies.values() if counted.is_text])
    ranges = {}
    for key, counted in tallies.items():
        if codes := [code for code in counted.suspects() if (key, code) not in handled]:
            among_numbers = counted.is_text and are_written_numbers(counted.values.tolist())
            raise code_error(counted.name, codes, among_numbers)
        if len(counted.values) and not counted.is_text:
            ranges[key] = counted.values[[0, -1]].tolist()
    return ranges


def code_error(name: str, codes: Sequence[Level], among_numbers: bool = False) -> InputError:
    """Return the refusal that names a column, its suspect values and how to declare them."""
    found = f"text, such as {codes[0]!r}"
    if not isinstance(codes[0], str):
        found = f"{show(codes)}, far from its other values"
    elif among_numbers:
        found += " among its numeric codes"
    return InputError(
        f"{name!r} holds {found}. If that stands for missing, pass missing_values="
        f"{ {name: list(codes)} }, or replace it with NaN. If it is real, pass missing_values="
        f"{ {name: []} }."
    )


def is_code(value: Level) -> bool:
    """Say whether a number is written as codes are."""
    return _as_written(float(value)) in _CODES


def _as_written(value: float) -> float:
    """Undo a fraction's trip through float32."""
    return value if value % 1 == 0 else float(f"{value:.7g}")


def _codes_at_end(values: Array, counts: Array) -> Array:
    """Return the longest suspect run at the start of distinct values that go inwards."""
    if len(values) < 3:
        return values[:0]
    stop = len(values) - len(list(takewhile(lambda v: abs(v) > 9 and is_code(v), values[::-1])))
    for k in range(min(len(list(takewhile(is_code, values))), stop - 2), 0, -1):
        if _stand_apart(values[:k], counts[:k], values[k:stop], counts[k:stop]):
            return values[:k]
    if stop > 2:
        # A few doses may be orders of magnitude apart, but not of opposite signs.
        has_bulk = stop > 10 or values[0] < 0 <= values[1]
        limit = _FAR
        if counts[0] >= 3 and values[0] and has_bulk:
            limit = _FAR_IF_NEGATIVE if values[0] < 0 else _FAR_IF_REPEATED
        distance = (values[0] - values[1]) / (values[1] - values[stop - 1])
        if distance > limit and (stop > 3 or has_bulk):
            return values[:1]
    return values[:0]


def _stand_apart(codes: Array, counts: Array, others: Array, other_counts: Array) -> bool:
    """Say whether values that are written as codes are no part of the column's distribution."""
    last, gap, steps = codes[-1], abs(codes[-1] - others[0]), np.abs(np.diff(others[:10]))
    rows, neighbours = counts[np.abs(codes - last) < 10].sum(), other_counts[0]
    only_negatives = last < 0 <= others.min()
    if abs(last) <= 9:
        with_nine = abs(last) >= 7 and np.copysign(9, last) in codes and others.min() <= 1
        # The times or doses of a design are about equally frequent, and some scales skip zero.
        balanced = 0.75 < rows / other_counts.max() < 1.33 and gap <= 2 * np.ptp(others)
        bipolar = np.array_equal(-codes[::-1], others)
        with_nine &= last < 0 or rows > 1 or steps.max() == 1  # Else it is just an outlier.
        # A run such as 7, 8, 9 that most rows are in is the top of a scale.
        with_nine &= last < 0 or len(codes) == 1 or rows < other_counts.sum()
        # Beyond ratings of 1 to 4 or 5, a 7 or an 8 that few give is "don't know".
        is_rare = 2 * rows < other_counts.max()
        with_nine |= last >= 7 and is_rare and 4 <= len(others) == others[0] <= 5
        if not (only_negatives or with_nine) or (len(others) <= 20 and (balanced or bipolar)):
            return False
    # One or two people of 97, where the others reach 90, are just the oldest.
    if counts.max() <= 2 and gap <= min(last / 10, np.ptp(others) / 2):
        return False
    # Among prices that end in 9, one more is no sign of a code, unless it is very far.
    are_prices = 2 * sum(f"{x:.7g}".endswith("9") for x in others) > len(others)
    if are_prices and last > 0 and gap < _FAR_IF_NEGATIVE * np.ptp(others):
        return False
    if only_negatives:
        heaped = counts.max() >= 3 and (gap != steps[0] or counts[-1] > 3 * neighbours + 10)
        if str(codes[0]).startswith("-99") or (heaped and len(others) >= 10):
            return True
    # A tail that reached the code would put at least this many rows on each step of the gap.
    step, density = steps.max(), max(rows, np.sqrt(rows * neighbours))
    least = 2 if step == 1 and abs(last) <= 9 else 4
    # Among fractions, chance would hardly land on a code even once.
    is_unlikely = (gap / step - 1) * density >= _EXPECTED_IN_GAP or (others[:10] % 1).all()
    return bool(gap >= least * step and is_unlikely)


def _suspect_labels(counted: Tally, strays: bool) -> list[Level]:
    name, labels, rows = counted
    texts = [str(label).strip().casefold() for label in labels]
    numbers = pd.to_numeric(np.array(texts, dtype=object), errors="coerce").astype(float)
    numeral, marks = np.isfinite(numbers), MARKS
    symbols = {text for text in texts if _SYMBOLS.fullmatch(text)}
    if symbols - marks:  # "-" beside "+", or "*" beside "**", is an answer.
        marks -= symbols
    if 2 * rows[numeral].sum() > rows.sum():
        codes = add_tallies([Tally(name, numbers[numeral], rows[numeral])]).suspects()
        suspect, marks = np.isin(numbers, codes), marks | {"none"}
        if strays and rows[numeral].sum() >= 20 * rows[~numeral].sum():
            suspect |= (rows <= 2) & [bool(_WORD.match(text)) for text in texts]
    else:
        suspect = numeral & all(is_code(x) and not 0 < x <= 9 for x in numbers[numeral])
        if set(texts) - {"none"} in ({"yes", "no"}, {"true", "false"}):
            marks |= {"none"}
    if strays and rows.sum() >= 40:  # The header again, from files that were joined.
        suspect |= (rows <= 2) & (labels == name)
    return labels[suspect | np.array([text in marks for text in texts], dtype=bool)].tolist()


def _refuse_header_rows(texts: Sequence[Tally]) -> None:
    """Refuse a first row whose labels, such as a survey's questions, occur nowhere else."""
    firsts = {
        name: str(labels[0])
        for name, labels, counts in texts
        if len(counts) > 2 and counts[0] == 1 and counts.sum() >= 10 * len(counts)
    }
    for name, label in firsts.items():
        if len(firsts) > 1 or label == name or label.endswith("?") or len(label.split()) > 4:
            raise InputError(
                f"{name!r} holds {label!r} in its first row alone, like a second line of the "
                "header. Skip such lines when reading the file, as with skiprows=[1, 2]. If it "
                f"is an answer, pass missing_values={ {name: []} }."
            )


def screen_new(column: Column, low: float, high: float) -> None:
    """Refuse a code in new data, which may be a single row, by the range that the fit saw."""
    values = column.numbers()
    outside = np.unique(values[(values < low) | (values > high)]).astype(float)
    coded = np.array([is_code(value) for value in outside.tolist()], dtype=bool)
    # A grid of predictions may run far past the fit's range, and through a code.
    others = np.r_[low, high, outside[~coded]]
    apart = tally(column).suspects() if coded.any() else []
    for value in outside[coded]:
        far = (abs(value) > 9 or value == -9) and np.abs(others - value).min() > high - low > 0
        negative = value < 0 and others.min() >= (0 if value <= -99 else 1)
        if far or negative or value in apart:
            raise InputError(
                f"{column.name!r} holds {value:.10g} in the new data, far from the {low:g} to "
                f"{high:g} of the fit. If that stands for missing, replace it with NaN, or fit "
                f"with missing_values=. If it is real, fit with missing_values="
                f"{ {column.name: []} }."
            )
