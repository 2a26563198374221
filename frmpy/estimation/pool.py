"""Many runs of EM on one set of rows, and the distinct maxima that they reach.

New runs can join those that are under way. Short runs followed by long ones are the "emEM" of
Biernacki, Celeux and Govaert (2003).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from frmpy.compiled.layouts import (
    CONVERGED,
    DEGENERATE,
    REGULAR,
    ROWS_PER_DIMENSION,
    SPURIOUS,
    STOPPED,
    Stopping,
)
from frmpy.core.labels import overlap, similarity
from frmpy.estimation.effort import Effort
from frmpy.estimation.em import EM, Draws, Runs
from frmpy.likelihood import Chunk
from frmpy.linalg import Array

# The most that a pool keeps of the spurious maxima, and of the runs that collapsed.
_MOST_OTHERS = 3
# Two classes hold the same units if Bhattacharyya's coefficient of their posteriors is above this.
SAME_UNITS = 0.999


@dataclass(eq=False, slots=True)
class Start:
    """The record of one start.

    Attributes
    ----------
    kind : str
    objective : float
        Its last value on all the data; NaN if it collapsed or ran only on a sample.
    finished : bool
        False if it was stopped early.
    """

    kind: str
    objective: float = np.nan
    verdict: int = REGULAR
    finished: bool = False


@dataclass(eq=False, slots=True)
class Candidate:
    """A state (K, M) at or near a maximum, and the starts that led to it.

    Attributes
    ----------
    sizes : sequence of float
        The classes' effective units, sorted.
    prospect : float
        What further EM might add to the objective.
    is_settled : bool
        Whether EM has converged to the tolerance of a finished fit.
    """

    state: Array
    starts: list[Start]
    objective: float = -np.inf
    verdict: int = REGULAR
    sizes: Sequence[float] = ()
    prospect: float = np.inf
    is_settled: bool = False


class Pool:
    """The runs on one sample, or on all the data.

    Parameters
    ----------
    em : EM
    is_sample, allow_spurious : bool
    effort : Effort

    Attributes
    ----------
    candidates : list of Candidate
        The best few runs that have left, best first, with spurious ones after regular ones.
    collapsed : list of (K, M) ndarray
        The last valid states of a few runs that degenerated.
    lost_to_ties : int
        The runs that degenerated although no class was small.
    """

    def __init__(self, em: EM, is_sample: bool, allow_spurious: bool, effort: Effort) -> None:
        self.em, self.likelihood, self.data = em, em.likelihood, em.data
        self.is_sample, self.effort = is_sample, effort
        self.candidates: list[Candidate] = []
        self.collapsed: list[Array] = []
        self.lost_to_ties = 0
        worst = SPURIOUS if allow_spurious else REGULAR
        self._stopping = Stopping(
            effort.tolerance, effort.cycles, effort.horizon, worst, effort.margin
        )
        columns = max((len(part.columns) for part in self.likelihood.components), default=0)
        self._ample = ROWS_PER_DIMENSION * (columns + 1) / 2
        self._runs: Runs | None = None
        self._starts: list[list[Start]] = []
        # The objective that a run must be able to reach, and the least that is worth listing.
        self._bar = self._least = -np.inf

    def launch(self, draws: Draws, starts: Sequence[Start]) -> None:
        """Start a run from each draw."""
        self._join(self.em.launch(draws, self._bar, self._stopping), [[one] for one in starts])

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Start a run from each candidate."""
        if candidates:
            runs = Runs.at(np.array([candidate.state for candidate in candidates]), self._bar)
            self._join(runs, [list(candidate.starts) for candidate in candidates])

    def _join(self, runs: Runs, starts: list[list[Start]]) -> None:
        self._runs = self._runs + runs if self._runs else runs
        self._starts += starts
        self._retire(self._runs)

    def resume(self, candidates: Sequence[Candidate]) -> None:
        """Run on the candidates of other rows, from off any boundary that EM could not leave."""
        inside = self.likelihood.to_interior
        self.add([Candidate(inside(c.state[None])[0], c.starts) for c in candidates])
        self.advance()

    def advance(self, steps: int | None = None) -> None:
        """Take this many steps, or by default go on until every run has ended."""
        if self._runs:
            self.em.advance(self._runs, self._stopping, steps)
            self._retire(self._runs)

    def _retire(self, runs: Runs) -> None:
        """Turn the runs that have ended into candidates."""
        states, staying = runs.states(), []
        listed = zip(runs.gauges.tolist(), self._starts, strict=True)
        for i, ((phase, verdict, objective, prospect, is_steady, *_), starts) in enumerate(listed):
            if phase < STOPPED:
                staying.append(i)
                continue
            self.record(starts, objective, verdict, phase == CONVERGED)
            if verdict == DEGENERATE:
                self.collapsed = [*self.collapsed[-_MOST_OTHERS:], states[i].copy()]
                self.lost_to_ties += min(runs.sizes[i].tolist()) >= self._ample
            elif objective > self._least or verdict != REGULAR:
                self._bar = max(self._bar, objective) if is_steady else self._bar
                sizes = sorted(runs.sizes[i].tolist())
                self.keep(Candidate(states[i], starts, objective, verdict, sizes, prospect))
        if len(staying) < len(runs):
            self._runs = runs[np.array(staying)] if staying else None
            self._starts = [self._starts[i] for i in staying]

    def keep(self, new: Candidate) -> None:
        """List a candidate in its place, or join it with one at the same maximum."""
        candidates, tolerance, most = self.candidates, self.effort.tolerance, self.effort.finalists
        for old in candidates:
            if abs(new.objective - old.objective) < tolerance and self._is_same(new, old):
                new.starts = old.starts = old.starts + new.starts
                if new.objective <= old.objective + tolerance / 4 and not new.is_settled:
                    return
                candidates.remove(old)
                break
        new.state, worst = new.state.copy(), self._stopping.worst
        candidates.append(new)
        candidates.sort(key=lambda candidate: (candidate.verdict > worst, -candidate.objective))
        accepted = sum(candidate.verdict <= worst for candidate in candidates)
        del candidates[accepted + _MOST_OTHERS :], candidates[most:accepted]
        self._least = candidates[most - 1].objective - tolerance if accepted >= most else -np.inf

    def _is_same(self, new: Candidate, old: Candidate) -> bool:
        """Say whether two candidates of like objective have classes of like size too."""
        limit = self.effort.tolerance / 4
        for ours, theirs in zip(new.sizes, old.sizes, strict=False):
            if (ours - theirs) ** 2 > limit * (ours + theirs):
                return False
        return new.verdict == old.verdict

    def record(self, starts: list[Start], objective: float, verdict: int, finished: bool) -> None:
        """Note where these starts have got to."""
        known = np.nan if self.is_sample or verdict == DEGENERATE else objective
        for start in starts:
            start.objective, start.verdict, start.finished = known, verdict, finished

    def accepts(self, verdict: int) -> bool:
        """Say whether a verdict is regular, or spurious where that is allowed."""
        return verdict <= self._stopping.worst

    @property
    def best(self) -> Candidate | None:
        """The best candidate that the pool accepts."""
        return next((c for c in self.candidates if self.accepts(c.verdict)), None)

    def best_states(self, count: int) -> list[Array]:
        """Return the best few accepted states, counting the best run that is under way."""
        ranked = [
            (c.objective, c.state) for c in self.candidates[:count] if self.accepts(c.verdict)
        ]
        if self._runs:
            gauges = self._runs.gauges
            reached = np.where(gauges["is_steady"], gauges["objective"], -np.inf)
            if reached.max() > -np.inf:
                ranked.append((reached.max(), self._runs.states()[reached.argmax()]))
        return [state for _, state in sorted(ranked, key=lambda pair: -pair[0])[:count]]

    def contenders(self, most: int) -> list[Candidate]:
        """Return the `most` candidates that could be best on more rows, as by Vuong's (1989) test.

        Those that differ from the best one only in a few units are joined with it.
        """
        if len(self.candidates) < 2:
            return list(self.candidates)
        likelihood, first = self.likelihood, self.candidates[0]
        kernels = likelihood.kernels(np.array([c.state for c in self.candidates]))

        def sums(chunk: Chunk) -> tuple[Array, tuple[Array, Array, Array]]:
            posterior, log_density = likelihood.posterior(kernels, chunk)
            squares = np.square(log_density - log_density[0]) @ chunk.weights
            return squares, overlap(posterior, posterior[0], chunk.weights)

        squares, shared = self.data.total(sums)
        alike = similarity(*shared)
        same = np.minimum(alike.max(1).min(1), alike.max(2).min(1)) > SAME_UNITS
        same[0] = True
        starts = [start for c in compress(self.candidates, same) for start in c.starts]
        gaps = first.objective - np.array([c.objective for c in self.candidates])
        rivals = compress(self.candidates, ~same & (gaps <= 3 * np.sqrt(squares)))
        # They go by objective alone, since a class that is spurious here may be regular there.
        ranked = sorted(rivals, key=lambda candidate: -candidate.objective)
        return [Candidate(first.state, starts, first.objective, first.verdict), *ranked[: most - 1]]
