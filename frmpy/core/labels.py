"""Which class gets which number, and how to write one estimate in the manner of another.

A model has many equivalent parameter vectors: classes can trade labels, principal axes can trade
places and signs, and each column of a random-effects factor can change sign. Classes are matched
by the units that they share, as a linear assignment problem (Stephens, 2000).
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from frmpy.core.problem import Problem
from frmpy.exceptions import InputError, whole_number
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array, transposed
from frmpy.report import list_names


def exchangeable_sets(likelihood: MixtureLikelihood) -> list[list[int]]:
    """Return the sets of classes that can trade places without changing the model."""
    labels, classes = likelihood.labels, range(likelihood.K)
    return [[k for k in classes if labels[k] == label] for label in dict.fromkeys(labels)]


def permuted(likelihood: MixtureLikelihood, working: Array, order: Sequence[int] | Array) -> Array:
    """Return the working parameters (P,) in which the old class ``order[k]`` is class k."""
    if list(order) == list(range(likelihood.K)):
        return working
    return likelihood.parameters.locate(likelihood.reordered(working, list(order)))


def standard_order(problem: Problem, state: Array) -> Array:
    """Order (K,) exchangeable classes by ascending mean of the first response."""
    likelihood, chunks = problem.likelihood, problem.source.chunks()
    first, piece = likelihood.with_states(state)[0]
    means = first.ranks(piece, chunks)
    order = np.arange(likelihood.K)
    for classes in exchangeable_sets(likelihood):
        order[classes] = sorted(classes, key=lambda k: means[k : k + 1].tolist())
    return order


def matching(shared: Array, sets: Sequence[Sequence[int]]) -> list[int]:
    """Pair each row of shared units (K, K) with a column of its own set, to share the most."""
    order = np.arange(len(shared))
    for classes in map(np.array, sets):
        order[classes] = classes[linear_sum_assignment(-shared[np.ix_(classes, classes)])[1]]
    return order.tolist()


def overlap(ours: Array, theirs: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the sums over units that `similarity` takes, for two sets of classes (..., K, U)."""
    shared = np.sqrt(ours) * weights @ transposed(np.sqrt(theirs))
    return shared, ours @ weights, theirs @ weights


def similarity(shared: Array, ours: Array, theirs: Array) -> Array:
    """Compare each of our classes with each of theirs (..., K, K), as distributions over units.

    This is Bhattacharyya's coefficient: 1 for equal classes, and 0 if they share no unit.
    """
    return shared / np.sqrt(ours[..., :, None] * theirs[..., None, :] + 1e-300)


def aligned(problem: Problem, working: Array, target: Array) -> Array:
    """Return the equivalent of working parameters (P,) whose classes best match `target`'s."""
    likelihood = problem.likelihood
    kernels = likelihood.kernels(np.array([likelihood.to_state(w) for w in (target, working)]))

    def shared_units(chunk: Chunk) -> Array:
        wanted, found = likelihood.posterior(kernels, chunk)[0]
        return (wanted * chunk.weights) @ found.T

    order = matching(problem.chunks.total(shared_units), exchangeable_sets(likelihood))
    return in_chart_of(likelihood, permuted(likelihood, working, order), target)


def in_chart_of(likelihood: MixtureLikelihood, working: Array, target: Array) -> Array:
    """Return the equivalent of working parameters (P,) with `target`'s axes and signs."""
    local, wanted = likelihood.split_local(working), likelihood.split_local(target)
    triples = zip(likelihood.parts, local, wanted, strict=True)
    turned = [part.aligned(found, goal) for part, found, goal in triples]
    if all(map(np.array_equal, turned, local)):
        return working
    return likelihood.parameters.locate(likelihood.join(turned))


def class_number(reference: object, classes: Sequence[Hashable]) -> int:
    """Return the number, from 1, of the class that has this name, or else this number."""
    if isinstance(reference, Hashable) and reference in classes:
        return list(classes).index(reference) + 1
    if isinstance(reference, str):
        raise InputError(f"reference={reference!r} is no class; use {list_names(classes)}.")
    return whole_number("reference", reference, 1, len(classes))
