"""A grid that is searched as one: what it guarantees, and what it says of its winner."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import frmpy
import frmpy.formula.api as fmf
from frmpy.selection import cells
from tests import reference

pytestmark = pytest.mark.filterwarnings("error")

IRIS = reference.frame("iris").iloc[:, :4]


@cache
def large_grid():
    return frmpy.MixtureMVN.select(IRIS, K=range(1, 7), rng=3, n_jobs=1)


def test_a_large_grid_reaches_the_best_known_maxima():
    known, table = reference.results("mclust_iris")["best_known"], large_grid().table
    found = table.set_index(["model", "K"])["llf"]
    assert np.mean([found[cell["model"], cell["K"]] > cell["llf"] - 0.1 for cell in known]) > 0.95


def test_the_winner_and_its_rivals_are_no_lower_than_their_plain_fits():
    table = large_grid().table.query("reason == ''")
    rivals = table[table["bic"] <= table["bic"].min() + 10]
    assert len(rivals) > 1
    for row in rivals.itertuples():
        plain = frmpy.MixtureMVN(IRIS, K=row.K, model=row.model).fit(rng=3)
        assert row.llf > plain.llf - 1e-6
        kinds = large_grid()[row.model, row.K].starts["kind"]
        assert kinds[: len(plain.starts)].tolist() == plain.starts["kind"].tolist()


def test_a_printed_figure_is_that_of_the_fit_that_is_looked_up_later():
    grid = frmpy.MixtureMVN.select(IRIS, K=range(1, 5), n_jobs=1)
    printed = grid.summary().as_text()
    for row in grid.table.query("reason == ''").itertuples():
        results = grid[row.model, row.K]
        assert (results.llf, results.icl, results.converged) == (row.llf, row.icl, True)
        assert results.model.loglike(results.params) == pytest.approx(row.llf, abs=1e-8)
    assert grid.summary().as_text() == printed


def test_a_fit_is_finished_only_when_it_is_asked_for(monkeypatch):
    finished, conclude = [], cells.conclude
    monkeypatch.setattr(cells, "conclude", lambda *a, **k: finished.append(1) or conclude(*a, **k))
    grid = frmpy.MixtureMVN.select(IRIS, K=range(1, 4), n_jobs=1)
    assert "Best by BIC: VEV, K = 2" in str(grid)
    assert len(finished) == 1
    assert grid["EEE", 3] is grid["EEE", 3]
    assert len(finished) == 2
    assert pickle.loads(pickle.dumps(grid))["VVI", 2].llf == grid["VVI", 2].llf


def test_threads_change_nothing():
    two = frmpy.MixtureMVN.select(IRIS, K=range(1, 7), rng=3, n_jobs=2)
    assert_frame_equal(two.table, large_grid().table, check_exact=True)


def test_a_small_class_that_a_sample_hides_is_still_chosen():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(30_000, 2)) + [5.0, 0.0] * rng.integers(2, size=(30_000, 1))
    y[:25] = rng.normal([2, 12], size=(25, 2))
    structures = ["EII", "VII", "EEI", "VVI"]
    best = frmpy.MixtureMVN.select(y, K=range(1, 5), model=structures, n_jobs=1).best
    assert (best.K, round(30_000 * best.class_shares.min())) == (3, 25)


# One list of checks


def test_a_far_better_model_that_is_not_identified_is_named():
    rng = np.random.default_rng(1)
    y = rng.poisson(rng.choice([1.5, 12], 400)) * (rng.random(400) > 0.2)
    with pytest.warns(
        UserWarning, match=r"K=1, but .* K=2 is better by \d+ in BIC.*not identified"
    ):
        grid = fmf.select("y ~ 1", {"y": y}, K=[1, 2], family="zip", n_jobs=1)
    report = grid.enumeration_table()
    assert report.tables[0]["Log-likelihood"].iloc[1] == f"{grid[2].llf:.2f}"
    assert any(note.startswith("Not identified (cannot be chosen)") for note in report.notes)


def test_the_winner_gives_the_warnings_of_its_own_fit():
    y = np.random.default_rng(2).normal(np.repeat([0, 50], 150))
    with pytest.warns(UserWarning, match="prior outweighs") as of_fit:
        frmpy.Mixture(y, K=2).fit(prior=2)
    with pytest.warns(UserWarning, match="prior outweighs") as of_grid:
        frmpy.Mixture.select(y, K=[1, 2], prior=2, n_jobs=1)
    assert [str(w.message) for w in of_grid] == [str(w.message) for w in of_fit]


def test_the_table_for_a_paper_gives_the_figures_and_the_reason_of_a_model_at_a_floor():
    trait = np.random.default_rng(4).normal(1.4, 1, (400, 2))
    data = pd.DataFrame(np.clip(np.round(4 * trait) / 4, 1, 6), columns=["a", "b"])
    with pytest.warns(UserWarning, match="set aside.*floor or ceiling"):
        grid = fmf.select("a + b ~ 1", data, K=[1, 2], model="EEI", n_jobs=1)
    report = grid.enumeration_table()
    assert report.tables[0]["Note"].tolist() == ["", "floor or ceiling"]
    assert report.tables[0]["Log-likelihood"].iloc[1] == f"{grid[2].llf:.2f}"
    assert "censored=" not in " ".join(report.notes)


@pytest.mark.parametrize("is_pickled", [False, True])
def test_removing_the_rows_of_the_winner_leaves_its_tests_in_the_table(is_pickled):
    faithful = frmpy.datasets.load("faithful")
    whole, grid = (fmf.select("waiting ~ 1", faithful, [1, 2, 3], n_jobs=1) for _ in range(2))
    grid.best.remove_data()
    grid = pickle.loads(pickle.dumps(grid)) if is_pickled else grid
    assert grid.table["lmr_pvalue"].notna().tolist() == [False, True, True]
    assert_frame_equal(grid.table, whole.table)
    assert not grid.best.fit.observations.has_rows
