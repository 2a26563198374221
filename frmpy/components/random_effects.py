"""Gaussian classes with random effects for each group, integrated out exactly.

Each class is a linear mixed model (Laird and Ware, 1982; as a mixture, Verbeke and Lesaffre, 1996).
A group's rows split into their projection on its random-effects design Z = Q R, and the rest.
The m numbers e = Q'(y - X b) have covariance V = sigma^2 I + R G R', and the rest is white noise.
So a group of any size costs one m by m inverse. The effects' covariance is G = T T' for a
triangular T, which makes a variance of zero an ordinary point at which Newton's method converges.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frmpy.components.base import (
    Accumulator,
    Component,
    Diagnostics,
    Quantities,
    UnitDerivatives,
    spread_quantities,
)
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_sums
from frmpy.components.regression import relative_variances
from frmpy.data import Basis, Moments, Rows
from frmpy.linalg import Array, Dense, diagonal, eigh, invert_leading, transposed
from frmpy.parameters import LinearBlock, Loadings, class_block

_INTERIOR = 1e-2
_EDGE = 1e-5


class _Data(NamedTuple):
    sizes: Array  # (U,) rows in each group
    root: Array  # (m, m, U) R
    between: Array  # (r + 1, m, U) Q'(X, y)
    within: Array  # (r + 1, r + 1, U) cross-products of the rest of (X, y)


class EffectsKernel(NamedTuple):
    """A state, with its parts in the shapes that the E-step needs."""

    state: Array  # (S, K, M)
    contrast: Array  # (S, K, r + 1) turns (X, y) into residuals
    variance: Array  # (S, K, 1)
    factor: Array  # (S, K, m, m) T


class _Solved(NamedTuple):
    precision: Array  # (m, m, S, K, U) the inverse of V
    u: Array  # (m, S, K, U) the precision times e
    noise: Array  # (S, K, U) the rest's sum of squares over sigma^2
    log_density: Array  # (S, K, U)


class EffectsStats(NamedTuple):
    """Sums over groups, by their responsibilities."""

    rows: Array  # (S, K)
    groups: Array  # (S, K)
    moments: Array  # (S, K, r + 1, r + 1) (X, y)' V^-1 (X, y)
    by_sigma: Array  # (S, K) the gradient by log(sigma)
    by_covariance: Array  # (S, K, m, m) twice the gradient by G


class RandomEffects(Component[_Data, EffectsKernel, EffectsStats]):
    """Linear mixed classes. The state is the r slopes, log(sigma), then T's upper triangle.

    Parameters
    ----------
    means, sigmas : sequence of Predictor
        One for each class; those of sigma have only an intercept.
    design : str
        The key of the random-effects design.
    effects : sequence of str
        Its column names.
    shared : bool
        Whether all classes have the same G.
    """

    steps_to_fit = 3

    remedy = (
        'Try one residual variance (equal=["sigma"]), fewer effects or classes, or fit(prior=1)'
    )

    def __init__(
        self,
        means: Sequence[Predictor],
        sigmas: Sequence[Predictor],
        design: str,
        effects: Sequence[str],
        shared: bool,
        name: str,
        moments: Moments,
    ) -> None:
        K, m = len(means), len(effects)
        self.columns, self.outcomes, self.effects = [0], [name], effects
        self.design, self._shared = design, shared
        self.shares = {"variances", "covariances"} if shared else set()
        self._centre, self._scale = moments.mean[0] - moments.offset, moments.sd[0]
        self._means = Predictors(
            [[p] for p in means], moments, "location", self._centre, self._scale
        )
        noise = Predictors([[p] for p in sigmas], moments, "dispersion", np.log(self._scale))
        self._noise = noise
        self._equal_noise = not noise.block.unconstrained
        self._r, self._upper = self._means.basis.size, np.triu_indices(m)

        # Orthonormalising Z is an upper-triangular change, so it keeps T upper triangular.
        self._z_basis = Basis(moments, {design: effects})
        self._z_axes, self._z_triangle = np.linalg.qr(self._z_basis.loadings(design))
        row, column = self._upper
        loadings = self._z_triangle[row[:, None], row] * (column[:, None] == column) / self._scale
        q = len(row)
        entries = class_block("reraw", K, q, shared).parameters
        slots, places = np.arange(K * q).reshape(len(entries) // q, -1), np.arange(len(entries))
        values = np.tile(loadings, (K, 1)).reshape(*slots.shape, q)
        factors = LinearBlock(
            entries,
            [Loadings(slots, places.reshape(-1, q), values)],
            np.zeros((K, q)),
            "dispersion",
        )

        self.blocks = [self._means.block, noise.block, factors]
        factor = np.tile(np.eye(m)[self._upper] * 0.5, (K, 1))
        self.initial = np.hstack([self._means.block.origin, np.full((K, 1), -0.7), factor])
        self.labels = self._means.labels
        self.footprint = K * m * m + (self._r + 1) ** 2
        self.rows_needed = self._means.own_columns + 1

    def _z(self, rows: Rows) -> Array:
        return self._z_axes.T @ self._z_basis.project(rows)

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        y = (rows.responses[:, 0] - rows.extras.get("offset", 0.0) - self._centre) / self._scale
        seen = ~np.isnan(y)
        xy = np.where(seen, np.vstack([self._means.basis.project(rows), y]), 0.0)
        z = self._z(rows) * seen

        def group_products(left: Array, right: Array) -> Array:
            return np.array([rows.unit_sums(one * right) for one in left])

        values, axes = eigh(group_products(z, z).T)
        # A group with fewer distinct rows than effects gets rows of zeros in R.
        lengths = np.sqrt(np.where(values > 1e-12 * values[:, -1:], values, 0.0))[:, None]
        to_q = (axes / np.where(lengths > 0, lengths, np.inf)).transpose(2, 1, 0)
        q = np.einsum("ijn,jn->in", rows.per_row(to_q), z)
        between = group_products(xy, q)
        rest = xy - np.einsum("ain,in->an", rows.per_row(between), q)
        sizes = rows.unit_sums(seen.astype(float))
        return _Data(sizes, (axes * lengths).T.copy(), between, group_products(rest, rest))

    def kernel(self, state: Array) -> EffectsKernel:
        r, m = self._r, len(self.effects)
        contrast = np.concatenate([-state[..., :r], np.ones((*state.shape[:-1], 1))], axis=-1)
        factor = np.zeros((*state.shape[:-1], m, m))
        factor[(..., *self._upper)] = state[..., r + 1 :]
        return EffectsKernel(state, contrast, np.exp(2 * state[..., r, None]), factor)

    def _solve(self, kernel: EffectsKernel, data: _Data) -> _Solved:
        (S, K, m, _), U = kernel.factor.shape, len(data.sizes)
        covariance = (kernel.factor @ transposed(kernel.factor)).reshape(S * K, m * m)
        V = (covariance @ _pairs(data.root)).reshape(m, m, S, K, U)
        for i in range(m):
            V[i, i] += kernel.variance
        precision, pivots = invert_leading(V)
        e = (kernel.contrast.reshape(S * K, -1) @ data.between.swapaxes(0, 1)).reshape(m, S, K, U)
        u = np.einsum("ij...,j...->i...", precision, e)
        squares = kernel.contrast[..., None] * kernel.contrast[..., None, :]
        noise = apply(squares.reshape(S, K, -1) / kernel.variance, data.within.reshape(-1, U))
        deviance = np.log(pivots.prod(0)) + np.einsum("i...,i...->...", e, u) + noise
        deviance += np.log(kernel.variance) * (data.sizes - m)
        deviance += data.sizes * np.log(2 * np.pi * self._scale**2)
        return _Solved(precision, u, noise, -0.5 * deviance)

    def expect(self, kernel: EffectsKernel, data: _Data) -> tuple[Array, Accumulator[EffectsStats]]:
        solved, r = self._solve(kernel, data), self._r
        S, K, m, _ = kernel.factor.shape

        def total(weighted: Array, features: Array) -> Array:
            """Contract (m, m, S, K, U) with (m, m, F, U), giving (S, K, F)."""
            flat = weighted.reshape(m, m, S * K, -1) @ transposed(features)
            return flat.sum((0, 1)).reshape(S, K, -1)

        def accumulate(resp: Array) -> EffectsStats:
            precision = solved.precision * resp
            excess = solved.u[:, None] * (solved.u * resp) - precision
            moments = total(precision, _pairs(data.between.swapaxes(0, 1)))
            moments += weighted_sums(resp, data.within.reshape((r + 1) ** 2, -1)) / kernel.variance
            rows, groups = resp @ data.sizes, resp.sum(-1)
            by_sigma = kernel.variance[..., 0] * excess.trace().sum(-1) - rows + m * groups
            by_sigma += np.einsum("sku,sku->sk", resp, solved.noise)
            by_covariance = total(excess, _pairs(data.root)).reshape(S, K, m, m)
            return EffectsStats(
                rows, groups, moments.reshape(S, K, r + 1, -1), by_sigma, by_covariance
            )

        return solved.log_density, accumulate

    def update(self, kernel: EffectsKernel, stats: EffectsStats, step: Array) -> Array:
        """Take generalised least squares for the slopes, and an EM step for the variances."""
        rows, groups, moments, by_sigma, by_covariance = stats
        r = self._r
        gradient = (moments[..., :r, :] @ kernel.contrast[..., None])[..., 0]
        move = self._means.block.newton_step(moments[..., :r, :r], gradient)
        noise = _pooled_ratio(by_sigma, rows, self._equal_noise)[..., None]
        growth = _pooled_ratio(by_covariance, groups[..., None, None], self._shared)
        inner = np.eye(len(self.effects)) + transposed(kernel.factor) @ growth @ kernel.factor
        factor = self._next_factor(kernel, inner, groups)[(..., *self._upper)]
        log_sigma = kernel.state[..., r, None] + 0.5 * np.log1p(noise)
        return np.concatenate([kernel.state[..., :r] + step * move, log_sigma, factor], axis=-1)

    def _next_factor(self, kernel: EffectsKernel, inner: Array, groups: Array) -> Array:
        """Return the next T (S, K, m, m), when the effects' mean square is T `inner` T'."""
        return kernel.factor @ upper_root(inner)

    def aligned(self, local: Array, wanted: Array) -> Array:
        """Flip the columns of T that point away from `wanted`'s, which leaves G as it is."""
        first, column = self._r + 1, self._upper[1]
        factors = local[:, first:]
        agreement = (factors * wanted[:, first:]) @ (column[:, None] == column)
        return np.hstack([local[:, :first], np.where(agreement < 0, -factors, factors)])

    def gradient(self, local: Array, kernel: EffectsKernel, stats: EffectsStats) -> Array:
        _, _, moments, by_sigma, by_covariance = stats
        by_slopes = (moments[..., : self._r, :] @ kernel.contrast[..., None])[0, ..., 0]
        by_factor = (by_covariance @ kernel.factor)[0][(..., *self._upper)]
        return np.hstack([by_slopes, by_sigma.T, by_factor])

    def information_diagonal(
        self, local: Array, kernel: EffectsKernel, stats: EffectsStats
    ) -> Array:
        rows, groups, moments = (part[0] for part in stats[:3])
        spread = (kernel.factor[0] ** 2).sum(-1) + kernel.variance[0] * (groups / rows)[:, None]
        by_factor = groups[:, None] / spread[:, self._upper[0]]
        return np.hstack([diagonal(moments)[:, : self._r], 2 * rows[:, None], by_factor])

    def differentiate(self, kernel: EffectsKernel, data: _Data) -> UnitDerivatives:
        solved, r, m = self._solve(kernel, data), self._r, len(self.effects)
        P, u = solved.precision[:, :, 0].transpose(2, 3, 0, 1), solved.u[:, 0].transpose(1, 2, 0)
        R, x = data.root.transpose(2, 0, 1), data.between[:r].T
        variance, (row, column) = kernel.variance[0], self._upper

        # The changes (K, U, 1 + q, m, m) in V with log(sigma) and with each entry of T.
        left, right = transposed(R)[:, row], transposed(R @ kernel.factor[0][:, None])[:, :, column]
        by_factor = left[..., None] * right[..., None, :]
        by_noise = np.broadcast_to(2 * variance[..., None, None] * np.eye(m), P.shape)
        changes = np.concatenate([by_noise[:, :, None], by_factor + transposed(by_factor)], axis=2)
        excess = u[..., None] * u[..., None, :] - P

        within = np.einsum("abu,kb->kau", data.within[:r], kernel.contrast[0] / variance)
        noise = solved.noise[0]
        by_variances = 0.5 * np.einsum("kuaij,kuij->kau", changes, excess)
        noise_curvature = 2 * (by_variances[:, 0] - noise)
        by_variances[:, 0] += noise - (data.sizes - m)
        scores = np.hstack([np.einsum("uia,kui->kau", x, u) + within, by_variances])

        def hessian(k: int, resp: Array) -> Array:
            def summed(left: Array, right: Array) -> Array:
                """Sum the products left' right of matrices (U, j, a) and (U, j, b) by `resp`."""
                return np.tensordot(left * resp[:, None, None], right, ((0, 1), (0, 1)))

            Px, moved = P[k] @ x, np.einsum("uaij,uj->uia", changes[k], u[k])
            turned = np.moveaxis(P[k][:, None] @ changes[k], 1, -1)
            flat = (len(resp), m * m, -1)
            total = np.empty((scores.shape[1], scores.shape[1]))
            total[:r, :r] = -summed(Px, x) - data.within[:r, :r] @ (resp / variance[k])
            total[:r, r:] = -summed(Px, moved)
            total[:r, r] -= 2 * within[k] @ resp
            total[r:, :r] = total[:r, r:].T
            total[r:, r:] = 0.5 * summed(turned.reshape(flat), turned.swapaxes(1, 2).reshape(flat))
            total[r:, r:] -= summed(P[k] @ moved, moved)
            total[r, r] += noise_curvature[k] @ resp
            by_covariance = summed(excess[k] @ R, R)[row[:, None], row]
            total[r + 1 :, r + 1 :] += by_covariance * (column[:, None] == column)
            return total

        return UnitDerivatives(lambda k, units: scores[k].take(units, 1), hessian)

    def embed(self, kernel: EffectsKernel, data: _Data) -> Array:
        scores = self.differentiate(kernel, data).features(0, np.arange(len(data.sizes)))
        effects = self._standard_effects(kernel, data)[0]
        spread = np.vstack([effects, scores[: self._r + 1]])
        weights = np.r_[np.ones(len(effects)), np.full(self._r + 1, 0.3)][:, None]
        return spread * weights / (spread.std(1, keepdims=True) + 1e-12)

    def to_interior(self, state: Array) -> Array:
        kernel = self.kernel(state)
        floor = (
            _INTERIOR * kernel.variance[..., None].min(1, keepdims=True) * np.eye(len(self.effects))
        )
        factor = upper_root(kernel.factor @ transposed(kernel.factor) + floor)
        return np.concatenate([state[..., : self._r + 1], factor[(..., *self._upper)]], axis=-1)

    def diagnostics(
        self, kernel: EffectsKernel, stats: EffectsStats, counts: Array, exact: bool
    ) -> Diagnostics:
        variance = kernel.variance[..., 0]
        return Diagnostics(stats.rows, relative_variances(variance, variance, stats.rows))

    def describe_collapse(self, state: Array, k: int) -> str:
        return f"groups in which {self.outcomes[0]} fits the random effects exactly"

    def _standard_effects(self, kernel: EffectsKernel, data: _Data) -> Array:
        """Return the expected effects (K, m, U) on the orthonormal Z, in standard units."""
        pull = np.einsum("iau,iku->kau", data.root, self._solve(kernel, data).u[:, 0])
        return kernel.factor[0] @ transposed(kernel.factor[0]) @ pull

    def _own_units(self, effects: Array) -> Array:
        return self._scale * np.linalg.solve(self._z_triangle, effects)

    def predicted_effects(self, state: Array, rows: Rows) -> Array:
        """Return each group's expected effects (K, m, U), were it in each class."""
        kernel = self.kernel(state[None])
        return self._own_units(self._standard_effects(kernel, self.prepare(rows, False)))

    def covariances(self, state: Array) -> Array:
        """Return the effects' covariances (K, m, m) in the data's own units."""
        factor = self._own_units(self.kernel(state).factor)
        return factor @ transposed(factor)

    def _sigmas(self, state: Array) -> Array:
        return self._scale * np.exp(state[:, self._r])

    def quantities(self) -> list[Quantities]:
        K, owners = len(self.initial), self._noise.constants()
        at = list(owners.values())
        sds, correlations = spread_quantities(K, self.effects, self.covariances, Dense())
        axes = self._own_units(np.eye(len(self.effects)))
        typical = np.linalg.norm(axes, axis=1)
        # A covariate far from zero, such as a calendar year, itself brings a correlation near 1.
        implied = (axes @ axes.T / np.outer(typical, typical))[np.triu_indices(len(axes), 1)]
        return [
            Quantities("further", list(owners), (0, np.inf), lambda state: self._sigmas(state)[at]),
            sds._replace(edge=np.tile(_EDGE * typical, K)),
            correlations._replace(edge=np.tile(_EDGE / 10 * (1 - implied**2), K)),
        ]

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        means, sigmas = self.means(state, rows)[..., 0], self._sigmas(state)
        return {p.name: means[k] for k, _, p in self._means.cells} | {
            p.name: np.full(means.shape[1], sigmas[k]) for k, _, p in self._noise.cells
        }

    def means(self, state: Array, rows: Rows) -> Array:
        coefficients = self._means.coefficients(state[:, None, : self._r])[:, 0]
        fitted = coefficients @ self._means.basis.project(rows) + rows.extras.get("offset", 0.0)
        return fitted[..., None]

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        effects = self._standard_effects(self.kernel(state[None]), self.prepare(rows, False))
        own = (rows.per_row(effects) * self._z(rows)).sum(1)
        return self.means(state, rows) + self._scale * own[..., None]

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        kernel, z, members = self.kernel(state), self._z(rows), rows.per_row(classes)
        effects = kernel.factor[classes] @ rng.standard_normal((len(rows), len(z), 1))
        noise = np.sqrt(kernel.variance[members, 0]) * rng.standard_normal(len(members))
        noise += (rows.per_row(effects[..., 0].T) * z).sum(0)
        means = self.means(state, rows)[members, np.arange(len(members))]
        return means + self._scale * noise[:, None]


def _pairs(matrices: Array) -> Array:
    """Turn A (m, c, U) into (m, m, c * c, U), with entries A[i, a] A[j, b]."""
    m, c, U = matrices.shape
    return (matrices[:, None, :, None] * matrices[None, :, None]).reshape(m, m, c * c, U)


def _pooled_ratio(top: Array, bottom: Array, pooled: bool) -> Array:
    """Divide class totals (S, K, ...), after summing them over the classes if `pooled`."""
    if pooled:
        return top.sum(1, keepdims=True) / bottom.sum(1, keepdims=True)
    return top / bottom


def upper_root(matrices: Array) -> Array:
    """Return upper-triangular T with T T' equal to matrices (..., m, m), or else NaN."""
    root, rest = np.zeros_like(matrices), matrices.copy()
    for j in reversed(range(matrices.shape[-1])):
        root[..., : j + 1, j] = rest[..., : j + 1, j] / np.sqrt(rest[..., j, j, None])
        rest -= root[..., j, None] * root[..., None, :, j]
    return root
