"""Comparisons, grids and the bootstrap test, under the options that change a likelihood's form."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from frmpy.inference.replicates import Simulator


def simulated(n=240):
    rng = np.random.default_rng(0)
    x, w, hours = rng.normal(size=n), rng.normal(size=n), rng.weibull(1.5, n)
    utility = (x + rng.gumbel(size=n)).reshape(-1, 3)
    return pd.DataFrame(
        {
            "x": x,
            "w": w,
            "t": np.arange(n),
            "y": rng.normal(x),
            "visits": 1 + rng.poisson(np.exp(x / 2)),
            "trips": rng.poisson(3, n) * rng.integers(2, size=n),
            "yes": 1 * (rng.normal(x) > 0),
            "hours": hours.clip(max=(end := rng.uniform(0, 2, n))),
            "ended": 1 * (hours < end),
            "set": np.arange(n) // 3,
            "chosen": 1 * (utility == utility.max(1, keepdims=True)).ravel(),
        }
    )


DATA = simulated()
CHOICE, SERIES = {"family": "choice", "sets": "set"}, {"transition": "~ 1", "time": "t"}


def fit(formula, K=1, **options):
    return fmf.mixture(formula, DATA, K=K, **options).fit(starts=2)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("visits ~ x", {"family": "poisson", "truncated": (1, None)}),
        ("trips ~ x", {"family": "poisson", "zi": "~ 1"}),
        ("yes ~ x", {"family": "binomial", "link": "probit"}),
        ("chosen ~ x", CHOICE),
        ("y ~ lag(y)", SERIES),
    ],
)
def test_a_further_covariate_has_a_chi_square_test(formula, options):
    small, large = fit(formula, **options), fit(f"{formula} + w", **options)
    pvalue = frmpy.compare(small, large)["lr_pvalue"].iloc[1]
    assert pvalue == pytest.approx(stats.chi2.sf(2 * (large.llf - small.llf), 1))


def test_a_constraint_is_tested_only_against_a_model_that_it_obeys():
    constraints = {"free": None, "sum": "mu1_x + mu1_w = 1", "both": "mu1_x = 2, mu1_w = 0"}
    fits = [fit("y ~ x + w", constraints=given) for given in constraints.values()]
    table = frmpy.compare(*fits, names=list(constraints))
    assert table.loc["free", ["lr_null", "lr_df"]].tolist() == ["sum", 1]
    assert table["lr_pvalue"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("small", "large", "options", "change"),
    [
        ("trips ~ x", "trips ~ x", {"family": "poisson"}, {"zi": "~ 1"}),
        ("visits ~ x", "visits ~ x + w", {"family": "poisson"}, {"truncated": (1, None)}),
        ("yes ~ x", "yes ~ x + w", {"family": "binomial"}, {"link": "probit"}),
        ("visits ~ x", "visits ~ x + w", {"family": "ordinal"}, {"link": "probit"}),
    ],
)
def test_another_form_of_a_family_is_ranked_but_not_tested(small, large, options, change):
    table = frmpy.compare(fit(small, **options), fit(large, **options, **change))
    assert table["bic"].notna().all()
    assert table["lr_pvalue"].isna().all()


@pytest.mark.parametrize(
    ("formulas", "options", "change", "reason"),
    [
        (["y ~ lag(y)", "y ~ lag(y) + lag(y, 2)"], SERIES, {}, "239 against 238.*lag"),
        (["chosen ~ x"] * 2, {"family": "binomial"}, CHOICE, "only one has (sets|groups)="),
    ],
)
def test_likelihoods_of_different_data_are_refused(formulas, options, change, reason):
    fits = fit(formulas[0], **options), fit(formulas[1], **options | change)
    for call in (frmpy.compare, frmpy.bootstrap_lrt):
        with pytest.raises(InputError, match=reason):
            call(*fits)


def test_a_grid_finds_that_counts_are_truncated():
    truncated = {"none": None, "zero": (1, None)}
    grid = fmf.select("visits ~ x", DATA, K=1, family="poisson", truncated=truncated)
    assert grid.best is grid["zero", 1]
    larger = fit("visits ~ x + w", family="poisson", truncated=(1, None))
    with pytest.raises(InputError, match="truncated="):
        frmpy.bootstrap_lrt(grid["none", 1], larger)


def test_a_tobit_is_ranked_against_a_hurdle():
    data = DATA.assign(y=DATA["y"].clip(0))
    forms = {"censored": (0, None)}, {"zi": "~ 1", "truncated": (0, None)}
    table = frmpy.compare(*(fmf.mixture("y ~ x", data, K=1, **form).fit() for form in forms))
    assert table["bic"].idxmin() == "model1"
    assert table["lr_pvalue"].isna().all()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("hours ~ x", {"family": "weibull", "event": "ended"}),
        ("visits ~ x", {"family": "poisson", "truncated": (1, None)}),
        ("chosen ~ x", CHOICE),
    ],
)
def test_a_replicate_of_the_bootstrap_test_is_that_of_plain_fits(monkeypatch, formula, options):
    drawn, draw = [], Simulator.__call__
    monkeypatch.setattr(Simulator, "__call__", lambda *a: drawn.append(draw(*a)) or drawn[-1])
    formulas = formula, f"{formula} + w"
    test = frmpy.bootstrap_lrt(*(fit(each, **options) for each in formulas), nrep=2, n_jobs=1)
    for rows, statistic in zip(drawn, test.replicates, strict=True):
        redrawn = {formula.split()[0]: rows.responses[:, 0], "ended": rows.extras.get("event", 1)}
        models = [fmf.mixture(each, DATA.assign(**redrawn), K=1, **options) for each in formulas]
        small, large = (model.fit().llf for model in models)
        assert statistic == pytest.approx(2 * (large - small), abs=0.02)
