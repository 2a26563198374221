"""Direct effects, associated items, and several observed groups."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit, softmax

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from tests.cases import fitted, simulated

DATA = simulated()
ITEMS = "a + b + c + d + e + f ~ 1"


def survey(n=3000, seed=0, direct=0.0, association=0.0):
    """Six binary items in three countries; x can affect a, and b can go with c."""
    rng = np.random.default_rng(seed)
    country, x = rng.choice(3, n, p=[0.6, 0.3, 0.1]), rng.normal(size=n)
    logit = np.where(rng.random(n) < np.array([0.25, 0.5, 0.75])[country], 1.5, -1.5)
    frame = pd.DataFrame({"country": np.array(list("UVW"))[country], "x": x})
    for name in "adef":
        frame[name] = rng.binomial(1, expit(logit + direct * x * (name == "a")))
    cells = softmax(np.c_[0 * x, logit, logit, 2 * logit + association], axis=1)
    frame["b"], frame["c"] = divmod((cells.cumsum(1) < rng.random((n, 1))).sum(1), 2)
    return frame


def test_with_one_class_a_direct_effect_is_a_multinomial_logit():
    ours = fmf.lca("i2 + i1 ~ 1", DATA, K=1, direct={"i2": "~ x + w"}).fit()
    peer = smf.mnlogit("i2 ~ x + w", DATA.dropna(subset="i2")).fit(disp=False)
    assert ours.params.filter(like="i2").to_numpy() == pytest.approx(
        peer.params.T.stack(), abs=1e-5
    )
    assert ours.bse.filter(like="i2").to_numpy() == pytest.approx(peer.bse.T.stack(), rel=1e-5)
    averages = peer.predict(DATA).mean()
    assert ours.item_probs().loc["i2", "Estimate"].to_numpy() == pytest.approx(averages, abs=1e-5)


def test_with_one_class_an_association_is_the_log_odds_ratio():
    data = survey(association=1.0)
    results = fmf.lca("b + c ~ 1", data, K=1, dependent=[("b", "c")]).fit()
    counts = pd.crosstab(data["b"], data["c"]).to_numpy().ravel()
    row = results.fixef().loc["assoc_b[1]:c[1]_Intercept"]
    assert row["Estimate"] == pytest.approx(np.log(counts) @ [1, -1, -1, 1], abs=1e-5)
    assert row["Est.Error"] == pytest.approx(np.sqrt((1 / counts).sum()), rel=1e-5)
    assert results.g2 == pytest.approx(0, abs=1e-6)


def test_an_association_takes_up_the_residual_that_called_for_it():
    data = survey(association=1.5)
    data.loc[::7, "c"] = np.nan
    plain, joint, varying = (
        fmf.lca(ITEMS, data, **keywords).fit()
        for keywords in (
            {},
            {"dependent": [("b", "c")]},
            {"dependent": [("b", "c")], "vary": "c:b"},
        )
    )
    assert plain.bivariate_residuals()["bvr"].idxmax() == ("b", "c")
    assert joint.bivariate_residuals()["bvr"].max() < 2
    assert joint.params["assoc_b[1]:c[1]_Intercept"] == pytest.approx(1.5, abs=0.4)
    assert [fit.df_model for fit in (plain, joint, varying)] == [13, 14, 15]
    assert fmf.lca(ITEMS, survey(), dependent=[("b", "c")], vary=[("b", "c")]).df_model == 15
    assert frmpy.compare(plain, joint, varying)["lr_df"].tolist()[1:] == [1, 1]
    assert list(joint.item_probs().index.levels[0]) == list("abcdef")
    assert joint.goodness_of_fit()["df"].tolist() == [49, 49]


def test_a_direct_effect_is_shared_unless_it_varies():
    data = survey(direct=1.0)
    shared, own = (fmf.lca(ITEMS, data, direct={"a": "~ x"}, vary=v).fit() for v in ([], ["x"]))
    assert shared.params["mu_a[1]_x"] == pytest.approx(1, abs=0.15)
    assert own.params[["mu1_a[1]_x", "mu2_a[1]_x"]].to_numpy() == pytest.approx([1, 1], abs=0.25)
    tests = frmpy.compare(fmf.lca(ITEMS, data).fit(), shared, own)["lr_pvalue"]
    assert tests.iloc[1] < 1e-20 < 0.01 < tests.iloc[2]
    assert own.test_equal("x").loc["joint", "pvalue"] > 0.01
    assert len(shared.plot_items().get_xticklabels()) == 6
    with pytest.raises(InputError, match="bivariate_residuals"):
        shared.goodness_of_fit()


def test_invariant_groups_differ_only_in_their_shares():
    data = survey()
    ours = fmf.lca(ITEMS, data, by="country").fit()
    assert ours.llf == pytest.approx(fmf.lca(ITEMS + " + C(country)", data).fit().llf)
    shares = ours.predict(pd.DataFrame({"country": list("UVW")}), "prior")["class2"]
    assert shares.to_numpy() == pytest.approx([0.25, 0.5, 0.75], abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_free_groups_equal_separate_fits_and_number_their_classes_alike(seed):
    data = survey(seed=seed)
    free = fmf.lca(ITEMS, data, by="country", invariant=False).fit(rng=seed)
    apart = [fmf.lca(ITEMS, rows).fit() for _, rows in data.groupby("country")]
    assert (free.llf, free.df_model) == (pytest.approx(sum(fit.llf for fit in apart)), 39)
    means = free.predict(pd.DataFrame({"country": list("UVW")}), "class_means")
    assert (means["class2", "a[1]"] > means["class1", "a[1]"] + 0.4).all()


@pytest.mark.parametrize("seed", range(4))
def test_groups_that_differ_by_more_than_their_classes_are_still_fitted_apart(seed):
    rng = np.random.default_rng(seed)
    site, high = rng.integers(3, size=450), rng.random(450) < 0.4
    data = pd.DataFrame(rng.normal(size=(450, 2)) + np.c_[3 * high + 9 * site], columns=["a", "b"])
    free = fmf.mixture_mvn(
        "a + b ~ 1", data.assign(site=site), 2, "VVI", by="site", invariant=False
    )
    results = free.fit(rng=seed)
    apart = [fmf.mixture_mvn("a + b ~ 1", own, 2, "VVI").fit() for _, own in data.groupby(site)]
    assert results.llf == pytest.approx(sum(fit.llf for fit in apart))
    assert ((results.classify() == 2) == high).mean() > 0.95


def test_invariance_is_tested_in_nested_steps():
    data = survey(direct=0.0)
    fits = [
        fmf.lca(ITEMS, data, by="country", invariant=invariant).fit()
        for invariant in (True, list("abcde"), False)
    ]
    table = frmpy.compare(*fits)
    assert table["lr_df"].tolist()[1:] == [4, 20]
    assert table["lr_pvalue"].min() > 0.001


def test_a_regression_mixture_frees_its_slopes_and_sigmas_too():
    free = fmf.mixture("curve ~ x", DATA, by="coin", invariant=False).fit()
    apart = [fmf.mixture("curve ~ x", rows).fit() for _, rows in DATA.groupby("coin")]
    assert (free.llf, free.df_model) == (pytest.approx(sum(fit.llf for fit in apart)), 14)
    assert {"mu_x", "mu_C(coin)[T.tails]:x", "mu1_C(coin)[T.tails]"} < {*fitted("by").params.index}


def test_profiles_free_their_means_and_sds_and_share_their_correlations():
    def fit(data, structure, **keywords):
        return fmf.mixture_mvn("y1 + y2 + y3 ~ 1", data, model=structure, **keywords).fit()

    apart = sum(fit(rows, "VVI").llf for _, rows in DATA.groupby("coin"))
    assert fit(DATA, "VVI", by="coin", invariant=False).llf == pytest.approx(apart)
    fits = [fit(DATA, "VVV", by="coin", invariant=invariant) for invariant in (True, False)]
    assert frmpy.compare(*fits)["lr_df"].iloc[1] == 12
    assert "invariant: sigmacor" in " ".join(str(fits[1].summary()).split())
    with pytest.raises(InputError, match="invariant= is for model EEI"):
        fit(DATA, "EII", by="coin", invariant=False)


def test_grouped_rows_equal_one_wide_row_with_tied_parameters():
    long = survey(n=900).sort_values("country").assign(person=np.arange(900) // 3)
    long["wave"] = np.arange(900) % 3
    wide = long.pivot(index="person", columns="wave", values=["a", "d"])
    wide.columns = [f"{item}{wave}" for item, wave in wide.columns]
    ties = [tuple(f"mu{k}_{item}{w}[1]" for w in range(3)) for k in (1, 2) for item in "ad"]
    ours = fmf.lca("a + d ~ 1", long, groups="person").fit()
    other = fmf.lca(" + ".join(wide) + " ~ 1", wide, equal=ties).fit()
    assert (ours.llf, ours.nobs, ours.df_model) == (pytest.approx(other.llf), 300, 5)
    assert ours.bse["mu1_a[1]"] == pytest.approx(other.bse["mu1_a0[1]"], rel=1e-3)
    assert len(ours.item_probs()) == 8
    assert ours.bivariate_residuals()["statistic"].notna().all()


def test_grouped_profiles_without_correlations_equal_grouped_indicators():
    normal = {"y1": "gaussian", "y2": "gaussian"}
    ours = fmf.mixture_mvn("y1 + y2 ~ 1", DATA, model="VVI", groups="g").fit()
    other = fmf.lca("y1 + y2 ~ 1", DATA, indicators=normal, groups="g").fit()
    assert ours.llf == pytest.approx(other.llf)
    assert ours.plot_pairs().collections[0].get_offsets().shape[1] == 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"direct": {"x": "~ w"}}, "direct names 'x'"),
        ({"direct": ["i1"]}, "direct must map"),
        ({"dependent": ("i1", "i3")}, "pairs of items"),
        ({"dependent": [("i1", "y1")]}, "dependent names 'y1'"),
        ({"direct": {"i1": "~ x"}, "vary": ["w"]}, r"vary=\['w'\].*use x"),
        ({"by": "coin", "invariant": ["i9"]}, "invariant names 'i9'"),
        ({"dependent": [("i1", "i3")], "vary": True}, "vary=.*use i1:i3"),
        ({"dependent": [("i1", "i3")], "fixed": {"mu1_i1[1]": 0}}, r"mu1_i1\[1\]_Intercept"),
        ({"invariant": False}, "needs by="),
        ({"by": "nation"}, "nation"),
        ({"by": "x"}, "360 values among 360"),
        ({"by": "coin", "theta": "~ coin"}, "adds that column itself"),
        ({"direct": {"i1": "~ 0 + coin"}}, "keep its intercept"),
    ],
)
def test_bad_arguments_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        fmf.lca("i1 + i2 + i3 + i4 ~ 1", DATA, **keywords)
