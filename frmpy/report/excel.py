"""Excel workbooks: a sheet for each table, whose cells hold exact numbers with a format."""

import re
from collections.abc import Sequence
from itertools import count
from typing import IO

import numpy as np
from openpyxl import Workbook
from openpyxl.styles import Alignment, Border, Font, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.worksheet import Worksheet

from frmpy.report.cells import Cell, Number
from frmpy.report.grid import Grid, Layout

_NAME_LENGTH, _WIDEST_COLUMN = 31, 100
_RIGHT, _BOLD, _RULE = Alignment("right"), Font(bold=True), Border(bottom=Side("thin"))


def write(layout: Layout, file: IO[bytes]) -> None:
    """Start each table at A1 of its sheet, so that programs can read it back. Notes come last."""
    book = Workbook()
    book.remove(book.active)
    book.properties.creator = None
    lines: list[Sequence[str]] = list(layout.header)
    for grid in layout.grids:
        sheet = _add_sheet(book, grid.title)
        _fill(sheet, grid)
        if grid.title not in ("", sheet.title):
            lines.append((sheet.title, grid.title))
    lines += [("Note", note) for note in layout.notes]
    if lines or not layout.grids:
        _put(_add_sheet(book, "Notes"), lines)
    book.save(file)


def _add_sheet(book: Workbook, title: str) -> Worksheet:
    """Add a sheet whose name is as near the title as Excel's rules allow."""
    name = " ".join(re.sub("[][\\\\/*?:\U00010000-\U0010ffff]", " ", title).split())
    taken = {own.casefold() for own in [*book.sheetnames, "History"]}  # Excel reserves that one
    endings = (f" ({n})" * (n > 1) for n in count(1))
    names = ((name[: _NAME_LENGTH - len(end)].strip("' ") or "Table") + end for end in endings)
    return book.create_sheet(next(own for own in names if own.casefold() not in taken))


def _fill(sheet: Worksheet, grid: Grid) -> None:
    depth = len(grid.heads[0])
    _put(sheet, [*zip(*grid.heads, strict=True), *grid.rows])
    for column, right in zip(sheet.iter_cols(), grid.numeric, strict=True):
        column[depth - 1].border = _RULE
        for cell in column[:depth]:
            cell.font = _BOLD
        for cell in column if right else ():
            cell.alignment = _RIGHT
    for i, spans in enumerate(grid.spanners, 1):
        for _, j, width in spans[1:]:
            sheet.merge_cells(None, i, j + 1, i, j + width)
            sheet.cell(i, j + 1).alignment = Alignment("center")
    sheet.freeze_panes = f"{get_column_letter(grid.stubs + 1)}{depth + 1}"


def _put(sheet: Worksheet, rows: Sequence[Sequence[Cell]]) -> None:
    """Write rows from A1, in columns wide enough to show them."""
    for j, column in enumerate(zip(*rows, strict=True), 1):
        width = min(max(len(str(value)) for value in column) + 2, _WIDEST_COLUMN)
        sheet.column_dimensions[get_column_letter(j)].width = width
        for i, value in enumerate(column, 1):
            cell = sheet.cell(i, j)
            if isinstance(value, Number) and np.isfinite(value.value):
                cell.value, cell.number_format = float(value.value), _number_format(value)
            elif text := str(value):
                # Excel reads _x0041_ as the code of a character.
                cell.value = re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", text)
                # openpyxl takes "=1+1" for a formula. The prefix keeps it text when it is edited.
                cell.data_type, cell.quotePrefix = "s", True


def _number_format(number: Number) -> str:
    """Return the format under which Excel shows a number as the other formats print it."""
    figure = number.figure
    mantissa, _, exponent = figure.lstrip("<-").partition("e")
    digits = re.sub(r"\d", "0", re.sub(r"^\d+", "0", mantissa)) + "E+00" * bool(exponent)
    if figure.startswith("<"):
        return f'[{figure.upper()}]"{figure}";{digits}'
    shape = f'"("{digits}")"' if number.bracketed else digits
    return f'"{number.mark}"{shape};"{number.mark}"-{shape}' if number.mark else shape
