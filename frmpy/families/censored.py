"""Censoring, as a wrapper around a family with a location and a scale.

A censored row adds the log-probability of a tail in place of a log-density. Fixed limits give the
model of Tobin (1958, Econometrica 26), and a column of events gives a survival model. A tail
depends on the parameters only through z = (y - mu) / sigma, so one chain rule serves every family.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from frmpy.exceptions import InputError
from frmpy.families.base import Etas, Family, Scoring, is_among
from frmpy.families.continuous import LocationScale
from frmpy.linalg import Array


class _Side(NamedTuple):
    """The m rows that are censored in one direction."""

    rows: Array  # (m,) their positions
    limit: Array  # (m,) or (1,), as the inner family prepared it
    upper: bool


class _Prepared(NamedTuple):
    values: Array  # (n,) as the inner family prepared them
    sides: list[_Side]


class _Tail(NamedTuple):
    """The log-probability of one side's rows, and its derivatives by z, all (..., m or 1)."""

    rows: Array
    z: Array
    inverse_sigma: Array
    log_probability: Array
    slope: Array
    curvature: Array


class Censored(Family[_Prepared]):
    """A family whose values at a limit mean "this or beyond".

    Parameters
    ----------
    inner : LocationScale
    low, high : float
        The limits, infinite where there are none.
    event : str, optional
        In place of limits, the role of a column that is 0 where the value is only a lower bound.
        Why a row was censored is then no part of the model, so `mean`, `cdf` and `draw` are those
        of the uncensored time.
    """

    def __init__(
        self, inner: LocationScale, low: float = -np.inf, high: float = np.inf, event: str = ""
    ) -> None:
        self.inner, self.low, self.high, self.event = inner, low, high, event
        self.name, self.links, self.role = inner.name, inner.links, event
        self.masses = tuple(limit for limit in (low, high) if np.isfinite(limit))
        span = f" from {low:.10g}" * bool(low > -np.inf) + f" up to {high:.10g}" * (high < np.inf)
        self.domain = inner.domain + f"{span}, with none beyond a censoring limit" * bool(span)

    @property
    def bounds(self) -> tuple[float, float]:
        return max(self.low, self.inner.bounds[0]), self.high

    def supports(self, y: Array, trials: Array) -> Array:
        inside = (y > self.low) & (y < self.high) & self.inner.supports(y, trials)
        return inside | is_among(y, self.masses)

    def prepare(self, y: Array, trials: Array) -> _Prepared:
        values = self.inner.prepare(y, trials)
        if self.event:
            sides = [_Side(rows := np.flatnonzero(trials == 0), values[rows], upper=True)]
        else:
            sides = []
            for limit in self.masses:
                rows, at = np.flatnonzero(is_among(y, [limit])), np.array([limit])
                sides.append(_Side(rows, self.inner.prepare(at, trials), upper=limit == self.high))
        return _Prepared(values, [side for side in sides if len(side.rows)])

    def uncensored(self, y: Array, trials: Array) -> Array:
        """Say which values (n,) are known exactly."""
        return ~np.isnan(y) & (trials == 1 if self.event else ~is_among(y, self.masses))

    def _tails(self, y: _Prepared, eta: Etas) -> list[_Tail]:
        def of_side(side: _Side) -> _Tail:
            mu, log_sigma = (e if e.shape[-1] == 1 else e.take(side.rows, -1) for e in eta)
            z = (side.limit - mu) * (inverse_sigma := np.exp(-log_sigma))
            return _Tail(side.rows, z, inverse_sigma, *self.inner.log_tail(z, side.upper))

        return [of_side(side) for side in y.sides]

    @staticmethod
    def _replaced(
        exact: Etas, y: _Prepared, tails: list[_Tail], censored: Callable[[_Tail], Etas]
    ) -> list[Array]:
        """Return arrays (..., n) of the inner family, with the tails' values in their rows."""
        shape = np.broadcast_shapes(y.values.shape, *(own.shape for own in exact))
        whole = [x if x.shape == shape else np.broadcast_to(x, shape).copy() for x in exact]
        for tail in tails:
            for target, values in zip(whole, censored(tail), strict=True):
                target[..., tail.rows] = values
        return whole

    def evaluate(self, y: _Prepared, eta: Etas) -> tuple[Array, Scoring]:
        tails, (exact, inner_scoring) = self._tails(y, eta), self.inner.evaluate(y.values, eta)

        def censored(t: _Tail) -> Etas:
            # The information leaves out the term in the slope, and so stays positive.
            return *_gradient(t), -t.curvature * t.inverse_sigma**2, -t.curvature * t.z**2

        def scoring() -> tuple[Etas, Etas]:
            gradient, information = inner_scoring()
            both = self._replaced([*gradient, *information], y, tails, censored)
            return both[:2], both[2:]

        return self._replaced([exact], y, tails, lambda t: [t.log_probability])[0], scoring

    def log_density(self, y: _Prepared, eta: Etas) -> Array:
        return Censored.evaluate(self, y, eta)[0]

    def scoring(self, y: _Prepared, eta: Etas) -> tuple[Etas, Etas]:
        return Censored.evaluate(self, y, eta)[1]()

    def gradient(self, y: _Prepared, eta: Etas) -> Etas:
        return self._replaced(self.inner.gradient(y.values, eta), y, self._tails(y, eta), _gradient)

    def hessian(self, y: _Prepared, eta: Etas) -> Sequence[Etas]:
        def censored(t: _Tail) -> Etas:
            mixed = t.z * t.curvature + t.slope
            return t.curvature * t.inverse_sigma**2, mixed * t.inverse_sigma, mixed * t.z

        exact = [entry for row in self.inner.hessian(y.values, eta) for entry in row]
        entries = self._replaced(exact, y, self._tails(y, eta), censored)
        return [entries[:1], entries[1:]]

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return np.where(y >= self.high, 1.0, (y >= self.low) * self.inner.cdf(y, eta, trials))

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return np.where(y < self.low, 1.0, (y < self.high) * self.inner.sf(y, eta, trials))

    def mean(self, eta: Etas, trials: Array) -> Array:
        inner, low, high = self.inner, self.low, self.high
        mean = inner.limited_mean(high, eta) if high < np.inf else inner.mean(eta, trials)
        if low > -np.inf:
            mean = mean - inner.limited_mean(low, eta) + low
        return np.clip(mean, low, high)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return self.inner.start(mean, sd, trials)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return self.inner.draw(rng, eta, trials).clip(self.low, self.high)

    def __repr__(self) -> str:
        return f"censored {self.name}"


def with_events(name: str, family: Family, role: str) -> Censored:
    """Return the family of a named response, censored on the right where a role's column is 0."""
    if not isinstance(family, LocationScale):
        raise InputError(
            'event= is for the families "weibull", "lognormal" and "gaussian" with their own '
            f"links, but {name!r} is {family.name}."
        )
    return Censored(family, event=role)


def _gradient(tail: _Tail) -> Etas:
    return -tail.slope * tail.inverse_sigma, -tail.slope * tail.z


def censoring_hazard(times: Array, events: Array, weights: Array) -> tuple[Array, Array]:
    """Estimate the distribution of the censoring time, by Kaplan and Meier's product limit.

    Returns
    -------
    order : (m,) ndarray
        The rows that have a time, by ascending time, and events first among ties.
    hazard : (m,) ndarray
        Minus the log-probability of being still uncensored after each of those.
    """
    order = np.lexsort([-events, times])[: np.count_nonzero(~np.isnan(times))]
    at_risk = weights[order][::-1].cumsum()[::-1]
    censored = weights[order] * (events[order] == 0)
    with np.errstate(divide="ignore"):  # the last row may be censored
        return order, -np.log1p(-censored / np.where(at_risk > 0, at_risk, 1.0)).cumsum()


def draw_censoring_times(
    times: Array, events: Array, weights: Array, rng: np.random.Generator
) -> Array:
    """Return each row's censoring time (n,): its own if that was seen, and else a later one.

    This is the conditional bootstrap of Davison and Hinkley (1997), "Bootstrap Methods and their
    Application". A row without a time is never censored.
    """
    order, hazard = censoring_hazard(times, events, weights)
    later = hazard.searchsorted(hazard + rng.exponential(size=len(order)))
    drawn = np.full(len(times), np.inf)
    drawn[order] = np.where(events[order] == 0, times[order], np.r_[times[order], np.inf][later])
    return drawn
