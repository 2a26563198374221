"""Switching regressions beside statsmodels, and forecasts: python -m tests.benchmarks.switching

Times are of the CPU, for one thread, with the errors. statsmodels searches from 20 random starts.
"""

import time
import warnings
from contextlib import suppress
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import statsmodels.api as sm

import frmpy.formula.api as fmf
from tests.benchmarks.measure import Measurement, Meter
from tests.markov.support import autoregression

MACRO = sm.datasets.macrodata.load_pandas().data
SERIES = {
    "growth": 400 * np.log(MACRO["realgdp"]).diff().dropna(),
    "inflation": MACRO["infl"].iloc[1:],
    "bills": MACRO["tbilrate"],
    "nile": sm.datasets.nile.load_pandas().data["volume"] / 100,
}
# The series, its lags, and the number of classes.
CASES = [
    ("growth", 0, 2),
    ("growth", 1, 2),
    ("inflation", 2, 2),
    ("bills", 1, 2),
    ("bills", 1, 3),
    ("nile", 0, 2),
]
STATIONARY = {"transition": "~ 1", "initial": "stationary"}


def fit_peer(model, seed):
    res = model.fit(search_reps=20, rng=seed)
    return res.bse, res.llf


def speed(name, lags, K):
    y, meter = SERIES[name], Meter(3, False, [], time.process_time)
    formula = " + ".join(["y ~ 1", *(f"lag(y, {k + 1})" for k in range(lags))])
    exog = np.transpose([y.shift(k + 1)[lags:] for k in range(lags)]) if lags else None

    def ours():
        res = fmf.mixture(formula, y.to_frame("y"), K=K, **STATIONARY).fit(n_jobs=1)
        return res.bse, res.llf

    def theirs():
        model = sm.tsa.MarkovRegression(y.to_numpy()[lags:], K, exog=exog, switching_variance=True)
        for seed in range(5):  # some of its searches end in an error, and are not timed
            with suppress(RuntimeError, np.linalg.LinAlgError):
                return meter.python(partial(fit_peer, model, seed), itemgetter(1))
        return Measurement(np.nan, np.nan)

    frmpy, peer = meter.python(ours, itemgetter(1)), theirs()
    return {
        "seconds": frmpy.seconds,
        "statsmodels": peer.seconds,
        "ratio": frmpy.seconds / peer.seconds,
        "gain in llf": frmpy.llf - peer.llf,
    }


def coverage(series=3000, length=300, steps=8):
    """Fit each of many simulated series, and see if its next values lie in the 95% intervals."""
    covered = []
    for seed in range(series):
        data = autoregression(length + steps, seed)
        res = fmf.mixture("y ~ lag(y)", data[:length], K=2, **STATIONARY).fit(n_jobs=1)
        ahead, y = res.forecast(steps, nsim=4000), data["y"].to_numpy()[length:]
        covered.append((ahead["y_lower"] <= y) & (y <= ahead["y_upper"]))
    return pd.DataFrame(covered).mean().rename("covered")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    table = pd.DataFrame({case: speed(*case) for case in CASES}).T
    print(table.rename_axis(["series", "lags", "K"]).round(3))
    print(coverage().to_frame().T.round(3))
