"""Python and pandas values as plain state, and back.

Plain state holds only dicts with string keys, lists, strings, finite numbers, booleans, None and
numeric arrays; a tuple in it is saved as a list. `encode` makes anything else a dict whose "type"
says how to rebuild it. A variable that a formula uses may have no such form, which costs only the
ability to apply its term to new data.
"""

import datetime
import enum
import importlib
import math
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from frmpy.design.frequencies import frequency_name, read_frequency
from frmpy.typing import State

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: object) -> object:
    """Give the plain form of `value`, or raise TypeError if it has none."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": str(value)}
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is list:
        return [encode(item) for item in value]
    if isinstance(value, tuple | set | frozenset) and type(value) in _COLLECTIONS.values():
        return {"type": type(value).__name__, "items": encode(list(value))}
    if type(value) is dict:
        return {"type": "dict", "items": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, range):
        return {"type": "range", "items": [value.start, value.stop, value.step]}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "fiub":
            return value
        return {"type": "array", "items": encode(value.tolist())}
    if isinstance(value, pd.Series):
        values = encode_index(pd.Index(value))
        return {"type": "series", "index": encode_index(value.index), "values": values}
    if isinstance(value, pd.Index):
        return {"type": "index", "index": encode_index(value)}
    if isinstance(value, datetime.datetime):
        return {"type": "timestamp", "text": value.isoformat()}
    if isinstance(value, datetime.date | datetime.time):
        return {"type": "date" if hasattr(value, "day") else "time", "text": value.isoformat()}
    if isinstance(value, bytes):
        return {"type": "bytes", "text": value.hex()}
    return _encode_import(value)


def decode(state: object) -> Any:
    """Invert `encode`. An import that fails raises ImportError or AttributeError."""
    if isinstance(state, list):
        return [decode(item) for item in state]
    if not isinstance(state, dict):
        return state
    match state["type"]:
        case "float":
            return float(state["text"])
        case "dict":
            return dict(decode(state["items"]))
        case "range":
            return range(*state["items"])
        case "array":
            return np.array(decode(state["items"]), dtype=object)
        case "series":
            return pd.Series(decode_index(state["values"]), index=decode_index(state["index"]))
        case "index":
            return decode_index(state["index"])
        case "timestamp":
            return pd.Timestamp(state["text"])
        case "date" | "time":
            return getattr(datetime, state["type"]).fromisoformat(state["text"])
        case "bytes":
            return bytes.fromhex(state["text"])
        case "instance":
            return decode(state["class"])(decode(state["argument"]))
        case "import":
            return reduce(getattr, state["path"], importlib.import_module(state["module"]))
        case collection:
            return _COLLECTIONS[collection](decode(state["items"]))


def _encode_import(value: object) -> State:
    module, path = "__main__", []
    if isinstance(value, ModuleType):
        module = value.__name__
    elif name := getattr(value, "__qualname__", None) or getattr(value, "__name__", None):
        module, path = pickle.whichmodule(value, name), name.split(".")  # type: ignore[attr-defined]
    found = reduce(lambda owner, part: getattr(owner, part, None), path, sys.modules.get(module))
    # Another process has another __main__, where the same name may mean something else.
    if module == "__main__" or found is not value:
        raise TypeError(f"{value!r} cannot be imported again.")
    return {"type": "import", "module": module, "path": path}


def encode_index(index: pd.Index) -> State:
    """Give the plain form of any index; a label that has none is stored as text."""
    return {"names": [_encode_label(name) for name in index.names], **_encode_labels(index)}


def decode_index(state: State) -> pd.Index:
    """Invert `encode_index`."""
    return _decode_labels(state).set_names(decode(state["names"]))


def _encode_label(label: object) -> object:
    with suppress(TypeError):
        return encode(tuple(label) if isinstance(label, tuple) else label)
    # A UUID, a Decimal, a path and their like are rebuilt from their text.
    argument = label.value if isinstance(label, enum.Enum) else str(label)
    with suppress(TypeError, ValueError):
        state = {"type": "instance", "class": encode(type(label)), "argument": encode(argument)}
        if decode(state) == label:
            return state
    return str(label)


def _encode_labels(index: pd.Index) -> State:
    if isinstance(index, pd.RangeIndex):
        return {"kind": "range", "range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.MultiIndex):
        levels = [_encode_labels(level) for level in index.levels]
        return {"kind": "multi", "levels": levels, "codes": [np.array(c) for c in index.codes]}
    if isinstance(index, pd.IntervalIndex):
        ends = [_encode_labels(index.left), _encode_labels(index.right)]
        return {"kind": "interval", "ends": ends, "closed": index.closed}
    if isinstance(index, pd.CategoricalIndex):
        levels, codes = [_encode_labels(index.categories)], index.codes
        return {"kind": "category", "levels": levels, "codes": codes, "ordered": index.ordered}
    if isinstance(index, pd.PeriodIndex):
        dtype = f"period[{frequency_name(index.freq)}]"
        return {"kind": "period", "ticks": index.astype("int64").to_numpy(), "dtype": dtype}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        ticks = (index.tz_convert(None) if getattr(index, "tz", None) else index).to_numpy()
        return {
            "kind": "time",
            "ticks": ticks.view(np.int64),
            "unit": str(ticks.dtype),
            "dtype": _dtype_name(index, f"datetime64[{index.unit}, UTC]"),
            "freq": None if index.freq is None else frequency_name(index.freq),
        }
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "fiub":
        return {"kind": "numbers", "values": index.to_numpy()}
    codes, labels = pd.factorize(index)
    return {
        "kind": "labels",
        "labels": [_encode_label(label) for label in labels.tolist()],
        "codes": codes,
        "dtype": _dtype_name(index, "object"),
    }


def _dtype_name(index: pd.Index, otherwise: str) -> str:
    """Name the dtype, unless pandas cannot read that name back, as with dateutil's time zones."""
    try:
        pd.api.types.pandas_dtype(str(index.dtype))
    except (TypeError, NotImplementedError):
        return otherwise
    return str(index.dtype)


def _decode_labels(state: State) -> pd.Index:
    levels = [_decode_labels(level) for level in state.get("levels", [])]
    match state["kind"]:
        case "range":
            return pd.RangeIndex(*state["range"])
        case "multi":
            return pd.MultiIndex(levels, state["codes"])
        case "interval":
            left, right = map(_decode_labels, state["ends"])
            return pd.IntervalIndex.from_arrays(left, right, state["closed"])
        case "category":
            return pd.Index(pd.Categorical.from_codes(state["codes"], levels[0], state["ordered"]))
        case "period":
            dtype = pd.PeriodDtype(read_frequency(state["dtype"].removeprefix("period[")[:-1]))
            return pd.Index(pd.arrays.PeriodArray(state["ticks"], dtype=dtype))
        case "time":
            times = pd.Index(state["ticks"].view(state["unit"]))
            if state["dtype"] != state["unit"]:
                times = times.tz_localize("UTC").astype(state["dtype"])
            with suppress(ValueError):  # A calendar with holidays is not in the frequency's name.
                times.freq = read_frequency(state["freq"])
            return times
        case "numbers":
            return pd.Index(state["values"])
        case _:
            labels = pd.Index([*decode(state["labels"]), np.nan], dtype=object, tupleize_cols=False)
            return labels.take(state["codes"]).astype(state["dtype"])


@dataclass(frozen=True)
class Unresolved:
    """Stands for a variable that could not be stored, or could not be imported again."""

    state: State


def store_variable(value: object) -> State:
    """Give the plain state of a variable, which is empty if it has none."""
    if isinstance(value, Unresolved):
        return value.state
    try:
        return {"value": encode(value)}
    except TypeError:
        return {}


def restore_variable(name: str, state: State, namespace: Mapping[str, object]) -> object:
    """Invert `store_variable`, turning to `namespace` for what the state cannot give."""
    try:
        return decode(state["value"])
    except (KeyError, ImportError, AttributeError):
        return namespace[name] if name in namespace else Unresolved(state)
