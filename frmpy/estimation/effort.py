"""How hard to search. The problem's size decides, never a clock, so a fit can be repeated.

Work is counted in numbers touched by one E-step of one run: `MixtureLikelihood.work` for each row.
"""

from typing import NamedTuple

import numpy as np

from frmpy.data import Source
from frmpy.likelihood import MarkovLikelihood, MixtureLikelihood

MAX_STARTS = 100_000

_BATCH_WORK, _PATIENCE_WORK, _CYCLES_WORK = 6e6, 2e7, 2e8
# Past this the budget shrinks, to no less than a quarter.
_COSTLY_WORK = 4e6
# Past this, new runs are left to smaller samples.
_MOST_WORK_TO_EXPLORE = 2e7
_SMALLEST_SAMPLE, _SAMPLE_GROWTH, _MANY_ROWS = 1000, 8, 32_000
_ROWS_FOR_A_MOVE = 3


class Effort(NamedTuple):
    """The size of the search on one set of rows.

    Attributes
    ----------
    batch : int
        The starts and moves that join in each round.
    confirmation, patience : int
        The runs without an `improvement` in log-likelihood after which the search ends, when the
        best maximum is and is not replicated.
    budget : int
        The most runs in all.
    extension : float
        The factor by which these may grow while there is no regular maximum, or while runs are
        lost by collapsing onto tied values.
    cycles : int
        The most cycles of one run.
    horizon : float
        A run is projected to keep its present rate for this many times its age.
    tolerance : float
        A run has converged when its projected gain is less than this.
    finalists : int
        The most candidates taken over from a smaller sample.
    """

    batch: int = 0
    confirmation: int = 0
    patience: int = 0
    improvement: float = 1.0
    budget: int = 0
    extension: float = 1.0
    cycles: int = 20
    horizon: float = 2.0
    tolerance: float = 0.2
    finalists: int = 6


def plan_effort(likelihood: MixtureLikelihood, n_rows: int, is_first: bool, is_all: bool) -> Effort:
    """Return the effort on rows that may be the first that a search meets, and all the data.

    Large data have very many maxima that differ by noise alone, and so the search there is
    shorter, and only a gain of a whole unit prolongs it.
    """
    work, K = likelihood.work * n_rows, likelihood.K
    tolerance = 0.02 if is_all else 0.2
    share = float(np.clip(_COSTLY_WORK / work, 0.25, 1.0))
    if is_first and is_all:
        # Real data of some hundred rows need about 200 runs, and the cheapest problems get more.
        least = np.clip(8 * _PATIENCE_WORK / work, 96, 216)
        patience = int(share * np.clip(_PATIENCE_WORK / work, least, 720))
        return Effort(
            batch=int(share * np.clip(_BATCH_WORK / work, 24, 96)),
            confirmation=min(patience, 240),
            patience=patience,
            improvement=2 * tolerance,
            budget=2 * patience + int(share * 20 * K),
            extension=10.0 * share**1.5,
            cycles=int(np.clip(_CYCLES_WORK / work, 20, 150)),
            horizon=3.0,
            tolerance=tolerance,
        )
    if is_first:
        batch = int(share * 24)
        return Effort(batch, confirmation=batch, patience=3 * batch, budget=(2 + K) * batch)
    if work > _MOST_WORK_TO_EXPLORE:
        return Effort(cycles=2, horizon=0.5, tolerance=tolerance, finalists=3)
    effort = Effort(batch=12, confirmation=12, patience=24, budget=12 * K, tolerance=tolerance)
    # On so many rows, a class that smaller samples hid stands out at once.
    return effort._replace(patience=12, cycles=6) if n_rows > _MANY_ROWS else effort


def sample_sizes(likelihood: MixtureLikelihood, source: Source) -> list[int]:
    """Return the units in each sample that the search passes through; none for small data."""
    for_parameters = min(5 * len(likelihood.parameters), 3000)
    size = int(
        max(_SMALLEST_SAMPLE, 100 * likelihood.K, 15 * likelihood.rows_needed, for_parameters)
    )
    # A row of a series says less about the moves than about its own class.
    size *= _ROWS_FOR_A_MOVE if isinstance(likelihood, MarkovLikelihood) else 1
    sizes: list[int] = []
    # A sample must be well short of the data to be worth a stage of its own.
    while 4 * size < source.n_units and len(sizes) < 3:
        sizes.append(size)
        size *= _SAMPLE_GROWTH
    return sizes
