"""The fitted distribution of one response in each row: its cdf, its quantiles and its residuals.

A row's distribution is the mixture, by its prior class probabilities, of the classes' `Marginal`
distributions. It is given the row's covariates, and neither its other responses nor the other rows
of its group. In a chain, the probabilities can instead be given the earlier rows of its series.
An angle is measured round the turn that has the row's mean direction at its middle.

A value stands for an interval of probability: a point for a density, a step for a count or a
censoring limit, and all that remains for a censored time. A quantile residual is the normal
quantile of a uniform draw from that interval (Dunn and Smyth, 1996, "Randomized quantile
residuals", Journal of Computational and Graphical Statistics 5).
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import count
from numbers import Real
from sys import float_info
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from frmpy.core import Fit, NotForThisModelError
from frmpy.core.moves import one_step_probabilities
from frmpy.data import Rows
from frmpy.data.rows import number_patterns
from frmpy.distributed import is_dask_frame
from frmpy.exceptions import InputError, as_numbers, random_generator
from frmpy.families.base import is_among
from frmpy.families.marginal import Marginal
from frmpy.inference.predictions import (
    NewData,
    directions,
    prior_probabilities,
    unwrapped,
)
from frmpy.linalg import Array
from frmpy.observations import where_lags_are_known
from frmpy.report import list_names
from frmpy.typing import Data, Labelled, RowValues, Seed

# Under this, an upper tail is computed itself, since 1 - cdf would lose digits.
_SMALL_TAIL = 1e-3
# A quantile is found to within this on the normal scale.
_TOLERANCE = 1e-11
_MAGNITUDE = np.int64(2**63 - 1)  # all the bits of a float but its sign


class RowMixtures(NamedTuple):
    """The distributions of n rows: each class's probability (K, n), and its own distribution."""

    weights: Array
    classes: Sequence[Marginal]

    @property
    def discrete(self) -> bool:
        return all(marginal.family.discrete for marginal in self.classes)

    @property
    def circular(self) -> bool:
        return getattr(self.classes[0].family, "circular", False)

    @property
    def masses(self) -> list[float]:
        """The values that have a probability of their own, beside a density elsewhere."""
        return sorted({value for marginal in self.classes for value in marginal.family.masses})

    def take(self, rows: Array) -> "RowMixtures":
        classes = [marginal.take(rows) for marginal in self.classes]
        return RowMixtures(self.weights[:, rows], classes)

    def distinct(self) -> tuple["RowMixtures", Array | slice]:
        """Return the different distributions if they are few, and which one each row (n,) has."""
        tables = [self.weights.T, *(x for _, eta, trials in self.classes for x in (*eta, trials))]
        patterns, examples = number_patterns(tables, 0.5)
        return (self.take(examples), patterns) if len(examples) else (self, slice(None))

    @np.errstate(all="ignore")
    def tail(self, y: Array, upper: bool = False) -> Array:
        """Return P(Y <= y) or, if `upper`, P(Y > y), for any y (n,); NaN where y is."""
        finite, mixed = np.isfinite(y), self._arc if self.circular else self._mixed_tail
        tail = mixed(np.where(finite, y, 0.0), upper).clip(0, 1)
        return np.where(finite, tail, np.heaviside(-y if upper else y, 0))

    def _mixed_tail(self, y: Array, upper: bool) -> Array:
        tails = [marginal.tail(y, upper) for marginal in self.classes]
        return np.einsum("kn,kn->n", self.weights, tails)

    def _arc(self, y: Array, upper: bool) -> Array:
        """Return the probability between the direction opposite the mean and y, either way."""

        def from_minus_pi(angle: Array) -> Array:
            turns = np.round(angle / (2 * np.pi))
            return turns + self._mixed_tail(angle - 2 * np.pi * turns, upper=False)

        lower = from_minus_pi(y) - from_minus_pi(directions(self.weights, self.classes) - np.pi)
        return 1 - lower if upper else lower

    def placed(self, y: Array) -> Array:
        """Return values (n,) with angles in their turn, and rounded censoring limits put back."""
        for mass in self.masses:
            y = np.where(is_among(y, [mass]), mass, y)
        return unwrapped(y, directions(self.weights, self.classes), True) if self.circular else y

    def tails(self, y: Array) -> Array:
        """Return both tails (2, n), each to full relative precision."""
        upper = 1 - (lower := self.tail(y))
        if len(far := np.flatnonzero(upper < _SMALL_TAIL)):
            upper[far] = self.take(far).tail(y[far], upper=True)
        return np.array([lower, upper])

    @np.errstate(all="ignore")
    def quantile(self, q: float, centre: float, scale: float) -> Array:
        """Return the least y (n,) with P(Y <= y) >= q, searching from a rough centre and scale.

        Steps that double find a bracket. Regula falsi on the normal scale then narrows it, with
        the Illinois rule (Dowell and Jarratt, 1971, BIT 11), and with bisection as a safeguard.
        """
        n, discrete = self.weights.shape[1], self.discrete
        found, rows, last = np.empty(n), np.arange(n), np.full(n, -1)
        ends, gaps = np.tile([[-np.inf], [np.inf]], (2, 1, n))
        # Interpolation cannot find a jump, so both sides of each are tried first.
        first = [*(x for m in self.masses for x in (m, np.nextafter(m, -np.inf))), centre]
        for i in count(-len(first)):
            low, high = ends
            if i < 0:
                y = np.full(len(rows), first[i])
            else:
                y = low + (high - low) * gaps[0] / (gaps[0] - gaps[1])
                middle = (low + high) / 2 if discrete else _middle_float(low, high)
                y = np.where(np.isfinite(gaps).all(0) & (i < 12 or i % 3 > 0), y, middle)
                step = np.ldexp(scale, i)
                y = np.where(np.isinf(high), low + step, np.where(np.isinf(low), high - step, y))
            y = np.ceil(y) if discrete else y
            y = y.clip(_next(low, 1, discrete), _next(high, -1, discrete))
            gap = normal_scores(self.take(rows).tails(y)) - ndtri(q)
            side, each = (gap > -_TOLERANCE).astype(int), np.arange(len(rows))
            gaps[1 - side, each] *= np.where((side == last) & (i > 0), 0.5, 1.0)
            ends[side, each], gaps[side, each] = y, gap
            found[rows] = np.where(np.isnan(gap), np.nan, ends[1])
            going = (_next(ends[0], 1, discrete) < ends[1]) & ~np.isnan(gap)
            going &= discrete | (np.abs(gap) >= _TOLERANCE)
            rows, ends, gaps, last = rows[going], ends[:, going], gaps[:, going], side[going]
            if not len(rows):
                break
        return found + 0.0  # never -0.0


def _next(y: Array, direction: int, discrete: bool) -> Array:
    """Return the neighbouring floats or, if `discrete`, whole numbers."""
    floats = np.nextafter(y, direction * np.inf)
    return direction * np.ceil(direction * floats) if discrete else floats


def _middle_float(low: Array, high: Array) -> Array:
    """Return the float halfway between two by rank, so that 64 bisections reach any magnitude."""

    def ranked(bits: Array) -> Array:
        return np.where(bits < 0, bits ^ _MAGNITUDE, bits)

    a, b = (ranked(np.ascontiguousarray(x).view(np.int64)) for x in (low, high))
    return ranked((a >> 1) + (b >> 1)).view(float)


def normal_scores(tails: Array) -> Array:
    """Return the standard normal quantiles (n,) that have these lower and upper tails (2, n)."""
    return np.copysign(ndtri(tails.min(0)), tails[0] - tails[1])


def response_position(fit: Fit, response: str | None) -> int:
    """Return the position of the named response, which needs no naming if it is the only one."""
    names = fit.observations.recipe.responses
    if response not in names and (response is not None or len(names) > 1):
        raise InputError(f"response must be one of {list_names(names, 30)}, not {response!r}.")
    return 0 if response is None else names.index(response)


class FittedResponse:
    """One response of a fit. It holds no rows, so it can travel to the partitions of a Dask frame.

    Attributes
    ----------
    name : str
    column : int
    levels : sequence
        Those of an ordinal or binary response; otherwise empty.
    """

    def __init__(self, fit: Fit, name: str | None) -> None:
        recipe, self.column = fit.observations.recipe, response_position(fit, name)
        self.name = recipe.responses[self.column]
        self._likelihood, self._state = fit.likelihood, fit.state
        response = fit.likelihood.response(self.column)
        self.levels = list(response.levels)
        if len(self.levels) > 2 and not response.ordered:
            raise NotForThisModelError(
                f"The levels of {self.name!r} have no order, so it has no cdf, quantiles or "
                'quantile residuals. Fit it as "ordinal", or see bivariate_residuals().'
            )
        self._event, self._ends = response.event, np.array(response.bounds())
        self._least_tail = float_info.epsilon if response.circular else float_info.min
        self._half_row = 0.5 / fit.observations.n_rows

    def mixture(self, rows: Rows, given_earlier: bool = False) -> RowMixtures:
        """Return the fitted distribution in each row, perhaps given a chain's earlier rows."""
        classes = self._likelihood.marginals(self._state, rows, self.column)
        probabilities = one_step_probabilities if given_earlier else prior_probabilities
        weights = probabilities(self._likelihood, self._state, rows)
        return RowMixtures(where_lags_are_known(weights.T, rows, [self.column]).T, classes)

    def intervals(self, rows: Rows) -> Array:
        """Return both tails at the start, then at the end, of each value's interval (n, 4)."""
        mixture = self.mixture(rows, given_earlier=self._likelihood.latent.changes)
        y = mixture.placed(rows.responses[:, self.column])
        start = end = mixture.tails(y)
        if mixture.discrete or mixture.masses:
            start = mixture.tails(np.nextafter(y, -np.inf))
        if self._event:
            censored = rows.extras[self._event] == 0
            start, end = np.where(censored, end, start), np.where(censored, [[1.0], [0.0]], end)
        # Rounding puts rows on a truncation limit, and the extreme rows set a noise class's ends.
        at_end = np.isin(y, self._ends) & (start == end).all(0) | bool(self._likelihood.noise)
        least = np.where(at_end, self._half_row, self._least_tail)
        return np.maximum(np.vstack([start, end]), least).T


def residual_seed(rng: Seed) -> int:
    """Return a new seed, or data simulated from the caller's would share the residuals' draws."""
    return int(random_generator(rng).integers(2**62))


def randomised_residuals(intervals: Array, rng: np.random.Generator) -> Array:
    """Return the normal score (n,) of a uniform draw from each of some `intervals` (n, 4)."""
    start, end = intervals.T[:2], intervals.T[2:]
    return normal_scores(start + rng.random(len(intervals)) * (end - start))


def cdf(
    fit: Fit,
    newdata: Data | None = None,
    *,
    response: str | None = None,
    y: Hashable = None,
    **extras: RowValues,
) -> pd.Series:
    """Return the fitted probability, in each row, of a response at most as large as its own.

    A row's distribution mixes the classes by its prior probabilities. It is given the row's
    covariates alone: other responses, other rows of its group and random effects are
    integrated out. With ``event=`` it is the distribution of the uncensored time, so that
    ``1 - cdf(y=5)`` is the probability of surviving past 5. For an angle it is the probability
    of the arc that begins opposite the row's mean direction.

    Parameters
    ----------
    newdata, **extras
        See `mixture_probs`. New rows need no groups.
    response : str, optional
        Needed only if there are several. It must be numeric, ordinal or binary.
    y : number or level, optional
        A value to use in every row, in place of the row's own.

    Returns
    -------
    Series
        NaN where the response is missing.
    """
    outcome, new = FittedResponse(fit, response), NewData(newdata, extras)
    given = None if y is None else _read_value(outcome, y)

    def values(rows: Rows) -> Array:
        mixture, at = outcome.mixture(rows), rows.responses[:, outcome.column]
        at = at if given is None else np.full(len(at), given)
        return mixture.tail(mixture.placed(at))[:, None]

    observations = new.read(fit, responses=y is None, groups=False)
    return observations.per_row(values, [outcome.name])[outcome.name]


def _read_value(response: FittedResponse, y: Hashable) -> float:
    """Return a number, or the position of a level."""
    if np.asarray(y).ndim:
        raise InputError("y must be one value. Give a value for each row as a column of newdata.")
    if not response.levels:
        return float(as_numbers("y", y))
    if y not in response.levels:
        levels = list_names([str(level) for level in response.levels], 30)
        raise InputError(f"y must be a level of {response.name!r} ({levels}), not {y!r}.")
    return response.levels.index(y)


def quantile(
    fit: Fit,
    q: ArrayLike,
    newdata: Data | None = None,
    *,
    response: str | None = None,
    **extras: RowValues,
) -> Labelled:
    """Return, for each row, the least value at which its `cdf` reaches q.

    The parameters are taken as known. For limits that allow for their uncertainty, see
    `get_prediction`.

    Parameters
    ----------
    q : float or sequence of float
        Strictly between 0 and 1.
    newdata, response, **extras
        As for `cdf`; the responses are not needed.

    Returns
    -------
    Series, or for a sequence a DataFrame with a column for each q
        The quantiles of an ordinal response are its levels. Those of an angle lie within pi of the
        row's mean direction.
    """
    outcome, moments = FittedResponse(fit, response), fit.problem.sample.moments
    given = as_numbers("q", q)
    shares = list(dict.fromkeys(given.ravel().tolist()))
    if given.ndim > 1 or not shares or not all(0 < share < 1 for share in shares):
        raise InputError(f"q must be a number or a list, strictly between 0 and 1, not {q!r}.")
    centre, scale = moments.mean[outcome.column], moments.sd[outcome.column]

    def values(rows: Rows) -> Array:
        mixture, copies = outcome.mixture(rows).distinct()
        return np.transpose([mixture.quantile(share, centre, scale) for share in shares])[copies]

    observations = NewData(newdata, extras).read(fit, responses=False, groups=False)
    frame = observations.per_row(values, shares)
    if outcome.levels:
        name_levels = partial(_as_levels, outcome.levels)
        frame = frame.map_partitions(name_levels) if is_dask_frame(frame) else name_levels(frame)
    return frame if given.ndim else frame[shares[0]].rename(outcome.name)


def _as_levels(levels: Sequence[Hashable], positions: pd.DataFrame) -> pd.DataFrame:
    """Replace positions by their levels: as ordered categories, unless those are numbers."""
    codes = positions.fillna(-1).astype(int)
    named = {q: pd.Categorical.from_codes(codes[q], levels, ordered=True) for q in codes}
    frame = pd.DataFrame(named, positions.index)
    return frame.astype(float) if all(isinstance(level, Real) for level in levels) else frame


def quantile_residuals(
    fit: Fit,
    newdata: Data | None = None,
    *,
    response: str | None = None,
    rng: Seed = 0,
    **extras: RowValues,
) -> pd.Series:
    """Return each row's `cdf` on the normal scale: standard normal, if the model is right.

    A count, a level or a censored value covers a range of the cdf, and its residual is drawn
    from that range (Dunn and Smyth, 1996). The residuals of one group's rows are correlated,
    and they are normal only if dropping out does not depend on the responses. On a truncation
    limit, or with a noise class, no tail counts as less than half a row.

    With ``transition=``, each row's distribution is given the earlier rows of its series, so that
    the residuals are also independent.

    Parameters
    ----------
    newdata, response, **extras
        As for `cdf`.
    rng : int, Generator or None
        For those draws. By default every call gives the same residuals.

    Returns
    -------
    Series
        One for each row, whatever its weight; NaN where the response is missing.
    """
    outcome, seed = FittedResponse(fit, response), residual_seed(rng)

    def draw(frame: pd.DataFrame, partition_info: Mapping[str, int] | None = None) -> pd.Series:
        # Responses that shared their draws would have correlated residuals.
        partition = partition_info["number"] if partition_info else 0
        generator = np.random.default_rng([seed, partition, outcome.column])
        residuals = randomised_residuals(frame.to_numpy(), generator)
        return pd.Series(residuals, frame.index, name=outcome.name)

    observations = NewData(newdata, extras).read(fit, responses=True, groups=False)
    frame = observations.per_row(outcome.intervals, range(4))
    if is_dask_frame(frame):
        return frame.map_partitions(draw, meta=(outcome.name, float))
    return draw(frame)
