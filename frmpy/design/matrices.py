"""Design matrices: which columns a right side has, and filling them in.

patsy sees only each factor's levels or width, and decides the columns and contrasts. Each column
is then a product of one column of each of its factors, which NumPy computes for any rows.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import patsy
import patsy.builtins

from frmpy.design.columns import Column, Level
from frmpy.design.expressions import Expression
from frmpy.design.plain import decode, encode
from frmpy.design.transforms import MAX_COLUMNS
from frmpy.exceptions import FormulaError, InputError
from frmpy.typing import State


@dataclass(frozen=True)
class Factor:
    """One operand of a term: categorical with `levels`, or numeric with `width` columns."""

    expression: Expression
    levels: tuple[Level, ...] | None = None
    width: int = 1

    @classmethod
    def learn(cls, expression: Expression, column: Column) -> "Factor":
        """Decide between numbers and levels from the values in the kept rows."""
        column.refuse_times()
        if column.kind == "number":
            return cls(expression, width=math.prod(column.values.shape[1:]))
        name, (_, levels) = column.name, column.codes()
        if column.hides_numbers(expression.label):
            advice = f"If it is a factor, write C({expression.label})."
            raise InputError(f"{column.describe_text()} {advice}")
        if len(levels) > MAX_COLUMNS:
            raise InputError(
                f"{name!r} has {len(levels)} levels, but a design may have at most {MAX_COLUMNS} "
                "columns. Is it an identifier, or a measurement?"
            )
        if len(levels) == 1:
            raise InputError(f"{name!r} has only the level {levels[0]!r} in the rows used.")
        if column.reference not in (None, *levels):
            raise InputError(f"No row in use has {column.reference!r}, the reference of {name!r}.")
        column.require_one_spelling(levels)
        return cls(expression, column.declared_levels or levels)

    def readable(self, column: Column) -> np.ndarray:
        """Mark the rows (n,) whose value is finite, or is one of the levels."""
        if self.levels is None:
            return np.isfinite(self.read(column)).all(axis=1)
        codes, levels = column.codes()
        return np.array([*(level in self.levels for level in levels), False])[codes]

    def read(self, column: Column) -> np.ndarray:
        """Give level codes, (n,), or numbers, (n, width)."""
        if self.levels is not None:
            return column.codes_among(self.levels)
        values = column.numbers().reshape(len(column.values), -1)
        if values.shape[1] != self.width:
            raise InputError(
                f"{column.name!r} has {values.shape[1]} columns, but had {self.width} at the fit."
            )
        return values

    def to_state(self) -> State:
        """Give the plain state."""
        expression = self.expression.to_state()
        return {"expression": expression, "levels": encode(self.levels), "width": self.width}

    @classmethod
    def from_state(cls, state: State, namespace: Mapping[str, object]) -> "Factor":
        """Invert `to_state`."""
        expression = Expression.from_state(state["expression"], namespace)
        return cls(expression, decode(state["levels"]), state["width"])


# Factors whose columns are multiplied together: each one's key, and if it is categorical its
# contrasts, (levels, columns). The empty product is the intercept.
Product = tuple[tuple[str, np.ndarray | None], ...]


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of one right side.

    Attributes
    ----------
    columns : tuple of str
    terms : mapping of str to tuple of int
        The positions of each term's columns.
    variables : tuple of str
        The raw columns used.
    products : tuple
        How to compute the columns, in order.
    """

    columns: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    variables: tuple[str, ...]
    products: tuple[Product, ...]

    def build(self, values: Mapping[str, np.ndarray], n: int) -> np.ndarray:
        """Fill the (n, m) matrix from each factor's `Factor.read`."""
        if self.products == ((),):
            return np.broadcast_to(1.0, (n, 1))
        matrix = np.ones((n, len(self.columns)), order="F")
        if n == 0:
            return matrix
        targets = iter(matrix.T)
        for product in self.products:
            operands = product[::-1]  # In patsy's order of columns the first factor runs fastest.
            widths = [(values[key] if c is None else c).shape[1] for key, c in operands]
            for choice in itertools.product(*map(range, widths)):
                target = next(targets)
                for (key, contrasts), j in zip(operands, choice, strict=True):
                    x = values[key]
                    target *= x[:, j] if contrasts is None else contrasts[:, j][x]
        return matrix

    def to_state(self) -> State:
        """Give the plain state."""
        return vars(self) | {"terms": list(self.terms.items())}

    @classmethod
    def from_state(cls, state: State) -> "Design":
        """Invert `to_state`."""
        return cls(
            tuple(state["columns"]),
            {name: tuple(positions) for name, positions in state["terms"]},
            tuple(state["variables"]),
            tuple(tuple(map(tuple, product)) for product in state["products"]),
        )


INTERCEPT_ONLY = Design(("Intercept",), {"Intercept": (0,)}, (), ((),))


def design_of_columns(key: str, names: Sequence[str], variables: Sequence[str]) -> Design:
    """Describe an array that is used as it is."""
    _refuse_wide(key, len(names))
    terms = {name: (j,) for j, name in enumerate(names)}
    return Design(tuple(names), terms, tuple(variables), tuple(((v, None),) for v in variables))


def design_of_terms(
    right: str,
    terms: Sequence[Sequence[str]],
    factors: Mapping[str, Factor],
    columns: Mapping[str, Column],
) -> Design:
    """Let patsy order the terms, choose full or reduced contrasts, and name the columns."""
    stand_ins = {key: _StandIn(key, factors[key], columns[key]) for term in terms for key in term}
    _refuse_wide(right, sum(math.prod(stand_ins[k].least_width for k in term) for term in terms))
    termlist = [patsy.Term([stand_ins[key] for key in term]) for term in terms]
    no_variables = patsy.EvalEnvironment([])
    try:
        (info,) = patsy.design_matrix_builders([termlist], lambda: iter([{}]), no_variables)
    except (patsy.PatsyError, ValueError, TypeError, AttributeError) as error:
        raise FormulaError(f"Cannot code the terms of {right!r}: {error}") from None
    subterms = [subterm for coding in info.term_codings.values() for subterm in coding]
    width = sum(subterm.num_columns for subterm in subterms)
    _refuse_wide(right, width)
    return Design(
        tuple(info.column_names),
        {name: tuple(range(width)[span]) for name, span in info.term_name_slices.items()},
        tuple(dict.fromkeys(c for key in stand_ins for c in factors[key].expression.columns)),
        tuple(_product(subterm) for subterm in subterms),
    )


def _product(subterm: patsy.SubtermInfo) -> Product:
    contrasts = {f: np.array(c.matrix, float) for f, c in subterm.contrast_matrices.items()}
    return tuple((factor.key, contrasts.get(factor)) for factor in subterm.factors)


def _refuse_wide(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name!r} needs {width} columns or more; the limit is {MAX_COLUMNS}.")


class _StandIn(patsy.LookupFactor):
    """A factor in patsy's factor protocol that has its levels or width, but no rows to scan."""

    def __init__(self, key: str, factor: Factor, column: Column) -> None:
        super().__init__(key)
        self.key, self.factor, self.contrast = key, factor, column.contrast
        self.least_width = factor.width if factor.levels is None else len(factor.levels) - 1

    def name(self) -> str:
        return self.factor.expression.label

    def eval(self, state: object, data: object) -> object:
        if self.factor.levels is None:
            return np.zeros((1, self.factor.width))
        return patsy.builtins.C([], self.contrast, self.factor.levels)
