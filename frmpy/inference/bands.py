"""Errors and limits for predictions: of a mean by the delta method, of a new row by simulation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from frmpy.components import RandomEffects
from frmpy.components.categorical import draw_categories
from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.data.roles import column_for
from frmpy.exceptions import InputError
from frmpy.inference.predictions import NewData, about_means, find_target, unwrapped
from frmpy.inference.wald import UNIT, critical_value, interval
from frmpy.linalg import Array

_NUMBERS_AT_A_TIME = 2_000_000
# New observations are drawn for each row under this many parameter values, this often under each.
_PARAMETER_DRAWS, _DRAWS_EACH = 200, 50
# A share of a curve's error.
_NEGLIGIBLE = 0.05

# From rows to values (n, ...).
OfRows = Callable[[Rows], Array]


class Bands:
    """One kind of prediction for n rows in memory.

    Attributes
    ----------
    target : Target
    predicted : (n, c) DataFrame
    errors : (n, c) ndarray
    """

    def __init__(self, fit: Fit, new: NewData, which: str) -> None:
        self._fit, self.target = fit, (target := find_target(fit, which))
        self._observations, self._width = target.read(fit, new), len(target.columns)
        rows = self._observations.rows  # refuses rows that are not in memory
        # Whether a row's prediction depends on no other row, so that equal rows can share it.
        in_series = rows.timeline is not None and target.mixes_classes
        self._is_choice = "sets" in rows.extras
        self._is_alone = not (in_series or which == "conditional" or self._is_choice)
        # Every piece of the rows is differentiated at the same points.
        self._state_at = cache(lambda working: fit.likelihood.to_state(np.frombuffer(working)))
        values = partial(target.values, fit.state)
        self.predicted = self._observations.per_row(values, target.columns)
        errors = _in_pieces(self._errors, self._cost)
        self.errors = self._table(_once_each(errors) if self._is_alone else errors, self._width)

    @property
    def _cost(self) -> int:
        """The numbers that a row's gradients take."""
        return self._width * len(self._fit.working)

    def _table(self, function: OfRows, width: int) -> Array:
        return self._observations.per_row(function, range(width)).to_numpy()

    def _errors(self, rows: Rows) -> Array:
        """Return the delta method's errors (n, c)."""
        fit, target = self._fit, self.target
        estimates, circular = target.values(fit.state, rows), target.circular

        def values(working: Array) -> Array:
            state = self._state_at(working.tobytes())
            return unwrapped(target.values(state, rows), estimates, circular)

        moved = fit.likelihood.parameters_of(0) if target.of_gate else None
        jacobian = fit.covariance.differentiate(values, fit.working, moved)
        return fit.covariance.errors(jacobian).reshape(estimates.shape)

    def _trials(self, rows: Rows) -> Array:
        """Return the trials (n, c) that each mean counts successes in, and else 1."""
        trials = np.ones((len(rows.responses), self._width))
        for j, (response, _) in enumerate(self.target.means):
            counts = column_for(rows.extras, "trials", response.name)
            if counts is not None and any(family.uses_trials for family in response.families):
                trials[:, j] = np.maximum(counts, 1.0)
        return trials

    def mean_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for the predictions, within their range."""
        values, trials = self.predicted.to_numpy(), self._table(self._trials, self._width)
        critical, limits = critical_value(alpha, self._fit.df_resid), np.empty((2, *values.shape))
        ranges = [UNIT] * self._width if self._is_choice else self.target.bounds()
        for j, bounds in enumerate(ranges):
            unit = trials[:, j] if bounds == UNIT else 1.0
            shares, errors = values[:, j] / unit, self.errors[:, j] / unit
            limits[..., j] = unit * interval(shares, errors, bounds, critical)
        # A value that is exactly at a bound, such as the mean of a "zero" class, does not vary.
        return np.where(np.isnan(limits) & ~np.isnan(self.errors), values, limits)

    def observation_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for new responses, allowing for the parameters' uncertainty."""
        is_numeric = [not response.levels for response, _ in self.target.means]
        if not any(is_numeric) or self._is_choice or self.target.which == "class_scores":
            raise InputError(
                'obs=True needs a numeric response, and which="mean", "class_means", '
                '"conditional" or "one_step".'
            )
        return self._simulated_limits(alpha)

    def _simulated_limits(self, alpha: float) -> Array:
        fit, target, rng = self._fit, self.target, np.random.default_rng(0)
        states = _parameter_draws(fit, alpha, rng)[1]
        # Beside random effects an occasion's SD can be near zero, with a logarithm so poorly known
        # that normal draws of it would be thousands of times too large. So it keeps its estimate.
        for at in effects.sigma_formulas if (effects := _random_effects(fit)) else ():
            for state in states:
                fit.likelihood.split_state(state)[1][:, at] = fit.components[0][1][:, at]

        def draw(state: Array, rows: Rows) -> Array:
            if target.weights is None:
                memberships = [np.full(len(rows), k) for k in range(fit.likelihood.K)]
            else:
                weights = target.weights(state, rows) if self._is_alone else rows.extras["known"].T
                memberships = [draw_categories(weights, rng)]
            return np.hstack([self._draw_outcomes(state, rows, k, rng) for k in memberships])

        def quantiles(rows: Rows) -> Array:
            copies = _copies(rows, np.arange(len(rows)))
            return self._quantiles([draw(state, copies) for state in states], len(rows), alpha)

        def limits(rows: Rows) -> Array:
            if target.weights and not self._is_alone:  # the other rows' part is taken as known
                known = target.weights(fit.state, rows).T.round(4)
                rows = replace(rows, extras={**rows.extras, "known": known})
            cost = self._width * _PARAMETER_DRAWS * _DRAWS_EACH
            return _once_each(_in_pieces(quantiles, cost))(rows)

        return self._paired(limits)

    def _draw_outcomes(self, state: Array, rows: Rows, classes: Array, rng: Generator) -> Array:
        """Draw the outcomes (n, c) of rows in given classes (n,); NaN for categorical items."""
        likelihood = self._fit.likelihood
        drawn = likelihood.draw_responses(state, rows, classes, rng)
        drawn[:, [response.column for response in likelihood.responses if response.levels]] = np.nan
        return drawn[:, [y.column for y in likelihood.responses for _ in y.outcomes]]

    def _quantiles(self, draws: Sequence[Array], n: int, alpha: float) -> Array:
        """Return the lower limits beside the upper (n, 2 c), from draws (m n, c) of n rows."""
        pooled = about_means(np.reshape(draws, (-1, n, self._width)), self.target.circular)[1]
        return np.hstack(list(np.quantile(pooled, [alpha / 2, 1 - alpha / 2], 0, method="nearest")))

    def _paired(self, quantiles: OfRows) -> Array:
        """Return the limits (2, n, c) of `_quantiles`, with any arc about its prediction."""
        limits = np.array(np.hsplit(self._table(quantiles, 2 * self._width), 2))
        middle, predicted = limits.mean(0), self.predicted.to_numpy()
        limits += unwrapped(middle, predicted, self.target.circular) - middle
        return np.where(np.isnan(predicted), np.nan, limits)


class OwnCurves(Bands):
    """A unit's own curve, given the responses that it has.

    Given the parameters, the curve at a row is a mixture over the unit's posteriors, with a normal
    distribution in each class for what the random effects add. Limits are quantiles of draws from
    that mixture, under parameters drawn from their sampling distribution. The log-posteriors and
    the normal moments are taken as linear in the parameters, as in the correction of Kackar and
    Harville (1984, JASA 79). Exact values would let one poorly known log-SD, which is far from
    normal, swamp a limit.
    """

    def __init__(self, fit: Fit, new: NewData) -> None:
        self._effects = _random_effects(fit)
        super().__init__(fit, new, "conditional")

    @property
    def _cost(self) -> int:
        return 3 * self._fit.likelihood.K * super()._cost

    def _linearised(self, rows: Rows, obs: bool) -> tuple[Array, Array]:
        """Return the log-posterior, mean and variance (3, K, n, c), and gradients (..., P)."""
        fit, likelihood, K = self._fit, self._fit.likelihood, self._fit.likelihood.regular_classes
        centres, circular = self.target.values(fit.state, rows), self.target.circular

        def moments(working: Array) -> Array:
            state = self._state_at(working.tobytes())
            means = unwrapped(likelihood.means(state, rows), centres, circular)
            posterior = rows.per_row(likelihood.scorer(state)(rows)[0].T)
            variances = np.zeros_like(means)
            if self._effects:
                piece = likelihood.split_state(state)[1]
                means[:K], variances[:K] = self._effects.conditional_moments(piece, rows)
                if obs:
                    variances[:K] += self._effects.sigmas(piece, rows) ** 2
            return np.array(np.broadcast_arrays(np.log(posterior)[..., None], means, variances))

        values, gradients = moments(fit.working), fit.covariance.differentiate(moments, fit.working)
        gradients[~np.isfinite(gradients)] = 0.0  # where a class is ruled out
        return values, gradients.reshape(*values.shape, len(fit.working))

    def _errors(self, rows: Rows) -> Array:
        """Return the root of the posterior variance plus the delta method's (n, c)."""
        (logs, means, variances), gradients = self._linearised(rows, False)
        posterior = np.exp(logs)
        gaps = means - self.target.values(self._fit.state, rows)
        jacobian = (posterior[..., None] * (gradients[1] + gaps[..., None] * gradients[0])).sum(0)
        covariance, spread = self._fit.covariance, (posterior * (variances + gaps**2)).sum(0)
        errors = np.sqrt(spread + np.abs((jacobian @ covariance.matrix * jacobian).sum(-1)))
        # Where an occasion's SD is zero, the curve moves only with that SD, and negligibly.
        directions = np.hstack([covariance.flat, covariance.unseen])
        drift = np.abs(jacobian @ directions).max(-1, initial=0)
        unknown = covariance.undetermined(np.concatenate(jacobian)).reshape(errors.shape)
        return np.where(unknown & (drift > _NEGLIGIBLE * errors), np.nan, errors)

    def mean_limits(self, alpha: float) -> Array:
        return self._simulated_limits(alpha, obs=False)

    def _simulated_limits(self, alpha: float, obs: bool = True) -> Array:
        likelihood, rng = self._fit.likelihood, np.random.default_rng(0)
        steps, states = _parameter_draws(self._fit, alpha, rng)
        size = max(_NUMBERS_AT_A_TIME // (self._width * _PARAMETER_DRAWS * _DRAWS_EACH), 1)

        def draw(moments: Array, state: Array, copies: Rows) -> Array:
            logs, means, variances = moments
            classes = draw_categories(np.tile(softmax(logs[..., 0], axis=0), _DRAWS_EACH), rng)
            if not self._effects:
                if obs:
                    return self._draw_outcomes(state, copies, classes, rng)
                return likelihood.means(state, copies)[classes, np.arange(len(copies))]
            drawn = classes, np.arange(len(copies)) % means.shape[1]
            draws = rng.normal(means[drawn], np.sqrt(variances[drawn].clip(0)))
            if obs and (noise := classes >= likelihood.regular_classes).any():
                draws[noise] = self._draw_outcomes(state, copies, classes, rng)[noise]
            return draws

        def quantiles(rows: Rows) -> Array:
            (values, gradients), limits, alone = self._linearised(rows, obs), [], rows.ungrouped()
            for at in np.array_split(np.arange(len(alone)), -(-len(alone) // size)):
                moments = values[:, :, at, :, None] + gradients[:, :, at] @ steps.T
                copies = _copies(alone, at)
                draws = [draw(moments[..., i], state, copies) for i, state in enumerate(states)]
                limits.append(self._quantiles(draws, len(at), alpha))
            return np.vstack(limits)

        limits = self._paired(_in_pieces(quantiles, self._cost))
        return np.where(np.isnan(self.errors), np.nan, limits)


def _random_effects(fit: Fit) -> RandomEffects | None:
    first = fit.likelihood.components[0]
    return first if isinstance(first, RandomEffects) else None


def _in_pieces(function: OfRows, cost: int) -> OfRows:
    """Return a function that takes `cost` numbers a row, as one that takes a few rows at a time."""
    size = max(_NUMBERS_AT_A_TIME // max(cost, 1), 1)
    return lambda rows: np.vstack([function(piece) for piece in rows.split(size)])


def _once_each(function: OfRows) -> OfRows:
    """Return a function of single rows as one that is evaluated once for each different row."""

    def on_distinct(rows: Rows) -> Array:
        rows = rows.ungrouped()
        inputs = np.column_stack([*rows.designs.values(), *rows.extras.values(), rows.weights])
        _, first, back = np.unique(inputs, axis=0, return_index=True, return_inverse=True)
        return function(rows.take(first, np.ones(len(first))))[back.ravel()]

    return on_distinct


def _copies(rows: Rows, at: Array) -> Rows:
    """Repeat some single rows, for the draws under one value of the parameters."""
    return rows.take(np.tile(at, _DRAWS_EACH), np.ones(len(at) * _DRAWS_EACH))


def _parameter_draws(fit: Fit, alpha: float, rng: Generator) -> tuple[Array, list[Array]]:
    """Draw errors (draws, P) of the working parameters, and give the state (K, M) at each.

    They come in opposite pairs, and are widened for any t.
    """
    stretch = critical_value(alpha, fit.df_resid) / critical_value(alpha)
    matrix, pairs = fit.covariance.matrix * stretch**2, _PARAMETER_DRAWS // 2
    steps = rng.multivariate_normal(0 * fit.working, matrix, pairs, "ignore", method="eigh")
    steps = np.vstack([steps, -steps])
    return steps, [fit.likelihood.to_state(fit.working + step) for step in steps]
