"""Offsets, exposures, trials and links that differ by response, in mixture and in lca."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError


def policies(n=300):
    rng = np.random.default_rng(0)
    second, x, shift = rng.random(n) < 0.4, rng.normal(size=n), rng.normal(3, 1, n)
    years, asked, offered = rng.uniform(50, 400, n), rng.integers(2, 9, n), rng.integers(9, 30, n)
    columns = {"x": x, "shift": shift, "years": years, "asked": asked, "offered": offered}
    return pd.DataFrame(columns).assign(
        claims=rng.poisson(years * np.exp(1.5 * second + 0.3 * x - 4)),
        cost=shift + 3 * second + x + rng.normal(size=n),
        agreed=rng.binomial(asked, expit(2 * second - 1)),
        bought=rng.binomial(offered, expit(0.5 * x - second)),
        renewed=1 * (rng.normal(size=n) < 0.7 * x + second - 0.5),
        grade=np.digitize(x + 2 * second + rng.logistic(size=n), [-0.5, 1, 2.5]),
    )


DATA = policies()
FAMILY = {"claims": "poisson", "cost": "gaussian", "agreed": "binomial", "bought": "binomial"}
LEFT = " + ".join(FAMILY)
COLUMNS = {
    "exposure": {"claims": "years"},
    "offset": {"cost": "shift"},
    "trials": {"agreed": "asked", "bought": "offered"},
}


def as_arrays(data):
    return {
        keyword: {response: data[name].to_numpy() for response, name in columns.items()}
        for keyword, columns in COLUMNS.items()
    }


@pytest.fixture(scope="module")
def results():
    return fmf.mixture(f"{LEFT} ~ x", DATA, family=FAMILY, **COLUMNS).fit()


def distributions(b, k, data):
    eta = [b[f"mu{k}d{j}_Intercept"] + b[f"mu{k}d{j}_x"] * data["x"] for j in (1, 2, 3, 4)]
    return {
        "claims": stats.poisson(data["years"] * np.exp(eta[0])),
        "cost": stats.norm(data["shift"] + eta[1], np.exp(b[f"sigma{k}d2_Intercept"])),
        "agreed": stats.binom(data["asked"], expit(eta[2])),
        "bought": stats.binom(data["offered"], expit(eta[3])),
    }


def test_one_class_is_a_glm_for_each_response():
    ours = fmf.mixture(f"{LEFT} ~ x", DATA, K=1, family=FAMILY, **COLUMNS).fit()
    peers = [
        smf.glm("claims ~ x", DATA, family=sm.families.Poisson(), exposure=DATA["years"]).fit(),
        smf.ols("I(cost - shift) ~ x", DATA).fit(),
        smf.glm("agreed + I(asked - agreed) ~ x", DATA, family=sm.families.Binomial()).fit(),
        smf.glm("bought + I(offered - bought) ~ x", DATA, family=sm.families.Binomial()).fit(),
    ]
    assert ours.llf == pytest.approx(sum(peer.llf for peer in peers))
    assert_allclose(ours.params[:8], np.concatenate([peer.params for peer in peers]), atol=1e-5)


def test_two_classes_have_the_naive_likelihood(results):
    share = expit(results.params["theta1_Intercept"])
    logs = [
        sum(
            (y.logpdf if name == "cost" else y.logpmf)(DATA[name])
            for name, y in distributions(results.params, k, DATA).items()
        )
        for k in (1, 2)
    ]
    assert results.llf == pytest.approx(logsumexp(logs, 0, np.c_[[share, 1 - share]]).sum())


def test_a_saved_fit_reads_each_column_of_new_data(results):
    results.save(file := io.BytesIO())
    opened, new = frmpy.load(file), DATA[:5].assign(years=[1, 2, 3, 4, 5], asked=40, shift=0)
    shares = results.class_shares.to_numpy()
    means = [[y.mean() for y in distributions(results.params, k, new).values()] for k in (1, 2)]
    expected = np.tensordot(shares, means, 1).T
    assert_allclose(opened.predict(new), expected, rtol=1e-5)
    assert_allclose(opened.predict(new[["x"]], **as_arrays(new)), expected, rtol=1e-5)
    with pytest.raises(InputError, match="new data need the column 'years'"):
        opened.predict(new.drop(columns="years"))


def test_draws_and_intervals_keep_within_each_responses_trials(results):
    draws = results.simulate(rng=0)
    assert (draws["agreed"] <= DATA["asked"]).all()
    assert (draws["bought"] > DATA["asked"]).any()
    prediction = results.get_prediction(DATA[:20])
    low, high = np.split(np.asarray(prediction.conf_int()), 2, axis=1)
    means = results.predict(DATA[:20]).to_numpy()
    assert ((low < means) & (means < high)).all()


def test_arrays_and_indicators_take_the_same_keywords():
    flat = fmf.mixture(f"{LEFT} ~ 1", DATA, family=FAMILY, **COLUMNS).fit()
    for model in (
        frmpy.Mixture(DATA[list(FAMILY)], family=FAMILY, **as_arrays(DATA)),
        fmf.lca(f"{LEFT} ~ 1", DATA, indicators=FAMILY, **COLUMNS),
    ):
        assert model.fit().llf == pytest.approx(flat.llf)


def test_an_indicators_spread_has_a_formula_by_its_number():
    family, formula = {"claims": "poisson", "cost": "gaussian"}, "claims + cost ~ 1"
    common = {"exposure": {"claims": "years"}, "sigmad2": "~ x"}
    ours = fmf.lca(formula, DATA, indicators=family, **common).fit()
    other = fmf.mixture(formula, DATA, family=family, **common).fit()
    assert ours.params["sigma2_cost_x"] == pytest.approx(other.params["sigma2d2_x"], abs=1e-4)


def test_a_grid_keeps_dicts_by_response_and_ranks_dicts_of_them(results):
    offsets = {"none": None, "shifted": COLUMNS["offset"]}
    keywords = COLUMNS | {"family": FAMILY, "offset": offsets}
    grid = fmf.select(f"{LEFT} ~ x", DATA, K=[1, 2], **keywords)
    assert grid.best is grid["shifted", 2]
    assert grid.best.llf == pytest.approx(results.llf)


def test_models_with_other_offsets_are_not_tested_against_each_other(results):
    same, other = (
        fmf.mixture(f"{LEFT} ~ 1", DATA, family=FAMILY, **columns).fit()
        for columns in (COLUMNS, COLUMNS | {"offset": None})
    )
    assert frmpy.compare(same, results)["lr_df"].iloc[1] == 8
    assert "lr_df" not in frmpy.compare(other, results).dropna(axis=1, how="all")


def test_a_binary_item_takes_an_offset():
    ours = fmf.lca("renewed + grade ~ 1", DATA, K=1, offset={"renewed": "x"}).fit()
    peer = smf.glm("renewed ~ 1", DATA, family=sm.families.Binomial(), offset=DATA["x"]).fit()
    assert ours.llf == pytest.approx(peer.llf + fmf.lca("grade ~ 1", DATA, K=1).fit().llf)


def test_random_effects_take_an_offset_for_one_response():
    common = {"K": 1, "groups": np.arange(300) // 5, "re_formula": "~ 1"}
    ours = fmf.mixture("cost + x ~ 1", DATA, offset={"cost": "shift"}, **common)
    other = fmf.mixture("I(cost - shift) + x ~ 1", DATA, **common)
    params = np.linspace(0.2, 1, ours.nparams)
    assert ours.loglike(params) == pytest.approx(other.loglike(params))


def test_noise_beside_several_outcomes_is_that_of_diagonal_classes():
    data = DATA.assign(cost=DATA["cost"].mask(DATA.index % 20 == 0, np.linspace(-30, 40, 300)))
    other = fmf.mixture_mvn("cost + shift ~ 1", data, model="VVI", noise=True).fit()
    indicators = {"cost": "gaussian", "shift": "gaussian"}
    for model in (
        fmf.mixture("cost + shift ~ 1", data, noise=True),
        fmf.lca("cost + shift ~ 1", data, indicators=indicators, noise=True),
    ):
        ours = model.fit(like=other)
        assert (ours.llf, ours.df_model) == (pytest.approx(other.llf), other.df_model)


@pytest.mark.parametrize("link", ["Probit", "CLogLog"])
def test_each_kind_of_binary_response_takes_its_own_link(link):
    links = {"renewed": link.lower()}
    ours = fmf.mixture(
        "renewed + agreed ~ x",
        DATA,
        K=1,
        family="binomial",
        link=links,
        trials={"agreed": "asked"},
    ).fit()
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    peer = smf.glm("renewed ~ x", DATA, family=family).fit()
    logit = smf.glm("agreed + I(asked - agreed) ~ x", DATA, family=sm.families.Binomial()).fit()
    assert_allclose(ours.params, [*peer.params, *logit.params], atol=1e-4)
    item = fmf.lca("renewed + grade ~ 1", DATA, K=1, link=links, direct={"renewed": "~ x"}).fit()
    assert_allclose(item.params.filter(like="renewed"), peer.params, atol=1e-4)


def test_one_response_is_truncated_and_another_has_extra_zeros():
    data = DATA.assign(claims=DATA["claims"] * DATA["renewed"]).query("cost > 2")
    family, keywords = {"cost": "gaussian", "claims": "poisson"}, {"K": 1, "zid2": "~ 1"}
    keywords["truncated"] = {"cost": (2, None)}
    parts = (
        fmf.mixture("cost ~ 1", data, K=1, truncated=(2, None)),
        fmf.mixture("claims ~ 1", data, K=1, family="zip"),
    )
    expected = sum(part.fit().llf for part in parts)
    for model in (
        fmf.mixture("cost + claims ~ 1", data, family=family, **keywords),
        fmf.lca("cost + claims ~ 1", data, indicators=family, **keywords),
    ):
        model.fit().save(file := io.BytesIO())
        opened = frmpy.load(file)
        assert opened.model.loglike(opened.params) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"link": {"claims": "probit"}}, "link= .*'claims'"),
        ({"link": "log"}, 'link must be "logit"'),
        ({"exposure": "years"}, "log link.*'cost'.*exposure={response"),
        ({"exposure": {"agreed": "years"}}, "log link.*'agreed'"),
        ({"exposure": {"claim": "years"}}, "exposure names 'claim'"),
        ({"exposure": {"claims": "x"}}, "must be positive"),
        ({"trials": {"cost": "asked"}}, "binomial.*'cost'"),
        ({"trials": {"agreed": "years", "bought": "offered"}}, "whole numbers"),
        ({"trials": {"agreed": "asked", "bought": "asked"}}, "'bought' holds"),
    ],
)
def test_a_column_that_does_not_suit_its_response_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture(f"{LEFT} ~ x", DATA, family=FAMILY, **(COLUMNS | keywords))
