"""Conditional logit: the choice of one alternative from a set (McFadden, 1974).

A row is an alternative, whose utility ``mu`` is linear in its attributes. It is chosen with a
probability proportional to exp(mu) within its set, so only differences of utility matter, and there
is no intercept. The log-likelihood is concave, and the M-step is one Newton step.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from frmpy.components.base import Component, Response
from frmpy.components.part import Accumulator, UnitDerivatives
from frmpy.components.predictors import LONGEST_STEP, Predictor, Predictors, weighted_gram
from frmpy.components.regression import name_rows
from frmpy.data import Chunks, Moments, Rows
from frmpy.data.basis import first_dependence
from frmpy.data.moments import ROUNDING
from frmpy.data.roles import offset_for
from frmpy.data.rows import number_patterns
from frmpy.exceptions import InputError
from frmpy.families.expansions import LARGEST_LOGIT
from frmpy.families.marginal import Levels, Marginal
from frmpy.linalg import Array, diagonal
from frmpy.report import list_names


class _Data(NamedTuple):
    """The m different choices of U units, as their a rejected alternatives less the chosen ones."""

    x: Array  # (a, r) on the basis
    offset: Array  # (a, 1)
    sets: Array  # (a,) from 0 to m - 1
    members: sparse.csr_array  # (m, a) ones
    attributes: sparse.csr_array  # (r m, a) the same, times each column of x
    counts: sparse.csr_array  # (U, m) how often each unit made each choice


class _Stats(NamedTuple):
    gradient: Array  # (S, K, r)
    information: Array  # (S, K, r, r)


def _sets(rows: Rows) -> Array:
    """Number the rows' sets (n,) from 0. The copies of a resampled group have their own."""
    units = rows.per_row(np.arange(len(rows))) if rows.bounds is not None else 0
    return number_patterns([rows.extras["sets"], units + np.zeros(len(rows.responses))])[0]


def _summing(owners: Array, size: int, values: Array | float = 1.0) -> sparse.csr_array:
    """Return the matrix (size, n) that sums n entries by their owners, times their values."""
    n = len(owners)
    return sparse.csr_array((values * np.ones(n), (owners, np.arange(n))), shape=(size, n))


def _largest(values: Array, sets: Array) -> Array:
    """Give each row (..., n) the largest value in its set."""
    order = sets.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(sets[order], prepend=-1))
    return np.maximum.reduceat(values[..., order], starts, axis=-1)[..., sets]


def _within_sets(rows: Rows, design: str) -> Array:
    """Return a design (n, m) less the first row of each set."""
    sets, x = _sets(rows), rows.designs[design]
    differences = x - x[np.unique(sets, return_index=True)[1][sets]]
    return np.where(np.abs(differences) > ROUNDING * np.abs(x), differences, 0.0)


def cancelled_terms(rows: Rows, design: str, terms: Mapping[str, Sequence[int]]) -> list[str]:
    """List the terms that never vary within a set, but are part of an interaction that does.

    Like the intercept, they are in a formula only so that the others get their contrasts.
    """
    within = _within_sets(rows, design)
    factors = {term: set(term.split(":")) for term in terms}
    varying = [factors[term] for term, columns in terms.items() if within[:, columns].any()]
    constant = [term for term in terms if factors[term] not in varying]
    return [term for term in constant if any(factors[term] < other for other in varying)]


class Choice(Component[_Data, Array, _Stats]):
    """Classes that weigh the attributes differently. The state holds their r coefficients.

    Parameters
    ----------
    predictors : sequence of Predictor
        Each class's utility, whose intercept is `cancelled`.
    """

    spans_groups, steps_to_fit = True, 3
    to_identify = "give each unit more choices"

    def __init__(
        self, predictors: Sequence[Predictor], column: int, name: str, moments: Moments
    ) -> None:
        if not all(predictor.parameters for predictor in predictors):
            raise InputError(
                f"A choice has no intercept, so {name!r} needs attributes on the formula's right "
                'side. For a constant of each alternative, use "C(alternative)".'
            )
        self.responses, self._name = [Response(name, column, True)], name
        self._table = table = Predictors([[p] for p in predictors], moments, "location")
        self.blocks, self.initial, self.labels = [table.block], table.block.origin, table.labels
        self.rows_needed = table.own_columns
        self.footprint = table.basis.size * (table.basis.size // 2 + len(predictors))

    def objection(self, rows: Rows, labels: pd.Index | None = None) -> str:
        y, sets = rows.responses[:, self.columns[0]], _sets(rows)
        if (odd := (y != 0) & (y != 1) & ~np.isnan(y)).any():
            return (
                f"{self._name!r} must be 1 for the alternative that was chosen and 0 for the "
                f"others, but holds {y[odd][0]:g}{name_rows(odd, labels)}."
            )
        chosen = np.bincount(sets, y)
        if not len(faulty := np.flatnonzero((chosen == 0) | (chosen > 1))):
            return ""
        return (
            f"{self._name!r} must be 1 in one row of each set, but is not in {len(faulty)} of "
            f"them. The first has {chosen[faulty[0]]:g} choices"
            f"{name_rows(sets == faulty[0], labels)}. If the sets are numbered within people, give "
            "groups= too. If choosing nothing was allowed, give that its own row."
        )

    def require_variation(self, rows: Rows) -> None:
        """Refuse attributes whose effects cancel from every set of the rows."""
        for predictor in {p.design: p for _, _, p in self._table.cells}.values():
            names = [parameter.column for parameter in predictor.parameters]
            within = _within_sets(rows, predictor.design)[:, [*map(predictor.columns.index, names)]]
            root = np.asarray(np.linalg.qr(within, mode="r"))
            culprits = [repr(names[j]) for j in first_dependence(root)]
            if len(culprits) == 1:
                raise InputError(
                    f"The attribute {culprits[0]} never varies within a set, so it cannot affect "
                    "a choice. Interact it with one that does, by *, or give it to theta=."
                )
            if culprits:
                raise InputError(
                    f"The attributes {list_names(culprits)} are collinear within the sets. Remove "
                    "one of them. Or keep the intercept, and write an interaction with * and not "
                    "with a colon: a choice drops what cancels from those."
                )

    def _offset(self, rows: Rows) -> Array:
        offset = offset_for(rows.extras, self._name)
        return np.zeros(len(rows.responses)) if offset is None else offset

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        y, sets = rows.responses[:, self.columns[0]], _sets(rows)
        chosen = np.zeros(m := sets.max(initial=-1) + 1, dtype=int)
        chosen[sets[y == 1]] = np.flatnonzero(y == 1)
        columns = np.column_stack([self._table.basis.project(rows).T, self._offset(rows)])
        rejected = np.flatnonzero(y == 0)
        differences, sets = columns[rejected] - columns[chosen[sets[rejected]]], sets[rejected]
        counts = _summing(rows.per_row(np.arange(len(rows)))[chosen], len(rows))
        x, r = differences[:, :-1], differences.shape[1] - 1
        attributes = sparse.vstack([_summing(sets, m, x[:, j]) for j in range(r)], "csr")
        return _Data(x, differences[:, -1:], sets, _summing(sets, m), attributes, counts)

    def _probabilities(self, state: Array, data: _Data) -> tuple[Array, Array]:
        """Return those of the rejected alternatives (a, S K) and the chosen ones (m, S K)."""
        odds = data.x @ state.reshape(-1, state.shape[-1]).T
        odds += data.offset
        np.exp(np.minimum(odds, LARGEST_LOGIT, out=odds), out=odds)
        chosen = 1 / (1 + data.members @ odds)
        odds *= chosen.take(data.sets, 0)
        return odds, chosen

    @staticmethod
    def _sums(rejected: Array, data: _Data, resp: Array) -> _Stats:
        """Sum the derivatives by responsibilities (..., U)."""
        weights = data.counts.T @ resp.reshape(-1, resp.shape[-1]).T
        # The score is minus the expected difference, and the information is its covariance.
        expected = (data.attributes @ rejected).reshape(data.x.shape[1], *weights.shape)
        expected, weights = np.ascontiguousarray(expected.transpose(2, 0, 1)), weights.T
        weighted = expected * weights[:, None]
        information = weighted_gram(rejected.T * weights.take(data.sets, 1), data.x.T)
        information -= weighted @ expected.swapaxes(1, 2)
        shape = (*resp.shape[:-1], data.x.shape[1])
        return _Stats(-weighted.sum(-1).reshape(shape), information.reshape(*shape, -1))

    def expect(self, kernel: Array, data: _Data) -> tuple[Array, Accumulator[_Stats]]:
        rejected, chosen = self._probabilities(kernel, data)
        logs = np.ascontiguousarray((data.counts @ np.log(chosen)).T)
        return logs.reshape(*kernel.shape[:2], -1), lambda resp: self._sums(rejected, data, resp)

    def update(self, kernel: Array, stats: _Stats, step: Array) -> Array:
        move = self._table.block.newton_step(stats.information, stats.gradient, LONGEST_STEP)
        return kernel + step * move

    def gradient(self, local: Array, kernel: Array, stats: _Stats) -> Array:
        return stats.gradient[0]

    def information_diagonal(self, local: Array, kernel: Array, stats: _Stats) -> Array:
        return diagonal(stats.information[0])

    def differentiate(self, kernel: Array, data: _Data) -> UnitDerivatives:
        rejected, r = self._probabilities(kernel, data)[0], data.x.shape[1]
        expected = (data.attributes @ rejected).reshape(r, -1, rejected.shape[1])
        scores = [-(data.counts @ by_set.T).T for by_set in expected.transpose(2, 0, 1)]
        return UnitDerivatives(
            lambda k, units: scores[k].take(units, 1),
            lambda k, resp: -self._sums(rejected[:, [k]], data, resp).information,
        )

    def embed(self, kernel: Array, data: _Data) -> Array:
        scores = self.differentiate(kernel, data).features(0, np.arange(data.counts.shape[0]))
        means = scores / np.maximum(data.counts.sum(1), 1)
        return means / (means.std() or 1.0)

    def contains(self, other: Component) -> bool:
        return isinstance(other, Choice)

    def _utilities(self, state: Array, rows: Rows) -> Array:
        return state @ self._table.basis.project(rows) + self._offset(rows)

    def means(self, state: Array, rows: Rows) -> Array:
        utilities, sets = self._utilities(state, rows), _sets(rows)
        odds = np.exp(utilities - _largest(utilities, sets))
        return np.array([each / np.bincount(sets, each)[sets] for each in odds])[..., None]

    def ranks(self, state: Array, chunks: Chunks[Rows]) -> Array:
        # Every class has the same mean probability, so the first coefficient decides.
        return self._table.public(self._table.cells[0][2], state.T).T

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        means = self.means(state, rows)
        return {predictor.name: means[k, :, 0] for k, _, predictor in self._table.cells}

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        return [Marginal.of(Levels(), 1 - p, p, n=len(p)) for p in self.means(state, rows)[..., 0]]

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        classes = rows.per_row(classes)
        utilities = self._utilities(state, rows)[classes, np.arange(len(classes))]
        utilities += rng.gumbel(size=len(classes))
        return 1.0 * (utilities == _largest(utilities, _sets(rows)))[:, None]
