"""The plots of classes that change over time."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.families.circular import wrapped
from frmpy.inference.transitions import tables_by_wave
from frmpy.plots import style
from frmpy.plots.figure_data import Responses, for_panels
from frmpy.plots.samples import POINTS
from frmpy.plots.style import Panel, Panels
from frmpy.report import list_names

# Longer series are shown as one step, averaged over all of theirs.
_MOST_WAVES = 10
# In the height of all the classes, and in the distance between waves.
_GAPS, _LEAST_ROOM, _BAR = 0.12, 0.7, 0.09
# The least share of all units that has its figure printed on a ribbon or a bar.
_LABELLED = 0.028
_ON_A_BAR = {"rotation": 90, "color": "w", "size": 8, "ha": "center", "va": "center", "zorder": 4}


def plot_transitions(fit: Fit, *, ax: Panel = None) -> Panel:
    """Plot the model's class shares at each wave, and the flows between them.

    A single series, or a panel of more than ten waves, is shown as one average step.
    """
    observations, recipe, chain = fit.observations, fit.observations.recipe, fit.observations.chain
    waves = int(np.diff(observations.timeline.edges).max()) if observations.has_rows else 0
    if chain.has_groups and 1 < waves <= _MOST_WAVES:
        tables, shares = tables_by_wave(fit, waves), [fit.average_moves[0]]
        skipped = recipe.lags.skipped if recipe.lags else 0
        ticks = chain.clock.wave_labels(skipped + len(tables) + 1)[skipped:]
        name = recipe.extras.get("time", "Wave")
    else:
        tables, shares = fit.average_moves[None, 1:], [fit.classification.shares]
        ticks, name = ["t", "t + 1"], "Time"
    K, ax = len(shares[0]), style.panel(ax, 4.6 + 0.9 * len(ticks), max(4.2, 0.75 * len(shares[0])))
    for table in tables:
        shares.append(shares[-1] @ table)
    # A small class still needs room for its name.
    rooms = np.maximum(shares, _LEAST_ROOM / max(K, 5)) + _GAPS / K
    tops = rooms.cumsum(1) - (rooms + shares) / 2
    along = np.linspace(0, 1, 40)
    bend, x = along**2 * (3 - 2 * along), _BAR / 2 + (1 - _BAR) * along
    for t, table in enumerate(tables):
        moved = shares[t][:, None] * table
        left = tops[t][:, None] + moved.cumsum(1) - moved
        right = tops[t + 1] + moved.cumsum(0) - moved
        for j, k in np.argwhere(moved > 1e-4):
            edge = left[j, k] + (right[j, k] - left[j, k]) * bend
            look = {"color": style.colour(j), "alpha": 0.3 if j == k else 0.5, "linewidth": 0}
            ax.fill_between(t + x, edge, edge + moved[j, k], zorder=1 + (j != k), **look)
            if moved[j, k] >= _LABELLED:
                middle = left[j, k] + moved[j, k] / 2
                ax.text(t + x[1], middle, _percent(table[j, k]), va="center", size=8, zorder=4)
    for k, (sizes, top) in enumerate(zip(np.transpose(shares), tops.T, strict=True)):
        look = {"color": style.colour(k), "label": style.class_label(fit, k), "zorder": 3}
        ax.bar(range(len(ticks)), sizes, _BAR, top, **look)
        middles = top + sizes / 2
        for t in (1 + np.flatnonzero(sizes[1:-1] >= 2 * _LABELLED)).tolist():
            ax.text(t, middles[t], _percent(sizes[t]), **_ON_A_BAR)
        ax.annotate(_percent(sizes[-1]), (len(tables) + _BAR, middles[-1]), va="center", size=9)
    labels = [
        style.text(f"{name} ({share:.0%})", 30)
        for name, share in zip(style.plain_names(fit), shares[0], strict=True)
    ]
    ax.set_yticks(tops[0] + shares[0] / 2, labels)
    ax.set_xticks(range(len(ticks)), [style.text(tick, 12) for tick in ticks])
    ax.set(xlabel=style.text(name), xlim=(-_BAR, len(tables) + 0.25), ylim=(rooms.sum(1).max(), 0))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    style.note(ax, "Figures on the ribbons are the shares of each class that make that move")
    return ax


def _percent(share: float) -> str:
    return style.literal(f"{share:.0%}")


def plot_series(
    fit: Fit,
    group: Hashable = None,
    responses: Responses = None,
    *,
    filtered: bool = False,
    ax: Panels = None,
) -> Panels:
    """Plot one series' responses over time, above its class probabilities.

    Rows are marked by their class on the `viterbi` path. There is a panel for each response and one
    more, and `ax` holds as many.

    Parameters
    ----------
    group : optional
        Which series, if there are several.
    filtered : bool
        As for `mixture_probs`.
    """
    observations, likelihood = fit.observations, fit.likelihood
    rows, labels = observations.rows, observations.table.group_labels
    if labels is not None:
        if group not in labels:
            raise InputError(f"group must name one of the series: {list_names(list(labels))}.")
        rows = rows.take_units(np.array([labels.get_loc(group)]), np.ones(1))
    line = rows.timeline
    assert line
    clock, seen, x = observations.chain.clock, line.seen, pd.RangeIndex(1, len(line.steps) + 1)
    if "time" in line.steps.extras:
        x = clock.values(line.steps.extras["time"])
        x = x.to_timestamp() if isinstance(x, pd.PeriodIndex) else x
        x = x.total_seconds() if isinstance(x, pd.TimedeltaIndex) else x
    x = np.asarray(x.map(style.text) if clock.unit == "levels" else x)
    # A choice set has no one value to draw.
    shown = for_panels(fit, responses) if rows.bounds is None else {}
    path = likelihood.best_path(fit.state, rows)[seen]
    *tops, bottom = axes = style.panels(
        ax, len(shown) + 1, 1, (8.8, 2.0 + 1.7 * len(shown)), sharex=True
    )
    every = -(-len(path) // POINTS)
    for top, (j, name) in zip(tops, shown.items(), strict=True):
        y = np.full(len(x), np.nan)
        y[seen] = rows.responses[:, j]
        if likelihood.response(j).circular:
            y = wrapped(y)
            style.angle_ticks(top.yaxis)
        top.plot(x, y, color=style.GREY if every == 1 else style.PALE, lw=0.6, zorder=0)
        for k in range(likelihood.K):
            at = seen[::every][path[::every] == k]
            top.plot(x[at], y[at], style.marker(k), color=style.colour(k), ms=3 + 2 * (len(x) < 50))
        top.set_ylabel(style.text(name, 20))
        style.level_ticks(top.yaxis, fit, name)
    kernels, chunk = likelihood.kernels(fit.state[None]), likelihood.prepare(rows)
    for k, chances in enumerate(likelihood.at_steps(kernels, chunk, smooth=not filtered)):
        bottom.plot(x, chances, label=style.class_label(fit, k), **style.line(k))
    kind = "Filtered" if filtered else "Smoothed"
    bottom.set(ylim=style.UNIT_LIMITS, ylabel=f"{kind}\nprobability")
    bottom.set_xlabel(style.text(observations.recipe.extras.get("time", "Step")))
    if x.dtype.kind == "i":
        bottom.locator_params("x", integer=True, nbins=10, steps=None)
    return style.finished(axes, fit)
