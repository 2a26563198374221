"""A report laid out as rows and columns, which is all that the writer of a format sees."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.report.cells import Cell, Number

PLAIN_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
# Fewer classes than this are not worth a panel of their own.
PANEL_GROUPS = 4
_MOST_NUMBERS = 14
# XML cannot hold these, and a terminal would obey some of them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Return text whose only control characters are tabs and line feeds."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0].isspace() else "\ufffd", str(text))


class Span(NamedTuple):
    """A heading over `width` columns, from the one at `start`."""

    text: str
    start: int
    width: int


@dataclass(frozen=True)
class Grid:
    """One table, whose first `stubs` columns label the rows.

    Attributes
    ----------
    heads : sequence of tuple of str
        Each column's headings, from the outermost level down.
    """

    title: str
    heads: Sequence[tuple[str, ...]]
    rows: Sequence[Sequence[Cell]]
    stubs: int

    @classmethod
    def of(cls, title: str, table: pd.DataFrame, digits: int | None) -> "Grid":
        """Lay out a table of cells, with `digits` decimals if those are given."""

        def levels(index: pd.Index) -> list[tuple[str, ...]]:
            labels = index if isinstance(index, pd.MultiIndex) else zip(index)
            return [tuple(map(printable, label)) for label in labels]

        def cell(value: object) -> Cell:
            if not isinstance(value, Number):
                return printable(value)
            return value if digits is None else value.rounded(digits)

        def corner(name: Hashable) -> tuple[str, ...]:
            return *[""] * (table.columns.nlevels - 1), "" if name is None else printable(name)

        pairs = zip(levels(table.index), table.to_numpy(object), strict=True)
        rows = [[*labels, *map(cell, values)] for labels, values in pairs]
        heads = [*map(corner, table.index.names), *levels(table.columns)]
        return cls(printable(title), heads, rows, table.index.nlevels)

    @property
    def names(self) -> list[str]:
        """The headings of the single columns."""
        return [head[-1] for head in self.heads]

    @property
    def spanners(self) -> list[list[Span]]:
        """The rows of headings above the `names`."""
        return [self._spans(depth) for depth in range(1, len(self.heads[0]))]

    def _spans(self, depth: int) -> list[Span]:
        runs = groupby(range(len(self.heads)), lambda j: (j < self.stubs, self.heads[j][:depth]))
        found = [(head[-1], list(columns)) for (_, head), columns in runs]
        return [Span(text, columns[0], len(columns)) for text, columns in found]

    @property
    def body(self) -> list[list[str]]:
        """The rows as printed, in which an outer label is not repeated."""
        body = [list(map(str, row)) for row in self.rows]
        for text, row, above in zip(body[1:], self.rows[1:], self.rows, strict=False):
            same = sum(row[:j] == above[:j] for j in range(1, self.stubs))
            text[:same] = [""] * same
        return body

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold numbers, and so are aligned on the right."""

        def is_number(cell: Cell) -> bool:
            return isinstance(cell, Number) or bool(PLAIN_NUMBER.fullmatch(cell.lstrip("*")))

        columns = range(len(self.heads))
        return [j >= self.stubs and any(is_number(row[j]) for row in self.rows) for j in columns]

    @property
    def widths(self) -> list[int]:
        """The characters that each column needs, for its cells and its share of any spanner."""
        widths = [max(map(len, column)) for column in zip(self.names, *self.body, strict=True)]
        for text, start, width in (span for spans in self.spanners[::-1] for span in spans):
            widths[start] += max(len(text) - sum(widths[start : start + width]) - width + 1, 0)
        return widths

    def with_columns(self, columns: Iterable[int]) -> "Grid":
        """Return the table of the rows' labels and these columns."""
        kept = [*range(self.stubs), *columns]
        rows = [[row[j] for j in kept] for row in self.rows]
        return replace(self, heads=[self.heads[j] for j in kept], rows=rows)

    def panels(self, page: int) -> list["Grid"]:
        """Split a table, between any spanners, into parts about `page` characters wide."""
        widths = np.add(self.widths, 2)
        if self.spanners:
            stubs, *groups = self.spanners[0]
        else:
            stubs = Span("", 0, self.stubs)
            groups = [Span("", j, 1) for j in range(self.stubs, len(widths))]
            # Headings and text can wrap, so only a long row of numbers is worth splitting.
            if sum(self.numeric) <= _MOST_NUMBERS:
                return [self]
        room = max(page - widths[: stubs.width].sum(), 1)
        count = min(widths[stubs.width :].sum() / room, len(groups) / PANEL_GROUPS)
        panels: list[Grid] = []
        for part in np.array_split(np.arange(len(groups)), max(int(np.ceil(count)), 1)):
            columns = [j for i in part for j in groups[i].start + np.arange(groups[i].width)]
            panels.append(self.with_columns(columns))
        return continued(panels)


def continued(parts: Sequence[Grid]) -> list[Grid]:
    """Say in their titles that the parts of a table go on from the first."""
    first, *rest = parts
    title = f"{first.title} (continued)" if first.title else ""
    return [first, *(replace(part, title=title) for part in rest)]


class Layout(NamedTuple):
    """A whole report, in `printable` text."""

    header: Sequence[tuple[str, str]]
    grids: Sequence[Grid]
    notes: Sequence[str]

    def panels(self, page: int) -> list[Grid]:
        """Return the `Grid.panels` of all the tables."""
        return [panel for grid in self.grids for panel in grid.panels(page)]
