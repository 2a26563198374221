"""The responses of any of the three models, as a list of outcomes.

The arguments that give families become the `Options` that a fit is saved with. The outcomes are
read from those, so a model that is opened is built just as a new one is.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from frmpy.design import Recipe
from frmpy.exceptions import InputError
from frmpy.families import Family, FamilyLike, find_family
from frmpy.models.censoring import with_censoring
from frmpy.specification import Options, Specification


class Outcome(NamedTuple):
    """One response, and what the classes are for it."""

    name: str
    column: int
    suffix: str  # of its parameters' names: "", "d2" or "_bmi"
    families: Sequence[Family]  # of the classes; none for an item, or in multivariate classes
    is_ordinal: bool


def is_ordinal(family: object) -> bool:
    """Say whether a family is "ordinal", which has levels and so is no `Family`."""
    return isinstance(family, str) and family.lower() == "ordinal"


def read_families(families: Mapping[str, FamilyLike]) -> Options:
    """Return the options for a family by response."""
    ordinal = [name for name, family in families.items() if is_ordinal(family)]
    numeric = {name: find_family(f) for name, f in families.items() if name not in ordinal}
    return {"ordinal": ordinal, "numeric": list(numeric), "families": list(numeric.values())}


def has_indicators(options: Options) -> bool:
    """Say whether the responses are those of `lca`, whose main formula is for the mixing logits."""
    return "named" in options


def is_item(options: Options, name: str) -> bool:
    """Say whether a response has levels."""
    if has_indicators(options):
        return name not in options["numeric"]
    return not {"", name}.isdisjoint(options.get("ordinal", ()))


def outcomes_of(specification: Specification, recipe: Recipe) -> list[Outcome]:
    """Return the outcomes in the order of the responses, but indicators with a family first."""
    options, K, responses = specification.options, specification.K, recipe.responses
    given, ordinal = options.get("families", ()), options.get("ordinal", ())
    numeric = [name for name in responses if name not in recipe.levels]
    families: dict[str, list[Family]] = {}
    if has_indicators(options):
        require_responses("indicators", options["named"], recipe)
        require_responses("direct", options.get("direct", ()), recipe)
        suffixes = {name: f"_{name}" for name in (*options["numeric"], *responses)}
    else:
        several = len(responses) > 1
        suffixes = {name: f"d{j}" if several else "" for j, name in enumerate(responses, 1)}
    if "numeric" in options:
        families = {name: [f] * K for name, f in zip(options["numeric"], given, strict=True)}
        require_responses("family", [*families, *ordinal], recipe)
        if lacking := [name for name in numeric if name not in families]:
            raise InputError(f"family must name every response, and lacks {lacking[0]!r}.")
    elif given:
        # The last family fills any further classes, so that a grid can start from a list.
        families = {name: [given[min(k, len(given) - 1)] for k in range(K)] for name in numeric}
    families = with_censoring({n: families[n] for n in suffixes if n in families}, options)
    columns = {name: j for j, name in enumerate(responses)}
    ordered = responses if "" in ordinal else ordinal
    return [
        Outcome(name, columns[name], suffix, families.get(name, ()), name in ordered)
        for name, suffix in suffixes.items()
    ]


def require_responses(keyword: str, names: Iterable[str], recipe: Recipe) -> None:
    """Refuse an argument that names something other than a response."""
    for name in names:
        if name not in recipe.responses:
            raise InputError(f"{keyword} names {name!r}, which is not on the formula's left side.")


def describe_families(outcomes: Sequence[Outcome], options: Options) -> str:
    """Return the ``family=`` of `mixture` as it would be typed."""
    by_name = {y.name: [family.name for family in y.families] or ["ordinal"] for y in outcomes}
    if "numeric" in options:
        return json.dumps({name: names[0] for name, names in by_name.items()}, ensure_ascii=False)
    names = by_name[outcomes[0].name]
    return json.dumps(names[0] if len(set(names)) == 1 else names, ensure_ascii=False)
