"""Whether one model is a regular part of another, so that their likelihood ratio is chi-square.

One model nests in another if its components are special cases, its predictors lie in the span of
the other's, and it obeys the other's restrictions.
"""

from dataclasses import replace
from itertools import product
from typing import cast

import numpy as np
import pandas as pd

from frmpy.components import (
    Predictor,
)
from frmpy.core import Problem
from frmpy.data import INTERCEPT
from frmpy.data.roles import mean_roles
from frmpy.latent import Chain
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array
from frmpy.parameters import LinearBlock, slices


def is_regularly_nested(small: Problem, large: Problem) -> bool:
    """Say whether `small` is `large` with smooth restrictions away from any boundary.

    Other families, or more random effects, put the restriction on a boundary if they nest at all.
    Both models must be of the same data.
    """
    responses = [list(problem.observations.recipe.responses) for problem in (small, large)]
    inner, outer = small.likelihood.parameters, large.likelihood.parameters
    alike = small.likelihood.K == large.likelihood.K
    if not (alike and responses[0] == responses[1] and len(inner) < len(outer)):
        return False
    anywhere = inner.to_public(np.random.default_rng(0).normal(size=len(inner)))
    if not large.likelihood.restrictions.hold_at(dict(zip(inner.names, anywhere, strict=True))):
        return False
    chains = [isinstance(problem.likelihood.latent, Chain) for problem in (small, large)]
    if any(chains) and not (all(chains) and _chain_is_nested(small, large)):
        return False
    ours, theirs = _predictors(small, large), _predictors(large, small)
    # An association that is left out is one with no terms.
    present = {p.name for p in ours}
    absent = [p for p in theirs if p.kind == "assoc" and p.name not in present]
    ours += [replace(p, design=INTERCEPT, columns=(), terms=()) for p in absent]
    small, large = replace(small, predictors=ours), replace(large, predictors=theirs)
    return _components_are_nested(small.likelihood, large.likelihood) and _predictors_are_nested(
        small, large
    )


def _chain_is_nested(small: Problem, large: Problem) -> bool:
    """Say whether `large` can give the first class and every move any logits that `small` can."""
    chains = [cast(Chain, problem.likelihood.latent) for problem in (small, large)]
    if chains[0].transitions.ruled_out != chains[1].transitions.ruled_out:
        return False  # a probability of zero is on the boundary
    if not (small.observations.has_rows and large.observations.has_rows):
        names = [{p.name for block in chain.blocks for p in block.parameters} for chain in chains]
        return names[0] <= names[1]
    if small.likelihood.K == 1:
        return True
    rows = [line for problem in (small, large) if (line := problem.observations.rows.timeline)]
    first = [c.first.basis.project(x.first) for c, x in zip(chains, rows, strict=True)]
    moves = [c.transitions.basis.project(x.moves) for c, x in zip(chains, rows, strict=True)]
    for i, (inner, outer) in enumerate([first, moves]):
        if inner.shape[1] != outer.shape[1]:
            return False
        roots = np.split(np.linalg.qr(np.vstack([inner, outer]).T, mode="r"), [len(inner)], axis=1)
        spans = []
        for chain, root in zip(chains, roots, strict=True):
            block = cast(LinearBlock, chain.blocks[i])
            effects = root @ block.loadings.reshape(-1, root.shape[1], len(block.parameters))
            spans.append(effects.reshape(-1, len(block.parameters)))
        if not _spans(spans[1], spans[0]):
            return False
    return True


def _spans(outer: Array, inner: Array) -> bool:
    """Say whether independent columns (M, p) span some others (M, q)."""
    outer, inner = np.linalg.qr(outer)[0], np.linalg.qr(inner)[0]
    return bool(np.abs(inner - outer @ (outer.T @ inner)).max(initial=0.0) < 1e-6)


def _predictors(problem: Problem, other: Problem) -> list[Predictor]:
    """Return all but a chain's, with those that the components imply."""
    predictors = list(problem.predictors)
    if problem.likelihood.latent.changes:
        predictors = [p for p in predictors if p.kind != "theta" and not p.other]
    parts = problem.likelihood.components
    return predictors + [p for part in parts for p in part.implied_predictors(other.predictors)]


def _components_are_nested(small: MixtureLikelihood, large: MixtureLikelihood) -> bool:
    # No parameter changes the noise class's density, so both must have the same one, or none.
    volumes = [x.noise.log_volume if x.noise else np.inf for x in (small, large)]
    pairs = product(small.components, large.components)
    return bool(np.isclose(volumes[0], volumes[1])) and all(
        outer.contains(inner) for inner, outer in pairs if {*inner.columns} & {*outer.columns}
    )


def _predictors_are_nested(small: Problem, large: Problem) -> bool:
    """Say whether `large` can give every predictor, at once, any values that `small` can."""
    places = {predictor.name: i for i, predictor in enumerate(large.predictors)}
    if not places or set(places) != {predictor.name for predictor in small.predictors}:
        return not places
    if (columns := _common_coordinates(small, large)) is None:
        return False

    def span(problem: Problem, own: dict[str, Array]) -> Array:
        """Return each parameter's effect on all the predictors, as a column."""
        names = dict.fromkeys(x.name for p in problem.predictors for x in p.parameters)
        index = {name: j for j, name in enumerate(names)}
        effects = np.zeros((len(places), len(next(iter(own.values()))), len(index)))
        for p in problem.predictors:
            at = [index[x.name] for x in p.parameters]
            effects[places[p.name]][:, at] = own[p.design][:, : len(at)]
        return effects.reshape(-1, len(index))

    return _spans(span(large, columns[1]), span(small, columns[0]))


def _common_coordinates(*problems: Problem) -> list[dict[str, Array]] | None:
    """Return each model's designs (M, m) on one basis; None if they cannot be matched."""
    one, other = (problem.observations for problem in problems)
    used = [(i, key) for i, m in enumerate(problems) for key in {p.design: 0 for p in m.predictors}]
    names = [problems[i].observations.recipe.designs[key].columns for i, key in used]
    if one.has_rows and other.has_rows:
        a, b = one.rows, other.rows
        roles = mean_roles({*a.extras, *b.extras})
        fixed = [(a.extras.get(role, 0.0), b.extras.get(role, 0.0)) for role in roles]
        fixed.append((a.responses, b.responses))
        if not all(np.array_equal(x, y, equal_nan=True) for x, y in fixed):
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
