"""Faults in the responses that defeat the classes, each named by its columns and values.

A far outlier and exactly collinear columns make every start collapse, and are looked for once a
search has failed. Two values or a rounded total let it succeed, and the fit is then refused.
"""

import numpy as np
from scipy.special import logsumexp

from frmpy.components.base import Response
from frmpy.core import Fit, Problem
from frmpy.core.outliers import far_value
from frmpy.data import Rows
from frmpy.data.basis import first_dependence
from frmpy.data.moments import design_root, join_roots
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.report import list_names
from frmpy.specification import Specification

_SAMPLE_ROWS, _SPARE_ROWS = 2000, 20
# Residuals may exceed what rounding alone gives by this factor, in variance and in range.
_ROUNDING_SLACK = 1.5
_FAR = 100.0  # in median absolute deviations
# A rare answer can be repeated fewer times than this, and never changed, by chance.
_FEWEST_COPIES = 6


def refuse_copied_responses(observations: Observations) -> None:
    """Refuse a response that differs between groups, and is repeated unchanged within them.

    Reshaping copies an outcome that a group has once to each of its rows. The likelihood would
    count every copy as a new measurement, and so give the classes to that outcome.
    """
    if "groups" not in observations.roles or not observations.has_rows:
        return
    table = observations.table
    groups, G = table.extras["groups"], table.extras["groups"].max() + 1
    for name, column in zip(observations.recipe.responses, table.responses.T, strict=True):
        seen = ~np.isnan(column)
        values = np.full(G, np.nan)
        values[groups[seen]] = column[seen]
        if (values[groups[seen]] != column[seen]).any():
            continue
        repeats = (np.bincount(groups[seen], minlength=G) - 1).clip(0)
        by_value = np.bincount(np.unique(values, return_inverse=True)[1], repeats)
        if by_value.sum() - by_value.max() >= _FEWEST_COPIES:
            row = (
                "one row" if observations.has_group_classes else "the row of the wave it belongs to"
            )
            raise InputError(
                f"The response {name!r} is constant within every group, so one value would count "
                f"as a new measurement in each row, and take over the classes. Keep it in {row}, "
                "and make it missing in the group's other rows."
            )


def outlier_hint(problem: Problem, specification: Specification) -> str:
    """Name the response's value that lies furthest from the rest, if by more than their range."""
    columns = [j for part in problem.likelihood.components if part.remedy for j in part.columns]
    if not columns or not (far := far_value(problem, columns)):
        return ""
    return (
        f"{problem.observations.recipe.responses[far.column]!r} holds {far.value:.10g}, far from "
        "its other values, and a class shrinks onto it. Check that value. For heavy tails, try a "
        f"log, or {specification.robust_advice}."
    )


def refuse_zero_label(fit: Fit) -> None:
    """Refuse a label of 0 whose rows are a mixture of the other classes, as unlabelled rows are.

    A true class is fitted to its own rows, so it describes them better than the others can.
    """
    likelihood, recipe = fit.likelihood, fit.observations.recipe
    if 0 not in recipe.classes or len(recipe.classes) < 3:
        return
    name = fit.observations.role_columns.get("labels", "labels")
    if recipe.declared.of(name) == ():
        return
    zero, kernels = recipe.classes.index(0), likelihood.kernels(fit.state[None])
    shares = np.array(likelihood.labelled)
    shares[zero] = 0.0

    def gain(rows: Rows) -> float:
        chunk = likelihood.prepare(rows)._replace(evidence=None)
        logs = likelihood.log_densities(kernels, chunk)[0][0, : len(shares)]
        chosen = rows.known_classes == zero
        mixed = logsumexp(logs[:, chosen], axis=0, b=shares[:, None] / shares.sum())
        return float((mixed - logs[zero, chosen]) @ rows.weights[chosen])

    if fit.problem.source.chunks(likelihood.chunk_rows).total(gain) > 0:
        raise InputError(
            f"The rows where the labels {name!r} hold 0 look like a mixture of the other classes. "
            f"If 0 means no label, pass missing_values={ {name: [0]} }; if it is a class, pass "
            f"missing_values={ {name: []} }."
        )


def refuse_collinear_responses(problem: Problem) -> None:
    """Name the columns of any exact linear relation among the responses and their design."""
    first, *others = problem.likelihood.components
    if others or not all(map(_is_continuous, first.responses)):
        return

    def complete_root(rows: Rows) -> Array:
        rows = rows.ungrouped()
        complete = np.flatnonzero(~np.isnan(rows.responses).any(1))
        rows = rows.take(complete, rows.weights[complete] / _remoteness(rows.responses[complete]))
        return design_root(rows, rows.responses)

    roots = list(problem.source.chunks().map(complete_root))
    if sum(map(len, roots)) < roots[0].shape[1]:
        return
    recipe, key = problem.observations.recipe, problem.predictors[0].design
    columns, responses = recipe.designs[key].columns, recipe.responses
    at = [problem.sample.moments.first_column[key] + j for j in range(len(columns))]
    root, names = join_roots(roots)[:, [*at, *range(-len(responses), 0)]], [*columns, *responses]
    culprits = [names[j] for j in first_dependence(root)]
    if set(culprits) & set(responses):
        listed = ", ".join(repr(name) for name in culprits if name != "Intercept")
        raise InputError(
            f"The columns {listed} are collinear: one is determined by the others, so the "
            "likelihood has no maximum. Remove one of them."
        ) from None


def _remoteness(values: Array) -> Array:
    """Return a divisor (n,) for the weights of rows (n, D), above 1 only for very far ones.

    An exact relation holds under any weights, while one far row can make any columns seem related.
    """
    if not len(values):
        return np.ones(0)
    deviations = np.abs(values - np.median(values, axis=0))
    typical = np.median(deviations, axis=0)
    ratios = deviations / np.where(typical > 0, _FAR * typical, np.inf)
    return ratios.max(1, initial=1.0) ** 2


def refuse_false_responses(problem: Problem, totals: bool = False) -> None:
    """Refuse a continuous response that has two values, or that is a total of other columns.

    Neither has a normal distribution in any class, so classes would be spent on its two values, or
    on the rounding error that is all it adds to the others. Classes with no correlations do not
    see that error, so they may have `totals` unless their number is being chosen.
    """
    columns = [y.column for y in problem.likelihood.responses if _is_continuous(y)]
    if not columns or problem.source.total_weight < _SPARE_ROWS:
        return
    key, stride = problem.predictors[0].design, problem.source.n_rows // _SAMPLE_ROWS + 1
    parts_of_sample = problem.source.chunks().map(
        lambda rows: np.hstack([rows.responses[::stride], rows.designs[key][::stride]])
    )
    recipe, moments = problem.observations.recipe, problem.sample.moments
    table = np.vstack(list(parts_of_sample))
    low, high = (f.reduce(table[:, columns]) for f in (np.fmin, np.fmax))
    # Only a variable with two values has the largest variance that its range and mean allow.
    largest = (moments.mean[columns] - low) * (high - moments.mean[columns])
    for i in np.flatnonzero(np.abs(largest / moments.sd[columns] ** 2 - 1) < 1e-9):
        if np.isin(np.nan_to_num(table[:, columns[i]], nan=low[i]), [low[i], high[i]]).all():
            raise InputError(
                f"The response {recipe.responses[columns[i]]!r} takes only the values {low[i]:g} "
                f"and {high[i]:g}, so continuous classes would split on it whatever it means. Make "
                'it a categorical item of lca(), with any others as "gaussian" indicators; code it '
                '0 and 1 for mixture(family="binomial"); or use it as a covariate.'
            )
    table = table[~np.isnan(table).any(1)]
    checked = len(problem.likelihood.components) == 1 and not totals
    if checked and len(table) >= table.shape[1] + _SPARE_ROWS:
        varying = np.flatnonzero(np.ptp(table, axis=0))
        _refuse_rounded_total(problem, table[:, varying], varying)


def _is_continuous(response: Response) -> bool:
    return not (response.discrete or any(family.discrete for family in response.families))


def _refuse_rounded_total(problem: Problem, table: Array, positions: Array) -> None:
    """Refuse a response whose regression on the other columns (n, m) leaves only rounding error.

    The columns are at these `positions` (m,) among the responses and then their design.
    """
    recipe, (n, m) = problem.observations.recipe, table.shape
    names = [*recipe.responses, *recipe.designs[problem.predictors[0].design].columns]
    z = (table - table.mean(0)) / table.std(0)
    values, vectors = np.linalg.eigh(z.T @ z / (n - m))
    if values.min(initial=1.0) < 1e-13:
        if len(recipe.responses) > 1:
            refuse_collinear_responses(problem)
        return
    precision = vectors / values @ vectors.T
    slopes, gaps = precision / precision.diagonal(), np.diff(np.sort(z, axis=0), axis=0)
    steps = gaps.min(0, where=gaps > 1e-6, initial=np.inf)
    # Values that were rounded recur, or are one step apart, more than once.
    steps[(gaps < 1.01 * steps).sum(0) < 3] = 0.0
    # A rating or a dummy is exact as it stands, and only a finer measurement brings its rounding.
    errors = np.abs(slopes) * steps[:, None] * ((steps[:, None] < 0.2) | np.eye(m, dtype=bool))
    fits = 1 / precision.diagonal() < _ROUNDING_SLACK * np.sum(errors**2, axis=0) / 12
    fits &= np.abs(z @ slopes).max(0) < _ROUNDING_SLACK * errors.sum(0) / 2
    if len(found := np.flatnonzero(fits & (positions < len(recipe.responses)))):
        j = found[table.std(0)[found].argmax()]
        terms = [names[i] for i in positions[(np.abs(slopes[:, j]) > 0.02) & (np.arange(m) != j)]]
        raise InputError(
            f"The response {names[positions[j]]!r} is collinear with {list_names(terms)} but for "
            "rounding, as a total or a mean is, so classes would be fitted to its rounding error. "
            "Remove one of these columns."
        )
