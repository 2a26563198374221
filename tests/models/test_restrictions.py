"""Parameters held by fixed=, tied by the tuples of equal=, and bound by constraints=."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from statsmodels.genmod.families import Poisson

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from frmpy.core.labels import exchangeable_sets
from tests.cases import simulated

DATA = simulated()


def test_one_class_agrees_with_a_constrained_glm():
    ours = fmf.mixture(
        "count ~ x + w + z",
        DATA,
        K=1,
        family="poisson",
        fixed={"mu1_z": 0.25},
        equal=[("mu1_x", "mu1_w")],
    ).fit()
    peer = smf.glm("count ~ x + w + z", DATA, family=Poisson()).fit_constrained("z = 0.25, x = w")
    assert (ours.llf, ours.df_model) == (pytest.approx(peer.llf), 2)
    assert ours.params.to_numpy() == pytest.approx(peer.params, abs=1e-6)
    assert ours.bse.to_numpy() == pytest.approx(peer.bse, abs=1e-7)
    assert (ours.params["mu1_z"], ours.params["mu1_x"]) == (0.25, ours.params["mu1_w"])
    assert ours.pvalues.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("restricted", "by_formula"),
    [
        ({"fixed": {"mu2d1_x": 0}}, {"mu2d1": "~ 1"}),
        ({"equal": [("mu1d2_x", "mu2d2_x")]}, {"equal": ["mud2_x"]}),
        ({"fixed": {"sigmaraw1_3": 0, "sigmaraw2_3": 0}}, {"model": "VVI"}),
        ({"equal": [(f"sigmaraw1_{i}", f"sigmaraw2_{i}") for i in (1, 2, 3)]}, {"model": "EEE"}),
    ],
)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_a_restriction_equals_the_model_that_builds_it_in(restricted, by_formula, cov_type):
    ours, other = (
        fmf.mixture_mvn("h1 + h2 ~ x", DATA, **keywords).fit(cov_type=cov_type)
        for keywords in (restricted, by_formula)
    )
    assert (ours.llf, ours.df_model) == (pytest.approx(other.llf), other.df_model)
    common = other.fixef().index.intersection(ours.params.index)
    pd.testing.assert_frame_equal(ours.fixef().loc[common], other.fixef().loc[common], atol=2e-4)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.permutations(range(9)), st.floats(-0.3, 0.3))
def test_any_restrictions_reach_the_maximum_that_a_general_optimiser_does(order, shift):
    free = fmf.lca("i1 + i3 + y1 + y2 ~ 1", DATA, indicators={"y1": "gaussian", "y2": "gaussian"})
    start = free.fit(starts=1).params
    held, *others = start.index[list(order)]
    tie = sorted(others, key=lambda name: abs(start[name] - start[others[0]]))[:2]
    ours = fmf.lca(
        "i1 + i3 + y1 + y2 ~ 1",
        DATA,
        indicators={"y1": "gaussian", "y2": "gaussian"},
        fixed={held: start[held] + shift},
        equal=[tuple(tie)],
    ).fit(start)
    unit = pd.DataFrame(np.eye(len(start)), start.index)
    rows = np.array([unit.loc[held], unit.loc[tie[0]] - unit.loc[tie[1]]])
    values = [start[held] + shift, 0]
    peer = optimize.minimize(
        lambda x: (-free.loglike(x), -free.score(x)),
        ours.params.to_numpy() + 0.05,
        jac=True,
        constraints=optimize.LinearConstraint(rows, values, values),
        tol=1e-10,
    )
    assert ours.llf == pytest.approx(-peer.fun, abs=1e-5) == ours.model.loglike(ours.params)


def test_a_fixed_slope_belongs_to_the_class_that_it_names():
    rng = np.random.default_rng(0)
    x, high = rng.normal(size=400), rng.random(400) < 0.5
    data = {"x": x, "y": np.where(high, 8 + 1.5 * x, 0) + rng.normal(size=400)}
    free = fmf.mixture("y ~ x", data).fit()
    tests = [
        frmpy.compare(fmf.mixture("y ~ x", data, fixed={name: 0}).fit(), free).iloc[1]
        for name in ("mu1_x", "mu2_x")
    ]
    assert tests[0]["lr_stat"] < 4
    assert tests[1]["lr_stat"] > 150


def test_a_class_whose_means_are_all_fixed_is_wherever_they_are():
    results = fmf.mixture_mvn(
        "y1 + y2 ~ 1", DATA, fixed={"mu1d1_Intercept": 3, "mu1d2_Intercept": 6}
    ).fit()
    assert results.class_means.loc["class2"].abs().max() < 0.6


@pytest.mark.parametrize(
    ("right", "name", "value"), [("x", "mu1_Intercept", 3), ("1", "mu2_Intercept", 0)]
)
def test_a_value_that_only_the_other_class_can_take_gives_no_test(right, name, value):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=300), "y": rng.normal([0, 3] * 150)}
    free, held = (fmf.mixture(f"y ~ {right}", data, fixed=f).fit() for f in (None, {name: value}))
    assert "not numbered as in the model without" in " ".join(str(held.summary()).split())
    assert "lr_pvalue" not in frmpy.compare(held, free).dropna(axis=1, how="all")
    assert held.wald_test_terms().table["pvalue"].notna().all()


def test_models_with_different_restrictions_are_not_tested_against_each_other():
    def fit(**fixed):
        return fmf.mixture("y1 ~ x + w", DATA, fixed=fixed).fit()

    assert frmpy.compare(fit(mu1_w=0, mu2_w=0), fit(mu1_w=0))["lr_df"].iloc[1] == 1
    assert "lr_df" not in frmpy.compare(fit(mu1_w=0, mu2_w=0), fit(mu1_w=0.1)).dropna(
        axis=1, how="all"
    )


def test_restrictions_can_identify_a_model():
    with pytest.warns(frmpy.IdentificationWarning, match="not identified"):
        fmf.lca("i1 + i3 ~ 1", DATA).fit()
    fixed = {"mu1_i1[1]": -1.1, "mu2_i1[1]": 1.1}
    assert fmf.lca("i1 + i3 ~ 1", DATA, fixed=fixed).fit().bse.notna().all()


def test_a_grid_applies_a_restriction_where_the_class_exists():
    grid = frmpy.Mixture.select("y1 ~ x", DATA, range(1, 4), fixed={"mu2_x": 0.5})
    assert sorted(grid.table["df"]) == [3, 6, 10]


def test_every_parameter_can_be_fixed():
    params = fmf.mixture("y1 ~ x", DATA).fit().params + 0.1
    results = fmf.mixture("y1 ~ x", DATA, fixed=params).fit()
    assert (results.df_model, results.llf) == (0, pytest.approx(results.model.loglike(params)))
    assert "fixed: mu1_Intercept" in str(results.summary())


@pytest.mark.parametrize(
    "constraints",
    [
        "mu1_x = -3 * mu1_w, mu1_Intercept + mu1_z + mu1_x = 2",
        [
            "mu1_x + 3 * mu1_w",
            "mu1_Intercept + mu1_z - 3 * mu1_w = 2",
            "0.1 * mu1_x = -0.3 * mu1_w",
        ],
        ([[0, 1, 3, 0], [1, 1, 0, 1]], [0, 2]),
    ],
)
def test_constraints_agree_with_a_constrained_glm_however_they_are_written(constraints):
    formula = "count ~ x + w + z"
    ours = fmf.mixture(formula, DATA, K=1, family="poisson", constraints=constraints).fit()
    peer = smf.glm(formula, DATA, family=Poisson()).fit_constrained(
        "x = -3 * w, Intercept + z + x = 2"
    )
    assert (ours.llf, ours.df_model) == (pytest.approx(peer.llf), 2)
    assert ours.params.to_numpy() == pytest.approx(peer.params, abs=1e-6)
    assert ours.bse.to_numpy() == pytest.approx(peer.bse, abs=1e-7)


def test_fixed_values_and_ties_are_constraints():
    ours, other = (
        fmf.mixture("y1 ~ x + w", DATA, **keywords).fit()
        for keywords in (
            {"constraints": "mu1_x = mu2_x, mu1_w + mu2_w = 0, mu1_w = mu2_w"},
            {"equal": [("mu1_x", "mu2_x")], "fixed": {"mu1_w": 0, "mu2_w": 0}},
        )
    )
    pd.testing.assert_frame_equal(ours.fixef(), other.fixef(), atol=1e-5)
    assert ours.params["mu1_w"] == ours.bse["mu2_w"] == 0


def test_constraints_between_classes_are_maximised_tested_printed_and_saved():
    free = fmf.mixture("y1 ~ x + w", DATA).fit()
    equations = "mu2_w = -mu1_w, mu1_x + 2 * mu2_x = 1.5"
    ours = fmf.mixture("y1 ~ x + w", DATA, constraints=equations).fit()
    rows = pd.DataFrame([{"mu1_w": 1, "mu2_w": 1}, {"mu1_x": 1, "mu2_x": 2}])
    rows = rows.reindex(columns=free.params.index).fillna(0)
    peer = optimize.minimize(
        lambda x: (-free.model.loglike(x), -free.model.score(x)),
        free.params.to_numpy(),
        jac=True,
        constraints=optimize.LinearConstraint(rows, [0, 1.5], [0, 1.5]),
        tol=1e-10,
    )
    assert ours.llf == pytest.approx(-peer.fun, abs=1e-5)
    test = frmpy.compare(ours, free).iloc[1]
    assert test["lr_df"] == 2
    assert test["lr_stat"] == pytest.approx(free.wald_test(equations, scalar=True).statistic, 0.05)
    printed = " ".join(str(ours.summary()).split())
    assert "constraints: mu1_w + mu2_w = 0, mu1_x + 2 * mu2_x = 1.5" in printed
    ours.save(file := io.BytesIO())
    assert str(frmpy.load(file).summary()) == str(ours.summary())


def test_a_grid_applies_an_equation_where_all_its_classes_exist():
    grid = fmf.select("y1 ~ x", DATA, [1, 2, 3], constraints="mu1_x + mu2_x = 1, mu3_x = -mu1_x")
    assert sorted(grid.table["df"]) == [3, 6, 9]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fixed": {"mu1_z": 0}}, "fixed= names 'mu1_z'.*mu1_x"),
        ({"equal": [("mu1_x", "mu3_x")]}, "equal= names 'mu3_x'"),
        ({"equal": [("mu1_x",)]}, "two or more"),
        ({"equal": ["mu1_x", "mu2_x"]}, "in a tuple"),
        ({"fixed": {"mu1_x": np.nan}}, "finite number"),
        ({"fixed": ["mu1_x"]}, "values by name"),
        ({"constraints": "mu1_z = 0"}, "constraints= .*mu1_x"),
        ({"constraints": "mu1_x * mu2_x = 1"}, "constraints= must be linear"),
        ({"constraints": "mu1_x + mu2_x = 1, 2 * mu1_x = -2 * mu2_x"}, "cannot hold"),
        ({"constraints": "mu1_x = 1", "fixed": {"mu1_x": 0}}, "mu1_x = 1 cannot hold"),
        ({"fixed": {"mu1_x": 0, "mu2_x": 1}, "equal": [("mu1_x", "mu2_x")]}, "another value"),
    ],
)
def test_bad_restrictions_are_named(keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture("y1 ~ x", DATA, **keywords)


def test_a_constraint_that_calls_for_other_classes_says_how_to_reach_them():
    data = frmpy.datasets.load("faithful")
    model = fmf.mixture("waiting ~ eruptions", data, constraints="mu1_eruptions=mu2_eruptions=5")
    with pytest.raises(frmpy.DegenerateFitError, match=r"constraints=.*start_classes="):
        model.fit(n_jobs=1)
    ours = model.fit(start_classes=data["waiting"] > 68, n_jobs=1)
    by_hand = fmf.mixture("I(waiting - 5 * eruptions) ~ 1", data).fit(n_jobs=1)
    np.testing.assert_allclose(ours.params[by_hand.params.index], by_hand.params, atol=1e-3)


@pytest.mark.parametrize(
    ("K", "constraints", "sets"),
    [
        (2, "mu1_x + mu2_x = 1", [[0, 1]]),
        (2, "mu1_x - mu2_x = 1", [[0], [1]]),
        (2, "mu1_x = 1, mu2_x = 1.000001", [[0], [1]]),
        (2, "theta1_Intercept = 0", [[0, 1]]),
        (3, "mu1_x = mu3_x", [[0, 2], [1]]),
        (4, "theta1_Intercept = 1", [[0], [1, 2], [3]]),
    ],
)
def test_classes_can_trade_places_if_that_keeps_the_restrictions(K, constraints, sets):
    model = fmf.mixture("y1 ~ x", DATA, K=K, constraints=constraints)
    assert exchangeable_sets(model.problem.likelihood) == sets


def test_relabelling_keeps_a_constraint_that_treats_the_classes_alike():
    results = fmf.mixture("y1 ~ x", DATA, constraints="mu1_x + mu2_x = 1").fit(starts=2, n_jobs=1)
    swapped = results.relabel([2, 1])
    np.testing.assert_allclose(swapped.fixef()[:2], results.fixef()[2:])
