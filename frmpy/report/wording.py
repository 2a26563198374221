"""Phrases that several reports and messages share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence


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


def class_key(names: Sequence[Hashable]) -> list[str]:
    """Return a note that gives the name of each class number, if the classes have names."""
    pairs = [f"{k} = {name}" for k, name in enumerate(names, 1)]
    return [f"Classes: {', '.join(pairs)}."] * bool(pairs)


def imputation_notes(dropped: Mapping[str, int], covariates: Iterable[str]) -> list[str]:
    """Return a note if any rows were dropped, by reason, for lacking a covariate."""
    lacking = [name for name in covariates if f"missing {name}" in dropped]
    note = f"To keep the rows that lack {list_names(lacking)}, impute it and use frmpy.pool."
    return [note] * bool(lacking)
