"""Mixtures of regressions for one response or several, with any groups and random effects."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from frmpy import design
from frmpy.components import Component
from frmpy.data import Moments, Rows
from frmpy.exceptions import InputError
from frmpy.families import Family, FamilyLike, LogNormal, Weibull, Zero, find_family
from frmpy.models.base import MixtureModel
from frmpy.models.censoring import (
    Censoring,
    Events,
    describe_censoring,
    read_censoring,
    with_censoring,
)
from frmpy.models.effects import random_effects
from frmpy.models.keywords import Terms
from frmpy.models.outcomes import is_ordinal, ordinal, regression
from frmpy.models.reading import Arguments
from frmpy.specification import Options
from frmpy.typing import Data, RowValues

Families: TypeAlias = FamilyLike | Sequence[FamilyLike] | Mapping[str, FamilyLike]


class Mixture(MixtureModel):
    """K classes, each with a regression in its own family for every response.

    Parameters
    ----------
    endog : (n,) or (n, D) array_like
    exog : (n, m) array_like, optional
        The design of every mean, used as it is. By default an intercept.
    exog_re : (n, q) array_like, optional
        The design of the random effects.
    K, family, groups, trials, offset, exposure, censored, event, **keywords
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
        groups: RowValues = None,
        exog_re: ArrayLike | None = None,
        trials: RowValues = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        censored: Censoring = None,
        event: Events = None,
        **keywords: object,
    ) -> None:
        random = None if exog_re is None else "exog_re"
        extras = {"groups": groups, "trials": trials, "offset": offset, "exposure": exposure}
        arguments = _read_arguments(
            K, family, random, read_censoring(censored, event), extras, keywords
        )
        super().__init__(*arguments.read_arrays(endog, {"exog": exog, "exog_re": exog_re}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        family: Families = "gaussian",
        *,
        groups: RowValues = None,
        re_formula: str | None = None,
        trials: RowValues = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        censored: Censoring = None,
        event: Events = None,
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
            "gaussian", "student", "lognormal", "gamma", "weibull", "poisson", "negbinomial",
            "zip", "zinb", "binomial", "zero" (a point mass) or "ordinal". A list gives each class
            its own, and a dict each response.
        groups : str or array_like, optional
            All the rows of a group belong to one class.
        re_formula : str, optional
            Random effects for each group, such as ``"~ time"``. Gaussian classes only. Each
            response has its own, and those of different responses are correlated.
        trials, offset, exposure : str, number or array_like, optional
        censored : (low, high), or a dict of them by response, optional
            For "gaussian" and "lognormal", a value at a limit means "this or beyond". Either
            limit may be None.
        event : str or array_like, or a dict of them by response, optional
            For "weibull", "lognormal" and "gaussian": 1 where the time was observed, and 0 where
            it is only known to be longer.
        **keywords
            A right side for any of ``mu<k>``, ``sigma<k>``, ``nu<k>``, ``zi<k>`` and ``theta<k>``,
            or for all classes at once (``sigma="~ w"``), and the other keywords of
            `MixtureMVN.from_formula`. ``equal`` also takes "sigma", "zi", "re" for the
            covariance matrix of the random effects, and "variances" or "covariances" for only
            that part of it.
        """
        random = None if re_formula is None else design.right_side(re_formula)
        extras = {"groups": groups, "trials": trials, "offset": offset, "exposure": exposure}
        arguments = _read_arguments(
            K, family, random, read_censoring(censored, event), extras, keywords
        )
        return cls.from_parts(*arguments.read_formula(formula, data, [random] if random else []))

    @property
    def families(self) -> list[Family]:
        """Each class's family, for the first response that is not ordinal."""
        return next(iter(self._families().values()), [])

    def _families(self) -> dict[str, list[Family]]:
        """Return the classes' families for each response that is not ordinal."""
        options, recipe = self.specification.options, self.observations.recipe
        responses, given = (
            [n for n in recipe.responses if n not in recipe.levels],
            options["families"],
        )
        if "numeric" not in options:
            # The last family fills any further classes, so that a grid can start from a list.
            own = [given[min(k, len(given) - 1)] for k in range(self.K) if given]
            return with_censoring(dict.fromkeys(responses, own), options)
        by_name = dict(zip(options["numeric"], given, strict=True))
        if unknown := [
            n for n in (*by_name, *options.get("ordinal", ())) if n not in recipe.responses
        ]:
            raise InputError(
                f"family names {unknown[0]!r}, which is not on the formula's left side."
            )
        if lacking := [name for name in responses if name not in by_name]:
            raise InputError(f"family must name every response, and lacks {lacking[0]!r}.")
        return with_censoring({name: [by_name[name]] * self.K for name in responses}, options)

    def _components(self, terms: Terms, moments: Moments) -> list[Component]:
        options, roles, by_name = (
            self.specification.options,
            self.observations.roles,
            self._families(),
        )
        responses, ordered = self.observations.recipe.responses, self.observations.recipe.levels
        families, several = [f for own in by_name.values() for f in own], len(responses) > 1
        is_binomial = any(family.uses_trials for family in families)
        if several and is_binomial and "numeric" not in options:
            raise InputError(
                f'family="binomial" takes one response, not {len(responses)}: for successes out of '
                "a total use trials=, and for several outcomes give family as a dict."
            )
        if several and "noise" in options and not options["random"]:
            raise InputError(f"With noise=, mixture takes one response, not {len(responses)}.")
        if "trials" in roles and not is_binomial:
            raise InputError('trials= is for family="binomial".')
        if "exposure" in roles and (
            ordered or any(f.links.get("mu", "log") != "log" for f in families)
        ):
            advice = (
                " for every response. For one alone, put the log exposure in its own formula and "
                "hold that coefficient at 1 with fixed=."
                if several
                else "; otherwise use offset=."
            )
            raise InputError(f"exposure= needs a family with a log link{advice}")
        if "noise" in options and (ordered or any(f.discrete for f in families)):
            raise InputError(f"noise= needs continuous classes, not {self._family_names()}.")
        if options["random"]:
            return [random_effects(terms, by_name, self.specification, self.observations, moments)]
        components: list[Component] = []
        for j, name in enumerate(responses):
            suffix = f"d{j + 1}" * several
            if name in ordered:
                components += ordinal(terms, self.K, {name: suffix}, self.observations, moments)
            else:
                components.append(regression(terms, by_name[name], j, name, moments, suffix))
        return components

    def require_enough_rows(self) -> None:
        super().require_enough_rows()
        if any(isinstance(family, Zero) for family in self.families) and not (
            self.problem.source.chunks().total(_count_zero_units)
        ):
            where = "throughout any group" if "groups" in self.observations.roles else "in any row"
            raise InputError(
                f'{str(self.endog_names)!r} is not 0 {where}, so the "zero" class would be empty.'
            )

    def _family_names(self) -> str:
        by_name = {name: [f.name for f in own] for name, own in self._families().items()}
        every = {
            name: by_name.get(name, ["ordinal"]) for name in self.observations.recipe.responses
        }
        if "numeric" in self.specification.options:
            return json.dumps({name: own[0] for name, own in every.items()}, ensure_ascii=False)
        names = next(iter(every.values()))
        return json.dumps(names[0] if len(set(names)) == 1 else names, ensure_ascii=False)

    def _label(self) -> str:
        censoring = describe_censoring(self.specification.options)
        return f"mixture(K = {self.K}, family = {self._family_names()}{censoring})"


def _count_zero_units(rows: Rows) -> int:
    """Count the units that have no observed response other than 0."""
    units = rows.per_row(np.arange(len(rows)))
    return len(rows) - len(np.unique(units[(np.abs(rows.responses) > 0).any(1)]))


def _refuse_misplaced_offsets(extras: Mapping[str, object], options: Options) -> None:
    """Refuse an offset for responses whose means are on different scales, and one by response."""
    advice = (
        'Put it in the formula of the response that it is for, as in mud1="~ x + log_time", and '
        'hold its coefficient at 1 in each class, as in fixed={"mu1d1_log_time": 1, ...}.'
    )
    for role in ("offset", "exposure"):
        if isinstance(extras[role], Mapping):
            raise InputError(f"{role}= takes one column for all the responses. {advice}")
    if extras["offset"] is None or "numeric" not in options:
        return
    scales = dict.fromkeys(options["ordinal"], "logit")
    for name, family in zip(options["numeric"], options["families"], strict=True):
        # The mu of a lognormal or Weibull response has no link, but is a logarithm.
        scales[name] = (
            "log" if isinstance(family, LogNormal | Weibull) else family.links.get("mu", "")
        )
    if len(set(scales.values())) > 1:
        listed = ", ".join(f"{scale} for {name!r}" for name, scale in scales.items())
        raise InputError(
            f"offset= would be added to every response, but their scales differ: {listed}. {advice}"
        )


def _read_arguments(
    K: int | None,
    family: Families,
    random: str | None,
    censoring: tuple[Options, Mapping[str, object]],
    extras: Mapping[str, object],
    keywords: Mapping[str, object],
) -> Arguments:
    """Sort the arguments; `family` is one for all, one for each class, or one for each response."""
    options, events = censoring
    if isinstance(family, Mapping):
        options["ordinal"] = [name for name, own in family.items() if is_ordinal(own)]
        options["numeric"] = [name for name in family if name not in options["ordinal"]]
        given = [family[name] for name in options["numeric"]]
    elif isinstance(family, list | tuple):
        if K not in (None, len(family)) or not family:
            raise InputError(f"K={K!r}, but family lists {len(family)} families.")
        K, given = len(family), list(family)
    else:
        given = [family]
    if given and all(map(is_ordinal, given)):
        options["ordinal"], given = [""], []
    ordered = set(options.get("ordinal", ()))
    options["families"], options["random"] = [find_family(own) for own in given], random
    kinds = ["theta", "mu", *{dpar for own in options["families"] for dpar in own.links}]
    _refuse_misplaced_offsets(extras, options)
    return Arguments(
        K, options, keywords, kinds, {**extras, **events}, lambda name: bool({"", name} & ordered)
    )
