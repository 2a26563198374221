"""From a list of outcomes to the fastest components that fit them.

Correlated responses share one component, as do those with random effects. Otherwise a class's
density is a product: one component for each response that has a family, one for all the plain
items, and one for each set of items that are ordinal, associated, or have covariates.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from frmpy.components import Categorical, Component, LogLinear, Ordinal, RandomEffects, Regression
from frmpy.components.choice import Choice
from frmpy.components.ordinal import OrdinalItem
from frmpy.components.predictors import Predictor
from frmpy.components.shared_effects import PartlySharedEffects
from frmpy.covariance import PARTLY_SHARED
from frmpy.data import Moments
from frmpy.data.basis import first_dependence
from frmpy.data.roles import role_of
from frmpy.exceptions import InputError, require_size
from frmpy.latent import Gate
from frmpy.likelihood import MixtureLikelihood
from frmpy.likelihood.noise import Noise
from frmpy.models.keywords import MAX_PARAMETERS, Terms
from frmpy.models.markov import chain_of
from frmpy.models.outcomes import Outcome, has_indicators
from frmpy.models.spread import multivariate_classes

MAX_RANDOM_EFFECTS = 12
# Items worked on together share the limit on coefficients, and one solve where they are tied.
_ITEMS_TOGETHER = 10


def likelihood_of(terms: Terms, moments: Moments) -> MixtureLikelihood:
    """Return the components of the outcomes, joined to a gate or a chain and any noise class."""
    components, options, K = _components(terms, moments), terms.options, len(terms.classes)
    noise = Noise(options["noise"]) if "noise" in options else None
    logits = [terms.predictor("theta", k) for k in [*range(1, K), *([K + 1] if noise else [])]]
    is_chain = "transitions" in options
    latent = chain_of(logits, terms, moments) if is_chain else Gate(logits, moments, K - 1)
    return MixtureLikelihood(latent, components, options.get("labelled", ()), noise)


def _components(terms: Terms, moments: Moments) -> list[Component]:
    """Return the components for the outcomes, in the order of their first columns."""
    if "model" in terms.options:
        return [multivariate_classes(terms.outcomes, terms, moments)]
    if terms.options.get("random"):
        return [_random_effects(terms.outcomes, terms, moments)]
    components: list[Component] = []
    alike: dict[Hashable, list[OrdinalItem]] = {}
    roles = terms.observations.roles
    for y in terms.outcomes:
        if y.kind == "ordinal":
            item = _ordinal_item(y, terms, moments)
            # Outside `lca`, each response's parameters are listed together.
            is_alone = not has_indicators(terms.options) or role_of("offset", y.name) in roles
            alike.setdefault(y.name if is_alone else item.form, []).append(item)
        elif y.kind == "choice":
            components.append(_choice(y, terms, moments))
        elif y.component:
            components.append(_given(y.component, y, terms, moments.of_response(y.name)))
        elif y.kind != "categorical":
            components.append(_regression(y, terms, moments.of_response(y.name)))
    for items in alike.values():
        has_offset = not {"offset", role_of("offset", items[0].name)}.isdisjoint(roles)
        components.append(Ordinal(items, moments.of_response(items[0].name), has_offset))
    components += _items([y for y in terms.outcomes if y.kind == "categorical"], terms, moments)
    return sorted(components, key=lambda component: component.columns[0])


def _given(
    build: Callable[..., Component], y: Outcome, terms: Terms, moments: Moments
) -> Component:
    """Return a component that was given as a family, if it has made use of the formulas."""
    component = build(y, terms, moments)
    named = {entry.name for p in terms.predictors for entry in p.parameters}
    if unknown := {p.name for block in component.blocks for p in block.parameters} - named:
        raise InputError(
            f"{build.__name__} must take its parameters from terms.table(), which applies the "
            f"formulas to them, but it has {min(unknown)} of its own."
        )
    return component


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


def _choice(y: Outcome, terms: Terms, moments: Moments) -> Choice:
    """Return the conditional logit of a response that marks the chosen row of each set."""
    choice = Choice([mu for (mu,) in terms.table("mu", [y])], y.column, y.name, moments)
    if terms.observations.has_rows:
        choice.require_variation(terms.observations.rows)
    return choice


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
    return OrdinalItem(y.column, y.name, levels, locations, gaps, y.link)


def _items(items: Sequence[Outcome], terms: Terms, moments: Moments) -> list[Component]:
    """Return a component for each set of associated or alike items, and one for the rest."""
    recipe, options, K = terms.recipe, terms.options, len(terms.classes)
    levels = {y.name: recipe.levels[y.name] for y in items}
    suffixes, is_lca = {y.name: y.suffix for y in items}, has_indicators(options)
    pairs, by = options.get("dependent", ()), options.get("by")
    require_size("item parameters", K * sum(len(x) - 1 for x in levels.values()), MAX_PARAMETERS)
    if unknown := [name for pair in pairs for name in pair if name not in levels]:
        raise InputError(
            f"dependent names {unknown[0]!r}, which is not a categorical item, or has a link= or "
            "an offset=."
        )
    # Items with covariates, alone at first; each association then joins two sets.
    grouped = [name for name in levels if by and by["within"] and name not in by["invariant"]]
    regressed = [*options.get("direct", ()), *grouped, *(n for pair in pairs for n in pair)]
    sets = {name: frozenset([name]) for name in levels if name in regressed or not is_lca}
    for first, second in pairs:
        sets |= dict.fromkeys(joined := sets[first] | sets[second], joined)

    def effect(k: int, items: Sequence[str], label: str) -> Predictor:
        kind = "mu" if len(items) == 1 else "assoc"
        suffix = suffixes[items[0]] + label.removeprefix(items[0])
        return terms.predictor(kind, k, label, suffix, items=items)

    def described(names: list[str]) -> tuple[list[int], list[str], list[Sequence[Hashable]]]:
        return [*map(recipe.responses.index, names)], names, [levels[name] for name in names]

    # Lone items with as many levels and the same covariates are worked on together.
    alike: dict[Hashable, list[str]] = {}
    for place, (name, linked) in enumerate(sets.items()):
        right = options.get("direct", {}).get(name)
        shape = (len(levels[name]), right, name in grouped, place // _ITEMS_TOGETHER)
        alike.setdefault(shape if is_lca and len(linked) == 1 else linked, []).append(name)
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
