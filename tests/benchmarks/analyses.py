"""Sound analyses of real data: python -m tests.benchmarks.analyses [folder] [--only name ...]

It prints each analysis that is refused or gives a warning. Those in `OUTSIDE` need a folder with
their CSV files somewhere in it, and are left out without one.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.datasets
import statsmodels.datasets

import frmpy
import frmpy.formula.api as fmf
from frmpy.datasets import load
from frmpy.sklearn import GaussianMixture

select = partial(fmf.select, n_jobs=1)
PANEL = {"transition": "~ 1", "groups": "id", "time": "time"}


def sm(name):
    return getattr(statsmodels.datasets, name).load_pandas().data


def sk(name):
    bunch = getattr(sklearn.datasets, f"load_{name}")(as_frame=True)
    return bunch.frame.rename(columns=lambda x: x.removesuffix(" (cm)").replace(" ", "_"))


def every(frame, like=""):
    return " + ".join(x for x in frame if like in x) + " ~ 1"


def quarters():
    us = sm("macrodata")
    return us.assign(
        growth=400 * np.log(us["realgdp"]).diff(),
        code=10 * us["year"] + us["quarter"],
        period=pd.period_range("1959Q1", periods=len(us), freq="Q"),
    ).dropna()


def voters():
    return fmf.lca("MORALG + CARESG + KNOWG + MORALB + CARESB + KNOWB ~ 1", load("election"), K=3)


def few_labels():
    wine = sk("wine")
    wine["known"] = (wine["target"] + 1).where(wine.index % 5 == 0)
    return fmf.mixture_mvn("alcohol + flavanoids + proline ~ 1", wine, K=3, labels="known")


def growth_curves():
    long = load("growth").reset_index(names="id").melt("id", var_name="wave", value_name="y")
    long["t"] = long["wave"].str[1].astype(int) - 1
    return fmf.mixture("y ~ t", long, groups="id", re_formula="~ t", equal=["sigma", "re"])


BUNDLED = {
    "faithful grid": lambda: select("eruptions + waiting ~ 1", load("faithful"), K=range(1, 5)),
    "iris grid": lambda: select(every(sk("iris"), "al_"), sk("iris"), K=range(1, 6)),
    "diabetes t": lambda: fmf.mixture_mvn(
        "glucose + insulin + sspg ~ 1", load("diabetes"), K=3, family="student"
    ),
    "air with gaps": lambda: fmf.mixture_mvn("Ozone + Wind + Temp ~ 1", load("airquality")),
    "athletes by sex": lambda: fmf.mixture_mvn("bmi + pcBfat ~ 1", load("ais"), by="sex"),
    "athletes distal": lambda: (
        fmf.mixture_mvn("lbm + pcBfat + ht ~ 1", load("ais")).fit().distal(["ferr", "wcc", "sex"])
    ),
    "wine factors": lambda: fmf.mixture_mvn(
        "alcohol + ash + magnesium + flavanoids + hue + proline ~ 1", sk("wine"), K=3, factors=1
    ),
    "wine labels": few_labels,
    "tumours noise": lambda: fmf.mixture_mvn(
        "mean_texture + worst_area + worst_smoothness ~ 1", sk("breast_cancer"), noise=True
    ),
    "tumours estimator": lambda: GaussianMixture(2).fit(sk("breast_cancer").iloc[:, :10]),
    "progression": lambda: fmf.mixture("target ~ bmi + bp + s5", sk("diabetes")),
    "emissions grid": lambda: select("CO2 ~ GNP", load("co2data"), K=[1, 2, 3]),
    "food gamma": lambda: fmf.mixture("foodexp ~ np.log(income)", sm("engel"), family="gamma"),
    "articles grid": lambda: select(
        "art ~ fem + kid5 + ment", load("biochemists"), K=[1, 2, 3], family="poisson"
    ),
    "doctor visits": lambda: fmf.mixture(
        "mdvis ~ lncoins + idp + disea", sm("randhie")[:4000], family="negbinomial"
    ),
    "cancer exposure": lambda: fmf.mixture(
        "cancer ~ 1", sm("cancer"), family="poisson", exposure="population"
    ),
    "trial centres": lambda: fmf.mixture(
        "Deaths ~ Treatment", load("betablocker"), K=3, family="binomial", trials="Total",
        groups="Center",
    ),
    "strikes": lambda: fmf.mixture("duration ~ iprod", sm("strikes"), family="lognormal"),
    "firms": lambda: fmf.mixture("invest ~ value + capital", sm("grunfeld"), groups="firm"),
    "sleep": lambda: fmf.mixture(
        "Reaction ~ Days", load("sleepstudy"), groups="Subject", re_formula="~ 1", equal=["re"]
    ),
    "growth curves": growth_curves,
    "pathologists grid": lambda: select(every(load("carcinoma")), load("carcinoma"), K=range(1, 5)),
    "cheating": lambda: fmf.lca("LIEEXAM + LIEPAPER + FRAUD + COPYEXAM ~ GPA", load("cheating")),
    "voters membership": lambda: voters().fit().membership("~ PARTY + AGE + C(GENDER)"),
    "voters distal": lambda: (
        voters().fit().distal(["AGE", "VOTE3"], family={"VOTE3": "categorical"})
    ),
    "placements": lambda: fmf.lca(
        "selfLR + ClinLR + DoleLR + PID ~ 1", sm("anes96"), K=3,
        indicators=dict.fromkeys(["selfLR", "ClinLR", "DoleLR", "PID"], "ordinal"),
    ),
    "growth regimes": lambda: select(
        "growth ~ 1", quarters(), K=[1, 2, 3], transition="~ 1", time="period"
    ),
    "inflation regimes": lambda: fmf.mixture_mvn(
        "infl + tbilrate ~ 1", quarters(), transition="~ 1", time="code", step="rank"
    ),
    "nile": lambda: fmf.mixture("volume ~ 1", sm("nile"), transition="~ 1", time="year"),
    "sunspots": lambda: fmf.mixture(
        "np.sqrt(SUNACTIVITY) ~ 1", sm("sunspots"), K=3, transition="~ 1", time="YEAR"
    ),
    "weekly carbon": lambda: fmf.mixture(
        "co2 ~ 1", sm("co2").diff().reset_index(names="week"), transition="~ 1", time="week"
    ),
    "firms' regimes": lambda: fmf.mixture(
        "np.log(invest / capital) ~ 1", sm("grunfeld"), transition="~ 1", groups="firm", time="year"
    ),
}  # fmt: skip

# Each takes the file that its first word names.
OUTSIDE = {
    "hawks grid": lambda d: select("Wing + Weight + Tail ~ 1", d, K=range(1, 5), model="VVV"),
    "olive profiles": lambda d: fmf.mixture_mvn("Palmitic + Oleic + Linoleic ~ 1", d, K=4),
    "holzinger profiles": lambda d: select(every(d), d, K=range(1, 5), model=["EEI", "VVI"]),
    "body distal": lambda d: (
        fmf.mixture_mvn("Biacrom + ElbowD + WaistG ~ 1", d).fit().distal(["Weight", "Gender"], "ml")
    ),
    "apistrat weights": lambda d: fmf.mixture("api00 ~ meals", d, sampling_weights="pw").fit(
        cov_type="cluster", cov_kwds={"groups": "dnum"}
    ),
    "mroz tobit": lambda d: fmf.mixture("hours ~ experience + youngkids", d, censored=(0, None)),
    "gbsg survival": lambda d: fmf.mixture("time ~ hormon", d, family="weibull", event="event"),
    "grouseticks counts": lambda d: fmf.mixture(
        "ticks ~ height + y96 + y97", d, K=3, family="poisson", groups="brood"
    ),
    "chickweight grid": lambda d: select("weight ~ t + I(t**2)", d, K=range(1, 5), groups="Chick"),
    "toenail trajectories": lambda d: fmf.mixture(
        "severe ~ time", d, family="binomial", groups="id", theta="~ terbinafine"
    ),
    "paquid growth": lambda d: fmf.mixture(
        "IST ~ age65", d, groups="ID", re_formula="~ 1", equal=["sigma", "re"]
    ),
    "toronto1 offences": lambda d: fmf.mixture(
        "offences ~ time + I(time**2)", d, K=3, family="zip", groups="id"
    ),
    "dentistry classes": lambda d: fmf.lca(every(d), d),
    "myocardial classes": lambda d: fmf.lca(every(d), d),
    "hads ratings": lambda d: fmf.lca(every(d), d, K=3, indicators=dict.fromkeys(d, "ordinal")),
    "nyts membership": lambda d: (
        fmf.lca("cigarette + cigar + smokeless + vape + hookah ~ 1", d, K=3)
        .fit().membership("~ female + middle")
    ),
    "marijuana grid": lambda d: select("use ~ 1", d, K=[1, 2, 3], kind="lca", **PANEL),
    "psid chain": lambda d: fmf.lca("fertility + employment ~ black", d, **PANEL),
    "srhs chain": lambda d: fmf.lca("srhs ~ 1", d, K=3, **PANEL | {"transition": "~ age"}),
    "nlsy chain": lambda d: fmf.mixture_mvn("anti + self ~ 1", d, model="EEE", **PANEL),
    "sp500 regimes": lambda d: select("logret ~ 1", d, K=[1, 2, 3], transition="~ 1"),
    "speed regimes": lambda d: fmf.mixture("rt ~ 1", d, transition="~ Pacc", groups="id"),
    "discoveries regimes": lambda d: fmf.mixture(
        "count ~ 1", d, family="poisson", transition="~ 1", time="year"
    ),
    "geyser regimes": lambda d: fmf.mixture("waiting ~ 1", d, transition="~ 1"),
    "ovary cycles": lambda d: fmf.mixture(
        "follicles ~ 1", d, family="poisson", transition="~ 1", groups="mare", time="visit"
    ),
}  # fmt: skip


def report(found):
    """Fit a model, and make the tables that a paper would have."""
    if hasattr(found, "enumeration_table"):
        found.enumeration_table().as_latex()
        found = found.best
    if hasattr(found, "from_formula"):
        found = found.fit()
    if hasattr(found, "summary"):
        str(found.summary())
    if isinstance(found, frmpy.MixtureResults):
        found.profile_table().as_markdown()
        found.classification_table()
    if isinstance(found, frmpy.MarkovResults):
        found.transition_table().as_latex()
        found.viterbi()


def outcome(analysis):
    """Return the refusal, if there is one, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            report(analysis())
        except (frmpy.InputError, frmpy.DegenerateFitError) as error:
            return error, caught
    return None, caught


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+")
    arguments, analyses = parser.parse_args(), dict(BUNDLED)
    for name, analysis in OUTSIDE.items() if arguments.folder else ():
        path = min(arguments.folder.rglob(f"{name.split()[0]}.csv"))
        analyses[name] = partial(analysis, pd.read_csv(path))
    names, refused, warned = arguments.only or list(analyses), 0, 0
    for name in names:
        refusal, caught = outcome(analyses[name])
        refused, warned = refused + bool(refusal), warned + bool(caught)
        for problem in filter(None, [refusal, *(warning.message for warning in caught)]):
            print(f"{name}: {type(problem).__name__}: {problem}", flush=True)
    print(f"Of {len(names)} analyses, {refused} were refused and {warned} warned.")
