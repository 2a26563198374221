"""What a chain says of its classes: its tables of moves, and each row's place on the path."""

from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from frmpy.components.transitions import EDGE
from frmpy.core import Fit
from frmpy.core.moves import chain_at, tables_at
from frmpy.data import Rows
from frmpy.design import SeriesRecipe
from frmpy.inference.predictions import NewData, named_classes
from frmpy.inference.quantities import with_intervals
from frmpy.inference.wald import UNIT
from frmpy.likelihood import MarkovLikelihood
from frmpy.linalg import Array
from frmpy.typing import Data

_TABLES_AT_A_TIME = 1000


def move_columns(fit: Fit, data: Data) -> tuple[Array, pd.Index]:
    """Return the moves' basis columns (r, n) at the usable rows of new data, and their labels."""
    table = cast(SeriesRecipe, fit.observations.recipe).later.apply(data, responses="ignore")
    rows = Rows(table.responses, table.designs, np.ones(len(table.kept)))
    basis = chain_at(fit.problem, fit.working)[0].transitions.basis
    return basis.project(rows), table.index[table.kept]


def transition_table(fit: Fit, data: Data | None, alpha: float) -> pd.DataFrame:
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


def step_probabilities(fit: Fit, new: NewData, filtered: bool) -> pd.DataFrame:
    """Return each row's smoothed or `filtered` class probabilities, missed visits included."""
    likelihood = cast(MarkovLikelihood, fit.likelihood)

    def values(rows: Rows) -> Array:
        return likelihood.step_probabilities(fit.state, rows, filtered).T

    return new.read(fit, responses=True).per_step(values, fit.problem.classes)


def step_classes(fit: Fit, new: NewData, jointly: bool) -> pd.Series:
    """Return each row's most probable class or, if `jointly`, its class on the likeliest path."""
    likelihood = cast(MarkovLikelihood, fit.likelihood)

    def values(rows: Rows) -> Array:
        if jointly:
            return 1.0 + likelihood.best_path(fit.state, rows)[:, None]
        return 1.0 + likelihood.step_probabilities(fit.state, rows).argmax(0)[:, None]

    numbers = new.read(fit, responses=True).per_step(values, ["class"])["class"]
    return named_classes(fit, numbers, complete=not numbers.hasnans)
