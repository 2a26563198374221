"""Linear predictors, and the block of parameters that a table of them makes.

All the predictors of a table are written on one orthonormal basis of their designs, so that
classes with different formulas have coefficients of one shape, and are computed together.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frmpy.data import INTERCEPT, Basis, Moments
from frmpy.exceptions import require_size
from frmpy.linalg import Array, packing
from frmpy.parameters import LinearBlock, Loadings, Parameter, Role

MAX_COEFFICIENTS = 4000
# In multiplications. On AVX-512 a thin product up to this size is nearly twice as fast.
_SMALL_PRODUCT = 1_000_000


@dataclass(frozen=True)
class Predictor:
    """The linear predictor of one distributional parameter in one class, such as ``mu2d1``.

    Attributes
    ----------
    kind : str
        Such as "mu", "sigma" or "theta".
    k : int
        The class, from 1.
    design : str
        The key of its design in `Rows.designs`.
    columns, terms : tuple of str
        The design's columns, and the term that each belongs to; by default itself.
    response, suffix : str
        The response that it describes, and how its name shows that: "", "d2" or "_bmi".
    shared : frozenset of str
        The columns whose coefficients are the same in all classes.
    explicit : bool
        Whether its coefficients are of interest, as against its one natural value.
    """

    kind: str
    k: int
    design: str = INTERCEPT
    columns: tuple[str, ...] = ("Intercept",)
    terms: tuple[str, ...] = ()
    response: str = ""
    suffix: str = ""
    shared: frozenset[str] = frozenset()
    explicit: bool = True
    link: str = "identity"

    @property
    def name(self) -> str:
        return self.prefix(self.k)

    def prefix(self, k: int | None) -> str:
        """Return what the names of class k's coefficients begin with; None for shared ones."""
        return f"{self.kind}{k or ''}{self.suffix}"

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The coefficient of each column."""
        owners = [None if column in self.shared else self.k for column in self.columns]
        return [
            Parameter(f"{self.prefix(k)}_{column}", self.kind, k, self.response, term, column)
            for k, term, column in zip(
                owners, self.terms or self.columns, self.columns, strict=True
            )
        ]


class Predictors:
    """A table of predictors, K classes by C cells, written on one basis.

    A cell's local coordinates are the r coefficients of ``(predictor - origin) / unit``.

    Parameters
    ----------
    table : (K, C) nested sequence of Predictor or None
        None holds the cell at its origin. Only cells of one column may share a parameter.
    origin, unit : array_like, broadcast to (K, C)

    Attributes
    ----------
    cells : list of (int, int, Predictor)
        The class and cell of each predictor.
    basis : Basis
    block : LinearBlock
    labels : list of hashable
        Equal for classes whose predictors have the same form.
    own_columns : (K,) ndarray
        The most coefficients that a class has to itself in any one cell.
    """

    def __init__(
        self,
        table: Sequence[Sequence[Predictor | None]],
        moments: Moments,
        role: Role,
        origin: Array | float = 0.0,
        unit: Array | float = 1.0,
    ) -> None:
        shape = (len(table), len(table[0]))
        cells = [(k, c, p) for k, row in enumerate(table) for c, p in enumerate(row) if p]
        designs = {p.design: p.columns for _, _, p in cells}
        self.cells = cells
        self.basis = Basis(moments, designs)
        r = self.basis.size
        if r > 1 or any(p.shared for _, _, p in cells):
            require_size("coefficients", shape[0] * shape[1] * r, MAX_COEFFICIENTS)
        self.origin, self.unit = origin + np.zeros(shape), unit * np.ones(shape)
        uses = Counter(own.name for _, _, p in cells for own in p.parameters)
        parameters = {own.name: own for _, _, p in cells for own in p.parameters}
        place = {name: i for i, name in enumerate(uses)}
        on_basis = {key: self.basis.loadings(key) for key in designs}

        offset, self.own_columns = np.zeros((*shape, r)), np.zeros(shape[0])
        forms: list[list[Hashable]] = [[] for _ in table]
        # Cells that share no parameter stay apart, so that the cost is linear in their number.
        linked: dict[Hashable, list[tuple[int, int, Predictor]]] = {}
        for k, c, p in cells:
            offset[k, c, 0] = -self.origin[k, c] / self.unit[k, c]
            shared = frozenset(own.name for own in p.parameters if uses[own.name] > 1)
            self.own_columns[k] = max(self.own_columns[k], len(p.columns) - len(shared))
            forms[k].append((c, p.design, shared))
            if p.columns:
                linked.setdefault(c if shared else (k, c), []).append((k, c, p))
        self.labels: list[Hashable] = [tuple(form) for form in forms]

        by_shape: dict[Hashable, list[tuple[list[int], list[int], Array]]] = {}
        for members in linked.values():
            wanted = [[place[own.name] for own in p.parameters] for _, _, p in members]
            places = sorted(set().union(*wanted))
            values = np.zeros((len(members), r, len(places)))
            for own, at, (k, c, p) in zip(values, wanted, members, strict=True):
                own[:, [places.index(i) for i in at]] = on_basis[p.design] / self.unit[k, c]
            slots = [(k * shape[1] + c) * r + i for k, c, _ in members for i in range(r)]
            by_shape.setdefault(values.shape, []).append(
                (slots, places, values.reshape(len(slots), -1))
            )
        loadings = [Loadings(*map(np.array, zip(*sets, strict=True))) for sets in by_shape.values()]
        self.block = LinearBlock(
            [*parameters.values()], loadings, offset.reshape(shape[0], -1), role
        )

    def constants(self) -> dict[str, int]:
        """Return a class for each distinct predictor that is not `explicit`, by its name."""
        return {p.prefix(p.parameters[0].k): k for k, _, p in self.cells if not p.explicit}

    def coefficients(self, local: Array) -> Array:
        """Turn local coordinates (..., K, C, r) into coefficients of the predictors themselves."""
        coefficients = local * self.unit[..., None]
        coefficients[..., 0] += self.origin
        return coefficients


def _column_blocks(rows: int, features: Array) -> list[slice]:
    """Split features (F, U) for a product with few rows, which OpenBLAS then need not copy."""
    width = _SMALL_PRODUCT // (rows * len(features) or 1)
    if not 500 < width < features.shape[1]:
        return [slice(None)]
    return [slice(start, start + width) for start in range(0, features.shape[1], width)]


def apply(coefficients: Array, features: Array) -> Array:
    """Multiply coefficients (..., F) into features (F, U), giving (..., U)."""
    flat = coefficients.reshape(-1, len(features))
    out = np.empty((len(flat), features.shape[1]))
    for block in _column_blocks(len(flat), features):
        np.matmul(flat, features[:, block], out=out[:, block])
    return out.reshape(*coefficients.shape[:-1], features.shape[1])


def weighted_sums(weights: Array, features: Array) -> Array:
    """Sum features (F, U) by weights (..., U), giving (..., F)."""
    flat = weights.reshape(-1, features.shape[1])
    sums = [flat[:, block] @ features[:, block].T for block in _column_blocks(len(flat), features)]
    return sum(sums[1:], sums[0]).reshape(*weights.shape[:-1], len(features))


def weighted_gram(weights: Array, x: Array) -> Array:
    """Sum the outer products of the columns of x (r, U) by weights (..., U): (..., r, r)."""
    if weights[..., 0].size * 2 < len(x):
        return (x * weights[..., None, :]) @ x.T
    pairs = packing(len(x))
    return weighted_sums(weights, pairs.products(x)).take(pairs.positions, axis=-1)
