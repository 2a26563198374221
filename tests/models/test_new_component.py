"""A component that the package does not know goes through everything that its own ones do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from frmpy.components import Component
from frmpy.components.base import Response
from frmpy.components.part import UnitDerivatives
from frmpy.components.predictors import Predictors, weighted_gram
from frmpy.parameters import class_block


class Exponential(Component):
    """Waiting times, with a regression for the log of the mean."""

    steps_to_fit = 4

    def __init__(self, outcome, terms, moments):
        table, typical = terms.table("mu", [outcome], "log"), np.log(moments.mean[outcome.column])
        self._logs = Predictors(table, moments, "location", typical)
        self.blocks, self.initial = [self._logs.block], self._logs.block.origin
        self.labels = self._logs.labels
        self.responses = [Response(outcome.name, outcome.column, discrete=False)]

    def prepare(self, rows, precompute):
        return rows.responses[:, self.columns[0]], self._logs.basis.project(rows)

    def _means(self, state, x):
        return np.exp(self._logs.coefficients(state[..., None, :])[..., 0, :] @ x)

    def expect(self, kernel, data):
        y, x = data
        means = self._means(kernel, x)

        def accumulate(resp):
            return (resp * (y / means - 1)) @ x.T, weighted_gram(resp, x)

        return -np.log(means) - y / means, accumulate

    def update(self, kernel, stats, step):
        return kernel + step * self._logs.block.newton_step(stats[1], stats[0], 1.0)

    def gradient(self, local, kernel, stats):
        return stats[0][0]

    def information_diagonal(self, local, kernel, stats):
        return np.einsum("kii->ki", stats[1][0])

    def differentiate(self, kernel, data):
        y, x = data
        ratios = y / self._means(kernel[0], x)
        return UnitDerivatives(
            lambda k, units: (x * (ratios[k] - 1))[:, units],
            lambda k, resp: -weighted_gram(resp * ratios[k], x),
        )

    def embed(self, kernel, data):
        return np.log(data[0])[None]

    def means(self, state, rows):
        return self._means(state, self._logs.basis.project(rows))[..., None]

    def draw(self, state, rows, classes, rng):
        return rng.exponential(self.means(state, rows)[classes, np.arange(len(classes))])

    def contains(self, other):
        return isinstance(other, Exponential)


def waits():
    rng = np.random.default_rng(0)
    slow = (rng.random((40, 6)) < [0.5, *[0.15] * 5]).cumsum(1).ravel() % 2
    x = rng.normal(size=240)
    data = {"wait": rng.exponential(np.exp(3.5 * slow + 0.5 * x)), "x": x, "g": np.arange(240) // 6}
    return pd.DataFrame(data).assign(late=1 * (rng.random(240) < 0.2 + 0.6 * slow))


DATA = waits()
# A Weibull time whose log(sigma) is 0 is exponential.
AS_WEIBULL = {"family": "weibull", "equal": ["sigma"], "fixed": {"sigma_Intercept": 0}}


@pytest.mark.parametrize(
    "keywords",
    [{}, {"groups": "g"}, {"groups": "g", "transition": "~ 1"}],
    ids=["rows", "groups", "chain"],
)
def test_it_fits_prints_predicts_and_is_saved_as_the_same_family_does(keywords):
    ours = fmf.mixture("wait ~ x", DATA, family=Exponential, **keywords).fit()
    known = fmf.mixture("wait ~ x", DATA, **AS_WEIBULL, **keywords).fit()
    assert (ours.llf, ours.df_model) == (pytest.approx(known.llf), known.df_model)
    assert_allclose(ours.bse, known.bse[ours.params.index], rtol=1e-3)
    text = str(ours.summary())
    assert 'family = "Exponential"' in text
    assert "mu2_x" in text
    new = DATA[:12]
    assert_allclose(ours.predict(new), known.predict(new), rtol=1e-3)
    assert_allclose(ours.mixture_probs(new), known.mixture_probs(new), atol=1e-3)
    assert (ours.simulate(rng=0).to_numpy() > 0).all()
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(new), ours.predict(new))


def test_it_is_tested_only_against_what_it_says_that_it_contains():
    flat, sloped = (fmf.mixture(f"wait ~ {x}", DATA, family=Exponential).fit() for x in "1x")
    test = frmpy.compare(flat, sloped).iloc[1]
    assert (test["lr_df"], test["lr_stat"]) == (2, pytest.approx(2 * (sloped.llf - flat.llf)))
    gamma = fmf.mixture("wait ~ x", DATA, family="gamma").fit()
    assert "lr_df" not in frmpy.compare(sloped, gamma).dropna(axis=1, how="all")


def test_a_grid_finds_its_two_classes():
    assert fmf.select("wait ~ x", DATA, K=[1, 2, 3], family=Exponential).best.K == 2


def test_it_is_an_indicator_beside_others():
    ours, known = (
        fmf.lca("wait + late ~ 1", DATA, indicators={"wait": family}, **keywords).fit()
        for family, keywords in [
            (Exponential, {}),
            ("weibull", {"equal": ["sigma"], "fixed": {"sigma_wait_Intercept": 0}}),
        ]
    )
    assert ours.llf == pytest.approx(known.llf)
    assert_allclose(ours.class_means, known.class_means, rtol=1e-3)


def test_what_it_would_ignore_is_refused():
    class Bare(Exponential):
        def __init__(self, outcome, terms, moments):
            self.blocks = [class_block("rate", len(terms.classes), 1, False)]

    with pytest.raises(frmpy.InputError, match=r"Bare must take its parameters from terms\.table"):
        fmf.mixture("wait ~ x", DATA, family=Bare)
    for keyword in ("offset", "exposure", "trials"):
        with pytest.raises(frmpy.InputError, match=f"{keyword}= needs"):
            fmf.mixture("wait ~ 1", DATA, family=Exponential, **{keyword: 2})
