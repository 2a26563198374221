"""How the estimator reaches a fit of any matrix, as scikit-learn's does.

Where the likelihood has a regular maximum, `estimation.search` finds it. But a class that sits on a
floor or on one value of a 0/1 feature has no variance there. Once a ridge bounds its density, the
highest maxima are those that collect the most such features, and they are poor clusters. So these
data, like those too large to search, get EM from k-means, with a ridge chosen on held-out rows.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from sklearn.cluster import k_means

from frmpy.compiled.layouts import DEGENERATE
from frmpy.components import Gate, Gaussian, Predictor
from frmpy.core import Problem, Sample
from frmpy.covariance import Structure
from frmpy.data import INTERCEPT, Chunks, LocalSource, Rows, moments_of
from frmpy.estimation import SearchOptions, search
from frmpy.estimation.screening import diagnose, screen
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# In rows. The first keeps an empty class defined; the second keeps a search off spikes on ties.
TRACE, _PRIOR = 1e-14, 0.03
_RIDGE, _HEAP_SHARE, _FEWEST_TIED, _FOLDS = 1e-6, 0.05, 4, 8
# Past either, a search takes hundreds of times as long as EM from k-means.
_MOST_CLASSES, _MOST_PARAMS = 30, 5000
# For each row: what a search of heaped data can gain over k-means with poorer clusters.
_GAIN_ON_A_HEAP, _GAIN_BY_CHANCE = 0.25, 0.05
_STEPS, _TOLERANCE = 5000, 1e-9


class Path(NamedTuple):
    """EM's last state (K, M), its ridge (D,), and the mean log-likelihood before each step."""

    state: Array
    ridge: Array
    heights: list[float]
    converged: bool
    spurious: bool = False


def rows_of(X: Array, weights: Array) -> Rows:
    """Return a matrix (n, D) as responses whose means have no covariates."""
    return Rows(X, {INTERCEPT: np.broadcast_to(1.0, (len(X), 1))}, weights)


def normal_problem(
    rows: Rows, names: list[str], K: int, structure: Structure, threads: int
) -> Problem:
    """Return the problem of K normal classes."""
    moments, D = moments_of(LocalSource(rows, threads).chunks()), len(names)
    gate = Gate([Predictor("theta", k) for k in range(1, K)], moments)
    means = [[Predictor("mu", k, suffix=f"d{j}") for j in range(D)] for k in range(1, K + 1)]
    likelihood = MixtureLikelihood(gate, [Gaussian(means, structure, names, moments)])
    return Problem(likelihood, Sample(rows, moments), threads=threads)


def gaussian_of(problem: Problem) -> Gaussian:
    """Return the one component of a `normal_problem`."""
    return cast(Gaussian, problem.likelihood.components[0])


class Maximiser:
    """The choice between a search and EM for a `normal_problem`, under the estimator's settings.

    A ridge (D,) is added to the variances, in the data's units. A feature is `heaped` if many rows
    are at its floor, its ceiling or zero.
    """

    def __init__(
        self, problem: Problem, ridge: float | None, starts: int | None, seed: int
    ) -> None:
        self.problem, self.reg_covar, self.starts, self.seed = problem, ridge, starts, seed
        self.rows, self.moments = problem.sample.rows, problem.sample.moments
        self.gaussian, self.K = gaussian_of(problem), problem.likelihood.K
        X, sd, constant = self.rows.responses, self.moments.sd, self.moments.constant
        self.is_large = self.K > _MOST_CLASSES or len(problem.likelihood.parameters) > _MOST_PARAMS
        # With too few rows for the covariances, every partition is a maximum.
        self.is_large |= len(X) < self.gaussian.structure.spare_rows_in_all(self.K, len(sd))
        # Zero is a heap only where the scale is too fine for rounding to make it one.
        zero = np.where(self.moments.spacing < sd / 10, 0, np.nan)
        low, high = np.nanmin(X, 0), np.nanmax(X, 0)
        heaps = np.max([self.rows.weights @ (at == X) for at in (low, high, zero)], axis=0)
        self.heaped = (heaps >= max(_HEAP_SHARE * self.moments.rows, _FEWEST_TIED)) & ~constant
        # A heap's density depends on the ridge alone, so it gets the same as in scikit-learn.
        own = np.where(self.heaped, np.clip(_RIDGE, 1e-11 * sd**2, 1e-2 * sd**2), _RIDGE * sd**2)
        self.least_ridge = np.full(len(sd), float(ridge)) if ridge else own
        self.most_ridge = np.where(constant, np.inf, (high - low) ** 2 / 4)
        self.typical_variance = np.mean(sd**2 * ~constant) or 1.0
        # A spherical class keeps its variance when it loses that of one feature.
        self.is_spherical = self.gaussian.structure.shape == "I" and len(sd) > 1

    def ridged(self, ridge: Array) -> MixtureLikelihood:
        """Return the likelihood whose M-step adds `ridge` (D,) to the variances."""
        part = self.gaussian.with_ridge(ridge / self.moments.sd**2)
        return MixtureLikelihood(self.problem.likelihood.gate, [part])

    def around(self, means: Array, variances: Array | float) -> Array:
        """Return the state that gathers each row at its nearest mean, in units of `variances`."""
        narrow = self.gaussian.structure.algebra.of_diagonal(np.full(means.shape, 1e-6 * variances))
        state = np.column_stack([np.zeros(self.K), self.gaussian.state_of(means, narrow)])
        padded = self.problem.with_settings(1.0).likelihood.expect(state[None], self.problem.chunks)
        return self.ridged(self.least_ridge).update(padded)[0]

    def kmeans(self) -> Array:
        """Return the state of k-means in the data's own units, which is scikit-learn's start."""
        X, mean = np.nan_to_num(self.rows.responses - self.moments.mean), self.moments.mean
        K, tries = min(self.K, len(X)), self.starts or (1 if self.K > _MOST_CLASSES else 5)
        found = k_means(X, K, sample_weight=self.rows.weights, n_init=tries, random_state=self.seed)
        return self.around(np.resize(found[0] + mean, (self.K, len(mean))), self.typical_variance)

    def best(self, steps: int | None, tol: float | None) -> Path:
        """Return the fit when no start is given."""
        if not self.is_large and (self.is_spherical or not self.heaped.any()):
            return self.solve(None, None, None)
        tol = (1e-3 if self.is_large else 1e-6) if tol is None else tol
        path = self.solve(self.kmeans(), steps, tol)
        if self.is_large or not path.heights or self._sits_on_a_value(path.state):
            return path
        other = path
        with suppress(DegenerateFitError):
            other = self.solve(None, None, None)
        margin = _GAIN_ON_A_HEAP if self._sits_on_a_value(other.state) else _GAIN_BY_CHANCE
        return other if other.heights[-1] > path.heights[-1] + margin else path

    def _sits_on_a_value(self, state: Array) -> bool:
        """Say whether the rows of some class all have one value of a heaped feature."""
        score = self.problem.likelihood.scorer(state)
        classes = np.hstack([score(rows)[0].argmax(1) for rows in self.rows.split(2048)])
        large = np.flatnonzero(np.bincount(classes, self.rows.weights) >= _FEWEST_TIED)
        members = (self.rows.responses[np.ix_(classes == k, self.heaped)] for k in large)
        return any((np.fmin.reduce(own) == np.fmax.reduce(own)).any() for own in members)

    def solve(
        self, start: Array | None, steps: int | None, tol: float | None, height: float = -np.inf
    ) -> Path:
        """Return the maximum above a state (K, M), or the best one; with a ridge if need be."""
        stop = _STEPS if steps is None else steps, _TOLERANCE if tol is None else tol

        def run(ridge: Array, starts: int | None) -> Path:
            if start is not None and (self.is_large or ridge.any() or (steps, tol) != (None, None)):
                return self.iterate(start, ridge, *stop, height)
            problem = self._smoothed(ridge) if ridge.any() else self.problem
            working = None if start is None else problem.likelihood.to_working(start)
            options = SearchOptions(starts, maxiter=0 if ridge.any() else None, start=working)
            fit = search(problem, options, self.seed)
            reached = fit.record.objective / self.moments.rows
            path = self.iterate(fit.state, ridge, _STEPS, _TOLERANCE, reached)
            return path._replace(spurious=fit.record.spurious)

        if self.reg_covar is not None:
            return run(self.least_ridge * bool(self.reg_covar), self.starts)
        if self.is_spherical or not self.moments.constant.any():
            # That a few starts collapse does not show that there is no maximum.
            for starts in dict.fromkeys([self.starts if start is None else None, None]):
                with suppress(DegenerateFitError, np.linalg.LinAlgError):
                    return run(0 * self.least_ridge, starts)
        path = run(self.least_ridge, self.starts)
        ridge = self._cross_validated_ridge(path.state)
        return path if ridge is None else self.iterate(path.state, ridge, *stop, -np.inf)

    def _smoothed(self, ridge: Array) -> Problem:
        """Return the problem to search under a ridge, where spikes on ties would otherwise win."""
        # A 0/1 feature that is spread over its step gains nothing from being split on.
        gaps = np.diff(np.sort(self.rows.responses, axis=0), axis=0)
        steps = np.where(self.heaped, gaps.min(0, where=gaps > 0, initial=np.inf), 0.0)
        problem = replace(self.problem, likelihood=self.ridged(ridge + steps**2 / 12))
        return problem.with_settings(_PRIOR, problem.threads)

    def iterate(self, state: Array, ridge: Array, steps: int, tol: float, height: float) -> Path:
        """Take EM steps as scikit-learn does, with the ridge in the M-step alone."""
        total, ridged, heights = self.moments.rows, self.ridged(ridge), [height]
        plain = self.problem.likelihood.with_prior(TRACE / total * ridge.any())
        for _ in range(steps):
            expectation = plain.expect(state[None], self.problem.chunks)
            heights.append(float(expectation.objective[0]) / total)
            if not np.isfinite(heights[-1]) or screen(ridged, expectation)[0] == DEGENERATE:
                raise DegenerateFitError(f"EM failed: {diagnose(plain, state, expectation)}.")
            state = ridged.update(expectation)[0]
            if abs(heights[-1] - heights[-2]) < tol:
                return Path(state, ridge, heights[1:], True)
        return Path(state, ridge, heights[1:], False)

    def _cross_validated_ridge(self, state: Array) -> Array | None:
        """Raise the ridge tenfold for as long as the classes then predict held-out rows better.

        The least ridge is right for a class that is always at zero. If it is only nearly always
        so, one new row would cost the score more than all the others earn.
        """
        plain, weights = self.problem.likelihood.with_prior(TRACE), self.rows.weights

        def chunks(own: Array) -> Chunks[Chunk]:
            return self.problem.with_rows(self.rows.take(np.flatnonzero(own), own[own > 0])).chunks

        # The copies of a repeated row are dealt out in turn.
        dealt = np.diff((np.r_[0, weights.cumsum()] + np.arange(_FOLDS)[:, None]) // _FOLDS)
        held = [own for own in np.minimum(dealt, weights) if 0 < own.sum() < weights.sum()]
        folds = [(plain.expect(state[None], chunks(weights - own)), chunks(own)) for own in held]

        def scores(ridge: Array) -> Array:
            update = self.ridged(ridge).update
            return np.array([plain.log_likelihood(update(own)[0], new) for own, new in folds])

        chosen = self.least_ridge
        best = first = scores(chosen)
        for level in self.typical_variance * np.logspace(-5, 0, 6):
            ridge = np.maximum(self.least_ridge, np.minimum(level, self.most_ridge))
            if (found := scores(ridge)).sum() < best.sum() - 1:
                break
            chosen, best = ridge, found
        # One odd row is little evidence of more, unless several features have yet to show any.
        return chosen if (best > first + 1).sum() > (self.moments.constant.sum() < 2) else None
