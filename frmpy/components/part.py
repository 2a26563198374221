"""What the engine asks of anything that has parameters: a component, or a latent structure.

A part is immutable, holds no rows and spans all K classes. It has two descriptions of its
parameters. The *state* (S, K, M) is whatever makes EM easy, for S starts at once. The *local*
coordinates (K, q) are unconstrained, and `blocks` ties them to the model's free parameters.

It chooses three types of its own. `Data` is what it computes once from a chunk of rows, `Kernel`
what it computes once from a state, and `Stats` the sums over units that its M-step needs: arrays,
or tuples of them, that are linear in the responsibilities.

In shapes, U counts a chunk's units and n its rows. *Responsibilities* are posteriors times the
units' weights. Failure is never an exception: it is NaN in the state of the start that failed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from frmpy.data import Rows
from frmpy.linalg import Array
from frmpy.parameters import Block, Parameter

Data = TypeVar("Data")
Kernel = TypeVar("Kernel")
Stats = TypeVar("Stats")

# Turns responsibilities (S, K, U) into statistics.
Accumulator = Callable[[Array], Stats]


class UnitDerivatives(NamedTuple):
    """A part's derivatives on one chunk, to be computed for one class k at a time.

    Attributes
    ----------
    features : callable
        Takes k and the positions (u,) of some units to their features (F, u), of which
        `Part.to_scores` makes their scores. They may simply be the scores.
    hessian : callable
        Takes k and its responsibilities (U,) to the sum over units that `Part.hessian` needs
        besides the statistics. It may simply be the Hessian (q, q).
    common : bool
        Whether the features are the same in every class, as sufficient statistics are.
    """

    features: Callable[[int, Array], Array]
    hessian: Callable[[int, Array], Array | float] = lambda k, resp: 0.0
    common: bool = False


class Quantities(NamedTuple):
    """Values to report on their natural scale.

    Attributes
    ----------
    section : {"further", "moves", "spread", "items"}
        The table of the summary that shows them.
    entries : sequence of Parameter
        What each stands for. The `column` is the text in its name's parentheses, if it has any.
    bounds : (float, float)
        Their range: (0, inf), (0, 1), (-1, 1) or the whole line.
    values : callable
        Computes them from the part's state (K, M).
    edge : ndarray or float
        A value this near a bound is on the boundary.
    has_limit : bool
        Whether infinity is a boundary too, at which the model becomes a simpler one.
    title : str
        Of their table, in the section "spread".
    """

    section: str
    entries: Sequence[Parameter]
    bounds: tuple[float, float]
    values: Callable[[Array], Array]
    edge: Array | float = 0.0
    has_limit: bool = False
    title: str = ""

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]


def entry_of(kind: str, k: int | None, column: str, response: str = "") -> Parameter:
    """Return the entry of a quantity such as ``sd2(x)``, for a class from 1 or else for all."""
    return Parameter(f"{kind}{k or ''}({column})", kind, k, response, column=column)


class Part(ABC, Generic[Data, Kernel, Stats]):
    """A term of each class's log joint density, with its parameters.

    Attributes
    ----------
    blocks : sequence of Block
    initial : (K, M) ndarray
        A valid state with classes alike.
    labels : sequence of hashable
        Classes may be swapped where their labels are equal.
    footprint : int
        The numbers held for each row while a chunk is worked on, besides those for each class.
    rows_needed : (K,) ndarray or float
        The effective rows that each class needs for its own parameters.
    steps_to_fit : int
        The number of M-steps that nearly reach the maximum for fixed responsibilities.
    step_halvings : int
        How often an update may be halved because it gives a row an impossible mean.
    """

    blocks: Sequence[Block]
    initial: Array
    labels: Sequence[Hashable]
    footprint: int = 0
    rows_needed: Array | float = 1.0
    steps_to_fit: int = 1
    step_halvings: int = 0

    # What every part must write: three methods for EM, and three for a kernel of one start

    @abstractmethod
    def prepare(self, rows: Rows, precompute: bool) -> Data:
        """Arrange rows for the E-step; `precompute` allows the result to be larger than they."""

    @abstractmethod
    def expect(self, kernel: Kernel, data: Data) -> tuple[Array, Accumulator[Stats]]:
        """Return a new array of log-densities (S, K, U or 1), and the matching accumulator."""

    @abstractmethod
    def update(self, kernel: Kernel, stats: Stats, step: Array) -> Array:
        """Return the M-step's state (S, K, M); `step` (S, 1, 1) shortens any Newton step."""

    @abstractmethod
    def gradient(self, local: Array, kernel: Kernel, stats: Stats) -> Array:
        """Return the gradient (K, q) of the log-likelihood."""

    @abstractmethod
    def information_diagonal(self, local: Array, kernel: Kernel, stats: Stats) -> Array:
        """Return roughly the diagonal (K, q) of the complete-data information, as a scale."""

    @abstractmethod
    def differentiate(self, kernel: Kernel, data: Data) -> UnitDerivatives:
        """Return the derivatives of the log-densities of a chunk's units."""

    # For a part whose kernel, state and local coordinates are not all the same

    def kernel(self, state: Array) -> Kernel:
        """Compute what all chunks need of a state (S, K, M), such as inverse covariances."""
        return cast(Kernel, state)

    def to_state(self, local: Array) -> Array:
        """Return the state (K, M) at local coordinates (K, q)."""
        return local

    def to_local(self, state: Array) -> Array:
        """Return the local coordinates (K, q) of a state (K, M)."""
        return state

    def aligned(self, local: Array, wanted: Array) -> Array:
        """Return the coordinates (K, q) nearest `wanted` that give the same classes as `local`."""
        return local

    def from_nested(self, other: "Part", state: Array) -> Array:
        """Return the state (K, M) that equals a state of a special case of this part."""
        return state

    # For a part whose features are not its scores

    @cached_property
    def n_features(self) -> int:
        """The number F of features of a unit's score."""
        return sum(block.width for block in self.blocks)

    def to_scores(self, local: Array, kernel: Kernel, k: int, features: Array) -> Array:
        """Apply the linear map from features (F, m) to scores (q, m) in class k."""
        return features

    def hessian(self, local: Array, kernel: Kernel, stats: Stats, k: int, summed: Array) -> Array:
        """Return the Hessian (q, q) of class k's log-densities, summed by its responsibilities.

        `summed` is the total of `UnitDerivatives.hessian` over the chunks.
        """
        return summed

    # For a part that has boundaries

    def least_information(self, local: Array) -> Array:
        """Return the information (K, q) under which each local coordinate is on a boundary."""
        return np.full(local.shape, 1e-9)

    def to_interior(self, state: Array) -> Array:
        """Move a state (S, K, M) off any boundary that EM could not leave."""
        return state

    # For samples of large data

    def outlyingness(self, kernel: Kernel, data: Data) -> Array:
        """Return a key (U,) or (1,) to order units by, whatever their units of measure.

        The kernel is that of `initial`.
        """
        return -self.expect(kernel, data)[0][0].max(0)

    def covariates(self, data: Data) -> Array | None:
        """Return the units' orthonormal design columns (r, U), if there are any."""
        return None

    # For reports, at a state (K, M)

    def quantities(self) -> list[Quantities]:
        """Return the parameters that are best read on their natural scale."""
        return []

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        """Return each distributional parameter (n,) on its natural scale, by name."""
        return {}
