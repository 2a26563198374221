"""The test of Lo, Mendell and Rubin (2001) for one class more, as Mplus computes it.

After Vuong (1989), the likelihood ratio is referred to sum_j w_j chi2(1). With S the units' scores
and R the sandwich covariance, of the larger model 1 and the smaller 0, the w_j are the eigenvalues
of [[S1'S1 R1, S1'S0 R0], [-S0'S1 R1, -S0'S0 R0]].

S1'S1 and S0'S0 follow the survey design. The cross products are those that reproduce Mplus's
output: summed over units, with the sampling weights to the power 1 or, under clusters, 2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from frmpy.core import Fit
from frmpy.core.survey import unit_sums
from frmpy.data import Chunks, LocalChunks, Rows
from frmpy.exceptions import InputError
from frmpy.likelihood import Chunk, Derivatives
from frmpy.linalg import Array
from frmpy.report import Number, PValue, Report
from frmpy.selection.comparable import ARRANGEMENT, DATA, Results, difference, fits_of

# The path of integration leans this far from the vertical, and is sampled at these points.
_LEAN, _STEP = 0.2, 0.05
_NODES = np.arange(_STEP / 2, 45, _STEP)
# A model that falls further than this below one nested in it is at a poorer local maximum.
SHORTFALL = 1e-3


@dataclass(frozen=True)
class LMRTest:
    """What `lmr_test` returns.

    Attributes
    ----------
    statistic, pvalue : float
        Twice the gain in log-likelihood, and its Vuong-Lo-Mendell-Rubin p-value.
    df : int
        The further parameters of the larger model.
    mean, sd : float
        Of the reference distribution.
    adjusted_statistic, adjusted_pvalue : float
        The statistic over 1 + 1 / (df ln n), against the same distribution.
    """

    statistic: float
    df: int
    mean: float
    sd: float
    pvalue: float
    adjusted_statistic: float
    adjusted_pvalue: float

    def summary(self, *, digits: int | None = None) -> Report:
        """Lay out both forms of the test, with `digits` decimals."""
        columns = {
            "Statistic": [Number(x, 3) for x in (self.statistic, self.adjusted_statistic)],
            "p-value": [PValue(p) for p in (self.pvalue, self.adjusted_pvalue)],
        }
        table = pd.DataFrame(columns, ["Vuong-Lo-Mendell-Rubin", "Adjusted"])
        note = (
            f"The larger model has {self.df} more parameters. The reference distribution has mean "
            f"{self.mean:.3f} and SD {self.sd:.3f}."
        )
        return Report([], {"Lo-Mendell-Rubin Test": table}, [note], digits)


def lmr_test(smaller: Results, larger: Results) -> LMRTest:
    """Test a model against one with more classes, as Mplus's TECH11 does.

    It needs no refitting, and allows for weights, clusters and strata. Its p-values are not uniform
    when the smaller model is true, so prefer `bootstrap_lrt` where that can be used.

    Parameters
    ----------
    smaller, larger : MixtureResults
        Fits to the same rows, in the same order, with the same clusters and strata.

    Returns
    -------
    LMRTest
    """
    return lmr_of_fits(*fits_of(smaller, larger))


def lmr_of_fits(small: Fit, large: Fit) -> LMRTest:
    """Return `lmr_test` of two fits."""
    if reason := difference(small, large, DATA + ARRANGEMENT):
        raise InputError(f"smaller and larger were fitted to different {reason}.")
    (k, p), (K, P) = ((fit.likelihood.K, len(fit.working)) for fit in (small, large))
    if k >= K or p >= P:
        raise InputError(
            f"larger must have more classes and parameters than smaller, but has K={K} and {P} "
            f"parameters against K={k} and {p}. For the same K, use compare."
        )
    if small.problem.prior or large.problem.prior:
        raise InputError("lmr_test needs fits without a prior; bootstrap_lrt allows one.")
    if (gain := large.record.llf - small.record.llf) < -SHORTFALL:
        raise InputError("larger has the lower log-likelihood. Fit it again with more starts.")
    weights, statistic = _weights(small, large), max(2 * gain, 0.0)
    adjusted = float(statistic / (1 + 1 / ((P - p) * np.log(large.problem.sample.nobs))))
    moments = float(weights.sum()), float(np.sqrt(2 * weights @ weights))
    pvalues = [weighted_chi2_tail(weights, x) for x in (statistic, adjusted)]
    return LMRTest(statistic, P - p, *moments, pvalues[0], adjusted, pvalues[1])


def _joint_chunks(fits: Sequence[Fit], order: Array | None) -> Chunks[Chunk]:
    """Return chunks whose parts are each fit's chunk, of the units (u,) in order or else of all."""
    first, *others = problems = [fit.problem for fit in fits]
    # A few long series are too few scores for a variance. Those of the rows, each given the
    # earlier ones, are uncorrelated and serve in their place, as they do for one series.
    by_row = first.sample.nobs != first.sample.n_units and not fits[0].survey_design

    def prepare(of_each: Sequence[Rows]) -> Chunk:
        chunks = [
            problem.likelihood.prepare(rows.as_single() if by_row else rows)
            for problem, rows in zip(problems, of_each, strict=True)
        ]
        return chunks[0]._replace(parts=tuple(chunks))

    size = min(problem.likelihood.chunk_rows for problem in problems)
    if order is None and all(other.sample is first.sample for other in others):
        return first.source.chunks(size).transform(lambda rows: prepare([rows] * len(fits)))
    every = [problem.sample.rows for problem in problems]
    if order is not None:
        every = [rows.take_units(order, rows.units.weights[order]) for rows in every]
    blocks = list(zip(*(rows.split(size) for rows in every), strict=True))
    return LocalChunks(blocks, first.threads).transform(prepare)


@np.errstate(all="ignore")
def _weights(small: Fit, large: Fit) -> Array:
    """Return the weights of the reference distribution. Boundaries are held where they are."""
    fits, P = (large, small), len(large.working)
    scorers = [Derivatives(fit.likelihood, fit.working).unit_scores for fit in fits]

    def scores(joint: Chunk) -> Array:
        return np.vstack([score(chunk) for score, chunk in zip(scorers, joint.parts, strict=True)])

    products = large.errors.score_products(scores, partial(_joint_chunks, fits))
    if large.survey_design:
        units = _joint_chunks(fits, None)
        if not large.errors.n_clusters:  # sampling weights then count as frequencies
            units = units.transform(lambda chunk: chunk._replace(sampling=None))
        crossed = unit_sums(scores, units)[1]
        products[:P, P:], products[P:, :P] = crossed[:P, P:], crossed[P:, :P]
    V1, V0 = large.inverse_information.matrix, small.inverse_information.matrix
    R1, R0 = V1 @ products[:P, :P] @ V1, V0 @ products[P:, P:] @ V0
    if not np.isfinite(matrix := np.hstack([products[:, :P] @ R1, -products[:, P:] @ R0])).all():
        raise InputError("lmr_test needs fits whose scores and information are finite.")
    return np.linalg.eigvals(matrix).real


def weighted_chi2_tail(weights: Array, x: float) -> float:
    """Return the chance that sum_j w_j chi2(1) exceeds x >= 0, for weights (m,) of either sign.

    This is Imhof's (1961) inversion of the moment generating function M. The path of the integral
    of M(s) exp(-s x) / s is moved to a hyperbola through the saddlepoint. There the integrand
    hardly oscillates, so the trapezoidal rule is accurate far into the tail.
    """
    if weights.max() <= 0 or (x <= 0 and weights.min() >= 0):
        return float(weights.max() > 0)
    size = np.abs(weights).max()
    weights, x = weights / size, x / size

    def slope(s: float) -> float:
        return float((weights / (1 - 2 * weights * s)).sum() - x - 1 / s)

    # The smaller tail is integrated: the saddlepoint lies between 0 and the pole on its side.
    if is_upper := x >= weights.sum():
        pole = 0.5 / weights.max()
    else:
        pole = -1 / max(-2 * weights.min(), x / (len(weights) + 2))
    ends = np.sign(pole) * 1e-12, pole * (1 - 1e-14)
    if slope(ends[0]) * slope(ends[1]) > 0:  # the tail is too thin for floating point
        return float(not is_upper)
    saddle = brentq(slope, *ends)
    width = (2 * np.square(weights / (1 - 2 * weights * saddle)).sum() + saddle**-2) ** -0.5
    s = saddle + width * (_LEAN * (np.cosh(_NODES) - 1) + 1j * np.sinh(_NODES))
    steps = _STEP * width * (_LEAN * np.sinh(_NODES) + 1j * np.cosh(_NODES))
    logs = -0.5 * np.log(1 - 2 * np.outer(s, weights)).sum(1) - s * x
    return float(np.clip((np.exp(logs) / s @ steps).imag / np.pi + (not is_upper), 0, 1))
