"""Fitted curves, observed means and paths, for long and for wide data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy.formula.api as fmf
from frmpy import InputError
from tests.cases import fitted, simulated
from tests.plots.support import curves, dots, lines


def panel_study():
    """One class leaves after time 3. People differ in weight, and in sex, which shifts y."""
    rng, person, time = np.random.default_rng(0), np.arange(150).repeat(6), np.tile(range(6), 150)
    leaves, sex = person % 3 == 0, np.where(person % 5 < 3, "f", "m")
    y = np.where(leaves, 9 + time, -time) + 2 * (sex == "m") + rng.normal(size=len(time))
    smokes = 1 * (rng.logistic(size=len(time)) < np.where(leaves, 1, -1) + 0.2 * time)
    columns = {"time": time, "y": y, "smokes": smokes, "sex": sex, "w": 1 + person % 4}
    return pd.DataFrame({"person": person, **columns})[~leaves | (time < 4)]


STUDY = panel_study()


@pytest.fixture(scope="module")
def both():
    family = {"y": "gaussian", "smokes": "binomial"}
    return fmf.mixture("y + smokes ~ time", STUDY, groups="person", family=family).fit(starts=2)


def test_trajectories_follow_each_group_whatever_the_order_of_rows():
    data = simulated().sample(frac=1, random_state=0)
    results = fmf.mixture("curve ~ x + w", data, groups="g", re_formula="~ x").fit(starts=1)
    ax = results.plot_trajectories(at={"w": 0})
    for k, (x, y) in enumerate(map(np.transpose, lines(ax))):
        assert_allclose(
            y, results.predict(pd.DataFrame({"x": x, "w": 0}), "class_means").iloc[:, k]
        )
    colours = [line.get_color() for line in ax.lines[-2:]]
    for line, (group, k) in zip(ax.lines[:-2], results.classify().items(), strict=True):
        own = data[data["g"] == group].sort_values("x")
        assert_allclose(line.get_xydata(), own[["x", "curve"]])
        assert line.get_color() == colours[k - 1]
    assert len(dots(ax)[0]) == 10


def test_observed_means_weight_the_rows_at_the_held_level_by_posterior_and_weight():
    model = fmf.mixture("y ~ time + sex", STUDY, groups="person", sampling_weights="w")
    results, men = model.fit(starts=2), STUDY.query("sex == 'm'")
    weights = results.mixture_probs(by_row=True).loc[men.index].mul(men["w"], axis=0)
    sums, totals = (x.groupby(men["time"]).sum() for x in (weights.mul(men["y"], axis=0), weights))
    stays, leaves = dots(results.plot_trajectories(at={"sex": "m"}))
    assert_allclose(stays, (sums / totals)["class1"].reset_index())
    assert_allclose(leaves[:4], (sums / totals)["class2"].reset_index()[:4])


def test_a_curve_ends_with_its_class(both):
    ax = both.plot_trajectories(response="y")
    assert [own[-1, 0] for own in lines(ax)] == [5, 3]
    assert np.ma.count(ax.collections[-1].get_offsets()[:, 1]) == 4


def test_a_binary_outcome_is_a_probability_without_paths(both):
    ax = both.plot_trajectories()[1]
    assert ax.get_ylabel() == "Probability of smokes"
    assert_allclose(ax.get_ylim(), [0, 1], atol=0.05)
    assert len(ax.lines) == 2


def test_each_class_and_outcome_can_have_a_panel(both):
    axes = both.plot_trajectories(by_class=True)
    assert [[len(ax.lines) for ax in row] for row in axes] == [[60 + 1, 50 + 1], [1, 1]]
    assert [ax.get_title() for ax in axes[0]] == ["Class 1 (67%)", "Class 2 (33%)"]
    bare = both.plot_trajectories(response="y", by_class=True, data=False, observed=False)
    assert [(len(ax.lines), len(dots(ax))) for ax in bare] == [(1, 0), (1, 0)]


def test_trajectories_of_wide_data():
    data = simulated()
    results = fmf.mixture_mvn("h1 + h2 + h3 ~ 1", data).fit(starts=1)
    ax, posterior = results.plot_trajectories([0, 5, 2]), results.mixture_probs()["class1"]
    assert_allclose(curves(ax)[0].T, [[0, 2, 5], results.class_means.iloc[0, [0, 2, 1]]])
    assert len(ax.lines) == 200 + 2
    seen = data["h2"].notna()
    assert_allclose(dots(ax)[0][1], [5, np.average(data["h2"][seen], weights=posterior[seen])])


def test_the_noise_class_has_paths_but_no_curve():
    assert len(lines(fitted("noisy effects").plot_trajectories())) == 2


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_a_column_computed_from_time_moves_with_it(jitter):
    time = STUDY["time"] + jitter * np.random.default_rng(0).normal(size=len(STUDY))
    data = STUDY.assign(time=time, square=(time - 2) ** 2, late=np.where(time > 1, "yes", "no"))
    data["y"] += data["square"]
    results = fmf.mixture("y ~ time + square + late + w", data, groups="person").fit(starts=1)
    for k, (x, y) in enumerate(map(np.transpose, lines(results.plot_trajectories("time")))):
        at = {"time": x, "square": (x - 2) ** 2, "late": np.where(x > 1, "yes", "no"), "w": 2}
        assert_allclose(y, results.predict(pd.DataFrame(at), "class_means").iloc[:, k])
    with pytest.raises(InputError, match="'square' is a function of 'time'"):
        results.plot_trajectories("time", at={"time": [0.5, 9.5], "late": "yes"})
