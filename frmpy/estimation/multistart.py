"""The search for the best regular maximum.

Small data are searched by one `Exploration`, whose best few candidates a `Conclusion` finishes.

On large data this happens on a sample, and the candidates that could be best go on through larger
samples to all the rows. A sample can hide a small class, so the search is taken up again on each
larger one until every class is worth more than a hidden one could be. A distant class can be
hidden at any worth, so the rows that are explained worst, among all the rows, are searched too.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from frmpy.core import Problem
from frmpy.core.record import SAME_MAXIMUM
from frmpy.data import Chunks, LocalSource, Rows, sample_by_keys
from frmpy.estimation.conclusion import MOST_FINISHED, Conclusion, Solution, settle
from frmpy.estimation.effort import Effort, plan_effort, sample_sizes
from frmpy.estimation.em import EM, only_chunk
from frmpy.estimation.exploration import Exploration, enter
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.point_masses import refuse_point_masses
from frmpy.estimation.pool import Candidate, Pool, Start
from frmpy.estimation.starts import Sampler
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import Chunk
from frmpy.linalg import Array

# In log-density: about what an outlying row gains from having a class near it. Rows from the model
# itself seldom lie so far below its first percentile.
_OUTLYING = 10.0


def nested_samples(problem: Problem) -> list[Rows]:
    """Return the samples that a search passes through, and then all the rows if in memory."""
    likelihood, source = problem.likelihood, problem.source
    sizes = sample_sizes(likelihood, source)
    whole = [source.rows] if isinstance(source, LocalSource) else []
    if whole and not sizes:
        return whole
    # Spreading the sample over how unusual the units are makes it blind to their order.
    keys = problem.chunks.transform(likelihood.sampling_keys)
    samples = [source.sample(sizes[-1] if sizes else source.n_units, keys)]
    for size in sizes[-2::-1]:
        keys_of_sample = likelihood.sampling_keys(likelihood.prepare(samples[0]))
        samples.insert(0, sample_by_keys(samples[0], keys_of_sample, size))
    return [*samples, *whole]


class Multistart:
    """One search. With no `starts` in its options, it chooses its effort and allows moves."""

    def __init__(self, problem: Problem, options: SearchOptions) -> None:
        self.problem, self.options, self.starts = problem, options, options.starts
        self.likelihood, self.source = problem.likelihood, problem.source
        self._record: list[Start] = []
        self._rows = self.source.rows if isinstance(self.source, LocalSource) else None

    def run(self, rng: np.random.Generator, hints: Sequence[Array] = ()) -> Solution:
        """Search from scratch.

        Parameters
        ----------
        hints : sequence of (K, M) ndarray
            Valid states. They are added to the search that would be made without them, and do not
            alter it. The result is no lower than any.
        """
        samples, self._rng = nested_samples(self.problem), rng
        while True:
            self._record.clear()
            first = self._exploration(samples.pop(0), is_first=True)
            first.begin(self.starts)
            # A sample can lack the rows that hold a class up.
            if first.pool.candidates or not samples:
                break
        if not first.pool.is_sample:
            self._add_warm(first, hints)
            return self.conclude(first)
        pool, is_secure = self._scale_up(first, samples)
        solution = self._conclusion(pool).best_of(pool.candidates)
        if not is_secure:
            solution = self._or_first_start(pool, solution)
        if hints:
            self._add_warm(first, hints)
            solution = self._or_warm_start(pool, solution, first.pool, hints)
        return self._checked(solution, pool, first.sampler.rows)

    def conclude(self, explored: Exploration) -> Solution:
        """End a search that has been made, on all the rows or on a sample, with no new starts."""
        self._record, pool, most = explored.record, explored.pool, MOST_FINISHED
        if pool.is_sample:
            self.starts = 1  # so that no larger sample is explored
            pool, most = self._scale_up(explored, [])[0], 1
        elif pool.em.form:
            settle(pool, self.source.total_weight, self._record[0])
        solution = self._conclusion(pool).best_of(pool.candidates, most)
        if pool.best and not solution and self.starts != 1:
            # Slow collapses led the search, and so may have cut short the runs to regular maxima.
            fewer = replace(self.options, starts=(self.starts or 24) // 2)
            with suppress(DegenerateFitError):
                return Multistart(self.problem, fewer).run(explored.rng)
        return self._checked(solution, pool, explored.sampler.rows)

    def _checked(self, solution: Solution | None, pool: Pool, scanned: Rows) -> Solution:
        state = None
        if solution and pool.accepts(solution.verdict):
            state = self.likelihood.to_state(solution.optimum.working)
        refuse_point_masses(self.likelihood, scanned, state)
        return solution or self._conclusion(pool).give_up()

    def resume(self, working: Array, with_em: bool = True) -> Solution:
        """Climb from given working parameters (P,), by EM first or by `polish` alone."""
        likelihood = self.likelihood
        given = enter(self._record, "given", [likelihood.to_state(working)])
        conclusion = self._conclusion(self._pool(self.problem.chunks, False, Effort()))
        if with_em and likelihood.restrictions.names:  # EM cannot keep to those
            working = likelihood.to_working(likelihood.to_interior(given[0].state[None])[0])
        elif with_em:
            return conclusion.best_of(given) or conclusion.give_up()
        return conclusion.maximum_near(given[0].starts, working) or conclusion.give_up()

    def _conclusion(self, pool: Pool) -> Conclusion:
        return Conclusion(pool, self.source.total_weight, self.options, self._record)

    def _pool(self, data: Chunks[Chunk], is_sample: bool, effort: Effort) -> Pool:
        return Pool(EM(self.likelihood, data), is_sample, self.options.allow_spurious, effort)

    def _exploration(self, rows: Rows, is_first: bool) -> Exploration:
        is_all = rows is self._rows
        prepared = only_chunk(self.problem.chunks) if is_all else None
        sampler = Sampler(self.likelihood, rows, prepared)
        is_compiled = bool(sampler.em.form)
        effort = plan_effort(self.likelihood, len(rows.responses), is_first, is_all, is_compiled)
        pool = Pool(sampler.em, not is_all, self.options.allow_spurious, effort)
        return Exploration(sampler, pool, self._rng, self._record, self.options.tick)

    def _add_warm(self, first: Exploration, hints: Sequence[Array]) -> None:
        first.pool.add(enter(self._record, "warm", hints))
        first.pool.advance()

    # Large data

    def _scale_up(self, first: Exploration, larger: list[Rows]) -> tuple[Pool, bool]:
        """Take a sample's contenders to all the data; return their pool, and if it is secure."""
        pool, worth = first.pool, self._secure_worth(first)
        for rows in [*(rows for rows in larger if rows is not self._rows), self._rows]:
            n_rows, is_all = len(rows.responses) if rows else self.source.n_rows, rows is self._rows
            effort = plan_effort(self.likelihood, n_rows, False, is_all, is_compiled=False)
            best = pool.contenders(effort.finalists)
            if is_all and not self.starts:
                best += self._outlying_classes(first.sampler, best, worth)
            collapsed, from_samples = pool.collapsed, self._record[1:]
            if rows and effort.budget and not (worth or self.starts):
                exploration = self._exploration(rows, is_first=False)
                (pool := exploration.pool).resume(best)
                exploration.explore()
                worth = self._secure_worth(exploration)
            elif rows and not is_all:
                data = self.likelihood.prepare_all(LocalSource(rows, self.source.threads))
                (pool := self._pool(data, True, effort)).resume(best)
            elif len(best) > 1:
                (pool := self._pool(self.problem.chunks, False, effort)).resume(best)
            else:  # with nothing to rank, the conclusion's own steps are cheaper
                (pool := self._pool(self.problem.chunks, False, effort)).candidates = best
            pool.collapsed += collapsed
            self.options.tick()
        if not worth:  # then agreement on a sample says little about all the rows
            for candidate in pool.candidates:
                doubtful = set(from_samples).intersection(candidate.starts[1:])
                pool.record(list(doubtful), np.nan, candidate.verdict, True)
                candidate.starts = [start for start in candidate.starts if start not in doubtful]
        return pool, worth > 0

    def _secure_worth(self, exploration: Exploration) -> float:
        """Return `Exploration.worth` for each unit, or 0 if a hidden class could add more.

        A class is hidden when the sample has too few of its rows to fit it.
        """
        likelihood = self.likelihood
        if self.starts == 1 or likelihood.K == 1:
            return np.inf
        rows = likelihood.rows_needed / likelihood.K + 1
        hidden = 2 * _OUTLYING * rows * exploration.pool.is_sample
        worth = exploration.worth()
        return worth / exploration.sampler.rows.weights.sum() if worth > hidden else 0.0

    def _outlying_classes(
        self, sampler: Sampler, contenders: list[Candidate], worth: float
    ) -> list[Candidate]:
        """Search a sample that has all the rows explained worst, if they could repay a class."""
        if worth == np.inf:
            return []
        likelihood, source = self.likelihood, self.source
        state = contenders[0].state[None] if contenders else sampler.pooled
        kernels, size = likelihood.kernels(state), len(sampler.rows)
        low = np.quantile(sampler.posterior(state)[1], 0.01)
        shortfalls = self.problem.chunks.transform(
            lambda chunk: (low - likelihood.posterior(kernels, chunk)[1][0], chunk.weights)
        )
        count, gain = shortfalls.total(_outliers)
        if not gain > max(worth * source.total_weight, 3 * _OUTLYING):
            return []
        boost = max(source.total_weight / max(size, 10 * count), 1.0)
        keys = shortfalls.transform(
            lambda pair: np.array([pair[0], np.where(pair[0] > _OUTLYING, boost, 1.0)])
        )
        enriched = self._exploration(source.sample(size, keys), is_first=True)
        parents, batch = enriched.sampler.parents(state), enriched.pool.effort.batch
        enriched.add("move", enriched.sampler.moves(parents, batch, self._rng))
        enriched.pool.advance()
        return enriched.pool.contenders(2)

    def _or_first_start(self, pool: Pool, solution: Solution | None) -> Solution | None:
        """Return the better of a solution and that of the first start alone."""
        with suppress(DegenerateFitError):
            alone = Multistart(self.problem, replace(self.options, starts=1)).run(self._rng)
            if _rank(pool, alone) > _rank(pool, solution, SAME_MAXIMUM):
                self._record[0] = alone.starts[0]
                return alone._replace(starts=self._record)
        return solution

    def _or_warm_start(
        self, pool: Pool, solution: Solution | None, sample: Pool, hints: Sequence[Array]
    ) -> Solution | None:
        """Finish a warm start that led on the sample, and a hint that leads on all the data."""
        rivals = [c for c in sample.contenders(1) if all(s.kind == "warm" for s in c.starts)]
        objectives = self.likelihood.expect(np.array(hints), self.problem.chunks).objective
        best = int(np.nan_to_num(objectives, nan=-np.inf).argmax())
        if (True, objectives[best]) > _rank(pool, solution):
            rivals += enter(self._record, "warm", [hints[best]])
        others = [self._conclusion(pool).best_of([rival]) for rival in rivals]
        return max([solution, *others], key=lambda found: _rank(pool, found))


def _outliers(pair: tuple[Array, Array]) -> Array:
    """Count the outliers, and sum their shortfalls, given the units' shortfalls and weights."""
    shortfalls, weights = pair
    return np.array([shortfalls > _OUTLYING, shortfalls * (shortfalls > _OUTLYING)]) @ weights


def _rank(pool: Pool, solution: Solution | None, margin: float = 0.0) -> tuple[bool, float]:
    """Return a key that orders solutions: accepted ones first, and then by their objective."""
    if solution is None:
        return False, -np.inf
    return pool.accepts(solution.verdict), solution.optimum.objective + margin
