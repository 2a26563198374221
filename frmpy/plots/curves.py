"""Each class's estimates, with their intervals, along a variable or across categories.

Curves and bands are predictions on a grid of one covariate, with the others held still.
`figure_data` computes them, and this module draws them.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.inference.wald import LINE, critical_value, interval
from frmpy.inference.willingness import coefficients
from frmpy.linalg import Array
from frmpy.plots import figure_data, samples, style
from frmpy.plots.figure_data import Axis, Held, Scale, Slice
from frmpy.plots.style import UNIT_LIMITS, Axes, Panel, Panels, colour, marker, text

# Across more categories than this, markers and intervals would hide the lines.
_MOST_MARKED = 60
_ANGLE_LIMIT = 1.04 * np.pi


def offsets(K: int, joined: bool) -> Array:
    """Return where the classes (K,) stand about the middle of a category."""
    return (np.arange(K) - (K - 1) / 2) * min(0.05 if joined else 0.2, 0.7 / K)


def _turns(angles: Array) -> list[Array]:
    """Repeat curves (3, K, m) a turn apart, so that one that leaves the top comes in below."""
    values = np.nan_to_num(angles[0])
    unbroken = np.unwrap(values)
    most = int(np.abs(unbroken).max() / (2 * np.pi)) + 1
    return [angles - values + unbroken + 2 * np.pi * turn for turn in range(-most, most + 1)]


def draw(
    ax: Axes, fit: Fit, axis: Axis, scale: Scale, estimates: Array, joined: bool, only: int | None
) -> None:
    """Draw the values, lower limits and upper limits (3, K, m) of all classes, or `only` one.

    The y axis gets the range of a probability, that of an angle, or the names of any levels.
    """
    ax.set_ylabel(text(scale.label, max(int(13 * style.inches(ax)[1]), 20)))
    if scale.is_probability:
        ax.set_ylim(UNIT_LIMITS)
    elif scale.is_circular:
        ax.set_ylim(-_ANGLE_LIMIT, _ANGLE_LIMIT)
        style.angle_ticks(ax.yaxis)
    else:
        style.level_ticks(ax.yaxis, fit, scale.label)
    (K, m), copies = estimates.shape[1:], _turns(estimates) if scale.is_circular else [estimates]
    for estimates, k in product(copies, range(K) if only is None else [only]):
        look = dict(style.line(k), label=style.class_label(fit, k), marker=marker(k), zorder=3)
        if axis.categorical:
            x, thin = np.arange(m) + offsets(K, joined)[k] * (only is None), m > _MOST_MARKED
            look |= {"lw": 0.8, "markevery": m // 10} if thin else {"lw": 1.3}
            opacity = 0.15 if thin else 1
            ax.vlines(x, *estimates[1:, k], color=colour(k), lw=1.3, alpha=opacity, zorder=2)
            ax.plot(x, estimates[0, k], ms=5.5, **(look if joined else look | {"linestyle": ""}))
        elif (shown := ~np.isnan(estimates[0, k])).any():
            x, (values, *limits) = np.asarray(axis.values)[shown], estimates[:, k, shown]
            ax.fill_between(x, *limits, color=colour(k), alpha=0.22, lw=0, zorder=2)
            ax.plot(x, values, lw=2, ms=5, markevery=[0, -1], **look)
    if axis.categorical:
        style.category_ticks(ax, list(np.asarray(axis.values, dtype=object)))
    elif np.ptp(axis.values) >= 4:
        ax.locator_params("x", integer=True, steps=[1, 2, 5, 10])
    ax.set_xlabel(text(axis.name, max(int(11 * style.inches(ax)[0]), 20)))


def draw_profiles(
    fit: Fit, labels: Sequence[str], estimates: Array, scale: Scale, ax: Panel
) -> Panel:
    """Join each class's values across m variables; `estimates` (3, K, m) includes the limits."""
    ax = style.panel(ax, float(np.clip(3 + 0.45 * len(labels), 7.2, 12)))
    draw(ax, fit, Axis("", labels, True), scale, estimates, joined=True, only=None)
    return style.finished([ax], fit)


def plot_profiles(
    fit: Fit,
    responses: Sequence[str] | None = None,
    *,
    standardize: bool | None = None,
    alpha: float = 0.05,
    ax: Panel = None,
) -> Panel:
    """Plot the `class_means` of the numeric responses, with intervals.

    With `standardize`, which is the default for several responses, each is measured from its
    overall mean in its overall SDs. Angles are plotted only by themselves, from -pi to pi.
    A choice is shown by the coefficients of its attributes, which `responses` can then name.
    """
    if "sets" in fit.observations.roles:
        names, (values, errors) = coefficients(fit)
        at = figure_data.chosen_responses(names, responses, "responses")
        limits = interval(values, errors, LINE, critical_value(alpha, fit.df_resid))
        estimates = np.array([values, *limits])[..., at]
        return draw_profiles(fit, [names[j] for j in at], estimates, Scale("Coefficient"), ax)
    numeric, estimates = figure_data.mean_estimates(fit, alpha)
    if responses is None:
        responses = [y.name for y in numeric if not y.circular] or None
    at = figure_data.chosen_responses([y.name for y in numeric], responses, "responses")
    shown, estimates, scale = [numeric[i] for i in at], estimates[..., at], Scale("Mean")
    if any(y.circular for y in shown):
        if standardize or not all(y.circular for y in shown):
            raise InputError("Angles cannot be standardised, or plotted beside other responses.")
        scale = Scale("Mean direction", is_circular=True)
    elif standardize or (standardize is None and len(shown) > 1):
        moments, columns = fit.problem.sample.moments, [y.column for y in shown]
        estimates = (estimates - moments.mean[columns]) / moments.sd[columns]
        scale = Scale("Mean (SDs from the overall mean)")
    return draw_profiles(fit, [y.name for y in shown], estimates, scale, ax)


def plot_probs(
    fit: Fit,
    covariate: str | None = None,
    *,
    at: Held | None = None,
    alpha: float = 0.05,
    ax: Panel = None,
) -> Panel:
    """Plot the prior class probabilities against a covariate, with bands.

    Parameters
    ----------
    covariate : str, optional
        A column, numeric or categorical. It can be left out if there is only one.
    at : mapping, optional
        Values for other covariates, in place of their medians or commonest levels. For
        `covariate` itself, the values to plot.
    """
    along = Slice(fit, "theta", "covariate", covariate, at)
    estimates, ax = along.estimates("prior", along.axis, alpha)[:, :, 0], style.panel(ax)
    is_chain = fit.likelihood.latent.changes
    label = "Class probability at the first wave" if is_chain else "Class probability"
    draw(ax, fit, along.axis, Scale(label, True), estimates, joined=False, only=None)
    return style.finished([ax], fit, along.note)


def plot_means(
    fit: Fit,
    covariate: str | None = None,
    responses: str | Sequence[str] | None = None,
    *,
    at: Held | None = None,
    data: bool = True,
    alpha: float = 0.05,
    ax: Panels = None,
) -> Panels:
    """Plot the class means against a covariate, with bands: a panel for each response.

    A curve covers only the values at which its class has members, unless `at` gives the values.
    A response whose levels have no order gets a panel for the probability of each.

    Parameters
    ----------
    covariate, at
        As for `plot_probs`. `at` may also set "trials" and "exposure", which are otherwise 1,
        and "offset".
    data : bool
        Show the rows too: those that have the held level of each other categorical covariate.
    """
    chosen = figure_data.outcomes_of(fit, responses)
    along, posterior = Slice(fit, "mu", "covariate", covariate, at), samples.posteriors(fit)
    axis, estimates = along.class_means(posterior, chosen, alpha)
    axes, thinning = style.panels(ax, len(chosen)), ""
    if data:
        shown, thinning = samples.points(fit, [x.response.column for x in chosen], along.matches())
        x, classes, K = along.places()[shown], posterior[:, shown].argmax(0), fit.likelihood.K
        if axis.categorical:
            jitter = np.random.default_rng(0).uniform(-0.7, 0.7, len(x)) * offsets(2, False)[1]
            x = x + offsets(K, False)[classes] + jitter * min(3.5 / K, 1)
    for panel, outcome, curves in zip(axes, chosen, estimates, strict=True):
        if data:
            style.scatter(panel, np.c_[x, along.values(outcome)[shown]], classes, 0.55)
        draw(panel, fit, axis, along.scale(outcome), curves, joined=False, only=None)
    return style.finished(axes, fit, along.note, thinning)
