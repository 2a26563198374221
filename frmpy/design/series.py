"""Reading series: the responses as for any model, their lags, and the designs of any chain.

The first class's designs are learned from each series' first step, and those of the moves from the
later steps alone, so that ``C(wave)`` has no column for the first wave. Each has its own `Recipe`.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frmpy.design.calendar import Calendar, read_time
from frmpy.design.clock import Clock
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import Groups
from frmpy.design.lags import Lags
from frmpy.design.learning import REAL_VALUES, Formulas, Reading, declare_codes, learn_parsed
from frmpy.design.recipe import ChainRecipe, Recipe
from frmpy.design.responses import missing_rows
from frmpy.design.rows import WEIGHTS, KeptRows
from frmpy.design.screening import screen, tally
from frmpy.design.spacing import Visits, read_begin
from frmpy.design.table import Table
from frmpy.exceptions import InputError
from frmpy.linalg import Array

SeriesRecipe = Recipe  # Pickles of format 3 name it.


class Series(NamedTuple):
    """How rows are read in order of time.

    Attributes
    ----------
    within, later : collection of str
        The right sides of the responses, and those of the moves. Without a chain there are none.
    sides_of : callable
        From a response's position and name to those of `within` that are for it.
    time, step, begin : optional
        The values of those keywords.
    """

    within: Collection[str]
    later: Collection[str]
    sides_of: Callable[[int, str], Collection[str]]
    time: object
    step: object
    begin: object
    is_stationary: bool


def _among(formulas: Formulas, sides: Collection[str], responses: bool = False) -> Formulas:
    terms = {side: listed for side, listed in formulas.terms.items() if side in sides}
    codes = {code for listed in terms.values() for term in listed for code in term}
    expressions = {code: x for code, x in formulas.expressions.items() if code in codes}
    return Formulas(formulas.outcomes if responses else (), terms, expressions, formulas.arrays)


def _refuse_lost_labels(rows: KeptRows, formulas: Formulas, recipe: Recipe, table: Table) -> None:
    """Refuse to drop a row that is there for its label alone, because it lacks a covariate."""
    source, is_lost = rows.source, ~rows.extras["labels"].missing
    is_lost[table.kept] = False
    for outcome in formulas.outcomes:
        is_lost &= missing_rows(outcome, source)
    roles = [x for role, x in recipe.extras.items() if role not in ("groups", "time")]
    for name in (*recipe.variables, *(x for x in roles if isinstance(x, str) and x in source)):
        if (gaps := source[name].missing & is_lost).any():
            raise InputError(
                f"The label in {source.row_name(gaps.argmax())} would be lost, because "
                f"{name!r} is missing there. The row has no response for that to act on, so fill "
                "it in with any usual value, or remove the label."
            )


def learn_series(
    source: ColumnReader, formulas: Formulas, options: Reading, series: Series
) -> tuple[Recipe, Table]:
    """Do as `learn_parsed` does, for a chain or for lags.

    The options' `of_groups` are the right sides of the gate.
    """
    extras, lags = options.extras, None
    declare_codes(source, options._replace(extras={**extras, "time": series.time}))
    order = {"groups": extras.get("groups"), "time": series.time}
    named = {role: x for role, x in order.items() if isinstance(x, str)}
    if extras.get("sets") is not None and (formulas.lags or extras.get("groups") is None):
        raise InputError("Choice sets in a chain need groups=, and they cannot have a lag().")
    rows = KeptRows(source, {role: extras.get(role) for role in ("groups", "sets")})
    time = read_time(rows, series.time)
    if time and time.kind == "number" and source.declared.of(time.name) != ():
        screen({time.name: tally(time)}, [(time.name, wave) for wave in REAL_VALUES["time"]])
    # A lag does not depend on where a series begins.
    begin = read_begin(series.begin) if series.later else "own"
    clock = Clock.of(time, series.step) if time else Clock()
    visits = Visits(rows, rows.groups, time, clock)
    clock = visits.learn(clock, series.step is not None, begin)
    calendar, has_groups = Calendar(visits, clock, begin), len(visits.starts) > 1
    if formulas.lags:
        lags = Lags(formulas.lags, *_needs(formulas, options, series), clock, has_groups)
        past = lags.past(source, calendar.rows, calendar.places)
        _screen_lagged(source, formulas)
        (lags := lags.with_stand_ins(past)).add_columns(source, past)
        calendar.condition_on(lags, past)
        lacking = lags.lacking(past, np.arange(len(source.index)))
        gaps = np.transpose([missing_rows(outcome, source) for outcome in formulas.outcomes])
        is_idle = lacking.any(1) & (lacking | gaps).all(1)
        options = options._replace(conditioned=is_idle | calendar.excluded["lag"])
    options = options._replace(missing_values=source.declared)
    if series.later:
        options = options._replace(extras={**extras, "groups": rows.groups if has_groups else None})
        recipe, table = _learn_chain(source, formulas, options, series, calendar)
    else:
        recipe, table = learn_parsed(source, formulas, options)
    if lags:
        table.set_past(lags, past)
    return replace(recipe, extras={**recipe.extras, **named}, lags=lags), table


def _needs(formulas: Formulas, options: Reading, series: Series) -> tuple[list[list[str]], int]:
    """Return `Lags.needed` and `Lags.skipped`."""

    def longest(sides: Collection[str]) -> int:
        return max((lag.steps for lag in _among(formulas, sides).lags), default=0)

    # Without a chain, a row's class is of no use to any response if its gate lacks a lag.
    gates = () if series.later else options.of_groups
    sides = [[*series.sides_of(j, y.label), *gates] for j, y in enumerate(formulas.outcomes)]
    of_moves = longest(series.later) - (0 if series.is_stationary else 1)
    skipped = max(min(map(longest, sides)), longest(options.of_groups), of_moves)
    return [[lag.name for lag in _among(formulas, used).lags] for used in sides], skipped


def _screen_lagged(source: ColumnReader, formulas: Formulas) -> None:
    """Look for undeclared codes in the columns that only lags read."""
    screened = {*formulas.columns, *(name for y in formulas.outcomes for name in y.columns)}
    names = [name for lag in formulas.lags for name in lag.expression.columns]
    names = [name for name in names if name not in screened and source.declared.of(name) != ()]
    screen({name: tally(source[name]) for name in names}, [])


def _learn_chain(
    source: ColumnReader, formulas: Formulas, options: Reading, series: Series, calendar: Calendar
) -> tuple[Recipe, Table]:
    """Read the responses, and the designs of the chain at every step that they need."""
    of_first, of_later = _among(formulas, options.of_groups), _among(formulas, series.later)
    for name in dict.fromkeys([*of_first.columns, *of_later.columns]):
        calendar.add(name)
    calendar.exclude(of_first.needed, of_later.needed, series.is_stationary)
    extras = options.extras
    has_groups = extras["groups"] is not None
    if not has_groups and (given := [role for role in WEIGHTS if extras.get(role) is not None]):
        raise InputError(f"With transition=, {given[0]} weight whole series, so they need groups=.")
    options = options._replace(of_groups=(), excluded=calendar.excluded)
    recipe, table = learn_parsed(source, _among(formulas, series.within, True), options)
    if options.missing == "fiml" and extras.get("labels") is not None:
        _refuse_lost_labels(KeptRows(source, {"labels": extras["labels"]}), formulas, recipe, table)

    def learn_at(sides: Formulas, steps: Array) -> tuple[Recipe, Table]:
        # Codes for missing are looked for among the series, if there are several.
        groups = Groups(calendar.series, calendar.groups.labels)
        roles = {"groups": groups} if has_groups and sides.terms else {}
        reading = Reading(None, roles, missing_values=source.declared, excluded={"step": ~steps})
        learned = learn_parsed(calendar.source, sides, reading)
        calendar.require(steps, learned[1])
        return learned

    needed, is_first = calendar.needed(table), calendar.is_first
    if not (needed & ~is_first).any():
        raise InputError("transition= needs a series with responses at two or more times.")
    has_moves = ~is_first | series.is_stationary
    first, first_table = learn_at(of_first, needed & is_first)
    later, later_table = learn_at(of_later, needed & has_moves)
    if not needed.all():  # rows after a series' last response have a class too
        with suppress(InputError):
            steps = calendar.extended(needed, of_later.needed) & has_moves
            later_table = later.at_steps(calendar, steps)
    table.timeline = calendar.timeline(table, first_table, later_table)
    learned = calendar.clock, has_groups, calendar.describes, series.is_stationary
    return replace(recipe, chain=ChainRecipe(first, later, *learned)), table
