"""The plot methods."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from frmpy.components import Categorical, Gaussian
from frmpy.exceptions import InputError
from frmpy.families import Zero
from frmpy.linalg import Array
from frmpy.plots import curves, distributions, items
from frmpy.plots.style import Points, class_names
from frmpy.report import list_names
from frmpy.results.figure_data import (
    Slice,
    Subsample,
    marginal_densities,
    mean_estimates,
    one_of,
    subsample,
    variables_of,
)
from frmpy.results.hypotheses import Hypotheses

_POINTS, _PATHS, _BARS = 3000, 200, 10_000
_MOST_PANELS = 12


class Figures(Hypotheses):
    """The plots. Each draws on `ax`, or on a new figure, and returns the axes.

    Intervals and bands are pointwise, of level 1 - alpha. Data are coloured by their most
    probable class, and large data are shown by an even subsample.
    """

    @property
    def _legend(self) -> list[str]:
        return class_names(self.class_shares.to_numpy())

    def _chosen(self, responses: str | Sequence[str] | None, among: Sequence[int]) -> list[int]:
        """Return where the named responses, by default all, are in `among`."""
        names = [self.model._observations.recipe.responses[j] for j in among]
        asked = names if responses is None else np.atleast_1d(responses).tolist()
        if not asked or len(set(asked) & set(names)) < len(asked):
            known = list_names(names, 30)
            raise InputError(f"responses must be distinct names among {known}, not {responses!r}.")
        return [names.index(name) for name in asked]

    def _for_panels(self, responses: str | Sequence[str] | None) -> dict[int, str]:
        """Return the responses that get panels, by position."""
        names = self.model._observations.recipe.responses
        if len(chosen := self._chosen(responses, range(len(names)))) > _MOST_PANELS:
            raise InputError(f"Choose at most {_MOST_PANELS} of {len(chosen)} with responses=.")
        return {j: names[j] for j in chosen}

    def plot_pairs(
        self, responses: Sequence[str] | None = None, *, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """Plot each pair of responses, with ellipses that hold 1 - alpha of each class.

        If the means have covariates, each row is moved by its class's regression to the average
        covariates. For D responses, `ax` and the result are (D - 1, D - 1), or one Axes for two.
        """
        gaussian, state = self._part(Gaussian, "plot_pairs", "mixture_mvn; see plot_profiles()")
        if len(chosen := self._for_panels(responses)) < 2:
            raise InputError(f"responses must name two or more, not {responses!r}.")
        sample = subsample(self, _POINTS)
        rows, classes, means, at = sample.rows, sample.classes, self._class_means, list(chosen)
        fitted = gaussian.means(state, rows)[classes, np.arange(len(rows))]
        points = Points((rows.responses - fitted + means[classes])[:, at], classes)
        labels = [name + " (adjusted)" * bool(variables_of(self, "mu")) for name in chosen.values()]
        covariances = self.class_covariances[:, at][:, :, at]
        return distributions.plot_pairs(
            points, means[:, at], covariances, labels, self._legend, alpha, ax
        )

    def plot_profiles(
        self,
        responses: Sequence[str] | None = None,
        *,
        standardize: bool | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Plot the `class_means` of the numeric responses, with intervals.

        With `standardize`, which is the default for several responses, each is measured from its
        overall mean in its overall SDs.
        """
        columns, estimates = mean_estimates(self, alpha)
        at = self._chosen(responses, columns)
        columns, estimates, ylabel = [columns[i] for i in at], estimates[..., at], "Mean"
        if standardize or (standardize is None and len(at) > 1):
            moments, ylabel = self.model._moments, "Mean (SDs from the overall mean)"
            estimates = (estimates - moments.mean[columns]) / moments.sd[columns]
        labels = [self.model._observations.recipe.responses[j] for j in columns]
        return curves.plot_profiles(labels, estimates, ylabel, self._legend, ax)

    def plot_uncertainty(self, *, ax: Any = None) -> Any:
        """Plot one minus each unit's largest posterior, sorted within its assigned class."""
        if self.K == 1:
            raise InputError("plot_uncertainty needs two or more classes.")
        rows, _, posterior = subsample(self, _BARS)
        return distributions.plot_uncertainty(posterior, rows.weights, self._legend, ax)

    def plot_probs(
        self,
        covariate: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Plot the prior class probabilities against a covariate, with bands.

        Parameters
        ----------
        covariate : str, optional
            A column, numeric or categorical. It can be left out if there is only one.
        at : mapping, optional
            Values for other covariates, in place of their medians or commonest levels. For
            `covariate` itself, the values to plot.
        """
        choices = variables_of(self, "theta")
        name = one_of("covariate", covariate, choices, "class probabilities")
        along = Slice(self, name, at, choices)
        estimates = {"Class probability": along.estimates("prior", alpha)[:, :, 0]}
        return curves.plot_curves(
            along.axis, estimates, self._legend, along.note, ax=ax, probabilities=True
        )

    def plot_means(
        self,
        covariate: str | None = None,
        responses: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        data: bool = True,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Plot the class means against a covariate, with bands: a panel for each response.

        Parameters
        ----------
        covariate, at
            As for `plot_probs`. `at` may also set "trials" and "exposure", which are otherwise 1,
            and "offset".
        data : bool
            Show the rows too: those that have the held level of each other categorical covariate.
        """
        choices, chosen = variables_of(self, "mu"), self._for_panels(responses)
        along = Slice(self, one_of("covariate", covariate, choices, "class means"), at, choices)
        estimates, points = along.estimates("class_means", alpha), None
        if data:
            sample = subsample(self, _POINTS)
            values = along.observed(sample)[:, [0, *(1 + j for j in chosen)]]
            shown = np.flatnonzero(along.matches(sample))
            shown = shown[:: len(shown) // (_POINTS + 1) + 1]  # groups bring any number of rows
            points = Points(values[shown], sample.classes[shown])
        panels = {name: estimates[:, :, j] for j, name in chosen.items()}
        return curves.plot_curves(along.axis, panels, self._legend, along.note, points, ax)

    def plot_items(self, *, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot the `item_probs`.

        Binary items make one profile for each class, with intervals. If any item has more levels
        there is a panel of stacked bars for each class, and `ax` holds K axes.
        """
        part, state = self._part(Categorical, "plot_items", "lca with categorical items")
        levels = self.model._observations.recipe.levels
        if (part.sizes != 2).any():
            return items.plot_stacked(levels, part.probabilities(state), self._legend, ax)
        values = self._quantities("items", alpha)[["estimate", "lower", "upper"]].to_numpy(float)
        return items.plot_binary(levels, values.T.reshape(3, self.K, -1), self._legend, ax)

    def plot_trajectories(
        self,
        time: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Plot each class's mean trajectory, with its band, over up to 200 units' own.

        Parameters
        ----------
        time : str or sequence of float, optional
            With ``groups``, the column of times: by default the one covariate of ``re_formula``,
            or the one that varies within groups. For `mixture_mvn`, whose responses are then the
            occasions, the time of each.
        at : mapping, optional
            As for `plot_means`.
        """
        observations = self.model._observations
        if "groups" not in observations.roles:
            return self._wide_trajectories(time, at, alpha, ax)
        sample, choices = subsample(self, _PATHS), variables_of(self, "mu")
        time = self._guess_time(sample, choices) if time is None else time
        along = Slice(self, one_of("time", time, choices, "class means"), at, choices)
        paths = np.split(along.observed(sample), np.asarray(sample.rows.bounds)[1:-1])
        return curves.plot_trajectories(
            along.axis,
            along.estimates("class_means", alpha)[:, :, 0],
            observations.recipe.responses[0],
            self._legend,
            along.note,
            [path[:: -(-len(path) // _PATHS)] for path in paths],
            sample.posterior.argmax(1),
            ax,
        )

    def _guess_time(self, sample: Subsample, choices: list[str]) -> str | None:
        observations, rows = self.model._observations, sample.rows
        covariates = observations.table.covariates.iloc[sample.positions][choices]
        counts = covariates.groupby(rows.per_row(np.arange(len(rows)))).nunique()
        varying = [name for name in choices if counts[name].max() > 1]
        if key := self.model._specification.options.get("random"):
            random = observations.recipe.designs[key].variables
            varying = [name for name in varying if name in random] or varying
        return varying[0] if len(varying) == 1 else None

    def _wide_trajectories(self, time: Any, at: Any, alpha: float, ax: Any) -> Any:
        self._part(Gaussian, "plot_trajectories", "mixture with groups, and mixture_mvn")
        names = self.model._observations.recipe.responses
        if at is not None or (time is not None and np.shape(time) != (len(names),)):
            raise InputError(f"For mixture_mvn, time is {len(names)} numbers and at is not used.")
        times: Array = np.arange(len(names)) if time is None else np.asarray(time, dtype=float)
        order, sample = times.argsort(), subsample(self, _PATHS)
        axis = curves.Axis(*(("", names, True) if time is None else ("Time", times[order], False)))
        paths = [np.column_stack([times, values]) for values in sample.rows.responses]
        estimates = mean_estimates(self, alpha)[1][..., order]
        return curves.plot_trajectories(
            axis, estimates, "Response", self._legend, "", paths, sample.classes, ax
        )

    def plot_density(self, *, ax: Any = None) -> Any:
        """Plot a histogram of the one response, with the mixture's density and each class's part.

        The densities are averaged over the data's covariates.
        """
        if not (families := getattr(self.model, "families", None)):
            raise InputError("plot_density is only for mixture; see plot_pairs() or plot_items().")
        observations, names = self.model._observations, self._legend
        rows, discrete = observations.rows, all(family.discrete for family in families)
        values, weights = rows.responses[:, 0], rows.per_row(rows.weights)
        weights = weights / weights.sum()
        # Beside continuous classes a point mass has no density, so only the legend shows it.
        if not discrete and any(atoms := [isinstance(family, Zero) for family in families]):
            names = [name + ", at 0" * atom for name, atom in zip(names, atoms, strict=True)]
            values, weights = values[values != 0], weights[values != 0]
        edges = distributions.histogram_edges(values, discrete)
        heights = np.histogram(values, edges, weights=weights)[0] / np.diff(edges)
        grid = np.linspace(values.min(), values.max(), 300)
        grid = np.unique(grid.round()) if discrete else grid
        densities, label = marginal_densities(self, grid), observations.recipe.responses[0]
        return distributions.plot_density(
            edges, heights, grid, densities, label, names, discrete, ax
        )
