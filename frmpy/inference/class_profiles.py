"""Each class's size and expected responses, averaged over the covariates, with their errors.

The errors are by the delta method, and take the covariates as fixed.
"""

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd

from frmpy.components.categorical import EDGE
from frmpy.core import Fit
from frmpy.data import Chunks, LocalSource, Rows
from frmpy.data.roles import mean_roles
from frmpy.exceptions import InputError, require_size
from frmpy.inference.bands import Bands
from frmpy.inference.predictions import NewData, circular_outcomes, unwrapped
from frmpy.inference.quantities import mean_row, part_errors
from frmpy.inference.willingness import coefficients
from frmpy.linalg import Array
from frmpy.report.wording import rows_in_words

_SIZE = "Class size"
_MOST_ROWS = 200

# From a part's state and some rows to an average over those.
Average = Callable[[Array, Chunks[Rows]], Array]


def class_profiles(fit: Fit, at: NewData) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the estimates (m, K) and their errors (m, K), by variable and level.

    With new data, each response has a row for each of their rows, in place of its average.
    """
    likelihood, counts = fit.likelihood, fit.classification.crossing.sum(0).round(8)
    is_averaged = at.data is None and not at.extras
    rows: dict[tuple[Hashable, ...], Array] = {
        (_SIZE, "share", ""): _without_edge(_shares(fit)),
        (_SIZE, "count", ""): np.array([counts, np.nan * counts]),
    }
    outcomes = [(y, level) for y in likelihood.responses for level in y.levels or ["mean"]]
    if is_averaged and "sets" in fit.observations.roles:  # Every class makes one choice a set.
        (attributes, figures), places = coefficients(fit), {}
        rows |= {(name, "coefficient", ""): figures[..., j] for j, name in enumerate(attributes)}
    else:
        places = {"": _averages(fit)} if is_averaged else _at_covariates(fit, at)
    for j, (y, level) in sorted(enumerate(outcomes), key=lambda entry: entry[1][0].column):
        for where, figures in places.items():
            figures[:, likelihood.regular_classes :] = np.nan  # the noise has no means to estimate
            pair = figures[..., j]
            rows[y.name, level, where] = _without_edge(pair) if y.levels else pair
    index = pd.MultiIndex.from_tuples([label[:2] if is_averaged else label for label in rows])
    estimates, errors = np.stack(list(rows.values()), axis=1)
    classes = fit.problem.classes
    return pd.DataFrame(estimates, index, classes), pd.DataFrame(errors, index, classes)


def _without_edge(figures: Array) -> Array:
    """Return probabilities above their errors (2, K), with no error on the boundary."""
    chances, errors = figures
    return np.array([chances, np.where(np.minimum(chances, 1 - chances) > EDGE, errors, np.nan)])


def _shares(fit: Fit) -> Array:
    """Return the classes' shares above their errors (2, K)."""

    def average(state: Array, chunks: Chunks[Rows]) -> Array:
        latent = fit.likelihood.latent
        totals = chunks.total(lambda rows: latent.probabilities(state, rows) @ rows.weights)
        return totals / totals.sum()

    return np.array([shares := fit.classification.shares, _errors(fit, 0, average, shares)])


def _averages(fit: Fit) -> Array:
    """Return the class means and their errors (2, K, outcomes)."""
    figures, start = np.array([fit.class_means, np.nan * fit.class_means]), 0
    for i, part in enumerate(fit.likelihood.components, 1):
        end = start + len(part.outcomes)
        means, errors = figures[:, : len(part.initial), start:end]
        errors[:] = _errors(fit, i, part.average_means, means, circular_outcomes(part.responses))
        start = end
    return figures


def _errors(
    fit: Fit, i: int, average: Average, values: Array, circular: Array | bool = False
) -> Array:
    """Return the errors of `values`, which are an average over rows of part i's state."""
    # With no covariates, or an identity link, one row stands for all, even if they were removed.
    chunks, state = LocalSource(mean_row(fit), 1).chunks(), fit.likelihood.split_state(fit.state)[i]
    with np.errstate(all="ignore"):
        at_mean = np.nan if i == 0 and fit.likelihood.latent.changes else average(state, chunks)
    if not np.allclose(at_mean, values, rtol=1e-10, atol=0):
        try:
            chunks = fit.problem.source.chunks()
        except InputError:  # the rows have been removed
            return np.full(values.shape, np.nan)
    return part_errors(fit, i, lambda at: unwrapped(average(at, chunks), values, circular))[1]


def _at_covariates(fit: Fit, at: NewData) -> dict[str, Array]:
    """Return the class means and their errors (2, K, outcomes) by each new row's values."""
    table = at.read(fit, responses=False, groups=False, classes=False).table
    require_size("rows of newdata", len(table.covariates), _MOST_ROWS)
    bands = Bands(fit, at, "class_means")
    figures = np.array([bands.predicted, bands.errors], dtype=float)[:, table.kept]
    figures = figures.reshape(2, len(table.kept), fit.likelihood.K, -1)
    known = {role: table.extras[role] for role in mean_roles(table.extras)}
    if "sets" in table.extras:  # An alternative's probability depends on its rivals.
        known["choice set"] = table.extras["sets"] + 1
    rows = table.covariates.assign(**known).to_dict("records") or [{}]
    return {label: figures[:, i] for i, label in enumerate(rows_in_words(rows))}
