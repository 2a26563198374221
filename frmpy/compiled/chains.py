"""The recursions of a Markov chain along series.

Its probabilities are `initial` (K, U or 1), of each series' first class, and `tables` (K, K, G),
the different transition matrices, from row to column.
"""

import numpy as np

from frmpy.compiled.jit import jit, short_loops
from frmpy.compiled.layouts import Flags, Floats, Integers, Steps
from frmpy.compiled.packs import numbers

Arrays = tuple[Floats, ...]


@jit
def forward_backward(
    steps: Steps, given: Arrays, sums: Arrays, classes: Floats, scales: Floats, room: Floats
) -> None:
    """Run the scaled recursions (Rabiner, 1989, Proceedings of the IEEE 77) for B chains.

    With transition matrices A_t and the classes' densities b_t at step t,

        filtered_t = (filtered_{t-1} A_t) b_t / c_t,        beta_{t-1} = A_t (b_t beta_t / c_t),

    where c_t makes `filtered` sum to 1. All the arrays hold plain numbers, or else all hold packs.

    Parameters
    ----------
    given : (B, K, U or 1), (B, K, K, G) and (B, K, n) ndarray
        The `initial` probabilities, the `tables`, and the rows' densities.
    sums : three ndarray
        The weighted posteriors of the same three are added to these, the moves' divided by
        `tables`. If the last is empty, there is no backward recursion.
    classes, scales : (B or 1, K, m) and (B, m) ndarray
        Get the smoothed or else the filtered probabilities, and the c_t.
    room : (2, K) ndarray
    """
    short_loops()
    bounds, weights, rows, codes, is_move = steps
    (B, K, _), beta, arrivals = given[0].shape, numbers(room)[0], numbers(room)[1]
    for b in range(B):
        start, table, density = numbers(given[0])[b], numbers(given[1])[b], numbers(given[2])[b]
        firsts, moves, resp = numbers(sums[0])[b], numbers(sums[1])[b], numbers(sums[2])[b]
        found, scale = numbers(classes)[min(b, len(classes) - 1)], numbers(scales)[b]
        for u in range(len(bounds) - 1):
            first, column, weight = bounds[u], min(u, start.shape[1] - 1), weights[bounds[u]]
            for t in range(first, bounds[u + 1]):
                row, g, total = rows[t], codes[t], 0.0
                for k in range(K):
                    joint = start[k, column] if t == first else 0.0
                    for j in range(0 if t == first else K):
                        joint += found[j, t - 1] * table[j, k, g]
                    if row >= 0:
                        joint *= density[k, row]
                    found[k, t] = joint
                    total += joint
                scale[t], reciprocal = total, 1.0 / total
                for k in range(K):
                    found[k, t] *= reciprocal
            if not resp.size:
                continue
            for k in range(K):
                beta[k] = 1.0
            for t in range(bounds[u + 1] - 1, first - 1, -1):
                row, g, reciprocal = rows[t], codes[t], 1.0 / scale[t]
                for k in range(K):
                    found[k, t] *= beta[k]
                    arrivals[k] = beta[k] * reciprocal
                    if row >= 0:
                        arrivals[k] *= density[k, row]
                        resp[k, row] += weight * found[k, t]
                for j in range(K if is_move[t] else 0):
                    departures, total = weight * found[j, t - 1], 0.0
                    for k in range(K):
                        total += table[j, k, g] * arrivals[k]
                        moves[j, k, g] += departures * arrivals[k]
                    beta[j] = total
            for k in range(K):
                firsts[k, column] += weight * found[k, first]


@jit
def viterbi(
    steps: Steps, initial: Floats, tables: Floats, densities: Floats, best: Floats, path: Integers
) -> None:
    """Fill in Viterbi's (1967) path (m,), given the logarithms of all the probabilities.

    `best` (K, m) gets the log-probability of the best path to each class, up to a constant.
    """
    short_loops()
    bounds, _, rows, codes, _ = steps
    K = len(tables)
    for u in range(len(bounds) - 1):
        first, last, top = bounds[u], bounds[u + 1] - 1, 0.0
        for t in range(first, last + 1):
            previous_top, top = top, -np.inf
            for k in range(K):
                value = initial[k, min(u, initial.shape[1] - 1)] if t == first else -np.inf
                for j in range(0 if t == first else K):
                    value = max(value, best[j, t - 1] + tables[j, k, codes[t]])
                best[k, t] = value - previous_top + (densities[k, rows[t]] if rows[t] >= 0 else 0.0)
                top = max(top, best[k, t])
        for t in range(last, first - 1, -1):
            path[t], top = 0, -np.inf
            for j in range(K):
                value = best[j, t] + (tables[j, path[t + 1], codes[t + 1]] if t < last else 0.0)
                if value > top:
                    path[t], top = j, value


@jit
def walk(steps: Steps, initial: Floats, tables: Floats, uniforms: Floats, path: Integers) -> None:
    """Fill in a random path (m,), given cumulative probabilities and a uniform number a step."""
    short_loops()
    bounds, _, _, codes, _ = steps
    for u in range(len(bounds) - 1):
        first, column = bounds[u], min(u, initial.shape[1] - 1)
        for t in range(first, bounds[u + 1]):
            path[t] = 0
            for k in range(len(tables) - 1):
                below = initial[k, column] if t == first else tables[path[t - 1], k, codes[t]]
                path[t] += below < uniforms[t]


@jit
def smooth_sums(
    is_move: Flags,
    origins: Floats,
    resp: Floats,
    moves: Floats,
    sums: Floats,
    deviations: Floats,
    mean: Floats,
) -> None:
    """Take b steps of the recursion for P sums that `latent.chain_scores` describes.

    Parameters
    ----------
    is_move, origins, resp : (b,), (K, K, b) and (K, b) ndarray
    moves : (b or 1, K, K, P) ndarray
        The v(j, k).
    sums : (1 + b, K, P) ndarray
        The a(k) before these steps, and then each step's e(k), which becomes its a(k).
    deviations : (b, K, K - 1, P) ndarray
        Gets vectors whose outer products add up to the variances given each k, times `resp`. They
        come from taking in one origin at a time, as in a running variance.
    mean : (P,) ndarray
        Room to work in.
    """
    (K, b), P = resp.shape, len(mean)
    for t in range(b):
        scores = moves[min(t, len(moves) - 1)]
        for k in range(K if is_move[t] else 0):
            so_far = origins[0, k, t]
            for p in range(P):
                mean[p] = sums[t, 0, p] + scores[0, k, p]
            for j in range(1, K):
                share = origins[j, k, t] / (so_far + origins[j, k, t])
                root = np.sqrt(resp[k, t] * so_far * share)
                so_far += origins[j, k, t]
                for p in range(P):
                    deviation = sums[t, j, p] + scores[j, k, p] - mean[p]
                    deviations[t, k, j - 1, p] = root * deviation
                    mean[p] += share * deviation
            for p in range(P):
                sums[t + 1, k, p] += mean[p]
