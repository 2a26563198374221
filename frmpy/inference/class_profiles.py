"""Each class's size and expected responses, averaged over the covariates, with their errors.

The errors are by the delta method, and take the covariates as fixed.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd

from frmpy.components import Items
from frmpy.components.categorical import EDGE
from frmpy.components.part import Quantities
from frmpy.core import Fit
from frmpy.data import INTERCEPT, Chunks, LocalSource, Rows
from frmpy.exceptions import InputError, require_size
from frmpy.inference.bands import Bands
from frmpy.inference.predictions import NewData
from frmpy.inference.quantities import tabulate
from frmpy.inference.wald import LINE, UNIT, Bounds
from frmpy.latent import Chain, Latent
from frmpy.linalg import Array
from frmpy.parameters import Parameter
from frmpy.report.wording import rows_in_words

_SIZE = "Class size"
_MOST_ROWS = 200


def class_profiles(fit: Fit, at: NewData) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the estimates (m, K) and their errors (m, K), by variable and level.

    With new data, each response has a row for each of their rows, in place of its average.
    """
    likelihood, classification = fit.likelihood, fit.classification
    shares, counts = classification.shares, classification.crossing.sum(0).round(8)
    labels: list[tuple[str, Hashable]] = []
    is_averaged = at.data is None and not at.extras
    errors = [_errors(fit, 0, partial(_shares, likelihood.latent), shares, UNIT), np.nan * counts]
    for i, part in enumerate(likelihood.components, 1):
        own = fit.class_means[:, len(labels) : len(labels) + len(part.outcomes)]
        if isinstance(items := part, Items):
            labels, bounds = labels + items.cells, UNIT
        else:
            labels, bounds = labels + [(name, "mean") for name in part.outcomes], LINE
        errors.append(np.nan * own)
        if is_averaged:
            K = likelihood.regular_classes
            errors[-1][:K] = _errors(fit, i, part.average_means, own[:K], bounds)
    places = {name: j for j, name in enumerate(fit.observations.recipe.responses)}
    order = [0, 1, *2 + np.argsort([places[name] for name, _ in labels], kind="stable")]
    labels = [(_SIZE, "share"), (_SIZE, "count"), *labels]
    tables = np.array([np.c_[shares, counts, fit.class_means], np.column_stack(errors)])
    tables[:, likelihood.regular_classes :, 2:] = np.nan  # the noise has no means to estimate
    columns: list[tuple[tuple[Hashable, ...], Array]] = [(labels[j], tables[..., j]) for j in order]
    if not is_averaged:
        places_at = _at_covariates(fit, at).items()
        columns = [((*label, ""), own) for label, own in columns[:2]] + [
            ((*labels[j], where), own[..., j - 2]) for j in order[2:] for where, own in places_at
        ]
    index = pd.MultiIndex.from_tuples([label for label, _ in columns])
    first, second = (
        pd.DataFrame([own[i] for _, own in columns], index, fit.problem.classes) for i in (0, 1)
    )
    return first, second


def _at_covariates(fit: Fit, at: NewData) -> dict[str, Array]:
    """Return the class means and their errors (2, K, outcomes) by each new row's values."""
    table = at.read(fit, responses=False, groups=False, classes=False).table
    require_size("rows of newdata", len(table.covariates), _MOST_ROWS)
    bands, likelihood = Bands(fit, at, "class_means"), fit.likelihood
    both = np.array([bands.predicted, bands.errors], dtype=float)[:, table.kept]
    both = both.reshape(2, len(table.kept), likelihood.K, -1)
    is_item = [isinstance(p, Items) for p in likelihood.components for _ in p.outcomes]
    both[1, is_item & (both[0] * (1 - both[0]) < EDGE)] = np.nan
    both[:, :, likelihood.regular_classes :] = np.nan
    known = {
        role: x for role, x in table.extras.items() if role in ("trials", "exposure", "offset")
    }
    rows = table.covariates.assign(**known).to_dict("records") or [{}]
    return {label: both[:, i] for i, label in enumerate(rows_in_words(rows))}


def _shares(gate: Latent, state: Array, chunks: Chunks[Rows]) -> Array:
    totals = chunks.total(lambda rows: gate.probabilities(state, rows) @ rows.weights)
    return totals / totals.sum()


def _errors(
    fit: Fit,
    i: int,
    average: Callable[[Array, Chunks[Rows]], Array],
    values: Array,
    bounds: Bounds,
) -> Array:
    """Return the errors of `values`, which are an average over rows of part i's state."""
    # With no covariates, or an identity link, one row stands for all, even if they were removed.
    chunks = LocalSource(_mean_row(fit), 1).chunks()
    part, state = fit.likelihood.parts[i], fit.likelihood.split_state(fit.state)[i]
    with np.errstate(all="ignore"):
        at_mean = np.nan if isinstance(part, Chain) else average(state, chunks)
    if not np.allclose(at_mean, values, rtol=1e-10, atol=0):
        try:
            chunks = fit.problem.source.chunks()
        except InputError:  # the rows have been removed
            return np.full(values.shape, np.nan)
    names = [Parameter("", "", None)] * values.size
    group = Quantities("", names, bounds, lambda state: average(state, chunks).ravel(), EDGE)
    return tabulate(fit, i, group, 0.05)["error"].to_numpy().reshape(values.shape)


def _mean_row(fit: Fit) -> Rows:
    """Return one row with the mean of every design column, of the offset and of the trials."""
    moments, described = fit.problem.sample.moments, fit.observations.recipe.designs
    designs = {INTERCEPT: np.ones((1, 1))} | {
        key: moments.root[:1, j : j + len(described[key].columns)]
        for key, j in moments.first_column.items()
        if key != INTERCEPT and key in described
    }
    known = {"offset": np.array([moments.offset]), "trials": np.array([moments.trials])}
    extras = defaultdict(partial(np.ones, 1), known)
    return Rows(np.full((1, len(moments.mean)), np.nan), designs, np.ones(1), extras)
