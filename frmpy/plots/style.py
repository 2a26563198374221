"""What all the plots share: the look of each class, axes, legends and safe text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from frmpy.core import Fit
from frmpy.exceptions import InputError, require
from frmpy.linalg import Array

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.axis
    from matplotlib.artist import Artist

Axes: TypeAlias = "matplotlib.axes.Axes"
Panel: TypeAlias = "Axes | None"
# For a plot that may have several panels: one Axes, or an array of them.
Panels: TypeAlias = "Axes | Array | None"

# Okabe and Ito's colours without the faint yellow, then two of Paul Tol's.
_COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #222222 #882255 #999933"
_MARKERS = "os^DvPX<>*h"
GREY = "#555555"


def colour(k: int) -> str:
    """Return the colour of class k, from 0."""
    colours = _COLOURS.split()
    return colours[k % len(colours)]


def marker(k: int) -> str:
    """Return the marker of class k, which tells classes apart without colour."""
    return _MARKERS[k % len(_MARKERS)]


def text(label: object, width: int = 40) -> str:
    """Wrap a user's label, and keep matplotlib from reading it as mathematics."""
    return textwrap.fill(str(label), width, max_lines=4, placeholder="…").replace("$", r"\$")


def class_names(fit: Fit) -> list[str]:
    """Return the legend's entry for each class."""
    shares, labels = fit.classification.shares, fit.problem.classes
    names = ["Class " + str(k) if x == f"class{k}" else text(x) for k, x in enumerate(labels, 1)]
    return [f"{x} ({s:.{0 if s >= 0.01 else 1}%})" for x, s in zip(names, shares, strict=True)]


def panels(
    ax: Panels, count: int, columns: int, size: tuple[float, float], **sharing: bool | str
) -> list[Axes]:
    """Return the caller's `count` axes, or else those of a new figure of `size` inches."""
    if ax is not None:
        if len(given := list(np.asarray(ax).flat)) != count:
            raise InputError(f"This plot needs {count} axes, but ax holds {len(given)}.")
        return given
    _, grid = require("matplotlib.pyplot", "plot").subplots(
        -(-count // columns), columns, figsize=size, layout="constrained", squeeze=False, **sharing
    )
    for i, own in enumerate(grid.flat):
        own.spines[["top", "right"]].set_visible(False)
        if i >= count:
            grid.flat[i - columns].xaxis.set_tick_params(labelbottom=True)
            own.remove()
    return list(grid.flat[:count])


def panel(ax: Panels, width: float = 7.2, height: float = 4.2) -> Axes:
    """Return the caller's axes, or else those of a new figure."""
    return panels(ax, 1, 1, (width, height))[0]


def returned(axes: Sequence[Axes]) -> Panels:
    """Return one panel as it is, and several as an array, as `pyplot.subplots` does."""
    return axes[0] if len(axes) == 1 else np.array(axes)


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: object) -> None:
    """Put a legend beside the axes, where it hides nothing."""
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    ax.legend(handles, labels, frameon=False, **(place | options))


def class_legend(axes: Sequence[Axes], fit: Fit, own: bool = False, **options: object) -> None:
    """Give the classes one legend: the figure's if it is our `own` and has several panels."""
    line, names = require("matplotlib.lines", "plot").Line2D, class_names(fit)
    handles = [line([], [], color=colour(k), marker=marker(k)) for k in range(len(names))]
    if own and len(axes) > 1:
        axes[0].figure.legend(handles, names, frameon=False, loc="outside right upper")
    else:
        legend(axes[-1], handles, names, **options)


def scatter(ax: Axes, points: Array, classes: Array, opacity: float = 1.0) -> None:
    """Draw points (n, 2) by their classes (n,), smaller and fainter the more there are."""
    crowding = float(np.clip(np.sqrt(200 / max(len(classes), 1)), 0.3, 1))
    look = {"s": 16 * crowding, "alpha": opacity * (0.25 + 0.45 * crowding), "linewidths": 0}
    for k in np.unique(classes):
        x, y = points[classes == k].T
        ax.scatter(x, y, color=colour(k), marker=marker(k), **look)


def category_ticks(ax: Axes, labels: Sequence[object]) -> None:
    """Label the positions 0, 1, ... of the x axis, at a slant if they would collide."""
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    room = int(9.5 * inches / len(labels))
    wrapped = [textwrap.wrap(str(label), max(room, 1), break_long_words=False) for label in labels]
    crowded = any(len(lines) > 4 or max(map(len, lines), default=0) > room for lines in wrapped)
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(labels)), [text(x, 28 if crowded else room) for x in labels], **slant)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def level_ticks(axis: matplotlib.axis.Axis, fit: Fit, response: str) -> None:
    """If a response has levels, name them at their positions along an axis."""
    if levels := fit.observations.recipe.levels.get(response):
        axis.set_ticks(range(len(levels)), [text(level, 18) for level in levels])
