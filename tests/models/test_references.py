"""Other programs' results on public data.

Our search must end no lower than theirs. It may end at another maximum, so their estimates are
compared with the maximum that we reach by climbing from them.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_hess

import frmpy
import frmpy.formula.api as fmf
from frmpy.covariance import STRUCTURES
from tests import reference
from tests.models.support import at, delta_errors, matching, mvn, mvn_params

pytestmark = pytest.mark.filterwarnings("error")

REGRESSION, OPENMX, POLCA = map(reference.results, ("regression", "openmx", "lca"))


def entries_of(program):
    return [name for name, entry in REGRESSION.items() if entry["source"].startswith(program)]


def climbed(model, params, shares):
    """The maximum above named parameters and class shares, with the others starting from 0."""
    logits = {f"theta{k}_Intercept": np.log(s / shares[-1]) for k, s in enumerate(shares[:-1], 1)}
    start = pd.Series(params | logits).reindex(model.param_names, fill_value=0.0)
    return model.fit(start_params=start)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("name", ["ais", "diabetes", "faithful", "iris"])
def test_mclust(name, structure):
    source = reference.results(f"mclust_{name}")
    theirs = source["converged"][structure]
    model = mvn(reference.frame(name)[source["columns"]], K=theirs["K"], model=structure)
    params = mvn_params(model, theirs["weights"], theirs["means"], theirs["covariances"])
    assert model.loglike(params) == pytest.approx(theirs["llf"], abs=1e-6)
    assert (model.df_model, model.nobs) == (theirs["df"], source["nobs"])
    assert at(model, params).icl == pytest.approx(theirs["icl"], abs=1e-4)
    results = model.fit()
    assert results.converged
    assert results.llf >= theirs["llf"] - 1e-6
    ours = model.fit(start_params=params, allow_spurious=True)
    if structure == "VVE":  # mclust stops where the likelihood is still rising
        assert ours.llf > theirs["llf"] + 1e-3
        return
    order = matching(ours.class_means.iloc[:, 0], np.array(theirs["means"])[:, 0])
    sds = np.sqrt(np.diagonal(theirs["covariances"], axis1=1, axis2=2))
    gaps = np.asarray(ours.class_covariances)[order] - theirs["covariances"]
    assert_allclose(ours.class_shares.iloc[order], theirs["weights"], atol=1e-3)
    assert_allclose((ours.class_means.to_numpy()[order] - theirs["means"]) / sds, 0, atol=5e-3)
    assert_allclose(gaps / (sds[:, None] * sds[..., None]), 0, atol=5e-3)


@pytest.mark.parametrize("name", entries_of("MoEClust"))
def test_moeclust(name):
    theirs = REGRESSION[name]
    data, responses = reference.frame(theirs["data"]), theirs["responses"]
    formula, common = f"{' + '.join(responses)} ~ {theirs['means']}", {"theta": theirs["theta"]}
    if len(responses) == 1:
        results = fmf.mixture(formula, data, theirs["K"], **common).fit()
    else:
        results = fmf.mixture_mvn(formula, data, theirs["K"], theirs["model"], **common).fit()
    assert (results.df_model, results.nobs) == (theirs["df"], theirs["nobs"])
    assert results.llf >= theirs["llf"] - 1e-6
    # There are no estimates to climb from, so the search itself must reach their maximum.
    sizes = results.mixture_probs().sum()
    assert_allclose(sorted(sizes), sorted(theirs["class_sizes"]), atol=0.05)


@pytest.mark.parametrize("name", entries_of("flexmix"))
def test_flexmix(name):
    theirs = REGRESSION[name]
    keywords = {key: theirs.get(key) for key in ("K", "family", "groups", "theta", "trials")}
    data = reference.frame(theirs["data"])
    results = fmf.mixture(theirs["formula"], data, **keywords).fit()
    assert results.df_model == theirs["df"]
    assert results.nobs == (data[theirs["groups"]].nunique() if theirs["groups"] else len(data))
    assert results.llf >= theirs["llf"] - 1e-6
    published = {}
    for k, own in enumerate(theirs["coefficients"], 1):
        # flexmix and patsy name and order their columns differently.
        values = {key[5:].strip("(")[:3]: x for key, x in own.items() if key != "sigma"}
        published |= {p: values[p[4:7]] for p in results.params.filter(like=f"mu{k}_").index}
        published |= {f"sigma{k}_Intercept": np.log(own["sigma"])} if "sigma" in own else {}
    ours = climbed(results.model, published, theirs["class_sizes"])
    intercepts = [own["coef.(Intercept)"] for own in theirs["coefficients"]]
    order = matching(ours.params.filter(regex=r"mu\d_Intercept"), intercepts) + 1
    for label in ours.params.filter(like="mu").index:
        own = f"mu{order[int(label[2]) - 1]}{label[3:]}"
        assert ours.params[own] == pytest.approx(published[label], abs=0.02 * ours.bse[own])


def test_lme4():
    theirs, data = REGRESSION["sleepstudy_one_class"], reference.frame("sleepstudy")
    results = fmf.mixture("Reaction ~ Days", data, K=1, groups="Subject", re_formula="~ Days").fit()
    assert (results.df_model, results.nobs) == (theirs["df"], 18)
    assert results.llf == pytest.approx(theirs["llf"], abs=1e-6)
    assert_allclose(results.fixef()["Estimate"], list(theirs["coefficients"].values()), rtol=1e-6)
    assert_allclose(results.re_covariances[0], theirs["random_covariance"], rtol=1e-3)
    assert results.natural_params().loc["sigma1", "Estimate"] == pytest.approx(
        theirs["sigma"], rel=1e-4
    )


@pytest.mark.parametrize("name", POLCA)
def test_polca(name):
    theirs = POLCA[name]
    missing = {"dropped": "drop", "kept": "fiml"}[theirs["incomplete_rows"]]
    formula = f"{' + '.join(theirs['items'])} ~ {theirs['theta']}"
    results = fmf.lca(formula, reference.frame(theirs["data"]), theirs["K"], missing=missing).fit()
    assert (results.df_model, results.nobs) == (theirs["df"], theirs["nobs"])
    assert results.converged
    assert results.llf >= theirs["llf"] - 1e-6
    items = [np.maximum(own, 1e-12) for own in theirs["item_probabilities"].values()]
    logits = np.hstack([np.log(own[:, 1:] / own[:, :1]) for own in items])
    published = dict(zip(results.params.filter(like="mu").index, logits.ravel(), strict=True))
    ours = climbed(results.model, published, theirs["class_shares"])
    order = matching(ours.class_shares, theirs["class_shares"])
    assert ours.bic == pytest.approx(theirs["bic"], abs=2e-3)
    assert_allclose(ours.class_shares.iloc[order], theirs["class_shares"], atol=1e-3)
    assert_allclose(ours.class_means.iloc[order], np.hstack(items), atol=2e-3)


def openmx_mvn(name):
    """Our model, OpenMx's parameters in our terms, and a map from our terms to OpenMx's."""
    theirs = OPENMX[name]
    model = mvn(reference.frame(theirs["data"])[theirs["responses"]])
    estimates, D = theirs["estimates"], model.D
    axes = range(1, D + 1)
    means = [[estimates[f"mu{k}d{j}"] for j in axes] for k in (1, 2)]
    covariances = [
        [[estimates[f"cov{k}_{max(i, j)}{min(i, j)}"] for j in axes] for i in axes] for k in (1, 2)
    ]

    def natural(params):
        values = {key.removesuffix("_Intercept"): x for key, x in params.items()}
        for k in (1, 2):
            sigma = frmpy.us_sigma(params.filter(like=f"sigmaraw{k}_"), D)
            values |= {f"cov{k}_{i + 1}{j + 1}": x for (i, j), x in np.ndenumerate(sigma)}
        return [values[key] for key in estimates]

    return model, mvn_params(model, [np.exp(estimates["theta1"]), 1], means, covariances), natural


@pytest.mark.parametrize("name", ["faithful", "airquality_incomplete"])
def test_openmx(name):
    theirs, (model, params, natural) = OPENMX[name], openmx_mvn(name)
    assert (model.df_model, model.nobs) == (theirs["df"], theirs["nobs"])
    assert model.loglike(params) == pytest.approx(theirs["llf"], abs=1e-6)
    assert model.fit().llf >= theirs["llf"] - 1e-6
    # Differences of the log-likelihood confirm our errors. OpenMx's own differences leave
    # airquality's up to 2.3% too small.
    results = at(model, params)
    steps = results.bse.to_numpy()
    hessian = approx_hess(
        0 * steps, lambda u: model.loglike(params.to_numpy() + u * steps), epsilon=1e-3
    )
    assert_allclose(np.diag(np.linalg.inv(-hessian)), 1, rtol=1e-4)
    errors, tolerance = (
        list(theirs["standard_errors"].values()),
        0.001 if name == "faithful" else 0.025,
    )
    assert_allclose(delta_errors(results, natural), errors, rtol=tolerance)


@pytest.fixture(scope="module")
def growth():
    wide = reference.frame("growth").set_axis(range(5), axis=1).rename_axis("person")
    long = wide.melt(var_name="time", value_name="y", ignore_index=False).reset_index()
    long["time"] = long["time"].astype(float)
    return fmf.mixture("y ~ time", long, groups="person", re_formula="time", equal=["sigma"]).fit()


def test_openmx_growth_estimates(growth):
    theirs = OPENMX["growth"]
    assert (growth.df_model, growth.nobs) == (theirs["df"], 500)
    assert growth.llf == pytest.approx(theirs["llf"], abs=1e-4)

    def natural(params):
        values = {"theta1": params["theta1_Intercept"]}
        values["residual_variance"] = np.exp(2 * params["sigma_Intercept"])
        for k, G in enumerate(at(growth.model, params).re_covariances, 1):
            values[f"intercept{k}"], values[f"slope{k}"] = params.filter(like=f"mu{k}_")
            values |= {f"var_intercept{k}": G[0, 0], f"cov{k}": G[0, 1], f"var_slope{k}": G[1, 1]}
        return pd.Series(values)[list(theirs["estimates"])]

    assert_allclose(natural(growth.params), list(theirs["estimates"].values()), atol=5e-4)
    errors = list(theirs["standard_errors"].values())
    assert_allclose(delta_errors(growth, natural), errors, rtol=0.01)


def test_openmx_growth_posteriors(growth):
    theirs = OPENMX["growth"]
    assert_allclose(growth.class_shares, theirs["weights"], atol=1e-5)
    assert_allclose(growth.mixture_probs().head(), theirs["first_posteriors"], atol=2e-4)
    likelihoods = np.dot(theirs["first_class_likelihoods"], theirs["weights"])
    assert_allclose(growth.predict(which="log_density").head(), np.log(likelihoods), atol=1e-3)
    assert growth.entropy == pytest.approx(theirs["entropy"], abs=1e-5)
    assert frmpy.entropy(growth.mixture_probs()) == pytest.approx(growth.entropy)
