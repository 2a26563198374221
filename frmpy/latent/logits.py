"""The multinomial logit, which gives both the gate's probabilities and a chain's moves."""

from typing import NamedTuple

import numpy as np

from frmpy.components.predictors import weighted_gram, weighted_sums
from frmpy.linalg import Array, upper_triangle


class LogitStats(NamedTuple):
    """Sums over units for K logits on r columns. Without covariates the first is enough."""

    sums: Array  # (..., K, r) of the columns by the responsibilities; the first is the count
    gradient: Array = np.empty(0)  # (..., K, r)
    pairs: Array = np.empty(0)  # (..., K (K - 1) / 2, r, r) the information of each pair of classes

    @classmethod
    def of(cls, resp: Array, probabilities: Array, x: Array) -> "LogitStats":
        """Sum responsibilities and probabilities (..., K, U) over units with columns x (r, U)."""
        expected = probabilities * resp.sum(-2, keepdims=True)
        first, second = upper_triangle(resp.shape[-2], 1)
        sums = weighted_sums(resp, x)
        pairs = weighted_gram(expected[..., first, :] * probabilities[..., second, :], x)
        return cls(sums, sums - weighted_sums(expected, x), pairs)

    @property
    def information(self) -> Array:
        """The information (..., K, r, K, r), which is built from pairs so that nothing cancels."""
        *batch, K, r = self.gradient.shape
        blocks, (first, second) = np.zeros((*batch, K, K, r, r)), upper_triangle(K, 1)
        blocks[..., first, second, :, :] = blocks[..., second, first, :, :] = -self.pairs
        blocks[..., range(K), range(K), :, :] = -blocks.sum(-3)
        return blocks.swapaxes(-3, -2)


def softmax_with_logs(logits: Array) -> tuple[Array, Array]:
    """Return the log-probabilities and the probabilities of logits (..., K, U)."""
    logits = logits - logits.max(-2, keepdims=True)
    probabilities = np.exp(logits)
    total = probabilities.sum(-2, keepdims=True)
    logits -= np.log(total)
    probabilities /= total
    return logits, probabilities
