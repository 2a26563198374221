"""Sums over the units' posteriors, from which every classification statistic follows.

One pass sums the prior probabilities, the posteriors by modal class, and their entropy. The shares,
the average posteriors, the relative entropy and ICL are functions of those sums.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from frmpy.core.problem import Problem
from frmpy.latent.posterior import relative_entropy
from frmpy.likelihood import Chunk
from frmpy.linalg import Array


class Classification(NamedTuple):
    """Weighted sums over all units.

    Attributes
    ----------
    prior : (K,) ndarray
        Of the prior class probabilities.
    crossing : (K, K) ndarray
        Entry [k, s] sums the posterior of class k over the units whose modal class is s.
    entropy : float
        Of minus sum_k t ln t, for posteriors t.
    certainty : float
        Of ln max_k t.
    """

    prior: Array
    crossing: Array
    entropy: float
    certainty: float

    @property
    def shares(self) -> Array:
        """Each class's average prior probability (K,)."""
        return self.prior / self.prior.sum()

    @property
    def relative_entropy(self) -> float:
        return relative_entropy(self.entropy, self.prior.sum(), len(self.prior))

    @np.errstate(all="ignore")
    def table(self, labels: Sequence[Hashable]) -> pd.DataFrame:
        """Return the table of `MixtureResults.classification_table`."""
        K, shares, modal = len(self.prior), self.shares, self.crossing.sum(0)
        averages = self.crossing / modal
        correct, others = averages.diagonal(), (averages * (1 - np.eye(K))).sum(0)
        columns = {
            "share": shares,
            "posterior_count": self.crossing.sum(1),
            "modal_count": modal.round(8),
            "avg_posterior": correct,
            "occ": correct / others * (1 - shares) / shares if K > 1 else np.full(1, np.nan),
        }
        columns |= {f"avg_{label}": row for label, row in zip(labels, averages, strict=True)}
        return pd.DataFrame(columns, index=labels)


@np.errstate(all="ignore")
def classification_of(problem: Problem, state: Array) -> Classification:
    """Return the sums at a state (K, M)."""
    likelihood = problem.likelihood
    kernels = likelihood.kernels(state[None])

    def sums(chunk: Chunk) -> tuple[Array, Array, float, float]:
        posterior, weights = likelihood.posterior(kernels, chunk)[0][0], chunk.weights
        prior = np.exp(likelihood.latent.expect(kernels[0], chunk.parts[0])[0][0])
        modal = (posterior.argmax(0) == np.arange(likelihood.K)[:, None]) * weights
        return (
            np.broadcast_to(prior, posterior.shape) @ weights,
            posterior @ modal.T,
            entr(posterior).sum(0) @ weights,
            np.log(posterior.max(0)) @ weights,
        )

    return Classification(*problem.chunks.total(sums))
