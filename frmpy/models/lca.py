"""Latent class analysis: indicators that are independent within each class.

A class's density is a product of components: one for all the plain items, one for each set of items
with associations or covariates, and one for each indicator that has a family.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from frmpy import design
from frmpy.components import Categorical, Component, LogLinear, Predictor
from frmpy.data import Moments
from frmpy.exceptions import InputError, require_size
from frmpy.families import FamilyLike, find_family
from frmpy.models.base import MixtureModel
from frmpy.models.censoring import (
    Censoring,
    Events,
    describe_censoring,
    read_censoring,
    with_censoring,
)
from frmpy.models.keywords import MAX_PARAMETERS, Terms, as_list
from frmpy.models.outcomes import is_ordinal, ordinal, regression
from frmpy.models.reading import Arguments
from frmpy.typing import Data

# Items worked on together share the limit on coefficients, and one solve where they are tied.
_ITEMS_TOGETHER = 10
_KINDS = ("theta",)


class LCA(MixtureModel):
    """K latent classes over categorical items, and optionally other indicators.

    Parameters
    ----------
    endog : (n, J) array_like
        The items, in any coding.
    exog : (n, m) array_like, optional
        The design of every mixing logit, used as it is. By default an intercept.
    K, indicators, censored, event, **keywords
        As for `from_formula`, with a design matrix in place of each formula.
    """

    __module__ = "frmpy"
    kind = "LCA"
    _main_is_gate = True

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        K: int | None = None,
        indicators: Mapping[str, FamilyLike] | None = None,
        *,
        censored: Censoring = None,
        event: Events = None,
        **keywords: object,
    ) -> None:
        arguments = _read_arguments(K, indicators, censored, event, keywords)
        super().__init__(*arguments.read_arrays(endog, {"exog": exog}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        indicators: Mapping[str, FamilyLike] | None = None,
        *,
        censored: Censoring = None,
        event: Events = None,
        direct: Mapping[str, str] | None = None,
        dependent: Sequence[tuple[str, str]] = (),
        vary: Sequence[str] = (),
        **keywords: object,
    ) -> LCA:
        """Specify a latent class model.

        Parameters
        ----------
        formula : str
            Such as ``"a + b + c ~ age"``. The items are on the left, as numbers, text or
            categoricals. The right side applies to every mixing logit ``theta<k>``.
        data : DataFrame or mapping of columns
        K : int, optional
            The number of classes: by default 2, or the number of different `labels`.
        indicators : mapping, optional
            A family for each indicator that is not categorical, such as
            ``{"bmi": "gaussian", "visits": "poisson", "agrees": "ordinal"}``.
        censored, event : optional
            As for `Mixture.from_formula`. One pair of limits holds for every continuous indicator
            that is not "weibull", and one column of events for the indicator that is.
        direct : mapping, optional
            A right side for each indicator that covariates affect within the classes, such as
            ``{"smokes": "~ sex"}``.
        dependent : list of tuple
            Pairs of categorical items that are associated within the classes.
        vary : list of str
            The direct effects, such as "sex", and associations, such as "a:b", that differ between
            classes. The classes share the others.
        **keywords
            A right side for any ``theta<k>``, and the other keywords of
            `MixtureMVN.from_formula`. ``equal`` takes the names of indicators, "sigma" and "zi".
        """
        keywords |= {"direct": direct, "dependent": dependent, "vary": vary}
        arguments = _read_arguments(K, indicators, censored, event, keywords)
        return cls.from_parts(*arguments.read_formula(formula, data))

    def _components(self, terms: Terms, moments: Moments) -> list[Component]:
        recipe, options = self.observations.recipe, self.specification.options
        for keyword, names in (
            ("indicators", options["named"]),
            ("direct", options.get("direct", ())),
        ):
            if unknown := [name for name in names if name not in recipe.responses]:
                raise InputError(
                    f"{keyword} names {unknown[0]!r}, which is not on the formula's left side."
                )
        named = zip(options["numeric"], options["families"], strict=True)
        families = with_censoring({name: [family] * self.K for name, family in named}, options)
        components: list[Component] = [
            regression(terms, own, recipe.responses.index(name), name, moments, f"_{name}", False)
            for name, own in families.items()
        ]
        ordered = {n: f"_{n}" for n in recipe.responses if n in options.get("ordinal", ())}
        components += ordinal(terms, self.K, ordered, self.observations, moments, False)
        components += self._items(terms, moments)
        return sorted(components, key=lambda component: component.columns[0])

    def _items(self, terms: Terms, moments: Moments) -> list[Component]:
        """Return a component for each set of associated or alike items, and one for the rest."""
        recipe, options = self.observations.recipe, self.specification.options
        levels = {n: own for n, own in recipe.levels.items() if n not in options.get("ordinal", ())}
        pairs, by = options.get("dependent", ()), options.get("by")
        free = self.K * sum(len(own) - 1 for own in levels.values())
        require_size("item parameters", free, MAX_PARAMETERS)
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
            return terms.predictor(kind, k, label, f"_{label}", keywords=False, items=items)

        def described(names: list[str]) -> tuple[list[int], list[str], list[Sequence[Hashable]]]:
            return [*map(recipe.responses.index, names)], names, [levels[name] for name in names]

        # Lone items with as many levels and the same covariates are worked on together.
        alike: dict[Hashable, list[str]] = {}
        for place, (name, own) in enumerate(sets.items()):
            right = options.get("direct", {}).get(name)
            shape = (len(levels[name]), right, name in grouped, place // _ITEMS_TOGETHER)
            alike.setdefault(own if len(own) > 1 else shape, []).append(name)
        components: list[Component] = []
        for names in alike.values():
            at = [(names.index(a), names.index(b)) for a, b in pairs if a in names]
            tables = 1 if at else len(names)
            components.append(LogLinear(self.K, *described(names), at, effect, moments, tables))
        if plain := [name for name in levels if name not in sets]:
            equal = [terms.is_equal(name) for name in plain]
            components.append(Categorical(self.K, *described(plain), equal))
        return components

    def _label(self) -> str:
        count, options = len(self.observations.recipe.responses), self.specification.options
        return f"lca(K = {self.K}, indicators = {count}{describe_censoring(options)})"


def _read_arguments(
    K: int | None,
    indicators: Mapping[str, FamilyLike] | None,
    censored: Censoring,
    event: Events,
    keywords: Mapping[str, Any],
) -> Arguments:
    if keywords.get("noise"):
        raise InputError("noise= is for the continuous responses of mixture_mvn and mixture.")
    indicators = {} if indicators is None else indicators
    if not isinstance(indicators, Mapping):
        raise InputError('indicators must map names to families, as in {"bmi": "gaussian"}.')
    options, events = read_censoring(censored, event)
    options["ordinal"] = [name for name, family in indicators.items() if is_ordinal(family)]
    numeric = {
        name: find_family(family)
        for name, family in indicators.items()
        if family != "categorical" and not is_ordinal(family)
    }
    options["named"], options["numeric"] = list(indicators), list(numeric)
    options["families"] = list(numeric.values())
    rest = dict(keywords)
    direct, pairs, vary = (rest.pop(name, None) or () for name in ("direct", "dependent", "vary"))
    if not isinstance(direct or {}, Mapping):
        raise InputError('direct must map indicators to right sides, as in {"smokes": "~ sex"}.')
    if not all(isinstance(pair, tuple | list) and len({*pair}) == len(pair) == 2 for pair in pairs):
        raise InputError(f'dependent must list pairs of items, as in [("a", "b")], not {pairs!r}.')
    options["direct"] = {name: design.right_side(right) for name, right in dict(direct).items()}
    options["dependent"] = list({frozenset(pair): list(pair) for pair in pairs}.values())
    options["vary"] = [
        ":".join(map(str, name)) if isinstance(name, tuple | list) else str(name)
        for name in (as_list(vary, "vary") if vary else ())
    ]
    return Arguments(
        K, options, rest, _KINDS, events, lambda name: name not in numeric, main_is_gate=True
    )
