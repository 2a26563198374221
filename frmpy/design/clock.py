"""Times as steps on a regular grid, so that a wave which is absent is still a step.

One step is the shortest gap between two rows of a series, and every other gap must be a multiple of
it. If most series begin at the earliest time, they are a panel, and the others have missed its
first waves. Otherwise each begins at its own first row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.design.columns import Column, show
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import Groups
from frmpy.exceptions import InputError
from frmpy.linalg import Array

# In steps: how far from the grid rounding may leave a time.
_ROUNDING = 1e-3
# Times that leave more steps empty than this, for each row and in all, are taken to be irregular.
_MOST_STEPS_A_ROW, _FEW_STEPS = 10, 1000


class Steps(NamedTuple):
    """Every step of every series, from its start to its last row, one series after another.

    Attributes
    ----------
    rows : (m,) ndarray
        The position of each step's row among the caller's; -1 if it is absent.
    series : (m,) ndarray
        Codes, in ascending order.
    times : (m,) ndarray
        As `Clock.read` gives them.
    """

    rows: Array
    series: Array
    times: Array


def _dates(column: Column) -> pd.Index:
    index = pd.Index(column.values)
    return pd.DatetimeIndex(index) if index.inferred_type in ("date", "datetime") else index


def _seconds(index: pd.DatetimeIndex | pd.TimedeltaIndex) -> pd.Index:
    zero = pd.Timestamp(0, tz=index.tz) if isinstance(index, pd.DatetimeIndex) else pd.Timedelta(0)
    return (index - zero).total_seconds()


# What each unit of time counts in an index of dates, periods or durations.
_UNITS: dict[str, Callable[[pd.Index], pd.Index]] = {
    "months": lambda index: 12 * index.year + index.month,
    "days": lambda index: _seconds(index.tz_localize(None)) / 86_400,
    "seconds": _seconds,
    "periods": lambda index: pd.Index(index.asi8).where(index.notna()),
}


def _unit_of(index: pd.Index) -> str:
    """Return the coarsest of `_UNITS` that dates keep to, since months and days vary in length."""
    if isinstance(index := index.dropna(), pd.PeriodIndex):
        return "periods"
    if not isinstance(index, pd.DatetimeIndex) or len(set(index.unique().time)) > 1:
        return "seconds"
    return "months" if index.day.nunique() == 1 or index.is_month_end.all() else "days"


@dataclass(frozen=True)
class Clock:
    """How a column of times is counted in steps.

    Attributes
    ----------
    unit : str
        "numbers", "levels", one of `_UNITS`, or "rows" if there are no times and rows are in order.
    levels : tuple
        Those of an ordered categorical.
    step : float
        In that unit.
    origin : float or None
        The first wave of a panel.
    """

    unit: str = "rows"
    levels: tuple[str, ...] = ()
    step: float = 1.0
    origin: float | None = None

    @classmethod
    def of(cls, column: Column) -> "Clock":
        """Choose the unit for a column; `set_to` finds the rest."""
        if column.kind == "time":
            return cls(_unit_of(_dates(column)))
        if column.kind in ("number", "flag") or not any(
            isinstance(x, str) for x in column.codes()[1]
        ):
            return cls("numbers")
        if column.kind == "category" and column.values.ordered:
            return cls("levels", tuple(map(str, column.values.categories)))
        raise InputError(
            f"time={column.name!r} holds text, such as {show(column.codes()[1], 3)}, whose order "
            "is unknown. Number the waves, make it an ordered categorical, or use pd.to_datetime."
        )

    def read(self, column: Column) -> Array:
        """Return the times (N,) in the clock's unit, and NaN where they are missing."""
        if self.unit == "numbers":
            return column.numbers().astype(float)
        if self.unit == "levels":
            return np.where((codes := column.codes_among(self.levels)) < 0, np.nan, codes)
        try:
            return _UNITS[self.unit](_dates(column)).to_numpy(float, na_value=np.nan)
        except (AttributeError, TypeError):
            raise InputError(f"time={column.name!r} must hold dates, as in the fit.") from None

    def set_to(self, series: Array, times: Array) -> "Clock":
        """Return the clock with the step and origin of rows (n,) that are sorted by both."""
        same, gaps = np.diff(series) == 0, np.diff(times)
        if not len(gaps := gaps[same & (gaps > 0)]):
            raise InputError(
                "transition= needs a series with rows at two or more times, but every group has "
                "one. Give a row for each person and wave, as pd.wide_to_long does."
            )
        # The order of levels is all that they say, so one that nobody has is a missed wave.
        step = (
            1.0
            if self.unit == "levels"
            else np.median(gaps[gaps < gaps.min() * (1 + 2 * _ROUNDING)])
        )
        starts = times[np.append(True, ~same)]
        is_panel = len(starts) > 1 and np.mean(starts == starts.min()) > 0.5
        return replace(self, step=float(step), origin=float(starts.min()) if is_panel else None)

    def steps(self, source: ColumnReader, groups: Groups, times: Array, rows: Array) -> Steps:
        """Return the steps of some rows (n,), which are sorted by their groups and times (N,)."""
        series, own = groups.codes[rows], times[rows]
        is_first, before = np.diff(series, prepend=-1) != 0, np.roll(own, 1)
        before[is_first] = np.fmin(own[is_first], np.nan if self.origin is None else self.origin)
        gaps = (own - before) / self.step
        if (off := ~(np.abs(gaps - gaps.round()) <= _ROUNDING + 1e-6 * gaps)).any():
            raise self._irregular(source, rows[(at := off.argmax())], gaps[at])
        if (twice := (gaps < 0.5) & ~is_first).any():
            first, second = map(source.row_name, rows[(at := twice.argmax()) - 1 : at + 1])
            whose = f" of group {groups.labels[series[at]]}" * (len(groups.labels) > 1)
            raise InputError(
                f"Both {first} and {second}{whose} are at the same time. Each series may "
                "have one row at a time: remove one, or name the column of series in groups=."
            )
        counts = gaps.round() + is_first
        if counts.sum() > max(_MOST_STEPS_A_ROW * len(rows), _FEW_STEPS):
            raise self._irregular(source, rows[counts.argmax()], gaps[counts.argmax()])
        ends = (counts := counts.astype(int)).cumsum() - 1
        positions = np.full(counts.sum(), -1)
        positions[ends] = rows
        short_by = ends.repeat(counts) - np.arange(len(positions))
        return Steps(positions, series.repeat(counts), own.repeat(counts) - short_by * self.step)

    def describe(self, has_groups: bool) -> str:
        """Say how long a step is, and where the series begin."""
        sizes = {"numbers": f"{self.step:.6g} in time", "levels": "one level of time"}
        note = f"A step is {sizes.get(self.unit, self._length)}"
        if has_groups and self.origin is None:
            return f"{note}, and each series begins at its own first row."
        return note + ", and every series begins at the first wave" * has_groups + "."

    @property
    def _length(self) -> str:
        if self.unit == "seconds":
            return str(pd.Timedelta(seconds=self.step)).removeprefix("0 days ")
        return f"{self.step:.6g} {self.unit[:-1] if self.step == 1 else self.unit}"

    def wave_labels(self, count: int) -> list[str]:
        """Name a panel's first waves by their times, or else by their numbers."""
        if self.origin is None or self.unit not in ("numbers", "levels"):
            return [str(wave) for wave in range(1, count + 1)]
        times = self.origin + self.step * np.arange(count)
        return [self.levels[int(time)] if self.levels else f"{time:.10g}" for time in times]

    def _irregular(self, source: ColumnReader, row: int, gap: float) -> InputError:
        length = self._length if self.unit in _UNITS else f"{self.step:.6g}"
        return InputError(
            f"The times lie on no regular grid: the shortest step is {length}, but "
            f"{source.row_name(row)} is {gap:.6g} steps after the time before it. Number the waves "
            "1, 2, 3 and so on; the length of each step can then be a covariate of transition=."
        )
