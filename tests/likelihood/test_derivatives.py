"""The Hessian of larger and harder models than the contract test has, and its memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from frmpy.data import LocalChunks
from tests.models.support import mvn


def clusters(n, D, K, apart, missing=0.0):
    rng = np.random.default_rng(D)
    y = rng.normal(0, apart, (K, D))[np.arange(n) % K] + rng.normal(size=(n, D))
    y[:, 1:][rng.random((n, D - 1)) < missing] = np.nan
    return pd.DataFrame(y).add_prefix("y").assign(x=rng.normal(size=n))


def assert_matches_differences(results, tolerance):
    """Compare along directions that the standard errors scale, so that every entry counts."""
    model, params, errors = results.model, results.params.to_numpy(), results.bse.to_numpy()
    hessian = model.hessian(params)
    scale = 1 / np.sqrt(-hessian.diagonal())
    assert np.isfinite(errors).all()
    for move in 1e-3 * scale * np.random.default_rng(0).normal(size=(3, len(params))):
        change = (model.score(params + move) - model.score(params - move)) / 2
        assert_allclose(1e3 * scale * (hessian @ move), 1e3 * scale * change, atol=tolerance)


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("structure", ["EII", "VEI", "EEE", "VVE", "VVV"])
def test_many_classes_of_which_a_row_doubts_between_few(structure, missing):
    data = clusters(900, 5, 6, 3.0, missing)
    model = mvn(data, "x", data.columns[:-1], K=6, model=structure, equal=["x"])
    assert_matches_differences(model.fit(starts=1), 1e-5)


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("structure", ["VVI", "VVV"])
def test_narrow_classes_that_overlap_far_from_the_centre(structure, missing):
    data = clusters(600, 3, 3, 1.5, missing).drop(columns="x")
    data["y0"] += 2e4 * (np.arange(600) % 3 == 0)
    assert_matches_differences(mvn(data, K=3, model=structure).fit(), 1e-5)


@pytest.mark.parametrize("D", [8, 30])
def test_many_responses_give_the_same_sums_without_their_products(D):
    data = clusters(400, D, 2, 1.0)
    results = mvn(data, "x", data.columns[:-1]).fit(starts=1)
    likelihood, rows = results.model.problem.likelihood, results.model.problem.sample.rows
    working = results.model.to_working(results.params + 0.01)
    direct, expanded = (
        likelihood.expect_at(working, LocalChunks([likelihood.prepare(rows, precompute)]))
        for precompute in (False, True)
    )
    assert_allclose(direct.objective, expanded.objective, rtol=1e-12)
    assert_allclose(direct.stats[1], expanded.stats[1], atol=1e-9)


@pytest.mark.parametrize(
    ("structure", "D", "K", "right", "missing"),
    [("VII", 250, 3, "1", 0), ("EVI", 100, 3, "x", 0.1), ("VEE", 36, 6, "1", 0.05)],
)
def test_the_hessian_takes_a_few_times_its_own_memory(structure, D, K, right, missing):
    data = clusters(300, D, K, 0.8, missing)
    results = mvn(data, right, data.columns[:-1], K=K, model=structure).fit(starts=1)
    tracemalloc.start()
    hessian = results.model.hessian(results.params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * hessian.nbytes
