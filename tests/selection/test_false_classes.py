"""A grid does not buy classes with faults of the sample or of the responses' scales."""

import io

import numpy as np
import pandas as pd
import pytest

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError, Mixture

QUICK = {"starts": 10, "n_jobs": 1}


def survey(seed, n=900):
    rng = np.random.default_rng(seed)
    y, school = rng.normal(5 * rng.integers(2, size=n)), np.arange(n) // 6
    twins = y[school] + rng.normal(0, 0.15, n)
    return pd.DataFrame(
        {"y": y, "w": rng.choice([1] * 9 + [25], n), "twins": twins, "school": school}
    )


CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}


@pytest.mark.parametrize(("y", "design"), [("y", {"sampling_weights": "w"}), ("twins", CLUSTERED)])
def test_a_survey_design_adds_no_class(y, design):
    grids = [Mixture.select(f"{y} ~ 1", survey(i), [1, 2, 3], **design, **QUICK) for i in range(6)]
    assert sum(grid.best.K == 2 for grid in grids) >= 5
    assert sum(grid.best_by("bic").K == 3 for grid in grids) >= 3
    assert "Best by DBIC" in str(grids[0])
    assert grids[0].table["dbic"].min() == grids[0].best.dbic


def test_the_effective_parameters_are_the_trace_of_the_design_effects():
    data = survey(0)
    results = fmf.mixture("y ~ 1", data, sampling_weights="w").fit()
    scores = results.model.score_obs(results.params)
    trace = np.trace(np.linalg.solve(results.model.information(results.params), scores.T @ scores))
    assert results.effective_df == pytest.approx(trace)
    assert results.daic == pytest.approx(-2 * results.llf + 2 * trace)
    assert results.dbic == pytest.approx(-2 * results.llf + np.log(900) * trace)
    assert results.bic == pytest.approx(-2 * results.llf + np.log(900) * 5)
    assert frmpy.compare(results)["dbic"].item() == results.dbic
    results.relabel([2, 1]).save(file := io.BytesIO(), remove_data=True)
    file.seek(0)
    assert frmpy.load(file).dbic == results.dbic


def test_a_simple_sample_has_no_design_based_columns():
    grid = Mixture.select("y ~ 1", survey(0), [1, 2], **QUICK)
    assert (grid.criterion, grid.best.dbic) == ("bic", grid.best.bic)
    assert "dbic" not in grid.table
    with pytest.raises(InputError, match="needs sampling_weights"):
        grid.best_by("dbic")
