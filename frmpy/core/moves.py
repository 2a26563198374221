"""A chain's probabilities averaged over the data, and which of its moves the data can show."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from frmpy.core.problem import Problem
from frmpy.data import Rows
from frmpy.latent import Chain
from frmpy.latent.schedule import Schedule
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# A class from which fewer moves than this are expected is one that nobody is in.
_NOBODY = 0.1


class Departures(NamedTuple):
    """Where the moves of a fitted chain set out from.

    Attributes
    ----------
    products : (K, r, r) ndarray
        The outer products of the moves' basis columns, summed by the posterior of each origin.
    stride : int
        The greatest common divisor of the numbers of steps between successive rows.
    """

    products: Array
    stride: int

    @property
    def never(self) -> Array:
        """Whether nobody is in each class (K,) before any move."""
        return self.products[:, 0, 0] < _NOBODY

    @property
    def everywhere(self) -> bool:
        """Whether every class is an origin at all values of the covariates."""
        return bool(np.linalg.eigvalsh(self.products).min() >= _NOBODY)

    def never_at(self, columns: Array) -> Array:
        """Say whether basis columns (r, G) lie outside the span of each origin's own (K, G)."""
        counts, axes = np.linalg.eigh(self.products)
        outside = np.einsum("ka,kra,rg->kag", counts < _NOBODY, axes, columns)
        return np.linalg.norm(outside, axis=1) > 0.01 * np.linalg.norm(columns, axis=0)


def chain_at(problem: Problem, working: Array) -> tuple[Chain, Array]:
    """Return a problem's chain, and its state (K, M) at working parameters (P,)."""
    likelihood = problem.likelihood
    return cast(Chain, likelihood.latent), likelihood.split_local(working)[0]


def tables_at(problem: Problem, working: Array, columns: Array) -> Array:
    """Return the transition matrices (K, K, G) at basis columns (r, G)."""
    chain, state = chain_at(problem, working)
    return chain.transitions.tables(chain.split(state)[1], columns)


def one_step_probabilities(likelihood: MixtureLikelihood, state: Array, rows: Rows) -> Array:
    """Return each row's class probabilities (K, n), given the earlier rows of its series."""
    kernels, chunk = likelihood.kernels(state[None]), likelihood.prepare(rows)
    logs = likelihood.log_densities(kernels, chunk)[0]
    return rows.per_row(cast(Chain, likelihood.latent).one_step(kernels[0], chunk.parts[0], logs))


def origins(probabilities: Array) -> Array:
    """Turn class probabilities (K, m) into those of the origin of the move into each step."""
    return np.roll(probabilities, 1, axis=-1)


def average_moves(problem: Problem) -> Callable[[Array], Array]:
    """Return a function from working parameters (P,) to the averages (1 + K, K).

    The first row is the first class's probabilities, averaged over the series. The others are the
    transition matrix. As in Mplus, row j is averaged over the moves by the model's probability of
    being in class j before each, so that it carries one wave's shares into the next one's.
    """
    schedules: list[Schedule] = list(problem.chunks.map(lambda chunk: chunk.parts[0]))
    x, series, z = (
        np.concatenate([getattr(schedule, name) for schedule in schedules], axis=-1)
        for name in ("first_columns", "first_weights", "columns")
    )

    def averages(working: Array) -> Array:
        chain, state = chain_at(problem, working)
        first = (chain.first_probabilities(state, x) * series).sum(-1) / series.sum()
        tables = tables_at(problem, working, z)
        if chain.transitions.constant:
            return np.vstack([first, tables[..., 0]])
        weights = np.hstack(
            [s.sum_moves(origins(chain.unconditional(state[None], s)[0])) for s in schedules]
        )
        weights /= weights.sum(1, keepdims=True)
        return np.vstack([first, np.einsum("jkg,jg->jk", tables, weights)])

    return averages


def departures_of(problem: Problem, state: Array) -> Departures:
    """Return the departures at a state (K, M)."""
    likelihood = problem.likelihood
    kernels = likelihood.kernels(state[None])

    def sums(chunk: Chunk) -> tuple[Array, list[int]]:
        schedule: Schedule = chunk.parts[0]
        smoothed = likelihood.at_steps(kernels, chunk, smooth=True)
        counts, x = schedule.sum_moves(origins(smoothed)), schedule.columns
        line = schedule.timeline
        gaps = np.delete(np.diff(line.seen), line.bounds[1:-1] - 1)
        return (counts[:, None] * x) @ x.T, [np.gcd.reduce(gaps)]

    products, strides = problem.chunks.total(sums)
    return Departures(products, int(np.gcd.reduce(strides)))
