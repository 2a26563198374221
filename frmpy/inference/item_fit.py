"""Categorical items: their probabilities, and observed against expected counts.

The statistics come from the answer patterns that occur, so the full table is never formed.

Under a skip pattern, the rows that answer some items are not a random part of the data. A pair's
table is then compared with independence within classes, at those rows' own margins. The table of
all the items has no such remedy, so it is not tested where the complete rows are seen to differ.
"""

from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
from scipy.special import chdtrc, logsumexp
from scipy.stats import chi2_contingency

from frmpy.components import Categorical
from frmpy.core import Fit
from frmpy.data import LocalSource, Rows
from frmpy.exceptions import InputError, warn
from frmpy.inference.bootstrap import Measure, bootstrap
from frmpy.inference.quantities import natural_table
from frmpy.inference.replicates import Replication, monte_carlo_pvalue
from frmpy.linalg import Array
from frmpy.report import list_names

# With fewer units than this for each cell, the statistics do not follow a chi-square.
_UNITS_PER_CELL = 5
# The level of the test that the complete rows answer like the others.
_SELECTIVE = 0.01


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
        and not fit.arbitrary.any()
        and sample.nobs >= _UNITS_PER_CELL * cells
        and not (fit.problem.prior or fit.survey_design or np.isnan(sample.rows.responses).any())
    )
    pvalues = chdtrc(df, np.maximum(statistics, 0)) if valid else np.nan
    table = pd.DataFrame({"statistic": statistics, "df": df, "pvalue": pvalues}, ["G2", "X2"])
    if note := _selection_note(fit):
        warn(f"{note} Use bivariate_residuals(), which allows for that.", UserWarning)
        withheld = {"bootstrap_pvalue": np.nan, "failed": 0} if plan.nrep else {}
        return table.assign(statistic=np.nan, **withheld)
    return _with_pvalues(fit, table, table_statistics, plan)


def complete_row_statistic(fit: Fit, member: str) -> float:
    """Return "g2" or "x2", with a warning if it does not measure the model's fit."""
    statistics = table_statistics(fit, member)
    warn(_selection_note(fit), UserWarning)
    return float(statistics[["g2", "x2"].index(member)])


def _selection_note(fit: Fit) -> str:
    """Name the items whose answers differ between the complete rows and the others."""
    items, rows = items_of(fit, "goodness_of_fit")[0], fit.problem.sample.rows
    codes, found = rows.responses[:, items.columns], []
    complete = np.isnan(codes).sum(1) == 0
    for name, own in zip(dict(items.cells), codes.T, strict=True):
        seen = ~np.isnan(own)
        if complete.any() and (seen > complete).any():
            cells = 2 * own[seen].astype(int) + complete[seen]
            table = np.bincount(cells, rows.weights[seen], cells.max() // 2 * 2 + 2).reshape(-1, 2)
            if chi2_contingency(table[table.any(1)][:, table.any(0)]).pvalue < _SELECTIVE / len(
                items.columns
            ):
                found.append(name)
    return bool(found) * (
        "G2 and X2 count only the rows that answer every item, and those differ from the others on "
        f"{list_names(found)}, as under a skip pattern. So they do not measure the model's fit."
    )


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


@np.errstate(invalid="ignore", divide="ignore")
def _pair_statistics(fit: Fit) -> Array:
    """Return X2 (J (J - 1) / 2,) for each pair of items; NaN unless both vary in its rows."""
    part, probabilities = items_of(fit, "bivariate_residuals")
    starts, score = part.sizes.cumsum() - part.sizes, fit.likelihood.scorer(fit.state)
    item = np.arange(len(starts)).repeat(part.sizes)

    def counts(chunk: Rows) -> tuple[Array, Array, Array, Array]:
        chosen = np.nan_to_num(part.observed(chunk)).T
        answered = np.add.reduceat(chosen, starts)
        members = score(chunk)[0].T * chunk.weights
        return (
            (chosen * chunk.weights) @ chosen.T,
            chosen @ (answered * members[:, None]).swapaxes(1, 2),
            fit.likelihood.class_probabilities(fit.state, chunk) @ chunk.weights,
            (1 - answered) @ chunk.weights,
        )

    chunks = LocalSource(fit.problem.sample.rows, fit.problem.threads).chunks()
    # margins[k, a, j] counts the members of class k who give answer a, and answer item j.
    observed, margins, sizes, missing = chunks.total(counts)
    expected = sum(
        np.nan_to_num(own[:, item] * own[:, item].T / np.add.reduceat(own, starts)[item][:, item])
        for own in margins
    )
    # If all answer both items, the model's own margins apply. Ties or a prior make them differ.
    whole = missing[item] == 0
    expected = np.where(np.outer(whole, whole), probabilities.T * sizes @ probabilities, expected)
    terms = np.where(expected > 0, (observed - expected) ** 2 / expected, 0.0)
    sums = np.add.reduceat(np.add.reduceat(terms, starts), starts, axis=1)
    varies = np.add.reduceat(1 * (margins.sum(0) > 0), starts) > 1
    return np.where(varies & varies.T, sums, np.nan)[np.triu_indices(len(starts), 1)]
