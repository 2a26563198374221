"""The parametric bootstrap test for the number of classes.

The test has the right size only if the statistic is the same function of the observed data as of
each replicate. A harder search finds higher maxima, so the search is part of that function.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.data import Rows, one_blas_thread
from frmpy.data.roles import keyword_of
from frmpy.estimation import SearchOptions
from frmpy.estimation.effort import MAX_STARTS, nested_samples, sample_sizes
from frmpy.estimation.exploration import Exploration
from frmpy.estimation.starts import Sampler
from frmpy.exceptions import InputError, random_generator
from frmpy.inference.feedback import Feedback
from frmpy.inference.replicates import (
    ReplicateError,
    Replicates,
    Replication,
    Simulator,
    monte_carlo_pvalue,
    one_by_one,
    search_replicate,
)
from frmpy.linalg import Array
from frmpy.report import Number, PValue, Report
from frmpy.selection.comparable import DATA, Results, difference, fits_of
from frmpy.typing import Seed

# A statistic this small comes from no gain at all.
_NO_GAIN = 1e-3
# In log-likelihood: how far EM may end from a finished fit, and a loss that is no mere noise.
_SAME_MAXIMUM, _REAL_CLASS = 0.05, 5.0
# A needless class creeps along a ridge for hundreds of passes, where a real one takes about ten.
_MANY_UNITS, _BRIEF_ITERATIONS = 50_000, 5
# A round's moves, from the null's maxima and from the model's own. Problems of little work get up
# to four times these. With fewer, over 1 in 20 replicates of a latent class model miss the maximum.
_FROM_NULL, _FROM_ITSELF, _ROUND_WORK = 9, 4, 250_000
# The columns that a replicate draws beside its responses.
_DRAWN = ("labels", "event")


class _Searcher:
    """Finds the maximum of a fit's model for any responses. A null begins from its own estimate."""

    def __init__(self, fit: Fit, starts: int | None, is_null: bool) -> None:
        record, self.rows = fit.record, one_by_one(fit.problem.sample.rows)
        self._problem = fit.problem.with_rows(self.rows)
        self._feedback = Feedback.of(fit, fit.observations, one_by_one)
        self._options = SearchOptions(
            record.requested_starts if starts is None else starts,
            record.allow_spurious,
            maxiter=_BRIEF_ITERATIONS if fit.problem.source.n_units > _MANY_UNITS else None,
            assign=record.assign,
            hints=[fit.state] if is_null else [],
        )
        self._accept_spurious = record.allow_spurious or record.spurious

    def maximum(
        self, drawn: Rows, effort: int, rng: np.random.Generator, null: Exploration | None = None
    ) -> tuple[float, Exploration | None]:
        """Return the log-likelihood, and the search if a larger model can borrow from it."""
        seen = {role: x for role, x in drawn.extras.items() if keyword_of(role) in _DRAWN}
        rows = replace(self.rows, responses=drawn.responses, extras={**self.rows.extras, **seen})
        rows = self._feedback.rebuilt(rows) if self._feedback else rows
        problem, options = self._problem.with_rows(rows), self._options
        if options.starts:
            options = replace(options, starts=min(effort * options.starts, MAX_STARTS))
        likelihood = problem.likelihood
        # Named classes and restrictions need more than EM, and large data are searched on samples.
        if problem.baseline or sample_sizes(likelihood, problem.source):
            return search_replicate(problem, options, rng, self._accept_spurious).record.llf, None
        (rows,) = nested_samples(problem)
        found = Exploration.brief(problem, Sampler(likelihood, rows), rng, options.allow_spurious)
        adds_a_class = null and null.likelihood.K + 1 == likelihood.K == likelihood.regular_classes
        can_lend = null and adds_a_class and len(null.sampler.rows) == len(rows)
        _explore(found, null if can_lend else None, options, effort)
        found.settle()
        if not (found.best or (found.candidates and self._accept_spurious)):
            raise ReplicateError("spurious" if found.candidates else "degenerate")
        return likelihood.log_likelihood(found.candidates[0].state, found.data), found


def _explore(
    search: Exploration, null: Exploration | None, options: SearchOptions, effort: int
) -> None:
    """Make rounds of moves until several agree, or a plain fit's search if nothing is lent."""
    likelihood = search.likelihood
    work = likelihood.work * len(search.sampler.rows.responses)
    size = effort * int(np.clip(_ROUND_WORK / work, 1, 4))
    if options.starts or not (options.hints or null):
        search.begin(options.starts)
        search.borrow(options.hints)
        return search.move({null: _FROM_NULL * effort} if null else {})
    if not options.hints:
        search.scatter(4 * size)
    search.borrow(options.hints)
    moves = ({null: _FROM_NULL * size} if null else {}) | {search: _FROM_ITSELF * size}
    search.skim(1 if options.hints else 4, moves, enough=3 * size)
    # Where a class can shrink onto a few rows, the best maximum is one of very many.
    if search.collapsed and likelihood.K > 1 and any(part.remedy for part in likelihood.components):
        search.explore()


def _maxima(
    null: _Searcher, alternative: _Searcher, effort: int, drawn: Rows, rng: np.random.Generator
) -> tuple[float, float]:
    smaller, found = null.maximum(drawn, effort, rng)
    try:
        return smaller, alternative.maximum(drawn, effort, rng, found)[0]
    except ReplicateError:  # with no regular maximum, the larger model has gained nothing
        return smaller, smaller


def _ratio(smaller: float, larger: float) -> float:
    statistic = 2 * float(larger - smaller)
    return statistic if statistic > _NO_GAIN else 0.0


class BootstrapLRT:
    """What `bootstrap_lrt` returns.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood, or 0 if there is none.
    pvalue : float
        (1 + the replicates that reach `statistic`) / (1 + the replicates that succeeded), or their
        plain share if the test stopped early (Besag and Clifford, 1991, Biometrika 78).
    replicates : Series
        Their statistics.
    failed : int
        The replicates left out, because the smaller model had no regular maximum.
    failures : Series
        The reason for each: "degenerate" or "spurious".
    """

    def __init__(self, fits: list[Fit], statistic: float, replicates: Replicates) -> None:
        self.statistic = statistic
        if replicates.stopped_early:
            self.pvalue = float(np.mean(replicates.values >= statistic))
        else:
            self.pvalue = float(monte_carlo_pvalue(np.array([statistic]), replicates.values)[0])
        numbers = pd.Index(replicates.numbers, name="replicate")
        self.replicates = pd.Series(replicates.values[:, 0], numbers, name="statistic")
        self.failures, self.failed = replicates.failures, len(replicates.failures)
        self._header = [
            (role, f"{f.problem.label}, logLik {f.record.llf:.3f}, {len(f.working)} parameters")
            for role, f in zip(("Null", "Alternative"), fits, strict=True)
        ] + [("Replicates", replicates.describe())]
        self._of_fits = _ratio(fits[0].record.llf, fits[1].record.llf)

    def summary(self, *, digits: int | None = None) -> Report:
        """Lay out the two models and the test, with `digits` decimals."""
        columns = {
            "Statistic": Number(self.statistic, 3),
            "95% of null below": Number(self.replicates.quantile(0.95), 3),
            "p-value": PValue(self.pvalue, 3),
        }
        note = (
            f"The fits themselves give a statistic of {self._of_fits:.3f}. The one tested is from "
            "searching the data exactly as the replicates were searched."
        )
        sections = {"Bootstrap Likelihood-Ratio Test": pd.DataFrame(columns, [""])}
        notes = [note] if self.statistic != self._of_fits else []
        return Report(self._header, sections, notes, digits)

    def __repr__(self) -> str:
        return f"<BootstrapLRT: statistic {self.statistic:.3f}, p = {self.pvalue:.3g}>"


def bootstrap_lrt(
    smaller: Results,
    larger: Results,
    nrep: int = 199,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    starts: int | None = None,
    stop_early: bool = True,
) -> BootstrapLRT:
    """Test a model against one with more classes, or more parameters, by simulating from it.

    Each replicate keeps the covariates, groups, weights and missing entries, and both models are
    searched afresh on it, with their own priors. The data are searched in the same way. If that
    misses the larger fit's maximum, the effort is doubled for all, at most twice, and after that
    the fits' own statistic is tested.

    Parameters
    ----------
    smaller, larger : MixtureResults
        Fits to the same rows, in the same order.
    nrep, rng, n_jobs, progress
        As for `MixtureResults.bootstrap`.
    starts : int, optional
        The random starts of each search; by default as for the fits. If it is given, the effort is
        doubled only if the data's search misses by more than 5 in log-likelihood.
    stop_early : bool
        Whether to stop once the p-value is sure to be above 0.05: when a twentieth of `nrep`
        replicates, and at least 10, have reached the statistic.

    Returns
    -------
    BootstrapLRT
    """
    small, large = fits = fits_of(smaller, larger)
    if reason := difference(small, large, DATA):
        raise InputError(f"smaller and larger were fitted to different {reason}.")
    (k, p), (K, P) = ((fit.likelihood.K, len(fit.working)) for fit in fits)
    if k > K or p >= P:
        raise InputError(
            f"larger must extend smaller, but has K={K} and {P} parameters against K={k} and {p}."
        )
    ranges = [{f.truncation for y in fit.likelihood.responses for f in y.families} for fit in fits]
    if ranges[1] - ranges[0] - {(-np.inf, np.inf)}:
        raise InputError("larger has a truncated= that smaller's draws would break; use compare.")
    if "cluster" in (small.errors.cov_type, large.errors.cov_type):
        raise InputError("A parametric bootstrap cannot reproduce the fits' clusters.")
    null, alternative = _Searcher(small, starts, True), _Searcher(large, starts, False)
    if not np.array_equal(null.rows.responses, alternative.rows.responses, equal_nan=True):
        raise InputError("smaller and larger must have their rows and responses in the same order.")
    generator, fitted = random_generator(rng), np.array([fit.record.llf for fit in fits])
    for effort in (1, 2, 4):
        try:
            with np.errstate(all="ignore"), one_blas_thread():
                found = np.array(_maxima(null, alternative, effort, null.rows, generator))
        except ReplicateError:
            continue
        if found[1] > fitted[1] - (_REAL_CLASS if starts else _SAME_MAXIMUM):
            break
    else:
        found = fitted
    statistic = _ratio(*np.where(np.abs(found - fitted) < _SAME_MAXIMUM, fitted, found))
    simulate, plan = Simulator(small), Replication(nrep, generator, n_jobs, progress)

    def replicate(rng: np.random.Generator) -> Array:
        return np.array([_ratio(*_maxima(null, alternative, effort, simulate(rng), rng))])

    return BootstrapLRT(fits, statistic, plan.run(replicate, statistic if stop_early else np.nan))
