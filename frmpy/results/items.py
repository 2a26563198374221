"""What only categorical items have: probabilities and goodness of fit."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from frmpy.components import Categorical
from frmpy.data import Rows
from frmpy.exceptions import InputError
from frmpy.inference.item_fit import pair_statistics, table_statistics
from frmpy.inference.replicates import monte_carlo_pvalue
from frmpy.likelihood import MixtureLikelihood
from frmpy.likelihood.posterior import class_labels
from frmpy.linalg import Array
from frmpy.report import as_estimates
from frmpy.results.resampling import Resampling

_MODELS = "lca with categorical items"
# With fewer units than this for each cell, the statistics do not follow a chi-square.
_UNITS_PER_CELL = 5

Statistics = Callable[[MixtureLikelihood, Array, Rows], Array]


class Items(Resampling):
    """What only categorical items have: probabilities and goodness of fit."""

    def item_probs(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the probability of each answer in each class.

        Returns
        -------
        DataFrame
            Indexed by ``item``, ``class`` and ``level``, with the columns of `fixef` and
            ``boundary``. A probability on the boundary has no error or interval.
        """
        items, _ = self._part(Categorical, "item_probs", _MODELS)
        table = self._quantities("items", alpha)
        cells = [(item, k, level) for k in class_labels(self.K) for item, level in items.cells]
        # Codes in order of appearance keep the items' order, and let pandas search the index.
        codes, levels = zip(
            *(pd.Index(own).factorize() for own in zip(*cells, strict=True)), strict=True
        )
        table.index = pd.MultiIndex(levels, codes, names=["item", "class", "level"])
        table = table.iloc[codes[0].argsort(kind="stable")]
        return as_estimates(table, alpha).assign(boundary=table["boundary"].to_numpy(bool))

    @property
    def g2(self) -> float:
        """The likelihood-ratio statistic of `goodness_of_fit`."""
        return float(self._observed(table_statistics, "g2")[0])

    @property
    def x2(self) -> float:
        """The Pearson statistic of `goodness_of_fit`."""
        return float(self._observed(table_statistics, "x2")[1])

    def goodness_of_fit(
        self, nrep: int = 0, rng: Any = 0, n_jobs: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """Compare the table of all the categorical items with the model's.

        The table counts the rows that answer every item, which assumes that answers are missing
        completely at random. It is summed over any covariates and other indicators.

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
            indicators. ``pvalue`` is NaN too where the chi-square does not hold: with under five
            units a cell, incomplete rows, covariates, sampling weights, clusters or a prior.
        """
        statistics = self._observed(table_statistics, "goodness_of_fit")
        if np.isnan(statistics).any():
            raise InputError("No row answers every item; use bivariate_residuals().")
        items, _ = self._part(Categorical, "goodness_of_fit", _MODELS)
        cells, likelihood = prod(items.sizes.tolist()), self._likelihood
        df = float(min(cells - len(items.blocks[0].parameters) - self.K, 10**308))
        df = df if len(likelihood.components) == 1 else np.nan
        valid = (
            (likelihood.gate.constant or self.K == 1)
            and df > 0
            and self.nobs >= _UNITS_PER_CELL * cells
            and not (self._record.prior or self._survey_design)
            and not np.isnan(self.model._observations.rows.responses).any()
        )
        pvalues = stats.chi2.sf(statistics, df) if valid else np.nan
        table = pd.DataFrame({"statistic": statistics, "df": df, "pvalue": pvalues}, ["G2", "X2"])
        return self._with_pvalues(table, table_statistics, nrep, rng, n_jobs, progress)

    def bivariate_residuals(
        self, nrep: int = 0, rng: Any = 0, n_jobs: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """Measure the association that the classes leave between each pair of items.

        A pair's table counts the rows that answer both. The arguments are those of
        `goodness_of_fit`.

        Returns
        -------
        DataFrame
            A row for each pair: Pearson's ``statistic``, the ``df`` of a test of independence,
            and their ratio ``bvr``. The statistic does not follow a chi-square, so a p-value
            needs `nrep`.
        """
        statistics = self._observed(pair_statistics, "bivariate_residuals")
        items, _ = self._part(Categorical, "bivariate_residuals", _MODELS)
        names = dict.fromkeys(item for item, _ in items.cells)
        pairs = pd.MultiIndex.from_tuples(list(combinations(names, 2)), names=["first", "second"])
        df = [(first - 1) * (second - 1) for first, second in combinations(items.sizes, 2)]
        table = pd.DataFrame({"statistic": statistics, "df": df, "bvr": statistics / df}, pairs)
        return self._with_pvalues(table, pair_statistics, nrep, rng, n_jobs, progress)

    def _observed(self, statistics: Statistics, member: str) -> Array:
        self._part(Categorical, member, _MODELS)
        return statistics(self._likelihood, self._working, self.model._observations.rows)

    def _with_pvalues(
        self, table: pd.DataFrame, statistics: Statistics, nrep: int, *settings: Any
    ) -> pd.DataFrame:
        if nrep == 0:
            return table
        measure = partial(statistics, self._likelihood)
        replicates = self._replicates("parametric", measure, nrep, *settings)
        pvalues = monte_carlo_pvalue(table["statistic"].to_numpy(), replicates.values)
        return table.assign(bootstrap_pvalue=pvalues, failed=len(replicates.failures))
