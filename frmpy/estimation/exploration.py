"""Rounds of starts and moves on one set of rows, and the rule that ends them.

The rounds end when the best maximum has stood for long enough. That is sooner the more independent
starts have reached it, unless other maxima are nearly as high: the likelihood is then rugged, and
a rarer maximum is often higher. Moves are needless when a third of the starts agree and the maximum
is *secure*, in that each of its classes adds far more to the likelihood than any new class would.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from frmpy.compiled.layouts import DEGENERATE
from frmpy.core.record import INDEPENDENT, NEARLY_AS_HIGH
from frmpy.estimation.em import Draws
from frmpy.estimation.pool import Candidate, Pool, Start
from frmpy.estimation.starts import Sampler
from frmpy.linalg import Array

_FIRST_ROUND, _STEPS_IN_ROUND = 12, 18
# In log-likelihood: a secure class adds this much, beyond what its parameters would by chance.
_LEAST_WORTH = 20.0


def enter(record: list[Start], kind: str, states: Sequence[Array] | Array) -> list[Candidate]:
    """Return a candidate for each state (K, M), and add its start to the record."""
    candidates = [Candidate(state, [Start(kind)]) for state in states]
    record += [candidate.starts[0] for candidate in candidates]
    return candidates


@dataclass(eq=False)
class Exploration:
    """The search on the rows of one sampler, which are also the pool's.

    Attributes
    ----------
    record : list of Start
        Every start of the whole search, to which new ones are added.
    tick : callable
        Called after each round.
    """

    sampler: Sampler
    pool: Pool
    rng: np.random.Generator
    record: list[Start]
    tick: Callable[[], object] = bool
    _assessed: tuple[float, float] = field(default=(-np.inf, 0.0), init=False)

    def add(self, kind: str, draws: Draws) -> None:
        """Start runs of one kind."""
        starts = [Start(kind) for _ in draws.paddings]
        self.record += starts
        self.pool.launch(draws, starts)

    def begin(self, starts: int | None) -> None:
        """Run this many independent starts and no moves; by default `explore` as well.

        Whole rounds are drawn, so that fewer starts are always the beginning of more.
        """
        count = min(starts or _FIRST_ROUND, _FIRST_ROUND // 2 if self.pool.is_sample else 1)
        self.add("k-means", self.sampler.kmeans(count))
        missing, size = (starts or _FIRST_ROUND) - count, _FIRST_ROUND - count
        while missing > 0 and self.pool.likelihood.K > 1:
            self.add("random", Draws(*(x[:missing] for x in self.sampler.random(size, self.rng))))
            missing, size = missing - size, self.pool.effort.batch
            if missing > 0 or not starts:
                self.pool.advance(_STEPS_IN_ROUND)
                self.tick()
        if not starts and self.pool.likelihood.K > 1:
            self.explore()
        self.pool.advance()
        # k-means gives a class to a few far rows, and that first start has one more try.
        if self.record[0].verdict == DEGENERATE and self.pool.likelihood.K > 1:
            self.pool.launch(self.sampler.even(), self.record[:1])
            self.pool.advance()

    def explore(self) -> None:
        """Add rounds of starts and moves, until the best maximum is clear or has stood."""
        pool, sampler, effort, began = self.pool, self.sampler, self.pool.effort, len(self.record)
        best, improved, contexts = -np.inf, 0.0, None

        def spent() -> float:
            """Count the runs so far, at a discount for those that collapsed onto tied values."""
            runs = len(self.record) - began
            useful = 1 - pool.lost_to_ties / max(runs, _FIRST_ROUND) if pool.best else 1.0
            return runs * max(useful, 0.25)

        def is_done() -> bool:
            nonlocal best, improved
            if not pool.best:
                return spent() >= effort.patience
            if pool.best.objective > best + effort.improvement:
                best, improved = pool.best.objective, spent()
            agreed, tried = self._agreement()
            near = [c for c in pool.candidates if c.objective > best - NEARLY_AS_HIGH]
            rivals = max(sum(c.prospect < effort.tolerance for c in near), 1)
            # Starts that agree on a sample say little about a class that it nearly hides.
            haste = min(1 + 1.5 * agreed / rivals**2, 1.5 if pool.is_sample else np.inf)
            if (spent() - improved) * haste >= effort.patience:
                return True
            # On all the rows no later stage can mend a miss, so the first round needs two thirds.
            thirds = 2 if tried <= _FIRST_ROUND and not pool.is_sample else 1
            # On a sample, a class of the tails can seem secure and stand in for a small one.
            least = 5 * _LEAST_WORTH if pool.is_sample else 0.0
            return agreed >= max(thirds * tried / 3, 5) and self.worth() > least

        while spent() < effort.budget:
            if is_done():
                pool.advance()  # a run that is still under way may yet overtake
                if is_done():
                    break
            # Where nothing is regular yet, moving the class that collapsed can lead somewhere.
            parents = pool.best_states(effort.finalists) or [c.state for c in pool.candidates]
            parents, starts = parents or pool.collapsed, effort.batch // 4
            if pool.is_sample and self.worth() > 0:  # k-means suits classes that stand out
                self.add("k-means", sampler.kmeans(starts, self.rng))
            else:
                self.add("random", sampler.random(starts, self.rng))
            if contexts is None:
                for draws in (contexts := sampler.from_contexts(self.rng)):
                    self.add("move", draws)
            if parents:
                tables = sampler.parents(np.array(parents))
                self.add("move", sampler.moves(tables, effort.batch - starts, self.rng))
            pool.advance(_STEPS_IN_ROUND)
            self.tick()
        pool.advance()

    def _agreement(self) -> tuple[int, int]:
        """Count the independent starts that have reached the best objective, and all of them."""
        pool = self.pool
        least = pool.best.objective - pool.effort.tolerance / 2 if pool.best else np.inf
        equal = [c for c in pool.candidates if c.objective > least and pool.accepts(c.verdict)]
        agreed = sum(start.kind in INDEPENDENT for candidate in equal for start in candidate.starts)
        return agreed, sum(start.kind in INDEPENDENT for start in self.record)

    def worth(self) -> float:
        """Return the least that a class adds to the best maximum, if that is secure; else 0.

        A class adds what is lost when it is merged with its nearest neighbour.
        """
        if not (best := self.pool.best):
            return 0.0
        if best.objective > self._assessed[0] + self.pool.effort.tolerance:
            sampler = self.sampler
            states = np.vstack([[best.state], sampler.merged(best.state)])
            log_density = sampler.posterior(states)[1]
            loglikes = np.nan_to_num(log_density @ sampler.rows.weights, nan=-np.inf)
            worth, likelihood = loglikes[0] - loglikes[1:].max(), self.pool.likelihood
            # A class that fits only noise adds about one for each of its parameters.
            secure = worth > _LEAST_WORTH + len(likelihood.parameters) / likelihood.K
            if secure:
                gains = sampler.gains_of_new_classes(log_density[0], 2 * _FIRST_ROUND, self.rng)
                secure = worth > 2 * gains.max()
            self._assessed = best.objective, worth * secure
        return self._assessed[1]
