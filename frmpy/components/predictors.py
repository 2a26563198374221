"""Linear predictors, and the block of parameters that a table of them makes.

All the predictors of a table are written on one orthonormal basis of their designs, so that
classes with different formulas have coefficients of one shape, and are computed together.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frmpy.data import INTERCEPT, Basis, Moments
from frmpy.exceptions import require_size
from frmpy.linalg import Array, packing
from frmpy.parameters import LinearBlock, Loadings, Parameter, Role

# In one dense system of equations, and in all.
MAX_COEFFICIENTS, _MAX_SEPARATE_COEFFICIENTS = 4000, 100_000
# No coefficient of a logit moves further than this in one Newton step.
LONGEST_STEP = 3.0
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
    other : int
        As for `Parameter`.
    cancelled : frozenset of str
        The columns that have no effect, and so no coefficient. In a choice the intercept is one.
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
    other: int = 0
    cancelled: frozenset[str] = frozenset()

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
        terms = self.terms or self.columns
        return [
            Parameter(
                f"{self.prefix(k)}_{column}", self.kind, k, self.response, term, column, self.other
            )
            for k, term, column in zip(owners, terms, self.columns, strict=True)
            if column not in self.cancelled
        ]


class Predictors:
    """A table of predictors, K classes by C cells, written on one basis.

    A cell's local coordinates are the r coefficients of ``(predictor - origin) / unit``.

    Parameters
    ----------
    table : (K, C) nested sequence of Predictor or None
        None holds the cell at its origin. Only cells of one column may share a parameter.
    origin, unit : array_like, broadcast to (K, C)
    coupled : bool
        Whether different cells are solved for together.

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
        coupled: bool = True,
    ) -> None:
        shape = (len(table), len(table[0]))
        cells = [(k, c, p) for k, row in enumerate(table) for c, p in enumerate(row) if p]
        designs = {p.design: p.columns for _, _, p in cells}
        self.cells = cells
        self.basis = Basis(moments, designs)
        r = self.basis.size
        if r > 1 or any(p.shared for _, _, p in cells):
            together = shape[0] * r * (shape[1] if coupled else 1)
            require_size("coefficients", together, MAX_COEFFICIENTS)
            require_size("coefficients", shape[0] * shape[1] * r, _MAX_SEPARATE_COEFFICIENTS)
        self.origin, self.unit = origin + np.zeros(shape), unit * np.ones(shape)
        uses = [parameter for _, _, p in cells for parameter in p.parameters]
        coefficients = {parameter.name: parameter for parameter in uses}
        repeated = frozenset(name for name, n in Counter(p.name for p in uses).items() if n > 1)
        own_columns, occupied = [0] * shape[0], np.zeros(shape)
        forms: list[list[Hashable]] = [[] for _ in table]
        # Cells that share no parameter stay apart, so that the cost is linear in their number.
        linked: dict[Hashable, dict[int, Predictor]] = {}
        for k, c, p in cells:
            shared = repeated and repeated.intersection(each.name for each in p.parameters)
            own_columns[k], occupied[k, c] = max(own_columns[k], len(p.parameters) - len(shared)), 1
            forms[k].append((c, p.design, shared))
            if p.parameters:
                linked.setdefault(c if shared else (k, c), {})[k * shape[1] + c] = p
        self.own_columns = np.array(own_columns, dtype=float)
        self.labels: list[Hashable] = [tuple(form) for form in forms]
        offset = (-occupied * self.origin / self.unit)[..., None] * np.eye(1, r)
        loadings = self._loadings(linked.values(), list(coefficients))
        self.block = LinearBlock(
            [*coefficients.values()], loadings, offset.reshape(shape[0], -1), role
        )

    def _on_basis(self, predictor: Predictor) -> Array:
        """Return the loadings (r, p) of a predictor's coefficients."""
        loadings = self.basis.loadings(predictor.design)
        if predictor.cancelled:  # The constant is among them.
            loadings[0] = 0.0
        return loadings[:, [column not in predictor.cancelled for column in predictor.columns]]

    def _loadings(
        self, linked: Iterable[Mapping[int, Predictor]], names: list[str]
    ) -> list[Loadings]:
        """Return the loadings of sets of cells, each by its flat position, batched by shape."""
        r, place = self.basis.size, {name: i for i, name in enumerate(names)}
        by_design = {p.design: p for _, _, p in self.cells}
        on_basis = {key: self._on_basis(p) for key, p in by_design.items()}
        by_shape: dict[Hashable, list[tuple[list[int], list[int], Array]]] = {}
        for cells in linked:
            used = [[place[parameter.name] for parameter in p.parameters] for p in cells.values()]
            places, parts = used[0], [on_basis[p.design] for p in cells.values()]
            if len(cells) > 1:
                places = sorted(set().union(*used))
                pairs = zip(parts, used, strict=True)
                parts = [np.vstack([x @ np.equal.outer(at, places) for x, at in pairs])]
            by_shape.setdefault(parts[0].shape, []).append((list(cells), places, parts[0]))
        loadings = []
        for sets in by_shape.values():
            positions, places_of_sets, values = map(np.array, zip(*sets, strict=True))
            slots = (r * positions[..., None] + np.arange(r)).reshape(len(sets), -1)
            values /= self.unit.ravel()[slots // r, None]
            loadings.append(Loadings(slots, places_of_sets, values))
        return loadings

    def constants(self) -> dict[Parameter, int]:
        """Return a class, from 0, for each distinct predictor that is not `explicit`."""
        owners = [(p, p.parameters[0].k, k) for k, _, p in self.cells if not p.explicit]
        return {Parameter(p.prefix(owner), p.kind, owner, p.response): k for p, owner, k in owners}

    def public(self, predictor: Predictor, coefficients: Array) -> Array:
        """Turn coefficients (r, ...) on the basis into a predictor's `parameters` (p, ...)."""
        return np.linalg.lstsq(self._on_basis(predictor), coefficients, rcond=None)[0]

    def coefficients(self, local: Array) -> Array:
        """Turn local coordinates (..., K, C, r) into coefficients of the predictors themselves."""
        coefficients = local * self.unit[..., None]
        coefficients[..., 0] += self.origin
        return coefficients


def _column_blocks(rows: int, features: Array) -> list[slice]:
    """Split features (F, U) for a product with few rows, if OpenBLAS then need not copy them."""
    width, U = _SMALL_PRODUCT // (rows * len(features) or 1), features.shape[1]
    return [slice(i, i + width) for i in range(0, U, width)] if 500 < width < U else []


def apply(coefficients: Array, features: Array) -> Array:
    """Multiply coefficients (..., F) into features (F, U), giving (..., U)."""
    flat, shape = coefficients.reshape(-1, len(features)), coefficients.shape[:-1]
    if not (blocks := _column_blocks(len(flat), features)):
        return (flat @ features).reshape(*shape, features.shape[1])
    out = np.empty((len(flat), features.shape[1]))
    for block in blocks:
        np.matmul(flat, features[:, block], out=out[:, block])
    return out.reshape(*shape, -1)


def weighted_sums(weights: Array, features: Array) -> Array:
    """Sum features (F, U) by weights (..., U), giving (..., F)."""
    flat, shape = weights.reshape(-1, features.shape[1]), weights.shape[:-1]
    if not (blocks := _column_blocks(len(flat), features)):
        return (flat @ features.T).reshape(*shape, len(features))
    return np.sum([flat[:, at] @ features[:, at].T for at in blocks], 0).reshape(*shape, -1)


def weighted_gram(weights: Array, x: Array) -> Array:
    """Sum the outer products of the columns of x (r, U) by weights (..., U): (..., r, r)."""
    if weights[..., 0].size * 2 < len(x):
        return (x * weights[..., None, :]) @ x.T
    pairs = packing(len(x))
    return weighted_sums(weights, pairs.products(x)).take(pairs.positions, axis=-1)


def weighted_products(weights: Array, x: Array, z: Array) -> Array:
    """Do as `weighted_gram`, for the columns of x (r, U) with those of z (s, U): (..., r, s)."""
    if weights[..., 0].size < len(z):
        return (x * weights[..., None, :]) @ z.T
    products = (x[:, None] * z).reshape(len(x) * len(z), -1)
    return weighted_sums(weights, products).reshape(*weights.shape[:-1], len(x), len(z))


def pooled_ratio(top: Array, bottom: Array, pooled: bool) -> Array:
    """Divide class totals (S, K, ...), after summing them over the classes if `pooled`."""
    if pooled:
        return top.sum(1, keepdims=True) / bottom.sum(1, keepdims=True)
    return top / bottom
