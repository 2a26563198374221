"""Phrases that several reports and messages share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np


def list_names(names: Sequence[object], most: int = 8) -> str:
    """Join names with commas, counting those past the first few."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def in_words(values: Mapping[str, object], digits: int = 6) -> str:
    """Write some variables' values as "age = 12.5, sex = f"."""
    return ", ".join(
        f"{name} = {x:.{digits}g}" if isinstance(x, float) else f"{name} = {x}"
        for name, x in values.items()
    )


def rows_in_words(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """Do `in_words` for each row, with enough digits to show the gaps between the rows' values."""
    digits = 6
    for name in rows[0] if rows else ():
        values = np.unique([x for row in rows if isinstance(x := row[name], float)])
        if len(values := values[np.isfinite(values)]) > 1:
            spread = np.log10(np.abs(values).max()) - np.log10(np.diff(values).min())
            digits = max(digits, min(int(spread) + 3, 17))
    return [in_words(row, digits) for row in rows]


def class_key(names: Sequence[Hashable]) -> list[str]:
    """Return a note that gives the name of each class number, if the classes have names."""
    pairs = [f"{k} = {name}" for k, name in enumerate(names, 1)]
    return [f"Classes: {', '.join(pairs)}."] if pairs else []


def imputation_notes(dropped: Mapping[str, int], covariates: Iterable[str]) -> list[str]:
    """Return a note if any rows were dropped, by reason, for lacking a covariate."""
    lacking = [name for name in covariates if f"missing {name}" in dropped]
    note = f"To keep the rows that lack {list_names(lacking)}, impute it and use frmpy.pool."
    return [note] if lacking else []
