"""Conditional logit, against a naive likelihood, statsmodels and other programs' results."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.discrete.conditional_models import ConditionalLogit

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from tests import reference


def survey(people=60, tasks=5, seed=0):
    """Tasks of two to four alternatives, numbered within people, in no order."""
    rng = np.random.default_rng(seed)
    sets = np.arange(people * tasks).repeat(rng.integers(2, 5, people * tasks))
    data = pd.DataFrame({"set": sets, "id": sets // tasks, "task": sets % tasks})
    data["price"], data["quality"] = rng.normal(size=(2, len(data)))
    data["age"] = rng.normal(size=people)[data["id"]]
    keen = data["id"] % 3 == 0
    utility = np.where(keen, 2 * data["quality"], -2 * data["price"]) + rng.gumbel(size=len(data))
    data["chosen"] = 1 * (utility == pd.Series(utility).groupby(sets).transform("max"))
    return data.sample(frac=1, random_state=0)


DATA = survey()


def model(data=DATA, K=2, right="price + quality", **keywords):
    keywords = {"sets": "task", "groups": "id"} | keywords
    return fmf.mixture(f"chosen ~ {right}", data, K, "choice", **keywords)


def probabilities(params, k, data=DATA):
    odds = np.exp(data[["price", "quality"]] @ params[[f"mu{k}_price", f"mu{k}_quality"]].values)
    return odds / odds.groupby(data["set"]).transform("sum")


@pytest.fixture(scope="module")
def results():
    return model().fit(starts=3)


def test_one_class_is_statsmodels_conditional_logit():
    exog = DATA[["price", "quality"]]
    theirs = ConditionalLogit(DATA["chosen"], exog, groups=DATA["set"]).fit(method="newton")
    for ours in (model(K=1).fit(), model(K=1, sets="set", groups=None).fit()):
        assert ours.llf == pytest.approx(theirs.llf)
        assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-4)
    assert ours.nobs == DATA["set"].nunique()


def test_the_likelihood_and_the_means_are_the_naive_ones(results):
    each = [probabilities(results.params, k) for k in (1, 2)]
    people = [(p ** DATA["chosen"]).groupby(DATA["id"]).prod() for p in each]
    shares = results.class_shares.to_numpy()
    assert results.llf == pytest.approx(np.log(shares @ people).sum())
    assert_allclose(results.predict(), shares @ each)
    assert results.params["mu1_price"] < results.params["mu2_price"]


def test_new_sets_need_no_choice_and_draws_have_one(results):
    new = DATA[DATA["id"] < 3].drop(columns="chosen")
    again = pickle.loads(pickle.dumps(results))
    assert_allclose(again.predict(new), results.predict()[new.index])
    assert (results.simulate(rng=0)["chosen"].groupby(DATA["set"]).sum() == 1).all()


def test_a_set_that_lacks_an_attribute_is_dropped_whole(results):
    gap = DATA.assign(price=DATA["price"].mask(DATA.index == 0))
    rest = model(DATA[DATA["set"] > 0])
    assert model(gap).loglike(results.params) == pytest.approx(rest.loglike(results.params))


def test_an_offset_is_a_coefficient_of_one():
    held = model(K=1, fixed={"mu1_quality": 1}).fit()
    assert model(K=1, right="price", offset="quality").fit().llf == pytest.approx(held.llf)


def test_a_trait_in_an_interaction_has_no_main_effect():
    data = DATA.assign(offer=DATA.groupby("set").cumcount().clip(upper=2))
    ours = model(data, 1, "price + C(offer) * age").fit()
    dummies = pd.get_dummies(data["offer"], drop_first=True, dtype=float)
    exog = np.c_[dummies, data["price"], dummies.mul(data["age"], axis=0)]
    theirs = ConditionalLogit(data["chosen"], exog, groups=data["set"]).fit(method="newton")
    assert_allclose(ours.params, theirs.params, atol=1e-4)
    again = pickle.loads(pickle.dumps(ours.model.without_rows()))
    assert again.param_names == ours.model.param_names


def test_the_copies_of_a_resampled_person_make_their_own_choices(results):
    likelihood, rows = results.fit.likelihood, results.fit.observations.rows
    once, twice = (rows.take(np.array(units), np.ones(len(units))) for units in ([4], [4, 4]))
    score = likelihood.scorer(results.fit.state)
    assert_allclose(score(twice)[1], score(once)[1].repeat(2))


def test_shared_tastes_are_nested_in_free_ones(results):
    shared = model(equal=["quality"]).fit(starts=3)
    assert "mu_quality" in shared.params
    assert frmpy.compare(shared, results)["df"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("changes", "right", "message"),
    [
        ({"chosen": lambda d: d["chosen"] * (d["set"] > 0)}, "price", r"has 0 choices \(rows "),
        (
            {"chosen": lambda d: d["chosen"] | (d["set"] == 0)},
            "price",
            r"'chosen' must be 1 in one",
        ),
        ({"chosen": lambda d: d["chosen"].mask(d.index == 3, 2)}, "price", r"holds 2 \(row 3\)"),
        ({}, "price + age", "'age' never varies within a set"),
        (
            {"cost": lambda d: d["price"] + d["age"]},
            "price + cost",
            "'price', 'cost' are collinear",
        ),
        ({}, "1", "has no intercept"),
    ],
)
def test_the_cause_of_a_refusal_is_named(changes, right, message):
    with pytest.raises(InputError, match=message):
        model(DATA.assign(**changes), right=right)


@reference.needs_outside
@pytest.mark.parametrize(
    "name",
    ["electricity_1", "electricity_2", "electricity_3", "transport_1", "transport_2_covariate"],
)
def test_a_default_fit_reaches_the_maximum_of_other_programs_with_their_errors(name):
    case, data = reference.outside_case("choice", name)
    results = model(data, K := case["K"], case["means"], theta=f"~ {case['theta']}").fit(n_jobs=1)
    assert results.df_model == case["df"]
    assert results.llf > case["llf"] - 1e-4
    theirs = np.array(case["standard_errors"]["coefficients"])
    order = np.array(case["estimates"]["coefficients"])[:, 0].argsort()
    assert_allclose(results.bse.filter(like="mu"), theirs[order].ravel(), rtol=0.01)
    if K == 2:
        gate = np.array(case["standard_errors"]["theta"])[:, 1]
        assert_allclose(results.bse.filter(like="theta"), gate, rtol=0.01)


@reference.needs_outside
@pytest.mark.parametrize("name", ["elk_2", "elk_2_water", "elk_3"])
def test_steps_and_angles_reach_the_maximum_of_movehmm_with_its_errors(name):
    case, data = reference.outside_case("movement", name)
    results = fmf.mixture(
        "step + angle ~ 1", data, case["K"], {"step": "gamma", "angle": "vonmises"},
        zid1="~ 1", groups="ID", transition=f"~ {case['transition']}",
    ).fit(n_jobs=1)  # fmt: skip
    assert results.df_model == case["df"]
    assert results.llf > case["llf"] - 1e-4
    if errors := case.get("standard_errors"):

        def in_kilometres(p):
            means = np.exp(p[["mu1d1_Intercept", "mu2d1_Intercept"]].to_numpy())
            spreads = np.exp(p[["sigma1d1_Intercept", "sigma2d1_Intercept"]].to_numpy())
            return np.r_[means, means * spreads]

        found = results.delta_method(in_kilometres).bse
        assert_allclose(found, [*errors["step_mean"], *errors["step_sd"]], rtol=0.01)
        moves = np.ravel(errors["transition_coefficients"])
        assert_allclose(results.bse.filter(like="transition"), moves[moves > 0], rtol=0.01)
