"""The scores and the exact Hessian of a Markov chain of classes, by Louis's identity.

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

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from scipy import sparse

from frmpy import compiled
from frmpy.compiled.layouts import dense
from frmpy.components.base import UnitDerivatives
from frmpy.components.schedule import Schedule
from frmpy.data import Chunks, one_blas_thread
from frmpy.likelihood.derivatives import Derivatives, HessianSums
from frmpy.likelihood.markov import MarkovLikelihood
from frmpy.likelihood.mixture import Chunk, MixtureLikelihood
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


def _logit_scores(slopes: Array, probabilities: Array) -> Array:
    """Differentiate log-probabilities (..., K, B), given their logits' derivatives."""
    return slopes - (slopes * probabilities).sum(-2, keepdims=True)


class MarkovDerivatives(Derivatives):
    """Derivatives of a `MarkovLikelihood` by its working parameters, at one point (P,)."""

    _likelihood: MarkovLikelihood

    def __init__(self, likelihood: MarkovLikelihood, working: Array) -> None:
        super().__init__(likelihood, working)
        self._of_chain, pull = self._gate
        pull = sparse.csr_array(pull).toarray()
        # Derivatives of the coefficients of the first class (p, K, r) and the moves (p, K, K, r).
        self._first_pull, self._move_pull = likelihood.gate.split(
            pull.reshape(len(pull), *likelihood.gate.initial.shape)
        )

    def _row_scores(self, parts: Sequence[UnitDerivatives], rows: Array) -> Array:
        """Return the scores (P, K, b) of rows (b,) in each class, where -1 is no row."""
        scores, units = np.zeros((self._P, self._K, len(rows))), np.maximum(rows, 0)
        for k, used in enumerate(self._used):
            features = np.concatenate([part.features(k, units) for part in parts], dtype=float)
            scores[used, k] = self._to_scores(k, features * (rows >= 0))
        return scores

    def _stretches(self, chunk: Chunk, filtered: Array, resp: Array) -> Iterator[_Stretch]:
        """Run the recursion along a chunk, given its filtered and smoothed classes (K, m)."""
        schedule, K, P = chunk.parts[0], self._K, self._P
        steps, (initial,), (tables,) = self._likelihood.gate.along(self._kernels[0], schedule)
        parts, starts = self._differentiate(chunk), steps.bounds[:-1]
        of_first = _logit_scores(self._first_pull @ schedule.first_columns, initial).T
        of_first = np.broadcast_to(of_first, (len(starts), *of_first.shape[1:]))
        sums, size = np.zeros((1, K, P)), max(_STRETCH_ROOM // max(K * P, 1), _SHORTEST_STRETCH)
        for low in range(0, len(steps.rows), size):
            at = np.arange(low, min(low + size, len(steps.rows)))
            codes = steps.tables[at] if tables.shape[-1] > 1 else [0]
            table, moves = tables.take(codes, -1), np.zeros((len(codes), K, K, P))
            of_moves = _logit_scores(self._move_pull @ schedule.columns[:, codes], table)
            moves[..., self._of_chain] = of_moves.swapaxes(0, -1)
            origins = filtered.take(at - 1, -1)[:, None] * table
            origins /= origins.sum(0)

            sums = dense(np.concatenate([sums[-1:], self._row_scores(parts, steps.rows[at]).T]))
            begun = _among(starts, at)
            sums[np.ix_(1 + starts[begun] - low, np.arange(K), self._of_chain)] += of_first[begun]
            given = steps.is_move[at], dense(origins), resp.take(at, -1), moves
            deviations = np.zeros((len(at), K, K - 1, P))
            compiled.chains.smooth_sums(*given, sums, deviations, np.empty(P))
            yield at, sums[1:], deviations

    def unit_scores(self, chunk: Chunk) -> Array:
        """Return each series' score (P, U) or, for a single one, each row's given the earlier."""
        schedule: Schedule = chunk.parts[0]
        filtered = self._likelihood.at_steps(self._kernels, chunk, smooth=False)
        wanted = schedule.seen if chunk.series_weights is None else schedule.last_seen
        totals = np.empty((self._P, len(wanted)))
        # The means do not depend on the smoothed probabilities, which only weigh the variances.
        for at, sums, _ in self._stretches(chunk, filtered, filtered):
            steps = wanted[here := _among(wanted, at)]
            totals[:, here] = np.einsum("bkp,kb->pb", sums[steps - at[0]], filtered[:, steps])
        if chunk.series_weights is not None:
            return totals
        scores, starts = np.diff(totals, prepend=0.0), schedule.bounds[:-1]
        scores[:, starts] = totals[:, starts]
        return scores

    def _missing_information(self, chunk: Chunk) -> Array:
        schedule: Schedule = chunk.parts[0]
        filtered = self._likelihood.at_steps(self._kernels, chunk, smooth=False)
        resp = self._likelihood.at_steps(self._kernels, chunk, smooth=True) * schedule.steps.weights
        total, last_seen = np.zeros((self._P, self._P)), schedule.last_seen
        for at, sums, deviations in self._stretches(chunk, filtered, resp):
            last = last_seen[_among(last_seen, at)]
            ends = sums[last - at[0]]
            ends -= np.einsum("ukp,ku->up", ends, filtered[:, last])[:, None]
            total += _scatter(deviations) + _scatter(ends * np.sqrt(resp.T[last, :, None]))
        return total

    def _sums(self, tasks: Sequence[tuple[int, int]], chunk: Chunk) -> HessianSums:
        """Return the sums of the complete-data Hessian alone."""
        (resp,), (_, stats) = self._likelihood.responsibilities(self._kernels, chunk)
        parts = self._differentiate(chunk)
        own = [k for k, other in tasks if k == other]
        return stats, {k: tuple(np.asarray(p.hessian(k, resp[k])) for p in parts) for k in own}, {}

    def hessian(self, data: Chunks[Chunk]) -> Array:
        with one_blas_thread():
            return super().hessian(data) + data.total(self._missing_information)


def derivatives_of(likelihood: MixtureLikelihood, working: Array) -> Derivatives:
    """Return the derivatives at working parameters (P,), for either latent structure."""
    if isinstance(likelihood, MarkovLikelihood):
        return MarkovDerivatives(likelihood, working)
    return Derivatives(likelihood, working)
