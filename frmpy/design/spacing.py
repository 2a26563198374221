"""How long a step is, and where each series begins.

``step=`` and ``begin=`` say so. Without them the times are read only where they have one sensible
reading, and otherwise the argument is asked for.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.design.clock import SLACK, Clock, on_the_wall, time_index
from frmpy.design.columns import Column
from frmpy.design.groups import Groups, first_of_each
from frmpy.design.rows import KeptRows
from frmpy.exceptions import InputError
from frmpy.linalg import Array

# In steps: how far from the grid rounding may leave a time.
_ROUNDING = 1e-3
# Times that leave more steps empty than this, for each row and in all, are taken to be irregular.
_MOST_STEPS_A_ROW, _FEW_STEPS = 10, 1000
# Times as many steps apart as were asked for are refused only when they would exhaust the memory.
_MOST_EMPTY_STEPS = 10**7
# A smaller share of the gaps, or of the series, than this does not set the grid for the others.
_STRAY = 0.04
# The last digits of a code use no more than this share of their range, as the minutes 00 to 59 do.
_RANGE_OF_A_CODE = 0.61
_YEARS = range(1500, 2200)
# Times that are absent at random leave a part of every day or week empty less often than this.
_CHANCE = 1e-3
_SUMMER_TIME = " If summer time ended then, give the times their zone with tz_localize."
_ISO_DATE = re.compile(r"[12]\d{3}-\d\d-\d\d")
_DAY = 86400.0  # in seconds
_DAYS_OR_LESS, _DATES = (pd.offsets.Day, pd.offsets.Tick), (pd.DatetimeIndex, pd.PeriodIndex)


class Visits:
    """The n rows that have a series and a time, in the order of those.

    Parameters
    ----------
    groups : Groups or None
        None if the rows are one series.
    time : Column or None
        None if the rows are in order.

    Attributes
    ----------
    rows : (n,) ndarray
        Their positions among the caller's N.
    leaders : (N,) ndarray
        The row that stands for each: itself, or the first of its choice set, which is one visit.
    series, times : (n,) ndarray
    is_first : (n,) boolean ndarray
    starts, ends : (U,) ndarray
        The first and last time of each series.
    """

    def __init__(
        self, kept: KeptRows, groups: Groups | None, time: Column | None, clock: Clock
    ) -> None:
        self.source, self.time, every = kept.source, time, np.arange(len(kept.source.index))
        self.groups = groups or Groups(np.zeros_like(every), pd.RangeIndex(1))
        self.leaders = first_of_each(sets.values) if (sets := kept.extras.get("sets")) else every
        codes = np.where(self.leaders == every, self.groups.codes, -1)
        if time is None:
            times = pd.Series(codes).groupby(codes).cumcount().to_numpy(float)
        else:
            self.source.refuse_infinite(time.name, times := clock.read(time), every)
            if (differs := np.abs(times - times[self.leaders])[kept.kept] > 0).any():
                raise InputError(
                    f"time={time.name!r} must be the same in all the rows of a choice set, but "
                    f"differs in {self.source.row_name(kept.kept[differs.argmax()])}."
                )
        known = np.flatnonzero((codes >= 0) & ~np.isnan(times))
        self.rows = known[np.lexsort((times[known], codes[known]))]
        self.series, self.times = codes[self.rows], times[self.rows]
        self.is_first = np.diff(self.series, prepend=-1) != 0
        self.starts, self.ends = self.times[self.is_first], self.times[np.roll(self.is_first, -1)]
        self._name = f"time={time.name!r}" if time else "time="
        # The visits that have an earlier one in their series.
        self._later = np.flatnonzero(~self.is_first)
        if time is None:
            self._require_index_in_order()

    def learn(self, clock: Clock, has_step: bool, begin: str | None) -> Clock:
        """Return the clock of a fit, with its step and with any panel's first and last wave."""
        if not (self.times[self._later] > self.times[self._later - 1]).any():
            raise InputError(
                "transition= or lag() needs a series with rows at two or more times, but every "
                "group has one. Give a row for each person and wave, as pd.wide_to_long does."
            )
        # The order of levels is all that they say, so one that nobody has is a missed wave.
        if self.time and not has_step and clock.unit != "levels":
            clock = self._with_shortest_step(clock, self.time)
        if len(self.starts) == 1:  # It shares no waves, so new data are ranked by themselves.
            return clock
        clock = self.ranked(clock)
        if not (begin or _evident_begin(clock, self.starts, self.ends)):
            raise InputError(
                f'The series begin at different values of {self._name}. Pass begin="together" if '
                'the late ones have missed the first waves, or begin="own" if each begins at its '
                "own first row."
            )
        return _as_panel(clock, self.starts, self.ends, begin)

    def ranked(self, clock: Clock) -> Clock:
        """Add these times to those of a clock that makes each distinct time the next step."""
        if clock.step is not None:
            return clock
        new = np.setdiff1d(self.times, clock.waves)
        if clock.waves and (between := (clock.waves[0] < new) & (new < clock.waves[-1])).any():
            raise InputError(
                f"{self._name} holds {clock.values(new[between])[0]}, which lies between the times "
                'that step="rank" made the steps of the fit. Give it the time of one of those.'
            )
        clock = replace(clock, waves=tuple(np.union1d(clock.waves, new).tolist()))
        skipped = np.sum(clock.apart(self.starts, self.ends)) - len(self._later)
        if 2 * min(skipped, len(new)) > len(self.rows):
            raise InputError(
                f'The series have their own times in {self._name}, so step="rank" would count each '
                "one's visits as missed by the others. Number the visits within each series, as "
                "data.groupby(groups)[time].rank() does."
            )
        return clock

    def steps(self, clock: Clock, begin: str | None = None) -> tuple[Array, Array, Array]:
        """Return the row (-1 if absent), series and time (m,) of each step up to a last row."""
        before = np.roll(self.times, 1)
        before[self.is_first] = self._beginnings(clock, begin)
        gaps = clock.apart(before, self.times)
        if (twice := (gaps < 0.5) & ~self.is_first).any():
            first, second = map(self.source.row_name, self.rows[(at := twice.argmax()) - 1 :][:2])
            labels = self.groups.labels
            whose = f" of group {labels[self.series[at]]}" if len(labels) > 1 else ""
            summer = _SUMMER_TIME if clock.unit == "local seconds" else ""
            raise InputError(
                f"Both {first} and {second}{whose} are at the same time, or in the same step, of "
                f"{self._name}. Each series may have one row at a time: remove one, or name the "
                f"column of series in groups=.{summer}"
            )
        self._require_regular(clock, np.arange(len(gaps)), gaps, SLACK, _MOST_EMPTY_STEPS)
        counts = gaps.round().astype(int) + self.is_first
        ends = counts.cumsum() - 1
        rows = np.full(counts.sum(), -1)
        rows[ends] = self.rows
        times = clock.moved(self.times.repeat(counts), np.arange(len(rows)) - ends.repeat(counts))
        return rows, self.series.repeat(counts), times

    # The length of a step

    def _with_shortest_step(self, clock: Clock, time: Column) -> Clock:
        """Make the shortest gap the step, unless the longer ones may not be missed visits."""
        later = self._later[self.times[self._later] > self.times[self._later - 1]]
        gaps = self.times[later] - self.times[later - 1]
        is_shortest = gaps < gaps.min() * (1 + 2 * _ROUNDING)
        clock = replace(clock, step=(step := np.median(gaps[is_shortest]).item()))
        if is_shortest.all():
            return clock
        if clock.unit == "numbers":
            self._refuse_codes(clock, later[~is_shortest], step)
            if _is_closed(np.round((self.times - self.times[0]) / step), later, cycle=7, least=2):
                raise self._closure("seven steps", clock.length)
        elif clock.unit not in ("durations", "working days"):
            self._refuse_closures(time_index(time)[self.rows], later)
        if is_shortest.mean() < _STRAY:
            row = self.source.row_name(self.rows[later[is_shortest.argmax()]])
            raise self._irregular(
                f"{row} is only {clock.length} after the row before it, and nearly all other gaps "
                "are longer"
            )
        most = max(_MOST_STEPS_A_ROW * len(self.rows), _FEW_STEPS)
        self._require_regular(clock, later, gaps / step, _ROUNDING + 1e-6 * gaps / step, most)
        return clock

    def _refuse_codes(self, clock: Clock, jumps: Array, step: float) -> None:
        """Refuse numbers such as 201912, whose last digits start again long before they run out."""
        for base in 10.0 ** (np.floor(np.log10(step) + _ROUNDING) + np.arange(1, 5)):
            leading = np.floor((self.times + _ROUNDING * step) / base)
            last = self.times - leading * base
            is_carry = (leading[jumps] == leading[jumps - 1] + 1) & (leading[jumps - 1] > 0)
            if base == 10 and self.times.min() in _YEARS:  # 2008 to 2012 skips a wave
                continue
            restarts = jumps[is_carry & (last[jumps] < last.min() + step / 2)]
            skips_enough = np.ptp(last) < min(_RANGE_OF_A_CODE * base, base - 1.5 * step)
            if restarts.size and skips_enough:
                before, after = self.times[restarts[0] - 1 :][:2]
                raise InputError(
                    f"{self._name} jumps from {before:.14g} to {after:.14g}, as a code for a year "
                    'and its quarter, month or day does. If that is one step, pass step="rank", or '
                    "convert the column to dates or periods so that absent ones still count. If "
                    f"the times between are missed visits, pass step={clock.length}."
                )

    def _refuse_closures(self, index: pd.Index, later: Array) -> None:
        """Refuse dates that always skip the same part of a day or week, as a market's do."""
        if isinstance(index, pd.PeriodIndex) and not isinstance(index.freq, _DAYS_OR_LESS):
            return
        dates = on_the_wall(index)
        seconds = (dates - dates.min()).total_seconds().to_numpy()
        for name, cycle in (("day", _DAY), ("week", 7 * _DAY)):
            if _is_closed(seconds, later, cycle, least=cycle / 7):
                # Mondays, Wednesdays and Fridays are two or three days apart, so the step is one.
                step = np.gcd.reduce((seconds[later] - seconds[later - 1]).round().astype(int))
                if step != _DAY:
                    raise self._closure(name, f'"{step}s"')
                weekends = ' step="B" skips the weekends alone.'
                raise self._closure(name, '"D"', weekends if dates.day_of_week.max() < 5 else "")

    def _closure(self, cycle: str, step: str, weekends: str = "") -> InputError:
        return InputError(
            f'{self._name} skips the same part of every {cycle}. Pass step="rank" to make each '
            f"distinct time the next step, or step={step} if the class goes on changing unseen in "
            f"between.{weekends}"
        )

    def _require_regular(
        self, clock: Clock, visits: Array, gaps: Array, slack: Array | float, most: int
    ) -> None:
        """Refuse the gaps before some visits, in steps, unless they are whole and not too long."""
        is_off = np.abs(gaps - gaps.round()) > slack
        if is_off.any() or gaps.sum() - len(gaps) > most:
            at = is_off.argmax() if is_off.any() else gaps.argmax()
            row = self.source.row_name(self.rows[visits[at]])
            raise self._irregular(f"{row} is {gaps[at]:.6g} steps after the time before it", clock)

    def _irregular(self, reason: str, clock: Clock | None = None) -> InputError:
        step = f"a step is {clock.length}, but " if clock and clock.step else ""
        return InputError(
            f"The values of {self._name} lie on no regular grid: {step}{reason}. Check that time, "
            'or give the length of a step in step=. Uneven waves can have step="rank", with the '
            "time between them as a covariate of transition=."
        )

    def _require_index_in_order(self) -> None:
        """Refuse rows that are taken in order, if their index says that they are not."""
        index = self.source.index
        for level in range(index.nlevels):
            dates = index.get_level_values(level)
            if not isinstance(dates, _DATES) and len(dates) and _ISO_DATE.match(str(dates[0])):
                dates = pd.to_datetime(
                    dates.astype(str), errors="coerce", format="ISO8601", utc=True
                )
            if isinstance(dates, _DATES):
                later, earlier = self.rows[self._later], self.rows[self._later - 1]
                if (is_back := dates[later] < dates[earlier]).any():
                    at = is_back.argmax()
                    raise InputError(
                        "Without time=, the rows of a series must run from the oldest to the "
                        f"newest, but the index has {dates[later[at]]} after {dates[earlier[at]]}. "
                        "Sort the rows by it, or name the times in time=. If the rows are in the "
                        "right order, use reset_index()."
                    )

    # The beginning of a series

    def _beginnings(self, clock: Clock, begin: str | None) -> Array:
        """Return the time (U,) at which each series takes its first class."""
        starts, ends, origin = self.starts, self.ends, clock.origin
        if begin == "own" or (origin is None and begin is None):
            return starts
        if origin is None:
            return np.full(len(starts), starts.min(initial=np.inf))
        end = np.inf if clock.end is None else clock.end
        is_within = (starts <= end) & (ends >= origin)
        outlasts = begin is None and (ends[is_within] > end).any()
        if outlasts and clock.apart(origin, starts[is_within].min()) > 0.5:
            raise InputError(
                f"The series begin after the fit's first wave of {self._name}, and go on past its "
                'last. Add begin="together" if they have missed its first waves, or begin="own" '
                "if they are a later cohort."
            )
        # Series that lie wholly outside the panel's waves are a cohort of their own.
        cohort = None
        if not is_within.all():
            cohort = _as_panel(clock, starts[~is_within], ends[~is_within], begin).origin
        return np.minimum(starts, np.where(is_within, origin, np.inf if cohort is None else cohort))


def _usual_waves(starts: Array, ends: Array) -> tuple[float, float]:
    """Return the first and last of series' times (U,), apart from a few strays."""
    first = np.quantile(starts, _STRAY, method="higher")
    return float(first), float(np.quantile(ends, 1 - _STRAY, method="higher"))


def _evident_begin(clock: Clock, starts: Array, ends: Array) -> str | None:
    """Return the value of ``begin=`` that series' first and last times (U,) show, if they do."""
    first, last = _usual_waves(starts, ends)
    late, lengths = clock.apart(first, starts), clock.apart(starts, ends).round() + 1
    waves, is_off = clock.apart(first, last).round() + 1, np.abs(late - late.round()) > SLACK
    # In a panel, some are followed throughout, and most are there by the second wave.
    if lengths.max() >= waves and np.median(late) < 1.5 and not is_off.any():
        return "together"
    # A few long series, or ones that are spread over a far longer time, share no first wave.
    if len(starts) < lengths.mean() or 2 * lengths.max() <= waves or is_off.mean() > _STRAY:
        return "own"
    return None


def _as_panel(clock: Clock, starts: Array, ends: Array, begin: str | None) -> Clock:
    """Give a clock the first and last wave of series, or None for both if each has its own."""
    evident = None if begin else _evident_begin(clock, starts, ends)
    if "own" in (begin, evident):
        return replace(clock, origin=None, end=None)
    origin, end = _usual_waves(starts, ends) if evident else (starts.min(), ends.max())
    return replace(clock, origin=float(origin), end=float(end))


def _is_closed(times: Array, later: Array, cycle: float, least: float) -> bool:
    """Say whether times (n,) skip the same stretch of every cycle, of the length `least` or more.

    Those at the positions `later` follow an earlier one of their series.
    """
    gaps, phases = times[later] - times[later - 1], np.unique(times % cycle)
    step = gaps.min(where=gaps > 0, initial=np.inf)
    pause = np.diff(phases, append=phases[0] + cycle).max()
    recurs = np.isclose(np.diff(np.unique(times)), pause).sum() > 1
    if step > cycle / 2 or pause - step < least or not recurs:
        return False
    absent, skipped = 1 - step / gaps.mean(), np.sum(gaps > pause - step / 2) * (pause / step - 1)
    return bool(absent > 0 and skipped * np.log(absent) < np.log(_CHANCE))


def read_begin(begin: object) -> str | None:
    """Check the value of ``begin=``."""
    if begin is None or (isinstance(begin, str) and begin in ("together", "own")):
        return begin
    raise InputError(f'begin must be "together" or "own", not {begin!r}.')
