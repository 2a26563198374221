"""A mass at zero, as a wrapper around any family (Lambert, 1992, Technometrics 34).

Each row is a structural zero with probability ``zi``, and otherwise comes from the inner family.
Which of the two it is stays unknown, so the derivatives are those of a mixture of two classes: the
inner family's own, weighted by the posterior probability that the row came from it. A family that
never gives a zero leaves no doubt, and the model is then a hurdle.
"""

from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from frmpy.families.base import Expanded, Family, Wrapper
from frmpy.families.discrete import Counts, NegativeBinomial, Poisson
from frmpy.families.expansions import LARGEST_LOGIT, Etas, Triangle
from frmpy.linalg import Array

_DAMPING = 0.1


class _Prepared(NamedTuple):
    values: object  # as the inner family prepared them
    is_zero: Array  # (n,) ones and zeros
    is_possible: Array | None  # (n,) under the inner family, unless every row is


class ZeroInflated(Wrapper[_Prepared]):
    """Values from the `inner` family, and zeros with probability ``zi``."""

    def __init__(self, inner: Family) -> None:
        super().__init__(inner)
        self.links, self.has_limit = {**inner.links, "zi": "logit"}, (*inner.has_limit, "zi")
        self.masses = () if inner.discrete else (0.0,)
        self.domain = f"0 and {inner.domain}"
        if 0 <= inner.truncation[0] <= (1 if inner.discrete else 0):  # a hurdle hides nothing
            self.truncation = -np.inf, inner.truncation[1]

    @property
    def bounds(self) -> tuple[float, float]:
        return min(self.inner.bounds[0], 0.0), max(self.inner.bounds[1], 0.0)

    def supports(self, y: Array, trials: Array) -> Array:
        return (y == 0) | self.inner.supports(y, trials)

    def prepare(self, y: Array, trials: Array) -> _Prepared:
        is_possible = (y != 0) | (self.discrete & self.inner.supports(y, trials))
        values = self.inner.prepare(np.where(is_possible, y, 0.0 if self.discrete else 0.5), trials)
        return _Prepared(values, 1.0 * (y == 0), None if is_possible.all() else is_possible)

    def _expand(self, y: _Prepared, eta: Etas) -> Expanded:
        of_inner, inner_scoring, inner_hessian = self.inner.expand(y.values, eta[:-1])
        odds = np.clip(eta[-1], -LARGEST_LOGIT, LARGEST_LOGIT)
        total = np.exp(odds, out=odds) + 1
        # A value other than zero gets 1 / 1 here, however far its own density underflows.
        at_zero = of_inner * y.is_zero
        log_density, ordinary = of_inner - at_zero, np.exp(at_zero, out=at_zero)
        if y.is_possible is not None:
            ordinary = np.where(y.is_possible, ordinary, 0.0)
        either = ordinary + odds * y.is_zero
        ordinary /= either  # the posterior probability of no structural zero
        either /= total
        log_density += np.log(either, out=either)
        zi = np.divide(odds, total, out=odds)

        def scoring() -> tuple[Etas, Etas]:
            gradient, information = ([ordinary * x for x in part] for part in inner_scoring())
            # EM's information, zi (1 - zi), is far too large where zeros are common anyway.
            by_zi = (rest := 1 - zi) - ordinary
            return [*gradient, by_zi], [*information, by_zi * by_zi + _DAMPING * zi * rest]

        def hessian() -> Triangle:
            slopes, doubt = inner_scoring()[0], ordinary * (1 - ordinary)
            rows = [
                [ordinary * second + doubt * slopes[i] * slopes[j] for j, second in enumerate(row)]
                for i, row in enumerate(inner_hessian())
            ]
            return [*rows, [*(-doubt * first for first in slopes), doubt - zi * (1 - zi)]]

        return log_density, scoring, hessian

    def natural(self, name: str, eta: Array) -> Array:
        return expit(eta) if name == "zi" else self.inner.natural(name, eta)

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        ordinary = self.inner.tail(y, eta[:-1], trials, upper)
        return expit(eta[-1]) * ((y < 0) == upper) + expit(-eta[-1]) * ordinary

    def mean(self, eta: Etas, trials: Array) -> Array:
        if self.circular:
            return np.angle(self.resultant(eta))
        return expit(-eta[-1]) * self.inner.mean(eta[:-1], trials)

    def resultant(self, eta: Etas) -> Array:
        return expit(eta[-1]) + expit(-eta[-1]) * self.inner.resultant(eta[:-1])

    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return expit(-eta[-1]) * self.inner.partial_mean(y, eta[:-1], trials, upper)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        # The zeros lower the mean, but the inner one must not pass the end of a bounded range.
        inner_mean = mean if self.inner.bounds[1] < np.inf else mean / expit(1.0)
        typical, unit = self.inner.start(inner_mean, sd, trials)
        return [*typical, -1.0], unit

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        values = self.inner.draw(rng, eta[:-1], trials)
        return np.where(rng.random(len(values)) >= expit(eta[-1]), values, 0)


class _InflatedCounts(ZeroInflated):
    """One with a name of its own, which is all that a saved fit keeps of it."""

    discrete, domain = True, Counts.domain

    def __init__(self) -> None:
        pass


class ZeroInflatedPoisson(_InflatedCounts):
    """Poisson with mean ``mu``, or with probability ``zi`` a structural zero."""

    name, inner = "zip", Poisson()
    links = MappingProxyType({"mu": "log", "zi": "logit"})
    has_limit = ("zi",)


class ZeroInflatedNegativeBinomial(_InflatedCounts):
    """`NegativeBinomial`, or with probability ``zi`` a structural zero."""

    name, inner = "zinb", NegativeBinomial()
    links = MappingProxyType({"mu": "log", "sigma": "log", "zi": "logit"})
    has_limit = ("sigma", "zi")


def inflated(family: Family) -> ZeroInflated:
    """Give a family a mass at zero, as one of the named families if it is one."""
    named = ZeroInflatedPoisson(), ZeroInflatedNegativeBinomial()
    return next((each for each in named if each.inner == family), ZeroInflated(family))
