"""One series over time: its responses, and below them the probability of each class."""

from collections.abc import Hashable
from typing import cast

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.data import SeriesRows
from frmpy.design import SeriesRecipe
from frmpy.exceptions import InputError, require
from frmpy.likelihood import MarkovLikelihood
from frmpy.plots import style
from frmpy.plots.figure_data import Responses, for_panels
from frmpy.plots.samples import POINTS
from frmpy.plots.style import Panels
from frmpy.report import list_names


def series(fit: Fit, group: Hashable, responses: Responses, filtered: bool, ax: Panels) -> Panels:
    """Draw what `MarkovResults.plot_series` describes."""
    observations, likelihood = fit.observations, cast(MarkovLikelihood, fit.likelihood)
    rows, labels = cast(SeriesRows, observations.rows), observations.table.group_labels
    if labels is not None:
        if group not in labels:
            raise InputError(f"group must name one of the series: {list_names(list(labels))}.")
        rows = rows.take_units(np.array([labels.get_loc(group)]), np.ones(1))
    recipe = cast(SeriesRecipe, observations.recipe)
    seen, x = rows.steps.extras["seen"], pd.RangeIndex(1, len(rows.steps.responses) + 1)
    if "time" in rows.steps.extras:
        x = recipe.clock.values(rows.steps.extras["time"])
        x = x.to_timestamp() if isinstance(x, pd.PeriodIndex) else x
        x = x.total_seconds() if isinstance(x, pd.TimedeltaIndex) else x
    x = np.asarray(x.map(style.text) if recipe.clock.unit == "levels" else x)
    shown, path = for_panels(fit, responses), likelihood.best_path(fit.state, rows)[seen]
    *tops, bottom = axes = style.panels(
        ax, len(shown) + 1, 1, (8.8, 2.0 + 1.7 * len(shown)), sharex=True
    )
    every = -(-len(path) // POINTS)
    for top, (j, name) in zip(tops, shown.items(), strict=True):
        y = np.full(len(x), np.nan)
        y[seen] = rows.responses[:, j]
        top.plot(x, y, color=style.GREY if every == 1 else style.PALE, lw=0.6, zorder=0)
        for k in range(likelihood.K):
            at = np.flatnonzero(seen)[::every][path[::every] == k]
            top.plot(x[at], y[at], style.marker(k), color=style.colour(k), ms=3 + 2 * (len(x) < 50))
        top.set_ylabel(style.text(name, 20))
        style.level_ticks(top.yaxis, fit, name)
    for k, own in enumerate(likelihood.step_probabilities(fit.state, rows, filtered)):
        bottom.plot(x, own, label=style.class_label(fit, k), **style.line(k))
    bottom.set(
        ylim=style.UNIT_LIMITS, ylabel=f"{'Filtered' if filtered else 'Smoothed'}\nprobability"
    )
    bottom.set_xlabel(style.text(recipe.extras.get("time", "Step")))
    if x.dtype.kind == "i":
        bottom.xaxis.set_major_locator(
            require("matplotlib.ticker", "plot").MaxNLocator(integer=True)
        )
    style.class_legend(axes, fit, own=ax is None)
    return style.returned(axes)
