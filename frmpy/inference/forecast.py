"""Forecasts: the classes and responses of each series at the steps after its last.

The last filtered probabilities are multiplied by the transition matrix of each further step
(Zucchini, MacDonald and Langrock, 2016, "Hidden Markov Models for Time Series", section 5.3).
Probabilities get confidence limits by the delta method. A numeric response gets prediction limits,
which are quantiles of its mixture distribution at the estimate.

Once a lag reaches past the data, it is itself a forecast. Whatever depends on it is then averaged
over simulated paths.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from operator import attrgetter

import numpy as np
import pandas as pd

from frmpy.components import Response
from frmpy.components.categorical import EDGE, draw_categories
from frmpy.core import Fit
from frmpy.core.moves import tables_at
from frmpy.data import Rows
from frmpy.data.roles import mean_roles
from frmpy.data.rows import positions_among
from frmpy.design.clock import SLACK
from frmpy.design.expressions import Lag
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
from frmpy.inference.predictions import NewData, about_means, mixed_means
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
    if "sets" in fit.observations.roles:
        raise InputError("A forecast has no choice sets. Give the future ones to predict().")
    steps = whole_number("steps", steps, 1, _MOST_STEPS)
    history = NewData(newdata, extras).read(fit, responses=True)
    line, clock, recipe = history.timeline, history.chain.clock, history.recipe
    require_size("rows of the forecast", n := steps * len(line.first), _MOST_ROWS)
    if (times := line.steps.extras.get("time")) is not None:
        times = clock.moved(times[line.edges[1:] - 1, None], np.arange(1, steps + 1)).ravel()
    future, roles = _future(fit, history, steps, times, exog)
    lacks_lag = _add_lags(history, future, steps)
    ahead = _Forecast(fit, history.rows, future, roles, steps, alpha)
    if steps > min((lag.steps for lag in recipe.fed_lags), default=steps):
        paths = np.clip(ROWS_AT_A_TIME // n, _FEWEST_PATHS, _MOST_PATHS) if nsim is None else nsim
        ahead.simulate(whole_number("nsim", paths, 1, _MOST_ROWS), random_generator(rng))
    labels = history.table.group_labels
    if recipe.lags and lacks_lag.any():
        ended = lacks_lag[steps - 1 :: steps]
        who = "" if labels is None else f" of series {list_names(list(labels[ended]))}"
        note = f"A lagged value is missing in the last rows{who}, so what depends on it has no "
        warn(f"{note}forecast. Leave those rows out of newdata to begin earlier.", UserWarning)
        ahead.values[:, np.outer(lacks_lag, ahead.depends_on(recipe.lags.terms))] = np.nan
    table = ahead.table().set_axis(pd.Index(np.arange(n) % steps + 1, name="step"))
    if labels is not None:
        table.index = pd.MultiIndex.from_arrays([labels.to_flat_index().repeat(steps), table.index])
    if times is not None and not np.isnan(times).all():  # ranks do not say when the next time is
        name = recipe.extras.get("time", "time")
        table.insert(0, name, clock.values(times), allow_duplicates=True)
    return table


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
    unknown = np.zeros((len(line.first), steps), dtype=bool)
    if recipe.lags and not past:
        raise InputError("A forecast finds its own lags, so leave their columns out of newdata.")
    if recipe.lags and past:
        last = positions_among(past.rows, line.steps.extras["row"][line.last_seen])
        last += line.edges[1:] - 1 - line.last_seen
        for lag in recipe.lags.terms:
            name, lagged, k = lag
            ahead = np.full(unknown.shape, recipe.lags.stand_ins[lagged.label], object)
            if lag not in recipe.fed_lags and k < steps:
                given = lagged.apply(ColumnReader(future, recipe.declared), np.arange(len(future)))
                ahead = given.series().to_numpy(object).reshape(unknown.shape)
            known = [past.lagged(lag._replace(steps=back), last) for back in range(k)[::-1][:steps]]
            values = np.column_stack([*(x.to_numpy(object) for x in known), ahead])[:, :steps]
            unknown |= pd.isna(values)
            future[name] = recipe.lags.filled(lagged.label, pd.Series(values.ravel()))
    return np.logical_or.accumulate(unknown, axis=1).ravel()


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


class _Forecast:
    """The c classes and outcomes in the n rows that follow some series, `steps` for each.

    Attributes
    ----------
    values : (3, n, c) ndarray
        The estimates and their limits. They are exact for the lags in `future`, until `simulate`.
    """

    def __init__(
        self,
        fit: Fit,
        history: Rows,
        future: pd.DataFrame,
        roles: Mapping[str, RowValues],
        steps: int,
        alpha: float,
    ) -> None:
        self._fit, self._future, self._steps, self._alpha = fit, future, steps, alpha
        self._rows = NewData(future, roles).read(fit, False, groups=False, classes=False).rows
        self._columns = move_columns(fit, future)[0]
        if min(len(self._rows), self._columns.shape[1]) < len(future):
            raise InputError("exog must have a value of every covariate at every step.")
        self._is_probability = self._by_column(True, lambda response: bool(response.levels))
        self.values, start = np.empty((3, len(future), len(self._is_probability))), 0
        for part in history.split(max(_ROWS_AT_A_TIME * len(history) // len(future), 1)):
            assert part.timeline
            at = start + np.arange(steps * len(part.timeline.first))
            self.values[:, at] = self._exact(part, part.timeline.edges[1:] - 1, at)
            start += len(at)

    def _by_column(self, of_classes: bool, of_response: Callable[[Response], bool]) -> Array:
        likelihood = self._fit.likelihood
        of_outcomes = [of_response(y) for y in likelihood.responses for _ in y.outcomes]
        return np.append(np.full(likelihood.K, of_classes), of_outcomes)

    def depends_on(self, lags: Sequence[Lag]) -> Array:
        """Say which of the columns (c,) depend on any of some lags."""
        observations, names = self._fit.observations, {lag.name for lag in lags}
        needed = observations.recipe.lags.needed if observations.recipe.lags else ()
        directly = self._by_column(False, lambda y: not names.isdisjoint(needed[y.column]))
        return directly | (not names.isdisjoint(observations.chain.later.variables))

    def _exact(self, series: Rows, last: Array, at: Array) -> Array:
        """Return the `values` at the rows that follow series which end at the steps `last`."""
        fit, likelihood, K = self._fit, self._fit.likelihood, self._fit.likelihood.K
        chunk, rows = likelihood.prepare(series), self._rows.subset(at)
        chosen = self._is_probability

        def estimates(working: Array) -> Array:
            state = likelihood.to_state(working)
            ahead = [likelihood.at_steps(likelihood.kernels(state[None]), chunk, False)[:, last]]
            tables = tables_at(fit.problem, working, self._columns[:, at])
            for table in np.moveaxis(tables.reshape(K, K, len(last), -1), -1, 0):
                ahead.append(np.einsum("ju,jku->ku", ahead[-1], table))
            classes = np.stack(ahead[1:], axis=-1).reshape(K, -1)
            return np.hstack([classes.T, mixed_means(likelihood, state, rows, classes)])

        means, lower, upper = values = np.tile(estimates(fit.working), (3, 1, 1))
        errors = fit.errors_of(lambda x: estimates(x)[:, chosen], np.arange(len(fit.working)))
        table = with_intervals(fit, means[:, chosen].ravel(), errors, UNIT, EDGE, self._alpha)
        values[1:, :, chosen] = table[["lower", "upper"]].to_numpy().T.reshape(2, len(at), -1)
        moments = fit.problem.sample.moments
        for y in likelihood.responses:
            if not y.levels:
                mixture = RowMixtures(means.T[:K], likelihood.marginals(fit.state, rows, y.column))
                j = K + likelihood.outcomes.index(y.name)
                size = moments.mean[y.column], moments.sd[y.column]
                lower[:, j] = mixture.quantile(self._alpha / 2, *size)
                upper[:, j] = mixture.quantile(1 - self._alpha / 2, *size)
        return values

    def simulate(self, paths: int, rng: np.random.Generator) -> None:
        """Replace the `values` that rest on a lag which is itself a forecast."""
        fit, K, n = self._fit, self._fit.likelihood.K, len(self._rows)
        fed = fit.observations.recipe.fed_lags
        circular = self._by_column(False, attrgetter("circular"))
        size = self._steps * max(ROWS_AT_A_TIME // (paths * self._steps), 1)
        for at in np.split(np.arange(n), range(size, n, size)):
            series, places = np.divmod(at, self._steps)
            rows, future = self._rows.subset(at), self._future.iloc[at]
            # The first step's classes have their exact probabilities; the moves replace the others.
            chances = np.tile(self.values[0, at, :K].T, paths)
            classes = draw_categories(chances, rng).reshape(paths, -1)
            drawn = Feedback(fit, rows, future, series, places, places > 0).along(classes, rng)
            rows = replace(rows, responses=drawn.reshape(classes.size, -1))
            outcomes = fit.likelihood.observed(rows).reshape(paths, len(at), -1)
            draws = np.dstack([np.eye(K)[classes], outcomes])
            means, draws = about_means(draws, circular)
            shares = [self._alpha / 2, 1 - self._alpha / 2]
            limits = np.quantile(draws, shares, 0, method="inverted_cdf")
            limits[..., self._is_probability] = np.nan
            is_drawn = np.outer(places >= min(lag.steps for lag in fed), self.depends_on(fed))
            self.values[:, at] = np.where(is_drawn, [means, *limits], self.values[:, at])

    def table(self) -> pd.DataFrame:
        """Label the estimates, with the probabilities first, and then their limits."""
        order = np.argsort(~self._is_probability, kind="stable")
        columns = [*self._fit.problem.classes, *self._fit.likelihood.outcomes]
        names, (means, *limits) = [columns[j] for j in order], self.values[..., order]
        ends = [f"{name}_{end}" for name in names for end in ("lower", "upper")]
        values = np.hstack([means, np.dstack(limits).reshape(len(means), -1)])
        return pd.DataFrame(values, columns=[*names, *ends])
