"""A data set as models see it: rows for the likelihood, and the way back to their labels.

The likelihood needs each group's rows together, and one weight for each unit, which is a group or
else a row. Outputs go back to the caller's order, under the labels of the rows or of the groups.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from frmpy.data import LocalSource, Rows, Source
from frmpy.data.roles import keyword_of, mean_roles
from frmpy.data.rows import Timeline, positions_among
from frmpy.design import Recipe, Table
from frmpy.design.frames import aligned
from frmpy.design.groups import first_of_each, read_groups
from frmpy.design.recipe import ChainRecipe, Responses
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.parallel import CORES
from frmpy.typing import State

_ROWS_AT_A_TIME = 4096
# The extra (n, D) that marks the responses whose designs hold a stand-in for a lag, if any do.
LACKS_LAG = "lacks_lag"

# From a chunk's rows to values for each of them, or for each of its units.
Output = Callable[[Rows], Array]
Labels = Sequence[Hashable]


class Observations:
    """The kept rows of a table, with the rows of each group brought together.

    Parameters
    ----------
    table : Table or None
        None if the rows are not in this process's memory. Their counts are then set from outside.
    frame : DataFrame, optional
        All the caller's columns, for analyses that name other variables later.
    padded : bool
        Whether outputs have a row of NaN for each dropped row, as predictions do.
    sampling_mean : float, optional
        The mean sampling weight of all the data, where this table is only a part of them.

    Attributes
    ----------
    nobs : float
        The number of units, counting frequency weights.
    n_rows : float
        Likewise, of rows.
    dropped : mapping of str to int
    roles : tuple of str
        Which of groups, weights, offsets and the like were given.
    before_subset : DataFrame or None
        The frame that ``subset=`` chose from, which holds the rest of a survey's design.
    role_columns : mapping of str to str
        The column of each role that was given by name.
    """

    threads = CORES
    nobs = n_rows = 0.0
    before_subset: pd.DataFrame | None = None
    role_columns: Mapping[str, str] = {}
    _why_no_rows = (
        "This needs the rows of the fit, which remove_data() has removed. A fit to a Dask frame "
        "is always saved without them."
    )

    def __init__(
        self,
        recipe: Recipe,
        table: Table | None,
        frame: pd.DataFrame | None = None,
        padded: bool = False,
        sampling_mean: float | None = None,
    ) -> None:
        self.recipe, self.frame, self._padded = recipe, frame, padded
        self._table = table
        self._rows: Rows | None = None
        if table is None:
            return
        self.dropped, self.roles, line = table.dropped, tuple(table.extras), table.timeline
        has_times = recipe.lags and recipe.lags.clock.unit != "rows"
        if "time" in line.steps.extras if line else has_times:
            self.roles += ("time",)
        extras = _row_extras(table, recipe)
        rows = Rows(table.responses, table.designs, np.ones(len(table.kept)), extras)
        # Each group's rows are brought together, and those of a series into the order of time.
        groups, self._order = table.extras.get("groups"), None
        keys = _steps(table, line) if line else groups
        if keys is not None and (np.diff(keys) < 0).any():
            self._order = keys.argsort(kind="stable")
            rows, keys = rows.take(self._order, rows.weights), keys[self._order]
        if groups is not None:
            sizes = np.bincount(groups)
            rows = replace(rows, weights=np.ones(len(sizes)), bounds=np.append(0, sizes.cumsum()))
        extras = cast(dict[str, Array], rows.extras)
        if "freq_weights" in extras:
            rows.weights[:] = self._same_in_group(rows, extras.pop("freq_weights"), "freq_weights")
        self.nobs, self.n_rows = float(rows.weights.sum()), float(rows.per_row(rows.weights).sum())
        if "sampling_weights" in extras:
            sampling = self._same_in_group(rows, extras["sampling_weights"], "sampling_weights")
            mean = sampling_mean or sampling @ rows.weights / self.nobs
            extras["sampling_weights"] = extras["sampling_weights"] / mean
            rows.weights[:] *= rows.per_unit(extras["sampling_weights"])
        if line and keys is not None:
            rows = _in_series(rows, line, keys)
        elif (known := rows.known_classes) is not None:
            given = np.where(np.isnan(extras["labels"]), rows.per_row(known), extras["labels"])
            self._same_in_group(rows, np.nan_to_num(given, nan=-1), "labels")
        self._rows = rows

    @property
    def sample_size(self) -> float:
        """The n of BIC and its like: the units, but the rows of fewer series than they are long.

        A few long series inform the parameters as their rows do, and ln 2 would be no penalty.
        """
        is_few = self.recipe.chain and self.nobs**2 < self.n_rows
        return self.n_rows if is_few else self.nobs

    # The rows

    @property
    def has_rows(self) -> bool:
        """Whether the rows are in this process's memory."""
        return self._rows is not None

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            raise InputError(self._why_no_rows)
        return self._rows

    @property
    def table(self) -> Table:
        if self._table is None:
            raise InputError(self._why_no_rows)
        return self._table

    @property
    def chain(self) -> ChainRecipe:
        """The recipe's chain, for what only a model with ``transition=`` offers."""
        assert self.recipe.chain
        return self.recipe.chain

    @property
    def timeline(self) -> Timeline:
        """Likewise, the steps of the rows."""
        assert self.rows.timeline
        return self.rows.timeline

    def source(self, collapse: bool = False) -> Source:
        """Return the rows for the likelihood; `collapse` allows identical ones to be merged."""
        return LocalSource(self.rows.collapsed() if collapse else self.rows, self.threads)

    def using(self, threads: int) -> "Observations":
        """Return the same observations, to be worked on by this many threads."""
        other = self if threads == self.threads else copy(self)
        other.threads = threads
        return other

    @cached_property
    def missing_responses(self) -> list[float]:
        """The number of kept rows that lack each response, counting frequency weights."""
        return self.source().chunks().total(_count_missing).round(6).tolist()

    @cached_property
    def missed_visits(self) -> float:
        """The number of steps of series that have no response, before one that has."""
        if self._rows is None or not (line := self._rows.timeline):
            return 0.0
        missed = line.last_seen + 1 - line.edges[:-1] - np.diff(line.bounds)
        frequencies = line.first.weights / line.first.extras.get("sampling_weights", 1.0)
        return round(frequencies @ missed, 6)

    @staticmethod
    def of_new(
        recipe: Recipe,
        data: object,
        responses: bool,
        extras: Mapping[str, object],
        classes: bool = True,
        drawn: bool = False,
    ) -> "Observations":
        """Read new data by a fit's recipe, with or without their responses; see `Recipe.apply`."""
        use: Responses = "require" if responses else "draw" if drawn else "ignore"
        table = recipe.apply(data, responses=use, extras=extras, classes=classes)
        return Observations(recipe, table, padded=True)

    def without_rows(self) -> "Observations":
        """Return a copy that keeps only the recipe and the counts."""
        return Observations.from_state(self.to_state(rows=False), self.recipe)

    def require_unit_level(self, design: str) -> None:
        """Check that a gating design is the same in all the rows of each group."""
        if self.has_group_classes and self.has_rows:
            names = self.recipe.designs[design].columns
            for name, column in zip(names, self.rows.designs[design].T, strict=True):
                self._same_in_group(self.rows, column, f"The gating covariate {name!r}")

    def unit_values(self, name: str, values: object) -> Array:
        """Return each unit's label (U,) from a column of the frame, or an array along its rows.

        They are read as the identifiers of groups are, and any row of a group may give its label.
        """
        table, column = self.table, values if isinstance(values, str) else name
        if isinstance(values, str):
            if self.frame is None or values not in self.frame:
                raise InputError(f"{name}={values!r} is not a column of the fitted data.")
            values = self.frame[values]
        owners = np.full(len(table.index), -1) if table.row_groups is None else table.row_groups
        if table.row_groups is None:
            owners[table.kept] = np.arange(len(table.kept))
        if not isinstance(values, pd.Series) and np.asarray(values).shape == table.kept.shape:
            series, owners = pd.Series(values), owners[table.kept]
        else:
            series, owners = aligned(name, values, table.index)[owners >= 0], owners[owners >= 0]
        of_units = np.full(len(self.rows.units), -1)
        if series.ndim == 1:
            codes, labels = read_groups(column, series, self.recipe.declared)
            of_units[owners[codes >= 0]] = codes[codes >= 0]
        if (of_units < 0).any():
            raise InputError(f"{name} must have one value, never missing, for each fitted row.")
        if (differs := (codes >= 0) & (codes != of_units[owners])).any():
            raise self._varies(name, owners[differs.argmax()])
        return labels.to_numpy()[of_units]

    def _same_in_group(self, rows: Rows, values: Array, name: str) -> Array:
        """Return each unit's value (U,) of values (n,) that must not vary within a group."""
        first = rows.per_unit(values)
        if rows.bounds is not None and (differs := rows.per_row(first) != values).any():
            raise self._varies(name, int(rows.bounds.searchsorted(differs.argmax(), "right")) - 1)
        return first

    def _varies(self, name: str, unit: int) -> InputError:
        group = self.unit_index[unit]
        return InputError(f"{name} must be constant within a group, but varies in group {group}.")

    # Outputs

    @property
    def row_index(self) -> pd.Index:
        """The labels of the kept rows."""
        table = self.table
        return table.index if len(table.kept) == len(table.index) else table.index[table.kept]

    @property
    def positions(self) -> Array:
        """Where each of `rows` is among the kept rows (n,)."""
        return np.arange(len(self.table.kept)) if self._order is None else self._order

    @property
    def unit_index(self) -> pd.Index:
        """The labels of the groups, or else of the kept rows."""
        labels = self.table.group_labels
        return self.row_index if labels is None else labels

    @property
    def has_group_classes(self) -> bool:
        """Whether all the rows of a group share a class."""
        return "groups" in self.roles and not self.recipe.chain

    @property
    def groups_word(self) -> str:
        """What tables call the groups. Choice sets that were given none each have a chooser."""
        return "choosers" if "sets" in self.roles else "groups"

    def evaluate(self, function: Output, width: int) -> Array:
        """Join a function's values (n or U, width) on the chunks, in the order of `rows`."""
        if not len(self.rows):
            return np.empty((0, width))
        with np.errstate(all="ignore"):
            return np.concatenate(list(self.source().chunks(_ROWS_AT_A_TIME).map(function)))

    def per_unit(self, function: Output, columns: Labels) -> pd.DataFrame:
        """Label a function's values (U, len(columns)) by group, or else by row."""
        if not self.has_group_classes:
            return self.per_row(lambda rows: rows.per_row(function(rows).T).T, columns)
        values = self.evaluate(function, len(columns))
        return pd.DataFrame(values, GroupIndex(self.unit_index), columns)

    def per_term(self, function: Output, columns: Labels) -> pd.DataFrame:
        """Do as `per_unit` for terms of a sum: a chain's choice set counts in its chosen row."""
        if self.has_group_classes or "sets" not in self.roles:
            return self.per_unit(function, columns)
        return self.per_row(lambda x: x.per_row(function(x).T).T * (x.responses == 1), columns)

    def per_member(self, function: Output, columns: Labels) -> pd.DataFrame:
        """Do as `per_unit`, but repeat a group's values for all its rows, even the dropped ones."""
        if not self.has_group_classes or (groups := self.table.row_groups) is None:
            return self.per_unit(function, columns)
        members = np.flatnonzero(groups >= 0)
        return self._label(self.evaluate(function, len(columns))[groups[members]], members, columns)

    def with_missed_visits(self) -> "Observations":
        """Return these rows and their groups' rows without a response, for predictions only."""
        if self._table is None or self._table.missed is None:
            return self
        return Observations(self.recipe, self._table.with_missed()).using(self.threads)

    def per_row(self, function: Output, columns: Labels) -> pd.DataFrame:
        """Label a function's values (n, len(columns)), in the caller's order of rows."""
        return self.label_rows(self.evaluate(function, len(columns)), columns)

    def label_rows(self, values: Array, columns: Labels) -> pd.DataFrame:
        """Label values (n, len(columns)) that are in the order of `rows`."""
        return self._label(values, self.table.kept[self.positions], columns)

    def per_step(self, function: Output, columns: Labels) -> pd.DataFrame:
        """Label a function's values (m, len(columns)) at the steps of series that have a row."""
        values, rows = self.evaluate(function, len(columns)), self.timeline.steps.extras["row"]
        if self.rows.bounds is not None:  # A step is a choice set.
            return self.label_rows(values[self.rows.per_row(self.timeline.seen)], columns)
        return self._label(values[rows >= 0], rows[rows >= 0], columns)

    def _label(self, values: Array, positions: Array, columns: Labels) -> pd.DataFrame:
        index = self.table.index
        if (np.diff(positions) < 0).any():
            order = positions.argsort()
            values, positions = values[order], positions[order]
        if len(positions) < len(index) and self._padded:
            padded = np.full((len(index), len(columns)), np.nan)
            padded[positions], values = values, padded
        elif len(positions) < len(index):
            index = index[positions]
        return pd.DataFrame(values, index, columns, copy=False)

    # Saving

    def to_state(self, rows: bool = True) -> State:
        """Return the counts, and the used columns of the kept rows, as plain values."""
        return {
            "nobs": self.nobs,
            "n_rows": self.n_rows,
            "dropped": dict(self.dropped),
            "missing_responses": self.missing_responses,
            "missed_visits": self.missed_visits,
            "roles": list(self.roles),
            "table": self.table.to_state() if rows and self.has_rows else None,
        }

    @staticmethod
    def from_state(state: State, recipe: Recipe) -> "Observations":
        """Invert `to_state`."""
        if state["table"] is not None:
            return Observations(recipe, Table.from_state(state["table"]))
        bare = Observations(recipe, None)
        bare.roles, bare.nobs, bare.n_rows = tuple(state["roles"]), state["nobs"], state["n_rows"]
        bare.dropped, bare.missing_responses = state["dropped"], state["missing_responses"]
        bare.missed_visits = state["missed_visits"]
        return bare


def where_lags_are_known(values: Array, rows: Rows, columns: Sequence[int]) -> Array:
    """Blank predictions (n, c) where their responses, at these c positions, lack a lag."""
    lacking = rows.extras.get(LACKS_LAG)
    return values if lacking is None else np.where(lacking[:, columns], np.nan, values)


def _steps(table: Table, line: Timeline) -> Array:
    """Return the step (n,) of each kept row. That of a choice set is known by its first row."""
    sets = table.extras.get("sets")
    leaders = table.kept if sets is None else table.kept[first_of_each(sets)]
    return positions_among(line.steps.extras["row"], leaders)


def _in_series(rows: Rows, line: Timeline, steps: Array) -> Rows:
    """Put rows, which have any groups as units, at their ascending steps (n,) of a timeline."""
    first = line.first
    # New rows that have groups and no times are each a series, and have no weights.
    if rows.bounds is not None and len(rows) == len(first):
        sampling = {k: rows.per_unit(x) for k, x in rows.extras.items() if k == "sampling_weights"}
        first = replace(first, weights=rows.weights, extras=sampling)
    line = replace(line.seen_at(steps), first=first, is_single=rows.bounds is None)
    bounds = np.append(steps.searchsorted(line.seen), len(steps)) if "sets" in rows.extras else None
    return replace(rows, bounds=bounds).on(line)


def _count_missing(rows: Rows) -> Array:
    frequencies = rows.per_row(rows.weights) / rows.extras.get("sampling_weights", 1.0)
    return frequencies @ np.isnan(rows.responses)


def _row_extras(table: Table, recipe: Recipe) -> dict[str, Array]:
    """Check the trials, fold each exposure into its offset, and mark where lags are lacking."""
    extras = {role: values for role, values in table.extras.items() if role != "groups"}
    for role in mean_roles(extras):
        values = extras[role]
        if keyword_of(role) == "exposure":
            if (values <= 0).any():
                raise InputError(f"{role} must be positive, but holds {values.min():g}.")
            offset = role.replace("exposure", "offset", 1)
            extras[offset] = extras.get(offset, 0.0) + np.log(extras.pop(role))
        elif keyword_of(role) == "trials" and (wrong := (values < 0) | (values % 1 > 0)).any():
            found = values[wrong][0]
            raise InputError(f"{role} must be whole numbers from 0, but holds {found:g}.")
    if recipe.lags and table.past:
        lacking = recipe.lags.lacking(table.past, table.kept)
        extras |= {LACKS_LAG: lacking} if lacking.any() else {}
    return extras


class GroupIndex(pd.Index):
    """The labels of answers with one row for each group, which refuse to be taken for row numbers.

    pandas assigns a column by reindexing it, so ``data["class"] = answers`` would give row 7 the
    class of person 7. The check is in the index, because that outlasts ``map`` and ``astype``.
    """

    def __new__(cls, *args: object, **keywords: object) -> "GroupIndex":
        index = pd.Index(*args, **keywords)
        if isinstance(index, pd.RangeIndex | pd.CategoricalIndex):
            index = pd.Index(index.to_numpy(), name=index.name)
        if type(index) is pd.Index:  # Dates and tuples cannot be taken for row numbers.
            index.__class__ = cls
        return index

    def reindex(self, target: object, *args: object, **keywords: object) -> object:
        """Do as pandas does, unless `target` may label rows."""
        # Aligning passes keywords, and a look-up with .loc, which names its labels, passes none.
        is_aligning = keywords and keywords.get("level") is None
        if is_aligning and isinstance(target, pd.Index) and self._would_mispair(target):
            # pandas would replace the message of a ValueError.
            raise TypeError(
                "These values have one row for each group, so pairing them with rows by index "
                "would give a row another group's value. Pass by_row=True to classify() or "
                f"mixture_probs(), or use data[{self.name or 'group'!r}].map(values)."
            )
        return super().reindex(target, *args, **keywords)

    def _would_mispair(self, target: pd.Index) -> bool:
        is_named = self.name is not None and target.name == self.name
        if is_named or isinstance(target, GroupIndex) or target.empty or target.equals(self):
            return False
        if target.dtype.kind not in "iuf":
            return not target.isin(self).any()
        is_permutation = len(target) == len(self) and self.isin(target).all()
        return not is_permutation or target.equals(pd.RangeIndex(len(target)))
