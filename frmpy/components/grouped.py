"""A component of single rows, applied to groups of rows that share a class.

Given the class, a group's rows are independent. So its log-density and its score are sums over its
rows, and each row takes its group's responsibilities.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from frmpy.components.base import (
    Accumulator,
    Component,
    Data,
    Diagnostics,
    Kernel,
    Stats,
    UnitDerivatives,
)
from frmpy.data import Chunks, Rows
from frmpy.data.rows import Distinct
from frmpy.linalg import Array

# The inner data of all the rows, the rows' positions, and the inner data of the different rows
# if those are few.
_Groups: TypeAlias = tuple[Data, Rows, tuple[Data, Distinct] | None]


class Grouped(Component[_Groups[Data], Kernel, tuple[Stats, Array]]):
    """Sums a component over each unit's rows. The statistics gain each class's count of rows."""

    def __init__(self, inner: Component[Data, Kernel, Stats]) -> None:
        self._inner = inner
        # What does not depend on the rows is the inner component's own.
        for name in {*dir(Component), *Component.__annotations__} - {*vars(Grouped)}:
            if not name.startswith("_"):
                setattr(self, name, getattr(inner, name))

    @property
    def regular(self) -> Component:
        return self._inner

    @property
    def n_features(self) -> int:
        return self._inner.n_features

    def prepare(self, rows: Rows, precompute: bool) -> _Groups[Data]:
        positions = replace(rows, responses=np.arange(len(rows.responses)), designs={}, extras={})
        found = rows.distinct(self.columns, self.designs) if precompute else None
        distinct = None if found is None else (self._inner.prepare(found.rows, True), found)
        return self._inner.prepare(rows.ungrouped(), precompute), positions, distinct

    def expect(
        self, kernel: Kernel, data: _Groups[Data]
    ) -> tuple[Array, Accumulator[tuple[Stats, Array]]]:
        own, rows = data[2] or data[:2]
        logs, accumulate = self._inner.expect(kernel, own)
        return rows.unit_sums(logs), lambda resp: (accumulate(r := rows.per_row(resp)), r.sum(-1))

    statistics, closed_form = Component.statistics, Component.closed_form

    def update(self, kernel: Kernel, stats: tuple[Stats, Array], step: Array) -> Array:
        return self._inner.update(kernel, stats[0], step)

    def gradient(self, local: Array, kernel: Kernel, stats: tuple[Stats, Array]) -> Array:
        return self._inner.gradient(local, kernel, stats[0])

    def information_diagonal(
        self, local: Array, kernel: Kernel, stats: tuple[Stats, Array]
    ) -> Array:
        return self._inner.information_diagonal(local, kernel, stats[0])

    def differentiate(self, kernel: Kernel, data: _Groups[Data]) -> UnitDerivatives:
        inner, rows = self._inner.differentiate(kernel, data[0]), data[1]

        def features(k: int, units: Array) -> Array:
            own = rows.take(units, units)
            return own.unit_sums(inner.features(k, own.responses).astype(float, copy=False))

        return inner._replace(
            features=features, hessian=lambda k, resp: inner.hessian(k, rows.per_row(resp))
        )

    def hessian(
        self, local: Array, kernel: Kernel, stats: tuple[Stats, Array], k: int, summed: Array
    ) -> Array:
        return self._inner.hessian(local, kernel, stats[0], k, summed)

    def outlyingness(self, kernel: Kernel, data: _Groups[Data]) -> Array:
        return data[1].unit_sums(self._inner.outlyingness(kernel, data[0]))

    def covariates(self, data: _Groups[Data]) -> Array | None:
        x = self._inner.covariates(data[0])
        return None if x is None else data[1].unit_means(x)

    def embed(self, kernel: Kernel, data: _Groups[Data]) -> Array | None:
        points = self._inner.embed(kernel, data[0])
        return None if points is None else data[1].unit_means(points)

    def from_nested(self, other: Component, state: Array) -> Array:
        return self._inner.from_nested(other.regular, state)

    def diagnostics(self, kernel: Kernel, stats: tuple[Stats, Array], counts: Array) -> Diagnostics:
        return self._inner.diagnostics(kernel, *stats)

    def far_outlier(self, state: Array, chunks: Chunks[Rows], n: float) -> float:
        return self._inner.far_outlier(state, chunks.transform(Rows.ungrouped), n)

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        return self._inner.dpars(state, rows.ungrouped())

    def means(self, state: Array, rows: Rows) -> Array:
        return self._inner.means(state, rows.ungrouped())

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        return self._inner.conditional_means(state, rows.ungrouped())

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        return self._inner.average_means(state, chunks.transform(Rows.ungrouped))

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        return self._inner.draw(state, rows.ungrouped(), rows.per_row(classes), rng)
