"""The last step: a small mixture of a gate and an outcome, and the two ways to solve it.

It sees the first step only through weights for the classes, or through fixed log-densities. In this
module `at` holds positions among its u units.
"""

from collections.abc import Callable, Sequence

import numpy as np

from frmpy.components import Component, Predictor
from frmpy.core import Problem, Sample
from frmpy.core.information import Covariance, invert_information, observed_covariance
from frmpy.data import Chunks, LocalChunks
from frmpy.estimation import SearchOptions, search
from frmpy.exceptions import DegenerateFitError, InputError
from frmpy.latent import Gate
from frmpy.likelihood import Chunk, Derivatives, Expectation, MixtureLikelihood, WeightedDerivatives
from frmpy.linalg import Array
from frmpy.stepwise.first import FirstStep
from frmpy.stepwise.variables import Variables
from frmpy.stepwise.variance import through_bayes_rule

# Rounding can stop the steps a little short of the tolerance; beyond the second, they have failed.
_TOLERANCE, _STALLED = 1e-9, 1e-6
_MOST_STEPS, _STARTING_STEPS = 150, 6


class LastStep:
    """A model of Q parameters, in which the classes are regressed on the design `gate`.

    Attributes
    ----------
    logits : list of Predictor
        The gate's.
    blocks : Chunks
        The units' positions, a chunk's worth at a time.
    working : (Q,) ndarray
        The estimate, once it is solved.
    bread : Covariance
        The inverse of minus the derivative of the summed scores there.
    derivatives : Derivatives
        At the estimate.
    """

    working: Array
    bread: Covariance
    derivatives: Derivatives

    def __init__(
        self, first: FirstStep, variables: Variables, gate: str, components: Sequence[Component]
    ) -> None:
        self._first, self.variables = first, variables
        columns = variables.recipe.designs[gate].columns
        self.logits = [Predictor("theta", k, gate, columns) for k in range(1, first.K)]
        self.likelihood = MixtureLikelihood(Gate(self.logits, variables.moments), components)
        count = len(variables.rows)
        blocks = np.array_split(np.arange(count), -(-count // self.likelihood.chunk_rows))
        self.blocks = LocalChunks(blocks, first.threads)

    def chunk(self, at: Array) -> Chunk:
        """Return some units, prepared."""
        return self.likelihood.prepare(self.variables.rows.subset(at))

    def solve_weighted(self, class_weights: Array, failure: str) -> None:
        """Find the root of the scores, summed by class weights (K, u), or raise the `failure`."""
        likelihood = self.likelihood
        data, state = self._weighted(class_weights), likelihood.initial[None]
        here = self._statistics(state, data)
        if len(empty := np.flatnonzero(here.counts[0] <= 0)):
            raise InputError(
                f"Class {empty[0] + 1} has a total weight of {here.counts[0, empty[0]]:.3g} among "
                "the units that have these variables, so its estimates would be out of range. "
                'Try method="two-step".'
            )
        # With negative weights the root need not be a maximum, so a Newton step is judged by
        # whether it shrinks the gradient, and not by the log-likelihood.
        n, step = self.variables.moments.rows, 1.0
        self.working = likelihood.to_working(state[0])
        gradient = likelihood.gradient(self.working, here)
        scale = np.sqrt(n * (np.abs(likelihood.information_diagonal(self.working, here)) + 1))
        for _ in range(_MOST_STEPS):
            if (size := np.linalg.norm(gradient / scale)) < _TOLERANCE or step < 1e-6:
                break
            state = likelihood.update(here, step)
            there, working = self._statistics(state, data), likelihood.to_working(state[0])
            slope = likelihood.gradient(working, there)
            if np.linalg.norm(slope / scale) < size:
                here, self.working, gradient, step = there, working, slope, min(2 * step, 1.0)
            else:
                step /= 4
        if not np.linalg.norm(gradient / scale) < _STALLED:
            raise InputError(failure)
        self.derivatives = WeightedDerivatives(likelihood, self.working)
        self.bread = invert_information(-self.derivatives.hessian(data), gradient, n)

    def maximise(self, with_evidence: Callable[[Array], list[Chunk]], title: str) -> str:
        """Maximise the likelihood of the chunks for each `at`; return any note on convergence."""
        # The search starts near the uncorrected estimates.
        state = self.likelihood.initial[None]
        data = self._weighted(self._first.posterior.take(self.variables.units, 1))
        for _ in range(_STARTING_STEPS):
            state = self.likelihood.update(self._statistics(state, data))
        start = self.likelihood.to_working(self.likelihood.to_interior(state)[0])
        data = LocalChunks([chunk for at in self.blocks.items for chunk in with_evidence(at)])
        sample = Sample(self.variables.rows, self.variables.moments)
        problem = Problem(self.likelihood, sample, threads=self._first.threads, prepared=data)
        try:
            fit = search(problem, SearchOptions(allow_spurious=True, start=start, em=False))
        except DegenerateFitError as error:
            raise DegenerateFitError(
                f"The {title} likelihood of {', '.join(map(repr, self.variables.names))} has "
                "no regular maximum: a class empties, or collapses onto one value. Try "
                'method="bch", or for an outcome with few values family="categorical".'
            ) from error
        self.working, self.bread = fit.working, observed_covariance(problem, fit.working)
        self.derivatives = Derivatives(self.likelihood, self.working)
        return fit.record.convergence_note.replace("fit", "last step")

    def scores(self, copies: Sequence[Chunk]) -> Array:
        """Return the scores (Q, u) of units whose weights are shared out among some copies."""
        total = np.sum([self.derivatives.unit_scores(copy) * copy.weights for copy in copies], 0)
        return total / sum(copy.weights for copy in copies)

    def by_evidence(self, chunk: Chunk) -> Array:
        """Return the derivative (K, Q, u) of the weighted scores by the fixed log-densities."""
        scores, posterior = self.derivatives.class_scores(chunk), self.derivatives.posterior(chunk)
        return through_bayes_rule(scores, posterior, chunk.weights)

    def _weighted(self, shares: Array) -> Chunks[Chunk]:
        """Return chunks whose weights (K, u) are the units' own times shares (K, u)."""
        weights = self.variables.rows.weights * shares
        return self.blocks.transform(
            lambda at: self.chunk(at)._replace(weights=weights.take(at, 1))
        )

    def _statistics(self, state: Array, data: Chunks[Chunk]) -> Expectation:
        """Return what the M-step needs at a state (1, K, M), from `_weighted` chunks."""
        kernels, statistics = self.likelihood.kernels(state), self.likelihood.statistics
        totals = data.total(lambda chunk: statistics(kernels, chunk, chunk.weights[None]))
        return Expectation(np.zeros(1), kernels, totals)
