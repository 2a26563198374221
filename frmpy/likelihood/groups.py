"""The rows of a group share its class, and given the class they are independent.

So a group's log-density and its score are sums over its rows, and each row takes its group's
responsibilities.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from frmpy.components import Component
from frmpy.components.part import Accumulator, Data, Kernel, Part, Stats, UnitDerivatives
from frmpy.data import Rows
from frmpy.data.rows import Distinct
from frmpy.linalg import Array


class Grouping(NamedTuple):
    """How the rows that a part is given make up a chunk's units.

    Attributes
    ----------
    groups : Rows or None
        The groups, with their rows' positions as responses. None if the part sees the units.
    distinct : (Data, Distinct) or None
        The part's data for the different rows, if those are few.
    """

    groups: Rows | None = None
    distinct: tuple[Any, Distinct] | None = None

    def expect(
        self, part: Part[Data, Kernel, Stats], kernel: Kernel, data: Data
    ) -> tuple[Array, Accumulator[Stats]]:
        """Return `Part.expect` for the units."""
        if self.groups is None:
            return part.expect(kernel, data)
        prepared, members = self.distinct or (data, self.groups)
        logs, accumulate = part.expect(kernel, prepared)
        logs = members.unit_sums(logs)
        # A prior, or a start, can give a group weight in a class that cannot produce it.
        possible = logs != -np.inf
        return logs, lambda resp: accumulate(members.per_row(resp * possible))

    def differentiate(
        self, part: Part[Data, Kernel, Stats], kernel: Kernel, data: Data
    ) -> UnitDerivatives:
        """Return `Part.differentiate` for the units."""
        by_row, groups = part.differentiate(kernel, data), self.groups
        if groups is None:
            return by_row

        def features(k: int, units: Array) -> Array:
            chosen = groups.take(units, units)
            return chosen.unit_sums(by_row.features(k, chosen.responses).astype(float, copy=False))

        return by_row._replace(
            features=features, hessian=lambda k, resp: by_row.hessian(k, groups.per_row(resp))
        )

    def sums(self, values: Array) -> Array:
        """Sum a part's values (..., n) over each unit."""
        return values if self.groups is None else self.groups.unit_sums(values)

    def means(self, values: Array) -> Array:
        """Average a part's values (..., n) over each unit."""
        return values if self.groups is None else self.groups.unit_means(values)


def prepared(part: Component, rows: Rows, precompute: bool) -> tuple[object, Grouping]:
    """Return a component's data for some rows, and how those make up the units."""
    if rows.bounds is None or part.spans_groups:
        return part.prepare(rows, precompute), Grouping()
    positions = replace(rows, responses=np.arange(len(rows.responses)), designs={}, extras={})
    found = rows.distinct(part.columns, part.designs) if precompute else None
    distinct = None if found is None else (part.prepare(found.rows, True), found)
    return part.prepare(rows.ungrouped(), precompute), Grouping(positions, distinct)
