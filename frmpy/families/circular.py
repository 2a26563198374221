"""The von Mises distribution of angles, with exact derivatives."""

from types import MappingProxyType

import numpy as np
from scipy import stats
from scipy.special import i0e, i1e

from frmpy.families.base import Exact, Expanded
from frmpy.families.expansions import Etas, Triangle
from frmpy.linalg import Array

# A full turn, as it may have been rounded.
_LARGEST_ANGLE = 6.3


def wrapped(angles: Array) -> Array:
    """Return the same directions, from -pi to pi."""
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))


def _mean_length(kappa: Array) -> Array:
    """Return the expected cosine of the angle to the mean direction."""
    return i1e(kappa) / i0e(kappa)


class VonMises(Exact[Array]):
    """An angle in radians, whose log-density is ``kappa * cos(y - mu)`` and a constant."""

    name, spread, circular = "vonmises", "kappa", True
    links = MappingProxyType({"mu": "identity", "kappa": "log"})
    domain = "angles in radians, within one turn of 0; convert degrees with np.radians"

    def supports(self, y: Array, trials: Array) -> Array:
        return np.abs(y) <= _LARGEST_ANGLE

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def log_sd(self, eta: Array) -> Array:
        return -0.5 * np.logaddexp(0, eta)

    def _expand(self, y: Array, eta: Etas) -> Expanded:
        # One tangent of the half angle gives the sine, and 1 - cosine without cancellation.
        tangent, kappa = np.tan((y - eta[0]) / 2), np.exp(eta[1])
        by_mu = 2 * kappa * tangent / (1 + tangent * tangent)
        shortfall = by_mu * tangent

        def scoring() -> tuple[Etas, Etas]:
            length = _mean_length(kappa)
            by_kappa = kappa * (1 - length) - shortfall
            # The expected information vanishes with kappa faster than the gradient does.
            least = 0.05 * np.minimum(kappa, 1)
            variance = np.clip(kappa * (kappa * (1 - length * length) - length), least, 1.0)
            return [by_mu, by_kappa], [np.maximum(kappa * length, least), variance]

        def hessian() -> Triangle:
            along = kappa - shortfall
            return [[-along], [by_mu, along - kappa**2 * (1 - _mean_length(kappa) ** 2)]]

        return -shortfall - np.log(2 * np.pi * i0e(kappa)), scoring, hessian

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        """Return the probability of the arc from -pi to y, or if `upper` of that from y to pi."""
        ends = (y.clip(-np.pi, np.pi), np.pi if upper else -np.pi)
        # scipy's function goes on rising by 1 with each turn.
        to_y, to_end = (stats.vonmises.cdf(end - eta[0], np.exp(eta[1])) for end in ends)
        return np.minimum(np.abs(to_y - to_end), 1)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return wrapped(eta[0])

    def resultant(self, eta: Etas) -> Array:
        return _mean_length(np.exp(eta[1])) * np.exp(1j * eta[0])

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return [mean, max(-2 * np.log(sd), 0.0)], min(sd, 0.5)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.vonmises(eta[0], np.exp(eta[1]))
