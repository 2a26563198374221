"""Truncation, as a wrapper around any family that has a distribution function.

Values outside two limits could not have been seen, so the density is divided by the probability of
the range between them. That is a tail, or the difference of two.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frmpy.families.base import Expanded, Family, Wrapper, in_words, is_among, just_below
from frmpy.families.expansions import Etas, Expansion, log_difference
from frmpy.linalg import Array

# The divisor is held above this, so that no fit gains by a range that underflows. Further out,
# the two logs would also cancel to rounding error.
_LEAST_LOG, _LEAST_RANGE = -600.0, 1e-300
# A draw is found by bisection of asinh(y), between these bounds and to rounding error.
_WIDEST, _BISECTIONS = 64.0, 72


class _Prepared(NamedTuple):
    values: object  # as the inner family prepared them
    trials: Array  # (n,) or (1,)


class Truncated(Wrapper[_Prepared]):
    """The `inner` family, given that the value is from `low` to `high`; one may be infinite."""

    def __init__(self, inner: Family, low: float, high: float) -> None:
        super().__init__(inner)
        self.truncation = self.low, self.high = low, high
        self.domain += f"; here {in_words(low, high)}, as truncated= says"
        # The range is (start, high]. A start that cuts nothing off would cost time and accuracy.
        self._start = just_below(inner, low) if cuts_below(inner, low) else -np.inf

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.inner.bounds
        return (low, high) if self.uses_trials else (max(self.low, low), min(self.high, high))

    def supports(self, y: Array, trials: Array) -> Array:
        inside = (y > self.low) & (y < self.high) | is_among(y, [self.low, self.high])
        return inside & self.inner.supports(y, trials)

    def prepare(self, y: Array, trials: Array) -> _Prepared:
        return _Prepared(self.inner.prepare(y, trials), trials if self.uses_trials else np.ones(1))

    def _log_range(self, eta: Etas, trials: Array) -> Expansion:
        """Return the log-probability of the range under the inner family."""
        start, end = np.array([[self._start], [self.high]])
        if self._start == -np.inf:
            return self.inner.expand_tail(end, eta, trials, upper=False)
        above = self.inner.expand_tail(start, eta, trials, upper=True)
        if self.high == np.inf:
            return above
        beyond = self.inner.expand_tail(end, eta, trials, upper=True)
        between = log_difference(above, beyond)
        # Where rounding hides the difference, too small a divisor would make a false maximum.
        is_resolved = beyond.value < above.value * (1 + 1e-7)
        return between._replace(value=np.where(is_resolved, between.value, 0.0))

    def _expand(self, y: _Prepared, eta: Etas) -> Expanded:
        log_density, inner_scoring, inner_hessian = self.inner.expand(y.values, eta)
        seen = self._log_range(eta, y.trials)

        def scoring() -> tuple[Etas, Etas]:
            gradient, information = inner_scoring()
            # With several parameters, the larger information of the inner family is safer.
            if len(eta) == 1:
                left = information[0] + seen.hessian[0][0]
                information = [np.maximum(left, information[0] / 100)]
            return _less(gradient, seen.gradient), information

        log_density = log_density - np.maximum(seen.value, _LEAST_LOG)
        return log_density, scoring, lambda: [*map(_less, inner_hessian(), seen.hessian)]

    def _between(
        self, tail: Callable[..., Array], start: Array, end: Array, eta: Etas, trials: Array
    ) -> Array:
        """Return the part (n,) in (start, end] of the inner family's probability or mean."""
        if np.isinf(start).all():
            return tail(end, eta, trials, False)
        if np.isinf(end).all():
            return tail(start, eta, trials, True)
        # The difference of the smaller tails keeps its digits.
        below = tail(end, eta, trials, False) - tail(start, eta, trials, False)
        above = tail(start, eta, trials, True) - tail(end, eta, trials, True)
        return np.where(self.inner.cdf(start, eta, trials) < 0.5, below, above)

    def _given_range(self, y: Array, eta: Etas, trials: Array, upper: bool, of_mean: bool) -> Array:
        """Return a tail of the inner family's probability or mean, given the range."""
        start, end = np.full(y.shape, self._start), np.full(y.shape, self.high)
        total = self._between(self.inner.tail, start, end, eta, trials)
        start, end = (y.clip(start, end), end) if upper else (start, y.clip(start, end))
        tail = self.inner.partial_mean if of_mean else self.inner.tail
        share = self._between(tail, start, end, eta, trials) / np.maximum(total, _LEAST_RANGE)
        # A class so far outside that its range underflows is all but at the nearer limit.
        is_below = self.inner.mean(eta, trials) < self.low
        nearer = np.where(is_below | (self.high == np.inf), self.low, self.high)
        at_limit = ((nearer > y) == upper) * (nearer if of_mean else 1.0)
        return np.where(total > _LEAST_RANGE, share, at_limit)

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return self._given_range(y, eta, trials, upper, of_mean=False)

    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        return self._given_range(y, eta, trials, upper, of_mean=True)

    def mean(self, eta: Etas, trials: Array) -> Array:
        whole = self.partial_mean(np.full(trials.shape, self.high), eta, trials, upper=False)
        return whole.clip(self.low, self.high)

    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        y = self.inner.draw(rng, eta, trials).astype(float)
        # Drawing again might take for ever, so those outside the range come from its quantiles.
        outside = (y < self.low) | (y > self.high)
        at, share = ([e[outside] for e in eta], trials[outside]), rng.random(outside.sum())
        ends = np.arcsinh([self._start, self.high]).clip(-_WIDEST, _WIDEST)
        below, above = np.outer(ends, np.ones(len(share)))
        for _ in range(_BISECTIONS):
            middle = (below + above) / 2
            is_short = self.cdf(np.sinh(middle), *at) < share
            below, above = np.where(is_short, middle, below), np.where(is_short, above, middle)
        found = np.sinh(above)
        y[outside] = np.clip(found.round() if self.discrete else found, self.low, self.high)
        return y

    def __repr__(self) -> str:
        return f"truncated {self.inner!r}"


def cuts_below(family: Family, low: float) -> bool:
    """Say whether a family has any values under a limit."""
    return low > (0 if family.discrete else family.bounds[0])


def _less(first: Etas, second: Etas) -> Etas:
    return [a - b for a, b in zip(first, second, strict=True)]
