"""The M-step for class covariances.

Every structure comes down to sharing volume and shape among scatter matrices: the whole
matrices when shape and orientation go together, and otherwise their diagonals along some axes
(Celeux and Govaert, 1995, "Gaussian parsimonious clustering models", Pattern Recognition 28).
Where no closed form exists the step improves on the previous covariances, which is enough for EM.
Common axes take one sweep of plane rotations, like that of Flury and Gautschi (1986).
Shared variances or covariances are linear restrictions, and take a step of Fisher scoring.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from frmpy.covariance.structures import Structure
from frmpy.linalg import Array, eigh, invert, transposed, upper_triangle

_MOST_HALVINGS = 8


def estimate_covariances(
    structure: Structure, scatter: Array, counts: Array, previous: Array, scale: Array
) -> Array:
    """Return covariances (S, K, D, c) that raise the expected log-likelihood.

    Parameters
    ----------
    scatter : (S, K, D, c) ndarray
        Each class's weighted residual cross-products, stored as `Structure.algebra` says.
    counts : (S, K) ndarray
    previous : (S, K, D, c) ndarray
    scale : (D,) ndarray
        The responses were divided by this; some structures hold only in the original units.
    """
    counts = counts[..., None, None]

    def share(spread: Array) -> Array:
        return _share(structure, spread, counts, previous)

    if structure.shares:
        return _share_entries(structure.shares, scatter / counts, counts, previous)
    if not structure.depends_on_units:
        return share(scatter)
    units = structure.algebra.outer(scale[:, None], scale[:, None])
    if structure.diagonal:
        return share(scatter * units) / units
    scatter, previous = scatter * units, previous * units
    if structure.orientation == "V":
        spread, axes = eigh(scatter)
    else:
        spread, axes = _turn_common_axes(scatter, common_axes(previous), share)
    return axes @ np.multiply(share(spread[..., None]), transposed(axes), order="C") / units


def _share(structure: Structure, spread: Array, counts: Array, previous: Array) -> Array:
    """Share volume and shape among scatters (S, K, D, D), or their diagonals (S, K, D, 1)."""
    _, K, D, c = spread.shape
    if structure.shape == "I":
        spread = spread.sum(2, keepdims=True) * np.full((D, 1), 1 / D)
    if structure.volume == "V" and structure.shape != "E":
        return spread / counts
    if structure.shape == "V":
        logdets = np.log(spread).sum((2, 3)) if c == 1 else np.linalg.slogdet(spread)[1]
        volumes = np.exp(logdets / D)[..., None, None]
        return spread * (volumes.sum(1, keepdims=True) / (counts.sum(1, keepdims=True) * volumes))
    if structure.volume == "E":
        return (spread.sum(1, keepdims=True) / counts.sum(1, keepdims=True)).repeat(K, axis=1)
    # With one shape, the traces are proportional to the volumes.
    volumes = structure.algebra.diagonal(previous).sum(-1)[..., None, None]
    shape = (spread / volumes).sum(1, keepdims=True)
    inverse = 1 / shape if c == 1 else invert(shape)[0]
    return shape * ((spread * inverse).sum((2, 3), keepdims=True) / (D * counts))


def _share_entries(shares: str, spread: Array, counts: Array, previous: Array) -> Array:
    """Improve on covariances (S, K, D, D) that share their "variances" or their "covariances".

    The shared entries are the generalised least-squares mean of the classes' own estimates of
    them, in `spread`. The other entries follow by their regression on those.
    """
    D = spread.shape[-1]
    i, j = (np.arange(D),) * 2 if shares == "variances" else upper_triangle(D, 1)
    previous = previous.copy()  # an extrapolation may have broken the ties
    previous[..., i, j] = previous[..., j, i] = previous[..., i, j].mean(1, keepdims=True)
    of_i, of_j, own = previous[..., i, :], previous[..., j, :], spread[..., i, j, None]
    precision = invert(of_i[..., i] * of_j[..., j] + of_i[..., j] * of_j[..., i])[0]
    weighted = counts * precision
    common = invert(weighted.sum(1, keepdims=True))[0] @ (weighted @ own).sum(1, keepdims=True)
    half = transposed(of_i) @ (precision @ (common - own) * of_j)
    proposal = spread + half + transposed(half)
    proposal[..., i, j] = proposal[..., j, i] = common[..., 0]

    def deviance(covariances: Array, at: Array) -> Array:
        inverse, pivots = invert(covariances[at])
        each = np.log(pivots).sum(-1) + (inverse * spread[at]).sum((2, 3))
        return (each * counts[at, :, 0, 0]).sum(1)

    worse = np.arange(len(spread))
    with np.errstate(invalid="ignore"):  # a step may leave the positive definite matrices
        limit = deviance(previous, worse) + 1e-12 * D * counts.sum((1, 2, 3))
        for _ in range(_MOST_HALVINGS):
            if not len(worse := worse[~(deviance(proposal, worse) <= limit[worse])]):
                break
            proposal[worse] = (proposal[worse] + previous[worse]) / 2
    return proposal


def common_axes(covariances: Array) -> Array:
    """Return the eigenvectors (..., 1, D, D) that covariances (..., K, D, D) share."""
    # Irrational weights keep the sum's eigenvalues apart where the classes mirror each other.
    weights = np.sqrt(np.arange(2.0, covariances.shape[-3] + 2))[:, None, None]
    return eigh((covariances * weights).sum(-3, keepdims=True))[1]


def _turn_common_axes(
    scatter: Array, axes: Array, share: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Turn each pair of axes once by its best angle; return the new diagonals and axes."""
    S, K, D, _ = scatter.shape

    def turn(matrices: Array, rotation: Array) -> Array:
        """Rotate matrices (S, D, K, D), whose layout lets one product cover all the classes."""
        half = matrices.reshape(S, D * K, D) @ rotation
        return (transposed(rotation).copy() @ half.reshape(S, D, K * D)).reshape(S, D, K, D)

    axes, unturned = axes[:, 0], np.tile(np.eye(D), (S, 1, 1))
    turned = turn(scatter.swapaxes(1, 2), axes)
    precision = 1 / share(turned.diagonal(0, 1, 3)[..., None])[..., 0].transpose(2, 0, 1)
    for rows, columns in _disjoint_pairs(D):
        # For each pair (i, j), the entries ii, jj and ij, summed by the classes' contrasts.
        contrast = precision[rows[1]] - precision[rows[0]]
        own, other, between, _ = np.einsum("epsk,psk->esp", turned[:, rows, :, columns], contrast)
        angle = 0.5 * np.arctan2(2 * between, own - other)
        cosine, sine, rotation = np.cos(angle), np.sin(angle), unturned.copy()
        rotation[:, rows.ravel(), columns.ravel()] = np.concatenate(
            [cosine, cosine, -sine, sine], 1
        )
        axes, turned = axes @ rotation, turn(turned, rotation)
    return turned.diagonal(0, 1, 3), axes[:, None]


@cache
def _disjoint_pairs(D: int) -> list[tuple[Array, Array]]:
    """Cover each pair (i, j) once, in rounds of p disjoint pairs, as a round robin does.

    A round is the rows (4, p) and columns (4, p) of the entries ii, jj, ij and ji.
    """
    last, rounds = D + D % 2 - 1, []
    for turn in range(last):
        gaps = np.arange(1, (last + 1) // 2)
        i, j = np.r_[turn, (turn + gaps) % last], np.r_[last, (turn - gaps) % last]
        i, j = i[j < D], j[j < D]
        rounds.append((np.array([i, j, i, j]), np.array([i, j, j, i])))
    return rounds
