"""Categorical items with covariates, or with associations, within each class.

The cells of the items' joint table have a multinomial logit: the sum of an effect for each item's
level, and one for each pair of levels of associated items (Hagenaars, 1988, "Latent structure
models with direct effects between indicators", Sociological Methods and Research 16). Each effect
is a linear predictor. A missing answer is summed out, and the M-step is a Newton step.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from frmpy.components.categorical import Items, draw_categories
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.predictors import (
    LONGEST_STEP,
    Predictor,
    Predictors,
    apply,
    weighted_gram,
    weighted_sums,
)
from frmpy.data import Moments, Rows
from frmpy.exceptions import require_size
from frmpy.linalg import Array, diagonal

MAX_CELLS = 1000
# Up to this many combinations of covariates and answers are each worked on once.
_FEW_PATTERNS = 100
_Pair = tuple[Array, Array]


class _Data(NamedTuple):
    """Covariates and answers, for each unit or for m patterns that the units share."""

    x: Array  # (r, m)
    allowed: Array  # (T or 1, C, m) the cells that the answers allow
    members: Array | None = None  # (T, m, U) which pattern each unit has; without it, m is U

    def by_unit(self, values: Array) -> Array:
        """Turn values (..., T, F, m) into (..., T F, U)."""
        values = values if self.members is None else values @ self.members
        return values.reshape(*values.shape[:-3], -1, values.shape[-1])

    def over_tables(self, values: Array) -> Array:
        """Sum values (..., T, m) into (..., U)."""
        if self.members is None:
            return values.sum(-2)
        members = self.members.reshape(-1, self.members.shape[-1])
        return apply(values.reshape(*values.shape[:-2], -1), members)

    def by_pattern(self, resp: Array) -> Array:
        """Turn responsibilities (..., U) into (..., T or 1, m)."""
        if self.members is None:
            return resp[..., None, :]
        sums = weighted_sums(resp, self.members.reshape(-1, resp.shape[-1]))
        return sums.reshape(*resp.shape[:-1], *self.members.shape[:2])


class LogLinear(Items[_Data, Array, _Pair]):
    """T independent tables of one shape: C cells, and F effects with r coefficients each.

    The statistics are the gradient and each table's complete-data information.

    Parameters
    ----------
    pairs : sequence of (int, int)
        The associated items, by their positions within a table.
    predictor : callable
        Takes a class from 1, the one or two items of an effect, and its label, to its `Predictor`.
    tables : int
        T. The items of each follow one another.

    Attributes
    ----------
    margins : (L / T, C) ndarray
        Which levels of a table's items each of its cells has.
    """

    steps_to_fit = 2

    def __init__(
        self,
        K: int,
        columns: Sequence[int],
        names: Sequence[str],
        levels: Sequence[Sequence[Hashable]],
        pairs: Sequence[tuple[int, int]],
        predictor: Callable[[int, Sequence[str], str], Predictor],
        moments: Moments,
        tables: int = 1,
    ) -> None:
        super().__init__(columns, names, levels)
        self._T, self._shape = tables, self.sizes[: len(names) // tables].tolist()
        require_size("cells in a table of associated items", prod(self._shape), MAX_CELLS)
        self._codes, L = np.indices(self._shape).reshape(len(self._shape), -1), sum(self._shape)
        self.margins = (self._codes[self._item[:L]] == self._code[:L, None]).astype(float)
        later = [range(i + 1, i + size) for i, size in zip(self._starts, self._shape, strict=False)]
        effects: list[tuple[int, ...]] = [(i,) for item in later for i in item]
        effects += [both for j, other in pairs for both in product(later[j], later[other])]
        self._design = np.array([self.margins[[*effect]].prod(0) for effect in effects])  # (F, C)
        described = [
            ([self.cells[i][0] for i in places], ":".join(self.outcomes[i] for i in places))
            for t in range(tables)
            for places in ([t * L + i for i in effect] for effect in effects)
        ]
        table = [[predictor(k, *effect) for effect in described] for k in range(1, K + 1)]
        self._logits = logits = Predictors(table, moments, "location")
        self.blocks, self.initial, self.labels = [logits.block], logits.block.origin, logits.labels
        self.constant = logits.basis.size == 1
        held = 3 * self._codes.shape[1] + (not self.constant) * len(effects) ** 2
        self.footprint = K * tables * held

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        x, members = self._logits.basis.project(rows), None
        # A missing answer is coded -1.
        answers = np.nan_to_num(rows.responses.T[self.columns], nan=-1).astype(int)
        answers, options = answers.reshape(self._T, len(self._shape), -1), np.add(self._shape, 1)
        if precompute:
            distinct, back = np.unique(x, return_inverse=True, axis=1)
            if (m := distinct.shape[1] * options.prod()) <= _FEW_PATTERNS:
                given = np.ravel_multi_index(tuple(answers.swapaxes(0, 1) + 1), options)
                members = 1.0 * ((given + back.ravel() * options.prod())[:, None] == np.c_[:m])
                every = np.indices(options).reshape(1, len(options), -1) - 1
                answers = np.tile(every, back.max() + 1)
                x = distinct.repeat(options.prod(), axis=1)
        answers = answers[:, :, None]
        return _Data(x, ((answers < 0) | (answers == self._codes[..., None])).all(1), members)

    def _probabilities(self, state: Array, x: Array) -> Array:
        """Return the cells' probabilities (..., K, T, C, m or 1)."""
        slopes = self._design.T @ state.reshape(*state.shape[:-1], self._T, -1, len(x))
        logits = slopes if self.constant else apply(slopes, x)
        odds = np.exp(logits - logits.max(-2, keepdims=True)) + 1e-300
        return odds / odds.sum(-2, keepdims=True)

    def cell_probabilities(self, state: Array, rows: Rows) -> Array:
        """Return the cells' probabilities (K, T, C, n or 1), for a state (K, M)."""
        return self._probabilities(state, self._logits.basis.project(rows))

    def _levels(self, p: Array) -> Array:
        """Sum the cells' probabilities (K, T, C, n) into those of the levels (K, n, L)."""
        return (self.margins @ p).reshape(len(p), len(self.cells), -1).swapaxes(1, 2)

    def _information(self, p: Array, x: Array, resp: Array) -> Array:
        """Sum by resp (..., m) the scores' covariance (..., F r, F r) under p (..., C, m or 1)."""
        if p.shape[-1] == 1:
            x, resp = x[:, :1], resp.sum(-1, keepdims=True)
        F, means = len(self._design), self._design @ p
        second = (self._design[:, None] * self._design).reshape(F * F, -1) @ p
        outer = means[..., None, :] * means[..., None, :, :]
        blocks = weighted_gram((second.reshape(outer.shape) - outer) * resp[..., None, None, :], x)
        return blocks.swapaxes(-2, -3).reshape(*blocks.shape[:-4], F * len(x), -1)

    def _given_answers(self, state: Array, data: _Data) -> tuple[Array, Array, Array]:
        """Return the cells' probabilities before and after the answers, and the answers' own."""
        p = self._probabilities(state, data.x)
        given = p * data.allowed
        total = given.sum(-2)
        return p, given / total[..., None, :], total

    def expect(self, kernel: Array, data: _Data) -> tuple[Array, Accumulator[_Pair]]:
        (x, allowed, _), (p, given, total) = data, self._given_answers(kernel, data)

        def accumulate(resp: Array) -> _Pair:
            resp = data.by_pattern(resp) * ~allowed.all(1)
            gradient = self._design @ weighted_sums(resp[..., None, :] * (given - p), x)
            return gradient.reshape(kernel.shape), self._information(p, x, resp)

        return data.over_tables(np.log(total)), accumulate

    def update(self, kernel: Array, stats: _Pair, step: Array) -> Array:
        S, w = len(kernel), stats[1].shape[-1]
        gradient, information = stats[0].reshape(S, -1, w), stats[1].reshape(S, -1, w, w)
        move = self._logits.block.newton_step(information, gradient, LONGEST_STEP, True)
        return kernel + step * move.reshape(kernel.shape)

    def gradient(self, local: Array, kernel: Array, stats: _Pair) -> Array:
        return stats[0][0]

    def information_diagonal(self, local: Array, kernel: Array, stats: _Pair) -> Array:
        return np.abs(diagonal(stats[1][0])).reshape(local.shape)

    def differentiate(self, kernel: Array, data: _Data) -> UnitDerivatives:
        x, (p, given, _) = data.x, self._given_answers(kernel[0], data)
        scores = (self._design @ (given - p))[..., None, :] * x
        scores = data.by_unit(scores.reshape(len(p), self._T, -1, x.shape[1]))

        def hessian(k: int, resp: Array) -> Array:
            after, before = (self._information(q[k], x, data.by_pattern(resp)) for q in (given, p))
            return block_diag(*(after - before))

        return UnitDerivatives(lambda k, units: scores[k].take(units, 1), hessian)

    def covariates(self, data: _Data) -> Array | None:
        if self.constant:
            return None
        return data.x if data.members is None else data.x @ data.members[0]

    def embed(self, kernel: Array, data: _Data) -> Array:
        p, given, _ = self._given_answers(kernel[0, 0], data)
        return data.by_unit(1.5 * self.margins @ (given - p))

    def quantities(self) -> list[Quantities]:
        def values(state: Array) -> Array:
            return self._levels(self._probabilities(state, np.ones((1, 1))))

        return [self.reported(values)] if self.constant else []

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        x = self._logits.basis.project(rows)
        logits = apply(state.reshape(len(state), -1, len(x)), x)
        return {predictor.name: logits[k, f] for k, f, predictor in self._logits.cells}

    def means(self, state: Array, rows: Rows) -> Array:
        means = self._levels(self.cell_probabilities(state, rows))
        return np.broadcast_to(means, (len(state), len(rows.responses), len(self.cells)))

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        return self._levels(self._given_answers(state, self.prepare(rows, False))[1])

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        p, n = self.cell_probabilities(state, rows), len(classes)
        of_rows = np.broadcast_to(p, (*p.shape[:3], n))[classes, :, :, np.arange(n)]
        return np.hstack(
            [self._codes.T[draw_categories(one.T, rng)] for one in of_rows.swapaxes(0, 1)]
        )
