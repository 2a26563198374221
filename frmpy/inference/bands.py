"""Errors and limits for predictions: of a mean by the delta method, of a new row by simulation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from frmpy.components import Component, Items, RandomEffects, Regression
from frmpy.components.categorical import draw_categories
from frmpy.core import Fit
from frmpy.data import Rows, SeriesRows
from frmpy.exceptions import InputError
from frmpy.inference.predictions import NewData, Target, expected_given_responses, find_target
from frmpy.inference.wald import LINE, POSITIVE, UNIT, Bounds, critical_value, interval
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

_MEANS = ("mean", "class_means", "class_scores")
_NUMBERS_AT_A_TIME = 2_000_000
# New observations are drawn for each row under this many parameter values, this often under each.
_PARAMETER_DRAWS, _DRAWS_EACH = 200, 50
# A share of a curve's error.
_NEGLIGIBLE = 0.05


class Bands:
    """One kind of prediction for n rows in memory.

    Attributes
    ----------
    target : Target
    predicted : (n, c) DataFrame
    errors : (n, c) ndarray
    """

    def __init__(self, fit: Fit, new: NewData, which: str) -> None:
        self._fit, self.target = fit, find_target(fit, which)
        mixes_classes = self.target.mixes_classes
        self._observations = new.read(fit, responses=False, groups=False, classes=mixes_classes)
        # This also refuses rows that are not in memory.
        self._in_series = isinstance(self._observations.rows, SeriesRows) and mixes_classes
        _, values, columns, of_gate = self.target
        likelihood, covariance = fit.likelihood, fit.covariance
        moved = likelihood.parameters_of(0) if of_gate else None
        # Every piece of the rows is differentiated at the same points.
        state_at = cache(lambda working: likelihood.to_state(np.frombuffer(working)))

        def errors(rows: Rows) -> Array:
            jacobian = covariance.differentiate(
                lambda working: values(state_at(working.tobytes()), rows), fit.working, moved
            )
            return covariance.errors(jacobian).reshape(len(rows), len(columns))

        self.predicted = self._observations.per_row(partial(values, fit.state), columns)
        cost = len(columns) * len(fit.working)
        if self._in_series:  # a row's class probabilities depend on all the rows before it
            found = self._observations.per_row(partial(_in_pieces, errors, cost), columns)
            self.errors = found.to_numpy()
        else:
            self.errors = self._per_row(errors, len(columns), cost)

    def _per_row(self, function: Callable[[Rows], Array], width: int, cost: int) -> Array:
        """Evaluate (n, width) once for each distinct row, which takes `cost` numbers."""

        def on_distinct(rows: Rows) -> Array:
            if self._in_series:  # so draws take those probabilities as known
                prior = self._fit.likelihood.class_probabilities(self._fit.state, rows)
                rows = replace(rows, extras={**rows.extras, "prior": prior.T.round(4)})
            rows = rows.ungrouped()
            inputs = np.column_stack([*rows.designs.values(), *rows.extras.values(), rows.weights])
            _, first, back = np.unique(inputs, axis=0, return_index=True, return_inverse=True)
            return _in_pieces(function, cost, rows.take(first, np.ones(len(first))))[back.ravel()]

        return self._observations.per_row(on_distinct, range(width)).to_numpy()

    def _bounds(self) -> list[Bounds]:
        """Return the range of each column, as a share of the trials for a binomial mean."""
        likelihood, which = self._fit.likelihood, self.target.which
        parts, K = likelihood.components, likelihood.K
        if self.target.of_gate:
            return [UNIT] * len(self.target.columns)
        if which == "mean":
            return [b for part in parts for b in _mean_bounds(part, slice(None))]
        if which == "class_means":
            return [b for k in range(K) for p in parts for b in _mean_bounds(p, slice(k, k + 1))]
        if which == "class_scores":
            return [b for k in range(K) for b in _score_bounds(parts, k)]
        predictor = next(p for p in self._fit.problem.predictors if p.name == which)
        if known := {"identity": LINE, "log": POSITIVE, "logit": UNIT}.get(predictor.link):
            return [known]
        part = next(part for part in parts if predictor.response in part.outcomes)
        return _mean_bounds(part, slice(predictor.k - 1, predictor.k))

    def mean_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for the predictions, within their range."""
        values, scale = self.predicted.to_numpy(), np.ones(1)
        if "trials" in self._observations.roles and self.target.which in _MEANS:
            trials = self._observations.per_row(lambda rows: rows.extras["trials"][:, None], [0])
            scale = np.maximum(trials.to_numpy()[:, 0], 1.0)
        critical, limits = critical_value(alpha, self._fit.df_resid), np.empty((2, *values.shape))
        for j, bounds in enumerate(self._bounds()):
            unit = scale if bounds == UNIT else 1.0
            shares, errors = values[:, j] / unit, self.errors[:, j] / unit
            limits[..., j] = unit * interval(shares, errors, bounds, critical)
        # A value that is exactly at a bound, such as the mean of a "zero" class, does not vary.
        return np.where(np.isnan(limits) & ~np.isnan(self.errors), values, limits)

    def observation_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for new responses, allowing for the parameters' uncertainty."""
        fit, width, rng = self._fit, len(self.target.columns), np.random.default_rng(0)
        _require_numeric(fit, self.target.which in ("mean", "class_means"))
        states = _parameter_draws(fit, alpha, rng)[1]

        # Beside random effects an occasion's SD can be near zero, with a logarithm so poorly known
        # that normal draws of it would be thousands of times too large. So it keeps its estimate.
        part, estimate = fit.components[0]
        for at in part.sigma_formulas if isinstance(part, RandomEffects) else ():
            for state in states:
                fit.likelihood.split_state(state)[1][:, at] = estimate[:, at]

        def quantiles(rows: Rows) -> Array:
            units = np.tile(np.arange(len(rows)), _DRAWS_EACH)
            copies = rows.take(units, np.ones(len(units)))
            return _quantiles([self._draw(s, copies, rng) for s in states], len(rows), alpha)

        both = self._per_row(quantiles, 2 * width, width * _PARAMETER_DRAWS * _DRAWS_EACH)
        return np.array(np.hsplit(both, 2))

    def _draw(self, state: Array, rows: Rows, rng: Generator) -> Array:
        """Draw an observation (n, c) for each prediction."""
        likelihood, n = self._fit.likelihood, len(rows)
        if self.target.which != "mean":
            memberships = [np.full(n, k) for k in range(likelihood.K)]
        elif self._in_series:
            memberships = [draw_categories(rows.extras["prior"].T, rng)]
        else:
            memberships = [draw_categories(likelihood.class_probabilities(state, rows), rng)]
        return np.hstack([_draw_responses(likelihood, state, rows, k, rng) for k in memberships])


class OwnCurves:
    """A unit's own curve, given the responses that it has, with the attributes of `Bands`.

    Given the parameters, the curve at a row is a mixture over the unit's posteriors, with a normal
    distribution in each class for what the random effects add. Limits are quantiles of draws from
    that mixture, under parameters drawn from their sampling distribution. The log-posteriors and
    the normal moments are taken as linear in the parameters, as in the correction of Kackar and
    Harville (1984, JASA 79). Exact values would let one poorly known log-SD, which is far from
    normal, swamp a limit.
    """

    def __init__(self, fit: Fit, new: NewData) -> None:
        likelihood, self._fit = fit.likelihood, fit
        values = partial(expected_given_responses, likelihood)
        self.target = Target("conditional", values, likelihood.outcomes)
        self._observations = new.read(fit, responses=True)
        _ = self._observations.rows  # refuses rows that are not in memory
        first = likelihood.components[0]
        self._effects = first if isinstance(first, RandomEffects) else None
        self._state_at = cache(lambda working: likelihood.to_state(np.frombuffer(working)))
        self._width = len(likelihood.outcomes)
        self.predicted = self._observations.per_row(partial(values, fit.state), likelihood.outcomes)
        self.errors = self._per_row(self._errors, self._width)

    def _per_row(self, function: Callable[[Rows], Array], width: int) -> Array:
        """Evaluate (n, width) on pieces small enough for the gradients of `_moments`."""
        cost = 3 * self._fit.likelihood.K * self._width * max(len(self._fit.working), 1)
        in_pieces = partial(_in_pieces, function, cost)
        return self._observations.per_row(in_pieces, range(width)).to_numpy()

    def _moments(self, rows: Rows, obs: bool, working: Array) -> Array:
        """Return the log-posterior, and the curve's mean and variance, as (3, K, n, c)."""
        likelihood, state = self._fit.likelihood, self._state_at(working.tobytes())
        means, K = likelihood.means(state, rows), likelihood.regular_classes
        posterior = rows.per_row(likelihood.scorer(state)(rows)[0].T)
        variances = np.zeros_like(means)
        if self._effects:
            regular = likelihood.split_state(state)[1][:K]
            means[:K], variances[:K] = self._effects.conditional_moments(regular, rows)
            variances[:K] += obs * self._effects.sigmas(regular, rows) ** 2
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
        directions = np.hstack([covariance.flat, covariance.unseen])
        drift = np.abs(jacobian @ directions).max(-1, initial=0)
        unknown = covariance.undetermined(np.concatenate(jacobian)).reshape(errors.shape)
        return np.where(unknown & (drift > _NEGLIGIBLE * errors), np.nan, errors)

    def mean_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for the curve."""
        return self._limits(alpha, False)

    def observation_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for a new response of the same unit."""
        _require_numeric(self._fit, True)
        return self._limits(alpha, True)

    def _limits(self, alpha: float, obs: bool) -> Array:
        fit, rng = self._fit, np.random.default_rng(0)
        steps, states = _parameter_draws(fit, alpha, rng)
        size = max(_NUMBERS_AT_A_TIME // (self._width * len(steps) * _DRAWS_EACH), 1)

        def quantiles(rows: Rows) -> Array:
            (values, gradients), limits, alone = self._linearised(rows, obs), [], rows.ungrouped()
            for at in np.array_split(np.arange(len(alone)), -(-len(alone) // size)):
                moments = values[:, :, at, :, None] + gradients[:, :, at] @ steps.T
                copies = alone.take(np.tile(at, _DRAWS_EACH), np.ones(len(at) * _DRAWS_EACH))
                pairs = zip(np.moveaxis(moments, -1, 0), states, strict=True)
                draws = [self._draw(drawn, state, copies, obs, rng) for drawn, state in pairs]
                limits.append(_quantiles(draws, len(at), alpha))
            return np.vstack(limits)

        both = np.array(np.hsplit(self._per_row(quantiles, 2 * self._width), 2))
        return np.where(np.isnan(self.errors), np.nan, both)

    def _draw(self, moments: Array, state: Array, copies: Rows, obs: bool, rng: Generator) -> Array:
        """Draw a class and then a value (U, c), for rows that repeat those of `moments`."""
        (logs, means, variances), likelihood = moments, self._fit.likelihood
        classes = draw_categories(np.tile(softmax(logs[..., 0], axis=0), _DRAWS_EACH), rng)
        if not self._effects:
            if obs:
                return _draw_responses(likelihood, state, copies, classes, rng)
            return likelihood.means(state, copies)[classes, np.arange(len(copies))]
        drawn = classes, np.arange(len(copies)) % means.shape[1]
        draws = rng.normal(means[drawn], np.sqrt(variances.clip(0))[drawn])
        if obs and (noise := classes >= likelihood.regular_classes).any():
            draws[noise] = _draw_responses(likelihood, state, copies, classes, rng)[noise]
        return draws


def _in_pieces(function: Callable[[Rows], Array], cost: int, rows: Rows) -> Array:
    """Evaluate (n, c) a function that takes `cost` numbers a row, on a few rows at a time."""
    return np.vstack([function(piece) for piece in rows.split(max(_NUMBERS_AT_A_TIME // cost, 1))])


def _quantiles(draws: Sequence[Array], n: int, alpha: float) -> Array:
    """Return the lower limits beside the upper (n, 2 c), from draws (m n, c) that repeat n rows."""
    pooled = np.reshape(draws, (-1, n, draws[0].shape[1]))
    return np.hstack(list(np.quantile(pooled, [alpha / 2, 1 - alpha / 2], 0, method="nearest")))


def _require_numeric(fit: Fit, is_response: bool) -> None:
    """Refuse limits for a new observation, unless a numeric response is being predicted."""
    if not is_response or all(isinstance(part, Items) for part, _ in fit.components):
        raise InputError(
            'obs=True needs a numeric response, and which="mean", "class_means" or "conditional".'
        )


def _parameter_draws(fit: Fit, alpha: float, rng: Generator) -> tuple[Array, list[Array]]:
    """Draw errors (draws, P) of the working parameters, and give the state (K, M) at each.

    They come in opposite pairs, and are widened for any t.
    """
    stretch = critical_value(alpha, fit.df_resid) / critical_value(alpha)
    matrix, pairs = fit.covariance.matrix * stretch**2, _PARAMETER_DRAWS // 2
    steps = rng.multivariate_normal(0 * fit.working, matrix, pairs, "ignore", method="eigh")
    steps = np.vstack([steps, -steps])
    return steps, [fit.likelihood.to_state(fit.working + step) for step in steps]


def _draw_responses(
    likelihood: MixtureLikelihood, state: Array, rows: Rows, classes: Array, rng: Generator
) -> Array:
    """Draw the outcomes (n, c) of rows in given classes (n,); NaN for categorical items."""
    drawn = likelihood.draw_responses(state, rows, classes, rng)
    draws = [
        np.full((len(rows), len(y.levels)), np.nan) if y.levels else drawn[:, [y.column]]
        for y in likelihood.responses
    ]
    return np.hstack(draws)


def _score_bounds(parts: Sequence[Component], k: int) -> list[Bounds]:
    """Return the range of each response's mean in class k, with levels as their positions."""
    bounds: dict[int, Bounds] = {}
    for part in parts:
        own = _mean_bounds(part, slice(k, k + 1))
        if isinstance(part, Items):
            own = [(0.0, size - 1.0) for size in part.sizes]
        bounds |= dict(zip(part.columns, own, strict=True))
    return [bounds[j] for j in sorted(bounds)]


def _mean_bounds(part: Component, classes: slice) -> list[Bounds]:
    """Return the range of each of a component's means, mixed over some classes."""
    if isinstance(part, Regression):
        lows, highs = zip(*(f.bounds for f in part.families[classes]), strict=True)
        return [(min(lows), max(highs))]
    return [UNIT if isinstance(part, Items) else LINE] * len(part.outcomes)
