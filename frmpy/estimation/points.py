"""Units as points in space, and the random draws of units from which starts are made.

Points and coordinates are put in an order that the data alone decide, and a weight counts as
that many copies. So reordering, repeating or rescaling the data leaves every draw as it was.
"""

from functools import cached_property

import numpy as np

from frmpy.linalg import Array

_WHITENED_SHARE = 0.4
_KMEANS_STEPS = 8
# A unit's sparseness is its distance to the near one, by rank, of this many evenly drawn units.
_NEIGHBOURS, _NEAR = 128, 4
# Past this many coordinates, principal axes would cost more than the rest of a search.
_MOST_TO_ROTATE = 300


class Points:
    """Coordinates (d, U) with weights (U,), and keys (U,) that tell apart units at one point."""

    def __init__(self, coordinates: Array, weights: Array, keys: Array) -> None:
        squares = coordinates * coordinates
        self.plain = coordinates[((squares * squares) @ weights).argsort()]
        self.weights = weights
        self._keys, self._order = keys, (squares.sum(0) + keys).argsort()

    @cached_property
    def _principal(self) -> tuple[Array, Array] | None:
        """The principal variances (d,) and axes (d, d), unless the units are too few to tell."""
        points = self.plain
        if len(points) > min(points.shape[1] / 3, _MOST_TO_ROTATE):
            return None
        return np.linalg.eigh((points * self.weights) @ points.T / self.weights.sum())

    @cached_property
    def both(self) -> Array:
        """The coordinates, then the same whitened (2 d, U)."""
        if self._principal is None:
            return np.vstack([self.plain, self.plain])
        values, axes = self._principal
        whiten = axes / np.sqrt(np.maximum(values, 1e-6 * values[-1]) + 1e-300) @ axes.T
        return np.vstack([self.plain, whiten @ self.plain])

    def metrics(self, count: int, rng: np.random.Generator) -> Array:
        """Draw weights (count, 2 d) for `both`: plain or whitened, and even or very uneven."""
        weights = rng.exponential(size=(count, len(self.plain))) ** rng.choice(
            [0, 0, 2, 2, 6], (count, 1)
        )
        whitened = rng.random((count, 1)) < _WHITENED_SHARE
        return np.hstack([weights * ~whitened, weights * whitened])

    def noise(self, count: int, rng: np.random.Generator) -> Array:
        """Draw a uniform number (count, U) for each unit."""
        noise = np.empty((count, len(self.weights)))
        noise[:, self._order] = rng.random(noise.shape)
        return noise

    def pick(self, chances: Array, rng: np.random.Generator, draws: int = 1) -> Array:
        """Draw units (S, draws) by each row of chances (S, U)."""
        cumulative = ((chances + 1e-300) * self.weights).take(self._order, axis=1).cumsum(1)
        targets = rng.random((len(chances), draws)) * cumulative[:, -1:]
        return self._order[(cumulative[:, None, :-1] < targets[..., None]).sum(-1)]

    def distances(self, metrics: Array, units: Array) -> Array:
        """Return the squared distances (S, m, U) from units (S, m), under metrics (S, d or 2 d)."""
        points = self.plain if metrics.shape[1] == len(self.plain) else self.both
        squares = metrics @ (points * points)
        crossed = (-2 * metrics[:, None] * points.T[units]).reshape(units.size, -1) @ points
        distances = crossed.reshape(*units.shape, -1)
        distances += squares[:, None]
        distances += np.take_along_axis(squares, units, 1)[..., None]
        return np.maximum(distances, 0.0, out=distances)

    def seeds(
        self, K: int, metrics: Array, spread: Array | bool, rng: np.random.Generator, draws: int = 1
    ) -> Array:
        """Return the squared distances (S, K, U) from K units drawn for each start.

        Where `spread` (S, 1) is set, a unit far from those already drawn is likelier (k-means++).
        Of several `draws`, the one that leaves the least distance is kept.
        """
        S, U = len(metrics), len(self.weights)
        distances = np.empty((S, K, U))
        nearest, chances = np.full((S, 1, U), np.inf), np.ones((S, U))
        for k in range(K):
            options = self.distances(metrics, self.pick(chances, rng, draws if k else 1))
            best = (np.minimum(options, nearest) @ self.weights).argmin(1) if draws > 1 else 0
            distances[:, k] = options[np.arange(S), best]
            np.minimum(nearest, distances[:, k, None], out=nearest)
            chances = np.where(spread, nearest[:, 0], nearest[:, 0] > 1e-9)
        return distances

    def without_clutter(self) -> "Points":
        """Return the points with no weight on the sparse ones, which are probably outliers.

        As in Byers and Raftery (1998, JASA 93), the logs of the distances to a near neighbour are
        split in two. Here the split is the one that explains most of their variance.
        """
        cumulative = self.weights[self._order].cumsum()
        targets = (np.arange(_NEIGHBOURS) + 0.5) / _NEIGHBOURS * cumulative[-1]
        landmarks = self._order[cumulative.searchsorted(targets)]
        distances = self.distances(np.ones((1, len(self.plain))), landmarks[None])[0]
        logs = np.log(np.partition(distances, _NEAR, axis=0)[_NEAR] + 1e-6).round(6)
        order = logs.argsort()
        share = self.weights[order].cumsum() / cumulative[-1]
        sums = (self.weights * logs)[order].cumsum() / cumulative[-1]
        explained = (sums - share * sums[-1]) ** 2 / (share * (1 - share) + 1e-12)
        limit = logs[order[(explained * (share >= 0.5)).argmax()]]
        return Points(self.plain, self.weights * (logs <= limit), self._keys)

    def kmeans(self, K: int, tries: int, rng: np.random.Generator) -> Array:
        """Return the memberships (tries, K, U) from short runs of k-means, the best one first."""
        # K centres span few dimensions, and the others would only add noise to the distances.
        if len(self.plain) > K + 1 and self._principal is not None:
            leading = self._principal[1][:, -K:].T @ self.plain
            return Points(leading, self.weights, self._keys).kmeans(K, tries, rng)
        metrics, draws = np.ones((tries, len(self.plain))), 2 + int(np.log2(K))
        distances = self.seeds(K, metrics, True, rng, draws)
        extended = np.vstack([self.plain, np.ones(len(self.weights))])
        weighted = (extended * self.weights).T
        for _ in range(_KMEANS_STEPS):
            sums = nearest_class(distances).reshape(tries * K, -1) @ weighted
            centres = sums[:, :-1] / np.maximum(sums[:, -1:], 1e-300)
            # A unit's own squared length is the same for every centre, so it is left out.
            planes = np.hstack([-2 * centres, np.square(centres).sum(1, keepdims=True)])
            distances = (planes @ extended).reshape(distances.shape)
        # Rounding keeps noise from choosing between runs that differ only in their labels.
        spread = (distances.min(1) @ self.weights / self.weights.sum()).round(9)
        return nearest_class(np.roll(distances, -spread.argmin(), axis=0))


def nearest_class(distances: Array) -> Array:
    """Give each unit to its nearest class: distances (S, K, U) to memberships."""
    return (distances == distances.min(1, keepdims=True)).astype(float)
