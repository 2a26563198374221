"""A grid does not buy classes with faults of the sample or of the responses' scales."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError, Mixture, MixtureMVN
from frmpy.likelihood import MixtureLikelihood
from frmpy.selection.ratings import Ratings
from tests import reference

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


def profiles(seed, n=400):
    rng = np.random.default_rng(seed)
    values = rng.normal(np.outer(rng.integers(2, size=n), [30, -20, 25]), 7)
    return pd.DataFrame(values + 60, columns=["a", "b", "c"])


def select(data, K=range(1, 5), model="EEE", **options):
    return MixtureMVN.select(" + ".join(data) + " ~ 1", data, K, model, **QUICK, **options)


@pytest.mark.parametrize("values", [[0, 1], [1, 2], [-0.5, 0.5, 0.5, 0.5, np.nan]])
def test_a_response_with_two_values_is_refused(values):
    data = profiles(0).assign(sex=np.random.default_rng(1).choice(values, 400))
    for call in (
        lambda: select(data),
        lambda: MixtureMVN(data, model="EEI").fit(),
        lambda: fmf.mixture("sex ~ a", data).fit(),
        lambda: fmf.lca(
            "a + sex ~ 1", data, indicators=dict.fromkeys(["a", "sex"], "gaussian")
        ).fit(),
    ):
        with pytest.raises(
            ValueError, match=r"(?s)'sex' takes only the values.*lca|collapses.*sex"
        ):
            call()
    assert MixtureMVN(data, K=1).fit().class_means["sex"].item() == pytest.approx(
        data["sex"].mean(), abs=0.02
    )


TOTALS = {
    "sum": lambda d: d.assign(extra=d.sum(axis=1).round()),
    "mean to halves": lambda d: d.round().assign(extra=(2 * d.round().mean(axis=1)).round() / 2),
    "all rounded": lambda d: d.assign(extra=300 - d.sum(axis=1)).round(1),
    "other units": lambda d: d.assign(extra=(d["a"] / 2.54).round(1)),
    "mean of ratings": lambda d: (r := (d / 6).round()).assign(extra=r.mean(axis=1).round()),
}


@pytest.mark.parametrize("kind", TOTALS)
@pytest.mark.parametrize("n", [60, 5000])
def test_a_rounded_total_is_refused(kind, n):
    data = TOTALS[kind](profiles(2, n))
    for call in (lambda: select(data, model="EEI"), lambda: MixtureMVN(data).fit()):
        with pytest.raises(InputError, match=r"'?extra.*but for rounding"):
            call()


def test_a_total_with_an_error_of_its_own_is_a_response():
    data = profiles(3)
    data["extra"] = data.sum(axis=1) + np.random.default_rng(0).normal(0, 0.2, 400)
    assert select(data.round(1)).best.K == 2


@pytest.mark.parametrize(("means", "top"), [([6.1], 7), ([2.2, 3.9], 4), ([0.8, 4, 6.8], 7)])
def test_the_ends_of_a_rating_scale_add_no_class(means, top):
    rng = np.random.default_rng(len(means))
    answers = rng.normal(rng.choice(means, (1200, 1)), 0.8, (1200, 4)).round().clip(1, top)
    grid = select(pd.DataFrame(answers).add_prefix("item"), range(1, 6), "EEI")
    assert len(means) == grid.best.K
    assert grid[5].bic < grid.best.bic
    assert "floor or ceiling of item0" in " ".join(str(grid).split())


@pytest.mark.parametrize("design", [{}, {"sampling_weights": np.tile([1.0, 1.5], 350)}])
def test_correlated_ratings_with_gaps_add_no_class(design):
    rng = np.random.default_rng(5)
    trait = rng.normal(rng.choice([2.0, 5.6], (700, 1)), 0.5)
    answers = rng.normal(trait, 0.6, (700, 3)).round().clip(1, 6)
    answers[::20, 1] = np.nan
    grid = select(pd.DataFrame(answers).add_prefix("item"), range(1, 5), "EEE", **design)
    assert grid.best.K == 2
    assert grid[4].bic < grid.best.bic


def test_em_for_ratings_reaches_the_maximum_of_an_interval_regression():
    rng = np.random.default_rng(7)
    x = rng.normal(size=200).round()
    y = rng.normal(4 + x, 1.3).round().clip(1, 5)
    problem = fmf.mixture("y ~ x", {"x": x, "y": y}, K=1, family="gaussian").fit().fit.problem
    ratings = Ratings(problem, np.eye(1), np.c_[[1.0, 5.0]], equal_sds=True)
    rated = MixtureLikelihood(problem.likelihood.latent, [ratings])
    state, data = rated.initial[None], rated.prepare_all(problem.source)
    for _ in range(60):
        state = rated.update(rated.expect(state, data))

    def loss(b):
        cdf = stats.norm(b[0] + b[1] * x, np.exp(b[2])).cdf
        return -np.log(np.where(y < 5, cdf(y + 0.5), 1) - np.where(y > 1, cdf(y - 0.5), 0)).sum()

    expected = -optimize.minimize(loss, [4, 1, 0]).fun
    assert rated.log_likelihood(state[0], data) == pytest.approx(expected)
    assert rated.df == 3


def test_the_verdict_on_ratings_does_not_depend_on_the_seed():
    rng = np.random.default_rng(8)
    items = rng.normal(rng.normal(3.2, 0.7, (400, 1, 1)), 0.6, (400, 3, 4)).round().clip(1, 4)
    scores = pd.DataFrame(items.mean(2)).add_prefix("scale")
    grids = [select(scores, range(1, 6), "EEI", rng=seed) for seed in range(3)]
    assert len({tuple(grid.table["reason"]) for grid in grids}) == 1


@reference.needs_outside
@pytest.mark.filterwarnings("ignore:.*set aside")
def test_real_ratings_keep_the_classes_that_are_nearly_tied():
    """As ratings, 2, 3 and 4 classes are within 10 of each other in BIC, and 5 are far behind."""
    pisa = pd.read_csv(reference.OUTSIDE / "mplus" / "data" / "pisa.csv").dropna()
    grid = MixtureMVN.select(pisa, K=range(1, 7), model="EEE", n_jobs=1)
    assert grid.best.K == 4
    assert grid[6].bic < grid.best.bic
