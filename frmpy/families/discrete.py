"""Poisson, binomial and negative binomial distributions, with exact derivatives by predictors."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

import numpy as np
from scipy.special import (
    betainc,
    betaln,
    digamma,
    expit,
    gammainc,
    gammaincc,
    gammaln,
    logit,
    polygamma,
)

from frmpy.families.base import LIMIT, Canonical, Etas, Family, Scoring
from frmpy.linalg import Array

# The counts (n,), then what the family computes from them once.
PreparedCounts = tuple[Array, ...]


class Counts(Family[PreparedCounts]):
    """A family on the whole numbers from 0."""

    discrete = True
    domain = "whole numbers from 0"

    def supports(self, y: Array, trials: Array) -> Array:
        return (y >= 0) & (y == np.floor(y))


class Poisson(Counts, Canonical[PreparedCounts]):
    """Poisson, with mean ``mu``."""

    name = "poisson"
    links = MappingProxyType({"mu": "log"})

    def prepare(self, y: Array, trials: Array) -> PreparedCounts:
        return y, gammaln(y + 1)

    def evaluate(self, y: PreparedCounts, eta: Etas) -> tuple[Array, Scoring]:
        (count, log_factorial), mu = y, np.exp(eta[0])
        result = count * eta[0]
        result -= mu
        result -= log_factorial
        return result, lambda: ([count - mu], [mu])

    def log_density(self, y: PreparedCounts, eta: Etas) -> Array:
        return Poisson.evaluate(self, y, eta)[0]

    def scoring(self, y: PreparedCounts, eta: Etas) -> tuple[Etas, Etas]:
        mu = np.exp(eta[0])
        return [y[0] - mu], [mu]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return np.where(y < 0, 0.0, gammaincc(np.floor(y) + 1, np.exp(eta[0])))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return np.where(y < 0, 1.0, gammainc(np.floor(y) + 1, np.exp(eta[0])))

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.poisson(np.exp(eta[0]))


class Binomial(Counts, Canonical[PreparedCounts]):
    """The successes in `trials` tries, each with probability ``mu``."""

    name = "binomial"
    links = MappingProxyType({"mu": "logit"})
    domain = "whole numbers from 0 to `trials`, which is 1 unless given"
    uses_trials = True

    def supports(self, y: Array, trials: Array) -> Array:
        return super().supports(y, trials) & (y <= trials)

    def prepare(self, y: Array, trials: Array) -> PreparedCounts:
        return y, trials, gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def log_density(self, y: PreparedCounts, eta: Etas) -> Array:
        count, trials, ways = y
        softplus = np.maximum(eta[0], 0) + np.log1p(np.exp(-np.abs(eta[0])))
        return count * eta[0] - trials * softplus + ways

    def scoring(self, y: PreparedCounts, eta: Etas) -> tuple[Etas, Etas]:
        count, trials, _ = y
        p = expit(eta[0])
        return [count - trials * p], [trials * (p * expit(-eta[0]))]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        inside = betainc(trials - np.floor(y), np.floor(y) + 1, expit(-eta[0]))
        return np.where((y < 0) | (y >= trials), y >= 0, inside)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        # More than y successes are fewer than trials - y failures.
        return self.cdf(trials - np.floor(y) - 1, [-eta[0]], trials)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return trials * expit(eta[0])

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return [logit(np.clip(mean / trials, 1e-6, 1 - 1e-6))], 1.0

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.binomial(trials.astype(np.int64), expit(eta[0]))


class NegativeBinomial(Counts):
    """Negative binomial, with mean ``mu`` and variance ``mu + sigma * mu**2``.

    Parameters
    ----------
    sigma : float, optional
        Hold ``sigma`` at this value.
    """

    name = "negbinomial"
    has_limit = ("sigma",)

    def __init__(self, sigma: float | None = None) -> None:
        self.sigma = sigma
        self.links = {"mu": "log"} if sigma else {"mu": "log", "sigma": "log"}

    def _parameters(self, eta: Etas) -> tuple[Array, Array, Array]:
        """Return the mean, the size 1 / sigma, and whether that is short of the Poisson limit."""
        log_size = -np.log(self.sigma) if self.sigma else -eta[1]
        return np.exp(eta[0]), np.exp(np.minimum(log_size, LIMIT)), log_size < LIMIT

    def prepare(self, y: Array, trials: Array) -> PreparedCounts:
        return y, *np.unique(y, return_inverse=True)

    @staticmethod
    def _by_count(
        function: Callable[[Array, Array], Array], y: PreparedCounts, size: Array
    ) -> Array:
        """Evaluate a slow ``function(count, size)``, once for each count if size is constant."""
        counts, distinct, inverse = y
        if size.ndim and size.shape[-1] > 1:
            return function(counts, size)
        return function(distinct, size).take(inverse, axis=-1)

    def log_density(self, y: PreparedCounts, eta: Etas) -> Array:
        mu, size, _ = self._parameters(eta)
        ways = self._by_count(
            lambda c, s: -betaln(c + 1, s) - np.log(c + s) - c * np.log(s), y, size
        )
        return ways + y[0] * eta[0] - (y[0] + size) * np.log1p(mu / size)

    def gradient(self, y: PreparedCounts, eta: Etas) -> Etas:
        mu, size, inside = self._parameters(eta)
        by_mu = size * (y[0] - mu) / (size + mu)
        digammas = self._by_count(lambda c, s: digamma(c + s) - digamma(s), y, size)
        return [by_mu, (by_mu - size * (digammas - np.log1p(mu / size))) * inside][: len(eta)]

    def hessian(self, y: PreparedCounts, eta: Etas) -> Sequence[Etas]:
        mu, size, inside = self._parameters(eta)
        gradient, share = self.gradient(y, eta), mu / (size + mu)
        by_mu = -size * share * (size + y[0]) / (size + mu)
        mixed = -share * gradient[0] * inside
        trigammas = self._by_count(lambda c, s: polygamma(1, c + s) - polygamma(1, s), y, size)
        own = mixed + gradient[0] - gradient[-1] + size * (size * trigammas + share)
        return [[by_mu], [mixed, own * inside]][: len(eta)]

    def scoring(self, y: PreparedCounts, eta: Etas) -> tuple[Etas, Etas]:
        mu, size, _ = self._parameters(eta)
        gradient, share = self.gradient(y, eta), mu / (size + mu)
        return gradient, [size * share, np.square(gradient[-1]) + 0.1 * share][: len(eta)]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        mu, size, _ = self._parameters(eta)
        return np.where(y < 0, 0.0, betainc(size, np.floor(y) + 1, size / (size + mu)))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        mu, size, _ = self._parameters(eta)
        return np.where(y < 0, 1.0, betainc(np.floor(y) + 1, size, mu / (size + mu)))

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        mu, size, _ = self._parameters(eta)
        return rng.poisson(rng.gamma(size, mu / size))


class Zero(Counts):
    """A point mass at zero, which inflates the zeros of the other classes."""

    name = "zero"
    links: Mapping[str, str] = MappingProxyType({})
    domain, masses = "0", (0.0,)

    def supports(self, y: Array, trials: Array) -> Array:
        return y == 0

    def log_density(self, y: PreparedCounts, eta: Etas) -> Array:
        return np.zeros(1)

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return 1.0 * (y >= 0)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return 1.0 * (y < 0)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return np.zeros_like(trials)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return np.zeros_like(trials)
