"""The arguments ``censored=`` and ``event=``: reading them, and checking them against the data."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

import numpy as np

from frmpy.components import Regression
from frmpy.data import Rows
from frmpy.design.rows import event_role
from frmpy.exceptions import InputError
from frmpy.families import Family, Gaussian, Weibull
from frmpy.families.base import is_among
from frmpy.families.censored import Censored, with_events
from frmpy.observations import Observations
from frmpy.specification import Options
from frmpy.typing import RowValues

Limits = tuple[float | None, float | None]
# Each is for all the responses that it suits, or a mapping for those that it names.
Censoring = Limits | Mapping[str, Limits] | None
Events = RowValues | Mapping[str, RowValues]
# A heap is at least this many rows at an extreme, and over twice as many as at the next value.
_LEAST_HEAP = 10


def read_censoring(censored: Censoring, event: Events) -> tuple[Options, dict[str, object]]:
    """Return the options for ``censored=`` and ``event=``, and the events by their roles."""
    options: Options = {}
    if censored is not None:
        pairs = censored.items() if isinstance(censored, Mapping) else [("", censored)]
        options["censored"] = {name: _read_limits(limits) for name, limits in pairs}
    events = event if isinstance(event, Mapping) else {"": event}
    if named := [name for name, given in events.items() if given is not None]:
        options["events"] = named
    return options, {event_role(name): events[name] for name in named}


def _read_limits(given: object) -> list[float | None]:
    pair = (
        list(given) if isinstance(given, tuple | list | np.ndarray) and np.iterable(given) else []
    )
    if len(pair) != 2 or not all(x is None or isinstance(x, Real) for x in pair):
        raise InputError(
            "censored must be (low, high), with None for no limit, or a dict of such pairs by "
            f"response, not {given!r}. For a column that says who is censored, use event=."
        )
    low, high = _bounds(pair)
    if not low < high or (np.isinf(low) and np.isinf(high)):
        raise InputError(f"censored={given!r} needs a limit, and the lower one first.")
    return [None if np.isinf(limit) else limit for limit in (low, high)]


def _bounds(limits: Sequence[float | None]) -> tuple[float, float]:
    low, high = limits
    return -np.inf if low is None else float(low), np.inf if high is None else float(high)


def with_censoring(
    families: Mapping[str, Sequence[Family]], options: Options
) -> dict[str, list[Family]]:
    """Wrap the classes' families of each response as the options ask."""
    limits, events = dict(options.get("censored", {})), list(options.get("events", ()))
    timed = [name for name, own in families.items() if Weibull() in own]
    if "" in limits:
        scales = [n for n, own in families.items() if not all(f.discrete for f in own)]
        chosen = [name for name in scales if name not in timed] or list(families)
        limits = dict.fromkeys(chosen, limits[""])
    roles = {name: event_role(name) for name in events}
    if "" in roles:
        if len(chosen := timed or list(families)) != 1:
            raise InputError(
                'event= is for one "weibull" response. Otherwise say whose events they are, as in '
                'event={"time": "died"}.'
            )
        roles = {chosen[0]: roles[""]}
    if "censored" in options and not limits:
        raise InputError('censored= needs a "gaussian" or "lognormal" response.')
    for keyword, names in (("censored", limits), ("event", roles)):
        if unknown := [name for name in names if name not in families]:
            raise InputError(f"{keyword} names {unknown[0]!r}, which is no response with a family.")
        if names and "noise" in options:
            raise InputError(f"noise= cannot go with {keyword}=: a uniform class is not censored.")
    return {
        name: [_censored(name, family, limits.get(name), roles.get(name, "")) for family in own]
        for name, own in families.items()
    }


def _censored(
    name: str, family: Family, limits: Sequence[float | None] | None, role: str
) -> Family:
    if limits and role:
        raise InputError(f"{name!r} has both censored= and event=; give one.")
    if role:
        return with_events(name, family, role)
    if not limits or not family.links:
        return family
    if not isinstance(family, Gaussian):
        raise InputError(
            'censored= is for the families "gaussian" and "lognormal" with their own links, but '
            f"{name!r} is {family.name}." + " Use event=." * isinstance(family, Weibull)
        )
    if any(limit is not None and limit <= family.bounds[0] for limit in limits):
        raise InputError(
            f"A lognormal {name!r} is never 0 or less, so censoring limits must be positive. Set "
            "the values under the limit of detection to that limit, and give it."
        )
    return Censored(family, *_bounds(limits))


def check_censoring(components: Iterable[object], observations: Observations) -> None:
    """Refuse a response with no uncensored value, or a limit that misses a heap."""
    parts = [own for own in components if isinstance(own, Regression) and own.is_censored]
    if not parts:
        return
    chunks = observations.source().chunks()
    tallies = chunks.total(lambda rows: tuple(_tally(part, rows) for part in parts))
    for part, (uncensored, ends) in zip(parts, tallies, strict=True):
        if not uncensored:
            raise InputError(
                f"Every value of {part.outcomes[0]!r} is censored, so its distribution cannot be "
                "estimated. Check the limits, or that the event is 1 where a time was observed."
            )
        for family in [own for own in part.families if isinstance(own, Censored)][:1]:
            for limit in family.masses:
                _refuse_missed_heap(part.outcomes[0], ends, limit, limit == family.high)


def _tally(part: Regression, rows: Rows) -> tuple[int, dict[float, int]]:
    """Count a response's uncensored rows, and those at each of the two values at either end."""
    y = rows.responses[:, part.columns[0]]
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    values, counts = (np.r_[x[:2], x[-2:]].tolist() for x in (values, counts))
    return part.count_uncensored(rows), dict(zip(values, counts, strict=True))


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
    """Return the limits as a summary's Family line ends with them."""
    pairs = {
        name: f"({', '.join('None' if x is None else f'{x:.10g}' for x in limits)})"
        for name, limits in options.get("censored", {}).items()
    }
    listed = ", ".join(f"{name}: {pair}" for name, pair in pairs.items())
    return f", censored = {pairs.get('', f'{{{listed}}}')}" * bool(pairs)
