"""Every pair of options either works, with each having its effect, or is refused by name.

To add an option, give it a line in `OPTIONS`, and list in `REFUSED` what it cannot go with.
"""

import inspect
import pickle
from collections.abc import Mapping
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest

import frmpy
import frmpy.formula.api as fmf
from tests.cases import simulated

# So few rows leave some fits on a boundary, which is no concern here.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MVN, MIXTURE, LCA = MODELS = "mixture_mvn", "mixture", "lca"
RESPONSES = {MVN: ["v1", "v2", "v3"], MIXTURE: ["y1"], LCA: ["i1", "i2", "i3", "i4"]}
OF_FIT = set(inspect.signature(frmpy.Mixture.fit).parameters)
DATA = simulated(120).assign(
    wave=lambda d: d.groupby("g").cumcount(),
    site=lambda d: d["g"] % 2,
    psu=lambda d: d["g"] // 2,
    stratum=lambda d: d["g"] // 10,
    copies=lambda d: 1 + d["g"] % 3,
    weight=lambda d: np.exp(d["z"] / 4),
    guess=lambda d: d.groupby("g")["y1"].transform("mean") > 1.5,
    round=lambda d: d["wave"] // 2,
    offer=lambda d: 100 * d["g"] + d["round"],
    utility=lambda d: np.where(d["guess"], 3, -3) * d["x"] + 2 * np.sin(1e3 * d["w"]),
    pick=lambda d: d["utility"] == d.groupby("offer")["utility"].transform("max"),
    # A label that is wrong moves the fit, however clear the classes are.
    known=lambda d: d["known"].mask(d["g"].isin([1, 2, 3]), "high"),
)
NEW = DATA[:4]


class Option(NamedTuple):
    """The `keywords` of a model or its fit, in the `models` that have them.

    A keyword's value may be a function of the model that the other keywords give. An `outcome` is a
    column and its family, which `mixture` takes as a response and `lca` as an indicator.
    """

    keywords: Mapping[str, object]
    models: tuple[str, ...] = MODELS
    outcome: tuple[str, str] | None = None


def means(model):
    return [name for name in model.param_names if not name.startswith(("theta", "sigma", "nu"))]


def responses(model):
    return model.observations.recipe.responses


FAMILIES = (MIXTURE, LCA)
OPTIONS = {
    "labels": Option({"labels": "known"}),
    "fixed": Option({"fixed": lambda model: {means(model)[0]: 0.25}}),
    "equal": Option({"equal": lambda model: [tuple(means(model)[1:3])]}),
    "constraints": Option({"constraints": lambda model: "{} = 2 * {}".format(*means(model)[-2:])}),
    "by": Option({"by": "site"}),
    "invariant": Option({"by": "site", "invariant": False}),
    "groups": Option({"groups": "g"}),
    "transition": Option({"groups": "g", "time": "wave", "transition": "~ 1"}),
    "transition_shared": Option(
        {"groups": "g", "time": "wave", "transition": "~ 1", "transition_shared": "~ w"}
    ),
    "initial": Option(
        {"groups": "g", "time": "wave", "transition": "~ 1", "initial": "stationary"}
    ),
    "lag": Option({"groups": "g", "time": "wave", "mu1": "~ x + lag(w)"}, (MVN, MIXTURE)),
    "freq_weights": Option({"freq_weights": "copies"}),
    "sampling_weights": Option({"sampling_weights": "weight"}),
    "missing_values": Option({"missing_values": {"x": [DATA["x"][5]], "i2": [2]}}),
    "theta": Option({"theta": "~ z"}),
    "noise": Option({"noise": True}, (MVN, MIXTURE)),
    "sigma": Option({"sigma": "~ w"}, (MVN, MIXTURE)),
    "mu2": Option({"mu2": "~ x + w"}, (MVN, MIXTURE)),
    "student": Option({"family": "student"}, (MVN,)),
    "t": Option({}, FAMILIES, ("heavy", "student")),
    "factors": Option({"factors": 1}, (MVN,)),
    "model": Option({"model": "VEV"}, (MVN,)),
    "variances": Option({"equal": ["variances"]}, (MVN,)),
    "covariances": Option({"equal": ["covariances"]}, (MVN,)),
    "re_formula": Option({"groups": "g", "re_formula": "~ 1"}, (MIXTURE,), ("curve", "gaussian")),
    "offset": Option({"offset": lambda model: {responses(model)[-1]: "w"}}, (MIXTURE,)),
    "exposure": Option({"exposure": {"count": "m"}}, FAMILIES, ("count", "poisson")),
    "trials": Option({"trials": {"wins": "m"}}, FAMILIES, ("wins", "binomial")),
    "link": Option({"link": {"j1": "probit"}}, FAMILIES, ("j1", "binomial")),
    "zi": Option({"zi": "~ w"}, FAMILIES, ("visits", "zip")),
    "truncated": Option({"truncated": {"y4": (-9, None)}}, FAMILIES, ("y4", "gaussian")),
    "censored": Option({"censored": {"scale": (-0.75, 8.5)}}, FAMILIES, ("scale", "gaussian")),
    "event": Option({"event": "died"}, FAMILIES, ("life", "weibull")),
    "ordinal": Option({}, FAMILIES, ("grade", "ordinal")),
    "categorical": Option({}, (MIXTURE,), ("i4", "categorical")),
    "sets": Option({"sets": "offer"}, (MIXTURE,), ("pick", "choice")),
    "several": Option({}, (MIXTURE,), ("y2", "gaussian")),  # beside another outcome, or y1
    "direct": Option({"direct": {"i1": "~ w"}}, (LCA,)),
    "dependent": Option({"dependent": [("i1", "i3")]}, (LCA,)),
    "prior": Option({"prior": 1}),
    "cluster": Option({"cov_type": "cluster", "cov_kwds": {"groups": "psu", "strata": "stratum"}}),
    "like": Option({"like": lambda model: alone(NAMES[type(model)])}),
    "start_classes": Option({"start_classes": "guess"}),
}
NAMES = {frmpy.MixtureMVN: MVN, frmpy.Mixture: MIXTURE, frmpy.LCA: LCA}
# These need not change the fit: they only say where its search begins.
STARTS = {"like", "start_classes"}
DISCRETE = "exposure trials link zi ordinal categorical sets"
# Of the pairs that some model has both of, those that it refuses.
REFUSED = {
    "factors": "invariant sigma student model variances covariances",
    "model": "invariant sigma variances covariances",
    "covariances": "invariant sigma",
    # The starting classes here lack the noise class.
    "noise": f"{DISCRETE} censored event truncated like start_classes",
    "re_formula": f"{DISCRETE} censored event truncated t transition transition_shared initial",
    "sigma": DISCRETE,  # which have no sigma
    "sets": "invariant t exposure trials link zi truncated censored event ordinal categorical "
    "several lag",
    "offset": "categorical",
    "initial": "theta",
    "like": "start_classes",
}


def build(model, outcomes, keywords):
    left = RESPONSES[model]
    if model == MIXTURE and outcomes:
        left = list(outcomes)
        keywords = {"family": outcomes if len(outcomes) > 1 else outcomes[left[0]]} | keywords
    elif model == LCA:
        left, keywords = [*left, *outcomes], {"indicators": outcomes} | keywords
    right = "1" if model == LCA else "x"
    if "pick" in outcomes:  # A choice has no intercept, and ties need more parameters.
        right += " + m"
        keywords |= {"time": "round"} if "time" in keywords else {}
    return getattr(fmf, model)(f"{' + '.join(left)} ~ {right}", DATA, **keywords)


def fitted(model, *names):
    options = [OPTIONS[name] for name in names]
    outcomes = dict(option.outcome for option in options if option.outcome)
    if "several" in names:
        outcomes = outcomes if len(outcomes) > 1 else {"y1": "gaussian"} | outcomes
    keywords, settings = {}, {"starts": 1, "tol": 1e-3}
    given = [pair for option in options for pair in option.keywords.items()]
    for name, value in sorted(given, key=lambda pair: callable(pair[1])):
        value = value(build(model, outcomes, keywords)) if callable(value) else value
        target = settings if name in OF_FIT else keywords
        target[name] = target.get(name, []) + value if isinstance(value, list) else value
    return build(model, outcomes, keywords).fit(**settings)


alone = cache(fitted)  # Only these are used again.


def figures(results):
    return results.llf, results.df_model, results.cov_type, results.fit.problem.prior


def require_refused(model, *names):
    # "model" and "by" are also plain words, so they count only as they are typed.
    words = [word for name in names for word in OPTIONS[name].keywords]
    keywords = [word + "(?=[='])" * (word in ("model", "by")) for word in words]
    with pytest.raises(frmpy.InputError, match=rf"\b({'|'.join(keywords)})\b"):
        fitted(model, *names)


@pytest.mark.parametrize(
    ("model", "first", "second"),
    [
        (model, *pair)
        for pair in combinations(OPTIONS, 2)
        for model in MODELS
        if all(model in OPTIONS[name].models for name in pair)
    ],
)
def test_a_pair_works_or_is_refused(model, first, second):
    orders = (first, second), (second, first)
    if any(name in REFUSED.get(other, "").split() for name, other in orders):
        require_refused(model, first, second)
        return
    results = fitted(model, first, second)
    for name, other in orders:
        option, others = OPTIONS[name], OPTIONS[other]
        is_implied = not option.outcome and option.keywords.items() <= others.keywords.items()
        if name not in STARTS and not is_implied:
            assert figures(results) != pytest.approx(figures(alone(model, other))), name
    assert np.isfinite(results.mixture_probs().to_numpy()).all()
    # The rest costs more than the fit, so the models that have a pair take turns at it. After a
    # mere start, it would be as for the other option alone.
    having = [name for name in OPTIONS[first].models if name in OPTIONS[second].models]
    turn = sum(map(list(OPTIONS).index, (first, second))) % len(having)
    if model == having[turn] and not STARTS & {first, second}:
        assert str(results.summary())
        assert len(results.simulate(rng=0))
        again = pickle.loads(pickle.dumps(results))
        np.testing.assert_allclose(again.predict(NEW), results.predict(NEW))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (model, name)
        for name, option in OPTIONS.items()
        for model in MODELS
        # mixture has t classes too, as a family like any other.
        if model not in option.models and option.keywords and (model, name) != (MIXTURE, "student")
    ],
)
def test_another_models_option_is_refused(model, name):
    require_refused(model, name)
