"""Inverses and principal axes of small symmetric matrices.

A stack (B, D, c) holds dense matrices if c is D, and diagonal ones if c is 1.
"""

import numpy as np

from frmpy.compiled.jit import inner, jit, offset, short_loops, tiny_loops
from frmpy.compiled.layouts import Floats

# A sweep whose squared correlations were all under this leaves ones of the next order.
_SMALL_TURN = 0.02
_MOST_SWEEPS = 12


@inner
def invert_corner(matrix: Floats, size: int, pivots: Floats) -> float:
    """Invert the leading block of a matrix in place, by Gauss-Jordan elimination.

    Return its log-determinant, or NaN unless it is positive definite. `pivots` gets each variable's
    variance given the earlier ones.
    """
    tiny_loops()
    logarithm, product = 0.0, 1.0
    for p in range(size):
        pivots[p] = pivot = matrix[p, p]
        product *= pivot if pivot > 0 else np.nan
        if not 1e-100 < product < 1e100:
            logarithm, product = logarithm + np.log(product), 1.0
        matrix[p, p] = 1.0
        row, reciprocal = matrix[p], 1 / pivot
        for j in range(size):
            row[j] *= reciprocal
        for i in range(size):
            if i != p:
                other = matrix[i]
                factor, other[p] = other[p], 0.0
                for j in range(size):
                    other[j] -= factor * row[j]
    return logarithm + np.log(product)


@jit
def invert(stack: Floats, inverses: Floats, pivots: Floats, log_determinants: Floats) -> None:
    """Fill in the inverses (B, D, c), pivots (B, D) and log-determinants (B,) of a stack."""
    tiny_loops()
    B, D, c = stack.shape
    for b in range(B):
        if c > 1:
            for i in range(D):
                for j in range(D):
                    inverses[b, i, j] = stack[b, i, j]
            log_determinants[b] = invert_corner(inverses[b], D, pivots[b])
            continue
        logarithm, product = 0.0, 1.0
        for i in range(D):
            pivots[b, i] = pivot = stack[b, i, 0]
            inverses[b, i, 0] = 1 / pivot
            product *= pivot if pivot > 0 else np.nan
            if not 1e-100 < product < 1e100:
                logarithm, product = logarithm + np.log(product), 1.0
        log_determinants[b] = logarithm + np.log(product)


@inner
def turn(matrix: Floats, axes: Floats, room: Floats) -> None:
    """Express a matrix (D, D), in place, along the rows of `axes`."""
    short_loops()
    D = len(matrix)
    for i in range(D):
        for j in range(D):
            entry = 0.0
            for d in range(D):
                entry += axes[i, d] * matrix[j, d]
            room[i, j] = entry
    for i in range(D):
        for j in range(i + 1):
            entry = 0.0
            for d in range(D):
                entry += room[i, d] * axes[j, d]
            matrix[i, j] = matrix[j, i] = entry


@inner
def rotate(stack: Floats, axes: Floats, i: int, j: int, x: float, y: float) -> None:
    """Turn axes i and j, and a stack (B, D, D) with them, by half the angle of the point (x, y)."""
    tiny_loops()
    i, j, radius = offset(i), offset(j), np.sqrt(x * x + y * y)
    cosine, sine = (y, radius - x) if x < 0 else (radius + x, y)
    factor = 1 / np.sqrt(cosine * cosine + sine * sine)
    cosine, sine, D = cosine * factor, sine * factor, len(axes)
    for d in range(D):
        first, second = axes[i, d], axes[j, d]
        axes[i, d], axes[j, d] = cosine * first + sine * second, cosine * second - sine * first
    for b in range(len(stack)):
        matrix = stack[b]
        ii, ij, jj = matrix[i, i], matrix[i, j], matrix[j, j]
        for d in range(D):
            first, second = matrix[i, d], matrix[j, d]
            matrix[i, d] = matrix[d, i] = cosine * first + sine * second
            matrix[j, d] = matrix[d, j] = cosine * second - sine * first
        # The four entries where those rows and columns cross are turned twice.
        matrix[i, i] = cosine**2 * ii + 2 * cosine * sine * ij + sine**2 * jj
        matrix[j, j] = cosine**2 * jj - 2 * cosine * sine * ij + sine**2 * ii
        matrix[i, j] = matrix[j, i] = cosine * sine * (jj - ii) + (cosine**2 - sine**2) * ij


@inner
def diagonalise(stack: Floats, axes: Floats, room: Floats) -> None:
    """Make one matrix (1, D, D) diagonal, largest entry first, by Jacobi's rotations.

    The rows of `axes` are a guess at its eigenvectors, and become those. From the axes of the last
    EM step, one sweep is usually enough.
    """
    tiny_loops()
    matrix, D = stack[0], len(axes)
    if not abs(axes[0, 0] + axes[D - 1, D - 1]) < np.inf:  # a failed step left no guess
        for i in range(D):
            for j in range(D):
                axes[i, j] = i == j
    turn(matrix, axes, room)
    for _ in range(_MOST_SWEEPS):
        is_settled = True
        for i in range(D):
            for j in range(i + 1, D):
                x, y = matrix[i, i] - matrix[j, j], 2 * matrix[i, j]
                if x < 0 or y * y > _SMALL_TURN * abs(matrix[i, i] * matrix[j, j]):
                    is_settled = False
                if x < 0 or y * y > 1e-28 * matrix[i, i] * matrix[i, i]:
                    rotate(stack, axes, i, j, x, y)
        if is_settled:
            return
