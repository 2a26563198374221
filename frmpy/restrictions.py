"""Linear constraints on the parameters, of which ``fixed=`` and ties are special cases.

A constraint on the public parameters is linear in the working ones too. Those that remain are
coordinates in the null space of the constraints. Every public parameter keeps its name and place,
so there are more of them than working ones.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.parameters import ParameterMap
from frmpy.report import list_names

# A coefficient for each of some parameters, and the value of their sum.
Equation = tuple[Mapping[str, float], float]
# A difference that is under this share of its terms is rounding error.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Restrictions:
    """The values of ``fixed=``, the tuples of ``equal=`` and the equations of ``constraints=``."""

    values: Mapping[str, float] = field(default_factory=dict)
    ties: Sequence[Sequence[str]] = ()
    constraints: Sequence[Equation] = ()

    @cached_property
    def equations(self) -> list[Equation]:
        """All three as equations."""
        tied = [(first, name) for first, *others in self.ties for name in others if name != first]
        return [
            *(({name: 1.0, first: -1.0}, 0.0) for first, name in tied),
            *(({name: 1.0}, value) for name, value in self.values.items()),
            *self.constraints,
        ]

    @cached_property
    def names(self) -> list[str]:
        """The parameters that they mention."""
        return list(dict.fromkeys(name for terms, _ in self.equations for name in terms))

    @cached_property
    def fixed(self) -> dict[str, float]:
        """The parameters that they hold at a value, whether they say so or imply it."""
        bound, rows, values = self.solve(self.names)
        is_alone = np.count_nonzero(rows, axis=1) == 1
        return {self.names[j]: x for j, x in zip(bound[is_alone], values[is_alone], strict=True)}

    def solve(self, names: Sequence[str]) -> tuple[Array, Array, Array]:
        """Solve for some of P parameters in terms of the others, by Gauss-Jordan elimination.

        Returns
        -------
        bound : (m,) ndarray
            The position of the parameter that each independent equation is solved for.
        rows, values : (m, P) and (m,) ndarray
            The equations, whose coefficients of the `bound` parameters are the identity.
        """
        place, pivots = {name: j for j, name in enumerate(names)}, {}
        table = np.zeros((len(self.equations), len(names) + 1))
        for row, (terms, value) in zip(table, self.equations, strict=True):
            row[[*map(place.__getitem__, terms), -1]] = [*terms.values(), value]
        for i, row in enumerate(table):
            if not (sizes := np.abs(row[:-1])).any():  # it follows from the others, or denies them
                if row[-1]:
                    raise InputError(
                        f"{_written(self.equations[i])} cannot hold: the rest of fixed=, equal= "
                        "and constraints= give its left side another value."
                    )
                continue
            j = np.flatnonzero(sizes == sizes.max())[-1]
            pivots[j] = i
            row /= row[j]
            others = [other for other in np.flatnonzero(table[:, j]) if other != i]
            left = table[others] - np.outer(table[others, j], row)
            table[others] = np.where(np.abs(left) > _ROUNDING * np.abs(table[others]), left, 0.0)
        solved = table[[pivots[j] for j in sorted(pivots)]]
        return np.array(sorted(pivots), dtype=int), solved[:, :-1], solved[:, -1]

    def require_among(self, known: Sequence[str]) -> None:
        """Refuse a name that is no parameter's."""
        for name in (name for name in self.names if name not in known):
            longer = [other for other in known if other.startswith(f"{name}_")]
            near = longer or get_close_matches(name, known, 4, 0.5) or known
            raise InputError(
                f"{'fixed' if name in self.values else 'equal'}= names {name!r}, which is not in "
                f"this model's param_names. Those include {list_names(near)}."
            )

    def hold_at(self, params: Mapping[str, float]) -> bool:
        """Say whether named parameters obey the restrictions."""
        for terms, value in self.equations:
            parts = np.array([weight * params.get(name, np.nan) for name, weight in terms.items()])
            if not abs(parts.sum() - value) <= _ROUNDING * np.abs(parts).sum():
                return False
        return True

    def among(self, known: Collection[str]) -> "Restrictions":
        """Leave out what needs a parameter that a model lacks, as one with fewer classes does."""
        ties = ([name for name in tie if name in known] for tie in self.ties)
        return Restrictions(
            {name: value for name, value in self.values.items() if name in known},
            [tie for tie in ties if len(tie) > 1],
            [(terms, value) for terms, value in self.constraints if terms.keys() <= {*known}],
        )

    @property
    def written_constraints(self) -> list[str]:
        """The equations of ``constraints=``, as a summary prints them."""
        return [*map(_written, self.constraints)]


def _written(equation: Equation) -> str:
    terms, value = equation
    parts = []
    for name, weight in terms.items():
        parts += ["-" if weight < 0 else "+"]
        parts += [name if abs(weight) == 1 else f"{abs(weight):g} * {name}"]
    return f"{' '.join(parts).removeprefix('+ ')} = {value + 0.0:g}"


class RestrictedMap(ParameterMap):
    """A `ParameterMap` from F working parameters to P public ones that obey restrictions.

    The `angles` (P,) mark those that mean the same after a whole turn.
    """

    def __init__(self, whole: ParameterMap, restrictions: Restrictions, angles: Array) -> None:
        self.whole, self.entries, self.names = whole, whole.entries, whole.names
        P, (bound, rows, values) = len(self.names), restrictions.solve(self.names)
        self._equations, self._angles = (rows, values), np.flatnonzero(angles & rows.any(0))
        # Each bound parameter is computed from the free ones, so that it obeys to the last digit.
        (i, j), every = rows.nonzero(), np.arange(P)
        entries = (
            np.append(np.ones(P), -rows[i, j]),
            (np.append(every, bound[i]), np.append(every, j)),
        )
        self._substitution = sparse.csr_array(entries)
        self._constants = np.bincount(bound, values, P)
        # In these units the working parameters move the local coordinates equally far.
        self._unit = np.sqrt(whole.pull_diagonal(np.ones(whole.origin.shape)))
        normals = whole.working_derivatives(rows.T).T / self._unit
        self._basis, self._point = _solutions(normals, values - rows @ whole.to_public(np.zeros(P)))
        self.origin = whole.expand(self._point / self._unit)
        self.lift = whole.lift @ (sparse.diags(1 / self._unit) @ self._basis)

    def __len__(self) -> int:
        return self._basis.shape[1]

    def locate(self, local: Array) -> Array:
        if not self._angles.size:
            return super().locate(local)
        # Each angle first takes the whole turns that bring it nearest to obeying.
        (rows, values), public = self._equations, self.whole.to_public(self.whole.locate(local))
        for j in self._angles:
            gap = rows[:, j] @ (values - rows @ public) / (rows[:, j] @ rows[:, j])
            public[j] += 2 * np.pi * np.round(gap / (2 * np.pi))
        return self.to_working(public)

    def free_steps(self, steps: Array) -> Array:
        return self._basis.T @ (steps.T * self._unit).T

    def to_working(self, public: Array) -> Array:
        return self.free_steps(self.whole.to_working(public))

    def to_public(self, working: Array) -> Array:
        public = self.whole.to_public((self._point + self._basis @ working) / self._unit)
        return self._substitution @ public + self._constants

    def public_steps(self, steps: Array) -> Array:
        public = self.whole.public_steps(((self._basis @ steps).T / self._unit).T)
        return self._substitution @ public

    def working_steps(self, steps: Array) -> Array:
        return self.free_steps(self.whole.working_steps(steps))

    def working_derivatives(self, derivatives: Array) -> Array:
        # Substituting first makes the derivative of a restriction itself exactly zero.
        by_free = self._substitution.T @ derivatives
        return self._basis.T @ (self.whole.working_derivatives(by_free).T / self._unit).T


def _solutions(normals: Array, gaps: Array) -> tuple[sparse.csr_array, Array]:
    """Solve normals (m, P) @ x = gaps (m,): an orthonormal basis (P, P - m), and the least x (P,).

    Parameters that no restriction links are kept apart, so that a boundary in one stays in one.
    """
    links = sparse.csr_array(normals != 0).astype(float)
    sets = connected_components(links.T @ links, directed=False)[1]
    untouched = ~normals.any(0)
    point, identity = np.zeros(len(sets)), sparse.eye(len(sets), format="csc")
    bases = [identity[:, untouched]]
    for linked in np.unique(sets[~untouched])[:, None] == sets:
        rows = normals[:, linked].any(1)
        lengths = np.linalg.norm(normals[rows], axis=1)
        q, r = linalg.qr(normals[np.ix_(rows, linked)].T / lengths)
        m = len(lengths)
        point[linked] = q[:, :m] @ linalg.solve_triangular(r[:m], gaps[rows] / lengths, trans="T")
        bases.append(identity[:, linked] @ sparse.csc_matrix(q[:, m:]))
    return sparse.csr_array(sparse.hstack(bases)), point
