"""Inputs on which mixture software commonly goes wrong, under our default settings."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import frmpy.formula.api as fmf
from frmpy import DegenerateFitError, IdentificationWarning, InputError
from tests.models.support import mvn
from tests.reference import frame, hard_input

pytestmark = pytest.mark.filterwarnings("error")

ITEMS = "y1 + y2 + y3 + y4 + y5 ~ 1"


@pytest.mark.parametrize(
    ("name", "K", "llf"), [("base", 2, -1021.94), ("four", 4, -1126.29), ("iris", 3, -180.185)]
)
def test_the_multivariate_maximum_in_any_row_order(name, K, llf):
    data = frame(name).iloc[:, :4] if name == "iris" else hard_input(name)
    for rows in (data, data.sample(frac=1, random_state=0), data[::-1]):
        assert mvn(rows, K=K).fit().llf == pytest.approx(llf, abs=0.005)


@pytest.mark.parametrize(
    ("name", "llf"),
    [("base", -616.08), ("overlap", -3266.26), ("rare", -742.03), ("outlier", -559.73)],
)
def test_the_univariate_maximum(name, llf):
    results = fmf.mixture("y1 ~ 1", hard_input(name)).fit()
    assert results.llf == pytest.approx(llf, abs=0.005)
    assert results.converged
    assert (results.model.score(results.params) * results.bse).abs().max() < 1e-2
    if name in (shares := {"overlap": 0.112, "rare": 0.03}):
        assert results.class_shares.min() == pytest.approx(shares[name], abs=1e-3)


@pytest.mark.parametrize(
    ("scale", "shift", "dtype", "tolerance"),
    [
        ([1e3, 1], 0, float, 1e-5),
        ([1, 1e9], 0, float, 1e-5),
        ([1e-9, 1e-9], 0, float, 1e-5),
        ([1, 1], 1e8, float, 1e-5),
        # Single precision has steps of 1e-3 near 1e4, so the data themselves move that much.
        ([1, 1], 1e4, np.float32, 0.02),
    ],
)
def test_units_change_nothing(scale, shift, dtype, tolerance):
    data = hard_input("base")
    plain, moved = mvn(data).fit(), mvn((data * scale + shift).astype(dtype)).fit()
    assert_allclose(moved.mixture_probs(), plain.mixture_probs(), atol=tolerance)
    assert moved.llf == pytest.approx(plain.llf - len(data) * np.log(scale).sum(), abs=tolerance)


@pytest.mark.parametrize(
    ("extra", "message"), [("0 * y1 + 7", "'y3' is constant"), ("y1 + y2", "'y1', 'y2', 'y3'")]
)
@pytest.mark.parametrize("model", ["VVV", "EEE"])
def test_a_constant_or_collinear_response_is_named(extra, message, model):
    with pytest.raises(InputError, match=message):
        mvn(hard_input("base").eval(f"y3 = {extra}"), model=model).fit()


@pytest.mark.parametrize("formulas", [{"right": "a + b"}, {"theta": "a + b"}])
def test_aliased_covariates_are_named(formulas):
    data = hard_input("base").assign(a=np.arange(300) % 7).eval("b = 2 * a")
    with pytest.raises(InputError, match="'a', 'b' are collinear"):
        mvn(data, columns=["y1", "y2"], **formulas).fit()


def test_tied_values_never_give_a_spike():
    with pytest.raises(DegenerateFitError, match=r"collapses onto rows with y1 = 0\."):
        fmf.mixture("y1 ~ 1", hard_input("ties")).fit()


def test_when_every_start_collapses_the_column_and_value_are_named():
    data = hard_input("base").assign(y2=np.arange(300) % 2 * 5.0)
    with pytest.raises(DegenerateFitError, match=r"y2 = [05]\b.*lca\(\).*equal variances"):
        mvn(data, model="VVI").fit(start_params=[0.5, 1, 0.5, 4, 0, 0, 0, 0, 0])
    with pytest.raises(DegenerateFitError, match=r"y2 = [05]\b"):
        fmf.mixture("y2 ~ 1", data).fit()
    assert mvn(data, model="VVI").fit(prior=1).converged


def test_ratings_never_give_a_spike():
    data, variances, messages = hard_input("likert"), [], []
    for K in range(1, 7):
        try:
            covariances = mvn(data, K=K, model="VVI").fit().class_covariances
            variances.append(covariances.diagonal(0, 1, 2).min())
        except DegenerateFitError as error:
            messages.append(str(error))
    assert min(variances) > 0.01
    assert all("lca()" in message and "equal variances" in message for message in messages)


def test_a_spurious_maximum_is_listed_and_wins_only_on_request():
    data = hard_input("base")
    data.iloc[:5] = 1 + 1e-3 * np.random.default_rng(0).normal(size=(5, 2))
    model = mvn(data, K=3)
    results = model.fit(starts=200)
    assert np.linalg.eigvalsh(results.class_covariances).min() > 1e-3
    higher = results.starts.query("llf > @results.llf + 0.01")
    assert set(higher["status"]) == {"spurious"}
    assert model.fit(starts=200, allow_spurious=True).llf >= higher["llf"].max() - 1e-6


@pytest.mark.filterwarnings("ignore::frmpy.SpuriousFitWarning")
def test_bic_finds_one_class_where_there_is_one():
    bics = {}
    for K in range(1, 5):
        with contextlib.suppress(DegenerateFitError):
            bics[K] = mvn(hard_input("one_class"), K=K).fit().bic
    assert len(bics) > 1
    assert min(bics, key=bics.get) == 1


def test_wide_data_are_told_which_structures_they_can_carry():
    with pytest.raises(InputError, match=r"Too few rows.*can carry EII, VII, EEI, VEI, EVI, VVI\."):
        mvn(hard_input("wide")).fit()
    with pytest.raises(InputError, match="can carry"):
        mvn(hard_input("wide")).fit(prior=1)
    assert mvn(hard_input("wide"), model="EEI").fit().converged


def test_many_items_do_not_underflow():
    data = hard_input("items")
    results = fmf.lca(f"{' + '.join(data)} ~ 1", data).fit()
    assert -np.inf < results.llf < len(data) * np.log(np.finfo(float).tiny)
    assert_allclose(results.mixture_probs().sum(axis=1), 1)


@pytest.mark.parametrize("codes", [(0, 1), (1, 2), (1, 9), ("no", "yes"), (False, True)])
def test_items_in_any_coding(codes):
    results = fmf.lca(
        ITEMS, hard_input("lca").apply(lambda item: item.map(dict(enumerate(codes))))
    ).fit()
    assert (results.llf, results.df_model, results.bic) == pytest.approx(
        (-1174.97, 11, 2415.84), abs=0.005
    )


def test_patterns_with_counts_equal_the_expanded_items():
    data = hard_input("lca")
    counted = fmf.lca(ITEMS, data.value_counts().reset_index(), freq_weights="count").fit()
    expanded = fmf.lca(ITEMS, data).fit()
    for name in ("llf", "nobs", "aic", "bic", "icl", "entropy", "params", "bse", "class_shares"):
        assert_allclose(getattr(counted, name), getattr(expanded, name), rtol=1e-4, err_msg=name)
    assert_allclose(counted.classification_table(), expanded.classification_table(), rtol=1e-4)


def test_an_answer_that_one_class_never_gives_is_on_the_boundary():
    data = hard_input("lca")
    data["y1"] *= data.iloc[:, 1:].sum(axis=1) > 2
    results = fmf.lca(ITEMS, data).fit()
    errors = results.bse
    assert list(errors.index[errors.isna()]) == ["mu1_y1[1]"]
    # The other errors are those of the model with that probability fixed at zero.
    kept = errors.notna().to_numpy()
    information = -results.model.hessian(results.params)[np.ix_(kept, kept)]
    assert_allclose(errors[kept], np.sqrt(np.diag(np.linalg.inv(information))), rtol=1e-3)
    assert "On the boundary, with no standard error: p1(y1[0]), p1(y1[1])" in str(results.summary())


def test_three_classes_on_three_items_are_not_identified():
    with pytest.warns(IdentificationWarning, match="11 parameters.*7 free cells"):
        results = fmf.lca("y1 + y2 + y3 ~ 1", hard_input("lca"), K=3).fit()
    with pytest.warns(IdentificationWarning, match="not identified") as caught:
        assert results.bse.isna().sum() >= 4
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("scale", "shift"), [(1, 2000), (1e6, 0)])
def test_slopes_and_errors_follow_the_covariate(scale, shift):
    data = hard_input("reg")
    plain = fmf.mixture("y1 ~ x", data).fit()
    moved = fmf.mixture("y1 ~ x", data.assign(x=data["x"] * scale + shift)).fit()
    assert (plain.llf, moved.llf) == pytest.approx((-472.88, -472.88), abs=0.005)
    change = np.eye(7)
    change[:2, :2] = change[2:4, 2:4] = [[1, -shift / scale], [0, 1 / scale]]
    assert_allclose(moved.params, change @ plain.params, rtol=1e-4)
    assert_allclose(moved.bse, np.sqrt(np.diag(change @ plain.cov_params() @ change.T)), rtol=1e-4)


def test_identical_items_in_groups_are_not_called_collinear():
    a, c = np.random.default_rng(0).integers(2, size=(2, 200))
    model = fmf.lca("a + b + c ~ 1", {"a": a, "b": a, "c": c, "g": np.arange(200) // 4}, groups="g")
    assert str(model.explained(DegenerateFitError("No start held."))).startswith("No start")
