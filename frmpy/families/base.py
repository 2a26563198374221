"""The interface of a univariate family: a log-density and its derivatives by each predictor.

Every parameter of the distribution has a linear predictor, as in Rigby and Stasinopoulos (2005),
"Generalized additive models for location, scale and shape", Applied Statistics 54. Derivatives
that a family does not give are taken by central differences, and its distribution function by
numerical integration.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial, partialmethod
from typing import Generic, NoReturn, TypeVar, cast

import numpy as np
from scipy.special import expit

from frmpy.exceptions import InputError
from frmpy.families.expansions import Etas, Expansion, Triangle, by_differences, with_flow
from frmpy.families.integration import Density, integrated, series, summed
from frmpy.linalg import Array

# The response as `Family.prepare` returns it.
Response = TypeVar("Response")
# Computes `Family.scoring` when it is wanted.
Scoring = Callable[[], tuple[Etas, Etas]]
# The log-density, with the functions that compute `Family.scoring` and `Family.hessian`.
Expanded = tuple[Array, Scoring, Callable[[], Triangle]]

_INVERSE_LINKS: Mapping[str, Callable[[Array], Array]] = {
    "identity": np.asarray,
    "log": np.exp,
    "logit": expit,
}
# The steps of five-point differences of a density, and of three-point ones of a costlier tail.
_STEP, _TAIL_STEP = 1e-3, 3e-4
# The methods that go with one density, and can be found from it.
_SHORTCUTS = {"evaluate": {"scoring"}, "expand": {"evaluate", "scoring", "hessian"}}
_DERIVATIVES = ("gradient", "hessian", "scoring", *_SHORTCUTS)
_TAILS = ("cdf", "sf", "expand_tail", "partial_mean")
# Without a formula for its cdf, a family is tested on this many rows, and summed up to this count.
_TESTED_ROWS, _MOST_SUMMED = 32, 100_000

# Past this value of log(nu) or -log(sigma), Student's t and the negative binomial differ from
# their limits by less than the rounding error of their gamma functions, so they are held there.
# So is the beta-binomial, past this log(phi).
LIMIT = 14.0


class Family(ABC, Generic[Response]):
    """A distribution for one class.

    A new family sets `name` and `links`, and defines `log_density` and `draw`. Derivatives and
    the distribution function are then numerical; override `gradient`, `hessian` and `cdf` to make
    them exact and faster. A subclass that replaces its parent's `log_density` inherits none of
    the parent's formulas for that density, and its mean is numerical too.

    Attributes
    ----------
    name : str
    links : mapping of str to str
        Each parameter's link: "identity", "log" or "logit". The first parameter is ``mu``.
        A fixed distribution has no links, and defines `mean`.
    spread : str
        The parameter, if `links` has it, by which a class can collapse onto a point.
    discrete, circular : bool
        Whether the values are whole numbers, or angles.
    domain : str
        Describes `supports`, for error messages.
    uses_trials : bool
    has_limit : tuple of str
        The parameters that turn the family into a simpler one as they go to infinity.
    masses : tuple of float
        The values that have a probability of their own, beside a density elsewhere.
    truncation : (float, float)
        The limits outside which no value could have been seen.
    coupled : bool
        Whether the parameters' estimates are so correlated that EM must move them together.
    can_fail : bool
        Whether some predictors give an impossible mean, and so a log-density of NaN.
    """

    name: str
    links: Mapping[str, str]
    spread = "sigma"
    discrete = circular = False
    domain = "real numbers"
    uses_trials = False
    has_limit: tuple[str, ...] = ()
    masses: tuple[float, ...] = ()
    truncation = (-np.inf, np.inf)
    coupled = can_fail = False

    def __init_subclass__(cls) -> None:
        """Replace whatever a class inherits that was worked out for another density."""
        super().__init_subclass__()
        # A parent's shortcut would bypass the methods that it stands for.
        for shortcut, parts in _SHORTCUTS.items():
            if parts & set(vars(cls)) and shortcut not in vars(cls):
                setattr(cls, shortcut, getattr(Family, shortcut))
        authors = [base for base in cls.__mro__ if {"log_density", "_expand"} & set(vars(base))]
        # The last is `Family` itself, and an `Exact` family knows which formulas hold for it.
        if len(authors) < 3 or "_expand" in vars(authors[0]):
            return
        newer = cls.__mro__[: cls.__mro__.index(authors[1])]
        replacements = {name: getattr(Family, name) for name in (*_DERIVATIVES, *_TAILS)}
        replacements["name"] = cls.__name__.lower()
        replacements["mean"] = partialmethod(_mean_from_density, parents_mean=cls.mean)
        replacements["draw"] = _refuse_to_draw
        for name, replacement in replacements.items():
            if not any(name in vars(base) for base in newer):
                setattr(cls, name, replacement)

    @abstractmethod
    def log_density(self, y: Response, eta: Etas) -> Array:
        """Return the log-density of y, as `prepare` left it."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, eta: Etas, trials: Array) -> Array:
        """Return one draw (n,) for each row of the parameters (n,)."""

    def supports(self, y: Array, trials: Array) -> Array:
        """Return whether each value can occur."""
        return np.isfinite(y)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the mean, for one trial."""
        negative, large = self.supports(np.array([-1.0, 2.0]), np.ones(2))
        return (-np.inf if negative else 0.0, np.inf if negative or large else 1.0)

    def prepare(self, y: Array, trials: Array) -> Response:
        """Return y, with any function of it that is worth computing only once."""
        return cast(Response, y)

    def natural(self, name: str, eta: Array) -> Array:
        """Return the named parameter on its own scale."""
        return _INVERSE_LINKS[self.links[name]](eta)

    def log_sd(self, eta: Array) -> Array:
        """Return roughly the log-SD, up to a constant, from the predictor of `spread`."""
        return eta

    def mean(self, eta: Etas, trials: Array) -> Array:
        """Return the expected response; by default ``mu``."""
        return self.natural("mu", eta[0])

    def resultant(self, eta: Etas) -> Array:
        """Return the expectation of exp(iY), if the family is `circular`."""
        raise NotImplementedError(f"The family {self.name} has no mean resultant.")

    @np.errstate(all="ignore")
    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        """Return P(Y <= y), for any finite y (n,) that has not been through `prepare`."""
        tested = [e[:_TESTED_ROWS] for e in eta], trials[:_TESTED_ROWS]
        is_too_long = self.discrete and y.max(initial=0) > _MOST_SUMMED
        if is_too_long or not self._adds_to_one(*tested, self.mean(*tested)):
            raise InputError(
                f"The distribution function of the family {self.name} cannot be found from its "
                "density. Give the family a method cdf(y, eta, trials), or supports(y, trials) if "
                "some values cannot occur."
            )
        if self.discrete:
            return self._summed(np.ones_like, y, eta, trials)
        upper = y > self.mean(eta, trials)
        tail = integrated(partial(self._density, eta, trials), y, upper, self.bounds)
        return np.where(upper, 1 - tail, tail)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        """Return P(Y > y); override it to resolve probabilities under 1e-16."""
        return np.maximum(1 - self.cdf(y, eta, trials), 1e-16)

    def tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        """Return `sf` if `upper`, and else `cdf`."""
        return (self.sf if upper else self.cdf)(y, eta, trials)

    def expand_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Expansion:
        """Return the log of `tail`, with its derivatives."""
        return self._tail_by_differences(y, eta, trials, upper, first=0)

    def _tail_by_differences(
        self, y: Array, eta: Etas, trials: Array, upper: bool, first: int
    ) -> Expansion:
        """Do as `expand_tail`, by the predictors from the `first` on. Equal rows share the work."""
        examples, copies = _distinct_rows([y, trials, *eta])

        def log_tail(moved: Etas) -> Array:
            limit, tries, *at = (at_rows(x, examples) for x in (y, trials, *eta[:first], *moved))
            return at_rows(self._log_tail(limit, at, tries, upper), copies)

        return by_differences(log_tail, eta[first:], self._steps(eta, _TAIL_STEP)[first:], 3)

    def _log_tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        """Return the log of `tail`, for arrays of any shapes that broadcast."""
        arrays = np.broadcast_arrays(y, trials, *eta)
        y, trials, *eta = (array.ravel() for array in arrays)
        above = 1 - (below := self.cdf(y, eta, trials))
        if (far := above < 0.01).any():  # Only there has the subtraction lost many digits.
            above[far] = self.sf(y[far], [e[far] for e in eta], trials[far])
        tail, rest = (above, below) if upper else (below, above)
        # Two tails near 1 differ by what they leave out.
        logs = np.log(np.maximum(tail, 1e-300))
        return np.log1p(-rest, out=logs, where=rest < 0.01).reshape(arrays[0].shape)

    @np.errstate(all="ignore")
    def partial_mean(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        """Return the part of the mean that the values above y (n,) give, or else the others."""
        mean = self.mean(eta, trials)
        if self.discrete:
            below = self._summed(np.asarray, y, eta, trials)
            return mean - below if upper else below
        far_side = integrated(lambda x: x * self._density(eta, trials, x), y, y > mean, self.bounds)
        return np.where((y > mean) == upper, far_side, mean - far_side)

    def _density(self, eta: Etas, trials: Array, y: Array) -> Array:
        """Return the density (n,) at any y, which is 0 outside the support."""
        possible = self.supports(y, trials)
        harmless = np.where(possible, y, 0.0 if self.discrete else 0.5)
        return np.where(possible, np.exp(self.log_density(self.prepare(harmless, trials), eta)), 0)

    def _summed(self, function: Density, y: Array, eta: Etas, trials: Array) -> Array:
        """Sum a function times the density, over the whole numbers from 0 to y (n,)."""
        y, trials, *eta = np.broadcast_arrays(y, trials, *eta)

        def terms(rows: Array, counts: Array) -> Array:
            return function(counts) * self._density([e[rows] for e in eta], trials[rows], counts)

        return summed(terms, np.minimum(y, trials) if self.uses_trials else y)

    def _adds_to_one(self, eta: Etas, trials: Array, centre: Array) -> bool:
        """Say whether the density adds up to 1, over the whole numbers from 0 if it is discrete."""
        total = self._expectation(np.ones_like, eta, trials, centre)
        return bool(np.all(np.abs(total - 1) < 1e-4))

    def _expectation(self, function: Density, eta: Etas, trials: Array, centre: Array) -> Array:
        """Sum or integrate a function times the density (n,), given a value in its bulk."""
        centre = centre + 0 * trials

        def terms(y: Array) -> Array:
            return function(y) * self._density(eta, trials, y)

        if self.discrete:
            return series(terms, np.minimum(centre, _MOST_SUMMED), _MOST_SUMMED)
        below, above = (integrated(terms, centre, side, self.bounds) for side in np.array([0, 1]))
        return below + above

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        """Return typical values of the predictors, and of a change in that of ``mu``.

        The arguments are the mean and SD of the response, and the mean number of trials.
        """
        if not self.links:
            return [], 1.0
        if self.links["mu"] == "identity":
            rest = [np.log(sd) if name == "sigma" else 0.0 for name in list(self.links)[1:]]
            return [mean, *rest], sd
        centre = np.log(mean) if self.links["mu"] == "log" and mean > 0 else 0.0
        return [centre] + [0.0] * (len(self.links) - 1), 1.0

    def gradient(self, y: Response, eta: Etas) -> Etas:
        """Return the derivative of the log-density by each predictor."""
        return self._differences(y, eta, mixed=False).gradient

    def hessian(self, y: Response, eta: Etas) -> Triangle:
        """Return the lower triangle of second derivatives, by rows."""
        return self._differences(y, eta, mixed=True).hessian

    def scoring(self, y: Response, eta: Etas) -> tuple[Etas, Etas]:
        """Return the gradient, and for each predictor a positive approximate information."""
        _, gradient, rows = self._differences(y, eta, mixed=False)
        if type(self).gradient is not Family.gradient:
            gradient = self.gradient(y, eta)
        # The squared slope alone is far too small where the density is nearly flat.
        return gradient, [np.fmax(g * g, -row[-1]) for g, row in zip(gradient, rows, strict=True)]

    def evaluate(self, y: Response, eta: Etas) -> tuple[Array, Scoring]:
        """Return `log_density`, and `scoring` for later; override it if they share much work."""
        return self.log_density(y, eta), lambda: self.scoring(y, eta)

    def expand(self, y: Response, eta: Etas) -> Expanded:
        """Return what `evaluate` does, and `hessian` for later."""
        return *self.evaluate(y, eta), lambda: self.hessian(y, eta)

    def check(self) -> None:
        """Raise an InputError unless `name` and `links` are as this class describes them."""
        kind, links = type(self), getattr(self, "links", None)
        subject = f"The family {kind.__name__}"
        if not isinstance(getattr(self, "name", None), str) or not isinstance(links, Mapping):
            raise InputError(f'{subject} must set name, and links such as {{"mu": "log"}}.')
        if not links and kind.mean is Family.mean:
            raise InputError(f"{subject} has no mu in its links, so it must define mean().")
        if links and next(iter(links)) != "mu":
            raise InputError(f'{subject} must call the first parameter in its links "mu".')
        for name, link in links.items():
            if link not in _INVERSE_LINKS and kind.natural is Family.natural:
                known = ", ".join(_INVERSE_LINKS)
                raise InputError(f"{subject} has {link!r} in its links; use one of {known}.")
            # A parameter is printed as its name, then its class: "mu" and "mu1" would clash.
            for taken in {"theta", *(set(links) - {name})}:
                if re.fullmatch(rf"{re.escape(taken)}\d*", name):
                    owner = "the mixing weights" if taken == "theta" else "another parameter"
                    raise InputError(
                        f"{subject} has {name!r} in its links, but {taken}1, {taken}2, ... name "
                        f"{owner}. Rename it."
                    )

    def _steps(self, eta: Etas, size: float) -> Etas:
        """Return a small change in each predictor, on its parameter's own scale."""
        steps, names = [np.array(size) for _ in eta], list(self.links)
        if self.links.get("mu") == "identity" and "sigma" in names:
            steps[0] = size * self.natural("sigma", eta[names.index("sigma")])
        return steps

    def _differences(self, y: Response, eta: Etas, mixed: bool) -> Expansion:
        return by_differences(partial(self.log_density, y), eta, self._steps(eta, _STEP), 5, mixed)

    def _identity(self) -> object:
        """Return what makes two families the same."""
        return type(self), repr(vars(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return self.name


def _distinct_rows(arrays: Etas) -> tuple[Array, Array]:
    """Return the positions of the distinct rows of arrays (..., n or 1), and each row's number."""
    key = sum(np.pi**i * x.flat[: x.shape[-1]] for i, x in enumerate(arrays))
    _, examples, copies = np.unique(key, return_index=True, return_inverse=True)
    # The key is of the first class alone, whose predictors may hide a difference.
    is_true = all((at_rows(x, examples[copies]) == x).all() for x in arrays)
    return (examples, copies) if is_true else (every := np.arange(len(copies)), every)


def at_rows(values: Array, rows: Array) -> Array:
    """Take some rows of values (..., n), unless they are (..., 1) and so stand for every row."""
    return values if values.shape[-1] == 1 else values.take(rows, -1)


@np.errstate(all="ignore")
def _mean_from_density(
    self: Family[Response], eta: Etas, trials: Array, parents_mean: Callable[..., Array]
) -> Array:
    """Return the expected response of a family whose parent's mean only says where its bulk is."""
    centre = parents_mean(self, eta, trials)
    if self.discrete:
        return self._expectation(np.asarray, eta, trials, centre)
    centre = np.where(centre > self.bounds[0], centre, 0.5)
    if not self._adds_to_one(eta, trials, centre):
        raise InputError(
            f"The mean of the family {self.name} cannot be found from its density. Give the family "
            "a method mean(eta, trials), or supports(y, trials) if some values cannot occur."
        )
    # About the centre, the quadrature's error is relative to the spread and not to the location.
    return centre + self._expectation(lambda y: y - centre, eta, trials, centre)


def _refuse_to_draw(self: object, *arguments: object, **keywords: object) -> NoReturn:
    raise InputError(
        f"The family {type(self).__name__} has its own log_density, so its parent's draw() does "
        "not hold for it. Give it a method draw too."
    )


class Exact(Family[Response]):
    """A family with formulas, whose density and derivatives share their work.

    They come from private methods, so a subclass that changes one may still call its parent's.
    """

    @abstractmethod
    def _expand(self, y: Response, eta: Etas) -> Expanded:
        """Do as `Family.expand` does."""

    def expand(self, y: Response, eta: Etas) -> Expanded:
        return self._expand(y, eta)

    def evaluate(self, y: Response, eta: Etas) -> tuple[Array, Scoring]:
        return self._expand(y, eta)[:2]

    def log_density(self, y: Response, eta: Etas) -> Array:
        return self._expand(y, eta)[0]

    def scoring(self, y: Response, eta: Etas) -> tuple[Etas, Etas]:
        return self._expand(y, eta)[1]()

    def gradient(self, y: Response, eta: Etas) -> Etas:
        return self._expand(y, eta)[1]()[0]

    def hessian(self, y: Response, eta: Etas) -> Triangle:
        return self._expand(y, eta)[2]()

    def _tail(self, y: Array, eta: Etas, trials: Array, upper: bool) -> Array:
        """Do as `Family.tail` does."""
        raise NotImplementedError(f"The family {self.name} has no distribution function.")

    def cdf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return self._tail(y, eta, trials, upper=False)

    def sf(self, y: Array, eta: Etas, trials: Array) -> Array:
        return self._tail(y, eta, trials, upper=True)

    def _scaled_tail(self, y: Array, eta: Etas, trials: Array, upper: bool, at: Array) -> Expansion:
        """Do as `expand_tail`, where the flow by ``mu`` is `at` times the density there."""
        log_density, scoring, _ = self.expand(self.prepare(at, trials), eta)
        others = self._tail_by_differences(y, eta, trials, upper, first=1)
        return with_flow(others, log_density + np.log(at), scoring()[0], upper)


class Wrapper(Exact[Response]):
    """A family made from an `inner` one, which it is like unless it says otherwise."""

    def __init__(self, inner: Family) -> None:
        self.inner, self.name, self.links = inner, inner.name, inner.links
        self.discrete, self.circular, self.domain = inner.discrete, inner.circular, inner.domain
        self.uses_trials, self.has_limit = inner.uses_trials, inner.has_limit
        self.masses, self.spread, self.coupled = inner.masses, inner.spread, inner.coupled
        self.can_fail, self.truncation = inner.can_fail, inner.truncation

    @property
    def bounds(self) -> tuple[float, float]:
        return self.inner.bounds

    def natural(self, name: str, eta: Array) -> Array:
        return self.inner.natural(name, eta)

    def log_sd(self, eta: Array) -> Array:
        return self.inner.log_sd(eta)

    def start(self, mean: float, sd: float, trials: float) -> tuple[list[float], float]:
        return self.inner.start(mean, sd, trials)

    def _identity(self) -> object:
        return self.inner, super()._identity()


def just_below(family: Family, limit: float) -> float:
    """Return the y at which a family's `cdf` is P(Y < limit)."""
    if family.discrete:
        return np.ceil(limit) - 1
    return np.nextafter(limit, -np.inf) if limit in family.masses else limit


def in_words(low: float, high: float) -> str:
    """Describe the range between two limits, of which one may be infinite."""
    ends = [("from", low), ("up to", high)]
    return " ".join(f"{word} {limit:.10g}" for word, limit in ends if np.isfinite(limit))


def is_among(y: Array, values: Iterable[float]) -> Array:
    """Say which of y (n,) are one of the values, allowing for rounding and for float32 storage."""
    found = np.zeros(y.shape, dtype=bool)
    for value in filter(np.isfinite, values):
        found |= np.abs(y - value) <= 1e-14 * abs(value)
        found |= abs(value) < 1e38 and y == float(np.float32(value))
    return found
