"""Learning one recipe from all the partitions.

Each partition counts its rows and sends a few *examples*: rows that between them show every
level of every factor and item. The recipe is learned from the examples by the usual code, and so
it has the levels, and raises the errors, that the whole frame would. Codes for missing data are
looked for in the sum of the partitions' tallies.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.design import Recipe
from frmpy.design.columns import Column
from frmpy.design.expressions import Expression
from frmpy.design.frames import ColumnReader
from frmpy.design.learning import Formulas, Reading, handled_values, learn_parsed, tallies
from frmpy.design.matrices import Factor
from frmpy.design.responses import item_levels, observed_among
from frmpy.design.rows import KeptRows
from frmpy.design.screening import add_tallies, screen
from frmpy.design.transforms import MAX_COLUMNS
from frmpy.distributed.partitions import Partitions
from frmpy.distributed.transforms import fit_transforms
from frmpy.linalg import Array

# Enough rows for the checks that compare a column's number of values with its length.
_FIRST_ROWS = 12


class Census(NamedTuple):
    """The counts of one partition, or of them all.

    Attributes
    ----------
    kept : int
    nobs, sampled : float
        The kept rows' summed frequency weights, and those times the sampling weights.
    tallies : mapping of str to Series
        By column; see `design.screening`.
    """

    kept: int
    nobs: float
    sampled: float
    dropped: Counter[str]
    tallies: Mapping[str, pd.Series]


def learn_recipe(
    complete: Partitions, formulas: Formulas, options: Reading
) -> tuple[Recipe, list[Census]]:
    """Return the recipe of the whole frame, and the census of each partition's `KeptRows`."""
    (outcomes, terms, expressions, _), categorical = formulas, options.categorical
    # As in memory, transforms are fitted again once the undefined rows have been dropped.
    defined = complete.then(partial(_defined, fit_transforms(expressions, complete)))
    everything: dict[str | int, Expression] = dict([*expressions.items(), *enumerate(outcomes)])
    fitted = fit_transforms(everything, defined)
    outcomes = [fitted.pop(j) for j in range(len(outcomes))]
    formulas = Formulas(outcomes, terms, {code: fitted[code] for code in expressions})

    items = [bool(categorical and categorical(outcome.label)) for outcome in outcomes]
    scan = partial(_scan_partition, formulas, items)
    examples, censuses = zip(*defined.then(scan).values(), strict=True)
    if not (examples := tuple(frame for frame in examples if frame is not None)):
        nothing = KeptRows(ColumnReader(pd.DataFrame()), {})
        nothing.dropped = sum((census.dropped for census in censuses), Counter())
        nothing.require_some()
    counted = {key: add_tallies([c.tallies[key] for c in censuses]) for key in censuses[0].tallies}
    ranges = screen(counted, handled_values(formulas, options))
    source = ColumnReader(pd.concat(examples))
    recipe, _ = learn_parsed(source, formulas, options, ranges)
    for factor in recipe.all_factors:
        factor.expression.require_by_row()
    return recipe, list(censuses)


def _defined(expressions: Mapping[str, Expression], rows: KeptRows) -> KeptRows:
    """Drop the rows in which a factor has no value."""
    if rows.kept.size:
        rows.drop_undefined({k: x.apply(rows.source, rows.kept) for k, x in expressions.items()})
    return rows


def _scan_partition(
    formulas: Formulas, items: Sequence[bool], rows: KeptRows
) -> tuple[pd.DataFrame | None, Census]:
    """Return a partition's examples, or None if it has no rows to use, and its census."""
    source, kept = rows.source, rows.kept
    frequency = rows.weights("freq_weights")
    nobs, sampled = frequency.sum(), frequency @ rows.weights("sampling_weights")
    counted = tallies(formulas, rows, kept[:0], whole=False)
    census = Census(len(kept), nobs, sampled, Counter(rows.dropped), counted)
    if not kept.size:
        return None, census
    picks = [kept[:_FIRST_ROWS]]
    for expression in formulas.expressions.values():
        column = _evaluate(expression, source, kept)
        expression.require_defined(column)
        if column.kind != "number" and not _is_numerals(column, least=MAX_COLUMNS):
            picks.append(kept[_one_for_each_level(column, partial(Factor.learn, expression))])
    for expression, is_item in zip(formulas.outcomes, items, strict=True):
        if (observed := kept[observed_among(expression, source, kept)]).size:
            column = _evaluate(expression, source, observed)
            picks.append(observed[:_FIRST_ROWS])
            if is_item and column.values.ndim == 1:
                picks.append(observed[_one_for_each_level(column, item_levels)])
            elif not is_item and not _is_numerals(column, least=0):
                column.numbers()  # Text is best described here, where the culprit is.
    if labels := rows.extras.get("labels"):
        picks.append(kept[_one_for_each_level(labels.take(kept), item_levels)])
    return source.frame.iloc[np.unique(np.concatenate(picks))], census


def _evaluate(expression: Expression, source: ColumnReader, rows: Array) -> Column:
    checked, column = expression.learn(source, rows, None)
    checked.require_by_row()
    return column


def _is_numerals(column: Column, least: int) -> bool:
    """Say whether text has over `least` values, all readable as numbers.

    Then the value that made the column text is in another partition, which will name it.
    """
    if column.kind != "text" or len(column.values.categories) <= least:
        return False
    return bool(pd.to_numeric(column.values.categories, errors="coerce").notna().all())


def _one_for_each_level(column: Column, refuse: Callable[[Column], object]) -> Array:
    """Return a position of each level, unless `refuse` finds that no model can use them."""
    if column.kind == "time" or len((coded := column.codes())[1]) > MAX_COLUMNS:
        refuse(column)
    return np.flatnonzero(~pd.Series(coded[0]).duplicated())
