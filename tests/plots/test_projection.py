"""Discriminant axes, against the dense eigenproblem."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import frmpy
from tests.cases import fitted
from tests.plots.support import curves, dots

pytestmark = pytest.mark.filterwarnings("error")


def sample(K, n, D):
    rng, classes = np.random.default_rng(K), np.arange(n) % K
    common = rng.normal(size=(n, 1)) * rng.normal(size=D)
    y = 3 * rng.normal(size=(K, D))[classes] + common + rng.normal(size=(n, D))
    return y * np.logspace(-3, 3, D), classes


@pytest.mark.parametrize("options", [{"model": "VVV"}, {"model": "VVI"}, {"factors": 1}])
def test_the_axes_are_fishers_and_the_ellipses_those_of_the_projected_classes(options):
    y, classes = sample(4, 600, 6)
    results = frmpy.MixtureMVN(y, K=4, **options).fit(start_classes=classes)
    shares, means = results.class_shares.to_numpy(), results.class_means.to_numpy()
    between = np.cov(means.T, aweights=shares, ddof=0)
    values, vectors = linalg.eigh(between, np.tensordot(shares, results.class_covariances, 1))
    axes = vectors[:, :-3:-1] * np.sign((means[-1] - means[0]) @ vectors[:, :-3:-1])
    ax = results.plot_projection(alpha=0.1)
    assert f"({values[-1] / values.sum():.0%} of" in ax.get_xlabel()
    for k, outline in enumerate(curves(ax)):
        expected = (y[results.classify() == k + 1] - shares @ means) @ axes
        assert_allclose(dots(ax)[k], expected, atol=1e-4)
        offsets = outline - (means[k] - shares @ means) @ axes
        distances = offsets @ np.linalg.inv(axes.T @ results.class_covariances[k] @ axes) * offsets
        assert_allclose(distances.sum(1), stats.chi2.ppf(0.9, 2), rtol=1e-4)


@pytest.mark.parametrize("K", [1, 2])
def test_lacking_axes_are_principal_components_uncorrelated_with_the_others(K):
    y, classes = sample(K, 400, 5)
    ax = frmpy.MixtureMVN(y, K=K, model="EEE").fit(start_classes=classes).plot_projection()
    assert ax.get_ylabel() == f"Principal component {3 - K} within the classes"
    within = np.vstack([own - own.mean(0) for own in dots(ax)])
    assert_allclose(np.cov(within.T, ddof=0), np.eye(2), atol=0.01)


@pytest.mark.parametrize("case", ["factors missing", "noise", "log-SDs of t", "grouped profiles"])
def test_every_row_is_shown_even_if_incomplete(case):
    points = np.vstack(dots(fitted(case).plot_projection()))
    assert np.isfinite(points).all(1).sum() == 360


@pytest.mark.parametrize("options", [{"model": "VVI"}, {"factors": 1}])
def test_wide_data_need_no_square_matrix(options):
    y, classes = sample(2, 60, D := 3000)
    results = frmpy.MixtureMVN(y, **options).fit(start_classes=classes, allow_spurious=True)
    fitted("tied").plot_projection()  # imports matplotlib's parts
    tracemalloc.start()
    results.plot_projection()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * D * D / 2
