"""The arguments of `fit`, and the members that the models inherit."""

import _thread
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import frmpy
import frmpy.formula.api as fmf
from frmpy.estimation.em import EM
from frmpy.likelihood import MixtureLikelihood
from tests.reference import frame

pytestmark = pytest.mark.filterwarnings("error")

METHODS = "nm powell cg bfgs lbfgs ncg newton minimize Nelder-Mead L-BFGS-B TNC SLSQP Newton-CG"
METHODS += " trust-ncg trust-exact trust-krylov trust-constr"


@pytest.fixture(scope="module")
def best():
    return fmf.mixture_mvn("eruptions + waiting ~ 1", frame("faithful"), model="EEI").fit()


@pytest.mark.parametrize("method", METHODS.split())
def test_every_method_climbs_from_start_params(best, method):
    seen = []
    start = best.params + 2 * best.bse
    results = best.model.fit(start_params=start, method=method, callback=seen.append)
    assert results.converged
    assert results.mle_retvals["iterations"] > 0
    assert results.llf == pytest.approx(best.llf, abs=1e-6)
    assert_allclose(seen[-1], best.params, atol=1e-3)


def test_start_params_keep_their_order_of_classes_and_match_by_name(best):
    swapped = best.params.rename(lambda name: name.replace("mu1", "mu0").replace("mu2", "mu1"))
    swapped = swapped.rename(lambda name: name.replace("mu0", "mu2"))
    for start in (swapped, swapped.to_dict(), list(swapped[best.params.index])):
        results = best.model.fit(start_params=start)
        assert_allclose(results.class_means, best.class_means[::-1], rtol=1e-5)


def test_no_iterations_give_the_results_at_the_start(best):
    start = best.params + best.bse
    results = best.model.fit(start_params=start, maxiter=0)
    assert_allclose(results.params, start)
    assert results.llf == pytest.approx(best.model.loglike(start))
    assert not results.converged


def test_stopping_short_warns_at_the_callers_line_and_in_the_summary(best):
    with pytest.warns(ConvergenceWarning, match="not converged") as caught:
        results = best.model.fit(start_params=best.params + 3 * best.bse, maxiter=1)
    assert caught[0].filename == __file__
    assert "not converged" in str(results.summary())


def test_the_same_call_gives_the_same_answer(best):
    again = best.model.fit()
    assert_array_equal(again.params, best.params)
    pd.testing.assert_frame_equal(again.starts, best.starts)
    assert_array_equal(best.model.fit(starts=1, rng=1).params, best.model.fit(starts=1).params)


def test_the_starts_are_listed_and_counted(best):
    results = best.model.fit(starts=7)
    reached = results.starts.query("status == 'best'")
    assert len(results.starts) == 7
    assert_allclose(reached["llf"], results.llf, atol=0.01)
    assert f"{len(reached)} of 7 starts reached" in str(results.summary())


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"start_params": [1, 2]}, "7 entries"),
        ({"start_params": {"mu": 1}}, "differ in"),
        ({"start_params": [np.nan] * 7}, "mu1d1_Intercept"),
        ({"start_params": "best"}, "params"),
        ({"start_params": np.ones(7), "starts": 5}, "only one of"),
        ({"start_params": np.full(7, -1e4), "method": "bfgs"}, "not finite"),
        ({"starts": 0}, "starts"),
        ({"method": "em"}, "'em'.*bfgs"),
        ({"maxiter": -1}, "maxiter"),
        ({"tol": 0}, "tol"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"prior": -1}, "prior"),
        ({"cov_type": "HC3"}, "'HC3'.*HC0"),
        ({"cov_type": "cluster"}, "groups"),
    ],
)
def test_bad_arguments_are_named(best, keywords, cause):
    with pytest.raises(frmpy.InputError, match=cause):
        best.model.fit(**keywords)


def test_inherited_members_are_right_or_refuse(best):
    model, params = best.model, best.params.to_numpy()
    assert (model.exog_names, model.endog_names) == (model.param_names, ["eruptions", "waiting"])
    assert model.nloglike(params) == pytest.approx(-best.llf)
    assert_allclose(model.information(params), np.linalg.inv(best.cov_params()), atol=1e-6)
    assert_allclose(model.predict(params), best.fittedvalues)
    for refused in (model.hessian_factor, model.expandparams, model.reduceparams):
        with pytest.raises(NotImplementedError):
            refused(params)


@pytest.mark.parametrize("rows", [500, 300_000])
def test_ctrl_c_stops_a_fit_within_a_step_and_leaves_it_usable(rows, monkeypatch):
    rng = np.random.default_rng(0)
    model = frmpy.MixtureMVN(rng.normal(size=(rows, 2)) + 4 * rng.integers(2, size=(rows, 1)))
    threads, calls = threading.active_count(), []
    # Small data return to Python after each round of runs, and large data after each chunk.
    owner, name = (EM, "launch") if rows < 1000 else (MixtureLikelihood, "log_densities")
    original = getattr(owner, name)

    def interrupting(*arguments):
        calls.append(None)
        if len(calls) == 5:
            _thread.interrupt_main()
        return original(*arguments)

    monkeypatch.setattr(owner, name, interrupting)
    # A process that was started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.fit(starts=2000, n_jobs=2)
    signal.signal(signal.SIGINT, handler)
    assert len(calls) <= 5 + len(model.problem.chunks.items)
    assert threading.active_count() == threads
    assert model.fit(starts=1).converged
