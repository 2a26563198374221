"""Keep a grid from buying classes with the floor or ceiling of a rating scale.

A class that reaches the end of a scale is heaped there, and further normal classes fit that heap
far better than any criterion's penalty. So the classes are counted again under a likelihood that
knows the scale: each response is a normal that is rounded to the scale's step and censored at its
ends (McLachlan and Jones, 1988, Biometrics 44). Where the classes have correlations, each response
is also regressed on those before it. What correlation that misses can only add to the count.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr

from frmpy import families
from frmpy.components import Component, Multivariate, Predictor, Regression
from frmpy.core import Fit, Problem, Sample
from frmpy.data import LocalSource, moments_of
from frmpy.estimation import SearchOptions, search
from frmpy.estimation.assignment import Partition
from frmpy.exceptions import DegenerateFitError
from frmpy.families.base import Etas
from frmpy.linalg import Array
from frmpy.report import list_names
from frmpy.selection.grid import Cell, Key, Verdict

# An end of a scale is a heap when it holds this share of the rows, and this many.
_HEAP_SHARE, _HEAP_ROWS = 0.03, 10
# In SDs: the step of a response that is measured finely between its ends.
_FINE_STEP = 1e-3
_STARTS, _ROUGH = 6, SearchOptions(maxiter=20, tol=1e-3)


class Rating(families.Gaussian):
    """A normal, rounded to a `step` and censored at `low` and `high`."""

    name = "rating"
    discrete = True

    def __init__(self, low: float, high: float, step: float) -> None:
        self.low, self.high, self.step = low, high, step

    def _interval(self, y: Array, eta: Etas) -> tuple[Array, Array, Array | slice]:
        """Return standardised limits (2, ..., m), their log-probability, and each row's place."""
        is_constant = all(np.shape(own)[-1:] == (1,) for own in eta)
        levels, rows = np.unique(y, return_inverse=True) if is_constant else (y, slice(None))
        lower = np.where(levels > self.low, levels - self.step / 2, -np.inf)
        upper = np.where(levels < self.high, levels + self.step / 2, np.inf)
        z = np.array([(limit - eta[0]) * np.exp(-eta[1]) for limit in (lower, upper)])
        # The difference of two probabilities keeps its digits only in the lower tail.
        small, large = log_ndtr(np.where(z[0] > 0, -z[::-1], z))
        return z, large + np.log(-np.expm1(small - large)), rows

    def log_density(self, y: Array, eta: Etas) -> Array:
        _, log_probability, rows = self._interval(y, eta)
        return log_probability[..., rows]

    def gradient(self, y: Array, eta: Etas) -> Etas:
        z, log_probability, rows = self._interval(y, eta)
        hazard = np.exp(-z * z / 2 - log_probability) / np.sqrt(2 * np.pi)
        tilted = hazard * np.where(np.isinf(z), 0.0, z)
        by_mu, by_sigma = (hazard[0] - hazard[1]) * np.exp(-eta[1]), tilted[0] - tilted[1]
        return [by_mu[..., rows], by_sigma[..., rows]]

    hessian = families.Family.hessian


def without_scale_classes(cells: dict[Key, Cell], criterion: str) -> dict[Key, Cell]:
    """Set aside the cells with more classes than heaped responses support, if one would win."""
    fits = {
        key: cell.results.fit for key, cell in cells.items() if cell.results and not cell.reason
    }
    if not fits:
        return cells
    winner = min(fits, key=lambda key: fits[key].criterion(criterion))
    most, sizes = winner.K, [winner._replace(K=K) for K in range(1, winner.K + 1)]
    by_size = {key.K: fits[key] for key in sizes if key in fits}
    if len(by_size) == 1 or not (scales := _heaped_scales(fits[winner].problem)):
        return cells
    best, limit = np.inf, most
    for K in sorted(by_size):
        fit = cells[winner._replace(K=K)].finished().fit
        if limit + 2 < K:
            break
        if (value := _criterion_as_ratings(fit, scales, criterion)) < best:
            best, limit = value, K
    if limit == most:
        return cells
    names = [fits[winner].observations.recipe.responses[j] for j in scales]
    limits = {
        n: (float(own.low), float(own.high)) for n, own in zip(names, scales.values(), strict=True)
    }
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


def _heaped_scales(problem: Problem) -> dict[int, Rating]:
    """Return the scale of each response that has a heap at an end, if all classes are normal."""
    part, *others = problem.likelihood.components
    is_normal = isinstance(part, Regression) and set(part.families) == {families.Gaussian()}
    if others or not (is_normal or isinstance(part, Multivariate)):
        return {}
    chunks, moments = problem.source.chunks(), problem.sample.moments
    ranges = chunks.map(lambda rows: [f.reduce(rows.responses) for f in (np.fmin, np.fmax)])
    lows, highs = np.swapaxes(list(ranges), 0, 1)
    ends = np.array([np.fmin.reduce(lows), np.fmax.reduce(highs)])
    heaps = chunks.total(
        lambda rows: rows.per_row(rows.weights) @ (rows.responses == ends[:, None])
    )
    heaped = heaps.max(0) >= max(_HEAP_SHARE * moments.rows, _HEAP_ROWS)
    steps = np.maximum(moments.spacing, _FINE_STEP * moments.sd)
    return {j: Rating(ends[0, j], ends[1, j], steps[j]) for j in np.flatnonzero(heaped).tolist()}


def _criterion_as_ratings(fit: Fit, scales: Mapping[int, Rating], criterion: str) -> float:
    """Return the lower criterion of a fit's model as ratings, with equal or with free SDs."""
    K, names, values = fit.likelihood.K, fit.observations.recipe.responses, [np.inf]
    sample, predictors = _with_earlier_responses(fit)
    # ICL's charge for overlap belongs to no parameter.
    penalty = fit.criterion(criterion.replace("icl", "bic")) + 2 * fit.record.llf
    for shared in [frozenset(["Intercept"]), frozenset[str]()][:K]:
        parts: list[Component] = []
        for j, name in enumerate(names):
            means = [p for p in predictors if p.kind == "mu" and p.response == name]
            sigmas = [Predictor("sigma", p.k, suffix=p.suffix, shared=shared) for p in means]
            own = [scales.get(j, families.Gaussian())] * K
            parts.append(Regression({"mu": means, "sigma": sigmas}, own, j, name, sample.moments))
        rated = Problem(
            type(fit.likelihood)(fit.likelihood.gate, parts), sample, threads=fit.problem.threads
        )
        for start in ({"partition": Partition.of(fit, sample.source)}, {"starts": _STARTS})[:K]:
            with suppress(DegenerateFitError):
                llf = search(rated, replace(_ROUGH, **start)).record.llf
                values.append(penalty * rated.likelihood.df / fit.likelihood.df - 2 * llf)
    return min(values)


def _with_earlier_responses(fit: Fit) -> tuple[Sample, Sequence[Predictor]]:
    """Give each response one more covariate: what the earlier ones say of it within classes."""
    (part, state), problem = fit.components[0], fit.problem
    moments, names = problem.sample.moments, fit.observations.recipe.responses
    merge = "groups" not in fit.observations.roles
    if not (isinstance(part, Multivariate) and fit.observations.has_rows):
        return replace(problem.sample, merge=merge), problem.predictors
    rows, pooled = (
        problem.sample.rows,
        np.tensordot(fit.classification.shares, part.covariances(state), 1),
    )
    root = np.linalg.cholesky(pooled)
    slopes = np.tril(-root.diagonal()[:, None] * np.linalg.inv(root), -1)
    earlier = np.nan_to_num(rows.responses - moments.mean) @ slopes.T
    designs, predictors = dict(rows.designs), list(problem.predictors)
    for i, p in enumerate(predictors):
        if p.kind == "mu" and slopes[j := names.index(p.response)].any():
            designs[key := f"{p.design} | {j}"] = np.c_[rows.designs[p.design], earlier[:, j]]
            columns, shared = (*p.columns, key), p.shared | {key}
            predictors[i] = replace(p, design=key, columns=columns, terms=(), shared=shared)
    rows = replace(rows, designs=designs)
    return Sample(rows, moments_of(LocalSource(rows).chunks()), merge), predictors
