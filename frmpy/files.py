"""Writing a user's file so that a failure leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOBase
from pathlib import Path
from typing import IO
from uuid import uuid4

import pandas as pd

from frmpy.exceptions import InputError

Destination = str | os.PathLike[str] | IO[bytes]


@contextmanager
def replacing(destination: Destination) -> Iterator[IO[bytes]]:
    """Yield a binary file to write to. A path gets the whole new file, or keeps the old one."""
    if isinstance(destination, pd.ExcelWriter):  # it passes for the path of its workbook
        raise InputError("Only to_excel takes an ExcelWriter. Give a file's name.")
    if not isinstance(destination, str | os.PathLike):
        if isinstance(destination, TextIOBase) or not hasattr(destination, "write"):
            raise InputError(
                f'path must be a file\'s name, or a file opened with "wb", not {destination!r}.'
            )
        yield destination
        return
    path = Path(destination).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {destination}: {path.parent} is not a folder.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Add a file's name.")
    draft = path.with_name(f".{uuid4().hex}.frmpy")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
