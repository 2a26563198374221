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
from frmpy.plots.style import Panels, text

# About how many small letters fit across one class's panel.
_LETTERS = 30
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


def plot_stacked(
    levels: Mapping[str, Sequence[object]], probabilities: Array, names: Sequence[str], ax: Panels
) -> Panels:
    """Draw a panel of bars for each class, from the probabilities (K, L) of all the levels."""
    K, J, scales = len(names), len(levels), [[*map(str, scale)] for scale in levels.values()]
    # Items that share their levels share a key. Any others list theirs, in the bars' order.
    shared = all(scale == scales[0] for scale in scales)
    labels = [
        text(item, 36) if shared else f"{text(item, 36)}\n{text('(' + ' | '.join(scale) + ')', 36)}"
        for item, scale in zip(levels, scales, strict=True)
    ]
    columns, pitch = min(K, 4), 0.29 + 0.17 * max(label.count("\n") for label in labels)
    margins = 0.08 * min(max(map(len, labels)), 36) + (1.9 if shared else 0.3)
    size = (margins + 2.4 * columns, 0.5 + (0.6 + pitch * J) * -(-K // columns))
    axes = style.panels(ax, K, columns, size, sharex=True, sharey=True)
    rows, cells = np.arange(J).repeat([*map(len, scales)]), np.concatenate(scales)
    for k, (panel, widths) in enumerate(zip(axes, probabilities, strict=True)):
        # Each item's probabilities sum to 1, so the running total is ahead by the row's number.
        lefts = widths.cumsum() - widths - rows
        shades = np.vstack([_shades(style.colour(k), len(scale)) for scale in scales])
        panel.barh(rows, widths, 0.8, lefts, color=shades, ec="white", lw=0.5)
        for i in () if shared else np.flatnonzero(np.char.str_len(cells) <= widths * _LETTERS):
            look = {"color": "black" if shades[i] @ _LUMA > 0.5 else "white", "size": 8}
            centre = lefts[i] + widths[i] / 2
            panel.text(centre, rows[i], text(cells[i]), ha="center", va="center", **look)
        panel.set_yticks(range(J), labels)
        panel.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        panel.set(xlim=(0, 1), ylim=(J - 0.5, -0.5), xlabel="Probability")
        panel.set_title(names[k], size=9)
    if shared:
        greys = zip(scales[0], _shades("#666666", len(scales[0])), strict=True)
        keys = [style.key(text(level, 18), color=grey, lw=8) for level, grey in greys]
        style.legend(axes, keys, title="Answer", handlelength=1)
    return style.returned(axes)
