"""Small public data sets, for the manual's examples and for trying the package.

Each is a CSV file in ``data/``, beside a text file with its columns, source and terms.
"""

from pathlib import Path

import pandas as pd

from frmpy.exceptions import InputError

__all__ = ["describe", "load", "names"]

_FOLDER = Path(__file__).parent / "data"


def names() -> list[str]:
    """Return the names of the bundled data sets, in alphabetical order."""
    return sorted(path.stem for path in _FOLDER.glob("*.txt"))


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    DataFrame
        A new frame, with the column names of its source and NaN for missing values.

    Examples
    --------
    >>> import frmpy.datasets
    >>> frmpy.datasets.load("faithful").shape
    (272, 2)
    """
    return pd.read_csv(_file(name, "csv*"))


def describe(name: str) -> str:
    """Say what a bundled data set holds and whose it is.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    str
        Text to print: the subject, the meaning of each column, the source and the terms.
    """
    return _file(name, "txt").read_text(encoding="utf-8").rstrip()


def _file(name: str, suffix: str) -> Path:
    if name not in names():
        raise InputError(f"There is no data set {name!r}. Choose from: {', '.join(names())}.")
    return next(_FOLDER.glob(f"{name}.{suffix}"))
