"""Finish a fit with scipy.optimize, and judge its convergence by a scaled gradient.

One E-step gives both the objective and, by Fisher's identity, its gradient. Each parameter is
scaled by the root of its complete-data information, so the gradient is in standard errors and free
of the data's units. L-BFGS does the climbing, since a step costs only one E-step. Where it is slow,
as on the curved ridges of a model with a class too many, it is restarted every so often in
coordinates that the exact Hessian whitens. That takes about a third of the time of plain L-BFGS,
and far less than Newton's method.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from frmpy.compiled.layouts import DEGENERATE
from frmpy.data import Chunks
from frmpy.estimation.options import DERIVATIVES, SearchOptions, scipy_method
from frmpy.estimation.screening import screen
from frmpy.exceptions import InputError
from frmpy.likelihood import Chunk, Derivatives, Expectation, MixtureLikelihood
from frmpy.linalg import Array, eigh

_OPTIONS: dict[str, dict[str, float]] = {
    "l-bfgs-b": {"ftol": 0.0, "gtol": 0.0, "maxcor": 40},
    "tnc": {"ftol": 0.0},
}
_LONG_RUN, _SHORTEST_RUN, _MOST_RESTARTS = 5000, 30, 40
_MOST_PARAMETERS_TO_WHITEN = 3000
# A direction is stretched as if it had at least this share of the complete-data information.
_LEAST_CURVATURE = 1e-4
# Stands for the objective where it is undefined. Infinity would end a line search outright.
_WALL = 1e10
# For an ascent's gradient, in standard errors.
_SLOPE = 3e-5


class NotFiniteError(InputError):
    """There is no likelihood to climb from."""


class Optimum(NamedTuple):
    """Where the optimiser stopped.

    Attributes
    ----------
    working : (P,) ndarray
    expectation : Expectation
        The E-step there.
    gradient : float
        The largest entry of the scaled gradient, comparable with `TOLERANCE`.
    """

    working: Array
    expectation: Expectation
    gradient: float
    converged: bool
    iterations: int
    method: str

    @property
    def objective(self) -> float:
        return float(self.expectation.objective[0])


class Surface:
    """The objective at the last point visited, so that its value and gradient cost one E-step.

    Attributes
    ----------
    working, gradient : (P,) ndarray
    expectation : Expectation
    objective : float
    valid : bool
        Whether the objective and gradient are finite.
    scale : (P,) ndarray or float
        What the parameters are multiplied by for scipy.
    """

    def __init__(self, likelihood: MixtureLikelihood, data: Chunks[Chunk], working: Array) -> None:
        self.likelihood, self.data = likelihood, data
        self.scale: Array | float = 1.0
        self._visit(working)
        self._root_n = np.sqrt(self.expectation.counts.sum())

    def _visit(self, working: Array) -> None:
        self.working, self.expectation = working, self.likelihood.expect_at(working, self.data)
        self.objective = self.expectation.objective[0]
        self.gradient = self.likelihood.gradient(working, self.expectation)
        self.valid = bool(np.isfinite(self.objective + self.gradient.sum()))

    def move_to(self, working: Array) -> bool:
        """Evaluate at `working`, unless that was the last point; return whether it is valid."""
        if not np.array_equal(working, self.working):
            self._visit(working)
        return self.valid

    def rescale(self) -> None:
        """Scale each parameter by the root of its information."""
        information = self.likelihood.information_diagonal(self.working, self.expectation)
        self.scale = np.sqrt(information + 1)

    @property
    def largest_gradient(self) -> float:
        return float(np.abs(self.gradient / self.scale).max(initial=0.0) / self._root_n)

    def settle(self, tolerance: float) -> None:
        """Take EM steps while they flatten the gradient, since they need no line search."""
        for _ in range(_SHORTEST_RUN):
            before, largest_gradient = self.working, self.largest_gradient
            state = self.likelihood.update(self.expectation)[0]
            if largest_gradient <= tolerance or not np.isfinite(state).all():
                return
            valid = self.move_to(self.likelihood.to_working(state))
            if not (valid and self.largest_gradient < largest_gradient):
                self.move_to(before)
                return

    def _scaled_information(self) -> Array:
        hessian = Derivatives(self.likelihood, self.working).hessian(self.data)
        scaled = -hessian / np.outer(self.scale, self.scale)
        return scaled if np.isfinite(scaled).all() else np.eye(len(scaled))

    def whitening(self) -> Array:
        """Return axes (P, P) for the scaled parameters, along which the curvature is 1."""
        values, vectors = eigh(self._scaled_information())
        return vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))

    def climb(
        self,
        method: str,
        steps: int,
        axes: Array | None,
        is_level: Callable[[], bool],
        options: SearchOptions,
        reach: float = 1.0,
    ) -> int:
        """Run one scipy method from the current point, and return its iterations.

        Parameters
        ----------
        axes : (P, m) ndarray or None
            Directions for the scaled parameters. None means each parameter's own.
        is_level : callable
            Says when L-BFGS has gone far enough. Other methods go by their own rules.
        reach : float
            L-BFGS begins with a step of length 1. The unit of a step is chosen to make that as long
            as the gradient, which on whitened axes is Newton's step, but no longer than this.
        """
        quasi_newton, origin, height = method == "l-bfgs-b", self.working, self.objective
        if quasi_newton and is_level():
            return 0

        def slope() -> Array:
            scaled = self.gradient / self.scale
            return scaled if axes is None else scaled @ axes

        unit = (min(float(np.linalg.norm(slope())), reach) or 1.0) if quasi_newton else 1.0

        def point(x: Array) -> Array:
            return origin + unit * (x if axes is None else axes @ x) / self.scale

        def fall(x: Array) -> float:
            is_valid = self.move_to(point(x))
            return min((height - self.objective) / unit**2, _WALL) if is_valid else _WALL

        def fall_gradient(x: Array) -> Array:
            return -slope() / unit if self.move_to(point(x)) else 0 * x

        def curvature(x: Array) -> Array:
            return self._scaled_information() if self.move_to(point(x)) else np.eye(len(x))

        def watch(x: Array, *_: object) -> None:
            if options.callback:
                options.callback(point(x))
            if quasi_newton and is_level():
                raise StopIteration

        order = DERIVATIVES[method]
        smooth = order > 0 and method not in ("newton-cg", "slsqp")
        result = optimize.minimize(
            fall,
            np.zeros(len(slope())),
            method=method,
            jac=fall_gradient if order > 0 else None,
            hess=curvature if order > 1 else None,
            tol=options.tol * self._root_n if smooth else options.tol**2,
            callback=watch,
            options={"maxfun" if method == "tnc" else "maxiter": steps, **_OPTIONS.get(method, {})},
        )
        self.move_to(point(result.x) if result.fun <= 0 else origin)
        return int(result.nit)


def ascend(
    likelihood: MixtureLikelihood, data: Chunks[Chunk], origin: Array, axes: Array, steps: int
) -> tuple[Surface, bool]:
    """Climb from working parameters (P,) along `axes` (P, m); return the top, and if it converged.

    This finds a maximum near a known one: for a replicate of the data, or with one parameter held.
    In coordinates where the known maximum's information is the identity, a nearby problem is almost
    spherical, and L-BFGS needs only a few E-steps. Unlike `polish`, it keeps to the given axes,
    which may span only part of the space, and judges its gradient along them alone.
    """
    surface, reach = Surface(likelihood, data, origin), 3 * np.sqrt(axes.shape[1])

    def is_level(limit: float = _SLOPE) -> bool:
        return bool(np.abs(surface.gradient @ axes).max(initial=0.0) <= limit)

    if surface.valid and not is_level(10 * _SLOPE):
        surface.climb("l-bfgs-b", steps, axes, is_level, SearchOptions(), reach)
    return surface, surface.valid and is_level(10 * _SLOPE)


def polish(
    likelihood: MixtureLikelihood, data: Chunks[Chunk], working: Array, options: SearchOptions
) -> Optimum:
    """Climb from working parameters (P,) to the nearest maximum.

    A `method` in the options is run once, in place of restarted L-BFGS, and their `maxiter` caps
    the iterations.
    """
    method, maxiter, tolerance = options.method, options.maxiter, options.tol
    surface, P = Surface(likelihood, data, working), len(working)
    if not np.isfinite(surface.objective):
        raise NotFiniteError("The log-likelihood is not finite at the starting parameters.")
    surface.rescale()
    name = scipy_method(method or "l-bfgs-b")
    restarts = not method and P <= _MOST_PARAMETERS_TO_WHITEN
    # Between Hessians, spend a few times what one costs.
    run = _SHORTEST_RUN + P * P // (4 * likelihood.work) if restarts else maxiter or _LONG_RUN
    iterations = 0
    for restart in range(1 + _MOST_RESTARTS * restarts):
        if (steps := run if maxiter is None else min(run, maxiter - iterations)) <= 0 or not P:
            break
        axes = surface.whitening() if restart else None
        taken = surface.climb(
            name, steps, axes, lambda: surface.largest_gradient <= tolerance, options
        )
        if taken:
            surface.rescale()
        iterations += taken
        if surface.largest_gradient <= tolerance or (restart and not taken):
            break
        if screen(likelihood, surface.expectation)[0] == DEGENERATE:
            break  # there is no maximum to reach
    # Rounding error in the objective can stop a line search short of the tolerance.
    if not method and maxiter is None and tolerance < surface.largest_gradient < 1e4 * tolerance:
        surface.settle(tolerance)
    gradient = surface.largest_gradient
    converged = gradient <= 10 * tolerance
    return Optimum(surface.working, surface.expectation, gradient, converged, iterations, name)
