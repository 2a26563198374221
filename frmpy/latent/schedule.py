"""A chunk of series as a chain takes it: its steps, and the different tables of its moves."""

from copy import copy
from functools import cached_property

import numpy as np
from scipy import sparse

from frmpy.compiled.layouts import Steps, dense
from frmpy.data import Basis, Rows
from frmpy.data.rows import number_patterns
from frmpy.linalg import Array, transposed


class Schedule:
    """The places of n rows among the m steps of U series.

    Parameters
    ----------
    first, later : Basis
        Of the first class's logits, and of the moves'.

    Attributes
    ----------
    steps : Steps
    weights, seen : (n,) ndarray
        Each row's weight and step.
    last_seen : (U,) ndarray
        The step of each series' last row.
    bounds : (U + 1,) ndarray
        The row at which each series starts, then n.
    first_columns : (r, U or 1) ndarray
        The basis columns of the first class; just one if it has no covariates.
    columns : (r, G) ndarray
        The different basis columns of the moves, each of which has a transition matrix.
    """

    def __init__(self, given: Rows, first: Basis, later: Basis) -> None:
        rows = given.timeline
        steps, m = rows.steps, len(rows.steps.responses)
        self.weights, self._series_weights = rows.weights, rows.first.weights
        self.first_columns = first.project(rows.first) if first.size > 1 else np.ones((1, 1))
        self.is_single = rows.is_single
        self.is_stationary = "stationary" in rows.first.extras
        self.seen, self.bounds = np.flatnonzero(steps.extras["seen"]), np.array(rows.grouped.bounds)
        self.last_seen = self.seen[self.bounds[1:] - 1]
        bounds, row_at = np.array(steps.bounds, np.int64), np.full(m, -1, np.int64)
        row_at[self.seen] = np.arange(len(rows))
        is_later = np.ones(m, dtype=bool)
        is_later[bounds[:-1]] = False
        is_move = is_later & (np.arange(m) <= steps.per_row(self.last_seen))

        tables, self.columns = np.zeros(m, np.int64), np.eye(later.size, 1)
        if later.size > 1 and is_later.any():
            columns = later.project(steps)[:, is_later]
            tables[is_later], examples = number_patterns([columns[1:].T])
            self.columns = columns[:, examples]
        self.steps = Steps(
            bounds, dense(steps.per_row(rows.first.weights)), row_at, tables, is_move
        )

    def sharing(self, patterns: Array, weights: Array) -> "Schedule":
        """Return the schedule for an E-step on the different rows, given each row's number (n,)."""
        other, rows = copy(self), self.steps.rows.copy()
        rows[self.seen] = patterns
        other.steps, other.weights = self.steps._replace(rows=rows), weights
        return other

    @property
    def series(self) -> Array:
        """The series (m,) of each step."""
        return np.arange(len(self.last_seen)).repeat(np.diff(self.steps.bounds))

    @property
    def places(self) -> Array:
        """How far along its series each step is (m,)."""
        return np.arange(len(self.steps.rows)) - self.steps.bounds[self.series]

    def running_means(self, values: Array, width: int) -> Array:
        """Average values (d, n) over a window of rows about each row, within its series."""
        rows, sizes = np.arange(values.shape[1]), np.diff(self.bounds)
        low = np.maximum(rows - width // 2, self.bounds[:-1].repeat(sizes))
        high = np.minimum(rows + width // 2, self.bounds[1:].repeat(sizes))
        sums = np.pad(values.cumsum(1), [(0, 0), (1, 0)])
        return (sums[:, high] - sums[:, low]) / (high - low)

    def sum_firsts(self, values: Array) -> Array:
        """Sum the series' values (..., U) by their weights, for each of `first_columns`."""
        if self.first_columns.shape[1] == 1:
            return values @ self._series_weights[:, None]
        return values * self._series_weights

    def sum_moves(self, values: Array, factors: Array | float = 1.0) -> Array:
        """Sum values (..., m), times their weights and factors (m,), over each table's moves."""
        weights, G = self.steps.weights * self.steps.is_move * factors, self.columns.shape[1]
        if G == 1:
            return (values @ weights)[..., None]
        by_table = sparse.csr_array((weights, self.steps.tables, np.arange(len(weights) + 1)))
        return (values.reshape(-1, len(weights)) @ by_table).reshape(*values.shape[:-1], G)

    def count_moves(self, before: Array, after: Array, factors: Array) -> Array:
        """Do as `sum_moves` with the outer products of values (S, K, m), giving (S, K, K, G)."""
        if self.columns.shape[1] == 1:
            weights = self.steps.weights * self.steps.is_move * factors
            return (before @ transposed(after * weights))[..., None]
        by_origin = [self.sum_moves(x[:, None] * after, factors) for x in before.swapaxes(0, 1)]
        return np.stack(by_origin, axis=1)

    @cached_property
    def first_weights(self) -> Array:
        """The weight (U or 1,) of the series that each of `first_columns` is for."""
        return self.sum_firsts(np.ones(len(self.last_seen)))

    @cached_property
    def table_weights(self) -> Array:
        """The weight (G,) of the moves that each table is for."""
        return self.sum_moves(np.ones(len(self.steps.rows)))
