"""Search the models of a grid together.

The cells of a large grid are first swept, each starting from its neighbours' maxima. Those that
could win, and all the cells of a small grid, also get the very search that a plain fit would, from
the same random numbers. So they end no lower than that fit. Every cell starts from the maxima of
the cells nested in it too.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from frmpy.core import ErrorSettings, Fit, Problem
from frmpy.core.classification import classification_of
from frmpy.core.fit import Sums
from frmpy.core.information import TOLERANCE
from frmpy.core.labels import overlap
from frmpy.covariance import STRUCTURES
from frmpy.data import LocalSource, Rows, one_blas_thread
from frmpy.estimation import SearchOptions, search
from frmpy.estimation.conclusion import has_twins
from frmpy.estimation.effort import nested_samples, sample_sizes
from frmpy.estimation.exploration import Exploration, first_effort
from frmpy.estimation.multistart import conclude
from frmpy.estimation.point_masses import Heap, heaps_of, refuse_point_masses
from frmpy.estimation.pool import Candidate
from frmpy.estimation.sweeps import glance, series_of, sweep
from frmpy.exceptions import DegenerateFitError, InputError
from frmpy.observations import Observations
from frmpy.parallel import Progress, in_threads
from frmpy.selection.grid import Key, Labels
from frmpy.specification import Model

T = TypeVar("T")

# Papers print every model of a grid up to this size, so each gets its own search.
_SMALL_GRID = 12
# In log-likelihood: a nested model this far behind a cell has nothing to lend it.
_BEHIND = 0.5


class Varied(Model, Protocol):
    """A `MixtureModel`, as a grid builds and varies it."""

    structures: ClassVar[Sequence[str]]
    observations: Observations
    df_model: int
    from_formula: ClassVar[Callable[..., "Varied"]]

    def __init__(self, **arguments: object) -> None: ...
    def variant(self, name: str, K: int) -> "Varied": ...
    def require_fittable(self, prior: float, n_jobs: int | None) -> None: ...
    def require_enough_rows(self) -> None: ...
    def explained(self, error: DegenerateFitError) -> ValueError: ...


class Plan(NamedTuple):
    """A model, and how it is to be fitted. A cell's `problem` is under the `prior`."""

    model: Varied
    problem: Problem
    options: SearchOptions
    prior: float
    errors: ErrorSettings

    @property
    def may_wait(self) -> bool:
        """Whether a table's figures can be had without finishing the fit."""
        is_default = (options := self.options).tol == TOLERANCE and not options.method
        is_default &= options.maxiter is None
        is_default &= not (self.prior or self.problem.likelihood.labelled)
        return is_default and not self.errors.survey_design(self.model.observations)


class Outcome(NamedTuple):
    """A cell's fit, or why it has none.

    Attributes
    ----------
    finish : callable or None
        If it is given, it returns the fit. `fit` is then an outline of that, with the record and
        the classification that a table needs, but with no parameters.
    """

    fit: Fit | None
    error: DegenerateFitError | InputError | None = None
    finish: Callable[[], Fit] | None = None


@cache
def _is_simpler(inner: str, outer: str) -> bool:
    return inner != outer and STRUCTURES[inner].nested_in(STRUCTURES[outer])


def is_nested(inner: Key, outer: Key) -> bool:
    """Say whether one cell's model is a special case of another's."""
    if inner.labels != outer.labels:
        return False
    if inner.model == outer.model:
        return inner.K < outer.K
    return inner.K <= outer.K and _is_simpler(inner.model, outer.model)


class GridSearch:
    """The search of some cells, which each come after those nested in them.

    Attributes
    ----------
    plans : mapping of Key to Plan
    outcomes : dict of Key to Outcome
    searched : set of Key
        The cells that have had the search of a plain fit.
    """

    def __init__(
        self, plans: Mapping[Key, Plan], rng: np.random.Generator, threads: int, bar: Progress
    ) -> None:
        self.plans, self._rng, self._threads, self._bar = plans, deepcopy(rng), threads, bar
        self.outcomes: dict[Key, Outcome] = {}
        self.searched: set[Key] = set()
        self._members: dict[Key, Exploration] = {}
        self._concluded: dict[Key, float] = {}
        self._lent: set[tuple[Candidate, Key]] = set()
        self._heaps: dict[Labels, list[Heap]] = {}
        if not all(isinstance(plan.problem.source, LocalSource) for plan in plans.values()):
            self._threads = 1  # rows held on a cluster are spread out already
        # A class that a formula names must be the baseline's, which no neighbour knows of.
        alone = [key for key, plan in plans.items() if plan.problem.baseline]
        series = self._join([key for key in plans if key not in alone], rng)
        asked = [key for key, plan in plans.items() if plan.options.starts]
        plain = {*plans} if len(plans) <= _SMALL_GRID else {*alone, *asked}
        self._search_alone(plain)

        def search_series(keys: Sequence[Key]) -> None:
            members = [self._members[key] for key in keys]
            if keys[-1] in plain:
                return glance(members)
            sweep(members)
            # Outlines are mostly Python, so they are made while other threads run compiled code.
            for key, member in zip(keys, members, strict=True):
                if _can_outline(self.plans[key], member):
                    self._conclude_one(key)

        self._each(search_series, series[::-1])
        self._conclude()

    def deepen(self, keys: Collection[Key]) -> None:
        """Give some more cells the search of a plain fit."""
        self._search_alone(keys)
        self._conclude()

    def is_sampled(self, key: Key) -> bool:
        """Say whether a cell's search begins on a sample of the rows."""
        problem = self.plans[key].problem
        is_local = isinstance(problem.source, LocalSource)
        return not is_local or bool(sample_sizes(problem.likelihood, problem.source))

    def _each(self, function: Callable[[T], object], items: Sequence[T]) -> None:
        def work(item: T) -> None:
            with np.errstate(all="ignore"):
                function(item)

        with one_blas_thread():
            for _ in in_threads(work, items, self._threads):
                self._bar.tick()

    def _join(self, keys: Iterable[Key], rng: np.random.Generator) -> list[list[Key]]:
        """Give each cell a member, and return the series."""
        series = [list(run) for _, run in groupby(keys, lambda key: (key.labels, key.model))]
        rows: dict[Labels, Rows] = {}
        for *_, largest in reversed(series):
            if largest.labels not in rows:
                problem = replace(self.plans[largest].problem)  # which keeps no prepared rows
                rows[largest.labels] = nested_samples(problem)[0]
                self._heaps[largest.labels] = heaps_of(problem.likelihood, rows[largest.labels])
        for run in series:
            generator = np.random.default_rng(rng.integers(2**63))
            problems = [self.plans[key].problem for key in run]
            lenient = self.plans[run[0]].options.allow_spurious
            with np.errstate(all="ignore"):
                members = series_of(problems, rows[run[0].labels], lenient, generator)
            self._members |= zip(run, members, strict=True)
        return series

    def _search_alone(self, keys: Collection[Key]) -> None:
        def one(key: Key) -> None:
            member, plan, rng = self._members.get(key), self.plans[key], deepcopy(self._rng)
            options = plan.options
            if member and not (member.is_sample or self.is_sampled(key)):
                # This is the very search of a single fit, and then the maxima known before it.
                effort = first_effort(plan.problem, member.sampler)
                alone = Exploration(member.sampler, rng, effort, options.allow_spurious)
                alone.begin(options.starts)
                alone.borrow(member.best_states(2))
                alone.rng, self._members[key] = member.rng, alone
                self._concluded.pop(key, None)
                return
            options = replace(options, hints=member.best_states(1) if member else [])
            estimate = partial(search, options=options, rng=rng)
            self.outcomes[key] = outcome = _attempt(lambda: Outcome(_fit(plan.problem, estimate)))
            if member and outcome.fit:
                member.borrow([outcome.fit.state])
            if member:
                self._concluded[key] = member.objective

        self._each(one, [key for key in reversed([*self.plans]) if key in keys])
        self.searched.update(keys)

    def _conclude(self) -> None:
        """Lend each cell the maxima of those nested in it, and bring the outcomes up to date."""
        by_size: dict[int, list[Key]] = {}
        for key in self._members:
            by_size.setdefault(key.K, []).append(key)

        def lend(keys: Sequence[Key]) -> None:
            for i, key in enumerate(keys):
                self._lend(key, [inner for inner in keys[:i] if is_nested(inner, key)])

        self._each(lend, [*by_size.values()][::-1])
        changed = [
            key
            for key, member in self._members.items()
            if key not in self._concluded or member.objective > self._concluded[key] + 0.01
        ]
        self._each(self._conclude_one, changed[::-1])

    def _lend(self, key: Key, nested: Sequence[Key]) -> None:
        """Run a cell from the two best maxima of cells with simpler covariances, if new."""
        member, states = self._members[key], []
        least = -np.inf if self.plans[key].options.starts else member.objective - _BEHIND
        lenders = sorted((self._members[inner] for inner in nested), key=lambda m: -m.objective)
        for lender in lenders[:2]:
            if (best := lender.best) and best.objective > least and (best, key) not in self._lent:
                self._lent.add((best, key))
                states.append(member.likelihood.from_nested(lender.likelihood, best.state))
        member.borrow(states)

    def _conclude_one(self, key: Key) -> None:
        member = self._members[key]
        outcome = _attempt(partial(_outcome, self.plans[key], member, self._heaps[key.labels]))
        earlier = self.outcomes.get(key) if member.is_sample else None
        self.outcomes[key] = max([outcome, earlier or outcome], key=_merit)
        self._concluded[key] = member.objective


def _attempt(work: Callable[[], Outcome]) -> Outcome:
    try:
        return work()
    except (DegenerateFitError, InputError) as error:
        return Outcome(None, error.with_traceback(None))


def _fit(problem: Problem, estimate: Callable[[Problem], Fit]) -> Fit:
    # The copy holds the prepared rows, so that they last no longer than the search.
    with np.errstate(all="ignore"), one_blas_thread():
        fit = estimate(replace(problem))
    fit.classification, fit.identification  # noqa: B018  (kept, while those rows are at hand)
    return replace(fit, problem=problem)


def _can_outline(plan: Plan, explored: Exploration) -> bool:
    """Say whether a cell has normal classes with no covariates, whose figures EM alone gives."""
    form = None if explored.is_sample else explored.em.form
    return bool(form and form.normals and form.normals.slopes.shape[2] == 1 and plan.may_wait)


def _outcome(plan: Plan, explored: Exploration, heaps: Sequence[Heap]) -> Outcome:
    """Return a cell's fit or, if it has settled on a sound maximum, just an outline."""
    problem = plan.problem
    finish = partial(_fit, problem, partial(conclude, options=plan.options, explored=explored))
    if not _can_outline(plan, explored):
        return Outcome(finish())
    explored.settle()
    if not ((best := explored.best) and best.is_settled and best.table is not None):
        return Outcome(finish())
    if has_twins(overlap(best.table[:-1], best.table[:-1], explored.sampler.rows.weights)):
        return Outcome(finish())
    refuse_point_masses(explored.sampler, heaps, best.state)
    record = explored.ledger.record(best.objective, best.verdict, plan.options)
    classification = classification_of(replace(problem, prepared=explored.data), best.state)
    sums = Sums(classification=classification)
    outline = Fit(problem, np.empty(0), record._replace(converged=True), sums=sums)
    return Outcome(outline, finish=finish)


def _merit(outcome: Outcome) -> tuple[bool, float]:
    return outcome.fit.record.merit if outcome.fit else (False, -np.inf)
