"""The first and second derivatives of a normal log-density with covariance L L' + diag(psi).

For a unit with residual e, let P be the precision of its observed responses, padded with zeros,
a = P e and B = P L. Its factors have mean f = L' a and covariance C = I - L' B. Response j has
coefficients on z = (x, f), which are its slopes and loadings; pad B and C with zeros for x. Then

    score of coefficient (j, s)     g_js = a_j z_s - B_js
    score of psi_j                  (a_j^2 - P_jj) / 2
    Hessian of (j, s) and (i, t)    g_jt g_is + a_j a_i (C - z z')_st - P_ji (C + z z')_st
    Hessian of psi_j and (i, t)     -P_ji g_jt - a_j a_i B_jt
    Hessian of psi_j and psi_i      P_ji^2 / 2 - a_j a_i P_ji

These follow from dP = -P d(covariance) P. None divides by psi, so they hold at psi = 0.
"""

from typing import NamedTuple

import numpy as np

from frmpy.covariance.woodbury import Woodbury
from frmpy.linalg import Array

# The numbers in the arrays that are held for a block of units.
_ROOM = 500_000


class FactorUnits(NamedTuple):
    """U units as one class sees them. The last two arrays have 1 for U if none has gaps.

    Its coordinates are the slopes (D, r), and then each response's q loadings and root of psi.

    Attributes
    ----------
    roots : (D,) ndarray
    a : (U, D) ndarray
    z : (U, r + q) ndarray
    observed : (U, D) ndarray
    posterior : (U, m, m) ndarray
        The covariance of all the factors of `woodbury`.
    """

    woodbury: Woodbury
    roots: Array
    a: Array
    z: Array
    observed: Array
    posterior: Array

    def take(self, units: Array) -> "FactorUnits":
        """Return some of the units."""
        by_unit = units if len(self.observed) > 1 else slice(None)
        arrays = self.a[units], self.z[units], self.observed[by_unit], self.posterior[by_unit]
        return FactorUnits(self.woodbury, self.roots, *arrays)

    def _terms(self) -> tuple[Array, Array, Array, Array]:
        """Return V and V C (U, D, m), for P = observed / raised - V C V'; then B and g."""
        q, scaled = np.sum(self.woodbury.signs > 0), self.woodbury.scaled * self.observed[..., None]
        crossed = scaled @ self.posterior
        B = np.pad(crossed[..., :q], [(0, 0), (0, 0), (self.z.shape[1] - q, 0)])
        return scaled, crossed, B, self.a[..., None] * self.z[:, None] - B

    def _order(self) -> Array:
        """Return where each coordinate stands among the responses' rows (D, r + q + 1)."""
        places = np.arange(len(self.roots) * (self.z.shape[1] + 1)).reshape(len(self.roots), -1)
        r = self.z.shape[1] - np.sum(self.woodbury.signs > 0)
        return np.concatenate([places[:, :r], places[:, r:]], axis=None)

    def scores(self) -> Array:
        """Return the scores (coordinates, U)."""
        scaled, crossed, _, g = self._terms()
        precisions = self.observed / self.woodbury.raised - (scaled * crossed).sum(-1)
        by_roots = self.roots * (self.a**2 - precisions)
        return np.dstack([g, by_roots]).reshape(len(g), -1).T[self._order()]

    def hessian(self, weights: Array) -> Array:
        """Return the Hessian, summed over the units by weights (U,)."""
        (D,), w, order = self.roots.shape, self.z.shape[1], self._order()
        total, units = np.zeros((D, w + 1, D, w + 1)), np.flatnonzero(np.abs(weights) > 1e-30)
        size = max(_ROOM // (D * (w * w + D * (len(self.observed) > 1))), 32)
        for start in range(0, len(units), size):
            block = units[start : start + size]
            self.take(block).add_hessian(total, weights[block])
        return total.reshape(len(order), -1)[np.ix_(order, order)]

    def add_hessian(self, total: Array, weights: Array) -> None:
        """Add the weighted Hessian to `total` (D, r + q + 1, D, r + q + 1)."""
        (scaled, crossed, B, g), a, z = self._terms(), self.a, self.z
        q, identity = np.sum(self.woodbury.signs > 0), np.eye(len(self.roots))
        P = (self.observed / self.woodbury.raised)[:, None] * identity
        P -= crossed @ scaled.swapaxes(1, 2)
        C = np.pad(self.posterior[:, :q, :q], [(0, 0), *[(z.shape[1] - q, 0)] * 2])
        zz, wa = z[:, :, None] * z[:, None], weights[:, None] * a

        def summed(subscripts: str, common: Array, varying: Array) -> Array:
            """Sum a product over units, first summing `varying` if `common` is the same for all."""
            varying = varying.sum(0, keepdims=True) if len(common) == 1 else varying
            return np.einsum(subscripts, common, varying, optimize=True)

        wg, w = weights[:, None, None] * g, weights[:, None, None]
        total[:, :-1, :, :-1] += (
            summed("ujt,uis->jsit", g, wg)
            + summed("uj,uist->jsit", a, wa[..., None, None] * (C - zz)[:, None])
            - summed("uji,ust->jsit", P, w * (C + zz))
        )
        mixed = summed("uji,ujt->jit", P, wg) + summed("ui,ujt->jit", a, wa[..., None] * B)
        mixed *= -2 * self.roots[:, None, None]
        total[:, -1, :, :-1] += mixed
        total[:, :-1, :, -1] += mixed.transpose(1, 2, 0)
        aaP = wa.T @ a * P[0] if len(P) == 1 else np.einsum("uj,ui,uji->ji", wa, a, P)
        by_psi = summed("uji,u->ji", P * P, weights) / 2 - aaP
        slope = (wa * a).sum(0) - summed("ujj,u->j", P, weights)
        total[:, -1, :, -1] += 4 * np.outer(self.roots, self.roots) * by_psi + np.diag(slope)
