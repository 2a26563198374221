"""Information criteria against the number of classes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from frmpy.core.fit import CRITERIA, DESIGN_CRITERIA
from frmpy.exceptions import InputError
from frmpy.plots import style
from frmpy.plots.style import Artist, Axes, Panels, text

_PENALISED = (*CRITERIA, *DESIGN_CRITERIA)
_LARGER_IS_BETTER = {"llf": "Log-likelihood", "entropy": "Entropy"}
_MOST_PANELS = 12
_TITLE = {"loc": "left", "size": "medium"}
_RING = {"s": 170, "fc": "none", "ec": "black", "lw": 1.1, "zorder": 4}


def plot_criteria(
    table: pd.DataFrame, criterion: str | Sequence[str] = "bic", ax: Panels = None
) -> Panels:
    """Plot a selection table against K, with a ring around the best value.

    Parameters
    ----------
    table : DataFrame
        With the columns ``model``, ``K`` and the criteria. A NaN leaves a gap, and so does
        a ``reason`` why the model cannot win. Any columns before ``model`` label alternatives.
    criterion : str or list of str
        A criterion in the table, or "llf" or "entropy". Several models get a line each.
        A single model gets a line for each information criterion, with this one in bold, or for
        each in a list.
    ax : matplotlib Axes or array of them, optional
        If several things vary besides K, the last has the lines and the others have panels, unless
        this is one Axes.

    Returns
    -------
    Axes, or an array of them if there are several panels
    """
    asked = [criterion] if isinstance(criterion, str) else list(criterion)
    table, known, varying = _checked(table, asked)
    chosen, larger = asked[0], asked[0] in _LARGER_IS_BETTER
    if isinstance(criterion, str) and not (varying or larger):
        asked = [name for name in known if name in _PENALISED]
    titles = {name: _LARGER_IS_BETTER.get(name, name.upper()) for name in asked}
    table = table.rename(columns=titles).melt([*varying, "K"], [*titles.values()], "", "score")
    values, title = table["score"].astype(float), titles[chosen]
    # Rounding gives a tie, as among the structures at K=1, to the first model.
    ringed = (-values if larger else values).round(6).dropna().groupby(table[""]).idxmin()
    best, top = ringed[title], _ceiling(values) if varying and not larger else np.inf

    by_panel, by_line = varying[:-1], varying[-1:] or [""]
    if _joined(table, by_panel).nunique() > _MOST_PANELS or (ax is not None and np.size(ax) == 1):
        by_panel, by_line = [], by_panel + by_line
    panels, lines = _joined(table, by_panel, named=True), _joined(table, by_line)
    axes = style.panels(ax, panels.nunique(), sharex=True, sharey=True)
    sizes, names, keys = np.unique(table["K"]), list(lines.unique()), {}
    ylabel = title if len(asked) == 1 else "Criterion"
    for panel, (heading, rows) in zip(axes, table.groupby(panels, sort=False), strict=True):
        for name, line in rows.groupby(lines, sort=False):
            series = values[line.index].set_axis(line["K"]).reindex(sizes)
            drawn = _line(panel, series, names.index(name), name, best in line.index)
            keys[name] = drawn, text(_marked(name, values[lines == name], top), 28)
        for row in ringed[ringed.isin(rows.index)]:
            ring = panel.scatter(table["K"][row], values[row], **_RING)
        if top < np.inf:
            panel.set_ylim(values.min() - 0.06 * (top - values.min()), top)
        panel.set_xticks(sizes[:: -(-len(sizes) // 20)])
        panel.set_xlabel("Number of classes, K")
        panel.set_ylabel(ylabel if larger else f"{ylabel} (lower is better)")
        panel.ticklabel_format(axis="y", style="plain", useOffset=False)
        panel.set_title(text(_marked(heading, values[rows.index], top), 32), **_TITLE)

    lead = f"Best: {_joined(table, varying)[best]}," if varying else f"Best by {title}:"
    verdict = f"{text(lead, 50)} K = {table['K'][best]}"
    if len(axes) == 1:
        axes[0].set_title(verdict, **_TITLE)
    elif ax is None:
        axes[0].figure.suptitle(verdict, size="medium")
    heading = None if by_line == ["model"] else text(", ".join(by_line))
    style.legend(axes, [*keys.values(), (ring, "Best")], title=heading, alignment="left")
    return style.returned(axes)


def _checked(table: pd.DataFrame, asked: list[str]) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Return the table with its gaps and labels as text, its criteria, and the labels that vary."""
    known = [name for name in (*_PENALISED, *_LARGER_IS_BETTER) if name in table]
    if not asked or not set(asked) <= set(known):
        raise InputError(f"criterion must be among {', '.join(known)}, not {asked}.")
    if absent := [name for name in ("model", "K") if name not in table]:
        raise InputError(f"The table has no column {absent[0]!r}.")
    if "reason" in table:
        table = table.assign(**table.filter(_PENALISED).where(table["reason"].fillna("") == ""))
    labels = [name for name in table.loc[:, :"model"] if name not in (*known, "K")]
    table = table.assign(**{name: table[name].map(str) for name in labels})
    if table.duplicated([*labels, "K"]).any():
        raise InputError("The table has two rows for the same model and K.")
    varying = [name for name in labels if table[name].nunique() > 1]
    if len(asked) > 1 and (varying or not set(asked) <= set(_PENALISED)):
        raise InputError("Only the information criteria of a single model can share a plot.")
    if table[asked[0]].isna().all():
        raise InputError(f"No row of the table has a value of {asked[0]}.")
    return table, known, varying


def _joined(table: pd.DataFrame, columns: Sequence[str], named: bool = False) -> pd.Series:
    """Return each row's labels in some columns as one text."""
    parts = [f"{name}: " + table[name] if named else table[name] for name in columns]
    return pd.Series([", ".join(part[row] for part in parts) for row in table.index], table.index)


def _line(ax: Axes, values: pd.Series, i: int, name: str, bold: bool) -> Artist:
    look = {"color": style.colour(i), "marker": style.marker(i), "ls": "--" if i > 8 else "-"}
    weight = {"lw": 2.2, "zorder": 3} if bold else {"lw": 1}
    return ax.plot(values.index, values, ms=4.5, label=text(name), **look, **weight)[0]


def _marked(label: str, values: pd.Series, top: float) -> str:
    return f"{label} (off the top)" if values.min() > top else label


def _ceiling(values: pd.Series) -> float:
    """Return where to cut off hopeless values, if they would flatten the rest."""
    best, median, worst = np.nanquantile(values, [0, 0.5, 1])
    # Differences of a few units decide the choice, so a range of tens is always kept.
    span = max(3 * (median - best), 50)
    return np.inf if worst - best < 2 * span else best + span
