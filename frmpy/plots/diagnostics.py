"""Whether the fitted distribution of a response suits the data.

Quantile residuals are standard normal under the model, whatever the family, so the same panels
serve all. Counts and levels also get the hanging rootogram of Kleiber and Zeileis (2016,
"Visualizing count data regressions using rootograms", The American Statistician 70).
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtr, ndtri

from frmpy.components import Response
from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.inference.distribution import FittedResponse, randomised_residuals, residual_seed
from frmpy.inference.predictions import about_means, find_target
from frmpy.inference.wald import critical_value
from frmpy.linalg import Array
from frmpy.plots import samples, style
from frmpy.plots.figure_data import for_panels
from frmpy.plots.style import GREY, PALE, Axes, Panels, colour, text
from frmpy.typing import Seed

_PERCENTILES = np.array([0.1, 0.5, 0.9])
_ROWS_IN_A_BIN, _MOST_BINS, _MOST_BARS = 60, 12, 40
# The rows that stand for all in the expected counts, and the most residuals that a table's
# frequencies are expanded to.
_ROWS_FOR_COUNTS, _MOST_COPIES = 5000, 100_000
_RESIDUAL = "Quantile residual"


def plot_diagnostics(
    fit: Fit,
    response: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    rng: Seed = 0,
    ax: Panels = None,
) -> Panels:
    """Check a response's fitted distribution by its `quantile_residuals`.

    The first panel plots them against the fitted mean. Their running percentiles should follow
    the dashed lines. Without covariates it is a histogram. The second plots them against normal
    quantiles, where they should follow the line. Its band ignores that the parameters were
    estimated, and counts each group once, so it is on the wide side.

    Counts and ordinal responses get a third panel, a rootogram. A bar that hangs below zero is
    a value seen more often than the model expects, as with excess zeros.

    Parameters
    ----------
    response : str or list of str, optional
        By default, all that are numeric or ordinal. Several get a row of panels each.
    rng : int, Generator or None
        As for `quantile_residuals`.

    Returns
    -------
    ndarray of Axes
        (2,) or (3,); for J responses, (J, 2) or (J, 3).
    """
    critical_value(alpha)  # checks it
    names = _measured(fit) if response is None else response
    chosen = [FittedResponse(fit, name) for name in for_panels(fit, names, "response").values()]
    described = [fit.likelihood.response(outcome.column) for outcome in chosen]
    columns, seed = 2 + any(response.discrete for response in described), residual_seed(rng)
    size = (0.3 + 3.2 * columns, 0.3 + 2.9 * len(chosen))
    grid = np.reshape(style.panels(ax, columns * len(chosen), columns, size), (-1, columns))
    means = _fitted_means(fit, described)
    for axes, outcome, fitted, description in zip(grid, chosen, means, described, strict=True):
        if description.circular:  # the circle is cut opposite to the usual direction
            fitted = about_means(fitted, True)[1]
        at, residuals, weights, effective = _residuals(fit, outcome, seed)
        _draw_residuals(axes[0], residuals, weights, fitted[at], effective)
        _draw_quantiles(axes[1], residuals, weights, effective, alpha)
        if description.discrete:
            _draw_rootogram(axes[2], fit, outcome, fitted)
        elif columns == 3:
            axes[2].set_axis_off()
        axes[0].set_title(text(outcome.name, 34), loc="left", size="medium")
    return grid[0] if len(chosen) == 1 else grid


def _measured(fit: Fit) -> list[str]:
    """Return the names of the responses whose values have an order."""
    ordered = {response.name for response in fit.likelihood.responses if response.ordered}
    if not ordered:
        raise InputError(
            "plot_diagnostics needs a numeric or ordinal response. For categorical items, see "
            "goodness_of_fit() and bivariate_residuals()."
        )
    return [name for name in fit.observations.recipe.responses if name in ordered]


def _fitted_means(fit: Fit, responses: Sequence[Response]) -> list[Array]:
    """Return each response's mean (n,) over the classes, with levels as their positions."""
    # A chain's residuals are given the earlier rows, so its means must be too.
    mean = find_target(fit, "one_step" if fit.likelihood.latent.changes else "mean")
    rows = fit.observations.rows
    # The likelihood's chunks are short enough to hold every class's means of wide data.
    pieces = [mean.values(fit.state, chunk) for chunk in rows.split(fit.likelihood.chunk_rows)]
    means = pd.DataFrame(np.vstack(pieces), columns=mean.columns)
    return [means[x.outcomes].to_numpy() @ (range(len(x.levels)) or [1]) for x in responses]


def _residuals(fit: Fit, response: FittedResponse, seed: int) -> tuple[Array, Array, Array, float]:
    """Return the rows (m,) that get residuals, those, their weights and their effective number."""
    rows = fit.observations.rows
    seen = ~np.isnan(rows.responses[:, response.column])
    weights = rows.per_row(rows.weights)
    sampling = rows.extras.get("sampling_weights", np.ones(len(seen)))
    # Each of the identical rows that a frequency stands for needs a draw of its own.
    frequencies = (weights / sampling).round(6) * seen
    copies = np.ceil(frequencies * min(_MOST_COPIES / frequencies.sum(), 1)).astype(int)
    at = np.arange(len(seen)).repeat(copies)
    intervals = fit.observations.evaluate(response.intervals, 4)[at]
    values = randomised_residuals(intervals, np.random.default_rng([seed, 0, response.column]))
    # Kish's effective size, of units since a group's residuals are correlated, and at most that of
    # the draws.
    units, weights = rows.weights * (rows.unit_sums(1.0 * seen) > 0), weights[at] / copies[at]
    size = units.sum() ** 2 / (units @ rows.per_unit(sampling))
    return at, values, weights, min(size, weights.sum() ** 2 / (weights @ weights))


def _positions(weights: Array) -> Array:
    """Return the share (m,) of the total weight that lies before the middle of each weight."""
    return (weights.cumsum() - weights / 2) / weights.sum()


def _quantiles(values: Array, weights: Array, shares: Array) -> Array:
    order = values.argsort()
    return np.interp(shares, _positions(weights[order]), values[order])


def _draw_residuals(ax: Axes, values: Array, weights: Array, fitted: Array, size: float) -> None:
    """Plot the residuals against the fitted mean or, if that is constant, as a histogram."""
    if not np.ptp(fitted) > 1e-9 * np.abs(fitted).max():
        ends = min(values.min(), -3.5), max(values.max(), 3.5)
        bars = int(np.clip(np.ptp(ends) * np.cbrt(size) / 3.5, 8, 2 * _MOST_BARS))  # Scott's rule
        look = {"color": PALE, "ec": "white", "lw": 0.4}
        ax.hist(values, np.linspace(*ends, bars + 1), density=True, weights=weights, **look)
        z = np.linspace(*ends, 301)
        ax.plot(z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi), color="black", lw=1.2)
        ax.set(xlabel=_RESIDUAL, ylabel="Density, with the standard normal")
        return
    at = samples.evenly(weights, values, samples.POINTS)[0]
    at = np.unique(np.r_[at, samples.extremes(values, 50), samples.extremes(fitted, 5)])
    style.scatter(ax, np.c_[fitted, values][at], np.zeros(len(at), int), 0.7)
    count = int(np.clip(len(values) // _ROWS_IN_A_BIN, 1, _MOST_BINS))
    bins = _quantiles(fitted, weights, np.arange(1, count) / count).searchsorted(fitted)
    members = bins == np.unique(bins)[:, None]
    centres = [np.average(fitted[inside], weights=weights[inside]) for inside in members]
    trend = [_quantiles(values[inside], weights[inside], _PERCENTILES) for inside in members]
    ax.plot(centres, trend, color="black", lw=1.2, marker=".", ms=4)
    for level in ndtri(_PERCENTILES):
        ax.axhline(level, color=GREY, lw=0.8, ls="--")
    ax.locator_params("x", nbins=5)
    ax.set(xlabel="Fitted mean", ylabel=f"{_RESIDUAL}, with its 10th,\n50th and 90th percentiles")


def _draw_quantiles(ax: Axes, values: Array, weights: Array, n: float, alpha: float) -> None:
    """Plot the residuals against normal quantiles, with the pointwise band of order statistics."""
    order = values.argsort()
    values, expected = values[order], ndtri(_positions(weights[order]))
    # Points that are evenly spaced along the axis lose nothing that the eye could see.
    at = np.unique(expected.searchsorted(np.linspace(expected[0], expected[-1], samples.POINTS)))
    at = at if len(values) > samples.POINTS else np.arange(len(values))
    z = np.linspace(-1, 1, 101) * ndtri(1 - 0.5 / max(n, 2))
    rank = n * ndtr(z) + 0.5
    band = ndtri(betaincinv(rank, n + 1 - rank, [[alpha / 2], [1 - alpha / 2]]))
    ax.fill_between(z, *band, color=PALE, lw=0)
    ax.plot(expected[[0, -1]], expected[[0, -1]], color="black", lw=0.8)
    ax.scatter(expected[at], values[at], s=7, color=colour(0), linewidths=0, zorder=3)
    label = f"Normal quantile, with a {100 * (1 - alpha):g}% band"
    ax.set(xlabel=style.literal(label), ylabel=_RESIDUAL)


def _draw_rootogram(ax: Axes, fit: Fit, response: FittedResponse, fitted: Array) -> None:
    """Hang the roots of the observed frequencies from those of the expected ones."""
    rows = fit.observations.rows
    seen = np.flatnonzero(~np.isnan(rows.responses[:, response.column]))
    y, weights = rows.responses[seen, response.column], rows.per_row(rows.weights)[seen]
    low, high = y.min(), y.max()
    if high - low > _MOST_BARS and not response.levels:
        high = np.ceil(_quantiles(y, weights, np.array(0.995)))
    width = 1 if response.levels else max(np.ceil((high - low) / _MOST_BARS), 1)
    # The least count has a bar of its own, to show excess zeros. The two end bars are open.
    tops = np.arange(low, high + width, width)
    observed = np.bincount(tops[:-1].searchsorted(y), weights, len(tops))
    at, shares = samples.evenly(weights, fitted[seen], _ROWS_FOR_COUNTS)
    mixture = response.mixture(rows).take(seen[at])
    below = [np.average(mixture.tail(np.full(len(at), top)), weights=shares) for top in tops[:-1]]
    expected = np.sqrt(weights.sum() * np.diff([0, *below, 1]).clip(0))
    x, observed = tops - (width - 1) / 2, np.sqrt(observed)
    ax.bar(x, observed, 0.9 * width, expected - observed, color=PALE, ec=GREY, lw=0.4)
    ax.plot(x, expected, color=colour(1), lw=1.2, marker="o", ms=3)
    ax.axhline(0, color="black", lw=0.8)
    ax.use_sticky_edges = False
    ax.locator_params("x", integer=True, nbins=6)
    style.level_ticks(ax.xaxis, fit, response.name)
    is_open = mixture.tail(np.full(len(at), tops[-1]), upper=True).any()
    last = f"Count (last bar: {tops[-1] - width + 1:.0f} or more)" if is_open else "Count"
    ylabel = "Root of frequency: observed\nhanging from expected"
    ax.set(xlabel="Level" if response.levels else last, ylabel=ylabel)
