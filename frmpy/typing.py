"""Names for the kinds of argument that many public calls take."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# A pandas, polars or Dask frame, a dict of columns or a structured array.
Data: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike
# A column's name, one number, or a value for each row.
RowValues: TypeAlias = str | ArrayLike | None
# Values that stand for missing: for every column, or by column.
Codes: TypeAlias = Iterable[float | str] | Mapping[str, Iterable[float | str]] | float | None
# Where a formula finds names that are not columns: as in statsmodels, or a mapping.
EvalEnv: TypeAlias = int | Mapping[str, object]
Seed: TypeAlias = int | np.random.Generator | None
# Labelled values: a Series where there is one column.
Labelled: TypeAlias = pd.DataFrame | pd.Series
# What is saved: plain values and numeric arrays under explicit keys.
State: TypeAlias = dict[str, Any]
