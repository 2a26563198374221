"""The fitted classes as the later steps see them: posteriors, assignments and their errors."""

from functools import cached_property

import numpy as np

from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.exceptions import InputError
from frmpy.likelihood.posterior import normalise
from frmpy.linalg import Array

# Bounds on the error matrix's smallest singular value, whose inverse magnifies sampling error.
_SINGULAR, _NEARLY_SINGULAR = 1e-6, 0.2


class FirstStep:
    """A fit of K classes to U units."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.likelihood, self.observations = fit, fit.likelihood, fit.observations
        self.K, self.rows, self.threads = (
            fit.likelihood.K,
            fit.observations.rows,
            fit.problem.threads,
        )
        if self.K == 1:
            raise InputError("The fit has K=1, so there are no classes to compare.")

    @property
    def response_variables(self) -> set[str]:
        """The columns from which the classes were measured."""
        factors = self.observations.recipe.response_factors
        return {name for factor in factors for name in factor.expression.columns}

    @property
    def measurement_covariates(self) -> set[str]:
        """The columns on which the responses depend within a class."""
        designs = self.observations.recipe.designs
        keys = {p.design for p in self.fit.problem.predictors if p.kind != "theta"}
        return {name for key in keys for name in designs[key].variables}

    @cached_property
    def _classes(self) -> Array:
        likelihood = self.likelihood
        kernels = likelihood.kernels(self.fit.state[None])

        def evaluate(rows: Rows) -> Array:
            chunk = likelihood.prepare(rows)
            log_joint = likelihood.log_joint(kernels, chunk)[0][0]
            measured = log_joint - likelihood.gate.expect(kernels[0], chunk.parts[0])[0][0]
            return np.array([normalise(log_joint)[0], measured - measured.max(0)])

        chunks = self.observations.source().chunks(likelihood.chunk_rows)
        return np.concatenate(list(chunks.map(evaluate)), axis=-1)

    @property
    def posterior(self) -> Array:
        """The posterior class probabilities (K, U)."""
        return self._classes[0]

    @property
    def log_density(self) -> Array:
        """The log-density (K, U) of the responses in each class, up to a constant a unit."""
        return self._classes[1]

    @property
    def counts(self) -> Array:
        """The summed posteriors (K,)."""
        return self.posterior @ self.rows.weights

    def assigned(self, modal: bool, blind: bool) -> Array:
        """Return the share (K, U) of each unit that is assigned to each class.

        A `blind` assignment ignores any gating covariates. The corrections need that: given its
        class, a unit's assignment must say nothing about its other variables.
        """
        shares = self.posterior
        if blind and not self.likelihood.gate.constant:
            shares = normalise(self.log_density + np.log(self.counts)[:, None])[0]
        return np.eye(self.K)[:, shares.argmax(0)] if modal else shares

    def error_matrix(self, assigned: Array) -> Array:
        """Return the chance (K, K) that a member of class k is assigned to class s."""
        return (self.posterior * self.rows.weights) @ assigned.T / self.counts[:, None]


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
