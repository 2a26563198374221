"""Keep a grid from buying classes with the floor or ceiling of a rating scale.

A class that reaches the end of a scale is heaped there, and further normal classes fit that heap
far better than any criterion's penalty. So the classes are counted again under a likelihood that
knows the scale: each response is a normal that is rounded to the scale's step and censored at its
ends (McLachlan and Jones, 1988, Biometrics 44). Where the classes have correlations, each response
is also regressed on those before it. What correlation that misses can only add to the count.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from frmpy import compiled
from frmpy.compiled.layouts import BIRTH, COPY, SPLIT, dense
from frmpy.components import Component
from frmpy.components.part import Accumulator
from frmpy.components.predictors import Predictors, pooled_ratio
from frmpy.core import Fit, Problem
from frmpy.data import Rows, one_blas_thread
from frmpy.data.roles import offset_for
from frmpy.data.rows import Distinct, number_patterns
from frmpy.estimation.effort import Effort, nested_samples
from frmpy.estimation.em import EM
from frmpy.estimation.exploration import Exploration
from frmpy.estimation.pool import Pool
from frmpy.estimation.starts import Parent, Sampler
from frmpy.estimation.sweeps import series_of
from frmpy.families import Gaussian, StudentT
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array
from frmpy.report import list_names
from frmpy.selection.grid import Cell, Key, Verdict

# An end of a scale is a heap when it holds this share of the rows, and this many.
_HEAP_SHARE, _HEAP_ROWS = 0.03, 10
# In SDs, the step of a finely measured response.
_FINE_STEP = 1e-3
# A rough maximum will do, since criteria within this many parameters' penalty leave the grid its
# classes. Under BIC that is about 10, which covers what the search misses on PISA's ratings.
_ROUGH, _TIE = Effort(cycles=10, horizon=1.0, tolerance=0.5), 1.5
# A class's least SD, as a share of the pooled one. A narrower class merely fits a common answer.
_NARROWEST = 0.25
_FROM_FEWER = (SPLIT, SPLIT, BIRTH)


class _Table(NamedTuple):
    """Each response's m distinct answers, with their covariates, and the units that give them."""

    limits: Array  # (2, D, m) in SDs
    x: Array  # (D, m, r + 1) the means' basis, and then what earlier responses predict
    squares: Array  # (D, m, (r + 1) ** 2)
    units: Distinct


class Ratings(Component[_Table, Array, Sequence[Array]]):
    """A normal model, with responses that are rounded, and censored at `ends` (2, D).

    The covariance `within` (D, D) the classes says what earlier responses predict of each one.
    A state (K, D, r + 2) has the coefficients of `_Table.x` and the log of the SD, for standardised
    responses. The statistics are the expected moments of the unrounded residuals.
    """

    steps_to_fit, rows_needed, spans_groups = 2, 2.0, True

    def __init__(self, problem: Problem, within: Array, ends: Array, equal_sds: bool) -> None:
        K, D = problem.likelihood.K, len(within)
        self._moments = moments = problem.sample.moments
        self._ends, self._equal_sds = ends, equal_sds
        self.responses = problem.likelihood.responses
        means = [p for p in problem.predictors if p.kind == "mu"]
        table = [[p for p in means if p.k == k + 1] for k in range(K)]
        self._means = Predictors(table, moments, "location", moments.mean, moments.sd, False)
        self._slopes = -np.tril(np.linalg.inv(np.linalg.cholesky(within)), -1)  # in residual SDs
        self.blocks, self.labels = [self._means.block], self._means.labels
        self.extra_df = self._slopes.any(1).sum() + D * (1 if equal_sds else K)
        self.initial = np.zeros((K, D, self._means.basis.size + 2))
        self.initial[..., :-2] = self._means.block.origin.reshape(K, D, -1)
        self.initial, self.footprint = self.initial.reshape(K, -1), 12 * K * D

    def prepare(self, rows: Rows, precompute: bool) -> _Table:
        moments, y, (n, D) = self._moments, rows.responses, rows.responses.shape
        x, offset = self._means.basis.project(rows).T, offset_for(rows.extras, self.outcomes[0])
        offset = np.zeros(n) if offset is None else offset
        # Rounding keeps the table short. To quarters, it would lose enough to buy a class.
        earlier = (16 * np.nan_to_num(y - moments.mean) @ self._slopes.T).round() / 16
        found = [number_patterns([x, offset, y[:, j], earlier[:, j]]) for j in range(D)]
        m = max(len(examples) for _, examples in found)
        at = np.array([np.resize(examples, m) for _, examples in found])
        places = np.column_stack([patterns + j * m for j, (patterns, _) in enumerate(found)])
        bounds = D * (np.arange(n + 1) if rows.bounds is None else rows.bounds)
        counts = sparse.csr_array((np.ones(n * D), places.ravel(), bounds), (len(rows), D * m))
        half, (low, high) = np.maximum(moments.spacing, _FINE_STEP * moments.sd) / 2, self._ends
        limits = np.array(
            [np.where(y > low, y - half, -np.inf), np.where(y < high, y + half, np.inf)]
        )
        limits = (limits - offset[:, None] - moments.mean) / moments.sd
        x = np.dstack([x[at], earlier[at, np.c_[:D]]])
        squares = (x[..., None] * x[..., None, :]).reshape(D, m, -1)
        return _Table(dense(limits[:, at, np.c_[:D]]), x, squares, Distinct(rows, counts, counts.T))

    def kernel(self, state: Array) -> Array:
        """Return the state as (D, S K, r + 2), so that each response takes one product."""
        return state.reshape(-1, len(self.columns), self._means.basis.size + 2).swapaxes(0, 1)

    def expect(self, kernel: Array, data: _Table) -> tuple[Array, Accumulator[Sequence[Array]]]:
        (D, SK, _), K = kernel.shape, len(self.initial)
        means, log_sds = kernel[..., :-1] @ data.x.swapaxes(1, 2), dense(kernel[..., -1].T)
        found = np.empty((3, SK, D, means.shape[-1]))
        compiled.intervals.evaluate(data.limits, dense(means), log_sds, found)
        logs, z, squares = found

        def accumulate(resp: Array) -> Sequence[Array]:
            weights = data.units.per_row(resp).reshape(z.shape)
            xx, xz = weights.swapaxes(0, 1) @ data.squares, (weights * z).swapaxes(0, 1) @ data.x
            return xx, xz, np.einsum("bdm,bdm->db", weights, squares)

        return data.units.unit_sums(logs.reshape(SK // K, K, -1)), accumulate

    def update(self, kernel: Array, stats: Sequence[Array], step: Array) -> Array:
        K, D = len(self.initial), len(kernel)
        shape = kernel.shape[1] // K, K, D
        state, xx, xz, zz = (a.swapaxes(0, 1).reshape(*shape, -1) for a in (kernel, *stats))
        sd, r = np.exp(state[..., -1:]), xz.shape[-1] - 1
        xx, count = xx.reshape(*shape, r + 1, r + 1), xx[..., :1]
        information, gradient = xx / sd[..., None] ** 2, xz / sd
        # The classes share the slope on earlier responses, which is taken about their own means.
        centre = xx[..., 0, r:] / count
        spread = information[..., r, r:] - centre * information[..., 0, r:] + 1e-9
        slope = pooled_ratio(gradient[..., r:] - centre * gradient[..., :1], spread, True)
        left = gradient[..., :r] - slope * information[..., :r, r]
        move = self._means.block.newton_step(
            information[..., :r, :r].reshape(shape[0], -1, r, r), left.reshape(shape[0], -1, r)
        )
        move = np.concatenate([move.reshape(*shape, r), slope + 0 * sd], -1)
        explained = move * (2 * sd * xz - (xx @ move[..., None])[..., 0])
        variance = pooled_ratio(sd**2 * zz - explained.sum(-1)[..., None], count, self._equal_sds)
        variance = np.maximum(variance, _NARROWEST**2 * pooled_ratio(variance * count, count, True))
        change = np.concatenate([move, np.log(np.sqrt(variance) / sd)], -1)
        return (state + step[..., None] * change).reshape(*shape[:2], -1)

    def embed(self, kernel: Array, data: _Table) -> Array:
        rows, moments = data.units.rows, self._moments
        return rows.unit_means(np.nan_to_num((rows.responses - moments.mean) / moments.sd).T)

    def _never_finished(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("Ratings are fitted by EM alone.")

    gradient = information_diagonal = differentiate = means = draw = _never_finished


def without_scale_classes(cells: dict[Key, Cell], criterion: str) -> dict[Key, Cell]:
    """Set aside the cells with more classes than heaped responses support, if one would win."""
    fits = {
        key: cell.results.fit for key, cell in cells.items() if cell.results and not cell.reason
    }
    if not fits:
        return cells
    winner = min(fits, key=lambda key: fits[key].criterion(criterion))
    most, sizes = winner.K, [winner._replace(K=K) for K in range(1, winner.K + 1)]
    sizes, ends = [key for key in sizes if key in fits], _heaped_ends(fits[winner].problem)
    if len(sizes) == 1 or not (heaped := np.flatnonzero(np.isfinite(ends[0])).tolist()):
        return cells
    with np.errstate(all="ignore"), one_blas_thread():
        limit = _classes_as_ratings([fits[key] for key in sizes], ends, criterion)
    if limit in (0, most):
        return cells
    names = [fits[winner].observations.recipe.responses[j] for j in heaped]
    limits = {name: tuple(ends[:, j].tolist()) for name, j in zip(names, heaped, strict=True)}
    reason = (
        f"Classes beyond {limit} only fit the floor or ceiling of {list_names(names)}: they are "
        "not needed once the responses are taken as rounded and censored there. To model the "
        f"ends, pass censored={limits} to mixture(); to model the answers themselves, use lca()."
    )
    return {
        key: cell._replace(reason=reason, verdict=Verdict.FLOOR_OR_CEILING)
        if key in fits and limit < key.K
        else cell
        for key, cell in cells.items()
    }


def _heaped_ends(problem: Problem) -> Array:
    """Return the ends (2, D) of each normal response that has a heap at one; else infinities."""
    (part, *others), unbounded = problem.likelihood.components, np.c_[[-np.inf, np.inf]]
    families = {type(family) for family in part.responses[0].families}
    is_normal = families == {Gaussian} or (families == {StudentT} and len(part.responses) > 1)
    has_means = any(predictor.kind == "mu" for predictor in problem.predictors)
    if others or part.spans_groups or not (is_normal and has_means):
        return unbounded
    chunks, moments = problem.source.chunks(), problem.sample.moments
    ranges = chunks.map(lambda rows: [f.reduce(rows.responses) for f in (np.fmin, np.fmax)])
    lows, highs = np.swapaxes(list(ranges), 0, 1)
    ends = np.array([np.fmin.reduce(lows), np.fmax.reduce(highs)])
    heaps = chunks.total(
        lambda rows: rows.per_row(rows.weights) @ (rows.responses == ends[:, None])
    )
    heaped = heaps.max(0) >= max(_HEAP_SHARE * moments.rows, _HEAP_ROWS)
    return np.where(heaped, ends, unbounded)


def _classes_as_ratings(fits: Sequence[Fit], ends: Array, criterion: str) -> int:
    """Return the K whose criterion is best as ratings, with equal or with free SDs, or else 0.

    Only the fits' models are used, and always the same random numbers, so no seed has a say.
    """
    last, rng = fits[-1].problem, np.random.default_rng(0)
    sample = replace(last.sample, merge="groups" not in last.observations.roles)
    problems = [replace(fit.problem, sample=sample, prepared=None) for fit in fits]
    rows, source = nested_samples(problems[-1])[0], problems[-1].source
    best, limit = np.inf, 0
    maxima: dict[tuple[int, bool], Parent] = {}
    series = {normal.likelihood.K: normal for normal in series_of(problems, rows, False, rng)}
    for fit, normal in zip(fits, series.values(), strict=True):
        likelihood, K = fit.likelihood, fit.likelihood.K
        # ICL's charge for overlap belongs to no parameter.
        charge = fit.criterion(criterion.replace("icl", "bic")) + 2 * fit.record.llf
        penalty = charge / likelihood.df
        normal_classes, within = _normal_classes(normal, series.get(K - 1))
        for equal_sds in (True, False)[:K]:
            ratings = Ratings(fit.problem, within, ends, equal_sds)
            rated = MixtureLikelihood(likelihood.latent, [ratings])
            kinds, parents = [COPY], [maxima.get((K, True), normal_classes)]
            if fewer := maxima.get((K - 1, equal_sds)) or maxima.get((K - 1, True)):
                kinds += _FROM_FEWER
                parents += [fewer] * len(_FROM_FEWER)
            sampler = Sampler(rated, rows)
            pool = Pool(sampler.em, _ROUGH)
            pool.add("warm", sampler.planned(kinds, parents, rng))
            pool.advance()
            if pool.best:
                maxima[K, equal_sds] = Parent(sampler.parents(pool.best.state[None])[0].table)
            if normal.is_sample:
                finalists = pool.contenders(2)
                pool = Pool(EM(rated, rated.prepare_all(source)), _ROUGH, ledger=pool.ledger)
                pool.resume(finalists)
            if pool.best:
                value = penalty * rated.df - 2 * pool.best.objective
                if value < best + _TIE * penalty:
                    best, limit = min(best, value), K
        if limit and limit + 2 <= K:
            break
    return limit


def _normal_classes(member: Exploration, fewer: Exploration | None) -> tuple[Parent, Array]:
    """Search a normal model briefly; return its classes, and the pooled covariance (D, D)."""
    member.scatter(4)
    member.move({fewer: 3 * len(_FROM_FEWER)} if fewer else {})
    sampler, part = member.sampler, member.likelihood.components[0]
    state = member.best.state if member.best else sampler.pooled[0]
    table = sampler.parents(state[None])[0].table
    covariances = part.response_covariances(member.likelihood.split_state(state)[1])
    if covariances is None or np.isnan(covariances).any():
        return Parent(table), np.eye(len(part.responses))
    return Parent(table), np.average(covariances, 0, table[:-1] @ sampler.rows.weights)
