"""Which class a keyword acts on, and fits that take their classes from elsewhere."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from tests.cases import simulated

pytestmark = pytest.mark.filterwarnings("error")


def three_lines(seed=0, n=450):
    """Classes 1 to 3 lie at 0, 12 and 24, and only the middle one has slopes and a moving SD."""
    rng = np.random.default_rng(seed)
    truth, (x, w, *noise) = np.arange(n) % 3 + 1, rng.normal(size=(4, n))
    middle = truth == 2
    a = 12 * (truth - 1) + 1.5 * x * middle + noise[0] * np.exp(0.4 * w * middle)
    b = -6 * truth + noise[1]
    return pd.DataFrame({"a": a, "b": b, "x": x, "w": w, "truth": truth, "id": np.arange(n) // 6})


DATA = three_lines()


def agreement(results, data=DATA):
    return (results.classify(by_row=True) == data["truth"]).mean()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    k=st.integers(1, 3),
    case=st.sampled_from(
        [
            (fmf.mixture_mvn, "a + b ~ x", "mu{}d1", "~ 1"),
            (fmf.mixture_mvn, "a + b ~ 1", "mu{}", "~ x"),
            (fmf.mixture, "a ~ x", "mu{}", "~ 1"),
            (fmf.mixture, "a ~ x", "sigma{}", "~ w"),
        ]
    ),
    seed=st.integers(0, 100),
)
def test_a_keyword_never_moves_the_classes(k, case, seed):
    build, formula, keyword, right = case
    data = three_lines(seed)
    assert agreement(build(formula, data, K=3, **{keyword.format(k): right}).fit(), data) > 0.98


def test_the_ratio_test_of_a_slope_is_that_of_its_own_class():
    full = fmf.mixture_mvn("a + b ~ x", DATA, K=3).fit()
    for k in (1, 2, 3):
        smaller = fmf.mixture_mvn("a + b ~ x", DATA, K=3, **{f"mu{k}d1": "~ 1"}).fit()
        z, n = full.tvalues[f"mu{k}d1_x"], 150
        statistic = frmpy.compare(smaller, full)["lr_stat"].iloc[1]
        assert statistic == pytest.approx(n * np.log1p(z**2 / n), rel=0.03, abs=0.02)


def test_the_summary_says_how_much_higher_the_best_assignment_is(tmp_path):
    model = fmf.mixture("a ~ 1", DATA, K=3, mu3="~ x")
    same, best = model.fit(), model.fit(assign="best")
    assert abs(same.params["mu3_x"]) < 0.3
    assert best.params["mu3_x"] == pytest.approx(1.5, abs=0.3)
    same.save(tmp_path / "fit")
    for results in (same, frmpy.load(tmp_path / "fit")):
        assert f"by {best.llf - same.llf:.2f};" in " ".join(results.summary().notes)
    for results in (best, fmf.mixture("a ~ 1", DATA, K=3, mu2="~ x").fit()):
        assert "assign" not in str(results.summary())


def test_a_logit_of_its_own_stays_with_its_class():
    data = DATA.assign(z=DATA["w"] + 2 * (DATA["truth"] == 2))
    results = fmf.mixture_mvn("a + b ~ x", data, K=3, theta1="~ z").fit()
    assert agreement(results) > 0.98
    assert results.params["theta1_z"] < 0


def test_arrays_grids_and_dask_frames_keep_the_classes_too():
    dd = pytest.importorskip("dask.dataframe")
    expected = fmf.mixture("a ~ x", DATA, K=3, mu2="~ 1").fit().llf
    exog = DATA[["x"]].assign(const=1.0)
    others = [
        frmpy.Mixture(DATA["a"], exog, K=3, mu2=exog[["const"]]).fit(),
        frmpy.Mixture.select("a ~ x", DATA, K=[2, 3], mu2="~ 1").best,
        fmf.mixture("a ~ x", dd.from_pandas(DATA, npartitions=3), K=3, mu2="~ 1").fit(),
    ]
    assert [other.llf for other in others] == pytest.approx([expected] * 3, abs=1e-3)


def test_a_rare_class_in_large_data_keeps_its_number():
    rng = np.random.default_rng(1)
    rare, x = np.arange(30_000) < 150, rng.normal(size=30_000)
    y = np.where(rare, 20, x) + rng.normal(size=30_000)
    results = fmf.mixture("y ~ x", {"y": y, "x": x}, mu1="~ 1").fit()
    assert results.class_shares["class2"] == pytest.approx(0.005, abs=5e-4)


def test_the_family_says_which_class_is_which():
    data = simulated()
    model = fmf.mixture("inflated ~ 1", data, family=["poisson", "zero"], mu1="~ x")
    assert model.fit().llf == pytest.approx(model.fit(assign="best").llf)


def test_a_covariate_that_lets_one_class_take_every_row_is_blamed():
    """Lean mass is weight less fat, so with weight one class explains all the athletes."""
    ais = frmpy.datasets.load("ais")
    model = fmf.mixture_mvn("lbm + pcBfat ~ ht", ais, theta="~ hg", mu2="~ ht + wt")
    with pytest.raises(frmpy.DegenerateFitError, match="nearly determines the responses"):
        model.fit()


def test_like_numbers_a_new_sample_or_another_model_as_the_first_fit():
    first = fmf.mixture_mvn("a + b ~ center(x)", DATA, K=3).fit().relabel([3, 1, 2])
    new = three_lines(5).assign(truth=lambda d: d["truth"] % 3 + 1)
    new.loc[:9, "x"] = np.nan
    for model in (fmf.mixture_mvn("b + a ~ 1", new, K=3), fmf.mixture("a ~ w", new, K=3)):
        assert agreement(model.fit(like=first), new) > 0.98


def test_like_takes_arrays_groups_and_dask_frames():
    first = frmpy.MixtureMVN(DATA[["a", "b"]], K=3).fit().relabel([3, 2, 1])
    means = first.class_means.to_numpy()
    dd = pytest.importorskip("dask.dataframe")
    for model in (
        frmpy.MixtureMVN(three_lines(2)[["a", "b"]], K=3, model="EEE"),
        fmf.mixture_mvn("a + b ~ x", dd.from_pandas(DATA, npartitions=2), K=3),
    ):
        np.testing.assert_allclose(model.fit(like=first).class_means, means, atol=0.6)
    data = simulated().sample(frac=1, random_state=0)
    grouped = fmf.mixture("count ~ x", data, family="poisson", groups="g").fit().relabel([2, 1])
    again = fmf.mixture("curve ~ x", data, groups="g", re_formula="~ 1").fit(like=grouped)
    assert (again.classify() == grouped.classify()).mean() > 0.9


@pytest.mark.parametrize(
    "form",
    [
        lambda labels: "label",
        lambda labels: labels.to_numpy(),
        lambda labels: labels.where(labels.index % 7 == 0).sample(frac=1, random_state=0),
        lambda labels: 0.1 + 0.7 * pd.get_dummies(labels).to_numpy(),
    ],
)
def test_start_classes_keep_their_order(form):
    data = DATA.assign(label=DATA["truth"].map({1: "q", 2: "r", 3: "p"}))
    data.loc[:4, "x"] = np.nan
    results = fmf.mixture("a ~ x", data, K=3).fit(start_classes=form(data["label"]))
    np.testing.assert_allclose(results.class_means["a"], [24, 0, 12], atol=0.5)


def test_start_classes_may_have_a_row_for_each_group():
    model = fmf.mixture("count ~ x", simulated(), family="poisson", groups="g")
    first = model.fit().relabel([2, 1])
    for classes in (first.classify(), first.mixture_probs(), first.classify(by_row=True)):
        np.testing.assert_allclose(model.fit(start_classes=classes).params, first.params, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assign": "any"}, 'assign must be "same" or "best"'),
        ({"like": 3}, "results of fit"),
        ({"start_classes": "truth"}, "3 different labels, but K=2"),
        ({"start_classes": "nothing"}, "not a column"),
        ({"start_classes": [1, 2]}, "has 2 rows"),
        ({"start_classes": np.ones((450, 3))}, "in 2 columns"),
        ({"start_classes": np.eye(2)[[0] * 450]}, "no unit in class 2"),
        ({"start_classes": DATA["x"] > 0, "starts": 5}, "only one of"),
    ],
)
def test_bad_starts_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture("a ~ 1", DATA).fit(**options)


def test_like_must_suit_the_model():
    first = fmf.mixture("a ~ x", DATA, K=3).fit()
    with pytest.raises(InputError, match="like= has K=3"):
        fmf.mixture("a ~ x", DATA).fit(like=first)
    with pytest.raises(InputError, match=r"cannot classify these data.*'x'"):
        fmf.mixture("a ~ 1", DATA[["a"]], K=3).fit(like=first)


def course(means, seed=0):
    """People pass through three stages in turn, and never go back."""
    rng = np.random.default_rng(seed)
    stage = np.minimum((rng.random((60, 10)) < 0.3).cumsum(1), 2).ravel()
    return pd.DataFrame({"id": np.arange(600) // 10, "y": rng.normal(np.take(means, stage))})


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
@pytest.mark.parametrize("means", [(10, 0, 5), (6, 0, 6), (0, 5, 10)])
def test_moves_that_are_ruled_out_say_which_class_is_which(means):
    never = {f"transition{move}_Intercept": -np.inf for move in ("1to3", "2to1", "3to1", "3to2")}
    model = fmf.mixture("y ~ 1", course(means), K=3, groups="id", transition="~ 1", fixed=never)
    np.testing.assert_allclose(model.fit().class_means["y"], means, atol=0.5)


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
def test_a_ruled_out_move_that_suits_several_orders_keeps_the_usual_one():
    never = {"transition3to1_Intercept": -np.inf}
    data = course((0, 5, 10))
    results = fmf.mixture("y ~ 1", data, K=3, groups="id", transition="~ 1", fixed=never).fit()
    np.testing.assert_allclose(results.class_means["y"], [0, 5, 10], atol=0.5)
