"""Which maxima are regular, spurious and degenerate."""

import numpy as np
import pytest

from frmpy import Mixture, MixtureMVN, SpuriousFitWarning
from frmpy.exceptions import DegenerateFitError
from tests import reference
from tests.models.support import mvn, mvn_params


def with_a_distant_class(D, rows, ratio):
    """A model, and its maximum, at which a class has this share of the pooled variance in y1."""
    rng, sizes = np.random.default_rng(0), np.array([300, rows])
    variances = np.ones((2, D))
    variances[1, 0] = ratio * sizes[0] / (sizes.sum() - ratio * rows)
    means, classes = np.array([np.zeros(D), np.full(D, 30.0)]), []
    for size, mean, variance in zip(sizes, means, variances, strict=True):
        z = rng.normal(size=(size, D))
        classes.append(mean + np.linalg.qr(z - z.mean(0))[0] * np.sqrt(size * variance))
    model = MixtureMVN(np.vstack(classes), K=2)
    return model, mvn_params(model, sizes, means, [np.diag(v) for v in variances])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("D", [2, 5])
@pytest.mark.parametrize(("spare_rows", "ratio"), [(-1, 1.1e-2), (1, 0.9e-2), (1, 1e-7)])
def test_a_class_that_is_only_small_or_only_narrow_is_regular(D, spare_rows, ratio):
    model, params = with_a_distant_class(D, 5 * (D + 1) + spare_rows, ratio)
    assert model.fit().llf == pytest.approx(model.loglike(params), abs=1e-4)


@pytest.mark.parametrize("D", [2, 5])
def test_a_small_and_narrow_class_is_spurious_unless_allowed(D):
    model, params = with_a_distant_class(D, 5 * (D + 1) - 1, 0.9e-2)
    with pytest.warns(SpuriousFitWarning):
        assert "may be spurious" in str(model.fit(params).summary())
    assert model.fit(allow_spurious=True).llf == pytest.approx(model.loglike(params), abs=1e-4)


@pytest.mark.filterwarnings("ignore::frmpy.SpuriousFitWarning")
@pytest.mark.parametrize("D", [2, 5])
def test_a_distant_class_is_not_lost_in_silence(D):
    model, params = with_a_distant_class(D, 5 * (D + 1) - 1, 0.9e-2)
    results = model.fit()
    assert results.llf > model.loglike(params) - 0.1 or "spurious" in str(results.summary())


def test_a_collapsed_class_is_refused_even_where_spurious_ones_are_allowed():
    model, params = with_a_distant_class(2, 100, 1e-9)
    with pytest.raises(DegenerateFitError, match="collapses onto rows with y1 = 30"):
        model.fit(params, allow_spurious=True)
    assert model.fit(prior=1).class_shares.min() == pytest.approx(0.25, abs=0.01)


def test_iris_keeps_its_regular_maximum_however_long_the_search():
    model = mvn(reference.frame("iris").iloc[:, :4], K=3)
    assert model.fit(starts=500).llf == pytest.approx(-180.185, abs=1e-3)


@pytest.mark.filterwarnings("ignore::frmpy.SpuriousFitWarning")
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_equal_variances_do_not_slice_ratings_in_silence(scale):
    ratings = scale * np.repeat([1.0, 2, 3, 4, 5], [4, 100, 150, 100, 50])
    results = Mixture.from_formula("y ~ 1", {"y": ratings}, K=4, equal=["sigma"]).fit()
    sigma = results.natural_params().filter(like="sigma", axis=0)["Estimate"].min() / scale
    assert sigma**2 > 1 / 12 or "may be spurious" in str(results.summary())


def test_one_outlier_is_not_a_class_even_with_equal_variances():
    model = Mixture(np.r_[np.linspace(-2, 2, 80), 9.0], equal=["sigma"])
    assert model.fit(allow_spurious=True).classify().value_counts().min() == 1
    grid = Mixture.select("y1 ~ 1", reference.hard_input("outlier"), K=[1, 2], equal=["sigma"])
    assert grid.best.K == 1
    assert "one outlier" in grid.table["reason"].iloc[1]


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_collapses_onto_its_few_complete_rows_is_no_maximum(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(250, 8)) + rng.normal(size=(250, 1))
    y[rng.random(y.shape) < 0.28] = np.nan
    results = MixtureMVN(y, K=2).fit()
    assert results.converged
    assert np.linalg.eigvalsh(results.class_covariances).min() > 1e-6


def test_a_truly_narrow_class_with_gaps_survives_an_unfinished_climb():
    rng = np.random.default_rng(0)
    y = np.vstack([rng.normal(size=(300, 3)), 5 + 5e-4 * rng.normal(size=(100, 3))])
    y[rng.random(y.shape) < 0.1] = np.nan
    model = MixtureMVN(y, K=2)
    start = model.fit().params
    start["theta1_Intercept"] += 0.5
    results = model.fit(start, maxiter=0)
    assert not results.converged
    assert np.linalg.eigvalsh(results.class_covariances).min() < 1e-6
