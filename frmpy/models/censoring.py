"""The arguments that wrap a family: reading them, and checking them against the data.

From the inside out, a family takes ``link=``, ``truncated=``, ``zi=``, and ``censored=`` or
``event=``.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import TypeVar

import numpy as np

from frmpy.components import Component
from frmpy.data import Rows
from frmpy.data.roles import role_of
from frmpy.exceptions import InputError
from frmpy.families import Family, Weibull, WeibullPH
from frmpy.families.base import is_among
from frmpy.families.censored import Censored, require_tails, with_events
from frmpy.families.inflated import ZeroInflated, inflated
from frmpy.families.relinked import LINKS, Relinked
from frmpy.families.truncated import Truncated, cuts_below
from frmpy.observations import Observations
from frmpy.specification import Options

T = TypeVar("T")
# A heap is at least this many rows at an extreme, and over twice as many as at the next value.
_LEAST_HEAP = 10


def read_events(event: object) -> Options:
    """Return the option for ``event=``."""
    events = event if isinstance(event, Mapping) else {"": event}
    named = [name for name, given in events.items() if given is not None]
    return {"events": named} if named else {}


def read_limits(keyword: str, given: object) -> dict[str, list[float | None]]:
    """Return the limits of ``censored=`` or ``truncated=`` by response, with "" for all."""
    pairs = given.items() if isinstance(given, Mapping) else [("", given)]
    return {name: _read_pair(keyword, limits) for name, limits in pairs}


def _read_pair(keyword: str, given: object) -> list[float | None]:
    pair = [*given] if isinstance(given, tuple | list | np.ndarray) and np.iterable(given) else []
    if len(pair) != 2 or not all(x is None or isinstance(x, Real) for x in pair):
        advice = " For a column that says who is censored, use event=."
        raise InputError(
            f"{keyword} must be (low, high), with None for no limit, or a dict of such pairs by "
            f"response, not {given!r}.{advice if keyword == 'censored' else ''}"
        )
    low, high = _bounds(pair)
    if not low < high or (np.isinf(low) and np.isinf(high)):
        raise InputError(f"{keyword}={given!r} needs a limit, and the lower one first.")
    return [None if np.isinf(limit) else limit for limit in (low, high)]


def _bounds(limits: Sequence[float | None]) -> tuple[float, float]:
    low, high = limits
    return -np.inf if low is None else float(low), np.inf if high is None else float(high)


def with_censoring(
    families: Mapping[str, Sequence[Family]], options: Options
) -> dict[str, list[Family]]:
    """Wrap the classes' families of each response as the options ask."""

    def those(suits: Callable[[Family], bool]) -> list[str]:
        return [name for name, classes in families.items() if any(map(suits, classes))]

    def by_response(keyword: str, given: Mapping[str, T], suited: Sequence[str]) -> Mapping[str, T]:
        """Give a value that names no response to those that it suits, or else to all."""
        if "" in given and not families:
            raise InputError(f'{keyword}= needs a family, such as "gaussian" or "lognormal".')
        if unknown := [name for name in given if name and name not in families]:
            raise InputError(f"{keyword} names {unknown[0]!r}, which is no response with a family.")
        if given and "noise" in options:
            raise InputError(f"noise= cannot go with {keyword}=, which a uniform class lacks.")
        return dict.fromkeys(suited or families, given[""]) | {**given} if "" in given else given

    timed = those(lambda family: isinstance(family, Weibull | WeibullPH))
    scales = [name for name in those(lambda family: not family.discrete) if name not in timed]
    censored = by_response("censored", options.get("censored", {}), scales)
    truncated = by_response("truncated", options.get("truncated", {}), [])
    roles = {name: role_of("event", name) for name in options.get("events", ())}
    if "" in roles and len(timed or families) != 1:
        raise InputError(
            'event= is for one "weibull" response. Otherwise say whose events they are, as in '
            'event={"time": "died"}.'
        )
    events, links = by_response("event", roles, timed), options.get("links", {})
    # Where a family has ``zi`` already, a formula that names no response is for that alone.
    named = dict.fromkeys(options.get("inflated", ()), True)
    with_zeros = by_response("zi", named, already := those(lambda family: "zi" in family.links))

    def wrapped(name: str, family: Family) -> Family:
        if name in censored and name in events:
            raise InputError(f"{name!r} has both censored= and event=; give one.")
        if not family.links and name not in events:
            return family
        if name in links or ("" in links and family.links.get("mu") == "logit"):
            family = _linked(name, family, links.get(name) or links[""])
        is_inflated = name in with_zeros and name not in already
        family = _selected(name, family, is_inflated, *_bounds(truncated.get(name, (None, None))))
        if name in events:
            return with_events(name, family, events[name])
        return _censored(name, family, *_bounds(censored[name])) if name in censored else family

    return {name: [wrapped(name, f) for f in classes] for name, classes in families.items()}


def _linked(name: str, family: Family, link: str) -> Family:
    if family.links.get("mu") != "logit":
        raise InputError(
            f"link= replaces the logit of a probability, but {name!r} is {family.name} with "
            "another link. For that, pass a statsmodels family with the link that you want."
        )
    return family if link == "logit" else Relinked(family, LINKS[link]())


def _selected(name: str, family: Family, is_inflated: bool, low: float, high: float) -> Family:
    """Add any truncation, and around it any mass at zero, so that ``zi`` is a share of the seen."""
    if np.isfinite([low, high]).any():
        require_tails("truncated", name, family)
        if isinstance(family, ZeroInflated):
            family, is_inflated = family.inner, True
    if high < np.inf or cuts_below(family, low):
        family = Truncated(family, low, high)
    return inflated(family) if is_inflated else family


def _censored(name: str, family: Family, low: float, high: float) -> Censored:
    require_tails("censored", name, family)
    censored = Censored(family, low, high)
    limits, (least, most) = np.array(censored.limits), family.bounds
    if family.discrete and ((limits % 1 != 0) | (limits < 0)).any():
        raise InputError(f"{name!r} is a count, so censoring limits must be whole numbers from 0.")
    if not family.discrete and ((limits <= least) | (limits >= most)).any():
        inside = "positive" if (least, most) == (0, np.inf) else f"between {least:g} and {most:g}"
        raise InputError(
            f"For the {family.name} {name!r}, censoring limits must be {inside}. Set the values "
            "beyond the limit of detection to that limit, and give it."
        )
    return censored


def check_censoring(
    components: Iterable[Component], observations: Observations, with_zi: Collection[str]
) -> None:
    """Refuse a response with no zero for its ``zi=``, no uncensored value, or a missed heap."""
    pairs = [(y, family) for part in components for y in part.responses for family in y.families]
    for y, family in {y.name: (y, f) for y, f in pairs if "zi" in f.links}.values():
        is_named, chunks = "" in with_zi or y.name in with_zi, observations.source().chunks()
        if is_named and not chunks.total(partial(_count_zeros, y.column, family)):
            raise InputError(f"{y.name!r} is not 0 in any row, so zi= has no zeros to describe.")
    censored = {y.name: (y, f) for y, f in pairs if isinstance(f, Censored)}
    for y, family in censored.values():
        chunks = observations.source().chunks()
        uncensored, ends = chunks.total(partial(_tally, y.column, family))
        if not uncensored:
            raise InputError(
                f"Every value of {y.name!r} is censored, so its distribution cannot be estimated. "
                "Check the limits, or that the event is 1 where a time was observed."
            )
        # A count's last value is often far commoner than the next, with no limit there.
        for limit in () if family.discrete else family.limits:
            _refuse_missed_heap(y.name, ends, limit, limit == family.high)


def _count_zeros(column: int, family: Family, rows: Rows) -> int:
    """Count a response's zeros, which are seen at the nearer limit if censoring hides them."""
    return int(is_among(rows.responses[:, column], [np.clip(0.0, *family.bounds)]).sum())


def _tally(column: int, family: Censored, rows: Rows) -> tuple[int, dict[float, int]]:
    """Count a response's uncensored rows, and those at each of the two values at either end."""
    y = rows.responses[:, column]
    is_exact = rows.extras[family.event] == 1 if family.event else ~is_among(y, family.limits)
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    values, counts = (np.r_[x[:2], x[-2:]].tolist() for x in (values, counts))
    return int(np.sum(is_exact & ~np.isnan(y))), dict(zip(values, counts, strict=True))


def _refuse_missed_heap(name: str, counts: Mapping[float, int], limit: float, upper: bool) -> None:
    last, *others = sorted(counts, reverse=upper)
    heaped = bool(others) and counts[last] >= max(_LEAST_HEAP, 2 * counts[others[0]] + 1)
    if heaped and not is_among(np.array([last]), [limit]).any():
        raise InputError(
            f"No value of {name!r} is at the censoring limit {limit:.10g}, but "
            f"{counts[last]} rows are heaped at {last!r}. If that is the end of the scale, give it "
            "as the limit, in the units of the response as the formula writes it. If it is not, "
            "give None, since a limit that no value reaches adds nothing to the fit."
        )


def describe_censoring(options: Options) -> str:
    """Return the arguments that wrap the families, as a summary's Family line ends with them."""

    def printed(value: Sequence[str | float | None]) -> str:
        if isinstance(value, str):
            return f'"{value}"'
        return f"({', '.join('None' if x is None else f'{x:.10g}' for x in value)})"

    links, text = options.get("links", {}), ""
    limits = {"truncated": options.get("truncated", {}), "censored": options.get("censored", {})}
    for keyword, given in [("link", links), *limits.items()]:
        values = {name: printed(value) for name, value in given.items()}
        if listed := ", ".join(f"{name}: {value}" for name, value in values.items()):
            text += f", {keyword} = {values.get('', f'{{{listed}}}')}"
    return text
