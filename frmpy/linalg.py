"""Linear algebra on stacks of small matrices, in which one bad matrix spoils only itself.

A stack holds a matrix for every class of every start, so a failure is marked by NaN or by a
pivot that is not positive, and never raised.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frmpy import compiled
from frmpy.compiled.layouts import dense

Array = NDArray[Any]

# The numbers in a temporary array that stays in the cache.
_BLOCK = 2**15
_LARGEST_WITHOUT_LAPACK = 24

# glibc keeps free memory up to twice the largest block ever freed (see mallopt(3)). Without this
# untouched 16 MB, it returns each EM step's arrays to the system, which doubles a small fit's time.
np.empty(2**21)


def invert_long(matrices: Array) -> Array:
    """Invert a long stack of small matrices (m, m, ...) in place; return the log-determinants.

    One entry of the upper triangle is swept at a time, along the whole stack. The lower triangle
    is not read.
    """
    m, determinants = len(matrices), np.ones(matrices.shape[2:])
    for j in range(m):
        determinants *= matrices[j, j]
        inverse = np.reciprocal(matrices[j, j], out=matrices[j, j])
        column = {i: matrices[min(i, j), max(i, j)] for i in range(m) if i != j}
        for i, entry in column.items():
            scaled = entry * (inverse if i < j else -inverse)
            for k in (k for k in column if k >= i):
                combine = np.subtract if i < j < k else np.add
                combine(matrices[i, k], scaled * column[k], out=matrices[i, k])
            entry[...] = scaled
    for i in range(1, m):
        matrices[i, :i] = matrices[:i, i]
    return np.log(determinants)


def factorise(matrices: Array) -> tuple[Array, Array, Array]:
    """Invert symmetric matrices (..., m, m), or diagonal ones (..., m, 1).

    Returns
    -------
    inverses : ndarray
    pivots : (..., m) ndarray
        Each variable's variance given the earlier ones. All are positive exactly when the matrix is
        positive definite.
    log_determinants : (...) ndarray
        NaN where it is not.
    """
    *batch, m, c = matrices.shape
    if c > _LARGEST_WITHOUT_LAPACK:
        with suppress(np.linalg.LinAlgError):  # which one bad matrix raises for the whole stack
            pivots = diagonal(np.linalg.cholesky(matrices)) ** 2
            return symmetric(np.linalg.inv(matrices)), pivots, np.log(pivots).sum(-1)
    stack = dense(matrices).reshape(B := prod(batch), m, c)
    inverses, pivots, logs = np.empty((B, m, c)), np.empty((B, m)), np.empty(B)
    compiled.matrices.invert(stack, inverses, pivots, logs)
    return inverses.reshape(matrices.shape), pivots.reshape(*batch, m), logs.reshape(batch)


def invert(matrices: Array) -> tuple[Array, Array]:
    """Return the inverses and the pivots of `factorise`."""
    return factorise(matrices)[:2]


def damped_solve(information: Array, gradients: Array) -> Array:
    """Solve for Newton steps (..., m, c) from information (..., m, m) and gradients (..., m, c).

    The slight damping keeps a singular system from failing the stack. It shortens a step,
    and does not move the point at which the steps vanish.
    """
    damping = 1e-13 * diagonal(information) + 1e-30
    damped = information + damping[..., None] * np.eye(gradients.shape[-2])
    return np.linalg.solve(damped, gradients)


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Decompose symmetric matrices (..., m, m), treating a non-finite one as zero."""
    return np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0.0))


def symmetric(matrices: Array) -> Array:
    """Return the symmetric part of each matrix."""
    return 0.5 * (matrices + transposed(matrices))


def diagonal(matrices: Array) -> Array:
    """Return a read-only view (..., m) of the diagonals of matrices (..., m, m)."""
    return matrices.diagonal(0, -2, -1)


def transposed(matrices: Array) -> Array:
    """Return a view of matrices (..., m, n) as (..., n, m)."""
    return matrices.swapaxes(-1, -2)


def in_blocks(function: Callable[[Array], Array], rows: Array, cost: int) -> Array:
    """Apply a function to a few rows at a time, given the size of its arrays for each row."""
    size = max(_BLOCK // cost, 1)
    return np.concatenate([function(rows[i : i + size]) for i in range(0, len(rows), size)])


@cache
def upper_triangle(size: int, offset: int) -> tuple[Array, Array]:
    """Return `numpy.triu_indices`, which is slow enough to matter in small fits."""
    first, second = np.triu_indices(size, offset)
    return first, second


class Dense:
    """The algebra of symmetric matrices that are stored whole, as (..., D, D)."""

    def times(self, matrices: Array, other: Array) -> Array:
        """Multiply the matrices into `other`, which is (..., D, m) or stored as they are."""
        return matrices @ other

    def outer(self, left: Array, right: Array) -> Array:
        """Return the stored part of ``left @ right.T``, for factors (..., D, m)."""
        return left * transposed(right) if left.shape[-1] == 1 else left @ transposed(right)

    def inverse_root(self, matrices: Array) -> Array:
        """Return the upper triangles U for which U U' is the inverse."""
        return np.triu(transposed(np.linalg.inv(np.linalg.cholesky(matrices))))

    def diagonal(self, matrices: Array) -> Array:
        return diagonal(matrices)

    def of_diagonal(self, values: Array) -> Array:
        """Return the matrices with diagonals (..., D)."""
        return values[..., None] * np.eye(values.shape[-1])

    def of_dense(self, matrices: Array) -> Array:
        """Return the stored part of matrices (..., D, D)."""
        return matrices

    def to_dense(self, matrices: Array) -> Array:
        return matrices


class Diagonal(Dense):
    """The same algebra at a cost linear in D, for diagonal matrices stored as (..., D, 1)."""

    def times(self, matrices: Array, other: Array) -> Array:
        return matrices * other

    def outer(self, left: Array, right: Array) -> Array:
        if left.shape[-1] == 1:
            return left * right
        return np.einsum("...m,...m->...", left, right)[..., None]

    def inverse_root(self, matrices: Array) -> Array:
        return matrices**-0.5

    def diagonal(self, matrices: Array) -> Array:
        return matrices[..., 0]

    def of_diagonal(self, values: Array) -> Array:
        return values[..., None]

    def of_dense(self, matrices: Array) -> Array:
        return diagonal(matrices)[..., None]

    def to_dense(self, matrices: Array) -> Array:
        return matrices * np.eye(matrices.shape[-2])


class Packing:
    """The distinct entries of a symmetric matrix, laid out as a vector.

    Parameters
    ----------
    size : int
        The order of the matrix.
    coupled : int
        Only the first `coupled` rows have entries off the diagonal.

    Attributes
    ----------
    first, second : (F,) ndarray
        The row and column of each entry.
    multiplicity : (F,) ndarray
        How often each entry occurs in the matrix.
    """

    def __init__(self, size: int, coupled: int) -> None:
        self._size, self._coupled = size, coupled
        rows = np.arange(size)
        lengths = np.where(rows < coupled, size - rows, 1)
        self._starts = lengths.cumsum() - lengths
        self.first = rows.repeat(lengths)
        self.second = self.first + np.arange(lengths.sum()) - self._starts[self.first]
        self.multiplicity = np.where(self.first == self.second, 1.0, 2.0)

    def __len__(self) -> int:
        return len(self.first)

    def index(self, rows: Array, columns: Array) -> Array:
        """Return the places in the vector of these entries of the matrix; F for those left out."""
        low, gap = np.minimum(rows, columns), np.abs(rows - columns)
        return np.where((low < self._coupled) | (gap == 0), self._starts[low] + gap, len(self))

    @cached_property
    def positions(self) -> Array:
        """The `index` (size, size) of every entry."""
        return self.index(*np.indices((self._size, self._size)))

    def products(self, values: Array) -> Array:
        """Return the packed outer products (F, U) of the columns of values (size, U)."""
        out, coupled, start = np.empty((len(self), values.shape[1])), self._coupled, 0
        for i in range(coupled):
            np.multiply(values[i], values[i:], out=out[start : (start := start + self._size - i)])
        np.square(values[coupled:], out=out[start:])
        return out


@cache
def packing(size: int, coupled: int | None = None) -> Packing:
    """Return the shared `Packing` of this shape; by default that of a full matrix."""
    return Packing(size, size if coupled is None else coupled)
