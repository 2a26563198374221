"""Each unit's score, and the exact Hessian by Louis's identity.

If the classes were known, the log-likelihood would be a sum of each part's terms. The Hessian is
the posterior mean of that sum's Hessian, which the parts give, plus the posterior variance of its
score. That is the missing information, which the latent structure gives.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from frmpy.data import Chunks
from frmpy.latent import Gate
from frmpy.latent.scores import ClassScores, MissingInformation, ScoreMaps, Term
from frmpy.likelihood.mixture import Chunk, MixtureLikelihood
from frmpy.linalg import Array, symmetric

_LEAST_ROOM = 2_000_000

_Stats = tuple[Any, ...]
# A class, whose own Hessian is to be summed, or a term of the missing information.
_Task = int | Term
# The statistics, each class's `UnitDerivatives.hessian` for each part, and the missing information.
_Sums = tuple[_Stats, dict[int, tuple[Array, ...]], MissingInformation]


class Derivatives:
    """Derivatives of a likelihood by its working parameters, at one point (P,)."""

    def __init__(self, likelihood: MixtureLikelihood, working: Array) -> None:
        self._likelihood, self._latent, self._P = likelihood, likelihood.latent, len(working)
        self._locals = likelihood.split_local(working)
        self._kernels = likelihood.kernels(likelihood.to_state(working)[None])
        at = self._locals, self._kernels
        self._maps = ScoreMaps(likelihood.parts, likelihood.parameters, *at, self.room)

    @property
    def room(self) -> int:
        """How many numbers the sums of one pass may hold, and likewise the stored maps."""
        return max(_LEAST_ROOM, self._P**2)

    def _scores(self, chunk: Chunk) -> ClassScores:
        triples = zip(self._likelihood.parts, self._kernels, chunk.parts, strict=True)
        parts = [chunk.grouping(i).differentiate(*at) for i, at in enumerate(triples)]
        return ClassScores(self._maps, parts, chunk.weights)

    def posterior(self, chunk: Chunk) -> Array:
        """Return the units' posteriors (K, U)."""
        return self._likelihood.posterior(self._kernels, chunk)[0][0]

    def unit_scores(self, chunk: Chunk) -> Array:
        """Return the score (P, U) of each independent unit, not multiplied by its weight."""
        logs = self._likelihood.log_densities(self._kernels, chunk)[0]
        return self._latent.unit_scores(self._kernels[0], chunk.parts[0], logs, self._scores(chunk))

    def class_scores(self, chunk: Chunk) -> Array:
        """Return the scores (K, P, U) that a gate's units would have in each class, if known."""
        maps, of_chunk = self._maps, self._scores(chunk)
        normaliser = cast(Gate, self._latent).normaliser(self._kernels[0], chunk.parts[0])
        scores = np.zeros((maps.K, maps.P, normaliser.shape[-1]))
        for k, used in enumerate(maps.used):
            scores[k, used] = maps.to_scores(k, of_chunk.features(k))
        scores[:, maps.latent_used] -= maps.latent_pull @ normaliser.reshape(-1, scores.shape[-1])
        return scores

    def contrasts(self, chunk: Chunk, coefficients: Array, gate: bool) -> Array:
        """Differentiate (P, Q) sums of the log joint densities, with or without the `gate`.

        The coefficients (K, Q, U) add to zero over the classes, so the gate's normaliser cancels.
        """
        maps, scores = self._maps, self._scores(chunk)
        total = np.zeros((maps.P, coefficients.shape[1]))
        for k, used in enumerate(maps.used):
            sums = scores.features(k) @ coefficients[k].T
            if not gate:
                sums[maps.feature_slots[0]] = 0.0
            total[used] += maps.to_scores(k, sums)
        return total

    def hessian(self, data: Chunks[Chunk]) -> Array:
        """Return the Hessian (P, P) of the objective."""
        maps, hessian = self._maps, np.zeros((self._P, self._P))
        tasks: list[_Task] = [*range(maps.K), *self._latent.terms]
        # Classes that share a large covariance have sums far larger than their Hessian, so
        # each pass over the data takes only as many tasks as there is room for.
        size = max(self.room // (2 * maps.F) ** 2, 1)
        for start in range(0, len(tasks), size):
            stats, classes, missing = data.total(partial(self._sums, tasks[start : start + size]))
            while classes:
                self._add_class(hessian, stats, *classes.popitem())
            maps.add_missing(hessian, missing)
        at, pull = maps.latent_used, maps.latent_pull
        normaliser = self._latent.normaliser_hessian(stats[0], self._kernels[0])
        hessian[at[:, None], at] -= pull @ (pull @ normaliser.reshape(pull.shape[1], -1)).T
        return symmetric(hessian)

    def _sums(self, tasks: Sequence[_Task], chunk: Chunk) -> _Sums:
        """Return a chunk's sums for some tasks."""
        scores = self._scores(chunk)
        terms = [task for task in tasks if not isinstance(task, int)]
        resp, stats, missing = self._infer(chunk, scores, terms)
        classes = {
            k: tuple(
                np.asarray(part.hessian(k, resp[k]) if k < len(local) else 0.0)
                for part, local in zip(scores.parts, self._locals, strict=True)
            )
            for k in tasks
            if isinstance(k, int)
        }
        return stats, classes, missing

    def _infer(
        self, chunk: Chunk, scores: ClassScores, terms: Sequence[Term]
    ) -> tuple[Array, _Stats, MissingInformation]:
        """Return the responsibilities (K, U), the statistics, and terms of what is missing."""
        likelihood, at = self._likelihood, (self._kernels[0], chunk.parts[0])
        logs, accumulate, _ = likelihood.log_densities(self._kernels, chunk)
        missing = self._latent.missing_information(*at, logs.copy(), scores, terms) if terms else {}
        _, resp, stats = self._latent.infer(*at, logs, chunk.weights, likelihood.pseudo_weight)
        return resp[0], (stats, *accumulate(resp)), missing

    def _add_class(self, hessian: Array, stats: _Stats, k: int, sums: Sequence[Array]) -> None:
        """Add class k's summed Hessians, apart from the latent structure's normalisers."""
        maps = self._maps
        parts = zip(self._likelihood.parts, self._locals, self._kernels, stats, sums, strict=True)
        block = np.zeros((maps.slots[-1].stop,) * 2)
        for at, (part, local, kernel, totals, summed) in zip(maps.slots, parts, strict=True):
            if k < len(local):  # a noise class has only a share
                block[at, at] = part.hessian(local, kernel, totals, k, summed)
        for _ in range(2):  # one side at a time, so that each large array is freed early
            block = maps.pulls[k] @ block.T
        hessian[maps.used[k][:, None], maps.used[k]] += block


class WeightedDerivatives(Derivatives):
    """For chunks whose weights (K, U) are fixed responsibilities, which may be negative."""

    def _infer(
        self, chunk: Chunk, scores: ClassScores, terms: Sequence[Term]
    ) -> tuple[Array, _Stats, MissingInformation]:
        stats = self._likelihood.statistics(self._kernels, chunk, chunk.weights[None])
        return chunk.weights, stats, {}
