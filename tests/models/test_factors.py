"""Mixtures of factor analysers against dense oracles, on their boundary, and on wide data."""

import io
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import frmpy
import frmpy.formula.api as fmf
from frmpy.covariance.woodbury import Woodbury
from tests.cases import fitted, simulated

SIX = "v1 + v2 + v3 + v4 + v5 + v6 ~ x"


def with_common_factors(n, D, K, q, shift, seed=0):
    """Classes that differ in their means alone, under factors that are far stronger."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(K, size=n)
    common = rng.normal(size=(n, q)) @ rng.normal(size=(q, D))
    return shift * rng.normal(size=(K, D))[classes] + common + rng.normal(size=(n, D)), classes


def dense_log_joint(results, y):
    """Return the log joint densities (n, K) by scipy, for a fit with no covariates."""
    classes = list(zip(results.class_means.to_numpy(), results.class_covariances, strict=True))
    logs = [
        [stats.multivariate_normal.logpdf(row[o], m[o], c[np.ix_(o, o)]) for m, c in classes]
        for row, o in zip(y, ~np.isnan(y), strict=True)
    ]
    return logs + np.log(results.class_shares.to_numpy())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from([0.0, 1e-12, 1e-5, 0.1]))
def test_woodbury_inverts_with_uniquenesses_down_to_zero(seed, q, small):
    rng = np.random.default_rng(seed)
    loadings, psi = rng.normal(size=(2, 8, q)), rng.uniform(0.2, 2, (2, 8))
    psi[0, rng.permutation(8)[:q]] = small
    dense = loadings @ loadings.swapaxes(1, 2) + psi[..., None] * np.eye(8)
    woodbury, inverse = Woodbury.of(loadings, psi), np.linalg.inv(dense)
    assert_allclose(woodbury.solve(np.eye(8)), inverse, atol=1e-9 * np.abs(inverse).max())
    assert_allclose(woodbury.precisions, inverse.diagonal(0, 1, 2), rtol=1e-8)
    assert_allclose(woodbury.logdet, np.linalg.slogdet(dense)[1], atol=1e-8)


@pytest.mark.parametrize("q", [1, 3])
def test_one_class_is_factor_analysis(q):
    y = with_common_factors(300, 12, 1, q, 0)[0] * np.arange(1, 13)
    results = frmpy.MixtureMVN(y, K=1, factors=q).fit()
    peer = FactorAnalysis(q, tol=1e-10, svd_method="lapack", max_iter=5000).fit(y)
    assert results.llf == pytest.approx(peer.score(y) * len(y), abs=1e-5)
    assert_allclose(results.uniquenesses[0], peer.noise_variance_, rtol=2e-3)
    assert_allclose(results.class_covariances[0], peer.get_covariance(), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("equal", "loadings", "uniquenesses"),
    [([], 2, 2), (["loadings"], 1, 2), (["uniquenesses"], 2, 1), (["sigma"], 1, 1)],
)
def test_the_likelihood_imputations_and_count_with_missing_responses(equal, loadings, uniquenesses):
    y = simulated(160).filter(regex=r"^u\d").to_numpy()
    results = frmpy.MixtureMVN(y, factors=2, equal=equal).fit(starts=1)
    log_joint = dense_log_joint(results, y)
    assert results.llf == pytest.approx(special.logsumexp(log_joint, axis=1).sum(), abs=1e-6)
    assert results.df_model == 1 + 2 * 6 + loadings * (6 * 2 - 1) + uniquenesses * 6
    assert len(np.unique(results.loadings, axis=0)) == loadings
    assert len(np.unique(results.uniquenesses, axis=0)) == uniquenesses
    assert (results.loadings[:, 0, 1] == 0).all()
    assert (results.loadings[:, [0, 1], [0, 1]] > 0).all()

    i = np.isnan(y).sum(1).argmax()
    o = ~np.isnan(y[i])
    classes = zip(results.class_means.to_numpy(), results.class_covariances, strict=True)
    filled = [m + c[:, o] @ np.linalg.solve(c[np.ix_(o, o)], (y[i] - m)[o]) for m, c in classes]
    assert_allclose(results.impute().iloc[i], special.softmax(log_joint[i]) @ filled, atol=1e-6)


def test_the_parameters_are_loadings_and_roots_in_the_responses_units():
    results = fitted("factors")
    assert results.params["loading2d4_2"] == pytest.approx(results.loadings[1, 3, 1])
    assert results.params["sigmauniq2_4"] ** 2 == pytest.approx(results.uniquenesses[1, 3])
    natural = results.natural_params()["Est.Error"]
    assert natural["loading2(v4, factor2)"] == pytest.approx(results.bse["loading2d4_2"])
    assert not hasattr(fitted("VVV"), "loadings")


@pytest.mark.parametrize("missing", [False, True])
def test_a_uniqueness_of_zero_is_reached_and_reported_as_a_boundary(missing):
    iris = frmpy.datasets.load("iris").iloc[:, :4]
    if missing:
        iris = iris.mask(np.random.default_rng(0).random(iris.shape) < 0.05)
    results = fmf.mixture_mvn(" + ".join(iris) + " ~ 1", iris, K=1, factors=1).fit()
    assert results.converged
    assert (results.uniquenesses[0] == 0).tolist() == [False, False, True, False]
    assert results.llf == pytest.approx(dense_log_joint(results, iris.to_numpy()).sum(), abs=1e-6)
    assert results.bse.index[results.bse.isna()].tolist() == ["sigmauniq1_3"]
    assert f"uniqueness1({iris.columns[2]})" in " ".join(results.summary().notes)
    model, point, steps = results.model, results.params.to_numpy(), 1e-6 * np.eye(12)
    differences = [(model.score(point + h) - model.score(point - h)) / 2e-6 for h in steps]
    assert_allclose(model.hessian(point), differences, rtol=1e-5, atol=1e-3)
    if not missing:  # the factor is then petal length, on which the others are regressed
        variances = iris.var(ddof=0) * (1 - iris.corr().iloc[2] ** 2 + [0, 0, 1, 0])
        assert results.llf == pytest.approx(-75 * np.log(2 * np.pi * np.e * variances).sum())


def test_a_start_on_the_boundary_leaves_it():
    results = fitted("factors")
    start = results.params.mask(results.params.index == "sigmauniq1_3", 0.0)
    assert results.model.fit(start_params=start).llf == pytest.approx(results.llf, abs=1e-6)


def test_a_singular_covariance_is_a_collapse():
    data = simulated()
    with pytest.raises(frmpy.InputError, match="'v1', 'v6' are collinear"):
        fmf.mixture_mvn(SIX, data.assign(v6=2 * data["v1"]), K=1, factors=1).fit()


def test_units_and_distant_classes_cost_no_accuracy():
    y, classes = with_common_factors(400, 7, 2, 1, 0, seed=1)
    near, far = (
        frmpy.MixtureMVN(own, factors=1, labels=classes).fit()
        for own in (y, (y + 1e5 * classes[:, None]) * np.geomspace(1e-6, 1e6, 7))
    )
    assert far.llf == pytest.approx(near.llf, abs=1e-5)
    assert_allclose(far.tvalues.filter(like="loading"), near.tvalues.filter(like="loading"), 1e-3)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        *[({"factors": q}, f"factors={q!r} is not .* from 1 to 3") for q in (0, 4, 1.5, "2", True)],
        ({"factors": 1, "model": "EEE"}, "model='EEE' and factors="),
        ({"equal": ["loadings"]}, "names no term"),
        ({"factors": 3, "subset": slice(8)}, "factors=3 with K=2 needs at least 12"),
        ({"subset": slice(12)}, r"Too few rows.*mixture_mvn\(formula, data, K=2, factors=2\)"),
    ],
)
def test_bad_requests_name_the_cause(keywords, cause):
    with pytest.raises(frmpy.InputError, match=cause):
        fmf.mixture_mvn(SIX, simulated(), **keywords).fit()


def test_select_ranges_over_the_classes():
    grid = frmpy.MixtureMVN.select(SIX, simulated(), K=[1, 2], factors=2, n_jobs=1)
    assert grid.table["model"].tolist() == ["factors=2"] * 2
    assert grid.best.loadings.shape == (2, 6, 2)
    with pytest.raises(frmpy.InputError, match="model='EII' and factors="):
        frmpy.MixtureMVN.select(SIX, simulated(), model=["VVV", "EII"], factors=2)


def test_compare_tests_ties_but_not_the_number_of_factors():
    def tested(small, large):
        fits = (fmf.mixture_mvn(SIX, simulated(), **own).fit(starts=1) for own in (small, large))
        return frmpy.compare(*fits)["lr_pvalue"].notna().any()

    assert tested({"factors": 2, "equal": ["loadings"]}, {"factors": 2})
    assert tested({"factors": 2}, {"model": "VVV"})
    assert not tested({"factors": 1}, {"factors": 2})
    assert not tested({"factors": 1}, {"model": "EEE"})
    assert not tested({"model": "VVI"}, {"factors": 1})


def test_the_search_finds_classes_that_strong_factors_hide():
    y, classes = with_common_factors(120, 400, 3, 2, 0.5)
    model = frmpy.MixtureMVN(y, K=3, factors=2)
    assert model.fit().llf >= model.fit(start_classes=classes).llf - 1e-4


@cache
def wide(**keywords):
    y, classes = with_common_factors(40, 2000, 2, 1, 2.0)
    return frmpy.MixtureMVN(y, **keywords), classes


@pytest.mark.parametrize("keywords", [{"factors": 1}, {"model": "VVI"}])
def test_wide_data_need_no_square_matrix(keywords):
    model, classes = wide(**keywords)
    tracemalloc.start()
    results = model.fit(starts=1)
    found, text, _, _ = results.classify(), results.summary(), results.simulate(), results.impute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000**2
    assert adjusted_rand_score(found, classes) == 1
    assert len(str(text).splitlines()) < 45


def test_wide_data_lose_only_their_analytic_errors():
    results = wide(factors=1)[0].fit(starts=1)
    for ask in (lambda: results.bse, results.natural_params, results.fixef, results.get_prediction):
        with pytest.raises(frmpy.InputError, match="all 12,001 parameters"):
            ask()
    assert "all 12,001 parameters" in " ".join(results.summary().notes)
    assert (results.bootstrap(3, n_jobs=1).bse > 0).mean() > 0.99
    tied = wide(factors=1, equal=("uniquenesses",))[0].fit(starts=1)
    assert frmpy.compare(tied, results)["df"].tolist() == [10_001, 12_001]
    results.save(file := io.BytesIO(), remove_data=True)
    file.seek(0)
    assert str(frmpy.load(file).summary()) == str(results.summary())


def test_wide_data_take_covariates_and_ties():
    y, classes = with_common_factors(60, 1200, 2, 1, 2.0)
    x = pd.DataFrame({"const": 1.0, "x": np.linspace(-1, 1, 60)})
    results = frmpy.MixtureMVN(y + x[["x"]].to_numpy(), x, factors=1, equal=["x"]).fit(starts=1)
    assert results.converged
    assert adjusted_rand_score(results.classify(), classes) == 1
    assert results.params.filter(regex="_x$").mean() == pytest.approx(1, abs=0.05)
