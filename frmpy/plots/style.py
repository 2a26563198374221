"""What all the plots share: the look of each class, axes, legends and safe text.

A class has a colour, a marker and a dash pattern, so that it can be followed in greyscale. A figure
of our own grows to hold long legends and labels; one of the caller's keeps its size.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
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
_LONGEST_TICK, _CELLS = 44, 16
_NAME_PART = re.compile(r"[^_]*_+|[^_]+")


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


def _wrapped(label: object, width: int, cut_words: bool = True) -> list[str]:
    """Break a label into at most four lines, at spaces or else at the underscores of a name."""
    lines = [""]
    for word in str(label).split():
        for i, part in enumerate([word] if len(word) <= width else _NAME_PART.findall(word)):
            joined = lines[-1] + part if i else f"{lines[-1]} {part}".lstrip()
            if len(joined) <= width:
                lines[-1] = joined
            else:
                lines += textwrap.wrap(part, width, break_long_words=cut_words)
    lines = list(filter(None, lines))
    # Names in a series differ at their ends.
    return lines if len(lines) <= 4 else [*lines[:2], lines[2] + "…", lines[-1]]


def text(label: object, width: int = 40) -> str:
    """Wrap a user's label, and make it `literal`."""
    return literal("\n".join(_wrapped(label, width)))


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
    ax: Panels, count: int, columns: int, size: tuple[float, float], **sharing: bool | str
) -> list[Axes]:
    """Return the caller's `count` axes, or else those of a new figure of `size` inches."""
    if ax is not None:
        if len(given := list(np.asarray(ax).flat)) != count:
            raise InputError(f"This plot needs {count} axes, but ax holds {len(given)}.")
        return given
    figure, grid = require("matplotlib.pyplot", "plot").subplots(
        -(-count // columns), columns, figsize=size, layout="constrained", squeeze=False, **sharing
    )
    figure.set_gid(_OURS)
    for i, cell in enumerate(grid.flat):
        cell.spines[["top", "right"]].set_visible(False)
        if i >= count:
            grid.flat[i - columns].xaxis.set_tick_params(labelbottom=True)
            cell.remove()
    return list(grid.flat[:count])


def panel(ax: Panels, width: float = 7.2, height: float = 4.2) -> Axes:
    """Return the caller's axes, or else those of a new figure."""
    return panels(ax, 1, 1, (width, height))[0]


def label_edges(axes: Sequence[Axes], columns: int, y: bool = True) -> None:
    """Leave the x label only at the foot of each column, and any `y` label only on the left."""
    for i, ax in enumerate(axes):
        if i + columns < len(axes):
            ax.set_xlabel("")
        if y and i % columns:
            ax.set_ylabel("")


def returned(axes: Sequence[Axes]) -> Panels:
    """Return one panel as it is, and several as an array, as `pyplot.subplots` does."""
    return axes[0] if len(axes) == 1 else np.array(axes)


def arrangement(count: int) -> tuple[int, tuple[float, float]]:
    """Return the columns, and the size in inches, of a figure of `count` panels and a legend."""
    columns = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    size = (1.8 + 3.0 * columns, 0.6 + 2.6 * -(-count // columns))
    return columns, (7.2, 4.2) if count == 1 else size


def _is_ours(ax: Axes) -> bool:
    return ax.figure.get_gid() == _OURS


def grow(ax: Axes, width: float = 0.0, height: float = 0.0) -> None:
    """Add inches to a figure, if we made it."""
    if _is_ours(ax):
        ax.figure.set_size_inches(ax.figure.get_size_inches() + np.maximum([width, height], 0))


def inches(artist: Artist) -> Array:
    """Return the width and height of something drawn."""
    return artist.get_window_extent().size / artist.figure.dpi


def row_length(count: int) -> int:
    """Return how many panels go in a row, to fill rows of at most four evenly."""
    return -(-count // -(-count // 4))


def legend(
    axes: Sequence[Axes], keys: Sequence[Key], of_figure: bool = False, **options: object
) -> None:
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
    """Draw points (n, 2) by their classes (n,): smaller and fainter in a crowd, but not apart."""
    crowding = float(np.clip(np.sqrt(200 / max(len(classes), 1)), 0.3, 1))
    alpha = opacity * np.where(_is_isolated(points), 0.9, 0.25 + 0.45 * crowding)
    for k in np.unique(classes):
        look = {"s": 16 * max(crowding, 0.45), "alpha": alpha[classes == k], "linewidths": 0}
        ax.scatter(*points[classes == k].T, color=colour(k), marker=marker(k), **look)


def _is_isolated(points: Array) -> Array:
    """Say which points (n, 2) share their cell of a coarse grid with at most one other."""
    low, high = (ends.reduce(points, initial=np.nan) for ends in (np.fmin, np.fmax))
    with np.errstate(all="ignore"):
        cells = np.nan_to_num(_CELLS * (points - low) / (high - low)).astype(int) @ [_CELLS + 1, 1]
    return np.bincount(cells)[cells] <= 2


def category_ticks(ax: Axes, labels: Sequence[object]) -> None:
    """Label the positions 0, 1, ... of the x axis: at a slant, or only some, if they would meet."""
    ax.set_xlim(-0.5, len(labels) - 0.5)
    pitch = 0.85 * inches(ax)[0] / len(labels)  # the legend has yet to take its share
    for size, letters_an_inch in [("medium", 12), ("small", 14.5)]:
        room = max(int(letters_an_inch * pitch), 1)
        lines = [row for label in labels for row in _wrapped(label, room, cut_words=False)]
        if all(len(row) <= room and "…" not in row for row in lines):
            ax.set_xticks(range(len(labels)), [text(label, room) for label in labels], size=size)
            return
    at = range(0, len(labels), int(np.ceil(0.19 / pitch)))
    # A slant would reach under the neighbouring panel.
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    slant = slant if len(ax.figure.axes) == 1 else {"rotation": 90}
    shown = [text(_shortened(str(labels[i])), _LONGEST_TICK) for i in at]
    ax.set_xticks(at, shown, size="small", **slant)
    ends_a_row = _is_ours(ax) and (ax.get_subplotspec().is_last_col() or ax is ax.figure.axes[-1])
    if ends_a_row and (ticks := ax.get_xticklabels()):
        grow(ax, inches(ticks[0])[0] - 0.8, max(inches(tick)[1] for tick in ticks) - 0.3)


def _shortened(label: str) -> str:
    """Cut the middle out of a label that is too long for one line."""
    return label if len(label) <= _LONGEST_TICK else f"{label[: _LONGEST_TICK - 13]}…{label[-12:]}"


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
