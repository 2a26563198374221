import re

import pytest

from frmpy import datasets
from frmpy.exceptions import InputError
from tests import reference

PUBLISHED_SHAPES = {
    "airquality": (153, 6),
    "ais": (202, 13),
    "betablocker": (44, 4),
    "biochemists": (915, 6),
    "carcinoma": (118, 7),
    "cheating": (319, 5),
    "co2data": (28, 3),
    "diabetes": (145, 4),
    "election": (1785, 17),
    "faithful": (272, 2),
    "growth": (500, 5),
    "iris": (150, 5),
    "npreg": (200, 7),
    "sleepstudy": (180, 3),
}


def test_every_data_set_has_its_published_shape():
    assert {name: datasets.load(name).shape for name in datasets.names()} == PUBLISHED_SHAPES


@pytest.mark.parametrize("name", datasets.names())
def test_the_description_covers_exactly_the_columns_and_gives_credit(name):
    text = datasets.describe(name)
    described = re.findall(r"^  (.+?): \w", text, re.MULTILINE)
    assert ", ".join(described) == ", ".join(datasets.load(name).columns)
    assert re.search(r"\nSource: \w.+\nTerms: This copy came with \w+, .*(GPL|Apache)", text)


def test_empty_cells_are_missing_values():
    missing = datasets.load("airquality").isna().sum()
    assert missing[missing > 0].to_dict() == {"Ozone": 37, "Solar.R": 7}
    assert len(datasets.load("election").iloc[:, :12].dropna()) == 1311


def test_editing_a_frame_does_not_reach_the_next_load():
    edited = datasets.load("faithful")
    edited.loc[0, "waiting"] = 0
    assert datasets.load("faithful").loc[0, "waiting"] == 79


@pytest.mark.parametrize("function", [datasets.load, datasets.describe])
@pytest.mark.parametrize("name", ["irises", None, ["iris"]])
def test_an_unknown_name_gets_the_list_of_names(function, name):
    with pytest.raises(InputError, match=r"airquality, ais, .*, sleepstudy") as error:
        function(name)
    assert repr(name) in str(error.value)


@pytest.mark.parametrize("name", ["ais", "diabetes", "faithful", "iris"])
def test_reference_results_lead_to_their_data(name):
    mclust = reference.results(f"mclust_{name}")
    assert len(reference.frame(mclust["data"])[mclust["columns"]]) == mclust["nobs"]


def test_simulated_reference_data_load():
    assert reference.frame("two_blobs").shape == (60, 2)
    assert reference.hard_input("wide").shape == (24, 30)
