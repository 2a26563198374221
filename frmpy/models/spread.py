"""The arguments of `mixture_mvn` that shape its classes, and their one component.

They are the family, factors or a structure, formulas for the log-SDs, and ties among the variances
or the covariances. The structures are those of Celeux and Govaert (1995), under mclust's names.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from math import sqrt

import numpy as np

from frmpy.components import Elliptical, FactorAnalysers, Gaussian, Multivariate, ScaleRegression
from frmpy.components.tails import NormalTails, StudentTails
from frmpy.covariance import PARTLY_SHARED, STRUCTURES, Structure
from frmpy.data import INTERCEPT, Moments
from frmpy.exceptions import InputError, require_size
from frmpy.families import Gaussian as Normal
from frmpy.families import StudentT, find_family
from frmpy.models.keywords import MAX_PARAMETERS, Terms, is_dpar_keyword, read_structure
from frmpy.models.outcomes import Outcome
from frmpy.specification import Specification

MAX_RESPONSES = 20_000
# Only in these is each SD a parameter of its own.
_WITH_LOG_SDS = ["EEI", "VVI", "EEE", "VVV"]


def is_student(family: object) -> bool:
    """Say whether ``family=`` asks for t classes, and refuse any family but that or the normal."""
    kind = None
    with suppress(InputError):
        kind = None if isinstance(family, list | tuple) else type(find_family(family))
    if kind not in (Normal, StudentT):
        raise InputError(
            f'family={family!r} is not for mixture_mvn; use "gaussian" or "student". lca() gives '
            "each response a family of its own."
        )
    return kind is StudentT


def restrictions(keywords: Iterable[str], equal: Collection[str]) -> dict[str, list[str]]:
    """Return each argument that suits only some structures, as it is typed, with those."""
    found = {f'equal=["{name}"]': ["VVV"] for name in PARTLY_SHARED if name in equal}
    return found | {f"{name}=": _WITH_LOG_SDS for name in on_log_sds(keywords)}


def _keywords_of(specification: Specification) -> list[str]:
    """List a model's keywords that give formulas, as ``invariant=`` does if it frees anything."""
    return [*specification.keywords, *(["invariant"] if specification.free_groups else [])]


def on_log_sds(keywords: Iterable[str]) -> list[str]:
    return [name for name in keywords if name == "invariant" or is_dpar_keyword(name, ["sigma"])]


def structure_of(specification: Specification, D: int) -> Structure:
    """Return the structure that ``model=`` and ``equal=`` give together, unless it is too large."""
    name, equal = read_structure(specification.options["model"]).name, specification.equal
    for argument, able in restrictions(_keywords_of(specification), equal).items():
        if name not in able:
            raise InputError(f"{argument} is for model {', '.join(able)}, and not {name}.")
    parts = [part for part in PARTLY_SHARED if part in equal]
    if "sigma" in equal or len(parts) == 2:
        name, parts = name.replace("V", "E"), []
    K, structure = specification.K, PARTLY_SHARED[parts[0]] if parts else STRUCTURES[name]
    correlations = {"I": 0, "E": 1, "V": K}[structure.orientation] * D * (D - 1) // 2
    require_size("correlation parameters", correlations, MAX_PARAMETERS, try_factors(K, D, 2))
    return structure


def _most_factors(D: int) -> int:
    """Return Ledermann's (1937) bound: more factors have more parameters than a full matrix."""
    return int((2 * D + 1 - sqrt(8 * D + 1)) / 2)


def try_factors(K: int, D: int, q: int) -> str:
    """Suggest up to q factors, unless the responses can carry none."""
    if (q := min(q, _most_factors(D))) < 1:
        return ""
    call = f"mixture_mvn(formula, data, K={K}, factors={q})"
    return f" For correlations with few parameters, use {call}."


def _require_valid_factors(q: object, D: int) -> None:
    if (most := _most_factors(D)) < 1:
        raise InputError(f"factors={q!r} needs three or more responses; with {D}, leave it out.")
    if type(q) is not int or not 1 <= q <= most:
        raise InputError(
            f"factors={q!r} is not a whole number from 1 to {most}, the most that {D} responses "
            'identify. No factors is model="VVI", and a full covariance is model="VVV".'
        )


def multivariate_classes(
    outcomes: Sequence[Outcome], terms: Terms, moments: Moments
) -> Multivariate:
    """Return the component for factor analysers, or for normal or t classes with a structure."""
    specification, names, D = terms.specification, terms.recipe.responses, len(outcomes)
    if D < 2:
        raise InputError("mixture_mvn needs two or more responses; for one, use mixture().")
    require_size("responses", D, MAX_RESPONSES)
    whole, keywords = terms.is_equal("sigma"), _keywords_of(specification)
    means, bulk = terms.table("mu", outcomes), terms.options.get("student")
    if (q := terms.options.get("factors")) is not None:
        _require_valid_factors(q, D)
        if (others := list(restrictions(keywords, specification.equal))) or bulk:
            other = others[0] if others else 'family="student"'
            raise InputError(f"factors= cannot be combined with {other}; leave one out.")
        shared = {part for part in FactorAnalysers.parts if terms.is_equal(part) or whole}
        return FactorAnalysers(means, names, moments, q, shared)
    structure = structure_of(specification, D)
    terms.shared_entries()
    tails: StudentTails = NormalTails(len(means), D)
    if bulk:
        moments = moments._replace(mean=np.array(bulk["mean"]), sd=np.array(bulk["sd"]))
        nu = [terms.predictor("nu", k, link="log") for k in terms.classes]
        if any(predictor.design != INTERCEPT for predictor in nu):
            raise InputError("In mixture_mvn, nu is constant in each class and takes no formula.")
        tails = StudentTails(nu, D, moments)
    elif "nu" in specification.equal or any(is_dpar_keyword(name, ["nu"]) for name in keywords):
        raise InputError('nu is a parameter of t classes; add family="student".')
    if not (given := on_log_sds(keywords)):
        plain = means, structure, names, moments
        return Elliptical(*plain, tails) if bulk else Gaussian(*plain)
    if structure.shares == "covariances":
        raise InputError(
            f'{given[0]}= makes the covariances vary by row, so equal=["covariances"] has no '
            'meaning beside it. model="EEE" shares the SDs and the correlations.'
        )
    log_sds = terms.table("sigma", outcomes, "log", equal=not structure.free_volumes)
    return ScaleRegression(means, log_sds, structure, names, moments, tails)
