"""Whether one model is a regular part of another, so that their likelihood ratio is chi-square.

One model nests in another if its parts are special cases, its predictors lie in the span of the
other's, and it obeys the other's restrictions. A part that does not say so is no special case.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from frmpy.components import Predictor
from frmpy.core import Problem
from frmpy.data import INTERCEPT
from frmpy.data.roles import mean_roles
from frmpy.linalg import Array
from frmpy.parameters import slices


def is_regularly_nested(small: Problem, large: Problem) -> bool:
    """Say whether `small` is `large` with smooth restrictions away from any boundary.

    Other families, or more random effects, put the restriction on a boundary if they nest at all.
    Both models must be of the same data, in the same order.
    """
    inner, outer = small.likelihood, large.likelihood
    if inner.K != outer.K or len(inner.parameters) >= len(outer.parameters):
        return False
    rng = np.random.default_rng(0)
    anywhere = inner.parameters.to_public(rng.normal(size=len(inner.parameters)))
    # No parameter changes the noise class's density, so both must have the same one, or none.
    volumes = [x.noise.log_volume if x.noise else np.inf for x in (inner, outer)]
    pairs = product(inner.components, outer.components)
    return (
        outer.restrictions.hold_at(dict(zip(inner.parameters.names, anywhere, strict=True)))
        and bool(np.isclose(volumes[0], volumes[1]))
        and all(whole.contains(part) for part, whole in pairs if {*part.columns} & {*whole.columns})
        and outer.latent.contains(inner.latent)
        and _moves_are_nested(small, large)
        and _predictors_are_nested(small, large)
    )


def _spans(outer: Array, inner: Array) -> bool:
    """Say whether independent effects (..., p) of some parameters span others' (..., q)."""
    outer, inner = (np.linalg.qr(np.vstack(list(effects)))[0] for effects in (outer, inner))
    return bool(np.abs(inner - outer @ (outer.T @ inner)).max(initial=0.0) < 1e-6)


def _on_one_basis(designs: Sequence[Array]) -> list[Array]:
    """Return designs (n, m) as short columns (M, m) that have the same inner products."""
    root = np.asarray(np.linalg.qr(np.hstack(designs), mode="r"))
    return [root[:, at] for at in slices([design.shape[1] for design in designs])]


def _moves_are_nested(*problems: Problem) -> bool:
    """Say whether the larger chain can give the first class and each move the smaller's logits."""
    latents = [problem.likelihood.latent for problem in problems]
    if not latents[0].changes or problems[0].likelihood.K == 1:
        return True
    small, large = (problem.observations.chain for problem in problems)
    if small.is_stationary != large.is_stationary and not large.has_groups:
        return False  # The free first class of one series is on the boundary.
    if not all(problem.observations.has_rows for problem in problems):
        names = [{p.name for block in x.blocks for p in block.parameters} for x in latents]
        return names[0] <= names[1]
    logits = [p.likelihood.latent.logits_over_time(p.observations.rows) for p in problems]
    for (x, inner), (z, outer) in zip(*logits, strict=False):
        if x.shape[1] != z.shape[1]:
            return False
        effects = [
            root @ block.loadings.reshape(-1, root.shape[1], len(block.parameters))
            for root, block in zip(_on_one_basis([x.T, z.T]), (inner, outer), strict=True)
        ]
        if not _spans(effects[1], effects[0]):
            return False
    return True


def _predictors(problem: Problem, other: Problem) -> dict[str, Predictor]:
    """Return all but a chain's by name, with those that the components imply."""
    predictors = list(problem.predictors)
    if problem.likelihood.latent.changes:
        predictors = [p for p in predictors if p.kind != "theta" and not p.other]
    for part in problem.likelihood.components:
        predictors += part.implied_predictors(other.predictors)
    return {predictor.name: predictor for predictor in predictors}


def _predictors_are_nested(small: Problem, large: Problem) -> bool:
    """Say whether `large` can give every predictor, at once, any values that `small` can."""
    inner, outer = _predictors(small, large), _predictors(large, small)
    for name, p in outer.items():
        if p.kind == "assoc":  # an association that is left out is one with no terms
            inner.setdefault(name, replace(p, design=INTERCEPT, columns=(), terms=()))
    if not outer or inner.keys() != outer.keys():
        return not outer
    models = {small: inner, large: outer}
    used = [(model, key) for model in models for key in {p.design for p in models[model].values()}]
    if (columns := _common_coordinates(small, large, used)) is None:
        return False

    def effects(model: Problem, chosen: Sequence[str]) -> Array:
        """Return each parameter's effect (predictors, M, p) on some predictors."""
        predictors = [models[model][name] for name in chosen]
        names = dict.fromkeys(x.name for p in predictors for x in p.parameters)
        index = {name: j for j, name in enumerate(names)}
        found = np.zeros((len(predictors), len(columns[0]), len(index)))
        for effect, p in zip(found, predictors, strict=True):
            at = [index[x.name] for x in p.parameters]
            effect[:, at] = columns[used.index((model, p.design))][:, : len(at)]
        return found

    # Only one parameter's predictors in the different classes share coefficients. Taking those
    # apart keeps the cost linear in the responses.
    linked = defaultdict(list)
    for name, p in outer.items():
        linked[p.prefix(None)].append(name)
    return all(_spans(effects(large, names), effects(small, names)) for names in linked.values())


def _common_coordinates(
    small: Problem, large: Problem, used: Sequence[tuple[Problem, str]]
) -> list[Array] | None:
    """Return the models' `used` designs (M, m) on one basis; None if offsets or trials differ."""
    if small.observations.has_rows and large.observations.has_rows:
        a, b = small.observations.rows.extras, large.observations.rows.extras
        for role in mean_roles({*a, *b}):
            if not np.array_equal(a.get(role, 0.0), b.get(role, 0.0), equal_nan=True):
                return None
        return _on_one_basis([model.observations.rows.designs[key] for model, key in used])
    # Without the rows, columns with the same name and length are taken to be the same.
    for name in small.observations.recipe.responses:
        one, other = (model.sample.moments.of_response(name) for model in (small, large))
        if not np.allclose([one.offset, one.trials], [other.offset, other.trials]):
            return None
    identities = []
    for model, key in used:
        moments, names = model.sample.moments, model.observations.recipe.designs[key].columns
        lengths = np.linalg.norm(moments.root[:, moments.first_column[key] :], axis=0)
        identities.append([f"{name} {x:.8g}" for name, x in zip(names, lengths, strict=False)])
    root = pd.get_dummies(np.concatenate(identities)).to_numpy(float).T
    return [root[:, at] for at in slices([*map(len, identities)])]
