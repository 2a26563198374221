"""Whole runs of EM for a `ClosedForm`, with no return to Python between the steps.

A step is that of `MixtureLikelihood`, put together from the same compiled pieces. A state is
(K, M): each class's logit, and then its slopes and covariance, or the roots of its probabilities.
numba leaves out the branches for a part that is None, so each kind of model compiles only its own.
"""

import numpy as np

from frmpy.compiled import covariances, items, normal
from frmpy.compiled.bayes import normalise
from frmpy.compiled.forms import Incomplete, ItemClasses, NormalClasses
from frmpy.compiled.gaps import add_blocks, fill
from frmpy.compiled.jit import inner, jit, multiply, offset, short_loops, tiny_loops
from frmpy.compiled.layouts import (
    CLOSING,
    LEAST_LOG_POSTERIOR,
    NARROWEST_FOR_PRODUCTS,
    NEXT,
    OPENING,
    REGULAR,
    STOPPED,
    UNFITTED,
    Floats,
    Gauges,
    Stopping,
)
from frmpy.compiled.matrices import invert
from frmpy.compiled.runs import copy, screen, take_step


@inner
def _unpack(state: Floats, slopes: Floats, covariance: Floats) -> None:
    """Fill in the slopes (K, D, r) and covariances (K, D, c) of a flattened state."""
    tiny_loops()
    (K, D, r), c = slopes.shape, covariance.shape[2]
    for k in range(K):
        at = 1 + k * (1 + D * (r + c))
        for i in range(D):
            for a in range(r):
                slopes[k, i, a] = state[offset(at + i * r) + a]
            for j in range(c):
                covariance[k, i, j] = state[offset(at + D * r + i * c) + j]


@inner
def _pack(slopes: Floats, covariance: Floats, state: Floats) -> None:
    """Invert `_unpack`."""
    tiny_loops()
    (K, D, r), c = slopes.shape, covariance.shape[2]
    for k in range(K):
        at = 1 + k * (1 + D * (r + c))
        for i in range(D):
            for a in range(r):
                state[offset(at + i * r) + a] = slopes[k, i, a]
            for j in range(c):
                state[offset(at + D * r + i * c) + j] = covariance[k, i, j]


@inner
def _shift(z: Floats, slopes: Floats, sign: float, responses: Floats) -> None:
    """Add or subtract the classes' means (K, D, u) of the rows z (r + D, u)."""
    short_loops()
    K, D, r = slopes.shape
    for k in range(K):
        for i in range(D):
            for a in range(r):
                slope = sign * slopes[k, i, a]
                for u in range(z.shape[1]):
                    responses[k, i, u] += slope * z[a, u]


@inner
def _add_products(z: Floats, responses: Floats, weights: Floats, c: int, sums: Floats) -> None:
    """Add the products of z's covariates and of responses (K, D, u) to sums (K, F), by weights."""
    short_loops()
    K, D, _ = responses.shape
    r = len(z) - D
    for k in range(K):
        f = 0
        for i in range(r + D):
            first = z[i] if i < r else responses[k, i - r]
            for j in range(i, r + D if i < r or c > 1 else i + 1):
                second, total = z[j] if j < r else responses[k, j - r], 0.0
                for u in range(len(first)):
                    total += weights[k, u] * first[u] * second[u]
                sums[k, f] += total
                f += 1


@inner
def _posteriors(
    resp: Floats, weights: Floats, evidence: Floats, pseudo_weight: float, room: Floats
) -> float:
    """Turn log joint densities (1, K, U) into responsibilities, and return the objective."""
    short_loops()
    (_, K, U), objective = resp.shape, 0.0
    for k in range(K if pseudo_weight else 0):
        for u in range(U):
            objective += pseudo_weight * weights[u] * resp[0, k, u]
    for k in range(len(evidence)):
        for u in range(evidence.shape[1]):
            resp[0, k, u] += evidence[k, u]
    normalise(resp, weights, LEAST_LOG_POSTERIOR, room[:1], room[1])
    for u in range(U):
        objective += weights[u] * room[0, u]
    for k in range(K if pseudo_weight else 0):
        for u in range(U):
            resp[0, k, u] += pseudo_weight * weights[u]
    return objective


@inner
def _spread(memberships: Floats, padding: float, weights: Floats, resp: Floats) -> None:
    """Fill in the responsibilities (K, U) of memberships (K, n), where n is at most U."""
    K, n = memberships.shape
    for k in range(K):
        for u in range(resp.shape[1]):
            resp[k, u] = 0.0
        for u in range(n):
            resp[k, u] = (memberships[k, u] + padding) * weights[u]


@inner
def _tabulate(
    resp: Floats, densities: Floats, weights: Floats, pseudo_weight: float, table: Floats
) -> None:
    """Fill in a table (K + 1, n) of posteriors, and of log-densities below the highest."""
    K, n, highest = len(resp), table.shape[1], densities[0]
    for u in range(n):
        table[K, u] = 1 / (weights[u] + 1e-300)
        highest = max(highest, densities[u])
    for k in range(K):
        for u in range(n):
            table[k, u] = max(resp[k, u] * table[K, u] - pseudo_weight, 0.0)
    for u in range(n):
        table[K, u] = highest - densities[u]


@jit
def run(
    features: Floats,
    rows_needed: Floats,
    responses: int,
    normals: NormalClasses | None,
    categories: ItemClasses | None,
    incomplete: Incomplete | None,
    weights: Floats,
    evidence: Floats,
    pseudo_weight: float,
    room: tuple[np.ndarray, ...],
    gauges: Gauges,
    trails: Floats,
    sizes: Floats,
    tables: Floats,
    memberships: Floats,
    paddings: Floats,
    stopping: Stopping,
) -> None:
    """Take each run to its end, or to a state whose classes are too narrow for products.

    Parameters
    ----------
    features, rows_needed, responses, normals, categories, incomplete
        The `ClosedForm`.
    weights : (U,) ndarray
        Zero for the units that pad the features to a whole number of vectors.
    evidence : (K or 0, n) ndarray
    gauges, trails, sizes
        As for `take_step`.
    tables : (R, K + 1, n) ndarray
        Gets what moves need of each run's best state, if its last step was from there; else NaN
        as the first entry.
    memberships, paddings : (R, K, n) and (R,) ndarray
        For a run that is `UNFITTED`, their sum is what its first M-step takes for posteriors.
    """
    tiny_loops()
    coefficients, sums, resp, units, counts, narrowness, too_fine, image, objective, codes = room
    K, M = len(sums), image.size // len(sums)
    constants, complete, which, verdict = counts[1], counts[2:], codes[0], codes[1]
    for s in range(len(gauges)):
        run, state, which[0], objective[0] = gauges[s], trails[s, NEXT], s, np.nan
        while run.phase < STOPPED:
            # The kernel
            if categories is not None:
                levels, is_shared, roots, probabilities = categories
                for k in range(K):
                    copy(state[k * M + 1 : (k + 1) * M], roots[0, k])
                items.probabilities_of(levels, roots[0], probabilities[0], roots[0])
                for k in range(K):
                    constants[k] = coefficients[k, 0] = 0.0
                    copy(roots[0, k], coefficients[k, 1:])
            if normals is not None:
                sharing, log_volume, ridge, rounding, slopes, matrices, pivots, spare = normals[:-1]
                covariance, precision, scatter = matrices[:1], matrices[1:2], matrices[2:3]
                _unpack(state, slopes, covariance[0])
                for k in range(K if normals.has_log_sd else 0):
                    covariance[0, k, 0, 0] = np.exp(2 * covariance[0, k, 0, 0])
                invert(covariance[0], precision[0], pivots[0], constants)
                normal.exponent(slopes, precision[0], coefficients)
                is_too_narrow, c = False, matrices.shape[3]
                for i in range(len(ridge)):
                    width = 0.0
                    for k in range(K):
                        constants[k] += ridge[i] * precision[0, k, i, min(i, c - 1)]
                        width += abs(pivots[0, k, i])
                    is_too_narrow |= width < NARROWEST_FOR_PRODUCTS
                if is_too_narrow:
                    break
                for k in range(K):
                    constants[k] = -(constants[k] + log_volume) / 2
            normaliser = 0.0
            for k in range(K):
                normaliser += np.exp(state[k * M])
            normaliser = np.log(normaliser)
            for k in range(K):
                constants[k] += state[k * M] - normaliser
                coefficients[k, 0] += constants[k]

            # The E-step
            if run.phase != UNFITTED:
                multiply(coefficients, features, resp[0])
            if incomplete is not None:
                z, gaps, positions, left_out, filled, measures, blocks, gradients = incomplete
                distances, log_ratios, gap_weights = measures[0], measures[1], measures[2]
                for k in range(K):
                    for i in range(len(ridge)):
                        copy(z[len(z) - len(ridge) + i], filled[k, i])
                _shift(z, slopes, -1.0, filled)
                fill(
                    gaps,
                    filled,
                    precision[0],
                    distances,
                    log_ratios,
                    blocks,
                    gradients,
                    spare.squares,
                )
                _shift(z, slopes, 1.0, filled)
                for k in range(K):
                    for u in range(len(positions)):
                        change = left_out[u] - (log_ratios[k, u] + distances[k, u]) / 2
                        resp[0, k, positions[u]] = constants[k] + change
            if run.phase == UNFITTED:
                _spread(memberships[s], paddings[s], weights, resp[0])
            else:
                objective[0] = _posteriors(resp, weights, evidence, pseudo_weight, units)
            multiply(resp[0], features.T, sums)
            for k in range(K):
                complete[0, k] = sums[k, 0]
            if incomplete is not None:
                for k in range(K):
                    for u in range(len(positions)):
                        gap_weights[k, u] = resp[0, k, positions[u]]
                _add_products(z, filled, gap_weights, c, sums)

            # The M-step
            for k in range(K):
                counts[0, k] = sums[k, 0]
                image[0, k * M] = np.log(sums[k, 0] / sums[K - 1, 0])
            if categories is not None:
                for k in range(K):
                    copy(sums[k, 1:], roots[0, k])
                items.estimate(levels, is_shared, roots, probabilities)
                for k in range(K):
                    copy(roots[0, k], image[0, k * M + 1 :])
            if normals is not None:
                normal.regress(sums, ridge, slopes, scatter[0])
                if incomplete is not None:
                    add_blocks(gaps, blocks, gap_weights, scatter[0])
                covariances.estimate(sharing, scatter, counts[:1], covariance, matrices[3:], spare)
                for k in range(K if normals.has_log_sd else 0):
                    scatter[0, k, 0, 0] = np.log(scatter[0, k, 0, 0]) / 2
                _pack(slopes, scatter[0], image[0])
                if run.phase == CLOSING and len(rounding):
                    kernel = covariance, precision, pivots, counts[:1]
                    normal.measure(*kernel, rounding, narrowness, too_fine, spare.squares)

            if run.phase == UNFITTED:
                copy(image[0], state)
                run.phase = OPENING
                continue
            verdict[0], found = REGULAR, counts[:1]
            if run.phase == CLOSING:
                judged = found, found, complete, narrowness, too_fine
                screen(*judged, rows_needed, responses, pseudo_weight > 0, verdict)
            take_step(gauges, trails, sizes, which, objective, image, verdict, found, stopping)
        tables[s, 0, 0] = np.nan
        if run.phase >= STOPPED and run.objective == objective[0]:
            _tabulate(resp[0], units[0], weights, pseudo_weight, tables[s])
