"""Pairing the rows of ``data=`` with the fit's."""

import pickle

import pytest

import frmpy
import frmpy.formula.api as fmf
from frmpy.exceptions import InputError
from tests.stepwise.test_inputs import FRAME, assert_same, fit, plain

SOME = FRAME[FRAME.index % 5 > 0]


def test_renumbered_rows_are_caught_by_the_responses():
    for results in (plain(), pickle.loads(pickle.dumps(plain()))):
        for data in (SOME, FRAME.sort_values("y")):
            with pytest.raises(InputError, match="does not line up"):
                results.distal("y", data=data.reset_index(drop=True))


def test_renumbered_rows_are_caught_by_a_covariate():
    results = fit(FRAME, theta="~ x")
    with pytest.raises(InputError, match="'x' differs"):
        results.distal("y", data=FRAME[["x", "y"]].iloc[::-1].reset_index(drop=True))
    assert results.distal("y", data=FRAME[["x", "y"]].astype("float32")).nobs == 600


def test_row_numbers_that_cannot_be_checked_are_refused():
    renumbered = SOME.reset_index(drop=True)
    for results, data in ((plain(), renumbered), (fit(SOME), renumbered), (fit(renumbered), SOME)):
        with pytest.raises(InputError, match="equal labels may be different units"):
            results.distal("y", data=data[["y"]])
    assert_same(fit(SOME).distal("y", data=FRAME[["y"]]), fit(SOME).distal("y"))
    assert plain().distal("y", data=FRAME.head(400)).nobs == 400


@pytest.mark.parametrize("label", [lambda i: i, lambda i: i // 3, "p{}".format])
def test_renumbered_rows_are_caught_by_an_identifier(label):
    frame = FRAME.assign(who=FRAME.index.map(label))
    results, later = fit(frame), frame[["who"]].assign(new=frame["y"])
    with pytest.raises(InputError, match="'who' has the fitted frame's values"):
        results.distal("new", data=later[::-1].reset_index(drop=True))
    assert results.distal("new", data=later[::-1].astype({"who": str})).nobs == 600


def test_a_recoded_column_is_not_taken_for_a_reordered_one():
    frame = FRAME.assign(even=FRAME.index % 2)
    assert fit(frame).distal("even", data=1 - frame[["even"]]).nobs == 600


def test_absent_labels_are_counted_apart_from_missing_values():
    data = SOME.assign(y=SOME["y"].mask(SOME.index < 5))
    assert plain().distal("y", data=data).dropped == {"absent from data": 120, "missing y": 4}
    assert plain().distal("y", data=SOME[["x"]]).dropped == {}


def test_an_unknown_column_suggests_data():
    with pytest.raises(InputError, match="added since as data="):
        plain().membership("~ later")


def test_a_row_for_each_group_needs_the_groups():
    sleep = frmpy.datasets.load("sleepstudy")
    results = fmf.mixture("Reaction ~ Days", sleep, groups="Subject").fit(starts=1)
    each = sleep.groupby("Subject", as_index=False).agg(v=("Reaction", "std"))
    assert results.distal("v", data=each).nobs == 18
    with pytest.raises(InputError, match="'Subject' as a column or as its index"):
        results.distal("v", data=each[["v"]])
