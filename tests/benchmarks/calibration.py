"""Do intervals and tests keep their promises? python -m tests.benchmarks.calibration [PART ...]

The samples are drawn here with numpy alone, so that a fault in `simulate` cannot hide another.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import stats

import frmpy
import frmpy.formula.api as fmf

TRUTH = pd.Series(
    {
        "mu1d1_Intercept": 0.0,
        "mu1d2_Intercept": 0.0,
        "mu2d1_Intercept": 3.0,
        "mu2d2_Intercept": 2.5,
        "mu1d1_x": 0.5,
        "mu1d2_x": -0.3,
        "mu2d1_x": 1.0,
        "mu2d2_x": 0.2,
        "theta1_Intercept": 0.3,
        "theta1_z": 0.8,
    }
)
COVARIANCES = np.array([[[1.0, 0.3], [0.3, 1.0]], [[1.2, -0.3], [-0.3, 0.8]]])


def fit_two_classes(rng, n, incomplete, stretch=lambda k, x: 1.0, **keywords):
    """Fit a new sample. If `incomplete`, y2 is missing for about 30%, more often at high y1."""
    x, z = rng.normal(size=(2, n))
    k = (rng.logistic(size=n) > TRUTH["theta1_Intercept"] + TRUTH["theta1_z"] * z).astype(int)
    intercepts, slopes = TRUTH.to_numpy()[:8].reshape(2, 2, 2)
    noise = np.linalg.cholesky(COVARIANCES)[k] @ rng.normal(size=(n, 2, 1))
    y = intercepts[k] + slopes[k] * x[:, None] + noise[..., 0] * stretch(k, x)
    if incomplete:
        y[rng.logistic(size=n) < 0.3 * y[:, 0] - 1.3, 1] = np.nan
    frame = pd.DataFrame({"y1": y[:, 0], "y2": y[:, 1], "x": x, "z": z})
    return fmf.mixture_mvn("y1 + y2 ~ x", frame, theta="~ z", **keywords).fit(starts=1)


def coverage(rng, samples=3000):
    """The share of 95% Wald intervals that hold the truth, at n = 1,000."""

    def covered(incomplete):
        limits = fit_two_classes(rng, 1000, incomplete).conf_int().loc[TRUTH.index]
        return TRUTH.between(limits[0], limits[1])

    kinds = {"complete": False, "incomplete": True}
    shares = {
        k: pd.DataFrame([covered(v) for _ in range(samples)]).mean() for k, v in kinds.items()
    }
    return pd.DataFrame(shares)


def spread(rng, samples=2000):
    """The coverage for t classes and for formulas for the log-SDs, in incomplete samples."""
    n, nu = 1000, np.array([4.0, 6.0])
    log_sds, slopes = np.log(COVARIANCES.diagonal(0, 1, 2)) / 2, np.array([[0.3, -0.2], [0.0, 0.2]])
    of_tails = {f"nu{k}_Intercept": np.log(own) for k, own in enumerate(nu, 1)}
    of_sds = {
        f"sigma{k + 1}d{j + 1}_{term}": values[k, j]
        for term, values in (("Intercept", log_sds), ("x", slopes))
        for k, j in np.ndindex(2, 2)
    }

    def covered(heavy, varying):
        def stretch(k, x):
            by_chance = np.sqrt(nu[k] / rng.chisquare(nu[k]))[:, None] if heavy else 1.0
            return by_chance * np.exp(varying * slopes[k] * x[:, None])

        keywords = {
            "family": "student" if heavy else "gaussian",
            "sigma": "~ x" if varying else None,
        }
        truth = pd.Series({**TRUTH, **(of_tails if heavy else {}), **(of_sds if varying else {})})
        limits = fit_two_classes(rng, n, True, stretch, **keywords).conf_int().loc[truth.index]
        return truth.between(limits[0], limits[1])

    kinds = {"t": (True, False), "log-SDs": (False, True), "both": (True, True)}
    return pd.DataFrame(
        {k: pd.DataFrame([covered(*v) for _ in range(samples)]).mean() for k, v in kinds.items()}
    )


def errors(rng, samples=500):
    """The ratio of bootstrap to analytic errors over all parameters, at n = 2,000."""
    results, table = fit_two_classes(rng, 2000, False), {}
    for method in ("nonparametric", "parametric"):
        boot = results.bootstrap(samples, method, rng, n_jobs=1)
        ratios = (boot.bse / results.bse).agg(["min", "median", "max"])
        table[method] = {**ratios, "failed": boot.failed}
    return pd.DataFrame(table).T


def size(rng, samples=200):
    """How often one true class is rejected for two at 5%, by default searches at n = 100.

    With 19 replicates a p-value of 0.05 can be attained, so the size should be exactly 5%.
    """
    tests = []
    for _ in range(samples):
        y = rng.multivariate_normal([0, 0], COVARIANCES[0], 100)
        fits = [frmpy.MixtureMVN(y, K=K, model="EEE").fit() for K in (1, 2)]
        tests.append(frmpy.bootstrap_lrt(*fits, nrep=19, rng=rng, n_jobs=1))
    pvalues = np.array([test.pvalue for test in tests])
    lower, upper = stats.binomtest(int((pvalues <= 0.05).sum()), samples).proportion_ci()
    figures = {"size": (pvalues <= 0.05).mean(), "lower": lower, "upper": upper}
    figures |= {"mean p (0.525)": pvalues.mean(), "failed": sum(test.failed for test in tests)}
    return pd.DataFrame([figures])


def clusters(rng, samples=1000):
    """How often true hypotheses are rejected at 5% with few clusters, of 60 rows each.

    Each cluster has its own intercept and slopes. The joint tests are of four slopes.
    """
    figures, slopes = {}, list("abcd")
    for G in (5, 10, 40):
        site, pvalues = np.arange(G).repeat(60), []
        for _ in range(samples):
            data = pd.DataFrame(rng.normal(size=(len(site), 4)), columns=slopes)
            shifts = 0.5 * rng.normal(size=G)[site] + 6 * (rng.random(len(site)) < 0.4)
            effects = (data * 0.2 * rng.normal(size=(G, 4))[site]).sum(axis=1)
            data["y"] = shifts + effects + rng.normal(size=len(site))
            model = fmf.mixture("y ~ a + b + c + d", data)
            fit = model.fit(starts=1, cov_type="cluster", cov_kwds={"groups": site})
            joint = fit.delta_method(lambda params: params[[f"mu1_{x}" for x in slopes]])
            others = stats.f.sf(joint.statistic / 4, 4, G - 1), stats.chi2.sf(joint.statistic, 4)
            pvalues.append([fit.pvalues["mu1_a"], joint.pvalue, *others])
        figures[G] = (np.array(pvalues) < 0.05).mean(0)
    return pd.DataFrame(figures, ["t", "adjusted F", "plain F", "chi-square"])


def skips(rng, samples=200):
    """How often the bootstrap test of a bivariate residual rejects at 5% under a skip pattern.

    Five binary items measure two classes. Of those who say no to the first, 85% skip the second.
    """
    pvalues = []
    for _ in range(samples):
        chances = np.where(rng.random((1000, 1)) < 0.35, 0.8, 0.2)
        data = pd.DataFrame(1.0 * (rng.random((1000, 5)) < chances), columns=list("abcde"))
        data["b"] = data["b"].mask((data["a"] == 0) & (rng.random(1000) < 0.85))
        fit = fmf.lca("a + b + c + d + e ~ 1", data).fit(starts=1)
        pvalues.append(fit.bivariate_residuals(19, rng, n_jobs=1)["bootstrap_pvalue"])
    rejected = pd.DataFrame(pvalues) <= 0.05
    return rejected.mean().agg(["min", "mean", "max"])


def transitions(rng, samples=2000):
    """The coverage in a panel of 500 people at 4 waves, of whose visits 15% are missed."""
    truth = {"theta1_Intercept": 0.3, "theta1_z": 0.8, "mu1_Intercept": 0.0, "mu2_Intercept": 2.5}
    truth |= {"transition1to2_Intercept": -1.2, "transition1to2_z": 0.6}
    truth |= {"transition2to1_Intercept": -0.8, "transition2to1_z": -0.4}
    truth, n = pd.Series(truth | {"sigma1_Intercept": 0.0, "sigma2_Intercept": 0.0}), 500
    chance = stats.logistic.cdf(-1.2 + 0.6)  # of leaving the first class, at z = 1

    def covered():
        z = rng.normal(size=n)
        classes = [rng.logistic(size=n) > 0.3 + 0.8 * z]
        for _ in range(3):
            logits = np.where(classes[-1], -0.8 - 0.4 * z, -1.2 + 0.6 * z)
            classes.append(classes[-1] ^ (rng.logistic(size=n) < logits))
        frame = {"id": np.tile(np.arange(n), 4), "wave": np.arange(4).repeat(n), "z": np.tile(z, 4)}
        frame = pd.DataFrame(frame | {"y": 2.5 * np.ravel(classes) + rng.normal(size=4 * n)})
        keywords = {"groups": "id", "time": "wave", "theta": "~ z", "transition": "~ z"}
        fit = fmf.mixture("y ~ 1", frame[rng.random(4 * n) > 0.15], **keywords).fit(starts=1)
        limits, move = fit.conf_int().loc[truth.index], fit.transition_probs({"z": [1]}).iloc[1]
        own = {"a probability of moving": move["Q2.5"] <= chance <= move["Q97.5"]}
        return dict(truth.between(limits[0], limits[1])) | own

    return pd.DataFrame([covered() for _ in range(samples)]).mean()


def run(description, *functions):
    """Run and time the parts that the command line names."""
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, help="in place of each part's own number")
    arguments = parser.parse_args()
    counts = [arguments.samples] if arguments.samples else []
    for name in arguments.parts:
        began = time.process_time()
        table = parts[name](np.random.default_rng(arguments.seed), *counts)
        print(parts[name].__doc__.splitlines()[0], table.round(3).to_string(), sep="\n")
        print(f"{time.process_time() - began:.0f} s of CPU\n", flush=True)


if __name__ == "__main__":
    run(__doc__, coverage, spread, errors, size, clusters, skips, transitions)
