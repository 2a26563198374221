"""Answers about choices: ratios of coefficients, and each alternative's probability."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import frmpy.formula.api as fmf
from frmpy import InputError
from tests import cases

pytestmark = pytest.mark.filterwarnings("error")


@cache
def fitted():
    """150 people each choose from six sets of three. Nobody cares about the colour."""
    rng, n = np.random.default_rng(4), 2700
    data = pd.DataFrame(rng.integers(3, size=(n, 3)), columns=["price", "speed", "colour"])
    data = data.assign(person=np.arange(n) // 18, task=np.arange(n) // 3)
    hurried = data["person"] % 2
    utility = (hurried - 1.6) * data["price"] + (0.3 + hurried) * data["speed"] + rng.gumbel(size=n)
    data["chosen"] = 1 * (utility == utility.groupby(data["task"]).transform("max"))
    formula = "chosen ~ price + speed + colour"
    model = fmf.mixture(formula, data, family="choice", sets="task", groups="person")
    return model.fit(starts=2, n_jobs=1), data


def test_the_limits_are_where_a_wald_test_begins_to_reject():
    results = fitted()[0]
    table = results.willingness_to_pay("price", alpha=0.1)
    assert table.index.tolist() == [
        (k, x) for k in ("class1", "class2") for x in ("speed", "colour")
    ]
    for k, truth in ((1, 0.3 / 1.6), (2, 1.3 / 0.6)):
        estimate, error, lower, upper = table.loc[f"class{k}", "speed"]
        ratio = results.delta_method(lambda p, k=k: -p[f"mu{k}_speed"] / p[f"mu{k}_price"])
        assert_allclose([estimate, error], [ratio.params.item(), ratio.bse.item()], rtol=1e-5)
        assert abs(estimate - truth) < 3 * error
        for limit in (lower, upper):
            test = results.t_test(f"mu{k}_speed + {limit} * mu{k}_price = 0")
            assert test.pvalue == pytest.approx(0.1)


def test_a_price_that_may_have_no_effect_sets_no_limits():
    table = fitted()[0].willingness_to_pay("colour", alpha=0.001)
    assert (table.iloc[:, 2:] == [-np.inf, np.inf]).all(axis=None)


def test_equal_alternatives_in_different_sets_have_their_own_errors():
    results, data = fitted()
    new = data.iloc[:60]

    def probabilities(p):
        columns = ["price", "speed", "colour"]
        utilities = new[columns].to_numpy() @ p[[f"mu2_{column}" for column in columns]]
        return softmax(utilities.reshape(-1, 3), axis=1).ravel()

    found, expected = (
        results.get_prediction(new, "class_means"),
        results.delta_method(probabilities),
    )
    assert_allclose(found.predicted["class2"], expected.params)
    assert_allclose(found.se["class2"], expected.bse, rtol=1e-5, atol=1e-9)
    assert (abs(found.conf_int(1e-9) - 0.5) <= 0.5).all(axis=None)


def test_refusals():
    results = fitted()[0]
    with pytest.raises(InputError, match="price must be one of price, speed"):
        results.willingness_to_pay("cost")
    with pytest.raises(InputError, match='only for family="choice"'):
        cases.fitted("gaussian").willingness_to_pay("x")
    with pytest.raises(InputError, match="moves no choice"):
        results.get_margeff()
    with pytest.raises(InputError, match="numeric response"):
        results.get_prediction().limits(obs=True)


def test_a_profile_of_choices_holds_the_coefficients():
    data, keywords = fitted()[1], {"family": "choice", "sets": "task", "groups": "person"}
    model = fmf.mixture("chosen ~ price + speed", data, mu1="~ price", **keywords)
    results = model.fit(starts=1, n_jobs=1)
    table, fixef = results.profile_table(), results.fixef()
    assert_allclose(table.loc[("price", "coefficient"), "class1"], fixef.loc["mu1_price"][:2])
    assert_allclose(table.loc[("speed", "coefficient"), "class2"], fixef.loc["mu2_speed"][:2])
    assert table.loc[("speed", "coefficient"), "class1"].tolist() == [0, 0]
    assert "N = 150 choosers" in table.notes[0]
    assert "2700; choosers: 150)" in str(results.summary())
    ax = results.plot_profiles(["speed", "price"])
    expected = fixef.loc[["mu2_speed", "mu2_price"]].to_numpy()
    assert_allclose(ax.lines[1].get_ydata(), expected[:, 0])
    assert_allclose(np.array(ax.collections[1].get_segments())[..., 1], expected[:, 2:])
    plt.close(ax.figure)


def test_a_profile_keeps_equal_alternatives_of_different_sets_apart():
    results = fitted()[0]
    new = pd.DataFrame({"task": [1, 1, 2, 2], "price": [1, 0, 1, 2], "speed": 0, "colour": 0})
    found = results.profile_table(new).loc["chosen"].xs("Estimate", axis=1, level=1)
    assert_allclose(found, results.predict(new, "class_means"))
