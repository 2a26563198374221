"""Every format shows the same cells, and users' text stays text in each."""

import csv
import io
import os
import re
import sys
from xml.etree import ElementTree

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from docx.enum.text import WD_ALIGN_PARAGRAPH
from markdown_it import MarkdownIt
from openpyxl.utils.escape import unescape

from frmpy import InputError, Report
from frmpy.report import Number
from tests.cases import fitted

pytestmark = pytest.mark.filterwarnings("error")

TEXTS = [
    *[
        "=1+1",
        "<b>x</b>",
        "a|b",
        "_x_",
        "$a$",
        "**a**",
        "`a`",
        "[a](b)",
        "~~a~~",
        "&amp;",
        "#N/A",
        "-a",
        "@a",
        "007",
        "_x0041_",
        "é",
    ],
    *["a\\", "a\\|b", "# a", "1. a", "> a", "---", "<1@a.b>", "![a](b)"],
]
AWKWARD = pd.DataFrame({"label": TEXTS, "x": 0.5}, TEXTS)
PAIRS = pd.DataFrame(
    [[1.23456, 0.1234, -20.5, np.nan], [3.0, 0.25, 4.0, 0.5]],
    pd.MultiIndex.from_product([["item"], ["no", "yes"]]),
    pd.MultiIndex.from_product([["low", "high"], ["Estimate", "Est.Error"]]),
)


def rendered(report):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return ElementTree.fromstring(f"<div>{markdown.render(report.as_markdown())}</div>")


def document(report, **options):
    report.to_docx(file := io.BytesIO(), **options)
    return docx.Document(file)


def workbook(report, **options):
    report.to_excel(file := io.BytesIO(), **options)
    return openpyxl.load_workbook(file)


def rows_of(tree):
    return [[cell.text or "" for cell in row] for row in tree.iter("tr")]


READERS = {
    "markdown": lambda report: rows_of(rendered(report)),
    "html": lambda report: rows_of(ElementTree.fromstring(report.as_html())),
    "word": lambda report: [[c.text for c in row.cells] for row in document(report).tables[0].rows],
    "excel": lambda report: [
        [unescape(str(x or "")) for x in row] for row in workbook(report).active.values
    ],
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_text_comes_back_as_it_was_written(read):
    assert read(Report.from_table(AWKWARD))[1:] == [[text, text, "0.5"] for text in TEXTS]
    for texts in (TEXTS[:12], TEXTS[12:]):
        assert read(Report.from_table(AWKWARD.loc[texts, ["x"]].T))[0][1:] == texts


def test_a_long_row_of_numbers_goes_on_in_a_second_word_table():
    wide = pd.DataFrame(np.full((2, 30), -1234.5)).add_prefix("item")
    heads = [
        [c.text for c in own.rows[0].cells] for own in document(Report.from_table(wide)).tables
    ]
    assert max(map(len, heads)) < 15
    assert [name for own in heads for name in own[1:]] == list(wide)


def test_the_classification_table_is_headed_in_words():
    table = Report.from_table(fitted("indicators").classification_table()).tables[0]
    assert list(table)[4:6] == ["Odds of correct classification", "Mean P: class1"]


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_control_characters_are_replaced(read):
    report = Report.from_table(
        pd.Series([1], ["a\x00b\x1bc\rd\uffff"], object), "\x07", notes="\x08"
    )
    assert read(report)[1][0] == "a\ufffdb\ufffdc d\ufffd"
    assert str(report).replace("\n", "").isprintable()


def test_titles_and_notes_are_not_markdown():
    tree = rendered(Report([(text, text) for text in TEXTS], dict.fromkeys(TEXTS, PAIRS), TEXTS))
    paragraphs = tree.findall("p")
    assert [p.find("strong").text for p in paragraphs[: len(TEXTS)]] == TEXTS
    assert [p.text for p in paragraphs[len(TEXTS) :]] == TEXTS
    assert ["".join(li.itertext()) for li in tree.iter("li")] == [f"{x}: {x}" for x in TEXTS]
    assert "mu1_x" in Report.from_table(pd.Series({"mu1_x": 1})).as_markdown()


def test_no_spreadsheet_cell_is_a_formula():
    report = Report.from_table(AWKWARD, "=1+1", notes=TEXTS)
    types = {c.data_type for sheet in workbook(report) for row in sheet.iter_rows() for c in row}
    assert types == {"s", "n"}
    cells = [cell for row in csv.reader(io.StringIO(report.as_csv())) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_sheets_have_names_that_excel_allows_and_the_notes_keep_the_titles():
    titles = ["a/b:c?", "x" * 40, "X" * 41, "'quoted'", "History", "Notes", "[]"]
    book = workbook(Report.from_table(dict.fromkeys(titles, PAIRS)))
    names = ["a b c", "x" * 31, "X" * 27 + " (2)", "quoted", "History (2)", "Notes", "Table"]
    assert book.sheetnames == [*names, "Notes (2)"]
    assert ("a b c", "a/b:c?") in book["Notes (2)"].values


def test_excel_holds_exact_numbers_and_shows_the_printed_digits():
    sheet = workbook(Report.from_table(PAIRS), digits=1).active
    assert list(sheet.values)[2] == ("item", "no", 1.23456, 0.1234, -20.5, None)
    assert [sheet[at].number_format for at in ("C3", "D3")] == ["0.0", '"("0.0")"']
    assert set(map(str, sheet.merged_cells.ranges)) == {"C1:D1", "E1:F1"}
    tests = pd.DataFrame({"df": [2.0], "pvalue": 1e-9, "big": np.inf, "tiny": 1.2345e-9})
    cells = workbook(Report.from_table(tests)).active[2][1:]
    assert [cell.value for cell in cells] == [2, 1e-9, "inf", 1.2345e-9]
    formats = ["0", '[<0.001]"<0.001";0.000', "General", "0.0E+00"]
    assert [cell.number_format for cell in cells] == formats
    marked = Report([], {"": pd.DataFrame([[Number(-5.0, 1, mark="*")]])})
    assert workbook(marked).active["B2"].number_format == '"*"0.0;"*"-0.0'


def test_word_has_a_journals_rules_headings_and_note():
    written = document(Report.from_table(PAIRS, "Table 1", notes=["One.", "Two."]), digits=2)
    assert [p.text for p in written.paragraphs] == ["Table 1", "Note. One. Two."]
    rows = written.tables[0].rows
    assert [[cell.text for cell in row.cells] for row in rows] == [
        ["", "", "low", "low", "high", "high"],
        ["", "", "Est.", "(SE)", "Est.", "(SE)"],
        ["item", "no", "1.23", "(0.12)", "-20.50", ""],
        ["", "yes", "3.00", "(0.25)", "4.00", "(0.50)"],
    ]
    rules = [re.findall(r"<w:(top|bottom|left|right) ", row.cells[0]._tc.xml) for row in rows]
    assert rules == [["top"], ["bottom"], [], ["bottom"]]
    assert ["tblHeader" in row._tr.xml for row in rows] == [True, True, False, False]
    right = [c.paragraphs[0].alignment == WD_ALIGN_PARAGRAPH.RIGHT for c in rows[2].cells]
    assert right == [False] * 2 + [True] * 4


def test_many_classes_are_split_into_panels_that_fit_the_page():
    report = Report.from_table(pd.concat({f"c{k}": PAIRS["low"] * 101 for k in range(12)}, axis=1))
    assert max(map(len, str(report).splitlines())) <= 100
    written = document(report)
    page = written.sections[0]
    room = page.page_width - page.left_margin - page.right_margin
    assert all(sum(c.width for c in table.columns) <= 1.001 * room for table in written.tables)
    found = [cell.text for table in written.tables for cell in table.rows[0].cells[2::2]]
    assert found == [f"c{k}" for k in range(12)]
    assert len(workbook(report).sheetnames) == 1


def test_latex_spans_the_classes_and_csv_writes_no_debits():
    report = Report.from_table(PAIRS, digits=1)
    assert r"\cmidrule(lr){3-4}\cmidrule(lr){5-6}" in report.as_latex()
    assert r"item & no & 1.2 & (0.1) & -20.5 &  \\" in report.as_latex()
    assert "item,yes,3.0,0.2,4.0,0.5" in report.as_csv()


@pytest.mark.parametrize(
    ("digits", "row"),
    [
        (None, ["1.235", "0.00012", "1.5", "3", "7", "0.046", "True"]),
        (1, ["1.2", "0.0", "1.5", "3", "7", "0.046", "True"]),
        (4, ["1.2346", "0.0001", "1.5000", "3", "7", "0.0456", "True"]),
    ],
)
def test_each_kind_of_column_has_its_decimals(digits, row):
    figures = {"x": 1.23456, "small": 1.234e-4, "rounded": 1.5, "df": 3.0, "n": 7}
    table = pd.DataFrame([figures | {"pvalue": 0.04561, "flag": True}])
    assert list(Report.from_table(table, digits=digits).tables[0].iloc[0]) == row


@pytest.mark.parametrize(
    "table",
    [
        np.eye(2),
        pd.DataFrame(),
        PAIRS[:0],
        PAIRS.iloc[:, :0],
        PAIRS.astype(object).fillna("none"),
        PAIRS.astype("Float64"),
        pd.DataFrame([[1, 2]], columns=["a", "a"]),
        pd.DataFrame({"when": pd.to_datetime(["2020-01-01", None]), "list": [[1, 2], None]}),
        {},
    ],
)
def test_any_table_can_be_written(table):
    report = Report.from_table(table)
    report.tables, report.as_text(), report.as_latex(), report.as_csv(), report.as_html()
    rendered(report), document(report), workbook(report)


def test_bad_arguments_are_named():
    for bad in (-1, 2.0, True, "2"):
        with pytest.raises(InputError, match="digits must be"):
            Report.from_table(PAIRS).as_markdown(bad)
    with pytest.raises(InputError, match="not list"):
        Report.from_table([1, 2])
    with pytest.raises(InputError, match="title must be text"):
        Report.from_table(PAIRS, 2)
    with pytest.raises(InputError, match=r"Report\.from_table"):
        Report(PAIRS)


@pytest.mark.parametrize(
    ("method", "module", "package", "saver"),
    [
        ("to_docx", "docx", "python-docx", docx.document.Document),
        ("to_excel", "openpyxl", "openpyxl", openpyxl.Workbook),
    ],
)
def test_a_failed_write_keeps_the_old_file(method, module, package, saver, tmp_path, monkeypatch):
    write, path = getattr(Report.from_table(PAIRS), method), tmp_path / "table"
    write(str(path))
    before = path.read_bytes()

    def fill_the_disk(self, file):
        file.write(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(saver, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write(path)
    with pytest.raises(IsADirectoryError, match="is a folder"):
        write(tmp_path)
    with pytest.raises(InputError, match="opened with"):
        write(io.StringIO())
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install {package}.*\[export\]"):
        write(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["table"], before)


def test_word_wraps_a_phrase_before_it_breaks_a_name():
    table = pd.DataFrame(np.full((1, 9), 0.125), ["a_name_with_no_spaces"])
    alone = document(Report.from_table(table)).tables[0].columns[0].width
    crowded = table.assign(a="some words " * 9, b="more words " * 9)
    assert document(Report.from_table(crowded)).tables[0].columns[0].width == alone


def test_the_rows_of_a_series_say_what_its_numbers_are():
    test = pd.Series({"statistic": 18.73061, "df": 1.0, "pvalue": 1e-5})
    assert list(Report.from_table(test).tables[0][""]) == ["18.731", "1", "<0.001"]


def test_a_table_of_estimates_gets_a_papers_headings():
    table = fitted("items").item_probs(alpha=0.1)
    (cells,) = Report.from_table(table).cells.values()
    assert list(cells) == ["Estimate", "SE", "90% CI lower", "90% CI upper"]


def test_a_writer_gains_sheets_and_keeps_its_others(tmp_path):
    path, table = tmp_path / "study.xlsx", fitted("items").profile_table()
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        AWKWARD[["x"]].to_excel(writer, sheet_name="Notes")
        table.to_excel(writer)
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as writer:
        table.to_excel(writer, sheet_name="Table 2")
        with pytest.raises(InputError, match="has a sheet 'notes' already"):
            table.to_excel(writer, sheet_name="notes")
        with pytest.raises(InputError, match="does not allow"):
            table.to_excel(writer, sheet_name="1/2")
        with pytest.raises(InputError, match="Only to_excel"):
            table.to_docx(writer)
    book = openpyxl.load_workbook(path)
    assert book.sheetnames == ["Notes", "Class Profiles", "Notes (2)", "Table 2", "Table 2 notes"]
    assert book["Notes"]["B2"].value == 0.5
    assert list(book["Table 2"].values) == list(workbook(table).active.values)


@pytest.mark.parametrize(
    ("if_exists", "names", "corner"),
    [("new", ["a", "b", "a (2)"], 7), ("replace", ["a", "b"], None), ("overlay", ["a", "b"], 7)],
)
def test_a_writer_decides_what_becomes_of_a_sheet_of_that_name(if_exists, names, corner, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "study.xlsx", engine="openpyxl") as writer:
        for name in "ab":
            pd.DataFrame(np.full((9, 9), 7)).to_excel(writer, sheet_name=name)
    with pd.ExcelWriter(path, engine="openpyxl", mode="a", if_sheet_exists=if_exists) as writer:
        Report.from_table(PAIRS).to_excel(writer, sheet_name="a")
    book = openpyxl.load_workbook(path)
    assert (book.sheetnames, book["a"]["J10"].value) == (names, corner)
    assert book["a (2)" if if_exists == "new" else "a"]["C3"].value == 1.23456


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_identifiers_keep_every_digit(read):
    ids = {"card": 4000123412341234567, "huge": 10**25 + 1, "gappy": 900719925474099.0}
    report = Report.from_table(pd.DataFrame([ids, ids | {"gappy": np.nan}]), digits=2)
    expected = [str(int(value)) for value in ids.values()]
    assert read(report)[1][1:] == expected
    for text in (report.as_text(), report.as_csv(), report.as_latex()):
        assert all(digits in text for digits in expected)
