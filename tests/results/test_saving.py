"""Saving, loading, pickling and removing the data."""

import copy
import gc
import json
import pickle
import subprocess
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod import families as glm

import frmpy
import frmpy.formula.api as fmf
from tests.cases import BUILDERS, fitted, simulated
from tests.fixtures.make import FOLDER, figures, grid_figures, row_figures

pytestmark = pytest.mark.filterwarnings("error")

DATA = simulated()
NEW = DATA[:6]
SEQUENCES = (np.ndarray, pd.Index, range)


def assert_same_figures(found, expected):
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-6, atol=1e-10, err_msg=name)


def reopened(results, path, **options):
    results.save(path, **options)
    return frmpy.load(path)


@pytest.mark.parametrize("name", BUILDERS)
def test_every_copy_reports_and_predicts_as_the_original(name, tmp_path):
    results = BUILDERS[name](DATA).fit(starts=1)
    # The first copies are made before the errors are known, and the last after.
    copies = [reopened(results, tmp_path / "fit"), pickle.loads(pickle.dumps(results))]
    expected = figures(results, NEW)
    copies += [copy.deepcopy(results), reopened(results, tmp_path / "fit", remove_data=True)]
    for other in copies:
        assert_same_figures(figures(other, NEW), expected)
    assert copies[-1].summary().as_csv() == results.summary().as_csv()
    pd.testing.assert_frame_equal(copies[0].mixture_probs(), results.mixture_probs())
    assert copies[1].model.loglike(results.params) == pytest.approx(results.llf)
    assert copies[1].params.equals(results.params)


def test_a_fresh_process_opens_every_case(tmp_path):
    for name in BUILDERS:
        fitted(name).save(tmp_path / f"{name}.frmpy")
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(fitted(name)))
    script = """
import json, pathlib, pickle, sys, frmpy, pandas
new, found = pandas.DataFrame(json.load(sys.stdin)), {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    results = frmpy.load(path) if path.suffix == ".frmpy" else pickle.loads(path.read_bytes())
    found[path.name] = results.predict(new, "log_density").tolist()
print(json.dumps(found))
"""
    command, new = [sys.executable, "-c", script, tmp_path], json.dumps(NEW.to_dict("list"))
    found = json.loads(
        subprocess.check_output(command, input=new, text=True, cwd=FOLDER.parents[1])
    )
    assert len(found) == 2 * len(BUILDERS)
    for file, values in found.items():
        assert_allclose(values, fitted(Path(file).stem).predict(NEW, "log_density"))


@pytest.mark.parametrize(
    "record", sorted(FOLDER.glob("version*/*.json")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_files_of_every_format_version_still_open(record):
    warnings.simplefilter("ignore", frmpy.IdentificationWarning)  # some errors are saved as NaN
    saved = json.loads(record.read_text(encoding="utf-8"))
    for name, expected in saved["figures"].items():
        path = record.with_name(name)
        results = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else frmpy.load(path)
        found = figures(results, pd.DataFrame(saved["newdata"]))
        assert_same_figures(
            found | (row_figures(results) if "loglike" in expected else {}), expected
        )
        assert f"Entropy: {expected['criteria'][2]:.3f}" in str(results.summary())


@pytest.mark.parametrize("path", sorted(FOLDER.glob("version*/selection.pickle")))
def test_pickled_grids_of_every_format_version_still_open(path):
    grid = pickle.loads(path.read_bytes())
    assert grid.best.K == 2
    assert grid["EEE", 1].bic == pytest.approx(grid.table["bic"][0])
    assert "Best by BIC: EEE, K = 2" in str(grid)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("version*/grids/grids.pickle")))
def test_a_pickled_grid_keeps_its_whole_table_and_its_fits(path):
    expected = json.loads(path.with_name("expected.json").read_text(encoding="utf-8"))
    for name, grid in pickle.loads(path.read_bytes()).items():
        found = grid_figures(grid)
        assert found["text"] == expected[name]["text"]
        assert found["best"] == pytest.approx(expected[name]["best"])
        for column, values in expected[name]["numbers"].items():
            assert found["numbers"][column] == pytest.approx(values, rel=1e-4, nan_ok=True)
        assert f"{grid.best.llf:.2f}" in str(grid.enumeration_table())


def test_a_pickle_names_only_public_classes():
    content = pickle.dumps(fitted("random effects"))
    assert b"MixtureResults" in content
    assert b"frmpy." not in content
    assert b"pandas" not in content


@pytest.mark.parametrize(
    "build",
    [
        lambda d: BUILDERS["tied"](d, sampling_weights="m").fit(starts=1, use_t=True, prior=2),
        lambda d: BUILDERS["groups"](d).fit(cov_type="cluster", cov_kwds={"groups": d["g"] // 2}),
        lambda d: fmf.mixture(
            "count ~ x", d, family=glm.NegativeBinomial(glm.links.Power(0.25), 0.1)
        ).fit(),
        lambda d: fmf.mixture("y1 ~ x", d, K=np.int64(2), groups=d["g"].astype(str)).fit(starts=1),
        lambda d: frmpy.MixtureMVN(d[["h1", "h2"]].to_numpy(), d[["m", "x"]]).fit(starts=1),
    ],
)
def test_settings_and_labels_are_kept(build, tmp_path):
    results = build(DATA.set_axis(pd.date_range("2020", periods=len(DATA), tz="UTC")))
    other = reopened(results, tmp_path / "fit")
    assert str(other.summary()) == str(results.summary())
    assert other.classify().to_dict() == results.classify().to_dict()
    pd.testing.assert_frame_equal(other.starts, results.starts)


def test_a_boundary_is_still_reported_without_the_data(tmp_path):
    results = fmf.mixture("y ~ 1", DATA.eval("y = w + 4 * (z > 0)"), theta="z").fit()
    other = reopened(results, tmp_path / "fit", remove_data=True)
    assert_allclose(other.bse, results.bse)
    assert "no standard error: theta1_" in " ".join(other.summary().notes)


def test_a_local_function_is_found_among_the_loaders_variables(tmp_path):
    def squash(values):
        return np.tanh(values)

    results = fmf.mixture("y1 ~ squash(x) + cr(w, df=3, constraints='center')", DATA).fit(starts=1)
    with pytest.raises(frmpy.InputError, match="'squash'"):
        reopened(results, tmp_path / "fit").predict(NEW)
    bare = copy.copy(results)
    bare.remove_data()
    for other in (frmpy.load(tmp_path / "fit"), copy.deepcopy(results), bare):
        assert_allclose(other.predict(NEW), results.predict(NEW))


def test_files_hold_no_unused_column(tmp_path):
    results = BUILDERS["tied"](DATA.assign(note="private text")).fit(starts=1)
    results.save(tmp_path / "fit")
    for content in ((tmp_path / "fit").read_bytes(), pickle.dumps(results)):
        assert DATA["y1"].to_numpy()[:1].tobytes() in content
        assert DATA["y3"].to_numpy()[:1].tobytes() not in content
        assert b"private text" not in content


def reachable(root):
    """Every object that the root holds, short of code and modules."""
    seen, queue = {}, [root]
    while queue:
        item = queue.pop()
        if id(item) not in seen and not isinstance(item, type | types.ModuleType):
            seen[id(item)] = item
            is_function = isinstance(item, types.FunctionType)
            queue += (item.__closure__ or ()) if is_function else gc.get_referents(item)
            queue += [item.base] if isinstance(item, np.ndarray) else []
    return seen.values()


@pytest.mark.parametrize(
    "name", ["VVV missing", "binomial", "random effects", "indicators", "spline"]
)
def test_remove_data_leaves_nothing_as_long_as_the_data(name):
    data = simulated(4000)
    outside = data["w"].to_numpy()  # noqa: F841 (the formula names it)
    model = (
        BUILDERS[name](data) if name in BUILDERS else fmf.mixture("y1 ~ bs(x, 4) + outside", data)
    )
    results = model.fit(starts=1, cov_type="cluster", cov_kwds={"groups": "g"})
    new, summary = data[:6].assign(outside=0.0), str(results.summary())
    expected = figures(results, new)
    results.remove_data()
    sizes = [n for x in reachable(results) if isinstance(x, SEQUENCES) for n in np.shape(x)]
    assert max(sizes) < data["g"].nunique()
    assert str(results.summary()) == summary
    assert_same_figures(figures(results, new), expected)
    for needs_rows in (
        results.classify,
        results.simulate,
        lambda: results.resid,
        results.model.fit,
    ):
        with pytest.raises(frmpy.InputError, match="remove_data"):
            needs_rows()
    assert model.loglike(results.params) == pytest.approx(results.llf)
