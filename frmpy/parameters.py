"""The linear maps between three sets of coordinates for the same model.

*Public* parameters are what users see: named, and in the units of their data. *Working*
parameters are an affine image of them, centred and orthogonalised so that no result depends on
those units; optimisers and information matrices use them. *Local* coordinates repeat the
working ones for each class, so that a component never has to know about ties or omitted terms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from frmpy.linalg import Array, damped_solve

Role = Literal["location", "gate", "dispersion"]
_ROLE_ORDER: tuple[Role, ...] = ("location", "gate", "dispersion")
_LARGEST_DENSE_LIFT = 100_000
_solve = partial(linalg.solve_triangular, check_finite=False)


class Parameter(NamedTuple):
    """One free parameter: its printed name, and what it stands for.

    Attributes
    ----------
    kind : str
        A distributional parameter, such as "mu" or "theta", or a block, such as "sigmaraw".
    k : int or None
        Its class, from 1; None if the classes share it.
    response : str
        Empty for a mixing logit, and for a covariance.
    term, column : str
        For a coefficient, its formula's term and the design column or item level within that.
    """

    name: str
    kind: str
    k: int | None
    response: str = ""
    term: str = ""
    column: str = ""


@dataclass(frozen=True, eq=False)
class TiedBlock:
    """Parameters that enter the classes as they are.

    Attributes
    ----------
    index : (K, width) ndarray
        The parameter in each local slot. Equal integers tie, and -1 holds the slot at zero.
    """

    parameters: Sequence[Parameter]
    index: Array
    role: Role

    @property
    def width(self) -> int:
        return self.index.shape[1]

    def entries(self) -> tuple[Array, Array, Array, Array]:
        """Return the class, slot, parameter and value of the nonzero entries of the map."""
        classes, slots = np.nonzero(self.index >= 0)
        return classes, slots, self.index[classes, slots], np.ones(len(slots))


class LinearBlock:
    """Parameters with local coordinates ``loadings @ public + offset``.

    Parameters
    ----------
    loadings : (K, width, p) ndarray
    offset : (K, width) ndarray

    Attributes
    ----------
    basis : (K, width, p) ndarray
        Orthonormal columns, with local coordinates ``basis @ working + origin``.
    triangle, shift : (p, p) and (p,) ndarray
        The working parameters are ``triangle @ public + shift``.
    """

    def __init__(
        self, parameters: Sequence[Parameter], loadings: Array, offset: Array, role: Role
    ) -> None:
        self.parameters, self.role = parameters, role
        K, self.width, p = loadings.shape
        basis, self.triangle = np.linalg.qr(loadings.reshape(K * self.width, p))
        self.shift = offset.ravel() @ basis
        origin = offset.ravel() - basis @ self.shift
        # A second projection removes the rounding error that a large offset leaves.
        self.origin = (origin - basis @ (origin @ basis)).reshape(K, self.width)
        self.basis = basis.reshape(loadings.shape)
        self.unconstrained = p == K * self.width

    def entries(self) -> tuple[Array, Array, Array, Array]:
        """Return the class, slot, parameter and value of the nonzero entries of the map."""
        classes, slots, parameters = np.nonzero(self.basis)
        return classes, slots, parameters, self.basis[classes, slots, parameters]

    def newton_step(self, information: Array, gradient: Array, limit: float = np.inf) -> Array:
        """Return the Newton step (S, K, width) that respects the ties and omitted terms.

        Parameters
        ----------
        information : (S, K, width, width) or (S, K * width, K * width) ndarray
            The second form is for information that couples the classes.
        gradient : (S, K, width) ndarray
        limit : float
            Longer steps are cut back so that no coordinate moves further than this.
        """
        flat = self.basis.reshape(self.origin.size, len(self.parameters))
        if information.ndim == 3:
            product = information @ flat
        elif self.unconstrained:
            return _shorten(damped_solve(information, gradient[..., None])[..., 0], limit)
        else:
            product = (information @ self.basis).reshape(len(gradient), *flat.shape)
        reduced = gradient.reshape(len(gradient), -1) @ flat
        step = damped_solve(flat.T @ product, reduced[..., None])[..., 0]
        return _shorten(step @ flat.T, limit).reshape(gradient.shape)


def _shorten(steps: Array, limit: float) -> Array:
    return steps / np.maximum(np.abs(steps).max(-1, keepdims=True) / limit, 1.0)


Block = TiedBlock | LinearBlock


def slices(widths: Sequence[int]) -> list[slice]:
    """Return consecutive slices of the given widths."""
    edges = np.cumsum([0, *widths]).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def class_block(kind: str, K: int, width: int, shared: bool) -> TiedBlock:
    """Return a dispersion block ``<kind>_<i>``, or ``<kind><k>_<i>`` unless it is shared."""
    owners, slots = [None] if shared else range(1, K + 1), range(1, width + 1)
    parameters = [Parameter(f"{kind}{k or ''}_{i}", kind, k) for k in owners for i in slots]
    index = np.arange(width) + width * (not shared) * np.arange(K)[:, None]
    return TiedBlock(parameters, index, "dispersion")


class ParameterMap:
    """All the blocks of a model, joined.

    Parameters
    ----------
    blocks : sequence of Block
        In the order of their local slots. Public parameters are ordered by role.

    Attributes
    ----------
    entries : list of Parameter
    names : list of str
        One for each of the P parameters.
    """

    def __init__(self, blocks: Sequence[Block], K: int) -> None:
        slots = slices([block.width for block in blocks])
        ordered = sorted(
            zip(blocks, slots, strict=True), key=lambda b: _ROLE_ORDER.index(b[0].role)
        )
        places = slices([len(block.parameters) for block, _ in ordered])
        self._layout = [(*pair, place) for pair, place in zip(ordered, places, strict=True)]
        self._linear = [
            (block, place)
            for block, _, place in self._layout
            if isinstance(block, LinearBlock) and block.parameters
        ]
        self.entries = [parameter for block, _ in ordered for parameter in block.parameters]
        self.names = [parameter.name for parameter in self.entries]
        self._origin = np.zeros((K, slots[-1].stop))
        self._shift = np.zeros(len(self.names))
        for block, slot, place in self._layout:
            if isinstance(block, LinearBlock):
                self._origin[:, slot], self._shift[place] = block.origin, block.shift

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def lift(self) -> Array | sparse.csr_array:
        """The derivative (K * q, P) of local by working coordinates; sparse when large."""
        parts = []
        for block, slot, place in self._layout:
            classes, slots, parameters, values = block.entries()
            rows = classes * self._origin.shape[1] + slots + slot.start
            parts.append((rows, parameters + place.start, values))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        shape = (self._origin.size, len(self))
        if shape[0] * shape[1] > _LARGEST_DENSE_LIFT:
            return sparse.csr_array((values, (rows, columns)), shape=shape)
        lift = np.zeros(shape)
        lift[rows, columns] = values
        return lift

    def expand(self, working: Array) -> Array:
        """Return the local coordinates (K, q) of working parameters (P,)."""
        return (self.lift @ working).reshape(self._origin.shape) + self._origin

    def locate(self, local: Array) -> Array:
        """Return the working parameters (P,) nearest to local coordinates (K, q)."""
        return self.pull(local - self._origin) / self.pull_diagonal(np.ones_like(local))

    def pull(self, local: Array) -> Array:
        """Turn derivatives (K, q, ...) by local coordinates into (P, ...) by working ones."""
        return self.lift.T @ local.reshape(self._origin.size, *local.shape[2:])

    def pull_part(self, classes: slice, slots: slice) -> tuple[Array, Array | sparse.csr_array]:
        """Return the parameters (p,) behind m local coordinates, and `pull` for those (p, m)."""
        lift = self.lift[
            np.arange(self._origin.size).reshape(self._origin.shape)[classes, slots].ravel()
        ]
        used = np.unique(lift.nonzero()[1])
        return used, lift[:, used].T

    def pull_diagonal(self, local: Array) -> Array:
        """Return the diagonal (P,) of a matrix that is diagonal (K, q) in local coordinates."""
        return (self.lift**2).T @ local.ravel()

    def to_working(self, public: Array) -> Array:
        """Return the working parameters (P,) of public ones (P,)."""
        return self.working_steps(public) + self._shift

    def to_public(self, working: Array) -> Array:
        """Return the public parameters (P,) of working ones (P,)."""
        return self.public_steps(working - self._shift)

    def public_steps(self, steps: Array) -> Array:
        """Turn changes (P, ...) in the working parameters into changes in the public ones."""
        return self._by_triangle(steps, _solve)

    def working_steps(self, steps: Array) -> Array:
        """Turn changes (P, ...) in the public parameters into changes in the working ones."""
        return self._by_triangle(steps, np.matmul)

    def public_derivatives(self, derivatives: Array) -> Array:
        """Turn derivatives (P, ...) by the working parameters into those by the public ones."""
        return self._by_triangle(derivatives, lambda triangle, own: triangle.T @ own)

    def working_derivatives(self, derivatives: Array) -> Array:
        """Turn derivatives (P, ...) by the public parameters into those by the working ones."""
        return self._by_triangle(derivatives, partial(_solve, trans=1))

    def _by_triangle(self, values: Array, operation: Callable[[Array, Array], Array]) -> Array:
        values = values.astype(float)
        for block, place in self._linear if values.size else ():
            values[place] = operation(block.triangle, values[place])
        return values
