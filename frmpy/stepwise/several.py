"""Several outcomes of one `distal` call, side by side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import pandas as pd

from frmpy.exceptions import InputError
from frmpy.report import Report
from frmpy.stepwise.distal import DistalResults

Value = TypeVar("Value")


class DistalOutcomes(Mapping[str, DistalResults]):
    """Each outcome's `DistalResults`, by name, from the units that have that outcome.

    The tables are those of `DistalResults`, stacked under an outer index level, ``outcome``.
    """

    def __init__(self, names: Sequence[str], analyse: Callable[[str], DistalResults]) -> None:
        if not (names and all(isinstance(x, str) for x in names) and len({*names}) == len(names)):
            raise InputError(
                "outcome must be one column's name or an expression, or a list of different ones. "
                "Pass other data as data=."
            )
        self._results = {name: analyse(name) for name in names}

    def __getitem__(self, name: str) -> DistalResults:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def _stacked(self, table: Callable[[DistalResults], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({name: table(own) for name, own in self.items()}, names=["outcome"])

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._stacked(lambda own: own.params)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._stacked(lambda own: own.bse)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return intervals, with the limits in the columns 0 and 1."""
        return self._stacked(lambda own: own.conf_int(alpha))

    @property
    def class_means(self) -> pd.DataFrame:
        """A row for each class, and a column for each outcome, or ``outcome[level]``."""
        tables = [
            own.class_means.add_prefix(f"{name}[").add_suffix("]")
            if own.family == "categorical"
            else own.class_means.set_axis([name], axis=1)
            for name, own in self.items()
        ]
        return pd.concat(tables, axis=1)

    def omnibus_test(self) -> pd.DataFrame:
        """Test that all the classes are alike, in a row for each outcome."""
        return self._stacked(lambda own: own.omnibus_test().to_frame().T).droplevel(1)

    def pairwise_tests(self) -> pd.DataFrame:
        """Test each pair of classes. Holm's adjustment is within each outcome."""
        return self._stacked(DistalResults.pairwise_tests)

    def effect_sizes(self) -> pd.DataFrame:
        """Return the effect size of each pair of classes."""
        return self._stacked(DistalResults.effect_sizes)

    def summary(self, alpha: float = 0.05, *, digits: int | None = None) -> Report:
        """Join the outcomes' summaries, with intervals of level 1 - alpha.

        `digits` sets the decimals; by default each row shows two digits of its error.
        """
        reports = {name: own.summary(alpha) for name, own in self.items()}.items()
        return Report(
            [line for _, own in reports for line in own.header],
            {f"{title} ({name})": x for name, own in reports for title, x in own.cells.items()},
            list(dict.fromkeys(note for _, own in reports for note in own.notes)),
            digits,
        )

    def __repr__(self) -> str:
        return f"<DistalOutcomes of {', '.join(self)}>"


def by_outcome(
    keyword: str, given: Value | Mapping[str, Value], names: Sequence[str]
) -> Callable[[str], Value | None]:
    """Return each outcome's value of an argument that may be a mapping by outcome."""
    if not isinstance(given, Mapping):
        return lambda _: given
    if odd := [name for name in given if name not in names]:
        raise InputError(f"{keyword} names {odd[0]!r}, which is not among the outcomes.")
    return given.get
