"""Errors and limits for predictions: of a mean by the delta method, of a new row by simulation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from frmpy.components import Component, Items, RandomEffects, Regression
from frmpy.components.categorical import draw_categories
from frmpy.core import Fit
from frmpy.data import Rows, SeriesRows
from frmpy.exceptions import InputError
from frmpy.inference.predictions import NewData, find_target
from frmpy.inference.wald import LINE, POSITIVE, UNIT, Bounds, critical_value, interval
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

_MEANS = ("mean", "class_means", "class_scores")
NUMBERS_AT_A_TIME = 2_000_000
# New observations are drawn for each row under this many parameter values, this often under each.
_PARAMETER_DRAWS, DRAWS_EACH = 200, 50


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
        self._observations = new.read(
            fit, responses=False, groups=False, classes=self.target.mixes_classes
        )
        _ = self._observations.rows  # refuses rows that are not in memory
        _, values, columns, of_gate = self.target
        likelihood, covariance = fit.likelihood, fit.covariance
        moved = likelihood.parameters_of(0) if of_gate else None

        # Every piece of the rows is differentiated at the same points.
        @cache
        def state_at(working: bytes) -> Array:
            return likelihood.to_state(np.frombuffer(working))

        def errors(rows: Rows) -> Array:
            jacobian = covariance.differentiate(
                lambda working: values(state_at(working.tobytes()), rows), fit.working, moved
            )
            return covariance.errors(jacobian).reshape(len(rows), len(columns))

        self.predicted = self._observations.per_row(lambda rows: values(fit.state, rows), columns)
        cost = len(columns) * len(fit.working)
        self._in_series = self.target.mixes_classes and isinstance(
            self._observations.rows, SeriesRows
        )
        if self._in_series:  # a row's class probabilities depend on all the rows before it
            pieces = self._observations.rows.split(max(NUMBERS_AT_A_TIME // cost, 1))
            self.errors = self._observations.label_rows(
                np.vstack(list(map(errors, pieces))), columns
            ).to_numpy()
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
            pieces = rows.take(first, np.ones(len(first))).split(max(NUMBERS_AT_A_TIME // cost, 1))
            return np.concatenate([function(piece) for piece in pieces])[back.ravel()]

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
            limits[..., j] = unit * interval(
                values[:, j] / unit, self.errors[:, j] / unit, bounds, critical
            )
        # A value that is exactly at a bound, such as the mean of a "zero" class, does not vary.
        return np.where(np.isnan(limits) & ~np.isnan(self.errors), values, limits)

    def observation_limits(self, alpha: float) -> Array:
        """Return limits (2, n, c) for new responses, allowing for the parameters' uncertainty."""
        fit, width, rng = self._fit, len(self.target.columns), np.random.default_rng(0)
        require_numeric(fit, self.target.which in ("mean", "class_means"))
        states = [
            fit.likelihood.to_state(fit.working + s) for s in parameter_steps(fit, alpha, rng)
        ]

        # Beside random effects an occasion's SD can be near zero, with a logarithm so poorly known
        # that normal draws of it would be thousands of times too large. So it keeps its estimate.
        part, estimate = fit.components[0]
        for at in part.regular.sigma_formulas if isinstance(part.regular, RandomEffects) else ():
            for state in states:
                fit.likelihood.split_state(state)[1][:, at] = estimate[:, at]

        def quantiles(rows: Rows) -> Array:
            units = np.tile(np.arange(len(rows)), DRAWS_EACH)
            copies = rows.take(units, np.ones(len(units)))
            draws = np.reshape([self._draw(s, copies, rng) for s in states], (-1, len(rows), width))
            limits = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0, method="nearest")
            return np.hstack(list(limits))

        both = self._per_row(quantiles, 2 * width, width * _PARAMETER_DRAWS * DRAWS_EACH)
        return np.stack([both[:, :width], both[:, width:]])

    def _draw(self, state: Array, rows: Rows, rng: np.random.Generator) -> Array:
        """Draw an observation (n, c) for each prediction."""
        likelihood, n = self._fit.likelihood, len(rows)
        if self.target.which == "mean":
            prior = (
                rows.extras["prior"].T
                if self._in_series
                else likelihood.class_probabilities(state, rows)
            )
            memberships = [draw_categories(prior, rng)]
        else:
            memberships = [np.full(n, k) for k in range(likelihood.K)]
        return np.hstack([draw_responses(likelihood, state, rows, own, rng) for own in memberships])


def require_numeric(fit: Fit, is_response: bool) -> None:
    """Refuse limits for a new observation, unless a numeric response is being predicted."""
    if not is_response or all(isinstance(part.regular, Items) for part, _ in fit.components):
        raise InputError(
            'obs=True needs a numeric response, and which="mean", "class_means" or "conditional".'
        )


def parameter_steps(fit: Fit, alpha: float, rng: np.random.Generator) -> Array:
    """Draw errors (draws, P) of the working parameters, in opposite pairs, widened for any t."""
    stretch = critical_value(alpha, fit.df_resid) / critical_value(alpha)
    matrix, pairs = fit.covariance.matrix * stretch**2, _PARAMETER_DRAWS // 2
    steps = rng.multivariate_normal(0 * fit.working, matrix, pairs, "ignore", method="eigh")
    return np.vstack([steps, -steps])


def draw_responses(
    likelihood: MixtureLikelihood,
    state: Array,
    rows: Rows,
    classes: Array,
    rng: np.random.Generator,
) -> Array:
    """Draw the outcomes (n, c) of rows in given classes (n,); NaN for categorical items."""
    pairs = zip(likelihood.components, likelihood.split_state(state)[1:], strict=True)
    return np.hstack(
        [
            np.full((len(rows), len(part.outcomes)), np.nan)
            if isinstance(part.regular, Items)
            else part.draw(own, rows, classes, rng)
            for part, own in pairs
        ]
    )


def _score_bounds(parts: Sequence[Component], k: int) -> list[Bounds]:
    """Return the range of each response's mean in class k, with levels as their positions."""
    bounds: dict[int, Bounds] = {}
    for part in parts:
        own = _mean_bounds(part, slice(k, k + 1))
        if isinstance(part.regular, Items):
            own = [(0.0, size - 1.0) for size in part.regular.sizes]
        bounds |= dict(zip(part.columns, own, strict=True))
    return [bounds[j] for j in sorted(bounds)]


def _mean_bounds(part: Component, classes: slice) -> list[Bounds]:
    """Return the range of each of a component's means, mixed over some classes."""
    if isinstance(part, Regression):
        lows, highs = zip(*(f.bounds for f in part.families[classes]), strict=True)
        return [(min(lows), max(highs))]
    return [UNIT if isinstance(part.regular, Items) else LINE] * len(part.outcomes)
