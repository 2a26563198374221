"""A Dask frame is read as the whole frame would be, however it is cut."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import frmpy
import frmpy.formula.api as fmf
from frmpy.exceptions import InputError
from tests.cases import simulated
from tests.distributed.support import assert_same_model, split

EDGES = (100, 100, 130, 300)


@pytest.fixture
def frame():
    """Cut at EDGES, the third partition is wholly dropped and the last has levels of its own."""
    frame = simulated()
    rows = frame.index
    return frame.assign(
        x=frame["x"].mask((rows >= 100) & (rows < 130)),
        site=np.select([rows > 350, (rows >= 100) & (rows < 130)], ["a", "gone"], frame["coin"]),
        i1=frame["i1"].mask(rows > 355, 7),
        late=frame["y2"].mask(rows < 300),
        block=(rows >= 100) * 1.0 + (rows >= 300),
        copies=rows % 4,
        fractions=np.where(rows == 359, 0.5, 1 + rows % 3),
    )


@pytest.mark.parametrize(
    "right",
    [
        "x + site",
        "x.fillna(0) + x.isna()",
        "x * C(block, Sum) + I(w > 2)",
        "center(x) + standardize(block) + scale(w, ddof=1)",
        "I(center(x) * center(w)) + center(standardize(x) ** 2)",
        "center(np.log(x)) + standardize(w)",
        "bs(x, knots=[-0.5, 0.5])",
        "0 + cr(x, knots=[0])",
    ],
)
@pytest.mark.parametrize("weights", [None, "copies", "fractions"])
def test_designs_come_from_all_partitions(frame, right, weights):
    ours, reference = (
        fmf.mixture(f"standardize(h2) ~ {right}", data, freq_weights=weights)
        for data in (split(frame, *EDGES), frame)
    )
    assert_same_model(ours, reference)


@pytest.mark.parametrize(
    "build",
    [
        lambda data: fmf.lca("i1 + i2 + site ~ x", data),
        lambda data: fmf.lca("i1 + i2 + site + late ~ 1", data, indicators={"late": "gaussian"}),
        lambda data: fmf.mixture_mvn("h2 + late ~ x", data, sampling_weights="m"),
        lambda data: fmf.mixture_mvn("h2 + h3 ~ x", data, missing="drop", subset=data["w"] > 0),
        lambda data: fmf.mixture("count ~ x", data, family="poisson", exposure="m", offset=0.5),
        lambda data: fmf.mixture("y1 ~ x", data, freq_weights="copies", sampling_weights="m"),
    ],
)
def test_items_weights_and_missing_responses(frame, build):
    assert_same_model(build(split(frame, *EDGES)), build(frame))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), max_size=40).map(sorted))
def test_the_cuts_do_not_matter(edges):
    frame = simulated(60)
    ours, reference = (
        fmf.mixture_mvn("h2 + h3 ~ standardize(x) + coin", data, sampling_weights="m")
        for data in (split(frame, *edges), frame)
    )
    assert_same_model(ours, reference)


def test_categories_keep_their_order_or_are_joined(frame):
    ordered = frame.astype({"site": pd.CategoricalDtype(["tails", "unused", "gone", "heads", "a"])})
    unknown = split(frame, 100, 300).astype({"site": "category"})
    for data, whole in ((split(ordered, *EDGES), ordered), (unknown, frame)):
        assert_same_model(fmf.mixture("y1 ~ site", data), fmf.mixture("y1 ~ site", whole))


def test_the_codes_of_unknown_categories_are_those_of_the_whole_frame(frame):
    whole, parts = (x.astype({"site": "category"}) for x in (frame, split(frame, *EDGES)))
    assert_same_model(*(fmf.mixture("y1 ~ site.cat.codes", data) for data in (parts, whole)))


def test_declared_codes_are_missing_in_every_partition(frame):
    coded = frame.fillna({"x": -999}).assign(
        late=frame["late"].astype(str).mask(frame.index < 300, ".")
    )
    ours = fmf.mixture_mvn("y1 + late ~ x", split(coded, *EDGES), missing_values=[-999, "."])
    assert_same_model(ours, fmf.mixture_mvn("y1 + late ~ x", frame))


def test_only_the_used_columns_are_read(frame):
    asked = []

    def load(start, columns=None):
        asked.append(columns)
        return frame.iloc[start : start + 180][columns or frame.columns]

    fmf.mixture("y1 ~ x", dd.from_map(load, [0, 180], meta=frame.iloc[:0]), freq_weights="m")
    assert {frozenset(columns) for columns in asked} == {frozenset(["y1", "x", "m"])}


def _last(value):
    return lambda column: column.astype(type(value)).mask(column.index == 359, value)


@pytest.mark.parametrize(
    ("formula", "name", "spoil", "keywords"),
    [
        ("y1 ~ w", "w", _last(np.inf), {}),
        ("y1 ~ center(w)", "w", _last(np.inf), {}),
        ("y1 ~ w", "y1", _last(-np.inf), {}),
        ("y1 ~ w", "w", _last("n/a"), {}),
        ("y1 ~ w", "y1", _last("1,5"), {}),
        ("y1 ~ w", "w", _last(-999.0), {}),
        ("y1 ~ coin", "coin", _last("."), {}),
        ("y1 ~ w", "m", _last(999), {"freq_weights": "m"}),
        ("y1 ~ coin", "coin", _last("Heads"), {}),
        ("y1 ~ coin", "coin", lambda column: "heads", {}),
        ("y1 ~ w", "w", lambda column: pd.Timestamp("2020-01-01"), {}),
        ("y1 ~ standardize(w)", "w", lambda column: 0.1, {}),
        ("y1 ~ w", "w", lambda column: np.nan, {}),
        ("y1 ~ w", "w", _last(np.nan), {"missing": "raise"}),
        ("y1 ~ w", "m", _last(-1), {"freq_weights": "m"}),
        ("count ~ w", "count", _last(0.5), {"family": "poisson"}),
        ("np.log(positive) ~ w", "positive", _last(-1.0), {}),
        ("y1 ~ sight", "w", lambda column: column, {}),
        ("y1 ~ w", "w", lambda column: column, {"freq_weights": "copys"}),
    ],
)
def test_bad_input_gets_the_error_that_it_gets_in_memory(frame, formula, name, spoil, keywords):
    frame[name] = spoil(frame[name])
    messages = []
    for data in (split(frame, *EDGES), frame):
        with pytest.raises(InputError) as caught:
            fmf.mixture(formula, data, **keywords)
        messages.append(str(caught.value))
    # A value outside a family's support is found in rows that have no labels under Dask.
    assert messages[0] == messages[1].replace("support (row 359)", "support")


def test_a_measurement_is_no_item(frame):
    with pytest.raises(InputError, match=r"'y1' has 360 distinct values"):
        fmf.lca("i1 + y1 ~ 1", split(frame, *EDGES))


@pytest.mark.parametrize(
    "right",
    [
        "bs(x, df=4)",
        "cr(x, knots=[0], constraints='center')",
        "bs(x, knots=[x.median()])",
        "own(x)",
        "I(x - x.mean())",
        "center(x / x.max())",
        "I(block - block.mean())",  # Within each partition this is zero, together or alone.
        "pd.qcut(x, 3)",
        "I(x * outside)",
        "outside",
        "lazy",
        "I(x * lazy)",
    ],
)
def test_what_needs_all_rows_at_once_is_refused(frame, right):
    variables = {"own": patsy.stateful_transform(patsy.state.Center), "pd": pd}
    variables |= {"outside": np.arange(len(frame)), "lazy": split(frame, *EDGES)["w"]}
    with pytest.raises(InputError, match="Dask"):
        fmf.mixture(f"y1 ~ {right}", split(frame, *EDGES), eval_env=variables)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: fmf.mixture("y1 ~ x", data, groups="g"),
        lambda data: fmf.mixture("y1 ~ x", data, freq_weights=np.ones(360)),
        lambda data: fmf.mixture("y1 ~ x", data, offset=data["w"]),
        lambda data: fmf.mixture("y1 ~ x", data, subset=[1, 2, 3]),
        lambda data: frmpy.MixtureMVN(data[["y1", "y2"]]),
    ],
)
def test_arguments_that_span_partitions_are_refused(frame, call):
    with pytest.raises(InputError, match="Dask"):
        call(split(frame, *EDGES))


def test_dask_is_not_imported_for_other_data():
    script = (
        "import sys, frmpy; data = frmpy.datasets.load('faithful');"
        "frmpy.Mixture.from_formula('waiting ~ 1', data).fit(starts=1).classify(data);"
        "sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
