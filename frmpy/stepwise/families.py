"""Families that only the last step of a stepwise analysis uses."""

from types import MappingProxyType

import numpy as np

from frmpy.families import Poisson
from frmpy.families.base import Canonical, Etas
from frmpy.linalg import Array


class LeastSquares(Canonical[Array]):
    """A linear mean alone. Under negative weights an estimated variance could be negative."""

    name = "least squares"
    links = MappingProxyType({"mu": "identity"})

    def __init__(self, sd: float) -> None:
        self.sd = sd

    def log_density(self, y: Array, eta: Etas) -> Array:
        return -0.5 * np.square((y - eta[0]) / self.sd)

    def scoring(self, y: Array, eta: Etas) -> tuple[Etas, Etas]:
        return [(y - eta[0]) / self.sd**2], [np.array(self.sd**-2)]

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.normal(eta[0], self.sd)


class QuasiPoisson(Poisson):
    """A log-linear mean alone, for any response that is not negative."""

    def supports(self, y: Array, trials: Array) -> Array:
        return y >= 0
