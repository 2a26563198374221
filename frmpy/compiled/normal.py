"""Normal classes as linear functions of the products of z = (r covariates, D responses).

The products are the upper triangle of z z', row by row. Where the covariances (D, c) are diagonal,
with c = 1, the products of different responses are left out.
"""

import numpy as np

from frmpy.compiled.jit import jit, short_loops
from frmpy.compiled.layouts import NARROW, Flags, Floats
from frmpy.compiled.matrices import invert_corner

# A covariate with less than this variance in a class, given the earlier ones, gets no slope.
_NO_VARIANCE = 1e-13


@jit
def exponent(slopes: Floats, precision: Floats, coefficients: Floats) -> None:
    """Fill in the coefficients (B, F) of -e' precision e / 2, where e = y - slopes (B, D, r) x."""
    short_loops()
    (B, D, r), c = slopes.shape, precision.shape[2]
    for b in range(B):
        out, f = coefficients[b], 0
        for a in range(r):
            crossed = out[f + r - a :]
            for i in range(D):
                entry = 0.0
                for j in range(c):
                    entry += precision[b, i, j] * slopes[b, j if c > 1 else i, a]
                crossed[i] = entry
            for other in range(a, r):
                entry = 0.0
                for i in range(D):
                    entry += crossed[i] * slopes[b, i, other]
                out[f + other - a] = -entry / 2 if other == a else -entry
            f += r - a + D
        for i in range(D):
            row = precision[b, i, min(i, c - 1) :]
            for j in range(len(row)):
                out[f + j] = -row[j]
            out[f] /= 2
            f += len(row)


@jit
def regress(sums: Floats, ridge: Floats, slopes: Floats, scatter: Floats) -> None:
    """Fill in the least-squares slopes (B, D, r), and the scatter (B, D, c) about them.

    Eliminating the covariates from the sums of products (B, F) leaves the scatter, and overwrites
    the sums with the multipliers. The scatter gains the count times the `ridge` (D,).
    """
    short_loops()
    (B, D, r), c = slopes.shape, scatter.shape[2]
    size = r + D
    for b in range(B):
        table, count, start = sums[b], sums[b, 0], 0
        for a in range(r):
            row, f = table[start : start + size - a], start + size - a
            start, reciprocal = f, 1 / row[0] if row[0] > _NO_VARIANCE * count else 0.0
            for i in range(1, size - a):
                length = size - a - i if c > 1 or a + i < r else 1
                multiplier, later, rest = row[i] * reciprocal, table[f:], row[i:]
                for j in range(length):
                    later[j] -= multiplier * rest[j]
                row[i], f = multiplier, f + length
        f = start
        for i in range(D):
            first = min(i, c - 1)
            for j in range(first, c):
                scatter[b, i, j] = scatter[b, j if c > 1 else i, first] = table[f + j - first]
            scatter[b, i, first] += count * ridge[i]
            f += c - first
        for a in range(r - 1, -1, -1):
            start -= size - a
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
    short_loops()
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
