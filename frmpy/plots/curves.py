"""Each class's estimates, with their intervals, along a variable or across categories.

Curves and bands are predictions on a grid of one covariate, with the others held still.
`figure_data` computes them, and this module draws them.
"""

from collections.abc import Sequence

import numpy as np

from frmpy.components import Multivariate, RandomEffects
from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.plots import figure_data, style
from frmpy.plots.figure_data import POINTS, Axis, Held, Responses, Slice, Subsample, subsample
from frmpy.plots.style import Axes, Panel, Panels, colour, marker, text

_PATHS = 200
UNIT_LIMITS = (-0.03, 1.03)


def _spacing(K: int, joined: bool) -> float:
    """Return how far apart the classes stand within a category."""
    return min(0.05 if joined else 0.2, 0.7 / K)


def _draw(ax: Axes, axis: Axis, estimates: Array, joined: bool) -> None:
    """Draw the values, lower limits and upper limits (3, K, m)."""
    K = estimates.shape[1]
    for k, (values, lower, upper) in enumerate(estimates.swapaxes(0, 1)):
        look = {"color": colour(k), "label": f"class{k + 1}", "zorder": 3}
        if axis.categorical:
            x = np.arange(len(values)) + (k - (K - 1) / 2) * _spacing(K, joined)
            ax.vlines(x, lower, upper, color=colour(k), linewidth=1.3, zorder=3)
            ax.plot(x, values, marker=marker(k), ms=5.5, lw=1.3, ls="-" if joined else "", **look)
        else:
            ax.fill_between(axis.values, lower, upper, color=colour(k), alpha=0.22, lw=0, zorder=2)
            ax.plot(axis.values, values, lw=2, marker=marker(k), ms=5, markevery=[0, -1], **look)
    if axis.categorical:
        style.category_ticks(ax, list(np.asarray(axis.values, dtype=object)))
    elif np.ptp(axis.values) >= 4:
        ax.locator_params("x", integer=True, steps=[1, 2, 5, 10])
    ax.set_xlabel(text(axis.name, 50))


def _draw_alone(
    fit: Fit, ax: Axes, axis: Axis, estimates: Array, ylabel: str, joined: bool = True
) -> Axes:
    """Do `_draw` for a plot of one panel, with its label and legend."""
    _draw(ax, axis, estimates, joined)
    ax.set_ylabel(text(ylabel))
    style.class_legend([ax], fit)
    return ax


def _note(ax: Axes, note: str) -> None:
    if note:
        ax.set_title(text(note, 60), loc="left", fontsize="small", color=style.GREY)


def draw_profiles(
    fit: Fit, labels: Sequence[str], estimates: Array, ylabel: str, ax: Panels
) -> Axes:
    """Join each class's values across m variables; `estimates` (3, K, m) includes the limits."""
    longest = min(max(map(len, labels)), 28)
    ax = style.panel(ax, float(np.clip(3 + 0.55 * len(labels), 7.2, 20)), 4 + 0.05 * longest)
    return _draw_alone(fit, ax, Axis("", labels, True), estimates, ylabel)


def profiles(
    fit: Fit, responses: Responses, standardize: bool | None, alpha: float, ax: Panel
) -> Panel:
    """Plot the class means of the numeric responses."""
    columns, estimates = figure_data.mean_estimates(fit, alpha)
    at = figure_data.chosen_responses(fit, responses, columns)
    columns, estimates, ylabel = [columns[i] for i in at], estimates[..., at], "Mean"
    if standardize or (standardize is None and len(at) > 1):
        moments, ylabel = fit.problem.sample.moments, "Mean (SDs from the overall mean)"
        estimates = (estimates - moments.mean[columns]) / moments.sd[columns]
    labels = [fit.observations.recipe.responses[j] for j in columns]
    return draw_profiles(fit, labels, estimates, ylabel, ax)


def probabilities(
    fit: Fit, covariate: str | None, at: Held | None, alpha: float, ax: Panel
) -> Panel:
    """Plot the prior class probabilities against a covariate."""
    along = Slice(fit, "theta", "covariate", covariate, at)
    estimates, ax = along.estimates("prior", alpha)[:, :, 0], style.panel(ax)
    ax.set_ylim(UNIT_LIMITS)
    _note(ax, along.note)
    return _draw_alone(fit, ax, along.axis, estimates, "Class probability", joined=False)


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
    chosen = figure_data.for_panels(fit, responses)
    along = Slice(fit, "mu", "covariate", covariate, at)
    estimates, count, K = along.estimates("class_scores", alpha), len(chosen), fit.likelihood.K
    columns = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    size = (7.2, 4.2) if count == 1 else (1.8 + 3.3 * columns, 0.6 + 2.8 * -(-count // columns))
    axes = style.panels(ax, count, columns, size)
    if data:
        sample = subsample(fit, POINTS)
        shown = np.flatnonzero(along.matches(sample))
        shown = shown[:: len(shown) // (POINTS + 1) + 1]  # groups bring any number of rows
        points, classes = along.observed(sample)[shown], sample.classes[shown]
        if along.axis.categorical:
            jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(points))
            points[:, 0] += (classes - (K - 1) / 2 + jitter) * _spacing(K, False)
    for own, (j, label) in zip(axes, chosen.items(), strict=True):
        if data:
            style.scatter(own, points[:, [0, 1 + j]], classes, 0.55)
        _draw(own, along.axis, estimates[:, :, j], joined=False)
        own.set_ylabel(text(label, 40 if count == 1 else 28))
        style.level_ticks(own.yaxis, fit, label)
    _note(axes[0], along.note)
    style.class_legend(axes, fit, ax is None)
    return style.returned(axes)


def trajectories(
    fit: Fit,
    time: str | Sequence[float] | None,
    response: str | None,
    at: Held | None,
    alpha: float,
    ax: Panel,
) -> Panel:
    """Plot each class's mean curve over some units' own, from long or from wide data."""
    sample, names = subsample(fit, _PATHS), fit.observations.recipe.responses
    if sample.rows.bounds is not None:
        time = _guess_time(fit, sample) if time is None else str(time)
        along, j = Slice(fit, "mu", "time", time, at), figure_data.one_response(fit, response)
        paths = np.split(along.observed(sample)[:, [0, 1 + j]], sample.rows.bounds[1:-1])
        paths = [path[:: -(-len(path) // _PATHS)] for path in paths]
        axis, ylabel, note = along.axis, names[j], along.note
        estimates = along.estimates("class_scores", alpha)[:, :, j]
    else:
        fit.component(Multivariate, "plot_trajectories", "mixture with groups, and mixture_mvn")
        if (
            at is not None
            or response is not None
            or (time is not None and np.shape(time) != (len(names),))
        ):
            raise InputError(
                f"For mixture_mvn, time is {len(names)} numbers and at is not used, nor response."
            )
        times = np.arange(len(names)) if time is None else np.asarray(time, dtype=float)
        order, ylabel, note = times.argsort(), "Response", ""
        axis = Axis(*(("", names, True) if time is None else ("Time", times[order], False)))
        paths = [np.column_stack([times, values]) for values in sample.rows.responses]
        estimates = figure_data.mean_estimates(fit, alpha)[1][..., order]
    ax = style.panel(ax)
    opacity = float(np.clip(2.2 / np.sqrt(len(paths)), 0.14, 0.45))
    for path, k in zip(paths, sample.posterior.argmax(1), strict=True):
        path = path[~np.isnan(path[:, 1])]
        x, y = path[path[:, 0].argsort(kind="stable")].T
        ax.plot(x, y, "-" if len(x) > 1 else ".", color=colour(k), lw=0.6, alpha=opacity, zorder=1)
    _note(ax, note)
    style.level_ticks(ax.yaxis, fit, ylabel)
    return _draw_alone(fit, ax, axis, estimates, ylabel)


def _guess_time(fit: Fit, sample: Subsample) -> str | None:
    """Return the one covariate that varies within groups, or the one of those that is random."""
    observations, rows, choices = fit.observations, sample.rows, figure_data.variables_of(fit, "mu")
    covariates = observations.table.covariates.iloc[sample.positions][choices]
    counts = covariates.groupby(rows.per_row(np.arange(len(rows)))).nunique()
    varying = [name for name in choices if counts[name].max() > 1]
    if isinstance(part := fit.likelihood.components[0].regular, RandomEffects):
        random = observations.recipe.designs[part.design].variables
        varying = [name for name in varying if name in random] or varying
    return varying[0] if len(varying) == 1 else None
