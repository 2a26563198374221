"""Keep the classes in one order across the levels of a factor, unless the data prefer another.

Where each class has its own coefficients for a factor, two classes can trade places within one
level. Only what the levels share, such as the classes' sizes, tells the two maxima apart, so for
classes of like size chance decides which is higher. A treatment that adds 1 to classes 5 apart then
seems to add 6 to one and take 4 from the other.

So a *crossed* maximum is reported only if it beats the ordered one by the test of Vuong (1989,
Econometrica 57) for models that are not nested.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from math import comb, factorial, log

import numpy as np

from frmpy.core import Fit
from frmpy.core.labels import exchangeable_sets, matching, standard_order
from frmpy.core.record import SAME_MAXIMUM
from frmpy.data import Rows
from frmpy.data.moments import ROUNDING
from frmpy.estimation.climbing import MOST_CLIMBS, climb
from frmpy.estimation.levels import Factor, columns_at, factors_of
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.partition import LEAST_SIMILARITY, Partition
from frmpy.exceptions import DegenerateFitError
from frmpy.linalg import Array
from frmpy.report import list_names

_CRITICAL_Z = 1.645
# A start this far below a maximum, in log-likelihood for each unit and in all, is not its equal.
_HOPELESS_PER_UNIT, _HOPELESS = 0.01, 10.0


def uncrossed(best: Fit, options: SearchOptions) -> Fit:
    """Return the fit to report for the best one found, with the factors that cannot order it."""
    if best.likelihood.regular_classes < 2 or best.record.crossable:
        return best
    fit, undecided = best, list[str]()
    for factor in factors_of(best.problem):
        orders, sizes = _orders(fit, factor)
        if np.ptp(orders, axis=0).any():
            if ordered := _ordered(fit, factor, orders, sizes.sum(1), options):
                fit = ordered.reordered(standard_order(ordered.problem, ordered.state).tolist())
                undecided += factor.terms
        elif _can_cross(fit, factor, sizes, options):
            undecided += factor.terms
    if not undecided:
        return best
    gain = best.record.objective - fit.record.objective
    record = fit.record._replace(
        starts=best.record.starts,
        crossable=list_names(undecided),
        gain_by_crossing=gain if gain > SAME_MAXIMUM else 0.0,
    )
    return replace(fit, record=record)


def _profiles(fit: Fit, factor: Factor) -> tuple[Array, Array]:
    """Describe each regular class in each level (L, K, F), and give its size there (L, K).

    The features are its means, their slopes on the covariates, and its SDs, in units of each
    outcome's spread. For normal classes, their squared distance is then Wasserstein's.
    """
    likelihood, state, L = fit.likelihood, fit.state, len(factor.values)
    K, score = likelihood.regular_classes, likelihood.scorer(state)
    places, moments = factor.covariates(fit.problem), fit.problem.sample.moments
    roots = moments.root[:, [moments.first_column[design] + j for design, j in places]]
    centre, units = roots[0], np.linalg.norm(roots[1:], axis=0) + ROUNDING * np.abs(roots[0])

    def sums(rows: Rows) -> tuple[Array, ...]:
        means = likelihood.means(state, rows)[:K]
        standardised = (columns_at(rows, places) - centre) / units
        x = np.vstack([np.ones(len(standardised)), standardised.T])
        residuals, levels = likelihood.observed(rows) - means, factor.levels(rows)
        seen, resp = np.isfinite(residuals), score(rows)[0].T[:K] * rows.weights
        squares, contrasts = np.where(seen, residuals, 0.0) ** 2, means - means.mean(0)
        weights, by_row, totals = rows.per_row(rows.weights), rows.per_row(resp), []
        for level in range(L):
            at = rows.per_row(levels) == level
            weighted, members = x[:, at] * weights[at], by_row[:, None, at]
            spread = (members @ squares[:, at])[:, 0], (members @ seen[:, at])[:, 0]
            size = resp[:, levels == level].sum(1)
            totals.append((weighted.sum(1), weighted @ contrasts[:, at], *spread, size))
        return tuple(map(np.array, zip(*totals, strict=True)))

    x, products, squares, counts, sizes = fit.problem.source.chunks().total(sums)
    n = np.maximum(x[:, :1], 1e-300)  # a resample can leave a level no weight
    products, x = products / n[..., None, None], x / n
    products[:, :, 1:] -= x[:, None, 1:, None] * products[:, :, :1]
    pooled = squares.sum((0, 1)) / counts.sum((0, 1))
    # One row of the pooled variance steadies the SD of a class with few.
    sds = np.sqrt((squares + pooled) / (counts + 1))
    scale = np.sqrt(pooled + np.square(products).sum(2).mean((0, 1)))
    profiles = np.concatenate([products, sds[:, :, None]], axis=2) / scale
    return np.nan_to_num(profiles, posinf=0.0, neginf=0.0).reshape(L, K, -1), sizes


def _orders(fit: Fit, factor: Factor) -> tuple[Array, Array]:
    """Return the orders (L, K) that make each level's classes most alike, and the sizes (L, K).

    Where the classes differ only in one mean, that is to sort them by it.
    """
    profiles, sizes = _profiles(fit, factor)
    weights, classes = sizes.sum(1), [list(range(sizes.shape[1]))]
    typical = profiles[weights.argmax()]
    for _ in range(2):  # the largest level's classes, and then the average of all
        orders = np.array([matching(typical @ level.T, classes) for level in profiles])
        typical = np.average(np.take_along_axis(profiles, orders[..., None], 1), 0, weights)
    return orders, sizes


def _ordered(
    fit: Fit, factor: Factor, orders: Array, weights: Array, options: SearchOptions
) -> Fit | None:
    """Return a fit with the levels' classes in order, in those levels that do not object."""
    distinct, which = np.unique(orders, axis=0, return_inverse=True)
    anchors = distinct[np.argsort(-np.bincount(which.ravel(), weights))]
    # If labels or formulas tell the classes apart, it matters which level keeps its numbers.
    is_symmetric = len(exchangeable_sets(fit.likelihood)[0]) == orders.shape[1]
    fits = []
    for anchor in anchors[: 1 if is_symmetric else MOST_CLIMBS]:
        trades = orders[:, anchor.argsort()]
        while (moved := (trades != np.arange(len(anchor))).any(1)).any():
            if not (rival := _traded(fit, factor, trades, options)):
                break
            gains, variances = _evidence(fit, rival, factor)
            objecting = moved & _is_clear(fit, factor, gains, variances, 1)
            if not objecting.any() or (objecting == moved).all():
                if not _is_clear(fit, factor, gains.sum(), variances.sum(), int(moved.sum())):
                    fits.append(rival)
                break
            trades[objecting] = np.arange(len(anchor))
    return max(fits, key=lambda rival: rival.record.objective, default=None)


def _can_cross(fit: Fit, factor: Factor, sizes: Array, options: SearchOptions) -> bool:
    """Say whether the data hardly mind the cheapest trade of two classes within one level."""
    L, K = sizes.shape
    totals = np.log(sizes.sum(0))
    # This is what the trade loses if the classes keep their shares of the whole sample.
    costs = {
        (level, j, k): abs((sizes[level, j] - sizes[level, k]) * (totals[j] - totals[k]))
        for level in range(L)
        for j, k in combinations(range(K), 2)
    }
    level, j, k = min(costs, key=costs.__getitem__)
    trades = np.tile(np.arange(K), (L, 1))
    trades[level, [j, k]] = k, j
    least = fit.record.llf - _HOPELESS - _HOPELESS_PER_UNIT * sizes.sum()
    if not (rival := _traded(fit, factor, trades, options, least)):
        return False
    gains, variances = _evidence(fit, rival, factor)
    return bool(gains.sum() <= SAME_MAXIMUM + _CRITICAL_Z * np.sqrt(variances.sum()))


def _traded(
    fit: Fit, factor: Factor, trades: Array, options: SearchOptions, least: float = -np.inf
) -> Fit | None:
    """Return the maximum at which level l's class ``trades[l, k]`` is class k, if it is sound.

    Give up at once if the start's log-likelihood is below `least`.
    """
    likelihood, (L, K) = fit.likelihood, trades.shape
    score, source = likelihood.scorer(fit.state), fit.problem.source
    trades = np.hstack([trades, np.tile(np.arange(K, likelihood.K), (L, 1))])  # noise stays last

    def memberships(rows: Rows) -> Array:
        return np.take_along_axis(score(rows)[0], trades[factor.levels(rows)], 1).T

    partition = Partition(source, memberships)
    with suppress(DegenerateFitError):
        if fit.problem.loglike(start := partition.start(likelihood)) >= least:
            rival = climb(fit.problem, start, options)
            is_sound = rival.record.converged >= fit.record.converged and (
                rival.record.spurious <= (fit.record.spurious or fit.record.allow_spurious)
            )
            # The climb may undo the trade, or leave for classes of another kind.
            kept = partition.similarity(rival).diagonal()
            undone = Partition.of(fit).similarity(rival).diagonal()
            if is_sound and kept.min() > LEAST_SIMILARITY and kept.sum() > undone.sum():
                return rival
    return None


def _evidence(fit: Fit, rival: Fit, factor: Factor) -> Array:
    """Return each level's gain in log-likelihood over a rival, and that gain's variance (2, L)."""
    ours, theirs = (fit.likelihood.scorer(each.state) for each in (fit, rival))

    def sums(rows: Rows) -> Array:
        gains, levels = ours(rows)[1] - theirs(rows)[1], factor.levels(rows)
        sampling = rows.per_unit(rows.extras.get("sampling_weights", np.ones(len(rows.responses))))
        terms = rows.weights * gains, rows.weights * sampling * gains**2
        return np.array([np.bincount(levels, term, len(factor.values)) for term in terms])

    return fit.problem.source.chunks().total(sums)


def _is_clear(fit: Fit, factor: Factor, gain: Array, variance: Array, crossed: int) -> Array:
    """Say whether a gain is beyond chance, for the best of all the ways to cross so many levels."""
    if fit.record.assign == "best":
        return gain > SAME_MAXIMUM
    other_orders = factorial(fit.likelihood.regular_classes) - 1
    ways = comb(len(factor.values), crossed) * other_orders**crossed
    return gain > log(ways) + _CRITICAL_Z * np.sqrt(variance)
