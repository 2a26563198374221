"""Information criteria against the number of classes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from frmpy.core.fit import CRITERIA, DESIGN_CRITERIA
from frmpy.exceptions import InputError
from frmpy.plots import style
from frmpy.plots.style import Axes, Panel, text

_PENALISED = (*CRITERIA, *DESIGN_CRITERIA)
_LARGER_IS_BETTER = {"llf": "Log-likelihood", "entropy": "Entropy"}


def plot_criteria(
    table: pd.DataFrame, criterion: str | Sequence[str] = "bic", ax: Panel = None
) -> Panel:
    """Plot a selection table against K, with a ring around the best value.

    Parameters
    ----------
    table : DataFrame
        With the columns ``model``, ``K`` and the criteria. A NaN leaves a gap, and so does
        a ``reason`` why the model cannot win.
    criterion : str or list of str
        A criterion in the table, or "llf" or "entropy". Several models get a line each.
        A single model gets a line for each information criterion, with this one in bold, or for
        each in a list.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    if "reason" in table:
        table = table.assign(
            **table.filter([*CRITERIA, *DESIGN_CRITERIA]).where(table["reason"].fillna("") == "")
        )
    asked = [criterion] if isinstance(criterion, str) else list(criterion)
    known = [name for name in (*_PENALISED, *_LARGER_IS_BETTER) if name in table]
    if not asked or not set(asked) <= set(known):
        raise InputError(f"criterion must be among {', '.join(known)}, not {criterion!r}.")
    if absent := [name for name in ("model", "K") if name not in table]:
        raise InputError(f"The table has no column {absent[0]!r}.")
    if table.duplicated(["model", "K"]).any():
        raise InputError("The table has two rows for the same model and K.")
    models = {str(m): rows for m, rows in table.groupby("model", sort=False, dropna=False)}
    chosen, single = asked[0], len(models) == 1
    if len(asked) > 1 and not (single and set(asked) <= set(_PENALISED)):
        raise InputError("Only the information criteria of a single model can share a plot.")
    if table[chosen].isna().all():
        raise InputError(f"No row of the table has a value of {chosen}.")

    larger = chosen in _LARGER_IS_BETTER
    title = _LARGER_IS_BETTER.get(chosen, chosen.upper())
    if by_criterion := single and not larger:
        shown = [c for c in _PENALISED if c in known] if isinstance(criterion, str) else asked
        lines = {name.upper(): table.set_index("K")[name] for name in shown}
    else:
        lines = {model: rows.set_index("K")[chosen] for model, rows in models.items()}
    frame = pd.DataFrame(lines).astype(float).sort_index()
    # Rounding gives a tie, as among the structures at K=1, to the first model.
    losses = frame.round(6) * (-1 if larger else 1)
    winner = title if by_criterion else losses.min().idxmin()

    ax, handles = style.panel(ax, height=4.6), []
    for i, (name, values) in enumerate(frame.items()):
        look = {"color": style.colour(i), "marker": style.marker(i), "ls": "--" if i > 8 else "-"}
        weight = {"lw": 2.2, "zorder": 3} if name == winner else {"lw": 1}
        handles += ax.plot(frame.index, values, ms=4.5, label=text(name), **look, **weight)
        if (by_criterion or name == winner) and values.notna().any():
            K = losses[name].idxmin()
            ring = ax.scatter(K, values[K], s=170, fc="none", ec="black", lw=1.1, zorder=4)
    labels = [text(name) for name in frame.columns]
    if not single and not larger:
        labels = _zoom(ax, frame, labels)
    best = f"K = {losses[winner].idxmin()}"
    best = f"Best by {title}: {best}" if single else f"Best: {text(winner)}, {best}"
    ax.set_title(best, loc="left", size="medium")
    ax.set_xticks(frame.index[:: int(np.ceil(len(frame) / 20))])
    title = "Criterion" if by_criterion and len(lines) > 1 else title
    ax.set(xlabel="Number of classes, K", ylabel=title if larger else f"{title} (lower is better)")
    ax.ticklabel_format(axis="y", style="plain", useOffset=False)
    style.legend(ax, [*handles, ring], [*labels, "Best"])
    return ax


def _zoom(ax: Axes, frame: pd.DataFrame, labels: list[str]) -> list[str]:
    """Cut off hopeless values if they would flatten the rest; name the lines that vanish."""
    best, median, worst = np.nanquantile(frame, [0, 0.5, 1])
    # Differences of a few units decide the choice, so a range of tens is always kept.
    span = max(3 * (median - best), 50)
    if worst - best < 2 * span:
        return labels
    ax.set_ylim(best - 0.06 * span, best + span)
    gone = frame.min() > best + span
    return [label + " (off the top)" * off for label, off in zip(labels, gone, strict=True)]
