"""Units as points in space, and the random draws of units from which starts are made.

Points and coordinates are put in an order that the data alone decide, and a weight counts as
that many copies. So reordering, repeating or rescaling the data leaves every draw as it was.
"""

from functools import cached_property

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import Cloud, dense
from frmpy.linalg import Array

# Past this many coordinates, principal axes would cost more than the rest of a search.
_MOST_TO_ROTATE = 300
# A unit's sparseness is its distance to the fifth nearest of this many evenly drawn units.
_LANDMARKS = 128


class Points:
    """Coordinates (d, U) with weights (U,), and keys (U,) that tell apart units at one point."""

    def __init__(self, coordinates: Array, weights: Array, keys: Array) -> None:
        squares = coordinates * coordinates
        self.plain = dense(coordinates[((squares * squares) @ weights).argsort()])
        self.weights = dense(weights)
        self._keys, self._order = keys, (squares.sum(0) + keys).argsort()

    @cached_property
    def _principal(self) -> tuple[Array, Array] | None:
        """The principal variances (d,) and axes (d, d), unless the units are too few to tell."""
        points = self.plain
        if len(points) > min(points.shape[1] / 3, _MOST_TO_ROTATE):
            return None
        return np.linalg.eigh((points * self.weights) @ points.T / self.weights.sum())

    @cached_property
    def cloud(self) -> Cloud:
        """The coordinates, then the same whitened (2 d, U)."""
        whitened = self.plain
        if self._principal is not None:
            values, axes = self._principal
            roots = np.sqrt(np.maximum(values, 1e-6 * values[-1]) + 1e-300)
            whitened = axes / roots @ axes.T @ self.plain
        return Cloud(np.vstack([self.plain, whitened]), self.weights, self._order)

    def without_clutter(self) -> "Points":
        """Return the points with no weight on the sparse ones, which are probably outliers.

        As in Byers and Raftery (1998, JASA 93), the logs of the distances to a near neighbour are
        split in two. Here the split is the one that explains most of their variance.
        """
        cumulative = self.weights[self._order].cumsum()
        targets = (np.arange(_LANDMARKS) + 0.5) / _LANDMARKS * cumulative[-1]
        landmarks = self._order[cumulative.searchsorted(targets)]
        squares = np.square(self.plain).sum(0)
        distances = squares[landmarks, None] + squares - 2 * self.plain.T[landmarks] @ self.plain
        logs = np.log(np.partition(distances, 4, axis=0)[4].clip(0) + 1e-6).round(6)
        order = logs.argsort()
        share = self.weights[order].cumsum() / cumulative[-1]
        sums = (self.weights * logs)[order].cumsum() / cumulative[-1]
        explained = (sums - share * sums[-1]) ** 2 / (share * (1 - share) + 1e-12)
        limit = logs[order[(explained * (share >= 0.5)).argmax()]]
        return Points(self.plain, self.weights * (logs <= limit), self._keys)

    def slices(self, K: int) -> Array:
        """Return the memberships (K, U) of equal slices along the principal axis."""
        axis = self._principal[1][:, -1] if self._principal else np.eye(len(self.plain))[0]
        order = self._order[(axis @ self.plain)[self._order].round(9).argsort(kind="stable")]
        middles = self.weights[order].cumsum() - self.weights[order] / 2
        classes = np.empty(len(order), int)
        classes[order] = np.minimum(K * middles / self.weights.sum(), K - 1)
        return 1.0 * (classes == np.c_[:K])

    def kmeans(self, K: int, tries: int, rng: np.random.Generator) -> Array:
        """Return the memberships (tries, K, U) from short runs of k-means, the best one first."""
        points = self.plain
        # K centres span few dimensions, and the others would only add noise to the distances.
        if len(points) > K + 1 and self._principal is not None:
            points = self._principal[1][:, -K:].T @ points
        (d, U), cloud = points.shape, Cloud(points, self.weights, self._order)
        memberships, spreads = np.empty((tries, K, U)), np.empty(tries)
        room = np.empty((d, K)), np.ones(d), np.empty((3, U))
        compiled.starts.kmeans(cloud, rng, memberships, spreads, *room)
        # Rounding keeps noise from choosing between runs that differ only in their labels.
        best = (spreads / self.weights.sum()).round(9).argmin()
        return memberships[(np.arange(tries) + best) % tries]
