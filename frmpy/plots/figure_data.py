"""The numbers behind the plots: subsamples, grids of covariates, and averages over the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from frmpy.components import Items, Regression
from frmpy.core import Fit
from frmpy.data import Rows, sample_by_keys
from frmpy.exceptions import InputError
from frmpy.inference.bands import Bands
from frmpy.inference.predictions import NewData
from frmpy.inference.quantities import errors_of
from frmpy.inference.wald import LINE, critical_value, interval
from frmpy.linalg import Array
from frmpy.report import list_names

# The values at which a plot holds covariates.
Held = Mapping[str, ArrayLike]
Responses = str | Sequence[str] | None

POINTS, _MOST_PANELS = 3000, 12
_GRID_POINTS, _MOST_CATEGORIES = 101, 12
UNITS_FOR_AVERAGES = 1000


class Axis(NamedTuple):
    """The x axis: its name, and m numbers or, if `categorical`, m labels."""

    name: str
    values: ArrayLike
    categorical: bool


class Subsample(NamedTuple):
    """Some of the fitted units.

    Attributes
    ----------
    positions : (n,) ndarray
        Where their rows are in the fitted table.
    posterior : (U, K) ndarray
    """

    rows: Rows
    positions: Array
    posterior: Array

    @property
    def classes(self) -> Array:
        """Each row's most probable class (n,), from 0."""
        return self.rows.per_row(self.posterior.argmax(1))


def thinned(rows: Rows, size: int) -> Rows:
    """Return at most `size` units, evenly spread over the first response."""
    if len(rows) <= size:
        return rows
    keys = np.array([rows.per_unit(rows.responses[:, 0]), np.ones(len(rows))])
    return sample_by_keys(rows, keys, size)


def subsample(fit: Fit, size: int) -> Subsample:
    """Return all the units if there are at most `size`, and else an even subsample."""
    rows = fit.observations.rows
    # Labelling puts these rows in the table's order, which is the inverse of what we need.
    in_order = fit.observations.label_rows(np.arange(len(rows.responses))[:, None], [0])
    positions = in_order[0].to_numpy().argsort()
    rows = thinned(replace(rows, extras={**rows.extras, "position": positions}), size)
    with np.errstate(all="ignore"):
        posterior = fit.likelihood.scorer(fit.state)(rows)[0]
    return Subsample(rows, rows.extras["position"], posterior)


def chosen_responses(fit: Fit, responses: Responses, among: Sequence[int]) -> list[int]:
    """Return where the named responses, by default all, are in `among`."""
    names = [fit.observations.recipe.responses[j] for j in among]
    asked = names if responses is None else np.atleast_1d(responses).tolist()
    if not asked or len(set(asked) & set(names)) < len(asked):
        known = list_names(names, 30)
        raise InputError(f"responses must be distinct names among {known}, not {responses!r}.")
    return [names.index(name) for name in asked]


def one_response(fit: Fit, response: str | None) -> int:
    """Return the position of the named response, which needs no naming if it is the only one."""
    names = fit.observations.recipe.responses
    if response not in names and (response is not None or len(names) > 1):
        raise InputError(f"response must be one of {list_names(names, 30)}, not {response!r}.")
    return 0 if response is None else names.index(response)


def for_panels(fit: Fit, responses: Responses) -> dict[int, str]:
    """Return the responses that get panels, by position."""
    names = fit.observations.recipe.responses
    if len(chosen := chosen_responses(fit, responses, range(len(names)))) > _MOST_PANELS:
        raise InputError(f"Choose at most {_MOST_PANELS} of {len(chosen)} with responses=.")
    return {j: names[j] for j in chosen}


def variables_of(fit: Fit, kind: str) -> list[str]:
    """Return the columns on which the parameters "mu" or "theta" depend."""
    designs = fit.observations.recipe.designs
    used = [designs[p.design] for p in fit.problem.predictors if p.kind == kind]
    layout = fit.observations.recipe.layout
    names = dict.fromkeys(name for design in used for name in design.variables)
    return [name for name in names if not (layout and name in layout.constants)]


class Slice:
    """The fitted model along one covariate, with the others held still.

    The covariate is one of those of the parameters "mu" or "theta", as named by an `argument` of
    the caller's, or else the only one.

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
        roles = [role for role in ("trials", "exposure", "offset") if role in extras]
        if unknown := [key for key in at if key not in [*covariates, *roles]]:
            allowed = list_names([*covariates, *roles], 30)
            raise InputError(f"at names {unknown[0]!r}, but the model has only {allowed}.")
        self._column = covariates[name]
        self.axis = self._axis(name, at.pop(name, None))
        if several := [key for key, value in at.items() if np.ndim(value) or pd.isna(value)]:
            raise InputError(f"at must give one value for {several[0]!r}, not {at[several[0]]}.")
        held = {
            key: at[key] if key in at else self._typical(covariates[key])
            for key in covariates
            if key != name
        }
        self._grid = pd.DataFrame({name: self.axis.values} | held)
        self._extras: dict[str, ArrayLike] = {
            role: at.get(role, self._typical(pd.Series(extras[role])) if role == "offset" else 1)
            for role in roles
        }
        self._held = {key: held[key] for key in relevant if key in held}
        shown = self._held | self._extras
        values = [
            f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in shown.items()
        ]
        self.note = f"At {', '.join(values)}" if values else ""

    def _axis(self, name: str, given: ArrayLike | None) -> Axis:
        column = self._column
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            factors = self._fit.observations.recipe.factors.values()
            coded = any(f.levels is not None and name in f.expression.inputs for f in factors)
            values = np.unique(np.asarray(column if given is None else given))
            if len(values) <= (_MOST_CATEGORIES if coded else 2 if given is None else 1):
                return Axis(name, [int(v) if v == int(v) else v for v in values.tolist()], True)
            if given is not None:
                return Axis(name, values, False)
            if coded:  # values between the observed ones may be no level of the factor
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

    def estimates(self, which: str, alpha: float) -> Array:
        """Return the predictions, lower limits and upper limits (3, K, outcomes, m)."""
        bands = Bands(self._fit, NewData(self._grid, self._extras), which)
        tables = np.array([bands.predicted, *bands.mean_limits(alpha)], dtype=float)
        return tables.swapaxes(1, 2).reshape(3, self._fit.likelihood.K, -1, len(self._grid))

    def matches(self, sample: Subsample) -> Array:
        """Say which rows (n,) have the held level of every binary or non-numeric covariate."""
        matches = np.ones(len(sample.positions), dtype=bool)
        for key, value in self._held.items():
            column = self._table.covariates[key].iloc[sample.positions]
            is_binary = column.nunique() == 2 and (column == value).any()
            if is_binary or not pd.api.types.is_numeric_dtype(column):
                matches &= (column == value).to_numpy(bool)
        return matches

    def observed(self, sample: Subsample) -> Array:
        """Return each row's place on the axis, then its responses on the predictions' scale."""
        x, y = self._column.iloc[sample.positions], sample.rows.responses
        for role in self._extras.keys() - {"offset"}:
            size = self._table.extras[role][sample.positions, None]
            scaled = y * self._extras[role] / np.where(size > 0, size, np.nan)
            y = np.where(role == "exposure" or _has_trials(self._fit), scaled, y)
        if self.axis.categorical:
            x = pd.Series(pd.Index(self.axis.values).get_indexer(x)).where(lambda i: i >= 0)
        return np.column_stack([x.to_numpy(float), y])


def _has_trials(fit: Fit) -> list[bool]:
    """Say which of the responses of `Mixture` count successes."""
    return [
        isinstance(part, Regression) and any(family.uses_trials for family in part.families)
        for part in fit.likelihood.components
    ]


def mean_estimates(fit: Fit, alpha: float) -> tuple[list[int], Array]:
    """Return the numeric responses' positions, and their class means with limits (3, K, D)."""
    likelihood = fit.likelihood
    parts = enumerate(likelihood.parts)
    numeric = {i: part for i, part in parts if part.columns and not isinstance(part.regular, Items)}
    if not numeric:
        raise InputError("This model has no numeric response; use plot_items().")
    # The gradient of an average needs far fewer rows than the average itself.
    problem = fit.problem.with_rows(thinned(fit.observations.rows, UNITS_FOR_AVERAGES))
    at = [likelihood.outcomes.index(name) for part in numeric.values() for name in part.outcomes]

    def averages(working: Array) -> Array:
        return Fit(problem, working).class_means[:, at]

    values, critical = fit.class_means[:, at], critical_value(alpha, fit.df_resid)
    moved = np.unique(np.concatenate([likelihood.parameters_of(i) for i in numeric]))
    errors = errors_of(fit, averages, moved)
    limits = interval(values, errors.reshape(values.shape), LINE, critical)
    return [j for part in numeric.values() for j in part.columns], np.array([values, *limits])
