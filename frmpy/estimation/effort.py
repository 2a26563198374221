"""How hard to search. The problem's size decides, never a clock, so a fit can be repeated.

Work is counted in numbers touched by one E-step of one run: `MixtureLikelihood.work` for each row.
"""

from typing import NamedTuple

from frmpy.core import Problem
from frmpy.data import LocalSource, Rows, Source, sample_by_keys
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
    is_sample : bool
        Whether the rows are only a sample of the data.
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
    is_sample: bool = False

    @property
    def brief(self) -> "Effort":
        """The same for runs that only look for higher maxima, and need not confirm a known one."""
        return self._replace(horizon=1.5, margin=0.0, finalists=3)


def plan_effort(
    likelihood: MixtureLikelihood, n_rows: int, is_first: bool, is_all: bool, is_compiled: bool
) -> Effort:
    """Return the effort on rows that may be the first that a search meets, and all the data.

    Large data have very many maxima that differ by noise alone, and so the search there is
    shorter, and only a gain of a whole unit prolongs it.
    """
    K, effort = likelihood.K, Effort(tolerance=0.02 if is_all else 0.2, is_sample=not is_all)
    affordable = _WORK / (likelihood.work * n_rows)
    share = min(max(affordable / 5, 0.25), 1.0)  # which is less than 1 only for very wide data
    if is_first and is_all:
        # Real data need over a hundred runs, and Mplus's hardest tables several hundred.
        patience = int(share * min(max(6 * affordable if is_compiled else affordable, 120), 700))
        return effort._replace(
            batch=32 if is_compiled else int(share * min(max(affordable / 3, 24), 96)),
            patience=patience,
            improvement=2 * effort.tolerance,
            budget=2 * patience + int(share * 20 * K),
            cycles=int(min(max(10 * affordable, 20), 150)),
            margin=0.5,
        )
    if is_first:
        batch = int(share * 24)
        return effort._replace(batch=batch, patience=3 * batch, budget=(2 + K) * batch)
    if affordable < 1:  # new runs are left to smaller samples
        return effort._replace(cycles=2, horizon=0.5, finalists=3)
    if n_rows > 32 * _SMALLEST_SAMPLE:  # a class that smaller samples hid stands out at once
        return effort._replace(batch=12, patience=12, budget=12 * K, cycles=6)
    # One move in about 30 finds a tight class of 1% that the sample hid.
    return effort._replace(batch=12, patience=72, budget=36 * K)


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
