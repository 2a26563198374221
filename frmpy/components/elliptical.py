"""Normal classes in which each row's residuals are rescaled: by chance, which makes them t.

The log-density is a normal's at its mean, plus a function of the squared distance d = u'Qu that
the *tails* supply. Here u holds the residuals, and Q is the precision of the observed ones, padded
with zeros. With the tails' weight w and with v = Qu, the score by the scale matrix is
(w vv' - Q) / 2. A coefficient that lowers u_j at the rate f has the score w v_j f.

The Hessian is that of a weighted normal, plus the tails' curvature times the outer product of the
gradient of -d / 2. It is summed over rows by the entries of the scale matrix, and only then mapped
to the structure's coordinates.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from frmpy.components.base import Component, Diagnostics
from frmpy.components.gaussian import COMPLEX_STEP, Gaussian, NormalData, NormalKernel, NormalRows
from frmpy.components.missing import Filled
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.predictors import Predictor, apply, weighted_sums
from frmpy.components.products import Products
from frmpy.components.tails import Sizes, StudentTails, TailDerivatives, TailSums
from frmpy.covariance import Structure, estimate_covariances
from frmpy.data import Moments, Rows
from frmpy.families import StudentT
from frmpy.linalg import Array, diagonal, in_blocks
from frmpy.parameters import slices

# Products lose too many digits when a mean lies further from the centre than this, in variances.
_FURTHEST_FOR_PRODUCTS = 1e6


class _RowTerms(NamedTuple):
    """What the derivatives need of u rows in one class. A response has m coefficients."""

    tails: TailDerivatives
    v: Array  # (D, u)
    rates: Array  # (D, m, u) f
    precisions: Array  # (F, u or 1) Q, packed
    of_distance: Array  # (D m + F, u) the features of the gradient of -d / 2


class Elliptical(Gaussian):
    """Classes with given tails, whose state ends with that of the tails.

    The "covariance" of `Gaussian` is here the scale matrix. The statistics are the weighted
    products, then the `TailSums`.
    """

    def __init__(
        self,
        predictors: Sequence[Sequence[Predictor]],
        structure: Structure,
        names: Sequence[str],
        moments: Moments,
        tails: StudentTails,
    ) -> None:
        super().__init__(predictors, structure, names, moments)
        self.tails, self._n_normal = tails, self.initial.shape[1]
        if tails.blocks:
            self.responses = self._described(names, [StudentT()] * len(predictors))
            self.notes = ["Each sd is a scale. The SD is sqrt(nu / (nu - 2)) times it, if nu > 2."]
        self._entries = Products(0, self._D, self._algebra)
        self._lay_out(np.empty((len(predictors), 0)))
        self.footprint += 2 * len(predictors)

    def _lay_out(self, of_scales: Array) -> None:
        """Follow the normal's `blocks` and state by coefficients (K, D s) and by the tails."""
        tails, self._n_coefficients = self.tails, self._n_slopes + of_scales.shape[1]
        self.blocks = [*(b for b in self.blocks if b not in tails.blocks), *tails.blocks]
        self.initial = np.hstack([self.initial[:, : self._n_normal], of_scales, tails.initial])
        self._of_tails = slice(self._n_normal + of_scales.shape[1], None)
        width = sum(block.width for block in self._coordinates.blocks)
        self._of_matrix = slice(self._n_coefficients, self._n_coefficients + width)
        self.n_features = self._n_coefficients + len(self._entries.pairs) + tails.initial.shape[1]

    def _sizes(self, data: NormalData) -> Sizes:
        return self._D - data.missingness.missing.sum(0) if data.missingness else self._D

    @staticmethod
    def _tail_sums(stats: Array) -> TailSums:
        return TailSums(*(stats[..., i, None] for i in range(-len(TailSums._fields), 0)))

    # EM

    closed_form = Component.closed_form

    def kernel(self, state: Array) -> NormalKernel:
        kernel = super().kernel(state)
        # The responses were scaled by their bulk, from which a small class may lie very far.
        widths = kernel.pivots if len(state) == 1 else kernel.pivots.sum(1, keepdims=True)
        is_far = (kernel.slopes[..., 0] ** 2 > _FURTHEST_FOR_PRODUCTS * np.abs(widths)).any()
        return kernel._replace(coefficients=None) if is_far else kernel

    def expect(self, kernel: NormalKernel, data: NormalRows) -> tuple[Array, Accumulator[Array]]:
        data, constant = self._standardised(data), kernel.constant[..., None]
        filled: Filled | None = None
        if kernel.coefficients is None or data.missingness or self._skips_products(kernel, data):
            filled = self._fill(kernel, data)
            distances = filled.distances.reshape(*kernel.constant.shape, -1)
            constant = self._log_constant(kernel, data, filled)
        else:
            products = self._products_of(data)
            coefficients = -2 * kernel.coefficients
            coefficients[..., :1] += 2 * constant
            distances = apply(coefficients, products)
        of_tails = kernel.state[..., self._of_tails]
        log_density, weigh = self.tails.weigh(of_tails, distances, self._sizes(data))
        log_density += constant

        def accumulate(resp: Array) -> Array:
            weights, tail_sums = weigh(resp)
            if filled:
                sums = self._sum_products(kernel, data, filled, resp, weights)
            else:
                sums = weighted_sums(weights, products)
            return np.concatenate([sums, tail_sums], axis=-1)

        return log_density, accumulate

    def update(self, kernel: NormalKernel, stats: Array, step: Array) -> Array:
        (slopes, scatter), sums = self._fit_means(kernel, stats), self._tail_sums(stats)
        matrices = estimate_covariances(
            self.structure, scatter, sums.rows[..., 0], kernel.covariance, self._scale
        )
        # Dividing by the mean weight, which is 1 at a maximum, is the faster PX-EM of Liu, Rubin
        # and Wu (1998). Classes whose volumes are linked must share that mean.
        of_tails, totals = kernel.state[..., self._of_tails], np.array([sums.weights, sums.rows])
        if not self.structure.free_volumes:
            nu = self.tails.degrees_of_freedom(of_tails)[..., None]
            totals = (totals * nu).sum(2, keepdims=True)
        matrices *= (totals[1] / totals[0])[..., None]
        of_tails = self.tails.update(of_tails, sums, step)
        return np.concatenate([self._join(slopes, matrices), of_tails], axis=-1)

    # Derivatives

    def to_state(self, local: Array) -> Array:
        ends = [self._n_slopes, self._of_matrix.start, self._of_matrix.stop]
        slopes, of_scales, of_matrix, of_tails = np.split(local, ends, axis=1)
        matrices = self._join(self._coordinates.covariances(of_matrix))
        return np.hstack([slopes, matrices, of_scales, self.tails.to_state(of_tails)])

    def to_local(self, state: Array) -> Array:
        ends = [self._n_slopes, self._n_normal, self._of_tails.start]
        slopes, _, of_scales, of_tails = np.split(state, ends, axis=1)
        of_matrix = self._coordinates.locate(self._split(state)[1])
        return np.hstack([slopes, of_scales, of_matrix, self.tails.to_local(of_tails)])

    def _first_order(self, kernel: NormalKernel, stats: Array) -> tuple[Array, Array, Array]:
        """Return the coefficients' gradient and information (S, K, D m), and the scatter."""
        slopes, algebra = kernel.slopes - self._origin(kernel), self._algebra
        xx, ex, ee = self._products.about(*self._moments(stats), slopes)
        information = algebra.diagonal(kernel.precision)[..., None] * diagonal(xx)[..., None, :]
        return self._join(algebra.times(kernel.precision, ex)), self._join(information), ee

    def _by_matrix(self, kernel: NormalKernel, stats: Array, scatter: Array) -> Array:
        """Return the gradient (K, D, c) by the scale matrices."""
        times, rows = self._algebra.times, self._tail_sums(stats).rows[..., None]
        excess = scatter - rows * kernel.covariance
        return 0.5 * times(times(kernel.precision, excess), kernel.precision)[0]

    def gradient(self, local: Array, kernel: NormalKernel, stats: Array) -> Array:
        by_coefficients, _, scatter = self._first_order(kernel, stats)
        by_matrix = self._by_matrix(kernel, stats, scatter)
        by_tails = self.tails.gradient(kernel.state[..., self._of_tails], self._tail_sums(stats))
        pulled = self._coordinates.pull(local[:, self._of_matrix], by_matrix)
        return np.hstack([by_coefficients[0], pulled, by_tails[0]])

    def information_diagonal(self, local: Array, kernel: NormalKernel, stats: Array) -> Array:
        sums = self._tail_sums(stats)
        of_matrix = sums.rows[0] * self._covariance_information(local, kernel)
        of_tails = self.tails.information(kernel.state[..., self._of_tails], sums)
        return np.hstack([self._first_order(kernel, stats)[1][0], of_matrix, of_tails[0]])

    def _rates(self, kernel: NormalKernel, data: NormalData, k: int, residuals: Array) -> Array:
        """Return how fast class k's residuals (D, U) fall with their coefficients (D, m, U)."""
        return np.broadcast_to(data.z[: self._r], (self._D, self._r, residuals.shape[1]))

    def _row_terms(
        self, kernel: NormalKernel, data: NormalData, filled: Filled, k: int, units: Array
    ) -> _RowTerms:
        pairs, times, precision = self._entries.pairs, self._algebra.times, kernel.precision[0, k]
        v, sizes = times(precision, filled.residuals[k].take(units, 1)), self._sizes(data)
        precisions = precision[None]
        if data.missingness:
            sizes = np.take(sizes, units)
            v *= ~data.missingness.missing.take(units, 1)
            packed = data.missingness.conditional_covariances(filled.blocks, k, pairs)
            conditional = self._entries.unpack(packed.T[units])[2]
            precisions = precision - times(times(precision, conditional), precision)
        columns = pairs.second * (precision.shape[1] > 1)
        rates = self._rates(kernel, data, k, filled.residuals[k]).take(units, 2)
        by_coefficients = (v[:, None] * rates).reshape(self._n_coefficients, -1)
        of_tails, distances = kernel.state[0, k, self._of_tails], filled.distances[k, units]
        return _RowTerms(
            self.tails.differentiate(of_tails, distances, sizes),
            v,
            rates,
            precisions[:, pairs.first, columns].T,
            np.vstack([by_coefficients, 0.5 * pairs.products(v)]),
        )

    def differentiate(self, kernel: NormalKernel, data: NormalRows) -> UnitDerivatives:
        """Take as features the scores by the coefficients, the matrix's entries and the tails."""
        prepared = self._standardised(data)
        filled, every = self._fill(kernel, prepared), np.arange(prepared.z.shape[1])

        def features(k: int, units: Array) -> Array:
            terms = self._row_terms(kernel, prepared, filled, k, units)
            scores = terms.of_distance * terms.tails.weights
            scores[self._n_coefficients :] -= 0.5 * terms.precisions
            if len(z := prepared.scale_columns):  # the Jacobian of dividing by the SDs
                seen = ~prepared.missingness.missing[:, None, units] if prepared.missingness else 1
                by_response = scores[: self._n_coefficients].reshape(*terms.rates.shape)
                by_response[:, self._r :] -= seen * z.take(units, 1)
            return np.vstack([scores, terms.tails.score])

        def hessian(k: int, resp: Array) -> Array:
            terms = self._row_terms(kernel, prepared, filled, k, every)
            return self._sum_hessians(terms, prepared.scale_columns, resp)

        return UnitDerivatives(features, hessian)

    def _sum_hessians(self, terms: _RowTerms, scale_columns: Array, resp: Array) -> Array:
        """Sum the rows' Hessians by responsibilities (U,), in the layout of the features."""
        (tails, v, rates, precisions, of_distance), pairs = terms, self._entries.pairs
        (D, m, U), n, end = rates.shape, self._n_coefficients, len(of_distance)
        weights, total = resp * tails.weights, np.zeros((self.n_features, self.n_features))
        padded = np.vstack([precisions, np.zeros(precisions.shape[1])])
        for j, of_j in enumerate(slices([m] * D)):
            q, weighted = padded[pairs.positions[j]], rates[j] * weights
            total[of_j, :n] = -weighted @ (q[:, None] * rates).reshape(n, U).T
            crossed = q[pairs.first] * v[pairs.second] + q[pairs.second] * v[pairs.first]
            total[of_j, n:end] = -0.5 * weighted @ crossed.T
            if len(scale_columns):  # a residual over its SD is not linear in the coefficients
                curved = np.zeros((m, m))
                curved[:, self._r :] = (weighted * v[j]) @ scale_columns.T
                curved[self._r :, : self._r] = curved[: self._r, self._r :].T
                total[of_j, of_j] -= curved
        total[n:end, :n] = total[:n, n:end].T
        # For changes A and B in the matrix, this is the trace of A Q B (Q / 2 - w vv').
        second = 0.5 * precisions * resp - 2 * of_distance[n:] * weights
        second = second if precisions.shape[1] == U else second.sum(1, keepdims=True)
        total[n:end, n:end] = self._entries.variance(precisions @ second.T) / 4
        total[:end, :end] += (of_distance * (resp * tails.curvature)) @ of_distance.T
        total[end:, :end] = (tails.mixed * resp) @ of_distance.T
        total[:end, end:], total[end:, end:] = total[end:, :end].T, tails.second @ resp
        return total

    def to_scores(self, local: Array, kernel: NormalKernel, k: int, features: Array) -> Array:
        n, end = self._n_coefficients, self._n_coefficients + len(self._entries.pairs)
        by_response = features[:n].reshape(self._D, n // self._D, -1)
        by_slopes, by_scales = map(np.concatenate, np.split(by_response, [self._r], axis=1))

        def pull(entries: Array) -> Array:
            by_entries = self._entries.unpack(entries)[2]
            return self._coordinates.pull(local[k, self._of_matrix], by_entries)

        by_matrix = in_blocks(pull, features[n:end].T, self._n_normal).T
        return np.vstack([by_slopes, by_scales, by_matrix, features[end:]])

    def hessian(
        self, local: Array, kernel: NormalKernel, stats: Array, k: int, summed: Array
    ) -> Array:
        hessian = self.to_scores(local, kernel, k, self.to_scores(local, kernel, k, summed).T)
        slot = self._of_matrix
        by_matrix = self._by_matrix(kernel, stats, self._first_order(kernel, stats)[2])[k]
        # The matrix is itself curved in its coordinates.
        if len(moved := local[k, slot] + 1j * COMPLEX_STEP * np.eye(slot.stop - slot.start)):
            pull = partial(self._coordinates.pull, gradient=by_matrix)
            hessian[slot, slot] += in_blocks(pull, moved, self._n_normal).imag / COMPLEX_STEP
        return hessian

    # Search

    def embed(self, kernel: NormalKernel, data: NormalRows) -> Array:
        """Draw far rows in by their weights, or each outlier would seed a class of its own."""
        data = self._standardised(data)
        of_tails, distances = kernel.state[0, 0, self._of_tails], self._fill(kernel, data).distances
        weights = self.tails.differentiate(of_tails, distances[0], self._sizes(data)).weights
        return super().embed(kernel, data) * np.sqrt(weights)

    def to_interior(self, state: Array) -> Array:
        state = state.copy()
        state[..., self._of_tails] = self.tails.to_interior(state[..., self._of_tails])
        return state

    def diagnostics(self, kernel: NormalKernel, stats: Array, counts: Array) -> Diagnostics:
        # With a tiny nu, a few rows hold up the scale matrix while the tails cover many more.
        # So the rows are counted as Kish counts those of a weighted sample. That count also dips
        # while a class moves to distant rows, so it can show a spurious class but not a collapse.
        sums = self._tail_sums(stats)
        rows = np.fmax((sums.weights**2 / sums.squared_weights)[..., 0], self.rows_needed)
        diagnostics = super().diagnostics(kernel, stats, counts)
        return diagnostics._replace(rows=np.minimum(rows, counts))

    # Reports and prediction

    def quantities(self) -> list[Quantities]:
        return [*self.tails.quantities(), *super().quantities()]

    def degrees_of_freedom(self, state: Array) -> Array:
        return self.tails.degrees_of_freedom(state)

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        return super().dpars(state, rows) | self.tails.dpars(state, len(rows.responses))

    def _draw_residuals(self, state: Array, classes: Array, rng: np.random.Generator) -> Array:
        normal = super()._draw_residuals(state, classes, rng)
        return normal * self.tails.stretches(state, classes, rng)[:, None]
