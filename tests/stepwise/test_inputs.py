"""Every kind of fit, every way to give the variables, and what goes wrong."""

import io
import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy.exceptions import DegenerateFitError, InputError
from frmpy.stepwise import StepwiseWarning
from frmpy.stepwise.first import check_error_matrix
from tests import cases
from tests.stepwise.population import ITEMS, draw, fit

METHODS = ["bch", "ml", "two-step", "naive"]
FRAME = draw(600)


@cache
def plain():
    return fit(FRAME)


def assert_same(found, expected, tolerance=2e-4):
    assert_allclose(found.params, expected.params, rtol=tolerance, atol=tolerance)
    assert_allclose(found.bse, expected.bse, rtol=tolerance)


@pytest.mark.filterwarnings("ignore::frmpy.stepwise.StepwiseWarning")
@pytest.mark.parametrize("name", cases.UNCHANGING)
def test_every_model(name):
    results, frame = cases.fitted(name), cases.simulated()
    before = results.params
    extra = frame.assign(v=np.random.default_rng(5).normal(size=len(frame))[frame["g"]])[["v"]]
    for method in ("ml", "two-step"):
        found = results.membership("~ v", method, data=extra)
        assert found.nobs == results.nobs
        assert (found.tvalues.filter(like="_v").abs() < 4).all()
    assert results.distal("v", data=extra).omnibus_test()["pvalue"] > 1e-4
    assert results.params.equals(before)


@pytest.mark.parametrize("method", METHODS)
def test_frequency_weights_are_repeated_rows(method):
    frame = FRAME.assign(w=np.arange(600) % 3, y=FRAME["y"].mask(FRAME.index % 7 == 0))
    weighted, repeated = (
        fit(frame, freq_weights="w"),
        fit(frame.loc[frame.index.repeat(frame["w"])]),
    )
    for analyse in (
        lambda results: results.membership("~ center(x)", method, "proportional"),
        lambda results: results.distal("y", method, covariates="~ x"),
    ):
        assert_same(analyse(weighted), analyse(repeated))
        assert analyse(weighted).nobs == analyse(repeated).nobs


@pytest.mark.parametrize("method", METHODS)
def test_sampling_weights_are_clusters_of_copies(method):
    frame = FRAME.assign(w=1 + np.arange(600) % 3, person=FRAME.index)
    copies = frame.loc[frame.index.repeat(frame["w"])].sample(frac=1, random_state=0)
    cov = {"cov_type": "cluster", "cov_kwds": {"groups": "person", "use_correction": False}}
    weighted, clustered = fit(frame, sampling_weights="w"), fit(copies, cov=cov)
    assert_same(weighted.distal("y", method), clustered.distal("y", method))
    assert_same(weighted.membership("~ x", method), clustered.membership("~ x", method))


@pytest.mark.parametrize("method", METHODS)
def test_chunks_do_not_matter(method, monkeypatch):
    data = FRAME[["y"]].iloc[150:]
    whole = plain().distal("y", method, assignment="proportional", data=data)
    monkeypatch.setattr(type(plain().fit.likelihood), "chunk_rows", 64)
    assert_same(plain().distal("y", method, assignment="proportional", data=data), whole, 1e-6)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.sampled_from(METHODS), st.integers(-8, 8), st.floats(-1e3, 1e3))
def test_units_of_the_outcome_do_not_matter(method, power, shift):
    base, scale = plain().distal("y", method), 10.0**power
    moved = plain().distal("y", method, data=(FRAME[["y"]] + shift) * scale)
    assert_allclose(moved.params / scale - shift, base.params, atol=1e-4)
    assert_allclose(moved.bse / scale, base.bse, rtol=1e-4)


def test_missing_values_are_dropped_and_counted():
    data = FRAME.assign(y=FRAME["y"].mask(FRAME.index < 30), x=FRAME["x"].mask(FRAME.index > 589))
    found = plain().distal("y", covariates="~ x", data=data)
    assert (found.nobs, found.dropped) == (560, {"missing x": 10, "missing y": 30})
    assert "dropped: 40 [10 missing x, 30 missing y]" in str(found.summary())
    assert_same(plain().distal("y", covariates="~ x", data=FRAME.iloc[30:590]), found)


def test_rows_that_the_fit_dropped_stay_out():
    frame = FRAME.astype(dict.fromkeys(ITEMS, float))
    frame.loc[:9, ITEMS] = np.nan
    found = fit(frame).distal("y")
    assert (found.nobs, found.dropped) == (590, {})
    assert_same(found, fit(FRAME.iloc[10:]).distal("y"))


def test_data_are_matched_by_label():
    expected, outcome = plain().distal("y"), FRAME["y"].rename("later on")
    assert_same(plain().distal("later on", data=outcome.sample(frac=1, random_state=0)), expected)
    assert_same(plain().distal("v", data={"v": outcome.to_numpy()}), expected)
    with pytest.raises(InputError, match="shares no label"):
        plain().distal("y", data=FRAME.set_axis(FRAME.index + 1000))
    with pytest.raises(InputError, match="no index and 3 rows"):
        plain().distal("v", data={"v": [1, 2, 3]})


def test_repeated_labels_match_only_in_the_same_order():
    frame = FRAME.set_axis(FRAME.index % 300)
    results = fit(frame)
    assert_same(results.distal("y", data=frame), plain().distal("y"))
    with pytest.raises(InputError, match="index of data repeats the label 299"):
        results.distal("y", data=frame.iloc[::-1])
    with pytest.raises(InputError, match="the fitted data repeats the label 0"):
        results.distal("y", data=FRAME)


def test_a_loaded_fit_needs_data():
    file = io.BytesIO()
    plain().save(file)
    file.seek(0)
    loaded = frmpy.load(file)
    assert_same(loaded.membership("~ x", data=FRAME), plain().membership("~ x"))
    with pytest.raises(InputError, match="data="):
        loaded.distal("y")


def test_the_callers_names_work_in_formulas():
    def doubled(values):
        return 2 * values

    outside = FRAME["x"].to_numpy()  # noqa: F841
    slopes = plain().membership("~ x").params.to_numpy()[1::2]
    assert_allclose(2 * plain().membership("~ doubled(outside)").params[1::2], slopes, rtol=1e-4)
    assert_allclose(plain().distal("doubled(y)").params, 2 * plain().distal("y").params)


def test_groups_take_one_value_each():
    frame = cases.simulated().sample(frac=1, random_state=0)
    results = fmf.mixture("count ~ x", frame, family="poisson", groups="g").fit(starts=1)
    expected = results.distal("z")
    assert expected.nobs == frame["g"].nunique()
    people = frame.groupby("g")["z"].first().rename("v").iloc[::-1]
    once = frame["z"].rename("v").mask(frame["g"].duplicated())
    for data in (people, people.reset_index(), once):
        found = results.distal("v", data=data)
        assert_same(found, expected)
        assert not found.dropped
    assert results.distal("v", data=people.iloc[4:]).dropped == {"absent from data": 4}
    with pytest.raises(InputError, match=r"'w' varies in group \d+"):
        results.membership("~ z + w")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_a_first_step_on_the_boundary_still_gives_errors(method):
    results = fit(FRAME.assign(i6=FRAME["i6"] * FRAME["i5"] * FRAME["i4"] * FRAME["i1"]))
    assert results.params.abs().max() > 10
    assert results.distal("y", method).bse.between(0.05, 0.3).all()


@pytest.mark.filterwarnings("ignore::frmpy.exceptions.IdentificationWarning")
def test_an_unidentified_first_step_gives_none():
    results = fmf.lca("i1 + i2 ~ 1", FRAME).fit([-1, -1, 1, 1, 0])
    with pytest.warns(StepwiseWarning, match="no standard error"):
        assert results.distal("y").bse.isna().all()


def test_a_bch_estimate_out_of_range_is_explained():
    only_third = (plain().classify() == 3).rename("v")
    with pytest.warns(StepwiseWarning, match=r"out of range for 'v': .*class3 = 1\.") as caught:
        found = plain().distal("v", data=only_third)
    assert caught[0].filename == __file__
    assert "BCH weights" in " ".join(found.summary().notes)
    with pytest.raises(InputError, match="BCH estimate is out of range"):
        plain().membership("~ v", "bch", data=only_third)
    with pytest.raises(InputError, match=r"Class \d has a total weight of -"):
        plain().distal("y", data=FRAME[only_third])


def test_a_poor_error_matrix_is_explained():
    close = np.array([[0.9, 0.05, 0.05], [0.1, 0.5, 0.4], [0.1, 0.4, 0.5]])
    assert "hardly tell class 2 from class 3" in check_error_matrix(close)[0]
    with pytest.raises(InputError, match="is singular: the assignments hardly tell"):
        check_error_matrix(close[[0, 1, 1]])
    with pytest.raises(InputError, match="no unit is assigned to class 2"):
        check_error_matrix(np.array([[1.0, 0.0], [1.0, 0.0]]))
    with pytest.warns(StepwiseWarning, match="nearly singular"):
        fit(draw(3000, agreement=0.62)).distal("y", assignment="proportional")


@pytest.mark.parametrize(
    ("outcome", "method", "family"),
    [
        ("y", "ml", "gaussian"),
        ("d", "ml", "binomial"),
        ("count", "ml", "negbinomial"),
        ("count", "bch", "gaussian"),
        ("choice", "bch", "categorical"),
        ("C(d)", "bch", "categorical"),
    ],
)
def test_default_families(outcome, method, family):
    assert plain().distal(outcome, method).family == family


def test_a_collapsing_outcome_is_explained():
    with pytest.raises(DegenerateFitError, match='family="categorical"'):
        plain().distal("v", "ml", data=(plain().classify() == 3).rename("v") + 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outcome": "y", "method": "best"}, "method='best'"),
        ({"outcome": "y", "assignment": "soft"}, "assignment must be"),
        ({"outcome": "yy"}, "'yy' is neither a column"),
        ({"outcome": "y", "family": "categorical"}, 'pass family="gaussian"'),
        ({"outcome": "y + x"}, "exactly one outcome"),
        ({"outcome": "y ~ x"}, "covariates="),
        ({"outcome": "i1"}, "'i1' is a response of the fit"),
        ({"outcome": "I(0 * y)"}, "is constant"),
        ({"outcome": "y", "family": "poisson"}, "outside its family's support"),
        ({"outcome": "y", "family": "zero"}, "no mean"),
        ({"outcome": "y", "covariates": "0 + x"}, "must keep the intercept"),
        ({"outcome": "y", "covariates": ["x"]}, "covariates must be text"),
        ({"outcome": "y", "covariates": "x + I(2 * x)"}, "collinear"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        plain().distal(**arguments)


def test_one_class_is_refused():
    with pytest.raises(InputError, match="K=1"):
        fmf.mixture("y ~ 1", FRAME, K=1).fit().membership("~ x")


def test_summaries_show_the_tests_and_survive_pickling():
    membership = pickle.loads(pickle.dumps(plain().membership("~ x + choice")))
    assert list(membership.summary().sections["Wald Tests of Terms"]["df"]) == ["4", "2"]
    assert list(plain().membership("~ 1").summary().sections) == ["Log-Odds of Membership"]
    distal = pickle.loads(pickle.dumps(plain().distal("y")))
    assert list(distal.summary().sections) == ["Class Means", "Omnibus Test", "Pairwise Tests"]


@pytest.mark.parametrize(("family", "advice"), [("vonmises", "no mean"), ("weibullph", "weibull")])
def test_a_family_whose_means_would_mislead_is_refused(family, advice):
    with pytest.raises(InputError, match=advice):
        plain().distal("np.exp(y / 10)", family=family)
