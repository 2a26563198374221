"""Checking that a method suits the fit and the variables."""

from typing import NamedTuple

from frmpy.components import Gate, Predictor
from frmpy.exceptions import InputError
from frmpy.stepwise.first import FirstStep
from frmpy.stepwise.methods import METHODS
from frmpy.stepwise.variables import Variables


class Request(NamedTuple):
    """The method to use, and a note if it is not the one that was asked for."""

    method: str
    modal: bool
    change: str = ""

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
    if name != "naive" and (shared := sorted(used & first.response_variables)):
        raise InputError(
            f"{shared[0]!r} is a response of the fit, but the corrections are for variables that "
            "took no part in measuring the classes. See class_means for the responses."
        )
    if name in ("bch", "ml") and (shared := sorted(used & first.measurement_covariates)):
        change = (
            f"The responses depend on {shared[0]!r} within the classes, so errors of assignment "
            f"vary with it and method={name!r} would be biased. The two-step method, which allows "
            "for that, was used instead."
        )
        return Request("two-step", modal, change)
    return Request(name, modal)


def gate_on(key: str, K: int, variables: Variables) -> Gate:
    """Return the multinomial logit of the classes on one of the variables' designs."""
    columns = variables.recipe.designs[key].columns
    return Gate([Predictor("theta", k, key, columns) for k in range(1, K)], variables.moments)
