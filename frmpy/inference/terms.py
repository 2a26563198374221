"""Which parameters belong to a term of a formula, in each class and each response.

Each `Parameter` carries its kind, class, response and term. Tests of a term, of equality across
classes and of odds are matrices of contrasts built from those fields.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from frmpy.components import Categorical
from frmpy.core import Problem
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS, Parameter
from frmpy.report import list_names


def _by_class(problem: Problem) -> dict[tuple[str, str], list[list[Parameter]]]:
    """Return, by kind and response, the coefficients of each class that has that parameter."""
    found = defaultdict(list)
    for predictor in (p for p in problem.predictors if not p.other):  # a move is no one class's
        found[predictor.kind, predictor.response].append(predictor.parameters)
    found["theta", ""].insert(problem.likelihood.gate.reference, [])  # its logit is zero
    for part in problem.likelihood.components:
        if isinstance(part.regular, Categorical):
            logits, classes = part.blocks[0].parameters, range(1, problem.likelihood.K + 1)
            for item in dict.fromkeys(logit.response for logit in logits):
                own = [logit for logit in logits if logit.response == item]
                found["mu", item] = [[p for p in own if p.k in (k, None)] for k in classes]
    return found


def contrast(names: Sequence[str], plus: str | None, minus: str | None = None) -> Array:
    """Return the weights (P,) of one parameter less another; None stands for zero."""
    weights = np.zeros(len(names))
    for name, sign in ((plus, 1), (minus, -1)):
        if name is not None:
            weights[names.index(name)] += sign
    return weights


def _is_called(parameter: Parameter, term: str) -> bool:
    """Say whether a user's term, column, kind of parameter or response covers a parameter."""
    kind, parts = parameter.kind, (parameter.term, parameter.column)
    names = [kind, *parts, *(f"{kind}_{part}" for part in parts)]
    names += [parameter.response] * (kind == "mu")
    return "".join(term.split()) in ("".join(name.split()) for name in names)


def equality_contrasts(problem: Problem, term: str) -> dict[str, Array]:
    """Return, by response, contrasts (m, P) that vanish if a term is the same in every class."""
    if problem.likelihood.K == 1:
        raise InputError("test_equal needs two or more classes.")
    known, names = _by_class(problem), problem.likelihood.parameters.names
    everything = [p for classes in known.values() for own in classes for p in own]
    if not (kinds := [p.kind for p in everything if _is_called(p, str(term))]):
        choices = [p.term if p.kind == "mu" else f"{p.kind}_{p.term}" for p in everything]
        listed = list(dict.fromkeys([*choices, *(p.response or p.kind for p in everything)]))
        raise InputError(f"{term!r} is not a term of this model; use {list_names(listed, 30)}.")
    wanted, contrasts = next((kind for kind in ("mu", "theta") if kind in kinds), kinds[0]), {}
    for (kind, response), classes in known.items():
        first, *others = [{p.column: p.name for p in own if _is_called(p, term)} for own in classes]
        pairs = dict.fromkeys((own.get(c), first.get(c)) for own in others for c in first | own)
        if kind == wanted and (rows := [contrast(names, a, b) for a, b in pairs if a != b]):
            contrasts[response or kind] = np.array(rows)
    if not contrasts:
        raise InputError(f"The model already holds {term!r} equal across classes.")
    return contrasts


def odds_contrasts(problem: Problem, reference: int) -> dict[tuple[Hashable, str], Array]:
    """Return, by class and column, the contrast (P,) of its logit with the reference class's."""
    logits = [{p.column: p.name for p in own} for own in _by_class(problem)["theta", ""]]
    base, names = logits[reference - 1], problem.likelihood.parameters.names
    return {
        (label, column): contrast(names, own.get(column), base.get(column))
        for label, own in zip(problem.classes, logits, strict=True)
        for column in own | base
        if own is not base and column not in CONSTANTS
    }


def term_parameters(problem: Problem) -> dict[str, list[str]]:
    """Return the parameters of each predictor's terms, then of terms in several predictors."""
    own: dict[str, list[str]] = {}
    pooled: dict[str, dict[str, None]] = defaultdict(dict)
    for predictor in problem.predictors:
        for term in dict.fromkeys(predictor.terms) if predictor.explicit else ():
            members = [p for p in predictor.parameters if p.term == term]
            prefix = predictor.prefix(predictor.k if any(p.k for p in members) else None)
            own[f"{prefix}_{term}"] = names = [p.name for p in members]
            if term not in CONSTANTS:
                pooled[f"{term} (every {predictor.kind})"] |= dict.fromkeys(names)
    return own | {
        label: [*names] for label, names in pooled.items() if [*names] not in own.values()
    }
