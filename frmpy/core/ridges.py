"""Ridges of the likelihood that the information at the estimate can miss.

A prior curves a ridge, and a ridge that ends on a boundary looks like that boundary alone. So
identification is judged away from the estimate and without the prior. A model is locally
identified if the scores of its possible responses span every direction, and their rank is the same
at almost all parameters, so one random point will do. Classes that coincide leave another ridge,
along which they trade their shares.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from frmpy.components import Categorical
from frmpy.core.problem import Problem
from frmpy.data import Rows, one_blas_thread
from frmpy.data.roles import column_for
from frmpy.latent.base import SAME_CLASS
from frmpy.likelihood import Chunk, Derivatives, MixtureLikelihood
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS

# Relative singular values of the scores: zero is under the first, and is believed only if all the
# others are over the second. Those of a model that is merely ill-conditioned fade gradually.
_ZERO, _CLEAR = 1e-13, 1e-8
_UNITS_A_CHUNK, _MOST_CHUNKS, _MOST_ROUNDS = 100, 10, 6
_FEW_DRAWS, _LEAST_DRAWS = 40, 500
_ROWS_A_SERIES = 20
# A flat direction is a ridge if the classes, were they known, would give it this much information.
_RIDGE = 0.5


class Identification(NamedTuple):
    """How many combinations of its parameters a model fixes, and which (P,) it leaves free."""

    rank: int
    at_fault: Array


def _gate_data(problem: Problem) -> Iterator[Any]:
    """Yield the gate's part of each chunk. Only a chain reads them, so Dask sends none."""
    yield from problem.chunks.map(lambda chunk: chunk.parts[0])


def _is_plainly_identified(problem: Problem) -> bool:
    likelihood = problem.likelihood
    if likelihood.K > 1 and not likelihood.latent.is_seen_directly(_gate_data(problem)):
        return False
    for part in likelihood.components:
        # One that has many values, and differs by class, tells any classes apart.
        if any(p.k for b in part.blocks for p in b.parameters) and not part.to_identify:
            return True
    return _has_items_enough(problem)


def _has_items_enough(problem: Problem) -> bool:
    """Say whether the theorem of Allman, Matias and Rhodes (2009) settles a plain lca.

    A row with 2 ceil(log2 K) + 1 answers identifies its own items and its class probabilities.
    That spares a check whose cost is cubic in the items.
    """
    likelihood, (items, *others) = problem.likelihood, problem.likelihood.components
    if others or not isinstance(items, Categorical) or likelihood.restrictions.names:
        return False
    needed = 2 * np.ceil(np.log2(likelihood.K)) + 1

    def counts(rows: Rows) -> tuple[Array, int]:
        answered = ~np.isnan(rows.responses)
        enough = answered.sum(1) >= needed
        return answered[enough].sum(0), np.sum(~enough)

    covered, short = problem.source.chunks().total(counts)
    untied = all(p.k for p in items.blocks[0].parameters)
    return bool(untied and covered.all() and (likelihood.latent.constant or not short))


@np.errstate(all="ignore")
def identification_of(problem: Problem) -> Identification:
    """Return the rank of the scores, given the data's covariates, trials and missing entries."""
    likelihood, P = problem.likelihood, len(problem.likelihood.parameters)
    identified = Identification(P, np.zeros(len(likelihood.parameters.names), dtype=bool))
    if not P or _is_plainly_identified(problem):
        return identified
    chunks, rng = problem.source.chunks(likelihood.chunk_rows), np.random.default_rng(0)
    samples = chunks.total(_spaced_units)[:1]
    with one_blas_thread():
        point, root, null = _random_point(problem, samples[0], rng), np.empty((0, P)), np.eye(P)
        # Most models are clear from a few draws, which cost far less for a chain.
        if _clearly_span(_scores(likelihood, point, samples[0], 2 * P + _FEW_DRAWS, rng).T):
            return identified
        for _ in range(_MOST_ROUNDS):
            draws = (_LEAST_DRAWS + 2 * P) // len(samples)
            more = [_scores(likelihood, point, rows, draws, rng).T for rows in samples]
            root = np.vstack([root, *more])
            if _clearly_span(root):
                return identified
            _, values, vectors = linalg.svd(np.linalg.qr(root, mode="r"))
            rank = int((values > _ZERO * values[0]).sum())
            if rank == P or values[rank - 1] < _CLEAR * values[0]:
                return identified
            if P - rank == null.shape[1]:
                # The public parameters at fault are those that change along the null directions.
                gradients = likelihood.parameters.public_steps(np.eye(P))
                along, lengths = (np.linalg.norm(x, axis=1) for x in (gradients @ null, gradients))
                return Identification(rank, along > 1e-6 * lengths)
            # Only the units that inform what is left need a closer look, however rare they are.
            null = vectors[rank:].T
            found = chunks.total(partial(_informative_units, likelihood, point, null))
            samples = [rows for _, rows in sorted(found, key=lambda f: -f[0])[:_MOST_CHUNKS]]
    return identified


def _clearly_span(scores: Array) -> bool:
    """Say whether scores (m, P) have full rank by Cholesky, which costs far less than the SVD."""
    products = scores.T @ scores
    return bool(linalg.lapack.dpstrf(products, tol=1e-11 * products.max())[2] == len(products))


def _spaced_units(rows: Rows) -> list[Rows]:
    U = len((rows := rows.pieces(_ROWS_A_SERIES)).units)
    units = np.arange(0, U, -(-U // _UNITS_A_CHUNK))
    return [rows.take_units(units, np.ones(len(units)))]


def _random_point(problem: Problem, rows: Rows, rng: np.random.Generator) -> Array:
    """Return working parameters (P,) with distinct classes, and no probability near 0 or 1."""
    likelihood, K = problem.likelihood, problem.likelihood.K
    # A covariate has variance 1 in working units, so it is within the root of n in every row.
    slope = 1 / np.sqrt(np.clip(problem.sample.moments.rows, 1, 1e7))
    step = rng.uniform(-1, 1, len(likelihood.parameters.entries))
    places: dict[object, Array] = defaultdict(lambda: rng.permutation(K))
    for j, p in enumerate(likelihood.parameters.entries):
        if p.term not in ("", *CONSTANTS):
            step[j] *= slope
        elif p.kind == "theta":
            step[j] /= 5
        elif p.kind == "mu" and p.k:  # evenly spread classes give the best-conditioned scores
            place = places[p.response, p.column][p.k - 1] + 0.5 + step[j] / 4
            step[j] = np.log(np.tan(np.pi / 2 * place / K)) * (2 if p.column in CONSTANTS else 1)
    step = likelihood.parameters.free_steps(step)
    chunk, states = likelihood.prepare(rows), likelihood.split_state(likelihood.initial)
    states[0] = likelihood.latent.most_telling(chunk.parts[0])
    centre = likelihood.to_working(likelihood.join(states))
    for _ in range(10):  # under some links, a long step gives impossible means
        kernels = likelihood.kernels(likelihood.to_state(centre + 2 * step)[None])
        if not np.isnan(likelihood.log_densities(kernels, chunk)[0]).any():
            break
        step /= 2
    return centre + step


def _scores(
    likelihood: MixtureLikelihood, point: Array, rows: Rows, draws: int, rng: np.random.Generator
) -> Array:
    """Return the scores (P, m) of at least `draws` simulated units, which cycle through `rows`."""
    units = np.tile(np.arange(len(rows.units)), -(-draws // len(rows.units)))
    copies = rows.take_units(units, np.ones(len(units)))
    copies = likelihood.redrawn(likelihood.to_state(point), copies, rng)
    # Rare answers matter as much as any, so some are replaced by ones that are all equally likely.
    rates = copies.per_row(rng.uniform(-1, 1, len(copies)))
    for y in (y for part in likelihood.components if part.to_identify for y in part.responses):
        drawn, trials = copies.responses[:, y.column], column_for(copies.extras, "trials", y.name)
        trials = np.ones(len(drawn)) if trials is None else trials
        if y.levels:
            chosen = rng.random(len(drawn)) < 0.3
            even = rng.integers(len(y.levels), size=len(drawn))
        elif y.discrete and y.families:
            even = rng.binomial(trials.astype(int), np.abs(rates))
            chosen = (rates > 0) & np.any([f.supports(even, trials) for f in y.families], axis=0)
        else:
            continue
        drawn[:] = np.where(chosen & ~np.isnan(drawn), even, drawn)
    scores = Derivatives(likelihood, point).unit_scores(likelihood.prepare(copies))
    return np.nan_to_num(scores / np.maximum(np.linalg.norm(scores, axis=0), 1.0))


def _informative_units(
    likelihood: MixtureLikelihood, point: Array, null: Array, rows: Rows
) -> list[tuple[float, Rows]]:
    """Return the units whose scores reach furthest along directions (P, f), and how far."""
    rows = rows.pieces(_ROWS_A_SERIES)
    along = null.T @ _scores(likelihood, point, rows, 1, np.random.default_rng(1))
    reach = np.linalg.norm(along, axis=0)
    units = np.argsort(-reach)[:_UNITS_A_CHUNK]
    units = units[reach[units] >= _CLEAR * reach.max()]
    return [(reach.max(), rows.take_units(units, np.ones(len(units))))]


@np.errstate(all="ignore")
def coinciding_classes(problem: Problem, state: Array) -> Array:
    """Return the pairs of classes (m, 2) with the same densities and moves, at a state (K, M)."""
    likelihood = problem.likelihood
    pairs = np.transpose(np.triu_indices(likelihood.K, 1))
    kernels = likelihood.kernels(state[None])

    def sums(chunk: Chunk) -> Array:
        logs, totals = likelihood.log_densities(kernels, chunk)[0][0], np.zeros((2, len(pairs)))
        members = likelihood.posterior(kernels, chunk)[0][0] * chunk.weights
        for i, (k, j) in enumerate(pairs):
            # For close classes, the squared log-ratio averages the squared distance.
            squares, weights = np.fmin((logs[k] - logs[j]) ** 2, 1.0), members[k] + members[j]
            totals[:, i] = squares @ weights, weights.sum()
        return totals

    squares, weights = problem.chunks.total(sums)
    first, second = pairs[squares < SAME_CLASS * weights].T
    alike = np.eye(likelihood.K, dtype=bool)
    if len(first):
        alike[first, second] = alike[second, first] = True
        gate_state = likelihood.split_state(state)[0]
        alike = likelihood.latent.still_alike(gate_state, _gate_data(problem), alike)
    return np.argwhere(np.triu(alike, 1))


@np.errstate(all="ignore")
def lies_on_ridge(problem: Problem, working: Array, flat: Array) -> bool:
    """Say whether some flat direction (P, f) moves units between classes.

    Along a ridge, other classes fit the data equally well. Towards a boundary, or along a parameter
    that no unit informs, the posteriors stay as they are.
    """
    likelihood, step = problem.likelihood, 0.01

    def information(direction: Array, chunk: Chunk) -> float:
        # A central difference, since a variance at zero is the square of its parameter.
        states = np.array([likelihood.to_state(working + h * direction) for h in (-step, step)])
        roots = np.sqrt(likelihood.posterior(likelihood.kernels(states), chunk)[0])
        return np.square((roots[1] - roots[0]) / step).sum(0) @ chunk.weights

    return any(problem.chunks.total(partial(information, along)) > _RIDGE for along in flat.T)


def share_trades(likelihood: MixtureLikelihood, pairs: Array, shares: Array) -> Array:
    """Return directions (P, f) that move share within pairs (m, 2), and keep the others'."""
    gate, P = likelihood.latent, len(likelihood.parameters)
    origin, trades = likelihood.parameters.origin, []
    for k, j in pairs:
        for column in range(gate.initial.shape[1]):
            move = np.zeros(origin.shape)
            move[[k, j], column] = shares[j], -shares[k]
            trades.append(likelihood.parameters.locate(origin + move - move[gate.reference]))
    return np.reshape([trade for trade in trades if np.abs(trade).max() > 1e-12], (-1, P)).T
