"""Categorical items: their probabilities, and observed against expected counts.

The statistics come from the answer patterns that occur, so the full table is never formed.
"""

from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
from scipy.special import chdtrc, logsumexp

from frmpy.components import Categorical
from frmpy.core import Fit
from frmpy.data import LocalSource, Rows
from frmpy.exceptions import InputError
from frmpy.inference.bootstrap import Measure, bootstrap
from frmpy.inference.quantities import natural_table
from frmpy.inference.replicates import Replication, monte_carlo_pvalue
from frmpy.linalg import Array

# With fewer units than this for each cell, the statistics do not follow a chi-square.
_UNITS_PER_CELL = 5


def items_of(fit: Fit, member: str) -> tuple[Categorical, Array]:
    """Return the L levels of a fit's items and their probabilities (K, L), which `member` needs."""
    items, state = fit.component(Categorical, member, "lca with categorical items")
    return items, items.probabilities(state)


def probability_table(fit: Fit, alpha: float) -> pd.DataFrame:
    """Return `natural_table` for the items, indexed by item, class and level."""
    items, table = items_of(fit, "item_probs")[0], natural_table(fit, alpha, "items")
    cells = [(item, k, level) for k in fit.problem.classes for item, level in items.cells]
    # Codes in order of appearance keep the items' order, and let pandas search the index.
    columns = [pd.Index(own).factorize() for own in zip(*cells, strict=True)]
    codes, levels = zip(*columns, strict=True)
    table.index = pd.MultiIndex(levels, codes, names=["item", "class", "level"])
    return table.iloc[codes[0].argsort(kind="stable")]


def goodness_of_fit(fit: Fit, plan: Replication) -> pd.DataFrame:
    """Return the table of `MixtureResults.goodness_of_fit`."""
    items, statistics = items_of(fit, "goodness_of_fit")[0], table_statistics(fit)
    if np.isnan(statistics).any():
        raise InputError("No row answers every item; use bivariate_residuals().")
    cells, likelihood, sample = prod(items.sizes.tolist()), fit.likelihood, fit.problem.sample
    df = float(min(cells - len(items.blocks[0].parameters) - likelihood.K, 10**308))
    df = df if len(likelihood.components) == 1 else np.nan
    valid = (
        (likelihood.gate.constant or likelihood.K == 1)
        and df > 0
        and sample.nobs >= _UNITS_PER_CELL * cells
        and not (fit.problem.prior or fit.survey_design or np.isnan(sample.rows.responses).any())
    )
    pvalues = chdtrc(df, np.maximum(statistics, 0)) if valid else np.nan
    table = pd.DataFrame({"statistic": statistics, "df": df, "pvalue": pvalues}, ["G2", "X2"])
    return _with_pvalues(fit, table, table_statistics, plan)


def bivariate_residuals(fit: Fit, plan: Replication) -> pd.DataFrame:
    """Return the table of `MixtureResults.bivariate_residuals`."""
    items, statistics = items_of(fit, "bivariate_residuals")[0], _pair_statistics(fit)
    names = dict.fromkeys(item for item, _ in items.cells)
    pairs = pd.MultiIndex.from_tuples(list(combinations(names, 2)), names=["first", "second"])
    df = [(first - 1) * (second - 1) for first, second in combinations(items.sizes, 2)]
    table = pd.DataFrame({"statistic": statistics, "df": df, "bvr": statistics / df}, pairs)
    return _with_pvalues(fit, table, _pair_statistics, plan)


def _with_pvalues(
    fit: Fit, table: pd.DataFrame, statistics: Measure, plan: Replication
) -> pd.DataFrame:
    if plan.nrep == 0:
        return table
    replicates = bootstrap(fit, "parametric", plan, statistics)
    pvalues = monte_carlo_pvalue(table["statistic"].to_numpy(), replicates.values)
    return table.assign(bootstrap_pvalue=pvalues, failed=len(replicates.failures))


def table_statistics(fit: Fit, member: str = "goodness_of_fit") -> Array:
    """Return G2 and X2 (2,) over the rows that answer every item; NaN if there are none."""
    (items, probabilities), rows = items_of(fit, member), fit.problem.sample.rows
    starts = items.sizes.cumsum() - items.sizes
    codes = rows.responses[:, items.columns]
    used = ~np.isnan(codes).any(1) & (rows.weights > 0)
    if not used.any():
        return np.full(2, np.nan)
    weights, levels = rows.weights[used], pd.DataFrame(codes[used].astype(int) + starts)
    pattern = levels.groupby(list(levels), sort=False).ngroup().to_numpy()
    observed = np.bincount(pattern, weights)
    examples = levels.to_numpy()[np.unique(pattern, return_index=True)[1]]
    sizes = fit.likelihood.class_probabilities(fit.state, rows)[:, used] @ weights
    logs = np.log(probabilities)
    by_class = sum(logs[:, item] for item in examples.T)
    log_ratio = np.log(observed) - logsumexp(by_class, axis=0, b=sizes[:, None])
    # Sum (o - e)^2 / e is sum o^2 / e - n, to which the empty cells add nothing.
    return np.array([2 * observed @ log_ratio, observed @ np.expm1(log_ratio)])


def _pair_statistics(fit: Fit) -> Array:
    """Return X2 (J (J - 1) / 2,) for each pair of items; NaN if no row answers both."""
    part, probabilities = items_of(fit, "bivariate_residuals")
    starts = part.sizes.cumsum() - part.sizes

    def counts(chunk: Rows) -> tuple[Array, Array]:
        chosen = part.prepare(chunk, True)
        answered = np.add.reduceat(chosen, starts)
        priors = fit.likelihood.class_probabilities(fit.state, chunk) * chunk.weights
        return (chosen * chunk.weights) @ chosen.T, (answered * priors[:, None]) @ answered.T

    observed, sizes = (
        LocalSource(fit.problem.sample.rows, fit.problem.threads).chunks().total(counts)
    )
    item = np.arange(len(starts)).repeat(part.sizes)
    expected = sum(
        size[np.ix_(item, item)] * np.outer(p, p)
        for size, p in zip(sizes, probabilities, strict=True)
    )
    with np.errstate(invalid="ignore"):
        terms = (observed - expected) ** 2 / expected
    sums = np.add.reduceat(np.add.reduceat(terms, starts), starts, axis=1)
    return sums[np.triu_indices(len(starts), 1)]
