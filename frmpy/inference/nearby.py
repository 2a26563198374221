"""Maxima near a known one: for a replicate of the data, or with one parameter held.

In coordinates where the known maximum's information is the identity, a nearby problem is almost
a round bowl, and L-BFGS finds its bottom in a few E-steps. `ascend` differs from
`estimation.polish` in that it keeps to the given axes, which may span only part of the space, and
judges its gradient along them alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from frmpy.data import Chunks, LocalSource, Rows
from frmpy.estimation import SPURIOUS, Multistart, Solution
from frmpy.estimation.surface import WALL, Section, Surface
from frmpy.exceptions import DegenerateFitError
from frmpy.inference.alignment import aligned
from frmpy.inference.covariance import Covariance
from frmpy.inference.replicates import ReplicateError
from frmpy.likelihood import Chunk, Expectation, MixtureLikelihood
from frmpy.linalg import Array

_QUICK_STEPS = 40
# For the gradient, in standard errors.
_SLOPE = 3e-5


def natural_axes(covariance: Covariance) -> Array:
    """Return independent directions (P, P) of one standard error, but no longer than 1."""
    values, vectors = np.linalg.eigh(covariance.matrix + covariance.flat @ covariance.flat.T)
    return vectors * np.sqrt(values.clip(1e-16 * values.max(initial=1e-8), 1.0))


class Summit(NamedTuple):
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
) -> Summit:
    """Climb from working parameters (P,), moving only along `axes` (P, m)."""
    surface = Surface(likelihood, data, origin)

    def here() -> Summit:
        if not surface.valid:
            return Summit(surface.working, -np.inf, surface.expectation, np.zeros(axes.shape[1]))
        return Summit(surface.working, surface.height, surface.expectation, surface.gradient @ axes)

    best = here()
    if best.converged or not surface.valid:
        return best
    section = Section(surface, axes, reach=3 * np.sqrt(axes.shape[1]))

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal best
        value = min(section.value(x), WALL)
        if surface.valid and surface.height >= best.objective:
            best = here()
        return value, section.slope(x)

    options = {"maxiter": steps, "ftol": 0.0, "gtol": _SLOPE / section.unit, "maxcor": 20}
    optimize.minimize(loss, np.zeros(axes.shape[1]), method="l-bfgs-b", jac=True, options=options)
    return best


@dataclass(frozen=True, eq=False)
class Refitter:
    """Climbs from an estimate to the maximum for other rows, as fully as a fit converges.

    Attributes
    ----------
    working : (P,) ndarray
    axes : (P, P) ndarray or None
        The estimate's `natural_axes`; None if it is on a boundary, where they mean nothing.
    """

    likelihood: MixtureLikelihood
    working: Array
    axes: Array | None
    allow_spurious: bool

    def __call__(self, rows: Rows) -> Array:
        """Return working parameters (P,) that mean what the estimate's do."""
        source = LocalSource(rows)
        data = self.likelihood.prepare_all(source).using(1)
        search = Multistart(self.likelihood, source, data, 1, self.allow_spurious)
        solution = self._shortcut(search)
        try:
            solution = solution or search.resume(self.working)
        except DegenerateFitError:
            raise ReplicateError("degenerate") from None
        if reason := self._fault(solution):
            raise ReplicateError(reason)
        return aligned(self.likelihood, solution.optimum.working, self.working, data)

    def _shortcut(self, search: Multistart) -> Solution | None:
        """Return the maximum if the quick ascent leads to a sound one."""
        if self.axes is None:
            return None
        summit = ascend(self.likelihood, search.data, self.working, self.axes, _QUICK_STEPS)
        if not summit.converged:
            return None
        state = self.likelihood.to_state(summit.working)[None]
        # The gradient vanishes near any boundary, so there only EM can confirm a maximum.
        near_boundary = not np.allclose(self.likelihood.to_interior(state), state)
        try:
            solution = search.resume(summit.working, near_boundary)
        except DegenerateFitError:
            return None
        return None if self._fault(solution) else solution

    def _fault(self, solution: Solution) -> str:
        if solution.verdict == SPURIOUS and not self.allow_spurious:
            return "spurious"
        return "" if solution.optimum.converged else "not converged"
