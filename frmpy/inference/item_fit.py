"""Categorical items: their probabilities, and observed against expected counts.

The statistics come from the answer patterns that occur, so the full table is formed only if it
has fewer cells than the data have units.

Under a skip pattern, the rows that answer some items are not a random part of the data. A pair's
table is then compared with independence within classes, at those rows' own margins. The table of
all the items has no such remedy, so it is not tested where the complete rows are seen to differ.
"""

from dataclasses import replace
from functools import partial
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri, kl_div, logsumexp
from scipy.stats import chi2_contingency, poisson

from frmpy.components import Categorical, Items, LogLinear
from frmpy.core import Fit, NotForThisModelError
from frmpy.data import LocalSource, Rows
from frmpy.data.rows import number_patterns
from frmpy.exceptions import InputError, warn
from frmpy.inference.quantities import tabulate
from frmpy.inference.replicates import Measure, Replication, bootstrap, monte_carlo_pvalue
from frmpy.linalg import Array
from frmpy.parameters import slices
from frmpy.report import list_names
from frmpy.report.tables import searchable
from frmpy.typing import Seed

# With fewer units than this for each cell, the statistics do not follow a chi-square.
_UNITS_PER_CELL = 5
# A statistic has a p-value if its test at 5% is predicted to have a size within these limits.
_SIZES = (0.04, 0.065)
# The level of the test that the complete rows answer like the others.
_SELECTIVE = 0.01


class ItemTable:
    """All of a fit's J categorical items with their L levels, which `member` needs.

    Attributes
    ----------
    parts : list of (Items, ndarray)
        Their components and states. `columns`, `sizes` and `cells` follow that order.
    """

    def __init__(self, fit: Fit, member: str) -> None:
        fit.component(Items, member, "lca with categorical items")
        self.parts = [(part, state) for part, state in fit.components if isinstance(part, Items)]
        self.columns = [j for part, _ in self.parts for j in part.columns]
        self.cells = [cell for part, _ in self.parts for cell in part.cells]
        self.sizes = np.concatenate([part.sizes for part, _ in self.parts])
        self.starts = self.sizes.cumsum() - self.sizes


def probability_table(fit: Fit, alpha: float, member: str = "item_probs") -> pd.DataFrame:
    """Tabulate as `natural_table` does, by item, class and level, averaged over any covariates."""
    tables, cells = [], []
    for part, _ in ItemTable(fit, member).parts:
        if part.constant:
            group = part.quantities()[0]
        else:
            group = part.reported(partial(part.average_means, chunks=fit.problem.source.chunks()))
        tables.append(tabulate(fit, fit.likelihood.parts.index(part), group, alpha))
        cells += [(item, k, level) for k in fit.problem.classes for item, level in part.cells]
    responses = fit.observations.recipe.responses
    order = np.argsort([responses.index(item) for item, _, _ in cells], kind="stable")
    index = pd.MultiIndex.from_tuples([cells[i] for i in order], names=["item", "class", "level"])
    return pd.concat(tables).iloc[order].set_axis(searchable(index))


def goodness_of_fit(
    fit: Fit, nrep: int = 0, rng: Seed = 0, n_jobs: int | None = None, progress: bool | None = None
) -> pd.DataFrame:
    """Compare the table of all the categorical items with the model's.

    The table counts the rows that answer every item, summed over any covariates and other
    indicators. If those rows answer differently from the rest, as under a skip pattern, the
    statistics are NaN, with a warning.

    Parameters
    ----------
    nrep : int
        If positive, add ``bootstrap_pvalue`` from this many parametric replicates, and
        ``failed``.
    rng, n_jobs, progress
        As for `bootstrap`.

    Returns
    -------
    DataFrame
        Rows G2 and X2, with ``statistic``, ``df`` and ``pvalue``. ``df`` is the cells less
        one, less the parameters of the items and K - 1 class shares; NaN with other
        indicators. ``pvalue`` is NaN too where the chi-square does not hold: in a sparse
        table; with incomplete rows, covariates, labels, sampling weights, clusters or a
        prior; and for a model that is not identified.
    """
    items, statistics = ItemTable(fit, "goodness_of_fit"), table_statistics(fit)
    if np.isnan(statistics).any():
        raise InputError("No row answers every item; use bivariate_residuals().")
    cells, likelihood, sample = prod(items.sizes.tolist()), fit.likelihood, fit.problem.sample
    slopes = max(len(likelihood.latent.blocks[0].parameters) - (likelihood.K - 1), 0)
    df = float(min(cells - 1 - (likelihood.df - slopes), 10**308))
    df = df if len(likelihood.components) == len(items.parts) else np.nan
    valid = (
        (likelihood.latent.constant or likelihood.K == 1)
        and df > 0
        and not fit.arbitrary.any()
        and not likelihood.labelled  # estimates that use labels do not minimise the statistics
        and sample.nobs >= _UNITS_PER_CELL * cells
        and not (fit.problem.prior or fit.survey_design or np.isnan(sample.rows.responses).any())
    )
    pvalues = np.full(2, np.nan)
    if valid:
        sizes = _predicted_sizes(_expected_counts(fit, items), df)
        holds = (sizes > _SIZES[0]) & (sizes < _SIZES[1])
        pvalues[holds] = chdtrc(df, np.maximum(statistics, 0))[holds]
    table = pd.DataFrame({"statistic": statistics, "df": df, "pvalue": pvalues}, ["G2", "X2"])
    if note := _selection_note(fit):
        warn(f"{note} Use bivariate_residuals(), which allows for that.", UserWarning)
        withheld = {"bootstrap_pvalue": np.nan, "failed": 0} if nrep else {}
        return table.assign(statistic=np.nan, **withheld)
    return _with_pvalues(fit, table, table_statistics, Replication(nrep, rng, n_jobs, progress))


def _expected_counts(fit: Fit, items: ItemTable) -> Array:
    """Return the count (cells,) of every pattern, for complete rows without covariates."""
    patterns = np.indices(items.sizes.tolist()).reshape(len(items.sizes), -1).T
    rows = fit.problem.sample.rows.take(np.zeros(len(patterns), int), np.ones(len(patterns)))
    rows = replace(rows, responses=1.0 * patterns[:, np.argsort(items.columns)])
    return fit.problem.sample.nobs * np.exp(fit.likelihood.scorer(fit.state)(rows)[1])


def _predicted_sizes(expected: Array, df: float) -> Array:
    """Predict how often G2 and X2 (2,) pass the chi-square's 5% point, given expected counts.

    Each is taken as a scaled chi-square, whose every degree of freedom has the average mean and
    variance of a Poisson cell's term. A cell on a boundary can hold no one, so it adds nothing.
    """
    grid, counts = np.geomspace(1e-4, 200, 60), np.c_[:300]
    chances = poisson.pmf(counts, grid)
    terms = np.array([2 * kl_div(counts, grid), (counts - grid) ** 2 / grid])
    means = (chances * terms).sum(1)
    moments = np.vstack([means, (chances * terms**2).sum(1) - means**2])
    cells = [np.interp(np.log(expected), np.log(grid), moment, left=0) for moment in moments]
    mean, variance = df * np.mean(cells, axis=1).reshape(2, 2)
    return chdtrc(2 * mean**2 / variance, 2 * mean / variance * chdtri(df, 0.05))


def complete_row_statistic(fit: Fit, member: str) -> float:
    """Return "g2" or "x2", with a warning if it does not measure the model's fit."""
    statistics = table_statistics(fit, member)
    warn(_selection_note(fit), UserWarning)
    return float(statistics[["g2", "x2"].index(member)])


def _selection_note(fit: Fit) -> str:
    """Name the items whose answers differ between the complete rows and the others."""
    items, rows = ItemTable(fit, "goodness_of_fit"), fit.problem.sample.rows
    codes, found = rows.responses[:, items.columns], []
    complete = np.isnan(codes).sum(1) == 0
    for name, answers in zip(dict(items.cells), codes.T, strict=True):
        seen = ~np.isnan(answers)
        if complete.any() and (seen > complete).any():
            cells = 2 * answers[seen].astype(int) + complete[seen]
            table = np.bincount(cells, rows.weights[seen], cells.max() // 2 * 2 + 2).reshape(-1, 2)
            pvalue = chi2_contingency(table[table.any(1)][:, table.any(0)]).pvalue
            if pvalue < _SELECTIVE / len(items.columns):
                found.append(name)
    if not found:
        return ""
    return (
        "G2 and X2 count only the rows that answer every item, and those differ from the others on "
        f"{list_names(found)}, as under a skip pattern. So they do not measure the model's fit."
    )


def bivariate_residuals(
    fit: Fit, nrep: int = 0, rng: Seed = 0, n_jobs: int | None = None, progress: bool | None = None
) -> pd.DataFrame:
    """Measure the association that the classes leave between each pair of items.

    A pair's table counts the rows that answer both, and answers may be missing at random, as
    under a skip pattern. The arguments are those of `goodness_of_fit`.

    Returns
    -------
    DataFrame
        A row for each pair: Pearson's ``statistic``, the ``df`` of a test of independence,
        and their ratio ``bvr``. The statistic does not follow a chi-square, so a p-value
        needs `nrep`.
    """
    items, statistics = ItemTable(fit, "bivariate_residuals"), _pair_statistics(fit)
    names = dict.fromkeys(item for item, _ in items.cells)
    pairs = pd.MultiIndex.from_tuples(list(combinations(names, 2)), names=["first", "second"])
    df = [(first - 1) * (second - 1) for first, second in combinations(items.sizes, 2)]
    table = pd.DataFrame({"statistic": statistics, "df": df, "bvr": statistics / df}, pairs)
    return _with_pvalues(fit, table, _pair_statistics, Replication(nrep, rng, n_jobs, progress))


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
    items, rows = ItemTable(fit, member), fit.problem.sample.rows
    are_apart = rows.bounds is None and rows.timeline is None
    if not are_apart or not all(part.constant for part, _ in items.parts):
        raise NotForThisModelError(
            f"{member} needs independent rows, and items that have no covariates; use "
            "bivariate_residuals(), or frmpy.compare."
        )
    codes = rows.responses[:, items.columns]
    used = ~np.isnan(codes).any(1) & (rows.weights > 0)
    if not used.any():
        return np.full(2, np.nan)
    weights, (patterns, first) = rows.weights[used], number_patterns([codes[used]])
    observed = np.bincount(patterns, weights)
    examples = rows.take(np.flatnonzero(used)[first], observed)
    sizes = fit.likelihood.class_probabilities(fit.state, rows)[:, used] @ weights
    by_class = sum(
        part.expect(part.kernel(state[None]), part.prepare(examples, False))[0][0]
        for part, state in items.parts
    )
    log_ratio = np.log(observed) - logsumexp(by_class, axis=0, b=sizes[:, None])
    # Sum (o - e)^2 / e is sum o^2 / e - n, to which the empty cells add nothing.
    return np.array([2 * observed @ log_ratio, observed @ np.expm1(log_ratio)])


@np.errstate(invalid="ignore", divide="ignore")
def _pair_statistics(fit: Fit) -> Array:
    """Return X2 (J (J - 1) / 2,) for each pair of items; NaN unless both vary in its rows."""
    items, score = ItemTable(fit, "bivariate_residuals"), fit.likelihood.scorer(fit.state)
    starts, item = items.starts, np.arange(len(items.sizes)).repeat(items.sizes)

    def counts(chunk: Rows) -> tuple[Array, Array, Array, Array]:
        chosen = np.nan_to_num(np.hstack([part.observed(chunk) for part, _ in items.parts])).T
        answered = np.add.reduceat(chosen, starts)
        members, weights = (chunk.per_row(x * chunk.weights) for x in (score(chunk)[0].T, 1.0))
        return (
            (chosen * weights) @ chosen.T,
            chosen @ (answered * members[:, None]).swapaxes(1, 2),
            _expected_pairs(fit, items, chunk, answered[item]),
            (1 - answered) @ weights,
        )

    chunks = LocalSource(fit.problem.sample.rows, fit.problem.threads).chunks()
    # margins[k, a, j] counts the members of class k who give answer a, and answer item j.
    observed, margins, modelled, missing = chunks.total(counts)
    expected = sum(
        np.nan_to_num(
            seen[:, item] * seen[:, item].T / np.add.reduceat(seen, starts)[item][:, item]
        )
        for seen in margins
    )
    # If all answer both items, the model's own margins apply. Ties or a prior make them differ.
    whole = missing[item] == 0
    # An item with covariates or associations is not independent of others within a class.
    plain = np.concatenate([[isinstance(p, Categorical)] * len(p.cells) for p, _ in items.parts])
    by_model = np.outer(whole, whole) | ~np.outer(plain, plain)
    expected = np.where(by_model, modelled, expected)
    terms = np.where(expected > 0, (observed - expected) ** 2 / expected, 0.0)
    sums = np.add.reduceat(np.add.reduceat(terms, starts), starts, axis=1)
    varies = np.add.reduceat(1 * (margins.sum(0) > 0), starts) > 1
    return np.where(varies & varies.T, sums, np.nan)[np.triu_indices(len(starts), 1)]


def _expected_pairs(fit: Fit, items: ItemTable, rows: Rows, answered: Array) -> Array:
    """Return the model's count (L, L) of each pair of levels, whose items are `answered` (L, n)."""
    weights = rows.per_row(fit.likelihood.class_probabilities(fit.state, rows) * rows.weights)
    rows = rows.ungrouped()
    means = np.concatenate([part.means(state, rows) for part, state in items.parts], axis=-1)
    roots = (means * answered.T * np.sqrt(weights)[..., None]).reshape(-1, len(answered))
    expected = roots.T @ roots
    places = slices([len(part.cells) for part, _ in items.parts])
    for (part, state), at in zip(items.parts, places, strict=True):
        if isinstance(part, LogLinear) and len(part.margins) == len(part.cells):  # one joint table
            cells = (part.cell_probabilities(state, rows)[:, 0] * weights[:, None]).sum(0)
            given = part.margins.T[..., None] * answered[at]
            expected[at, at] = np.einsum("cau,cbu,cu->ab", given, given, cells, optimize=True)
    return expected
