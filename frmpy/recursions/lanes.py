"""A layout in which NumPy takes one step of a recursion in thousands of places at once.

The m steps of U series are dealt into B *lanes* of L steps. A short series is one lane, padded at
its end, and a long one is cut into several. A recursion first finds what each lane does to any
input, then joins those summaries by a `scan`, and then runs all the lanes from their true inputs
(Särkkä and García-Fernández, 2021, "Temporal parallelization of Bayesian smoothers").
"""

from collections.abc import Callable

import numpy as np

from frmpy.linalg import Array

# The calls of one step cost as much as this many cells, for many starts at once and for one.
_CALL_COST = 40, 600


class Lanes:
    """The cells (L, B) that hold some series' steps.

    Parameters
    ----------
    bounds : (U + 1,) ndarray
        The step at which each series starts, then m.

    Attributes
    ----------
    series : (B,) ndarray
        The series in each lane.
    first, last : (U,) ndarray
        Each series' first and last lane.
    steps : (L, B) ndarray
        The step in each cell. Padding repeats its series' last step.
    filled : (L, B) boolean ndarray
        False for padding.
    cells : (m,) ndarray
        Each step's position among the flattened cells.
    is_cut : bool
        Whether any series has more than one lane.
    """

    def __init__(self, bounds: Array, K: int) -> None:
        lengths = np.diff(bounds)
        L = _cheapest_length(lengths, K)
        counts = -(-lengths // L)
        self.series, self.last = np.arange(len(counts)).repeat(counts), counts.cumsum() - 1
        self.first = self.last + 1 - counts
        starts = bounds[self.series] + L * (np.arange(len(self.series)) - self.first[self.series])
        steps, ends = starts + np.arange(L)[:, None], bounds[self.series + 1]
        self.filled, self.steps = steps < ends, np.minimum(steps, ends - 1)
        self.cells = np.arange(steps.size).reshape(steps.shape).T[self.filled.T]
        self.is_cut = len(self.series) > len(counts)


def _cheapest_length(lengths: Array, K: int) -> int:
    """Weigh padding, and the summaries of cut series, against the number of NumPy calls."""
    sizes, counts = np.unique(lengths, return_counts=True)
    options = np.unique(np.geomspace(min(sizes[-1], 4), sizes[-1], 24).round()).astype(int)
    lanes, call = -(-sizes // options[:, None]) @ counts, np.clip(sizes @ counts / 30, *_CALL_COST)
    summaries = options * (lanes * K + call) / 2 + 4 * K * lanes + 2 * call * np.log2(lanes)
    return int(options[(options * (lanes + call) + summaries * (options < sizes[-1])).argmin()])


def scan(items: Array, join: Callable[[Array, Array], Array]) -> Array:
    """Return the running joins of items (..., B), for an associative `join(earlier, later)`.

    Pairs are joined, scanned in turn, and then extended by the items between them. That is 2 B
    joins in 2 log2 B calls (Blelloch, 1990, "Prefix sums and their applications").
    """
    if (B := items.shape[-1]) < 2:
        return items
    pairs = scan(join(items[..., : B - 1 : 2], items[..., 1::2]), join)
    joined = np.empty_like(items)
    joined[..., 0], joined[..., 1::2] = items[..., 0], pairs
    if B > 2:
        joined[..., 2::2] = join(pairs[..., : (B - 1) // 2], items[..., 2::2])
    return joined
