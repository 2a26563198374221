"""``by=``: several observed groups in one model, as further terms of its formulas.

The groups' factor is added to every mixing logit. For a response that is not *invariant*, it is
also crossed with every term of every parameter within the classes.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from frmpy.data import INTERCEPT
from frmpy.design.syntax import term_codes
from frmpy.exceptions import InputError
from frmpy.models.outcomes import require_responses
from frmpy.observations import Observations
from frmpy.specification import ByGroup

_FEWEST_IN_A_GROUP = 5  # on average


def read_by(
    given: Mapping[str, Any], gates: Sequence[str], within: Sequence[str], move: str | None
) -> ByGroup | None:
    """Return what the `given` keywords make of each right side.

    Those are of the `gates`, `within` the classes, and of a chain's `move`. Without ``by=``, a
    chain's groups are its waves, whose class shares follow from the moves and gain no terms.
    """
    by, invariant = given.get("by"), given.get("invariant", True)
    invariant = bool(invariant) if isinstance(invariant, np.bool_) else invariant
    if are_waves := by is None:
        if invariant is True:
            return None
        if not (move and isinstance(by := given.get("time"), str)):
            raise InputError(
                "invariant= needs by=, to name the column of groups, or transition= with time= to "
                "name the column of waves."
            )
    grouped = [] if are_waves else [INTERCEPT, *gates, *([move] if move else [])]
    if not isinstance(by, str):
        raise InputError(f"by must be the name of one column, not {type(by).__name__}.")
    if not isinstance(invariant, bool | str | Collection):
        raise InputError(
            f"invariant must be True, False or a list of responses, not {invariant!r}."
        )
    factor = f"C({by})" if by.isidentifier() else f"C(Q({by!r}))"
    for right in [*grouped, *(() if invariant is True else within)]:
        if {(by,), (factor,)} & {*term_codes(right, ())}:
            raise InputError(f"by={by!r} adds that column itself, so take it out of {right!r}.")

    def added(right: str) -> str:
        return factor if right == INTERCEPT else f"{right} + {factor}"

    def crossed(right: str) -> str:
        constant = added(right) if () in term_codes(right, ()) else right
        return constant if right == INTERCEPT else f"{constant} + {factor}:({right} - 1)"

    names = [invariant] if isinstance(invariant, str) else invariant
    return ByGroup(
        column=by,
        factor=factor,
        gates={x: x for x in (INTERCEPT, *gates)} | {x: added(x) for x in grouped},
        within={right: crossed(right) for right in (INTERCEPT, *within) if names is not True},
        invariant=[] if isinstance(names, bool) else [str(name) for name in names],
    )


def require_groups(by: ByGroup, observations: Observations) -> None:
    """Refuse an invariant response that is none, and a column that is no grouping."""
    recipe = observations.recipe
    require_responses("invariant", by["invariant"], recipe)
    levels = len(recipe.design_of("mu" if by["within"] else "theta", by["factor"]).columns)
    if levels * _FEWEST_IN_A_GROUP > observations.nobs:
        if by["gates"][INTERCEPT] == INTERCEPT:
            raise InputError(
                f"invariant= gives each of the {levels} times its own parameters, which needs many "
                "series at the same waves. For a trend, put the time in the formula."
            )
        raise InputError(
            f"by={by['column']!r} has {levels} values among {observations.nobs:.10g} units. For a "
            "measurement, use theta=; for rows that share a class, groups=."
        )
