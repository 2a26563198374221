"""Where a Markov chain is in the long run."""

import numpy as np

from frmpy.linalg import Array

# A class with a smaller share of the long run than this is one that the chain leaves for good.
_TRANSIENT = 1e-7


def long_run_start(tables: Array) -> Array:
    """Return the first class probabilities (..., K) of chains (..., K, K) met at a random time.

    They are the stationary distribution d, which solves d (I - P + 1) = 1 (Zucchini, MacDonald and
    Langrock, 2016, "Hidden Markov Models for Time Series", chapter 1). If that rules a class out,
    as it does all but the last in a chain with no way back, the classes are equally likely.
    """
    K = tables.shape[-1]
    shares = np.linalg.pinv(np.eye(K) - tables + 1.0).sum(-2)
    return np.where((shares > _TRANSIENT).all(-1, keepdims=True), shares, 1 / K)
