"""The fitted classes as the later steps see them: posteriors, assignments and their errors."""

import numpy as np
from scipy.special import fdtrc

from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.exceptions import InputError
from frmpy.latent.posterior import normalise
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
        self.K, self.rows, self.threads = likelihood.K, observations.rows, fit.problem.threads
        if self.K == 1:
            raise InputError("The fit has K=1, so there are no classes to compare.")
        self._designs = sorted({p.design for p in fit.problem.predictors if p.kind != "theta"})
        designs = [observations.recipe.designs[key] for key in self._designs]
        self.measurement_covariates = {name for design in designs for name in design.variables}
        kernels = likelihood.kernels(fit.state[None])

        def evaluate(rows: Rows) -> Array:
            chunk = likelihood.prepare(rows)
            logs = likelihood.log_densities(kernels, chunk)[0]
            measured = logs[0] - logs[0].max(0)
            (posterior,), _ = likelihood.latent.posterior(kernels[0], chunk.parts[0], logs)
            return np.array([posterior, measured])

        chunks = observations.source().chunks(likelihood.chunk_rows)
        self.posterior, self.log_density = np.concatenate(list(chunks.map(evaluate)), axis=-1)
        self.counts = self.posterior @ self.rows.weights
        ones = np.ones(len(self.rows.responses))
        self.sampling = self.rows.per_unit(self.rows.extras.get("sampling_weights", ones))

    def confounds(self, units: Array, values: Array) -> bool:
        """Say whether errors of assignment vary with the `measurement_covariates` as values do.

        The corrections are biased by the covariance of those errors with the values (u, m) of
        some units (u,). Its part that runs through the covariates is estimated by regressing both
        on them, and the values on the posteriors too.
        """
        if not self.measurement_covariates:
            return False
        rows, posterior = self.rows, self.posterior[:, units]
        root = np.sqrt(rows.weights[units])[:, None]

        def standardised(columns: Array, *after: Array) -> Array:
            """Return what is left of the columns (u, m) that vary, with a length of 1."""
            known = _span(np.hstack([np.ones_like(root), *after]) * root)
            lengths = np.linalg.norm(columns := columns * root, axis=0)
            columns -= known @ (known.T @ columns)
            left = np.linalg.norm(columns, axis=0)
            return columns[:, left > 1e-8 * lengths] / left[left > 1e-8 * lengths]

        x = np.hstack([rows.designs[key] for key in self._designs])
        if not (x := standardised(rows.unit_means(x.T).T[units])).size:
            return False
        assigned = self.assigned(modal=True, blind=True)
        errors = posterior * (assigned[:, units] - self.error_matrix(assigned).diagonal()[:, None])
        x = _span(x)
        ours, theirs = x.T @ standardised(errors.T), x.T @ standardised(values, posterior.T)
        # The bias is in standard errors. Either regression alone would give it this much noise.
        bias = np.linalg.norm(root) * np.abs(ours.T @ theirs)
        noise = np.hypot.outer(np.linalg.norm(ours, axis=0), np.linalg.norm(theirs, axis=0))
        return bool((bias > np.maximum(_NOTICEABLE_BIAS, _SIGNIFICANT * noise)).any())

    def covariate_basis(self, units: Array) -> Array:
        """Return orthogonal columns (u, B) that span a constant and all the fit's covariates.

        They span the squares too, if there are enough units (u,). A group has its rows' average.
        """
        rows, keys = self.rows, sorted({p.design for p in self.fit.problem.predictors})
        x = rows.unit_means(np.vstack([rows.designs[key].T for key in keys])).take(units, 1)
        x = x[x.std(1) > 1e-12 * np.abs(x).max(1)].T
        x, ones = (x - x.mean(0)) / x.std(0), np.ones((len(x), 1))
        basis, n = _span(np.vstack([ones.T, x.T, x.T**2]).T), rows.weights[units].sum()
        if n < _UNITS_A_COEFFICIENT * self.K * basis.shape[1]:
            basis = _span(np.hstack([ones, x]))
        return basis * np.sqrt(len(x))

    def explains(self, units: Array, values: Array, given: Array) -> bool:
        """Say whether values (u, m) follow the `covariate_basis` within any class.

        This is the F test of the basis times the posteriors, after the columns `given` (u, c).
        """
        weights, posterior = self.rows.weights[units], self.posterior.take(units, 1).T
        root = np.sqrt(weights)[:, None]
        values = (values - weights @ values / weights.sum()) * root

        def left_by(columns: Array) -> tuple[Array, int]:
            columns = np.asfortranarray(columns)
            columns = columns / np.maximum(np.abs(columns).max(0), 1e-300)
            span = _span(by_class(posterior, columns) * root)
            return np.square(values - span @ (span.T @ values)).sum(0), span.shape[1]

        (before, p), (after, P) = map(left_by, (given, np.c_[given, self.covariate_basis(units)]))
        if p >= P or (df := weights.sum() - P) <= 0:
            return False
        pvalues = fdtrc(P - p, df, (before / after - 1) * df / (P - p))
        return bool((pvalues < _LEVEL_TO_CALIBRATE / len(pvalues)).any())

    def signatures(self) -> Array:
        """Return rows (K, d) whose inner products with another fit's are `Partition.similarity`.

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


def _span(columns: Array) -> Array:
    """Return orthonormal columns with the span of long ones, far sooner than an SVD would."""
    values, vectors = np.linalg.eigh(columns.T @ columns)
    kept = values > 1e-12 * values[-1]
    return ((vectors[:, kept] / np.sqrt(values[kept])).T @ columns.T).T  # each column contiguous


def by_class(posterior: Array, columns: Array) -> Array:
    """Multiply columns (u, B) by each class's posteriors (u, K), giving (u, K B)."""
    rows = np.ascontiguousarray(posterior.T)[:, None] * np.ascontiguousarray(columns.T)
    return rows.reshape(-1, len(columns)).T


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
