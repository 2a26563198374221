"""The size of every test that frmpy prints: python -m tests.benchmarks.sizes [study ...]

Each study draws samples in which every hypothesis that it tests is true. A cell gives the
percentage of the printed p-values that are under 0.05 and, in brackets, the percentage of tests
that print none. The last class is the small one, and most fits start from the true classes.
"""

import argparse
import time
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

import frmpy
import frmpy.formula.api as fmf

ROWS, RARE = 400, 0.05
# The expected number of units in the last class.
SIZES = (160, 80, 40, 15)
ITEMS = list("abcde")
# The keywords of a model, and those of its fit.
DESIGNS = {
    "weights": ({"sampling_weights": "w"}, {}),
    "clusters": ({}, {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}),
}
REFUSALS = (frmpy.InputError, frmpy.DegenerateFitError)


def people(rng, size, K=2, gap=4):
    """Return classes `k` from 1, a response 4 SDs apart, items, and variables unrelated to them."""
    shares = [*[(1 - size / ROWS) / (K - 1)] * (K - 1), size / ROWS]
    k = rng.choice(K, ROWS, p=shares)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["x", "z", "y"])
    frame[ITEMS] = 1 * (rng.random((ROWS, len(ITEMS))) < np.where(k, 0.8, 0.2)[:, None])
    return frame.assign(
        k=k + 1,
        y=frame["y"] + gap * k,
        g=rng.choice(list("pqr"), ROWS),
        rare=1 * (rng.random(ROWS) < RARE),
        w=rng.lognormal(0, 0.5, ROWS),
        site=(k + rng.normal(0, 2, ROWS)).argsort().argsort() * 20 // ROWS,
    )


def fitted(model, frame, **keywords):
    return model.fit(start_classes=frame["k"], starts=1, **keywords)


def likelihood_ratio(small, large):
    return frmpy.compare(small, large)["lr_pvalue"].iloc[1]


def regressions(rng, size):
    frame = people(rng, size)
    res = fitted(fmf.mixture("y ~ x + z + g", frame), frame)
    yield "z of a slope", res.pvalues[["mu2_x", "mu2_z"]]
    yield "wald_test_terms", res.wald_test_terms().table.loc[["mu2_g", "g (every mu)"], "pvalue"]
    yield "test_equal, slopes", [res.test_equal(x)["pvalue"].item() for x in "xzg"]
    yield "test_equal, sigma", res.test_equal("sigma")["pvalue"]
    yield "delta_method", res.delta_method(lambda p: p["mu2_x"] / p["mu2_Intercept"]).pvalue
    yield "get_margeff, mean", res.get_margeff().pvalues
    yield "compare", likelihood_ratio(fitted(fmf.mixture("y ~ x + z", frame), frame), res)


def lines(rng, size):
    """So few rows that the search may make a class of any that lie on a line."""
    res = fmf.mixture("y ~ x", people(rng, size).head(28)).fit()
    yield "z of a slope", res.pvalues["mu2_x" if res.class_shares.iloc[1] < 0.5 else "mu1_x"]
    yield "test_equal, slopes", res.test_equal("x")["pvalue"]
    yield "test_equal, sigma", res.test_equal("sigma")["pvalue"]


def surveys(rng, size):
    frame = people(rng, size)
    for design, (weights, errors) in DESIGNS.items():
        small, res = (
            fitted(fmf.mixture(formula, frame, **weights), frame, **errors)
            for formula in ("y ~ 1", "y ~ x + z")
        )
        yield f"{design}, z of a slope", res.pvalues[["mu2_x", "mu2_z"]]
        yield f"{design}, test_equal", [res.test_equal(x)["pvalue"].item() for x in "xz"]
        yield f"{design}, compare", likelihood_ratio(small, res)


def memberships(rng, size):
    frame = people(rng, size)
    plain = fitted(fmf.mixture("y ~ 1", frame), frame)
    res = fitted(fmf.mixture("y ~ 1", frame, theta="~ x + rare"), frame)
    yield "compare", likelihood_ratio(plain, res)
    stepwise = plain.membership("~ x + rare")
    yield "membership, wald_test_terms", stepwise.wald_test_terms()["pvalue"]
    for name, found in {"theta": res, "membership": stepwise}.items():
        effects = found.get_margeff(dummy=True).pvalues["class1"]
        yield f"{name}, odds_ratios", found.odds_ratios()["pvalue"].iloc[0]
        yield f"{name}, odds_ratios, rare covariate", found.odds_ratios()["pvalue"].iloc[1]
        yield f"{name}, get_margeff", effects["x"]
        yield f"{name}, get_margeff, rare covariate", effects["rare[1 - 0]"]


def items(rng, size):
    frame, formula = people(rng, size), " + ".join(ITEMS)
    res = fitted(fmf.lca(f"{formula} ~ 1", frame), frame)
    for name, pvalue in res.goodness_of_fit()["pvalue"].items():
        yield f"goodness_of_fit, {name}", pvalue
    res = fitted(fmf.lca(f"{formula} + rare ~ 1", frame), frame)
    for name, pvalue in res.goodness_of_fit()["pvalue"].items():
        yield f"goodness_of_fit, {name}, rare item", pvalue
    frame["half"] = 1 * (frame["x"] > 0)
    formula += " + half + rare ~ 1"
    res = fitted(fmf.lca(formula, frame), frame)
    for item in ("half", "rare"):
        yield f"test_equal, {item}", res.test_equal(item)["pvalue"]
        tied = fmf.lca(formula, frame, equal=[(f"mu1_{item}[1]", f"mu2_{item}[1]")])
        yield f"compare, {item}", likelihood_ratio(fitted(tied, frame), res)


def imputations(rng, size):
    """A third of a covariate is missing, and is imputed by the approximate Bayesian bootstrap."""
    frame, fits = people(rng, size), []
    seen = frame["x"].to_numpy()[ROWS // 3 :]
    for _ in range(3):
        x = np.r_[rng.choice(rng.choice(seen, len(seen)), ROWS // 3), seen]
        fits.append(fitted(fmf.mixture("y ~ x", frame.assign(x=x), theta="~ z"), frame))
    yield "pool", frmpy.pool(fits).pvalues[["mu2_x", "theta1_z"]]


def chains(rng, size):
    """Classes are drawn afresh at each of 4 waves, so that covariates have no part in the moves."""
    frame = people(rng, size).assign(id=np.arange(ROWS) // 4, wave=np.arange(ROWS) % 4)
    res = fitted(fmf.mixture("y ~ 1", frame, groups="id", time="wave", transition="~ x"), frame)
    yield "transition_odds_ratios", res.transition_odds_ratios()["pvalue"]


@cache
def first_step(size, design, number):
    """Return a sample of three classes, whose entropy is about 0.75, and its fit."""
    frame = people(np.random.default_rng([size, number, 3]), size, K=3, gap=2.8)
    weights, errors = DESIGNS.get(design, ({}, {}))
    model = fmf.mixture("y ~ 1", frame, K=3, equal=["sigma"], **weights)
    return frame, fitted(model, frame, **errors)


def outcomes(rng, frame, design):
    """Return outcomes with one mean in classes 2 and 3 and, unless they are "apart", in class 1."""
    small, apart, confounder = frame["k"] == 3, frame["k"] == 1, frame["x"] + frame["k"] / 2
    # This uniform variable is correlated within the clusters, if the errors allow for those.
    shared = 0.3 * (design == "clusters") * rng.normal(size=20)[frame["site"]]
    u = ndtr((shared + rng.normal(size=ROWS)) / np.sqrt(1 + 0.09 * (design == "clusters")))
    lifetime = -np.log(u)
    return {
        "normal": (ndtri(u), {}),
        "normal, twice the SD": (ndtri(u) * (1 + small), {}),
        "normal, apart": (ndtri(u) + 2 * apart, {}),
        "lognormal": (np.exp(ndtri(u)), {}),
        "counts": (np.floor(lifetime / 1.4), {}),
        "binary, 30%": (1 * (u < 0.3), {}),
        "binary, 5%": (1 * (u < RARE), {}),
        "binary, 2%": (1 * (u < 0.02), {}),
        "binary, 5%, apart": (1 * (u < RARE + 0.3 * apart), {}),
        "binary, confounded": (1 * (u < expit(confounder - 3.5)), {"covariates": "~ I(x + k / 2)"}),
        "four levels": (np.digitize(u, [0.75, 0.9, 0.95]), {"family": "categorical"}),
        "survival": (lifetime.clip(max=0.15), {"event": "v < 0.15"}),
    }


def distal(method, design=""):
    """Return a study of `distal`. An outcome has no part in the fit, so 40 fits serve them all."""

    def study(rng, size):
        frame, res = first_step(size, design, rng.integers(40))
        for name, (values, keywords) in outcomes(rng, frame, design).items():
            try:
                found = res.distal("v", method, data=frame.assign(v=values), **keywords)
            except REFUSALS:
                yield f"{name}: pairs", [np.nan] * 2
                continue
            if "apart" in name:
                yield f"{name}: pairs", found.pairwise_tests()["pvalue"].iloc[2]
                continue
            yield f"{name}: omnibus", found.omnibus_test()["pvalue"]
            yield f"{name}: pairs", found.pairwise_tests()["pvalue"].iloc[1:]
            if name == "survival":
                yield f"{name}: hazard_ratios", found.hazard_ratios()["pvalue"]
            elif found.family in ("binomial", "categorical"):
                yield f"{name}: odds_ratios", found.odds_ratios()["pvalue"]

    return study


FITS = (regressions, lines, surveys, memberships, items, imputations, chains)
STUDIES = {study.__name__: study for study in FITS}
STUDIES |= {method: distal(method) for method in ("bch", "ml", "two-step")}
STUDIES |= {design: distal("bch", design) for design in DESIGNS}


def cell(pvalues, of_all):
    if of_all:
        return f"{np.mean(pvalues < 0.05):.1%}"
    printed = pvalues[~np.isnan(pvalues)]
    withheld = f" ({1 - len(printed) / len(pvalues):.0%})" if len(printed) < len(pvalues) else ""
    return (f"{np.mean(printed < 0.05):.1%}" if len(printed) else "none") + withheld


def simulate(study, size, samples, of_all):
    """Return each test's cell. A sample that cannot be fitted is left out, and counted."""
    pvalues, failed = defaultdict(list), 0
    for seed in range(samples):
        try:
            for name, found in study(np.random.default_rng([size, seed]), size):
                pvalues[name].extend(np.ravel(found))
        except REFUSALS:
            failed += 1
    return {name: cell(np.array(x), of_all) for name, x in pvalues.items()} | {"failed": failed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; by default all")
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--all", action="store_true", help="count no p-value as no rejection")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.studies or STUDIES:
        start = time.process_time()
        table = {
            n: simulate(STUDIES[name], n, arguments.samples, arguments.all) for n in arguments.sizes
        }
        print(
            f"\n{name}: {time.process_time() - start:.0f} s\n{pd.DataFrame(table).to_string()}",
            flush=True,
        )
