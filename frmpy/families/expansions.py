"""Functions of the linear predictors with their first two derivatives, and rules to join them.

Censoring, truncation and the links of ordered levels all need the log-probability of a tail or of
an interval. They share the arithmetic here, which stays accurate where a probability underflows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr
from statsmodels.genmod.families import links

from frmpy.linalg import Array

# One array for each distributional parameter, on its link scale, all broadcasting against y.
Etas = Sequence[Array]
# The lower triangle of second derivatives, by rows.
Triangle = Sequence[Etas]
# A function of one variable z, with its slope and its curvature.
Curve = tuple[Array, Array, Array]

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
# Within these, the square of a derivative does not overflow.
_LARGEST_LOG, _LEAST_SHARE = 300.0, 1e-100


class Expansion(NamedTuple):
    """A value, with its derivatives by each predictor."""

    value: Array
    gradient: Etas
    hessian: Triangle


def composed(outer: Curve, z: Expansion) -> Expansion:
    """Apply the chain rule to a function of z."""
    value, slope, curvature = outer
    hessian = [
        [bend * z.gradient[j] + slope * second for j, second in enumerate(row)]
        for bend, row in zip((curvature * first for first in z.gradient), z.hessian, strict=True)
    ]
    return Expansion(value, [slope * first for first in z.gradient], hessian)


def _complement(log_probability: Array) -> tuple[Array, Array, Array]:
    """Return P, 1 - P and log(1 - P), each to full precision however near P is to 0 or 1."""
    share, rest = np.exp(log_probability), -np.expm1(log_probability)
    return share, rest, np.where(rest < 0.5, np.log(rest), np.log1p(-np.minimum(share, 0.5)))


def log_difference(whole: Expansion, part: Expansion) -> Expansion:
    """Return log(P - Q), given the log-probabilities of an event and of a part of it."""
    log_ratio = np.minimum(part.value - whole.value, -_LEAST_SHARE)
    ratio, rest, log_rest = _complement(log_ratio)
    odds = ratio / rest
    gaps = [a - b for a, b in zip(whole.gradient, part.gradient, strict=True)]
    shifts = [odds * gap for gap in gaps]
    hessian = [
        [
            a + odds * (a - part.hessian[i][j]) - shifts[i] * gaps[j] / rest
            for j, a in enumerate(row)
        ]
        for i, row in enumerate(whole.hessian)
    ]
    gradient = [first + shift for first, shift in zip(whole.gradient, shifts, strict=True)]
    return Expansion(whole.value + log_rest, gradient, hessian)


def log_complement(event: Expansion) -> Expansion:
    """Return log(1 - P), given log P."""
    zero, sizes = np.zeros(1), range(1, len(event.gradient) + 1)
    certain = Expansion(zero, [zero for _ in sizes], [[zero] * size for size in sizes])
    return log_difference(certain, event)


def by_differences(function: Callable[[Etas], Array], eta: Etas, steps: Etas) -> Expansion:
    """Differentiate a function by five-point rules, along each predictor and each pair."""
    centre = function(eta)

    def along(*moved: int) -> tuple[Array, Array]:
        far_back, back, on, far_on = (
            function([e + multiple * steps[i] if i in moved else e for i, e in enumerate(eta)])
            for multiple in (-2, -1, 1, 2)
        )
        bend = 16 * (on + back - 2 * centre) - (far_on + far_back - 2 * centre)
        return (8 * (on - back) - (far_on - far_back)) / 12, bend / 12

    slopes, bends = zip(*map(along, range(len(eta))), strict=True)
    hessian = []
    for i, step in enumerate(steps):
        mixed = [(along(i, j)[1] - bends[i] - bends[j]) / (2 * step * steps[j]) for j in range(i)]
        hessian.append([*mixed, bends[i] / step**2])
    gradient = [slope / step for slope, step in zip(slopes, steps, strict=True)]
    return Expansion(centre, gradient, hessian)


def normal_tail(z: Array, upper: bool) -> Curve:
    """Return the log-probability that a standard normal variable is above z, or below it."""
    log_probability = log_ndtr(-z if upper else z)
    slope = np.exp(-0.5 * z * z - LOG_ROOT_2PI - log_probability) * (-1 if upper else 1)
    # Far out, rounding would take the curvature past its limit of -1.
    return log_probability, slope, np.clip(-slope * (z + slope), -1.0, 0.0)


def extreme_tail(z: Array, upper: bool) -> Curve:
    """Do as `normal_tail` for the smallest extreme value, whose cumulative hazard is exp(z)."""
    hazard = np.exp(np.minimum(z, _LARGEST_LOG))
    if upper:
        log_survival = -hazard
        return log_survival, log_survival, log_survival
    hazard = np.maximum(hazard, np.finfo(float).tiny)
    above, below, log_probability = _complement(-hazard)
    slope = hazard * above / below
    return log_probability, slope, slope * (1 - hazard - slope)


def _largest_extreme_tail(z: Array, upper: bool) -> Curve:
    log_probability, slope, curvature = extreme_tail(-z, not upper)
    return log_probability, -slope, curvature


# The tails of the distribution whose quantile function is the link.
LINK_TAILS: dict[type[links.Link], Callable[[Array, bool], Curve]] = {
    links.Probit: normal_tail,
    links.CLogLog: extreme_tail,
    links.LogLog: _largest_extreme_tail,
}
