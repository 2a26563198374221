"""The search for the best regular maximum.

Small data are searched by one `Exploration`, whose best few candidates a `Conclusion` finishes.

On large data this happens on a sample, and the candidates that could be best go on through larger
samples to all the rows. A sample can hide a small class, so the search is taken up again on each
larger one until every class is worth more than a hidden one could be. A distant class can be
hidden at any worth, so the rows that are explained worst, among all the rows, are searched too.
"""

from dataclasses import replace

import numpy as np

from frmpy.core import Fit, Problem
from frmpy.core.labels import permuted, standard_order
from frmpy.core.record import SAME_MAXIMUM
from frmpy.data import LocalSource, Rows
from frmpy.estimation.climbing import best_climb
from frmpy.estimation.conclusion import Conclusion, Solution
from frmpy.estimation.crossing import uncrossed
from frmpy.estimation.effort import nested_samples, plan_effort
from frmpy.estimation.em import EM, only_chunk
from frmpy.estimation.exploration import Exploration
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.point_masses import heaps_of, refuse_point_masses
from frmpy.estimation.pool import Candidate, Ledger, Pool
from frmpy.estimation.starts import Sampler
from frmpy.linalg import Array
from frmpy.typing import Seed

# In log-density: about what an outlying row gains from having a class near it. Rows from the model
# itself seldom lie so far below its first percentile.
_OUTLYING = 10.0


def maximise(problem: Problem, options: SearchOptions, rng: Seed) -> Fit:
    """Search a problem, with no regard to which class is which."""
    if problem.likelihood.restrictions.names:  # EM cannot keep to those
        return best_climb(problem, options.hints, options)
    multistart = _Multistart(problem, options, np.random.default_rng(rng), Ledger())
    return multistart.fit(*multistart.run())


def conclude(problem: Problem, options: SearchOptions, explored: Exploration) -> Fit:
    """End a search that has been made, on all the rows or on a sample, with no new starts."""
    multistart = _Multistart(problem, options, explored.rng, explored.ledger)
    return multistart.fit(*multistart.conclude(explored))


class _Multistart:
    """One search. With no `starts` in its options, it chooses its effort and allows moves."""

    def __init__(
        self, problem: Problem, options: SearchOptions, rng: np.random.Generator, ledger: Ledger
    ) -> None:
        self.problem, self.options, self._rng, self._ledger = problem, options, rng, ledger
        self.likelihood, self.source = problem.likelihood, problem.source
        self._rows = self.source.rows if isinstance(self.source, LocalSource) else None

    def run(self) -> tuple[Solution | None, Conclusion, Sampler]:
        """Search from scratch; return the best solution, its last stage, and the first rows."""
        samples, options = nested_samples(self.problem), self.options
        while True:
            first = self._exploration(samples.pop(0), is_first=True)
            first.begin(options.starts, options.tick)
            # A sample can lack the rows that hold a class up.
            if first.candidates or not samples:
                break
            self._ledger = Ledger()
        if not first.is_sample:
            first.borrow(options.hints)
            return self.conclude(first)
        pool, is_secure = self._scale_up(first, samples, options.starts)
        conclusion = Conclusion(self.problem, pool, options)
        solution = conclusion.best_of(pool.candidates, only_one=True)
        if not is_secure:
            solution = self._or_first_start(pool, solution)
        if options.hints:
            solution = self._or_warm_start(conclusion, solution, first)
        return solution, conclusion, first.sampler

    def conclude(self, explored: Exploration) -> tuple[Solution | None, Conclusion, Sampler]:
        """Do as `run` does, from an exploration that has ended."""
        explored.settle()
        pool = self._scale_up(explored, [], starts=1)[0] if explored.is_sample else explored
        conclusion = Conclusion(self.problem, pool, self.options)
        solution = conclusion.best_of(pool.candidates, only_one=explored.is_sample)
        return solution, conclusion, explored.sampler

    def fit(self, solution: Solution | None, conclusion: Conclusion, scanned: Sampler) -> Fit:
        """Return the fit with its classes in order, unless the scanned rows have a point mass."""
        likelihood, state = self.likelihood, None
        if solution and conclusion.pool.accepts(solution.verdict):
            state = likelihood.to_state(solution.optimum.working)
        refuse_point_masses(scanned, heaps_of(likelihood, scanned.rows), state)
        fit = conclusion.fit(solution)
        order = standard_order(self.problem, fit.state if state is None else state)
        fit = replace(fit, working=permuted(likelihood, fit.working, order))
        return uncrossed(fit, self.options)

    def _exploration(self, rows: Rows, is_first: bool) -> Exploration:
        is_all = rows is self._rows
        prepared = only_chunk(self.problem.chunks) if is_all else None
        sampler = Sampler(self.likelihood, rows, prepared)
        is_compiled = bool(sampler.em.form)
        effort = plan_effort(self.likelihood, len(rows.responses), is_first, is_all, is_compiled)
        return Exploration(sampler, self._rng, effort, self.options.allow_spurious, self._ledger)

    # Large data

    def _scale_up(
        self, first: Exploration, larger: list[Rows], starts: int | None
    ) -> tuple[Pool, bool]:
        """Take a sample's contenders to all the data; return their pool, and if it is secure.

        Given a number of `starts`, no new ones are made on the way.
        """
        likelihood, options = self.likelihood, self.options
        pool: Pool = first
        worth = np.inf if starts == 1 else self._secure_worth(first)
        for rows in [*(rows for rows in larger if rows is not self._rows), self._rows]:
            n_rows, is_all = len(rows.responses) if rows else self.source.n_rows, rows is self._rows
            effort = plan_effort(likelihood, n_rows, False, is_all, is_compiled=False)
            best = pool.contenders(effort.finalists)
            if is_all and not starts:
                best += self._outlying_classes(first.sampler, best, worth)
            collapsed, from_samples = pool.collapsed, range(1, len(self._ledger))
            if rows and effort.budget and not (worth or starts):
                pool = exploration = self._exploration(rows, is_first=False)
                exploration.resume(best)
                exploration.explore(options.tick)
                worth = self._secure_worth(exploration)
            else:
                data = self.problem.chunks
                if rows and not is_all:
                    data = likelihood.prepare_all(LocalSource(rows, self.source.threads))
                pool = Pool(EM(likelihood, data), effort, options.allow_spurious, self._ledger)
                if is_all and len(best) < 2:  # with nothing to rank, the conclusion is cheaper
                    pool.candidates = best
                else:
                    pool.resume(best)
            pool.collapsed += collapsed
            options.tick()
        if not worth:  # then agreement on a sample says little about all the rows
            for candidate in pool.candidates:
                doubtful = [start for start in candidate.starts[1:] if start in from_samples]
                pool.record(doubtful, np.nan, candidate.verdict, True)
                candidate.starts = [start for start in candidate.starts if start not in doubtful]
        return pool, worth > 0

    def _secure_worth(self, exploration: Exploration) -> float:
        """Return `Exploration.worth` for each unit, or 0 if a hidden class could add more.

        A class is hidden when the sample has too few of its rows to fit it.
        """
        likelihood = self.likelihood
        if likelihood.K == 1:
            return np.inf
        rows = likelihood.rows_needed / likelihood.K + 1
        hidden = 2 * _OUTLYING * rows * exploration.is_sample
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
        parents = enriched.sampler.parents(state) * enriched.effort.batch
        enriched.add("move", enriched.sampler.moves(parents, self._rng))
        enriched.advance()
        return enriched.contenders(2)

    def _or_first_start(self, pool: Pool, solution: Solution | None) -> Solution | None:
        """Return the better of a solution and that of the first start alone."""
        options = replace(self.options, starts=1, hints=())
        alone, conclusion, _ = _Multistart(self.problem, options, self._rng, Ledger()).run()
        if _rank(pool, alone) <= _rank(pool, solution, SAME_MAXIMUM):
            return solution
        self._ledger.ends[0] = conclusion.pool.ledger.ends[0]
        return alone

    def _or_warm_start(
        self, conclusion: Conclusion, solution: Solution | None, sample: Pool
    ) -> Solution | None:
        """Finish a warm start that leads on the sample, and a hint that leads on all the data."""
        pool, hints, first_warm = conclusion.pool, self.options.hints, len(self._ledger)
        sample.borrow(hints)
        rivals = [c for c in sample.contenders(1) if min(c.starts) >= first_warm]
        objectives = self.likelihood.expect(np.array(hints), self.problem.chunks).objective
        best = int(np.nan_to_num(objectives, nan=-np.inf).argmax())
        if (True, objectives[best]) > _rank(pool, solution):
            rivals += self._ledger.candidates("warm", [hints[best]])
        others = [conclusion.best_of([rival]) for rival in rivals]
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
