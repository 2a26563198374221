"""Zero inflation, as a wrapper around a family of counts (Lambert, 1992, Technometrics 34).

Each row is a structural zero with probability ``zi``, and otherwise a count. Which of the two it
is stays unknown, so the derivatives are those of a mixture of two classes: the count's own,
weighted by the posterior probability that the row is a count.
"""

from collections.abc import Sequence
from types import MappingProxyType

import numpy as np
from scipy.special import expit

from frmpy.families.base import Etas, Family, Scoring
from frmpy.families.discrete import Counts, NegativeBinomial, Poisson, PreparedCounts
from frmpy.linalg import Array

# Within this, the odds of a structural zero neither overflow nor vanish.
_LARGEST_LOGIT = 300.0
_DAMPING = 0.1


class ZeroInflated(Counts):
    """Counts from the `inner` family, and zeros with probability ``zi``."""

    inner: Family[PreparedCounts]

    def prepare(self, y: Array, trials: Array) -> PreparedCounts:
        return *self.inner.prepare(y, trials), (y == 0).astype(float)

    @staticmethod
    def _posterior(of_count: Array, is_zero: Array, logit: Array) -> tuple[Array, Array, Array]:
        """Return the log-density, the posterior probability of no structural zero, and zi."""
        odds = np.clip(logit, -_LARGEST_LOGIT, _LARGEST_LOGIT)
        total = np.exp(odds, out=odds) + 1
        # A positive count gets 1 / 1 here, however far its own density underflows.
        at_zero = of_count * is_zero
        log_density, count = of_count - at_zero, np.exp(at_zero, out=at_zero)
        either = count + odds * is_zero
        count /= either
        either /= total
        log_density += np.log(either, out=either)
        return log_density, count, np.divide(odds, total, out=odds)

    def evaluate(self, y: PreparedCounts, eta: Etas) -> tuple[Array, Scoring]:
        of_count, inner_scoring = self.inner.evaluate(y[:-1], eta[:-1])
        log_density, is_count, zi = self._posterior(of_count, y[-1], eta[-1])

        def scoring() -> tuple[Etas, Etas]:
            gradient, information = ([is_count * x for x in own] for own in inner_scoring())
            # EM's information, zi (1 - zi), is far too large where zeros are common anyway.
            by_zi = (rest := 1 - zi) - is_count
            return [*gradient, by_zi], [*information, by_zi * by_zi + _DAMPING * zi * rest]

        return log_density, scoring

    def log_density(self, y: PreparedCounts, eta: Etas) -> Array:
        return ZeroInflated.evaluate(self, y, eta)[0]

    def scoring(self, y: PreparedCounts, eta: Etas) -> tuple[Etas, Etas]:
        return ZeroInflated.evaluate(self, y, eta)[1]()

    def gradient(self, y: PreparedCounts, eta: Etas) -> Etas:
        return ZeroInflated.scoring(self, y, eta)[0]

    def hessian(self, y: PreparedCounts, eta: Etas) -> Sequence[Etas]:
        inner, at = self.inner, (y[:-1], eta[:-1])
        _, is_count, zi = self._posterior(inner.log_density(*at), y[-1], eta[-1])
        gradient, doubt = inner.gradient(*at), is_count * (1 - is_count)
        rows = [
            [is_count * second + doubt * gradient[i] * gradient[j] for j, second in enumerate(row)]
            for i, row in enumerate(inner.hessian(*at))
        ]
        return [*rows, [*(-doubt * first for first in gradient), doubt - zi * (1 - zi)]]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return expit(eta[-1]) * (y >= 0) + expit(-eta[-1]) * self.inner.cdf(y, eta[:-1], trials)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return expit(eta[-1]) * (y < 0) + expit(-eta[-1]) * self.inner.sf(y, eta[:-1], trials)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return expit(-eta[-1]) * self.inner.mean(eta[:-1], trials)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        typical, unit = self.inner.start(mean / expit(1.0), sd, trials)
        return [*typical, -1.0], unit

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        counts = self.inner.draw(rng, eta[:-1], trials)
        return counts * (rng.random(len(counts)) >= expit(eta[-1]))


class ZeroInflatedPoisson(ZeroInflated):
    """Poisson with mean ``mu``, or with probability ``zi`` a structural zero."""

    name, inner = "zip", Poisson()
    links = MappingProxyType({"mu": "log", "zi": "logit"})
    has_limit = ("zi",)


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """`NegativeBinomial`, or with probability ``zi`` a structural zero."""

    name, inner = "zinb", NegativeBinomial()
    links = MappingProxyType({"mu": "log", "sigma": "log", "zi": "logit"})
    has_limit = ("sigma", "zi")
