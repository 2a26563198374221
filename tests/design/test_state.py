"""The caller's variables, and saving without pickle."""

import copy
import datetime
import pickle
import uuid
from decimal import Decimal
from functools import partial
from http import HTTPStatus
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.special import expit

from frmpy.design import Recipe, Table, capture, learn
from frmpy.exceptions import FormulaError, InputError

from .support import fit, last, stored


def doubled(x):
    return 2 * x


class FromMinimum:
    def memorize_chunk(self, x):
        self.least = x.min()

    def memorize_finish(self):
        pass

    def transform(self, x):
        return x - self.least


from_minimum = patsy.stateful_transform(FromMinimum)


def predict(recipe, data):
    return last(recipe.apply(data, responses="ignore").designs)


def test_capture_counts_frames_as_statsmodels_does():
    def from_formula(eval_env):
        return capture(eval_env, 1)

    def wrapper(where="wrapper"):
        return from_formula(0), from_formula(1)

    where = "test"
    assert [namespace["where"] for namespace in wrapper()] == ["wrapper", where]
    assert "where" not in from_formula(-1)
    assert from_formula(patsy.EvalEnvironment([{"a": 1}]))["a"] == 1
    with pytest.raises(InputError, match="eval_env"):
        from_formula("up")


def test_columns_and_variables_do_not_shadow_helpers(frame):
    right = "C(i) + C + I(x * I / scale)"
    recipe, table = learn(frame.assign(C=frame.w), "y1", [right], namespace={"I": 6, "scale": 2})
    assert recipe.designs[right].variables == ("i", "C", "x")
    assert_allclose(table.designs[right][:, -2:], np.c_[frame.w, 3 * frame.x])


def test_a_variable_with_a_value_a_row_acts_as_a_column(frame):
    dose, outcomes = np.arange(40.0), frame[["y1", "y2"]].to_numpy()
    frame.loc[0, "x"] = np.nan
    recipe, table = fit("outcomes ~ x + dose", frame)
    assert_array_equal(table.responses, outcomes[1:])
    assert_array_equal(last(table.designs)[:, 2], dose[1:])
    with pytest.raises(InputError, match="no column 'dose'"):
        predict(recipe, frame)


def test_modules_constants_and_functions_survive_saving(frame):
    knots, scores = [-0.5, 0.5], {"a": 1, "b": 2, "c": np.float64(4)}
    right = "bs(x, knots=knots) + doubled(w) + special.erf(x) + expit(w) + g.map(scores)"
    recipe, table = fit(f"np.log(y2) ~ {right}", frame)
    assert_allclose(last(table.designs)[:, -3:-1], np.c_[special.erf(frame.x), expit(frame.w)])
    knots[0] = scores["a"] = 0
    for copied in (
        Recipe.from_state(stored(recipe.to_state())),
        pickle.loads(pickle.dumps(recipe)),
    ):
        new = copied.apply(frame[:3], responses="require")
        assert_allclose(last(new.designs), last(table.designs)[:3])
        assert_allclose(new.responses[:, 0], np.log(frame.y2[:3]))


def test_the_callers_stateful_transform_remembers(frame):
    recipe, _ = fit("y1 ~ 0 + from_minimum(x)", frame)
    loaded = Recipe.from_state(stored(recipe.to_state()), capture())
    assert_allclose(predict(loaded, frame[:1]), frame.x[0] - frame.x.min())


def test_a_local_function_is_needed_only_to_apply(frame):
    def cube(x):
        return x**3

    recipe, table = fit("y1 ~ cube(x)", frame)
    loaded = pickle.loads(pickle.dumps(recipe))
    assert last(loaded.designs).columns == ("Intercept", "cube(x)")
    with pytest.raises(FormulaError, match="needs 'cube'"):
        predict(loaded, frame)
    supplied = Recipe.from_state(stored(loaded.to_state()), {"cube": cube})
    assert_allclose(predict(supplied, frame), last(table.designs))
    assert_allclose(predict(copy.deepcopy(recipe), frame), last(table.designs))


def test_pickle_keeps_picklable_objects(frame):
    recipe, table = learn(frame, "y1", ["f(x)"], namespace={"f": partial(np.add, 1)})
    assert_allclose(predict(pickle.loads(pickle.dumps(recipe)), frame), table.designs["f(x)"])


def test_a_recipe_holds_no_rows(frame):
    sizes = [
        len(pickle.dumps(fit("y1 ~ g + bs(x, df=4) + center(w)", data)[0]))
        for data in (frame, pd.concat([frame] * 50))
    ]
    assert sizes[1] < 1.05 * sizes[0]


DAYS = pd.date_range("2021-03-27", periods=3, name="day")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(9, 0, -3),
        pd.Index([1.5, np.nan, 1.5]),
        pd.Index(["a", None, "a"], name=("x", 1)),
        pd.Index([1, "a", (2, 3)], tupleize_cols=False),
        pd.Index([1, None, 3], dtype="Int64"),
        pd.Index(DAYS.date),
        pd.Index([uuid.UUID(int=7), Decimal("1.10"), b"\xff"]),
        pd.Index([datetime.time(9), PurePosixPath("a/b"), HTTPStatus.OK]),
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=2))),
        DAYS.to_period("M"),
        pd.to_timedelta([1, None, 3], unit="s"),
        pd.interval_range(0, 3),
        pd.CategoricalIndex(["b", "a", "b"], ["b", "z", "a"], ordered=True),
        pd.MultiIndex.from_arrays([["a", "a", None], DAYS.tz_localize("UTC")], names=["id", None]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_a_table_round_trips(index):
    columns = {"y": [1, np.nan, 3], "g": ["u", "v", "w"], "c": pd.Categorical([2, 1, 1]), "t": DAYS}
    data = pd.DataFrame(columns, index=index)
    _, table = fit("y ~ g + c + t.dt.day", data, extras={"groups": "g", "offset": 1})
    loaded = Table.from_state(stored(table.to_state()))
    pd.testing.assert_index_equal(loaded.index, index, exact=True)
    pd.testing.assert_index_equal(loaded.group_labels, table.group_labels)
    pd.testing.assert_frame_equal(loaded.covariates, table.covariates)
    for name in ("kept", "responses", "designs", "extras", "dropped"):
        np.testing.assert_equal(getattr(loaded, name), getattr(table, name))
