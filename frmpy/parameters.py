"""The linear maps between three sets of coordinates for the same model.

*Public* parameters are what users see: named, and in the units of their data. *Working*
parameters are an affine image of them, centred and orthogonalised so that no result depends on
those units; optimisers and information matrices use them. *Local* coordinates repeat the
working ones for each class, so that a component never has to know about ties or omitted terms.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from frmpy.linalg import Array, damped_solve, transposed

Role = Literal["location", "gate", "dispersion"]
_ROLE_ORDER: tuple[Role, ...] = ("location", "gate", "dispersion")
# What a formula, and statsmodels for an array, call the constant column.
CONSTANTS = ("Intercept", "const")
_LARGEST_DENSE_LIFT = 100_000
_NONE = np.zeros(0, dtype=int)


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
    other : int
        For a logit between two classes, the second one, from 1; otherwise 0.
    """

    name: str
    kind: str
    k: int | None
    response: str = ""
    term: str = ""
    column: str = ""
    other: int = 0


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

    def entries(self) -> list[Array]:
        """Return the position, parameter and value of the nonzero entries of the map."""
        slots = np.flatnonzero(self.index >= 0)
        return [slots, self.index.ravel()[slots], np.ones(len(slots))]


class Loadings(NamedTuple):
    """The loadings of n separate sets of p parameters, each on m local coordinates of its own."""

    slots: Array  # (n, m) positions among the block's K * width coordinates
    places: Array  # (n, p) positions among its parameters
    values: Array  # (n, m, p)


class LinearBlock:
    """Parameters with local coordinates ``loadings @ public + offset`` (K, width).

    The QR decomposition of the loadings splits that map in two. The working parameters are
    ``R @ public + shift``, and the local coordinates are ``Q @ working + origin``.

    Attributes
    ----------
    triangles : list of ((n, p), (n, p, p)) ndarray
        The places of each `Loadings`, and its R.
    """

    def __init__(
        self,
        parameters: Sequence[Parameter],
        loadings: Sequence[Loadings],
        offset: Array,
        role: Role,
    ) -> None:
        self.parameters, self.role, self.width = parameters, role, offset.shape[1]
        self.unconstrained = len(parameters) == offset.size
        self.shift, origin = np.zeros(len(parameters)), offset.flatten()
        self.triangles: list[tuple[Array, Array]] = []
        self._bases: list[Loadings] = []
        for slots, places, values in loadings:
            is_scalar = values[0].size == 1  # as most are, and LAPACK's overhead would then show
            basis, triangle = (np.ones(values.shape), values) if is_scalar else np.linalg.qr(values)
            self._bases.append(Loadings(slots, places, basis))
            self.triangles.append((places, triangle))
            self.shift[places] = (origin[slots][:, None] @ basis)[:, 0]
            for _ in range(2):  # the second removes the rounding error that a large offset leaves
                origin[slots] -= (origin[slots][:, None] @ basis @ transposed(basis))[:, 0]
        self.origin = origin.reshape(offset.shape)

    def entries(self) -> list[Array]:
        """Return the position, parameter and value of the entries of Q."""
        parts = [np.broadcast_arrays(s[..., None], p[:, None], q) for s, p, q in self._bases]
        return [
            np.concatenate(column, axis=None) for column in zip([_NONE] * 3, *parts, strict=True)
        ]

    @cached_property
    def loadings(self) -> Array:
        """Q as one matrix (K * width, p)."""
        slots, places, values = self.entries()
        basis = np.zeros((self.origin.size, len(self.parameters)))
        basis[slots, places] = values
        return basis

    def newton_step(
        self, information: Array, gradient: Array, limit: float = np.inf, coupled: bool = False
    ) -> Array:
        """Return the Newton step that respects the ties and omitted terms.

        Parameters
        ----------
        information : (S, B, w, w) ndarray
            The blocks along its diagonal, where B w = K width.
        gradient : (S, B, w) ndarray
            The step has this shape too.
        limit : float
            Longer steps are cut back so that no coordinate moves further than this.
        coupled : bool
            Whether a block spans more than one predictor.
        """
        if self.unconstrained:
            return _shorten(damped_solve(information, gradient[..., None])[..., 0], limit)
        S, B, w = gradient.shape
        step, gradient = np.zeros((S, B * w)), gradient.reshape(S, -1, 1)
        sets = [(np.arange(B * w)[None], None, self.loadings[None])] if coupled else self._bases
        for slots, _, basis in sets:
            blocks = slots[:, ::w] // w
            product = information[:, blocks] @ basis.reshape(*blocks.shape, w, -1)
            reduced = transposed(basis) @ product.reshape(S, *basis.shape)
            move = damped_solve(reduced, transposed(basis) @ gradient[:, slots])
            step[:, slots] = (basis @ move)[..., 0]
        return _shorten(step, limit).reshape(S, B, w)


def _shorten(steps: Array, limit: float) -> Array:
    return steps / np.maximum(np.abs(steps).max(-1, keepdims=True) / limit, 1.0)


Block = TiedBlock | LinearBlock


def slices(widths: Sequence[int]) -> list[slice]:
    """Return consecutive slices of the given widths."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


@dataclass(frozen=True)
class _Numbered(Sequence[Parameter]):
    """A block's parameters, named on demand: wide covariances have millions that EM never names."""

    kind: str
    owners: Sequence[int | None]
    width: int

    def __len__(self) -> int:
        return len(self.owners) * self.width

    def __getitem__(self, at: int) -> Parameter:  # type: ignore[override]
        return list(self)[at]

    def __iter__(self) -> Iterator[Parameter]:
        for k, slot in product(self.owners, range(1, self.width + 1)):
            yield Parameter(f"{self.kind}{k or ''}_{slot}", self.kind, k)


def class_block(kind: str, K: int, width: int, shared: bool) -> TiedBlock:
    """Return a dispersion block ``<kind>_<i>``, or ``<kind><k>_<i>`` unless it is shared."""
    parameters = _Numbered(kind, [None] if shared else range(1, K + 1), width)
    index = np.arange(width) + width * (not shared) * np.arange(K)[:, None]
    return TiedBlock(parameters, index, "dispersion")


def scaled_block(kind: str, K: int, units: Array, shared: bool) -> LinearBlock:
    """Return a `class_block` whose local coordinates are its parameters over `units` (width,)."""
    tied, uses = class_block(kind, K, len(units), shared), K if shared else 1
    slots = tied.index.ravel().argsort(kind="stable").reshape(-1, uses)
    values = np.tile(1 / units, K)[slots][..., None]
    loadings = [Loadings(slots, np.arange(len(slots))[:, None], values)] if len(units) else []
    return LinearBlock(tied.parameters, loadings, np.zeros(tied.index.shape), "dispersion")


class ParameterMap:
    """All the blocks of a model, joined.

    Parameters
    ----------
    blocks : sequence of Block
        In the order of their local slots. Public parameters are ordered by role. A block may end
        before the last class, which then has no part in it.

    Attributes
    ----------
    origin : (K, q) ndarray
        The local coordinates where the working parameters are zero.
    """

    def __init__(self, blocks: Sequence[Block], K: int) -> None:
        slots = slices([block.width for block in blocks])
        ordered = sorted(
            zip(blocks, slots, strict=True), key=lambda b: _ROLE_ORDER.index(b[0].role)
        )
        places = slices([len(block.parameters) for block, _ in ordered])
        self._layout = [(*pair, place) for pair, place in zip(ordered, places, strict=True)]
        self._triangles: list[tuple[Array, Array]] = []
        self.origin = np.zeros((K, slots[-1].stop))
        self._shift = np.zeros(places[-1].stop)
        for block, slot, place in self._layout:
            if isinstance(block, LinearBlock):
                self.origin[: len(block.origin), slot] = block.origin
                self._shift[place] = block.shift
                self._triangles += [(at + place.start, r) for at, r in block.triangles]

    def __len__(self) -> int:
        return len(self._shift)

    @cached_property
    def entries(self) -> list[Parameter]:
        """The P parameters."""
        return [parameter for block, *_ in self._layout for parameter in block.parameters]

    @cached_property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.entries]

    @cached_property
    def lift(self) -> Array | sparse.csr_array:
        """The derivative (K * q, P) of local by working coordinates; sparse when large."""
        parts = []
        for block, slot, place in self._layout:
            positions, parameters, values = block.entries()
            classes, slots = np.divmod(positions, max(block.width, 1))
            rows = classes * self.origin.shape[1] + slots + slot.start
            parts.append((rows, parameters + place.start, values))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        shape = (self.origin.size, len(self))
        if shape[0] * shape[1] > _LARGEST_DENSE_LIFT:
            return sparse.csr_array((values, (rows, columns)), shape=shape)
        lift = np.zeros(shape)
        lift[rows, columns] = values
        return lift

    def expand(self, working: Array) -> Array:
        """Return the local coordinates (K, q) of working parameters (P,)."""
        return (self.lift @ working).reshape(self.origin.shape) + self.origin

    def locate(self, local: Array) -> Array:
        """Return the working parameters (P,) nearest to local coordinates (K, q)."""
        return self.pull(local - self.origin) / self.pull_diagonal(np.ones_like(local))

    def pull(self, local: Array) -> Array:
        """Turn derivatives (K, q, ...) by local coordinates into (P, ...) by working ones."""
        return self.lift.T @ local.reshape(self.origin.size, *local.shape[2:])

    def pull_part(self, classes: slice, slots: slice) -> tuple[Array, Array | sparse.csr_array]:
        """Return the parameters (p,) behind m local coordinates, and `pull` for those (p, m)."""
        positions = np.arange(self.origin.size).reshape(self.origin.shape)
        lift = self.lift[positions[classes, slots].ravel()]
        used = np.unique(lift.nonzero()[1])
        return used, lift[:, used].T

    def pull_diagonal(self, local: Array) -> Array:
        """Return the diagonal (P,) of a matrix that is diagonal (K, q) in local coordinates."""
        return (self.lift**2).T @ local.ravel()

    def free_steps(self, steps: Array) -> Array:
        """Turn changes (P, ...) in each parameter's working coordinate into those allowed."""
        return steps

    def to_working(self, public: Array) -> Array:
        """Return the working parameters (P,) of public ones (P,)."""
        return self.working_steps(public) + self._shift

    def to_public(self, working: Array) -> Array:
        """Return the public parameters (P,) of working ones (P,)."""
        return self.public_steps(working - self._shift)

    def public_steps(self, steps: Array) -> Array:
        """Turn changes (P, ...) in the working parameters into changes in the public ones."""
        return self._by_triangle(steps, np.linalg.inv)

    def working_steps(self, steps: Array) -> Array:
        """Turn changes (P, ...) in the public parameters into changes in the working ones."""
        return self._by_triangle(steps, np.asarray)

    def public_derivatives(self, derivatives: Array) -> Array:
        """Turn derivatives (P, ...) by the working parameters into those by the public ones."""
        return self._by_triangle(derivatives, transposed)

    def working_derivatives(self, derivatives: Array) -> Array:
        """Turn derivatives (P, ...) by the public parameters into those by the working ones."""
        return self._by_triangle(derivatives, lambda r: transposed(np.linalg.inv(r)))

    def _by_triangle(self, values: Array, function: Callable[[Array], Array]) -> Array:
        """Multiply values (P, ...) by a function of each linear block's R."""
        values = values.astype(float)
        for places, triangle in self._triangles if values.size else ():
            mapped = function(triangle) @ values[places].reshape(*places.shape, -1)
            values[places] = mapped.reshape(*places.shape, *values.shape[1:])
        return values
