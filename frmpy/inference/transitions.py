"""What a chain says of its classes: its tables of moves, and each row's place on the path."""

from contextlib import suppress
from functools import partial
from math import prod

import numpy as np
import pandas as pd

from frmpy.components.categorical import EDGE
from frmpy.core import Fit
from frmpy.core.moves import chain_at, origins, tables_at
from frmpy.data import INTERCEPT, Basis
from frmpy.data.rows import rows_of_designs
from frmpy.design import Recipe
from frmpy.exceptions import InputError, require_size
from frmpy.inference.predictions import NewData, named_classes
from frmpy.inference.quantities import BLANK_ROW, with_intervals
from frmpy.inference.wald import UNIT
from frmpy.latent.schedule import Schedule
from frmpy.likelihood import Chunk
from frmpy.linalg import Array
from frmpy.report import as_estimates
from frmpy.report.wording import rows_in_words
from frmpy.typing import Data, RowValues

_TABLES_AT_A_TIME, _FEW_TABLES, _MOST_TABLES = 1000, 6, 100


def move_columns(fit: Fit, data: Data) -> tuple[Array, pd.Index]:
    """Return the moves' basis columns (r, n) at the usable rows of new data, and their labels."""
    basis = chain_at(fit.problem, fit.working)[0].transitions.basis
    return _columns(fit.observations.chain.later, basis, data)


def _columns(recipe: Recipe, basis: Basis, data: Data) -> tuple[Array, pd.Index]:
    keys = [key for key in recipe.designs if key != INTERCEPT]
    if recipe.layout and len(keys) == 1 and isinstance(data, np.ndarray | list):
        data = {keys[0]: data}
    table = recipe.apply(data, responses="ignore")
    rows = rows_of_designs(table.designs, len(table.kept))
    return basis.project(rows), table.index[table.kept]


def move_table(fit: Fit, data: Data | None, alpha: float) -> pd.DataFrame:
    """Tabulate the moves as `natural_table` does: on average, or at each row of new data."""
    classes, names = fit.problem.classes, ["from", "to"]
    if data is None:
        values, errors = fit.average_moves[1:], fit.average_move_errors[1:]
        index = pd.MultiIndex.from_product([classes, classes], names=names)
        unknown = fit.unknown_origins()
    else:
        columns, labels = move_columns(fit, data)
        which, errors = fit.likelihood.parameters_of(0), np.empty(0)

        def at(x: Array, working: Array) -> Array:
            return np.moveaxis(tables_at(fit.problem, working, x), -1, 0)

        for some in np.array_split(columns, len(labels) // _TABLES_AT_A_TIME + 1, axis=1):
            errors = np.append(errors, fit.errors_of(partial(at, some), which))
        values, names = at(columns, fit.working), [labels.name or "row", *names]
        index = pd.MultiIndex.from_product([labels.to_flat_index(), classes, classes], names=names)
        unknown = fit.unknown_origins(columns).T
    table = with_intervals(fit, values.ravel(), errors.ravel(), UNIT, EDGE, alpha)
    table.loc[unknown.repeat(len(classes))] = BLANK_ROW
    return table.set_axis(index)


def transition_probs(fit: Fit, newdata: Data | None = None, alpha: float = 0.05) -> pd.DataFrame:
    """Return the probability of each move, with its error and interval.

    Parameters
    ----------
    newdata : DataFrame or mapping, optional
        Values of the covariates of the moves, such as ``{"wave": [2, 3]}``. Each row gives a
        table. By default, the `transition_matrix`.

    Returns
    -------
    DataFrame
        Indexed by ``from`` and ``to``, after any row of `newdata`, with the columns of `fixef`
        and ``boundary``. A probability on the boundary has no error or interval, and a
        move from a class that nobody is in has no estimate either.
    """
    table = move_table(fit, newdata, alpha)
    return as_estimates(table, alpha).assign(boundary=table["boundary"])


def _few_levels(recipe: Recipe) -> pd.DataFrame | None:
    """Return every combination of a recipe's covariates, if all are factors and those are few."""
    factors = recipe.factors.values()
    levels = {
        f.expression.columns[0]: f.levels for f in factors if f.levels and f.expression.columns
    }
    if not (0 < len(factors) == len(levels) and prod(map(len, levels.values())) <= _FEW_TABLES):
        return None
    return pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)


def _distinct(recipe: Recipe, data: Data) -> tuple[pd.DataFrame, list[str]]:
    """Return the different rows of a recipe's covariates in new data, and each one in words."""
    values = recipe.apply(data, responses="ignore").covariates.drop_duplicates()
    require_size("different rows of newdata", len(values), _MOST_TABLES)
    return values.reset_index(drop=True), rows_in_words(values.to_dict("records"))


def labelled_first_shares(fit: Fit, data: Data | None, alpha: float) -> dict[str, pd.DataFrame]:
    """Return the first class's probabilities (K,) for the rows that `labelled_tables` is for.

    Where those do not give every covariate of the first class, this is the whole sample's average.
    """
    recipe = fit.observations.chain
    data = _few_levels(recipe.later) if data is None else data
    chain, which = chain_at(fit.problem, fit.working)[0], fit.likelihood.parameters_of(0)
    of_first, basis = recipe.first, chain.first.basis
    if chain.is_stationary:
        of_first, basis = recipe.later, chain.transitions.basis

    def shares(x: Array, working: Array) -> Array:
        return chain.first_probabilities(chain_at(fit.problem, working)[1], x)[:, 0]

    where = "" if basis.size == 1 else "whole sample"
    found = {where: (fit.average_moves[0], fit.average_move_errors[0])}
    if data is not None and where:
        with suppress(InputError):
            values, names = _distinct(of_first, data)
            columns = _columns(of_first, basis, values)[0].T[..., None]
            found = {
                name: (shares(x, fit.working), fit.errors_of(partial(shares, x), which))
                for name, x in zip(names, columns, strict=True)
            } or found
    return {name: with_intervals(fit, *pair, UNIT, EDGE, alpha) for name, pair in found.items()}


def labelled_tables(fit: Fit, data: Data | None, alpha: float) -> dict[str, pd.DataFrame]:
    """Return a `move_table` for each row of new data, by its covariates' values in words.

    By default there is one for every level of the moves' factors, if those are few, and otherwise
    the average.
    """
    recipe = fit.observations.chain.later
    if data is None:
        # The levels may be those of an expression, and not of its column.
        with suppress(InputError):
            if (levels := _few_levels(recipe)) is not None:
                return labelled_tables(fit, levels, alpha)
        return {"on average" if recipe.factors else "": move_table(fit, None, alpha)}
    values, names = _distinct(recipe, data)
    if not names:
        return labelled_tables(fit, None, alpha)
    table = move_table(fit, values, alpha)
    return {name: table.loc[i] for i, name in enumerate(names)}


def tables_by_wave(fit: Fit, waves: int) -> Array:
    """Return the transition matrices (waves - 1, K, K), each averaged as `Fit.average_moves` is."""
    chain, state = chain_at(fit.problem, fit.working)

    def sums(chunk: Chunk) -> Array:
        schedule: Schedule = chunk.parts[0]
        before = origins(chain.unconditional(state[None], schedule)[0])
        places = schedule.timeline.places
        weights = np.stack(
            [schedule.sum_moves(before * (places == t)) for t in range(1, waves)], -1
        )
        return tables_at(fit.problem, fit.working, schedule.columns) @ weights

    totals = np.moveaxis(fit.problem.chunks.total(sums), -1, 0)
    totals = totals[totals.any((1, 2))]  # nobody may have answered the last waves
    return totals / totals.sum(2, keepdims=True)


def viterbi(fit: Fit, newdata: Data | None = None, **extras: RowValues) -> pd.Series:
    """Return each row's class on the most likely path through its series.

    `classify` gets most rows right, but may join them by moves that are very unlikely.
    """
    observations = NewData(newdata, extras).read(fit, responses=True)
    numbers = observations.per_step(
        lambda rows: 1.0 + fit.likelihood.best_path(fit.state, rows)[:, None], ["class"]
    )["class"]
    return named_classes(fit, numbers, complete=not numbers.hasnans)
