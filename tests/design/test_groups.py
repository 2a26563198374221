"""Long data: identifiers, values given once for a person, and outputs along the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import frmpy.formula.api as fmf
from frmpy.exceptions import InputError

from .support import fit, last

G, T = 60, 4
_rng = np.random.default_rng(3)
_id = np.repeat(np.arange(1, G + 1), T)
LONG = pd.DataFrame({"id": _id, "t": np.tile(np.arange(T), G), "age": _rng.normal(size=G + 1)[_id]})
LONG["y"] = 6 * (_id % 3 == 0) + LONG["t"] + _rng.normal(size=G * T)
LONG["w"] = 1.0 + _id % 4
LATER = LONG["t"] > 0


def count_groups(ids, **options):
    _, table = fit("y ~ 1", LONG.assign(id=ids), extras={"groups": "id"}, **options)
    return len(table.group_labels)


@pytest.fixture(scope="module")
def results():
    return fmf.mixture("y ~ t", LONG, groups="id").fit(starts=2)


@pytest.mark.parametrize("spell", ["{:03d}", " {}", "{}.00", "{}\xa0", "\ufeff{}"])
def test_two_spellings_are_refused(spell):
    with pytest.raises(InputError, match="'id' has both"):
        count_groups(LONG["id"].astype(str).mask(LATER, LONG["id"].map(spell.format)))


def test_zeros_after_a_prefix_split_a_person():
    with pytest.raises(InputError, match="'id' has both 's1' and 's001'"):
        count_groups(LONG["id"].map("s{}".format).mask(LATER, LONG["id"].map("s{:03d}".format)))
    for spell in ("s{}0", "s1.{:03d}", "s10{}"):
        assert count_groups(LONG["id"].map(spell.format)) == G


def test_zero_far_below_the_identifiers_is_no_person():
    with pytest.raises(InputError, match="'id' holds 0"):
        count_groups((LONG["id"] + 5000).mask(LONG.index % 7 == 0, 0))
    assert count_groups((LONG["id"] + 5000).mask(LONG["id"] == 1, 0)) == G


def test_case_splits_text_but_not_a_categorical():
    ids = LONG["id"].map("s{}".format).mask(LATER, LONG["id"].map("S{}".format))
    with pytest.raises(InputError, match="'id' has both 's1' and 'S1'"):
        count_groups(ids)
    assert count_groups(ids.astype("category")) == 2 * G


@pytest.mark.parametrize(
    "ids",
    [
        (_id + 2**25).astype("float32"),
        pd.Categorical(_id + 1e18),
        [f"{1e15 + i * 1e9:.5E}" for i in _id],
    ],
)
def test_rounded_identifiers_are_refused(ids):
    with pytest.raises(InputError, match="lost their last digits"):
        count_groups(ids)


@pytest.mark.parametrize("code", [-1, -999, 9999, ".", "NA", "-9", "999", "Unknown"])
def test_a_code_is_no_person(code):
    ids = LONG["id"].astype(type(code)).mask(LONG.index % 7 == 0, code)
    with pytest.raises(InputError, match="'id' holds"):
        count_groups(ids)
    assert count_groups(ids, missing_values=[code]) == G
    assert count_groups(ids, missing_values=[]) == G + 1


def test_a_list_of_codes_spares_an_ordinary_identifier():
    assert count_groups(_id, missing_values=[9]) == G
    assert count_groups(_id, missing_values={"id": [9]}) == G - 1
    assert count_groups(np.where(_id == G, 999, _id)) == G


def test_identifiers_of_other_types():
    pairs = [(i // 9, i % 9) for i in _id]
    for ids in (pairs, pd.to_datetime(_id, unit="D"), pd.array(_id + 2**60), _id.astype(object)):
        assert count_groups(ids) == G


def test_an_identifier_on_first_rows_only_is_refused():
    with pytest.raises(InputError, match="'id' is given once"):
        count_groups(LONG["id"].mask(LATER))


def test_cluster_labels_are_read_as_identifiers(results):
    def errors(school):
        model = fmf.mixture("y ~ t", LONG.assign(school=school), groups="id")
        return model.fit(results.params, cov_type="cluster", cov_kwds={"groups": "school"}).bse

    school = LONG["id"] % 20
    assert_allclose(errors(school.mask(LATER)), errors(school))
    for bad in (school.mask(_id < 9, -99), school.astype(str).mask(_id < 9, " "), school + 1e17):
        with pytest.raises(InputError, match=r"school|cluster"):
            errors(bad)


def test_a_gate_covariate_or_weight_may_stand_in_any_row_of_its_group():
    whole = LONG.assign(y=LONG["y"].mask((_id < 9) & (LONG["t"] == 2)))
    once = whole.assign(age=whole["age"].where(whole["t"] == 2), w=whole["w"].mask(LATER))
    ours, expected = (
        fmf.mixture("y ~ t", x, groups="id", theta="~ age", sampling_weights="w").fit(starts=2)
        for x in (once, whole)
    )
    assert_allclose(ours.params, expected.params)
    assert_allclose(ours.mixture_probs(once), expected.mixture_probs())


def test_one_persons_odd_value_is_no_heap_of_codes():
    score = np.where(_id == 1, -3, 2 + _id)
    assert len(fit("y ~ score", LONG.assign(score=score), extras={"groups": "id"})[1].kept) == G * T
    with pytest.raises(InputError, match="'score' holds -3"):
        fit("y ~ score", LONG.assign(score=np.where(_id < 6, -3, score)), extras={"groups": "id"})


def test_gaps_in_a_covariate_of_the_mean():
    def read(right, data):
        return fit(f"y ~ {right}", data, extras={"groups": "id"})[1]

    few = LONG.index % 11 == 0
    assert_array_equal(
        last(read("age", LONG.assign(age=LONG["age"].mask(few))).designs)[:, 1], LONG["age"]
    )
    assert read("t", LONG.assign(t=LONG["t"].mask(few))).dropped == {"missing t": few.sum()}
    with pytest.raises(InputError, match="'age' is recorded once"):
        read("age", LONG.assign(age=LONG["age"].mask(LATER)))


def test_stepwise_variables_may_stand_in_different_rows():
    whole = LONG.assign(y=LONG["y"].mask((_id < 20) & (LONG["t"] == 3)), v=np.sin(_id))
    apart = whole.assign(v=whole["v"].where(whole["t"] == 3), age=whole["age"].mask(LATER))
    results = fmf.mixture("y ~ t", whole, groups="id").fit(starts=2)
    expected = results.distal("v", covariates="~ age").params
    for data in (apart, apart[::-1]):
        assert_allclose(results.distal("v", covariates="~ age", data=data).params, expected)


@pytest.mark.parametrize(
    "values",
    [
        lambda r: r.classify(),
        lambda r: r.classify().map({1: "low", 2: "high"}).astype("category"),
        lambda r: (r.classify() == 1).astype(int).rename("first"),
        lambda r: r.mixture_probs()["class1"].round(2),
        lambda r: r.mixture_probs().idxmax(axis=1),
        lambda r: r.mixture_probs().max(axis=1),
        lambda r: pd.cut(r.mixture_probs().iloc[:, 0], 2),
        lambda r: pd.get_dummies(r.classify().sort_index(ascending=False))[1],
        lambda r: np.exp(r.predict(which="log_density")),
        lambda r: pickle.loads(pickle.dumps(r.classify(LONG))),
    ],
)
def test_values_of_groups_are_never_assigned_to_rows_by_number(results, values):
    own = values(results)
    for rows in (LONG, LONG[:G], LONG[~LATER]):
        with pytest.raises(TypeError, match="by_row=True"):
            rows.assign(value=own)
    assert LONG.set_index("id").assign(value=own)["value"].tolist() == own.loc[_id].tolist()
    assert LONG["id"].map(own).tolist() == own.loc[_id].tolist()


@pytest.mark.parametrize("random", [None, "~ 1"])
def test_missed_visits_get_their_persons_class_and_an_imputation(random):
    missed, unplaced = LONG.index % 7 == 0, LONG.index % 31 == 5
    data = LONG.assign(y=LONG["y"].mask(missed | (_id == 2)), t=LONG["t"].mask(unplaced))
    data = data.sample(frac=1, random_state=0)
    model = fmf.mixture("y ~ t", data, groups="id", re_formula=random, offset="age", theta="~ w")
    fitted, seen = model.fit(starts=2), data[data["id"] != 2]
    for results in (fitted, pickle.loads(pickle.dumps(fitted))):
        classes = results.classify(by_row=True)
        assert classes.index.equals(seen.index)
        assert classes.tolist() == seen["id"].map(results.classify()).tolist()
        pd.testing.assert_series_equal(results.impute(), results.impute(seen).dropna())
        assert results.fittedvalues.index.equals(seen.dropna().index)


@pytest.mark.parametrize("right", ["C(t)", "bs(t, df=2, degree=2)"])
def test_a_visit_that_cannot_be_predicted_costs_the_others_nothing(right):
    data = LONG.assign(y=LONG["y"].mask((LONG["t"] == 3) | (LONG.index == 1)))
    results = fmf.mixture(f"y ~ {right}", data, groups="id").fit(starts=1)
    assert results.impute().index.equals(LONG.index[LONG["t"] < 3])
    assert len(results.classify(by_row=True)) == G * T


def test_what_is_derived_from_them_aligns_as_usual(results):
    table = pd.DataFrame(index=[2, 1, 3]).assign(n=results.classify().value_counts())
    assert table["n"].sum() == G
    assert results.classify().loc[pd.Index([3, 1])].tolist() == [2, 1]
    assert results.classify().reindex([3, 1]).tolist() == [2, 1]
