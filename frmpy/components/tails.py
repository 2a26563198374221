"""How the density of an elliptical class falls with the squared Mahalanobis distance d.

A multivariate t is a normal whose precision is multiplied by a gamma variable. Given a row with p
observed responses, that variable has the mean w = (nu + p) / (nu + d), so EM fits a normal with
these *weights* (Peel and McLachlan, 2000, "Robust mixture modelling using the t distribution").
EM's own step for nu is very slow. We take Newton's step on the density itself, as ECME does (Liu
and Rubin, 1995), and take it in 1 / nu, in which the normal limit is an ordinary point.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, zeta

from frmpy.components.part import Accumulator, Quantities
from frmpy.components.predictors import Predictor, Predictors
from frmpy.data import Moments
from frmpy.families.base import LIMIT
from frmpy.linalg import Array

# The number of observed responses: in each row (U,), or the same in all.
Sizes = Array | int
_Weighed = tuple[Array, Accumulator[tuple[Array, Array]]]

_FIRST_NU, _INTERIOR_NU = 10.0, 50.0
_FLOOR = float(np.exp(-LIMIT))
# Past this nu, the expected information of 1 / nu hardly changes, and its formula loses digits.
_LARGE_NU = 1000.0


class TailSums(NamedTuple):
    """Sums (S, K, 1) over rows, by their responsibilities."""

    rows: Array
    weights: Array
    squared_weights: Array
    gradient: Array  # by log(nu)
    information: Array  # of 1 / nu, divided by nu^2


class TailDerivatives(NamedTuple):
    """Derivatives for each of u rows. There are t = 0 or 1 tail parameters, namely log(nu)."""

    weights: Array  # (u,) the log-density's derivative by -d / 2
    curvature: Array  # (u,) its second derivative
    score: Array  # (t, u)
    mixed: Array  # (t, u) the derivative of the weights
    second: Array  # (t, u) that of the score


class StudentTails:
    """The tails of t classes. The state is 1 / nu, and the local coordinate is log(nu).

    As in `frmpy.families.StudentT`, the density stops changing once log(nu) reaches `LIMIT`.

    Parameters
    ----------
    predictors : sequence of Predictor
        Each class's nu, with only an intercept.
    """

    def __init__(self, predictors: Sequence[Predictor], D: int, moments: Moments) -> None:
        self._table = Predictors([[p] for p in predictors], moments, "dispersion")
        self.blocks = [self._table.block]
        self.initial, self._D = np.full((len(predictors), 1), 1 / _FIRST_NU), D

    @staticmethod
    def _nu(state: Array) -> Array:
        return 1 / np.maximum(state, _FLOOR)

    @staticmethod
    def _is_inside(state: Array) -> Array:
        return state > _FLOOR * (1 + 1e-9)

    def weigh(self, state: Array, distances: Array, sizes: Sizes) -> _Weighed:
        """Return the log-densities (S, K, U) less a normal's at its mean, and an accumulator.

        That gives the responsibilities times the weights (S, K, U), and the `TailSums` (S, K, 5).
        The distances (S, K, U) may be overwritten.
        """
        nu = self._nu(state)
        distances *= 1 / nu
        logs = np.log1p(distances)
        log_density = logs * (-0.5 * (nu + sizes))
        log_density += _by_size(_log_gamma_ratio, nu, sizes)

        def accumulate(resp: Array) -> tuple[Array, Array]:
            weights = np.add(distances, 1.0)
            np.divide(1 + sizes / nu, weights, out=weights)
            weighted = resp * weights
            rows, first = resp.sum(-1, keepdims=True), weighted.sum(-1, keepdims=True)
            second = _dot(weighted, weights)
            slopes, curvatures = (_by_size(f, nu, sizes) for f in (_first_terms, _second_terms))
            if np.ndim(sizes):
                by_nu, by_nu_twice = _dot(resp, slopes), _dot(resp, curvatures)
                by_nu_twice += _dot(resp, (1 - weights) ** 2 / (2 * (nu + sizes)))
            else:
                by_nu, by_nu_twice = rows * slopes, rows * curvatures
                by_nu_twice += (rows - 2 * first + second) / (2 * (nu + sizes))
            gradient = nu * (by_nu + 0.5 * (rows - first - _dot(resp, logs)))
            information = -nu * nu * by_nu_twice - 2 * gradient
            return weighted, np.concatenate([rows, first, second, gradient, information], axis=-1)

        return log_density, accumulate

    def update(self, state: Array, sums: TailSums, step: Array) -> Array:
        """Return the next state (S, K, t)."""
        # The observed information can be negative, and the expected far too small.
        information = np.maximum(sums.information, self.information(state, sums))
        move = self._table.block.newton_step(information[..., None], sums.gradient)
        inverse = np.maximum(state, _FLOOR)
        change = np.clip(-inverse * move, -0.5 * inverse - 0.02, inverse + 0.05)
        return np.maximum(inverse + step * change, _FLOOR)

    def to_state(self, local: Array) -> Array:
        return np.exp(-np.minimum(local, LIMIT))

    def to_local(self, state: Array) -> Array:
        return np.log(self._nu(state))

    def to_interior(self, state: Array) -> Array:
        return np.maximum(state, 1 / _INTERIOR_NU)

    def gradient(self, state: Array, sums: TailSums) -> Array:
        """Return the gradient (S, K, t) by the local coordinates."""
        return sums.gradient * self._is_inside(state)

    def information(self, state: Array, sums: TailSums) -> Array:
        """Return the expected information, by Lange, Little and Taylor (1989, JASA 84, app. B)."""
        nu, p = self._nu(state), self._D
        at = np.minimum(nu, _LARGE_NU)
        by_nu = (zeta(2, at / 2) - zeta(2, (at + p) / 2)) / 4
        by_nu -= p * (at + p + 4) / (2 * at * (at + p) * (at + p + 2))
        return sums.rows * by_nu * (at * at / nu) ** 2

    def differentiate(self, state: Array, distances: Array, sizes: Sizes) -> TailDerivatives:
        """Differentiate the log-densities of one class, with a state (t,), at distances (u,)."""
        nu = self._nu(state)
        weights, inside = (nu + sizes) / (nu + distances), self._is_inside(state)[:, None]
        shortfall = (distances - sizes) / (nu + distances)
        by_nu = _by_size(_first_terms, nu, sizes) + (shortfall - np.log1p(distances / nu)) / 2
        by_nu_twice = _by_size(_second_terms, nu, sizes) + shortfall**2 / (2 * (nu + sizes))
        return TailDerivatives(
            weights,
            2 * weights / (nu + distances),
            inside * nu * by_nu,
            inside * nu * shortfall / (nu + distances),
            inside * nu * (by_nu + nu * by_nu_twice),
        )

    def degrees_of_freedom(self, state: Array) -> Array:
        """Return each class's nu (K,)."""
        return self._nu(state[..., -1])

    def quantities(self) -> list[Quantities]:
        """Return nu, as a function of any state that ends with the tails'."""
        owners = self._table.constants()

        def values(state: Array) -> Array:
            return self.degrees_of_freedom(state)[list(owners.values())]

        return [Quantities("further", list(owners), (0, np.inf), values, has_limit=True)]

    def dpars(self, state: Array, n: int) -> dict[str, Array]:
        nu = self.degrees_of_freedom(state)
        return {predictor.name: np.full(n, nu[k]) for k, _, predictor in self._table.cells}

    def stretches(self, state: Array, classes: Array, rng: np.random.Generator) -> Array:
        """Draw the factor (n,) by which each row's normal residuals are multiplied."""
        nu = self.degrees_of_freedom(state)[classes]
        return np.sqrt(nu / rng.chisquare(nu))


class NormalTails(StudentTails):
    """The tails of K normal classes in D dimensions. They have no parameters, so t = 0.

    The inherited methods turn their empty state into empty coordinates and derivatives.
    """

    def __init__(self, K: int, D: int) -> None:
        self.blocks, self.initial, self._D = [], np.empty((K, 0)), D

    def weigh(self, state: Array, distances: Array, sizes: Sizes) -> _Weighed:
        ones = np.array([1.0, 1.0, 1.0, 0.0, 0.0])
        return -0.5 * distances, lambda resp: (resp, resp.sum(-1, keepdims=True) * ones)

    def update(self, state: Array, sums: TailSums, step: Array) -> Array:
        return state

    def differentiate(self, state: Array, distances: Array, sizes: Sizes) -> TailDerivatives:
        none = np.empty((0, len(distances)))
        return TailDerivatives(np.ones(len(distances)), np.zeros(len(distances)), none, none, none)

    def degrees_of_freedom(self, state: Array) -> Array:
        return np.full(len(state), np.inf)

    def quantities(self) -> list[Quantities]:
        return []

    def dpars(self, state: Array, n: int) -> dict[str, Array]:
        return {}

    def stretches(self, state: Array, classes: Array, rng: np.random.Generator) -> Array:
        return np.ones(len(classes))


def _dot(left: Array, right: Array) -> Array:
    return (left[..., None, :] @ right[..., None])[..., 0]


def _by_size(function: Callable[[Array, Sizes], Array], nu: Array, sizes: Sizes) -> Array:
    """Evaluate a function of nu (..., 1) and of each row's size, once for each size."""
    if isinstance(sizes, int):
        return function(nu, sizes)
    return function(nu, np.arange(sizes.max(initial=0) + 1)).take(sizes, axis=-1)


def _log_gamma_ratio(nu: Array, p: Sizes) -> Array:
    """Return the log of a t density over a normal one, at their common centre."""
    a, b = nu / 2, p / 2

    def remainder(x: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x

    # For a large nu the difference of log-gammas loses digits, which Stirling's series keeps.
    series = (a + b - 0.5) * np.log1p(b / a) - b + remainder(a + b) - remainder(a)
    return np.where(a > 50, series, gammaln(a + b) - gammaln(a) - b * np.log(a))


def _first_terms(nu: Array, p: Sizes) -> Array:
    """Return the terms of the log-density's derivative by nu that are free of the distance."""
    return (digamma((nu + p) / 2) - digamma(nu / 2)) / 2


def _second_terms(nu: Array, p: Sizes) -> Array:
    """Return the same for the second derivative; zeta(2, x) is the trigamma function."""
    return (zeta(2, (nu + p) / 2) - zeta(2, nu / 2)) / 4 + p / (2 * nu * (nu + p))
