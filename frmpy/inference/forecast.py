"""Forecasts: the classes and responses of each series at the steps after its last.

The last filtered probabilities are multiplied by the transition matrix of each further step
(Zucchini, MacDonald and Langrock, 2016, "Hidden Markov Models for Time Series", section 5.3).
Probabilities get confidence limits by the delta method. A numeric response gets prediction limits,
which are quantiles of its mixture distribution at the estimate.
"""

from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from frmpy.components.categorical import EDGE
from frmpy.core import Fit
from frmpy.core.moves import tables_at
from frmpy.data import Rows, SeriesRows
from frmpy.data.roles import mean_roles
from frmpy.design import SeriesRecipe
from frmpy.design.clock import SLACK
from frmpy.design.frames import ColumnReader
from frmpy.exceptions import InputError, require_size, whole_number
from frmpy.inference.distribution import RowMixtures
from frmpy.inference.predictions import NewData
from frmpy.inference.quantities import with_intervals
from frmpy.inference.transitions import move_columns
from frmpy.inference.wald import UNIT
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.typing import Data

_MOST_STEPS, _MOST_ROWS, _ROWS_AT_A_TIME = 10_000, 5_000_000, 20_000


def forecast(
    fit: Fit, history: NewData, steps: int, exog: Data | None, alpha: float
) -> pd.DataFrame:
    """Return the table of `MarkovResults.forecast`."""
    steps, observations = whole_number("steps", steps, 1, _MOST_STEPS), history.read(fit, True)
    series, recipe = cast(SeriesRows, observations.rows), cast(SeriesRecipe, observations.recipe)
    require_size("rows of the forecast", steps * len(series.first), _MOST_ROWS)
    times = series.steps.extras.get("time")
    if times is not None:
        last = times[np.asarray(series.steps.bounds)[1:] - 1, None]
        times = recipe.clock.moved(last, np.arange(1, steps + 1)).ravel()
    future = _future(fit, observations, steps, times, exog)
    rows = future.read(fit, responses=False, groups=False, classes=False).rows
    columns, tables, start = move_columns(fit, future.data)[0], [], 0
    if min(len(rows), columns.shape[1]) < steps * len(series.first):
        raise InputError("exog must have a value of every covariate at every step.")
    size = max(_ROWS_AT_A_TIME * len(series) // len(rows), 1)
    for part in cast(list[SeriesRows], series.split(size)):
        at = start + np.arange(steps * len(part.first))
        tables.append(_forecast(fit, part, rows.subset(at), columns[:, at], alpha))
        start += len(at)
    index = pd.RangeIndex(1, steps + 1, name="step")
    if (labels := observations.table.group_labels) is not None:
        levels = [labels.to_flat_index(), index]
        index = pd.MultiIndex.from_product(levels, names=[labels.name, "step"])
    table = pd.concat(tables).set_axis(index)
    if times is not None and not np.isnan(times).all():  # ranks do not say when the next time is
        name = recipe.extras.get("time", "time")
        table.insert(0, name, recipe.clock.values(times), allow_duplicates=True)
    return table


def _future(
    fit: Fit, history: Observations, steps: int, times: Array | None, exog: Data | None
) -> NewData:
    """Return the rows of each series' next steps, at these times (U steps,).

    A covariate comes from `exog`, or else from the time or from its series.
    """
    recipe, table = cast(SeriesRecipe, history.recipe), history.table
    future = pd.DataFrame(index=pd.RangeIndex(steps * len(cast(SeriesRows, history.rows).first)))
    given = recipe.open(future if exog is None else exog, "ignore", None)[0]
    order = _rows_of(given, history, steps, times) if exog is not None else future.index
    # An offset or the like goes by the name of its column, or else by that of its keyword.
    sources = {r: recipe.extras.get(r, r) for r in mean_roles(fit.observations.roles)}
    roles = {role: name for role, name in sources.items() if isinstance(name, str)}
    for name in dict.fromkeys([*recipe.variables, *recipe.later.variables, *roles.values()]):
        if name in given:
            future[name] = given.series(name).array[order]
        elif name == recipe.extras.get("time") and times is not None and np.isfinite(times).all():
            future[name] = recipe.clock.values(times)
        elif table.group_labels is not None and _is_of_series(history, name):
            own = table.covariates[name].groupby(table.extras["groups"]).first()
            future[name] = own.array.repeat(steps)
        else:
            raise InputError(
                f"The forecast needs the future values of {name!r}; give them in exog=."
            )
    return NewData(future, {role: future[name] for role, name in roles.items()})


def _rows_of(given: ColumnReader, history: Observations, steps: int, times: Array | None) -> Array:
    """Return the row of `exog` (U steps,) for each series and step, by any groups and times."""
    recipe, labels = cast(SeriesRecipe, history.recipe), history.table.group_labels
    U, n = len(cast(SeriesRows, history.rows).first), len(given.index)
    groups, time = (str(recipe.extras.get(role)) for role in ("groups", "time"))
    owners, rows = np.arange(n) // steps, np.arange(n)
    if labels is not None and groups in given:
        owners = labels.get_indexer(given.series(groups))
    elif n == steps:
        owners, rows = np.arange(U).repeat(n), np.tile(rows, U)
    stated = recipe.clock.read(given[time])[rows] if times is not None and time in given else None
    order = np.lexsort((rows if stated is None else stated, owners))[(owners < 0).sum() :]
    if not np.array_equal(owners[order], np.arange(U).repeat(steps)):
        raise InputError(
            f"exog must have {steps} rows, one for each step, or that many for each of the series."
        )
    slack = SLACK * (recipe.clock.step or 0.0)
    if stated is not None and not ((np.abs(stated[order] - times) <= slack) | pd.isna(times)).all():
        raise InputError(
            f"{time!r} in exog must hold the {steps} times after each series' last row. Leave it "
            "out to take the rows in order."
        )
    return rows[order]


def _is_of_series(observations: Observations, name: str) -> bool:
    """Say whether a covariate is seen to be the same throughout each series."""
    table, recipe = observations.table, cast(SeriesRecipe, observations.recipe)
    if name not in table.covariates or name in recipe.later.variables:
        return name in table.covariates and recipe.describes.get(name) == "series"
    values = table.covariates[name].groupby(table.extras["groups"])
    return bool(values.nunique().max() == 1 < values.size().max())


def _forecast(
    fit: Fit, series: SeriesRows, rows: Rows, columns: Array, alpha: float
) -> pd.DataFrame:
    """Forecast at rows (U steps) that follow the series, with their moves' basis columns."""
    likelihood, U = fit.likelihood, len(series.first)
    chunk, moments = likelihood.prepare(series), fit.problem.sample.moments
    last = np.asarray(series.steps.bounds)[1:] - 1
    items = [i for i, part in enumerate(likelihood.components) if part.responses[0].levels]

    def probabilities(working: Array) -> Array:
        """Return those of the classes, and then of the items' levels (c, U steps)."""
        state = likelihood.to_state(working)
        ahead = [likelihood.at_steps(likelihood.kernels(state[None]), chunk, smooth=False)[:, last]]
        tables = tables_at(fit.problem, working, columns).reshape(*[likelihood.K] * 2, U, -1)
        for table in np.moveaxis(tables, -1, 0):
            ahead.append(np.einsum("ju,jku->ku", ahead[-1], table))
        classes = np.stack(ahead[1:], axis=-1).reshape(likelihood.K, -1)
        means = [
            likelihood.components[i].means(likelihood.split_state(state)[i + 1], rows)
            for i in items
        ]
        return np.vstack([classes, *(np.einsum("kn,knd->dn", classes, x) for x in means)])

    values = probabilities(fit.working)
    errors = fit.errors_of(probabilities, np.arange(len(fit.working)))
    table = with_intervals(fit, values.ravel(), errors, UNIT, EDGE, alpha)
    limits = table[["lower", "upper"]].to_numpy().reshape(*values.shape, 2).swapaxes(1, 2)
    names = [
        *fit.problem.classes,
        *(name for i in items for name in likelihood.components[i].outcomes),
    ]
    found, weights = list(zip(names, values, limits, strict=True)), values[: likelihood.K]
    means = np.einsum("kn,knd->dn", weights, likelihood.means(fit.state, rows))
    for response in likelihood.responses:
        if not response.levels:
            j, mean = response.column, means[likelihood.outcomes.index(response.name)]
            mixture = RowMixtures(weights, likelihood.marginals(fit.state, rows, j))
            quantile = partial(mixture.quantile, centre=moments.mean[j], scale=moments.sd[j])
            found.append((response.name, mean, [quantile(alpha / 2), quantile(1 - alpha / 2)]))
    labels, estimates, pairs = zip(*found, strict=True)
    ends = [f"{name}_{end}" for name in labels for end in ("lower", "upper")]
    return pd.DataFrame(np.vstack([*estimates, *pairs]).T, columns=[*labels, *ends])
