"""Learning a recipe, and building its first table, from formulas or from arrays.

The steps are: bind each name to a column or a variable; make declared codes missing; spread a
group's values over its rows; drop incomplete rows; evaluate the terms, and drop the rows where one
is undefined; screen the columns for undeclared codes; find the levels; and build the designs.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from frmpy.data.roles import keyword_of
from frmpy.design.arrays import Layout, read_arrays
from frmpy.design.binding import bind
from frmpy.design.columns import Column, read_column
from frmpy.design.dependence import singled_out
from frmpy.design.expressions import Expression, Lag
from frmpy.design.frames import ColumnReader, is_scalar
from frmpy.design.groups import Groups, describes_groups, fill_within_groups
from frmpy.design.matrices import INTERCEPT_ONLY, Design, Factor, design_of_terms
from frmpy.design.missing import MissingValues
from frmpy.design.recipe import Recipe
from frmpy.design.responses import learn_responses, missing_rows, one_for_each_column
from frmpy.design.rows import WEIGHTS, KeptRows
from frmpy.design.screening import Ranges, Tally, screen, tally
from frmpy.design.syntax import hinting_at_quotes, response_codes, term_codes
from frmpy.design.table import Missed, Table
from frmpy.exceptions import FormulaError, InputError

# The values of these columns that are real, however far from the others. The commonest pattern of
# answers may well be given by 99 people, and no other by more than 20.
REAL_VALUES = {"freq_weights": range(999)} | dict.fromkeys(
    ("sampling_weights", "trials", "offset", "exposure", "time"), range(10)
)


class Reading(NamedTuple):
    """How the rows are read.

    Attributes
    ----------
    categorical : callable, optional
        Says by name which responses are categorical items.
    extras : mapping
        A column name, array, Series or scalar for any of "freq_weights", "sampling_weights",
        "groups", "labels", "trials", "offset" and "exposure". Rows of zero weight are dropped.
    missing : {"fiml", "drop", "raise"}
        "fiml" drops the rows that lack a covariate, an extra or every response, and "drop" also
        those that lack any response.
    missing_values : anything that `MissingValues.read` takes
    of_groups : collection of str
        The right sides, or arrays, that describe a whole group, as a gate's does; "~" stands for
        the responses.
    limits : mapping
        Values that are no codes for missing, by response; "" stands for every response.
    ordinal : collection of str
        The items whose levels must have a known order; "" again stands for all.
    excluded : mapping, optional
        For series, the rows (N,) that the chain cannot use, by the name of what they lack.
    conditioned : ndarray of bool, (N,), optional
        The rows that lack a lag, and serve only as later rows' lags.
    """

    categorical: Callable[[str], bool] | None = None
    extras: Mapping[str, object] = {}
    missing: str = "fiml"
    missing_values: object = None
    of_groups: Collection[str] = ()
    limits: Mapping[str, Sequence[float | None]] = {}
    ordinal: Collection[str] = ()
    excluded: Mapping[str, np.ndarray] | None = None
    conditioned: np.ndarray | None = None


class Formulas(NamedTuple):
    """Formulas whose names are bound to columns and variables.

    Attributes
    ----------
    outcomes : sequence of Expression
    terms : mapping
        For each right side, the codes of each term's factors.
    expressions : mapping of str to Expression
        By code.
    arrays : (Layout, mapping) or None
        For a fit to arrays, their variables and their designs.
    """

    outcomes: Sequence[Expression]
    terms: Mapping[str, Sequence[Sequence[str]]]
    expressions: Mapping[str, Expression]
    arrays: tuple[Layout, Mapping[str, Design]] | None = None

    @property
    def columns(self) -> list[str]:
        """The raw columns that the right sides use, each once."""
        return list(dict.fromkeys(name for x in self.expressions.values() for name in x.columns))

    @property
    def needed(self) -> list[str]:
        """Those without which a row has no design."""
        return list(dict.fromkeys(name for x in self.expressions.values() for name in x.needed))

    @property
    def lags(self) -> list[Lag]:
        """The lags that the right sides use, each once."""
        return list({lag.name: lag for x in self.expressions.values() for lag in x.lags}.values())


# Builds the recipe and the table, as `learn_parsed` does.
Learner = Callable[..., tuple[Recipe, Table]]


def learn(
    data: object,
    left: str,
    right_sides: Iterable[str],
    *,
    namespace: Mapping[str, object],
    learner: Learner | None = None,
    **options: Any,
) -> tuple[Recipe, Table]:
    """Read the responses and the designs of several formulas from the same rows.

    Levels, centres and knots come from the kept rows alone.

    Parameters
    ----------
    data : anything that `as_frame` takes
    left : str
        The responses: ``"y1 + y2"``, ``"cbind(y1, y2)"``, a 2-D array's name, or ``""``.
    right_sides : iterable of str
        Each from `right_side`.
    namespace : mapping
        The caller's variables, from `capture`.
    learner : callable, optional
        In place of `learn_parsed`.
    **options
        The fields of `Reading`.
    """
    source = ColumnReader(data)
    formulas = parse(source, left, right_sides, namespace)
    return (learner or learn_parsed)(source, formulas, Reading(**options))


def parse(
    source: ColumnReader, left: str, right_sides: Iterable[str], namespace: Mapping[str, object]
) -> Formulas:
    """Do the part of `learn` that reads no values."""
    with hinting_at_quotes(left, source.names):
        codes = response_codes(left, source.names)
        outcomes = [bind(code, source, namespace) for code in codes]
        if lags := [lag.name for outcome in outcomes for lag in outcome.lags]:
            raise FormulaError(f"{lags[0]!r} cannot be in a response. Use it on a right side.")
        outcomes = one_for_each_column(outcomes)
    terms, expressions = {}, {}
    for right in dict.fromkeys(right_sides):
        if right != "1":
            with hinting_at_quotes(right, source.names):
                terms[right] = term_codes(right, source.names)
                for code in dict.fromkeys(code for term in terms[right] for code in term):
                    expressions[code] = bind(code, source, namespace)
    return _not_circular(Formulas(outcomes, terms, expressions))


def learn_parsed(
    source: ColumnReader, formulas: Formulas, options: Reading, ranges: Ranges | None = None
) -> tuple[Recipe, Table]:
    """Do the rest of `learn`. Any `ranges` are from a screening that has been done already."""
    outcomes, terms, expressions, arrays = formulas
    rows, visits, of_groups = complete_rows(source, formulas, options)
    rows.require_some()
    fitted, columns = _fit_expressions(expressions, rows)
    if ranges is None:
        formulas = Formulas(outcomes, terms, fitted)
        ranges = screen(tallies(formulas, rows, visits), handled_values(formulas, options))
    layout, described = arrays or (None, {})
    if layout is None:
        factors = {code: Factor.learn(fitted[code], columns[code]) for code in fitted}
        designs = {right: design_of_terms(right, terms[right], factors, columns) for right in terms}
    else:
        factors = {name: Factor(expression) for name, expression in fitted.items()}
        designs = {key: described[key] for key in terms}
    responses, observed = learn_responses(outcomes, rows, options.categorical, options.ordinal)
    # Column names and scalars describe new rows too, but weights and labels do not.
    extras = {
        role: np.asarray(given).item()
        for role, given in options.extras.items()
        if given is not None and role not in (*WEIGHTS, "labels") and is_scalar(given)
    }
    designs = {"1": INTERCEPT_ONLY, **designs}
    learned = source.declared, ranges, of_groups, rows.label_levels()
    recipe = Recipe(responses, factors, designs, extras, layout, *learned)
    table = recipe.tabulate(rows, observed, columns)
    visits = visits if table.row_groups is None else visits[table.row_groups[visits] >= 0]
    if visits.size:
        table.missed = _missed_visits(recipe, rows, visits)
    return recipe, table


def learn_arrays(
    endog: object, designs: Mapping[str, object], learner: Learner | None = None, **options: Any
) -> tuple[Recipe, Table]:
    """Do as `learn` does, for arrays.

    Parameters
    ----------
    endog : array_like, (N,) or (N, D)
        Named by pandas, or else y, or y1 to yD.
    designs : mapping of str to array_like, (N, m)
        Each is used as it is, with no intercept added, and None is skipped. Columns are named by
        pandas, or else const and x1, x2, ...
    """
    source, layout, described = read_arrays({"endog": endog, **designs})
    outcomes = [Expression.of_column(name) for name in layout.variables["endog"]]
    terms = {key: [[name] for name in layout.variables[key]] for key in described}
    expressions = {v: Expression.of_column(v) for key in described for v in layout.variables[key]}
    formulas = _not_circular(Formulas(outcomes, terms, expressions, (layout, described)))
    return (learner or learn_parsed)(source, formulas, Reading(**options))


def _not_circular(formulas: Formulas) -> Formulas:
    """Refuse a response that predicts itself; ``I(after - before) ~ before`` does not."""
    covariates = set(formulas.columns)
    for outcome in formulas.outcomes:
        if len(outcome.columns) == 1 and (name := outcome.columns[0]) in covariates:
            raise FormulaError(
                f"{name!r} is both a response and a covariate, so it would explain itself. Remove "
                "it from one side; for its earlier value, write lag() and give time=."
            )
    return formulas


def declare_codes(source: ColumnReader, options: Reading) -> None:
    """Have the source read the options' codes as missing."""
    source.declared = MissingValues.read(options.missing_values)
    if source.declared is options.missing_values:
        return
    roles = {role: given for role, given in options.extras.items() if given is not None}
    source.declared.require_among([*source.names, *filter(None, source.index.names), *roles])
    # A role's codes are those of the column that it names.
    by_column = dict(source.declared.by_column)
    for role, given in roles.items():
        if isinstance(given, str) and role in by_column and role not in source:
            by_column.setdefault(given, by_column[role])
    source.declared = MissingValues(source.declared.everywhere, by_column)
    for role, given in roles.items() if source.declared.everywhere else ():
        real = REAL_VALUES.get(keyword_of(role))
        if real and (isinstance(given, str) or not is_scalar(given)):
            column = read_column(*KeptRows(source, {}).series(role, given))
            source.declared = source.declared.sparing(column, real)


def complete_rows(
    source: ColumnReader, formulas: Formulas, options: Reading
) -> tuple[KeptRows, np.ndarray, tuple[str, ...]]:
    """Drop the rows that lack what the options say they must have.

    Returns
    -------
    rows : KeptRows
    visits : ndarray of int
        With groups or series, the dropped rows that lack nothing but all their responses.
    of_groups : tuple of str
        The columns whose gaps are filled from their group's other rows.
    """
    if (missing := options.missing) not in ("fiml", "drop", "raise"):
        raise InputError(f"missing must be 'fiml', 'drop' or 'raise', not {missing!r}.")
    if absent := [lag.name for lag in formulas.lags if lag.name not in source]:
        raise FormulaError(
            f"{absent[0]!r} needs the order of the rows: give time=, with groups= if there are "
            "several series, and data in memory."
        )
    declare_codes(source, options)
    rows = KeptRows(source, options.extras, strict=missing == "raise")
    if options.conditioned is not None:
        rows.drop("missing lag", options.conditioned)
    if source.declared.everywhere and rows.groups is not None:
        for name in formulas.columns:
            if _numbers_visits(column := read_column(name, source.series(name)), rows):
                source.declared = source.declared.sparing(column)
    of_groups = () if rows.strict else _fill_groups(rows, formulas, options.of_groups)
    for name, mask in (options.excluded or {}).items():
        rows.drop(f"missing {name}", mask, name)
    rows.drop_incomplete(formulas.needed)
    gaps = {outcome.label: missing_rows(outcome, source) for outcome in formulas.outcomes}
    if (labels := rows.extras.get("labels")) and options.excluded is None and rows.groups:
        rows.extras["labels"] = fill_within_groups(labels, rows.groups)
    elif labels and options.excluded is not None and missing == "fiml":
        # A known class tells a chain where it was, even in a row that has no response.
        gaps = {name: mask & labels.missing for name, mask in gaps.items()}
    empty = reduce(np.logical_and, gaps.values(), np.full(len(source.index), bool(gaps)))
    are_apart = (rows.groups is None and options.excluded is None) or "sets" in rows.extras
    visits = rows.kept[:0] if are_apart else rows.kept[empty[rows.kept]]
    if missing != "fiml" or len(gaps) == 1:
        for name, mask in gaps.items():
            rows.drop(f"missing {name}", mask, name)
        for role, column in rows.extras.items():
            if keyword_of(role) == "event":
                rows.drop("missing event", column.missing, column.name)
    rows.drop("missing every response", empty)
    return rows, visits, of_groups


def _repeats_within_groups(column: Column, groups: Groups, chosen: np.ndarray) -> np.ndarray:
    """Mark those of the `chosen` rows (n,) whose number an earlier one of their group has."""
    pairs = pd.DataFrame({"group": groups.codes, "value": column.numbers()}).iloc[chosen]
    return (pairs.duplicated() & pairs["value"].notna()).to_numpy()


def _numbers_visits(column: Column, rows: KeptRows) -> bool:
    """Say whether a column is a schedule: most groups share its values, and none repeats one."""
    if rows.groups is None or column.kind != "number":
        return False
    n, distinct = len(rows.kept), len(pd.unique(column.values[rows.kept]))
    is_long = n > 2 * max(len(rows.groups.labels), distinct)
    return is_long and not _repeats_within_groups(column, rows.groups, rows.kept).any()


def _fill_groups(rows: KeptRows, formulas: Formulas, sides: Collection[str]) -> tuple[str, ...]:
    """Spread each covariate of a whole group over the group's rows, and name those covariates."""
    source, groups, (outcomes, terms, expressions, _) = rows.source, rows.groups, formulas
    if groups is None:
        return ()
    are_visits = "sets" not in rows.extras
    is_given_once = 1 < len(groups.labels) == np.sum(groups.codes >= 0) <= len(source.index) / 2
    if is_given_once and are_visits and "~" not in sides:
        raise InputError(
            f"{groups.labels.name or 'groups'!r} is given once for each group, and is missing in "
            "the other rows. Repeat it in every row of its group, as with .ffill()."
        )
    known = [expressions[code] for side in sides for term in terms.get(side, ()) for code in term]
    names = [name for x in (*known, *(outcomes if "~" in sides else ())) for name in x.needed]
    used = np.zeros(len(source.index), dtype=bool)
    for outcome in outcomes:
        used |= ~outcome.gaps(source)
    for name in formulas.needed:
        if are_visits and name not in names and describes_groups(source[name], groups, used):
            names.append(name)
    for name in names:
        source[name] = fill_within_groups(source[name], groups)
    return tuple(dict.fromkeys(names))


def tallies(
    formulas: Formulas, rows: KeptRows, visits: np.ndarray, whole: bool = True
) -> dict[str, Tally]:
    """Count the values that the model reads from each column that is to be screened."""
    source = rows.source
    used = np.sort(np.concatenate([rows.kept, visits]), kind="stable") if len(visits) else rows.kept
    expressions = [*formulas.outcomes, *formulas.expressions.values()]
    everywhere = {name for x in expressions if not x.by_row for name in x.columns}
    columns = {name: source[name] for x in expressions for name in x.columns}
    columns |= {role: rows.extras[role] for role in rows.given}

    def count(key: str, column: Column) -> Tally:
        chosen = np.arange(len(source.index)) if key in everywhere else used
        name, values, counts = counted = tally(column.take(chosen), whole)
        if rows.groups is None or column.kind != "number" or not counted.suspects():
            return counted
        if 0 <= values[0] <= values[-1] <= 9 and _numbers_visits(column, rows):
            # Week 9 is a visit, however few came to it.
            return Tally(name, values[[0, -1]], counts[[0, -1]])
        # One person's age in ten rows is one odd value, and no heap of them.
        return tally(column.take(chosen[~_repeats_within_groups(column, rows.groups, chosen)]))

    return {key: count(key, x) for key, x in columns.items() if source.declared.of(x.name) != ()}


def handled_values(formulas: Formulas, options: Reading) -> set[tuple[str, object]]:
    """List each (column, value) that a term, a limit or the column's role shows to be real."""
    handled: set[tuple[str, object]] = set()
    for x in formulas.outcomes:
        handled.update(product(x.columns, options.limits.get(x.label, options.limits.get("", ()))))
    for role, given in options.extras.items():
        if given is not None:
            handled.update(product([role], REAL_VALUES.get(keyword_of(role), ())))
    for x in (*formulas.outcomes, *formulas.expressions.values()):
        handled.update(product(x.columns, singled_out(x.code) if x.code else ()))
    return handled


def _missed_visits(recipe: Recipe, rows: KeptRows, visits: np.ndarray) -> Missed | None:
    """Build the designs of those missed visits that the model can predict for."""
    for role in rows.extras:
        if keyword_of(role) == "exposure":
            visits = visits[rows.extra(role, visits) > 0]
    source, inside = rows.source, visits
    for x in (source[name].numbers() for name in recipe.variables if source[name].kind == "number"):
        seen = pd.Series(x[rows.kept])
        inside = inside[~((x[inside] < seen.min()) | (x[inside] > seen.max()))]
    for chosen in (visits, inside):
        with suppress(InputError):  # A spline does not reach past the fitted rows.
            factors = recipe.factors.items() if len(chosen) else ()
            columns = {key: factor.expression.evaluate(source, chosen) for key, factor in factors}
            readable = [factor.readable(columns[key]) for key, factor in factors]
            usable = np.flatnonzero(np.logical_and.reduce([chosen >= 0, *readable]))
            if not usable.size:
                return None
            values = {key: factor.read(columns[key].take(usable)) for key, factor in factors}
            designs = {key: d.build(values, len(usable)) for key, d in recipe.designs.items()}
            extras = {x: rows.extra(x, chosen[usable]) for x in rows.extras if x not in WEIGHTS}
            return Missed(chosen[usable], designs, extras)
    return None


def _fit_expressions(
    expressions: Mapping[str, Expression], rows: KeptRows
) -> tuple[dict[str, Expression], dict[str, Column]]:
    """Evaluate the factors, drop the rows where one is undefined, and refit what had seen those."""
    source, before = rows.source, rows.kept
    fitted, columns = {}, {}
    for code, expression in expressions.items():
        fitted[code], columns[code] = expression.learn(source, before, rows.counts())
    columns = rows.drop_undefined(columns)
    rows.require_some()
    for code, expression in expressions.items():
        if expression.has_transforms and len(rows.kept) < len(before):
            fitted[code], columns[code] = expression.learn(source, rows.kept, rows.counts())
            expression.require_defined(columns[code])
    return fitted, columns
