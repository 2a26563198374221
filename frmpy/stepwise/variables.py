"""The outcome and covariates of the last step, with one row for each unit of the fit.

They are read as a model's columns are, on all the rows that the fit was given, with a weight of
zero in those that are not wanted. With groups, any row of a group may give the group's value.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy import design
from frmpy.data import LocalSource, Moments, Rows, moments_of
from frmpy.design.columns import read_numbers
from frmpy.design.frames import ColumnReader
from frmpy.design.groups import Groups
from frmpy.exceptions import FormulaError, InputError, UnknownNameError
from frmpy.linalg import Array
from frmpy.observations import Observations
from frmpy.stepwise.matching import pair
from frmpy.typing import Codes, Data


class Variables(NamedTuple):
    """The u units of the fit that have every variable.

    Attributes
    ----------
    units : (u,) ndarray
        Their positions among the fit's units.
    nobs : int or float
        Their number, counting frequency weights.
    dropped : mapping of str to int
        The fit's other units, by reason.
    """

    recipe: design.Recipe
    rows: Rows
    moments: Moments
    units: Array
    nobs: float
    dropped: Mapping[str, int]
    table: design.Table

    def observations(self) -> Observations:
        """Return the units as rows that have no groups, and only their weights beside."""
        extras = {"freq_weights": self.rows.weights}
        table = replace(self.table, extras=extras, group_labels=None, row_groups=None, missed=None)
        return Observations(self.recipe, table)

    @property
    def names(self) -> list[str]:
        """The columns of the data that are used."""
        return [*self.recipe.response_variables, *self.recipe.variables]


class Columns:
    """The columns of `data` and of the fitted frame, on the N rows that the fit was given."""

    def __init__(
        self,
        observations: Observations,
        data: Data | None,
        missing_values: Codes,
        namespace: Mapping[str, object],
    ) -> None:
        self._observations, self._namespace = observations, namespace
        frame, self._absent = observations.frame, np.zeros(len(observations.table.index), bool)
        if data is not None:
            given = self._aligned(data.to_frame() if isinstance(data, pd.Series) else data)
            others = [] if frame is None else [frame.loc[:, ~frame.columns.isin(given.columns)]]
            frame = pd.concat([given, *others], axis=1)
        if frame is None:
            raise InputError(
                "A loaded fit, or a fit to arrays, holds no other columns. Pass them as data=, "
                "with the index of the fitted rows."
            )
        codes = design.MissingValues.read(missing_values)
        self.source = ColumnReader(frame, observations.recipe.declared.extended(codes))
        codes.require_among(self.source.names)

    def _aligned(self, data: Data) -> pd.DataFrame:
        """Return `data` on the fit's rows, and note those that it lacks."""
        table, frame = self._observations.table, design.as_frame(data)
        parts = data.values() if isinstance(data, Mapping) else [data]
        if not any(isinstance(part, pd.Series | pd.DataFrame) for part in parts):
            if len(frame) != len(table.index):
                raise InputError(
                    f"data has no index and {len(frame)} rows, but the fit had {len(table.index)}."
                )
            frame = frame.set_axis(table.index)
        positions = np.full(len(table.index), -1)
        positions[table.kept] = found = pair(self._observations, frame)
        self._absent[table.kept] = found < 0
        if frame.index.equals(table.index):
            return frame
        # A group's value may stand in a row that the fit dropped, such as a missed visit.
        if table.row_groups is not None and frame.index.is_unique and table.index.is_unique:
            by_label = frame.index.get_indexer(table.index)
            positions = by_label if np.array_equal(by_label[table.kept], found) else positions
        return frame.reset_index(drop=True).reindex(positions).set_axis(table.index)

    def read(self, left: str, right: str, categorical: bool = False) -> Variables:
        """Read a left side, which may be empty, and a right side."""
        fitted, absent = self._observations.table, self._absent
        unit_of, groups = np.full(len(absent), -1), None
        unit_of[fitted.kept] = np.arange(len(fitted.kept))
        if fitted.row_groups is not None:
            groups = Groups(unit_of := fitted.row_groups, fitted.group_labels)
        frequency = np.zeros(len(absent))
        frequency[fitted.kept] = fitted.extras.get("freq_weights", 1.0)

        def learn(weights: Array) -> tuple[design.Recipe, design.Table]:
            # A weight of zero keeps a row out, yet the caller's own arrays still line up.
            return design.learn(
                self.source.frame,
                left,
                [right],
                namespace=self._namespace,
                categorical=lambda _: categorical,
                extras={"groups": groups, "freq_weights": read_numbers("weights", weights)},
                missing="drop",
                missing_values=self.source.declared,
                of_groups=["~", right],
            )

        try:
            recipe, table = learn(frequency)
        except UnknownNameError as error:
            advice = "The fit keeps the frame as it was; pass columns added since as data=."
            raise FormulaError(f"{error} {advice}") from None
        dropped = {}
        unmatched = absent & (np.bincount(table.kept, minlength=len(absent)) == 0)
        if unmatched.any():
            dropped["absent from data"], frequency[unmatched] = int(unmatched.sum()), 0
            recipe, table = learn(frequency)
        unwanted = ("zero weight", "missing groups")
        dropped |= {reason: n for reason, n in table.dropped.items() if reason not in unwanted}
        if fitted.group_labels is not None:
            chosen = _one_row_a_group(recipe, table, unit_of[table.kept], fitted.group_labels)
            lost = len(fitted.group_labels) - len(chosen)
            dropped = {" or ".join(dropped): lost} if lost else {}
            # Centres and knots are learned again, so that a long group counts no more than a short.
            recipe, table = learn(frequency * np.isin(np.arange(len(absent)), chosen))
        units = unit_of[table.kept]
        rows = Rows(table.responses, table.designs, self._observations.rows.weights[units])
        nobs = int(n) if (n := float(frequency[table.kept].sum())).is_integer() else n
        moments = moments_of(LocalSource(rows).chunks())
        return Variables(recipe, rows, moments, units, nobs, dropped, table)


def _one_row_a_group(
    recipe: design.Recipe, table: design.Table, groups: Array, labels: pd.Index
) -> Array:
    """Return the first complete row of each group, having checked that the others agree."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    outcomes = zip(recipe.responses, table.responses.T, strict=True)
    terms = [
        (term, table.designs[key][:, j])
        for key, described in recipe.designs.items()
        for term, positions in described.terms.items()
        for j in positions
    ]
    for name, values in (*outcomes, *terms):
        if (differs := ~np.isclose(values, values[first][inverse], 1e-12, 0)).any():
            raise InputError(
                f"{name!r} varies in group {labels[groups[differs.argmax()]]}, but a class "
                "belongs to a whole group. Summarise it for each group first."
            )
    return table.kept[first]
