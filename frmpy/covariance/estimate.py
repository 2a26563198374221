"""The M-step for class covariances.

Every structure comes down to sharing volume and shape among scatter matrices: the whole
matrices when shape and orientation go together, and otherwise their diagonals along some axes
(Celeux and Govaert, 1995, "Gaussian parsimonious clustering models", Pattern Recognition 28).
Where no closed form exists the step improves on the previous covariances, which is enough for EM.
Common axes take one sweep of plane rotations, like that of Flury and Gautschi (1986).
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from frmpy.covariance.structures import Structure
from frmpy.linalg import Array, diagonal, eigh, invert, transposed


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
    return axes @ (share(spread[..., None]) * transposed(axes)) / units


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


def common_axes(covariances: Array) -> Array:
    """Return the eigenvectors (..., 1, D, D) that covariances (..., K, D, D) share."""
    # Irrational weights keep the sum's eigenvalues apart where the classes mirror each other.
    weights = np.sqrt(np.arange(2.0, covariances.shape[-3] + 2))[:, None, None]
    return eigh((covariances * weights).sum(-3, keepdims=True))[1]


def _turn_common_axes(
    scatter: Array, axes: Array, share: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Turn each pair of axes once by its best angle; return the new diagonals and axes."""
    turned = transposed(axes) @ scatter @ axes
    precision = 1 / share(diagonal(turned)[..., None])[..., 0]
    contrast = precision[..., None, :] - precision[..., None]
    for pairing in _disjoint_pairs(scatter.shape[-1]):
        spread = diagonal(turned)
        gap = (contrast * (spread[..., None] - spread[..., None, :])).sum(1, keepdims=True)
        skew = (contrast * turned).sum(1, keepdims=True)
        angle = 0.5 * np.arctan2(2 * skew, gap) * pairing
        cosine = np.cos(np.abs(angle).sum(-1))
        rotation = cosine[..., None] * np.eye(len(pairing)) - np.sin(angle)
        axes = axes @ rotation
        turned = transposed(rotation) @ turned @ rotation
    return diagonal(turned), axes


@cache
def _disjoint_pairs(D: int) -> list[Array]:
    """Return a round-robin schedule: symmetric (D, D) masks that cover each pair once."""
    players = D + D % 2
    last = players - 1
    rounds = []
    for turn in range(last):
        mask = np.zeros((players, players))
        mask[turn, last] = 1
        for gap in range(1, players // 2):
            mask[(turn + gap) % last, (turn - gap) % last] = 1
        rounds.append((mask + mask.T)[:D, :D])
    return rounds
