"""Refusals of a keyword that has no meaning for a response, or for the way it is modelled."""

from collections.abc import Collection, Sequence

from frmpy.data.roles import role_of
from frmpy.exceptions import InputError
from frmpy.families import Gaussian, LogNormal, Weibull, WeibullPH
from frmpy.models.outcomes import Outcome, describe_families
from frmpy.specification import Options


def require_suited(outcomes: Sequence[Outcome], options: Options, roles: Collection[str]) -> None:
    """Refuse trials, offsets, links, noise or random effects that the outcomes cannot take."""
    if ("choice" in options) != ("sets" in roles):
        raise InputError('family="choice" and sets= go together: a choice is from a set of rows.')
    is_alone = len(outcomes) == 1 and not ("by" in options and options["by"]["within"])
    if "choice" in options and ("transitions" in options or not is_alone):
        raise InputError(
            'family="choice" with sets= cannot go with other responses, transition= or invariant=. '
            "For tastes that differ between groups, interact the attributes with them."
        )
    _require_binomial(outcomes, options, roles)
    _require_one_scale(outcomes, options, roles)
    for name, link in options.get("links", {}).items():
        if not any(_has_link(y, link) for y in outcomes if name in ("", y.name)):
            raise InputError(
                "link= is for probabilities, ordinal responses and items with two levels, and "
                + (f"{name!r} is none of those." if name else "this model has none.")
            )
    unsuited = [f for y in outcomes for f in y.families if f.discrete or f.circular]
    if "noise" in options and (unsuited or any(y.kind for y in outcomes)):
        described = describe_families(outcomes, options)
        raise InputError(f"noise= needs continuous classes on a line, not {described}.")
    if options.get("random"):
        _require_gaussian(outcomes, roles)


def _has_link(y: Outcome, link: str) -> bool:
    if y.kind == "categorical":
        return link == "logit"
    return y.kind == "ordinal" or any(family.links.get("mu") == link for family in y.families)


def _require_binomial(
    outcomes: Sequence[Outcome], options: Options, roles: Collection[str]
) -> None:
    """Refuse trials with no binomial response, and successes beside failures as R takes them."""
    binomial = [y.name for y in outcomes if any(family.uses_trials for family in y.families)]
    named = [y.name for y in outcomes if role_of("trials", y.name) in roles]
    if len(binomial) > 1 and "numeric" not in options and not named:
        raise InputError(
            f'family="binomial" takes one response, not {len(binomial)}: for successes out of a '
            "total use trials=, and for several outcomes give family as a dict."
        )
    if "trials" in roles and not binomial:
        raise InputError('trials= is for family="binomial".')
    if others := [name for name in named if name not in binomial]:
        raise InputError(f'trials= is for family="binomial", and {others[0]!r} has another.')


def _require_one_scale(
    outcomes: Sequence[Outcome], options: Options, roles: Collection[str]
) -> None:
    """Refuse an exposure without a log link, and an offset that would mean different things."""
    for y in outcomes:
        has_log_links = not y.kind and all(f.links.get("mu", "log") == "log" for f in y.families)
        if {"exposure", role_of("exposure", y.name)} & {*roles} and not has_log_links:
            advice = "Otherwise use offset=."
            if "exposure" in roles and len(outcomes) > 1:
                advice = "Name the responses that it is for, as in exposure={response: column}."
            raise InputError(f"exposure= needs a log link, which {y.name!r} lacks. {advice}")
        if {"offset", role_of("offset", y.name)} & {*roles} and y.kind == "categorical":
            raise InputError(
                f"offset= has no meaning for {y.name!r}, which has a logit for each of its levels. "
                "Name the responses that it is for, as in offset={response: column}."
            )
    if "offset" not in roles or "numeric" not in options:
        return
    scales = {y.name: y.link for y in outcomes if y.kind == "ordinal"}
    for name, family in zip(options["numeric"], options["families"], strict=True):
        # The mu of a lognormal or Weibull response has no link, but is a logarithm.
        is_log = isinstance(family, LogNormal | Weibull | WeibullPH)
        scales[name] = "log" if is_log else family.links.get("mu", "")
    if len(set(scales.values())) > 1:
        listed = ", ".join(f"{scale} for {name!r}" for name, scale in scales.items())
        raise InputError(
            f"offset= would be added to every response, but their scales differ: {listed}. Name "
            "the responses that it is for, as in offset={response: column}."
        )


def _require_gaussian(outcomes: Sequence[Outcome], roles: Collection[str]) -> None:
    """Refuse random effects that do not integrate out exactly."""
    if "groups" not in roles:
        raise InputError("re_formula needs groups=, to say whose effects they are.")
    for y in outcomes:
        others = [family.name for family in y.families if type(family) is not Gaussian]
        if other := next(iter(others), y.kind):
            raise InputError(
                "re_formula needs plain Gaussian classes, whose random effects integrate out "
                "exactly, and so cannot go with another link, censored=, event=, truncated= or "
                f'zi=. The family here is "{other}", for {y.name!r}.'
            )
