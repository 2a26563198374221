"""How hard to search. The problem's size decides, never a clock, so a fit can be repeated.

Work is counted in numbers touched by one E-step of one run: `MixtureLikelihood.work` for each row.
"""

from typing import NamedTuple

from frmpy.data import Source
from frmpy.likelihood import MixtureLikelihood

MAX_STARTS = 100_000

# The work that the runs of a search's patience may take in NumPy. Compiled runs get six times it.
_WORK = 2e7
_SMALLEST_SAMPLE, _SAMPLE_GROWTH = 1000, 8


class Effort(NamedTuple):
    """The size of the search on one set of rows.

    Attributes
    ----------
    batch : int
        The starts and moves that join in each round.
    patience : int
        The runs without an `improvement` in log-likelihood after which the search ends, if no
        starts agree.
    budget : int
        The most runs in all.
    cycles, horizon, tolerance, margin
        As in `Stopping`.
    finalists : int
        The most maxima that are kept, and that are taken over from a smaller sample.
    """

    batch: int = 0
    patience: int = 0
    improvement: float = 1.0
    budget: int = 0
    cycles: int = 20
    horizon: float = 2.0
    tolerance: float = 0.2
    margin: float = 1.0
    finalists: int = 6


def plan_effort(
    likelihood: MixtureLikelihood, n_rows: int, is_first: bool, is_all: bool, is_compiled: bool
) -> Effort:
    """Return the effort on rows that may be the first that a search meets, and all the data.

    Large data have very many maxima that differ by noise alone, and so the search there is
    shorter, and only a gain of a whole unit prolongs it.
    """
    K, tolerance = likelihood.K, 0.02 if is_all else 0.2
    affordable = _WORK / (likelihood.work * n_rows)
    share = min(max(affordable / 5, 0.25), 1.0)  # which is less than 1 only for very wide data
    if is_first and is_all:
        # Real data need over a hundred runs, and Mplus's hardest tables several hundred.
        patience = int(share * min(max(6 * affordable if is_compiled else affordable, 120), 700))
        return Effort(
            batch=32 if is_compiled else int(share * min(max(affordable / 3, 24), 96)),
            patience=patience,
            improvement=2 * tolerance,
            budget=2 * patience + int(share * 20 * K),
            cycles=int(min(max(10 * affordable, 20), 150)),
            tolerance=tolerance,
            margin=0.5,
        )
    if is_first:
        batch = int(share * 24)
        return Effort(batch, patience=3 * batch, budget=(2 + K) * batch)
    if affordable < 1:  # new runs are left to smaller samples
        return Effort(cycles=2, horizon=0.5, tolerance=tolerance, finalists=3)
    if n_rows > 32 * _SMALLEST_SAMPLE:  # a class that smaller samples hid stands out at once
        return Effort(batch=12, patience=12, budget=12 * K, cycles=6, tolerance=tolerance)
    # One move in about 30 finds a tight class of 1% that the sample hid.
    return Effort(batch=12, patience=72, budget=36 * K, tolerance=tolerance)


def sample_sizes(likelihood: MixtureLikelihood, source: Source) -> list[int]:
    """Return the units in each sample that the search passes through; none for small data."""
    for_parameters = min(5 * len(likelihood.parameters), 3000)
    size = int(
        max(_SMALLEST_SAMPLE, 100 * likelihood.K, 15 * likelihood.rows_needed, for_parameters)
    )
    if likelihood.latent.changes:
        size *= 3  # a row of a series says less about the moves than about its own class
    sizes: list[int] = []
    # A sample must be well short of the data to be worth a stage of its own.
    while 4 * size < source.n_units and len(sizes) < 3:
        sizes.append(size)
        size *= _SAMPLE_GROWTH
    return sizes
