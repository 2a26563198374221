"""The factors whose levels have coefficients of their own in each class.

They are found from the design columns' values, so that contrasts, a treatment coded 1 and 2, and
the dummies of an array all count alike. Columns make a factor when they are *saturated*: with a
constant, they can give each of their distinct rows any value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from frmpy.core import Problem
from frmpy.data import Rows
from frmpy.data.rows import number_patterns
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS

# A column's design, and its position there.
Place = tuple[str, int]


@dataclass(frozen=True, eq=False)
class Factor:
    """Some terms, their columns, and those columns' values (L, m) at each level."""

    terms: Sequence[str]
    places: Sequence[Place]
    values: Array

    def covariates(self, problem: Problem) -> list[Place]:
        """Return the means' columns that do not involve the factor, and so mean one thing."""
        parts = {part for term in self.terms for part in term.split(":")}
        places = {
            parameter.column: (predictor.design, j)
            for predictor in problem.predictors
            for j, parameter in enumerate(predictor.parameters)
            if predictor.kind == "mu" and parts.isdisjoint(parameter.term.split(":"))
        }
        return [place for column, place in places.items() if column not in CONSTANTS]

    @cached_property
    def _decoder(self) -> Array:
        return np.linalg.pinv(np.column_stack([np.ones(len(self.values)), self.values]))

    def levels(self, rows: Rows) -> Array:
        """Return each unit's level (U,), from 0."""
        columns = rows.per_unit(columns_at(rows, self.places))
        return (self._decoder[0] + columns @ self._decoder[1:]).argmax(1)


def factors_of(problem: Problem) -> list[Factor]:
    """Return the factors that are constant in each unit, and act apart in two or more classes."""
    terms = _class_terms(problem)
    if not terms:
        return []
    chunks, every = problem.source.chunks(), [place for term in terms.values() for place in term]
    ruled_out = chunks.total(lambda rows: [p for p in every if not _is_discrete(rows, p)])
    terms = {name: term for name, term in terms.items() if not set(term) & set(ruled_out)}
    if not terms:
        return []
    places = [place for term in terms.values() for place in term]
    table = _distinct(np.vstack(list(chunks.map(lambda rows: _distinct(columns_at(rows, places))))))

    def saturated(names: Sequence[str]) -> Factor | None:
        chosen = [place for name in names for place in terms[name]]
        values = _distinct(table[:, [places.index(place) for place in chosen]])
        if not 1 < len(values) <= len(chosen) + 1:
            return None
        is_free = np.linalg.matrix_rank(values - values[0]) == len(values) - 1
        return Factor(names, chosen, values) if is_free else None

    # An interaction goes with its main effects, and dummies with the others of their factor.
    joined: list[list[str]] = []
    for name in sorted(terms, key=lambda name: -name.count(":")):
        margins = [other for other in terms if set(other.split(":")) <= set(name.split(":"))]
        for names in joined if saturated(margins) else ():
            if saturated(union := list(dict.fromkeys([*names, *margins]))):
                names[:] = union
                break
        else:
            joined.append(margins)
    return [factor for names in joined if (factor := saturated(names))]


def _class_terms(problem: Problem) -> dict[str, list[Place]]:
    """Return the columns of each term of the responses that differs between classes."""
    predictors = [p for p in problem.predictors if p.kind != "theta" and not p.other]
    candidates = [
        (parameter, (predictor.design, j))
        for predictor in predictors
        for j, parameter in enumerate(predictor.parameters)
        if parameter.k and parameter.column not in CONSTANTS
    ]
    # A baseline lacks some of the predictors' terms.
    present = set(problem.likelihood.parameters.entries) if candidates else set()
    classes: dict[str, set[int | None]] = {}
    places: dict[str, dict[str, Place]] = {}
    for parameter, place in candidates:
        if parameter in present:
            classes.setdefault(parameter.term, set()).add(parameter.k)
            places.setdefault(parameter.term, {}).setdefault(parameter.column, place)
    return {term: [*places[term].values()] for term in places if len(classes[term]) > 1}


def _is_discrete(rows: Rows, place: Place) -> bool:
    """Say whether a column is constant in each unit, and has few enough values for a factor."""
    design = rows.designs[place[0]]
    column, most = design[:, place[1]], design.shape[1] + 1
    if len(pd.unique(column[: most + 1])) > most or len(pd.unique(column)) > most:
        return False
    return np.array_equal(column, rows.per_row(rows.per_unit(column)))


def columns_at(rows: Rows, places: Sequence[Place]) -> Array:
    """Return the rows' values (n, m) in these columns."""
    columns = [rows.designs[design][:, j] for design, j in places]
    return np.reshape(columns, (len(places), len(rows.responses))).T


def _distinct(table: Array) -> Array:
    return table[number_patterns([table])[1]]
