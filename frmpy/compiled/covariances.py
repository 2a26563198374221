"""The M-step for the 14 covariance structures.

Every structure comes down to sharing volume and shape among scatter matrices: the whole matrices
when shape and orientation go together, and otherwise their diagonals along some axes (Celeux and
Govaert, 1995, "Gaussian parsimonious clustering models", Pattern Recognition 28). Where no closed
form exists the step improves on the previous covariances, which is enough for EM. Common axes take
one sweep of plane rotations, like that of Flury and Gautschi (1986).
"""

import numpy as np

from frmpy.compiled.jit import inner, jit, tiny_loops
from frmpy.compiled.layouts import EQUAL, IDENTITY, VARYING, CovarianceRoom, Floats, Sharing
from frmpy.compiled.matrices import diagonalise, invert, rotate, turn


@inner
def _share(sharing: Sharing, spread: Floats, counts: Floats, room: CovarianceRoom) -> None:
    """Turn scatters (K, D, c) into covariances, in place, given `room.volumes` up to a factor."""
    tiny_loops()
    (K, D, c), total, factors = spread.shape, 0.0, room.factors
    for k in range(K):
        total += counts[k]
        factors[k] = 1 / counts[k]
        if sharing.shape == IDENTITY:
            trace = 0.0
            for i in range(D):
                trace += spread[k, i, 0]
            for i in range(D):
                spread[k, i, 0] = trace / D
    inverses = room.inverses if c > 1 else room.reciprocals
    source = spread
    if sharing.shape == VARYING and sharing.volume == EQUAL:
        invert(spread, inverses, room.pivots, factors)
        volume = 0.0
        for k in range(K):
            factors[k] = np.exp(factors[k] / D)
            volume += factors[k] / total
        for k in range(K):
            factors[k] = volume / factors[k]
    elif sharing.volume == EQUAL or sharing.shape == EQUAL:
        source = inverses[K:]
        for i in range(D):
            for j in range(c):
                entry = 0.0
                for k in range(K):
                    entry += spread[k, i, j] * (1.0 if sharing.volume == EQUAL else room.volumes[k])
                source[0, i, j] = entry
        if sharing.volume == VARYING:
            invert(source, inverses, room.pivots, factors)
        for k in range(K):
            trace = 0.0
            for i in range(D if sharing.volume == VARYING else 0):
                for j in range(c):
                    trace += spread[k, i, j] * inverses[0, i, j]
            factors[k] = trace / (D * counts[k]) if sharing.volume == VARYING else 1 / total
    for k in range(K):
        at = min(k, len(source) - 1)
        for i in range(D):
            for j in range(c):
                spread[k, i, j] = factors[k] * source[at, i, j]


@inner
def _take_diagonals(matrices: Floats, diagonals: Floats) -> None:
    """Fill in the diagonals (K, D, 1) of matrices (K, D, D)."""
    tiny_loops()
    for k in range(len(matrices)):
        for i in range(matrices.shape[1]):
            diagonals[k, i, 0] = matrices[k, i, i]


@inner
def _turn_common_axes(turned: Floats, axes: Floats, variances: Floats) -> None:
    """Turn each pair of axes by its best angle, for scatters (K, D, D) that lie along them."""
    tiny_loops()
    K, D, _ = turned.shape
    for i in range(D):
        for j in range(i + 1, D):
            x = y = 0.0
            for k in range(K):
                contrast = 1 / variances[k, j, 0] - 1 / variances[k, i, 0]
                x += contrast * (turned[k, i, i] - turned[k, j, j])
                y += 2 * contrast * turned[k, i, j]
            if y != 0:
                rotate(turned, axes, i, j, x, y)


@jit
def estimate(
    sharing: Sharing,
    scatter: Floats,
    counts: Floats,
    previous: Floats,
    axes: Floats,
    room: CovarianceRoom,
) -> None:
    """Turn scatters (S, K, D, c) into covariances that raise the expected log-likelihood.

    Parameters
    ----------
    counts : (S, K) ndarray
    previous : (S, K, D, c) ndarray
    axes : (S, K, D, D) ndarray
        If the structure has axes, the rows of each matrix are a guess at them, which is improved.
        Common axes use only the first class's.
    """
    tiny_loops()
    (S, K, D, c), scale = scatter.shape, sharing.scale
    has_axes = sharing.orientation != IDENTITY and sharing.orientation != sharing.shape
    # These structures hold only in the responses' own units.
    has_units = has_axes or sharing.shape == IDENTITY
    for s in range(S):
        spread = scatter[s]
        for k in range(K):
            # With one shape, the traces are proportional to the volumes.
            trace = 0.0
            for i in range(D):
                trace += previous[s, k, i, min(i, c - 1)] * (scale[i] ** 2 if has_units else 1.0)
                for j in range(c if has_units else 0):
                    spread[k, i, j] *= scale[i] * scale[j if c > 1 else i]
            room.volumes[k] = 1 / trace
        if not has_axes or D == 1:
            _share(sharing, spread, counts[s], room)
            for k in range(K if has_units else 0):
                for i in range(D):
                    spread[k, i, 0] /= scale[i] ** 2
            continue
        if sharing.orientation == VARYING:
            for k in range(K):
                diagonalise(spread[k : k + 1], axes[s, k], room.squares)
        else:
            # Irrational weights keep the sum's eigenvalues apart where classes mirror each other.
            for i in range(D):
                for j in range(D):
                    entry = 0.0
                    for k in range(K):
                        entry += previous[s, k, i, j] * (1 + k / np.pi)
                    room.inverses[K, i, j] = entry * scale[i] * scale[j]
            diagonalise(room.inverses[K:], axes[s, 0], room.squares)
            for k in range(K):
                turn(spread[k], axes[s, 0], room.squares)
            _take_diagonals(spread, room.variances)
            _share(sharing, room.variances, counts[s], room)
            _turn_common_axes(spread, axes[s, 0], room.variances)
        _take_diagonals(spread, room.variances)
        _share(sharing, room.variances, counts[s], room)
        for k in range(K):
            frame = axes[s, k if sharing.orientation == VARYING else 0]
            for i in range(D):
                for j in range(i + 1):
                    entry = 0.0
                    for d in range(D):
                        entry += frame[d, i] * room.variances[k, d, 0] * frame[d, j]
                    spread[k, i, j] = spread[k, j, i] = entry / (scale[i] * scale[j])
