"""`fit`: check the request, run the search, and hand the maximum to the results."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from frmpy.data import one_blas_thread
from frmpy.estimation import (
    DEGENERATE,
    MAX_STARTS,
    SPURIOUS,
    TOLERANCE,
    Multistart,
    Optimum,
    Solution,
    polish,
)
from frmpy.estimation.polish import scipy_method
from frmpy.exceptions import (
    DegenerateFitError,
    IdentificationWarning,
    InputError,
    SpuriousFitWarning,
    whole_number,
)
from frmpy.inference.labels import permuted, standard_order
from frmpy.linalg import Array
from frmpy.models.faults import outlier_hint
from frmpy.models.hints import unknown_keyword
from frmpy.parallel import Progress, thread_count
from frmpy.results import FitRecord, MixtureResults
from frmpy.results.errors import ErrorSettings

if TYPE_CHECKING:
    from frmpy.models.base import MixtureModel

# Starts that end within this of the best log-likelihood have reached the same maximum.
_AGREEMENT = 0.01


def fit(
    self: MixtureModel,
    start_params: ArrayLike | None = None,
    starts: int | None = None,
    rng: Any = 0,
    n_jobs: int | None = None,
    cov_type: str = "nonrobust",
    progress: bool | None = None,
    *,
    cov_kwds: Mapping[str, Any] | None = None,
    prior: float = 0.0,
    allow_spurious: bool = False,
    method: str | None = None,
    maxiter: int | None = None,
    tol: float = TOLERANCE,
    callback: Callable[[Array], Any] | None = None,
    use_t: bool = False,
    disp: bool = False,
    gtol: float | None = None,
    full_output: bool = True,
    skip_hessian: bool = False,
    **unknown: Any,
) -> MixtureResults:
    """Fit by maximum likelihood.

    Parameters
    ----------
    start_params : (P,) array_like or mapping, optional
        Climb from here, with no search, and keep the classes in this order.
    starts : int, optional
        The number of starts; 1 is one deterministic start. By default the effort is chosen from
        the problem, and the best starts are improved by moving one class at a time.
    rng : int, Generator or None
        Seeds the random starts.
    n_jobs : int, optional
        Threads for large data; by default every core. The result does not depend on it.
    cov_type : {"nonrobust", "HC0", "cluster", "opg"}
        The observed information, a sandwich, or the outer product of the scores.
        Sampling weights make "nonrobust" mean "HC0".
    progress : bool, optional
        By default a bar appears on long work, on a terminal or in a notebook.
    cov_kwds : mapping, optional
        For "cluster": ``groups`` (a column name or an array) and ``use_correction``.
    prior : float
        Regularise with this many imaginary units, spread like the data and shared equally among
        the classes. 1 is enough to stop classes collapsing. The default is no prior.
    allow_spurious : bool
        Let a maximum win although a class is both very small and very narrow.
    method : str, optional
        The `scipy.optimize.minimize` method that finishes the fit, by scipy's or statsmodels'
        name. With `start_params` it does all the work.
    maxiter : int, optional
        A cap on scipy's iterations. With `start_params`, 0 gives the results at that point.
    tol : float
        For the largest entry of the gradient, scaled by the information and the root of n.
    callback : callable, optional
        Called with the parameters after each of scipy's iterations.
    use_t : bool
        Use the t distribution, and not the normal, for tests and intervals.
    disp : bool
        Print how the optimiser ended.
    gtol : float, optional
        statsmodels' name for `tol`.
    full_output, skip_hessian : bool
        Accepted as in statsmodels: `mle_retvals` is always filled, and the Hessian always waits
        until it is needed.
    **unknown
        Refused, with the name to use in place of another package's.

    Returns
    -------
    MixtureResults

    Raises
    ------
    DegenerateFitError
        If every start collapses. The message says onto what.
    """
    if unknown:
        raise unknown_keyword(next(iter(unknown)), "help(model.fit) lists the arguments of fit.")
    errors = ErrorSettings.check(self._observations, cov_type, cov_kwds)
    to_public = self._likelihood.parameters.to_public
    watch = callback and (lambda working: callback(to_public(working)))
    finish = partial(finisher(method, maxiter, tol if gtol is None else gtol), callback=watch)

    with Progress(progress, "Searching") as bar:
        search = new_search(self, starts, prior, allow_spurious, n_jobs)
        search.finish, search.tick = finish, bar.tick
        if start_params is None:
            results = explore(self, search, rng, errors)
        elif starts not in (None, 1):
            raise InputError("Give start_params or starts, not both.")
        else:
            given, with_em = self._working(start_params), method is None and maxiter is None
            results = _conclude(self, search, lambda: search.resume(given, with_em), errors, False)
    results.use_t = use_t
    if disp:
        print(f"{results.mle_retvals}, log-likelihood {results.llf:.6f}")
    for note, category in (
        (results._convergence_note() if maxiter != 0 else "", ConvergenceWarning),
        (self._known_problem(), IdentificationWarning),
        (results._spurious_note() if not allow_spurious else "", SpuriousFitWarning),
    ):
        if note:
            warnings.warn(note, category, stacklevel=2)
    return results


def finisher(method: str | None, maxiter: int | None, tol: float) -> Callable[..., Optimum]:
    """Check the optimiser's settings, and return `polish` with them."""
    if not (isinstance(tol, Real) and 0 < tol < 1):
        raise InputError(f"tol must lie between 0 and 1, not {tol!r}.")
    maxiter = None if maxiter is None else whole_number("maxiter", maxiter, 0, 10**9)
    return partial(polish, method=method and scipy_method(method), maxiter=maxiter, tolerance=tol)


def check_request(
    model: MixtureModel, starts: int | None, prior: float, n_jobs: int | None
) -> None:
    """Refuse arguments, or responses, that no number of classes could be fitted with."""
    thread_count(n_jobs)
    if starts is not None:
        whole_number("starts", starts, 1, MAX_STARTS)
    if not (isinstance(prior, Real) and 0 <= prior < np.inf):
        raise InputError(f"prior must be a number of imaginary units, such as 1, not {prior!r}.")
    responses = model._observations.recipe.responses
    if constant := [
        name for name, same in zip(responses, model._moments.constant, strict=True) if same
    ]:
        raise InputError(f"The response {', '.join(map(repr, constant))} is constant; remove it.")


def new_search(
    model: MixtureModel,
    starts: int | None,
    prior: float,
    allow_spurious: bool,
    n_jobs: int | None,
) -> Multistart:
    """Check that the data can carry the model, and set up its search."""
    check_request(model, starts, prior, n_jobs)
    if not prior:
        model._require_enough_rows()
    likelihood = model._likelihood.with_prior(float(prior) / (model.K * model.nobs))
    model._data = model._data.using(thread_count(n_jobs))  # for the errors too, later on
    return Multistart(likelihood, model._source, model._data, starts, allow_spurious)


def explore(
    model: MixtureModel,
    search: Multistart,
    rng: Any,
    errors: ErrorSettings,
    hints: Sequence[Array] = (),
    smaller: Sequence[Array] = (),
) -> MixtureResults:
    """Run a search from scratch, with the warm starts of `Multistart.run`."""
    generator = np.random.default_rng(rng)
    return _conclude(model, search, lambda: search.run(generator, hints, smaller), errors, True)


def _conclude(
    model: MixtureModel,
    search: Multistart,
    solve: Callable[[], Solution],
    errors: ErrorSettings,
    sort: bool,
) -> MixtureResults:
    likelihood = search.likelihood
    with np.errstate(all="ignore"), one_blas_thread():
        try:
            solution = solve()
        except DegenerateFitError:
            model._explain_collapse()
            if hint := outlier_hint(model):
                raise DegenerateFitError(f"No start reached a regular maximum: {hint}") from None
            raise
        optimum = solution.optimum
        working, llf = optimum.working, optimum.objective
        state = likelihood.to_state(working)
        if likelihood.pseudo_weight:
            llf = likelihood.log_likelihood(state, search.data)
        if sort:
            order = standard_order(likelihood, state, model._source.chunks())
            working = permuted(likelihood, working, order)
    record = FitRecord(
        llf=llf,
        converged=optimum.converged,
        gradient=optimum.gradient,
        iterations=optimum.iterations,
        method=optimum.method,
        spurious=solution.verdict == SPURIOUS,
        prior=likelihood.pseudo_weight * model.K * model.nobs,
        allow_spurious=search.allow_spurious,
        starts=_describe_starts(solution),
        requested_starts=search.starts,
    )
    return MixtureResults(model, working, record, errors)


def _describe_starts(solution: Solution) -> dict[str, list[Any]]:
    best, statuses = solution.optimum.objective, []
    for start in solution.starts:
        if start.verdict == DEGENERATE:
            statuses.append("degenerate")
        elif abs(start.objective - best) < _AGREEMENT and start.verdict == solution.verdict:
            statuses.append("best")
        elif start.verdict == SPURIOUS:
            statuses.append("spurious")
        else:
            statuses.append("local maximum" if start.finished else "stopped early")
    return {
        "llf": [float(start.objective) for start in solution.starts],
        "status": statuses,
        "kind": [start.kind for start in solution.starts],
    }
