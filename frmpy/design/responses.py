"""The responses as one matrix (n, D) of numbers and level codes, with NaN where missing.

Each response is evaluated on the rows that have it, so that one gap costs a row no other response.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from frmpy.design.columns import Column, Level, are_written_numbers, show
from frmpy.design.expressions import Expression
from frmpy.design.frames import ColumnReader
from frmpy.design.matrices import Factor
from frmpy.design.rows import KeptRows
from frmpy.design.transforms import MAX_COLUMNS
from frmpy.exceptions import FormulaError, InputError, TooManyLevelsError

# With more distinct values than these, a column is taken for a measurement.
_MOST_WHOLE_LEVELS = 25
_MOST_FRACTIONAL_LEVELS = 10
_MOST_TEXT_LEVELS = 100
_MOST_ORDERED_LEVELS = 50


def one_for_each_column(expressions: Sequence[Expression]) -> list[Expression]:
    """Split 2-D arrays into their columns, and call ``Q("a b")`` by its plain name."""
    responses: list[Expression] = []
    for x in expressions:
        responses += [x] if x.code else map(Expression.of_column, x.columns)
    labels = [response.label for response in responses]
    if len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        raise FormulaError(f"The response {repeated!r} is given twice.")
    return responses


def missing_rows(expression: Expression, source: ColumnReader) -> np.ndarray:
    """Mark the rows (N,) that lack a response."""
    missing = expression.gaps(source)
    # A term such as y.diff() or y.mask(y < 0) says itself where it is missing.
    if expression.needed != expression.columns and (rows := np.flatnonzero(~missing)).size:
        missing[rows] = expression.learn(source, rows, None)[1].missing
    return missing


def learn_responses(
    expressions: Sequence[Expression],
    kept: KeptRows,
    categorical: Callable[[str], bool] | None,
    ordinal: Collection[str],
) -> tuple[tuple[Factor, ...], np.ndarray]:
    """Find each response's levels, if it is an item, and fill the (n, D) matrix."""
    source, rows, counts = kept.source, kept.kept, kept.counts()
    matrix = np.full((len(rows), len(expressions)), np.nan, order="F")
    responses = []
    for expression, target in zip(expressions, matrix.T, strict=True):
        observed = observed_among(expression, source, rows)
        if not rows[observed].size:
            raise InputError(f"The response {expression.label!r} is missing in every row used.")
        repeats = None if counts is None else counts[observed]
        fitted, column = expression.learn(source, rows[observed], repeats)
        is_item = categorical is not None and categorical(expression.label)
        find_levels = ordered_levels if {"", expression.label} & set(ordinal) else item_levels
        responses.append(Factor(fitted, find_levels(column) if is_item else None))
        target[observed] = _values(responses[-1], column, source, rows[observed])
    return tuple(responses), matrix


def read_responses(
    responses: Sequence[Factor], source: ColumnReader, rows: np.ndarray
) -> np.ndarray:
    """Fill the (n, D) matrix from new data."""
    matrix = np.full((len(rows), len(responses)), np.nan, order="F")
    for response, target in zip(responses, matrix.T, strict=True):
        observed = observed_among(response.expression, source, rows)
        if rows[observed].size:
            column = response.expression.apply(source, rows[observed])
            target[observed] = _values(response, column, source, rows[observed])
    return matrix


def observed_among(
    expression: Expression, source: ColumnReader, rows: np.ndarray
) -> np.ndarray | slice:
    """Select those of `rows` that have a response's inputs."""
    missing = missing_rows(expression, source)
    return ~missing[rows] if missing.any() else slice(None)


def _values(response: Factor, column: Column, source: ColumnReader, rows: np.ndarray) -> np.ndarray:
    """Give a response's numbers or level codes (n,) in the `rows` that have it."""
    if column.values.ndim > 1:
        raise FormulaError(f"{column.name!r} gives several columns; write each response apart.")
    if column.missing.any():
        # Taking np.log(-1) for a missing value would discard the smallest values in silence.
        row = source.row_name(rows[column.missing.argmax()])
        raise InputError(f"The response {column.name!r} is undefined in {row}.")
    source.refuse_infinite(column.name, values := response.read(column).ravel(), rows)
    return values


def item_levels(column: Column) -> tuple[Level, ...]:
    """Give the levels of a categorical response, unless it looks like something else."""
    column.refuse_times()
    name, (_, levels) = column.name, column.codes()
    most = MAX_COLUMNS if column.kind == "category" else _MOST_WHOLE_LEVELS
    if column.is_labelled_number and len(levels) > _MOST_WHOLE_LEVELS and name[:2] != "C(":
        raise InputError(column.describe_text())
    if column.kind == "number" and any(isinstance(level, float) for level in levels):
        most = min(_MOST_FRACTIONAL_LEVELS, max(2, len(column.values) - 1))
    elif column.kind == "text" and not are_written_numbers(levels):
        most = _MOST_TEXT_LEVELS
    if len(levels) > most:
        raise TooManyLevelsError(
            f"{name!r} has {len(levels)} distinct values, such as {levels[1]!r}: too many for a "
            f"categorical item. For a measurement or a count pass indicators={{{name!r}: "
            "'gaussian'} or 'poisson'; if these are categories, use .astype('category')."
        )
    column.require_one_spelling(levels)
    return column.declared_levels or levels


def ordered_levels(column: Column) -> tuple[Level, ...]:
    """Give the levels of an ordinal response from the lowest, unless their order is unknown."""
    column.refuse_times()
    name, levels = column.name, column.declared_levels or column.codes()[1]
    is_ordered = column.kind == "category" and column.values.ordered
    if is_ordered and not column.declared_levels:
        # A level that nobody chose keeps its place between the others.
        declared = column.labels
        levels = declared[declared.index(levels[0]) : declared.index(levels[-1]) + 1]
    if len(levels) > _MOST_ORDERED_LEVELS:
        raise InputError(
            f"{name!r} has {len(levels)} distinct values, and an ordinal response at most "
            f'{_MOST_ORDERED_LEVELS}. Merge some, or use a family such as "gaussian".'
        )
    if column.declared_levels or is_ordered:
        return levels
    if any(isinstance(level, str) for level in levels):
        raise InputError(
            f"{name!r} is ordinal, but its levels {show(levels)} are text with no known order. "
            "List them from the lowest in pd.Categorical(column, levels, ordered=True), or code "
            "them as numbers."
        )
    return tuple(sorted(levels))
