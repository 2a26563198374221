"""Grids of models: what wins, what fails, and how they print."""

from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import frmpy
from frmpy import LCA, Mixture, MixtureMVN
from frmpy.covariance import STRUCTURES
from frmpy.exceptions import DegenerateFitError, InputError
from tests import reference
from tests.cases import simulated
from tests.models.support import left_side

pytestmark = pytest.mark.filterwarnings("error")

CRITERIA = ["aic", "bic", "sabic", "caic", "icl"]
DATA = simulated()
RATINGS = "y1 + y2 + y3 + y4 ~ 1"


@cache
def full_grid(name):
    """All 14 structures with 1 to 9 classes; only on iris with the default search."""
    if name == "likert":
        return MixtureMVN.select(RATINGS, reference.hard_input(name), starts=1, n_jobs=1)
    formula = f"{left_side(reference.results(f'mclust_{name}')['columns'])} ~ 1"
    starts = None if name == "iris" else 1
    return MixtureMVN.select(formula, reference.frame(name), starts=starts, n_jobs=1)


def eligible(grid):
    return grid.table[grid.table["reason"] == ""]


# What wins


@pytest.mark.parametrize("name", ["ais", "diabetes", "faithful", "iris"])
def test_the_best_bic_is_no_worse_than_mclusts(name):
    source = reference.results(f"mclust_{name}")
    fitted = [cell for cell in source["default_grid"] if cell["llf"] is not None]
    theirs = min(-2 * cell["llf"] + cell["df"] * np.log(source["nobs"]) for cell in fitted)
    grid = full_grid(name)
    assert grid.best.bic <= theirs + 1e-6
    counts = grid.table.set_index(["model", "K"])["df"]
    assert [counts[cell["model"], cell["K"]] for cell in fitted] == [cell["df"] for cell in fitted]


@pytest.mark.parametrize("name", ["ais", "diabetes", "faithful", "iris", "likert"])
def test_no_model_scores_below_one_nested_in_it(name):
    rows = list(eligible(full_grid(name)).itertuples())
    assert len(rows) > 63
    for inner, outer in permutations(rows, 2):
        if inner.K <= outer.K and STRUCTURES[inner.model].nested_in(STRUCTURES[outer.model]):
            assert outer.llf >= inner.llf - 1e-4, (inner, outer)


def test_one_class_wins_where_there_is_one():
    grid = MixtureMVN.select(
        "y1 + y2 ~ 1", reference.hard_input("one_class"), range(1, 5), n_jobs=1
    )
    assert list(grid.table["model"].unique()) == list(STRUCTURES)
    assert (grid.best.model.structure, grid.best.model.K) == ("EII", 1)
    assert (eligible(grid).set_index("K").groupby("model")["bic"].idxmin() == 1).all()


def test_variance_spikes_on_ratings_never_win():
    grid = MixtureMVN.select(RATINGS, reference.hard_input("likert"), range(1, 7), "VVI", n_jobs=1)
    assert grid.best.model.K <= 3
    for K in eligible(grid)["K"]:
        assert np.linalg.eigvalsh(grid[K].class_covariances).min() > 0.05


def test_classes_that_slice_ratings_by_value_never_win():
    # With a shared shape all the classes can be narrow together, each on one value of a column.
    data = reference.hard_input("likert")
    best = MixtureMVN.select(RATINGS, data, range(1, 7), ["VII", "VEI", "VEE"], n_jobs=1).best
    assert np.diagonal(best.class_covariances, axis1=1, axis2=2).min() > 1 / 12
    assert best.model.K == 2


@pytest.mark.parametrize("criterion", CRITERIA)
def test_each_criterion_chooses_its_own_minimum(criterion):
    grid = MixtureMVN.select(
        "y1 + y2 ~ 1", DATA, [1, 2, 3], "VVV", criterion=criterion.upper(), starts=1, n_jobs=1
    )
    assert getattr(grid.best, criterion) == grid.table[criterion].min()
    full = full_grid("faithful")
    assert getattr(full.best_by(criterion), criterion) == full.table[criterion].min()


def test_of_equal_models_the_simplest_wins():
    grid = MixtureMVN.select("h1 + h2 + h3 ~ 1", DATA, K=1, n_jobs=1)
    assert grid.best.model.structure == "EEE"
    assert grid.summary(top=1).tables[0].index.tolist() == ["EEE"]


# What fails


def test_a_failed_cell_keeps_its_row_and_reason():
    grid = full_grid("likert")
    failed = grid.table[grid.table["reason"] != ""]
    assert len(grid.table) == 126
    has_no_fit = failed["reason"].str.startswith("No start")
    assert failed.loc[has_no_fit, ["llf", *CRITERIA]].isna().all(axis=None)
    assert failed.loc[failed["reason"].str.contains("spurious"), "llf"].notna().all()
    assert failed["df"].notna().all()
    collapsed = failed[failed["reason"].str.contains("collapses")]
    assert len(collapsed) > 10
    assert collapsed["reason"].str.contains(r"y\d.*lca\(\).*equal variances").all()
    with pytest.raises(DegenerateFitError, match="collapses"):
        grid[tuple(collapsed[["model", "K"]].iloc[0])]
    for criterion in CRITERIA:
        assert getattr(grid.best_by(criterion), criterion) == eligible(grid)[criterion].min()


def test_cells_with_too_few_rows_say_so():
    data = reference.hard_input("wide")
    grid = MixtureMVN.select(f"{left_side(data)} ~ 1", data, [1, 2], ["EII", "VVV"], n_jobs=1)
    assert grid.table["reason"].str.startswith("Too few rows").tolist() == [0, 0, 1, 1]
    assert grid.best.model.structure == "EII"


def test_an_unidentified_cell_never_wins():
    grid = LCA.select("i1 + i3 + coin ~ 1", DATA, [1, 2, 3], starts=2, n_jobs=1)
    assert (grid.table["reason"] != "").tolist() == [False, False, True]


def test_a_grid_of_failures_prints_but_has_no_best():
    data = pd.DataFrame({"y": [0.0, 1.0] * 20})
    grid = Mixture.select("y ~ 1", data, [30, 31], n_jobs=1)
    assert "Set aside: Mixture, K = 30-31." in str(grid)
    assert grid.summary(top=3).tables[0].empty
    with pytest.raises(DegenerateFitError, match="No cell of the grid"):
        _ = grid.best


def test_a_prior_gives_collapsed_cells_a_fit():
    data = pd.DataFrame({"y": np.r_[np.zeros(60), np.random.default_rng(0).normal(5, 1, 60)]})
    with pytest.warns(UserWarning, match="K=2 has a class that the winner lacks.*y = 0"):
        assert Mixture.select("y ~ 1", data, [1, 2], n_jobs=1).best.model.K == 1
    assert Mixture.select("y ~ 1", data, [1, 2], n_jobs=1, prior=1).best.model.K == 2


def test_a_spurious_cell_wins_only_on_request():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": np.r_[rng.normal(size=100), rng.normal(3, 1e-3, 7)]})
    with pytest.warns(UserWarning, match="K=2 is better by .* set aside.*spurious"):
        default = Mixture.select("y ~ 1", data, [1, 2], n_jobs=1).best
    assert default.natural_params().filter(like="sigma", axis=0)["Estimate"].min() > 0.05
    best = Mixture.select("y ~ 1", data, [1, 2], n_jobs=1, allow_spurious=True).best
    assert best.class_shares.min() * 107 == pytest.approx(7, abs=0.5)


# Every model and argument

MODELS = {
    "missing": (MixtureMVN, "h1 + h2 + h3 ~ x", {"model": "VEE"}),
    "dropped": (MixtureMVN, "h1 + h2 ~ x", {"model": "VVV", "missing": "drop"}),
    "gate": (MixtureMVN, "y1 + y2 ~ x", {"model": "EEE", "theta": "~ z"}),
    "own mean": (MixtureMVN, "y1 + y2 ~ x", {"model": "VVI", "mu1d2": "~ x + w"}),
    "tied slopes": (MixtureMVN, "y1 + y2 ~ x", {"model": "VVV", "equal": ["x"]}),
    "frequencies": (MixtureMVN, "y1 + y2 ~ x", {"model": "EVI", "freq_weights": "m"}),
    "sampling": (Mixture, "y1 ~ x", {"sampling_weights": "m"}),
    "own sigma": (Mixture, "y1 ~ x", {"sigma1": "~ w", "theta": "~ z"}),
    "tied sigma": (Mixture, "y1 ~ x", {"equal": ["sigma"]}),
    "groups": (Mixture, "count ~ x", {"family": "poisson", "groups": "g", "theta": "~ z"}),
    "trials": (Mixture, "wins ~ x", {"family": "binomial", "trials": "m"}),
    "effects": (Mixture, "curve ~ x", {"groups": "g", "re_formula": "~ x"}),
    "items": (LCA, "i1 + i2 + i3 + i4 ~ z", {}),
    "patterns": (LCA, "i1 + i2 + i3 ~ 1", {"freq_weights": "m"}),
    "indicators": (LCA, "i1 + i2 + h2 ~ 1", {"indicators": {"h2": "gaussian"}}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_cell_is_the_model_fitted_alone(name, tmp_path):
    cls, formula, keywords = MODELS[name]
    grid = cls.select(formula, DATA, [1, 2, 3], starts=16, n_jobs=1, **keywords)
    assert grid.table["reason"].tolist()[:2] == ["", ""]
    assert eligible(grid)["llf"].is_monotonic_increasing

    cell, alone = grid[2], cls.from_formula(formula, DATA, K=2, **keywords).fit()
    assert cell.llf == pytest.approx(alone.llf, abs=1e-4)
    assert_series_equal(cell.bse, alone.bse, rtol=0.01)
    assert (cell.nobs, cell.cov_type) == (alone.nobs, alone.cov_type)

    for row in eligible(grid).itertuples():
        results = grid[row.model, row.K]
        assert results.model.loglike(results.params) == pytest.approx(row.llf)
        assert (results.model.K, len(results.params)) == (row.K, row.df)
        assert row.smallest == pytest.approx(results.class_shares.min())
        assert row.agreed == len(
            results.starts.query("status == 'best' and kind in ['k-means', 'random', 'given']")
        )
        results.save(tmp_path / "cell")
        loaded = frmpy.load(tmp_path / "cell")
        assert_frame_equal(loaded.mixture_probs(), results.mixture_probs())
        for figure in ("llf", "entropy", *CRITERIA):
            assert getattr(loaded, figure) == pytest.approx(getattr(row, figure), nan_ok=True)


@pytest.mark.parametrize("keyword", ["mu2", "theta1"])
def test_a_formula_for_a_later_class_keeps_the_one_class_baseline(keyword):
    grid = Mixture.select("y1 ~ x", DATA, [1, 2, 3], starts=4, n_jobs=1, **{keyword: "~ z"})
    assert [f"{keyword}_z" in grid[K].params for K in (2, 3)] == [True, True]
    assert grid.table["reason"][0] == ""
    assert grid[1].llf == pytest.approx(Mixture.from_formula("y1 ~ x", DATA, K=1).fit().llf)


def test_further_classes_repeat_the_last_family():
    families = ["zero", "poisson"]
    grid = Mixture.select("inflated ~ x", DATA, [1, 2, 3], family=families, starts=4, n_jobs=1)
    assert grid.table["reason"][0]  # a point mass alone cannot give the positive counts
    assert [family.name for family in grid[3].model.families] == [*families, "poisson"]
    alone = Mixture.from_formula("inflated ~ x", DATA, family=families).fit()
    assert grid.best.llf == pytest.approx(alone.llf, abs=1e-4)


def test_frequency_weights_equal_repeated_rows():
    settings = {"K": [1, 2], "model": ["EII", "VVI", "EEE"], "n_jobs": 1}
    weighted = MixtureMVN.select("y1 + y2 ~ x", DATA[:80], freq_weights="m", **settings)
    repeated = MixtureMVN.select(
        "y1 + y2 ~ x", DATA.loc[np.arange(80).repeat(DATA["m"][:80])], **settings
    )
    tables = (grid.table.drop(columns="agreed") for grid in (weighted, repeated))
    assert_frame_equal(*tables, rtol=1e-4)


def test_the_table_is_the_same_at_any_n_jobs_even_with_the_callers_function():
    def bend(x):
        return np.tanh(x)

    settings = {"K": [1, 2, 3], "model": ["EEI", "VEI", "EVI", "VVV"]}
    one = MixtureMVN.select("y1 + y2 ~ bend(x)", DATA, n_jobs=1, **settings)
    two = MixtureMVN.select("y1 + y2 ~ bend(x)", DATA, n_jobs=2, **settings)
    assert_frame_equal(one.table, two.table, rtol=1e-10)
    assert "mu1d1_bend(x)" in two.best.params
    assert_frame_equal(two.best.predict(DATA[:3]), one.best.fittedvalues[:3])


def test_cells_have_the_errors_asked_for():
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
    cell = Mixture.select("y1 ~ x", DATA, 2, n_jobs=1, **errors).best
    assert_series_equal(cell.bse, Mixture.from_formula("y1 ~ x", DATA).fit(**errors).bse, rtol=1e-3)


def test_the_bootstrap_tests_each_cell_against_one_class_fewer():
    data = reference.hard_input("base")
    grid = MixtureMVN.select("y1 + y2 ~ 1", data, [1, 2, 3, 5], "EEE", nrep=9, starts=2, n_jobs=1)
    pvalues = grid.table.set_index("K")["pvalue"]
    assert pvalues.isna().tolist() == [True, False, False, True]
    assert pvalues[2] == pytest.approx(1 / 10)
    assert grid.summary().tables[0]["BLRT p"].tolist()[:2] == ["-", "0.1"]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"K": []}, "K is empty"),
        ({"K": [0, 1]}, "K"),
        ({"K": 2.5}, "K"),
        ({"K": "3"}, "K"),
        ({"K": range(1, 10**6)}, "K"),
        ({"model": []}, "model is empty"),
        ({"model": ["VVV", "XYZ"]}, "XYZ"),
        ({"criterion": "dic"}, "dic"),
        ({"nrep": -1}, "nrep"),
        ({"starts": 0}, "starts"),
        ({"prior": -1}, "prior"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"cov_type": "HC9"}, "HC9"),
        ({"mu7": "~ x"}, "mu7"),
        ({"equal": ["nothing"]}, "nothing"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_bad_arguments_are_named(keywords, cause):
    with pytest.raises(InputError, match=cause):
        MixtureMVN.select("y1 + y2 ~ 1", DATA, **{"K": [1, 2], **keywords})


def test_bad_requests_of_a_grid_are_named():
    with pytest.raises(InputError, match="model="):
        LCA.select("i1 + i2 + i3 ~ 1", DATA, model="VVV")
    with pytest.raises(InputError, match="'y2' is constant"):
        MixtureMVN.select("y1 + y2 ~ 1", DATA.assign(y2=1.0))
    grid = full_grid("faithful")
    for key in (3, ("VVV", 10), "VVV"):
        with pytest.raises(KeyError, match="not one cell"):
            grid[key]
    with pytest.raises(InputError, match="top"):
        grid.summary(top=0)
    with pytest.raises(InputError, match="dic"):
        grid.summary(criteria=["bic", "dic"])


# Printing


def test_the_table_for_a_paper():
    report = full_grid("faithful").summary(top=2, criteria="bic")
    assert report.as_text().splitlines()[:2] == [
        "Best by BIC: EEE, K = 3",
        "      Shown: the best 2 of 126 models",
    ]
    (table,) = report.tables
    assert list(table) == ["K", "logLik", "df", "BIC", "Entropy", "Smallest", "Agreed"]
    assert table.iloc[0, :4].tolist() == ["3", "-1126.32", "11", "*2314.3"]
    assert "*" not in table["BIC"].iloc[1]
    assert r"EEE & 3 & -1126.32 & 11 & {*}2314.3 & " in report.as_latex()
    assert report.as_html().count(">*2314.3</td>") == 1


def test_a_large_grid_with_many_failures_stays_readable():
    grid = full_grid("likert")
    lines = str(grid).splitlines()
    assert len(lines) < 45
    assert max(map(len, lines)) <= 88
    assert grid._repr_html_().count("<tr>") < 20

    report = grid.summary()
    assert (report.tables[0]["BIC"] == "-").tolist() == grid.table["bic"].isna().tolist()
    assert len(report.notes) < 6
    assert "lca()" in " ".join(report.notes)


def test_the_notes_list_the_failed_cells_and_keep_names_as_text():
    data = pd.DataFrame({"<b>&_": [0.0, 1.0] * 20, "y": np.random.default_rng(0).normal(size=40)})
    grid = MixtureMVN.select('Q("<b>&_") + y ~ 1', data, [1, 3, 4, 5, 7], "VVI", starts=1, n_jobs=1)
    (_, note) = grid.summary().notes
    assert note.startswith("Set aside: VVI, K = 3-5, 7.")
    assert "&lt;b&gt;&amp;_" in grid._repr_html_()
    assert r"\textless{}b\textgreater{}\&\_" in grid.summary().as_latex()


def test_the_report_says_why_to_doubt_the_winner():
    data = {"y": np.r_[np.random.default_rng(0).normal(size=60), 19, 20, 21, 22]}
    notes = " ".join(frmpy.Mixture.select("y ~ 1", data, K=[1, 2], starts=1).summary().notes)
    assert "largest K tried" in notes
    assert "only 4.0 units" in notes
    grid = frmpy.Mixture.select("y ~ 1", data, K=2, starts=1)
    assert "largest K" not in str(grid)
    assert "not replicated" in str(grid)
