"""One small model for every component and every way of using it, on one simulated frame."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.genmod import families as glm

import frmpy.formula.api as fmf
from frmpy.covariance import STRUCTURES
from frmpy.families import Family


class Logistic(Family):
    """A family as a user would add it."""

    name = "logistic"
    links = {"mu": "identity", "sigma": "log"}  # noqa: RUF012

    def log_density(self, y, eta):
        z = (y - eta[0]) / np.exp(eta[1])
        return -z - 2 * np.logaddexp(0, -z) - eta[1]

    def draw(self, rng, eta, trials):
        return rng.logistic(eta[0], np.exp(eta[1]))


def simulated(n=360, seed=0):
    """Two classes, constant within groups of uneven size, seen through many kinds of response."""
    rng = np.random.default_rng(seed)
    group = np.sort(rng.integers(n // 4, size=n))
    z = rng.normal(size=n // 4)
    second = (rng.logistic(size=n // 4) < z)[group]
    x, w = rng.normal(size=(2, n))
    frame = pd.DataFrame({"g": group, "z": z[group], "x": x, "w": w, "m": rng.integers(4, 12, n)})
    noise = rng.normal(size=(n, 4)) @ (np.eye(4) + 0.3 * np.tri(4))
    for j, scale in enumerate([1.0, 2.0, 0.5, 3.0]):
        y = scale * (3 * second + 0.5 * x + noise[:, j] * np.where(second, 1 + j / 4, 0.8))
        frame[f"y{j + 1}"] = y
        frame[f"h{j + 1}"] = np.where(rng.random(n) < 0.2 * (j > 0), np.nan, y)
        level = rng.binomial(1 + j % 2, np.where(second, 0.75, 0.25))
        frame[f"i{j + 1}"] = np.where(rng.random(n) < 0.1 * (j > 0), np.nan, level)
    mean = np.exp(0.5 + 1.7 * second + 0.2 * x)
    effects = rng.normal(size=(2, n // 4))[:, group]
    frame = frame.assign(
        heavy=6 * second + x + rng.standard_t(3, n),
        positive=rng.gamma(6, mean / 6),
        count=rng.poisson(mean),
        spread=rng.poisson(rng.gamma(5, mean**2 / 5)),
        inflated=rng.poisson(mean) * second,
        hurdle=rng.gamma(6, mean / 6) * second,
        wins=rng.binomial(frame["m"], np.where(second, 0.75, 0.2)),
        curve=5 * second + (1 + 0.6 * effects[0]) * x + effects[1] + 0.5 * rng.normal(size=n),
        coin=rng.choice(["heads", "tails"], n),
        stray=frame["y2"].mask(np.arange(n) % 9 == 0, rng.uniform(-30, 40, n)),
        wild=lambda d: d["curve"].mask(group % 9 == 0, rng.uniform(-20, 25, n)),
        known=pd.Series(np.where(second, "high", "low")).where(group % 4 == 0),
    )
    loadings = np.array([[1, 0], [0, 1], [1, 0.8], [1, -0.8], [0.6, 1], [-0.6, 1]])
    common = loadings @ rng.normal(size=(2, n)) * np.where(second, 1.3, 0.9)
    for j, scale in enumerate([1.0, 2.0, 0.5, 3.0, 1.0, 0.7]):
        v = scale * (3 * second + 0.5 * x + common[j] + 0.8 * rng.normal(size=n))
        frame[f"v{j + 1}"] = v
        frame[f"u{j + 1}"] = np.where(rng.random(n) < 0.15 * (j > 0), np.nan, v)
    own = np.random.default_rng([seed, 1])
    stretch = np.sqrt(4 / own.chisquare(4, n))
    for j in range(3):
        t = (1 + j) * (5 * second + 0.5 * x + noise[:, j] * stretch * np.exp(0.2 * (1 - j) * w))
        frame[f"t{j + 1}"] = t
        frame[f"m{j + 1}"] = np.where(own.random(n) < 0.2 * (j > 0), np.nan, t)
    own = np.random.default_rng([seed, 7])
    level, slope = 0.5 * effects[::-1] + own.normal(size=(2, n // 4))[:, group]
    uneven = 8 * second + 2 * level + (1 + slope) * x + np.exp(0.3 * w) * own.normal(size=n)
    frame["uneven"], frame["patchy"] = uneven, np.where(own.random(n) < 0.2, np.nan, uneven)
    frame = frame.assign(**_changing(frame, np.random.default_rng([seed, 3])))
    frame = frame.assign(**_of_other_fields(frame, second, np.random.default_rng([seed, 4])))
    return frame.assign(**_incompletely_seen(frame, second, mean, np.random.default_rng([seed, 2])))


def _changing(frame, rng):
    """Responses to a class that changes along the rows, more often where w is high."""
    n = len(frame)
    second = np.cumsum(rng.logistic(size=n) < frame["w"] - 1).to_numpy() % 2
    s1, s2 = 3 * second + 0.5 * frame["x"].to_numpy() + rng.normal(size=(2, n))
    items = {f"j{j}": 1 * (rng.random(n) < 0.15 + 0.7 * second) for j in (1, 2, 3)}
    return {"s1": s1, "s2": np.where(rng.random(n) < 0.15, np.nan, s2), **items}


def _of_other_fields(frame, second, rng):
    """Proportions, angles, truncated values, and choices from sets of up to three rows."""
    mean = 1 / (1 + np.exp(1.2 - 2.4 * second - 0.3 * frame["x"]))
    share = rng.beta(14 * mean, 14 * (1 - mean))
    task = frame.index // 3  # within groups
    utility = np.where(second, 2.0, -1.0) * frame["x"] + frame["w"] + rng.gumbel(size=len(frame))
    centre = 4 * second + 0.3 * frame["x"]
    return {
        "task": task,
        "pick": 1 * (utility == utility.groupby([frame["g"], task]).transform("max")),
        "inside": stats.truncnorm.rvs(-1.5 - centre, 5.5 - centre, centre, random_state=rng),
        "share": share,
        "spells": frame["positive"] * (rng.random(len(frame)) < 0.8 - 0.2 * second),
        "shots": 4 * frame["m"],
        "hits": rng.binomial(4 * frame["m"], share),
        # On so short an arc, a circular mean is nearly the plain one that tests of all cases take.
        "turn": rng.vonmises(np.where(second, 0.2, -0.2), 100),
    }


def _incompletely_seen(frame, second, mean, rng):
    """Responses that are censored, coarsened, or hidden by structural zeros."""
    n, present = len(frame), rng.logistic(size=len(frame)) > 0.8 * frame["w"] - 1
    life, study = mean**2 * rng.weibull(2.5, n), rng.uniform(0, 250, n)
    return {
        "scale": (1.5 * frame["y1"] + 2 * second).clip(-0.75, 8.5),
        "level": (mean * rng.lognormal(0, 0.35, n)).clip(1.25),
        "visits": rng.poisson(2 * mean) * present,
        "bouts": rng.poisson(rng.gamma(8, mean**2 / 4)) * present,
        "grade": np.digitize(rng.logistic(4 * second + frame["x"]), [-0.5, 1.5, 3, 5]),
        "liking": np.where(frame["w"] > 1.3, np.nan, np.digitize(rng.logistic(3 * second), [0, 2])),
        "mood": np.digitize(rng.logistic(3 * second + 0.7 * frame["w"]), [0.5, 2.5]),
        "life": np.minimum(life, study),
        "died": (life <= study) * 1.0,
    }


def _mvn(left, structure, **keywords):
    return lambda data, **more: fmf.mixture_mvn(left, data, model=structure, **keywords, **more)


def _mixture(formula, **keywords):
    return lambda data, **more: fmf.mixture(formula, data, **keywords, **more)


def _lca(formula, **keywords):
    return lambda data, **more: fmf.lca(formula, data, **keywords, **more)


_UNEQUAL = {"mu2d1": "~ 1", "mu1d3": "~ x + w", "theta1": "~ z"}
_SIX = "v1 + v2 + v3 + v4 + v5 + v6 ~ x"

BUILDERS = {
    **{name: _mvn("y1 + y2 + y3 + y4 ~ x", name, **_UNEQUAL) for name in STRUCTURES},
    **{f"{name} missing": _mvn("h1 + h2 + h3 + h4 ~ x", name) for name in STRUCTURES},
    "tied": _mvn("y1 + y2 ~ x + w", "VVV", equal=["x"]),
    "three classes": _mvn("y1 + y2 ~ 1", "EEE", K=3, theta1="~ z + w", theta2="~ z"),
    "labels": _mvn("h1 + h2 ~ x", "VVV", labels="known", theta="~ z"),
    "noise": _mvn("h1 + stray ~ x", "VVV", noise=True, theta="~ z"),
    "noisy effects": _mixture("wild ~ x", groups="g", re_formula="~ 1", noise=True),
    "factors": _mvn(_SIX, "VVV", factors=2, **_UNEQUAL),
    "factors missing": _mvn(_SIX.replace("v", "u"), "VVV", factors=2),
    "equal loadings": _mvn(_SIX.replace("v", "u"), "VVV", factors=1, equal=["loadings", "x"]),
    "equal uniquenesses": _mvn(_SIX, "VVV", factors=2, equal=["uniquenesses"]),
    "restricted": _mvn(
        "h1 + h2 ~ x + w", "VVV", fixed={"mu1d1_w": 0.1}, equal=[("sigmaraw1_3", "sigmaraw2_3")]
    ),
    "t": _mvn("t1 + t2 + t3 ~ x", "VVV", family="student", **_UNEQUAL),
    "t missing": _mvn("m1 + m2 + m3 ~ x", "EVE", family="student"),
    "t diagonal": _mvn("m1 + m2 + m3 ~ 1", "VEI", family="student", equal=["nu"]),
    "log-SDs": _mvn("y1 + y2 + y3 ~ x", "VVV", sigma="~ w", sigma2d1="~ x", equal=["sigmad3"]),
    "log-SDs of t": _mvn("m1 + m2 + m3 ~ x", "EEE", family="student", sigma2="~ w"),
    "log-SDs missing": _mvn("h1 + h2 ~ x", "VVI", sigmad2="~ w", equal=["x"]),
    "equal variances": _mvn("h1 + h2 + h3 ~ x", "VVV", equal=["variances"]),
    "equal covariances": _mvn("t1 + t2 + t3 ~ x", "VVV", family="t", equal=["covariances"]),
    "gaussian": _mixture("y1 ~ x", sigma2="~ w", theta="~ z"),
    "student": _mixture("heavy ~ x", family="student", equal=["nu"]),
    "lognormal": _mixture("positive ~ x", family="lognormal", equal=["sigma"]),
    "gamma": _mixture("positive ~ x", family="gamma", sigma="~ w"),
    "poisson": _mixture("count ~ x", family="poisson", exposure="m", equal=["x"]),
    "negbinomial": _mixture("spread ~ x", family="negbinomial", equal=["sigma"]),
    "binomial": _mixture("wins ~ x", family="binomial", trials="m", offset="w"),
    "probit": _mixture("wins ~ x", family=glm.Binomial(glm.links.Probit()), trials="m"),
    "log link": _mixture("positive ~ x", family=glm.Gaussian(glm.links.Log())),
    "zero inflated": _mixture("inflated ~ x", family=["zero", "poisson"], theta="~ z"),
    "hurdle": _mixture("hurdle ~ x", family=["zero", "gamma"]),
    "two families": _mixture("positive ~ x", family=["lognormal", "gamma"]),
    "censored": _mixture("scale ~ x", censored=(-0.75, 8.5), theta="~ z"),
    "detection limit": _mixture(
        "level ~ x", family="lognormal", censored=(1.25, None), sigma="~ w"
    ),
    "weibull": _mixture("life ~ x", family="weibull", event="died"),
    "weibullph": _mixture("life ~ x", family="weibullph", event="died", equal=["x"]),
    "beta": _mixture("share ~ x", family="beta", phi2="~ w"),
    "betabinomial": _mixture("hits ~ x", family="betabinomial", trials="shots", equal=["phi"]),
    "vonmises": _mixture("turn ~ 1", family="vonmises", kappa="~ w"),
    "censored gamma": _mixture("level ~ x", family="gamma", censored=(1.25, None)),
    "truncated": _mixture("inside ~ x", truncated=(-1.5, 5.5), equal=["sigma"]),
    "count hurdle": _mixture(
        "visits ~ x", family="poisson", truncated=(1, None), zi="~ w", equal=["zi"]
    ),
    "gamma hurdle": _mixture("spells ~ x", family="gamma", zi="~ 1", groups="g"),
    "cloglog levels": _mixture("grade ~ x", family="ordinal", link="cloglog", groups="g"),
    "probit items": _lca(
        "i1 + i3 + mood + grade ~ 1", indicators={"grade": "ordinal"}, link="probit"
    ),
    "choice": _mixture("pick ~ x + w", family="choice", sets="task", groups="g", equal=["w"]),
    "zip": _mixture("visits ~ x", family="zip", zi="~ w", groups="g"),
    "zinb": _mixture("bouts ~ x", family="zinb", equal=["zi", "sigma"]),
    "ordinal": _mixture("grade ~ x", family="ordinal", groups="g", offset="w", equal=["x"]),
    "several outcomes": _mixture(
        "h2 + count ~ x", family={"h2": "gaussian", "count": "poisson"}, groups="g", sigmad1="~ w"
    ),
    "own family": _mixture("heavy ~ x", family=Logistic()),
    "groups": _mixture("count ~ x", family="poisson", groups="g", theta="~ z"),
    "random effects": _mixture("curve ~ x + w", groups="g", re_formula="~ x", theta="~ z"),
    "equal effects": _mixture("curve ~ x", groups="g", re_formula="~ x", equal=["re", "sigma"]),
    **{
        f"effects' {part}": _mixture("curve ~ x", groups="g", re_formula="~ x", equal=[part])
        for part in ("variances", "covariances")
    },
    "SDs by row": _mixture(
        "uneven ~ x + w", groups="g", re_formula="~ x", sigma="~ w", sigma2="~ w + coin"
    ),
    "SDs by level": _mixture(
        "uneven ~ x + w", groups="g", re_formula="~ x", sigma="~ coin", equal=["sigma", "variances"]
    ),
    "parallel curves": _mixture(
        "curve + patchy ~ x", groups="g", re_formula="~ x", sigmad2="~ w", equal=["re", "mud2_x"]
    ),
    "parallel levels": _mixture("curve + patchy ~ x", groups="g", re_formula="~ 1", mud2="~ x + w"),
    "items": _lca("i1 + i2 + i3 + i4 ~ z"),
    "direct": _lca(
        "i1 + i2 + i3 + i4 + y1 ~ z",
        indicators={"y1": "gaussian"},
        direct={"i2": "~ x + w", "y1": "~ x"},
        dependent=[("i2", "i3")],
        vary=["w"],
    ),
    "by": _mixture("y1 ~ x", by="coin", invariant=False, equal=["x"]),
    "grouped items": _lca("i1 + i2 + i3 ~ z", groups="g", direct={"i2": "~ x"}),
    "grouped profiles": _mvn("h1 + h2 ~ x", "VVV", groups="g", theta="~ z"),
    "moving profiles": _mvn("s1 + s2 ~ x", "VVV", groups="g", transition="~ w", theta="~ z"),
    "moving regressions": _mixture("s1 ~ x", groups="g", transition_shared="~ w"),
    "moving stationary": _mixture("s1 ~ x", groups="g", transition="~ w", initial="stationary"),
    "moving items": _lca("j1 + j2 + j3 ~ 1", groups="g", transition="~ 1"),
    "equal item": _lca("i1 + i2 + i3 + i4 + coin ~ z", equal=["coin"]),
    "indicators": _lca(
        "i1 + h2 + i2 + count ~ 1", indicators={"h2": "gaussian", "count": "poisson"}
    ),
    "ordinal items": _lca(
        "liking + i1 + grade + mood + i3 + i2 ~ z",
        indicators=dict.fromkeys(["liking", "grade", "mood", "i3"], "ordinal"),
    ),
    "censored indicators": _lca(
        "i1 + scale + visits + life ~ 1",
        indicators={"scale": "gaussian", "visits": "zip", "life": "weibull"},
        censored=(-0.75, 8.5),
        event="died",
    ),
}
# The cases in which a unit keeps one class.
UNCHANGING = [name for name in BUILDERS if not name.startswith("moving")]


@cache
def fitted(name):
    """The named case, fitted from one start to the standard frame."""
    return BUILDERS[name](simulated()).fit(starts=1)
