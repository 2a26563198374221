"""How hard to search. The problem's size decides, never a clock, so a fit can be repeated.

Work is counted in numbers touched by one E-step of one run: `MixtureLikelihood.work` for each row.
"""

from typing import NamedTuple

import numpy as np

from frmpy.data import Source
from frmpy.likelihood import MixtureLikelihood

MAX_STARTS = 100_000

_BATCH_WORK, _BUDGET_WORK, _CYCLES_WORK = 4e7, 4e8, 2e8
# Past this, new runs are left to smaller samples.
_MOST_WORK_TO_EXPLORE = 6e7
_SMALLEST_SAMPLE, _SAMPLE_GROWTH = 1000, 8


class Effort(NamedTuple):
    """The size of the search on one set of rows.

    Attributes
    ----------
    batch : int
        The starts and moves that join in each round.
    patience : int
        The rounds without a better maximum after which the search gives up replicating it.
    rounds : int
        The most rounds in all.
    cycles : int
        The most cycles of one run.
    """

    batch: int
    patience: int
    rounds: int
    cycles: int


def plan_effort(likelihood: MixtureLikelihood, n_rows: int, is_first: bool) -> Effort:
    """Return the effort on this many rows; a search does most on the first rows that it meets."""
    work, K = likelihood.work * n_rows, likelihood.K
    batch = int(np.clip(_BATCH_WORK / work, 12, 60))
    cycles = int(np.clip(_CYCLES_WORK / work, 10, 150))
    if not is_first:
        return Effort(min(batch, 18), 1, K * (work < _MOST_WORK_TO_EXPLORE), min(cycles, 20))
    patience = int(np.clip(_BUDGET_WORK / (work * batch), 3, 6))
    return Effort(batch, patience, 2 * patience + K, cycles)


def sample_sizes(likelihood: MixtureLikelihood, source: Source) -> list[int]:
    """Return the units in each sample that the search passes through; none for small data."""
    for_parameters = min(5 * len(likelihood.parameters), 3000)
    size = int(
        max(_SMALLEST_SAMPLE, 100 * likelihood.K, 15 * likelihood.rows_needed, for_parameters)
    )
    sizes: list[int] = []
    # A sample must be well short of the data to be worth a stage of its own.
    while 4 * size < source.n_units and len(sizes) < 3:
        sizes.append(size)
        size *= _SAMPLE_GROWTH
    return sizes
