"""The one rule by which Wald and likelihood-ratio tests withhold a p-value in a small class.

A small class can choose the members that suit its parameters, so its tests reject far too often,
and more so the more it overlaps the others. A unit therefore counts towards a class by the square
of its chance of being a member. An estimate is *thin* if it has too few such units for each
parameter of its equation, and a test that involves one has a statistic but no p-value.
"""

from collections import Counter

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.core.survey import DegreesOfFreedom
from frmpy.inference.wald import JointTest, Wald
from frmpy.linalg import Array
from frmpy.report import list_names

# With fewer, the regressions in the benchmark of sizes reject over 8% of true hypotheses at 5%.
UNITS_A_PARAMETER = 12
TOO_FEW = f"a class has under {UNITS_A_PARAMETER} clear members for each parameter"


def clear_shares(fit: Fit) -> Array:
    """Average (K,) the units' squared chances of being in each class, given their modal class."""
    crossing = fit.classification.crossing
    return np.square(crossing) @ (1 / crossing.sum(0).clip(1e-300)) / crossing.sum()


def thin_parameters(fit: Fit) -> Array:
    """Say which public parameters (P,) are thin. Those that all classes share never are."""
    entries, observations = fit.likelihood.parameters.entries, fit.observations
    if fit.likelihood.K == 1:  # an ordinary regression, tested as statsmodels would
        return np.zeros(len(entries), dtype=bool)
    shares, responses = clear_shares(fit), len(observations.recipe.responses)
    equations = [(p.k, p.other, p.response, p.kind == "theta") for p in entries]
    sizes, thin = Counter(equations), []
    for p, equation in zip(entries, equations, strict=True):
        if p.k is None:
            members, size = np.inf, 1.0
        elif p.kind == "theta":  # a logit rests on the smaller of its two classes
            pair = shares[[p.k - 1, fit.likelihood.gate.reference]]
            members, size = pair.min() * observations.nobs, sizes[equation]
        else:  # the responses divide a covariance between them
            members = shares[p.k - 1] * observations.n_rows
            size = sizes[equation] / (1 if p.response or p.other else responses)
        thin.append(members < UNITS_A_PARAMETER * size)
    return np.array(thin)


class GuardedWald(Wald):
    """Estimates of which the `thin` ones (m,) have no p-value, alone or with others."""

    def __init__(
        self,
        estimates: pd.Series,
        covariance: Array,
        degrees: DegreesOfFreedom,
        thin: Array | bool = False,
    ) -> None:
        super().__init__(estimates, covariance, degrees)
        self.thin = np.full(len(estimates), thin)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, for a true value of zero; NaN where a class is too small for the test."""
        return super().pvalues.mask(self.thin)

    def joint_test(self) -> JointTest:
        """Test that all are zero."""
        test = super().joint_test()
        return test._replace(pvalue=np.nan) if self.thin.any() else test


def involves(matrix: Array, thin: Array) -> Array:
    """Say which contrasts (m, P) involve a thin estimate (P,)."""
    return (matrix[:, thin] != 0).any(1)


def withheld_notes(table: pd.DataFrame) -> list[str]:
    """Explain the rows of a `Wald.table` that have a statistic but no p-value, if any do."""
    if "z" not in table or not len(rows := table.index[table["z"].notna() & table["p"].isna()]):
        return []
    names = [" by ".join(map(str, row)) if isinstance(row, tuple) else row for row in rows]
    return [
        f"No p-value for {list_names(names)}: {TOO_FEW}, so its tests would reject too often, "
        "and its intervals may be too narrow."
    ]
