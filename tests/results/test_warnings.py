"""A boundary is routine and keeps the other errors. A warning calls for a change that works."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy import IdentificationWarning
from frmpy.core.information import invert_information
from tests.markov.support import panel

pytestmark = pytest.mark.filterwarnings("error")


def answers(n=500):
    rng = np.random.default_rng(5)
    high = rng.random(n) < 0.4
    data = pd.DataFrame({name: 1.0 * (rng.random(n) < 0.2 + 0.6 * high) for name in "abcd"})
    data[["y", "z", "w"]] = rng.normal(size=(n, 3)) + 4 * high[:, None]
    data["visits"] = rng.poisson(2 + 7 * high) * (rng.random(n) > 0.3)
    data["two"], data["five"] = (rng.binomial(m, 0.2 + 0.6 * high) for m in (2, 5))
    return data.assign(high=1 * high, person=np.arange(n) // 2, time=np.arange(n) % 2)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "opg"])
def test_probabilities_of_zero_and_moves_that_nobody_makes_give_no_warning(cov_type):
    slides = frmpy.datasets.load("carcinoma")
    classes = fmf.lca(" + ".join(slides) + " ~ 1", slides).fit(starts=3, cov_type=cov_type)
    data = panel(200, 3, moves=np.array([[0.7, 0.3], [0.0, 1.0]])).eval("y = y + 6 * truth")
    chain = fmf.mixture("y ~ 1", data, transition="~ C(wave)", groups="id", time="wave")
    moves = chain.fit(starts=1, cov_type=cov_type)
    for results, table in ((classes, classes.item_probs()), (moves, moves.transition_probs())):
        assert results.bse.isna().any()
        assert "On the boundary" in " ".join(results.summary().notes)
        assert table["Est.Error"].isna().equals(table["boundary"])


def test_an_item_that_one_class_is_never_asked_gives_no_warning():
    data = answers().eval("a = high")
    results = fmf.lca("a + b + c + d ~ 1", data.assign(d=data["d"].where(data["high"] == 1))).fit()
    assert np.isnan(results.bse["mu1_d[1]"])


def test_a_logit_that_stops_short_of_infinity_leaves_the_errors_of_holding_it():
    # The last parameter is all but flat, and the first follows it by 0.01 for each unit.
    information = np.array([[5.0, 1.0, -0.048], [1.0, 9.0, -0.01], [-0.048, -0.01, 6e-4]])
    errors = invert_information(information, np.array([0, 0, -2e-5]), 3000).errors(np.eye(3))
    assert_allclose(errors, [*np.sqrt(np.linalg.inv(information[:2, :2]).diagonal()), np.nan])


def binomial(data, response, trials):
    return fmf.mixture(f"{response} ~ 1", data.assign(m=trials), family="binomial", trials="m")


def unpaired(data, **keywords):
    data = data.assign(y=data["y"].where(data["time"] == 0), z=data["z"].where(data["time"] == 1))
    return fmf.mixture_mvn("y + z + w ~ 1", data, **keywords)


def growth(data, effects):
    return fmf.mixture("y ~ time", data, K=1, groups="person", re_formula=effects)


@pytest.mark.parametrize(
    ("advice", "faulty", "mended"),
    [
        (
            "fewer classes, or add items.$",
            lambda data: fmf.lca("a + b + y ~ 1", data, indicators={"y": "gaussian"}, equal=["y"]),
            lambda data: fmf.lca("a + b + c ~ 1", data),
        ),
        (
            "fewer classes, or give each unit more trials",
            lambda data: binomial(data, "two", 2),
            lambda data: binomial(data, "five", 5),
        ),
        (
            r'with equal=\["zi"\].$',
            lambda data: fmf.mixture("visits ~ 1", data, family="zip"),
            lambda data: fmf.mixture("visits ~ 1", data, family="zip", equal=["zi"]),
        ),
        (
            "identify it, give re_formula= fewer terms",
            lambda data: growth(data, "~ time"),
            lambda data: growth(data, "~ 1"),
        ),
        (r'cor1\(y, z\).*model="VVI"', unpaired, lambda data: unpaired(data, model="VVI")),
    ],
)
def test_the_advice_suits_the_model_and_works(advice, faulty, mended):
    with pytest.warns(IdentificationWarning, match=advice):
        faulty(answers()).fit(starts=2).summary()
    assert "identified" not in str(mended(answers()).fit(starts=2).summary())


def test_errors_that_too_few_series_cannot_give_are_warned_of():
    model = fmf.mixture("y ~ 1", panel(4, 100), transition="~ 1", groups="id")
    with pytest.warns(IdentificationWarning, match='Too few units.*cov_type="nonrobust"'):
        assert model.fit(starts=1, cov_type="opg").bse.isna().any()
    assert model.fit(starts=1).bse.filter(like="mu").notna().all()
