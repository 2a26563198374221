"""Rows that follow one another in time, so that the class can change from each to the next.

Components see such rows as they see any others, each with a class of its own. What is independent,
and so what is resampled and never split, is a whole series.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from frmpy.data.rows import MOST_TO_MERGE, Rows, number_patterns
from frmpy.exceptions import InputError
from frmpy.linalg import Array

Designs = Mapping[str, Array]

# Longer series are hardly ever identical.
_LONGEST_TO_MERGE = 20
ONE_SERIES = (
    "With transition= and no groups, the rows depend on each other, so they cannot be resampled or "
    'put in clusters. Use cov_type="HC0", or bootstrap(method="parametric").'
)


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesRows(Rows):
    """The n rows of U series, in order of time, which have m steps with their missed visits.

    Attributes
    ----------
    first : Rows
        One for each series, with its weights and the designs of its first class. With the extra
        "stationary", that class is drawn from the chain's long run, and not by the designs.
    steps : Rows
        From `timeline`. The extra "seen" marks those that have one of the rows; every series
        has some.
    is_single : bool
        Whether the rows count as the units, as they do if the data have no groups.
    """

    first: Rows
    steps: Rows
    is_single: bool = False

    @cached_property
    def grouped(self) -> Rows:
        """The same rows, with each series as a group."""
        bounds = np.append(0, self.steps.unit_sums(self.steps.extras["seen"].astype(int)).cumsum())
        return Rows(self.responses, self.designs, self.first.weights, self.extras, bounds)

    @property
    def moves(self) -> Rows:
        """The steps that are not the first of their series."""
        steps = self.steps.ungrouped()
        return steps.subset(np.delete(at := np.arange(len(steps)), self.steps.per_unit(at)))

    @property
    def units(self) -> Rows:
        return self if self.is_single else self.first

    @property
    def timeline(self) -> "SeriesRows":
        return self

    def by_units(self) -> Rows:
        return self if self.is_single else self.grouped

    def as_single(self) -> Rows:
        return replace(self, is_single=True)

    def ungrouped(self) -> Rows:
        return Rows(self.responses, self.designs, self.weights, self.extras)

    def take_units(self, units: Array, weights: Array) -> "SeriesRows":
        if self.is_single:
            raise InputError(ONE_SERIES)
        first, steps = self.first.take(units, weights), self.steps.take(units, weights)
        return series_rows(self.grouped.take(units, weights), first, steps)

    def to_units(self, values: Array) -> Array:
        return values if self.is_single else self.grouped.unit_sums(values)

    def subset(self, chosen: Array) -> "SeriesRows":
        """Return some rows, in order, with the others as missed visits."""
        seen = np.flatnonzero(self.steps.extras["seen"])[chosen]
        steps, rows = _seen_at(self.steps, seen), self.take(chosen, np.empty(0))
        units = np.flatnonzero(steps.unit_sums(steps.extras["seen"]))
        first, steps = (x.take(units, self.first.weights[units]) for x in (self.first, steps))
        return series_rows(rows, first, steps)

    def split(self, size: int) -> list[Rows]:
        if len(self) <= size or self.is_single or len(self.first) == 1:
            return [self]
        weights, edges = self.first.weights, np.cumsum([0, *map(len, self.grouped.split(size))])
        return [self.take_units(np.arange(a, b), weights[a:b]) for a, b in pairwise(edges)]

    def collapsed(self, by_weight: bool = False) -> Rows:
        """Merge identical series, as there are among few waves of few items."""
        first, steps, m = self.first, self.steps, len(self.steps.responses)
        places = np.arange(m) - steps.per_row(steps.per_unit(np.arange(m)))
        if self.is_single or places.max() >= _LONGEST_TO_MERGE:
            return self
        of_rows = np.full(m, -1)
        tables = [self.responses, *self.designs.values(), *self.extras.values()]
        of_rows[steps.extras["seen"]] = number_patterns(tables)[0]
        of_steps = number_patterns([of_rows, *steps.designs.values()])[0]
        table = np.full((len(first), places.max() + 1), -1)
        table[steps.per_row(np.arange(len(first))), places] = of_steps
        patterns, examples = number_patterns([table, *first.designs.values()], MOST_TO_MERGE)
        if not len(examples):
            return self
        return self.take_units(examples, np.bincount(patterns, first.weights))

    def pieces(self, length: int) -> "SeriesRows":
        """Return the rows with long series cut into pieces, which begin as their series do."""
        grouped, at = self.grouped, np.flatnonzero(self.steps.extras["seen"])
        owners = grouped.per_row(np.arange(len(grouped)))
        places = np.arange(len(self)) - grouped.per_unit(np.arange(len(self)))[owners]
        starts = np.flatnonzero(places % length == 0)
        if len(starts) == len(grouped):
            return replace(self, is_single=False)
        owners, m = owners[starts], len(self.steps.responses)
        bounds = np.where(places[starts], at[starts], self.steps.per_unit(np.arange(m))[owners])
        first = self.first.take(owners, self.first.weights[owners])
        steps = replace(self.steps, weights=first.weights, bounds=np.append(bounds, m))
        return series_rows(self, first, steps)

    def unit_keys(self, keys: Array) -> Array:
        starts = self.grouped.per_unit(np.arange(len(self)))
        return np.array([self.grouped.unit_means(keys[0]), np.maximum.reduceat(keys[1], starts)])


def timeline(
    bounds: Array, rows: Array, times: Array | None, first: Designs, later: Designs
) -> tuple[Rows, Rows]:
    """Return a row for each of U series, and their m steps with the missed visits, grouped.

    Parameters
    ----------
    bounds : (U + 1,) ndarray
        The step at which each series starts, then m.
    rows : (m,) ndarray
        The extra "row": each step's position among the caller's rows, or -1 if it has none.
    times : (m,) ndarray or None
        The extra "time", unless the rows were taken in order.
    first, later : mapping of str to (U, c) and to (m, c) ndarray
        The designs of the first class, and of the move into each step.
    """
    extras = {"row": rows} if times is None else {"row": rows, "time": times}
    weights = np.ones(len(bounds) - 1)
    steps = Rows(np.empty((len(rows), 0)), later, weights, extras, bounds)
    return Rows(np.empty((len(weights), 0)), first, weights), steps


def steps_of(steps: Rows, positions: Array) -> Array:
    """Return the step of each of some of the caller's rows, given their positions (n,)."""
    rows = steps.extras["row"]
    found = np.empty(rows.max(initial=0) + 2, dtype=int)  # absent rows write to the last
    found[rows] = np.arange(len(rows))
    return found[positions]


def in_series(rows: Rows, positions: Array, first: Rows, steps: Rows) -> SeriesRows:
    """Join rows, with any groups as units, to the steps that have their `positions` (n,)."""
    # New rows that have groups and no times are each a series, and have no weights.
    if rows.bounds is not None and len(rows) == len(first):
        sampling = {k: rows.per_unit(x) for k, x in rows.extras.items() if k == "sampling_weights"}
        first = replace(first, weights=rows.weights, extras={**first.extras, **sampling})
    steps = replace(_seen_at(steps, steps_of(steps, positions)), weights=first.weights)
    return series_rows(rows, first, steps, is_single=rows.bounds is None)


def _seen_at(steps: Rows, at: Array) -> Rows:
    seen = np.zeros(len(steps.responses), dtype=bool)
    seen[at] = True
    return replace(steps, extras={**steps.extras, "seen": seen})


def series_rows(rows: Rows, first: Rows, steps: Rows, is_single: bool = False) -> SeriesRows:
    """Join rows to their series, whose weights they take."""
    weights = steps.per_row(first.weights)[steps.extras["seen"]]
    fields = rows.responses, rows.designs, weights, rows.extras
    return SeriesRows(*fields, first=first, steps=steps, is_single=is_single)
