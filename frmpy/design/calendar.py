"""The steps of one data set's series, and a chain's covariates at each of them.

A step whose row is absent, or lacks a covariate, takes the value from its series or from its wave,
if the covariate is the same throughout those. A row that still lacks it is dropped, unless later
rows depend on that step: skipping it would turn two moves into one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.design.clock import Clock
from frmpy.design.columns import Column
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import Groups
from frmpy.design.table import Table, Timeline
from frmpy.exceptions import InputError
from frmpy.linalg import Array


class Calendar:
    """The m steps that the caller's N rows lie on.

    Parameters
    ----------
    groups : Groups, optional
        By default the rows are one series.
    time : Column, optional
        By default the rows are in order.
    clock : Clock, optional
        That of a fit. By default it is learned from these rows.

    Attributes
    ----------
    steps : Steps
    is_first : (m,) boolean ndarray
    source : ColumnReader
        With a row for each step, and the columns that have been added.
    describes : dict of str to str
        "series" or "wave", for each added column that is the same throughout those.
    excluded : dict of str to (N,) boolean ndarray
        The caller's rows that cannot be used, by the name of the column that they lack.
    """

    def __init__(
        self,
        rows: ColumnReader,
        groups: Groups | None,
        time: Column | None,
        clock: Clock | None = None,
    ) -> None:
        self._rows, self._time, N = rows, time, len(rows.index)
        self.groups = groups or Groups(np.zeros(N, dtype=int), pd.RangeIndex(1))
        self.clock = Clock() if time is None else clock or Clock.of(time)
        codes, self.excluded, self.describes = self.groups.codes, {}, dict[str, str]()
        if time is None:
            times = pd.Series(codes).groupby(codes).cumcount().to_numpy(float)
        else:
            rows.refuse_infinite(time.name, times := self.clock.read(time), np.arange(N))
            self.excluded[time.name] = np.isnan(times)
        known = np.flatnonzero((codes >= 0) & ~np.isnan(times))
        order = known[np.lexsort((times[known], codes[known]))]
        if clock is None:
            self.clock = self.clock.set_to(rows, codes, times, order)
        self.steps = self.clock.steps(rows, self.groups, times, order)
        self.is_first = np.diff(self.steps.series, prepend=-1) != 0
        at = self.steps.times
        self._waves = pd.factorize(np.round((at - at[:1]) / self.clock.step))[0]
        labels = rows.index.take(np.maximum(self.steps.rows, 0))
        self.source = ColumnReader(pd.DataFrame(index=labels), rows.declared)

    def add(self, name: str, describes: Mapping[str, str] | None = None) -> None:
        """Give a column a value at each step. Unless told what it `describes`, find that out."""
        column, (donors, series, times) = self._rows[name], self.steps
        donors = donors if column.missing is None else np.where(column.missing[donors], -1, donors)
        known = np.flatnonzero(donors >= 0)
        for kind, codes in (("series", series), ("wave", self._waves)):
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
            values = values.where(donors >= 0, times)
        self.source.add({name: values.set_axis(self.source.index)})

    def _lacking(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: gaps for name in names if (gaps := self.source[name].missing) is not None}

    def exclude(self, first: Sequence[str], later: Sequence[str]) -> None:
        """Exclude each series that lacks a column at its first step, and rows that do later."""
        rows, series, _ = self.steps
        lost = {}
        for name, gaps in self._lacking(first).items():
            for reason, has_row in ((name, rows >= 0), (f"{name} at the first wave", rows < 0)):
                lost[reason] = np.isin(series, series[gaps & self.is_first & has_row])
        for name, gaps in self._lacking(later).items():
            lost[name] = lost.get(name, False) | (gaps & ~self.is_first)
        for name, steps in lost.items():
            mask = self.excluded.setdefault(name, np.zeros(len(self.groups.codes), dtype=bool))
            mask[rows[steps & (rows >= 0)]] = True

    def needed(self, table: Table) -> Array:
        """Mark the steps (m,) up to each series' last row in a table."""
        is_kept, series = np.zeros(len(table.index) + 1, dtype=bool), self.steps.series
        is_kept[table.kept] = True
        seen, last = np.flatnonzero(is_kept[self.steps.rows]), np.full(len(self.groups.labels), -1)
        last[series[seen]] = seen
        return np.arange(len(series)) <= last[series]

    def extended(self, needed: Array, later: Sequence[str]) -> Array:
        """Add to the needed steps (m,) those after them, for as long as their moves are known."""
        _, series, times = self.steps
        known = np.isin(series, series[needed]) & (not later or times <= times[needed].max())
        for gaps in self._lacking(later).values():
            known &= ~gaps
        return pd.Series(known | needed).groupby(series).cummin().to_numpy()

    def require(self, steps: Array, table: Table) -> None:
        """Refuse a table, read from `source`, that has dropped any of these steps (m,)."""
        if len(table.kept) < steps.sum():
            step = np.setdiff1d(np.flatnonzero(steps), table.kept)[0]
            state, name = next(reversed(table.dropped)).split(" ", 1)
            row = self.steps.rows[step:][(self.steps.rows[step:] >= 0).argmax()]
            where = "in" if row == self.steps.rows[step] else "at the missed visit before"
            raise InputError(
                f"{name!r} is {state} {where} {self._rows.row_name(row)}, and the chain of classes "
                "needs it to reach that series' later rows. Give every wave a row and fill it in, "
                "as by .ffill() within the groups, or remove the later rows."
            )

    def completed(self, table: Table, first: Table, later: Table) -> Table:
        """Give the rows' table the steps of two tables read from `source`, and their columns."""
        at, place = np.union1d(first.kept, later.kept), np.zeros(len(self.groups.labels), dtype=int)
        place[self.groups.codes[table.kept]] = table.extras.get("groups", 0)
        at = at[place[self.steps.series[at]].argsort(kind="stable")]
        starts = np.flatnonzero(self.is_first[at])

        def designs(own: Table, steps: Array) -> dict[str, Array]:
            """Select some steps' rows. A first step has no move, so any values will do there."""
            padded = {k: np.pad(x, [(0, 1), (0, 0)]) for k, x in own.designs.items() if k != "1"}
            return {key: x[own.kept.searchsorted(steps)] for key, x in padded.items()}

        times = None if self._time is None else self.steps.times[at]
        own = designs(first, at[starts]), designs(later, at)
        timeline = Timeline(self.steps.rows[at], np.append(starts, len(at)), times, *own)
        own_steps = at[timeline.steps_of(table.kept)]
        for name in self.source.names:
            table.covariates[name] = self.source.series(name).array[own_steps]
        return replace(table, timeline=timeline)
