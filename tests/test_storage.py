"""The saved-file format."""

import io
import os
from contextlib import suppress
from typing import get_type_hints

import numpy as np
import pytest
from numpy.testing import assert_equal

from frmpy import InputError, load
from frmpy.specification import Options
from frmpy.storage import FORMAT_VERSION, read_state, write_state
from tests.cases import fitted

STATE = {"version": FORMAT_VERSION, "a": [np.eye(2), {"b": np.float32(2)}], "c": np.nan, "d": "é"}


def test_plain_values_survive_in_a_path_or_an_open_file(tmp_path):
    for destination in (tmp_path / "fit", str(tmp_path / "other"), io.BytesIO()):
        write_state(STATE, destination)
        assert_equal(read_state(destination), STATE)


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    write_state(STATE, tmp_path / "fit")
    with pytest.raises(InputError, match="cannot be saved"):
        write_state({"first": np.ones(5), "then": object()}, tmp_path / "fit")
    assert os.listdir(tmp_path) == ["fit"]
    assert_equal(read_state(tmp_path / "fit"), STATE)


def test_a_missing_folder_is_named_as_the_caller_wrote_it(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"my\.fit"):
        write_state(STATE, tmp_path / "absent" / "my.fit")


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_replacing_a_private_file_keeps_it_private(tmp_path):
    (tmp_path / "fit").touch(0o600)
    write_state(STATE, tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_mode & 0o777 == 0o600


def test_later_versions_and_damaged_files_are_refused(tmp_path):
    path = tmp_path / "fit"
    write_state({"version": FORMAT_VERSION + 1}, path)
    with pytest.raises(InputError, match="Upgrade frmpy"):
        load(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        load(path)
    for state in ({"other": 1}, {"version": 1}, {"version": 1, "model": {"version": 1}}):
        write_state(state, path)
        with pytest.raises(InputError, match="not a fit"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


def test_a_damaged_byte_anywhere_is_reported_or_harmless():
    results, file = fitted("tied"), io.BytesIO()
    results.save(file)
    whole = file.getvalue()
    for at in [*range(0, len(whole), 997), *range(len(whole) - 120, len(whole))]:
        damaged = io.BytesIO(whole[:at] + bytes([whole[at] ^ 0x5A]) + whole[at + 1 :])
        with suppress(InputError):
            assert load(damaged).model.loglike(results.params) == pytest.approx(results.llf)


def test_no_key_that_files_hold_is_renamed():
    saved = {
        "student": "mean sd",
        "noise": "low high estimated",
        "transitions": "own shared",
        "by": "column factor gates within invariant",
    }
    plain = "model factors families random named numeric direct vary dependent fixed ties labelled"
    options = get_type_hints(Options)
    assert {*plain.split(), *saved} <= set(options)
    for key, within in saved.items():
        assert set(within.split()) <= set(get_type_hints(options[key]))
    fitted("tied").save(file := io.BytesIO())
    assert set(read_state(file)["search"]["starts"]) >= {"llf", "status", "kind"}
