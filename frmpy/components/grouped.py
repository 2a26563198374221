"""Regression in which all the rows of a group belong to one class."""

from typing import Any

import numpy as np

from frmpy.components.base import Accumulator
from frmpy.components.regression import Regression
from frmpy.data import Rows
from frmpy.linalg import Array


class _Groups:
    """Moves values between a chunk's rows and its groups."""

    def __init__(self, bounds: Array) -> None:
        self.starts, self.sizes = bounds[:-1], np.diff(bounds)

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, values: Array) -> Array:
        return values.repeat(self.sizes, axis=-1)


class GroupedRegression(Regression):
    """A group's rows are independent given its class, so their log-densities and scores add."""

    def prepare(self, rows: Rows, precompute: bool) -> tuple[Any, _Groups]:
        bounds = np.arange(len(rows) + 1) if rows.bounds is None else rows.bounds
        return super().prepare(rows, precompute), _Groups(bounds)

    def expect(self, kernel: Any, data: Any) -> tuple[Array, Accumulator]:
        rows, groups = data
        log_density, accumulate = super().expect(kernel, rows)
        sums = groups.sum(log_density)
        # Only a prior gives a group weight in a class that cannot produce it.
        possible = sums > -np.inf
        return sums, lambda resp: accumulate(groups.spread(resp * possible))

    def derivatives(self, kernel: Any, data: Any, resp: Array) -> tuple[Array, Array]:
        rows, groups = data
        scores, hessians = super().derivatives(kernel, rows, groups.spread(resp))
        return groups.sum(scores), hessians

    def covariates(self, data: Any) -> Array:
        rows, groups = data
        return groups.sum(super().covariates(rows)) / groups.sizes

    def embed(self, kernel: Any, data: Any) -> Array:
        rows, groups = data
        return groups.sum(super().embed(kernel, rows)) / groups.sizes
