"""Fitting center(), standardize() and splines to all the partitions.

Each partition reduces a transform's argument to two weighted rows with the same mean and
variance, or with the same range. The transform is then fitted to those by the usual code.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from frmpy.design.expressions import Expression
from frmpy.design.frames import ColumnReader
from frmpy.design.responses import observed_among
from frmpy.design.rows import KeptRows
from frmpy.distributed.partitions import Partitions
from frmpy.exceptions import FormulaError
from frmpy.linalg import Array

Key = TypeVar("Key")
# Two rows and their counts: unweighted, and with the frequency weights if those are whole.
StandIns = tuple[tuple[Array, Array], tuple[Array, Array] | None]

_NEED_MOMENTS = ("center", "standardize", "scale")
_NEED_RANGE = ("bs", "cr", "cc")


def fit_transforms(terms: Mapping[Key, Expression], rows: Partitions) -> dict[Key, Expression]:
    """Fit every transform to the partitions' `KeptRows`, in one pass for each level of nesting."""
    fitted = dict(terms)
    waiting = {key: _transform_calls(expression) for key, expression in fitted.items()}
    while calls := {key: queue.pop(0) for key, queue in waiting.items() if queue}:
        arguments = {
            key: (replace(fitted[key], code=ast.unparse(call.args[2])), _name(call))
            for key, call in calls.items()
        }
        found = rows.then(partial(_stand_ins, arguments)).values()
        for key, call in calls.items():
            if pieces := [part[key] for part in found if key in part]:
                fitted[key] = _fit_call(fitted[key], call, pieces)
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
    arguments: Mapping[Key, tuple[Expression, str]], rows: KeptRows
) -> dict[Key, StandIns]:
    """Reduce each argument twice: with the frequency weights, if they are whole, and without."""
    found, counts = {}, rows.counts()
    for key, (argument, name) in arguments.items():
        observed = observed_among(argument, rows.source, rows.kept)
        if not rows.kept[observed].size:
            continue
        x = argument.apply(rows.source, rows.kept[observed]).numbers().astype(float)
        # An infinite argument is reported by name when the whole expression is evaluated.
        finite = np.isfinite(x).reshape(len(x), -1).all(1)
        if finite.any():
            plain = _two_rows(x[finite], np.ones(finite.sum()), name)
            weights = None if counts is None else counts[observed][finite]
            found[key] = plain, None if weights is None else _two_rows(x[finite], weights, name)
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
