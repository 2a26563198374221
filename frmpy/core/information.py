"""The covariance of the estimates, and of any smooth function of them.

A probability on its boundary, a gate that separates the classes and an unidentified model all
leave *flat* directions, along which the likelihood does not curve. A function that changes along
one has no standard error. Every other function has the same error wherever the flat directions
are held, so they are held fixed: there is no ridge and no pseudo-inverse.

A sandwich may also have *unseen* directions, in which the data show it no variation. A function
that would owe much of its variance to them has no standard error either.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from frmpy.core.problem import Problem
from frmpy.linalg import Array

# A fit has converged when the largest entry of its scaled gradient, per root unit, is under this.
TOLERANCE = 1e-6
# A function is undetermined when this share of its gradient lies along a flat direction.
_FLAT_SHARE = 1e-3
# A logit stops short of infinity, and the other parameters follow it slightly over the rest of the
# way. So a function that moves less than this, in its own errors and its gradient, is determined.
_DRIFT = 0.1
# A function is also undetermined when the unseen directions would add this share to its variance.
_UNSEEN_SHARE = 0.5


class Covariance(NamedTuple):
    """The sampling covariance of the working parameters.

    Attributes
    ----------
    matrix : (P, P) ndarray
        With the flat directions held fixed.
    flat : (P, f) ndarray
        Those directions, each with 1 as its largest entry.
    unseen : (P, u) ndarray
        Directions that `matrix` leaves out, each about as long as its standard error would be.
    """

    matrix: Array
    flat: Array
    unseen: Array

    def _variances(self, jacobian: Array) -> Array:
        return np.abs(np.einsum("mp,mp->m", jacobian @ self.matrix, jacobian))

    def undetermined(self, jacobian: Array) -> Array:
        """Say which functions, with gradients (m, P), the data do not determine."""
        along = np.abs(jacobian @ self.flat).max(1, initial=0.0)
        size = np.abs(jacobian).max(1, initial=0.0)
        found = ~(along <= _FLAT_SHARE * size)
        errors = np.sqrt(self._variances(jacobian[found]))
        found[found] = ~(along[found] <= _DRIFT * np.minimum(errors, size[found]))
        if self.unseen.size:
            left_out = np.square(jacobian @ self.unseen).sum(1)
            found |= left_out > _UNSEEN_SHARE * self._variances(jacobian)
        return found

    def with_flat(self, directions: Array) -> "Covariance":
        """Return the covariance with further flat directions (P, f)."""
        return self._replace(flat=np.hstack([self.flat, _normalised(directions)]))

    def of(self, jacobian: Array) -> Array:
        """Return the covariance (m, m) of functions with gradients (m, P); NaN if undetermined."""
        return blanked(jacobian @ self.matrix @ jacobian.T, self.undetermined(jacobian))

    def errors(self, jacobian: Array) -> Array:
        """Return the standard errors (m,) of functions with gradients (m, P)."""
        return np.where(self.undetermined(jacobian), np.nan, np.sqrt(self._variances(jacobian)))

    def mapped(self, linear: Callable[[Array], Array]) -> "Covariance":
        """Return the covariance in other coordinates, given the map of steps (P, m) into them."""
        matrix = linear(linear(self.matrix).T)
        return Covariance(matrix, _normalised(linear(self.flat)), linear(self.unseen))

    def axes(self) -> Array:
        """Return independent directions (P, P) of one standard error, but no longer than 1."""
        values, vectors = np.linalg.eigh(self.matrix + self.flat @ self.flat.T)
        return vectors * np.sqrt(values.clip(1e-16 * values.max(initial=1e-8), 1.0))

    def differentiate(
        self, function: Callable[[Array], Array], working: Array, which: Array | None = None
    ) -> Array:
        """Return the gradients (m, P) of a function of the working parameters, by differences.

        Only the parameters at the positions `which`, by default all, are moved.
        """
        errors = np.sqrt(np.abs(self.matrix.diagonal()))
        steps = np.clip(np.where(errors > 0, 1e-3 * errors, np.inf), 1e-10, 1e-4)
        jacobian = np.zeros((len(working), np.size(function(working))))
        for j in range(len(working)) if which is None else which:
            move = steps[j] * (np.arange(len(working)) == j)
            change = function(working + move) - function(working - move)
            jacobian[j] = np.ravel(change) / (2 * steps[j])
        return jacobian.T


def _normalised(directions: Array) -> Array:
    return directions / np.abs(directions).max(0, initial=0.0)


def blanked(matrix: Array, which: Array) -> Array:
    """Put NaN in the chosen rows and columns of a square matrix."""
    matrix[which] = matrix[:, which] = np.nan
    return matrix


def invert_information(
    information: Array, gradient: Array, n: float, least: Array | float = 1e-9
) -> Covariance:
    """Invert an information matrix (P, P) by pivoted Cholesky, setting flat directions aside.

    Curvature counts as none when it is under `least` (P,), lost in rounding, or of the
    size that the remaining `gradient` (P,) of a fit to n units would give a flat direction.
    """
    if not len(gradient):  # every parameter is fixed
        return Covariance(information, information, information)
    size = np.abs(information.diagonal())
    scale = np.sqrt(n * (size + 1))
    steepness = min(np.abs(gradient / scale).max(), 10 * TOLERANCE)
    leftover = np.minimum(np.abs(gradient), steepness * scale) + steepness * np.minimum(size, n)
    unit = 1 / np.sqrt(least + 1e-11 * size + 30 * leftover)
    # The matrix is large, so one copy of it is factored and then inverted in place.
    root = (information * unit * unit[:, None]).T
    curved = root.diagonal().max() > 1  # LAPACK accepts any positive first pivot
    root, order, rank, _ = linalg.lapack.dpstrf(root, tol=1.0, overwrite_a=True)
    rank, order, P = rank * curved, order - 1, len(unit)
    # Holding the other parameters fixed puts the identity in their part of the factor.
    flat = np.vstack([-root[:rank, rank:], np.eye(P - rank)])
    root[:, rank:] = np.eye(P, P - rank, -rank)
    if rank < P:
        flat = linalg.solve_triangular(root, flat, check_finite=False)
    root /= unit[order]
    root = np.tril(linalg.lapack.dpotri(root, overwrite_c=True)[0].T)
    root[rank:] = 0.0
    root += np.tril(root, -1).T
    back = order.argsort()
    flat = _normalised(flat[back] * unit[:, None])
    return Covariance(root[np.ix_(back, back)], flat, np.empty((P, 0)))


@np.errstate(all="ignore")
def observed_covariance(
    problem: Problem, working: Array, information: Array | None = None
) -> Covariance:
    """Invert the observed information at a maximum (P,), or another estimate (P, P) of it."""
    likelihood = problem.likelihood
    expectation = likelihood.expect_at(working, problem.chunks)
    return invert_information(
        problem.information(working) if information is None else information,
        likelihood.gradient(working, expectation),
        expectation.counts.sum(),
        likelihood.least_information(working),
    )
