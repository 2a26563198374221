"""Confidence limits from the profile likelihood of one linear function of the parameters."""

import numpy as np
from scipy import linalg, optimize

from frmpy.data import Chunks
from frmpy.estimation import DEGENERATE
from frmpy.estimation.screening import screen
from frmpy.inference.alignment import in_chart_of
from frmpy.inference.covariance import Covariance
from frmpy.inference.nearby import Summit, ascend, natural_axes
from frmpy.likelihood import Chunk, MixtureLikelihood
from frmpy.linalg import Array

_STEPS = 500
_GROWTH = 1.5
# In standard errors, or working units if those are shorter. No limit by here is none at all.
_FURTHEST = 300.0
# In the root of the deviance. A wider gap at the limit is a jump, and not a crossing.
_GAP = 0.02


class Profile:
    """The highest objective for each value of ``gradient @ working``, followed from a maximum.

    Distances are measured in `natural_axes`, so nothing depends on the data's units.

    Parameters
    ----------
    working, gradient : (P,) ndarray
    covariance : Covariance
        The inverse of the observed information at `working`.

    Attributes
    ----------
    gain : float
        How far above the maximum any point visited lies.
    """

    def __init__(
        self,
        likelihood: MixtureLikelihood,
        data: Chunks[Chunk],
        working: Array,
        covariance: Covariance,
        gradient: Array,
    ) -> None:
        self._likelihood, self._data, self._working = likelihood, data, working
        self._on_boundary = bool(covariance.flat.size)
        axes = natural_axes(covariance)
        along = gradient @ axes
        self._unit = float(np.linalg.norm(along))
        self._gradient, self._forward = gradient / self._unit, axes @ along / self._unit
        self._sideways = axes @ linalg.null_space(along[None] / self._unit)
        self._top = likelihood.expect_at(working, data).objective[0]
        self.gain = 0.0

    def limit(self, critical: float, side: int) -> float:
        """Return the change, of sign `side`, at which the deviance reaches ``critical**2``.

        It is infinite if the deviance never does, and NaN if the profile cannot be followed.
        """
        inside, gaps = {0.0: self._working}, {0.0: -critical}

        def gap(distance: float) -> float:
            if distance not in gaps:
                last = max(inside)
                summit = self._climb(side * distance, inside[last], distance / (last or np.inf))
                sound = screen(self._likelihood, summit.expectation, exact=True)[0] < DEGENERATE
                drop = self._top - summit.objective if sound else np.inf
                self.gain = max(self.gain, -drop)
                gaps[distance] = min(np.sqrt(2 * max(drop, 0.0)), 1e3) - critical
                if gaps[distance] < 0:
                    inside[distance] = summit.working
            return gaps[distance]

        distance = critical / _GROWTH
        while distance < _FURTHEST:
            if gap(distance) < 0:
                distance *= _GROWTH
                continue
            root = optimize.brentq(gap, max(inside), distance, xtol=1e-4, disp=False)
            if abs(gap(root)) < _GAP:
                return side * root * self._unit
            # A long step may have lost the ridge; a short one from just inside can regain it.
            distance = min(d for d in gaps if d > max(inside))
            del gaps[distance]
            if gap(distance) >= 0:
                return np.nan
        return side * np.inf

    def _climb(self, distance: float, previous: Array, stretch: float) -> Summit:
        """Maximise at a signed distance, from the solution (P,) at 1 / `stretch` of it."""
        likelihood, working = self._likelihood, self._working
        starts = [working + stretch * (previous - working)]
        if self._on_boundary:
            # A parameter on a boundary has no gradient, but may now belong inside.
            interior = likelihood.to_interior(likelihood.to_state(previous)[None])[0]
            starts = [previous, in_chart_of(likelihood, likelihood.to_working(interior), previous)]
        summits = []
        for start in starts:
            start = start + (distance - self._gradient @ (start - working)) * self._forward
            summits.append(ascend(likelihood, self._data, start, self._sideways, _STEPS))
        return max(summits, key=lambda summit: summit.objective)
