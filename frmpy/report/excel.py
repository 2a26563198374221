"""Excel workbooks: a sheet for each table, whose cells hold exact numbers with a format."""

import re
from collections.abc import Sequence
from itertools import count

import pandas as pd
from openpyxl import Workbook
from openpyxl.styles import Alignment, Border, Font, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.worksheet import Worksheet

from frmpy.exceptions import InputError
from frmpy.files import Destination, replacing
from frmpy.report.cells import Cell, Count, Number
from frmpy.report.grid import Grid, Layout

_NAME_LENGTH, _WIDEST_COLUMN, _MOST_DIGITS = 31, 100, 15
_RIGHT, _BOLD, _RULE = Alignment("right"), Font(bold=True), Border(bottom=Side("thin"))


def write(layout: Layout, path: Destination | pd.ExcelWriter, sheet_name: str | None) -> None:
    """Write a workbook of the report alone, or add it to the one that a writer will save."""
    if not isinstance(path, pd.ExcelWriter):
        book = Workbook()
        book.remove(book.active)
        book.properties.creator = None
        with replacing(path) as file:
            _add_sheets(layout, book, sheet_name, "error")
            book.save(file)
    elif isinstance(path.book, Workbook):
        _add_sheets(layout, path.book, sheet_name, path.if_sheet_exists)
    else:
        raise InputError('Open the writer as pd.ExcelWriter(path, engine="openpyxl").')


def _add_sheets(layout: Layout, book: Workbook, sheet_name: str | None, if_exists: str) -> None:
    """Start each table at A1 of its sheet, so that programs can read it back. Notes come last."""
    if sheet_name is not None and _free_name(str(sheet_name), []) != sheet_name:
        raise InputError(
            f"Excel does not allow sheet_name={sheet_name!r}. Use text of at most {_NAME_LENGTH} "
            "characters, with none of []:*?/\\."
        )
    # Only a name that the user gave can displace a sheet.
    taken = book.sheetnames if sheet_name is None or if_exists == "new" else []
    names: list[str] = []
    lines: list[Sequence[str]] = list(layout.header)
    for grid in layout.grids:
        names.append(_free_name(sheet_name or grid.title, [*taken, *names]))
        if grid.title not in ("", names[-1]):
            lines.append((names[-1], grid.title))
    lines += [("Note", note) for note in layout.notes]
    if has_notes := lines or not layout.grids:
        title = f"{sheet_name[: _NAME_LENGTH - 6]} notes" if sheet_name else "Notes"
        names.append(_free_name(title, [*taken, *names]))
    existing = {sheet.title.casefold(): sheet for sheet in book}
    if if_exists == "error" and (used := [name for name in names if name.casefold() in existing]):
        raise InputError(
            f"The workbook has a sheet {used[0]!r} already. Give another sheet_name, or open the "
            'writer with mode="a" and if_sheet_exists="replace".'
        )
    sheets = [_sheet(book, name, existing.get(name.casefold()), if_exists) for name in names]
    for sheet, grid in zip(sheets, layout.grids, strict=False):
        _fill(sheet, grid)
    if has_notes:
        _put(sheets[-1], lines)


def _free_name(title: str, others: Sequence[str]) -> str:
    """Return a name for a sheet that is as near the title as Excel's rules allow."""
    name = " ".join(re.sub("[][\\\\/*?:\U00010000-\U0010ffff]", " ", title).split())
    taken = {other.casefold() for other in [*others, "History"]}  # Excel reserves that one
    endings = (f" ({n})" if n > 1 else "" for n in count(1))
    names = ((name[: _NAME_LENGTH - len(end)].strip("' ") or "Table") + end for end in endings)
    return next(name for name in names if name.casefold() not in taken)


def _sheet(book: Workbook, name: str, old: Worksheet | None, if_exists: str) -> Worksheet:
    """Return a new sheet, which takes the place of any `old` one unless it is to overlay that."""
    if old is None:
        return book.create_sheet(name)
    if if_exists == "overlay":
        return old
    place = book.index(old)
    book.remove(old)
    return book.create_sheet(name, place)


def _fill(sheet: Worksheet, grid: Grid) -> None:
    depth = len(grid.heads[0])
    _put(sheet, [*zip(*grid.heads, strict=True), *grid.rows])
    columns = sheet.iter_cols(1, len(grid.heads), 1, depth + len(grid.rows))
    for column, right in zip(columns, grid.numeric, strict=True):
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
            # Excel would end a longer identifier in zeros.
            limit = 10**_MOST_DIGITS if isinstance(value, Count) else float("inf")
            if isinstance(value, Number) and abs(value.value) < limit:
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
    digits = re.sub(r"\d", "0", re.sub(r"^\d+", "0", mantissa)) + ("E+00" if exponent else "")
    if figure.startswith("<"):
        return f'[{figure.upper()}]"{figure}";{digits}'
    shape = f'"("{digits}")"' if number.bracketed else digits
    return f'"{number.mark}"{shape};"{number.mark}"-{shape}' if number.mark else shape
