"""The end of a search: from the last few candidates to one maximum, or to an error.

A candidate is taken to its maximum on all the data by accelerated EM and then by scipy. So is any
other that might yet overtake it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from frmpy.compiled.layouts import CONVERGED, DEGENERATE, REGULAR, STEADY_GAIN, Stopping
from frmpy.core.information import TOLERANCE
from frmpy.core.labels import overlap, similarity
from frmpy.core.record import INDEPENDENT
from frmpy.estimation.anderson import anderson
from frmpy.estimation.em import Runs
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.polish import NotFiniteError, Optimum, polish
from frmpy.estimation.pool import SAME_UNITS, Candidate, Pool, Start
from frmpy.estimation.screening import diagnose, narrowest, screen
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

_MOST_CYCLES = 120
MOST_FINISHED, _ENDLESS = 3, 1000
_ALL_BUT_COLLAPSED = 1e-6  # in narrowness


class Solution(NamedTuple):
    """The best maximum found, its verdict, and the record of every start."""

    optimum: Optimum
    verdict: int
    starts: list[Start]


def _tight(likelihood: MixtureLikelihood, total_weight: float) -> Stopping:
    """Return the rule that ends EM where a finished fit's gradient would be small enough."""
    # The gain sums over parameters, of which the tolerance bounds the largest.
    tolerance = TOLERANCE**2 * total_weight * max(len(likelihood.parameters) / 20, 1)
    return Stopping(float(tolerance), _MOST_CYCLES, 0.0, REGULAR)


def settle(pool: Pool, total_weight: float, first: Start) -> None:
    """Take to its maximum each candidate of a closed form that could be best, which costs little.

    The one that holds the search's `first` start goes on even when three others have.
    """
    likelihood, stopping, done = pool.likelihood, _tight(pool.likelihood, total_weight), 0
    best = max((c.objective for c in pool.candidates if c.is_settled), default=-np.inf)
    for candidate in [c for c in pool.candidates if pool.accepts(c.verdict)]:
        is_hopeful = candidate.objective + candidate.prospect > best and not candidate.is_settled
        is_hopeful &= candidate in pool.candidates  # it may have been joined with another
        if not (is_hopeful and (done < MOST_FINISHED or first in candidate.starts)):
            continue
        runs = Runs.at(likelihood.to_interior(candidate.state[None]))
        pool.em.advance(runs, stopping)
        (phase, verdict, objective, *_), state = runs.gauges[0].item(), runs.states()[0]
        pool.candidates.remove(candidate)
        pool.record(candidate.starts, objective, verdict, True)
        if verdict == DEGENERATE:
            pool.collapsed.append(state)
            continue
        is_settled, sizes = phase == CONVERGED, sorted(runs.sizes[0].tolist())
        prospect = 0.0 if is_settled else candidate.prospect
        pool.keep(
            Candidate(state, candidate.starts, objective, verdict, sizes, prospect, is_settled)
        )
        if pool.accepts(verdict):
            best, done = max(best, objective), done + 1


def has_twins(pool: Pool, state: Array) -> bool:
    """Say whether two classes of a state (K, M) are the same."""
    likelihood, kernels = pool.likelihood, pool.likelihood.kernels(state[None])

    def sums(chunk: Chunk) -> tuple[Array, Array, Array]:
        posterior = likelihood.posterior(kernels, chunk)[0][0]
        return overlap(posterior, posterior, chunk.weights)

    return bool((similarity(*pool.data.total(sums)) > SAME_UNITS).sum() > likelihood.K)


@dataclass(frozen=True, eq=False)
class Conclusion:
    """The last stage of one search.

    Attributes
    ----------
    pool : Pool
        On all the data, whose units' weights sum to `total_weight`.
    options : SearchOptions
        They say how a candidate is finished.
    record : list of Start
        Every start of the search.
    """

    pool: Pool
    total_weight: float
    options: SearchOptions
    record: list[Start]

    def best_of(self, candidates: Sequence[Candidate], most: int = 1) -> Solution | None:
        """Return the best maximum that ranked candidates lead to; None if they all collapse.

        Once `most` have been finished, no others are; but if `most` is above 1, the one that
        holds the search's first start always is.
        """
        accepted: list[Solution] = []
        spurious = stationary = None
        for candidate in candidates:
            best = max((solution.optimum.objective for solution in accepted), default=-np.inf)
            hopeful = candidate.objective + candidate.prospect > best
            hopeful &= len(accepted) < most or (most > 1 and self.record[0] in candidate.starts)
            if (accepted or spurious) and not (hopeful and self.pool.accepts(candidate.verdict)):
                continue
            if solution := self._maximum_above(candidate):
                if self._is_only_stationary(solution):
                    stationary = stationary or solution
                elif self.pool.accepts(solution.verdict):
                    accepted.append(solution)
                else:
                    spurious = spurious or solution
        if accepted and stationary:
            accepted.append(stationary)
        fallback = spurious or (None if self.pool.collapsed else stationary)
        return max(accepted, key=lambda solution: solution.optimum.objective, default=fallback)

    def _is_only_stationary(self, solution: Solution) -> bool:
        """Say whether a solution is no true maximum, while many starts led to irregular ones.

        Two equal classes are a stationary point of every mixture, and a climb that never ends is
        on a slow way to a collapse.
        """
        verdicts = [start.verdict for start in self.record if start.kind in INDEPENDENT]
        if 4 * sum(not self.pool.accepts(verdict) for verdict in verdicts) <= len(verdicts):
            return False
        if not solution.optimum.converged and solution.optimum.iterations > _ENDLESS:
            return True
        return has_twins(self.pool, self.pool.likelihood.to_state(solution.optimum.working))

    def _maximum_above(self, candidate: Candidate) -> Solution | None:
        """Run EM until it converges or turns slow, and then finish; None if it collapses."""
        likelihood, data = self.pool.likelihood, self.pool.data
        if candidate.is_settled:
            return self._finished(candidate.starts, candidate.state)
        stopping = _tight(likelihood, self.total_weight)
        em, state = self.pool.em, likelihood.to_interior(candidate.state[None])[0]
        # Near a maximum, Anderson's steps need fewer of the passes that are costly in NumPy.
        if candidate.objective > -np.inf and not em.form:
            state, converged = anderson(likelihood, data, state, stopping.tolerance)
            if converged:
                return self._finished(candidate.starts, state)
        runs = Runs.at(state[None])
        while len(runs.live):
            em.advance(runs, stopping, 12)
            # Gains that stay large mean a collapse under way, which EM follows better than scipy.
            if runs.gauges["gain"][0] < STEADY_GAIN:
                break
        end = self._drop if runs.gauges["verdict"][0] == DEGENERATE else self._finished
        return end(candidate.starts, runs.states()[0])

    def _finished(self, starts: list[Start], state: Array) -> Solution | None:
        """Do `maximum_near` for a state (K, M), which EM may have left singular to rounding."""
        try:
            return self.maximum_near(starts, self.pool.likelihood.to_working(state))
        except (np.linalg.LinAlgError, NotFiniteError):
            return self._drop(starts, state)

    def _drop(self, starts: list[Start], state: Array) -> Solution | None:
        """Record that these starts collapse from a state (K, M), and so give no solution."""
        self.pool.record(starts, np.nan, DEGENERATE, True)
        self.pool.collapsed.append(state)
        return None

    def maximum_near(self, starts: list[Start], working: Array) -> Solution | None:
        """Return the maximum near working parameters (P,), unless it is degenerate."""
        likelihood = self.pool.likelihood
        optimum = polish(likelihood, self.pool.data, working, self.options)
        verdict = int(screen(likelihood, found := optimum.expectation)[0])
        # With gaps, rounding can stall a class that is collapsing onto its few complete rows.
        has_stalled = not optimum.converged and narrowest(likelihood, found)[0] < _ALL_BUT_COLLAPSED
        if verdict == DEGENERATE or has_stalled:
            return self._drop(starts, likelihood.to_state(optimum.working))
        self.pool.record(starts, optimum.objective, verdict, True)
        return Solution(optimum, verdict, self.record)

    def give_up(self) -> NoReturn:
        """Raise an error that says what the starts collapsed onto."""
        likelihood = self.pool.likelihood
        findings = []
        for last_valid in self.pool.collapsed:
            # A sudden collapse shows only in the steps after the last valid state.
            state = last_valid[None]
            for _ in range(6):
                expectation = likelihood.expect(state, self.pool.data)
                findings.append(diagnose(likelihood, state[0], expectation))
                if not np.isfinite(state := likelihood.update(expectation)).all():
                    break
            if "collapses" in findings[-1]:
                break
        finding = max(reversed(findings), key=lambda text: "collapses" in text)
        raise DegenerateFitError(
            f"No start reached a regular maximum with K={likelihood.regular_classes}: {finding}."
        )
