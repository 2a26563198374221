"""A class with no variance is named, and ordinary ties are left alone."""

import ast
import re

import numpy as np
import pytest

import frmpy
import frmpy.formula.api as fmf
from frmpy import DegenerateFitError

COLUMNS = {
    "0": lambda z, other: np.where(other, 0.0, 30 + 5 * z),
    "0, among whole numbers": lambda z, other: np.where(other, 0.0, 12 + z).round(),
    "0, inside the range": lambda z, other: np.where(other, 0.0, 0.5 + 2 * z),
    "-0.25, a floor": lambda z, other: np.maximum(z, -0.25),
    "100, a ceiling": lambda z, other: np.minimum(95 + 12 * z, 100).round(),
}


def draw(column, n, seed=0):
    rng = np.random.default_rng([seed, n])
    return {"use": column(rng.normal(size=n), rng.random(n) < 0.35), "age": rng.normal(size=n)}


@pytest.mark.parametrize("n", [120, 9000])
@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("build", [fmf.mixture_mvn, fmf.mixture])
def test_the_column_and_value_are_named(build, kind, n):
    formula = "use + age ~ 1" if build is fmf.mixture_mvn else "use ~ age"
    with pytest.raises(DegenerateFitError, match=rf"use = {kind.split(',')[0]}\. .*prior=1"):
        build(formula, draw(COLUMNS[kind], n), K=2).fit(starts=4)


def test_what_the_error_advises_finds_the_class():
    data = draw(COLUMNS["0"], 400)
    for fit in (
        fmf.mixture_mvn("use + age ~ 1", data, model="EEE").fit(),
        fmf.mixture_mvn("use + age ~ 1", data).fit(prior=1),
        fmf.mixture("use ~ 1", data, equal=["sigma"]).fit(),
        fmf.mixture("use ~ 1", data, family=["zero", "gaussian"]).fit(),
    ):
        assert ((fit.classify() == 1) == (data["use"] == 0)).mean() > 0.99


@pytest.mark.parametrize(
    "column",
    [
        lambda z, other: (z + 5 * other).round(),
        lambda z, other: (2.5 + 0.9 * z + 2.5 * other).round().clip(1, 7),
        lambda z, other: np.maximum(z + 9 * other, -1.3),
    ],
    ids=["rounded", "ratings", "a floor within a real class"],
)
@pytest.mark.parametrize("seed", range(2))
def test_ties_beside_real_classes_are_fitted(column, seed):
    fit = fmf.mixture_mvn("use + age ~ 1", draw(column, 500, seed), K=2).fit()
    assert fit.class_shares.min() == pytest.approx(0.35, abs=0.12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("value", [1, 40])
def test_a_heap_is_refused_where_it_is_a_class_and_kept_where_every_class_has_it(value, seed):
    rng = np.random.default_rng(seed)
    second, heaped = rng.random((2, 300)) < 0.6
    spread = rng.integers(2, 8, 300) if value == 1 else rng.normal(40, 10, 300)
    others = rng.normal(size=(300, 2)) + 3 * second[:, None]
    with pytest.raises(frmpy.DegenerateFitError, match=f"y1 = {value}"):
        frmpy.MixtureMVN(np.c_[np.where(second, value, spread), rng.normal(size=300)]).fit()
    kept = frmpy.MixtureMVN(np.c_[others, np.where(heaped, value, spread)]).fit()
    assert ((kept.classify() == 2) == second).mean() > 0.95


def volatile(n, unchanged):
    """Return changes in a rate whose SD is 1 or 3 for long spells, with some exact zeros."""
    rng = np.random.default_rng(11)
    sd = 1 + 2 * (np.arange(n) // 60 % 3 == 0)
    return {"change": rng.normal(0, sd) * (rng.random(n) > unchanged)}


@pytest.mark.parametrize("keywords", [{}, {"transition": "~ 1"}])
def test_a_few_exact_zeros_leave_two_volatilities_to_be_chosen(keywords):
    grid = fmf.select("change ~ 1", volatile(900, 0.06), K=[1, 2], n_jobs=1, starts=4, **keywords)
    np.testing.assert_allclose(np.sqrt(np.sort(grid.best.class_covariances.ravel())), [1, 3], 0.2)


def test_a_top_code_leaves_two_lines_to_be_found():
    rng = np.random.default_rng(3)
    size, dear = rng.uniform(1, 5, 500), rng.random(500) < 0.4
    rent = rng.normal(size * (2 + 3 * dear), 1.5)
    data = {"size": size, "rent": rent.clip(max=np.quantile(rent, 0.96))}
    slopes = fmf.mixture("rent ~ size", data).fit(starts=4).params[["mu1_size", "mu2_size"]]
    np.testing.assert_allclose(slopes, [2, 5], atol=0.4)


def test_classes_that_other_responses_show_may_differ_in_their_zeros():
    rng = np.random.default_rng(4)
    second = rng.random(400) < 0.5
    spent = rng.normal(10, 4, 400) * (rng.random(400) > 0.15 + 0.3 * second)
    fit = frmpy.MixtureMVN(np.c_[rng.normal(size=(400, 2)) + 3 * second[:, None], spent]).fit()
    assert ((fit.classify() == 2) == second).mean() > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_class_of_zeros_beside_two_others_is_named(seed):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=300)
    with pytest.raises(DegenerateFitError, match="y = 0"):
        frmpy.Mixture(np.where(kind == 0, 0, rng.normal(20 * kind - 8, 3)), K=3).fit(starts=6)


def test_the_advised_limits_have_both_ends_and_every_digit():
    limits = -np.log(2), np.pi / 4
    data = {"y": np.random.default_rng(0).normal(size=400).clip(*limits)}
    with pytest.raises(DegenerateFitError) as caught:
        fmf.mixture("y ~ 1", data).fit(starts=4)
    advised = ast.literal_eval(re.search(r"censored=(\{.*?\})", str(caught.value))[1])
    assert advised == {"y": limits}
    fit = fmf.mixture("y ~ 1", data, K=1, censored=advised).fit()
    np.testing.assert_allclose(fit.params, [0, 0], atol=0.15)


@pytest.mark.parametrize(("zeros", "distance"), [(18, 20), (48, 6)])
def test_a_small_heap_far_from_all_other_values_does_not_stretch_a_class(zeros, distance):
    y = np.random.default_rng(1).normal(distance + 4 * (np.arange(600) % 5 < 2))
    y[:zeros] = 0
    with pytest.raises(frmpy.DegenerateFitError, match="y = 0"):
        fmf.mixture("y ~ 1", {"y": y}).fit()
