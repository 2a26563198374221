"""Bayes' rule and entropy, for our models and for anyone else's likelihoods.

Posteriors are normalised on the log scale, after subtracting each unit's largest term. The relative
entropy is 1 - EN / (n ln K), where EN sums -t ln t over all the posteriors t.
"""

from math import prod

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import entr

from frmpy import compiled
from frmpy.compiled.layouts import LEAST_LOG_POSTERIOR, dense
from frmpy.exceptions import InputError, as_numbers
from frmpy.linalg import Array


def normalise(
    log_joint: Array, weights: Array | None = None, floored: bool = False
) -> tuple[Array, Array]:
    """Turn log joint densities (..., K, U) into posteriors times any `weights` (U,), in place.

    Parameters
    ----------
    floored : bool
        Keep posteriors from underflowing, which slows arithmetic severalfold and which no sum
        over units can notice.

    Returns
    -------
    posteriors : (..., K, U) ndarray
    log_density : (..., U) ndarray
    """
    logs, (*batch, K, U) = dense(log_joint), log_joint.shape
    log_density, weights = np.empty((prod(batch), U)), np.ones(U) if weights is None else weights
    floor, stack = LEAST_LOG_POSTERIOR if floored else -np.inf, logs.reshape(prod(batch), K, U)
    compiled.bayes.normalise(stack, dense(weights), floor, log_density, np.empty(U))
    return logs, log_density.reshape(*batch, U)


def posterior_probs(
    likelihoods: ArrayLike, class_probs: ArrayLike, log: bool = False, decimals: int | None = None
) -> Array | pd.DataFrame:
    """Apply Bayes' rule to any model's class likelihoods.

    Parameters
    ----------
    likelihoods : (n, K) array_like
        Each unit's likelihood under each class.
    class_probs : (K,), (1, K), (K, 1) or (n, K) array_like
        The prior class probabilities, or weights in proportion to them.
    log : bool
        Whether `likelihoods` holds logarithms, which cannot underflow.
    decimals : int, optional
        Round the result to this many places.

    Returns
    -------
    (n, K) ndarray or DataFrame
        A DataFrame, with the same labels, if `likelihoods` is one.
    """
    values = _matrix(likelihoods, "likelihoods")
    if (values == np.inf).any() or (not log and (values < 0).any()):
        raise InputError(
            "likelihoods must be finite and not negative; for logarithms pass log=True."
        )
    prior = _prior(class_probs, values.shape)
    with np.errstate(divide="ignore"):
        log_joint = (values if log else np.log(values)) + np.log(prior)
    if len(impossible := np.flatnonzero(np.isneginf(log_joint).all(1))):
        raise InputError(
            f"Row {impossible[0]} of likelihoods is zero in every possible class. "
            "If the values underflowed, pass their logarithms with log=True."
        )
    probs = normalise(log_joint.T)[0].T
    if decimals is not None:
        probs = probs.round(decimals)
    if isinstance(likelihoods, pd.DataFrame):
        return pd.DataFrame(probs, likelihoods.index, likelihoods.columns)
    return probs


def entropy(probs: ArrayLike) -> float:
    """Return the relative entropy of posteriors: 1 for perfect separation, 0 for none.

    Parameters
    ----------
    probs : (n, K) array_like
        Rows sum to 1, up to rounding.

    Returns
    -------
    float
        1 + sum(p ln p) / (n ln K), with 0 ln 0 = 0. NaN when K is 1.
    """
    values = _matrix(probs, "probs")
    wrong = (values < 0).any(1) | (np.abs(values.sum(1) - 1) > 0.005 * values.shape[1] + 0.05)
    if wrong.any():
        raise InputError(f"Row {wrong.argmax()} of probs is not probabilities that sum to 1.")
    return relative_entropy(entr(values).sum(), *values.shape)


def relative_entropy(total: float, n: float, K: int) -> float:
    """Scale the summed entropy of n units' posteriors."""
    return float(1 - total / (n * np.log(K))) if K > 1 else np.nan


def _matrix(values: ArrayLike, name: str) -> Array:
    matrix = as_numbers(name, values)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{name} must have a row a unit and a column a class, not {matrix.shape}.")
    if np.isnan(matrix).any():
        raise InputError(f"Row {np.isnan(matrix).any(1).argmax()} of {name} has a missing value.")
    return matrix


def _prior(class_probs: ArrayLike, shape: tuple[int, ...]) -> Array:
    prior = as_numbers("class_probs", class_probs)
    if prior.size < 2 or shape[1] < 2:
        raise InputError("class_probs and likelihoods must have two or more classes.")
    if prior.shape != shape:
        if prior.ndim > 2 or prior.size != max(prior.shape):
            raise InputError(
                f"class_probs must be a row or column vector, or {shape} like likelihoods; "
                f"it has shape {prior.shape}."
            )
        if prior.size != shape[1]:
            raise InputError(
                f"class_probs has {prior.size} classes but likelihoods has {shape[1]}."
            )
        prior = prior.reshape(1, -1)
    if not (np.isfinite(prior).all() and (prior >= 0).all() and prior.any(1).all()):
        raise InputError("class_probs must be finite, not negative and not all zero.")
    return prior
