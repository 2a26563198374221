"""Categorical items, whose state holds the square roots of the L levels' probabilities.

`levels` (J + 1,) says where each item's levels begin.
"""

import numpy as np

from frmpy.compiled.bayes import log_of_positive
from frmpy.compiled.jit import jit, short_loops
from frmpy.compiled.layouts import Flags, Floats, Integers

# Keeps logits finite on the boundary, at a cost to the log-likelihood below its rounding error.
_SMALLEST_PROBABILITY = 1e-15


@jit
def probabilities_of(levels: Integers, roots: Floats, probabilities: Floats, logs: Floats) -> None:
    """Fill in the probabilities (B, L) of any roots (B, L), and their logarithms."""
    B, L = roots.shape
    for b in range(B):
        for item in range(len(levels) - 1):
            total = 0.0
            for level in range(levels[item], levels[item + 1]):
                probabilities[b, level] = max(roots[b, level] ** 2, _SMALLEST_PROBABILITY)
                total += probabilities[b, level]
            for level in range(levels[item], levels[item + 1]):
                probabilities[b, level] /= total
        for level in range(L):
            logs[b, level] = log_of_positive(probabilities[b, level])


@jit
def estimate(levels: Integers, is_shared: Flags, counts: Floats, probabilities: Floats) -> None:
    """Turn the levels' counts (S, K, L) into the next roots, given the present probabilities."""
    short_loops()
    S, K, L = counts.shape
    for s in range(S):
        for item in range(len(is_shared)):
            for level in range(levels[item], levels[item + 1] if is_shared[item] else 0):
                total = 0.0
                for k in range(K):
                    total += counts[s, k, level]
                for k in range(K):
                    counts[s, k, level] = total
            for k in range(K):
                total = 0.0
                for level in range(levels[item], levels[item + 1]):
                    # A class in which nobody answered an item keeps its probabilities for it.
                    counts[s, k, level] += 1e-200 * probabilities[s, k, level]
                    total += counts[s, k, level]
                for level in range(levels[item], levels[item + 1]):
                    counts[s, k, level] /= total
        for k in range(K):
            for level in range(L):
                counts[s, k, level] = np.sqrt(counts[s, k, level])
