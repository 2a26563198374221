"""Which of the three models the arguments of `select` imply.

The keywords decide if they can, and then the responses. Where either of two models could well be
meant, the user is asked: no figure of the grid would show that the other was the right one.
"""

from collections.abc import Sequence
from inspect import signature

import pandas as pd

from frmpy.design.columns import Column
from frmpy.exceptions import InputError
from frmpy.models import LCA, Mixture, MixtureModel, MixtureMVN
from frmpy.models.alternatives import Alternatives
from frmpy.models.options import KEYWORDS
from frmpy.models.spread import is_student
from frmpy.report import list_names

Kind = type[MixtureModel]

_KINDS: dict[str, Kind] = {"mixture_mvn": MixtureMVN, "mixture": Mixture, "lca": LCA}
# With no more whole values than this, a column could be the codes of an item.
_MOST_CODES = 10


def named_model(kind: object) -> Kind:
    """Return the model that ``kind=`` names, by its formula call or by its class."""
    for name, model in _KINDS.items():
        if kind is model or (isinstance(kind, str) and kind.lower() in (name, model.kind.lower())):
            return model
    raise InputError(f'kind must be "mixture_mvn", "mixture" or "lca", not {kind!r}.')


def implied_model(alternatives: Alternatives) -> Kind:
    """Return the one kind of model for all the alternatives."""
    able, narrowing = list(_KINDS.values()), []
    for name in alternatives.arguments:
        given = [value for value in alternatives.values(name) if value is not None]
        takers = _takers(name, given)
        if given and 0 < len(takers) < len(_KINDS):
            calls = " or ".join(call for call, model in _KINDS.items() if model in takers)
            narrowing.append(f"this {name}= is for {calls}")
            able = [model for model in able if model in takers]
    if not able:
        raise InputError(f"No model takes all these arguments: {', and '.join(narrowing)}.")
    if len(able) == 1:
        return able[0]
    responses: dict[str, list[str]] = {"items": [], "codes": [], "measurements": []}
    for column in alternatives.responses():
        responses[_sort_of(column)].append(column.name)
    items, codes, measurements = responses.values()
    are_several = len(items) + len(codes) + len(measurements) > 1
    if MixtureMVN not in able:
        return LCA if are_several and not (codes or measurements) else Mixture
    if not are_several:
        if codes and not any(alternatives.values("family")):
            raise InputError(
                f"{codes[0]!r} holds a few whole numbers, which could be counts, ratings or "
                'measurements. Say which by family=, such as "poisson", "ordinal" or "gaussian".'
            )
        return Mixture
    if LCA not in able or (measurements and not items):
        return MixtureMVN
    if measurements:
        raise InputError(
            f"The responses mix categories ({list_names(items, 3)}) with measurements "
            f"({list_names(measurements, 3)}). For latent classes of both, give each measurement a "
            f"family, as in indicators={{{measurements[0]!r}: 'gaussian'}}. Or name the model by "
            "kind=."
        )
    if not items:
        raise InputError(
            "The responses are whole numbers with few values, which could be categories or "
            'measurements. Pass kind="lca" for latent classes of categorical items, '
            'kind="mixture_mvn" for profiles of normal responses, or family="ordinal".'
        )
    return LCA


def _takers(name: str, values: Sequence[object]) -> list[Kind]:
    """List the models that have an argument by name, and can take these values of it."""
    if name == "family":
        try:
            list(map(is_student, values))
        except InputError:
            return [Mixture]
    if name in KEYWORDS:
        return [model for model in _KINDS.values() if model.kind in KEYWORDS[name].models]
    return [
        model
        for model in _KINDS.values()
        if any(name in signature(call).parameters for call in (model.__init__, model.from_formula))
    ]


def _sort_of(column: Column) -> str:
    """Say whether a response is among the items, the measurements, or codes that may be either."""
    if column.kind != "number" or len(values := pd.unique(column.values)) == 2:
        return "items"
    return "codes" if 2 < len(values) <= _MOST_CODES and not (values % 1).any() else "measurements"
