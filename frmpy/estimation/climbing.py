"""From a given start to the nearest maximum, with no search. The classes keep their order."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from frmpy.compiled.layouts import DEGENERATE
from frmpy.core import Fit, Problem, SearchRecord
from frmpy.estimation.conclusion import Conclusion
from frmpy.estimation.effort import Effort
from frmpy.estimation.em import EM
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.polish import ascend
from frmpy.estimation.pool import Pool
from frmpy.estimation.screening import screen
from frmpy.exceptions import DegenerateFitError
from frmpy.linalg import Array

MOST_CLIMBS = 6
_SHORTCUT_STEPS, _CONFINED_STEPS = 40, 500


def climb(problem: Problem, start: Array, options: SearchOptions) -> Fit:
    """Return the fit above working parameters (P,), going along the options' `axes` if it can."""
    likelihood, axes = problem.likelihood, options.axes
    if axes is None:
        return _resume(problem, start, options, options.em)
    if axes.shape[1] < len(start):
        return _confined(problem, start, axes)
    top, converged = ascend(likelihood, problem.chunks, start, axes, _SHORTCUT_STEPS)
    if converged:
        state = likelihood.to_state(top.working)[None]
        # The gradient vanishes near any boundary, so there only EM can confirm a maximum.
        near_boundary = not np.allclose(likelihood.to_interior(state), state)
        with suppress(DegenerateFitError):
            fit = _resume(problem, top.working, options, near_boundary)
            if fit.record.converged and (options.allow_spurious or not fit.record.spurious):
                return fit
    return _resume(problem, start, options, options.em)


def _resume(problem: Problem, working: Array, options: SearchOptions, with_em: bool) -> Fit:
    """Climb from working parameters (P,), by EM first or by `polish` alone."""
    likelihood = problem.likelihood
    pool = Pool(EM(likelihood, problem.chunks), Effort(), options.allow_spurious)
    (given,) = pool.ledger.candidates("given", [likelihood.to_state(working)])
    conclusion = Conclusion(problem, pool, options)
    if with_em and not likelihood.restrictions.names:  # EM cannot keep to those
        return conclusion.fit(conclusion.best_of([given]))
    if with_em:
        working = likelihood.to_working(likelihood.to_interior(given.state[None])[0])
    return conclusion.fit(conclusion.maximum_near(given.starts, working))


def _confined(problem: Problem, start: Array, axes: Array) -> Fit:
    """Return the fit at the maximum over ``start + axes @ x``, with only its objective recorded."""
    top, converged = ascend(problem.likelihood, problem.chunks, start, axes, _CONFINED_STEPS)
    if screen(problem.likelihood, top.expectation)[0] == DEGENERATE:
        raise DegenerateFitError("A class collapses under the restriction.")
    record = SearchRecord(objective=top.objective if top.valid else -np.inf, converged=converged)
    return Fit(problem, top.working, record)


def best_climb(problem: Problem, states: Sequence[Array], options: SearchOptions) -> Fit:
    """Impose the restrictions on states (K, M), and climb from those that suffer least by it."""
    starts = [problem.likelihood.to_working(state) for state in states]
    loglikes = np.array([problem.loglike(start) for start in starts])
    # Starts with one log-likelihood differ only by swapping classes that are tied to each other.
    fits, distinct = [], np.unique(-loglikes.round(4), return_index=True)[1]
    for i in distinct[np.isfinite(loglikes[distinct])][:MOST_CLIMBS]:
        with suppress(DegenerateFitError):
            fits.append(climb(problem, starts[i], options))
    if not fits:
        raise DegenerateFitError(
            "No start reached a regular maximum under fixed=, ties or constraints=: a class "
            "collapses, or fits no rows. Check the values, which are on the scale of params."
        )
    return max(fits, key=lambda fit: fit.record.merit)
