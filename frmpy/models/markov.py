"""Models in time: from their arguments to what reads their rows, and to any `Chain`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from frmpy.components import Predictor
from frmpy.core import Fit
from frmpy.core.moves import chain_at
from frmpy.data import INTERCEPT, LocalSource, Moments, moments_of
from frmpy.data.basis import require_independent
from frmpy.design import Design, Recipe, Series, Table, learn_series
from frmpy.design.frames import ColumnReader
from frmpy.design.learning import Formulas, Learner, Reading, learn_parsed
from frmpy.exceptions import InputError
from frmpy.latent import Chain, Gate
from frmpy.latent.stationary import StationaryChain
from frmpy.latent.transitions import MOVE, SHARED_MOVE, Transitions
from frmpy.models.keywords import Terms
from frmpy.observations import Observations
from frmpy.parameters import CONSTANTS

KEYWORDS = ("transition", "transition_shared", "time", "step", "begin", "initial")
_FIRST_WAVE = (
    ' With initial="stationary", transition= also describes the first wave, which no move leads '
    "to. So it cannot have a level that only that wave has, as C(time) does."
)


class Timing:
    """The arguments that put a model's rows in order of time, for a chain or for lags.

    Attributes
    ----------
    moves : dict
        The values of ``transition=`` and ``transition_shared=``; empty without a chain.
    time : optional
        The value of ``time=``.
    is_required : bool
        Whether the rows must be read as series. With ``transition=None``, as among the
        alternatives of a grid, the other arguments are ignored unless there are lags.
    """

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self._given = given = {x: keywords[x] for x in KEYWORDS if keywords.get(x) is not None}
        moves, self.time = {x: given[x] for x in KEYWORDS[:2] if x in given}, given.get("time")
        self.moves = {"transition": "1"} | moves if moves else {}
        self.is_required = bool(moves or (given and "transition" not in keywords))
        if isinstance(side := moves.get("transition"), bool):
            raise InputError(f'transition must be a right side, such as "~ 1", not {side!r}.')
        initial = given.get("initial", "estimated")
        if not (isinstance(initial, str) and initial in ("estimated", "stationary")):
            raise InputError(f'initial must be "estimated" or "stationary", not {initial!r}.')
        self._is_stationary = initial == "stationary"
        for name in given if self.is_required else ():
            if not moves and (self.time is None or name in ("begin", "initial")):
                raise _needs_chain(name)
            if self.time is None and name in ("step", "begin"):
                raise InputError(f"{name}= says how to read the times, so it needs time=.")

    def learner(
        self,
        later: Collection[str],
        within: Collection[str],
        sides_of: Callable[[int, str], Collection[str]],
    ) -> Learner | None:
        """Return what reads the rows in order, if they have one. See `Series`."""
        step, begin = self._given.get("step"), self._given.get("begin")
        series = Series(within, later, sides_of, self.time, step, begin, self._is_stationary)

        def learn(
            source: ColumnReader, formulas: Formulas, options: Reading
        ) -> tuple[Recipe, Table]:
            if later or formulas.lags:
                return learn_series(source, formulas, options, series)
            if self.is_required:
                raise _needs_chain("time")
            return learn_parsed(source, formulas, options)

        return learn if later or self.time is not None else None


def _needs_chain(keyword: str) -> InputError:
    lags = " It also orders the rows for lag()." if keyword == "time" else ""
    return InputError(
        f'{keyword}= is for classes that change over time: add transition="~ 1".{lags} For a '
        "trajectory in a class that does not change, put the time in the formula."
    )


def model_moments(observations: Observations) -> Moments:
    """Return the rows' moments, with those of any chain's first steps and moves."""
    moments = moments_of(observations.source().chunks())
    if observations.has_rows and (line := observations.rows.timeline):
        for name, rows in (("first", line.first), ("later", line.moves)):
            moments = moments.with_part(name, moments_of(LocalSource(rows).chunks()))
    return moments


def chain_of(logits: Sequence[Predictor], terms: Terms, moments: Moments) -> Chain:
    """Return the chain whose first class has these logits, unless it is stationary."""
    recipe, reference = terms.recipe.chain, terms.classes[-1] - 1
    assert recipe
    transitions = _transitions(len(logits) + 1, terms, moments.part("later"))
    if not recipe.is_stationary:
        if not recipe.has_groups and any(len(p.columns) > 1 for p in logits):
            raise InputError("One series has one first class, so theta can have no covariates.")
        return Chain(Gate(logits, moments.part("first"), reference), transitions)
    plain = by["gates"][INTERCEPT] if (by := terms.options.get("by")) else INTERCEPT
    if any(p.design != plain for p in logits):
        raise InputError(
            'With initial="stationary" the first class follows from the moves, so theta can have '
            "no covariates. Put them in transition=."
        )
    allowed = ~transitions.barred(transitions.average)[..., 0]
    if not np.linalg.matrix_power(allowed, len(allowed)).all():
        raise InputError(
            'initial="stationary" needs a way from every class to every other, and the moves that '
            "fixed= rules out leave none. Let the first class be estimated."
        )
    terms.predictors[:] = [p for p in terms.predictors if p.kind != "theta"]
    empty = [replace(p, design=INTERCEPT, columns=(), terms=(), explicit=True) for p in logits]
    return StationaryChain(Gate(empty, moments.part("first"), reference), transitions)


def _transitions(K: int, terms: Terms, later: Moments) -> Transitions:
    """Return the logits of the moves between K classes, given the moments of their designs."""
    options, classes, last = terms.options, range(1, K + 1), terms.classes[-1]
    sides = options["transitions"]
    keys = {MOVE: sides["own"]} | ({SHARED_MOVE: sides["shared"]} if sides["shared"] else {})
    designs = {key: terms.recipe.design_of(MOVE, key) for key in keys.values()}
    columns = {kind: _columns(kind, designs[key]) for kind, key in keys.items()}
    places = [
        later.first_column[key] + designs[key].columns.index(column)
        for kind, key in keys.items()
        for column in columns[kind]
    ]
    note = _FIRST_WAVE if terms.observations.chain.is_stationary else ""
    require_independent(later.root[:, places], [x for of in columns.values() for x in of], note)

    def predictor(kind: str, k: int, other: int, names: Iterable[str]) -> Predictor:
        described = keys[kind], tuple(names), tuple(columns[kind][name] for name in names)
        suffix, explicit = f"to{other}" if kind == MOVE else "", keys != {MOVE: INTERCEPT}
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
    names = {key: design.columns for key, design in designs.items()}
    return Transitions(K, predictors, names, later, ruled_out)


def _columns(kind: str, design: Design) -> dict[str, str]:
    """Return the term of each column. The origins have their own constants, so none is shared."""
    names = {design.columns[j]: term for term, at in design.terms.items() for j in at}
    names = {x: term for x, term in names.items() if kind == MOVE or x not in CONSTANTS}
    if not names and kind == MOVE:
        raise InputError("transition= has no terms.")
    if not names:
        raise InputError("transition_shared= has no terms but the constant.")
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
    if fit.likelihood.latent.changes and chain_at(fit.problem, fit.working)[0].transitions.pinned:
        (count,) = fit.likelihood.expect_at(fit.working, fit.problem.chunks).stats[0].barred
        if count > 0.5:
            raise InputError(
                f"The data cannot be explained without some of the moves that fixed= holds at "
                f"zero: about {count:.0f}. Allow more moves, or try more classes."
            )
