"""A Dask frame as the `Observations` of a fit or of a prediction.

The recipe is learned once from all the partitions. After that each partition becomes in-memory
`Observations` of its own wherever it is used, and outputs are lazy maps over the partitions.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
import pandas as pd

from frmpy.data import Source
from frmpy.design import Recipe, frames
from frmpy.design.binding import has_rows
from frmpy.design.learning import Reading, complete_rows, parse
from frmpy.design.rows import KeptRows
from frmpy.distributed.learning import learn_recipe
from frmpy.distributed.source import DaskSource, Partitions
from frmpy.exceptions import FormulaError, InputError
from frmpy.observations import Labels, Observations, Output

if TYPE_CHECKING:
    import dask.dataframe as dd

Reader = Callable[[pd.DataFrame], Observations]


def is_dask_frame(data: object) -> bool:
    """Say whether `data` is a Dask DataFrame, without importing Dask."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


class DaskObservations(Observations):
    """`Observations` whose outputs are lazy Dask frames, and whose rows are never here.

    Parameters
    ----------
    data : Dask DataFrame
        The columns that are used.
    read : callable
        From one partition to its own observations.
    source : DaskSource, optional
    dropped : mapping, optional
        For a fit; new data have neither.
    """

    _why_no_rows = (
        "This needs all the rows in memory, so it is not available for a Dask frame. Use a pandas "
        "frame, such as data.sample(frac=0.01).compute()."
    )

    def __init__(
        self,
        recipe: Recipe,
        data: "dd.DataFrame",
        read: Reader,
        source: DaskSource | None = None,
        dropped: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(recipe, None)
        self.roles, self.dropped = read(_header(data)).roles, dict(dropped or {})
        self.nobs = self.n_rows = source.total_weight if source else 0.0
        self._data, self._read, self._source = data, read, source

    def source(self, collapse: bool = False) -> Source:
        if self._source is None:
            raise InputError(self._why_no_rows)
        return self._source.collapsed() if collapse else self._source

    def per_row(self, function: Output, columns: Labels) -> "dd.DataFrame":
        read, token = self._read, uuid4().hex

        def output(frame: pd.DataFrame) -> pd.DataFrame:
            return read(frame).per_row(function, columns)

        vars(output)["__dask_tokenize__"] = lambda: token  # This spares Dask hashing a model.
        empty = pd.DataFrame(index=_header(self._data).index, columns=columns, dtype=float)
        return self._data.map_partitions(output, meta=empty)


def observe(
    data: "dd.DataFrame",
    subset: object,
    left: str,
    right_sides: Sequence[str],
    namespace: Mapping[str, object],
    options: Reading,
) -> Observations:
    """Read a Dask frame for a fit. See `design.learn` for the arguments."""
    extras = options.extras
    _require_within_partitions(extras, grouped=extras.get("groups") is not None)
    if subset is not None:
        if not isinstance(subset, sys.modules["dask.dataframe"].Series) or subset.dtype.kind != "b":
            raise InputError('With a Dask frame, subset must be a condition such as data["x"] > 0.')
        data = data[subset]

    def complete(frame: pd.DataFrame) -> KeptRows:
        return complete_rows(frames.ColumnReader(frame), formulas, options)[0]

    with _blaming_outside_columns(data, [left, *right_sides], namespace):
        formulas = parse(frames.ColumnReader(_header(data)), left, right_sides, namespace)
        # A wrong argument is reported before any partition is read.
        options = options._replace(missing_values=complete(_header(data)).source.declared)
        expressions = [*formulas.outcomes, *formulas.expressions.values()]
        data = _project(data, [*(c for x in expressions for c in x.columns), *extras.values()])
        partitions = Partitions.of(data := _with_known_categories(data))
        recipe, sizes, dropped = learn_recipe(partitions.then(complete), formulas, options)

    kept, nobs, sampled = sizes
    # A recipe travels as its fields, since its own pickle leaves out lambdas and local functions.
    fields, sampling_mean = vars(recipe), sum(sampled) / sum(nobs)

    def read(frame: pd.DataFrame) -> Observations:
        table = (copy := Recipe(**fields)).read(complete(frame), "require")
        return Observations(copy, table, sampling_mean=sampling_mean)

    filled = replace(partitions, keys=list(compress(partitions.keys, kept)))
    rows = filled.then(lambda frame: read(frame).rows)
    source = DaskSource(rows, int(sum(kept)), float(sum(nobs)))
    return DaskObservations(recipe, data, read, source, dropped)


def observe_new(
    data: "dd.DataFrame",
    fitted: Observations,
    responses: bool,
    extras: Mapping[str, object],
    check: Callable[[Observations], None],
) -> Observations:
    """Do as `Observations.of_new` does, lazily; `check` sees each partition as it is read."""
    recipe, fields = fitted.recipe, vars(fitted.recipe)
    _require_within_partitions(extras, grouped=responses and "groups" in fitted.roles)

    def read(frame: pd.DataFrame) -> Observations:
        check(observations := Observations.of_new(Recipe(**fields), frame, responses, extras))
        return observations

    read(_header(data))  # Only the whole header can suggest the column that was meant.
    if recipe.layout is None:
        used = [*recipe.variables, *(recipe.response_variables if responses else ())]
        data = _project(data, [*used, *recipe.extras.values(), *extras.values()])
    return DaskObservations(recipe, data, read)


def _require_within_partitions(extras: Mapping[str, object], grouped: bool) -> None:
    if grouped or extras.get("sets") is not None:
        raise InputError(
            "groups and sets are not available for a Dask frame, because they may span "
            "partitions. Use a pandas frame."
        )
    for role, given in extras.items():
        if given is not None and not frames.is_scalar(given):
            raise InputError(f"With a Dask frame, {role} must be a column's name or one number.")


@contextmanager
def _blaming_outside_columns(
    data: "dd.DataFrame", sides: Sequence[str], namespace: Mapping[str, object]
) -> Iterator[None]:
    """Explain the failure of a formula that uses a variable of the caller as a column."""
    try:
        yield
    except FormulaError:
        for name in re.findall(r"\w+", " ".join(sides)):
            value = None if name in data.columns else namespace.get(name)
            is_array = isinstance(value, list | tuple | np.ndarray | pd.Series | pd.DataFrame)
            if is_array and has_rows(value, len(data)):
                raise FormulaError(
                    f"{name!r} has a value for each row, but is not a column of the Dask frame. "
                    "Put it in the frame, so that it is split as the rows are."
                ) from None
        raise


def _header(data: "dd.DataFrame") -> pd.DataFrame:
    """Return the columns and dtypes, as a pandas frame with no rows."""
    return sys.modules["dask.dataframe.dispatch"].make_meta(data)


def _with_known_categories(data: "dd.DataFrame") -> "dd.DataFrame":
    """Give all partitions the same categories: sorted, as by pandas, unless they already agree."""
    names = [x for x in data.columns if data[x].dtype == "category" and not data[x].cat.known]
    if names:
        data = data.copy()
        found = Partitions.of(data[names]).then(lambda frame: frame.dtypes).values()
    for name in names:
        orders = {tuple(dtypes[name].categories) for dtypes in found} - {()}
        union = sorted(set().union(*orders), key=lambda label: (isinstance(label, str), label))
        data[name] = data[name].cat.set_categories(list(*orders) if len(orders) == 1 else union)
    return data


def _project(data: "dd.DataFrame", names: Sequence[object]) -> "dd.DataFrame":
    """Select the named columns, so that Dask reads no others; but one at least, for the rows."""
    return data[[label for label in data.columns if str(label) in names] or [data.columns[0]]]
