"""A component of single rows, applied to groups of rows that share a class.

Given the class, a group's rows are independent. So its log-density and its score are sums over its
rows, and each row takes its group's responsibilities.
"""

from dataclasses import replace

import numpy as np

from frmpy.components.base import Accumulator, Diagnostics, Joined, Kernel, UnitDerivatives, Wrapper
from frmpy.data import Rows
from frmpy.linalg import Array


class Grouped(Wrapper[Kernel]):
    """Sums a component over each unit's rows. The statistics gain each class's count of rows.

    The data gain the rows' positions, and the inner data of the different rows if those are few.
    """

    def prepare(self, rows: Rows, precompute: bool) -> Joined:
        positions = replace(rows, responses=np.arange(len(rows.responses)), designs={}, extras={})
        found = rows.distinct(self.columns, self.designs) if precompute else None
        distinct = None if found is None else (self._inner.prepare(found.rows, True), found)
        return self._inner.prepare(rows.ungrouped(), precompute), positions, distinct

    def expect(self, kernel: Kernel, data: Joined) -> tuple[Array, Accumulator[Joined]]:
        prepared, rows = data[2] or data[:2]
        logs, accumulate = self._inner.expect(kernel, prepared)
        return rows.unit_sums(logs), lambda resp: (accumulate(r := rows.per_row(resp)), r.sum(-1))

    def differentiate(self, kernel: Kernel, data: Joined) -> UnitDerivatives:
        inner, rows = self._inner.differentiate(kernel, data[0]), data[1]

        def features(k: int, units: Array) -> Array:
            groups = rows.take(units, units)
            return groups.unit_sums(inner.features(k, groups.responses).astype(float, copy=False))

        return inner._replace(
            features=features, hessian=lambda k, resp: inner.hessian(k, rows.per_row(resp))
        )

    def outlyingness(self, kernel: Kernel, data: Joined) -> Array:
        return data[1].unit_sums(self._inner.outlyingness(kernel, data[0]))

    def covariates(self, data: Joined) -> Array | None:
        x = self._inner.covariates(data[0])
        return None if x is None else data[1].unit_means(x)

    def embed(self, kernel: Kernel, data: Joined) -> Array | None:
        points = self._inner.embed(kernel, data[0])
        return None if points is None else data[1].unit_means(points)

    def diagnostics(self, kernel: Kernel, stats: Joined, counts: Array) -> Diagnostics:
        return self._inner.diagnostics(kernel, *stats)

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        return self._inner.draw(state, rows.ungrouped(), rows.per_row(classes), rng)
