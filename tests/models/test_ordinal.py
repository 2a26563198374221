"""Cumulative logits, against statsmodels and a sum over levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError
from tests.cases import fitted, simulated

WORDS = np.array(["never", "rarely", "at times", "often", "always"])
DATA = simulated().assign(words=lambda d: WORDS[d["grade"]], sex=lambda d: d["g"] % 2)
ITEMS = ["liking", "grade", "mood"]


def items(**keywords):
    return fmf.lca(" + ".join(ITEMS) + " ~ 1", DATA, 2, dict.fromkeys(ITEMS, "ordinal"), **keywords)


def test_one_class_is_the_model_of_statsmodels():
    ours = fmf.mixture("grade ~ x + z", DATA, 1, "ordinal", offset="w").fit()
    model = OrderedModel(DATA["grade"], DATA[["x", "z"]], DATA["w"].to_numpy(), "logit")
    theirs = model.fit(method="bfgs", gtol=1e-8, disp=False)
    # statsmodels has no intercept, and its first threshold is free.
    order, signs = [1, 2, 0, 3, 4, 5], np.array([1, 1, -1, 1, 1, 1])
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(ours.params.iloc[order] * signs, theirs.params, atol=1e-4)
    assert_allclose(ours.bse.iloc[order], theirs.bse, rtol=1e-3)
    assert_allclose(ours.predict(), theirs.predict(), atol=1e-5)
    thresholds = model.transform_threshold_params(theirs.params)[1:-1]
    shown = ours.natural_params()["Estimate"].filter(like="threshold")
    assert_allclose(shown, (thresholds - thresholds[0])[1:], atol=1e-4)


def test_classes_share_the_thresholds_and_a_missing_answer_adds_nothing():
    model = items(direct={"mood": "~ w"})
    params = pd.Series(np.random.default_rng(0).normal(size=model.nparams), model.param_names)

    def chance(item, k):
        inner = np.exp(params.filter(like=f"gap_{item}")).cumsum()
        mu = params[f"mu{k}_{item}_Intercept"] + params.get(f"mu_{item}_w", 0) * DATA["w"]
        cuts, y = np.r_[-np.inf, 0, inner, np.inf], DATA[item].fillna(0).astype(int)
        return (expit(cuts[y + 1] - mu) - expit(cuts[y] - mu)).mask(DATA[item].isna(), 1)

    first, second = (np.prod([chance(item, k) for item in ITEMS], axis=0) for k in (1, 2))
    share = expit(params["theta1_Intercept"])
    assert_allclose(model.loglikeobs(params), np.log(share * first + (1 - share) * second))
    assert model.df_model == 1 + (2 + 4 + 2) + 3 + 1


def test_two_levels_are_a_binomial():
    ours, theirs = (
        fmf.mixture("i1 ~ x", DATA, family=family, groups="g").fit()
        for family in ("ordinal", "binomial")
    )
    pd.testing.assert_series_equal(ours.params, theirs.params, atol=1e-4)


def test_groups_can_have_thresholds_of_their_own():
    model = items(by="sex", invariant=False)
    apart = [items(subset=DATA["sex"] == sex).fit() for sex in (0, 1)]
    results = model.fit()
    assert results.df_model == sum(own.df_model for own in apart)
    assert results.llf == pytest.approx(sum(own.llf for own in apart), abs=1e-5)
    point, moves = results.params.to_numpy() + 0.1, 1e-5 * np.eye(model.nparams)
    differences = [(model.score(point + h) - model.score(point - h)) / 2e-5 for h in moves]
    assert_allclose(model.hessian(point), differences, atol=1e-5)


@pytest.mark.parametrize(
    ("left", "column"),
    [
        ("y", pd.Categorical(DATA["words"], [*WORDS, "unused"], ordered=True)),
        ("y", pd.Categorical(DATA["grade"], [3, 1, 0, 4, 2])),
        ("y", DATA["grade"] ** 2 / 4 - 1),
        (f"C(y, levels={WORDS.tolist()})", DATA["words"]),
    ],
)
def test_any_coding_with_a_known_order_gives_the_same_fit(left, column):
    results = fmf.mixture(f"{left} ~ x", DATA.assign(y=column), 1, "ordinal").fit()
    assert_allclose(results.params, fmf.mixture("grade ~ x", DATA, 1, "ordinal").fit().params)


def test_drawn_words_keep_their_order():
    data = DATA.assign(y=pd.Categorical(DATA["words"], WORDS, ordered=True))
    results = fmf.mixture("y ~ x", data, family="ordinal", groups="g").fit(starts=1)
    assert results.simulate()["y"].dtype == data["y"].dtype
    scores = results.predict(which="class_scores")["class2"]["y"]
    assert_allclose(scores, results.predict(which="class_means")["class2"] @ np.arange(5))


def test_a_declared_level_that_nobody_gives_has_no_width():
    results = fmf.mixture("C(grade, levels=[0, 1, 1.5, 2, 3, 4]) ~ x", DATA, 1, "ordinal").fit()
    assert results.converged
    assert results.llf == pytest.approx(fmf.mixture("grade ~ x", DATA, 1, "ordinal").fit().llf)


def test_ordinal_items_are_reported_beside_the_others():
    results = fitted("ordinal items")
    totals = results.item_probs()["Estimate"].groupby(["item", "class"], sort=False).sum()
    assert list(totals.index.unique("item")) == list(results.model.endog_names)
    assert_allclose(totals, 1)
    assert items(missing="drop").fit().goodness_of_fit()["df"].iloc[0] == 3 * 5 * 3 - 1 - 12


def test_one_item_cannot_identify_two_classes():
    with pytest.warns(frmpy.IdentificationWarning):
        fmf.mixture("grade ~ 1", DATA, family="ordinal").fit(starts=1)


@pytest.mark.parametrize(
    ("left", "keywords", "message"),
    [
        ("words", {}, "'words' is ordinal.*no known order.*ordered=True"),
        ("words.astype('category')", {}, "no known order"),
        ("y1", {}, "360 distinct values"),
        ("I(0 * grade)", {}, "is constant"),
        ("grade", {"noise": True}, "noise= needs continuous"),
        ("grade", {"exposure": "m"}, "log link"),
        ("grade", {"censored": (0, 4)}, '"gaussian" or "lognormal"'),
        ("grade", {"groups": "g", "re_formula": "1"}, 'the family here is "ordinal"'),
        ("grade", {"family": ["ordinal", "poisson"]}, "all the classes"),
    ],
)
def test_the_cause_of_a_refusal_is_named(left, keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture(f"{left} ~ x", DATA, **{"family": "ordinal"} | keywords)


def test_a_location_must_span_a_constant():
    with pytest.raises(InputError, match="needs an intercept"):
        fmf.mixture("grade ~ 0 + x", DATA, 1, "ordinal")
    with pytest.raises(InputError, match="needs an intercept"):
        frmpy.Mixture(DATA["grade"], DATA[["x"]], K=1, family="ordinal")
    cells, contrast = (
        fmf.mixture(f"grade ~ {right}", DATA, 1, "ordinal").fit() for right in ("0 + C(sex)", "sex")
    )
    assert cells.llf == pytest.approx(contrast.llf)
