"""The figures of a fit. `MixtureResults` describes each, and its arguments."""

from collections.abc import Sequence

import numpy as np

from frmpy.components import Gaussian, RandomEffects, Regression
from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.families import Zero
from frmpy.inference.item_fit import items_of
from frmpy.inference.quantities import natural_table
from frmpy.plots import curves, distributions, items
from frmpy.plots.figure_data import (
    Held,
    Slice,
    Subsample,
    marginal_densities,
    mean_estimates,
    one_of,
    subsample,
    variables_of,
)
from frmpy.plots.style import Panel, Panels, Points, class_names
from frmpy.report import list_names

_POINTS, _PATHS, _BARS = 3000, 200, 10_000
_MOST_PANELS = 12

Responses = str | Sequence[str] | None


def _legend(fit: Fit) -> list[str]:
    return class_names(fit.classification.shares)


def _chosen(fit: Fit, responses: Responses, among: Sequence[int]) -> list[int]:
    """Return where the named responses, by default all, are in `among`."""
    names = [fit.observations.recipe.responses[j] for j in among]
    asked = names if responses is None else np.atleast_1d(responses).tolist()
    if not asked or len(set(asked) & set(names)) < len(asked):
        known = list_names(names, 30)
        raise InputError(f"responses must be distinct names among {known}, not {responses!r}.")
    return [names.index(name) for name in asked]


def _for_panels(fit: Fit, responses: Responses) -> dict[int, str]:
    """Return the responses that get panels, by position."""
    names = fit.observations.recipe.responses
    if len(chosen := _chosen(fit, responses, range(len(names)))) > _MOST_PANELS:
        raise InputError(f"Choose at most {_MOST_PANELS} of {len(chosen)} with responses=.")
    return {j: names[j] for j in chosen}


def pairs(fit: Fit, responses: Responses, alpha: float, ax: Panels) -> Panels:
    """Plot each pair of responses, with each class's ellipse."""
    gaussian, state = fit.component(Gaussian, "plot_pairs", "mixture_mvn; see plot_profiles()")
    if len(chosen := _for_panels(fit, responses)) < 2:
        raise InputError(f"responses must name two or more, not {responses!r}.")
    sample = subsample(fit, _POINTS)
    rows, classes, centres, at = sample.rows, sample.classes, fit.class_means, list(chosen)
    fitted = gaussian.means(state, rows)[classes, np.arange(len(rows))]
    points = Points((rows.responses - fitted + centres[classes])[:, at], classes)
    labels = [name + " (adjusted)" * bool(variables_of(fit, "mu")) for name in chosen.values()]
    spreads = gaussian.covariances(state)[:, at][:, :, at]
    return distributions.plot_pairs(
        points, centres[:, at], spreads, labels, _legend(fit), alpha, ax
    )


def profiles(
    fit: Fit, responses: Responses, standardize: bool | None, alpha: float, ax: Panel
) -> Panel:
    """Plot the class means of the numeric responses."""
    columns, estimates = mean_estimates(fit, alpha)
    at = _chosen(fit, responses, columns)
    columns, estimates, ylabel = [columns[i] for i in at], estimates[..., at], "Mean"
    if standardize or (standardize is None and len(at) > 1):
        moments, ylabel = fit.problem.sample.moments, "Mean (SDs from the overall mean)"
        estimates = (estimates - moments.mean[columns]) / moments.sd[columns]
    labels = [fit.observations.recipe.responses[j] for j in columns]
    return curves.plot_profiles(labels, estimates, ylabel, _legend(fit), ax)


def uncertainty(fit: Fit, ax: Panel) -> Panel:
    """Plot the doubt about each unit's class."""
    if fit.likelihood.K == 1:
        raise InputError("plot_uncertainty needs two or more classes.")
    rows, _, posterior = subsample(fit, _BARS)
    return distributions.plot_uncertainty(posterior, rows.weights, _legend(fit), ax)


def probabilities(
    fit: Fit, covariate: str | None, at: Held | None, alpha: float, ax: Panel
) -> Panel:
    """Plot the prior class probabilities against a covariate."""
    choices = variables_of(fit, "theta")
    along = Slice(fit, one_of("covariate", covariate, choices, "class probabilities"), at, choices)
    panels = {"Class probability": along.estimates("prior", alpha)[:, :, 0]}
    return curves.plot_curves(along.axis, panels, _legend(fit), along.note, None, ax, True)


def means(
    fit: Fit,
    covariate: str | None,
    responses: Responses,
    at: Held | None,
    data: bool,
    alpha: float,
    ax: Panels,
) -> Panels:
    """Plot the class means against a covariate."""
    choices, chosen = variables_of(fit, "mu"), _for_panels(fit, responses)
    along = Slice(fit, one_of("covariate", covariate, choices, "class means"), at, choices)
    estimates, points = along.estimates("class_means", alpha), None
    if data:
        sample = subsample(fit, _POINTS)
        values = along.observed(sample)[:, [0, *(1 + j for j in chosen)]]
        shown = np.flatnonzero(along.matches(sample))
        shown = shown[:: len(shown) // (_POINTS + 1) + 1]  # groups bring any number of rows
        points = Points(values[shown], sample.classes[shown])
    panels = {name: estimates[:, :, j] for j, name in chosen.items()}
    return curves.plot_curves(along.axis, panels, _legend(fit), along.note, points, ax)


def item_probabilities(fit: Fit, alpha: float, ax: Panels) -> Panels:
    """Plot each class's probability of each answer."""
    (part, chances), levels = items_of(fit, "plot_items"), fit.observations.recipe.levels
    if (part.sizes != 2).any():
        return items.plot_stacked(levels, chances, _legend(fit), ax)
    values = natural_table(fit, alpha, "items")[["estimate", "lower", "upper"]].to_numpy(float)
    return items.plot_binary(levels, values.T.reshape(3, len(chances), -1), _legend(fit), ax)


def trajectories(
    fit: Fit, time: str | Sequence[float] | None, at: Held | None, alpha: float, ax: Panel
) -> Panel:
    """Plot each class's mean curve over some units' own, from long or from wide data."""
    sample, names = subsample(fit, _PATHS), fit.observations.recipe.responses
    if sample.rows.bounds is not None:
        choices = variables_of(fit, "mu")
        name = _guess_time(fit, sample, choices) if time is None else str(time)
        along = Slice(fit, one_of("time", name, choices, "class means"), at, choices)
        paths = np.split(along.observed(sample), sample.rows.bounds[1:-1])
        paths = [path[:: -(-len(path) // _PATHS)] for path in paths]
        axis, ylabel, note = along.axis, names[0], along.note
        estimates = along.estimates("class_means", alpha)[:, :, 0]
    else:
        fit.component(Gaussian, "plot_trajectories", "mixture with groups, and mixture_mvn")
        if at is not None or (time is not None and np.shape(time) != (len(names),)):
            raise InputError(f"For mixture_mvn, time is {len(names)} numbers and at is not used.")
        times = np.arange(len(names)) if time is None else np.asarray(time, dtype=float)
        order, ylabel, note = times.argsort(), "Response", ""
        axis = curves.Axis(*(("", names, True) if time is None else ("Time", times[order], False)))
        paths = [np.column_stack([times, values]) for values in sample.rows.responses]
        estimates = mean_estimates(fit, alpha)[1][..., order]
    classes = sample.posterior.argmax(1)
    return curves.plot_trajectories(axis, estimates, ylabel, _legend(fit), note, paths, classes, ax)


def _guess_time(fit: Fit, sample: Subsample, choices: list[str]) -> str | None:
    """Return the one covariate that varies within groups, or the one of those that is random."""
    observations, rows = fit.observations, sample.rows
    covariates = observations.table.covariates.iloc[sample.positions][choices]
    counts = covariates.groupby(rows.per_row(np.arange(len(rows)))).nunique()
    varying = [name for name in choices if counts[name].max() > 1]
    if isinstance(part := fit.likelihood.components[0], RandomEffects):
        random = observations.recipe.designs[part.design].variables
        varying = [name for name in varying if name in random] or varying
    return varying[0] if len(varying) == 1 else None


def density(fit: Fit, ax: Panel) -> Panel:
    """Plot a histogram of the one response, under the mixture's density."""
    part, *others = fit.likelihood.components
    if others or not isinstance(part, Regression | RandomEffects):
        raise InputError("plot_density is only for mixture; see plot_pairs() or plot_items().")
    families, names = part.families if isinstance(part, Regression) else (), _legend(fit)
    rows, discrete = fit.observations.rows, bool(families) and all(f.discrete for f in families)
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
    densities, label = marginal_densities(fit, grid), fit.observations.recipe.responses[0]
    return distributions.plot_density(edges, heights, grid, densities, label, names, discrete, ax)
