"""The classes' distributions over the data, and how sure each assignment is."""

import numpy as np
from scipy.special import exprel

from frmpy.components import Multivariate
from frmpy.core import Fit
from frmpy.exceptions import InputError, require
from frmpy.inference.wald import critical_value
from frmpy.plots import style
from frmpy.plots.figure_data import POINTS, Responses, for_panels, subsample, variables_of
from frmpy.plots.style import Panel, Panels, class_names, colour, marker, text

_UNCERTAINTIES = 10_000


def pairs(fit: Fit, responses: Responses, alpha: float, ax: Panels) -> Panels:
    """Plot each pair of responses, with each class's ellipse."""
    part, state = fit.component(Multivariate, "plot_pairs", "mixture_mvn; see plot_profiles()")
    if len(chosen := for_panels(fit, responses)) < 2:
        raise InputError(f"responses must name two or more, not {responses!r}.")
    sample = subsample(fit, POINTS)
    rows, classes, centres, at = (
        sample.rows.ungrouped(),
        sample.classes,
        fit.class_means,
        list(chosen),
    )
    fitted = fit.likelihood.means(fit.state, sample.rows)[classes, np.arange(len(classes))]
    residuals, regular = rows.responses - fitted, np.flatnonzero(classes < len(state))
    residuals[regular] /= part.relative_sds(state, rows)[classes[regular], regular]
    points = (residuals + centres[classes])[:, at]
    adjusted = bool(variables_of(fit, "mu") or variables_of(fit, "sigma"))
    labels = [name + " (adjusted)" * adjusted for name in chosen.values()]
    means, covariances = centres[: len(state), at], part.covariances(state, at)
    # In the plane, a squared Mahalanobis distance exceeds d with chance (1 + d / nu)^(-nu / 2).
    critical_value(alpha)
    normal = -2 * np.log(alpha)
    radii = np.sqrt(normal * exprel(normal / part.degrees_of_freedom(state)))
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = np.array([np.cos(angles), np.sin(angles)])

    side = len(labels) - 1
    inches = float(np.clip(2.2 * side, 6, 15))
    size = (7.2, 4.8) if side == 1 else (inches + 0.4, inches)
    grid = np.reshape(style.panels(ax, side**2, side, size, sharex="col", sharey="row"), (side, -1))
    width = 40 if side == 1 else int(10 * inches / side)
    for (row, column), own in np.ndenumerate(grid):
        if column > row:
            own.set_axis_off()
            continue
        pair = [column, row + 1]
        style.scatter(own, points[:, pair], classes)
        for k, (mean, covariance) in enumerate(zip(means[:, pair], covariances, strict=True)):
            root = np.linalg.cholesky(covariance[np.ix_(pair, pair)])
            outline = mean[:, None] + radii[k] * root @ circle
            own.plot(*outline, color=colour(k), lw=1.4, label=f"class{k + 1}")
            own.plot(*mean, marker=marker(k), color=colour(k), ms=8, mec="white", zorder=3)
        own.set_xlabel(text(labels[column], width) if row == side - 1 else "")
        own.set_ylabel(text(labels[row + 1], width) if column == 0 else "")
    if side == 1:
        style.class_legend(grid[0], fit)
        return grid[0, 0]
    # The empty corner holds the legend, which may then overflow it.
    style.class_legend(grid[0], fit, loc="upper right", bbox_to_anchor=(1, 1))
    grid[0, -1].get_legend().set_in_layout(False)
    return grid


def uncertainty(fit: Fit, ax: Panel) -> Panel:
    """Plot one minus each unit's largest posterior, sorted within its assigned class."""
    if fit.likelihood.K == 1:
        raise InputError("plot_uncertainty needs two or more classes.")
    rows, _, posterior = subsample(fit, _UNCERTAINTIES)
    ax, K = style.panel(ax), posterior.shape[1]
    classes, doubt, start = posterior.argmax(1), 1 - posterior.max(1), 0.0
    for k in np.unique(classes):
        members = np.flatnonzero(classes == k)
        members = members[doubt[members].argsort()]
        edges = start + 100 * np.r_[0, rows.weights[members].cumsum()] / rows.weights.sum()
        heights, look = np.r_[doubt[members], 0], {"color": colour(k), "lw": 0}
        ax.fill_between(edges, heights, step="post", label=f"class{k + 1}", **look)
        ax.axvspan(start, edges[-1], alpha=0.1, **look)
        start = edges[-1]
    ax.axhline(1 - 1 / K, color=style.GREY, lw=0.8, ls="--")
    ax.text(1, 1 - 1 / K, "All classes equally likely", va="bottom", size="small", color=style.GREY)
    ax.set(xlim=(0, 100), ylim=(0, 1.07 * (1 - 1 / K)))
    ax.set_xlabel("Observations by assigned class, surest first (%)")
    ax.set_ylabel("Uncertainty (1 \N{MINUS SIGN} largest posterior)")
    patch = require("matplotlib.patches", "plot").Patch
    style.legend(ax, [patch(color=colour(k)) for k in range(K)], class_names(fit))
    return ax
