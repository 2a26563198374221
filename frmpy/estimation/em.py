"""Runs of accelerated EM on one set of rows.

`compiled.runs` has the rules by which a run moves and ends. Where the likelihood has a closed form,
each run is taken to its end in compiled code. Otherwise all the runs take their steps together, so
that they share the cost of each call into NumPy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import isnan
from typing import NamedTuple

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import (
    BEST,
    GAUGES,
    NEXT,
    OPENING,
    STOPPED,
    UNFITTED,
    Stopping,
    dense,
    padded,
)
from frmpy.data import Chunks, LocalChunks
from frmpy.estimation.screening import screen
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array
from frmpy.parallel import stop_if_cancelled

# Every class gets this many units' worth of the whole sample, so that no start is singular.
PADDING = 0.5
MOST_REFITS = 12
# Blocks of runs whose posteriors stay in the cache save a quarter of a long search of many rows.
_IN_CACHE = 200_000

_FRESH = np.zeros(1, GAUGES)
_FRESH[["phase", "objective", "gain", "share", "longest"]] = OPENING, -np.inf, np.inf, 1.0, 4.0


class Draws(NamedTuple):
    """Starts as memberships (S, K, U), each with a state (S or 1, K, M) near it, and `PADDING`s."""

    memberships: Array
    near: Array
    paddings: Array


@dataclass(eq=False)
class Runs:
    """S runs of EM, as `compiled.runs.take_step` describes them.

    Compiled runs leave their `tables` too, as `compiled.closed_form.run` describes those.
    """

    gauges: Array
    trails: Array
    sizes: Array
    tables: Array | None = None

    @classmethod
    def at(cls, states: Array, bar: float = -np.inf, count: int | None = None) -> "Runs":
        """Return runs that begin at states (S, K, M), or `count` of them at one state."""
        S, K, M = states.shape
        gauges, trails = _FRESH.repeat(count or S), np.empty((count or S, 4, K * M))
        gauges["bar"], trails[:, : BEST + 1] = bar, states.reshape(S, 1, K * M)
        return cls(gauges, trails, np.zeros((len(gauges), K)))

    def __len__(self) -> int:
        return len(self.gauges)

    def __add__(self, other: "Runs") -> "Runs":
        return Runs(*map(np.concatenate, zip(self.arrays, other.arrays, strict=True)))

    def __getitem__(self, which: Array) -> "Runs":
        return Runs(self.gauges[which], self.trails[which], self.sizes[which])

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.gauges, self.trails, self.sizes

    @property
    def live(self) -> Array:
        """The positions of the runs that have not ended."""
        return (self.gauges["phase"] < STOPPED).nonzero()[0].copy()

    def table(self, i: int) -> Array | None:
        """Return a copy of one run's table, if it has left one."""
        if self.tables is None or isnan(self.tables[i, 0, 0]):
            return None
        return self.tables[i].copy()

    def states(self, slot: int = BEST) -> Array:
        """Return a view of each run's best state (S, K, M), or of another in its trail."""
        return self.trails[:, slot].reshape(*self.sizes.shape, -1)


def only_chunk(data: Chunks[Chunk]) -> Chunk | None:
    """Return the one chunk of small data in memory."""
    return data.items[0] if isinstance(data, LocalChunks) and len(data.items) == 1 else None


class EM:
    """EM for one likelihood on one set of rows. Only one thread at a time may use it."""

    def __init__(self, likelihood: MixtureLikelihood, data: Chunks[Chunk]) -> None:
        self.likelihood, self.data = likelihood, data
        self._chunks = [chunk] if (chunk := only_chunk(data)) else []
        # Features that outgrow the cache are better read once for a whole batch of runs.
        fits = chunk and likelihood.footprint * chunk.weights.size < 3 * _IN_CACHE
        self.form = likelihood.closed_form(chunk) if chunk and fits else None

    @cached_property
    def total_weight(self) -> float:
        """That of the units, if they are in one chunk."""
        return float(self._chunks[0].weights.sum())

    def fit(self, memberships: Array, near: Array, padding: Array | float = PADDING) -> Array:
        """Return the states (S, K, M) for memberships (S, K, U), from states (S or 1, K, M)."""
        likelihood, (chunk,) = self.likelihood, self._chunks
        resp = (memberships + np.reshape(padding, (-1, 1, 1)) / self.total_weight) * chunk.weights
        previous = np.broadcast_to(near, (len(resp), *near.shape[1:]))
        state, far = likelihood.fit_to(resp, previous, chunk), np.arange(len(resp))
        if all(part.steps_to_fit == 1 for part in likelihood.parts):
            return state
        # Scoring steps are short, and a narrow class leaves sigma far from where it began.
        for _ in range(MOST_REFITS):
            shrinking = (previous - state[far])[..., likelihood.latent.initial.shape[1] :]
            if not len(far := far[shrinking.max((1, 2)) > 1.7]):
                break
            previous = state[far]
            state[far] = likelihood.fit_to(resp[far], previous, chunk)
        return state

    def launch(self, draws: Draws, bar: float, stopping: Stopping) -> Runs:
        """Return runs from drawn starts. Those of a closed form have already ended."""
        stop_if_cancelled()
        if not self.form:
            return Runs.at(self.fit(*draws), bar)
        runs = Runs.at(draws.near, bar, len(draws.memberships))
        runs.gauges["phase"] = UNFITTED
        self._run(runs, stopping, draws.memberships, draws.paddings / self.total_weight)
        if UNFITTED in (phases := runs.gauges["phase"]).tolist():
            left = phases == UNFITTED
            near = runs.states(NEXT)[left]
            runs.states(NEXT)[left] = self.fit(draws.memberships[left], near, draws.paddings[left])
            phases[left] = OPENING
        return runs

    def advance(self, runs: Runs, stopping: Stopping, steps: int | None = None) -> None:
        """Take this many steps, or by default go on until every run has ended."""
        if self.form:
            self._run(runs, stopping, np.empty((0, 0, 0)), np.empty(0))
        posteriors = self.likelihood.K * sum(len(chunk.weights) for chunk in self._chunks)
        for _ in range(steps or 3 * stopping.cycles):
            if not len(live := runs.live):
                return
            blocks = min(len(live) * posteriors // _IN_CACHE, len(live) // 6)
            for which in np.array_split(live, blocks) if blocks > 1 else [live]:
                self._step(runs, which, stopping)

    def _step(self, runs: Runs, which: Array, stopping: Stopping) -> None:
        stop_if_cancelled()
        likelihood = self.likelihood
        found = likelihood.expect(runs.states(NEXT)[which], self.data)
        images = likelihood.update(found, runs.gauges["share"][which, None, None])
        step = found.objective, dense(images).reshape(len(which), -1), screen(likelihood, found)
        compiled.runs.take_step(*runs.arrays, which, *step, dense(found.counts), stopping)

    def _run(self, runs: Runs, stopping: Stopping, memberships: Array, paddings: Array) -> None:
        runs.tables = np.empty((len(runs), self.likelihood.K + 1, len(self._chunks[0].weights)))
        self._compiled(*runs.arrays, runs.tables, memberships, paddings, stopping)

    @cached_property
    def _compiled(self) -> Callable[..., None]:
        """`compiled.closed_form.run`, given all that does not depend on the runs."""
        assert self.form
        likelihood, (chunk,) = self.likelihood, self._chunks
        evidence = np.empty((0, 0)) if chunk.evidence is None else dense(chunk.evidence)
        units = padded(chunk.weights), evidence, float(likelihood.pseudo_weight)
        room = self.form.room(*likelihood.initial.shape)
        return partial(compiled.closed_form.run, *self.form, *units, room)
