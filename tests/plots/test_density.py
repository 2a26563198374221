"""Under the true model the curve follows the bars, whatever the rows are like."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import frmpy.formula.api as fmf
from frmpy import InputError
from tests.cases import fitted, simulated

N = 6000
RNG = np.random.default_rng(3)
HIGH = RNG.random(N) < 0.35
NORMAL = RNG.normal(5 * HIGH, 1)
SIZE = RNG.choice([8, 40, 300], N)


def visits():
    """People of one class come once, and the others at six times."""
    person, time = np.arange(N // 3).repeat(6), np.tile(np.arange(6), N // 3)
    y = np.where(HIGH[person], 7 + time, -2 * time) + RNG.normal(size=len(time))
    return pd.DataFrame({"person": person, "time": time, "y": y})[HIGH[person] | (time == 0)]


CASES = {
    "dropout": ("y ~ time", visits(), {"groups": "person"}),
    "weights": ("y ~ 1", {"y": NORMAL, "w": 1 + 6 * HIGH}, {"sampling_weights": "w"}),
    "thirds": ("y ~ 1", {"y": ((3 * NORMAL).round() / 3).round(2)}, {}),
    "fives": ("y ~ 1", {"y": 2.5 + 5 * (4 * NORMAL).round()}, {}),
    "imputed": ("y ~ 1", {"y": np.where(np.arange(N) % 20, (2 * NORMAL).round() / 2, NORMAL)}, {}),
    "narrow class": ("y ~ 1", {"y": np.where(HIGH, NORMAL / 500, NORMAL)}, {}),
    "millions": ("y ~ 1", {"y": RNG.poisson(np.where(HIGH, 3e6, 1))}, {"family": "poisson"}),
    "zeros": ("y ~ 1", {"y": RNG.poisson(900 * HIGH)}, {"family": ["zero", "poisson"]}),
    "exposure": (
        "y ~ 1",
        {"y": RNG.poisson(SIZE * (1 + 3 * HIGH)), "size": SIZE},
        {"family": "poisson", "exposure": "size"},
    ),
    "trials": (
        "y ~ 1",
        {"y": RNG.binomial(SIZE, 0.1 + 0.6 * HIGH), "size": SIZE},
        {"family": "binomial", "trials": "size"},
    ),
}


def bars_and_curve(ax):
    left, width, height = np.array(
        [(b.get_x(), b.get_width(), b.get_height()) for b in ax.patches]
    ).T
    return left, width, height, np.interp(left + width / 2, *ax.lines[-1].get_data())


@pytest.mark.parametrize("case", CASES)
def test_the_curve_follows_the_bars(case):
    formula, data, options = CASES[case]
    ax = fmf.mixture(formula, data, **options).fit(starts=3).plot_density()
    _, width, height, curve = bars_and_curve(ax)
    assert width @ height == pytest.approx(1)
    assert width @ np.abs(height - curve) < 0.08
    assert ax.lines[-1].get_ydata().max() == pytest.approx(height.max(), rel=0.15)


def test_wide_counts_show_the_mean_probability_in_each_bar():
    y = np.random.default_rng(0).poisson(np.where(HIGH, 700, 3))
    results = fmf.mixture("y ~ 1", {"y": y}, family="poisson").fit(starts=1)
    left, width, _, curve = bars_and_curve(results.plot_density())
    means = results.class_means.to_numpy()
    masses = stats.poisson.cdf(left + width, means) - stats.poisson.cdf(left, means)
    assert_allclose(curve * width, results.class_shares.to_numpy() @ masses, atol=5e-4)


def test_the_rows_at_each_limit_have_a_bar_whose_area_is_their_share():
    ax, y = fitted("censored").plot_density(), simulated()["scale"]
    areas = [bar.get_height() * bar.get_width() for bar in ax.patches]
    assert sum(areas) == pytest.approx(1)
    assert areas[-2:] == pytest.approx([(y == y.min()).mean(), (y == y.max()).mean()])
    marks = [line.get_ydata()[0] for line in ax.lines if len(line.get_ydata()) == 1][2::3]
    assert marks == pytest.approx([bar.get_height() for bar in ax.patches[-2:]], rel=0.25)


def test_the_bars_of_censored_times_are_those_of_kaplan_and_meier():
    ax, data = fitted("weibull").plot_density(), simulated()
    survival = SurvfuncRight(data["life"], data["died"]).surv_prob[-1]
    assert sum(x.get_height() * x.get_width() for x in ax.patches) == pytest.approx(1 - survival)


def test_one_of_several_responses_is_chosen_by_name():
    results = fitted("several outcomes")
    assert results.plot_density("count").get_ylabel() == "Probability"
    assert results.plot_trajectories("x", response="count").get_ylabel() == "count"
    with pytest.raises(InputError, match="response must be one of h2, count"):
        results.plot_density()


def test_an_ordinal_response_is_drawn_on_its_levels():
    results = fitted("ordinal")
    ax, shares = results.plot_density(), simulated()["grade"].value_counts(True).sort_index()
    assert [bar.get_height() for bar in ax.patches] == pytest.approx(list(shares))
    assert ax.lines[-1].get_ydata() == pytest.approx(shares.to_numpy(), abs=0.05)
    ticks = results.plot_trajectories("x").get_yticklabels()
    assert [tick.get_text() for tick in ticks] == list("01234")
