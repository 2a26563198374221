"""The inverse of L L' + diag(psi) by Woodbury's identity, at a cost linear in its order D.

With C = (I + L' L / psi)^-1, the inverse is 1 / psi - (L / psi) C (L / psi)'. That divides by the
uniquenesses psi, although the matrix is regular when up to q of them are zero. So a small one is
raised by some d, and a further factor with loading sqrt(d) and variance -1 takes d off again:

    L L' + diag(psi) = W J W' + diag(raised),    J = diag(1, ..., 1, -1, ..., -1).

The identity holds with W for L and J for I, as does every moment of the factors given the data.
"""

from typing import NamedTuple

import numpy as np

from frmpy.linalg import Array, invert, transposed

# Under this share of the common variance, a uniqueness would cost the Hessian over six digits.
_SMALL = 1e-3


class Woodbury(NamedTuple):
    """A stack of covariances W J W' + diag(raised), with m >= q factors.

    Attributes
    ----------
    loadings, scaled : (..., D, m) ndarray
        W, whose first q columns are L, and W / raised.
    raised : (..., D) ndarray
    signs : (m,) ndarray
        The diagonal of J.
    posterior : (..., m, m) ndarray
        C, the factors' covariance given all the responses.
    logdet : (...) ndarray
        NaN unless the covariance is positive definite.
    precisions : (..., D) ndarray
        The inverse's diagonal: one over each response's variance given the others.
    """

    loadings: Array
    scaled: Array
    raised: Array
    signs: Array
    posterior: Array
    logdet: Array
    precisions: Array

    @classmethod
    def of(cls, loadings: Array, uniquenesses: Array) -> "Woodbury":
        """Invert the covariances with loadings (..., D, q) and uniquenesses (..., D)."""
        (D, q), common = loadings.shape[-2:], row_products(loadings, loadings)
        small, raised = uniquenesses < _SMALL * common, uniquenesses
        if extra := min(small.sum(-1).max(initial=0), q):
            shares = uniquenesses / (uniquenesses + common)
            chosen = np.arange(D)[:, None] == shares.argsort(-1)[..., None, :extra]
            added = chosen * (small * common)[..., None]
            loadings = np.concatenate([loadings, np.sqrt(added)], axis=-1)
            raised = uniquenesses + added.sum(-1)
        signs, scaled = np.repeat([1.0, -1.0], [q, extra]), loadings / raised[..., None]
        posterior, logdet = factor_posterior((transposed(loadings) @ scaled)[..., None], signs)
        posterior, logdet = posterior[..., 0], logdet[..., 0] + np.log(raised).sum(-1)
        precisions = 1 / raised - row_products(scaled @ posterior, scaled)
        return cls(loadings, scaled, raised, signs, posterior, logdet, precisions)

    def factor_scores(self, residuals: Array) -> Array:
        """Return the factors' means (..., m, c), given complete residuals (..., D, c)."""
        return self.posterior @ (transposed(self.scaled) @ residuals)

    def solve(self, residuals: Array) -> Array:
        """Multiply the inverses into residuals (..., D, c)."""
        return (residuals - self.loadings @ self.factor_scores(residuals)) / self.raised[..., None]


def factor_posterior(gram: Array, signs: Array) -> tuple[Array, Array]:
    """Return C (..., m, m, U) and -log |det C| (..., U), given W' W / raised (..., m, m, U)."""
    inverses, pivots = invert(np.moveaxis(gram, -1, -3) + np.diag(signs))
    return np.ascontiguousarray(np.moveaxis(inverses, -3, -1)), np.log(pivots * signs).sum(-1)


def row_products(left: Array, right: Array) -> Array:
    """Return the diagonal (..., D) of ``left @ right.T``, for factors (..., D, m)."""
    return np.einsum("...m,...m->...", left, right)
