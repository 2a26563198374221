"""The multinomial logit of ``mixture(family="categorical")``."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import frmpy
import frmpy.formula.api as fmf
from frmpy import InputError

MODES = ["bus", "car", "train"]


def trips(n=480):
    """Two classes of people with eight trips each, by three modes."""
    rng = np.random.default_rng(0)
    person = np.arange(n) // 8
    second, x = (rng.random(n // 8) < 0.4)[person], rng.normal(size=n)
    utilities = np.c_[np.zeros(n), 2.5 * second - 1 + x, 1 - 2 * second - 0.5 * x]
    mode = np.take(MODES, (utilities + rng.gumbel(size=(n, 3))).argmax(1))
    stops = rng.poisson(np.exp(1.5 * second + 0.2 * x))
    return pd.DataFrame({"mode": mode, "x": x, "person": person, "stops": stops})


DATA = trips()
CHOSEN = pd.get_dummies(DATA["mode"]).to_numpy(float)


def probabilities(params, prefix, x):
    """Each mode's probability (n, 3), from the coefficients whose names have this prefix."""
    logits = [
        params[f"{prefix}[{m}]_Intercept"] + params[f"{prefix}[{m}]_x"] * x for m in MODES[1:]
    ]
    return softmax(np.column_stack([0 * x, *logits]), axis=1)


def test_one_class_is_statsmodels_multinomial_logit():
    exog = sm.add_constant(DATA[["x"]])
    peer = sm.MNLogit(DATA["mode"], exog).fit(disp=False)
    for model in (
        fmf.mixture("mode ~ x", DATA, K=1, family="categorical"),
        frmpy.Mixture(DATA["mode"], exog, K=1, family="categorical"),
    ):
        ours = model.fit()
        assert ours.llf == pytest.approx(peer.llf)
        assert_allclose(ours.params, peer.params.to_numpy().T.ravel(), atol=1e-5)
        assert_allclose(ours.bse, peer.bse.to_numpy().T.ravel(), rtol=1e-4)
        assert_allclose(ours.predict(), peer.predict(), atol=1e-5)


def test_classes_of_groups_with_a_second_outcome_have_the_naive_likelihood():
    family = {"mode": "categorical", "stops": "poisson"}
    results = fmf.mixture("mode + stops ~ x", DATA, family=family, groups="person").fit()
    b, x, share = results.params, DATA["x"], expit(results.params["theta1_Intercept"])
    logs = [
        np.log((probabilities(b, f"mu{k}d1", x) * CHOSEN).sum(1))
        + stats.poisson.logpmf(DATA["stops"], np.exp(b[f"mu{k}d2_Intercept"] + b[f"mu{k}d2_x"] * x))
        for k in (1, 2)
    ]
    by_person = np.reshape(logs, (2, -1, 8)).sum(2)
    assert results.llf == pytest.approx(logsumexp(by_person, 0, np.c_[[share, 1 - share]]).sum())
    assert 'family = {"mode": "categorical", "stops": "poisson"}' in str(results.summary())

    results.save(file := io.BytesIO())
    new = pd.DataFrame({"x": [-1.0, 2.0]})
    first, second = (probabilities(b, f"mu{k}d1", new["x"]) for k in (1, 2))
    assert_allclose(frmpy.load(file).predict(new).iloc[:, :3], share * first + (1 - share) * second)


def test_a_response_has_its_own_formula_and_shared_terms_by_its_number():
    family = {"stops": "poisson", "mode": "categorical"}
    model = fmf.mixture("stops + mode ~ 1", DATA, family=family, mud2="~ x", equal=["mud2_x"])
    assert [name for name in model.param_names if "_x" in name] == ["mud2[car]_x", "mud2[train]_x"]


def test_without_covariates_it_is_a_latent_class_model():
    ours = fmf.mixture("mode ~ 1", DATA, family="categorical", groups="person").fit()
    items = fmf.lca("mode ~ 1", DATA, groups="person").fit()
    assert ours.llf == pytest.approx(items.llf)
    pd.testing.assert_frame_equal(ours.class_means, items.class_means, atol=1e-4)


def test_a_grid_finds_the_classes_and_a_slope_is_tested():
    common = {"family": "categorical", "groups": "person"}
    grid = fmf.select({"flat": "mode ~ 1", "sloped": "mode ~ x"}, DATA, K=[1, 2], **common)
    assert grid.best is grid["sloped", 2]
    assert frmpy.compare(grid["flat", 2], grid.best)["lr_df"].iloc[1] == 4


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"family": ["categorical", "poisson"]}, "for all the classes"),
        ({"family": "categorical", "offset": "x"}, "offset= needs.*one formula.*'mode'"),
        ({"family": "categorical", "noise": True}, "continuous classes"),
    ],
)
def test_what_has_no_meaning_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        fmf.mixture("mode ~ x", DATA, **keywords)


def test_an_earlier_fit_that_named_an_item_categorical_still_opens():
    model = fmf.lca("mode ~ 1", DATA, indicators={"mode": "categorical"}, groups="person")
    state, opened = model.__getstate__(), frmpy.LCA.__new__(frmpy.LCA)
    del state["options"]["categorical"]
    opened.__setstate__(state)
    assert opened.param_names == model.param_names
