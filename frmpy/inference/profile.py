"""Confidence limits from the profile likelihood of one linear function of the parameters.

The likelihood is maximised with that function held at growing distances from its estimate, until
the deviance passes the critical value. Brent's method then finds the crossing.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import compress

import numpy as np
import pandas as pd
from scipy import linalg, optimize
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from frmpy.core import Fit
from frmpy.core.labels import in_chart_of
from frmpy.estimation import SearchOptions, search
from frmpy.exceptions import DegenerateFitError, IdentificationWarning, InputError, warn
from frmpy.inference.identification import coincidence_note, identification_note
from frmpy.inference.wald import critical_value
from frmpy.linalg import Array
from frmpy.report import list_names

_HIGHER_MAXIMUM = 0.05
_GROWTH = 1.5
# In standard errors, or working units if those are shorter. No limit by here is none at all.
_FURTHEST = 300.0
# In the root of the deviance. A wider gap at the limit is a jump, and not a crossing.
_GAP = 0.02


@np.errstate(all="ignore")
def profile_conf_int(fit: Fit, names: str | Iterable[str], alpha: float = 0.05) -> pd.DataFrame:
    """Return profile-likelihood intervals, which need no symmetry about the estimate.

    With a prior, the penalised likelihood is profiled.

    Parameters
    ----------
    names : str or iterable of str
        Entries of `params`.

    Returns
    -------
    DataFrame
        Limits in the columns 0 and 1, as from `conf_int`. With a warning, a limit is infinite
        if the data set none, and NaN if a class collapses before the profile reaches it, or if
        the parameter is not identified.
    """
    critical, parameters = critical_value(alpha), fit.likelihood.parameters
    names, known = [names] if isinstance(names, str) else list(names), parameters.names
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{unknown[0]!r} is not a parameter; use {list_names(known, 20)}.")
    if fixed := [name for name in names if name in fit.likelihood.restrictions.fixed]:
        raise InputError(f"{fixed[0]!r} is fixed, so it has no profile.")
    if fit.survey_design:
        raise InputError(
            f"A profile likelihood is not valid with {fit.survey_design}; "
            "use conf_int() or bootstrap()."
        )
    limits, gain = np.full((len(names), 2), np.nan), 0.0
    arbitrary = fit.arbitrary[[known.index(name) for name in names], None]
    if arbitrary.any():
        warn(identification_note(fit) or coincidence_note(fit), IdentificationWarning)
    for row, name in compress(zip(limits, names, strict=True), ~arbitrary[:, 0]):
        profile = Profile(fit, parameters.working_derivatives(np.array(known) == name))
        row[:] = [fit.params[known.index(name)] + profile.limit(critical, s) for s in (-1, 1)]
        gain = max(gain, profile.gain)
    lost = np.argwhere(np.isnan(limits) & ~arbitrary)
    if ends := [f"{names[i]} ({['below', 'above'][j]})" for i, j in lost]:
        note = f"The profile of {list_names(ends)} could not be followed to a limit."
        warn(note, ConvergenceWarning)
    if gain > _HIGHER_MAXIMUM:
        note = f"Profiling found a log-likelihood {gain:.3g} higher; refit with more starts."
        warn(note, ConvergenceWarning)
    return pd.DataFrame(limits, names)


class Profile:
    """The highest objective for each value of ``gradient @ working``, followed from a fit.

    Distances are measured in standard errors, so nothing depends on the data's units.

    Attributes
    ----------
    gain : float
        How far above the fit any point visited lies.
    """

    def __init__(self, fit: Fit, gradient: Array) -> None:
        self._problem, self._working = fit.problem, fit.working
        self._on_boundary = bool(fit.inverse_information.flat.size)
        axes = fit.inverse_information.axes()
        along = gradient @ axes
        self._unit = float(np.linalg.norm(along))
        self._gradient, self._forward = gradient / self._unit, axes @ along / self._unit
        self._sideways = axes @ linalg.null_space(along[None] / self._unit)
        self._best = fit.likelihood.expect_at(fit.working, fit.problem.chunks).objective[0]
        self.gain = 0.0

    def limit(self, critical: float, side: int) -> float:
        """Return the change, of sign `side`, at which the deviance reaches ``critical**2``.

        It is infinite if the deviance never does, and NaN if the profile cannot be followed.
        """
        inside, gaps = {0.0: self._working}, {0.0: -critical}

        def gap(distance: float) -> float:
            if distance not in gaps:
                last = max(inside)
                best = self._maximise(side * distance, inside[last], distance / (last or np.inf))
                drop = self._best - best.record.objective if best else np.inf
                self.gain = max(self.gain, -drop)
                gaps[distance] = min(np.sqrt(2 * max(drop, 0.0)), 1e3) - critical
                if best and gaps[distance] < 0:
                    inside[distance] = best.working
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

    def _maximise(self, distance: float, previous: Array, stretch: float) -> Fit | None:
        """Maximise at a signed distance, from the solution (P,) at 1 / `stretch` of it."""
        likelihood, working = self._problem.likelihood, self._working
        starts = [working + stretch * (previous - working)]
        if self._on_boundary:
            # A parameter on a boundary has no gradient, but may now belong inside.
            interior = likelihood.to_interior(likelihood.to_state(previous)[None])[0]
            starts = [previous, in_chart_of(likelihood, likelihood.to_working(interior), previous)]
        fits = []
        for start in starts:
            start = start + (distance - self._gradient @ (start - working)) * self._forward
            with suppress(DegenerateFitError):
                fits.append(search(self._problem, SearchOptions(start=start, axes=self._sideways)))
        return max(fits, key=lambda fit: fit.record.objective, default=None)
