"""Whole paths of classes: the most likely one, and a random one.

Either is a chain of maps between the classes of neighbouring steps, which a `scan` follows.
"""

import numpy as np

from frmpy.linalg import Array
from frmpy.recursions.forward_backward import ChainProbabilities
from frmpy.recursions.lanes import scan


def _follow(maps: Array) -> Array:
    """Return the classes (m,) that maps (K, m) lead through, of which the first is constant."""
    return scan(maps, lambda earlier, later: np.take_along_axis(later, earlier, 0))[0]


def _best_sum(earlier: Array, later: Array) -> Array:
    """Multiply matrices (K, K, B) with max for plus and plus for times, up to a constant."""
    best = earlier[:, 0, None] + later[0]
    for j in range(1, len(later)):
        np.maximum(best, earlier[:, j, None] + later[j], out=best)
    return best - best.max((0, 1))


def best_path(chain: ChainProbabilities, log_densities: Array) -> Array:
    """Return the classes (m,) of Viterbi's (1967) path, for one chain and densities (K, L, B)."""
    (K, L, B), lanes = log_densities.shape, chain.lanes

    def gains(t: int) -> Array:
        """Return what each move (K, K, B) into step t adds; in padding, any move is free."""
        return (np.log(chain.table(t)[0]) + log_densities[:, t]) * lanes.filled[t]

    best, origins = np.zeros((K, B)), np.empty((K, L, B), dtype=np.int8)
    if lanes.is_cut:
        summaries = gains(0)
        for t in range(1, L):
            summaries = _best_sum(summaries, gains(t))
        best[:, 1:] = scan(summaries, _best_sum)[0, :, :-1]
    for t in range(L):
        totals = best[:, None] + gains(t)
        origins[:, t], best = totals.argmax(0), np.where(lanes.filled[t], totals.max(0), best)
    # A step's class follows from the next step's, or at the end of a series from the totals.
    maps = np.roll(origins.reshape(K, -1)[:, lanes.cells], -1, axis=1)
    maps[:, lanes.steps[-1, lanes.last]] = best[:, lanes.last].argmax(0)
    return _follow(maps[:, ::-1])[::-1].astype(int)


def random_path(chain: ChainProbabilities, rng: np.random.Generator) -> Array:
    """Draw the classes (m,) of one chain."""
    lanes, K = chain.lanes, chain.tables.shape[1]
    maps = np.empty((K, *lanes.steps.shape), dtype=np.int8)
    for t, uniform in enumerate(rng.random(len(lanes.cells))[lanes.steps]):
        maps[:, t] = (chain.table(t)[0, :, :-1].cumsum(1) < uniform).sum(1)
    return _follow(maps.reshape(K, -1)[:, lanes.cells]).astype(int)
