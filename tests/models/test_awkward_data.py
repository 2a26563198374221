"""Data on which the default fit has to find the right answer, or name what stops it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy import DegenerateFitError, InputError
from tests.cases import simulated

DATA = simulated()


def with_cell(column, value):
    data = DATA.copy()
    data.loc[0, column] = value
    return data


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_level_is_not_lost_in_the_sample(seed):
    rng = np.random.default_rng(seed)
    level = rng.choice(list("abc"), 20_000)
    level[:40] = "rare"
    data = pd.DataFrame({"f": level, "y": rng.poisson(5 + 25 * (rng.random(20_000) < 0.25))})
    results = fmf.mixture("y ~ f", data, family="poisson").fit()
    assert (results.tvalues.filter(like="rare").abs() < 4).all()


@pytest.mark.parametrize("seed", range(3))
def test_classes_are_not_crossed_between_levels(seed):
    rng = np.random.default_rng(seed)
    level, truth = rng.integers(4, size=400), rng.choice(3, 400, p=[0.5, 0.3, 0.2])
    data = pd.DataFrame({"f": level, "y": rng.gamma(30, np.exp(1.2 * truth) / 30)})
    model = fmf.mixture("y ~ C(f)", data, K=3, family="gamma")
    true = dict.fromkeys(model.param_names, 0.0) | {"mu2_Intercept": 1.2, "mu3_Intercept": 2.4}
    true |= {f"sigma{k}_Intercept": -1.7 for k in (1, 2, 3)}
    assert model.fit().llf > model.fit(true).llf - 1e-6


def test_a_close_regression_gives_the_classes_of_its_residuals():
    plain = fmf.mixture("y1 ~ x", DATA).fit()
    steep = fmf.mixture("y1 ~ x", DATA.assign(y1=DATA["y1"] + 1e7 * DATA["x"])).fit()
    assert steep.llf == pytest.approx(plain.llf, abs=1e-4)


@pytest.mark.parametrize("code", [99999, -1e8])
def test_a_missing_code_in_a_covariate_is_named(code):
    with pytest.raises(InputError, match=f"'z' holds {code:.10g}.*NaN"):
        fmf.mixture_mvn("y1 + y2 ~ x", with_cell("z", code), theta="z")


def test_a_covariate_with_less_leverage_than_that_gets_its_error():
    # The outlying row has a count and a mean of zero, so it adds nothing to the likelihood.
    data = with_cell("z", -20000).assign(count=lambda d: d["count"].mask(d.index == 0, 0))
    results = fmf.mixture("count ~ z", data, K=1, family="poisson").fit()
    expected = smf.poisson("count ~ z", data[1:]).fit(disp=False)
    assert_allclose(results.params, expected.params, atol=1e-3)
    assert_allclose(results.bse, expected.bse, rtol=1e-3)


def test_the_outlier_that_every_start_collapses_onto_is_named():
    with pytest.raises(DegenerateFitError, match="'y1' holds 9876, far from"):
        fmf.mixture_mvn("y1 + y2 ~ 1", with_cell("y1", 9876)).fit()


@pytest.mark.parametrize("scale", [1e4, 1e9])
def test_a_spherical_model_has_errors_in_any_units(scale):
    data = DATA.assign(y1=DATA["y1"] * scale)
    results = fmf.mixture_mvn("y1 + y2 ~ 1", data, K=1, model="EII").fit()
    expected = np.sqrt(data[["y1", "y2"]].var(ddof=0).mean() / len(data))
    assert_allclose(results.bse.filter(like="mu"), expected)


def test_units_too_unequal_for_principal_axes_are_named():
    data = DATA.assign(y1=DATA["y1"] * 1e6, y2=DATA["y2"] / 1e6)
    with pytest.raises(InputError, match=r"'y1' is over .* as spread as 'y2'"):
        fmf.mixture_mvn("y1 + y2 + y3 ~ 1", data, model="EEV").fit()


@pytest.mark.parametrize("size", [1e7, 1e10])
def test_huge_counts_converge(size):
    mean = size * (1 + 3 * (DATA["g"] % 2)) * np.exp(0.3 * DATA["x"])
    data = DATA.assign(y=np.random.default_rng(1).poisson(mean))
    assert fmf.mixture("y ~ x", data, family="poisson").fit().converged


def test_an_impossible_mean_is_named_when_simulating():
    results = fmf.mixture("count ~ x", DATA, K=1, family="poisson").fit()
    with pytest.raises(InputError, match="impossible mean of 'count'"):
        results.simulate(newdata=pd.DataFrame({"x": [1e3]}))


def test_equal_sigma_is_the_equal_structure():
    tied = fmf.mixture_mvn("y1 + y2 ~ x", DATA, equal=["sigma"]).fit()
    assert tied.model.structure == "EEE"
    assert tied.llf == fmf.mixture_mvn("y1 + y2 ~ x", DATA, model="EEE").fit().llf


def test_gaussian_classes_of_one_response_have_covariances():
    results = fmf.mixture("y1 ~ x", DATA).fit()
    sigmas = np.exp(results.params.filter(like="sigma")).to_numpy()
    assert_allclose(results.class_covariances, sigmas[:, None, None] ** 2)


def test_the_optimiser_is_chosen_as_in_statsmodels():
    settings = {"method": "bfgs", "maxiter": 500}
    results = fmf.mixture("y1 ~ x", DATA).fit(gtol=1e-7, skip_hessian=True, **settings)
    best = frmpy.Mixture.select("y1 ~ x", DATA, K=[1, 2], **settings).best
    assert results.mle_settings["optimizer"] == best.mle_settings["optimizer"] == "bfgs"
    assert best.llf == pytest.approx(results.llf)


def test_one_class_fits_large_data_with_a_stray_row():
    y = np.r_[np.random.default_rng(0).normal(size=5000), 40.0]
    assert frmpy.Mixture(y, K=1).fit().params.iloc[0] == pytest.approx(y.mean())
