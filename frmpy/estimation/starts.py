"""Starts and moves for the search, drawn as class memberships of a sample.

Working with memberships keeps them blind to the family: a component only says how to embed its
units as points, and fits itself to the memberships. `compiled.starts` describes their kinds. Places
for a further class are screened by the partial EM of Verbeek, Vlassis and Kröse (2003).
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from frmpy import compiled
from frmpy.compiled.layouts import BIRTH, COPY, FORGET, LOOSE, NEAREST, SPLIT, SWAP, TIGHT, dense
from frmpy.core.labels import overlap, similarity
from frmpy.data import LocalChunks, Rows
from frmpy.estimation.em import EM, PADDING, Draws
from frmpy.estimation.points import Points
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array, transposed

# Lets a small class begin narrow.
_LIGHT_PADDING = 0.02
_KMEANS_TRIES = 8
# The kinds of independent start, and of move by the parent's K less the model's, in proportion.
_RANDOM = (NEAREST, LOOSE, NEAREST, TIGHT, NEAREST, LOOSE, NEAREST, TIGHT, NEAREST, LOOSE)
_MOVES = {-1: (SPLIT, BIRTH, BIRTH), 0: (*(SPLIT, BIRTH) * 3, FORGET), 1: (COPY,)}


class Parent(NamedTuple):
    """A maximum that moves begin from.

    Attributes
    ----------
    table : (classes + 1, U) ndarray
        Its posteriors, and then how far each unit's log-density is below the highest.
    state : (classes, M) ndarray or None
        A state near it.
    """

    table: Array
    state: Array | None = None


class Sampler:
    """Draws starts for a likelihood, from units held in memory.

    Parameters
    ----------
    chunk : Chunk, optional
        The rows, if they have been prepared already.

    Attributes
    ----------
    data : LocalChunks
        The units, prepared.
    em : EM
    """

    def __init__(
        self, likelihood: MixtureLikelihood, rows: Rows, chunk: Chunk | None = None
    ) -> None:
        self.likelihood, self._K, self.rows = likelihood, likelihood.K, rows
        precompute = likelihood.can_precompute(len(rows.responses))
        self._chunk = chunk or likelihood.prepare(rows, precompute)
        self.data = LocalChunks([self._chunk])
        self.em = EM(likelihood, self.data)
        self.fit = self.em.fit

    def sibling(self, likelihood: MixtureLikelihood) -> "Sampler":
        """Return the sampler of the same model with a smaller K, sharing what a closed form can."""
        if not self.em.form or self._chunk.evidence is not None:
            return Sampler(likelihood, self.rows)
        other = Sampler(likelihood, self.rows, self._chunk)
        other._points, other._regions = self._points, self._regions
        return other

    @cached_property
    def pooled(self) -> Array:
        """The fit (1, K, M) in which every class has an equal share of every unit."""
        even = np.full((1, self._K, len(self.rows)), 1 / self._K)
        return self.fit(even, self.likelihood.initial[None], padding=0.0)

    @cached_property
    def _anywhere(self) -> Array:
        """A state (1, K, M) to fit memberships from; a closed form needs no good one."""
        return self.likelihood.initial[None] if self.em.form else self.pooled

    @cached_property
    def _views(self) -> list[Array]:
        """The units' own coordinates (d, U), and then those of any `contexts`."""
        likelihood = self.likelihood
        coordinates = likelihood.embed(self.pooled, self._chunk)
        coordinates[~np.isfinite(coordinates)] = 0.0
        return [coordinates, *likelihood.latent.contexts(coordinates, self._chunk.parts[0])]

    @cached_property
    def _keys(self) -> Array:
        return self.likelihood.sampling_keys(self._chunk)[0]

    @cached_property
    def _points(self) -> Points:
        return Points(np.vstack(self._views), self.rows.weights, self._keys)

    @cached_property
    def _dense(self) -> Points:
        """The points that starts divide among the regular classes; any noise class has the rest."""
        noisy = self.likelihood.regular_classes < self._K
        return self._points.without_clutter() if noisy else self._points

    @cached_property
    def _fewest(self) -> float:
        """The units that make a class."""
        return 1 + max(float(np.max(part.rows_needed)) for part in self.likelihood.parts)

    def posterior(self, states: Array) -> tuple[Array, Array]:
        """Return the posteriors (S, K, U) and log-densities (S, U) at states (S, K, M)."""
        return self.likelihood.posterior(self.likelihood.kernels(states), self._chunk)

    def parents(self, states: Array) -> list[Parent]:
        """Return a parent for each state (S, K, M)."""
        posteriors, log_density = self.posterior(states)
        surprise = log_density.max(1, keepdims=True) - log_density
        return list(map(Parent, np.concatenate([posteriors, surprise[:, None]], 1), states))

    # Independent starts

    def kmeans(self, count: int = 1, rng: np.random.Generator | None = None) -> Draws:
        """Return starts from separate runs of k-means.

        Without `rng` they are always the same, and the first is the best of several runs.
        """
        if self._K == 1:
            return Draws(np.ones((1, 1, len(self.rows))), self._anywhere, np.zeros(1))
        tries, rng = (count, rng) if rng else (_KMEANS_TRIES, np.random.default_rng(0))
        return self._start(self._dense.kmeans(self.likelihood.regular_classes, tries, rng)[:count])

    def even(self) -> Draws:
        """Return a start whose classes are of one size, which no outlier can take for itself."""
        return self._start(self._dense.slices(self.likelihood.regular_classes)[None])

    def from_views(self, most: int, rng: np.random.Generator) -> list[Draws]:
        """Return starts from k-means on each context, and on at `most` some single coordinates.

        Classes that cut one response into levels are seldom reached from any other start.
        """
        K, (coordinates, *views) = self.likelihood.regular_classes, self._views
        if len(coordinates) > 1 and not all(y.discrete for y in self.likelihood.responses):
            views += list(rng.permutation(self._points.plain)[:most, None])
        found = [Points(view, self.rows.weights, self._keys).kmeans(K, 1, rng) for view in views]
        return [self._start(np.vstack(found))] if found else []

    def random(self, count: int, rng: np.random.Generator) -> Draws:
        """Return varied starts."""
        kinds = [_RANDOM[int(luck * len(_RANDOM))] for luck in rng.random(count).tolist()]
        K = self.likelihood.regular_classes
        draws = self._start(self._propose(self._dense, kinds, [], [], K, K, rng))
        return draws._replace(paddings=np.where(np.equal(kinds, TIGHT), _LIGHT_PADDING, PADDING))

    def _start(self, memberships: Array) -> Draws:
        """Put memberships (S, K, U) in the order that agrees best with any labels; add noise."""
        if (known := self.rows.known_classes) is not None:
            labels = known == np.c_[: memberships.shape[1]]
            for start, shared in zip(memberships, labels @ transposed(memberships), strict=True):
                start[:] = start[linear_sum_assignment(-shared)[1]]
            memberships = np.where(np.isnan(known), memberships, labels)
        if memberships.shape[1] < self._K:
            is_dense = self._dense.weights > 0
            noise = np.broadcast_to(0.5 * ~is_dense, memberships[:, :1].shape)
            memberships = np.hstack([memberships * is_dense, noise])
        return Draws(dense(memberships), self._anywhere, np.full(len(memberships), PADDING))

    def _propose(
        self,
        points: Points,
        kinds: Sequence[int],
        which: Sequence[int],
        parents: Sequence[Parent],
        K: int,
        regular: int,
        rng: np.random.Generator,
    ) -> Array:
        """Return memberships (S, K, U) of some kinds, the moves from `which` of the parents."""
        cloud, U, tables = points.cloud, len(points.weights), [parent.table for parent in parents]
        bounds = np.array([*accumulate(map(len, tables), initial=0)])
        table = np.concatenate(tables) if tables else np.empty((0, U))
        memberships = np.empty((len(kinds), K, U))
        plan = np.array(kinds), np.array(which, np.int64), table, bounds, self._regions
        room = np.empty(len(cloud.points)), np.empty((3, U))
        compiled.starts.propose(cloud, *plan, regular, self._fewest, rng, memberships, *room)
        return memberships

    # Moves

    def moves(self, parents: Sequence[Parent], rng: np.random.Generator) -> Draws:
        """Return a move from each parent, taking in turn the kinds that suit its K."""
        suited = _MOVES | ({0: (*_MOVES[0], SWAP, SWAP)} if len(self._regions) else {})
        turns = enumerate(suited[len(parent.table) - 1 - self._K] for parent in parents)
        first = int(rng.random() * len(suited[0]))
        return self.planned([kinds[(first + i) % len(kinds)] for i, kinds in turns], parents, rng)

    def planned(
        self, kinds: Sequence[int], parents: Sequence[Parent], rng: np.random.Generator
    ) -> Draws:
        """Return a move of each kind from its parent, which may have one class fewer or more."""
        distinct = {id(parent): parent for parent in parents}
        places = {key: place for place, key in enumerate(distinct)}
        which = [places[id(parent)] for parent in parents]
        sizes = self._K, self.likelihood.regular_classes
        memberships = self._propose(self._points, kinds, which, [*distinct.values()], *sizes, rng)
        near = self._anywhere
        if not self.em.form:
            fits = [state is not None and len(state) == self._K for _, state in parents]
            near = np.array(
                [p.state if ok else near[0] for p, ok in zip(parents, fits, strict=True)]
            )
        paddings = np.where(rng.random(len(kinds)) < 0.5, PADDING, _LIGHT_PADDING)
        return Draws(memberships, near, paddings)

    def gains_of_new_classes(
        self, log_density: Array, count: int, rng: np.random.Generator
    ) -> Array:
        """Return what each of `count` or more new classes adds to a mixture's log-densities (U,).

        Each is fitted with the mixture held fixed, so one state tries K of them.
        """
        likelihood, weights, U = self.likelihood, self.rows.weights, len(log_density)
        count, total = -(-count // self._K) * self._K, weights.sum()
        whole = Parent(np.array([np.ones(U), log_density.max() - log_density]))
        born = self._propose(self._points, [BIRTH] * count, [0] * count, [whole], 2, 2, rng)
        memberships, state = born[:, 1], self.pooled
        for _ in range(2):
            state = self.fit(memberships.reshape(-1, self._K, U), state, _LIGHT_PADDING)
            share = (memberships @ weights / total).clip(1e-12, 0.5)
            unlabelled = self._chunk._replace(evidence=None)
            logs = likelihood.log_densities(likelihood.kernels(state), unlabelled)[0]
            log_odds = np.reshape(logs, (count, U)) - log_density
            log_odds += np.log(share / (1 - share))[:, None]
            odds = np.exp(np.fmax(np.minimum(log_odds, 500.0), -50.0))
            memberships = odds / (1 + odds)
        return np.log(1 + odds) @ weights + total * np.log1p(-share)

    def merged(self, state: Array) -> Array:
        """Return states (m, K, M) in each of which two neighbouring classes are made one."""
        posterior = self.posterior(state[None])[0][0]
        K = max(self.likelihood.regular_classes, 2)  # noise, only if there is no other neighbour
        alike = similarity(*overlap(posterior[:K], posterior[:K], self.rows.weights))
        nearest = np.nan_to_num(alike - 2 * np.eye(K)).argmax(1).tolist()
        pairs = np.array(sorted({(min(pair), max(pair)) for pair in enumerate(nearest)}))
        memberships = posterior[None].repeat(len(pairs), axis=0)
        memberships[np.arange(len(pairs))[:, None], pairs] = posterior[pairs].mean(1, keepdims=True)
        return self.fit(memberships, state[None], _LIGHT_PADDING)

    @cached_property
    def _regions(self) -> Array:
        """Sets of units (R, U): each level of a factor, and the upper half of each covariate."""
        regions: list[Array] = []
        for design in self.rows.first_rows().designs.values():
            if (design == design[0]).all():
                continue
            binary = ((design == 0) | (design == 1)).all(0) & (design != design[0]).any(0)
            regions += [*(design[:, binary].T == 1), design[:, binary].sum(1) == 0]
            regions += list((design > np.median(design, axis=0)).T[~binary])
        proper = [region for region in regions if 0 < region.sum() < len(region)]
        return np.array(proper, float).reshape(-1, len(self.rows))
