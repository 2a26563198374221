"""The interface of a component: one factor of each class's density.

A component is immutable, holds no rows and spans all K classes. It has two descriptions of its
parameters. The *state* (S, K, M) is whatever makes EM easy, for S starts at once. The *local*
coordinates (K, q) are unconstrained, and `blocks` ties them to the model's free parameters.

It chooses three types of its own. `Data` is what it computes once from a chunk of rows, `Kernel`
what it computes once from a state, and `Stats` the sums over units that its M-step needs: arrays,
or tuples of them, that are linear in the responsibilities.

In shapes, U counts a chunk's units and n its rows. *Responsibilities* are posteriors times the
units' weights. Failure is never an exception: it is NaN in the state of the start that failed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from frmpy.compiled.forms import ClosedForm
from frmpy.data import Chunks, Rows
from frmpy.families.marginal import Marginal
from frmpy.linalg import Array
from frmpy.parameters import Block

Data = TypeVar("Data")
Kernel = TypeVar("Kernel")
Stats = TypeVar("Stats")

# Turns responsibilities (S, K, U) into statistics.
Accumulator = Callable[[Array], Stats]
# The data or the statistics of a `Wrapper`: those of the inner component, and then what it adds.
Joined = tuple[Any, ...]


class UnitDerivatives(NamedTuple):
    """A component's derivatives on one chunk, to be computed for one class k at a time.

    Attributes
    ----------
    features : callable
        Takes k and the positions (u,) of some units to their features (F, u), of which
        `Component.to_scores` makes their scores. They may simply be the scores.
    hessian : callable
        Takes k and its responsibilities (U,) to the sum over units that `Component.hessian`
        needs besides the statistics. It may simply be the Hessian (q, q).
    common : bool
        Whether the features are the same in every class, as sufficient statistics are.
    """

    features: Callable[[int, Array], Array]
    hessian: Callable[[int, Array], Array | float] = lambda k, resp: 0.0
    common: bool = False


class Diagnostics(NamedTuple):
    """The measures by which a collapsed or spurious class is recognised.

    Attributes
    ----------
    rows : (S, K) ndarray
        The effective number of rows.
    narrowness : (S, K) ndarray or float
        A lower bound on the ratio, in any direction, of the class's variance to the pooled one.
    too_fine : (S, K) boolean ndarray or bool
        Whether the class's variance in some response is less than its rounding alone would give,
        or the class is a spike within one population.
    """

    rows: Array
    narrowness: Array | float = 1.0
    too_fine: Array | bool = False


class Quantities(NamedTuple):
    """Values to report on their natural scale.

    Attributes
    ----------
    section : {"further", "moves", "spread", "items"}
        The table of the summary that shows them.
    bounds : (float, float)
        Their range: (0, inf), (0, 1), (-1, 1) or the whole line.
    values : callable
        Computes them from the component's state (K, M).
    edge : ndarray or float
        A value this near a bound is on the boundary.
    has_limit : bool
        Whether infinity is a boundary too, at which the model becomes a simpler one.
    """

    section: str
    names: Sequence[str]
    bounds: tuple[float, float]
    values: Callable[[Array], Array]
    edge: Array | float = 0.0
    has_limit: bool = False


class Component(ABC, Generic[Data, Kernel, Stats]):
    """One factor of each class's density.

    Attributes
    ----------
    blocks : sequence of Block
    initial : (K, M) ndarray
        A valid state with classes alike.
    labels : sequence of hashable
        Classes may be swapped where their labels are equal.
    columns : sequence of int
        The responses that the component models.
    designs : collection of str or None
        The keys of the designs that it reads. If they are given, a row that recurs in many groups
        is computed once.
    outcomes : sequence of str
        The names of the columns of `means`.
    footprint : int
        The numbers held for each row while a chunk is worked on, besides those for each class.
    rows_needed : (K,) ndarray or float
        The effective rows that each class needs for its own parameters.
    steps_to_fit : int
        The number of M-steps that nearly reach the maximum for fixed responsibilities.
    step_halvings : int
        How often an update may be halved because it gives a row an impossible mean.
    extra_df : int
        The constants that were estimated from the data beforehand.
    masses : sequence of float
        The values that the component gives a probability of their own, as censoring limits.
    remedy : str
        What the user can fit instead when a class collapses.
    """

    blocks: Sequence[Block]
    initial: Array
    labels: Sequence[Hashable]
    columns: Sequence[int] = ()
    designs: Collection[str] | None = None
    outcomes: Sequence[str] = ()
    footprint: int = 0
    rows_needed: Array | float = 1.0
    steps_to_fit: int = 1
    step_halvings: int = 0
    masses: Sequence[float] = ()
    remedy: str = ""
    extra_df: int = 0

    @property
    def regular(self) -> "Component":
        """The component itself, without the wrappers that add a noise class or pool groups."""
        return self

    # EM

    @abstractmethod
    def prepare(self, rows: Rows, precompute: bool) -> Data:
        """Arrange rows for the E-step; `precompute` allows the result to be larger than they."""

    def kernel(self, state: Array) -> Kernel:
        """Compute what all chunks need of a state (S, K, M), such as inverse covariances."""
        return cast(Kernel, state)

    @abstractmethod
    def expect(self, kernel: Kernel, data: Data) -> tuple[Array, Accumulator[Stats]]:
        """Return a new array of log-densities (S, K, U or 1), and the matching accumulator."""

    def statistics(self, kernel: Kernel, data: Data, resp: Array) -> Stats:
        """Return the statistics for given responsibilities (S, K, U)."""
        return self.expect(kernel, data)[1](resp)

    @abstractmethod
    def update(self, kernel: Kernel, stats: Stats, step: Array) -> Array:
        """Return the M-step's state (S, K, M); `step` (S, 1, 1) shortens any Newton step."""

    def closed_form(self, data: Data) -> ClosedForm | None:
        """Return precomputed data in the form in which whole runs of EM are compiled, if any."""
        return None

    # Derivatives, for a kernel of one start

    def to_state(self, local: Array) -> Array:
        """Return the state (K, M) at local coordinates (K, q)."""
        return local

    def to_local(self, state: Array) -> Array:
        """Return the local coordinates (K, q) of a state (K, M)."""
        return state

    def aligned(self, local: Array, wanted: Array) -> Array:
        """Return the coordinates (K, q) nearest `wanted` that give the same classes as `local`."""
        return local

    def least_information(self, local: Array) -> Array:
        """Return the information (K, q) under which each local coordinate is on a boundary."""
        return np.full(local.shape, 1e-9)

    @abstractmethod
    def gradient(self, local: Array, kernel: Kernel, stats: Stats) -> Array:
        """Return the gradient (K, q) of the log-likelihood."""

    @abstractmethod
    def information_diagonal(self, local: Array, kernel: Kernel, stats: Stats) -> Array:
        """Return roughly the diagonal (K, q) of the complete-data information, as a scale."""

    @abstractmethod
    def differentiate(self, kernel: Kernel, data: Data) -> UnitDerivatives:
        """Return the derivatives of the log-densities of a chunk's units."""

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

    # Search

    def outlyingness(self, kernel: Kernel, data: Data) -> Array:
        """Return a key (U,) or (1,) to order units by, whatever their units of measure.

        The kernel is that of `initial`.
        """
        return -self.expect(kernel, data)[0][0].max(0)

    def covariates(self, data: Data) -> Array | None:
        """Return the units' orthonormal design columns (r, U), if there are any."""
        return None

    def embed(self, kernel: Kernel, data: Data) -> Array | None:
        """Return coordinates (d, U) in which to look for clusters, given classes all alike."""
        return None

    def from_nested(self, other: "Component", state: Array) -> Array:
        """Return the state (K, M) that equals a state of a special case of this component."""
        return state

    def to_interior(self, state: Array) -> Array:
        """Move a state (S, K, M) off any boundary that EM could not leave."""
        return state

    def diagnostics(self, kernel: Kernel, stats: Stats, counts: Array) -> Diagnostics:
        """Measure the classes. A bound on narrowness must be on the right side of `NARROW`."""
        return Diagnostics(counts)

    def describe_collapse(self, state: Array, k: int) -> str:
        """Say where the narrow class k of a state (K, M) lies."""
        return ""

    # Reports and prediction, for a state (K, M)

    def quantities(self) -> list[Quantities]:
        """Return the parameters that are best read on their natural scale."""
        return []

    def far_outlier(self, state: Array, chunks: Chunks[Rows], n: float) -> float:
        """Return the distance in SDs of a row, among n, that no normal class explains; else 0."""
        return 0.0

    def response_covariances(self, state: Array) -> Array | None:
        """Return the responses' covariances (K, c, c) within classes, if they are parameters."""
        return None

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        """Return each distributional parameter (n,) on its natural scale, by name."""
        return {}

    def means(self, state: Array, rows: Rows) -> Array:
        """Return each class's expected outcomes (K, n, len(outcomes))."""
        return np.empty((len(state), len(rows.responses), 0))

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        """Return `means`, given each unit's observed responses."""
        return self.means(state, rows)

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        """Return each class's distribution of one of the `columns`, for rows taken one by one.

        The other responses, and any random effects, are integrated out.
        """
        raise NotImplementedError(f"{type(self).__name__} has no responses.")

    def objection(self, rows: Rows) -> str:
        """Return a message about a response that no class can produce, or "" if there is none."""
        return ""

    def observed(self, rows: Rows) -> Array:
        """Return the outcomes (n, len(outcomes)) of which `means` are the expectations."""
        return rows.responses[:, list(self.columns)]

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        """Return `means` averaged over all the rows (K, len(outcomes))."""

        def sums(rows: Rows) -> tuple[Array, float]:
            weights = rows.per_row(rows.weights)
            return weights @ self.means(state, rows), weights.sum()

        return np.divide(*chunks.total(sums))

    def ranks(self, means: Array) -> Array:
        """Return what classes are sorted by (K, responses), given their `average_means`."""
        return means

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        """Return responses (n, len(columns)) drawn from each unit's class (U,)."""
        return np.empty((len(rows.responses), 0))

    def censor(self, rows: Rows, drawn: Rows, rng: np.random.Generator) -> Rows:
        """Return rows with `drawn` responses as a study like that of `rows` would observe them."""
        return drawn


class Wrapper(Component[Joined, Kernel, Joined]):
    """Another component, whose members are the wrapper's unless the wrapper defines them."""

    statistics, closed_form = Component.statistics, Component.closed_form

    def __init__(self, inner: Component[Any, Kernel, Any]) -> None:
        self._inner, defined = inner, {*vars(Wrapper), *vars(type(self))}
        for name in {*dir(Component), *Component.__annotations__} - defined:
            if not name.startswith("_"):
                setattr(self, name, getattr(inner, name))

    @property
    def regular(self) -> Component:
        return self._inner.regular

    def update(self, kernel: Kernel, stats: Joined, step: Array) -> Array:
        return self._inner.update(kernel, stats[0], step)

    def gradient(self, local: Array, kernel: Kernel, stats: Joined) -> Array:
        return self._inner.gradient(local, kernel, stats[0])

    def information_diagonal(self, local: Array, kernel: Kernel, stats: Joined) -> Array:
        return self._inner.information_diagonal(local, kernel, stats[0])

    def hessian(self, local: Array, kernel: Kernel, stats: Joined, k: int, summed: Array) -> Array:
        return self._inner.hessian(local, kernel, stats[0], k, summed)


def name_value(name: str, value: float, sd: float) -> str:
    """Write ``name = value``, without digits that are small beside the column's SD."""
    return f"{name} = {round(value, 4 - int(np.floor(np.log10(sd)))) + 0.0:.12g}"
