"""The recursions against a sum over every path, however the series are dealt into lanes."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from statsmodels.tools.numdiff import approx_hess3

import frmpy.formula.api as fmf
from frmpy import MarkovResults
from frmpy.core import Fit
from frmpy.recursions import lanes, scan
from tests.markov.support import by_all_paths, panel


def lanes_of(length):
    return patch.object(lanes, "_cheapest_length", lambda lengths, K: length)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    K=st.integers(1, 3),
    lengths=st.lists(st.integers(1, 6), max_size=3),
    lane=st.integers(1, 7),
    spread=st.sampled_from([0.5, 2.0, 6.0]),
    seed=st.integers(0, 10**6),
)
def test_likelihood_posteriors_and_best_path_equal_those_of_all_paths(
    K, lengths, lane, spread, seed
):
    rng, lengths = np.random.default_rng(seed), [5, 4, *lengths]
    waves = np.concatenate([np.arange(n) for n in lengths])
    data = pd.DataFrame({"id": np.arange(len(lengths)).repeat(lengths), "wave": waves})
    data["x"], data["y"] = rng.normal(size=(2, len(data)))
    # Some visits are missed, but each series has a response, and the first has all of them.
    answered = rng.integers(lengths)[data["id"]] == waves
    data["y"] = data["y"].where(answered | (data["id"] == 0) | (rng.random(len(data)) > 0.3))
    keywords = {"groups": "id", "time": "wave", "theta": "~ x", "transition": "~ x"}
    with lanes_of(lane):
        model = fmf.mixture(
            "y ~ 1", data.sample(frac=1, random_state=0), K, missing_values=[], **keywords
        )
        params = pd.Series(spread * rng.normal(size=model.nparams), model.param_names)
        params[params.index.str.startswith("sigma")] /= 2 * spread
        results = MarkovResults(model, Fit(model.problem, model.to_working(params)))
        loglike, smoothed, filtered, best = by_all_paths(params, K, data)
        assert model.loglike(params) == pytest.approx(loglike, rel=1e-11)
        for found, expected in [
            (results.mixture_probs(data), smoothed),
            (results.mixture_probs(data, filtered=True), filtered),
        ]:
            assert_allclose(found, expected, atol=1e-11)
        assert_array_equal(results.viterbi(data), best)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=40))
@settings(derandomize=True)
def test_a_scan_keeps_the_order_of_its_joins(numbers):
    words = np.array([str(number) for number in numbers], dtype=object)
    assert list(scan(words, np.add)) == list(words.cumsum())


@pytest.mark.parametrize("lane", [1, 3, 50])
@pytest.mark.parametrize("groups", [None, "id"])
def test_errors_agree_with_a_numerical_hessian(groups, lane):
    data = panel(*((4, 60) if groups else (1, 240)))
    data["y"] = data["y"].where(np.random.default_rng(0).random(len(data)) > 0.1)
    with lanes_of(lane):
        model = fmf.mixture("y ~ 1", data, groups=groups, time="wave", transition_shared="~ x")
        results = model.fit(starts=1)
        free, params = results.bse.notna().to_numpy(), results.params.to_numpy()

        def loglike(values):
            return model.loglike(np.where(free, values[np.cumsum(free) - 1], params))

        hessian = approx_hess3(params[free], loglike, 1e-3)
        assert free.sum() >= len(free) - 1
        assert_allclose(results.bse[free], np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=1e-4)


def test_the_rows_of_one_series_have_the_scores_of_their_predictive_densities():
    model = fmf.mixture("y ~ x", panel(1, 200).drop([3, 50]), time="wave", transition="~ 1")
    point, moves = model.fit(starts=1).params.clip(-2, 2).to_numpy(), 1e-5 * np.eye(model.nparams)
    changes = [model.loglikeobs(point + move) - model.loglikeobs(point - move) for move in moves]
    assert model.nobs == 198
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
