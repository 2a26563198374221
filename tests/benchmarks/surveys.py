"""Survey errors, scaled tests and pooling: python -m tests.benchmarks.surveys [PART ...]

The samples are drawn here with numpy alone, so that a fault in `simulate` cannot hide another.
"""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from statsmodels.imputation.mice import MICEData

import frmpy
import frmpy.formula.api as fmf
from tests.benchmarks.calibration import run

DESIGN = {"cov_type": "cluster", "cov_kwds": {"groups": "psu", "strata": "stratum"}}
ITEMS = " + ".join(f"u{j}" for j in range(5))
LOGITS = {f"mu{k}_u{j}[1]": logit for k, logit in ((1, -1.5), (2, 1.5)) for j in range(5)}
TRUTH = pd.Series(LOGITS | {"theta1_Intercept": 0.0})


def draw_survey(rng, strata=20, size=20):
    """Draw 4 clusters in each stratum, whose class shares differ by stratum and by cluster.

    By symmetry, half the population is in each class. Those who say no to the first item are drawn
    half as often, so the weights matter. z describes a cluster, and has no effect.
    """
    cluster = np.arange(4 * strata).repeat(size)
    stratum, (effect, z) = cluster // 4, rng.normal(size=(2, 4 * strata))
    second = rng.logistic(size=len(cluster)) < np.linspace(-1, 1, strata)[stratum] + effect[cluster]
    answers = rng.random((len(cluster), 5)) < expit(3 * second - 1.5)[:, None]
    data = pd.DataFrame(1 * answers).add_prefix("u")
    data = data.assign(stratum=stratum, psu=cluster % 4, z=z[cluster], w=2 - data["u0"])
    return data[rng.random(len(data)) < 1 / data["w"]]


def fit_survey(data, right="1", start=TRUTH):
    return fmf.lca(f"{ITEMS} ~ {right}", data, sampling_weights="w").fit(start, **DESIGN)


def covered(results, truth):
    limits = results.conf_int().loc[truth.index]
    return truth.between(limits[0], limits[1])


def coverage(rng, samples=4000):
    """Coverage of 95% intervals for two latent classes, in 20 strata of 4 clusters."""
    return pd.DataFrame(covered(fit_survey(draw_survey(rng)), TRUTH) for _ in range(samples)).mean()


def size(rng, samples=2500):
    """Size at 5% of the scaled test of a cluster's covariate, and of the ratio unscaled."""
    rows, start = [], {**TRUTH, "theta1_z": 0.0}
    for _ in range(samples):
        data = draw_survey(rng)
        test = frmpy.compare(fit_survey(data), fit_survey(data, "z", start)).iloc[1]
        unscaled = test["lr_stat"] * test["lr_scale"] > 3.841
        rows.append([test["lr_pvalue"] < 0.05, unscaled, np.isnan(test["lr_pvalue"])])
    return pd.DataFrame(rows, columns=["scaled", "unscaled", "no test"]).mean()


def pooling(rng, samples=800):
    """Coverage of 95% intervals from 5 imputations by MICE, and from the complete rows.

    The covariate of the classes is missing in 30% of 500 rows, more often at a high response.
    """
    truth = {"mu1_Intercept": 0, "mu2_Intercept": 4, "theta1_Intercept": 0, "theta1_x": -0.7}
    truth, rows = pd.Series(truth), []
    np.random.seed(rng.integers(2**32))  # noqa: NPY002 (MICE draws from the global generator)
    for _ in range(samples):
        x = rng.normal(size=500)
        y = rng.normal(4 * (rng.logistic(size=500) < 0.7 * x))
        data = pd.DataFrame(
            {"y": y, "x": np.where(rng.logistic(size=500) < 0.4 * y - 1.8, np.nan, x)}
        )
        complete, imputer, fits = (
            fmf.mixture("y ~ 1", data, theta="~ x").fit(starts=1),
            MICEData(data),
            [],
        )
        imputer.set_imputer("x", "y + I(y > 2)", perturbation_method="boot")
        for _ in range(5):
            imputer.update_all()
            fits.append(fmf.mixture("y ~ 1", imputer.data, theta="~ x").fit(complete.params))
        found = {"pooled": frmpy.pool(fits), "complete rows": complete}
        rows.append(pd.concat({name: covered(own, truth) for name, own in found.items()}))
    return pd.DataFrame(rows).mean().unstack(0)


def speed(rng, samples=3):
    """CPU seconds at 50,000 rows for plain errors, and for survey errors and the LMR test."""
    data = draw_survey(rng, 100, 167).assign(x=lambda d: rng.normal(size=len(d)))
    data[[*"abcde"]] = rng.normal(size=(len(data), 5)) + 2 * data[["u0"]].to_numpy()
    rows = {}
    for name, build in {
        "lca": lambda K: fmf.lca(f"{ITEMS} ~ 1", data, K=K),
        "lca with a covariate": lambda K: fmf.lca(f"{ITEMS} ~ x", data, K=K),
        "mixture_mvn": lambda K: fmf.mixture_mvn("a + b + c + d + e ~ 1", data, K=K),
    }.items():
        fitted, times = [build(K).fit(starts=1) for K in (1, 2)], []
        for _ in range(samples):
            plain = fitted[1].model.fit(fitted[1].params)
            small, large = (own.model.fit(own.params, **DESIGN) for own in fitted)
            marks = [time.process_time()]
            for own in (plain, large):
                _ = own.bse
                marks.append(time.process_time())
            frmpy.lmr_test(small, large)
            times.append(np.diff([*marks, time.process_time()]))
        rows[name] = np.min(times, axis=0)
    return pd.DataFrame(rows, ["bse", "survey bse", "lmr_test"]).T


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    run(__doc__, coverage, size, pooling, speed)
