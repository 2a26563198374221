"""Missing rows, extras and categorical responses."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from frmpy.exceptions import InputError

from .support import fit, last


@pytest.fixture
def holes():
    columns = {"a": [1, nan, nan, 4, 5], "b": [1, 2, nan, 4, 5], "x": [1, 2, 3, nan, 5]}
    return pd.DataFrame(columns, index=list("pqqrp"))


def test_fiml_keeps_partly_observed_rows(holes):
    _, table = fit("a + I(b > 1) ~ x", holes)
    assert table.index.equals(holes.index)
    assert table.dropped == {"missing x": 1, "missing every response": 1}
    assert_array_equal(table.responses, [[1, 0], [nan, 1], [5, 1]])
    assert table.responses.flags.f_contiguous
    assert table.designs["1"].strides == (0, 0)
    pd.testing.assert_frame_equal(table.covariates, holes.iloc[[0, 1, 4], [2]])


def test_drop_and_raise(holes):
    assert list(fit("a + b ~ x", holes, missing="drop")[1].kept) == [0, 4]
    with pytest.raises(InputError, match="'a' is missing in row 'q'"):
        fit("a + b ~ 1", holes, missing="raise")
    with pytest.raises(InputError, match="not 'none'"):
        fit("a + b ~ 1", holes, missing="none")


def test_new_rows_without_responses_are_kept(holes):
    recipe, _ = fit("a + b ~ x", holes)
    assert_array_equal(recipe.apply(holes, responses="require").responses[:, 1], [1, 2, nan, 5])
    ignored = recipe.apply({"x": 2}, responses="ignore")
    assert_array_equal(ignored.responses, [[nan, nan]])


def test_no_response(holes):
    recipe, table = fit("~ x", holes)
    assert (recipe.responses, table.responses.shape) == ((), (4, 0))


def test_extras_in_every_form(frame):
    extras = {
        "offset": "x",
        "exposure": frame.w[::-1],
        "trials": 7,
        "sampling_weights": frame.i.tolist(),
        "freq_weights": None,
    }
    recipe, table = fit("y1 ~ 1", frame, extras=extras)
    assert_array_equal(pd.DataFrame(table.extras), np.c_[frame.x, frame.w, [7] * 40, frame.i])
    assert {values.dtype for values in table.extras.values()} == {np.dtype(float)}
    assert set(recipe.apply(frame, responses="ignore").extras) == {"offset", "trials"}
    assert set(recipe.apply(frame[["w"]], responses="ignore").extras) == {"trials"}
    replaced = recipe.apply(frame, responses="ignore", extras={"offset": "w"})
    assert_array_equal(replaced.extras["offset"], frame.w)


def test_groups_are_numbered_among_the_kept_rows():
    data = {"y": [nan, 1, 2, 3, 4], "id": ["a", "c", None, "b", "c"]}
    _, table = fit("y ~ 1", data, extras={"groups": "id"})
    assert list(table.extras["groups"]) == [0, 1, 0]
    assert list(table.group_labels) == ["c", "b"]


def test_a_choice_set_is_dropped_whole_and_only_within_its_group():
    data = {"y": [1, 0] * 4, "x": [1, nan, *range(6)], "task": [1, 1, 2, 2] * 2}
    _, table = fit("y ~ x", data, extras={"sets": "task", "groups": [*"aaaabbbb"]})
    assert table.dropped == {"missing x": 2}
    assert list(pd.factorize(table.extras["sets"])[0]) == [0, 0, 1, 1, 2, 2]
    _, table = fit("y ~ x", data, extras={"sets": "task"})
    assert (list(table.kept), list(table.group_labels)) == ([2, 3, 6, 7], [2])


def test_rows_of_zero_weight_leave_no_level(frame):
    recipe, table = fit("y1 ~ g", frame, extras={"freq_weights": frame.g != "a"})
    assert last(recipe.designs).columns == ("Intercept", "g[T.c]")
    assert table.dropped == {"zero weight": 13}


@pytest.mark.parametrize(
    ("extras", "cause"),
    [
        ({"freq_weights": "x"}, "not negative"),
        ({"sampling_weights": np.inf}, "finite"),
        ({"offset": np.inf}, "'offset' is infinite"),
        ({"offset": "g"}, "'g' holds text"),
        ({"offset": [1, 2]}, "2 rows, but the data have 40"),
        ({"offset": np.ones((40, 2))}, "one column"),
        ({"offset": pd.Series(1.0, index=range(1, 41))}, "index of offset"),
        ({"groups": "id"}, "no column 'id'"),
    ],
)
def test_bad_extras(frame, extras, cause):
    with pytest.raises(InputError, match=cause):
        fit("y1 ~ 1", frame, extras=extras)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([9, 1, None, 9], (1, 9)),
        (["yes", "no", None, "yes"], ("no", "yes")),
        ([True, False, None, True], (False, True)),
        (pd.Categorical(["hi", "lo", None, "hi"], ["lo", "mid", "hi"]), ("lo", "hi")),
    ],
)
def test_items_in_any_coding(values, levels):
    data = pd.DataFrame({"item": values, "y": [0.1, 0.2, 0.3, 0.4]})
    recipe, table = fit("item + y ~ 1", data, categorical=lambda name: name == "item")
    assert recipe.levels == {"item": levels}
    assert_array_equal(table.responses[:, 0], [1, 0, nan, 1])
    assert recipe.apply(data[3:], responses="require").responses.tolist() == [[1, 0.4]]
    with pytest.raises(InputError, match="'item' has the level 5"):
        recipe.apply(data.assign(item=5), responses="require")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.linspace(0, 1, 30), "indicators="),
        (np.arange(18, 80), "indicators="),
        (["1", "2", "?", "1"], r"'\?' among its numeric codes"),
    ],
)
def test_columns_that_are_not_items(values, cause):
    with pytest.raises(InputError, match=cause):
        fit("v ~ 1", {"v": values}, categorical=lambda name: True)
