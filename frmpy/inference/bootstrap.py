"""Refit a model to replicates of its data, each from the estimate and with its class labels."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from frmpy.core import Fit, Problem
from frmpy.core.labels import aligned
from frmpy.data import Rows
from frmpy.estimation import SearchOptions
from frmpy.estimation.em import EM
from frmpy.exceptions import InputError
from frmpy.inference.replicates import (
    ReplicateError,
    Replicates,
    Replication,
    Resampler,
    Simulator,
    search_replicate,
)
from frmpy.linalg import Array

# The values (m,) to keep of a replicate's fit.
Measure = Callable[[Fit], Array]
_WORKING: Measure = attrgetter("working")


def bootstrap(fit: Fit, method: str, plan: Replication, measure: Measure = _WORKING) -> Replicates:
    """Return a measure of each "parametric" or "nonparametric" replicate's fit."""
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
