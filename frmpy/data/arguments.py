"""Numeric arguments, in whatever container the caller has them."""

import numpy as np
import pandas as pd

from frmpy.exceptions import InputError
from frmpy.linalg import Array


def as_numbers(name: str, values: object) -> Array:
    """Return an argument as an array of floats, with NaN for every kind of missing value."""
    try:
        array = np.asarray(values)
        filled = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
        return filled.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from None
