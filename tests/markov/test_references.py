"""Default fits against LMest, depmixS4, hmmlearn and Mplus.

Their data may not be passed on, so they are read from a folder beside the checkout, if it is there.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from tests import reference

pytestmark = [
    reference.needs_outside,
    pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning"),
]
SPEED = {"rt": "gaussian", "correct": "binomial"}
CALLS = {
    "marijuana_homogeneous": (fmf.lca, "use ~ 1", {}),
    "marijuana_by_wave": (fmf.lca, "use ~ 1", {"transition": "~ C(time)"}),
    "speed_gaussian": (fmf.mixture, "rt ~ 1", {}),
    "speed_mixed_covariate": (
        fmf.mixture,
        "rt + correct ~ 1",
        {"family": SPEED, "transition": "~ lag"},
    ),
    "discoveries_poisson": (fmf.mixture, "count ~ 1", {"family": "poisson"}),
    "geyser_multivariate": (fmf.mixture_mvn, "waiting + duration ~ 1", {}),
    "psid_covariates": (
        fmf.lca,
        "fertility + employment ~ black + education",
        {"transition": "~ education + child1_2"},
    ),
}


def case(name):
    theirs, data = reference.outside_case("markov", name)
    call, formula, keywords = CALLS[name]
    if "Pacc" in data:  # depmixS4 takes a move's covariates from the row that it leaves
        data["lag"] = data.groupby("id")["Pacc"].shift()
    keywords = {
        "transition": "~ 1",
        "groups": theirs.get("groups"),
        "time": theirs.get("time"),
    } | keywords
    return theirs, call(formula, data, K=theirs["K"], **keywords)


@pytest.mark.parametrize("name", CALLS)
def test_the_peers_maximum_is_reached_or_beaten(name):
    theirs, model = case(name)
    results = model.fit()
    assert results.df_model == theirs["df"]
    assert results.llf > theirs["llf"] - 1e-3


def test_the_likelihood_is_hmmlearns_at_its_own_estimates():
    theirs, model = case("geyser_multivariate")
    given, params = theirs["estimates"], pd.Series(0.0, model.param_names)
    moves = np.log(given["transition"])
    params[["transition1to2_Intercept", "transition2to1_Intercept"]] = (
        moves[0, 1] - moves[0, 0],
        moves[1, 0] - moves[1, 1],
    )
    params["theta1_Intercept"] = -100.0
    for k, (means, covariance) in enumerate(
        zip(given["means"], given["covariances"], strict=True), 1
    ):
        params[[f"mu{k}d1_Intercept", f"mu{k}d2_Intercept"]] = means
        params[params.index.str.startswith(f"sigmaraw{k}")] = frmpy.us_theta(covariance)
    assert model.loglike(params) == pytest.approx(theirs["llf"], abs=1e-6)


def test_the_coefficients_and_errors_of_the_moves_are_lmests():
    theirs, model = case("psid_covariates")
    results = model.fit()
    results = results.relabel(np.argsort(results.class_means["employment[1]"].to_numpy()) + 1)
    for ours, key in ((results.params, "estimates"), (results.bse, "standard_errors")):
        table = np.array(theirs[key]["transition_coefficients"])
        assert_allclose(
            ours.filter(like="transition"), [*table[0, :, 1], *table[1, :, 0]], rtol=5e-3
        )


@pytest.mark.parametrize(
    ("name", "right", "keywords"),
    [
        ("lsay_lta_invariant", "1", {}),
        ("lsay_lta_free", "1", {"invariant": False}),
        ("lsay_lta_covariate", "female", {"transition_shared": "~ female"}),
    ],
)
def test_mplus_latent_transitions_are_reached(name, right, keywords):
    theirs, wide = reference.outside_case("mplus/cases", name)
    waves = [
        wide.rename(columns=dict(zip(items, "abcde", strict=True)))
        for items in theirs["model"]["waves"]
    ]
    data = pd.concat(waves, keys=[1, 2], names=["wave", "id"]).reset_index()
    keywords = {"groups": "id", "time": "wave", "transition": "~ 1"} | keywords
    results = fmf.lca(f"a + b + c + d + e ~ {right}", data, K=4, **keywords).fit()
    assert (results.nobs, results.df_model) == (theirs["n"], theirs["df"])
    assert results.llf > theirs["llf"] - 2e-3
    assert results.bic < theirs["bic"] + 5e-3
    assert results.scaling_factor == pytest.approx(theirs["scaling_factor"], rel=0.03)
