"""A model as plain values that do not depend on how the classes are laid out."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from frmpy.data import Moments
from frmpy.design import Recipe
from frmpy.families import family_from_state, family_state
from frmpy.models.specification import Specification
from frmpy.observations import Observations
from frmpy.storage import FORMAT_VERSION, require_known_version

if TYPE_CHECKING:
    from frmpy.models.base import MixtureModel


def model_state(model: "MixtureModel") -> dict[str, Any]:
    """Return the specification, the recipe, the data's moments and the used columns."""
    specification = model._specification
    options = dict(specification.options)
    if "families" in options:
        options["families"] = [family_state(family) for family in options["families"]]
    return {
        "version": FORMAT_VERSION,
        "kind": next(c.__name__ for c in type(model).__mro__ if c.__module__ == "frmpy"),
        "K": specification.K,
        "formula": specification.formula,
        "main": specification.main,
        "keywords": dict(specification.keywords),
        "equal": list(specification.equal),
        "options": options,
        "data_name": specification.data_name,
        "recipe": model._observations.recipe.to_state(),
        "moments": model._moments._asdict(),
        "observations": model._observations.to_state(),
    }


def model_parts(
    state: Mapping[str, Any], namespace: Mapping[str, Any]
) -> tuple[Observations, Specification, Moments]:
    """Invert `model_state`, looking in `namespace` for functions that cannot be imported."""
    require_known_version(state)
    options = dict(state["options"])
    if "families" in options:
        options["families"] = [family_from_state(family) for family in options["families"]]
    K, formula, main, keywords = (state[key] for key in ("K", "formula", "main", "keywords"))
    equal, name = tuple(state["equal"]), state["data_name"]
    specification = Specification(K, formula, main, keywords, equal, options, name)
    recipe = Recipe.from_state(state["recipe"], namespace)
    observations = Observations.from_state(state["observations"], recipe)
    return observations, specification, Moments(**state["moments"])
