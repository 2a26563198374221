"""Errors and limits for a unit's own curve, given the responses that it has.

Given the parameters, the curve at a row is a mixture over the unit's posteriors, with a normal
distribution in each class for what the random effects add. Limits are quantiles of draws from that
mixture, under parameters drawn from their sampling distribution. The log-posteriors and the normal
moments are taken as linear in the parameters, as in the correction of Kackar and Harville (1984,
JASA 79). Exact values would let one poorly known log-SD, which is far from normal, swamp a limit.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import softmax

from frmpy.components import RandomEffects
from frmpy.components.categorical import draw_categories
from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.inference.bands import (
    DRAWS_EACH,
    NUMBERS_AT_A_TIME,
    draw_responses,
    parameter_steps,
    require_numeric,
)
from frmpy.inference.predictions import NewData, Target, expected_given_responses
from frmpy.linalg import Array

# A share of a curve's error.
_NEGLIGIBLE = 0.05


class OwnCurves:
    """The prediction "conditional" for n rows in memory, with the attributes of `Bands`."""

    def __init__(self, fit: Fit, new: NewData) -> None:
        likelihood, self._fit = fit.likelihood, fit
        values = partial(expected_given_responses, likelihood)
        self.target = Target("conditional", values, likelihood.outcomes)
        self._observations = new.read(fit, responses=True)
        _ = self._observations.rows  # refuses rows that are not in memory
        first = likelihood.components[0].regular
        self._effects = first if isinstance(first, RandomEffects) else None
        self._state_at = cache(lambda working: likelihood.to_state(np.frombuffer(working)))
        self._width = len(likelihood.outcomes)
        self.predicted = self._observations.per_row(partial(values, fit.state), likelihood.outcomes)
        self.errors = self._per_row(self._errors, self._width)

    def _per_row(self, function: Callable[[Rows], Array], width: int) -> Array:
        """Evaluate (n, width) on pieces small enough for the gradients of `_moments`."""
        cost = 3 * self._fit.likelihood.K * self._width * max(len(self._fit.working), 1)

        def in_pieces(rows: Rows) -> Array:
            return np.vstack(list(map(function, rows.split(max(NUMBERS_AT_A_TIME // cost, 1)))))

        return self._observations.per_row(in_pieces, range(width)).to_numpy()

    def _moments(self, rows: Rows, obs: bool, working: Array) -> Array:
        """Return the log-posterior, and the curve's mean and variance, as (3, K, n, c)."""
        likelihood, state = self._fit.likelihood, self._state_at(working.tobytes())
        means, K = likelihood.means(state, rows), likelihood.regular_classes
        posterior = rows.per_row(likelihood.scorer(state)(rows)[0].T)
        variances = np.zeros_like(means)
        if self._effects:
            own = likelihood.split_state(state)[1][:K]
            means[:K], variances[:K] = self._effects.conditional_moments(own, rows)
            variances[:K] += obs * self._effects.sigmas(own, rows) ** 2
        return np.array(np.broadcast_arrays(np.log(posterior)[..., None], means, variances))

    def _linearised(self, rows: Rows, obs: bool) -> tuple[Array, Array]:
        """Return `_moments` at the estimates, and their gradients (3, K, n, c, P)."""
        fit, moments = self._fit, partial(self._moments, rows, obs)
        values, gradients = moments(fit.working), fit.covariance.differentiate(moments, fit.working)
        gradients[~np.isfinite(gradients)] = 0.0  # where a class is ruled out
        return values, gradients.reshape(*values.shape, len(fit.working))

    def _errors(self, rows: Rows) -> Array:
        """Return the root of the posterior variance plus the delta method's (n, c)."""
        (logs, means, variances), gradients = self._linearised(rows, False)
        posterior = np.exp(logs)
        gaps = means - (posterior * means).sum(0)
        jacobian = (posterior[..., None] * (gradients[1] + gaps[..., None] * gradients[0])).sum(0)
        covariance, spread = self._fit.covariance, (posterior * (variances + gaps**2)).sum(0)
        errors = np.sqrt(spread + np.abs((jacobian @ covariance.matrix * jacobian).sum(-1)))
        # Where an occasion's SD is zero, the curve moves only with that SD, and negligibly.
        drift = np.abs(jacobian @ np.hstack([covariance.flat, covariance.unseen])).max(
            -1, initial=0
        )
        unknown = covariance.undetermined(np.concatenate(jacobian)).reshape(errors.shape)
        return np.where(unknown & (drift > _NEGLIGIBLE * errors), np.nan, errors)

    def mean_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for the curve."""
        return self._limits(alpha, False)

    def observation_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for a new response of the same unit."""
        require_numeric(self._fit, True)
        return self._limits(alpha, True)

    def _limits(self, alpha: float, obs: bool) -> Array:
        fit, rng = self._fit, np.random.default_rng(0)
        steps = parameter_steps(fit, alpha, rng)
        states = [fit.likelihood.to_state(fit.working + step) for step in steps]
        size = max(NUMBERS_AT_A_TIME // (self._width * len(steps) * DRAWS_EACH), 1)

        def quantiles(rows: Rows) -> Array:
            (values, gradients), limits, alone = self._linearised(rows, obs), [], rows.ungrouped()
            for at in np.array_split(np.arange(len(alone)), -(-len(alone) // size)):
                moments = values[:, :, at, :, None] + gradients[:, :, at] @ steps.T
                copies = alone.take(np.tile(at, DRAWS_EACH), np.ones(len(at) * DRAWS_EACH))
                draws = [
                    self._draw(own, state, copies, obs, rng)
                    for own, state in zip(np.moveaxis(moments, -1, 0), states, strict=True)
                ]
                pooled = np.reshape(draws, (-1, len(at), self._width))
                ends = np.quantile(pooled, [alpha / 2, 1 - alpha / 2], axis=0, method="nearest")
                limits.append(np.hstack(list(ends)))
            return np.vstack(limits)

        both = np.array(np.hsplit(self._per_row(quantiles, 2 * self._width), 2))
        return np.where(np.isnan(self.errors), np.nan, both)

    def _draw(
        self, moments: Array, state: Array, copies: Rows, obs: bool, rng: np.random.Generator
    ) -> Array:
        """Draw a class and then a value (U, c), for rows that repeat those of `moments`."""
        (logs, means, variances), likelihood = moments, self._fit.likelihood
        classes = draw_categories(np.tile(softmax(logs[..., 0], axis=0), DRAWS_EACH), rng)
        if not self._effects:
            if obs:
                return draw_responses(likelihood, state, copies, classes, rng)
            return likelihood.means(state, copies)[classes, np.arange(len(copies))]
        own = classes, np.arange(len(copies)) % means.shape[1]
        draws = rng.normal(means[own], np.sqrt(variances.clip(0))[own])
        if obs and (noise := classes >= likelihood.regular_classes).any():
            draws[noise] = draw_responses(likelihood, state, copies, classes, rng)[noise]
        return draws
