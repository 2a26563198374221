"""`Mixture`: classes of regressions, in any families."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from frmpy.data import Rows
from frmpy.exceptions import InputError
from frmpy.families import Family, Zero
from frmpy.models.base import MixtureModel
from frmpy.models.censoring import describe_censoring
from frmpy.models.outcomes import OutcomeType, describe_families, read_families
from frmpy.models.reading import Arguments
from frmpy.typing import Data

Families: TypeAlias = OutcomeType | Sequence[OutcomeType] | Mapping[str, OutcomeType]


class Mixture(MixtureModel):
    """K classes, each with a regression in its own family for every response.

    Parameters
    ----------
    endog : (n,) or (n, D) array_like
    exog : (n, m) array_like, optional
        The design of every mean, used as it is. By default an intercept.
    exog_re : (n, q) array_like, optional
        The design of the random effects.
    K, family, **keywords
        As for `from_formula`, with arrays in place of names and formulas.
    """

    __module__ = "frmpy"
    kind = "Mixture"

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        K: int | None = None,
        family: Families = "gaussian",
        *,
        exog_re: ArrayLike | None = None,
        **keywords: object,
    ) -> None:
        arguments = _arguments(K, family, keywords, None if exog_re is None else "exog_re")
        super().__init__(*arguments.read_arrays(endog, {"exog": exog, "exog_re": exog_re}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        family: Families = "gaussian",
        **keywords: object,
    ) -> Mixture:
        """Specify a mixture of regressions.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ x"``. The right side applies to every mean ``mu<k>``. Several
            responses, as in ``"y1 + y2 ~ x"``, are independent given the class and any random
            effects, and response j has the parameters ``mu<k>d<j>`` and so on.
        data : DataFrame or mapping of columns
        K : int, optional
            The number of classes: by default 2, the number of different `labels`, or the length
            of a list of families.
        family : str, statsmodels family, Family, or a list or dict of them
            "gaussian", "student", "lognormal", "gamma", "weibull", "weibullph", "beta",
            "vonmises", "poisson", "negbinomial", "zip", "zinb", "binomial", "betabinomial", "zero"
            (a point mass), "ordinal", "categorical" (a multinomial logit) or "choice" (a
            conditional logit). A list gives each class its own, and a dict each response.
        **keywords
            A right side for any parameter of the families, such as ``mu<k>`` or ``sigma<k>``, for
            ``theta<k>``, or for all classes at once (``sigma="~ w"``); those below; and the rest of
            `MixtureMVN.from_formula`. ``equal`` also takes "sigma", "zi", "re" for the
            covariance matrix of the random effects, and "variances" or "covariances" for only
            that part of it.
        re_formula : str, optional
            Random effects for each group, such as ``"~ time"``. Gaussian classes only. Each
            response has its own, and those of different responses are correlated.
        sets : str or array_like, optional
            For "choice", the rows that were offered together, of which the response marks one
            by 1. Sets lie within any `groups`, and are the units without them.
        zi : str, optional
            Adds a mass at zero within each class, with this right side for its log odds. For a
            continuous family that is a hurdle. ``zid2`` adds one to the second response alone.
        trials, offset, exposure : str, number or array_like, optional
            Each of these and of those below may also be a dict by response.
        link : {"logit", "probit", "cloglog"}, optional
            For probabilities, ordinal responses, and categorical ones that have two levels.
        truncated : (low, high), optional
            Values outside the limits could not have been seen. Either limit may be None.
        censored : (low, high), optional
            A value at a limit means "this or beyond". Either limit may be None.
        event : str or array_like, optional
            1 where a time was observed, and 0 where it is only known to be longer.
        """
        return cls.from_parts(*_arguments(K, family, keywords).read_formula(formula, data))

    @property
    def families(self) -> list[Family]:
        """Each class's family, for the first response that has no levels."""
        return next((list(y.families) for y in self._outcomes if y.families), [])

    def require_enough_rows(self) -> None:
        super().require_enough_rows()
        has_zero = any(isinstance(family, Zero) for family in self.families)
        if has_zero and not self.problem.source.chunks().total(_count_zero_units):
            where = "throughout any group" if "groups" in self.observations.roles else "in any row"
            raise InputError(
                f'{str(self.endog_names)!r} is not 0 {where}, so the "zero" class would be empty.'
            )

    def _label(self) -> str:
        options = self.specification.options
        families = describe_families(self._outcomes, options)
        return f"mixture(K = {self.K}, family = {families}{describe_censoring(options)})"


def _count_zero_units(rows: Rows) -> int:
    """Count the units that have no observed response other than 0."""
    units = rows.per_row(np.arange(len(rows)))
    return len(rows) - len(np.unique(units[(np.abs(rows.responses) > 0).any(1)]))


def _arguments(
    K: int | None, family: Families, keywords: Mapping[str, object], random: str | None = None
) -> Arguments:
    """Sort the arguments; `family` is one for all, one for each class, or one for each response."""
    if isinstance(family, list | tuple):
        if K not in (None, len(family)) or not family:
            raise InputError(f"K={K!r}, but family lists {len(family)} families.")
        K = len(family)
    return Arguments(Mixture.kind, K, read_families(family) | {"random": random}, keywords)
