"""Starts and moves for the search, drawn as class memberships of a sample.

Working with memberships keeps them blind to the family: a component only says how to embed its
units as points, and fits itself to the memberships. A *move* dissolves one class of a maximum and
puts it elsewhere, as in split-and-merge EM (Ueda, Nakano, Ghahramani and Hinton, 2000). Places
for a new class are screened by the partial EM of Verbeek, Vlassis and Kröse (2003).
"""

from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from frmpy.data import LocalChunks, Rows
from frmpy.estimation.points import Points, nearest_class
from frmpy.likelihood import MixtureLikelihood
from frmpy.likelihood.posterior import normalise
from frmpy.linalg import Array, transposed

# Every class gets this many units' worth of the whole sample, so that no start is singular.
_PADDING, _LIGHT_PADDING = 0.5, 0.02
_KMEANS_TRIES = 8
_MOST_REFITS = 12
# The share of moves on wide data that leave rows out, and the share of the rows that they leave.
_HOLD_OUT_SHARE, _HELD_OUT = 0.4, 0.3
_SPLIT_SHARE, _SWAP_SHARE = 0.5, 0.25
_TIGHT_SHARE, _LOOSE_SHARE = 0.2, 0.3
# The share of moves that choose their classes by the evidence, and not blindly.
_GUIDED_SHARE = 0.6
# Each new class is the best of this many neighbourhoods.
_TRIALS = 4


class Sampler:
    """Draws states (S, K, M) for a likelihood, from units held in memory.

    Attributes
    ----------
    data : LocalChunks
        The units, prepared.
    pooled : (1, K, M) ndarray
        The fit in which every class has an equal share of every unit.
    """

    def __init__(self, likelihood: MixtureLikelihood, rows: Rows) -> None:
        self._likelihood, self._K, self.rows = likelihood, likelihood.K, rows
        self._chunk = likelihood.prepare(rows, likelihood.can_precompute(len(rows.responses)))
        self.data = LocalChunks([self._chunk])
        self._total = rows.weights.sum()
        even = np.full((1, self._K, len(rows)), 1 / self._K)
        self.pooled = self.fit(even, likelihood.initial[None], padding=0.0)

    @cached_property
    def _views(self) -> list[Array]:
        """The units' own coordinates (d, U), and then those of any `contexts`."""
        likelihood = self._likelihood
        triples = zip(
            likelihood.parts, likelihood.kernels(self.pooled), self._chunk.parts, strict=True
        )
        embedded = [part.embed(kernel, data) for part, kernel, data in triples]
        coordinates = np.vstack([own for own in embedded if own is not None])
        coordinates[~np.isfinite(coordinates)] = 0.0
        return [coordinates, *likelihood.gate.contexts(coordinates, self._chunk.parts[0])]

    @cached_property
    def _keys(self) -> Array:
        return self._likelihood.sampling_keys(self._chunk)[0]

    @cached_property
    def _points(self) -> Points:
        return Points(np.vstack(self._views), self.rows.weights, self._keys)

    @cached_property
    def _dense(self) -> Points:
        """The points that starts divide among the regular classes; any noise class has the rest."""
        noisy = self._likelihood.regular_classes < self._K
        return self._points.without_clutter() if noisy else self._points

    def fit(self, memberships: Array, near: Array, padding: Array | float = _PADDING) -> Array:
        """Return the states (S, K, M) for memberships (S, K, U), from states (S or 1, K, M)."""
        likelihood = self._likelihood
        resp = (memberships + padding / self._total) * self.rows.weights
        previous = np.broadcast_to(near, (len(resp), *near.shape[1:]))
        state, far = likelihood.fit_to(resp, previous, self._chunk), np.arange(len(resp))
        # Scoring steps are short, and a narrow class leaves sigma far from where it began.
        for _ in range(_MOST_REFITS * any(part.steps_to_fit > 1 for part in likelihood.parts)):
            shrinking = (previous - state[far])[..., likelihood.gate.initial.shape[1] :]
            if not len(far := far[shrinking.max((1, 2)) > 1.7]):
                break
            previous = state[far]
            state[far] = likelihood.fit_to(resp[far], previous, self._chunk)
        return state

    def posterior(self, states: Array) -> tuple[Array, Array]:
        """Return the posteriors (S, K, U) and log-densities (S, U) at states (S, K, M)."""
        return self._likelihood.posterior(self._likelihood.kernels(states), self._chunk)

    def kmeans(self, count: int = 1, rng: np.random.Generator | None = None) -> Array:
        """Return starts (count, K, M) from separate runs of k-means.

        Without `rng` they are always the same, and the first is the best of several runs.
        """
        if self._K == 1:
            return self.pooled
        tries, rng = (count, rng) if rng else (_KMEANS_TRIES, np.random.default_rng(0))
        return self._start(self._dense.kmeans(self._likelihood.regular_classes, tries, rng)[:count])

    def from_contexts(self, rng: np.random.Generator) -> Array:
        """Return a start (count, K, M) from k-means on each context, if the units have any."""
        K, views = self._likelihood.regular_classes, self._views[1:]
        found = [Points(view, self.rows.weights, self._keys).kmeans(K, 1, rng) for view in views]
        return self._start(np.vstack(found)) if found else self.pooled[:0]

    def random(self, count: int, rng: np.random.Generator) -> Array:
        """Return varied starts (count, K, M).

        Most divide the units among K drawn ones. In the tight ones, each class keeps only the
        units closest to its own; in the loose ones, it has a small random subset.
        """
        points, K, U = self._dense, self._likelihood.regular_classes, len(self.rows)
        spread, kind = rng.random((count, 1)) < 0.5, rng.random(count)
        distances = points.seeds(K, points.metrics(count, rng), spread, rng)
        memberships = nearest_class(distances)
        loose = kind > 1 - _LOOSE_SHARE
        distances[loose] = points.noise(loose.sum() * K, rng).reshape(-1, K, U)
        partial = loose | (kind < _TIGHT_SHARE)
        closest = self._closest(distances[partial].reshape(-1, U), rng)
        memberships[partial] = closest.reshape(-1, K, U)
        return self._start(memberships)

    def _start(self, memberships: Array) -> Array:
        """Fit to memberships (S, K, U), in the order that agrees best with any known labels."""
        if (known := self.rows.known_classes) is not None:
            labels = known == np.c_[: memberships.shape[1]]
            for own, shared in zip(memberships, labels @ transposed(memberships), strict=True):
                own[:] = own[linear_sum_assignment(-shared)[1]]
            memberships = np.where(np.isnan(known), memberships, labels)
        if memberships.shape[1] < self._K:
            dense = self._dense.weights > 0
            noise = np.broadcast_to(0.5 * ~dense, memberships[:, :1].shape)
            memberships = np.hstack([memberships * dense, noise])
        return self.fit(memberships, self.pooled)

    def _closest(self, distances: Array, rng: np.random.Generator) -> Array:
        """Mark the nearest units (S, U): from just enough for a class, to a class's share."""
        weights, at = self.rows.weights, np.arange(len(distances))
        fewest = 1 + max(float(np.max(part.rows_needed)) for part in self._likelihood.parts)
        sizes = fewest * max(self._total / self._K / fewest, 1.0) ** rng.random((len(at), 1))
        order = distances.argsort(axis=1)
        within = (weights[order[:, :-1]].cumsum(1) < np.floor(sizes)).sum(1)
        radius = distances[at, order[at, within]]
        return distances <= radius[:, None] * (1 + 1e-9)

    def new_classes(self, log_density: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Propose a further class for each of S mixtures, given their log-densities (S, U).

        Each is the best of a few neighbourhoods, many of them around units that the mixture
        explains badly. It is fitted with the mixture held fixed, so one state tries K of them.

        Returns
        -------
        memberships : (S, U) ndarray
        gains : (S,) ndarray
            What the class would add to the log-likelihood.
        """
        likelihood, points, (S, U) = self._likelihood, self._points, log_density.shape
        count = -(-S * _TRIALS // self._K) * self._K
        log_density = log_density[np.arange(count) // _TRIALS % S]
        surprise = log_density.max(1, keepdims=True) - log_density
        surprise /= surprise.max(1, keepdims=True) + 1e-300
        # The trials for one class are alike in kind, or those on outliers would always win.
        power = rng.choice([0, 0, 3, 12], S)[np.arange(count) // _TRIALS % S]
        surprise[power == 0] = 1.0
        surprise[power > 0] **= power[power > 0, None]
        near = points.distances(points.metrics(count, rng), points.pick(surprise, rng))[:, 0]
        memberships, state = self._closest(near, rng).astype(float), self.pooled
        for _ in range(2):
            state = self.fit(memberships.reshape(-1, self._K, U), state, _LIGHT_PADDING)
            share = (memberships @ points.weights / self._total).clip(1e-12, 0.5)
            parts = zip(likelihood.parts, likelihood.kernels(state), self._chunk.parts, strict=True)
            own = sum(part.expect(kernel, data)[0] for part, kernel, data in list(parts)[1:])
            log_odds = np.reshape(own, (count, U)) - log_density
            log_odds += np.log(share / (1 - share))[:, None]
            odds = np.exp(np.fmax(np.minimum(log_odds, 500.0), -50.0))
            memberships = odds / (1 + odds)
        gains = np.log(1 + odds) @ points.weights + self._total * np.log1p(-share)
        best = gains[: S * _TRIALS].reshape(S, -1).argmax(1) + _TRIALS * np.arange(S)
        return memberships[best], gains[best]

    def merged(self, state: Array) -> Array:
        """Return states (m, K, M) in each of which two neighbouring classes are made one."""
        posterior = self.posterior(state[None])[0][0]
        K = max(self._likelihood.regular_classes, 2)  # noise, only if there is no other neighbour
        roots = np.sqrt(posterior[:K] * self.rows.weights)
        overlap = roots @ roots.T / np.sqrt(np.square(roots).sum(1) + 1e-300)
        np.fill_diagonal(overlap, -1.0)
        pairs = np.unique(np.sort(np.c_[np.arange(K), overlap.argmax(1)]), axis=0)
        memberships = posterior[None].repeat(len(pairs), axis=0)
        memberships[np.arange(len(pairs))[:, None], pairs] = posterior[pairs].mean(1, keepdims=True)
        return self.fit(memberships, state[None], _LIGHT_PADDING)

    def moves(
        self, parents: Array, count: int, rng: np.random.Generator, spare: bool = False
    ) -> Array:
        """Return states (count, K, M) that each move one class of a parent (p, K, M).

        The class is dissolved into the others. It then takes one half of another class, or
        becomes one of the `new_classes`. With `spare`, the last regular class always moves.
        With covariates, some moves instead swap two classes among part of the units.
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
        moved = np.full(count, likelihood.regular_classes - 1) if spare else moved
        luck[1, at, moved] = -np.inf
        donor = (luck[1] + guided * (np.log(sizes) + 2 * diffuseness)[parent]).argmax(1)

        log_joint = log_joint[parent]
        log_joint[at, moved] = -1e300
        memberships = normalise(log_joint, floored=True)[0]
        split, born = np.split(at, [int(np.ceil(_SPLIT_SHARE * count))])
        metrics, giver = points.metrics(len(split), rng), memberships[split, donor[split]]
        near = points.distances(metrics, points.pick(giver, rng))[:, 0]
        far = points.distances(metrics, points.pick(giver * near, rng))[:, 0]
        memberships[split, moved[split]] = giver * (near < far)
        memberships[split, donor[split]] = giver * (near >= far)
        if len(born):
            taken = self.new_classes(log_density[parent[born]], rng)[0]
            memberships[born] *= 1 - taken[:, None]
            memberships[born, moved[born]] = taken
        if not spare and len(self._regions):
            swapping = rng.random(count) < _SWAP_SHARE
            memberships[swapping] = self._swapped(posterior[parent[swapping]], rng)
        if not spare and len(likelihood.outcomes) * K > self._total:
            # With more responses than rows, a class fits each of its rows so closely that EM never
            # takes one away. A row that is left out of the fit is assigned afresh.
            some = at[rng.random(count) < _HOLD_OUT_SHARE]
            kept = points.noise(len(some), rng)[:, None] > _HELD_OUT
            memberships[some] = posterior[parent[some]] * kept
        padding = rng.choice([_PADDING, _LIGHT_PADDING], (count, 1, 1))
        return self.fit(memberships, parents[parent], padding)

    @cached_property
    def _regions(self) -> Array:
        """Sets of units (R, U): each level of a factor, and the upper half of each covariate."""
        regions: list[Array] = []
        for design in self.rows.first_rows().designs.values():
            binary = ((design == 0) | (design == 1)).all(0) & (design != design[0]).any(0)
            regions += [*(design[:, binary].T == 1), design[:, binary].sum(1) == 0]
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
