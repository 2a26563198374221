"""Normal, lognormal, Weibull, Student and gamma distributions, with exact derivatives."""

from abc import abstractmethod
from collections.abc import Sequence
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

from frmpy.families.base import LIMIT, Etas, Family, Scoring
from frmpy.linalg import Array

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


class LocationScale(Family[Array]):
    """A family that `Censored` can wrap: z = (y - mu) / sigma has a fixed distribution."""

    links = MappingProxyType({"mu": "identity", "sigma": "log"})

    @abstractmethod
    def log_tail(self, z: Array, upper: bool) -> tuple[Array, Array, Array]:
        """Return the log-probability above or below z, and its first two derivatives by z."""

    def limited_mean(self, limit: float, eta: Etas) -> Array:
        """Return the expectation of the smaller of the response and a limit."""
        raise NotImplementedError(f"The family {self.name} takes no censoring limits.")


class Gaussian(LocationScale):
    """Normal, with mean ``mu`` and SD ``sigma``."""

    name = "gaussian"

    def log_density(self, y: Array, eta: Etas) -> Array:
        mu, log_sigma = eta
        return np.square(y - mu) * (-0.5 * np.exp(-2 * log_sigma)) - (log_sigma + _LOG_ROOT_2PI)

    def gradient(self, y: Array, eta: Etas) -> Etas:
        residual = y - eta[0]
        by_mu = residual * np.exp(-2 * eta[1])
        return [by_mu, by_mu * residual - 1]

    def hessian(self, y: Array, eta: Etas) -> Sequence[Etas]:
        by_mu, by_sigma = self.gradient(y, eta)
        return [[-np.exp(-2 * eta[1])], [-2 * by_mu, -2 * (by_sigma + 1)]]

    def scoring(self, y: Array, eta: Etas) -> tuple[Etas, Etas]:
        return self.gradient(y, eta), [np.exp(-2 * eta[1]), np.array(2.0)]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return ndtr((y - eta[0]) * np.exp(-eta[1]))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return ndtr((eta[0] - y) * np.exp(-eta[1]))

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.normal(eta[0], np.exp(eta[1]))

    def log_tail(self, z: Array, upper: bool) -> tuple[Array, Array, Array]:
        log_probability = log_ndtr(-z if upper else z)
        slope = np.exp(-0.5 * z * z - _LOG_ROOT_2PI - log_probability) * (-1 if upper else 1)
        # Far out, rounding would take the curvature past its limit of -1.
        return log_probability, slope, np.clip(-slope * (z + slope), -1.0, 0.0)

    def limited_mean(self, limit: float, eta: Etas) -> Array:
        z = (limit - eta[0]) / (sigma := np.exp(eta[1]))
        return eta[0] * ndtr(z) + limit * ndtr(-z) - sigma * np.exp(-0.5 * z * z - _LOG_ROOT_2PI)


class _Positive(Family[Array]):
    """For a positive response, whose logarithm is the `y` of the density and its derivatives."""

    domain = "positive numbers"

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
    # The Jacobian has no parameters, so the normal's derivatives and tails hold.
    gradient, hessian, scoring = Gaussian.gradient, Gaussian.hessian, Gaussian.scoring
    log_tail = Gaussian.log_tail

    def log_density(self, y: Array, eta: Etas) -> Array:
        return super().log_density(y, eta) - y

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return super().cdf(_log(y), eta, trials)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return super().sf(_log(y), eta, trials)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return np.exp(eta[0] + np.exp(2 * eta[1]) / 2)

    def limited_mean(self, limit: float, eta: Etas) -> Array:
        z = (np.log(limit) - eta[0]) / (sigma := np.exp(eta[1]))
        return np.exp(eta[0] + sigma**2 / 2 + log_ndtr(z - sigma)) + limit * ndtr(-z)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        variance = np.log1p((sd / mean) ** 2)
        return [np.log(abs(mean)) - variance / 2, np.log(variance) / 2], np.sqrt(variance)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return np.exp(super().draw(rng, eta, trials))


class Weibull(_Positive, LocationScale):
    """Weibull, with scale exp(``mu``) and shape 1 / ``sigma``: accelerated failure times."""

    name = "weibull"

    def evaluate(self, y: Array, eta: Etas) -> tuple[Array, Scoring]:
        z = (y - eta[0]) * (shape := np.exp(-eta[1]))
        hazard = np.exp(z)  # cumulative, up to y

        def scoring() -> tuple[Etas, Etas]:
            # Half the expected and half the observed information: neither overshoots from afar.
            excess, half = hazard - 1, (hazard + 1) / 2
            return [excess * shape, excess * z - 1], [half * shape**2, hazard * z * z + 1]

        return z - hazard - (eta[1] + y), scoring

    def log_density(self, y: Array, eta: Etas) -> Array:
        return Weibull.evaluate(self, y, eta)[0]

    def scoring(self, y: Array, eta: Etas) -> tuple[Etas, Etas]:
        return Weibull.evaluate(self, y, eta)[1]()

    def gradient(self, y: Array, eta: Etas) -> Etas:
        return Weibull.scoring(self, y, eta)[0]

    def hessian(self, y: Array, eta: Etas) -> Sequence[Etas]:
        z = (y - eta[0]) * (shape := np.exp(-eta[1]))
        mixed = 1 - (hazard := np.exp(z)) * (1 + z)
        return [[-hazard * shape**2], [mixed * shape, mixed * z]]

    def log_tail(self, z: Array, upper: bool) -> tuple[Array, Array, Array]:
        if not upper:
            raise NotImplementedError("Weibull times are censored on the right only.")
        log_survival = -np.exp(z)
        return log_survival, log_survival, log_survival

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return -np.expm1(-np.exp((_log(y) - eta[0]) * np.exp(-eta[1])))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return np.exp(-np.exp((_log(y) - eta[0]) * np.exp(-eta[1])))

    def mean(self, eta: Etas, trials: Array) -> Array:
        return np.exp(eta[0] + gammaln(1 + np.exp(eta[1])))

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        sigma = min(sd / abs(mean), 1.0)
        return [np.log(abs(mean)), np.log(sigma)], sigma

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return np.exp(eta[0] - rng.gumbel(0.0, np.exp(eta[1]), len(trials)))


class StudentT(Family[Array]):
    """Student's t, with centre ``mu``, scale ``sigma`` and ``nu`` degrees of freedom."""

    name = "student"
    links = MappingProxyType({"mu": "identity", "sigma": "log", "nu": "log"})
    has_limit = ("nu",)

    @staticmethod
    def _standardise(y: Array, eta: Etas) -> tuple[Array, Array, Array]:
        sigma = np.exp(eta[1])
        return (y - eta[0]) / sigma, sigma, np.exp(np.minimum(eta[2], LIMIT))

    def log_density(self, y: Array, eta: Etas) -> Array:
        z, _, nu = self._standardise(y, eta)
        return -(nu + 1) / 2 * np.log1p(z * z / nu) - (
            betaln(nu / 2, 0.5) + np.log(nu) / 2 + eta[1]
        )

    def gradient(self, y: Array, eta: Etas) -> Etas:
        z, sigma, nu = self._standardise(y, eta)
        by_z = (nu + 1) * z / (nu + z * z)
        by_sigma = by_z * z - 1
        by_nu = nu * (digamma((nu + 1) / 2) - digamma(nu / 2) - np.log1p(z * z / nu)) + by_sigma
        return [by_z / sigma, by_sigma, by_nu * (0.5 * (eta[2] < LIMIT))]

    def hessian(self, y: Array, eta: Etas) -> Sequence[Etas]:
        z, sigma, nu = self._standardise(y, eta)
        _, by_sigma, by_nu = self.gradient(y, eta)
        square, inside = z * z, eta[2] < LIMIT
        common = (nu + 1) / (nu + square) ** 2
        mixed = nu * z * (square - 1) / (nu + square) ** 2 * inside
        trigammas = polygamma(1, (nu + 1) / 2) - polygamma(1, nu / 2)
        rest = nu * square / (nu + square) - by_sigma + mixed * z
        own = nu * nu * trigammas / 4 + rest / 2
        return [
            [common * (square - nu) / sigma**2],
            [-2 * common * nu * z / sigma, -2 * common * nu * square],
            [mixed / sigma, mixed * z, (by_nu + own) * inside],
        ]

    def scoring(self, y: Array, eta: Etas) -> tuple[Etas, Etas]:
        gradient, nu = self.gradient(y, eta), np.exp(np.minimum(eta[2], LIMIT))
        by_mu = (nu + 1) / (nu + 3) * np.exp(-2 * eta[1])
        return gradient, [by_mu, 2 * (nu + 1) / (nu + 3), np.square(gradient[2]) + 1 / nu]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        z, _, nu = self._standardise(y, eta)
        return stdtr(nu, z)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return self.cdf(-y, [-eta[0], *eta[1:]], trials)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return [mean, np.log(sd), np.log(10.0)], sd

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return eta[0] + np.exp(eta[1]) * rng.standard_t(np.exp(np.minimum(eta[2], LIMIT)))


class Gamma(_Positive):
    """Gamma, with mean ``mu`` and coefficient of variation ``sigma``."""

    name = "gamma"
    links = MappingProxyType({"mu": "log", "sigma": "log"})

    def log_density(self, y: Array, eta: Etas) -> Array:
        shape, log_ratio = np.exp(-2 * eta[1]), y - eta[0]
        constant = shape * (-2 * eta[1] - 1) - gammaln(shape)
        return shape * (log_ratio - np.expm1(log_ratio)) + constant - y

    def gradient(self, y: Array, eta: Etas) -> Etas:
        shape, log_ratio = np.exp(-2 * eta[1]), y - eta[0]
        excess = np.expm1(log_ratio)
        return [shape * excess, -2 * shape * (log_ratio - excess - (2 * eta[1] + digamma(shape)))]

    def hessian(self, y: Array, eta: Etas) -> Sequence[Etas]:
        shape, (by_mu, by_sigma) = np.exp(-2 * eta[1]), self.gradient(y, eta)
        information = 4 * shape * (shape * polygamma(1, shape) - 1)
        return [[-by_mu - shape], [-2 * by_mu, -2 * by_sigma - information]]

    def scoring(self, y: Array, eta: Etas) -> tuple[Etas, Etas]:
        shape = np.exp(-2 * eta[1])
        # The information of log(sigma) falls from 4 to 2 as the shape grows.
        return self.gradient(y, eta), [shape, 2 + 2 / (1 + 2 * shape)]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return gammainc(np.exp(-2 * eta[1]), np.exp(_log(y) - eta[0] - 2 * eta[1]))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return gammaincc(np.exp(-2 * eta[1]), np.exp(_log(y) - eta[0] - 2 * eta[1]))

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return [np.log(abs(mean)), np.log(min(sd / abs(mean), 1.0))], 1.0

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        shape = np.exp(-2 * eta[1])
        return rng.gamma(shape, np.exp(eta[0]) / shape)
