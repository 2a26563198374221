"""Tests print no p-value where their reference distribution does not hold."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import frmpy
import frmpy.formula.api as fmf

pytestmark = pytest.mark.filterwarnings("error")


def sample(size):
    rng, k = np.random.default_rng(size), np.repeat([1, 2], [300, size])
    columns = {"x": rng.normal(size=len(k)), "smokes": np.arange(len(k)) % 10 == 0}
    return pd.DataFrame({"k": k, "y": rng.normal(15 * k), **columns})


@cache
def fit(size, formula="y ~ x"):
    return fmf.mixture(formula, frame := sample(size)).fit(start_classes=frame["k"])


@pytest.mark.parametrize(("size", "withheld"), [(35, True), (37, False)])
def test_a_class_needs_twelve_members_for_each_of_its_three_parameters(size, withheld):
    res, comparison = fit(size), frmpy.compare(fit(size, "y ~ 1"), fit(size))
    pooled = frmpy.pool([res, res])
    of_small_class = [
        res.pvalues["mu2_x"],
        res.t_test("mu1_x, mu2_x").pvalue[1],
        res.wald_test("mu1_x = mu2_x").pvalue,
        res.f_test("mu2_x").pvalue,
        res.test_equal("x")["pvalue"].item(),
        res.wald_test_terms().table.loc["mu2_x", "pvalue"],
        res.delta_method(lambda p: p["mu2_x"] / p["mu1_Intercept"]).pvalue,
        comparison["lr_pvalue"].iloc[1],
        pooled.pvalues["mu2_x"],
    ]
    assert (np.isnan(of_small_class) == withheld).all()
    for report in (res.summary(), comparison.summary(), pooled.summary()):
        assert any("clear members" in note for note in report.notes) == withheld
    assert res.tvalues.notna().all()
    of_large_class = [res.pvalues["mu1_x"], res.delta_method(lambda p: 2 * p["mu1_x"]).pvalue]
    assert of_large_class == pytest.approx([2 * stats.norm.sf(abs(res.tvalues["mu1_x"]))] * 2)


@pytest.mark.parametrize(("size", "given"), [(5, False), (6, True), (30, True)])
def test_overwhelming_evidence_has_a_p_value_in_all_but_the_smallest_classes(size, given):
    res = fit(size)
    z = (res.params["mu2_Intercept"] - 15) / res.bse["mu2_Intercept"]
    pvalues = [
        res.t_test("mu2_Intercept = 15").pvalue,
        res.wald_test("mu2_Intercept = 15").pvalue,
        res.delta_method(lambda p: p["mu2_Intercept"] - 15).pvalue,
    ]
    expected = 2 * stats.norm.sf(z) if given else np.nan
    np.testing.assert_allclose(np.hstack(pvalues), expected, rtol=1e-3)
    assert res.pvalues[["mu2_Intercept", "mu2_x"]].notna().tolist() == [given, False]


def test_one_class_is_tested_as_any_regression_is():
    assert fmf.mixture("y ~ x", sample(0).head(15), K=1).fit().pvalues.notna().all()


def test_membership_counts_its_own_terms_and_an_effect_the_members_at_its_level():
    res = fit(40, "y ~ 1")
    found = res.membership("~ x + smokes")
    assert found.wald_test_terms()["pvalue"].notna().all()
    assert found.get_margeff().pvalues["class2"].notna().tolist() == [True, False]
    found = res.membership("~ x + I(x ** 2) + smokes")
    assert found.odds_ratios()["pvalue"].isna().all()
    assert any("clear members" in note for note in found.summary().notes)


def answers(n, rare):
    rng = np.random.default_rng(n)
    ill = rng.random(n) < 0.45
    chances = np.c_[np.where(ill, 0.75, 0.25)[:, None].repeat(4, 1), np.full(n, rare)]
    return pd.DataFrame(1 * (rng.random((n, 5)) < chances), columns=[*"pqrst"]).assign(k=1 + ill)


@pytest.mark.parametrize(("rare", "holds"), [(0.5, True), (0.01, False)])
def test_the_test_of_fit_goes_by_the_expected_counts_and_not_their_average(rare, holds):
    frame = answers(1000, rare)
    table = fmf.lca("p + q + r + s + t ~ 1", frame).fit(start_classes=frame["k"]).goodness_of_fit()
    assert (table["pvalue"].notna() == holds).all()


def test_with_labels_only_the_bootstrap_tests_the_fit():
    frame = answers(1000, 0.5)
    frame["known"] = frame["k"].where(frame.index < 400)
    res = fmf.lca("p + q + r + s + t ~ 1", frame, labels="known").fit(starts=1)
    table = res.goodness_of_fit(nrep=4, n_jobs=1)
    assert table["pvalue"].isna().all()
    assert table["bootstrap_pvalue"].notna().all()


def test_errors_and_intervals_do_not_classify_the_rows():
    res = fmf.mixture("y ~ x", frame := sample(35)).fit(start_classes=frame["k"])
    res.fit.sums.classification = None
    answers = [res.bse, res.tvalues, res.conf_int(), res.cov_params(), res.fixef()]
    assert all(answer.notna().all(axis=None) for answer in answers)
    assert res.fit.sums.classification is None
    assert np.isnan(res.pvalues["mu2_x"])
