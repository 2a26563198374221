"""Each unit's score, and the exact Hessian by Louis's identity.

Let s_k and H_k be the derivatives of a unit's log joint density in class k, and r_k its posterior.
The unit's score is sum_k r_k s_k. Its Hessian is sum_k r_k H_k plus the variance of s_k, which is
the missing information (Louis, 1982, "Finding the observed information matrix when using the EM
algorithm", JRSS B 44). We write that variance as a sum over pairs of classes,

    sum over k < l of r_k r_l (s_k - s_l)(s_k - s_l)',

because a unit is in doubt between few pairs, and adds nothing to the rest. The scores are linear
in a unit's *features*, which are often the same in both classes. So only the features' outer
products are summed over units, and they are mapped to the parameters once for each pair.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, cast

import numpy as np

from frmpy.components import Gate
from frmpy.components.base import UnitDerivatives
from frmpy.data import Chunks
from frmpy.likelihood.mixture import Chunk, MixtureLikelihood
from frmpy.likelihood.posterior import normalise
from frmpy.linalg import Array, symmetric
from frmpy.parameters import slices

# A unit is left out of a pair whose r_k r_l is under this, which changes the information by a few
# parts in 1e8.
_NEGLIGIBLE = 1e-10
_LEAST_ROOM = 2_000_000

_Stats = tuple[Any, ...]
# Two classes, and whether each part's features are common to them.
_Pair = tuple[int, int, tuple[bool, ...]]
# The statistics, each class's `UnitDerivatives.hessian` for each part, and the pairs' sums.
HessianSums = tuple[_Stats, dict[int, tuple[Array, ...]], dict[_Pair, "_OuterProducts"]]


class _OuterProducts:
    """The sum of the outer products of columns (F, m), which are kept while they are fewer than F.

    The list `total` holds the sum (F, F) for any earlier columns.
    """

    def __init__(self, columns: list[Array], total: list[Array]) -> None:
        if columns and sum(own.shape[1] for own in columns) >= len(columns[0]):
            joined = np.hstack(columns) if columns[1:] else columns[0]
            columns, total = [], [*total, joined @ joined.T]
        self.columns, self.total = columns, total and [sum(total[1:], total[0])]

    def __add__(self, other: "_OuterProducts") -> "_OuterProducts":
        return _OuterProducts(self.columns + other.columns, self.total + other.total)

    def transformed(self, linear: Callable[[Array], Array]) -> Array:
        """Return the sum for the columns' images under a linear map."""
        columns = np.hstack(self.columns) if self.columns else np.empty((len(self.total[0]), 0))
        if self.total:
            return linear(linear(self.total[0] + columns @ columns.T).T)
        images = linear(columns)
        return images @ images.T


class Derivatives:
    """Derivatives of a likelihood by its working parameters, at one point (P,)."""

    def __init__(self, likelihood: MixtureLikelihood, working: Array) -> None:
        self._likelihood, self._K, self._P = likelihood, likelihood.K, len(working)
        self._locals = likelihood.split_local(working)
        self._kernels = likelihood.kernels(likelihood.to_state(working)[None])
        self._slots = slices([local.shape[1] for local in self._locals])
        widths = [part.n_features for part in likelihood.parts]
        self._feature_slots, self._F = slices(widths), sum(widths)
        self._owners = np.arange(len(widths)).repeat(widths)  # the part of each feature
        pull_part = likelihood.parameters.pull_part
        self._gate = pull_part(slice(None), self._slots[0])
        by_class = [pull_part(slice(k, k + 1), slice(None)) for k in range(self._K)]
        self._used, self._pulls = zip(*by_class, strict=True)
        self._maps: list[Array] = []
        if self._F * sum(map(len, self._used)) <= self.room:
            self._maps = [self._to_scores(k, np.eye(self._F)) for k in range(self._K)]

    @property
    def room(self) -> int:
        """How many numbers the sums of one pass may hold, and likewise the stored maps."""
        return max(_LEAST_ROOM, self._P**2)

    def _to_scores(self, k: int, features: Array) -> Array:
        """Map all the parts' features (F, m) to scores (p, m) by the parameters class k uses."""
        if self._maps:
            return self._maps[k] @ features
        parts = zip(self._likelihood.parts, self._locals, self._kernels, strict=True)
        scores = [
            part.to_scores(local, kernel, k, features[slot])
            for (part, local, kernel), slot in zip(parts, self._feature_slots, strict=True)
        ]
        return self._pulls[k] @ np.vstack(scores)

    def _differentiate(self, chunk: Chunk) -> list[UnitDerivatives]:
        triples = zip(self._likelihood.parts, self._kernels, chunk.parts, strict=True)
        return [part.differentiate(kernel, data) for part, kernel, data in triples]

    @staticmethod
    def _features(parts: Sequence[UnitDerivatives], k: int, chunk: Chunk) -> Array:
        units = np.arange(chunk.weights.shape[-1])
        return np.concatenate([part.features(k, units) for part in parts], dtype=float)

    def _normaliser(self, chunk: Chunk) -> Array:
        return cast(Gate, self._likelihood.gate).normaliser(self._kernels[0], chunk.parts[0])

    def posterior(self, chunk: Chunk) -> Array:
        """Return the units' posteriors (K, U)."""
        return self._likelihood.posterior(self._kernels, chunk)[0][0]

    def class_scores(self, chunk: Chunk) -> Array:
        """Return the scores (K, P, U) that the units would have if their classes were known."""
        parts, normaliser = self._differentiate(chunk), self._normaliser(chunk)
        scores = np.zeros((self._K, self._P, normaliser.shape[-1]))
        for k, used in enumerate(self._used):
            scores[k, used] = self._to_scores(k, self._features(parts, k, chunk))
        at, pull = self._gate
        scores[:, at] -= pull @ normaliser.reshape(-1, scores.shape[-1])
        return scores

    def contrasts(self, chunk: Chunk, coefficients: Array, gate: bool) -> Array:
        """Differentiate (P, Q) sums of the log joint densities, with or without the `gate`.

        The coefficients (K, Q, U) add to zero over the classes, so the gate's normaliser cancels.
        """
        parts, total = self._differentiate(chunk), np.zeros((self._P, coefficients.shape[1]))
        for k, used in enumerate(self._used):
            sums = self._features(parts, k, chunk) @ coefficients[k].T
            sums[self._feature_slots[0]] *= gate
            total[used] += self._to_scores(k, sums)
        return total

    def unit_scores(self, chunk: Chunk) -> Array:
        """Return the score (P, U) of each unit's log-density, not multiplied by its weight."""
        parts, posterior = self._differentiate(chunk), self.posterior(chunk)
        normaliser, scores = self._normaliser(chunk), np.zeros((self._P, posterior.shape[1]))
        for k, used in enumerate(self._used):
            features = self._features(parts, k, chunk)
            features *= posterior[k]
            features[self._feature_slots[0]] -= normaliser[k]
            scores[used] += self._to_scores(k, features)
        return scores

    def _responsibilities(self, log_joint: Array, chunk: Chunk) -> tuple[Array, Array | None]:
        """Return the responsibilities (K, U), and the posteriors if the classes are unknown."""
        posterior = normalise(log_joint, floored=True)[0]
        return (posterior + self._likelihood.pseudo_weight) * chunk.weights, posterior

    def _sums(self, tasks: Sequence[tuple[int, int]], chunk: Chunk) -> HessianSums:
        """Return a chunk's sums for some pairs of classes; (k, k) stands for class k itself."""
        log_joint, accumulators, _ = self._likelihood.log_joint(self._kernels, chunk)
        resp, posterior = self._responsibilities(log_joint[0], chunk)
        parts, classes, pairs = self._differentiate(chunk), {}, {}
        common = tuple(part.common for part in parts)
        differing = [part for part in parts if not part.common]
        for k, other in tasks:
            if k == other:
                classes[k] = tuple(np.asarray(part.hessian(k, resp[k])) for part in parts)
            elif posterior is not None:
                doubt = posterior[k] * posterior[other]
                if len(units := np.flatnonzero(~(doubt < _NEGLIGIBLE))):
                    features = [part.features(k, units) for part in parts]
                    features += [part.features(other, units) for part in differing]
                    columns = np.concatenate(features, dtype=float)
                    columns *= np.sqrt(doubt[units] * chunk.weights[units])
                    pairs[k, other, common] = _OuterProducts([columns], [])
        return tuple(accumulate(resp[None]) for accumulate in accumulators), classes, pairs

    def hessian(self, data: Chunks[Chunk]) -> Array:
        """Return the Hessian (P, P) of the objective."""
        hessian = np.zeros((self._P, self._P))
        tasks = list(combinations_with_replacement(range(self._K), 2))
        # Classes that share a large covariance have sums far larger than their Hessian, so
        # each pass over the data takes only as many pairs as there is room for.
        size = max(self.room // (2 * self._F) ** 2, 1)
        for start in range(0, len(tasks), size):
            stats, classes, pairs = data.total(partial(self._sums, tasks[start : start + size]))
            while classes:
                self._add_class(hessian, stats, *classes.popitem())
            while pairs:
                self._add_pair(hessian, *pairs.popitem())
        at, pull = self._gate
        normaliser = self._likelihood.gate.normaliser_hessian(stats[0], self._kernels[0])
        hessian[at[:, None], at] -= pull @ (pull @ normaliser.reshape(pull.shape[1], -1)).T
        return symmetric(hessian)

    def _add_class(self, hessian: Array, stats: _Stats, k: int, sums: Sequence[Array]) -> None:
        """Add the sum of r_k H_k, apart from the gate's normaliser."""
        parts = zip(self._likelihood.parts, self._locals, self._kernels, stats, sums, strict=True)
        block = np.zeros((self._slots[-1].stop,) * 2)
        for at, (part, local, kernel, own, summed) in zip(self._slots, parts, strict=True):
            block[at, at] = part.hessian(local, kernel, own, k, summed)
        for _ in range(2):  # one side at a time, so that each large array is freed early
            block = self._pulls[k] @ block.T
        hessian[self._used[k][:, None], self._used[k]] += block

    def _add_pair(self, hessian: Array, pair: _Pair, products: _OuterProducts) -> None:
        """Add one pair's missing information."""
        k, other, common = pair
        # The first F rows are class k's features. Those of the other that differ come next.
        differs = ~np.array(common)[self._owners]
        rows = np.where(differs, self._F - 1 + differs.cumsum(), np.arange(self._F))
        used = np.flatnonzero(np.bincount(np.concatenate([self._used[k], self._used[other]])))
        first, second = used.searchsorted(self._used[k]), used.searchsorted(self._used[other])

        def difference(features: Array) -> Array:
            scores = np.zeros((len(used), features.shape[1]))
            scores[first] = self._to_scores(k, features[: self._F])
            scores[second] -= self._to_scores(other, features[rows])
            return scores

        hessian[used[:, None], used] += products.transformed(difference)


class WeightedDerivatives(Derivatives):
    """For chunks whose weights (K, U) are fixed responsibilities, which may be negative."""

    def _responsibilities(self, log_joint: Array, chunk: Chunk) -> tuple[Array, Array | None]:
        return chunk.weights, None
