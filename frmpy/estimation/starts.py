"""Starting points and moves for the search, drawn as class memberships of a sample.

Working with memberships keeps them blind to the family: a component only says how to embed its
units as points, and fits itself to the memberships.
"""

from functools import cached_property
from typing import Any

import numpy as np

from frmpy.data import LocalChunks, Rows
from frmpy.estimation.points import Points, nearest_class
from frmpy.likelihood import MixtureLikelihood
from frmpy.likelihood.posterior import normalise
from frmpy.linalg import Array

# Every class gets this many units' worth of the whole sample, so that no start is singular.
_PADDING = 0.5
_KMEANS_TRIES = 8
_MOST_REFITS = 12
_SWAP_SHARE = 0.25
_TIGHT_SHARE, _LOOSE_SHARE = 0.2, 0.2
# The share of moves that choose their classes by the evidence, and not blindly.
_GUIDED_SHARE = 0.6


class Sampler:
    """Draws states (S, K, M) for a likelihood, from units held in memory.

    Attributes
    ----------
    data : LocalChunks
        The units, prepared.
    """

    def __init__(self, likelihood: MixtureLikelihood, rows: Rows) -> None:
        self._likelihood, self._K, self.rows = likelihood, likelihood.K, rows
        self._chunk = likelihood.prepare(rows, likelihood.can_precompute(len(rows.responses)))
        self.data = LocalChunks([self._chunk])
        even = np.broadcast_to(rows.weights / self._K, (1, self._K, len(rows)))
        self._alike = likelihood.fit_to(even, likelihood.initial[None], self._chunk)
        # Scoring steps are short, and a close regression leaves sigma far from where it began.
        for _ in range(_MOST_REFITS * any(part.steps_to_fit > 1 for part in likelihood.parts)):
            previous, self._alike = self._alike, likelihood.fit_to(even, self._alike, self._chunk)
            if not np.abs(self._alike - previous).max() > 1.0:
                break

    @cached_property
    def _points(self) -> Points:
        likelihood = self._likelihood
        triples = zip(
            likelihood.parts, likelihood.kernels(self._alike), self._chunk.parts, strict=True
        )
        embedded = [part.embed(kernel, data) for part, kernel, data in triples]
        coordinates = np.vstack([own for own in embedded if own is not None])
        coordinates[~np.isfinite(coordinates)] = 0.0
        return Points(coordinates, self.rows.weights, likelihood.sampling_keys(self._chunk)[0])

    def _fit(self, memberships: Array) -> Array:
        weights = self.rows.weights
        resp = (memberships + _PADDING / weights.sum()) * weights
        return self._likelihood.fit_to(resp, self._alike.repeat(len(resp), axis=0), self._chunk)

    def kmeans(self, count: int) -> Array:
        """Return up to `count` deterministic starts from k-means, best first."""
        if self._K == 1:
            return self._alike
        return self._fit(self._points.kmeans(self._K, _KMEANS_TRIES)[:count])

    def random(self, count: int, rng: np.random.Generator) -> Array:
        """Return varied starts (count, K, M).

        Most divide the units among K drawn ones. In the tight ones, each class keeps only the
        units closest to its own; in the loose ones, it has a small random subset.
        """
        points, K, U = self._points, self._K, len(self.rows)
        spread, kind = rng.random((count, 1)) < 0.5, rng.random(count)
        distances = points.seeds(K, points.metrics(count, rng), spread, rng)
        memberships = nearest_class(distances)
        loose = kind > 1 - _LOOSE_SHARE
        distances[loose] = points.noise(loose.sum() * K, rng).reshape(-1, K, U)
        partial = loose | (kind < _TIGHT_SHARE)
        memberships[partial] = self._closest(distances[partial].reshape(-1, U), rng).reshape(
            -1, K, U
        )
        return self._fit(memberships)

    def _closest(self, distances: Array, rng: np.random.Generator) -> Array:
        """Mark the nearest units (S, U): from just enough for a class, to a class's share."""
        weights, at = self.rows.weights, np.arange(len(distances))
        fewest = 1 + max(float(np.max(part.rows_needed)) for part in self._likelihood.parts)
        sizes = fewest * max(weights.sum() / self._K / fewest, 1.0) ** rng.random((len(at), 1))
        order = distances.argsort(axis=1)
        within = (weights[order[:, :-1]].cumsum(1) < np.floor(sizes)).sum(1)
        radius = distances[at, order[at, within]]
        return distances <= radius[:, None] * (1 + 1e-9)

    def moves(
        self, parents: Array, count: int, rng: np.random.Generator, spare: bool = False
    ) -> Array:
        """Return states (count, K, M) that each move one class of a parent (p, K, M).

        The class is dissolved into the others. It then takes one half of another class, or the
        neighbourhood of a unit. With `spare`, it is always the last class that moves. With
        covariates, some moves instead swap two classes among part of the units.
        """
        likelihood, points, K, at = self._likelihood, self._points, self._K, np.arange(count)
        kernels, parent = likelihood.kernels(parents), at % len(parents)
        log_joint = likelihood.log_joint(kernels, self._chunk)[0]
        posterior, log_density = normalise(log_joint.copy())
        surprise = log_density.max(1, keepdims=True) - log_density

        # A class that the others can cover is the one to move, and a diffuse one is to be split.
        sizes = posterior @ points.weights + 1e-9
        loss = -np.log1p(-np.minimum(posterior, 1 - 1e-12)) @ points.weights - sizes
        diffuseness = (posterior * surprise[:, None]) @ points.weights / sizes
        guided = rng.random((count, 1)) < _GUIDED_SHARE
        luck = rng.gumbel(size=(2, count, K))
        moved = (luck[0] - 2 * guided * np.log1p(np.abs(loss))[parent]).argmax(1)
        moved = np.full(count, K - 1) if spare else moved
        luck[1, at, moved] = -np.inf
        donor = (luck[1] + guided * (np.log(sizes) + 2 * diffuseness)[parent]).argmax(1)

        log_joint = log_joint[parent]
        log_joint[at, moved] = -1e300
        memberships = normalise(log_joint)[0]
        split, metrics = rng.random((count, 1)) < 0.5, points.metrics(count, rng)
        relative = surprise[parent] / (surprise.max(1)[parent, None] + 1e-300)
        chances = np.where(
            split, memberships[at, donor], relative ** rng.choice([0, 3, 12], (count, 1))
        )
        near = points.distances(metrics, points.pick(chances, rng))[:, 0]
        far = points.distances(metrics, points.pick(chances * near, rng))[:, 0]
        taken = np.where(split, near < far, self._closest(near, rng))

        giving = ~split | (np.arange(K) == donor[:, None])
        given = memberships * giving[..., None] * taken[:, None]
        memberships -= given
        memberships[at, moved] += given.sum(1)
        if not spare and len(self._regions):
            swapping = rng.random(count) < _SWAP_SHARE
            memberships[swapping] = self._swapped(posterior[parent[swapping]], rng)
        return self._fit(memberships)

    @cached_property
    def _regions(self) -> Array:
        """Sets of units (R, U): each level of a factor, and the upper half of each covariate."""
        regions: list[Any] = []
        for design in self.rows.first_rows().designs.values():
            binary = ((design == 0) | (design == 1)).all(0) & (design != design[0]).any(0)
            regions += [*(design[:, binary].T == 1), ~design[:, binary].any(1)]
            regions += list((design > np.median(design, axis=0)).T[~binary])
        return np.array([region for region in regions if 0 < region.sum() < len(region)])

    def _swapped(self, memberships: Array, rng: np.random.Generator) -> Array:
        """Exchange two classes (S, K, U) within a region, where their lines may be crossed."""
        S, K, at = len(memberships), self._K, np.arange(len(memberships))
        first = rng.integers(K, size=S)
        second = (first + rng.integers(1, K, size=S)) % K
        exchanged = memberships.copy()
        exchanged[at, first] = memberships[at, second]
        exchanged[at, second] = memberships[at, first]
        inside = self._regions[rng.integers(len(self._regions), size=S)]
        return np.where(inside[:, None], exchanged, memberships)
