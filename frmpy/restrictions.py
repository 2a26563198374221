"""Parameters held at values, or tied to one another.

Either is a linear restriction on the public parameters, and so on the working ones. Those that
remain are coordinates in the null space of the restrictions. Every public parameter keeps its
name and place, so there are more of them than working ones.
"""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.parameters import ParameterMap
from frmpy.report import list_names


class Restrictions(NamedTuple):
    """The values of `fixed=`, and the tuples of `equal=`."""

    fixed: Mapping[str, float] = {}
    ties: Sequence[Sequence[str]] = ()

    @property
    def names(self) -> list[str]:
        return [*self.fixed, *(name for tie in self.ties for name in tie)]

    def require_among(self, known: Sequence[str]) -> None:
        """Refuse a name that is no parameter's."""
        for name in (name for name in self.names if name not in known):
            longer = [own for own in known if own.startswith(f"{name}_")]
            near = longer or get_close_matches(name, known, 4, 0.5) or known
            raise InputError(
                f"{'fixed' if name in self.fixed else 'equal'}= names {name!r}, which is not in "
                f"this model's param_names. Those include {list_names(near)}."
            )

    def hold_at(self, params: Mapping[str, float]) -> bool:
        """Say whether named parameters obey the restrictions."""
        held = all(params.get(name) == value for name, value in self.fixed.items())
        return held and all(len({params.get(name, name) for name in tie}) == 1 for tie in self.ties)

    def among(self, known: Sequence[str]) -> "Restrictions":
        """Leave out the names that a model lacks, as one with fewer classes does."""
        ties = ([name for name in tie if name in known] for tie in self.ties)
        fixed = {name: value for name, value in self.fixed.items() if name in known}
        return Restrictions(fixed, [tie for tie in ties if len(tie) > 1])


class RestrictedMap(ParameterMap):
    """A `ParameterMap` from F working parameters to P public ones that obey restrictions.

    Attributes
    ----------
    held : (P,) ndarray
        The value of each parameter that is held, and NaN for the others.
    """

    def __init__(self, whole: ParameterMap, restrictions: Restrictions) -> None:
        self.whole, self.entries, self.names = whole, whole.entries, whole.names
        self._leader, self.held = _resolved(whole.names, restrictions)
        P, is_held = len(self.names), ~np.isnan(self.held)
        bound = np.flatnonzero(is_held | (self._leader != np.arange(P)))
        contrasts = np.zeros((P, len(bound)))
        contrasts[self._leader[bound], range(len(bound))] = -1.0 * ~is_held[bound]
        contrasts[bound, range(len(bound))] = 1.0
        # In these units the working parameters move the local coordinates equally far.
        self._unit = np.sqrt(whole.pull_diagonal(np.ones(whole.origin.shape)))
        normals = whole.working_derivatives(contrasts).T / self._unit
        gaps = np.nan_to_num(self.held[bound]) - whole.to_public(np.zeros(P)) @ contrasts
        self._basis, self._point = _solutions(normals, gaps)
        self.origin = whole.expand(self._point / self._unit)
        self.lift = whole.lift @ (sparse.diags(1 / self._unit) @ self._basis)

    def __len__(self) -> int:
        return self._basis.shape[1]

    def free_steps(self, steps: Array) -> Array:
        return self._basis.T @ (steps.T * self._unit).T

    def to_working(self, public: Array) -> Array:
        return self.free_steps(self.whole.to_working(public))

    def to_public(self, working: Array) -> Array:
        public = self.whole.to_public((self._point + self._basis @ working) / self._unit)
        return np.where(np.isnan(self.held), public[self._leader], self.held)

    def public_steps(self, steps: Array) -> Array:
        public = self.whole.public_steps(((self._basis @ steps).T / self._unit).T)
        return (public[self._leader].T * np.isnan(self.held)).T

    def working_steps(self, steps: Array) -> Array:
        return self.free_steps(self.whole.working_steps(steps))

    def working_derivatives(self, derivatives: Array) -> Array:
        # Summing first makes the derivative of a restriction itself exactly zero.
        summed = np.zeros(derivatives.shape)
        np.add.at(summed, self._leader, (derivatives.T * np.isnan(self.held)).T)
        return self._basis.T @ (self.whole.working_derivatives(summed).T / self._unit).T


def _resolved(names: Sequence[str], restrictions: Restrictions) -> tuple[Array, Array]:
    """Return the first parameter (P,) that each is tied to, and its held value or NaN (P,)."""
    place = {name: j for j, name in enumerate(names)}
    leader, held = np.arange(len(names)), np.full(len(names), np.nan)
    for tie in restrictions.ties:
        leaders = leader[[place[name] for name in tie]]
        leader[np.isin(leader, leaders)] = leaders.min()
    for name, value in restrictions.fixed.items():
        tied = leader == leader[place[name]]
        if abs(held[place[name]] - value) > 0:
            raise InputError(f"{name!r} is tied to a parameter that is fixed at another value.")
        held[tied] = value
    return leader, held


def _solutions(normals: Array, gaps: Array) -> tuple[sparse.csr_array, Array]:
    """Solve normals (m, P) @ x = gaps (m,): an orthonormal basis (P, P - m), and the least x (P,).

    Parameters that no restriction links are kept apart, so that a boundary in one stays in one.
    """
    links = sparse.csr_array(normals != 0).astype(float)
    sets = connected_components(links.T @ links, directed=False)[1]
    untouched = ~normals.any(0)
    point, identity = np.zeros(len(sets)), sparse.eye(len(sets), format="csc")
    bases = [identity[:, untouched]]
    for own in np.unique(sets[~untouched])[:, None] == sets:
        rows = normals[:, own].any(1)
        lengths = np.linalg.norm(normals[rows], axis=1)
        q, r = linalg.qr(normals[np.ix_(rows, own)].T / lengths)
        m = len(lengths)
        point[own] = q[:, :m] @ linalg.solve_triangular(r[:m], gaps[rows] / lengths, trans="T")
        bases.append(identity[:, own] @ sparse.csc_matrix(q[:, m:]))
    return sparse.csr_array(sparse.hstack(bases)), point
