"""Why some parameters have no standard error: a boundary, or a model that is not identified."""

from math import prod

import numpy as np

from frmpy.components import Categorical
from frmpy.core import Fit, Problem
from frmpy.inference.quantities import SECTIONS, natural_table, undetermined_parameters
from frmpy.report import list_names


def identification_note(problem: Problem) -> str:
    """Say why the model cannot be identified, if counting parameters shows that."""
    likelihood = problem.likelihood
    items, *others = likelihood.components
    if others or not isinstance(items, Categorical) or not likelihood.gate.constant:
        return ""
    P, free_cells = len(likelihood.parameters), prod(items.sizes.tolist()) - 1
    return (free_cells < P) * (
        f"The model is not identified: it has {P} parameters, but the table of these items has "
        f"only {free_cells} free cells. Use fewer classes or more items."
    )


def boundaries(fit: Fit) -> tuple[list[str], bool]:
    """Name the quantities on a boundary, and say whether they explain every flat direction."""
    names: list[str] = []
    for section in SECTIONS:
        table = natural_table(fit, 0.05, section).query("boundary")
        # An item's probability of 1 only repeats that its other levels have 0.
        names += list(table.index[(table["estimate"] < 0.5) | (section != "items")])
    explained = fit.covariance.flat.shape[1] <= len(names)
    return names, explained and not identification_note(fit.problem)


def missing_errors_note(fit: Fit) -> str:
    """Name the parameters that have no standard error, and the cause."""
    known = fit.likelihood.parameters.names
    if not (names := [known[j] for j in np.flatnonzero(undetermined_parameters(fit))]):
        return ""
    on_boundary, explained = boundaries(fit)
    cause = (
        f"Estimates lie on the boundary of their range: {list_names(on_boundary)}. So these "
        "parameters have no standard error"
        if explained
        else "The information matrix is singular. These parameters are not identified, or are "
        "infinite, and have no standard error"
    )
    rest = "are valid" if fit.record.converged else "hold only at a maximum, which this is not"
    others = f" The other errors {rest}." if len(names) < len(known) else ""
    return f"{cause}: {list_names(names)}.{others}"
