"""The bootstrap: new data sets like the one that was fitted, and a fit to each of them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from frmpy.core import Fit, Problem
from frmpy.core.labels import aligned
from frmpy.core.sampling import Strata
from frmpy.data import Rows, one_blas_thread
from frmpy.estimation import SearchOptions, search
from frmpy.estimation.em import EM
from frmpy.exceptions import DegenerateFitError, InputError, random_generator, warn, whole_number
from frmpy.inference.feedback import Feedback
from frmpy.linalg import Array
from frmpy.parallel import Progress, run_tasks
from frmpy.typing import Seed

MAX_REPLICATES = 1_000_000
_MOST_SIMULATED_VALUES = 200_000_000
# The data go to a worker once for each batch, so batches are few, but enough to share out evenly.
_BATCHES = 50
# Past this share of failures, the replicates that remain may not be typical.
_FAILURES_TO_WARN = 0.1

# The values (m,) to keep of a replicate's fit.
Measure = Callable[[Fit], Array]
_WORKING: Measure = attrgetter("working")


class ReplicateError(Exception):
    """One replicate has no usable estimate; the message is the reason, in a few words."""


class Replicates(NamedTuple):
    """What came of the replicates.

    Attributes
    ----------
    values : (B, m) ndarray
        From those that succeeded.
    numbers : list of int
        Which those were.
    failures : Series
        The reason for each of the others, by its number.
    stopped_early : bool
    """

    values: Array
    numbers: list[int]
    failures: pd.Series
    stopped_early: bool = False

    def describe(self) -> str:
        """Count the replicates, and the failures by reason."""
        reasons = ", ".join(f"{n} {why}" for why, n in self.failures.value_counts().items())
        text = f"{len(self.numbers)} used, {len(self.failures)} failed"
        text = f"{text} ({reasons})" if reasons else text
        return f"{text}; stopped early" if self.stopped_early else text


def _sampling_weights(rows: Rows) -> Array | float:
    sampling = rows.extras.get("sampling_weights")
    return 1.0 if sampling is None else rows.per_unit(sampling)


def _frequencies(rows: Rows) -> Array:
    """Return the number of units (U,) that each one stands for."""
    weights = rows.weights
    return np.divide(weights, _sampling_weights(rows), out=0 * weights, where=weights > 0)


class Resampler:
    """Draws units with replacement, or whole `clusters` (U,) of them within any `strata`."""

    def __init__(self, rows: Rows, clusters: Array | None, strata: Strata | None = None) -> None:
        self._strata = strata
        self._rows, self._clusters, self._ranks = rows, clusters, _design_ranks(rows)

    def __call__(self, rng: np.random.Generator) -> Rows:
        rows = self._rows.units
        if self._strata:
            weights = self._strata.resample(rng)[self._clusters] * rows.weights
        elif self._clusters is not None:
            weights = _uniform_counts(self._clusters.max() + 1, rng)[self._clusters] * rows.weights
        elif ((frequencies := _frequencies(rows)) == 1).all():
            weights = _uniform_counts(len(rows), rng) * rows.weights
        else:
            total = frequencies.sum()
            draws = max(round(total), 1)
            counts = rng.multinomial(draws, frequencies / total)
            weights = counts * (total / draws) * _sampling_weights(rows)
        if not len(drawn := np.flatnonzero(weights)):
            raise ReplicateError("degenerate")
        sample = self._rows.take_units(drawn, weights[drawn])
        # A coefficient that the sample says nothing about would stay put, and look precise.
        if _design_ranks(sample) != self._ranks:
            raise ReplicateError("collinear design")
        return sample


def _uniform_counts(n: int, rng: np.random.Generator) -> Array:
    return np.bincount(rng.integers(n, size=n), minlength=n)


def _design_ranks(rows: Rows) -> list[int]:
    def rank(design: Array) -> int:
        changes = design - design[:1]
        lengths = np.linalg.norm(changes, axis=0)
        varying = changes[:, lengths > 0] / lengths[lengths > 0]
        return int(np.linalg.matrix_rank(varying, tol=1e-9)) if varying.size else 0

    parts = (rows, line.first, line.moves) if (line := rows.timeline) else (rows,)
    return [rank(design) for part in parts for design in part.designs.values()]


def one_by_one(rows: Rows) -> Rows:
    """Repeat each unit as often as its frequency weight says, so that each can have a draw."""
    frequencies = _frequencies(units := rows.units)
    if (frequencies == 1).all():
        return rows
    copies = frequencies.round()
    if (wrong := ~np.isclose(copies, frequencies, rtol=1e-9)).any():
        raise InputError(
            f"Simulating needs whole freq_weights, but they hold {frequencies[wrong][0]:g}."
        )
    if rows.per_row(_frequencies(rows)).sum() * rows.responses.shape[1] > _MOST_SIMULATED_VALUES:
        raise InputError(f"freq_weights sum to {copies.sum():g}: too many units to simulate.")
    repeated = np.arange(len(units)).repeat(copies.astype(int))
    return rows.take_units(repeated, (units.weights / copies)[repeated])


class Simulator:
    """Draws responses and labels from a model, keeping the covariates, groups and gaps."""

    def __init__(self, fit: Fit) -> None:
        if fit.errors.cov_type == "cluster":
            raise InputError("A parametric bootstrap cannot reproduce the fit's clusters.")
        self._likelihood, self._state = fit.likelihood, fit.state
        self._rows = one_by_one(fit.problem.sample.rows)
        self._feedback = Feedback.of(fit, fit.observations, one_by_one)

    def __call__(self, rng: np.random.Generator) -> Rows:
        if not self._feedback:
            return self._likelihood.redrawn(self._state, self._rows, rng)
        ((classes, responses),) = self._feedback.draws(1, rng)
        drawn = self._likelihood.as_observed(self._rows, classes, responses, rng)
        return self._feedback.rebuilt(drawn)


Task = Callable[[np.random.Generator], Array]


def _run_batch(task: Task, seeds: Sequence[np.random.SeedSequence]) -> list[Array | str]:
    outcomes: list[Array | str] = []
    with np.errstate(all="ignore"), one_blas_thread():
        for seed in seeds:
            try:
                outcomes.append(task(np.random.default_rng(seed)))
            except ReplicateError as failure:
                outcomes.append(str(failure))
    return outcomes


class Replication(NamedTuple):
    """How many replicates to make, and how: the arguments of `MixtureResults.bootstrap`."""

    nrep: int
    rng: Seed
    n_jobs: int | None
    progress: bool | None

    def run(self, task: Task, statistic: float = np.nan) -> Replicates:
        """Run a task that returns values (m,) `nrep` times, each with a generator of its own.

        It stops once so many first values have reached `statistic` that its p-value is sure to be
        above 5%. They are counted in order, so the threads have no say in that.
        """
        nrep = whole_number("nrep", self.nrep, 1, MAX_REPLICATES)
        entropy = int(random_generator(self.rng).integers(2**63))
        seeds, size = np.random.SeedSequence(entropy).spawn(nrep), -(-nrep // _BATCHES)
        batches = [seeds[start : start + size] for start in range(0, nrep, size)]
        outcomes: dict[int, Array | str] = {}
        wanted = max(10, (nrep + 1) // 20)
        with Progress(self.progress, "Bootstrapping", nrep) as bar:
            done = run_tasks(partial(_run_batch, task), batches, self.n_jobs)
            for number, outcome in enumerate(chain.from_iterable(done)):
                outcomes[number] = outcome
                bar.tick()
                if not isinstance(outcome, str) and outcome[0] >= statistic:
                    wanted -= 1
                if not wanted:
                    break
            done.close()
        reasons = {i: outcome for i, outcome in outcomes.items() if isinstance(outcome, str)}
        numbers = [i for i in outcomes if i not in reasons]
        failures = pd.Series(reasons, dtype=object, name="reason").rename_axis("replicate")
        values = np.array([outcomes[i] for i in numbers])
        replicates = Replicates(values, numbers, failures, not wanted)
        if not numbers:
            raise InputError(
                f"Every replicate failed: {replicates.describe()}. "
                "Try fewer classes, a simpler model, or fit(prior=1)."
            )
        if len(failures) > _FAILURES_TO_WARN * len(outcomes):
            note = (
                f"Many replicates failed, so the rest may not be typical: {replicates.describe()}."
            )
            warn(note, ConvergenceWarning)
        return replicates


def search_replicate(
    problem: Problem, options: SearchOptions, rng: np.random.Generator, accept_spurious: bool
) -> Fit:
    """Return a replicate's fit, or raise a `ReplicateError`."""
    try:
        fit = search(problem, options, rng)
    except DegenerateFitError:
        raise ReplicateError("degenerate") from None
    if fit.record.spurious and not accept_spurious:
        raise ReplicateError("spurious")
    return fit


def bootstrap(fit: Fit, method: str, plan: Replication, measure: Measure = _WORKING) -> Replicates:
    """Return a measure of each "parametric" or "nonparametric" replicate's fit.

    Each is refitted from the estimate, and takes its class labels.
    """
    sample, clusters = fit.problem.sample, fit.errors.clusters
    draw: Resampler | Simulator
    if method == "parametric":
        draw = Simulator(fit)
    elif method != "nonparametric":
        raise InputError(f'method must be "nonparametric" or "parametric", not {method!r}.')
    elif sample.merge and clusters is None:
        draw = Resampler(sample.rows.collapsed(by_weight=True), None)
    else:
        draw = Resampler(sample.rows, clusters, fit.errors.strata)
    # On a boundary, the standard errors say nothing about the shape of the likelihood.
    unknown = fit.problem.too_large_note or fit.inverse_information.flat.size
    # Compiled EM reaches the maximum of small data sooner than any ascent along axes.
    is_compiled = EM(fit.likelihood, fit.problem.chunks).form
    axes = None if unknown or is_compiled else fit.inverse_information.axes()
    lenient = fit.record.allow_spurious or fit.record.spurious
    options = SearchOptions(allow_spurious=lenient, start=fit.working, axes=axes)
    problem = fit.problem.with_rows(sample.rows)
    return plan.run(partial(_refit, problem, draw, options, measure))


def _refit(
    problem: Problem,
    draw: Callable[[np.random.Generator], Rows],
    options: SearchOptions,
    measure: Measure,
    rng: np.random.Generator,
) -> Array:
    problem = problem.with_rows(draw(rng))
    fit = search_replicate(problem, options, rng, options.allow_spurious)
    if not fit.record.converged:
        raise ReplicateError("not converged")
    return measure(Fit(problem, aligned(problem, fit.working, np.asarray(options.start))))


def monte_carlo_pvalue(observed: Array, simulated: Array) -> Array:
    """Return the p-values (m,) of statistics (m,), given their null replicates (B, m)."""
    pvalues = (1 + (simulated >= observed).sum(0)) / (len(simulated) + 1)
    return np.where(np.isnan(observed), np.nan, pvalues)
