"""`GaussianMixture`: scikit-learn's arguments, attributes and methods."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from frmpy.components.missing import Missingness
from frmpy.data import LocalChunks, one_blas_thread
from frmpy.estimation.effort import MAX_STARTS
from frmpy.exceptions import (
    DegenerateFitError,
    InputError,
    SpuriousFitWarning,
    require_size,
    whole_number,
)
from frmpy.likelihood.posterior import normalise
from frmpy.linalg import Array, diagonal, transposed
from frmpy.parallel import thread_count
from frmpy.sklearn.problem import Parameters, Problem, Sample
from frmpy.sklearn.shapes import compact, expanded, free_parameters, inverse_roots, structure_of
from frmpy.specification import MAX_CLASSES

_FALLBACK_RIDGE = 1e-6
_STEPS, _TOLERANCE = 5000, 1e-9
_NUMBERS_AT_A_TIME = 100_000
_MAX_FEATURES = 300
_INIT_PARAMS = ("kmeans", "k-means++", "random", "random_from_data")


class _Fit(NamedTuple):
    parameters: Parameters
    heights: list[float]
    converged: bool
    spurious: bool


class GaussianMixture(DensityMixin, BaseEstimator):
    """A mixture of normal classes, in place of ``sklearn.mixture.GaussianMixture``.

    NaN in X is a missing value, at fit and at prediction.

    Parameters
    ----------
    n_components : int
    covariance_type : str
        "full", "tied", "diag", "spherical", or one of mclust's 14 structures, such as "VEV".
    tol, max_iter : optional
        With a given start they stop EM, as in scikit-learn. Otherwise they are not needed: the
        search always runs to a maximum.
    reg_covar : float, optional
        Added to every variance, in the data's units. By default the fit is plain maximum
        likelihood; if that has no maximum, 1e-6 of each feature's variance is added, with a
        warning. With 0 that is an error.
    n_init : int, optional
        The number of starts. By default the search chooses its own effort.
    init_params : str
        Not needed: the first start is k-means, and the others are of varied kinds.
    weights_init, means_init, precisions_init : array_like, optional
        A start, shaped as the fitted attributes are, which replaces the search.
    random_state : int, RandomState or None
        Seeds the search and `sample`. With None the fit is still the same every time.
    warm_start : bool
        Start from the last fit.
    verbose : int
        Print the outcome.
    verbose_interval : int
        Not needed.
    n_jobs : int, optional
        The threads for large data; by default every core.

    Attributes
    ----------
    weights_ : (K,) ndarray
    means_ : (K, D) ndarray
        In ascending order of the first feature, unless a start was given.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        (D, D) for "tied", (K, D) for "diag", (K,) for "spherical", and otherwise (K, D, D).
    reg_covar_ : (D,) ndarray
        What was added to each feature's variance.
    converged_ : bool
    n_iter_ : int
        The EM steps after the search, which as a rule leaves one to take.
    lower_bounds_ : list of float
        The mean log-likelihood before each of those steps.
    lower_bound_ : float
        The last of them.
    n_features_in_ : int
    feature_names_in_ : (D,) ndarray
    """

    __module__ = "frmpy.sklearn"

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | None = None,
        reg_covar: float | None = None,
        max_iter: int | None = None,
        n_init: int | None = None,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.tol, self.reg_covar, self.max_iter = tol, reg_covar, max_iter
        self.n_init, self.init_params, self.random_state = n_init, init_params, random_state
        self.weights_init, self.means_init = weights_init, means_init
        self.precisions_init, self.warm_start = precisions_init, warm_start
        self.verbose, self.verbose_interval, self.n_jobs = verbose, verbose_interval, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    # Fitting

    def fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> "GaussianMixture":
        """Fit to X (n, D); y is ignored.

        Whole-number weights (n,) count as repeated rows. Others are relative.
        """
        self._check_arguments()
        sample = self._sample(X, sample_weight)
        with np.errstate(all="ignore"), one_blas_thread():
            fit, ridge = self._fit_with_least_ridge(sample)
        self.weights_, self.means_, covariances = fit.parameters
        roots = inverse_roots(covariances)
        self.covariances_ = compact(covariances, self.covariance_type)
        self.precisions_ = compact(roots @ transposed(roots), self.covariance_type)
        self.precisions_cholesky_ = compact(roots, self.covariance_type)
        self.reg_covar_ = ridge * sample.moments.sd**2
        self.converged_, self.n_iter_ = fit.converged, len(fit.heights)
        self.lower_bounds_, self.lower_bound_ = fit.heights, [-np.inf, *fit.heights][-1]
        if fit.spurious:
            note = "The only maximum found has a very small, narrow component. Try fewer."
            warnings.warn(note, SpuriousFitWarning, stacklevel=2)
        if fit.heights and not fit.converged:
            note = "The fit did not converge. Try fewer components, or more steps from a start."
            warnings.warn(note, ConvergenceWarning, stacklevel=2)
        if self.verbose:
            print(f"Converged: {self.converged_}. Mean log-likelihood: {self.lower_bound_:.6f}.")
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and return each row's most probable component (n,)."""
        return self.fit(X, y, sample_weight).predict(X)

    def _check_arguments(self) -> None:
        whole_number("n_components", self.n_components, 1, MAX_CLASSES)
        if self.n_init is not None:
            whole_number("n_init", self.n_init, 1, MAX_STARTS)
        if self.max_iter is not None:
            whole_number("max_iter", self.max_iter, 0, 10**12)
        for name, value in (("tol", self.tol), ("reg_covar", self.reg_covar)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < np.inf):
                raise InputError(f"{name} must be None or a number from 0, not {value!r}.")
        if self.init_params not in _INIT_PARAMS:
            raise InputError(f"init_params must be in {_INIT_PARAMS}, not {self.init_params!r}.")

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "converged_")

    def _read(self, X: ArrayLike, reset: bool = False) -> Array:
        return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")

    def _sample(self, data: ArrayLike, sample_weight: ArrayLike | None) -> Sample:
        """Return the rows that have both weight and some observed value."""
        X = self._read(data, reset=not self._is_warm)
        require_size("features", X.shape[1], _MAX_FEATURES)
        names = list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])]))
        weights, missing = _read_weights(sample_weight, len(X)), np.isnan(X)
        if missing.any() or not weights.all():
            used = (weights > 0) & ~missing.all(1)
            X, weights = X[used], weights[used]
            if (empty := missing[used].all(0)).any():
                raise InputError(f"The feature {names[empty.argmax()]!r} has no observed value.")
        if (weights != weights.round()).any():
            # Their total is then no count, and the search judges a class by its count.
            weights = weights / weights.mean()
        if (n := round(weights.sum())) < (needed := max(self.n_components, 2)):
            raise InputError(
                f"n_components={self.n_components} needs at least {needed} rows, but n_samples={n}."
            )
        return Sample(X, weights, names, thread_count(self.n_jobs))

    def _fit_with_least_ridge(self, sample: Sample) -> tuple[_Fit, Array | float]:
        if self.reg_covar is not None:
            ridge = self.reg_covar / sample.moments.sd**2
            return self._fit(sample, ridge, self.n_init), ridge
        reason = "a component collapses, as with collinear features, tied values or few rows"
        spherical = structure_of(self.covariance_type, len(sample.names)).shape == "I"
        if (constant := sample.moments.constant).any() and not spherical:
            reason = f"the feature {sample.names[constant.argmax()]!r} is constant"
        else:
            # That a few starts collapse does not show that there is no maximum.
            for starts in dict.fromkeys([self.n_init, None]):
                try:
                    return self._fit(sample, 0.0, starts), 0.0
                except DegenerateFitError:
                    continue
        warnings.warn(
            f"The likelihood has no regular maximum: {reason}. So {_FALLBACK_RIDGE:g} of each "
            "feature's variance was added to the covariances, and score, aic and bic depend on "
            "that amount. Set reg_covar to choose it yourself.",
            SpuriousFitWarning,
            stacklevel=3,
        )
        return self._fit(sample, _FALLBACK_RIDGE, self.n_init), _FALLBACK_RIDGE

    def _fit(self, sample: Sample, ridge: Array | float, starts: int | None) -> _Fit:
        structure = structure_of(self.covariance_type, len(sample.names))
        problem = Problem(sample, self.n_components, structure, ridge)
        seed = 0 if self.random_state is None else self.random_state
        rng = np.random.default_rng(check_random_state(seed).randint(2**31 - 1))
        steps, tolerance, found = _STEPS, _TOLERANCE, None
        if (start := self._start(problem, len(sample.names), rng)) is None:
            state = (found := problem.search(starts, rng)).state
        elif np.any(ridge) or self.max_iter is not None or self.tol is not None:
            state = problem.to_state(start)
            steps = steps if self.max_iter is None else self.max_iter
            tolerance = tolerance if self.tol is None else self.tol
        else:
            state = (found := problem.climb(problem.to_state(start))).state
        height = self.lower_bound_ if self._is_warm else -np.inf
        if found:
            height = found.record.objective / sample.source.total_weight
        state, heights, converged = problem.iterate(state, steps, tolerance, height)
        spurious = found is not None and found.record.spurious
        return _Fit(problem.to_parameters(state), heights, converged, spurious)

    def _start(self, problem: Problem, D: int, rng: np.random.Generator) -> Parameters | None:
        """Return the start that the user gave, if any, with its other parts filled in."""
        K, kind = self.n_components, self.covariance_type
        shape = compact(np.empty((K, D, D)), kind).shape
        if self._is_warm:
            _shaped("With warm_start, the last fit's means_", self.means_, (K, D))
            _shaped("With warm_start, the last fit's covariances_", self.covariances_, shape)
            return Parameters(self.weights_, self.means_, expanded(self.covariances_, kind, K, D))
        given = {}
        if self.weights_init is not None:
            given["weights"] = weights = _shaped("weights_init", self.weights_init, (K,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise InputError(f"weights_init must be shares that sum to 1, not {weights}.")
        if self.precisions_init is not None:
            matrices = expanded(_shaped("precisions_init", self.precisions_init, shape), kind, K, D)
            symmetric = np.allclose(matrices, transposed(matrices))
            if not symmetric or np.linalg.eigvalsh(matrices).min() <= 0:
                raise InputError("precisions_init must be symmetric and positive definite.")
            given["covariances"] = np.linalg.inv(matrices)
        if self.means_init is not None:
            means = _shaped("means_init", self.means_init, (K, D))
            return problem.around(means)._replace(means=means, **given)
        return (
            problem.to_parameters(problem.search(1, rng).state)._replace(**given) if given else None
        )

    # Prediction

    def _evaluate(self, data: ArrayLike, pick: Callable[[Array, Array], Array]) -> Array:
        """Join what `pick` takes from each chunk's posteriors (K, u) and log-densities (u,).

        Only the public attributes are read, so a model can be restored by setting them.
        """
        check_is_fitted(self)
        X, (K, D) = self._read(data), self.means_.shape
        roots = transposed(expanded(self.precisions_cholesky_, self.covariance_type, K, D))
        constants = np.log(self.weights_) + np.log(diagonal(roots)).sum(1)

        def evaluate(rows: Array) -> Array:
            columns = np.ascontiguousarray(rows.T)
            residuals, missing = columns - self.means_[..., None], np.isnan(columns)
            if missing.any():
                residuals[:, missing] = 0.0
                filled = Missingness(missing).fill(residuals, transposed(roots) @ roots)
                distances = filled.distances + filled.log_ratio
            else:
                whitened = roots @ residuals
                distances = np.einsum("kdu,kdu->ku", whitened, whitened)
            distances += np.log(2 * np.pi) * (D - missing.sum(0))
            posterior, log_density = normalise((constants[:, None] - 0.5 * distances)[None])
            return pick(posterior[0], log_density[0])

        size = max(_NUMBERS_AT_A_TIME // (K * D), 256)
        chunks = [X[start : start + size] for start in range(0, len(X), size)]
        return np.concatenate(list(LocalChunks(chunks, thread_count(self.n_jobs)).map(evaluate)))

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's most probable component (n,), from 0."""
        return self._evaluate(X, lambda posterior, _: posterior.argmax(0))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posterior probabilities (n, K)."""
        return self._evaluate(X, lambda posterior, _: posterior.T)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-density (n,) of each row's observed values."""
        return self._evaluate(X, lambda _, log_density: log_density)

    def _totals(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[float, float]:
        """Return the log-likelihood and the number of rows."""
        log_density = self.score_samples(X)
        weights = _read_weights(sample_weight, len(log_density))
        return float(log_density @ weights), float(weights.sum())

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-density."""
        llf, n = self._totals(X, sample_weight)
        return llf / n

    def _n_parameters(self) -> int:
        K, D = self.means_.shape
        return free_parameters(structure_of(self.covariance_type, D), K, D)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's criterion, counting weights as rows. Smaller is better."""
        return -2 * self._totals(X, sample_weight)[0] + 2 * self._n_parameters()

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian criterion, counting weights as rows. Smaller is better."""
        llf, n = self._totals(X, sample_weight)
        return -2 * llf + self._n_parameters() * float(np.log(n))

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows (n, D) and their components (n,), in the order of the components."""
        check_is_fitted(self)
        rng, (K, D) = check_random_state(self.random_state), self.means_.shape
        counts = rng.multinomial(whole_number("n_samples", n_samples, 1, 10**12), self.weights_)
        roots = np.linalg.cholesky(expanded(self.covariances_, self.covariance_type, K, D))
        draws = [
            mean + rng.standard_normal((count, D)) @ root.T
            for mean, root, count in zip(self.means_, roots, counts, strict=True)
        ]
        return np.vstack(draws), np.arange(K).repeat(counts)


def _shaped(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    if (found := np.asarray(values).shape) != shape:
        raise InputError(f"{name} must have shape {shape}, not {found}.")
    return check_array(values, dtype=np.float64, ensure_2d=False, allow_nd=True, input_name=name)


def _read_weights(sample_weight: ArrayLike | None, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    given = np.full(n, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = _shaped("sample_weight", given, (n,))
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must not be negative, nor all zero.")
    return weights
