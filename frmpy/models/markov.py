"""``transition=``: from its arguments to the `Chain` that takes the gate's place."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any, cast

import numpy as np

from frmpy.components import Predictor
from frmpy.core import Fit
from frmpy.data import INTERCEPT, LocalSource, Moments, SeriesRows, moments_of
from frmpy.data.basis import require_independent
from frmpy.design import Design, SeriesRecipe
from frmpy.exceptions import InputError
from frmpy.latent import Chain, Gate
from frmpy.latent.transitions import MOVE, SHARED_MOVE, Transitions
from frmpy.models.keywords import Terms
from frmpy.observations import Observations
from frmpy.parameters import CONSTANTS

KEYWORDS = ("transition", "transition_shared", "time", "step", "begin")


def read_chain(keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Take a chain's arguments out of the keywords: any sides of its moves, and its times."""
    is_declined = "transition" in keywords  # as None is, among the alternatives of a grid
    times = {name: x for name in KEYWORDS if (x := keywords.pop(name, None)) is not None}
    moves = {name: times.pop(name) for name in KEYWORDS[:2] if name in times}
    if times and not moves and not is_declined:
        raise InputError(
            f'{next(iter(times))}= is for classes that change over time: add transition="~ 1". '
            "For a trajectory in a class that does not change, put the time in the formula."
        )
    if moves and times and "time" not in times:
        raise InputError(f"{next(iter(times))}= says how to read the times, so it needs time=.")
    if isinstance(side := moves.get("transition"), bool):
        raise InputError(f'transition must be a right side, such as "~ 1", not {side!r}.')
    return {"transition": "1"} | moves if moves else {}, times


def model_moments(observations: Observations) -> Moments:
    """Return the rows' moments, with those of any chain's first steps and moves."""
    moments = moments_of(observations.source().chunks())
    if not (observations.has_rows and isinstance(rows := observations.rows, SeriesRows)):
        return moments
    for name, own in (("first", rows.first), ("later", rows.moves)):
        moments = moments.with_part(name, moments_of(LocalSource(own).chunks()))
    return moments


def chain_of(logits: Sequence[Predictor], terms: Terms, moments: Moments) -> Chain:
    """Return the chain whose first class has these logits."""
    options, classes = terms.options, range(1, len(logits) + 2)
    sides, last, later = options["transitions"], terms.classes[-1], moments.part("later")
    keys = {MOVE: sides["own"]} | ({SHARED_MOVE: sides["shared"]} if sides["shared"] else {})
    designs = {key: terms.recipe.design_of(MOVE, key) for key in keys.values()}
    columns = {kind: _columns(kind, designs[key]) for kind, key in keys.items()}
    places = [
        later.first_column[key] + designs[key].columns.index(column)
        for kind, key in keys.items()
        for column in columns[kind]
    ]
    require_independent(later.root[:, places], [name for own in columns.values() for name in own])

    def predictor(kind: str, k: int, other: int, names: Iterable[str]) -> Predictor:
        described = keys[kind], tuple(names), tuple(columns[kind][name] for name in names)
        suffix, explicit = f"to{other}" * (kind == MOVE), keys != {MOVE: INTERCEPT}
        return Predictor(kind, k, *described, suffix=suffix, explicit=explicit, other=other)

    predictors, ruled_out = [], []
    for j, k in permutations(classes, 2):
        whole = predictor(MOVE, j, k, columns[MOVE])
        never = [p.column for p in whole.parameters if p.name in options.get("ruled_out", ())]
        for column in never:
            _require_indicator(f"{whole.name}_{column}", later, places[whole.columns.index(column)])
        free = [] if set(never) & set(CONSTANTS) else [x for x in whole.columns if x not in never]
        predictors.append(predictor(MOVE, j, k, free))
        ruled_out += [predictor(MOVE, j, k, never)] if never else []
    if SHARED_MOVE in keys:
        others = (k for k in classes if k != last)
        predictors += [predictor(SHARED_MOVE, k, last, columns[SHARED_MOVE]) for k in others]
    terms.predictors += predictors
    names = {key: own.columns for key, own in designs.items()}
    transitions = Transitions(len(classes), predictors, names, later, ruled_out)
    if not cast(SeriesRecipe, terms.recipe).has_groups and any(len(p.columns) > 1 for p in logits):
        raise InputError("One series has one first class, so theta can have no covariates.")
    return Chain(Gate(logits, moments.part("first"), last - 1), transitions)


def _columns(kind: str, own: Design) -> dict[str, str]:
    """Return the term of each column. The origins have their own constants, so none is shared."""
    names = {own.columns[j]: term for term, at in own.terms.items() for j in at}
    names = {x: term for x, term in names.items() if kind == MOVE or x not in CONSTANTS}
    if not names:
        keyword = "transition" if kind == MOVE else "transition_shared"
        raise InputError(f"{keyword}= has no terms{' but the constant' * (kind != MOVE)}.")
    return names


def _require_indicator(name: str, moments: Moments, place: int) -> None:
    """Refuse to rule out a move by a column whose mean is not that of its square."""
    if not np.isclose((column := moments.root[:, place])[0], column @ column, rtol=1e-9):
        raise InputError(
            f"fixed[{name!r}] must be a finite number. Minus infinity rules a move out, so it is "
            "for an intercept, or for a column of 0 and 1."
        )


def refuse_barred_moves(fit: Fit) -> None:
    """Refuse a fit that needs a move which is ruled out, and which rounding alone lets it make."""
    if isinstance(chain := fit.likelihood.latent, Chain) and chain.transitions.pinned:
        (count,) = fit.likelihood.expect_at(fit.working, fit.problem.chunks).stats[0].barred
        if count > 0.5:
            raise InputError(
                f"The data cannot be explained without some of the moves that fixed= holds at "
                f"zero: about {count:.0f}. Allow more moves, or try more classes."
            )
