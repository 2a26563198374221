"""The arguments of `select`, sorted into single values and dicts of alternatives.

A dict that the model itself could take keeps that meaning, and any other lists alternatives. No
argument takes a dict of dicts, so that is how to give alternatives of those that are dicts.
"""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd

from frmpy import design, distributed
from frmpy.design.arrays import read_arrays
from frmpy.design.columns import Column
from frmpy.design.expressions import Expression
from frmpy.design.frames import ColumnReader
from frmpy.design.learning import parse
from frmpy.design.responses import observed_among
from frmpy.exceptions import InputError
from frmpy.models.keywords import is_dpar_keyword
from frmpy.models.options import KEYWORDS
from frmpy.selection.grid import Labels

_ALWAYS_DICTS = ("fixed", "indicators", "direct", "cov_kwds")
_BY_RESPONSE = ("family", *(name for name, keyword in KEYWORDS.items() if keyword.by_response))
_DESIGNS = ("exog", "exog_re", "mu", "sigma", "nu", "zi", "phi", "kappa", "shape", "theta")
_ROWS_OF_A_PARTITION = 1000


class Alternatives:
    """The calls that the arguments of `select` stand for.

    Parameters
    ----------
    first, second
        A formula and its data, or the arrays `endog` and `exog`.
    keywords : mapping
    namespace : mapping
        The variables that a formula may use.

    Attributes
    ----------
    arguments : dict
        All of them, by the names that `from_formula` or else the constructor gives them.
    dimensions : dict
        Those that are dicts of alternatives.
    """

    def __init__(
        self,
        first: object,
        second: object,
        keywords: Mapping[str, object],
        namespace: Mapping[str, object],
    ) -> None:
        if isinstance(second, str):
            raise InputError(f"The formula comes first and the data second: ({second!r}, data).")
        listed = first if isinstance(first, list | tuple) else ()
        if listed and all(isinstance(x, str) and "~" in x for x in listed):
            first = {formula: formula for formula in listed}
        given = list(first.values()) if isinstance(first, Mapping) else [first]
        self.has_formula = not given or any(isinstance(x, str) for x in given)
        if not self.has_formula and second is not None and "exog" in keywords:
            raise InputError("exog is given twice: as the second argument, and by name.")
        names = ("formula", "data") if self.has_formula else ("endog", "exog")
        self.arguments: dict[str, Any] = {names[0]: first, names[1]: second, **keywords}
        self._namespace = namespace
        self.dimensions: dict[str, Mapping[Hashable, object]] = {}
        for name, value in self.arguments.items():
            if isinstance(value, Mapping) and self._lists_alternatives(name, value):
                if not value:
                    raise InputError(f"{name} is an empty dict of alternatives.")
                self.dimensions[name] = value

    def _lists_alternatives(self, name: str, given: Mapping[Hashable, object]) -> bool:
        if name in ("data", "endog"):
            return False
        if any(isinstance(value, Mapping) for value in given.values()):
            return True
        if name in _ALWAYS_DICTS:
            return False
        if name in (*_BY_RESPONSE, "missing_values"):
            # One entry is no choice, but may well be a misspelt name, which the model will say.
            if len(given) < 2:
                return False
            source, outcomes = self._left_side
            names = {outcome.label for outcome in outcomes}
            if name == "missing_values":
                names |= {*source.names, *source.index.names, *self.arguments}
            return not any(key in names or f"{key}[0]" in names for key in map(str, given))
        if not self.has_formula and is_dpar_keyword(name, _DESIGNS):
            return not all(np.asarray(x, dtype=object).ndim == 1 for x in given.values())
        return True

    def values(self, name: str) -> list[object]:
        """List the values that an argument takes."""
        if name in self.dimensions:
            return list(self.dimensions[name].values())
        return [self.arguments.get(name)]

    def calls(self) -> Iterator[tuple[Labels, dict[str, object]]]:
        """Yield the arguments of each combination of alternatives."""
        for labels in product(*self.dimensions.values()):
            pairs = zip(self.dimensions.items(), labels, strict=True)
            yield labels, self.arguments | {name: given[label] for (name, given), label in pairs}

    @cached_property
    def _left_side(self) -> tuple[ColumnReader, list[Expression]]:
        """The data and their responses, which all alternatives must share."""
        if not self.has_formula:
            if (endog := self.arguments["endog"]) is None:
                raise InputError("select needs a formula or an array of responses, not None.")
            source, layout, _ = read_arrays({"endog": endog})
            return source, [*map(Expression.of_column, layout.variables["endog"])]
        data, formula = self.arguments["data"], self.values("formula")[0]
        if distributed.is_dask_frame(data):
            data = data.map_partitions(pd.DataFrame.head, _ROWS_OF_A_PARTITION).compute()
        source = ColumnReader(data)
        left = design.split_formula(cast(str, formula))[0]
        return source, list(parse(source, left, [], self._namespace).outcomes)

    def responses(self) -> list[Column]:
        """Return the observed values of each response, or for a Dask frame a sample of them."""
        source, outcomes = self._left_side
        source.declared = design.MissingValues.read(self.values("missing_values")[0])
        rows = np.arange(len(source.index))
        return [x.learn(source, rows[observed_among(x, source, rows)], None)[1] for x in outcomes]
