"""The M-step for the random effects' covariance, at and near singular ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy.formula.api as fmf
from frmpy.components.random_effects import upper_root

GROUPS, TIMES = 80, np.arange(5.0) - 2


def heights(y, effects, steps):
    """Return the log-likelihoods of one class in unaccelerated EM, for y (groups, times)."""
    data = pd.DataFrame({"y": y.ravel(), "t": np.tile(TIMES, GROUPS)})
    data["id"] = data.index // len(TIMES)
    problem = fmf.mixture("y ~ t", data, 1, groups="id", re_formula=effects).problem
    state, found = problem.likelihood.initial[None], []
    for _ in range(steps):
        expectation = problem.likelihood.expect(state, problem.chunks)
        state = problem.likelihood.update(expectation)
        found.append(expectation.objective[0])
    return np.array(found)


def test_em_soon_reaches_a_variance_of_zero():
    errors = np.random.default_rng(0).normal(size=(GROUPS, len(TIMES)))
    y = TIMES + errors - 0.5 * errors.mean(1, keepdims=True)  # the groups differ less than chance
    line = stats.linregress(np.tile(TIMES, GROUPS), y.ravel())
    residuals = y - line.intercept - line.slope * TIMES
    expected = stats.norm.logpdf(residuals, scale=residuals.std()).sum()
    assert heights(y, "~ 1", 40)[-1] == pytest.approx(expected, abs=1e-6)


def test_em_soon_reaches_a_correlation_of_one_and_stays_there():
    rng = np.random.default_rng(1)
    errors, curve = rng.normal(size=(GROUPS, len(TIMES))), 1 + 0.4 * TIMES
    lines = errors @ np.linalg.pinv(X := np.array([np.ones(len(TIMES)), TIMES])) @ X
    found = heights(rng.normal(size=(GROUPS, 1)) * curve + errors - 0.5 * lines, "~ t", 300)
    assert (np.diff(found) > -1e-9).all()
    assert found[-1] - found[40] < 1e-6


@pytest.mark.parametrize("rank", [0, 1, 2, 4])
def test_a_covariance_of_any_rank_has_a_triangular_root(rank):
    factors = np.random.default_rng(rank).normal(size=(200, 4, rank))
    G = factors @ factors.swapaxes(1, 2)
    root = upper_root(G)
    assert not np.tril(root, -1).any()
    assert_allclose(root @ root.swapaxes(1, 2), G, atol=1e-12)
