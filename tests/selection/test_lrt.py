import numpy as np
import pandas as pd
import pytest
from scipy import stats

import frmpy.formula.api as fmf
from frmpy import InputError, MixtureMVN, bootstrap_lrt
from frmpy.inference.replicates import ReplicateError, Simulator
from frmpy.selection import lrt
from tests.cases import BUILDERS, fitted, simulated


@pytest.mark.parametrize("name", ["VVV missing", "groups", "random effects", "indicators"])
def test_two_clear_classes_beat_one(name):
    smaller, larger = BUILDERS[name](simulated(), K=1).fit(), fitted(name)
    test = bootstrap_lrt(smaller, larger, nrep=4, n_jobs=1)
    assert test.statistic == pytest.approx(2 * (larger.llf - smaller.llf))
    assert test.pvalue == 1 / (5 - test.failed)
    assert f"{test.failed} failed" in str(test.summary())


def test_a_regular_hypothesis_has_chi_square_replicates_under_frequency_weights():
    data = simulated(40)
    fits = [fmf.mixture(f, data, K=1, freq_weights="m").fit() for f in ("y1 ~ 1", "y1 ~ x + w")]
    replicates = bootstrap_lrt(*fits, nrep=80, n_jobs=1, stop_early=False).replicates
    assert stats.kstest(replicates, stats.chi2(2).cdf).pvalue > 0.01


def one_class_and_two(seed):
    y = np.random.default_rng(seed).normal(size=(80, 2))
    return [MixtureMVN(y, K=K, model="EEE").fit() for K in (1, 2)]


def test_a_clear_null_stops_at_the_tenth_replicate_to_reach_the_statistic():
    fits = one_class_and_two(0)
    whole = bootstrap_lrt(*fits, nrep=60, n_jobs=1, stop_early=False)
    reached = (whole.replicates >= whole.statistic).cumsum()
    needed = 1 + reached.searchsorted(10)
    assert needed < len(whole.replicates) == 60
    assert whole.pvalue == (1 + reached.iloc[-1]) / 61
    for n_jobs in (1, 2):
        early = bootstrap_lrt(*fits, nrep=60, n_jobs=n_jobs)
        pd.testing.assert_series_equal(early.replicates, whole.replicates.iloc[:needed])
        assert early.pvalue == 10 / needed
    assert "stopped early" in str(early.summary())


def test_replicates_reach_the_maxima_of_plain_fits(monkeypatch):
    rng = np.random.default_rng(3)
    answers = rng.random((300, 5)) < rng.choice([0.2, 0.75], (300, 1))
    drawn, draw = [], Simulator.__call__

    def plain_fits(values):
        data = pd.DataFrame(values.astype(int), columns=[*"abcde"])
        return [fmf.lca("a + b + c + d + e ~ 1", data, K=K).fit() for K in (2, 3)]

    monkeypatch.setattr(Simulator, "__call__", lambda *a: drawn.append(draw(*a)) or drawn[-1])
    replicates = bootstrap_lrt(*plain_fits(answers), nrep=6, n_jobs=1).replicates
    pairs = [plain_fits(rows.responses) for rows in drawn]
    expected = [2 * (larger.llf - smaller.llf) for smaller, larger in pairs]
    assert replicates.tolist() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("starts", "losses", "efforts", "lost"),
    [
        (None, {}, [1, 1, 1], 0),
        (None, {1: 1}, [1, 2, 2, 2], 0),
        (3, {1: 1}, [1, 1, 1], 2),
        (3, {1: 9, 2: 9, 4: 9}, [1, 2, 4, 4, 4], 0),
    ],
)
def test_the_data_are_searched_like_replicates_and_keep_a_real_class(
    monkeypatch, starts, losses, efforts, lost
):
    fits = [BUILDERS["tied"](simulated(), K=1).fit(), fitted("tied")]
    seen, maxima = [], lrt._maxima

    def weakened(null, alternative, effort, *arguments):
        seen.append(effort)
        smaller, larger = maxima(null, alternative, effort, *arguments)
        return smaller, larger - losses.get(effort, 0)

    monkeypatch.setattr(lrt, "_maxima", weakened)
    test = bootstrap_lrt(*fits, nrep=2, n_jobs=1, starts=starts)
    assert seen == efforts
    assert test.statistic == pytest.approx(2 * (fits[1].llf - fits[0].llf) - lost, abs=0.1)


def test_a_larger_model_with_no_regular_maximum_gains_nothing(monkeypatch):
    fits, maximum = one_class_and_two(1), lrt._Searcher.maximum

    def collapsing(searcher, drawn, effort, rng, null=None):
        if null:
            raise ReplicateError("degenerate")
        return maximum(searcher, drawn, effort, rng)

    monkeypatch.setattr(lrt._Searcher, "maximum", collapsing)
    test = bootstrap_lrt(*fits, nrep=3, n_jobs=1)
    assert (test.failed, test.replicates.tolist()) == (0, [0, 0, 0])


def test_results_do_not_depend_on_n_jobs():
    fits = [BUILDERS["items"](simulated(), K=K).fit(starts=3, prior=1) for K in (1, 2)]
    one, two = (bootstrap_lrt(*fits, nrep=4, n_jobs=n).replicates for n in (1, 2))
    pd.testing.assert_series_equal(one, two, check_exact=True)


def test_refusals():
    smaller, larger = BUILDERS["tied"](simulated(), K=1).fit(), fitted("tied")
    with pytest.raises(InputError, match="must extend smaller"):
        bootstrap_lrt(larger, smaller)
    with pytest.raises(InputError, match="different rows"):
        bootstrap_lrt(BUILDERS["tied"](simulated().iloc[1:], K=1).fit(), larger)
    with pytest.raises(InputError, match="same order"):
        bootstrap_lrt(BUILDERS["tied"](simulated().iloc[::-1], K=1).fit(), larger)
