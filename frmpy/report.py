"""Printed reports: labelled lines, titled tables and notes, as text, HTML, LaTeX or CSV.

Numbers are formatted once, into tables of text, so every format shows the same digits. Each writer
escapes users' text in its own way.
"""

import csv
import html
import io
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

_WIDTH = 88
_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        # At the start of a row these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
    }
)
_PLAIN_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")


@dataclass(frozen=True, repr=False)
class Report:
    """What `summary` returns. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    header : sequence of (str, str)
        Labelled lines.
    sections : mapping of str to DataFrame
        Tables of formatted text, by title.
    notes : sequence of str
    """

    header: Sequence[tuple[str, str]]
    sections: Mapping[str, pd.DataFrame]
    notes: Sequence[str] = ()

    @property
    def tables(self) -> list[pd.DataFrame]:
        """The tables, in order."""
        return list(self.sections.values())

    def _grids(self) -> list[tuple[str, list[list[str]]]]:
        """Return each table as rows of text, the column names first."""
        return [
            (title, [[str(cell) for cell in row] for row in [("", *t.columns), *t.itertuples()]])
            for title, t in self.sections.items()
        ]

    def as_text(self) -> str:
        """Return the report as plain text."""
        indent = max((len(label) for label, _ in self.header), default=0)
        blocks = ["\n".join(_wrap(f"{label:>{indent}}: ", text) for label, text in self.header)]
        for title, cells in self._grids():
            grid = [[re.sub(r"\s", " ", cell) for cell in row] for row in cells]
            first, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
            lines = [
                " ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in grid
            ]
            blocks.append("\n".join([f"{title}:", *map(str.rstrip, lines)]))
        blocks.append("\n".join(_wrap("", note) for note in self.notes))
        return "\n\n".join(filter(None, blocks))

    def as_html(self) -> str:
        """Return the report as HTML."""

        def row(cells: Sequence[str], tag: str, align: str = "right") -> str:
            label, *rest = map(html.escape, cells)
            own = "".join(f'<{tag} style="text-align: {align}">{cell}</{tag}>' for cell in rest)
            return f'<tr><th style="text-align: left">{label}</th>{own}</tr>'

        lines = "".join(row([f"{label}:", text], "td", "left") for label, text in self.header)
        parts = [f"<table>{lines}</table>"]
        for title, (names, *rows) in self._grids():
            head = f"<caption>{html.escape(title)}</caption><thead>{row(names, 'th')}</thead>"
            parts.append(
                f"<table>{head}<tbody>{''.join(row(r, 'td') for r in rows)}</tbody></table>"
            )
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        # These classes stop a notebook from reading dollar signs in names as mathematics.
        return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"

    def as_latex(self) -> str:
        """Return the report as LaTeX, which needs the booktabs package."""

        def rows(grid: Iterable[Sequence[str]]) -> list[str]:
            return [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in grid]

        def tabular(columns: str, lines: list[str]) -> str:
            return "\n".join(
                [rf"\noindent\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"]
            )

        header = rows([f"{label}:", text] for label, text in self.header)
        parts = [tabular(r"lp{0.8\linewidth}", header)] if header else []
        for title, (names, *body) in self._grids():
            caption = rf"\multicolumn{{{len(names)}}}{{l}}{{{title.translate(_LATEX)}}} \\"
            lines = [caption, r"\toprule", *rows([names]), r"\midrule", *rows(body), r"\bottomrule"]
            parts.append(tabular("l" + "r" * (len(names) - 1), lines))
        parts += [rf"\noindent {note.translate(_LATEX)}" for note in self.notes]
        return "\n\n\\medskip\n".join(parts)

    def as_csv(self) -> str:
        """Return the report as CSV, with no cell that a spreadsheet would run as a formula."""
        rows: list[Sequence[str]] = list(self.header)
        for title, grid in self._grids():
            rows += [[], [title], *grid]
        rows += [[], *([note] for note in self.notes)]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
        return text.getvalue()

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def _wrap(label: str, text: str) -> str:
    # Non-breaking spaces keep "name = value" on one line.
    lines = textwrap.wrap(
        text.replace(" = ", "\xa0=\xa0"), _WIDTH - len(label), break_long_words=False
    )
    return (label + ("\n" + " " * len(label)).join(lines)).replace("\xa0", " ")


def _inert(cell: str) -> str:
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def format_number(value: float, decimals: int) -> str:
    """Write a number to fixed decimals, or in scientific form where those would be unwieldy."""
    if np.isnan(value):
        return "NA"
    if decimals > 7 or abs(value) >= 1e12:
        magnitude = int(np.floor(np.log10(abs(value)))) if 0 < abs(value) < np.inf else -decimals
        return f"{value:.{min(max(decimals + magnitude, 1), 9)}e}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def format_pvalue(value: float) -> str:
    """Write a p-value to two significant digits."""
    return "NA" if np.isnan(value) else "<2e-16" if value < 2e-16 else f"{value:.2g}"


def estimates_table(
    table: pd.DataFrame, alpha: float, df_resid: float | None = None
) -> pd.DataFrame:
    """Format the columns estimate, error, lower and upper, and z and p if they are there.

    Each row gets two decimals, or as many as show two digits of its error. With `df_resid`, the
    statistic is headed t.
    """
    level = f"{100 * (1 - alpha):g}%"
    rows = []
    for values in table[["estimate", "error", "lower", "upper"]].to_numpy(float):
        error = values[1] or 1e-3  # a fixed value has none
        decimals = max(2, 1 - int(np.floor(np.log10(error)))) if error < 1 else 2
        # A huge number in an interval as wide as itself has no more digits worth reading.
        vague = (np.abs(values) >= 1e7) & (np.abs(values) / 2 <= values[3] - values[2])
        cells = zip(values, vague, strict=True)
        rows.append([f"{x:.2e}" if short else format_number(x, decimals) for x, short in cells])
    columns = ["Estimate", "Est.Error", f"l-{level} CI", f"u-{level} CI"]
    text = pd.DataFrame(rows, index=table.index, columns=columns)
    if "z" in table:
        letter = "z" if df_resid is None else "t"
        text[f"{letter} value"] = [format_number(z, 2) for z in table["z"]]
        text[f"Pr(>|{letter}|)"] = [format_pvalue(p) for p in table["p"]]
    return text


def as_estimates(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Give the columns estimate, error, lower and upper the names that `fixef` uses."""
    names = ["Estimate", "Est.Error", f"Q{50 * alpha:g}", f"Q{100 - 50 * alpha:g}"]
    return table[["estimate", "error", "lower", "upper"]].astype(float).set_axis(names, axis=1)


def imputation_notes(dropped: Mapping[str, int], covariates: Iterable[str]) -> list[str]:
    """Return a note if any rows were dropped, by reason, for lacking a covariate."""
    lacking = [name for name in covariates if f"missing {name}" in dropped]
    note = f"To keep the rows that lack {list_names(lacking)}, impute it and use frmpy.pool."
    return [note] * bool(lacking)


def list_names(names: Sequence[object], most: int = 8) -> str:
    """Join names with commas, counting those past the first few."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest
