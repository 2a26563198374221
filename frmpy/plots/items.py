"""The probability of each answer to categorical items, by class."""

from collections.abc import Mapping, Sequence

import numpy as np

from frmpy.core import Fit
from frmpy.exceptions import require
from frmpy.inference.item_fit import probability_table
from frmpy.linalg import Array
from frmpy.plots import style
from frmpy.plots.curves import draw_profiles
from frmpy.plots.figure_data import Scale
from frmpy.plots.style import Axes, Panels, text

# About how many small letters fit across one class's panel.
_LETTERS = 30
# An item's own key is small, and has this many levels on a line.
_KEY_COLUMNS = 3
_KEY = {"loc": "center left", "fontsize": 8, "handlelength": 1, "columnspacing": 1}
_LUMA = np.array([0.3, 0.59, 0.11])


def plot_items(fit: Fit, *, alpha: float = 0.05, ax: Panels = None) -> Panels:
    """Plot the `item_probs`.

    Binary items make one profile for each class, with intervals. If any item has more levels
    there is a panel of stacked bars for each class, and `ax` holds K axes.
    """
    table, levels = probability_table(fit, alpha, "plot_items"), fit.observations.recipe.levels
    figures = table[["estimate", "lower", "upper"]].astype(float)
    values = np.array([figures.xs(k, level="class") for k in fit.problem.classes])
    if any(len(answers) != 2 for answers in levels.values()):
        return plot_stacked(levels, values[..., 0], style.class_names(fit), ax)
    # A binary item is shown by its second level.
    estimates = values.transpose(2, 0, 1)[..., 1::2]
    seconds = {item: str(second) for item, (_, second) in levels.items()}
    labels, ylabel = [f"{item} = {second}" for item, second in seconds.items()], "Probability"
    if len(answers := set(seconds.values())) == 1:
        labels, ylabel = list(levels), f"Probability of answer {answers.pop()}"
    return draw_profiles(fit, labels, estimates, Scale(ylabel, True), ax)


def _shades(colour: str, count: int) -> Array:
    """Return shades (count, 3) of a colour, from pale to dark, that print as the same greys."""
    rgb = require("matplotlib.colors", "plot").to_rgb(colour)
    along = np.linspace(0.9, 0.22 if count > 2 else 0.42, count)
    return np.transpose([np.interp(along, [0, rgb @ _LUMA, 1], [0, c, 1]) for c in rgb])


def _lines(labels: Sequence[str]) -> int:
    return max(label.count("\n") + 1 for label in labels)


def plot_stacked(
    levels: Mapping[str, Sequence[object]], probabilities: Array, names: Sequence[str], ax: Panels
) -> Panels:
    """Draw a panel of bars for each class, from the probabilities (K, L) of all the levels."""
    K, J, scales = len(names), len(levels), [*map(list, levels.values())]
    shared = all(scale == scales[0] for scale in scales)
    labels = [text(item, 32) for item in levels]
    columns = style.row_length(K)
    keys = [] if shared else [[text(level, 28) for level in scale] for scale in scales]
    key_lines = [-(-len(key) // _KEY_COLUMNS) * _lines(key) for key in keys]
    key_widths = [
        sum(sorted(0.4 + 0.065 * min(len(x), 28) for x in key)[-_KEY_COLUMNS:]) for key in keys
    ]
    pitch = 0.12 + 0.17 * max([_lines(labels), *key_lines])
    margins = 0.08 * min(max(map(len, labels)), 32) + max(key_widths, default=1.6) + 0.3
    size = (margins + 2.4 * columns, 0.5 + (0.6 + pitch * J) * -(-K // columns))
    axes = style.panels(ax, K, columns, size, sharex=True, sharey=True)
    sizes = np.array([*map(len, scales)])
    rows, cells = np.arange(J).repeat(sizes), [level for scale in scales for level in scale]
    for k, (panel, widths) in enumerate(zip(axes, probabilities, strict=True)):
        # Each item's probabilities sum to 1, so the running total is ahead by the row's number.
        lefts = widths.cumsum() - widths - rows
        shades = np.vstack([_shades(style.colour(k), size) for size in sizes])
        panel.barh(rows, widths, 0.8, lefts, color=shades, ec="white", lw=0.5)
        for i in () if shared else range(len(cells)):
            if len(str(cells[i])) <= widths[i] * _LETTERS:
                ink = "black" if shades[i] @ _LUMA > 0.5 else "white"
                centre, label = lefts[i] + widths[i] / 2, text(cells[i])
                panel.text(centre, rows[i], label, ha="center", va="center", size=8, color=ink)
        panel.set_yticks(range(J), labels)
        panel.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        panel.set(xlim=(0, 1), ylim=(J - 0.5, -0.5), xlabel="Probability")
        panel.set_title(names[k], size=9)
    style.label_edges(axes, columns)
    last = axes[columns - 1]
    if shared:
        answers = [text(level, 18) for level in scales[0]]
        _add_key(last, answers, title="Answer", handlelength=1.5, bbox_to_anchor=(1.05, 1))
    for j, key in enumerate(keys):
        _add_key(last, key, ncols=_KEY_COLUMNS, bbox_to_anchor=(1.03, 1 - (j + 0.5) / J), **_KEY)
    return style.returned(axes)


def _add_key(ax: Axes, answers: Sequence[str], **options: object) -> None:
    """Put a legend of the levels' shades beside the axes, keeping any earlier ones."""
    patch = require("matplotlib.patches", "plot").Patch
    handles = [patch(color=shade) for shade in _shades("#666666", len(answers))]
    if (earlier := ax.get_legend()) is not None:
        ax.add_artist(earlier).set_clip_on(False)
    place = {"loc": "upper left", "borderaxespad": 0}
    ax.legend(handles, answers, **(style.LEGEND | place | options))
