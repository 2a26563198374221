"""Chains with steps at which nobody is seen, and moves that the data do or do not show."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import IdentificationWarning
from tests.markov.support import panel

PANEL = {"groups": "id", "time": "wave"}


def symmetric(staying):
    return np.array([[staying, 1 - staying], [1 - staying, staying]])


def loglike_at(moves, data):
    """Run the forward recursion at the values from which `panel` draws y."""
    y = data.pivot(index="id", columns="wave", values="y").to_numpy()
    densities = np.nan_to_num(stats.norm.pdf(y[..., None], [0, 2.5]), nan=1.0)
    belief, total = np.full((len(y), 2), 0.5), 0.0
    for density in densities.swapaxes(0, 1):
        joint = belief * density
        total += np.log(joint.sum(1)).sum()
        belief = joint / joint.sum(1, keepdims=True) @ moves
    return total


def notes(results):
    return " ".join(results.summary().notes)


def without_rows(results):
    results.save(file := io.BytesIO(), remove_data=True)
    return frmpy.load(file)


@pytest.mark.parametrize(("staying", "gap"), [(0.95, 4), (0.98, 9), (0.04, 3)])
def test_a_series_that_is_never_seen_twice_running_keeps_its_memory(staying, gap):
    data = panel(1, 200 * gap, moves=symmetric(staying))
    data["y"] = data["y"].where(data["wave"] % gap == 1)
    results = fmf.mixture("y ~ 1", data[["y"]], transition="~ 1").fit()
    assert results.llf > loglike_at(symmetric(staying), data)
    assert_allclose(results.transition_matrix, symmetric(staying), atol=0.04)
    assert f"only the moves over {gap} steps" in notes(without_rows(results))


def test_a_series_that_alternates_is_found_across_gaps_both_odd_and_even():
    data = panel(1, 700, moves=symmetric(0.06))
    data["y"] = data["y"].where((data["wave"] % 5).isin([1, 3]))
    results = fmf.mixture("y ~ 1", data[["y"]], transition="~ 1").fit()
    assert results.llf > loglike_at(symmetric(0.06), data)


def test_a_group_that_is_seen_less_often_keeps_its_memory_from_any_start():
    data = panel(160, 11, moves=symmetric(0.95))
    data["y"] = data["y"].where((data["sex"] == 0) | (data["wave"] % 5 == 1))
    smaller = fmf.mixture("y ~ 1", data, transition="~ 1", **PANEL).fit()
    model = fmf.mixture("y ~ 1", data, transition="~ sex", **PANEL)
    for start in ({}, {"like": smaller}, {"start_classes": "truth"}):
        results = model.fit(**start)
        assert results.llf > loglike_at(symmetric(0.95), data)
    assert "not identified" not in notes(results)


@pytest.mark.parametrize(
    "build",
    [
        lambda data, **chain: fmf.mixture_mvn("y + z ~ 1", data, **chain),
        lambda data, **chain: fmf.mixture("count ~ 1", data, family="poisson", **chain),
        lambda data, **chain: fmf.lca("a + b + c ~ 1", data, **chain),
    ],
)
def test_the_moves_of_an_unattended_wave_are_identified_only_by_other_waves_or_people(build):
    data = panel(200, 4)
    by_wave = {"transition": "~ C(wave)", **PANEL}
    with pytest.warns(IdentificationWarning, match="nobody attended"):
        results = build(data[data["wave"] != 3], **by_wave).fit(starts=1)
    assert results.fit.identification.rank == results.df_model - 2
    with pytest.warns(IdentificationWarning, match="nobody attended"):
        errors = results.transition_probs({"wave": [2, 3, 4]})["Est.Error"]
    assert errors.isna().tolist() == [False] * 4 + [True] * 8
    assert build(data[data["wave"] != 3], transition="~ 1", **PANEL).fit(starts=1).bse.notna().all()
    rotating = build(data[data["wave"] != 2 + data["id"] % 2], **by_wave).fit(starts=1)
    assert not rotating.fit.identification.at_fault.any()


def late_class(waves):
    """Return a panel whose third class is empty at the first wave."""
    moves = np.array([[0.5, 0.2, 0.3], [0.2, 0.5, 0.3], [0.2, 0.2, 0.6]])
    data = panel(300, waves, moves=moves).eval("y = y + 5 * truth")
    return data[data.groupby("id")["truth"].transform("first") < 3]


def test_the_moves_from_a_class_that_nobody_is_in_have_no_estimate():
    results = fmf.mixture("y ~ 1", late_class(2), K=3, transition="~ 1", **PANEL).fit(starts=2)
    assert np.isnan(results.transition_matrix).any(1).tolist() == [False, False, True]
    assert results.natural_params().filter(like="transition3", axis=0).isna().all(axis=None)
    moved = without_rows(results).relabel([3, 1, 2])
    assert moved.transition_probs()["Estimate"].isna().tolist() == [True] * 3 + [False] * 6
    assert not moved.transition_probs()["boundary"].any()
    assert "moves from class1 are not identified" in notes(moved)
    with pytest.warns(IdentificationWarning, match="no moves from class3"):
        results.forecast(1)
    fixed = {"transition3to1_Intercept": 0.0, "transition3to2_Intercept": 0.0}
    given = fmf.mixture("y ~ 1", late_class(2), K=3, transition="~ 1", fixed=fixed, **PANEL)
    assert_allclose(given.fit(like=results).forecast(2).filter(regex=r"^class\d$").sum(axis=1), 1)


@pytest.mark.parametrize(("keyword", "unknown"), [("transition", 3), ("transition_shared", 0)])
def test_a_class_that_is_empty_at_one_wave_loses_only_the_moves_of_its_own_there(keyword, unknown):
    model = fmf.mixture("y ~ 1", late_class(3), K=3, **{keyword: "~ C(wave)"}, **PANEL)
    results = model.fit(start_classes="truth")
    estimates = results.transition_probs({"wave": [2, 3]})["Estimate"]
    assert estimates.isna().sum() == estimates[0, "class3"].isna().sum() == unknown
    assert np.isfinite(results.transition_matrix).all()


def stages(waves):
    """Fit classes that always follow each other, of which the first three share their mean."""
    moves = np.array([[0.3, 0.7, 0, 0], [0, 0.3, 0.7, 0], [0, 0, 0.3, 0.7], [0.7, 0, 0, 0.3]])
    data = panel(300, waves, moves=moves).eval("y = y - 2.5 * truth + 6 * (truth == 4)")
    never = np.argwhere(moves == 0) + 1
    fixed = {f"transition{j}to{k}_Intercept": -np.inf for j, k in never}
    fixed |= {f"transition{k}to{k + 1}_Intercept": np.log(0.7 / 0.3) for k in (1, 2)}
    equal = ["sigma", ("mu1_Intercept", "mu2_Intercept", "mu3_Intercept")]
    model = fmf.mixture("y ~ 1", data, K=4, transition="~ 1", fixed=fixed, equal=equal, **PANEL)
    return model.fit(start_classes="truth")


def test_classes_with_the_same_responses_are_told_apart_by_their_later_moves():
    results = stages(8)
    assert "coincide" not in notes(results)
    assert results.bse["mu1_Intercept"] == pytest.approx((0.75 * 2400) ** -0.5, rel=0.1)
    with pytest.warns(IdentificationWarning, match="not identified at this estimate"):
        stages(2).summary()


def test_classes_with_the_same_responses_and_moves_still_coincide():
    fixed = {"transition1to2_Intercept": -1.0, "transition2to1_Intercept": 0.5}
    equal = [("mu1_Intercept", "mu2_Intercept"), "sigma"]
    model = fmf.mixture("y ~ 1", panel(50, 3), transition="~ 1", fixed=fixed, equal=equal, **PANEL)
    with pytest.warns(IdentificationWarning):
        assert "coincide: class1 and class2" in notes(model.fit(start_classes="truth"))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "opg"])
def test_a_chain_with_every_parameter_given_reports_and_forecasts(cov_type):
    data, keywords = panel(30, 3), {"transition": "~ sex", **PANEL}
    free = fmf.lca("a + b + c ~ 1", data, **keywords).fit(starts=1)
    fixed = free.params.clip(-3, 3)
    given = fmf.lca("a + b + c ~ 1", data, fixed=dict(fixed), **keywords).fit(cov_type=cov_type)
    assert given.df_model == 0
    assert given.llf == pytest.approx(free.model.loglike(fixed))
    assert "Transition Probabilities" in str(without_rows(given).summary())
    expected = free.model.fit(fixed, maxiter=0).mixture_probs(filtered=True)[data["wave"] == 3]
    tables = given.transition_probs(data[data["wave"] == 3])["Estimate"].to_numpy()
    chances = np.einsum("nj,njk->nk", expected, tables.reshape(-1, 2, 2))
    assert_allclose(given.forecast(1)[["class1", "class2"]], chances)
