"""The search for the best regular maximum.

Independent starts, and moves that each relocate one class of the best maxima so far, join a `Pool`
in rounds. The rounds end when enough independent starts have reached the best maximum and moves no
longer improve it, or when the budget is spent.

On large data this happens on a sample, and the candidates that could be best go on through larger
samples to all the rows. A sample can hide a small class, so the search is taken up again on each
larger one until every class is worth more than a hidden one could be. A distant class can be
hidden at any worth, so the rows that are explained worst, among all the rows, are searched too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from frmpy.core.fit import INDEPENDENT, REPLICATIONS
from frmpy.data import Chunks, LocalSource, Rows, Source, sample_by_keys
from frmpy.estimation.conclusion import Conclusion, Finisher, Solution
from frmpy.estimation.effort import Effort, plan_effort, sample_sizes
from frmpy.estimation.point_masses import refuse_point_masses
from frmpy.estimation.polish import polish
from frmpy.estimation.pool import SAME_LOGLIKE, Candidate, Pool, Start
from frmpy.estimation.starts import Sampler
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

_OPENING_STARTS, _CYCLES_IN_ROUND, _PARENTS, _SPLITS = 11, 5, 3, 3
# In log-likelihood: about the most that one row gains from having a class near it.
_GAIN_OF_A_ROW = 15.0
# In log-density, below the first percentile. Rows from the model itself seldom lie so far.
_OUTLYING = 10.0
_SAMPLE_TOLERANCE = 0.3
_MOST_UNITS_TO_SCAN = 64_000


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
        Takes a candidate's working parameters to the maximum.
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

    def run(
        self, rng: np.random.Generator, hints: Sequence[Array] = (), smaller: Sequence[Array] = ()
    ) -> Solution:
        """Search from scratch.

        Warm starts are added to the search that would be made without them, and do not alter it.

        Parameters
        ----------
        hints : sequence of (K, M) ndarray
            Valid states, such as the maxima of nested models. The result is no lower than any.
        smaller : sequence of (K, M) ndarray
            States whose last class is a spare copy, for moves to put to use.
        """
        self._rng, samples = rng, self._samples()
        for first, rows in enumerate(samples):
            self._record.clear()
            sampler, effort = Sampler(self.likelihood, rows), self._effort(rows, True)
            pool = self._pool(sampler.data, effort, rows is not self._rows)
            worth = self._search(sampler, pool, effort)
            # A sample can lack the rows that hold a class up.
            if pool.is_sample:
                pool.advance()
            if pool.candidates or first == len(samples) - 1:
                break
        warm = self._enter("warm", hints)
        if smaller:
            splits = sampler.moves(np.array(smaller), _SPLITS, np.random.default_rng(0), spare=True)
            warm += self._enter("split", splits)
        if pool.is_sample:
            pool, candidates = self._scale_up(sampler, pool, worth, samples[first + 1 :], warm)
            candidates += self._hints_above(hints, pool)
        else:
            pool.add(warm)
            pool.advance()
            candidates = pool.candidates
        conclusion = self._conclusion(pool)
        solution = conclusion.best_of(candidates)
        state = solution and self.likelihood.to_state(solution.optimum.working)
        rows = [samples[0], *(rows for rows in samples if len(rows) <= _MOST_UNITS_TO_SCAN)][-1]
        refuse_point_masses(self.likelihood, rows, state)
        return solution or conclusion.give_up()

    def resume(self, working: Array, with_em: bool = True) -> Solution:
        """Climb from given working parameters (P,), by EM first or by `finish` alone."""
        given = self._enter("given", [self.likelihood.to_state(working)])
        conclusion = self._conclusion(Pool(self.likelihood, self.data, False, self.allow_spurious))
        if with_em and self.likelihood.restrictions.names:  # EM cannot keep to those
            working = self.likelihood.to_working(
                self.likelihood.to_interior(given[0].state[None])[0]
            )
        elif with_em:
            return conclusion.best_of(given) or conclusion.give_up()
        return conclusion.maximum_near(given[0].starts, working) or conclusion.give_up()

    def _conclusion(self, pool: Pool) -> Conclusion:
        return Conclusion(pool, self.source.total_weight, self.finish, self._record)

    def _effort(self, rows: Rows | None, is_first: bool) -> Effort:
        n_rows = self.source.n_rows if rows is None else len(rows.responses)
        return plan_effort(self.likelihood, n_rows, is_first)

    def _pool(self, data: Chunks[Chunk], effort: Effort, is_sample: bool) -> Pool:
        tolerance = _SAMPLE_TOLERANCE if is_sample else SAME_LOGLIKE
        return Pool(self.likelihood, data, is_sample, self.allow_spurious, effort.cycles, tolerance)

    def _enter(self, kind: str, states: Sequence[Array] | Array) -> list[Candidate]:
        candidates = [Candidate(state, [Start(kind)]) for state in states]
        self._record += [candidate.starts[0] for candidate in candidates]
        return candidates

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

    # One set of rows

    def _search(self, sampler: Sampler, pool: Pool, effort: Effort) -> float:
        """Add the search's runs to its first pool; return `_secure_worth` where it is needed."""
        pool.add(self._enter("k-means", sampler.kmeans()))
        if self.likelihood.K == 1:
            return np.inf
        if self.starts:
            # Whole batches are drawn, so that fewer starts are the beginning of more.
            while (missing := self.starts - len(self._record)) > 0:
                size = _OPENING_STARTS if len(self._record) == 1 else effort.batch
                pool.add(self._enter("random", sampler.random(size, self._rng)[:missing]))
                if missing > size:
                    pool.advance(_CYCLES_IN_ROUND)
                    self.tick()
            return np.inf
        pool.add(self._enter("random", sampler.random(_OPENING_STARTS, self._rng)))
        pool.advance(_CYCLES_IN_ROUND)
        if _replications(pool) >= REPLICATIONS:
            pool.advance()
            if _replications(pool) >= REPLICATIONS and (worth := self._secure_worth(sampler, pool)):
                return worth
        self._explore(sampler, pool, effort)
        return self._secure_worth(sampler, pool) if pool.is_sample else 0.0

    def _explore(self, sampler: Sampler, pool: Pool, effort: Effort) -> None:
        """Add rounds of starts and moves, until the best maximum is replicated or has stood."""
        best, quiet = -np.inf, 0

        def is_done() -> bool:
            nonlocal best, quiet
            if pool.best and pool.best.objective > best + 2 * pool.tolerance:
                best, quiet = pool.best.objective, 0
            replicated = _replications(pool) >= REPLICATIONS and quiet >= 2
            return bool(pool.best) and (replicated or quiet >= effort.patience)

        is_done()
        for _ in range(effort.rounds):
            # Where nothing is regular yet, moving the class that collapsed can lead somewhere.
            parents = pool.best_states(_PARENTS) or [c.state for c in pool.candidates]
            parents = parents or pool.collapsed
            moves = 2 * effort.batch // 3 if parents else 0
            pool.add(self._enter("random", sampler.random(effort.batch - moves, self._rng)))
            if parents:
                pool.add(self._enter("move", sampler.moves(np.array(parents), moves, self._rng)))
            pool.advance(_CYCLES_IN_ROUND)
            quiet += 1
            self.tick()
            if is_done():
                pool.advance()
                if is_done():
                    return
        pool.advance()

    def _secure_worth(self, sampler: Sampler, pool: Pool) -> float:
        """Return the least that a class adds to the log-likelihood, for each unit of weight.

        It is 0 unless that is far more than any new class would add, whether one that these rows
        show or one that has too few of them to be fitted.
        """
        if not pool.best:
            return 0.0
        likelihood, state, weights = self.likelihood, pool.best.state, sampler.rows.weights
        log_density = sampler.posterior(np.concatenate([[state], sampler.merged(state)]))[1]
        loglikes = np.nan_to_num(log_density @ weights, nan=-np.inf)
        worth = loglikes[0] - loglikes[1:].max()
        if worth < _GAIN_OF_A_ROW * (likelihood.rows_needed / likelihood.K + 2):
            return 0.0
        gains = sampler.new_classes(log_density[[0] * 4], self._rng)[1]
        return worth / weights.sum() if worth > 2 * gains.max() else 0.0

    # Large data

    def _scale_up(
        self, sampler: Sampler, pool: Pool, worth: float, larger: list[Rows], warm: list[Candidate]
    ) -> tuple[Pool, list[Candidate]]:
        """Take a sample's contenders to all the data; return that pool and its candidates."""
        likelihood = self.likelihood
        for rows in [*(rows for rows in larger if rows is not self._rows), self._rows]:
            plain, warm = self._contenders(pool, warm)
            if is_last := rows is self._rows:
                plain += self._outlying_classes(sampler, plain, worth)
            effort, collapsed, seen = self._effort(rows, False), pool.collapsed, len(self._record)
            data = (
                likelihood.prepare_all(LocalSource(rows, self.source.threads))
                if rows and not is_last
                else self.data
            )
            pool = self._pool(data, effort, not is_last)
            pool.collapsed = collapsed
            explores = bool(rows and effort.rounds and not worth)
            if is_last and len(plain + warm) == 1 and not explores:
                candidates = plain + warm
                break
            pool.add([_interior(likelihood, candidate) for candidate in plain])
            if rows and explores:
                pool.advance(2)
                larger_sampler = Sampler(likelihood, rows)
                self._explore(larger_sampler, pool, effort)
                worth = self._secure_worth(larger_sampler, pool)
            pool.add([_interior(likelihood, candidate) for candidate in warm] * is_last)
            pool.advance()
            candidates = pool.candidates
            self.tick()
        if not worth:  # then agreement on a sample says little about all the rows
            counted = {self._record[0], *self._record[seen:]}
            for candidate in candidates:
                pool.record(list(set(candidate.starts) - counted), np.nan, candidate.verdict, True)
                candidate.starts = (
                    list(counted.intersection(candidate.starts)) or candidate.starts[:1]
                )
        return pool, candidates

    def _contenders(
        self, pool: Pool, warm: list[Candidate]
    ) -> tuple[list[Candidate], list[Candidate]]:
        """Return a sample's contenders, and the others that warm starts then lead to."""
        plain = pool.contenders()
        if not warm:
            return plain, []
        ours = {start for candidate in plain for start in candidate.starts}
        pool.add([_interior(self.likelihood, candidate) for candidate in warm])
        pool.advance()
        return plain, [c for c in pool.contenders() if ours.isdisjoint(c.starts)][:2]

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
        shortfalls = self.data.transform(
            lambda chunk: (low - likelihood.posterior(kernels, chunk)[1][0], chunk.weights)
        )
        count, gain = shortfalls.total(
            lambda own: np.array([own[0] > _OUTLYING, own[0] * (own[0] > _OUTLYING)]) @ own[1]
        )
        if not gain > max(worth * source.total_weight, 3 * _OUTLYING):
            return []
        boost = max(source.total_weight / max(size, 10 * count), 1.0)
        keys = shortfalls.transform(
            lambda own: np.array([own[0], np.where(own[0] > _OUTLYING, boost, 1.0)])
        )
        enriched = Sampler(likelihood, source.sample(size, keys))
        effort = self._effort(enriched.rows, True)._replace(patience=1)
        pool = self._pool(enriched.data, effort, True)
        pool.add(self._enter("move", enriched.moves(state, effort.batch, self._rng)))
        self._explore(enriched, pool, effort)
        return pool.contenders()[:2]

    def _hints_above(self, hints: Sequence[Array], pool: Pool) -> list[Candidate]:
        """Return the best hint, which is finished if it beats what the samples chose."""
        if not hints:
            return []
        objectives = np.nan_to_num(self.likelihood.expect(np.array(hints), self.data).objective)
        best = int(objectives.argmax())
        start = next(start for start in self._record if start.kind == "warm")
        return [Candidate(hints[best], [start], objectives[best], prospect=0.0)]


def _replications(pool: Pool) -> int:
    """Count the independent starts that have reached the pool's best objective."""
    least = pool.best.objective - pool.tolerance / 2 if pool.best else np.inf
    starts = [c.starts for c in pool.candidates if c.objective > least and pool.accepts(c.verdict)]
    return sum(start.kind in INDEPENDENT for own in starts for start in own)


def _interior(likelihood: MixtureLikelihood, candidate: Candidate) -> Candidate:
    """Return the candidate, moved off any boundary that EM could not leave on other rows."""
    return Candidate(likelihood.to_interior(candidate.state[None])[0], candidate.starts)
