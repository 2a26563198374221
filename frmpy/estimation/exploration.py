"""Rounds of starts and moves on one set of rows, and the rule that ends them.

The rounds end when the best maximum has stood for long enough. That is sooner the more independent
starts have reached it, unless other maxima are nearly as high: the likelihood is then rugged, and
a rarer maximum is often higher. Moves are needless when a third of the starts agree and the maximum
is *secure*, in that each of its classes adds far more to the likelihood than any new class would.
"""

from collections.abc import Callable, Mapping

import numpy as np

from frmpy.compiled.layouts import DEGENERATE, REGULAR
from frmpy.core import Problem
from frmpy.core.record import INDEPENDENT, NEARLY_AS_HIGH
from frmpy.data import LocalSource
from frmpy.estimation.effort import Effort, plan_effort
from frmpy.estimation.em import Draws
from frmpy.estimation.pool import Ledger, Pool
from frmpy.estimation.starts import Parent, Sampler

_FIRST_ROUND, _STEPS_IN_ROUND = 12, 18
# In log-likelihood: a secure class adds this much, beyond what its parameters would by chance.
_LEAST_WORTH = 20.0


def first_effort(problem: Problem, sampler: Sampler) -> Effort:
    """Return the effort of a search that begins on a sampler's rows."""
    source, rows = problem.source, sampler.rows
    is_all = isinstance(source, LocalSource) and rows is source.rows
    return plan_effort(problem.likelihood, len(rows.responses), True, is_all, bool(sampler.em.form))


class Exploration(Pool):
    """A pool that draws its own starts, on the rows of one sampler.

    A fit's search is `begin`. A grid is searched by `move`, and `skim` is the short search for work
    that is done many times.
    """

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        effort: Effort,
        allow_spurious: bool = False,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__(sampler.em, effort, allow_spurious, ledger)
        self.sampler, self.rng = sampler, rng
        self._assessed = -np.inf, 0.0

    @classmethod
    def brief(
        cls, problem: Problem, sampler: Sampler, rng: np.random.Generator, allow_spurious: bool
    ) -> "Exploration":
        """Return an exploration whose runs only look for higher maxima."""
        return cls(sampler, rng, first_effort(problem, sampler).brief, allow_spurious)

    def scatter(self, count: int) -> None:
        """Start this many runs at random, or the only one there is for one class."""
        if self.likelihood.K > 1:
            self.add("random", self.sampler.random(count, self.rng))
        else:
            self.add("k-means", self.sampler.kmeans())

    def move(
        self, counts: Mapping["Exploration", int], kind: str = "warm", steps: int | None = None
    ) -> None:
        """Start so many moves from the maxima of each exploration of the same rows, and `advance`.

        That is this one, or the same model's with one class fewer or more.
        """
        lenders = counts.items() if self.likelihood.K > 1 else ()
        if parents := [p for lender, count in lenders for p in lender.parents(count, self.rng)]:
            self.add(kind, self.sampler.moves(parents, self.rng))
        self.advance(steps)

    def parents(self, count: int, rng: np.random.Generator) -> list[Parent]:
        """Draw from the leaders, the very best most often."""
        if not (best := self.leaders(self.effort.finalists)):
            return []
        if lacking := [candidate for candidate in best if candidate.table is None]:
            made = self.sampler.parents(np.array([candidate.state for candidate in lacking]))
            for candidate, parent in zip(lacking, made, strict=True):
                candidate.table = parent.table
        known = [Parent(c.table, c.state) for c in best if c.table is not None]
        return [known[int(len(known) * luck**2)] for luck in rng.random(count).tolist()]

    def skim(
        self, rounds: int, counts: Mapping["Exploration", int], enough: float = np.inf
    ) -> None:
        """Make rounds of `move`, until `enough` runs have reached the best maximum."""
        for _ in range(rounds):
            self.move(counts)
            if self.best and len(self.best.starts) >= enough:
                return

    def begin(self, starts: int | None, tick: Callable[[], object] = bool) -> None:
        """Run this many independent starts and no moves; by default `explore` as well.

        Whole rounds are drawn, so that fewer starts are always the beginning of more. `tick` is
        called after each.
        """
        sampler, has_choice = self.sampler, self.likelihood.K > 1
        count = min(starts or _FIRST_ROUND, _FIRST_ROUND // 2 if self.is_sample else 1)
        self.add("k-means", sampler.kmeans(count))
        missing, size = (starts or _FIRST_ROUND) - count, _FIRST_ROUND - count
        while missing > 0 and has_choice:
            self.add("random", Draws(*(x[:missing] for x in sampler.random(size, self.rng))))
            missing, size = missing - size, self.effort.batch
            if missing > 0 or not starts:
                self.advance(_STEPS_IN_ROUND)
                tick()
        if not starts and has_choice:
            self.explore(tick)
        self.advance()
        # k-means gives a class to a few far rows, and that first start has one more try.
        if self.ledger.ends[0][1] == DEGENERATE and has_choice:
            self._launch(sampler.even(), [0])
            self.advance()

    def explore(self, tick: Callable[[], object] = bool) -> None:
        """Add rounds of starts and moves, until the best maximum is clear or has stood."""
        sampler, effort, began = self.sampler, self.effort, len(self.ledger)
        best, improved = -np.inf, 0.0

        def spent() -> float:
            """Count the runs so far, at a discount for those that collapsed onto tied values."""
            runs = len(self.ledger) - began
            useful = 1 - self.lost_to_ties / max(runs, _FIRST_ROUND) if self.best else 1.0
            return runs * max(useful, 0.25)

        def is_done() -> bool:
            nonlocal best, improved
            if not self.best:
                return spent() >= effort.patience
            if self.best.objective > best + effort.improvement:
                best, improved = self.best.objective, spent()
            agreed, tried = self._agreement()
            if (spent() - improved) * self._haste(agreed) >= effort.patience:
                return True
            # On all the rows no later stage can mend a miss, so the first round needs two thirds.
            thirds = 2 if tried <= _FIRST_ROUND and not self.is_sample else 1
            # On a sample, a class of the tails can seem secure and stand in for a small one.
            least = 5 * _LEAST_WORTH if self.is_sample else 0.0
            return agreed >= max(thirds * tried / 3, 5) and self.worth() > least

        while spent() < effort.budget:
            if is_done():
                self.advance()  # a run that is still under way may yet overtake
                if is_done():
                    break
            starts = effort.batch // 4
            if self.is_sample and self.worth() > 0:  # k-means suits classes that stand out
                self.add("k-means", sampler.kmeans(starts, self.rng))
            else:
                self.add("random", sampler.random(starts, self.rng))
            if len(self.ledger) == began + starts:  # in the first round
                for draws in sampler.from_views(starts, self.rng):
                    self.add("move", draws)
                if not self.likelihood.latent.is_seen_directly([sampler.data.items[0].parts[0]]):
                    self._redraw_transitions(_FIRST_ROUND // 3)
            self.move({self: effort.batch - starts}, "move", _STEPS_IN_ROUND)
            tick()
        self.advance()

    def _redraw_transitions(self, count: int) -> None:
        """Start runs from the best classes so far, with a chain's probabilities drawn at random.

        Across unseen steps, classes that last can look like classes that alternate.
        """
        likelihood, chain = self.likelihood, self.likelihood.parameters_of(0)
        if best := self.best:
            working = np.tile(likelihood.to_working(best.state), (count, 1))
            working[:, chain] = 2 * self.rng.standard_normal((count, len(chain)))
            self._start_at(self.ledger.candidates("move", [*map(likelihood.to_state, working)]))

    def _haste(self, agreed: int) -> float:
        """Return what the patience is divided by, when so many independent starts agree."""
        near = [c for c in self.candidates if c.objective > self.objective - NEARLY_AS_HIGH]
        rivals = max(sum(c.prospect < self.effort.tolerance for c in near), 1)
        if rivals > 3 and self.em.form:  # a rugged likelihood, on which runs are cheap
            return 0.6
        # Agreement says little where a fourth class can shrink onto a few rows, in very many ways.
        irregular = sum(verdict > REGULAR for _, verdict, _ in self.ledger.ends)
        if self.likelihood.K > 3 and 20 * irregular > len(self.ledger):
            return 1.0
        # On a sample, it says little about a class that the sample nearly hides.
        return min(1 + 1.5 * agreed / rivals**2, 1.5 if self.is_sample else np.inf)

    def _agreement(self) -> tuple[int, int]:
        """Count the independent starts that have reached the best objective, and all of them."""
        least, kinds = self.objective - self.effort.tolerance / 2, self.ledger.kinds
        equal = [c for c in self.candidates if c.objective > least and self.accepts(c.verdict)]
        agreed = sum(kinds[start] in INDEPENDENT for c in equal for start in c.starts)
        return agreed, sum(map(kinds.count, INDEPENDENT))

    def worth(self) -> float:
        """Return the least that a class adds to the best maximum, if that is secure; else 0.

        A class adds what is lost when it is merged with its nearest neighbour.
        """
        if not (best := self.best):
            return 0.0
        if best.objective > self._assessed[0] + self.effort.tolerance:
            sampler = self.sampler
            states = np.vstack([[best.state], sampler.merged(best.state)])
            log_density = sampler.posterior(states)[1]
            loglikes = np.nan_to_num(log_density @ sampler.rows.weights, nan=-np.inf)
            worth, likelihood = loglikes[0] - loglikes[1:].max(), self.likelihood
            # A class that fits only noise adds about one for each of its parameters.
            secure = worth > _LEAST_WORTH + len(likelihood.parameters) / likelihood.K
            if secure:
                gains = sampler.gains_of_new_classes(log_density[0], 2 * _FIRST_ROUND, self.rng)
                secure = worth > 2 * gains.max()
            self._assessed = best.objective, worth * secure
        return self._assessed[1]
