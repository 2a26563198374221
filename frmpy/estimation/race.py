"""Race many starts: run all briefly, then fewer for longer, and record each one's fate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from frmpy.data import Chunks
from frmpy.estimation.em import Runs
from frmpy.estimation.screening import DEGENERATE, REGULAR, SPURIOUS
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# Runs this close in log-likelihood, and in the size of every class, are on the same path.
SAME_HEIGHT = 0.02
_SAME_SIZE = 0.05
# Runners this many standard errors apart are on their way to the same maximum.
_SAME_DENSITY = 1.0

# For each heat: the cycles to run, and how many regular runs go on.
Schedule = Sequence[tuple[int, int]]


@dataclass(eq=False)
class Start:
    """One start's record.

    Attributes
    ----------
    kind : str
    objective : float
        Its last height on all the data; NaN if it ran only on a sample.
    finished : bool
        False if it was stopped for trailing the others.
    """

    kind: str
    objective: float = np.nan
    verdict: int = REGULAR
    finished: bool = False


class Runner(NamedTuple):
    """A state (K, M), and the starts that led to it."""

    state: Array
    starts: list[Start]
    objective: float = -np.inf
    verdict: int = REGULAR
    counts: Array | None = None
    gain: float = np.inf


@dataclass(eq=False)
class Track:
    """The data on which runners race.

    Attributes
    ----------
    whole : bool
        Whether these are all the data, and not a sample.
    allow_spurious : bool
        Whether spurious maxima rank with the regular ones.
    wrecks : list of (K, M) ndarray
        The last states of the first few runs that degenerated.
    """

    likelihood: MixtureLikelihood
    data: Chunks[Chunk]
    whole: bool
    allow_spurious: bool
    wrecks: list[Array] = field(default_factory=list)

    def race(
        self,
        runners: Sequence[Runner],
        schedule: Schedule,
        tolerance: float,
        bar: float = -np.inf,
        seeded: bool = False,
    ) -> list[Runner]:
        """Return the runners that last all the heats, best first.

        After the first heat, a runner rests when it has no hope of reaching the leader or `bar`.
        If `seeded`, the first runner goes through to the last heat wherever it stands.
        """
        if not runners:
            return []
        runs = Runs(self.likelihood, self.data, np.array([runner.state for runner in runners]))
        starts = [list(runner.starts) for runner in runners]
        live, seed = list(range(len(runners))), runners[0].starts[0]
        for heat, (cycles, keep) in enumerate(schedule):
            runs.advance(np.array(live, dtype=int), cycles, tolerance, bar if heat else None)
            verdict = runs.verdict[live]
            ranked = self._rank(runs.objective[live], verdict, runs.counts[live])
            for i, leader in ranked:
                if i != leader:
                    starts[live[leader]] += starts[live[i]]
                    starts[live[i]] = []
            for i in live:
                self.record(starts[i], runs.objective[i], runs.verdict[i], runs.gain[i] < tolerance)
            going = self._survivors(ranked, verdict, keep)
            if seeded and heat < len(schedule) - 1:
                going += [i for i, _ in ranked if i not in going and seed in starts[live[i]]]
            live = [live[i] for i in going]
        self.wrecks.extend(runs.state[runs.verdict == DEGENERATE][: max(5 - len(self.wrecks), 0)])
        states = runs.furthest(tolerance)
        return [
            Runner(
                states[i],
                starts[i],
                runs.objective[i],
                runs.verdict[i],
                runs.counts[i],
                runs.gain[i],
            )
            for i in live
        ]

    def merge(self, runners: Sequence[Runner], keep: int) -> list[Runner]:
        """Rank the winners of several races together, joining those at the same maximum."""
        if not runners:
            return []
        _, starts, objective, verdict, counts, _ = zip(*runners, strict=True)
        ranked = self._rank(np.array(objective), np.array(verdict), np.array(counts))
        for i, leader in ranked:
            if i != leader:
                starts[leader].extend(starts[i])
        return [runners[i] for i in self._survivors(ranked, np.array(verdict), keep)]

    def contenders(self, runners: Sequence[Runner]) -> list[Runner]:
        """Keep the leader, and the distinct runners that trail it by no more than chance."""
        if len(runners) < 2:
            return list(runners)
        kernels = self.likelihood.kernels(np.array([runner.state for runner in runners]))

        def squared_gaps(chunk: Chunk) -> Array:
            log_density = self.likelihood.posterior(kernels, chunk)[1]
            return np.square(log_density - log_density[0]) @ chunk.weights

        gaps = list(zip(runners, np.sqrt(self.data.total(squared_gaps)), strict=True))
        twins = [start for runner, gap in gaps if gap < _SAME_DENSITY for start in runner.starts]
        return [runners[0]._replace(starts=twins)] + [
            runner
            for runner, gap in gaps
            if gap >= _SAME_DENSITY and runner.objective >= runners[0].objective - 2 * gap
        ]

    def interior(self, runner: Runner) -> Runner:
        """Return the runner, moved off any boundary that EM could not leave."""
        return runner._replace(state=self.likelihood.to_interior(runner.state[None])[0])

    def lowest_density(self, state: Array) -> float:
        """Return the lowest log-density of any unit, at a state (K, M)."""
        kernels = self.likelihood.kernels(state[None])
        return min(self.data.map(lambda chunk: self.likelihood.posterior(kernels, chunk)[1].min()))

    def record(self, starts: list[Start], objective: float, verdict: int, finished: bool) -> None:
        """Note where these starts have got to."""
        height = objective if self.whole and verdict < DEGENERATE else np.nan
        for start in starts:
            start.objective, start.verdict, start.finished = height, verdict, finished

    def _rank(self, objective: Array, verdict: Array, counts: Array) -> list[tuple[int, int]]:
        """Order the runs that are not degenerate, each with the best run on its path."""
        tier = verdict * (not self.allow_spurious)
        order = np.lexsort((-objective, tier))
        order = order[verdict[order] < DEGENERATE]
        if len(order) < 2:
            return [(i, i) for i in order]
        heights, sizes = objective[order], np.sqrt(np.sort(counts[order], axis=1))
        first, second = np.nonzero(np.triu(np.abs(heights[:, None] - heights) < SAME_HEIGHT, 1))
        same = np.abs(sizes[first] - sizes[second]).max(1) < _SAME_SIZE
        same &= tier[order[first]] == tier[order[second]]
        leaders = list(range(len(order)))
        for better, worse in zip(first[same].tolist(), second[same].tolist(), strict=True):
            if leaders[better] == better and leaders[worse] == worse:
                leaders[worse] = better
        return list(zip(order.tolist(), order[leaders].tolist(), strict=True))

    def _survivors(self, ranked: list[tuple[int, int]], verdict: Array, keep: int) -> list[int]:
        """Keep the best few, and one spurious run, so that it can be reported."""
        leaders = [i for i, leader in ranked if i == leader]
        spurious = [i for i in leaders[keep:] if verdict[i] == SPURIOUS]
        return leaders[:keep] + spurious[:1]
