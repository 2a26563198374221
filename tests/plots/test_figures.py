import pickle

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from frmpy.plots.items import plot_stacked
from tests.cases import fitted, simulated
from tests.plots.support import band, bars, curves, dots, lines

DATA = simulated()
LABELS = ["class1", "class2"]


@pytest.fixture(scope="module")
def plain():
    return fmf.mixture_mvn("y1 + y2 + y3 ~ 1", DATA).fit(starts=1)


def test_pairs_show_each_class_and_an_ellipse_of_the_right_size(plain):
    ax = plain.plot_pairs(alpha=0.1)[1, 0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("y1", "y3")
    for k, outline in enumerate(curves(ax)):
        assert_allclose(dots(ax)[k], DATA.loc[plain.classify() == k + 1, ["y1", "y3"]])
        offsets = outline - plain.class_means.to_numpy()[k, ::2]
        distances = offsets @ np.linalg.inv(plain.class_covariances[k, ::2, ::2]) * offsets
        assert_allclose(distances.sum(1), stats.chi2.ppf(0.9, 2))


def test_pairs_take_out_the_covariates():
    results = fitted("tied")
    shift = results.class_means.loc["class1"] - results.predict(which="class_means")["class1"]
    expected = (DATA[["y1", "y2"]] + shift)[results.classify() == 1]
    assert_allclose(dots(results.plot_pairs())[0], expected)


def test_profiles_are_the_means_with_their_intervals(plain):
    names = [f"mu{k}d{j}_Intercept" for k in (1, 2) for j in (1, 2, 3)]
    ax = plain.plot_profiles(standardize=False, alpha=0.2)
    assert_allclose(curves(ax)[..., 1], plain.class_means)
    assert_allclose(bars(ax).reshape(-1, 2), plain.conf_int(0.2).loc[names], atol=1e-6)
    y = DATA[["y3", "y1"]]
    expected = (plain.class_means[y.columns] - y.mean()) / y.std(ddof=0)
    assert_allclose(curves(plain.plot_profiles(["y3", "y1"]))[..., 1], expected)


def test_profiles_leave_out_categorical_items():
    results = fitted("indicators")
    ax = results.plot_profiles(standardize=False)
    assert_allclose(curves(ax)[..., 1], results.class_means[["h2", "count"]])


def test_uncertainty_is_one_minus_the_largest_posterior(plain):
    doubt, start = 1 - plain.mixture_probs().max(axis=1), 0
    for k, area in enumerate(plain.plot_uncertainty().collections, 1):
        x, y = area.get_paths()[0].vertices.T
        own = doubt[plain.classify() == k]
        assert_allclose(np.unique(y), np.unique([0, *own]), atol=1e-12)
        assert_allclose([x.min(), x.max()], [start, start := start + 100 * len(own) / len(doubt)])


def test_probabilities_and_bands_are_the_predictions():
    results = fmf.mixture("y1 ~ x", DATA, theta="~ z + w + coin").fit(starts=1)
    ax = results.plot_probs("z", at={"w": 1.5}, alpha=0.1)
    z, coin = curves(ax)[0, :, 0], DATA["coin"].mode()[0]
    new = pd.DataFrame({"z": z, "w": 1.5, "coin": coin, "x": 0})
    prediction = results.get_prediction(new, "prior")
    assert_allclose(z[[0, -1]], [DATA["z"].min(), DATA["z"].max()])
    assert_allclose(curves(ax)[..., 1].T, prediction.predicted)
    assert_allclose(band(ax, 1, z), [limit["class2"] for limit in prediction.limits(0.1)])
    assert ax.get_title("left") == f"At w = 1.5, coin = {coin}"


@pytest.mark.parametrize(("term", "name"), [("coin", "coin"), ("C(m)", "m")])
def test_means_against_a_categorical_covariate(term, name):
    data = DATA[1:]
    results = fmf.mixture(f"y1 ~ x + {term}", data).fit(starts=1)
    ax, levels = results.plot_means(name), sorted(set(data[name]))
    new = pd.DataFrame({name: levels, "x": data["x"].median()})
    prediction = results.get_prediction(new, "class_means")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [str(level) for level in levels]
    assert_allclose(curves(ax)[..., 1].T, prediction.predicted)
    assert_allclose(bars(ax).T, prediction.limits())


def test_means_show_the_rows_at_the_held_level():
    results = fmf.mixture("y1 ~ x + coin", DATA).fit(starts=1)
    shown = np.vstack(dots(results.plot_means("x", at={"coin": "tails"})))
    assert_allclose(np.sort(shown[:, 1]), np.sort(DATA.query("coin == 'tails'")["y1"]))


def test_binomial_means_and_rows_are_proportions():
    results = fitted("probit")
    ax = results.plot_means()
    for label, (x, y) in zip(LABELS, map(np.transpose, lines(ax)), strict=True):
        assert_allclose(y, results.predict(pd.DataFrame({"x": x, "m": 1}), "class_means")[label])
    assert_allclose(dots(ax)[0][:, 1], (DATA["wins"] / DATA["m"])[results.classify() == 1])


def test_means_of_a_model_from_arrays_have_a_panel_for_each_response():
    exog = np.column_stack([np.ones(len(DATA)), DATA["x"]])
    results = frmpy.MixtureMVN(DATA[["y1", "y2"]], exog).fit(starts=1)
    x, y = lines(results.plot_means()[1])[0].T
    assert_allclose(y, results.params["mu1d2_const"] + results.params["mu1d2_x1"] * x)


def test_binary_items_are_profiles():
    data = frmpy.datasets.load("cheating").eval("FRAUD = FRAUD == 2")
    results = fmf.lca("LIEEXAM + LIEPAPER + FRAUD + COPYEXAM ~ 1", data).fit(starts=1)
    ax, table = results.plot_items(), results.item_probs()[1::2]
    assert_allclose(curves(ax)[..., 1].T.ravel(), table["Estimate"])
    assert_allclose(bars(ax).swapaxes(0, 1).reshape(-1, 2), table[["Q2.5", "Q97.5"]])
    assert ax.get_xticklabels()[2].get_text() == "FRAUD = True"


def test_polytomous_items_are_stacked_bars():
    results = fitted("items")
    for label, ax in zip(LABELS, results.plot_items(), strict=True):
        own = results.item_probs().xs(label, level="class")["Estimate"]
        assert_allclose([bar.get_width() for bar in ax.patches], own, atol=1e-12)
        ends = [bar.get_x() + bar.get_width() for bar in ax.patches]
        assert_allclose(ends, own.groupby(level="item").cumsum(), atol=1e-12)


def test_density_is_averaged_over_the_covariates():
    results = fitted("gaussian")
    ax = results.plot_density()
    for k, curve in enumerate(curves(ax), 1):
        mu, sigma, theta = (results.predict(which=f"{n}{k}") for n in ("mu", "sigma", "theta"))
        expected = stats.norm.pdf(curve[:, :1], mu, sigma) @ theta / len(DATA)
        assert_allclose(curve[:, 1], expected)
    assert sum(bar.get_height() * bar.get_width() for bar in ax.patches) == pytest.approx(1)


@pytest.mark.parametrize(
    "case", ["zero inflated", "binomial", "groups", "random effects", "hurdle", "two families"]
)
def test_density_holds_as_much_mass_as_the_histogram(case):
    ax = fitted(case).plot_density()
    x, y = ax.lines[-1].get_xydata().T
    mass = y.sum() if ax.get_ylabel() == "Probability" else integrate.trapezoid(y, x)
    area = sum(bar.get_height() * bar.get_width() for bar in ax.patches)
    assert mass == pytest.approx(area, abs=0.02)


def test_large_data_are_subsampled_evenly():
    # Classes that alternate would defeat taking every so-manyth row.
    y = np.random.default_rng(0).normal(size=(30_000, 2)) + 8 * (np.arange(30_000) % 2)[:, None]
    shown = dots(frmpy.MixtureMVN(y).fit(starts=1).plot_pairs())
    assert_allclose([len(own) for own in shown], 1500, atol=60)


def test_the_subsample_keeps_outliers_even_those_inside_each_responses_range():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(30_000, 1)) + 0.1 * rng.normal(size=(30_000, 2))
    y[:20] = rng.uniform(1, 2, (20, 1)) * [1, -1]
    y[20], y[21] = [np.nan, 7.7], [6.5, 6.5]
    results = frmpy.MixtureMVN(y, K=1).fit()
    shown = dots(ax := results.plot_pairs())[0]
    assert np.isin(y[[*range(20), 21], 1], shown[:, 1]).all()
    assert len(shown) <= 3000
    assert "of 30,000 rows" in ax.get_title("left")


def test_means_stop_at_each_classs_own_rows_unless_the_values_are_given():
    x = np.linspace(0, 10, 200)
    data = pd.DataFrame(
        {"x": x, "y": x + 20 * (x > 4) + np.sin(40 * x), "band": x.astype(int) // 3}
    )
    results = fmf.mixture("y ~ x", data).fit(starts=3)
    ranges = data["x"].groupby(results.classify()).agg(["min", "max"])
    assert_allclose([own[[0, -1], 0] for own in lines(results.plot_means())], ranges)
    assert_allclose(curves(results.plot_means(at={"x": [-5, 20]}))[..., 0], [[-5, 20]] * 2)
    results = fmf.mixture("y ~ C(band)", data, equal=["C(band)"]).fit(start_classes=x > 4)
    absent = pd.crosstab(results.classify(), data["band"]) == 0
    assert absent.any(axis=None)
    assert_allclose(np.isnan(curves(results.plot_means())[..., 1]), absent)


def test_labels_stay_text_and_no_global_style_changes():
    before = dict(matplotlib.rcParams)
    names = [r"$\nosuchcommand$", "a very long label " * 9]
    endog, exog = DATA[["y1", "y2"]].set_axis(names, axis=1), DATA[["x"]].set_axis(["$x^$"], axis=1)
    results = frmpy.MixtureMVN(endog, exog.assign(const=1.0)).fit(starts=1)
    for plot in (results.plot_pairs, results.plot_profiles, results.plot_means):
        np.ravel(plot())[0].figure.canvas.draw()
    assert results.plot_pairs().get_xlabel().startswith(r"\$\nosuchcommand\$")
    assert dict(matplotlib.rcParams) == before


def test_given_axes_are_used_and_classes_keep_their_colours():
    results = pickle.loads(pickle.dumps(fitted("gaussian")))
    _, axes = plt.subplots(4)
    plots = [results.plot_means, results.plot_probs, results.plot_density, results.plot_profiles]
    assert all(plot(ax=ax) is ax for plot, ax in zip(plots, axes, strict=True))
    assert len(plt.get_fignums()) == 1
    assert len({tuple(line.get_color() for line in ax.lines[:2]) for ax in axes}) == 1


@pytest.mark.parametrize(
    ("case", "call", "message"),
    [
        ("gaussian", lambda r: r.plot_pairs(), "only for mixture_mvn"),
        ("gaussian", lambda r: r.plot_items(), "only for lca"),
        ("gaussian", lambda r: r.plot_trajectories(), "groups"),
        ("gaussian", lambda r: r.plot_probs("x"), r"\(z\), not 'x'"),
        ("gaussian", lambda r: r.plot_means(at={"age": 1}), "'age'"),
        ("gaussian", lambda r: r.plot_means(at={"w": [1, 2]}), "one value for 'w'"),
        ("gaussian", lambda r: r.plot_means(alpha=5), "alpha"),
        ("gaussian", lambda r: r.plot_projection(), "only for mixture_mvn"),
        ("gaussian", lambda r: r.plot_diagnostics("y9"), "response must be"),
        ("items", lambda r: r.plot_diagnostics(), "bivariate_residuals"),
        ("items", lambda r: r.plot_diagnostics("i2"), "no order"),
        ("tied", lambda r: r.plot_trajectories([1, 2, 3]), "2 numbers"),
        ("groups", lambda r: r.plot_trajectories(by_class=True, ax=plt.gca()), "2 axes"),
        ("items", lambda r: r.plot_profiles(), "no numeric response"),
        ("items", lambda r: r.plot_means("z"), "no covariates"),
        ("tied", lambda r: r.plot_probs(), "no covariates"),
        ("tied", lambda r: r.plot_means(), "x, w"),
        ("tied", lambda r: r.plot_density(), "response must be one of y1, y2"),
        ("tied", lambda r: r.plot_pairs(["y1", "y9"]), "y9"),
        ("VVV", lambda r: r.plot_pairs(ax=plt.gca()), "9 axes"),
    ],
)
def test_refusals(case, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted(case))


def test_items_with_their_own_levels_list_them_and_label_the_bars_that_have_room():
    levels = {"a": ["Depends", "Good", "Waste of time"], "b": ["Mostly true", "Not true"]}
    probabilities = np.array([[0.02, 0.78, 0.2, 0.5, 0.5]] * 2)
    ax = plot_stacked(levels, probabilities, ["one", "two"], None)[0]
    ticks = [tick.get_text() for tick in ax.get_yticklabels()]
    assert ticks == ["a\n(Depends | Good | Waste of time)", "b\n(Mostly true | Not true)"]
    assert [label.get_text() for label in ax.texts] == ["Good", *levels["b"]]
