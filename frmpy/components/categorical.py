"""Categorical items, independent within each class: the latent class model.

The statistics are the expected counts of each level in each class, and the M-step divides them by
each item's total (Goodman, 1974, Biometrika 61).
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from frmpy import compiled
from frmpy.compiled.forms import ClosedForm, ItemClasses
from frmpy.compiled.layouts import dense, padded
from frmpy.components.base import Component, Response
from frmpy.components.part import (
    Accumulator,
    Data,
    Kernel,
    Quantities,
    Stats,
    UnitDerivatives,
    entry_of,
)
from frmpy.components.predictors import Predictor, apply, weighted_sums
from frmpy.data import Chunks, Rows
from frmpy.families.marginal import Levels, Marginal
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS, Parameter, TiedBlock

# A probability this near 0 or 1 is on the boundary.
EDGE = 1e-8
_INTERIOR = 1e-3


class _Kernel(NamedTuple):
    probabilities: Array  # (S, K, L)
    logs: Array  # (S, K, L)


class Items(Component[Data, Kernel, Stats]):
    """J categorical items with L levels in all, whose `means` are the levels' probabilities.

    Parameters
    ----------
    columns : sequence of int
    names : sequence of str
    levels : sequence of sequence
        Each item's levels, coded 0, 1, ... in the responses.

    Attributes
    ----------
    sizes : (J,) ndarray
    cells : list of (str, hashable)
        The item and the label of each level.
    constant : bool
        Whether the probabilities are free of covariates.
    """

    constant, ordered = True, False

    def __init__(
        self, columns: Sequence[int], names: Sequence[str], levels: Sequence[Sequence[Hashable]]
    ) -> None:
        items = zip(names, columns, levels, strict=True)
        self.responses = [Response(name, j, True, x, self.ordered) for name, j, x in items]
        self.sizes = np.array([len(item.levels) for item in self.responses])
        self.cells = [(item.name, level) for item in self.responses for level in item.levels]
        self._starts = self.sizes.cumsum() - self.sizes
        self._item = np.arange(len(levels)).repeat(self.sizes)
        self._code = np.arange(len(self.cells)) - self._starts[self._item]

    def reported(self, probabilities: Callable[[Array], Array]) -> Quantities:
        """Report the probabilities (K, L) that a function gives for a state."""
        entries = [
            entry_of("p", k + 1, outcome, item)
            for k in range(len(self.initial))
            for outcome, (item, _) in zip(self.outcomes, self.cells, strict=True)
        ]
        return Quantities("items", entries, (0, 1), lambda s: probabilities(s).ravel(), EDGE)

    def chosen(self, rows: Rows) -> Array:
        """Return whether each row gives each level (L, n)."""
        return rows.responses.T[self.columns].repeat(self.sizes, axis=0) == self._code[:, None]

    def positions(self, means: Array) -> Array:
        return np.add.reduceat(means * self._code, self._starts, axis=-1)

    def observed(self, rows: Rows) -> Array:
        codes = rows.responses[:, self.columns][:, self._item]
        return np.where(np.isnan(codes), np.nan, codes == self._code)

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        probabilities = self.means(state, rows)[..., self._item == self.columns.index(column)]
        return [Marginal.of(Levels(), *levels.T, n=len(rows)) for levels in probabilities]

    def ranks(self, state: Array, chunks: Chunks[Rows]) -> Array:
        # Rounding lets the next item decide between classes that are both on a boundary.
        return self.positions(self.average_means(state, chunks)).round(5)

    def contains(self, other: Component) -> bool:
        return isinstance(other, Items) and other.ordered == self.ordered


class Categorical(Items[Array, _Kernel, Array]):
    """Items that are independent and have no covariates. A missing answer simply has no level.

    The state holds square roots of the probabilities, so that extrapolating EM's path never
    leaves the valid region. The local coordinates are logits against each item's first level.

    Parameters
    ----------
    equal : sequence of bool
        Whether each item has the same probabilities in all classes.
    """

    to_identify = "add items"

    def __init__(
        self,
        K: int,
        columns: Sequence[int],
        names: Sequence[str],
        levels: Sequence[Sequence[Hashable]],
        equal: Sequence[bool],
    ) -> None:
        super().__init__(columns, names, levels)
        self._free = np.flatnonzero(self._code)
        self._is_shared = np.array(equal, dtype=bool)
        self._bounds = np.append(self._starts, len(self.cells))
        place: dict[Parameter, int] = {}
        index = [
            [place.setdefault(self._logit(k, i), len(place)) for i in self._free.tolist()]
            for k in range(1, K + 1)
        ]
        self.blocks = [TiedBlock(list(place), np.array(index, dtype=int), "location")]
        self.initial = np.ones((K, len(self.cells)))
        self.labels = [None] * K
        self.footprint = self.n_features = len(self.cells)

    def _logit(self, k: int, i: int) -> Parameter:
        """Return the parameter of level i in class k, from 1."""
        owner, (item, level) = None if self._is_shared[self._item[i]] else k, self.cells[i]
        name = f"mu{owner or ''}_{self.outcomes[i]}"
        return Parameter(name, "mu", owner, item, "Intercept", str(level))

    def implied_predictors(self, wanted: Sequence[Predictor]) -> list[Predictor]:
        """Write each level's logit as a predictor with only an intercept."""
        predictors = []
        for i, k in product(self._free.tolist(), range(1, len(self.initial) + 1)):
            shared = frozenset(CONSTANTS if self._is_shared[self._item[i]] else [])
            predictors.append(Predictor("mu", k, suffix=f"_{self.outcomes[i]}", shared=shared))
        return predictors

    def _item_totals(self, values: Array) -> Array:
        """Give each level (..., L) the sum over its item's levels."""
        return np.add.reduceat(values, self._starts, axis=-1).repeat(self.sizes, axis=-1)

    def probabilities(self, state: Array) -> Array:
        """Return the probability (..., K, L) of each level in each class."""
        return self.kernel(state).probabilities

    def prepare(self, rows: Rows, precompute: bool) -> Array:
        chosen = self.chosen(rows)
        return chosen.astype(float) if precompute else chosen

    def kernel(self, state: Array) -> _Kernel:
        roots = dense(state).reshape(-1, len(self.cells))
        found = np.empty((2, *roots.shape))
        compiled.items.probabilities_of(self._bounds, roots, *found)
        return _Kernel(*found.reshape(2, *state.shape))

    def expect(self, kernel: _Kernel, data: Array) -> tuple[Array, Accumulator[Array]]:
        chosen = data.astype(float, copy=False)
        return apply(kernel.logs, chosen), lambda resp: weighted_sums(resp, chosen)

    def update(self, kernel: _Kernel, stats: Array, step: Array) -> Array:
        roots = np.array(stats, order="C")
        compiled.items.estimate(self._bounds, self._is_shared, roots, kernel.probabilities)
        return roots

    def closed_form(self, data: Array) -> ClosedForm:
        K, features = len(self.initial), padded(np.vstack([np.ones(data.shape[1]), data]))
        categories = ItemClasses.of(K, self._bounds, self._is_shared)
        return ClosedForm(features, np.ones(K), len(self.columns), categories=categories)

    def to_state(self, local: Array) -> Array:
        logits = np.zeros(self.initial.shape)
        logits[:, self._free] = local
        logits -= np.maximum.reduceat(logits, self._starts, axis=-1)[:, self._item]
        return np.sqrt(self.probabilities(np.exp(logits / 2)))

    def to_local(self, state: Array) -> Array:
        logs = np.log(self.probabilities(state))
        return (logs - logs[:, self._starts[self._item]])[:, self._free]

    def gradient(self, local: Array, kernel: _Kernel, stats: Array) -> Array:
        return (stats - self._item_totals(stats) * kernel.probabilities)[0][:, self._free]

    def information_diagonal(self, local: Array, kernel: _Kernel, stats: Array) -> Array:
        variance = kernel.probabilities * (1 - kernel.probabilities)
        return (self._item_totals(stats) * variance)[0][:, self._free]

    def differentiate(self, kernel: _Kernel, data: Array) -> UnitDerivatives:
        return UnitDerivatives(lambda k, units: data.take(units, 1), common=True)

    def to_scores(self, local: Array, kernel: _Kernel, k: int, features: Array) -> Array:
        answered = np.add.reduceat(features, self._starts)[self._item[self._free]]
        return features[self._free] - kernel.probabilities[0, k, self._free, None] * answered

    def hessian(self, local: Array, kernel: _Kernel, stats: Array, k: int, summed: Array) -> Array:
        p, item = kernel.probabilities[0, k, self._free], self._item[self._free]
        expected = self._item_totals(stats[0, k])[self._free] * p
        return expected[:, None] * (p * (item[:, None] == item) - np.eye(len(p)))

    def embed(self, kernel: _Kernel, data: Array) -> Array:
        chosen = data.astype(float, copy=False)
        answered = np.add.reduceat(chosen, self._starts)[self._item]
        return 1.5 * (chosen - kernel.probabilities[0, 0, :, None] * answered)

    def to_interior(self, state: Array) -> Array:
        return np.sqrt(np.maximum(self.probabilities(state), _INTERIOR))

    def quantities(self) -> list[Quantities]:
        return [self.reported(self.probabilities)]

    def means(self, state: Array, rows: Rows) -> Array:
        probabilities = self.probabilities(state)[:, None]
        return np.broadcast_to(probabilities, (len(state), len(rows.responses), len(self.cells)))

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        return self.probabilities(state)

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        items = np.split(self.probabilities(state), self._starts[1:], axis=1)
        return np.column_stack([draw_categories(item[classes].T, rng) for item in items])


def draw_categories(probabilities: Array, rng: np.random.Generator) -> Array:
    """Draw a category (U,) from each column of probabilities (L, U)."""
    return (probabilities[:-1].cumsum(0) < rng.random(probabilities.shape[1])).sum(0)
