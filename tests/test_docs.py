"""The example scripts and the README. Sphinx runs the manual's own examples, in .ci/run."""

import doctest
import pkgutil
import re
import runpy
from pathlib import Path
from textwrap import dedent

import pytest

import frmpy.formula.api as fmf
from frmpy.models.options import KEYWORDS
from tests.test_option_pairs import REFUSED

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.rst").read_text(encoding="utf-8")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def run_example(name):
    return runpy.run_path(str(ROOT / "docs" / "examples" / name), run_name="__main__")


def readme_block(language):
    (block,) = re.findall(rf"^\.\. code:: {language}\n\n((?: .*\n|\n)+)", README, re.MULTILINE)
    return dedent(block).rstrip() + "\n"


def test_the_faithful_analysis(capsys):
    assert run_example("faithful.py")["grid"].best.K == 2
    assert "of 4.5 minutes, expect to wait 81 minutes" in capsys.readouterr().out


def options_in(cell):
    """Return the options that a cell of the table names, as test_option_pairs calls them."""
    names = {"several outcomes": "several"}
    words = [word.strip('`"') for word in " ".join(cell.split()).split(", ")]
    return [names.get(word, word) for word in words]


def test_the_table_of_options_shows_the_pairs_that_are_refused():
    page = (ROOT / "docs" / "limits.rst").read_text(encoding="utf-8")
    (table,) = re.findall(r"Cannot be combined with\n(.*?)\n\n", page, re.DOTALL)
    rows = [row.split("\n     - ") for row in table.split("   * - ")[1:]]
    shown = {options_in(row[0])[0]: set(options_in(row[2])) for row in rows}
    # The table has one name for the t family, whichever model takes it.
    refused = {
        name: {"student" if other == "t" else other for other in others.split()}
        for name, others in REFUSED.items()
    }
    assert shown == refused


def test_every_keyword_of_a_model_is_documented():
    docs = " ".join(call.__doc__ for call in (fmf.mixture_mvn, fmf.mixture, fmf.lca))
    documented = ", ".join(re.findall(r"^ *([\w, ]+) : ", docs, re.MULTILINE)).split(", ")
    assert set(KEYWORDS) <= set(documented)


def test_the_readme_example_prints_what_the_readme_shows(capsys):
    exec(readme_block("python"), {})
    shown, printed = readme_block("text"), capsys.readouterr().out
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def test_the_readme_links_only_to_pages_that_exist():
    links = re.findall(r"<(docs/[\w.]+)>", README)
    assert "docs/index.rst" in links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_architecture_page_names_only_files_that_exist():
    page = (ROOT / "docs" / "architecture.rst").read_text(encoding="utf-8")
    paths = re.findall(r"``([\w/]+(?:\.py|/))``", page)
    assert len(paths) > 20
    assert [p for p in paths if not ((ROOT / "frmpy" / p).exists() or (ROOT / p).exists())] == []


# Every path into a subpackage that the manual of a release has shown.
RELEASED = """
LCA.select Mixture.select MixtureMVN.select datasets.load datasets.names
exceptions.DegenerateFitError exceptions.InputError families.Family formula.api
models.base.MixtureModel plots.plot_criteria report.Report results.bootstrap.Bootstrap
results.delta.Delta results.intervals.Prediction selection.grid.Selection selection.lrt.BootstrapLRT
sklearn.GaussianMixture stepwise.DistalResults stepwise.MembershipResults stepwise.StepwiseWarning
"""


@pytest.mark.parametrize("path", RELEASED.split())
def test_released_paths_still_lead_somewhere(path):
    assert pkgutil.resolve_name(f"frmpy.{path}").__doc__
