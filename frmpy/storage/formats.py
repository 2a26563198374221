"""The present saved format. Its keys are spelt out here, so no renaming elsewhere can alter it.

Estimates are read as public parameters by name, and so do not depend on working coordinates.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from frmpy.core import ErrorSettings, Fit, Problem, SearchRecord
from frmpy.core.classification import Classification
from frmpy.core.fit import Sums
from frmpy.core.information import Covariance
from frmpy.core.moves import Departures
from frmpy.core.ridges import Identification
from frmpy.core.sampling import Strata
from frmpy.data import Moments
from frmpy.design import SeriesRecipe
from frmpy.families import family_from_state, family_state
from frmpy.observations import Observations
from frmpy.specification import Model, Specification
from frmpy.storage.upgrades import FORMAT_VERSION, upgraded_fit, upgraded_model
from frmpy.typing import State


class _Keys:
    """The keys that a record is saved under. They never change, whatever the record's names.

    A key is also its field's name, unless the field has been renamed: then add ``key="field"``.
    """

    def __init__(self, keys: str, **renamed: str) -> None:
        self._fields = {key: key for key in keys.split()} | renamed

    def write(self, record: object) -> State:
        return {key: getattr(record, name) for key, name in self._fields.items()}

    def read(self, state: State) -> State:
        return {name: state[key] for key, name in self._fields.items()}


_SPECIFICATION = _Keys("K formula main data_name")
_MOMENTS = _Keys("mean sd constant root first_column rows trials offset spacing")
_SEARCH = _Keys(
    "llf converged gradient iterations method spurious allow_spurious requested_starts starts "
    "assign gain_by_reassigning swapped crossable gain_by_crossing"
)
_ERRORS = _Keys("cov_type clusters correction use_t n_clusters design_df n_strata n_single")
_STRATA = _Keys("codes copies sizes")
_COVARIANCE = _Keys("matrix flat unseen")
_IDENTIFICATION = _Keys("rank at_fault")
_DEPARTURES = _Keys("products stride")
_CLASSIFICATION = _Keys("prior crossing entropy certainty")


def model_state(model: Model) -> State:
    """Return the specification, the recipe, the data's moments and the used columns."""
    specification, observations = model.specification, model.problem.observations
    options: State = dict(specification.options)
    if "families" in options:
        options["families"] = [family_state(family) for family in options["families"]]
    return _SPECIFICATION.write(specification) | {
        "version": FORMAT_VERSION,
        "kind": model.kind,
        "keywords": dict(specification.keywords),
        "equal": list(specification.equal),
        "options": options,
        "recipe": observations.recipe.to_state(),
        "moments": _MOMENTS.write(model.problem.sample.moments),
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
    asked = {"keywords": state["keywords"], "equal": tuple(state["equal"]), "options": options}
    recipe = SeriesRecipe.from_state(state["recipe"], namespace)
    return (
        Observations.from_state(state["observations"], recipe),
        Specification(**_SPECIFICATION.read(state), **asked),
        Moments(**_MOMENTS.read(state["moments"])),
    )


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
        "search": _SEARCH.write(fit.record),
        "errors": _ERRORS.write(fit.errors),
        "strata": fit.errors.strata and _STRATA.write(fit.errors.strata),
        "covariance": covariance and _COVARIANCE.write(covariance),
        "classification": sums.classification and _CLASSIFICATION.write(sums.classification),
        "class_means": sums.class_means,
        "design_effects": sums.design_effects,
        "identification": sums.identification and _IDENTIFICATION.write(sums.identification),
        "far_outlier": sums.far_outlier,
        "coinciding": sums.coinciding,
        "average_moves": sums.average_moves,
        "average_move_errors": sums.average_move_errors,
        "departures": sums.departures and _DEPARTURES.write(sums.departures),
        "unpenalised": None if sums.unpenalised is None else parameters.to_public(sums.unpenalised),
    }


def read_fit(state: State, problem: Problem) -> Fit:
    """Invert `fit_state`, given the problem of the saved model."""
    state, parameters = upgraded_fit(state), problem.likelihood.parameters
    saved = dict(zip(state["names"], state["params"], strict=True))
    sums = Sums(class_means=state.get("class_means"), coinciding=state["coinciding"])
    unknown = None if problem.observations.has_rows else np.full(2, np.nan)
    sums.design_effects = state.get("design_effects", unknown)
    sums.average_moves = state["average_moves"]
    sums.average_move_errors = state["average_move_errors"]
    sums.far_outlier = state.get("far_outlier", 0.0)
    if known := state["identification"]:
        sums.identification = Identification(**_IDENTIFICATION.read(known))
    if known := state["departures"]:
        sums.departures = Departures(**_DEPARTURES.read(known))
    if state["unpenalised"] is not None:
        sums.unpenalised = parameters.to_working(state["unpenalised"])
    if known := state.get("covariance"):
        sums.covariance = Covariance(**_COVARIANCE.read(known)).mapped(parameters.working_steps)
    if known := state.get("classification"):
        sums.classification = Classification(**_CLASSIFICATION.read(known))
    strata = state["strata"] and Strata(**_STRATA.read(state["strata"]))
    params = np.array([saved[name] for name in parameters.names])
    working = np.asarray(state.get("working", ()))
    # While the working coordinates are the same as when it was saved, they keep the last digit.
    if len(working) != len(parameters) or (parameters.to_public(working) != params).any():
        working = parameters.to_working(params)
    if state["class_names"] is not None:
        problem = replace(problem, names=tuple(state["class_names"]))
    return Fit(
        problem.with_settings(state["prior"]),
        working,
        SearchRecord(**_SEARCH.read(state["search"])),
        ErrorSettings(**_ERRORS.read(state["errors"]), strata=strata),
        sums,
    )
