"""What the stepwise results report."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

from frmpy.stepwise import StepwiseWarning
from tests.stepwise.test_inputs import FRAME, fit, plain


@pytest.mark.parametrize(("values", "link"), [(FRAME["y"] > 0, logit), (FRAME.index % 9, np.log)])
def test_intervals_are_symmetric_on_the_link_scale(values, link):
    family = "poisson" if link is np.log else None
    found = plain().distal("v", family=family, data={"v": np.asarray(values, float)})
    assert_allclose(link(found.conf_int()).mean(axis=1), link(found.params))


@pytest.mark.filterwarnings("ignore::frmpy.stepwise.StepwiseWarning")
def test_intervals_of_rare_levels_stay_in_range():
    found = plain().distal("v", data={"v": np.where(FRAME.index % 50, "common", "rare")})
    inside = found.params.between(0, 1)
    assert (found.params - 1.96 * found.bse)[inside].min() < 0
    assert found.conf_int()[inside].stack().between(0, 1).all()


def test_codes_that_are_averaged_get_a_note():
    data = {"v": np.arange(600) % 4}
    assert 'family="categorical"' in plain().distal("v", data=data).summary().notes[0]
    assert "categorical" not in str(plain().distal("v", family="gaussian", data=data).summary())


def test_near_separation_is_flagged():
    found = plain().membership("~ x")
    assert not found.problems
    with pytest.warns(StepwiseWarning, match="nearly separate|no standard error"):
        plain().membership("~ v", data={"v": plain().classify().to_numpy() == 1})


def test_odds_ratios_are_laid_out_as_a_fits_are():
    ratios = plain().membership("~ x").odds_ratios(reference=1)
    assert_allclose(ratios, plain().membership("~ x", reference=1).odds_ratios())
    theirs = fit(FRAME, theta="~ x").odds_ratios(reference=1)
    assert ratios.index.equals(theirs.index)
    assert ratios.columns.equals(theirs.columns)


def test_predictions_follow_the_logits():
    found = plain().membership("~ x", reference=2)
    probs, params = found.predict({"x": [0.0, 1.0, np.nan]}), found.params
    expected = params["theta3_Intercept"] + params["theta3_x"] * np.array([0, 1, np.nan])
    assert_allclose(np.log(probs["class3"] / probs["class2"]), expected)
    assert_allclose(probs.head(2).sum(axis=1), 1)
