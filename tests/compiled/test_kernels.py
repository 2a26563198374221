"""The compiled pieces, against NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from frmpy.components.missing import Missingness
from frmpy.components.products import Products
from frmpy.latent.posterior import normalise
from frmpy.linalg import Dense, Diagonal, factorise

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds, sizes = st.integers(0, 10**6), st.integers(1, 6)


def covariance(rng, D):
    root = rng.normal(size=(D, D + 3))
    return root @ root.T


@quick
@given(seeds, sizes, st.integers(1, 70), st.sampled_from([0.01, 1, 30, 400]))
def test_bayes_rule_is_accurate_at_any_spread(seed, K, U, spread):
    logs = spread * np.random.default_rng(seed).normal(size=(2, K, U))
    posteriors, log_density = normalise(logs.copy())
    assert_allclose(log_density, special.logsumexp(logs, axis=1), rtol=1e-14, atol=1e-14)
    assert_allclose(posteriors, special.softmax(logs, axis=1), rtol=1e-12, atol=1e-300)


def test_an_impossible_class_gets_nothing_and_a_failure_spoils_only_its_unit():
    logs = np.array([[0.0, -np.inf, np.nan, 1.0], [-np.inf, -np.inf, 0.0, np.nan]])
    posteriors, log_density = normalise(np.tile(logs, 9))
    assert (posteriors[:, ::4] == [[1], [0]]).all()
    assert np.isnan(log_density).tolist() == [False, True, True, True] * 9


@np.errstate(all="ignore")
def test_a_determinant_neither_overflows_nor_hides_two_negative_pivots():
    assert factorise(np.full((400, 1), 1e-9))[2] == pytest.approx(400 * np.log(1e-9))
    assert factorise(1e40 * np.eye(12))[2] == pytest.approx(12 * np.log(1e40))
    assert np.isnan(factorise(-np.eye(2))[2])


@quick
@given(seeds, sizes, sizes, st.sampled_from([Dense(), Diagonal()]))
def test_sums_of_products_give_least_squares_and_densities(seed, r, D, algebra):
    rng, products = np.random.default_rng(seed), Products(r, D, algebra)
    z = np.vstack([np.ones(40), rng.normal(size=(r + D - 1, 40))])
    features, (x, y) = products.pairs.products(z), np.split(z, [r])
    slopes, scatter = products.regress(features.sum(1)[None, None], np.zeros(D))
    assert_allclose(slopes[0, 0], np.linalg.lstsq(x.T, y.T, rcond=None)[0].T, atol=1e-10)
    residuals = y - slopes[0, 0] @ x
    assert_allclose(scatter[0, 0], algebra.of_dense(residuals @ residuals.T), atol=1e-10)
    precision = algebra.of_dense(covariance(rng, D))
    distances = np.sum(residuals * algebra.times(precision, residuals), axis=0)
    assert_allclose(
        products.exponent(slopes[0, 0], precision) @ features, -distances / 2, atol=1e-9
    )


@quick
@given(seeds, st.integers(2, 6), st.sampled_from([Dense(), Diagonal()]))
def test_gaps_are_filled_as_by_the_textbook(seed, D, algebra):
    rng = np.random.default_rng(seed)
    sigma = algebra.to_dense(stored := algebra.of_dense(covariance(rng, D)))
    residuals, missing = rng.normal(size=(D, 15)), rng.random((D, 15)) < 0.4
    missing[0], missing[1, 0] = False, True
    gaps, (precision, _, whole) = Missingness(missing, stored.shape[1]), factorise(stored)
    filled, scatter = gaps.fill(residuals[None].copy(), precision[None]), np.zeros((D, D))
    for u, (gone, row) in enumerate(zip(missing.T, residuals.T, strict=True)):
        seen = sigma[np.ix_(~gone, ~gone)]
        slopes = sigma[:, ~gone] @ np.linalg.inv(seen)
        scatter += sigma - slopes @ sigma[~gone]
        assert_allclose(filled.residuals[0, :, u], slopes @ row[~gone], atol=1e-9)
        deviance = filled.distances[0, u] + filled.log_ratio[0, u] + whole
        expected = stats.multivariate_normal(cov=seen).logpdf(row[~gone])
        assert -(deviance + len(seen) * np.log(2 * np.pi)) / 2 == pytest.approx(expected)
    found = gaps.conditional_scatter(filled.blocks, np.ones((1, 15)))[0]
    assert_allclose(found, algebra.of_dense(scatter), atol=1e-9)
