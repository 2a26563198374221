"""What was learned from the fitted data, and how to apply it to new data.

A recipe has the levels, contrasts, knots and centres of the fit, its declared codes and the range
of each column, so that a new row is read as a fitted one was, whatever rows come with it.
"""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from frmpy.design.arrays import Layout
from frmpy.design.columns import Column, Level, read_numbers
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import fill_within_groups
from frmpy.design.matrices import Design, Factor
from frmpy.design.missing import MissingValues
from frmpy.design.plain import decode, encode, store_variable
from frmpy.design.responses import read_responses
from frmpy.design.rows import KeptRows
from frmpy.design.screening import Ranges, screen_new
from frmpy.design.table import Table
from frmpy.typing import State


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
        return [*self.response_factors, *self.factors.values()]

    @property
    def within_classes(self) -> "Recipe":
        """The recipe without what only a chain of classes needs."""
        return self

    @property
    def chain(self) -> Any:
        """What a chain of classes adds to the recipe, or None."""
        return None

    def design_of(self, kind: str, key: str) -> Design:
        """Return a design for a kind of parameter, since some kinds can have their own rows."""
        return self.designs[key]

    def apply(
        self,
        data: object,
        *,
        responses: Literal["require", "ignore"],
        extras: Mapping[str, object] | None = None,
    ) -> Table:
        """Build the arrays for new data, dropping the rows that lack a covariate or an extra.

        Parameters
        ----------
        data : anything that `as_frame` takes
            After `learn_arrays`, also a dict of arrays under the same keys, or one array: the
            responses if they are required, else "exog".
        responses : {"require", "ignore"}
            Read the responses, keeping the rows that have none, or leave them all NaN.
        extras : mapping, optional
            As for `learn`; these replace the remembered ones.
        """
        return self.complete(KeptRows(*self.open(data, responses, extras)), responses)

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

    def complete(self, rows: KeptRows, responses: Literal["require", "ignore"]) -> Table:
        """Drop the rows that lack a covariate, screen the others, and `read` them."""
        source = rows.source
        if rows.groups is not None:
            for name in self.of_groups:
                source[name] = fill_within_groups(source[name], rows.groups)
        rows.drop_incomplete(self.needed)
        read = [*self.factors.values(), *(self.response_factors if responses == "require" else ())]
        columns = {name: source[name] for factor in read for name in factor.expression.columns}
        for key, column in (columns | {role: rows.extras[role] for role in rows.given}).items():
            if key in self.ranges and column.kind == "number":
                screen_new(column.take(rows.kept), *self.ranges[key])
        return self.read(rows, responses)

    def read(self, rows: KeptRows, responses: Literal["require", "ignore"]) -> Table:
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
        )

    def __reduce__(self) -> tuple[object, ...]:
        # Each variable without a plain state is pickled apart, so that one which cannot be
        # written or read back costs only the ability to apply its term.
        pickled = {}
        for factor in self.all_factors:
            for name, value in factor.expression.variables.items():
                if not store_variable(value):
                    with suppress(*_PICKLING_ERRORS):
                        pickled[name] = pickle.dumps(value)
        return _unpickle, (self.to_state(), pickled, type(self))

    def __deepcopy__(self, memo: dict[int, object]) -> "Recipe":
        return self


_PICKLING_ERRORS = (pickle.PickleError, AttributeError, TypeError, ImportError, NotImplementedError)


def _unpickle(state: State, pickled: dict[str, bytes], kind: type[Recipe] = Recipe) -> Recipe:
    namespace = {}
    for name, payload in pickled.items():
        with suppress(*_PICKLING_ERRORS):
            namespace[name] = pickle.loads(payload)
    return kind.from_state(state, namespace)
