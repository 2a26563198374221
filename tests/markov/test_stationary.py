"""The stationary start, one-step predictions and durations, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

import frmpy
import frmpy.formula.api as fmf
from frmpy.exceptions import InputError
from tests.markov.support import panel

MACRO = sm.datasets.macrodata.load_pandas().data
US = pd.DataFrame({"y": MACRO["infl"], "x": MACRO["unemp"] - 6}).iloc[1:].reset_index(drop=True)
STATIONARY = {"transition": "~ 1", "initial": "stationary"}


def peer_of(lags, **keywords):
    """Return statsmodels' model of the rows that have their lags."""
    exog = np.transpose([US["y"].shift(k)[lags:] for k in range(1, lags + 1)]) if lags else None
    endog = US["y"].to_numpy()[lags:]
    return sm.tsa.MarkovRegression(endog, 2, exog=exog, switching_variance=True, **keywords)


def means_and_variances(params, terms):
    means = [params[f"mu{k}_{term}"] for term in terms for k in (1, 2)]
    return [*means, *np.exp(2 * params[["sigma1_Intercept", "sigma2_Intercept"]])]


@pytest.mark.parametrize("lags", [[], ["lag(y)"], ["lag(y)", "lag(y, 2)"]])
def test_a_switching_regression_equals_that_of_statsmodels(lags):
    terms = ["Intercept", *lags]
    res = fmf.mixture(f"y ~ {' + '.join(['1', *lags])}", US, K=2, **STATIONARY).fit(n_jobs=1)
    ours = np.r_[res.transition_matrix[:, 0], means_and_variances(res.params, terms)]
    peer = peer_of(len(lags)).smooth(ours, cov_type="approx")
    assert (res.nobs, len(res.params)) == (peer.nobs, len(ours))
    assert res.llf == pytest.approx(peer.llf, abs=1e-8)
    assert np.abs(peer.model.score(ours) * peer.bse).max() < 1e-3
    means = [f"mu{k}_{term}" for term in terms for k in (1, 2)]
    assert_allclose(res.bse[means], peer.bse[2:-2], rtol=1e-4)
    assert_allclose(res.transition_probs()["Est.Error"].iloc[[0, 2]], peer.bse[:2], rtol=1e-4)
    assert_allclose(res.expected_durations, peer.expected_durations, rtol=1e-8)
    assert_allclose(res.stationary_probs, peer.initial_probabilities, rtol=1e-8)
    assert_allclose(res.initial_probs, res.stationary_probs, rtol=1e-8)
    assert_allclose(res.predict(which="one_step"), peer.predict(probabilities="predicted"), 1e-7)
    class_means, sds = res.predict(which="class_means"), np.sqrt(ours[-2:])
    cdfs = stats.norm.cdf(peer.model.endog[:, None], class_means, sds)
    expected = stats.norm.ppf((peer.predicted_marginal_probabilities * cdfs).sum(1))
    assert_allclose(res.quantile_residuals(), expected, atol=1e-6)


def test_moves_with_covariates_begin_as_in_statsmodels():
    res = fmf.mixture("y ~ 1", US, K=2, transition="~ x", initial="stationary").fit(n_jobs=1)
    params = res.params
    moves = [
        sign * params[f"transition{move}_{term}"]
        for term in ("Intercept", "x")
        for sign, move in ((-1, "1to2"), (1, "2to1"))
    ]
    model = peer_of(0, exog_tvtp=sm.add_constant(US["x"].to_numpy()))
    peer = model.smooth(np.r_[moves, means_and_variances(params, ["Intercept"])], cov_type="approx")
    assert res.llf == pytest.approx(peer.llf, abs=1e-8)
    names = [f"transition{move}_{term}" for term in ("Intercept", "x") for move in ("1to2", "2to1")]
    assert_allclose(res.bse[names], peer.bse[:4], rtol=1e-4)


@pytest.mark.parametrize("transition", ["~ 1", "~ sex + x"])
def test_a_stationary_panel_has_exact_derivatives(transition):
    data = panel(40, 3).assign(weight=lambda d: 1 + d["id"] % 3).drop(index=[4, 9])
    keywords = {"groups": "id", "time": "wave", "freq_weights": "weight", "initial": "stationary"}
    data = data if transition == "~ 1" else panel(40, 3).assign(weight=2)
    model = fmf.mixture("y ~ 1", data, K=3, transition=transition, **keywords)
    params = np.random.default_rng(0).normal(0, 0.7, len(model.param_names))
    assert not any(name.startswith("theta") for name in model.param_names)
    score = model.score(params)
    assert_allclose(score, approx_fprime(params, model.loglike, centered=True), atol=1e-5)
    assert_allclose(model.score_obs(params).sum(0), score, atol=1e-8)
    assert_allclose(
        model.hessian(params), approx_fprime(params, model.score, centered=True), atol=1e-5
    )


def test_em_climbs_where_the_first_wave_says_most_of_the_moves():
    data = panel(300, 2, moves=np.array([[0.99, 0.01], [0.05, 0.95]]))
    problem = fmf.lca("a + b + c ~ 1", data, K=2, groups="id", **STATIONARY).problem
    likelihood, rng = problem.likelihood, np.random.default_rng(0)
    state = np.array(
        [likelihood.to_state(x) for x in rng.normal(size=(8, len(likelihood.parameters)))]
    )
    heights = []
    for _ in range(60):
        expectation = likelihood.expect(state, problem.chunks)
        heights.append(expectation.objective)
        state = likelihood.update(expectation)
    assert np.diff(heights, axis=0).min() > -1e-8


def test_durations_and_the_long_run_of_a_chain_with_no_way_back():
    fixed = {"transition2to1_Intercept": -np.inf}
    data = panel(moves=np.array([[0.7, 0.3], [0.0, 1.0]]))
    res = fmf.mixture("y ~ 1", data, K=2, groups="id", transition="~ 1", fixed=fixed).fit(n_jobs=1)
    assert_allclose(res.stationary_probs, [0, 1], atol=1e-10)
    assert_allclose(res.expected_durations, [1 / res.transition_matrix[0, 1], np.inf])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"initial": "steady"}, 'must be "estimated" or "stationary"'),
        ({"theta": "~ sex"}, "theta can have no covariates"),
        ({"fixed": {"transition2to1_Intercept": -np.inf}}, "a way from every class"),
    ],
)
def test_what_contradicts_a_stationary_start_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture("y ~ 1", panel(20), K=2, groups="id", **STATIONARY | keywords)


@pytest.mark.parametrize(
    ("series", "moves", "has_test"), [(80, "~ 1", True), (80, "~ x", False), (1, "~ 1", False)]
)
def test_a_stationary_start_is_tested_where_it_is_a_regular_special_case(series, moves, has_test):
    data, keywords = panel(series, 240 // series), {"groups": "id", "transition": moves}
    tied, free = (
        fmf.mixture("y ~ 1", data, initial=initial, **keywords).fit(starts=2, n_jobs=1)
        for initial in ("stationary", "estimated")
    )
    expected = stats.chi2.sf(2 * (free.llf - tied.llf), 1) if has_test else np.nan
    assert_allclose(frmpy.compare(tied, free)["lr_pvalue"].iloc[1], expected)
