"""``re_formula``: the one component that holds all the responses and their random effects."""

from collections.abc import Mapping, Sequence

from frmpy.components import Predictor, RandomEffects
from frmpy.components.shared_effects import PartlySharedEffects
from frmpy.covariance import PARTLY_SHARED
from frmpy.data import Moments
from frmpy.exceptions import InputError, require_size
from frmpy.families import Family, Gaussian
from frmpy.models.keywords import Terms
from frmpy.observations import Observations
from frmpy.specification import Specification

MAX_RANDOM_EFFECTS = 12


def random_effects(
    terms: Terms,
    families: Mapping[str, Sequence[Family]],
    specification: Specification,
    observations: Observations,
    moments: Moments,
) -> RandomEffects:
    """Build the component, given the classes' families for each response that is not ordinal."""
    options, responses = specification.options, observations.recipe.responses
    if "groups" not in observations.roles:
        raise InputError("re_formula needs groups=, to say whose effects they are.")
    if {"censored", "events"} & set(options):
        raise InputError(
            "re_formula cannot go with censored= or event=: random effects integrate out "
            "exactly only for uncensored Gaussian classes. Leave out one or the other."
        )
    for name in responses:
        others = [family.name for family in families.get(name, ()) if type(family) is not Gaussian]
        if other := next(iter(others), "" if name in families else "ordinal"):
            raise InputError(
                "re_formula works only with Gaussian classes on the identity link, whose random "
                f'effects integrate out exactly; the family here is "{other}", for {name!r}.'
            )
    key, D, K = str(options["random"]), len(responses), specification.K
    if not (columns := observations.recipe.designs[key].columns):
        raise InputError("re_formula has no terms; leave it out for no random effects.")
    require_size("random effects", m := D * len(columns), MAX_RANDOM_EFFECTS)

    def table(kind: str, link: str) -> list[list[Predictor]]:
        return [
            [
                terms.predictor(kind, k, name, f"d{j}" * (D > 1), kind == "mu", link=link)
                for j, name in enumerate(responses, 1)
            ]
            for k in range(1, K + 1)
        ]

    means, sigmas, parts = table("mu", "identity"), table("sigma", "log"), terms.shared_entries()
    shared = terms.is_equal("re") or len(parts) == 2 or (m, parts) == (1, ["variances"])
    if parts and not shared:
        if m == 1:
            raise InputError('equal=["covariances"] needs two or more random effects.')
        return PartlySharedEffects(means, sigmas, key, columns, PARTLY_SHARED[parts[0]], moments)
    return RandomEffects(means, sigmas, key, columns, shared, moments)
