"""From a list of outcomes to the fastest components that fit them.

Correlated responses share one component, as do those with random effects. Otherwise a class's
density is a product: one component for each response that has a family, one for all the plain
items, and one for each set of items that are ordinal, associated, or have covariates.
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from frmpy.components import Categorical, Component, LogLinear, Ordinal, RandomEffects, Regression
from frmpy.components.ordinal import OrdinalItem
from frmpy.components.predictors import Predictor
from frmpy.components.shared_effects import PartlySharedEffects
from frmpy.covariance import PARTLY_SHARED
from frmpy.data import Moments
from frmpy.data.basis import first_dependence
from frmpy.exceptions import InputError, require_size
from frmpy.families import Gaussian
from frmpy.models.keywords import MAX_PARAMETERS, Terms
from frmpy.models.outcomes import Outcome, describe_families, has_indicators
from frmpy.models.spread import multivariate_classes
from frmpy.specification import Options

MAX_RANDOM_EFFECTS = 12
# Items worked on together share the limit on coefficients, and one solve where they are tied.
_ITEMS_TOGETHER = 10


def components_of(outcomes: Sequence[Outcome], terms: Terms, moments: Moments) -> list[Component]:
    """Return the components for the outcomes, in the order of their first columns."""
    if "model" in terms.options:
        return [multivariate_classes(outcomes, terms, moments)]
    _require_suited(outcomes, terms.options, terms.roles)
    if terms.options.get("random"):
        return [_random_effects(outcomes, terms, moments)]
    components: list[Component] = []
    alike: dict[Hashable, list[OrdinalItem]] = {}
    for y in outcomes:
        if y.families:
            components.append(_regression(y, terms, moments))
        elif y.is_ordinal:
            item = _ordinal_item(y, terms, moments)
            # Outside `lca`, each response's parameters are listed together.
            form = item.form if has_indicators(terms.options) else y.name
            alike.setdefault(form, []).append(item)
    components += [Ordinal(items, moments, "offset" in terms.roles) for items in alike.values()]
    components += _items([y for y in outcomes if not (y.families or y.is_ordinal)], terms, moments)
    return sorted(components, key=lambda component: component.columns[0])


def _require_suited(outcomes: Sequence[Outcome], options: Options, roles: Collection[str]) -> None:
    """Refuse trials, an exposure or noise that the families cannot take."""
    families, D = [family for y in outcomes for family in y.families], len(outcomes)
    is_binomial = any(family.uses_trials for family in families)
    ordered = any(y.is_ordinal for y in outcomes)
    if D > 1 and is_binomial and "numeric" not in options:
        raise InputError(
            f'family="binomial" takes one response, not {D}: for successes out of a total use '
            "trials=, and for several outcomes give family as a dict."
        )
    if D > 1 and "noise" in options and not options["random"]:
        raise InputError(f"With noise=, mixture takes one response, not {D}.")
    if "trials" in roles and not is_binomial:
        raise InputError('trials= is for family="binomial".')
    has_log_links = all(family.links.get("mu", "log") == "log" for family in families)
    if "exposure" in roles and (ordered or not has_log_links):
        if D == 1:
            raise InputError("exposure= needs a family with a log link; otherwise use offset=.")
        raise InputError(
            "exposure= needs a family with a log link for every response. For one alone, put the "
            "log exposure in its own formula and hold that coefficient at 1 with fixed=."
        )
    if "noise" in options and (ordered or any(family.discrete for family in families)):
        described = describe_families(outcomes, options)
        raise InputError(f"noise= needs continuous classes, not {described}.")


def _regression(y: Outcome, terms: Terms, moments: Moments) -> Regression:
    """Return the component for one response that has a family in each class."""
    if not (dpars := dict.fromkeys(dpar for family in y.families for dpar in family.links)):
        raise InputError(
            'A "zero" class needs another family beside it, such as ["zero", "poisson"].'
        )
    predictors = {
        dpar: [
            terms.predictor(dpar, k, y.name, y.suffix, f.links[dpar]) if dpar in f.links else None
            for k, f in enumerate(y.families, 1)
        ]
        for dpar in dpars
    }
    return Regression(predictors, y.families, y.column, y.name, moments)


def _ordinal_item(y: Outcome, terms: Terms, moments: Moments) -> OrdinalItem:
    """Return a response's location in each class, and the gaps that all classes share."""
    if len(levels := terms.recipe.levels[y.name]) < 2:
        raise InputError(f"The response {y.name!r} is constant; remove it.")
    locations = [terms.predictor("mu", k, y.name, y.suffix) for k in terms.classes]
    for location in locations:
        columns = moments.first_column[location.design] + np.arange(len(location.columns))
        if not first_dependence(moments.root[:, [0, *columns]]):
            raise InputError(
                f"The ordinal response {y.name!r} needs an intercept, which stands for its first "
                'threshold. Remove "0 +" or "- 1" from the formula, or add a constant to exog.'
            )
    inner = [y._replace(suffix=f"{y.suffix}[{level}]") for level in levels[1:-1]]
    gaps = terms.table("gap", inner, "log", equal=True)
    return OrdinalItem(y.column, y.name, levels, locations, gaps)


def _items(items: Sequence[Outcome], terms: Terms, moments: Moments) -> list[Component]:
    """Return a component for each set of associated or alike items, and one for the rest."""
    recipe, options, K = terms.recipe, terms.options, len(terms.classes)
    levels = {y.name: recipe.levels[y.name] for y in items}
    pairs, by = options.get("dependent", ()), options.get("by")
    require_size("item parameters", K * sum(len(x) - 1 for x in levels.values()), MAX_PARAMETERS)
    if unknown := [name for pair in pairs for name in pair if name not in levels]:
        raise InputError(f"dependent names {unknown[0]!r}, which is not a categorical item.")
    # Items with covariates, alone at first; each association then joins two sets.
    grouped = [name for name in levels if by and by["within"] and name not in by["invariant"]]
    regressed = [*options.get("direct", ()), *grouped, *(n for pair in pairs for n in pair)]
    sets = {name: frozenset([name]) for name in levels if name in regressed}
    for first, second in pairs:
        sets |= dict.fromkeys(joined := sets[first] | sets[second], joined)

    def effect(k: int, items: Sequence[str], label: str) -> Predictor:
        kind = "mu" if len(items) == 1 else "assoc"
        return terms.predictor(kind, k, label, f"_{label}", items=items)

    def described(names: list[str]) -> tuple[list[int], list[str], list[Sequence[Hashable]]]:
        return [*map(recipe.responses.index, names)], names, [levels[name] for name in names]

    # Lone items with as many levels and the same covariates are worked on together.
    alike: dict[Hashable, list[str]] = {}
    for place, (name, linked) in enumerate(sets.items()):
        right = options.get("direct", {}).get(name)
        shape = (len(levels[name]), right, name in grouped, place // _ITEMS_TOGETHER)
        alike.setdefault(linked if len(linked) > 1 else shape, []).append(name)
    components: list[Component] = []
    for names in alike.values():
        at = [(names.index(a), names.index(b)) for a, b in pairs if a in names]
        tables = 1 if at else len(names)
        components.append(LogLinear(K, *described(names), at, effect, moments, tables))
    if plain := [name for name in levels if name not in sets]:
        equal = [terms.is_equal(name) for name in plain]
        components.append(Categorical(K, *described(plain), equal))
    return components


def _random_effects(outcomes: Sequence[Outcome], terms: Terms, moments: Moments) -> RandomEffects:
    """Return the one component that holds all the responses and their random effects."""
    if "groups" not in terms.roles:
        raise InputError("re_formula needs groups=, to say whose effects they are.")
    if {"censored", "events"} & set(terms.options):
        raise InputError(
            "re_formula cannot go with censored= or event=: random effects integrate out "
            "exactly only for uncensored Gaussian classes. Leave out one or the other."
        )
    for y in outcomes:
        others = [family.name for family in y.families if type(family) is not Gaussian]
        if other := next(iter(others), "ordinal" if y.is_ordinal else ""):
            raise InputError(
                "re_formula works only with Gaussian classes on the identity link, whose random "
                f'effects integrate out exactly; the family here is "{other}", for {y.name!r}.'
            )
    key = str(terms.options["random"])
    if not (columns := terms.recipe.designs[key].columns):
        raise InputError("re_formula has no terms; leave it out for no random effects.")
    require_size("random effects", m := len(outcomes) * len(columns), MAX_RANDOM_EFFECTS)
    means, sigmas = terms.table("mu", outcomes), terms.table("sigma", outcomes, "log")
    parts = terms.shared_entries()
    shared = terms.is_equal("re") or len(parts) == 2 or (m, parts) == (1, ["variances"])
    if parts and not shared:
        if m == 1:
            raise InputError('equal=["covariances"] needs two or more random effects.')
        return PartlySharedEffects(means, sigmas, key, columns, PARTLY_SHARED[parts[0]], moments)
    return RandomEffects(means, sigmas, key, columns, shared, moments)
