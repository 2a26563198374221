"""A fit's parameters with their errors: as they are, and by the delta method on natural scales.

A component lists its `Quantities`, such as SDs and probabilities, as functions of its state. Their
gradients are central differences, and their intervals are symmetric on a log or logit scale.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from frmpy.components.part import Quantities
from frmpy.core import Fit
from frmpy.core.information import blanked
from frmpy.data import INTERCEPT, Rows
from frmpy.exceptions import InputError
from frmpy.inference.wald import UNIT, Bounds, critical_value, interval
from frmpy.linalg import Array

# A row of `with_intervals` that has no figures.
BLANK_ROW = [np.nan] * 4 + [False]
# A user's function of the labelled parameters: a number, an array, a Series or a dict.
ParameterFunction = Callable[[pd.Series], object]


def labelled_params(fit: Fit, working: Array) -> pd.Series:
    """Return working parameters (P,) as named public ones."""
    parameters = fit.likelihood.parameters
    return pd.Series(parameters.to_public(working), parameters.names)


def undetermined_parameters(fit: Fit) -> Array:
    """Say which public parameters (P,) have no standard error."""
    P = len(fit.working)
    if not (fit.covariance.flat.size or fit.covariance.unseen.size):
        return np.zeros(len(fit.likelihood.parameters.names), dtype=bool)
    return fit.covariance.undetermined(fit.likelihood.parameters.public_steps(np.eye(P)))


def public_covariance(fit: Fit) -> Array:
    """Return the covariance (P, P) of the public parameters; NaN for the undetermined ones."""
    matrix = fit.covariance.mapped(fit.likelihood.parameters.public_steps).matrix
    return blanked(matrix, undetermined_parameters(fit))


def coefficient_table(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table's rows for the means, and for other parameters that have a formula."""
    explicit = [predictor for predictor in fit.problem.predictors if predictor.explicit]
    shown = {p.name for predictor in explicit for p in predictor.parameters}
    return table[table.index.isin(shown)]


def labelled_values(output: object) -> pd.Series:
    """Turn what a `ParameterFunction` returned into a flat Series of floats."""
    try:
        named = isinstance(output, pd.Series | dict)
        values = pd.Series(output if named else np.asarray(output).ravel())
        if len(values) and output is not None:
            return values.astype(float)
    except (TypeError, ValueError):
        pass
    raise InputError(f"function must return numbers, not {output!r}.")


def delta_method(fit: Fit, function: ParameterFunction) -> tuple[pd.Series, Array]:
    """Return a function's values (m,) at the estimate, and their covariance (m, m)."""

    def values(working: Array) -> pd.Series:
        return labelled_values(function(labelled_params(fit, working)))

    jacobian = fit.covariance.differentiate(lambda at: values(at).to_numpy(), fit.working)
    return values(fit.working), fit.covariance.of(jacobian)


def mean_row(fit: Fit) -> Rows:
    """Return one row with the mean of every design column, of the offset and of the trials."""
    moments, described = fit.problem.sample.moments, fit.observations.recipe.designs
    designs = {INTERCEPT: np.ones((1, 1))} | {
        key: moments.root[:1, j : j + len(described[key].columns)]
        for key, j in moments.first_column.items()
        if key != INTERCEPT and key in described
    }
    known = {"offset": np.array([moments.offset]), "trials": np.array([moments.trials])}
    extras = defaultdict(partial(np.ones, 1), known)
    return Rows(np.full((1, len(moments.mean)), np.nan), designs, np.ones(1), extras)


def natural_table(fit: Fit, alpha: float, *sections: str) -> pd.DataFrame:
    """Tabulate some sections of `Quantities`, by default all.

    Each row has the columns of `with_intervals`, and its section, title, kind and entry.
    """
    groups = [
        (i, group)
        for section in sections or ("further", "spread", "items")
        for i, part in enumerate(fit.likelihood.parts)
        for group in part.quantities()
        if group.section == section and len(group.entries)
    ]
    tables = [tabulate(fit, i, group, alpha) for i, group in groups]
    table = pd.concat(tables or [with_intervals(fit, np.empty(0), np.empty(0), UNIT, 0.0, alpha)])
    described = [
        (group.section, group.title or "Other Quantities", entry.kind, entry)
        for _, group in groups
        for entry in group.entries
    ]
    labels = pd.DataFrame(described, table.index, ["section", "title", "kind", "entry"], object)
    return pd.concat([table, labels], axis=1)


def part_errors(fit: Fit, i: int, function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Return a function of part i's state at the estimate, and its errors in the same shape."""
    likelihood = fit.likelihood

    def at(working: Array) -> Array:
        return function(likelihood.parts[i].to_state(likelihood.split_local(working)[i]))

    values = at(fit.working)
    return values, fit.errors_of(at, likelihood.parameters_of(i)).reshape(values.shape)


def tabulate(fit: Fit, i: int, group: Quantities, alpha: float) -> pd.DataFrame:
    """Return the rows of `with_intervals` for some quantities of part i."""
    values, errors = part_errors(fit, i, group.values)
    table = with_intervals(fit, values, errors, group.bounds, group.edge, alpha, group.has_limit)
    if group.section == "moves":
        table.loc[fit.unknown_origins().repeat(fit.likelihood.K)] = BLANK_ROW
    return table.set_axis(list(group.names))


@np.errstate(all="ignore")
def with_intervals(
    fit: Fit,
    values: Array,
    errors: Array,
    bounds: Bounds,
    edge: Array | float,
    alpha: float,
    has_limit: bool = False,
) -> pd.DataFrame:
    """Tabulate estimate, error, lower, upper and boundary for values (m,); see `Quantities`."""
    gap = np.minimum(values - bounds[0], bounds[1] - values)
    if has_limit:
        gap = np.minimum(gap, 1 / values)
    errors = np.where(gap > edge, errors, np.nan)
    lower, upper = interval(values, errors, bounds, critical_value(alpha, fit.df_resid))
    near = 1e-3 if bounds == UNIT else 1e-4  # the search can stop this far short of a boundary
    if fit.problem.too_large_note:
        near = 0.0
    boundary = np.isnan(errors) & ~(gap > np.maximum(edge, near))
    table = {"estimate": values, "error": errors, "lower": lower, "upper": upper}
    return pd.DataFrame(table | {"boundary": boundary})
