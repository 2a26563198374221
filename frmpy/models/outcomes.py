"""The responses of any of the three models, as a list of outcomes.

The arguments that give families become the `Options` that a fit is saved with. The outcomes are
read from those, so a model that is opened is built just as a new one is.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from frmpy.components import Component
from frmpy.data.roles import role_of
from frmpy.design import Recipe
from frmpy.exceptions import InputError
from frmpy.families import Family, FamilyLike, find_family
from frmpy.models.censoring import with_censoring
from frmpy.observations import Observations
from frmpy.specification import Options, Specification

OutcomeType: TypeAlias = FamilyLike | type[Component]
# What ``family=`` can name that is no `Family`, but has a component of its own.
_KINDS: Final = ("ordinal", "categorical", "choice")


class Outcome(NamedTuple):
    """One response, and what the classes are for it.

    Attributes
    ----------
    suffix : str
        Of its parameters' names: "", "d2" or "_bmi".
    families : sequence of Family
        One for each class; none for a response of a `kind`, or in multivariate classes.
    kind : str
        "ordinal", "categorical", "choice", the name of a `component` that was given, or else "".
    link : str
        Of an ordinal response.
    """

    name: str
    column: int
    suffix: str
    families: Sequence[Family]
    kind: str
    link: str
    component: type[Component] | None


def read_families(given: object) -> Options:
    """Return the options for one family, a list of them by class, or a dict by response."""
    listed = given if isinstance(given, list | tuple) else [given]
    by_response = given if isinstance(given, Mapping) else {"": listed[0]}
    options: Options = {}
    families = {}
    for name, family in by_response.items():
        if isinstance(family, type) and issubclass(family, Component):
            options["components"] = {**options.get("components", {}), name: family}
        elif kind := next((k for k in _KINDS if k == str(family).lower()), None):
            options[kind] = [*options.get(kind, ()), name]
        else:
            families[name] = find_family(family)
    if isinstance(given, Mapping):
        return options | {"numeric": list(families), "families": list(families.values())}
    if options and any(family != listed[0] for family in listed):
        raise InputError(f"family={listed[0]!r} is for all the classes of mixture, or for none.")
    return options | {"families": [] if options else list(map(find_family, listed))}


def has_indicators(options: Options) -> bool:
    """Say whether the responses are those of `lca`, whose main formula is for the mixing logits."""
    return "named" in options


def _kind_of(options: Options, name: str) -> str:
    for kind in _KINDS:
        if kind in options and {"", name} & {*options[kind]}:
            return kind
    modelled = [*options.get("numeric", ()), *options.get("components", ())]
    return "categorical" if has_indicators(options) and name not in modelled else ""


def is_item(options: Options, name: str) -> bool:
    """Say whether a response has levels."""
    return _kind_of(options, name) in ("ordinal", "categorical")


def outcomes_of(specification: Specification, observations: Observations) -> list[Outcome]:
    """Return the outcomes in the order of the responses, but indicators with a family first."""
    options, recipe = specification.options, observations.recipe
    responses = recipe.responses
    if has_indicators(options):
        require_responses("indicators", options["named"], recipe)
        suffixes = {name: f"_{name}" for name in (*options["numeric"], *responses)}
    else:
        several = len(responses) > 1
        suffixes = {name: f"d{j}" if several else "" for j, name in enumerate(responses, 1)}
    families = with_censoring(_families_by_response(specification, recipe), options)
    links, components = options.get("links", {}), options.get("components", {})
    columns, outcomes = {name: j for j, name in enumerate(responses)}, []
    for name, suffix in suffixes.items():
        kind, link = _kind_of(options, name), links.get(name, links.get("", "logit"))
        if kind == "categorical" and len(recipe.levels[name]) == 2:
            # Two levels are ordered either way, and only ordinal responses take links and offsets.
            has_offset = {"offset", role_of("offset", name)} & {*observations.roles}
            kind = "ordinal" if link != "logit" or has_offset else kind
            # The user's link is for the second level, and a cumulative one is for the first.
            link = "loglog" if link == "cloglog" else link
        if component := components.get(name, components.get("")):
            kind = component.__name__
        described = families.get(name, ()), kind, link, component
        outcomes.append(Outcome(name, columns[name], suffix, *described))
    return outcomes


def _families_by_response(specification: Specification, recipe: Recipe) -> dict[str, list[Family]]:
    """Return each class's family, for the responses that have them."""
    options, K = specification.options, specification.K
    given = options.get("families", ())
    if "numeric" not in options:
        # The last family fills any further classes, so that a grid can start from a list.
        responses = recipe.responses if given else ()
        return {name: [given[min(k, len(given) - 1)] for k in range(K)] for name in responses}
    named = [*options["numeric"], *options.get("components", ())]
    named += [name for kind in _KINDS if kind in options for name in options[kind]]
    require_responses("family", named, recipe)
    if lacking := [name for name in recipe.responses if name not in {*named, *recipe.levels}]:
        raise InputError(f"family must name every response, and lacks {lacking[0]!r}.")
    return {name: [family] * K for name, family in zip(options["numeric"], given, strict=True)}


def require_responses(keyword: str, names: Iterable[str], recipe: Recipe) -> None:
    """Refuse an argument that names something other than a response."""
    for name in names:
        if name not in recipe.responses:
            raise InputError(f"{keyword} names {name!r}, which is not on the formula's left side.")


def describe_families(outcomes: Sequence[Outcome], options: Options) -> str:
    """Return the ``family=`` of `mixture` as it would be typed."""
    by_name = {
        y.name: [family.name for family in y.families] or [_kind_of(options, y.name) or y.kind]
        for y in outcomes
    }
    if "numeric" in options:
        return json.dumps({name: names[0] for name, names in by_name.items()}, ensure_ascii=False)
    names = by_name[outcomes[0].name]
    return json.dumps(names[0] if len(set(names)) == 1 else names, ensure_ascii=False)
