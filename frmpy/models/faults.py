"""Faults in the data that would defeat a fit, each named by its columns and values."""

from functools import partial

import numpy as np

from frmpy.components import Categorical, Regression
from frmpy.core import Problem
from frmpy.data import INTERCEPT, Rows
from frmpy.data.basis import first_dependence
from frmpy.data.extremes import most_extreme
from frmpy.data.moments import design_root, join_roots
from frmpy.exceptions import InputError
from frmpy.linalg import Array

# In ranges of the column's other values. Past the first, one row hides a covariate's whole
# effect; past the second, it is enough to draw a class onto itself.
_CODE_DISTANCE, _OUTLIER_DISTANCE = 5000.0, 1.0


def refuse_extreme_covariates(problem: Problem) -> None:
    """Name a covariate's value that lies so far out that it can only be a code."""
    designs = problem.observations.recipe.designs
    for key in designs.keys() - {INTERCEPT}:
        if names := designs[key].columns:
            found = most_extreme(problem.observations.source().chunks(), partial(_design, key))
            if found.distance > _CODE_DISTANCE:
                raise InputError(
                    f"{names[found.column]!r} holds {found.value:.10g}, thousands of times further "
                    "out than the range of its other values. If that is a code for missing, "
                    "replace it with NaN; otherwise transform the column."
                )


def _design(key: str, rows: Rows) -> Array:
    return rows.designs[key]


def outlier_hint(problem: Problem) -> str:
    """Name a response's value that lies far from the rest, if there is one."""
    found = most_extreme(problem.source.chunks(), lambda rows: rows.responses)
    if found.distance <= _OUTLIER_DISTANCE:
        return ""
    return (
        f"{problem.observations.recipe.responses[found.column]!r} holds {found.value:.10g}, far "
        "from its other values, and a class shrinks onto it. Check that value: if it is a code "
        'for missing, replace it with NaN. For heavy tails, try a log or family="student".'
    )


def refuse_collinear_responses(problem: Problem) -> None:
    """Name the columns of any exact linear relation among the responses and their design."""
    first, *others = problem.likelihood.components
    discrete = isinstance(first, Regression) and any(f.discrete for f in first.families)
    if others or discrete or isinstance(first, Categorical):
        return

    def complete_root(rows: Rows) -> Array:
        rows = rows.ungrouped()
        complete = np.flatnonzero(~np.isnan(rows.responses).any(1))
        rows = rows.take(complete, rows.weights[complete])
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
