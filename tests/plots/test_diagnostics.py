"""The residual, quantile and rootogram panels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy.formula.api as fmf
from tests.cases import fitted, simulated
from tests.plots.support import dots

pytestmark = pytest.mark.filterwarnings("error")


def rootogram(ax):
    """The observed and the expected frequencies."""
    return np.square([[bar.get_height() for bar in ax.patches], ax.lines[0].get_ydata()])


def test_the_panels_show_the_quantile_residuals_and_the_frequencies():
    results, data = fitted("groups"), simulated()
    scatter, quantiles, roots = results.plot_diagnostics()
    assert_allclose(dots(scatter)[0], np.c_[results.fittedvalues, results.resid_quantile])
    normal = stats.norm.ppf((np.arange(len(data)) + 0.5) / len(data))
    assert_allclose(dots(quantiles)[0], np.c_[normal, np.sort(results.resid_quantile)])
    observed, expected = rootogram(roots)
    means, prior = (results.predict(which=which) for which in ("class_means", "prior"))
    counts = [np.sum(stats.poisson.pmf(y, means) * prior.to_numpy()) for y in range(len(observed))]
    assert_allclose(observed, np.bincount(data["count"]))
    assert_allclose(expected[:-1], counts[:-1])
    assert expected.sum() == pytest.approx(len(data))


def test_a_table_of_frequencies_is_as_good_as_its_rows():
    table = pd.DataFrame({"y": range(12), "n": (5000 * stats.poisson.pmf(range(12), 3)).round()})
    results = fmf.mixture("y ~ 1", table, K=1, family="poisson", freq_weights="n").fit()
    histogram, quantiles, roots = results.plot_diagnostics()
    x, y = dots(quantiles)[0].T
    assert np.abs(x - y)[np.abs(x) < 2].max() < 0.05
    assert histogram.get_xlabel() == "Quantile residual"
    assert_allclose(*rootogram(roots), atol=2)


def test_wide_counts_are_pooled_and_excess_zeros_keep_their_own_bar():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    y = rng.poisson(np.exp(5 + 0.3 * x)) * (rng.random(len(x)) > 0.1)
    results = fmf.mixture("y ~ x", {"x": x, "y": y}, K=1, family="poisson").fit()
    scatter, _, roots = results.plot_diagnostics()
    observed, expected = rootogram(roots)
    assert len(observed) < 45
    assert_allclose([observed[0], observed.sum(), expected.sum()], [sum(y == 0), len(y), len(y)])
    assert expected[0] < 1
    assert dots(scatter)[0][:, 1].min() == results.resid_quantile.min()


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        *(("weibull", (2,)), ("hurdle", (2,)), ("own family", (2,)), ("noisy effects", (2,))),
        *(("ordinal", (3,)), ("binomial", (3,)), ("t missing", (3, 2)), ("indicators", (2, 3))),
    ],
)
def test_each_measured_response_has_a_row_of_panels(case, shape):
    assert fitted(case).plot_diagnostics().shape == shape
