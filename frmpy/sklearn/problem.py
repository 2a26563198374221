"""The engine, set up for a bare array and speaking in weights, means and covariances."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from frmpy import core
from frmpy.components import Gate, Gaussian
from frmpy.components.predictors import Predictor
from frmpy.covariance import Structure
from frmpy.data import INTERCEPT, LocalSource, Rows, moments_of
from frmpy.estimation import SearchOptions, search
from frmpy.estimation.screening import DEGENERATE, diagnose, screen
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

_MOST_ROWS_TO_MERGE = 20_000
# In rows for each class: enough that a class which empties keeps defined parameters.
_TRACE = 1e-14
# In rows. Much less lets spikes on tied values back in; much more favours other maxima.
_PRIOR = 0.03


class Parameters(NamedTuple):
    """Weights (K,), means (K, D) and covariances (K, D, D), in the data's units."""

    weights: Array
    means: Array
    covariances: Array


class Sample:
    """Rows X (n, D) with positive weights (n,), and the moments that scale them."""

    def __init__(self, X: Array, weights: Array, names: list[str], threads: int) -> None:
        if len(X) <= _MOST_ROWS_TO_MERGE:
            # Weighted and repeated rows then meet the very same search.
            keys = np.ascontiguousarray(X).view(f"V{X.itemsize * X.shape[1]}").ravel()
            _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
            X, weights = X[first], np.bincount(copies, weights)
        self.names, self.threads = names, threads
        self.source = LocalSource(Rows(X, {INTERCEPT: np.broadcast_to(1.0, (len(X), 1))}, weights))
        self.moments = moments_of(self.source.chunks().using(threads))


class Problem:
    """K normal classes for a sample, with `ridge` (D,) as in `Gaussian`. States are (K, M)."""

    def __init__(
        self, sample: Sample, K: int, structure: Structure, ridge: Array | float = 0.0
    ) -> None:
        self._sample, self._K, self._ridged = sample, K, bool(np.any(ridge))
        self._algebra = structure.algebra
        moments, D = sample.moments, len(sample.names)
        gate = Gate([Predictor("theta", k) for k in range(1, K)], moments)
        means = [[Predictor("mu", k, suffix=f"d{j}") for j in range(D)] for k in range(1, K + 1)]
        gaussian = partial(Gaussian, means, structure, sample.names, moments)
        self._plain = MixtureLikelihood(gate, [gaussian()])
        self._likelihood = self._plain
        if self._ridged:
            self._likelihood = MixtureLikelihood(gate, [gaussian(ridge)])
        units = core.Sample(sample.source.rows, moments)
        self._data = core.Problem(self._plain, units, threads=sample.threads).chunks
        self._problem = core.Problem(self._likelihood, units, prepared=self._data)
        self._total = sample.source.total_weight

    def to_parameters(self, state: Array) -> Parameters:
        """Return what a state means in the data's units."""
        moments, D = self._sample.moments, len(self._sample.names)
        logits, slopes, covariances = np.split(state, [1, 1 + D], axis=1)
        covariances = self._algebra.to_dense(covariances.reshape(self._K, D, -1))
        covariances = covariances * np.outer(moments.sd, moments.sd)
        return Parameters(softmax(logits[:, 0]), moments.mean + moments.sd * slopes, covariances)

    def to_state(self, parameters: Parameters) -> Array:
        """Invert `to_parameters`."""
        moments, (weights, means, covariances) = self._sample.moments, parameters
        covariances = self._algebra.of_dense(covariances / np.outer(moments.sd, moments.sd))
        covariances = covariances.reshape(self._K, -1)
        logits = np.log(np.maximum(weights, _TRACE))
        return np.column_stack([logits, (means - moments.mean) / moments.sd, covariances])

    def around(self, means: Array) -> Parameters:
        """Return the parameters of the classes that gather each row at its nearest mean (K, D)."""
        narrow = np.tile(np.diag(1e-3 * self._sample.moments.sd**2), (self._K, 1, 1))
        state = self.to_state(Parameters(np.ones(self._K), means, narrow))
        padded = self._likelihood.with_prior(1 / (self._K * self._total))
        return self.to_parameters(padded.update(padded.expect(state[None], self._data))[0])

    def search(self, starts: int | None, rng: np.random.Generator) -> core.Fit:
        """Return the best maximum, its classes in ascending order of their means."""
        # A ridge bounds the spikes on tied rows, but they would still win. The prior keeps
        # the search off them, and `iterate` then takes it away again.
        problem = self._problem.with_settings(_PRIOR * self._ridged, self._sample.threads)
        return search(problem, SearchOptions(starts, maxiter=0 if self._ridged else None), rng)

    def climb(self, state: Array) -> core.Fit:
        """Return the maximum above a given state."""
        problem = self._problem.with_settings(0.0, self._sample.threads)
        return search(problem, SearchOptions(start=self._plain.to_working(state)))

    def iterate(
        self, state: Array, steps: int, tolerance: float, height: float = -np.inf
    ) -> tuple[Array, list[float], bool]:
        """Take EM steps as scikit-learn defines them: the ridge enters the M-step alone.

        Parameters
        ----------
        height : float
            The mean log-likelihood that the first step's is compared with.

        Returns
        -------
        state : (K, M) ndarray
        heights : list of float
            The mean log-likelihood before each step.
        converged : bool
            Whether that changed by less than `tolerance`.
        """
        plain = self._plain.with_prior(_TRACE / self._total if self._ridged else 0.0)
        heights = [height]
        for _ in range(steps):
            expectation = plain.expect(state[None], self._data)
            heights.append(float(expectation.objective[0]) / self._total)
            collapsed = screen(self._likelihood, expectation, exact=True)[0] == DEGENERATE
            if collapsed or not np.isfinite(heights[-1]):
                raise DegenerateFitError(f"EM failed: {diagnose(plain, state, expectation)}.")
            state = self._likelihood.update(expectation)[0]
            if abs(heights[-1] - heights[-2]) < tolerance:
                return state, heights[1:], True
        return state, heights[1:], False
