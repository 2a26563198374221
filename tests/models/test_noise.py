"""The uniform class for outliers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError, datasets
from tests.cases import fitted, simulated
from tests.models.support import mvn


def contaminated(n=600, seed=0, share=0.1):
    """Three classes in a row, with outliers all around them."""
    rng = np.random.default_rng(seed)
    truth = np.where(rng.random(n) < share, 0, rng.integers(1, 4, n))
    values = rng.normal(size=(n, 2)) + 6 * truth[:, None]
    values[truth == 0] = rng.uniform(-40, 60, ((truth == 0).sum(), 2))
    return pd.DataFrame(values, columns=["a", "b"]), truth


def test_the_maximum_and_the_volume_agree_with_mclust():
    """The figures are those of mclust 6.1.3, whose box here is along the principal components."""
    data = datasets.load("faithful")
    own, given = (mvn(data, model="EEE", noise=noise).fit() for noise in (True, 131.868801))
    assert own.llf == pytest.approx(-1138.13518, abs=1e-4) == given.llf
    assert (own.K, own.df_model, given.df_model, len(own.params)) == (2, 10, 9, 9)
    assert own.bic - given.bic == pytest.approx(np.log(len(data)), abs=1e-3)


def test_missing_responses_leave_the_widths_of_those_observed():
    data = contaminated()[0]
    data.loc[::4, "a"] = np.nan
    results = mvn(data, K=3, model="VVI", noise=True).fit()
    sds = np.sqrt([np.diag(own) for own in results.class_covariances])
    normal = stats.norm.logpdf(data.to_numpy()[:, None], results.class_means[:3], sds)
    uniform = (data.notna() * -np.log(data.max() - data.min())).sum(axis=1)
    densities = np.exp(np.c_[np.nansum(normal, axis=2), uniform])
    assert results.llf == pytest.approx(np.log(densities @ results.class_shares).sum())


@pytest.mark.parametrize(
    ("n", "share", "starts"), [(600, 0.1, 1), (600, 0.4, 1), (40_000, 1e-3, None)]
)
def test_outliers_go_to_the_noise_and_leave_the_classes_alone(n, share, starts):
    data, truth = contaminated(n, share=share)
    results = mvn(data, K=3, noise=True).fit(starts=starts)
    assert results.class_means[:3].to_numpy() == pytest.approx(np.c_[[6, 12, 18]] * [1, 1], abs=0.3)
    found = results.classify()
    assert list(found.value_counts().sort_index().index) == [1, 2, 3, "noise"]
    assert (found[truth == 0] == "noise").mean() > 0.9


def test_one_class_with_noise_is_a_robust_regression():
    rng = np.random.default_rng(1)
    x = rng.normal(size=300)
    y = np.where(np.arange(300) < 30, rng.uniform(-80, 30, 300), 2 * x + rng.normal(size=300))
    results = fmf.mixture("y ~ x", {"x": x, "y": y}, K=1, noise=True).fit()
    assert results.params["mu1_x"] == pytest.approx(2, abs=0.2)
    assert results.class_shares["noise"] == pytest.approx(0.1, abs=0.03)


def test_without_outliers_the_share_is_on_the_boundary_and_the_rest_keep_their_errors():
    data = contaminated(share=0)[0]
    noisy, plain = (mvn(data, K=3, model="EEE", noise=noise).fit() for noise in (1e9, False))
    assert noisy.llf == pytest.approx(plain.llf, abs=1e-4)
    assert "On the boundary, with no standard error: theta4" in str(noisy.summary())
    assert noisy.bse[plain.bse.index].to_numpy() == pytest.approx(plain.bse, rel=1e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda d, **more: fmf.mixture("y1 ~ x", d, **more),
        lambda d, **more: fmf.mixture_mvn("y1 + y2 + y3 ~ 1", d, factors=1, **more),
        lambda d, **more: fmf.mixture_mvn("y1 + y2 ~ 1", d, sigma="~ x", **more),
    ],
)
def test_a_value_that_a_class_stretches_to_reach_calls_for_noise(build):
    data = simulated()
    data.loc[5, "y1"] = 40.37
    plain, noisy = (str(build(data, noise=noise).fit().summary()) for noise in (False, True))
    assert ("noise=True" in plain, "noise=True" in noisy) == (True, False)


def test_select_counts_the_regular_classes():
    data = contaminated()[0]
    grid = frmpy.MixtureMVN.select("a + b ~ 1", data, range(1, 5), ["EII", "VVV"], noise=True)
    assert (grid.best.K, grid.best.model.structure) == (3, "EII")


def test_frequency_weights_and_dask_give_the_same_volume():
    data = datasets.load("faithful").assign(copies=lambda d: 1 + 5 * (d["waiting"] > 85))
    repeated = data.loc[data.index.repeat(data["copies"])].reset_index(drop=True)
    fits = [
        fmf.mixture_mvn("eruptions + waiting ~ 1", rows, model="EEE", noise=True, **more).fit().llf
        for rows, more in [
            (repeated, {}),
            (data, {"freq_weights": "copies"}),
            (dd.from_pandas(repeated, npartitions=3), {}),
        ]
    ]
    assert fits == pytest.approx([fits[0]] * 3)


def test_renumbering_leaves_the_noise_last_and_the_odds_unchanged():
    results = fitted("noise")
    swapped = results.relabel([2, 1])
    assert list(swapped.class_shares) == pytest.approx(results.class_shares.iloc[[1, 0, 2]])
    # The noise class is too small for a p-value under either numbering.
    expected = results.odds_ratios(reference=1).to_numpy()
    assert swapped.odds_ratios().to_numpy() == pytest.approx(expected, nan_ok=True)
    assert list(results.odds_ratios().index) == [("class1", "z"), ("noise", "z")]


def test_plots_name_the_noise():
    for ax in (fitted("noise").plot_pairs(), fitted("noisy effects").plot_density()):
        assert ax.get_legend().get_texts()[2].get_text().startswith("noise")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda d: fmf.mixture("y1 ~ 1", d, noise=-1), "volume above 0, not -1"),
        (lambda d: fmf.mixture("y1 ~ 1", d, noise=0.05), "not a share"),
        (lambda d: fmf.mixture("y1 ~ 1", d, noise="yes"), "not 'yes'"),
        (lambda d: fmf.mixture("count ~ 1", d, family="poisson", noise=True), "continuous"),
        (lambda d: fmf.lca("i1 + i2 + i3 ~ 1", d, noise=True), "continuous"),
    ],
)
def test_bad_uses_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build(simulated())


def test_only_fits_with_one_volume_get_a_likelihood_ratio_test():
    data = contaminated(200)[0]
    large = mvn(data, K=1, noise=1e4).fit()
    for volume, tested in ((1e4, True), (1e5, False)):
        small = mvn(data, K=1, model="EEI", noise=volume).fit()
        assert frmpy.compare(small, large)["lr_pvalue"].notna().any() == tested
