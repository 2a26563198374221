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

import numpy as np

from frmpy.core.information import Covariance, blanked
from frmpy.data import Chunks, LocalChunks
from frmpy.likelihood import Chunk, Derivatives
from frmpy.linalg import Array
from frmpy.stepwise.methods import Calibrated, Method, ThreeStep, TwoStep, sum_over_classes

# A flat direction of the first step matters if one unit along it moves an estimate by this many
# standard errors. One that leads to a boundary moves nothing.
_NOTICEABLE_SHIFT = 0.05


class _Influence:
    """Each unit's whole influence, for chunks whose only part is their units' positions in the fit.

    Attributes
    ----------
    shifts : (Q, f) ndarray
        The change of the summed u along each flat direction of the first step.
    """

    def __init__(self, method: Method) -> None:
        first = method.first
        self._method, self._first = method, first
        self._place = np.full(len(first.rows), -1)
        self._place[method.variables.units] = np.arange(len(method.variables.units))
        self._derivatives = Derivatives(first.likelihood, first.fit.working)
        self._loadings: Array | None = None
        self.shifts = np.empty((method.size, 0))
        if isinstance(method, ThreeStep):
            self._by_errors = method.blocks.total(method.by_errors) / first.counts[:, None, None]
        if isinstance(method, ThreeStep | TwoStep | Calibrated):
            bread = first.fit.inverse_information
            slopes = self.chunks().total(self._by_first_step).T
            self._loadings = slopes @ bread.matrix
            self.shifts = slopes @ bread.flat

    def _if_present(self, function: Callable[[Array], Array], units: Array, *shape: int) -> Array:
        """Evaluate (*shape, U) a function of the last step's units; the others get zeros."""
        at, values = self._place[units], np.zeros((*shape, len(units)))
        if (present := at >= 0).all():
            return function(at)
        if present.any():
            values[..., present] = function(at[present])
        return values

    def chunks(self, order: Array | None = None) -> Chunks[Chunk]:
        """Return the chosen units (u,) of the fit in that order, or by default all."""
        first, rows = self._first, self._first.rows
        order = np.arange(len(rows)) if order is None else order
        size = min(first.likelihood.chunk_rows, self._method.likelihood.chunk_rows, 4096)
        blocks = np.array_split(order, min(-(-len(rows.responses) // size), len(order)))
        chunks = [Chunk(rows.weights[units], first.sampling[units], (units,)) for units in blocks]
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
            slopes = self._if_present(method.by_log_density, units, *shape)
            return self._derivatives.contrasts(self._measured(chunk), slopes, gate=False)
        if isinstance(method, ThreeStep):
            slopes = self._through_errors(method, units)
        elif isinstance(method, Calibrated):
            slopes = self._if_present(method.by_posterior, units, *shape)
        posterior = self._first.posterior[:, units]
        slopes -= sum_over_classes(posterior, slopes)
        slopes *= (posterior * chunk.weights)[:, None]
        return self._derivatives.contrasts(self._measured(chunk), slopes, gate=True)

    def direct(self, chunk: Chunk) -> Array:
        """Return u (Q, U), not multiplied by the units' weights."""
        return self._if_present(self._method.scores, chunk.parts[0], self._method.size)

    def whole(self, chunk: Chunk) -> Array:
        """Return the influence (Q, U), not multiplied by the units' weights."""
        method, units, total = self._method, chunk.parts[0], self.direct(chunk)
        if isinstance(method, ThreeStep):
            posterior = self._first.posterior[:, units]
            total += sum_over_classes(posterior, self._through_errors(method, units))
        elif isinstance(method, Calibrated):
            total += self._if_present(method.through_weights, units, len(total))
        if self._loadings is not None:
            total += self._loadings @ self._derivatives.unit_scores(self._measured(chunk))
        return total


def stacked_covariance(method: Method, may_be_exact: bool = False) -> Covariance:
    """Return the covariance of the last step's working parameters; see `ErrorSettings.sandwich`."""
    influence, nobs = _Influence(method), method.variables.nobs
    covariance = method.first.fit.errors.sandwich(
        method.bread, influence.whole, influence.chunks, nobs, influence.direct, may_be_exact
    )
    shifts = method.bread.matrix @ influence.shifts
    return covariance.with_flat(shifts[:, _noticeable(shifts, covariance.matrix).any(0)])


def variance_of_sums(method: Method) -> Array:
    """Return the variance (Q, Q) of the summed u; NaN where the first step leaves it open."""
    influence, settings = _Influence(method), method.first.fit.errors
    variance = settings.score_products(influence.whole, influence.chunks, centre=True)
    return blanked(variance, np.any(_noticeable(influence.shifts, variance), axis=1))


def _noticeable(shifts: Array, covariance: Array) -> Array:
    return np.abs(shifts) > _NOTICEABLE_SHIFT * np.sqrt(np.abs(covariance.diagonal()))[:, None]
