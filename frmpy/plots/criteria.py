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
_MOST_PANELS, _LEGEND_ROWS = 12, 16
_OFF = " (off the top)"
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
    if "reason" in table:
        table = table.assign(**table.filter(_PENALISED).where(table["reason"].fillna("") == ""))
    asked = [criterion] if isinstance(criterion, str) else list(criterion)
    known = [name for name in (*_PENALISED, *_LARGER_IS_BETTER) if name in table]
    if not asked or not set(asked) <= set(known):
        raise InputError(f"criterion must be among {', '.join(known)}, not {criterion!r}.")
    if absent := [name for name in ("model", "K") if name not in table]:
        raise InputError(f"The table has no column {absent[0]!r}.")
    leading = table.columns[: table.columns.get_loc("model") + 1]
    labels = [name for name in leading if name not in (*known, "K")]
    table = table.assign(**{name: table[name].map(str) for name in labels})
    if table.duplicated([*labels, "K"]).any():
        raise InputError("The table has two rows for the same model and K.")
    varying = [name for name in labels if table[name].nunique() > 1]
    chosen, table = asked[0], table.reset_index(drop=True)
    if len(asked) > 1 and (varying or not set(asked) <= set(_PENALISED)):
        raise InputError("Only the information criteria of a single model can share a plot.")
    if table[chosen].isna().all():
        raise InputError(f"No row of the table has a value of {chosen}.")
    if varying or chosen in _LARGER_IS_BETTER:
        return _plot_models(table, chosen, varying, ax)
    shown = [name for name in _PENALISED if name in known] if isinstance(criterion, str) else asked
    frame = table.set_index("K").sort_index()[shown].astype(float)
    return _plot_one_model(frame, chosen, style.panel(ax, height=4.6))


def _plot_one_model(frame: pd.DataFrame, chosen: str, ax: Axes) -> Axes:
    """Draw a line for each criterion, whose values are the columns of a frame indexed by K."""
    keys = []
    for i, (name, values) in enumerate(frame.items()):
        keys.append((_line(ax, values, i, name.upper(), name == chosen), name.upper()))
        if values.notna().any():
            K = values.round(6).idxmin()
            ring = ax.scatter(K, values[K], **_RING)
    best = f"Best by {chosen.upper()}: K = {frame[chosen].round(6).idxmin()}"
    ax.set_title(best, loc="left", size="medium")
    title = "Criterion" if frame.shape[1] > 1 else chosen.upper()
    _label(ax, frame.index, f"{title} (lower is better)")
    style.legend([ax], [*keys, (ring, "Best")])
    return ax


def _plot_models(table: pd.DataFrame, chosen: str, varying: Sequence[str], ax: Panels) -> Panels:
    """Draw one criterion, with a line for each combination of the `varying` columns."""
    by_panel, by_line = list(varying[:-1]), list(varying[-1:]) or ["model"]
    count = _joined(table, by_panel).nunique()
    if count > _MOST_PANELS or (ax is not None and np.size(ax) == 1):
        by_panel, by_line, count = [], by_panel + by_line, 1
    panels, lines = _joined(table, by_panel, named=True), _joined(table, by_line)
    larger, values = chosen in _LARGER_IS_BETTER, table[chosen].astype(float)
    # Rounding gives a tie, as among the structures at K=1, to the first model.
    best = (values.round(6) * (-1 if larger else 1)).idxmin()
    sizes, names = pd.Index(np.unique(table["K"])), list(lines.unique())
    title = _LARGER_IS_BETTER.get(chosen, chosen.upper())

    columns = 2 if count == 4 else min(count, 3)
    size = (7.2, 4.6) if count == 1 else (1.8 + 3.0 * columns, 1.6 + 2.6 * -(-count // columns))
    axes, handles = style.panels(ax, count, columns, size, sharex=True, sharey=True), {}
    top = np.inf if larger else _ceiling(values)
    for panel, (heading, rows) in zip(axes, table.groupby(panels, sort=False), strict=True):
        for name, line in rows.groupby(lines, sort=False):
            series = line.set_index("K")[chosen].astype(float).reindex(sizes)
            handles[name] = _line(panel, series, names.index(name), name, best in line.index)
        if best in rows.index:
            ring = panel.scatter(table["K"][best], values[best], **_RING)
        if top < np.inf:
            panel.set_ylim(values.min() - 0.06 * (top - values.min()), top)
        _label(panel, sizes, title if larger else f"{title} (lower is better)")
        off = _OFF if rows[chosen].min() > top else ""
        panel.set_title(text(heading + off, 32), loc="left", size="medium")

    lead = f"Best: {_joined(table, varying)[best]}," if varying else f"Best by {title}:"
    verdict = f"{text(lead, 50)} K = {table['K'][best]}"
    if count == 1:
        axes[0].set_title(verdict, loc="left", size="medium")
    elif ax is None:
        axes[0].figure.suptitle(verdict, size="medium")
        style.label_edges(axes, columns)
    gone = values.groupby(lines).min() > top
    keys = [(line, text(name, 28) + (_OFF if gone[name] else "")) for name, line in handles.items()]
    keys.append((ring, "Best"))
    heading = None if by_line == ["model"] else text(", ".join(by_line))
    style.legend(axes, keys, title=heading, alignment="left", ncols=-(-len(keys) // _LEGEND_ROWS))
    return style.returned(axes)


def _joined(table: pd.DataFrame, columns: Sequence[str], named: bool = False) -> pd.Series:
    """Return each row's labels in some columns as one text."""
    parts = [f"{name}: " + table[name] if named else table[name] for name in columns]
    return pd.Series([", ".join(part[row] for part in parts) for row in table.index], table.index)


def _line(ax: Axes, values: pd.Series, i: int, name: str, bold: bool) -> Artist:
    look = {"color": style.colour(i), "marker": style.marker(i), "ls": "--" if i > 8 else "-"}
    weight = {"lw": 2.2, "zorder": 3} if bold else {"lw": 1}
    return ax.plot(values.index, values, ms=4.5, label=text(name), **look, **weight)[0]


def _label(ax: Axes, sizes: pd.Index, title: str) -> None:
    ax.set_xticks(sizes[:: -(-len(sizes) // 20)])
    ax.set(xlabel="Number of classes, K", ylabel=title)
    ax.ticklabel_format(axis="y", style="plain", useOffset=False)


def _ceiling(values: pd.Series) -> float:
    """Return where to cut off hopeless values, if they would flatten the rest."""
    best, median, worst = np.nanquantile(values, [0, 0.5, 1])
    # Differences of a few units decide the choice, so a range of tens is always kept.
    span = max(3 * (median - best), 50)
    return np.inf if worst - best < 2 * span else best + span
