"""A value so far from all the others that normal classes are distorted by it.

A class that stretches to reach such a value hides it from any measure within the classes. So it is
found from the response alone: it lies further from the other values than they range.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frmpy.core.problem import Problem
from frmpy.data import Rows
from frmpy.linalg import Array

_FEWEST_ROWS = 20


class FarValue(NamedTuple):
    """A response's value, and its distance from the others in their SDs."""

    column: int
    value: float
    distance: float


def far_value(problem: Problem, columns: Sequence[int]) -> FarValue | None:
    """Return the furthest value of some responses, if the others' range is less than its gap."""
    moments = problem.sample.moments
    mean, sd = moments.mean[columns], moments.sd[columns]

    def highest(z: Array) -> Array:
        """Return the two highest values (2, ...) of z (n, ...), ascending."""
        return np.partition(np.concatenate([z, np.full(z[:1].shape, -np.inf)]), -2, axis=0)[-2:]

    def ends(rows: Rows) -> Array:
        z = np.nan_to_num((rows.responses[:, columns] - mean) / sd)
        return highest(np.stack([z, -z], axis=1))

    second, first = highest(np.concatenate(list(problem.source.chunks().map(ends))))
    far = np.where(first - second > second + first[::-1], first, 0.0)  # (2, D): above and below
    if not (z := far.max()):
        return None
    is_below, j = divmod(int(far.argmax()), len(columns))
    distance = z / np.sqrt(max(1 - z**2 / (moments.rows - 1), 1e-30))
    return FarValue(columns[j], mean[j] + sd[j] * (-z if is_below else z), float(distance))


def lone_value(problem: Problem) -> float:
    """Return the distance of the `far_value` of normal classes; 0 if there is none."""
    columns = [response.column for response in problem.likelihood.responses if response.is_normal]
    if not columns or problem.sample.moments.rows < _FEWEST_ROWS:
        return 0.0
    far = far_value(problem, columns)
    return far.distance if far else 0.0
