"""Mixtures of regressions for one response, with or without groups and random effects."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from frmpy import design
from frmpy.components import Component, RandomEffects, Regression
from frmpy.components.shared_effects import PartlySharedEffects
from frmpy.covariance import PARTLY_SHARED
from frmpy.data import INTERCEPT, Moments, Rows
from frmpy.exceptions import InputError, require_size
from frmpy.families import Family, FamilyLike, Gaussian, Zero, find_family
from frmpy.models.base import MixtureModel
from frmpy.models.keywords import Terms
from frmpy.models.reading import Arguments
from frmpy.specification import Options
from frmpy.typing import Data, RowValues

MAX_RANDOM_EFFECTS = 12


class Mixture(MixtureModel):
    """K classes of one response, each a regression in its own family.

    Parameters
    ----------
    endog : (n,) array_like
    exog : (n, m) array_like, optional
        The design of every mean, used as it is. By default an intercept.
    exog_re : (n, q) array_like, optional
        The design of the random effects.
    K, family, groups, trials, offset, exposure, **keywords
        As for `from_formula`, with arrays in place of names and formulas.
    """

    __module__ = "frmpy"
    kind = "Mixture"

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        K: int | None = None,
        family: FamilyLike | Sequence[FamilyLike] = "gaussian",
        *,
        groups: RowValues = None,
        exog_re: ArrayLike | None = None,
        trials: RowValues = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        **keywords: object,
    ) -> None:
        K, families = _read_families(K, family)
        options: Options = {"families": families, "random": None if exog_re is None else "exog_re"}
        extras = {"groups": groups, "trials": trials, "offset": offset, "exposure": exposure}
        arguments = Arguments(K, options, keywords, _kinds(families), extras)
        super().__init__(*arguments.read_arrays(endog, {"exog": exog, "exog_re": exog_re}))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Data,
        K: int | None = None,
        family: FamilyLike | Sequence[FamilyLike] = "gaussian",
        *,
        groups: RowValues = None,
        re_formula: str | None = None,
        trials: RowValues = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        **keywords: object,
    ) -> Mixture:
        """Specify a mixture of regressions.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ x"``. The right side applies to every mean ``mu<k>``.
        data : DataFrame or mapping of columns
        K : int, optional
            The number of classes: by default 2, the number of different `labels`, or the length
            of a list of families.
        family : str, statsmodels family, Family, or a list of them
            "gaussian", "student", "lognormal", "gamma", "poisson", "negbinomial", "binomial" or
            "zero" (a point mass). A list gives each class its own.
        groups : str or array_like, optional
            All the rows of a group belong to one class.
        re_formula : str, optional
            Random effects for each group, such as ``"~ time"``. Gaussian classes only.
        trials, offset, exposure : str, number or array_like, optional
        **keywords
            A right side for any of ``mu<k>``, ``sigma<k>``, ``nu<k>`` and ``theta<k>``, or for
            all classes at once (``sigma="~ w"``), and the other keywords of
            `MixtureMVN.from_formula`. ``equal`` also takes "sigma", "re" for the
            covariance matrix of the random effects, and "variances" or "covariances" for only
            that part of it.
        """
        K, families = _read_families(K, family)
        random = None if re_formula is None else design.right_side(re_formula)
        options: Options = {"families": families, "random": random}
        extras = {"groups": groups, "trials": trials, "offset": offset, "exposure": exposure}
        arguments = Arguments(K, options, keywords, _kinds(families), extras)
        return cls.from_parts(*arguments.read_formula(formula, data, [random] if random else []))

    @property
    def families(self) -> list[Family]:
        """Each class's family."""
        given = self.specification.options["families"]
        # The last family fills any further classes, so that a grid over K can start from a list.
        return [given[min(k, len(given) - 1)] for k in range(self.K)]

    def _components(self, terms: Terms, moments: Moments) -> list[Component]:
        observations, families = self.observations, self.families
        responses, roles = observations.recipe.responses, observations.roles
        if len(responses) != 1:
            raise InputError(
                f"mixture takes one response, not {len(responses)}; for several use mixture_mvn "
                "or lca, and for successes out of a total use trials=."
            )
        if "trials" in roles and not any(family.uses_trials for family in families):
            raise InputError('trials= is for family="binomial".')
        if "exposure" in roles and any(f.links.get("mu", "log") != "log" for f in families):
            raise InputError("exposure= needs a family with a log link; otherwise use offset=.")
        if "noise" in self.specification.options and any(f.discrete for f in families):
            raise InputError(f"noise= needs continuous classes, not {self._family_names()}.")
        if self.specification.options["random"]:
            return [self._random_effects(terms, moments)]
        return [regression(terms, families, 0, responses[0], moments)]

    def _random_effects(self, terms: Terms, moments: Moments) -> RandomEffects:
        key, recipe = str(self.specification.options["random"]), self.observations.recipe
        if "groups" not in self.observations.roles:
            raise InputError("re_formula needs groups=, to say whose effects they are.")
        if any(type(family) is not Gaussian for family in self.families):
            raise InputError(
                "re_formula works only with Gaussian classes on the identity link, whose random "
                f"effects integrate out exactly; the family here is {self._family_names()}."
            )
        effects, classes = recipe.designs[key].columns, range(1, self.K + 1)
        if not effects:
            raise InputError("re_formula has no terms; leave it out for no random effects.")
        require_size("random effects", len(effects), MAX_RANDOM_EFFECTS)
        name = recipe.responses[0]
        means = [terms.predictor("mu", k, name, main=True) for k in classes]
        sigmas = [terms.predictor("sigma", k, name, link="log") for k in classes]
        if any(sigma.design != INTERCEPT for sigma in sigmas):
            raise InputError(
                "With re_formula, sigma is constant in each class and takes no formula."
            )
        parts = terms.shared_entries()
        shared = (
            terms.is_equal("re") or len(parts) == 2 or (len(effects), parts) == (1, ["variances"])
        )
        if parts and not shared:
            if len(effects) == 1:
                raise InputError('equal=["covariances"] needs two or more random effects.')
            structure = PARTLY_SHARED[parts[0]]
            return PartlySharedEffects(means, sigmas, key, effects, structure, name, moments)
        return RandomEffects(means, sigmas, key, effects, shared, name, moments)

    def require_enough_rows(self) -> None:
        super().require_enough_rows()
        if any(isinstance(family, Zero) for family in self.families) and not (
            self.problem.source.chunks().total(_count_zero_units)
        ):
            where = "throughout any group" if "groups" in self.observations.roles else "in any row"
            raise InputError(
                f'{self.endog_names!r} is not 0 {where}, so the "zero" class would be empty.'
            )

    def _family_names(self) -> str:
        names = [family.name for family in self.families]
        return f'"{names[0]}"' if len(set(names)) == 1 else str(names).replace("'", '"')

    def _label(self) -> str:
        return f"mixture(K = {self.K}, family = {self._family_names()})"


def regression(
    terms: Terms,
    families: Sequence[Family],
    column: int,
    name: str,
    moments: Moments,
    indicator: bool = False,
) -> Regression:
    """Build the component for one response.

    An `indicator` is one of several responses, named in its parameters and without covariates.
    """
    if not any(family.links for family in families):
        raise InputError(
            'A "zero" class needs another family beside it, such as ["zero", "poisson"].'
        )
    suffix = f"_{name}" if indicator else ""
    predictors = {
        dpar: [
            terms.predictor(
                dpar,
                k,
                name,
                suffix,
                dpar == "mu" and not indicator,
                not indicator,
                family.links[dpar],
            )
            if dpar in family.links
            else None
            for k, family in enumerate(families, 1)
        ]
        for dpar in dict.fromkeys(dpar for family in families for dpar in family.links)
    }
    return Regression(predictors, families, column, name, moments)


def _count_zero_units(rows: Rows) -> int:
    """Count the units that have no observed response other than 0."""
    units = rows.per_row(np.arange(len(rows)))
    return len(rows) - len(np.unique(units[np.abs(rows.responses[:, 0]) > 0]))


def _read_families(
    K: int | None, family: FamilyLike | Sequence[FamilyLike]
) -> tuple[int | None, list[Family]]:
    """Return K, and one family for all classes or one for each."""
    if not isinstance(family, list | tuple):
        return K, [find_family(family)]
    if K not in (None, len(family)) or not family:
        raise InputError(f"K={K!r}, but family lists {len(family)} families.")
    return len(family), [find_family(one) for one in family]


def _kinds(families: Sequence[Family]) -> list[str]:
    return ["theta", *{dpar for family in families for dpar in family.links}]
