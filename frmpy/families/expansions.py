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
# Within these, a product of two odds or of two derivatives neither overflows nor vanishes.
LARGEST_LOGIT, _LEAST_SHARE = 300.0, 1e-100
# The weights of the points 1 and 2 steps from the centre, in a slope and in a curvature.
_RULES = {3: [(1 / 2, 1.0)], 5: [(2 / 3, 4 / 3), (-1 / 12, -1 / 12)]}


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


def joined(operation: np.ufunc, first: Expansion, second: Expansion) -> Expansion:
    """Add or subtract two expansions."""
    gradient = [*map(operation, first.gradient, second.gradient)]
    hessian = [[*map(operation, *rows)] for rows in zip(first.hessian, second.hessian, strict=True)]
    return Expansion(operation(first.value, second.value), gradient, hessian)


def log_complement(event: Expansion) -> Expansion:
    """Return log(1 - P), given log P."""
    share, rest, log_rest = _complement(np.minimum(event.value, -_LEAST_SHARE))
    return composed((log_rest, slope := -share / rest, slope / rest), event)


def log_difference(whole: Expansion, part: Expansion) -> Expansion:
    """Return log(P - Q), given the log-probabilities of an event and of a part of it."""
    return joined(np.add, whole, log_complement(joined(np.subtract, part, whole)))


def by_differences(
    function: Callable[[Etas], Array], eta: Etas, steps: Etas, points: int = 5, mixed: bool = True
) -> Expansion:
    """Differentiate a function by rules of 3 or 5 points, along each predictor and each pair.

    Unless `mixed`, the pairs are left out, and each row of the Hessian holds only its last term.
    """
    centre = function(eta)

    def along(*moved: int) -> tuple[Array, Array]:
        slope = bend = np.zeros(1)
        for multiple, (in_slope, in_bend) in enumerate(_RULES[points], 1):
            back, on = (
                function([e + move * steps[i] if i in moved else e for i, e in enumerate(eta)])
                for move in (-multiple, multiple)
            )
            slope, bend = slope + in_slope * (on - back), bend + in_bend * (on + back - 2 * centre)
        return slope, bend

    gradient, hessian, axes = [], [], [along(i) for i in range(len(eta))]
    for i, ((slope, bend), step) in enumerate(zip(axes, steps, strict=True)):
        others = range(i if mixed else 0)
        row = [(along(i, j)[1] - bend - axes[j][1]) / (2 * step * steps[j]) for j in others]
        gradient.append(slope / step)
        hessian.append([*row, bend / step**2])
    return Expansion(centre, gradient, hessian)


def with_flow(tail: Expansion, log_flow: Array, slopes: Etas, upper: bool) -> Expansion:
    """Put exact derivatives by a first predictor before those of the log of a tail by the others.

    The *flow* is the rate at which that predictor carries probability up across the tail's limit.
    `slopes` is the gradient of its log by all the predictors.
    """
    slope = np.exp(log_flow - tail.value) * (1 if upper else -1)
    gradient = [slope, *tail.gradient]
    column = [slope * (a - b) for a, b in zip(slopes, gradient, strict=True)]
    hessian = [[first, *row] for first, row in zip(column, [[], *tail.hessian], strict=True)]
    return Expansion(tail.value, gradient, hessian)


def normal_tail(z: Array, upper: bool) -> Curve:
    """Return the log-probability that a standard normal variable is above z, or below it."""
    log_probability = log_ndtr(-z if upper else z)
    slope = np.exp(-0.5 * z * z - LOG_ROOT_2PI - log_probability) * (-1 if upper else 1)
    # Far out, rounding would take the curvature past its limit of -1.
    return log_probability, slope, np.clip(-slope * (z + slope), -1.0, 0.0)


def extreme_tail(z: Array, upper: bool) -> Curve:
    """Do as `normal_tail` for the smallest extreme value, whose cumulative hazard is exp(z)."""
    hazard = np.exp(np.minimum(z, LARGEST_LOGIT))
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
