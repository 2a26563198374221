"""The end of a search: from the last few candidates to one maximum, or to an error.

A candidate is taken to its maximum on all the data by accelerated EM and then by scipy. So is any
other that might yet overtake it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from frmpy.compiled.layouts import DEGENERATE, STEADY_GAIN
from frmpy.core import Fit, Problem
from frmpy.core.labels import overlap, similarity
from frmpy.core.record import INDEPENDENT
from frmpy.estimation.anderson import anderson
from frmpy.estimation.em import Runs
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.polish import NotFiniteError, Optimum, polish
from frmpy.estimation.pool import MOST_FINISHED, SAME_UNITS, Candidate, Pool, final_stopping
from frmpy.estimation.screening import diagnose, screen
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import Chunk
from frmpy.linalg import Array

_ENDLESS = 1000


class Solution(NamedTuple):
    """A maximum, and the verdict on it."""

    optimum: Optimum
    verdict: int


def has_twins(overlaps: tuple[Array, Array, Array]) -> bool:
    """Say whether two classes are the same, given the `overlap` of their posteriors."""
    return bool((similarity(*overlaps) > SAME_UNITS).sum() > len(overlaps[0]))


@dataclass(frozen=True, eq=False)
class Conclusion:
    """The last stage of one search, whose pool is on all the problem's data."""

    problem: Problem
    pool: Pool
    options: SearchOptions

    def fit(self, solution: Solution | None) -> Fit:
        """Return the fit at a solution, or say why there is none."""
        optimum, verdict = solution or self._give_up()
        problem = self.problem
        record = self.pool.ledger.record(optimum.objective, verdict, self.options)._replace(
            llf=problem.loglike(optimum.working) if problem.prior else optimum.objective,
            converged=optimum.converged,
            gradient=optimum.gradient,
            iterations=optimum.iterations,
            method=optimum.method,
        )
        return Fit(problem, optimum.working, record)

    def best_of(self, candidates: Sequence[Candidate], only_one: bool = False) -> Solution | None:
        """Return the best maximum that ranked candidates lead to; None if they all collapse."""
        accepted: list[Solution] = []
        spurious = stationary = None
        for candidate in candidates:
            if accepted and only_one:
                break
            highest = max((found.optimum.objective for found in accepted), default=-np.inf)
            is_hopeful = self.pool.is_hopeful(candidate, highest, len(accepted) < MOST_FINISHED)
            if (accepted or spurious) and not is_hopeful:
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
        starts = zip(self.pool.ledger.kinds, self.pool.ledger.ends, strict=True)
        verdicts = [verdict for kind, (_, verdict, _) in starts if kind in INDEPENDENT]
        if 4 * sum(not self.pool.accepts(verdict) for verdict in verdicts) <= len(verdicts):
            return False
        if not solution.optimum.converged and solution.optimum.iterations > _ENDLESS:
            return True

        def overlaps(chunk: Chunk) -> tuple[Array, Array, Array]:
            kernels = solution.optimum.expectation.kernels
            posterior = self.pool.likelihood.posterior(kernels, chunk)[0][0]
            return overlap(posterior, posterior, chunk.weights)

        return has_twins(self.pool.data.total(overlaps))

    def _maximum_above(self, candidate: Candidate) -> Solution | None:
        """Run EM until it converges or turns slow, and then finish; None if it collapses."""
        likelihood, data = self.pool.likelihood, self.pool.data
        if candidate.is_settled:
            return self._finished(candidate.starts, candidate.state)
        stopping = final_stopping(likelihood, self.problem.source.total_weight)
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

    def _finished(self, starts: list[int], state: Array) -> Solution | None:
        """Do `maximum_near` for a state (K, M), which EM may have left singular to rounding."""
        try:
            return self.maximum_near(starts, self.pool.likelihood.to_working(state))
        except (np.linalg.LinAlgError, NotFiniteError):
            return self._drop(starts, state)

    def _drop(self, starts: list[int], state: Array) -> Solution | None:
        """Record that these starts collapse from a state (K, M), and so give no solution."""
        self.pool.record(starts, np.nan, DEGENERATE, True)
        self.pool.collapsed.append(state)
        return None

    def maximum_near(self, starts: list[int], working: Array) -> Solution | None:
        """Return the maximum near working parameters (P,), unless it is degenerate."""
        likelihood = self.pool.likelihood
        optimum = polish(likelihood, self.pool.data, working, self.options)
        verdict = int(screen(likelihood, optimum.expectation)[0])
        if verdict == DEGENERATE:
            return self._drop(starts, likelihood.to_state(optimum.working))
        self.pool.record(starts, optimum.objective, verdict, True)
        return Solution(optimum, verdict)

    def _give_up(self) -> NoReturn:
        """Raise an error that says what the starts collapsed onto."""
        likelihood = self.pool.likelihood
        finding = ""
        for last_valid in self.pool.collapsed:
            # A sudden collapse shows only in the steps after the last valid state.
            state = last_valid[None]
            for _ in range(6):
                expectation = likelihood.expect(state, self.pool.data)
                finding = diagnose(likelihood, state[0], expectation) or finding
                if not np.isfinite(state := likelihood.update(expectation)).all():
                    break
            if finding:
                break
        finding = finding or (
            "a class keeps too few rows for its own parameters. "
            "Try fewer classes, a simpler model, or fit(prior=1)"
        )
        raise DegenerateFitError(
            f"No start reached a regular maximum with K={likelihood.regular_classes}: {finding}."
        )
