"""The beta and beta-binomial distributions, by their mean ``mu`` and precision ``phi``.

This is the form of Ferrari and Cribari-Neto (2004, Journal of Applied Statistics 31). With the
shapes a = mu phi and b = (1 - mu) phi, both log-densities are G(a) + G(b) - G(phi) and a constant,
each for its own function G. So they share one chain rule.
"""

from abc import abstractmethod
from types import MappingProxyType

import numpy as np
from scipy.special import betainc, digamma, expit, gammaln, logit, zeta

from frmpy.families.base import LIMIT, Exact, Scoring
from frmpy.families.discrete import Binomial
from frmpy.families.expansions import Etas, Triangle
from frmpy.families.integration import summed
from frmpy.linalg import Array

# What G needs of the rows (n,) beside a, b and phi, and then the constant.
_Prepared = tuple[Array, ...]
# The log of the gamma function, and its first two derivatives.
_LOG_GAMMA = (gammaln, digamma, lambda x: zeta(2, x))


class _BetaShapes(Exact[_Prepared]):
    links = MappingProxyType({"mu": "logit", "phi": "log"})
    _largest_log_phi = np.inf

    @abstractmethod
    def _term(self, order: int, shape: Array, values: Array) -> Array:
        """Return G, or its first or second derivative."""

    @abstractmethod
    def _information(self, y: _Prepared, shapes: Etas, by_phi: Array) -> Etas:
        """Return that of `Family.scoring`, without the cost of trigamma functions."""

    def _shapes(self, eta: Etas) -> tuple[Array, Array, Array]:
        """Return a, b and phi."""
        phi = np.exp(np.minimum(eta[1], self._largest_log_phi))
        return phi * expit(eta[0]), phi * expit(-eta[0]), phi

    def _terms(self, order: int, y: _Prepared, shapes: Etas) -> list[Array]:
        return [self._term(order, shape, values) for shape, values in zip(shapes, y, strict=False)]

    def _evaluate(self, y: _Prepared, eta: Etas) -> tuple[Array, Scoring]:
        a, b, phi = shapes = self._shapes(eta)

        def scoring() -> tuple[Etas, Etas]:
            of_a, of_b, of_phi = self._terms(1, y, shapes)
            by_phi = (a * of_a + b * of_b - phi * of_phi) * (eta[1] < self._largest_log_phi)
            return [a * b / phi * (of_a - of_b), by_phi], self._information(y, shapes, by_phi)

        of_a, of_b, of_phi = self._terms(0, y, shapes)
        return of_a + of_b - of_phi + y[-1], scoring

    def hessian(self, y: _Prepared, eta: Etas) -> Triangle:
        a, b, phi = shapes = self._shapes(eta)
        (by_mu, by_phi), (of_a, of_b, of_phi) = self.gradient(y, eta), self._terms(2, y, shapes)
        slope, inside = a * b / phi, eta[1] < self._largest_log_phi
        mixed = by_mu + slope * (a * of_a - b * of_b)
        last = by_phi + a * a * of_a + b * b * of_b - phi * phi * of_phi
        return [[by_mu * (b - a) / phi + slope**2 * (of_a + of_b)], [mixed * inside, last * inside]]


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

    def _term(self, order: int, shape: Array, values: Array) -> Array:
        # G(a) = a log(y) - log Gamma(a)
        linear = shape * values if order == 0 else values if order == 1 else 0.0
        return linear - _LOG_GAMMA[order](shape)

    def _information(self, y: _Prepared, shapes: Etas, by_phi: Array) -> Etas:
        a, b, phi = shapes
        # Each is the shape squared times its trigamma function, to within 2%.
        of_a, of_b, of_phi = (shape + 0.5 + 0.25 / (0.5 + shape) for shape in shapes)
        return [(b * b * of_a + a * a * of_b) / phi**2, of_a + of_b - of_phi]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return betainc(*self._shapes(eta)[:2], y.clip(0, 1))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return self.cdf(1 - y, [-eta[0], eta[1]], trials)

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

    def _term(self, order: int, shape: Array, values: Array) -> Array:
        # G(a) = log Gamma(a + y) - log Gamma(a)
        return _LOG_GAMMA[order](shape + values) - _LOG_GAMMA[order](shape)

    def _information(self, y: _Prepared, shapes: Etas, by_phi: Array) -> Etas:
        (a, b, phi), trials = shapes, y[2]
        share = trials / (trials + phi)
        return [a * b * ((phi + 1) / phi**2 * share), by_phi * by_phi + 0.1 * share]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return summed(lambda count: self._density(eta, trials, count), np.minimum(y, trials))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return self.cdf(trials - np.floor(y) - 1, [-eta[0], eta[1]], trials)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        centre, unit = super().start(mean, sd, trials)
        return [*centre, np.log(10.0)], unit

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.binomial(trials.astype(np.int64), rng.beta(*self._shapes(eta)[:2]))
