"""Ordered levels by cumulative links (McCullagh, 1980, JRSS B 42), with shared thresholds.

P(y <= level) = F(threshold - mu), where F is the inverse of the link. The first threshold is held
at 0, so that every class has its own intercept and classes can trade places. Each level between the
ends has a *gap*, the distance between its two thresholds, whose log is the parameter.

A level's probability is log-concave in its thresholds, which gives a positive information, and the
M-step is one Newton step in an item's locations and gaps together. Without covariates it needs only
the count of each level.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from frmpy.components.base import Component
from frmpy.components.categorical import Items
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.predictors import (
    LONGEST_STEP,
    Predictor,
    Predictors,
    apply,
    weighted_gram,
    weighted_sums,
)
from frmpy.data import Chunks, Moments, Rows
from frmpy.data.roles import offset_for
from frmpy.families.expansions import LARGEST_LOGIT, LINK_TAILS, Curve, Expansion, log_difference
from frmpy.families.relinked import LINKS
from frmpy.linalg import Array, damped_solve, diagonal, transposed
from frmpy.parameters import ParameterMap


class OrdinalItem(NamedTuple):
    """One response, with each class's predictors for its location and its inner levels' gaps."""

    column: int
    name: str
    levels: Sequence[Hashable]
    locations: Sequence[Predictor]
    gaps: Sequence[Sequence[Predictor]]
    link: str = "logit"

    @property
    def form(self) -> Hashable:
        """What the items of one component have in common."""
        predictors = [*self.locations, *(gap for row in self.gaps for gap in row)]
        return len(self.levels), self.link, *((p.design, p.shared) for p in predictors)


class _Answers(NamedTuple):
    """U answers to J items, which have G gaps each. A missing answer has no threshold or gap."""

    x: Array  # (r, U) the basis of the locations
    z: Array  # (s, U) that of the gaps
    offset: Array | float
    has_lower: Array  # (J, U) whether the level has a threshold below it
    has_upper: Array  # (J, U)
    passed: Array  # (J, G, U) whether the gap lies under the level
    spanned: Array  # (J, G, U) whether it is the level's own


class _Data(NamedTuple):
    rows: Rows
    chosen: Array | None  # (J L, U) indicators of the levels, if there are no covariates
    answers: _Answers | None  # otherwise


class _Kernel(NamedTuple):
    state: Array  # (S, K, M)
    locations: Array  # (S, K, J, r)
    log_gaps: Array  # (S, 1, J, G, s)


class _Derivatives(NamedTuple):
    """Of the answers' log-probabilities, by their upper and lower thresholds and the width between.

    The width is the difference of the other two, so the three share out the derivatives as suits
    the link. Each is (S, K or 1, J, U).
    """

    slopes: Sequence[Array]
    information: Sequence[Array]  # minus the curvatures; there are no mixed ones


# The answers' log-probabilities (S, K, J, U), and their derivatives for later.
_Terms = tuple[Array, Callable[[], _Derivatives]]


def _logit_terms(mu: Array, lower: Array, width: Array, answers: _Answers) -> _Terms:
    """The probability is the product expit(upper - mu) expit(mu - lower) (1 - exp(-width))."""
    odds = np.exp(mu.clip(-LARGEST_LOGIT, LARGEST_LOGIT, out=mu), out=mu)
    above = odds * (np.exp(-lower - width) * answers.has_upper)
    below = np.divide(np.exp(lower) * answers.has_lower, odds, out=odds)
    upper_total, lower_total = 1 + above, 1 + below
    above /= upper_total
    below /= lower_total
    upper_total *= lower_total
    width = np.where(answers.has_lower * answers.has_upper, width, LARGEST_LOGIT)
    logs = np.log(np.divide(-np.expm1(-width), upper_total, out=upper_total), out=upper_total)

    def derivatives() -> _Derivatives:
        slope = 1 / np.expm1(width)
        information = above - above * above, below - below * below, slope * (1 + slope)
        return _Derivatives((above, -below, slope), information)

    return logs, derivatives


def _tail_terms(
    tail: Callable[[Array, bool], Curve], mu: Array, lower: Array, width: Array, answers: _Answers
) -> _Terms:
    """The probability is the difference of the tails above the two thresholds."""
    start, zero = lower - mu, np.zeros(1)
    # A level at an end gets a threshold with nothing beyond it.
    end = np.where(answers.has_upper, start + width, np.maximum(start, 0) + LARGEST_LOGIT)
    start = np.where(answers.has_lower, start, np.minimum(start + width, 0) - LARGEST_LOGIT)
    (whole, rise, bend), (part, fall, turn) = tail(start, True), tail(end, True)
    logs, slopes, ((by_upper,), (mixed, by_lower)) = log_difference(
        Expansion(whole, [zero, rise], [[zero], [zero, bend]]),
        Expansion(part, [fall, zero], [[turn], [zero, zero]]),
    )
    found = _Derivatives((*slopes, 0 * width), (-by_upper - mixed, -by_lower - mixed, mixed))
    return logs, lambda: found


class _Stats(NamedTuple):
    gradient: Array  # (S, K, J, q), with the gaps' part spread evenly over the classes
    information: Array  # (S, K, J, q, q)


class Ordinal(Items[_Data, _Kernel, _Stats]):
    """J independent items of one `OrdinalItem.form`, each with q = r + G s coefficients.

    Parameters
    ----------
    has_offset : bool
        Whether the rows have an offset, which is added to the locations.
    """

    steps_to_fit, ordered = 3, True

    def __init__(self, items: Sequence[OrdinalItem], moments: Moments, has_offset: bool) -> None:
        columns, names, levels, locations, gaps, links = zip(*items, strict=True)
        super().__init__(columns, names, levels)
        K, J, L = len(locations[0]), len(items), len(levels[0])
        self.link, self._link = links[0], LINKS[links[0]]()
        tail = LINK_TAILS.get(type(self._link))
        self._from_thresholds = partial(_tail_terms, tail) if tail else _logit_terms
        # At the origin all levels are equally likely. Two levels get one gap, which nothing uses.
        even, self._G = self._link(np.arange(1, L) / L), max(L - 2, 1)
        by_class = [[gap for item in gaps for gap in item[k] or [None]] for k in range(K)]
        origin = np.tile(np.log(np.diff(even)), J) if L > 2 else 0.0
        self._gaps = Predictors(by_class, moments, "dispersion", origin)
        table = list(zip(*locations, strict=True))
        self._locations = Predictors(table, moments, "location", -even[0] - moments.offset)
        self.blocks = [self._locations.block, self._gaps.block]
        self.initial = np.hstack([block.origin for block in self.blocks])
        self.labels = self._locations.labels
        self.designs = {p.design for _, _, p in (*self._locations.cells, *self._gaps.cells)}
        self.rows_needed = self._locations.own_columns

        r, s = self._locations.basis.size, self._gaps.basis.size
        self.constant = r == s == 1 and not has_offset
        self.footprint = J * (L if self.constant else r * r // 2 + 4 * self._G * s + 8 * K)
        places = np.split(np.arange(self.initial.shape[1]), [J * r])
        self._slots = np.hstack([place.reshape(J, -1) for place in places])  # (J, q)
        lift = sparse.csr_array(ParameterMap(self.blocks, K).lift)
        by_item = [lift[(slots + self._slots.size * np.c_[:K]).ravel()] for slots in self._slots]
        # (J, K, q, p): from each item's p free parameters to its coefficients in each class.
        lifts = [item[:, np.unique(item.nonzero()[1])].toarray() for item in by_item]
        self._lifts = np.array(lifts).reshape(J, K, self._slots.shape[1], lifts[0].shape[1])
        ones = np.ones((1, L))
        self._each_level = self._coded(np.tile(np.arange(L), (J, 1)), ones, ones, 0.0)

    def _coded(self, codes: Array, x: Array, z: Array, offset: Array | float) -> _Answers:
        top, inner = self.sizes[0] - 1, np.c_[1 : self._G + 1]
        passed, spanned = inner < codes[:, None], (inner == codes[:, None]) & (inner < top)
        return _Answers(x, z, offset, *(1.0 * a for a in (codes > 0, codes < top, passed, spanned)))

    def _answers(self, rows: Rows) -> _Answers:
        x, z = (table.basis.project(rows) for table in (self._locations, self._gaps))
        offset = offset_for(rows.extras, self.responses[0].name)
        return self._coded(rows.responses.T[self.columns], x, z, 0.0 if offset is None else offset)

    def prepare(self, rows: Rows, precompute: bool) -> _Data:
        if not self.constant:
            return _Data(rows, None, self._answers(rows))
        chosen = self.chosen(rows)
        return _Data(rows, chosen.astype(float) if precompute else chosen, None)

    def kernel(self, state: Array) -> _Kernel:
        *classes, _ = state.shape
        J, r, s = len(self.sizes), self._locations.basis.size, self._gaps.basis.size
        locations = self._locations.coefficients(state[..., : J * r].reshape(*classes, J, r))
        gaps = self._gaps.coefficients(state[..., J * r :].reshape(*classes, -1, s))
        return _Kernel(state, locations, gaps.mean(-3).reshape(*classes[:-1], 1, J, -1, s))

    @staticmethod
    def _predictors(kernel: _Kernel, answers: _Answers) -> tuple[Array, Array]:
        """Return the locations (..., K, J, U) and the gaps (..., 1, J, G, U or 1)."""
        logs = kernel.log_gaps if len(answers.z) == 1 else apply(kernel.log_gaps, answers.z)
        mu = apply(kernel.locations, answers.x)
        mu += answers.offset
        return mu, np.exp(np.minimum(logs, np.log(LARGEST_LOGIT)))

    def _terms(self, kernel: _Kernel, answers: _Answers) -> tuple[Array, _Terms]:
        """Return the gaps (S, 1, J, G, U or 1), and what the answers add to the likelihood."""
        mu, gaps = self._predictors(kernel, answers)
        lower = np.minimum((gaps * answers.passed).sum(-2), LARGEST_LOGIT)
        return gaps, self._from_thresholds(mu, lower, (gaps * answers.spanned).sum(-2), answers)

    def _sums(self, gaps: Array, found: _Derivatives, answers: _Answers, resp: Array) -> _Stats:
        """Sum the gradient and the information by responsibilities (S, K, J or 1, U)."""
        x, r = answers.x, len(answers.x)
        # The derivatives (S, 1, J, G s, U) of the lower threshold and the width, by the gaps.
        lower, width = gaps * answers.passed, gaps * answers.spanned
        if len(answers.z) > 1:
            shape = (*lower.shape[:-2], -1, lower.shape[-1])
            lower, width = ((d[..., None, :] * answers.z).reshape(shape) for d in (lower, width))
        by_gaps = lower + width, lower, width
        slopes, weights = ([resp * values for values in three] for three in found)

        def pooled(values: Array) -> Array:
            return values.mean(1, keepdims=True)[..., None, :]

        gradient = np.empty((*slopes[0].shape[:-1], self._slots.shape[1]))
        gradient[..., :r] = -weighted_sums(slopes[0] + slopes[1], x)
        gradient[..., r:] = sum(
            np.einsum("...u,...u", d, pooled(g)) for d, g in zip(by_gaps, slopes, strict=True)
        )
        information = np.empty((*gradient.shape, gradient.shape[-1]))
        information[..., :r, :r] = weighted_gram(weights[0] + weights[1], x)
        pairs = list(zip(by_gaps, weights, strict=True))
        information[..., :r, r:] = -sum((w[..., None, :] * x) @ transposed(d) for d, w in pairs[:2])
        information[..., r:, :r] = transposed(information[..., :r, r:])
        information[..., r:, r:] = sum((d * pooled(w)) @ transposed(d) for d, w in pairs)
        return _Stats(gradient, information)

    def expect(self, kernel: _Kernel, data: _Data) -> tuple[Array, Accumulator[_Stats]]:
        answers = data.answers or self._each_level
        gaps, (logs, derivatives) = self._terms(kernel, answers)
        if data.chosen is None:
            total = logs.sum(2)
            return total, lambda resp: self._sums(gaps, derivatives(), answers, resp[:, :, None])
        chosen = data.chosen.astype(float, copy=False)

        def accumulate(resp: Array) -> _Stats:
            counts = weighted_sums(resp, chosen).reshape(logs.shape)
            return self._sums(gaps, derivatives(), answers, counts)

        return apply(logs.reshape(*logs.shape[:2], -1), chosen), accumulate

    def _information(self, stats: _Stats) -> Array:
        """Add the log link's curvature where a gap shrinks, or an empty level's step is endless."""
        r, s, q = self._locations.basis.size, self._gaps.basis.size, self._slots.shape[1]
        information, at = stats.information.copy(), np.arange(r, q)
        information[..., at, at] += np.maximum(-stats.gradient[..., r::s], 0).repeat(s, -1)
        return information

    def update(self, kernel: _Kernel, stats: _Stats, step: Array) -> Array:
        lifts, (S, K, J, q) = self._lifts, stats.gradient.shape
        flat = transposed(lifts.reshape(J, K * q, -1))
        information = (self._information(stats).swapaxes(1, 2) @ lifts).reshape(S, J, K * q, -1)
        gradient = stats.gradient.swapaxes(1, 2).reshape(S, J, -1, 1)
        moves = (transposed(flat) @ damped_solve(flat @ information, flat @ gradient))[..., 0]
        moves /= np.maximum(np.abs(moves).max(-1, keepdims=True) / LONGEST_STEP, 1.0)
        return kernel.state + step * self._as_local(moves.reshape(S, J, K, q).swapaxes(1, 2))

    def _as_local(self, values: Array) -> Array:
        """Arrange values (..., J, q) as the local coordinates (..., M) are."""
        return values.reshape(*values.shape[:-2], -1)[..., self._slots.ravel().argsort()]

    def gradient(self, local: Array, kernel: _Kernel, stats: _Stats) -> Array:
        return self._as_local(stats.gradient[0])

    def information_diagonal(self, local: Array, kernel: _Kernel, stats: _Stats) -> Array:
        return self._as_local(diagonal(self._information(stats)[0]))

    def differentiate(self, kernel: _Kernel, data: _Data) -> UnitDerivatives:
        answers = data.answers or self._answers(data.rows)
        (gaps, (_, derivatives)), x, z = self._terms(kernel, answers), answers.x, answers.z
        found, U = derivatives(), x.shape[1]
        upper, lower, width = (slope[0, :, :, None] for slope in found.slopes)
        by_gap = gaps[0] * ((upper + lower) * answers.passed + (upper + width) * answers.spanned)

        def scores(k: int, units: Array) -> Array:
            parts = [((-upper[k] - lower[k])[:, 0], x), (by_gap[k].reshape(-1, U), z)]
            products = [a.take(units, 1)[:, None] * b.take(units, 1) for a, b in parts]
            return np.vstack([block for product in products for block in product])

        def hessian(k: int, resp: Array) -> Array:
            of_class = _Derivatives(*([v[:, [k % v.shape[1]]] for v in three] for three in found))
            information = self._sums(gaps, of_class, answers, resp[None, None, None])[1][0, 0]
            total, slots = np.zeros((self._slots.size,) * 2), self._slots
            total[slots[..., None], slots[:, None]] = -information
            slots = slots[:, len(x) :].reshape(-1, len(z))
            curvature = weighted_gram(by_gap[k].reshape(-1, U) * resp, z)
            total[slots[..., None], slots[:, None]] += curvature
            return total

        return UnitDerivatives(scores, hessian)

    def contains(self, other: Component) -> bool:
        return isinstance(other, Ordinal) and other.link == self.link

    def covariates(self, data: _Data) -> Array | None:
        return None if data.answers is None else data.answers.x

    def embed(self, kernel: _Kernel, data: _Data) -> Array:
        answers = data.answers or self._answers(data.rows)
        upper, lower, _ = self._terms(kernel, answers)[1][1]().slopes
        # The score of a location has a variance of about a third under the logit, and else 1.
        residuals = -(upper + lower)[0, 0] * (1 if type(self._link) in LINK_TAILS else np.sqrt(3))
        return (residuals[:, None] * answers.x).reshape(-1, answers.x.shape[1])

    def _cumulative(self, state: Array, answers: _Answers) -> Array:
        """Return the probability (K, J, L - 1, U) of each level or a lower one."""
        mu, gaps = self._predictors(self.kernel(state), answers)
        thresholds = np.insert(gaps.cumsum(-2), 0, 0.0, axis=-2)[:, :, : self.sizes[0] - 1]
        distances = thresholds - mu[:, :, None]
        return self._link.inverse(distances.clip(-LARGEST_LOGIT, LARGEST_LOGIT))

    def _probabilities(self, state: Array, answers: _Answers) -> Array:
        """Return the levels' probabilities (K, U, J L)."""
        shares = np.diff(self._cumulative(state, answers), axis=-2, prepend=0.0, append=1.0)
        return transposed(shares.reshape(len(state), len(self.cells), shares.shape[-1]))

    def means(self, state: Array, rows: Rows) -> Array:
        return self._probabilities(state, self._answers(rows))

    def average_means(self, state: Array, chunks: Chunks[Rows]) -> Array:
        if self.constant:
            return self._probabilities(state, self._each_level)[:, 0]
        return super().average_means(state, chunks)

    def quantities(self) -> list[Quantities]:
        def thresholds(state: Array) -> Array:
            return np.exp(self.kernel(state).log_gaps[0, ..., 0]).cumsum(-1).ravel()

        # A threshold is named for the level under it, as its gap is.
        names = [
            gap._replace(name=gap.name.replace("gap", "threshold", 1), kind="threshold")
            for gap in self._gaps.constants()
        ]
        items = self.reported(lambda state: self._probabilities(state, self._each_level)[:, 0])
        further = Quantities("further", names, (0, np.inf), thresholds)
        return ([items] if self.constant else []) + ([further] if names else [])

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        mu, gaps = self._predictors(self.kernel(state), self._answers(rows))
        gaps = np.broadcast_to(gaps[0], (*gaps.shape[1:3], mu.shape[-1]))
        return {p.name: mu[k, j] for k, j, p in self._locations.cells} | {
            p.name: gaps[divmod(c, self._G)] for _, c, p in self._gaps.cells
        }

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        below = self._cumulative(state, self._answers(rows))[classes, ..., np.arange(len(classes))]
        return (below < rng.random((*below.shape[:2], 1))).sum(-1)
