"""``transition=``: from its arguments to the `Chain` that takes the gate's place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from frmpy import design
from frmpy.components import Chain, Gate, Predictor
from frmpy.components.transitions import MOVE, NEVER, SHARED_MOVE, Transitions
from frmpy.core import Fit
from frmpy.data import INTERCEPT, LocalSource, Moments, SeriesRows, moments_of
from frmpy.design import Design
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.models.keywords import Terms
from frmpy.observations import Observations
from frmpy.parameters import CONSTANTS, Parameter
from frmpy.specification import Moves

KEYWORDS = ("transition", "transition_shared", "time")


class ChainArguments(NamedTuple):
    """The values of `KEYWORDS`."""

    own: Any
    shared: Any
    time: object

    @classmethod
    def read(cls, keywords: dict[str, Any]) -> "ChainArguments | None":
        """Take the arguments out of a model's keywords; return None if they ask for no chain."""
        own, shared, time = (keywords.pop(name, None) for name in KEYWORDS)
        if own is None and shared is None and time is not None:
            raise InputError(
                'time= is for classes that change over time: add transition="~ 1". For a '
                "trajectory in a class that does not change, put the time in the formula."
            )
        if own is None and shared is None:
            return None
        if isinstance(own, bool):
            raise InputError(f'transition must be a right side, such as "~ 1", not {own!r}.')
        return cls("1" if own is None else own, shared, time)

    def of_formulas(self) -> Moves:
        """Return the right sides."""
        shared = None if self.shared is None else design.right_side(self.shared)
        return Moves(own=design.right_side(self.own), shared=shared)

    def of_arrays(self) -> tuple[Moves, dict[str, object]]:
        """Return the keys of the designs, and the arrays among them. Only "~ 1" is a formula."""
        arrays = {name: x for name, x in zip(KEYWORDS, self[:2], strict=False) if x is not None}
        if isinstance(self.own, str) and design.right_side(self.own) == INTERCEPT:
            del arrays["transition"]
        own, shared = (name if name in arrays else None for name in KEYWORDS[:2])
        return Moves(own=own or INTERCEPT, shared=shared), arrays


def model_moments(observations: Observations) -> Moments:
    """Return the rows' moments, with those of any chain's first steps and moves."""
    moments = moments_of(observations.source().chunks())
    if not (observations.has_rows and isinstance(rows := observations.rows, SeriesRows)):
        return moments
    for name, own in (("first", rows.first), ("later", rows.moves)):
        moments = moments.with_part(name, moments_of(LocalSource(own).chunks()))
    return moments


def chain_of(
    logits: Sequence[Predictor], reference: int, moves: Moves, terms: Terms, moments: Moments
) -> Chain:
    """Return the chain whose first class has these logits, against the `reference` from 0."""
    classes = range(1, len(logits) + 2)
    keys = {MOVE: moves["own"]} | ({SHARED_MOVE: moves["shared"]} if moves["shared"] else {})
    designs = {kind: terms.recipe.design_of(kind, key) for kind, key in keys.items()}

    def predictor(kind: str, k: int, other: int, own: Design) -> Predictor:
        names = {own.columns[j]: term for term, at in own.terms.items() for j in at}
        if kind == SHARED_MOVE:  # each origin has its own constant
            names = {column: term for column, term in names.items() if column not in CONSTANTS}
        if not names:
            name = "transition" if kind == MOVE else "transition_shared"
            raise InputError(f"{name}= has no terms{'' if kind == MOVE else ' but the constant'}.")
        described = keys[kind], tuple(names), tuple(names.values())
        suffix, explicit = f"to{other}" * (kind == MOVE), keys != {MOVE: INTERCEPT}
        return Predictor(kind, k, *described, suffix=suffix, explicit=explicit, other=other)

    pairs = [(MOVE, j, k) for j in classes for k in classes if j != k]
    if SHARED_MOVE in keys:
        pairs += [(SHARED_MOVE, k, reference + 1) for k in classes if k != reference + 1]
    predictors = [predictor(*pair, designs[pair[0]]) for pair in pairs]
    terms.predictors += predictors
    columns = {keys[kind]: own.columns for kind, own in designs.items()}
    transitions = Transitions(len(classes), predictors, columns, moments.part("later"))
    return Chain(Gate(logits, moments.part("first"), reference), transitions)


def with_zero_moves(fixed: Mapping[str, float], entries: Sequence[Parameter]) -> dict[str, float]:
    """Hold at `NEVER` each move whose logit is fixed at minus infinity, and its slopes at 0."""
    never = {name for name, value in fixed.items() if value == -np.inf}
    moves = [p for p in entries if p.kind == MOVE] if never else []
    pairs = {(p.k, p.other) for p in moves if p.name in never and p.column in CONSTANTS}
    slopes = {p.name: 0.0 for p in moves if (p.k, p.other) in pairs}
    return slopes | {
        name: max(value, NEVER) if name in never else value for name, value in fixed.items()
    }


def refuse_forbidden_moves(fit: Fit, score: Callable[[Array], Array]) -> None:
    """Refuse a fit that makes a move held at `NEVER`, given the score that counts those."""
    held = [name for name, value in fit.likelihood.restrictions.fixed.items() if value == NEVER]
    if isinstance(fit.likelihood.gate, Chain) and held:
        counts = pd.Series(score(fit.params), fit.likelihood.parameters.names)[held]
        if counts.max() > 0.5:
            raise InputError(
                f"fixed= has {counts.idxmax()} held at zero probability, but the data cannot be "
                f"explained without about {counts.max():.0f} such moves. Free that move."
            )
