"""The arguments of `mixture_mvn` that shape its classes, apart from factors, and their component.

They are the structure, the family, formulas for the log-SDs, and ties among the variances or among
the covariances.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np

from frmpy.components import Elliptical, Gaussian, Predictor, ScaleRegression
from frmpy.components.tails import NormalTails, StudentTails
from frmpy.covariance import PARTLY_SHARED, STRUCTURES, Structure
from frmpy.data import INTERCEPT, Moments
from frmpy.exceptions import InputError
from frmpy.families import Gaussian as Normal
from frmpy.families import StudentT, find_family
from frmpy.models.keywords import Terms, is_dpar_keyword, read_structure
from frmpy.specification import Specification

# Only in these is each SD a parameter of its own.
_WITH_LOG_SDS = ("EEI", "VVI", "EEE", "VVV")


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


def restrictions(keywords: Iterable[str], equal: Collection[str]) -> dict[str, Sequence[str]]:
    """Return each argument that suits only some structures, as it is typed, with those."""
    found: dict[str, Sequence[str]] = {
        f'equal=["{name}"]': ["VVV"] for name in PARTLY_SHARED if name in equal
    }
    return found | {f"{name}=": _WITH_LOG_SDS for name in _on_log_sds(keywords)}


def keywords_of(specification: Specification) -> list[str]:
    """List a model's keywords that give formulas, as ``invariant=`` does if it frees anything."""
    by = specification.options.get("by")
    return [*specification.keywords, *["invariant"] * bool(by and by["within"])]


def _on_log_sds(keywords: Iterable[str]) -> list[str]:
    return [name for name in keywords if name == "invariant" or is_dpar_keyword(name, ["sigma"])]


def structure_of(specification: Specification) -> Structure:
    """Return the structure that ``model=`` and ``equal=`` give together."""
    name, equal = read_structure(specification.options["model"]).name, specification.equal
    for argument, able in restrictions(keywords_of(specification), equal).items():
        if name not in able:
            raise InputError(f"{argument} is for model {', '.join(able)}, and not {name}.")
    parts = [part for part in PARTLY_SHARED if part in equal]
    if "sigma" in equal or len(parts) == 2:
        return STRUCTURES[name.replace("V", "E")]
    return PARTLY_SHARED[parts[0]] if parts else STRUCTURES[name]


def structured_classes(
    specification: Specification,
    terms: Terms,
    means: Sequence[Sequence[Predictor]],
    names: Sequence[str],
    moments: Moments,
) -> Gaussian:
    """Return the component for normal or t classes with these means (K, D)."""
    structure, classes = structure_of(specification), range(1, len(means) + 1)
    terms.shared_entries()
    tails: StudentTails = NormalTails(len(means), len(names))
    if bulk := specification.options.get("student"):
        moments = moments._replace(mean=np.array(bulk["mean"]), sd=np.array(bulk["sd"]))
        nu = [terms.predictor("nu", k, link="log") for k in classes]
        if any(predictor.design != INTERCEPT for predictor in nu):
            raise InputError("In mixture_mvn, nu is constant in each class and takes no formula.")
        tails = StudentTails(nu, len(names), moments)
    elif "nu" in specification.equal or any(
        is_dpar_keyword(n, ["nu"]) for n in specification.keywords
    ):
        raise InputError('nu is a parameter of t classes; add family="student".')
    if not (given := _on_log_sds(keywords_of(specification))):
        plain = means, structure, names, moments
        return Elliptical(*plain, tails) if bulk else Gaussian(*plain)
    if structure.shares == "covariances":
        raise InputError(
            f'{given[0]}= makes the covariances vary by row, so equal=["covariances"] has no '
            'meaning beside it. model="EEE" shares the SDs and the correlations.'
        )
    equal = not structure.free_volumes
    log_sds = [
        [
            terms.predictor("sigma", k, name, f"d{j}", link="log", equal=equal)
            for j, name in enumerate(names, 1)
        ]
        for k in classes
    ]
    return ScaleRegression(means, log_sds, structure, names, moments, tails)
