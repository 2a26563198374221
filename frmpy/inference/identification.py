"""What the reader must be told of estimates that the data do not determine.

The causes are a boundary, a model that is not identified, classes that coincide, and a direction
that a sandwich cannot see. All go in the summary. Only those that call for another model are also
warned of: a probability of 0 or 1 is routine.
"""

from contextlib import suppress
from itertools import compress
from math import prod

import numpy as np

from frmpy.core import Fit
from frmpy.core.ridges import lies_on_ridge
from frmpy.exceptions import InputError
from frmpy.inference.quantities import natural_table, undetermined_parameters
from frmpy.inference.transitions import labelled_tables, move_table
from frmpy.linalg import Array
from frmpy.report import list_names


def _listed(fit: Fit, chosen: Array) -> str:
    return list_names([fit.likelihood.parameters.names[j] for j in np.flatnonzero(chosen)])


def identification_note(fit: Fit) -> str:
    """Say that the model is not identified, if it is not, and name the parameters at fault."""
    rank, at_fault = fit.identification
    if not at_fault.any():
        return ""
    fixed = f"data like these can fix only {rank} combinations of them"
    if rank == prod(len(response.levels) for response in fit.likelihood.responses) - 1:
        fixed = f"the table of these items has only {rank} free cells"
    return (
        f"The model is not identified: it has {len(fit.working)} parameters, but {fixed}. Other "
        f"values of these fit equally well: {_listed(fit, at_fault)}. {_advice(fit)}"
    )


def _advice(fit: Fit) -> str:
    """Say what would identify a model."""
    likelihood = fit.likelihood
    entries = list(compress(likelihood.parameters.entries, fit.identification.at_fault))
    has_moves = any(p.other for p in entries)
    only_chain = all(p.other or p.kind == "theta" for p in entries)
    if has_moves and only_chain and not likelihood.latent.constant:
        return (
            "No responses show these moves, as at a wave that nobody attended. Give transition= "
            'fewer terms, or leave out the rows of such waves and pass step="rank".'
        )
    remedies = dict.fromkeys(part.to_identify for part in likelihood.components)
    if has_moves:
        remedies["add waves"] = None
    # Where the shares are identified, as with too many random effects, fewer classes may not help.
    if has_moves or any(p.kind == "theta" for p in entries):
        remedies = {"fit fewer classes": None} | remedies
    return f"To identify it, {', or '.join(filter(None, remedies))}."


def coincidence_note(fit: Fit) -> str:
    """Name the classes that coincide, if any do."""
    classes = fit.problem.classes
    if not (pairs := [f"{classes[k]} and {classes[j]}" for k, j in fit.coinciding]):
        return ""
    return (
        f"These classes coincide: {list_names(pairs)}. The data do not tell them apart, so their "
        "shares are arbitrary, and neither those nor their own parameters have standard errors. "
        "Fit fewer classes."
    )


def moves_on_boundary(fit: Fit) -> list[str]:
    """Name the moves of a chain that are estimated never to happen."""
    if not fit.likelihood.latent.changes:
        return []
    table = move_table(fit, None, 0.05)
    # A move that is held at zero is no estimate.
    never = table["boundary"] & table["estimate"].between(0, 0.5, inclusive="neither")
    return [f"{origin} to {destination}" for origin, destination in table.index[never]]


def unseen_moves_notes(fit: Fit) -> list[str]:
    """Name the moves of a chain that its data cannot show."""
    departures, notes = fit.departures, []
    if departures and not departures.everywhere:
        unknown = [
            f"{origin} ({where})" if where else str(origin)
            for where, table in labelled_tables(fit, None, 0.05).items()
            for origin in table.index[table["estimate"].isna()].unique("from")
        ]
        if unknown:
            notes.append(
                f"The moves from {list_names(unknown)} are not identified, since nobody is there "
                "to make them."
            )
    if departures and (stride := departures.stride) > 1:
        notes.append(
            f"The responses show only the moves over {stride} steps. Those over one step are not "
            "identified if another matrix, such as one that alternates, has the same power. To fit "
            "the moves that are seen, leave out the blank rows or give a longer step=."
        )
    return notes


def _only_boundaries(fit: Fit) -> bool:
    """Say whether estimates on a boundary are enough to explain every missing error."""
    table = natural_table(fit, 0.05)
    # The probability 1 of a level, or of a class, only repeats that the others have 0.
    is_share = (table["section"] == "items") | (table["kind"] == "theta")
    repeats = is_share & (table["estimate"] > 0.5)
    count = (table["boundary"] & ~repeats).sum() + len(moves_on_boundary(fit))
    return fit.covariance.flat.shape[1] + fit.covariance.unseen.shape[1] <= count


def missing_errors_note(fit: Fit) -> str:
    """Name the parameters that have no standard error, unless another note accounts for them."""
    if fit.problem.too_large_note or fit.arbitrary.any():
        return ""
    if names := fit.nearly_collinear:
        return (
            f"There are no standard errors: within a class, {list_names(names)} are so nearly "
            "collinear that rounding spoils the information matrix. Replace one of them by its "
            "difference from what the others predict."
        )
    chain, missing = fit.observations.recipe.chain, undetermined_parameters(fit)
    kinds = {p.kind for p in compress(fit.likelihood.parameters.entries, missing)}
    # One series begins in one class, so its first probabilities always end at 0 and 1.
    is_first_class = chain and not chain.has_groups and kinds == {"theta"}
    if not kinds or is_first_class or _only_boundaries(fit):
        return ""
    unit = "cluster" if fit.errors.n_clusters else "unit"
    rest = "are valid" if fit.record.converged else "hold only at a maximum, which this is not"
    others = "" if missing.all() else f" The other errors {rest}."
    return (
        "These parameters are infinite, as where a probability is 0 or 1, or they rest on a single "
        f"{unit} or on none. They have no standard error: {_listed(fit, missing)}.{others}"
    )


def errors_warning(fit: Fit) -> str:
    """Say why errors are missing, if the user must act on it."""
    if note := coincidence_note(fit) or identification_note(fit):
        return note
    if not (note := missing_errors_note(fit)) or fit.nearly_collinear or not fit.record.converged:
        return note
    with suppress(InputError):  # the rows may have been removed
        return _few_units_warning(fit) or _spread_warning(fit) or _ridge_warning(fit)
    return ""


def _spread_warning(fit: Fit) -> str:
    """Name the SDs and correlations of responses that lose their errors off any boundary."""
    if all(part.response_covariances(state) is None for part, state in fit.components):
        return ""
    kinds = ["sd", "cor"]
    cause, advice = "rounding spoils the information matrix", "Give the responses like scales"
    if any(fit.observations.missing_responses):
        kinds, cause = ["cor"], "too few rows of the class have both responses"
        advice = 'Use a structure with no correlations, such as model="VVI"'
    table = natural_table(fit, 0.05, "spread")
    is_lost = table["error"].isna() & ~table["boundary"] & table["kind"].isin(kinds)
    names = list(table.index[is_lost])
    return f"{list_names(names)} have no standard error: {cause}. {advice}." if names else ""


def _ridge_warning(fit: Fit) -> str:
    """Name the parameters on a ridge that the model's form alone did not show."""
    if not lies_on_ridge(fit.problem, fit.working, fit.inverse_information.flat):
        return ""
    return (
        "The model is not identified at this estimate. Other values of these fit equally well: "
        f"{_listed(fit, undetermined_parameters(fit))}. To identify it, fit fewer classes, or give "
        "each unit more responses."
    )


def _few_units_warning(fit: Fit) -> str:
    """Name the parameters that the likelihood determines, but the scores' variance does not."""
    gradients = fit.likelihood.parameters.public_steps(np.eye(len(fit.working)))
    # A logit on its way to infinity has an error far over 1 in working units.
    is_finite = fit.inverse_information.errors(gradients) < np.linalg.norm(gradients, axis=1)
    if not (lost := undetermined_parameters(fit) & is_finite).any():
        return ""
    units = "clusters" if fit.errors.n_clusters else "units"
    advice = "Merge rare levels" if fit.survey_design else 'Use cov_type="nonrobust"'
    return (
        f"Too few {units} inform these parameters for errors from {fit.errors.source}: "
        f"{_listed(fit, lost)}. {advice}, or collect more {units}."
    )
