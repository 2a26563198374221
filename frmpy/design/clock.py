"""Times as steps on a regular grid, so that a wave which is absent is still a step.

One step is the shortest gap between two rows of a series, and every other gap must be a multiple of
it. Series that mostly begin together, or mostly end together, are a panel, whose late entrants have
missed its first waves. Otherwise each series begins at its own first row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.design.columns import Column, plain_level, show
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import Groups
from frmpy.exceptions import InputError
from frmpy.linalg import Array

# In steps: how far from the grid rounding may leave a time.
_ROUNDING = 1e-3
# Times that leave more steps empty than this, for each row and in all, are taken to be irregular.
_MOST_STEPS_A_ROW, _FEW_STEPS = 10, 1000
# A smaller share of the gaps, or of the series, than this does not set the grid for the others.
_STRAY = 0.04
_NUMBER_THE_WAVES = (
    "Number the waves 1, 2, 3 and so on; each step's length can then be a covariate of transition=."
)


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


class _Unit(NamedTuple):
    """Turns an index into counts, and counts (n,) into labels, given `Clock.levels`."""

    read: Callable[..., pd.Index]
    values: Callable[..., pd.Index]


def _local(dates: pd.DatetimeIndex | pd.Timestamp) -> pd.DatetimeIndex | pd.Timestamp:
    return dates.tz_localize(None)


_UNITS = {
    "months": _Unit(
        lambda index, _: 12 * (index.year - 1970) + index.month - 1,
        lambda counts, _: pd.DatetimeIndex(
            counts.round().astype(int).astype("datetime64[M]")
        ).to_period("M"),
    ),
    "days": _Unit(
        lambda index, zero: (_local(index) - _local(pd.Timestamp(zero))) / pd.Timedelta(days=1),
        lambda counts, zero: _local(pd.Timestamp(zero)) + pd.to_timedelta(counts, "D"),
    ),
    "seconds": _Unit(
        lambda index, zero: (index - pd.Timestamp(zero)).total_seconds(),
        lambda counts, zero: pd.Timestamp(zero) + pd.to_timedelta(counts, "s"),
    ),
    "durations": _Unit(
        lambda index: index.total_seconds(), lambda counts: pd.to_timedelta(counts, "s")
    ),
    "periods": _Unit(
        lambda index, _: pd.Index(index.asi8).where(index.notna()),
        lambda counts, freq: pd.PeriodIndex(
            pd.arrays.PeriodArray(counts.round().astype("int64"), pd.PeriodDtype(freq))
        ),
    ),
}


def _unit_of(index: pd.Index) -> str:
    """Return the coarsest unit that dates keep to, since months and days vary in length."""
    if not isinstance(index := index.dropna().unique(), pd.DatetimeIndex):
        return "periods" if isinstance(index, pd.PeriodIndex) else "durations"
    if len(set(index.time)) > 1:
        return "seconds"
    # The first or last working day of a month is up to three days from its end.
    is_monthly = np.ptp([index.day, index.days_in_month - index.day], axis=1).min() <= 3
    return "months" if is_monthly and (12 * index.year + index.month).is_unique else "days"


@dataclass(frozen=True)
class Clock:
    """How a column of times is counted in steps.

    Attributes
    ----------
    unit : str
        "numbers", "levels", one of `_UNITS`, or "rows" if there are no times and rows are in order.
    levels : tuple of str
        Those of an ordered categorical. For dates, the one that seconds count from, with any time
        zone; for periods, their frequency.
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
            index = _dates(column)
            if (unit := _unit_of(index)) in ("seconds", "days", "months"):
                return cls(unit, (index.min().isoformat(),))
            return cls(unit, (index.freqstr,) if unit == "periods" else ())
        if column.kind == "category" and column.values.ordered:
            return cls("levels", tuple(str(plain_level(x)) for x in column.values.categories))
        if column.kind == "number" or not any(isinstance(x, str) for x in column.codes()[1]):
            return cls("numbers")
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
            counted = _UNITS[self.unit].read(_dates(column), *self.levels)
        except (AttributeError, TypeError):
            raise InputError(f"time={column.name!r} must hold dates, as in the fit.") from None
        return counted.to_numpy(float, na_value=np.nan)

    def values(self, times: Array) -> pd.Index:
        """Invert `read`, as far as a label needs: a date in steps of months becomes its month."""
        if self.unit == "levels":
            return pd.Index(pd.Series(self.levels).reindex(times.round().astype(int)))
        if self.unit in _UNITS:
            return _UNITS[self.unit].values(times, *self.levels)
        return pd.Index(times if (times % 1).any() else times.astype(int))

    def set_to(self, source: ColumnReader, series: Array, times: Array, rows: Array) -> "Clock":
        """Return the clock with the step and origin of rows (n,), sorted by series and time."""
        same, gaps = np.diff(series[rows]) == 0, np.diff(times := times[rows])
        if not len(later := np.flatnonzero(same & (gaps > 0))):
            raise InputError(
                "transition= needs a series with rows at two or more times, but every group has "
                "one. Give a row for each person and wave, as pd.wide_to_long does."
            )
        shortest = later[gaps[later] < gaps[later].min() * (1 + 2 * _ROUNDING)]
        # The order of levels is all that they say, so one that nobody has is a missed wave.
        clock = replace(
            self, step=1.0 if self.unit == "levels" else np.median(gaps[shortest]).item()
        )
        if self.unit != "levels" and len(shortest) < _STRAY * len(later):
            raise InputError(
                f"The times lie on no regular grid: {source.row_name(rows[shortest[0] + 1])} is "
                f"only {clock.length} after the row before it, and nearly all other gaps are "
                f"longer. Check that time. {_NUMBER_THE_WAVES}"
            )
        starts, ends = times[np.append(True, ~same)], times[np.append(~same, True)]
        first, last = (
            np.quantile(starts, _STRAY, method="higher"),
            np.quantile(ends, 1 - _STRAY, method="lower"),
        )
        together = max(np.mean(starts == first), np.mean(ends == last))
        is_panel = len(starts) > 1 and together > 0.5
        # A cohort that begins after most others have ended has missed no waves of theirs.
        is_panel &= np.quantile(starts, 1 - _STRAY) <= np.median(ends)
        return replace(clock, origin=float(first) if is_panel else None)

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
        note = f"Successive times are {self.length} apart"
        if has_groups and self.origin is None:
            return f"{note}, and each series begins at its own first row."
        return note + ", and every series begins at the first wave" * has_groups + "."

    @property
    def length(self) -> str:
        """A step, in words."""
        if self.unit in ("seconds", "durations"):
            return f"{self.step:.6g} seconds"
        unit = (
            "" if self.unit == "numbers" else f" {self.unit[:-1] if self.step == 1 else self.unit}"
        )
        return f"{self.step:.6g}{unit}"

    def wave_labels(self, count: int) -> list[str]:
        """Name a panel's first waves by their times, or else by their numbers."""
        if self.origin is None or self.unit == "rows":
            return [str(wave) for wave in range(1, count + 1)]
        values = self.values(self.origin + self.step * np.arange(count))
        return [f"{x:.10g}" for x in values] if self.unit == "numbers" else list(values.astype(str))

    def _irregular(self, source: ColumnReader, row: int, gap: float) -> InputError:
        return InputError(
            f"The times lie on no regular grid: the shortest step is {self.length}, but "
            f"{source.row_name(row)} is {gap:.6g} steps after the time before it. "
            + _NUMBER_THE_WAVES
        )
