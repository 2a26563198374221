"""Formulas for the log-SDs, and classes that share only their variances or their covariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError, datasets
from tests.cases import fitted, simulated

FORMULA = "h1 + h2 + h3 ~ x"
PARTS = ["variances", "covariances"]


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("structure", ["VVV", "VVI", "EEE", "EEI"])
def test_constant_log_sds_are_the_plain_model(structure, family):
    plain, constant = (
        fmf.mixture_mvn("m1 + m2 + m3 ~ x", simulated(), 2, structure, family=family, **more).fit()
        for more in ({}, {"sigma": "~ 1"})
    )
    assert (constant.llf, constant.df_model) == (pytest.approx(plain.llf), plain.df_model)
    pd.testing.assert_frame_equal(constant.natural_params(), plain.natural_params(), rtol=2e-3)


def test_the_likelihood_and_the_imputations_are_those_of_each_rows_own_matrix():
    results, data = fitted("log-SDs of t"), simulated()
    natural, y = results.natural_params()["Estimate"], data[["m1", "m2", "m3"]].to_numpy()
    correlations = np.eye(3)
    for i, j in [(0, 1), (0, 2), (1, 2)]:
        correlations[i, j] = correlations[j, i] = natural[f"cor1(m{i + 1}, m{j + 1})"]
    joint, filled = np.empty((len(y), 2)), np.empty((2, *y.shape))
    for k in range(2):
        means, sds = (
            np.transpose([results.predict(which=f"{kind}{k + 1}d{j}") for j in (1, 2, 3)])
            for kind in ("mu", "sigma")
        )
        for i, seen in enumerate(~np.isnan(y)):
            crossed = (correlations * np.outer(sds[i], sds[i]))[:, seen]
            own = stats.multivariate_t(means[i, seen], crossed[seen], natural[f"nu{k + 1}"])
            joint[i, k] = results.class_shares.iloc[k] * own.pdf(y[i, seen])
            filled[k, i] = means[i] + crossed @ np.linalg.solve(own.shape, y[i, seen] - own.loc)
    assert results.llf == pytest.approx(np.log(joint.sum(1)).sum())
    posterior = joint / joint.sum(1, keepdims=True)
    assert_allclose(results.impute(), np.einsum("nk,knd->nd", posterior, filled), atol=1e-8)
    intercept, slope = results.params[["sigmad1_Intercept", "sigmad1_w"]]
    assert_allclose(sds[:, 0], np.exp(intercept + slope * data["w"]))


def test_independent_responses_in_one_class_are_separate_regressions():
    data, keywords = simulated(), {"K": 1, "sigma": "~ 0 + w + z"}
    joint = fmf.mixture_mvn("t1 + t3 ~ x", data, model="VVI", **keywords).fit()
    apart = [fmf.mixture(f"{name} ~ x", data, **keywords).fit() for name in ("t1", "t3")]
    assert joint.llf == pytest.approx(apart[0].llf + apart[1].llf)
    assert joint.bse["sigma1d2_w"] == pytest.approx(apart[1].bse["sigma1_w"], rel=1e-4)


@pytest.mark.parametrize(
    ("smaller", "larger", "df"),
    [
        ({}, {"sigma": "~ w"}, 6),
        ({"model": "EEI"}, {"model": "EEE", "sigmad2": "~ w"}, 4),
        ({"sigma": "~ w", "equal": ["sigma_w"]}, {"sigma": "~ w"}, 3),
        ({"model": "VVI"}, {"sigma": "~ w + z", "equal": ["variances"]}, None),
        ({"model": "EEE"}, {"equal": ["variances"]}, 3),
        ({"model": "VVI"}, {"equal": ["covariances"]}, 3),
        ({"model": "VVI"}, {"equal": ["variances"]}, None),
        ({"model": "VEE"}, {"equal": ["covariances"]}, None),
        ({"equal": ["covariances"]}, {}, 3),
    ],
)
def test_only_nested_models_are_tested(smaller, larger, df):
    fits = [fmf.mixture_mvn(FORMULA, simulated(), **own).fit(starts=1) for own in (smaller, larger)]
    assert frmpy.compare(*fits)["lr_df"].dropna().tolist() == [df] * bool(df)


def test_an_sd_that_one_row_determines_is_named():
    data = simulated().assign(lone=np.arange(360) == 5)
    with pytest.raises(frmpy.DegenerateFitError, match="covariates take the SD of y2 to zero"):
        fmf.mixture_mvn("y1 + y2 ~ lone", data, K=1, sigmad2="~ lone").fit()


def test_a_grid_keeps_to_the_structures_and_classes_that_the_keywords_suit():
    def grid(**keywords):
        return frmpy.MixtureMVN.select(FORMULA, simulated(), [1, 2], starts=1, **keywords).table

    table = grid(sigmad3="~ w", sigma2d1="~ z")
    assert list(table["model"].unique()) == ["EEI", "VVI", "EEE", "VVV"]
    assert table["df"].iloc[0] == 10
    assert list(grid(equal=["covariances"])["df"]) == [12, 22]


@pytest.mark.parametrize("part", PARTS)
def test_only_the_named_entries_are_shared(part):
    shared = np.eye(3, dtype=bool) == (part == "variances")
    first, second = fmf.mixture_mvn(FORMULA, simulated(), equal=[part]).fit().class_covariances
    assert (np.isclose(first, second, rtol=1e-10) == shared).all()
    first, second = fitted(f"effects' {part}").re_covariances
    assert (np.isclose(first, second, rtol=1e-10) == shared[:2, :2]).all()


def test_both_parts_together_are_one_matrix():
    assert fmf.mixture_mvn(FORMULA, simulated(), equal=PARTS).structure == "EEE"
    keywords = {"groups": "g", "re_formula": "~ x", "equal": [*PARTS, "sigma"]}
    both = fmf.mixture("curve ~ x", simulated(), **keywords).fit(starts=1)
    assert both.llf == pytest.approx(fitted("equal effects").llf)


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
@pytest.mark.parametrize("part", PARTS)
def test_partly_shared_effects_lie_between_shared_and_free_ones(part):
    """Some of these maxima have a singular matrix."""
    keywords = {"groups": "Subject", "re_formula": "~ Days"}
    fits = [
        fmf.mixture("Reaction ~ Days", datasets.load("sleepstudy"), equal=e, **keywords).fit()
        for e in (["re"], [part], [])
    ]
    assert fits[1].converged
    assert fits[0].llf - 1e-6 < fits[1].llf < fits[2].llf + 1e-6
    assert frmpy.compare(*fits)["lr_df"].sum() == 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"model": "VEV", "sigma1": "~ w"}, "sigma1= is for model EEI, VVI, EEE, VVV, and not VEV"),
        ({"model": "VVI", "equal": ["variances"]}, "is for model VVV, and not VVI"),
        ({"sigma": "~ w", "equal": ["covariances"]}, "has no meaning beside it"),
        ({"sigma": "~ w", "factors": 1}, "cannot be combined with sigma="),
        ({"sigmad4": "~ w"}, "Unknown keyword 'sigmad4'"),
        ({"sigma1": "~ w", "sigmad1": "~ z"}, "both cover sigma1d1"),
    ],
)
def test_bad_arguments_are_named(keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture_mvn(FORMULA, simulated(), **keywords)
