"""Codes for missing data are refused until they are declared, and real values are not."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import frmpy
import frmpy.formula.api as fmf
from frmpy.design import screen_matrix
from frmpy.design.columns import read_numbers
from frmpy.design.screening import add_tallies, tally
from frmpy.exceptions import InputError
from tests.benchmarks.clean_data import data_sets, refusals

from .support import fit, last

N = 300
_rng = np.random.default_rng(5)
CLEAN = pd.DataFrame(
    {
        "y": _rng.normal(size=N) + 4 * (np.arange(N) % 3 == 0),
        "z": _rng.normal(size=N),
        "age": _rng.integers(18, 86, N),
        "rating": _rng.integers(1, 6, N),
        "binary": _rng.integers(0, 2, N),
        "count": _rng.poisson(3, N),
        "income": np.round(_rng.lognormal(10, 0.8, N), -2) * (_rng.random(N) < 0.9),
        "word": _rng.choice(["agree", "neutral", "disagree"], N),
    }
)


def spoiled(name, codes, rows=12):
    values = CLEAN[name].to_numpy(object if isinstance(codes[0], str) else None, copy=True)
    values = values if values.dtype == object else values.astype(float)
    values[5 : 5 + rows] = np.resize(np.array(codes, dtype=values.dtype), rows)
    return CLEAN.assign(**{name: values})


@pytest.mark.parametrize(
    ("name", "codes", "rows"),
    [
        *((name, [-999], 1) for name in ("z", "age", "rating", "binary", "count", "income")),
        *((name, [-9], 12) for name in ("z", "age", "rating", "binary", "count", "income")),
        *((name, [99], 12) for name in ("z", "age", "rating", "binary", "count")),
        *((name, [-1], 12) for name in ("age", "rating", "income")),
        ("age", [999], 1),
        ("z", [-9], 1),
        ("word", ["word"], 1),
        ("age", [-1], 1),
        ("binary", [9], 2),
        ("rating", [9], 5),
        ("rating", [8], 12),
        ("rating", [95, 99], 12),
        ("rating", [555], 2),
        ("rating", [8, 9], 20),
        ("rating", [77, 88, 99], 12),
        ("rating", [-9, -8, -1], 12),
        ("count", [98, 99], 2),
        ("z", [-999, 999], 12),
        ("z", [-99.9], 1),
        ("z", [-500], 12),
        ("binary", [-100], 12),
        ("z", [1e20], 1),
        ("binary", [-999], 200),
        ("income", [9999999], 3),
        *(("word", [mark], 4) for mark in (".", " NA", "n/a", "#N/A", ".b", "?", "-99", "999")),
    ],
)
def test_a_code_is_refused_until_it_is_declared(name, codes, rows):
    data = spoiled(name, codes, rows)
    with pytest.raises(InputError, match=f"'{name}' holds.*missing_values=") as caught:
        fit(f"y ~ {name}", data)
    advice = str(caught.value).split("missing_values=")[1].partition(", or")[0]
    assert set(eval(advice)[name]) == set(codes)
    _, expected = fit(f"y ~ {name}", CLEAN.drop(range(5, 5 + rows)))
    for declared in (codes, {name: codes}):
        _, table = fit(f"y ~ {name}", data, missing_values=declared)
        assert table.dropped == {f"missing {name}": rows}
        assert_array_equal(last(table.designs), last(expected.designs))
    assert len(fit(f"y ~ C({name})", data[:100], missing_values=[])[1].kept) == 100


@pytest.mark.parametrize(
    "values",
    [
        [-1, 1],
        [1, 9],
        [-1, 0, 1],
        [-2, -1, 1, 2, 2],
        [-2, 0, 1, 2, 3],
        [0, 1, 2, 4, 8],
        [199, 499, 999],
        range(-1, 30),
        range(100),
        [0, 0, 0, *range(1000, 1020)],
        ["+", "-"],
        ["*", "**", "***"],
        ["none", "some", "unknown"],
        ["0", "1", "2", "3 or more"],
    ],
)
def test_real_values_are_kept(values):
    assert len(fit("y ~ C(v)", CLEAN.assign(v=np.resize(list(values), N)))[1].kept) == N


def test_none_of_200_clean_data_sets_is_refused():
    found = {name: refusals(frame) for name, frame in data_sets(200)}
    assert len(found) == 200
    assert not any(found.values())


def test_a_categorical_declares_its_levels_but_not_minus_999():
    assert (
        len(fit("y ~ rating", spoiled("rating", [9, 99]).astype({"rating": "category"}))[1].kept)
        == N
    )
    data = spoiled("rating", [-999]).astype({"rating": "category"})
    with pytest.raises(InputError, match="'rating' holds -999"):
        fit("y ~ rating", data)
    assert last(fit("y ~ rating", data, missing_values=[-999])[1].designs).shape == (N - 12, 5)


def test_none_is_no_answer_to_a_yes_or_no_question():
    with pytest.raises(InputError, match="'v' holds text, such as 'None'"):
        fit("y ~ v", CLEAN.assign(v=np.resize(["Yes", "No", "None"], N)))


def test_the_order_of_categories_survives_a_declared_code():
    v = pd.Categorical(np.resize(["low", "high", "refused"], N), ["refused", "low", "high"])
    recipe, _ = fit("y ~ v", CLEAN.assign(v=v), missing_values=["refused"])
    assert last(recipe.designs).columns == ("Intercept", "v[T.high]")


def test_declaring_one_code_does_not_hide_another():
    with pytest.raises(InputError, match="'age' holds -998"):
        fit("y ~ age", spoiled("age", [-999, -998]), missing_values=[-999])


@pytest.mark.parametrize(
    "role", ["freq_weights", "sampling_weights", "offset", "exposure", "trials"]
)
def test_codes_in_weights_and_offsets(role):
    data = spoiled("rating", [999])
    for given_as in ("rating", data["rating"].to_numpy()):
        with pytest.raises(InputError, match="holds 999"):
            fit("y ~ 1", data, extras={role: given_as})
        _, table = fit("y ~ 1", data, extras={role: given_as}, missing_values=[999])
        assert table.dropped == {f"missing {role}": 12}


@pytest.mark.parametrize("term", ["z.replace(-999, np.nan)", "z.mask(z < -9)", "I(z == -999)"])
def test_a_term_may_deal_with_a_code_itself(term):
    assert np.abs(last(fit(f"y ~ {term}", spoiled("z", [-999]))[1].designs)).max() < 9


def test_a_declared_mark_leaves_numbers():
    data = spoiled("z", ["."]).astype({"z": str})
    recipe, table = fit("z ~ 1", data, missing_values=".")
    assert_allclose(table.responses[:, 0], CLEAN["z"].drop(range(5, 17)))
    assert_allclose(recipe.apply(data[:2], responses="require").responses[:, 0], CLEAN["z"][:2])


def test_a_code_stored_as_float32():
    data = spoiled("z", [-999.9]).astype({"z": "float32"}).astype({"z": float})
    with pytest.raises(InputError, match=r"holds -999\.9,"):
        fit("y ~ z", data)
    assert fit("y ~ z", data, missing_values=[-999.9])[1].dropped == {"missing z": 12}


@pytest.mark.parametrize(
    ("declared", "cause"), [({"agee": [9]}, "names 'agee'"), ([[9]], "list of"), (True, "list of")]
)
def test_bad_declarations(declared, cause):
    with pytest.raises(InputError, match=cause):
        fit("y ~ age", CLEAN, missing_values=declared)


@pytest.mark.parametrize("header", [["Do you agree?", "And now?"], ["Q7", "Q8"], ["a", "b"]])
@pytest.mark.parametrize("source", ["word", "rating"])
def test_a_second_header_line_is_no_respondent(header, source):
    data = pd.DataFrame([header, *zip(CLEAN[source], CLEAN[source][::-1], strict=True)])
    with pytest.raises(InputError, match=r"'a' holds .* header"):
        fmf.lca("a + b ~ 1", data.set_axis(["a", "b"], axis=1))


@pytest.mark.parametrize("twins", [("No", "no"), ("1", "1.0"), ("a  b", "a b"), ("01", "1")])
def test_two_spellings_of_an_answer(twins):
    with pytest.raises(InputError, match="one spelling"):
        fmf.lca("a + binary ~ 1", CLEAN.assign(a=np.resize([*twins, "other"], N)))


def test_labelled_stata_numbers_are_not_levels():
    file = io.BytesIO()
    spoiled("age", [999])[["y", "age"]].to_stata(file, value_labels={"age": {999: "refused"}})
    data = pd.read_stata(io.BytesIO(file.getvalue()))
    for formula in ("y ~ age", "age ~ 1", "y ~ np.log(age)"):
        with pytest.raises(InputError, match=r"'age' holds .*convert_categoricals=False"):
            fit(formula, data)
    _, table = fit("y ~ age", data, missing_values=["refused"])
    assert_array_equal(last(table.designs)[:, 1], CLEAN["age"].drop(range(5, 17)))
    assert last(fit("y ~ C(age)", data)[1].designs).shape[1] == data["age"].nunique()


def test_codes_are_remembered_for_new_data_and_stepwise_analyses():
    data = spoiled("z", [-99]).assign(age=spoiled("age", [-99, 999], 20)["age"])
    clean = data.replace([-99, 999], np.nan)
    ours = fmf.mixture("y ~ z", data, missing_values=[-99]).fit(starts=2)
    expected = fmf.mixture("y ~ z", clean).fit(starts=2)
    for results in (ours, pickle.loads(pickle.dumps(ours))):
        assert_allclose(results.predict(data), expected.predict(clean))
        with pytest.raises(InputError, match="'age' holds 999,"):
            results.membership("~ age", data=data)
        keywords = {"data": data, "missing_values": [999]}
        assert_allclose(results.distal("age", **keywords).params, expected.distal("age").params)
        assert results.membership("~ age", **keywords).nobs == N - 20


def test_an_undeclared_code_in_one_new_row_is_refused_but_a_wide_grid_is_not():
    recipe, _ = fit("y ~ z + age", CLEAN)
    for row in ({"z": -999, "age": 40}, {"z": 0, "age": 999}, {"z": 0, "age": -1}):
        with pytest.raises(InputError, match="in the new data"):
            recipe.apply(row, responses="ignore")
    with pytest.raises(InputError, match="'age' holds 99 in the new data"):
        recipe.apply(spoiled("age", [99]), responses="ignore")
    grid = {"z": np.arange(-100, 100), "age": np.arange(-10, 190)}
    assert len(recipe.apply(grid, responses="ignore").kept) == 200


def test_arrays_and_select():
    data = spoiled("z", [-999])
    with pytest.raises(InputError, match="'y2' holds -999"):
        frmpy.MixtureMVN(data[["y", "z"]].to_numpy())
    model = frmpy.MixtureMVN(data[["y", "z"]].to_numpy(), missing_values={"y2": -999})
    assert np.isnan(model.endog).sum() == 12
    grid = frmpy.Mixture.select("y ~ z", data, K=[1], missing_values=[-999])
    assert grid.best.nobs == N - 12


def test_a_plain_matrix():
    matrix = spoiled("z", [-999])[["y", "z"]].to_numpy()
    with pytest.raises(InputError, match="'b' holds -999"):
        screen_matrix(matrix, ["a", "b"])
    assert screen_matrix(matrix, ["a", "b"], []) is matrix
    expected = np.where(matrix == -999, np.nan, matrix)
    assert_array_equal(screen_matrix(matrix, ["a", "b"], [-999]), expected)


def test_a_feature_on_another_scale_does_not_excuse_a_code():
    rating, rows = spoiled("rating", [99], 12)["rating"].to_numpy(), np.arange(N)
    with pytest.raises(InputError, match="'a' holds 99"):
        screen_matrix(np.c_[rating, 150 + rows % 50], ["a", "height"])
    pixels = np.c_[rating, rows % 200]
    assert screen_matrix(pixels, ["a", "b"]) is pixels


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sampled_from(["z", "age", "rating", "income"]),
    st.sampled_from([-999, -1, 0, 9, 99, 1234, 1e9]),
    st.integers(1, 30),
    st.lists(st.integers(0, N), max_size=5).map(sorted),
)
def test_neither_partitions_nor_the_shortcut_change_the_verdict(name, code, rows, cuts):
    values = np.tile(spoiled(name, [code], rows)[name].to_numpy(), 5)
    parts = [tally(read_numbers(name, x), whole=False) for x in np.split(values, cuts)]
    assert add_tallies(parts).suspects() == tally(read_numbers(name, values)).suspects()


@pytest.mark.parametrize(
    "values",
    [
        [19, 29, 39, 49, 59, 199, 249, 999],
        [0.99, 1.49, 1.99, 2.49, 2.99, 9.99],
        [0, 1, 2, 4, 5, 8, 10, 15, 20, 25, 30, 1000],
        [0, 1, 2, 8, 8, 8, 8, 9, 9, 9, 9, 9],
        [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 7, 7],
    ],
    ids=["prices", "small prices", "doses", "high marks", "a last visit"],
)
def test_ordinary_covariates_are_kept(values):
    assert len(fit("y ~ v", CLEAN.assign(v=np.resize(values, N)))[1].kept) == N


@pytest.mark.parametrize("oldest", [[96], [97, 99], [98, 98, 99]])
def test_the_few_oldest_people_are_no_codes_but_a_heap_of_them_is(oldest):
    ages = np.resize(np.arange(18, 91), 2000)
    ages[: len(oldest)] = oldest
    assert len(fit("~ age", {"age": ages})[1].kept) == 2000
    ages[:5] = 99
    with pytest.raises(InputError, match="'age' holds 99,"):
        fit("~ age", {"age": ages})


def test_a_code_among_prices_is_refused():
    with pytest.raises(InputError, match="'v' holds 9999,"):
        fit("y ~ v", CLEAN.assign(v=np.resize([4.99, 9.99, 19.99, 24.99, 9999], N)))


VISITS = CLEAN.assign(id=np.arange(N) // 5, month=np.resize([0, 1, 2, 3, 9], N))


def test_a_visit_that_few_came_to_is_no_code():
    data = VISITS.query("month < 9 or id < 12")
    assert len(fit("y ~ month", data, extras={"groups": "id"})[1].kept) == len(data)


@pytest.mark.parametrize("role", ["freq_weights", "sampling_weights", "trials", "exposure"])
def test_a_list_of_codes_spares_real_weights_and_exposures(role):
    data = spoiled("rating", [9]).assign(w=np.resize([1, 2, 3, 9, 1, 2], N))
    data.loc[0, "w"] = -9
    for given_as in ("w", data["w"].to_numpy()):
        _, table = fit("y ~ rating", data, extras={role: given_as}, missing_values=[9, -9])
        assert table.dropped == {f"missing {role}": 1, "missing rating": 12}
    _, table = fit("y ~ 1", data, extras={role: "w"}, missing_values={"w": [9, -9]})
    assert table.dropped == {f"missing {role}": 51}


@pytest.mark.parametrize("declared", [None, [99]])
def test_the_commonest_pattern_may_be_given_by_99_people(declared):
    table = pd.DataFrame(np.indices((2, 2, 2)).reshape(3, -1).T, columns=list("abc"))
    table["n"] = [99, 3, 4, 2, 5, 1, 6, 7]
    assert fmf.lca("a + b + c ~ 1", table, freq_weights="n", missing_values=declared).nobs == 127


@pytest.mark.parametrize("keywords", [{}, {"time": "wave", "transition": "~ 1"}])
def test_a_list_of_codes_spares_waves_and_people(keywords):
    data = spoiled("y", [9], 3).assign(id=np.arange(N) // 10, wave=np.arange(N) % 10)
    model = fmf.mixture("y ~ wave", data, groups="id", missing_values=[9], **keywords)
    assert len(model.endog) == N - 3
    again = pickle.loads(pickle.dumps(model.fit(starts=1)))
    assert again.predict(data).notna().all()
