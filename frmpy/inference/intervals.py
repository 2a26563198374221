"""Predictions with their errors and intervals, labelled like the predictions themselves."""

import pandas as pd

from frmpy.inference.bands import Bands, OwnCurves
from frmpy.linalg import Array
from frmpy.typing import Labelled


class Intervals:
    """Predictions with their errors: what `MembershipResults.get_prediction` returns.

    Attributes
    ----------
    predicted, se : DataFrame or Series
    """

    def __init__(self, bands: Bands | OwnCurves) -> None:
        self._bands = bands
        self.predicted, self.se = bands.target.shaped(bands.predicted), self._shaped(bands.errors)

    def _shaped(self, values: Array) -> Labelled:
        like = self._bands.predicted
        return self._bands.target.shaped(pd.DataFrame(values, like.index, like.columns))

    def limits(self, alpha: float = 0.05) -> tuple[Labelled, Labelled]:
        """Return the lower and upper limits of level 1 - alpha, each shaped like `predicted`."""
        lower, upper = self._bands.mean_limits(alpha)
        return self._shaped(lower), self._shaped(upper)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `limits` side by side, under the outer labels ``lower`` and ``upper``."""
        return side_by_side("lower upper", *self.limits(alpha))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``predicted``, ``se``, ``ci_lower`` and ``ci_upper`` side by side."""
        tables = self.predicted, self.se, *self.limits(alpha)
        return side_by_side("predicted se ci_lower ci_upper", *tables)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


def side_by_side(names: str, *tables: Labelled) -> pd.DataFrame:
    """Join tables of one shape, under outer labels that are separated by spaces."""
    return pd.concat(tables, axis=1, keys=names.split())
