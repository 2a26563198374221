"""Orthonormal columns that span several design matrices, so no fit depends on covariates' units.

They come from Gram-Schmidt with reorthogonalisation on the triangular root of the designs'
cross-products, which also shows which columns are collinear.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.linalg import solve_triangular

from frmpy.data.moments import ROUNDING, Moments
from frmpy.data.rows import Rows
from frmpy.exceptions import InputError
from frmpy.linalg import Array

# A column is dependent when less than this share of its spread is its own. The figure lies
# above the rounding error of single precision, and below what a cubic in calendar years needs.
_OWN_SHARE = 3e-7


class Basis:
    """A constant, then centred and orthonormal columns, that together span several designs.

    Parameters
    ----------
    designs : mapping of str to sequence of str
        The column names of each design.

    Attributes
    ----------
    size : int
        The number r of basis columns.
    used : (r,) boolean ndarray
        False for a column that is zero on these rows, because the earlier ones span it.
    """

    def __init__(self, moments: Moments, designs: Mapping[str, Sequence[str]]) -> None:
        self._places: list[tuple[str, int]] = []
        self._positions: dict[str, list[int]] = {key: [] for key in designs}
        roots = [moments.root[:, 0]]
        seen: dict[str, int] = {}
        for key, names in designs.items():
            for j, name in enumerate(names):
                column = moments.root[:, moments.first_column[key] + j]
                # Designs often share columns, the constant above all.
                close = ROUNDING * np.abs(column).max()
                same = [
                    i for i in (0, seen.get(name, 0)) if np.abs(roots[i] - column).max() <= close
                ]
                if not same:
                    seen[name] = len(roots)
                    self._places.append((key, j))
                    roots.append(column)
                self._positions[key].append(same[0] if same else seen[name])
        self.size = len(roots)
        self._loadings, self.used = np.ones((1, 1)), np.ones(1, dtype=bool)
        if self.size > 1 or any(len(names) > 1 for names in designs.values()):
            root = np.array(roots).T
            for key, names in designs.items():
                require_independent(root[:, self._positions[key]], names)
            self._loadings = orthogonalise(root)
            self.used = self._loadings.diagonal() != 0
            # A column that other designs happen to span keeps a direction of its own, unused
            # on these rows, because new rows need not repeat the coincidence.
            for j in np.flatnonzero(~self.used).tolist():
                self._loadings[j, j] = np.linalg.norm(root[:, j])
            self._whiten = solve_triangular(self._loadings[1:, 1:], np.eye(self.size - 1)).T

    def project(self, rows: Rows) -> Array:
        """Return the basis columns (r, n) at these rows."""
        columns = np.ones((self.size, len(rows.responses)))
        for i, (key, j) in enumerate(self._places, 1):
            np.subtract(rows.designs[key][:, j], self._loadings[0, i], out=columns[i])
        if self._places:
            columns[1:] = self._whiten @ columns[1:]
        return columns

    def loadings(self, design: str) -> Array:
        """Return the coefficients (r, m) of a design's columns on the basis."""
        return self._loadings[:, self._positions[design]]


def require_independent(root: Array, names: Sequence[str], note: str = "") -> None:
    """Refuse columns (M, m) of a `Moments.root` of which some determine another."""
    culprits = [names[j] for j in first_dependence(root)]
    if len(culprits) == 1:
        raise InputError(
            f"The design column {culprits[0]!r} is zero in every row; remove it.{note}"
        )
    if culprits:
        hint = ' For cr(), pass constraints="center".' if "cr(" in culprits[-1] else ""
        if "**" in culprits[-1]:
            hint += " For powers, centre the variable instead."
        raise InputError(
            f"The design columns {', '.join(map(repr, culprits))} are collinear: one is "
            f"constant or determined by the others. Remove one of them.{hint}{note}"
        )


def _noise(root: Array) -> Array:
    """Return, for each column of a `Moments.root`, the residual norm that counts as zero."""
    return _OWN_SHARE * np.linalg.norm(root[1:], axis=0) + ROUNDING * np.abs(root[0])


def orthogonalise(columns: Array) -> Array:
    """Return the Gram-Schmidt triangle (m, m) of columns (M, m) of a `Moments.root`.

    The diagonal is zero for a column that the earlier ones determine.
    """
    m, noise = columns.shape[1], _noise(columns)
    directions, triangle = np.zeros((m, len(columns))), np.zeros((m, m))
    for j, column in enumerate(columns.T):
        for _ in range(2):  # twice is enough for orthogonality to rounding error
            along = directions @ column
            column = column - along @ directions
            triangle[:, j] += along
        length = np.sqrt(column @ column)
        if length > noise[j]:
            directions[j], triangle[j, j] = column / length, length
    return triangle


def first_dependence(columns: Array) -> list[int]:
    """Return the columns of a root (M, m) in the first linear dependence among them, if any."""
    triangle = orthogonalise(columns)
    dependent = np.flatnonzero(triangle.diagonal() == 0)
    if not len(dependent):
        return []
    j = int(dependent[0])
    if j == 0:
        return [0]
    lengths = np.linalg.norm(columns, axis=0)
    shares = np.abs(solve_triangular(triangle[:j, :j], triangle[:j, j])) * lengths[:j]
    return [*np.flatnonzero(shares > 10 * _noise(columns)[j]).tolist(), j]
