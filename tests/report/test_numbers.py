"""Numbers as reports print them."""

import numpy as np
import pandas as pd
import pytest

from frmpy.report import Number, PValue, estimates_table, list_names


@pytest.mark.parametrize(
    ("value", "decimals", "text"),
    [(-0.001, 2, "0.00"), (np.nan, 2, "NA"), (np.inf, 2, "inf"), (1.234e-9, 11, "1.23e-09")],
)
def test_numbers(value, decimals, text):
    assert str(Number(value, decimals)) == text


def test_pvalues():
    assert [str(PValue(p)) for p in (0.0, 3.21e-5, 0.456, np.nan)] == [
        "<2e-16",
        "3.2e-05",
        "0.46",
        "NA",
    ]


@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1, 1e9, 1e15])
def test_a_row_shows_its_estimate_to_within_its_error_in_any_units(unit):
    row = {"estimate": 123.456, "error": 0.0123, "lower": 123.432, "upper": 123.48}
    table = pd.DataFrame([row]) * unit
    printed = estimates_table(table, 0.05).to_numpy().astype(str).astype(float)
    assert np.abs(printed - table.to_numpy()).max() < 1e-3 * unit


def test_long_lists_are_counted():
    assert list_names(list("abcde"), 2) == "a, b and 3 more"


def test_huge_numbers_keep_only_the_digits_that_mean_something():
    rows = [[0.01, 0.2, 0.0, 8.14534956e17], [123456789.0, 2.0, 123456785.0, 123456793.0]]
    text = estimates_table(
        pd.DataFrame(rows, columns=["estimate", "error", "lower", "upper"]), 0.05
    )
    assert [*map(str, text["u-95% CI"])] == ["8.15e+17", "123456793.00"]
