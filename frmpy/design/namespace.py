"""The caller's variables: capturing them, and storing those that a formula uses.

A variable is stored as plain state or by its importable name. One that has neither stays
`Unresolved` after loading, which costs only the ability to apply its term to new data.
"""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass

import patsy

from frmpy.design.plain import decode, encode
from frmpy.exceptions import InputError
from frmpy.typing import State


class Namespace(ChainMap[str, object]):
    """The variables that a formula may use beside the data's columns."""


class _PatsyVariables(dict[str, object]):
    """patsy's look-up object, which cannot be iterated, as a layer of a `Namespace`."""

    def __init__(self, environment: patsy.EvalEnvironment) -> None:
        self._variables = environment.namespace

    def __missing__(self, name: str) -> object:
        return self._variables[name]

    def __contains__(self, name: object) -> bool:
        return name in self._variables


def capture(eval_env: object = 0, reference: int = 0) -> Namespace:
    """Capture the variables of a calling frame.

    Parameters
    ----------
    eval_env : int, patsy.EvalEnvironment or mapping
        How many frames above the reference to look, or the variables themselves. As in
        statsmodels, -1 means no variables.
    reference : int
        0 for the function that calls `capture`, 1 for its caller, and so on.
    """
    if isinstance(eval_env, Namespace):
        return eval_env
    if isinstance(eval_env, Mapping):
        return Namespace(dict(eval_env))
    if eval_env == -1:
        return Namespace()
    try:
        environment = patsy.EvalEnvironment.capture(eval_env or 0, reference + 1)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use eval_env={eval_env!r}: {error}") from None
    return Namespace(_PatsyVariables(environment))


@dataclass(frozen=True)
class Unresolved:
    """Stands for a variable that could not be stored, or could not be imported again."""

    state: State


def store_variable(value: object) -> State:
    """Give the plain state of a variable, which is empty if it has none."""
    if isinstance(value, Unresolved):
        return value.state
    try:
        return {"value": encode(value)}
    except TypeError:
        return {}


def restore_variable(name: str, state: State, namespace: Mapping[str, object]) -> object:
    """Invert `store_variable`, turning to `namespace` for what the state cannot give."""
    try:
        return decode(state["value"])
    except (KeyError, ImportError, AttributeError):
        return namespace[name] if name in namespace else Unresolved(state)
