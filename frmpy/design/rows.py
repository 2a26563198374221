"""Which rows are used, and the weights, groups and offsets that come with them.

Rows are known by position, never by label, since an index may repeat its labels.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from frmpy.data.roles import keyword_of
from frmpy.design.columns import Column, Level, plain_level, read_column, read_numbers
from frmpy.design.frames import ColumnReader, aligned, is_scalar
from frmpy.design.groups import Groups, fill_within_groups, read_groups
from frmpy.design.screening import UNKNOWN
from frmpy.design.transforms import Counts
from frmpy.exceptions import InputError

WEIGHTS = ("freq_weights", "sampling_weights")


def no_rows_error(dropped: Mapping[str, int]) -> InputError:
    """Say why no row is left."""
    if reasons := ", ".join(f"{count} for {reason}" for reason, count in dropped.items()):
        return InputError(f"No rows are left after dropping {reasons}.")
    return InputError("The data have no rows.")


class KeptRows:
    """The rows still in use, by position, with a count of the others by reason.

    Parameters
    ----------
    extras : mapping
        A column name, array, Series or scalar for each role, such as "freq_weights"; or a
        `Column` or `Groups` that has been read already.
    strict : bool
        Raise rather than drop a row for a missing value.

    Attributes
    ----------
    groups : Groups or None
    extras : dict of str to Column
        The other roles' values in all the rows. Those of "sets" number the choice sets, each of
        which is kept or dropped whole.
    given : list of str
        The roles whose values are the caller's, one for each row, and so may hold codes.
    """

    def __init__(
        self, source: ColumnReader, extras: Mapping[str, object], strict: bool = False
    ) -> None:
        self.source, self.strict = source, strict
        self.kept = np.arange(len(source.index))
        self.dropped: dict[str, int] = {}
        self.groups: Groups | None = None
        self.extras: dict[str, Column] = {}
        self.given: list[str] = []
        if (groups := extras.get("groups")) is not None:
            if not isinstance(groups, Groups):
                groups = read_groups(*self.series("groups", groups), source.declared)
            self.groups = groups
            self.drop("missing groups", groups.codes < 0, groups.labels.name or "groups")
        if extras.get("sets") is not None:
            self._add_sets(read_groups(*self.series("sets", extras["sets"]), source.declared))
        for role, given in extras.items():
            if given is not None and role not in ("groups", "sets"):
                self._add_extra(role, given)

    def drop(self, reason: str, mask: np.ndarray, name: str | None = None) -> None:
        """Drop the rows that `mask` (N,) marks, unless it is an error that they lack `name`."""
        if mask.any() and (lost := mask[self.kept]).any():
            if self.strict and name is not None:
                row = self.source.row_name(self.kept[lost.argmax()])
                raise InputError(f"{name!r} is missing in {row}, and missing='raise'.")
            if "sets" in self.extras:  # Without one alternative, it would be another question.
                sets = self.extras["sets"].values[self.kept]
                lost = np.isin(sets, sets[lost])
            self.dropped[reason] = self.dropped.get(reason, 0) + int(lost.sum())
            self.kept = self.kept[~lost]

    def drop_incomplete(self, variables: Iterable[str]) -> None:
        """Drop the rows that lack a covariate."""
        for name in variables:
            self.drop(f"missing {name}", self.source[name].missing, name)

    def drop_undefined(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Drop the rows where a computed factor is NaN, from here and from `columns`."""
        before = self.kept
        for column in columns.values():
            if column.missing.any():
                mask = np.zeros(len(self.source.index), dtype=bool)
                mask[before] = column.missing
                self.drop(f"undefined {column.name}", mask, column.name)
        if self.kept is before:
            return dict(columns)
        remaining = np.searchsorted(before, self.kept)
        return {key: column.take(remaining) for key, column in columns.items()}

    def require_some(self) -> None:
        """Raise if no row is left."""
        if not self.kept.size:
            raise no_rows_error(self.dropped)

    def weights(self, role: str) -> np.ndarray:
        """Give the kept rows' weights of one kind, which are 1 if there are none."""
        return self.extra(role, self.kept) if role in self.extras else np.ones(len(self.kept))

    def extra(self, role: str, rows: np.ndarray) -> np.ndarray:
        """Give a role's numbers in some rows."""
        return self.extras[role].numbers()[rows].astype(float, copy=False)

    def label_levels(self) -> tuple[Level, ...]:
        """Give the known classes that occur in the kept rows, if there are labels."""
        if "labels" not in self.extras:
            return ()
        column = self.extras["labels"].take(self.kept)
        name, levels = column.name, column.codes()[1]
        if not levels:
            raise InputError(f"The labels {name!r} are missing in every row used.")
        # scikit-learn's semi-supervised estimators mark a row without a label by -1.
        codes: list[Level] = [-1] if -1 in levels and set(levels) != {-1, 1} else []
        codes += [x for x in levels if str(x).strip().casefold() in UNKNOWN]
        if codes and self.source.declared.of(name) != ():
            raise InputError(
                f"The labels {name!r} hold {codes[0]!r}. If that means no label, pass "
                f"missing_values={ {name: codes} }; if it is a class, pass "
                f"missing_values={ {name: []} }."
            )
        column.require_one_spelling(levels)
        return levels

    def counts(self) -> Counts:
        """Give how often each kept row is repeated, if there are whole frequency weights."""
        if "freq_weights" not in self.extras:
            return None
        weights = self.weights("freq_weights")
        return None if np.any(weights % 1) else weights

    def series(self, role: str, given: object) -> tuple[str, pd.Series]:
        """Give a role's values along all the rows, and their name in messages."""
        source = self.source
        name = given if isinstance(given, str) else role
        if not isinstance(given, str):
            _refuse_several_names(role, given, source)
            series = aligned(role, given, source.index)
            if (label := getattr(given, "name", None)) in source.declared.by_column:
                name = str(label)
        elif name not in source and name in source.index.names:
            series = source.index.get_level_values(name).to_series(index=source.index)
        else:
            series = source.series(name)
        if isinstance(series, pd.DataFrame):
            if series.shape[1] != 1:
                raise InputError(f"{role} must be one column, not {series.shape[1]}.")
            series = series.iloc[:, 0]
        return name, series

    def _add_sets(self, sets: Groups) -> None:
        """Number the choice sets, which are the units unless they lie within groups."""
        name = sets.labels.name or "sets"
        self.drop("missing sets", sets.codes < 0, name)
        if self.groups is None:
            self.groups = sets
        # The sets' labels may start again in each group, as tasks 1 to 12 of each person do.
        pairs = self.groups.codes * (len(sets.labels) + 1) + sets.codes
        self.extras["sets"] = read_numbers(name, pd.factorize(pairs)[0])

    def _add_extra(self, role: str, given: object) -> None:
        column = given if isinstance(given, Column) else read_column(*self.series(role, given))
        if column is not given and (isinstance(given, str) or not is_scalar(given)):
            column = self.source.declared.blank(column)
            self.given.append(role)
        if role == "labels":  # they may be text, and a row without one is kept
            self.extras[role] = column
            return
        if role in WEIGHTS and self.groups is not None and not self.strict:
            column = fill_within_groups(column, self.groups)
        is_event = keyword_of(role) == "event"
        if is_event and any(isinstance(level, str) for level in column.codes()[1]):
            raise InputError(
                f"event must be 1 where a time was observed and 0 where it was censored, but "
                f"{column.name!r} holds text. Compare it with the label of the event first."
            )
        self.extras[role], values = column, column.numbers()
        if not is_event:  # which is needed only where its response is there
            self.drop(f"missing {role}", column.missing, column.name)
        if role in WEIGHTS:
            if (invalid := (values < 0) | np.isinf(values)).any():
                first = int(invalid.argmax())
                raise InputError(
                    f"{role} must be finite and not negative, but {column.name!r} is "
                    f"{values[first]:g} in {self.source.row_name(first)}. If that stands for "
                    f"missing, pass missing_values={ {column.name: [plain_level(values[first])]} }."
                )
            self.drop("zero weight", values == 0)


def _refuse_several_names(role: str, given: object, source: ColumnReader) -> None:
    if not isinstance(given, list | tuple) or len(given) in (0, len(source.index)):
        return
    if all(isinstance(name, str) and name in source for name in given):
        message = f"{role} takes one column's name, such as {role}={given[-1]!r}, not a list."
        if role == "groups" and len(given) > 1:
            message += f" For their combinations, pass data.groupby({list(given)}).ngroup()."
        raise InputError(message)
