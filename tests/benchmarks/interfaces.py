"""Time everything that users call: python -m tests.benchmarks.interfaces [words...]

Each line is run once at each size, and shown in milliseconds and as a ratio to a default fit of
VVV on the same number of rows. Words choose the lines whose names contain any of them.
"""

import argparse
import io
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import frmpy
import frmpy.formula.api as fmf
from frmpy.covariance import STRUCTURES
from tests.cases import BUILDERS, simulated

RESPONSES = "y1 + y2 + y3 + y4"
FAMILIES = {
    "gaussian": "y1",
    "student": "heavy",
    "lognormal": "positive",
    "gamma": "positive",
    "poisson": "count",
    "negbinomial": "spread",
}
NEWER = [
    *("t", "noise", "labels", "factors", "log-SDs", "equal variances", "restricted", "by"),
    *("censored", "weibull", "zip", "zinb", "ordinal", "ordinal items", "direct"),
    *(
        "several outcomes",
        "parallel curves",
        "moving profiles",
        "moving regressions",
        "moving items",
    ),
]


def jobs(n):
    """Yield each line's name, and a function that does its work."""
    rng = np.random.default_rng(0)
    data = simulated(n).assign(site=rng.choice([f"site {i}" for i in range(5)], n))
    gaps = pd.DataFrame(rng.normal(size=(n, 12)) + 2 * (data[["y1"]].to_numpy() > 1.5))
    gaps = gaps.mask(rng.random(gaps.shape) < 0.2)

    def mvn(right="1", **keywords):
        return fmf.mixture_mvn(f"{RESPONSES} ~ {right}", data, **keywords)

    yield "fit VVV", lambda: mvn().fit()
    fit, single, file = mvn("x", theta="z").fit(), mvn("x", K=1).fit(), io.BytesIO()
    yield "build, numeric formula", lambda: mvn("x + w", theta="z")
    yield "build, string factor", lambda: mvn("x + site")
    yield "bse", lambda: fit.bse
    yield "summary", lambda: fit.summary().as_text()
    yield "mixture_probs", fit.mixture_probs
    yield "predict, one row", lambda: fit.predict(data.iloc[:1])
    yield "simulate", fit.simulate
    yield "save", lambda: fit.save(file)
    yield "load", lambda: frmpy.load(file)
    yield "membership", lambda: fit.membership("~ z + w").bse
    yield "distal", lambda: fit.distal("heavy").bse
    yield "bootstrap, 20", lambda: fit.bootstrap(20)
    yield "bootstrap_lrt, 3", lambda: frmpy.bootstrap_lrt(single, fit, nrep=3)
    yield "select, 14 by K=1..2", lambda: frmpy.MixtureMVN.select(f"{RESPONSES} ~ x", data, [1, 2])
    for name in STRUCTURES:
        yield f"structure {name}, bse", lambda name=name: mvn("x", model=name).fit().bse
    for family, y in FAMILIES.items():
        yield (
            f"family {family}, bse",
            lambda f=family, y=y: fmf.mixture(f"{y} ~ x", data, 2, f).fit().bse,
        )
    yield (
        "family binomial, bse",
        lambda: fmf.mixture("wins ~ x", data, 2, "binomial", trials="m").fit().bse,
    )
    yield "lca, bse", lambda: fmf.lca("i1 + i2 + i3 + i4 ~ 1", data).fit().bse
    yield "lca with a covariate, bse", lambda: fmf.lca("i1 + i2 + i3 + i4 ~ z", data).fit().bse
    yield "many missing patterns, bse", lambda: frmpy.MixtureMVN(gaps).fit().bse
    yield (
        "small groups, bse",
        lambda: fmf.mixture("count ~ x", data, 2, "poisson", groups="g").fit().bse,
    )
    yield (
        "random effects, bse",
        lambda: fmf.mixture("curve ~ x", data, groups="g", re_formula="x").fit().bse,
    )
    for name in NEWER:
        yield f"{name}, bse", lambda name=name: BUILDERS[name](data).fit().bse
    yield "profile_table", fit.profile_table
    yield "to_docx", lambda: fit.summary().to_docx(io.BytesIO())
    yield "to_excel", lambda: fit.summary().to_excel(io.BytesIO())
    yield "quantile", lambda: fit.quantile(0.9, response="y1")
    yield "quantile_residuals", lambda: fit.quantile_residuals(response="y1")
    yield "get_margeff", fit.get_margeff
    yield "lmr_test", lambda: frmpy.lmr_test(single, fit)
    for plot in ("pairs", "profiles", "means", "uncertainty", "diagnostics", "projection"):
        yield f"plot_{plot}", getattr(fit, f"plot_{plot}")
    chain = fmf.mixture("s1 ~ 1", data, groups="g", transition="~ 1").fit(starts=1)
    yield "chain: summary", lambda: chain.summary().as_text()
    yield "chain: mixture_probs", chain.mixture_probs
    yield "chain: viterbi", chain.viterbi
    yield "chain: forecast", lambda: chain.forecast(2)
    yield "chain: plot_transitions", chain.plot_transitions


def milliseconds(job):
    began = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 1_000_000])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for module in ("frmpy", "statsmodels.base.model"):
        command = [sys.executable, "-c", f"import {module}"]
        elapsed = milliseconds(lambda command=command: subprocess.run(command, check=True))
        print(f"import {module}: {elapsed:.0f} ms")
    frmpy.MixtureMVN(simulated()[["y1", "y2"]]).fit().summary()  # pays for lazy imports
    table = {}
    for n in arguments.sizes:
        words = ["fit VVV", *(arguments.words or [""])]
        times = {name: milliseconds(job) for name, job in jobs(n) if any(w in name for w in words)}
        table[f"{n:,} rows", "ms"] = pd.Series(times)
        table[f"{n:,} rows", "fits"] = pd.Series(times) / times["fit VVV"]
    print(pd.DataFrame(table).round(2).to_string())


if __name__ == "__main__":
    main()
