"""Whether two fits describe the same data, and whether one model is a regular part of another.

The data are compared by hashes of their units, so their order does not matter. One model nests in
another if its components are special cases, its predictors lie in the span of the other's, and it
obeys the other's restrictions.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np
import pandas as pd

from frmpy.components import (
    Categorical,
    Component,
    Elliptical,
    FactorAnalysers,
    Gaussian,
    Items,
    Predictor,
    RandomEffects,
    Regression,
    ScaleRegression,
)
from frmpy.components.noise import WithNoise
from frmpy.core import Fit, Problem
from frmpy.covariance import STRUCTURES
from frmpy.data import INTERCEPT
from frmpy.design.rows import is_event
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS, slices
from frmpy.report import list_names


class Results(Protocol):
    """`MixtureResults`, of which choosing among models needs only the fit."""

    fit: Fit


def fits_of(*results: Results) -> list[Fit]:
    """Return the fit of each, refusing anything but the results of a fit."""
    for own in results:
        if not isinstance(getattr(own, "fit", None), Fit):
            raise InputError(f"Expected the results of fit(), not a {type(own).__name__}.")
    return [own.fit for own in results]


def data_difference(first: Problem, second: Problem) -> str:
    """Name a difference between two models' data, other than in their order."""
    one, other = first.observations, second.observations
    names = list(one.recipe.responses)
    if odd := set(names) ^ set(other.recipe.responses):
        return f"responses: only one has {list_names(sorted(odd))}"
    if odd := set(one.recipe.levels) ^ set(other.recipe.levels):
        return f"responses: only one treats {list_names(sorted(odd))} as categorical"
    measures = _measures(first), _measures(second)
    for name in names:
        if measures[0][name] != measures[1][name]:
            return (
                f"kinds of response: one gives {name!r} {measures[0][name]} and the other "
                f"{measures[1][name]}, so their likelihoods cannot be compared"
            )
    for role in ("sampling_weights", "groups", "labels"):
        if (role in one.roles) != (role in other.roles):
            return f"{role}: only one has them"
    known, others = first.likelihood.labelled, second.likelihood.labelled
    if first.names[: len(known)] != second.names[: len(others)] or not np.allclose(known, others):
        return "labels"
    if not np.isclose(one.n_rows, other.n_rows, rtol=1e-12):
        what = "rows or freq_weights" if "freq_weights" in one.roles + other.roles else "rows"
        return f"{what}: {one.n_rows:.10g} against {other.n_rows:.10g}"
    if not np.isclose(one.nobs, other.nobs, rtol=1e-12):
        return f"groups: {one.nobs:.10g} against {other.nobs:.10g}"
    columns = [list(other.recipe.responses).index(name) for name in names]
    if one.has_rows and other.has_rows:
        return "" if one is other else _row_difference(first, second, columns)
    # Without the rows, only the responses' weighted moments are left to go by.
    a, b = first.sample.moments, second.sample.moments
    gaps = np.abs(a.mean - b.mean[columns]) + np.abs(a.sd - b.sd[columns])
    if (differs := gaps > 1e-9 * a.sd + 1e-13 * np.abs(a.mean)).any():
        return f"rows, weights or values of {names[differs.argmax()]!r}"
    return ""


def _measures(problem: Problem) -> dict[str, str]:
    """Say, for each response, what its likelihood is."""
    found: dict[str, str] = {}
    for part in problem.likelihood.components:
        discrete, measure = isinstance(part.regular, Items), "a continuous density"
        if isinstance(part, Regression):
            discrete = all(family.discrete for family in part.families)
            measure += " that is censored by events" * bool(part.event)
        if part.masses:
            values = " and ".join(f"{value + 0.0:.10g}" for value in part.masses)
            measure = f"a hurdle or censoring (a probability at {values} beside a density)"
        measure = "a discrete probability" if discrete else measure
        found |= {problem.observations.recipe.responses[j]: measure for j in part.columns}
    return found


def _row_difference(first: Problem, second: Problem, columns: list[int]) -> str:
    one, other = first.observations, second.observations

    def tally(problem: Problem, chosen: list[int]) -> pd.Series:
        """Return the total weight of each distinct unit, by a hash of its responses."""
        rows = problem.observations.rows
        events = sum(np.nan_to_num(x) for role, x in rows.extras.items() if is_event(role))
        values = pd.DataFrame(rows.responses[:, chosen]).assign(events=events)
        keys = pd.util.hash_pandas_object(values, index=False).to_numpy()
        keys = keys if rows.bounds is None else np.add.reduceat(keys, rows.bounds[:-1])
        return pd.Series(rows.weights).groupby(keys).sum()

    a, b = tally(first, list(range(len(columns)))), tally(second, columns)
    if a.index.equals(b.index) and np.allclose(a, b, rtol=1e-9, atol=0):
        return ""
    if len(odd := one.row_index.symmetric_difference(other.row_index, sort=False)):
        return f"rows: only one has those labelled {list_names(list(odd), 3)}"
    for name, x, y in zip(
        one.recipe.responses, one.table.responses.T, other.table.responses.T[columns], strict=True
    ):
        if not np.array_equal(x, y, equal_nan=True):
            return f"values of the response {name!r}"
    grouping = "groups or events" if any(map(is_event, one.roles)) else "groups"
    return "weights" if a.index.equals(b.index) else grouping


def is_regularly_nested(small: Problem, large: Problem) -> bool:
    """Say whether `small` is `large` with smooth restrictions away from any boundary.

    Other families, or more random effects, put the restriction on a boundary if they nest at all.
    Both models must be of the same data.
    """
    parts = [
        [part for part in problem.likelihood.components if not isinstance(part.regular, Items)]
        for problem in (small, large)
    ]
    responses = [list(problem.observations.recipe.responses) for problem in (small, large)]
    inner, outer = small.likelihood.parameters, large.likelihood.parameters
    alike = small.likelihood.K == large.likelihood.K and len(parts[0]) == len(parts[1])
    if not (alike and responses[0] == responses[1] and len(inner) < len(outer)):
        return False
    anywhere = inner.to_public(np.random.default_rng(0).normal(size=len(inner)))
    if not large.likelihood.restrictions.hold_at(dict(zip(inner.names, anywhere, strict=True))):
        return False
    small, large = _with_item_logits(_with_log_sds(small, large)), _with_item_logits(large)
    # An association that is left out is one with no terms.
    present = {p.name for p in small.predictors}
    absent = [p for p in large.predictors if p.kind == "assoc" and p.name not in present]
    zeros = [replace(p, design=INTERCEPT, columns=(), terms=()) for p in absent]
    small = replace(small, predictors=[*small.predictors, *zeros])
    return all(map(_part_is_nested, *parts)) and _predictors_are_nested(small, large)


def _with_item_logits(problem: Problem) -> Problem:
    """Write the plain items' logits as predictors, as those with covariates are."""
    logits = [
        Predictor(
            "mu", k, suffix=f"_{p.response}[{p.column}]", shared=frozenset([] if p.k else CONSTANTS)
        )
        for part in problem.likelihood.components
        if isinstance(part.regular, Categorical)
        for p in part.blocks[0].parameters
        for k in range(1, len(part.initial) + 1)
        if p.k in (k, None)
    ]
    return replace(problem, predictors=[*problem.predictors, *logits])


def _with_log_sds(small: Problem, large: Problem) -> Problem:
    """Write a structure's constant SDs as predictors, if `large` has a regression for its own."""
    inner, outer = (problem.likelihood.components[0].regular for problem in (small, large))
    if type(inner) not in (Gaussian, Elliptical) or not isinstance(outer, ScaleRegression):
        return small
    assert isinstance(inner, Gaussian)
    equal = "V" not in inner.structure or inner.structure.shares == "variances"
    shared = frozenset(["Intercept"] * equal)
    constants = [
        Predictor(p.kind, p.k, response=p.response, suffix=p.suffix, shared=shared)
        for p in large.predictors
        if p.kind == "sigma"
    ]
    return replace(small, predictors=[*small.predictors, *constants])


def _part_is_nested(small: Component, large: Component) -> bool:
    # No parameter changes the noise class's density, so both must have the same one, or none.
    volumes = [x.log_volume if isinstance(x, WithNoise) else np.inf for x in (small, large)]
    if not np.isclose(volumes[0], volumes[1]) or list(small.columns) != list(large.columns):
        return False
    small, large = small.regular, large.regular
    if isinstance(small, FactorAnalysers) and type(large) is Gaussian:
        equal = small.shared == set(FactorAnalysers.parts)
        return STRUCTURES["EEE" if equal else "VVV"].nested_in(large.structure)
    if isinstance(small, Gaussian) and isinstance(large, Gaussian):
        # Spherical classes have no axes, so a model with free axes is singular there.
        singular = small.structure.shape == "I" and large.structure.needs_axes
        return small.structure.nested_in(large.structure) and not singular
    if isinstance(small, FactorAnalysers) and isinstance(large, FactorAnalysers):
        # A further factor has no effect, and so no direction, under the smaller model.
        return small.q == large.q and small.shared >= large.shared
    if isinstance(small, RandomEffects) and isinstance(large, RandomEffects):
        return set(small.effects) == set(large.effects) and small.shares >= large.shares
    if isinstance(small, Regression) and isinstance(large, Regression):
        return list(small.families) == list(large.families)
    return type(small) is type(large)


def _predictors_are_nested(small: Problem, large: Problem) -> bool:
    """Say whether `large` can give every predictor, at once, any values that `small` can."""
    places = {predictor.name: i for i, predictor in enumerate(large.predictors)}
    if not places or set(places) != {predictor.name for predictor in small.predictors}:
        return not places
    if (columns := _common_coordinates(small, large)) is None:
        return False

    def span(problem: Problem, own: dict[str, Array]) -> Array:
        """Return each parameter's effect on all the predictors, as a column of length 1."""
        names = dict.fromkeys(x.name for p in problem.predictors for x in p.parameters)
        index = {name: j for j, name in enumerate(names)}
        effects = np.zeros((len(places), len(next(iter(own.values()))), len(index)))
        for p in problem.predictors:
            at = [index[x.name] for x in p.parameters]
            effects[places[p.name]][:, at] = own[p.design][:, : len(at)]
        return np.linalg.qr(effects.reshape(-1, len(index)))[0]

    inner, outer = span(small, columns[0]), span(large, columns[1])
    return bool(np.abs(inner - outer @ (outer.T @ inner)).max(initial=0.0) < 1e-6)


def _common_coordinates(*problems: Problem) -> list[dict[str, Array]] | None:
    """Return each model's designs (M, m) on one basis; None if they cannot be matched."""
    one, other = (problem.observations for problem in problems)
    used = [(i, key) for i, m in enumerate(problems) for key in {p.design: 0 for p in m.predictors}]
    names = [problems[i].observations.recipe.designs[key].columns for i, key in used]
    if one.has_rows and other.has_rows:
        a, b = one.rows, other.rows
        fixed = [(a.extras.get(r, 0.0), b.extras.get(r, 0.0)) for r in ("offset", "trials")]
        if not all(
            np.array_equal(*x, equal_nan=True) for x in [(a.responses, b.responses), *fixed]
        ):
            return None
        joined = np.hstack([(a, b)[i].designs[key] for i, key in used])
        root = np.asarray(np.linalg.qr(joined, mode="r"))
    else:
        # Without the rows, columns with the same name and length are taken to be the same.
        moments = [problem.sample.moments for problem in problems]
        averages = [(moments.offset, moments.trials) for moments in moments]
        if not np.allclose(averages[0], averages[1]):
            return None
        identities = [
            f"{name} {np.linalg.norm(moments[i].root[:, moments[i].first_column[key] + j]):.8g}"
            for (i, key), own in zip(used, names, strict=True)
            for j, name in enumerate(own)
        ]
        root = pd.get_dummies(identities).to_numpy(float).T
    coordinates: list[dict[str, Array]] = [{}, {}]
    for (i, key), columns in zip(used, slices([len(own) for own in names]), strict=True):
        coordinates[i][key] = root[:, columns]
    return coordinates
