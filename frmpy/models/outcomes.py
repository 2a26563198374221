"""The component for each response that has a family, or that is ordinal."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from frmpy.components import Component, Ordinal, Predictor, Regression
from frmpy.components.ordinal import OrdinalItem
from frmpy.data import Moments
from frmpy.data.basis import first_dependence
from frmpy.exceptions import InputError
from frmpy.families import Family
from frmpy.models.keywords import Terms
from frmpy.observations import Observations


def regression(
    terms: Terms,
    families: Sequence[Family],
    column: int,
    name: str,
    moments: Moments,
    suffix: str = "",
    formulas: bool = True,
) -> Regression:
    """Build the component for one response, whose parameters' names end in `suffix`.

    Without `formulas`, as for an indicator, every parameter is a constant.
    """
    if not any(family.links for family in families):
        raise InputError(
            'A "zero" class needs another family beside it, such as ["zero", "poisson"].'
        )
    predictors = {
        dpar: [
            terms.predictor(
                dpar, k, name, suffix, formulas and dpar == "mu", formulas, family.links[dpar]
            )
            if dpar in family.links
            else None
            for k, family in enumerate(families, 1)
        ]
        for dpar in dict.fromkeys(dpar for family in families for dpar in family.links)
    }
    return Regression(predictors, families, column, name, moments)


def is_ordinal(family: object) -> bool:
    """Say whether a family is "ordinal", which has levels and so is no `Family`."""
    return isinstance(family, str) and family.lower() == "ordinal"


def ordinal(
    terms: Terms,
    K: int,
    suffixes: Mapping[str, str],
    observations: Observations,
    moments: Moments,
    formulas: bool = True,
) -> list[Component]:
    """Build the components for the ordinal responses, whose parameters have these `suffixes`."""
    recipe, classes = observations.recipe, range(1, K + 1)
    by_form: dict[Hashable, list[OrdinalItem]] = {}
    for name, suffix in suffixes.items():
        if len(levels := recipe.levels[name]) < 2:
            raise InputError(f"The response {name!r} is constant; remove it.")
        locations = [terms.predictor("mu", k, name, suffix, formulas, formulas) for k in classes]
        if not all(_spans_constant(location, moments) for location in locations):
            raise InputError(
                f"The ordinal response {name!r} needs an intercept, which stands for its first "
                'threshold. Remove "0 +" or "- 1" from the formula, or add a constant to exog.'
            )
        gaps = [
            [
                terms.predictor("gap", k, name, f"{suffix}[{level}]", False, False, "log", True)
                for level in levels[1:-1]
            ]
            for k in classes
        ]
        item = OrdinalItem(recipe.responses.index(name), name, levels, locations, gaps)
        by_form.setdefault(item.form, []).append(item)
    return [Ordinal(items, moments, "offset" in observations.roles) for items in by_form.values()]


def _spans_constant(predictor: Predictor, moments: Moments) -> bool:
    own = moments.first_column[predictor.design] + np.arange(len(predictor.columns))
    return bool(first_dependence(moments.root[:, [0, *own]]))
