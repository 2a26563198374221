"""Simulated data for the benchmarks. Responses are y1, y2, ... and covariates x1, x2, ...

Recorded timings and log-likelihoods hold for a seed, so the order of the draws must not change.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy import datasets


def gaussian(rng, n, D, K, covariates=0, missing=0.0):
    """Overlapping classes with full covariances; covariates act on means and weights."""
    X = rng.standard_normal((n, covariates))
    intercepts = 0.4 * rng.standard_normal(K)
    classes = _draw_classes(rng, intercepts + 0.5 * (X @ rng.standard_normal((covariates, K))))
    Y = np.empty((n, D))
    for k in range(K):
        members = np.flatnonzero(classes == k)
        factor = np.diag(rng.uniform(0.6, 1.2, D)) + 0.4 * rng.standard_normal((D, D)) / np.sqrt(D)
        mean = 3.5 * rng.standard_normal(D) / np.sqrt(D)
        effects = X[members] @ (0.4 * rng.standard_normal((covariates, D)))
        Y[members] = mean + effects + rng.standard_normal((len(members), D)) @ factor
    if missing:
        Y[rng.random((n, D)) < missing] = np.nan
    return _frame(Y, X)


def items(rng, n, D, K):
    """D items with levels 1, 2 and 3; one covariate acts on the weights."""
    X = rng.standard_normal((n, 1))
    classes = _draw_classes(rng, X * (0.6 * rng.standard_normal(K)))
    cumulative = rng.dirichlet(np.full(3, 1.5), (D, K)).cumsum(axis=-1)
    levels_passed = rng.random((D, n, 1)) > cumulative[:, classes, :-1]
    return _frame(1 + levels_passed.sum(axis=-1).T, X)


def counts(rng, n, D, K):
    """Poisson regressions on D covariates; class k has the intercept k."""
    X = rng.standard_normal((n, D))
    classes = rng.integers(K, size=n)
    slopes = 0.3 * rng.standard_normal((K, D))
    rates = np.exp(classes + np.sum(X * slopes[classes], axis=1))
    return _frame(rng.poisson(rates)[:, None], X)


def growth(rng, n, D, K):
    """n people (id) at D times (t) in long form, each with a random intercept and slope."""
    classes = rng.integers(K, size=n)
    intercepts = rng.normal(2.0 * classes, 1.0)
    slopes = rng.normal(0.8 * classes - 0.5, 0.3)
    person, time = np.divmod(np.arange(n * D), D)
    y = rng.normal(intercepts[person] + slopes[person] * time, 0.7)
    return pd.DataFrame({"id": person, "t": time, "y1": y})


def heavy(rng, n, D, K):
    """Multivariate t classes with full scale matrices, and 3 to 8 degrees of freedom."""
    classes = rng.integers(K, size=n)
    means, noise = _normal_classes(rng, D, K, separation=4.5)
    nu = rng.uniform(3, 8, K)[classes]
    Y = means[classes] + noise(classes) * np.sqrt(nu / rng.chisquare(nu))[:, None]
    return pd.DataFrame(_numbered("y", Y))


def factors(rng, n, D, K, q=3):
    """Classes that each have their own loadings on q factors, and their own uniquenesses."""
    classes, Y = rng.integers(K, size=n), np.empty((n, D))
    for k in range(K):
        size = np.sum(classes == k)
        common = rng.standard_normal((size, q)) @ rng.standard_normal((q, D)) / np.sqrt(q)
        mean, noise = 3.5 * rng.standard_normal(D) / np.sqrt(D), rng.standard_normal((size, D))
        Y[classes == k] = mean + common + noise * rng.uniform(0.6, 1.2, D)
    return pd.DataFrame(_numbered("y", Y))


def series(rng, n, D, K):
    """One hidden Markov sequence of normal states, which stays with a chance of at least 0.9."""
    cumulative = np.cumsum(0.9 * np.eye(K) + 0.1 * rng.dirichlet(np.full(K, 2.0), K), axis=1)
    states = [rng.integers(K)]
    for draw in rng.random(n - 1):
        states.append(cumulative[states[-1], :-1].searchsorted(draw))
    means, noise = _normal_classes(rng, D, K, separation=2.5)
    return pd.DataFrame(_numbered("y", means[states] + noise(states)))


def panel(rng, n, D, K, waves=6):
    """n people's answers to D items with three levels at each wave, as latent transitions."""
    cumulative = np.cumsum(0.7 * np.eye(K) + 0.3 * rng.dirichlet(np.full(K, 2.0), K), axis=1)
    states = [rng.integers(K, size=n)]
    for _ in range(waves - 1):
        states.append(np.sum(cumulative[states[-1], :-1] < rng.random((n, 1)), axis=1))
    cuts, classes = (
        rng.dirichlet(np.ones(3), (D, K)).cumsum(-1)[..., :2],
        np.transpose(states).ravel(),
    )
    Y = np.column_stack(
        [1 + np.sum(own[classes] < rng.random((len(classes), 1)), 1) for own in cuts]
    )
    index = {"id": np.arange(n).repeat(waves), "t": np.tile(np.arange(waves), n)}
    return pd.DataFrame(index | _numbered("y", Y))


def _normal_classes(rng, D, K, separation):
    """Return K means, and a function that draws residuals for given classes."""
    sds = rng.uniform(0.6, 1.2, (K, 1, D))
    factors = sds * np.eye(D) + 0.4 * rng.standard_normal((K, D, D)) / np.sqrt(D)
    means = separation * rng.standard_normal((K, D)) / np.sqrt(D)
    return means, lambda at: (rng.standard_normal((len(at), 1, D)) @ factors[at])[:, 0]


def iris(rng, n, D, K):
    """The four measurements of iris, whatever the seed and sizes."""
    return pd.DataFrame(_numbered("y", datasets.load("iris").iloc[:, :4].to_numpy()))


def _draw_classes(rng, logits):
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)


def _numbered(prefix, matrix):
    return {f"{prefix}{j}": column for j, column in enumerate(matrix.T, start=1)}


def _frame(Y, X):
    return pd.DataFrame(_numbered("y", Y) | _numbered("x", X))


class Workload(NamedTuple):
    """A generator and its sizes; its docstring says what n and D count."""

    generator: Callable
    n: int
    D: int
    K: int

    def draw(self, seed):
        return self.generator(np.random.default_rng(seed), self.n, self.D, self.K)


WORKLOADS = {
    "medium": Workload(gaussian, 10_000, 5, 4),
    "large": Workload(gaussian, 1_000_000, 10, 8),
    "wide": Workload(gaussian, 50_000, 40, 5),
    "experts": Workload(partial(gaussian, covariates=3), 20_000, 4, 3),
    "incomplete": Workload(partial(gaussian, missing=0.15), 5_000, 6, 3),
    "items": Workload(items, 20_000, 15, 4),
    "counts": Workload(counts, 50_000, 4, 3),
    "growth": Workload(growth, 5_000, 6, 3),
    "heavy": Workload(heavy, 20_000, 6, 4),
    "factors": Workload(factors, 3_000, 60, 3),
    "series": Workload(series, 100_000, 3, 4),
    "panel": Workload(panel, 5_000, 5, 3),
    "iris": Workload(iris, 150, 4, 3),
}
