"""A fit's parameters with their errors: as they are, and by the delta method on natural scales.

A component lists its `Quantities`, such as SDs and probabilities, as functions of its state. Their
gradients are central differences, and their intervals are symmetric on a log or logit scale.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from frmpy.components.part import Quantities
from frmpy.core import Fit
from frmpy.core.information import blanked
from frmpy.exceptions import InputError
from frmpy.inference.wald import UNIT, Bounds, critical_value, interval
from frmpy.linalg import Array

SECTIONS = ("further", "spread", "items")
# A row of `natural_table` that has no figures.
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
    shown = {
        p.name
        for predictor in fit.problem.predictors
        if predictor.explicit
        for p in predictor.parameters
    }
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


def natural_table(fit: Fit, alpha: float, *sections: str) -> pd.DataFrame:
    """Tabulate some `SECTIONS` of `Quantities`: estimate, error, lower, upper, and boundary."""
    tables = [
        tabulate(fit, i, group, alpha)
        for section in sections
        for i, part in enumerate(fit.likelihood.parts)
        for group in part.quantities()
        if group.section == section and len(group.names)
    ]
    empty = pd.DataFrame(columns=["estimate", "error", "lower", "upper"], dtype=float)
    return pd.concat(tables) if tables else empty.assign(boundary=False)


def tabulate(fit: Fit, i: int, group: Quantities, alpha: float) -> pd.DataFrame:
    """Return the rows of `natural_table` for some quantities of part i."""
    likelihood = fit.likelihood

    def at(point: Array) -> Array:
        return group.values(likelihood.parts[i].to_state(likelihood.split_local(point)[i]))

    values, errors = at(fit.working), fit.errors_of(at, likelihood.parameters_of(i))
    table = with_intervals(fit, values, errors, group.bounds, group.edge, alpha, group.has_limit)
    if group.section == "moves":
        table.loc[fit.unknown_origins().repeat(likelihood.K)] = BLANK_ROW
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
    """Return the columns of `natural_table` for values and errors (m,); see `Quantities`."""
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
