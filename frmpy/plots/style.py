"""What all the plots share: the look of each class, axes, legends and safe text.

A class has a colour, a marker and a dash pattern, so that it can be followed in greyscale. A figure
of our own grows to hold long legends and labels; one of the caller's keeps its size.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from frmpy.core import Fit
from frmpy.exceptions import InputError, require
from frmpy.linalg import Array
from frmpy.report.tex import escaped

if TYPE_CHECKING:
    import matplotlib.artist
    import matplotlib.axes
    import matplotlib.axis

Artist: TypeAlias = "matplotlib.artist.Artist"
Axes: TypeAlias = "matplotlib.axes.Axes"
Panel: TypeAlias = "Axes | None"
# For a plot that may have several panels: one Axes, or an array of them.
Panels: TypeAlias = "Axes | Array | None"
# An entry of a legend: something drawn, and its label.
Key: TypeAlias = "tuple[Artist, str]"

# Okabe and Ito's colours without the faint yellow, then two of Paul Tol's.
_COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #222222 #882255 #999933"
_MARKERS = "os^DvPX<>*h"
_DASHES = ((), (4, 1.5), (1, 1), (5, 1.2, 1, 1.2), (2, 1), (8, 1.5), (3, 1, 1, 1, 1, 1))
GREY, PALE = "#555555", "#D4D4D4"
UNIT_LIMITS = (-0.03, 1.03)

LEGEND = {"frameon": False, "fontsize": 9, "handlelength": 3}
_OURS = "frmpy"
# The inches that a figure's width allows for a legend, and the letters on one line of it.
LEGEND_ROOM, _NAME_WIDTH = 1.6, 26
_LONGEST_TICK = 44
# textwrap breaks words at hyphens, and a name is best broken at its underscores.
_SWAP = str.maketrans("_-", "-_")


def colour(k: int) -> str:
    """Return the colour of class k, from 0."""
    colours = _COLOURS.split()
    return colours[k % len(colours)]


def marker(k: int) -> str:
    """Return the marker of class k, which tells classes apart without colour."""
    return _MARKERS[k % len(_MARKERS)]


def line(k: int) -> dict[str, object]:
    """Return the colour and dashes of class k's lines."""
    dashes = _DASHES[k % len(_DASHES)]
    return {"color": colour(k), "linestyle": (0, dashes) if dashes else "-"}


def text(label: object, width: int = 40) -> str:
    """Wrap a user's label into at most four lines, and make it `literal`."""
    lines = textwrap.wrap(str(label).translate(_SWAP), width)
    if len(lines) > 4:  # names in a series differ at their ends
        lines[2:] = lines[2] + "…", lines[-1]
    return literal("\n".join(lines).translate(_SWAP))


def literal(label: str) -> str:
    """Keep matplotlib from reading a label as mathematics, or as TeX under ``text.usetex``."""
    if require("matplotlib", "plot").rcParams["text.usetex"]:
        return "\n".join(map(escaped, label.split("\n")))
    return label.replace("$", r"\$")


def class_label(fit: Fit, k: int) -> str:
    """Return the label of class k's artists, which a legend of the caller's would show."""
    return text(fit.problem.classes[k], 80)


def plain_names(fit: Fit) -> list[str]:
    """Return each class's name, or else its number as in "Class 1"."""
    return [
        f"Class {k}" if x == f"class{k}" else str(x) for k, x in enumerate(fit.problem.classes, 1)
    ]


def class_names(fit: Fit) -> list[str]:
    """Return each class's name and share, for a legend or a title."""
    pairs = zip(plain_names(fit), fit.classification.shares, strict=True)
    return [text(f"{x} ({s:.{0 if s >= 0.01 else 1}%})", _NAME_WIDTH) for x, s in pairs]


def panels(
    ax: Panels,
    count: int,
    columns: int | None = None,
    size: tuple[float, float] | None = None,
    sharex: bool | str = False,
    sharey: bool | str = False,
) -> list[Axes]:
    """Return the caller's `count` axes, or else those of a new figure of `size` inches.

    By default they fill rows of at most three evenly. A shared axis is labelled only at the edge.
    """
    if ax is not None:
        if len(given := list(np.asarray(ax).flat)) != count:
            raise InputError(f"This plot needs {count} axes, but ax holds {len(given)}.")
        return given
    rows = ceil(count / (columns or 3))
    columns = columns or ceil(count / rows)
    size = size or ((7.2, 4.2) if count == 1 else (1.8 + min(3 * columns, 14), 0.9 + 2.5 * rows))
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    figure.set_gid(_OURS)
    axes = list(figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False).flat)
    for i, cell in enumerate(axes):
        cell.spines[["top", "right"]].set_visible(False)
        cell.xaxis.label.set_visible(not sharex or i + columns >= count)
        cell.yaxis.label.set_visible(not sharey or i % columns == 0)
        if i >= count:
            axes[i - columns].xaxis.set_tick_params(labelbottom=True)
            cell.remove()
    return axes[:count]


def panel(ax: Panels, width: float = 7.2, height: float = 4.2) -> Axes:
    """Return the caller's axes, or else those of a new figure."""
    return panels(ax, 1, 1, (width, height))[0]


def returned(axes: Sequence[Axes]) -> Panels:
    """Return one panel as it is, and several as an array, as `pyplot.subplots` does."""
    return axes[0] if len(axes) == 1 else np.array(axes)


def _is_ours(ax: Axes) -> bool:
    return ax.figure.get_gid() == _OURS


def grow(ax: Axes, width: float = 0.0, height: float = 0.0) -> None:
    """Add inches to a figure, if we made it."""
    if _is_ours(ax):
        ax.figure.set_size_inches(ax.figure.get_size_inches() + np.maximum([width, height], 0))


def inches(artist: Artist) -> Array:
    """Return the width and height of something drawn."""
    return artist.get_window_extent().size / artist.figure.dpi


def legend(axes: Sequence[Axes], keys: Sequence[Key], **options: object) -> None:
    """Put a legend beside the axes, where it hides nothing, unless a neighbour needs that room.

    That of several panels in a figure of our own belongs to the figure.
    """
    owner = ax = axes[-1]
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    if _is_ours(ax) and len(axes) > 1:
        owner, place = ax.figure, {"loc": "outside right upper"}
    elif not _is_ours(ax) and (cell := ax.get_subplotspec()) and cell.get_gridspec().ncols > 1:
        place = {"loc": "best"}
    drawn = owner.legend(*zip(*keys, strict=True), **(LEGEND | place | options))
    if _is_ours(ax):  # measuring text can mean running LaTeX
        width, height = inches(drawn)
        grow(ax, width - LEGEND_ROOM, height + 0.9 - inches(ax.figure)[1])


def key(label: str, **look: object) -> Key:
    """Return a legend's entry for a line with these properties."""
    return require("matplotlib.lines", "plot").Line2D([], [], **look), label


def class_keys(fit: Fit, **changes: object) -> list[Key]:
    """Return the legend's entry for each class."""
    return [
        key(name, **(line(k) | {"marker": marker(k), "ms": 5} | changes))
        for k, name in enumerate(class_names(fit))
    ]


def note(ax: Axes, *remarks: str) -> None:
    """Say, above a panel, what a reader needs to know of it."""
    if said := ". ".join(filter(None, remarks)):
        width = max(int(14 * inches(ax)[0]), 20)
        ax.set_title(text(said, width), loc="left", fontsize="small", color=GREY)


def finished(axes: Sequence[Axes], fit: Fit, *remarks: str) -> Panels:
    """Add a `note` and the classes' legend, and return the axes as the caller gets them."""
    note(axes[0], *remarks)
    legend(axes, class_keys(fit))
    return returned(axes)


def scatter(ax: Axes, points: Array, classes: Array, opacity: float = 1.0) -> None:
    """Draw points (n, 2) by their classes (n,): smaller and fainter in a crowd."""
    room = float(np.clip(np.sqrt(200 / max(len(classes), 1)), 0.45, 1))
    look = {"s": 16 * room, "alpha": opacity * (0.3 + 0.45 * room), "linewidths": 0}
    for k in np.unique(classes):
        ax.scatter(*points[classes == k].T, color=colour(k), marker=marker(k), **look)


def category_ticks(ax: Axes, labels: Sequence[object]) -> None:
    """Label the positions 0, 1, ... of the x axis: turned, and only some, if they would meet."""
    ax.set_xlim(-0.5, len(labels) - 0.5)
    pitch = 0.85 * inches(ax)[0] / len(labels)  # the legend has yet to take its share
    names, letters = [*map(str, labels)], int(13 * pitch)
    pieces = [piece for name in names for piece in re.split("[ _]", name)]
    if max(map(len, pieces)) <= letters and max(map(len, names)) <= 3 * letters:
        ax.set_xticks(range(len(names)), [text(name, letters) for name in names])
        return
    at = range(0, len(names), ceil(0.19 / pitch))
    # Cutting out the middle keeps the ends, at which names in a series differ.
    shown = [x if len(x) <= _LONGEST_TICK else f"{x[:30]}…{x[-12:]}" for x in names[:: at.step]]
    # A slant would reach under a neighbouring panel.
    slant = {"rotation": 45, "ha": "right"} if len(ax.figure.axes) == 1 else {"rotation": 90}
    ax.set_xticks(at, [*map(literal, shown)], size="small", **slant)
    if _is_ours(ax) and ax is ax.figure.axes[-1]:
        grow(ax, height=0.065 * max(map(len, shown)) * ax.get_gridspec().nrows)


def angle_ticks(axis: matplotlib.axis.Axis) -> None:
    """Mark the quarters of a turn from -pi to pi along an axis."""
    labels = [x.replace("-", "\N{MINUS SIGN}") for x in ("-π", "-π/2", "0", "π/2", "π")]
    axis.set_ticks(np.linspace(-np.pi, np.pi, 5), [*map(literal, labels)])


def level_ticks(axis: matplotlib.axis.Axis, fit: Fit, response: str) -> None:
    """If a response has levels, name them at their positions along an axis."""
    levels = fit.observations.recipe.levels.get(response)
    if levels and axis.axis_name == "x":
        category_ticks(axis.axes, levels)
    elif levels:
        axis.set_ticks(range(len(levels)), [text(level, 18) for level in levels])
