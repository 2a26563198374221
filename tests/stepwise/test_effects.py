"""Marginal effects, intervals for class probabilities, effect sizes and odds ratios."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from tests import cases
from tests.stepwise.test_estimates import sample


def test_naive_effects_and_errors_are_those_of_a_multinomial_logit():
    frame, results = sample()
    ours = results.membership("~ x + d", "naive", reference=2).get_margeff()
    theirs = smf.mnlogit("k ~ x + d", frame).fit(disp=False, cov_type="HC0").get_margeff()
    assert_allclose(ours.margeff, theirs.margeff, atol=1e-6)
    assert_allclose(ours.margeff_se, theirs.margeff_se, rtol=1e-3)
    assert ours.summary_frame().columns[0] == "dy/dx"
    assert len(ours.summary().tables) == 3


def test_effects_run_through_transforms_interactions_and_groups():
    rng, n = np.random.default_rng(0), 400
    person = rng.integers(100, size=n)
    data = pd.DataFrame({"id": person, "x": rng.lognormal(size=n), "age": rng.integers(60, 70, n)})
    data["g"], data["w"] = np.array([*"abc"])[person % 3], 1 + person % 4
    data["y"] = rng.normal(4 * (person % 2) + np.log(data["x"]))
    formula = "y ~ np.log(x) * g + I(1 * (age >= 65))"
    results = fmf.mixture(formula, data, theta="~ g", groups="id", sampling_weights="w").fit(
        starts=2
    )
    found, w = results.get_margeff(), data["w"] / data["w"].sum()

    def mean(params, **values):
        return results.model.predict(params, data.assign(**values))

    def slope(params):
        x = data["x"]
        return w @ ((mean(params, x=x * 1.001) - mean(params, x=x * 0.999)) / (0.002 * x))

    expected = results.delta_method(slope)
    assert_allclose(
        found.summary_frame().loc["y", "x"][:2], [*expected.params, *expected.bse], 1e-3
    )
    contrast = w @ (mean(results.params, g="c") - mean(results.params, g="a"))
    assert found.params["y", "g[c - a]"] == pytest.approx(contrast)
    shares = results.predict({"g": ["a", "b"], "x": [1, 1], "age": [60, 60]}, "prior")
    assert_allclose(found.margeff.loc["g[b - a]"][:2], shares.diff().iloc[1])
    assert "in steps: age" in str(found)


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
@pytest.mark.parametrize("name", cases.UNCHANGING)
def test_the_effects_on_the_classes_cancel_in_every_model(name):
    results = cases.fitted(name)
    if name == "choice" or not results.fit.observations.recipe.variables:
        with pytest.raises(frmpy.InputError, match="No covariate"):
            results.get_margeff()
        return
    effects = results.get_margeff().margeff
    assert np.isfinite(effects).all(axis=None)
    assert_allclose(effects.filter(results.class_shares.index).sum(axis=1), 0, atol=1e-7)


def test_class_probabilities_have_delta_method_intervals():
    found = sample()[1].membership("~ x")
    prediction = found.get_prediction({"x": [0.0, np.nan]})
    p = found.predict({"x": [0.0]}).to_numpy()[0]
    jacobian = (np.diag(p) - np.outer(p, p))[:, :2]
    errors = np.sqrt(np.diag(jacobian @ found.cov_params().to_numpy()[::2, ::2] @ jacobian.T))
    assert_allclose(prediction.se, [errors, [np.nan] * 3], rtol=1e-5)
    lower, upper = (limit.iloc[0] for limit in prediction.limits())
    assert ((lower > 0) & (lower < p) & (p < upper) & (upper < 1)).all()


def test_naive_odds_ratios_are_those_of_logistic_regressions():
    frame, results = sample()
    coded = frame.assign(code=pd.factorize(frame["choice"], sort=True)[0])
    for name, column in (("d", "d"), ("choice", "code")):
        ours = results.distal(name, "naive").odds_ratios(reference=1)
        theirs = smf.mnlogit(f"{column} ~ C(k)", coded).fit(disp=False, cov_type="HC0")
        assert_allclose(np.log(ours["Estimate"]), theirs.params[1:].to_numpy().ravel(), atol=1e-6)
        assert_allclose(ours["pvalue"], theirs.pvalues[1:].to_numpy().ravel(), rtol=1e-3)
    with pytest.raises(frmpy.InputError, match="binary or categorical"):
        results.distal("x").odds_ratios()


def test_several_outcomes_with_their_effect_sizes():
    frame, results = sample()
    found = results.distal(["x", "d", "choice"], "naive", family={"d": "binomial"})
    assert found["x"].params.equals(results.distal("x", "naive").params)
    assert list(found.class_means) == ["x", "d", "choice[a]", "choice[b]", "choice[c]"]
    assert found.omnibus_test()["df"].tolist() == [2, 2, 4]
    assert len(found.summary().tables) == len(found.pairwise_tests()) == 9
    means, sizes = frame.groupby("k")[["x", "d"]].mean(), found.effect_sizes()
    sd = (frame["x"] - frame["k"].map(means["x"])).std(ddof=0)
    assert sizes.loc[("x", "class1 - class2"), "d"] == pytest.approx(-means["x"].diff()[2] / sd)
    h = -2 * np.arcsin(np.sqrt(means["d"])).diff()[3]
    assert sizes.loc[("d", "class2 - class3"), "h"] == pytest.approx(h)
    for keywords in ({"outcome": []}, {"outcome": ["x"], "family": {"z": "poisson"}}):
        with pytest.raises(frmpy.InputError, match="outcome"):
            results.distal(**keywords)
