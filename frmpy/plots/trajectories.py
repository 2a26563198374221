"""Each class's fitted course over time, beside its observed means and some units' own paths.

An observed mean weights every row by its posterior probability of the class, as in Proust-Lima,
Philipps and Liquet (2017, Journal of Statistical Software 78). Long and wide data are each reduced
to a `Course` for every outcome, which one routine draws.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.components import Multivariate
from frmpy.core import Fit
from frmpy.data import Rows
from frmpy.exceptions import InputError, as_numbers
from frmpy.linalg import Array
from frmpy.plots import curves, figure_data, samples, style
from frmpy.plots.figure_data import Axis, Held, Outcome, Scale, Slice
from frmpy.plots.style import Axes, Panels, colour, marker

# The most paths in a panel of all classes, and of one; and the most points on a path.
_PATHS, _PATHS_OF_A_CLASS, _POINTS = 200, 60, 200
# More different times than the first number are pooled into the second.
_MOST_OCCASIONS, _BINS = 25, 10
_PATH_GREY = "#888888"
_OBSERVED = {"linestyle": "", "mfc": "white", "ms": 6}


class Course(NamedTuple):
    """What is drawn of one outcome.

    Attributes
    ----------
    estimates : (3, K, m) ndarray
        The fitted means and their limits along the axis; NaN beyond a class's own data.
    observed : (2, K, b) ndarray
        Each class's mean time and mean response on b occasions; NaN where it has no member.
    path : callable
        From a unit's position to its times and responses (2, its rows).
    """

    axis: Axis
    scale: Scale
    estimates: Array
    observed: Array
    path: Callable[[int], Array]


def plot_trajectories(
    fit: Fit,
    time: str | Sequence[float] | None = None,
    *,
    response: str | Sequence[str] | None = None,
    at: Held | None = None,
    by_class: bool = False,
    observed: bool = True,
    data: bool = True,
    alpha: float = 0.05,
    ax: Panels = None,
) -> Panels:
    """Plot each class's mean trajectory, with its band: a panel for each outcome.

    A curve covers only the times at which its class has members, unless `at` gives the times.
    A binary outcome is shown as a probability. It and an angle go without the units' own paths.

    Parameters
    ----------
    time : str or sequence of float, optional
        With ``groups``, the column of times: by default the one covariate of ``re_formula``, the
        model's ``time``, or the one that varies within groups. For `mixture_mvn` without groups,
        whose responses are then the occasions, the time of each.
    response : str or list of str, optional
        With ``groups``, the outcomes to plot; by default all.
    at : mapping, optional
        As for `plot_means`.
    by_class : bool
        Give each class its own panel. With J outcomes, `ax` and the result are (J, K).
    observed : bool
        Mark each class's observed means, which weight the rows by their posteriors. They use
        the rows with the held level of each other categorical covariate. More than 25
        different times are pooled into tenths.
    data : bool
        Draw the paths of up to 200 units, or of 60 in the panel of one class.
    """
    rows, posterior, K = fit.observations.rows, samples.posteriors(fit), fit.likelihood.K
    if rows.bounds is not None:
        chosen = figure_data.outcomes_of(fit, response, "response")
        along = Slice(fit, "mu", "time", _guess_time(fit) if time is None else str(time), at)
        courses, note = _long(fit, posterior, along, chosen, alpha), along.note
    else:
        fit.component(Multivariate, "plot_trajectories", "mixture with groups, and mixture_mvn")
        if at is not None or response is not None:
            raise InputError("For mixture_mvn without groups, at is not used, nor response.")
        courses, note = [_wide(fit, posterior, time, alpha)], ""

    shown: Sequence[int | None] = range(K) if by_class else [None]
    count, names = len(courses) * len(shown), style.class_names(fit)
    columns, sharey = (K, "row") if by_class and len(courses) > 1 else (None, by_class)
    axes = style.panels(ax, count, columns, sharex=True, sharey=sharey)
    classes = rows.unit_sums(posterior).argmax(0)
    for i, (panel, (course, k)) in enumerate(zip(axes, product(courses, shown), strict=True)):
        # Paths between 0 and 1, or across the cut of a circle, would show nothing.
        if data and not (course.scale.is_binary or course.scale.is_circular):
            _draw_paths(panel, course, rows, classes, k)
        curves.draw(panel, fit, course.axis, course.scale, course.estimates, joined=True, only=k)
        if observed:
            _draw_observed(panel, course, k)
        if k is not None and (i < K or ax is not None):
            panel.set_title(names[k], size=9)

    keys = [] if by_class else style.class_keys(fit)
    if by_class or observed:
        keys.append(style.key("Fitted mean", color=style.GREY, lw=2))
    if observed:
        keys.append(style.key("Observed mean", color=style.GREY, marker="o", **_OBSERVED))
    if not by_class:
        style.note(axes[0], note)
    elif note:  # the titles are taken
        keys.append(style.key(style.text(note, 18), linestyle=""))
    style.legend(axes, keys)
    return np.reshape(axes, (-1, K)) if columns else style.returned(axes)


def _draw_paths(ax: Axes, course: Course, rows: Rows, classes: Array, only: int | None) -> None:
    """Draw an even subsample of all the units, by their classes (U,), or of one class's."""
    among = np.arange(len(rows)) if only is None else np.flatnonzero(classes == only)
    first, size = rows.per_unit(rows.responses[:, 0]), _PATHS if only is None else _PATHS_OF_A_CLASS
    units = among[samples.evenly(rows.weights[among], first[among], size)[0]]
    look = {"lw": 0.6, "alpha": np.clip(2.2 / np.sqrt(max(len(units), 1)), 0.14, 0.45), "zorder": 1}
    for unit in units:
        path, ink = course.path(unit), colour(classes[unit]) if only is None else _PATH_GREY
        path = path[:, ~np.isnan(path).any(0)]
        x, y = path[:, path[0].argsort(kind="stable")[:: path.shape[1] // _POINTS + 1]]
        ax.plot(x, y, "-" if len(x) > 1 else ".", color=ink, **look)


def _draw_observed(ax: Axes, course: Course, only: int | None) -> None:
    _, K, occasions = course.observed.shape
    size = 24 * min(_MOST_OCCASIONS / max(occasions, 1), 1)
    shifts = curves.offsets(K, joined=True) * (course.axis.categorical and only is None)
    for k in range(K) if only is None else [only]:
        x, y = course.observed[:, k]
        look = {"marker": marker(k), "fc": "white", "ec": colour(k), "lw": 1.1}
        ax.scatter(x + shifts[k], y, size, zorder=4, **look)


def _long(
    fit: Fit, posterior: Array, along: Slice, chosen: list[Outcome], alpha: float
) -> list[Course]:
    """Return the course of each chosen outcome of grouped rows."""
    axis, estimates = along.class_means(posterior, chosen, alpha)
    rows, x = fit.observations.rows, along.places()
    comparable, bounds = along.matches() & ~np.isnan(x), np.asarray(rows.bounds)
    weights, members = posterior * rows.per_row(rows.weights), samples.members(posterior)

    def course(outcome: Outcome, fitted: Array) -> Course:
        y = along.values(outcome)
        used = comparable & ~np.isnan(y)
        average = partial(_observed_means, x[used], weights[:, used], members[:, used], axis)
        observed, scale = average(y[used]), along.scale(outcome)
        if scale.is_circular:
            observed[1] = np.arctan2(average(np.sin(y[used]))[1], average(np.cos(y[used]))[1])
        observed[:, fit.likelihood.regular_classes :] = np.nan
        xy = np.array([x, y])
        return Course(axis, scale, fitted, observed, lambda u: xy[:, bounds[u] : bounds[u + 1]])

    return list(map(course, chosen, estimates))


@np.errstate(invalid="ignore", divide="ignore")
def _observed_means(x: Array, weights: Array, members: Array, axis: Axis, y: Array) -> Array:
    """Return `Course.observed` from times and values (n,), and weights and members (K, n)."""
    occasions, times = pd.factorize(x, sort=True)
    if len(times) > _MOST_OCCASIONS and not axis.categorical:
        occasions = np.quantile(x, np.arange(1, _BINS) / _BINS).searchsorted(x)

    def sums(values: Array) -> Array:
        return np.array([np.bincount(occasions, row) for row in values])

    means = np.array([sums(weights * x), sums(weights * y)]) / sums(weights)
    return np.where(sums(members) > 0, means, np.nan)


@np.errstate(invalid="ignore", divide="ignore")
def _wide(fit: Fit, posterior: Array, time: str | Sequence[float] | None, alpha: float) -> Course:
    """Return the course of a model whose responses are the occasions."""
    names, y = fit.observations.recipe.responses, fit.observations.rows.responses
    if time is not None and (np.shape(time) != (len(names),) or pd.isna(list(time)).any()):
        raise InputError(f"For mixture_mvn, time is {len(names)} numbers, one for each response.")
    times = np.arange(len(names)) if time is None else as_numbers("time", time)
    axis = Axis("", names, True) if time is None else Axis("Time", np.sort(times), False)
    seen, weights = ~np.isnan(y), posterior * fit.observations.rows.weights
    covered, order = samples.members(posterior) @ seen, times.argsort()
    covered[fit.likelihood.regular_classes :] = False
    estimates = np.where(covered, figure_data.mean_estimates(fit, alpha)[1], np.nan)[..., order]
    means = np.where(covered, weights @ np.nan_to_num(y) / (weights @ seen), np.nan)
    observed = np.array(np.broadcast_arrays(times, means))
    return Course(axis, Scale("Response"), estimates, observed, lambda u: np.array([times, y[u]]))


def _guess_time(fit: Fit) -> str | None:
    """Return the one covariate that varies within groups, or else the random one, or the time."""
    observations, rows, varying = fit.observations, fit.observations.rows, []
    for name in figure_data.variables_of(fit, "mu"):
        codes = pd.factorize(observations.table.covariates[name])[0][observations.positions]
        if (rows.per_row(rows.per_unit(codes)) != codes).any():
            varying.append(name)
    keys = filter(None, (part.random_design for part in fit.likelihood.components))
    random = {name for key in keys for name in observations.recipe.designs[key].variables}
    likely = random or [observations.recipe.extras.get("time")]
    varying = [name for name in varying if name in likely] or varying
    return varying[0] if len(varying) == 1 else None
