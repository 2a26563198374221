"""Simulated series, and an oracle that sums over every path of classes."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp, softmax

MOVES = np.array([[0.8, 0.2], [0.3, 0.7]])


def panel(people=150, waves=4, seed=0, moves=MOVES):
    """Return long data with a numeric, a count and three binary responses, and covariates."""
    rng, K = np.random.default_rng(seed), len(moves)
    classes = np.empty((people, waves), dtype=int)
    classes[:, 0] = rng.integers(K, size=people)
    for t in range(1, waves):
        classes[:, t] = (rng.random((people, 1)) > moves[classes[:, t - 1], :-1].cumsum(1)).sum(1)
    n, truth = classes.size, classes.ravel()
    frame = {
        "id": np.arange(people).repeat(waves),
        "wave": np.tile(np.arange(1, waves + 1), people),
    }
    frame |= {"sex": rng.integers(2, size=people).repeat(waves), "x": rng.normal(size=n)}
    frame |= {name: 2.5 * truth + rng.normal(size=n) for name in ("y", "z")}
    frame["count"] = rng.poisson(1 + 4 * truth)
    frame |= {name: 1 * (rng.random(n) < 0.15 + 0.7 * truth / (K - 1)) for name in "abc"}
    return pd.DataFrame(frame | {"truth": truth + 1})


def autoregression(n, seed=0):
    """Return one series whose constant, slope on its last value and SD switch with its class."""
    constants, slopes, sds, to_second = (0.0, 3.0), (0.7, -0.3), (0.5, 1.0), (0.1, 0.8)
    rng, y, k = np.random.default_rng(seed), np.zeros(n), 0
    for t in range(1, n):
        k = int(rng.random() < to_second[k])
        y[t] = constants[k] + slopes[k] * y[t - 1] + sds[k] * rng.normal()
    return pd.DataFrame({"t": np.arange(n), "y": y})


def all_paths(params, K, y, x):
    """Return every path (K^T, T) of one series, and the log joint density (K^T, T) up to each step.

    The model is ``y ~ 1`` with ``theta="~ x"`` and ``transition="~ x"``; y is NaN if missed.
    """

    def logit(name, t):
        return params.get(f"{name}_Intercept", 0.0) + params.get(f"{name}_x", 0.0) * x[t]

    classes, paths = range(1, K + 1), np.array(list(product(range(K), repeat=len(y))))
    logs = np.zeros(paths.shape)
    for t, value in enumerate(y):
        if t == 0:
            chances = softmax([logit(f"theta{k}", 0) for k in classes])[paths[:, 0]]
        else:
            table = [softmax([logit(f"transition{j}to{k}", t) for k in classes]) for j in classes]
            chances = np.array(table)[paths[:, t - 1], paths[:, t]]
        means = np.array([params[f"mu{k}_Intercept"] for k in classes])
        sds = np.exp([params[f"sigma{k}_Intercept"] for k in classes])
        density = 0.0 if np.isnan(value) else stats.norm.logpdf(value, means, sds)[paths[:, t]]
        logs[:, t] = np.log(chances) + density
    return paths, logs.cumsum(1)


def by_all_paths(params, K, data):
    """Return the log-likelihood, and the rows' smoothed and filtered chances and best path."""
    loglike, smoothed, filtered, best = 0.0, [], [], []
    for _, own in data.groupby("id", sort=False):
        paths, logs = all_paths(params, K, own["y"].to_numpy(), own["x"].to_numpy())
        loglike += logsumexp(logs[:, -1])
        best += list(paths[logs[:, -1].argmax()] + 1)
        for t in range(len(own)):
            smoothed.append(np.bincount(paths[:, t], softmax(logs[:, -1])))
            filtered.append(np.bincount(paths[:, t], softmax(logs[:, t])))
    return loglike, np.array(smoothed), np.array(filtered), np.array(best)
