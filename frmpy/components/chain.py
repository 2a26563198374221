"""A Markov chain of classes: a `Gate` for each series' first class, and `Transitions` after it.

Given the rows' log-densities, the forward and backward recursions give each row's posterior and
the expected moves (Baum, Petrie, Soules and Weiss, 1970, Annals of Mathematical Statistics 41). A
missed visit is a step whose density is 1 in every class.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from frmpy.components.base import Accumulator, Quantities, UnitDerivatives
from frmpy.components.gate import SAME_CLASS, Gate, LatentStructure
from frmpy.components.logits import EDGE, LogitStats
from frmpy.components.schedule import Schedule
from frmpy.components.transitions import MOVE, Transitions
from frmpy.data import Rows, SeriesRows
from frmpy.linalg import Array
from frmpy.recursions import ChainProbabilities, Pass, backward, forward, random_path
from frmpy.recursions.forward_backward import LEAST_LOG_DENSITY, LEAST_MOVE
from frmpy.recursions.stationary import long_run_start

# Logits this far below the largest are off the boundary, and on it.
_INTERIOR, _CERTAIN = 7.0, 35.0
# The share of a starting partition's moves that are spread evenly, so that EM can find any move.
_EVEN_SHARE = 0.01
# What a gap between rows counts for in a start, beside a move that is seen. At 1, a chain that
# alternates and misses half of its steps would start as one that lasts.
_BRIDGED_WEIGHT = 0.05
# The numbers of rows over which starts may average a series, to find classes that last.
_WINDOWS = (8, 64, 512)


class ChainStats(NamedTuple):
    """The sums that a chain's M-step needs."""

    sums: Array  # (S, K, 1) the rows in each class
    first: LogitStats
    moves: LogitStats
    barred: Array  # (S,) the moves made although they are ruled out

    @property
    def is_one_series(self) -> bool:
        """Whether the first class has the weight of just one series, and of no prior."""
        return bool(abs(np.fmax.reduce(self.first.sums[..., 0].sum(1), initial=0.0) - 1) < 1e-9)


class Filter:
    """The forward recursion of S chains on one chunk, given its rows' log-densities (S, K, n).

    To spare memory it works in place, in the log-densities and then in its own densities. So
    `smooth` can be called only once.

    Attributes
    ----------
    probabilities : ChainProbabilities
    forward : Pass
    """

    def __init__(self, probabilities: ChainProbabilities, schedule: Schedule, logs: Array) -> None:
        self.probabilities, self._schedule = probabilities, schedule
        self._top, self._spare = logs.max(1), logs
        logs -= self._top[:, None]
        np.exp(logs.clip(LEAST_LOG_DENSITY, 0.0, out=logs), out=logs)
        self._densities = schedule.to_cells(logs, blank=1.0)
        self.forward: Pass = forward(probabilities, self._densities)

    @property
    def log_density(self) -> Array:
        """Each row's log-density (S, n), given the earlier rows of its series."""
        return np.log(self._schedule.to_rows(self.forward.scales)) + self._top

    @property
    def filtered(self) -> Array:
        """The class probabilities (S, K, L, B), given the rows up to each cell."""
        return self.forward.filtered[:, :, 1:]

    def smooth(self, weighted: bool = False) -> tuple[Array, Array]:
        """Return the posteriors and the arrivals (S, K, L, B) of `backward`, perhaps `weighted`."""
        arrivals, weights = self._densities, self._schedule.lane_weights if weighted else 1.0
        del self._densities
        return backward(self.probabilities, arrivals, self.forward, weights), arrivals

    def at_rows(self, values: Array) -> Array:
        """Return values (S, K, L, B) at the rows (S, K, n)."""
        return self._schedule.to_rows(values, self._spare)


def _rows_around(schedule: Schedule) -> tuple[Array, Array, Array, Array]:
    """Return the rows before and after the move into each cell, and the steps since and until them.

    All are (L, B). Up to a series' first row, that row stands for the one before as well.
    """
    steps, seen = schedule.lanes.steps, schedule.seen
    later = np.minimum(seen.searchsorted(steps), len(seen) - 1)
    earlier = later - (later > schedule.bounds[schedule.lanes.series])
    since, until = np.maximum(steps - seen[earlier], 1), np.maximum(seen[later] - steps, 0)
    return earlier, later, since, until


def _classes_last(counts: Array) -> Array:
    """Say whether tables of moves (S, K, K) have more on their diagonals than chance would put."""
    by_chance = (counts.sum(1) * counts.sum(2)).sum(1) / counts.sum((1, 2))
    return counts.trace(axis1=1, axis2=2) > by_chance


class Chain(LatentStructure[Schedule, ChainStats]):
    """The state holds each class's first logit, and then the logits of the moves from it."""

    def __init__(self, first: Gate, transitions: Transitions) -> None:
        self.first, self.transitions, K = first, transitions, len(first.initial)
        self.reference, self.rows_needed = first.reference, 0.0
        self.labels = [(x, k * (k in transitions.pinned)) for k, x in enumerate(first.labels, 1)]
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

    def along(self, state: Array, schedule: Schedule) -> ChainProbabilities:
        """Return the probabilities of states (S, K, M) along a chunk's series."""
        first, moves = self.split(state)
        initial = self.first.weights(first, schedule.first_columns)[1]
        if schedule.is_stationary:  # at the average of the moves' covariates
            average = self.transitions.tables(moves, np.eye(self.transitions.basis.size, 1))
            initial = np.broadcast_to(long_run_start(average[..., 0])[..., None], initial.shape)
        tables = self.transitions.tables(moves, schedule.columns)
        floored = (np.maximum(own, LEAST_MOVE) for own in (initial, tables))
        return ChainProbabilities(schedule.lanes, schedule.codes, *floored)

    def filter(self, state: Array, schedule: Schedule, logs: Array) -> Filter:
        """Run the forward recursion on log-densities (S, K, n), which it overwrites."""
        return Filter(self.along(state, schedule), schedule, logs)

    def unconditional(self, state: Array, schedule: Schedule) -> Array:
        """Return the class probabilities (S, K, L, B) when no response is known."""
        flat = np.zeros((*state.shape[:2], len(schedule.cells)))
        return self.filter(state, schedule, flat).filtered

    def _prior(self, state: Array, schedule: Schedule) -> Array:
        return schedule.to_rows(self.unconditional(state, schedule))

    @staticmethod
    def gaps(schedule: Schedule) -> Array:
        """Return the numbers of steps (n - U,) between the successive rows of each series."""
        return np.delete(np.diff(schedule.seen), schedule.bounds[1:-1] - 1)

    # EM

    def expect(self, kernel: Array, data: Schedule) -> tuple[Array, Accumulator[ChainStats]]:
        return np.log(self._prior(kernel, data)), partial(self.statistics, kernel, data)

    def statistics(self, kernel: Array, data: Schedule, resp: Array) -> ChainStats:
        """Count the moves between given memberships (S, K, n), as if those were independent.

        EM never leaves a start with no memory, so the moves across blank steps count too. If the
        classes last, a gap of g steps has one move, which is at each step with probability 1 / g.
        If they alternate, each step makes the gap's move.
        """
        sizes, memberships = resp.sum(-1, keepdims=True), resp / data.weights
        earlier, later, since, until = _rows_around(data)
        before, after, gaps = memberships[..., earlier], memberships[..., later], since + until
        is_direct = (gaps == 1) & (earlier < later)
        weights = np.where(is_direct, 1.0, _BRIDGED_WEIGHT / gaps) * data.lane_weights
        counts = data.count_moves(before, after * (weights / gaps))
        ones, classes = np.ones((1, 1, *gaps.shape)), range(len(self.initial))
        if len(data.seen) < len(data.lanes.cells):
            staying = (before * until + after * (since - 1)) * (weights / gaps)
            staying[~_classes_last(counts.sum(-1))] = 0.0
            counts[:, classes, classes] += data.count_moves(ones, staying)[:, 0]
        shares = sizes / sizes.sum(1, keepdims=True)
        least = data.count_moves(ones, ones * weights) / data.weights.sum()
        counts += (_EVEN_SHARE * counts.sum(2, keepdims=True) + least) * shares[:, None]
        first = after[:, :, 0, data.lanes.first] * (until[0, data.lanes.first] == 0)
        first = (first + shares) * data.series_weights
        return self._stats(kernel, data, self.along(kernel, data), sizes, first, counts)

    def responsibilities(
        self, kernel: Array, data: Schedule, filtering: Filter, pseudo_weight: float
    ) -> tuple[Array, ChainStats, Array | float]:
        """Return the rows' responsibilities (S, K, n), the statistics and the log-prior (S,).

        Under a prior, every series also counts as beginning in each class, and every move as
        ending in each class from all the origins alike, with `pseudo_weight` of its weight.
        """
        along, (smoothed, arrivals) = filtering.probabilities, filtering.smooth(weighted=True)
        counts = along.tables * data.count_moves(filtering.forward.filtered[:, :, :-1], arrivals)
        resp, first = filtering.at_rows(smoothed), smoothed[:, :, 0].take(data.lanes.first, axis=-1)
        log_prior: Array | float = 0.0
        if pseudo_weight:
            allowed = ~self.transitions.barred(data.columns)
            starts = pseudo_weight * data.series_weights
            moves = pseudo_weight * data.table_weights / len(self.initial) * allowed
            resp, first, counts = (
                resp + pseudo_weight * data.weights,
                first + starts,
                counts + moves,
            )
            log_prior = (starts * np.log(along.initial)).sum((1, 2))
            log_prior += (moves * np.log(along.tables)).sum((1, 2, 3))
        sizes = resp.sum(-1, keepdims=True)
        return resp, self._stats(kernel, data, along, sizes, first, counts), log_prior

    def _stats(
        self,
        kernel: Array,
        data: Schedule,
        along: ChainProbabilities,
        sizes: Array,
        first: Array,
        counts: Array,
    ) -> ChainStats:
        """Sum the responsibilities of the first class (S, K, U) and of the moves (S, K, K, G)."""
        barred = self.transitions.barred(data.columns)
        of_first = self.first.statistics(self.split(kernel)[0], data.first_columns, first)
        of_moves = LogitStats.of(counts * ~barred, along.tables, data.columns)
        return ChainStats(sizes, of_first, of_moves, counts[:, barred].sum(1))

    def update(self, kernel: Array, stats: ChainStats, step: Array) -> Array:
        first, moves = self.split(kernel)
        if self.first.constant and stats.is_one_series:
            # The likelihood of one series is linear in its first probabilities, so its maximum is
            # certainty of the class that gains most, which EM would only creep towards.
            gains = stats.first.sums / np.maximum(softmax(first, axis=1), LEAST_MOVE)
            first = -_CERTAIN * np.sign(gains.max(1, keepdims=True) - gains)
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

    def contexts(self, coordinates: Array, data: Schedule) -> list[Array]:
        """Return running means of the coordinates and of their sizes, where the series are long.

        A class that lasts can differ so little from the others that no single row shows it.
        """
        widths = [width for width in _WINDOWS if 2 * width <= np.diff(data.bounds).max()]
        means = [data.running_means(x, w) for w in widths for x in (coordinates, abs(coordinates))]
        return [own - own.mean(1, keepdims=True) for own in means]

    def to_interior(self, state: Array) -> Array:
        state = state.copy()
        for logits in (own[..., 0] for own in self.split(state)) if self.constant else ():
            np.maximum(logits, logits.max(-1, keepdims=True) - _INTERIOR, out=logits)
        return state

    # Identification

    def is_seen_directly(self, data: Iterable[Schedule]) -> bool:
        """Say whether the rows at first steps, and one step apart, span the logits' designs."""
        first, moves = [], []
        for schedule in data:
            is_seen = schedule.to_cells(np.ones(len(schedule.seen), dtype=bool), blank=False)
            follows_row = np.roll(schedule.to_steps(is_seen), 1)[schedule.lanes.steps]
            tables = schedule.tables[schedule.is_move & is_seen & follows_row]
            first.append(schedule.first_columns[:, is_seen[0, schedule.lanes.first]])
            moves.append(schedule.columns[:, np.flatnonzero(np.bincount(tables))])
        designs = np.hstack(first), np.hstack(moves)
        return all(np.linalg.matrix_rank(x @ x.T, tol=1e-6) == len(x) for x in designs)

    def most_telling(self, data: Schedule) -> Array:
        """Return a state (K, M) whose classes outlast the longest gap between rows."""
        state, K = self.initial.copy(), len(self.initial)
        longest = np.diff(data.seen, prepend=0).max(initial=1)
        self.split(state)[1][..., 0] = np.log(K * longest) * np.eye(K)
        return state

    def still_alike(self, state: Array, data: Iterable[Schedule], alike: Array) -> Array:
        """Keep the pairs of classes that also move alike, to each set of classes that are alike.

        That is lumpability (Kemeny and Snell, 1960, "Finite Markov Chains").
        """
        parts = [(schedule.columns, schedule.table_weights) for schedule in data]
        columns, weights = map(np.hstack, zip(*parts, strict=True))
        tables = self.transitions.tables(self.split(state)[1], columns)
        for _ in range(len(alike)):  # each pair that is told apart may tell others apart
            roots = np.sqrt(np.einsum("jkg,kl->jlg", tables, alike / alike.sum(1)[:, None]))
            distances = 4 * np.square(roots[:, None] - roots).sum(2) @ weights / weights.sum()
            alike = alike & (distances < SAME_CLASS)
        return alike

    # Reports and prediction

    def quantities(self) -> list[Quantities]:
        def moves(state: Array) -> Array:
            x = np.eye(self.transitions.basis.size, 1)
            return self.transitions.tables(self.split(state)[1], x).ravel()

        classes = range(1, len(self.initial) + 1)
        names = [f"{MOVE}{j}to{k}" for j in classes for k in classes if self.transitions.constant]
        # The gate's read only the first column of a state.
        groups = [
            *self.first.quantities(),
            *[Quantities("moves", names, (0, 1), moves)] * bool(names[1:]),
        ]
        return [group._replace(edge=EDGE) for group in groups]

    def probabilities(self, state: Array, rows: Rows) -> Array:
        return self._prior(state[None], self.prepare(rows, False))[0]

    def draw_classes(self, state: Array, rows: Rows, rng: np.random.Generator) -> Array:
        schedule = self.prepare(rows, False)
        return random_path(self.along(state[None], schedule), rng)[schedule.seen]
