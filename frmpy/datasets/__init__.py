"""Small public data sets, for the manual's examples and for trying the package."""

from importlib.resources import as_file, files

import pandas as pd

from frmpy.datasets.catalogue import CATALOGUE, LICENCES, Entry
from frmpy.exceptions import InputError

__all__ = ["describe", "load", "names"]


def names() -> list[str]:
    """Return the names of the bundled data sets, in alphabetical order."""
    return sorted(CATALOGUE)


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
    with as_file(files(__name__) / "data" / f"{name}{_entry(name).suffix}") as path:
        return pd.read_csv(path)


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
    entry = _entry(name)
    columns = "\n".join(f"  {column}: {meaning}" for column, meaning in entry.columns.items())
    terms = f"This copy came with {entry.package}, which is under {LICENCES[entry.package]}."
    return (
        f"{name}: {entry.subject}\n\nColumns\n{columns}\n\nSource: {entry.credit}\nTerms: {terms}"
    )


def _entry(name: str) -> Entry:
    if name not in names():
        raise InputError(f"There is no data set {name!r}. Choose from: {', '.join(names())}.")
    return CATALOGUE[name]
