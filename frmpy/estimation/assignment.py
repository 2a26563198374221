"""Fits whose classes are those of a given partition, such as another fit's.

A keyword such as ``mu2=`` names class 2 of the *baseline*, the same model without such keywords.
The likelihood alone would hand each formula to whichever class gains most from it, so a maximum
counts only if its classes correspond to the baseline's by the units that they share.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from frmpy.core import Fit, Problem
from frmpy.core.labels import exchangeable_sets, matching
from frmpy.data import LocalSource, Rows, Source
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

_MOST_UNITS, _MOST_ASSIGNMENTS, _MOST_REFITS, _MOST_CLIMBS = 10_000, 120, 12, 6
# Every class gets this many units' worth of the whole sample, so that no start is singular.
_PADDING = 0.5
# In log-likelihood: closer maxima are the same one.
_SAME_MAXIMUM = 0.01
# A class that keeps half of its units, or doubles, is this similar to what it was.
LEAST_SIMILARITY = 0.5**0.5


class Partition:
    """Units with their class memberships, which `memberships` gives (K, U) for any of its rows."""

    def __init__(self, source: Source, memberships: Callable[[Rows], Array]) -> None:
        self._source, self._memberships = source, memberships

    @classmethod
    def of(cls, fit: Fit, source: Source | None = None) -> "Partition":
        """Return a fit's posteriors, for its own units or for others with the same columns."""
        score = fit.likelihood.scorer(fit.state)
        return cls(source or fit.problem.source, lambda rows: score(rows)[0].T)

    def states(self, likelihood: MixtureLikelihood, orders: Sequence[Sequence[int]]) -> Array:
        """Return states (S, K, M), in each of which class k is fitted to class ``order[k]``."""
        source, memberships = self._source, self._memberships
        sizes = source.chunks().total(lambda rows: memberships(rows) @ rows.weights) + _PADDING

        def boosts(rows: Rows) -> Array:
            """Draw as many units of a small class as of a large one."""
            return 1 + sizes.mean() / sizes @ memberships(rows)

        def keys(rows: Rows) -> Array:
            order, boost = likelihood.sampling_keys(likelihood.prepare(rows))
            return np.array([order, boost * boosts(rows)])

        if isinstance(source, LocalSource) and source.n_units <= _MOST_UNITS:
            rows, weights = source.rows, source.rows.weights
        else:
            rows = source.sample(_MOST_UNITS, source.chunks().transform(keys))
            weights = rows.weights / boosts(rows)
        resp = (memberships(rows) + _PADDING / source.total_weight) * weights
        chunk, states = likelihood.prepare(rows), []
        for order in orders:
            state = likelihood.initial[None]
            # Scoring steps are short, and a close regression leaves sigma far from where it began.
            for _ in range(_MOST_REFITS):
                previous, state = state, likelihood.fit_to(resp[None, list(order)], state, chunk)
                if not np.abs(state - previous).max() > 0.1:
                    break
            states.append(state[0])
        return np.array(states)

    def start(self, likelihood: MixtureLikelihood, order: Sequence[int] | None = None) -> Array:
        """Return working parameters (P,) fitted to the memberships."""
        (state,) = self.states(likelihood, [range(likelihood.K) if order is None else order])
        if not np.isfinite(state).all():
            raise DegenerateFitError("A starting class has too few rows for its own parameters.")
        return likelihood.to_working(state)

    def similarity(self, fit: Fit) -> Array:
        """Compare each of our classes with each of the fit's (K, K), as distributions over units.

        This is Bhattacharyya's coefficient: 1 for equal classes, and 0 if they share no unit.
        """
        memberships, score = self._memberships, fit.likelihood.scorer(fit.state)

        def sums(rows: Rows) -> tuple[Array, Array, Array]:
            ours, theirs = memberships(rows) * rows.weights, score(rows)[0].T * rows.weights
            return np.sqrt(ours) @ np.sqrt(theirs).T, ours.sum(1), theirs.sum(1)

        shared, ours, theirs = self._source.chunks().total(sums)
        return shared / np.sqrt(np.outer(ours, theirs) + 1e-300)

    def matched_in_groups(self, fit: Fit, design: str) -> "Partition | None":
        """Return the fit's partition, numbered as ours is within each level of a factor.

        Our classes may say nothing of the fit's, as when they only tell the levels apart. Each
        level then numbers its classes by their first response. Return None if the fit's own
        numbers will do.
        """
        memberships, score = self._memberships, fit.likelihood.scorer(fit.state)

        def levels(rows: Rows) -> Array:
            dummies = rows.first_rows().designs[design][:, 1:]
            return np.column_stack([1 - dummies.sum(1), dummies])

        def sums(rows: Rows) -> tuple[Array, Array, Array]:
            theirs = levels(rows).T[..., None] * score(rows)[0] * rows.weights[:, None]
            seen = ~np.isnan(first := rows.responses[:, 0])
            totals, counts = rows.unit_sums(np.array([np.where(seen, first, 0.0), seen]))
            return memberships(rows) @ theirs, totals @ theirs, counts @ theirs

        shared, totals, counts = self._source.chunks().total(sums)
        sets, classes = exchangeable_sets(fit.likelihood), np.arange(fit.likelihood.K)
        orders = np.array([matching(own, sets) for own in shared])
        kept = np.take_along_axis(shared, orders[..., None], 2)[..., 0]
        if (kept < np.take_along_axis(shared.sum(1), orders, 1) / 2).any():
            ranks = (totals / counts).argsort().argsort()
            orders = np.array([matching(-np.square(np.c_[classes] - own), sets) for own in ranks])

        def renumbered(rows: Rows) -> Array:
            return np.take_along_axis(score(rows)[0], orders[levels(rows).argmax(1)], 1).T

        return Partition(self._source, renumbered) if np.ptp(orders, axis=0).any() else None

    def numbered(self, fit: Fit) -> Fit:
        """Return the fit with our numbers for its classes, as far as they can trade places."""
        return fit.reordered(matching(self.similarity(fit), exchangeable_sets(fit.likelihood)))


def _assignments(likelihood: MixtureLikelihood, sets: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the distinct orders in which classes can take the formulas, fewest swaps first."""
    orders, swaps = [list(range(likelihood.K))], [s for own in sets for s in combinations(own, 2)]
    seen = {tuple(likelihood.labels)}
    for order in orders:
        for k, other in swaps:
            swapped = order.copy()
            swapped[k], swapped[other] = order[other], order[k]
            formulas = tuple(likelihood.labels[at] for at in np.argsort(swapped))
            if formulas not in seen and len(orders) < max(_MOST_ASSIGNMENTS, likelihood.K):
                seen.add(formulas)
                orders.append(swapped)
    return orders


def _is_confirmatory(likelihood: MixtureLikelihood) -> bool:
    """Say whether `fixed` gives some class all its means, and so says which class that is."""
    means = [p for p in likelihood.parameters.entries if p.kind == "mu" and p.k]
    free = {p.k for p in means if p.name not in likelihood.restrictions.fixed}
    return any(p.k not in free for p in means)


def best_climb(problem: Problem, states: Sequence[Array], climb: Callable[[Array], Fit]) -> Fit:
    """Impose the restrictions on states (K, M), and climb from those that suffer least by it."""
    starts = [problem.likelihood.to_working(state) for state in states]
    loglikes = np.array([problem.loglike(start) for start in starts])
    # Starts with one log-likelihood differ only by swapping classes that are tied to each other.
    fits, distinct = [], np.unique(-loglikes.round(4), return_index=True)[1]
    for i in distinct[np.isfinite(loglikes[distinct])][:_MOST_CLIMBS]:
        with suppress(DegenerateFitError):
            fits.append(climb(starts[i]))
    if not fits:
        raise DegenerateFitError(
            "No start reached a regular maximum under fixed= and the tuples of equal=: a class "
            "collapses, or fits no rows. Check the values, which are on the scale of params."
        )
    return max(fits, key=_merit)


def _merit(fit: Fit) -> tuple[bool, float]:
    return fit.record.allow_spurious or not fit.record.spurious, fit.record.objective


def search_assignments(
    problem: Problem,
    baseline: Fit,
    keep_classes: bool,
    explore: Callable[[Sequence[Array]], Fit],
    climb: Callable[[Array], Fit],
) -> Fit:
    """Return the best fit over all assignments or, to `keep_classes`, over the baseline's own.

    Parameters
    ----------
    explore : callable
        Searches the problem freely, and from given states (K, M).
    climb : callable
        Takes working parameters (P,) to the nearest maximum.
    """
    likelihood, partition = problem.likelihood, Partition.of(baseline)
    sets = exchangeable_sets(baseline.likelihood)
    states = partition.states(likelihood, _assignments(likelihood, sets))
    hints, best = [state for state in states if np.isfinite(state).all()], None

    def search_freely() -> Fit:
        fit = explore(hints)
        # The classes can trade places in one group alone, at little or no cost in likelihood.
        start = problem.free_groups and partition.matched_in_groups(fit, problem.free_groups)
        if not start:
            return fit
        matched = climb(start.start(likelihood))
        if abs(matched.record.objective - fit.record.objective) < _SAME_MAXIMUM:
            return replace(matched, record=matched.record._replace(starts=fit.record.starts))
        return matched

    def has_swapped(similarity: Array) -> bool:
        return [likelihood.labels[k] for k in matching(similarity, sets)] != likelihood.labels

    def corresponds(fit: Fit) -> bool:
        order = matching(similarity := partition.similarity(fit), sets)
        return similarity[:, order].diagonal().min() > LEAST_SIMILARITY and not has_swapped(
            similarity
        )

    def with_identity(fit: Fit, gain: float = 0.0) -> Fit:
        swapped = has_swapped(partition.similarity(fit))
        return replace(fit, record=fit.record._replace(gain_by_reassigning=gain, swapped=swapped))

    # Free groups alone name no class.
    if not keep_classes or (problem.free_groups and exchangeable_sets(likelihood) == sets):
        return search_freely()
    if _is_confirmatory(likelihood):
        return with_identity(search_freely())
    with suppress(DegenerateFitError):
        best = search_freely()
    if best and corresponds(best):
        return partition.numbered(best)
    fits = []
    with suppress(DegenerateFitError):
        fits.append(climb(partition.start(likelihood)))
    with suppress(DegenerateFitError):
        if best:  # it may have found a better partition, which the right formulas can take over
            order = matching(partition.similarity(best), sets)
            fits.append(climb(Partition.of(best).start(likelihood, order)))
    if not fits:
        raise DegenerateFitError(
            "No regular maximum keeps the classes that the model has without its keywords for "
            "single classes. Started from those, a class collapses or loses its rows, as when "
            "another's own covariate nearly determines the responses. Give every class that "
            "covariate, or none"
            + (', or let other classes take the formulas with fit(assign="best").' if best else ".")
        )
    # If the classes are so vague that every climb leaves them, the first is still their successor.
    fit = max([fit for fit in fits if corresponds(fit)] or fits[:1], key=_merit)
    gain = (best or fit).record.objective - fit.record.objective
    return partition.numbered(with_identity(fit, gain * (gain > _SAME_MAXIMUM)))
