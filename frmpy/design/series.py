"""Reading series: the responses as for any model, and the designs of the chain at every step.

The first class's designs are learned from each series' first step, and those of the moves from the
later steps alone, so that ``C(wave)`` has no column for the first wave. Each has its own `Recipe`.

A step whose row is absent, or lacks a covariate, takes the value from its series or from its wave,
if the covariate is the same throughout those. A row that still lacks it is dropped, unless later
rows depend on that step: skipping it would turn two moves into one.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np
import pandas as pd

from frmpy.data.series import steps_of, timeline
from frmpy.design.clock import Clock
from frmpy.design.columns import Column, read_column
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import Groups
from frmpy.design.learning import REAL_VALUES, Formulas, Reading, declare_codes, learn_parsed
from frmpy.design.matrices import Design, Factor
from frmpy.design.recipe import Recipe
from frmpy.design.responses import missing_rows
from frmpy.design.rows import WEIGHTS, KeptRows
from frmpy.design.screening import screen, tally
from frmpy.design.spacing import Visits, read_begin
from frmpy.design.table import Table
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.typing import State


class Calendar:
    """The m steps that the caller's N rows lie on.

    Parameters
    ----------
    clock : Clock
        That of the fit.
    begin : str, optional
        The value of ``begin=``.

    Attributes
    ----------
    series : (m,) ndarray
        The code of each step's group, in ascending order.
    is_first : (m,) boolean ndarray
    source : ColumnReader
        With a row for each step, and the columns that have been added.
    describes : dict of str to str
        "series" or "wave", for each added column that is the same throughout those.
    excluded : dict of str to (N,) boolean ndarray
        The caller's rows that cannot be used, by the name of the column that they lack.
    """

    def __init__(self, visits: Visits, clock: Clock, begin: str | None) -> None:
        self._data, self._time, self.groups = visits.source, visits.time, visits.groups
        self.excluded, self.describes = dict[str, Array](), dict[str, str]()
        if self._time and self._time.missing.any():
            self.excluded[self._time.name] = self._time.missing.copy()
        ranked = visits.ranked(clock)
        self._rows, self.series, self._times = visits.steps(ranked, begin)
        self.is_first = np.diff(self.series, prepend=-1) != 0
        self._waves = pd.factorize(ranked.apart(self._times[:1], self._times).round())[0]
        labels = self._data.index.take(np.maximum(self._rows, 0))
        self.source = ColumnReader(pd.DataFrame(index=labels), self._data.declared)

    def add(self, name: str, describes: Mapping[str, str] | None = None) -> None:
        """Give a column a value at each step. Unless told what it `describes`, find that out."""
        column = self._data[name]
        donors = np.where(column.missing[self._rows], -1, self._rows)
        known = np.flatnonzero(donors >= 0)
        for kind, codes in (("series", self.series), ("wave", self._waves)):
            examples = np.full(codes.max(initial=0) + 1, -1)
            examples[codes[known]] = donors[known]
            if describes is None:
                same = column.values[donors[known]] == column.values[examples[codes[known]]]
                # A value that is given once may be a baseline, if it is given at the start.
                is_baseline = kind == "series" and self.is_first[known].all()
                applies = np.all(same) and (len(known) > (examples >= 0).sum() or is_baseline)
            else:
                applies = describes.get(name) == kind
            if applies:
                donors, self.describes[name] = np.where(donors < 0, examples[codes], donors), kind
                break
        values = column.series().reindex(donors)
        if self._time and name == self._time.name and column.kind == "number":
            values = values.where(donors >= 0, self._times)
        self.source.add({name: values.set_axis(self.source.index)})

    def exclude(self, first: Sequence[str], later: Sequence[str]) -> None:
        """Exclude each series that lacks a column at its first step, and rows that do later."""
        rows, series = self._rows, self.series
        lost = {}
        for name in first:
            lacks_start = self.source[name].missing & self.is_first
            for reason, has_row in ((name, rows >= 0), (f"{name} at the first wave", rows < 0)):
                lost[reason] = np.isin(series, series[lacks_start & has_row])
        for name in later:
            lost[name] = lost.get(name, False) | (self.source[name].missing & ~self.is_first)
        for name, steps in lost.items():
            mask = self.excluded.setdefault(name, np.zeros(len(self.groups.codes), dtype=bool))
            mask[rows[steps & (rows >= 0)]] = True

    def needed(self, table: Table) -> Array:
        """Mark the steps (m,) up to each series' last row in a table."""
        is_kept, series = np.zeros(len(table.index) + 1, dtype=bool), self.series
        is_kept[table.kept] = True
        seen, last = np.flatnonzero(is_kept[self._rows]), np.full(len(self.groups.labels), -1)
        last[series[seen]] = seen
        return np.arange(len(series)) <= last[series]

    def extended(self, needed: Array, later: Sequence[str]) -> Array:
        """Add to the needed steps (m,) those after them, for as long as their moves are known."""
        series, times = self.series, self._times
        known = np.isin(series, series[needed]) & (not later or times <= times[needed].max())
        for name in later:
            known &= ~self.source[name].missing
        return pd.Series(known | needed).groupby(series).cummin().to_numpy()

    def table(self, recipe: Recipe, steps: Array) -> Table:
        """Apply the recipe of the first class, or of the moves, at some steps (m,)."""
        source = self.source
        if not steps.any():  # then the data need not have its columns
            source = ColumnReader(pd.DataFrame(columns=list(recipe.variables), dtype=float))
        rows = KeptRows(source, {})
        rows.kept = np.flatnonzero(steps)
        self.require(steps, table := recipe.complete(rows, "ignore"))
        return table

    def require(self, steps: Array, table: Table) -> None:
        """Refuse a table, read from `source`, that has dropped any of these steps (m,)."""
        if len(table.kept) < steps.sum():
            step = np.setdiff1d(np.flatnonzero(steps), table.kept)[0]
            state, name = next(reversed(table.dropped)).split(" ", 1)
            row = self._rows[step:][(self._rows[step:] >= 0).argmax()]
            where = "in" if row == self._rows[step] else "at the missed visit before"
            raise InputError(
                f"{name!r} is {state} {where} {self._data.row_name(row)}, and the chain of classes "
                "needs it to reach that series' later rows. Give every wave a row and fill it in, "
                "as by .ffill() within the groups, or remove the later rows."
            )

    def completed(
        self, table: Table, first: Table, later: Table, stationary: bool = False
    ) -> Table:
        """Give the rows' table the steps of two tables read from `source`, and their columns.

        `stationary` series begin in the chain's long run.
        """
        at, place = np.union1d(first.kept, later.kept), np.zeros(len(self.groups.labels), dtype=int)
        place[self.groups.codes[table.kept]] = table.extras.get("groups", 0)
        at = at[place[self.series[at]].argsort(kind="stable")]
        starts = np.flatnonzero(self.is_first[at])

        def designs(part: Table, steps: Array) -> dict[str, Array]:
            """Select some steps' rows. A first step has no move, so any values will do there."""
            padded = {k: np.pad(x, [(0, 1), (0, 0)]) for k, x in part.designs.items() if k != "1"}
            return {key: x[part.kept.searchsorted(steps)] for key, x in padded.items()}

        times = None if self._time is None else self._times[at]
        bounds, of_first = np.append(starts, len(at)), designs(first, at[starts])
        series, steps = timeline(bounds, self._rows[at], times, of_first, designs(later, at))
        of_rows = at[steps_of(steps, table.kept)]
        for name in self.source.names:
            table.covariates[name] = self.source.series(name).array[of_rows]
        extras = {"stationary": np.ones(len(steps), dtype=bool)} if stationary else {}
        return replace(table, series=(replace(series, extras=extras), steps))


@dataclass(frozen=True, eq=False)
class SeriesRecipe(Recipe):
    """A `Recipe` for the responses, with one for the first class and one for the moves.

    Attributes
    ----------
    has_groups : bool
        Whether the fit had several series.
    describes : mapping of str to str
        As in `Calendar`.
    """

    first: Recipe
    later: Recipe
    clock: Clock
    has_groups: bool
    describes: Mapping[str, str]

    @property
    def chain(self) -> "SeriesRecipe":
        return self

    def design_of(self, kind: str, key: str) -> Design:
        recipe = self.later if kind.startswith("transition") else self
        return (self.first if kind == "theta" else recipe).designs[key]

    @property
    def within_classes(self) -> Recipe:
        plain = Recipe(**{field.name: getattr(self, field.name) for field in fields(Recipe)})
        extras = {role: x for role, x in self.extras.items() if role not in ("groups", "time")}
        return replace(plain, extras=extras)

    @property
    def all_factors(self) -> list[Factor]:
        return [*super().all_factors, *self.first.all_factors, *self.later.all_factors]

    def apply(
        self,
        data: object,
        *,
        responses: Literal["require", "ignore"],
        extras: Mapping[str, object] | None = None,
    ) -> Table:
        """Do as `Recipe.apply` does. Rows without the fit's groups or times are first visits.

        One fitted series began only once, which says nothing of where others begin. So these do
        in the chain's long run. The extras may hold "begin".
        """
        source, roles = self.open(data, responses, extras)
        given, begin = roles.pop("time", None), read_begin(roles.pop("begin", None))
        rows = KeptRows(source, roles)
        groups, time = rows.groups, _read_time(rows, given) if self.clock.unit != "rows" else None
        if (self.has_groups and groups is None) or (self.clock.unit != "rows" and time is None):
            groups, time = Groups(np.arange(N := len(source.index)), pd.RangeIndex(N)), None
        clock = self.clock if time else Clock()
        calendar = Calendar(Visits(source, groups, time, clock), clock, begin)
        moving = not calendar.is_first.all()
        wanted = [name for name in self.later.variables if moving or name in source]
        for name in dict.fromkeys([*self.first.variables, *wanted]):
            calendar.add(name, self.describes)
        calendar.exclude(self.first.needed, self.later.needed if moving else [])
        for name, mask in calendar.excluded.items():
            rows.drop(f"missing {name}", mask)
        needed = calendar.needed(table := self.complete(rows, responses))
        first = calendar.table(self.first, needed & calendar.is_first)
        later = calendar.table(self.later, needed & ~calendar.is_first)
        return calendar.completed(table, first, later, stationary=not self.has_groups)

    def to_state(self) -> State:
        chain: State = {"first": self.first.to_state(), "later": self.later.to_state()}
        chain |= vars(self.clock) | {"levels": [*self.clock.levels], "waves": [*self.clock.waves]}
        chain |= {"has_groups": self.has_groups, "describes": dict(self.describes)}
        return super().to_state() | {"chain": chain}

    @classmethod
    def from_state(cls, state: State, namespace: Mapping[str, object] | None = None) -> Recipe:
        """Invert `to_state`, of this class or of a plain `Recipe`."""
        recipe = Recipe.from_state(state, namespace)
        if not (chain := state.get("chain")):
            return recipe
        grid = chain["step"], chain["origin"], chain["end"], tuple(chain["waves"])
        return cls(
            **vars(recipe),
            first=Recipe.from_state(chain["first"], namespace),
            later=Recipe.from_state(chain["later"], namespace),
            clock=Clock(chain["unit"], tuple(chain["levels"]), *grid),
            has_groups=chain["has_groups"],
            describes=chain["describes"],
        )


def _read_time(rows: KeptRows, given: object) -> Column | None:
    if given is None:
        return None
    return rows.source.declared.blank(read_column(*rows.series("time", given)))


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
    source: ColumnReader,
    formulas: Formulas,
    options: Reading,
    *,
    within: Collection[str],
    later: Collection[str],
    step: object = None,
    begin: object = None,
) -> tuple[Recipe, Table]:
    """Do as `learn_parsed` does, for rows whose class can change over time.

    Parameters
    ----------
    options : Reading
        Its `of_groups` are the right sides of the first class, and its extras may hold "time".
    within, later : collection of str
        The right sides of the responses, and those of the moves.
    step, begin : optional
        The values of ``step=`` and ``begin=``.
    """
    declare_codes(source, options)
    extras = dict(options.extras)
    named = {role: x for role in ("groups", "time") if isinstance(x := extras.get(role), str)}
    rows = KeptRows(source, {"groups": extras.get("groups")})
    time = _read_time(rows, extras.pop("time", None))
    if time and time.kind == "number" and source.declared.of(time.name) != ():
        screen({time.name: tally(time)}, [(time.name, wave) for wave in REAL_VALUES["time"]])
    begin, clock = read_begin(begin), Clock.of(time, step) if time else Clock()
    visits = Visits(source, rows.groups, time, clock)
    clock = visits.learn(clock, step is not None, begin)
    calendar = Calendar(visits, clock, begin)
    of_first, of_later = _among(formulas, options.of_groups), _among(formulas, later)
    for name in dict.fromkeys([*of_first.columns, *of_later.columns]):
        calendar.add(name)
    calendar.exclude(of_first.needed, of_later.needed)

    has_groups = bool(calendar.is_first.sum() > 1)
    if not has_groups and (given := [role for role in WEIGHTS if extras.get(role) is not None]):
        raise InputError(f"With transition=, {given[0]} weight whole series, so they need groups=.")
    extras["groups"] = rows.groups if has_groups else None
    options = options._replace(
        extras=extras, missing_values=source.declared, of_groups=(), excluded=calendar.excluded
    )
    recipe, table = learn_parsed(source, _among(formulas, within, True), options)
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
    first, first_table = learn_at(of_first, needed & is_first)
    moves, later_table = learn_at(of_later, needed & ~is_first)
    if not needed.all():  # rows after a series' last response have a class too
        with suppress(InputError):
            steps = calendar.extended(needed, of_later.needed) & ~is_first
            later_table = calendar.table(moves, steps)
    return SeriesRecipe(
        **vars(replace(recipe, extras={**recipe.extras, **named})),
        first=first,
        later=moves,
        clock=clock,
        has_groups=has_groups,
        describes=calendar.describes,
    ), calendar.completed(table, first_table, later_table)
