"""How the estimator reaches a fit of any matrix, as scikit-learn's does.

Where the likelihood has a regular maximum, a short search finds it. But a class that sits on a
floor or on one value of a 0/1 feature has no variance there. Once a ridge bounds its density, the
highest maxima are those that collect the most such features, and they are poor clusters. So these
data, like those too large to search, get EM from k-means, with a ridge chosen on held-out rows.
"""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from scipy.special import softmax
from sklearn.cluster import k_means

from frmpy.compiled.layouts import DEGENERATE, REGULAR, SPURIOUS, Stopping
from frmpy.components import Gaussian, Predictor
from frmpy.core import Problem, Sample
from frmpy.covariance import Structure
from frmpy.data import INTERCEPT, Chunks, LocalSource, Rows, moments_of
from frmpy.estimation import SearchOptions, search
from frmpy.estimation.effort import sample_sizes
from frmpy.estimation.em import EM, PADDING, Draws, Runs, only_chunk
from frmpy.estimation.exploration import Exploration
from frmpy.estimation.point_masses import heaps_of, refuse_point_masses
from frmpy.estimation.points import Points
from frmpy.estimation.screening import screen
from frmpy.estimation.starts import Sampler
from frmpy.exceptions import DegenerateFitError
from frmpy.latent import Gate
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# In rows. The first keeps an empty class defined; the second keeps a search off spikes on ties.
TRACE, _PRIOR = 1e-14, 0.03
_RIDGE, _HEAP_SHARE, _FEWEST_TIED, _FOLDS, _LONE = 1e-6, 0.05, 4, 8, 0.8
# Past either, a search takes hundreds of times as long as EM from k-means.
_MOST_CLASSES, _MOST_PARAMS = 30, 5000
# For each row: what a search of heaped data can gain over k-means with poorer clusters.
_GAIN_ON_A_HEAP, _GAIN_BY_CHANCE = 0.25, 0.05
# The tolerances are for each row. The loose one is for heaps, whose densities have few digits.
_STEPS, _TOLERANCE, _LOOSE = 5000, 1e-9, 1e-6
# The default search is to beat scikit-learn's ten starts in under half their time.
_KMEANS_TRIES, _ROUNDS, _ROUND_WORK = 8, 3, 8_000_000
# In many dimensions most classes are narrow, so one is in doubt only under this share of n / K.
_SMALL = 0.25
COLLAPSE = "A component has no variance in some direction. Raise reg_covar, or leave it as None."


class Path(NamedTuple):
    """EM's last state (K, M), its ridge (D,), and the mean log-likelihood before each step.

    It is `narrow` if the search calls it spurious, and `spurious` if a class is very small too.
    """

    state: Array
    ridge: Array
    heights: list[float]
    converged: bool
    narrow: bool = False

    @property
    def spurious(self) -> bool:
        return self.narrow and softmax(self.state[:, 0]).min() < _SMALL / len(self.state)


def rows_of(X: Array, weights: Array) -> Rows:
    """Return a matrix (n, D) as responses whose means have no covariates."""
    return Rows(X, {INTERCEPT: np.broadcast_to(1.0, (len(X), 1))}, weights)


@lru_cache(maxsize=16)
def _intercepts(K: int, D: int) -> tuple[Gate, list[list[Predictor]]]:
    """Return the gate and the means' predictors (K, D), which do not depend on the data."""
    moments = moments_of(LocalSource(rows_of(np.zeros((1, 1)), np.ones(1)), 1).chunks())
    means = [[Predictor("mu", k, suffix=f"d{j}") for j in range(D)] for k in range(1, K + 1)]
    return Gate([Predictor("theta", k) for k in range(1, K)], moments), means


def normal_problem(
    rows: Rows, names: list[str], K: int, structure: Structure, threads: int
) -> Problem:
    """Return the problem of K normal classes."""
    moments = moments_of(LocalSource(rows, threads).chunks())
    gate, means = _intercepts(K, len(names))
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
        self.sample_sizes = sample_sizes(problem.likelihood, problem.source)
        # With too few rows for the covariances, every partition is a maximum.
        self.is_large |= len(X) < self.gaussian.structure.spare_rows_in_all(self.K, len(sd))
        # Zero is a heap only where the scale is too fine for rounding to make it one.
        zero = np.where(self.moments.spacing < sd / 10, 0, np.nan)
        low, high = np.nanmin(X, 0), np.nanmax(X, 0)
        heaps = np.max([self.rows.weights @ (at == X) for at in (low, high, zero)], axis=0)
        self.heaped = (heaps >= max(_HEAP_SHARE * self.moments.rows, _FEWEST_TIED)) & ~constant
        # A heap's density depends on the ridge alone, so it gets the same as in scikit-learn.
        least = np.where(self.heaped, np.clip(_RIDGE, 1e-11 * sd**2, 1e-2 * sd**2), _RIDGE * sd**2)
        self.least_ridge = np.full(len(sd), float(ridge)) if ridge else least
        self.most_ridge = np.where(constant, np.inf, (high - low) ** 2 / 4)
        self.typical_sd = np.sqrt(np.mean(sd**2 * ~constant)) or 1.0
        # A spherical class keeps its variance when it loses that of one feature.
        self.is_spherical = self.gaussian.structure.shape == "I" and len(sd) > 1

    def ridged(self, ridge: Array) -> MixtureLikelihood:
        """Return the likelihood whose M-step adds `ridge` (D,) to the variances."""
        if not ridge.any():
            return self.problem.likelihood
        part = self.gaussian.with_ridge(ridge / self.moments.sd**2)
        return MixtureLikelihood(self.problem.likelihood.latent, [part])

    def around(self, means: Array, variances: Array | float) -> Array:
        """Return the state that gathers each row at its nearest mean, in units of `variances`."""
        narrow = self.gaussian.structure.algebra.of_diagonal(np.full(means.shape, 1e-6 * variances))
        state = np.column_stack([np.zeros(self.K), self.gaussian.state_of(means, narrow)])
        padded = self.problem.with_settings(1.0).likelihood.expect(state[None], self.problem.chunks)
        return self.ridged(self.least_ridge).update(padded)[0]

    def _partitions(self, rows: Rows, count: int, *units: Array | float) -> Draws:
        """Return the `count` best runs of k-means in the data's units, and one in any others."""
        X = np.where(np.isnan(rows.responses), 0.0, rows.responses - self.moments.mean)
        rng, found = np.random.default_rng(self.seed), {}
        for unit, most in [*((unit, 1) for unit in units), (self.typical_sd, count)]:
            points = Points((X / unit).T, rows.weights, np.zeros(len(X)))
            for classes in points.kmeans(self.K, _KMEANS_TRIES, rng)[:most]:
                found[frozenset(map(bytes, classes))] = classes  # equal partitions run once
        near = self.problem.likelihood.initial[None]
        return Draws(np.array([*found.values()]), near, np.full(len(found), PADDING))

    def kmeans(self) -> Array:
        """Return the state of k-means in the data's own units, which is scikit-learn's start."""
        if self.starts == 1 and not self.is_large and only_chunk(self.problem.chunks):
            # scikit-learn's k-means would take longer than the rest of a small fit.
            em = EM(self.ridged(self.least_ridge), self.problem.chunks)
            return em.fit(*self._partitions(self.rows, 1))[0]
        X, mean = np.nan_to_num(self.rows.responses - self.moments.mean), self.moments.mean
        K, tries = min(self.K, len(X)), self.starts or (1 if self.K > _MOST_CLASSES else 5)
        found = k_means(X, K, sample_weight=self.rows.weights, n_init=tries, random_state=self.seed)
        return self.around(np.resize(found[0] + mean, (self.K, len(mean))), self.typical_sd**2)

    def best(self, steps: int | None, tol: float | None) -> Path:
        """Return the fit when no start is given."""
        if self.is_large:
            return self.solve(self.kmeans(), steps, 1e-3 if tol is None else tol)
        if self.is_spherical or not self.heaped.any():
            return self.solve(None, None, None)
        tol = _LOOSE if tol is None and self.sample_sizes else tol
        path = other = self.solve(self.kmeans(), steps, tol)
        if not path.heights or self._sits_on_a_value(path.state):
            return path
        with suppress(DegenerateFitError):
            other = self.solve(None, None, None)
        margin = _GAIN_ON_A_HEAP if self._sits_on_a_value(other.state) else _GAIN_BY_CHANCE
        return other if path.spurious or other.heights[-1] > path.heights[-1] + margin else path

    def _sits_on_a_value(self, state: Array) -> bool:
        """Say whether the rows of some class all have one value of a heaped feature."""
        score = self.problem.likelihood.scorer(state)
        classes = np.hstack([score(rows)[0].argmax(1) for rows in self.rows.split(2048)])
        large = np.flatnonzero(np.bincount(classes, self.rows.weights) >= _FEWEST_TIED)
        members = (self.rows.responses[np.ix_(classes == k, self.heaped)] for k in large)
        return any((np.fmin.reduce(X) == np.fmax.reduce(X)).any() for X in members)

    def solve(
        self, start: Array | None, steps: int | None, tol: float | None, height: float = -np.inf
    ) -> Path:
        """Return the maximum above a state (K, M), or the best one; with a ridge if need be."""

        def run(state: Array | None, ridge: Array, height: float = height) -> Path:
            if state is None:
                # That a few starts end badly does not show that there is no sound maximum.
                with suppress(DegenerateFitError):
                    if self.starts and not (path := self._search(ridge, self.starts)).spurious:
                        return path
                return self._search(ridge, None)
            if (steps, tol) == (None, None):
                return self._climb(state, ridge)
            stop = _STEPS if steps is None else steps, _TOLERANCE if tol is None else tol
            return self.iterate(state, ridge, *stop, height)

        if self.reg_covar is not None:
            return run(start, self.least_ridge * bool(self.reg_covar))
        if self.is_spherical or not self.moments.constant.any():
            with suppress(DegenerateFitError, np.linalg.LinAlgError):
                return run(start, 0 * self.least_ridge)
        path = run(start, self.least_ridge)
        ridge = self._cross_validated_ridge(path.state) if self._has_lone_row(path.state) else None
        return path if ridge is None else run(path.state, ridge, -np.inf)

    def _search(self, ridge: Array, starts: int | None) -> Path:
        """Return the best maximum from the search's starts, and from scikit-learn's k-means.

        The search standardises the features, which hides the classes of principal components.
        """
        problem = self._smoothed(ridge) if ridge.any() else self.problem
        rng = np.random.default_rng(self.seed)
        if self.sample_sizes:
            rows = self.rows.subset(rng.choice(len(self.rows), self.sample_sizes[0], replace=False))
            hints = [*Sampler(problem.likelihood, rows).fit(*self._partitions(rows, 1))]
            options = SearchOptions(starts, maxiter=0 if ridge.any() else None, hints=hints)
            fit = search(problem, options, self.seed)
            if ridge.any():
                return self.iterate(fit.state, ridge, _STEPS, _TOLERANCE, -np.inf)
            heights = [fit.record.llf / self.moments.rows]
            return Path(fit.state, ridge, heights, fit.record.converged, fit.record.spurious)
        sampler = Sampler(problem.likelihood, self.rows, only_chunk(problem.chunks))
        for state in self._candidates(Exploration.brief(problem, sampler, rng, False), starts):
            with suppress(DegenerateFitError):
                path = self._climb(state, ridge)
                if self.heaped.any() and not ridge.any():
                    refuse_point_masses(
                        sampler, heaps_of(problem.likelihood, self.rows), path.state
                    )
                return path
        raise DegenerateFitError(COLLAPSE)

    def _candidates(self, search: Exploration, starts: int | None) -> list[Array]:
        """Explore all the rows from some starts, and by default with a few rounds of moves."""
        batch = min(max(_ROUND_WORK // (search.likelihood.work * len(self.rows)), 4), 24)
        starts, n = starts if self.K > 1 else 1, self.moments.rows
        search.add("k-means", self._partitions(self.rows, starts or _KMEANS_TRIES, self.moments.sd))
        if starts != 1:
            search.scatter(starts or batch)
        search.advance()
        search.skim(0 if starts else _ROUNDS, {search: batch})
        # A narrow class that gains over 1 for every row is no accident.
        best = sorted(search.candidates, key=lambda c: c.objective - n * (c.verdict == SPURIOUS))
        return [candidate.state for candidate in reversed(best)]

    def _climb(self, state: Array, ridge: Array) -> Path:
        """Return the maximum above a state (K, M), by accelerated EM."""
        total, runs = self.moments.rows, Runs.at(state[None])
        tol = _LOOSE if ridge.any() and self.heaped.any() else _TOLERANCE
        em = EM(self.ridged(ridge).with_prior(TRACE / total * ridge.any()), self.problem.chunks)
        em.advance(runs, Stopping(tol * total / 1000, _STEPS // 3, 0.0, REGULAR))
        state = runs.states()[0]
        verdict, llf, gain = runs.gauges[["verdict", "objective", "gain"]].item()
        if ridge.any():  # such a run has it in the E-step too, and so ends at another point
            return self.iterate(state, ridge, _STEPS, tol, -np.inf)
        if verdict == DEGENERATE:
            raise DegenerateFitError(COLLAPSE)
        return Path(state, ridge, [llf / total], gain < _LOOSE * total, verdict == SPURIOUS)

    def _smoothed(self, ridge: Array) -> Problem:
        """Return the problem to search under a ridge, where spikes on ties would otherwise win."""
        # A 0/1 feature that is spread over its step gains nothing from being split on.
        gaps = np.diff(np.sort(self.rows.responses, axis=0), axis=0)
        steps = np.where(self.heaped, gaps.min(0, where=gaps > 0, initial=np.inf), 0.0)
        likelihood = self.ridged(ridge + steps**2 / 12)
        problem = replace(self.problem, likelihood=likelihood, prepared=self.problem.chunks)
        return problem.with_settings(_PRIOR, problem.threads)

    def iterate(self, state: Array, ridge: Array, steps: int, tol: float, height: float) -> Path:
        """Take EM steps as scikit-learn does, with the ridge in the M-step alone."""
        total, ridged, heights = self.moments.rows, self.ridged(ridge), [height]
        plain = self.problem.likelihood.with_prior(TRACE / total * ridge.any())
        for _ in range(steps):
            expectation = plain.expect(state[None], self.problem.chunks)
            heights.append(float(expectation.objective[0]) / total)
            if not np.isfinite(heights[-1]) or screen(ridged, expectation)[0] == DEGENERATE:
                raise DegenerateFitError(COLLAPSE)
            state = ridged.update(expectation)[0]
            if abs(heights[-1] - heights[-2]) < tol:
                return Path(state, ridge, heights[1:], True)
        return Path(state, ridge, heights[1:], False)

    def _has_lone_row(self, state: Array) -> bool:
        """Say whether one row gives a class most of its variance in some direction.

        If none does, held-out rows hold no surprise that a larger ridge could soften.
        """
        likelihood, counts = self.problem.likelihood, softmax(state[:, :1]) * self.moments.rows
        kernels = likelihood.kernels(state[None])

        def has_one(chunk: Chunk) -> bool:
            resp = likelihood.posterior(kernels, chunk)[0][0] * chunk.weights
            leverage = resp * self.gaussian.distances(kernels[1], chunk.parts[1]) / counts
            return bool((leverage > _LONE).any())

        return any(self.problem.chunks.map(has_one))

    def _cross_validated_ridge(self, state: Array) -> Array | None:
        """Raise the ridge tenfold for as long as the classes then predict held-out rows better.

        The least ridge is right for a class that is always at zero. If it is only nearly always
        so, one new row would cost the score more than all the others earn.
        """
        plain, weights = self.problem.likelihood.with_prior(TRACE), self.rows.weights

        def chunks(fold: Array) -> Chunks[Chunk]:
            return self.problem.with_rows(self.rows.take(fold.nonzero()[0], fold[fold > 0])).chunks

        # The copies of a repeated row are dealt out in turn.
        dealt = np.diff((np.r_[0, weights.cumsum()] + np.arange(_FOLDS)[:, None]) // _FOLDS)
        held = [fold for fold in np.minimum(dealt, weights) if 0 < fold.sum() < weights.sum()]
        folds = [(plain.expect(state[None], chunks(weights - x)), chunks(x)) for x in held]

        def scores(ridge: Array) -> Array:
            update = self.ridged(ridge).update
            return np.array([plain.log_likelihood(update(old)[0], new) for old, new in folds])

        chosen = self.least_ridge
        best = first = scores(chosen)
        for level in self.typical_sd**2 * np.logspace(-5, 0, 6):
            ridge = np.maximum(self.least_ridge, np.minimum(level, self.most_ridge))
            if (found := scores(ridge)).sum() < best.sum() - 1:
                break
            chosen, best = ridge, found
        # One odd row is little evidence of more, unless several features have yet to show any.
        return chosen if (best > first + 1).sum() > (self.moments.constant.sum() < 2) else None
