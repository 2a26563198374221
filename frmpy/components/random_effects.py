"""Gaussian classes with random effects for each group, integrated out exactly.

Each class is a linear mixed model (Laird and Ware, 1982; as a mixture, Verbeke and Lesaffre, 1996).
Each of D responses has q effects of its own, and all m = D q are correlated. A group's rows of a
response split into their projection on its random-effects design Z = Q R, and the rest, which
`residuals` deals with. The m projections e have the covariance V = N + R G R', where R and the
residuals' part N have a block for each response. So a group of any size costs one m by m inverse.
The effects' covariance is G = T T' for a triangular T, which makes a variance of zero an ordinary
point at which Newton's method converges.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from frmpy.components.base import Component, Diagnostics, Response
from frmpy.components.multivariate import spread_quantities
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.populations import Populations, has_spike
from frmpy.components.predictors import Predictor, Predictors, pooled_ratio
from frmpy.components.regression import relative_variances
from frmpy.components.residuals import (
    Columns,
    EqualResiduals,
    Prepared,
    Residuals,
    ResidualStats,
    UnequalResiduals,
    group_products,
    summed,
)
from frmpy.data import INTERCEPT, Basis, Moments, Rows
from frmpy.data.roles import offset_for
from frmpy.families import Gaussian
from frmpy.families.marginal import Marginal
from frmpy.linalg import Array, Dense, damped_solve, diagonal, eigh, invert, invert_long, transposed
from frmpy.parameters import LinearBlock, Loadings, class_block, slices

_INTERIOR = 1e-2
_EDGE = 1e-5

# The products A[i, c] B[j, d] (q, q, c * c, U) of two responses' blocks, by their positions.
_Pairs = dict[tuple[int, int], Array]


class _Layout(NamedTuple):
    """Where one response's parts lie, and its model of the residuals."""

    effects: slice  # among the m
    slopes: slice  # in the state
    log_sigma: slice  # in the state
    sigmas: Predictors
    residuals: type[Residuals]


class _Data(NamedTuple):
    constant: Array  # (U,) the deviance's
    root: Array  # (m, q, U) the blocks of R
    between: Array  # (m, r + 1, U) the blocks of Q'(X, y)
    rest: list[Prepared]  # for each response


class EffectsKernel(NamedTuple):
    """A state, with its parts in the shapes that the E-step needs."""

    state: Array  # (S, K, M)
    contrasts: Array  # (D, S, K, r + 1) turn (X, y) into residuals
    factor: Array  # (S, K, m, m) T


class _Solved(NamedTuple):
    precision: Array  # (m, m, S, K, U) the inverse of V
    u: Array  # (m, S, K, U) the precision times e
    residuals: list[Residuals]
    pairs: _Pairs  # of R
    log_density: Array  # (S, K, U)


class EffectsStats(NamedTuple):
    """Sums over groups, by their responsibilities."""

    groups: Array  # (S, K)
    by_slopes: Array  # (S, K, D r) the gradient
    information: Array  # (S, K, D r, D r) of the slopes
    by_covariance: Array  # (S, K, m, m) twice the gradient by G
    precision: Array  # (S, K, m, m) R' P R, where P is the inverse of V
    residuals: tuple[ResidualStats, ...]


class RandomEffects(Component[_Data, EffectsKernel, EffectsStats]):
    """Linear mixed classes. The state is the slopes, those of log(sigma), then T's upper triangle.

    Parameters
    ----------
    means, sigmas : (K, D) nested sequence of Predictor
    design : str
        The key of the random-effects design.
    terms : sequence of str
        Its column names.
    shared : bool
        Whether all classes have the same G.

    Attributes
    ----------
    effects : list of str
        The names of the m effects.
    sigma_formulas : list of slice
        The places in the state of each log(sigma) that has a formula.
    """

    steps_to_fit, spans_groups = 3, True
    to_identify = "give re_formula= fewer terms, or each group more rows"
    remedy = (
        'Try one residual variance (equal=["sigma"]), fewer effects or classes, or fit(prior=1)'
    )

    def __init__(
        self,
        means: Sequence[Sequence[Predictor]],
        sigmas: Sequence[Sequence[Predictor]],
        design: str,
        terms: Sequence[str],
        shared: bool,
        moments: Moments,
    ) -> None:
        K, D, q = len(means), len(means[0]), len(terms)
        self.responses = [
            Response(p.response, j, False, families=[Gaussian()] * K)
            for j, p in enumerate(means[0])
        ]
        self.effects = [f"{y}_{term}" if D > 1 else term for y in self.outcomes for term in terms]
        self.random_design, self._shared = design, shared
        self.shares = {"variances", "covariances"} if shared else set()
        self._centre, self._scale = moments.mean - moments.offset, moments.sd
        self._means = Predictors(means, moments, "location", self._centre, self._scale)
        tables = [
            Predictors([[row[j]] for row in sigmas], moments, "dispersion", np.log(sd))
            for j, sd in enumerate(self._scale)
        ]
        r, widths = self._means.basis.size, [table.basis.size for table in tables]
        slots, constant = slices([r] * D + widths), map(_is_constant, tables)
        kinds = [EqualResiduals if is_one else UnequalResiduals for is_one in constant]
        self._layouts = list(map(_Layout, slices([q] * D), slots, slots[D:], tables, kinds))
        self._populations = [Populations(table) for table in tables]
        self.sigma_formulas = [r.log_sigma for r in self._layouts if not _is_constant(r.sigmas)]
        self._slopes, self._first, self._upper = D * r, slots[-1].stop, np.triu_indices(D * q)
        self._typical = [slot.start for slot in slots[D:]]  # each response's mean log(sigma)

        # Orthonormalising Z is an upper-triangular change, so it keeps T upper triangular.
        self._z_basis = Basis(moments, {design: terms})
        self._z_axes, triangle = np.linalg.qr(self._z_basis.loadings(design))
        triangle = np.kron(np.diag(1 / self._scale), triangle)
        self._to_units, (row, column) = np.linalg.inv(triangle), self._upper
        loadings, size = triangle[row[:, None], row] * (column[:, None] == column), len(row)
        entries = class_block("reraw", K, size, shared).parameters
        at, places = np.arange(K * size).reshape(len(entries) // size, -1), np.arange(len(entries))
        values = np.tile(loadings, (K, 1)).reshape(*at.shape, size)
        sets = Loadings(at, places.reshape(-1, size), values)
        factors = LinearBlock(entries, [sets], np.zeros((K, size)), "dispersion")

        self.blocks = [self._means.block, *(table.block for table in tables), factors]
        log_sigmas = [_near(table, -0.7) for table in tables]
        factor = np.tile(np.eye(D * q)[self._upper] * 0.5, (K, 1))
        self.initial = np.hstack([self._means.block.origin, *log_sigmas, factor])
        self.labels = list(zip(self._means.labels, *(t.labels for t in tables), strict=True))
        self.footprint = D * (K * q * q + (r + 1) ** 2)
        self.footprint += sum(2 * K * q * q + s for s in widths if s > 1)
        own_sigmas = np.max([table.own_columns for table in tables], axis=0)
        self.rows_needed = self._means.own_columns + np.maximum(own_sigmas, 1)

    def _z(self, rows: Rows) -> Array:
        return self._z_axes.T @ self._z_basis.project(rows)

    def _offsets(self, rows: Rows) -> Array:
        """Return each response's offset (D, n or 1)."""
        offsets = [offset_for(rows.extras, name) for name in self.outcomes]
        return np.array(np.broadcast_arrays(*([0.0] if x is None else x for x in offsets)))

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        ys = rows.responses.T - self._offsets(rows) - self._centre[:, None]
        x, z, roots, betweens, rests = self._means.basis.project(rows), self._z(rows), [], [], []
        for layout, y in zip(self._layouts, ys / self._scale[:, None], strict=True):
            seen = ~np.isnan(y)
            xy, z_seen = np.where(seen, np.vstack([x, y]), 0.0), z * seen
            values, axes = eigh(group_products(rows, z_seen, z_seen).T)
            # A group with fewer distinct rows than effects gets rows of zeros in R.
            lengths = np.sqrt(np.where(values > 1e-12 * values[:, -1:], values, 0.0))[:, None]
            to_q = (axes / np.where(lengths > 0, lengths, np.inf)).transpose(2, 1, 0)
            q = np.einsum("ijn,jn->in", rows.per_row(to_q), z_seen)
            roots.append((axes * lengths).T.copy())
            betweens.append(group_products(rows, q, xy))
            rest = xy - np.einsum("ian,in->an", rows.per_row(betweens[-1]), q)
            design = layout.sigmas.basis.project(rows) * seen
            rests.append(layout.residuals.prepare(Columns(rows, q, rest, design)))
        constant = rows.unit_sums(np.log(2 * np.pi * self._scale**2) @ ~np.isnan(ys))
        return _Data(constant, np.concatenate(roots), np.concatenate(betweens), rests)

    def kernel(self, state: Array) -> EffectsKernel:
        shape, m = state.shape[:-1], len(self.effects)
        contrasts = np.ones((len(self._layouts), *shape, self._means.basis.size + 1))
        for contrast, layout in zip(contrasts, self._layouts, strict=True):
            contrast[..., :-1] = -state[..., layout.slopes]
        factor = np.zeros((*shape, m, m))
        factor[(..., *self._upper)] = state[..., self._first :]
        return EffectsKernel(state, contrasts, factor)

    def _pairs_of(self, blocks: Array) -> _Pairs:
        """Multiply out the responses' blocks (m, c, U), each with itself and the later ones."""
        parts, U = [blocks[response.effects] for response in self._layouts], blocks.shape[-1]
        q, c, _ = parts[0].shape
        return {
            (i, j): (parts[i][:, None, :, None] * parts[j][None, :, None]).reshape(q, q, c * c, U)
            for i, j in combinations_with_replacement(range(len(parts)), 2)
        }

    def _solve(self, kernel: EffectsKernel, data: _Data) -> _Solved:
        (S, K, m, _), U, residuals = kernel.factor.shape, len(data.constant), []
        G = (kernel.factor @ transposed(kernel.factor)).reshape(S * K, m, m)
        V, e = np.empty((m, m, S * K, U)), np.empty((m, S * K, U))
        pairs = self._pairs_of(data.root)
        for (i, j), products in pairs.items():
            a, b = self._layouts[i].effects, self._layouts[j].effects
            np.matmul(G[:, a, b].reshape(S * K, -1), products, out=V[a, b])
        V = V.reshape(m, m, S, K, U)
        for layout, contrast, rest in zip(self._layouts, kernel.contrasts, data.rest, strict=True):
            a = layout.effects
            np.matmul(contrast.reshape(S * K, -1), data.between[a], out=e[a])
            residuals.append(rest(contrast, kernel.state[..., layout.log_sigma]))
            residuals[-1].add_to(V[a, a], e[a].reshape(-1, S, K, U))
        deviance, e = invert_long(V), e.reshape(m, S, K, U)
        u = np.einsum("ij...,j...->i...", V, e)
        deviance += np.einsum("i...,i...->...", e, u) + data.constant
        for left in residuals:
            deviance += left.deviance
        return _Solved(V, u, residuals, pairs, -0.5 * deviance)

    def expect(self, kernel: EffectsKernel, data: _Data) -> tuple[Array, Accumulator[EffectsStats]]:
        solved, x = self._solve(kernel, data), data.between[:, :-1]
        S, K, m, _ = kernel.factor.shape

        def total(weighted: Array, pairs: _Pairs, c: int) -> Array:
            """Sum B' A B over the groups, for A (m, m, S, K, U) and B in blocks of c columns."""
            D, flat = len(self._layouts), weighted.reshape(m, m, S * K, -1)
            sums = np.empty((S, K, D, c, D, c))
            for (i, j), products in pairs.items():
                block = flat[self._layouts[i].effects, self._layouts[j].effects]
                pair = (block @ transposed(products)).sum((0, 1)).reshape(S, K, c, c)
                sums[:, :, j, :, i], sums[:, :, i, :, j] = transposed(pair), pair
            return sums.reshape(S, K, D * c, D * c)

        def accumulate(resp: Array) -> EffectsStats:
            precision, pulls = solved.precision * resp, solved.u * resp
            excess = solved.u[:, None] * pulls
            excess -= precision
            information, by_slopes, parts = total(precision, self._pairs_of(x), x.shape[1]), [], []
            by_effect = pulls.reshape(m, S * K, -1) @ transposed(x)
            for (a, slopes, *_), left in zip(self._layouts, solved.residuals, strict=True):
                parts.append(sums := left.sums(resp, solved.u[a], precision[a, a], excess[a, a]))
                information[..., slopes, slopes] += sums.slopes_information
                by_slopes.append(by_effect[a].sum(0).reshape(S, K, -1) + sums.by_slopes)
            gradient, q = np.concatenate(by_slopes, -1), data.root.shape[1]
            by_effects = total(excess, solved.pairs, q), total(precision, solved.pairs, q)
            return EffectsStats(resp.sum(-1), gradient, information, *by_effects, tuple(parts))

        return solved.log_density, accumulate

    def update(self, kernel: EffectsKernel, stats: EffectsStats, step: Array) -> Array:
        """Take generalised least squares for the slopes, and an EM step for the variances."""
        state, coupled = kernel.state.copy(), len(self._layouts) > 1
        move = self._means.block.newton_step(stats.information, stats.by_slopes, coupled=coupled)
        state[..., : self._slopes] += step * move
        for layout, sums in zip(self._layouts, stats.residuals, strict=True):
            change = layout.residuals.em_step(layout.sigmas.block, sums, step)
            state[..., layout.log_sigma] += change
        T = kernel.factor
        growth = pooled_ratio(stats.by_covariance, stats.groups[..., None, None], self._shared) @ T
        inner = np.eye(len(self.effects)) + transposed(T) @ growth
        factor = self._next_factor(T, inner, step[..., None] * growth, stats)
        state[..., self._first :] = factor[(..., *self._upper)]
        return state

    def _next_factor(self, T: Array, inner: Array, growth: Array, stats: EffectsStats) -> Array:
        """Return the next T (S, K, m, m), if the effects are T c and c's mean square is `inner`.

        Plain EM gives G = T `inner` T', and hardly moves a G that is nearly singular. PX-EM (Liu,
        Rubin and Wu, 1998) also refits T as the slopes of c, here by scoring along `growth`, the
        gradient per group. The inverse information, inverse(R' P R) - G, is taken at the groups'
        mean R' P R. The two G's are averaged, since PX-EM alone can trap a variance at zero.
        """
        precision = pooled_ratio(stats.precision, stats.groups[..., None, None], self._shared)
        move = damped_solve(precision, growth) - T @ transposed(T) @ growth
        both = np.array([T, T + move @ invert(inner)[0]])
        return upper_root((both @ inner @ transposed(both)).mean(0))

    def aligned(self, local: Array, wanted: Array) -> Array:
        """Flip the columns of T that point away from `wanted`'s, which leaves G as it is."""
        first, column = self._first, self._upper[1]
        factors = local[:, first:]
        agreement = (factors * wanted[:, first:]) @ (column[:, None] == column)
        return np.hstack([local[:, :first], np.where(agreement < 0, -factors, factors)])

    def gradient(self, local: Array, kernel: EffectsKernel, stats: EffectsStats) -> Array:
        by_factor = (stats.by_covariance @ kernel.factor)[(..., *self._upper)]
        by_sigmas = [part.by_sigma for part in stats.residuals]
        return np.concatenate([stats.by_slopes, *by_sigmas, by_factor], axis=-1)[0]

    def _variances(self, state: Array) -> Array:
        """Return the typical residual variance (..., m) of each effect's response."""
        return np.exp(2 * state[..., self._typical]).repeat(self._z_axes.shape[1], axis=-1)

    def information_diagonal(
        self, local: Array, kernel: EffectsKernel, stats: EffectsStats
    ) -> Array:
        groups = stats.groups.T
        rows = np.mean([part.rows[0, :, :1] for part in stats.residuals], axis=0)
        spread = (kernel.factor[0] ** 2).sum(-1) + self._variances(kernel.state[0]) * groups / rows
        by_sigmas = [np.full_like(p.rows[0], 2 * p.rows[0, :, :1]) for p in stats.residuals]
        by_factor = groups / spread[:, self._upper[0]]
        return np.hstack([diagonal(stats.information[0]), *by_sigmas, by_factor])

    def _whole_root(self, data: _Data) -> Array:
        """Return R (m, m, U)."""
        root = np.zeros((len(data.root), len(data.root), len(data.constant)))
        for a, *_ in self._layouts:
            root[a, a] = data.root[a]
        return root

    def differentiate(self, kernel: EffectsKernel, data: _Data) -> UnitDerivatives:
        solved, R = self._solve(kernel, data), self._whole_root(data)
        of_class = cache(lambda k: self._derivatives(k, kernel.factor[0, k], solved, R, data))
        return UnitDerivatives(
            lambda k, units: of_class(k)[0].take(units, 1), lambda k, resp: of_class(k)[1](resp)
        )

    def _derivatives(
        self, k: int, factor: Array, solved: _Solved, R: Array, data: _Data
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return class k's scores (M, U), and the map from responsibilities to its Hessian."""
        P, u, (row, column) = solved.precision[:, :, 0, k], solved.u[:, 0, k], self._upper
        (m, U), M, r, first = u.shape, self.initial.shape[1], self._slopes, self._first
        by_covariance = np.einsum("iau,iju->aju", R, u[:, None] * u - P)
        by_covariance = np.einsum("aju,jbu->abu", by_covariance, R)
        scores, parts = np.empty((M, U)), []
        scores[first:] = (factor.T @ by_covariance)[row, column]
        for (a, slopes, log_sigma, *_), left in zip(self._layouts, solved.residuals, strict=True):
            at, found = np.r_[slopes, log_sigma], left.differentiate(k, u[a], P[a, a])
            scores[at] = found.scores
            scores[slopes] += np.einsum("iau,iu->au", data.between[a, :-1], u[a])
            parts.append((at, found))

        def hessian(resp: Array) -> Array:
            # For each parameter: the change in V, and that times u less the change in e.
            changes, moved = np.zeros((m, m, M - r, U)), np.zeros((m, M, U))
            half, total = R[:, None, row] * (factor.T @ R)[:, column], np.zeros((M, M))
            changes[:, :, first - r :] = half + half.swapaxes(0, 1)
            moved[:, first:] = np.einsum("ijau,ju->iau", changes[:, :, first - r :], u)
            for (a, slopes, log_sigma, *_), (at, found) in zip(self._layouts, parts, strict=True):
                changes[a, a, log_sigma.start - r : log_sigma.stop - r] = found.changes
                moved[a, at] = found.moved
                moved[a, slopes] += data.between[a, :-1]
                total[np.ix_(at, at)] = found.hessian(resp)
            turned = np.einsum("iju,jkau->ikau", P, changes)
            total -= summed(np.einsum("iju,jau->iau", P, moved), moved, resp)
            total[r:, r:] += 0.5 * summed(turned, turned.swapaxes(0, 1), resp)
            curvature = (by_covariance @ resp)[row[:, None], row]
            total[first:, first:] += curvature * (column[:, None] == column)
            return total

        return scores, hessian

    def contains(self, other: Component) -> bool:
        # A further effect has a variance of zero, on the boundary, under the smaller model.
        if not isinstance(other, RandomEffects) or set(other.effects) != set(self.effects):
            return False
        return other.shares >= self.shares

    def embed(self, kernel: EffectsKernel, data: _Data) -> Array:
        scores = self.differentiate(kernel, data).features(0, np.arange(len(data.constant)))
        effects = self._standard_effects(kernel, data)[0]
        spread = np.vstack([effects, scores[: self._slopes], scores[self._typical]])
        weights = np.where(np.arange(len(spread)) < len(effects), 1.0, 0.3)[:, None]
        return spread * weights / (spread.std(1, keepdims=True) + 1e-12)

    def to_interior(self, state: Array) -> Array:
        factor, least = self.kernel(state).factor, self._variances(state).min(1, keepdims=True)
        factor = upper_root(factor @ transposed(factor) + Dense().of_diagonal(_INTERIOR * least))
        return np.concatenate([state[..., : self._first], factor[(..., *self._upper)]], axis=-1)

    def diagnostics(self, kernel: EffectsKernel, stats: EffectsStats, counts: Array) -> Diagnostics:
        rows, narrowness, spikes = [], [], np.zeros(counts.shape, dtype=bool)
        for part, populations in zip(stats.residuals, self._populations, strict=True):
            totals = np.array([part.rows, part.variance, part.precision])
            n, variance, precision = totals[..., 0]
            rows.append(n)
            narrowness.append(relative_variances(n / precision, variance / n, n))
            if populations:
                n, variance, precision = totals[..., None, :] @ populations.indicators
                spikes |= has_spike(n, n / precision, variance / n)
        return Diagnostics(np.min(rows, axis=0), np.min(narrowness, axis=0), spikes)

    def describe_collapse(self, state: Array, k: int) -> str:
        name = self.outcomes[int(state[k, self._typical].argmin())]
        return f"groups in which {name} fits the random effects exactly"

    def _standard_effects(self, kernel: EffectsKernel, data: _Data) -> Array:
        """Return the expected effects (K, m, U) on the orthonormal Z, in standard units."""
        pull = np.einsum("iau,iku->kau", self._whole_root(data), self._solve(kernel, data).u[:, 0])
        return kernel.factor[0] @ transposed(kernel.factor[0]) @ pull

    def predicted_effects(self, state: Array, rows: Rows) -> Array:
        """Return each group's expected effects (K, m, U), were it in each class."""
        kernel = self.kernel(state[None])
        return self._to_units @ self._standard_effects(kernel, self.prepare(rows, False))

    def covariances(self, state: Array) -> Array:
        """Return the effects' covariances (K, m, m) in the data's own units."""
        factor = self._to_units @ self.kernel(state).factor
        return factor @ transposed(factor)

    def sigmas(self, state: Array, rows: Rows) -> Array:
        """Return the residual SDs (K, n, D)."""
        logs = [
            state[:, layout.log_sigma] @ layout.sigmas.basis.project(rows)
            for layout in self._layouts
        ]
        return self._scale * np.exp(np.stack(logs, axis=-1))

    def quantities(self) -> list[Quantities]:
        owners = {
            name: (k, j)
            for j, layout in enumerate(self._layouts)
            for name, k in layout.sigmas.constants().items()
        }

        def constants(state: Array) -> Array:
            sigmas = self._scale * np.exp(state[:, self._typical])
            return np.array([sigmas[at] for at in owners.values()])

        K, axes, title = len(self.initial), self._to_units, "Random-Effect SDs and Correlations"
        sds, correlations = spread_quantities(K, self.effects, self.covariances, Dense(), title)
        typical = np.linalg.norm(axes, axis=1)
        # A covariate far from zero, such as a calendar year, itself brings a correlation near 1.
        implied = (axes @ axes.T / np.outer(typical, typical))[np.triu_indices(len(axes), 1)]
        return [
            Quantities("further", list(owners), (0, np.inf), constants),
            sds._replace(edge=np.tile(_EDGE * typical, K)),
            correlations._replace(edge=np.tile(_EDGE / 10 * (1 - implied**2), K)),
        ]

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        means, sigmas = self.means(state, rows), self.sigmas(state, rows)
        return {p.name: means[k, :, j] for k, j, p in self._means.cells} | {
            p.name: sigmas[k, :, j]
            for j, layout in enumerate(self._layouts)
            for k, _, p in layout.sigmas.cells
        }

    def means(self, state: Array, rows: Rows) -> Array:
        slopes = state[:, : self._slopes].reshape(len(state), len(self._layouts), -1)
        fitted = self._means.coefficients(slopes) @ self._means.basis.project(rows)
        return transposed(fitted + self._offsets(rows))

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        factor = self.kernel(state).factor[:, self._layouts[column].effects]
        between = np.square(self._scale[column] * transposed(factor) @ self._z(rows)).sum(1)
        log_sds = np.log(between + self.sigmas(state, rows)[..., column] ** 2) / 2
        pairs = zip(self.means(state, rows)[..., column], log_sds, strict=True)
        return [Marginal.of(Gaussian(), *eta, n=len(rows)) for eta in pairs]

    def _at_rows(self, effects: Array, rows: Rows) -> Array:
        """Return what standard effects (..., m, U) add to each row's responses (..., n, D)."""
        z = self._z(rows)
        by_response = effects.reshape(*effects.shape[:-2], len(self._layouts), len(z), len(rows))
        return self._scale * transposed((rows.per_row(by_response) * z).sum(-2))

    def conditional_moments(self, state: Array, rows: Rows) -> tuple[Array, Array]:
        """Return the means and variances (K, n, D) of each group's own curves, given its data."""
        kernel, data, z = self.kernel(state[None]), self.prepare(rows, False), self._z(rows)
        solved, G = self._solve(kernel, data), kernel.factor[0] @ transposed(kernel.factor[0])
        cross = G[:, None] @ self._whole_root(data)  # (K, m, m, U) of e with the effects
        means = self._at_rows(np.einsum("kiau,iku->kau", cross, solved.u[:, 0]), rows)
        gains = np.einsum("ijku,kjbu->kibu", solved.precision[:, :, 0], cross)
        left = G[..., None] - np.einsum("kiau,kibu->kabu", cross, gains)
        variances = [
            np.einsum("kabn,an,bn->kn", rows.per_row(left[:, a, a]), z, z)
            for a, *_ in self._layouts
        ]
        return self.means(state, rows) + means, self._scale**2 * np.stack(variances, -1).clip(0)

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        effects = self._standard_effects(self.kernel(state[None]), self.prepare(rows, False))
        return self.means(state, rows) + self._at_rows(effects, rows)

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        factors, n = self.kernel(state).factor[classes], len(rows.responses)
        effects = factors @ rng.standard_normal((len(rows), len(self.effects), 1))
        chosen = rows.per_row(classes), np.arange(n)
        curves = self.means(state, rows)[chosen] + self._at_rows(effects[..., 0].T, rows)
        return curves + self.sigmas(state, rows)[chosen] * rng.standard_normal(curves.shape)


def _is_constant(table: Predictors) -> bool:
    return all(p.design == INTERCEPT for _, _, p in table.cells)


def _near(table: Predictors, constant: float) -> Array:
    """Return the local coordinates (K, s) of the predictors that are nearest to a constant."""
    origin, used = table.block.origin, 1.0 * table.basis.used
    gap, metric = constant * np.eye(1, len(used)) - origin, np.diag(used)
    information = np.tile(metric, (1, len(gap), 1, 1))
    return origin + table.block.newton_step(information, (used * gap)[None])[0]


def upper_root(matrices: Array) -> Array:
    """Return upper-triangular T with T T' equal to matrices (..., m, m), or else NaN."""
    # Without a slight ridge, rounding could give a singular matrix a negative pivot.
    root = np.zeros_like(matrices)
    rest = matrices + Dense().of_diagonal(1e-14 * diagonal(matrices) + 1e-20)
    for j in reversed(range(matrices.shape[-1])):
        root[..., : j + 1, j] = rest[..., : j + 1, j] / np.sqrt(rest[..., j, j, None])
        rest -= root[..., j, None] * root[..., None, :, j]
    return root
