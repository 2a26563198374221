"""What a term's value in a row depends on, as far as its syntax tree shows.

A row that lacks a column is dropped, because ``I(x > 3)`` would call a gap False. But a term may
deal with gaps itself, as ``x.fillna(0)`` does, or read other rows, as ``x.shift(1)`` does. Then
the column is not *needed*, and only an undefined result drops the row, as in statsmodels.
"""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np

_TESTS = {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
_FILLS = {"fillna", "nan_to_num", "ffill", "bfill", "interpolate", "combine_first", "fmax", "fmin"}
_FILLS |= {"nansum", "nanmean", "nanmax", "nanmin", "nan", "NA", "fill_value"}
_OTHER_ROWS = {"shift", "diff", "pct_change", "roll", "rolling", "expanding", "ewm", "transform"}
_OTHER_ROWS |= {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "cumcount"}
_CHOICES = {"where", "mask", "select"}


def needed_inputs(code: str, variables: Mapping[str, object]) -> set[int]:
    """Return the numbers of the inputs that a row must have, for code as in `Expression`."""
    tested: set[int] = set()

    def words(node: ast.AST) -> set[str]:
        """List the names that a function, or the value of an argument, is made of."""
        if isinstance(node, ast.Lambda):
            return {x.attr for x in ast.walk(node) if isinstance(x, ast.Attribute)}
        if isinstance(name := _key(node, "_variables"), str):
            body = getattr(variables[name], "__code__", None)
            return {name, *(set(body.co_names if body else ()) - {"min", "max", "sum", "nan"})}
        return {node.attr} if isinstance(node, ast.Attribute) else set()

    def visit(node: ast.AST, needed: bool) -> Iterator[int]:
        if isinstance(number := _key(node, "_inputs"), int) and needed:
            yield number
        children = [(child, needed) for child in ast.iter_child_nodes(node)]
        if isinstance(node, ast.Compare):
            children = [(child, True) for child, _ in children]
        elif isinstance(node, ast.Call):
            used = words(node.func).union(*map(words, node.args), (k.arg for k in node.keywords))
            if used & _TESTS:
                tested.update(n for x in ast.walk(node) if isinstance(n := _key(x, "_inputs"), int))
            if words(node.func) & _CHOICES and isinstance(node.func, ast.Attribute):
                children = [(child, needed and child in node.args[:1]) for child, _ in children]
            elif used & (_FILLS | _OTHER_ROWS):
                children = [(child, False) for child, _ in children]
        for child, is_needed in children:
            yield from visit(child, is_needed)

    return set(visit(ast.parse(code), True)) - tested


@lru_cache(maxsize=256)
def is_elementwise(code: str) -> bool:
    """Say whether code is only arithmetic and known functions of one row, which need no trial."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Attribute(value=ast.Name(id="np"), attr=name):
                if not isinstance(getattr(np, name, None), np.ufunc) and name != "where":
                    return False
            case ast.Attribute(attr="clip" | "abs" | "round" | "between" | "fillna" | "isna"):
                pass
            case ast.Call(func=ast.Name(id="_transform"), args=[_, transform, *_]):
                if not isinstance(transform, ast.Constant):
                    return False
            case ast.Call(func=ast.Name(id=name)) if name[0].islower() and name != "abs":
                return False
            case ast.keyword(arg="method" | "limit"):
                return False
            case ast.Subscript() if _key(node, "_inputs") is None:
                return False
            case ast.Attribute() | ast.comprehension() | ast.Lambda() | ast.MatMult():
                return False
    return True


def singled_out(code: str) -> set[object]:
    """List the values that code treats apart, as ``x == -999`` or ``x.replace(-999, 0)`` does."""
    found: set[object] = set()
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Compare(ops=[ast.Eq() | ast.NotEq()], comparators=[values]):
                pass
            case ast.Call(func=ast.Attribute(attr="replace" | "isin" | "map"), args=[values, *_]):
                pass
            case ast.keyword(arg="levels", value=values):
                pass
            case _:
                continue
        with suppress(ValueError, TypeError):
            listed = ast.List(values.keys) if isinstance(values, ast.Dict) else values  # type: ignore[arg-type]
            value = ast.literal_eval(listed)
            found.update(value if isinstance(value, list | tuple | set) else [value])
    return found


def _key(node: ast.AST, container: str) -> object:
    """Return the key of ``container[key]``, or None if the node is anything else."""
    match node:
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=key)):
            return key if name == container else None
    return None
