"""The steps that a data set's rows lie on, and the covariates of a chain at each of them.

A step whose row is absent, or lacks a covariate, takes the value from its series or from its wave,
if the covariate is the same throughout those. A row that still lacks it is dropped, unless later
rows depend on that step: skipping it would turn two moves into one.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from frmpy.data.rows import Timeline, positions_among
from frmpy.design.clock import Clock
from frmpy.design.columns import Column, read_column
from frmpy.design.frames import ColumnReader
from frmpy.design.lags import Lags, Past
from frmpy.design.rows import KeptRows
from frmpy.design.spacing import Visits
from frmpy.design.table import Table
from frmpy.exceptions import InputError
from frmpy.linalg import Array


def read_time(rows: KeptRows, given: object) -> Column | None:
    """Read the value of ``time=``."""
    if given is None:
        return None
    return rows.source.declared.blank(read_column(*rows.series("time", given)))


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
    rows, series : (m,) ndarray
        The position of each step's row, or -1, and the code of its group, in ascending order.
    source : ColumnReader
        With a row for each step, and the columns that have been added.
    describes : dict of str to str
        "series" or "wave", for each added column that is the same throughout those.
    excluded : dict of str to (N,) boolean ndarray
        The caller's rows that cannot be used, by the name of the column that they lack.
    """

    def __init__(self, visits: Visits, clock: Clock, begin: str | None) -> None:
        self._data, self._time, self.groups = visits.source, visits.time, visits.groups
        self.clock, self._leaders = clock, visits.leaders
        self.excluded, self.describes = dict[str, Array](), dict[str, str]()
        if self._time and self._time.missing.any():
            self.excluded[self._time.name] = self._time.missing.copy()
        ranked = visits.ranked(clock)
        self.rows, self.series, self._times = visits.steps(ranked, begin)
        self._waves = pd.factorize(ranked.apart(self._times[:1], self._times).round())[0]
        self._reset_source()

    def _reset_source(self) -> None:
        labels = self._data.index.take(np.maximum(self.rows, 0))
        self.source = ColumnReader(pd.DataFrame(index=labels), self._data.declared)

    @property
    def places(self) -> Array:
        """How far along its series each step is (m,)."""
        return np.arange(len(self.series)) - self.series.searchsorted(self.series)

    @property
    def is_first(self) -> Array:
        """Whether each step (m,) begins its series."""
        return np.diff(self.series, prepend=-1) != 0

    def condition_on(self, lags: Lags, past: Past) -> None:
        """Leave out the first steps, which only give later ones their lags, and add those lags."""
        is_kept = past.places >= lags.skipped
        self._exclude("lag", ~is_kept)
        self.rows, self.series = self.rows[is_kept], self.series[is_kept]
        self._times, self._waves = self._times[is_kept], self._waves[is_kept]
        self._reset_source()
        for lag in lags.terms:
            values = past.lagged(lag, np.flatnonzero(is_kept))
            self.source.add({lag.name: values.set_axis(self.source.index)})

    def add(self, name: str, describes: Mapping[str, str] | None = None) -> None:
        """Give a column a value at each step. Unless told what it `describes`, find that out."""
        if name in self.source:
            return
        column = self._data[name]
        donors = np.where(column.missing[self.rows], -1, self.rows)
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

    def exclude(self, first: Sequence[str], later: Sequence[str], is_stationary: bool) -> None:
        """Exclude each series that lacks a column at its first step, and rows that do later."""
        for name in [*first, *later] if is_stationary else first:
            lacks_start = self.source[name].missing & self.is_first
            lost, lost_unseen = (
                self.series[lacks_start & x] for x in (self.rows >= 0, self.rows < 0)
            )
            self._exclude(name, np.isin(self.series, lost))
            self._exclude(f"{name} at the first wave", np.isin(self.series, lost_unseen))
        for name in later:
            self._exclude(name, self.source[name].missing & ~self.is_first)

    def _exclude(self, name: str, steps: Array) -> None:
        mask = self.excluded.setdefault(name, np.zeros(len(self.groups.codes), dtype=bool))
        mask[self.rows[steps & (self.rows >= 0)]] = True

    def needed(self, table: Table) -> Array:
        """Mark the steps (m,) up to each series' last row in a table."""
        seen = np.flatnonzero(np.isin(self.rows, table.kept))
        last = np.full(len(self.groups.labels), -1)
        last[self.series[seen]] = seen
        return np.arange(len(self.series)) <= last[self.series]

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
            row = self.rows[step:][(self.rows[step:] >= 0).argmax()]
            where = "in" if row == self.rows[step] else "at the missed visit before"
            raise InputError(
                f"{name!r} is {state} {where} {self._data.row_name(row)}, and the chain of classes "
                "needs it to reach that series' later rows. Give every wave a row and fill it in, "
                "as by .ffill() within the groups, or remove the later rows."
            )

    def timeline(self, table: Table, first: Table, later: Table) -> Timeline:
        """Lay out the steps of two tables read from `source`, whose columns `table` gets too."""
        at, place = np.union1d(first.kept, later.kept), np.zeros(len(self.groups.labels), dtype=int)
        place[self.groups.codes[table.kept]] = table.extras.get("groups", 0)
        at = at[place[self.series[at]].argsort(kind="stable")]
        starts = np.flatnonzero(self.is_first[at])

        def designs(part: Table, steps: Array) -> dict[str, Array]:
            """Select some steps' rows. A first step may have no move; any values will do there."""
            padded = {k: np.pad(x, [(0, 1), (0, 0)]) for k, x in part.designs.items() if k != "1"}
            return {key: x[part.kept.searchsorted(steps)] for key, x in padded.items()}

        of_rows = positions_among(self.rows, self._leaders[table.kept])
        for name in self.source.names:
            if name not in table.covariates:
                table.covariates[name] = self.source.series(name).array[of_rows]
        edges, times = np.append(starts, len(at)), self._times[at] if self._time else None
        return Timeline.of(
            edges, self.rows[at], times, designs(first, at[starts]), designs(later, at)
        )
