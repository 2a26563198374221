"""A choice's coefficients in each class, and their ratios, such as the willingness to pay."""

import numpy as np
import pandas as pd

from frmpy.core import Fit, NotForThisModelError
from frmpy.exceptions import InputError
from frmpy.inference.hypotheses import contrast_covariance
from frmpy.inference.wald import critical_value
from frmpy.linalg import Array
from frmpy.report import as_estimates, list_names
from frmpy.report.tables import searchable


def coefficients(fit: Fit) -> tuple[list[str], Array]:
    """Return m attributes, and their coefficients above the errors (2, K, m); 0 if left out."""
    entries = {
        (utility.k, p.column): p.name
        for utility in fit.problem.predictors
        for p in utility.parameters
        if utility.kind == "mu"
    }
    columns, K = list(dict.fromkeys(column for _, column in entries)), fit.likelihood.K
    names = [[entries.get((k + 1, column), "")] for k in range(K) for column in columns]
    picks = 1.0 * (np.array(names) == np.array(fit.likelihood.parameters.names))
    errors = np.sqrt(np.abs(contrast_covariance(fit, picks).diagonal()))
    return columns, np.reshape([picks @ fit.params, errors], (2, K, -1))


@np.errstate(all="ignore")
def willingness_to_pay(fit: Fit, price: str, alpha: float = 0.05) -> pd.DataFrame:
    """Return each class's -b / b_price, for the coefficient b of each attribute of a choice.

    That is the rise in price that would offset one more unit of the attribute. The errors are by
    the delta method. The intervals are Fieller's, which hold the values w at which a Wald test
    accepts b + w b_price = 0. They are not symmetric, and they are infinite if the interval of
    b_price holds zero.

    Parameters
    ----------
    price : str
        A column of the formula. If it also has interactions, the ratios hold where those are zero.

    Returns
    -------
    DataFrame
        Indexed by ``class`` and ``term``, with the columns of `fixef`. A class whose formula lacks
        the price has no rows.
    """
    if "sets" not in fit.observations.roles:
        raise NotForThisModelError('willingness_to_pay is only for family="choice".')
    utilities = [predictor for predictor in fit.problem.predictors if predictor.kind == "mu"]
    columns = list(dict.fromkeys(p.column for utility in utilities for p in utility.parameters))
    if price not in columns:
        raise InputError(f"price must be one of {list_names(columns, 30)}, not {price!r}.")
    names, critical = np.array(fit.likelihood.parameters.names), critical_value(alpha, fit.df_resid)
    ratios = {}
    for utility in utilities:
        picks = {p.column: 1.0 * (names == p.name) for p in utility.parameters}
        if (of_price := picks.pop(price, None)) is not None:
            for column, of_attribute in picks.items():
                pair = np.array([-of_attribute, of_price])
                ratio = _ratio(pair @ fit.params, contrast_covariance(fit, pair), critical)
                ratios[fit.problem.classes[utility.k - 1], column] = ratio
    if not ratios:
        raise InputError(f"willingness_to_pay needs an attribute besides {price!r}.")
    index = searchable(pd.MultiIndex.from_tuples(list(ratios), names=["class", "term"]))
    table = pd.DataFrame(list(ratios.values()), index, ["estimate", "error", "lower", "upper"])
    return as_estimates(table, alpha)


def _ratio(estimates: Array, covariance: Array, critical: float) -> list[float]:
    """Return a / b, its error and its limits, given a and b (2,) with their covariance (2, 2)."""
    ratio = estimates[0] / estimates[1]
    gradient = np.array([1, -ratio]) / estimates[1]
    error = np.sqrt(np.abs(gradient @ covariance @ gradient))
    # The limits w are where (a - w b)^2 is critical^2 times its variance.
    (aa, ab), (_, bb) = np.outer(estimates, estimates) - critical**2 * covariance
    if bb <= 0:
        return [ratio, error, -np.inf, np.inf]
    margin = np.sqrt(np.abs(ab**2 - aa * bb))
    return [ratio, error, (ab - margin) / bb, (ab + margin) / bb]
