"""Predictions for the fitted rows and for new ones, and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal
from scipy.special import expit, logsumexp

import frmpy
import frmpy.formula.api as fmf
from tests.cases import BUILDERS, UNCHANGING, fitted, simulated

pytestmark = pytest.mark.filterwarnings("error")

DATA = simulated()
CASES = [name for name in UNCHANGING if not name[:3].isupper() or name[:3] in ("VVV", "EVE")]


def outputs(results):
    kinds = ("mean", "class_means", "prior", "posterior", "log_density", "theta1")
    return [
        *(lambda new, which=which: results.predict(new, which) for which in kinds),
        lambda new: (
            results.classify(new)
            .astype(object)
            .map(lambda k: np.nan if pd.isna(k) else 0.0 if k == "noise" else float(k))
        ),
        results.impute,
    ]


@pytest.mark.parametrize("name", [name for name in CASES if name != "labels"])
def test_new_data_are_matched_by_name_and_one_unit_equals_the_batch(name):
    results = fitted(name)
    grouped = results.nobs < len(DATA)
    unit = DATA[DATA["g"] == 5] if grouped else DATA[7:8]
    for output in outputs(results):
        whole = output(None)
        for new in (DATA.iloc[::-1, ::-1], unit):
            own = output(new)
            assert len(own) in (len(new), new["g"].nunique() * grouped)
            assert_allclose(own.astype(float), whole.loc[own.index], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["VVV", "gaussian", "binomial", "items", "random effects"])
def test_rows_that_lack_a_covariate_come_back_as_missing(name):
    results = fitted(name)
    lacking = DATA[:4].assign(x=np.nan, z=np.nan)
    for output in [*outputs(results), lambda new: results.simulate(newdata=new, classes=True)]:
        assert np.all(output(lacking).isna())
        assert len(output(DATA[:0])) == 0
    mixed = pd.concat([lacking, DATA[:4]])
    assert_index_equal(results.predict(mixed).index, mixed.index)
    assert_allclose(results.predict(mixed)[4:], results.fittedvalues[:4])


def test_a_group_without_a_usable_row_is_left_out():
    new = DATA[DATA["g"] < 4].assign(x=lambda d: d["x"].mask(d["g"] == 1))
    results = fitted("random effects")
    for output in (results.mixture_probs, results.ranef):
        assert_frame_equal(output(new), output().loc[[0, 2, 3]], check_index_type=False)


@pytest.mark.parametrize("name", ["VVV", "gaussian", "items", "groups", "random effects"])
def test_a_unit_with_no_response_keeps_its_prior(name):
    results = fitted(name)
    new = DATA[:1].assign(**dict.fromkeys(np.atleast_1d(results.model.endog_names), np.nan))
    assert_allclose(results.mixture_probs(new), results.predict(new, "prior"))
    assert_allclose(results.impute(new), results.predict(new))


def test_predictions_follow_the_coefficients():
    results, new = fitted("gaussian"), {"x": [0.0, 2], "w": [1.0, -1], "z": [3.0, 0]}

    def linear(dpar, column):
        intercept, slope = results.params.filter(like=dpar)
        return intercept + slope * np.array(new[column])

    means, share = np.c_[linear("mu1", "x"), linear("mu2", "x")], expit(linear("theta1", "z"))
    assert_allclose(results.predict(new, "class_means"), means)
    assert_allclose(results.predict(new, "mu2"), means[:, 1])
    assert_allclose(results.predict(new, "sigma2"), np.exp(linear("sigma2", "w")))
    assert_allclose(results.predict(new, "prior"), np.c_[share, 1 - share])
    assert_allclose(results.predict(exog=new), (means * np.c_[share, 1 - share]).sum(1))


@pytest.mark.parametrize("name", CASES)
def test_class_summaries_average_the_predictions(name):
    results = fitted(name)
    means, probs = results.predict(which="class_means"), results.mixture_probs()
    assert_allclose(results.class_means.to_numpy().ravel(), means.mean())
    assert_allclose(results.class_shares, probs.mean(), atol=1e-4)
    modal = probs.idxmax(axis=1).str.removeprefix("class")
    assert_array_equal(results.classify().astype(object).astype(str), modal)
    assert results.entropy == pytest.approx(frmpy.entropy(probs))
    assert results.predict(which="log_density").sum() == pytest.approx(results.llf)


@pytest.mark.parametrize("name", ["VVV missing", "tied", "three classes", "student", "groups"])
def test_exchangeable_classes_ascend_in_the_first_response(name):
    means = fitted(name).class_means.iloc[:, 0]
    assert (means[1:] if name == "three classes" else means).is_monotonic_increasing


def test_splines_factors_and_the_callers_functions_apply_to_new_data():
    def squash(values):
        return np.tanh(values)

    formula = "y1 + y2 ~ bs(x, df=4) + coin * center(w)"
    results = fmf.mixture_mvn(formula, DATA, theta="squash(z)").fit(starts=1)
    assert_allclose(results.predict(DATA[3:4]), results.fittedvalues[3:4])
    assert_allclose(results.mixture_probs(DATA[3:4]), results.mixture_probs()[3:4])
    with pytest.raises(frmpy.InputError, match="'coin' has the level 'edge'"):
        results.predict(DATA.assign(coin="edge"))
    with pytest.raises(frmpy.InputError, match=r"bs\(x"):
        results.predict(DATA.assign(x=100.0))


def test_an_offset_given_as_an_array_is_asked_for_again():
    results = fmf.mixture(
        "count ~ x", DATA, family="poisson", offset=DATA["w"].to_numpy() / 9
    ).fit()
    with pytest.raises(frmpy.InputError, match="offset="):
        results.predict(DATA)
    assert_allclose(results.predict(DATA, offset=DATA["w"] / 9 + 1), np.e * results.fittedvalues)


@pytest.mark.parametrize(
    ("name", "call", "cause"),
    [
        ("VVV", lambda r: r.predict(which="mu9"), "'mu9'.*mu1d1"),
        ("VVV", lambda r: r.predict(DATA, offset=1), "'offset'"),
        ("VVV", lambda r: r.predict(DATA[["x", "w"]]), "'z'"),
        ("VVV", lambda r: r.mixture_probs(DATA[["x", "w", "z"]]), "'y1'"),
        ("VVV", lambda r: r.simulate(0), "nsim"),
        ("VVV", lambda r: r.ranef(), "re_formula"),
        ("items", lambda r: r.class_covariances, "mixture_mvn"),
        ("items", lambda r: r.classify(DATA.assign(i1=7)), "'i1'.*7"),
        ("poisson", lambda r: r.classify(DATA.assign(count=-1)), "'count' holds -1"),
        ("groups", lambda r: r.classify(DATA.drop(columns="g")), "'g'"),
    ],
)
def test_impossible_requests_are_named(name, call, cause):
    with pytest.raises(frmpy.InputError, match=cause):
        call(fitted(name))


@pytest.mark.parametrize("name", [name for name in CASES if name != "choice"])  # it cuts the sets
def test_draws_average_the_fitted_means_and_can_be_read_back(name):
    results = fitted(name)
    # A fit's own survival times would be censored, and so fall short of their mean.
    draws = results.simulate(30, DATA if "life" in results.model.formula else None, rng=0)
    new = pd.concat([DATA] * 30, keys=range(30)).assign(**draws)
    # With nothing missing, this codes the draws as the fitted values are coded.
    totals = pd.DataFrame(results.impute(new.assign(g=range(len(new))))).groupby(level=0).mean()
    gaps = totals.mean() - np.atleast_1d(results.fittedvalues.mean())
    assert (gaps.abs() < 4 * totals.sem()).all()


def test_simulation_needs_no_fit_and_draws_one_class_a_group():
    results = fitted("random effects")
    model, new = BUILDERS["random effects"](DATA), DATA[["g", "x", "w", "z"]][::-2]
    draws = model.simulate(results.params, newdata=new, rng=1, classes=True)
    assert_frame_equal(draws, results.simulate(newdata=new, rng=1, classes=True))
    assert_index_equal(draws.index, new.index)
    assert set(draws["class"]) == {1, 2}
    assert (draws["class"].groupby(new["g"]).nunique() == 1).all()
    assert set(fitted("equal item").simulate(rng=0)["coin"]) == {"heads", "tails"}


def test_posteriors_by_row_and_conditional_means_of_groups():
    sleep = frmpy.datasets.load("sleepstudy").sample(frac=1, random_state=0)
    model = fmf.mixture("Reaction ~ Days", sleep, groups="Subject", re_formula="~ 1")
    results, people = model.fit(starts=1), sleep["Subject"]
    probs, classes = results.mixture_probs(by_row=True), results.classify(by_row=True)
    assert classes.index.equals(sleep.index)
    assert_allclose(classes, results.classify().loc[people])
    assert_allclose(probs, results.mixture_probs().loc[people])
    fixed = (probs * results.predict(which="class_means")).sum(axis=1)
    effects = results.ranef()["Intercept"].loc[people].to_numpy()
    assert_allclose(results.predict(which="conditional"), fixed + effects)


def test_conditional_means_of_a_multivariate_mixture_weight_the_class_means():
    air = frmpy.datasets.load("airquality")
    results = fmf.mixture_mvn("Ozone + Wind ~ 1", air).fit(starts=1)
    expected = results.mixture_probs() @ results.class_means
    assert_allclose(results.predict(which="conditional"), expected)


@pytest.mark.parametrize("name", [name for name in CASES if name != "labels"])
def test_bayes_rule_turns_class_log_densities_into_the_posteriors(name):
    results = fitted(name)
    logs, prior = results.predict(which="class_log_density"), results.predict(which="prior")
    prior = prior if len(logs) == len(DATA) else prior.groupby(DATA["g"]).first()
    assert_frame_equal(frmpy.posterior_probs(logs, prior, log=True), results.mixture_probs())
    assert_allclose(logsumexp(logs, 1, prior), results.predict(which="log_density"), atol=1e-12)


def test_class_log_densities_ignore_known_labels_and_pad_unusable_rows():
    results = fitted("labels")
    logs = results.predict(which="class_log_density")
    assert np.isfinite(logs).all(axis=None)
    new = results.predict(DATA.assign(x=DATA["x"].mask(DATA.index == 0)), "class_log_density")
    assert new.iloc[0].isna().all()
    assert_frame_equal(new[1:], logs[1:])
