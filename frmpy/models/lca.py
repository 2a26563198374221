"""`LCA`: latent classes of categorical items, and of indicators in any family."""

from __future__ import annotations

from collections.abc import Mapping

from numpy.typing import ArrayLike

from frmpy.exceptions import InputError
from frmpy.models.base import MixtureModel
from frmpy.models.censoring import describe_censoring
from frmpy.models.outcomes import OutcomeType, read_families
from frmpy.models.reading import Arguments
from frmpy.typing import Data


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

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        K: int | None = None,
        indicators: Mapping[str, OutcomeType] | None = None,
        **keywords: object,
    ) -> None:
        arguments = _arguments(K, indicators, keywords)
        super().__init__(*arguments.read_arrays(endog, {"exog": exog}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        indicators: Mapping[str, OutcomeType] | None = None,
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
        **keywords
            A right side for any ``theta<k>``; those below; the other keywords of
            `MixtureMVN.from_formula`; and those of `Mixture.from_formula` but for ``mu`` and
            ``re_formula``. So ``zid3="~ 1"`` is for the third indicator. One pair of censoring
            limits holds for every continuous indicator that is not "weibull", and one column of
            events for the indicator that is. ``equal`` also takes the names of indicators.
        direct : mapping, optional
            A right side for each indicator that covariates affect within the classes, such as
            ``{"smokes": "~ sex"}``.
        dependent : list of tuple
            Pairs of categorical items that are associated within the classes.
        vary : list of str
            The direct effects, such as "sex", and associations, such as "a:b", that differ between
            classes. The classes share the others.
        """
        return cls.from_parts(*_arguments(K, indicators, keywords).read_formula(formula, data))

    def _label(self) -> str:
        count, options = len(self.observations.recipe.responses), self.specification.options
        return f"lca(K = {self.K}, indicators = {count}{describe_censoring(options)})"


def _arguments(
    K: int | None, indicators: Mapping[str, OutcomeType] | None, keywords: Mapping[str, object]
) -> Arguments:
    indicators = {} if indicators is None else indicators
    if not isinstance(indicators, Mapping):
        raise InputError('indicators must map names to families, as in {"bmi": "gaussian"}.')
    return Arguments(LCA.kind, K, read_families(indicators) | {"named": [*indicators]}, keywords)
