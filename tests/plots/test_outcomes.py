"""Plots of angles, and of levels that have no order."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy.formula.api as fmf
from frmpy import InputError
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
