"""The numbers in a report's tables. Each keeps its exact value beside the way it is printed."""

from dataclasses import dataclass, replace
from math import isnan

import numpy as np


@dataclass(frozen=True)
class Number:
    """A number in a table. ``str`` gives it as printed.

    Attributes
    ----------
    decimals : int or None
        None prints three significant digits.
    mark : str
        A flag, such as "*". It goes in front, which leaves the digits aligned in every format.
    bracketed : bool
        Whether it stands in parentheses, as a standard error does beside its estimate.
    missing : str
        What stands for NaN.
    """

    value: float
    decimals: int | None = 2
    mark: str = ""
    bracketed: bool = False
    missing: str = "NA"

    @property
    def figure(self) -> str:
        """The bare digits: to fixed decimals, or in scientific form where those are unwieldy."""
        value, decimals = self.value, self.decimals
        if decimals is None:
            return f"{value:.2e}"
        if (decimals > 7 and 0 < abs(value) < 1e-4) or abs(value) >= 1e12:
            magnitude = int(np.floor(np.log10(abs(value)))) if abs(value) < np.inf else 0
            return f"{value:.{min(max(decimals + magnitude, 1), 9)}e}"
        return f"{round(value, decimals) + 0.0:.{decimals}f}"

    def rounded(self, digits: int) -> "Number":
        """Return the number as a user's ``digits=`` prints it."""
        return self if self.decimals is None else replace(self, decimals=digits)

    def __str__(self) -> str:
        if isnan(self.value):
            return self.missing
        return self.mark + (f"({self.figure})" if self.bracketed else self.figure)


@dataclass(frozen=True)
class Count(Number):
    """A count, degrees of freedom or an identifier, which ``digits=`` leaves alone."""

    decimals: int | None = 0

    @property
    def figure(self) -> str:
        return str(self.value) if isinstance(self.value, int) else super().figure

    def rounded(self, digits: int) -> Number:
        return self


@dataclass(frozen=True)
class PValue(Number):
    """A p-value: to two significant digits or, with `decimals`, in the manner of "<0.001"."""

    decimals: int | None = None

    @property
    def figure(self) -> str:
        if self.decimals is None:
            return "<2e-16" if self.value < 2e-16 else f"{self.value:.2g}"
        least = 10.0**-self.decimals
        figure = f"{max(self.value, least):.{self.decimals}f}"
        return f"<{figure}" if self.value < least else figure

    def rounded(self, digits: int) -> Number:
        # Fewer decimals could not tell 0.046 from 0.054.
        return replace(self, decimals=max(digits, 3))


Cell = Number | str
