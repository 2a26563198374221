"""Families from the names and objects that users pass, and from saved state."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, TypeAlias

from statsmodels.genmod import families as glm

from frmpy.exceptions import InputError
from frmpy.families.base import Family
from frmpy.families.beta import Beta, BetaBinomial
from frmpy.families.circular import VonMises
from frmpy.families.continuous import Gamma, Gaussian, LogNormal, StudentT, Weibull, WeibullPH
from frmpy.families.discrete import Binomial, NegativeBinomial, Poisson, Zero
from frmpy.families.inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from frmpy.families.relinked import LINKS, Relinked

# A name, a statsmodels family, or a `Family` or its class.
FamilyLike: TypeAlias = str | glm.Family | Family | type[Family]

_BUILT_IN = (
    *(Gaussian, StudentT, LogNormal, Gamma, Weibull, WeibullPH, Beta, VonMises),
    *(Poisson, NegativeBinomial, Binomial, BetaBinomial, Zero),
    *(ZeroInflatedPoisson, ZeroInflatedNegativeBinomial),
)
_BY_NAME: dict[str, Callable[[], Family]] = {family.name: family for family in _BUILT_IN}
_ALIASES = {"normal": "gaussian", "t": "student", "studentt": "student", "bernoulli": "binomial"}
_ALIASES |= {"negativebinomial": "negbinomial", "negbin": "negbinomial"}


def find_family(family: object) -> Family:
    """Return the `Family` for a name, a statsmodels family, or a `Family` or its class."""
    if isinstance(family, type) and issubclass(family, Family | glm.Family):
        if missing := ", ".join(sorted(getattr(family, "__abstractmethods__", ()))):
            raise InputError(f"The family {family.__name__} must define {missing}.")
        family = family()
    if isinstance(family, Family):
        family.check()
        return family
    if isinstance(family, glm.Family):
        ours = find_family(type(family).__name__)
        if isinstance(family, glm.NegativeBinomial):
            ours = NegativeBinomial(sigma=float(family.alpha))
        return ours if type(family.link) is LINKS[ours.links["mu"]] else Relinked(ours, family.link)
    name = "".join(filter(str.isalpha, str(family).lower()))
    if name == "ordinal":
        raise InputError(
            'family="ordinal" is for all the classes of mixture, or an indicator of lca. For a '
            'distal outcome, use "categorical".'
        )
    if name == "choice":
        raise InputError('family="choice" is for all the classes of mixture, with sets=.')
    if name in ("tobit", "cnorm", "censored", "censorednormal"):
        raise InputError(f'For family={family!r}, use "gaussian" with censored=(low, high).')
    if (name := _ALIASES.get(name, name)) not in _BY_NAME:
        raise InputError(
            f"family={family!r} is not known; use one of {', '.join(_BY_NAME)}, ordinal, "
            "choice, or subclass frmpy.families.Family."
        )
    return _BY_NAME[name]()


def family_state(family: Family) -> dict[str, object]:
    """Describe a family in plain values: a name or import path, and its attributes."""
    if isinstance(family, Relinked):
        link = {"name": type(family.link).__name__, "power": getattr(family.link, "power", None)}
        link["alpha"] = getattr(family.link, "alpha", None)
        state = family_state(family.inner) | {"link": link}
        if not hasattr(glm.links, str(link["name"])) or link["name"] == "CDFLink":
            raise InputError(
                f"The link {link['name']} cannot be saved; use a named statsmodels link."
            )
        return state
    kind = type(family)
    name = family.name if kind in _BUILT_IN else f"{kind.__module__}:{kind.__qualname__}"
    if "<locals>" in name:
        raise InputError(f"The family {name} cannot be saved; define it at a module's top level.")
    return {"name": name, "attributes": dict(vars(family))}


def family_from_state(state: dict[str, Any]) -> Family:
    """Rebuild the family that `family_state` described."""
    try:
        kind: Any = _BY_NAME.get(state["name"]) or resolve_name(state["name"])
    except (ImportError, AttributeError) as error:
        raise InputError(f"The saved family {state['name']} cannot be imported.") from error
    family = kind.__new__(kind)
    vars(family).update(state["attributes"])
    if link := state.get("link"):
        argument = {"Power": "power", "NegativeBinomial": "alpha"}.get(link["name"])
        arguments = [link[argument]] if argument else []
        return Relinked(family, getattr(glm.links, link["name"])(*arguments))
    return family
