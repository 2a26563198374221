"""The classes that a user asks a fit to start from: ``like=`` and ``start_classes=``.

Either becomes a `Partition`: class memberships for this model's units, to which the first M-step is
fitted and by which the result is numbered. Known labels come first, since they name their classes.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from frmpy.core import Fit, Problem
from frmpy.data import LocalSource
from frmpy.design.rows import WEIGHTS
from frmpy.estimation.partition import Partition, without_labels
from frmpy.exceptions import InputError, as_numbers
from frmpy.inference.predictions import NewData, posteriors
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.typing import RowValues


def partition_like(problem: Problem, other: Fit) -> Partition:
    """Return the posteriors that another fit gives to this problem's units."""
    if other.likelihood.K != problem.likelihood.K:
        raise InputError(f"like= has {_size(other.problem)}, but this model has {_size(problem)}.")
    ours, theirs = problem.observations, other.observations
    if ours.frame is not None and theirs.recipe.layout is None:
        table, roles = ours.table, set(theirs.roles) - {*WEIGHTS, "labels"}
        extras = {role: values for role, values in table.extras.items() if role in roles}
        new, kept = NewData(ours.frame.iloc[table.kept], extras), np.arange(len(table.kept))
        if (theirs.recipe.chain or theirs.recipe.lags) and roles <= set(theirs.recipe.extras):
            new, kept = NewData(ours.frame), table.kept  # chains and lags need every row
        try:
            found = posteriors(other, new, by_row=True).iloc[kept]
        except InputError as error:
            raise InputError(f"The fit in like= cannot classify these data. {error}") from None
        return _partition(problem, found.to_numpy())
    # With no frame to read, the other fit can only use the columns that have been built here.
    columns = [{key: d.columns for key, d in o.recipe.designs.items()} for o in (ours, theirs)]
    responses = [(o.recipe.responses, o.recipe.levels) for o in (ours, theirs)]
    if responses[0] != responses[1] or not columns[1].items() <= columns[0].items():
        raise InputError(
            "The fit in like= has other responses or designs than this model. For the same rows, "
            "pass its mixture_probs() as start_classes=."
        )
    score = other.likelihood.scorer(other.state)
    partition = Partition(problem.source, lambda rows: score(without_labels(rows))[0].T)
    return partition.matched_to_labels(problem.likelihood)


def _size(problem: Problem) -> str:
    K = problem.likelihood.regular_classes
    return f"K={K} and noise=" if problem.likelihood.noise else f"K={K}"


def given_partition(problem: Problem, given: RowValues) -> Partition:
    """Return the partition of a column's name, of labels, or of probabilities (n, K)."""
    observations, K = problem.observations, problem.likelihood.K
    if isinstance(given, str):
        if observations.frame is None or given not in observations.frame:
            raise InputError(f"start_classes={given!r} is not a column of the data.")
        given = observations.frame[given]
    table = _on_fitted_rows(observations, given)
    if table.shape[1] == 1:
        codes, levels = pd.factorize(table.iloc[:, 0], sort=True)
        if len(levels) != K:
            raise InputError(
                f"start_classes has {len(levels)} different labels, but {_size(problem)}."
            )
        shares = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(K))
    else:
        shares = as_numbers("start_classes", table)
        if shares.shape[1] != K or (shares < 0).any() or np.isinf(shares).any():
            raise InputError(f"start_classes must be labels, or probabilities in {K} columns.")
    return _partition(problem, shares)


def _on_fitted_rows(observations: Observations, given: RowValues) -> pd.DataFrame:
    """Return values that are given by row or by group, by label or position, for each kept row."""
    table, values = observations.table, pd.DataFrame(given)
    labelled = isinstance(given, pd.Series | pd.DataFrame)
    places = [(table.index, table.kept), (observations.row_index, slice(None))]
    if table.group_labels is not None:
        by_group = table.group_labels, table.extras["groups"]
        is_named = values.index.name is not None and values.index.name == by_group[0].name
        places.insert(0 if is_named or len(values) == len(by_group[0]) else 2, by_group)
    for index, positions in places:
        if values.index.equals(index) if labelled else len(values) == len(index):
            return values.iloc[positions]
    index, positions = places[0]
    if not (labelled and values.index.is_unique and index.isin(values.index).any()):
        raise InputError(
            f"start_classes has {len(values)} rows, which match neither the labels nor the number "
            "of the data's rows or groups."
        )
    return values.reindex(index).iloc[positions]


def _partition(problem: Problem, shares: Array) -> Partition:
    """Turn the kept rows' shares (n, K), NaN where unknown, into memberships (U, K).

    These travel with their units, through any chunking or sampling.
    """
    rows = problem.sample.rows
    sums = rows.unit_sums(np.nan_to_num(shares[problem.observations.positions]).T).T
    memberships = sums / np.maximum(sums.sum(1, keepdims=True), 1e-300)
    if len(empty := np.flatnonzero(memberships.sum(0) == 0)):
        raise InputError(f"The starting classes put no unit in class {empty[0] + 1}.")
    rows = replace(rows, extras={**rows.extras, "memberships": rows.per_row(memberships.T).T})
    source = LocalSource(rows, problem.threads)
    partition = Partition(source, lambda rows: rows.per_unit(rows.extras["memberships"]).T)
    return partition.matched_to_labels(problem.likelihood)
