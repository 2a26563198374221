"""Word documents, with tables as journals print them: three horizontal rules, and no others."""

from collections.abc import Sequence
from typing import IO

import numpy as np
from docx import Document
from docx.document import Document as WordDocument
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH as ALIGN
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt
from docx.table import _Cell as WordCell

from frmpy.linalg import Array
from frmpy.report.grid import Grid, Layout, Span

# In points: the type, the width of a digit in it, and a cell's margins with a little to spare.
_TYPE, _DIGIT, _MARGINS = 10, 5, 12
# The room on a page that is upright, and on one that is turned, in points.
_UPRIGHT, _TURNED = 468, 648
_LONGEST_LABEL = 32  # characters, past which a label wraps
_UNBROKEN_ROWS = 25  # a table up to this long stays on one page


def write(layout: Layout, file: IO[bytes]) -> None:
    """Write the header, the tables and the notes. The page is turned if a table needs that."""
    panels = layout.panels(_TURNED // _DIGIT)
    turned = any(_widths(panel, panel.widths).sum() > _UPRIGHT for panel in panels)
    document = _blank_document(turned)
    for label, text in layout.header:
        paragraph = document.add_paragraph()
        paragraph.add_run(f"{label}: ").bold = True
        paragraph.add_run(text)
    for panel in panels:
        # Even without a title this is needed, since Word joins tables that touch.
        document.add_paragraph(panel.title, "Caption")
        _add_table(document, panel, _TURNED if turned else _UPRIGHT)
    paragraph = document.add_paragraph()
    paragraph.paragraph_format.space_before = Pt(4)
    if layout.notes:
        paragraph.add_run("Note. ").italic = True
        paragraph.add_run(" ".join(f"{x}." if x[-1:].isalnum() else x for x in layout.notes))
    document.save(file)


def _blank_document(turned: bool) -> WordDocument:
    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    normal, caption = document.styles["Normal"], document.styles["Caption"]
    page.left_margin = page.right_margin = Inches(1)
    if turned:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    normal.font.name, normal.font.size = "Times New Roman", Pt(_TYPE)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(1.5)
    normal.paragraph_format.line_spacing = 1
    caption.font.size, caption.font.color.rgb = Pt(_TYPE + 1), None
    caption.paragraph_format.space_before, caption.paragraph_format.space_after = Pt(12), Pt(4)
    caption.paragraph_format.keep_with_next = True
    return document


def _widths(grid: Grid, sizes: Sequence[int]) -> Array:
    """Return the points that columns of these sizes need. Letters are wider than digits."""
    return np.minimum(sizes, _LONGEST_LABEL) * np.where(grid.numeric, 1, 1.1) * _DIGIT + _MARGINS


def _fitted_widths(grid: Grid, room: int) -> Array:
    """Return widths that fit the page. Text wraps between words before any word is broken."""
    columns = zip(grid.names, *grid.body, strict=True)
    words = [max(map(len, " ".join(column).split()), default=0) for column in columns]
    least, most = _widths(grid, words), _widths(grid, grid.widths)
    share = np.clip((room - least.sum()) / max((most - least).sum(), 1), 0, 1)
    return (least + share * (most - least)) * min(room / least.sum(), 1)


def _add_table(document: WordDocument, grid: Grid, room: int) -> None:
    table = document.add_table(0, len(grid.heads))
    table.autofit = False
    for column, width in zip(table.columns, _fitted_widths(grid, room), strict=True):
        column.width = Pt(width)
    aligns = [ALIGN.RIGHT if right else ALIGN.LEFT for right in grid.numeric]
    singles = [[Span(x, j, 1) for j, x in enumerate(row)] for row in (grid.names, *grid.body)]
    names, lines = len(grid.spanners), [*grid.spanners, *singles]
    for i, spans in enumerate(lines):
        row = table.add_row()
        cells, properties = row.cells, row._tr.get_or_add_trPr()  # noqa: SLF001
        properties.append(OxmlElement("w:cantSplit"))
        if i <= names:  # a heading is repeated on each page that the table runs to
            properties.append(OxmlElement("w:tblHeader"))
        for text, j, width in spans:
            cell = cells[j].merge(cells[j + width - 1]) if width > 1 else cells[j]
            paragraph = cell.paragraphs[0]
            paragraph.add_run(text)
            paragraph.alignment = ALIGN.CENTER if i < names else aligns[j]
            paragraph.paragraph_format.keep_with_next = i + 1 < len(lines) <= _UNBROKEN_ROWS
            under = i in (names, len(lines) - 1) or (i < names and bool(text))
            _rule(cell, top=i == 0, bottom=under)


def _rule(cell: WordCell, **is_ruled: bool) -> None:
    """Draw lines along a cell's edges, for which python-docx has no call of its own."""
    if edges := [edge for edge, ruled in is_ruled.items() if ruled]:
        borders = OxmlElement("w:tcBorders")
        line = {qn("w:val"): "single", qn("w:sz"): "6", qn("w:color"): "000000"}
        borders.extend(OxmlElement(f"w:{edge}", line) for edge in edges)
        cell._tc.get_or_add_tcPr().append(borders)  # noqa: SLF001
