"""Each class's estimates, with their intervals, along a variable or across categories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from frmpy.linalg import Array
from frmpy.plots import style
from frmpy.plots.style import Panel, Panels, Points, colour, marker, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Axis(NamedTuple):
    """The x axis: its name, and m numbers or, if `categorical`, m labels."""

    name: str
    values: ArrayLike
    categorical: bool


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
        style.whole_ticks(ax)
    ax.set_xlabel(text(axis.name, 50))


def _note(ax: Axes, note: str) -> None:
    if note:
        ax.set_title(text(note, 60), loc="left", fontsize="small", color=style.GREY)


def plot_profiles(
    labels: Sequence[str],
    estimates: Array,
    ylabel: str,
    names: Sequence[str],
    ax: Panel = None,
    probabilities: bool = False,
) -> Panel:
    """Join each class's values across m variables; `estimates` (3, K, m) includes the limits."""
    longest = min(max(map(len, labels)), 28)
    ax = style.panel(ax, float(np.clip(3 + 0.55 * len(labels), 7.2, 20)), 4 + 0.05 * longest)
    _draw(ax, Axis("", labels, True), estimates, joined=True)
    ax.set_ylabel(text(ylabel))
    if probabilities:
        ax.set_ylim(-0.03, 1.03)
    style.class_legend([ax], names, False)
    return ax


def plot_curves(
    axis: Axis,
    estimates: Mapping[str, Array],
    names: Sequence[str],
    note: str = "",
    points: Points | None = None,
    ax: Panels = None,
    probabilities: bool = False,
) -> Panels:
    """Draw a panel for each of several quantities.

    Parameters
    ----------
    estimates : mapping of str to (3, K, m) ndarray
        Each panel's values, lower limits and upper limits.
    points : Points, optional
        The position on the x axis, then a column for each panel.
    """
    count, K = len(estimates), len(names)
    columns = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    size = (7.2, 4.2) if count == 1 else (1.8 + 3.3 * columns, 0.6 + 2.8 * -(-count // columns))
    axes = style.panels(ax, count, columns, size)
    for j, (own, (label, values)) in enumerate(zip(axes, estimates.items(), strict=True), 1):
        if points is not None:
            xy = points.values[:, [0, j]]
            if axis.categorical:
                jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(xy))
                xy[:, 0] += (points.classes - (K - 1) / 2 + jitter) * _spacing(K, False)
            style.scatter(own, Points(xy, points.classes), 0.55)
        _draw(own, axis, values, joined=False)
        own.set_ylabel(text(label, 40 if count == 1 else 28))
        if probabilities:
            own.set_ylim(-0.03, 1.03)
    _note(axes[0], note)
    style.class_legend(axes, names, ax is None)
    return style.returned(axes)


def plot_trajectories(
    axis: Axis,
    estimates: Array,
    ylabel: str,
    names: Sequence[str],
    note: str,
    paths: Sequence[Array],
    classes: Array,
    ax: Panel = None,
) -> Panel:
    """Draw `estimates` (3, K, m) over each unit's path (n, 2), coloured by its class."""
    ax = style.panel(ax)
    opacity = float(np.clip(2.2 / np.sqrt(len(paths)), 0.14, 0.45))
    for path, k in zip(paths, classes, strict=True):
        path = path[~np.isnan(path[:, 1])]
        x, y = path[path[:, 0].argsort(kind="stable")].T
        ax.plot(x, y, "-" if len(x) > 1 else ".", color=colour(k), lw=0.6, alpha=opacity, zorder=1)
    _draw(ax, axis, estimates, joined=True)
    ax.set_ylabel(text(ylabel))
    _note(ax, note)
    style.class_legend([ax], names, False)
    return ax
