"""A family with a statsmodels link in place of its own for ``mu``."""

from collections.abc import Sequence

import numpy as np
from statsmodels.genmod.families import links

from frmpy.families.base import Etas, Family, Response
from frmpy.linalg import Array

OWN_LINKS = {"identity": links.Identity, "log": links.Log, "logit": links.Logit}


class Relinked(Family[Response]):
    """Map the predictor onto the inner family's own scale, and apply the chain rule."""

    def __init__(self, inner: Family[Response], link: links.Link) -> None:
        self.inner, self.link, self._own = inner, link, OWN_LINKS[inner.links["mu"]]()
        self.name, self.discrete, self.domain = inner.name, inner.discrete, inner.domain
        self.uses_trials, self.has_limit = inner.uses_trials, inner.has_limit
        self.links = {**inner.links, "mu": type(link).__name__.lower()}

    def _identity(self) -> object:
        return self.inner, type(self.link), repr(vars(self.link))

    def _inner(self, eta: Etas) -> Etas:
        mu = self.link.inverse(eta[0])
        # statsmodels' links clip an impossible mean, where we need the step to fail.
        if self.inner.links["mu"] != "identity":
            highest = 1.0 if self.inner.links["mu"] == "logit" else np.inf
            mu = np.where((mu >= 0) & (mu <= highest), mu, np.nan)
        return [self._own(mu), *eta[1:]]

    def _slope(self, eta: Etas) -> Array:
        return self._own.deriv(self.link.inverse(eta[0])) * self.link.inverse_deriv(eta[0])

    def supports(self, y: Array, trials: Array) -> Array:
        return self.inner.supports(y, trials)

    def prepare(self, y: Array, trials: Array) -> Response:
        return self.inner.prepare(y, trials)

    def log_density(self, y: Response, eta: Etas) -> Array:
        return self.inner.log_density(y, self._inner(eta))

    def natural(self, name: str, eta: Array) -> Array:
        return self.link.inverse(eta) if name == "mu" else self.inner.natural(name, eta)

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return self.inner.cdf(y, self._inner(eta), trials)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return self.inner.sf(y, self._inner(eta), trials)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return self.inner.mean(self._inner(eta), trials)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        (centre, *rest), unit = self.inner.start(mean, sd, trials)
        eta = self.link(self._own.inverse(np.array([centre])))
        # A small unit keeps the steps short, since these links can leave the valid region.
        return [eta.item(), *rest], 0.25 * unit / abs(self._slope([eta]).item())

    def gradient(self, y: Response, eta: Etas) -> Etas:
        by_mu, *rest = self.inner.gradient(y, self._inner(eta))
        return [by_mu * self._slope(eta), *rest]

    def scoring(self, y: Response, eta: Etas) -> tuple[Etas, Etas]:
        (by_mu, *rest), (information, *others) = self.inner.scoring(y, self._inner(eta))
        slope = self._slope(eta)
        return [by_mu * slope, *rest], [information * slope * slope, *others]

    def hessian(self, y: Response, eta: Etas) -> Sequence[Etas]:
        inner, mu, slope = self._inner(eta), self.link.inverse(eta[0]), self._slope(eta)
        curvature = self._own.deriv2(mu) * self.link.inverse_deriv(eta[0]) ** 2
        curvature = curvature + self._own.deriv(mu) * self.link.inverse_deriv2(eta[0])
        (by_mu,), *rest = self.inner.hessian(y, inner)
        first = by_mu * slope * slope + self.inner.gradient(y, inner)[0] * curvature
        return [[first], *([row[0] * slope, *row[1:]] for row in rest)]

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return self.inner.draw(rng, self._inner(eta), trials)
