"""The recursions against a sum over every path."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax
from statsmodels.tools.numdiff import approx_hess3

import frmpy.formula.api as fmf
from frmpy import MarkovResults
from frmpy.core import Fit
from frmpy.data import LocalChunks
from frmpy.latent import chain_scores
from tests.markov.support import by_all_paths, panel


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    K=st.integers(1, 3),
    lengths=st.lists(st.integers(1, 6), max_size=3),
    spread=st.sampled_from([0.5, 2.0, 6.0]),
    seed=st.integers(0, 10**6),
)
def test_likelihood_posteriors_and_best_path_equal_those_of_all_paths(K, lengths, spread, seed):
    rng, lengths = np.random.default_rng(seed), [5, 4, *lengths]
    waves = np.concatenate([np.arange(n) for n in lengths])
    data = pd.DataFrame({"id": np.arange(len(lengths)).repeat(lengths), "wave": waves})
    data["x"], data["y"] = rng.normal(size=(2, len(data)))
    # Some visits are missed, but each series has a response, and the first has all of them.
    answered = rng.integers(lengths)[data["id"]] == waves
    data["y"] = data["y"].where(answered | (data["id"] == 0) | (rng.random(len(data)) > 0.3))
    keywords = {"groups": "id", "time": "wave", "theta": "~ x", "transition": "~ x"}
    model = fmf.mixture(
        "y ~ 1", data.sample(frac=1, random_state=0), K, missing_values=[], **keywords
    )
    params = pd.Series(spread * rng.normal(size=model.nparams), model.param_names)
    params[params.index.str.startswith("sigma")] /= 2 * spread
    results = MarkovResults(model, Fit(model.problem, model.to_working(params)))
    loglike, smoothed, filtered, best = by_all_paths(params, K, data)
    assert model.loglike(params) == pytest.approx(loglike, rel=1e-11)
    assert_allclose(results.mixture_probs(data), smoothed, atol=1e-11)
    assert_allclose(results.mixture_probs(data, filtered=True), filtered, atol=1e-11)
    assert_array_equal(results.viterbi(data), best)


@pytest.mark.parametrize("starts", [2, 5, 8, 19])
@pytest.mark.parametrize("covariates", ["~ 1", "~ x"])
def test_a_step_of_many_starts_on_merged_rows_equals_each_one_on_all_rows(starts, covariates):
    rng, data = np.random.default_rng(starts), panel(40, 5)
    data["y"] = data["y"].round().where(rng.random(len(data)) > 0.2)
    data["w"] = 1 + data["id"] % 3
    keywords = {"groups": "id", "time": "wave", "theta": covariates, "transition": covariates}
    problem = fmf.mixture("y ~ 1", data, 3, freq_weights="w", missing_values=[], **keywords).problem
    likelihood, rows = problem.likelihood.with_prior(0.01), problem.source.rows
    merged, whole = likelihood.prepare(rows, precompute=True), likelihood.prepare(rows)
    assert len(merged.merged.weights) < len(whole.weights) / 4
    assert whole.merged is None
    points = rng.normal(scale=0.5, size=(starts, len(likelihood.parameters)))
    states = np.array([likelihood.to_state(point) for point in points])
    together = likelihood.expect(states, LocalChunks([merged]))
    alone = [likelihood.expect(state[None], LocalChunks([whole])) for state in states]
    assert_allclose(together.objective, [one.objective[0] for one in alone], rtol=1e-12)
    images = [likelihood.update(one, np.ones((1, 1, 1)))[0] for one in alone]
    assert_allclose(likelihood.update(together, np.ones((starts, 1, 1))), images, atol=1e-8)


@pytest.mark.parametrize("groups", [None, "id"])
def test_errors_agree_with_a_numerical_hessian(groups):
    data = panel(*((8, 75) if groups else (1, 600)))
    data["y"] = data["y"].where(np.random.default_rng(0).random(len(data)) > 0.1)
    model = fmf.mixture("y ~ 1", data, groups=groups, time="wave", transition_shared="~ x")
    with patch.object(chain_scores, "_STRETCH_ROOM", 0):  # so that stretches cut series
        results = model.fit(starts=1)
        free, params = results.bse.notna().to_numpy(), results.params.to_numpy()

    def loglike(values):
        return model.loglike(np.where(free, values[np.cumsum(free) - 1], params))

    hessian = approx_hess3(params[free], loglike, 1e-3)
    assert free.sum() >= len(free) - 1
    assert_allclose(results.bse[free], np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=1e-4)


def test_the_rows_of_one_series_have_the_scores_of_their_predictive_densities():
    model = fmf.mixture("y ~ x", panel(1, 300).drop([3, 50]), time="wave", transition="~ 1")
    point, moves = model.fit(starts=1).params.clip(-2, 2).to_numpy(), 1e-5 * np.eye(model.nparams)
    changes = [model.loglikeobs(point + move) - model.loglikeobs(point - move) for move in moves]
    assert model.nobs == 298
    with patch.object(chain_scores, "_STRETCH_ROOM", 0):
        assert_allclose(model.score_obs(point), np.transpose(changes) / 2e-5, atol=1e-7)


def test_a_long_series_with_far_classes_equals_the_recursion_on_the_log_scale():
    """The scaled recursion would underflow here, unless moves have a floor."""
    rng = np.random.default_rng(0)
    y = np.repeat([0.0, 80.0, 0.0, 40.0], 800) + rng.normal(size=3200)
    model = fmf.mixture("y ~ 1", {"y": y}, K=3, transition="~ 1")
    params = pd.Series(0.0, model.param_names)
    params[["mu2_Intercept", "mu3_Intercept"]] = 40.0, 80.0
    params[params.index.str.startswith("transition")] = -90.0
    moves = np.where(np.eye(3), 0.0, -90.0)
    logs = stats.norm.logpdf(y[:, None], [0, 40, 80])
    forward = logs[0] - np.log(3)
    for row in logs[1:]:
        forward = logsumexp(forward[:, None] + moves, axis=0) + row
    assert model.loglike(params) == pytest.approx(logsumexp(forward), rel=1e-12)


def test_each_choice_set_is_one_step_of_a_chain():
    rng = np.random.default_rng(0)
    tasks = panel(12, 4)[["id", "wave"]].drop(index=6)
    data = tasks.loc[tasks.index.repeat(rng.integers(2, 5, len(tasks)))]
    data = data.assign(x=rng.normal(size=len(data)), y=1 * ~data.index.duplicated())
    keywords = {"sets": "wave", "groups": "id", "time": "wave", "transition": "~ 1"}
    shuffled = data.sample(frac=1, random_state=0)
    model = fmf.mixture("y ~ x", shuffled, K=2, family="choice", **keywords)
    params = dict(zip(model.param_names, rng.normal(size=5), strict=True))
    leaving = [params["transition1to2_Intercept"], params["transition2to1_Intercept"]]
    table, loglike = softmax(np.fliplr(np.diag(leaving)), axis=1), 0.0
    for _, person in data.groupby("id"):
        forward = softmax([params["theta1_Intercept"], 0])
        for wave in range(1, 5):
            task = person[person["wave"] == wave]
            if len(task):
                forward *= [softmax(params[f"mu{k}_x"] * task["x"].to_numpy())[0] for k in (1, 2)]
            forward = forward @ table
        loglike += np.log(forward.sum())
    assert model.loglike(params) == pytest.approx(loglike)
    assert model.predict(params, which="log_density").sum() == pytest.approx(loglike)
    chosen = shuffled["y"].to_numpy()[:, None]
    logs = chosen * np.log(model.predict(params, which="class_means").to_numpy())
    assert_allclose(model.predict(params, which="class_log_density"), logs)
