"""`GaussianMixture`: scikit-learn's arguments, attributes and methods."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from frmpy.core import Problem
from frmpy.core.labels import standard_order
from frmpy.covariance import STRUCTURES, Structure
from frmpy.data import LocalSource, Rows, one_blas_thread
from frmpy.design import screen_matrix
from frmpy.exceptions import DegenerateFitError, InputError, SpuriousFitWarning, warn, whole_number
from frmpy.linalg import Array, invert, transposed
from frmpy.parallel import thread_count
from frmpy.sklearn.fitting import COLLAPSE, TRACE, Maximiser, gaussian_of, normal_problem, rows_of

Weights = ArrayLike | None

_ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
_CHOICES = {
    "init_params": ["kmeans", "k-means++", "random", "random_from_data"],
    "covariance_type": [*_ALIASES, *STRUCTURES],
}
_MOST_ROWS_TO_MERGE = 20_000
_SPURIOUS = "The best maximum found has a very small, narrow component. Try fewer."
_NOT_CONVERGED = "EM did not converge. Try fewer components, or raise max_iter."
_NO_MAXIMUM = (
    "The likelihood has no regular maximum, so aic and bic depend on the reg_covar_ that was added "
    "to the variances. To compare fits by them, give all the fits one reg_covar."
)


class GaussianMixture(DensityMixin, BaseEstimator):
    """A mixture of normal classes, in place of ``sklearn.mixture.GaussianMixture``.

    The arguments and attributes that are not listed here are scikit-learn's. NaN in X is a missing
    value, at fit and at prediction.

    Parameters
    ----------
    covariance_type : str
        "full", "tied", "diag", "spherical", or one of mclust's 14 structures, such as "VEV".
    tol, max_iter : optional
        They stop EM from a given start or from k-means. The search always runs to a maximum.
    reg_covar : float, optional
        Added to every variance. By default the fit is plain maximum likelihood; if that has no
        maximum, the amounts are chosen on held-out rows. With 0 that is an error.
    n_init : int, optional
        The number of starts of each kind. By default there are more, and moves from the best.
    random_state : int, RandomState or None
        Seeds the search and `sample`. With None the fit is still the same every time.
    n_jobs : int, optional
        The threads for large data; by default every core.
    missing_values : list or dict of lists by feature, optional
        Codes, such as -999, to read as missing. ``[]`` says that a suspicious value is real.

    Attributes
    ----------
    means_ : (K, D) ndarray
        In ascending order of the first feature, unless a start was given.
    reg_covar_ : (D,) ndarray
        What was added to each feature's variance.
    """

    __module__ = "frmpy.sklearn"
    missing_values: object = None  # for pickles that lack it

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
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        missing_values: object = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.tol, self.reg_covar, self.max_iter = tol, reg_covar, max_iter
        self.n_init, self.init_params, self.random_state = n_init, init_params, random_state
        self.weights_init, self.means_init = weights_init, means_init
        self.precisions_init, self.warm_start = precisions_init, warm_start
        self.verbose, self.verbose_interval, self.n_jobs = verbose, verbose_interval, n_jobs
        self.missing_values = missing_values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self, X: ArrayLike, y: object = None, sample_weight: Weights = None
    ) -> "GaussianMixture":
        """Fit to X (n, D). Whole weights (n,) count as repeated rows, and others are relative."""
        self._check_arguments()
        problem, algebra = self._problem(X, sample_weight), self._structure.algebra
        seed = self.random_state or 0  # a RandomState is slow to make, so a number is used as it is
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        try:
            with np.errstate(all="ignore"), one_blas_thread():
                maximiser = Maximiser(problem, self.reg_covar, self.n_init, int(seed))
                if (start := self._given_start(maximiser)) is None:
                    path = maximiser.best(self.max_iter, self.tol)
                else:
                    height = vars(self)["lower_bound_"] if self._is_warm else -np.inf
                    path = maximiser.solve(start, self.max_iter, self.tol, height)
            order = standard_order(problem, path.state) if start is None else slice(None)
            means, stored = maximiser.gaussian.parameters_at(path.state[order, 1:])
            roots = algebra.inverse_root(stored)
        except (DegenerateFitError, np.linalg.LinAlgError):
            raise DegenerateFitError(COLLAPSE) from None
        self.weights_, self.means_ = softmax(path.state[order, 0]), means
        self.covariances_, self.precisions_cholesky_ = self._compact(stored), self._compact(roots)
        self.precisions_, self.reg_covar_ = self._compact(algebra.outer(roots, roots)), path.ridge
        self.converged_, self.n_iter_ = path.converged, len(path.heights)
        self.lower_bounds_, self.lower_bound_ = path.heights, [-np.inf, *path.heights][-1]
        if path.spurious:
            warn(_SPURIOUS, SpuriousFitWarning)
        if path.heights and not path.converged:
            warn(_NOT_CONVERGED, ConvergenceWarning)
        if self.verbose:
            print(f"Converged: {self.converged_}. Mean log-likelihood: {self.lower_bound_:.6f}.")
        return self

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: Weights = None) -> Array:
        """Fit, and return each row's most probable component (n,)."""
        return self.fit(X, y, sample_weight).predict(X)

    def _check_arguments(self) -> None:
        whole_number("n_components", self.n_components, 1, 10**6)
        for name, least in (("n_init", 1), ("max_iter", 0)):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least, 10**12)
        for name, value in (("tol", self.tol), ("reg_covar", self.reg_covar)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < np.inf):
                raise InputError(f"{name} must be None or a number from 0, not {value!r}.")
        for name, known in _CHOICES.items():
            if (given := getattr(self, name)) not in known:
                raise InputError(f"{name} must be one of {', '.join(known)}, not {given!r}.")

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "converged_")

    @property
    def _structure(self) -> Structure:
        return STRUCTURES[_ALIASES.get(self.covariance_type, self.covariance_type)]

    def _read(self, data: ArrayLike, reset: bool = False) -> tuple[Array, list[str]]:
        # scikit-learn's checks of an array take as long as the rest of a small prediction.
        is_floats = type(data) is np.ndarray and data.dtype == float and data.ndim == 2
        is_ready = is_floats and np.size(data) > 0 and not np.isinf(data).any()
        checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
        X = validate_data(self, data, reset=reset, skip_check_array=is_ready, **checks)
        return X, list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])]))

    def _problem(self, data: ArrayLike, sample_weight: Weights) -> Problem:
        """Return the problem of the rows that have both weight and some observed value."""
        X, names = self._read(data, reset=not self._is_warm)
        X, weights = np.asfortranarray(X), _read_weights(sample_weight, len(X))
        X = screen_matrix(X if weights.all() else X[weights > 0], names, self.missing_values)
        weights, missing = weights[weights > 0], np.isnan(X)
        if (empty := missing.all(0)).any():
            raise InputError(f"The feature {names[empty.argmax()]!r} has no observed value.")
        if (blank := missing.all(1)).any():
            X, weights = X[~blank], weights[~blank]
        if (weights != weights.round()).any():
            # Their total is then no count, and the search judges a class by its count.
            weights = weights / weights.mean()
        if (n := round(weights.sum())) < max(K := self.n_components, 2):
            raise InputError(
                f"n_components={K} needs at least {max(K, 2)} rows, but n_samples={n}."
            )
        if len(X) <= _MOST_ROWS_TO_MERGE:  # so that weighted and repeated rows meet the same search
            keys = np.ascontiguousarray(X).view(f"V{X.itemsize * X.shape[1]}").ravel()
            _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
            X, weights = X[first], np.bincount(copies, weights)
        # One feature has neither shape nor orientation.
        form = self._structure if len(names) > 1 else Structure(self._structure.volume, "I", "I")
        return normal_problem(rows_of(X, weights), names, K, form, thread_count(self.n_jobs))

    def _given_start(self, maximiser: Maximiser) -> Array | None:
        """Return the state (K, M) that the user gave, if any, with its other parts filled in."""
        K, D, part = self.n_components, self.n_features_in_, maximiser.gaussian
        name = "With warm_start, the last fit's {}_" if self._is_warm else "{}_init"
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        if self._is_warm:
            weights, means, precisions = self.weights_, self.means_, self.precisions_
        if means is not None:
            means = _shaped(name.format("means"), means, (K, D))
            state = maximiser.around(means, maximiser.moments.sd**2)
        elif weights is None and precisions is None:
            return None
        else:
            state = maximiser.kmeans()
        centres, covariances = part.parameters_at(state[:, 1:])
        if weights is not None:
            weights = _shaped(name.format("weights"), weights, (K,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise InputError(f"weights_init must be shares that sum to 1, not {weights}.")
            state[:, 0] = np.log(np.maximum(weights, TRACE))
        if precisions is not None:
            shape = self._compact(covariances).shape
            stored = self._stored(_shaped(name.format("precisions"), precisions, shape), K, D)
            covariances, pivots = invert(stored)
            is_symmetric = stored.shape[2] == 1 or np.allclose(stored, transposed(stored))
            if not (is_symmetric and (pivots > 0).all()):
                raise InputError("precisions_init must be symmetric and positive definite.")
        state[:, 1:] = part.state_of(centres if means is None else means, covariances)
        return state

    def _compact(self, stored: Array) -> Array:
        """Return matrices (K, D, D), or diagonals (K, D, 1), in the shape of `covariance_type`."""
        if self.covariance_type in ("diag", "spherical"):
            return stored[..., 0] if self.covariance_type == "diag" else stored[:, 0, 0]
        dense = self._structure.algebra.to_dense(stored)
        return dense[0].copy() if self.covariance_type == "tied" else dense

    def _stored(self, compact: Array, K: int, D: int) -> Array:
        """Invert `_compact`."""
        if self.covariance_type in ("diag", "spherical"):
            return np.broadcast_to(np.reshape(compact, (K, -1, 1)), (K, D, 1))
        return self._structure.algebra.of_dense(np.broadcast_to(compact, (K, D, D)))

    def _evaluate(self, data: ArrayLike, pick: Callable[[Array, Array], Array]) -> Array:
        """Join what `pick` takes from each chunk's posteriors (u, K) and log-densities (u,).

        Only the public attributes are read, so a model can be restored by setting them.
        """
        check_is_fitted(self)
        (X, names), (K, D), algebra = self._read(data), self.means_.shape, self._structure.algebra
        if self.missing_values is not None:
            X = screen_matrix(X, names, self.missing_values, new=True)
        roots = self._stored(self.precisions_cholesky_, K, D)
        covariances = invert(algebra.outer(roots, roots))[0]
        centre = self.weights_ @ self.means_
        sd = np.sqrt(self.weights_ @ (algebra.diagonal(covariances) + (self.means_ - centre) ** 2))
        problem, units = _standard_problem(K, D, self._structure.diagonal), sd[:, None]
        covariances = covariances / algebra.outer(units, units)
        state = gaussian_of(problem).state_of((self.means_ - centre) / sd, covariances)
        score = problem.likelihood.scorer(np.column_stack([np.log(self.weights_), state]))

        def evaluate(rows: Rows) -> Array:
            posterior, log_density = score(replace(rows, responses=(rows.responses - centre) / sd))
            return pick(posterior, log_density - ~np.isnan(rows.responses) @ np.log(sd))

        source = LocalSource(rows_of(X, np.ones(len(X))), thread_count(self.n_jobs))
        return np.concatenate(list(source.chunks(problem.likelihood.chunk_rows).map(evaluate)))

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's most probable component (n,), from 0."""
        return self._evaluate(X, lambda posterior, _: posterior.argmax(1))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posterior probabilities (n, K)."""
        return self._evaluate(X, lambda posterior, _: posterior)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-density (n,) of each row's observed values."""
        return self._evaluate(X, lambda _, log_density: log_density)

    def _totals(self, X: ArrayLike, sample_weight: Weights) -> tuple[float, float]:
        """Return the log-likelihood and the number of rows."""
        log_density = self.score_samples(X)
        weights = _read_weights(sample_weight, len(log_density))
        return float(log_density @ weights), float(weights.sum())

    def score(self, X: ArrayLike, y: object = None, sample_weight: Weights = None) -> float:
        """Return the mean log-density."""
        llf, n = self._totals(X, sample_weight)
        return llf / n

    def _n_parameters(self) -> int:
        """Count the weights, means, volumes, shapes and orientations."""
        K, D = self.means_.shape
        copies = [{"I": 0, "E": 1, "V": K}[letter] for letter in self._structure]
        return K - 1 + K * D + int(np.dot(copies, [1, D - 1, D * (D - 1) // 2]))

    def _criterion(self, llf: float, penalty: float) -> float:
        if self.reg_covar is None and np.any(getattr(self, "reg_covar_", 0)):
            warn(_NO_MAXIMUM, SpuriousFitWarning)
        return -2 * llf + penalty * self._n_parameters()

    def aic(self, X: ArrayLike, sample_weight: Weights = None) -> float:
        """Return Akaike's criterion, counting weights as rows. Smaller is better."""
        return self._criterion(self._totals(X, sample_weight)[0], 2.0)

    def bic(self, X: ArrayLike, sample_weight: Weights = None) -> float:
        """Return the Bayesian criterion, counting weights as rows. Smaller is better."""
        llf, n = self._totals(X, sample_weight)
        return self._criterion(llf, float(np.log(n)))

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows (n, D) and their components (n,), in the order of the components."""
        check_is_fitted(self)
        rng, (K, D) = check_random_state(self.random_state), self.means_.shape
        counts = rng.multinomial(whole_number("n_samples", n_samples, 1, 10**12), self.weights_)
        stored, times = self._stored(self.covariances_, K, D), self._structure.algebra.times
        roots = np.sqrt(stored) if stored.shape[2] == 1 else np.linalg.cholesky(stored)
        draws = [
            mean + times(root, rng.standard_normal((count, D)).T).T
            for mean, root, count in zip(self.means_, roots, counts, strict=True)
        ]
        return np.vstack(draws), np.arange(K).repeat(counts)


@lru_cache(maxsize=4)
def _standard_problem(K: int, D: int, diagonal: bool) -> Problem:
    """Return a problem of standardised features, whose states can hold any such mixture."""
    rows = rows_of(np.outer([-1.0, 1.0], np.ones(D)), np.ones(2))
    return normal_problem(rows, [""] * D, K, STRUCTURES["VVI" if diagonal else "VVV"], 1)


def _shaped(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    if (found := np.asarray(values).shape) != shape:
        raise InputError(f"{name} must have shape {shape}, not {found}.")
    return check_array(values, dtype=np.float64, ensure_2d=False, allow_nd=True, input_name=name)


def _read_weights(sample_weight: Weights, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    given = np.full(n, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = _shaped("sample_weight", given, (n,))
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must not be negative, nor all zero.")
    return weights
