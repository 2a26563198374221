"""The residuals of one response in a linear mixed model, reduced to q numbers for each group.

A group's residuals y - X b have the covariance W^-1 + Z G Z', where Z = Q R has q columns and the
diagonal W holds each row's 1 / sigma^2. Their weighted least-squares coefficients e on Q have the
covariance N + R G R', with N = (Q' W Q)^-1. What that fit leaves is independent of e and free of G.
This module gives N and the deviance of that remainder, with their shares of the derivatives, and
`RandomEffects` does everything that involves G.

With one sigma, N is sigma^2 I and the remainder's cross-products are sufficient, so the cost does
not grow with a group's size. A formula for sigma needs them for each of its levels or, if those are
many, a pass over the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from frmpy.components.predictors import apply, pooled_ratio, weighted_gram, weighted_sums
from frmpy.data import Rows
from frmpy.data.rows import number_patterns
from frmpy.linalg import Array, invert_long, packing, transposed
from frmpy.parameters import LinearBlock

# Cross-products are kept for each level of sigma if that takes at most this many numbers a row.
_MOST_PER_ROW = 100
# This share of the complete-data information slows an SD near zero, where rounding errors grow.
_DAMPING = 1e-4


class ResidualStats(NamedTuple):
    """Sums over groups by their responsibilities, for r slopes and s coefficients of log(sigma).

    `precision` sums an inverse variance for each row, which a collapsing class sends to infinity.
    Under a formula for sigma it is the variance given the group's other rows, since one occasion's
    SD may vanish in a regular class. The slopes' information then leaves out the cross terms of
    X's parts in and outside Q. It is still at least half the true one, so its step climbs.
    """

    rows: Array  # (S, K, s) these three are times each column of log(sigma), from the constant
    variance: Array  # (S, K, s)
    precision: Array  # (S, K, s)
    by_slopes: Array  # (S, K, r) the gradient, apart from X' Q u
    slopes_information: Array  # (S, K, r, r) likewise
    by_sigma: Array  # (S, K, s)
    sigma_information: Array  # (S, K, s, s) roughly


class ResidualDerivatives(NamedTuple):
    """One class's derivatives by the slopes and then log(sigma), apart from the terms in X' Q."""

    scores: Array  # (r + s, U)
    moved: Array  # (q, r + s, U) the change in N times u, less the change in e
    changes: Array  # (q, q, s, U) in N
    hessian: Callable[[Array], Array]  # from responsibilities (U,) to the terms left (r + s, r + s)


class Columns(NamedTuple):
    """One response's columns in a chunk of groups, all zero where the response is missing."""

    rows: Rows
    axes: Array  # (q, n) Q
    rest: Array  # (r + 1, n) the part of (X, y) outside Q
    design: Array  # (s, n) that of log(sigma), beginning with the constant


# From the contrasts (S, K, r + 1) that turn (X, y) into residuals, and log(sigma)'s (S, K, s).
Prepared = Callable[[Array, Array], "Residuals"]


class Residuals(ABC):
    """One response's residuals in a chunk of groups, under S states of K classes.

    Below, P is the inverse covariance of the e of all responses, and u is P e. Each method gets
    this response's block of them.

    Attributes
    ----------
    deviance : (S, K, U) ndarray
        Minus twice the remainder's log-density, without its constant.
    """

    deviance: Array

    @staticmethod
    @abstractmethod
    def prepare(columns: Columns) -> Prepared:
        """Sum what no parameter changes, and return the constructor that holds those sums."""

    @abstractmethod
    def add_to(self, covariance: Array, e: Array) -> None:
        """Add N to R G R' (q, q, S, K, U), and weight the coefficients Q'(y - X b) (q, S, K, U)."""

    @abstractmethod
    def sums(self, resp: Array, u: Array, precision: Array, excess: Array) -> ResidualStats:
        """Sum by `resp` (S, K, U), which already multiplies P and u u' - P (q, q, S, K, U)."""

    @staticmethod
    @abstractmethod
    def em_step(block: LinearBlock, stats: ResidualStats, step: Array) -> Array:
        """Return the change (S, K, s) in log(sigma), within the ties of its block."""

    @abstractmethod
    def differentiate(self, k: int, u: Array, precision: Array) -> ResidualDerivatives:
        """Return the derivatives in class k of the first state, given u (q, U) and P (q, q, U)."""


class EqualResiduals(Residuals):
    """Residuals with one SD in each class.

    `data` has the groups' sizes (U,), those less q, and `rest`'s cross-products (r + 1, r + 1, U).
    """

    def __init__(self, contrast: Array, log_sigma: Array, data: tuple[Array, Array, Array]) -> None:
        sizes, spare, within = data
        self._contrast, self._data, self._variance = contrast, data, np.exp(2 * log_sigma)
        squares = (contrast[..., None] * contrast[..., None, :]).reshape(*contrast.shape[:2], -1)
        self._squares = apply(squares / self._variance, within.reshape(-1, len(sizes)))
        self.deviance = self._squares + 2 * log_sigma * spare

    @staticmethod
    def prepare(columns: Columns) -> Prepared:
        rows, axes, rest, design = columns
        sizes, within = rows.unit_sums(design[0]), group_products(rows, rest, rest)
        return partial(EqualResiduals, data=(sizes, sizes - len(axes), within))

    def add_to(self, covariance: Array, e: Array) -> None:
        for i in range(len(e)):
            covariance[i, i] += self._variance

    def sums(self, resp: Array, u: Array, precision: Array, excess: Array) -> ResidualStats:
        (sizes, spare, within), variance = self._data, self._variance[..., 0]
        moments = weighted_sums(resp, within.reshape(-1, len(sizes))) / self._variance
        moments, rows = moments.reshape(*variance.shape, *within.shape[:2]), resp @ sizes
        pulls = (moments @ self._contrast[..., None])[..., 0]
        by_sigma = variance * excess.trace().sum(-1) + (pulls * self._contrast).sum(-1)
        by_sigma -= resp @ spare
        n, slopes = rows[..., None], (pulls[..., :-1], moments[..., :-1, :-1])
        totals = n, n * self._variance, n / self._variance
        return ResidualStats(*totals, *slopes, by_sigma[..., None], 2 * n[..., None])

    @staticmethod
    def em_step(block: LinearBlock, stats: ResidualStats, step: Array) -> Array:
        growth = pooled_ratio(stats.by_sigma, stats.rows, not block.unconstrained)
        return 0.5 * np.log1p(growth)

    def differentiate(self, k: int, u: Array, precision: Array) -> ResidualDerivatives:
        (_, spare, within), variance = self._data, self._variance[0, k, 0]
        by_slopes = self._contrast[0, k] / variance @ within[:-1]
        through_e, squares = variance * ((u * u).sum(0) - precision.trace()), self._squares[0, k]
        moved = np.zeros((len(u), len(within), len(spare)))
        moved[:, -1] = 2 * variance * u

        def hessian(resp: Array) -> Array:
            total = -within @ (resp / variance)
            total[-1] = total[:, -1] = 2 * np.vstack([-by_slopes, through_e - squares]) @ resp
            return total

        changes = 2 * variance * np.eye(len(u))[..., None, None]
        scores = np.vstack([by_slopes, through_e + squares - spare])
        return ResidualDerivatives(scores, moved, changes, hessian)


class UnequalResiduals(Residuals):
    """Residuals whose log-SD is linear in the columns of a design.

    Given the data, a row's residual has the mean ``rest + q'(N u - shift)`` and the variance
    ``q'(N - N P N)q``, where q is its row of Q, and weighting adds the shift to e. Subclasses
    differ only in how they sum such terms over the rows.
    """

    _covariance: Array  # (q, q, S, K, U) N
    _shift: Array  # (q, S, K, U)

    def __init__(self, contrast: Array, log_sigma: Array, columns: Columns) -> None:
        self._contrast, self._log_sigma, self._columns = contrast, log_sigma, columns

    @staticmethod
    def prepare(columns: Columns) -> Prepared:
        rows, axes, rest, design = columns
        # A short group has columns of zeros in Q. Ones in their place in N change nothing.
        unused = 1.0 * (rows.unit_sums(axes * axes) < 0.5)[:, None, None]
        per_level = len(axes) ** 2 + len(axes) * len(rest) + len(rest) ** 2
        codes, examples = number_patterns([design.T], _MOST_PER_ROW / len(rows) / per_level)
        if not len(examples):
            return partial(_ByRow, columns=columns, data=_RowSums.of(columns), unused=unused)
        data = _LevelSums.of(columns, codes, design.take(examples, 1))
        return partial(_ByLevel, columns=columns, data=data, unused=unused)

    def _fit(self, gram: Array, pull: Array, unused: Array) -> Array:
        """Set N and the shift from Q' W Q and Q' W rest; return what they add to the deviance."""
        for i in range(len(gram)):
            gram[i, i] += unused[i]
        self._covariance = gram.copy()
        log_determinant = invert_long(self._covariance)
        self._shift = _refined(gram, self._covariance, pull)
        return log_determinant - np.einsum("i...,i...->...", pull, self._shift)

    def add_to(self, covariance: Array, e: Array) -> None:
        covariance += self._covariance
        e += self._shift

    def _spread(self, resp: Array, precision: Array) -> Array:
        """Return N - N P N times the responsibilities, which already multiply P."""
        spread = self._covariance * resp
        spread -= _product(self._covariance, _product(precision, self._covariance))
        return spread

    @staticmethod
    def em_step(block: LinearBlock, stats: ResidualStats, step: Array) -> Array:
        return step * block.newton_step(stats.sigma_information, stats.by_sigma, 1.0)

    def differentiate(self, k: int, u: Array, precision: Array) -> ResidualDerivatives:
        rows, axes, rest, design = self._columns
        N, r = self._covariance[:, :, 0, k], len(rest) - 1
        weights, moves = np.exp(-2 * self._log_sigma[0, k] @ design), _times(N, u)
        errors = (rows.per_row(moves - self._shift[:, 0, k]) * axes).sum(0)
        errors += self._contrast[0, k] @ rest
        explained = _product(N, _product(precision, N))
        leverage = weights * (_times(rows.per_row(N - explained), axes) * axes).sum(0)
        squares, weighted = weights * errors**2, weights * axes
        scores = np.vstack([rest[:-1] * (weights * errors), design * (squares + leverage - 1)])
        # The change in the residuals' covariance times their precision-weighted values, and X.
        columns = np.vstack([rest[:-1], 2 * errors * design])
        along = group_products(rows, weighted, columns)
        grams = np.array([group_products(rows, one * axes, design) for one in weighted])
        moved, turned = _refined(grams[:, :, :1], N, along), np.einsum("iju,jksu->iksu", N, grams)

        def hessian(resp: Array) -> Array:
            of_rows = rows.per_row(resp)
            total = summed(along, moved, resp) - (columns * (of_rows * weights)) @ columns.T
            total[r:, r:] += 2 * (design * (of_rows * (squares - leverage))) @ design.T
            other = turned - 2 * np.einsum("iju,jksu->iksu", explained, grams)
            total[r:, r:] += 2 * summed(other, turned.swapaxes(0, 1), resp)
            return total

        changes = 2 * np.einsum("ijsu,jku->iksu", turned, N)
        return ResidualDerivatives(rows.unit_sums(scores), moved, changes, hessian)


def _totals(design: Array, totals: Iterable[Array], slopes: tuple[Array, Array]) -> ResidualStats:
    """Sum over the n columns of sigma's design, given each one's weight and totals (S, K, n).

    The totals are overwritten.

    At a maximum, a level's weighted `squares` of residuals equal its `counts` of rows less their
    `leverage`. The information given here makes a step multiply its variance by nearly the ratio of
    the two, as in Schall (1991, Biometrika 78). EM would take thousands of steps to approach an SD
    of zero, or to leave it.
    """
    weights, counts, leverage, squares = totals
    # These can be as long as the rows, where new arrays cost more than the arithmetic.
    spare = np.subtract(counts, leverage, out=leverage)
    rows, expected, found = (weighted_gram(total, design) for total in (counts, spare, squares))
    counts /= weights
    spare *= weights
    variance, precision = weighted_sums(counts, design), weighted_sums(spare, design)
    by_sigma, information = (found - expected)[..., 0], found + expected + _DAMPING * rows
    return ResidualStats(rows[..., 0], variance, precision, *slopes, by_sigma, information)


class _LevelSums(NamedTuple):
    """Each group's cross-products within each of the L distinct rows of sigma's design."""

    design: Array  # (s, L)
    counts: Array  # (L, U)
    gram: Array  # (q, q, L, U) of Q
    cross: Array  # (q, L (r + 1), U) of Q with the rest
    within: Array  # (L (r + 1)^2, U) of the rest

    @classmethod
    def of(cls, columns: Columns, codes: Array, levels: Array) -> "_LevelSums":
        rows, axes, rest, design = columns
        U, L = len(rows), levels.shape[1]
        cells = codes * U + rows.per_row(np.arange(U))

        def products(left: Array, right: Array) -> Array:
            sums = [np.bincount(cells, one * other, L * U) for one in left for other in right]
            return np.reshape(sums, (len(left), len(right), L, U))

        cross = products(axes, rest).swapaxes(1, 2).reshape(len(axes), -1, U)
        within = np.moveaxis(products(rest, rest), 2, 0).reshape(-1, U)
        counts = products(design[:1], design[:1])[0, 0]
        return cls(levels, counts, products(axes, axes), cross, within)


class _ByLevel(UnequalResiduals):
    """For a design with few distinct rows, as of occasions: every sum is a matrix product."""

    def __init__(
        self, contrast: Array, log_sigma: Array, columns: Columns, data: _LevelSums, unused: Array
    ) -> None:
        super().__init__(contrast, log_sigma, columns)
        (S, K, _), q, log_variances = contrast.shape, len(unused), 2 * log_sigma @ data.design
        self._data, self._weights = data, np.exp(-log_variances)
        linear = self._weights[..., None] * contrast[:, :, None]
        squares = linear[..., None] * contrast[:, :, None, None]
        gram = (self._weights.reshape(S * K, -1) @ data.gram).reshape(q, q, S, K, -1)
        pull = (linear.reshape(S * K, -1) @ data.cross).reshape(q, S, K, -1)
        self.deviance = self._fit(gram, pull, unused) + apply(log_variances, data.counts)
        self.deviance += apply(squares.reshape(S, K, -1), data.within)

    def sums(self, resp: Array, u: Array, precision: Array, excess: Array) -> ResidualStats:
        data, weights, contrast = self._data, self._weights, self._contrast[:, :, None]
        (S, K, L), c = weights.shape, contrast.shape[-1]

        def contract(values: Array, features: Array) -> Array:
            sums = values.reshape(*values.shape[:-3], S * K, -1) @ transposed(features)
            return sums.reshape(-1, S, K, features.shape[-2]).sum(0)

        moves = _times(self._covariance, u)
        moves -= self._shift
        pulls, counts = moves * resp, weighted_sums(resp, data.counts)
        variances = contract(self._spread(resp, precision), data.gram)
        cross = contract(pulls, data.cross).reshape(S, K, L, c)
        within = weighted_sums(resp, data.within).reshape(S, K, L, c, c)
        by_columns = (within @ contrast[..., None])[..., 0] + cross
        squares = ((by_columns + cross) * contrast).sum(-1)
        squares += contract(pulls[:, None] * moves, data.gram)
        by_slopes = np.einsum("skl,skla->ska", weights, by_columns[..., :-1])
        slopes = by_slopes, np.einsum("skl,sklab->skab", weights, within[..., :-1, :-1])
        totals = weights, counts, weights * variances, weights * squares
        return _totals(data.design, totals, slopes)


class _GroupSums:
    """Sums over each group's rows of values times fixed features (F, n), and the adjoint map.

    A sparse product does it in one pass, for groups of any sizes. It wants the S K values of a
    row side by side, so values by row are (n, S K).
    """

    def __init__(self, rows: Rows, features: Array) -> None:
        (F, n), U = features.shape, len(rows)
        starts = np.append(rows.per_unit(np.arange(n)) + n * np.arange(F)[:, None], F * n)
        entries = features.ravel(), np.tile(np.arange(n), F), starts
        self._matrix, self._shape = sparse.csr_array(entries, shape=(F * U, n)), (F, U, -1)
        self._adjoint = self._matrix.T

    def of(self, values: Array, S: int) -> Array:
        """Sum values (n, S K), giving (F, S, K, U)."""
        F, U, _ = self._shape
        sums = (self._matrix @ values).reshape(self._shape).swapaxes(1, 2)
        return np.ascontiguousarray(sums).reshape(F, S, -1, U)

    def at_rows(self, coefficients: Array) -> Array:
        """Combine each row's features by its group's coefficients (F, S, K, U), giving (n, S K)."""
        F, U, _ = self._shape
        return self._adjoint @ coefficients.reshape(F, -1, U).swapaxes(1, 2).reshape(F * U, -1)


class _RowSums(NamedTuple):
    ones: _GroupSums
    axes: _GroupSums
    pairs: _GroupSums  # the packed products of the axes
    design: Array  # (s, U)

    @classmethod
    def of(cls, columns: Columns) -> "_RowSums":
        rows, axes, _, design = columns
        features = design[:1], axes, packing(len(axes)).products(axes)
        ones, of_axes, pairs = (_GroupSums(rows, columns) for columns in features)
        return cls(ones, of_axes, pairs, rows.unit_sums(design))


class _ByRow(UnequalResiduals):
    """For any design: every step passes over the rows."""

    def __init__(
        self, contrast: Array, log_sigma: Array, columns: Columns, data: _RowSums, unused: Array
    ) -> None:
        super().__init__(contrast, log_sigma, columns)
        (S, K, _), self._data = contrast.shape, data
        self._weights = weights = columns.design.T @ (-2 * log_sigma.reshape(S * K, -1).T)
        np.exp(weights, out=weights)
        self._rest = columns.rest.T @ contrast.reshape(S * K, -1).T
        weighted = weights * self._rest
        gram = data.pairs.of(weights, S)[packing(len(unused)).positions]
        pull = data.axes.of(weighted, S)
        weighted *= self._rest
        self.deviance = self._fit(gram, pull, unused) + apply(2 * log_sigma, data.design)
        self.deviance += data.ones.of(weighted, S)[0]

    def sums(self, resp: Array, u: Array, precision: Array, excess: Array) -> ResidualStats:
        data, weights, (_, _, rest, design) = self._data, self._weights, self._columns
        pairs, (S, K, _) = packing(len(u)), resp.shape

        def by_class(values: Array) -> Array:
            return values.T.reshape(S, K, -1)

        counts = data.ones.at_rows(resp[None])
        weighted = counts * weights
        information = weighted_gram(by_class(weighted), rest[:-1])
        errors = data.axes.at_rows(_times(self._covariance, u) - self._shift)
        errors += self._rest
        weighted *= errors
        by_slopes = weighted_sums(by_class(weighted), rest[:-1])
        weighted *= errors
        del errors  # so that the next array takes its memory
        spread = self._spread(resp, precision)[pairs.first, pairs.second]
        spread *= pairs.multiplicity[:, None, None, None]
        leverage = data.pairs.at_rows(spread)
        leverage *= weights
        totals = map(by_class, (weights, counts, leverage, weighted))
        return _totals(design, totals, (by_slopes, information))


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("ij...,j...->i...", matrices, vectors)


def _refined(matrices: Array, inverses: Array, vectors: Array) -> Array:
    """Solve by the inverses, and then again for the error, which is large if one SD is tiny."""
    solutions = _times(inverses, vectors)
    solutions += _times(inverses, vectors - _times(matrices, solutions))
    return solutions


def _product(left: Array, right: Array) -> Array:
    return np.einsum("ij...,jk...->ik...", left, right)


def group_products(rows: Rows, left: Array, right: Array) -> Array:
    """Return each group's cross-products (a, b, U) of the columns (a, n) and (b, n)."""
    return np.array([rows.unit_sums(one * right) for one in left])


def summed(left: Array, right: Array, resp: Array) -> Array:
    """Contract (..., a, U) with (..., b, U) over all else, by `resp` (U,), giving (a, b)."""
    products = (left * resp) @ right.swapaxes(-1, -2)
    return products.reshape(-1, *products.shape[-2:]).sum(0)
