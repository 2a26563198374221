"""Refuse a fit when one of the true classes sits at a floor, a ceiling or an exact zero.

Such a class has no variance, so every start that finds it collapses and is dropped, and what is
left may be a regular maximum that describes nothing. But sound data have heaps too, such as
unchanged prices and top codes. So a heap is refused only if all of these hold:

1. Its value is far commoner than any near it, which rounding alone never makes it.
2. It has enough rows to be most of a class of the regular maximum, and is no small heap that the
   maximum has given a class to, with its neighbours.
3. That maximum is a fiction without it: one class fewer describes the other rows about as well,
   and the other responses too.
4. A class that is fitted to its rows collapses, so the model cannot hold it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frmpy.compiled.layouts import NARROW, ROWS_PER_DIMENSION
from frmpy.components import Component
from frmpy.data import Rows
from frmpy.design.columns import plain_level
from frmpy.estimation.starts import Sampler
from frmpy.exceptions import PointMassError
from frmpy.families.base import is_among
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

# How many times as common as its neighbours a heap is.
_EXCESS = 5.0
# The largest share of the rows that is a small heap. Boston's top-coded house prices are 3%.
_SMALL = 0.05
# Scoring steps are short, and these many fits take a variance well under `NARROW`.
_FITS = 3


class Heap(NamedTuple):
    """A value of a response that is far too common."""

    component: int
    name: str
    column: int
    value: float
    members: Array  # (U,) the units that have no other value
    has_neighbours: bool


def refuse_point_masses(sampler: Sampler, heaps: Sequence[Heap], state: Array | None) -> None:
    """Raise PointMassError if one of the `heaps_of` a sampler's rows accounts for a class.

    Parameters
    ----------
    state : (K, M) ndarray or None
        The best regular maximum, if there is one.
    """
    likelihood, rows = sampler.likelihood, sampler.rows
    if likelihood.K == 1 or not heaps:
        return
    states = sampler.fit(*sampler.kmeans()) if state is None else state[None]
    posterior = sampler.posterior(states)[0][0]
    for heap in heaps:
        if state is not None and _is_minor(heap, posterior * rows.weights):
            continue
        if _collapses(heap, sampler, posterior):
            if state is not None and _stands_without(heap, sampler, state):
                continue
            ends = [other.value for other in heaps if other.column == heap.column]
            ends += likelihood.response(heap.column).masses
            remedy = likelihood.components[heap.component].remedy
            share = np.average(heap.members, weights=rows.weights)
            raise PointMassError(
                f"No start reached a regular maximum with K={likelihood.regular_classes} that "
                "describes the data: a class collapses onto rows with "
                f"{heap.name} = {heap.value + 0.0:.12g}. They are {100 * share:.2g}% of the data, "
                f"and have no variance. {remedy}.{_censoring_advice(heap, ends, rows)}"
            )


def heaps_of(likelihood: MixtureLikelihood, rows: Rows) -> list[Heap]:
    """Return the heaps in those responses whose classes can collapse."""
    parts = () if likelihood.pseudo_weight else enumerate(likelihood.components)
    return [heap for i, part in parts if part.remedy for heap in _heaps(i, part, rows)]


def _heaps(component: int, part: Component, rows: Rows) -> Iterator[Heap]:
    """Yield each lowest, highest, commonest or zero value of a response that is far too common."""
    repeats = rows.per_row(rows.weights) / rows.extras.get("sampling_weights", 1.0)
    fewest = ROWS_PER_DIMENSION * (len(part.columns) + 1)
    # One sort clears the columns in which no value has enough rows, which is nearly all of them.
    ordered = np.sort(rows.responses[:, part.columns], axis=0)
    run = int(np.ceil(fewest / repeats.max()))
    later = ordered[run - 1 :]
    for i in np.flatnonzero((later == ordered[: len(later)]).any(0)).tolist():
        column = rows.responses[:, part.columns[i]]
        seen = ~np.isnan(column)
        values, codes = np.unique(column[seen], return_inverse=True)
        if len(values) < 4:
            continue
        counts = np.bincount(codes, repeats[seen])
        # The neighbours lie within half an SD, or within two steps of a rating.
        window = max(0.5 * column[seen].std(), 2.5 * float(np.median(np.diff(values))))
        usual = np.isin(values, [0.0, values[0], values[-1], values[counts.argmax()]])
        usual &= ~is_among(values, part.responses[i].masses)
        for at in np.flatnonzero(usual & (counts >= fewest)):
            near = (np.abs(values - values[at]) <= window) & (values != values[at])
            if counts[at] < _EXCESS * counts[near].max(initial=0):
                continue
            members = column == values[at]
            if rows.bounds is not None:
                members = rows.unit_sums(1.0 * (seen & ~members)) == 0
            if members.any():
                place = component, part.outcomes[i], part.columns[i]
                yield Heap(*place, float(values[at]), members, near.any())


def _is_minor(heap: Heap, resp: Array) -> bool:
    """Say whether a heap is outweighed by every class (K, U), or is small and has a class."""
    inside, outside = resp @ heap.members, resp @ ~heap.members
    # Far from all other values, even a few rows stretch the class that must reach them.
    if heap.has_neighbours and 2 * inside.sum() < (inside + outside).min():
        return True
    # It takes two other rows to give a class a spread of its own.
    return bool(inside.sum() < _SMALL * resp.sum() and ((inside > outside) & (outside > 2)).any())


def _stands_without(heap: Heap, whole: Sampler, state: Array) -> bool:
    """Say whether the other rows, or else the other responses, need every class of a state."""
    likelihood, rows = whole.likelihood, whole.rows

    def beats(fewer: Array, judges: Sampler) -> bool:
        """Say whether the state beats each of some mergers (m, K, M) by the BIC's penalty."""
        weights = judges.rows.weights
        ours, *theirs = judges.posterior(np.vstack([[state], fewer]))[1] @ weights
        penalty = len(likelihood.parameters) / likelihood.K / 2 * np.log(weights.sum())
        return bool(ours > np.fmax.reduce(theirs) + penalty)

    others = Sampler(likelihood, rows.subset(np.flatnonzero(~heap.members)))
    if beats(others.merged(state), others):
        return True
    responses = rows.responses.copy("F")
    responses[:, heap.column] = np.nan
    return beats(whole.merged(state), Sampler(likelihood, replace(rows, responses=responses)))


def _collapses(heap: Heap, sampler: Sampler, posterior: Array) -> bool:
    """Say whether some class of a posterior (K, U) collapses when it is given a heap alone."""
    likelihood = sampler.likelihood
    chosen = np.eye(likelihood.K)[..., None]
    others = (np.nan_to_num(posterior) + 1e-3) * (1 - chosen)
    memberships = np.where(heap.members, chosen, others / others.sum(1, keepdims=True))
    states = sampler.pooled
    for _ in range(_FITS):
        states = sampler.fit(memberships, states, padding=1e-6)
    found = likelihood.diagnostics(likelihood.expect(states, sampler.data))
    rows, narrowness, _ = found[heap.component]
    return bool((np.broadcast_to(narrowness, rows.shape) < NARROW).diagonal().any())


def _censoring_advice(heap: Heap, heaped: Collection[float], rows: Rows) -> str:
    """If a heap ends its scale, give the call that censors each end that is among the `heaped`."""
    column = rows.responses[:, heap.column]
    ends = float(np.nanmin(column)), float(np.nanmax(column))
    if heap.value not in ends:
        return ""
    limits = tuple(plain_level(end) if end in heaped else None for end in ends)  # every digit
    return (
        f" If the scale ends there, pass censored={ {heap.name: limits} } to mixture() or lca(), "
        'with "gaussian" or "lognormal" classes.'
    )
