"""What a chain counts: its sample size, labels without a response, copies, and new series."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from tests.markov.support import all_paths, by_all_paths, panel

pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")

CHAIN = {"transition": "~ 1", "groups": "id", "time": "wave"}
DATA = panel(70, 4, seed=8)


@pytest.mark.parametrize(
    ("people", "waves", "copies", "n", "counted"),
    [
        (3, 50, 1, 150, "rows"),
        (9, 10, 1, 90, "rows"),
        (10, 10, 1, 10, "series"),
        (5, 12, 4, 20, "series"),
    ],
)
def test_the_sample_size_is_the_series_unless_they_are_few_and_long(
    people, waves, copies, n, counted
):
    data = panel(people, waves).assign(copies=copies)
    results = fmf.mixture("y ~ 1", data, freq_weights="copies", **CHAIN).fit(starts=1)
    bare = pickle.loads(pickle.dumps(results))
    bare.remove_data()
    for other in (results, bare):
        assert (other.nobs, other.df_resid) == (n, n - 7)
        assert other.bic == pytest.approx(7 * np.log(n) - 2 * results.llf)
        text = " ".join(str(other.summary()).split())
        assert f"number of {counted} as n" in text
        assert f"groups: {people * copies}" in text


def test_enough_rows_counts_rows():
    results = fmf.mixture_mvn("y + z + x ~ 1", panel(7, 7), **CHAIN).fit(starts=1)
    assert results.nobs == 7


def test_cutting_a_series_hardly_changes_the_lmr_test():
    data = panel(1, 400, seed=2).assign(half=np.arange(400) // 200)
    tests = []
    for groups in (None, "half"):
        models = (fmf.mixture("y ~ 1", data, K=K, transition="~ 1", groups=groups) for K in (1, 2))
        tests.append(frmpy.lmr_test(*(model.fit(starts=1) for model in models)))
    assert_allclose([tests[1].mean, tests[1].sd], [tests[0].mean, tests[0].sd], rtol=0.15)


IS_CHECKED = (DATA["wave"] == 3) | (DATA.index % 11 == 0)
CHECKED = DATA.assign(known=DATA["truth"].where(IS_CHECKED))
CHECKED.loc[DATA["wave"] == 3, ["y", "z", "count", "a", "b", "c"]] = np.nan


def test_a_label_counts_in_a_row_without_a_response():
    results, expected = fmf.mixture("y ~ 1", CHECKED, labels="known", **CHAIN).fit(), 0.0
    for _, rows in CHECKED.groupby("id"):
        paths, logs = all_paths(results.params, 2, rows["y"].to_numpy(), rows["x"].to_numpy())
        known = rows["known"].to_numpy()
        expected += logsumexp(logs[(np.isnan(known) | (paths + 1 == known)).all(1), -1])
    assert results.llf == pytest.approx(expected)
    assert np.abs(results.model.score(results.params)).max() < 1e-3


@pytest.mark.parametrize(
    ("build", "formula", "keywords"),
    [
        (fmf.mixture_mvn, "y + z ~ x", {}),
        (fmf.mixture_mvn, "y + z ~ 1", {"family": "student"}),
        (fmf.mixture, "count ~ x", {"family": "poisson"}),
        (fmf.lca, "a + b + c ~ 1", {}),
    ],
)
def test_every_model_keeps_those_labels(build, formula, keywords):
    results = build(formula, CHECKED, labels="known", **keywords, **CHAIN).fit(starts=2)
    assert (results.viterbi()[IS_CHECKED] == DATA["truth"][IS_CHECKED]).all()
    assert "Known:" in str(results.summary())


def test_such_a_label_is_not_lost_with_a_covariate():
    with pytest.raises(InputError, match="label in row 2 would be lost, because 'x'"):
        fmf.mixture(
            "y ~ x", CHECKED.assign(x=DATA["x"] + CHECKED["y"] * 0), labels="known", **CHAIN
        )


def test_a_group_takes_its_label_from_a_row_without_a_response():
    data = CHECKED.assign(known=DATA["sex"].where(DATA["wave"] == 3))
    once = fmf.mixture("y ~ 1", data, groups="id", labels="known")
    repeated, params = fmf.mixture("y ~ 1", data, groups="id", labels="sex"), np.arange(5) / 5
    assert once.loglike(params) == pytest.approx(repeated.loglike(params))


@pytest.mark.parametrize("keywords", [CHAIN, {"groups": "id"}])
def test_a_response_copied_to_every_row_is_refused_until_it_is_given_once(keywords):
    data = DATA.assign(later=DATA.groupby("id")["z"].transform("last"))
    for build, formula in ((fmf.mixture_mvn, "y + later ~ 1"), (fmf.select, "a + b + sex ~ 1")):
        with pytest.raises(InputError, match=r"'(later|sex)' is constant within every group"):
            build(formula, data, **keywords)
    once = data.assign(later=data["later"].where(data["wave"] == 4), rare=1 * (data["id"] == 3))
    assert fmf.mixture_mvn("y + later ~ 1", once, **keywords).fit(starts=1).nobs == 70
    assert fmf.lca("a + b + rare ~ 1", once, **keywords).nobs == 70


def test_new_rows_begin_in_the_long_run_of_one_fitted_series():
    results = fmf.mixture("y ~ 1", panel(1, 200, seed=1), transition="~ 1").fit()
    long_run = np.linalg.matrix_power(results.transition_matrix, 500)[0]
    params = {**results.params, "theta1_Intercept": np.log(long_run[0] / long_run[1])}
    loglike, smoothed, _, best = by_all_paths(params, 2, new := DATA[4:8])
    assert_allclose(results.mixture_probs(new), smoothed)
    assert_allclose(results.viterbi(new), best)
    assert results.predict(new, "log_density").sum() == pytest.approx(loglike)
    assert_allclose(results.predict(new, "prior"), [long_run] * 4)


def test_new_rows_are_not_put_in_the_class_that_a_series_never_leaves():
    y = np.random.default_rng(0).normal(np.repeat([0, 6], 40))
    results = fmf.mixture("y ~ 1", {"y": y}, transition="~ 1").fit()
    for value, k in ((0.0, 1), (6.0, 2)):
        assert results.classify(pd.DataFrame({"y": [value]})).item() == k
