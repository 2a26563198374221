"""Censored, inflated and several outcomes, against scipy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit
from statsmodels.discrete import count_model
from statsmodels.duration.survfunc import SurvfuncRight

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from frmpy.families.censored import draw_censoring_times
from tests.cases import BUILDERS, fitted, simulated

DATA = simulated()
DISTRIBUTIONS = {
    "gaussian": lambda mu, sigma: stats.norm(mu, sigma),
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "weibull": lambda mu, sigma: stats.weibull_min(1 / sigma, scale=np.exp(mu)),
}


def in_class(family, params, k):
    mu = params[f"mu{k}_Intercept"] + params[f"mu{k}_x"] * DATA["x"].to_numpy()
    return DISTRIBUTIONS[family](mu, np.exp(params[f"sigma{k}_Intercept"]))


def mixed(params, first, second):
    return expit(params["theta1_Intercept"]) * first + expit(-params["theta1_Intercept"]) * second


def random_params(model, seed):
    return pd.Series(np.random.default_rng(seed).uniform(0, 1, model.nparams), model.param_names)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["gaussian", "lognormal"]),
    st.sampled_from([(1.5, None), (None, 9), (2, 12.5)]),
    st.integers(0, 99),
)
def test_a_value_at_a_limit_adds_its_tail_and_the_mean_is_the_censored_one(family, limits, seed):
    y = DATA["positive"].clip(*limits)
    model = fmf.mixture("y ~ x", DATA.assign(y=y), family=family, censored=limits)
    params, shares = random_params(model, seed), (np.arange(4000)[:, None] + 0.5) / 4000
    classes = [in_class(family, params, k) for k in (1, 2)]
    ends = [y == limits[0], y == limits[1]]
    terms = [np.select(ends, [own.cdf(y), own.sf(y)], own.pdf(y)) for own in classes]
    assert_allclose(model.loglikeobs(params), np.log(mixed(params, *terms)), rtol=1e-9)
    if limits[1]:  # an average of quantiles converges quickly only if they are bounded
        means = [own.ppf(shares).clip(*limits).mean(0) for own in classes]
        assert_allclose(model.predict(params), mixed(params, *means), atol=2e-3)


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_a_censored_time_adds_its_survival(family):
    data = DATA.assign(t=DATA["life"] / 30)
    model = fmf.mixture("t ~ x", data, family=family, event="died")
    params = random_params(model, 0)
    classes = [in_class(family, params, k) for k in (1, 2)]
    terms = [np.where(data["died"], own.pdf(data["t"]), own.sf(data["t"])) for own in classes]
    assert_allclose(model.loglikeobs(params), np.log(mixed(params, *terms)), rtol=1e-9)
    means = mixed(params, *(own.mean() for own in classes))
    assert_allclose(model.predict(params, data[["x"]]), means)


@pytest.mark.parametrize(("name", "column"), [("censored", "scale"), ("detection limit", "level")])
def test_draws_are_censored_and_average_to_the_prediction(name, column):
    results = fitted(name)
    draws = results.simulate(200, rng=0)[column]
    assert draws.min() == DATA[column].min()
    assert draws.mean() == pytest.approx(results.fittedvalues.mean(), rel=0.02)
    lower, _ = results.get_prediction(DATA[:3].assign(x=-5), "class_means").limits()
    assert (lower.to_numpy() >= draws.min()).all()


def test_simulated_studies_are_censored_like_the_real_one():
    results = fitted("weibull")
    draws = results.simulate(40, rng=0)
    assert draws["died"].mean() == pytest.approx(DATA["died"].mean(), abs=0.02)
    assert (results.simulate(newdata=DATA[["x"]], rng=0)["died"] == 1).all()
    times, events = np.tile(DATA[["life", "died"]].to_numpy().T, 100)
    ends = draw_censoring_times(times, events, np.ones(len(times)), np.random.default_rng(0))
    assert (ends >= times).all()
    oracle = SurvfuncRight(DATA["life"], 1 - DATA["died"])
    assert_allclose((ends > oracle.surv_times[:, None]).mean(1), oracle.surv_prob, atol=0.02)


@pytest.mark.parametrize(
    ("family", "column", "oracle"),
    [
        ("zip", "visits", count_model.ZeroInflatedPoisson),
        ("zinb", "bouts", count_model.ZeroInflatedNegativeBinomialP),
    ],
)
def test_one_inflated_class_is_the_model_of_statsmodels(family, column, oracle):
    results = fmf.mixture(f"{column} ~ x", DATA, 1, family, zi="~ w", exposure="m").fit()
    names = ["zi1_Intercept", "zi1_w", "mu1_Intercept", "mu1_x"]
    point = np.r_[results.params[names], np.exp(results.params.filter(like="sigma"))]
    x, w = (np.c_[np.ones(len(DATA)), DATA[name]] for name in "xw")
    model = oracle(DATA[column].to_numpy(), x, w, exposure=DATA["m"].to_numpy())
    assert results.llf == pytest.approx(model.loglike(point), abs=1e-8)
    assert_allclose(optimize.approx_fprime(point, model.loglike, 1e-7), 0, atol=0.01)
    assert_allclose(results.fittedvalues, model.predict(point))


def test_counts_without_excess_zeros_put_the_inflation_on_its_boundary():
    data = {"y": np.random.default_rng(0).binomial(4, 0.5, 300)}
    inflated, plain = (fmf.mixture("y ~ 1", data, 1, family).fit() for family in ("zip", "poisson"))
    assert inflated.llf == pytest.approx(plain.llf, abs=1e-4)
    assert "On the boundary, with no standard error: zi1." in inflated.summary().notes


def test_classes_that_can_trade_their_zeros_are_flagged():
    with pytest.warns(frmpy.IdentificationWarning, match="zi1_Intercept"):
        fmf.mixture("visits ~ 1", DATA, family="zip").fit()


def test_groups_that_are_all_zeros_are_no_collapse_for_counts():
    one = BUILDERS["zip"](DATA, K=1).fit()
    for seed in range(2):
        data = DATA.assign(**one.simulate(rng=seed))
        fewer, more = (BUILDERS["zip"](data, K=K).fit(starts=3) for K in (1, 2))
        assert more.llf >= fewer.llf


@pytest.mark.parametrize("family", ["zinb", ["zero", "poisson"]])
def test_repeated_rows_of_groups_are_computed_once_with_the_same_sums(family):
    data = DATA.assign(y=DATA["inflated"].clip(upper=4), t=DATA["x"] > 0, e=1 + DATA["m"] % 2)
    model = fmf.mixture("y ~ t", data, family=family, groups="g", exposure="e", theta="~ z")
    (chunk,), params = model.problem.chunks.items, random_params(model, 2)
    assert len(chunk.grouping(1).distinct[1].rows) <= 5 * 2 * 2
    assert model.loglike(params) == pytest.approx(model.loglikeobs(params).sum())
    assert_allclose(model.score(params), model.score_obs(params).sum(0))


def test_several_outcomes_multiply_within_a_class():
    families = {"count": "poisson", "h2": "gaussian"}
    model = fmf.mixture("h2 + count ~ x", DATA, family=families, groups="g", mud2="~ 1")
    params, terms = random_params(model, 1) + 0.5, []
    for k in (1, 2):
        mu = params[f"mu{k}d1_Intercept"] + params[f"mu{k}d1_x"] * DATA["x"]
        sigma = np.exp(params[f"sigma{k}d1_Intercept"])
        logs = np.nan_to_num(stats.norm.logpdf(DATA["h2"], mu, sigma))
        logs += stats.poisson.logpmf(DATA["count"], np.exp(params[f"mu{k}d2_Intercept"]))
        terms.append(np.exp(pd.Series(logs).groupby(DATA["g"]).sum()))
    assert_allclose(model.loglikeobs(params), np.log(mixed(params, *terms)))


def test_normal_outcomes_are_the_diagonal_multivariate_model():
    ours = fmf.mixture("h2 + h3 ~ x", DATA, equal=["sigma"]).fit()
    theirs = fmf.mixture_mvn("h2 + h3 ~ x", DATA, model="EEI").fit()
    assert (ours.df_model, ours.llf) == (theirs.df_model, pytest.approx(theirs.llf))
    assert_allclose(ours.fixef().loc[theirs.fixef().index], theirs.fixef(), atol=1e-4)


def test_each_time_has_its_own_events_and_may_be_missing():
    gap = DATA["g"] % 5 == 0
    data = DATA.assign(wait=DATA["positive"].mask(gap), seen=(DATA["w"] > -1).mask(gap))
    events = {"life": "died", "wait": "seen"}
    both = fmf.lca("life + wait ~ 1", data, 1, dict.fromkeys(events, "weibull"), event=events).fit()
    apart = [fmf.mixture(f"{t} ~ 1", data, 1, "weibull", event=e).fit() for t, e in events.items()]
    assert both.llf == pytest.approx(sum(own.llf for own in apart))
    assert both.nobs == len(data)
    assert list(both.simulate()) == ["life", "wait", "died", "seen"]


def test_a_floor_buys_no_class_once_it_is_declared():
    data = {"y": np.random.default_rng(0).normal(0.3, 1, 400).clip(0)}
    with pytest.raises(frmpy.DegenerateFitError, match=r"censored=\{'y': \(0, None\)\}"):
        fmf.mixture("y ~ 1", data).fit()
    assert frmpy.Mixture.select("y ~ 1", data, K=[1, 2], censored={"y": (0, None)}).best.K == 1


@pytest.mark.parametrize("equal", [[], ["sigma"]])
def test_a_class_may_lie_wholly_at_the_floor(equal):
    rng, person = np.random.default_rng(0), np.arange(800) // 4
    never = person % 3 == 0
    data = {"id": person, "y": np.where(never, 0, rng.normal(6, 3, 800).clip(0).round())}
    results = fmf.mixture("y ~ 1", data, groups="id", censored=(0, None), equal=equal).fit()
    assert results.converged
    assert ((results.classify(by_row=True) == 1) == never).all()


def test_limits_are_no_codes_for_missing_and_survive_single_precision():
    y = np.random.default_rng(0).normal(20, 5, 300).clip(0.1)
    y[:30], y[30:40] = 99, 0.1
    double, single = (
        fmf.mixture("y ~ 1", {"y": y.astype(kind)}, 1, censored=(0.1, 99)).fit()
        for kind in (float, np.float32)
    )
    assert single.llf == pytest.approx(double.llf, abs=1e-3)
    with pytest.raises(InputError, match="missing_values"):
        fmf.mixture("y ~ 1", {"y": y}, 1, censored=(0.1, None))


def test_only_likelihoods_with_the_same_masses_and_events_are_compared():
    def fit(column, family, **keywords):
        return fmf.mixture(f"{column} ~ 1", DATA, family=family, **keywords).fit(starts=1)

    tobit = fit("hurdle", ["gaussian"], censored=(0, None))
    both = fit("hurdle", ["zero", "gaussian"], censored=(0, None))
    assert frmpy.compare(tobit, both, fit("hurdle", ["zero", "gamma"]))["llf"].min() == tobit.llf
    timed = fit("life", ["weibull"], event="died")
    assert len(frmpy.compare(timed, fit("life", ["lognormal"], event="died"))) == 2
    for pair in [
        (tobit, fit("hurdle", ["gaussian"])),
        (timed, fit("life", ["weibull"])),
        (timed, fit("life", ["weibull"], event=1 - DATA["died"])),
    ]:
        with pytest.raises(InputError, match=r"censor|events"):
            frmpy.compare(*pair)


@pytest.mark.parametrize(
    ("left", "keywords", "message"),
    [
        ("scale", {"censored": (0, 8.5)}, "'scale' holds -0.*beyond a censoring limit"),
        ("scale", {"censored": (8.5, -1)}, "the lower one first"),
        ("scale", {"censored": (None, None)}, "needs a limit"),
        ("scale", {"censored": "died"}, "use event="),
        ("scale", {"censored": {"y": (0, 1)}}, "censored names 'y'"),
        ("scale", {"censored": (-1, 9), "noise": True}, "noise= cannot go with censored="),
        ("scale", {"censored": (-1, 9), "groups": "g", "re_formula": "1"}, "cannot go with"),
        ("count", {"censored": (0.5, None), "family": "poisson"}, "must be whole numbers"),
        ("level", {"censored": (0, None), "family": "lognormal"}, "must be positive"),
        ("i1", {"censored": (0, 1)}, "Every value of 'i1' is censored"),
        ("life", {"event": "i4", "family": "weibull"}, "event must be 1 where.*holds 2"),
        ("life", {"event": "coin", "family": "weibull"}, "event must be 1.*'coin' holds text"),
        ("life", {"event": 0, "family": "weibull"}, "Every value of 'life' is censored"),
        ("life", {"event": "died", "family": "vonmises"}, "'life' is vonmises"),
        ("life + y1", {"event": "died"}, "say whose events they are"),
        ("life + y1", {"event": {"life": "i3"}}, "is missing in a row that has a time"),
        ("y1 + y2", {"family": {"y1": "gaussian"}}, "lacks 'y2'"),
        ("y1", {"family": {"y1": "gaussian", "y": "zip"}}, "family names 'y'"),
        ("cbind(wins, m)", {"family": "binomial"}, "use trials="),
    ],
)
def test_the_cause_of_a_refusal_is_named(left, keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture(f"{left} ~ x", DATA, **keywords).fit(starts=1)


def survivors(n, separation):
    rng = np.random.default_rng(n)
    second, age = rng.random(n) < 0.4, rng.normal(size=n)
    life = np.exp(-(0.7 * second + 0.3 * age) / 1.5) * rng.weibull(1.5, n)
    study, y = rng.uniform(0, 2.5, n), rng.normal(separation * second)
    columns = {"y": y, "age": age, "second": second, "died": life < study}
    data = pd.DataFrame(columns).assign(life=np.minimum(life, study))
    return data, fmf.mixture("y ~ 1", data, equal=["sigma"]).fit(starts=1)


@pytest.mark.parametrize("method", ["bch", "ml", "two-step"])
def test_distal_hazard_ratios_allow_for_misclassification(method):
    found = survivors(6000, 2.0)[1].distal("life", method, covariates="~ age", event="died")
    table = found.hazard_ratios(reference=1)
    assert list(table.index) == ["class2", "age"]
    assert (np.abs(table["Estimate"] - np.exp([0.7, 0.3])) < 2.5 * table["Est.Error"]).all()
    assert found.omnibus_test()["pvalue"] == pytest.approx(table["pvalue"]["class2"])
    assert "Hazard Ratios, against class2" in str(found.summary())


def test_with_certain_classes_distal_hazard_ratios_are_those_of_a_regression():
    data, results = survivors(300, 30.0)
    table = results.distal("life", family="weibull", event="died").hazard_ratios(reference=1)
    known = fmf.mixture("life ~ second", data, 1, "weibull", event="died").fit(cov_type="HC0")
    ratio = known.delta_method(lambda p: np.exp(-p.iloc[1] / np.exp(p["sigma1_Intercept"])))
    assert_allclose(table.iloc[0, :2], [ratio.params[0], ratio.bse[0]], rtol=5e-3)
    with pytest.raises(InputError, match='needs family="weibull"'):
        results.distal("age").hazard_ratios()
    with pytest.raises(InputError, match="event must be 1 where"):
        results.distal("life", event="age")
    with pytest.raises(InputError, match="'died' is a response of the fit"):
        fitted("weibull").distal("died")


@pytest.mark.parametrize(("limits", "heap"), [((-2, 1), "-1.0"), ((-1, 1.001), "1.0")])
def test_a_limit_that_misses_a_heap_is_refused(limits, heap):
    with pytest.raises(InputError, match=f"rows are heaped at {heap}"):
        fmf.mixture("y ~ 1", DATA.assign(y=DATA["x"].clip(-1, 1)), 1, censored=limits).fit()
