"""`Report`: the object that users print and export."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from frmpy.exceptions import InputError, require, whole_number
from frmpy.files import Destination, replacing
from frmpy.report import latex, markup
from frmpy.report.grid import Grid, Layout, printable
from frmpy.report.tables import for_readers, table_of

Numbers: TypeAlias = pd.DataFrame | pd.Series | np.ndarray


class Report:
    """Tables for a reader: what every ``summary`` returns, and `from_table` makes of any table.

    It prints as text, shows as HTML in a notebook, and exports to Markdown, LaTeX, CSV, Word and
    Excel. Names from your data are plain text in all of them, never markup or a formula.

    Every export takes `digits`, the decimals of each estimate and statistic. Counts stay whole,
    and p-values get at least three decimals, with the smallest written as "<0.001". Without it,
    the report keeps the decimals that it was made with.

    Attributes
    ----------
    header : sequence of (str, str)
        Labelled lines, which go above the tables.
    cells : mapping of str to DataFrame
        The tables by title. A cell is text, or a number whose exact ``value`` it keeps.
    notes : sequence of str
        Sentences that go below the tables.
    digits : int or None

    Examples
    --------
    ::

        res.summary(digits=2).to_docx("model.docx")
        frmpy.Report.from_table(res.odds_ratios(), "Odds ratios").to_docx("table3.docx")
    """

    def __init__(
        self,
        header: Sequence[tuple[str, str]],
        cells: Mapping[str, pd.DataFrame] | None = None,
        notes: Sequence[str] = (),
        digits: int | None = None,
    ) -> None:
        if not isinstance(cells, Mapping):
            raise InputError("To make a report of a table, use Report.from_table(table).")
        self.header, self.cells, self.notes = header, cells, notes
        self.digits = checked_digits(digits)

    @classmethod
    def from_table(
        cls,
        table: Numbers | Mapping[str, Numbers],
        title: str = "",
        *,
        notes: str | Sequence[str] = (),
        digits: int | None = None,
    ) -> "Report":
        """Make a report of any table, such as ``res.item_probs()`` or ``frmpy.compare(a, b)``.

        Parameters
        ----------
        table : DataFrame, Series or ndarray, or a dict of them by title
            Select, rename or pivot it with pandas first. Levels of columns become headings that
            span them, and missing values are left blank.
        title : str, optional
        notes : str or sequence of str, optional
            Sentences to go below.
        digits : int, optional
            The decimals. By default three, or more in a column of small numbers.

        Returns
        -------
        Report
        """
        if not isinstance(title, str):
            raise InputError(f"title must be text, not {title!r}. Give decimals as digits=.")
        tables = table if isinstance(table, Mapping) else {title: table}
        cells = {name: for_readers(table_of(_frame(given))) for name, given in tables.items()}
        header = [("Title", title)] if title and title not in tables else []
        return cls(header, cells, [notes] if isinstance(notes, str) else list(notes), digits)

    @property
    def sections(self) -> dict[str, pd.DataFrame]:
        """The tables as they are printed, in text, by title."""
        pairs = zip(self.cells.items(), self._layout(None).grids, strict=True)
        return {
            title: pd.DataFrame(
                [[*map(str, row[grid.stubs :])] for row in grid.rows], table.index, table.columns
            )
            for (title, table), grid in pairs
        }

    @property
    def tables(self) -> list[pd.DataFrame]:
        """The `sections`, in order."""
        return list(self.sections.values())

    def _layout(self, digits: int | None) -> Layout:
        digits = self.digits if digits is None else checked_digits(digits)
        return Layout(
            [(printable(label), printable(text)) for label, text in self.header],
            [Grid.of(title, table, digits) for title, table in self.cells.items()],
            [printable(note) for note in self.notes],
        )

    def as_text(self, digits: int | None = None) -> str:
        """Return the report as plain text."""
        return markup.as_text(self._layout(digits))

    def as_markdown(self, digits: int | None = None) -> str:
        """Return the report as Markdown with pipe tables, for GitHub, Jupyter, pandoc or Quarto."""
        return markup.as_markdown(self._layout(digits))

    def as_html(self, digits: int | None = None) -> str:
        """Return the report as HTML."""
        return markup.as_html(self._layout(digits))

    def as_latex(self, digits: int | None = None) -> str:
        """Return the report as LaTeX, which needs booktabs. A large table comes in parts."""
        return latex.as_latex(self._layout(digits))

    def as_csv(self, digits: int | None = None) -> str:
        """Return the report as CSV. Text that a spreadsheet would run gets a leading apostrophe."""
        return markup.as_csv(self._layout(digits))

    def to_docx(self, path: Destination, digits: int | None = None) -> None:
        """Write a Word document, whose tables have a journal's rules, headings and notes.

        It needs python-docx, from the extra ``export``. Wide tables turn the page on its side.

        Parameters
        ----------
        path : str, path or binary file
            An existing file is replaced only once the new one is complete.
        digits : int, optional
        """
        require("docx", "export")
        from frmpy.report import word

        with replacing(path) as file:
            word.write(self._layout(digits), file)

    def to_excel(
        self,
        path: Destination | pd.ExcelWriter,
        digits: int | None = None,
        *,
        sheet_name: str | None = None,
    ) -> None:
        """Write an Excel workbook, with a sheet for each table and a last one for any notes.

        It needs openpyxl, from the extra ``export``.

        Parameters
        ----------
        path : str, path, binary file or pandas.ExcelWriter
            An existing file is replaced only once the new one is complete. A writer's workbook
            gains the sheets, and keeps its others.
        digits : int, optional
            The decimals that are shown. The cells hold the numbers in full.
        sheet_name : str, optional
            For the first table, and the stem of the other sheets' names. If a writer has such a
            sheet, its ``if_sheet_exists`` decides. By default each takes its table's title.
        """
        require("openpyxl", "export")
        from frmpy.report import excel

        excel.write(self._layout(digits), path, sheet_name)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def checked_digits(digits: int | None) -> int | None:
    """Return a user's ``digits=``, or say what is wrong with it."""
    return None if digits is None else whole_number("digits", digits, 0, 15)


def _frame(table: object) -> pd.DataFrame:
    if isinstance(table, pd.Series):
        return table.to_frame("" if table.name is None else table.name)
    if isinstance(table, pd.DataFrame) or (isinstance(table, np.ndarray) and table.ndim in (1, 2)):
        return pd.DataFrame(table)
    raise InputError(
        "A table must be a DataFrame, a Series or an array of one or two dimensions, not "
        f"{type(table).__name__}. For a result, use its summary() or summary_frame()."
    )
