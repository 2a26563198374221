"""Categorical items with covariates, or with associations, within each class.

The cells of the items' joint table have a multinomial logit: the sum of an effect for each item's
level, and one for each pair of levels of associated items (Hagenaars, 1988, "Latent structure
models with direct effects between indicators", Sociological Methods and Research 16). Each effect
is a linear predictor. A missing answer is summed out, and the M-step is a Newton step.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from frmpy.components.base import Accumulator, Quantities, UnitDerivatives
from frmpy.components.categorical import Items, draw_categories
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_gram, weighted_sums
from frmpy.data import Moments, Rows
from frmpy.exceptions import require_size
from frmpy.linalg import Array, diagonal

MAX_CELLS = 1000
_LONGEST_STEP = 3.0
# Up to this many distinct covariates and answers are each worked on once.
_FEW_PATTERNS = 64
_Pair = tuple[Array, Array]


class _Data(NamedTuple):
    x: Array  # (r, m) covariates
    allowed: Array  # (C, m) the cells that the answers allow
    members: Array | None = None  # (m, U) the units that have each pattern; else m is U

    def by_unit(self, values: Array) -> Array:
        return values if self.members is None else apply(values, self.members)

    def by_pattern(self, resp: Array) -> Array:
        return resp if self.members is None else weighted_sums(resp, self.members)


class LogLinear(Items[_Data, Array, _Pair]):
    """A few items whose table has C cells, and F effects with r coefficients each.

    The statistics are the gradient and the complete-data information.

    Parameters
    ----------
    pairs : sequence of (int, int)
        The associated items, by their positions among `names`.
    predictor : callable
        Takes a class from 1, the one or two items of an effect, and its label, to its `Predictor`.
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
    ) -> None:
        super().__init__(columns, names, levels)
        require_size(
            "cells in a table of associated items", self.sizes.prod(dtype=float), MAX_CELLS
        )
        self._codes = np.indices(self.sizes.tolist()).reshape(len(names), -1)
        self.margins = (self._codes[self._item] == self._code[:, None]).astype(float)  # (L, C)
        later = [range(i + 1, i + size) for i, size in zip(self._starts, self.sizes, strict=True)]
        effects: list[tuple[int, ...]] = [(i,) for own in later for i in own]
        effects += [both for j, other in pairs for both in product(later[j], later[other])]
        self._design = np.array([self.margins[list(own)].prod(0) for own in effects])  # (F, C)
        described = [
            ([self.cells[i][0] for i in own], ":".join(self.outcomes[i] for i in own))
            for own in effects
        ]
        table = [[predictor(k, *effect) for effect in described] for k in range(1, K + 1)]
        self._logits = logits = Predictors(table, moments, "location")
        self.blocks, self.initial, self.labels = [logits.block], logits.block.origin, logits.labels
        self.constant = logits.basis.size == 1
        self.footprint = K * (3 * self._codes.shape[1] + (not self.constant) * len(effects) ** 2)

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        answers = rows.responses.T[self.columns, None]
        allowed = (np.isnan(answers) | (answers == self._codes[..., None])).all(0)
        x = self._logits.basis.project(rows)
        if precompute:
            _, first, back = np.unique(np.vstack([x, allowed]), True, True, axis=1)
            if len(first) <= _FEW_PATTERNS:
                members = back.ravel() == np.c_[: len(first)]
                return _Data(x[:, first], allowed[:, first], members.astype(float))
        return _Data(x, allowed)

    def _probabilities(self, state: Array, x: Array) -> Array:
        """Return the cells' probabilities (..., K, C, U or 1)."""
        slopes = self._design.T @ state.reshape(*state.shape[:-1], -1, len(x))
        logits = slopes if self.constant else apply(slopes, x)
        odds = np.exp(logits - logits.max(-2, keepdims=True)) + 1e-300
        return odds / odds.sum(-2, keepdims=True)

    def cell_probabilities(self, state: Array, rows: Rows) -> Array:
        """Return the cells' probabilities (K, C, n or 1), for a state (K, M)."""
        return self._probabilities(state, self._logits.basis.project(rows))

    def _information(self, p: Array, x: Array, resp: Array) -> Array:
        """Sum by resp (..., U) the scores' covariance (..., q, q) under p (..., C, U or 1)."""
        if p.shape[-1] == 1:
            x, resp = x[:, :1], resp.sum(-1, keepdims=True)
        F, means = len(self._design), self._design @ p
        second = (self._design[:, None] * self._design).reshape(F * F, -1) @ p
        spread = (
            second.reshape(*p.shape[:-2], F, F, -1) - means[..., None, :] * means[..., None, :, :]
        )
        blocks = weighted_gram(spread * resp[..., None, None, :], x)
        return blocks.swapaxes(-2, -3).reshape(*resp.shape[:-1], F * len(x), -1)

    def _given_answers(self, state: Array, data: _Data) -> tuple[Array, Array, Array]:
        """Return the cells' probabilities before and after the answers, and the answers' own."""
        p = self._probabilities(state, data.x)
        given = p * data.allowed
        total = given.sum(-2)
        return p, given / total[..., None, :], total

    def expect(self, kernel: Array, data: _Data) -> tuple[Array, Accumulator[_Pair]]:
        (x, allowed, _), (p, given, total) = data, self._given_answers(kernel, data)

        def accumulate(resp: Array) -> _Pair:
            resp = data.by_pattern(resp) * ~allowed.all(0)
            gradient = self._design @ weighted_sums(resp[:, :, None] * (given - p), x)
            return gradient.reshape(kernel.shape), self._information(p, x, resp)

        return data.by_unit(np.log(total)), accumulate

    def update(self, kernel: Array, stats: _Pair, step: Array) -> Array:
        move = self._logits.block.newton_step(stats[1], stats[0], _LONGEST_STEP, True)
        return kernel + step * move

    def gradient(self, local: Array, kernel: Array, stats: _Pair) -> Array:
        return stats[0][0]

    def information_diagonal(self, local: Array, kernel: Array, stats: _Pair) -> Array:
        return np.abs(diagonal(stats[1][0]))

    def differentiate(self, kernel: Array, data: _Data) -> UnitDerivatives:
        x, (p, given, _) = data.x, self._given_answers(kernel[0], data)
        scores = ((self._design @ (given - p))[:, :, None] * x).reshape(len(p), -1, x.shape[1])
        scores = data.by_unit(scores)

        def hessian(k: int, resp: Array) -> Array:
            resp = data.by_pattern(resp)
            return self._information(given[k], x, resp) - self._information(p[k], x, resp)

        return UnitDerivatives(lambda k, units: scores[k].take(units, 1), hessian)

    def covariates(self, data: _Data) -> Array | None:
        return None if self.constant else data.by_unit(data.x)

    def embed(self, kernel: Array, data: _Data) -> Array:
        p, given, _ = self._given_answers(kernel[0, 0], data)
        return data.by_unit(1.5 * self.margins @ (given - p))

    def quantities(self) -> list[Quantities]:
        def values(state: Array) -> Array:
            return self.margins @ self._probabilities(state, np.ones((1, 1)))

        return [self.reported(values)] if self.constant else []

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        x = self._logits.basis.project(rows)
        logits = apply(state.reshape(len(state), -1, len(x)), x)
        return {predictor.name: logits[k, f] for k, f, predictor in self._logits.cells}

    def means(self, state: Array, rows: Rows) -> Array:
        means = (self.margins @ self.cell_probabilities(state, rows)).swapaxes(1, 2)
        return np.broadcast_to(means, (len(state), len(rows.responses), len(self.cells)))

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        return (self.margins @ self._given_answers(state, self.prepare(rows, False))[1]).swapaxes(
            1, 2
        )

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        p, n = self.cell_probabilities(state, rows), len(classes)
        own = np.broadcast_to(p, (*p.shape[:2], n))[classes, :, np.arange(n)]
        return self._codes.T[draw_categories(own.T, rng)]
