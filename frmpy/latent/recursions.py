"""The recursions of a Markov chain along many series, as pure functions of arrays.

They give the classes' probabilities from the rows' log-densities, which are overwritten.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import PACK, PACK_SIZE, Steps, dense
from frmpy.linalg import Array

# With this floor under every move, no step has a density of zero given the earlier ones.
LEAST_MOVE = 1e-50
# A class whose log-density is this far below the best one's can be made likely by no move.
LEAST_LOG_DENSITY = -300.0
# Fewer starts than this are taken one at a time, since a pack would be mostly empty.
_FEWEST_TO_PACK = 4


class ChainProbabilities(NamedTuple):
    """The probabilities of S chains along some steps.

    Attributes
    ----------
    initial : (S, K, U or 1) ndarray
        Of each series' first class.
    tables : (S, K, K, G) ndarray
        The different transition matrices, from row to column.
    """

    steps: Steps
    initial: Array
    tables: Array


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return an empty array whose packs straddle no cache lines, which is a third faster."""
    size = prod(shape) * dtype.itemsize
    room = np.empty(size + PACK.itemsize, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % PACK.itemsize)


def _packed(values: Array) -> Array:
    """Put the values (S, ...) of many starts in packs (B, ...), filling the last with repeats."""
    if (S := len(values)) < _FEWEST_TO_PACK:
        return dense(values)
    B = -(-S // PACK_SIZE)
    packs, filled = _aligned((B, *values.shape[1:]), PACK), np.arange(B * PACK_SIZE)
    by_start = values.take(filled, 0, mode="wrap").reshape(B, PACK_SIZE, -1)
    packs.view(float).reshape(B, -1, PACK_SIZE)[:] = by_start.swapaxes(1, 2)
    return packs


def _unpacked(packs: Array, S: int) -> Array:
    """Invert `_packed`."""
    if S < _FEWEST_TO_PACK:
        return packs
    by_start = packs.view(float).reshape(len(packs), -1, PACK_SIZE).swapaxes(1, 2)
    return by_start.reshape(-1, *packs.shape[1:])[:S]


def _run(chain: ChainProbabilities, logs: Array, smooth: bool, keep: bool) -> list[Array]:
    """Call `compiled.chains.forward_backward`, and perhaps `keep` every chain's `classes`.

    Returns the logs (S, n) of the factors taken out of the rows' densities, and then in packs the
    `classes`, the logs of the `scales`, and the three sums.
    """
    (S, K, n), m = logs.shape, len(chain.steps.rows)
    densities, log_factors = dense(logs), np.empty((S, n))
    compiled.bayes.normalise(densities, np.ones(n), LEAST_LOG_DENSITY, log_factors, np.empty(n))
    initial, tables, densities = map(_packed, (chain.initial, chain.tables, densities))
    B, dtype = len(tables), tables.dtype
    classes, scales = _aligned((B if keep else 1, K, m), dtype), _aligned((B, m), dtype)
    shapes = initial.shape, tables.shape, (B, K, n if smooth else 0)
    sums = tuple(_aligned(shape, dtype) for shape in shapes)
    for totals in sums:
        totals.view(float).fill(0.0)
    given, room = (initial, tables, densities), _aligned((2, K), dtype)
    compiled.chains.forward_backward(chain.steps, given, sums, classes, scales, room)
    np.log(scales.view(float), out=scales.view(float))
    return [log_factors, classes, scales, *sums]


def infer(chain: ChainProbabilities, logs: Array, smooth: bool) -> tuple[Array, Array]:
    """Return the filtered or smoothed probabilities (S, K, m), for log-densities (S, K, n).

    The second result is each row's log-density (S, n), given the earlier rows of its series.
    """
    log_density, classes, log_scales, *_ = _run(chain, logs, smooth, keep=True)
    log_density += _unpacked(log_scales, len(logs)).compress(chain.steps.rows >= 0, axis=1)
    return _unpacked(classes, len(logs)), log_density


def expected_counts(chain: ChainProbabilities, logs: Array, weights: Array) -> tuple[Array, ...]:
    """Take an E-step, given the log-densities (S, K, n) and weights of rows that steps may share.

    Returns
    -------
    log_likelihood : (S,) ndarray
    resp, firsts, moves : (S, K, n), (S, K, U or 1) and (S, K, K, G) ndarray
        The summed posteriors of each row's class, of the first class, and of each table's moves.
    """
    log_factors, _, log_scales, *sums = _run(chain, logs, smooth=True, keep=False)
    firsts, moves, resp = (_unpacked(packs, len(logs)) for packs in sums)
    of_scales = chain.steps.weights @ log_scales.view(float).reshape(*log_scales.shape, -1)
    log_likelihood = log_factors @ weights + of_scales.ravel()[: len(logs)]
    return log_likelihood, resp, firsts, moves * chain.tables


def best_path(chain: ChainProbabilities, logs: Array) -> Array:
    """Return the most likely classes (m,) of one chain, given the rows' log-densities (K, n)."""
    K, m = len(logs), len(chain.steps.rows)
    logs, path = np.maximum(logs - logs.max(0), LEAST_LOG_DENSITY), np.empty(m, np.int64)
    initial, tables = dense(np.log(chain.initial[0])), dense(np.log(chain.tables[0]))
    compiled.chains.viterbi(chain.steps, initial, tables, dense(logs), np.empty((K, m)), path)
    return path


def random_path(chain: ChainProbabilities, rng: np.random.Generator) -> Array:
    """Draw the classes (m,) of one chain."""
    path = np.empty(len(chain.steps.rows), np.int64)
    initial, tables = dense(chain.initial[0].cumsum(0)), dense(chain.tables[0].cumsum(1))
    compiled.chains.walk(chain.steps, initial, tables, rng.random(len(path)), path)
    return path
