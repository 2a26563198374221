import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import frmpy
from frmpy.covariance import STRUCTURES
from frmpy.sklearn import GaussianMixture

pytestmark = pytest.mark.filterwarnings("error")

TYPES = ["full", "tied", "diag", "spherical"]
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
FAITHFUL = frmpy.datasets.load("faithful").to_numpy(float)
IRIS = frmpy.datasets.load("iris").iloc[:, :4].to_numpy()
AIR = frmpy.datasets.load("airquality").iloc[:, :4].to_numpy(float)


def assert_same_fit(ours, theirs, rtol):
    order = theirs.means_[:, 0].argsort()[ours.means_[:, 0].argsort().argsort()]
    for name in ATTRIBUTES:
        shared = ours.covariance_type == "tied" and name not in ATTRIBUTES[:2]
        expected = getattr(theirs, name) if shared else getattr(theirs, name)[order]
        assert getattr(ours, name).shape == expected.shape
        assert_allclose(getattr(ours, name), expected, rtol, rtol * np.abs(expected).max() / 10)


@parametrize_with_checks([GaussianMixture(), GaussianMixture(2, covariance_type="diag", n_init=2)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_takes_every_argument_of_scikit_learn():
    assert set(mixture.GaussianMixture().get_params()) <= set(GaussianMixture().get_params())


def test_loads_on_first_use():
    code = (
        "import sys, frmpy; assert not {'sklearn', 'matplotlib'} & set(sys.modules);"
        "frmpy.sklearn.GaussianMixture"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("reg_covar", [None, 0.05])
@pytest.mark.parametrize("X", [FAITHFUL, FAITHFUL[:, :1]], ids=["two features", "one"])
def test_agrees_with_scikit_learn(kind, reg_covar, X):
    ours = GaussianMixture(2, covariance_type=kind, reg_covar=reg_covar).fit(X)
    theirs = mixture.GaussianMixture(
        2, covariance_type=kind, reg_covar=reg_covar or 0, tol=1e-13, max_iter=999, random_state=0
    ).fit(X)
    assert_same_fit(ours, theirs, 1e-4)
    assert ours.converged_
    assert len(ours.lower_bounds_) == ours.n_iter_
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_)
    for method in ("score", "aic", "bic"):
        assert getattr(ours, method)(X) == pytest.approx(getattr(theirs, method)(X))
    restored = GaussianMixture(2, covariance_type=kind)
    vars(restored).update({name: getattr(theirs, name) for name in ATTRIBUTES})
    for method in ("predict", "predict_proba", "score_samples"):
        assert_allclose(getattr(restored, method)(X), getattr(theirs, method)(X), atol=1e-12)


@pytest.mark.parametrize("kind", TYPES)
def test_steps_from_a_given_start_are_scikit_learns(kind):
    rough = mixture.GaussianMixture(3, covariance_type=kind, tol=1.0, random_state=0).fit(IRIS)
    start = {f"{name}init": getattr(rough, name) for name in ("weights_", "means_", "precisions_")}
    options = {"covariance_type": kind, "reg_covar": 1e-3, "tol": 0, "max_iter": 2, **start}
    ours = GaussianMixture(3, warm_start=True, **options)
    theirs = mixture.GaussianMixture(3, warm_start=True, **options)
    for _ in range(2):
        for estimator in (ours, theirs):
            with pytest.warns(ConvergenceWarning):
                estimator.fit(IRIS)
        assert_same_fit(ours, theirs, 1e-9)
        assert (ours.n_iter_, ours.converged_) == (2, False)
        assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_)


def test_partial_starts_climb_to_the_maximum_and_keep_their_order():
    best = GaussianMixture(2).fit(FAITHFUL)
    given = GaussianMixture(2, means_init=[[5, 90], [1, 50]]).fit(FAITHFUL)
    assert_allclose(given.means_, best.means_[::-1], rtol=1e-5)
    assert_same_fit(GaussianMixture(2, weights_init=[0.5, 0.5]).fit(FAITHFUL), best, 1e-4)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_structure_with_missing_values_is_the_formula_models_fit(structure):
    ours = GaussianMixture(2, covariance_type=structure, n_init=1).fit(AIR)
    model = frmpy.MixtureMVN(AIR, K=2, model=structure)
    results = model.fit(start_classes=ours.predict_proba(AIR))
    assert ours.bic(AIR) < model.fit(starts=1).bic + 1e-3
    assert ours.bic(AIR) == pytest.approx(results.bic)
    assert_allclose(ours.predict_proba(AIR), results.mixture_probs(), atol=1e-3)
    assert ours.covariances_.shape == (2, 4, 4)


def test_incomplete_rows_get_their_marginal_density():
    fit = GaussianMixture(2, n_init=1).fit(np.vstack([AIR, np.full(4, np.nan)]))
    for row in AIR[[0, 4, 5, 9]]:
        seen = ~np.isnan(row)
        parts = [
            multivariate_normal.logpdf(row[seen], mean[seen], covariance[np.ix_(seen, seen)])
            for mean, covariance in zip(fit.means_, fit.covariances_, strict=True)
        ]
        assert fit.score_samples([row])[0] == pytest.approx(logsumexp(parts, b=fit.weights_))
    assert_allclose(fit.predict_proba([[np.nan] * 4])[0], fit.weights_)


@settings(derandomize=True, deadline=None, max_examples=5)
@given(st.integers(0, 99), st.floats(1e-9, 0.9))
def test_weights_are_repeated_rows_and_fractional_ones_are_relative(seed, factor):
    weights = np.random.default_rng(seed).integers(4, size=len(FAITHFUL))
    rows = FAITHFUL.repeat(weights, axis=0)
    repeated = GaussianMixture(2).fit(rows)
    assert_same_fit(GaussianMixture(2).fit(FAITHFUL, sample_weight=weights), repeated, 1e-12)
    relative = GaussianMixture(2).fit(FAITHFUL, sample_weight=weights * factor)
    assert_same_fit(relative, repeated, 1e-4)
    assert repeated.bic(FAITHFUL, sample_weight=weights) == pytest.approx(repeated.bic(rows))


@settings(derandomize=True, deadline=None, max_examples=5)
@given(st.lists(st.integers(-9, 9), min_size=4, max_size=4))
def test_the_default_fit_is_free_of_units(powers):
    scaled = (IRIS + 100) * 10.0 ** np.array(powers)
    expected = GaussianMixture(3).fit(IRIS).predict_proba(IRIS)
    assert_allclose(GaussianMixture(3).fit(scaled).predict_proba(scaled), expected, atol=1e-4)


@pytest.mark.parametrize("extra", [np.full(150, 7.0), IRIS[:, 0]], ids=["constant", "duplicate"])
def test_a_redundant_feature_leaves_the_clusters_alone_and_only_criteria_warn(extra):
    X = np.column_stack([IRIS, extra])
    fit = GaussianMixture(3).fit(X)
    for criterion in (fit.aic, fit.bic):
        with pytest.warns(frmpy.SpuriousFitWarning, match="one reg_covar"):
            criterion(X)
    assert np.isfinite(GaussianMixture(3, reg_covar=1e-4).fit(X).bic(X))
    assert_array_equal(fit.predict(X), GaussianMixture(3).fit_predict(IRIS))
    assert_allclose(fit.reg_covar_[:4], 1e-6 * IRIS.var(0))
    with pytest.raises(frmpy.DegenerateFitError, match="Raise reg_covar"):
        GaussianMixture(3, reg_covar=0).fit(X)


def test_a_small_reg_covar_does_not_let_tied_rows_win():
    labels = GaussianMixture(3, reg_covar=1e-6).fit_predict(IRIS)
    assert adjusted_rand_score(labels, GaussianMixture(3).fit_predict(IRIS)) == 1


@pytest.mark.parametrize("kind", [*TYPES, "EVE", "VEV", "EVV", "VEI"])
@pytest.mark.parametrize(
    ("X", "K"),
    [([[0, 1], [2, 5]], 2), ([[1, 1]] * 4, 3), ([[0], [0], [1]], 3), (IRIS[::50], 1)],
    ids=["a row each", "one point", "more classes than values", "wide"],
)
def test_tiny_data(kind, X, K):
    fit = GaussianMixture(K, covariance_type=kind).fit(X)
    assert_allclose(fit.weights_ @ fit.means_, np.mean(X, axis=0))
    assert np.isfinite(fit.score(X))


@pytest.mark.parametrize("kind", [*TYPES, "VEV"])
def test_samples_follow_the_fit(kind):
    fit = GaussianMixture(2, covariance_type=kind, random_state=0).fit(FAITHFUL)
    X, labels = fit.sample(50_000)
    assert_same_fit(GaussianMixture(2, covariance_type=kind, n_init=1).fit(X), fit, 0.06)
    assert (fit.predict(X) == labels).mean() > 0.98


def test_grid_search_over_a_pipeline_and_pickling():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(n_init=1))
    grid = {"gaussianmixture__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3), error_score="raise").fit(FAITHFUL)
    assert search.best_params_ == {"gaussianmixture__n_components": 2}
    assert pickle.loads(pickle.dumps(search)).score(FAITHFUL) == search.score(FAITHFUL)


@pytest.mark.parametrize(
    "wrong",
    [
        {"n_components": 0},
        {"covariance_type": "ful"},
        {"n_init": 0},
        {"reg_covar": -1},
        {"tol": "small"},
        {"max_iter": 1.5},
        {"init_params": "other"},
        {"weights_init": [0.2, 0.2]},
        {"means_init": [1, 2]},
        {"precisions_init": np.zeros((2, 2, 2))},
    ],
)
def test_a_bad_argument_is_named(wrong):
    with pytest.raises(frmpy.InputError, match=next(iter(wrong))):
        GaussianMixture(**{"n_components": 2, **wrong}).fit(FAITHFUL)


def test_bad_data_are_named():
    with pytest.raises(frmpy.InputError, match="'x2' has no observed value"):
        GaussianMixture().fit(np.column_stack([FAITHFUL, np.full(272, np.nan)]))
    with pytest.raises(frmpy.InputError, match="n_samples=2"):
        GaussianMixture(3).fit(FAITHFUL[:2])
    with pytest.raises(frmpy.InputError, match="sample_weight"):
        GaussianMixture().fit(FAITHFUL, sample_weight=-np.ones(272))


def heaped(kind, seed):
    """Rows (400, D) of three clusters, with features that sit on a value, and the clusters."""
    rng = np.random.default_rng(seed)
    z = rng.integers(3, size=400)
    blobs = 7 * np.eye(3)[z] + rng.normal(size=(400, 3))
    features = {
        "gear": lambda: np.c_[1500.0 * z, rng.normal(size=400)],
        "floor": lambda: np.maximum(blobs - 4, 0),
        "coin": lambda: np.c_[blobs, rng.integers(2, size=400), np.zeros(400)],
        "one-hot": lambda: np.c_[blobs, np.eye(3)[rng.integers(3, size=400)]],
        "counts": lambda: rng.poisson(np.array([[0, 9, 20], [15, 0, 3], [4, 30, 0]])[z]),
        "pixels": lambda: (40 * np.tile(blobs, 8) + rng.normal(0, 40, (400, 24))).clip(0, 255) // 1,
    }
    return features[kind](), z


@pytest.mark.parametrize("structure", TYPES)
@pytest.mark.parametrize("kind", ["gear", "floor", "coin", "one-hot", "counts", "pixels"])
def test_heaped_features_are_clustered_and_scored_as_well_as_by_scikit_learn(kind, structure):
    X, z = heaped(kind, 0)
    ours, theirs = (
        estimator(3, covariance_type=structure, random_state=0).fit(X[::2])
        for estimator in (GaussianMixture, mixture.GaussianMixture)
    )
    agreement = [adjusted_rand_score(z[1::2], fit.predict(X[1::2])) for fit in (ours, theirs)]
    assert agreement[0] > agreement[1] - 0.03
    assert ours.score(X[1::2]) > theirs.score(X[1::2]) - 1.5


def test_a_floor_is_found_where_k_means_sees_only_noise():
    rng = np.random.default_rng(4)
    idle = rng.random(200) < 0.4
    X = np.c_[~idle * rng.normal(3, 0.3, 200), rng.normal(0, 500, 200)]
    assert adjusted_rand_score(idle, GaussianMixture(2).fit_predict(X)) == 1


def test_a_pixel_that_is_nearly_always_blank_does_not_ruin_the_score_of_new_rows():
    X, digit = load_digits(return_X_y=True)
    X = X[digit > 6]
    fit = GaussianMixture(3).fit(X[::2])
    assert fit.score(X[1::2]) > fit.score(X[::2]) - 100


@pytest.mark.parametrize(("K", "D", "kind"), [(150, 3, "full"), (2, 320, "tied"), (60, 90, "diag")])
def test_large_models_find_their_clusters(K, D, kind):
    rng, z = np.random.default_rng(0), np.arange(K).repeat(12)
    X = rng.normal(0, 1000, (K, D))[z] + rng.normal(size=(len(z), D))
    assert adjusted_rand_score(z, GaussianMixture(K, covariance_type=kind).fit_predict(X)) == 1


@pytest.mark.parametrize("n_init", [None, 1])
@pytest.mark.parametrize("name", ["wine", "diabetes", "iris", "faithful"])
def test_real_tables_give_no_warning_and_are_fitted_as_well_as_by_scikit_learn(name, n_init):
    X = {"wine": load_wine().data, "diabetes": load_diabetes().data, "iris": IRIS}.get(
        name, FAITHFUL
    )
    theirs = mixture.GaussianMixture(2, n_init=n_init or 10, random_state=0).fit(X)
    assert GaussianMixture(2, n_init=n_init).fit(X).score(X) > theirs.score(X) - 1e-3


@pytest.mark.parametrize("copies", [1, 12], ids=["few rows", "many"])
def test_principal_components_are_fitted_as_well_as_by_scikit_learn(copies):
    pixels = load_digits(n_class=6).data[:480].repeat(copies, axis=0)
    pixels += np.random.default_rng(0).normal(size=pixels.shape)
    X = PCA(16, random_state=0).fit_transform(pixels)
    theirs = mixture.GaussianMixture(6, random_state=0).fit(X)
    assert GaussianMixture(6, n_init=1).fit(X).score(X) > theirs.score(X) - 0.1


def test_components_to_spare_converge_without_a_warning():
    X = np.random.default_rng(1).normal(size=(1500, 1))
    fit = GaussianMixture(4, n_init=1).fit(X)
    assert fit.converged_
    assert fit.score(X) > GaussianMixture().fit(X).score(X)


def test_a_tiny_narrow_component_that_no_start_avoids_is_warned_of():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(200, 2)), rng.normal(1000, 0.01, (5, 2))])
    with pytest.warns(frmpy.SpuriousFitWarning, match="Try fewer"):
        GaussianMixture(2).fit(X)


def test_codes_are_refused_until_they_are_declared():
    coded = np.nan_to_num(AIR, nan=-999)
    with pytest.raises(frmpy.InputError, match=r"'x0' holds -999.*missing_values"):
        GaussianMixture(2).fit(coded)
    declared, plain = (
        GaussianMixture(2, missing_values=[-999]).fit(coded),
        GaussianMixture(2).fit(AIR),
    )
    assert_allclose(declared.score_samples(coded), plain.score_samples(AIR))
    assert GaussianMixture(missing_values=[]).fit(coded).means_[0, 0] < -200


@pytest.mark.parametrize("bright", [99, 255, 65535])
def test_a_bright_pixel_is_no_code(bright):
    X = np.random.default_rng(0).integers([4, 256], size=(300, 2)).astype(float)
    X[:9, 0] = bright
    assert_allclose(GaussianMixture().fit(X).means_[0], X.mean(0))


def test_a_pickle_from_before_missing_values_predicts():
    fit = GaussianMixture(2).fit(FAITHFUL)
    expected = fit.predict(FAITHFUL)
    del fit.missing_values
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(FAITHFUL), expected)
