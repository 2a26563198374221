"""The choice of standard errors, and the sandwich that follows the survey design.

With V the inverse information and s_i the units' weighted scores, the sandwich is V (sum s_i s_i')
V (White, 1982). Under clusters, the scores are first summed within each (Liang and Zeger, 1986).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from frmpy.core.information import Covariance, observed_covariance
from frmpy.core.problem import Problem
from frmpy.data import Chunks, LocalSource
from frmpy.exceptions import InputError
from frmpy.likelihood import Chunk, Derivatives
from frmpy.linalg import Array
from frmpy.observations import Observations

_DESCRIPTIONS = {
    "nonrobust": "the observed information",
    "HC0": "the sandwich estimator (HC0)",
    "cluster": "the cluster-robust sandwich estimator",
    "opg": "the outer product of the scores",
}


class Scored(Protocol):
    """Whatever gives each unit's term (P, U) of estimating equations, as `Derivatives` does."""

    def unit_scores(self, chunk: Chunk) -> Array: ...


@dataclass(frozen=True, eq=False)
class ErrorSettings:
    """How a fit, and every stepwise analysis of it, estimates its covariance.

    Attributes
    ----------
    clusters : (U,) ndarray or None
        Each unit's cluster, coded from 0.
    correction : bool
        Whether to apply statsmodels' small-sample factor for clusters.
    use_t : bool
        Whether tests and intervals use the t distribution.
    """

    cov_type: str = "nonrobust"
    clusters: Array | None = None
    correction: bool = True
    use_t: bool = False

    @classmethod
    def read(
        cls,
        observations: Observations,
        cov_type: str,
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool = False,
    ) -> "ErrorSettings":
        """Return the settings for `fit`'s arguments."""
        name = {known.lower(): known for known in _DESCRIPTIONS}.get(str(cov_type).lower())
        if name is None:
            known = ", ".join(_DESCRIPTIONS)
            raise InputError(f"cov_type={cov_type!r} is not available; use {known}.")
        keywords = dict(cov_kwds or {})
        allowed = {"groups", "use_correction"} if name == "cluster" else set()
        if unknown := set(keywords) - allowed:
            raise InputError(f"cov_type={name!r} does not take cov_kwds {sorted(unknown)}.")
        if "sampling_weights" in observations.roles:
            if name == "opg":
                raise InputError("cov_type='opg' is not valid with sampling_weights; use 'HC0'.")
            name = "HC0" if name == "nonrobust" else name
        if name != "cluster":
            return cls(name, use_t=use_t)
        if keywords.get("groups") is None:
            raise InputError("cov_type='cluster' needs cov_kwds={'groups': column name or array}.")
        groups = observations.unit_values("cluster groups", keywords["groups"])
        clusters, labels = pd.factorize(groups)
        if len(labels) < 2:
            raise InputError("cov_type='cluster' needs at least two clusters in groups.")
        return cls(name, clusters, bool(keywords.get("use_correction", True)), use_t)

    @property
    def description(self) -> str:
        return f"Standard errors are from {_DESCRIPTIONS[self.cov_type]}."

    def without_rows(self) -> "ErrorSettings":
        return replace(self, clusters=None)

    @np.errstate(all="ignore")
    def covariance(
        self, problem: Problem, working: Array, inverse_information: Callable[[], Covariance]
    ) -> Covariance:
        """Return the covariance of a problem's estimate, at working parameters (P,)."""
        if self.cov_type == "nonrobust":
            return inverse_information()
        derivatives = Derivatives(problem.likelihood, working)
        if self.cov_type == "opg":
            products = _unit_products(derivatives, problem.chunks)
            return observed_covariance(problem, working, products)

        def arranged(order: Array | None) -> Chunks[Chunk]:
            if order is None:
                return problem.chunks
            rows = problem.sample.rows
            source = LocalSource(rows.take(order, rows.weights[order]), problem.threads)
            return problem.likelihood.prepare_all(source)

        return self.sandwich(inverse_information(), derivatives, arranged, problem.sample.nobs)

    def sandwich(
        self,
        bread: Covariance,
        scored: Scored,
        arranged: Callable[[Array | None], Chunks[Chunk]],
        nobs: float,
    ) -> Covariance:
        """Return the robust covariance of the root of some estimating equations.

        Parameters
        ----------
        bread : Covariance
            The inverse of minus the equations' derivative.
        arranged : callable
            Gives the units as chunks, in a given order (U,) or, for None, in any.
        """
        if self.clusters is None:
            meat = _unit_products(scored, arranged(None))
        else:
            order = self.clusters.argsort(kind="stable")
            meat = _cluster_products(scored, arranged(order), self.clusters[order])
            if self.correction:
                G = self.clusters.max() + 1
                meat *= G / (G - 1) * (nobs - 1) / max(nobs - len(meat), 1)
        return Covariance(bread.matrix @ meat @ bread.matrix, bread.flat)


def _unit_products(scored: Scored, data: Chunks[Chunk]) -> Array:
    """Sum the outer products (P, P) of the units' weighted scores."""

    def products(chunk: Chunk) -> Array:
        # A frequency weight repeats a unit, while a sampling weight magnifies its score.
        weights = chunk.weights if chunk.sampling is None else chunk.weights * chunk.sampling
        scores = scored.unit_scores(chunk) * np.sqrt(weights)
        return scores @ scores.T

    return data.total(products)


def _cluster_products(scored: Scored, data: Chunks[Chunk], clusters: Array) -> Array:
    """Sum the outer products (P, P) of the scores of clusters, coded (U,) in ascending order."""
    total, carried, done = np.zeros(()), np.zeros(()), 0
    for scores in data.map(lambda chunk: scored.unit_scores(chunk) * chunk.weights):
        own = clusters[done : done + scores.shape[1]]
        done += len(own)
        sums = np.add.reduceat(scores, np.flatnonzero(np.diff(own, prepend=-1)), axis=1)
        sums[:, 0] += carried
        # The last cluster may go on in the next chunk.
        open_ended = done < len(clusters) and clusters[done] == own[-1]
        carried, sums = (sums[:, -1], sums[:, :-1]) if open_ended else (np.zeros(()), sums)
        total = total + sums @ sums.T
    return total
