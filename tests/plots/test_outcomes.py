"""Plots of angles, unordered levels, choices, lags and a component from outside."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy.formula.api as fmf
from frmpy import InputError
from tests.models.test_new_component import DATA, Exponential
from tests.plots.support import dots, lines


@pytest.fixture(scope="module")
def headings():
    """Angles from 0 to 2 pi, whose mean passes pi as time goes on."""
    rng, time = np.random.default_rng(0), np.tile(np.arange(5), 60)
    angle = rng.vonmises(2.6 + 0.3 * time, 8) % (2 * np.pi)
    return pd.DataFrame({"id": np.arange(300) // 5, "time": time, "angle": angle})


@pytest.fixture(scope="module")
def turning(headings):
    return fmf.mixture("angle ~ time", headings, K=1, family="vonmises", groups="id").fit()


def test_a_mean_direction_leaves_at_the_top_and_returns_at_the_bottom(turning):
    ax, (start, slope) = turning.plot_means(), turning.params.iloc[:2]
    for x, y in (line.T for line in lines(ax)):
        assert_allclose(np.exp(1j * y), np.exp(1j * (start + slope * x)), atol=1e-8)
        assert np.abs(np.diff(y)).max() < 0.1
    shown = np.concatenate([line[np.abs(line[:, 1]) <= np.pi] for line in lines(ax)])
    assert sorted(shown[:, 0]) == sorted(lines(ax)[0][:, 0])
    assert np.abs(dots(ax)[0][:, 1]).max() <= np.pi < ax.get_ylim()[1] < 3.5


def test_observed_means_of_angles_are_circular(turning, headings):
    expected = headings.groupby("time")["angle"].agg(stats.circmean, high=np.pi, low=-np.pi)
    assert_allclose(dots(turning.plot_trajectories())[0][:, 1], expected)


def test_the_density_of_angles_covers_the_circle_once(turning):
    ax = turning.plot_density()
    (x, density), heights = lines(ax)[0].T, [bar.get_height() for bar in ax.patches]
    assert_allclose([ax.patches[0].get_x(), sum(heights) / len(heights)], [-np.pi, 0.5 / np.pi])
    assert np.diff(x) @ density[1:] == pytest.approx(1, abs=0.02)


def test_fitted_directions_are_not_split_at_pi(turning):
    assert np.ptp(dots(turning.plot_diagnostics()[0])[0][:, 0]) == pytest.approx(1.2, abs=0.15)


def test_profiles_keep_angles_apart(headings):
    families = {"time": "poisson", "angle": "vonmises"}
    results = fmf.mixture("time + angle ~ 1", headings, K=1, family=families).fit()
    assert [tick.get_text() for tick in results.plot_profiles().get_xticklabels()] == ["time"]
    assert results.plot_profiles(["angle"]).get_ylabel() == "Mean direction"
    with pytest.raises(InputError, match="Angles"):
        results.plot_profiles(["time", "angle"])


def test_each_unordered_level_has_a_panel_of_its_probability():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.choice(["f", "m"], 200), "y": rng.choice([*"abc"], 200)})
    axes = fmf.mixture("y ~ x", data, K=1, family="categorical").fit().plot_means()
    shares = pd.crosstab(data["x"], data["y"], normalize="index")
    assert [ax.get_ylabel() for ax in axes] == [f"Probability of y = {y}" for y in "abc"]
    assert_allclose(np.transpose([lines(ax)[0][:, 1] for ax in axes]), shares, atol=1e-4)


def test_a_choice_has_class_probabilities_to_plot_but_no_means():
    rng, sets = np.random.default_rng(0), np.arange(900) // 3
    x, z = rng.normal(size=900), rng.normal(size=300)[sets]
    utility = pd.Series(
        np.where(z > rng.logistic(size=300)[sets], 3, -3) * x + rng.gumbel(size=900)
    )
    chosen = 1 * (utility == utility.groupby(sets).transform("max"))
    data = pd.DataFrame({"chosen": chosen, "x": x, "z": z, "s": sets})
    results = fmf.mixture("chosen ~ x", data, family="choice", sets="s", theta="~ z").fit(starts=2)
    at, first = lines(results.plot_probs())[0].T
    logits = results.params["theta1_Intercept"] + results.params["theta1_z"] * at
    assert_allclose(first, stats.logistic.cdf(logits))
    for plot in (results.plot_means, results.plot_density):
        with pytest.raises(InputError, match="whole set"):
            plot()


def test_a_chains_density_and_residuals_allow_for_the_class_of_the_lag():
    rng, y = np.random.default_rng(0), np.zeros(1500)
    high = np.cumsum(rng.random(1500) < 0.05) % 2
    for t in range(1, len(y)):
        y[t] = 5 * high[t] + 0.6 * y[t - 1] + rng.normal()
    results = fmf.mixture("y ~ lag(y)", {"y": y}, transition="~ 1").fit(starts=2)
    ax = results.plot_density()
    middles, heights = np.array([(bar.get_center()[0], bar.get_height()) for bar in ax.patches]).T
    gaps = heights - np.interp(middles, *ax.lines[-1].get_data())
    assert np.abs(gaps).sum() * ax.patches[0].get_width() < 0.15
    assert_allclose(dots(results.plot_diagnostics()[0])[0][:, 0], results.predict(which="one_step"))


def test_a_lag_that_some_rows_lack_can_be_the_axis(headings):
    data = headings.assign(z=np.random.default_rng(0).normal(size=len(headings)))
    model = fmf.mixture("angle + z ~ time", data, K=1, mud2="~ lag(z)", groups="id", time="time")
    results = model.fit()
    x, y = lines(results.plot_means("lag(z)", "z"))[0].T
    assert_allclose(y, results.params["mu1d2_Intercept"] + results.params["mu1d2_lag(z)"] * x)
    assert results.plot_trajectories(response="angle").get_xlabel() == "time"


def test_a_component_from_outside_is_drawn_by_its_own_means_and_density():
    results = fmf.mixture("wait ~ 1", DATA, K=1, family=Exponential).fit()
    mean = DATA["wait"].mean()
    assert lines(results.plot_profiles())[0][0, 1] == pytest.approx(mean, rel=1e-4)
    x, density = lines(results.plot_density())[0].T
    assert_allclose(density, stats.expon.pdf(x, scale=mean), rtol=0.1)
