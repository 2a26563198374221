from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy.formula.api as fmf
from frmpy import InputError
from tests import reference
from tests.cases import fitted, simulated

pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
POLCA = reference.results("lca")
ITEMS = ["i1", "i2", "i3", "i4"]


def refit(entry):
    formula = f"{' + '.join(entry['items'])} ~ {entry['theta']}"
    missing = "drop" if entry["incomplete_rows"] == "dropped" else "fiml"
    return fmf.lca(formula, reference.frame(entry["data"]), K=entry["K"], missing=missing).fit()


@pytest.mark.parametrize("name", POLCA)
def test_statistics_agree_with_polca(name):
    results, entry = refit(POLCA[name]), POLCA[name]
    assert results.llf == pytest.approx(entry["llf"], abs=1e-3)
    assert results.g2 == pytest.approx(entry["g2"], rel=1e-4)
    assert results.x2 == pytest.approx(entry["chi2"], rel=1e-3)


def test_item_probabilities_agree_with_polca_and_flag_the_boundary():
    entry = POLCA["carcinoma_2"]
    table = refit(entry).item_probs()
    for item, expected in entry["item_probabilities"].items():
        assert_allclose(table.loc[item, "Estimate"].unstack(), expected[::-1], atol=1e-4)
    at_edge = np.minimum(table["Estimate"], 1 - table["Estimate"]) < 1e-4
    assert table["boundary"].equals(at_edge)
    assert table["Est.Error"].isna().equals(at_edge)


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_items_keep_their_order_and_their_own_levels():
    table = fitted("equal item").item_probs()
    assert table.index.unique("item").tolist() == [*ITEMS, "coin"]
    assert table.loc[("coin", "class2")].index.tolist() == ["heads", "tails"]


def naive_table(results, data, items):
    """Observed and expected counts in every cell, from the rows that answer all these items."""
    rows = data.dropna(subset=items)
    sizes, probs = results.predict(rows, "prior").sum(), results.item_probs()["Estimate"]
    counts = rows[items].value_counts()
    cells = list(product(*(sorted(rows[item].unique()) for item in items)))
    expected = [
        sum(
            n * np.prod([probs[i, k, v] for i, v in zip(items, cell, strict=True)])
            for k, n in sizes.items()
        )
        for cell in cells
    ]
    return np.array([counts.get(cell, 0) for cell in cells]), np.array(expected)


def test_statistics_match_the_full_table_with_covariates_and_missing_answers():
    results, data = fitted("items"), simulated()
    observed, expected = naive_table(results, data, ITEMS)
    naive = [stats.power_divergence(observed, expected, lambda_=p).statistic for p in (0, 1)]
    table = results.goodness_of_fit()
    assert_allclose(table["statistic"], naive)
    assert table["df"].tolist() == [36 - 1 - 13] * 2
    assert table["pvalue"].isna().all()
    pairs = [naive_pair(results, data, *pair) for pair in combinations(ITEMS, 2)]
    assert_allclose(results.bivariate_residuals()["statistic"], pairs)


def naive_pair(results, data, first, second):
    """X2 against independence within classes, among the rows that answer both items."""
    rows, expected = data.dropna(subset=[first, second]), 0
    for _, members in results.mixture_probs(rows).items():
        margins = [members.groupby(rows[item]).sum() for item in (first, second)]
        expected += np.outer(*margins) / members.sum()
    observed = pd.crosstab(rows[first], rows[second]).to_numpy()
    return ((observed - expected) ** 2 / expected).sum()


def test_complete_pairs_are_compared_with_the_models_own_table():
    data = simulated().dropna(subset=ITEMS)
    results = fmf.lca(" + ".join(ITEMS) + " ~ z", data).fit(starts=1, prior=5)
    pairs = [stats.chisquare(*naive_table(results, data, [*p]))[0] for p in combinations(ITEMS, 2)]
    assert_allclose(results.bivariate_residuals()["statistic"], pairs)


def questionnaire(asked_anyway, copied=0.0):
    """Item c is put to those who say yes to a, and to some others. It sometimes copies d."""
    rng = np.random.default_rng(3)
    chance = np.where(rng.random((4000, 1)) < 0.3, 0.75, 0.2)
    data = pd.DataFrame(1.0 * (rng.random((4000, 6)) < chance), columns=list("abcdef"))
    data["c"] = data["c"].mask(rng.random(4000) < copied, data["d"])
    data["c"] = data["c"].where((data["a"] == 1) | (rng.random(4000) < asked_anyway))
    return fmf.lca("a + b + c + d + e + f ~ 1", data).fit(starts=1)


@pytest.mark.parametrize("asked_anyway", [0.0, 0.1])
def test_a_skip_pattern_neither_fakes_nor_hides_dependence(asked_anyway):
    residuals = questionnaire(asked_anyway).bivariate_residuals()["bvr"]
    assert residuals.max() < 4
    assert residuals.isna().sum() == (asked_anyway == 0)  # a is constant wherever c is answered
    residuals = questionnaire(asked_anyway, copied=0.3).bivariate_residuals()["bvr"]
    assert residuals.idxmax() == ("c", "d")
    assert residuals.max() > 20


def test_the_table_of_complete_rows_is_not_tested_under_a_skip_pattern():
    results = questionnaire(0.1)
    with pytest.warns(UserWarning, match="differ from the others on a"):
        table = results.goodness_of_fit(19)
    assert table[["statistic", "pvalue", "bootstrap_pvalue"]].isna().all(axis=None)
    with pytest.warns(UserWarning, match="skip pattern"):
        assert results.g2 > 500


def test_one_class_gives_the_test_of_independence_under_frequency_weights():
    data = simulated().dropna(subset=ITEMS)
    counted = data[["i1", "i2"]].value_counts().reset_index()
    results = fmf.lca("i1 + i2 ~ 1", counted, K=1, freq_weights="count").fit()
    statistic, pvalue, df, _ = stats.chi2_contingency(pd.crosstab(data["i1"], data["i2"]))
    assert_allclose(results.goodness_of_fit().loc["X2"], [statistic, df, pvalue], rtol=1e-4)
    assert_allclose(results.bivariate_residuals().iloc[0], [statistic, df, statistic / df], 1e-5)


def test_bootstrap_pvalues_find_a_pair_that_depends_within_classes():
    data = simulated().assign(
        twin=lambda d: d["coin"].where(d["w"] < -0.5, np.where(d.index % 2, "heads", "tails"))
    )
    results = fmf.lca("i1 + i2 + i3 + i4 + coin + twin ~ 1", data).fit(starts=1)
    pvalues = results.bivariate_residuals(19, n_jobs=1)["bootstrap_pvalue"]
    assert pvalues["coin", "twin"] == 0.05
    assert pvalues.median() > 0.1
    assert (fitted("items").goodness_of_fit(19, n_jobs=1)["bootstrap_pvalue"] > 0.05).all()


def test_other_models_refuse():
    assert not hasattr(fitted("VVV"), "g2")
    with pytest.raises(InputError, match="only for lca"):
        fitted("VVV").item_probs()
