"""What a chain says of its classes: its tables of moves, and each row's place on the path."""

from contextlib import suppress
from functools import partial
from math import prod
from typing import cast

import numpy as np
import pandas as pd

from frmpy.components.logits import EDGE
from frmpy.components.schedule import Schedule
from frmpy.core import Fit
from frmpy.core.moves import chain_at, tables_at
from frmpy.data import INTERCEPT, Rows
from frmpy.design import SeriesRecipe
from frmpy.exceptions import InputError, require_size
from frmpy.inference.predictions import NewData, named_classes
from frmpy.inference.quantities import with_intervals
from frmpy.inference.wald import UNIT
from frmpy.likelihood import Chunk, MarkovLikelihood
from frmpy.linalg import Array
from frmpy.report.wording import in_words
from frmpy.typing import Data

_TABLES_AT_A_TIME, _FEW_TABLES, _MOST_TABLES = 1000, 6, 100


def move_columns(fit: Fit, data: Data) -> tuple[Array, pd.Index]:
    """Return the moves' basis columns (r, n) at the usable rows of new data, and their labels."""
    recipe = cast(SeriesRecipe, fit.observations.recipe).later
    keys = [key for key in recipe.designs if key != INTERCEPT]
    if recipe.layout and len(keys) == 1 and isinstance(data, np.ndarray | list):
        data = {keys[0]: data}
    table = recipe.apply(data, responses="ignore")
    rows = Rows(table.responses, table.designs, np.ones(len(table.kept)))
    basis = chain_at(fit.problem, fit.working)[0].transitions.basis
    return basis.project(rows), table.index[table.kept]


def move_table(fit: Fit, data: Data | None, alpha: float) -> pd.DataFrame:
    """Tabulate the moves as `natural_table` does: on average, or at each row of new data."""
    classes, names = fit.problem.classes, ["from", "to"]
    if data is None:
        values, errors = fit.average_moves[1:], fit.average_move_errors[1:]
        index = pd.MultiIndex.from_product([classes, classes], names=names)
    else:
        columns, labels = move_columns(fit, data)
        which, errors = fit.likelihood.parameters_of(0), np.empty(0)

        def at(own: Array, working: Array) -> Array:
            return np.moveaxis(tables_at(fit.problem, working, own), -1, 0)

        for own in np.array_split(columns, len(labels) // _TABLES_AT_A_TIME + 1, axis=1):
            errors = np.append(errors, fit.errors_of(partial(at, own), which))
        values, names = at(columns, fit.working), [labels.name or "row", *names]
        index = pd.MultiIndex.from_product([labels.to_flat_index(), classes, classes], names=names)
    return with_intervals(fit, values.ravel(), errors.ravel(), UNIT, EDGE, alpha).set_axis(index)


def labelled_tables(fit: Fit, data: Data | None, alpha: float) -> dict[str, pd.DataFrame]:
    """Return a `move_table` for each row of new data, by its covariates' values in words.

    By default there is one for every level of the moves' factors, if those are few, and otherwise
    the average.
    """
    recipe = cast(SeriesRecipe, fit.observations.recipe).later
    if data is None:
        factors = recipe.factors.values()
        levels = {
            f.expression.columns[0]: f.levels for f in factors if f.levels and f.expression.columns
        }
        # The levels may be those of an expression, and not of its column.
        with suppress(InputError):
            if 0 < len(factors) == len(levels) and prod(map(len, levels.values())) <= _FEW_TABLES:
                grid = pd.MultiIndex.from_product(levels.values(), names=list(levels))
                return labelled_tables(fit, grid.to_frame(index=False), alpha)
        return {"on average" * bool(factors): move_table(fit, None, alpha)}
    values = recipe.apply(data, responses="ignore").covariates.drop_duplicates()
    require_size("different rows of newdata", len(values), _MOST_TABLES)
    names = [in_words(row) for row in values.to_dict("records")]
    if not names:
        return labelled_tables(fit, None, alpha)
    table = move_table(fit, values.reset_index(drop=True), alpha)
    return {name: table.loc[i] for i, name in enumerate(names)}


def tables_by_wave(fit: Fit, waves: int) -> Array:
    """Return the transition matrices (waves - 1, K, K), averaged over each step's covariates."""

    def sums(chunk: Chunk) -> Array:
        schedule: Schedule = chunk.parts[0]
        weights = np.zeros((waves, schedule.columns.shape[1]))
        moves = schedule.is_move * schedule.lane_weights
        np.add.at(weights, (schedule.places, schedule.tables), moves)
        return tables_at(fit.problem, fit.working, schedule.columns) @ weights[1:].T

    totals = np.moveaxis(fit.problem.chunks.total(sums), -1, 0)
    totals = totals[totals.any((1, 2))]  # nobody may have answered the last waves
    return totals / totals.sum(2, keepdims=True)


def best_path(fit: Fit, new: NewData) -> pd.Series:
    """Return each row's class on its series' most likely path, missed visits included."""
    likelihood = cast(MarkovLikelihood, fit.likelihood)
    numbers = new.read(fit, responses=True).per_step(
        lambda rows: 1.0 + likelihood.best_path(fit.state, rows)[:, None], ["class"]
    )["class"]
    return named_classes(fit, numbers, complete=not numbers.hasnans)
