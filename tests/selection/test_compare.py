import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import frmpy.formula.api as fmf
from frmpy import InputError, bootstrap_lrt, compare, datasets
from tests.cases import simulated

pytestmark = pytest.mark.filterwarnings("ignore::frmpy.IdentificationWarning")
DATA = simulated()
GROWTH = {"groups": "g", "re_formula": "~ x"}


def mvn(right="1", data=DATA, **keywords):
    return fmf.mixture_mvn(f"y1 + y2 ~ {right}", data, **keywords).fit(starts=1)


def mixture(formula, **keywords):
    return fmf.mixture(formula, DATA, **keywords).fit(starts=1)


def lca(right="1", **keywords):
    return fmf.lca(f"i1 + i2 + i3 + i4 + coin ~ {right}", DATA, **keywords).fit(starts=1)


def carcinoma(**keywords):
    """One class never gives the first answer to A."""
    return fmf.lca("A + B + C + D + E + F + G ~ 1", datasets.load("carcinoma"), **keywords).fit()


def bare(results):
    results = pickle.loads(pickle.dumps(results))
    results.remove_data()
    return results


def test_one_class_gives_the_test_and_criteria_of_least_squares():
    formulas = ["y1 ~ x", "y1 ~ x + w + z"]
    table = compare(*(mixture(formula, K=1) for formula in formulas), names=["short", "long"])
    short, long = (smf.ols(formula, DATA).fit() for formula in formulas)
    test = table.loc["long", ["lr_stat", "lr_pvalue", "lr_df"]].astype(float)
    assert_allclose(test, long.compare_lr_test(short), rtol=1e-6)
    assert table.loc["long", "lr_null"] == "short"
    assert table["delta_bic"].max() == pytest.approx(abs(long.bic - short.bic))
    odds = table.loc["long", "aic_weight"] / table.loc["short", "aic_weight"]
    assert odds == pytest.approx(np.exp((short.aic - long.aic) / 2))


@pytest.mark.parametrize(
    ("pair", "df"),
    [
        (lambda: (mvn(model="EEE"), mvn("x")), 7),
        (lambda: (mvn("x", equal=["x"]), mvn("x")), 2),
        (lambda: (mvn("x"), mvn("bs(x, df=3)")), 8),
        (lambda: (bare(mvn("x")), bare(mvn("x", theta="~ z"))), 1),
        (lambda: (lca(equal=["coin"]), lca("z")), 2),
        (lambda: (mixture("curve ~ x", **GROWTH, equal=["re"]), mixture("curve ~ x", **GROWTH)), 3),
        (lambda: (mvn(K=1), mvn()), None),
        (lambda: (carcinoma(equal=["A"]), carcinoma()), 1),
        (lambda: (mvn("z"), mvn("x + w")), None),
        (lambda: (mvn(model="EII"), mvn(model="EEV")), None),
        (lambda: (mvn(model="VVI"), mvn("x", model="EEE")), None),
        (lambda: (mvn("x"), mvn("x + w + z", equal=["x"])), None),
        (lambda: (lca(), lca("z + x", equal=["coin"])), None),
        (lambda: (mvn(sampling_weights="m"), mvn("x", sampling_weights="m")), 4),
        (lambda: (mvn(), mvn("x").model.fit(starts=1, prior=1)), None),
        (lambda: [mixture("spread ~ x", family=f) for f in ("poisson", "negbinomial")], None),
        (lambda: [mixture("curve ~ x", groups="g", re_formula=f) for f in ("1", "x")], None),
        (lambda: (mixture("y1 ~ 1", offset="w"), mixture("y1 ~ x")), None),
    ],
)
def test_only_regularly_nested_fits_are_tested(pair, df):
    assert_allclose(compare(*pair())["lr_df"], [np.nan, df or np.nan])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: mvn(data=DATA.iloc[1:]), "rows: 360 against 359"),
        (lambda: mvn(data=DATA.assign(y2=2 * DATA["y2"])), "values of.* 'y2'"),
        (lambda: mvn(freq_weights="m"), "freq_weights"),
        (lambda: mvn(sampling_weights="m"), "sampling_weights"),
        (lambda: mvn(freq_weights=np.tile([0.5, 1.5], 180)), "weights"),
        (lambda: mixture("y1 ~ 1"), "only one has y2"),
    ],
)
def test_fits_to_different_data_are_refused(other, message):
    for first in (mvn(), bare(mvn())):
        with pytest.raises(InputError, match=message):
            compare(first, other())


def test_as_many_rows_but_other_ones_are_refused():
    with pytest.raises(InputError, match="rows: only one has those labelled 359, 0"):
        compare(mvn(data=DATA.iloc[1:]), mvn(data=DATA.iloc[:-1]))


def test_the_order_of_rows_and_responses_does_not_matter():
    other = fmf.mixture_mvn("y2 + y1 ~ 1", DATA.iloc[::-1]).fit(starts=1)
    assert compare(mvn(), other)["delta_bic"].max() < 1e-4


def test_a_probability_of_zero_is_tested_with_a_caution():
    small, large = carcinoma(equal=["A"]), carcinoma()
    table = compare(small, large)
    assert_allclose(table["lr_stat"].iloc[1], 2 * (large.llf - small.llf))
    assert "estimated as 0 or 1" in table.summary().notes[-1]


def test_nested_fits_with_no_test_are_given_the_reason():
    table = compare(mvn(), mvn("x").model.fit(starts=1, prior=1))
    assert table.summary().notes[-1].endswith("no likelihood-ratio test, since one has a prior.")


def test_a_test_that_needs_the_same_order_says_so():
    with pytest.warns(UserWarning, match="no likelihood-ratio test.*orders of the rows"):
        table = compare(mvn(), mvn("x", DATA.iloc[::-1]))
    assert table["lr_stat"].isna().all()
    assert "orders of the rows" in table.summary().notes[-1]


@pytest.mark.parametrize(
    "families",
    [("negbinomial", "student"), (["zero", "gamma"], "gaussian"), (["zero", "gamma"], "poisson")],
)
@pytest.mark.parametrize("function", [compare, bootstrap_lrt])
def test_likelihoods_of_different_kinds_are_refused(function, families):
    models = [fmf.mixture("count ~ 1", DATA, K=1 + isinstance(f, list), family=f) for f in families]
    with pytest.raises(InputError, match="kinds of response: one gives 'count' a"):
        function(*(model.fit(starts=1) for model in models))
