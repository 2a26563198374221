"""The score tests of `distal`, against classical tests where the classes are certain."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import survdiff
from statsmodels.stats.multitest import multipletests

import frmpy.formula.api as fmf
from frmpy import InputError
from tests.stepwise import population

pytestmark = pytest.mark.filterwarnings("error")

METHODS = ["bch", "ml", "two-step", "naive"]
CLASS = np.repeat([0, 1, 2], [300, 250, 50])
FRAME = pd.DataFrame({"y": np.random.default_rng(3).normal(12.0 * CLASS)})


def fit(frame, errors=None, **keywords):
    model = fmf.mixture("y ~ 1", frame, K=3, equal=["sigma"], **keywords)
    return model.fit(start_classes=1 + (frame["y"] / 12).round().astype(int), **(errors or {}))


@cache
def certain():
    return fit(FRAME)


def distal(values, method="bch", **keywords):
    return certain().distal("v", method, data=FRAME.assign(v=values), **keywords)


def cases(*counts):
    """A binary outcome with this many cases in each class."""
    return 1 * (FRAME.groupby(CLASS).cumcount() < np.take(counts, CLASS))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("counts", [(12, 11, 0), (9, 8, 7), (20, 3, 1)])
def test_a_rare_outcome_has_about_pearsons_statistic(method, counts):
    found, table = distal(cases(*counts), method), pd.crosstab(CLASS, cases(*counts)).to_numpy()
    pearson = stats.chi2_contingency(table).statistic
    assert found.omnibus_test()["statistic"] == pytest.approx(pearson, rel=0.2)
    pair = stats.chi2_contingency(table[:2], correction=False).statistic
    assert found.pairwise_tests()["statistic"].iloc[0] == pytest.approx(pair, rel=0.1, abs=0.05)


def test_a_class_with_no_cases_is_neither_a_finding_nor_a_warning():
    found = distal(cases(12, 11, 0), "ml")
    assert found.pairwise_tests()["pvalue"].min() > 0.1
    assert "On the boundary, with no standard error: class3." in found.summary().notes


def test_a_symmetric_outcome_keeps_each_classs_own_variance():
    half = np.random.default_rng(0).normal(size=300)
    v = np.ravel([half, -half], "F") * np.where(CLASS == 2, 3, 1) + 0.5 * (CLASS == 2)
    welch = stats.ttest_ind(v[CLASS == 0], v[CLASS == 2], equal_var=False).statistic ** 2
    assert distal(v).pairwise_tests()["statistic"].iloc[1] == pytest.approx(welch, rel=0.15)


def test_covariates_are_adjusted_for_as_in_a_logistic_score_test():
    rng = np.random.default_rng(1)
    x = rng.normal(CLASS)
    v = 1 * (rng.random(600) < 1 / (1 + np.exp(4 - x - 0.8 * (CLASS == 1))))
    null = sm.GLM(v, sm.add_constant(x), sm.families.Binomial()).fit()
    theirs = null.score_test(exog_extra=np.eye(3)[CLASS, 1:], observed=False)[0].item()
    found = certain().distal("v", covariates="~ x", data=FRAME.assign(v=v, x=x))
    assert found.omnibus_test()["statistic"] == pytest.approx(theirs, rel=0.2)


def test_heavily_censored_times_have_about_the_log_rank_statistic():
    life = np.random.default_rng(2).exponential(np.where(CLASS == 1, 0.6, 1))
    found = distal(life.clip(max=0.1), event="v < 0.1")
    theirs = survdiff(life.clip(max=0.1), life < 0.1, CLASS)[0]
    assert found.omnibus_test()["statistic"] == pytest.approx(theirs, rel=0.15)


def test_a_level_that_two_classes_lack_leaves_their_test():
    v = np.where(cases(40, 0, 0), "c", np.where(cases(150, 200, 10), "a", "b"))
    tests = distal(v).pairwise_tests()
    assert tests["df"].tolist() == [2, 2, 1]
    assert tests["pvalue"].max() < 0.01
    assert_allclose(tests["pvalue_holm"], multipletests(tests["pvalue"], method="holm")[1])


def test_too_few_cases_give_no_pvalue_and_say_so():
    found = distal(cases(1, 30, 0))
    assert found.pairwise_tests()["pvalue"].isna().tolist() == [False, True, False]
    assert any("No p-value for class1 - class3" in note for note in found.summary().notes)
    assert distal(cases(90, 90, 9)).odds_ratios(reference=1)["pvalue"].notna().tolist() == [1, 1]
    assert distal(cases(60, 60, 9)).odds_ratios(reference=1)["pvalue"].notna().tolist() == [1, 0]


def test_frequencies_repeat_rows_and_copies_in_a_cluster_add_nothing():
    frame = FRAME.assign(v=cases(20, 8, 6), id=range(600))
    twice = pd.concat([frame, frame], ignore_index=True)
    weighted = fit(frame.assign(n=2), freq_weights="n").distal("v").pairwise_tests()
    assert_allclose(weighted, fit(twice).distal("v").pairwise_tests(), rtol=1e-5)
    clustered = fit(twice, {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}).distal("v")
    once = distal(frame["v"]).omnibus_test()["statistic"]
    assert clustered.omnibus_test()["statistic"] == pytest.approx(once, rel=0.15)


def test_a_pair_is_alike_though_a_third_class_is_confused_with_it():
    frame = population.draw(20_000, agreement=0.8, seed=4)
    results, rng = population.fit(frame), np.random.default_rng(4)
    # A class drawn from the posteriors is as good as the true one.
    third = rng.random(len(frame)) < results.mixture_probs()["class3"]
    data = frame.assign(v=rng.normal(2.0 * third))
    pvalues = {m: results.distal("v", m, data=data).pairwise_tests()["pvalue"] for m in METHODS}
    assert pvalues.pop("naive").max() < 1e-4
    assert all(p.iloc[0] > 0.05 and p.iloc[1:].max() < 1e-50 for p in pvalues.values())


def test_the_advice_for_a_categorical_of_many_numbers_works():
    income = np.random.default_rng(5).lognormal(size=600)
    with pytest.raises(InputError, match='pass family="gaussian"'):
        distal(pd.Categorical(income))
    found = distal(pd.Categorical(income), family="gaussian")
    assert_allclose(found.params, pd.Series(income).groupby(CLASS).mean(), rtol=1e-6)
