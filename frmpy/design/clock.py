"""A column of times as numbers in some unit, and those as steps of a chain.

The unit is one in which a step always has the same length: months for monthly dates, the clock on
the wall for times that follow summer time, and so on.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
from pandas import offsets

from frmpy.design.columns import Column, plain_level, show
from frmpy.design.frequencies import frequency_name, read_frequency
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.typing import State

# In steps: how far from its step a time may be. That allows a day in a week, or an hour in twelve.
SLACK = 0.15
_PERIODS = {"M": "month", "Q": "quarter", "Y": "year"}
_WORKING_WEEK = "1111100"


def time_index(column: Column) -> pd.Index:
    """Return a column of dates, periods or durations as the index of that kind."""
    index = pd.Index(column.values)
    if index.dtype != object:
        return index
    if index.inferred_type == "time":
        return pd.to_timedelta(index.map(str, na_action="ignore"))
    # Dates on both sides of a change to summer time can each have their own offset.
    zones = {getattr(x, "tzinfo", None) for x in index.dropna()}
    with suppress(TypeError, ValueError):
        return pd.to_datetime(index, utc=len(zones) > 1)
    return index


def on_the_wall(index: pd.Index) -> pd.DatetimeIndex:
    """Return dates in their local time, and periods as their first moments."""
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index.tz_localize(None)


@dataclass(frozen=True)
class Clock:
    """How a column of times is counted in steps.

    Attributes
    ----------
    unit : str
        "numbers", "levels", "periods", "working days", "days", "local seconds", "seconds",
        "durations", or "rows" if there are no times and rows are in order.
    levels : tuple of str
        Those of an ordered categorical, or the frequency of periods. For dates, the one that they
        count from, and then any working week and holidays.
    step : float or None
        In that unit. None if each of the `waves` is the next step.
    origin, end : float or None
        The first and last wave of a panel. None if each series begins at its own first row.
    waves : tuple of float
        The distinct times, in order, if there is no `step`.
    """

    unit: str = "rows"
    levels: tuple[str, ...] = ()
    step: float | None = 1.0
    origin: float | None = None
    end: float | None = None
    waves: tuple[float, ...] = ()

    @classmethod
    def of(cls, column: Column, step: object = None) -> "Clock":
        """Choose the unit for a column, with the value of ``step=`` if that is given."""
        is_ranked, is_number = isinstance(step, str) and step == "rank", isinstance(step, Real)
        if column.kind == "time":
            index = time_index(column).dropna().unique()
            if index.empty or index.dtype == object:
                raise InputError(f"time={column.name!r} must hold dates or periods of one kind.")
            if step is None or is_ranked or is_number:
                clock = _clock_of_times(index, is_ranked or is_number)
            else:
                return _clock_of_frequency(index, step, column.name)
        elif column.kind == "category" and column.values.ordered and not is_number:
            clock = cls("levels", tuple(str(plain_level(x)) for x in column.values.categories))
        elif column.kind == "number" or not any(isinstance(x, str) for x in column.codes()[1]):
            clock = cls("numbers")
        elif column.kind == "category" and column.values.ordered:
            raise _step_error(step, column.name, "named levels, which are one step apart")
        else:
            raise InputError(
                f"time={column.name!r} holds text, such as {show(column.codes()[1], 3)}, whose "
                "order is unknown. Number the waves, make it an ordered categorical, or use "
                "pd.to_datetime."
            )
        if step is None or is_ranked:
            return replace(clock, step=None) if is_ranked else clock
        if clock.unit not in ("numbers", "periods"):
            kind = "levels" if clock.unit == "levels" else 'times, whose step is one such as "12h"'
            raise _step_error(step, column.name, kind)
        if not isinstance(step, Real) or isinstance(step, bool) or not 0 < float(step) < np.inf:
            raise _step_error(step, column.name, "numbers, whose step is a number above 0")
        return replace(clock, step=float(step))

    def to_state(self) -> State:
        return vars(self) | {"levels": list(self.levels), "waves": list(self.waves)}

    @classmethod
    def from_state(cls, state: State) -> "Clock":
        grid = state["step"], state["origin"], state["end"], tuple(state["waves"])
        return cls(state["unit"], tuple(state["levels"]), *grid)

    def read(self, column: Column) -> Array:
        """Return the times (N,) in the clock's unit, and NaN where they are missing."""
        if self.unit == "numbers":
            return column.numbers().astype(float)
        if self.unit == "levels":
            return np.where((codes := column.codes_among(self.levels)) < 0, np.nan, codes)
        index = time_index(column).rename(column.name)
        times, known = np.full(len(index), np.nan), index.notna()
        try:
            times[known] = self._count(index[known])
        except (AttributeError, TypeError):
            example = self.values(np.zeros(1))[0]
            raise InputError(
                f"time={column.name!r} must hold the kind of times that the fit had, such as "
                f"{example!r}."
            ) from None
        return times

    @property
    def _zero(self) -> pd.Timestamp:
        """The date that the others count from. Only "seconds" keep to its time zone."""
        zero = pd.Timestamp(self.levels[0])
        return zero if self.unit == "seconds" else zero.tz_localize(None)

    def _count(self, index: pd.Index) -> pd.Index | Array:
        """Count dates, periods or durations in the clock's unit."""
        if self.unit == "durations":
            return index.total_seconds()
        if self.unit == "periods":
            name = self.levels[0]
            if isinstance(index, pd.DatetimeIndex):
                index = on_the_wall(index).to_period(read_frequency(name))
            if not isinstance(index, pd.PeriodIndex) or frequency_name(index.freq) != name:
                raise TypeError
            return index.asi8
        dates = index if self.unit == "seconds" else on_the_wall(index)
        if self.unit == "days":
            return (dates.normalize() - self._zero.normalize()).days
        if self.unit == "working days":
            days, (week, *holidays) = dates.to_numpy("datetime64[D]"), self.levels[1:]
            if (closed := days[~np.is_busday(days, week, holidays)]).size:
                raise InputError(
                    f"time={index.name!r} holds {closed[0]}, which is not a working day, and a "
                    'step is one of those. Remove such rows, or fit with step="D" or step="rank".'
                )
            return np.busday_count(self._zero.date(), days, week, holidays)
        return (dates - self._zero).total_seconds()

    def values(self, times: Array) -> pd.Index:
        """Invert `read`, as far as a label needs: a date in steps of months becomes its month."""
        if (unknown := np.isnan(times)).any():
            return self.values(np.where(unknown, 0.0, times)).where(~unknown)
        if self.unit == "levels":
            return pd.Index(pd.Series(self.levels).reindex(times.round().astype(int)))
        if self.unit in ("numbers", "rows"):
            return pd.Index(times if (times % 1).any() else times.astype(int))
        if self.unit == "periods":
            dtype = pd.PeriodDtype(read_frequency(self.levels[0]))
            return pd.PeriodIndex(pd.arrays.PeriodArray(times.astype("int64"), dtype))
        if self.unit == "working days":
            zero, (week, *holidays) = self._zero, self.levels[1:]
            days = np.busday_offset(zero.date(), times.astype(int), "forward", week, holidays)
            return pd.DatetimeIndex(days) + (zero - zero.normalize())
        elapsed = pd.to_timedelta(times, "D" if self.unit == "days" else "s")
        return elapsed if self.unit == "durations" else self._zero + elapsed

    def apart(self, earlier: Array | float, later: Array | float) -> Array:
        """Return the number of steps between times."""
        if self.step is None:
            return np.searchsorted(self.waves, later) - np.searchsorted(self.waves, earlier)
        return np.subtract(later, earlier) / self.step

    def moved(self, times: Array | float, steps: Array) -> Array:
        """Return the times that are some steps on from these; NaN beyond the known `waves`."""
        if self.step is not None:
            return times + self.step * steps
        at = np.searchsorted(self.waves, times, "right") - 1 + steps
        return np.append(self.waves, np.nan)[at.clip(-1, len(self.waves))]

    def describe(self, has_groups: bool) -> str:
        """Say how long a step is, and where the series begin."""
        if self.step is None:
            note = "Each distinct time is the next step"
        else:
            note = f"Successive times are {self.length} apart"
        if not has_groups:
            return f"{note}."
        if self.origin is None:
            return f"{note}, and each series begins at its own first row."
        return f"{note}, and every series begins at the first wave."

    @property
    def length(self) -> str:
        """A `step`, in words."""
        if self.unit in ("numbers", "levels", "rows"):
            return f"{self.step:.6g}"
        word = {"days": "day", "working days": "working day"}.get(self.unit, "second")
        if self.unit == "periods":
            word = _PERIODS.get(self.levels[0].partition("-")[0], "period")
        return f"1 {word}" if self.step == 1 else f"{self.step:.6g} {word}s"

    def wave_labels(self, count: int) -> list[str]:
        """Name a panel's first waves by their times, or else by their numbers."""
        if self.origin is None or self.unit == "rows":
            return [str(wave) for wave in range(1, count + 1)]
        values = self.values(self.moved(self.origin, np.arange(count)))
        return [f"{x:.10g}" for x in values] if self.unit == "numbers" else list(values.astype(str))


def _step_error(step: object, name: str, held: str) -> InputError:
    return InputError(
        f'step={step!r} does not suit time={name!r}, which holds {held}. step="rank" makes each '
        "distinct time the next step."
    )


def _in_seconds(index: pd.Index) -> Clock:
    """Count by the clock on the wall if the times keep to that, and not to elapsed time."""
    if isinstance(index, pd.TimedeltaIndex):
        return Clock("durations")
    local, zone = on_the_wall(index), getattr(index, "tz", None)
    if zone and _times_of_day(index.tz_convert(None)) <= _times_of_day(local):
        return Clock("seconds", (index.min().isoformat(),))
    return Clock("local seconds", (local.min().isoformat(),))


def _times_of_day(dates: pd.DatetimeIndex) -> int:
    return int((dates - dates.normalize()).nunique())


def _clock_of_times(index: pd.Index, is_plain: bool) -> Clock:
    """Choose the coarsest unit that distinct times keep to. A plain one is of no calendar."""
    if isinstance(index, pd.PeriodIndex):
        periods = Clock("periods", (frequency_name(index.freq),))
        if is_plain or periods.levels != ("D",):
            return periods
        daily = _clock_of_times(on_the_wall(index), is_plain)
        return daily if daily.unit == "working days" else periods
    if isinstance(index, pd.TimedeltaIndex) or _times_of_day(dates := on_the_wall(index)) > 1:
        return _in_seconds(index)
    zero, days = dates.min().isoformat(), np.sort(dates.to_numpy("datetime64[D]"))
    if is_plain or len(days) < 2:
        return Clock("days", (zero,))
    # The first or last working day of a month is up to three days from its end.
    is_monthly = np.ptp([dates.day, dates.days_in_month - dates.day], axis=1).min() <= 3
    if is_monthly and (12 * dates.year + dates.month).is_unique:
        return Clock("periods", ("M",))
    is_every_weekday = np.array_equal(days[1:], np.busday_offset(days[:-1], 1, "backward"))
    if is_every_weekday and np.is_busday(days[0]) and np.diff(days).astype(int).max() > 1:
        return Clock("working days", (zero, _WORKING_WEEK))
    return Clock("days", (zero,))


def _clock_of_frequency(index: pd.Index, step: object, name: str) -> Clock:
    """Return the clock whose step is a pandas frequency."""
    offset = offsets.Day(0)
    with suppress(TypeError, ValueError):
        offset = read_frequency(step)
    kind, count = frequency_name(offset.base).partition("-")[0], float(offset.n)
    are_dates = not isinstance(index, pd.TimedeltaIndex)
    if count > 0 and kind in ("D", "W"):
        days = 7 * count if kind == "W" else count
        if are_dates:
            return Clock("days", (on_the_wall(index).min().isoformat(),), days)
        return Clock("durations", (), 86400 * days)
    if count > 0 and isinstance(offset, offsets.Tick):
        return replace(_in_seconds(index), step=offset.nanos / 1e9)
    if count > 0 and are_dates and kind in ("B", "C"):
        calendar = offset.calendar if kind == "C" else np.busdaycalendar()
        week = "".join(calendar.weekmask.astype(int).astype(str))
        zero = on_the_wall(index).min().isoformat()
        return Clock("working days", (zero, week, *map(str, calendar.holidays)), count)
    if count > 0 and are_dates and (period := kind.removeprefix("B").removesuffix("S")) in _PERIODS:
        # Quarters and years may end with any month, as fiscal ones do.
        base = index.freq if isinstance(index, pd.PeriodIndex) else read_frequency(period)
        if frequency_name(base).startswith(period):
            return Clock("periods", (frequency_name(base),), count)
    held = 'times, whose step is one such as "12h", "D", "B" or "W", or for dates "M", "Q" or "Y"'
    raise _step_error(step, name, held)
