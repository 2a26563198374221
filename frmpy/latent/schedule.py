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
        Of the first class's logits, and of the moves'. A stationary chain has no `first`.

    Attributes
    ----------
    timeline : Timeline
    steps : Steps
        The same steps, as the compiled recursions take them.
    weights : (n,) ndarray
    first_columns : (r, U or 1) ndarray
        The basis columns of the first class; just one if it has no covariates.
    columns : (r, G) ndarray
        The different basis columns of the moves, each of which has a transition matrix.
    """

    def __init__(self, rows: Rows, first: Basis | None, later: Basis) -> None:
        assert rows.timeline
        self.timeline = line = rows.timeline
        self.weights = rows.weights
        self.first_columns = np.ones((1, 1))
        if first is None and later.size > 1:
            self.first_columns = later.project(line.steps.subset(line.edges[:-1]))
        elif first is not None and first.size > 1:
            self.first_columns = first.project(line.first)
        m, series, is_later = len(line.steps), line.series, line.places > 0
        row_at, tables = np.full(m, -1, np.int64), np.zeros(m, np.int64)
        row_at[line.seen] = np.arange(len(rows))
        self.columns = np.eye(later.size, 1)
        if later.size > 1 and is_later.any():
            columns = later.project(line.steps)[:, is_later]
            tables[is_later], examples = number_patterns([columns[1:].T])
            self.columns = columns[:, examples]
        is_move = is_later & (np.arange(m) <= line.last_seen[series])
        edges, weights = np.array(line.edges, np.int64), dense(line.first.weights[series])
        self.steps = Steps(edges, weights, row_at, tables, is_move)

    def sharing(self, patterns: Array, weights: Array) -> "Schedule":
        """Return the schedule for an E-step on the different rows, given each row's number (n,)."""
        other, rows = copy(self), self.steps.rows.copy()
        rows[self.timeline.seen] = patterns
        other.steps, other.weights = self.steps._replace(rows=rows), weights
        return other

    def running_means(self, values: Array, width: int) -> Array:
        """Average values (d, n) over a window of rows about each row, within its series."""
        bounds = self.timeline.bounds
        rows, sizes = np.arange(values.shape[1]), np.diff(bounds)
        low = np.maximum(rows - width // 2, bounds[:-1].repeat(sizes))
        high = np.minimum(rows + width // 2, bounds[1:].repeat(sizes))
        sums = np.pad(values.cumsum(1), [(0, 0), (1, 0)])
        return (sums[:, high] - sums[:, low]) / (high - low)

    def sum_firsts(self, values: Array) -> Array:
        """Sum the series' values (..., U) by their weights, for each of `first_columns`."""
        if self.first_columns.shape[1] == 1:
            return values @ self.timeline.first.weights[:, None]
        return values * self.timeline.first.weights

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
        return self.sum_firsts(np.ones(len(self.timeline.first)))

    @cached_property
    def table_weights(self) -> Array:
        """The weight (G,) of the moves that each table is for."""
        return self.sum_moves(np.ones(len(self.steps.rows)))
