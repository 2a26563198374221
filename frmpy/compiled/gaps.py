"""Conditional distributions of the missing responses of a multivariate normal.

With precision P, the missing part m of a residual e has covariance inverse(P_mm) given the rest,
and mean -inverse(P_mm) (P e)_m when e is filled with zeros. So the work grows with the number of
responses missing in a row. The E-step is that of Ghahramani and Jordan (1994), "Supervised learning
from incomplete data via an EM approach".

A class's *blocks* are those covariances, for each pattern of `Gaps` in turn: m by m entries, or m
where the precision is diagonal.
"""

from frmpy.compiled.bayes import log_of_positive
from frmpy.compiled.jit import jit, multiply, short_loops
from frmpy.compiled.layouts import Floats, Gaps
from frmpy.compiled.matrices import invert_corner


@jit
def fill(
    gaps: Gaps,
    residuals: Floats,
    precision: Floats,
    distances: Floats,
    log_ratios: Floats,
    blocks: Floats,
    gradients: Floats,
    room: Floats,
) -> None:
    """Replace the missing residuals (B, D, U) by their means, under precisions (B, D, c).

    Parameters
    ----------
    distances : (B, U) ndarray
        Gets the squared Mahalanobis distance of the observed part.
    log_ratios : (B, U) ndarray
        Gets, in rows with gaps, the log-determinant of the observed part's covariance less that of
        the whole.
    blocks : (B, size) ndarray
    gradients, room : (D, U) and (c + 1, c) ndarray
        To work in.
    """
    short_loops()
    (B, D, U), c = residuals.shape, precision.shape[2]
    for b in range(B):
        e, P, place = residuals[b], precision[b], 0
        for g in range(len(gaps.bounds) - 1):
            for j in gaps.columns[gaps.starts[g] : gaps.starts[g + 1]]:
                for u in gaps.rows[gaps.bounds[g] : gaps.bounds[g + 1]]:
                    e[j, u] = 0.0
        if c > 1:
            multiply(P, e, gradients)
        for u in range(U):
            distances[b, u] = 0.0
        for j in range(D):
            gradient, factor = (gradients[j], 1.0) if c > 1 else (e[j], P[j, 0])
            for u in range(U):
                distances[b, u] += factor * gradient[u] * e[j, u]
        for g in range(len(gaps.bounds) - 1):
            columns, log_ratio = gaps.columns[gaps.starts[g] : gaps.starts[g + 1]], 0.0
            m = len(columns)
            if c > 1:
                for i in range(m):
                    for j in range(m):
                        room[i, j] = P[columns[i], columns[j]]
                log_ratio = invert_corner(room, m, room[c])
            for i in range(m):
                if c == 1:
                    room[0, 0] = 1 / P[columns[i], 0]
                    log_ratio += log_of_positive(P[columns[i], 0])
                for j in range(min(m, c)):
                    blocks[b, place] = room[min(i, c - 1), j]
                    place += 1
            for u in gaps.rows[gaps.bounds[g] : gaps.bounds[g + 1]]:
                log_ratios[b, u] = log_ratio
                for i in range(m if c > 1 else 0):
                    shift = 0.0
                    for j in range(m):
                        shift += room[i, j] * gradients[columns[j], u]
                    e[columns[i], u] = -shift
                    distances[b, u] -= shift * gradients[columns[i], u]


@jit
def add_blocks(gaps: Gaps, blocks: Floats, weights: Floats, scatter: Floats) -> None:
    """Add the rows' conditional covariances, by weights (B, U), to scatters (B, D, c)."""
    short_loops()
    B, _, c = scatter.shape
    for b in range(B):
        place = 0
        for g in range(len(gaps.bounds) - 1):
            columns, total = gaps.columns[gaps.starts[g] : gaps.starts[g + 1]], 0.0
            for u in gaps.rows[gaps.bounds[g] : gaps.bounds[g + 1]]:
                total += weights[b, u]
            for i in columns:
                for j in range(min(len(columns), c)):
                    scatter[b, i, columns[j] if c > 1 else 0] += total * blocks[b, place]
                    place += 1
