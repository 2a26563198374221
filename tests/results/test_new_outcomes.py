"""Every answer about a response's distribution, against sums of the fit's own density."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri, roots_legendre

import frmpy.formula.api as fmf
from tests.cases import simulated

pytestmark = pytest.mark.filterwarnings("error")

# The response, the model's keywords, and the range that holds nearly all of the probability.
CASES = {
    "beta": ("share", {"family": "beta"}, (0, 1)),
    "betabinomial": ("successes", {"family": "betabinomial", "trials": "m"}, (0, 30)),
    "weibullph": ("life", {"family": "weibullph"}, (0, 40)),
    "probit": ("plain", {"family": "binomial", "trials": "m", "link": "probit"}, (0, 30)),
    "inflated": (
        "some",
        {"family": "binomial", "trials": "m", "zi": "~ 1", "equal": ["zi"]},
        (0, 30),
    ),
    "hurdle": ("spent", {"family": "gamma", "zi": "~ 1", "equal": ["zi"]}, (0, 80)),
    "positive counts": ("visits", {"family": "poisson", "truncated": (1, None)}, (1, 80)),
    "truncated normal": ("score", {"truncated": (-1, 5)}, (-1, 5)),
}


@cache
def fitted(name):
    rng, n = np.random.default_rng(5), 400
    x, high = rng.uniform(-1, 1, n), rng.random(n) < 0.5
    mean, used = expit(3 * high - 1.5 + 0.5 * x), rng.random(n) > 0.2
    columns = {
        "share": rng.beta(20 * mean, 20 * (1 - mean)),
        "successes": rng.binomial(30, rng.beta(15 * mean, 15 * (1 - mean))),
        "plain": rng.binomial(30, mean),
        "some": rng.binomial(30, mean) * used,
        "life": 10 * mean * rng.weibull(4, n),
        "spent": rng.gamma(12, mean) * used,
        "visits": rng.poisson(15 * mean),
        "score": rng.normal(6 * mean - 1, 0.8),
    }
    data = pd.DataFrame(columns).assign(x=x, m=30).query("visits > 0 and -1 < score < 5")
    response, keywords, _ = CASES[name]
    return fmf.mixture(f"{response} ~ x", data, **keywords).fit(starts=2, n_jobs=1)


def expectation(name, x, function, top=np.inf):
    """Sum or integrate a function of the response, times its density, up to a value."""
    response, keywords, (low, high) = CASES[name]
    results, high = fitted(name), min(high, top)
    if results.fit.likelihood.responses[0].discrete:
        y = np.arange(low, np.floor(high) + 1.0)
        weights = np.ones(len(y))
    else:
        nodes, weights = roots_legendre(200)
        y, weights = low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2
        if "zi" in keywords:
            y, weights = np.append(y, 0), np.append(weights, 1)
    rows = pd.DataFrame({response: y, "x": x, "m": 30})
    return weights * function(y) @ np.exp(results.predict(rows, "log_density"))


@pytest.mark.parametrize("name", CASES)
def test_means_and_quantiles_are_those_of_the_density(name):
    results, new = fitted(name), pd.DataFrame({"x": [0.5], "m": 30})
    assert expectation(name, 0.5, np.ones_like) == pytest.approx(1, abs=1e-5)
    assert_allclose(results.predict(new), expectation(name, 0.5, np.asarray), rtol=1e-5)
    for share in (0.3, 0.9):
        quantile = results.quantile(share, new).item()
        below = expectation(name, 0.5, np.ones_like, quantile)
        just_under = expectation(name, 0.5, np.ones_like, quantile - 0.02) if quantile > 0 else 0
        assert below > share - 1e-5 > just_under
        assert_allclose(results.cdf(new, y=quantile), below, rtol=1e-5)
    assert abs(results.resid_quantile.mean()) < 0.1
    assert results.resid_quantile.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", CASES)
def test_errors_are_by_the_delta_method_and_limits_stay_in_range(name):
    results, (response, _, (low, high)) = fitted(name), CASES[name]
    new = pd.DataFrame({"x": [-1.0, 0.5], "m": 30})
    prediction = results.get_prediction(new)
    expected = results.delta_method(lambda p: results.model.predict(p, new))
    assert_allclose(prediction.se, expected.bse, rtol=1e-4)
    assert_allclose(np.diff(prediction.conf_int()), np.diff(expected.conf_int()), rtol=0.02)
    draws, limits = results.quantile([0.15, 0.85], new), prediction.conf_int(0.3, obs=True)
    assert_allclose(limits, draws, rtol=0.1, atol=1.0 * (draws % 1 == 0).all(axis=None) + 0.05)
    far = results.get_prediction({"x": [-8.0], "m": [30]}, "class_means").conf_int().to_numpy()
    assert (far >= low).all()
    assert (far <= high).all() or high > 30
    means = results.delta_method(lambda p: results.model.predict(p, which="class_means").mean())
    profile = results.profile_table().loc[response, "mean"]
    assert_allclose(profile, np.c_[means.params, means.bse].ravel(), rtol=1e-4)


def test_rows_on_a_truncation_limit_have_moderate_residuals():
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=200).round(1)}).query("y >= -1")
    residuals = fmf.mixture("y ~ 1", data, K=1, truncated=(-1, None)).fit().resid_quantile
    assert residuals[data["y"] == -1].mean() == pytest.approx(ndtri(0.5 / len(data)))


def test_a_response_that_lacks_its_lag_has_no_limits_and_no_part_in_the_effects():
    data = simulated().assign(person=lambda frame: np.arange(len(frame)) // 4)
    data["wave"] = data.groupby("person").cumcount()
    keywords = {"mud2": "~ x + lag(y2)", "groups": "person", "time": "wave"}
    results = fmf.mixture("y1 + y2 ~ x", data, K=1, **keywords).fit()
    slopes = results.params[["mu1d2_x", "mu1d2_lag(y2)"]]
    assert_allclose(results.get_margeff().margeff["y2"], slopes, rtol=1e-6)
    lower = results.get_prediction(data.iloc[:2]).limits(obs=True)[0]
    assert lower.isna().to_numpy().tolist() == [[False, True], [False, False]]
    assert results.predict(data.iloc[:2], "mu1d2").isna().tolist() == [True, False]


def test_an_infinite_logit_is_named_beside_the_certain_first_class_of_one_series():
    rng = np.random.default_rng(0)
    moving = np.cumsum(rng.random(200) < 0.1) % 2
    step = rng.gamma(9, np.where(moving, 1, 0.1)) * (moving | (rng.random(200) < 0.8))
    model = fmf.mixture("step ~ 1", {"step": step}, family="gamma", zi="~ 1", transition="~ 1")
    notes = " ".join(str(model.fit(starts=2, n_jobs=1).summary()).split())
    assert "no standard error: theta1_Intercept, zi2_Intercept." in notes
