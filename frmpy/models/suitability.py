"""Refusals of a keyword that has no meaning for a response, or beside another keyword."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from frmpy.data.roles import OF_MEANS, role_of
from frmpy.exceptions import InputError
from frmpy.families import Gaussian, LogNormal, Weibull, WeibullPH
from frmpy.models.outcomes import Outcome
from frmpy.specification import Options

_NAME_THEM = " Name the responses that it is for, as in {}={{response: column}}."


class _Need(NamedTuple):
    """What a keyword needs of a response. One that `passes_over` others needs it of just one."""

    text: str
    is_met: Callable[[Outcome], bool]
    passes_over: bool = False


def _takes_link(y: Outcome) -> bool:
    if y.kind == "categorical":
        return y.link == "logit"
    links = {family.links.get("mu") for family in y.families}
    return y.kind == "ordinal" or not links.isdisjoint(["logit", "probit", "cloglog"])


_NEEDS = {
    "sets": _Need('family="choice", for the only response', lambda y: y.kind == "choice"),
    "trials": _Need('family="binomial"', lambda y: any(f.uses_trials for f in y.families), True),
    "link": _Need("a probability, ordered levels or two levels", _takes_link, True),
    "offset": _Need(
        "a family with one formula for the mean",
        lambda y: y.kind != "categorical" and not y.component,
    ),
    "exposure": _Need(
        "a log link, where offset= does not",
        lambda y: not y.kind and all(f.links.get("mu", "log") == "log" for f in y.families),
    ),
    "noise": _Need(
        "continuous classes on a line",
        lambda y: not (y.kind or any(f.discrete or f.circular for f in y.families)),
    ),
    # Only their random effects integrate out exactly.
    "re_formula": _Need(
        "Gaussian classes, and cannot go with another link, censored=, event=, truncated= or zi=",
        lambda y: {type(family) for family in y.families} == {Gaussian},
    ),
}


def require_suited(outcomes: Sequence[Outcome], options: Options, roles: Collection[str]) -> None:
    """Refuse the keywords that the outcomes cannot take, given the `roles` of the columns."""
    given = {*roles, *options, *(role_of("link", name) for name in options.get("links", ()))}
    if options.get("random"):
        given.add("re_formula")
    for keyword, need in _NEEDS.items():
        unsuited = [y for y in outcomes if not need.is_met(y)]
        has_taker = len(unsuited) < len(outcomes)
        is_for_all = keyword in given and not (need.passes_over and has_taker)
        for y in (y for y in unsuited if is_for_all or role_of(keyword, y.name) in given):
            family = y.kind or " or ".join(dict.fromkeys(family.name for family in y.families))
            raise InputError(
                f'{keyword}= needs {need.text}; the family here is "{family}", for {y.name!r}.'
                + (
                    _NAME_THEM.format(keyword)
                    if keyword in OF_MEANS and is_for_all and has_taker
                    else ""
                )
            )
    if "re_formula" in given and ("groups" not in given or "transitions" in given):
        raise InputError(
            "re_formula needs groups=, to say whose effects they are, and cannot be combined with "
            "transition=, since the likelihood would be a sum over every path of classes."
        )
    if "choice" in given and not ("sets" in given and len(outcomes) == 1):
        raise InputError('family="choice" needs sets=, and cannot go with other responses.')
    if "choice" in given and "by" in options and options["by"]["within"]:
        raise InputError(
            'family="choice" with sets= cannot go with invariant=. For tastes that differ between '
            "groups, interact the attributes with them."
        )
    if "numeric" in options and "offset" in given:
        _require_one_scale(outcomes, options)
    binomial = [y for y in outcomes if _NEEDS["trials"].is_met(y)]
    # As R takes them, they would be successes and failures.
    if len(binomial) > 1 and not given & {
        "numeric",
        *(role_of("trials", y.name) for y in binomial),
    }:
        raise InputError(
            f'family="binomial" takes one response, not {len(binomial)}: for successes out of a '
            "total use trials=, and for several outcomes give family as a dict."
        )


def _require_one_scale(outcomes: Sequence[Outcome], options: Options) -> None:
    """Refuse one offset for responses whose means are on different scales."""
    scales = {y.name: y.link for y in outcomes if y.kind == "ordinal"}
    for name, family in zip(options["numeric"], options["families"], strict=True):
        # The mu of a lognormal or Weibull response has no link, but is a logarithm.
        is_log = isinstance(family, LogNormal | Weibull | WeibullPH)
        scales[name] = "log" if is_log else family.links.get("mu", "")
    if len(set(scales.values())) > 1:
        listed = ", ".join(f"{scale} for {name!r}" for name, scale in scales.items())
        raise InputError(
            f"offset= would be added to every response, but their scales differ: {listed}."
            + _NAME_THEM.format("offset")
        )
