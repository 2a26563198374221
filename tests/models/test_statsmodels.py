"""With one class, or a point mass beside one, a mixture is a model that statsmodels has."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.discrete import count_model
from statsmodels.genmod import families as glm
from statsmodels.genmod.families import links
from statsmodels.tools.numdiff import approx_hess

import frmpy
import frmpy.formula.api as fmf
from tests.cases import fitted, simulated
from tests.reference import frame

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning"),
]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, w = rng.uniform(size=(2, 400))
    mean, trials = 3 + 2 * x - w, rng.integers(1, 9, 400)
    columns = {"x": x, "w": w, "m": trials, "g": rng.integers(40, size=400)}
    return pd.DataFrame(columns).assign(
        real=mean + 0.5 * rng.normal(size=400),
        positive=rng.gamma(5, mean / 5),
        count=rng.poisson(rng.gamma(4, mean / 4)),
        wins=rng.binomial(trials, mean / 8),
        losses=lambda d: d["m"] - d["wins"],
    )


GLMS = [
    *(("real", glm.Gaussian, k) for k in (links.Identity, links.Log, links.InversePower)),
    *(("positive", glm.Gamma, k) for k in (links.InversePower, links.Log, links.Identity)),
    *(("count", glm.Poisson, k) for k in (links.Log, links.Identity, links.Sqrt)),
    *(("count", glm.NegativeBinomial, k) for k in (links.Log, links.Identity)),
    *(
        ("wins", glm.Binomial, k)
        for k in (links.Logit, links.Probit, links.CLogLog, links.LogLog, links.Cauchy, links.Log)
    ),
]


@pytest.mark.parametrize(("response", "kind", "link"), GLMS)
def test_every_family_and_link(data, response, kind, link):
    family = kind(link(), alpha=0.3) if kind is glm.NegativeBinomial else kind(link())
    binomial = kind is glm.Binomial
    left = "wins + losses" if binomial else response
    theirs = smf.glm(f"{left} ~ x + w", data, family=family).fit(tol=1e-13)
    trials = "m" if binomial else None
    ours = fmf.mixture(f"{response} ~ x + w", data, K=1, family=family, trials=trials).fit()
    assert ours.converged
    assert_allclose(ours.params[:3], theirs.params, atol=2e-5)
    assert_allclose(ours.fittedvalues, theirs.mu * (data["m"] if binomial else 1), rtol=2e-5)
    # statsmodels estimates a dispersion by moments, and ours is the maximum-likelihood one.
    scale = np.exp(2 * ours.params.get("sigma1_Intercept", 0.0))
    params = theirs.params.to_numpy()
    information = -theirs.model.hessian(params, scale=scale, observed=True)
    assert_allclose(ours.bse[:3], np.sqrt(np.diag(np.linalg.inv(information))), rtol=1e-4)
    assert ours.llf == pytest.approx(theirs.model.loglike(params, scale=scale), abs=1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
def test_offset_exposure_and_robust_errors(data, cov_type):
    extras = {"offset": data["w"], "exposure": data["m"]}
    errors = {"cov_type": cov_type, "cov_kwds": {"groups": data["g"]} if cov_type[0] == "c" else {}}
    theirs = smf.glm("count ~ x", data, family=glm.Poisson(), **extras).fit(
        use_t=cov_type == "cluster", **errors
    )
    ours = fmf.mixture("count ~ x", data, K=1, family="poisson", **extras).fit(**errors)
    assert (ours.llf, ours.aic, ours.bic) == pytest.approx((theirs.llf, theirs.aic, theirs.bic_llf))
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), atol=1e-5)
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-4)
    assert_allclose(ours.resid, theirs.resid_response, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "left"), [("gaussian", "positive"), ("lognormal", "np.log(positive)")]
)
def test_least_squares(data, family, left):
    theirs = smf.ols(f"{left} ~ x * C(m > 4)", data).fit(cov_type="HC0")
    ours = fmf.mixture("positive ~ x * C(m > 4)", data, K=1, family=family).fit(cov_type="HC0")
    assert list(ours.fixef().index) == [f"mu1_{name}" for name in theirs.params.index]
    assert_allclose(ours.fixef().iloc[:, :2], np.c_[theirs.params, theirs.bse], atol=1e-5)
    jacobian = np.log(data["positive"]).sum() * (family == "lognormal")
    assert ours.llf == pytest.approx(theirs.llf - jacobian)


def test_sampling_weights_give_weighted_least_squares_with_a_sandwich(data):
    theirs = smf.wls("real ~ x", data, weights=data["m"]).fit(cov_type="HC0")
    ours = fmf.mixture("real ~ x", data, K=1, sampling_weights="m").fit()
    assert (ours.cov_type, ours.nobs) == ("HC0", len(data))
    assert_allclose(ours.fixef().iloc[:, :2], np.c_[theirs.params, theirs.bse], atol=1e-6)


def test_negative_binomial_with_a_free_dispersion(data):
    theirs = smf.negativebinomial("count ~ x", data).fit(method="newton", disp=False)
    ours = fmf.mixture("count ~ x", data, K=1, family="negbinomial").fit()
    table = pd.concat([ours.fixef(), ours.natural_params()]).iloc[:, :2]
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-7)
    assert_allclose(table, np.c_[theirs.params, theirs.bse], atol=1e-5)


def test_a_linear_mixed_model():
    data = simulated()
    model = smf.mixedlm("curve ~ x + w", data, groups="g", re_formula="~ x")
    theirs = model.fit(reml=False, method="bfgs", gtol=1e-7)
    ours = fmf.mixture("curve ~ x + w", data, K=1, groups="g", re_formula="~ x").fit()
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(ours.fixef().iloc[:, :2], np.c_[theirs.fe_params, theirs.bse_fe], atol=1e-4)
    assert_allclose(ours.re_covariances[0], theirs.cov_re, atol=1e-3)
    assert_allclose(ours.ranef(), pd.DataFrame(theirs.random_effects).T, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("poisson", count_model.ZeroInflatedPoisson),
        ("negbinomial", count_model.ZeroInflatedNegativeBinomialP),
    ],
)
def test_zero_inflation(family, kind):
    data = frame("biochemists").assign(one=1.0)
    ours = fmf.mixture("art ~ kid5 + ment", data, family=["zero", family], theta="ment").fit()
    model = kind(data["art"], data[["one", "kid5", "ment"]], data[["one", "ment"]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = model.fit(maxiter=500, gtol=1e-8, disp=False)
    order = [3, 4, 0, 1, 2]
    assert ours.df_model == len(theirs.params)
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-5)
    assert_allclose(ours.params.iloc[order], theirs.params[:5], atol=1e-3)
    assert_allclose(ours.fittedvalues, theirs.predict(), rtol=1e-3)
    # The analytic Hessian of statsmodels' zero-inflated Poisson omits a block, so difference.
    hessian = approx_hess(theirs.params.to_numpy(), model.loglike)
    errors = np.sqrt(np.diag(np.linalg.inv(-hessian)))
    assert_allclose(ours.bse.iloc[order], errors[:5], rtol=2e-3)


@pytest.mark.parametrize("K", [1, 2])
def test_a_link_under_which_a_full_step_gives_a_negative_mean(K):
    family = glm.Poisson(links.Identity())
    model = fmf.mixture("count ~ x", simulated(), K=K, family=family)
    start = [5, 1] if K == 1 else [1.6, 0.3, 9, 1.5, 0]
    assert model.fit().llf >= model.fit(start_params=start).llf - 1e-6


def test_the_summary_takes_statsmodels_names_and_title():
    results = fitted("poisson")
    names = [f"b{j}" for j in range(results.df_model)]
    report = results.summary(title="Visits", yname="Count", xname=names)
    assert report.header[:2] == [("Title", "Visits"), ("Response", "Count")]
    assert list(report.tables[0].index) == names[:3]
    with pytest.raises(frmpy.InputError, match="each of the 4"):
        results.summary(xname=["a"])


def test_a_series_is_one_row_or_the_column_that_it_is_named_for():
    data = simulated()
    mixed, single = fmf.mixture("y1 ~ x + coin", data).fit(), fmf.mixture("y1 ~ x", data).fit()
    assert mixed.predict(data.loc[7]).to_dict() == {7: pytest.approx(mixed.fittedvalues[7])}
    assert mixed.get_prediction(data.loc[7], transform=True).predicted.index == [7]
    assert single.predict(data["x"]).tolist() == pytest.approx(single.fittedvalues.tolist())
    with pytest.raises(frmpy.InputError, match="transform must be True"):
        single.predict(np.ones((2, 2)), transform=False)


def test_use_t_reaches_every_interval():
    model = fmf.mixture_mvn("y1 + y2 ~ x", simulated(40), theta="z")

    def widths(results):
        tables = [results.natural_params(), np.log(results.odds_ratios()), results.fixef()]
        limits = [table.iloc[:, 2:4].to_numpy() for table in tables]
        limits.append(np.stack(results.get_prediction({"x": [1], "z": [0]}).limits(), -1)[0])
        return np.ptp(np.vstack(limits), axis=1)

    assert (widths(model.fit(use_t=True)) > 1.02 * widths(model.fit())).all()
