"""Fits whose classes are those of a given partition, such as another fit's.

A keyword such as ``mu2=`` names class 2 of the *baseline*, the same model without such keywords.
The likelihood alone would hand each formula to whichever class gains most from it, so a maximum
counts only if its classes correspond to the baseline's by the units that they share. Moves
that are ruled out are the exception: they describe the classes, and so say which is which.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from frmpy.core import Fit, Problem
from frmpy.core.labels import exchangeable_sets, matching, overlap, similarity
from frmpy.core.record import NEARLY_AS_HIGH, SAME_MAXIMUM
from frmpy.data import LocalSource, Rows, Source
from frmpy.estimation.em import MOST_REFITS, PADDING
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

_MOST_UNITS, _MOST_ASSIGNMENTS, MOST_CLIMBS = 10_000, 120, 6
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
        sizes = source.chunks().total(lambda rows: memberships(rows) @ rows.weights) + PADDING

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
        resp = (memberships(rows) + PADDING / source.total_weight) * weights
        chunk, states = likelihood.prepare(rows), []
        for order in orders:
            state = likelihood.initial[None]
            # Scoring steps are short, and a close regression leaves sigma far from where it began.
            for _ in range(MOST_REFITS):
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
        """Return the `similarity` (K, K) of our classes to the fit's."""
        memberships, score = self._memberships, fit.likelihood.scorer(fit.state)
        sums = self._source.chunks().total(
            lambda rows: overlap(memberships(rows), score(rows)[0].T, rows.weights)
        )
        return similarity(*sums)

    def matched_to_labels(self, likelihood: MixtureLikelihood) -> "Partition":
        """Return the same classes, in the order that agrees best with the units' known labels."""
        if not likelihood.labelled:
            return self
        # The labelled units may have no starting class, so a model of those classes places them.
        score = likelihood.scorer(likelihood.to_state(self.start(likelihood)))
        K, known = likelihood.regular_classes, len(likelihood.labelled)

        def shared_units(rows: Rows) -> Array:
            members = rows.known_classes == np.c_[:K]
            return (members * rows.weights) @ score(without_labels(rows))[0][:, :K]

        first = matching(self._source.chunks().total(shared_units), [list(range(K))])[:known]
        order = [*first, *(k for k in range(likelihood.K) if k not in first)]
        memberships = self._memberships
        return Partition(self._source, lambda rows: memberships(rows)[order])

    def numbered(self, fit: Fit) -> Fit:
        """Return the fit with our numbers for its classes, as far as they can trade places."""
        return fit.reordered(matching(self.similarity(fit), exchangeable_sets(fit.likelihood)))


def without_labels(rows: Rows) -> Rows:
    """Return the rows with no class known."""
    return replace(rows, extras={role: x for role, x in rows.extras.items() if role != "labels"})


def _assignments(likelihood: MixtureLikelihood, sets: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the distinct orders in which classes can take the formulas, fewest swaps first."""
    orders = [list(range(likelihood.K))]
    swaps = [pair for classes in sets for pair in combinations(classes, 2)]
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


def _rules_out_moves(likelihood: MixtureLikelihood, baseline: MixtureLikelihood) -> bool:
    """Say whether a chain lacks some of the baseline's moves between classes."""
    moves = {p.name for p in baseline.parameters.entries if p.other}
    return not moves <= set(likelihood.parameters.names)


def best_climb(problem: Problem, states: Sequence[Array], climb: Callable[[Array], Fit]) -> Fit:
    """Impose the restrictions on states (K, M), and climb from those that suffer least by it."""
    starts = [problem.likelihood.to_working(state) for state in states]
    loglikes = np.array([problem.loglike(start) for start in starts])
    # Starts with one log-likelihood differ only by swapping classes that are tied to each other.
    fits, distinct = [], np.unique(-loglikes.round(4), return_index=True)[1]
    for i in distinct[np.isfinite(loglikes[distinct])][:MOST_CLIMBS]:
        with suppress(DegenerateFitError):
            fits.append(climb(starts[i]))
    if not fits:
        raise DegenerateFitError(
            "No start reached a regular maximum under fixed= and the tuples of equal=: a class "
            "collapses, or fits no rows. Check the values, which are on the scale of params."
        )
    return max(fits, key=lambda fit: fit.record.merit)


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

    def has_swapped(alike: Array) -> bool:
        return [likelihood.labels[k] for k in matching(alike, sets)] != likelihood.labels

    def corresponds(fit: Fit) -> bool:
        order = matching(alike := partition.similarity(fit), sets)
        return alike[:, order].diagonal().min() > LEAST_SIMILARITY and not has_swapped(alike)

    def with_identity(fit: Fit, gain: float = 0.0) -> Fit:
        swapped = has_swapped(partition.similarity(fit))
        return replace(fit, record=fit.record._replace(gain_by_reassigning=gain, swapped=swapped))

    # Free groups alone name no class.
    if not keep_classes or (problem.free_groups and exchangeable_sets(likelihood) == sets):
        return explore(hints)
    if _is_confirmatory(likelihood):
        return with_identity(explore(hints))
    with suppress(DegenerateFitError):
        best = explore(hints)
    if best and corresponds(best):
        return partition.numbered(best)
    fits = []
    with suppress(DegenerateFitError):
        fits.append(climb(partition.start(likelihood)))
    with suppress(DegenerateFitError):
        if best:  # it may have found a better partition, which the right formulas can take over
            order = matching(partition.similarity(best), sets)
            fits.append(climb(Partition.of(best).start(likelihood, order)))
    if best and _rules_out_moves(likelihood, baseline.likelihood):
        # They say which class is which, unless the baseline's numbers suit them about as well.
        highest = max((fit.record.objective for fit in fits if corresponds(fit)), default=-np.inf)
        if best.record.objective > highest + NEARLY_AS_HIGH:
            return with_identity(max([best, *fits], key=lambda fit: fit.record.merit))
    if not fits:
        raise DegenerateFitError(
            "No regular maximum keeps the classes that the model has without its keywords for "
            "single classes. Started from those, a class collapses or loses its rows, as when "
            "another's own covariate nearly determines the responses. Give every class that "
            "covariate, or none"
            + (', or let other classes take the formulas with fit(assign="best").' if best else ".")
        )
    # If the classes are so vague that every climb leaves them, the first is still their successor.
    fit = max(
        [fit for fit in fits if corresponds(fit)] or fits[:1], key=lambda fit: fit.record.merit
    )
    gain = (best or fit).record.objective - fit.record.objective
    return partition.numbered(with_identity(fit, gain if gain > SAME_MAXIMUM else 0.0))
