"""Finish a fit with scipy.optimize, and judge its convergence by a scaled gradient.

Each parameter is scaled by the root of its complete-data information, so the gradient is in
standard errors and free of the data's units. L-BFGS does the climbing, since a step costs only one
E-step. Where it is slow, as on the curved ridges of a model with a class too many, it is restarted
every so often in coordinates that the exact Hessian whitens. That takes about a third of the time
of plain L-BFGS, and far less than Newton's method.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from frmpy.compiled.layouts import DEGENERATE
from frmpy.data import Chunks
from frmpy.estimation.options import DERIVATIVES, SearchOptions, scipy_method
from frmpy.estimation.screening import screen
from frmpy.estimation.surface import Section, Surface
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


class _ScaledSurface(Surface):
    """The objective near a point, with each parameter scaled by the root of its information."""

    def __init__(self, likelihood: MixtureLikelihood, data: Chunks[Chunk], working: Array) -> None:
        super().__init__(likelihood, data, working)
        if not np.isfinite(self.objective):
            raise NotFiniteError("The log-likelihood is not finite at the starting parameters.")
        self.root_n = np.sqrt(self.expectation.counts.sum())
        self._rescale()

    def _rescale(self) -> None:
        information = self.likelihood.information_diagonal(self.working, self.expectation)
        self.scale = np.sqrt(information + 1)

    @property
    def largest_gradient(self) -> float:
        return float(np.abs(self.gradient / self.scale).max(initial=0.0) / self.root_n)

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

    def descend(self, method: str, steps: int, options: SearchOptions, axes: Array | None) -> int:
        """Run one scipy method from the current point, and return its iterations."""
        quasi_newton, tolerance = method == "l-bfgs-b", options.tol
        if quasi_newton and self.largest_gradient <= tolerance:
            return 0
        section = Section(self, axes, self.scale, reach=1.0 if quasi_newton else None)
        origin, point = section.origin, section.point

        def curvature(x: Array) -> Array:
            return self._scaled_information() if self.move_to(point(x)) else np.eye(len(x))

        def watch(x: Array, *_: object) -> None:
            if options.callback:
                options.callback(point(x))
            if quasi_newton and self.largest_gradient <= tolerance:
                raise StopIteration

        limits = {"maxfun" if method == "tnc" else "maxiter": steps, **_OPTIONS.get(method, {})}
        order = DERIVATIVES[method]
        smooth = order > 0 and method not in ("newton-cg", "slsqp")
        result = optimize.minimize(
            section.value,
            np.zeros(len(origin)),
            method=method,
            jac=section.slope if order > 0 else None,
            hess=curvature if order > 1 else None,
            tol=tolerance * self.root_n if smooth else tolerance**2,
            callback=watch,
            options=limits,
        )
        self.move_to(point(result.x) if result.fun <= 0 else origin)
        self._rescale()
        return int(result.nit)


def polish(
    likelihood: MixtureLikelihood, data: Chunks[Chunk], working: Array, options: SearchOptions
) -> Optimum:
    """Climb from working parameters (P,) to the nearest maximum.

    A `method` in the options is run once, in place of restarted L-BFGS, and their `maxiter` caps
    the iterations.
    """
    method, maxiter, tolerance = options.method, options.maxiter, options.tol
    surface, P = _ScaledSurface(likelihood, data, working), len(working)
    name = scipy_method(method or "l-bfgs-b")
    restarts = not method and P <= _MOST_PARAMETERS_TO_WHITEN
    # Between Hessians, spend a few times what one costs.
    run = _SHORTEST_RUN + P * P // (4 * likelihood.work) if restarts else maxiter or _LONG_RUN
    iterations = 0
    for restart in range(1 + _MOST_RESTARTS * restarts):
        if (steps := run if maxiter is None else min(run, maxiter - iterations)) <= 0 or not P:
            break
        axes = surface.whitening() if restart else None
        taken = surface.descend(name, steps, options, axes)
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
