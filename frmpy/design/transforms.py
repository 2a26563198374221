"""Transforms that remember the data they were fitted to, such as center() and bs().

They take the arguments of patsy's functions of the same names and give the same columns. What
they learn is plain values, and counts a row as often as its frequency weight says.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import patsy
from numpy.typing import ArrayLike

MAX_COLUMNS = 500

Learned = dict[str, Any]
Counts = np.ndarray | None
Arguments = tuple[object, ...]
Options = dict[str, object]


@dataclass(frozen=True)
class Transform:
    """``learn(counts, *arrays, **options)`` finds the keywords of ``apply(*arrays, ...)``."""

    learn: Callable[..., Learned]
    apply: Callable[..., np.ndarray]
    n_arrays: int | None = 1

    def fit(self, counts: Counts, args: Arguments, kwargs: Options) -> Learned:
        """Learn from the rows where the arguments are finite."""
        arrays, finite = self._finite_rows(args)
        counts = None if counts is None else counts[finite]
        return self.learn(counts, *arrays, *args[len(arrays) :], **kwargs)

    def run(self, learned: Learned, args: Arguments, kwargs: Options) -> np.ndarray:
        """Transform the arguments, with NaN in the rows where they are NaN."""
        arrays, finite = self._finite_rows(args)
        if not finite.any():
            return np.full(len(finite), np.nan)
        values = self.apply(*arrays, **learned)
        if finite.all():
            return values
        padded = np.full((len(finite), *values.shape[1:]), np.nan)
        padded[finite] = values
        return padded

    def _finite_rows(self, args: Arguments) -> tuple[list[np.ndarray], np.ndarray]:
        arrays = [np.asarray(arg, dtype=float) for arg in args[: self.n_arrays]]
        if any(np.isinf(array).any() for array in arrays):
            raise ValueError("its argument is infinite in some rows")
        finite = ~np.isnan(np.column_stack(arrays)).any(axis=1)
        return (arrays if finite.all() else [array[finite] for array in arrays]), finite


@dataclass(frozen=True)
class CallersTransform:
    """A ``patsy.stateful_transform``; what it learns is the attributes of the class behind it."""

    function: Any

    def fit(self, counts: Counts, args: Arguments, kwargs: Options) -> Learned:
        """Learn from each row once: patsy's protocol has no weights."""
        transform = self.function.__patsy_stateful_transform__()
        transform.memorize_chunk(*args, **kwargs)
        transform.memorize_finish()
        return vars(transform)

    def run(self, learned: Learned, args: Arguments, kwargs: Options) -> np.ndarray:
        """Transform the arguments."""
        transform = self.function.__patsy_stateful_transform__()
        vars(transform).update(learned)
        return transform.transform(*args, **kwargs)


def _learn_center(counts: Counts, x: np.ndarray) -> Learned:
    return _learn_standardize(counts, x, rescale=False)


def _learn_standardize(
    counts: Counts, x: np.ndarray, center: bool = True, rescale: bool = True, ddof: int = 0
) -> Learned:
    mean, spread = np.average(x, axis=0, weights=counts), 1.0
    if rescale:
        if np.any(np.ptp(x, axis=0) == 0):
            raise ValueError("its argument is constant")
        n = len(x) if counts is None else counts.sum()
        spread = np.sqrt(np.average((x - mean) ** 2, axis=0, weights=counts) * n / (n - ddof))
    return {"shift": mean if center else 0.0, "spread": spread}


def _shift_and_scale(x: np.ndarray, shift: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return (x - shift) / spread


def _learn_bs(
    counts: Counts,
    x: np.ndarray,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Learned:
    if knots is None:
        knots = _quantiles(x.ravel(), counts, _knot_shares(df, degree + bool(include_intercept)))
    options = {"df": df, "degree": degree, "include_intercept": include_intercept}
    return {"knots": np.array(knots, float), **_bounds(x, lower_bound, upper_bound), **options}


def _apply_bs(x: np.ndarray, lower_bound: float, upper_bound: float, **rest: object) -> np.ndarray:
    lower, upper = lower_bound, upper_bound
    outside = x[(x < lower) | (x > upper)]
    if outside.size:
        raise ValueError(
            f"{outside[0]:g} is outside the spline's range, {lower:g} to {upper:g}. Fit with a "
            "wider lower_bound= and upper_bound=, or with cr(), which extrapolates"
        )
    return patsy.bs(x, lower_bound=lower, upper_bound=upper, **rest)


def _learn_cubic(
    basis: Callable[..., np.ndarray],
    counts: Counts,
    x: np.ndarray,
    df: int | None = None,
    knots: ArrayLike | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: ArrayLike | None = None,
) -> Learned:
    learned = _bounds(x, lower_bound, upper_bound)
    if knots is None:
        n_constraints = 0 if constraints is None else len(np.atleast_2d(constraints))
        df_without_knots = (1 if basis is patsy.cc else 2) - n_constraints
        inside = x[(x >= learned["lower_bound"]) & (x <= learned["upper_bound"])]
        knots = np.quantile(np.unique(inside), _knot_shares(df, df_without_knots))
    learned["knots"] = np.array(knots, float)
    centring = _learn_constraints(partial(basis, **learned), counts, x, constraints=constraints)
    return {**learned, **centring, "df": df}


def _learn_constraints(
    basis: Callable[..., np.ndarray],
    counts: Counts,
    *arrays: np.ndarray,
    constraints: ArrayLike | None = None,
) -> Learned:
    if isinstance(constraints, str) and constraints == "center":
        constraints = np.average(basis(*arrays), axis=0, weights=counts)
    return {"constraints": constraints}


def _bounds(x: np.ndarray, lower: float | None, upper: float | None) -> Learned:
    return {
        "lower_bound": x.min() if lower is None else lower,
        "upper_bound": x.max() if upper is None else upper,
    }


def _knot_shares(df: int | None, df_without_knots: int) -> np.ndarray:
    if df is None or not df_without_knots <= df <= MAX_COLUMNS:
        raise ValueError(f"it needs knots=, or df= between {df_without_knots} and {MAX_COLUMNS}")
    return np.linspace(0, 1, df - df_without_knots + 2)[1:-1]


def _quantiles(x: np.ndarray, counts: Counts, shares: np.ndarray) -> np.ndarray:
    """Give ``np.quantile(np.repeat(x, counts), shares)`` without repeating anything."""
    if counts is None:
        return np.quantile(x, shares)
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    rank = shares * (ends[-1] - 1)
    below, above = x[order[np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], side="right")]]
    return below + (rank % 1) * (above - below)


TRANSFORMS = {
    "center": Transform(_learn_center, _shift_and_scale),
    "standardize": Transform(_learn_standardize, _shift_and_scale),
    "scale": Transform(_learn_standardize, _shift_and_scale),
    "bs": Transform(_learn_bs, _apply_bs),
    "cr": Transform(partial(_learn_cubic, patsy.cr), patsy.cr),
    "cc": Transform(partial(_learn_cubic, patsy.cc), patsy.cc),
    "te": Transform(partial(_learn_constraints, patsy.te), patsy.te, n_arrays=None),
}
