"""The fitted classes as the later steps see them: posteriors, assignments and their errors."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.special import fdtrc

from frmpy.core import Fit
from frmpy.data import LocalChunks
from frmpy.exceptions import InputError
from frmpy.latent.posterior import normalise
from frmpy.likelihood import Chunk
from frmpy.linalg import Array

# Bounds on the error matrix's smallest singular value, whose inverse magnifies sampling error.
_SINGULAR, _NEARLY_SINGULAR = 1e-6, 0.2
# A bias matters if it is this many standard errors of the estimate, and this many of its own.
_NOTICEABLE_BIAS, _SIGNIFICANT = 0.5, 3.0
# Calibrating without need costs little, so the test for it is lenient.
_LEVEL_TO_CALIBRATE = 0.05
_UNITS_A_COEFFICIENT = 10
# This length gives the similarity of corresponding classes to about 0.02.
_SIGNATURE = 512
# Several numbers are held for each class, equation and unit, and should stay in the cache.
_MOST_IN_BLOCK = 4096


class FirstStep:
    """A fit of K classes to U units.

    Attributes
    ----------
    posterior : (K, U) ndarray
    log_density : (K, U) ndarray
        Of the responses in each class, up to a constant a unit.
    counts : (K,) ndarray
        The summed posteriors.
    sampling : (U,) ndarray
        The part of the units' weights that is not repetition.
    measurement_covariates : set of str
        The columns on which the responses depend within a class.
    """

    def __init__(self, fit: Fit) -> None:
        likelihood, observations = fit.likelihood, fit.observations
        self.fit, self.likelihood, self.observations = fit, likelihood, observations
        self.rows, self.threads = observations.rows, fit.problem.threads
        self.K, self.U = likelihood.K, len(self.rows)
        if self.K == 1:
            raise InputError("The fit has K=1, so there are no classes to compare.")
        self._designs = {p.design for p in fit.problem.predictors if p.kind != "theta"}
        designs = [observations.recipe.designs[key] for key in self._designs]
        self.measurement_covariates = {name for design in designs for name in design.variables}
        kernels = likelihood.kernels(fit.state[None])

        def evaluate(units: Array) -> Array:
            logs = likelihood.log_densities(kernels, chunk := self.chunk(units))[0]
            measured = logs[0] - logs[0].max(0)
            (posterior,), _ = likelihood.latent.posterior(kernels[0], chunk.parts[0], logs)
            return np.array([posterior, measured])

        self.posterior, self.log_density = np.dstack(list(self.blocks().map(evaluate)))
        self.counts = self.posterior @ self.rows.weights
        ones = np.ones(len(self.rows.responses))
        self.sampling = self.rows.per_unit(self.rows.extras.get("sampling_weights", ones))

    def blocks(self, order: Array | None = None) -> LocalChunks[Array]:
        """Return the positions of all the units, or of some (u,) in that order, a few at a time."""
        order = np.arange(self.U) if order is None else order
        count = -(-len(self.rows.responses) // min(self.likelihood.chunk_rows, _MOST_IN_BLOCK))
        return LocalChunks(np.array_split(order, min(count, len(order))), self.threads)

    def chunk(self, units: Array) -> Chunk:
        """Return some units, prepared for the fit's likelihood."""
        return self.likelihood.prepare(self.rows.subset(units))

    def confounds(self, units: Array, values: Array) -> bool:
        """Say whether errors of assignment vary with the `measurement_covariates` as values do.

        The corrections are biased by the covariance of those errors with the values (m, u) of
        some units (u,). Its part that runs through the covariates is estimated by regressing both
        on them, and the values on the posteriors too.
        """
        if not self.measurement_covariates:
            return False
        root, posterior = np.sqrt(self.rows.weights[units]), self.posterior.take(units, 1)

        def standardised(vectors: Array, *after: Array) -> Array:
            """Return what is left of the vectors (m, u) that vary, with a length of 1."""
            known = _span(np.vstack([np.ones_like(root), *after]) * root)
            lengths = np.linalg.norm(vectors := vectors * root, axis=1)
            vectors -= vectors @ known.T @ known
            left = np.linalg.norm(vectors, axis=1)
            return vectors[left > 1e-8 * lengths] / left[left > 1e-8 * lengths, None]

        if not (x := standardised(self._covariates(self._designs, units))).size:
            return False
        assigned = self.assigned(modal=True, blind=True)
        errors = posterior * (assigned[:, units] - self.error_matrix(assigned).diagonal()[:, None])
        x = _span(x)
        ours, theirs = standardised(errors) @ x.T, standardised(values, posterior) @ x.T
        # The bias is in standard errors. Either regression alone would give it this much noise.
        bias = np.linalg.norm(root) * np.abs(ours @ theirs.T)
        noise = np.hypot.outer(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1))
        return bool((bias > np.maximum(_NOTICEABLE_BIAS, _SIGNIFICANT * noise)).any())

    def _covariates(self, designs: Iterable[str], units: Array) -> Array:
        """Return some designs' columns (m, u). A group has its rows' average."""
        columns = np.vstack([self.rows.designs[key].T for key in sorted(designs)])
        return self.rows.unit_means(columns).take(units, 1)

    def covariate_basis(self, units: Array) -> Array:
        """Return orthogonal vectors (B, u) that span a constant and all the fit's covariates.

        They span the squares too, if there are enough units (u,).
        """
        x = self._covariates({p.design for p in self.fit.problem.predictors}, units)
        x = x[x.std(1) > 1e-12 * np.abs(x).max(1)]
        x, ones = (x - x.mean(1)[:, None]) / x.std(1)[:, None], np.ones(len(units))
        basis = _span(np.vstack([ones, x, x**2]))
        if self.rows.weights[units].sum() < _UNITS_A_COEFFICIENT * self.K * len(basis):
            basis = _span(np.vstack([ones, x]))
        return basis * np.sqrt(len(units))

    def explains(self, units: Array, values: Array, given: Array) -> bool:
        """Say whether values (m, u) follow the `covariate_basis` within any class.

        This is the F test of the basis times the posteriors, after the vectors `given` (c, u).
        """
        weights, posterior = self.rows.weights[units], self.posterior.take(units, 1)
        values = (values - (values @ weights / weights.sum())[:, None]) * np.sqrt(weights)

        def left_by(vectors: Array) -> tuple[Array, int]:
            vectors = vectors / np.maximum(np.abs(vectors).max(1, keepdims=True), 1e-300)
            span = _span(by_class(posterior, vectors) * np.sqrt(weights))
            return np.square(values - values @ span.T @ span).sum(1), len(span)

        (before, p), (after, P) = map(left_by, (given, np.r_[given, self.covariate_basis(units)]))
        if p >= P or (df := weights.sum() - P) <= 0:
            return False
        pvalues = fdtrc(P - p, df, (before / after - 1) * df / (P - p))
        return bool((pvalues < _LEVEL_TO_CALIBRATE / len(pvalues)).any())

    @cached_property
    def signatures(self) -> Array:
        """Rows (K, d) whose inner products with another fit's are `Partition.similarity`.

        They are count sketches of the posteriors' roots, which hold no unit's own value.
        """
        rng, roots = np.random.default_rng(0), np.sqrt(self.posterior * self.rows.weights)
        slots = rng.integers(2 * _SIGNATURE, size=len(self.rows))
        sums = np.array([np.bincount(slots, root, 2 * _SIGNATURE) for root in roots])
        sums = sums[:, :_SIGNATURE] - sums[:, _SIGNATURE:]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def assigned(self, modal: bool, blind: bool) -> Array:
        """Return the share (K, U) of each unit that is assigned to each class.

        A `blind` assignment ignores any gating covariates. The corrections need that: given its
        class, a unit's assignment must say nothing about its other variables.
        """
        shares = self.posterior
        if blind and not self.likelihood.latent.constant:
            shares = normalise(self.log_density + np.log(self.counts)[:, None])[0]
        return np.eye(self.K)[:, shares.argmax(0)] if modal else shares

    def error_matrix(self, assigned: Array) -> Array:
        """Return the chance (K, K) that a member of class k is assigned to class s."""
        return (self.posterior * self.rows.weights) @ assigned.T / self.counts[:, None]


def _span(vectors: Array) -> Array:
    """Return orthonormal rows with the span of long ones, far sooner than an SVD would."""
    values, axes = np.linalg.eigh(vectors @ vectors.T)
    kept = values > 1e-12 * values[-1]
    return (axes[:, kept] / np.sqrt(values[kept])).T @ vectors


def by_class(shares: Array, basis: Array) -> Array:
    """Multiply each class's shares (..., K, u) by a basis (B, u), giving (..., K B, u)."""
    return (shares[..., None, :] * basis).reshape(*shares.shape[:-2], -1, basis.shape[1])


def check_error_matrix(errors: Array) -> list[str]:
    """Refuse a singular error matrix (K, K), and explain a nearly singular one."""
    advice = 'Try method="two-step", or a fit with fewer classes or more indicators.'
    if len(unused := np.flatnonzero(~(errors.sum(0) > 0))):
        raise InputError(
            f"The error matrix is singular: no unit is assigned to class {unused[0] + 1}. "
            f'assignment="proportional" uses every class. {advice}'
        )
    vectors, values, _ = np.linalg.svd(errors)
    if values[-1] >= _NEARLY_SINGULAR:
        return []
    first, second = sorted([vectors[:, -1].argmin() + 1, vectors[:, -1].argmax() + 1])
    cause = f"the assignments hardly tell class {first} from class {second}"
    if values[-1] < _SINGULAR:
        raise InputError(f"The error matrix is singular: {cause}. {advice}")
    return [
        f"The error matrix is nearly singular (smallest singular value {values[-1]:.2g}): {cause}, "
        f"so the correction magnifies noise and the estimates are unstable. {advice}"
    ]
