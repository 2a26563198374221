"""The present saved format. Its keys are spelt out here, so no renaming elsewhere can alter it.

Estimates are read as public parameters by name, and so do not depend on working coordinates.
"""

from collections.abc import Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import TypeVar

import numpy as np

from frmpy.core import ErrorSettings, Fit, Problem, SearchRecord
from frmpy.core.classification import Classification
from frmpy.core.fit import Sums
from frmpy.core.information import Covariance
from frmpy.core.moves import Departures
from frmpy.core.ridges import Identification
from frmpy.core.sampling import Strata
from frmpy.data import Moments
from frmpy.design import Recipe
from frmpy.exceptions import InputError
from frmpy.families import family_from_state, family_state
from frmpy.observations import Observations
from frmpy.specification import Model, Specification
from frmpy.storage.upgrades import FORMAT_VERSION, upgraded_fit, upgraded_model
from frmpy.typing import State

R = TypeVar("R")

# The fields that each kind of record saves. Their names are keys of the format, and never change.
_KEYS = {
    Specification: "K formula main data_name",
    Moments: "mean sd constant root first_column rows trials offset spacing role_means",
    SearchRecord: "llf converged gradient iterations method spurious allow_spurious "
    "requested_starts starts assign gain_by_reassigning swapped crossable gain_by_crossing",
    ErrorSettings: "cov_type clusters correction use_t n_clusters design_df n_strata n_single",
    Strata: "codes copies sizes",
    Covariance: "matrix flat unseen",
    Identification: "rank at_fault",
    Departures: "products stride",
    Classification: "prior crossing entropy certainty",
    Sums: "class_means design_effects far_outlier coinciding average_moves average_move_errors",
}
# The other `Sums`, which are records themselves.
_RECORDS = {
    "classification": Classification,
    "identification": Identification,
    "departures": Departures,
}


def _written(record: object) -> State:
    return {key: getattr(record, key) for key in _KEYS[type(record)].split()}


def _read(kind: type[R], state: State, **others: object) -> R:
    return kind(**{key: state[key] for key in _KEYS[kind].split()}, **others)


def _path_of(component: type) -> str:
    if "<locals>" in (path := f"{component.__module__}:{component.__qualname__}"):
        raise InputError(f"{path} cannot be saved; define it at a module's top level.")
    return path


def model_state(model: Model) -> State:
    """Return the specification, the recipe, the data's moments and the used columns."""
    specification, observations = model.specification, model.problem.observations
    options: State = dict(specification.options)
    if "families" in options:
        options["families"] = [family_state(family) for family in options["families"]]
    if "components" in options:
        options["components"] = {y: _path_of(kind) for y, kind in options["components"].items()}
    return _written(specification) | {
        "version": FORMAT_VERSION,
        "kind": model.kind,
        "keywords": dict(specification.keywords),
        "equal": list(specification.equal),
        "options": options,
        "recipe": observations.recipe.to_state(),
        "moments": _written(model.problem.sample.moments),
        "observations": observations.to_state(),
    }


def read_model(
    state: State, namespace: Mapping[str, object]
) -> tuple[Observations, Specification, Moments]:
    """Invert `model_state`, looking in `namespace` for functions that cannot be imported."""
    state = upgraded_model(state)
    options = state["options"].copy()
    if "families" in options:
        options["families"] = [family_from_state(family) for family in options["families"]]
    if "components" in options:
        options["components"] = {y: resolve_name(path) for y, path in options["components"].items()}
    asked = {"keywords": state["keywords"], "equal": tuple(state["equal"]), "options": options}
    recipe = Recipe.from_state(state["recipe"], namespace)
    observations = Observations.from_state(state["observations"], recipe)
    moments = _read(Moments, {"role_means": {}} | state["moments"])
    return observations, _read(Specification, state, **asked), moments


def fit_state(fit: Fit) -> State:
    """Return the estimate, how it was found, and what has been worked out from the rows."""
    # The rows of a Dask frame are never stored.
    sums = fit.sums if fit.observations.has_rows else fit.all_sums()
    parameters = fit.likelihood.parameters
    covariance = sums.covariance and sums.covariance.mapped(parameters.public_steps)
    return {
        "version": FORMAT_VERSION,
        "names": list(parameters.names),
        "class_names": list(fit.problem.names),
        "params": fit.params,
        "working": fit.working,
        "prior": fit.problem.prior,
        "search": _written(fit.record),
        "errors": _written(fit.errors),
        "strata": fit.errors.strata and _written(fit.errors.strata),
        "covariance": covariance and _written(covariance),
        **_written(sums),
        **{key: (known := getattr(sums, key)) and _written(known) for key in _RECORDS},
        "unpenalised": None if sums.unpenalised is None else parameters.to_public(sums.unpenalised),
    }


def read_fit(state: State, problem: Problem) -> Fit:
    """Invert `fit_state`, given the problem of the saved model."""
    state, parameters = upgraded_fit(state), problem.likelihood.parameters
    saved = dict(zip(state["names"], state["params"], strict=True))
    records = {key: state.get(key) and _read(kind, state[key]) for key, kind in _RECORDS.items()}
    # The earliest files have none of these.
    unknown = None if problem.observations.has_rows else np.full(2, np.nan)
    absent = {"class_means": None, "design_effects": unknown, "far_outlier": 0.0}
    sums = _read(Sums, absent | state, **records)
    if state["unpenalised"] is not None:
        sums.unpenalised = parameters.to_working(state["unpenalised"])
    if known := state.get("covariance"):
        sums.covariance = _read(Covariance, known).mapped(parameters.working_steps)
    strata = state["strata"] and _read(Strata, state["strata"])
    params = np.array([saved[name] for name in parameters.names])
    working = np.asarray(state.get("working", ()))
    # While the working coordinates are the same as when it was saved, they keep the last digit.
    if len(working) != len(parameters) or (parameters.to_public(working) != params).any():
        working = parameters.to_working(params)
    if state["class_names"] is not None:
        problem = replace(problem, names=tuple(state["class_names"]))
    errors = _read(ErrorSettings, state["errors"], strata=strata)
    record = _read(SearchRecord, state["search"])
    return Fit(problem.with_settings(state["prior"]), working, record, errors, sums)
