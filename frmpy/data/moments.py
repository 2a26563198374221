"""Means, SDs and design cross-products, by which a likelihood is centred and scaled.

One pass gives them. The chunks' variances are pooled about their own means, and their
cross-products as QR triangles, so that a large mean costs no accuracy.
"""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from frmpy.data.chunks import Chunks, add
from frmpy.data.roles import mean_roles, role_of
from frmpy.data.rows import Rows
from frmpy.linalg import Array

INTERCEPT = "1"
# Variation below this share of a column's mean is rounding error.
ROUNDING = 1e-14
# A response with more distinct values than this counts as continuous.
_MOST_LEVELS = 64
# Values this many SDs from the mean lie outside the bulk, if without them the SD is halved.
_BULK_SDS, _MOST_TRIMS = 2.5, 30


class Moments(NamedTuple):
    """Weighted moments of the rows. They are kept when the rows are removed.

    Attributes
    ----------
    mean, sd : (D,) ndarray
        Of each response's observed values. A constant response has `sd` 1.
    constant : (D,) boolean ndarray
    root : (M, M) ndarray
        The triangular root of the mean cross-products of a constant and all design columns.
    first_column : mapping of str to int
        Where each design's columns begin in `root`.
    rows, trials, offset : float
        The total weight of the rows, and their mean trials and offset.
    spacing : (D,) ndarray
        The smallest gap between the values of a response that has few of them; otherwise 0.
    role_means : mapping of str to float
        The mean of each role that holds trials or offsets, for every response or for one.
    """

    mean: Array
    sd: Array
    constant: Array
    root: Array
    first_column: Mapping[str, int]
    rows: float
    trials: float
    offset: float
    spacing: Array
    role_means: Mapping[str, float] = {}

    def of_response(self, name: str) -> "Moments":
        """Return the moments with one response's mean trials and offset."""
        trials = self.role_means.get(role_of("trials", name), self.trials)
        offset = self.offset + self.role_means.get(role_of("offset", name), 0.0)
        return self._replace(trials=trials, offset=offset)

    def with_part(self, name: str, other: "Moments") -> "Moments":
        """Add the designs of other rows, which are never in one `Basis` with these rows' own."""
        M = len(self.root)
        root = block_diag(self.root, other.root[1:, 1:])
        root[0, M:] = other.root[0, 1:]
        places = {f"{name}: {key}": M - 1 + j for key, j in other.first_column.items() if j}
        return self._replace(root=root, first_column={**self.first_column, **places})

    def part(self, name: str) -> "Moments":
        """Return the moments of the designs that `with_part` added."""
        places = self.first_column.items()
        prefix = f"{name}: "
        added = {key.removeprefix(prefix): j for key, j in places if key.startswith(prefix)}
        return self._replace(first_column={INTERCEPT: 0, **added})

    @property
    def rounding_variance(self) -> Array:
        """The variance (D,) that rounding to `spacing` adds, in each response's own units."""
        return np.square(self.spacing) / 12


class _ChunkMoments(NamedTuple):
    responses: Array  # (3, D) each response's total weight, mean and sum of squared deviations
    root: Array
    weight: float
    totals: dict[str, Array]  # of the trials and offsets, by role
    widths: dict[str, int]  # of the designs
    levels: Array


def design_root(rows: Rows, extra: Array | None = None) -> Array:
    """Return a triangle with the weighted cross-products of 1, the designs and `extra` (n, c)."""
    weights = rows.per_row(rows.weights)
    tables = [x for key, x in rows.designs.items() if key != INTERCEPT]
    tables += [] if extra is None else [extra]
    if not tables:
        return np.sqrt([[weights.sum()]])
    columns = np.vstack([np.ones(len(weights)), *(table.T for table in tables)])
    return _triangle((columns * np.sqrt(weights)).T)


def _triangle(table: Array) -> Array:
    """Return the QR triangle of a table (n, M), in which multiples of its first column stay so.

    Rounding in the sums over many rows would otherwise make an intercept seem to vary. So each
    column gives up its multiple of the first before the decomposition, and regains it after.
    """
    if not table.size or not (row := table[np.abs(table[:, 0]).argmax()])[0]:
        return np.asarray(np.linalg.qr(table, mode="r"))
    multiples = np.append(0.0, row[1:] / row[0])
    triangle = np.asarray(np.linalg.qr(table - table[:, :1] * multiples, mode="r"))
    triangle[0] += triangle[0, 0] * multiples
    return triangle


def join_roots(roots: list[Array]) -> Array:
    """Join the chunks' `design_root` triangles into that of all the rows, per unit of weight."""
    if (size := roots[0].shape[1]) == 1:
        return np.ones((1, 1))
    root = _triangle(np.vstack([*roots, np.zeros((size, size))]))
    return root / root[0, 0]


def _levels(values: Array) -> Array:
    """Return each column's distinct values and then NaN, or just enough to show they are many."""
    ordered = np.sort(np.vstack([values, np.full((_MOST_LEVELS + 1, values.shape[1]), np.nan)]), 0)
    ordered[1:][ordered[1:] == ordered[:-1]] = np.nan
    return np.sort(ordered, axis=0)[: _MOST_LEVELS + 1].copy()


def _spacing(levels: Array, sd: Array) -> Array:
    gaps = levels[1:] - levels[:-1]
    is_real = gaps > 1e-6 * sd  # sums of decimals differ in their last bits
    # Two values are labels, and not a rounded measurement.
    is_rounded = (is_real.sum(0) > 1) & np.isnan(levels[-1])
    return np.where(is_rounded, gaps.min(0, where=is_real, initial=np.inf), 0.0)


def _chunk_moments(rows: Rows) -> _ChunkMoments:
    values, weights = rows.responses, rows.per_row(rows.weights)
    missing = np.isnan(values)
    if incomplete := missing.any():
        values, count = np.where(missing, 0.0, values), weights @ ~missing
    else:
        count = np.full(values.shape[1], weights.sum())
    mean = weights @ values / np.where(count > 0, count, 1)
    deviations = (values - mean) * ~missing if incomplete else values - mean
    sums = np.array([count, mean, weights @ (deviations * deviations)])
    totals = {role: weights @ rows.extras[role] for role in mean_roles(rows.extras)}
    widths = {key: x.shape[1] for key, x in rows.designs.items() if key != INTERCEPT}
    levels = _levels(head := rows.responses[: 4 * _MOST_LEVELS])
    if len(head) < len(values) and (are_few := np.isnan(levels[-1])).any():
        levels[:, are_few] = _levels(rows.responses[:, are_few])
    return _ChunkMoments(sums, design_root(rows), weights.sum(), totals, widths, levels)


def moments_of(chunks: Chunks[Rows]) -> Moments:
    """Return the moments of all the chunks."""
    sums, roots, weights, totals, widths, levels = zip(*chunks.map(_chunk_moments), strict=True)
    counts, means, squares = np.stack(sums, axis=1)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    sd = np.sqrt((squares + counts * (means - mean) ** 2).sum(0) / count)
    constant = sd <= ROUNDING * np.abs(mean)
    rows = float(sum(weights))
    role_means = {role: float(total / rows) for role, total in reduce(add, totals).items()}
    edges = np.cumsum([1, *widths[0].values()]).tolist()
    first_column = {INTERCEPT: 0, **dict(zip(widths[0], edges, strict=False))}
    root, sd = join_roots(list(roots)), np.where(constant, 1.0, sd)
    spacing = _spacing(_levels(np.vstack(levels)) if levels[1:] else levels[0], sd)
    trials, offset = role_means.get("trials", 1.0), role_means.get("offset", 0.0)
    return Moments(
        mean, sd, constant, root, first_column, rows, trials, offset, spacing, role_means
    )


def bulk_moments(chunks: Chunks[Rows], moments: Moments) -> tuple[Array, Array]:
    """Return each response's mean and SD (D,), without any far values that would swamp them."""
    mean, sd = moments.mean, moments.sd

    def averages(low: Array, high: Array, about: Array) -> Array:
        """Average the first and second powers (2, D) of the deviations, between the limits."""

        def sums(rows: Rows) -> Array:
            inside = (low <= rows.responses) & (rows.responses <= high)
            deviations = np.where(inside, rows.responses - about, 0.0)
            weights = rows.per_row(rows.weights)
            return np.array([weights @ power for power in (inside, deviations, deviations**2)])

        totals = chunks.total(sums)
        return totals[1:] / totals[0]

    for _ in range(_MOST_TRIMS):
        limits = mean - _BULK_SDS * sd, mean + _BULK_SDS * sd
        centre = mean + averages(*limits, mean)[0]
        shift, square = averages(*limits, centre)
        centre, spread = centre + shift, np.sqrt(np.abs(square - shift**2))
        # A bulk of tied values has no spread to scale by.
        swamped = (spread < sd / 2) & (spread > ROUNDING * np.abs(centre) + 1e-7 * np.abs(shift))
        if not swamped.any():
            break
        mean, sd = np.where(swamped, centre, mean), np.where(swamped, spread, sd)
    return mean, sd
