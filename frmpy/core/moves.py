"""A chain's probabilities, averaged over the covariates of the data."""

from collections.abc import Callable
from typing import cast

import numpy as np

from frmpy.components import Chain
from frmpy.components.schedule import Schedule
from frmpy.core.problem import Problem
from frmpy.linalg import Array


def chain_at(problem: Problem, working: Array) -> tuple[Chain, Array]:
    """Return a problem's chain, and its state (K, M) at working parameters (P,)."""
    likelihood = problem.likelihood
    return cast(Chain, likelihood.gate), likelihood.split_local(working)[0]


def tables_at(problem: Problem, working: Array, columns: Array) -> Array:
    """Return the transition matrices (K, K, G) at basis columns (r, G)."""
    chain, state = chain_at(problem, working)
    return chain.transitions.tables(chain.split(state)[1], columns)


def average_moves(problem: Problem) -> Callable[[Array], Array]:
    """Return a function from working parameters (P,) to the averages (1 + K, K).

    The first row is the first class's probabilities, averaged over the series. The others are the
    transition matrix, averaged over the moves.
    """
    schedules: list[Schedule] = list(problem.chunks.map(lambda chunk: chunk.parts[0]))
    x, series, z, moves = (
        np.concatenate([getattr(own, name) for own in schedules], axis=-1)
        for name in ("first_columns", "series_weights", "columns", "table_weights")
    )

    def averages(working: Array) -> Array:
        chain, state = chain_at(problem, working)
        first = chain.first.weights(chain.split(state)[0], x)[1] * series
        tables = tables_at(problem, working, z) @ moves
        return np.vstack([first.sum(1) / series.sum(), tables / moves.sum()])

    return averages
