"""From the arguments of `select` to a grid of fitted models.

The data are read once for each combination of alternatives, and that model is then varied in K and
in structure. Nothing is searched until all the combinations are known to be comparable.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from frmpy import design
from frmpy.core import ErrorSettings
from frmpy.core.fit import DESIGN_CRITERIA
from frmpy.covariance import STRUCTURES
from frmpy.estimation import SearchOptions
from frmpy.exceptions import InputError, random_generator, whole_number
from frmpy.inference.replicates import Replication
from frmpy.models import faults
from frmpy.models.alternatives import Alternatives
from frmpy.models.keywords import as_list, read_equal, read_structure
from frmpy.models.ranking import Ranking, warn_of_winner
from frmpy.models.spread import restrictions
from frmpy.parallel import Progress, thread_count
from frmpy.results import MixtureResults
from frmpy.selection.cells import GridSearch, Plan, Varied
from frmpy.selection.comparable import ARRANGEMENT, DATA, difference
from frmpy.selection.grid import Cell, Key, Labels, Selection, Verdict, describe
from frmpy.selection.lrt import bootstrap_lrt
from frmpy.selection.tables import check_criterion
from frmpy.specification import MAX_CLASSES
from frmpy.typing import Data, EvalEnv

MAX_CELLS, MAX_COMBINATIONS = 5000, 200
_ROWS_ADVICE = (
    " A row that lacks a covariate is dropped only where that covariate is used, so first keep the "
    "rows that all can use, as with data.dropna(subset=[...])."
)

Formulas: TypeAlias = str | Mapping[str, str] | ArrayLike
Sizes: TypeAlias = int | Iterable[int]
Structures: TypeAlias = str | Iterable[str] | None

# The arguments of `fit` that a grid passes on as `SearchOptions`.
_OF_SEARCH = ("starts", "allow_spurious", "method", "maxiter", "tol", "assign")
_OF_EFFECTS = ("re", "variances", "covariances")


def fit_grid(
    choose: Callable[[Alternatives], type[Varied]],
    formula: Formulas,
    data: Data | None,
    K: Sizes,
    model: Structures,
    keywords: Mapping[str, object],
) -> Selection[MixtureResults]:
    """Fit the grid of the kind of model that `choose` gives for the arguments.

    Call this from `select` itself: the user's variables are found by counting frames.
    """
    rest: dict[str, Any] = dict(keywords)
    asked, env = rest.pop("criterion", None), rest.pop("eval_env", 0)
    n_jobs, progress = rest.pop("n_jobs", None), rest.pop("progress", None)
    nrep = whole_number("nrep", rest.pop("nrep", 0), 0, 10**6)
    rng, threads, sizes = random_generator(rest.pop("rng", 0)), thread_count(n_jobs), _read_sizes(K)
    rest["model"] = list(model.values()) if isinstance(model, Mapping) else model
    alternatives = Alternatives(formula, data, rest, design.capture(env, reference=2))
    plans, keys, refusals = _read_plans(choose(alternatives), alternatives, sizes, env, n_jobs)
    dimensions = list(alternatives.dimensions)
    criterion, by_design = _read_criterion(asked, plans, dimensions)

    cells: dict[Key, Cell] = {}
    varied: dict[Key, Plan] = {}
    siblings: dict[tuple[Labels, int], Varied] = {}  # a model of the same K is quicker to vary
    for key in keys:
        if key.labels in refusals:
            cells[key] = Cell(None, np.nan, str(refusals[key.labels]), Verdict.NOT_FITTED)
            continue
        base, size, df = plans[key.labels], (key.labels, key.K), np.nan
        try:
            siblings[size] = variant = siblings.get(size, base.model).variant(key.model, key.K)
            plan, df = base._replace(model=variant, problem=variant.problem), variant.df_model
            if not plan.prior:
                variant.require_enough_rows()
            # A list of families can make one K a density and the next a hurdle.
            if key.model not in STRUCTURES and (reason := difference(base, plan, DATA)):
                raise InputError(f"It and the grid's other models have different {reason}.")
            varied[key] = plan._replace(problem=plan.problem.with_settings(plan.prior, threads))
        except InputError as error:
            cells[key] = Cell(None, df, str(error), Verdict.NOT_FITTED)
    with Progress(progress, "Fitting the grid") as bar:
        cells |= Ranking(GridSearch(varied, rng, threads, bar), criterion).cells()
    cells = {key: cells[key] for key in keys}
    for labels, plan in plans.items():
        if any(key.labels == labels and key.K > 1 and not cells[key].reason for key in keys):
            faults.refuse_false_responses(plan.problem)
    replication = Replication(nrep, int(rng.integers(2**62)), n_jobs, progress)
    pvalues = _bootstrap_tests(cells, varied, replication) if nrep else None
    warn_of_winner(cells, criterion, dimensions)
    return Selection(cells, criterion, by_design, pvalues, dimensions)


def _bootstrap_tests(
    cells: Mapping[Key, Cell], plans: Mapping[Key, Plan], replication: Replication
) -> dict[Key, float]:
    """Return the p-value of each sound cell against the one with a class fewer."""
    fits = {key: cell.finished() for key, cell in cells.items() if not cell.reason}
    return {
        key: bootstrap_lrt(fits[fewer], larger, *replication, plans[key].options.starts).pvalue
        for key, larger in fits.items()
        if (fewer := key._replace(K=key.K - 1)) in fits
    }


def _read_sizes(K: object) -> list[int]:
    listed = K.values() if isinstance(K, Mapping) else K
    given = listed if isinstance(listed, Iterable) and not isinstance(K, str) else [K]
    if not (sizes := sorted({whole_number("K", k, 1, MAX_CLASSES) for k in given})):
        raise InputError("K is empty.")
    return sizes


def _read_plans(
    kind: type[Varied],
    alternatives: Alternatives,
    sizes: Sequence[int],
    env: EvalEnv,
    n_jobs: int | None,
) -> tuple[dict[Labels, Plan], list[Key], dict[Labels, InputError]]:
    """Return each combination's plan, the keys of all cells, and why any others are refused."""
    dimensions = alternatives.dimensions
    _require_small(
        "combinations of alternatives", prod(map(len, dimensions.values())), MAX_COMBINATIONS
    )
    calls: dict[Labels, dict[str, Any]] = dict(alternatives.calls())
    forms = {labels: _forms(kind, call, "factors" in dimensions) for labels, call in calls.items()}
    _require_small("models", sum(map(len, forms.values())) * len(sizes), MAX_CELLS)
    keys = [Key(labels, name, K) for labels in calls for name in forms[labels] for K in sizes]

    env = env + 3 if type(env) is int and env >= 0 else env  # past select, fit_grid and this
    plans, refusals = {}, {}
    for labels, call in calls.items():
        prior, family = call.pop("prior", 0.0), call.get("family")
        cov_type, cov_kwds = call.pop("cov_type", "nonrobust"), call.pop("cov_kwds", None)
        search = {name: call.pop(name) for name in _OF_SEARCH if name in call}
        call["K"] = len(family) if isinstance(family, list | tuple) else sizes[-1]
        del call["model"]
        if "re_formula" in dimensions and call["re_formula"] is None and call.get("equal"):
            # An alternative with no random effects has none to share.
            call["equal"] = [x for x in as_list(call["equal"], "equal") if x not in _OF_EFFECTS]
        call |= {"model": forms[labels][0]} if forms[labels][0] in kind.structures else {}
        try:
            if alternatives.has_formula:
                base = kind.from_formula(**call, eval_env=env)
            else:
                base = kind(**call)
            errors = ErrorSettings.read(base.observations, cov_type, cov_kwds)
            base.require_fittable(prior, n_jobs)
            plans[labels] = Plan(base, base.problem, SearchOptions(**search), prior, errors)
        except InputError as error:
            refusals[labels] = error
    _require_each_usable(list(dimensions), plans, refusals)
    return plans, keys, refusals


def _require_small(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"The grid has {count:,} {what}, and the limit is {limit:,}. Give fewer alternatives, "
            "structures or values of K."
        )


def _forms(kind: type[Varied], call: Mapping[str, object], factors_vary: bool) -> list[str]:
    """Name the models of one combination, each after those nested in it."""
    if not kind.structures:
        if call["model"] is not None:
            raise InputError("model= is for the covariance structures of MixtureMVN.")
        return [kind.kind]
    given = [] if call["model"] is None else as_list(call["model"], "model")
    chosen = [read_structure(name).name for name in given]
    if (q := call.get("factors")) is not None:
        if (others := [name for name in chosen if name != "VVV"]) and not factors_vary:
            raise InputError(
                f"model={others[0]!r} and factors= each give the covariances their form; leave one "
                f'out. To compare them, give factors={{"none": None, "some": {q!r}}}.'
            )
        return [f"factors={q}"]
    used = [name for name, value in call.items() if value is not None and value is not True]
    lists = restrictions(used, read_equal(call.get("equal"))[0]).values()
    able = [name for name in STRUCTURES if all(name in allowed for allowed in lists)]
    return [name for name in STRUCTURES if name in (chosen or able)]


def _require_each_usable(
    dimensions: Sequence[str], plans: Mapping[Labels, Plan], refusals: Mapping[Labels, InputError]
) -> None:
    """Raise for an alternative that goes with no other, since that is a mistake and no finding."""
    if not plans:
        raise next(iter(refusals.values()))
    for labels, error in refusals.items():
        for j, name in enumerate(dimensions):
            if all(usable[j] != labels[j] for usable in plans):
                raise type(error)(f"In the alternative {labels[j]!r} of {name}: {error}") from None


def _read_criterion(
    criterion: str | None, plans: Mapping[Labels, Plan], dimensions: Sequence[str]
) -> tuple[str, bool]:
    """Return what ranks the plans and whether they share a survey design, or say why none can."""
    designs = [bool(plan.errors.survey_design(plan.model.observations)) for plan in plans.values()]
    criterion = check_criterion(criterion or ("dbic" if any(designs) else "bic"), any(designs))
    (first, one), *others = plans.items()
    by_design = all(designs)
    for labels, other in others:
        names = " and ".join(f"({describe(dimensions, each)})" for each in (first, labels))
        if reason := difference(one, other, DATA):
            is_by_rows = one.model.observations.dropped != other.model.observations.dropped
            advice = _ROWS_ADVICE if is_by_rows else ""
            raise InputError(
                f"The alternatives {names} cannot be ranked, since they have different {reason}."
                + advice
            )
        if reason := difference(one, other, ARRANGEMENT) if any(designs) else "":
            by_design = False
            if criterion in DESIGN_CRITERIA:
                raise InputError(
                    f"{criterion} cannot rank the alternatives {names}, since they have different "
                    f'{reason}. Or use criterion="bic".'
                )
    for plan in plans.values() if criterion in DESIGN_CRITERIA else ():
        if note := plan.problem.too_large_note:
            raise InputError(f'{criterion} needs standard errors; use criterion="bic". {note}')
    return criterion, by_design
