"""Names for pandas' frequencies that mean the same whichever pandas is installed.

pandas renames them between its versions, as "A-DEC" became "Y-DEC" and "H" became "h". So names
are translated here, and pandas sees only its own.
"""

import re

from pandas import offsets
from pandas.tseries.frequencies import to_offset

# The offsets that have had several names, of which the first is the one that is saved.
_NAMES = {
    offsets.YearEnd: "Y YE A",
    offsets.YearBegin: "YS AS",
    offsets.BYearEnd: "BY BYE BA",
    offsets.BYearBegin: "BYS BAS",
    offsets.QuarterEnd: "Q QE",
    offsets.BQuarterEnd: "BQ BQE",
    offsets.MonthEnd: "M ME",
    offsets.BMonthEnd: "BM BME",
    offsets.Day: "D d",
    offsets.Hour: "h H",
    offsets.Minute: "min T",
    offsets.Second: "s S",
    offsets.Milli: "ms L",
    offsets.Micro: "us U",
    offsets.Nano: "ns N",
}
_INSTALLED = {
    name: kind().rule_code.split("-")[0] for kind, names in _NAMES.items() for name in names.split()
}
_LETTERS = re.compile("[A-Za-z]+")


def read_frequency(name: object) -> offsets.BaseOffset:
    """Return the offset of a name from any version, or raise ValueError or TypeError."""
    if isinstance(name, str):
        name = _LETTERS.sub(lambda found: _INSTALLED.get(found[0], found[0]), name)
    return to_offset(name)


def frequency_name(offset: offsets.BaseOffset) -> str:
    """Invert `read_frequency`."""
    names = _NAMES.get(type(offset))
    return _LETTERS.sub(names.split()[0], offset.freqstr, 1) if names else offset.freqstr
