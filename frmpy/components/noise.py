"""One more class, uniform over the data's range, that takes the outliers.

This is the noise component of Banfield and Raftery (1993, "Model-based Gaussian and non-Gaussian
clustering", Biometrics 49). Its density is 1/V everywhere, so it has no parameters but its share.
`WithNoise` appends it to any continuous component, whose own arrays it pads with a class of zeros.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from frmpy.components.base import (
    Accumulator,
    Component,
    Data,
    Diagnostics,
    Kernel,
    Quantities,
    Stats,
    UnitDerivatives,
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
    log_volume = own = np.log(high - low).sum()
    if volume is not None:
        log_volume = np.log(volume)
        if volume < 1 and log_volume < own - np.log(100):
            raise InputError(
                f"noise={volume:g} is a volume, and not a share, and the data fill a box of "
                f"{np.exp(own):.3g}. noise=True uses that, and estimates the share."
            )
    elif 1 < len(low) <= _MOST_TO_ROTATE:

        def sums(rows: Rows) -> Array:
            z = np.column_stack([np.ones(len(rows.responses)), rows.responses - low])
            return z.T * rows.per_row(rows.weights) @ z

        if np.isfinite(z := chunks.total(sums)).all():
            variances, axes = np.linalg.eigh(z[1:, 1:] - np.outer(z[0, 1:], z[0, 1:]) / z[0, 0])
            if variances[0] > 1e-14 * variances[-1]:
                ends = _limits(chunks, lambda y: (y - low) @ axes)
                log_volume = min(own, np.log(ends[1] - ends[0]).sum())
    widths = (high - low) * np.exp((log_volume - own) / len(low))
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


def _padded(values: Array, last: Array | float = 0.0, axis: int = 0) -> Array:
    """Append a class along an axis."""
    shape = [*values.shape[:axis], 1, *values.shape[axis + 1 :]]
    return np.concatenate([values, np.broadcast_to(last, shape)], axis=axis)


class WithNoise(Component[tuple[Data, Array], Kernel, Stats]):
    """A component of K classes, and a last class that is uniform on a box.

    Missing responses are integrated out, which leaves the widths of those observed.
    """

    def __init__(self, inner: Component[Data, Kernel, Stats], box: Box) -> None:
        self._inner, self._K = inner, len(inner.initial)
        self._low, self._high = np.array(box["low"]), np.array(box["high"])
        self._centre, self._log_widths = (
            (self._low + self._high) / 2,
            np.log(self._high - self._low),
        )
        self.log_volume = float(self._log_widths.sum())
        self.blocks, self.columns, self.outcomes = inner.blocks, inner.columns, inner.outcomes
        self.initial, self.labels = _padded(inner.initial), [*inner.labels, "noise"]
        self.rows_needed = _padded(inner.rows_needed * np.ones(self._K))
        self.footprint, self.remedy = inner.footprint + 1, inner.remedy
        self.steps_to_fit, self.step_halvings = inner.steps_to_fit, inner.step_halvings
        self.least_information, self.extra_df = inner.least_information, int(box["estimated"])

    @property
    def regular(self) -> Component:
        return self._inner.regular

    # EM

    def prepare(self, rows: Rows, precompute: bool) -> tuple[Data, Array]:
        log_density = rows.unit_sums(~np.isnan(rows.responses) @ -self._log_widths)
        return self._inner.prepare(rows, precompute), log_density

    def kernel(self, state: Array) -> Kernel:
        return self._inner.kernel(state[:, :-1])

    def expect(self, kernel: Kernel, data: tuple[Data, Array]) -> tuple[Array, Accumulator[Stats]]:
        log_densities, accumulate = self._inner.expect(kernel, data[0])
        return _padded(log_densities, data[1], 1), lambda resp: accumulate(resp[:, :-1])

    def update(self, kernel: Kernel, stats: Stats, step: Array) -> Array:
        return _padded(self._inner.update(kernel, stats, step), axis=1)

    # Derivatives

    def to_state(self, local: Array) -> Array:
        return _padded(self._inner.to_state(local[:-1]))

    def to_local(self, state: Array) -> Array:
        return _padded(self._inner.to_local(state[:-1]))

    def aligned(self, local: Array, wanted: Array) -> Array:
        return _padded(self._inner.aligned(local[:-1], wanted[:-1]))

    def on_boundary(self, local: Array) -> Array:
        return _padded(
            self._inner.on_boundary(local[:-1]) | np.zeros(local[:-1].shape, bool), False
        )

    def gradient(self, local: Array, kernel: Kernel, stats: Stats) -> Array:
        return _padded(self._inner.gradient(local[:-1], kernel, stats))

    def information_diagonal(self, local: Array, kernel: Kernel, stats: Stats) -> Array:
        return _padded(self._inner.information_diagonal(local[:-1], kernel, stats))

    # No parameter enters the noise class's slots, so its neighbour's derivatives can fill them.

    def differentiate(self, kernel: Kernel, data: tuple[Data, Array]) -> UnitDerivatives:
        inner, last = self._inner.differentiate(kernel, data[0]), self._K - 1
        return inner._replace(
            features=lambda k, units: inner.features(min(k, last), units),
            hessian=lambda k, resp: 0.0 if k > last else inner.hessian(k, resp),
        )

    @property
    def n_features(self) -> int:
        return self._inner.n_features

    def to_scores(self, local: Array, kernel: Kernel, k: int, features: Array) -> Array:
        return self._inner.to_scores(local[:-1], kernel, min(k, self._K - 1), features)

    def hessian(self, local: Array, kernel: Kernel, stats: Stats, k: int, summed: Array) -> Array:
        return summed if k == self._K else self._inner.hessian(local[:-1], kernel, stats, k, summed)

    # Search

    def outlyingness(self, kernel: Kernel, data: tuple[Data, Array]) -> Array:
        return self._inner.outlyingness(kernel, data[0])

    def covariates(self, data: tuple[Data, Array]) -> Array | None:
        return self._inner.covariates(data[0])

    def embed(self, kernel: Kernel, data: tuple[Data, Array]) -> Array | None:
        return self._inner.embed(kernel, data[0])

    def from_nested(self, other: Component, state: Array) -> Array:
        return _padded(self._inner.from_nested(other.regular, state[:-1]))

    def to_interior(self, state: Array) -> Array:
        return _padded(self._inner.to_interior(state[:, :-1]), axis=1)

    def diagnostics(self, kernel: Kernel, stats: Stats, counts: Array) -> Diagnostics:
        own = self._inner.diagnostics(kernel, stats, counts[:, :-1])
        measures = np.broadcast_arrays(*own)
        return Diagnostics(*map(_padded, measures, (np.inf, 1.0, False), (1, 1, 1)))

    def describe_collapse(self, state: Array, k: int) -> str:
        return self._inner.describe_collapse(state[:-1], k)

    # Reports and prediction

    def quantities(self) -> list[Quantities]:
        def sliced(group: Quantities) -> Quantities:
            return group._replace(values=lambda state: group.values(state[:-1]))

        return list(map(sliced, self._inner.quantities()))

    def response_covariances(self, state: Array) -> Array | None:
        return self._inner.response_covariances(state[:-1])

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        return self._inner.dpars(state[:-1], rows)

    def means(self, state: Array, rows: Rows) -> Array:
        return _padded(self._inner.means(state[:-1], rows), self._centre)

    def conditional_means(self, state: Array, rows: Rows) -> Array:
        return _padded(self._inner.conditional_means(state[:-1], rows), self._centre)

    def marginals(self, state: Array, rows: Rows, column: int) -> list[Marginal]:
        noise = Marginal.of(Uniform(), self._low[column], self._high[column], n=len(rows))
        return [*self._inner.marginals(state[:-1], rows, column), noise]

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        return _padded(self._inner.average_means(state[:-1], chunks), self._centre)

    def objection(self, rows: Rows) -> str:
        return self._inner.objection(rows)

    def censor(self, rows: Rows, drawn: Rows, rng: np.random.Generator) -> Rows:
        return self._inner.censor(rows, drawn, rng)

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        draws = self._inner.draw(state[:-1], rows, np.minimum(classes, self._K - 1), rng)
        noise = rows.per_row(classes == self._K)
        draws[noise] = rng.uniform(self._low, self._high, (noise.sum(), len(self._low)))
        return draws
