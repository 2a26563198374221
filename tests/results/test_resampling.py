import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import frmpy.formula.api as fmf
from frmpy import InputError, datasets
from frmpy.core.labels import aligned, permuted
from frmpy.estimation import SearchOptions, search
from frmpy.inference.replicates import Resampler, Simulator
from tests.cases import BUILDERS, fitted, simulated

pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
KINDS = ["EEV", "VVE missing", "student", "zero inflated", "groups", "random effects", "items"]


@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
@pytest.mark.parametrize("name", BUILDERS)
def test_replicates_stay_within_a_few_errors_of_the_estimate(name, method):
    results = fitted(name)
    boot = results.bootstrap(4, method, n_jobs=1)
    assert boot.failed == 0
    distance = ((boot.params - results.params) / results.bse).abs().stack().dropna()
    assert 0.2 < distance.median() < 1.5


@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
def test_errors_agree_with_the_analytic_ones(method):
    results = fmf.mixture("y1 ~ x", simulated(1600), theta="~ w").fit(starts=1)
    boot = results.bootstrap(150, method, n_jobs=1)
    assert_allclose(boot.bse, results.bse, rtol=0.25)
    assert_allclose(np.diag(boot.cov_params()), boot.bse**2)
    natural = boot.natural_params().loc[results.natural_params().index]
    assert_allclose(natural, results.natural_params(), rtol=0.25)
    slope = boot.apply(lambda params: {"slope": params["mu1_x"]})
    assert_allclose(slope.iloc[0, 2:], boot.conf_int().loc["mu1_x"])
    assert "150 used, 0 failed" in str(boot.summary())


@pytest.mark.parametrize("name", KINDS)
def test_the_quick_ascent_ends_where_em_does(name):
    results = fitted(name)
    fit = results.fit
    problem = fit.problem.with_rows(
        Resampler(fit.observations.rows, None)(np.random.default_rng(0))
    )
    quick = search(problem, SearchOptions(start=fit.working, axes=fit.inverse_information.axes()))
    slow = search(problem, SearchOptions(start=fit.working))
    assert quick.record.llf == pytest.approx(slow.record.llf, abs=1e-4)


@pytest.mark.parametrize("structure", ["EEV", "VEV", "EVE", "VVE", "VVV"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6))
def test_alignment_undoes_changes_of_labels_and_axes(structure, seed):
    rng, formula = np.random.default_rng(seed), "y1 + y2 + y3 + y4 ~ 1"
    model = fmf.mixture_mvn(formula, simulated(), K=3, model=structure, theta="~ z")
    likelihood, target = model.problem.likelihood, rng.normal(scale=0.5, size=model.nparams)
    state = likelihood.to_state(permuted(likelihood, target, rng.permutation(3)))
    rewritten = likelihood.to_working(state)
    assert_allclose(aligned(model.problem, rewritten, target), target, atol=1e-5)


def test_alignment_undoes_a_change_of_sign_in_the_random_effects():
    results = fitted("random effects")
    model, flipped = results.model, results.params
    flipped[["reraw1_1", "reraw2_2", "reraw2_3"]] *= -1
    assert model.loglike(flipped) == pytest.approx(results.llf)
    restored = aligned(model.problem, model.to_working(flipped), results.fit.working)
    assert_allclose(restored, results.fit.working)


@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
def test_a_frequency_weight_is_that_many_units(method):
    data = simulated(60).assign(f=np.tile([1, 40], 30))
    results = fmf.mixture("y1 ~ 1", data, K=1, freq_weights="f").fit()
    expected = results.bse if method == "parametric" else results.bsejhj
    assert_allclose(results.bootstrap(150, method, n_jobs=1).bse, expected, rtol=0.2)


def test_sampling_weights_and_clusters_give_the_sandwich_errors():
    data = simulated().assign(s=lambda d: np.exp(d["w"]))
    weighted = fmf.mixture("y1 ~ 1", data, K=1, sampling_weights="s").fit()
    clustered = fmf.mixture("y1 ~ 1", data, K=1).fit(cov_type="cluster", cov_kwds={"groups": "g"})
    for results in (weighted, clustered):
        assert_allclose(results.bootstrap(150, n_jobs=1).bse, results.bse, rtol=0.2)


@pytest.mark.filterwarnings("ignore:The prior outweighs")
def test_a_prior_is_kept_in_the_replicates():
    results = BUILDERS["VVV"](simulated()).fit(starts=1, prior=100)
    centre = results.bootstrap(20, n_jobs=1).params.mean()
    assert ((centre - results.params).abs() < 1.5 * results.bse).all()
    assert ((centre - fitted("VVV").params).abs() > 3 * results.bse).any()


def test_simulation_keeps_the_missing_entries():
    results = fitted("VVV missing")
    rows = results.model.observations.rows
    drawn = Simulator(results.fit)(np.random.default_rng(0))
    assert (np.isnan(drawn.responses) == np.isnan(rows.responses)).all()
    assert not (drawn.responses == rows.responses).any()


def test_results_do_not_depend_on_n_jobs():
    for name in ("VVV missing", "own family"):
        one, two = (fitted(name).bootstrap(4, n_jobs=n).params for n in (1, 2))
        pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_a_replicate_without_a_rare_level_is_counted_and_left_out():
    data = simulated().assign(rare=lambda d: np.where(d.index == 0, "yes", "no"))
    with pytest.warns(ConvergenceWarning, match="collinear design"):
        boot = fmf.mixture("y1 ~ rare", data, K=1).fit().bootstrap(20, n_jobs=1)
    assert boot.failed == len(boot.failures) == 20 - len(boot.params) > 0


def test_a_probability_on_the_boundary_can_leave_it():
    results = fmf.lca("A + B + C + D + E + F + G ~ 1", datasets.load("carcinoma"), K=3).fit()
    table = results.bootstrap(30, n_jobs=1).natural_params()
    on_boundary = table["Estimate"] < 1e-8
    assert table.loc[on_boundary, "Q97.5"].max() > 0.01


def test_bootstrap_refusals():
    results = pickle.loads(pickle.dumps(fitted("gaussian")))
    with pytest.raises(InputError, match="method"):
        results.bootstrap(method="wild")
    with pytest.raises(InputError, match="nrep"):
        results.bootstrap(0)
    results.remove_data()
    with pytest.raises(InputError, match="remove_data"):
        results.bootstrap()
    halves = fmf.mixture("y1 ~ 1", simulated().assign(f=1.5), K=1, freq_weights="f").fit()
    with pytest.raises(InputError, match="whole freq_weights"):
        halves.bootstrap(method="parametric")


def test_the_profile_of_a_normal_mean_has_its_closed_form():
    y = simulated()["y1"]
    limits = fmf.mixture("y1 ~ 1", y.to_frame(), K=1).fit().profile_conf_int("mu1_Intercept")
    margin = y.std(ddof=0) * np.sqrt(np.expm1(stats.chi2.isf(0.05, 1) / len(y)))
    assert_allclose(limits.iloc[0], y.mean() + np.array([-margin, margin]), atol=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_the_deviance_at_a_profile_limit_is_the_critical_value(name):
    results = fitted(name)
    model, held = results.model, results.params.index == results.params.index[1]
    for limit in results.profile_conf_int(results.params.index[held], alpha=0.1).iloc[0]:

        def loss(free, limit=limit):
            params = np.insert(free, 1, limit)
            return -model.loglike(params), -model.score(params)[~held]

        drop = results.llf + optimize.minimize(loss, results.params[~held], jac=True).fun
        assert 2 * drop == pytest.approx(stats.chi2.isf(0.1, 1), abs=0.01)


def test_profiles_follow_the_units_of_a_covariate():
    moved = BUILDERS["gaussian"](simulated().assign(x=lambda d: 1e7 + 1e4 * d["x"])).fit(starts=1)
    shift = moved.params["mu1_x"] * 1e4 - fitted("gaussian").params["mu1_x"]
    assert abs(shift) < 1e-4
    expected = fitted("gaussian").profile_conf_int("mu1_x")
    assert_allclose(moved.profile_conf_int("mu1_x") * 1e4, expected, atol=1e-3)
    intercept = moved.profile_conf_int("mu1_Intercept")
    assert_allclose(intercept.iloc[0], -1e3 * expected.iloc[0, ::-1], rtol=1e-2)


def test_a_limit_that_the_data_do_not_set_is_infinite():
    results = fmf.lca("A + B + C + D + E + F + G ~ 1", datasets.load("carcinoma")).fit()
    name = results.params.index[results.bse.isna() & (results.params < 0)][0]
    lower, upper = results.profile_conf_int(name).iloc[0]
    # No answer of this kind among about 59 units: the rule of 1.92 / n.
    assert lower == -np.inf
    assert upper == pytest.approx(np.log(1.92 / 59), abs=0.5)


def test_profile_refusals():
    with pytest.raises(InputError, match="'slope' is not a parameter"):
        fitted("gaussian").profile_conf_int("slope")
    weighted = fmf.mixture("y1 ~ 1", simulated(), K=1, sampling_weights="m").fit()
    with pytest.raises(InputError, match="sampling_weights"):
        weighted.profile_conf_int("mu1_Intercept")
