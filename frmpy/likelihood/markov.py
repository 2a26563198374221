"""The likelihood of classes that change over time: a `Chain` in place of the gate.

Every row has a class, so posteriors and log-densities are given for rows. A row's posterior is
smoothed, by all the rows of its series. Its log-density is given the earlier ones, so that these
add up to the series' log-likelihood. The components see nothing of time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from frmpy.components.chain import Chain
from frmpy.data import Rows
from frmpy.data.rows import MOST_TO_MERGE, number_patterns
from frmpy.likelihood.mixture import Chunk, Logs, MixtureLikelihood, Sums
from frmpy.linalg import Array
from frmpy.recursions import best_path, infer


class MarkovLikelihood(MixtureLikelihood):
    """A chain and components. Its rows are `SeriesRows`."""

    gate: Chain

    def prepare(self, rows: Rows, precompute: bool = False) -> Chunk:
        """Return these rows as one chunk, which for an E-step may also have equal rows merged.

        Few whole series are equal, but the answers to a few items at one visit often are.
        """
        chunk = super().prepare(rows, precompute)
        if not precompute:
            return chunk
        tables = [rows.responses, *rows.designs.values(), *rows.extras.values()]
        patterns, examples = number_patterns(tables, MOST_TO_MERGE)
        if not len(examples):
            return chunk
        distinct = rows.ungrouped().take(examples, np.bincount(patterns, rows.weights))
        schedule = chunk.parts[0].sharing(patterns, distinct.weights)
        parts = schedule, *(part.prepare(distinct, precompute) for part in self.components)
        evidence = None if chunk.evidence is None else chunk.evidence[:, examples]
        return chunk._replace(merged=Chunk(distinct.weights, None, parts, evidence))

    def responsibilities(self, kernels: Sequence[Any], chunk: Chunk) -> tuple[Array, Sums]:
        logs, accumulators, log_prior = self.log_densities(kernels, chunk)
        resp, objective, stats = self.gate.responsibilities(
            kernels[0], chunk.parts[0], logs, self.pseudo_weight
        )
        sums = stats, *(accumulate(resp) for accumulate in accumulators)
        return resp, (objective + log_prior, sums)

    def posterior(self, kernels: Sequence[Any], chunk: Chunk) -> tuple[Array, Array]:
        """Return the rows' posteriors (S, K, n), and log-densities given the earlier rows."""
        logs, schedule = self.log_densities(kernels, chunk)[0], chunk.parts[0]
        smoothed, log_density = infer(self.gate.along(kernels[0], schedule), logs, smooth=True)
        return smoothed.take(schedule.seen, axis=-1), log_density

    def log_joint(self, kernels: Sequence[object], chunk: Chunk) -> Logs:
        """Return logs (S, K, n) that normalise to `posterior`, and nothing to accumulate."""
        posterior, log_density = self.posterior(kernels, chunk)
        return np.log(posterior) + log_density[:, None], [], 0.0

    # At every step, with the missed visits

    def at_steps(self, kernels: Sequence[Any], chunk: Chunk, smooth: bool) -> Array:
        """Return the filtered or smoothed class probabilities (K, m) of one start."""
        logs = self.log_densities(kernels, chunk)[0]
        return infer(self.gate.along(kernels[0], chunk.parts[0]), logs, smooth)[0][0]

    def step_probabilities(self, state: Array, rows: Rows, filtered: bool = False) -> Array:
        """Return the smoothed or `filtered` class probabilities (K, m), for a state (K, M)."""
        return self.at_steps(self.kernels(state[None]), self.prepare(rows), smooth=not filtered)

    def best_path(self, state: Array, rows: Rows) -> Array:
        """Return the most likely classes (m,), from 0, for a state (K, M)."""
        kernels, chunk = self.kernels(state[None]), self.prepare(rows)
        logs = self.log_densities(kernels, chunk)[0][0]
        return best_path(self.gate.along(kernels[0], chunk.parts[0]), logs)
