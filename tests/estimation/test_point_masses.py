"""A class with no variance is named, and ordinary ties are left alone."""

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
