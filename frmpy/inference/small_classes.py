"""The one rule by which Wald and likelihood-ratio tests withhold a p-value in a small class.

A small class can choose the members that suit its parameters, so its tests reject far too often,
and more so the more it overlaps the others. A unit therefore counts towards a class by the square
of its chance of being a member. An estimate's *support* is the number of such units for each
parameter of its equation. A test has the least support of the estimates that it involves. With
too little it has no p-value, unless even a small class would seldom give its statistic.
"""

from collections import Counter

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.linalg import Array
from frmpy.report import list_names

# With fewer, the regressions in the benchmark of sizes reject over 8% of true hypotheses at 5%.
UNITS_A_PARAMETER = 12
# From this support on, about 2% of that benchmark's true hypotheses get such a p-value. No
# statistic is safe with less, since a class can then be a few rows that lie nearly on a line.
_LEAST_SUPPORT, _OVERWHELMING = 1.75, 1e-30
TOO_FEW = f"a class has under {UNITS_A_PARAMETER} clear members for each parameter"


def clear_shares(fit: Fit) -> Array:
    """Average (K,) the units' squared chances of being in each class, given their modal class."""
    crossing = fit.classification.crossing
    return np.square(crossing) @ (1 / crossing.sum(0).clip(1e-300)) / crossing.sum()


def guarded(pvalues: Array | float, support: Array | float) -> Array:
    """Return p-values, with NaN for those that their support cannot bear."""
    is_overwhelming = (support >= _LEAST_SUPPORT) & (pvalues < _OVERWHELMING)
    return np.where((support >= UNITS_A_PARAMETER) | is_overwhelming, pvalues, np.nan)[()]


def parameter_support(fit: Fit) -> Array:
    """Return the support (P,) of the public parameters; infinite if all the classes share one."""
    entries, observations = fit.likelihood.parameters.entries, fit.observations
    if fit.likelihood.K == 1:  # an ordinary regression, tested as statsmodels would
        return np.full(len(entries), np.inf)
    shares, responses = clear_shares(fit), len(observations.recipe.responses)
    equations = [(p.k, p.other, p.response, p.kind == "theta") for p in entries]
    sizes, support = Counter(equations), []
    for p, equation in zip(entries, equations, strict=True):
        if p.k is None:
            members, size = np.inf, 1.0
        elif p.kind == "theta":  # a logit rests on the smaller of its two classes
            pair = shares[[p.k - 1, fit.likelihood.latent.reference]]
            members, size = pair.min() * observations.nobs, sizes[equation]
        else:  # the responses divide a covariance between them
            members = shares[p.k - 1] * observations.n_rows
            size = sizes[equation] / (1 if p.response or p.other else responses)
        support.append(members / size)
    return np.array(support)


def support_of_cases(expected: Array) -> Array:
    """Return the support of a contrast of counts, in which an empty cell can give any z."""
    return np.where(expected < UNITS_A_PARAMETER, 0.0, expected)


def least_support(matrix: Array, support: Array) -> Array:
    """Return the support (m,) of contrasts (m, P), given that of the estimates (P,)."""
    return np.where(matrix != 0, support, np.inf).min(1, initial=np.inf)


def withheld_notes(table: pd.DataFrame) -> list[str]:
    """Explain the rows of a `Wald.table` that have a statistic but no p-value, if any do."""
    if "z" not in table or not len(rows := table.index[table["z"].notna() & table["p"].isna()]):
        return []
    names = [" by ".join(map(str, row)) if isinstance(row, tuple) else row for row in rows]
    return [
        f"No p-value for {list_names(names)}: {TOO_FEW}, so its tests would reject too often, "
        "and its intervals may be too narrow."
    ]
