"""Whether two analyses are alike enough to be ranked, tested against each other or pooled.

Each *aspect* names one way in which two analyses differ, or else gives "". Each purpose has a list
of aspects, in which a later one may assume the earlier, and `difference` gives the first that
differs. Data are compared by hashes of their units, so only `ARRANGEMENT` minds their order.
"""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from frmpy.components.base import Response
from frmpy.core import ErrorSettings, Fit, Problem
from frmpy.data import Rows
from frmpy.data.roles import keyword_of
from frmpy.exceptions import InputError
from frmpy.report import list_names

T = TypeVar("T")


class Results(Protocol):
    """`MixtureResults`, of which choosing among models needs only the fit."""

    fit: Fit


def fits_of(*results: Results) -> list[Fit]:
    """Return the fit of each, refusing anything but the results of a fit."""
    for given in results:
        if not isinstance(getattr(given, "fit", None), Fit):
            raise InputError(f"Expected the results of fit(), not a {type(given).__name__}.")
    return [given.fit for given in results]


class Analysis(Protocol):
    """A `Fit`, or a problem that waits to be fitted with these errors."""

    @property
    def problem(self) -> Problem: ...
    @property
    def errors(self) -> ErrorSettings: ...


def difference(first: T, second: T, aspects: Iterable[Callable[[T, T], str]]) -> str:
    """Return words to follow "they have different", or "" if no aspect differs."""
    return next(filter(None, (aspect(first, second) for aspect in aspects)), "")


def _aspect(what: str, read: Callable[[Any], object]) -> Callable[[object, object], str]:
    """Return the aspect in which two analyses differ if what is read from them does."""
    return lambda first, second: "" if read(first) == read(second) else what


def _responses(first: Analysis, second: Analysis) -> str:
    one, other = first.problem.observations.recipe, second.problem.observations.recipe
    if odd := set(one.responses) ^ set(other.responses):
        return f"responses: only one has {list_names(sorted(odd))}"
    if odd := set(one.levels) ^ set(other.levels):
        return f"responses: only one treats {list_names(sorted(odd))} as categorical"
    theirs = {response.name: _measure(response) for response in second.problem.likelihood.responses}
    for response in first.problem.likelihood.responses:
        if (ours := _measure(response)) != theirs[response.name]:
            return (
                f"kinds of response: one gives {response.name!r} {ours} and the other "
                f"{theirs[response.name]}, so their likelihoods cannot be compared"
            )
    return ""


def _units(first: Analysis, second: Analysis) -> str:
    one, other = first.problem.observations, second.problem.observations
    for role in ("sampling_weights", "groups", "labels", "sets"):
        if (role in one.roles) != (role in other.roles):
            return f"{role.removeprefix('sampling_')}: only one has {role}="
    if not np.isclose(one.n_rows, other.n_rows, rtol=1e-12):
        what = "rows or freq_weights" if "freq_weights" in one.roles + other.roles else "rows"
        cause = " (rows with no lag are left out)" if one.recipe.lags or other.recipe.lags else ""
        return f"{what}: {one.n_rows:.10g} against {other.n_rows:.10g}{cause}"
    if not np.isclose(one.nobs, other.nobs, rtol=1e-12):
        return f"groups: {one.nobs:.10g} against {other.nobs:.10g}"
    return ""


def _sample_size(first: Analysis, second: Analysis) -> str:
    groups, rows = sorted(analysis.problem.sample.nobs for analysis in (first, second))
    if np.isclose(groups, rows):
        return ""
    return (
        f"sample sizes: a chain counts its {rows:.10g} rows, and the other its {groups:.10g} "
        "groups. Fit them apart and pass them to frmpy.compare, which gives them one n"
    )


def _values(first: Analysis, second: Analysis) -> str:
    one, other = first.problem.observations, second.problem.observations
    labelled = first.problem.likelihood.labelled, second.problem.likelihood.labelled
    if one.recipe.classes != other.recipe.classes or not np.allclose(*labelled):
        return "labels"
    names = list(one.recipe.responses)
    columns = [list(other.recipe.responses).index(name) for name in names]
    if not (one.has_rows and other.has_rows):  # only the responses' moments are left to go by
        a, b = first.problem.sample.moments, second.problem.sample.moments
        gaps = np.abs(a.mean - b.mean[columns]) + np.abs(a.sd - b.sd[columns])
        differs = gaps > 1e-9 * a.sd + 1e-13 * np.abs(a.mean)
        return f"rows, weights or values of {names[differs.argmax()]!r}" if differs.any() else ""
    if one is other:
        return ""
    ours, theirs = _tally(one.rows, list(range(len(names)))), _tally(other.rows, columns)
    if ours.index.equals(theirs.index):
        return "" if np.allclose(ours, theirs, rtol=1e-9, atol=0) else "weights"
    if len(odd := one.row_index.symmetric_difference(other.row_index, sort=False)):
        return f"rows: only one has those labelled {list_names(list(odd), 3)}"
    for name, x, j in zip(names, one.table.responses.T, columns, strict=True):
        if not np.array_equal(x, other.table.responses[:, j], equal_nan=True):
            return f"values of the response {name!r}"
    return "groups or events" if "event" in map(keyword_of, one.roles) else "groups"


def _tally(rows: Rows, columns: list[int]) -> pd.Series:
    """Return the total weight of each distinct unit, by a hash of its responses and events."""
    rows = rows.by_units()
    events = [x for role, x in rows.extras.items() if keyword_of(role) == "event"]
    values = pd.DataFrame(rows.responses[:, columns]).assign(events=np.nansum(events, 0))
    keys = rows.unit_sums(pd.util.hash_pandas_object(values, index=False).to_numpy())
    return pd.Series(rows.weights).groupby(keys).sum()


def _arrangement(first: Analysis, second: Analysis) -> str:
    one, other = first.problem.observations, second.problem.observations
    if list(one.recipe.responses) != list(other.recipe.responses):
        return "orders of the responses; list them in the same order"
    if one is not other and one.has_rows and other.has_rows:
        a, b = one.rows, other.rows
        is_alike = np.array_equal(a.responses, b.responses, equal_nan=True)
        if not (is_alike and np.allclose(a.per_row(a.weights), b.per_row(b.weights))):
            return "orders of the rows; put them in the same order"
    ours, theirs = first.errors, second.errors
    is_alike = (ours.n_clusters, ours.n_strata) == (theirs.n_clusters, theirs.n_strata)
    if is_alike and ours.clusters is not None and theirs.clusters is not None:  # they may be gone
        arrays = [(errors.clusters, *(errors.strata or ())) for errors in (ours, theirs)]
        is_alike = all(map(np.array_equal, *arrays))
    return "" if is_alike else "survey designs; give both the same clusters and strata"


def _measure(response: Response) -> str:
    """Say what a response's likelihood is."""
    if response.discrete:
        return "a discrete probability"
    if response.masses:
        values = " and ".join(f"{value + 0.0:.10g}" for value in response.masses)
        return f"a hurdle or censoring (a probability at {values} beside a density)"
    return "a continuous density" + (" that is censored by events" if response.event else "")


# What fits must share for their likelihoods to be compared, and for their own criteria to be; then
# what a test that pairs their units needs besides.
LIKELIHOOD = (_responses, _units, _values)
DATA = (*LIKELIHOOD, _sample_size)
ARRANGEMENT = (_arrangement,)
# What fits to imputed data must share to be pooled, and likewise their stepwise analyses.
IMPUTED_FITS = (
    _aspect("models", attrgetter("problem.label", "likelihood.restrictions")),
    _aspect("parameters", attrgetter("likelihood.parameters.names")),
    _aspect("responses", attrgetter("observations.recipe.responses", "observations.recipe.levels")),
    _aspect("formulas", lambda fit: {p.name: p.columns for p in fit.problem.predictors}),
    _units,
    _aspect("kinds of standard error", attrgetter("errors.source")),
)
IMPUTED_STEPS = (
    _aspect("analyses", attrgetter("subject")),
    _aspect("parameters", lambda step: list(step.params.index)),
    _aspect("units", attrgetter("nobs")),
    _aspect("methods", attrgetter("method", "assignment")),
    _aspect("kinds of standard error", attrgetter("error_source")),
)
