"""Rubin's rules, over fits and over stepwise analyses."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from tests import cases

ORDERS = [[1, 2, 3], [3, 1, 2], [2, 1, 3]]


@cache
def imputed(seed):
    rng, n = np.random.default_rng(0), 300
    k, x = rng.integers(3, size=n), rng.normal(size=n)
    data = pd.DataFrame({"y": rng.normal(5 * k), "x": x + k / 2, "time": rng.exponential(1 + k)})
    data.loc[:89, "x"] = np.random.default_rng(seed + 1).normal(k[:90] / 2)
    return data.assign(died=1 * (x < 1), band=np.where(x > 0, "a", "b"))


@cache
def fits():
    return [fmf.mixture("y ~ 1", imputed(i), K=3, theta="~ x").fit(starts=2) for i in range(3)]


@pytest.mark.parametrize(
    "analyse",
    [
        lambda results: results,
        lambda results: results.membership("~ x", reference=2),
        lambda results: results.distal("band", covariates="~ x"),
        lambda results: results.distal("time", event="died", covariates="~ x"),
    ],
)
def test_rubins_rules_hold_however_the_classes_are_numbered(analyse):
    plain = [analyse(own) for own in fits()]
    pooled = frmpy.pool(analyse(own.relabel(x)) for own, x in zip(fits(), ORDERS, strict=True))
    estimates = np.array([own.params for own in plain])
    within, between = np.mean([own.bse**2 for own in plain], 0), estimates.var(0, ddof=1) * 4 / 3
    total, complete = within + between, 300 - len(within)
    old, observed = (
        2 / (between / total) ** 2,
        (complete + 1) / (complete + 3) * complete * within / total,
    )
    df, r = old * observed / (old + observed), between / within
    assert_allclose(pooled.params, estimates.mean(0), atol=1e-4)
    assert_allclose([pooled.bse, pooled.df], [np.sqrt(total), df], rtol=2e-3)
    assert_allclose(pooled.frac_miss_info, (r + 2 / (df + 3)) / (r + 1), rtol=2e-3)
    limits = stats.t.interval(0.95, df, estimates.mean(0), np.sqrt(total))
    assert_allclose(pooled.conf_int().T, limits, atol=2e-3)
    assert "3 imputations" in str(pooled.summary())


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
@pytest.mark.parametrize("name", cases.BUILDERS)
def test_copies_of_any_fit_pool_to_itself(name):
    results = cases.fitted(name)
    pooled = frmpy.pool([results, results])
    assert_allclose([pooled.params, pooled.bse], [results.params, results.bse], 1e-5, 1e-8)


def test_a_fixed_parameter_stays_exact():
    models = [fmf.mixture("y ~ x", imputed(i), K=3, fixed={"mu1_x": 0.1}) for i in range(3)]
    pooled = frmpy.pool(model.fit(like=fits()[0]) for model in models)
    assert_allclose(pooled.conf_int().loc["mu1_x"], 0.1)


def test_classes_that_do_not_correspond_are_refused():
    data = imputed(0).assign(y=np.random.default_rng(1).normal(6 * (np.arange(300) % 3)))
    model, third = fmf.mixture("y ~ 1", data), np.arange(300) % 3
    splits = [model.fit(start_classes=third > cut) for cut in (0, 1)]
    for results in (splits, [own.distal("x") for own in splits]):
        with pytest.raises(frmpy.InputError, match="imputation 2 do not correspond"):
            frmpy.pool(results)


def test_different_analyses_are_refused():
    first = fits()[0]
    for results, message in [
        (first, "two or more"),
        ([first, first.distal("time")], "one kind"),
        ([first.distal("time"), first.distal("died")], "different analyses"),
        ([first, fmf.mixture("y ~ 1", imputed(1), K=3).fit(starts=1)], "different parameters"),
        ([1, 2], "Expected the results"),
    ]:
        with pytest.raises(frmpy.InputError, match=message):
            frmpy.pool(results)


def test_rows_dropped_for_a_covariate_point_to_pool():
    data = imputed(0).assign(w=lambda d: d["x"].mask(d.index < 9))
    for own in (fmf.mixture("y ~ w", data).fit(starts=1), fits()[0].membership("~ w", data=data)):
        assert "lack w, impute it and use frmpy.pool" in " ".join(own.summary().notes)


def test_a_joint_test_of_one_parameter_is_its_t_test():
    results = fmf.mixture("y ~ 1", imputed(0)).fit(starts=2)
    pooled = frmpy.pool([results.membership("~ 0 + x", data=imputed(i)) for i in range(3)])
    assert_allclose(pooled.joint_test().pvalue, pooled.pvalues.item())
    assert "sandwich" in str(pooled.summary())


def test_different_methods_or_errors_are_not_pooled():
    results = fits()[0]
    with pytest.raises(frmpy.InputError, match="different methods"):
        frmpy.pool([results.distal("time", method=method) for method in ("bch", "naive")])
    model = fmf.mixture("y ~ 1", imputed(0), K=3)
    design = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(300) // 10}}
    with pytest.raises(frmpy.InputError, match="different kinds of standard error"):
        frmpy.pool([model.fit(starts=2, **own).membership("~ x") for own in ({}, design)])


def test_a_weighted_fit_is_not_pooled_with_an_unweighted_one():
    data = imputed(0).assign(w=np.tile([1.0, 2.0], 150))
    models = [fmf.mixture("y ~ 1", data, K=3, sampling_weights=w) for w in ("w", None)]
    with pytest.raises(frmpy.InputError, match="different weights"):
        frmpy.pool([model.fit(starts=2, cov_type="HC0") for model in models])


def test_a_fit_that_has_not_converged_is_not_pooled():
    first = fits()[0]
    with pytest.warns(Warning, match="onverge"):
        early = first.model.fit(start_params=first.params + 0.3, maxiter=1)
    with pytest.raises(frmpy.InputError, match="imputation 2 has not converged"):
        frmpy.pool([first, early])


def test_pooled_outcomes_have_no_odds_ratios_of_the_classes():
    with pytest.raises(frmpy.InputError, match="slopes of the class logits"):
        frmpy.pool([own.distal("time") for own in fits()]).odds_ratios()
