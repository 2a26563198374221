"""Bayes' rule, with the exponential and logarithm that make it fast.

numba calls the C library's for one number at a time. These are plain arithmetic, so a loop over
them is vectorised. Each is as accurate as its argument.
"""

from math import factorial, log

import numpy as np

from frmpy.compiled.jit import inner, jit
from frmpy.compiled.layouts import Floats

_LN2 = log(2)
# Below this, an exponential is no longer a normal number.
_UNDERFLOW = -708.0
# Highest powers first: the series of exp(x), and of artanh(x) / x in the square of x.
_EXP_SERIES = tuple(1 / factorial(n) for n in range(12, -1, -1))
_ARTANH_SERIES = tuple(1 / n for n in range(21, 0, -2))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))


@inner
def exp_of_negative(x: float) -> float:
    """Return exp(x) for x of at most 0, as 2 ** n times the series at what is left of x."""
    n = np.rint(x * (1 / _LN2))
    left, series = x - n * _LN2, 0.0
    for coefficient in _EXP_SERIES:
        series = series * left + coefficient
    # Adding 2 ** 52 puts the biased exponent in the lowest bits.
    power = np.int64(np.float64(n + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < _UNDERFLOW else series * power


@inner
def log_of_positive(x: float) -> float:
    """Return log(x), as n log 2 + 2 artanh((m - 1) / (m + 1)) for x = m 2 ** n with m near 1."""
    bits = np.float64(x).view(np.int64)
    n = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (n << 52)).view(np.float64)
    ratio, series = (m - 1) / (m + 1), 0.0
    for coefficient in _ARTANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return n * _LN2 + 2 * ratio * series if x > 0 else np.nan


@jit
def normalise(
    logs: Floats, weights: Floats, floor: float, densities: Floats, totals: Floats
) -> None:
    """Turn log joint densities (S, K, U) into posteriors times `weights` (U,), in place.

    A class counts as no more than `floor` below a unit's best. The units' log-densities go to
    `densities` (S, U), and `totals` (U,) is room to work in.
    """
    S, K, U = logs.shape
    for s in range(S):
        for u in range(U):
            densities[s, u], totals[u] = -np.inf, 0.0
        for k in range(K):
            for u in range(U):
                densities[s, u] = max(densities[s, u], logs[s, k, u])
        for k in range(K):
            for u in range(U):
                below = logs[s, k, u] - densities[s, u]
                joint = exp_of_negative(floor if below < floor else below)
                logs[s, k, u] = joint
                totals[u] += joint
        for u in range(U):
            densities[s, u] += log_of_positive(totals[u])
            totals[u] = weights[u] / totals[u]
        for k in range(K):
            for u in range(U):
                logs[s, k, u] *= totals[u]
