"""Drawing responses whose own earlier values are among the covariates.

The rows are drawn a step at a time, for all series and all copies of them at once, and each step's
designs are built from the draws before it. A value that is not drawn, such as that of a series'
first row, stays as it was observed.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.components.categorical import draw_categories
from frmpy.core import Fit
from frmpy.core.moves import chain_at
from frmpy.data import Rows
from frmpy.data.rows import positions_among, rows_of_designs
from frmpy.design import Recipe
from frmpy.design.columns import read_column
from frmpy.design.expressions import Lag
from frmpy.design.frames import ColumnReader
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.observations import LACKS_LAG, Observations

# The most rows, over all copies, that are drawn together.
ROWS_AT_A_TIME = 2_000_000
_NO_ROWS = pd.DataFrame()


def _reader(columns: Mapping[str, Array]) -> ColumnReader:
    """Hold arrays as columns, which is much quicker than making a frame of them."""
    source = ColumnReader(_NO_ROWS)
    for name, values in columns.items():
        source[name] = read_column(name, pd.Series(values, copy=False))
    return source


class _Designs:
    """A recipe's designs at some of n rows, for any values of the lags that are `fed` by draws."""

    def __init__(
        self, recipe: Recipe, covariates: pd.DataFrame, rows: Array, fed: Collection[str]
    ) -> None:
        self._recipe, self._rows, source = recipe, rows, ColumnReader(covariates)
        factors = recipe.factors.items()
        self.moving = {key: x for key, x in factors if set(x.expression.columns) & set(fed)}
        others = {key: x for key, x in factors if key not in self.moving}
        self._fixed = {key: x.read(x.expression.apply(source, rows)) for key, x in others.items()}
        names = {name for factor in self.moving.values() for name in factor.expression.columns}
        self._columns = {name: np.asarray(covariates[name]) for name in names - set(fed)}

    def at(self, rows: Array, lagged: Mapping[str, Array]) -> dict[str, Array]:
        source = _reader({name: x[rows] for name, x in self._columns.items()} | dict(lagged))
        values = {key: x[self._rows.searchsorted(rows)] for key, x in self._fixed.items()}
        for key, factor in self.moving.items():
            column = factor.expression.evaluate_alone(source, np.arange(len(rows)))
            values[key] = factor.read(column)
            if column.missing.any() or np.isinf(values[key]).any():
                raise InputError(f"{column.name!r} is undefined or infinite at a drawn value.")
        return {key: x.build(values, len(rows)) for key, x in self._recipe.designs.items()}


class Feedback:
    """Draws the responses of n rows at a fit's estimate. Those of a chain are in order of time.

    Parameters
    ----------
    covariates : DataFrame
        The rows' raw variables, with their lags as observed.
    series, places : (n,) ndarray
        Each row's series, and how far along that it is.
    has_move : (n,) boolean ndarray
        Whether a chain's move leads to each row from the one before.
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
        recipe, self._rows = fit.observations.recipe, rows
        assert recipe.lags
        self._fit, self._recipe, self._has_move = fit, recipe, has_move
        self._lags, self._given = recipe.fed_lags, {}
        steps = pd.MultiIndex.from_arrays([series, places])
        if not steps.is_unique:
            raise InputError("The rows of one series with lags cannot be drawn with freq_weights.")
        self._donors = {
            k: steps.get_indexer(pd.MultiIndex.from_arrays([series, places - k]))
            for k in {lag.steps for lag in self._lags}
        }
        for name, lagged, _ in self._lags:
            if lagged.label not in recipe.responses and set(lagged.columns) - set(recipe.responses):
                raise InputError(
                    f"{name} cannot be worked out from drawn responses. Lag a response as it is "
                    f"written on the left side, such as {recipe.responses[0]}."
                )
            self._given[name] = np.asarray(recipe.lags.filled(lagged.label, covariates[name]))
        order = places.argsort(kind="stable")
        self._steps = np.split(order, np.flatnonzero(np.diff(places[order])) + 1)
        self._designs = _Designs(recipe, covariates, np.arange(len(places)), self._given)
        self._moves = None
        if recipe.chain and has_move.any():
            self._moves = _Designs(
                recipe.chain.later, covariates, has_move.nonzero()[0], self._given
            )

    @classmethod
    def of(
        cls, fit: Fit, observations: Observations, repeated: Callable[[Rows], Rows] = lambda x: x
    ) -> "Feedback | None":
        """Return that of some observations, perhaps `repeated`; None if no response has a lag."""
        recipe, table, rows = observations.recipe, observations.table, observations.rows
        if not (table.past and recipe.fed_lags):
            return None
        rows = repeated(replace(rows, extras={**rows.extras, "position": observations.positions}))
        extras = dict(rows.extras)
        positions, units = extras.pop("position"), rows.by_units()
        places = table.past.places[positions_among(table.past.rows, table.kept[positions])]
        series = (
            np.zeros_like(places) if units.bounds is None else units.per_row(np.r_[: len(units)])
        )
        has_move = np.zeros(len(places), dtype=bool)
        if (line := rows.timeline) and recipe.feeds_moves:
            if observations.missed_visits:
                raise InputError(
                    "Moves that depend on a lagged response cannot be drawn across missed visits."
                )
            has_move = line.places[line.seen] > 0
        covariates = table.covariates.iloc[positions]
        return cls(fit, replace(rows, extras=extras), covariates, series, places, has_move)

    def _value(self, lag: Lag, draws: Array) -> Array:
        """Return what is lagged (b,), from draws (b, D) that hold the positions of any levels."""
        recipe, label = self._recipe, lag.expression.label

        def response(name: str) -> Array:
            values, levels = draws[:, recipe.responses.index(name)], recipe.levels.get(name)
            return values if levels is None else pd.Series(levels).to_numpy()[values.astype(int)]

        if label in recipe.responses:
            return response(label)
        source = _reader({name: response(name) for name in lag.expression.columns})
        return np.asarray(lag.expression.evaluate_alone(source, np.arange(len(draws))).series())

    def _lagged(self, responses: Array, at: Array) -> dict[str, Array]:
        """Return the lags (B b,) at some rows (b,), given the responses (B, n, D) so far."""
        found, names = {}, self._recipe.responses
        for lag in self._lags:
            donors, inputs = self._donors[lag.steps][at], lag.expression.columns
            used = [lag.expression.label] if lag.expression.label in names else inputs
            draws = np.where(donors[:, None] < 0, np.nan, responses[:, donors]).reshape(
                -1, len(names)
            )
            is_drawn = ~np.isnan(draws[:, [*map(names.index, used)]]).any(1)
            values = np.tile(self._given[lag.name][at], len(responses))
            if is_drawn.any():
                drawn = self._value(lag, draws[is_drawn])
                values = values.astype(np.result_type(values, drawn))
                values[is_drawn] = drawn
            found[lag.name] = values
        return found

    def _move_designs(self, responses: Array, at: Array) -> dict[str, Array]:
        assert self._moves
        return self._moves.at(np.tile(at, len(responses)), self._lagged(responses, at))

    def rebuilt(self, rows: Rows) -> Rows:
        """Give these rows, which have other responses, the designs that follow from those."""
        every, line, responses = np.arange(len(rows.responses)), rows.timeline, rows.responses
        if line and self._moves:
            moved = every[self._has_move]
            designs = {key: x.copy() for key, x in line.steps.designs.items()}
            for key, values in self._move_designs(responses[None], moved).items():
                if key in designs:
                    designs[key][line.seen[moved]] = values
            line = replace(line, steps=replace(line.steps, designs=designs))
        designs = self._designs.at(every, self._lagged(responses[None], every))
        return replace(rows, designs=designs, timeline=line)

    def along(self, classes: Array, rng: np.random.Generator) -> Array:
        """Draw responses (B, n, D), given the rows' classes (B, n) where no move or lag sets them.

        The other classes are drawn in place.
        """
        fit, likelihood, rows, B = self._fit, self._fit.likelihood, self._rows, len(classes)
        responses, alone = np.full((B, *rows.responses.shape), np.nan), rows.ungrouped()
        has_effects = rows.bounds is not None and any(x.spans_groups for x in likelihood.components)
        seeds = rng.integers(2**63, size=B) if has_effects else ()
        for at in self._steps:
            if len(moved := at[self._has_move[at]]):
                classes[:, moved] = self._next_classes(classes[:, moved - 1], responses, moved, rng)
            if has_effects:
                drawn = np.array([*map(self._with_effects, classes, responses, seeds)])[:, at]
            else:
                copies = np.tile(at, B)
                designs = self._designs.at(copies, self._lagged(responses, at))
                step = replace(alone.subset(copies), designs=designs)
                if not self._recipe.chain and rows.bounds is None:  # the gate may have a lag too
                    classes[:, at] = self._draw_classes(step, rng).reshape(B, -1)
                drawn = likelihood.draw_responses(fit.state, step, classes[:, at].ravel(), rng)
            responses[:, at] = drawn.reshape(B, len(at), -1)
            if LACKS_LAG in rows.extras:
                responses[:, at] = np.where(rows.extras[LACKS_LAG][at], np.nan, responses[:, at])
        return responses

    def _draw_classes(self, rows: Rows, rng: np.random.Generator) -> Array:
        likelihood = self._fit.likelihood
        return likelihood.latent.draw_classes(likelihood.split_state(self._fit.state)[0], rows, rng)

    def _next_classes(
        self, before: Array, responses: Array, at: Array, rng: np.random.Generator
    ) -> Array:
        """Draw a chain's classes (B, b) at some rows, given those of the rows before them."""
        chain, state = chain_at(self._fit.problem, self._fit.working)
        moves = rows_of_designs(self._move_designs(responses, at), before.size)
        tables = chain.transitions.tables(
            chain.split(state)[1], chain.transitions.basis.project(moves)
        )
        chances = tables[before.ravel(), :, np.arange(before.size)]
        return draw_categories(chances.T, rng).reshape(before.shape)

    def _with_effects(self, classes: Array, responses: Array, seed: int) -> Array:
        """Draw whole groups (n, D). One seed gives the same normal effects and errors each time."""
        rows, rng = (
            self.rebuilt(replace(self._rows, responses=responses)),
            np.random.default_rng(seed),
        )
        return self._fit.likelihood.draw_responses(
            self._fit.state, rows, rows.per_unit(classes), rng
        )

    def draws(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Yield the units' classes (U,) and responses (n, D), as `likelihood.draw` gives them."""
        rows = self._rows
        size = max(ROWS_AT_A_TIME // len(rows.responses), 1)
        for done in range(0, count, size):
            copies = range(min(size, count - done))
            of_units = [self._draw_classes(rows, rng) for _ in copies]
            classes = rows.per_row(np.array(of_units))
            responses = self.along(classes, rng)
            yield from zip(
                map(rows.per_unit, classes), map(np.asfortranarray, responses), strict=True
            )


def starting_values(observations: Observations) -> Array:
    """Return the responses (N, D) that begin series of new data and are not drawn; else NaN."""
    recipe, table = observations.recipe, observations.table
    values = np.full((len(table.index), len(recipe.responses)), np.nan)
    if table.past and recipe.lags:
        past, factors = table.past, recipe.response_factors
        first = (past.places < recipe.lags.skipped) & (past.rows >= 0)
        for j, (name, factor) in enumerate(zip(recipe.responses, factors, strict=True)):
            if name in past.values:
                given = past.values[name][first]
                codes = {level: code for code, level in enumerate(factor.levels or ())}
                values[past.rows[first], j] = given.map(codes) if codes else given
    return values
