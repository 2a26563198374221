"""Why every start collapsed, where the data are the cause: a far outlier, or collinear columns.

These are looked for only after a search has failed. Codes for missing data are refused earlier, by
`design.screening`.
"""

import numpy as np
import pandas as pd

from frmpy.components import Categorical, Regression
from frmpy.core import Problem
from frmpy.data import Rows
from frmpy.data.basis import first_dependence
from frmpy.data.moments import design_root, join_roots
from frmpy.design.columns import read_numbers
from frmpy.design.screening import add_tallies, tally
from frmpy.exceptions import InputError
from frmpy.linalg import Array


def outlier_hint(problem: Problem) -> str:
    """Name the response's value that lies furthest from the rest, if by more than their range."""

    def ends(rows: Rows) -> list[pd.Series]:
        return [tally(read_numbers("", column), whole=False) for column in rows.responses.T]

    furthest, hint = 1.0, ""
    parts = zip(*problem.source.chunks().map(ends), strict=True)
    for name, own in zip(problem.observations.recipe.responses, parts, strict=True):
        values = add_tallies(own).index.to_numpy()
        # With fewer than four values, a column is a set of codes and has no bulk.
        for x in (values, values[::-1]) if len(values) > 3 else ():
            if (distance := (x[0] - x[1]) / (x[1] - x[-1])) > furthest:
                furthest, hint = distance, f"{name!r} holds {x[0]:.10g}, far from its other values"
    advice = "Check that value. For heavy tails, try a log"
    if isinstance(problem.likelihood.components[0], Regression):
        advice += ' or the "student" family'
    return hint and f"{hint}, and a class shrinks onto it. {advice}."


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
