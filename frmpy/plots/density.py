"""A histogram of one response, under the density that the fit gives the same rows.

Bars and curves must estimate the same thing, so the curves average over the rows that the bars
count, and are averaged within each bar wherever the bars could not follow them. The bars have the
width that Scott (1979, Biometrika 66) shows to be best for a given density, here the fitted one.
"""

from dataclasses import replace

import numpy as np

from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.families.base import is_among
from frmpy.families.censored import censoring_hazard
from frmpy.families.circular import wrapped
from frmpy.inference.distribution import response_position
from frmpy.linalg import Array
from frmpy.plots import style
from frmpy.plots.figure_data import UNITS_FOR_AVERAGES, refuse_choices
from frmpy.plots.samples import each_alone, posteriors, thinned
from frmpy.plots.style import Axes, Panel, colour, marker, text

_FEWEST_BARS, _MOST_BARS = 8, 80
# A curve whose peak is this many times its tallest mean over a bar is too narrow for the bars.
_UNRESOLVED = 1.25
# A censoring limit with a smaller share than this, both seen and fitted, is left off the axis.
_LEAST_MASS = 1e-3


def plot_density(fit: Fit, response: str | None = None, *, ax: Panel = None) -> Panel:
    """Plot a histogram of one response, with the mixture's density and each class's part.

    The densities are averaged over the rows that the bars count, with their covariates. The
    rows at a censoring limit or a hurdle get a hatched bar beside it, whose area is their share.
    With ``event``, the bars are those of the Kaplan-Meier estimate.

    Parameters
    ----------
    response : str, optional
        Needed only if there are several. For `mixture_mvn`, its marginal densities are shown.
    """
    refuse_choices(fit)
    outcome = fit.likelihood.response(column := response_position(fit, response))
    discrete, rows = outcome.discrete, _rows_with_shares(fit, column)
    # A class that is a point mass has no density beside the others, so only the legend shows it.
    atoms = [k for k, family in enumerate(outcome.families) if family.discrete and not discrete]
    limits = {x for family in outcome.families if not family.discrete for x in family.masses}
    values, weights = rows.responses[:, column], rows.weights / rows.weights.sum()
    values = wrapped(values) if outcome.circular else values
    n = rows.weights.sum() / np.sum(weights * rows.extras.get("sampling_weights", 1.0))
    if outcome.event:
        values, weights = _kaplan_meier(values, rows.extras[outcome.event], weights)
        rows = replace(rows, extras={**rows.extras, outcome.event: np.ones(len(rows))})
    masses = {limit: weights @ is_among(values, [limit]) for limit in sorted(limits)}
    between = ~is_among(values, () if discrete else outcome.masses)
    values, weights = values[between], weights[between]
    origin, step = (0.0, 1.0) if discrete else _lattice(values, weights)
    ends = np.array([-np.pi, np.pi] if outcome.circular else [values.min(), values.max()])
    if step:  # the bars then end half-way between the values that occur
        ends = origin + step * (np.round((ends - origin) / step) + np.array([-0.5, 0.5]))

    # The midpoint rule, on cells that are short wherever the data are dense.
    knots = np.r_[np.linspace(ends[0], ends[1], 500), np.quantile(values, np.linspace(0, 1, 200))]
    if discrete:  # each of those counts is a cell of its own
        knots = (np.floor(knots)[:, None] + [-0.5, 0.5]).clip(*ends)
    knots = np.unique(knots)
    grid = (knots[1:] + knots[:-1]) / 2
    grid = np.floor(grid) if discrete else grid
    curves = _class_densities(fit, rows, column, grid)
    curves[atoms] = 0.0
    roughness = np.nansum(np.diff(curves.sum(0)) ** 2 / np.diff(grid))
    bars = np.ptp(ends) * np.cbrt(n * roughness / 6)
    bars = _MOST_BARS if discrete else np.clip(np.ceil(bars), _FEWEST_BARS, _MOST_BARS)
    # Bars that hold unequally many points of a lattice would show peaks that are not there.
    width = step * np.ceil(np.ptp(ends) / bars / step - 1e-9) if step else np.ptp(ends) / bars
    edges = ends[0] + width * np.arange(np.ceil(np.ptp(ends) / width - 1e-9) + 1)
    heights = np.histogram(values.clip(edges[0], edges[-1]), edges, weights=weights)[0] / width
    cumulative = np.pad((curves * np.diff(knots)).cumsum(1), [(0, 0), (1, 0)])
    means = np.diff([np.interp(edges, knots, cdf) for cdf in cumulative]) / width
    if averaged := discrete or (curves.max(1) > _UNRESOLVED * means.max(1)).any():
        grid, curves = edges[:-1] + width / 2, means

    ax, lines = style.panel(ax), []
    handle = ax.bar(edges[:-1], heights, width, align="edge", color=style.PALE, ec="white", lw=0.4)
    for k, curve in enumerate(np.where(curves > 0, curves, np.nan)):
        peak = {"ms": 5, "lw": 1.8, "markevery": [int(np.nan_to_num(curve).argmax())]}
        # Markers along the axis would hide those of the other classes.
        by_bar = {"ms": 3.5, "lw": 1, "markevery": curve > 0.01 * np.nan_to_num(curve).max()}
        look = style.line(k) | (by_bar if averaged else peak)
        lines += ax.plot(grid, curve, marker=marker(k), label=style.class_label(fit, k), **look)
    look = {"marker": "_", "ms": 6, "mew": 1.5, "ls": ""} if averaged else {"lw": 0.9}
    lines += ax.plot(grid, curves.sum(0), color="black", label="mixture", **look)
    for limit, share in masses.items():
        fitted = _class_densities(fit, rows, column, np.array([limit]))[:, 0]
        if max(share, fitted.sum()) > _LEAST_MASS:
            centre = limit + width / 2 * (-1 if limit < values.min() else 1)
            _draw_mass(ax, centre, width, share, fitted, f"{100 * share:.2g}%\nat {limit:.10g}")
    if discrete:
        ax.locator_params("x", integer=True, steps=[1, 2, 5, 10])
    if outcome.circular:
        style.angle_ticks(ax.xaxis)
    style.level_ticks(ax.xaxis, fit, outcome.name)
    ylabel = "Probability" if discrete else "Density"
    if width > 1 if discrete else averaged:
        ylabel += ", averaged over each bar"
    ax.set(xlabel=text(outcome.name, 60), ylabel=ylabel, ylim=(0, None))
    names = [f"{x}, at 0" if k in atoms else x for k, x in enumerate(style.class_names(fit))]
    style.legend([ax], list(zip([*lines, handle], [*names, "Mixture", "Data"], strict=True)))
    return ax


def _kaplan_meier(times: Array, events: Array, weights: Array) -> tuple[Array, Array]:
    """Return the events' times (m,), and weights to which the earlier censored rows pass theirs."""
    order, hazard = censoring_hazard(times, events, weights)
    is_event = events[order] == 1
    return times[order][is_event], weights[order][is_event] * np.exp(hazard[is_event])


def _draw_mass(ax: Axes, x: float, width: float, share: float, fitted: Array, label: str) -> None:
    """Draw a bar whose area is the share of rows at a limit, and mark each class's part (K,)."""
    ax.bar(x, share / width, width, color=style.PALE, ec="white", lw=0.4, hatch="///")
    for k, part in enumerate(fitted):
        ax.plot(x, part / width, marker=marker(k), ms=5, color=colour(k))
    ax.plot(x, fitted.sum() / width, marker="_", ms=10, mew=1.5, color="black")
    top, look = max(share, fitted.sum()) / width, {"textcoords": "offset points", "ha": "center"}
    ax.annotate(style.literal(label), (x, top), (0, 3), size="small", color=style.GREY, **look)
    ax.update_datalim([(x, 1.1 * top)])


def _rows_with_shares(fit: Fit, column: int) -> Rows:
    """Return the rows that have a response, with each class's share of each as an extra (n, K)."""
    rows = fit.observations.rows
    if rows.bounds is None and not fit.likelihood.latent.changes:
        shares = fit.likelihood.class_probabilities(fit.state, rows)
    else:  # a row's times and lags can depend on its class, as when one class drops out early
        shares = posteriors(fit)
    shares = np.broadcast_to(shares.T, (len(rows.responses), len(shares)))
    rows = replace(rows, extras={**rows.extras, "shares": shares}).ungrouped()
    seen = np.flatnonzero(~np.isnan(rows.responses[:, column]))
    return rows.take(seen, rows.weights[seen])


@np.errstate(all="ignore")
def _class_densities(fit: Fit, rows: Rows, column: int, grid: Array) -> Array:
    """Return each class's part (K, m) of the density at `grid` (m,), averaged over the rows."""
    likelihood, rows = fit.likelihood, thinned(rows, UNITS_FOR_AVERAGES)
    kernels, weights = likelihood.kernels(fit.state[None]), rows.extras["shares"].T * rows.weights
    rows = each_alone(fit, rows)

    def total(value: float) -> Array:
        responses = np.full(rows.responses.shape, np.nan)  # the others are integrated out
        responses[:, column] = value
        moved = replace(rows, responses=responses)
        return (np.exp(likelihood.class_log_densities(kernels, moved)) * weights).sum(1)

    return np.transpose([total(value) for value in grid]) / rows.weights.sum()


def _lattice(values: Array, weights: Array) -> tuple[float, float]:
    """Return a point and the step of the lattice that most values (n,) lie on; else a step of 0."""
    levels, codes = np.unique(values.round(9 - int(np.log10(np.ptp(values)))), return_inverse=True)
    shares = np.bincount(codes, weights) / weights.sum()
    # Rare values, such as imputed ones, may lie anywhere.
    order = (-shares).argsort(kind="stable")
    gaps = np.diff(np.sort(levels[order[: 2 + shares[order].cumsum().searchsorted(0.8)]]))
    typical = np.quantile(gaps, 0.5, method="lower")
    step = gaps[np.abs(gaps / typical - 1) < 0.1].mean()  # thirds are written as 0.33 and 0.67
    resultant = shares @ np.exp(2j * np.pi * (levels - levels[order[0]]) / step)
    return levels[order[0]], step if resultant.real > 0.7 else 0.0
