"""`MarkovResults`: what a fit offers besides, when its classes change over time."""

from typing import NoReturn

import numpy as np
import pandas as pd

from frmpy.core import Fit, NotForThisModelError
from frmpy.inference import transitions
from frmpy.inference.forecast import forecast
from frmpy.inference.predictions import NewData, posteriors
from frmpy.inference.wald import ratios
from frmpy.latent.transitions import MOVE, stationary
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS
from frmpy.plots import chains
from frmpy.report import as_estimates
from frmpy.results.class_tables import ClassTable, transition_table
from frmpy.results.results import MixtureResults, method, method_with_errors
from frmpy.specification import Model
from frmpy.typing import Data, RowValues


def results_of(model: Model, fit: Fit) -> MixtureResults:
    """Return the results that suit a fit."""
    kind = MarkovResults if fit.likelihood.latent.changes else MixtureResults
    return kind(model, fit)


class MarkovResults(MixtureResults):
    """The fit of a model with ``transition=``: a hidden Markov or latent transition model.

    Every row has a class, so class shares, entropy and classification count rows. Predictions such
    as "mean" and "prior" follow the chain from a series' start and use no responses, and
    "log_density" is each row's given the earlier ones. New data hold whole series, with ``groups``
    and ``time``. A prediction that needs no responses takes rows without those as first visits.

    Attributes
    ----------
    nobs : int or float
        The series, if there are at least as many as their mean length, and otherwise the rows.
    """

    __module__ = "frmpy"

    @property
    def initial_probs(self) -> Array:
        """The class probabilities (K,) at the first step, averaged over the series."""
        return self.fit.average_moves[0].copy()

    @property
    def transition_matrix(self) -> Array:
        """The probabilities (K, K) of moving from row to column.

        With covariates, each row is averaged over those whom the model puts in its class before a
        move, as in Mplus. The row of a class that nobody is in before a move is NaN.
        """
        return np.where(self.fit.unknown_origins()[:, None], np.nan, self.fit.average_moves[1:])

    @property
    def stationary_probs(self) -> Array:
        """The shares of time (K,) that the classes have in the long run, at `transition_matrix`.

        They are NaN if that depends on where the chain begins.
        """
        table = self.transition_matrix
        changes = np.nan_to_num(table - np.eye(len(table)))
        if np.isnan(table).any() or np.linalg.matrix_rank(changes, tol=1e-10) < len(table) - 1:
            return np.full(len(table), np.nan)
        return stationary(table)[0]

    @property
    def expected_durations(self) -> Array:
        """The mean length (K,) of a spell in each class, in steps, at `transition_matrix`."""
        with np.errstate(divide="ignore"):
            return 1 / (1 - self.transition_matrix.diagonal())

    transition_probs = method_with_errors(transitions.transition_probs)

    def transition_table(
        self, newdata: Data | None = None, *, digits: int | None = None
    ) -> ClassTable:
        """Return the first wave's shares and the square table of moves, as a paper prints them.

        Parameters
        ----------
        newdata : DataFrame or mapping, optional
            Values of the covariates of the moves; each row gives a square. By default there is one
            for each level of their factors, if that makes at most six, and otherwise the average.
            Values that include the first class's covariates also get their own first shares.
        digits : int, optional

        Returns
        -------
        ClassTable
            A DataFrame that also has the exports of `Report`, such as ``to_docx``.
        """
        return transition_table(self._with_errors(), newdata, digits)

    def transition_odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return how each covariate of the moves multiplies their odds.

        Returns
        -------
        DataFrame
            Indexed by ``from``, ``to`` and ``term``, with the columns of `odds_ratios`. The odds
            are of that move against staying. A shared term is from "any" class, and its odds are of
            arriving in that class against the last.
        """
        classes, entries = self.fit.problem.classes, self.fit.likelihood.parameters.entries
        labels = {
            p.name: (classes[p.k - 1], classes[p.other - 1], p.column)
            if p.kind == MOVE
            else ("any", classes[p.k - 1], p.column)
            for p in entries
            if p.k and p.other and p.column not in CONSTANTS
        }
        if not labels:
            raise NotForThisModelError("The moves have no covariates; see transition_probs().")
        table = ratios(self._tests, alpha).loc[list(labels)]
        table.index = pd.MultiIndex.from_tuples(labels.values(), names=["from", "to", "term"])
        return as_estimates(table, alpha).assign(pvalue=table["p"])

    def mixture_probs(  # type: ignore[override]
        self,
        newdata: Data | None = None,
        *,
        by_row: bool = False,
        filtered: bool = False,
        **extras: RowValues,
    ) -> pd.DataFrame:
        """Return each row's posterior class probabilities, even if it has no response.

        Parameters
        ----------
        filtered : bool
            Use only the row and those before it. By default the probabilities are smoothed, which
            is to use the whole series.
        newdata, by_row, **extras
            As for `MixtureResults.mixture_probs`; the result is by row in any case.
        """
        return posteriors(self.fit, NewData(newdata, extras), filtered=filtered)

    viterbi = method(transitions.viterbi)
    forecast = method_with_errors(forecast)
    plot_transitions = method(chains.plot_transitions)
    plot_series = method(chains.plot_series)

    def membership(self, *args: object, **keywords: object) -> NoReturn:
        """Refuse: a stepwise analysis needs independent units that each have one class."""
        raise NotForThisModelError(
            "membership() and distal() cannot be combined with transition=, since a series has no "
            "one class. Put covariates in theta= or transition=, and outcomes among the responses."
        )

    distal = membership

    def get_margeff(self, *args: object, **keywords: object) -> NoReturn:
        """Refuse: a covariate's effect passes along the chain to every later row."""
        raise NotForThisModelError(
            "get_margeff() cannot be combined with transition=. Compare transition_probs() or "
            "get_prediction() at chosen values of the covariates."
        )
