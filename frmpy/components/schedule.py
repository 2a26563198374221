"""A chunk of series as a chain's recursions take it: in lanes, with its different tables."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from frmpy.data import Basis, SeriesRows
from frmpy.data.rows import number_patterns
from frmpy.linalg import Array, transposed
from frmpy.recursions import Lanes

# Up to this many tables, each counts its moves by a matrix product.
_FEW_TABLES = 24


class Schedule:
    """The places of n rows among the m steps of U series, and of those among the cells (L, B).

    Parameters
    ----------
    first, later : Basis
        Of the first class's logits, and of the moves'.

    Attributes
    ----------
    seen, cells : (n,) ndarray
        Each row's step, and its position among the flattened cells.
    bounds : (U + 1,) ndarray
        The row at which each series starts, then n.
    rows : (L, B) ndarray
        The row in each cell; n at a missed visit and in padding.
    is_move : (L, B) boolean ndarray
        Whether a step is after its series' first, and not after its last row. The likelihood does
        not depend on the other moves.
    first_columns : (r, U) ndarray
    columns : (r, G) ndarray
        The different basis columns of the moves, each of which has a transition matrix.
    tables : (L, B) ndarray
        The one of those that leads into each cell.
    codes : list
        The same as `ChainProbabilities.codes`.
    """

    def __init__(self, rows: SeriesRows, first: Basis, later: Basis, K: int) -> None:
        steps, (n, m) = rows.steps, (len(rows), len(rows.steps.responses))
        self.lanes = lanes = Lanes(np.asarray(steps.bounds), K)
        self.weights, self.series_weights = rows.weights, rows.first.weights
        self.lane_weights, self.first_columns = (
            rows.first.weights[lanes.series],
            first.project(rows.first),
        )
        self.is_stationary = "stationary" in rows.first.extras
        self.seen = np.flatnonzero(steps.extras["seen"])
        self.cells, self.rows = lanes.cells[self.seen], np.full(lanes.steps.shape, n)
        self.rows.ravel()[self.cells] = np.arange(n)
        self._blanks, self.bounds = np.flatnonzero(self.rows == n), np.asarray(rows.grouped.bounds)
        is_later = lanes.filled.copy()
        is_later[0, lanes.first] = False
        self.is_move = is_later & (lanes.steps <= self.seen[self.bounds[1:] - 1][lanes.series])
        self._idle = np.flatnonzero(~self.is_move)

        self.tables, self.columns = np.zeros(lanes.steps.shape, np.int32), np.eye(later.size, 1)
        if later.size > 1 and m > len(steps):
            columns = later.project(steps)[:, lanes.steps[is_later]]
            self.tables[is_later], examples = number_patterns([columns[1:].T])
            self.columns = columns[:, examples]
        highest = self.tables.max(1)
        is_uniform = ((self.tables == highest[:, None]) | ~is_later).all(1)
        self.codes: list[int | Array] = [
            int(code) if same else own
            for own, code, same in zip(self.tables, highest, is_uniform, strict=True)
        ]

    def to_cells(self, values: Array, blank: Array | float) -> Array:
        """Deal the rows' values (..., n) into cells (..., L, B), with `blank` in the others."""
        cells = values.take(self.rows, axis=-1, mode="clip")
        cells.reshape(*values.shape[:-1], -1)[..., self._blanks] = blank
        return cells

    def to_rows(self, values: Array, out: Array | None = None) -> Array:
        """Return the cells' values (..., L, B) at the rows (..., n)."""
        return values.reshape(*values.shape[:-2], -1).take(self.cells, -1, out, mode="clip")

    def to_steps(self, values: Array) -> Array:
        """Return the cells' values (..., L, B) at the steps (..., m)."""
        return values.reshape(*values.shape[:-2], -1).take(self.lanes.cells, axis=-1)

    def running_means(self, values: Array, width: int) -> Array:
        """Average values (d, n) over a window of rows about each row, within its series."""
        rows, sizes = np.arange(values.shape[1]), np.diff(self.bounds)
        low = np.maximum(rows - width // 2, self.bounds[:-1].repeat(sizes))
        high = np.minimum(rows + width // 2, self.bounds[1:].repeat(sizes))
        sums = np.pad(values.cumsum(1), [(0, 0), (1, 0)])
        return (sums[:, high] - sums[:, low]) / (high - low)

    @property
    def places(self) -> Array:
        """How many steps along its series each cell is (L, B)."""
        return self.lanes.steps - self.lanes.steps[0, self.lanes.first][self.lanes.series]

    @cached_property
    def table_weights(self) -> Array:
        """The weight (G,) of the moves that each table is for."""
        weights = (self.is_move * self.lane_weights).ravel()
        return np.bincount(self.tables.ravel(), weights, self.columns.shape[1])

    @cached_property
    def _by_table(self) -> tuple[Array, Array]:
        """The flattened cells in the order of their tables, and where each starts (G + 1,)."""
        codes = self.tables.ravel()
        return codes.argsort(kind="stable"), np.append(0, np.bincount(codes).cumsum())

    def count_moves(self, before: Array, after: Array) -> Array:
        """Sum the outer products of values (S, K, L, B) over each table's moves: (S, K, K, G).

        `after` is overwritten.
        """
        before, after = (own.reshape(*own.shape[:2], -1) for own in (before, after))
        after[..., self._idle] = 0.0
        if (G := self.columns.shape[1]) == 1:
            return (before @ transposed(after))[..., None]
        order, edges = self._by_table
        before, after = before.take(order, axis=-1), after.take(order, axis=-1)
        if G > _FEW_TABLES:
            return np.add.reduceat(before[:, :, None] * after[:, None], edges[:-1], axis=-1)
        sums = [before[..., a:b] @ transposed(after[..., a:b]) for a, b in pairwise(edges)]
        return np.stack(sums, axis=-1)
