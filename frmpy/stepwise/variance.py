"""The covariance of the last step, from the stacked estimating equations of all the steps.

Unit i adds s_i to the first step's score, t_ik (a_is - E_ks) to the equation for the error matrix
E, and u_i to the last step's. Its whole influence on the last step's equations is

    u_i + sum_k t_ik h_ik + J' V s_i,

where h_ik is the effect through E of a member of class k with assignments a_i, V is the first
step's inverse information, and J the derivative of the summed u by that step's parameters. The
sandwich of these sums carries the covariance between the steps. Calibrated weights have no E, and
the middle term is then the unit's effect on their regression.

J holds the assignments fixed. The corrections are consistent under any fixed rule of assignment,
so moving the rule has no first-order effect, and the modal rule's jumps need no smoothing.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from frmpy.core.information import Covariance, blanked
from frmpy.core.sampling import Strata
from frmpy.data import Chunks, LocalChunks
from frmpy.likelihood import Chunk, Derivatives
from frmpy.linalg import Array
from frmpy.stepwise.methods import Calibrated, Method, ThreeStep, TwoStep, sum_over_classes

# A flat direction of the first step matters if one unit along it moves an estimate by this many
# standard errors. One that leads to a boundary moves nothing.
_NOTICEABLE_SHIFT = 0.05


class _LastStep:
    """Each unit's u, for chunks whose only part is their units' positions in the fit."""

    def __init__(self, method: Method) -> None:
        self._method, units = method, method.variables.units
        self._place = np.full(len(method.first.rows), -1)
        self._place[units] = np.arange(len(units))

    def _where_present(
        self, function: Callable[[Array], Array], units: Array, *shape: int
    ) -> Array:
        """Evaluate (*shape, U) a function of the last step's units; the others get zeros."""
        at, values = self._place[units], np.zeros((*shape, len(units)))
        if (present := at >= 0).all():
            return function(at)
        if present.any():
            values[..., present] = function(at[present])
        return values

    def unit_scores(self, chunk: Chunk) -> Array:
        """Return u (Q, U), not multiplied by the units' weights."""
        return self._where_present(self._method.scores, chunk.parts[0], self._method.size)


class _Influence(_LastStep):
    """Each unit's whole influence.

    Attributes
    ----------
    shifts : (Q, f) ndarray
        The change of the summed u along each flat direction of the first step.
    """

    def __init__(self, method: Method) -> None:
        super().__init__(method)
        first = self._first = method.first
        self._derivatives = Derivatives(first.likelihood, first.fit.working)
        self._loadings: Array | None = None
        self.shifts = np.empty((method.size, 0))
        if isinstance(method, ThreeStep):
            self._by_errors = method.by_errors() / first.counts[:, None, None]
        if isinstance(method, ThreeStep | TwoStep | Calibrated):
            bread = first.fit.inverse_information
            slopes = self.chunks().total(self._by_first_step).T
            self._loadings = slopes @ bread.matrix
            self.shifts = slopes @ bread.flat

    def chunks(self, order: Array | None = None) -> Chunks[Chunk]:
        """Return the chosen units (u,) of the fit in that order, or by default all."""
        first, rows, sampling = self._first, self._first.rows, self._first.sampling
        order = np.arange(len(rows)) if order is None else order
        size = min(first.likelihood.chunk_rows, self._method.likelihood.chunk_rows, 4096)
        blocks = np.array_split(order, min(-(-len(rows.responses) // size), len(order)))
        chunks = [
            Chunk(rows.weights[units], None if sampling is None else sampling[units], (units,))
            for units in blocks
        ]
        return LocalChunks(chunks, first.threads)

    def _measured(self, chunk: Chunk) -> Chunk:
        return self._first.likelihood.prepare(self._first.rows.take(chunk.parts[0], chunk.weights))

    def _through_errors(self, method: ThreeStep, units: Array) -> Array:
        """Return h (K, Q, U)."""
        return self._by_errors @ (method.assigned[:, units] - method.errors[..., None])

    def _by_first_step(self, chunk: Chunk) -> Array:
        """Return these units' part (P, Q) of J."""
        method, units = self._method, chunk.parts[0]
        shape = (self._first.K, method.size)
        if isinstance(method, TwoStep):
            slopes = self._where_present(method.by_log_density, units, *shape)
            return self._derivatives.contrasts(self._measured(chunk), slopes, gate=False)
        if isinstance(method, ThreeStep):
            slopes = self._through_errors(method, units)
        elif isinstance(method, Calibrated):
            slopes = self._where_present(method.by_posterior, units, *shape)
        posterior = self._first.posterior[:, units]
        slopes -= sum_over_classes(posterior, slopes)
        slopes *= (posterior * chunk.weights)[:, None]
        return self._derivatives.contrasts(self._measured(chunk), slopes, gate=True)

    def unit_scores(self, chunk: Chunk) -> Array:
        """Return the influence (Q, U), not multiplied by the units' weights."""
        method, units, total = self._method, chunk.parts[0], super().unit_scores(chunk)
        if isinstance(method, ThreeStep):
            posterior = self._first.posterior[:, units]
            total += sum_over_classes(posterior, self._through_errors(method, units))
        elif isinstance(method, Calibrated):
            total += self._where_present(method.through_weights, units, len(total))
        if self._loadings is not None:
            total += self._loadings @ self._derivatives.unit_scores(self._measured(chunk))
        return total


def stacked_covariance(method: Method, may_be_exact: bool = False) -> Covariance:
    """Return the covariance of the last step's working parameters; see `ErrorSettings.sandwich`."""
    influence, settings = _Influence(method), method.first.fit.errors
    covariance = settings.sandwich(
        method.bread,
        influence,
        influence.chunks,
        method.variables.nobs,
        _LastStep(method),
        may_be_exact,
    )
    shifts = method.bread.matrix @ influence.shifts
    return covariance.with_flat(shifts[:, _noticeable(shifts, covariance.matrix).any(0)])


def variance_of_sums(method: Method) -> Array:
    """Return the variance (Q, Q) of the summed u; NaN where the first step leaves it open."""
    influence, settings = _Influence(method), method.first.fit.errors
    if settings.clusters is not None and not settings.strata:
        # These sums need not be zero, so the clusters are centred, as those of a stratum are.
        G = settings.clusters.max() + 1
        settings = replace(settings, strata=Strata(np.zeros(G, int), np.ones(G), np.full(1, G)))
    variance = settings.score_products(influence, influence.chunks)
    return blanked(variance, np.any(_noticeable(influence.shifts, variance), axis=1))


def _noticeable(shifts: Array, covariance: Array) -> Array:
    return np.abs(shifts) > _NOTICEABLE_SHIFT * np.sqrt(np.abs(covariance.diagonal()))[:, None]
