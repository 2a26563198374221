"""Which models of a grid can win, which deserve a longer search, and what to say of the winner."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from frmpy.core import Fit
from frmpy.exceptions import DegenerateFitError, InputError, PointMassError, warn
from frmpy.inference.priors import with_prior_checked
from frmpy.models.checks import objections
from frmpy.results.markov import results_of
from frmpy.selection.cells import GridSearch, Outcome, Plan, is_nested
from frmpy.selection.grid import Cell, Key, Unfinished, Verdict, describe
from frmpy.selection.ratings import without_scale_classes

# In any criterion, the gap past which the evidence is very strong (Kass and Raftery, 1995).
_DECISIVE = 10.0
# A model may end this far below one nested in it, through the tolerance of convergence alone.
_NESTING_SLACK = 1e-4


class Ranking:
    """Judges the outcomes of a search, and has it look longer at the models that could win."""

    def __init__(self, search: GridSearch, criterion: str) -> None:
        self._search, self._criterion = search, criterion
        self._judged: dict[Key, tuple[Outcome, Cell]] = {}

    def cells(self) -> dict[Key, Cell]:
        """Return every cell, once the winner and its rivals have had their own searches."""
        rated = without_scale_classes(self._deepened({}), self._criterion)
        at_an_end = {key: c for key, c in rated.items() if c.verdict is Verdict.FLOOR_OR_CEILING}
        return self._deepened(at_an_end) if at_an_end else rated

    def _deepened(self, set_aside: Mapping[Key, Cell]) -> dict[Key, Cell]:
        search = self._search
        while True:
            cells = {**self._current(), **set_aside}
            values = _values(cells, self._criterion)
            rivals = {*cells}  # until some cell can win
            if values:
                least, winner = min(values.values()), min(values, key=values.__getitem__)
                rivals = {key for key, value in values.items() if value <= least + _DECISIVE}
                # A sample can hide a small class, and only a model's own search looks for it.
                if (more := winner._replace(K=winner.K + 1)) in cells and search.is_sampled(more):
                    rivals.add(more)
                # A structure that could have won with more classes may yet win with fewer.
                # It goes first, since it may leave the others no chance.
                most = min((key.K for key in set_aside), default=0) - 1
                hopeful = {
                    key._replace(K=most)
                    for key, cell in set_aside.items()
                    if cell.results and cell.results.fit.criterion(self._criterion) <= least
                }
                rivals = (hopeful & cells.keys()) - search.searched or rivals
            if not (rivals := rivals - search.searched):
                return cells
            search.deepen(rivals)

    def _current(self) -> dict[Key, Cell]:
        cells: dict[Key, Cell] = {}
        sound: dict[Key, float] = {}
        for key, plan in self._search.plans.items():
            outcome = self._search.outcomes[key]
            if key not in self._judged or self._judged[key][0] is not outcome:
                self._judged[key] = outcome, self._cell(plan, outcome)
            cells[key] = cell = self._judged[key][1]
            if outcome.fit and not cell.reason:
                if reason := _shortfall(outcome.fit, key, sound):
                    cells[key] = cell._replace(reason=reason, verdict=Verdict.BELOW_NESTED)
                else:
                    sound[key] = outcome.fit.record.llf
        return cells

    @staticmethod
    def _cell(plan: Plan, outcome: Outcome) -> Cell:
        (fit, error, finish), model = outcome, plan.model
        if isinstance(error, DegenerateFitError):
            kind = Verdict.POINT_MASS if isinstance(error, PointMassError) else Verdict.COLLAPSED
            return Cell(None, model.df_model, str(model.explained(error)), kind)
        if fit is None:
            return Cell(None, model.df_model, str(error), Verdict.NOT_FITTED)
        if finish:
            finished = lambda: results_of(model, replace(finish(), errors=plan.errors))  # noqa: E731
            return Cell(Unfinished(fit, finished), model.df_model)
        try:
            fit = with_prior_checked(fit)
            found = [(note, verdict) for note, _, verdict in objections(fit) if verdict]
        except InputError as refusal:
            return Cell(None, model.df_model, str(refusal), Verdict.NOT_FITTED)
        reason, verdict = found[0] if found else ("", None)
        results = results_of(model, replace(fit, errors=plan.errors))
        return Cell(results, model.df_model, reason, verdict)


def _values(cells: Mapping[Key, Cell], criterion: str) -> dict[Key, float]:
    """Return the criterion of each cell that can win."""
    sound = {key: cell.results for key, cell in cells.items() if cell.results and not cell.reason}
    return {key: results.fit.criterion(criterion) for key, results in sound.items()}


def _shortfall(fit: Fit, key: Key, earlier: Mapping[Key, float]) -> str:
    """Say that a cell's maximum is below that of one nested in it, if it is."""
    # Under a prior, or with classes held to a baseline's, a larger model can rightly be lower.
    if fit.problem.prior or fit.problem.baseline:
        return ""
    highest = fit.record.llf + fit.record.gain_by_crossing + _NESTING_SLACK
    for inner in reversed([inner for inner, llf in earlier.items() if llf > highest]):
        if is_nested(inner, key):
            return (
                f"Its best regular maximum, {fit.record.llf:.2f}, is below that of {inner.model} "
                f"with K={inner.K}, which is nested in it. Higher starts collapsed."
            )
    return ""


def warn_of_winner(cells: Mapping[Key, Cell], criterion: str, dimensions: Sequence[str]) -> None:
    """Give the warnings that the winner's own fit would, and name a far better model set aside.

    Spurious maxima and collapses are usual among the models with too many classes. So they count
    only where no model with as many classes is left.
    """
    if not (values := _values(cells, criterion)):
        return
    winner, most = min(values, key=values.__getitem__), max(key.K for key in values)
    if (results := cells[winner].results) and not isinstance(results, Unfinished):
        for note, category, _ in objections(results.fit):
            warn(note, category)
    for key, cell in sorted(cells.items(), key=lambda pair: pair[0].K):
        gap = values[winner] - cell.results.fit.criterion(criterion) if cell.results else 0.0
        is_next = most == winner.K < key.K
        if cell.verdict is Verdict.POINT_MASS and is_next:
            standing = "has a class that the winner lacks"
        elif gap > _DECISIVE and (cell.verdict is not Verdict.SPURIOUS or is_next):
            standing = f"is better by {gap:.0f} in {criterion.upper()}"
        else:
            continue
        name = ", ".join(filter(None, [describe(dimensions, key.labels), key.model]))
        note = f"The best model has K={winner.K}, but {name} with K={key.K} {standing}"
        return warn(f"{note}, and was set aside. {cell.reason}", UserWarning)
