"""Time each family beside the Poisson: python -m tests.benchmarks.families

Each is a default fit with standard errors, of two classes and one covariate. Times are CPU seconds
on one thread. Words choose lines by their names.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import frmpy.formula.api as fmf
from tests.benchmarks.outcomes import seconds

TRIALS, ALTERNATIVES, TASKS = 20, 4, 10


def models(n, seed=0):
    """Return, by name, functions that build each model of n rows."""
    rng = np.random.default_rng(seed)
    x, second = rng.normal(size=n), rng.random(n) < 0.4
    eta = 2 * second + 0.3 * x
    counts, chance = rng.poisson(np.exp(0.5 + eta)), expit(eta - 1)
    share, life = rng.beta(20 * chance, 20 * (1 - chance)), 50 * np.exp(eta) * rng.weibull(3, n)
    study, positive = rng.uniform(0, 1500, n), rng.gamma(6, np.exp(eta) / 6)

    def model(y, family, **keywords):
        data = pd.DataFrame({"y": y, "x": x}).dropna()
        return lambda: fmf.mixture("y ~ x", data, 2, family, **keywords)

    person = np.arange(n) // (ALTERNATIVES * TASKS)
    utilities = (np.where(second[person], 1.5, -0.5) * x + rng.gumbel(size=n)).reshape(
        -1, ALTERNATIVES
    )
    chosen = (utilities == utilities.max(1, keepdims=True)).ravel()
    return {
        "poisson": model(counts, "poisson"),
        "beta": model(share, "beta"),
        "betabinomial": model(rng.binomial(TRIALS, share), "betabinomial", trials=TRIALS),
        "vonmises": model(rng.vonmises(eta, 5), "vonmises"),
        "weibullph": model(np.minimum(life, study), "weibullph", event=life < study),
        "choice": model(1 * chosen, "choice", sets=np.arange(n) // ALTERNATIVES, groups=person),
        "probit": model(rng.binomial(TRIALS, chance), "binomial", trials=TRIALS, link="probit"),
        "gamma hurdle": model(positive * (rng.random(n) < 0.8), "gamma", zi="~ 1", equal=["zi"]),
        "truncated poisson": model(
            np.where(counts, counts, np.nan), "poisson", truncated=(1, None)
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    seconds(models(400)["poisson"])  # loads the compiled loops
    builders = models(arguments.rows)
    poisson = seconds(builders.pop("poisson"))
    print(f"{'':20} {'seconds':>8} {'ratio':>6}\n{'poisson':20} {poisson:8.2f}")
    for name, build in builders.items():
        if not arguments.words or any(word in name for word in arguments.words):
            taken = seconds(build)
            print(f"{name:20} {taken:8.2f} {taken / poisson:6.1f}", flush=True)


if __name__ == "__main__":
    main()
