"""Long data: the identifiers of groups or clusters, and values recorded once for a group.

Identifiers become codes in order of appearance. Whatever could split one group or merge two, such
as a second spelling or a float too long to be exact, is refused and never repaired.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.design.columns import Column, Level, refuse_split_levels, spellings
from frmpy.design.missing import MissingValues, among
from frmpy.design.screening import MARKS, UNKNOWN, Tally, code_error, is_code
from frmpy.exceptions import InputError
from frmpy.linalg import Array

_ROUNDED = re.compile(r"\0(\d\.\d+e\+\d+)\0")


class Groups(NamedTuple):
    """Each row's position (N,) among the `labels`, or -1 if it has no identifier."""

    codes: Array
    labels: pd.Index


def read_groups(name: str, series: pd.Series, declared: MissingValues) -> Groups:
    """Read identifiers, refusing those that would split one group or merge several."""
    try:
        codes, labels = pd.factorize(series)
    except TypeError:
        raise InputError(f"{name!r} holds lists or arrays; each cell must be one value.") from None
    values = np.asarray(labels)
    if values.dtype == object:
        values = np.asarray(pd.Index(values, dtype=object, tupleize_cols=False).infer_objects())
    sizes = pd.Series(np.bincount(codes + 1, minlength=1)[1:], pd.Index(values, dtype=values.dtype))
    listed, lost = declared.of(name), np.zeros(len(values), dtype=bool)
    suspects: list[Level] = []
    if values.dtype == object and len(values):
        loose = not isinstance(series.dtype, pd.CategoricalDtype)
        spelled = spellings(values, loose)
        text, distinct = "\0".join(["", *spelled, ""]), set(spelled)
        if rounded := _ROUNDED.search(text):
            raise _rounded_error(name, rounded[1])
        if "" in distinct:
            lost = np.array(spelled, dtype=object) == ""
        # Reading every label as a number is slow, so it waits for a sign of a code.
        largest = spelled[sizes.argmax()]
        is_odd = listed or distinct & MARKS or "\0-" in text
        if loose and (is_odd or (largest.isdecimal() and is_code(float(largest)))):
            suspects = Tally(name, values[~lost], sizes.to_numpy()[~lost]).suspects(strays=False)
        if loose and distinct & UNKNOWN:
            suspects += values[np.isin(spelled, list(UNKNOWN))].tolist()
        if len(distinct) < len(spelled):
            refuse_split_levels(name, values[~lost & ~among(values, listed or ())], loose)
    elif values.dtype.kind in "fiu" and len(values):
        size = np.abs(values).max()
        if values.dtype.kind == "f" and not size < 2.0 ** (np.finfo(values.dtype).nmant + 1):
            raise _rounded_error(name, f"{size:.0f}")
        if is_code(values.min()) or is_code(values.max()):
            order = values.argsort()
            tally = Tally(name, values[order], sizes.to_numpy()[order])
            suspects = [x for x in tally.suspects() if is_code(x)]
        # Far below the other identifiers, zero is a blank that was filled in.
        if values.min() == 0 and len(values) > 10 and values[values > 0].min() > 100:
            suspects.append(0)
    if listed and (coded := among(values, listed)).any():
        if name not in declared.by_column:
            # A list is meant for the answers: person 99 among persons 1 to 200 is a person.
            odd = [x in suspects or not str(x)[:1].isdigit() for x in values[coded].tolist()]
            coded[coded] = odd | (sizes[coded] > 2 * sizes[~coded].max()).to_numpy()
        lost |= coded
    if suspects := [x for x in suspects if listed != () and x not in sizes.index[lost]]:
        # A positive code that has no more rows than a real group merges nobody.
        usual = sizes[~lost & ~sizes.index.isin(suspects)].max()
        if merging := [x for x in suspects if not str(x)[0].isdigit() or sizes.loc[x] > usual]:
            raise code_error(name, merging)
    codes = np.where(lost[codes], -1, codes) if lost.any() else codes
    return Groups(codes, labels.rename(series.name))


def _rounded_error(name: str, example: str) -> InputError:
    return InputError(
        f"{name!r} holds identifiers such as {example}, which have lost their last digits, so "
        f"different ones may have become equal. Read them as text, with dtype={{{name!r}: str}}."
    )


def first_of_each(codes: Array) -> Array:
    """Return the first position (n,) that has the same code as each."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first[inverse]


def fill_within_groups(column: Column, groups: Groups) -> Column:
    """Give each gap the first value that its group has."""
    if not column.missing.any():
        return column
    known = np.flatnonzero(~column.missing & (groups.codes >= 0))[::-1]
    first = np.full(len(groups.labels) + 1, -1)
    first[groups.codes[known]] = known
    donors = first[groups.codes]
    rows = np.where(column.missing & (donors >= 0), donors, np.arange(len(donors)))
    return replace(column, values=column.values[rows], missing=column.missing[rows])


def describes_groups(column: Column, groups: Groups, used: Array) -> bool:
    """Say whether a covariate with gaps in the `used` rows (N,) is evidently one of the group.

    It is if it never varies within a group, and most groups repeat it. One that each group gives
    once may be its age, or the lagged response of a second visit, so that is refused.
    """
    if not (gaps := column.missing & used & (groups.codes >= 0)).any():
        return False
    known = ~column.missing & (groups.codes >= 0)
    values, owners = column.values[known], groups.codes[known]
    one_row = np.zeros(len(groups.labels), dtype=int)
    one_row[owners] = np.arange(len(owners))
    if not known.any() or (values != values[one_row[owners]]).any():
        return False
    counts = np.bincount(owners, minlength=len(groups.labels))
    if 2 * np.sum(counts > 1) >= np.sum(counts > 0):
        return True
    if 2 * (lost := np.sum(counts[groups.codes[gaps]] > 0)) >= np.sum(counts > 0):
        raise InputError(
            f"{column.name!r} is recorded once for each group, so {lost} other rows would be "
            "dropped. If it holds for the whole group, repeat it, as with data.groupby(...)"
            f"[{column.name!r}].transform('first'); otherwise drop the rows that lack it."
        )
    return False
