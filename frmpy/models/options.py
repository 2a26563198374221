"""The one table of the models' keywords: who takes each, and what becomes of its value.

A keyword gives a column of the data, or `Options` for the builder, or neither if `Arguments` reads
it itself. The table is all that formulas, arrays, `select` and error messages know of a keyword.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from frmpy import design
from frmpy.design.rows import WEIGHTS
from frmpy.exceptions import InputError
from frmpy.models import markov
from frmpy.models.censoring import read_events, read_limits
from frmpy.models.keywords import as_list, read_equal
from frmpy.report import list_names
from frmpy.specification import Options


class Keyword(NamedTuple):
    """What a keyword is.

    Attributes
    ----------
    models : tuple of str
        The `kind` of each model that takes it.
    read : callable, optional
        Checks its value, and returns the options that are saved for it.
    by_response : bool
        Whether it may be a dict by response.
    is_column : bool
        Whether it has a value for each row.
    needs_formula : bool
        Whether a model of arrays must go without it.
    """

    models: tuple[str, ...] = ("MixtureMVN", "Mixture", "LCA")
    read: Callable[[Any], Options] | None = None
    by_response: bool = False
    is_column: bool = False
    needs_formula: bool = False


def _read_ties(equal: object) -> Options:
    ties = read_equal(equal)[1]
    return {"ties": ties} if ties else {}


def _read_fixed(fixed: object) -> Options:
    if not isinstance(fixed, Mapping | pd.Series):
        raise InputError(f'fixed must give values by name, as in {{"mu1_x": 0}}, not {fixed!r}.')
    values, ruled_out = {}, []
    for name, value in fixed.items():
        if value == -math.inf and re.match(r"transition\d+to\d+_", str(name)):
            ruled_out.append(str(name))
        elif isinstance(value, Real) and math.isfinite(value):
            values[str(name)] = float(value)
        else:
            raise InputError(f"fixed[{name!r}] must be a finite number, not {value!r}.")
    return {"fixed": values, "ruled_out": ruled_out} if values or ruled_out else {}


def read_constraints(given: object, names: Sequence[str]) -> Options:
    """Return the option for ``constraints=``, which is written as a hypothesis about `names`."""
    if isinstance(given, str | list | tuple) and not given:
        return {}
    try:
        matrix, values = design.linear_constraint(names, given)
    except InputError as error:
        raise InputError(
            f"constraints= must be linear equations in param_names, which include "
            f"{list_names(names)}. {error}"
        ) from None
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise InputError(f"constraints= must have finite numbers, but is {given!r}.")
    terms = [{names[j]: float(row[j]) for j in np.flatnonzero(row).tolist()} for row in matrix]
    return {"constraints": list(zip(terms, values.ravel().tolist(), strict=True))}


def _read_links(link: Any) -> Options:
    links = dict(link) if isinstance(link, Mapping) else {"": link}
    for name in links.values():
        if not (isinstance(name, str) and name in ("logit", "probit", "cloglog")):
            raise InputError(
                f'link must be "logit", "probit" or "cloglog", or a dict of them by response, not '
                f"{name!r}. For any other, pass a statsmodels family that has that link."
            )
    return {"links": links}


def _read_direct(direct: object) -> Options:
    if not isinstance(direct, Mapping):
        raise InputError('direct must map indicators to right sides, as in {"smokes": "~ sex"}.')
    return {"direct": {name: design.right_side(right) for name, right in direct.items()}}


def _read_dependent(pairs: Any) -> Options:
    if not all(isinstance(pair, tuple | list) and len({*pair}) == len(pair) == 2 for pair in pairs):
        raise InputError(f'dependent must list pairs of items, as in [("a", "b")], not {pairs!r}.')
    return {"dependent": list({frozenset(pair): list(pair) for pair in pairs}.values())}


def _read_vary(vary: object) -> Options:
    names = as_list(vary, "vary") if vary else []
    pairs = [name if isinstance(name, tuple | list) else [name] for name in names]
    return {"vary": [":".join(map(str, pair)) for pair in pairs]}


_FAMILIES, _MIXTURE, _LCA = ("Mixture", "LCA"), ("Mixture",), ("LCA",)
_OF_RESPONSES = Keyword(_FAMILIES, is_column=True, by_response=True)

# A summary lists the columns in this order.
KEYWORDS = {
    "equal": Keyword(read=_read_ties),
    "fixed": Keyword(read=_read_fixed),
    "constraints": Keyword(),
    **dict.fromkeys(["groups", *WEIGHTS, "labels"], Keyword(is_column=True)),
    **dict.fromkeys([*markov.KEYWORDS, "noise", "missing", "missing_values"], Keyword()),
    **dict.fromkeys(["by", "invariant", "subset", "eval_env"], Keyword(needs_formula=True)),
    **dict.fromkeys(["trials", "offset", "exposure"], _OF_RESPONSES),
    "event": _OF_RESPONSES._replace(read=read_events),
    "censored": Keyword(_FAMILIES, lambda x: {"censored": read_limits("censored", x)}, True),
    "truncated": Keyword(_FAMILIES, lambda x: {"truncated": read_limits("truncated", x)}, True),
    "link": Keyword(_FAMILIES, _read_links, by_response=True),
    "sets": Keyword(_MIXTURE, is_column=True),
    "re_formula": Keyword(_MIXTURE, lambda x: {"random": design.right_side(x)}, needs_formula=True),
    "direct": Keyword(_LCA, _read_direct, by_response=True, needs_formula=True),
    "dependent": Keyword(_LCA, _read_dependent),
    "vary": Keyword(_LCA, _read_vary),
}


def keywords_of(kind: str) -> list[str]:
    """List the keywords that one kind of model takes."""
    return [name for name, keyword in KEYWORDS.items() if kind in keyword.models]
