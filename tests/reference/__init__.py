"""Load the reference data and other programs' results; README.rst describes them."""

import json
from pathlib import Path

import pandas as pd
import pytest

from frmpy import datasets

FOLDER = Path(__file__).parent
# Results on data that may not be passed on are in a folder beside the checkout, if anywhere.
OUTSIDE = FOLDER.parents[2] / "shared" / "reference"
needs_outside = pytest.mark.skipif(not OUTSIDE.is_dir(), reason="needs the outside reference data")


def frame(name):
    """A bundled or reference data set, by stem ("iris") or by file name ("iris.csv")."""
    stem = name.partition(".")[0]
    if stem in datasets.names():
        return datasets.load(stem)
    return pd.read_csv(FOLDER / f"{stem}.csv")


def hard_input(name):
    """One of the simulated inputs in hard_inputs/, by stem."""
    return pd.read_csv(FOLDER / "hard_inputs" / f"{name}.csv")


def results(name):
    """Another program's results, by the stem of their JSON file."""
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def outside_results(file):
    """The cases of an outside JSON file, by name. `file` is such as "growth" or "mplus/cases"."""
    return json.loads((OUTSIDE / f"{file}.json").read_text(encoding="utf-8"))


def outside_case(file, name):
    """A case of an outside JSON file, and its data."""
    case = outside_results(file)[name]
    return case, pd.read_csv((OUTSIDE / file).parent / "data" / Path(case["data"]).name)
