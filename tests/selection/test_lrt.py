import pandas as pd
import pytest
from scipy import stats

import frmpy.formula.api as fmf
from frmpy import InputError, bootstrap_lrt
from frmpy.estimation.multistart import Multistart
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
    replicates = bootstrap_lrt(*fits, nrep=80, n_jobs=1).replicates
    assert stats.kstest(replicates, stats.chi2(2).cdf).pvalue > 0.01


# With two starts, one of the two replicates collapses; only the effort matters here.
@pytest.mark.filterwarnings("ignore:Many replicates failed")
@pytest.mark.parametrize(
    ("fit_starts", "test_starts", "efforts"),
    [(7, None, [7, 7]), (None, None, [None, None]), (7, 2, [2, 2, 2])],
)
def test_the_data_and_the_replicates_are_searched_equally_hard(
    monkeypatch, fit_starts, test_starts, efforts
):
    fits = [fmf.mixture("x ~ 1", simulated(120), K=K).fit(starts=fit_starts) for K in (1, 2)]
    seen, run = [], Multistart.run

    def watched(search, *arguments):
        seen.extend([search.starts] * (search.likelihood.K == 2))
        return run(search, *arguments)

    monkeypatch.setattr(Multistart, "run", watched)
    bootstrap_lrt(*fits, nrep=2, n_jobs=1, starts=test_starts)
    assert seen == efforts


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
