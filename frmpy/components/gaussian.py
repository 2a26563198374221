"""Multivariate normal classes, with a regression for each mean.

A class's log-density is a quadratic in z = (covariates, responses), hence linear in the products
of z. So one matrix product gives the log-densities of all classes and starts, and one more their
statistics. That form loses digits as the squared ratio of a class's distance from the centre to
its SD, and needs complete rows; otherwise the same quantities are computed from residuals.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frmpy.components.base import (
    NARROW,
    Accumulator,
    Component,
    Diagnostics,
    Quantities,
    name_value,
    spread_quantities,
)
from frmpy.components.gaussian_derivatives import normal_derivatives, typical_gradients
from frmpy.components.missing import Missingness
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_gram, weighted_sums
from frmpy.covariance import Coordinates, Structure, estimate_covariances
from frmpy.data import Chunks, Moments, Rows
from frmpy.linalg import Array, damped_solve, diagonal, eigh, invert, packing, symmetric, transposed

_LOG_2PI = np.log(2 * np.pi)
# Below this variance, with the responses' own as 1, products keep fewer than ten digits.
_NARROWEST_FOR_PRODUCTS = 1e-5
# Past this many responses for each class and start, forming the products costs more than it saves.
_RESPONSES_PER_CLASS = 7


class _Data(NamedTuple):
    z: Array  # (r + D, U) basis columns, then standardised responses with 0 where missing
    products: Array | None = None  # (F, U)
    missingness: Missingness | None = None


class _Kernel(NamedTuple):
    slopes: Array  # (S, K, D, r)
    covariance: Array  # (S, K, D, D)
    precision: Array  # (S, K, D, D)
    pivots: Array  # (S, K, D)
    constant: Array  # (S, K) the log-density at the mean
    # (S, K, F) turns products into log-densities. When it is given, the statistics are sums
    # of products of z; when it is None, of z with residuals in place of the responses.
    coefficients: Array | None


class Gaussian(Component):
    """Normal classes for all the responses. The state is slopes (D, r), then covariance (D, D).

    Parameters
    ----------
    predictors : (K, D) nested sequence of Predictor
    names : sequence of str
        The responses.
    ridge : float or (D,) ndarray
        Fit as if each response had extra noise, of this share of its variance.
    """

    def __init__(
        self,
        predictors: Sequence[Sequence[Predictor]],
        structure: Structure,
        names: Sequence[str],
        moments: Moments,
        ridge: Array | float = 0.0,
    ) -> None:
        K, D = len(predictors), len(names)
        self.structure, self.outcomes, self.columns = structure, names, range(D)
        self._centre, self._scale = moments.mean, moments.sd
        self._log_scale = np.log(self._scale)
        self._rounding = moments.rounding_variance / self._scale**2
        self._ridge, self._ridged = ridge * np.ones(D), bool(np.any(ridge))
        self._means = Predictors(predictors, moments, "location", self._centre, self._scale)
        self._coordinates = Coordinates(structure, K, self._scale)
        self._D, self._r = D, self._means.basis.size
        self._n_slopes = D * self._r
        self._log_volume = D * _LOG_2PI + 2 * self._log_scale.sum()
        self._pairs = packing(D, 0 if structure.diagonal else D)
        self._products = packing(self._r + D, self._r if structure.diagonal else self._r + D)
        self.blocks = [self._means.block, *self._coordinates.blocks]
        self.labels = self._means.labels
        self.initial = np.hstack([self._means.block.origin, np.tile(np.eye(D).ravel(), (K, 1))])
        # A mean has no boundary, and under a spherical covariance may rightly have little weight.
        widths = [block.width for block in self.blocks]
        self.least_information = np.repeat([1e-60, 1e-9], [widths[0], sum(widths[1:])])
        self.footprint = len(self._products)
        needed = self._means.own_columns + structure.spare_rows(D)
        self.rows_needed = 0.0 if self._ridged else needed

    def _split(self, state: Array) -> tuple[Array, Array]:
        batch, D, r = state.shape[:-1], self._D, self._r
        return state[..., : D * r].reshape(*batch, D, r), state[..., D * r :].reshape(*batch, D, D)

    @staticmethod
    def _join(*parts: Array) -> Array:
        return np.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)

    def prepare(self, rows: Rows, precompute: bool) -> _Data | Rows:
        if (missing := np.isnan(rows.responses.T)).any():
            z = self._standardised(rows).z
            z[self._r :][missing] = 0.0
            return _Data(z, None, Missingness(missing))
        if not precompute:  # standardising them on every pass costs little, and saves a copy
            return rows
        z = self._standardised(rows).z
        return _Data(z, self._products.products(z))

    def _standardised(self, data: _Data | Rows) -> _Data:
        if isinstance(data, _Data):
            return data
        z = np.empty((self._r + self._D, len(data)))
        z[: self._r] = self._means.basis.project(data)
        np.subtract(data.responses.T, self._centre[:, None], out=z[self._r :])
        z[self._r :] *= 1 / self._scale[:, None]
        return _Data(z)

    def kernel(self, state: Array) -> _Kernel:
        slopes, covariance = self._split(state)
        if self.structure.diagonal:
            pivots = diagonal(covariance)
            precision = np.eye(self._D) / pivots[..., None]
        else:
            precision, pivots = invert(covariance)
        constant = np.log(pivots).sum(-1) + self._log_volume
        if self._ridged:
            constant += diagonal(precision) @ self._ridge
        constant *= -0.5
        # In a race one class may be collapsing at any time, and that is no reason to slow all.
        widths = pivots if len(state) == 1 else pivots.sum(1)
        wide = _RESPONSES_PER_CLASS * constant.size <= self._D and not self.structure.diagonal
        if wide or np.fmin.reduce(np.abs(widths), axis=None) < _NARROWEST_FOR_PRODUCTS:
            return _Kernel(slopes, covariance, precision, pivots, constant, None)
        r = self._r
        form = np.empty((*constant.shape, r + self._D, r + self._D))
        form[..., r:, r:] = precision
        lowered = -slopes
        form[..., :r, r:] = crossing = transposed(lowered) @ precision
        form[..., :r, :r] = crossing @ lowered
        coefficients = self._products.pack(form) * (-0.5 * self._products.multiplicity)
        coefficients[..., 0] += constant
        return _Kernel(slopes, covariance, precision, pivots, constant, coefficients)

    def expect(self, kernel: _Kernel, data: _Data | Rows) -> tuple[Array, Accumulator]:
        data = self._standardised(data)
        if kernel.coefficients is None or data.missingness:
            return self._expect_from_residuals(kernel, data)
        products = self._products.products(data.z) if data.products is None else data.products
        return apply(kernel.coefficients, products), lambda resp: weighted_sums(resp, products)

    def _residuals(self, kernel: _Kernel, data: _Data | Rows) -> tuple[Array, Array, list[Array]]:
        """Return filled residuals (S K, D, U), with the other outputs of `Missingness.fill`."""
        D, data = self._D, self._standardised(data)
        slopes = kernel.slopes.reshape(-1, D, self._r)
        fitted = slopes if self._r == 1 else apply(slopes, data.z[: self._r])
        residuals = data.z[self._r :] - fitted
        precision = kernel.precision.reshape(-1, D, D)
        if data.missingness:
            return residuals, *data.missingness.fill(residuals, precision)
        return residuals, np.einsum("bdu,bdu->bu", residuals, precision @ residuals), []

    def _expect_from_residuals(self, kernel: _Kernel, data: _Data) -> tuple[Array, Accumulator]:
        (S, K), r, x = kernel.constant.shape, self._r, data.z[: self._r]
        residuals, distances, blocks = self._residuals(kernel, data)
        log_density = kernel.constant[..., None] - 0.5 * distances.reshape(S, K, -1)
        if data.missingness:
            log_density += (self._log_scale + _LOG_2PI / 2) @ (1 - data.missingness.observed)

        def accumulate(resp: Array) -> Array:
            resp = resp.reshape(S * K, -1)
            # Multiplying a matrix by its own transpose halves the work, hence the square root.
            root = np.sqrt(resp)[:, None]
            weighted = residuals * root
            moments = np.empty((S * K, r + self._D, r + self._D))
            moments[:, :r, :r] = weighted_gram(resp, x)
            moments[:, r:, :r] = weighted @ transposed(x * root)
            moments[:, :r, r:] = transposed(moments[:, r:, :r])
            moments[:, r:, r:] = weighted @ transposed(weighted)
            if data.missingness:
                moments[:, r:, r:] += data.missingness.conditional_scatter(blocks, resp)
            moments = moments.reshape(S, K, *moments.shape[1:])
            if kernel.coefficients is not None:
                moments = _about(moments, -kernel.slopes)
            return self._products.pack(moments)

        return log_density, accumulate

    def _moments(self, kernel: _Kernel, stats: Array) -> tuple[Array, Array | float]:
        """Return the moments of z, and the slopes that their responses are measured from."""
        moments = self._products.unpack(stats)
        if self._ridged:
            moments[..., self._r :, self._r :] += moments[..., :1, :1] * np.diag(self._ridge)
        return moments, kernel.slopes if kernel.coefficients is None else 0.0

    def update(self, kernel: _Kernel, stats: Array, step: Array) -> Array:
        r = self._r
        moments, origin = self._moments(kernel, stats)
        xx, yx = moments[..., :r, :r], moments[..., r:, :r]
        if self._means.block.unconstrained and r == 1:
            change, scatter = yx / xx, moments[..., 1:, 1:] - yx * transposed(yx) / xx
        elif self._means.block.unconstrained:
            change = transposed(damped_solve(xx, transposed(yx)))
            scatter = moments[..., r:, r:] - symmetric(change @ transposed(yx))
        else:
            change = self._generalised_least_squares(kernel, xx, yx, kernel.slopes - origin)
            scatter = _about(moments, change)[..., r:, r:]
        covariance = estimate_covariances(
            self.structure, scatter, xx[..., 0, 0], kernel.covariance, self._scale
        )
        return self._join(origin + change, covariance)

    def _generalised_least_squares(
        self, kernel: _Kernel, xx: Array, yx: Array, current: Array
    ) -> Array:
        """Return the best slopes when ties or unequal formulas couple the regressions."""
        S, K, D, r = current.shape
        gradient = kernel.precision @ (yx - current @ xx)
        information = kernel.precision[:, :, :, None, :, None] * xx[:, :, None, :, None, :]
        step = self._means.block.newton_step(
            information.reshape(S, K, D * r, D * r), gradient.reshape(S, K, D * r)
        )
        return current + step.reshape(current.shape)

    def to_state(self, local: Array) -> Array:
        covariance = self._coordinates.covariances(local[:, self._n_slopes :])
        return np.hstack([local[:, : self._n_slopes], covariance.reshape(len(local), -1)])

    def to_local(self, state: Array) -> Array:
        covariance = self._coordinates.locate(self._split(state)[1])
        return np.hstack([state[:, : self._n_slopes], covariance])

    def aligned(self, local: Array, wanted: Array) -> Array:
        means = self._n_slopes
        covariance = self._coordinates.aligned(local[:, means:], wanted[:, means:])
        return np.hstack([local[:, :means], covariance])

    def _natural_gradient(self, kernel: _Kernel, stats: Array) -> tuple[Array, Array]:
        """Return the gradient by the slopes (K, D, r) and by the covariances (K, D, D)."""
        r, precision = self._r, kernel.precision[0]
        moments, origin = self._moments(kernel, stats)
        moments = _about(moments, kernel.slopes - origin)[0]
        excess = moments[:, r:, r:] - moments[:, :1, :1] * kernel.covariance[0]
        return precision @ moments[:, r:, :r], 0.5 * precision @ excess @ precision

    def gradient(self, local: Array, kernel: _Kernel, stats: Array) -> Array:
        by_slopes, by_covariance = self._natural_gradient(kernel, stats)
        pulled = self._coordinates.pull(local[:, self._n_slopes :], by_covariance)
        return np.hstack([self._join(by_slopes), pulled])

    def information_diagonal(self, local: Array, kernel: _Kernel, stats: Array) -> Array:
        xx = diagonal(self._products.unpack(stats[0]))[:, : self._r]
        by_slopes = diagonal(kernel.precision[0])[..., None] * xx[:, None]
        # The information is the variance of the gradient, so a few typical gradients gauge it,
        # far more cheaply than a Jacobian would.
        typical = typical_gradients(kernel.covariance[0])
        pulled = self._coordinates.pull(local[:, self._n_slopes :], typical)
        return np.hstack([self._join(by_slopes), xx[:, :1] * (pulled * pulled).mean(0)])

    def derivatives(self, kernel: _Kernel, data: _Data | Rows, resp: Array) -> tuple[Array, Array]:
        precision, data = kernel.precision[0], self._standardised(data)
        u = precision @ self._residuals(kernel, data)[0]
        precisions, patterns = precision[:, None], None
        if data.missingness:
            precisions, patterns = data.missingness.marginal_precisions(precision)
        return normal_derivatives(data.z[: self._r], u, precisions, patterns, resp, self._pairs)

    def jacobian(self, local: Array) -> Array:
        means = self._n_slopes
        jacobian = np.zeros((len(local), means + len(self._pairs), local.shape[1]))
        jacobian[:, :means, :means] = np.eye(means)
        for k, own in enumerate(local[:, means:]):
            jacobian[k, means:, means:] = self._pairs.pack(self._coordinates.jacobian(own)).T
        return jacobian

    def curvature(self, local: Array, kernel: _Kernel, stats: Array) -> Array:
        means = self._n_slopes
        curvature = np.zeros((*local.shape, local.shape[1]))
        for k, gradient in enumerate(self._natural_gradient(kernel, stats)[1]):
            curvature[k, means:, means:] = self._coordinates.curvature(local[k, means:], gradient)
        return curvature

    def outlyingness(self, kernel: _Kernel, data: _Data | Rows) -> Array:
        y = self._standardised(data).z[self._r :]
        return np.einsum("du,du->u", y, y)

    def covariates(self, data: _Data | Rows) -> Array | None:
        return self._standardised(data).z[: self._r] if self._r > 1 else None

    def embed(self, kernel: _Kernel, data: _Data | Rows) -> Array:
        residuals = self._residuals(kernel, data)[0][0]
        return residuals / np.sqrt(diagonal(kernel.covariance[0, 0]))[:, None]

    def diagnostics(self, kernel: _Kernel, stats: Array, counts: Array, exact: bool) -> Diagnostics:
        (S, K), D = counts.shape, self._D
        shares = (counts / counts.sum(1, keepdims=True))[:, None]
        pooled = shares @ kernel.covariance.reshape(S, K, D * D)
        # The reciprocal ratios sum to this trace, which brackets the smallest within a factor D.
        narrowness = 1 / (kernel.precision.reshape(S, K, D * D) @ transposed(pooled))[..., 0]
        singular = ~(kernel.pivots > 1e-12 * diagonal(kernel.covariance) + 1e-20).all(-1)
        narrowness[singular] = 0.0
        if exact and (doubtful := (narrowness < NARROW) & (narrowness * D >= NARROW)).any():
            values, vectors = eigh(pooled[doubtful.nonzero()[0]].reshape(-1, D, D))
            whiten = vectors / np.sqrt(values)[:, None]
            relative = transposed(whiten) @ kernel.covariance[doubtful] @ whiten
            narrowness[doubtful] = eigh(relative)[0][:, 0]
        if self._ridged:
            return Diagnostics(counts)
        return Diagnostics(
            counts, narrowness, (diagonal(kernel.covariance) < self._rounding).any(-1)
        )

    def describe_collapse(self, state: Array, k: int) -> str:
        slopes, covariance = self._split(state[k])
        values, vectors = eigh(covariance)
        flat = values <= max(values[0] * 10, values[-1] * 1e-6)
        loading = (vectors[:, flat] ** 2).sum(1)
        if loading.max() < 0.95 or self._r > 1:
            involved = ", ".join(self.outcomes[j] for j in np.flatnonzero(loading > 0.02).tolist())
            where = f"rows that fit an exact linear relation in {involved}"
        else:
            j = int(loading.argmax())
            value = self._centre[j] + self._scale[j] * slopes[j, 0]
            where = f"rows with {name_value(self.outcomes[j], value, self._scale[j])}"
        return (
            f"{where}. Columns with few distinct values suit lca(); otherwise try equal "
            'variances (model="EEI" or "EEE"), fewer classes, or fit(prior=1)'
        )

    def quantities(self) -> list[Quantities]:
        K, correlated = len(self.initial), not self.structure.diagonal
        return spread_quantities(K, self.outcomes, self.covariances, correlated)

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        means = self.means(state, rows)
        return {predictor.name: means[k, :, j] for k, j, predictor in self._means.cells}

    def covariances(self, state: Array) -> Array:
        """Return the class covariances (K, D, D) in the responses' own units."""
        return self._split(state)[1] * np.outer(self._scale, self._scale)

    response_covariances = covariances

    def means(self, state: Array, rows: Rows) -> Array:
        coefficients = self._means.coefficients(self._split(state)[0])
        return transposed(apply(coefficients, self._means.basis.project(rows)))

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        # Every basis column but the constant averages zero.
        return self._centre + self._scale * self._split(state)[0][..., 0]

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        residuals = self._residuals(self.kernel(state[None]), self.prepare(rows, False))[0]
        return self.means(state, rows) + transposed(residuals) * self._scale

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        draws = rng.standard_normal((len(rows), self._D))
        coefficients = self._means.coefficients(self._split(state)[0])
        x = self._means.basis.project(rows).T
        for k, root in enumerate(np.linalg.cholesky(self.covariances(state))):
            members = np.flatnonzero(classes == k)
            draws[members] = x[members] @ coefficients[k].T + draws[members] @ root.T
        return draws


def _about(moments: Array, slopes: Array) -> Array:
    """Turn moments (..., r + D, r + D) of (x, y) into those of (x, y - slopes x)."""
    r = slopes.shape[-1]
    moments = moments.copy()
    moments[..., r:, :] -= slopes @ moments[..., :r, :]
    moments[..., r:] -= moments[..., :r] @ transposed(slopes)
    return moments
