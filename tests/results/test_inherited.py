"""Every public member that statsmodels gives results is right for a mixture, or refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModelResults
from statsmodels.iolib.summary2 import summary_col

from frmpy import MixtureResults
from tests.cases import BUILDERS, fitted, simulated

KINDS = ["tied", "groups", "items"]
LEFT_TO_STATSMODELS = {"bsejac", "bsejhj", "df_modelwc", "f_test", "hessv", "score_obsv"}


def test_no_other_member_is_left_to_statsmodels():
    inherited = {
        name
        for name in dir(GenericLikelihoodModelResults)
        if name[0] != "_"
        and not any(
            name in vars(own) for own in MixtureResults.__mro__ if own.__module__[:5] == "frmpy"
        )
    }
    assert inherited == LEFT_TO_STATSMODELS


@pytest.mark.parametrize("name", KINDS)
def test_other_errors_follow_from_the_scores_and_the_hessian(name):
    results = fitted(name)
    meat, bread = results.score_obsv.T @ results.score_obsv, np.linalg.inv(-results.hessv)
    assert_allclose(results.bse, np.sqrt(bread.diagonal()), rtol=1e-5)
    assert_allclose(results.bsejac, np.sqrt(np.linalg.inv(meat).diagonal()), rtol=1e-5)
    assert_allclose(results.bsejhj, np.sqrt((bread @ meat @ bread).diagonal()), rtol=1e-5)
    assert results.df_modelwc == len(results.params)


@pytest.mark.parametrize("name", KINDS)
def test_the_f_test_is_the_wald_test_over_its_degrees_of_freedom(name):
    results = fitted(name)
    hypothesis = ", ".join(results.params.index[:2])
    test, expected = results.f_test(hypothesis), results.wald_test(hypothesis).statistic / 2
    assert test.fvalue == pytest.approx(expected)
    assert test.pvalue == pytest.approx(stats.f.sf(expected, 2, results.df_resid))


def test_use_t_reaches_every_test():
    results = BUILDERS["gaussian"](simulated()).fit(starts=1)
    results.use_t = True
    expected = 2 * stats.t.sf(abs(results.tvalues["mu1_x"]), results.df_resid)
    pvalues = [
        results.pvalues["mu1_x"],
        results.t_test("mu1_x").pvalue,
        results.wald_test("mu1_x").pvalue,
        results.wald_test_terms().table.loc["mu1_x", "pvalue"],
        results.delta_method(lambda params: params["mu1_x"]).pvalue,
    ]
    assert_allclose(np.hstack(pvalues), expected, rtol=1e-5)
    assert "P>F" in str(results.wald_test_terms())


@pytest.mark.parametrize("member", ["get_nlfun", "initialize", "load", "t_test_pairwise"])
def test_what_cannot_be_right_points_elsewhere(member):
    with pytest.raises(NotImplementedError, match=r"\w+\("):
        getattr(fitted("tied"), member)("x")


@pytest.mark.parametrize("names", [None, KINDS])
def test_summary_col_sets_fits_side_by_side(names):
    fits = [fitted(name) for name in KINDS]
    info = {"BIC": lambda fit: f"{fit.bic:.1f}"}
    text = summary_col(fits, model_names=names or (), stars=True, info_dict=info).as_text()
    for fit in fits:
        assert f"{fit.params.iloc[0]:.4f}" in text
        assert f"({fit.bse.iloc[0]:.4f})" in text
        assert f"{fit.bic:.1f}" in text
