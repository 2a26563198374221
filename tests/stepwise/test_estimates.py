"""Estimates and errors against the truth, StepMix, statsmodels and numerical differentiation."""

import itertools
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import frmpy.formula.api as fmf
from frmpy.stepwise import StepwiseWarning
from tests.stepwise import population

CORRECTED = [*itertools.product(["bch", "ml"], ["modal", "proportional"]), ("two-step", "modal")]
STEPMIX = json.loads(Path(__file__).with_name("stepmix.json").read_text())["estimates"]
YES = np.array([[0.2, 0.3, 0.25, 0.35], [0.8, 0.65, 0.7, 0.85]])
HAS_D = np.array([0.3, 0.7])
SHARES = np.array([0.6, 0.4])


def exact_table(n=4000):
    """Every pattern of four items and d, counted exactly as often as the model expects."""
    cells = np.array(list(itertools.product([0, 1], repeat=5)))
    chances = np.column_stack([YES, HAS_D])
    counts = n * np.where(cells[:, None], chances, 1 - chances).prod(-1) @ SHARES
    return pd.DataFrame(cells, columns=[*"abce", "d"]).assign(n=counts)


def fit_table(table, right="1", start=None):
    model = fmf.lca(f"a + b + c + e ~ {right}", table, freq_weights="n")
    return model.fit(start, starts=1, tol=1e-8)


def both_analyses(results, method, assignment):
    return [
        results.membership("~ d", method, assignment),
        results.distal("d", method, assignment=assignment),
    ]


@pytest.mark.parametrize("gating", ["1", "d"])
@pytest.mark.parametrize(("method", "assignment"), CORRECTED)
def test_corrections_are_exact_in_the_population(method, assignment, gating):
    membership, distal = both_analyses(fit_table(exact_table(), gating), method, assignment)
    intercept = np.log(SHARES[0] * (1 - HAS_D[0]) / (SHARES[1] * (1 - HAS_D[1])))
    assert_allclose(membership.params, [intercept, logit(HAS_D[0]) - logit(HAS_D[1])], atol=1e-4)
    assert_allclose(distal.params, HAS_D, atol=1e-5)


def test_the_naive_method_shrinks_differences():
    means = fit_table(exact_table()).distal("d", "naive").params
    assert means["class2"] - means["class1"] < 0.75 * (HAS_D[1] - HAS_D[0])


@cache
def nudged_fits(gating):
    table = exact_table(400_000)
    base = fit_table(table, gating)
    nudges = [sign * 300.0 * (table.index == i) for sign in (1, -1) for i in table.index]
    nudged = [table.assign(n=table["n"] + nudge) for nudge in nudges]
    return table, base, [fit_table(own, gating, base.params) for own in nudged]


@pytest.mark.parametrize(
    ("method", "assignment", "gating"), [*((*own, "1") for own in CORRECTED), ("bch", "modal", "d")]
)
def test_covariance_is_that_of_redoing_every_step(method, assignment, gating):
    """The infinitesimal jackknife, which knows nothing of the formulas."""
    table, base, nudged = nudged_fits(gating)
    analyses = both_analyses(base, method, assignment)
    redone = [both_analyses(results, method, assignment) for results in nudged]
    for i, analysis in enumerate(analyses):
        more, less = np.split(np.array([own[i].params for own in redone]), 2)
        slopes = (more - less) / 600
        expected = (slopes.T * table["n"].to_numpy()) @ slopes
        assert_allclose(analysis.cov_params(), expected, atol=0.003 * expected.diagonal().min())


@cache
def election_fit():
    return fmf.lca(" + ".join(population.RATINGS) + " ~ 1", population.election(), K=3).fit()


@pytest.mark.parametrize("setting", STEPMIX)
def test_estimates_are_those_of_stepmix(setting):
    (method, assignment), results, expected = setting.split(), election_fit(), STEPMIX[setting]
    found = results.membership("~ PARTY", method, assignment)
    assert_allclose(found.params, expected["membership"], atol=1e-4)
    for outcome, family in [("AGE", None), ("VOTE3", "categorical")]:
        if outcome in expected:
            found = results.distal(outcome, method, family, assignment=assignment)
            assert_allclose(found.params, expected[outcome], rtol=2e-5, atol=1e-5)


@cache
def sample():
    frame = population.draw(1500)
    results = population.fit(frame)
    return frame.assign(k=results.classify()), results


def test_two_step_maximises_over_the_shares_and_the_outcome():
    frame, results = sample()
    posterior = results.mixture_probs().to_numpy()
    density, chosen = posterior / posterior.mean(0), pd.get_dummies(frame["choice"]).to_numpy(float)
    for _ in range(300):
        chances = posterior.T @ chosen / posterior.sum(0)[:, None]
        posterior = density * posterior.mean(0) * (chosen @ chances.T)
        posterior /= posterior.sum(1, keepdims=True)
    assert_allclose(results.distal("choice", "two-step").class_means, chances, atol=1e-5)


def test_naive_membership_is_a_multinomial_logit():
    frame, results = sample()
    ours = results.membership("~ x + d", "naive", reference=1)
    theirs = smf.mnlogit("k ~ x + d", frame).fit(disp=False, cov_type="HC0")
    assert list(ours.params.index[[0, -1]]) == ["theta2_Intercept", "theta3_d"]
    assert_allclose(ours.params, theirs.params.to_numpy().T.ravel(), atol=1e-7)
    assert_allclose(ours.cov_params(), theirs.cov_params(), atol=1e-8)
    assert_allclose(ours.odds_ratios()["Estimate"], np.exp(theirs.params.to_numpy()[1:].T.ravel()))
    slopes, spread = theirs.params.loc["x"].to_numpy(), theirs.cov_params().to_numpy()[1::3, 1::3]
    chi2 = slopes @ np.linalg.solve(spread, slopes)
    assert_allclose(ours.wald_test_terms().loc["x"], [chi2, 2, np.exp(-chi2 / 2)], rtol=1e-4)


def test_naive_distal_is_an_analysis_of_covariance():
    frame, results = sample()
    ours = results.distal("confounded", "naive", covariates="~ x")
    theirs = smf.ols("confounded ~ 0 + C(k) + center(x)", frame).fit(cov_type="HC0")
    assert_allclose(ours.params, theirs.params)
    assert_allclose(ours.cov_params(), theirs.cov_params(), atol=1e-8)
    pair, row = theirs.t_test([1, 0, -1, 0]), ours.pairwise_tests().loc["class1 - class3"]
    assert_allclose(row[["difference", "error"]], [pair.effect.item(), pair.sd.item()], rtol=1e-6)


def test_adjusted_counts_are_averaged_predictions():
    frame, results = sample()
    ours = results.distal("count", "naive", "poisson", "~ x")
    theirs = smf.glm("count ~ C(k) + x", frame, family=sm.families.Poisson()).fit(cov_type="HC0")
    means = [theirs.predict(frame.assign(k=k)).mean() for k in (1, 2, 3)]
    assert_allclose(ours.params, [*means, theirs.params["x"]], rtol=1e-6)
    assert_allclose(ours.bse["x"], theirs.bse["x"], rtol=1e-5)


def test_adjusted_categories_are_averaged_predictions():
    frame, results = sample()
    ours = results.distal("choice", "naive", covariates="~ x")
    coded = frame.assign(code=pd.factorize(frame["choice"], sort=True)[0])
    theirs = smf.mnlogit("code ~ C(k) + x", coded).fit(disp=False, cov_type="HC0")
    means = [theirs.predict(coded.assign(k=k)).mean() for k in (1, 2, 3)]
    assert_allclose(ours.class_means, means, rtol=1e-6)
    assert_allclose(ours.bse[["x[b]", "x[c]"]], theirs.bse.loc["x"], rtol=1e-5)
    assert ours.omnibus_test()["df"] == 4


@pytest.mark.parametrize("method", ["ml", "two-step"])
def test_two_categories_are_a_binomial_outcome(method):
    results = sample()[1]
    binomial = results.distal("d", method, covariates="~ x")
    categorical = results.distal("d", method, "categorical", "~ x")
    same = ["class1[1]", "class2[1]", "class3[1]", "x[1]"]
    assert_allclose(categorical.params[same], binomial.params, atol=1e-4)
    assert_allclose(categorical.bse[same], binomial.bse, rtol=1e-3)


@cache
def large_fit():
    return population.fit(population.draw(20_000, agreement=0.8, seed=1), "x + d")


@pytest.mark.parametrize("method", ["bch", "ml", "two-step"])
def test_every_kind_of_outcome_is_recovered_after_a_gated_fit(method):
    results, frame = large_fit(), population.draw(20_000, agreement=0.8, seed=1)
    adjusted = [*(population.MEANS + population.SLOPE * frame["x"].mean()), population.SLOPE]
    for found, truth in [
        (results.membership("~ x + d", method), population.LOGITS[:2].ravel()),
        (results.distal("confounded", method, covariates="~ x"), adjusted),
        (results.distal("count", method, "poisson"), population.RATES),
        (results.distal("choice", method), population.CHANCES.ravel()),
    ]:
        assert (np.abs(found.params - truth) < 3.5 * found.bse).all()


def test_a_covariate_of_the_responses_does_not_pass_for_one_of_membership():
    rng = np.random.default_rng(0)
    x, second = rng.uniform(0, 2, 20_000), rng.random(20_000) < expit(1)
    frame = pd.DataFrame({"x": x, "y": 2 * x * second + rng.normal(size=20_000)})
    results = fmf.mixture("y ~ x", frame).fit(starts=1)
    assert abs(results.membership("~ x", "naive").tvalues["theta1_x"]) > 10
    with pytest.warns(UserWarning, match="depend on 'x' within the classes"):
        found = results.membership("~ x")
    assert found.method == "two-step"
    assert abs(found.tvalues["theta1_x"]) < 3


def test_a_variable_that_is_only_correlated_with_a_covariate_of_the_responses():
    rng, n = np.random.default_rng(5), 6000
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "y", "proxy", "unrelated"])
    data["high"] = 1 * (rng.random(n) < 0.4)
    data = data.eval("y = y + high * (2 + 1.5 * x)").eval("proxy = proxy + x")
    results = fmf.mixture("y ~ x", data).fit(starts=2)
    with pytest.warns(StepwiseWarning, match="two-step method"):
        assert abs(results.membership("~ proxy").tvalues["theta1_proxy"]) < 2.5
    assert results.distal("proxy").omnibus_test()["pvalue"] > 0.01
    with pytest.warns(StepwiseWarning, match="calibrated on those covariates"):
        assert results.distal("proxy", "ml").params.equals(results.distal("proxy").params)
    with pytest.warns(StepwiseWarning, match="used instead.$"):
        assert results.distal("proxy", covariates="~ x").omnibus_test()["pvalue"] > 0.01
    assert not results.membership("~ unrelated").problems
    assert not results.distal("unrelated").problems


def shared_covariate(n, seed=2):
    """The class, the response and a skewed outcome all depend on x, the last along two curves."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    high = rng.random(n) < expit(0.6 * x)
    y = high * (2.5 + 1.5 * x) + rng.normal(size=n)
    z = np.where(high, 1 + 2 * x, x**2 - x) + rng.exponential(size=n)
    return pd.DataFrame({"x": x, "y": y, "z": z, "high": high, "band": np.where(z > 2, "b", "a")})


@pytest.mark.filterwarnings("error")
def test_an_outcome_that_shares_a_covariate_with_the_responses_has_its_true_class_means():
    data = shared_covariate(20_000)
    results = fmf.mixture("y ~ x", data, theta="~ x").fit(starts=2)
    shares = pd.crosstab(data["high"], data["band"], normalize="index")
    for name, truth in [("z", data.groupby("high")["z"].mean()), ("band", shares)]:
        found = results.distal(name)
        assert (np.abs(found.params - truth.to_numpy().ravel()) < 3 * found.bse).all()


def test_calibrated_errors_are_those_of_the_infinitesimal_jackknife():
    data = shared_covariate(400).assign(site=np.arange(400) % 4)
    data.loc[::9, "z"] = np.nan
    cov = {"cov_type": "cluster", "cov_kwds": {"groups": "site", "use_correction": False}}
    results = fmf.mixture("y ~ x", data, theta="~ x").fit(starts=2, tol=1e-9, **cov)

    def means(weights):
        model = fmf.mixture("y ~ x", data, theta="~ x", freq_weights=weights)
        return model.fit(results.params, tol=1e-9).distal("z").params

    steps = [0.01 * (data["site"] == site) for site in range(4)]
    slopes = np.array([means(1 + step) - means(1 - step) for step in steps]) / 0.02
    assert_allclose(results.distal("z").cov_params(), slopes.T @ slopes, rtol=5e-3)
