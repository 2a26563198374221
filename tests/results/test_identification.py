"""Models that are not identified, classes that coincide, and priors that outweigh the data."""

import io
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy import IdentificationWarning
from frmpy.core.ridges import identification_of

pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")


def survey(n=900):
    rng = np.random.default_rng(11)
    high = rng.random((n, 1)) < 0.35
    data = pd.DataFrame(1.0 * (rng.random((n, 6)) < 0.2 + 0.6 * high), columns=list("abcdef"))
    data[["x", "y"]] = rng.normal(size=(n, 2))
    return data.assign(row=np.arange(n), rare=1 * (np.arange(n) == 421))


def without_rows(results):
    file = io.BytesIO()
    results.save(file, remove_data=True)
    return frmpy.load(io.BytesIO(file.getvalue()))


def notes(results):
    return " ".join(results.summary().notes)


def at_fault(model):
    return list(np.compress(identification_of(model.problem).at_fault, model.param_names))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.integers(1, 30), st.sampled_from([0.3, 0.5]))
def test_binomials_are_identified_from_twice_the_classes_less_one_trials(K, trials, chance):
    data = pd.DataFrame({"y": np.random.default_rng(0).binomial(trials, chance, 200), "m": trials})
    model = fmf.mixture("y ~ 1", data, K=K, family="binomial", trials="m", missing_values=[])
    assert identification_of(model.problem).rank == min(2 * K - 1, trials)


@pytest.mark.parametrize("K", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("J", [2, 3, 4, 5, 6])
def test_binary_items_have_the_rank_that_counting_gives_but_for_one_exception(J, K):
    model = fmf.lca(" + ".join("abcdef"[:J]) + " ~ 1", survey(), K=K)
    expected = 13 if (J, K) == (4, 3) else min(model.nparams, 2**J - 1)
    assert identification_of(model.problem).rank == expected


def test_covariates_trials_and_missing_entries_count_however_rare():
    data = survey()
    assert not at_fault(fmf.lca("a + b + c + d ~ x", data, K=3))
    assert not at_fault(fmf.lca("a + b + c ~ rare + x", data))
    assert not at_fault(
        fmf.mixture("a ~ 1", data.eval("m = 2 + rare"), family="binomial", trials="m")
    )
    data.loc[::2, ["a", "b", "c"]] = data.loc[1::2, ["d", "e"]] = np.nan
    named = at_fault(fmf.lca("a + b + c + d + e ~ 1", data))
    assert named == ["mu1_d[1]", "mu1_e[1]", "mu2_d[1]", "mu2_e[1]"]


@pytest.mark.parametrize("waves", [2, 3])
def test_random_slopes_need_three_waves(waves):
    data = survey().eval(f"person = row // {waves}").eval(f"time = row % {waves}")
    model = fmf.mixture("y ~ time", data, K=1, groups="person", re_formula="~ time")
    assert at_fault(model) == (model.param_names[2:] if waves == 2 else [])


@pytest.mark.parametrize("options", [{}, {"prior": 2}, {"cov_type": "HC0"}, {"cov_type": "opg"}])
def test_what_is_not_identified_has_no_error_anywhere(options):
    with pytest.warns(IdentificationWarning, match="14 parameters.*only 13"):
        results = fmf.lca("a + b + c + d ~ 1", survey(), K=3).fit(starts=3, **options)
    for own in (results, without_rows(results).relabel([2, 3, 1])):
        assert own.bse.isna().all()
        assert own.item_probs()["Est.Error"].isna().all()
        assert re.search("not identified.*mu1_a", notes(own))
    assert results.profile_conf_int("theta1_Intercept").isna().all(axis=None)
    assert results.goodness_of_fit()["pvalue"].isna().all()
    assert results.bootstrap(3, n_jobs=1).natural_params()["Q2.5"].isna().all()
    with pytest.warns(frmpy.stepwise.StepwiseWarning):
        assert results.distal("y", "two-step").bse.isna().all()


def test_an_unidentified_model_keeps_its_figures_but_gets_no_test_and_cannot_win():
    data = survey().eval("b = a * (x > -1)")
    grid = frmpy.LCA.select("a + b ~ 1", data, [1, 2], starts=2, n_jobs=1)
    assert grid.table["bic"].idxmin() == 1
    assert grid.best.K == 1
    assert grid.summary().tables[0]["BIC"].str.contains(r"\*").tolist() == [True, False]
    fits = [fmf.lca(f"c + d ~ {right}", data).fit(starts=2) for right in ("1", "e")]
    assert frmpy.compare(*fits)["lr_pvalue"].isna().all()


@pytest.mark.parametrize("prior", [0, 1])
def test_classes_that_coincide_lose_their_errors_and_a_third_keeps_its_own(prior):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"y": np.r_[rng.binomial(8, 0.5, 400), rng.binomial(90, 0.5, 200)]})
    two, three = (
        fmf.mixture("y ~ 1", data, K=K, family="poisson").fit(prior=prior / 1000) for K in (2, 3)
    )
    pair = "class1 and class2" if three.class_means["y"].iloc[1] < 10 else "class2 and class3"
    lone = 3 if "1" in pair else 1
    assert f"coincide: {pair}" in notes(without_rows(three))
    assert "coincide" not in notes(two)
    assert three.bse.filter(like="mu").dropna().index.tolist() == [f"mu{lone}_Intercept"]
    shares = three.natural_params()["Est.Error"].dropna()
    assert shares.index.tolist() == [f"theta{lone}"]
    assert_allclose(shares, two.natural_params()["Est.Error"].iloc[0], rtol=1e-2)
    assert "class1 and class3" in notes(three.relabel([1, 3, 2] if lone == 3 else [2, 1, 3]))


def distant(gap):
    data = survey(300)
    return data.assign(y=data["y"] + gap * data["a"], person=data.groupby("a").cumcount() // 3)


@pytest.mark.parametrize(
    "build",
    [
        lambda data: fmf.mixture("y ~ x", data),
        lambda data: fmf.mixture("y ~ 1", data, sigma="~ x"),
        lambda data: fmf.mixture_mvn("x + y ~ 1", data, model="EEE"),
        lambda data: fmf.lca("y + b + c ~ 1", data, indicators={"y": "gaussian"}),
    ],
)
def test_a_prior_that_swamps_a_variance_names_one_that_does_not(build):
    model = build(distant(60))
    with pytest.warns(UserWarning, match=r"prior outweighs.*(sigma|sd)\d"):
        results = model.fit(prior=1, starts=2)
    advised = float(re.search(r"Use prior=([\d.e-]+),", notes(without_rows(results)))[1])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert model.fit(prior=advised, starts=2).llf > model.fit(starts=2).llf - 0.5
        build(distant(4)).fit(prior=1, starts=2)


@pytest.mark.filterwarnings("error")
def test_a_prior_that_stops_a_collapse_is_not_blamed():
    data = survey(300).eval("y = a * (6 + y)")
    assert "prior outweighs" not in notes(fmf.mixture("y ~ 1", data).fit(prior=1))
