"""The one entry to estimation: from a `Problem` to its `Fit`.

Fits, grids, bootstraps, profiles and stepwise analyses differ only in their `SearchOptions`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from frmpy.compiled.layouts import DEGENERATE, SPURIOUS
from frmpy.core import Fit, Problem, SearchRecord
from frmpy.core.labels import permuted, standard_order
from frmpy.core.record import FROM_BASELINE, SAME_MAXIMUM
from frmpy.data import one_blas_thread
from frmpy.estimation.assignment import best_climb, search_assignments
from frmpy.estimation.conclusion import Solution
from frmpy.estimation.crossing import uncrossed
from frmpy.estimation.multistart import Multistart
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.pool import Start
from frmpy.estimation.screening import screen
from frmpy.estimation.surface import ascend
from frmpy.exceptions import DegenerateFitError
from frmpy.linalg import Array
from frmpy.typing import Seed

_SHORTCUT_STEPS, _CONFINED_STEPS = 40, 500


def search(problem: Problem, options: SearchOptions, rng: Seed = 0) -> Fit:
    """Return the fit at the best regular maximum found, or else at the best spurious one.

    Raises
    ------
    DegenerateFitError
        If every start collapses.
    """

    def climb(start: Array) -> Fit:
        return _maximise(problem, replace(options, start=start), rng)

    def explore(hints: Sequence[Array]) -> Fit:
        if options.start is None and problem.likelihood.restrictions.names:
            return best_climb(problem, [*options.hints, *hints], climb)
        return _maximise(problem, replace(options, hints=[*options.hints, *hints]), rng)

    with np.errstate(all="ignore"):
        if options.partition:
            return options.partition.numbered(climb(options.partition.start(problem.likelihood)))
        if options.start is not None or problem.baseline is None:
            return explore(())
        plain = replace(problem, likelihood=problem.baseline, prepared=None)
        plain_options = SearchOptions(options.starts, options.allow_spurious, tick=options.tick)
        try:
            baseline = _maximise(
                plain.with_settings(problem.prior, plain.threads), plain_options, rng
            )
        except DegenerateFitError:
            if not problem.likelihood.restrictions.names:
                return explore(())  # only the formulas can say which class is which
            # The restrictions may be what keeps the classes regular, so a prior stands in for them.
            baseline = _maximise(plain.with_settings(1.0, plain.threads), plain_options, rng)
        fit = search_assignments(problem, baseline, options.assign == "same", explore, climb)
        if len(fit.record.starts["kind"]) > 1:
            return fit
        # A single climb rests on the baseline's search, so that is the one to report.
        fit = uncrossed(fit, climb)
        last = {**fit.record.starts, "kind": [FROM_BASELINE]}
        starts = {key: [*column, *last[key]] for key, column in baseline.record.starts.items()}
        return replace(fit, record=fit.record._replace(starts=starts))


def _maximise(problem: Problem, options: SearchOptions, rng: Seed | Sequence[int]) -> Fit:
    """Search, or climb from the options' start, with no regard to which class is which."""
    likelihood, start, axes = problem.likelihood, options.start, options.axes
    with one_blas_thread():
        if start is not None and axes is not None and axes.shape[1] < len(start):
            return _confined(problem, start, axes)
        multistart = Multistart(problem, options)
        if start is not None:
            quick = None if axes is None else _shortcut(problem, options, start, axes)
            solution = quick or multistart.resume(start, options.em)
        elif options.explored:
            solution = multistart.conclude(options.explored)
        else:
            solution = multistart.run(np.random.default_rng(rng), options.hints)
        optimum, working = solution.optimum, solution.optimum.working
        if start is None:
            order = standard_order(problem, likelihood.to_state(working))
            working = permuted(likelihood, working, order)
    record = record_of(optimum.objective, solution.verdict, solution.starts, options)._replace(
        llf=problem.loglike(working) if problem.prior else optimum.objective,
        converged=optimum.converged,
        gradient=optimum.gradient,
        iterations=optimum.iterations,
        method=optimum.method,
    )
    fit = Fit(problem, working, record)
    if start is not None:
        return fit
    with one_blas_thread():
        return uncrossed(fit, lambda start: _maximise(problem, replace(options, start=start), rng))


def _confined(problem: Problem, start: Array, axes: Array) -> Fit:
    """Return the fit at the maximum over ``start + axes @ x``, with only its objective recorded."""
    top, converged = ascend(problem.likelihood, problem.chunks, start, axes, _CONFINED_STEPS)
    if screen(problem.likelihood, top.expectation)[0] == DEGENERATE:
        raise DegenerateFitError("A class collapses under the restriction.")
    record = SearchRecord(objective=top.objective if top.valid else -np.inf, converged=converged)
    return Fit(problem, top.working, record)


def _shortcut(
    problem: Problem, options: SearchOptions, start: Array, axes: Array
) -> Solution | None:
    """Return the maximum, if a quick ascent along the axes leads to a sound one."""
    likelihood = problem.likelihood
    top, converged = ascend(likelihood, problem.chunks, start, axes, _SHORTCUT_STEPS)
    if converged:
        state = likelihood.to_state(top.working)[None]
        # The gradient vanishes near any boundary, so there only EM can confirm a maximum.
        near_boundary = not np.allclose(likelihood.to_interior(state), state)
        with suppress(DegenerateFitError):
            solution = Multistart(problem, options).resume(top.working, near_boundary)
            sound = solution.verdict != SPURIOUS or options.allow_spurious
            return solution if sound and solution.optimum.converged else None
    return None


def record_of(
    objective: float, verdict: int, starts: Sequence[Start], options: SearchOptions
) -> SearchRecord:
    """Return the record of a search that reached this objective, apart from its last climb."""
    statuses: list[float | str] = []
    for start in starts:
        if start.verdict == DEGENERATE:
            statuses.append("degenerate")
        elif abs(start.objective - objective) < SAME_MAXIMUM and start.verdict == verdict:
            statuses.append("best")
        elif start.verdict == SPURIOUS:
            statuses.append("spurious")
        else:
            statuses.append("local maximum" if start.finished else "stopped early")
    return SearchRecord(
        llf=objective,
        objective=objective,
        spurious=verdict == SPURIOUS,
        allow_spurious=options.allow_spurious,
        requested_starts=options.starts,
        assign=options.assign,
        starts={
            "llf": [float(start.objective) for start in starts],
            "status": statuses,
            "kind": [start.kind for start in starts],
        },
    )
