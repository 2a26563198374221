"""Designs against patsy's own, on complete data."""

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from frmpy.design import Recipe
from frmpy.exceptions import FormulaError, InputError

from .support import fit, last, stored

TRANSFORMS = [
    "center(x) + standardize(w) + scale(y2, ddof=1) + standardize(x, center=False)",
    "center(center(x) ** 2)",
    "bs(x, df=6)",
    "bs(x, 3, degree=1, include_intercept=True) - 1",
    "bs(x, knots=[0], lower_bound=-9, upper_bound=9):g",
    "cr(x, df=4, constraints='center')",
    "cr(x, df=3) + cc(w, df=3)",
    "cc(x, df=4, constraints='center', lower_bound=-1, upper_bound=1)",
    "te(cr(x, df=3), cc(w, df=3), constraints='center')",
]
RIGHT_SIDES = [
    *TRANSFORMS,
    "1",
    "0",
    "x + g",
    "0 + g + flag",
    "g:C(i)",
    "x * g * flag",
    "(x + w + g)**2 - x:w",
    "g / x",
    "C(g, Sum) + C(i, Poly) + C(flag, Helmert)",
    "C(i, Treatment(7)) + C(g, levels=['c', 'b', 'a'])",
    "C(g, [[1, 0], [0, 1], [2, 2]])",
    "np.log(w) + I(x ** 2) + I(x > 0) + Q('i') + abs(x)",
    "g.map({'a': 1, 'b': 5, 'c': 2}) + g.str.upper() + I(g == 'a')",
    "np.column_stack([x, w]):np.where(x > 0, 'up', 'down')",
]


@pytest.mark.parametrize("right", RIGHT_SIDES)
def test_equals_patsy_at_the_fit_and_on_new_data(frame, right):
    recipe, table = fit(f"y1 ~ {right}", frame)
    expected = patsy.dmatrix(right, frame)
    design, info = recipe.designs[right], expected.design_info
    assert list(design.columns) == info.column_names
    assert design.terms == {
        k: tuple(range(s.start, s.stop)) for k, s in info.term_name_slices.items()
    }
    assert_allclose(table.designs[right], expected, atol=1e-12)

    loaded = Recipe.from_state(stored(recipe.to_state()))
    for rows in ([5], [9, 3, 3]):
        new = frame.iloc[rows, ::-1]
        built = loaded.apply(new, responses="ignore").designs[right]
        assert_allclose(built, expected[rows], atol=1e-12)


@pytest.mark.parametrize("right", TRANSFORMS)
def test_frequency_weights_are_repeated_rows(frame, right):
    counts = np.resize([3, 1, 0, 2, 7, 1, 1], len(frame))
    recipe, _ = fit(f"y1 ~ {right}", frame, extras={"freq_weights": counts})
    repeated = frame.loc[frame.index.repeat(counts)]
    built = recipe.apply(repeated, responses="ignore").designs[right]
    assert_allclose(built, patsy.dmatrix(right, repeated), atol=1e-10)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 29), st.sampled_from("yxg")), max_size=12))
def test_holes_give_the_design_of_the_complete_rows(holes):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"y": rng.random(30), "x": rng.random(30), "g": ["a", "b"] * 15})
    for row, name in holes:
        data.loc[row, name] = None
    right = "center(x):g + bs(x, df=4) + I(x > 0.5)"
    _, table = fit(f"y ~ {right}", data)
    assert list(table.kept) == list(data.dropna().index)
    assert sum(table.dropped.values()) == 30 - len(table.kept)
    assert_allclose(table.designs[right], patsy.dmatrix(right, data.dropna()), atol=1e-12)


def test_transforms_learn_again_after_undefined_rows_are_dropped(frame):
    right = "bs(np.log(x), df=4) + center(w)"
    recipe, table = fit(f"y1 ~ {right}", frame)
    assert table.dropped == {"undefined bs(np.log(x), df=4)": (frame.x < 0).sum()}
    assert_allclose(table.designs[right], patsy.dmatrix(right, frame[frame.x > 0]), atol=1e-12)
    assert list(recipe.apply(frame, responses="ignore").kept) == list(table.kept)
    none_left = recipe.apply(frame[frame.x < 0], responses="require")
    assert none_left.designs[right].shape == (0, 6)


@pytest.mark.parametrize(
    "right",
    [
        "I(x - x.mean())",
        "patsy.center(x)",
        "I(x / np.max(w))",
        "I(x > x.median())",
        "np.minimum(x, x.quantile(0.9))",
        "pd.qcut(x, 3)",
        "pd.cut(x, 3)",
        "x.rank()",
        "x.shift()",
        "center(x - x.min())",
    ],
)
def test_terms_that_depend_on_other_rows_fit_but_refuse_new_data(frame, right):
    recipe, table = fit(f"y1 ~ {right}", frame)
    assert_allclose(table.designs[right], patsy.dmatrix(right, frame), atol=1e-12)
    with pytest.raises(FormulaError, match=r"center\(x\)"):
        Recipe.from_state(stored(recipe.to_state())).apply(frame, responses="ignore")


@pytest.mark.parametrize(
    "right",
    [
        "x.shift(1)",
        "x.diff() + w",
        "I(x.shift(-1) * w)",
        "x.groupby(i).shift()",
        "x.rolling(3, min_periods=1).mean()",
        "lag(x)",
        "I(w - x.mean())",
        "x.fillna(0) + x.isna()",
        "x.fillna(x.mean())",
        "x.ffill()",
        "np.nan_to_num(x)",
        "np.where(flag, x, 0)",
        "np.where(np.isnan(x), 0, x > 0)",
        "x.apply(zero_for_gap)",
        "g.fillna('other')",
    ],
)
def test_terms_see_the_rows_before_any_is_dropped(frame, right):
    def lag(values):
        return values.shift(1)

    def zero_for_gap(value):
        return 0 if pd.isna(value) else value

    rows = frame.index
    frame = frame.assign(
        y1=frame.y1.mask(rows % 5 == 1),
        x=frame.x.mask(rows % 7 == 2),
        w=frame.w.mask(rows % 9 == 3),
        g=frame.g.mask(rows % 6 == 0),
    )
    _, table = fit(f"y1 ~ {right}", frame)
    _, expected = patsy.dmatrices(f"y1 ~ {right}", frame, return_type="dataframe")
    assert list(table.kept) == list(expected.index)
    assert_allclose(table.designs[right], expected)


@pytest.mark.parametrize(
    "right", ["I(x > np.median(x))", "I(x > x.mean())", "np.where(x > 0, 1, 0)"]
)
def test_a_comparison_never_calls_a_gap_false(frame, right):
    frame.loc[[3, 8], "x"] = np.nan
    _, table = fit(f"y1 ~ {right}", frame)
    assert_allclose(table.designs[right], patsy.dmatrix(right, frame.dropna()))


def test_a_differenced_response(frame):
    _, table = fit("y1.diff() ~ x", frame.assign(x=frame.x.mask(frame.index == 4)))
    assert_allclose(table.responses[:, 0], frame.y1.diff().drop([0, 4]))


def test_a_dependence_that_only_new_data_show_is_refused(frame):
    recipe, _ = fit("y1 ~ w.clip(upper=w.mean() + 3 * w.std())", frame)
    with pytest.raises(FormulaError, match="all the rows"):
        recipe.apply(frame.assign(w=frame.w.mask(frame.index == 0, 50)), responses="ignore")


def test_codes_of_categories_are_those_of_the_fit(frame):
    recipe, table = fit("y1 ~ g.cat.codes", frame.astype({"g": "category"}))
    new = frame[:2].astype({"g": "category"})
    built = Recipe.from_state(stored(recipe.to_state())).apply(new, responses="ignore")
    assert_allclose(last(built.designs), last(table.designs)[:2])


def test_a_reference_by_position_counts_unused_levels(frame):
    frame["g"] = pd.Categorical(frame.g, ["unused", "a", "b", "c"])
    assert "[T.a]" not in str(last(fit("y1 ~ C(C(g, Treatment(1)))", frame)[0].designs).columns)
    assert "[S.b]" not in str(last(fit("y1 ~ C(g, Sum(2))", frame)[0].designs).columns)
    with pytest.raises(InputError, match="No row in use has 'unused'"):
        fit("y1 ~ C(g, Treatment(0))", frame)


def test_fixed_cuts_apply_to_new_data(frame):
    recipe, table = fit("y1 ~ pd.cut(x, [-9, 0, 9])", frame)
    new = recipe.apply(frame[:1], responses="ignore")
    assert_allclose(last(new.designs), last(table.designs)[:1])


def test_a_lambda_may_reuse_a_column_name(frame):
    _, table = fit("y1 ~ x.apply(lambda w: w + 1)", frame)
    assert_allclose(last(table.designs)[:, 1], frame.x + 1)


def test_integer_arithmetic_does_not_overflow():
    data = pd.DataFrame({"y": [1.0, 2.0], "small": np.int8([100, 120]), "big": [10**5, 10**6]})
    _, table = fit("y ~ 0 + I(small * small) + I(big**4)", data)
    assert_allclose(last(table.designs), [[1e4, 1e20], [14400, 1e24]])


def test_new_data_errors_name_the_cause(frame):
    recipe, _ = fit("y1 ~ g + bs(x, df=4) + w", frame)
    for new, cause in [
        (frame.assign(g="z"), "'g' has the level 'z'"),
        (frame.drop(columns="w"), "no column 'w'"),
        (frame.drop(columns="y1"), "no column 'y1'"),
        (frame.assign(x=50.0), "50 is outside the spline's range"),
        (frame.assign(w="1,5"), "'w' holds text, such as '1,5'"),
    ]:
        with pytest.raises(InputError, match=cause):
            recipe.apply(new, responses="require")


def test_levels_match_whatever_the_dtype_of_new_data(frame):
    recipe, table = fit("y1 ~ g + C(i) + flag", frame)
    new = frame.astype({"g": pd.CategoricalDtype(["z", "c", "b", "a"]), "i": float, "flag": int})
    assert_allclose(last(recipe.apply(new, responses="ignore").designs), last(table.designs))


@pytest.mark.parametrize("right", ["C(i)", "C(i % 30):C(i % 31)", "bs(i, df=900)"])
def test_wide_designs_are_refused(right):
    with pytest.raises(InputError, match="500"):
        fit(f"y ~ {right}", {"y": np.ones(2000), "i": np.arange(2000)})
