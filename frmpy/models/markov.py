"""``transition=``: from its arguments to the `Chain` that takes the gate's place."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any, NamedTuple, cast

import numpy as np

from frmpy import design
from frmpy.components import Chain, Gate, Predictor
from frmpy.components.transitions import MOVE, SHARED_MOVE, Transitions
from frmpy.core import Fit
from frmpy.data import INTERCEPT, LocalSource, Moments, SeriesRows, moments_of
from frmpy.data.basis import require_independent
from frmpy.design import Design, SeriesRecipe
from frmpy.exceptions import InputError
from frmpy.models.keywords import Terms
from frmpy.models.multigroup import read_by, read_waves
from frmpy.observations import Observations
from frmpy.parameters import CONSTANTS
from frmpy.specification import ByGroup, Specification, TransitionSides

KEYWORDS = ("transition", "transition_shared", "time", "step", "begin")


class ChainArguments(NamedTuple):
    """The values of `KEYWORDS`."""

    own: Any
    shared: Any
    time: object
    step: object
    begin: object

    @classmethod
    def read(cls, keywords: dict[str, Any]) -> "ChainArguments | None":
        """Take the arguments out of a model's keywords; return None if they ask for no chain."""
        is_declined = "transition" in keywords  # as None is, among the alternatives of a grid
        own, shared, *times = (keywords.pop(name, None) for name in KEYWORDS)
        given = [name for name, x in zip(KEYWORDS[2:], times, strict=True) if x is not None]
        if own is None and shared is None and given and not is_declined:
            raise InputError(
                f'{given[0]}= is for classes that change over time: add transition="~ 1". For a '
                "trajectory in a class that does not change, put the time in the formula."
            )
        if own is None and shared is None:
            return None
        if given and "time" not in given:
            raise InputError(f"{given[0]}= says how to read the times, so it needs time=.")
        if isinstance(own, bool):
            raise InputError(f'transition must be a right side, such as "~ 1", not {own!r}.')
        return cls("1" if own is None else own, shared, *times)

    def of_formulas(
        self, by: object, invariant: object, gates: Sequence[str], within: Sequence[str]
    ) -> tuple[TransitionSides, ByGroup | None]:
        """Return the right sides, and what `read_by` makes of the groups or else of the waves."""
        own = design.right_side(self.own)
        shared = None if self.shared is None else design.right_side(self.shared)
        if by is None and invariant is not True:
            groups = read_waves(self.time, invariant, gates, within)
        elif groups := read_by(by, invariant, [*gates, own], within):
            own = groups["gates"][own]
        return TransitionSides(own=own, shared=shared), groups

    def of_arrays(self) -> tuple[TransitionSides, dict[str, object]]:
        """Return the keys of the designs, and the arrays among them. Only "~ 1" is a formula."""
        arrays = {name: x for name, x in zip(KEYWORDS, self[:2], strict=False) if x is not None}
        if isinstance(self.own, str) and design.right_side(self.own) == INTERCEPT:
            del arrays["transition"]
        own, shared = (name if name in arrays else None for name in KEYWORDS[:2])
        return TransitionSides(own=own or INTERCEPT, shared=shared), arrays


def model_moments(observations: Observations) -> Moments:
    """Return the rows' moments, with those of any chain's first steps and moves."""
    moments = moments_of(observations.source().chunks())
    if not (observations.has_rows and isinstance(rows := observations.rows, SeriesRows)):
        return moments
    for name, own in (("first", rows.first), ("later", rows.moves)):
        moments = moments.with_part(name, moments_of(LocalSource(own).chunks()))
    return moments


def chain_of(
    logits: Sequence[Predictor], specification: Specification, terms: Terms, moments: Moments
) -> Chain:
    """Return the chain whose first class has these logits."""
    options, classes = specification.options, range(1, len(logits) + 2)
    sides, last, later = options["transitions"], specification.K, moments.part("later")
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
    if isinstance(chain := fit.likelihood.gate, Chain) and chain.transitions.pinned:
        (count,) = fit.likelihood.expect_at(fit.working, fit.problem.chunks).stats[0].barred
        if count > 0.5:
            raise InputError(
                f"The data cannot be explained without some of the moves that fixed= holds at "
                f"zero: about {count:.0f}. Allow more moves, or try more classes."
            )
