"""Covariance regression: a linear predictor for each log-SD, around constant correlations.

A row's covariance is S R S, for its own diagonal matrix S of SDs and its class's correlations R
(the separation of Barnard, McCulloch and Meng, 2000, Statistica Sinica 10). Its residuals divided
by its SDs belong to an `Elliptical` class with the scale matrix R, so the tails may be t or normal.

No finite statistic is sufficient. The M-step is one step of Fisher scoring for the means, and one
for the log-SDs and correlations together, since strong correlations tie the two closely.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import exprel

from frmpy.compiled.layouts import NARROW
from frmpy.components.base import Diagnostics
from frmpy.components.elliptical import Elliptical
from frmpy.components.gaussian import NormalData, NormalKernel, NormalRows
from frmpy.components.missing import Filled
from frmpy.components.multivariate import Columns
from frmpy.components.populations import Populations, has_spike
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_gram, weighted_sums
from frmpy.components.tails import StudentTails
from frmpy.covariance import Correlations, Structure
from frmpy.data import Moments, Rows
from frmpy.linalg import Array, diagonal, invert, transposed
from frmpy.parameters import slices

_LONGEST_STEP = 2.0
# A log-SD that varies by this much over the rows is on its way to minus infinity in some.
_STEEP = 2.0


class ScaleRegression(Elliptical):
    """Classes whose state is slopes (D, r), correlations (D, c), log-SDs (D, s) and the tails.

    The D responses fall into D / c *sets* of c that are correlated: one set, or D of one each.

    Parameters
    ----------
    predictors, log_sds : (K, D) nested sequence of Predictor
    structure : Structure
        Says whether there are correlations, and whether the classes share them.
    """

    steps_to_fit = 3
    remedy = (
        'Try a simpler formula for sigma, equal variances (model="EEI" or "EEE"), fewer classes, '
        "or fit(prior=1)"
    )

    def __init__(
        self,
        predictors: Sequence[Sequence[Predictor]],
        log_sds: Sequence[Sequence[Predictor]],
        structure: Structure,
        names: Sequence[str],
        moments: Moments,
        tails: StudentTails,
    ) -> None:
        super().__init__(predictors, structure, names, moments, tails)
        K, D, r = len(predictors), self._D, self._r
        self._log_sds = Predictors(log_sds, moments, "dispersion", self._log_scale)
        self._populations = Populations(self._log_sds)
        self._coordinates = Correlations(structure, K, D)
        self.blocks = [self._means.block, self._log_sds.block, *self._coordinates.blocks]
        self._lay_out(self._log_sds.block.origin)
        self._s = s = self._log_sds.basis.size
        self._stat_slots = slices([D * r, D * s, D * r * self._c * r, s * s, D * self._c])
        self.labels = list(zip(self.labels, self._log_sds.labels, strict=True))
        self.rows_needed = self.rows_needed + np.maximum(self._log_sds.own_columns - 1, 0)
        self.footprint = K * D * (r + 3)
        self.notes = [*self.notes, "Each sd is that at the average of its covariates."]

    def _coefficients(self, state: Array) -> Array:
        """Return the coefficients (..., D, s) of the standardised responses' log-SDs."""
        flat = state[..., self._n_normal : self._of_tails.start]
        return flat.reshape(*state.shape[:-1], self._D, self._s)

    def _inverse_sds(self, state: Array, data: NormalData) -> Array:
        exponents = apply(-self._coefficients(state), data.scale_columns)
        return np.exp(exponents, out=exponents)

    def _seen_columns(self, data: NormalData) -> Array:
        """Return the log-SDs' columns (D s, U), with zeros for a missing response."""
        seen = ~data.missingness.missing[:, None] if data.missingness else np.ones((self._D, 1, 1))
        return (seen * data.scale_columns).reshape(self._D * self._s, -1)

    # EM

    def prepare(self, rows: Rows, precompute: bool) -> NormalData:
        data = self._standardised(super().prepare(rows, False))
        return data._replace(scale_columns=self._log_sds.basis.project(rows))

    def kernel(self, state: Array) -> NormalKernel:
        return super().kernel(state)._replace(coefficients=None)

    def _deviations(self, kernel: NormalKernel, data: NormalData) -> Array:
        residuals = super()._deviations(kernel, data)
        residuals *= self._inverse_sds(kernel.state, data).reshape(residuals.shape)
        return residuals

    def _log_constant(self, kernel: NormalKernel, data: NormalData, filled: Filled) -> Array:
        log_sds = apply(self._join(self._coefficients(kernel.state)), self._seen_columns(data))
        return super()._log_constant(kernel, data, filled) - log_sds

    def _sum_products(
        self, kernel: NormalKernel, data: NormalData, filled: Filled, resp: Array, weights: Array
    ) -> Array:
        """Return the two gradients, the slopes' information, the sum of zz' and the scatter."""
        (S, K, U), D, r, c = resp.shape, self._D, self._r, self._c
        x, z, u = data.z[:r], data.scale_columns, filled.residuals.reshape(S, K, D, U)
        inverse_sds, weighted = self._inverse_sds(kernel.state, data), u * weights[:, :, None]
        v = self._algebra.times(kernel.precision, weighted)
        by_log_sds = self._join(weighted_sums(v * u, z))
        by_log_sds -= weighted_sums(resp, self._seen_columns(data))
        rates = (inverse_sds[..., None, :] * x).reshape(S, K, -1, c * r, U)
        gram = (rates * weights[:, :, None, None]) @ transposed(rates)
        information = gram.reshape(S, K, D, r, c, r) * kernel.precision[..., None, :, None]
        scatter = self._algebra.outer(weighted, u)
        if data.missingness:
            unseen = data.missingness.conditional_scatter(filled.blocks, resp.reshape(S * K, U))
            scatter += unseen.reshape(scatter.shape)
        by_slopes = weighted_sums(v * inverse_sds, x)
        parts = by_slopes, by_log_sds, information, weighted_gram(resp, z), scatter
        return np.concatenate([part.reshape(S, K, -1) for part in parts], axis=-1)

    def _unpack(self, stats: Array) -> list[Array]:
        """Invert `_sum_products`. The information is (S, K, sets, c r, c r)."""
        D, r, s, c = self._D, self._r, self._s, self._c
        shapes = (D, r), (D, s), (D // c, c * r, c * r), (s, s), (D, c)
        pairs = zip(self._stat_slots, shapes, strict=True)
        return [stats[..., slot].reshape(*stats.shape[:2], *shape) for slot, shape in pairs]

    def update(self, kernel: NormalKernel, stats: Array, step: Array) -> Array:
        by_slopes, by_log_sds, information, zz, scatter = self._unpack(stats)
        S, w = len(stats), information.shape[-1]
        slopes = self._means.block.newton_step(
            information.reshape(S, -1, w, w), by_slopes.reshape(S, -1, w), coupled=self._c > 1
        )
        log_sds, correlations = self._score_covariances(kernel, by_log_sds, zz, scatter)
        move = self._join(slopes.reshape(by_slopes.shape), correlations, log_sds)
        normal, of_tails = np.split(kernel.state, [self._of_tails.start], axis=-1)
        of_tails = self.tails.update(of_tails, self._tail_sums(stats), step)
        return np.concatenate([normal + step * move, of_tails], axis=-1)

    def _score_covariances(
        self, kernel: NormalKernel, gradient: Array, zz: Array, scatter: Array
    ) -> tuple[Array, Array]:
        """Return the moves of the log-SDs' coefficients (S, K, D, s) and of the correlations.

        Given R, a row's information about its log-SDs is I + R * inverse(R), with * entrywise.
        Profiling R out changes that to 2 inverse(R * R) for the mean log-SDs, and for them alone.
        """
        (S, K, D, s), c, block = gradient.shape, self._c, self._log_sds.block
        # G groups of J classes share their correlations. Either J or the number of sets is 1.
        G = 1 if self.structure.orientation == "E" else K
        J, identity, matrices = K // G, np.eye(c), (S, G, D // c, c, c)
        R, P = (x[:, ::J].reshape(matrices) for x in (kernel.covariance, kernel.precision))
        zz, gradient = zz.reshape(S, G, J, s, s), gradient.reshape(S, G, -1, J, c, s)
        n = zz[..., 0, 0].sum(-1)[..., None, None]
        mean, spread = zz[..., 0] / n, scatter.reshape(S, G, J, -1).sum(2) / n[..., 0]
        spread, fixed, profiled = spread.reshape(matrices), identity + R * P, 2 * invert(R * R)[0]

        def halved_product(excess: Array) -> Array:
            return (profiled @ excess[..., None])[..., 0] / 2

        shift = n * halved_product(diagonal(spread) - 1) - gradient[..., 0].sum(3)
        gradient = gradient + np.einsum("sgta,sgjp->sgtjap", shift, mean)
        information = np.einsum("sgtab,sgjpq,jl->sgtjaplbq", fixed, zz, np.eye(J))
        information += np.einsum("sgtab,sgjp,sglq->sgtjaplbq", profiled - fixed, zz[..., 0], mean)
        w = J * c * s
        move = block.newton_step(
            information.reshape(S, -1, w, w), gradient.reshape(S, -1, w), coupled=c > 1
        ).reshape(gradient.shape)

        # The scoring step is linear in the covariance, whose variances it multiplies by this.
        growth = 1 + 2 * np.einsum("sgtjap,sgjp->sgta", move, mean)
        covariance = spread + R * halved_product(growth - diagonal(spread))[..., None, :] @ R
        is_valid = invert(covariance)[1].min(-1)[..., None, None] > 0
        covariance = np.where(is_valid, covariance, spread)
        sds = np.sqrt(diagonal(covariance))
        correlations = (covariance / (sds[..., None] * sds[..., None, :]) - R) * (1 - identity)
        # So the log-SDs should move by half its log. A projection then restores any ties.
        move *= 1 / exprel(np.log(np.maximum(growth, 1e-2)))[:, :, :, None, :, None]
        move = block.newton_step(np.tile(np.eye(s), (S, K * D, 1, 1)), move.reshape(S, -1, s))
        move /= np.maximum(np.abs(move).max((1, 2), keepdims=True) / _LONGEST_STEP, 1.0)
        return move.reshape(S, K, D, s), correlations.reshape(S, G, D, c).repeat(J, axis=1)

    # Derivatives

    def _first_order(self, kernel: NormalKernel, stats: Array) -> tuple[Array, Array, Array]:
        by_slopes, by_log_sds, information, zz, scatter = self._unpack(stats)
        of_log_sds = (1 + self._algebra.diagonal(kernel.precision))[..., None]
        information = self._join(diagonal(information), of_log_sds * diagonal(zz)[:, :, None])
        return self._join(by_slopes, by_log_sds), information, scatter

    def _rates(self, kernel: NormalKernel, data: NormalData, k: int, residuals: Array) -> Array:
        by_slopes = self._inverse_sds(kernel.state[0, k], data)[:, None] * data.z[: self._r]
        return np.hstack([by_slopes, residuals[:, None] * data.scale_columns])

    def implied_predictors(self, wanted: Sequence[Predictor]) -> list[Predictor]:
        return []  # its SDs have predictors already

    # Search

    def covariates(self, data: NormalRows) -> Array:
        data = self._standardised(data)
        return max(data.z[: self._r], data.scale_columns, key=len)

    def diagnostics(self, kernel: NormalKernel, stats: Array, counts: Array) -> Diagnostics:
        """Judge a class by the harmonic means of its rows' variances, which any collapse rules."""
        _, _, information, zz, _ = self._unpack(stats)
        information = diagonal(information).reshape(kernel.slopes.shape)[..., 0]
        weights = self._tail_sums(stats).weights
        variances = weights * self._algebra.diagonal(kernel.precision) / information
        units = self._algebra.outer(*[np.sqrt(variances)[..., None]] * 2)
        kernel = kernel._replace(
            covariance=kernel.covariance * units,
            precision=kernel.precision / units,
            pivots=kernel.pivots * variances,
        )
        found = super().diagnostics(kernel, stats, counts)
        rows, variances = self._populations.variances(zz, self._coefficients(kernel.state))
        spikes = has_spike(rows, variances, variances, self._rounding[:, None])
        return found._replace(too_fine=found.too_fine | spikes)

    def describe_collapse(self, state: Array, k: int) -> str:
        swings = np.linalg.norm(self._coefficients(state[k])[:, 1:], axis=1)
        narrowest = invert(self._typical(state)[k])[1].min()
        if swings.max() > _STEEP or (self._s > 1 and narrowest > NARROW**2):
            name = self.outcomes[int(swings.argmax())]
            return f"some rows whose covariates take the SD of {name} to zero"
        return super().describe_collapse(self._join(self._split(state)[0], self._typical(state)), k)

    # Reports and prediction

    def _typical(self, state: Array) -> Array:
        """Return the standardised scale matrices (K, D, c) at the average of the covariates."""
        sds = np.exp(self._coefficients(state)[..., :1])
        return self._split(state)[1] * self._algebra.outer(sds, sds)

    def _unscaled(self, state: Array) -> Array:
        return self._typical(state) * self._units

    def relative_sds(self, state: Array, rows: Rows, columns: Columns = slice(None)) -> Array:
        slopes, z = self._coefficients(state)[:, columns, 1:], self._log_sds.basis.project(rows)[1:]
        return transposed(np.exp(slopes @ z))

    def _sds(self, state: Array, rows: Rows) -> Array:
        """Return each row's SDs (K, n, D) in the responses' own units."""
        typical = self._scale * np.exp(self._coefficients(state)[:, None, :, 0])
        return typical * self.relative_sds(state, rows)

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        sds = self._sds(state, rows)
        by_name = {predictor.name: sds[k, :, j] for k, j, predictor in self._log_sds.cells}
        return super().dpars(state, rows) | by_name

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        residuals = self._fill(self.kernel(state[None]), self.prepare(rows, False)).residuals
        return self.means(state, rows) + transposed(residuals) * self._sds(state, rows)

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        chosen = classes, np.arange(len(classes))
        residuals = (
            self._draw_residuals(state, classes, rng) * self.relative_sds(state, rows)[chosen]
        )
        return self.means(state, rows)[chosen] + residuals
