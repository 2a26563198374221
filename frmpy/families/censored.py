"""Censoring, as a wrapper around any family that has a distribution function.

A censored row adds the log-probability of a tail in place of a log-density. Fixed limits give the
model of Tobin (1958, Econometrica 26), and a column of events gives a survival model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frmpy.exceptions import InputError
from frmpy.families.base import Expanded, Family, Wrapper, at_rows, in_words, is_among, just_below
from frmpy.families.expansions import Etas, Expansion
from frmpy.linalg import Array


class _Side(NamedTuple):
    """The m rows that are censored in one direction."""

    rows: Array  # (m,) their positions
    limit: Array  # (m,) or (1,)
    trials: Array  # (m,) or (1,)
    upper: bool


class _Prepared(NamedTuple):
    n: int
    values: object  # as the inner family prepared them
    sides: list[_Side]


class Censored(Wrapper[_Prepared]):
    """A family whose values at a limit mean "this or beyond".

    Parameters
    ----------
    low, high : float
        The limits, infinite where there are none.
    event : str, optional
        In place of limits, the role of a column that is 0 where the value is known only to be
        larger. Why a row was censored is then no part of the model, so `mean`, `cdf` and `draw`
        are those of the uncensored time.
    """

    def __init__(
        self, inner: Family, low: float = -np.inf, high: float = np.inf, event: str = ""
    ) -> None:
        super().__init__(inner)
        self.low, self.high, self.event = low, high, event
        self.limits = tuple(limit for limit in (low, high) if np.isfinite(limit))
        self.masses = (*(mass for mass in inner.masses if low < mass < high), *self.limits)
        if self.limits:
            self.domain += f"; here {in_words(low, high)}, with none beyond a censoring limit"

    @property
    def bounds(self) -> tuple[float, float]:
        return max(self.low, self.inner.bounds[0]), min(self.high, self.inner.bounds[1])

    def supports(self, y: Array, trials: Array) -> Array:
        inside = (y > self.low) & (y < self.high) | is_among(y, self.limits)
        return inside & self.inner.supports(y, trials)

    def prepare(self, y: Array, trials: Array, events: Array | None = None) -> _Prepared:
        def side(chosen: Array, limit: Array, upper: bool) -> _Side:
            tries = trials[chosen] if self.uses_trials else np.ones(1)
            return _Side(np.flatnonzero(chosen), limit, tries, upper)

        sides = [] if events is None else [side(events == 0, y[events == 0], True)]
        for limit in self.limits:
            upper = limit == self.high
            edge = just_below(self.inner, limit) if upper else limit
            sides.append(side(is_among(y, [limit]), np.array([edge]), upper))
        return _Prepared(len(y), self.inner.prepare(y, trials), [s for s in sides if len(s.rows)])

    def _expand(self, y: _Prepared, eta: Etas) -> Expanded:
        exact, inner_scoring, inner_hessian = self.inner.expand(y.values, eta)
        shape, tails = (*np.broadcast(*eta).shape[:-1], y.n), []
        for rows, limit, trials, upper in y.sides:
            at = [at_rows(e, rows) for e in eta]
            tails.append((rows, self.inner.expand_tail(limit, at, trials, upper)))

        def replaced(exact: Etas, parts: Callable[[Expansion], Etas]) -> list[Array]:
            """Write parts of the tails' expansions into the censored rows of arrays (..., n)."""
            whole = [x if x.shape == shape else np.broadcast_to(x, shape).copy() for x in exact]
            for rows, tail in tails:
                for target, values in zip(whole, parts(tail), strict=True):
                    target[..., rows] = values
            return whole

        def scoring() -> tuple[Etas, Etas]:
            gradient, information = inner_scoring()
            gradient = replaced(gradient, lambda tail: tail.gradient)
            return gradient, replaced(information, lambda tail: [abs(h[-1]) for h in tail.hessian])

        def replaced_row(row: Etas) -> Etas:
            return replaced(row, lambda tail: tail.hessian[len(row) - 1])

        (log_density,) = replaced([exact], lambda tail: [tail.value])
        return log_density, scoring, lambda: [*map(replaced_row, inner_hessian())]

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        inside = (y >= self.low) & (y < self.high)
        return np.where(inside, self.inner.tail(y, eta, trials, upper), (y < self.low) == upper)

    def mean(self, eta: Etas, trials: Array) -> Array:
        inner, low, high = self.inner, self.low, self.high
        if high < np.inf:
            at = np.full(trials.shape, high), eta, trials
            mean = inner.partial_mean(*at, upper=False) + high * inner.sf(*at)
        else:
            mean = inner.mean(eta, trials)
        if low > -np.inf:
            at = np.full(trials.shape, low), eta, trials
            mean = mean - inner.partial_mean(*at, upper=False) + low * inner.cdf(*at)
        return np.clip(mean, low, high)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        return self.inner.draw(rng, eta, trials).clip(self.low, self.high)

    def __repr__(self) -> str:
        return f"censored {self.inner!r}"


def require_tails(keyword: str, name: str, family: Family) -> None:
    """Refuse to censor or truncate a named response whose family has no tails to speak of."""
    while isinstance(family, Wrapper):
        family = family.inner
    if family.circular or not family.links:
        raise InputError(f"{keyword}= needs a family with tails, but {name!r} is {family.name}.")
    # Quadrature is too rough to differentiate.
    if type(family).cdf is Family.cdf and not family.discrete:
        raise InputError(
            f"{keyword}= needs the distribution function of the family {family.name}, for "
            f"{name!r}. Give it a method cdf(y, eta, trials)."
        )


def with_events(name: str, family: Family, role: str) -> Censored:
    """Return the family of a named response, censored on the right where a role's column is 0."""
    require_tails("event", name, family)
    return Censored(family, event=role)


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
