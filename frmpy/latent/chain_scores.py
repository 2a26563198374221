"""The scores and the missing information of a Markov chain of classes.

If the path of classes were known, a series' score would be a sum over its steps of v_t(j, k) for
the move from j to k, and of e_t(k) for the row. The missing information is the variance of that
sum over the paths. Given the data, the path is a Markov chain backwards in time, with the
probability w_t(j | k) of having come from j. So the mean of the sum up to step t, given class k
there, obeys the recursion of forward smoothing (Cappé, Moulines and Rydén, 2005, "Inference in
Hidden Markov Models", section 4.1),

    a_t(k) = e_t(k) + sum_j w_t(j | k) (a_{t-1}(j) + v_t(j, k)).

By the law of total variance, the variance is that of a_T(k) at the last step, plus at each step the
expected variance of a_{t-1}(j) + v_t(j, k) given k. The cost is linear in the length.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import dense
from frmpy.data import one_blas_thread
from frmpy.latent.recursions import ChainProbabilities, infer
from frmpy.latent.schedule import Schedule
from frmpy.latent.scores import ClassScores
from frmpy.linalg import Array

# The sums of a stretch of steps are about this many numbers, so that they stay in the cache.
_STRETCH_ROOM, _SHORTEST_STRETCH = 60_000, 256
# The recursion over b successive steps, as `compiled.chains.smooth_sums` leaves it: the steps (b,),
# the sums (b, K, P) and the deviations (b, K, K - 1, P).
_Stretch = tuple[Array, Array, Array]


def _among(steps: Array, stretch: Array) -> slice:
    """Say which of some ascending steps lie in a stretch."""
    return slice(*steps.searchsorted([stretch[0], stretch[-1] + 1]))


def _scatter(vectors: Array) -> Array:
    """Sum the outer products of vectors (..., P)."""
    flat = vectors.reshape(prod(vectors.shape[:-1]), vectors.shape[-1])
    return flat.T @ flat


def logit_scores(slopes: Array, probabilities: Array) -> Array:
    """Differentiate log-probabilities (..., K, B), given their logits' derivatives."""
    return slopes - (slopes * probabilities).sum(-2, keepdims=True)


class PathScores:
    """The scores of one chain's paths of classes along a chunk, given its rows' `logs` (1, K, n).

    Parameters
    ----------
    first_scores : (p, K, U or 1) ndarray
        Those of each first class, by the chain's p parameters.
    move_pull : (p, K, K, r) ndarray
        Their effects on the moves' logits.
    """

    def __init__(
        self,
        chain: ChainProbabilities,
        schedule: Schedule,
        logs: Array,
        scores: ClassScores,
        first_scores: Array,
        move_pull: Array,
    ) -> None:
        self._chain, self._schedule, self._logs, self._scores = chain, schedule, logs, scores
        self._first_scores, self._move_pull = first_scores, move_pull
        (self._filtered,) = infer(chain, logs.copy(), smooth=False)[0]

    def _row_scores(self, rows: Array) -> Array:
        """Return the scores (P, K, b) of rows (b,) in each class, where -1 is no row."""
        maps, units = self._scores.maps, np.maximum(rows, 0)
        scores = np.zeros((maps.P, maps.K, len(rows)))
        for k, used in enumerate(maps.used):
            scores[used, k] = maps.to_scores(k, self._scores.features(k, units) * (rows >= 0))
        return scores

    def _stretches(self, resp: Array) -> Iterator[_Stretch]:
        """Run the recursion along the chunk, given the steps' responsibilities (K, m)."""
        (steps, _, (tables,)), maps = self._chain, self._scores.maps
        K, P, of_chain, starts = maps.K, maps.P, maps.latent_used, steps.bounds[:-1]
        of_first = np.broadcast_to(self._first_scores.T, (len(starts), K, len(of_chain)))
        sums, size = np.zeros((1, K, P)), max(_STRETCH_ROOM // max(K * P, 1), _SHORTEST_STRETCH)
        for low in range(0, len(steps.rows), size):
            at = np.arange(low, min(low + size, len(steps.rows)))
            codes = steps.tables[at] if tables.shape[-1] > 1 else [0]
            table, moves = tables.take(codes, -1), np.zeros((len(codes), K, K, P))
            of_moves = logit_scores(self._move_pull @ self._schedule.columns[:, codes], table)
            moves[..., of_chain] = of_moves.swapaxes(0, -1)
            origins = self._filtered.take(at - 1, -1)[:, None] * table
            origins /= origins.sum(0)

            sums = dense(np.concatenate([sums[-1:], self._row_scores(steps.rows[at]).T]))
            begun = _among(starts, at)
            sums[np.ix_(1 + starts[begun] - low, np.arange(K), of_chain)] += of_first[begun]
            given = steps.is_move[at], dense(origins), resp.take(at, -1), moves
            deviations = np.zeros((len(at), K, K - 1, P))
            compiled.chains.smooth_sums(*given, sums, deviations, np.empty(P))
            yield at, sums[1:], deviations

    def means(self) -> Array:
        """Return each series' score (P, U) or, for a single one, each row's given the earlier."""
        line, filtered = self._schedule.timeline, self._filtered
        wanted = line.seen if line.is_single else line.last_seen
        totals = np.empty((self._scores.maps.P, len(wanted)))
        # The means do not depend on the smoothed probabilities, which only weigh the variances.
        for at, sums, _ in self._stretches(filtered):
            steps = wanted[here := _among(wanted, at)]
            totals[:, here] = np.einsum("bkp,kb->pb", sums[steps - at[0]], filtered[:, steps])
        if not line.is_single:
            return totals
        scores, starts = np.diff(totals, prepend=0.0), line.bounds[:-1]
        scores[:, starts] = totals[:, starts]
        return scores

    @one_blas_thread()
    def variance(self) -> Array:
        """Return the missing information (P, P)."""
        resp = infer(self._chain, self._logs, smooth=True)[0][0] * self._chain.steps.weights
        total, last_seen = np.zeros((self._scores.maps.P,) * 2), self._schedule.timeline.last_seen
        for at, sums, deviations in self._stretches(resp):
            last = last_seen[_among(last_seen, at)]
            ends = sums[last - at[0]]
            ends -= np.einsum("ukp,ku->up", ends, self._filtered[:, last])[:, None]
            total += _scatter(deviations) + _scatter(ends * np.sqrt(resp.T[last, :, None]))
        return total
