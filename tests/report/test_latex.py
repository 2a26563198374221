"""Every kind of table compiles with pdflatex, and stays on the page."""

# ruff: noqa: RUF001

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import frmpy
import frmpy.formula.api as fmf
from frmpy import Report
from tests.cases import fitted, simulated

needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")

SIGNS = "± × ÷ ° µg m² x₁ ½ ≠ ≈ ≤ ≥ − √ ∞ → ‰ € £ § – — “a” … ✓ ㎎ x̄ β̂ é ß ł ą þ « ′ ™"
GREEK = "".join(map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3AA), *range(0x3AC, 0x3CF)]))
COMMANDS = [r"\input{x}", "50% & #1", "$a_b^c$", "[a]", "*b", "~{", '"<|>`', "a--b"]


def overflow(reports, folder, preamble):
    """Compile the reports, and return the most points by which any runs past the text."""
    body = "\n\n\\bigskip\n".join(report.as_latex() for report in reports)
    document = rf"{preamble}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (folder / "tables.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "tables.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    log = (folder / "tables.log").read_text(errors="replace")
    assert (run.returncode, re.findall("^(?:!|Missing char).*", log, re.MULTILINE)) == (0, [])
    return max(map(float, re.findall(r"Overfull \\[hv]box \(([\d.]+)pt", log)), default=0)


def reports_of_fits():
    data = simulated()
    small, plain = (fmf.mixture("y1 ~ x", data, K=K).fit(starts=1) for K in (1, 2))
    grid = fmf.select("y1 + y2 ~ 1", data, K=[1, 2], model=["EEE", "VVV"], starts=1, n_jobs=1)
    chain = fmf.mixture("s1 ~ x", data, transition="~ w").fit(starts=1)
    kinds = [fitted(name) for name in ("items", "indicators", "factors", "three classes", "noise")]
    results = [
        *kinds,
        chain,
        chain.transition_table(),
        *(fit.profile_table() for fit in kinds),
        plain.profile_table({"x": [0, 1]}),
        grid,
        frmpy.compare(small, plain, names=["one regression for all", "a regression for each"]),
        frmpy.bootstrap_lrt(small, plain, nrep=2, n_jobs=1),
        frmpy.lmr_test(small, plain),
        frmpy.pool([plain, fmf.mixture("y1 ~ x", data.assign(x=data["x"].round(1))).fit(starts=1)]),
        plain.bootstrap(3, n_jobs=1),
        plain.distal("count"),
        plain.distal(["count", "w"]),
        plain.membership("~ z + coin"),
        plain.get_margeff(),
    ]
    tables = [plain.classification_table(), kinds[3].odds_ratios(), kinds[0].item_probs()]
    return [
        *(result.summary() for result in results),
        *map(Report.from_table, tables),
        kinds[2].summary(full=True, digits=6),
        grid.enumeration_table(),
    ]


def awkward_reports():
    rng, long = np.random.default_rng(0), "HOW_MANY_TIMES_A_WEEK_DO_YOU_WALK_MORE_THAN_A_MILE"
    texts = [*SIGNS.split(), GREEK, *COMMANDS, long, "word " * 40]
    classes = pd.MultiIndex.from_product([[f"{long}{k}" for k in range(9)], ["Est.", "(SE)"]])
    tables = {
        SIGNS: pd.DataFrame({"text": texts, GREEK: 1.5}, texts),
        "title " * 30: pd.DataFrame(rng.normal(size=(130, 40))).add_prefix("item "),
        "classes": pd.DataFrame(rng.normal(size=(2, 18)), [long, "b"], classes),
        "one spanner": pd.concat({"all": pd.DataFrame(rng.normal(size=(1, 20)))}, axis=1),
        "prose": pd.DataFrame("some words " * 12, range(20), ["one heading " * 5, long, "c"]),
    }
    return [Report.from_table(tables, long * 3, notes=[SIGNS, *COMMANDS, long * 3])]


@needs_pdflatex
@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_table_compiles_and_stays_on_the_page(tmp_path):
    reports = [*reports_of_fits(), *awkward_reports()]
    assert overflow(reports, tmp_path, r"\documentclass[12pt]{article}\textwidth=6.5in") < 10
    assert overflow(reports, tmp_path, r"\documentclass{article}") < 72


def test_a_table_in_parts_keeps_every_number_once():
    numbers = np.arange(1000, 4000).reshape(100, 30)
    latex = Report.from_table(pd.DataFrame(numbers), "All").as_latex()
    assert sorted(map(int, re.findall(r"\b\d{4}\b", latex))) == numbers.ravel().tolist()
    assert latex.count("All (continued)") == latex.count(r"\toprule") - 1 > 4


def test_each_part_of_a_long_table_names_the_variable_of_its_first_row():
    index = pd.MultiIndex.from_product([["region"], range(50)])
    latex = Report.from_table(pd.DataFrame({"share": 0.5}, index)).as_latex()
    assert latex.count("\\midrule\nregion") == 2


def test_signs_and_greek_letters_become_their_commands():
    latex = Report.from_table(pd.Series({"Δχ² ≠ λ": 1})).as_latex()
    plain = re.sub(r"\\ensuremath\{(\\\w+)\}", r"\1", latex)
    assert r"\Delta\chi² \neq \lambda" in plain


def test_other_scripts_stay_whole_and_a_comment_names_their_preamble():
    def latex(label):
        return Report.from_table(pd.Series({label: 1})).as_latex()

    for label, package in [("Возраст, лет", "[T2A]{fontenc}"), ("年龄、性别。", "{CJKutf8}")]:
        comment, _, table = latex(label).partition("\n")
        assert comment.startswith("%")
        assert package in comment
        assert label in table
    assert "%" not in latex("âge")
