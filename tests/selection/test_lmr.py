"""The Lo-Mendell-Rubin test, and the scaled likelihood-ratio test."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy.selection.lmr import weighted_chi2_tail
from tests.results.test_strata import DATA, fit, linearised


@pytest.mark.parametrize("df", [1, 2, 7, 300])
@pytest.mark.parametrize("p", [1 - 1e-6, 0.9, 0.4, 1e-3, 1e-40])
def test_equal_weights_give_the_chi_square(df, p):
    x = 3 * stats.chi2.isf(p, df)
    assert weighted_chi2_tail(np.full(df, 3.0), x) == pytest.approx(p, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("m", "n", "ratio"), [(1, 1, 1.0), (9, 4, 0.3), (3, 40, 5), (200, 1, 0.01)]
)
def test_weights_of_both_signs_give_the_f_distribution(m, n, ratio):
    weights = np.r_[np.full(m, 1 / m), np.full(n, -ratio / n)]
    assert weighted_chi2_tail(weights, 0.0) == pytest.approx(stats.f.sf(ratio, m, n), abs=1e-7)


@pytest.mark.parametrize("keywords", [{}, {"fixed": {"mu1_x": 0.5}}, {"sampling_weights": "w"}])
def test_the_reference_distribution_is_that_of_the_scores(keywords):
    data = DATA.eval("y = sqrt(abs(y))")[:120]
    small, large = fits = [
        fmf.mixture("y ~ x", data, K=K, **keywords).fit(starts=4) for K in (1, 2)
    ]
    w = data["w"].to_numpy() / data["w"].mean() if "sampling_weights" in keywords else np.ones(120)
    S, R = [], []
    for own in fits:
        free = ~own.params.index.isin([*keywords.get("fixed", ())])
        S.append(own.model.score_obs(own.params)[:, free])
        V = np.linalg.inv(own.model.information(own.params)[free][:, free])
        R.append(V @ S[-1].T @ S[-1] @ V)
    cross = S[1].T / w @ S[0]
    blocks = [[S[1].T @ S[1] @ R[1], cross @ R[0]], [-cross.T @ R[1], -S[0].T @ S[0] @ R[0]]]
    weights, test = np.linalg.eigvals(np.block(blocks)).real, frmpy.lmr_test(small, large)
    assert_allclose([test.mean, test.sd], [weights.sum(), np.sqrt(2 * weights @ weights)], 1e-5)
    draws = np.random.default_rng(0).chisquare(1, (100_000, len(weights))) @ weights
    assert test.statistic == pytest.approx(2 * (large.llf - small.llf))
    assert test.pvalue == pytest.approx((draws > test.statistic).mean(), abs=0.005)
    assert test.adjusted_statistic == pytest.approx(test.statistic / (1 + 1 / (4 * np.log(120))))
    assert "Adjusted" in str(test.summary())


@pytest.mark.parametrize("keywords", [{}, {"noise": True}, {"family": "student"}])
def test_a_grid_has_the_tests_of_its_cells(keywords):
    design = {"cov_type": "cluster", "cov_kwds": {"strata": "stratum"}}
    grid = frmpy.MixtureMVN.select("y + x ~ 1", DATA, [1, 2], "EEE", starts=2, **design, **keywords)
    test, pvalues = frmpy.lmr_test(grid[1], grid[2]), grid.table[["vlmr_pvalue", "lmr_pvalue"]]
    assert_allclose(pvalues, [[np.nan, np.nan], [test.pvalue, test.adjusted_pvalue]])
    assert test.pvalue < 0.01
    assert "LMR p" in grid.summary(lmr=True).tables[0]


def test_fits_that_cannot_be_tested_are_refused():
    for small, large, message in [
        (fit(), fit(K=1), "more classes"),
        (fit(K=1, design={"groups": "psu"}), fit(), "same clusters"),
        (fit(DATA[::-1], K=1), fit(), "same"),
    ]:
        with pytest.raises(frmpy.InputError, match=message):
            frmpy.lmr_test(small, large)


def test_the_scaled_test_divides_by_the_difference_of_the_traces():
    small, large = fit(equal=["x", "sigma"]), fit()
    traces = [
        np.sum(own.model.information(own.params) * linearised(own, DATA["psu"], DATA["stratum"]))
        for own in (small, large)
    ]
    assert large.scaling_factor == pytest.approx(traces[1] / 7, rel=1e-5)
    statistic = 2 * (large.llf - small.llf) / ((traces[1] - traces[0]) / 2)
    found = frmpy.compare(small, large).loc["model2", ["lr_stat", "lr_df", "lr_pvalue"]]
    assert_allclose(found.astype(float), [statistic, 2, stats.chi2.sf(statistic, 2)], rtol=1e-4)
    with pytest.warns(UserWarning, match="no likelihood-ratio test.*survey designs"):
        assert frmpy.compare(small, fit(design={"groups": "psu"}))["lr_stat"].isna().all()


def test_a_negative_scale_gives_no_statistic():
    # Leaving out a covariate of the clusters gives the smaller model a huge design effect.
    data = DATA.assign(x=DATA["psu"], y=DATA["x"] + 3 * DATA["psu"])
    with pytest.warns(UserWarning, match="not positive"):
        table = frmpy.compare(fit(data, K=1, fixed={"mu1_x": 0}), fit(data, K=1))
    assert table.loc["model2", "lr_scale"] < 0
    assert pd.isna(table[["lr_stat", "lr_pvalue"]]).all(axis=None)
