"""Likelihoods, conditional means and M-steps, against loops and general optimisers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logsumexp, softmax

import frmpy.formula.api as fmf
from frmpy.covariance import STRUCTURES
from tests.cases import fitted, simulated

pytestmark = pytest.mark.filterwarnings("error")

DATA = simulated()


def condition(y, mean, covariance):
    """The log-density of y's observed entries, and y with the rest at their conditional means."""
    seen = ~np.isnan(y)
    own = covariance[np.ix_(seen, seen)]
    filled = mean + covariance[:, seen] @ np.linalg.solve(own, (y - mean)[seen])
    return stats.multivariate_normal.logpdf(y[seen], mean[seen], own), filled


def assert_mixes(results, logs, values, averaged):
    """Check log joint densities (U, K), and the posterior average of values (U, K, m)."""
    posteriors, units = softmax(logs, axis=1), slice(len(logs))
    assert_allclose(results.model.loglikeobs(results.params)[units], logsumexp(logs, axis=1))
    assert_allclose(results.mixture_probs().iloc[units], posteriors, atol=1e-9)
    assert_allclose(averaged.iloc[units], np.einsum("uk,ukm->um", posteriors, values), atol=1e-9)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_incomplete_rows(structure):
    results, rows = fitted(f"{structure} missing"), DATA[:40]
    slopes = results.params[:16].to_numpy().reshape(2, 4, 2)
    logs, filled = np.empty((40, 2)), np.empty((40, 2, 4))
    for i, (x, *y) in enumerate(rows[["x", "h1", "h2", "h3", "h4"]].to_numpy()):
        for k, covariance in enumerate(results.class_covariances):
            logs[i, k], filled[i, k] = condition(np.array(y), slopes[k] @ [1, x], covariance)
    share = expit(results.params["theta1_Intercept"])
    assert_mixes(results, logs + np.log([share, 1 - share]), filled, results.impute())


def test_random_effects():
    results = fitted("random effects")
    params, groups = results.params, DATA.assign(one=1.0).groupby("g")
    logs, effects = np.empty((len(groups), 2)), np.empty((len(groups), 2, 2))
    for u, (_, rows) in enumerate(groups):
        X, Z = rows[["one", "x", "w"]].to_numpy(), rows[["one", "x"]].to_numpy()
        share = expit(params.filter(like="theta1") @ [1, rows["z"].iloc[0]])
        for k, G in enumerate(results.re_covariances):
            V = Z @ G @ Z.T + np.exp(2 * params[f"sigma{k + 1}_Intercept"]) * np.eye(len(rows))
            joint = np.block([[G, G @ Z.T], [Z @ G, V]])
            mean = np.r_[0, 0, X @ params.filter(like=f"mu{k + 1}")]
            log, filled = condition(np.r_[np.nan, np.nan, rows["curve"]], mean, joint)
            logs[u, k], effects[u, k] = log + np.log([share, 1 - share][k]), filled[:2]
    assert_mixes(results, logs, effects, results.ranef())
    assert_allclose(results.ranef(by_class=True), effects.reshape(-1, 4), atol=1e-9)


def test_mixed_indicators_with_missing_answers():
    results = fitted("indicators")
    means, logs = results.class_means, np.empty((len(DATA), 2))
    for k, (label, own) in enumerate(means.iterrows()):
        sd = np.exp(results.params[f"sigma{k + 1}_h2_Intercept"])
        terms = [
            stats.norm.logpdf(DATA["h2"], own["h2"], sd),
            stats.poisson.logpmf(DATA["count"], own["count"]),
            *(np.log(DATA[i].map(dict(enumerate(own.filter(like=i))))) for i in ("i1", "i2")),
        ]
        logs[:, k] = np.nansum(terms, axis=0) + np.log(results.class_shares[label])
    expected = np.where(DATA[["h2"]].isna(), means["h2"].to_numpy(), DATA[["h2"]])
    assert_mixes(results, logs, expected[..., None], results.impute()[["h2"]])


def test_a_hurdle_is_a_logit_beside_a_regression():
    positive = DATA["hurdle"] > 0
    rest = fmf.mixture("hurdle ~ x", DATA[positive], K=1, family="gamma").fit()
    coin = stats.bernoulli.logpmf(positive, positive.mean()).sum()
    assert fitted("hurdle").llf == pytest.approx(rest.llf + coin)
    assert_allclose(fitted("hurdle").fixef(), rest.fixef(), atol=1e-5)


@pytest.mark.parametrize("name", ["VEI", "tied", "gamma", "probit", "equal effects", "equal item"])
def test_repeated_m_steps_reach_the_numerical_maximum(name):
    results = fitted(name)
    likelihood, (chunk,) = results.model.problem.likelihood, results.model.problem.chunks.items
    posterior = likelihood.posterior(likelihood.kernels(results.fit.state[None]), chunk)[0]
    resp = (0.9 * posterior + 0.05) * chunk.weights

    def loss(state):
        kernels = likelihood.kernels(state)
        prior = likelihood.latent.expect(kernels[0], chunk.parts[0])[0]
        return -(resp * (prior + likelihood.log_densities(kernels, chunk)[0])).sum()

    state = results.fit.state[None]
    for _ in range(60):
        state = likelihood.fit_to(resp, state, chunk)
    best = optimize.minimize(lambda at: loss(likelihood.to_state(at)[None]), results.fit.working)
    assert loss(state) == pytest.approx(best.fun, abs=1e-6)
