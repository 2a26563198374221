"""Score tests that some classes have the same mean of an outcome, given its covariates.

A Wald test takes each class's variance from the class itself. A small class that lacks a rare
outcome, or the long tail of a skewed one, then has both a low mean and hardly any variance, and
seems to differ. So the residuals r are taken from the mean that the classes share under the null,
and each class's are summed with the method's weights. A likelihood method is tested by the weights
that make the same correction, so that no test rests on the family.

The variance of those sums is a blend of two estimates. One squares each unit's own residual, and
holds if the classes' variances differ. The other pools the classes, as Pearson's X2 does, and holds
in a small class. It has the share 25 g^2 / (n + 25 g^2), for residuals of skewness g and an
effective class size n. The blend is then multiplied by the design effect of the first step and of
any clusters. Last, the statistic is scaled and shifted to have a chi-square's mean and variance.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.core.survey import DegreesOfFreedom
from frmpy.inference.wald import JointTest
from frmpy.linalg import Array
from frmpy.parameters import slices
from frmpy.stepwise.methods import Method
from frmpy.stepwise.outcomes import Outcome

# Cochran's rule: the mean of 25 g^2 values of skewness g is nearly normal.
_UNITS_PER_SQUARED_SKEWNESS = 25
# The most that kurtosis may add to the variance of a statistic, over its df squared. For a binary
# outcome in one small class, it adds 1 over the expected cases, so half a case is the least.
_MOST_EXCESS = 2.0


class _Null:
    """The hypothesis that J + 1 classes are alike, in the L free columns of the outcome.

    Parameters
    ----------
    observed, expected : ndarray
        As `Outcome.observed_and_expected` gives them.

    Attributes
    ----------
    size : int
        J L, the number of sums.
    """

    def __init__(
        self, method: Method, outcome: Outcome, observed: Array, expected: Array, alike: list[int]
    ) -> None:
        self._method, self._classes, weights = method, alike, outcome.variables.rows.weights
        self._weights, self._sampling = weights, method.first.sampling[method.used]
        posterior, tested = method.posterior[alike], method.class_weights[alike]
        self._members = posterior.sum(0) * weights / self._sampling
        # One level is implied by the others, and one that these classes lack says nothing.
        free = np.flatnonzero(observed @ self._members > 0.5)[1:] if outcome.levels else [0]
        means = np.average(expected[alike], 0, posterior @ weights)[free]
        self._variances = outcome.variance_function(means)
        self.size = (len(alike) - 1) * len(free)

        # One scoring step fits the means to the pooled classes. The same regression gives the part
        # of each class's weights that this fit uses up.
        x, pooled = outcome.basis, outcome.basis * tested.sum(0) * weights
        self._residuals = observed[free] - means
        self._projections = np.empty((len(alike) - 1, *means.shape))
        for level, variance in enumerate(self._variances):
            hat = np.linalg.pinv((pooled * variance) @ x.T, 1e-12, hermitian=True) @ x
            self._residuals[level] -= variance * (pooled @ self._residuals[level] @ hat)
            self._projections[:, level] = (tested[1:] * weights * variance) @ x.T @ hat

    def terms(self, at: Array) -> Array:
        """Return what some units would add (K, J L, len(at)) to the sums, in each class."""
        picks = np.eye(self._method.first.K)[:, self._classes, None, None]
        shares = picks[:, 1:] - picks.sum(1, keepdims=True) * self._projections.take(at, -1)
        return (shares * self._residuals.take(at, 1)).reshape(len(picks), self.size, len(at))

    def statistic(self, by_design: Array) -> float:
        """Return the chi-square, given the sums' variance (J L, J L); NaN if it has none."""
        if not (self.size and np.isfinite(by_design).all()):
            return np.nan
        tested = self._method.class_weights[self._classes]
        contrasts = tested[1:, None] - tested.sum(0) * self._projections
        share, excess = self._shape_corrections(contrasts[:, 0])
        if not excess < _MOST_EXCESS * self.size**2:
            return np.nan
        # A frequency weight repeats a unit, while a sampling weight magnifies its term.
        root = np.sqrt(self._weights * self._sampling)
        terms = (contrasts * self._residuals).reshape(self.size, -1)
        separate = (terms * root) @ (terms * root).T
        scale = _power(share * self._pooled(contrasts * root) + (1 - share) * separate, -0.5)
        effect = _power(scale @ by_design @ scale, -0.5) @ _power(scale @ separate @ scale, 0.5)
        chi2 = np.square(effect @ scale @ terms @ self._weights).sum()
        return self.size + (chi2 - self.size) / np.sqrt(1 + excess / (2 * self.size))

    def _shape_corrections(self, contrasts: Array) -> tuple[float, float]:
        """Return the pooled variance's share, and what kurtosis adds to the statistic's variance.

        The latter is about the product of two of Mardia's excess kurtoses, over the number of
        units: that of the residuals, and that of the contrasts (J, u) between the classes.
        """
        r, J, L = self._residuals, len(contrasts), len(self._residuals)
        weights, sampling = self._weights, self._sampling
        fractions = self._members / self._members.sum()
        skewness = np.abs((r**2 * r) @ fractions / (r**2 @ fractions) ** 1.5).max()
        kurtosis = _squared_distances(r, fractions) ** 2 @ fractions - L * (L + 2)
        # The squared leverages sum to about 1 over the size of the smallest class.
        magnified = weights * sampling
        squares = (_squared_distances(contrasts, magnified) * sampling) ** 2 @ magnified
        needed = _UNITS_PER_SQUARED_SKEWNESS * skewness**2
        share = needed / (1 / squares + needed)
        imbalance = squares - J * (J + 2) / self._members.sum()
        return share, share * max(imbalance, 0) * max(kurtosis, 0)

    def _pooled(self, contrasts: Array) -> Array:
        """Return the variance (J L, J L) of the residuals' sums under contrasts (J, L, u).

        The tested classes share one dispersion, and each other class has its own.
        """
        method, r, sds = self._method, self._residuals, np.sqrt(self._variances)
        others = [[k] for k in range(method.first.K) if k not in self._classes]
        scaled, total = (contrasts * sds).reshape(self.size, -1), np.zeros((self.size, self.size))
        for classes in (self._classes, *others):
            weights = method.class_weights[classes].sum(0) * self._weights
            dispersion = np.nan_to_num((r * weights) @ r.T / ((sds * weights) @ sds.T))
            products = (scaled * method.posterior[classes].sum(0)) @ scaled.T
            # Negative weights can give a negative variance, which the first power drops.
            total += products * np.tile(_power(dispersion, 1), (len(contrasts), len(contrasts)))
        return total


def _power(matrix: Array, exponent: float) -> Array:
    """Raise a symmetric matrix to a power, leaving out the directions that have no variance."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-13 * abs(values[-1])
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T


def _squared_distances(values: Array, weights: Array) -> Array:
    """Return Mahalanobis's (u,) of values (m, u) from zero, by their products under weights."""
    return np.square(_power((values * weights) @ values.T, -0.5) @ values).sum(0)


class EqualityTests:
    """The tests that each set of classes, from 0, is alike. `equations` has all their sums."""

    def __init__(
        self, method: Method, outcome: Outcome, fit: Fit, hypotheses: Mapping[str, Sequence[int]]
    ) -> None:
        values, self._names = outcome.observed_and_expected(fit), list(hypotheses)
        self._nulls = [_Null(method, outcome, *values, [*alike]) for alike in hypotheses.values()]
        self.equations = method.weighted(
            lambda at: np.concatenate([null.terms(at) for null in self._nulls], axis=1)
        )

    def table(self, variance: Array, degrees: DegreesOfFreedom) -> pd.DataFrame:
        """Return the table of `joint_tests`, given the variance of the `equations`."""
        places = slices([null.size for null in self._nulls])
        rows = [
            JointTest.of(null.statistic(variance[at, at]), null.size, degrees)
            for null, at in zip(self._nulls, places, strict=True)
        ]
        table = pd.DataFrame(rows, self._names, JointTest._fields)
        return table.drop(columns=["F", "df_denom"]) if degrees.resid is None else table
