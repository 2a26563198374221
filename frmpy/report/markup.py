"""Simple formats that are strings: plain text, Markdown, HTML and CSV."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from frmpy.report.cells import Cell, Number
from frmpy.report.grid import PLAIN_NUMBER, Grid, Layout

# In characters.
_PROSE_WIDTH, _TABLE_WIDTH = 88, 100
_MARKDOWN = re.compile(
    r"""[\\`*\[\]|$~^@{}]
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore inside a word is not emphasis
    | :(?=//) | (?<=www)\.        # bare links
    """,
    re.VERBOSE,
)
# What would make a paragraph a heading, a quotation, a list or a rule.
_MARKDOWN_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+#>=:]))")


def _one_line(text: str) -> str:
    return re.sub(r"\s", " ", text)


def as_text(layout: Layout) -> str:
    """Write plain text, with a line for each row."""
    indent = max((len(label) for label, _ in layout.header), default=0)
    header = "\n".join(_wrap(f"{label:>{indent}}: ", text) for label, text in layout.header)
    tables = map(_text_table, layout.panels(_TABLE_WIDTH))
    notes = "\n".join(_wrap("", note) for note in layout.notes)
    return "\n\n".join(filter(None, [header, *tables, notes]))


def _text_table(grid: Grid) -> str:
    widths, pads = grid.widths, [str.rjust if right else str.ljust for right in grid.numeric]
    # A wider gap sets each class apart from the one before.
    gaps = ["", *[" "] * (len(widths) - 1)]
    for span in (span for spans in grid.spanners[:1] for span in spans[1:]):
        gaps[span.start] = "  "
    lines = [f"{grid.title}:"] if grid.title else []
    for spans in grid.spanners:
        heads = [gaps[j] + text.rjust(sum(widths[j : j + n]) + n - 1) for text, j, n in spans]
        lines.append("".join(heads))
    for row in (grid.names, *grid.body):
        cells = zip(gaps, pads, row, widths, strict=True)
        lines.append("".join(gap + pad(cell, width) for gap, pad, cell, width in cells))
    return "\n".join(_one_line(line).rstrip() for line in lines)


def _wrap(label: str, text: str) -> str:
    # Non-breaking spaces keep "name = value" on one line.
    lines = textwrap.wrap(
        text.replace(" = ", "\xa0=\xa0"), _PROSE_WIDTH - len(label), break_long_words=False
    )
    return (label + ("\n" + " " * len(label)).join(lines)).replace("\xa0", " ")


def as_markdown(layout: Layout) -> str:
    """Write Markdown with pipe tables, as GitHub, Jupyter, pandoc and Quarto read them."""
    blocks = ["\n".join(f"- **{_markdown(a)}:** {_markdown(b)}" for a, b in layout.header)]
    for grid in layout.grids:
        # A pipe table has one row of headings.
        rows = [[" ".join(head) for head in grid.heads], *grid.body]
        cells = [[*map(_markdown, row)] for row in rows]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        pads = [str.rjust if right else str.ljust for right in grid.numeric]
        cells.insert(1, [pad(":", n, "-") for pad, n in zip(pads, widths, strict=True)])
        padded = [[pad(x, n) for pad, x, n in zip(pads, row, widths, strict=True)] for row in cells]
        title = _markdown(grid.title)
        blocks += [title and f"**{title}**", "\n".join(f"| {' | '.join(row)} |" for row in padded)]
    blocks += [_MARKDOWN_BLOCK.sub(r"\1\\", _markdown(note)) for note in layout.notes]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown(text: str) -> str:
    # Every dialect reads entities, and not all read a backslash before these two.
    text = re.sub(r"<(?!\d)", "&lt;", _one_line(text).strip().replace("&", "&amp;"))
    return _MARKDOWN.sub(r"\\\g<0>", text)


def as_html(layout: Layout) -> str:
    """Write HTML, which takes its look from the page around it."""

    def cell(tag: str, text: str, align: str, span: int = 1) -> str:
        wide = f' colspan="{span}"' if span > 1 else ""
        return f'<{tag}{wide} style="text-align: {align}">{html.escape(text)}</{tag}>'

    def table_rows(rows: Iterable[Iterable[str]]) -> str:
        return "".join(f"<tr>{''.join(row)}</tr>" for row in rows)

    lines = [[cell("th", f"{a}:", "left"), cell("td", b, "left")] for a, b in layout.header]
    parts = [f"<table>{table_rows(lines)}</table>"] if lines else []
    for grid in layout.grids:
        aligns = ["right" if right else "left" for right in grid.numeric]
        tags = ["th" if j < grid.stubs else "td" for j in range(len(aligns))]
        head = [[cell("th", text, "center", n) for text, _, n in spans] for spans in grid.spanners]
        headings = table_rows([*head, map(cell, ["th"] * len(tags), grid.names, aligns)])
        body = table_rows(map(cell, tags, row, aligns) for row in grid.body)
        caption = f"<caption>{html.escape(grid.title)}</caption>" if grid.title else ""
        parts.append(f"<table>{caption}<thead>{headings}</thead><tbody>{body}</tbody></table>")
    parts += [f"<p>{html.escape(note)}</p>" for note in layout.notes]
    # These classes stop a notebook from reading dollar signs in names as mathematics.
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def as_csv(layout: Layout) -> str:
    """Write CSV, with every label in every row and column that it applies to."""
    blocks: list[Sequence[Sequence[Cell]]] = [layout.header]
    for grid in layout.grids:
        title = [[grid.title]] if grid.title else []
        blocks.append([*title, *zip(*grid.heads, strict=True), *grid.rows])
    blocks.append([[note] for note in layout.notes])
    rows = [row for block in blocks if block for row in ([], *block)][1:]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: Cell) -> str:
    """Return a cell that a spreadsheet will not run as a formula, nor read as a debit."""
    text = str(replace(cell, bracketed=False)) if isinstance(cell, Number) else cell
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not PLAIN_NUMBER.fullmatch(text)
    return f"'{text}" if risky else text
