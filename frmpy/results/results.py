"""`MixtureResults`: the list of all that a fit offers, most of it functions of a `Fit`."""

from __future__ import annotations

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from frmpy import stepwise, storage
from frmpy.components import FactorAnalysers, RandomEffects
from frmpy.core import Fit, NotForThisModelError
from frmpy.core.labels import class_number
from frmpy.inference import (
    distribution,
    hypotheses,
    intervals,
    item_fit,
    margins,
    predictions,
    profile,
    quantities,
    willingness,
)
from frmpy.inference.predictions import NewData
from frmpy.inference.replicates import Replication, bootstrap
from frmpy.inference.wald import ratios
from frmpy.linalg import Array
from frmpy.plots import curves, density, diagnostics, distributions, items, trajectories
from frmpy.report import as_estimates
from frmpy.results import class_tables, relabelling, summary
from frmpy.results.base import LikelihoodResults, method, method_with_errors
from frmpy.results.bootstrap import Bootstrap
from frmpy.results.delta import Delta
from frmpy.typing import Data, Labelled, RowValues, Seed


class MixtureResults(LikelihoodResults):
    """The fit of a `MixtureMVN`, `Mixture` or `LCA`.

    Standard errors are computed when first asked for. Outputs for the fitted data carry the
    labels of the rows that were used, or of the groups.

    Each plot draws on `ax`, or on a new figure, and returns the axes. Its intervals and bands are
    pointwise, of level 1 - alpha. Data are coloured by their most probable class, and large data
    are shown by an even subsample, which in a scatter plot also keeps the most extreme rows.

    Attributes
    ----------
    model : MixtureMVN, Mixture or LCA
    fit : Fit
        The estimate and the likelihood, from which every method computes its answer.
    K : int
    nobs : int or float
        The independent units: rows, or groups, counting frequency weights.
    df_model : int
        The number of free parameters.
    """

    __module__ = "frmpy"

    def __repr__(self) -> str:
        label = self.fit.problem.label
        return f"<MixtureResults of {label}: logLik {self.llf:.3f}, BIC {self.bic:.3f}>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    summary = summary.summary
    relabel = relabelling.relabel
    profile_table = method_with_errors(class_tables.profile_table)

    # The maximum

    @property
    def starts(self) -> pd.DataFrame:
        """A row for each start: its last ``llf``, its ``status`` and its ``kind``.

        The status is "best", "local maximum", "stopped early", "spurious" or "degenerate".
        ``llf`` is NaN for a start that collapsed, or that ran only on a sample of large data.
        With a prior it includes the log-prior. If the last kind is "from baseline", the earlier
        starts are those of the model without its restrictions and keywords for single classes.
        """
        return pd.DataFrame(self.fit.record.starts).rename_axis("start")

    @property
    def sabic(self) -> float:
        """The sample-size adjusted BIC: -2 llf + p ln((n + 2) / 24)."""
        return self.fit.criterion("sabic")

    @property
    def caic(self) -> float:
        """The consistent AIC: -2 llf + p (ln n + 1)."""
        return self.fit.criterion("caic")

    @property
    def icl(self) -> float:
        """The integrated completed likelihood, in mclust's form: BIC - 2 sum ln max posterior."""
        return self.fit.criterion("icl")

    @property
    def daic(self) -> float:
        """The design-based AIC, which counts `effective_df` parameters."""
        return self.fit.criterion("daic")

    @property
    def dbic(self) -> float:
        """The design-based BIC, which counts `effective_df` parameters."""
        return self.fit.criterion("dbic")

    @property
    def effective_df(self) -> float:
        """p times the mean design effect of sampling weights or clusters; without them, p."""
        return self.fit.effective_df

    @property
    def scaling_factor(self) -> float:
        """The mean design effect, which is Mplus's scaling correction factor for MLR."""
        return self.fit.scaling_factor

    # Estimates and tests

    def fixef(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficients of the means, and of other parameters that have a formula.

        Returns
        -------
        DataFrame
            On the link scale, with columns Estimate, Est.Error, Q2.5 and Q97.5.
        """
        table = quantities.coefficient_table(self.fit, self._estimates.table(alpha))
        return as_estimates(table, alpha)

    def natural_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return class probabilities, sigmas, SDs and correlations, in the columns of `fixef`.

        The errors are by the delta method, and the intervals stay in range.
        """
        self.fit.problem.require_information()
        table = quantities.natural_table(self._with_errors(), alpha, "further", "moves", "spread")
        return as_estimates(table, alpha)

    def odds_ratios(self, alpha: float = 0.05, reference: Hashable = None) -> pd.DataFrame:
        """Return how each gating covariate multiplies the odds of each class against one.

        Parameters
        ----------
        reference : optional
            That class's name or, if none has that name, its number from 1; by default the last.

        Returns
        -------
        DataFrame
            Indexed by ``class`` and ``term``, with the columns of `fixef`, and the ``pvalue``
            for a ratio of 1.
        """
        k = self.K if reference is None else class_number(reference, self.fit.problem.classes)
        table = ratios(hypotheses.log_odds_ratios(self._with_errors(), k), alpha)
        return as_estimates(table, alpha).assign(pvalue=table["p"])

    wald_test_terms = method_with_errors(hypotheses.wald_test_terms)

    test_equal = method_with_errors(hypotheses.test_equal)

    def delta_method(self, function: quantities.ParameterFunction, alpha: float = 0.05) -> Delta:
        """Estimate smooth functions of the parameters, and test that they are zero.

        Parameters
        ----------
        function : callable
            From the labelled parameters to a number, an array, a Series or a dict, such as
            ``lambda p: p["mu1_x"] / p["mu2_x"] - 1``.

        Returns
        -------
        Delta
        """
        return Delta(self._with_errors(), function, alpha)

    profile_conf_int = method(profile.profile_conf_int)

    def bootstrap(
        self,
        nrep: int = 199,
        method: str = "nonparametric",
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit to replicates of the data, from the estimate and with its class labels.

        Parameters
        ----------
        nrep : int
        method : {"nonparametric", "parametric"}
            Draw units with replacement, or simulate responses from the fit while keeping the
            covariates, groups and missing entries. A unit is a row or a group, and a frequency
            weight is that many units. Under ``cov_type="cluster"``, whole clusters are drawn,
            within any strata.
        rng : int, Generator or None
        n_jobs : int, optional
            Processes; by default every core, once the work proves long. The result does not
            depend on it.
        progress : bool, optional
            By default a bar appears on long work, on a terminal or in a notebook.

        Returns
        -------
        Bootstrap
        """
        replicates = bootstrap(self.fit, method, Replication(nrep, rng, n_jobs, progress))
        return Bootstrap(self.fit, replicates, method)

    # The classes

    def mixture_probs(
        self, newdata: Data | None = None, *, by_row: bool = False, **extras: RowValues
    ) -> pd.DataFrame:
        """Return the posterior class probabilities.

        Parameters
        ----------
        newdata : DataFrame, optional
            Matched by name, and it may lack some responses. Every row comes back, as NaN if it
            lacks a covariate; a group with no usable row is left out. By default, the rows used
            in the fit.
        by_row : bool
            With groups, repeat each group's values for all its rows, even those with no response.
            Use this to assign the result to a column of the frame.
        **extras
            ``groups``, ``trials``, ``offset`` or ``exposure`` for the new rows, where the fit had
            them as arrays. New rows' classes are taken as unknown, unless ``labels`` is given.

        Returns
        -------
        DataFrame
            Columns class1 to class<K>, or the names; a row for each group, if there are groups.
        """
        return predictions.posteriors(self.fit, NewData(newdata, extras), by_row)

    classify = method(predictions.classify)

    @property
    def entropy(self) -> float:
        """The relative entropy: 1 for perfect separation, and NaN for one class."""
        return self.fit.classification.relative_entropy

    @property
    def class_shares(self) -> pd.Series:
        """Each class's prior probability (K,), averaged over the units."""
        return pd.Series(self.fit.classification.shares, self.fit.problem.classes, name="share")

    @property
    def class_means(self) -> pd.DataFrame:
        """Each class's expected responses (K, D), averaged over the data's covariates.

        A categorical item has a column for the probability of each level.
        """
        outcomes = self.fit.likelihood.outcomes
        return pd.DataFrame(self.fit.class_means, self.fit.problem.classes, outcomes, copy=True)

    @property
    def class_covariances(self) -> Array:
        """Each class's covariance matrix (K, D, D), where all the responses are normal or t.

        For t classes it is nu / (nu - 2) times the scale matrix, and NaN where nu <= 2. With a
        formula for sigma in `mixture_mvn`, it is that at the average of the formula's columns.
        """
        blocks = [part.response_covariances(state) for part, state in self.fit.components]
        if any(block is None for block in blocks):
            raise NotForThisModelError(
                "class_covariances is only for mixture_mvn, and for Gaussian classes with constant "
                "sigma and no random effects; see natural_params()."
            )
        return np.array([block_diag(*of_class) for of_class in zip(*blocks, strict=True)])

    @property
    def loadings(self) -> Array:
        """Each class's factor loadings (K, D, q), in the responses' units.

        Response j has no loading on the factors after the jth, and a positive one on the jth.
        """
        part, state = self.fit.component(FactorAnalysers, "loadings", "models with factors=")
        return part.loadings(state)

    @property
    def uniquenesses(self) -> Array:
        """The variances (K, D) that each class's factors leave; 0 on the boundary."""
        part, state = self.fit.component(FactorAnalysers, "uniquenesses", "models with factors=")
        return part.uniquenesses(state)

    def classification_table(self) -> pd.DataFrame:
        """Return the size of each class, and how cleanly units are assigned to it.

        Returns
        -------
        DataFrame
            ``share`` is the average prior probability, ``posterior_count`` the summed
            posteriors and ``modal_count`` the units assigned. Among those units,
            ``avg_posterior`` is the mean posterior of the class, and ``avg_class<k>`` that of
            class k. ``occ`` is the odds of correct classification: the odds of
            ``avg_posterior`` over those of ``share``.
        """
        return self.fit.classification.table(self.fit.problem.classes)

    @property
    def re_covariances(self) -> Array:
        """Each class's covariance matrix (K, m, m) of the random effects."""
        part, state = self.fit.component(RandomEffects, "re_covariances", "models with re_formula")
        return part.covariances(state)

    # Predictions

    predict = method(predictions.predict)

    get_prediction = method_with_errors(intervals.get_prediction)

    willingness_to_pay = method_with_errors(willingness.willingness_to_pay)
    get_margeff = method_with_errors(margins.get_margeff)

    @property
    def fittedvalues(self) -> Labelled:
        """The mixture mean of each fitted row; see `predict`."""
        return self.predict()

    @property
    def resid(self) -> Labelled:
        """The responses less `fittedvalues`; NaN where a response is missing."""
        return predictions.residuals(self.fit)

    cdf = method(distribution.cdf)

    quantile = method(distribution.quantile)

    quantile_residuals = method(distribution.quantile_residuals)

    @property
    def resid_quantile(self) -> pd.Series:
        """The `quantile_residuals` of the fitted rows, for a model with one response."""
        if len(self.fit.observations.recipe.responses) > 1:
            raise NotForThisModelError(
                "resid_quantile is for one response; use quantile_residuals(response=...)."
            )
        return self.quantile_residuals()

    @property
    def forecast(self) -> Any:
        """Refuse: only `MarkovResults` can forecast."""
        raise NotForThisModelError(
            'forecast needs transition=, even with lags: add transition="~ 1", which with K=1 is '
            "a plain autoregression. For other rows or later times, see predict() and simulate()."
        )

    impute = method(predictions.impute)

    ranef = method(predictions.ranef)

    simulate = method(predictions.simulate)

    # Categorical items

    def item_probs(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the probability of each answer in each class.

        Returns
        -------
        DataFrame
            Indexed by ``item``, ``class`` and ``level``, with the columns of `fixef` and
            ``boundary``. A probability on the boundary has no error or interval.
        """
        table = item_fit.probability_table(self._with_errors(), alpha)
        return as_estimates(table, alpha).assign(boundary=table["boundary"])

    @property
    def g2(self) -> float:
        """The likelihood-ratio statistic of `goodness_of_fit`."""
        return item_fit.complete_row_statistic(self.fit, "g2")

    @property
    def x2(self) -> float:
        """The Pearson statistic of `goodness_of_fit`."""
        return item_fit.complete_row_statistic(self.fit, "x2")

    goodness_of_fit = method(item_fit.goodness_of_fit)

    bivariate_residuals = method(item_fit.bivariate_residuals)

    # Stepwise analyses, which leave the classes as they are

    membership = method(stepwise.membership)

    distal = method(stepwise.distal)

    # Plots

    plot_pairs = method(distributions.plot_pairs)
    plot_profiles = method_with_errors(curves.plot_profiles)
    plot_uncertainty = method(distributions.plot_uncertainty)
    plot_probs = method_with_errors(curves.plot_probs)
    plot_means = method_with_errors(curves.plot_means)
    plot_items = method_with_errors(items.plot_items)
    plot_trajectories = method_with_errors(trajectories.plot_trajectories)
    plot_diagnostics = method(diagnostics.plot_diagnostics)
    plot_projection = method(distributions.plot_projection)
    plot_density = method(density.plot_density)

    # Saving

    def remove_data(self) -> None:
        """Drop every row. `summary`, tests and predictions for new data go on working."""
        fit, model = self._with_errors(), self.model.without_rows()
        problem = replace(model.problem.with_settings(fit.problem.prior), names=fit.problem.names)
        bare = Fit(problem, fit.working, fit.record, fit.errors.without_rows(), fit.all_sums())
        MixtureResults.__init__(self, model, bare)

    def save(self, path: storage.Destination, remove_data: bool = False) -> None:
        """Write the fit to a file that `frmpy.load` opens, in this or any later release.

        Parameters
        ----------
        path : str, path or binary file
            An existing file is replaced only once the new one is complete.
        remove_data : bool
            Leave the rows out of the file; this object keeps them. Otherwise the file holds the
            columns that the model uses, and no others.
        """
        saved = copy(self)
        if remove_data:
            saved.remove_data()
        state = storage.fit_state(saved.fit) | {"model": storage.model_state(saved.model)}
        storage.write_state(state, path)

    def __getstate__(self) -> storage.State:
        return storage.fit_state(self.fit) | {"model": self.model}

    def __setstate__(self, state: storage.State) -> None:
        model = state["model"]
        MixtureResults.__init__(self, model, storage.read_fit(state, model.problem))

    def __copy__(self) -> MixtureResults:
        return type(self)(self.model, self.fit)
