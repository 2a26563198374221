"""One search for several models of the same data, which lend each other their maxima.

A *series* is one model with each of several K. The search sweeps up and down it, and each model
starts from its own best maxima and from those with a class fewer or more. It passes only
posteriors, so it suits every family. For the same share of best maxima, that takes about a quarter
of the steps that separate searches do.
"""

from collections.abc import Sequence

import numpy as np

from frmpy.core import Problem
from frmpy.core.record import NEARLY_AS_HIGH, SAME_MAXIMUM
from frmpy.data import Rows
from frmpy.estimation.exploration import Exploration
from frmpy.estimation.starts import Sampler

# The moves in one visit to a model, by the parent's K less its own.
_VISIT = {-1: 8, 0: 5, 1: 3}
# The most turns, and the fruitless visits after which a model rests. With fewer, a grid of mclust's
# 126 models reaches under 99% of the best known maxima.
_SWEEPS, _PATIENCE = 9, 2.5


def series_of(
    problems: Sequence[Problem], rows: Rows, allow_spurious: bool, rng: np.random.Generator
) -> list[Exploration]:
    """Return a brief exploration of the same rows for each problem, which differ only in K."""
    samplers = [Sampler(problems[-1].likelihood, rows)]
    for problem in problems[-2::-1]:
        samplers.insert(0, samplers[0].sibling(problem.likelihood))
    pairs = zip(problems, samplers, strict=True)
    return [Exploration.brief(problem, sampler, rng, allow_spurious) for problem, sampler in pairs]


def _moves(
    member: Exploration, series: Sequence[Exploration], counts: dict[int, int]
) -> dict[Exploration, int]:
    """Return a member's neighbours, each with the count for its K less the member's."""
    offsets = {other: other.likelihood.K - member.likelihood.K for other in series}
    return {other: counts[offset] for other, offset in offsets.items() if offset in counts}


def sweep(series: Sequence[Exploration]) -> None:
    """Search a series from scratch, visiting its members up and down in turn.

    A step costs more with more classes, so those past the middle of the series sit out some turns,
    and those before it get a second visit where they have several maxima nearly as high. A member
    rests once its visits have stopped paying, until a neighbour finds a better maximum.
    """
    middle, fruitless = series[len(series) // 2].likelihood.K, dict.fromkeys(series, 0.0)
    moves = {member: _moves(member, series, _VISIT) for member in series}
    for turn in range(_SWEEPS):
        for member in reversed(series) if turn % 2 else series:
            share, before = (middle / member.likelihood.K) ** 2, member.objective
            if turn * share % 1 >= share or fruitless[member] >= _PATIENCE:
                continue
            if not turn:
                member.scatter(4)
            member.move(moves[member])
            if (objective := member.objective) > before + SAME_MAXIMUM:
                for near in moves[member]:
                    fruitless[near] = min(fruitless[near], _PATIENCE - 1)
                fruitless[member] = 0.0
            else:  # a visit says less where several maxima are nearly as high
                rivals = sum(c.objective > objective - NEARLY_AS_HIGH for c in member.candidates)
                fruitless[member] += 1 / max(rivals, 1)
                if rivals > 2 and share > 1:
                    member.move(moves[member])


def glance(series: Sequence[Exploration]) -> None:
    """Give members that have had their own searches a few moves from their neighbours."""
    for member in series:
        if not member.ledger:  # its search was on other rows, and found nothing
            member.scatter(4)
        member.move(_moves(member, series, {-1: 3, 1: 2}))
