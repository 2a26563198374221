"""Forecasts: the classes and responses of each series at the steps after its last.

The last filtered probabilities are multiplied by the transition matrix of each further step
(Zucchini, MacDonald and Langrock, 2016, "Hidden Markov Models for Time Series", section 5.3).
Probabilities get confidence limits by the delta method. A numeric response gets prediction limits,
which are quantiles of its mixture distribution at the estimate.
"""

from collections.abc import Hashable, Iterator
from typing import cast

import numpy as np
import pandas as pd

from frmpy.components import Items
from frmpy.components.transitions import EDGE
from frmpy.core import Fit
from frmpy.core.moves import tables_at
from frmpy.data import Rows, SeriesRows
from frmpy.design import SeriesRecipe
from frmpy.design.table import Timeline
from frmpy.exceptions import InputError, require_size, whole_number
from frmpy.inference.distribution import RowMixtures
from frmpy.inference.predictions import NewData
from frmpy.inference.quantities import with_intervals
from frmpy.inference.transitions import move_columns
from frmpy.inference.wald import UNIT
from frmpy.likelihood import MarkovLikelihood
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.typing import Data

_MOST_STEPS, _MOST_ROWS, _ROWS_AT_A_TIME = 10_000, 5_000_000, 20_000


def forecast(
    fit: Fit, history: NewData, steps: int, exog: Data | None, alpha: float
) -> pd.DataFrame:
    """Return the table of `MarkovResults.forecast`."""
    steps, observations = whole_number("steps", steps, 1, _MOST_STEPS), history.read(fit, True)
    series, recipe = cast(SeriesRows, observations.rows), observations.recipe
    require_size("rows of the forecast", steps * len(series.first), _MOST_ROWS)
    future = _future_frame(observations, steps, exog)
    rows = Observations.of_new(recipe.within_classes, future, False, {}).rows
    columns, tables, done = move_columns(fit, future)[0], [], 0
    if min(len(rows), columns.shape[1]) < len(future):
        raise InputError("exog must have a value of every covariate at every step.")
    for part in series.split(max(_ROWS_AT_A_TIME * len(series) // len(future), 1)):
        at = np.arange(done, done := done + steps * len(cast(SeriesRows, part).first))
        tables.append(
            _forecast(fit, cast(SeriesRows, part), rows.subset(at), columns[:, at], alpha)
        )
    index = pd.RangeIndex(1, steps + 1, name="step")
    if (labels := observations.table.group_labels) is not None:
        index = pd.MultiIndex.from_product(
            [labels.to_flat_index(), index], names=[labels.name, "step"]
        )
    table = pd.concat(tables).set_axis(index)
    if (time := recipe.extras.get("time")) in future:
        table.insert(0, time, future[time].to_numpy(), allow_duplicates=True)
    return table


def _future_frame(observations: Observations, steps: int, exog: Data | None) -> pd.DataFrame:
    """Return the covariates at each series' next steps: given, or known from the time or group."""
    recipe, table = cast(SeriesRecipe, observations.recipe), observations.table
    timeline, labels = cast(Timeline, table.timeline), table.group_labels
    U, roles = len(timeline.bounds) - 1, {"groups", "time"}
    future = pd.DataFrame(index=pd.RangeIndex(U * steps))
    if isinstance(time := recipe.extras.get("time"), str) and recipe.clock.unit == "numbers":
        last = np.asarray(timeline.times)[timeline.bounds[1:] - 1, None]
        future[time] = pd.to_numeric(
            (last + recipe.clock.step * np.arange(1, steps + 1)).ravel(), downcast="integer"
        )
    given, extras = recipe.open(future if exog is None else exog, "ignore", None)
    order = np.arange(len(given.index))
    if labels is not None and isinstance(groups := extras.get("groups"), str):
        owners = labels.get_indexer(given.series(groups))
        order = np.flatnonzero(owners >= 0)[owners[owners >= 0].argsort(kind="stable")]
        order = order[: len(order) * (np.bincount(owners[order], minlength=U) == steps).all()]
    elif len(order) == steps:
        order = np.tile(order, U)
    if len(order) != len(future):
        raise InputError(
            f"exog must have {steps} rows, one for each step, or that many for each of the series."
        )
    by_name = [
        x
        for role, x in recipe.extras.items()
        if isinstance(x, str) and role not in roles and not role.startswith("event")
    ]
    for name in dict.fromkeys([*recipe.variables, *recipe.later.variables, *by_name]):
        if name in given:
            future[name] = given.series(name).array[order]
        elif name in future:
            continue
        elif labels is not None and _is_of_series(observations, name):
            future[name] = (
                table.covariates[name].groupby(table.extras["groups"]).first().array.repeat(steps)
            )
        else:
            raise InputError(
                f"The forecast needs the future values of {name!r}; give them in exog=."
            )
    return future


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
    likelihood, U = cast(MarkovLikelihood, fit.likelihood), len(series.first)
    chunk, moments = likelihood.prepare(series), fit.problem.sample.moments
    last = chunk.parts[0].lanes.cells[np.asarray(series.steps.bounds)[1:] - 1]
    items = [i for i, part in enumerate(likelihood.parts) if isinstance(part.regular, Items)]

    def probabilities(working: Array) -> Array:
        """Return those of the classes, and then of the items' levels (c, U steps)."""
        state = likelihood.to_state(working)
        filtered = likelihood.infer(likelihood.kernels(state[None]), chunk).filtered[0]
        ahead = [filtered.reshape(likelihood.K, -1)[:, last]]
        tables = tables_at(fit.problem, working, columns).reshape(*[likelihood.K] * 2, U, -1)
        for table in np.moveaxis(tables, -1, 0):
            ahead.append(np.einsum("ju,jku->ku", ahead[-1], table))
        classes, own = (
            np.stack(ahead[1:], axis=-1).reshape(likelihood.K, -1),
            likelihood.split_state(state),
        )
        means = [likelihood.parts[i].means(own[i], rows) for i in items]
        return np.vstack([classes, *(np.einsum("kn,knd->dn", classes, x) for x in means)])

    values = probabilities(fit.working)
    errors = fit.errors_of(probabilities, np.arange(len(fit.working)))
    table = with_intervals(fit, values.ravel(), errors, UNIT, EDGE, alpha)
    limits = table[["lower", "upper"]].to_numpy().T.reshape(2, *values.shape)
    names = [*fit.problem.classes, *(name for i in items for name in likelihood.parts[i].outcomes)]

    def found() -> Iterator[tuple[Hashable, Array, Array, Array]]:
        yield from zip(names, values, *limits, strict=True)
        weights = values[: likelihood.K]
        for part, own in fit.components:
            if not isinstance(part.regular, Items):
                means = np.einsum("kn,knd->dn", weights, part.means(own, rows))
                for j, name, mean in zip(part.columns, part.outcomes, means, strict=True):
                    mixture = RowMixtures(weights, part.marginals(own, rows, j))
                    low, high = (
                        mixture.quantile(q, moments.mean[j], moments.sd[j])
                        for q in (alpha / 2, 1 - alpha / 2)
                    )
                    yield name, mean, low, high

    labels, estimates, lower, upper = zip(*found(), strict=True)
    ends = [f"{name}_{end}" for name in labels for end in ("lower", "upper")]
    paired = [x for pair in zip(lower, upper, strict=True) for x in pair]
    return pd.DataFrame(np.transpose([*estimates, *paired]), columns=[*labels, *ends])
