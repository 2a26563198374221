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

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from frmpy.components.chain import Filter
from frmpy.components.schedule import Schedule
from frmpy.data import Chunks, one_blas_thread
from frmpy.likelihood.derivatives import Derivatives, HessianSums
from frmpy.likelihood.markov import MarkovLikelihood
from frmpy.likelihood.mixture import Chunk, MixtureLikelihood
from frmpy.linalg import Array
from frmpy.recursions import scan


class _Step(NamedTuple):
    """What one step adds in all the lanes."""

    origins: Array  # (K, K, B) w(j | k)
    moves: Array  # (p, K, K, B) v(j, k), by the chain's p parameters
    rows: Array  # (P, K, B) e(k)


class _Sweep:
    """The recursion for a_t (P, K, B) on one chunk."""

    def __init__(self, owner: "MarkovDerivatives", chunk: Chunk) -> None:
        self._owner, self._rows = owner, owner.row_scores(chunk)
        self.schedule: Schedule = chunk.parts[0]
        self.filtering = owner.filter(chunk)

    def _step(self, t: int) -> _Step:
        schedule, along, first = (
            self.schedule,
            self.filtering.probabilities,
            self.schedule.lanes.first,
        )
        before, table = self.filtering.forward.filtered[0, :, t].copy(), along.table(t)[0]
        first_pull, later_pull = self._owner.logit_pulls
        columns = schedule.columns.take(np.atleast_1d(schedule.codes[t]), axis=1)
        scores = _logit_scores(later_pull @ columns, table) * schedule.is_move[t]
        if t == 0:
            before[0, first] = 1.0
            own = _logit_scores(first_pull @ schedule.first_columns, along.initial[0])
            scores[..., first] = own[:, None]
        joint = before[:, None] * table
        return _Step(joint / joint.sum(0), scores, self._rows(schedule.rows[t]))

    def _advance(self, sums: Array, step: _Step) -> Array:
        """Return the next sums, but for the row's own scores."""
        sums = np.einsum("pjb,jkb->pkb", sums, step.origins)
        sums[self._owner.chain_parameters] += np.einsum("pjkb,jkb->pkb", step.moves, step.origins)
        return sums

    def _entering(self, P: int) -> Array:
        """Return the sums (P, K, B) before each lane, which are 0 before a series."""
        (L, B), K = self.schedule.rows.shape, self.filtering.filtered.shape[1]
        # A lane maps sums a to a W + c. Running it from 0 gives c, and from the identity W.
        maps, entering = np.eye(P + K, K, -P)[..., None].repeat(B, axis=2), np.zeros((P, K, B))
        if self.schedule.lanes.is_cut:
            maps[..., self.schedule.lanes.first] = 0.0
            for step in map(self._step, range(L)):
                maps = self._advance(maps, step)
                maps[:P] += step.rows

            def join(earlier: Array, later: Array) -> Array:
                joined = np.einsum("pjb,jkb->pkb", earlier, later[P:])
                joined[:P] += later[:P]
                return joined

            entering[..., 1:] = scan(maps, join)[:P, :, :-1]
            entering[..., self.schedule.lanes.first] = 0.0
        return entering

    def steps(self, P: int) -> Iterator[tuple[_Step, Array, Array]]:
        """Yield each step with the sums before and after it."""
        before = self._entering(P)
        for step in map(self._step, range(len(self.schedule.rows))):
            yield step, before, (after := self._advance(before, step) + step.rows)
            before = after


def _logit_scores(slopes: Array, probabilities: Array) -> Array:
    """Differentiate log-probabilities (..., K, B), given their logits' derivatives."""
    return slopes - (slopes * probabilities).sum(-2, keepdims=True)


def _scatter(deviations: Array, weights: Array) -> Array:
    """Sum the outer products of deviations (P, K, B) by weights (K, B), overwriting them."""
    deviations *= np.sqrt(weights)
    flat = deviations.reshape(len(deviations), weights.size)
    return flat @ flat.T


class MarkovDerivatives(Derivatives):
    """Derivatives of a `MarkovLikelihood` by its working parameters, at one point (P,).

    Attributes
    ----------
    chain_parameters : (p,) ndarray
    logit_pulls : (p, K, r) and (p, K, K, r) ndarray
        The derivatives by those of the coefficients of the first class, and of the moves.
    """

    _likelihood: MarkovLikelihood

    def __init__(self, likelihood: MarkovLikelihood, working: Array) -> None:
        super().__init__(likelihood, working)
        self.chain_parameters, pull = self._gate
        pull = (
            sparse.csr_array(pull).toarray().reshape(pull.shape[0], *likelihood.gate.initial.shape)
        )
        self.logit_pulls = likelihood.gate.split(pull)

    def filter(self, chunk: Chunk) -> Filter:
        """Run the forward recursion on a chunk."""
        return self._likelihood.filter(self._kernels, chunk)

    def row_scores(self, chunk: Chunk) -> Callable[[Array], Array]:
        """Return a function from rows (B,), where n is none, to their scores (P, K, B)."""
        parts, n = self._differentiate(chunk), len(chunk.weights)

        def of(rows: Array) -> Array:
            scores, units = np.zeros((self._P, self._K, len(rows))), np.minimum(rows, n - 1)
            for k, used in enumerate(self._used):
                features = np.concatenate([part.features(k, units) for part in parts], dtype=float)
                scores[used, k] = self._to_scores(k, features * (rows < n))
            return scores

        return of

    def unit_scores(self, chunk: Chunk) -> Array:
        """Return each series' score (P, U) or, for a single one, each row's given the earlier."""
        sweep = _Sweep(self, chunk)
        filtered, schedule = sweep.filtering.filtered[0], sweep.schedule
        wanted = 0 if chunk.series_weights is None else len(schedule.rows) - 1
        so_far = [
            np.einsum("pkb,kb->pb", sums, filtered[:, t])
            for t, (_, _, sums) in enumerate(sweep.steps(self._P))
            if t >= wanted
        ]
        if chunk.series_weights is None:
            totals, starts = schedule.to_rows(np.stack(so_far, axis=1)), schedule.bounds[:-1]
            scores = np.diff(totals, prepend=0.0)
            scores[:, starts] = totals[:, starts]
            return scores
        return so_far[-1][:, schedule.lanes.last]

    def _missing_information(self, chunk: Chunk) -> Array:
        sweep, total = _Sweep(self, chunk), np.zeros((self._P, self._P))
        smoothed, last = sweep.filtering.smooth(weighted=True)[0][0], sweep.schedule.lanes.last
        for t, (step, before, after) in enumerate(sweep.steps(self._P)):
            for k in range(self._K):
                deviations = before - (after[:, k] - step.rows[:, k])[:, None]
                deviations[self.chain_parameters] += step.moves[:, :, k]
                total += _scatter(deviations, step.origins[:, k] * smoothed[k, t])
        ends, filtered = after[..., last], sweep.filtering.filtered[0, :, -1][:, last]
        deviations = ends - np.einsum("pku,ku->pu", ends, filtered)[:, None]
        return total + _scatter(deviations, smoothed[:, -1][:, last])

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
