"""Poisson, binomial and negative binomial distributions, with exact derivatives by predictors."""

from collections.abc import Callable, Mapping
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

from frmpy.families.base import LIMIT, Exact, Expanded
from frmpy.families.expansions import Etas, Expansion, Triangle, log_complement
from frmpy.linalg import Array

# The counts (n,), then what the family computes from them once.
PreparedCounts = tuple[Array, ...]


def _beta_tail(a: Array, b: Array, log_odds: Array, upper: bool) -> Array:
    """Return the probability that a beta variable's log odds are above a value, or below it."""
    return betainc(b, a, expit(-log_odds)) if upper else betainc(a, b, expit(log_odds))


class Counts(Exact[PreparedCounts]):
    """A family on the whole numbers from 0."""

    discrete = True
    domain = "whole numbers from 0"

    def supports(self, y: Array, trials: Array) -> Array:
        return (y >= 0) & (y == np.floor(y))

    def expand_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Expansion:
        if (y > 0).all() and self.links["mu"] == "log":  # a Poisson, or a mixture of them
            return self._scaled_tail(y, eta, trials, upper, at=np.floor(y) + 1)
        if y.any():
            return super().expand_tail(y, eta, trials, upper)
        # The usual limit is 0, where the lower tail is one probability, with exact derivatives.
        log_density, scoring, hessian = self.expand(self.prepare(y, trials), eta)
        at_zero = Expansion(log_density, scoring()[0], hessian())
        return log_complement(at_zero) if upper else at_zero


class Poisson(Counts):
    """Poisson, with mean ``mu``."""

    name = "poisson"
    links = MappingProxyType({"mu": "log"})

    def prepare(self, y: Array, trials: Array) -> PreparedCounts:
        return y, gammaln(y + 1)

    def _expand(self, y: PreparedCounts, eta: Etas) -> Expanded:
        (count, log_factorial), mu = y, np.exp(eta[0])
        result = count * eta[0]
        result -= mu
        result -= log_factorial
        return result, lambda: ([count - mu], [mu]), lambda: [[-mu]]

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        inside = (gammainc if upper else gammaincc)(np.floor(y) + 1, np.exp(eta[0]))
        return np.where(y < 0, upper, inside)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return rng.poisson(np.exp(eta[0]))


class Binomial(Counts):
    """The successes in `trials` tries, each with probability ``mu``."""

    name = "binomial"
    links = MappingProxyType({"mu": "logit"})
    domain = "whole numbers from 0 to `trials`, which is 1 unless given"
    uses_trials = True

    def supports(self, y: Array, trials: Array) -> Array:
        return super().supports(y, trials) & (y <= trials)

    def prepare(self, y: Array, trials: Array) -> PreparedCounts:
        return y, trials, gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def _expand(self, y: PreparedCounts, eta: Etas) -> Expanded:
        count, trials, ways = y
        odds = np.exp(-np.abs(eta[0]))  # of the rarer outcome

        def scoring() -> tuple[Etas, Etas]:
            return [count - trials * expit(eta[0])], [trials * (odds / np.square(1 + odds))]

        log_density = count * eta[0] - trials * (np.maximum(eta[0], 0) + np.log1p(odds)) + ways
        return log_density, scoring, lambda: [[-scoring()[1][0]]]

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        inside = _beta_tail(np.floor(y) + 1, trials - np.floor(y), eta[0], not upper)
        return np.where((y < 0) | (y >= trials), (y < 0) == upper, inside)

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

    def _expand(self, y: PreparedCounts, eta: Etas) -> Expanded:
        mu, size, inside = self._parameters(eta)
        log_total = np.log1p(mu / size)
        ways = self._by_count(
            lambda c, s: -betaln(c + 1, s) - np.log(c + s) - c * np.log(s), y, size
        )

        def scoring() -> tuple[Etas, Etas]:
            share, by_mu = mu / (size + mu), size * (y[0] - mu) / (size + mu)
            if self.sigma:
                return [by_mu], [size * share]
            digammas = self._by_count(lambda c, s: digamma(c + s) - digamma(s), y, size)
            by_sigma = (by_mu - size * (digammas - log_total)) * inside
            return [by_mu, by_sigma], [size * share, by_sigma * by_sigma + 0.1 * share]

        def hessian() -> Triangle:
            gradient, share = scoring()[0], mu / (size + mu)
            by_mu = -size * share * (size + y[0]) / (size + mu)
            mixed = -share * gradient[0] * inside
            trigammas = self._by_count(lambda c, s: polygamma(1, c + s) - polygamma(1, s), y, size)
            by_sigma = mixed + gradient[0] - gradient[-1] + size * (size * trigammas + share)
            return [[by_mu], [mixed, by_sigma * inside]][: len(eta)]

        return ways + y[0] * eta[0] - (y[0] + size) * log_total, scoring, hessian

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        size = self._parameters(eta)[1]
        inside = _beta_tail(np.floor(y) + 1, size, eta[0] - np.log(size), not upper)
        return np.where(y < 0, upper, inside)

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

    def _expand(self, y: PreparedCounts, eta: Etas) -> Expanded:
        return np.zeros(1), lambda: ([], []), list

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return 1.0 * ((y < 0) == upper)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return np.zeros_like(trials)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return np.zeros_like(trials)
