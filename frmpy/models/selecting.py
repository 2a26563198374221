"""`select`: fit a grid of models, each starting from the maxima of those nested in it."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from frmpy.covariance import STRUCTURES
from frmpy.estimation import TOLERANCE
from frmpy.estimation.multistart import Finisher
from frmpy.exceptions import DegenerateFitError, InputError, whole_number
from frmpy.inference.classification import Classification
from frmpy.linalg import Array
from frmpy.models import fitting
from frmpy.models.hints import read_structure
from frmpy.models.specification import MAX_CLASSES
from frmpy.parallel import Progress, run_tasks
from frmpy.results import FitRecord, MixtureResults
from frmpy.results.errors import ErrorSettings
from frmpy.selection.grid import Cell, Selection, check_criterion
from frmpy.selection.lrt import bootstrap_lrt

if TYPE_CHECKING:
    from frmpy.models.base import MixtureModel

Key = tuple[str, int]
# A model may end this far below one nested in it, through the tolerance of convergence alone.
_NESTING_SLACK = 1e-4


class _Task(NamedTuple):
    model: "MixtureModel"
    hints: list[Array]
    smaller: list[Array]

    def __reduce__(self) -> tuple[Any, ...]:
        # A model's own pickle is the saved format, which cannot carry a family defined in a
        # script to a worker. The columns that the model does not use need not travel either.
        model, observations = self.model, copy(self.model._observations)
        observations.frame = None
        parts = observations, model._specification, model._moments
        return _unpack_task, (type(model), parts, self.hints, self.smaller)


def _unpack_task(
    kind: type["MixtureModel"], parts: Any, hints: list[Array], smaller: list[Array]
) -> _Task:
    return _Task(kind._of(*parts), hints, smaller)


def select(
    cls: type["MixtureModel"],
    formula: str,
    data: Any,
    K: int | Iterable[int] = range(1, 10),
    model: str | Iterable[str] | None = None,
    *,
    criterion: str = "bic",
    nrep: int = 0,
    starts: int | None = None,
    rng: Any = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    cov_type: str = "nonrobust",
    cov_kwds: Mapping[str, Any] | None = None,
    prior: float = 0.0,
    allow_spurious: bool = False,
    method: str | None = None,
    maxiter: int | None = None,
    tol: float = TOLERANCE,
    eval_env: Any = 0,
    **keywords: Any,
) -> Selection:
    """Fit a grid over the number of classes and, for `MixtureMVN`, the covariance structure.

    Each cell also starts from the maxima of the cells nested in it, so it never scores below
    them. A cell that cannot be fitted keeps its row, with the reason.

    Parameters
    ----------
    formula, data, **keywords
        As for `from_formula`. Give a gate as ``theta=``; a keyword for one class, such as
        ``mu2=``, holds in the cells that have that class. With a list of
        families, further classes repeat the last.
    K : int or iterable of int
    model : str or iterable of str, optional
        For `MixtureMVN`; by default all 14 structures.
    criterion : {"bic", "aic", "sabic", "caic", "icl"}
        Chooses ``.best``.
    nrep : int
        If positive, test each cell against one class fewer by `frmpy.bootstrap_lrt`.
    starts, rng, n_jobs, progress, cov_type, cov_kwds, prior, allow_spurious, method, maxiter, tol
        As for `fit`.

    Returns
    -------
    Selection
    """
    criterion, nrep = check_criterion(criterion), whole_number("nrep", nrep, 0, 10**6)
    sizes = sorted({whole_number("K", k, 1, MAX_CLASSES) for k in _listed(K, "K")})
    if model is not None and not cls._structures:
        raise InputError("model= is for the covariance structures of MixtureMVN.")
    structures = list(cls._structures)
    if model is not None:
        chosen = {read_structure(m).name for m in _listed(model, "model")}
        structures = [name for name in structures if name in chosen]

    family = keywords.get("family")
    keywords |= {"K": len(family) if isinstance(family, list | tuple) else sizes[-1]}
    keywords |= {"model": structures[0]} if structures else {}
    eval_env = eval_env + 1 if type(eval_env) is int and eval_env >= 0 else eval_env
    base = cls.from_formula(formula, data, eval_env=eval_env, **keywords)
    errors = ErrorSettings.check(base._observations, cov_type, cov_kwds)
    fitting.check_request(base, starts, prior, n_jobs)

    seed = int(np.random.default_rng(rng).integers(2**62))
    finish = fitting.finisher(method, maxiter, tol)
    fit_cell = partial(_fit_cell, finish, starts, prior, allow_spurious, n_jobs, seed)
    names = structures or [cls.__name__]
    keys = [(name, k) for name in names for k in sizes]
    # Rows held on a cluster cannot be sent to other processes, and are spread out already.
    workers = n_jobs if base._observations.has_rows else 1
    cells: dict[Key, Cell] = {}
    with Progress(progress, "Fitting the grid", len(keys)) as bar:
        for wave in _waves(keys):
            tasks = {}
            for key in wave:
                try:
                    variant = base._variant(key[1], **({"model": key[0]} if structures else {}))
                    tasks[key] = _warm_starts(variant, key, cells)
                except InputError as error:
                    cells[key] = Cell(None, np.nan, str(error))
            outcomes = run_tasks(fit_cell, list(tasks.values()), workers, bar)
            for (key, task), outcome in zip(tasks.items(), outcomes, strict=True):
                cells[key] = _judge(task.model, outcome, errors, key, cells)
    cells = {key: cells[key] for key in keys}
    test = {"nrep": nrep, "rng": seed, "n_jobs": n_jobs, "progress": progress, "starts": starts}
    return Selection(cells, criterion, _bootstrap_tests(cells, test) if nrep else None)


def _listed(values: Any, name: str) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    listed = list(values) if several else [values]
    if not listed:
        raise InputError(f"{name} is empty.")
    return listed


def _nested(inner: Key, outer: Key) -> bool:
    if inner[0] == outer[0]:
        return inner[1] < outer[1]
    return inner[1] <= outer[1] and STRUCTURES[inner[0]].nested_in(STRUCTURES[outer[0]])


def _waves(keys: Sequence[Key]) -> list[list[Key]]:
    """Group the cells so that each comes in a later wave than all those nested in it."""
    depth: dict[Key, int] = {}
    for key in keys:
        depth[key] = max((d + 1 for inner, d in depth.items() if _nested(inner, key)), default=0)
    return [[key for key in keys if depth[key] == d] for d in range(max(depth.values()) + 1)]


def _warm_starts(model: "MixtureModel", key: Key, cells: Mapping[Key, Cell]) -> _Task:
    """Take the best nested structures' maxima, and that of one class fewer with a spare class."""
    name, K = key
    fits = {k: cell.results for k, cell in cells.items() if cell.results and _nested(k, key)}
    same_K = sorted((fit for k, fit in fits.items() if k[1] == K), key=lambda fit: -fit.llf)
    smaller = []
    if fewer := fits.get((name, K - 1)):
        # Classes with formulas of their own can make the two states differ in shape.
        alike = fewer._state.shape[1] == model._likelihood.initial.shape[1]
        smaller = [fewer._state[[*range(K - 1), -1]]] if alike else []
    return _Task(model, [fit._state for fit in same_K[:2]], smaller)


def _fit_cell(
    finish: Finisher,
    starts: int | None,
    prior: float,
    allow_spurious: bool,
    n_jobs: int | None,
    seed: int,
    task: _Task,
) -> tuple[Array, FitRecord, Classification] | str:
    """Return what is new in a cell's fit, which is small enough to send, or why there is none."""
    model = task.model
    try:
        search = fitting.new_search(model, starts, prior, allow_spurious, n_jobs)
        search.finish = finish
        rng = [seed, model.K, model.nparams]
        results = fitting.explore(model, search, rng, ErrorSettings(), task.hints, task.smaller)
        return results._working, results._record, results._classification
    except (DegenerateFitError, InputError) as error:
        return str(error)
    finally:
        model.__dict__.pop("_data", None)  # otherwise every cell would keep a copy of the rows


def _judge(
    model: "MixtureModel",
    outcome: tuple[Array, FitRecord, Classification] | str,
    errors: ErrorSettings,
    key: Key,
    cells: Mapping[Key, Cell],
) -> Cell:
    if isinstance(outcome, str):
        return Cell(None, model.nparams, outcome)
    working, record, classification = outcome
    results = MixtureResults(model, working, record, errors)
    results._classification = classification
    reason = model._known_problem() or results._convergence_note()
    reason = reason or ("" if record.allow_spurious else results._spurious_note())
    for (name, K), cell in cells.items() if not (reason or record.prior) else ():
        rival = None if cell.reason else cell.results
        if rival and rival.llf > record.llf + _NESTING_SLACK and _nested((name, K), key):
            reason = (
                f"Its best regular maximum, {record.llf:.2f}, is below that of {name} with K={K}, "
                "which is nested in it. Higher starts collapsed."
            )
    return Cell(results, model.nparams, reason)


def _bootstrap_tests(cells: Mapping[Key, Cell], settings: Mapping[str, Any]) -> dict[Key, float]:
    fits = {key: cell.results for key, cell in cells.items() if cell.results and not cell.reason}
    return {
        (name, K): bootstrap_lrt(fits[name, K - 1], larger, **settings).pvalue
        for (name, K), larger in fits.items()
        if (name, K - 1) in fits
    }
