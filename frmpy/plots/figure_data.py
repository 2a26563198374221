"""The numbers behind the plots: estimates along a covariate, and averages over the data."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from frmpy.components import Response
from frmpy.core import Fit
from frmpy.data.roles import column_for, keyword_of, mean_roles
from frmpy.exceptions import InputError
from frmpy.families.circular import wrapped
from frmpy.inference.bands import Bands
from frmpy.inference.predictions import NewData, unwrapped
from frmpy.inference.wald import LINE, critical_value, interval
from frmpy.linalg import Array
from frmpy.plots.samples import members, thinned
from frmpy.report import list_names
from frmpy.report.wording import in_words

# The values at which a plot holds covariates.
Held = Mapping[str, ArrayLike]
Responses = str | Sequence[str] | None

_MOST_PANELS = 12
_GRID_POINTS, _MOST_CATEGORIES = 101, 12
UNITS_FOR_AVERAGES = 1000


class Axis(NamedTuple):
    """The x axis: its name, and m numbers or, if `categorical`, m labels."""

    name: str
    values: ArrayLike
    categorical: bool

    def within(self, places: Array) -> Array:
        """Say which of the m values are among ascending places or, for numbers, between them."""
        if self.categorical or not len(places):
            return np.isin(np.arange(np.size(self.values)), places)
        return (places[0] <= self.values) & (self.values <= places[-1])


class Scale(NamedTuple):
    """The y axis. That of a probability runs from 0 to 1, and binary data lie only at its ends."""

    label: str
    is_probability: bool = False
    is_binary: bool = False
    is_circular: bool = False


class Outcome(NamedTuple):
    """A response or, given the position of one of its levels, whether it has that level."""

    response: Response
    level: int | None


def chosen_responses(names: Sequence[str], responses: Responses, argument: str) -> list[int]:
    """Return where the responses that an argument names, by default all, are among `names`."""
    asked = names if responses is None else np.atleast_1d(responses).tolist()
    if not asked or len(set(asked) & set(names)) < len(asked):
        known = list_names(names, 30)
        raise InputError(f"{argument} must be distinct names among {known}, not {responses!r}.")
    return [names.index(name) for name in asked]


def for_panels(fit: Fit, responses: Responses, argument: str = "responses") -> dict[int, str]:
    """Return the responses that get panels, by position."""
    names = fit.observations.recipe.responses
    if len(chosen := chosen_responses(names, responses, argument)) > _MOST_PANELS:
        raise InputError(f"Choose at most {_MOST_PANELS} of {len(chosen)} with {argument}=.")
    return {j: names[j] for j in chosen}


def outcomes_of(fit: Fit, responses: Responses, argument: str = "responses") -> list[Outcome]:
    """Return what gets a panel of means. Levels with no order have no mean, so each gets one."""
    refuse_choices(fit)
    outcomes = []
    for response in map(fit.likelihood.response, for_panels(fit, responses, argument)):
        if len(response.levels) == 2:
            outcomes.append(Outcome(response, 1))
        elif response.levels and not response.ordered:
            outcomes += [Outcome(response, level) for level in range(len(response.levels))]
        else:
            outcomes.append(Outcome(response, None))
    return outcomes


def refuse_choices(fit: Fit) -> None:
    """Refuse to plot a response by itself, if its distribution depends on the rest of its set."""
    if "sets" in fit.observations.roles:
        raise InputError(
            "A choice has no means or density to plot, since they depend on the whole set. See "
            "plot_profiles(), willingness_to_pay() or predict()."
        )


def variables_of(fit: Fit, kind: str) -> list[str]:
    """Return the columns on which the parameters "mu" or "theta" depend."""
    design_of = fit.observations.recipe.design_of
    used = [design_of(kind, p.design) for p in fit.problem.predictors if p.kind == kind]
    layout = fit.observations.recipe.layout
    names = dict.fromkeys(name for design in used for name in design.variables)
    return [name for name in names if not (layout and name in layout.constants)]


def _functions_of(x: pd.Series, others: pd.DataFrame) -> pd.DataFrame:
    """Return, at each of x's values in order, the other columns that are plain functions of it.

    Any column is some function of an x that never repeats, so a plain one turns at most once, and
    one with only two values never does.
    """
    if others.empty or not pd.api.types.is_numeric_dtype(x) or x.nunique() < 3:
        return pd.DataFrame()
    by_value = others.groupby(x.to_numpy())
    first, plain = by_value.first(), []
    for key in others.columns[by_value.nunique().max() == 1]:
        y = first[key]
        steps = np.diff(y.to_numpy(float) if y.dtype.kind in "fiub" else y.factorize()[0])
        if np.count_nonzero(np.diff(np.sign(steps[steps != 0]))) <= (y.nunique() > 2):
            plain.append(key)
    return first[plain]


class Slice:
    """The fitted model along one covariate, with the others held still.

    The covariate is one of those of the parameters "mu" or "theta", as named by an `argument` of
    the caller's, or else the only one. Columns that are functions of it, such as its square, move
    with it.

    Attributes
    ----------
    axis : Axis
    note : str
        The held values of the other covariates of that kind of parameter.
    """

    def __init__(
        self, fit: Fit, kind: str, argument: str, name: str | None, at: Held | None
    ) -> None:
        what = "class means" if kind == "mu" else "class probabilities"
        if not (relevant := variables_of(fit, kind)):
            raise InputError(f"The {what} have no covariates to be plotted against.")
        name = relevant[0] if name is None and len(relevant) == 1 else name
        if name is None or name not in relevant:
            raise InputError(
                f"{argument} must be one on which the {what} depend ({list_names(relevant, 30)}), "
                f"not {name!r}."
            )
        self._fit, self._table, at = fit, fit.observations.table, dict(at or {})
        covariates, extras = self._table.covariates, self._table.extras
        roles = mean_roles(extras)
        if unknown := [key for key in at if key not in [*covariates, *roles]]:
            allowed = list_names([*covariates, *roles], 30)
            raise InputError(f"at names {unknown[0]!r}, but the model has only {allowed}.")
        self._column = covariates[name]
        self._is_given = at.get(name) is not None
        unheld = covariates[[key for key in relevant if key != name and key not in at]]
        self._following = _functions_of(self._column, unheld)
        self.axis = self._axis(name, at.pop(name, None))
        if several := [key for key, value in at.items() if np.ndim(value) or pd.isna(value)]:
            raise InputError(f"at must give one value for {several[0]!r}, not {at[several[0]]}.")
        self._others = {
            key: at[key] if key in at else self._typical(covariates[key])
            for key in covariates
            if key != name and key not in self._following
        }
        self._extras: dict[str, ArrayLike] = {
            role: self._typical(pd.Series(extras[role])) if keyword_of(role) == "offset" else 1
            for role in roles
        } | {role: at[role] for role in roles if role in at}
        self._held = {key: self._others[key] for key in relevant if key in self._others}
        shown = self._held | self._extras
        self.note = f"At {in_words(shown, 4)}" if shown else ""

    def _axis(self, name: str, given: ArrayLike | None) -> Axis:
        column = self._column
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            factors = self._fit.observations.recipe.all_factors
            coded = any(f.levels is not None and name in f.expression.inputs for f in factors)
            values = np.unique(np.asarray(column if given is None else given))
            if len(values) <= (_MOST_CATEGORIES if coded else 2 if given is None else 1):
                return Axis(name, [int(v) if v == int(v) else v for v in values.tolist()], True)
            if given is not None:
                return Axis(name, values, False)
            # Between the observed values there may be no level, or no value of what follows.
            if coded or not self._following.empty:
                picks = np.linspace(0, len(values) - 1, _GRID_POINTS).astype(int)
                return Axis(name, values[np.unique(picks)], False)
            return Axis(name, np.linspace(values[0], values[-1], _GRID_POINTS), False)
        levels = pd.factorize(column, sort=True)[1] if given is None else np.atleast_1d(given)
        return Axis(name, levels.tolist(), True)

    def _typical(self, column: pd.Series) -> ArrayLike:
        """Return the weighted median of numbers, or the commonest of anything else."""
        weights = np.ones(len(column))
        for role in ("freq_weights", "sampling_weights"):
            weights = weights * self._table.extras.get(role, 1.0)
        if not pd.api.types.is_numeric_dtype(column):
            codes, levels = pd.factorize(column, sort=True)
            return levels[np.bincount(codes, weights).argmax()]
        order = column.to_numpy().argsort()
        return column.iloc[order[weights[order].cumsum().searchsorted(weights.sum() / 2)]]

    def estimates(self, which: str, axis: Axis, alpha: float) -> Array:
        """Return the predictions, lower limits and upper limits (3, K, outcomes, m)."""
        grid = pd.DataFrame({axis.name: axis.values} | self._others)
        for key, follower in self._following.items():
            grid[key] = follower.reindex(axis.values).array
            if grid[key].isna().any():
                raise InputError(
                    f"{key!r} is a function of {axis.name!r} in the data, so at must either hold "
                    f"it too, or give only observed values of {axis.name!r}."
                )
        sets = {"sets": np.arange(len(grid))} if "sets" in self._fit.observations.roles else {}
        bands = Bands(self._fit, NewData(grid, self._extras | sets), which)
        tables = np.array([bands.predicted, *bands.mean_limits(alpha)], dtype=float)
        return tables.swapaxes(1, 2).reshape(3, self._fit.likelihood.K, -1, len(grid))

    def class_means(
        self, posterior: Array, outcomes: Sequence[Outcome], alpha: float
    ) -> tuple[Axis, Array]:
        """Return an axis, and some outcomes' means with their limits (J, 3, K, m) along it.

        They are NaN wherever a class has no rows with that response, unless the caller chose the
        axis. The noise class has no mean.
        """
        axis, x, likelihood = self.axis, self.places(), self._fit.likelihood
        columns = [response.column for response, _ in outcomes]
        seen = ~np.isnan(self._fit.observations.rows.responses.T[columns])
        classes = members(posterior)
        covered = [[np.unique(x[inside & has]) for inside in classes] for has in seen]
        if not axis.categorical and not self._is_given:  # so that curves stop at their last row
            ends = [places[[0, -1]] for row in covered for places in row if len(places)]
            axis = axis._replace(values=np.unique(np.concatenate([axis.values, *ends])))
        predicted = cache(lambda which: self.estimates(which, axis, alpha))
        estimates = [
            predicted("class_scores")[:, :, response.column]
            if level is None
            else predicted("class_means")[:, :, likelihood.outcomes.index(response.outcomes[level])]
            for response, level in outcomes
        ]
        shown = np.array([[*map(axis.within, row)] for row in covered]) | self._is_given
        shown[:, likelihood.regular_classes :] = False
        return axis, np.where(shown[:, None], estimates, np.nan)

    def matches(self) -> Array:
        """Say which rows (n,) have the held level of every binary or non-numeric covariate."""
        positions = self._fit.observations.positions
        matches = np.ones(len(positions), dtype=bool)
        for key, value in self._held.items():
            column = self._table.covariates[key].iloc[positions]
            is_binary = column.nunique() == 2 and (column == value).any()
            if is_binary or not pd.api.types.is_numeric_dtype(column):
                matches &= (column == value).to_numpy(bool)
        return matches

    def places(self) -> Array:
        """Return each row's place (n,) on the axis; NaN for a category that is not on it."""
        x = self._column.iloc[self._fit.observations.positions]
        if self.axis.categorical:
            x = pd.Series(pd.Index(self.axis.values).get_indexer(x)).where(lambda i: i >= 0)
        return x.to_numpy(float)

    def values(self, outcome: Outcome) -> Array:
        """Return an outcome (n,) on the predictions' scale: for the held trials and exposure."""
        (response, level), observations = outcome, self._fit.observations
        y = observations.rows.responses[:, response.column]
        if level is not None:
            return np.where(np.isnan(y), np.nan, y == level)
        for keyword in ("exposure", "trials") if _has_trials(response) else ("exposure",):
            if (sizes := column_for(self._table.extras, keyword, response.name)) is not None:
                held = column_for(self._extras, keyword, response.name)
                y = y * held / np.where(sizes > 0, sizes, np.nan)[observations.positions]
        return wrapped(y) if response.circular else y

    def scale(self, outcome: Outcome) -> Scale:
        """Return how to label an outcome's axis."""
        (response, level), name = outcome, outcome.response.name
        if level is not None:
            return Scale(f"Probability of {name} = {response.levels[level]}", True, True)
        held, trials = (column_for(x, "trials", name) for x in (self._extras, self._table.extras))
        if not _has_trials(response) or held not in (None, 1):
            return Scale(name, is_circular=response.circular)
        if trials is None or np.max(trials) <= 1:
            return Scale(f"Probability of {name}", True, True)
        return Scale(f"Probability of {name} in a trial", True)


def _has_trials(response: Response) -> bool:
    return any(family.uses_trials for family in response.families)


def mean_estimates(fit: Fit, alpha: float) -> tuple[list[Response], Array]:
    """Return the numeric responses, and their class means with limits (3, K, D)."""
    refuse_choices(fit)
    likelihood = fit.likelihood
    if not (numeric := [y for y in likelihood.responses if not y.levels]):
        raise InputError("This model has no numeric response; use plot_items().")
    at = [not y.levels for y in likelihood.responses for _ in y.outcomes]
    # The gradient of an average needs far fewer rows than the average itself.
    problem = fit.problem.with_rows(thinned(fit.observations.rows, UNITS_FOR_AVERAGES))
    values, circular = fit.class_means[:, at], np.array([y.circular for y in numeric])

    def averages(working: Array) -> Array:
        return unwrapped(Fit(problem, working).class_means[:, at], values, circular)

    parts = enumerate(likelihood.components, 1)
    moved = [i for i, part in parts if not all(y.levels for y in part.responses)]
    errors = fit.errors_of(averages, np.unique(np.hstack([*map(likelihood.parameters_of, moved)])))
    errors, critical = errors.reshape(values.shape), critical_value(alpha, fit.df_resid)
    limits = interval(values, errors, LINE, critical)
    return numeric, np.array([values, *limits])
