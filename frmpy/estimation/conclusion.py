"""The end of a search: from the last few runners, on all the data, to one maximum or an error."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, NoReturn

import numpy as np

from frmpy.data import Chunks
from frmpy.estimation.anderson import home_in
from frmpy.estimation.polish import TOLERANCE, Optimum
from frmpy.estimation.race import Runner, Start, Track
from frmpy.estimation.screening import DEGENERATE, REGULAR, diagnose, screen
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

Finisher = Callable[[MixtureLikelihood, Chunks[Chunk], Array], Optimum]

_FINAL_CYCLES, _MOST_CLIMBS, _STEEP_GAIN = 12, 10, 0.3
# Rivals within this of the leader are run to a gain small enough to tell them apart.
_CLOSE_FINISH, _CLOSE_GAIN = 0.3, 1e-6


class Solution(NamedTuple):
    """The best maximum found, its verdict, and the record of every start."""

    optimum: Optimum
    verdict: int
    starts: list[Start]


@dataclass(frozen=True, eq=False)
class Conclusion:
    """The last stage of one search.

    Attributes
    ----------
    track : Track
        All the data, whose units' weights sum to `total_weight`.
    finish : callable
        Takes working parameters to the maximum.
    record : list of Start
        Every start of the search.
    """

    track: Track
    total_weight: float
    finish: Finisher
    record: list[Start]

    def best_of(self, runners: list[Runner]) -> Solution:
        """Finish the runners in turn, until one stays as sound as it looked."""
        likelihood, fallback = self.track.likelihood, None
        for runner in self._photo_finish(runners):
            if fallback and runner.verdict != REGULAR:
                break
            for climber in self._climb(runner):
                solution = self.maximum_near(runner.starts, likelihood.to_working(climber.state))
                if solution and (solution.verdict == REGULAR or self.track.allow_spurious):
                    return solution
                fallback = fallback or solution
        return fallback or self.give_up()

    def _photo_finish(self, runners: list[Runner]) -> list[Runner]:
        """Rank the runners again, after running on those that are too close to call."""
        is_close = [abs(r.objective - runners[0].objective) < _CLOSE_FINISH for r in runners]
        if sum(is_close) < 2:
            return runners
        close = list(compress(runners, is_close))
        rest = [r for r, near in zip(runners, is_close, strict=True) if not near]
        close = self.track.race(close, [(_FINAL_CYCLES, len(close))], _CLOSE_GAIN)
        return self.track.merge(close + rest, len(runners))

    def _climb(self, runner: Runner) -> list[Runner]:
        """Run EM until it converges or turns slow; return the runner, unless it collapsed."""
        n, P = self.total_weight, len(self.track.likelihood.parameters)
        # The gain sums over parameters, of which the tolerance bounds the largest.
        tolerance = TOLERANCE**2 * n * max(P / 20, 1)
        climbers = [self.track.interior(runner)]
        if np.isfinite(runner.objective):  # it has raced, so it is near a maximum
            state, arrived = home_in(
                self.track.likelihood, self.track.data, climbers[0].state, tolerance
            )
            climbers = [runner._replace(state=state)]
            if arrived:
                return climbers
        for _ in range(_MOST_CLIMBS):
            climbers = self.track.race(climbers, [(_FINAL_CYCLES, 1)], tolerance)
            # Gains that stay large mean a collapse under way, which EM follows better than scipy.
            if not climbers or climbers[0].gain < _STEEP_GAIN:
                break
        return climbers

    def maximum_near(self, starts: list[Start], working: Array) -> Solution | None:
        """Return the maximum near working parameters (P,), unless it is degenerate."""
        likelihood = self.track.likelihood
        optimum = self.finish(likelihood, self.track.data, working)
        verdict = int(screen(likelihood, optimum.expectation, exact=True)[0])
        self.track.record(starts, optimum.objective, verdict, True)
        if verdict == DEGENERATE:
            self.track.wrecks.append(likelihood.to_state(optimum.working))
            return None
        return Solution(optimum, verdict, self.record)

    def give_up(self) -> NoReturn:
        """Raise an error that says what the starts collapsed onto."""
        likelihood = self.track.likelihood
        findings = []
        for wreck in self.track.wrecks:
            # A sudden collapse shows only in the steps after the last sound state.
            state = wreck[None]
            for _ in range(3):
                expectation = likelihood.expect(state, self.track.data)
                findings.append(diagnose(likelihood, state[0], expectation))
                if not np.isfinite(state := likelihood.update(expectation)).all():
                    break
        finding = min(findings, key=lambda text: "collapses" not in text)
        raise DegenerateFitError(
            f"No start reached a regular maximum with K={likelihood.K}: {finding}."
        )
