"""Many runs of EM on one set of rows, and the distinct maxima that they reach.

All runs advance as one batch, which new runs can join at any cycle. A run leaves when it has
converged or collapsed, or when at its present rate it cannot catch up. It is compared only with
runs that joined before it, so adding starts never takes a maximum away. Short runs followed by
long ones are the "emEM" of Biernacki, Celeux and Govaert (2003); stopping by the projected gain
also keeps the runs that approach a boundary slowly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from frmpy.data import Chunks
from frmpy.estimation.effort import Effort
from frmpy.estimation.em import Runs
from frmpy.estimation.screening import DEGENERATE, REGULAR, ROWS_PER_DIMENSION, SPURIOUS
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# Runs this close in log-likelihood, and in the root of every class's size, have one maximum.
_SAME_LOGLIKE, _SAME_SIZE = 0.02, 0.05
# A run goes on while it is projected to end within this of the best.
_MARGIN = 1.0
# A run that gains more than this in a step may be collapsing, and is no standard for others.
_STEADY_GAIN = 0.05
_MOST_CANDIDATES, _MOST_SPURIOUS, _MOST_COLLAPSED = 10, 3, 8
# In standard errors of a difference in log-likelihood between two candidates.
_CHANCE = 3.0
_SAME_CLASSES = 0.99


@dataclass(eq=False)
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


@dataclass(eq=False)
class Candidate:
    """A state (K, M) at or near a maximum, and the starts that led to it.

    Attributes
    ----------
    sizes : (K,) ndarray or float
        The roots of the classes' effective units, sorted.
    prospect : float
        What further EM might add to the objective.
    """

    state: Array
    starts: list[Start]
    objective: float = -np.inf
    verdict: int = REGULAR
    sizes: Array | float = np.inf
    prospect: float = np.inf


class Pool:
    """The runs on one sample, or on all the data.

    Parameters
    ----------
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

    def __init__(
        self,
        likelihood: MixtureLikelihood,
        data: Chunks[Chunk],
        is_sample: bool,
        allow_spurious: bool,
        effort: Effort,
    ) -> None:
        self.likelihood, self.data, self.is_sample = likelihood, data, is_sample
        self.candidates: list[Candidate] = []
        self.collapsed: list[Array] = []
        self.lost_to_ties = 0
        self._worst_allowed = SPURIOUS if allow_spurious else REGULAR
        self.effort = effort
        self._same_size = _SAME_SIZE * np.sqrt(effort.tolerance / _SAME_LOGLIKE)
        self._runs = Runs.at(likelihood.initial[None][:0])
        self._starts: list[list[Start]] = []
        # Each live run's place in the order of joining, and the objective reached from each place.
        self._places, self._reached = np.zeros(0, dtype=int), np.zeros(0)

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Start a run from each candidate."""
        if count := len(candidates):
            self._runs += Runs.at(np.array([candidate.state for candidate in candidates]))
            self._starts += [list(candidate.starts) for candidate in candidates]
            self._places = np.append(self._places, len(self._reached) + np.arange(count))
            self._reached = np.append(self._reached, np.full(count, -np.inf))

    def resume(self, candidates: Sequence[Candidate]) -> None:
        """Run on the candidates of other rows, from off any boundary that EM could not leave."""
        inside = self.likelihood.to_interior
        self.add([Candidate(inside(c.state[None])[0], c.starts) for c in candidates])
        self.advance()

    def advance(self, cycles: int | None = None) -> None:
        """Run for this many cycles; by default until every run has left."""
        for _ in range(cycles or self.effort.cycles):
            if not self._starts:
                return
            self._runs = runs = self._runs.cycled(self.likelihood, self.data, self.effort.size)
            span = self.effort.horizon * runs.cycles
            converged = 3 * span * runs.gain < self.effort.tolerance
            prospect = span * np.maximum(3 * runs.gain, runs.progress * ~converged)
            steady = (runs.verdict <= self._worst_allowed) & (runs.gain < _STEADY_GAIN)
            self._reached[self._places] = np.where(steady, runs.objective, -np.inf)
            best_earlier = np.maximum.accumulate(self._reached)[self._places]
            leaving = runs.objective + prospect < best_earlier - _MARGIN
            leaving |= (
                converged | (runs.verdict == DEGENERATE) | (runs.cycles >= self.effort.cycles)
            )
            if leaving.any():
                self._retire(leaving, converged, prospect)

    def _retire(self, leaving: Array, converged: Array, prospect: Array) -> None:
        runs, sizes = self._runs, np.sqrt(np.sort(self._runs.counts, axis=1))
        for i in np.flatnonzero(leaving).tolist():
            starts, objective, verdict = self._starts[i], runs.objective[i], int(runs.verdict[i])
            self.record(starts, objective, verdict, bool(converged[i]))
            state = runs.state[i].copy()
            if verdict == DEGENERATE:
                self.collapsed = [*self.collapsed[1 - _MOST_COLLAPSED :], state]
            else:
                self._keep(Candidate(state, starts, objective, verdict, sizes[i], prospect[i]))
        columns = max(len(part.columns) for part in self.likelihood.components)
        ample = runs.counts.min(1) >= ROWS_PER_DIMENSION * (columns + 1) / 2
        self.lost_to_ties += int((ample & (runs.verdict == DEGENERATE)).sum())
        staying = ~leaving
        self._runs, self._places = runs[staying], self._places[staying]
        self._starts = list(compress(self._starts, staying))
        self.candidates.sort(key=lambda c: (not self.accepts(c.verdict), -c.objective))
        accepted = sum(self.accepts(c.verdict) for c in self.candidates)
        del self.candidates[accepted + _MOST_SPURIOUS :], self.candidates[_MOST_CANDIDATES:accepted]

    def _keep(self, new: Candidate) -> None:
        """List a candidate, or join it with one at the same maximum."""
        for i, old in enumerate(self.candidates):
            close = abs(new.objective - old.objective) < self.effort.tolerance
            close = close and new.verdict == old.verdict
            if close and np.abs(new.sizes - old.sizes).max() < self._same_size:
                new.starts = old.starts = old.starts + new.starts
                self.candidates[i] = new if new.objective > old.objective else old
                return
        self.candidates.append(new)

    def record(self, starts: list[Start], objective: float, verdict: int, finished: bool) -> None:
        """Note where these starts have got to."""
        known = np.nan if self.is_sample or verdict == DEGENERATE else objective
        for start in starts:
            start.objective, start.verdict, start.finished = known, verdict, finished

    def accepts(self, verdict: int) -> bool:
        """Say whether a verdict is regular, or spurious where that is allowed."""
        return verdict <= self._worst_allowed

    @property
    def best(self) -> Candidate | None:
        """The best candidate that the pool accepts."""
        return next((c for c in self.candidates if self.accepts(c.verdict)), None)

    def best_states(self, count: int) -> list[Array]:
        """Return the best few accepted states, counting the best run that is under way."""
        ranked = [
            (c.objective, c.state) for c in self.candidates[:count] if self.accepts(c.verdict)
        ]
        if (reached := self._reached[self._places]).max(initial=-np.inf) > -np.inf:
            ranked.append((reached.max(), self._runs.state[reached.argmax()]))
        return [state for _, state in sorted(ranked, key=lambda pair: -pair[0])[:count]]

    def contenders(self, most: int) -> list[Candidate]:
        """Return the `most` candidates that could be best on more rows, as by Vuong's (1989) test.

        Those that differ from the best one only in a few units are joined with it.
        """
        if len(self.candidates) < 2:
            return list(self.candidates)
        likelihood, first = self.likelihood, self.candidates[0]
        kernels = likelihood.kernels(np.array([c.state for c in self.candidates]))

        def sums(chunk: Chunk) -> tuple[Array, Array, Array]:
            posterior, log_density = likelihood.posterior(kernels, chunk)
            roots = np.sqrt(posterior * chunk.weights)
            squares = np.square(log_density - log_density[0]) @ chunk.weights
            return squares, roots @ roots[0].T, posterior @ chunk.weights

        squares, shared, sizes = self.data.total(sums)
        similarity = shared / np.sqrt(sizes[..., None] * sizes[0])  # Bhattacharyya's coefficient
        same = np.minimum(similarity.max(1).min(1), similarity.max(2).min(1)) > _SAME_CLASSES
        same[0] = True
        starts = [start for c in compress(self.candidates, same) for start in c.starts]
        gaps = first.objective - np.array([c.objective for c in self.candidates])
        rivals = compress(self.candidates, ~same & (gaps <= _CHANCE * np.sqrt(squares)))
        # They go by objective alone, since a class that is spurious here may be regular there.
        ranked = sorted(rivals, key=lambda candidate: -candidate.objective)
        return [Candidate(first.state, starts, first.objective, first.verdict), *ranked[: most - 1]]
