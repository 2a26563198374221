"""Checking that a method suits the fit and the variables."""

from typing import NamedTuple

import numpy as np

from frmpy.components import Gate, Predictor
from frmpy.exceptions import InputError
from frmpy.report import list_names
from frmpy.stepwise.first import FirstStep
from frmpy.stepwise.methods import METHODS
from frmpy.stepwise.variables import Variables


class Request(NamedTuple):
    """The method to use, and a note if it is not the one that was asked for, or is biased."""

    method: str
    modal: bool
    note: str = ""

    @property
    def is_likelihood(self) -> bool:
        """Whether the method models the outcome's whole distribution."""
        return self.method in ("ml", "two-step")


def check_request(first: FirstStep, variables: Variables, method: str, assignment: str) -> Request:
    """Refuse what cannot be estimated, and leave a three-step method where it would be biased."""
    if (name := str(method).lower()) not in METHODS:
        raise InputError(f"method={method!r} is not available; use {', '.join(METHODS)}.")
    if assignment not in ("modal", "proportional"):
        raise InputError(f"assignment must be 'modal' or 'proportional', not {assignment!r}.")
    modal, used = assignment == "modal", set(variables.names)
    if name == "naive":
        return Request(name, modal)
    if shared := sorted(used & first.response_variables):
        raise InputError(
            f"{shared[0]!r} is a response of the fit, but the corrections are for variables that "
            "took no part in measuring the classes. See class_means for the responses."
        )
    rows, covariates = variables.rows, sorted(first.measurement_covariates)
    columns, notes = np.hstack(list(rows.designs.values())), []
    depend = f"The responses depend on {list_names([*map(repr, covariates)])} within the classes"
    if name != "two-step" and (
        used & {*covariates} or first.confounds(variables.units, columns, columns[:, :0])
    ):
        notes.append(
            f"{depend}, so errors of assignment vary with these variables and method={name!r} "
            "would be biased. The two-step method, which allows for that, was used instead."
        )
        name = "two-step"
    if first.confounds(variables.units, rows.responses, columns):
        notes.append(
            f"{depend}, and so does the outcome, which biases its class means. Adjust for that "
            f'with covariates="~ {" + ".join(covariates)}".'
        )
    return Request(name, modal, " ".join(notes))


def gate_on(key: str, K: int, variables: Variables) -> Gate:
    """Return the multinomial logit of the classes on one of the variables' designs."""
    columns = variables.recipe.designs[key].columns
    return Gate([Predictor("theta", k, key, columns) for k in range(1, K)], variables.moments)
