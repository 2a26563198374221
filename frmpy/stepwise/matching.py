"""Pairing the rows of ``data=`` with those of the fit, and refusing a pairing that is in doubt.

Rows are paired by index, or by the groups' identifier. Whatever both sides hold then checks the
pairing: the fit's own variables must agree, and no other column may look reordered.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from frmpy.design.columns import spellings
from frmpy.design.frames import ColumnReader
from frmpy.design.responses import read_responses
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.observations import Observations


def pair(observations: Observations, frame: pd.DataFrame) -> Array:
    """Return the position in `frame` of each fitted row (n,), or -1."""
    table, labels = observations.table, observations.row_index
    key = None if table.group_labels is None else table.group_labels.name
    if frame.index.equals(table.index):
        found = table.kept
    elif frame.index.equals(labels):
        found = np.arange(len(frame))
    elif key is not None and key in frame and frame[key].is_unique:
        return _find(observations.unit_index, pd.Index(frame[key]))[table.extras["groups"]]
    elif key is not None and frame.index.name == key:
        return _find(observations.unit_index, frame.index)[table.extras["groups"]]
    else:
        found = _find(labels, frame.index)
        groups = table.extras.get("groups")
        if groups is not None and len(set(groups[found >= 0])) < len(frame) == groups.max() + 1:
            raise InputError(
                "data has as many rows as there are groups, but does not say which is which. Give "
                + (f"it {key!r} as a column or as its index." if key else "it a row for each row.")
            )
    confirmed = False
    for name, differs in _comparisons(observations, frame, found):
        if differs.any():
            raise InputError(
                f"data does not line up with the fit: {name!r} differs in {differs.sum()} of the "
                f"{len(differs)} rows compared. Rows are paired by index, so keep the fitted "
                f"frame's (no reset_index). If {name!r} was changed on purpose, leave it out."
            )
        confirmed |= len(differs) > 0
    if not (confirmed or frame.index.equals(table.index)) and (
        _renumbered(frame.index, labels) or _renumbered(table.index, frame.index)
    ):
        raise InputError(
            f"data ({len(frame)} rows) and the fitted frame ({len(table.index)}) have different "
            "indexes, and one is just 0, 1, 2, ..., so equal labels may be different units. Keep "
            "a response of the fit in data, so that the pairing can be checked, or, if the labels "
            "are right, pass data.reindex(fitted_frame.index)."
        )
    if not any(name in frame for name in observations.recipe.responses):
        _refuse_reordered(observations, frame, found)
    return found


def _renumbered(index: pd.Index, other: pd.Index) -> bool:
    """Say whether `index` only counts its rows, while `other` has labels beyond that count."""
    return index.equals(pd.RangeIndex(len(index))) and not other.isin(index).all()


def _comparisons(
    observations: Observations, frame: pd.DataFrame, found: Array
) -> Iterator[tuple[str, Array]]:
    """Yield each variable of the fit that `frame` has too, and where paired values differ."""
    declared = observations.recipe.declared
    table, source, paired = observations.table, ColumnReader(frame, declared), found >= 0
    for factor, fitted in zip(observations.recipe.response_factors, table.responses.T, strict=True):
        if all(name in source for name in factor.expression.columns):
            given = read_responses([factor], source, found[paired])[:, 0]
            yield factor.expression.label, _differs(fitted[paired], given)
    others = dict(table.covariates.items())
    if (groups := table.group_labels) is not None:
        others[groups.name] = groups[table.extras["groups"]]
    for name, column in others.items():
        if name in source:
            # Covariates are compared as the fit read them.
            values = source[name].series() if name in table.covariates else source.series(name)
            yield name, _differs(column.to_numpy()[paired], values.to_numpy()[found[paired]])


def _refuse_reordered(observations: Observations, frame: pd.DataFrame, found: Array) -> None:
    """Refuse a column of both frames, such as an identifier, whose values are in other rows."""
    table, paired = observations.table, found >= 0
    fitted = pd.DataFrame(index=table.index) if observations.frame is None else observations.frame
    ours, theirs = _with_index(fitted), _with_index(frame)
    for name in [name for name in ours if name in theirs]:
        both = ours[name].to_numpy()[table.kept[paired]], theirs[name].to_numpy()[found[paired]]
        one, other = (pd.Series(x[~(pd.isna(both[0]) | pd.isna(both[1]))]) for x in both)
        if one.equals(other):
            continue
        # One file may hold an identifier as text, and the other as a number.
        one, other = (pd.Series(spellings(x, loose=True), dtype=object) for x in (one, other))
        if not (differs := one != other).any():
            continue
        is_recoded = one.nunique() == other.nunique() == (one + "\0" + other).nunique() < 10
        is_shuffled = sorted(one) == sorted(other) and not is_recoded
        from_others = other[differs].isin(spellings(ours[name], loose=True)).mean()
        identifies = one.is_unique and other.is_unique and from_others > 0.25
        if is_shuffled or identifies:
            raise InputError(
                f"data does not line up with the fit: {name!r} has the fitted frame's values, but "
                f"{differs.sum()} of them in other rows. Rows are paired by index, so keep the "
                f"fitted frame's, or merge on {name!r} first. If it was reordered on purpose, "
                "give it another name."
            )


def _with_index(frame: pd.DataFrame) -> dict[object, pd.Series | pd.Index]:
    """Return the columns, and the named levels of the index."""
    names = enumerate(frame.index.names)
    levels = {name: frame.index.get_level_values(j) for j, name in names if name is not None}
    return levels | dict(frame.items())


def _differs(fitted: Array, given: Array) -> Array:
    """Compare the values that both have, allowing for a trip through a file or float32."""
    known = ~(pd.isna(fitted) | pd.isna(given))
    if fitted.dtype.kind == given.dtype.kind == "f":
        return ~np.isclose(fitted[known], given[known], rtol=1e-6, atol=0)
    return fitted[known].astype(object) != given[known].astype(object)


def _find(wanted: pd.Index, offered: pd.Index) -> Array:
    """Return the position of each wanted label among those offered, or -1."""
    for owner, index in (("data", offered), ("the fitted data", wanted)):
        if index.has_duplicates:
            raise InputError(
                f"The index of {owner} repeats the label {index[index.duplicated()].tolist()[0]!r}"
                ", so rows cannot be matched by label. Pass data with exactly the fitted index, "
                "in the same order."
            )
    found = offered.get_indexer(wanted)
    if (found < 0).all():
        raise InputError(
            f"The index of data shares no label with the fit's, which begins {wanted[:3].tolist()}."
        )
    return found
