"""The cdf, quantiles and quantile residuals of one response."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import stats

import frmpy.formula.api as fmf
from frmpy import InputError
from tests.cases import BUILDERS, fitted, simulated

pytestmark = pytest.mark.filterwarnings("error")

DATA = simulated()
CASES = [name for name in BUILDERS if not name[:3].isupper() or name[:3] in ("VVV", "VEI")]


def last_ordered(results):
    nominal = {"i2", "i4"}
    return [name for name in results.fit.observations.recipe.responses if name not in nominal][-1]


def mixed(results, cdf):
    """Mix a function of the class's number by the prior probabilities."""
    return sum(results.predict(which=f"theta{k}") * cdf(k) for k in (1, 2))


@pytest.mark.parametrize("name", CASES)
def test_residuals_of_the_models_own_draws_are_standard_normal(name):
    results = fitted(name)
    many = pd.concat([DATA.assign(g=DATA["g"] + 100 * i) for i in range(12)], ignore_index=True)
    if "died" in results.simulate(rng=0):  # censoring times are drawn from the fitted rows
        drawn = results.simulate(12, rng=1).reset_index(drop=True)
    else:
        drawn = results.simulate(newdata=many, rng=1)
    new = many.assign(**drawn)
    residuals = results.quantile_residuals(new, response=last_ordered(results))
    independent = residuals if results.nobs == len(DATA) else residuals.groupby(new["g"]).first()
    assert stats.kstest(independent, "norm").pvalue > 1e-3


@pytest.mark.parametrize("name", [name for name in CASES if name != "choice"])  # one 1 in a set
def test_a_quantile_is_the_least_value_whose_cdf_reaches_q(name):
    results, new = fitted(name), DATA[:30]
    response = last_ordered(results)
    has_levels = response in results.fit.observations.recipe.levels
    for q, y in results.quantile([1e-6, 0.3, 0.97], new, response=response).items():
        assert (results.cdf(new.assign(**{response: y}), response=response) > q * (1 - 1e-9)).all()
        under = y.iloc[0] - (1 if has_levels else 1e-6) if y.dtype == float else -1
        if not has_levels or under >= 0:
            assert results.cdf(new[:1], response=response, y=under).item() < q


def test_the_cdf_of_a_regression_is_scipys():
    results, y = fitted("gaussian"), DATA["y1"]
    expected = mixed(
        results,
        lambda k: stats.norm.cdf(y, *(results.predict(which=f"{p}{k}") for p in ("mu", "sigma"))),
    )
    assert_series_equal(results.cdf(), expected.rename("y1"))
    assert_allclose(results.resid_quantile, stats.norm.ppf(expected))
    assert_allclose(results.cdf(DATA.assign(y1=results.quantile(0.3))), 0.3)
    assert (results.cdf(y=np.inf) == 1).all()


def test_the_cdf_of_inflated_counts_is_scipys():
    results = fitted("zip")

    def own(k):
        zi, mu = (results.predict(which=f"{p}{k}") for p in ("zi", "mu"))
        return zi + (1 - zi) * stats.poisson.cdf(DATA["visits"], mu)

    assert_allclose(results.cdf(), mixed(results, own))


def test_a_margin_of_t_classes_is_scipys_and_missing_where_the_response_is():
    results = fitted("log-SDs of t")

    def own(k):
        names = f"nu{k}", f"mu{k}d2", f"sigma{k}d2"
        return stats.t.cdf(DATA["m2"], *(results.predict(which=name) for name in names))

    assert_allclose(results.cdf(response="m2"), mixed(results, own), atol=1e-6)
    assert_array_equal(results.quantile_residuals(response="m2").isna(), DATA["m2"].isna())


def test_random_effects_are_integrated_out_and_new_rows_need_no_group():
    results, z = fitted("random effects"), np.c_[np.ones(len(DATA)), DATA["x"]]

    def own(k):
        mu, sigma = (results.predict(which=f"{p}{k}") for p in ("mu", "sigma"))
        variance = (z @ results.re_covariances[k - 1] * z).sum(1) + sigma**2
        return stats.norm.cdf(DATA["curve"], mu, np.sqrt(variance))

    assert_allclose(results.cdf(DATA.drop(columns="g")), mixed(results, own))


def test_limits_hold_their_own_probability_even_in_single_precision():
    data = DATA.assign(y=DATA["y1"].clip(-0.1, 4.1).astype("float32"))
    results = fmf.mixture("y ~ 1", data, censored=(-0.1, 4.1)).fit(starts=1)
    cdf, low, high = results.cdf(), DATA["y1"] < -0.1, DATA["y1"] > 4.1
    assert_allclose(cdf[low], low.mean(), atol=0.02)
    assert_allclose(cdf[high], 1)
    assert results.quantile([0.01, 0.99]).iloc[0].tolist() == [-0.1, 4.1]


def test_a_censored_time_has_a_residual_beyond_its_cdf():
    results, died = fitted("weibull"), DATA["died"] == 1
    excess = results.resid_quantile - stats.norm.ppf(results.cdf())
    assert_allclose(excess[died], 0, atol=1e-9)
    assert (excess[~died] > 0).all()


def test_far_outliers_keep_their_distance_in_both_tails():
    results = fmf.mixture("y1 ~ 1", DATA, K=1).fit()
    z = np.array([-30.0, 12.0, 30.0])
    new = {"y1": DATA["y1"].mean() + DATA["y1"].std(ddof=0) * z}
    assert_allclose(results.quantile_residuals(new), z, rtol=1e-5)


def test_the_rows_at_the_ends_of_a_noise_class_are_no_outliers():
    assert fitted("noisy effects").resid_quantile.abs().max() < 3.3


def test_residuals_repeat_and_ignore_the_seed_that_made_the_data():
    y = 1 * (np.random.default_rng(0).random(3000) < 0.4)
    results = fmf.mixture("y ~ 1", {"y": y}, K=1, family="binomial").fit()
    assert_series_equal(results.resid_quantile, pickle.loads(pickle.dumps(results)).resid_quantile)
    assert not results.resid_quantile.equals(results.quantile_residuals(rng=1))
    assert stats.kstest(results.resid_quantile, "norm").pvalue > 0.01


def test_ordinal_quantiles_are_levels():
    levels = ["never", "sometimes", "often"]
    data = DATA.assign(mood=pd.Categorical.from_codes(DATA["mood"], levels, ordered=True))
    results = fmf.mixture("mood ~ w", data, family="ordinal", groups="g").fit(starts=1)
    assert_allclose(results.cdf(y="sometimes"), results.predict().iloc[:, :2].sum(axis=1))
    assert_array_equal(results.quantile(0.5) <= "sometimes", results.cdf(y="sometimes") >= 0.5)


def test_a_dask_frame_gives_lazy_answers():
    results, lazy = fitted("poisson"), dd.from_pandas(DATA, npartitions=3)
    assert_series_equal(results.cdf(lazy).compute(), results.cdf())
    assert_frame_equal(results.quantile([0.1, 0.9], lazy).compute(), results.quantile([0.1, 0.9]))
    assert results.quantile_residuals(lazy).compute().corr(results.resid_quantile) > 0.9
    items = fitted("ordinal items")
    found = items.quantile(0.5, lazy, response="mood").compute()
    assert_series_equal(found, items.quantile(0.5, response="mood"))


@pytest.mark.parametrize(
    ("case", "call", "message"),
    [
        ("tied", lambda r: r.cdf(), "response must be one of y1, y2"),
        ("tied", lambda r: r.resid_quantile, r"quantile_residuals\(response="),
        ("items", lambda r: r.quantile(0.5, response="i2"), "'i2' have no order"),
        ("gaussian", lambda r: r.quantile(95), "between 0 and 1"),
        ("gaussian", lambda r: r.quantile([0.5, np.nan]), "between 0 and 1"),
        ("gaussian", lambda r: r.cdf(y=[1, 2]), "one value"),
        ("gaussian", lambda r: r.cdf(y="high"), "y must be"),
        ("gaussian", lambda r: r.quantile_residuals(rng="a"), "rng"),
        ("ordinal", lambda r: r.cdf(y=9), "a level of 'grade'"),
    ],
)
def test_refusals(case, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted(case))


def test_each_response_has_its_own_draws():
    coins = pd.DataFrame(np.random.default_rng(7).integers(2, size=(3000, 3)), columns=[*"uvw"])
    results = fmf.lca("u + v + w ~ 1", coins, K=1).fit()
    correlations = np.corrcoef([results.quantile_residuals(response=name) for name in coins])
    assert_allclose(correlations, np.eye(3), atol=0.06)
