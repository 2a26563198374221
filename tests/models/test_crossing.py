"""Classes keep one order across the levels of a factor, unless the data prefer another."""

import numpy as np
import pandas as pd
import pytest

import frmpy
import frmpy.formula.api as fmf
from frmpy.estimation.levels import factors_of

pytestmark = pytest.mark.filterwarnings("error")

DOUBT = "cannot tell which class is which"


def study(seed, shares=(0.5, 0.5), sites=2, n=300, crossed=()):
    """Classes lie 8 SDs apart in every site, and in the reverse order in the `crossed` ones."""
    rng = np.random.default_rng(seed)
    truth, site = rng.choice(len(shares), n, p=shares), np.arange(n) % sites
    place = np.where(np.isin(site, crossed), len(shares) - 1 - truth, truth)
    x, noise, *errors = rng.normal(size=(4, n))
    data = pd.DataFrame({"truth": truth, "site": site, "x": x, "noise": noise})
    return data.assign(
        y=8 * place + 3 * (site % 3) + x + errors[0],
        count=rng.poisson(np.exp(1 + 2.5 * place + 0.4 * site)),
        tilted=(10 * place - 5) * x + site + 0.2 * errors[1],
        arm=1 + site,
        sex=rng.integers(2, size=n),
        known=data["truth"].where((site == 1) & (data.index < 20)),
    )


def agreement(results, data):
    """The share of rows that are in their true class, under the best naming of the classes."""
    return pd.crosstab(data["truth"], results.classify()).max(axis=1).sum() / len(data)


def from_arrays(data):
    dummies = pd.get_dummies(data["site"], prefix="site", drop_first=True, dtype=float)
    return frmpy.Mixture(data["y"], dummies.assign(x=data["x"], const=1.0))


CASES = {
    "coded 1 and 2": (lambda d: fmf.mixture("y ~ x + arm + sex", d), {}),
    "counts": (lambda d: fmf.mixture("count ~ site", d, family="poisson"), {}),
    "shares too": (lambda d: fmf.mixture("y ~ x + site", d, theta="~ site"), {}),
    "slopes alone": (lambda d: fmf.mixture("tilted ~ x * site", d), {}),
    "second response": (lambda d: fmf.mixture_mvn("noise + y ~ x + C(site)", d), {"sites": 3}),
    "many levels": (lambda d: fmf.mixture("y ~ x + C(site, Sum)", d), {"sites": 8, "n": 400}),
    "cells": (lambda d: fmf.mixture("y ~ x + site * sex", d), {}),
    "dummies": (from_arrays, {"sites": 3}),
    "three classes": (lambda d: fmf.mixture("y ~ x + site", d, K=3), {"shares": [1 / 3] * 3}),
    "own formula": (lambda d: fmf.mixture("y ~ x + site", d, mu2="~ x + site + sex"), {}),
    "labels in one site": (lambda d: fmf.mixture("y ~ x + site", d, labels="known"), {}),
}


@pytest.mark.parametrize(("build", "design"), CASES.values(), ids=CASES)
def test_classes_of_like_size_keep_their_order(build, design):
    for seed in range(3, 6):
        data = study(seed, **design)
        results = build(data).fit()
        assert agreement(results, data) > 0.93
        assert results.class_means.iloc[:, 0].is_monotonic_increasing


def test_the_summary_says_what_crossing_would_gain(tmp_path):
    models = [fmf.mixture("y ~ x + site", study(seed)) for seed in range(4)]
    pairs = [(model.fit(), model.fit(assign="best")) for model in models]
    assert all(DOUBT in " ".join(ordered.summary().notes) for ordered, _ in pairs)
    ordered, best = max(pairs, key=lambda pair: pair[1].llf - pair[0].llf)
    assert np.ptp(best.params.filter(like="site")) == pytest.approx(16, abs=1)
    ordered.save(tmp_path / "fit")
    for results in (ordered, frmpy.load(tmp_path / "fit")):
        assert f"by {best.llf - ordered.llf:.2f}," in " ".join(results.summary().notes)


@pytest.mark.parametrize("crossed", [(), (2,)])
def test_the_sizes_of_unlike_classes_decide_and_leave_no_doubt(crossed):
    data = study(0, (0.2, 0.8), sites=4, n=500, crossed=crossed)
    results = fmf.mixture("y ~ x + C(site)", data).fit()
    assert agreement(results, data) > 0.99
    assert DOUBT not in " ".join(results.summary().notes)


def test_grids_and_dask_frames_keep_the_order_too():
    dd = pytest.importorskip("dask.dataframe")
    for seed in range(2):
        data = study(seed)
        expected = fmf.mixture("y ~ x + site", data).fit(start_classes="truth").llf
        grid = fmf.select("y ~ x + site", data, K=[1, 2], n_jobs=1)
        spread = fmf.mixture("y ~ x + site", dd.from_pandas(data, npartitions=2)).fit(starts=8)
        assert [grid.best.llf, spread.llf] == pytest.approx([expected] * 2, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "keywords", "levels"),
    [
        ("y ~ x", {"theta": "~ C(site)"}, []),
        ("y ~ site", {}, []),
        ("y ~ C(site)", {"equal": ["C(site)"]}, []),
        ("y ~ C(site)", {"groups": "pair"}, []),
        ("y ~ C(site) + sex", {}, [3, 2]),
        ("y ~ x + C(site, Poly) * sex", {}, [6]),
        ("y ~ 1", {"sigma": "~ sex"}, [2]),
    ],
)
def test_a_factor_is_what_lets_each_class_take_any_value_in_a_level(formula, keywords, levels):
    data = study(0, sites=3).assign(pair=np.arange(300) // 2)
    found = factors_of(fmf.mixture(formula, data, **keywords).problem)
    assert [len(factor.values) for factor in found] == levels
