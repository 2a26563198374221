"""Random effects beside a formula for sigma and for several responses, and people's own curves."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from scipy.special import expit, logsumexp, softmax

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from frmpy.components import residuals
from tests.cases import BUILDERS, fitted, simulated

GROWTH = {"groups": "id", "re_formula": "~ t"}
MPLUS = GROWTH | {"sigma": "~ C(t)", "equal": ["sigma", "re"]}


def people(n, seed=0, sds=(1.2, 0.6, 0.8, 1.0, 1.4), gap=3.0):
    """Two classes seen at five waves, with each person's true curve of `a`."""
    rng = np.random.default_rng(seed)
    person, t = np.divmod(np.arange(5 * n), 5)
    second = (rng.random(n) < 0.4)[person]
    effects = ((np.eye(4) + 0.3 * np.tri(4)) @ rng.normal(size=(4, n)))[:, person]
    curve = gap * second * (1 + 0.5 * t) + effects[0] + 0.3 * effects[1] * t
    other = 50 + 10 * (effects[2] + (0.3 * effects[3] - second) * t)
    return pd.DataFrame(
        {"id": person, "t": t, "curve": curve, "second": second, "site": person % 2}
        | {"a": rng.normal(curve, np.take(sds, t)), "b": rng.normal(other, 5)}
    )


def dense(results, data, responses, time):
    """Yield each group's log joint densities (K,), and its curves' means and variances (K, n D)."""
    suffixes = [f"d{j + 1}" for j in range(len(responses))] if len(responses) > 1 else [""]
    share = expit(results.params["theta1_Intercept"])
    mu, sigma = (
        np.array([[results.predict(data, f"{kind}{k}{d}") for d in suffixes] for k in (1, 2)])
        for kind in ("mu", "sigma")
    )
    for at in data.groupby(results.mixture_probs(data).index.name).indices.values():
        y = data[responses].to_numpy()[at].T.ravel()
        seen, logs, means, variances = ~np.isnan(y), [], [], []
        Z = linalg.block_diag(*[np.c_[np.ones(len(at)), data[time].iloc[at]]] * len(responses))
        for k, G in enumerate(results.re_covariances):
            mean, C = mu[k][:, at].ravel(), Z @ G @ Z.T
            V = (C + np.diag(sigma[k][:, at].ravel() ** 2))[np.ix_(seen, seen)]
            gain = np.linalg.solve(V, C[seen]).T
            logs.append(stats.multivariate_normal.logpdf(y[seen], mean[seen], V))
            means.append(mean + gain @ (y - mean)[seen])
            variances.append(np.diag(C - gain @ C[seen]))
        yield np.log([share, 1 - share]) + logs, np.array(means), np.array(variances)


@pytest.mark.parametrize(
    ("name", "responses"),
    [
        ("SDs by row", ["uneven"]),
        ("SDs by level", ["uneven"]),
        ("parallel curves", ["curve", "patchy"]),
    ],
)
def test_densities_and_curves_match_dense_covariances(name, responses):
    results, data = fitted(name), simulated()[:120]
    data.loc[data["g"].duplicated() & (data.index % 5 == 0), responses] = np.nan
    logs, means, _ = zip(*dense(results, data, responses, "x"), strict=True)
    assert_allclose(results.predict(data, "log_density"), logsumexp(logs, axis=1))
    curves = [
        (softmax(a) @ b).reshape(len(responses), -1).T for a, b in zip(logs, means, strict=True)
    ]
    assert_allclose(results.predict(data, "conditional"), np.vstack(curves).squeeze())


def test_sigma_is_the_exponential_of_its_formula():
    results, data = fitted("parallel curves"), simulated()
    log_sd = results.params["sigma2d2_Intercept"] + results.params["sigma2d2_w"] * data["w"]
    assert_allclose(results.predict(data, "sigma2d2"), np.exp(log_sd))
    assert list(results.ranef()) == ["curve_Intercept", "curve_x", "patchy_Intercept", "patchy_x"]


def test_sums_by_level_equal_those_by_row(monkeypatch):
    params = fitted("SDs by level").params + 0.02

    def derivatives():
        model = BUILDERS["SDs by level"](simulated())
        likelihood = model.problem.likelihood
        step = likelihood.update(
            likelihood.expect_at(model.to_working(params), model.problem.chunks)
        )
        return np.r_[model.loglike(params), model.score(params), step.ravel()]

    by_level = derivatives()
    monkeypatch.setattr(residuals, "_MOST_PER_ROW", 0)
    assert_allclose(derivatives(), by_level, rtol=1e-9, atol=1e-9)


def test_one_class_with_known_ratios_of_sds_is_mixedlm_on_rescaled_rows():
    data = people(120)
    fixed = {"sigma1_t": 0.1}
    ours = fmf.mixture("a ~ t", data, K=1, sigma="~ t", fixed=fixed, **GROWTH).fit()
    w = np.exp(-0.1 * data["t"])
    scaled = data.assign(a=data["a"] * w, t=data["t"] * w, one=w)
    theirs = smf.mixedlm("a ~ 0 + one + t", scaled, groups="id", re_formula="0 + one + t")
    theirs = theirs.fit(reml=False, gtol=1e-8)
    assert ours.llf == pytest.approx(theirs.llf + np.log(w).sum(), abs=1e-4)
    assert_allclose(ours.params[:2], theirs.fe_params, atol=1e-4)
    assert_allclose(ours.re_covariances[0], theirs.cov_re, rtol=2e-3)


def test_two_responses_are_the_same_model_stacked():
    data = people(150)
    data.loc[::7, "a"] = data.loc[::4, "b"] = np.nan
    wide = fmf.mixture("a + b ~ t", data, **GROWTH).fit()
    long, terms = data.melt(["id", "t"], ["a", "b"], "of", "y"), "0 + of + of:t"
    stacked = fmf.mixture(f"y ~ {terms}", long, groups="id", re_formula=terms, sigma="of").fit()
    assert (wide.df_model, wide.llf) == (stacked.df_model, pytest.approx(stacked.llf, abs=1e-5))
    order = [0, 2, 1, 3] if stacked.params.iloc[0] < stacked.params.iloc[4] else [4, 6, 5, 7]
    assert_allclose(wide.bse[:4], stacked.bse.iloc[order], rtol=1e-3)


def test_uncorrelated_responses_of_one_class_are_separate_models():
    data, levels = people(80), {"K": 1, "groups": "id", "re_formula": "1"}
    both = fmf.mixture("a + b ~ t", data, fixed={"reraw1_2": 0}, **levels).fit()
    apart = [smf.mixedlm(f"{y} ~ t", data, groups="id").fit(reml=False).llf for y in "ab"]
    assert both.llf == pytest.approx(sum(apart), abs=1e-4)


def test_the_sds_of_the_waves_are_recovered_and_tested():
    data = people(1000)
    results = fmf.mixture("a ~ t", data, **MPLUS).fit()
    assert results.df_model == 13
    assert_allclose(results.predict(data[:5], "sigma2"), [1.2, 0.6, 0.8, 1.0, 1.4], rtol=0.1)
    constant = fmf.mixture("a ~ t", data, equal=["sigma", "re"], **GROWTH).fit()
    test = frmpy.compare(constant, results).iloc[1]
    assert (test["lr_stat"], test["lr_df"]) == (pytest.approx(2 * (results.llf - constant.llf)), 4)


def test_a_wave_without_residual_variance_is_a_boundary_and_no_collapse():
    data, model = people(150, seed=3, sds=(0, 1, 1, 1, 1)), "a ~ t + I(t**2)"
    results = fmf.mixture(model, data, **MPLUS | {"sigma": "0 + C(t)"}).fit()
    assert results.bse.index[results.bse.isna()].tolist() == ["sigma_C(t)[0]"]
    assert results.converged
    assert results.predict(data[:1], "sigma1").item() < 0.02
    held = fmf.mixture(model, data, **MPLUS | {"sigma": "0 + C(t)"}, fixed={"sigma_C(t)[0]": -4})
    assert_allclose(results.bse[:7], held.fit(like=results).bse[:7], rtol=1e-2)
    lower, upper = results.get_prediction(data[:5], "conditional").limits(obs=True)
    assert (upper - lower).between(0, 6).all()


def test_a_poorly_known_sd_does_not_swamp_the_limits_for_a_new_person():
    data = people(150, seed=3, sds=(0.3, 1, 1, 1, 1))
    results = fmf.mixture("a ~ t", data, **MPLUS).fit()
    assert results.bse["sigma_Intercept"] > 3
    limits = results.get_prediction(data[:1]).conf_int(obs=True).iloc[0]
    assert_allclose(limits, data["a"][::5].quantile([0.025, 0.975]), atol=1)


def test_a_wave_at_which_everyone_is_zero_is_a_collapse():
    data = people(100).assign(a=lambda d: d["a"] * (d["t"] > 0))
    with pytest.raises(frmpy.DegenerateFitError, match="collapses"):
        fmf.mixture("a ~ t", data, **MPLUS).fit()


def test_the_fit_depends_on_neither_units_nor_the_coding_of_waves():
    data = people(150)
    plain, large = fmf.mixture("a ~ t", data, **MPLUS).fit(), data.assign(a=1e7 * data["a"])
    other = fmf.mixture("a ~ t", large, **MPLUS | {"sigma": "0 + C(t)"}).fit()
    assert other.llf + len(data) * np.log(1e7) == pytest.approx(plain.llf, abs=1e-5)


def test_groups_get_their_own_curves_and_sds():
    data = people(300)
    data["a"] += data["site"] * np.random.default_rng(1).normal(0, 2, len(data))
    results = fmf.mixture("a ~ t", data, by="site", invariant=False, **GROWTH).fit()
    assert results.df_model == 2 * (4 + 2 + 3) + 2
    assert (results.params.filter(regex="sigma.*site") > 0.5).sum() == 2


def test_several_responses_with_labels_noise_selection_and_plots():
    data = people(120)
    data["known"] = data["second"].astype(float).where(data["id"] < 20)
    data.loc[data["id"] >= 115, "a"] = np.random.default_rng(1).uniform(-30, 30, 25)
    options = {"labels": "known", "noise": True, "equal": ["re"], "sigmad1": "~ t"} | GROWTH
    results = fmf.mixture("a + b ~ t", data, **options).fit()
    assert list(results.classify().loc[lambda own: own == "noise"].index) == [*range(115, 120)]
    lower, upper = results.get_prediction(data[-5:], "conditional").limits(obs=True)
    assert (upper["a"] - lower["a"] > 0.9 * np.ptp(data["a"])).all()
    for plot in (results.plot_density, results.plot_trajectories):
        assert plot(response="b").lines
    plt.close("all")
    grid = frmpy.Mixture.select("a + b ~ t", data[:575], K=[1, 2, 3], equal=["re"], **GROWTH)
    assert grid.best.model.K == 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"family": {"a": "gaussian", "b": "gamma"}}, "gamma., for 'b'"),
        ({"re_formula": "bs(t, df=6)"}, "random effects.*limit"),
        ({"sigmad3": "~ t"}, "sigmad3"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture("a + b ~ t", people(30), **GROWTH | keywords)


# A person's own curve


def test_with_many_people_limits_are_the_quantiles_of_the_posterior_mixture():
    results = fmf.mixture("a ~ t", people(200).assign(n=10**6), freq_weights="n", **MPLUS).fit()
    new = people(6, seed=1).assign(a=lambda d: d["a"].where(d["t"] < 1 + d["id"] % 3), n=1)
    prediction, noise = results.get_prediction(new, "conditional"), results.predict(new, "sigma1")
    logs, means, variances = (
        np.array(own) for own in zip(*dense(results, new, ["a"], "t"), strict=True)
    )
    shares, means = softmax(logs, axis=1).repeat(5, axis=0).T, np.hstack(list(means))
    variances = np.hstack(list(variances))
    spread = (shares * (variances + (means - prediction.predicted.to_numpy()) ** 2)).sum(0)
    assert_allclose(prediction.se, np.sqrt(spread), rtol=1e-4)
    for obs in (False, True):
        sds = np.sqrt(variances + obs * noise.to_numpy() ** 2)
        for limit, level in zip(prediction.limits(0.2, obs), (0.1, 0.9), strict=True):
            reached = (shares * stats.norm.cdf(limit.to_numpy(), means, sds)).sum(0)
            assert_allclose(reached, level, atol=0.012)  # 4 SDs of 10,000 draws


def test_errors_add_those_of_the_parameters():
    results, new = fitted("parallel curves"), simulated()[:12]
    point, steps = results.params.to_numpy(), 1e-4 * results.bse.to_numpy()
    jacobian = optimize.approx_fprime(
        point, lambda at: np.ravel(results.model.predict(at, new, "conditional")), steps
    )
    within = []
    for logs, means, variances in dense(results, new, ["curve", "patchy"], "x"):
        shares = softmax(logs)
        within.append((shares @ (variances + (means - shares @ means) ** 2)).reshape(2, -1).T)
    sampling = np.diag(jacobian @ results.cov_params().to_numpy() @ jacobian.T)
    errors = results.get_prediction(new, "conditional").se
    assert_allclose(np.ravel(errors**2 - np.vstack(within)), sampling, rtol=5e-3)


def test_limits_cover_new_peoples_curves_and_later_responses():
    results, truth = fmf.mixture("a ~ t", people(400), **MPLUS).fit(), people(300, seed=5)
    later = truth["t"] > 1
    prediction = results.get_prediction(truth.assign(a=truth["a"].mask(later)), "conditional")
    assert truth["curve"].between(*prediction.limits(0.2)).mean() == pytest.approx(0.8, abs=0.05)
    inside = truth["a"].between(*prediction.limits(0.2, obs=True))
    assert inside[later].mean() == pytest.approx(0.8, abs=0.05)


def test_without_random_effects_a_sure_class_has_its_own_limits():
    results, new = fitted("groups"), simulated()[:30]
    sure = (results.mixture_probs(new, by_row=True)["class2"] > 1 - 1e-6).to_numpy()
    own, of_class = (results.get_prediction(new, which) for which in ("conditional", "class_means"))
    assert sure.any()
    assert_allclose(own.se[sure], of_class.se["class2"][sure], rtol=1e-2)
    for obs, tolerance in ((False, 0.4), (True, 1)):
        for ours, theirs in zip(own.limits(obs=obs), of_class.limits(obs=obs), strict=True):
            assert_allclose(ours[sure], theirs["class2"][sure], atol=tolerance)


@pytest.mark.parametrize("name", ["VVV missing", "indicators", "binomial", "noisy effects"])
def test_any_model_has_limits_shaped_like_its_prediction(name):
    results, new = fitted(name), simulated()[:6]
    prediction = results.get_prediction(new, "conditional")
    assert prediction.predicted.equals(results.predict(new, "conditional"))
    lower, upper = prediction.limits()
    assert (lower <= upper).to_numpy().all()
    assert len(prediction.summary_frame(obs=True)) == 6


def test_rows_without_a_covariate_have_no_limits():
    results, new = fitted("SDs by level"), simulated()[:3].assign(x=[0.0, np.nan, 1.0])
    table = results.get_prediction(new, "conditional").summary_frame(obs=True)
    assert table.isna().all(axis=1).tolist() == table.isna().any(axis=1).tolist() == [0, 1, 0]
