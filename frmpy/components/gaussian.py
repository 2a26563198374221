"""Multivariate normal classes, with a regression for each mean.

A class's log-density is a quadratic in z = (covariates, responses), hence linear in the products
of z, which are its sufficient statistics. So one matrix product gives the log-densities of all
classes and starts, and one more their statistics. That form loses digits as the squared ratio of
a class's distance from the centre to its SD, and needs complete rows. For narrow classes, and for
the rows with gaps, the same quantities are computed from residuals.

The gradient is linear in the statistics, so a unit's score is the gradient at its own products,
and the complete-data Hessian is the derivative of the gradient at fixed statistics. A complex
step gives that to rounding error (Squire and Trapp, 1998, SIAM Review 40).
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from frmpy import compiled
from frmpy.compiled.forms import ClosedForm, Incomplete, NormalClasses
from frmpy.compiled.layouts import NARROWEST_FOR_PRODUCTS, dense, padded
from frmpy.components.base import Component, Diagnostics
from frmpy.components.factors import FactorAnalysers
from frmpy.components.missing import Filled, Missingness
from frmpy.components.multivariate import LOG_2PI, Columns, Multivariate, spread_quantities
from frmpy.components.part import Accumulator, Part, Quantities, UnitDerivatives
from frmpy.components.predictors import Predictor, apply, weighted_gram, weighted_sums
from frmpy.components.products import Products
from frmpy.covariance import STRUCTURES, Structure, coordinates_of, estimate_covariances
from frmpy.data import Chunks, Moments, Rows
from frmpy.linalg import Array, eigh, factorise, in_blocks, symmetric, transposed

# As `NARROWEST_FOR_PRODUCTS`, for the products of products that the Hessian sums.
_NARROWEST_FOR_FEATURES = 1e-3
# Rounding in the Hessian grows as the square of a response's variance inflation factor. Here it
# reaches about half a percent of the standard errors.
_MOST_INFLATION = 2e6
COMPLEX_STEP = 1e-30
# Past this many responses for each class and start, forming the products costs more than it saves.
_RESPONSES_PER_CLASS = 3
# Nor are they worth forming if more than this share of the rows have gaps.
_MOSTLY = 0.5
# A row is a far outlier if normal data would hold one as distant with less than this chance.
_FAR = 1e-4


class NormalData(NamedTuple):
    """A chunk of rows, as normal classes and their relatives hold it."""

    z: Array  # (r + D, U) basis columns, then standardised responses with 0 where missing
    features: Array | None = None  # (F, U or more) the `padded` products, 0 in rows with gaps
    missingness: Missingness | None = None
    scale_columns: Array = np.empty((0, 1))  # (s, U) the basis of any regression for the SDs
    incomplete: "NormalData | None" = None  # beside any features, the rows with gaps alone


@dataclass(frozen=True, eq=False)
class _HeldRows(Rows):
    """Rows that are standardised on each pass, with what is costly to find again."""

    missingness: Missingness | None = None


NormalRows = NormalData | Rows


class NormalKernel(NamedTuple):
    """A state, with the inverses and determinants of its covariances."""

    state: Array  # (S, K, M)
    slopes: Array  # (S, K, D, r)
    covariance: Array  # (S, K, D, c)
    precision: Array  # (S, K, D, c)
    pivots: Array  # (S, K, D)
    constant: Array  # (S, K) the log-density at the mean
    # (S, K, F) turns products into log-densities. When it is given, the statistics are sums
    # of products of z; when it is None, of z with residuals in place of the responses.
    coefficients: Array | None


class Gaussian(Multivariate[NormalRows, NormalKernel, Array]):
    """Normal classes for all the responses. The state is slopes (D, r), then covariance (D, c).

    The covariance has c = D columns, or 1 if it is diagonal. The statistics are `Products`.

    Parameters
    ----------
    predictors : (K, D) nested sequence of Predictor
    names : sequence of str
        The responses.
    """

    remedy = (
        'Columns with few distinct values suit lca(); otherwise try equal variances (model="EEI" '
        'or "EEE"), fewer classes, or fit(prior=1)'
    )

    def __init__(
        self,
        predictors: Sequence[Sequence[Predictor]],
        structure: Structure,
        names: Sequence[str],
        moments: Moments,
    ) -> None:
        super().__init__(predictors, names, moments, coupled=not structure.diagonal)
        self.ridge = np.zeros(self._D)
        self.set_structure(structure)

    def set_structure(self, structure: Structure) -> None:
        """Set all that depends on the covariance structure, in classes that are not yet in use."""
        K, D, self.structure = len(self.labels), self._D, structure
        self._c = 1 if structure.diagonal else D
        self._coordinates = coordinates_of(structure, K, self._scale)
        self._algebra, self._products = structure.algebra, Products(self._r, D, structure.algebra)
        self.blocks = [self._means.block, *self._coordinates.blocks]
        identity = self._algebra.of_diagonal(np.ones((K, D)))
        self.initial = np.hstack([self._means.block.origin, self._join(identity)])
        self._of_matrix = slice(self._n_slopes, None)  # among the local coordinates
        self.footprint = self.n_features = len(self._products.pairs)
        self.rows_needed = self._means.own_columns + structure.spare_rows(D)

    def with_ridge(self, ridge: Array) -> "Gaussian":
        """Return classes that are fitted as if each response had this share (D,) more variance."""
        other = copy(self)
        other.ridge, other.rows_needed = ridge, 0.0
        return other

    def prepare(self, rows: Rows, precompute: bool) -> NormalRows:
        missing = np.ascontiguousarray(np.isnan(rows.responses.T))
        missingness = Missingness(missing, self._c) if missing.any() else None
        held = _HeldRows(**vars(rows.ungrouped()), missingness=missingness)
        if not precompute:  # standardising them on every pass costs little, and saves a copy
            return held
        data = self._standardised(held)
        features = self._products.pairs.products(padded(data.z))
        if missingness:
            features[:, missingness.gaps.rows] = 0.0
        return data._replace(features=features, incomplete=self._incomplete(data))

    def _incomplete(self, data: NormalData) -> NormalData | None:
        """Return the rows with gaps, if there are any, in the order of their patterns."""
        if not data.missingness:
            return None
        z = data.z.take(data.missingness.gaps.rows, axis=1)
        return NormalData(z, missingness=data.missingness.of_incomplete)

    def _standardised(self, data: NormalRows) -> NormalData:
        if isinstance(data, NormalData):
            return data
        z, missingness = self._standardise(data), getattr(data, "missingness", None)
        if missingness:
            np.putmask(z[self._r :], missingness.missing, 0.0)
        return NormalData(z, None, missingness)

    def _z(self, data: NormalRows) -> Array:
        return self._standardised(data).z

    def kernel(self, state: Array) -> NormalKernel:
        slopes, covariance = self._split(state)
        precision, pivots, constant = factorise(covariance)
        constant += self._log_volume + self._algebra.diagonal(precision) @ self.ridge
        constant *= -0.5
        # Among many starts one class may be collapsing at any time, and need not slow them all.
        widths = pivots if len(state) == 1 else pivots.sum(1)
        if np.fmin.reduce(np.abs(widths), axis=None) < NARROWEST_FOR_PRODUCTS:
            return NormalKernel(state, slopes, covariance, precision, pivots, constant, None)
        coefficients = self._products.exponent(slopes, precision)
        coefficients[..., 0] += constant
        return NormalKernel(state, slopes, covariance, precision, pivots, constant, coefficients)

    def expect(self, kernel: NormalKernel, data: NormalRows) -> tuple[Array, Accumulator[Array]]:
        data = self._standardised(data)
        gaps = data.missingness.gaps.rows if data.missingness else np.zeros(0, int)
        if kernel.coefficients is None or len(gaps) > _MOSTLY * data.z.shape[1]:
            return self._expect_from_residuals(kernel, data)
        logs, of_complete = self._expect_from_products(kernel, kernel.coefficients, data)
        if not (incomplete := data.incomplete or self._incomplete(data)):
            return logs, of_complete
        logs[..., gaps], of_incomplete = self._expect_from_residuals(kernel, incomplete)
        is_complete = np.ones(data.z.shape[1])
        is_complete[gaps] = 0.0
        return logs, lambda resp: of_complete(resp * is_complete) + of_incomplete(resp[..., gaps])

    def _expect_from_products(
        self, kernel: NormalKernel, coefficients: Array, data: NormalData
    ) -> tuple[Array, Accumulator[Array]]:
        if self._skips_products(kernel, data):
            forms = self._products.quadratic_forms(coefficients, data.z)
            return forms, lambda resp: self._products.sums(resp, data.z)
        products = self._products_of(data)
        return apply(coefficients, products), lambda resp: weighted_sums(resp, products)

    def _products_of(self, data: NormalData) -> Array:
        if data.features is None:
            return self._products.pairs.products(data.z)
        return data.features[:, : data.z.shape[1]]

    @staticmethod
    def _skips_products(kernel: NormalKernel, data: NormalData) -> bool:
        is_wide = _RESPONSES_PER_CLASS * kernel.constant.size < kernel.covariance.shape[-1]
        return is_wide and data.features is None

    def _deviations(self, kernel: NormalKernel, data: NormalData) -> Array:
        """Return the residuals (S K, D, U) that have the kernel's covariance."""
        slopes = kernel.slopes.reshape(-1, self._D, self._r)
        return data.z[self._r :] - (slopes if self._r == 1 else apply(slopes, data.z[: self._r]))

    def _fill(self, kernel: NormalKernel, data: NormalRows) -> Filled:
        residuals = self._deviations(kernel, data := self._standardised(data))
        precision = kernel.precision.reshape(len(residuals), self._D, -1)
        if data.missingness:
            return data.missingness.fill(residuals, precision)
        gradients = self._algebra.times(precision, residuals)
        return Filled(residuals, np.einsum("bdu,bdu->bu", residuals, gradients))

    def _log_constant(self, kernel: NormalKernel, data: NormalData, filled: Filled) -> Array:
        """Return the log-density (S, K, U or 1) of the observed responses at their mean."""
        if not data.missingness:
            return kernel.constant[..., None]
        change = self._left_out(data.missingness) - 0.5 * filled.log_ratio
        return kernel.constant[..., None] + change.reshape(*kernel.constant.shape, -1)

    def _left_out(self, missingness: Missingness) -> Array:
        """Return what each row's missing responses (U,) would have taken from its log-density."""
        return (self._log_scale + LOG_2PI / 2) @ missingness.missing

    def _expect_from_residuals(
        self, kernel: NormalKernel, data: NormalData
    ) -> tuple[Array, Accumulator[Array]]:
        filled = self._fill(kernel, data)
        distances = filled.distances.reshape(*kernel.constant.shape, -1)
        log_density = self._log_constant(kernel, data, filled) - 0.5 * distances
        return log_density, lambda resp: self._sum_products(kernel, data, filled, resp, resp)

    def _sum_products(
        self, kernel: NormalKernel, data: NormalData, filled: Filled, resp: Array, weights: Array
    ) -> Array:
        """Sum expected products by `weights` (S, K, U), and conditional covariances by `resp`."""
        (S, K), x = kernel.constant.shape, data.z[: self._r]
        weights = weights.reshape(S * K, -1)
        # Multiplying a matrix by its own transpose halves the work, hence the square root.
        root = np.sqrt(weights)[:, None]
        weighted = filled.residuals * root
        scatter = self._algebra.outer(weighted, weighted)
        if data.missingness:
            scatter += data.missingness.conditional_scatter(filled.blocks, resp.reshape(S * K, -1))
        moments = weighted_gram(weights, x), weighted @ transposed(x * root), scatter
        if kernel.coefficients is not None:
            moments = self._products.about(*moments, -kernel.slopes.reshape(S * K, self._D, -1))
        return self._products.pack(*moments).reshape(S, K, -1)

    def _moments(self, stats: Array) -> tuple[Array, Array, Array]:
        """Return the sums of xx', yx' and yy', the last with the ridge."""
        xx, yx, yy = self._products.unpack(stats)
        if self.ridge.any():
            yy += xx[..., :1, :1] * self._algebra.of_diagonal(self.ridge)
        return xx, yx, yy

    @staticmethod
    def _origin(kernel: NormalKernel) -> Array:
        """Return the slopes (S, K, D, r) from which the statistics measure the responses."""
        return kernel.slopes if kernel.coefficients is None else np.zeros(kernel.slopes.shape)

    def _fit_means(self, kernel: NormalKernel, stats: Array) -> tuple[Array, Array]:
        """Return the best slopes (S, K, D, r), and the scatter (S, K, D, c) about them."""
        origin = self._origin(kernel)
        if self._means.block.unconstrained:
            change, scatter = self._products.regress(stats, self.ridge)
            return origin + change, scatter
        (xx, yx, yy), change = self._moments(stats), kernel.slopes - origin
        gradient = self._algebra.times(kernel.precision, yx - change @ xx)
        change += self._least_squares_step(kernel.precision, xx, gradient)
        return origin + change, self._products.about(xx, yx, yy, change)[2]

    def update(self, kernel: NormalKernel, stats: Array, step: Array) -> Array:
        slopes, scatter = self._fit_means(kernel, stats)
        covariance = estimate_covariances(
            self.structure, scatter, stats[..., 0], kernel.covariance, self._scale
        )
        return self._join(slopes, covariance)

    def closed_form(self, data: NormalRows) -> ClosedForm | None:
        is_plain = self._means.block.unconstrained and not self.structure.shares
        if not (is_plain and isinstance(data, NormalData) and data.features is not None):
            return None
        K, sharing = len(self.initial), self.structure.sharing(self._scale)
        variances = self.ridge, self._rounding[: 0 if self.ridge.any() else None]
        normals = NormalClasses.of(K, self._r, sharing, float(self._log_volume), *variances)
        form = ClosedForm(data.features, self.rows_needed * np.ones(K), self._D, normals)
        if not (data.missingness and data.incomplete):
            return form
        alone, positions = data.missingness.of_incomplete, data.missingness.gaps.rows
        gaps = data.incomplete.z, alone.gaps, positions, self._left_out(alone)
        return form._replace(incomplete=Incomplete.of(normals, *gaps))

    def to_state(self, local: Array) -> Array:
        covariance = self._coordinates.covariances(local[:, self._n_slopes :])
        return np.hstack([local[:, : self._n_slopes], covariance.reshape(len(local), -1)])

    def to_local(self, state: Array) -> Array:
        covariance = self._coordinates.locate(self._split(state)[1])
        return np.hstack([state[:, : self._n_slopes], covariance])

    def aligned(self, local: Array, wanted: Array) -> Array:
        local, slot = local.copy(), self._of_matrix
        local[:, slot] = self._coordinates.aligned(local[:, slot], wanted[:, slot])
        return local

    def _gradient(
        self, local: Array, slopes: Array, covariance: Array, precision: Array, stats: Array
    ) -> Array:
        """Return gradients (..., q), given slopes that are measured as the statistics are."""
        times = self._algebra.times
        xx, ex, ee = self._products.about(*self._moments(stats), slopes)
        by_covariance = times(times(0.5 * precision, ee - xx[..., :1, :1] * covariance), precision)
        pulled = self._coordinates.pull(local[..., self._n_slopes :], by_covariance)
        return np.concatenate([self._join(times(precision, ex)), pulled], axis=-1)

    def gradient(self, local: Array, kernel: NormalKernel, stats: Array) -> Array:
        slopes = kernel.slopes - self._origin(kernel)
        return self._gradient(local, slopes[0], kernel.covariance[0], kernel.precision[0], stats[0])

    def information_diagonal(self, local: Array, kernel: NormalKernel, stats: Array) -> Array:
        algebra, xx = self._algebra, np.einsum("kii->ki", self._moments(stats[0])[0])
        by_slopes = algebra.diagonal(kernel.precision[0])[..., None] * xx[:, None]
        by_covariance = self._covariance_information(local, kernel)
        return np.hstack([self._join(by_slopes), xx[:, :1] * by_covariance])

    def _covariance_information(self, local: Array, kernel: NormalKernel) -> Array:
        """Return roughly one row's information (K, q) about the covariance's coordinates."""
        # The information is the variance of the gradient, so a few typical gradients gauge it,
        # far more cheaply than a Jacobian would.
        noise = _standard_gradients(*kernel.covariance.shape[2:])
        if self.structure.diagonal:
            typical = noise * kernel.precision[0]
        else:
            root = np.linalg.inv(np.linalg.cholesky(kernel.covariance[0]))
            typical = transposed(root) @ noise @ root
        pulled = self._coordinates.pull(local[:, self._of_matrix], typical)
        return (pulled * pulled).mean(0)

    @staticmethod
    def _centred(kernel: NormalKernel) -> bool:
        """Say whether the features are products of each class's residuals, and not of z."""
        return not kernel.pivots.min() >= _NARROWEST_FOR_FEATURES

    def differentiate(self, kernel: NormalKernel, data: NormalRows) -> UnitDerivatives:
        data, pairs, r = self._standardised(data), self._products.pairs, self._r
        z, missingness, centred = data.z, data.missingness, self._centred(kernel)
        if not centred and not missingness:
            return UnitDerivatives(lambda k, units: pairs.products(z.take(units, 1)), common=True)
        filled, _, _, blocks = self._fill(kernel, data)
        if not centred:
            filled += kernel.slopes[0] @ z[:r]

        def moments(k: int, units: Array) -> tuple[Array, Array]:
            """Return the products of the expected z, and the responses' packed covariances."""
            products = pairs.products(np.vstack([z[:r].take(units, 1), filled[k].take(units, 1)]))
            if not missingness:
                return products, np.zeros((1, 1))
            among = self._products.response_pairs
            return products, missingness.conditional_covariances(blocks, k, among).take(units, 1)

        def features(k: int, units: Array) -> Array:
            products, covariances = moments(k, units)
            products[-len(covariances) :] += covariances
            return products

        def variance(k: int, resp: Array) -> Array | float:
            if not missingness:
                return 0.0
            units = np.flatnonzero(missingness.missing.any(0) & (np.abs(resp) > 1e-30))
            return self._products.variance_terms(*moments(k, units), resp[units])

        return UnitDerivatives(features, variance)

    def to_scores(self, local: Array, kernel: NormalKernel, k: int, features: Array) -> Array:
        slopes = 0.0 * kernel.slopes[0, k] if self._centred(kernel) else kernel.slopes[0, k]
        at = local[k], slopes, kernel.covariance[0, k], kernel.precision[0, k]
        size = self.initial.shape[1]
        return in_blocks(lambda stats: self._gradient(*at, stats), features.T, size).T

    def hessian(
        self, local: Array, kernel: NormalKernel, stats: Array, k: int, summed: Array
    ) -> Array:
        q, means, times = local.shape[1], self._n_slopes, self._algebra.times
        origin, precision = self._origin(kernel)[0, k], kernel.precision[0, k]

        def by_coordinates(which: Array) -> Array:
            moved = local[k] + 1j * COMPLEX_STEP * (which[:, None] == np.arange(q))
            slopes = moved[:, :means].reshape(-1, *origin.shape) - origin
            covariance = self._coordinates.covariances(moved[:, means:])
            inverse = precision - 1j * times(times(precision, covariance.imag.copy()), precision)
            gradient = self._gradient(moved, slopes, covariance, inverse, stats[0, k])
            return gradient.imag / COMPLEX_STEP

        hessian = in_blocks(by_coordinates, np.arange(q), self.initial.shape[1])
        if np.ndim(summed):
            # Louis's identity again: missing responses add the conditional variance of the score.
            half = self.to_scores(local, kernel, k, self._products.variance(summed))
            hessian += self.to_scores(local, kernel, k, half.T)
        return hessian

    def from_nested(self, other: Part, state: Array) -> Array:
        assert isinstance(other, Gaussian)
        size = self._D * (1 if other.structure.diagonal else self._D)
        slopes, covariance, rest = np.split(state, [self._n_slopes, self._n_slopes + size], axis=1)
        if other.structure.diagonal:
            covariance = self._join(self._algebra.of_diagonal(covariance))
        return np.hstack([slopes, covariance, rest])

    def contains(self, other: Component) -> bool:
        if isinstance(other, FactorAnalysers):
            is_equal = other.shared == set(other.parts)
            inner = STRUCTURES["EEE" if is_equal else "VVV"]
            return type(self) is Gaussian and inner.nested_in(self.structure)
        if not isinstance(other, Gaussian):
            return False
        # Spherical classes have no axes, so a model with free axes is singular there.
        is_singular = other.structure.shape == "I" and self.structure.needs_axes
        return other.structure.nested_in(self.structure) and not is_singular

    def implied_predictors(self, wanted: Sequence[Predictor]) -> list[Predictor]:
        """Write the structure's constant SDs as predictors."""
        is_equal = "V" not in self.structure or self.structure.shares == "variances"
        shared = frozenset(["Intercept"] if is_equal else [])
        return [
            Predictor(p.kind, p.k, response=p.response, suffix=p.suffix, shared=shared)
            for p in wanted
            if p.kind == "sigma"
        ]

    def embed(self, kernel: NormalKernel, data: NormalRows) -> Array:
        residuals = self._fill(kernel, data).residuals[0]
        return residuals / np.sqrt(self._algebra.diagonal(kernel.covariance[0, 0]))[:, None]

    def diagnostics(self, kernel: NormalKernel, stats: Array, counts: Array) -> Diagnostics:
        if self.ridge.any():
            return Diagnostics(counts)
        measures = np.empty(counts.shape), np.empty(counts.shape, bool)
        arrays = dense(kernel.covariance), dense(kernel.precision), dense(kernel.pivots)
        room = np.empty((2 * self._D + 1, self._c))
        compiled.normal.measure(*arrays, dense(counts), self._rounding, *measures, room)
        return Diagnostics(counts, *measures)

    def nearly_collinear(self, state: Array) -> list[str]:
        kernel, diagonal = self.kernel(state[None]), self._algebra.diagonal
        inflation = (diagonal(kernel.covariance) * diagonal(kernel.precision))[0].max(0)
        return [self.outcomes[j] for j in np.flatnonzero(inflation > _MOST_INFLATION).tolist()]

    def describe_collapse(self, state: Array, k: int) -> str:
        slopes, covariance = self._split(state[k])
        if self.structure.diagonal:
            values = np.nan_to_num(covariance[:, 0])
            flat = values <= max(values.min() * 10, values.max() * 1e-6)
            return self._describe_rows(slopes, flat)
        values, vectors = eigh(covariance)
        flat = values <= max(values[0] * 10, values[-1] * 1e-6)
        return self._describe_rows(slopes, (vectors[:, flat] ** 2).sum(1))

    def quantities(self) -> list[Quantities]:
        spreads = "SDs" if self.responses[0].is_normal else "Scales"
        described = self.outcomes, self._unscaled, self._algebra
        return spread_quantities(len(self.initial), *described, f"Class {spreads} and Correlations")

    @property
    def _units(self) -> Array:
        """What turns stored covariances (D, c) into the responses' own units."""
        return self._algebra.outer(*[self._scale[:, None]] * 2)

    def _unscaled(self, state: Array) -> Array:
        """Return the stored covariances (K, D, c) in the responses' own units."""
        return self._split(state)[1] * self._units

    def parameters_at(self, state: Array) -> tuple[Array, Array]:
        """Return the average means (K, D) and stored covariances (K, D, c), in the data's units."""
        return self._centre + self._scale * self._split(state)[0][..., 0], self._unscaled(state)

    def state_of(self, means: Array, covariances: Array) -> Array:
        """Invert `parameters_at`, for means that have no covariates."""
        return self._join(
            ((means - self._centre) / self._scale)[..., None], covariances / self._units
        )

    def covariances(self, state: Array, columns: Columns = slice(None)) -> Array:
        stored = self._unscaled(state)[:, columns]
        return self._algebra.to_dense(stored if self.structure.diagonal else stored[..., columns])

    def covariance_factors(self, state: Array) -> tuple[Array, Array]:
        stored = self._unscaled(state)
        if self.structure.diagonal:
            return stored[..., :0], stored[..., 0]
        return np.linalg.cholesky(stored), np.zeros(stored.shape[:-1])

    def distances(self, kernel: NormalKernel, data: NormalRows) -> Array:
        """Return each row's squared Mahalanobis distance (S K, U) from each class."""
        return self._fill(kernel, data).distances

    def far_outlier(self, state: Array, chunks: Chunks[Rows], n: float) -> float:
        if np.isfinite(self.degrees_of_freedom(state)).any():
            return 0.0
        kernel, limits = self.kernel(state[None]), chdtri(np.arange(1, self._D + 1), _FAR / n)

        def furthest(rows: Rows) -> float:
            nearest = self.distances(kernel, self.prepare(rows.ungrouped(), False)).min(0)
            sizes = np.count_nonzero(~np.isnan(rows.responses), axis=1)
            return float(nearest.max(initial=0.0, where=nearest > limits[sizes - 1]))

        return float(np.sqrt(max(chunks.map(furthest))))

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        residuals = self._fill(self.kernel(state[None]), self.prepare(rows, False)).residuals
        return self.means(state, rows) + transposed(residuals) * self._scale

    def _draw_residuals(self, state: Array, classes: Array, rng: np.random.Generator) -> Array:
        draws = rng.standard_normal((len(classes), self._D))
        if self.structure.diagonal:
            return draws * np.sqrt(self._unscaled(state)[classes, :, 0])
        for k, root in enumerate(np.linalg.cholesky(self.covariances(state))):
            draws[classes == k] = draws[classes == k] @ root.T
        return draws


@cache
def _standard_gradients(D: int, c: int) -> Array:
    """Return fixed draws (16, 1, D, c) that vary like a row's gradient by a unit covariance."""
    noise = np.random.default_rng(0).standard_normal((16, 1, D, c))
    return (symmetric(noise) if c == D else noise) / np.sqrt(2)
