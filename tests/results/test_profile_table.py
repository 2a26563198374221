"""The classes side by side."""

import io
import pickle
from copy import copy

import docx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from tests.cases import BUILDERS, fitted, simulated

pytestmark = pytest.mark.filterwarnings("error")


def figures(results):
    table = results.profile_table()
    return [table.xs(name, axis=1, level=1) for name in ("Estimate", "Est.Error")]


@pytest.mark.parametrize("name", [name for name in BUILDERS if name != "choice"])  # no means
def test_every_model_has_its_sizes_and_means(name):
    results = fitted(name)
    (estimates, errors), K = figures(results), results.K
    assert_allclose(estimates.loc["Class size", "share"], results.class_shares)
    assert_allclose(estimates.loc["Class size", "count"].sum(), len(results.classify()))
    means = estimates[2:].rename(index=str)
    labels = [a if b == "mean" else f"{a}[{b}]" for a, b in means.index]
    assert_allclose(means.iloc[:, :K], results.class_means[labels][:K].T)
    assert errors[2:].iloc[:, :K].notna().any().all()
    assert "Class size" in repr(results.profile_table())


def test_the_errors_are_those_of_the_parameters():
    results = fitted("indicators")
    errors, items = figures(results)[1], results.item_probs()["Est.Error"]
    assert list(errors.index.unique(0)) == ["Class size", "i1", "h2", "i2", "count"]
    assert_allclose(errors.loc["Class size", "share"], results.natural_params()["Est.Error"][:2])
    assert_allclose(errors.loc["i2"].T.to_numpy().ravel(), items["i2"], rtol=1e-5)
    assert errors.loc[("h2", "mean"), "class2"] == pytest.approx(results.bse["mu2_h2_Intercept"])


def test_averages_over_covariates_have_delta_method_errors_until_the_rows_are_removed():
    data = simulated()
    results = fmf.mixture("count ~ x", data, family="poisson", theta="~ z").fit(starts=1)

    def averages(p):
        share = 1 / (1 + np.exp(-p["theta1_Intercept"] - p["theta1_z"] * data["z"]))
        return share.mean(), np.exp(p["mu1_Intercept"] + p["mu1_x"] * data["x"]).mean()

    assert_allclose(figures(results)[1].iloc[::2, 0], results.delta_method(averages).bse, rtol=1e-5)
    (bare := copy(results)).remove_data()
    assert_allclose(figures(bare)[0], figures(results)[0])
    assert figures(bare)[1].isna().all(axis=None)
    assert "rows that were removed" in bare.profile_table().notes[-1]


@pytest.mark.parametrize("name", ["tied", "indicators", "noisy effects"])
def test_linear_means_keep_their_errors_without_the_rows(name):
    (bare := copy(fitted(name))).remove_data()
    assert_allclose(bare.profile_table(), fitted(name).profile_table())


def test_it_is_a_frame_that_keeps_its_exports_when_edited():
    faithful = frmpy.datasets.load("faithful")
    results = fmf.mixture_mvn("eruptions + waiting ~ 1", faithful).fit(starts=1)
    table = results.relabel(names=["short", "long"]).profile_table(digits=1)
    assert isinstance(table, pd.DataFrame)
    assert table.loc[("waiting", "mean"), ("long", "Estimate")] == pytest.approx(79.968, abs=1e-3)
    edited = pickle.loads(pickle.dumps(table.drop("eruptions").rename(index={"waiting": "Wait"})))
    edited.title = "Table 2"
    edited.to_docx(file := io.BytesIO())
    written = docx.Document(file)
    assert written.paragraphs[0].text == "Table 2"
    assert "N = 272" in written.paragraphs[1].text
    assert [[cell.text for cell in row.cells] for row in written.tables[0].rows[3:]] == [
        ["", "count", "97", "", "175", ""],
        ["Wait", "mean", "54.5", "(0.6)", "80.0", "(0.5)"],
    ]
    table.to_excel(file := io.BytesIO())
    assert_allclose(pd.read_excel(file, header=None, skiprows=2).iloc[:, 2:], table)
    with pytest.raises(frmpy.InputError, match="digits"):
        results.profile_table(digits=-1)


def test_profiles_at_given_covariates_are_the_predictions():
    results = fmf.mixture_mvn("y1 + y2 ~ x", simulated()).fit(starts=1)
    table, at = results.profile_table({"x": [0.5, 2]}), {"x": [2.0]}
    expected = results.get_prediction(at, "class_means")
    for name, values in (("Estimate", expected.predicted), ("Est.Error", expected.se)):
        found = table.xs("x = 2", level=2).xs(name, axis=1, level=1)
        assert_allclose(found.T.to_numpy().ravel(), np.ravel(values))
    assert "x = 0.5" in table.as_text()


def test_counts_at_a_given_exposure_say_so():
    results = fmf.mixture("count ~ x", simulated(), family="poisson", exposure="m").fit(starts=1)
    table = results.profile_table({"x": [0, 0], "m": [1, 3]}).xs("Estimate", axis=1, level=1)
    assert table.index[-1] == ("count", "mean", "x = 0, exposure = 3")
    assert_allclose(table.iloc[-1], 3 * table.iloc[-2])


def test_values_that_differ_only_in_late_digits_keep_their_rows():
    data = simulated().assign(stamp=lambda d: 1.7e9 + 60 * d["x"])
    results, stamps = fmf.mixture("y1 ~ stamp", data).fit(starts=1), 1.7e9 + np.array([0, 0.5, 90])
    rows = results.profile_table({"stamp": stamps}).loc["y1", ("class1", "Estimate")]
    assert [float(label.split("=")[1]) for label in rows.index.get_level_values(-1)] == [*stamps]
    expected = results.predict({"stamp": stamps}, "class_means")["class1"]
    np.testing.assert_allclose(rows, expected)
