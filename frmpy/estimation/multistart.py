"""The search for the best regular maximum.

Varied starts race on a sample. The leaders are then improved by moves, each of which relocates
one class, for as long as that pays. Those that might still be best go on to larger samples and
at last to all the data, where a `Conclusion` finishes the winner.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from frmpy.data import Chunks, LocalSource, Rows, Source, sample_by_keys
from frmpy.estimation.conclusion import Conclusion, Finisher, Solution
from frmpy.estimation.effort import Effort, plan_effort, plan_second_look, sample_sizes
from frmpy.estimation.polish import polish
from frmpy.estimation.race import SAME_HEIGHT, Runner, Start, Track
from frmpy.estimation.screening import REGULAR
from frmpy.estimation.starts import Sampler
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# Gains in log-likelihood, from one EM step, at which runs can be ranked.
_RANKING_GAIN = 1e-3
# Likewise, at which a lone run is as near the data's maximum as a sample can take it.
_NEAR_ENOUGH_GAIN = 0.05
_PARENTS = 2
# In log-density. More rows from a true model lower the worst by only two or three.
_STRAY_MARGIN = 12.0
_PROMOTION_HEATS = [(1, 4), (3, 3), (10, 3)]


@dataclass(eq=False)
class Multistart:
    """One search.

    Attributes
    ----------
    data : Chunks
        The prepared rows of `source`.
    starts : int or None
        None chooses the effort from the problem, and allows moves.
    finish : callable
        Takes the winner's working parameters to the maximum.
    tick : callable
        Called after each stage of the work.
    """

    likelihood: MixtureLikelihood
    source: Source
    data: Chunks[Chunk]
    starts: int | None = None
    allow_spurious: bool = False
    finish: Finisher = polish
    tick: Callable[[], object] = lambda: None

    def __post_init__(self) -> None:
        self._record: list[Start] = []
        self._rows = self.source.rows if isinstance(self.source, LocalSource) else None
        self._whole = Track(self.likelihood, self.data, True, self.allow_spurious)

    def run(
        self, rng: np.random.Generator, hints: Sequence[Array] = (), smaller: Sequence[Array] = ()
    ) -> Solution:
        """Search from scratch.

        Parameters
        ----------
        hints : sequence of (K, M) ndarray
            Valid states, such as the maxima of nested models. The result is no lower than any.
        smaller : sequence of (K, M) ndarray
            States whose last class is a spare copy, for moves to put to use.
        """
        samples, self._warm = self._samples(), bool(hints or smaller)
        while True:
            sampler = Sampler(self.likelihood, samples.pop(0))
            track = self._whole if sampler.rows is self._rows else self._track(sampler.data)
            runners = self._explore(sampler, track, rng, hints, smaller)
            # A sample can lack the rows that hold a class up.
            if runners or not samples:
                break
        if track is self._whole:
            return self._conclusion().best_of(runners)
        self._whole.wrecks += track.wrecks
        for rows in samples:
            if rows is not self._rows:
                larger = self._track(
                    self.likelihood.prepare_all(LocalSource(rows, self.source.threads))
                )
                runners, track = self._promote(runners, track, larger, rows, rng), larger
        runners = self._promote(runners, track, self._whole, self._rows, rng)
        return self._conclusion().best_of(self._keep_up_with(hints, runners))

    def resume(self, working: Array, with_em: bool = True) -> Solution:
        """Climb from given working parameters (P,), by EM first or by `finish` alone."""
        runners = self._enter("given", self.likelihood.to_state(working)[None])
        conclusion = self._conclusion()
        if with_em:
            return conclusion.best_of(runners)
        return conclusion.maximum_near(runners[0].starts, working) or conclusion.give_up()

    def _conclusion(self) -> Conclusion:
        return Conclusion(self._whole, self.source.total_weight, self.finish, self._record)

    def _track(self, data: Chunks[Chunk]) -> Track:
        return Track(self.likelihood, data, False, self.allow_spurious)

    def _enter(self, kind: str, states: Sequence[Array] | Array) -> list[Runner]:
        runners = [Runner(state, [Start(kind)]) for state in states]
        self._record += [runner.starts[0] for runner in runners]
        return runners

    def _samples(self) -> list[Rows]:
        """Return nested samples, smallest first, and then the rows themselves if in memory."""
        likelihood, source = self.likelihood, self.source
        sizes = sample_sizes(likelihood, source)
        if not sizes and self._rows is not None:
            return [self._rows]
        # Spreading the sample over how unusual the units are makes it blind to their order.
        keys = self.data.transform(likelihood.sampling_keys)
        samples = [source.sample(sizes[-1] if sizes else source.n_units, keys)]
        for size in sizes[-2::-1]:
            keys_of_sample = likelihood.sampling_keys(likelihood.prepare(samples[0]))
            samples.insert(0, sample_by_keys(samples[0], keys_of_sample, size))
        return samples if self._rows is None else [*samples, self._rows]

    def _explore(
        self,
        sampler: Sampler,
        track: Track,
        rng: np.random.Generator,
        hints: Sequence[Array],
        smaller: Sequence[Array],
    ) -> list[Runner]:
        """Race the starts and then the moves; return the best few runners."""
        effort = plan_effort(self.likelihood, sampler.rows, self.source, self.starts, self._warm)
        runners = self._enter("k-means", sampler.kmeans(1 + min(effort.starts // 8, 3)))
        if effort.starts > len(runners) and self.likelihood.K > 1:
            runners += self._enter("random", sampler.random(effort.starts - len(runners), rng))
        runners += self._enter("warm", hints)
        if smaller:
            moves = sampler.moves(np.array(smaller), effort.moves, rng, spare=True)
            runners += self._enter("split", moves)
        if len(runners) == 1 and track.whole:
            return runners
        # The first start runs all the heats, so more effort seldom does worse than `starts=1`.
        gain = _RANKING_GAIN if len(runners) > 1 else _NEAR_ENOUGH_GAIN
        best = track.race(runners, effort.schedule(len(runners)), gain, seeded=True)
        self.tick()
        return self._improve(best, sampler, track, rng, effort)

    def _improve(
        self,
        best: list[Runner],
        sampler: Sampler,
        track: Track,
        rng: np.random.Generator,
        effort: Effort,
    ) -> list[Runner]:
        """Race rounds of moves until the leader has stood long enough, or agreed with others."""
        quiet = 0
        for _ in range(effort.rounds):
            if best:
                parents = np.array([runner.state for runner in best[:_PARENTS]])
                entrants = self._enter("move", sampler.moves(parents, effort.moves, rng))
            else:
                entrants = self._enter("random", sampler.random(effort.moves, rng))
            bar = best[0].objective if best and best[0].verdict == REGULAR else -np.inf
            found = track.race(entrants, effort.schedule(len(entrants)), _RANKING_GAIN, bar)
            before, best = best[:1], track.merge(best + found, effort.finalists)
            self.tick()
            stood = bool(before) and before[0].verdict == best[0].verdict
            stood = stood and best[0].objective < before[0].objective + 2 * SAME_HEIGHT
            quiet = quiet + 1 if stood else 0
            if quiet >= effort.patience(len(best[0].starts) if best else 0):
                break
        return best

    def _promote(
        self,
        runners: list[Runner],
        track: Track,
        larger: Track,
        rows: Rows | None,
        rng: np.random.Generator,
    ) -> list[Runner]:
        """Take the runners that might be best on to more rows."""
        runners = [track.interior(runner) for runner in track.contenders(runners)]
        in_doubt, favourite = len(runners) > 1, runners[0].starts[0] if runners else None
        if in_doubt or not larger.whole:
            runners = larger.race(runners, _PROMOTION_HEATS, 10 * _RANKING_GAIN)
        # An upset, or rivals that stay close, mean that the sample did not settle some class.
        # It may belong where the sample had too few rows to show it.
        if in_doubt and runners and favourite in runners[0].starts:
            in_doubt = len(larger.contenders(runners)) > 1
        if rows and runners:
            effort = plan_second_look(self.likelihood, rows, self.starts, self._warm)
            if effort and (in_doubt or self._has_strays(runners[0], track, larger)):
                sampler = Sampler(self.likelihood, rows)
                runners = self._improve(runners, sampler, larger, rng, effort)
        self.tick()
        return runners

    def _has_strays(self, leader: Runner, track: Track, larger: Track) -> bool:
        """Say whether the larger data hold rows far less likely than any that the sample had."""
        worst = track.lowest_density(leader.state), larger.lowest_density(leader.state)
        return worst[1] < worst[0] - _STRAY_MARGIN

    def _keep_up_with(self, hints: Sequence[Array], runners: list[Runner]) -> list[Runner]:
        """Let back in any hint that, on all the data, beats what the samples chose."""
        if not hints:
            return runners
        runners = self._whole.race(runners, [(1, 2)], _RANKING_GAIN)
        heights = self.likelihood.expect(np.array(hints), self.data).objective
        if runners and runners[0].verdict == REGULAR and runners[0].objective >= heights.max():
            return runners
        return [*self._enter("warm", [hints[int(np.nanargmax(heights))]]), *runners]
