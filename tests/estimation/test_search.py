"""The search, judged by the maxima that it reaches and the record that it keeps."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import Mixture, MixtureMVN, bootstrap_lrt
from frmpy.compiled.layouts import Stopping
from frmpy.core import SearchRecord
from frmpy.estimation import em
from frmpy.estimation.starts import Sampler
from frmpy.exceptions import DegenerateFitError, IdentificationWarning
from tests import reference
from tests.benchmarks.problems import problem
from tests.models.support import mvn, mvn_params

pytestmark = pytest.mark.filterwarnings("error")


def iris(K=3, model="VVV"):
    return mvn(reference.frame("iris").iloc[:, :4], K=K, model=model)


@pytest.mark.filterwarnings("ignore::frmpy.SpuriousFitWarning")
def test_most_best_known_maxima_are_reached():
    sources = [reference.results(f"mclust_{n}") for n in ("ais", "diabetes", "faithful", "iris")]
    cells = [(source, cell) for source in sources for cell in source["best_known"]]
    shortfalls = []
    for i in np.random.default_rng(0).choice(len(cells), 60, replace=False):
        source, cell = cells[i]
        data = reference.frame(source["data"])[source["columns"]]
        shortfalls.append(cell["llf"] - mvn(data, K=cell["K"], model=cell["model"]).fit().llf)
    assert np.mean(np.array(shortfalls) < 0.1) >= 0.95


# Against the maximum that is reached from the true classes


def search_and_truth(rng, sizes, means, covariances):
    draws = map(rng.multivariate_normal, means, covariances, sizes)
    model = MixtureMVN(rng.permutation(np.vstack(list(draws))), K=len(sizes))
    return model.fit(), model.fit(mvn_params(model, sizes, means, covariances))


@pytest.mark.parametrize("seed", range(3))
def test_fifteen_classes(seed):
    rng = np.random.default_rng(seed)
    means = 6.0 * np.indices((5, 3)).reshape(2, -1).T + rng.uniform(-1, 1, (15, 2))
    roots = np.eye(2) * 0.8 + rng.normal(0, 0.2, (15, 2, 2))
    found, truth = search_and_truth(
        rng, rng.integers(40, 200, 15), means, roots @ roots.transpose(0, 2, 1)
    )
    assert found.llf > truth.llf - 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_class_of_150_among_50000(seed):
    means = np.array([[0, 0, 0], [4, 0, 0], [0, 4, 0], [2, 2, 5]])
    covariances = np.eye(3) * np.array([1, 1, 1, 0.3])[:, None, None]
    sizes = np.array([25_000, 15_000, 9_850, 150])
    found, truth = search_and_truth(np.random.default_rng(seed), sizes, means, covariances)
    assert found.llf > truth.llf - 0.1
    assert found.class_shares.min() == pytest.approx(0.003, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slopes", [(-1, 1), (-2, -0.5, 0.5, 2)])
def test_regressions_that_cross(slopes, seed):
    rng, K = np.random.default_rng(seed), len(slopes)
    x = rng.uniform(-3, 3, 400)
    data = pd.DataFrame({"x": x, "y": rng.choice(slopes, 400) * x + rng.normal(0, 0.4, 400)})
    model = fmf.mixture("y ~ x", data, K=K)
    params = pd.Series(0.0, model.param_names)
    params[params.index.str.startswith("sigma")] = np.log(0.4)
    params[params.index.str.endswith("_x")] = slopes
    found = model.fit()
    assert found.llf > model.fit(params).llf - 0.1
    assert sorted(found.params.filter(like="_x")) == pytest.approx(slopes, abs=0.15)


def line_of_classes(rng, sizes, means, sds):
    y = rng.permutation(rng.normal(np.repeat(means, sizes), np.repeat(sds, sizes)))
    density = stats.norm.pdf(y[:, None], means, sds) @ (np.array(sizes) / len(y))
    return Mixture(y, K=len(sizes)), np.log(density).sum()


def test_fourteen_classes_on_a_line():
    rng = np.random.default_rng(1)
    model, truth = line_of_classes(rng, rng.integers(15, 250, 14), 7 * np.arange(14), np.ones(14))
    assert model.fit().llf > truth


@pytest.mark.parametrize(
    ("sizes", "means", "sds"),
    [
        ([14_500, 450], [0, -0.4], [1, 0.03]),
        ([12_000, 12_000, 120], [0, 14, 7], [1.5, 1.5, 0.2]),
        ([40_000, 20_000, 15], [0, 3, 60], [1, 1, 1]),
    ],
    ids=["narrow", "small", "distant"],
)
def test_a_class_that_a_sample_hides(sizes, means, sds):
    model, truth = line_of_classes(np.random.default_rng(2), sizes, means, sds)
    assert model.fit().llf > truth


def test_a_distant_class_outbids_a_real_one_that_is_worth_less():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(40_000, 2)) + [3.0, 0.0] * rng.integers(2, size=(40_000, 1))
    y[:16, 1] += 80
    assert MixtureMVN(y, K=2).fit().class_shares.min() == pytest.approx(4e-4, rel=0.01)


# More effort never ends lower


@pytest.mark.filterwarnings("ignore::frmpy.SpuriousFitWarning")
@pytest.mark.parametrize("seed", [0, 1, 4, 6])
def test_more_starts_contain_fewer(seed):
    model = problem(seed)[1]
    llf = {starts: model.fit(starts=starts).llf for starts in (1, 4, 12, 30, None)}
    assert (np.diff([llf[1], llf[4], llf[12], llf[30]]) > -0.02).all()
    assert llf[None] > llf[12] - 0.02


@pytest.mark.parametrize("starts", [None, 3])
def test_a_cell_of_a_grid_contains_the_plain_fit(starts):
    data = reference.frame("iris").iloc[:, :4].set_axis(list("abcd"), axis=1)
    options = {"starts": starts, "rng": 7}
    grid = MixtureMVN.select("a + b + c + d ~ 1", data, [5, 6], ["EEI", "VVI"], **options)
    for structure in ("EEI", "VVI"):
        plain = mvn(data, K=6, model=structure).fit(**options)
        assert grid[structure, 6].llf > plain.llf - 1e-6
        assert_series_equal(
            grid[structure, 6].starts["kind"][: len(plain.starts)], plain.starts["kind"]
        )


# The record of the starts


@cache
def searched(K, starts):
    return iris(K).fit(starts=starts)


@pytest.mark.parametrize("starts", [1, 2, 7, 40, None])
@pytest.mark.parametrize("K", [2, 3, 5])
def test_the_starts_are_truthful(K, starts):
    results = searched(K, starts)
    table = results.starts
    assert starts is None or len(table) == starts
    assert (table["llf"].isna() == (table["status"] == "degenerate")).all()
    best = table.query("status == 'best'")
    assert best["llf"].to_numpy() == pytest.approx(results.llf, abs=0.01)
    tried, agreed = (len(rows.query("kind != 'move'")) for rows in (table, best))
    summary = " ".join(str(results.summary()).split())
    assert ("Not replicated" in summary) == (not results.fit.record.replicated)
    assert results.fit.record.replicated <= (agreed >= 5 or starts is None)
    assert f"{agreed} of {tried} starts" in summary
    assert len(best)
    others = table.query("status not in ['best', 'spurious', 'degenerate']")
    assert set(others["status"]) <= {"local maximum", "stopped early"}
    assert (others["llf"] < results.llf).all()


def record_of(agreed, tried, lower, moves):
    """Other starts end at the `lower` heights in turn, or collapse at NaN; moves end at 0."""
    heights = [0.0] * agreed + list(np.resize(lower, tried - agreed)) + [0.0] * moves
    statuses = ["best" if x == 0 else "local maximum" if x < 0 else "degenerate" for x in heights]
    kinds = ["random"] * tried + ["move"] * moves
    return SearchRecord(starts={"kind": kinds, "status": statuses, "llf": heights})


@pytest.mark.parametrize(
    ("agreed", "tried", "lower", "moves", "verdict"),
    [
        (5, 12, [-9], 0, "Replicated: "),
        (25, 400, [-9], 90, "Replicated: "),
        (5, 12, [-1], 0, "5 of"),  # a rival is nearly as high
        (4, 4, [-9], 0, "Not replicated: "),
        (9, 60, [-9], 0, "Not replicated: "),
        (1, 60, [-9], 90, "1 of"),
        (0, 60, [-1, -9], 90, "0 of"),
        (0, 60, [np.nan, -9], 90, "Not replicated: "),  # many runs collapse
        (2, 60, [np.nan, -9], 90, "2 of"),
        (1, 60, -np.arange(1.0, 25), 90, "Not replicated: "),  # there are many maxima
    ],
)
def test_the_verdict_always_counts_independent_starts_and_doubts_with_cause(
    agreed, tried, lower, moves, verdict
):
    record = record_of(agreed, tried, lower, moves)
    assert record.replication_note.startswith(verdict)
    assert f"{agreed} of {tried} starts" in record.replication_note
    assert record.replicated == ("Not" not in verdict)


def test_a_large_bootstrap_test_searches_the_data_as_briefly_as_its_replicates():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(51_000, 2)) + 4 * (rng.random((51_000, 1)) < 0.3)
    one, two = (MixtureMVN(y, K=K).fit(starts=1) for K in (1, 2))
    test = bootstrap_lrt(one, two, nrep=2, n_jobs=1)
    assert test.statistic == pytest.approx(2 * (two.llf - one.llf))
    assert test.replicates.between(0, 50).all()


def test_starts_on_a_sample_claim_no_log_likelihood():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(20_000, 2)) + 3 * rng.integers(2, size=(20_000, 2))
    results = MixtureMVN(y, K=3).fit(starts=30)
    table = results.starts
    assert len(table) == 30
    assert table["llf"].isna().any()
    # A value on the sample would be far nearer to zero than any on all the rows.
    assert table["llf"].max() == pytest.approx(results.llf, abs=0.01)
    assert table.query("status == 'best'")["llf"].notna().all()


def test_the_seed_alone_decides_the_search():
    first, again, other = (iris(5).fit(rng=seed) for seed in (3, np.random.default_rng(3), 4))
    assert_frame_equal(first.starts, again.starts, check_exact=True)
    assert_series_equal(first.params, again.params, check_exact=True)
    assert not first.starts.equals(other.starts)


def test_one_start_is_not_lost_to_a_few_far_rows():
    y = np.r_[np.random.default_rng(0).normal([0, 4] * 150), 400.0]
    results = Mixture(y, K=2, family="student").fit(starts=1)
    assert results.class_shares.min() > 0.4
    assert len(results.starts) == 1


def test_one_start_ignores_the_seed():
    assert_series_equal(iris(5).fit(starts=1, rng=9).params, searched(5, 1).params)


def test_the_search_goes_on_longer_when_few_starts_agree():
    easy, hard = searched(2, None).starts, searched(7, None).starts
    independent = "status == 'best' and kind in ['k-means', 'random']"
    assert len(easy.query(independent)) >= 5 > len(hard.query(independent))
    assert len(hard) > 5 * len(easy)


# Hopeless data


@pytest.mark.parametrize("starts", [None, 1, 50])
@pytest.mark.parametrize("copies", [10, 3000])
def test_the_search_ends_when_there_are_as_many_classes_as_values(copies, starts):
    points = np.tile([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]], (copies, 1))
    with pytest.raises(DegenerateFitError, match="No start reached"):
        MixtureMVN(points, K=3).fit(starts=starts)
    with pytest.raises(DegenerateFitError, match="No start reached"):
        Mixture(points[:, 0], K=2).fit(starts=starts)


def test_the_search_ends_on_a_flat_likelihood():
    data = pd.DataFrame({"y": np.random.default_rng(0).binomial(1, 0.3, 200)})
    with pytest.warns(IdentificationWarning):
        one, five = (fmf.mixture("y ~ 1", data, K=K, family="binomial").fit() for K in (1, 5))
    assert five.llf == pytest.approx(one.llf, abs=1e-6)
    assert len(five.starts) < 1000


@pytest.mark.parametrize("seed", [1, 9])
def test_a_bare_majority_of_the_first_starts_does_not_end_a_search_of_small_data(seed):
    rng = np.random.default_rng(0)
    false = np.column_stack([rng.uniform(0, 8, 20), rng.uniform(20, 130, 20)])
    readings = np.vstack([frmpy.datasets.load("faithful"), false])
    assert frmpy.MixtureMVN(readings).fit(rng=seed).llf == pytest.approx(-1487.005, abs=1e-3)


def test_runs_in_blocks_go_where_they_would_together(monkeypatch):
    problem = frmpy.MixtureMVN(frmpy.datasets.load("iris").iloc[:, :4], K=3).fit().fit.problem
    likelihood, rng = problem.likelihood, np.random.default_rng(0)
    states = [
        likelihood.to_state(w) for w in 0.3 * rng.normal(size=(20, len(likelihood.parameters)))
    ]
    engine, ended = em.EM(likelihood, problem.chunks), []
    engine.form = None
    for in_cache in (10**9, 1):
        monkeypatch.setattr(em, "_IN_CACHE", in_cache)
        ended.append(em.Runs.at(np.array(states)))
        engine.advance(ended[-1], Stopping(0.0, 2, 0.0, -1))
    together, apart = ended
    assert np.isfinite(together.gauges["objective"]).all()
    np.testing.assert_allclose(apart.states(), together.states())
    np.testing.assert_allclose(apart.gauges["objective"], together.gauges["objective"])


@pytest.mark.parametrize("prior", [0.0, 1.0])
def test_compiled_runs_leave_the_posteriors_of_their_best_states(prior):
    rng, y = np.random.default_rng(0), reference.frame("iris").iloc[:, :4].to_numpy(copy=True)
    y[::17, 1] = np.nan
    model = MixtureMVN(y, K=3, model="VEV", freq_weights=rng.integers(1, 4, len(y)))
    problem = model.problem.with_settings(prior)
    sampler = Sampler(problem.likelihood, problem.source.rows)
    runs = sampler.em.launch(sampler.random(8, rng), -np.inf, Stopping(0.02, 3, 2.0, 0))
    left = [i for i in range(8) if runs.table(i) is not None]
    assert len(left) > 4
    for i, parent in zip(left, sampler.parents(runs.states()[left]), strict=True):
        np.testing.assert_allclose(runs.table(i), parent.table, atol=1e-8)


@pytest.mark.parametrize("rng", range(4))
def test_classes_that_cut_one_rating_into_its_levels(rng):
    draw = np.random.default_rng(0)
    y = draw.normal(size=(400, 1)) + draw.normal(size=(400, 4))
    levels = draw.integers(4, size=400)
    y[:, 2] = levels + 0.18 * draw.normal(size=400)
    model = MixtureMVN(y, K=4, model="EEE")
    assert model.fit(rng=rng).llf > model.fit(start_classes=levels).llf - 0.01
