"""The arrays and codes that Python and the compiled loops pass to each other."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
# An array of `GAUGES`, and one of its elements. Compiled code reads their fields as attributes.
Gauges: TypeAlias = Any

# A letter of a covariance structure.
IDENTITY, EQUAL, VARYING = range(3)
# The verdict on a maximum.
REGULAR, SPURIOUS, DEGENERATE = range(3)
# A class is narrow when its variance in some direction is under this share of the pooled one.
NARROW = 1e-2
# A class has few rows when it has under this many for each response, and for one more.
ROWS_PER_DIMENSION = 5
# Below this variance, with the responses' own as 1, products keep fewer than ten digits.
NARROWEST_FOR_PRODUCTS = 1e-5
# No sum over units can notice a smaller posterior, whose underflow would slow it severalfold.
LEAST_LOG_POSTERIOR = -200.0

# The kinds of start, which `starts.propose` describes.
NEAREST, TIGHT, LOOSE, COPY, SPLIT, BIRTH, FORGET, SWAP = range(8)

# The states that a run keeps: the next to evaluate, its best, the one at which its cycle began,
# and the one to fall back on if an extrapolation fails.
NEXT, BEST, BEGINNING, FALLBACK = range(4)
# A run that gains more than this in a step may be collapsing, and is no standard for others.
STEADY_GAIN = 0.05
# What the next state is, or else why the run has ended.
UNFITTED, EXTRAPOLATED, OPENING, CLOSING, STOPPED, CONVERGED = range(6)

# The starts whose recursions are run together, as `packs` describes.
PACK_SIZE = 8
PACK = np.dtype([("starts", float, PACK_SIZE)])

GAUGES = np.dtype(
    [
        ("phase", np.int64),
        ("verdict", np.int64),
        ("objective", float),  # at the best state
        ("prospect", float),  # what further EM might add
        ("is_steady", np.int64),  # whether it is a standard for later runs
        ("cycles", np.int64),
        ("has_jumped", np.int64),  # whether this cycle began from an extrapolation
        ("opening", float),  # the objective at which this cycle began
        ("gain", float),  # of the last plain EM step
        ("bar", float),  # the best objective of any run that began before this one
        ("share", float),  # of a Newton step, to take in the M-step
        ("longest", float),  # the bound on an extrapolation's length
    ]
)


def dense(values: NDArray[Any]) -> Floats:
    """Return an array as compiled code takes it, copying it only if it has another layout."""
    is_ready = values.flags.carray and values.dtype == float
    return values if is_ready else np.array(values, float, order="C")


def padded(values: NDArray[Any]) -> Floats:
    """Append zeros to values (..., U), up to a whole number of the processor's vectors."""
    U = values.shape[-1]
    result = np.zeros((*values.shape[:-1], -(-U // 8) * 8))
    result[..., :U] = values
    return result


class Stopping(NamedTuple):
    """When a run ends.

    Attributes
    ----------
    tolerance : float
        It has converged when its projected gain is less than this.
    cycles : int
        The most that it may take.
    horizon : float
        It is projected to keep its present rate for this many times its age.
    worst : int
        The worst verdict with which it is a standard for later runs.
    margin : float
        It goes on while it is projected to end within this of its bar.
    """

    tolerance: float
    cycles: int
    horizon: float
    worst: int
    margin: float = 0.0


class Gaps(NamedTuple):
    """The u rows that lack some responses, sorted into g patterns.

    Attributes
    ----------
    rows : (u,) ndarray
    bounds : (g + 1,) ndarray
        Where each pattern's rows begin in `rows`.
    columns : ndarray
        The responses that each pattern lacks, end to end.
    starts : (g + 1,) ndarray
        Where each pattern begins in `columns`.
    """

    rows: Integers
    bounds: Integers
    columns: Integers
    starts: Integers

    def block_size(self, c: int) -> int:
        """Count the conditional covariances of all patterns, for precisions (D, c)."""
        if c == 1:
            return len(self.columns)
        return int(np.square(np.diff(self.starts)).sum())


class Steps(NamedTuple):
    """The m steps of U series, end to end.

    Attributes
    ----------
    bounds : (U + 1,) ndarray
        The step at which each series starts, then m.
    weights : (m,) ndarray
        That of each step's series.
    rows : (m,) ndarray
        The row of the densities at each step, or -1 at a missed visit.
    tables : (m,) ndarray
        The transition matrix that leads into each step.
    is_move : (m,) ndarray
        Whether a step is after its series' first, and not after its last row. The likelihood does
        not depend on the other moves.
    """

    bounds: Integers
    weights: Floats
    rows: Integers
    tables: Integers
    is_move: Flags


class Cloud(NamedTuple):
    """Units as `points` (d, U) with `weights` (U,), and the `order` (U,) to draw them in."""

    points: Floats
    weights: Floats
    order: Integers


class Sharing(NamedTuple):
    """A covariance structure: a code for each letter, and the responses' `scale` (D,)."""

    volume: int
    shape: int
    orientation: int
    scale: Floats

    @property
    def columns(self) -> int:
        """The c of its covariances (D, c)."""
        return 1 if self.orientation == IDENTITY else len(self.scale)


class CovarianceRoom(NamedTuple):
    """Room to work in, for K covariances (D, c)."""

    volumes: Floats
    factors: Floats
    pivots: Floats
    variances: Floats
    reciprocals: Floats
    inverses: Floats
    squares: Floats

    @classmethod
    def of(cls, K: int, D: int, c: int) -> "CovarianceRoom":
        shapes = K, K, (K, D), (K, D, 1), (K + 1, D, 1), (K + 1, D, c), (2 * D + 1, c)
        return cls._make(map(np.empty, shapes))
