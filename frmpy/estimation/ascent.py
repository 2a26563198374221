"""Maxima near a known one: for a replicate of the data, or with one parameter held.

In coordinates where the known maximum's information is the identity, a nearby problem is almost
spherical, and L-BFGS finds its maximum in a few E-steps. `ascend` differs from
`polish` in that it keeps to the given axes, which may span only part of the space, and
judges its gradient along them alone.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from frmpy.data import Chunks
from frmpy.estimation.surface import WALL, Section, Surface
from frmpy.likelihood import Chunk, Expectation, MixtureLikelihood
from frmpy.linalg import Array

# For the gradient, in standard errors.
_SLOPE = 3e-5


class Ascent(NamedTuple):
    """Where an ascent stopped; the objective is minus infinity if it could not begin."""

    working: Array
    objective: float
    expectation: Expectation
    slope: Array  # (m,) along the axes

    @property
    def converged(self) -> bool:
        level = np.abs(self.slope).max(initial=0.0) <= 10 * _SLOPE
        return bool(level and self.objective > -np.inf)


def ascend(
    likelihood: MixtureLikelihood, data: Chunks[Chunk], origin: Array, axes: Array, steps: int
) -> Ascent:
    """Climb from working parameters (P,), moving only along `axes` (P, m)."""
    surface = Surface(likelihood, data, origin)

    def here() -> Ascent:
        if not surface.valid:
            return Ascent(surface.working, -np.inf, surface.expectation, np.zeros(axes.shape[1]))
        return Ascent(
            surface.working, surface.objective, surface.expectation, surface.gradient @ axes
        )

    best = here()
    if best.converged or not surface.valid:
        return best
    section = Section(surface, axes, reach=3 * np.sqrt(axes.shape[1]))

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal best
        value = min(section.value(x), WALL)
        if surface.valid and surface.objective >= best.objective:
            best = here()
        return value, section.slope(x)

    options = {"maxiter": steps, "ftol": 0.0, "gtol": _SLOPE / section.unit, "maxcor": 20}
    optimize.minimize(loss, np.zeros(axes.shape[1]), method="l-bfgs-b", jac=True, options=options)
    return best
