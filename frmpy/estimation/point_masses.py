"""Refuse a fit when one of the true classes sits at a floor, a ceiling or an exact zero.

Such a class has no variance, so every start that finds it collapses and is dropped. What is left
is a regular maximum that describes nothing. It is told from a real one in three steps:

1. The value is far commoner than any near it, which rounding alone never makes it.
2. A class that is started on its rows collapses there, so the model cannot hold it.
3. Those rows are most of some class of the regular maximum, or one class fewer explains the *other*
   rows about as well. Only the other rows are compared, since a point mass has no density.

For the end of a rating, and for a heap inside the range that every class has, step 3 asks only
whether one class fewer explains all the rows about as well.
"""

from collections.abc import Iterator

import numpy as np

from frmpy.components import Component
from frmpy.data import Rows
from frmpy.estimation.em import Runs
from frmpy.estimation.screening import DEGENERATE, ROWS_PER_DIMENSION
from frmpy.estimation.starts import Sampler
from frmpy.exceptions import DegenerateFitError
from frmpy.families.base import is_among
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

# How many times as common as its neighbours a point mass is.
_EXCESS = 5.0
# A column with no more values than this is a rating, whose ends may well be common.
_MOST_RATINGS = 7
_CYCLES = 12


def refuse_point_masses(likelihood: MixtureLikelihood, rows: Rows, state: Array | None) -> None:
    """Raise DegenerateFitError if a point mass in these rows accounts for a class of the model.

    Parameters
    ----------
    state : (K, M) ndarray or None
        The best maximum that has not collapsed, if there is one.
    """
    if likelihood.K == 1 or likelihood.pseudo_weight:
        return
    for part in likelihood.components:
        for name, column, value, members in _point_masses(part, rows):
            sampler = Sampler(likelihood, rows)
            if _collapses(likelihood, sampler, members, state) and (
                state is None or not _is_of_use(likelihood, sampler, members, state, column, value)
            ):
                share = rows.weights @ members / rows.weights.sum()
                raise DegenerateFitError(
                    f"No start reached a regular maximum with K={likelihood.regular_classes} that "
                    "describes the data: a class collapses onto rows with "
                    f"{name} = {value + 0.0:.12g}. They are {100 * share:.2g}% of the data, and "
                    f"have no variance. {part.remedy}." + _censoring_advice(name, value, column)
                )


def _censoring_advice(name: str, value: float, column: Array) -> str:
    """Give the call that censors a column (n,) at a value, if that is its lowest or highest."""
    low, high = (
        f"{value + 0.0:.12g}" if value == f.reduce(column) else None for f in (np.fmin, np.fmax)
    )
    call = f"censored={{{name!r}: ({low}, {high})}}"
    return bool(low or high) * f" If the scale ends there, pass {call} to mixture() or lca()."


def _point_masses(part: Component, rows: Rows) -> Iterator[tuple[str, Array, float, Array]]:
    """Yield each column and value that is far too common, with its units (U,)."""
    repeats = rows.per_row(rows.weights) / rows.extras.get("sampling_weights", 1.0)
    fewest = ROWS_PER_DIMENSION * (len(part.columns) + 1)
    for j, name in zip(part.columns, part.outcomes, strict=True) if part.remedy else ():
        column = np.ascontiguousarray(rows.responses[:, j])
        ends = {0.0, np.fmin.reduce(column), np.fmax.reduce(column)}
        values, counts = np.unique(column[:: len(column) // 500 + 1], return_counts=True)
        commonest = values[(counts * ~np.isnan(values)).argmax()]
        for value in sorted({*ends, commonest}):
            if is_among(np.array(value), part.masses):
                continue
            members = column == value
            if repeats[members].sum() >= fewest and _stands_out(column, repeats, value):
                if rows.bounds is not None:
                    others = ~members & ~np.isnan(column)
                    members = ~np.logical_or.reduceat(others, rows.bounds[:-1])
                if members.any():
                    yield name, column, value, members


def _is_rating(column: Array, value: float) -> bool:
    """Say whether a column has few values, of which this one is not set apart."""
    values = np.unique(column[~np.isnan(column)])
    nearest = np.partition(np.abs(values - value), 1)[1]
    return len(values) <= _MOST_RATINGS and nearest <= 2.5 * np.median(np.diff(values))


def _stands_out(column: Array, repeats: Array, value: float) -> bool:
    """Say whether a value is far commoner than each one within half an SD, or the next."""
    seen = ~np.isnan(column)
    values, codes = np.unique(column[seen], return_inverse=True)
    if len(values) < 4:
        return False
    counts, distances = np.bincount(codes, repeats[seen]), np.abs(values - value)
    window = max(0.5 * column[seen].std(), 2.5 * float(np.median(np.diff(values))))
    neighbours = counts[(distances > 0) & (distances <= window)]
    if not len(neighbours):
        return True
    return counts[distances == 0][0] >= _EXCESS * neighbours.max()


def _collapses(
    likelihood: MixtureLikelihood, sampler: Sampler, members: Array, state: Array | None
) -> bool:
    """Say whether a collapse follows, whichever class is given these units (U,)."""
    K = likelihood.K
    posterior = sampler.posterior(sampler.kmeans() if state is None else state[None])[0]
    others = (np.nan_to_num(posterior) + 1e-3) * (1 - np.eye(K))[..., None]
    memberships = others / others.sum(1, keepdims=True) * ~members + np.eye(K)[..., None] * members
    runs = Runs.at(sampler.fit(memberships, sampler.pooled, padding=1e-20))
    for _ in range(_CYCLES):
        runs.cycle(likelihood, sampler.data)
        if (runs.verdict == DEGENERATE).all():
            return True
    return False


def _is_of_use(
    likelihood: MixtureLikelihood,
    whole: Sampler,
    members: Array,
    state: Array,
    column: Array,
    value: float,
) -> bool:
    """Say whether a state's classes do more than hold the units (U,) that have a column's value."""
    rows, others = whole.rows, np.flatnonzero(~members)
    resp = whole.posterior(state[None])[0][0] * rows.weights
    shares = resp @ members / resp.sum(1)
    inside = value != 0 and np.nanmin(column) < value < np.nanmax(column)
    if _is_rating(column, value) or (inside and shares.min() > shares.max() / 2):
        return _needs_every_class(likelihood, whole, state)
    if (resp @ members > resp @ ~members).any():
        return False
    sampler = Sampler(likelihood, rows.subset(others))
    return _needs_every_class(likelihood, sampler, state)


def _needs_every_class(likelihood: MixtureLikelihood, sampler: Sampler, state: Array) -> bool:
    """Say whether a state beats any merger of two of its classes by the BIC's penalty."""
    runs, total = Runs.at(sampler.merged(state)), sampler.rows.weights.sum()
    for _ in range(_CYCLES):
        runs.cycle(likelihood, sampler.data)
    fewer = np.fmax.reduce(runs.objective)
    penalty = len(likelihood.parameters) / likelihood.K / 2 * np.log(total)
    return bool(likelihood.log_likelihood(state, sampler.data) > fewer + penalty)
