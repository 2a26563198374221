"""The saved-file format: a zip archive of one JSON document and the arrays that it refers to."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np

from frmpy.exceptions import InputError
from frmpy.files import Destination, replacing
from frmpy.typing import State


def write_state(state: State, destination: Destination) -> None:
    """Write a plain state. A path gets the whole new file, or keeps the old one."""
    with replacing(destination) as file, zipfile.ZipFile(file, "w") as archive:

        def refer(value: object) -> object:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise InputError(f"{value!r} cannot be saved: it is not a plain value.")
            name = f"{len(archive.namelist())}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
            return {"__array__": name}

        archive.writestr("state.json", json.dumps(state, default=refer))


def read_state(source: Destination) -> State:
    """Read what `write_state` wrote."""
    file = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
    with zipfile.ZipFile(file) as archive:

        def resolve(entry: State) -> object:
            return np.load(archive.open(entry["__array__"])) if "__array__" in entry else entry

        return json.loads(archive.read("state.json"), object_hook=resolve)
