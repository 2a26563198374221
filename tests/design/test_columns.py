"""Frames and dtypes as users have them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from frmpy.design import as_frame
from frmpy.exceptions import InputError

from .support import fit, last

Y = [0.5, 1.5, 2.5, 3.5]


def column_design(values, dtype, right="v"):
    if "pyarrow" in str(dtype):
        pytest.importorskip("pyarrow")
    recipe, table = fit(f"y ~ {right}", pd.DataFrame({"y": Y, "v": pd.Series(values, dtype=dtype)}))
    assert table.dropped == {"missing v": 1}
    return last(recipe.designs).columns[1:], last(table.designs)[:, 1].tolist()


@pytest.mark.parametrize(
    "dtype", ["float32", "Int64", "UInt8", "Float64", object, "int64[pyarrow]", "double[pyarrow]"]
)
def test_numbers(dtype):
    assert column_design([2, None, 5, 2], dtype) == (("v",), [2, 5, 2])
    assert column_design([2, None, 5, 2], dtype, "C(v)") == (("C(v)[T.5]",), [0, 1, 0])


def test_mixed_number_objects():
    assert column_design([Decimal("2.5"), pd.NA, 5, 2.0], object) == (("v",), [2.5, 5, 2])


@pytest.mark.parametrize("dtype", [object, "string", "category", "string[pyarrow]"])
def test_text(dtype):
    assert column_design(["b", None, "a", "b"], dtype) == (("v[T.b]",), [1, 0, 1])


def test_case_distinguishes_short_codes_and_declared_categories():
    assert column_design(["AA", None, "Aa", "AA"], object)[0] == ("v[T.Aa]",)
    assert column_design(["AAB", None, "AaB", "AAB"], "category")[0] == ("v[T.AaB]",)


def test_blank_text_is_missing():
    assert column_design(["b", " ", "a", "b"], object) == (("v[T.b]",), [1, 0, 1])
    assert column_design(["b", "", "a", "b"], "category") == (("v[T.b]",), [1, 0, 1])


def test_arrow_text_and_dictionaries():
    pa = pytest.importorskip("pyarrow")
    for kind in (pa.string(), pa.dictionary(pa.int8(), pa.string())):
        assert column_design(["a", None, "b", "a"], pd.ArrowDtype(kind)) == (("v[T.b]",), [0, 1, 0])


@pytest.mark.parametrize("dtype", [object, "boolean", "bool[pyarrow]"])
def test_booleans(dtype):
    assert column_design([True, None, False, True], dtype) == (("v[T.True]",), [1, 0, 1])


def test_categories_keep_their_order_and_lose_unused_levels():
    dtype = pd.CategoricalDtype(["unused", "low", "high"])
    assert column_design(["high", None, "low", "low"], dtype) == (("v[T.high]",), [1, 0, 0])


@pytest.mark.parametrize(
    ("values", "sample"),
    [
        (["1,5", "2,5", "3", "4"], "1,5"),
        (["1.5", "n/a", "3", "4"], "n/a"),
        ([1.5, "?", 3, 4], r"\?"),
        (["1,200.5", "900", "3", "4"], "1,200.5"),
        (["$1", "$2", "$3", "$4"], r"\$1"),
        (["1", "2", "3", "4"], "1"),
    ],
)
@pytest.mark.parametrize("formula", ["y ~ v", "v ~ 1", "y ~ np.log(v)", "y ~ I(v * 2)"])
def test_numbers_read_as_text(values, sample, formula):
    with pytest.raises(InputError, match=f"holds text, such as '{sample}"):
        fit(formula, {"y": Y, "v": values})


def test_numbers_read_as_text_are_levels_on_request():
    assert column_design(["1,5", None, "2", "2"], object, "C(v)") == (("C(v)[T.2]",), [0, 1, 1])


@pytest.mark.parametrize(
    ("values", "formula", "cause"),
    [
        ([1, np.inf, 2, 3], "y ~ v", "'v' is infinite in row 1"),
        ([1, np.inf, 2, 3], "y + v ~ 1", "'v' is infinite in row 1"),
        ([1, np.inf, 2, 3], "y ~ center(v)", "infinite"),
        ([1, 0, 2, 3], "y ~ np.log(v)", r"'np.log\(v\)' is infinite in row 1"),
        ([1, -1, 2, 3], "y + np.log(v) ~ 1", "undefined in row 1"),
        ([1, 1, 1, 1], "y ~ standardize(v)", "constant"),
        (["a"] * 4, "y ~ v", "only the level 'a'"),
        (["a", "a ", "b", "b"], "y ~ v", "both 'a' and 'a '"),
        (["east", "East", "b", "b"], "y ~ v", "both 'East' and 'east'"),
        (["e\u0301", "\xe9", "b", "b"], "y ~ C(v)", "one spelling"),
        ([None] * 4, "y + v ~ 1", "'v' is missing in every row"),
        ([None] * 4, "y ~ v", "4 for missing v"),
        ([1j, 2j, 1, 1], "y ~ v", "complex"),
        (pd.date_range("2020", periods=4), "y ~ v", "'v' holds dates"),
        (pd.date_range("2020", periods=4).date, "v ~ 1", "'v' holds dates"),
        (pd.date_range("2020", periods=4).astype(str), "y ~ v", "'2020-01-01'"),
        (pd.Series([[1], [2], [3], [4]]), "y ~ v", "holds lists"),
    ],
)
def test_unusable_columns_are_named(values, formula, cause):
    with pytest.raises(InputError, match=cause):
        fit(formula, {"y": Y, "v": values})


def test_dates_work_inside_expressions():
    dates = pd.to_datetime(["2020-01-03", None, "2020-01-09", "2020-01-01"])
    assert column_design(dates, None, "v.dt.day") == (("v.dt.day",), [3, 9, 1])


def test_a_duplicated_name_matters_only_if_used(frame):
    doubled = pd.concat([frame, frame.x], axis=1)
    assert fit("y1 ~ w", doubled)[1].responses.shape == (40, 1)
    with pytest.raises(InputError, match="2 columns named 'x'"):
        fit("y1 ~ x", doubled)


def test_polars_frames_keep_enum_order():
    pl = pytest.importorskip("polars")
    levels = pl.Series(["lo", "hi", None, "lo"], dtype=pl.Enum(["lo", "hi"]))
    recipe, table = fit("y ~ v", pl.DataFrame({"y": Y, "v": levels}))
    assert last(recipe.designs).columns == ("Intercept", "v[T.hi]")
    assert list(table.kept) == [0, 1, 3]


def test_polars_frames_need_no_pyarrow(monkeypatch):
    pl = pytest.importorskip("polars")
    monkeypatch.setattr(pl.DataFrame, "to_pandas", None)
    monkeypatch.setattr(pl.Series, "to_pandas", None)
    columns = {"id": [2**60, None, 2**60 + 1], "flag": [True, None, False], "s": ["a", None, "b"]}
    data = pl.DataFrame(columns | {"lists": [[1], [2, 3], []]})
    frame = as_frame(data.with_columns(c=pl.col("s").cast(pl.Categorical)))
    for name, values in (columns | {"c": columns["s"]}).items():
        assert frame[name].dropna().tolist() == values[::2]


def test_structured_arrays_and_dicts_with_matrices():
    records = np.array([(1.0, "a"), (2.0, "b")], dtype=[("y", float), ("g", "U1")])
    assert last(fit("y ~ g", records)[0].designs).columns == ("Intercept", "g[T.b]")
    matrix = np.arange(8.0).reshape(4, 2)
    recipe, table = fit("Y ~ X", {"Y": matrix, "X": matrix**2})
    assert recipe.responses == ("Y[0]", "Y[1]")
    assert last(recipe.designs).columns == ("Intercept", "X[0]", "X[1]")
    assert_array_equal(table.responses, matrix)
    assert_array_equal(last(table.designs)[:, 1:], matrix**2)


def test_snapshots_ignore_later_edits(frame):
    values = np.ones((2, 2))
    from_frame, from_dict = as_frame(frame), as_frame({"a": values[0], "M": values})
    _, table = fit("y1 ~ x", frame)
    frame.loc[0, ["x", "y1"]] = values[:] = 99
    assert max(from_frame.x[0], table.covariates.x[0], table.responses[0, 0]) < 99
    assert (from_dict == 1).all(axis=None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.ones((3, 2)), "not ndarray"),
        ({"y": [1, 2], "x": [1]}, "'x' has 1 rows"),
        ({"y": np.ones((2, 2, 2))}, "1-D or 2-D"),
        ({"y": []}, "no rows"),
    ],
)
def test_unusable_data(data, cause):
    with pytest.raises(InputError, match=cause):
        fit("y ~ 1", data)
