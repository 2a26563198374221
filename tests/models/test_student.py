"""Multivariate t classes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy
from frmpy import InputError, datasets
from frmpy.covariance import STRUCTURES
from tests.cases import fitted, simulated
from tests.models.support import mvn

pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")


def two_classes(n=400, nu=4.0, seed=0):
    rng = np.random.default_rng(seed)
    second = np.arange(n) % 2
    noise = rng.normal(size=(n, 3)) @ np.tri(3) * np.sqrt(nu / rng.chisquare(nu, (n, 1)))
    return pd.DataFrame(noise + 12 * second[:, None], columns=["a", "b", "c"])


def scale_matrices(results):
    nu = results.natural_params()["Estimate"].filter(regex="^nu").to_numpy() * np.ones(results.K)
    return nu, results.class_covariances * (1 - 2 / nu)[:, None, None]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_likelihood_is_scipys_on_the_observed_responses(structure):
    data = two_classes(120, nu=6)
    data.iloc[::7, 0] = data.iloc[::5, 2] = np.nan
    results = mvn(data, model=structure, family="student", equal=["nu"]).fit(starts=1)
    classes = list(zip(results.class_means.to_numpy(), *scale_matrices(results), strict=True))

    def density(y):
        seen = ~np.isnan(y)
        return results.class_shares @ [
            stats.multivariate_t.pdf(y[seen], mean[seen], matrix[np.ix_(seen, seen)], nu)
            for mean, nu, matrix in classes
        ]

    assert results.converged
    assert results.llf == pytest.approx(np.log([density(y) for y in data.to_numpy()]).sum())
    assert results.df_model == mvn(data, model=structure).df_model + 1


@pytest.mark.parametrize(
    ("name", "columns", "keywords", "llf", "df"),
    [
        ("ais", "rcc wcc hc hg ferr", {"model": "EEE"}, -2010.503004, 27),
        ("diabetes", "glucose insulin sspg", {}, -2339.503436, 20),
    ],
)
def test_the_maximum_is_teigens(name, columns, keywords, llf, df):
    """The figures are those of teigen 2.2.2, with its exact update of nu."""
    data = datasets.load(name)[columns.split()]
    results = mvn(data, family="student", equal=["nu"], **keywords).fit()
    assert (results.llf, results.df_model) == (pytest.approx(llf, abs=1e-4), df)


def test_light_tails_end_on_the_boundary_at_the_normal_fit():
    data = pd.DataFrame(np.random.default_rng(0).random((300, 2)) + np.arange(300)[:, None] % 2 * 3)
    data.columns = ["a", "b"]
    normal, heavy = (mvn(data, family=family).fit() for family in ("gaussian", "student"))
    assert heavy.converged
    assert heavy.llf == pytest.approx(normal.llf, abs=1e-3)
    assert_allclose(heavy.bse[normal.bse.index], normal.bse, rtol=1e-3)
    assert "On the boundary, with no standard error: nu1, nu2." in str(heavy.summary())
    assert frmpy.compare(normal, heavy)["lr_stat"].isna().all()


def test_very_heavy_tails_have_scales_but_no_covariance():
    results = mvn(two_classes(2000, nu=0.6), family="student").fit()
    assert_allclose(results.class_means, [[0] * 3, [12] * 3], atol=0.3)
    assert_allclose(results.natural_params().loc[["nu1", "nu2"], "Estimate"], 0.6, rtol=0.15)
    assert np.isnan(results.class_covariances).all()
    assert "Class Scales and Correlations" in str(results.summary())


@pytest.mark.parametrize("columns", [["a"], ["a", "b", "c"]])
@pytest.mark.parametrize("value", [1.3e3, -4.1e7, 2.7e14])
@pytest.mark.parametrize("structure", ["VVV", "EEV"])
def test_a_far_outlier_leaves_the_classes_alone(structure, value, columns):
    data = two_classes()
    data.loc[3, columns] = value
    results = mvn(data, model=structure, family="student", missing_values=[]).fit()
    assert results.converged
    assert results.bse.notna().all()
    assert_allclose(results.class_means, [[0] * 3, [12] * 3], atol=0.4)


def test_no_class_shrinks_onto_tied_rows_by_a_tiny_nu():
    data = two_classes(100)
    data.iloc[:12] = 0.25
    model = mvn(data, family="student", K=1)
    spike = [0.25] * 3 + [-15.0] * 3 + [0.0] * 3 + [-3.0]
    assert model.loglike(spike) > model.fit().llf
    with pytest.raises(frmpy.DegenerateFitError, match="collapses"):
        model.fit(start_params=spike)


def test_each_ellipse_holds_its_share_of_a_t_class():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    results = mvn(two_classes()[["a", "b"]], family="student").fit(starts=1)
    lines = {line.get_label(): line.get_xydata() for line in results.plot_pairs(alpha=0.1).lines}
    pyplot.close("all")
    for k, (nu, matrix) in enumerate(zip(*scale_matrices(results), strict=True)):
        offsets = lines[f"class{k + 1}"] - results.class_means.to_numpy()[k]
        distances = (offsets @ np.linalg.inv(matrix) * offsets).sum(1)
        assert_allclose(stats.f.sf(distances / 2, 2, nu), 0.1)


def test_the_density_of_one_response_is_the_marginal_t():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    results = mvn(two_classes(nu=8), family="student").fit(starts=1)
    lines = {line.get_label(): line.get_xydata().T for line in results.plot_density("c").lines}
    pyplot.close("all")
    for k, (nu, matrix) in enumerate(zip(*scale_matrices(results), strict=True)):
        x, height = lines[f"class{k + 1}"]
        own = stats.t.pdf(x, nu, results.class_means["c"].iloc[k], np.sqrt(matrix[2, 2]))
        assert_allclose(height, results.class_shares.iloc[k] * own)


def test_a_normal_fit_that_an_outlier_distorts_or_defeats_suggests_t_classes():
    data = two_classes(nu=1e9)
    assert "student" not in str(mvn(data).fit().summary())
    data.loc[5, "b"] = 60.5
    results = mvn(data).fit()
    results.remove_data()
    assert "A row lies" in str(results.summary())
    assert "A row lies" not in str(mvn(data, family="student").fit().summary())
    data.loc[5, "b"] = 3.3e9
    with pytest.raises(frmpy.DegenerateFitError, match=r'noise=True, as in .*family="student"\)'):
        mvn(data, missing_values=[]).fit()


def test_a_small_class_far_from_the_bulk_keeps_its_digits():
    def fit(gap):
        data = pd.concat([two_classes(), two_classes(40, seed=1)[::2] + gap])
        return mvn(data, K=3, family="student").fit()

    near, far = fit(1e4), fit(1e5)
    assert far.converged
    assert_allclose(far.bse, near.bse, rtol=1e-3)


def test_a_shared_nu_is_tested_against_free_ones():
    free, shared = (mvn(two_classes(), family="student", equal=e).fit() for e in ([], ["nu"]))
    assert frmpy.compare(shared, free)["lr_df"].iloc[1] == 1
    assert shared.predict(which="nu2").iloc[0] == pytest.approx(
        np.exp(shared.params["nu_Intercept"])
    )


def test_a_grid_of_t_classes_needs_no_class_for_the_tails():
    grid = frmpy.MixtureMVN.select(
        "a + b + c ~ 1", two_classes(nu=3), [1, 2, 3], ["EEI", "EEE", "VVV"], family="student"
    )
    assert (grid.best.K, grid.best.model.structure) == (2, "EEE")


def test_arrays_give_the_same_fit_as_a_formula():
    data = simulated()[["m1", "m2", "m3"]]
    model = frmpy.MixtureMVN(data, model="VEI", family="student", equal=["nu"])
    assert model.fit(starts=1).llf == pytest.approx(fitted("t diagonal").llf)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"family": "poisson"}, "family='poisson' is not for mixture_mvn"),
        ({"family": "studnet"}, "family='studnet' is not for mixture_mvn"),
        ({"family": ["student", "gaussian"]}, "is not for mixture_mvn"),
        ({"family": "student", "nu": "~ x"}, "nu is constant in each class"),
        ({"equal": ["nu"]}, 'add family="student"'),
        ({"family": "student", "factors": 1}, 'cannot be combined with family="student"'),
    ],
)
def test_bad_arguments_are_named(keywords, message):
    with pytest.raises(InputError, match=message):
        mvn(two_classes().assign(x=np.arange(400)), columns="abc", **keywords)
