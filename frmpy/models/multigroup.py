"""``by=``: several observed groups in one model, as further terms of its formulas.

The groups' factor is added to every mixing logit. For a response that is not *invariant*, it is
also crossed with every term of every parameter within the classes.
"""

from collections.abc import Collection, Iterable

from frmpy.data import INTERCEPT
from frmpy.design.syntax import term_codes
from frmpy.exceptions import InputError
from frmpy.specification import ByGroup


def read_by(
    by: object, invariant: object, gates: Iterable[str], within: Iterable[str]
) -> ByGroup | None:
    """Return what each right side, of the `gates` and `within` the classes, becomes."""
    if by is None:
        if invariant is not True:
            raise InputError("invariant= needs by=, to name the column of groups.")
        return None
    if not isinstance(by, str):
        raise InputError(f"by must be the name of one column, not {type(by).__name__}.")
    if not isinstance(invariant, bool | str | Collection):
        raise InputError(
            f"invariant must be True, False or a list of responses, not {invariant!r}."
        )
    factor = f"C({by})" if by.isidentifier() else f"C(Q({by!r}))"

    def crossed(right: str) -> str:
        constant = f" + {factor}" * (() in term_codes(right, ()))
        return f"{right}{constant} + {factor}:({right} - 1)"

    def expanded(right: str, others: str) -> str:
        return factor if right == INTERCEPT else others

    names = [invariant] if isinstance(invariant, str) else invariant
    return ByGroup(
        column=by,
        factor=factor,
        gates={right: expanded(right, f"{right} + {factor}") for right in (INTERCEPT, *gates)},
        within={r: expanded(r, crossed(r)) for r in (INTERCEPT, *within) if names is not True},
        invariant=[] if isinstance(names, bool) else [str(name) for name in names],
    )
