import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.genmod import families as glm

import frmpy.formula.api as fmf
from frmpy import InputError
from tests.cases import BUILDERS, fitted, simulated

pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")


@pytest.mark.parametrize("name", BUILDERS)
def test_limits_are_shaped_like_the_prediction_and_surround_it(name):
    results, new = fitted(name), simulated().iloc[:6]
    last = results.model.problem.predictors[0].name
    for which in ("mean", "class_means", "prior", "theta2", last):
        prediction = results.get_prediction(new, which)
        lower, upper = prediction.limits()
        assert prediction.predicted.equals(results.predict(new, which))
        assert prediction.se.shape == lower.shape == prediction.predicted.shape
        known = prediction.se.notna().to_numpy()
        assert known.any()
        assert (lower <= prediction.predicted).to_numpy()[known].all()
        assert (upper >= prediction.predicted).to_numpy()[known].all()
        assert len(prediction.summary_frame()) == len(prediction.conf_int()) == 6


@pytest.mark.parametrize("name", ["VVV", "lognormal", "binomial", "random effects", "indicators"])
def test_errors_match_a_delta_method_on_the_public_parameters(name):
    results, new = fitted(name), simulated().iloc[:4]
    model, steps = results.model, np.diag(1e-4 * results.bse)
    changes = [
        np.ravel(model.predict(results.params + h, new) - model.predict(results.params - h, new))
        for h in steps
    ]
    jacobian = np.transpose(changes) / (2 * steps.diagonal())
    expected = np.sqrt(np.diag(jacobian @ results.cov_params().to_numpy() @ jacobian.T))
    assert_allclose(np.ravel(results.get_prediction(new).se), expected, rtol=1e-4)


@pytest.mark.parametrize(("name", "family"), [("count", "poisson"), ("i1", "binomial")])
def test_one_class_gives_the_intervals_of_a_glm(name, family):
    data = simulated()
    ours = fmf.mixture(f"{name} ~ x", data, K=1, family=family).fit().get_prediction()
    theirs = smf.glm(f"{name} ~ x", data, family=getattr(glm, family.title())()).fit()
    assert_allclose(ours.summary_frame(), theirs.get_prediction().summary_frame(), rtol=1e-4)


def test_limits_stay_in_range_far_from_the_data():
    new = pd.DataFrame({"z": [-30.0, 30], "x": [-30.0, 30], "w": 0.0, "m": [5, 0]})
    lower, upper = fitted("items").get_prediction(new, "prior").limits()
    assert lower.min(axis=None) >= 0
    assert upper.max(axis=None) <= 1
    lower, upper = fitted("binomial").get_prediction(new).limits()
    assert (lower >= 0).all()
    assert (upper <= new["m"]).all()


def test_limits_for_a_new_observation_are_those_of_least_squares():
    data = simulated()
    ours = fmf.mixture("y1 ~ x", data, K=1).fit().get_prediction(data.iloc[:5])
    theirs = smf.ols("y1 ~ x", data).fit().get_prediction(data.iloc[:5])
    # The SD is about 2, so 10,000 draws place a limit to within about 0.05.
    assert_allclose(ours.conf_int(obs=True), theirs.conf_int(obs=True), atol=0.2)


@pytest.mark.parametrize("name", ["VVV", "random effects", "gamma"])
def test_limits_for_a_new_observation_cover_new_observations(name):
    results, new = fitted(name), simulated().iloc[:40]
    lower, upper = (pd.DataFrame(x).to_numpy() for x in results.get_prediction(new).limits(0.2, 1))
    draws = results.simulate(100, new, rng=1).to_numpy().reshape(100, *lower.shape)
    assert ((draws >= lower) & (draws <= upper)).mean() == pytest.approx(0.8, abs=0.04)


def test_rows_that_lack_a_covariate_come_back_empty_after_remove_data():
    results = BUILDERS["gaussian"](simulated()).fit(starts=1)
    new = pd.DataFrame({"x": [0, np.nan, 0], "w": 0.0, "z": 0.0}, index=[7, 7, 3])
    before = results.get_prediction(new).summary_frame()
    results.remove_data()
    pd.testing.assert_frame_equal(results.get_prediction(new).summary_frame(), before)
    assert before.isna().all(axis=1).tolist() == [False, True, False]


def test_refusals():
    with pytest.raises(InputError, match="no intervals"):
        fitted("items").get_prediction(which="posterior")
    with pytest.raises(InputError, match="numeric response"):
        fitted("items").get_prediction().limits(obs=True)
