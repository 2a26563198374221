"""The parametric bootstrap test for the number of classes.

The test has the right size only if the statistic is the same function of the observed data as of
each replicate. A harder search finds higher maxima, so the search is part of that function.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.estimation import SearchOptions
from frmpy.exceptions import DegenerateFitError, InputError, random_generator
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

# Statistics this close come from the same maxima, and one this small from no gain at all.
_SAME_STATISTIC = 1e-3
# A needless class creeps along a ridge for hundreds of passes, where a real one takes about ten.
_MOST_UNITS_TO_CONVERGE, _BRIEF_ITERATIONS = 50_000, 5


class _Searcher:
    """A fit's whole search, with its own effort unless `starts` is given, for any responses."""

    def __init__(self, fit: Fit, starts: int | None) -> None:
        record, self.rows = fit.record, one_by_one(fit.problem.sample.rows)
        self._problem = fit.problem.with_rows(self.rows)
        starts = record.requested_starts if starts is None else starts
        self.is_brief = fit.problem.source.n_units > _MOST_UNITS_TO_CONVERGE
        maxiter = _BRIEF_ITERATIONS if self.is_brief else None
        self._options = SearchOptions(
            starts, record.allow_spurious, maxiter=maxiter, assign=record.assign
        )
        self._accept_spurious = record.allow_spurious or record.spurious

    def llf(self, drawn: Rows, rng: np.random.Generator) -> float:
        labels = {role: values for role, values in drawn.extras.items() if role == "labels"}
        rows = replace(self.rows, responses=drawn.responses, extras={**self.rows.extras, **labels})
        problem = self._problem.with_rows(rows)
        return search_replicate(problem, self._options, rng, self._accept_spurious).record.llf


def _replicate(
    simulate: Simulator, null: _Searcher, alternative: _Searcher, rng: np.random.Generator
) -> Array:
    drawn = simulate(rng)
    return np.array([_ratio(null.llf(drawn, rng), alternative.llf(drawn, rng))])


def _ratio(smaller: float, larger: float) -> float:
    statistic = 2 * (larger - smaller)
    return statistic if statistic > _SAME_STATISTIC else 0.0


class BootstrapLRT:
    """What `bootstrap_lrt` returns.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood, or 0 if there is none.
    pvalue : float
        (1 + the replicates that reach `statistic`) / (1 + the replicates that succeeded).
    replicates : Series
        Their statistics.
    failed : int
        The replicates left out.
    failures : Series
        The reason for each: "degenerate" or "spurious".
    """

    def __init__(self, fits: list[Fit], statistic: float, replicates: Replicates) -> None:
        self.statistic = statistic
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
        return Report(self._header, sections, [note] * (self.statistic != self._of_fits), digits)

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
) -> BootstrapLRT:
    """Test a model against one with more classes, or more parameters, by simulating from it.

    Each replicate keeps the covariates, groups, weights and missing entries, and both models are
    searched afresh on it, with their own priors. With more than 50,000 distinct units, the last
    climb of each search is cut short, for the data as for the replicates.

    Parameters
    ----------
    smaller, larger : MixtureResults
        Fits to the same rows, in the same order.
    nrep, rng, n_jobs, progress
        As for `MixtureResults.bootstrap`.
    starts : int, optional
        The starts of each search; by default the effort of the fits. If it is given, or a fit
        had starting values, the data too are searched again like a replicate, and the statistic
        comes from that search.

    Returns
    -------
    BootstrapLRT
    """
    small, large = fits = fits_of(smaller, larger)
    _require_testable(small, large)
    null, alternative = _Searcher(small, starts), _Searcher(large, starts)
    if not np.array_equal(null.rows.responses, alternative.rows.responses, equal_nan=True):
        raise InputError("smaller and larger must have their rows and responses in the same order.")
    generator, statistic = random_generator(rng), _ratio(small.record.llf, large.record.llf)
    helped = any({"given", "warm", "split"} & set(fit.record.starts["kind"]) for fit in fits)
    if starts or helped or alternative.is_brief:
        try:
            again = _ratio(null.llf(null.rows, generator), alternative.llf(null.rows, generator))
        except ReplicateError as failure:
            raise DegenerateFitError(
                f"Searched like a replicate, the data give only a {failure} fit; raise starts."
            ) from None
        statistic = statistic if abs(again - statistic) < _SAME_STATISTIC else again
    task = partial(_replicate, Simulator(small), null, alternative)
    return BootstrapLRT(fits, statistic, Replication(nrep, generator, n_jobs, progress).run(task))


def _require_testable(smaller: Fit, larger: Fit) -> None:
    if reason := difference(smaller, larger, DATA):
        raise InputError(f"smaller and larger were fitted to different {reason}.")
    (k, p), (K, P) = ((fit.likelihood.K, len(fit.working)) for fit in (smaller, larger))
    if k > K or p >= P:
        raise InputError(
            f"larger must extend smaller, but has K={K} and {P} parameters against K={k} and {p}."
        )
    if "cluster" in (smaller.errors.cov_type, larger.errors.cov_type):
        raise InputError("A parametric bootstrap cannot reproduce the fits' clusters.")
