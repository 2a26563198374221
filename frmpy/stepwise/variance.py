"""The variance of the last step's sums, from the stacked estimating equations of all the steps.

Unit i adds s_i to the first step's score, and u_i to the last step's. It has posteriors t_ik, and
as a member of class k it would move the summed u by h_ik, through the error matrix or the weights
that undo it. So its whole influence on the last step's equations is

    u_i + sum_k t_ik h_ik + J' V s_i,

where V is the first step's inverse information, and J the derivative of the summed u by that step's
parameters. The sandwich of these sums carries the covariance between the steps.

J holds the assignments fixed. The corrections are consistent under any fixed rule of assignment,
so moving the rule has no first-order effect, and the modal rule's jumps need no smoothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frmpy.core.information import Covariance, blanked
from frmpy.data import Chunks
from frmpy.likelihood import Chunk, Derivatives
from frmpy.linalg import Array
from frmpy.parameters import slices
from frmpy.stepwise.first import FirstStep

# A flat direction of the first step matters if one unit along it moves an estimate by this many
# standard errors. One that leads to a boundary moves nothing.
_NOTICEABLE_SHIFT = 0.05

# Takes the positions (U,) of some of the fit's units to their values (..., U).
OfUnits = Callable[[Array], Array]


class Equations(NamedTuple):
    """Q sums over the units of the fit, and the ways in which they depend on it.

    Attributes
    ----------
    scores : callable
        Gives u (Q, U), not multiplied by the units' weights.
    effects : callable, optional
        Gives h (K, Q, U).
    by_posterior : callable, optional
        Gives what the derivative (K, Q, U) of the summed u by the posteriors has besides h.
    by_log_density : callable, optional
        Gives the derivative (K, Q, U) of the summed u, if it depends on the responses' densities.
    """

    scores: OfUnits
    effects: OfUnits | None = None
    by_posterior: OfUnits | None = None
    by_log_density: OfUnits | None = None


def sum_over_classes(weights: Array, values: Array) -> Array:
    """Combine values (K, Q, U) by weights (K, U), giving (Q, U)."""
    return np.einsum("ku,kqu->qu", weights, values)


def through_bayes_rule(slopes: Array, posterior: Array, weights: Array) -> Array:
    """Turn slopes (K, Q, U) by posteriors (K, U) into weighted ones by log-densities, in place."""
    slopes -= sum_over_classes(posterior, slopes)
    slopes *= (posterior * weights)[:, None]
    return slopes


class Influence(NamedTuple):
    """Each unit's whole influence on some equations.

    Attributes
    ----------
    values : (Q, U) ndarray
    shifts : (Q, f) ndarray
        The change of the sums along each flat direction of the first step.
    """

    first: FirstStep
    equations: Equations
    values: Array
    shifts: Array

    def covariance(self, bread: Covariance, nobs: float, may_be_exact: bool = False) -> Covariance:
        """Return the covariance of the equations' root; see `ErrorSettings.sandwich`."""

        def direct(chunk: Chunk) -> Array:
            return self.equations.scores(chunk.parts[0])

        sandwich = self.first.fit.errors.sandwich
        covariance = sandwich(bread, self._whole, self._arranged, nobs, direct, may_be_exact)
        shifts = bread.matrix @ self.shifts
        return covariance.with_flat(shifts[:, _noticeable(shifts, covariance.matrix).any(0)])

    def variance(self) -> Array:
        """Return the variance (Q, Q) of the sums; NaN where the first step leaves it open."""
        variance = self.first.fit.errors.score_products(self._whole, self._arranged, centre=True)
        return blanked(variance, np.any(_noticeable(self.shifts, variance), axis=1))

    def _whole(self, chunk: Chunk) -> Array:
        return self.values.take(chunk.parts[0], 1)

    def _arranged(self, order: Array | None) -> Chunks[Chunk]:
        """Return chunks whose only part is their units' positions."""
        weights, sampling = self.first.rows.weights, self.first.sampling
        return self.first.blocks(order).transform(lambda x: Chunk(weights[x], sampling[x], (x,)))


def influences(first: FirstStep, *systems: Equations) -> list[Influence]:
    """Return the influence on each system of equations. They share two passes over the fit."""
    fit, places = first.fit, slices([len(system.scores(np.arange(1))) for system in systems])
    derivatives = Derivatives(fit.likelihood, fit.working)
    values = np.empty((places[-1].stop, first.U))

    def first_pass(units: Array) -> Array:
        """Enter the units' first two terms, and return their part (P, Q) of J."""
        chunk, posterior = first.chunk(units), first.posterior.take(units, 1)
        J = np.zeros((len(fit.working), len(values)))
        for system, rows in zip(systems, places, strict=True):
            values[rows, units] = system.scores(units)
            if system.by_log_density:
                J[:, rows] = derivatives.contrasts(chunk, system.by_log_density(units), gate=False)
            elif system.effects:
                slopes = system.effects(units)
                values[rows, units] += sum_over_classes(posterior, slopes)
                if system.by_posterior:
                    slopes += system.by_posterior(units)
                slopes = through_bayes_rule(slopes, posterior, chunk.weights)
                J[:, rows] = derivatives.contrasts(chunk, slopes, gate=True)
        return J

    def second_pass(units: Array) -> None:
        values[:, units] += loadings @ derivatives.unit_scores(first.chunk(units))

    J, shifts = first.blocks().total(first_pass), np.empty((len(values), 0))
    if J.any():  # as it is not for the naive method
        loadings, shifts = J.T @ fit.inverse_information.matrix, J.T @ fit.inverse_information.flat
        list(first.blocks().map(second_pass))
    pairs = zip(systems, places, strict=True)
    return [Influence(first, system, values[rows], shifts[rows]) for system, rows in pairs]


def _noticeable(shifts: Array, covariance: Array) -> Array:
    return np.abs(shifts) > _NOTICEABLE_SHIFT * np.sqrt(np.abs(covariance.diagonal()))[:, None]
