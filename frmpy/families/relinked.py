"""A family with a statsmodels link in place of its own for ``mu``."""

import numpy as np
from statsmodels.genmod.families import links

from frmpy.families.base import Expanded, Family, Response, Wrapper
from frmpy.families.expansions import LINK_TAILS, Curve, Etas, Expansion, Triangle
from frmpy.linalg import Array

LINKS = {"identity": links.Identity, "log": links.Log, "logit": links.Logit}
LINKS |= {"probit": links.Probit, "cloglog": links.CLogLog, "loglog": links.LogLog}
# Past this a probability has rounded to 0 or 1, under any of the links.
_LARGEST_PREDICTOR = 30.0


class Relinked(Wrapper[Response]):
    """Map the predictor onto the inner family's own scale, and apply the chain rule."""

    def __init__(self, inner: Family[Response], link: links.Link) -> None:
        super().__init__(inner)
        self.link, self._inner_link = link, LINKS[inner.links["mu"]]()
        self.links = {**inner.links, "mu": type(link).__name__.lower()}
        self._link_tail = LINK_TAILS.get(type(link)) if inner.links["mu"] == "logit" else None
        self.can_fail = self._link_tail is None

    def _identity(self) -> object:
        return self.inner, type(self.link), repr(vars(self.link))

    def _mapped(self, eta: Array, bend: bool = False) -> Curve:
        """Return the inner predictor of ``mu`` by ours. Only `bend` promises its curvature."""
        if self._link_tail:  # As a difference of log-probabilities, the log odds never round.
            eta = np.clip(eta, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR)
            below, above = self._link_tail(eta, False), self._link_tail(eta, True)
            return below[0] - above[0], below[1] - above[1], below[2] - above[2]
        mu, rate, inner = self.link.inverse(eta), self.link.inverse_deriv(eta), self._inner_link
        slope, curvature = inner.deriv(mu), np.zeros(1)
        if bend:
            curvature = inner.deriv2(mu) * rate**2 + slope * self.link.inverse_deriv2(eta)
        # statsmodels' links clip an impossible mean, where we need the step to fail.
        if self.inner.links["mu"] != "identity":
            highest = 1.0 if self.inner.links["mu"] == "logit" else np.inf
            mu = np.where((mu >= 0) & (mu <= highest), mu, np.nan)
        return inner(mu), slope * rate, curvature

    def _inner(self, eta: Etas) -> Etas:
        return [self._mapped(eta[0])[0], *eta[1:]]

    def supports(self, y: Array, trials: Array) -> Array:
        return self.inner.supports(y, trials)

    def prepare(self, y: Array, trials: Array) -> Response:
        return self.inner.prepare(y, trials)

    def _expand(self, y: Response, eta: Etas) -> Expanded:
        mu, slope, _ = self._mapped(eta[0])
        log_density, inner_scoring, inner_hessian = self.inner.expand(y, [mu, *eta[1:]])

        def scoring() -> tuple[Etas, Etas]:
            (by_mu, *rest), (information, *others) = inner_scoring()
            return [by_mu * slope, *rest], [information * slope * slope, *others]

        def hessian() -> Triangle:
            return _chained(self._mapped(eta[0], bend=True), inner_scoring()[0], inner_hessian())[1]

        return log_density, scoring, hessian

    def expand_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Expansion:
        mapped = self._mapped(eta[0], bend=True)
        tail = self.inner.expand_tail(y, [mapped[0], *eta[1:]], trials, upper)
        return Expansion(tail.value, *_chained(mapped, tail.gradient, tail.hessian))

    def natural(self, name: str, eta: Array) -> Array:
        return self.link.inverse(eta) if name == "mu" else self.inner.natural(name, eta)

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return self.inner.tail(y, self._inner(eta), trials, upper)

    def mean(self, eta: Etas, trials: Array) -> Array:
        return self.inner.mean(self._inner(eta), trials)

    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return self.inner.partial_mean(y, self._inner(eta), trials, upper)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        (centre, *rest), unit = self.inner.start(mean, sd, trials)
        eta = self.link(self._inner_link.inverse(np.array([centre])))
        unit /= abs(self._mapped(eta)[1].item())
        # A small unit keeps the steps short, where they can leave the valid region.
        return [eta.item(), *rest], 0.25 * unit if self.can_fail else unit

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return self.inner.draw(rng, self._inner(eta), trials)


def _chained(mapped: Curve, gradient: Etas, hessian: Triangle) -> tuple[Etas, Triangle]:
    """Turn derivatives by the inner family's predictors into those by ours."""
    (_, slope, curvature), ((second,), *rows) = mapped, hessian
    first_row = [second * slope * slope + gradient[0] * curvature]
    other_rows = ([row[0] * slope, *row[1:]] for row in rows)
    return [gradient[0] * slope, *gradient[1:]], [first_row, *other_rows]
