"""A reader for each older format version: it rewrites a state in the next version's keys.

A pickle restores a model and its fit apart, so each has a state and a version of its own.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from frmpy.design.frequencies import frequency_name, read_frequency
from frmpy.design.plain import decode_index, encode
from frmpy.exceptions import InputError
from frmpy.typing import State

FORMAT_VERSION = 4


def _model_from_1(state: State) -> State:
    """Declare no codes, screen no new data, and know the groups of the kept rows alone."""
    codes = {"missing_values": None, "missing_values_by_column": encode({}), "ranges": encode({})}
    if (table := state["observations"]["table"]) is not None:
        row_groups = None
        if "groups" in table["extras"]:
            row_groups = np.full(len(decode_index(table["index"])), -1)
            row_groups[table["kept"]] = table["extras"]["groups"]
        table = table | {"row_groups": row_groups, "missed": None}
    return state | {
        "recipe": state["recipe"] | codes | {"of_groups": [], "classes": []},
        "observations": state["observations"] | {"table": table},
    }


def _fit_from_1(state: State) -> State:
    search = state["fit"] | {"assign": "best", "gain_by_reassigning": 0.0, "swapped": False}
    prior, errors = search.pop("prior"), state["errors"] | {"use_t": state["use_t"]}
    # The clusters did not set the degrees of freedom, and their number went with the rows.
    counted = None if errors["clusters"] is None else int(errors["clusters"].max()) + 1
    errors |= {"n_clusters": counted, "design_df": None, "n_strata": 0, "n_single": 0}
    if known := state.get("covariance"):
        state = state | {"covariance": known | {"unseen": known["flat"][:, :0]}}
    # Its errors allowed only for the ridges that the information showed.
    P = len(state["names"])
    ridges = {
        "identification": {"rank": P, "at_fault": np.zeros(P, dtype=bool)},
        "coinciding": np.empty((0, 2), dtype=int),
        "unpenalised": None,
    }
    return state | ridges | {"search": search, "prior": prior, "errors": errors, "strata": None}


def _model_from_2(state: State) -> State:
    """No class changed over time."""
    table = state["observations"]["table"]
    added = {"table": table and table | {"timeline": None}, "missed_visits": 0.0}
    return state | {"observations": state["observations"] | added}


def _fit_from_2(state: State) -> State:
    """Leave the classes the names that the model gives them."""
    return state | dict.fromkeys(["class_names", "average_moves", "average_move_errors"])


def _model_from_3(state: State) -> State:
    """Count months as periods, name those apart from pandas, and find a panel's last wave."""
    if not (chain := state["recipe"].get("chain")):
        return state
    if chain["unit"] in ("months", "periods"):
        name = "M" if chain["unit"] == "months" else chain["levels"][0]
        chain = chain | {"unit": "periods", "levels": [frequency_name(read_frequency(name))]}
    table, end = state["observations"]["table"], None
    if table and chain["origin"] is not None and (times := table["timeline"]["times"]) is not None:
        end = float(times.max())
    return state | {"recipe": state["recipe"] | {"chain": chain | {"end": end, "waves": []}}}


def _fit_from_3(state: State) -> State:
    """No search kept classes from crossing, and a chain's departures are found from its rows."""
    search = state["search"] | {"crossable": "", "gain_by_crossing": 0.0}
    return state | {"search": search, "departures": None}


def _upgraded(upgrades: Mapping[int, Callable[[State], State]], state: State) -> State:
    """Return a state of any released version in the present one."""
    if state["version"] > FORMAT_VERSION:
        raise InputError(
            f"This fit was saved in format version {state['version']}, and this release of frmpy "
            f"reads versions up to {FORMAT_VERSION}. Upgrade frmpy to open it."
        )
    for version in range(state["version"], FORMAT_VERSION):
        state = upgrades[version](state) | {"version": version + 1}
    return state


upgraded_model = partial(_upgraded, {1: _model_from_1, 2: _model_from_2, 3: _model_from_3})
upgraded_fit = partial(_upgraded, {1: _fit_from_1, 2: _fit_from_2, 3: _fit_from_3})
