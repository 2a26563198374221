"""What the engine asks of a component.

A component is immutable, holds no rows and spans all K classes. It has two descriptions of its
parameters. The *state* (S, K, M) is whatever makes EM easy, for S starts at once. The *local*
coordinates (K, q) are unconstrained, and `blocks` ties them to the model's free parameters.

In shapes, U counts a chunk's units and n its rows. *Responsibilities* are posteriors times the
units' weights. Failure is never an exception: it is NaN in the state of the start that failed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from frmpy.data import Chunks, Rows
from frmpy.linalg import Array, diagonal
from frmpy.parameters import Block

# Turns responsibilities (S, K, U) into statistics: arrays or tuples of them, linear in the
# responsibilities and of a size that does not depend on U.
Accumulator = Callable[[Array], Any]

# A class is narrow when its variance in some direction is under this share of the pooled one.
NARROW = 1e-2


class Diagnostics(NamedTuple):
    """How well the data hold up each class.

    Attributes
    ----------
    rows : (S, K) ndarray
        The effective number of rows.
    narrowness : (S, K) ndarray or float
        The smallest ratio, over directions, of the class's variance to the pooled one.
    too_fine : (S, K) boolean ndarray or bool
        Whether the class's variance in some response is less than its rounding alone would give.
    """

    rows: Array
    narrowness: Array | float = 1.0
    too_fine: Array | bool = False


class Quantities(NamedTuple):
    """Values to report on their natural scale.

    Attributes
    ----------
    section : {"further", "spread", "items"}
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


def spread_quantities(
    K: int, names: Sequence[str], covariances: Callable[[Array], Array], correlated: bool = True
) -> list[Quantities]:
    """Return the SDs and correlations of covariances (K, D, D) that a state gives."""
    first, second = np.triu_indices(len(names), 1 if correlated else len(names))

    def sds(state: Array) -> Array:
        return np.sqrt(diagonal(covariances(state))).ravel()

    def correlations(state: Array) -> Array:
        matrices = covariances(state)
        variances = diagonal(matrices)
        sd_products = np.sqrt(variances[:, first] * variances[:, second])
        return (matrices[:, first, second] / sd_products).ravel()

    classes = range(1, K + 1)
    pairs = [f"{names[i]}, {names[j]}" for i, j in np.c_[first, second]]
    return [
        Quantities("spread", [f"sd{k}({n})" for k in classes for n in names], (0, np.inf), sds),
        Quantities(
            "spread", [f"cor{k}({p})" for k in classes for p in pairs], (-1, 1), correlations
        ),
    ]


class Component(ABC):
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
    outcomes : sequence of str
        The names of the columns of `means`.
    footprint : int
        The numbers held for each row while a chunk is worked on, besides those for each class.
    rows_needed : (K,) ndarray or float
        The effective rows that each class needs for its own parameters.
    steps_to_fit : int
        The updates that come near the best state for fixed responsibilities.
    least_information : (q,) ndarray or float
        A local coordinate with less information than this is on a boundary.
    retreats : int
        How often such an update may be halved because it gives a row an impossible mean.
    """

    blocks: Sequence[Block]
    initial: Array
    labels: Sequence[Hashable]
    columns: Sequence[int] = ()
    outcomes: Sequence[str] = ()
    footprint: int = 0
    rows_needed: Array | float = 1.0
    steps_to_fit: int = 1
    retreats: int = 0
    least_information: Array | float = 1e-9

    # EM

    @abstractmethod
    def prepare(self, rows: Rows, precompute: bool) -> Any:
        """Return what is free of parameters; `precompute` allows it to be larger than the rows."""

    @abstractmethod
    def kernel(self, state: Array) -> Any:
        """Return what is free of data, for a state (S, K, M)."""

    @abstractmethod
    def expect(self, kernel: Any, data: Any) -> tuple[Array, Accumulator]:
        """Return a new array of log-densities (S, K, U or 1), and the matching accumulator."""

    @abstractmethod
    def update(self, kernel: Any, stats: Any, step: Array) -> Array:
        """Return a better state (S, K, M); `step` (S, 1, 1) shortens any Newton step."""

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

    @abstractmethod
    def gradient(self, local: Array, kernel: Any, stats: Any) -> Array:
        """Return the gradient (K, q) of the log-likelihood."""

    @abstractmethod
    def information_diagonal(self, local: Array, kernel: Any, stats: Any) -> Array:
        """Return roughly the diagonal (K, q) of the complete-data information, as a scale."""

    @abstractmethod
    def derivatives(self, kernel: Any, data: Any, resp: Array) -> tuple[Array, Array]:
        """Return each unit's scores (K, q, U), and Hessians (K, q, q) summed by `resp` (K, U)."""

    def jacobian(self, local: Array) -> Array | None:
        """Return the derivative (K, q', q) of the coordinates of `derivatives`, if not local."""
        return None

    def curvature(self, local: Array, kernel: Any, stats: Any) -> Array | float:
        """Return the Hessians' term (K, q, q) from the change in `jacobian`."""
        return 0.0

    # Search

    def outlyingness(self, kernel: Any, data: Any) -> Array:
        """Return a key (U,) or (1,) to order units by, whatever their units of measure.

        The kernel is that of `initial`.
        """
        return -self.expect(kernel, data)[0][0].max(0)

    def covariates(self, data: Any) -> Array | None:
        """Return the units' orthonormal design columns (r, U), if there are any."""
        return None

    def embed(self, kernel: Any, data: Any) -> Array | None:
        """Return coordinates (d, U) in which to look for clusters, given classes all alike."""
        return None

    def to_interior(self, state: Array) -> Array:
        """Move a state (S, K, M) off any boundary that EM could not leave."""
        return state

    def diagnostics(self, kernel: Any, stats: Any, counts: Array, exact: bool) -> Diagnostics:
        """Judge the classes; unless `exact`, a lower bound on narrowness will do."""
        return Diagnostics(counts)

    def describe_collapse(self, state: Array, k: int) -> str:
        """Say where the narrow class k of a state (K, M) lies, and what the user can do."""
        return ""

    # Reports and prediction, for a state (K, M)

    def quantities(self) -> list[Quantities]:
        """Return the parameters that are best read on their natural scale."""
        return []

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

    def objection(self, rows: Rows) -> str:
        """Name a response that no class can produce, if there is one."""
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


def name_value(name: str, value: float, sd: float) -> str:
    """Write ``name = value``, without digits that are small beside the column's SD."""
    return f"{name} = {round(value, 4 - int(np.floor(np.log10(sd)))) + 0.0:.12g}"
