"""The sufficient statistics of a normal regression: the distinct products of z = (x, y).

When some responses are missing, z is normal given the rest, with mean m and covariance C. By
Isserlis's (1918) theorem, the covariance of the products z_a z_b and z_i z_j is then

    C_ai N_bj + C_aj N_bi + C_bi N_aj + C_bj N_ai,    where N = m m' + C / 2.
"""

from functools import cache
from math import prod

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import dense
from frmpy.components.predictors import apply
from frmpy.linalg import Array, Dense, Diagonal, in_blocks, packing, transposed

# Multiplying a triangle in bands of this many rows skips most of its zeros.
_BAND = 12
# A row with less than this share of a class's greatest weight is left out of its sums.
_NEGLIGIBLE = 1e-12


@cache
def _layout(r: int, D: int, coupled: int) -> tuple[tuple[Array, Array, Array], Array]:
    """Return the places of xx', yx' and yy' among the products, and the order that undoes that."""
    x, y, index = np.c_[:r], np.c_[r : r + D], packing(r + D, r + coupled).index
    places = index(x, x.T), index(y, x.T), index(y, y.T if coupled else y)
    return places, np.unique(np.concatenate(places, axis=None), return_index=True)[1]


class Products:
    """The layout of the F products of r covariates x and D responses y.

    A `Diagonal` algebra leaves out the products of different responses.

    Attributes
    ----------
    pairs, response_pairs : Packing
        Of z, and of y alone, whose products come last.
    """

    def __init__(self, r: int, D: int, algebra: Dense) -> None:
        coupled = 0 if isinstance(algebra, Diagonal) else D
        self.pairs, self.response_pairs = packing(r + D, r + coupled), packing(D, coupled)
        self._algebra, (self._places, self._order) = algebra, _layout(r, D, coupled)

    def unpack(self, vectors: Array) -> tuple[Array, Array, Array]:
        """Turn vectors (..., F) into xx' (..., r, r), yx' (..., D, r) and yy' (..., D, c)."""
        xx, yx, yy = self._places
        return vectors.take(xx, axis=-1), vectors.take(yx, axis=-1), vectors.take(yy, axis=-1)

    def pack(self, xx: Array, yx: Array, yy: Array) -> Array:
        """Invert `unpack`."""
        flat = [part.reshape(*part.shape[:-2], -1) for part in (xx, yx, yy)]
        return np.concatenate(flat, axis=-1).take(self._order, axis=-1)

    def exponent(self, slopes: Array, precision: Array) -> Array:
        """Return the coefficients (..., F) of -e' precision e / 2, where e = y - slopes x."""
        batch = slopes.shape[:-2]
        coefficients = np.empty((prod(batch), len(self.pairs)))
        slopes, precision = (dense(x).reshape(-1, *x.shape[-2:]) for x in (slopes, precision))
        compiled.normal.exponent(slopes, precision, coefficients)
        return coefficients.reshape(*batch, len(self.pairs))

    def regress(self, sums: Array, ridge: Array) -> tuple[Array, Array]:
        """Return the best slopes (S, K, D, r) and the scatter (S, K, D, c) of sums (S, K, F)."""
        (S, K, _), (_, yx, yy) = sums.shape, self._places
        slopes, scatter = np.empty((S * K, *yx.shape)), np.empty((S * K, *yy.shape))
        table = np.array(sums[..., : len(self.pairs)], order="C").reshape(S * K, -1)
        compiled.normal.regress(table, ridge, slopes, scatter)
        return slopes.reshape(S, K, *yx.shape), scatter.reshape(S, K, *yy.shape)

    def quadratic_forms(self, coefficients: Array, z: Array) -> Array:
        """Multiply coefficients (S, K, F) into the products of z (r + D, U), never forming them."""
        upper = np.zeros((*coefficients.shape[:2], len(z), len(z)))
        upper[..., self.pairs.first, self.pairs.second] = coefficients
        forms = np.zeros((*coefficients.shape[:2], z.shape[1]))
        for i in range(0, len(z), _BAND):
            band = apply(upper[..., i : i + _BAND, i:], z[i:])
            forms += np.einsum("skdu,du->sku", band, z[i : i + _BAND])
        return forms

    def sums(self, resp: Array, z: Array) -> Array:
        """Sum the products of z (r + D, U) by responsibilities (S, K, U), never forming them."""
        sums = np.empty((*resp.shape[:2], len(self.pairs)))
        for at in np.ndindex(sums.shape[:2]):
            # In many dimensions most rows are far from most classes.
            units = np.flatnonzero(~(resp[at] < _NEGLIGIBLE * resp[at].max()))
            weighted = z.take(units, 1)
            weighted *= np.sqrt(resp[at][units])
            sums[at] = (weighted @ weighted.T)[self.pairs.first, self.pairs.second]
        return sums

    def about(self, xx: Array, yx: Array, yy: Array, slopes: Array) -> tuple[Array, Array, Array]:
        """Turn sums of the products of (x, y) into those of (x, y - slopes x)."""
        ex = yx - (slopes * xx if xx.shape[-1] == 1 else slopes @ xx)
        change = self._algebra.outer(slopes, (yx + ex) / 2)
        return xx, ex, yy - (change + (change if change.shape[-1] == 1 else transposed(change)))

    def variance_terms(self, products: Array, covariances: Array, weights: Array) -> Array:
        """Sum every entry of C times every entry of N over units, by weights (U,).

        The products (F, U) are those of m, and are overwritten. C is packed by `response_pairs`.
        """
        products[-len(covariances) :] += covariances / 2
        return (covariances * weights) @ products.T

    def variance(self, terms: Array) -> Array:
        """Return the summed covariance (F, F) of the products, given `variance_terms`."""
        pairs, at = self.pairs, self.pairs.positions
        table = np.pad(terms, [(len(pairs) - len(terms), 1), (0, 1)])
        orders = (pairs.first, pairs.second), (pairs.second, pairs.first)

        def rows(which: Array) -> Array:
            places = [(at[a[which]], at[b[which]]) for a, b in orders]
            return np.sum([table[a[:, i], b[:, j]] for a, b in places for i, j in orders], axis=0)

        return in_blocks(rows, np.arange(len(pairs)), len(pairs))
