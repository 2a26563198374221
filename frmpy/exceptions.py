"""The errors and warnings that frmpy raises, and the checks that any layer makes with them."""

import inspect
import traceback
import warnings
from importlib import import_module
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd


class InputError(ValueError):
    """The data or an argument cannot be used; the message names which, and why."""


class FormulaError(InputError):
    """A formula cannot be parsed or evaluated."""


class UnknownNameError(FormulaError):
    """A formula names something that is not in the data."""


class TooManyLevelsError(InputError):
    """A response has too many distinct values to be categorical."""


class DegenerateFitError(ValueError):
    """No start reached a regular maximum of the likelihood."""


class PointMassError(DegenerateFitError):
    """A true class has no variance, so any regular maximum would describe nothing."""


class IdentificationWarning(UserWarning):
    """The data do not determine some parameters, so these have no standard error."""


class SpuriousFitWarning(UserWarning):
    """The only maximum found has a class that is too small or too narrow to be real."""


def warn(note: str, category: type[Warning]) -> None:
    """Give a warning, unless the note is empty, at the user's own line of code."""
    if note:
        frames = traceback.walk_stack(inspect.currentframe())
        packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
        ours = ("frmpy", "functools", "contextlib", "numpy", "statsmodels", "sklearn")
        level = next((i for i, package in enumerate(packages, 1) if package not in ours), 1)
        warnings.warn(note, category, stacklevel=level)


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """Return an argument as an int, or say why it is not one from `least` to `most`."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def random_generator(rng: object) -> np.random.Generator:
    """Return the generator for an `rng` argument, or say what that argument takes."""
    try:
        return np.random.default_rng(cast("int", rng))
    except (TypeError, ValueError):
        raise InputError(
            f"rng must be a whole number from 0, a NumPy Generator or None, not {rng!r}."
        ) from None


def as_numbers(name: str, values: object) -> np.ndarray:
    """Return an argument as an array of floats, with NaN for every kind of missing value."""
    try:
        array = np.asarray(values)
        filled = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
        return filled.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from None


def require_size(what: str, count: int, limit: int, advice: str = "") -> None:
    """Refuse a model that is past one of the size limits."""
    if count > limit:
        raise InputError(f"The model has {count:,} {what}, and the limit is {limit:,}.{advice}")


def require(module: str, extra: str) -> Any:
    """Import an optional module, or say which package and which of frmpy's extras bring it."""
    try:
        return import_module(module)
    except ImportError as error:
        top = module.partition(".")[0]
        package = {"sklearn": "scikit-learn", "docx": "python-docx"}.get(top, top)
        raise ImportError(
            f"This needs {package}, which could not be imported. Install it with `pip install "
            f"{package}`, or with `pip install '.[{extra}]'` in a checkout of frmpy.",
            name=top,
        ) from error
