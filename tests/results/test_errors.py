"""The kinds of standard error, against their formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
from frmpy.core.information import invert_information
from tests.cases import BUILDERS, simulated

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", ["VEV missing", "gaussian", "random effects", "indicators"])
def test_sandwiches_and_outer_products(name):
    data = simulated().sample(frac=1, random_state=0).eval("site = g % 25")
    model = BUILDERS[name](data)
    plain = model.fit(starts=1)
    scores, bread = plain.score_obsv, np.linalg.inv(plain.hessv)
    sites = data["site"] if len(scores) == len(data) else plain.classify().index % 25
    sums = pd.DataFrame(scores).groupby(np.asarray(sites)).sum().to_numpy()
    for cov_type, cov_kwds, expected in [
        ("HC0", None, bread @ scores.T @ scores @ bread),
        ("opg", None, np.linalg.inv(scores.T @ scores)),
        ("cluster", {"groups": "site", "use_correction": False}, bread @ sums.T @ sums @ bread),
    ]:
        results = model.fit(starts=1, cov_type=cov_type, cov_kwds=cov_kwds)
        assert_allclose(results.cov_params(), expected, rtol=1e-6, atol=1e-10)
        assert results.cov_kwds["description"] in results.summary().notes


def test_clusters_may_span_chunks_and_skip_dropped_rows():
    data = simulated(40_000).assign(site=np.arange(40_000) % 40 // 3)
    data.loc[::9, "x"] = np.nan
    cov_kwds = {"groups": data["site"].to_numpy(), "use_correction": False}
    results = BUILDERS["tied"](data).fit(starts=1, cov_type="cluster", cov_kwds=cov_kwds)
    assert len(results.model.problem.chunks.items) > 1
    scores = pd.DataFrame(results.score_obsv, results.classify().index)
    half = scores.groupby(data["site"]).sum().to_numpy() @ np.linalg.inv(results.hessv)
    assert_allclose(results.cov_params(), half.T @ half, rtol=1e-6, atol=1e-12)


def test_a_cluster_may_not_split_a_group():
    with pytest.raises(frmpy.InputError, match="constant within a group"):
        BUILDERS["groups"](simulated()).fit(cov_type="cluster", cov_kwds={"groups": "coin"})


def test_only_functions_that_move_along_a_flat_direction_lose_their_error():
    design = np.array([[1.0, 1, 0], [1, 1, 1], [2, 2, -1]]) * 10
    covariance = invert_information(design.T @ design, np.zeros(3), 300)
    errors = covariance.errors(np.array([[1.0, 0, 0], [1, 1, 0], [0, 0, 1]]))
    assert np.isnan(errors[0])
    assert_allclose(errors[1:] ** 2, np.diag(np.linalg.inv(design[:, 1:].T @ design[:, 1:])))


def test_a_point_that_is_no_maximum_does_not_claim_valid_errors():
    model = BUILDERS["gaussian"](simulated())
    results = model.fit(start_params=np.zeros(model.nparams), maxiter=0)
    assert np.linalg.eigvalsh(results.hessv).max() > 0
    with pytest.warns(frmpy.IdentificationWarning):
        assert "errors are valid" not in " ".join(results.summary().notes)


@pytest.mark.parametrize("gap", [1e-2, 1e-3, 3e-4, 1e-5])
def test_nearly_collinear_responses_have_right_errors_or_none(gap):
    rng = np.random.default_rng(1)
    a, b, e = rng.normal(size=(3, 600)) + np.outer([2.5, 2.5, 0], rng.integers(2, size=600))
    plain = frmpy.MixtureMVN(np.c_[a, b, e]).fit(starts=1)
    close = frmpy.MixtureMVN(np.c_[a, b, a + gap * e]).fit(start_classes=plain.mixture_probs())
    if gap < 1e-3:
        with pytest.warns(frmpy.IdentificationWarning, match="y1, y3 are so nearly collinear"):
            assert close.bse.isna().all()
    else:
        unchanged = ["mu1d1_Intercept", "mu2d2_Intercept", "theta1_Intercept"]
        assert_allclose(close.bse[unchanged], plain.bse[unchanged], rtol=5e-3)
