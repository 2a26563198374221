"""Latent class analysis: indicators that are independent within each class."""

from __future__ import annotations

from collections.abc import Mapping

from numpy.typing import ArrayLike

from frmpy.components import Categorical, Component
from frmpy.data import Moments
from frmpy.exceptions import InputError, require_size
from frmpy.families import FamilyLike, find_family
from frmpy.models.base import MixtureModel
from frmpy.models.keywords import MAX_PARAMETERS, Terms
from frmpy.models.reading import Arguments
from frmpy.models.univariate import regression
from frmpy.specification import Options
from frmpy.typing import Data

_KINDS = ("theta",)


class LCA(MixtureModel):
    """K latent classes over categorical items, and optionally other indicators.

    Parameters
    ----------
    endog : (n, J) array_like
        The items, in any coding.
    exog : (n, m) array_like, optional
        The design of every mixing logit, used as it is. By default an intercept.
    K, indicators, **keywords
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
        **keywords: object,
    ) -> None:
        arguments = _read_arguments(K, indicators, keywords)
        super().__init__(*arguments.read_arrays(endog, {"exog": exog}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        indicators: Mapping[str, FamilyLike] | None = None,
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
            ``{"bmi": "gaussian", "visits": "poisson"}``.
        **keywords
            A right side for any ``theta<k>``, and the other keywords of
            `MixtureMVN.from_formula`. ``equal`` takes the names of indicators, and "sigma".
        """
        arguments = _read_arguments(K, indicators, keywords)
        return cls.from_parts(*arguments.read_formula(formula, data))

    def _components(self, terms: Terms, moments: Moments) -> list[Component]:
        recipe, options = self.observations.recipe, self.specification.options
        if unknown := [name for name in options["named"] if name not in recipe.responses]:
            raise InputError(
                f"indicators names {unknown[0]!r}, which is not on the formula's left side."
            )
        components: list[Component] = [
            regression(
                terms,
                [family] * self.K,
                recipe.responses.index(name),
                name,
                moments,
                indicator=True,
            )
            for name, family in zip(options["numeric"], options["families"], strict=True)
        ]
        if levels := recipe.levels:
            require_size(
                "item parameters", self.K * sum(len(v) - 1 for v in levels.values()), MAX_PARAMETERS
            )
            columns = [j for j, name in enumerate(recipe.responses) if name in levels]
            equal = [terms.is_equal(name) for name in levels]
            components.append(
                Categorical(self.K, columns, list(levels), list(levels.values()), equal)
            )
        return sorted(components, key=lambda component: component.columns[0])

    def _label(self) -> str:
        return f"lca(K = {self.K}, indicators = {len(self.observations.recipe.responses)})"


def _read_arguments(
    K: int | None, indicators: Mapping[str, FamilyLike] | None, keywords: Mapping[str, object]
) -> Arguments:
    if keywords.get("noise"):
        raise InputError("noise= is for the continuous responses of mixture_mvn and mixture.")
    indicators = {} if indicators is None else indicators
    if not isinstance(indicators, Mapping):
        raise InputError('indicators must map names to families, as in {"bmi": "gaussian"}.')
    numeric = {n: find_family(f) for n, f in indicators.items() if f != "categorical"}
    families = list(numeric.values())
    options: Options = {"named": list(indicators), "numeric": list(numeric), "families": families}
    return Arguments(K, options, keywords, _KINDS, categorical=lambda name: name not in numeric)
