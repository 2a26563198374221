"""A Markov chain of classes: a `Gate` for each series' first class, and `Transitions` after it.

Given the rows' log-densities, the forward and backward recursions give each row's posterior and
the expected moves (Baum, Petrie, Soules and Weiss, 1970, Annals of Mathematical Statistics 41). A
missed visit is a step whose density is 1 in every class.

A row's posterior is smoothed, by all the rows of its series. Its log-density is given the earlier
ones, so that these add up to the series' log-likelihood. The components see nothing of time.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from frmpy.components.categorical import EDGE
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.data import Rows
from frmpy.data.rows import MOST_TO_MERGE, Timeline, number_patterns
from frmpy.latent import recursions
from frmpy.latent.base import SAME_CLASS, Latent
from frmpy.latent.chain_scores import PathScores, logit_scores
from frmpy.latent.gate import Gate
from frmpy.latent.logits import LogitStats, softmax_with_logs
from frmpy.latent.recursions import LEAST_MOVE, ChainProbabilities
from frmpy.latent.schedule import Schedule
from frmpy.latent.scores import ClassScores, MissingInformation, OuterProducts, Term
from frmpy.latent.transitions import MOVE, Transitions
from frmpy.linalg import Array
from frmpy.parameters import LinearBlock, Parameter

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
    begun: list[tuple[Array, Array]]  # each chunk's `first_columns`, and its first classes there

    @property
    def is_one_series(self) -> bool:
        """Whether the first class has the weight of just one series, and of no prior."""
        return bool(abs(np.fmax.reduce(self.first.sums[..., 0].sum(1), initial=0.0) - 1) < 1e-9)


def _rows_around(line: Timeline) -> tuple[Array, Array, Array, Array]:
    """Return the rows before and after the move into each step, and the steps since and until them.

    All are (m,). Up to a series' first row, that row stands for the one before as well.
    """
    steps, seen = np.arange(len(line.steps)), line.seen
    later = np.minimum(seen.searchsorted(steps), len(seen) - 1)
    earlier = later - (later > line.bounds[line.series])
    since, until = np.maximum(steps - seen[earlier], 1), np.maximum(seen[later] - steps, 0)
    return earlier, later, since, until


def _classes_last(counts: Array) -> Array:
    """Say whether tables of moves (S, K, K) have more on their diagonals than chance would put."""
    by_chance = (counts.sum(1) * counts.sum(2)).sum(1) / counts.sum((1, 2))
    return counts.trace(axis1=1, axis2=2) > by_chance


class Chain(Latent[Schedule, ChainStats]):
    """The state holds each class's first logit, and then the logits of the moves from it."""

    changes, terms, is_stationary = True, (None,), False

    def __init__(self, first: Gate, transitions: Transitions) -> None:
        self.first, self.transitions, K = first, transitions, len(first.initial)
        self.reference = first.reference
        self.labels = [
            (label, k if k in transitions.pinned else 0) for k, label in enumerate(first.labels, 1)
        ]
        self.blocks = [*first.blocks, transitions.block]
        self.initial = np.hstack([first.initial, transitions.block.origin])
        self.constant = (first.constant or K == 1) and transitions.constant
        self.footprint, self.n_features = 3 * K, 0

    def split(self, state: Array) -> tuple[Array, Array]:
        """Return the first logits (..., K, r) and those of the moves (..., K, K, r)."""
        width, shape = self.first.initial.shape[1], state.shape[:-2] + self.transitions.shape
        return state[..., :width], state[..., width:].reshape(shape)

    @staticmethod
    def _join(first: Array, moves: Array) -> Array:
        return np.concatenate([first, moves.reshape(*first.shape[:-1], -1)], axis=-1)

    def prepare(self, rows: Rows, precompute: bool) -> Schedule:
        return Schedule(rows, self.first.basis, self.transitions.basis)

    def first_probabilities(self, state: Array, columns: Array) -> Array:
        """Return those of the first class (..., K, U or 1), at a schedule's `first_columns`."""
        return self.first.weights(self.split(state)[0], columns)[1]

    def along(self, state: Array, schedule: Schedule) -> ChainProbabilities:
        """Return the probabilities of states (S, K, M) along a chunk's series."""
        initial = self.first_probabilities(state, schedule.first_columns)
        moves = self.split(state)[1]
        if schedule.timeline.in_long_run and not self.is_stationary:
            initial = np.broadcast_to(self.transitions.long_run(moves)[..., None], initial.shape)
        tables = self.transitions.tables(moves, schedule.columns)
        initial, tables = np.maximum(initial, LEAST_MOVE), np.maximum(tables, LEAST_MOVE)
        return ChainProbabilities(schedule.steps, initial, tables)

    def unconditional(self, state: Array, schedule: Schedule) -> Array:
        """Return the class probabilities (S, K, m) when no response is known."""
        flat = np.zeros((*state.shape[:2], len(schedule.timeline.seen)))
        return recursions.infer(self.along(state, schedule), flat, smooth=False)[0]

    # EM

    def expect(self, kernel: Array, data: Schedule) -> tuple[Array, Accumulator[ChainStats]]:
        prior = self.unconditional(kernel, data).take(data.timeline.seen, axis=-1)
        return np.log(prior), partial(self.statistics, kernel, data)

    def statistics(self, kernel: Array, data: Schedule, resp: Array) -> ChainStats:
        """Count the moves between given memberships (S, K, n), as if those were independent.

        EM never leaves a start with no memory, so the moves across blank steps count too. If the
        classes last, a gap of g steps has one move, which is at each step with probability 1 / g.
        If they alternate, each step makes the gap's move.
        """
        sizes, classes = resp.sum(-1, keepdims=True), range(len(self.initial))
        earlier, later, since, until = _rows_around(data.timeline)
        before, after, gaps = resp.take(earlier, -1), resp.take(later, -1), since + until
        before /= data.weights[earlier]
        after /= data.weights[later]
        weights = np.where((gaps == 1) & (earlier < later), 1.0, _BRIDGED_WEIGHT / gaps)
        counts = data.count_moves(before, after, weights / gaps)
        if len(data.timeline.seen) < len(gaps):
            staying = data.sum_moves(before, until * weights / gaps)
            staying += data.sum_moves(after, (since - 1) * weights / gaps)
            staying[~_classes_last(counts.sum(-1))] = 0.0
            counts[:, classes, classes] += staying
        shares = sizes / sizes.sum(1, keepdims=True)
        least = data.sum_moves(weights) / data.weights.sum()
        counts += (_EVEN_SHARE * counts.sum(2, keepdims=True) + least) * shares[:, None]
        starts = data.steps.bounds[:-1]
        first = data.sum_firsts(after.take(starts, -1) * (until[starts] == 0) + shares)
        return self._stats(data, self.along(kernel, data), sizes, first, counts)

    def infer(
        self, kernel: Array, data: Schedule, logs: Array, weights: Array, pseudo_weight: float
    ) -> tuple[Array, Array, ChainStats]:
        """Take the forward and backward recursions.

        Under a prior, every series also counts as beginning in each class, and every move as ending
        in each class from all the origins alike, with `pseudo_weight` of its weight.
        """
        along = self.along(kernel, data)
        objective, resp, first, counts = recursions.expected_counts(along, logs, weights)
        if pseudo_weight:
            allowed = ~self.transitions.barred(data.columns)
            starts = pseudo_weight * data.first_weights
            moves = pseudo_weight * data.table_weights / len(self.initial) * allowed
            resp += pseudo_weight * weights
            first += starts
            counts += moves
            objective += (starts * np.log(along.initial)).sum((1, 2))
            objective += (moves * np.log(along.tables)).sum((1, 2, 3))
        return objective, resp, self._stats(data, along, resp.sum(-1, keepdims=True), first, counts)

    def posterior(self, kernel: Array, data: Schedule, logs: Array) -> tuple[Array, Array]:
        smoothed, log_density = recursions.infer(self.along(kernel, data), logs, smooth=True)
        return smoothed.take(data.timeline.seen, axis=-1), log_density

    def at_steps(self, kernel: Array, data: Schedule, logs: Array, smooth: bool) -> Array:
        return recursions.infer(self.along(kernel, data), logs, smooth)[0][0]

    def one_step(self, kernel: Array, data: Schedule, logs: Array) -> Array:
        """Return one start's class probabilities (K, n), given the earlier rows of each series."""
        steps, (initial,), (tables,) = self.along(kernel, data)
        before = np.roll(self.at_steps(kernel, data, logs, smooth=False), 1, axis=1)
        ahead = np.einsum("jm,jkm->km", before, tables.take(steps.tables, -1))
        ahead[:, steps.bounds[:-1]] = initial
        return ahead[:, data.timeline.seen]

    def best_path(self, kernel: Array, data: Schedule, logs: Array) -> Array:
        return recursions.best_path(self.along(kernel, data), logs[0])

    def merged(self, data: Schedule, rows: Rows) -> tuple[Schedule, Rows] | None:
        """Merge equal rows. Few whole series are equal, but the answers at one visit often are."""
        if rows.bounds is not None:
            return None
        tables = [rows.responses, *rows.designs.values(), *rows.extras.values()]
        patterns, examples = number_patterns(tables, MOST_TO_MERGE)
        if not len(examples):
            return None
        distinct = rows.ungrouped().take(examples, np.bincount(patterns, rows.weights))
        return data.sharing(patterns, distinct.weights), distinct

    def _stats(
        self, data: Schedule, along: ChainProbabilities, sizes: Array, first: Array, counts: Array
    ) -> ChainStats:
        """Sum the responsibilities of the first class and of the moves, shaped as `along` is."""
        made_anyway = np.zeros(len(counts))
        if self.transitions.pinned:
            barred = self.transitions.barred(data.columns)
            made_anyway, counts = counts[:, barred].sum(1), counts * ~barred
        of_first = self._first_stats(data, along.initial, first)
        of_moves = self.transitions.summed(counts, along.tables, data.columns)
        return ChainStats(sizes, of_first, of_moves, made_anyway, [(data.first_columns, first)])

    def _first_stats(self, data: Schedule, initial: Array, first: Array) -> LogitStats:
        return self.first.summed(first, initial, data.first_columns)

    def update(self, kernel: Array, stats: ChainStats, step: Array) -> Array:
        first, moves = self.split(kernel)
        if self.first.constant and stats.is_one_series:
            # The likelihood of one series is linear in its first probabilities, so its maximum is
            # certainty of the class that gains most, which EM would only creep towards.
            gains = stats.first.sums / np.maximum(softmax_with_logs(first)[1], LEAST_MOVE)
            first = -_CERTAIN * np.sign(gains.max(1, keepdims=True) - gains)
        else:
            first = self.first.update(first, stats.first, step)
        return self._join(first, self.transitions.update(moves, stats.moves, step))

    # Derivatives. A row's own score has no part from the chain; see `PathScores`.

    def to_local(self, state: Array) -> Array:
        first, moves = self.split(state)
        against_staying = moves - moves.diagonal().T[:, None]
        return self._join(self.first.to_local(first), against_staying)

    def reordered(self, local: Array, order: Sequence[int]) -> Array:
        first, moves = self.split(local[list(order)])
        return self.to_local(self._join(first, moves[:, list(order)]))

    def gradient(self, local: Array, kernel: Array, stats: ChainStats) -> Array:
        first = self.first.gradient(self.split(local)[0], self.split(kernel)[0], stats.first)
        return self._join(first, self._of_moves(kernel, stats).gradient[0])

    def information_diagonal(self, local: Array, kernel: Array, stats: ChainStats) -> Array:
        at = self.split(local)[0], self.split(kernel)[0], stats.first
        moves = np.einsum("jkiki->jki", self._of_moves(kernel, stats).information[0])
        return self._join(self.first.information_diagonal(*at), moves)

    def _of_moves(self, kernel: Array, stats: ChainStats) -> LogitStats:
        """Return the moves' statistics with derivatives, which EM needs only for covariates."""
        if not self.transitions.constant:
            return stats.moves
        table = self.transitions.average_table(self.split(kernel)[1])[..., None]
        return LogitStats.of(stats.moves.sums[..., :1], table, self.transitions.average)

    def normaliser_hessian(self, stats: ChainStats, kernel: Array) -> Array:
        total, r = np.zeros(self.initial.shape * 2), self.first.basis.size
        total[:, :r, :, :r] = self.first.normaliser_hessian(stats.first, self.split(kernel)[0])
        for j, information in enumerate(self._of_moves(kernel, stats).information[0]):
            total[j, r:, j, r:] = information.reshape(self.initial.shape[1] - r, -1)
        return total

    def differentiate(self, kernel: Array, data: Schedule) -> UnitDerivatives:
        return UnitDerivatives(lambda k, units: np.empty((0, len(units))), common=True)

    def to_scores(self, local: Array, kernel: Array, k: int, features: Array) -> Array:
        return np.zeros((local.shape[1], features.shape[1]))

    def _first_scores(self, kernel: Array, data: Schedule, pull: Array) -> Array:
        """Return the first class's scores (p, K, U or 1), given p effects (p, K, M) on a state."""
        initial = self.first_probabilities(kernel[0], data.first_columns)
        return logit_scores(self.split(pull)[0] @ data.first_columns, initial)

    def _paths(self, kernel: Array, data: Schedule, logs: Array, scores: ClassScores) -> PathScores:
        pull = sparse.csr_array(scores.maps.latent_pull).toarray()
        pull = pull.reshape(len(pull), *self.initial.shape)
        of_chain = self._first_scores(kernel, data, pull), self.split(pull)[1]
        return PathScores(self.along(kernel, data), data, logs, scores, *of_chain)

    def unit_scores(self, kernel: Array, data: Schedule, logs: Array, scores: ClassScores) -> Array:
        return self._paths(kernel, data, logs, scores).means()

    def missing_information(
        self, kernel: Array, data: Schedule, logs: Array, scores: ClassScores, terms: Sequence[Term]
    ) -> MissingInformation:
        return {(None, ()): OuterProducts([], [self._paths(kernel, data, logs, scores).variance()])}

    # Search

    def outlyingness(self, kernel: Array, data: Schedule) -> Array:
        # This only tells apart rows that are equal.
        return 1e-6 * np.log1p(data.timeline.places[data.timeline.seen])

    def contexts(self, coordinates: Array, data: Schedule) -> list[Array]:
        """Return running means of the coordinates and of their sizes, where the series are long.

        A class that lasts can differ so little from the others that no single row shows it.
        """
        widths = [width for width in _WINDOWS if 2 * width <= np.diff(data.timeline.bounds).max()]
        means = [data.running_means(x, w) for w in widths for x in (coordinates, abs(coordinates))]
        return [mean - mean.mean(1, keepdims=True) for mean in means]

    def to_interior(self, state: Array) -> Array:
        state = state.copy()
        for logits in (part[..., 0] for part in self.split(state)) if self.constant else ():
            np.maximum(logits, logits.max(-1, keepdims=True) - _INTERIOR, out=logits)
        return state

    # Identification

    def is_seen_directly(self, data: Iterable[Schedule]) -> bool:
        """Say whether the rows at first steps, and one step apart, span the logits' designs."""
        first, moves = [], []
        for schedule in data:
            steps = schedule.steps
            is_seen = steps.rows >= 0
            tables = steps.tables[steps.is_move & is_seen & np.roll(is_seen, 1)]
            is_first_seen = schedule.sum_firsts(is_seen[steps.bounds[:-1]]) > 0
            first.append(schedule.first_columns[:, is_first_seen])
            moves.append(schedule.columns[:, np.flatnonzero(np.bincount(tables))])
        designs = map(np.hstack, [moves] if self.is_stationary else [first, moves])
        return all(np.linalg.matrix_rank(x @ x.T, tol=1e-6) == len(x) for x in designs)

    def most_telling(self, data: Schedule) -> Array:
        """Return a state (K, M) whose classes outlast the longest gap between rows."""
        state, K = self.initial.copy(), len(self.initial)
        longest = np.diff(data.timeline.seen, prepend=0).max(initial=1)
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

    def contains(self, other: Latent) -> bool:
        # A probability of zero is on the boundary. A stationary start is a smooth function of the
        # moves, which free first probabilities can match if neither has covariates.
        return (
            isinstance(other, Chain)
            and other.transitions.ruled_out == self.transitions.ruled_out
            and (
                other.is_stationary == self.is_stationary
                or (other.is_stationary and other.constant and self.first.constant)
            )
        )

    def logits_over_time(self, rows: Rows) -> list[tuple[Array, LinearBlock]]:
        """Return the basis columns and the block of the moves' logits, and of any first ones."""
        assert rows.timeline
        of_moves = self.transitions.basis.project(rows.timeline.moves), self.transitions.block
        if self.is_stationary:
            return [of_moves]
        (block,) = self.first.blocks
        return [of_moves, (self.first.basis.project(rows.timeline.first), cast(LinearBlock, block))]

    # Reports and prediction

    def quantities(self) -> list[Quantities]:
        def moves(state: Array) -> Array:
            return self.transitions.average_table(self.split(state)[1]).ravel()

        pairs = product(range(1, len(self.initial) + 1), repeat=2)
        entries = [Parameter(f"{MOVE}{j}to{k}", MOVE, j, other=k) for j, k in pairs]
        # The gate's read only the first column of a state.
        groups = self.first.quantities()
        if self.transitions.constant and len(entries) > 1:
            groups.append(Quantities("moves", entries, (0, 1), moves))
        return [group._replace(edge=EDGE) for group in groups]

    def probabilities(self, state: Array, rows: Rows) -> Array:
        schedule = self.prepare(rows, False)
        return self.unconditional(state[None], schedule)[0][:, schedule.timeline.seen]

    def draw_classes(self, state: Array, rows: Rows, rng: np.random.Generator) -> Array:
        schedule = self.prepare(rows, False)
        path = recursions.random_path(self.along(state[None], schedule), rng)
        return path[schedule.timeline.seen]
