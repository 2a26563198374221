"""From the arguments of `select` to a grid of fitted models."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from frmpy.core import ErrorSettings
from frmpy.core.fit import DESIGN_CRITERIA
from frmpy.core.information import TOLERANCE
from frmpy.covariance import STRUCTURES
from frmpy.estimation import SearchOptions
from frmpy.exceptions import DegenerateFitError, InputError, random_generator, whole_number
from frmpy.inference.replicates import Replication
from frmpy.models import faults
from frmpy.models.keywords import as_list, read_equal, read_structure
from frmpy.models.spread import restrictions
from frmpy.observations import Observations
from frmpy.parallel import thread_count
from frmpy.results import MixtureResults
from frmpy.selection.cells import bootstrap_tests, fit_cells
from frmpy.selection.grid import Cell, Selection, check_criterion
from frmpy.selection.ratings import without_scale_classes
from frmpy.specification import MAX_CLASSES, Model
from frmpy.typing import Data, EvalEnv, Seed

Formulas: TypeAlias = str | Mapping[str, str] | ArrayLike
Sizes: TypeAlias = int | Iterable[int]
Structures: TypeAlias = str | Iterable[str] | None


class Varied(Model, Protocol):
    """A `MixtureModel`, as a grid builds and varies it."""

    structures: ClassVar[Sequence[str]]
    observations: Observations
    df_model: int
    from_formula: ClassVar[Callable[..., "Varied"]]

    def variant(self, name: str, K: int) -> "Varied": ...
    def require_fittable(self, prior: float, n_jobs: int | None) -> None: ...
    def require_enough_rows(self) -> None: ...
    def explained(self, error: DegenerateFitError) -> ValueError: ...


def fit_grid(
    choose: Callable[[Mapping[str, object]], type[Varied]],
    formula: Formulas,
    data: Data | None,
    K: Sizes,
    model: Structures,
    keywords: Mapping[str, object],
) -> Selection[MixtureResults]:
    """Fit the grid of the kind of model that `choose` gives for the arguments."""
    run: Callable[..., Selection[MixtureResults]] = _fit_grid
    return run(choose(keywords), formula, data, K, model, **keywords)


def _fit_grid(
    cls: type[Varied],
    formula: str,
    data: Data,
    K: Sizes,
    model: Structures,
    *,
    criterion: str | None = None,
    nrep: int = 0,
    assign: str = "same",
    starts: int | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    cov_type: str = "nonrobust",
    cov_kwds: Mapping[str, object] | None = None,
    prior: float = 0.0,
    allow_spurious: bool = False,
    method: str | None = None,
    maxiter: int | None = None,
    tol: float = TOLERANCE,
    eval_env: EvalEnv = 0,
    **keywords: object,
) -> Selection[MixtureResults]:
    nrep = whole_number("nrep", nrep, 0, 10**6)
    options = SearchOptions(starts, allow_spurious, method, maxiter, tol, assign)
    sizes = sorted({whole_number("K", k, 1, MAX_CLASSES) for k in as_list(K, "K")})
    keys = [(name, k) for name in grid_names(cls, model, keywords) for k in sizes]
    family, (first, _), (_, most) = keywords.get("family"), keys[0], keys[-1]
    keywords |= {"K": len(family) if isinstance(family, list | tuple) else most}
    keywords |= {"model": first} if first in cls.structures else {}
    eval_env = eval_env + 3 if type(eval_env) is int and eval_env >= 0 else eval_env
    base = cls.from_formula(formula, data, eval_env=eval_env, **keywords)
    errors = ErrorSettings.read(base.observations, cov_type, cov_kwds)
    by_design = bool(errors.survey_design(base.observations))
    criterion = check_criterion(criterion or ("dbic" if by_design else "bic"), by_design)
    base.require_fittable(prior, n_jobs)
    if criterion in DESIGN_CRITERIA and (note := base.problem.too_large_note):
        raise InputError(f'{criterion} needs standard errors; use criterion="bic". {note}')

    models, problems, cells = {}, {}, {}
    for key in keys:
        try:
            models[key] = base.variant(*key)
            if not prior:
                models[key].require_enough_rows()
            problems[key] = models[key].problem.with_settings(prior, thread_count(n_jobs))
        except InputError as error:
            cells[key] = Cell(None, models[key].df_model if key in models else np.nan, str(error))
    rng = random_generator(rng)
    for key, (fit, reason) in fit_cells(problems, options, rng, n_jobs, progress).items():
        own = models[key]
        results = MixtureResults(own, replace(fit, errors=errors)) if fit else None
        reason = reason if fit else str(own.explained(DegenerateFitError(reason)))
        cells[key] = Cell(results, own.df_model, reason)
    if any(size > 1 and not cell.reason for (_, size), cell in cells.items()):
        faults.refuse_false_responses(base.problem, choosing=True)
    cells = without_scale_classes({key: cells[key] for key in keys}, criterion)
    plan = Replication(nrep, int(rng.integers(2**62)), n_jobs, progress)
    pvalues = bootstrap_tests(cells, plan, starts) if nrep else None
    return Selection(cells, criterion, by_design, pvalues)


def grid_names(cls: type[Varied], model: object, keywords: Mapping[str, object]) -> list[str]:
    """Return the models that the arguments ask for, each after those nested in it."""
    if not cls.structures:
        if model is not None:
            raise InputError("model= is for the covariance structures of MixtureMVN.")
        return [cls.kind]
    chosen = [] if model is None else [read_structure(x).name for x in as_list(model, "model")]
    if (q := keywords.get("factors")) is not None:
        if set(chosen) - {"VVV"}:
            raise InputError("model= and factors= each give the covariances their form.")
        return [f"factors={q}"]
    given = [name for name, value in keywords.items() if value is not None and value is not True]
    lists = restrictions(given, read_equal(keywords.get("equal"))[0]).values()
    able = [name for name in STRUCTURES if all(name in own for own in lists)]
    return [name for name in STRUCTURES if name in (chosen or able)]
