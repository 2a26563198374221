"""The beta and beta-binomial distributions, by their mean ``mu`` and precision ``phi``.

This is the form of Ferrari and Cribari-Neto (2004, Journal of Applied Statistics 31). With the
shapes a = mu phi and b = (1 - mu) phi, both log-densities are G(a) + G(b) - G(phi) and a constant,
each for its own function G. So they share one chain rule.
"""

from abc import abstractmethod
from types import MappingProxyType

import numpy as np
from scipy.special import betainc, logit

from frmpy import compiled
from frmpy.compiled.layouts import dense
from frmpy.families.base import LIMIT, Exact, Expanded
from frmpy.families.discrete import Binomial
from frmpy.families.expansions import LARGEST_LOGIT, Curve, Etas, Triangle
from frmpy.linalg import Array

# What G needs of the rows (n,) beside a, b and phi, and then the constant.
_Prepared = tuple[Array, ...]


def _log_gamma(x: Array) -> Array:
    """Return the log of the gamma function, and its first two derivatives (3, ...)."""
    found = np.empty((3, x.size))
    compiled.gamma.log_gamma(dense(x).ravel(), *found)
    return found.reshape(3, *x.shape)


class _BetaShapes(Exact[_Prepared]):
    links = MappingProxyType({"mu": "logit", "phi": "log"})
    _largest_log_phi = np.inf

    @abstractmethod
    def _term(self, shape: Array, values: Array) -> Curve:
        """Return G, with its derivatives."""

    def _shapes(self, eta: Etas) -> tuple[Array, Array, Array]:
        """Return a, b and phi."""
        odds = np.exp(np.clip(eta[0], -LARGEST_LOGIT, LARGEST_LOGIT))
        phi = np.exp(np.minimum(eta[1], self._largest_log_phi))
        b = phi / (1 + odds)
        return odds * b, b, phi

    def _expand(self, y: _Prepared, eta: Etas) -> Expanded:
        a, b, phi = shapes = self._shapes(eta)
        of_a, of_b, of_phi = map(self._term, shapes, y)
        slope, inside = a * b / phi, eta[1] < self._largest_log_phi
        by_mu = slope * (of_a[1] - of_b[1])
        by_phi = (a * of_a[1] + b * of_b[1] - phi * of_phi[1]) * inside
        # These leave out the terms in the gradient, so they are near minus Fisher's information.
        bend_a, bend_b = a * of_a[2], b * of_b[2]
        first, last = slope**2 * (of_a[2] + of_b[2]), a * bend_a + b * bend_b - phi**2 * of_phi[2]

        def hessian() -> Triangle:
            second_row = [(slope * (bend_a - bend_b) + by_mu) * inside, (last + by_phi) * inside]
            return [[first - by_mu * np.tanh(eta[0] / 2)], second_row]

        log_density = of_a[0] + of_b[0] + (y[-1] - of_phi[0])
        return log_density, lambda: ([by_mu, by_phi], [np.abs(first), np.abs(last)]), hessian


class Beta(_BetaShapes):
    """A proportion with mean ``mu`` and variance ``mu * (1 - mu) / (1 + phi)``."""

    name, spread = "beta", "phi"
    domain = (
        "proportions strictly between 0 and 1; for exact zeros add zi=, and for counts out of a "
        'total use "betabinomial"'
    )

    def supports(self, y: Array, trials: Array) -> Array:
        return (y > 0) & (y < 1)

    def log_sd(self, eta: Array) -> Array:
        return -0.5 * np.logaddexp(0, eta)

    def prepare(self, y: Array, trials: Array) -> _Prepared:
        logs = np.log(y), np.log1p(-y)
        return *logs, np.zeros(1), -np.add(*logs)

    def _term(self, shape: Array, values: Array) -> Curve:
        # G(a) = a log(y) - log Gamma(a)
        value, slope, curvature = _log_gamma(shape)
        return shape * values - value, values - slope, -curvature

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        (a, b, _), y = self._shapes(eta), y.clip(0, 1)
        return betainc(b, a, 1 - y) if upper else betainc(a, b, y)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return [logit(mean), np.log(max(mean * (1 - mean) / sd**2 - 1, 0.1))], 1.0

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        # With small shapes a draw can round to an end of the range.
        return rng.beta(*self._shapes(eta)[:2]).clip(np.finfo(float).tiny, np.nextafter(1, 0))


class BetaBinomial(_BetaShapes, Binomial):
    """The successes in `trials` tries, whose common probability has a `Beta` distribution."""

    name, has_limit = "betabinomial", ("phi",)
    _largest_log_phi = LIMIT

    def prepare(self, y: Array, trials: Array) -> _Prepared:
        return y, trials - y, *super().prepare(y, trials)[1:]

    def _term(self, shape: Array, values: Array) -> Curve:
        # G(a) = log Gamma(a + y) - log Gamma(a)
        value, slope, curvature = map(np.subtract, _log_gamma(shape + values), _log_gamma(shape))
        return value, slope, curvature

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        if upper:  # More than y successes are fewer than trials - y failures.
            y, eta = trials - np.floor(y) - 1, [-eta[0], eta[1]]
        return self._summed(np.ones_like, y, eta, trials)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        centre, unit = super().start(mean, sd, trials)
        return [*centre, np.log(10.0)], unit

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.binomial(trials.astype(np.int64), rng.beta(*self._shapes(eta)[:2]))
