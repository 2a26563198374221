"""Factor analysers: normal classes with covariance L L' + diag(psi), at a cost linear in D.

The model is that of McLachlan and Peel (2000, chapter 8), with the ties of McNicholas and Murphy
(2008). Given its q factors f, a unit's responses are independent regressions on z = (x, f), with
residuals v. The E-step sums the moments of z and v, for which a missing response is simply left
out. The M-step fits the means with the factors integrated out, and then L and psi by EM with the
factors' covariance set free for the step (Liu, Rubin and Wu, 1998, Biometrika 85).

The coordinates hold the root of each uniqueness psi, so that a uniqueness of zero, the Heywood
case, is an ordinary maximum. They fix the rotation of L by making it lower triangular.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import svds

from frmpy.components.base import Component, Diagnostics
from frmpy.components.factor_derivatives import FactorUnits
from frmpy.components.multivariate import LOG_2PI, Columns, Multivariate
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives, entry_of
from frmpy.components.predictors import Predictor, apply, pooled_ratio, weighted_sums
from frmpy.covariance.woodbury import Woodbury, factor_posterior, row_products
from frmpy.data import Moments, Rows
from frmpy.linalg import Array, damped_solve, diagonal, eigh, transposed
from frmpy.parameters import LinearBlock, Loadings, Parameter

# Below this uniqueness, with the responses' own variance as 1, squares keep under eleven digits.
_NARROWEST_FOR_SQUARES = 1e-4
# Shares of a response's variance given the others: a uniqueness that is zero, and one near it.
_ZERO, _NEAR_ZERO = 1e-7, 1e-4
# A uniqueness takes at least this share of its own Newton step.
_LEAST_STEP = 0.3
# A covariance is singular where the other responses leave this share of one's variance.
_SINGULAR = 1e-9
# Starts are drawn in the leading directions, if there are this many responses and rows for each.
_WIDE = 5


class _Data(NamedTuple):
    z: Array  # (r + D, U) basis columns, then standardised responses with 0 where missing
    squares: Array  # (D, U) of those responses
    observed: Array | None  # (D, U), if any response is missing
    weights: Array  # (U,)


class _Kernel(NamedTuple):
    slopes: Array  # (S, K, D, r)
    loadings: Array  # (S, K, D, q)
    roots: Array  # (S, K, D) of the uniquenesses
    woodbury: Woodbury


class _Stats(NamedTuple):
    """Expected sums, with all the m factors of the `Woodbury` form in z."""

    zz: Array  # (S, K, r + m, r + m)
    vz: Array  # (S, K, D, r + m)
    excess: Array  # (S, K, D) the squares of v, less their variance in the model


class FactorAnalysers(Multivariate[_Data, _Kernel, _Stats]):
    """Classes with q factors each. The state is slopes (D, r), then L beside root psi (D, q + 1).

    Parameters
    ----------
    predictors : (K, D) nested sequence of Predictor
    names : sequence of str
        The responses.
    shared : set of str
        Those of `parts` that are equal across classes.

    Attributes
    ----------
    rows_in_all : float
        The fewest rows that can carry all the classes.
    """

    remedy = (
        'Columns with few distinct values suit lca(); otherwise try equal=["uniquenesses"], fewer '
        "factors or classes, or fit(prior=1)"
    )
    parts = ("loadings", "uniquenesses")
    steps_to_fit = 3

    def __init__(
        self,
        predictors: Sequence[Sequence[Predictor]],
        names: Sequence[str],
        moments: Moments,
        q: int,
        shared: set[str],
    ) -> None:
        super().__init__(predictors, names, moments, coupled=False)
        K, D, self.q, self._c, self.shared = len(predictors), len(names), q, q + 1, shared
        self._equal_loadings, self._equal_uniquenesses = (part in shared for part in self.parts)
        self.blocks = [self._means.block, self._block(K)]
        # From small loadings in no special direction, EM turns towards the principal components.
        loadings = np.random.default_rng(0).standard_normal((D, q)) / np.sqrt(10 * D)
        spread = np.tile(np.c_[loadings, np.ones(D)].ravel(), (K, 1))
        self.initial = np.hstack([self._means.block.origin, spread])
        self.footprint = D * (self._r + q + 1)
        spare = q * (not self._equal_loadings) + (not self._equal_uniquenesses)
        self.rows_needed = self._means.own_columns + spare
        self.rows_in_all = self._means.own_columns.sum() + max(K * spare, q + 1)

    def _block(self, K: int) -> LinearBlock:
        """Return the lower triangle of L, and then root psi, in the responses' own units."""
        D, q = self._D, self.q
        slots = np.arange(K * D * (q + 1)).reshape(K, D, q + 1)
        parameters: list[Parameter] = []
        sets = []
        for kind, shared, (rows, columns) in (
            ("loading", self._equal_loadings, np.tril_indices(D, 0, q)),
            ("sigmauniq", self._equal_uniquenesses, (np.arange(D), np.full(D, q))),
        ):
            cells = zip(rows.tolist(), columns.tolist(), strict=True)
            ends = [f"d{j + 1}_{s + 1}" if s < q else f"_{j + 1}" for j, s in cells]
            owners, first = [None] if shared else range(1, K + 1), len(parameters)
            parameters += [Parameter(f"{kind}{k or ''}{e}", kind, k) for k in owners for e in ends]
            places = slots[:, rows, columns].T if shared else slots[:, rows, columns].reshape(-1, 1)
            values = 1 / self._scale[places // (q + 1) % D]
            sets.append(Loadings(places, np.c_[first : len(parameters)], values[..., None]))
        return LinearBlock(parameters, sets, np.zeros((K, D * (q + 1))), "dispersion")

    def _state(self, slopes: Array, loadings: Array, roots: Array) -> Array:
        return self._join(slopes, np.concatenate([loadings, roots[..., None]], axis=-1))

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        z = self._standardise(rows)
        y = z[self._r :]
        y[missing := np.isnan(y)] = 0.0
        return _Data(z, y * y, 1.0 - missing if missing.any() else None, rows.weights)

    def _z(self, data: _Data) -> Array:
        return data.z

    def kernel(self, state: Array) -> _Kernel:
        slopes, spread = self._split(state)
        loadings, roots = np.ascontiguousarray(spread[..., :-1]), spread[..., -1]
        return _Kernel(slopes, loadings, roots, Woodbury.of(loadings, roots * roots))

    def _residuals(self, kernel: _Kernel, data: _Data) -> Array:
        """Return the responses less their means (S, K, D, U), with 0 where missing."""
        residuals = data.z[self._r :] - apply(kernel.slopes, data.z[: self._r])
        return residuals if data.observed is None else residuals * data.observed

    def _infer(
        self, kernel: _Kernel, data: _Data
    ) -> tuple[Array, Accumulator[_Stats], Array, Array]:
        """Return what `expect` does, and the factors' means (S, K, m, U) and covariances."""
        woodbury, r, observed, slopes = kernel.woodbury, self._r, data.observed, kernel.slopes
        x, y, squares, inverse = data.z[:r], data.z[r:], data.squares, 1 / woodbury.raised
        # Responses that all classes share make one matrix product. A narrow class needs its own
        # residuals, unless it is only one among many starts, which may be collapsing.
        widths = woodbury.raised if len(slopes) == 1 else woodbury.raised.sum(1)
        if np.fmin.reduce(widths, axis=None) < _NARROWEST_FOR_SQUARES:
            y, slopes = self._residuals(kernel, data), np.zeros(slopes.shape)
            squares = y * y
        coefficients = np.concatenate([slopes, woodbury.loadings], axis=-1)
        scaled = transposed(coefficients) * inverse[..., None, :]
        if observed is None:
            gram, posterior = (scaled @ coefficients)[..., None], woodbury.posterior[..., None]
            constant = woodbury.logdet[..., None] + self._log_volume
        else:
            gram = apply(scaled[..., None, :] * transposed(coefficients)[:, :, None], observed)
            posterior, constant = factor_posterior(gram[:, :, r:, r:], woodbury.signs)
            constant += apply(np.log(woodbury.raised) + 2 * self._log_scale + LOG_2PI, observed)
        by_y = _times(scaled, y)
        by_residuals = by_y - _for_units(gram[:, :, :, :r], x)
        factors = _for_units(posterior, by_residuals[:, :, r:])
        distances = _times(inverse[..., None, :], squares)[:, :, 0]
        distances -= np.einsum("skru,ru->sku", by_y[:, :, :r] + by_residuals[:, :, :r], x)
        distances -= np.einsum("skmu,skmu->sku", by_residuals[:, :, r:], factors)

        def accumulate(resp: Array) -> _Stats:
            z = np.concatenate([np.broadcast_to(x, (*resp.shape[:2], *x.shape)), factors], axis=2)
            weighted = z * resp[:, :, None]
            yz, yy = transposed(_sums(weighted, y)), _sums(resp[:, :, None], squares)[:, :, 0]
            if observed is None:
                zz, counts = weighted @ transposed(z), resp.sum(-1, keepdims=True)
                zz[..., r:, r:] += counts[..., None] * woodbury.posterior
                fitted = coefficients @ zz
            else:
                moments = weighted[:, :, None] * z[:, :, :, None]
                moments[:, :, r:, r:] += resp[:, :, None, None] * posterior
                zz, by_response = moments.sum(-1), weighted_sums(moments, observed)
                fitted = np.einsum("skda,skabd->skdb", coefficients, by_response)
                counts = by_response[:, :, 0, 0]
            vv = yy - row_products(coefficients, 2 * yz - fitted)
            return _Stats(zz, yz - fitted, vv - counts * woodbury.raised)

        distances += constant
        return -0.5 * distances, accumulate, factors, posterior

    def expect(self, kernel: _Kernel, data: _Data) -> tuple[Array, Accumulator[_Stats]]:
        return self._infer(kernel, data)[:2]

    def update(self, kernel: _Kernel, stats: _Stats, step: Array) -> Array:
        woodbury, r, q, (zz, vz, excess) = kernel.woodbury, self._r, self.q, stats
        xx, fx, vx, counts = zz[..., :r, :r], zz[..., r:, :r], vz[..., :r], zz[..., :1, 0]
        change = self._change_of_slopes(woodbury, xx, vx + woodbury.loadings @ fx)
        # About the new means, f is less by `of_f` x and v by `of_v` x.
        of_f = woodbury.factor_scores(change)
        of_v = change - woodbury.loadings @ of_f
        new_vx, new_fx = vx - of_v @ xx, fx - of_f @ xx
        ff = (zz[..., r:, r:] - of_f @ transposed(fx) - new_fx @ transposed(of_f))[..., :q, :q]
        vf = vz[..., r:] - of_v @ transposed(fx) - new_vx @ transposed(of_f)
        # The gradients by L and, doubled, by psi: unlike the moments, they survive psi = 0.
        by_loadings = vf[..., :q] / woodbury.raised[..., None]
        by_psi = (excess - row_products(of_v, vx + new_vx)) / woodbury.raised**2

        psi, precisions = kernel.roots**2, woodbury.precisions
        if self._equal_loadings:
            # A uniqueness of zero in one class would hold that response's loadings still.
            weights = 1 / np.maximum(psi, step * _LEAST_STEP / precisions)
            information = np.einsum("skd,skab->sdab", weights, ff)
            move = damped_solve(information, by_loadings.sum(1)[..., None])[:, None, ..., 0]
        else:
            move = psi[..., None] * (by_loadings @ damped_solve(ff, np.eye(q) + 0 * ff))
        rise = psi**2 * by_psi + row_products(move, move @ ff - 2 * psi[..., None] * by_loadings)
        values, axes = eigh(pooled_ratio(ff, counts[..., None], self._equal_loadings))
        root = axes * np.sqrt(values)[..., None, :] @ transposed(axes)
        loadings = (kernel.loadings + move) @ root

        # EM takes the share (psi P_jj)^2 of each uniqueness's own Newton step, so it only creeps
        # to or from zero. The share psi P_jj is safe near a maximum, and at zero so is a little.
        rise, by_psi, curvature = (
            pooled_ratio(total, counts, self._equal_uniquenesses)
            for total in (rise, by_psi, counts * precisions**2)
        )
        share = psi * np.sqrt(curvature)
        further = step * (np.maximum(share, _LEAST_STEP) - share**2) * by_psi / curvature
        psi = np.maximum(psi + rise + further, (psi + rise) / 10)
        return self._state(kernel.slopes + change, loadings, np.sqrt(psi))

    def _change_of_slopes(self, woodbury: Woodbury, xx: Array, ex: Array) -> Array:
        """Regress the residuals e on x (S, K, D, r), by generalised least squares if need be."""
        if self._means.block.unconstrained:
            return ex / xx if self._r == 1 else transposed(damped_solve(xx, transposed(ex)))

        def inner(left: Array, right: Array) -> Array:
            return (left * right).sum((1, 2, 3), keepdims=True)

        # The precision is diagonal but for a low rank, so conjugate gradients need few steps.
        gradient, change, direction, size = woodbury.solve(ex), 0 * ex, 0 * ex, np.ones(1)
        for _ in range(2 * self.q + 3):
            step = self._least_squares_step(woodbury.precisions[..., None], xx, gradient)
            size, previous = inner(step, gradient) + 1e-100, size
            direction = step + size / previous * direction
            curved = woodbury.solve(direction @ xx)
            length = inner(direction, gradient) / (inner(direction, curved) + 1e-100)
            change, gradient = change + length * direction, gradient - length * curved
        return change

    def to_local(self, state: Array) -> Array:
        slopes, spread = self._split(state)
        loadings = spread[..., :-1] @ np.linalg.qr(transposed(spread[:, : self.q, :-1]))[0]
        signs = np.copysign(1.0, diagonal(loadings))[:, None]
        return self._state(slopes, loadings * signs, np.abs(spread[..., -1]))

    def aligned(self, local: Array, wanted: Array) -> Array:
        (slopes, spread), goal = self._split(local), self._split(wanted)[1]
        signs = np.copysign(1.0, (spread * goal)[..., :-1].sum(1, keepdims=True))
        return self._state(slopes, spread[..., :-1] * signs, np.abs(spread[..., -1]))

    def least_information(self, local: Array) -> Array:
        slopes, spread = self._split(super().least_information(local))
        spread[self.uniquenesses(local) == 0, -1] = 1e30  # a boundary, though the likelihood curves
        return self._join(slopes, spread)

    def gradient(self, local: Array, kernel: _Kernel, stats: _Stats) -> Array:
        r, raised = self._r, kernel.woodbury.raised
        by_z, by_roots = stats.vz / raised[..., None], kernel.roots * stats.excess / raised**2
        return self._state(by_z[..., :r], by_z[..., r : r + self.q], by_roots)[0]

    def information_diagonal(self, local: Array, kernel: _Kernel, stats: _Stats) -> Array:
        r, precisions = self._r, kernel.woodbury.precisions
        by_z = precisions[..., None] * diagonal(stats.zz)[:, :, None]
        by_roots = by_z[..., 0] * (2 * kernel.roots**2 * precisions + 0.05)
        return self._state(by_z[..., :r], by_z[..., r : r + self.q], by_roots)[0]

    def differentiate(self, kernel: _Kernel, data: _Data) -> UnitDerivatives:
        (factors,), (posterior,) = self._infer(kernel, data)[2:]
        observed = np.ones((self._D, 1)) if data.observed is None else data.observed
        whole, (residuals,), classes = kernel.woodbury, self._residuals(kernel, data), []
        for k, roots in enumerate(kernel.roots[0]):
            of_k = Woodbury(*(x if x is whole.signs else x[0, k] for x in whole))
            a = (residuals[k] - of_k.loadings @ factors[k]) * observed / of_k.raised[:, None]
            z = np.vstack([data.z[: self._r], factors[k, : self.q]])
            classes.append(FactorUnits(of_k, roots, a.T, z.T, observed.T, posterior[k].T))
        return UnitDerivatives(
            lambda k, units: classes[k].take(units).scores(),
            lambda k, resp: classes[k].hessian(resp),
        )

    def contains(self, other: Component) -> bool:
        # A further factor has no effect, and so no direction, under the smaller model.
        if not isinstance(other, FactorAnalysers) or other.q != self.q:
            return False
        return other.shared >= self.shared

    def embed(self, kernel: _Kernel, data: _Data) -> Array:
        first = kernel._replace(slopes=kernel.slopes[:1, :1])
        points = self._residuals(first, data)[0, 0] / np.sqrt(_variances(kernel)[0, 0, :, None])
        # The factors and the class means span these few directions, and the rest is noise. They
        # are given equal spread, or strong factors would hide the means.
        rank = self.q + len(self.initial) - 1
        if min(points.shape) <= _WIDE * rank or not np.isfinite(points).all():
            return points
        root = np.sqrt(data.weights / data.weights.sum())
        axes, spreads, _ = svds(points * root, rank, random_state=0)
        return (axes / spreads).T @ points

    def to_interior(self, state: Array) -> Array:
        slopes, loadings, roots, woodbury = self.kernel(state)
        least = np.sqrt(_NEAR_ZERO / woodbury.precisions.max(1, keepdims=True))
        return self._state(slopes, loadings, np.where(np.abs(roots) < least, least, roots))

    def diagnostics(self, kernel: _Kernel, stats: _Stats, counts: Array) -> Diagnostics:
        # Along another class's factors a sound class is narrower by a factor of about D. So each
        # response's variance given the others is compared: one vanishes only if the whole does.
        variances, left = _variances(kernel), 1 / kernel.woodbury.precisions
        pooled = pooled_ratio(counts[..., None] * left, counts[..., None], True)
        narrowness = (left / pooled).min(-1)
        narrowness[~(left > _SINGULAR * variances + 1e-20).all(-1)] = 0.0
        return Diagnostics(counts, narrowness, (variances < self._rounding).any(-1))

    def describe_collapse(self, state: Array, k: int) -> str:
        kernel = self.kernel(state[k])
        precisions = np.abs(np.nan_to_num(kernel.woodbury.precisions))
        return self._describe_rows(kernel.slopes, precisions / precisions.sum())

    def loadings(self, state: Array) -> Array:
        """Return L (K, D, q) in the responses' own units."""
        loadings = self._split(state)[1][..., :-1] * self._scale[:, None]
        return loadings[[0] * len(state)] if self._equal_loadings else loadings

    def uniquenesses(self, state: Array) -> Array:
        """Return psi (K, D) in the responses' own units; on the boundary, exactly 0."""
        _, _, roots, woodbury = self.kernel(state)
        psi = np.where(roots**2 * woodbury.precisions < _ZERO, 0.0, (roots * self._scale) ** 2)
        return psi[[0] * len(state)] if self._equal_uniquenesses else psi

    def covariances(self, state: Array, columns: Columns = slice(None)) -> Array:
        loadings, psi = self.loadings(state)[:, columns], self.uniquenesses(state)[:, columns]
        return loadings @ transposed(loadings) + psi[..., None] * np.eye(psi.shape[1])

    def covariance_factors(self, state: Array) -> tuple[Array, Array]:
        return self.loadings(state), self.uniquenesses(state)

    def quantities(self) -> list[Quantities]:
        names, (rows, columns) = self.outcomes, np.tril_indices(self._D, 0, self.q)
        classes = range(1, len(self.initial) + 1)
        first = [None] if self._equal_loadings else classes
        second = [None] if self._equal_uniquenesses else classes
        cells = [f"{names[j]}, factor{s + 1}" for j, s in np.c_[rows, columns].tolist()]
        loadings = Quantities(
            "spread",
            [entry_of("loading", k, cell) for k in first for cell in cells],
            (-np.inf, np.inf),
            lambda state: self.loadings(state)[: len(first), rows, columns].ravel(),
            title="Loadings and Uniquenesses",
        )
        uniquenesses = loadings._replace(
            entries=[entry_of("uniqueness", k, name) for k in second for name in names],
            bounds=(0, np.inf),
            values=lambda state: self.uniquenesses(state)[: len(second)].ravel(),
        )
        return [loadings, uniquenesses]

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        kernel = self.kernel(state[None])
        (common,) = kernel.woodbury.loadings @ self._infer(kernel, self.prepare(rows, False))[2]
        expected = self.means(state, rows) + transposed(common) * self._scale
        return np.where(np.isnan(rows.responses), expected, rows.responses)

    def _draw_residuals(self, state: Array, classes: Array, rng: np.random.Generator) -> Array:
        draws = rng.standard_normal((len(classes), self._D))
        draws *= np.sqrt(self.uniquenesses(state))[classes]
        factors = rng.standard_normal((len(classes), self.q))
        for k, loadings in enumerate(self.loadings(state)):
            draws[classes == k] += factors[classes == k] @ loadings.T
        return draws


def _variances(kernel: _Kernel) -> Array:
    """Return the diagonals (S, K, D) of the covariances."""
    return row_products(kernel.loadings, kernel.loadings) + kernel.roots**2


def _times(matrices: Array, y: Array) -> Array:
    """Multiply matrices (S, K, a, b) into columns (b, U) that all share, or (S, K, b, U)."""
    return apply(matrices, y) if y.ndim == 2 else matrices @ y


def _sums(weights: Array, y: Array) -> Array:
    """Sum responses (D, U) or residuals (S, K, D, U) by weights (S, K, a, U): (S, K, a, D)."""
    return weighted_sums(weights, y) if y.ndim == 2 else weights @ transposed(y)


def _for_units(matrices: Array, vectors: Array) -> Array:
    """Multiply each unit's matrix (S, K, a, b, U or 1) into its vector (..., b, U)."""
    if matrices.shape[-1] > 1 or matrices.shape[-2] == 1:
        return np.einsum("...abu,...bu->...au", matrices, vectors)
    return _times(matrices[..., 0], vectors)
