"""The objective as scipy's minimisers want it, for finishing a fit and for maxima near one.

One E-step gives both the value and, by Fisher's identity, the gradient. A `Surface` keeps the last
of them, and a `Section` restricts it to given axes and changes its sign.
"""

from copy import copy

import numpy as np
from scipy import optimize

from frmpy.data import Chunks
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

# Stands for the objective where it is undefined. Infinity would end a line search outright.
WALL = 1e10
# For an ascent's gradient, in standard errors.
_SLOPE = 3e-5


class Surface:
    """The objective at the last point visited, so that its value and gradient cost one E-step.

    Attributes
    ----------
    working, gradient : (P,) ndarray
    expectation : Expectation
    """

    def __init__(self, likelihood: MixtureLikelihood, data: Chunks[Chunk], working: Array) -> None:
        self.likelihood, self.data = likelihood, data
        self._visit(working)

    def _visit(self, working: Array) -> None:
        self.working, self.expectation = working, self.likelihood.expect_at(working, self.data)
        self.gradient = self.likelihood.gradient(working, self.expectation)

    @property
    def objective(self) -> float:
        return self.expectation.objective[0]

    @property
    def valid(self) -> bool:
        return bool(np.isfinite(self.objective + self.gradient.sum()))

    def move_to(self, working: Array) -> bool:
        """Evaluate at `working`, unless that was the last point; return whether it is valid."""
        if not np.array_equal(working, self.working):
            self._visit(working)
        return self.valid


class Section:
    """The fall in a surface from its current point, as a function of steps x (m,) along axes.

    Parameters
    ----------
    axes : (P, m) ndarray or None
        Directions for the parameters times `scale` (P,). None means each parameter's own.
    reach : float, optional
        L-BFGS begins with a step of length 1. Given a `reach`, the `unit` of x makes that step as
        long as the gradient, which on whitened axes is Newton's step, but no longer than this.
    """

    def __init__(
        self,
        surface: Surface,
        axes: Array | None,
        scale: Array | float = 1.0,
        reach: float | None = None,
    ) -> None:
        self._surface, self._axes, self._scale = surface, axes, scale
        self.origin, self._objective = surface.working, surface.objective
        self.unit = 1.0
        if reach is not None:
            self.unit = min(float(np.linalg.norm(self._gradient())), reach) or 1.0

    def _gradient(self) -> Array:
        scaled = self._surface.gradient / self._scale
        return scaled if self._axes is None else scaled @ self._axes

    def point(self, x: Array) -> Array:
        """Return the working parameters (P,) at x."""
        move = x if self._axes is None else self._axes @ x
        return self.origin + self.unit * move / self._scale

    def value(self, x: Array) -> float:
        """Move the surface to x, and return the fall there."""
        valid = self._surface.move_to(self.point(x))
        return (self._objective - self._surface.objective) / self.unit**2 if valid else WALL

    def slope(self, x: Array) -> Array:
        """Move the surface to x, and return the gradient (m,) of `value`."""
        return -self._gradient() / self.unit if self._surface.move_to(self.point(x)) else 0 * x


def ascend(
    likelihood: MixtureLikelihood, data: Chunks[Chunk], origin: Array, axes: Array, steps: int
) -> tuple[Surface, bool]:
    """Climb from working parameters (P,) along `axes` (P, m); return the top, and if it converged.

    This finds a maximum near a known one: for a replicate of the data, or with one parameter held.
    In coordinates where the known maximum's information is the identity, a nearby problem is almost
    spherical, and L-BFGS needs only a few E-steps. Unlike `polish`, it keeps to the given axes,
    which may span only part of the space, and judges its gradient along them alone.
    """
    surface = Surface(likelihood, data, origin)
    top = copy(surface)

    def is_level() -> bool:
        return bool(np.abs(top.gradient @ axes).max(initial=0.0) <= 10 * _SLOPE)

    if not top.valid or is_level():
        return top, top.valid
    section = Section(surface, axes, reach=3 * np.sqrt(axes.shape[1]))

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal top
        value = min(section.value(x), WALL)
        if surface.valid and surface.objective >= top.objective:
            top = copy(surface)
        return value, section.slope(x)

    options = {"maxiter": steps, "ftol": 0.0, "gtol": _SLOPE / section.unit, "maxcor": 20}
    optimize.minimize(loss, np.zeros(axes.shape[1]), method="l-bfgs-b", jac=True, options=options)
    return top, is_level()
