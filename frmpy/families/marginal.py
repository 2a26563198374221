"""The distribution of one response in one class, with everything else integrated out.

Every component states this as a family and its parameters, so one routine serves the distribution
functions of all models. Levels and the noise class, which have no `Family`, get theirs here.
"""

from typing import NamedTuple

import numpy as np

from frmpy.families.base import Family
from frmpy.families.expansions import Etas
from frmpy.linalg import Array


class Levels:
    """The position of a level, from 0. `eta` holds each level's probability."""

    discrete = True
    masses: tuple[float, ...] = ()

    def tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        levels = np.c_[: len(eta)]
        return np.sum(eta, axis=0, where=levels > y if upper else levels <= y)


class Uniform:
    """Uniform between the two ends in `eta`."""

    discrete = False
    masses: tuple[float, ...] = ()

    def tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        start, end = eta[::-1] if upper else eta
        return np.clip((y - start) / (end - start), 0, 1)


# All that a marginal needs of a `Family` is its probabilities.
Distribution = Family | Levels | Uniform


class Marginal(NamedTuple):
    """A distribution with its parameters (n,) and trials (n,) in each row."""

    family: Distribution
    eta: Etas
    trials: Array

    @classmethod
    def of(cls, family: Distribution, *eta: Array | float, n: int) -> "Marginal":
        """Return the distribution of n rows without trials, from parameters that broadcast."""
        return cls(family, [np.broadcast_to(values, n) for values in eta], np.ones(n))

    def take(self, rows: Array) -> "Marginal":
        return Marginal(self.family, [values[rows] for values in self.eta], self.trials[rows])

    def tail(self, y: Array, upper: bool) -> Array:
        """Return P(Y > y) if `upper`, and else P(Y <= y), for finite y (n,)."""
        return self.family.tail(y, self.eta, self.trials, upper)
