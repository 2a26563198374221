"""Intervals for predictions of the responses, which can also be for a new observation."""

import pandas as pd

from frmpy.inference.intervals import Intervals, side_by_side
from frmpy.typing import Labelled


class Prediction(Intervals):
    """Predictions with their errors: what `MixtureResults.get_prediction` returns.

    Attributes
    ----------
    predicted : DataFrame or Series
        As `MixtureResults.predict` gives it.
    se : DataFrame or Series
        Delta-method errors in the same shape; NaN for a value on a boundary or not identified.
        For "conditional" they include the posterior variance of the class and any random effects.
    """

    def limits(self, alpha: float = 0.05, obs: bool = False) -> tuple[Labelled, Labelled]:
        """Return the lower and upper limits of level 1 - alpha, each shaped like `predicted`.

        Parameters
        ----------
        obs : bool
            Give limits for a new observation, and not for its mean. They are quantiles of
            10,000 seeded draws a row, which include the uncertainty of the parameters, and NaN
            for categorical items. `which` must be "mean", "class_means" or "conditional".
        """
        if not obs:
            return super().limits(alpha)
        lower, upper = self._bands.observation_limits(alpha)
        return self._shaped(lower), self._shaped(upper)

    def conf_int(self, alpha: float = 0.05, obs: bool = False) -> pd.DataFrame:
        """Return `limits` side by side, under the outer labels ``lower`` and ``upper``."""
        return side_by_side("lower upper", *self.limits(alpha, obs))

    def summary_frame(self, alpha: float = 0.05, obs: bool = False) -> pd.DataFrame:
        """Return ``predicted``, ``se``, ``ci_lower`` and ``ci_upper`` side by side.

        With `obs`, add ``obs_ci_lower`` and ``obs_ci_upper``. Where several things are predicted
        for each row, these names are the outer level of the columns.
        """
        tables = [super().summary_frame(alpha)]
        if obs:
            tables.append(side_by_side("obs_ci_lower obs_ci_upper", *self.limits(alpha, obs)))
        return pd.concat(tables, axis=1)
