"""The responses, designs and weights that components read, and their division into units.

A group's rows are adjacent, so moving between rows and units is `repeat` one way and `reduceat` the
other, and a chunk of whole units is a view.

Where the class can change over time, the rows lie on a `Timeline`. Components see them as they see
any others. What is independent, and so is resampled and never split, is then a whole series.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from frmpy.exceptions import InputError
from frmpy.linalg import Array

# Merging saves too little if more than this share of the units differ.
MOST_TO_MERGE = 0.8
# Longer series are hardly ever identical.
_LONGEST_TO_MERGE = 20
ONE_SERIES = (
    "With transition= and no groups, the rows depend on each other, so they cannot be resampled or "
    'put in clusters. Use cov_type="HC0", or bootstrap(method="parametric").'
)


@dataclass(frozen=True, eq=False)
class Rows:
    """The n rows of U units, each with a class. A unit is one row, or a group of adjacent rows.

    Attributes
    ----------
    responses : (n, D) ndarray
        NaN where missing.
    designs : mapping of str to (n, m) ndarray
    weights : (U,) ndarray
        Frequency weights times sampling weights.
    extras : mapping of str to (n, ...) ndarray
        Offsets, trials, sampling weights and the like.
    bounds : (U + 1,) ndarray or None
        The row at which each group starts, then n. None when each row is a unit.
    timeline : Timeline or None
        The steps of a chain that the units are at, in order.
    """

    responses: Array
    designs: Mapping[str, Array]
    weights: Array
    extras: Mapping[str, Array] = field(default_factory=dict)
    bounds: Array | None = None
    timeline: "Timeline | None" = None

    def __len__(self) -> int:
        return len(self.weights)

    def per_row(self, values: Array) -> Array:
        """Repeat values (..., U) for each row of their unit, giving (..., n)."""
        return values if self.bounds is None else values.repeat(np.diff(self.bounds), axis=-1)

    def per_unit(self, values: Array) -> Array:
        """Return the entries (U, ...) of values (n, ...) at each unit's first row."""
        return values if self.bounds is None else values[self.bounds[:-1]]

    def unit_sums(self, values: Array) -> Array:
        """Sum values (..., n) over the rows of each unit, giving (..., U)."""
        return values if self.bounds is None else np.add.reduceat(values, self.bounds[:-1], -1)

    def unit_means(self, values: Array) -> Array:
        """Average values (..., n) over the rows of each unit, giving (..., U)."""
        return values if self.bounds is None else self.unit_sums(values) / np.diff(self.bounds)

    @property
    def known_classes(self) -> Array | None:
        """Each unit's class (U,) from 0, NaN if unknown, where there are labels."""
        labels = self.extras.get("labels")
        if labels is None or self.bounds is None:
            return labels
        return np.fmax.reduceat(labels, self.bounds[:-1])

    def ungrouped(self) -> "Rows":
        """Return the same rows, each as its own unit."""
        return replace(self, weights=self.per_row(self.weights), bounds=None, timeline=None)

    def first_rows(self) -> "Rows":
        """Return each unit's first row."""
        return self if self.bounds is None else self._select(self.bounds[:-1], self.weights, None)

    def take(self, units: Array, weights: Array) -> "Rows":
        """Return the given units, with new weights."""
        if self.bounds is None:
            return self._select(units, weights, None)
        rows, bounds = _spans(self.bounds, units)
        return self._select(rows, weights, bounds)

    # On a timeline, what is independent is more than what has a class.

    def on(self, timeline: "Timeline") -> "Rows":
        """Put the units at the steps that a timeline has seen, with their series' weights."""
        weights = timeline.first.weights.repeat(np.diff(timeline.bounds))
        return replace(self, weights=weights, timeline=timeline)

    @property
    def units(self) -> "Rows":
        """One entry for each independent unit, with its weights."""
        return self.timeline.first if self.timeline and not self.timeline.is_single else self

    def by_units(self) -> "Rows":
        """Return the same rows, with those of each of `units` as a group."""
        if not (line := self.timeline) or line.is_single:
            return self
        bounds = line.bounds if self.bounds is None else self.bounds[line.bounds]
        return Rows(self.responses, self.designs, line.first.weights, self.extras, bounds)

    def as_single(self) -> "Rows":
        """Return the same rows, which count as the `units` even if they are in series."""
        return replace(self, timeline=self.timeline and replace(self.timeline, is_single=True))

    def take_units(self, units: Array, weights: Array) -> "Rows":
        """Return the given ones of `units`, with new weights."""
        if not (line := self.timeline):
            return self.take(units, weights)
        if line.is_single:
            raise InputError(ONE_SERIES)
        chosen = _spans(line.bounds, units)[0]
        return self.take(chosen, self.weights[chosen]).on(line.take(units, weights))

    def to_units(self, values: Array) -> Array:
        """Sum values (..., U) of what has a class over each of `units`."""
        if not (line := self.timeline) or line.is_single:
            return values
        return np.add.reduceat(values, line.bounds[:-1], -1)

    def subset(self, chosen: Array) -> "Rows":
        """Return the units at ascending positions. In series, the others become missed visits."""
        rows = self.take(chosen, self.weights[chosen])
        if not self.timeline:
            return rows
        line = self.timeline.seen_at(self.timeline.seen[chosen])
        series = np.flatnonzero(np.diff(line.bounds))
        return rows.on(line.take(series, line.first.weights[series]))

    def pieces(self, length: int) -> "Rows":
        """Return the same rows in `units` that have at most `length` rows, if they can be cut."""
        return self.on(self.timeline.pieces(length)) if self.timeline else self

    def unit_keys(self, keys: Array) -> Array:
        """Turn `MixtureLikelihood.sampling_keys` (2, U) into those of `units`."""
        if not (line := self.timeline):
            return keys
        means = self.to_units(keys[0]) / np.diff(line.bounds)
        return np.array([means, np.maximum.reduceat(keys[1], line.bounds[:-1])])

    def split(self, size: int) -> list["Rows"]:
        """Return pieces of at most about `size` rows each, never splitting one of `units`."""
        n = len(self.responses)
        if n <= size or (self.timeline and self.timeline.is_single):
            return [self]
        edges, at = np.linspace(0, n, -(-n // size) + 1).astype(int), self.by_units().bounds
        if at is None:
            return [self._select(slice(a, b), self.weights[a:b], None) for a, b in pairwise(edges)]
        spans, weights = pairwise(np.unique(at.searchsorted(edges))), self.units.weights
        if self.timeline:
            return [self.take_units(np.arange(a, b), weights[a:b]) for a, b in spans]
        return [
            self._select(slice(at[a], at[b]), weights[a:b], at[a : b + 1] - at[a]) for a, b in spans
        ]

    def collapsed(self, by_weight: bool = False) -> "Rows":
        """Merge identical rows, or identical series, by adding their weights, if that saves much.

        Unless they are kept apart `by_weight`, merged rows get the one sampling weight that keeps
        their sum of squared weights, which is all that a sandwich needs of them.
        """
        if self.bounds is not None:
            return self
        extras = dict(self.extras)
        sampling = None if by_weight or self.timeline else extras.pop("sampling_weights", None)
        tables = [*self.designs.values(), *extras.values(), self.responses]
        if line := self.timeline:
            if line.is_single or np.diff(line.edges).max() > _LONGEST_TO_MERGE:
                return self
            tables = line.side_by_side(number_patterns(tables)[0])
        patterns, examples = number_patterns(tables, MOST_TO_MERGE)
        if not len(patterns):
            return self
        merged = self.take_units(examples, np.bincount(patterns, self.units.weights))
        if sampling is None:
            return merged
        sampling = np.bincount(patterns, self.weights * sampling) / merged.weights
        return replace(merged, extras={**merged.extras, "sampling_weights": sampling})

    def distinct(self, columns: Sequence[int], designs: Iterable[str] | None) -> "Distinct | None":
        """Return the groups' rows that differ in some responses and designs, if they are few.

        Offsets, trials and events count too. If the designs are unknown, no rows are merged.
        """
        if self.bounds is None or designs is None:
            return None
        tables = [self.responses[:, list(columns)]]
        tables += [self.designs[key] for key in designs if key in self.designs]
        tables += [
            x for role, x in self.extras.items() if role not in ("labels", "sampling_weights")
        ]
        patterns, examples = number_patterns(tables, 1 / 3)
        if not len(patterns):
            return None
        counts = sparse.csr_array((np.ones(len(patterns)), patterns, self.bounds))
        return Distinct(self._select(examples, np.ones(len(examples)), None), counts, counts.T)

    def _select(self, rows: Array | slice, weights: Array, bounds: Array | None) -> "Rows":
        designs = {key: design[rows] for key, design in self.designs.items()}
        extras = {key: extra[rows] for key, extra in self.extras.items()}
        return Rows(self.responses[rows], designs, weights, extras, bounds)


def _spans(bounds: Array, chosen: Array) -> tuple[Array, Array]:
    """Return the positions in some of the spans between bounds, and their bounds once joined."""
    sizes = np.diff(bounds)[chosen]
    joined = np.append(0, sizes.cumsum())
    return np.arange(joined[-1]) + (bounds[chosen] - joined[:-1]).repeat(sizes), joined


def rows_of_designs(designs: Mapping[str, Array], n: int) -> Rows:
    """Return n rows that have covariates alone."""
    return Rows(np.empty((n, 0)), designs, np.ones(n))


@dataclass(frozen=True, eq=False)
class Timeline:
    """The m steps of U series, in order. Those that are not seen are missed visits.

    Attributes
    ----------
    first : Rows
        One for each series, with its weights and the designs of its first class.
    steps : Rows
        One for each step, with the designs of the move into it. The extra "row" is its position
        among the caller's rows, or -1, and there is an extra "time" if the rows have times.
    edges : (U + 1,) ndarray
        The step at which each series starts, then m.
    is_seen : (m,) boolean ndarray
        Which steps have a unit with responses. Every series has some.
    is_single : bool
        Whether those units count as independent, as they do if the data have no groups.
    in_long_run : bool
        Whether the first class is drawn from the chain's long run, and not by its designs.
    """

    first: Rows
    steps: Rows
    edges: Array
    is_seen: Array
    is_single: bool = False
    in_long_run: bool = False

    @classmethod
    def of(
        cls,
        edges: Array,
        rows: Array,
        times: Array | None,
        first: Mapping[str, Array],
        later: Mapping[str, Array],
    ) -> "Timeline":
        """Lay out steps with these rows and times (m,), and the designs of `first` and `steps`."""
        extras = {"row": rows} if times is None else {"row": rows, "time": times}
        steps = replace(rows_of_designs(later, len(rows)), extras=extras)
        return cls(rows_of_designs(first, len(edges) - 1), steps, edges, rows >= 0)

    @cached_property
    def seen(self) -> Array:
        """The step (n,) of each unit."""
        return np.flatnonzero(self.is_seen)

    @cached_property
    def bounds(self) -> Array:
        """The unit (U + 1,) at which each series starts, then n."""
        return self.seen.searchsorted(self.edges)

    @property
    def last_seen(self) -> Array:
        """The step (U,) of each series' last unit."""
        return self.seen[self.bounds[1:] - 1]

    @property
    def series(self) -> Array:
        """The series (m,) of each step."""
        return np.arange(len(self.first)).repeat(np.diff(self.edges))

    @property
    def places(self) -> Array:
        """How far along its series each step is (m,)."""
        return np.arange(len(self.steps)) - self.edges[self.series]

    @property
    def moves(self) -> Rows:
        """The steps that are not the first of their series, with those series' weights."""
        later = np.flatnonzero(self.places)
        return self.steps.take(later, self.first.weights[self.series[later]])

    def seen_at(self, steps: Array) -> "Timeline":
        """Return the timeline on which just these steps are seen."""
        return replace(self, is_seen=np.bincount(steps, minlength=len(self.steps)) > 0)

    def take(self, series: Array, weights: Array) -> "Timeline":
        """Return the given series, with new weights."""
        at, edges = _spans(self.edges, series)
        first, steps = self.first.take(series, weights), self.steps.subset(at)
        return Timeline(first, steps, edges, self.is_seen[at], in_long_run=self.in_long_run)

    def pieces(self, length: int) -> "Timeline":
        """Cut the series into pieces of `length` units, which begin as their series do."""
        owners = self.series[self.seen]
        places = np.arange(len(owners)) - self.bounds[owners]
        starts = np.flatnonzero(places % length == 0)
        series = owners[starts]
        edges = np.where(places[starts], self.seen[starts], self.edges[series])
        first = self.first.take(series, self.first.weights[series])
        return replace(self, first=first, edges=np.append(edges, len(self.steps)), is_single=False)

    def side_by_side(self, patterns: Array) -> list[Array]:
        """Return tables (U, ...) whose rows are equal for equal series, given the units' (n,)."""
        at_steps = np.full(len(self.steps), -1)
        at_steps[self.seen] = patterns
        table = np.full((len(self.first), np.diff(self.edges).max()), -1)
        with_moves = number_patterns([at_steps, *self.steps.designs.values()])[0]
        table[self.series, self.places] = with_moves
        return [table, *self.first.designs.values()]


def positions_among(rows: Array, wanted: Array) -> Array:
    """Return where each of the `wanted` rows (n,) is among some rows (m,), or -1 if it is not."""
    found = np.full(max(rows.max(initial=0), wanted.max(initial=0)) + 2, -1)
    found[rows] = np.arange(len(rows))
    found[-1] = -1  # which the absent rows have written to
    return found[wanted]


class Distinct(NamedTuple):
    """The m different rows of U groups, as when all are seen at the same times and give counts.

    Attributes
    ----------
    counts, transposed : (U, m) and (m, U) sparse array
        How often each group has each row.
    """

    rows: Rows
    counts: sparse.csr_array
    transposed: sparse.csc_array

    def unit_sums(self, values: Array) -> Array:
        """Sum values (..., m) over the rows of each group, giving (..., U)."""
        return _along_last(self.counts, values)

    def per_row(self, values: Array) -> Array:
        """Sum the groups' values (..., U) over the copies of each row, giving (..., m)."""
        return _along_last(self.transposed, values)


def _along_last(matrix: sparse.csr_array | sparse.csc_array, values: Array) -> Array:
    product = matrix @ values.reshape(-1, values.shape[-1]).T
    return np.ascontiguousarray(product.T).reshape(*values.shape[:-1], -1)


def number_patterns(tables: Sequence[Array], most: float = 1.0) -> tuple[Array, Array]:
    """Number the different rows (n,) of tables (n, ...), and give the position of one of each.

    Both are empty if more than the share `most` of the rows differ, which is soon seen.
    """
    n = len(tables[0])
    patterns, count = np.zeros(n, dtype=np.int64), 1
    for table in tables:
        for column in table.reshape(n, -1).T:
            codes, values = pd.factorize(column, use_na_sentinel=False)
            patterns, distinct = pd.factorize(patterns * len(values) + codes)
            if (count := len(distinct)) > most * n:
                return patterns[:0], patterns[:0]
    examples = np.empty(count, dtype=int)
    examples[patterns] = np.arange(n)
    return patterns, examples
