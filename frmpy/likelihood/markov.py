"""The likelihood of classes that change over time: a `Chain` in place of the gate.

Every row has a class, so posteriors and log-densities are given for rows. A row's posterior is
smoothed, by all the rows of its series. Its log-density is given the earlier ones, so that these
add up to the series' log-likelihood. The components see nothing of time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from frmpy.components.chain import Chain, Filter
from frmpy.data import Rows
from frmpy.likelihood.mixture import Chunk, Logs, MixtureLikelihood, Sums
from frmpy.linalg import Array
from frmpy.recursions import best_path
from frmpy.recursions.forward_backward import LEAST_LOG_DENSITY


class MarkovLikelihood(MixtureLikelihood):
    """A chain and components. Its rows are `SeriesRows`."""

    gate: Chain

    def filter(self, kernels: Sequence[Any], chunk: Chunk) -> Filter:
        """Run the forward recursion on a chunk."""
        return self.gate.filter(kernels[0], chunk.parts[0], self.log_densities(kernels, chunk)[0])

    def responsibilities(self, kernels: Sequence[Any], chunk: Chunk) -> tuple[Array, Sums]:
        logs, accumulators, log_prior = self.log_densities(kernels, chunk)
        own = kernels[0], chunk.parts[0]
        filtering = self.gate.filter(*own, logs)
        resp, stats, own_prior = self.gate.responsibilities(*own, filtering, self.pseudo_weight)
        objective = filtering.log_density @ chunk.weights + log_prior + own_prior
        return resp, (objective, (stats, *(accumulate(resp) for accumulate in accumulators)))

    def posterior(self, kernels: Sequence[object], chunk: Chunk) -> tuple[Array, Array]:
        filtering = self.filter(kernels, chunk)
        return filtering.at_rows(filtering.smooth()[0]), filtering.log_density

    def log_joint(self, kernels: Sequence[object], chunk: Chunk) -> Logs:
        """Return logs (S, K, n) that normalise to `posterior`, and nothing to accumulate."""
        posterior, log_density = self.posterior(kernels, chunk)
        return np.log(posterior) + log_density[:, None], [], 0.0

    # At every step, with the missed visits

    def step_probabilities(self, state: Array, rows: Rows, filtered: bool = False) -> Array:
        """Return the smoothed or `filtered` class probabilities (K, m), for a state (K, M)."""
        filtering = self.filter(self.kernels(state[None]), chunk := self.prepare(rows))
        return chunk.parts[0].to_steps(filtering.filtered if filtered else filtering.smooth()[0])[0]

    def best_path(self, state: Array, rows: Rows) -> Array:
        """Return the most likely classes (m,), from 0, for a state (K, M)."""
        kernels, chunk = self.kernels(state[None]), self.prepare(rows)
        logs = self.log_densities(kernels, chunk)[0][0]
        logs = chunk.parts[0].to_cells(np.maximum(logs - logs.max(0), LEAST_LOG_DENSITY), 0.0)
        return best_path(self.gate.along(kernels[0], chunk.parts[0]), logs)
