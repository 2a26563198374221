"""Time richer models beside the nearest simpler one: python -m tests.benchmarks.outcomes

Both are default fits with standard errors, through their public calls, to the same simulated people
in three classes. Times are CPU seconds on one thread. Words choose lines by their names.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import frmpy.formula.api as fmf
from tests.benchmarks.workloads import growth

K, VISITS = 3, 5
ITEMS = [f"item{j}" for j in range(9)]


def people(n, seed=0):
    """Return a frame with a row for each visit, and one with a row for each person."""
    rng = np.random.default_rng(seed)
    classes, x = rng.integers(K, size=n), rng.normal(size=n)
    person, visit = np.divmod(np.arange(n * VISITS), VISITS)
    t, level = visit / (VISITS - 1), classes[person]
    curve = level + (level - 1) * t
    present = rng.random(len(t)) > 0.35 - 0.2 * t
    long = {
        "id": person,
        "t": t,
        "level": (latent := rng.normal(1.5 * curve)),
        "score": latent.clip(-1, 5),
        "count": rng.poisson(np.exp(0.5 + curve)) * present,
        "spread": rng.poisson(rng.gamma(4, np.exp(0.5 + curve) / 4)) * present,
        "second": rng.poisson(np.exp(0.5 * curve)),
    }
    life, study = np.exp(1.5 * classes + 0.3 * x) * rng.weibull(3, n), rng.uniform(0, 40, n)
    wide = {"x": x, "time": np.minimum(life, study), "died": life <= study}
    long["rating"] = np.digitize(rng.logistic(2 * curve), [-1, 1, 3, 5])
    for j, item in enumerate(ITEMS):
        wide[item] = np.digitize(rng.logistic((classes + j // 3) % K * 1.5), [0, 1.5, 3])
    return pd.DataFrame(long), pd.DataFrame(wide)


def pairs(long, wide):
    """Return, by name, functions that build the model and the nearest simpler one."""

    def curves(left, **keywords):
        return lambda: fmf.mixture(f"{left} ~ t", long, K, groups="id", **keywords)

    def times(family, **keywords):
        return lambda: fmf.mixture("time ~ x", wide, K, family, **keywords)

    def items(kind):
        return lambda: fmf.lca(" + ".join(ITEMS) + " ~ 1", wide, K, dict.fromkeys(ITEMS, kind))

    return {
        "censored / gaussian": (curves("score", censored=(-1, 5)), curves("score")),
        "zip / poisson": (
            curves("count", family="zip", zi="~ t"),
            curves("count", family="poisson"),
        ),
        "zinb / negbinomial": (
            curves("spread", family="zinb", zi="~ t"),
            curves("spread", family="negbinomial"),
        ),
        "weibull / gamma": (times("weibull", event="died"), times("gamma")),
        "ordinal / binomial": (
            curves("rating", family="ordinal"),
            curves("rating", family="binomial", trials=4),
        ),
        "ordinal items / categorical": (items("ordinal"), items("categorical")),
        "two outcomes / one": (
            curves("level + second", family={"level": "gaussian", "second": "poisson"}),
            curves("level"),
        ),
    }


def growth_pairs(n, seed=0):
    """Do as `pairs` for growth mixtures, beside that of one response with a constant sigma."""
    rng = np.random.default_rng(seed)
    long = growth(rng, n, VISITS + 1, K)
    level, slope = rng.normal(size=(2, n))[:, long["id"]]
    level += long.groupby("id")["y1"].transform("mean") / 2
    long["y2"] = rng.normal(level + 0.3 * slope * long["t"])
    long["age"] = long["t"] + rng.random(len(long))

    def curves(left="y1", **keywords):
        return lambda: fmf.mixture(f"{left} ~ t", long, K, groups="id", re_formula="t", **keywords)

    def stacked():
        terms = "0 + of + of:t"
        return fmf.mixture(f"y ~ {terms}", both, K, groups="id", re_formula=terms)

    both = long.melt(["id", "t"], ["y1", "y2"], "of", "y")
    tied = {"equal": ["sigma", "re"]}
    return {
        "SDs by wave / one": (curves(sigma="C(t)"), curves()),
        "tied SDs by wave / one": (curves(sigma="C(t)", **tied), curves(**tied)),
        "SDs by age / one": (curves(sigma="age"), curves()),
        "parallel growth / one": (curves("y1 + y2"), curves()),
        "parallel growth / stacked": (curves("y1 + y2"), stacked),
    }


def measurement_pairs(n, seed=0):
    """Do as `pairs` for the keywords that change how the classes are measured or known."""
    rng = np.random.default_rng(seed)
    classes, sex = rng.integers(K, size=n), rng.integers(2, size=n)
    data = pd.DataFrame({"sex": sex, "x": rng.normal(size=n), "pair": np.arange(n) // 2})
    classes = classes[data["pair"] * 2]
    data["known"] = np.where(rng.random(n) < 0.1, classes, np.nan)
    for j in range(9):
        data[f"i{j}"] = rng.binomial(1, np.where(classes == j % K, 0.8, 0.2))
        data[f"y{j}"] = rng.normal(2.5 * (classes == j % K))

    def items(right="1", **keywords):
        left = " + ".join(f"i{j}" for j in range(9))
        return lambda: fmf.lca(f"{left} ~ {right}", data, K, **keywords)

    def profiles(**keywords):
        return lambda: fmf.mixture_mvn("y0 + y1 + y2 + y3 + y4 ~ 1", data, K, **keywords)

    return {
        "noise / plain": (profiles(noise=True), profiles()),
        "labels / plain": (profiles(labels="known"), profiles()),
        "grouped profiles / plain": (profiles(groups="pair"), profiles()),
        "grouped items / plain": (items(groups="pair"), items()),
        "fixed / plain": (items(fixed={"mu1_i0[1]": -1.4}), items()),
        "tied / plain": (profiles(equal=[("sigmaraw1_1", "sigmaraw3_1")]), profiles()),
        "direct / covariate": (items("x", direct={"i0": "~ x"}), items("x")),
        "dependent / plain": (items(dependent=[("i0", "i1")]), items()),
        "by / covariate": (items(by="sex"), items("sex")),
        "free groups / invariant": (items(by="sex", invariant=False), items(by="sex")),
    }


def seconds(build):
    began = time.process_time()
    _ = build().fit(n_jobs=1, progress=False).bse
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--people", type=int, nargs="+", default=[500, 50_000])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seconds(next(iter(pairs(*people(500)).values()))[0])  # loads the compiled loops
    print(f"{'':28} {'people':>8} {'seconds':>8} {'nearest':>8} {'ratio':>6}")
    for n in arguments.people:
        for name, builders in (pairs(*people(n)) | growth_pairs(n) | measurement_pairs(n)).items():
            if not arguments.words or any(word in name for word in arguments.words):
                own, nearest = map(seconds, builders)
                print(f"{name:28} {n:8} {own:8.3f} {nearest:8.3f} {own / nearest:6.1f}", flush=True)


if __name__ == "__main__":
    main()
