"""Distribution functions from a density alone, for families that give no formula.

Probabilities of counts are summed. A density is integrated from y outwards, away from its centre,
so that the integrand has no distant peak. The trapezoidal rule in the logarithm of the distance
from y then converges geometrically (Trefethen and Weideman, 2014, SIAM Review 56), and needs no
knowledge of the response's scale.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from frmpy.linalg import Array

# From a value for each row (n,) to the rows' densities there.
Density = Callable[[Array], Array]

_MOST_TERMS = 100_000  # in memory at once
_STEP = 0.25
_DISTANCES = np.exp(np.arange(-36, 36, _STEP))


def summed(terms: Callable[[Array, Array], Array], y: Array) -> Array:
    """Sum ``terms(rows, counts)`` for each row (n,), over the whole numbers from 0 to its y."""
    total, sizes = np.zeros(len(y)), np.maximum(np.floor(y) + 1, 0).astype(int)
    for block in np.array_split(np.arange(len(y)), 1 + sizes.sum() // _MOST_TERMS):
        rows, starts = block.repeat(sizes[block]), sizes[block].cumsum() - sizes[block]
        counts = np.arange(len(rows), dtype=float) - starts.repeat(sizes[block])
        total += np.bincount(rows, terms(rows, counts), len(y))
    return total


def series(terms: Density, centre: Array, most: int) -> Array:
    """Sum terms (n,) over the whole numbers from 0, until past their centres (n,) they die out."""
    total = np.zeros(centre.shape)
    for count in range(most):
        total = total + (term := terms(np.full(centre.shape, float(count))))
        if count > centre.max(initial=0) and not ((total == 0) | (term > 1e-17 * total)).any():
            break
    return total


def integrated(density: Density, y: Array, upper: Array, bounds: tuple[float, float]) -> Array:
    """Return the probability (n,) above y where `upper` (n,), and elsewhere that below it.

    The support `bounds` is the line, (0, inf) or (0, 1). The last two are mapped onto the line.
    """
    is_line, is_unit = bounds[0] < 0, bounds[1] == 1
    start = y if is_line else logit(y.clip(0, 1)) if is_unit else np.log(y.clip(0))
    total, direction = np.zeros(y.shape), np.where(upper, 1.0, -1.0)
    for distance in _DISTANCES:
        t = start + direction * distance
        x = t if is_line else expit(t) if is_unit else np.exp(t)
        term = density(x) * (1.0 if is_line else x * expit(-t) if is_unit else x)
        total += np.where(np.isfinite(term), term, 0.0) * distance  # x may round to a bound
    return _STEP * total
