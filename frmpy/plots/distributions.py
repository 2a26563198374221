"""The classes' distributions over the data, and how sure each assignment is."""

from collections.abc import Sequence

import numpy as np
from scipy.special import exprel

from frmpy.components import Multivariate
from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.inference.discriminant import discriminant_axes
from frmpy.inference.wald import critical_value
from frmpy.linalg import Array, transposed
from frmpy.plots import samples, style
from frmpy.plots.figure_data import for_panels, variables_of
from frmpy.plots.style import Axes, Panel, Panels, colour, marker, text

_UNCERTAINTIES = 10_000


def _deviations(fit: Fit, part: Multivariate, shown: Array, fill: bool) -> tuple[Array, Array]:
    """Return some rows' responses (n, D) less their classes' means, and those classes (n,).

    They are at the average covariates. A missing response is NaN or, with `fill`, is its class's
    mean given the row's others.
    """
    assigned, everyone = samples.posteriors(fit).argmax(0)[shown], fit.observations.rows.ungrouped()
    likelihood, state, pieces = fit.likelihood, fit.state, []
    regular, start = fit.components[0][1], 0
    for rows in everyone.take(shown, everyone.weights[shown]).split(fit.likelihood.chunk_rows):
        classes, each = assigned[start : (start := start + len(rows))], np.arange(len(rows))
        y, alone = rows.responses, samples.each_alone(fit, rows)
        if fill and np.isnan(y).any():
            y = np.where(np.isnan(y), likelihood.conditional_means(state, alone)[classes, each], y)
        sds = part.relative_sds(regular, rows)[classes.clip(max=len(regular) - 1), each]
        sds[classes == len(regular)] = 1.0
        pieces.append((y - likelihood.means(state, alone)[classes, each]) / sds)
    return np.vstack(pieces), assigned


def _is_adjusted(fit: Fit) -> bool:
    return bool(variables_of(fit, "mu") or variables_of(fit, "sigma"))


def _radii(nu: Array, alpha: float) -> Array:
    """Return the Mahalanobis distances (K,) that hold 1 - alpha of t classes in the plane."""
    critical_value(alpha)  # checks it
    # A squared distance exceeds d with chance (1 + d / nu)^(-nu / 2).
    normal = -2 * np.log(alpha)
    return np.sqrt(normal * exprel(normal / nu))


def _draw_ellipses(ax: Axes, fit: Fit, means: Array, covariances: Array, radii: Array) -> None:
    """Draw each class's centre (K, 2), and a contour (K,) of its covariance (K, 2, 2)."""
    angles = np.linspace(0, 2 * np.pi, 121)
    for k, root in enumerate(np.linalg.cholesky(covariances)):
        outline = means[k, :, None] + radii[k] * root @ [np.cos(angles), np.sin(angles)]
        ax.plot(*outline, lw=1.4, label=style.class_label(fit, k), **style.line(k))
        ax.plot(*means[k], marker=marker(k), color=colour(k), ms=8, mec="white", zorder=3)


def plot_pairs(
    fit: Fit, responses: Sequence[str] | None = None, *, alpha: float = 0.05, ax: Panels = None
) -> Panels:
    """Plot each pair of responses, with ellipses that hold 1 - alpha of each class.

    If the means have covariates, each row is moved by its class's regression to the average
    covariates. For D responses, `ax` and the result are (D - 1, D - 1), or one Axes for two.
    """
    part, state = fit.component(Multivariate, "plot_pairs", "mixture_mvn; see plot_profiles()")
    if len(chosen := for_panels(fit, responses)) < 2:
        raise InputError(f"responses must name two or more, not {responses!r}.")
    at, radii = list(chosen), _radii(part.degrees_of_freedom(state), alpha)
    shown, thinning = samples.points(fit, at)
    deviations, classes = _deviations(fit, part, shown, fill=False)
    means, covariances = fit.class_means[:, at], part.covariances(state, at)
    points = deviations[:, at] + means[classes]
    labels = [f"{name} (adjusted)" if _is_adjusted(fit) else name for name in chosen.values()]

    side = len(labels) - 1
    inches = float(np.clip(2.2 * side, 5, 15))
    size = (inches + style.LEGEND_ROOM, inches)
    grid = np.reshape(style.panels(ax, side**2, side, size, sharex="col", sharey="row"), (side, -1))
    width = int(10 * inches / side)
    for (row, column), panel in np.ndenumerate(grid):
        if column > row:
            panel.set_axis_off()
            continue
        pair = [column, row + 1]
        style.scatter(panel, points[:, pair], classes)
        _draw_ellipses(panel, fit, means[:, pair], covariances[:, pair][..., pair], radii)
        panel.set(xlabel=text(labels[column], width), ylabel=text(labels[row + 1], width))
    style.finished(list(grid.flat), fit, thinning)
    return grid[0, 0] if side == 1 else grid


def plot_projection(fit: Fit, *, alpha: float = 0.05, ax: Panel = None) -> Panel:
    """Plot all the responses of `mixture_mvn` on the two axes that best separate the classes.

    They are Fisher's discriminant axes for the fitted means and the average fitted covariance,
    in SDs within the classes. Two classes have only one, and the other is then the first
    principal component of what it leaves. Ellipses and covariates are as in `plot_pairs`, and a
    missing response is filled in from the row's class.

    The axes are chosen from the same rows, so with more responses than rows the classes look
    better separated than new rows would be. Rows that spill far outside their ellipses show
    correlations that the covariance structure leaves out.
    """
    models = "mixture_mvn; see plot_profiles() or plot_items()"
    part, state = fit.component(Multivariate, "plot_projection", models)
    radii, (K, means) = _radii(part.degrees_of_freedom(state), alpha), (len(state), fit.class_means)
    (shown, thinning), shares = samples.points(fit, []), fit.classification.shares[:K]
    deviations, classes = _deviations(fit, part, shown, fill=True)
    loadings, psi = part.covariance_factors(state)
    axes, separation = discriminant_axes(
        shares / shares.sum(), means[:K], loadings, psi, deviations[classes < K]
    )
    centres, common = (means - shares @ means[:K] / shares.sum()) @ axes, axes.T @ loadings
    covariances = common @ transposed(common) + (axes.T * psi[:, None]) @ axes

    ax = style.panel(ax, height=4.8)
    style.scatter(ax, deviations @ axes + centres[classes], classes)
    _draw_ellipses(ax, fit, centres, covariances, radii)
    labels = [
        f"Discriminant axis {i} ({s:.0%} of the separation)" for i, s in enumerate(separation, 1)
    ]
    labels += [f"Principal component {i} within the classes" for i in (1, 2)]
    ax.set(xlabel=style.literal(labels[0]), ylabel=style.literal(labels[1]))
    adjustment = "At the average covariates" if _is_adjusted(fit) else ""
    return style.finished([ax], fit, adjustment, thinning)


def plot_uncertainty(fit: Fit, *, ax: Panel = None) -> Panel:
    """Plot one minus each unit's largest posterior, sorted within its assigned class."""
    if fit.likelihood.K == 1:
        raise InputError("plot_uncertainty needs two or more classes.")
    rows = fit.observations.rows
    at, weights = samples.evenly(rows.weights, rows.per_unit(rows.responses[:, 0]), _UNCERTAINTIES)
    posterior = rows.per_unit(samples.posteriors(fit).T)[at]
    ax, K = style.panel(ax), posterior.shape[1]
    classes, doubt, start = posterior.argmax(1), 1 - posterior.max(1), 0.0
    for k in np.unique(classes):
        members = np.flatnonzero(classes == k)
        members = members[doubt[members].argsort()]
        edges = start + 100 * np.r_[0, weights[members].cumsum()] / weights.sum()
        heights, look = np.r_[doubt[members], 0], {"color": colour(k), "lw": 0}
        ax.fill_between(edges, heights, step="post", label=style.class_label(fit, k), **look)
        ax.axvspan(start, edges[-1], alpha=0.1, **look)
        middle, start = (start + edges[-1]) / 2, edges[-1]
        above = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(middle, 1.025, marker=marker(k), color=colour(k), **above)
    ax.axhline(1 - 1 / K, color=style.GREY, lw=0.8, ls="--")
    ax.text(1, 1 - 1 / K, "All classes equally likely", va="bottom", size="small", color=style.GREY)
    ax.set(xlim=(0, 100), ylim=(0, 1.07 * (1 - 1 / K)))
    ax.set_xlabel(style.literal("Observations by assigned class, surest first (%)"))
    ax.set_ylabel(style.literal("Uncertainty (1 \N{MINUS SIGN} largest posterior)"))
    style.legend([ax], style.class_keys(fit, linestyle="", ms=7))
    return ax
