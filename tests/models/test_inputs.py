"""Data as users have them, and the errors that name what is wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_index_equal
from statsmodels.genmod import families as glm

import frmpy
import frmpy.formula.api as fmf
from tests.cases import fitted, simulated
from tests.reference import frame

pytestmark = pytest.mark.filterwarnings("error")

DATA = simulated()


def as_arrow(data):
    pytest.importorskip("pyarrow")
    return data.convert_dtypes(dtype_backend="pyarrow")


def as_polars(data):
    pytest.importorskip("pyarrow")
    return pytest.importorskip("polars").from_pandas(data.astype({"coin": "string"}))


def with_unused_category(data):
    return data.astype({"coin": pd.CategoricalDtype(["edge", "heads", "tails"])})


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.convert_dtypes, as_arrow, as_polars, with_unused_category, dict]
)
@pytest.mark.parametrize(
    "build",
    [
        lambda d: fmf.mixture_mvn("h1 + h2 ~ coin", d, theta="m", freq_weights="m"),
        lambda d: fmf.mixture("wins ~ coin", d, family="binomial", trials="m", groups="g"),
        lambda d: fmf.lca("i1 + i2 + i3 + i4 + coin ~ z", d),
    ],
    ids=["mixture_mvn", "mixture", "lca"],
)
def test_every_kind_of_frame_gives_the_same_fit(build, convert):
    data = DATA.assign(coin=DATA["coin"].mask(DATA.index % 50 == 7))
    results, plain = (build(d).fit(starts=1) for d in (convert(data), data))
    pd.testing.assert_series_equal(results.params, plain.params)
    assert_allclose(results.mixture_probs(convert(data)), plain.mixture_probs(data))


def test_names_with_dots_and_spaces():
    iris = frame("iris").rename(columns={"Petal.Width": "petal width"})
    results = fmf.mixture_mvn('Sepal.Length + Q("petal width") ~ Sepal.Width', iris).fit(starts=1)
    assert list(results.class_means) == ["Sepal.Length", "petal width"]
    assert results.t_test("mu1d1_Sepal.Width = 0").effect == results.params["mu1d1_Sepal.Width"]


def test_dropped_rows_are_counted_and_outputs_keep_a_duplicated_index():
    data = DATA[["h2", "h3", "x"]].set_axis(DATA.index // 3)
    data.iloc[[4, 40], 2] = data.iloc[9] = np.nan
    kept = (data["x"].notna() & data[["h2", "h3"]].notna().any(axis=1)).to_numpy()
    results = fmf.mixture_mvn("h2 + h3 ~ x", data).fit(starts=1)
    clean = fmf.mixture_mvn("h2 + h3 ~ x", data[kept].reset_index()).fit(starts=1)
    assert results.nobs == kept.sum()
    assert f"rows dropped: {(~kept).sum()}" in dict(results.summary().header)["Data"]
    for output in (
        lambda r: r.mixture_probs(),
        lambda r: r.classify(),
        lambda r: r.fittedvalues,
        lambda r: r.resid,
        lambda r: r.impute(),
        lambda r: r.simulate(rng=0),
    ):
        assert_index_equal(output(results).index, data.index[kept])
        assert_allclose(output(results), output(clean))


def test_groups_may_be_unsorted_and_named():
    data = DATA.assign(g="p" + DATA["g"].astype(str)).sample(frac=1, random_state=0)
    options = {"groups": "g", "re_formula": "x", "equal": ["re", "sigma"]}
    results, expected = fmf.mixture("curve ~ x", data, **options).fit(), fitted("equal effects")
    assert list(results.mixture_probs().index) == list(data["g"].unique())
    assert_allclose(
        results.ranef().rename(lambda g: int(g[1:])).sort_index(), expected.ranef(), atol=1e-4
    )
    assert_index_equal(results.resid.index, data.index)
    assert_allclose(results.resid, data["curve"] - results.fittedvalues)
    assert results.bic == pytest.approx(-2 * results.llf + 9 * np.log(DATA["g"].nunique()))


def test_a_subset_of_rows():
    results = fmf.mixture("y1 ~ x", DATA, subset=DATA["w"] > 0, offset=DATA["z"]).fit(starts=1)
    assert results.llf == fmf.mixture("y1 ~ x", DATA[DATA["w"] > 0], offset="z").fit(starts=1).llf


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame], ids=["arrays", "frames"])
def test_the_constructors_equal_the_formulas(form):
    def design(*names):
        return form(DATA.assign(const=1.0)[["const", *names]])

    x, z = design("x"), design("z")
    models = {
        "EVE missing": frmpy.MixtureMVN(form(DATA[["h1", "h2", "h3", "h4"]]), x, 2, "EVE"),
        "gaussian": frmpy.Mixture(form(DATA["y1"]), x, sigma2=design("w"), theta=z),
        "binomial": frmpy.Mixture(
            form(DATA["wins"]), x, family="binomial", trials=DATA["m"], offset=DATA["w"]
        ),
        "random effects": frmpy.Mixture(
            form(DATA["curve"]), design("x", "w"), groups=DATA["g"], exog_re=x, theta=z
        ),
        "items": frmpy.LCA(form(DATA[["i1", "i2", "i3", "i4"]]), z),
    }
    for name, model in models.items():
        results = model.fit(starts=1)
        assert_allclose(results.params, fitted(name).params, atol=1e-4, err_msg=name)
        assert "const" in str(results.summary())


def test_a_model_of_arrays_predicts_from_arrays():
    y = DATA[["y1", "y2"]].to_numpy()
    results = frmpy.MixtureMVN(y).fit(starts=1)
    assert_allclose(results.mixture_probs(y[:3]), results.mixture_probs()[:3])
    exog = np.c_[np.ones(len(y)), DATA["x"]]
    results = frmpy.MixtureMVN(y, exog).fit(starts=1)
    assert_allclose(results.predict(exog[:3]), results.fittedvalues[:3])


MESSY = DATA.assign(
    comma=DATA["x"].round(2).astype(str).str.replace(".", ","),
    unknown=DATA["x"].astype(str).mask(DATA.index == 5, "n/a"),
    endless=DATA["x"].mask(DATA.index == 5, np.inf),
    same=3.0,
)


@pytest.mark.parametrize(
    ("formula", "keywords", "cause"),
    [
        ("y1 + y2 ~ 1", {"model": "VVX"}, "'VVX'.*EII VII"),
        ("y1 + y2 ~ 1", {"mu3d1": "x"}, "'mu3d1'.*mu2d2"),
        ("y1 + y2 ~ 1", {"theta2": "x"}, "'theta2'.*theta1"),
        ("y1 + y2 ~ 1", {"modle": "EII"}, "'modle'.*model"),
        ("y1 + y2 ~ 1", {"D": 3}, "D=3.*2 responses"),
        ("y1 + y2 ~ 1", {"K": 0}, "K must"),
        ("y1 + y2 ~ 1", {"K": 2.5}, "K must"),
        ("y1 + y2 ~ 1", {"K": 10**6}, "K must.*100"),
        ("y1 + y2 ~ x", {"equal": ["w"]}, "'w'"),
        ("y1 + y2 ~ x", {"mu1": "w", "mud2": "z"}, "mu1d2="),
        ("y1 ~ 1", {}, r"mixture\(\)"),
        ("y1 + y2 | cens(i1) ~ 1", {}, "(?i)censor"),
        ("y1 + y2 | trunc(lb=0) ~ 1", {}, "(?i)trunc"),
        ("y1 + y2 ~ x + (1 | g)", {}, "re_formula"),
        ("y1 + comma ~ 1", {}, r"'comma'.*\d,\d"),
        ("y1 + y2 ~ comma", {}, r"'comma'.*\d,\d"),
        ("y1 + y2 ~ unknown", {}, "'unknown'.*n/a"),
        ("y1 + endless ~ 1", {}, "'endless' is infinite"),
        ("y1 + y2 ~ same", {}, "'same'"),
        ("y1 + y2 ~ absent", {}, "'absent'"),
        ("y1 + h2 ~ 1", {"missing": "raise"}, "'h2' is missing"),
        ("y1 + y2 ~ 1", {"freq_weights": "x"}, "freq_weights.*'x'"),
        ("y1 + y2 + y3 ~ x", {"K": 90}, "Too few rows"),
    ],
)
def test_mixture_mvn_names_the_cause(formula, keywords, cause):
    with pytest.raises(frmpy.InputError, match=cause):
        fmf.mixture_mvn(formula, MESSY, **keywords).fit()


@pytest.mark.parametrize(
    ("formula", "keywords", "cause"),
    [
        ("y1 ~ 1", {"family": "cauchy"}, "'cauchy'.*gaussian"),
        ("y1 ~ 1", {"family": glm.InverseGaussian()}, "InverseGaussian"),
        ("y1 ~ 1", {"family": "gamma"}, "'y1' holds -.*positive"),
        ("inflated ~ 1", {"family": "lognormal"}, "'inflated' holds 0"),
        ("positive ~ 1", {"family": "poisson"}, "'positive'.*whole numbers"),
        ("wins ~ 1", {"family": "binomial"}, "'wins'.*trials"),
        ("wins ~ 1", {"family": "binomial", "trials": "positive"}, "trials must be whole"),
        ("count ~ 1", {"family": "poisson", "trials": "m"}, "trials="),
        ("count ~ 1", {"family": "poisson", "sigma": "x"}, "'sigma'"),
        ("count ~ 1", {"family": "poisson", "exposure": "inflated"}, "exposure"),
        ("count ~ 1", {"exposure": "m"}, "log link"),
        ("count ~ 1", {"family": ["poisson", "gaussian"]}, "cannot be mixed"),
        ("count ~ 1", {"family": ["zero", "poisson"], "K": 3}, "K=3"),
        ("count ~ 1", {"family": "zero"}, "another family"),
        ("count ~ 1", {"family": "poisson", "groups": "g", "re_formula": "1"}, "Gaussian"),
        ("y1 ~ 1", {"re_formula": "1"}, "groups="),
        ("y1 ~ 1", {"groups": "g", "theta": "z + x"}, "'x' must be constant within a group"),
        ("y1 ~ 1", {"groups": "g", "freq_weights": "m"}, "freq_weights must be constant"),
        ("y1 ~ 1", {"groups": "g", "re_formula": "bs(x, df=20)"}, "random effects.*limit"),
        ("m ~ 1", {"family": ["zero", "poisson"]}, "'m' is not 0 in any row"),
        ("count ~ 1", {"family": ["zero", "poisson"], "groups": "m"}, "throughout any group"),
        ("y1 ~ x + I(2 * twin - x)", {}, "'y1' are collinear"),
        ("y1 ~ I(2 * twin)", {"groups": "g"}, "'y1' are collinear"),
        ("same ~ 1", {}, "'same' is constant"),
        ("y1 ~ x", {"subset": [0, 1, 2]}, "Too few rows"),
    ],
)
def test_mixture_names_the_cause(formula, keywords, cause):
    with pytest.raises(frmpy.InputError, match=cause):
        fmf.mixture(formula, MESSY.assign(twin=MESSY["y1"]), **keywords).fit()


@pytest.mark.parametrize(
    ("formula", "keywords", "cause"),
    [
        ("i1 + i2 + x ~ 1", {}, "'x'.*indicators="),
        ("i1 + i2 + same ~ 1", {}, "'same'"),
        ("i1 + i2 + i3 ~ 1", {"indicators": {"x": "gaussian"}}, "'x'"),
        ("i1 + i2 + x ~ 1", {"indicators": {"x": "poisson"}}, "'x'.*whole numbers"),
        ("i1 + i2 + x ~ 1", {"indicators": ["x"]}, "indicators must"),
        ("i1 + i2 + i3 ~ 1", {"mu": "x"}, "'mu'"),
    ],
)
def test_lca_names_the_cause(formula, keywords, cause):
    with pytest.raises(frmpy.InputError, match=cause):
        fmf.lca(formula, MESSY, **keywords).fit()


@pytest.mark.parametrize(
    ("D", "K", "structure", "cause"),
    [
        (210, 2, "EEE", "21,945 correlation parameters"),
        (250, 2, "VVV", "correlation parameters"),
    ],
)
def test_size_limits_refuse_when_the_model_is_built(D, K, structure, cause):
    with pytest.raises(frmpy.InputError, match=f"{cause}, and the limit is"):
        frmpy.MixtureMVN(np.random.default_rng(0).normal(size=(20, D)), K=K, model=structure)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"constraints": "mu1_eruption = 0"}, "nearest names of parameters are mu1_eruptions"),
        ({"family": "poisson", "zi1": "~ 1"}, r'zi= .* family=\["zip", "poisson"\]'),
    ],
)
def test_a_near_miss_is_told_what_to_write(keywords, message):
    with pytest.raises(frmpy.InputError, match=message):
        fmf.mixture("waiting ~ eruptions", frmpy.datasets.load("faithful"), **keywords)


def test_zi_needs_some_zeros():
    data = frmpy.datasets.load("faithful")
    with pytest.raises(frmpy.InputError, match="'waiting' is not 0 in any row, so zi="):
        fmf.mixture("waiting ~ 1", data, family="gamma", zi="~ 1").fit()
