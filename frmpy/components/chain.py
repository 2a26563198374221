"""A Markov chain of classes: a `Gate` for each series' first class, and `Transitions` after it.

Given the rows' log-densities, the forward and backward recursions give each row's posterior and
the expected moves (Baum, Petrie, Soules and Weiss, 1970, Annals of Mathematical Statistics 41). A
missed visit is a step whose density is 1 in every class.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag

from frmpy.components.base import Accumulator, Quantities, UnitDerivatives
from frmpy.components.gate import Gate, LatentStructure
from frmpy.components.logits import LogitStats
from frmpy.components.schedule import Schedule
from frmpy.components.transitions import EDGE, Transitions
from frmpy.data import Rows, SeriesRows
from frmpy.linalg import Array
from frmpy.recursions import Moves, Pass, backward, forward, random_path
from frmpy.recursions.forward_backward import LEAST_LOG_DENSITY, LEAST_MOVE

# Logits this far below the largest are off the boundary, and on it.
_INTERIOR, _CERTAIN = 7.0, 35.0
# The share of a starting partition's moves that are spread evenly, so that EM can find any move.
_EVEN_SHARE = 0.1


class ChainStats(NamedTuple):
    """The rows in each class (S, K, 1), and the statistics of the first class and of the moves."""

    sums: Array
    first: LogitStats
    moves: LogitStats


class Inference:
    """The recursions of S chains on one chunk, given its rows' log-densities (S, K, n).

    Attributes
    ----------
    moves : Moves
    densities : (S, K, L, B) ndarray
        Relative to each cell's largest. `smoothed` turns them into the arrivals of `backward`.
    ahead : Pass
    """

    def __init__(self, moves: Moves, schedule: Schedule, logs: Array) -> None:
        self.moves, self._schedule, self._top, self._spare = moves, schedule, logs.max(1), logs
        logs -= self._top[:, None]
        np.exp(logs.clip(LEAST_LOG_DENSITY, 0.0, out=logs), out=logs)
        self.densities = schedule.to_cells(logs, blank=1.0)
        self.ahead: Pass = forward(moves, self.densities)

    @property
    def log_density(self) -> Array:
        """Each row's log-density (S, n), given the earlier rows of its series."""
        return np.log(self._schedule.to_rows(self.ahead.scales)) + self._top

    @property
    def filtered(self) -> Array:
        """The class probabilities (S, K, L, B), given the rows up to each cell."""
        return self.ahead.filtered[:, :, 1:]

    def at_rows(self, values: Array) -> Array:
        """Return values (S, K, L, B) at the rows (S, K, n), in the memory of the log-densities."""
        return self._schedule.to_rows(values, self._spare)

    def smoothed(self, weighted: bool = False) -> Array:
        """Return the posteriors (S, K, L, B), or with the series' weights. Call it only once."""
        weights = self._schedule.lane_weights if weighted else 1.0
        return backward(self.moves, self.densities, self.ahead, weights)


class Chain(LatentStructure[Schedule, ChainStats]):
    """The state holds each class's first logit, and then the logits of the moves from it."""

    def __init__(self, first: Gate, transitions: Transitions) -> None:
        self.first, self.transitions, K = first, transitions, len(first.initial)
        self.reference, self.labels, self.rows_needed = first.reference, first.labels, 0.0
        self.blocks = [*first.blocks, transitions.block]
        self.initial = np.hstack([first.initial, transitions.block.origin])
        self.constant = (first.constant or K == 1) and transitions.constant
        self.footprint = 3 * K

    def split(self, state: Array) -> tuple[Array, Array]:
        """Return the first logits (..., K, r) and those of the moves (..., K, K, r)."""
        width, shape = self.first.initial.shape[1], state.shape[:-2] + self.transitions.shape
        return state[..., :width], state[..., width:].reshape(shape)

    @staticmethod
    def _join(first: Array, moves: Array) -> Array:
        return np.concatenate([first, moves.reshape(*first.shape[:-1], -1)], axis=-1)

    def prepare(self, rows: Rows, precompute: bool) -> Schedule:
        bases = self.first.basis, self.transitions.basis
        return Schedule(cast(SeriesRows, rows), *bases, len(self.initial))

    def moves(self, state: Array, schedule: Schedule) -> Moves:
        """Return the probabilities of states (S, K, M) along a chunk's series."""
        first, moves = self.split(state)
        initial = np.maximum(self.first.weights(first, schedule.first_columns)[1], LEAST_MOVE)
        tables = self.transitions.tables(moves, schedule.columns)
        return Moves(schedule.lanes, initial, tables, schedule.codes)

    def infer(self, state: Array, schedule: Schedule, logs: Array) -> Inference:
        """Run the forward recursion on log-densities (S, K, n), which it overwrites."""
        return Inference(self.moves(state, schedule), schedule, logs)

    def _prior(self, state: Array, schedule: Schedule) -> Array:
        """Return each row's class probabilities (S, K, n) when no response is known."""
        flat = np.zeros((*state.shape[:2], len(schedule.cells)))
        return schedule.to_rows(self.infer(state, schedule, flat).filtered)

    # EM

    def expect(self, kernel: Array, data: Schedule) -> tuple[Array, Accumulator[ChainStats]]:
        return np.log(self._prior(kernel, data)), partial(self.statistics, kernel, data)

    def statistics(self, kernel: Array, data: Schedule, resp: Array) -> ChainStats:
        """Count the moves between given memberships (S, K, n), as if those were independent."""
        moves, sizes = self.moves(kernel, data), resp.sum(-1, keepdims=True)
        shares = sizes / sizes.sum(1, keepdims=True)
        memberships = resp + _EVEN_SHARE * shares * data.weights
        cells = data.to_cells(memberships / memberships.sum(1, keepdims=True), blank=shares)
        before = np.roll(data.to_steps(cells), 1, axis=-1).take(data.lanes.steps, axis=-1)
        counts = data.count_moves(before, cells * data.lane_weights)
        first = (cells[:, :, 0, data.lanes.first] + shares) * data.series_weights
        return self._stats(kernel, data, moves, sizes, first, counts)

    def responsibilities(
        self, kernel: Array, data: Schedule, inference: Inference, pseudo_weight: float
    ) -> tuple[Array, ChainStats, Array | float]:
        """Return the rows' responsibilities (S, K, n), the statistics and the log-prior (S,).

        Under a prior, every series also counts as beginning in each class, and every move as
        ending in each class from all the origins alike, with `pseudo_weight` of its weight.
        """
        moves, smoothed = inference.moves, inference.smoothed(weighted=True)
        counts = moves.tables * data.count_moves(
            inference.ahead.filtered[:, :, :-1], inference.densities
        )
        resp, first = inference.at_rows(smoothed), smoothed[:, :, 0].take(data.lanes.first, axis=-1)
        log_prior: Array | float = 0.0
        if pseudo_weight:
            weights = data.series_weights, data.table_weights / len(self.initial)
            resp += pseudo_weight * data.weights
            for own, chances, weight in zip((first, counts), moves[1:3], weights, strict=True):
                own += pseudo_weight * weight
                logs = pseudo_weight * weight * np.log(chances)
                log_prior += logs.reshape(len(logs), -1).sum(1)
        sizes = resp.sum(-1, keepdims=True)
        return resp, self._stats(kernel, data, moves, sizes, first, counts), log_prior

    def _stats(
        self, kernel: Array, data: Schedule, moves: Moves, sizes: Array, first: Array, counts: Array
    ) -> ChainStats:
        own = self.first.statistics(self.split(kernel)[0], data.first_columns, first)
        return ChainStats(sizes, own, LogitStats.of(counts, moves.tables, data.columns))

    def update(self, kernel: Array, stats: ChainStats, step: Array) -> Array:
        first, moves = self.split(kernel)
        if self.first.constant and abs(stats.first.sums[:1].sum() - 1) < 1e-9:
            # The likelihood of one series is linear in its first probabilities, so its maximum is
            # certainty of the class that gains most, which EM would only creep towards.
            gains = np.log(stats.first.sums) - np.log(
                self.first.weights(first, first)[1] + LEAST_MOVE
            )
            first = np.where(gains == gains.max(1, keepdims=True), 0.0, -_CERTAIN) + 0 * gains
        else:
            first = self.first.update(first, stats.first, step)
        return self._join(first, self.transitions.update(moves, stats.moves, step))

    # Derivatives. A row's own score has no part from the chain; see `MarkovDerivatives`.

    def to_local(self, state: Array) -> Array:
        first, moves = self.split(state)
        return self._join(self.first.to_local(first), self.transitions.against_staying(moves))

    def reordered(self, local: Array, order: Sequence[int]) -> Array:
        first, moves = self.split(local[list(order)])
        return self.to_local(self._join(first, moves[:, list(order)]))

    def with_copy(self, state: Array, k: int) -> Array:
        first, moves = self.split(state)
        for axis in (0, 1):
            moves = np.insert(moves, k + 1, moves.take(k, axis), axis)
        return self._join(self.first.with_copy(first, k), moves)

    def gradient(self, local: Array, kernel: Array, stats: ChainStats) -> Array:
        first = self.first.gradient(self.split(local)[0], self.split(kernel)[0], stats.first)
        return self._join(first, stats.moves.gradient[0])

    def information_diagonal(self, local: Array, kernel: Array, stats: ChainStats) -> Array:
        at = self.split(local)[0], self.split(kernel)[0], stats.first
        moves = np.einsum("jkiki->jki", stats.moves.information[0])
        return self._join(self.first.information_diagonal(*at), moves)

    @cached_property
    def _slots(self) -> Array:
        """The local positions of the first logits, and then of each origin's, all flattened."""
        positions = np.arange(self.initial.size).reshape(self.initial.shape)
        return np.concatenate(self.split(positions), axis=None).argsort()

    def normaliser_hessian(self, stats: ChainStats, kernel: Array) -> Array:
        first = self.first.normaliser_hessian(stats.first, self.split(kernel)[0])
        blocks = [x.reshape(len(x) * x.shape[1], -1) for x in (first, *stats.moves.information[0])]
        return block_diag(*blocks)[np.ix_(self._slots, self._slots)].reshape(self.initial.shape * 2)

    @property
    def n_features(self) -> int:
        return 0

    def differentiate(self, kernel: Array, data: Schedule) -> UnitDerivatives:
        return UnitDerivatives(lambda k, units: np.empty((0, len(units))), common=True)

    def to_scores(self, local: Array, kernel: Array, k: int, features: Array) -> Array:
        return np.zeros((local.shape[1], features.shape[1]))

    # Search

    def outlyingness(self, kernel: Array, data: Schedule) -> Array:
        return 1e-6 * np.log1p(data.to_rows(data.places))  # to tell apart rows that are equal

    def to_interior(self, state: Array) -> Array:
        state = state.copy()
        for logits in (own[..., 0] for own in self.split(state)) if self.constant else ():
            np.maximum(logits, logits.max(-1, keepdims=True) - _INTERIOR, out=logits)
        return state

    # Reports and prediction

    def quantities(self) -> list[Quantities]:
        # These read only the first column of a state.
        return [group._replace(edge=EDGE) for group in self.first.quantities()]

    def probabilities(self, state: Array, rows: Rows) -> Array:
        return self._prior(state[None], self.prepare(rows, False))[0]

    def draw_classes(self, state: Array, rows: Rows, rng: np.random.Generator) -> Array:
        schedule = self.prepare(rows, False)
        return random_path(self.moves(state[None], schedule), rng)[schedule.seen]
