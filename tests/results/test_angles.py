"""Answers about angles, against sums over a fine grid and under rotation of the data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy.formula.api as fmf

pytestmark = pytest.mark.filterwarnings("error")
NEW = pd.DataFrame({"x": [-1.0, 0.0, 2.0]})


def wrapped(angles):
    return np.angle(np.exp(1j * np.asarray(angles)))


@cache
def fitted(turn=0.0):
    """A tight class and a diffuse one, on either side of pi unless they are turned."""
    rng = np.random.default_rng(3)
    x, tight = rng.normal(size=500), rng.random(500) < 0.5
    y = rng.vonmises(np.where(tight, 2.6 + 0.3 * x, -2.2), np.where(tight, 12, 3))
    data = pd.DataFrame({"y": wrapped(y + turn), "x": x})
    model = fmf.mixture("y ~ x", data, family="vonmises")
    start = {"mu1_Intercept": 2.6 + turn, "mu2_Intercept": -2.2 + turn, "mu1_x": 0.3}
    start |= {"kappa1_Intercept": 2.5, "kappa2_Intercept": 1.0}
    return model.fit(start_params=[start.get(name, 0.0) for name in model.param_names]), data


def density(p, x, y):
    """The mixture's density (len(x), len(y))."""
    share, x = 1 / (1 + np.exp(-p["theta1_Intercept"])), np.c_[x]
    kappas = np.exp([p["kappa1_Intercept"], p["kappa2_Intercept"]])
    means = [p[f"mu{k}_Intercept"] + p[f"mu{k}_x"] * x for k in (1, 2)]
    first, second = (
        stats.vonmises.pdf(y - mu, kappa) for mu, kappa in zip(means, kappas, strict=True)
    )
    return share * first + (1 - share) * second


def direction(p, x):
    grid = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return np.angle(density(p, x, grid) @ np.exp(1j * grid))


def test_the_mean_is_the_direction_of_the_mixture():
    results, data = fitted()
    expected = direction(results.params, data["x"])
    assert_allclose(results.predict(), expected, atol=1e-9)
    assert_allclose(results.resid, wrapped(data["y"] - expected), atol=1e-9)
    errors = results.delta_method(lambda p: direction(p, NEW["x"])).bse
    assert_allclose(results.get_prediction(NEW).se, errors, rtol=1e-5)


def test_the_marginal_effect_is_the_average_rate_of_turning():
    results, data = fitted()

    def effect(p):
        return (
            wrapped(direction(p, data["x"] + 1e-4) - direction(p, data["x"] - 1e-4)).mean() / 2e-4
        )

    found, expected = results.get_margeff(), results.delta_method(effect)
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-3)


def test_the_cdf_begins_opposite_the_mean():
    results = fitted()[0]
    for x, centre, y in zip(
        NEW["x"], direction(results.params, NEW["x"]), [3.0, -3.0, 0.5], strict=True
    ):
        grid = np.linspace(centre - np.pi, centre + wrapped(y - centre), 4001)
        heights = density(results.params, [x], grid)[0]
        expected = (heights[1:] + heights[:-1]) @ np.diff(grid) / 2
        assert results.cdf({"x": [x], "y": [y]}).item() == pytest.approx(expected, abs=1e-6)
        assert wrapped(results.quantile(expected, {"x": [x]}).item()) == pytest.approx(y, abs=1e-4)
    assert stats.kstest(results.resid_quantile, "norm").pvalue > 0.2


@pytest.mark.parametrize("which", ["mean", "class_means", "conditional"])
def test_intervals_turn_with_the_data_even_onto_pi(which):
    results, new = fitted()[0], NEW.assign(y=[2.0, 3.0, -2.0])
    before = results.get_prediction(new, which)
    turn = np.pi - np.ravel(before.predicted)[0]
    turned = fitted(turn)[0]
    turned = (
        turned
        if np.diff(turned.params.filter(like="kappa"))
        * np.diff(results.params.filter(like="kappa"))
        > 0
        else turned.relabel([2, 1])
    )
    after = turned.get_prediction(new.assign(y=wrapped(new["y"] + turn)), which)
    assert_allclose(wrapped(after.predicted - before.predicted - turn), 0, atol=1e-4)
    assert_allclose(after.se, before.se, rtol=1e-3)
    for obs in (False, True):
        for old, moved in zip(before.limits(0.2, obs), after.limits(0.2, obs), strict=True):
            assert_allclose(moved - after.predicted, old - before.predicted, atol=0.06)


def test_profiles_residuals_and_bootstraps_turn_with_the_data():
    results = fitted()[0]
    turn = np.pi - results.class_means["y"].iloc[0]
    turned = fitted(turn)[0]
    assert_allclose(turned.resid_quantile, results.resid_quantile, atol=1e-3)
    tables = [
        np.sort(fit.profile_table().loc["y", "mean"].xs("Est.Error", level=1))
        for fit in (results, turned)
    ]
    assert_allclose(*tables, rtol=1e-3)
    assert_allclose(turned.bootstrap(30, n_jobs=1).bse, turned.bse, rtol=0.5)


def test_directions_are_compared_by_the_shorter_turn():
    across, plain = fitted()[0], fitted(2.0)[0]
    assert abs(across.params["mu1_Intercept"] - across.params["mu2_Intercept"]) > np.pi
    assert_allclose(across.test_equal("Intercept"), plain.test_equal("Intercept"), rtol=1e-3)
    opposite = across.params["mu1_Intercept"] + 2 * np.pi
    assert across.t_test(f"mu1_Intercept = {opposite}").pvalue == pytest.approx(1)


@pytest.mark.parametrize("kind", ["fixed", "tied"])
def test_restrictions_on_directions_hold_across_the_cut_at_pi(kind):
    rng = np.random.default_rng(0)
    x, rising = rng.normal(3, 1, 300), rng.random(300) < 0.5
    y = rng.vonmises(np.where(rising, 0.3 * x - 0.1, 0.1 - 0.4 * x), 12)

    def maximum(turn):
        keywords = {"constraints": "mu1_Intercept = mu2_Intercept"}
        if kind == "fixed":
            keywords = {"fixed": {"mu1_Intercept": turn + 0.2, "mu2_Intercept": turn + 0.2}}
        model = fmf.mixture(
            "y ~ x", {"x": x, "y": wrapped(y + turn)}, family="vonmises", **keywords
        )
        return model.fit(starts=3, n_jobs=1).llf

    assert maximum(np.pi) == pytest.approx(maximum(0.0))
