"""The parametric bootstrap test for the number of classes.

The test has the right size only if the statistic is the same function of the observed data as of
each replicate. A harder search finds higher maxima, so the search is part of that function.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from frmpy.data import LocalSource, Rows, one_blas_thread
from frmpy.estimation import MAX_STARTS, SPURIOUS, Multistart
from frmpy.exceptions import DegenerateFitError, InputError, whole_number
from frmpy.inference.replicates import (
    ReplicateError,
    Replicates,
    Simulator,
    monte_carlo_pvalue,
    one_by_one,
    run_replicates,
)
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array
from frmpy.report import Report, format_number
from frmpy.results import MixtureResults
from frmpy.results.resampling import warn_of_failures
from frmpy.selection.comparable import data_difference, require_results

# Statistics this close come from the same maxima, and one this small from no gain at all.
_SAME_STATISTIC = 1e-3


@dataclass(frozen=True, eq=False)
class _Fitter:
    """One model's whole search, to be run on any responses for its rows."""

    likelihood: MixtureLikelihood
    rows: Rows
    collapse: bool
    starts: int | None
    allow_spurious: bool
    accept_spurious: bool

    @classmethod
    def like(cls, fit: MixtureResults, starts: int | None) -> "_Fitter":
        """Return the search of a fit, with its own effort unless `starts` is given."""
        record = fit._record
        starts = starts or record.requested_starts
        rows, allowed = one_by_one(fit.model._observations.rows), record.allow_spurious
        collapse = fit.model._main_is_gate
        return cls(fit._likelihood, rows, collapse, starts, allowed, allowed or record.spurious)

    def llf(self, responses: Array, rng: np.random.Generator) -> float:
        likelihood, rows = self.likelihood, replace(self.rows, responses=responses)
        source = LocalSource(rows.collapsed() if self.collapse else rows)
        data = likelihood.prepare_all(source).using(1)
        try:
            solution = Multistart(likelihood, source, data, self.starts, self.allow_spurious).run(
                rng
            )
        except DegenerateFitError:
            raise ReplicateError("degenerate") from None
        if solution.verdict == SPURIOUS and not self.accept_spurious:
            raise ReplicateError("spurious")
        return likelihood.log_likelihood(likelihood.to_state(solution.optimum.working), data)


@dataclass(frozen=True, eq=False)
class _Trial:
    """Simulates under the null hypothesis, and fits both models."""

    simulate: Simulator
    smaller: _Fitter
    larger: _Fitter

    def statistic(self, responses: Array, rng: np.random.Generator) -> float:
        return _ratio(self.smaller.llf(responses, rng), self.larger.llf(responses, rng))

    def __call__(self, rng: np.random.Generator) -> Array:
        return np.array([self.statistic(self.simulate(rng).responses, rng)])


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

    def __init__(
        self, fits: tuple[MixtureResults, MixtureResults], statistic: float, replicates: Replicates
    ) -> None:
        self.statistic = statistic
        self.pvalue = float(monte_carlo_pvalue(np.array([statistic]), replicates.values)[0])
        numbers = pd.Index(replicates.numbers, name="replicate")
        self.replicates = pd.Series(replicates.values[:, 0], numbers, name="statistic")
        self.failures, self.failed = replicates.failures, len(replicates.failures)
        self._header = [
            (role, f"{fit.model._family_label()}, logLik {fit.llf:.3f}, {fit.df_model} parameters")
            for role, fit in zip(("Null", "Alternative"), fits, strict=True)
        ] + [("Replicates", replicates.describe())]
        self._of_fits = _ratio(fits[0].llf, fits[1].llf)

    def summary(self) -> Report:
        """Lay out the two models and the test."""
        columns = {
            "Statistic": format_number(self.statistic, 3),
            "95% of null below": format_number(self.replicates.quantile(0.95), 3),
            "p-value": f"{self.pvalue:.3g}",
        }
        note = (
            f"The fits themselves give a statistic of {self._of_fits:.3f}. The one tested is from "
            "searching the data exactly as the replicates were searched."
        )
        sections = {"Bootstrap Likelihood-Ratio Test": pd.DataFrame(columns, [""])}
        return Report(self._header, sections, [note] * (self.statistic != self._of_fits))

    def __repr__(self) -> str:
        return f"<BootstrapLRT: statistic {self.statistic:.3f}, p = {self.pvalue:.3g}>"


def bootstrap_lrt(
    smaller: MixtureResults,
    larger: MixtureResults,
    nrep: int = 199,
    rng: Any = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    starts: int | None = None,
) -> BootstrapLRT:
    """Test a model against one with more classes, or more parameters, by simulating from it.

    Each replicate keeps the covariates, groups, weights and missing entries, and both models are
    searched afresh on it, with their own priors.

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
    fits = smaller, larger
    _require_testable(*fits)
    starts = None if starts is None else whole_number("starts", starts, 1, MAX_STARTS)
    null, alternative = (_Fitter.like(fit, starts) for fit in fits)
    if not np.array_equal(null.rows.responses, alternative.rows.responses, equal_nan=True):
        raise InputError("smaller and larger must have their rows and responses in the same order.")
    trial = _Trial(Simulator(null.likelihood, smaller._state, null.rows), null, alternative)

    generator, statistic = np.random.default_rng(rng), _ratio(smaller.llf, larger.llf)
    if starts or any({"given", "warm", "split"} & set(fit._record.starts["kind"]) for fit in fits):
        try:
            with np.errstate(all="ignore"), one_blas_thread():
                again = trial.statistic(null.rows.responses, generator)
        except ReplicateError as failure:
            raise DegenerateFitError(
                f"Searched like a replicate, the data give only a {failure} fit; raise starts."
            ) from None
        statistic = statistic if abs(again - statistic) < _SAME_STATISTIC else again
    replicates = run_replicates(trial, nrep, generator, n_jobs, progress)
    warn_of_failures(replicates, stacklevel=2)
    return BootstrapLRT(fits, statistic, replicates)


def _require_testable(smaller: MixtureResults, larger: MixtureResults) -> None:
    require_results(smaller, larger)
    if difference := data_difference(smaller.model, larger.model):
        raise InputError(f"smaller and larger were fitted to different {difference}.")
    if smaller.K > larger.K or smaller.df_model >= larger.df_model:
        raise InputError(
            f"larger must extend smaller, but has K={larger.K} and {larger.df_model} parameters "
            f"against K={smaller.K} and {smaller.df_model}."
        )
    if "cluster" in (smaller.cov_type, larger.cov_type):
        raise InputError("A parametric bootstrap cannot reproduce the fits' clusters.")
