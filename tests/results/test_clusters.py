"""Tests and intervals from few clusters, and variances that a sandwich cannot see."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy.core.survey import DegreesOfFreedom
from frmpy.inference.wald import Wald
from tests.fixtures.make import FOLDER

pytestmark = [
    pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning"),
    pytest.mark.filterwarnings("ignore::frmpy.stepwise.StepwiseWarning"),
]
BY_SITE = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}


def survey(sites=9, n=450, gap=5.0):
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["a", "b", "c", "later"])
    data["site"], data["high"] = np.arange(n) % sites, rng.random(n) < 0.45
    data["y"] = gap * data["high"] + 0.4 * data["a"] + rng.normal(size=n)
    data["rare"] = 1 * data.index.isin(data["y"].nlargest(3).index)
    return data.assign(w=rng.uniform(0.5, 2, n))


def test_one_class_has_the_cluster_intervals_of_statsmodels():
    data = survey().eval("count = (y > 1) * 1 + (b > 0) * 2")
    ours = fmf.mixture("count ~ a + b", data, K=1, family="poisson").fit(**BY_SITE)
    theirs = smf.poisson("count ~ a + b", data).fit(
        disp=0, use_t=True, cov_type="cluster", cov_kwds={"groups": data["site"]}
    )
    assert ours.df_resid_inference == theirs.df_resid_inference == 8
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-4)
    assert_allclose(ours.pvalues, theirs.pvalues, rtol=1e-3)


@pytest.mark.parametrize(("use_t", "critical"), [(None, stats.t.ppf(0.975, 8)), (False, 1.959964)])
def test_every_interval_has_the_same_critical_value(use_t, critical):
    results = fmf.mixture("y ~ a", survey()).fit(use_t=use_t, **BY_SITE)
    file = io.BytesIO()
    results.save(file, remove_data=True)
    opened = frmpy.load(io.BytesIO(file.getvalue()))
    slope = results.delta_method(lambda p: p["mu1_a"])
    for own in (results, opened, slope, results.distal("later"), results.membership("~ b")):
        assert_allclose((own.conf_int()[1] - own.params) / own.bse, critical, rtol=1e-6)
        assert own is slope or "9 clusters" in " ".join(own.summary().notes)
    band = opened.get_prediction({"a": [1.0]}).summary_frame().iloc[0]
    assert (band["ci_upper"] - band["predicted"]) / band["se"] == pytest.approx(critical)


def test_a_stepwise_analysis_counts_only_the_clusters_that_have_its_variables():
    data = survey()
    data["later"] = data["later"].where(data["site"] < 4)
    assert fmf.mixture("y ~ a", data).fit(**BY_SITE).distal("later").df_resid == 3


def test_the_joint_test_of_cluster_means_is_hotellings():
    means = np.random.default_rng(0).normal(size=(7, 4))
    found = Wald(pd.Series(means.mean(0)), np.cov(means.T) / 7, DegreesOfFreedom(6, 6)).joint_test()
    # Regressing a column of ones on the means gives Hotelling's test as an ordinary F test.
    frame = pd.DataFrame(means, columns=list("abcd")).assign(one=1.0)
    expected = smf.ols("one ~ 0 + a + b + c + d", frame).fit()
    assert_allclose([found.F, found.pvalue], [expected.fvalue, expected.f_pvalue])


@pytest.mark.parametrize("use_t", [None, False])
def test_there_is_no_test_of_as_many_constraints_as_clusters(use_t):
    results = fmf.mixture("y ~ a + b + c", survey(4)).fit(use_t=use_t, **BY_SITE)
    three = "mu1_a = 0, mu1_b = 0, mu1_c = 0"
    assert 0 < results.wald_test(three).pvalue < 1
    with pytest.raises(frmpy.InputError, match="4 clusters"):
        results.wald_test(three + ", mu2_c = 0")
    assert results.wald_test("mu1_a = 0, " * 3 + "mu1_b = 0").pvalue > 0  # only two differ
    assert np.isnan(results.test_equal("mu").loc["joint", "pvalue"])
    assert np.isnan(results.delta_method(lambda p: p[:5]).pvalue)
    assert np.isnan(results.membership("~ C(site)").wald_test_terms()["pvalue"]).all()


@pytest.mark.parametrize("K", [1, 2])
def test_a_coefficient_that_rests_on_one_cluster_has_no_error(K):
    data = survey(6).eval("pilot = 1 * (site == 2)")
    results = fmf.mixture("y ~ a + pilot", data, K=K).fit(**BY_SITE)
    assert results.bse.isna().tolist() == ["pilot" in name for name in results.params.index]
    two = fmf.mixture("y ~ a + I(site < 2)", data, K=K).fit(**BY_SITE)
    assert two.bse.notna().all()


@pytest.mark.parametrize("n", [450, 20_000])
@pytest.mark.parametrize("prior", [0, 1])
@pytest.mark.parametrize("family", ["poisson", "binomial", "gate"])
def test_an_infinite_coefficient_has_no_sandwich_error(family, prior, n):
    data = survey(n=n).eval("event = 1 * (b > 0) * (1 - rare)")
    if family == "gate":
        model = fmf.mixture("y ~ 1", data, theta="~ rare + c", sampling_weights="w")
    else:
        model = fmf.mixture("event ~ rare + c", data, K=1, family=family)
    errors = model.fit(cov_type="HC0", starts=1, prior=prior).bse
    assert errors.isna().tolist() == ["rare" in name for name in errors.index]


@pytest.mark.parametrize("method", ["ml", "two-step", "naive"])
def test_an_infinite_coefficient_has_no_stepwise_error(method):
    data = survey(n=4000).eval("event = 1 * (b > 0) * (1 - rare)")
    results = fmf.mixture("y ~ 1", data).fit(starts=1)
    for found in (
        results.membership("~ rare + c", method),
        results.distal("event", method, covariates="~ rare + c"),
    ):
        assert found.bse.isna().tolist() == ["rare" in name for name in found.bse.index]


def test_a_level_of_one_row_loses_only_its_own_error():
    data = survey().assign(alone=lambda d: 1 * (d.index == 5))
    errors = fmf.mixture("y ~ 1", data).fit().distal("later", covariates="~ alone + b").bse
    assert errors.index[errors.isna()].tolist() == ["alone"]


@pytest.mark.parametrize("covariates", [None, "~ b"])
@pytest.mark.parametrize("noise", [1e-2, 1e-4, 1e-6])
def test_an_outcome_that_the_classes_nearly_determine_keeps_its_errors(noise, covariates):
    data = survey(gap=30.0).eval(f"outcome = high + {noise} * later")
    found = fmf.mixture("y ~ 1", data).fit().distal("outcome", covariates=covariates)
    assert_allclose(found.bse[:2], noise / np.sqrt(225), rtol=0.25)


def test_an_outcome_that_one_class_never_has_still_compares_the_classes():
    data = survey(gap=30.0).eval("outcome = 1 * (high & (later > 0))")
    assert fmf.mixture("y ~ 1", data).fit().distal("outcome").omnibus_test()["pvalue"] < 1e-10


def test_a_bootstrap_of_few_clusters_is_as_wide_as_their_t_intervals():
    results = fmf.mixture("y ~ a + I(site == 0)", survey(5), K=1).fit(**BY_SITE)
    with pytest.warns(Warning, match="collinear design"):
        boot = results.bootstrap(199, n_jobs=1)
    assert boot.bse.isna().equals(results.bse.isna())
    widths = [own.conf_int().diff(axis=1).loc["mu1_a", 1] for own in (boot, results)]
    assert widths[0] == pytest.approx(widths[1], rel=0.25)


def test_a_fit_saved_in_format_1_keeps_its_normal_intervals():
    opened = frmpy.load(FOLDER / "version1" / "clustered.frmpy")
    assert_allclose((opened.conf_int()[1] - opened.params) / opened.bse, stats.norm.ppf(0.975))
    assert "clusters" in opened.cov_kwds["description"]
