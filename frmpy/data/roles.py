"""The *roles* of the columns that come with the rows, such as offsets, trials and events.

A role is a keyword, such as "offset", for a column that serves every response. A keyword that is
given as a dict has a role for each response that it names, such as "offset_visits".
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from frmpy.linalg import Array

# The keywords whose columns a response's mean depends on, so that every prediction needs them.
OF_MEANS = ("trials", "exposure", "offset")
BY_RESPONSE = (*OF_MEANS, "event")

Values = TypeVar("Values")


def role_of(keyword: str, response: str = "") -> str:
    """Return the role of a keyword's column for one response or, by default, for all."""
    return f"{keyword}_{response}" if response else keyword


def keyword_of(role: str) -> str:
    """Return the keyword that gave a role."""
    keyword = role.partition("_")[0]
    return keyword if keyword in BY_RESPONSE else role


def mean_roles(roles: Iterable[str]) -> list[str]:
    """List those of the roles that are offsets, exposures or trials."""
    return [role for role in roles if keyword_of(role) in OF_MEANS]


def by_role(keywords: Mapping[str, Values | Mapping[str, Values]]) -> dict[str, Values]:
    """Return the keywords' columns by role, with each dict by response taken apart."""
    columns: dict[str, Values] = {}
    for keyword, given in keywords.items():
        if keyword in BY_RESPONSE and isinstance(given, Mapping):
            columns |= {role_of(keyword, response): column for response, column in given.items()}
        else:
            columns[keyword] = given  # type: ignore[assignment]
    return columns


def column_for(extras: Mapping[str, Values], keyword: str, response: str) -> Values | None:
    """Return a keyword's column for a response: its own, or else that of all, if there is one."""
    return extras.get(role_of(keyword, response), extras.get(keyword))


def offset_for(extras: Mapping[str, Array], response: str) -> Array | None:
    """Return the sum (n,) of a response's own offset and that of all, if it has either."""
    common, particular = extras.get("offset"), extras.get(role_of("offset", response))
    if common is None or particular is None:
        return particular if common is None else common
    return common + particular
