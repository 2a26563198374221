"""Deciding what each name in an expression means: a column, a helper or the caller's variable.

The expression's syntax tree is rewritten so that columns, variables and transforms are looked up
in three separate places. It can then be saved as text, and run on new data without the caller.
"""

import ast
import builtins
import copy
import inspect
from collections.abc import Mapping

import numpy as np
import pandas as pd
import patsy

from frmpy.design.expressions import HELPERS, Expression, Lag
from frmpy.design.frames import ColumnReader, named_columns, refuse_dask
from frmpy.design.syntax import unescape
from frmpy.design.transforms import TRANSFORMS
from frmpy.exceptions import FormulaError, InputError, UnknownNameError

_FUNCTIONS = (
    "Write C(x) for a factor, np.where(condition, a, b) for a choice, and I(x**2), bs(x, df=4) or "
    "cr(x, df=4, constraints='center') for a curve."
)


def capture(eval_env: object = 0, reference: int = 0) -> Mapping[str, object]:
    """Capture the variables of a calling frame.

    Parameters
    ----------
    eval_env : int, patsy.EvalEnvironment or mapping
        How many frames above the reference to look, or the variables themselves. As in
        statsmodels, -1 means no variables.
    reference : int
        0 for the function that calls `capture`, 1 for its caller, and so on.
    """
    if isinstance(eval_env, Mapping):
        return dict(eval_env)
    if eval_env == -1:
        return {}
    try:
        return patsy.EvalEnvironment.capture(eval_env or 0, reference + 1).namespace
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use eval_env={eval_env!r}: {error}") from None


def bind(code: str, source: ColumnReader, namespace: Mapping[str, object]) -> Expression:
    """Make an `Expression` of one factor's or response's code.

    A variable of the caller with one value a row is added to `source`, so that it loses the same
    rows as the columns do, and so that new data must supply it.
    """
    label = unescape(code)
    if code.isidentifier() and label in source:
        return Expression.of_column(label)
    try:
        tree = ast.parse(code.replace("\n", " "), mode="eval")
    except SyntaxError:
        raise UnknownNameError(f"{label!r} is neither a column nor a valid expression.") from None
    binder = _Binder(label, tree, source, namespace)
    body = binder.visit(tree.body)
    if not binder.inputs:
        raise FormulaError(f"{label!r} uses no column, nor any variable with one value a row.")
    rewritten = None if isinstance(body, ast.Name) else ast.unparse(body)
    lags = tuple(binder.lags.values())
    return Expression(label, rewritten, tuple(binder.inputs), binder.variables, lags=lags)


class _Binder(ast.NodeTransformer):
    """Rewrites an expression into the form that `Expression.code` describes."""

    def __init__(
        self, label: str, tree: ast.AST, source: ColumnReader, namespace: Mapping[str, object]
    ) -> None:
        self.label, self.source, self.namespace = label, source, namespace
        self.inputs: list[str | tuple[str, ...]] = []
        self.variables: dict[str, object] = {}
        self.lags: dict[str, Lag] = {}
        self.n_transforms = 0
        self.in_option = False
        nodes = list(ast.walk(tree))
        self.local_names = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
        }

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.local_names:
            return node
        name = unescape(node.id)
        if not self.source.block(name) and name in self.namespace and not self.in_option:
            value = self.namespace[name]
            refuse_dask(repr(name), value)
            if has_rows(value, len(self.source.index)):
                self.source.add(named_columns(name, value, self.source.index))
        return self._input(name) if self.source.block(name) else self._variable(name)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name is None or name in self.local_names:
            return self.generic_visit(node)
        if name == "Q":
            return self._quoted(node)
        if name == "lag" and not callable(self.namespace.get(name)):
            return self._lag(node)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        function = self.namespace.get(name)
        is_callers = inspect.isfunction(function) and not function.__module__.startswith("patsy")
        if name in ("C", "I") or (name in HELPERS and not is_callers):
            node.func = ast.Name(name)
        elif name in TRANSFORMS and not is_callers:
            self._remember(node, ast.Constant(name))
        elif hasattr(function, "__patsy_stateful_transform__"):
            self._remember(node, self._variable(name))
        else:
            node.func = self._variable(unescape(name))
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        # A list of levels or knots is no column, even if it is as long as the data.
        outer, self.in_option = self.in_option, self.in_option or node.arg in ("levels", "knots")
        self.generic_visit(node)
        self.in_option = outer
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise FormulaError(f"In {self.label!r}, `^` is not a power: write `**`.")
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow) and "_inputs" in ast.unparse(node.left):
            # Powers of an integer column overflow in silence.
            node.left = ast.BinOp(node.left, ast.Mult(), ast.Constant(1.0))
        return node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id not in self.local_names:
            name = unescape(node.value.id)
            if not self.source.block(name):
                if isinstance(self.namespace.get(name), pd.DataFrame):
                    raise FormulaError(
                        f"{self.label!r} reads from the frame {name!r}, which new data would not "
                        "replace. Put the column in the data, and use its name alone."
                    )
                if isinstance(node, ast.Attribute) and name != "np" and name not in self.namespace:
                    raise self._unknown(unescape(ast.unparse(node)))
        return self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def _quoted(self, node: ast.Call) -> ast.expr:
        match node.args:
            case [ast.Constant(value=name)]:
                return self.visit_Name(ast.Name(str(name)))
        raise FormulaError(f'In {self.label!r}, Q() takes one quoted name, as in Q("a b").')

    def _lag(self, call: ast.Call) -> ast.expr:
        match call.args, call.keywords:
            case [argument], []:
                steps = 1
            case [argument, ast.Constant(value=int(steps))], [] if steps >= 1:
                pass
            case _:
                raise FormulaError(
                    f"In {self.label!r}, lag() takes a variable and a whole number of steps from "
                    "1, as in lag(y) or lag(y, 2)."
                )
        lagged = bind(ast.unparse(argument), self.source, self.namespace)
        if lagged.lags or lagged.has_transforms:
            raise FormulaError(
                f"In {self.label!r}, lag() cannot hold another lag, nor a transform that learns "
                "from the rows. Write it as lag(y, 2), or as center(lag(x))."
            )
        name = unescape(ast.unparse(call))
        self.lags[name] = Lag(name, lagged, steps)
        return self._input(name)

    def _remember(self, call: ast.Call, transform: ast.expr) -> None:
        call.func = ast.Name("_transform")
        call.args = [ast.Constant(self.n_transforms), transform, *call.args]
        self.n_transforms += 1

    def _input(self, name: str) -> ast.expr:
        is_one_column = name in self.source or name in self.lags
        columns = name if is_one_column else tuple(self.source.block(name))
        if columns not in self.inputs:
            self.inputs.append(columns)
        return ast.Name(f"_inputs[{self.inputs.index(columns)}]")

    def _variable(self, name: str) -> ast.expr:
        if name in HELPERS and self.namespace.get(name, HELPERS[name]) is HELPERS[name]:
            return ast.Name(name)
        if name in self.namespace:
            value = self.namespace[name]
            is_editable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            self.variables[name] = copy.copy(value) if is_editable else value
            return ast.Name(f"_variables[{name!r}]")
        if hasattr(builtins, name) and name != self.label:
            return ast.Name(name)
        raise self._unknown(name)

    def _unknown(self, name: str) -> FormulaError:
        advice = self.source.suggestion(name)
        if f"{name}(" in self.label:
            # np.poly is not R's poly().
            advice = f"Write np.{name}." if hasattr(np, name) and name != "poly" else _FUNCTIONS
        return UnknownNameError(
            f"{name!r} is neither a column of the data nor a variable. {advice}"
        )


def has_rows(value: object, n: int) -> bool:
    """Say whether a variable holds one value a row."""
    if isinstance(value, list | tuple):
        return len(value) == n
    shape = getattr(value, "shape", None)
    return isinstance(shape, tuple) and shape[:1] == (n,)
