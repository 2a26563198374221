"""Predictions with their errors and intervals, labelled like the predictions themselves."""

import pandas as pd

from frmpy.core import Fit
from frmpy.inference.bands import Bands, OwnCurves
from frmpy.inference.predictions import NewData
from frmpy.linalg import Array
from frmpy.typing import Data, Labelled, RowValues


class Prediction:
    """Predictions with their errors: what `get_prediction` returns.

    Attributes
    ----------
    predicted : DataFrame or Series
        As `predict` gives it.
    se : DataFrame or Series
        Delta-method errors in the same shape; NaN for a value on a boundary or not identified.
        For "conditional" they include the posterior variance of the class and any random effects.
    """

    def __init__(self, bands: Bands) -> None:
        self._bands = bands
        self.predicted, self.se = bands.target.shaped(bands.predicted), self._shaped(bands.errors)

    def _shaped(self, values: Array) -> Labelled:
        like = self._bands.predicted
        return self._bands.target.shaped(pd.DataFrame(values, like.index, like.columns))

    def limits(self, alpha: float = 0.05, obs: bool = False) -> tuple[Labelled, Labelled]:
        """Return the lower and upper limits of level 1 - alpha, each shaped like `predicted`.

        Those of an angle are the ends of an arc about it, so they can lie beyond -pi or pi.

        Parameters
        ----------
        obs : bool
            Give limits for a new observation, and not for its mean. They are quantiles of
            10,000 seeded draws a row, which include the uncertainty of the parameters, and NaN
            for categorical items. `which` must be "mean", "class_means", "conditional" or
            "one_step".
        """
        bands = self._bands
        lower, upper = bands.observation_limits(alpha) if obs else bands.mean_limits(alpha)
        return self._shaped(lower), self._shaped(upper)

    def conf_int(self, alpha: float = 0.05, obs: bool = False) -> pd.DataFrame:
        """Return `limits` side by side, under the outer labels ``lower`` and ``upper``."""
        return pd.concat(self.limits(alpha, obs), axis=1, keys=["lower", "upper"])

    def summary_frame(self, alpha: float = 0.05, obs: bool = False) -> pd.DataFrame:
        """Return ``predicted``, ``se``, ``ci_lower`` and ``ci_upper`` side by side.

        With `obs`, add ``obs_ci_lower`` and ``obs_ci_upper``. Where several things are predicted
        for each row, these names are the outer level of the columns.
        """
        tables = {"predicted": self.predicted, "se": self.se}
        tables["ci_lower"], tables["ci_upper"] = self.limits(alpha)
        if obs:
            tables["obs_ci_lower"], tables["obs_ci_upper"] = self.limits(alpha, obs)
        return pd.concat(tables, axis=1)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


def get_prediction(
    fit: Fit,
    newdata: Data | None = None,
    which: str = "mean",
    *,
    exog: Data | None = None,
    transform: bool = True,
    **extras: RowValues,
) -> Prediction:
    """Predict as `predict` does, with delta-method errors and intervals that stay in range.

    "conditional" is a unit's own curve, given the responses that it has in the same data. Its
    errors and limits also allow for not knowing its class and its random effects. To predict at a
    new time, add a row whose response is missing.

    Returns
    -------
    Prediction
        With ``predicted``, ``se``, ``limits``, ``conf_int`` and ``summary_frame``.
    """
    new = NewData(exog if newdata is None else newdata, extras, transform)
    return Prediction(OwnCurves(fit, new) if which == "conditional" else Bands(fit, new, which))
