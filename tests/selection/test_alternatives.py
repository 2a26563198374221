"""Grids over formulas and other arguments, and the model that the arguments imply."""

import pickle
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import frmpy
import frmpy.formula.api as fmf
from frmpy import LCA, FormulaError, InputError, Mixture, MixtureMVN
from tests.cases import simulated

pytestmark = pytest.mark.filterwarnings("error")

DATA = simulated()
SHAPES = {"flat": "y1 ~ 1", "sloped": "y1 ~ x"}
select = partial(fmf.select, K=[1, 2], starts=1, n_jobs=1)


@cache
def crossed():
    return select(SHAPES, DATA, equal={"free": None, "tied": ["sigma"]})


# Which model


@pytest.mark.parametrize(
    ("formula", "keywords", "kind"),
    [
        ("y1 ~ x", {}, Mixture),
        ("y1 + y2 ~ x", {}, MixtureMVN),
        ("y1 + grade ~ 1", {}, MixtureMVN),
        ("y1 + y2 ~ 1", {"family": {"normal": "gaussian", "t": "student"}}, MixtureMVN),
        ("y1 + count ~ x", {"family": {"y1": "gaussian", "count": "poisson"}}, Mixture),
        ("y1 + y2 ~ x", {"groups": "g", "re_formula": {"none": None, "levels": "1"}}, Mixture),
        ("scale + y2 ~ 1", {"censored": {"scale": (-0.75, 8.5)}}, Mixture),
        ("i1 + i2 + i3 ~ z", {}, LCA),
        ("coin + i2 + i4 ~ 1", {}, LCA),
        ("C(grade) + C(mood) ~ 1", {}, LCA),
        ("i1 + y1 ~ 1", {"indicators": {"y1": "gaussian"}}, LCA),
        ("grade + mood ~ 1", {"kind": "lca"}, LCA),
        ("grade + mood ~ 1", {"model": "EEI"}, MixtureMVN),
        ("grade + mood ~ 1", {"family": "ordinal"}, Mixture),
        ("y1 + y2 ~ 1", {"kind": Mixture}, Mixture),
    ],
)
def test_the_arguments_imply_the_model(formula, keywords, kind):
    assert type(select(formula, DATA, K=1, **keywords).best.model) is kind


def test_codes_for_missing_are_no_values_of_an_item():
    grid = select("i1 + i3 ~ 1", DATA.fillna({"i3": -9.5}), K=1, missing_values=[-9.5])
    assert type(grid.best.model) is LCA


@pytest.mark.parametrize(
    ("formula", "keywords", "cause"),
    [
        ("grade + mood ~ 1", {}, 'kind="lca"'),
        ("grade ~ x", {}, "Say which by family="),
        ("coin + y1 ~ 1", {}, "indicators={'y1'"),
        ("y1 + y2 ~ 1", {"model": "VVV", "offset": "w"}, "offset= is for mixture.*model="),
        ("y1 ~ 1", {"kind": "gmm"}, "kind must be"),
        ("y1 + y9 ~ 1", {}, "y9"),
        (None, {}, "needs a formula"),
    ],
)
def test_a_doubtful_model_is_never_guessed(formula, keywords, cause):
    with pytest.raises(InputError, match=cause):
        select(formula, DATA, **keywords)


def test_a_dask_frame_implies_its_model_too():
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA[["i1", "i3", "x"]], 2)
    grid = select({"none": "i1 + i3 ~ 1", "x": "i1 + i3 ~ x"}, frame, K=1)
    assert grid.best.llf == pytest.approx(select("i1 + i3 ~ 1", DATA, K=1).best.llf)


# Alternatives


def test_each_cell_is_its_own_call():
    grid = crossed()
    assert grid.dimensions == ("formula", "equal")
    assert list(grid.table)[:4] == ["formula", "equal", "model", "K"]
    assert len(grid.table) == 8
    for row in grid.table.itertuples():
        equal = ["sigma"] * (row.equal == "tied")
        alone = fmf.mixture(SHAPES[row.formula], DATA, row.K, equal=equal).fit(starts=1)
        cell = grid[row.formula, row.equal, row.K]
        assert_allclose([cell.bic, row.bic], alone.bic, atol=1e-3)
    assert grid.best.bic == grid.table["bic"].min()
    assert grid.table["lmr_pvalue"].notna().tolist() == [False, True] * 4
    test = frmpy.lmr_test(grid["flat", "tied", 1], grid["flat", "tied", 2])
    assert grid.table["lmr_pvalue"][3] == pytest.approx(test.adjusted_pvalue)
    with pytest.raises(KeyError, match=r"grid\['sloped', 'tied', 'Mixture', 2\]"):
        grid["flat", 2]
    assert_frame_equal(pickle.loads(pickle.dumps(grid)).table, grid.table)


def test_the_models_own_select_is_the_same_grid():
    own = Mixture.select(
        SHAPES, DATA, [1, 2], equal={"free": None, "tied": ["sigma"]}, starts=1, n_jobs=2
    )
    assert_frame_equal(own.table, crossed().table)


@pytest.mark.parametrize("entry", [fmf.select, Mixture.select])
def test_formulas_see_the_callers_variables(entry):
    def bend(x):
        return np.tanh(x)

    sample, formulas = DATA[:100], ["y1 ~ x", "y1 ~ bend(x)"]
    cell = entry(formulas, sample, K=1)[formulas[1], 1]
    assert "mu1_bend(x)" in cell.params
    assert cell.model.specification.data_name == "sample"


@pytest.mark.parametrize(
    ("formula", "name", "own", "other", "keywords"),
    [
        ("y1 ~ x", "fixed", {"mu1_x": 0, "mu2_x": 0}, None, {}),
        (
            "y1 + count ~ 1",
            "family",
            {"y1": "gaussian", "count": "poisson"},
            {"y1": "student", "count": "negbinomial"},
            {},
        ),
        ("scale ~ 1", "censored", {"scale": (-0.75, 8.5)}, (-0.75, 8.5), {}),
        ("life ~ 1", "event", {"life": "died"}, "died", {"family": "weibull"}),
        ("y1 ~ x", "missing_values", {"y1": [-99], "x": [-9]}, [], {}),
        ("i1 + i2 + i3 + i4 ~ 1", "direct", {"i1": "~ x", "i2": "~ w"}, None, {}),
        ("i1 + i3 + y1 ~ 1", "indicators", {"y1": "gaussian"}, {"y1": "student"}, {}),
        (
            "y1 ~ x",
            "cov_kwds",
            {"groups": "g"},
            {"groups": DATA["g"]},
            {"cov_type": "cluster"},
        ),
    ],
)
def test_an_argument_that_is_a_dict_keeps_its_meaning(formula, name, own, other, keywords):
    single = select(formula, DATA, K=2, **{name: own}, **keywords)
    both = select(formula, DATA, K=2, **{name: {"own": own, "other": other}}, **keywords)
    assert (single.dimensions, both.dimensions) == ((), (name,))
    assert both["own", 2].llf == pytest.approx(single[2].llf)
    assert both.table["llf"].notna().all()


def test_factors_stand_beside_structures_and_a_refused_pair_keeps_its_rows():
    grid = select(
        "v1 + v2 + v3 + v4 ~ 1",
        DATA,
        K=1,
        model="VVI",
        factors={None: None, 1: 1},
        family={"normal": "gaussian", "t": "student"},
    )
    assert grid.table["factors"].tolist() == [None, None, 1, 1]
    assert grid.table["model"].tolist() == ["VVI", "VVI", "factors=1", "factors=1"]
    assert grid.best is grid[1, "normal", 1]
    assert "Set aside: factors = 1, family = t, factors=1, K = 1." in grid.summary().notes[-1]


def test_arrays_with_alternative_designs():
    designs = {"flat": None, "sloped": np.c_[np.ones(len(DATA)), DATA["x"]]}
    grid = select(DATA["y1"].to_numpy(), designs, equal={"free": None, "tied": ["sigma"]})
    assert grid.dimensions == ("exog", "equal")
    assert_allclose(grid.table["bic"], crossed().table["bic"], atol=1e-3)
    assert select(DATA["y1"], exog={"one": DATA["x"] * 0 + 1, "x": DATA["x"]}).dimensions == ()


def test_arrays_imply_their_model():
    profiles = select(DATA[["y1", "y2"]].to_numpy(), model=["EEE", "VVV"])
    assert_allclose(
        profiles.table["bic"], select("y1 + y2 ~ 1", DATA, model=["EEE", "VVV"]).table["bic"]
    )
    assert type(select(DATA[["i1", "i2", "coin"]], K=1).best.model) is LCA
    assert MixtureMVN.select(DATA[["y1", "y2"]], K=1).best.model.D == 2


# Refusals


@pytest.mark.parametrize(
    ("formula", "keywords", "cause"),
    [
        ({"a": "y1 ~ x", "b": "y1 ~ h2"}, {}, r"\(formula = a\) and \(formula = b\).*rows.*dropna"),
        ({"a": "y1 ~ h2", "b": "y1 ~ h3"}, {}, "different rows"),
        ({"a": "positive ~ 1", "b": "np.log(positive) ~ 1"}, {}, "different responses"),
        ("h1 + h2 ~ 1", {"missing": {"all": "fiml", "complete": "drop"}}, "different rows"),
        ("count ~ 1", {"family": {"a": "poisson", "b": "gaussian"}}, "kinds of response"),
        ("scale ~ 1", {"censored": {"a": None, "b": (-0.75, 8.5)}}, "kinds of response"),
        ("y1 ~ 1", {"groups": {"a": None, "b": "g"}}, "different groups"),
        ("y1 ~ 1", {"sampling_weights": {"a": "m", "b": "positive"}}, "different weights"),
        ("y1 ~ 1", {"subset": {"a": DATA["x"] > 0, "b": DATA["w"] > 0}}, "different rows"),
    ],
)
def test_likelihoods_that_cannot_be_compared_are_never_ranked(formula, keywords, cause):
    with pytest.raises(InputError, match=cause):
        select(formula, DATA, **keywords)


def test_a_density_is_not_ranked_against_the_hurdle_of_a_larger_cell():
    grid = select("hurdle ~ 1", DATA, family=["gaussian", "zero"])
    assert "kinds of response" in grid.table["reason"][0]


def test_survey_designs_are_ranked_only_by_what_they_share():
    designs = {"cov_type": "cluster", "cov_kwds": {"g": {"groups": "g"}, "m": {"groups": "m"}}}
    with pytest.raises(InputError, match=r"dbic cannot rank.*survey designs"):
        select("y1 ~ x", DATA, **designs)
    grid = select("y1 ~ x", DATA, criterion="bic", **designs)
    assert "dbic" not in grid.table
    assert not np.allclose(grid["g", 2].bse, grid["m", 2].bse)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"theta": {}}, "theta is an empty dict"),
        ({"family": {"Y1": "student"}}, "family names 'Y1'"),
        ({"missing_values": {"y1": [-9], "X": [-9]}}, "missing_values names 'X'"),
        ({"family": {"a": "gaussian", "b": "stoodent"}}, "alternative 'b' of family.*stoodent"),
        ({"starts": dict(enumerate(range(1, 202)))}, "201 combinations"),
        ({"K": range(1, 101), "starts": dict(enumerate(range(1, 52)))}, "5,100 models"),
        ({"K": range(1, 10**12)}, "K must be"),
        ({"rng": "seed"}, "rng must be"),
    ],
)
def test_bad_alternatives_are_named(keywords, cause):
    with pytest.raises(InputError, match=cause):
        select("y1 ~ x", DATA, **keywords)


def test_a_misspelt_formula_is_an_error_and_no_finding():
    with pytest.raises(FormulaError, match=r"alternative 'b' of formula.*xx"):
        select({"a": "y1 ~ x", "b": "y1 ~ xx"}, DATA)
    with pytest.raises(InputError, match="formula comes first"):
        select(DATA, "y1 ~ x")


@pytest.mark.parametrize("rng", [-1, 0.5, "seed"])
def test_a_bad_rng_is_named(rng):
    small, large = crossed()["flat", "free", 1], crossed()["flat", "free", 2]
    for call in (large.model.fit, large.bootstrap, partial(frmpy.bootstrap_lrt, small, large)):
        with pytest.raises(InputError, match="rng must be"):
            call(rng=rng)


# Tables


def test_the_enumeration_table():
    cheating = frmpy.datasets.load("cheating")
    grid = select("LIEEXAM + LIEPAPER + FRAUD + COPYEXAM ~ 1", cheating, K=[1, 2, 3], nrep=4)
    report = grid.enumeration_table()
    (table,) = report.tables
    assert [table.index.name, *table] == [
        *("Classes", "Parameters", "Log-likelihood", "AIC", "BIC", "SABIC", "Entropy"),
        *("Smallest class (%)", "LMR p", "BLRT p", "Note"),
    ]
    row = table.loc["2"]
    assert row.iloc[:4].tolist() == ["9", "-440.03", "*898.1", "*931.9"]
    assert row.iloc[-4:-1].tolist() == ["16.1", "<0.001", "0.200"]
    assert report.notes[0].startswith("N = 319. * marks")
    assert table["Note"].tolist() == ["", "", "not identified"]
    finer = grid.enumeration_table(criteria="icl", lmr=False, digits=3).tables[0]
    assert finer.loc["2"].iloc[:2].tolist() == ["9", "-440.027"]
    assert "-440.027" in report.as_markdown(digits=3)
    assert not {"BIC", "LMR p"} & set(finer)
    with pytest.raises(InputError, match="digits"):
        grid.summary(digits=-1)


def test_the_enumeration_table_names_the_maxima_that_few_starts_reached():
    grid = select("y1 ~ 1", DATA, K=[1, 2], starts=2)
    assert grid.enumeration_table().notes[-1].endswith("the maximum of Mixture, K = 2.")


def test_tables_name_the_alternatives_and_keep_them_as_text():
    grid = select({"<b>": "y1 ~ 1", "=1+1": "y1 ~ x"}, DATA, theta={"no": None, "z": "~ z"})
    assert "Best by BIC: formula = =1+1, theta = z, Mixture, K = 2" in str(grid)
    assert "<b>" not in grid._repr_html_()
    (table,) = grid.enumeration_table(top=1).tables
    assert table.reset_index().iloc[0, :3].tolist() == ["=1+1", "z", "2"]


def test_a_comparison_is_a_frame_with_a_table_for_a_paper():
    fits = crossed()["flat", "free", 2], crossed()["sloped", "free", 2]
    comparison = frmpy.compare(*fits, names=list(SHAPES))
    assert isinstance(comparison, pd.DataFrame)
    (table,) = comparison.summary(digits=1).tables
    assert table["Against"].tolist() == ["-", "flat"]
    statistic = f"{2 * (fits[1].llf - fits[0].llf):.1f}"
    assert table.loc["sloped", ["LR", "LR df", "LR p"]].tolist() == [statistic, "2", "<0.001"]
    assert table["BIC"].str.startswith("*").tolist() == [False, True]


def test_shared_random_effects_can_be_compared_with_none_and_all_sizes_shown():
    effects = {"none": None, "intercept": "~ 1"}
    keywords = {"groups": "g", "re_formula": effects, "equal": ["sigma", "re"], "starts": 1}
    grid = fmf.select("curve ~ x", simulated(), K=[1, 2], **keywords)
    assert list(grid.table["df"]) == [3, 6, 4, 7]
    shares = sorted(100 * grid["intercept", "Mixture", 2].class_shares, reverse=True)
    text = str(grid.enumeration_table(lmr=False, sizes=True))
    assert "Random effects" in text
    assert "{:.1f} / {:.1f}".format(*shares) in text


def test_the_noise_class_keeps_its_formula_in_every_cell():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=400), rng.normal([0, 6] * 200)
    y = np.where(rng.logistic(size=400) < 2 * z - 2, rng.uniform(-30, 30, 400), y)
    grid = select("y ~ 1", {"y": y, "z": z}, noise=True, theta3="~ z", starts=None)
    for K in (1, 2):
        alone = fmf.mixture("y ~ 1", {"y": y, "z": z}, K=K, noise=True, **{f"theta{K + 1}": "~ z"})
        assert list(grid[K].params.index) == list(alone.param_names)
        assert_allclose(grid[K].llf, alone.fit().llf)


def test_a_cell_that_needs_a_move_which_is_ruled_out_cannot_win():
    rng = np.random.default_rng(0)
    states = rng.integers(2, size=360)
    data = {"y": rng.normal(10 * states, 0.01), "id": np.arange(360) // 6, "known": states + 1}
    keywords = {"groups": "id", "labels": "known", "fixed": {"transition1to2_Intercept": -np.inf}}
    grid = select("y ~ 1", data, K=[2], transition="~ 1", **keywords)
    with pytest.raises(frmpy.DegenerateFitError, match="without some of the moves"):
        _ = grid.best
