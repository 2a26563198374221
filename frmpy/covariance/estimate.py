"""The M-step for class covariances.

That of the 14 structures is in `compiled.covariances`. Shared variances or covariances are linear
restrictions, and take a step of Fisher scoring.
"""

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import CovarianceRoom, dense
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
    if structure.shares:
        counts = counts[..., None, None]
        return _share_entries(structure.shares, scatter / counts, counts, previous)
    covariances, axes = np.array(scatter, order="C"), np.empty((0, 0, 0, 0))
    if structure.needs_axes:  # the compiled step needs a good guess at them to be exact
        source = scatter if structure.orientation == "V" else previous[:, :1]
        axes = dense(transposed(eigh(source * np.outer(scale, scale))[1][..., ::-1]))
    room = CovarianceRoom.of(*scatter.shape[1:])
    sharing = structure.sharing(scale)
    compiled.covariances.estimate(sharing, covariances, dense(counts), dense(previous), axes, room)
    return covariances


def _share_entries(shares: str, spread: Array, counts: Array, previous: Array) -> Array:
    """Improve on covariances (S, K, D, D) that share their "variances" or their "covariances".

    The shared entries are the generalised least-squares mean of the classes' own estimates of
    them, in `spread`. The other entries follow by their regression on those.
    """
    D = spread.shape[-1]
    i, j = (np.arange(D),) * 2 if shares == "variances" else upper_triangle(D, 1)
    previous = previous.copy()  # an extrapolation may have broken the ties
    previous[..., i, j] = previous[..., j, i] = previous[..., i, j].mean(1, keepdims=True)
    of_i, of_j, separate = previous[..., i, :], previous[..., j, :], spread[..., i, j, None]
    precision = invert(of_i[..., i] * of_j[..., j] + of_i[..., j] * of_j[..., i])[0]
    weighted = counts * precision
    common = invert(weighted.sum(1, keepdims=True))[0] @ (weighted @ separate).sum(1, keepdims=True)
    half = transposed(of_i) @ (precision @ (common - separate) * of_j)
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
