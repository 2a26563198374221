"""What was learned from the fitted data, and how to apply it to new data.

A recipe has the levels, contrasts, knots and centres of the fit, its declared codes and the range
of each column, so that a new row is read as a fitted one was, whatever rows come with it.
"""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from frmpy.data.rows import Timeline
from frmpy.design.arrays import Layout
from frmpy.design.calendar import Calendar, read_time
from frmpy.design.clock import Clock
from frmpy.design.columns import Column, Level, read_numbers
from frmpy.design.expressions import Lag
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import Groups, fill_within_groups
from frmpy.design.lags import Lags
from frmpy.design.matrices import Design, Factor
from frmpy.design.missing import MissingValues
from frmpy.design.plain import decode, encode, store_variable
from frmpy.design.responses import read_responses
from frmpy.design.rows import KeptRows
from frmpy.design.screening import Ranges, screen_new
from frmpy.design.spacing import Visits, read_begin
from frmpy.design.table import Table
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.typing import State

Responses = Literal["require", "ignore", "draw"]


@dataclass(frozen=True, eq=False)
class Recipe:
    """Turns data into a `Table` with the columns of the fit. It holds no rows.

    Attributes
    ----------
    response_factors : tuple of Factor
    factors : mapping of str to Factor
        The operands of all designs.
    designs : mapping of str to Design
        By right side, or by the name of the array; "1" is always present.
    extras : mapping of str to str or float
        The column names and scalars, by role, that also hold for new data.
    layout : Layout or None
        For a fit to arrays, the names of their columns.
    declared : MissingValues
    ranges : mapping of str to (float, float)
        The lowest and highest value of each screened numeric column, or role.
    of_groups : tuple of str
        The raw columns that describe a whole group, so that any of its rows may give the value.
    classes : tuple
        The levels of the known labels, if there are any.
    chain : ChainRecipe or None
    lags : Lags or None
    """

    response_factors: tuple[Factor, ...]
    factors: Mapping[str, Factor]
    designs: Mapping[str, Design]
    extras: Mapping[str, object]
    layout: Layout | None
    declared: MissingValues
    ranges: Ranges
    of_groups: tuple[str, ...]
    classes: tuple[Level, ...]
    chain: "ChainRecipe | None" = None
    lags: Lags | None = None

    @property
    def responses(self) -> tuple[str, ...]:
        """The names of the responses."""
        return tuple(factor.expression.label for factor in self.response_factors)

    @property
    def levels(self) -> Mapping[str, tuple[Level, ...]]:
        """The levels of each categorical response, in the order of their codes."""
        return {f.expression.label: f.levels for f in self.response_factors if f.levels is not None}

    @property
    def variables(self) -> tuple[str, ...]:
        """The raw columns that any design uses."""
        return tuple(dict.fromkeys(v for design in self.designs.values() for v in design.variables))

    @property
    def needed(self) -> list[str]:
        """The raw columns without which a row has no design."""
        return [name for factor in self.factors.values() for name in factor.expression.needed]

    @property
    def response_variables(self) -> tuple[str, ...]:
        """The raw columns that any response uses."""
        return tuple(name for factor in self.response_factors for name in factor.expression.columns)

    @property
    def all_factors(self) -> list[Factor]:
        """Those of the responses, and of every design."""
        parts = (self, self.chain.first, self.chain.later) if self.chain else (self,)
        return [*self.response_factors, *(x for part in parts for x in part.factors.values())]

    @property
    def fed_lags(self) -> list[Lag]:
        """The lags that depend on the responses, and so change when those are drawn."""
        terms, responses = self.lags.terms if self.lags else (), set(self.response_variables)
        return [lag for lag in terms if responses.intersection(lag.expression.columns)]

    def design_of(self, kind: str, key: str) -> Design:
        """Return a design for a kind of parameter, since those of a chain have their own rows."""
        if self.chain and kind == "theta":
            return self.chain.first.designs[key]
        if self.chain and kind in ("transition", "transition_to"):
            return self.chain.later.designs[key]
        return self.designs[key]

    def apply(
        self,
        data: object,
        *,
        responses: Responses,
        extras: Mapping[str, object] | None = None,
        classes: bool = True,
    ) -> Table:
        """Build the arrays for new data, dropping the rows that lack a covariate or an extra.

        Parameters
        ----------
        data : anything that `as_frame` takes
            After `learn_arrays`, also a dict of arrays under the same keys, or one array: the
            responses if they are required, else "exog".
        responses : {"require", "ignore", "draw"}
            Read the responses, keeping the rows that have none, or leave them all NaN. Those that
            are to be drawn need not be there for their lags either.
        extras : mapping, optional
            As for `learn`; these replace the remembered ones. They may hold "time" and "begin".
        classes : bool
            Whether any chain of classes is wanted, with its series and its covariates.
        """
        source, roles = self.open(data, responses, extras)
        if not (timing := self.chain or self.lags):
            return self.complete(KeptRows(source, roles), responses)
        time, begin = roles.pop("time", None), read_begin(roles.pop("begin", None))
        chain, lags, past = self.chain if classes else None, self.lags, None
        if lags and all(lag.name in source for lag in lags.terms):
            lags = None  # Their values are given, as they are for a curve against a lag.
        groups = roles.pop("groups", None) if self.chain and not chain else roles.get("groups")
        rows = KeptRows(source, roles)
        if chain or lags:
            series = rows if chain else KeptRows(source, {"groups": groups})
            calendar = _calendar(series, time, timing.clock, timing.has_groups, begin, lags)
        if lags:
            drawn = [lag.expression.label for lag in self.fed_lags if responses == "draw"]
            past = lags.past(source, calendar.rows, calendar.places, drawn)
            lags.add_columns(source, past)
            calendar.condition_on(lags, past)
            if not chain:  # which passes through such rows
                lacking = lags.lacking(past, np.arange(len(source.index)))
                rows.drop("missing lag", np.all(lacking, axis=1))
        if chain:
            chain.exclude(calendar, rows)
        table = self.complete(rows, responses)
        if chain:
            table.timeline = chain.timeline(calendar, table)
        if lags and past:
            table.set_past(lags, past)
        return table

    def open(
        self, data: object, responses: str, extras: Mapping[str, object] | None
    ) -> tuple[ColumnReader, dict[str, object]]:
        """Return the columns of new data, and what is given or remembered for each role."""
        if self.layout is None:
            source = ColumnReader(data, self.declared)
        else:
            bare_key = "endog" if responses == "require" else "exog"
            source = self.layout.source(data, bare_key, self.declared)
        remembered = {
            role: x
            for role, x in self.extras.items()
            if not isinstance(x, str) or x in source or x in source.index.names
        }
        return source, remembered | {r: x for r, x in (extras or {}).items() if x is not None}

    def complete(self, rows: KeptRows, responses: Responses) -> Table:
        """Drop the rows that lack a covariate, screen the others, and `read` them."""
        source = rows.source
        if rows.groups is not None:
            for name in self.of_groups:
                source[name] = fill_within_groups(source[name], rows.groups)
        rows.drop_incomplete(self.needed)
        read = [*self.factors.values(), *(self.response_factors if responses == "require" else ())]
        raw = {name: source[name] for factor in read for name in factor.expression.columns}
        for key, column in (raw | {role: rows.extras[role] for role in rows.given}).items():
            if key in self.ranges and column.kind == "number":
                screen_new(column.take(rows.kept), *self.ranges[key])
        return self.read(rows, responses)

    def read(self, rows: KeptRows, responses: Responses) -> Table:
        """Build the arrays for rows whose covariates are complete."""
        source, columns = rows.source, {}
        if rows.kept.size:
            columns = {k: f.expression.apply(source, rows.kept) for k, f in self.factors.items()}
        columns = rows.drop_undefined(columns)
        if responses == "require":
            observed = read_responses(self.response_factors, source, rows.kept)
        else:
            observed = np.full((len(rows.kept), len(self.response_factors)), np.nan, order="F")
        return self.tabulate(rows, observed, columns)

    def at_steps(self, calendar: Calendar, steps: Array) -> Table:
        """Apply the recipe of a first class, or of moves, at some of a calendar's steps (m,)."""
        source = calendar.source
        if not steps.any():  # then the data need not have its columns
            source = ColumnReader(pd.DataFrame(columns=list(self.variables), dtype=float))
        rows = KeptRows(source, {})
        rows.kept = np.flatnonzero(steps)
        calendar.require(steps, table := self.complete(rows, "ignore"))
        return table

    def tabulate(
        self, rows: KeptRows, responses: np.ndarray, columns: Mapping[str, Column]
    ) -> Table:
        """Gather the arrays of the kept rows, given each factor's values in them."""
        source, index, kept, values = rows.source, rows.source.index, rows.kept, {}
        for key, column in columns.items() if kept.size else ():
            values[key] = self.factors[key].read(column)
            source.refuse_infinite(column.name, values[key], kept)
        designs = {key: d.build(values, len(kept)) for key, d in self.designs.items()}
        if known := rows.extras.get("labels"):  # They become their positions among the classes.
            codes = np.full(len(index), -1.0)
            codes[kept] = known.take(kept).codes_among(self.classes)
            rows.extras["labels"] = read_numbers(known.name, np.where(codes < 0, np.nan, codes))
        extras = {role: rows.extra(role, kept) for role in rows.extras}
        for role, extra in extras.items():
            source.refuse_infinite(role, extra, kept)
        labels = row_groups = None
        if rows.groups is not None:
            groups, order = pd.factorize(rows.groups.codes[kept])
            renumbered = np.full(len(rows.groups.labels) + 1, -1)
            renumbered[order] = np.arange(len(order))
            labels, row_groups = rows.groups.labels[order], renumbered[rows.groups.codes]
            extras = {"groups": groups, **extras}
        raw = {name: source[name].take(kept).series() for name in self.variables}
        covariates = pd.DataFrame(raw or None, None if raw else range(len(kept)), copy=False)
        covariates.index = index if len(kept) == len(index) else index[kept]
        return Table(
            index, kept, responses, designs, extras, labels, covariates, rows.dropped, row_groups
        )

    def to_state(self) -> State:
        """Give the state as dicts, lists, strings, numbers and numeric arrays."""
        return {
            "responses": [factor.to_state() for factor in self.response_factors],
            "factors": [[key, factor.to_state()] for key, factor in self.factors.items()],
            "designs": [[key, design.to_state()] for key, design in self.designs.items()],
            "extras": {role: encode(given) for role, given in self.extras.items()},
            "layout": self.layout and asdict(self.layout),
            "missing_values": encode(self.declared.everywhere),
            "missing_values_by_column": encode(dict(self.declared.by_column)),
            "ranges": encode(dict(self.ranges)),
            "of_groups": list(self.of_groups),
            "classes": list(self.classes),
            "chain": self.chain and self.chain.to_state(),
            "lags": self.lags and self.lags.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, namespace: Mapping[str, object] | None = None) -> "Recipe":
        """Invert `to_state`. The state holds code and imports modules, so it must be trusted.

        Parameters
        ----------
        namespace : mapping, optional
            Supplies functions that could not be stored, such as lambdas. Without them only
            `apply` fails.
        """
        known = {} if namespace is None else namespace
        codes = decode(state["missing_values"]), decode(state["missing_values_by_column"])
        return cls(
            tuple(Factor.from_state(factor, known) for factor in state["responses"]),
            {key: Factor.from_state(factor, known) for key, factor in state["factors"]},
            {key: Design.from_state(design) for key, design in state["designs"]},
            {role: decode(given) for role, given in state["extras"].items()},
            state["layout"] and Layout(**state["layout"]),
            MissingValues(*codes),
            decode(state["ranges"]),
            tuple(state["of_groups"]),
            tuple(state["classes"]),
            ChainRecipe.from_state(chain, known) if (chain := state.get("chain")) else None,
            Lags.from_state(lags, known) if (lags := state.get("lags")) else None,
        )

    def __reduce__(self) -> tuple[object, ...]:
        # Each variable without a plain state is pickled apart, so that one which cannot be
        # written or read back costs only the ability to apply its term.
        pickled, lagged = {}, [lag.expression for lag in self.lags.terms] if self.lags else []
        for expression in (*(factor.expression for factor in self.all_factors), *lagged):
            for name, value in expression.variables.items():
                if not store_variable(value):
                    with suppress(*_PICKLING_ERRORS):
                        pickled[name] = pickle.dumps(value)
        return _unpickle, (self.to_state(), pickled)

    def __deepcopy__(self, memo: dict[int, object]) -> "Recipe":
        return self


class ChainRecipe(NamedTuple):
    """What a chain of classes adds to a `Recipe`.

    Attributes
    ----------
    first, later : Recipe
        Of the first class, and of the moves.
    has_groups : bool
        Whether the fit had several series.
    describes : mapping of str to str
        As in `Calendar`.
    is_stationary : bool
        Whether the first class follows from the moves, whose designs it then needs at its own step.
    """

    first: Recipe
    later: Recipe
    clock: Clock
    has_groups: bool
    describes: Mapping[str, str]
    is_stationary: bool

    def exclude(self, calendar: Calendar, rows: KeptRows) -> None:
        """Give the steps of new data their covariates, and drop the rows that lack them."""
        moving = self.is_stationary or not calendar.is_first.all()
        wanted = [name for name in self.later.variables if moving or name in rows.source]
        for name in dict.fromkeys([*self.first.variables, *wanted]):
            calendar.add(name, self.describes)
        calendar.exclude(self.first.needed, self.later.needed if moving else [], self.is_stationary)
        for name, mask in calendar.excluded.items():
            rows.drop(f"missing {name}", mask)

    def timeline(self, calendar: Calendar, table: Table) -> Timeline:
        """Lay out the steps that the rows of new data need.

        One fitted series began only once, which says nothing of where others begin. So these do in
        the chain's long run.
        """
        needed, is_first = calendar.needed(table), calendar.is_first
        first = self.first.at_steps(calendar, needed & is_first)
        later = self.later.at_steps(calendar, needed & (~is_first | self.is_stationary))
        return replace(calendar.timeline(table, first, later), in_long_run=not self.has_groups)

    def to_state(self) -> State:
        return self.clock.to_state() | {
            "first": self.first.to_state(),
            "later": self.later.to_state(),
            "has_groups": self.has_groups,
            "describes": dict(self.describes),
            "stationary": self.is_stationary,
        }

    @classmethod
    def from_state(cls, state: State, namespace: Mapping[str, object]) -> "ChainRecipe":
        first, later = (Recipe.from_state(state[part], namespace) for part in ("first", "later"))
        series = Clock.from_state(state), state["has_groups"], state["describes"]
        return cls(first, later, *series, state.get("stationary", False))


def _calendar(
    rows: KeptRows,
    time: object,
    clock: Clock,
    has_groups: bool,
    begin: str | None,
    lags: Lags | None,
) -> Calendar:
    """Return the steps of new data. Rows without the fit's groups or times are first visits."""
    groups, times = rows.groups, read_time(rows, time) if clock.unit != "rows" else None
    if (has_groups and groups is None) or (clock.unit != "rows" and times is None):
        if lags:
            raise InputError(
                f"New data need the groups and times that the fit had, to find {lags.terms[0].name}"
                " in their earlier rows. Or give every lag as a column, named as in the formula."
            )
        groups, times = Groups(np.arange(N := len(rows.source.index)), pd.RangeIndex(N)), None
    clock = clock if times else Clock()
    return Calendar(Visits(rows, groups, times, clock), clock, begin)


_PICKLING_ERRORS = (pickle.PickleError, AttributeError, TypeError, ImportError, NotImplementedError)


def _unpickle(state: State, pickled: dict[str, bytes], kind: type[Recipe] = Recipe) -> Recipe:
    namespace = {}
    for name, payload in pickled.items():
        with suppress(*_PICKLING_ERRORS):
            namespace[name] = pickle.loads(payload)
    return kind.from_state(state, namespace)
