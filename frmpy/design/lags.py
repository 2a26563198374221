"""``lag(y, 2)``: columns that hold the same series' earlier values.

A row that lacks a lag adds nothing for the responses that use it. It may still have others, so its
lag is given a *stand-in*, which is a typical value that no likelihood or prediction then sees.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.data.rows import positions_among
from frmpy.design.clock import Clock
from frmpy.design.columns import Level, plain_level
from frmpy.design.expressions import Expression, Lag
from frmpy.design.frames import ColumnReader
from frmpy.design.plain import decode_index, encode_index
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.typing import State


class Past(NamedTuple):
    """The values that lags are taken from, at all the m steps of the series.

    Attributes
    ----------
    rows : (m,) ndarray
        Each step's position among the caller's rows, or -1.
    places : (m,) ndarray
        How far along its series each step is.
    values : mapping of str to (m,) Series
        By the label of the expression that is lagged.
    """

    rows: Array
    places: Array
    values: Mapping[str, pd.Series]

    def lagged(self, lag: Lag, steps: Array) -> pd.Series:
        """Return a lag at some steps (n,), with gaps where it is unknown or the step is -1."""
        earlier = np.where((steps >= 0) & (self.places[steps] >= lag.steps), steps - lag.steps, -1)
        return self.values[lag.expression.label].reindex(earlier).reset_index(drop=True)

    def to_state(self) -> State:
        values = [[label, encode_index(pd.Index(x))] for label, x in self.values.items()]
        return self._asdict() | {"values": values}

    @classmethod
    def from_state(cls, state: State) -> "Past":
        values = {label: pd.Series(decode_index(x)) for label, x in state["values"]}
        return cls(state["rows"], state["places"], values)


class Lags(NamedTuple):
    """The lags of a model's formulas.

    Attributes
    ----------
    needed : sequence of collection of str
        For each response, the names of the lags that it uses.
    skipped : int
        The steps at the start of each series that are conditioned on, before any chain begins.
    stand_ins : mapping
        By the label of the expression that is lagged.
    middles : mapping
        Likewise, the middle of the range of each that is numeric.
    """

    terms: Sequence[Lag]
    needed: Sequence[Collection[str]]
    skipped: int
    clock: Clock
    has_groups: bool
    stand_ins: Mapping[str, Level] = {}
    middles: Mapping[str, float] = {}

    def past(
        self, source: ColumnReader, rows: Array, places: Array, drawn: Collection[str] = ()
    ) -> Past:
        """Read what is lagged. Responses that will be `drawn` start from stand-ins if need be."""
        values = {}
        for label, x in {lag.expression.label: lag.expression for lag in self.terms}.items():
            known = pd.Series(dtype=float)
            if label not in drawn or all(name in source for name in x.columns):
                present = np.flatnonzero(~x.gaps(source))
                known = x.apply(source, present).series().set_axis(present)
            if label in drawn:
                known = self.filled(label, known.reindex(np.arange(len(source.index))))
            values[label] = known.reindex(rows).reset_index(drop=True)
        return Past(rows, places, values)

    def with_stand_ins(self, past: Past) -> "Lags":
        """Choose for each lag a value that occurs: the nearest to the mean, or the commonest."""
        stand_ins, middles = {}, {}
        for label, values in past.values.items():
            if (known := values.dropna()).empty:
                raise InputError(f"{label!r} is missing in every row, so it has no lag.")
            if known.dtype.kind in "fiu":
                stand_ins[label] = plain_level(known.iloc[(known - known.mean()).abs().argmin()])
                middles[label] = float(known.min() / 2 + known.max() / 2)
            else:
                stand_ins[label] = plain_level(known.value_counts().idxmax())
        return self._replace(stand_ins=stand_ins, middles=middles)

    def filled(self, label: str, values: pd.Series) -> pd.Series:
        """Put the stand-in of a lagged expression in the gaps of its values."""
        stand_in = self.stand_ins[label]
        if not values.eq(stand_in).any():  # so it may not be of their type, or a category of theirs
            values = values.astype(object)
        return values.mask(values.isna(), stand_in).infer_objects()

    def add_columns(self, source: ColumnReader, past: Past) -> None:
        """Give a source each lag as a column, whose codes for missing have been read already."""
        steps = positions_among(past.rows, np.arange(len(source.index)))
        for lag in self.terms:
            values = self.filled(lag.expression.label, past.lagged(lag, steps))
            source.add({lag.name: values.set_axis(source.index)})
        by_column = {**source.declared.by_column, **{lag.name: () for lag in self.terms}}
        source.declared = replace(source.declared, by_column=by_column)

    def lacking(self, past: Past, rows: Array) -> Array:
        """Say which responses lack a lag that they use (n, D), in some of the caller's rows."""
        steps = positions_among(past.rows, rows)
        lacking = np.zeros((len(rows), len(self.needed)), dtype=bool)
        for lag in self.terms:
            users = [lag.name in names for names in self.needed]
            lacking |= np.outer(past.lagged(lag, steps).isna(), users)
        return lacking

    def to_state(self) -> State:
        terms = [[name, x.to_state(), steps] for name, x, steps in self.terms]
        return self._asdict() | {"terms": terms, "clock": self.clock.to_state()}

    @classmethod
    def from_state(cls, state: State, namespace: Mapping[str, object]) -> "Lags":
        terms = [Lag(name, Expression.from_state(x, namespace), k) for name, x, k in state["terms"]]
        return cls(**{**state, "terms": terms, "clock": Clock.from_state(state["clock"])})
