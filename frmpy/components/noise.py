"""One more class, uniform over the data's range, that takes the outliers.

This is the noise component of Banfield and Raftery (1993, "Model-based Gaussian and non-Gaussian
clustering", Biometrics 49). Its density is 1/V everywhere, so it has no parameters but its share.
`WithNoise` appends it to the densities and predictions of any continuous component.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from frmpy.components.base import (
    Accumulator,
    Component,
    Diagnostics,
    Joined,
    Kernel,
    UnitDerivatives,
    Wrapper,
)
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


class WithNoise(Wrapper[Kernel]):
    """A component of K classes, and a last class that is uniform on a box.

    The state and the local coordinates are those of the K classes alone. Missing responses are
    integrated out, which leaves the widths of those observed.
    """

    far_outlier = Component.far_outlier  # the noise class explains any row

    def __init__(self, inner: Component, box: Box) -> None:
        super().__init__(inner)
        self._low, self._high = np.array(box["low"]), np.array(box["high"])
        self._K, self._centre = len(inner.initial), (self._low + self._high) / 2
        self._log_widths = np.log(self._high - self._low)
        self.log_volume, self.extra_df = float(self._log_widths.sum()), int(box["estimated"])
        self.labels, self.footprint = [*inner.labels, "noise"], inner.footprint + 1
        self.rows_needed = with_last_class(inner.rows_needed * np.ones(self._K))

    def prepare(self, rows: Rows, precompute: bool) -> Joined:
        log_density = rows.unit_sums(~np.isnan(rows.responses) @ -self._log_widths)
        return self._inner.prepare(rows, precompute), log_density

    def expect(self, kernel: Kernel, data: Joined) -> tuple[Array, Accumulator[Joined]]:
        log_densities, accumulate = self._inner.expect(kernel, data[0])
        return with_last_class(log_densities, data[1], 1), lambda resp: (accumulate(resp[:, :-1]),)

    # No parameter enters the noise class's slots, so its neighbour's derivatives can fill them.

    def differentiate(self, kernel: Kernel, data: Joined) -> UnitDerivatives:
        inner, last = self._inner.differentiate(kernel, data[0]), self._K - 1
        return inner._replace(
            features=lambda k, units: inner.features(min(k, last), units),
            hessian=lambda k, resp: 0.0 if k > last else inner.hessian(k, resp),
        )

    def to_scores(self, local: Array, kernel: Kernel, k: int, features: Array) -> Array:
        return self._inner.to_scores(local, kernel, min(k, self._K - 1), features)

    def hessian(self, local: Array, kernel: Kernel, stats: Joined, k: int, summed: Array) -> Array:
        return summed if k == self._K else super().hessian(local, kernel, stats, k, summed)

    # Search

    def outlyingness(self, kernel: Kernel, data: Joined) -> Array:
        return self._inner.outlyingness(kernel, data[0])

    def covariates(self, data: Joined) -> Array | None:
        return self._inner.covariates(data[0])

    def embed(self, kernel: Kernel, data: Joined) -> Array | None:
        return self._inner.embed(kernel, data[0])

    def diagnostics(self, kernel: Kernel, stats: Joined, counts: Array) -> Diagnostics:
        measures = np.broadcast_arrays(*self._inner.diagnostics(kernel, stats[0], counts[:, :-1]))
        return Diagnostics(*map(with_last_class, measures, (np.inf, 1.0, False), (1, 1, 1)))

    # Prediction

    def means(self, state: Array, rows: Rows) -> Array:
        return with_last_class(self._inner.means(state, rows), self._centre)

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        return with_last_class(self._inner.conditional_means(state, rows), self._centre)

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        return with_last_class(self._inner.average_means(state, chunks), self._centre)

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        noise = Marginal.of(Uniform(), self._low[column], self._high[column], n=len(rows))
        return [*self._inner.marginals(state, rows, column), noise]

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        draws = self._inner.draw(state, rows, np.minimum(classes, self._K - 1), rng)
        noise = rows.per_row(classes == self._K)
        draws[noise] = rng.uniform(self._low, self._high, (noise.sum(), len(self._low)))
        return draws
