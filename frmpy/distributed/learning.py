"""Learning one recipe from all the partitions.

Each partition counts its rows and sends a few *examples*: rows that between them show every
level of every factor and item. The recipe is learned from the examples by the usual code, and so
it has the levels, and raises the errors, that the whole frame would. Codes for missing data are
looked for in the sum of the partitions' tallies.

For center(), standardize() and splines, each partition reduces the argument to two weighted rows
with the same mean and variance, or with the same range. The usual code fits the transform to those.
"""

import ast
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np
import pandas as pd

from frmpy.design import Recipe
from frmpy.design.columns import Column
from frmpy.design.expressions import Expression
from frmpy.design.frames import ColumnReader
from frmpy.design.learning import Formulas, Reading, handled_values, learn_parsed, tallies
from frmpy.design.responses import observed_among
from frmpy.design.rows import KeptRows, no_rows_error
from frmpy.design.screening import Tally, add_tallies, screen
from frmpy.design.transforms import MAX_COLUMNS
from frmpy.distributed.source import Partitions
from frmpy.exceptions import FormulaError
from frmpy.linalg import Array

# Two rows and their counts: unweighted, and with the frequency weights if those are whole.
StandIns = tuple[tuple[Array, Array], tuple[Array, Array] | None]

_NEED_MOMENTS = ("center", "standardize", "scale")
_NEED_RANGE = ("bs", "cr", "cc")
# Enough rows for the checks that compare a column's number of values with its length.
_FIRST_ROWS = 12


def learn_recipe(
    complete: Partitions, formulas: Formulas, options: Reading
) -> tuple[Recipe, Array, Counter[str]]:
    """Return the recipe of the whole frame from each partition's `KeptRows`, with their counts.

    Returns
    -------
    recipe : Recipe
    sizes : (3, partitions) ndarray
        The kept rows, their summed frequency weights, and those times the sampling weights.
    dropped : Counter
    """
    codes, expressions = list(formulas.expressions), list(formulas.expressions.values())
    # As in memory, transforms are fitted again once the undefined rows have been dropped.
    defined = complete.then(partial(_defined, _fit_transforms(expressions, complete)))
    fitted = _fit_transforms([*expressions, *formulas.outcomes], defined)
    by_code = dict(zip(codes, fitted, strict=False))
    formulas = Formulas(fitted[len(codes) :], formulas.terms, by_code)

    scan = partial(_scan_partition, formulas, options.categorical)
    examples, sizes, losses, tallied = zip(*defined.then(scan).values(), strict=True)
    dropped = sum(map(Counter, losses), Counter[str]())
    if not (filled := [frame for frame in examples if len(frame)]):
        raise no_rows_error(dropped)
    counted = {key: add_tallies([part[key] for part in tallied]) for key in tallied[0]}
    ranges = screen(counted, handled_values(formulas, options))
    source = ColumnReader(pd.concat(filled))
    recipe, _ = learn_parsed(source, formulas, options, ranges)
    for factor in recipe.all_factors:
        factor.expression.require_by_row()
    return recipe, np.transpose(sizes), dropped


def _defined(expressions: Sequence[Expression], rows: KeptRows) -> KeptRows:
    """Drop the rows in which a factor has no value."""
    if rows.kept.size:
        rows.drop_undefined({x.label: x.apply(rows.source, rows.kept) for x in expressions})
    return rows


def _scan_partition(
    formulas: Formulas, categorical: Callable[[str], bool] | None, rows: KeptRows
) -> tuple[pd.DataFrame, list[float], dict[str, int], dict[str, Tally]]:
    """Return a partition's examples, sizes, dropped rows and tallies."""
    source, kept, frequency = rows.source, rows.kept, rows.weights("freq_weights")
    picks = [kept[:_FIRST_ROWS]]
    for expression in (*formulas.expressions.values(), *formulas.outcomes):
        is_response = any(expression is outcome for outcome in formulas.outcomes)
        is_item = is_response and categorical is not None and categorical(expression.label)
        chosen = kept[observed_among(expression, source, kept)] if is_response else kept
        if chosen.size:
            checked, column = expression.learn(source, chosen, None)
            checked.require_by_row()
            if not is_response:
                expression.require_defined(column)
            picks.append(chosen[:_FIRST_ROWS])
            if column.values.ndim == 1 and (is_item or column.kind != "number"):
                picks.append(chosen[_one_for_each_level(column)])
    if labels := rows.extras.get("labels"):
        picks.append(kept[_one_for_each_level(labels.take(kept))])
    examples = source.frame.iloc[np.unique(np.concatenate(picks))]
    sizes = [len(kept), frequency.sum(), frequency @ rows.weights("sampling_weights")]
    return examples, sizes, rows.dropped, tallies(formulas, rows, kept[:0], whole=False)


def _one_for_each_level(column: Column) -> Array:
    """Return a position of each level, or of just enough to have the column refused.

    Then the labels that are no numbers go first, so that the refusal can name one.
    """
    codes, levels = column.codes()
    firsts = np.flatnonzero(~pd.Series(codes).duplicated() & (codes >= 0))
    is_number = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").notna().to_numpy()
    return firsts[is_number[codes[firsts]].argsort(kind="stable")[: MAX_COLUMNS + 1]]


def _fit_transforms(expressions: Sequence[Expression], rows: Partitions) -> list[Expression]:
    """Fit every transform to the partitions' `KeptRows`, in one pass for each level of nesting."""
    fitted = list(expressions)
    for calls in zip_longest(*map(_transform_calls, expressions)):
        pending = {j: (fitted[j], call) for j, call in enumerate(calls) if call}
        found = rows.then(partial(_stand_ins, pending)).values()
        for j, (expression, call) in pending.items():
            if pieces := [part[j] for part in found if j in part]:
                fitted[j] = _fit_call(expression, call, pieces)
    return fitted


def _name(call: ast.Call) -> str:
    return str(getattr(call.args[1], "value", ""))


def _transform_calls(expression: Expression) -> list[ast.Call]:
    """Return the calls ``_transform(number, name, x, ...)``, inner ones first."""
    nodes = ast.walk(ast.parse(expression.code or ""))
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) == "_transform"]
    for call in calls:
        options = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        has_knots = options.get("knots", "None") != "None" and "constraints" not in options
        known = _name(call) in _NEED_MOMENTS or (_name(call) in _NEED_RANGE and has_knots)
        settings = [*options.values(), *map(ast.unparse, call.args[3:])]
        if not known or len(call.args) < 3 or any("_inputs" in text for text in settings):
            raise FormulaError(
                f"{expression.label!r} cannot be learned from a Dask frame one partition at a "
                "time. center() and standardize() can, and so can bs(), cr() and cc() with fixed "
                "knots= and no constraints=. Otherwise compute it as columns beforehand."
            )
    return sorted(calls, key=lambda call: ast.literal_eval(call.args[0]))


def _stand_ins(
    pending: Mapping[int, tuple[Expression, ast.Call]], rows: KeptRows
) -> dict[int, StandIns]:
    """Reduce each argument twice: with the frequency weights, if they are whole, and without."""
    found, counts = {}, rows.counts()
    for j, (expression, call) in pending.items():
        argument, name = replace(expression, code=ast.unparse(call.args[2])), _name(call)
        observed = observed_among(argument, rows.source, rows.kept)
        if not rows.kept[observed].size:
            continue
        x = argument.apply(rows.source, rows.kept[observed]).numbers().astype(float)
        # An infinite argument is reported by name when the whole expression is evaluated.
        finite = np.isfinite(x).reshape(len(x), -1).all(1)
        if finite.any():
            plain = _two_rows(x[finite], np.ones(finite.sum()), name)
            weights = None if counts is None else counts[observed][finite]
            found[j] = plain, None if weights is None else _two_rows(x[finite], weights, name)
    return found


def _two_rows(x: Array, counts: Array, name: str) -> tuple[Array, Array]:
    """Return values (2, ...) and their counts (2,), which teach the transform what x does."""
    low, high = x.min(0), x.max(0)
    if name in _NEED_MOMENTS and np.any(low < high):
        mean = np.average(x, axis=0, weights=counts)
        sd = np.sqrt(np.average((x - mean) ** 2, axis=0, weights=counts))
        low, high = mean - sd, mean + sd
    return np.array([low, high]), np.full(2, counts.sum() / 2)


def _fit_call(expression: Expression, call: ast.Call, pieces: list[StandIns]) -> Expression:
    plain, weighted = zip(*pieces, strict=True)
    chosen = plain if any(piece is None for piece in weighted) else weighted
    values, counts = map(np.concatenate, zip(*chosen, strict=True))
    source = ColumnReader({"x": values})
    arguments = [*call.args[:2], ast.Name("_inputs[0]"), *call.args[3:]]
    alone = replace(
        expression,
        code=ast.unparse(ast.Call(call.func, arguments, call.keywords)),
        inputs=("x" if values.ndim == 1 else tuple(source.block("x")),),
    )
    learned, _ = alone.learn(source, np.arange(len(values)), counts)
    return replace(expression, variables=learned.variables)
