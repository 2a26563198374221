"""Units, order, threads and weights change nothing but what the mathematics says."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import frmpy.formula.api as fmf
from frmpy.covariance import STRUCTURES
from tests.cases import BUILDERS, fitted, simulated
from tests.models.support import mvn

pytestmark = pytest.mark.filterwarnings("error")

quick = settings(
    max_examples=5, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
scales = st.integers(-9, 9).map(lambda power: 10.0**power)
# In units of the column's own scale, so that the shifted data keep eight digits.
shifts = st.sampled_from([0.0, -2000.0, 1e8])
seeds = st.integers(0, 2**16)
DATA = simulated()


def assert_same_classes(results, expected, tolerance=2e-4):
    assert results.converged
    probs = results.mixture_probs().loc[expected.mixture_probs().index]
    assert_allclose(probs, expected.mixture_probs(), atol=tolerance)


def slope_statistics(results):
    return results.tvalues.filter(regex=r"_[xwz]$")


@pytest.mark.parametrize("name", [*STRUCTURES, "VVV missing", "EVE missing", "VEI missing"])
@quick
@given(scale=st.lists(scales, min_size=4, max_size=4), shift=shifts)
def test_the_units_of_several_responses(name, scale, shift):
    columns = [f"{'h' if 'missing' in name else 'y'}{j}" for j in range(1, 5)]
    structure = STRUCTURES[name[:3]]
    depends_on_units = structure.shape == "I" or structure.needs_axes
    scale = np.array(scale[:1] * 4 if depends_on_units else scale)
    results = BUILDERS[name](DATA.assign(**(DATA[columns] + shift) * scale)).fit(starts=1)
    assert_same_classes(results, fitted(name))
    jacobian = DATA[columns].count() @ np.log(scale)
    assert results.llf == pytest.approx(fitted(name).llf - jacobian, abs=1e-4)
    assert_allclose(slope_statistics(results), slope_statistics(fitted(name)), atol=2e-3)


@pytest.mark.parametrize(
    ("name", "column", "shiftable"),
    [
        ("gaussian", "y1", True),
        ("student", "heavy", True),
        ("own family", "heavy", True),
        ("random effects", "curve", True),
        ("indicators", "h2", True),
        ("lognormal", "positive", False),
        ("gamma", "positive", False),
        ("log link", "positive", False),
    ],
)
@quick
@given(scale=scales, shift=shifts)
def test_the_units_of_one_response(name, column, shiftable, scale, shift):
    data = DATA.assign(**{column: (DATA[column] + shift * shiftable) * scale})
    results = BUILDERS[name](data).fit(starts=1)
    assert_same_classes(results, fitted(name))
    assert results.llf == pytest.approx(
        fitted(name).llf - data[column].count() * np.log(scale), abs=1e-4
    )
    assert_allclose(slope_statistics(results), slope_statistics(fitted(name)), atol=2e-3)
    assert results.natural_params()["Est.Error"].notna().all()
    assert "NA" not in str(results.summary())


@pytest.mark.parametrize("name", ["VVV", "gaussian", "gamma", "groups", "random effects", "items"])
@quick
@given(scale=st.lists(scales, min_size=3, max_size=3), shift=shifts)
def test_the_units_of_covariates(name, scale, shift):
    results = BUILDERS[name](DATA.assign(**(DATA[["x", "w", "z"]] + shift) * scale)).fit(starts=1)
    assert_same_classes(results, fitted(name))
    assert results.llf == pytest.approx(fitted(name).llf, abs=1e-4)
    assert_allclose(slope_statistics(results), slope_statistics(fitted(name)), atol=2e-3)


@pytest.mark.parametrize("name", ["VVV", "EEV missing", "student", "equal effects", "items"])
@settings(quick, max_examples=2)
@given(seed=seeds)
def test_the_order_of_rows_under_the_default_search(name, seed):
    results = BUILDERS[name](DATA.sample(frac=1, random_state=seed)).fit()
    expected = BUILDERS[name](DATA).fit()
    assert_same_classes(results, expected)
    assert_allclose(results.fixef(), expected.fixef(), atol=1e-3)
    assert_allclose(results.fittedvalues.sort_index(), expected.fittedvalues, atol=1e-3)


@pytest.mark.parametrize("structure", STRUCTURES)
@settings(quick, max_examples=2)
@given(columns=st.permutations(["h4", "h2", "h1", "h3"]))
def test_the_order_of_columns(structure, columns):
    results = mvn(DATA, "x", columns, model=structure).fit(starts=1)
    assert_same_classes(results, fitted(f"{structure} missing"))


@pytest.mark.parametrize("name", ["VVV", "gamma", "equal effects", "indicators"])
def test_single_precision_is_only_a_way_to_store_numbers(name):
    single = DATA.select_dtypes("number").astype(np.float32)
    first, second = (BUILDERS[name](d).fit(starts=1) for d in (single, single.astype(float)))
    assert_array_equal(first.params, second.params)


def test_threads_change_no_digit():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(300_000, 2)) + 4 * rng.integers(2, size=(300_000, 1))
    model = mvn(pd.DataFrame(y, columns=["a", "b"]))
    assert len(model.problem.chunks.items) > 16, "too few chunks for threads to be used"
    one, three = (model.fit(n_jobs=n_jobs) for n_jobs in (1, 3))
    assert_array_equal(one.params, three.params)
    pd.testing.assert_frame_equal(one.starts, three.starts)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "opg", "cluster"])
@pytest.mark.parametrize("name", ["VEV missing", "gamma", "random effects", "indicators"])
def test_frequency_weights_are_repeated_rows_in_every_statistic(name, cov_type):
    data = DATA.assign(site=DATA["g"] // 2, copies=DATA["g"] % 4)
    repeated = data.loc[data.index.repeat(data["copies"])]
    repeated = repeated.assign(g=repeated["g"] + 1000 * repeated.groupby(level=0).cumcount())
    errors = {"cov_type": cov_type, "cov_kwds": {"groups": "site"} if cov_type[0] == "c" else {}}
    weighted = BUILDERS[name](data, freq_weights="copies").fit(starts=1, **errors)
    expanded = BUILDERS[name](repeated).fit(starts=1, **errors)
    for member in [
        "llf",
        "nobs",
        "aic",
        "bic",
        "sabic",
        "caic",
        "icl",
        "entropy",
        "class_shares",
        "class_means",
    ]:
        assert_allclose(getattr(weighted, member), getattr(expanded, member), 1e-4, err_msg=member)
    for method in ("fixef", "natural_params", "classification_table"):
        ours, theirs = (getattr(results, method)() for results in (weighted, expanded))
        assert_allclose(ours, theirs, rtol=2e-3, atol=2e-4, err_msg=method)


@quick
@given(scale=scales)
def test_sampling_weights_have_no_scale(scale):
    weights = DATA["g"] % 3 + 1
    results = BUILDERS["tied"](DATA, sampling_weights=weights * scale).fit(starts=1)
    counted = BUILDERS["tied"](DATA, freq_weights=weights).fit(starts=1)
    assert (results.nobs, results.cov_type) == (len(DATA), "HC0")
    assert results.llf == pytest.approx(counted.llf / weights.mean())
    assert_allclose(results.params, counted.params, atol=1e-4)
    scores, bread = results.score_obsv, np.linalg.inv(results.hessv)
    assert_allclose(results.cov_params(), bread @ scores.T @ scores @ bread, atol=1e-9)


@quick
@given(scale=st.lists(scales, min_size=2, max_size=2))
def test_the_prior_has_no_units(scale):
    plain, scaled = (mvn(DATA[["y1", "y2"]] * s).fit(prior=5, starts=1) for s in (1, scale))
    assert_same_classes(scaled, plain)
    assert plain.llf < mvn(DATA[["y1", "y2"]]).fit(starts=1).llf


@pytest.mark.parametrize("structure", ["EII", "VVI", "EEE", "VVE", "VEV", "VVV"])
@pytest.mark.parametrize("direction", [(1, 0), (1, 1)])
def test_very_distant_classes(structure, direction):
    noise = np.random.default_rng(0).normal(size=(2, 100, 2))
    near, far = (
        mvn(
            pd.DataFrame(np.vstack([noise[0], noise[1] + gap]), columns=["a", "b"]), model=structure
        )
        for gap in np.outer([30, 1e6], direction)
    )
    near, far = near.fit(), far.fit()
    assert far.converged
    assert far.llf == pytest.approx(near.llf, abs=1e-3)
    assert_allclose(far.class_covariances, near.class_covariances, atol=1e-3)
    assert_allclose(far.natural_params(), near.natural_params(), atol=1e-3)
    assert_allclose(far.fixef()["Est.Error"], near.fixef()["Est.Error"], rtol=1e-3)


def test_very_distant_classes_of_one_response():
    noise = np.random.default_rng(0).normal(size=(2, 100))
    results = fmf.mixture("y ~ 1", {"y": np.r_[noise[0], noise[1] + 1e6]}).fit()
    llf = sum(stats.norm(y.mean(), y.std()).logpdf(y).sum() for y in noise) + 200 * np.log(0.5)
    assert results.llf == pytest.approx(llf, abs=1e-6)
    assert_allclose(results.fixef()["Est.Error"], noise.std(1) / 10, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "limit", "dpar"),
    [("student", "gaussian", "nu1"), ("negbinomial", "poisson", "sigma1")],
)
def test_a_family_at_its_limit_has_the_errors_of_the_simpler_one(family, limit, dpar):
    # Binomial counts have lighter tails than a normal, and less spread than a Poisson.
    data = DATA.assign(y=np.random.default_rng(0).binomial(4, 0.5, len(DATA)))
    results, simpler = (fmf.mixture("y ~ x", data, K=1, family=f).fit() for f in (family, limit))
    assert results.converged
    assert results.llf == pytest.approx(simpler.llf, abs=1e-3)
    assert_allclose(results.fixef(), simpler.fixef(), atol=1e-4)
    assert np.isnan(results.natural_params().loc[dpar, "Est.Error"])
    assert f"On the boundary, with no standard error: {dpar}." in str(results.summary())


def test_a_random_effect_without_variance_leaves_the_errors_of_a_regression():
    data = DATA.assign(y=DATA["w"] - 0.9 * DATA.groupby("g")["w"].transform("mean"))
    results = fmf.mixture("y ~ x", data, K=1, groups="g", re_formula="1").fit()
    simpler = fmf.mixture("y ~ x", data, K=1).fit()
    assert results.converged
    assert results.llf == pytest.approx(simpler.llf, abs=1e-6)
    assert_allclose(results.fixef(), simpler.fixef(), atol=1e-5)
    assert np.isnan(results.natural_params().loc["sd1(Intercept)", "Est.Error"])
    assert "On the boundary, with no standard error: sd1(Intercept)." in str(results.summary())


def test_calendar_years_do_not_put_a_correlation_on_the_boundary():
    results = BUILDERS["random effects"](DATA.eval("x = x + 2000")).fit(starts=1)
    assert results.natural_params()["Est.Error"].notna().all()


@pytest.mark.parametrize("gate", ["z", "C(z > 0)"])
def test_a_gate_that_separates_leaves_the_errors_of_known_classes(gate):
    data = DATA.assign(y=DATA["w"] + 4 * (DATA["z"] > 0))
    results = fmf.mixture("y ~ 1", data, theta=gate).fit()
    table = results.fixef()
    assert "no standard error: theta1_" in " ".join(results.summary().notes)
    known = data.groupby(data["z"] > 0)["y"]
    assert_allclose(table["Estimate"][:2], known.mean(), atol=1e-4)
    assert_allclose(table["Est.Error"][:2], known.std(ddof=0) / np.sqrt(known.size()), rtol=1e-3)
    assert np.isnan(table["Est.Error"].iloc[-1])
