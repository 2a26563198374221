"""Drawing responses whose own earlier values are among the covariates.

The rows are drawn a step at a time, for all series and for B copies of them at once, and each
step's designs are built from the draws before it. A value that is not drawn, such as that of a
series' first row, stays as it was observed.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.components.categorical import draw_categories
from frmpy.core import Fit
from frmpy.core.moves import chain_at, tables_at
from frmpy.data import Rows
from frmpy.data.rows import positions_among, rows_of_designs
from frmpy.design import Recipe
from frmpy.design.columns import read_column
from frmpy.design.frames import ColumnReader
from frmpy.exceptions import InputError
from frmpy.families.circular import wrapped
from frmpy.linalg import Array
from frmpy.observations import Observations, where_lags_are_known
from frmpy.report import list_names

# The most rows, over all copies, that are drawn together.
ROWS_AT_A_TIME = 2_000_000
_NO_ROWS = pd.DataFrame()
# The raw variables (B, n), by name.
_Columns = dict[str, Array]


def _designs(recipe: Recipe, columns: _Columns, at: Array, copies: int) -> dict[str, Array]:
    """Build a recipe's designs (B b, m) at some rows (b,) of each copy."""
    source, every, values = ColumnReader(_NO_ROWS), np.arange(copies * len(at)), {}
    for name in recipe.variables:
        source[name] = read_column(name, pd.Series(columns[name][:, at].ravel()))
    for key, factor in recipe.factors.items():
        factor.expression.require_by_row()
        try:
            values[key] = factor.read(column := factor.expression.evaluate_alone(source, every))
        except InputError as error:
            raise InputError(f"A drawn value is outside the range of a term. {error}") from None
        if column.missing.any() or np.isinf(values[key]).any():
            raise InputError(f"{column.name!r} is undefined or infinite at a drawn value.")
    return {key: design.build(values, len(every)) for key, design in recipe.designs.items()}


class Feedback:
    """Draws the responses of n rows at a fit's estimate. Those of a chain are in order of time.

    Parameters
    ----------
    covariates : DataFrame
        The rows' raw variables, with their lags as observed.
    series, places : (n,) ndarray
        Each row's series, and how far along that it is.
    has_move : (n,) boolean ndarray
        Whether each row's class is to be drawn by a chain's move from the row before.
    """

    def __init__(
        self,
        fit: Fit,
        rows: Rows,
        covariates: pd.DataFrame,
        series: Array,
        places: Array,
        has_move: Array,
    ) -> None:
        self._fit, self._recipe, self._rows = fit, fit.observations.recipe, rows
        self._covariates, self._places, self._has_move = covariates, places, has_move
        steps, self._heirs = pd.MultiIndex.from_arrays([series, places]), {}
        if not steps.is_unique:
            raise InputError("The rows of one series with lags cannot be drawn with freq_weights.")
        for name, lagged, k in self._recipe.fed_lags:
            if lagged.label not in self._recipe.responses:
                possible = list_names([f"lag({y})" for y in self._recipe.responses])
                raise InputError(
                    f"{name} cannot be worked out from drawn responses. Write {possible}, as on "
                    "the left side, and put any further function around that."
                )
            # The row in which each one's response is this lag, or -1.
            self._heirs[name] = steps.get_indexer(pd.MultiIndex.from_arrays([series, places + k]))

    @classmethod
    def of(
        cls, fit: Fit, observations: Observations, repeated: Callable[[Rows], Rows] = lambda x: x
    ) -> "Feedback | None":
        """Return that of some observations, perhaps `repeated`; None if no response is lagged."""
        recipe, table, rows = observations.recipe, observations.table, observations.rows
        if not (table.past and recipe.fed_lags):
            return None
        numbered = replace(rows, extras={**rows.extras, "position": observations.positions})
        at, rows = repeated(numbered).extras["position"], repeated(rows)
        places = table.past.places[positions_among(table.past.rows, table.kept[at])]
        units, has_move = rows.by_units(), np.zeros(len(at), dtype=bool)
        series = 0 * at if units.bounds is None else units.per_row(np.arange(len(units)))
        line, fed = rows.timeline, {lag.name for lag in recipe.fed_lags}
        if line and fed.intersection(observations.chain.later.variables):
            if observations.missed_visits:
                raise InputError("Moves with a lagged response cannot be drawn over missed visits.")
            has_move = line.places[line.seen] > 0
        return cls(fit, rows, table.covariates.iloc[at], series, places, has_move)

    def _observed(self, copies: int) -> _Columns:
        """Return the raw variables before any draw."""
        shape = copies, len(self._places)
        columns = {name: np.broadcast_to(x, shape) for name, x in self._covariates.items()}
        for name, lagged, _ in self._recipe.fed_lags:
            kind = object if lagged.label in self._recipe.levels else float
            columns[name] = columns[name].astype(kind)
        return columns

    def _feed(self, columns: _Columns, at: Array, draws: Array) -> None:
        """Make the draws (B, b, D) of some rows the lags of later ones."""
        for name, lagged, _ in self._recipe.fed_lags:
            values = draws[..., self._recipe.responses.index(lagged.label)]
            heirs = np.where(np.isnan(values[0]), -1, self._heirs[name][at])
            values = values[:, heirs >= 0]
            if levels := self._recipe.levels.get(lagged.label):
                values = np.array(levels, dtype=object)[values.astype(int)]
            columns[name][:, heirs[heirs >= 0]] = values

    def rebuilt(self, rows: Rows) -> Rows:
        """Give these rows, which have other responses, the designs that follow from those."""
        every, line, columns = np.arange(len(self._places)), rows.timeline, self._observed(1)
        self._feed(columns, every, rows.responses[None])
        if line and len(moved := every[self._has_move]):
            of_moves = _designs(self._fit.observations.chain.later, columns, moved, 1)
            designs = {key: design.copy() for key, design in line.steps.designs.items()}
            for key, design in designs.items():
                design[line.seen[moved]] = of_moves[key]
            line = replace(line, steps=replace(line.steps, designs=designs))
        return replace(rows, designs=_designs(self._recipe, columns, every, 1), timeline=line)

    def along(self, classes: Array, rng: np.random.Generator) -> Array:
        """Draw the responses (B, n, D) in classes (B, n). Those that depend on lags are redrawn."""
        likelihood, state, rows, B = self._fit.likelihood, self._fit.state, self._rows, len(classes)
        responses, columns = np.full((B, *rows.responses.shape), np.nan), self._observed(B)
        alone, seeds = rows.ungrouped(), rng.integers(2**63, size=B)
        order = self._places.argsort(kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(self._places[order])) + 1):
            step = alone.subset(np.tile(at, B))
            step = replace(step, designs=_designs(self._recipe, columns, at, B))
            if len(moved := at[self._has_move[at]]):
                classes[:, moved] = self._moved(classes[:, moved - 1], columns, moved, rng)
            elif rows.bounds is None and not likelihood.latent.changes:
                classes[:, at] = likelihood.draw(state, step, rng)[0].reshape(B, -1)
            if any(part.spans_groups for part in likelihood.components):
                drawn = np.vstack(
                    [self._whole(*x)[at] for x in zip(classes, responses, seeds, strict=True)]
                )
            else:
                drawn = likelihood.draw_responses(state, step, classes[:, at].ravel(), rng)
            drawn = where_lags_are_known(drawn, step, range(drawn.shape[1]))
            responses[:, at] = self._as_coded(drawn).reshape(B, len(at), -1)
            self._feed(columns, at, responses[:, at])
        return responses

    def _as_coded(self, drawn: Array) -> Array:
        """Put the lagged angles among draws (n, D) in the data's turn, such as 0 to 2 pi."""
        for y in self._fit.likelihood.responses:
            if y.circular and self._recipe.lags and y.name in self._recipe.lags.middles:
                middle = np.pi * round(self._recipe.lags.middles[y.name] / np.pi)
                drawn[:, y.column] = middle + wrapped(drawn[:, y.column] - middle)
        return drawn

    def _moved(
        self, before: Array, columns: _Columns, at: Array, rng: np.random.Generator
    ) -> Array:
        """Draw a chain's classes (B, b) at some rows, given those of the rows before them."""
        problem, working = self._fit.problem, self._fit.working
        designs = _designs(self._fit.observations.chain.later, columns, at, len(before))
        basis = chain_at(problem, working)[0].transitions.basis
        x = basis.project(rows_of_designs(designs, before.size))
        chances = tables_at(problem, working, x)[before.ravel(), :, np.arange(before.size)]
        return draw_categories(chances.T, rng).reshape(before.shape)

    def _whole(self, classes: Array, responses: Array, seed: int) -> Array:
        """Draw whole groups (n, D). One seed gives the same normal effects and errors each time."""
        rows = self.rebuilt(replace(self._rows, responses=responses))
        given = rows, rows.per_unit(classes), np.random.default_rng(seed)
        return self._fit.likelihood.draw_responses(self._fit.state, *given)

    def draws(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Yield the units' classes (U,) and responses (n, D), as `likelihood.draw` gives them."""
        rows, size = self._rows, max(ROWS_AT_A_TIME // len(self._places), 1)
        for done in range(0, count, size):
            copies = range(min(size, count - done))
            of_units = [self._fit.likelihood.draw(self._fit.state, rows, rng)[0] for _ in copies]
            classes = rows.per_row(np.array(of_units))
            for drawn, responses in zip(classes, self.along(classes, rng), strict=True):
                yield rows.per_unit(drawn), np.asfortranarray(responses)


def add_starting_values(frame: pd.DataFrame, new: Observations) -> None:
    """Give stacked draws for new data the values that their series began from."""
    if (past := new.table.past) and (lags := new.recipe.lags):
        steps = positions_among(past.rows, np.arange(len(frame)) % len(new.table.index))
        is_start = (steps >= 0) & (past.places[steps] < lags.skipped)
        for name in past.values.keys() & new.recipe.responses:
            frame[name] = frame[name].mask(is_start, past.values[name].to_numpy()[steps])
