"""The classes' distributions over the data, and how sure each assignment is."""

from collections.abc import Sequence

import numpy as np

from frmpy.extras import require
from frmpy.inference.wald import critical_value
from frmpy.linalg import Array
from frmpy.plots import style
from frmpy.plots.style import Panel, Panels, Points, colour, marker, text

_MOST_BINS = 80


def ellipse(mean: Array, covariance: Array, alpha: float) -> Array:
    """Return the outline (2, m) that holds 1 - alpha of a normal distribution in the plane."""
    critical_value(alpha)
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = np.sqrt(-2 * np.log(alpha)) * np.array([np.cos(angles), np.sin(angles)])
    return mean[:, None] + np.linalg.cholesky(covariance) @ circle


def plot_pairs(
    points: Points,
    means: Array,
    covariances: Array,
    labels: Sequence[str],
    names: Sequence[str],
    alpha: float,
    ax: Panels = None,
) -> Panels:
    """Draw each pair of D columns, with ellipses from means (K, D) and covariances (K, D, D)."""
    side = len(labels) - 1
    inches = float(np.clip(2.2 * side, 6, 15))
    size = (7.2, 4.8) if side == 1 else (inches + 0.4, inches)
    grid = np.reshape(style.panels(ax, side**2, side, size, sharex="col", sharey="row"), (side, -1))
    width = 40 if side == 1 else int(10 * inches / side)
    for (row, column), own in np.ndenumerate(grid):
        if column > row:
            own.set_axis_off()
            continue
        pair = [column, row + 1]
        style.scatter(own, Points(points.values[:, pair], points.classes))
        for k, (mean, covariance) in enumerate(zip(means[:, pair], covariances, strict=True)):
            outline = ellipse(mean, covariance[np.ix_(pair, pair)], alpha)
            own.plot(*outline, color=colour(k), lw=1.4, label=f"class{k + 1}")
            own.plot(*mean, marker=marker(k), color=colour(k), ms=8, mec="white", zorder=3)
        own.set_xlabel(text(labels[column], width) if row == side - 1 else "")
        own.set_ylabel(text(labels[row + 1], width) if column == 0 else "")
    if side == 1:
        style.class_legend(grid[0], names, False)
        return grid[0, 0]
    # The empty corner holds the legend, which may then overflow it.
    style.class_legend(grid[0], names, False, loc="upper right", bbox_to_anchor=(1, 1))
    grid[0, -1].get_legend().set_in_layout(False)
    return grid


def plot_uncertainty(
    posterior: Array, weights: Array, names: Sequence[str], ax: Panel = None
) -> Panel:
    """Draw one minus the largest of the posteriors (U, K), sorted within each assigned class."""
    ax, K = style.panel(ax), posterior.shape[1]
    classes, doubt, start = posterior.argmax(1), 1 - posterior.max(1), 0.0
    for k in np.unique(classes):
        members = np.flatnonzero(classes == k)
        members = members[doubt[members].argsort()]
        edges = start + 100 * np.r_[0, weights[members].cumsum()] / weights.sum()
        heights, look = np.r_[doubt[members], 0], {"color": colour(k), "lw": 0}
        ax.fill_between(edges, heights, step="post", label=f"class{k + 1}", **look)
        ax.axvspan(start, edges[-1], alpha=0.1, **look)
        start = edges[-1]
    ax.axhline(1 - 1 / K, color=style.GREY, lw=0.8, ls="--")
    ax.text(1, 1 - 1 / K, "All classes equally likely", va="bottom", size="small", color=style.GREY)
    ax.set(xlim=(0, 100), ylim=(0, 1.07 * (1 - 1 / K)))
    ax.set_xlabel("Observations by assigned class, surest first (%)")
    ax.set_ylabel("Uncertainty (1 \N{MINUS SIGN} largest posterior)")
    patch = require("matplotlib.patches", "plot").Patch
    style.legend(ax, [patch(color=colour(k)) for k in range(K)], names)
    return ax


def histogram_edges(values: Array, discrete: bool) -> Array:
    """Return equal bins over the values (n,), as narrow as can be if they are counts."""
    low, high = values.min(), values.max()
    bins = _MOST_BINS if discrete else int(np.clip(3 * np.cbrt(len(values)), 8, _MOST_BINS))
    if (values != values.round()).any():
        return np.histogram_bin_edges(values, bins)
    # Bins that hold unequally many whole numbers would show peaks that are not there.
    step = np.ceil((high - low + 1) / bins)
    return low - 0.5 + step * np.arange((high - low) // step + 2)


def plot_density(
    edges: Array,
    heights: Array,
    grid: Array,
    densities: Array,
    label: str,
    names: Sequence[str],
    discrete: bool,
    ax: Panel = None,
) -> Panel:
    """Draw the classes' shares (K, m) of the density at `grid` (m,), over a histogram."""
    ax = style.panel(ax)
    bars = ax.bar(edges[:-1], heights, np.diff(edges), align="edge", color="#DDDDDD", ec="white")
    dotted, lines = discrete and len(grid) <= 60, []
    for k, density in enumerate(densities):
        look = {"marker": marker(k), "ms": 4.5, "lw": 1} if dotted else {"lw": 1.8}
        shown = np.where(density > 0, density, np.nan)
        lines += ax.plot(grid, shown, color=colour(k), label=f"class{k + 1}", **look)
    look = {"marker": "_", "ms": 9, "mew": 1.5, "ls": ""} if dotted else {"ls": "--", "lw": 1.2}
    lines += ax.plot(grid, densities.sum(0), color="black", label="mixture", **look)
    if discrete:
        style.whole_ticks(ax)
    ax.set(xlabel=text(label, 60), ylabel="Probability" if discrete else "Density", ylim=(0, None))
    style.legend(ax, [*lines, bars], [*names, "Mixture", "Data"])
    return ax
