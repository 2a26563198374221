"""Fit a grid of problems.

Each cell gets the very search that a plain fit would, from the same random numbers, and then also
starts from the maxima of the cells nested in it. So it ends below neither.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frmpy.core import Fit, Problem, SearchRecord
from frmpy.core.fit import Sums
from frmpy.covariance import STRUCTURES
from frmpy.data import LocalSource
from frmpy.estimation import SearchOptions, search
from frmpy.exceptions import DegenerateFitError, InputError
from frmpy.inference.identification import identification_note, unpenalised_estimate
from frmpy.inference.replicates import Replication
from frmpy.linalg import Array
from frmpy.parallel import Progress, run_tasks
from frmpy.selection.grid import Cell, Key
from frmpy.selection.lrt import bootstrap_lrt

# A model may end this far below one nested in it, through the tolerance of convergence alone.
_NESTING_SLACK = 1e-4


class Task(NamedTuple):
    """What a cell is to maximise, and how."""

    problem: Problem
    options: SearchOptions


class Outcome(NamedTuple):
    """A cell's fit, if it has one, and why it cannot win, if it cannot."""

    fit: Fit | None
    reason: str


def fit_cells(
    tasks: Mapping[Key, Task], rng: np.random.Generator, n_jobs: int | None, progress: bool | None
) -> dict[Key, Outcome]:
    """Search problems that each come after those nested in them."""
    done: dict[Key, Outcome] = {}
    samples = {key.labels: task.problem.sample for key, task in tasks.items()}
    for labels, sample in samples.items():
        if isinstance(
            sample.source, LocalSource
        ):  # only the numbers need travel to other processes
            samples[labels] = replace(sample, data=sample.source.rows, merge=False)
        else:  # rows held on a cluster are spread out already
            n_jobs = 1
    with Progress(progress, "Fitting the grid", len(tasks)) as bar:
        for wave in _waves(list(tasks)):
            work = [
                (
                    replace(tasks[key].problem, sample=samples[key.labels]),
                    _warm(tasks[key], key, done),
                    deepcopy(rng),
                )
                for key in wave
            ]
            for key, found in zip(wave, run_tasks(_search_cell, work, n_jobs, bar), strict=True):
                if isinstance(found, str):
                    done[key] = Outcome(None, found)
                else:
                    fit = Fit(tasks[key].problem, found[0], found[1], sums=found[2])
                    done[key] = Outcome(fit, _objection(fit, key, done))
    return done


def _nested(inner: Key, outer: Key) -> bool:
    if inner.labels != outer.labels:
        return False
    if inner.model == outer.model:
        return inner.K < outer.K
    return inner.K <= outer.K and STRUCTURES[inner.model].nested_in(STRUCTURES[outer.model])


def _waves(keys: Sequence[Key]) -> list[list[Key]]:
    """Group the cells so that each comes in a later wave than all those nested in it."""
    depth: dict[Key, int] = {}
    for key in keys:
        depth[key] = max((d + 1 for inner, d in depth.items() if _nested(inner, key)), default=0)
    return [[key for key in keys if depth[key] == d] for d in sorted(set(depth.values()))]


def _warm(task: Task, key: Key, done: Mapping[Key, Outcome]) -> SearchOptions:
    """Add the best nested structures' maxima, and that of one class fewer with a spare class."""
    (problem, options), K = task, key.K
    fits = {k: fit for k, (fit, _) in done.items() if fit and _nested(k, key)}
    same_K = sorted((fit for k, fit in fits.items() if k.K == K), key=lambda f: -f.record.llf)
    fewer, smaller = fits.get(key.fewer), []
    # Classes with formulas of their own can make the two states differ in shape.
    if fewer:
        spare = fewer.likelihood.with_copy(fewer.state, K - 2)
        smaller = [spare] * (spare.shape == problem.likelihood.initial.shape)
    hints = [problem.likelihood.from_nested(fit.likelihood, fit.state) for fit in same_K[:2]]
    return replace(options, hints=hints, smaller=smaller)


def _search_cell(
    task: tuple[Problem, SearchOptions, np.random.Generator],
) -> tuple[Array, SearchRecord, Sums] | str:
    """Return what is new in a cell's fit, which is small enough to send, or why there is none."""
    problem, options, rng = task
    try:
        # The copy holds the prepared rows, so that they last no longer than the search.
        fit = search(replace(problem), options, rng)
    except (DegenerateFitError, InputError) as error:
        return str(error)
    sums = Sums(classification=fit.classification, identification=fit.identification)
    return fit.working, fit.record, replace(sums, unpenalised=unpenalised_estimate(fit))


def _objection(fit: Fit, key: Key, done: Mapping[Key, Outcome]) -> str:
    """Say why a cell that was fitted cannot win, if it cannot."""
    record = fit.record
    reason = identification_note(fit) or record.convergence_note
    reason = reason or ("" if record.allow_spurious else record.spurious_note)
    # Under a prior, or with classes held to a baseline's, a larger model can rightly be lower.
    is_constrained = fit.problem.prior or fit.problem.baseline
    for inner, (rival, barred) in done.items() if not (reason or is_constrained) else ():
        highest = record.llf + record.gain_by_crossing
        higher = rival and not barred and rival.record.llf > highest + _NESTING_SLACK
        if higher and _nested(inner, key):
            reason = (
                f"Its best regular maximum, {record.llf:.2f}, is below that of {inner.model} with "
                f"K={inner.K}, which is nested in it. Higher starts collapsed."
            )
    return reason


def bootstrap_tests(
    cells: Mapping[Key, Cell], tasks: Mapping[Key, Task], plan: Replication
) -> dict[Key, float]:
    """Return the p-value of each sound cell against the one with a class fewer."""
    fits = {key: cell.results for key, cell in cells.items() if cell.results and not cell.reason}
    return {
        key: bootstrap_lrt(fits[key.fewer], larger, *plan, tasks[key].options.starts).pvalue
        for key, larger in fits.items()
        if key.fewer in fits
    }
