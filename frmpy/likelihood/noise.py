"""One more class, uniform over the data's range, that takes the outliers.

This is the noise component of Banfield and Raftery (1993, "Model-based Gaussian and non-Gaussian
clustering", Biometrics 49). Its density is 1/V everywhere, so it has no parameters but its share.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from frmpy.data import Chunks, Rows
from frmpy.exceptions import InputError
from frmpy.families.marginal import Marginal, Uniform
from frmpy.linalg import Array

# Past this many responses, the principal axes cost more than they are worth.
_MOST_TO_ROTATE = 300


class Box(TypedDict):
    """The noise class's range in each response, and whether the data gave its volume."""

    low: Sequence[float]
    high: Sequence[float]
    estimated: bool


@np.errstate(all="ignore")  # a constant response is refused later
def noise_box(chunks: Chunks[Rows], volume: float | None) -> Box:
    """Return the responses' bounding box, scaled about its centre to a volume.

    The default is that of Fraley and Raftery (2002, JASA 97): the smaller of the boxes along the
    responses and along their principal components. The second needs complete rows.
    """
    low, high = _limits(chunks, lambda y: y)
    log_volume = log_box = np.log(high - low).sum()
    if volume is not None:
        log_volume = np.log(volume)
        if volume < 1 and log_volume < log_box - np.log(100):
            raise InputError(
                f"noise={volume:g} is a volume, and not a share, and the data fill a box of "
                f"{np.exp(log_box):.3g}. noise=True uses that, and estimates the share."
            )
    elif 1 < len(low) <= _MOST_TO_ROTATE:

        def sums(rows: Rows) -> Array:
            z = np.column_stack([np.ones(len(rows.responses)), rows.responses - low])
            return z.T * rows.per_row(rows.weights) @ z

        if np.isfinite(z := chunks.total(sums)).all():
            variances, axes = np.linalg.eigh(z[1:, 1:] - np.outer(z[0, 1:], z[0, 1:]) / z[0, 0])
            if variances[0] > 1e-14 * variances[-1]:
                ends = _limits(chunks, lambda y: (y - low) @ axes)
                log_volume = min(log_box, np.log(ends[1] - ends[0]).sum())
    widths = (high - low) * np.exp((log_volume - log_box) / len(low))
    # Positive responses stay positive when they are drawn from it.
    low = np.maximum((low + high - widths) / 2, np.where(low > 0, 0.0, -np.inf))
    return Box(low=low.tolist(), high=(low + widths).tolist(), estimated=volume is None)


def _limits(chunks: Chunks[Rows], function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Return the lowest and highest values (D,) of a function of the responses."""

    def ends(rows: Rows) -> list[Array]:
        values = function(rows.responses)
        return [f.reduce(values, initial=np.nan) for f in (np.fmin, np.fmax)]

    lows, highs = zip(*chunks.map(ends), strict=True)
    return np.fmin.reduce(lows), np.fmax.reduce(highs)


def with_last_class(values: Array, last: Array | float = 0.0, axis: int = 0) -> Array:
    """Append a class along an axis."""
    shape = [*values.shape[:axis], 1, *values.shape[axis + 1 :]]
    return np.concatenate([values, np.broadcast_to(last, shape)], axis=axis)


class Noise:
    """The class that is uniform on a box.

    Missing responses are integrated out, which leaves the widths of those observed.

    Attributes
    ----------
    centre : (D,) ndarray
    log_volume : float
    extra_df : int
        1 if the volume was estimated from the data.
    """

    def __init__(self, box: Box) -> None:
        self._low, self._high = np.array(box["low"]), np.array(box["high"])
        self.centre, self._log_widths = (self._low + self._high) / 2, np.log(self._high - self._low)
        self.log_volume, self.extra_df = float(self._log_widths.sum()), int(box["estimated"])

    def log_density(self, rows: Rows) -> Array:
        """Return each unit's log-density (U,)."""
        return rows.unit_sums(~np.isnan(rows.responses) @ -self._log_widths)

    def marginal(self, column: int, n: int) -> Marginal:
        """Return the distribution of one response, in n rows."""
        return Marginal.of(Uniform(), self._low[column], self._high[column], n=n)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Draw responses (n, D)."""
        return rng.uniform(self._low, self._high, (n, len(self._low)))
