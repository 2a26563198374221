"""Random effects whose classes share only their variances, or only their covariances.

The state and the sums are those of `RandomEffects`. Only the coordinates of the factor T differ,
so the derivatives follow by the chain rule. Each map to T passes smoothly through singular
matrices, so that a variance of zero or a correlation of 1 is an ordinary point.
"""

from collections.abc import Sequence

import numpy as np

from frmpy.components.gaussian import COMPLEX_STEP
from frmpy.components.predictors import Predictor
from frmpy.components.random_effects import EffectsKernel, EffectsStats, RandomEffects, upper_root
from frmpy.covariance import Structure, estimate_covariances
from frmpy.covariance.coordinates import root_with_covariances
from frmpy.data import Moments
from frmpy.linalg import Array, diagonal, transposed, upper_triangle
from frmpy.parameters import scaled_block

_REAL_STEP = 1e-5


class PartlySharedEffects(RandomEffects):
    """Linear mixed classes, with m coordinates for the variances and one for each pair of effects.

    Both kinds describe an upper-triangular root of the effects' covariance. With equal variances
    they are the rows' signed lengths, and their directions in stereographic projection. With equal
    covariances they are its diagonal, and the covariances themselves.

    Parameters
    ----------
    structure : Structure
        One of `PARTLY_SHARED`.
    """

    def __init__(
        self,
        means: Sequence[Sequence[Predictor]],
        sigmas: Sequence[Sequence[Predictor]],
        design: str,
        terms: Sequence[str],
        structure: Structure,
        moments: Moments,
    ) -> None:
        super().__init__(means, sigmas, design, terms, False, moments)
        K, m, self.structure = len(means), len(self.effects), structure
        self.shares = {structure.shares}
        self._pairs = first, second = upper_triangle(m, 1)
        # Each effect is measured in a typical unit of its own, which keeps the ties.
        axes, units = self._to_units, np.linalg.norm(self._to_units, axis=1)
        self._to_root, self._to_factor = axes / units[:, None], np.linalg.inv(axes) * units
        self.blocks = [*self.blocks[:-1]]
        if structure.shares == "variances":
            self.blocks.append(scaled_block("resd", K, units, True))
            self.blocks.append(scaled_block("recor", K, np.ones(len(first)), False))
        else:
            self.blocks.append(scaled_block("reroot", K, units, False))
            self.blocks.append(scaled_block("recov", K, units[first] * units[second], True))

    def _factors(self, coordinates: Array) -> Array:
        """Return the entries (..., q) of T at coordinates (..., q)."""
        m, (first, second) = len(self.effects), self._pairs
        scales, upper = coordinates[..., :m], np.zeros((*coordinates.shape[:-1], m, m), complex)
        upper[..., first, second] = coordinates[..., m:]
        if self.structure.shares == "variances":
            squares = (upper * upper).sum(-1, keepdims=True)
            root = scales[..., None] * (2 * upper + (1 - squares) * np.eye(m)) / (1 + squares)
        else:
            root = np.flip(
                root_with_covariances(scales[..., ::-1], np.flip(upper, (-2, -1))), (-2, -1)
            )
        return (self._to_factor @ root)[(..., *self._upper)]

    def _jacobian(self, coordinates: Array) -> Array:
        """Return the derivatives (..., q, q) of T's entries, with a row for each coordinate."""
        steps = 1j * COMPLEX_STEP * np.eye(coordinates.shape[-1])
        return self._factors(coordinates[..., None, :] + steps).imag / COMPLEX_STEP

    def _next_factor(self, T: Array, inner: Array, growth: Array, stats: EffectsStats) -> Array:
        root, groups = self._to_root @ T, stats.groups  # plain EM: moving T would break the ties
        scatter = groups[..., None, None] * root @ inner @ transposed(root)
        previous, ones = root @ transposed(root), np.ones(len(self.effects))
        return self._to_factor @ upper_root(
            estimate_covariances(self.structure, scatter, groups, previous, ones)
        )

    def to_state(self, local: Array) -> Array:
        return np.hstack([local[:, : self._first], self._factors(local[:, self._first :]).real])

    def to_local(self, state: Array) -> Array:
        root, (first, second) = self._to_root @ self.kernel(state).factor, self._pairs
        root *= np.copysign(1.0, diagonal(root))[:, None]  # a column's sign leaves G as it is
        if self.structure.shares == "variances":
            scales = np.linalg.norm(root, axis=-1)
            entries = root / (scales + diagonal(root) + 1e-300)[..., None]
        else:
            scales, entries = diagonal(root), root @ transposed(root)
        return np.hstack([state[:, : self._first], scales, entries[:, first, second]])

    def aligned(self, local: Array, wanted: Array) -> Array:
        return self.to_local(self.to_state(local))

    def gradient(self, local: Array, kernel: EffectsKernel, stats: EffectsStats) -> Array:
        by_state = super().gradient(local, kernel, stats)[..., None]
        return np.array([self.to_scores(local, kernel, k, g)[:, 0] for k, g in enumerate(by_state)])

    def information_diagonal(
        self, local: Array, kernel: EffectsKernel, stats: EffectsStats
    ) -> Array:
        information, n = super().information_diagonal(local, kernel, stats), self._first
        information[:, n:] = (self._jacobian(local[:, n:]) ** 2 @ information[:, n:, None])[..., 0]
        return information

    def to_scores(self, local: Array, kernel: EffectsKernel, k: int, features: Array) -> Array:
        n = self._first
        return np.vstack([features[:n], self._jacobian(local[k, n:]) @ features[n:]])

    def hessian(
        self, local: Array, kernel: EffectsKernel, stats: EffectsStats, k: int, summed: Array
    ) -> Array:
        hessian = self.to_scores(local, kernel, k, self.to_scores(local, kernel, k, summed).T)
        # T is curved in the coordinates. Differences of its Jacobian give that to ten digits.
        n = self._first
        at, by_factor = local[k, n:], super().gradient(local, kernel, stats)[k, n:]
        steps = _REAL_STEP * np.eye(len(at))
        change = self._jacobian(at + steps) - self._jacobian(at - steps)
        hessian[n:, n:] += change @ by_factor / (2 * _REAL_STEP)
        return hessian
