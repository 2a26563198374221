"""The steps of one data set's series, and a chain's covariates at each of them.

A step whose row is absent, or lacks a covariate, takes the value from its series or from its wave,
if the covariate is the same throughout those. A row that still lacks it is dropped, unless later
rows depend on that step: skipping it would turn two moves into one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.data.series import steps_of, timeline
from frmpy.design.clock import Clock
from frmpy.design.frames import ColumnReader
from frmpy.design.spacing import Visits
from frmpy.design.table import Table
from frmpy.exceptions import InputError
from frmpy.linalg import Array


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
