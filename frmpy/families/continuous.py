"""Normal, lognormal, Weibull, Student and gamma distributions, with exact derivatives."""

from abc import abstractmethod
from types import MappingProxyType

import numpy as np
from scipy.special import (
    betaln,
    digamma,
    gammainc,
    gammaincc,
    gammaln,
    log_ndtr,
    ndtr,
    polygamma,
    stdtr,
)

from frmpy.families.base import LIMIT, Exact, Expanded
from frmpy.families.expansions import (
    LOG_ROOT_2PI,
    Etas,
    Expansion,
    Triangle,
    composed,
    extreme_tail,
    normal_tail,
    with_flow,
)
from frmpy.linalg import Array


def _standardised(y: Array, eta: Etas) -> Expansion:
    """Return z = (y - mu) / sigma."""
    inverse_sigma = np.exp(-eta[1])
    z = (y - eta[0]) * inverse_sigma
    return Expansion(z, [-inverse_sigma, -z], [[np.zeros(1)], [inverse_sigma, z]])


class Gaussian(Exact[Array]):
    """Normal, with mean ``mu`` and SD ``sigma``."""

    name = "gaussian"
    links = MappingProxyType({"mu": "identity", "sigma": "log"})

    def _expand(self, y: Array, eta: Etas) -> Expanded:
        residual, precision = y - eta[0], np.exp(-2 * eta[1])
        by_mu = residual * precision
        square = by_mu * residual
        return (
            -0.5 * square - (eta[1] + LOG_ROOT_2PI),
            lambda: ([by_mu, square - 1], [precision, np.array(2.0)]),
            lambda: [[-precision], [-2 * by_mu, -2 * square]],
        )

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return ndtr((eta[0] - y if upper else y - eta[0]) * np.exp(-eta[1]))

    def expand_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Expansion:
        z = _standardised(self.prepare(y, trials), eta)
        return composed(normal_tail(z.value, upper), z)

    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        z, sign = (y - eta[0]) * np.exp(-eta[1]), -1 if upper else 1
        return eta[0] * ndtr(sign * z) - sign * np.exp(eta[1] - 0.5 * z * z - LOG_ROOT_2PI)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.normal(eta[0], np.exp(eta[1]))


class _Positive(Exact[Array]):
    """For a positive response, whose logarithm is the `y` of the density and its derivatives."""

    domain = "positive numbers; for exact zeros add zi="

    def supports(self, y: Array, trials: Array) -> Array:
        return y > 0

    def prepare(self, y: Array, trials: Array) -> Array:
        return np.log(y)


@np.errstate(divide="ignore")
def _log(y: Array) -> Array:
    """Return the logarithm, which is minus infinity from 0 down."""
    return np.log(np.maximum(y, 0))


class LogNormal(_Positive, Gaussian):
    """A response whose logarithm is normal, with mean ``mu`` and SD ``sigma``."""

    name = "lognormal"

    def _expand(self, y: Array, eta: Etas) -> Expanded:
        # The Jacobian has no parameters, so the normal's derivatives hold.
        log_density, scoring, hessian = super()._expand(y, eta)
        return log_density - y, scoring, hessian

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return super()._tail(_log(y), eta, trials, upper)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return np.exp(eta[0] + np.exp(2 * eta[1]) / 2)

    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        sigma = np.exp(eta[1])
        z = (_log(y) - eta[0]) / sigma - sigma
        return np.exp(eta[0] + sigma**2 / 2 + log_ndtr(-z if upper else z))

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        variance = np.log1p((sd / mean) ** 2)
        return [np.log(abs(mean)) - variance / 2, np.log(variance) / 2], np.sqrt(variance)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return np.exp(super().draw(rng, eta, trials))


class _Weibull(_Positive):
    """The Weibull distribution, whose log cumulative hazard z is linear in the log of the time."""

    @abstractmethod
    def _log_hazard(self, y: Array, eta: Etas) -> Expansion:
        """Return z."""

    @abstractmethod
    def _of_log_time(self, eta: Etas) -> tuple[Array, Array]:
        """Return the location and the scale of the log of the time."""

    def _hazard(self, y: Array, eta: Etas) -> Array:
        return np.exp(self._log_hazard(_log(y), eta).value)

    def _hessian(self, y: Array, eta: Etas) -> Triangle:
        # The log-density is z - exp(z), and a term that is linear in the predictors.
        z = self._log_hazard(y, eta)
        hazard = np.exp(z.value)
        return composed((z.value - hazard, 1 - hazard, -hazard), z).hessian

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return np.exp(-self._hazard(y, eta)) if upper else -np.expm1(-self._hazard(y, eta))

    def expand_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Expansion:
        z = self._log_hazard(np.log(y), eta)
        return composed(extreme_tail(z.value, upper), z)

    def mean(self, eta: Etas, trials: Array) -> Array:
        location, scale = self._of_log_time(eta)
        return np.exp(location + gammaln(1 + scale))

    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        share = gammaincc if upper else gammainc
        return self.mean(eta, trials) * share(1 + self._of_log_time(eta)[1], self._hazard(y, eta))

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        location, scale = self._of_log_time(eta)
        return np.exp(location - rng.gumbel(0.0, scale, len(trials)))


class Weibull(_Weibull):
    """Weibull, with scale exp(``mu``) and shape 1 / ``sigma``: accelerated failure times."""

    name = "weibull"
    links = MappingProxyType({"mu": "identity", "sigma": "log"})

    def _log_hazard(self, y: Array, eta: Etas) -> Expansion:
        return _standardised(y, eta)

    def _of_log_time(self, eta: Etas) -> tuple[Array, Array]:
        return eta[0], np.exp(eta[1])

    def _expand(self, y: Array, eta: Etas) -> Expanded:
        z = (y - eta[0]) * (shape := np.exp(-eta[1]))
        hazard = np.exp(z)  # cumulative, up to y

        def scoring() -> tuple[Etas, Etas]:
            # Half the expected and half the observed information: neither overshoots from afar.
            excess, half = hazard - 1, (hazard + 1) / 2
            return [excess * shape, excess * z - 1], [half * shape**2, hazard * z * z + 1]

        return z - hazard - (eta[1] + y), scoring, lambda: self._hessian(y, eta)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        sigma = min(sd / abs(mean), 1.0)
        return [np.log(abs(mean)), np.log(sigma)], sigma


class WeibullPH(_Weibull):
    """Weibull, with the cumulative hazard exp(``mu``) t^``shape``: proportional hazards."""

    name, spread = "weibullph", "shape"
    links = MappingProxyType({"mu": "identity", "shape": "log"})
    # Unless the times are near 1, a change of shape is nearly undone by one of mu.
    coupled = True

    def log_sd(self, eta: Array) -> Array:
        return -eta

    def _log_hazard(self, y: Array, eta: Etas) -> Expansion:
        rise, zero = np.exp(eta[1]) * y, np.zeros(1)
        return Expansion(eta[0] + rise, [np.ones(1), rise], [[zero], [zero, rise]])

    def _of_log_time(self, eta: Etas) -> tuple[Array, Array]:
        scale = np.exp(-eta[1])
        return -eta[0] * scale, scale

    def _expand(self, y: Array, eta: Etas) -> Expanded:
        z, (_, rise), _ = self._log_hazard(y, eta)
        hazard = np.exp(z)

        def scoring() -> tuple[Etas, Etas]:
            by_mu = 1 - hazard
            return [by_mu, by_mu * rise + 1], [hazard, hazard * rise * rise + 1]

        return z - hazard + (eta[1] - y), scoring, lambda: self._hessian(y, eta)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        shape = max(abs(mean) / sd, 1.0)
        return [-shape * np.log(abs(mean)), np.log(shape)], 1.0


class StudentT(Exact[Array]):
    """Student's t, with centre ``mu``, scale ``sigma`` and ``nu`` degrees of freedom."""

    name = "student"
    links = MappingProxyType({"mu": "identity", "sigma": "log", "nu": "log"})
    has_limit = ("nu",)

    @staticmethod
    def _standardise(y: Array, eta: Etas) -> tuple[Array, Array, Array]:
        sigma = np.exp(eta[1])
        return (y - eta[0]) / sigma, sigma, np.exp(np.minimum(eta[2], LIMIT))

    def _expand(self, y: Array, eta: Etas) -> Expanded:
        z, sigma, nu = self._standardise(y, eta)
        log_kernel = np.log1p(z * z / nu)

        def scoring() -> tuple[Etas, Etas]:
            by_z = (nu + 1) * z / (nu + z * z)
            by_sigma = by_z * z - 1
            by_nu = nu * (digamma((nu + 1) / 2) - digamma(nu / 2) - log_kernel) + by_sigma
            by_nu = by_nu * (0.5 * (eta[2] < LIMIT))
            efficiency = (nu + 1) / (nu + 3)
            information = [efficiency / sigma**2, 2 * efficiency, by_nu * by_nu + 1 / nu]
            return [by_z / sigma, by_sigma, by_nu], information

        def hessian() -> Triangle:
            (_, by_sigma, by_nu), square, inside = scoring()[0], z * z, eta[2] < LIMIT
            common = (nu + 1) / (nu + square) ** 2
            mixed = nu * z * (square - 1) / (nu + square) ** 2 * inside
            trigammas = polygamma(1, (nu + 1) / 2) - polygamma(1, nu / 2)
            rest = nu * square / (nu + square) - by_sigma + mixed * z
            return [
                [common * (square - nu) / sigma**2],
                [-2 * common * nu * z / sigma, -2 * common * nu * square],
                [mixed / sigma, mixed * z, (by_nu + nu * nu * trigammas / 4 + rest / 2) * inside],
            ]

        constant = betaln(nu / 2, 0.5) + np.log(nu) / 2 + eta[1]
        return -(nu + 1) / 2 * log_kernel - constant, scoring, hessian

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        z, _, nu = self._standardise(y, eta)
        return stdtr(nu, -z if upper else z)

    def expand_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Expansion:
        # The flow by mu is the density, and that by sigma is y - mu times as large.
        log_density, scoring, _ = self.expand(y, eta)
        of_nu, residual = self._tail_by_differences(y, eta, trials, upper, first=2), y - eta[0]
        logs, (by_mu, by_nu), ((bend,), (mixed, last)) = with_flow(
            of_nu, log_density, scoring()[0][::2], upper
        )
        across = residual * bend - by_mu
        hessian = [[bend], [across, residual * across], [mixed, residual * mixed, last]]
        return Expansion(logs, [by_mu, residual * by_mu, by_nu], hessian)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return [mean, np.log(sd), np.log(10.0)], sd

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return eta[0] + np.exp(eta[1]) * rng.standard_t(np.exp(np.minimum(eta[2], LIMIT)))


class Gamma(_Positive):
    """Gamma, with mean ``mu`` and coefficient of variation ``sigma``."""

    name = "gamma"
    links = MappingProxyType({"mu": "log", "sigma": "log"})

    def _expand(self, y: Array, eta: Etas) -> Expanded:
        shape, log_ratio = np.exp(-2 * eta[1]), y - eta[0]
        excess = np.expm1(log_ratio)
        deviation = log_ratio - excess

        def scoring() -> tuple[Etas, Etas]:
            by_sigma = -2 * shape * (deviation - (2 * eta[1] + digamma(shape)))
            # The information of log(sigma) falls from 4 to 2 as the shape grows.
            return [shape * excess, by_sigma], [shape, 2 + 2 / (1 + 2 * shape)]

        def hessian() -> Triangle:
            by_mu, by_sigma = scoring()[0]
            information = 4 * shape * (shape * polygamma(1, shape) - 1)
            return [[-by_mu - shape], [-2 * by_mu, -2 * by_sigma - information]]

        constant = shape * (-2 * eta[1] - 1) - gammaln(shape)
        return shape * deviation + constant - y, scoring, hessian

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        shape, scaled = np.exp(-2 * eta[1]), np.exp(_log(y) - eta[0] - 2 * eta[1])
        return (gammaincc if upper else gammainc)(shape, scaled)

    def expand_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Expansion:
        return self._scaled_tail(y, eta, trials, upper, at=y)

    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        # Weighting a gamma density by y adds 1 to its shape.
        shape, scaled = np.exp(-2 * eta[1]), np.exp(_log(y) - eta[0] - 2 * eta[1])
        return np.exp(eta[0]) * (gammaincc if upper else gammainc)(shape + 1, scaled)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return [np.log(abs(mean)), np.log(min(sd / abs(mean), 1.0))], 1.0

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        shape = np.exp(-2 * eta[1])
        return rng.gamma(shape, np.exp(eta[0]) / shape)
