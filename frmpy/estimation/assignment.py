"""Which class takes the formulas and restrictions that are written for single classes.

A keyword such as ``mu2=`` names class 2 of the *baseline*, the same model without such keywords.
The likelihood alone would hand each formula to whichever class gains most from it, so a maximum
counts only if its classes correspond to the baseline's by the units that they share. Moves
that are ruled out are the exception: they describe the classes, and so say which is which.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from frmpy.core import Fit, Problem
from frmpy.core.labels import exchangeable_sets, matching
from frmpy.core.record import FROM_BASELINE, NEARLY_AS_HIGH, SAME_MAXIMUM
from frmpy.estimation.climbing import climb
from frmpy.estimation.crossing import uncrossed
from frmpy.estimation.multistart import maximise
from frmpy.estimation.options import SearchOptions
from frmpy.estimation.partition import LEAST_SIMILARITY, Partition
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array
from frmpy.typing import Seed

_MOST_ASSIGNMENTS = 120


def from_baseline(problem: Problem, options: SearchOptions, rng: Seed) -> Fit:
    """Fit a problem's baseline, and then the problem itself with the same classes."""
    assert problem.baseline
    plain = replace(problem, likelihood=problem.baseline, prepared=None)
    plain_options = SearchOptions(options.starts, options.allow_spurious, tick=options.tick)
    try:
        baseline = maximise(plain.with_settings(problem.prior, plain.threads), plain_options, rng)
    except DegenerateFitError:
        if not problem.likelihood.restrictions.names:
            return maximise(problem, options, rng)  # only the formulas can say which class is which
        # The restrictions may be what keeps the classes regular, so a prior stands in for them.
        baseline = maximise(plain.with_settings(1.0, plain.threads), plain_options, rng)
    fit = _assigned(problem, baseline, options, rng)
    if len(fit.record.starts["kind"]) > 1:
        return fit
    # A single climb rests on the baseline's search, so that is the one to report.
    fit = uncrossed(fit, options)
    last = {**fit.record.starts, "kind": [FROM_BASELINE]}
    starts = {key: [*column, *last[key]] for key, column in baseline.record.starts.items()}
    return replace(fit, record=fit.record._replace(starts=starts))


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


def _assigned(problem: Problem, baseline: Fit, options: SearchOptions, rng: Seed) -> Fit:
    """Return the best fit with the baseline's assignment or, if the options allow, with any."""
    likelihood, partition = problem.likelihood, Partition.of(baseline)
    sets = exchangeable_sets(baseline.likelihood)
    states = partition.states(likelihood, _assignments(likelihood, sets))
    hints = [*options.hints, *(state for state in states if np.isfinite(state).all())]
    search_freely, best = partial(maximise, problem, replace(options, hints=hints), rng), None

    def has_swapped(alike: Array) -> bool:
        return [likelihood.labels[k] for k in matching(alike, sets)] != likelihood.labels

    def corresponds(fit: Fit) -> bool:
        order = matching(alike := partition.similarity(fit), sets)
        return alike[:, order].diagonal().min() > LEAST_SIMILARITY and not has_swapped(alike)

    def with_identity(fit: Fit, gain: float = 0.0) -> Fit:
        swapped = has_swapped(partition.similarity(fit))
        return replace(fit, record=fit.record._replace(gain_by_reassigning=gain, swapped=swapped))

    # Free groups alone name no class.
    if options.assign == "best" or (problem.free_groups and exchangeable_sets(likelihood) == sets):
        return search_freely()
    if _is_confirmatory(likelihood):
        return with_identity(search_freely())
    with suppress(DegenerateFitError):
        best = search_freely()
    if best and corresponds(best):
        return partition.numbered(best)
    fits = []
    with suppress(DegenerateFitError):
        fits.append(climb(problem, partition.start(likelihood), options))
    with suppress(DegenerateFitError):
        if best:  # it may have found a better partition, which the right formulas can take over
            order = matching(partition.similarity(best), sets)
            fits.append(climb(problem, Partition.of(best).start(likelihood, order), options))
    if best and _rules_out_moves(likelihood, baseline.likelihood):
        # They say which class is which, unless the baseline's numbers suit them about as well.
        highest = max((fit.record.objective for fit in fits if corresponds(fit)), default=-np.inf)
        if best.record.objective > highest + NEARLY_AS_HIGH:
            return with_identity(max([best, *fits], key=lambda fit: fit.record.merit))
    if not fits:
        raise DegenerateFitError(
            "No regular maximum keeps the classes that the model has without its keywords for "
            "single classes, and without fixed=, ties or constraints=. Started from those, a class "
            "collapses or loses its rows. If another's own covariate nearly determines the "
            "responses, give every class that covariate, or none. If a restriction calls for other "
            "classes, describe them in fit(start_classes=)"
            + (', or let other classes take the formulas with fit(assign="best").' if best else ".")
        )
    # If the classes are so vague that every climb leaves them, the first is still their successor.
    fit = max(
        [fit for fit in fits if corresponds(fit)] or fits[:1], key=lambda fit: fit.record.merit
    )
    gain = (best or fit).record.objective - fit.record.objective
    return partition.numbered(with_identity(fit, gain if gain > SAME_MAXIMUM else 0.0))
