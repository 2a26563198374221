"""The fitted rows with their posteriors, and the few of them that a plot of large data can show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.data.source import spaced_units
from frmpy.linalg import Array

POINTS = 3000
# Of those points, so many are the least likely rows, and so many lie at each end of each response.
_OUTLIERS, _AT_EACH_END = 300, 5


def posteriors(fit: Fit) -> Array:
    """Return the posterior class probabilities (K, n) of all the rows."""
    score, K = fit.likelihood.scorer(fit.state), fit.likelihood.K
    return fit.observations.evaluate(lambda rows: rows.per_row(score(rows)[0].T).T, K).T


def members(posterior: Array) -> Array:
    """Say which rows (K, n) are each class's own; for a class that wins none, its likeliest."""
    won = posterior.argmax(0) == np.c_[: len(posterior)]
    likeliest = posterior >= posterior.max(1, keepdims=True) / 2
    return np.where(won.any(1, keepdims=True), won, likeliest)


def evenly(weights: Array, keys: Array, size: int) -> tuple[Array, Array]:
    """Return at most `size` positions, evenly spread by weight over keys (n,), and new weights."""
    if len(keys) <= size:
        return np.arange(len(keys)), weights
    return spaced_units(weights, np.array([keys, np.ones(len(keys))]), weights.sum() / size, 0.5)


def thinned(rows: Rows, size: int) -> Rows:
    """Return at most `size` units, evenly spread over the first response."""
    return rows.take(*evenly(rows.weights, rows.per_unit(rows.responses[:, 0]), size))


def each_alone(fit: Fit, rows: Rows) -> Rows:
    """Return the rows in the form that the fit's likelihood takes, with each its own unit."""
    if not fit.observations.has_group_classes:
        return rows
    return replace(rows.ungrouped(), bounds=np.arange(len(rows.responses) + 1))


def extremes(values: Array, count: int) -> Array:
    """Return the positions of the `count` lowest and the `count` highest of values (n,)."""
    return np.concatenate([_lowest(values, count), _lowest(-values, count)])


def _lowest(values: Array, count: int) -> Array:
    return values.argpartition(min(count, len(values) - 1))[:count]  # NaN sorts last


def points(fit: Fit, columns: Sequence[int], among: Array | None = None) -> tuple[Array, str]:
    """Return the positions of the rows for a scatter plot, and a note if they are not all.

    An even subsample would lose the outliers, which are what a reader looks for. So it is joined by
    the rows that the fit finds least likely, and by the extremes of the responses in `columns`.

    Parameters
    ----------
    among : (n,) boolean ndarray, optional
        The rows to choose from.
    """
    rows, note = fit.observations.rows.ungrouped(), ""
    at = np.arange(len(rows)) if among is None else np.flatnonzero(among)
    if (n := len(at)) > POINTS:
        kept = [_lowest(_log_densities(fit)[at], _OUTLIERS)]
        kept += [extremes(rows.responses[at, j], _AT_EACH_END) for j in columns]
        room = POINTS - sum(map(len, kept))
        kept.append(evenly(rows.weights[at], rows.responses[at, 0], room)[0])
        at = at[np.unique(np.concatenate(kept))]
        note = f"{len(at):,} of {n:,} rows, with the most extreme"
    return at, note


def _log_densities(fit: Fit) -> Array:
    """Return each row's log-density (n,) per standardised response, to compare incomplete rows."""
    score, log_sds = fit.likelihood.scorer(fit.state), np.log(fit.problem.sample.moments.sd)

    def values(rows: Rows) -> Array:
        seen = ~np.isnan(rows.responses)
        return (score(each_alone(fit, rows))[1] + seen @ log_sds) / seen.sum(1)

    return fit.observations.evaluate(values, 1)
