"""The likelihood of classes that change over time: a `Chain` in place of the gate.

Every row has a class, so posteriors and log-densities are given for rows. A row's posterior is
smoothed, by all the rows of its series. Its log-density is given the earlier ones, so that these
add up to the series' log-likelihood. The components, and the search, see nothing else of time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from frmpy.components.chain import Chain, Inference
from frmpy.data import Rows
from frmpy.likelihood.mixture import Chunk, Logs, MixtureLikelihood, Sums
from frmpy.linalg import Array
from frmpy.recursions import best_path
from frmpy.recursions.forward_backward import LEAST_LOG_DENSITY


class MarkovLikelihood(MixtureLikelihood):
    """A chain and components. Its rows are `SeriesRows`."""

    gate: Chain

    def infer(self, kernels: Sequence[Any], chunk: Chunk) -> Inference:
        """Run the forward recursion on a chunk."""
        return self.gate.infer(kernels[0], chunk.parts[0], self.log_densities(kernels, chunk)[0])

    def responsibilities(self, kernels: Sequence[Any], chunk: Chunk) -> tuple[Array, Sums]:
        logs, accumulators, log_prior = self.log_densities(kernels, chunk)
        own = kernels[0], chunk.parts[0]
        inference = self.gate.infer(*own, logs)
        resp, stats, own_prior = self.gate.responsibilities(*own, inference, self.pseudo_weight)
        objective = inference.log_density @ chunk.weights + log_prior + own_prior
        return resp, (objective, (stats, *(accumulate(resp) for accumulate in accumulators)))

    def posterior(self, kernels: Sequence[object], chunk: Chunk) -> tuple[Array, Array]:
        inference = self.infer(kernels, chunk)
        return inference.at_rows(inference.smoothed()), inference.log_density

    def log_joint(self, kernels: Sequence[object], chunk: Chunk) -> Logs:
        """Return logs (S, K, n) that normalise to `posterior`, and nothing to accumulate."""
        posterior, log_density = self.posterior(kernels, chunk)
        return np.log(posterior) + log_density[:, None], [], 0.0

    # At every step, with the missed visits

    def step_probabilities(self, state: Array, rows: Rows, filtered: bool = False) -> Array:
        """Return the smoothed or `filtered` class probabilities (K, m), for a state (K, M)."""
        inference = self.infer(self.kernels(state[None]), chunk := self.prepare(rows))
        return chunk.parts[0].to_steps(inference.filtered if filtered else inference.smoothed())[0]

    def best_path(self, state: Array, rows: Rows) -> Array:
        """Return the most likely classes (m,), from 0, for a state (K, M)."""
        kernels, chunk = self.kernels(state[None]), self.prepare(rows)
        logs = self.log_densities(kernels, chunk)[0][0]
        logs = chunk.parts[0].to_cells(np.maximum(logs - logs.max(0), LEAST_LOG_DENSITY), 0.0)
        return best_path(self.gate.moves(kernels[0], chunk.parts[0]), logs)
