"""Many runs of EM on one set of rows, and the distinct maxima that they reach.

New runs can join those that are under way. Short runs followed by long ones are the "emEM" of
Biernacki, Celeux and Govaert (2003).
"""

from collections.abc import Iterable, Sequence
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
from frmpy.core import SearchRecord
from frmpy.core.information import TOLERANCE
from frmpy.core.labels import overlap, similarity
from frmpy.core.record import SAME_MAXIMUM
from frmpy.estimation.effort import Effort
from frmpy.estimation.em import EM, Draws, Runs
from frmpy.estimation.options import SearchOptions
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# The most that a pool keeps of the spurious maxima, and of the runs that collapsed.
_MOST_OTHERS = 3
# Two classes hold the same units if Bhattacharyya's coefficient of their posteriors is above this.
SAME_UNITS = 0.999
MOST_FINISHED, _MOST_CYCLES = 3, 120


@dataclass(eq=False, slots=True)
class Candidate:
    """A state (K, M) at or near a maximum, and the numbers of the starts that led to it.

    Attributes
    ----------
    sizes : sequence of float
        The classes' effective units, sorted.
    prospect : float
        What further EM might add to the objective.
    is_settled : bool
        Whether EM has converged to the tolerance of a finished fit.
    table : ndarray or None
        That of its `Parent`, if it is known yet.
    """

    state: Array
    starts: list[int]
    objective: float = -np.inf
    verdict: int = REGULAR
    sizes: Sequence[float] = ()
    prospect: float = np.inf
    is_settled: bool = False
    table: Array | None = None


class Ledger:
    """Every start of one search, by its number.

    Attributes
    ----------
    kinds : list of str
    ends : list of tuple
        Each one's last objective on all the data, or NaN if it collapsed or ran only on a sample;
        its verdict; and whether it converged. A grid has so many starts that an object for each
        would keep the garbage collector busy for a tenth of the time.
    """

    def __init__(self) -> None:
        self.kinds: list[str] = []
        self.ends: list[tuple[float, int, bool]] = []

    def __len__(self) -> int:
        return len(self.kinds)

    def enter(self, kind: str, count: int) -> range:
        """Add some starts, and return their numbers."""
        self.kinds += [kind] * count
        self.ends += [(np.nan, REGULAR, False)] * count
        return range(len(self.kinds) - count, len(self.kinds))

    def candidates(self, kind: str, states: Sequence[Array]) -> list[Candidate]:
        """Add a start at each state (K, M), and return it as a candidate."""
        return [Candidate(state, [*self.enter(kind, 1)]) for state in states]

    def record(self, objective: float, verdict: int, options: SearchOptions) -> SearchRecord:
        """Return the record of a search that reached this objective, apart from its last climb."""
        statuses: list[float | str] = []
        for height, its_verdict, converged in self.ends:
            if its_verdict == DEGENERATE:
                statuses.append("degenerate")
            elif abs(height - objective) < SAME_MAXIMUM and its_verdict == verdict:
                statuses.append("best")
            elif its_verdict == SPURIOUS:
                statuses.append("spurious")
            else:
                statuses.append("local maximum" if converged else "stopped early")
        heights = [float(height) for height, _, _ in self.ends]
        return SearchRecord(
            llf=objective,
            objective=objective,
            spurious=verdict == SPURIOUS,
            allow_spurious=options.allow_spurious,
            requested_starts=options.starts,
            assign=options.assign,
            starts={"llf": heights, "status": statuses, "kind": list(self.kinds)},
        )


def final_stopping(likelihood: MixtureLikelihood, total_weight: float) -> Stopping:
    """Return the rule that ends EM where a finished fit's gradient would be small enough."""
    # The gain sums over parameters, of which the tolerance bounds the largest.
    tolerance = TOLERANCE**2 * total_weight * max(len(likelihood.parameters) / 20, 1)
    return Stopping(float(tolerance), _MOST_CYCLES, 0.0, REGULAR)


class Pool:
    """The runs on one sample, or on all the data.

    Attributes
    ----------
    candidates : list of Candidate
        The best few runs that have left, best first, with spurious ones after regular ones.
    collapsed : list of (K, M) ndarray
        The last valid states of a few runs that degenerated.
    ledger : Ledger
        That of the whole search, which the pools on its other rows share.
    lost_to_ties : int
        The runs that degenerated although no class was small.
    """

    def __init__(
        self, em: EM, effort: Effort, allow_spurious: bool = False, ledger: Ledger | None = None
    ) -> None:
        self.em, self.likelihood, self.data = em, em.likelihood, em.data
        self.effort, self.is_sample = effort, effort.is_sample
        self.ledger = Ledger() if ledger is None else ledger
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
        self._starts: list[list[int]] = []
        # The objective that a run must be able to reach, and the least that is worth listing.
        self._bar = self._least = -np.inf

    def add(self, kind: str, draws: Draws) -> None:
        """Start a run of one kind from each draw."""
        self._launch(draws, self.ledger.enter(kind, len(draws.paddings)))

    def _launch(self, draws: Draws, starts: Iterable[int]) -> None:
        self._join(self.em.launch(draws, self._bar, self._stopping), [[one] for one in starts])

    def borrow(self, states: Sequence[Array]) -> None:
        """Take a warm start from each state (K, M) to its end."""
        self._start_at(self.ledger.candidates("warm", states))
        self.advance()

    def resume(self, candidates: Sequence[Candidate]) -> None:
        """Run on the candidates of other rows, from off any boundary that EM could not leave."""
        inside = self.likelihood.to_interior
        self._start_at([Candidate(inside(c.state[None])[0], list(c.starts)) for c in candidates])
        self.advance()

    def _start_at(self, candidates: Sequence[Candidate]) -> None:
        if candidates:
            runs = Runs.at(np.array([candidate.state for candidate in candidates]), self._bar)
            self._join(runs, [candidate.starts for candidate in candidates])

    def _join(self, runs: Runs, starts: list[list[int]]) -> None:
        self._runs = self._runs + runs if self._runs else runs
        self._starts += starts
        self._retire(self._runs)

    def advance(self, steps: int | None = None) -> None:
        """Take this many steps, or by default go on until every run has ended."""
        if self._runs:
            self.em.advance(self._runs, self._stopping, steps)
            self._retire(self._runs)

    def _retire(self, runs: Runs) -> None:
        """Turn the runs that have ended into candidates."""
        states, staying = runs.states(), []
        listed = zip(runs.gauges.tolist(), np.sort(runs.sizes).tolist(), self._starts, strict=True)
        for i, (gauges, sizes, starts) in enumerate(listed):
            phase, verdict, objective, prospect, is_steady = gauges[:5]
            if phase < STOPPED:
                staying.append(i)
                continue
            self.record(starts, objective, verdict, phase == CONVERGED)
            if verdict == DEGENERATE:
                self.collapsed = [*self.collapsed[-_MOST_OTHERS:], states[i].copy()]
                self.lost_to_ties += sizes[0] >= self._ample
            elif objective > self._least or verdict != REGULAR:
                self._bar = max(self._bar, objective) if is_steady else self._bar
                self._keep(
                    Candidate(states[i], starts, objective, verdict, sizes, prospect), runs, i
                )
        if len(staying) < len(runs):
            self._runs = runs[np.array(staying)] if staying else None
            self._starts = [self._starts[i] for i in staying]

    def _keep(self, new: Candidate, runs: Runs, i: int) -> None:
        """List the candidate of run i in its place, or join it with one at the same maximum."""
        candidates, tolerance, most = self.candidates, self.effort.tolerance, self.effort.finalists
        for old in candidates:
            if abs(new.objective - old.objective) < tolerance and self._is_same(new, old):
                new.starts = old.starts = old.starts + new.starts
                if new.objective <= old.objective + tolerance / 4 and not new.is_settled:
                    return
                candidates.remove(old)
                break
        new.state, new.table, worst = new.state.copy(), runs.table(i), self._stopping.worst
        candidates.append(new)
        candidates.sort(key=lambda candidate: (candidate.verdict > worst, -candidate.objective))
        accepted = len([candidate for candidate in candidates if candidate.verdict <= worst])
        del candidates[accepted + _MOST_OTHERS :], candidates[most:accepted]
        self._least = candidates[most - 1].objective - tolerance if accepted >= most else -np.inf

    def _is_same(self, new: Candidate, old: Candidate) -> bool:
        """Say whether two candidates of like objective have classes of like size too."""
        # On a flat ridge, runs at one maximum differ in size by a standard error. But a sample's
        # objectives are rough, and there the sizes must tell maxima apart.
        limit, sizes = 0.05 if self.is_sample else 1.0, zip(new.sizes, old.sizes, strict=False)
        is_like = all((ours - theirs) ** 2 <= limit * (ours + theirs) for ours, theirs in sizes)
        return is_like and new.verdict == old.verdict

    def record(self, starts: list[int], objective: float, verdict: int, converged: bool) -> None:
        """Note in the ledger where these starts have got to."""
        end = np.nan if self.is_sample or verdict == DEGENERATE else objective, verdict, converged
        for start in starts:
            self.ledger.ends[start] = end

    def accepts(self, verdict: int) -> bool:
        """Say whether a verdict is regular, or spurious where that is allowed."""
        return verdict <= self._stopping.worst

    @property
    def best(self) -> Candidate | None:
        """The best candidate that the pool accepts."""
        is_accepted = self.candidates and self.accepts(self.candidates[0].verdict)
        return self.candidates[0] if is_accepted else None

    @property
    def objective(self) -> float:
        """That of the best candidate."""
        return best.objective if (best := self.best) else -np.inf

    def is_hopeful(self, candidate: Candidate, highest: float, has_room: bool) -> bool:
        """Say whether to finish a candidate too, given the highest of those finished so far.

        One that holds the search's first start needs no room, so that more starts never end lower.
        """
        could_win = candidate.objective + candidate.prospect > highest
        return could_win and self.accepts(candidate.verdict) and (has_room or 0 in candidate.starts)

    def settle(self) -> None:
        """Take each hopeful candidate to its maximum, if a closed form makes that cheap."""
        if self.is_sample or not self.em.form:
            return
        stopping, done = final_stopping(self.likelihood, self.em.total_weight), 0
        highest = max((c.objective for c in self.candidates if c.is_settled), default=-np.inf)
        for candidate in [c for c in self.candidates if not c.is_settled]:
            is_listed = candidate in self.candidates  # it may have been joined with another
            if not (is_listed and self.is_hopeful(candidate, highest, done < MOST_FINISHED)):
                continue
            runs = Runs.at(self.likelihood.to_interior(candidate.state[None]))
            self.em.advance(runs, stopping)
            (phase, verdict, objective, *_), state = runs.gauges[0].item(), runs.states()[0]
            self.candidates.remove(candidate)
            self.record(candidate.starts, objective, verdict, True)
            if verdict == DEGENERATE:
                self.collapsed.append(state)
                continue
            is_settled, sizes = phase == CONVERGED, sorted(runs.sizes[0].tolist())
            prospect = 0.0 if is_settled else candidate.prospect
            new = Candidate(
                state, candidate.starts, objective, verdict, sizes, prospect, is_settled
            )
            self._keep(new, runs, 0)
            if self.accepts(verdict):
                highest, done = max(highest, objective), done + 1

    def leaders(self, count: int) -> list[Candidate]:
        """Return the best few candidates, with the best run under way; or else collapsed runs."""
        found = self.candidates[:count]
        if self._runs and (steady := self._runs[self._runs.gauges["is_steady"] > 0]):
            heights = steady.gauges["objective"]
            place = sum(self.accepts(c.verdict) and c.objective > heights.max() for c in found)
            found.insert(place, Candidate(steady.states()[heights.argmax()], []))
        return found[:count] or [Candidate(state, []) for state in self.collapsed]

    def best_states(self, count: int) -> list[Array]:
        """Return the states of the best few candidates that the pool accepts."""
        return [c.state for c in self.candidates[:count] if self.accepts(c.verdict)]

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
