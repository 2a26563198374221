"""The summary as text, HTML, LaTeX and CSV."""

import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import frmpy
import frmpy.formula.api as fmf
from tests.cases import BUILDERS, fitted, simulated

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["<b>bold</b> & co", "=1+1", r"50% $a_b^{c}$ #~\par", 'a, "b"\nc']


@pytest.fixture(scope="module")
def awkward():
    data = simulated()
    data["level"] = (data["m"] % 4).map(NAMES.__getitem__)
    data = data.rename(columns=dict(zip(["y1", "y2", "x", "w"], NAMES, strict=True)))
    first, second, *right = (f"Q({name!r})" for name in [NAMES[1], NAMES[0], *NAMES[2:]])
    formula = f"{first} + {second} ~ {' + '.join(right)} + level"
    return fmf.mixture_mvn(formula, data).fit(starts=1).summary()


def labels(report):
    return [label for table in report.tables for label in table.index]


@pytest.mark.parametrize("name", BUILDERS)
def test_every_model_prints_each_estimate_with_its_error(name):
    results = fitted(name)
    report = results.summary(alpha=0.1, full=True)
    assert [label for label, _ in report.header] == ["Family", "Links", "Formula", "Data", "Method"]
    assert f"Entropy: {results.entropy:.3f}" in report.notes
    assert "l-90% CI" in str(report)
    rows = {label: row for table in report.tables for label, row in table.iterrows()}
    for table in (results.fixef(0.1), results.natural_params(0.1)):
        for label, values in table.iterrows():
            assert list(map(float, rows[label][:4])) == pytest.approx(list(values), abs=0.0051)


def test_the_sections_come_in_order_and_a_gate_with_a_formula_is_a_regression():
    plain, gated = (fitted(name).summary().sections for name in ("tied", "VVV"))
    assert list(plain) == [
        "Regression Coefficients",
        "Further Distributional Parameters",
        "Class Sizes",
        "Class SDs and Correlations",
    ]
    assert "Further Distributional Parameters" not in gated
    assert "theta1_z" in gated["Regression Coefficients"].index


@pytest.mark.parametrize(
    "build", [lambda d: fmf.mixture("y1 ~ 0", d, K=1), lambda d: fmf.lca("i1 + i2 ~ z", d, K=1)]
)
def test_one_class_prints_without_an_entropy(build):
    text = str(build(simulated()).fit().summary())
    assert "K = 1" in text
    assert "Entropy" not in text


def test_text_keeps_one_line_a_row(awkward):
    block = str(awkward).split("\n\n")[1].splitlines()[1:]
    assert len(block) == len(awkward.tables[0]) + 1
    starts = {line.rindex(name) for line in block for name in NAMES[:2] if line.endswith(name)}
    assert starts == {block[0].index("Response")}


def test_html_shows_names_as_text(awkward):
    tree = ElementTree.fromstring(awkward._repr_html_())
    assert not tree.findall(".//b")
    assert [cell.text for cell in tree.findall(".//tbody/tr/th")] == labels(awkward)


def test_latex_leaves_no_special_character_of_a_name_active(awkward):
    latex = awkward.as_latex()
    assert r"\par" not in latex
    bare = re.sub(r"\\[\\&%$#_{}]", "", latex)
    assert not set(bare) & set('%$#_^~<>|"')
    assert bare.count("{") == bare.count("}")
    body = bare.split(r"\midrule")[1].split(r"\bottomrule")[0].strip().splitlines()
    assert [line.count("&") for line in body] == [7] * len(awkward.tables[0])


def test_csv_keeps_its_cells_and_holds_no_formula(awkward):
    rows = list(csv.reader(io.StringIO(awkward.as_csv())))
    assert set(labels(awkward)) <= {row[0] for row in rows if len(row) >= 5}
    endog = simulated()["y1"].rename(NAMES[1])
    rows = csv.reader(io.StringIO(frmpy.Mixture(endog).fit(starts=1).summary().as_csv()))
    assert ["Formula", "'=1+1 ~ 1"] in rows


def test_responses_are_named_and_their_gaps_counted(tmp_path):
    air = frmpy.datasets.load("airquality").assign(twice=2, w=lambda d: d["Wind"])
    model = fmf.mixture_mvn("Wind + Ozone ~ 1", air, freq_weights="twice", sampling_weights="w")
    results = model.fit(starts=1)
    results.save(tmp_path / "fit", remove_data=True)
    for own in (results, frmpy.load(tmp_path / "fit")):
        assert own.summary().notes[-2:] == [
            "Responses: d1 = Wind, d2 = Ozone.",
            "Missing responses in the rows used: 74 Ozone.",
        ]


def test_a_boundary_is_told_from_a_model_that_is_not_identified():
    slides = frmpy.datasets.load("carcinoma")
    results = fmf.lca(" + ".join(slides) + " ~ 1", slides).fit(starts=5)
    notes = " ".join(results.summary().notes)
    assert "On the boundary" in notes
    assert "determine" not in notes
    with pytest.warns(frmpy.IdentificationWarning) as caught:
        errors = fmf.lca("A ~ 1", slides).fit(starts=1).bse
    assert errors.isna().all()
    assert "not identified" in str(caught[-1].message)
    assert "other errors" not in str(caught[-1].message)


def clusters(K, D, **options):
    rng, classes = np.random.default_rng(0), np.arange(60 * K) % K
    names = [f"score_on_the_questionnaire_{j}" for j in range(D)]
    values = 50 * rng.normal(size=(K, D))[classes] + 10 * rng.normal(size=(len(classes), D))
    model = fmf.mixture_mvn(
        " + ".join(names) + " ~ 1", dict(zip(names, values.T, strict=True)), K=K, **options
    )
    return model.fit(start_classes=classes)


def test_seven_classes_of_eight_responses_take_at_most_120_lines():
    results = clusters(7, 8).relabel(names=[f"the class that is numbered {k}" for k in range(7)])
    report = results.summary()
    assert len(str(report).splitlines()) <= 120
    assert list(report.tables[0].index) == list(results.fixef().index)
    assert list(report.tables[0].loc["mu2d3_Intercept", "Class":]) == [
        "the class that is numbered 1",
        "score_on_the_questionnaire_2",
    ]
    assert list(report.sections)[-1].endswith("of 36 rows; natural_params() has all)")
    assert len(results.summary(full=True).tables[-1]) == 7 * 36


def test_many_coefficients_go_side_by_side():
    results = clusters(4, 16, model="EEI")
    cells = results.summary().cells["Regression Coefficients"].loc["mud3_Intercept"]
    assert [cell.value for cell in cells["class2"]] == list(
        results.fixef().loc["mu2d3_Intercept"][:2]
    )
    assert cells["Response", ""] == "score_on_the_questionnaire_2"


@pytest.mark.parametrize(
    ("name", "own", "shared"),
    [
        ("VVV", "sd cor", ""),
        ("EEE", "", "sd cor"),
        ("VEE", "sd", "cor"),
        ("equal variances", "cor", "sd"),
        ("equal effects", "", "sd cor"),
        ("equal loadings", "uniqueness", "loading"),
        ("noise", "sd cor", ""),
        ("t diagonal", "sd", ""),
    ],
)
def test_what_the_classes_share_is_printed_once(name, own, shared):
    natural, found = fitted(name).natural_params()["Estimate"], {False: [], True: []}
    for title, table in list(fitted(name).summary().cells.items())[1:]:
        for label in (label for label in table.index if "(" in label):
            found[once := "Shared" in title].append(label.split("(")[0])
            cell = table.loc[label, "Estimate" if once else ("class2", "Est.")]
            assert cell.value == pytest.approx(
                natural.get(label, natural.get(label.replace("(", "2(", 1)))
            )
    assert [" ".join(dict.fromkeys(kinds)) for kinds in found.values()] == [own, shared]


def test_items_have_a_row_for_each_level_but_the_first_of_two():
    results = fitted("ordinal items")
    table, probabilities = results.summary().cells["Item Probabilities"], results.item_probs()
    assert list(table.index[:5]) == ["liking[0]", "liking[1]", "liking[2]", "i1[1]", "grade[0]"]
    cell = table.loc["grade[3]", ("class2", "(SE)")]
    assert cell.value == probabilities.loc[("grade", "class2", 3), "Est.Error"]


def test_many_items_are_cut_between_items():
    rng, classes = np.random.default_rng(0), np.arange(400) % 2
    answers = rng.binomial(2, 0.3 + 0.4 * classes[:, None], (400, 40))
    report = frmpy.LCA(answers).fit(start_classes=classes).summary()
    assert len(str(report).splitlines()) <= 120
    assert list(report.sections)[-1].endswith("of 120 rows; item_probs() has all)")
    assert len(report.tables[-1]) % 3 == 0


def test_a_notebook_shows_a_fit_as_its_summary():
    assert fitted("tied")._repr_html_() == fitted("tied").summary().as_html()
