"""Forecasts: the classes and responses of each series at the steps after its last.

The last filtered probabilities are multiplied by the transition matrix of each further step
(Zucchini, MacDonald and Langrock, 2016, "Hidden Markov Models for Time Series", section 5.3).
Probabilities get confidence limits by the delta method. A numeric response gets prediction limits,
which are quantiles of its mixture distribution at the estimate.

Once a lag reaches past the data, it is itself a forecast. Whatever depends on it is then averaged
over simulated paths.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from frmpy.components.categorical import EDGE, draw_categories
from frmpy.core import Fit
from frmpy.core.moves import tables_at
from frmpy.data import Rows
from frmpy.data.roles import mean_roles
from frmpy.data.rows import positions_among
from frmpy.design.clock import SLACK
from frmpy.design.frames import ColumnReader
from frmpy.exceptions import (
    IdentificationWarning,
    InputError,
    random_generator,
    require_size,
    warn,
    whole_number,
)
from frmpy.inference.distribution import RowMixtures
from frmpy.inference.feedback import ROWS_AT_A_TIME, Feedback
from frmpy.inference.predictions import NewData, circular_outcomes, mixed_means, unwrapped
from frmpy.inference.quantities import with_intervals
from frmpy.inference.transitions import move_columns
from frmpy.inference.wald import UNIT
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.report import list_names
from frmpy.typing import Data, RowValues, Seed

_MOST_STEPS, _MOST_ROWS, _ROWS_AT_A_TIME = 10_000, 5_000_000, 20_000
_FEWEST_PATHS, _MOST_PATHS = 1000, 20_000


def forecast(
    fit: Fit,
    steps: int = 1,
    exog: Data | None = None,
    *,
    newdata: Data | None = None,
    alpha: float = 0.05,
    nsim: int | None = None,
    rng: Seed = 0,
    **extras: RowValues,
) -> pd.DataFrame:
    """Forecast the classes and the responses, for some steps after each series' last row.

    Parameters
    ----------
    steps : int
    exog : DataFrame or mapping, optional
        The future covariates: a row for each step, or `steps` rows for each series, with the
        column of groups. The time, lagged responses, and covariates that are the same throughout
        each series need not be given. Trials, an offset or an exposure that the fit had as an array
        go in a column named for their keyword.
    newdata, **extras
        Other series to forecast, as for `mixture_probs`.
    nsim : int, optional
        The paths that are simulated for each series, at the steps where a lagged response is itself
        a forecast. By default 20,000, or as few as 1,000 for many series or steps.
    rng : int, Generator or None

    Returns
    -------
    DataFrame
        Indexed by any group and by ``step``. It has any time, each class's probability, and each
        response's mean or its levels' probabilities. Then come their limits, such as ``y_lower``
        and ``y_upper``. Those of a probability are confidence limits, unless it is simulated. Those
        of a numeric response are for a new observation, and take the estimates as known. A series
        whose last rows lack what is lagged has no forecast of what depends on that.
    """
    if unknown := list(compress(fit.problem.classes, fit.unknown_origins())):
        note = f"The data show no moves from {list_names(unknown)}, so a forecast that passes "
        warn(f"{note}through there is arbitrary. Give them in fixed=.", IdentificationWarning)
    steps = whole_number("steps", steps, 1, _MOST_STEPS)
    history = NewData(newdata, extras).read(fit, responses=True)
    line, clock, recipe = history.timeline, history.chain.clock, history.recipe
    require_size("rows of the forecast", n := steps * len(line.first), _MOST_ROWS)
    if (times := line.steps.extras.get("time")) is not None:
        times = clock.moved(times[line.edges[1:] - 1, None], np.arange(1, steps + 1)).ravel()
    future, roles = _future(fit, history, steps, times, exog)
    unknown_lags = _add_lags(history, future, steps)
    rows = NewData(future, roles).read(fit, responses=False, groups=False, classes=False).rows
    columns = move_columns(fit, future)[0]
    if min(len(rows), columns.shape[1]) < n:
        raise InputError("exog must have a value of every covariate at every step.")
    pieces, start = [], 0
    for part in history.rows.split(max(_ROWS_AT_A_TIME * len(history.rows) // n, 1)):
        at = start + np.arange(steps * len(part.timeline.first if part.timeline else part))
        pieces.append(_exact(fit, part, rows.subset(at), columns[:, at], alpha))
        start += len(at)
    values, names = np.concatenate(pieces, axis=1), [*fit.problem.classes, *fit.likelihood.outcomes]
    if recipe.lags:
        paths = np.clip(ROWS_AT_A_TIME // n, _FEWEST_PATHS, _MOST_PATHS) if nsim is None else nsim
        paths = whole_number("nsim", paths, 1, _MOST_ROWS)
        _simulate(fit, values, rows, future, steps, alpha, paths, random_generator(rng))
        values[:, unknown_lags[:, None] & _depends_on(fit, [x.name for x in recipe.lags.terms])] = (
            np.nan
        )
    table = _tabulate(fit, values, names)
    table.index = pd.RangeIndex(1, steps + 1, name="step").take(np.arange(n) % steps)
    if (labels := history.table.group_labels) is not None:
        table.index = pd.MultiIndex.from_arrays([labels.to_flat_index().repeat(steps), table.index])
    if times is not None and not np.isnan(times).all():  # ranks do not say when the next time is
        name = recipe.extras.get("time", "time")
        table.insert(0, name, clock.values(times), allow_duplicates=True)
    return table


def _tabulate(fit: Fit, values: Array, names: list[Hashable]) -> pd.DataFrame:
    """Label estimates and limits (3, n, c), with the probabilities first."""
    order = np.argsort(~_are_probabilities(fit), kind="stable")
    values, names = values[..., order], [names[i] for i in order]
    limits = np.moveaxis(values[1:], 0, -1).reshape(values.shape[1], -1)
    ends = [f"{name}_{end}" for name in names for end in ("lower", "upper")]
    return pd.DataFrame(np.hstack([values[0], limits]), columns=[*names, *ends])


def _are_probabilities(fit: Fit) -> Array:
    """Say which of the c classes and outcomes are probabilities."""
    of_items = [bool(y.levels) for y in fit.likelihood.responses for _ in y.outcomes]
    return np.append(np.ones(fit.likelihood.K, dtype=bool), of_items)


def _depends_on(fit: Fit, lags: list[str]) -> Array:
    """Say which of the c classes and outcomes depend on some lags, given their names."""
    recipe, names = fit.observations.recipe, set(lags)
    assert recipe.lags
    by_moves = not names.isdisjoint(fit.observations.chain.later.variables)
    uses = [not names.isdisjoint(needed) for needed in recipe.lags.needed]
    of_outcomes = [uses[y.column] for y in fit.likelihood.responses for _ in y.outcomes]
    return np.append(np.zeros(fit.likelihood.K, dtype=bool), of_outcomes) | by_moves


def _future(
    fit: Fit, history: Observations, steps: int, times: Array | None, exog: Data | None
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """Return the covariates and the roles at each series' next steps, at these times (U steps,).

    A covariate comes from `exog`, or else from the time or from its series.
    """
    recipe, table = history.recipe, history.table
    future = pd.DataFrame(index=pd.RangeIndex(steps * len(history.timeline.first)))
    given = recipe.open(future if exog is None else exog, "ignore", None)[0]
    order = _rows_of(given, history, steps, times) if exog is not None else future.index
    # An offset or the like goes by the name of its column, or else by that of its keyword.
    sources = {r: recipe.extras.get(r, r) for r in mean_roles(fit.observations.roles)}
    roles = {role: name for role, name in sources.items() if isinstance(name, str)}
    lags = {lag.name: lag for lag in recipe.lags.terms} if recipe.lags else {}
    names = [x for x in (*recipe.variables, *history.chain.later.variables) if x not in lags]
    for lag in lags.values():
        if lag not in recipe.fed_lags and lag.steps < steps:
            names += lag.expression.columns
    for name in dict.fromkeys([*names, *roles.values()]):
        if name in given:
            future[name] = given.series(name).array[order]
        elif name == recipe.extras.get("time") and times is not None and np.isfinite(times).all():
            future[name] = history.chain.clock.values(times)
        elif table.group_labels is not None and _is_of_series(history, name):
            of_series = table.covariates[name].groupby(table.extras["groups"]).first()
            future[name] = of_series.array.repeat(steps)
        else:
            raise InputError(
                f"The forecast needs the future values of {name!r}; give them in exog=."
            )
    return future, {role: future[name] for role, name in roles.items()}


def _add_lags(history: Observations, future: pd.DataFrame, steps: int) -> Array:
    """Give the future rows (U steps,) their lags, and mark those that follow an unknown one.

    Those lags, and any that are still to be drawn, have stand-ins.
    """
    recipe, line, past = history.recipe, history.timeline, history.table.past
    ahead, unknown = np.arange(len(future)) % steps + 1, np.zeros(len(future), dtype=bool)
    if not recipe.lags:
        return unknown
    if not past:
        raise InputError("A forecast finds its own lags, so leave their columns out of newdata.")
    last = positions_among(past.rows, line.steps.extras["row"][line.last_seen])
    last = (last + line.edges[1:] - 1 - line.last_seen).repeat(steps)
    for lag in recipe.lags.terms:
        label, back = lag.expression.label, lag.steps - ahead
        is_past = back >= 0
        values = past.values[label].reindex(
            np.where(is_past & (past.places[last] >= back), last - back, -1)
        )
        values = values.astype(object).set_axis(future.index)
        if lag not in recipe.fed_lags and lag.steps < steps:
            known = lag.expression.apply(
                ColumnReader(future, recipe.declared), future.index.to_numpy()
            )
            values = values.where(is_past, known.series().shift(lag.steps))
            is_past[:] = True
        unknown |= values.isna().to_numpy() & is_past
        future[lag.name] = recipe.lags.filled(label, values).infer_objects()
    return np.logical_or.accumulate(unknown.reshape(-1, steps), axis=1).ravel()


def _rows_of(given: ColumnReader, history: Observations, steps: int, times: Array | None) -> Array:
    """Return the row of `exog` (U steps,) for each series and step, by any groups and times."""
    recipe, clock, labels = history.recipe, history.chain.clock, history.table.group_labels
    U, n = len(history.timeline.first), len(given.index)
    groups, time = (str(recipe.extras.get(role)) for role in ("groups", "time"))
    owners, rows = np.arange(n) // steps, np.arange(n)
    if labels is not None and groups in given:
        owners = labels.get_indexer(given.series(groups))
    elif n == steps:
        owners, rows = np.arange(U).repeat(n), np.tile(rows, U)
    stated = clock.read(given[time])[rows] if times is not None and time in given else None
    order = np.lexsort((rows if stated is None else stated, owners))[(owners < 0).sum() :]
    if not np.array_equal(owners[order], np.arange(U).repeat(steps)):
        raise InputError(
            f"exog must have {steps} rows, one for each step, or that many for each of the series."
        )
    slack = SLACK * (clock.step or 0.0)
    if stated is not None and not ((np.abs(stated[order] - times) <= slack) | pd.isna(times)).all():
        raise InputError(
            f"{time!r} in exog must hold the {steps} times after each series' last row. Leave it "
            "out to take the rows in order."
        )
    return rows[order]


def _is_of_series(observations: Observations, name: str) -> bool:
    """Say whether a covariate is seen to be the same throughout each series."""
    table, chain = observations.table, observations.chain
    if name not in table.covariates or name in chain.later.variables:
        return name in table.covariates and chain.describes.get(name) == "series"
    values = table.covariates[name].groupby(table.extras["groups"])
    return bool(values.nunique().max() == 1 < values.size().max())


def _exact(fit: Fit, series: Rows, rows: Rows, columns: Array, alpha: float) -> Array:
    """Return the estimates and limits (3, n, c) at rows that follow the series, given any lags.

    The moves into those rows have the basis columns (r, n).
    """
    assert series.timeline
    likelihood, K, last = fit.likelihood, fit.likelihood.K, series.timeline.edges[1:] - 1
    chunk, is_probability = likelihood.prepare(series), _are_probabilities(fit)

    def estimates(working: Array) -> Array:
        state = likelihood.to_state(working)
        ahead = [likelihood.at_steps(likelihood.kernels(state[None]), chunk, smooth=False)[:, last]]
        tables = tables_at(fit.problem, working, columns).reshape(K, K, len(last), -1)
        for table in np.moveaxis(tables, -1, 0):
            ahead.append(np.einsum("ju,jku->ku", ahead[-1], table))
        classes = np.stack(ahead[1:], axis=-1).reshape(K, -1)
        return np.hstack([classes.T, mixed_means(likelihood, state, rows, classes)])

    values = np.tile(estimates(fit.working), (3, 1, 1))
    errors = fit.errors_of(lambda x: estimates(x)[:, is_probability], np.arange(len(fit.working)))
    table = with_intervals(fit, values[0][:, is_probability].ravel(), errors, UNIT, EDGE, alpha)
    values[1:, :, is_probability] = table[["lower", "upper"]].to_numpy().T.reshape(2, len(rows), -1)
    moments = fit.problem.sample.moments
    for y in likelihood.responses:
        if not y.levels:
            mixture = RowMixtures(
                values[0, :, :K].T, likelihood.marginals(fit.state, rows, y.column)
            )
            quantile = partial(
                mixture.quantile, centre=moments.mean[y.column], scale=moments.sd[y.column]
            )
            at = K + likelihood.outcomes.index(y.name)
            values[1:, :, at] = quantile(alpha / 2), quantile(1 - alpha / 2)
    return values


def _simulate(
    fit: Fit,
    values: Array,
    rows: Rows,
    future: pd.DataFrame,
    steps: int,
    alpha: float,
    paths: int,
    rng: np.random.Generator,
) -> None:
    """Replace those of the `_exact` values (3, n, c) that rest on a lag which is not yet known."""
    likelihood, K, fed = fit.likelihood, fit.likelihood.K, fit.observations.recipe.fed_lags
    if (exact_steps := min((lag.steps for lag in fed), default=steps)) >= steps:
        return
    depends, is_probability = _depends_on(fit, [lag.name for lag in fed]), _are_probabilities(fit)
    circular = np.append(np.zeros(K, dtype=bool), circular_outcomes(likelihood.responses))
    size = steps * max(ROWS_AT_A_TIME // (paths * steps), 1)
    for at in np.split(np.arange(len(rows)), range(size, len(rows), size)):
        series, places = np.divmod(at, steps)
        some, classes = rows.subset(at), np.zeros((paths, len(at)), dtype=int)
        first = np.tile(values[0, at[places == 0], :K].T, paths)
        classes[:, places == 0] = draw_categories(first, rng).reshape(paths, -1)
        drawn = Feedback(fit, some, future.iloc[at], series, places, places > 0).along(classes, rng)
        outcomes = likelihood.observed(replace(some, responses=drawn.reshape(classes.size, -1)))
        draws = np.dstack([np.eye(K)[classes], outcomes.reshape(*classes.shape, -1)])
        means = draws.mean(0)
        means[:, circular] = np.angle(np.exp(1j * draws[..., circular]).mean(0))
        limits, numeric = np.full((2, *means.shape), np.nan), ~is_probability
        around = unwrapped(draws, means, circular)[..., numeric]
        limits[..., numeric] = np.quantile(
            around, [alpha / 2, 1 - alpha / 2], 0, method="inverted_cdf"
        )
        chosen = np.outer(places >= exact_steps, depends)
        values[:, at] = np.where(chosen, [means, *limits], values[:, at])
