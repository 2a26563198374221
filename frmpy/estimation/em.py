"""Accelerated EM for a batch of runs.

Each cycle extrapolates along the last two EM steps, takes an EM step from there, and then two
more (SQUAREM: Varadhan and Roland, 2008). An extrapolation that lowers the objective is undone,
and so is a Newton step inside a component, which is then tried again shorter. So the objective
recorded for a run never falls.
"""

from dataclasses import dataclass, fields

import numpy as np

from frmpy.data import Chunks
from frmpy.estimation.screening import DEGENERATE, screen
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

_FIRST_MAX_LENGTH = 4.0
_SHORTEST_STEP = 1e-3
# The posteriors that stay in the cache, and the runs that repay an M-step's calls.
_IN_CACHE, _FEWEST_TOGETHER = 200_000, 6


@dataclass(eq=False)
class Runs:
    """S runs of EM, which can be joined by others and dropped between cycles.

    Attributes
    ----------
    state : (S, K, M) ndarray
        The best point of each run.
    objective, verdict : (S,) ndarray
    counts : (S, K) ndarray
        The effective units in each class.
    gain : (S,) ndarray
        What the last plain EM step added to the objective. To first order this is the squared
        gradient, scaled by the complete-data information.
    progress : (S,) ndarray
        What the last cycle added.
    cycles : (S,) ndarray
    plain, extrapolated : (S, K, M) ndarray
        Where the next cycle would begin without and with extrapolation.
    step, max_length : (S,) ndarray
        The share of a Newton step to take, and the bound on SQUAREM's step length.
    """

    state: Array
    objective: Array
    verdict: Array
    counts: Array
    gain: Array
    progress: Array
    cycles: Array
    plain: Array
    extrapolated: Array
    step: Array
    max_length: Array

    @classmethod
    def at(cls, state: Array) -> "Runs":
        """Return runs that begin at states (S, K, M)."""
        S = len(state)
        return cls(
            state=state.copy(),
            objective=np.full(S, -np.inf),
            verdict=np.zeros(S, dtype=int),
            counts=np.zeros(state.shape[:2]),
            gain=np.full(S, np.inf),
            progress=np.full(S, np.inf),
            cycles=np.zeros(S, dtype=int),
            plain=state,
            extrapolated=state,
            step=np.ones(S),
            max_length=np.full(S, _FIRST_MAX_LENGTH),
        )

    def _arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __add__(self, other: "Runs") -> "Runs":
        return Runs(*map(np.concatenate, zip(self._arrays(), other._arrays(), strict=True)))

    def __getitem__(self, which: Array) -> "Runs":
        return Runs(*(array[which] for array in self._arrays()))

    def cycled(self, likelihood: MixtureLikelihood, data: Chunks[Chunk], size: int) -> "Runs":
        """Return the runs after a `cycle`, in blocks if their posteriors outgrow the cache.

        Each run has `size` posteriors. Blocks save about a quarter of a long search of many rows.
        """
        S = len(self.state)
        parts = [self]
        if S * size > 2 * _IN_CACHE and S >= 2 * _FEWEST_TOGETHER:
            blocks = min(S * size // _IN_CACHE + 1, S // _FEWEST_TOGETHER)
            parts = [self[at] for at in np.array_split(np.arange(S), blocks)]
        for part in parts:
            part.cycle(likelihood, data)
        return sum(parts[1:], parts[0])

    def cycle(self, likelihood: MixtureLikelihood, data: Chunks[Chunk]) -> None:
        """Advance every run by three E-steps and M-steps."""
        step, fresh = self.step[:, None, None], self.cycles == 0
        landing = likelihood.expect(self.extrapolated, data)
        self.objective = previous = np.where(fresh, landing.objective, self.objective)
        accepted = landing.objective >= previous
        start = np.where(accepted[:, None, None], likelihood.update(landing, step), self.plain)
        before = likelihood.expect(start, data)
        first = likelihood.update(before, step)
        after = likelihood.expect(first, data)
        second = likelihood.update(after, step)

        verdict, gain = screen(likelihood, after, exact=True), after.objective - before.objective
        noise = 1e-12 * (np.abs(before.objective) + before.counts.sum(1))
        rose = (gain >= -noise) & (after.objective >= previous - noise) & (verdict < DEGENERATE)
        velocity = first - start
        acceleration = second - first - velocity
        ratio = _squared_norms(velocity) / _squared_norms(acceleration)
        limit = np.where(accepted, self.max_length, np.maximum(self.max_length / 8, 2))
        length = np.fmax(np.fmin(np.sqrt(ratio), limit), 1.0)
        along = length[:, None, None]
        extrapolated = start + along * (2 * velocity + along * acceleration)
        max_length, gain = np.maximum(limit, 4 * length), gain / self.step
        counts, objective, step = after.counts, after.objective, np.minimum(2 * self.step, 1.0)

        if not rose.all():
            # Extrapolation may be to blame. Failing that, the run collapsed or overshot.
            jumped = ~rose & accepted & (self.extrapolated != self.plain).any((1, 2))
            failed, fell = ~rose & ~jumped, ~rose
            collapsed = (verdict == DEGENERATE) | ~np.isfinite(previous)
            second[jumped], second[failed] = self.plain[jumped], self.state[failed]
            first[fell], extrapolated[fell] = self.state[fell], second[fell]
            counts = np.where(rose[:, None], counts, self.counts)
            objective = np.where(rose, objective, previous)
            verdict[fell] = np.where(failed & collapsed, DEGENERATE, self.verdict)[fell]
            step[jumped], step[failed] = self.step[jumped], self.step[failed] / 4
            gain[fell] = np.where(step < _SHORTEST_STEP, 0.0, self.gain)[fell]
            max_length[fell] = 1.0
        self.state, self.objective, self.verdict, self.counts = first, objective, verdict, counts
        self.gain, self.progress, self.cycles = gain, objective - previous, self.cycles + 1
        self.plain, self.extrapolated = second, extrapolated
        self.step, self.max_length = step, max_length


def _squared_norms(states: Array) -> Array:
    return np.einsum("skm,skm->s", states, states)
