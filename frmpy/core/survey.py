"""The choice of standard errors, and the sandwich that follows the survey design.

With V the inverse information and s_i the units' weighted scores, the sandwich is V (sum s_i s_i')
V (White, 1982). Under clusters, the scores are first summed within each (Liang and Zeger, 1986).
In a survey, those sums are centred within each stratum, and a stratum of m clusters is multiplied
by m / (m - 1) (Binder, 1983). A stratum of one cluster adds its uncentred product.

The scores sum to zero at the estimate, so the sandwich sees no variance in a direction that only
one unit or one cluster informs. Nor does it in that of an infinite logit, where all the scores
vanish together. Such directions are found from the scores, and reported as `Covariance.unseen`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from frmpy.core.information import Covariance
from frmpy.core.sampling import Strata, read_design
from frmpy.data import Chunks
from frmpy.data.rows import ONE_SERIES
from frmpy.exceptions import InputError
from frmpy.likelihood import Chunk
from frmpy.linalg import Array
from frmpy.observations import Observations

_DESCRIPTIONS = {
    "nonrobust": "the observed information",
    "HC0": "the sandwich estimator (HC0)",
    "cluster": "the cluster-robust sandwich estimator",
    "opg": "the outer product of the scores",
}
# Shares of a direction's information. Scores whose squares sum to under the first are small, and to
# under the second are rounding error. A cluster that holds the third holds all of it.
_SMALL, _ROUNDING, _ALL = 0.02, 1e-14, 1 - 1e-4
# The squared sum of scores over their sum of squares is 0 at a root, and at least 1 if all have
# one sign.
_ONE_SIDED = 0.25
# Only an infinite logit has both small scores and, by the information, so large an error as this.
_ENDLESS = 100.0
# Along a direction that one cluster alone informs, every cluster's scores sum to nearly zero. So
# none is looked for where all design effects are above this.
_LEAST_EFFECT = 0.05

# Gives the chosen units (u,) as chunks in that order or, for None, all the units in any order.
Arranged = Callable[[Array | None], Chunks[Chunk]]
# Gives each unit's term (P, U) of estimating equations, as `Derivatives.unit_scores` does.
Scored = Callable[[Chunk], Array]


class DegreesOfFreedom(NamedTuple):
    """What sets the reference distributions of Wald tests.

    Attributes
    ----------
    resid : float or None
        Of t and F tests; None where tests are normal and chi-square.
    design : int or None
        Of a covariance estimated from clusters, whose rank cannot be higher.
    """

    resid: float | None = None
    design: int | None = None


@dataclass(frozen=True, eq=False)
class ErrorSettings:
    """How a fit, and every stepwise analysis of it, estimates its covariance.

    Attributes
    ----------
    clusters : (U,) ndarray or None
        Each unit's cluster, coded from 0.
    correction : bool
        Whether to apply the small-sample factor for clusters.
    use_t : bool
        Whether tests and intervals use the t distribution.
    n_clusters, design_df : int or None
        The number of clusters, and the degrees of freedom that they give. Both outlive the rows.
    strata : Strata or None
        With strata, or clusters beside sampling weights. Plain clusters follow statsmodels.
    n_strata, n_single : int
        The strata, if any were given, and those that have one cluster. Both outlive the rows.
    """

    cov_type: str = "nonrobust"
    clusters: Array | None = None
    correction: bool = True
    use_t: bool = False
    n_clusters: int | None = None
    design_df: int | None = None
    strata: Strata | None = None
    n_strata: int = 0
    n_single: int = 0

    @classmethod
    def read(
        cls,
        observations: Observations,
        cov_type: str,
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool | None = None,
    ) -> "ErrorSettings":
        """Return the settings for `fit`'s arguments."""
        name = {known.lower(): known for known in _DESCRIPTIONS}.get(str(cov_type).lower())
        if name is None:
            known = ", ".join(_DESCRIPTIONS)
            raise InputError(f"cov_type={cov_type!r} is not available; use {known}.")
        keywords = dict(cov_kwds or {})
        allowed = {"groups", "strata", "use_correction"} if name == "cluster" else set()
        if unknown := set(keywords) - allowed:
            raise InputError(f"cov_type={name!r} does not take cov_kwds {sorted(unknown)}.")
        if "sampling_weights" in observations.roles:
            if name == "opg":
                raise InputError("cov_type='opg' is not valid with sampling_weights; use 'HC0'.")
            name = "HC0" if name == "nonrobust" else name
        if name != "cluster":
            return cls(name, use_t=bool(use_t))
        if (chain := observations.recipe.chain) and not chain.has_groups:
            raise InputError(ONE_SERIES)
        groups, layers = keywords.get("groups"), keywords.get("strata")
        if groups is None and layers is None:
            raise InputError(
                "cov_type='cluster' needs cov_kwds={'groups': column name or array}, with "
                "'strata' beside it or in its place."
            )
        if layers is None and "sampling_weights" not in observations.roles:
            clusters = pd.factorize(observations.unit_values("cluster groups", groups))[0]
            strata = None
        else:
            clusters, strata = read_design(observations, groups, layers)
        if not clusters.any():
            raise InputError("cov_type='cluster' needs at least two clusters in groups.")
        if strata and (strata.sizes <= 1).all():
            raise InputError(
                "Every stratum has only one cluster, so the design has no degrees of freedom. "
                "Check that groups and strata are not swapped, or merge strata."
            )
        correction, use_t = bool(keywords.get("use_correction", True)), use_t is None or bool(use_t)
        settings = cls(name, clusters, correction, use_t, None, 1, strata, int(layers is not None))
        return settings.among(np.arange(len(clusters)))

    def among(self, units: Array) -> "ErrorSettings":
        """Return the settings that count only the clusters and strata of some units (u,)."""
        if self.clusters is None or self.design_df is None:
            return self
        present = np.flatnonzero(np.bincount(self.clusters[units]))
        G, sizes = len(present), np.full(1, len(present))
        if self.strata:
            G = round(self.strata.copies[present].sum())
            sizes = self.strata.sizes[np.unique(self.strata.codes[present])]
        H, single = (len(sizes), int((sizes <= 1).sum())) if self.n_strata else (0, 0)
        df = max(G - len(sizes), 1)
        return replace(self, n_clusters=G, design_df=df, n_strata=H, n_single=single)

    def degrees_of_freedom(self, df_resid: float | None = None) -> DegreesOfFreedom:
        """Return the design's degrees of freedom, which take the place of a model's `df_resid`."""
        return DegreesOfFreedom(self.design_df or df_resid if self.use_t else None, self.design_df)

    @property
    def source(self) -> str:
        """Where the errors come from, in words."""
        text = _DESCRIPTIONS[self.cov_type]
        if self.n_clusters:
            text += f" with {self.n_clusters} clusters"
        if self.n_strata:
            text += f" in {self.n_strata} {'strata' if self.n_strata > 1 else 'stratum'}"
        if self.n_single:
            text += f", {self.n_single} of them with one cluster, compared with the whole sample"
        if self.design_df and (self.use_t or self.n_strata):
            text += f" (t on {self.design_df} df)" if self.use_t else f" ({self.design_df} df)"
        return text

    @property
    def description(self) -> str:
        return f"Standard errors are from {self.source}."

    def survey_design(self, observations: Observations) -> str:
        """Name what makes the likelihood only a working one, whose ratios are not chi-square."""
        if "sampling_weights" in observations.roles:
            return "sampling_weights"
        return "clusters" if self.cov_type == "cluster" else ""

    def without_rows(self) -> "ErrorSettings":
        return replace(self, clusters=None, strata=None)

    def sandwich(
        self,
        bread: Covariance,
        scored: Scored,
        arranged: Arranged,
        nobs: float,
        direct: Scored | None = None,
        may_be_exact: bool = False,
    ) -> Covariance:
        """Return the robust covariance of the root of some estimating equations.

        Parameters
        ----------
        bread : Covariance
            The inverse of minus the equations' derivative.
        direct : Scored, optional
            The equations' own terms, where `scored` adds the effects of earlier estimates.
        may_be_exact : bool
            Whether the estimates are plain means, which rightly have no variance in a class where
            the outcome is constant. Only what has no variance at all then loses its error.
        """
        total, meat = unit_sums(direct or scored, arranged(None))
        axes, ratios, small = _score_axes(bread.matrix, total, meat)
        unseen = axes[:, :small] * (np.sqrt(_ROUNDING) if may_be_exact else 1.0)
        if self.clusters is not None or direct:
            meat = self.score_products(scored, arranged)
        if self.clusters is not None:
            axes, ratios = axes[:, small:], ratios[small:]
            variances = np.nan_to_num(axes.T @ meat @ axes)
            effects = np.linalg.eigvalsh(variances / np.sqrt(np.outer(ratios, ratios)))
            if direct or effects.min(initial=1.0) < _LEAST_EFFECT:
                lone = _lone_axes(direct or scored, arranged, self.clusters, axes, ratios)
                # These could vary between clusters as much as the direction that varies most.
                unseen = np.hstack([unseen, lone * np.sqrt(variances.diagonal().max(initial=1.0))])
            if self.correction and not self.strata:
                meat *= (nobs - 1) / max(nobs - len(meat), 1)
        return Covariance(bread.matrix @ meat @ bread.matrix, bread.flat, unseen)

    def design_effects(self, bread: Covariance, scored: Scored, arranged: Arranged) -> Array:
        """Return the sum and the number (2,) of the eigenvalues of `bread` times `score_products`.

        The number leaves out the directions of a boundary, whether they are flat or only unseen.
        """
        total, products = unit_sums(scored, arranged(None))
        _, ratios, unseen = _score_axes(bread.matrix, total, products)
        if self.clusters is not None:
            products = self.score_products(scored, arranged)
        return np.array([np.sum(bread.matrix * products), len(ratios) - unseen])

    def score_products(self, scored: Scored, arranged: Arranged, centre: bool = False) -> Array:
        """Return the variance (P, P) of the summed scores, by the design.

        If the sums need not be zero, `centre` treats plain clusters as those of one stratum.
        """
        if self.clusters is None:
            return unit_sums(scored, arranged(None))[1]
        order, G = self.clusters.argsort(kind="stable"), self.clusters.max() + 1
        strata = self.strata or Strata(np.zeros(G, dtype=int), np.ones(G), np.full(1, G))
        m = strata.sizes
        factors = m / np.where((m > 1) & self.correction, m - 1, m)
        scales, products = np.sqrt(factors[strata.codes] / strata.copies), 0.0
        totals = np.zeros((0, 0))
        for at, sums in _cluster_sums(scored, arranged(order), self.clusters[order]):
            totals = totals if len(totals) else np.zeros((len(factors), len(sums)))
            starts = np.flatnonzero(np.diff(codes := strata.codes[at], prepend=-1))
            totals[codes[starts]] += np.add.reduceat(sums, starts, axis=1).T
            sums *= scales[at]
            products += sums @ sums.T
        centring = bool(self.strata or centre) * (m > 1) * factors / m
        return products - (totals.T * centring) @ totals


def _score_axes(inverse: Array, total: Array, products: Array) -> tuple[Array, Array, int]:
    """Compare the scores' outer products (P, P) with the information, given its inverse (P, P).

    Returns
    -------
    axes : (P, r) ndarray
        Directions of unit information, along which the scores are uncorrelated.
    ratios : (r,) ndarray
        The scores' sum of squares along each, ascending.
    small : int
        How many of the first are unseen: their scores vanish, or are small on the way to an
        infinite estimate, where they seldom cancel in their `total` (P,).
    """
    factor, order, rank, _ = linalg.lapack.dpstrf(inverse, tol=0.0)
    root = np.triu(factor)[:rank, order.argsort()].T
    ratios, vectors = np.linalg.eigh(np.nan_to_num(root.T @ products @ root))
    axes = root @ vectors
    one_sided = (total @ axes) ** 2 > _ONE_SIDED * ratios
    infinite = (ratios < _SMALL) & (one_sided | (np.abs(axes).max(0, initial=0.0) > _ENDLESS))
    vanishing = ratios < _ROUNDING * ratios.max(initial=1.0)
    return axes, ratios, np.flatnonzero(infinite | vanishing).max(initial=-1) + 1


def _lone_axes(
    scored: Scored, arranged: Arranged, clusters: Array, axes: Array, ratios: Array
) -> Array:
    """Return the directions (P, u), among those of `_score_axes`, that one cluster alone informs.

    Scaled to have unit sums of squares, that cluster's scores have a singular value of 1 there.
    """
    scales = 1 / np.sqrt(ratios)[:, None]

    def scaled(chunk: Chunk) -> Array:
        return scales * (axes.T @ scored(chunk)) * _root_weights(chunk)

    squares = arranged(np.arange(len(clusters))).map(lambda chunk: np.square(scaled(chunk)).sum(0))
    leverages, found = np.bincount(clusters, np.concatenate(list(squares))), [scales[:, :0]]
    for cluster in np.flatnonzero(leverages > _ALL):
        scores = np.hstack(list(arranged(np.flatnonzero(clusters == cluster)).map(scaled)))
        vectors, values, _ = np.linalg.svd(scores, full_matrices=False)
        found.append(scales * vectors[:, values**2 > _ALL])
    return axes @ np.linalg.qr(np.hstack(found))[0]


def _root_weights(chunk: Chunk) -> Array:
    # A frequency weight repeats a unit, while a sampling weight magnifies its score.
    return np.sqrt(chunk.unit_weights * (1.0 if chunk.sampling is None else chunk.sampling))


def unit_sums(scored: Scored, data: Chunks[Chunk]) -> tuple[Array, Array]:
    """Sum the units' weighted scores (P,), and their outer products (P, P)."""

    def sums(chunk: Chunk) -> tuple[Array, Array]:
        scores = scored(chunk)
        weighted = scores * _root_weights(chunk)
        return scores @ chunk.unit_weights, weighted @ weighted.T

    return data.total(sums)


def _cluster_sums(
    scored: Scored, data: Chunks[Chunk], clusters: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield clusters (g,) with their summed scores (P, g), given codes (U,) in ascending order."""
    carried, done = np.zeros(()), 0
    for scores in data.map(lambda chunk: scored(chunk) * chunk.unit_weights):
        codes = clusters[done : done + scores.shape[1]]
        done += len(codes)
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        sums = np.add.reduceat(scores, starts, axis=1)
        sums[:, 0] += carried
        # The last cluster may go on in the next chunk.
        open_ended = done < len(clusters) and clusters[done] == codes[-1]
        carried, sums = (sums[:, -1], sums[:, :-1]) if open_ended else (np.zeros(()), sums)
        if sums.shape[1]:
            yield codes[starts[: sums.shape[1]]], sums
