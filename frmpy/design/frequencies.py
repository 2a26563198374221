"""Names for pandas' frequencies that mean the same whichever pandas is installed.

pandas renames them between its versions, as "A-DEC" became "Y-DEC" and "H" became "h". So names
are read and written here, and pandas sees only the offsets that they stand for.
"""

import re

from pandas import offsets
from pandas.tseries.frequencies import to_offset

_MONTHS = dict(enumerate(re.findall("...", "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC"), 1))
_WEEKDAYS = dict(enumerate(re.findall("...", "MONTUEWEDTHUFRISATSUN")))
_ANCHORS = {"month": _MONTHS, "startingMonth": _MONTHS, "weekday": _WEEKDAYS}
# Each offset's names, of which the first is the one that is saved, and its default anchor.
_OFFSETS: dict[type[offsets.BaseOffset], tuple[str, dict[str, int]]] = {
    offsets.YearEnd: ("Y YE A", {"month": 12}),
    offsets.YearBegin: ("YS AS", {"month": 1}),
    offsets.BYearEnd: ("BY BYE BA", {"month": 12}),
    offsets.BYearBegin: ("BYS BAS", {"month": 1}),
    offsets.QuarterEnd: ("Q QE", {"startingMonth": 12}),
    offsets.QuarterBegin: ("QS", {"startingMonth": 1}),
    offsets.BQuarterEnd: ("BQ BQE", {"startingMonth": 12}),
    offsets.BQuarterBegin: ("BQS", {"startingMonth": 1}),
    offsets.MonthEnd: ("M ME", {}),
    offsets.BMonthEnd: ("BM BME", {}),
    offsets.MonthBegin: ("MS", {}),
    offsets.BMonthBegin: ("BMS", {}),
    offsets.Week: ("W", {"weekday": 6}),
    offsets.BusinessDay: ("B", {}),
    offsets.Day: ("D d", {}),
    offsets.Hour: ("h H", {}),
    offsets.Minute: ("min T", {}),
    offsets.Second: ("s S", {}),
    offsets.Milli: ("ms L", {}),
    offsets.Micro: ("us U", {}),
    offsets.Nano: ("ns N", {}),
}
_NAMED = {name: kind for kind, (names, _) in _OFFSETS.items() for name in names.split()}


def read_frequency(name: object) -> offsets.BaseOffset:
    """Return the offset of a name from any version, or raise ValueError or TypeError."""
    parts = re.fullmatch(r"(-?\d+)?([A-Za-z]+)(?:-([A-Z]{3}))?", name if type(name) is str else "")
    if not parts or parts[2] not in _NAMED:
        return to_offset(name)
    kind = _NAMED[parts[2]]
    anchors = {
        key: next((x for x, text in _ANCHORS[key].items() if text == parts[3]), default)
        for key, default in _OFFSETS[kind][1].items()
    }
    return kind(int(parts[1] or 1), **anchors)


def frequency_name(offset: offsets.BaseOffset) -> str:
    """Invert `read_frequency`."""
    if type(offset) not in _OFFSETS:
        return str(offset.freqstr)
    names, anchors = _OFFSETS[type(offset)]
    count = "" if offset.n == 1 else str(offset.n)
    anchor = [_ANCHORS[key][x] for key in anchors if (x := getattr(offset, key)) is not None]
    return "-".join([count + names.split()[0], *anchor])
