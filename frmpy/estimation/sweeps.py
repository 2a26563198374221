"""One search for several models of the same data, which lend each other their maxima.

A *series* is one model with each of several K. The search sweeps up and down it, and each model
starts from its own best maxima and from those with a class fewer or more. It passes only
posteriors, so it suits every family. For the same share of best maxima, that takes about a quarter
of the steps that separate searches do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from frmpy.compiled.layouts import BIRTH, COPY, SPLIT
from frmpy.core import Fit, Problem
from frmpy.core.classification import classification_of
from frmpy.core.fit import Sums
from frmpy.core.record import NEARLY_AS_HIGH, SAME_MAXIMUM
from frmpy.data import LocalSource, Rows
from frmpy.estimation.conclusion import has_twins, settle
from frmpy.estimation.effort import plan_effort
from frmpy.estimation.exploration import Exploration, enter
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.pool import Candidate, Pool
from frmpy.estimation.search import record_of
from frmpy.estimation.starts import MOVES, Parent, Sampler
from frmpy.linalg import Array

# The moves in one visit to a model, by the parent's K less its own.
_VISIT = {
    -1: (SPLIT, SPLIT, BIRTH, BIRTH, BIRTH, BIRTH),
    0: MOVES,
    1: (COPY, COPY, COPY),
}
# The most turns, and the fruitless visits after which a model rests. With fewer, a grid of mclust's
# 126 models reaches under 99% of the best known maxima.
_SWEEPS, _PATIENCE = 10, 2.5


class Member:
    """One model's part in a joint search, on rows that all share.

    Attributes
    ----------
    exploration : Exploration
    neighbours : dict of int to Member
        Those of its series, itself included, by their K less its own.
    """

    def __init__(
        self, problem: Problem, sampler: Sampler, allow_spurious: bool, rng: np.random.Generator
    ) -> None:
        source, rows = problem.source, sampler.rows
        is_all = isinstance(source, LocalSource) and rows is source.rows
        self.likelihood, self._allow_spurious = problem.likelihood, allow_spurious
        n_rows, is_compiled = len(rows.responses), bool(sampler.em.form)
        self._effort = effort = plan_effort(self.likelihood, n_rows, True, is_all, is_compiled)
        # A sweep looks only for higher maxima, and need not see a run through to a known one.
        effort = effort._replace(horizon=1.5, margin=0.0, finalists=3)
        pool = Pool(sampler.em, not is_all, allow_spurious, effort)
        self.exploration = Exploration(sampler, pool, rng, [])
        self.neighbours: dict[int, Member] = {0: self}
        self._parents: dict[Candidate, Parent] = {}
        self._borrowed: set[Candidate] = set()

    @property
    def pool(self) -> Pool:
        return self.exploration.pool

    @property
    def objective(self) -> float:
        """That of its best accepted maximum."""
        return best.objective if (best := self.pool.best) else -np.inf

    def parent(self, luck: float) -> Parent | None:
        """Return one of its three best maxima, the very best most often, given a uniform number."""
        if not (best := self.pool.candidates[:3]):
            return None
        candidate = best[int(len(best) * luck**2)]
        if candidate not in self._parents:
            # Three posteriors cost little more than one.
            parents = self.exploration.sampler.parents(np.array([kept.state for kept in best]))
            self._parents = dict(zip(best, parents, strict=True))
        return self._parents[candidate]

    def visit(self, plan: Mapping[int, Sequence[int]]) -> None:
        """Run some moves from its neighbours' maxima, after a few starts if it has had none."""
        exploration, has_choice = self.exploration, self.likelihood.K > 1
        sampler, rng = exploration.sampler, exploration.rng
        if not exploration.record and has_choice:
            exploration.add("random", sampler.random(4, rng))
        elif not exploration.record:
            exploration.add("k-means", sampler.kmeans())
        kinds, parents = [], []
        for offset, moves in plan.items():
            if has_choice and (neighbour := self.neighbours.get(offset)):
                for kind, luck in zip(moves, rng.random(len(moves)).tolist(), strict=True):
                    if parent := neighbour.parent(luck):
                        kinds.append(kind)
                        parents.append(Parent(parent.table) if offset else parent)
        if kinds:
            exploration.add("warm", sampler.planned(kinds, parents, rng))
        self.pool.advance()

    def borrow(self, states: Sequence[Array]) -> None:
        """Run from some states (K, M) of its own model."""
        self.pool.add(enter(self.exploration.record, "warm", states))
        self.pool.advance()

    def borrow_from(self, nested: Sequence["Member"]) -> None:
        """Run from the two best maxima of models with simpler covariances, if those are new."""
        states = []
        for lender in sorted(nested, key=lambda member: -member.objective)[:2]:
            if (best := lender.pool.best) and best not in self._borrowed:
                self._borrowed.add(best)
                states.append(self.likelihood.from_nested(lender.likelihood, best.state))
        self.borrow(states)

    def search_alone(self, starts: int | None, rng: np.random.Generator) -> None:
        """Make the very search of a single fit, and then add the maxima known before it."""
        earlier = self.exploration
        pool = Pool(earlier.sampler.em, False, self._allow_spurious, self._effort)
        self.exploration = Exploration(earlier.sampler, pool, rng, [])
        self.exploration.begin(starts)
        self.exploration.rng = earlier.rng
        self.borrow(earlier.pool.best_states(2))

    def outline(self, problem: Problem, options: SearchOptions) -> Fit | None:
        """Return a fit with no parameters, if finishing it would change none of a table's figures.

        That is so when normal classes with no covariates have settled on a sound maximum.
        """
        pool, form = self.pool, self.pool.em.form
        if pool.is_sample or not (form and form.normals and form.normals.slopes.shape[2] == 1):
            return None
        settle(pool, problem.source.total_weight, self.exploration.record[0])
        if not ((best := pool.best) and best.is_settled) or has_twins(pool, best.state):
            return None
        record = record_of(best.objective, best.verdict, self.exploration.record, options)
        prepared = replace(problem, prepared=pool.data)
        sums = Sums(classification=classification_of(prepared, best.state))
        return Fit(problem, np.empty(0), record._replace(converged=True), sums=sums)


def series_of(
    problems: Sequence[Problem], rows: Rows, allow_spurious: bool, rng: np.random.Generator
) -> list[Member]:
    """Return the members for one model with ascending K."""
    members: list[Member] = []
    for problem in problems:
        likelihood, last = problem.likelihood, members[-1] if members else None
        sampler = (
            last.exploration.sampler.sibling(likelihood) if last else Sampler(likelihood, rows)
        )
        members.append(Member(problem, sampler, allow_spurious, rng))
        if last and likelihood.K == last.likelihood.K + 1:
            last.neighbours[1], members[-1].neighbours[-1] = members[-1], last
    return members


def sweep(series: Sequence[Member]) -> None:
    """Search a series from scratch, visiting its members up and down in turn.

    A step costs more with more classes, so those past the middle of the series sit out some turns.
    A member rests once its visits have stopped paying, until a neighbour finds a better maximum.
    """
    middle, fruitless = series[len(series) // 2].likelihood.K, dict.fromkeys(series, 0.0)
    for turn in range(_SWEEPS):
        for member in reversed(series) if turn % 2 else series:
            share, before = (middle / member.likelihood.K) ** 2, member.objective
            if turn * share % 1 >= share or fruitless[member] >= _PATIENCE:
                continue
            member.visit(_VISIT)
            if member.objective > before + SAME_MAXIMUM:
                for near in member.neighbours.values():
                    fruitless[near] = min(fruitless[near], _PATIENCE - 1)
                fruitless[member] = 0.0
            else:  # a visit says less where several maxima are nearly as high
                least = member.objective - NEARLY_AS_HIGH
                rivals = sum(candidate.objective > least for candidate in member.pool.candidates)
                fruitless[member] += 1 / max(rivals, 1)


def glance(series: Sequence[Member]) -> None:
    """Give members that have had their own searches a few moves from their neighbours."""
    for member in series:
        member.visit({-1: (SPLIT, SPLIT, BIRTH), 1: (COPY, COPY)})
