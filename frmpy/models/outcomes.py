"""The component for each response that has a family, and the arguments that censor it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real

import numpy as np

from frmpy.components import Component, Ordinal, Predictor, Regression
from frmpy.components.ordinal import OrdinalItem
from frmpy.data import Moments, Rows
from frmpy.data.basis import first_dependence
from frmpy.design.rows import event_role
from frmpy.exceptions import InputError, warn
from frmpy.families import Family, Gaussian, Weibull
from frmpy.families.base import is_among
from frmpy.families.censored import Censored, with_events
from frmpy.models.keywords import Terms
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


def regression(
    terms: Terms,
    families: Sequence[Family],
    column: int,
    name: str,
    moments: Moments,
    suffix: str = "",
    formulas: bool = True,
) -> Regression:
    """Build the component for one response, whose parameters' names end in `suffix`.

    Without `formulas`, as for an indicator, every parameter is a constant.
    """
    if not any(family.links for family in families):
        raise InputError(
            'A "zero" class needs another family beside it, such as ["zero", "poisson"].'
        )
    predictors = {
        dpar: [
            terms.predictor(
                dpar, k, name, suffix, formulas and dpar == "mu", formulas, family.links[dpar]
            )
            if dpar in family.links
            else None
            for k, family in enumerate(families, 1)
        ]
        for dpar in dict.fromkeys(dpar for family in families for dpar in family.links)
    }
    return Regression(predictors, families, column, name, moments)


def is_ordinal(family: object) -> bool:
    """Say whether a family is "ordinal", which has levels and so is no `Family`."""
    return isinstance(family, str) and family.lower() == "ordinal"


def ordinal(
    terms: Terms,
    K: int,
    suffixes: Mapping[str, str],
    observations: Observations,
    moments: Moments,
    formulas: bool = True,
) -> list[Component]:
    """Build the components for the ordinal responses, whose parameters have these `suffixes`."""
    recipe, classes = observations.recipe, range(1, K + 1)
    by_form: dict[Hashable, list[OrdinalItem]] = {}
    for name, suffix in suffixes.items():
        if len(levels := recipe.levels[name]) < 2:
            raise InputError(f"The response {name!r} is constant; remove it.")
        locations = [terms.predictor("mu", k, name, suffix, formulas, formulas) for k in classes]
        if not all(_spans_constant(location, moments) for location in locations):
            raise InputError(
                f"The ordinal response {name!r} needs an intercept, which stands for its first "
                'threshold. Remove "0 +" or "- 1" from the formula, or add a constant to exog.'
            )
        gaps = [
            [
                terms.predictor("gap", k, name, f"{suffix}[{level}]", False, False, "log", True)
                for level in levels[1:-1]
            ]
            for k in classes
        ]
        item = OrdinalItem(recipe.responses.index(name), name, levels, locations, gaps)
        by_form.setdefault(item.form, []).append(item)
    return [Ordinal(items, moments, "offset" in observations.roles) for items in by_form.values()]


def _spans_constant(predictor: Predictor, moments: Moments) -> bool:
    own = moments.first_column[predictor.design] + np.arange(len(predictor.columns))
    return bool(first_dependence(moments.root[:, [0, *own]]))


def check_censoring(components: Iterable[object], observations: Observations) -> None:
    """Refuse a response with no uncensored value, and warn of a limit that misses a heap."""
    for part in (own for own in components if isinstance(own, Regression) and own.is_censored):
        if not observations.source().chunks().total(part.count_uncensored):
            raise InputError(
                f"Every value of {part.outcomes[0]!r} is censored, so its distribution cannot be "
                "estimated. Check the limits, or that the event is 1 where a time was observed."
            )
        for family in [own for own in part.families if isinstance(own, Censored)][:1]:
            for limit in family.masses:
                _warn_of_missed_heap(part, limit, limit == family.high, observations)


def _warn_of_missed_heap(
    part: Regression, limit: float, upper: bool, observations: Observations
) -> None:
    def extremes(rows: Rows) -> dict[float, int]:
        y = rows.responses[:, part.columns[0]]
        values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
        end = slice(-2, None) if upper else slice(2)
        return dict(zip(values[end].tolist(), counts[end].tolist(), strict=True))

    counts = observations.source().chunks().total(extremes)
    last, *others = sorted(counts, reverse=upper)
    heaped = bool(others) and counts[last] >= max(_LEAST_HEAP, 2 * counts[others[0]] + 1)
    if heaped and not is_among(np.array([last]), [limit]).any():
        warn(
            f"No value of {part.outcomes[0]!r} is at the censoring limit {limit:.10g}, but "
            f"{counts[last]} rows are heaped at {last!r}. If that is the end of the scale, give it "
            "as the limit, in the units of the response as the formula writes it.",
            UserWarning,
        )


def describe_censoring(options: Options) -> str:
    """Return the limits as a summary's Family line ends with them."""
    pairs = {
        name: f"({', '.join('None' if x is None else f'{x:.10g}' for x in limits)})"
        for name, limits in options.get("censored", {}).items()
    }
    listed = ", ".join(f"{name}: {pair}" for name, pair in pairs.items())
    return f", censored = {pairs.get('', f'{{{listed}}}')}" * bool(pairs)
