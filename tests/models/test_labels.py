"""Classes that are known for some or all of the units."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError, datasets
from tests.cases import simulated
from tests.models.support import mvn

DATA = simulated()
IRIS = datasets.load("iris")
MEASURES = IRIS.columns[:4]


def _every(column, step):
    return column.where(np.arange(len(column)) % step == 0)


@pytest.mark.parametrize(
    ("structure", "step", "llf", "df"), [("VVV", 5, -182.20626, 44), ("VEV", 1, -194.04751, 38)]
)
def test_maxima_agree_with_mclust(structure, step, llf, df):
    """The figures are those of MclustSSC and MclustDA in mclust 6.1.3."""
    labels = _every(IRIS["Species"], step)
    results = mvn(IRIS, columns=MEASURES, model=structure, labels=labels).fit()
    assert (results.llf, results.df_model) == (pytest.approx(llf, abs=1e-4), df)
    assert list(results.class_means.index) == ["setosa", "versicolor", "virginica"]


def test_the_likelihood_is_joint_in_responses_and_labels():
    results = fmf.mixture("y1 ~ 1", DATA, labels="known").fit()
    means, sds = results.class_means["y1"], np.exp(results.params.filter(like="sigma"))
    joint = results.class_shares.to_numpy() * stats.norm.pdf(DATA[["y1"]], means, sds)
    allowed = DATA[["known"]].isna().to_numpy() | (DATA[["known"]].to_numpy() == ["high", "low"])
    assert results.llf == pytest.approx(np.log((joint * allowed).sum(1)).sum())
    known = DATA["known"].dropna()
    assert results.classify()[known.index].tolist() == known.tolist()


def test_with_every_label_it_is_discriminant_analysis():
    results = mvn(IRIS[::2], columns=MEASURES, model="EEE", labels="Species").fit()
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(IRIS[MEASURES][::2], IRIS["Species"][::2])
    new = IRIS[1::2]  # its own labels must not be used
    assert results.mixture_probs(new).to_numpy() == pytest.approx(peer.predict_proba(new[MEASURES]))
    assert results.classify(new).tolist() == peer.predict(new[MEASURES]).tolist()
    assert results.classify(new, labels="Species").tolist() == new["Species"].tolist()


def test_with_every_label_the_gate_is_a_logistic_regression():
    data = DATA.dropna(subset="known").assign(high=lambda d: (d["known"] == "high") * 1)
    results = fmf.lca("i1 + i3 ~ z", data, labels="known").fit()
    peer = smf.logit("high ~ z", data).fit(disp=False)
    assert results.params.filter(like="theta").to_numpy() == pytest.approx(peer.params, abs=1e-5)
    assert results.bse.filter(like="theta").to_numpy() == pytest.approx(peer.bse, rel=1e-5)


def test_classes_take_the_order_of_the_levels_and_a_larger_k_adds_one():
    labels = pd.Categorical(_every(IRIS["Species"], 3).where(IRIS["Species"] != "setosa"))
    labels = labels.remove_unused_categories().reorder_categories(["virginica", "versicolor"])
    results = mvn(IRIS, columns=MEASURES, K=3, model="EEE", labels=labels).fit()
    assert list(results.mixture_probs()) == ["virginica", "versicolor", "class3"]
    assert (results.classify()[IRIS["Species"] == "setosa"] == "class3").all()
    assert set(results.simulate(classes=True)["class"]) == {"virginica", "versicolor", "class3"}
    with pytest.raises(InputError, match="labels"):
        results.relabel([2, 1, 3])


def test_one_row_may_give_a_groups_label():
    def fit(labels):
        return fmf.mixture("count ~ x", DATA, family="poisson", groups="g", labels=labels).fit()

    assert fit(DATA["known"].mask(DATA["g"].duplicated())).llf == pytest.approx(fit("known").llf)
    with pytest.raises(InputError, match="labels"):
        fit("coin")


def test_a_fit_can_start_from_another_with_labels():
    first = fmf.mixture("y1 ~ 1", DATA, labels="known").fit()
    model = fmf.mixture("y1 ~ x", DATA[10:], labels="known")
    assert model.fit(like=first).llf == pytest.approx(model.fit().llf)


def test_a_reference_class_goes_by_its_label_before_its_number():
    results = fmf.mixture(
        "y1 ~ 1", DATA, labels=DATA["known"].map({"low": 0, "high": 1}), theta="z"
    ).fit()
    for ratios in (
        results.odds_ratios(reference=1),
        results.membership("w", reference=1).odds_ratios(),
    ):
        assert ratios.index.get_level_values("class").tolist() == [0]


def test_a_handful_of_labels_name_the_classes_of_large_data():
    rng = np.random.default_rng(0)
    classes = rng.choice(4, 60_000, p=[0.1, 0.4, 0.2, 0.3])
    endog = rng.normal(size=(len(classes), 2)) + 6 * np.c_[classes % 2, classes // 2]
    labels = np.full(len(classes), np.nan)
    labels[np.unique(classes, return_index=True)[1]] = range(4)
    results = frmpy.MixtureMVN(endog, labels=labels).fit()
    assert (results.classify() == classes).mean() > 0.99


def test_a_dask_frame_gives_the_same_fit():
    data = DATA.sort_values("known")  # so that no partition has every level
    ours, reference = (
        fmf.mixture_mvn("y1 + y2 ~ 1", rows, labels="known").fit()
        for rows in (dd.from_pandas(data, npartitions=8, sort=False), data)
    )
    assert ours.llf == pytest.approx(reference.llf)
    assert ours.classify().compute().tolist() == reference.classify().tolist()


def test_select_skips_too_few_classes_and_the_bootstrap_tests_another():
    model = fmf.mixture_mvn("y1 + y2 ~ x", DATA, labels="known")
    grid = model.select("y1 + y2 ~ x", DATA, range(1, 4), ["EEE", "VVV"], labels="known")
    assert (grid.best.K, grid.best.classify().iloc[0] in ("high", "low")) == (2, True)
    larger = fmf.mixture_mvn("y1 + y2 ~ x", DATA, K=3, labels="known").fit()
    assert frmpy.bootstrap_lrt(model.fit(), larger, 19, n_jobs=1).pvalue > 0.05
    with pytest.raises(InputError, match="labels"):
        frmpy.compare(model.fit(), fmf.mixture_mvn("y1 + y2 ~ x", DATA).fit())


@pytest.mark.parametrize(
    ("labels", "keywords", "message"),
    [
        ("m", {"K": 3}, "8 different values.*K=3"),
        (np.full(len(DATA), np.nan), {}, "missing in every row"),
        (DATA["known"].map({"low": 0, "high": 1}).fillna(-1), {}, "hold -1"),
        (DATA["known"].fillna("Unknown"), {}, r"hold 'Unknown'.*\['Unknown'\]"),
        (DATA["known"].map({"low": "class2", "high": "class3"}), {"K": 3}, "'class3' is also"),
        ("x", {}, "different labels"),
        (DATA["known"].mask(DATA.index == 0, "High "), {}, "one spelling"),
    ],
)
def test_bad_labels_are_named(labels, keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture("y1 ~ 1", DATA, labels=labels, **keywords)


def test_a_new_label_that_is_no_level_is_named():
    results = fmf.mixture("y1 ~ 1", DATA, labels="known").fit()
    with pytest.raises(InputError, match="medium"):
        results.classify(DATA.assign(known="medium"), labels="known")


@pytest.mark.parametrize("start", ["like", "arrays", "column", "unlabelled rows alone"])
def test_known_labels_decide_which_starting_class_is_which(start):
    truth = np.arange(300) % 3
    data = pd.DataFrame({"y": np.random.default_rng(3).normal(7 * truth), "truth": truth})
    data["known"] = data["truth"].map({0: "b", 2: "a"})[:6]
    model = fmf.mixture("y ~ 1", data, K=3, labels="known")
    if start == "like":
        results = model.fit(like=fmf.mixture("y ~ 1", data, K=3).fit())
    elif start == "arrays":
        model = frmpy.Mixture(data["y"], K=3, labels=data["known"])
        results = model.fit(like=frmpy.Mixture(data["y"], K=3).fit())
    else:
        results = model.fit(start_classes="truth" if start == "column" else data["truth"][6:])
    np.testing.assert_allclose(results.class_means["y"][["a", "b", "class3"]], [14, 0, 7], atol=0.4)
