"""Ordered levels by cumulative logits (McCullagh, 1980, JRSS B 42), with shared thresholds.

P(y <= level) = expit(threshold - mu). The first threshold is held at 0, so that every class has its
own intercept and classes can trade places. Each level between the ends has a *gap*, the distance
between its two thresholds, whose log is the parameter.

A level's probability is the product expit(upper - mu) expit(mu - lower) (1 - exp(-gap)). Each
factor is log-concave, which gives a positive information, and the M-step is one Newton step in an
item's locations and gaps together. Without covariates it needs only the count of each level.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from frmpy.components.categorical import Items
from frmpy.components.part import Accumulator, Quantities, UnitDerivatives
from frmpy.components.predictors import Predictor, Predictors, apply, weighted_gram, weighted_sums
from frmpy.data import Chunks, Moments, Rows
from frmpy.linalg import Array, damped_solve, diagonal, transposed
from frmpy.parameters import ParameterMap

_LONGEST_STEP = 3.0
# Within this, a product of two odds neither overflows nor vanishes.
_LARGEST_LOGIT = 300.0


class OrdinalItem(NamedTuple):
    """One response, with each class's predictors for its location and its inner levels' gaps."""

    column: int
    name: str
    levels: Sequence[Hashable]
    locations: Sequence[Predictor]
    gaps: Sequence[Sequence[Predictor]]

    @property
    def form(self) -> Hashable:
        """What the items of one component have in common."""
        own = [*self.locations, *(gap for row in self.gaps for gap in row)]
        return len(self.levels), *((p.design, p.shared) for p in own)


class _Answers(NamedTuple):
    """U answers to J items, which have G gaps each. A missing answer has no threshold or gap."""

    x: Array  # (r, U) the basis of the locations
    z: Array  # (s, U) that of the gaps
    offset: Array | float
    has_lower: Array  # (J, U) whether the level has a threshold below it
    has_upper: Array  # (J, U)
    passed: Array  # (J, G, U) whether the gap lies under the level
    own: Array  # (J, G, U) whether it is the level's own


class _Data(NamedTuple):
    rows: Rows
    chosen: Array | None  # (J L, U) indicators of the levels, if there are no covariates
    answers: _Answers | None  # otherwise


class _Kernel(NamedTuple):
    state: Array  # (S, K, M)
    locations: Array  # (S, K, J, r)
    log_gaps: Array  # (S, 1, J, G, s)


class _Factors(NamedTuple):
    """The three factors of the answers' probabilities."""

    gaps: Array  # (S, 1, J, G, U or 1)
    above: Array  # (S, K, J, U) the probability of a higher level
    below: Array  # (S, K, J, U) and of a lower one
    width: Array  # (S, 1, J, U) the level's own gap; very large at the ends
    logs: Array  # (S, K, J, U)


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
        columns, names, levels, locations, gaps = zip(*items, strict=True)
        super().__init__(columns, names, levels)
        K, J, L = len(locations[0]), len(items), len(levels[0])
        # At the origin all levels are equally likely. Two levels get one gap, which nothing uses.
        even, self._G = logit(np.arange(1, L) / L), max(L - 2, 1)
        by_class = [[gap for own in gaps for gap in own[k] or [None]] for k in range(K)]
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
        self._slots = np.hstack([own.reshape(J, -1) for own in places])  # (J, q)
        lift = sparse.csr_array(ParameterMap(self.blocks, K).lift)
        by_item = [lift[(own + self._slots.size * np.c_[:K]).ravel()] for own in self._slots]
        # (J, K, q, p): from each item's p free parameters to its coefficients in each class.
        lifts = [own[:, np.unique(own.nonzero()[1])].toarray() for own in by_item]
        self._lifts = np.array(lifts).reshape(J, K, self._slots.shape[1], lifts[0].shape[1])
        ones = np.ones((1, L))
        self._each_level = self._coded(np.tile(np.arange(L), (J, 1)), ones, ones, 0.0)

    def _coded(self, codes: Array, x: Array, z: Array, offset: Array | float) -> _Answers:
        top, inner = self.sizes[0] - 1, np.c_[1 : self._G + 1]
        passed, own = inner < codes[:, None], (inner == codes[:, None]) & (inner < top)
        return _Answers(x, z, offset, *(1.0 * a for a in (codes > 0, codes < top, passed, own)))

    def _answers(self, rows: Rows) -> _Answers:
        x, z = (table.basis.project(rows) for table in (self._locations, self._gaps))
        return self._coded(rows.responses.T[self.columns], x, z, rows.extras.get("offset", 0.0))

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
        return mu, np.exp(np.minimum(logs, np.log(_LARGEST_LOGIT)))

    def _factors(self, kernel: _Kernel, answers: _Answers) -> _Factors:
        mu, gaps = self._predictors(kernel, answers)
        lower = np.minimum((gaps * answers.passed).sum(-2), _LARGEST_LOGIT)
        own = (gaps * answers.own).sum(-2)
        width = np.where(answers.has_lower * answers.has_upper, own, _LARGEST_LOGIT)
        odds = np.exp(mu.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT, out=mu), out=mu)
        above = odds * (np.exp(-lower - own) * answers.has_upper)
        below = np.divide(np.exp(lower) * answers.has_lower, odds, out=odds)
        upper_total, lower_total = 1 + above, 1 + below
        above /= upper_total
        below /= lower_total
        upper_total *= lower_total
        logs = np.log(np.divide(-np.expm1(-width), upper_total, out=upper_total), out=upper_total)
        return _Factors(gaps, above, below, width, logs)

    @staticmethod
    def _by_gaps(factors: _Factors, answers: _Answers) -> tuple[Array, Array]:
        """Return the derivatives (..., 1, J, G s, U) of the lower threshold and of the width."""
        lower, width = factors.gaps * answers.passed, factors.gaps * answers.own
        if len(answers.z) == 1:
            return lower, width
        shape = (*lower.shape[:-2], -1, lower.shape[-1])
        lower, width = ((own[..., None, :] * answers.z).reshape(shape) for own in (lower, width))
        return lower, width

    def _sums(self, factors: _Factors, answers: _Answers, resp: Array) -> _Stats:
        """Sum the gradient and the information by responsibilities (S, K, J or 1, U)."""
        (_, above, below, width, _), x = factors, answers.x
        (lower, own), r = self._by_gaps(factors, answers), len(x)
        upper, slope = lower + own, 1 / np.expm1(width)
        up, down, rest = resp * above, resp * below, resp.mean(1, keepdims=True) * slope

        def pooled(values: Array) -> Array:
            return values.mean(1, keepdims=True)[..., None, :]

        gradient = np.empty((*above.shape[:-1], self._slots.shape[1]))
        gradient[..., :r] = weighted_sums(down - up, x)
        gradient[..., r:] = (upper * pooled(up) - lower * pooled(down) + own * pooled(rest)).sum(-1)
        up -= up * above
        down -= down * below
        information = np.empty((*gradient.shape, gradient.shape[-1]))
        information[..., :r, :r] = weighted_gram(up + down, x)
        cross = information[..., :r, r:]
        cross[:] = -((up[..., None, :] * x) @ transposed(upper))
        cross -= (down[..., None, :] * x) @ transposed(lower)
        information[..., r:, :r] = transposed(cross)
        pairs = (upper, up), (lower, down), (own, rest * (1 + slope))
        information[..., r:, r:] = sum((d * pooled(w)) @ transposed(d) for d, w in pairs)
        return _Stats(gradient, information)

    def expect(self, kernel: _Kernel, data: _Data) -> tuple[Array, Accumulator[_Stats]]:
        answers = data.answers or self._each_level
        factors = self._factors(kernel, answers)
        if data.chosen is None:
            return factors.logs.sum(2), lambda resp: self._sums(factors, answers, resp[:, :, None])
        chosen, shape = data.chosen.astype(float, copy=False), factors.logs.shape

        def accumulate(resp: Array) -> _Stats:
            return self._sums(factors, answers, weighted_sums(resp, chosen).reshape(shape))

        return apply(factors.logs.reshape(*shape[:2], -1), chosen), accumulate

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
        moves /= np.maximum(np.abs(moves).max(-1, keepdims=True) / _LONGEST_STEP, 1.0)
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
        factors, x, z = self._factors(kernel, answers), answers.x, answers.z
        (gaps, above, below, width, _), U = (own[0] for own in factors), x.shape[1]
        through_own = above[:, :, None] + 1 / np.expm1(width[:, :, None])
        by_gap = gaps * ((above - below)[:, :, None] * answers.passed + through_own * answers.own)

        def scores(k: int, units: Array) -> Array:
            parts = [((below[k] - above[k]).reshape(-1, U), x), (by_gap[k].reshape(-1, U), z)]
            products = [a.take(units, 1)[:, None] * b.take(units, 1) for a, b in parts]
            return np.vstack([own.reshape(len(own) * own.shape[1], -1) for own in products])

        def hessian(k: int, resp: Array) -> Array:
            of_class = factors._replace(above=above[None, k : k + 1], below=below[None, k : k + 1])
            information = self._sums(of_class, answers, resp[None, None, None]).information[0, 0]
            total, slots = np.zeros((self._slots.size,) * 2), self._slots
            total[slots[..., None], slots[:, None]] = -information
            slots = slots[:, len(x) :].reshape(-1, len(z))
            curvature = weighted_gram(by_gap[k].reshape(-1, U) * resp, z)
            total[slots[..., None], slots[:, None]] += curvature
            return total

        return UnitDerivatives(scores, hessian)

    def covariates(self, data: _Data) -> Array | None:
        return None if data.answers is None else data.answers.x

    def embed(self, kernel: _Kernel, data: _Data) -> Array:
        answers = data.answers or self._answers(data.rows)
        factors = self._factors(kernel, answers)
        # The score of a location has a variance of about a third.
        residuals = np.sqrt(3) * (factors.below - factors.above)[0, 0]
        return (residuals[:, None] * answers.x).reshape(-1, answers.x.shape[1])

    def _cumulative(self, state: Array, answers: _Answers) -> Array:
        """Return the probability (K, J, L - 1, U) of each level or a lower one."""
        mu, gaps = self._predictors(self.kernel(state), answers)
        thresholds = np.insert(gaps.cumsum(-2), 0, 0.0, axis=-2)[:, :, : self.sizes[0] - 1]
        return expit(thresholds - mu[:, :, None])

    def _probabilities(self, state: Array, answers: _Answers) -> Array:
        """Return the levels' probabilities (K, U, J L)."""
        own = np.diff(self._cumulative(state, answers), axis=-2, prepend=0.0, append=1.0)
        return transposed(own.reshape(len(state), len(self.cells), own.shape[-1]))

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
        return [items] * self.constant + [further] * bool(names)

    def dpars(self, state: Array, rows: Rows) -> dict[str, Array]:
        mu, gaps = self._predictors(self.kernel(state), self._answers(rows))
        gaps = np.broadcast_to(gaps[0], (*gaps.shape[1:3], mu.shape[-1]))
        return {p.name: mu[k, j] for k, j, p in self._locations.cells} | {
            p.name: gaps[divmod(c, self._G)] for _, c, p in self._gaps.cells
        }

    def draw(self, state: Array, rows: Rows, classes: Array, rng: np.random.Generator) -> Array:
        own = self._cumulative(state, self._answers(rows))[classes, ..., np.arange(len(classes))]
        return (own < rng.random((*own.shape[:2], 1))).sum(-1)
