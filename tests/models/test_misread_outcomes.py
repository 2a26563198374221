"""Questions put to one class, labels of 0, offsets and unchosen levels are read as meant."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import frmpy.formula.api as fmf
from frmpy import InputError

N = 300
AMOUNTS = {
    "poisson": lambda rng: rng.poisson(6, N),
    "negbinomial": lambda rng: rng.negative_binomial(3, 0.3, N),
    "gaussian": lambda rng: rng.normal(38, 6, N),
    "gamma": lambda rng: rng.gamma(4, 2, N),
}


def workers(family, seed):
    rng = np.random.default_rng(seed)
    works = rng.random(N) < 0.6
    items = {name: rng.binomial(1, 0.25 + 0.5 * works) for name in "abc"}
    hours = np.where(works, AMOUNTS[family](rng), np.nan)
    return pd.DataFrame({"works": 1 * works, **items, "hours": hours})


def loglike_of_split(data, family):
    """Return the log-likelihood of the classes that the first question makes."""
    shares = data.groupby("works")[[*"abc"]].transform("mean")
    total = stats.bernoulli.logpmf(data[[*"abc"]], shares).sum()
    total += stats.bernoulli.logpmf(data["works"], data["works"].mean()).sum()
    return total + fmf.mixture("hours ~ 1", data, K=1, family=family).fit().llf


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
@pytest.mark.parametrize("family", AMOUNTS)
def test_a_question_that_only_one_class_is_asked(family):
    data = workers(family, 1)
    results = fmf.lca("works + hours + a + b + c ~ 1", data, indicators={"hours": family}).fit()
    assert results.converged
    assert results.llf > loglike_of_split(data, family) - 0.01


def partly_labelled(share):
    rng = np.random.default_rng(1)
    kind = rng.integers(1, 3, N)
    items = {name: rng.binomial(1, 0.7 * kind - 0.55) for name in "abcd"}
    known = np.where(rng.random(N) < share, kind, 0)
    return pd.DataFrame({"y": rng.normal(4 * kind), **items, "known": known})


@pytest.mark.parametrize("share", [0.3, 0.7])
@pytest.mark.parametrize(("build", "left"), [(fmf.mixture, "y"), (fmf.lca, "a + b + c + d")])
def test_a_label_of_zero_for_unknown_is_refused_until_it_is_declared(build, left, share):
    data, formula = partly_labelled(share), f"{left} ~ 1"
    with pytest.raises(InputError, match=r"missing_values=\{'known': \[0\]\}"):
        build(formula, data, labels="known").fit(starts=1)
    for name in ("known", "labels"):
        for codes, K in (([0], 2), ([], 3)):
            model = build(formula, data, labels="known", missing_values={name: codes})
            assert model.fit(starts=1).K == K


def test_a_common_class_of_zero_between_the_others_is_a_class():
    rng = np.random.default_rng(2)
    known = rng.choice(3, N, p=[0.7, 0.15, 0.15])
    data = {"y": rng.normal(np.array([0, -2, 2])[known]), "known": known}
    means = fmf.mixture("y ~ 1", data, labels="known").fit(starts=1).class_means["y"]
    assert_allclose(means, pd.DataFrame(data).groupby("known")["y"].mean(), atol=1e-4)


def test_an_offset_is_refused_for_outcomes_on_two_scales_and_the_advice_works():
    rng = np.random.default_rng(3)
    years = rng.uniform(1, 9, N)
    data = {"claims": rng.poisson(2 * years), "age": rng.normal(40, 5, N), "log_t": np.log(years)}
    formula, family = "claims + age ~ 1", {"claims": "poisson", "age": "gaussian"}
    with pytest.raises(InputError, match=r"offset= .*scales differ.*offset=\{response"):
        fmf.mixture(formula, data, family=family, offset="log_t")
    model = fmf.mixture(formula, data, 1, family, mud1="~ log_t", fixed={"mu1d1_log_t": 1})
    expected = np.log(data["claims"].sum() / years.sum()), data["age"].mean()
    assert_allclose(model.fit().params[["mu1d1_Intercept", "mu1d2_Intercept"]], expected, 1e-5)


@pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
def test_an_ordered_level_that_nobody_chose_keeps_its_place():
    codes = np.random.default_rng(4).choice([0, 2, 3], N)
    data = {"y": pd.Categorical.from_codes(codes, ["poor", "fair", "good", "best"], ordered=True)}
    results = fmf.mixture("y ~ 1", data, K=1, family="ordinal").fit()
    assert_allclose(results.predict(which="class_scores").iloc[0], codes.mean(), rtol=1e-5)
