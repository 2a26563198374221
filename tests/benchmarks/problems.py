"""Simulated problems with many local maxima, on which the search is tuned and judged.

Each has overlapping classes of unequal size, and is often fitted with the wrong number of them.
"""

import numpy as np
import pandas as pd

import frmpy.formula.api as fmf
from frmpy.covariance import STRUCTURES


def _classes(rng, n, K):
    return rng.choice(K, n, p=0.9 * rng.dirichlet(np.full(K, 2.0)) + 0.1 / K)


def _model(build, responses, K, **keywords):
    frame = pd.DataFrame(responses).add_prefix("y")
    return build(" + ".join(frame) + " ~ 1", frame, K=K, **keywords)


def profiles(rng):
    """Correlated measurements, some skewed, heavy-tailed or rounded, under any structure."""
    n, D, K = int(rng.choice([150, 250, 500])), rng.integers(2, 7), rng.integers(2, 7)
    z = _classes(rng, n, K)
    roots = 0.6 * np.eye(D) + 0.7 * rng.normal(size=(K, D, D)) / np.sqrt(D)
    noise = rng.standard_t(rng.choice([5, 50]), (n, D))
    Y = rng.normal(0, 3 / np.sqrt(D), (K, D))[z] + np.einsum("nij,nj->ni", roots[z], noise)
    Y = np.where(rng.random(D) < 0.25, 4 * np.exp(Y / 4), Y).round(rng.choice([1, 4]))
    structure = str(rng.choice(list(STRUCTURES)))
    return _model(fmf.mixture_mvn, Y, int(K + rng.integers(0, 4)), model=structure)


def items(rng):
    """Binary items that also share a trait, so that further classes are small and extreme."""
    n, D, K = int(rng.choice([500, 2000, 5000])), rng.integers(5, 9), rng.integers(2, 5)
    logits = rng.normal(0, 1.5, (K, D))[_classes(rng, n, K)] + rng.normal(0.7, 0.8, (n, 1))
    answers = (rng.logistic(size=(n, D)) < logits).astype(int)
    return _model(fmf.lca, answers, int(min(K + rng.integers(1, 4), 2**D // (D + 1))))


def regressions(rng):
    """Crossing lines with normal or Poisson responses."""
    n, K, counts = int(rng.choice([150, 400])), rng.integers(2, 5), rng.random() < 0.4
    z, x = _classes(rng, n, K), rng.normal(size=n)
    mean = rng.normal(0, 1, K)[z] + rng.normal(0, 0.7, K)[z] * x
    y = rng.poisson(np.exp(1.5 + mean / 2)) if counts else rng.normal(mean, 0.5)
    family, K = "poisson" if counts else "gaussian", int(K + rng.integers(0, 2))
    return fmf.mixture("y ~ x", {"x": x, "y": y}, K=K, family=family)


KINDS = (profiles, items, profiles, regressions, profiles)


def problem(seed):
    """Return the kind and the model of one problem."""
    kind = KINDS[seed % len(KINDS)]
    return kind.__name__, kind(np.random.default_rng(seed))
