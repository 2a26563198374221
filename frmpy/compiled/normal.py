"""Normal classes as linear functions of the products of z = (r covariates, D responses).

The products are the upper triangle of z z', row by row. Where the covariances (D, c) are diagonal,
with c = 1, the products of different responses are left out.
"""

import numpy as np

from frmpy.compiled.jit import jit, offset, tiny_loops
from frmpy.compiled.layouts import NARROW, Flags, Floats
from frmpy.compiled.matrices import invert_corner

# A covariate with less than this variance in a class, given the earlier ones, gets no slope.
_NO_VARIANCE = 1e-13


@jit
def exponent(slopes: Floats, precision: Floats, coefficients: Floats) -> None:
    """Fill in the coefficients (B, F) of -e' precision e / 2, where e = y - slopes (B, D, r) x."""
    tiny_loops()
    (B, D, r), c = slopes.shape, precision.shape[2]
    for b in range(B):
        f = 0
        for a in range(r):
            crossed = offset(f + r - a)
            for i in range(D):
                entry = precision[b, i, 0] * slopes[b, i, a]
                if c > 1:
                    entry = 0.0
                    for j in range(D):
                        entry += precision[b, i, j] * slopes[b, j, a]
                coefficients[b, crossed + i] = entry
            for other in range(a, r):
                entry = 0.0
                for i in range(D):
                    entry += coefficients[b, crossed + i] * slopes[b, i, other]
                coefficients[b, f + other - a] = -entry / 2 if other == a else -entry
            f = offset(crossed + D)
        for i in range(D):
            coefficients[b, f] = -precision[b, i, i if c > 1 else 0] / 2
            for j in range(1, c - i):
                coefficients[b, f + j] = -precision[b, i, i + j]
            f += max(c - i, 1)


@jit
def regress(sums: Floats, ridge: Floats, slopes: Floats, scatter: Floats) -> None:
    """Fill in the least-squares slopes (B, D, r), and the scatter (B, D, c) about them.

    Eliminating the covariates from the sums of products (B, F) leaves the scatter, and overwrites
    the sums with the multipliers. The scatter gains the count times the `ridge` (D,).
    """
    tiny_loops()
    (B, D, r), c = slopes.shape, scatter.shape[2]
    size = r + D
    for b in range(B):
        table, count, f = sums[b], sums[b, 0], 0
        for a in range(r):
            row, f = offset(f), offset(f + size - a)
            reciprocal = 1 / table[row] if table[row] > _NO_VARIANCE * count else 0.0
            later = f
            for i in range(1, size - a):
                length = size - a - i if c > 1 or a + i < r else 1
                multiplier = table[row + i] * reciprocal
                for j in range(length):
                    table[later + j] -= multiplier * table[row + i + j]
                table[row + i], later = multiplier, offset(later + length)
        start = f
        for i in range(D):
            scatter[b, i, i if c > 1 else 0] = table[f] + count * ridge[i]
            for j in range(1, c - i):
                scatter[b, i, i + j] = scatter[b, i + j, i] = table[f + j]
            f += max(c - i, 1)
        for a in range(r - 1, -1, -1):
            start = offset(start - size + a)
            for i in range(D):
                slope = table[start + r - a + i]
                for other in range(a + 1, r):
                    slope -= table[start + other - a] * slopes[b, i, other]
                slopes[b, i, a] = slope


@jit
def measure(
    covariance: Floats,
    precision: Floats,
    pivots: Floats,
    counts: Floats,
    rounding: Floats,
    narrowness: Floats,
    too_fine: Flags,
    room: Floats,
) -> None:
    """Fill in the `Diagnostics` (S, K) of covariances (S, K, D, c); `room` is (2 D + 1, c)."""
    tiny_loops()
    S, K, D, c = covariance.shape
    pooled, excess = room[:D], room[D:]
    for s in range(S):
        total = 0.0
        for k in range(K):
            total += counts[s, k]
        for i in range(D):
            for j in range(c):
                entry = 0.0
                for k in range(K):
                    entry += counts[s, k] * covariance[s, k, i, j]
                pooled[i, j] = entry / total
        for k in range(K):
            # The reciprocal ratios sum to this trace, which brackets the largest within a factor D.
            trace, largest, is_singular, too_fine[s, k] = 0.0, 0.0, False, False
            for i in range(D):
                variance = covariance[s, k, i, min(i, c - 1)]
                is_singular |= not pivots[s, k, i] > 1e-12 * variance + 1e-20
                too_fine[s, k] |= variance < rounding[i]
                largest = max(largest, precision[s, k, i, 0] * pooled[i, 0])
                for j in range(c):
                    trace += precision[s, k, i, j] * pooled[i, j]
            ratio = 0.0 if is_singular else 1 / (trace if c > 1 else largest)
            if c > 1 and ratio < NARROW <= ratio * D:
                # Every ratio is above NARROW exactly when this difference is positive definite.
                for i in range(D):
                    for j in range(D):
                        excess[i, j] = covariance[s, k, i, j] - NARROW * pooled[i, j]
                if invert_corner(excess, D, excess[D]) < np.inf:
                    ratio = NARROW
            narrowness[s, k] = ratio
