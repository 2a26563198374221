"""Unconstrained coordinates for each covariance structure.

A class's covariance is F F'. The root F joins D log-scales with a *frame*: diag(scales) @ frame,
or frame @ diag(scales) when the frame is a rotation. Pinheiro and Bates (1996), "Unconstrained
parametrizations for variance-covariance matrices", compare such maps. These use only analytic
functions, so that a complex step differentiates them to rounding error.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from frmpy.covariance.structures import STRUCTURES, Structure
from frmpy.exceptions import InputError, as_numbers, whole_number
from frmpy.linalg import Array, diagonal, eigh, transposed, upper_triangle
from frmpy.parameters import Block, class_block, scaled_block


class _Triangular:
    """The frame is unit lower triangular, filled column by column. With D = 1 it is just 1."""

    def __init__(self, D: int) -> None:
        self.identity = np.eye(D)
        self.columns, self.rows = upper_triangle(D, 1)

    def lower(self, values: Array) -> Array:
        matrix = np.zeros(values.shape[:-1] + self.identity.shape, dtype=values.dtype)
        matrix[..., self.rows, self.columns] = values
        return matrix

    def frame(self, values: Array) -> Array:
        return self.identity + self.lower(values)

    def pull(self, frame: Array, gradient: Array) -> Array:
        """Turn a gradient by the frame into one by its values."""
        return gradient[..., self.rows, self.columns]

    def locate(self, covariances: Array) -> tuple[Array, Array]:
        """Return the scales and the frame's values for covariances (K, D, c)."""
        if len(self.identity) == 1:
            return np.sqrt(covariances[..., 0]), covariances[..., 0, :0]
        root = np.linalg.cholesky(covariances)
        scales = diagonal(root)
        return scales, (root / scales[..., None])[..., self.rows, self.columns]


class _Correlation(_Triangular):
    """The triangular frame with rows of length one, so that the scales are SDs."""

    def frame(self, values: Array) -> Array:
        lower = super().frame(values)
        return lower / np.sqrt((lower * lower).sum(-1, keepdims=True))

    def pull(self, frame: Array, gradient: Array) -> Array:
        tangent = gradient - frame * (frame * gradient).sum(-1, keepdims=True)
        return super().pull(frame, tangent * diagonal(frame)[..., None])

    def locate(self, covariances: Array) -> tuple[Array, Array]:
        return np.sqrt(diagonal(covariances)), super().locate(covariances)[1]


class _Rotation(_Triangular):
    """The frame is the Cayley transform (I + A) / (I - A) of a skew-symmetric A."""

    def __init__(self, D: int, common: bool) -> None:
        super().__init__(D)
        self.common = common

    def frame(self, values: Array) -> Array:
        lower = self.lower(values)
        return 2 * np.linalg.inv(self.identity - lower + transposed(lower)) - self.identity

    def pull(self, frame: Array, gradient: Array) -> Array:
        outer = transposed(frame) + self.identity
        by_skew = 0.5 * outer @ gradient @ outer
        return super().pull(frame, by_skew - transposed(by_skew))

    def locate(self, covariances: Array) -> tuple[Array, Array]:
        # Irrational weights keep the sum's eigenvalues apart where the classes mirror each other.
        weights = np.sqrt(np.arange(2.0, len(covariances) + 2))[:, None, None]
        axes = eigh((covariances * weights).sum(0)[None] if self.common else covariances)[1]
        axes = self._orient(axes[..., ::-1])
        variances = diagonal(transposed(axes) @ covariances @ axes)
        values = np.broadcast_to(self._values(axes), (len(covariances), len(self.rows)))
        return np.sqrt(variances), values

    def _values(self, axes: Array) -> Array:
        """Invert `frame`."""
        skew = self.identity - 2 * np.linalg.inv(self.identity + axes)
        return skew[..., self.rows, self.columns]

    def match(self, values: Array, wanted: Array) -> tuple[Array, Array]:
        """Reorder and flip K frames' axes to follow `wanted`'s; return the order and the values."""
        axes = self.frame(values)
        cosines = transposed(self.frame(wanted)) @ axes
        # One order for all classes keeps a shared shape or orientation shared.
        order = linear_sum_assignment((cosines**2).sum(0), maximize=True)[1]
        axes, cosines = axes[..., order], diagonal(cosines[..., order])
        signs = np.where(cosines < 0, -1.0, 1.0)
        # A reflection has no angles, so the axis that matches worst is flipped back.
        reflected = np.flatnonzero(np.linalg.det(axes * signs[:, None]) < 0)
        signs[reflected, np.abs(cosines[reflected]).argmin(1)] *= -1
        return order, self._values(axes * signs[:, None])

    @staticmethod
    def _orient(axes: Array) -> Array:
        """Sign the axes so that every pivot of I + axes is at least 1, far from the pole."""
        remainder, signs = axes.copy(), np.empty(axes.shape[:-1])
        for j in range(axes.shape[-1]):
            signs[:, j] = np.copysign(1.0, remainder[:, j, j])
            row = remainder[:, j] / (remainder[:, j, j] + signs[:, j])[:, None]
            remainder -= remainder[:, :, j, None] * row[:, None]
        return axes * signs[:, None]


class Coordinates:
    """The map from each class's q local coordinates to its covariance.

    Parameters
    ----------
    scale : (D,) ndarray
        The coordinates describe responses in their own units, and the covariances those
        responses divided by `scale`.

    Attributes
    ----------
    blocks : list of Block
    """

    def __init__(self, structure: Structure, K: int, scale: Array) -> None:
        D = len(scale)
        volume, shape, orientation = (letter == "E" for letter in structure)
        self._scale, self._algebra = scale[:, None], structure.algebra
        self._rotates = structure.needs_axes
        # Whether the log-scales are a log-volume plus log-shapes that sum to zero.
        self._factored = {"E", "V"} <= set(structure)
        self._n_scales = 1 if structure.shape == "I" else D
        self._frame: _Triangular
        if self._rotates:
            self._frame = _Rotation(D, common=orientation)
        elif structure.diagonal:
            self._frame = _Triangular(1)
        else:
            self._frame = _Triangular(D) if self._factored else _Correlation(D)
        entries = len(self._frame.rows)
        self.blocks: list[Block]
        if structure.shares:
            self.blocks = [
                class_block("sigmalog", K, D, True),
                class_block("sigmacor", K, entries, False),
            ]
        elif self._factored:
            self.blocks = [
                class_block("sigmavol", K, 1, volume),
                class_block("sigmashape", K, D - 1, shape),
                class_block("sigmarot" if self._rotates else "sigmachol", K, entries, orientation),
            ]
        else:
            self.blocks = [class_block("sigmaraw", K, self._n_scales + entries, volume)]

    def _factors(self, local: Array) -> tuple[Array, Array]:
        """Return the frame, and the entrywise multiplier that makes it the root."""
        logs = local[..., : self._n_scales]
        if self._factored:
            logs = logs[..., :1] + _completed(logs[..., 1:])
        stretch = np.exp(logs[..., None, :] if self._rotates else logs[..., None])
        return self._frame.frame(local[..., self._n_scales :]), stretch / self._scale

    def covariances(self, local: Array) -> Array:
        """Return the covariances (..., D, c) at local coordinates (..., q)."""
        root = np.multiply(*self._factors(local))
        return self._algebra.outer(root, root)

    def locate(self, covariances: Array) -> Array:
        """Return the local coordinates (K, q) of covariances (K, D, c) with this structure."""
        units = self._algebra.outer(self._scale, self._scale)
        scales, values = self._frame.locate(covariances * units)
        logs = np.log(scales)
        if self._factored or self._n_scales == 1:
            volume = logs.mean(1, keepdims=True)
            logs = np.hstack([volume, logs[:, : self._n_scales - 1] - volume])
        return np.hstack([logs, values])

    def aligned(self, local: Array, wanted: Array) -> Array:
        """Return the coordinates (K, q) nearest `wanted` that give the covariances of `local`."""
        if not isinstance(self._frame, _Rotation):
            return local
        D = len(self._scale)
        volume, shapes, angles = np.split(local, [1, D], axis=1)
        order, angles = self._frame.match(angles, wanted[:, D:])
        return np.hstack([volume, _completed(shapes)[:, order[:-1]], angles])

    def pull(self, local: Array, gradient: Array) -> Array:
        """Turn a symmetric gradient (..., D, c) by the covariance into one (..., q) by `local`."""
        frame, stretch = self._factors(local)
        by_frame = self._algebra.times(gradient, frame * stretch) * (2 * stretch)
        by_logs = (by_frame * frame).sum(-2 if self._rotates else -1)
        if self._factored or self._n_scales == 1:
            by_shapes = by_logs[..., : self._n_scales - 1] - by_logs[..., -1:]
            by_logs = np.concatenate([by_logs.sum(-1, keepdims=True), by_shapes], axis=-1)
        return np.concatenate([by_logs, self._frame.pull(frame, by_frame)], axis=-1)


class Correlations(Coordinates):
    """The coordinates of VVV, VVI, EEE or EEI without their D log-SDs, which are held at zero."""

    def __init__(self, structure: Structure, K: int, D: int) -> None:
        super().__init__(structure, K, np.ones(D))
        self.blocks = [class_block("sigmacor", K, len(self._frame.rows), structure.volume == "E")]

    def _factors(self, local: Array) -> tuple[Array, Array]:
        return self._frame.frame(local), self._scale

    def locate(self, covariances: Array) -> Array:
        return super().locate(covariances)[:, self._n_scales :]

    def pull(self, local: Array, gradient: Array) -> Array:
        return super().pull(local, gradient)[..., self._n_scales :]


class _EqualCovariances(Coordinates):
    """The log of each response's SD given the earlier ones, then the shared covariances.

    Any values of these give a positive definite matrix, which the variances themselves would not.
    """

    def __init__(self, structure: Structure, K: int, scale: Array) -> None:
        super().__init__(structure, K, scale)
        self._entries = (..., self._frame.rows, self._frame.columns)
        self.blocks = [
            class_block("sigmalog", K, len(scale), False),
            scaled_block("sigmacov", K, np.outer(scale, scale)[self._entries], True),
        ]

    def _factors(self, local: Array) -> tuple[Array, Array]:
        """Return the unit lower-triangular frame, and the standardised conditional SDs."""
        sds = np.exp(local[..., : self._n_scales]) / self._scale[:, 0]
        root = root_with_covariances(sds, self._frame.lower(local[..., self._n_scales :]))
        return root / sds[..., None, :], sds[..., None, :]

    def locate(self, covariances: Array) -> Array:
        sds = diagonal(np.linalg.cholesky(covariances)) * self._scale[:, 0]
        return np.hstack([np.log(sds), covariances[self._entries]])

    def pull(self, local: Array, gradient: Array) -> Array:
        # With T the frame's inverse, the conditional variances change by diag(T dSigma T').
        frame, sds = self._factors(local)
        inverse = np.linalg.inv(frame)
        by_variances = diagonal(gradient)[..., None, :] @ np.linalg.inv(inverse * inverse)
        direct = gradient - (transposed(inverse) * by_variances) @ inverse
        return 2 * np.concatenate([(by_variances * sds**2)[..., 0, :], direct[self._entries]], -1)


def coordinates_of(structure: Structure, K: int, scale: Array) -> Coordinates:
    """Return the `Coordinates` of any structure."""
    kind = _EqualCovariances if structure.shares == "covariances" else Coordinates
    return kind(structure, K, scale)


def root_with_covariances(pivots: Array, covariances: Array) -> Array:
    """Return the Cholesky root with this diagonal (..., D) and lower covariances (..., D, D)."""
    root = np.zeros(covariances.shape, np.result_type(pivots, covariances))
    for j in range(pivots.shape[-1]):
        explained = (root[..., j + 1 :, :j] * root[..., j, None, :j]).sum(-1)
        root[..., j + 1 :, j] = (covariances[..., j + 1 :, j] - explained) / pivots[..., j, None]
        root[..., j, j] = pivots[..., j]
    return root


def _completed(log_shapes: Array) -> Array:
    """Append to D - 1 log-shapes the one that gives the shape a determinant of 1."""
    return np.concatenate([log_shapes, -log_shapes.sum(-1, keepdims=True)], axis=-1)


def us_sigma(theta: ArrayLike, D: int) -> Array:
    """Return the covariance matrix that a ``us`` block describes.

    Parameters
    ----------
    theta : (D (D + 1) / 2,) array_like
        D log-SDs, then the strict lower triangle of a unit-diagonal L, column by column.
        With each row of L scaled to length 1, the correlation matrix is L L'.
    D : int

    Returns
    -------
    (D, D) ndarray
    """
    theta, D = as_numbers("theta", theta), whole_number("D", D, 1, 10**6)
    if theta.shape != (D * (D + 1) // 2,):
        raise InputError(
            f"A us block for D={D} has {D * (D + 1) // 2} entries; theta has shape {theta.shape}."
        )
    return Coordinates(STRUCTURES["VVV"], 1, np.ones(D)).covariances(theta)


def us_theta(sigma: ArrayLike) -> Array:
    """Return the ``us`` block of a covariance matrix: the inverse of `us_sigma`.

    Parameters
    ----------
    sigma : (D, D) array_like

    Returns
    -------
    (D (D + 1) / 2,) ndarray
    """
    sigma = as_numbers("sigma", sigma)
    if sigma.ndim != 2 or sigma.shape[0] != sigma.shape[1] or not np.isfinite(sigma).all():
        raise InputError(f"sigma must be a finite square matrix; it has shape {sigma.shape}.")
    sizes = np.sqrt(np.abs(diagonal(sigma)))
    if (np.abs(sigma - sigma.T) > 1e-6 * np.outer(sizes, sizes)).any():
        raise InputError("sigma must be symmetric.")
    try:
        return Coordinates(STRUCTURES["VVV"], 1, np.ones(len(sigma))).locate(sigma[None])[0]
    except np.linalg.LinAlgError:
        raise InputError("sigma must be positive definite.") from None
