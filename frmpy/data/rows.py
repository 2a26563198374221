"""The responses, designs and weights that components read, and their division into units.

A group's rows are adjacent, so moving between rows and units is `repeat` one way and `reduceat` the
other, and a chunk of whole units is a view.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from frmpy.linalg import Array

# Merging saves too little if more than this share of the units differ.
MOST_TO_MERGE = 0.8


@dataclass(frozen=True, eq=False)
class Rows:
    """The n rows of U independent units. A unit is one row, or one group of adjacent rows.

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
    """

    responses: Array
    designs: Mapping[str, Array]
    weights: Array
    extras: Mapping[str, Array] = field(default_factory=dict)
    bounds: Array | None = None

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
        return replace(self, weights=self.per_row(self.weights), bounds=None)

    def first_rows(self) -> "Rows":
        """Return each unit's first row."""
        return self if self.bounds is None else self._select(self.bounds[:-1], self.weights, None)

    def take(self, units: Array, weights: Array) -> "Rows":
        """Return the given units, with new weights."""
        if self.bounds is None:
            return self._select(units, weights, None)
        sizes = np.diff(self.bounds)[units]
        bounds = np.concatenate([[0], sizes.cumsum()])
        rows = np.arange(bounds[-1]) + (self.bounds[units] - bounds[:-1]).repeat(sizes)
        return self._select(rows, weights, bounds)

    # Where the class can change over time, what is independent is more than what has a class.

    @property
    def units(self) -> "Rows":
        """One entry for each independent unit, with its weights."""
        return self

    @property
    def timeline(self) -> Any:
        """The steps of a chain that the rows lie on, or None."""
        return None

    def by_units(self) -> "Rows":
        """Return the same rows, with those of each of `units` as a group."""
        return self

    def as_single(self) -> "Rows":
        """Return the same rows, which count as the `units` even if they are in series."""
        return self

    def take_units(self, units: Array, weights: Array) -> "Rows":
        """Return the given ones of `units`, with new weights."""
        return self.take(units, weights)

    def to_units(self, values: Array) -> Array:
        """Sum values (..., U) of what has a class over each of `units`."""
        return values

    def subset(self, chosen: Array) -> "Rows":
        """Do as `take` does, for ascending positions and with the same weights."""
        return self.take(chosen, self.weights[chosen])

    def pieces(self, length: int) -> "Rows":
        """Return the same rows in `units` that have at most `length` rows, if they can be cut."""
        return self

    def unit_keys(self, keys: Array) -> Array:
        """Turn `MixtureLikelihood.sampling_keys` (2, U) into those of `units`."""
        return keys

    def split(self, size: int) -> list["Rows"]:
        """Return views of at most about `size` rows each, never splitting a unit."""
        n = len(self.responses)
        if n <= size:
            return [self]
        edges = np.linspace(0, n, -(-n // size) + 1).astype(int)
        if self.bounds is None:
            return [self._select(slice(a, b), self.weights[a:b], None) for a, b in pairwise(edges)]
        at = self.bounds
        return [
            self._select(slice(at[a], at[b]), self.weights[a:b], at[a : b + 1] - at[a])
            for a, b in pairwise(np.unique(at.searchsorted(edges)))
        ]

    def collapsed(self, by_weight: bool = False) -> "Rows":
        """Merge identical rows by adding their weights, if that saves much.

        Unless they are kept apart `by_weight`, merged rows get the one sampling weight that keeps
        their sum of squared weights, which is all that a sandwich needs of them.
        """
        if self.bounds is not None:
            return self
        extras = dict(self.extras)
        sampling = None if by_weight else extras.pop("sampling_weights", None)
        tables = (*self.designs.values(), *extras.values(), self.responses)
        patterns, examples = number_patterns(tables, MOST_TO_MERGE)
        if not len(patterns):
            return self
        merged = self.take(examples, np.bincount(patterns, self.weights))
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
