"""LaTeX tables that stay on the page, and need no package but booktabs.

A ``tabular`` neither breaks nor shrinks. So a wide table takes smaller type, wraps its labels and
headings, and past that goes on in further panels, as a long one does. Widths are estimates, in ems.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from frmpy.linalg import Array
from frmpy.report.grid import Grid, Layout, continued
from frmpy.report.tex import escaped

# The narrowest text of the article class, in ems of its normal type and of its footnotes'.
_PAGE, _SMALL_PAGE = 32, 38
# Before a row is split from its own errors and tests, it may take this much in script type. That
# fits between margins of an inch, and reaches under an inch into the article class's wider ones.
_WIDEST = 51
# The space around a column, in the normal type and in the smaller ones.
_GAP, _SMALL_GAP = 1.2, 0.7
# The room that the rows' labels keep between them, and that any other column of text keeps.
_LEAST_STUBS, _LEAST_TEXT = 13, 7
_LINES = 34  # a page of that class holds 37 at 12 points
_LINE_HEIGHTS = {"normalsize": 1.0, "footnotesize": 0.83, "scriptsize": 0.67}
_RAGGED = {"l": r"\raggedright", "c": r"\centering", "r": r"\raggedleft"}
# In a word of more characters than this, a line may end after any of its pieces.
_LONG_WORD, _PIECE = 12, re.compile(r".{1,12}?[_:(\[/]+|.{1,12}")
_CJK = "[\u3000-\u9fff\uac00-\ud7af]"
_SCRIPTS = {
    "[\u0400-\u052f]": r"Cyrillic needs \usepackage[T2A]{fontenc}",
    _CJK: r"CJK text needs \usepackage{CJKutf8}, and that package's CJK environment around this",
}


def as_latex(layout: Layout) -> str:
    """Write LaTeX with the rules of booktabs."""
    parts = [_prose(rf"\textbf{{{escaped(a)}:}} {_breakable(b)}" for a, b in layout.header)]
    for grid in layout.grids:
        parts += map(_table, continued([page for panel in _panels(grid) for page in _pages(panel)]))
    parts.append(_prose(map(_breakable, layout.notes)))
    source = "\n\n\\medskip\n".join(filter(None, parts))
    needs = [need for script, need in _SCRIPTS.items() if re.search(script, source)]
    return "".join(f"% Under pdflatex, {need}.\n" for need in needs) + source


def _width(text: str) -> float:
    """Return the width of text: half an em for a digit, and more or less for some characters."""
    wide = len(re.findall("[A-Zmw%&@#=+<>\u0250-\uffff]", text))
    narrow = len(re.findall(r"[ijlft.,:;' \[\]()|-]", text))
    return 0.52 * len(text) + 0.3 * wide - 0.17 * narrow + 0.18 * len(re.findall(_CJK, text))


def _limits(grid: Grid) -> tuple[Array, Array]:
    """Return the least width (m,) that each column can wrap to, and its width unwrapped."""
    least, most = [], []
    columns = zip(grid.names, *grid.body, strict=True)
    for j, ((name, *cells), numeric) in enumerate(zip(columns, grid.numeric, strict=True)):
        body = max(map(_width, cells), default=0.0)
        word = max(map(_width, name.split()), default=0.0)
        kept = _LEAST_STUBS / grid.stubs if j < grid.stubs else _LEAST_TEXT
        most.append(max(body, _width(name)))
        least.append(max(min(body, _LEAST_STUBS if numeric else kept), min(word, kept)))
    for text, j, n in (span for spans in grid.spanners for span in spans):
        word = min(max(map(_width, text.split()), default=0.0), _LEAST_TEXT)
        for widths, needed in ((least, word), (most, _width(text))):
            widths[j] += max(needed - sum(widths[j : j + n]) - (n - 1) * _SMALL_GAP, 0.0)
    return np.array(least), np.maximum(least, most)


def _widths(grid: Grid) -> Array:
    """Share the page among the columns (m,), by what each would lose to wrapping."""
    least, most = _limits(grid)
    spare = _SMALL_PAGE - (least + _SMALL_GAP).sum()
    return least + (most - least) * np.clip(spare / max((most - least).sum(), 0.01), 0, 1)


def _type(widths: Array) -> str:
    """Return the largest size of type in which columns of these widths fit."""
    if (widths + _GAP).sum() <= _PAGE:
        return "normalsize"
    return "footnotesize" if (widths + _SMALL_GAP).sum() < _SMALL_PAGE + 0.01 else "scriptsize"


def _panels(grid: Grid) -> list[Grid]:
    """Split a table into the fewest even panels that fit, between spanners where that is enough."""
    widths, columns = _limits(grid)[0] + _SMALL_GAP, np.arange(grid.stubs, len(grid.heads))
    if widths.sum() <= _WIDEST and not grid.spanners:
        return [grid]
    room = _SMALL_PAGE - widths[: grid.stubs].sum()
    spans = [j + np.arange(n) for spans in grid.spanners[:1] for _, j, n in spans[1:]]
    groups = [part for span in spans for part in ([span] if widths[span].sum() <= room else span)]
    groups = groups or list(columns)
    for count in range(1, len(groups) + 1):
        shares = np.array_split(np.arange(len(groups)), count)
        parts = [np.hstack([groups[i] for i in share]) for share in shares]
        if count == len(groups) or all(widths[part].sum() <= room for part in parts):
            return [grid.with_columns(part) for part in parts]
    return [grid]


def _pages(grid: Grid) -> Iterator[Grid]:
    """Split a table into even parts that each fit the height of a page, under its headings."""
    widths = np.maximum(_widths(grid), 0.5)

    def lines(row: Sequence[object]) -> float:
        ratios = [_width(str(cell)) / width for cell, width in zip(row, widths, strict=True)]
        wrapped = ceil(1.2 * max(ratios)) if max(ratios) > 1.001 else 1  # its lines end early
        return max(wrapped * _LINE_HEIGHTS[_type(widths)], 1)

    ends = np.cumsum([0, *map(lines, grid.rows)])
    room = max(_LINES - 2 - len(grid.spanners) - lines(grid.names), 1)
    count = max(ceil(ends[-1] / room), 1)
    page = ends[:-1] * count // max(ends[-1], 1)
    for i in np.unique([0, *page]):
        yield replace(grid, rows=[grid.rows[at] for at in np.flatnonzero(page == i).tolist()])


def _table(grid: Grid) -> str:
    widths, aligns = _widths(grid), ["r" if right else "l" for right in grid.numeric]

    def across(text: str, start: int, count: int, align: str, least: float = 0.0) -> str:
        room = max(widths[start : start + count].sum() + (count - 1) * _SMALL_GAP, least)
        if _width(text) <= room + 0.01:
            return rf"\multicolumn{{{count}}}{{{align}}}{{{escaped(text)}}}"
        wrapped = f"{_RAGGED[align]} {_breakable(text)}"
        return rf"\multicolumn{{{count}}}{{p{{{room:.1f}em}}}}{{{wrapped}}}"

    def cell(text: str, j: int) -> str:
        return escaped(text) if _width(text) <= widths[j] + 0.01 else across(text, j, 1, aligns[j])

    def row(cells: Iterator[str]) -> str:
        return " & ".join(cells) + r" \\"

    columns = range(len(aligns))
    lines = [across(grid.title, 0, len(aligns), "l", _PAGE - 2) + r" \\"] if grid.title else []
    lines.append(r"\toprule")
    for spans in grid.spanners:
        lines.append(row(across(*span, "c") for span in spans))
        lines.append("".join(rf"\cmidrule(lr){{{j + 1}-{j + n}}}" for x, j, n in spans if x))
    lines += [row(map(cell, grid.names, columns)), r"\midrule"]
    lines += [*(row(map(cell, texts, columns)) for texts in grid.body), r"\bottomrule"]
    start = rf"\noindent\begin{{tabular}}{{{''.join(aligns)}}}"
    table = "\n".join([start, *lines, r"\end{tabular}"])
    if (size := _type(widths)) == "normalsize":
        return table
    return rf"{{\{size}\setlength{{\tabcolsep}}{{0.35em}}" + f"\n{table}}}"


def _prose(paragraphs: Iterable[str]) -> str:
    body = "\n\n".join(paragraphs)
    return body and "\n".join([r"\begin{flushleft}", body, r"\end{flushleft}"])


def _breakable(text: str) -> str:
    """Escape text, and let a line end within any long name."""
    words = (_PIECE.findall(word) if len(word) > _LONG_WORD else [word] for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(escaped, pieces)) for pieces in words)
