"""What follows from the classes: the mean or probabilities of one or more outcomes in each."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import TypeVar

import numpy as np
import pandas as pd

from frmpy import design
from frmpy.core import Fit, Problem, Sample
from frmpy.data import INTERCEPT
from frmpy.exceptions import InputError
from frmpy.families import FamilyLike
from frmpy.inference.small_classes import support_of_cases
from frmpy.inference.wald import UNIT, Wald, critical_value, interval, ratios
from frmpy.linalg import Array
from frmpy.report import Report, as_estimates, estimates_table, list_names
from frmpy.stepwise.equality import EqualityTests
from frmpy.stepwise.first import FirstStep
from frmpy.stepwise.last import LastStep
from frmpy.stepwise.methods import Method, choose_method
from frmpy.stepwise.outcomes import Outcome, read_outcome
from frmpy.stepwise.results import StepwiseResults, format_tests
from frmpy.stepwise.variables import Columns
from frmpy.stepwise.variance import influences
from frmpy.typing import Codes, Data, EvalEnv

Value = TypeVar("Value")

# A BCH mean that is this many errors out of range is seldom so by chance.
_BEYOND_CHANCE = 2


class DistalResults(StepwiseResults):
    """`params` holds the class means ``class<k>``, or probabilities ``class<k>[<level>]``.

    Both are on the outcome's own scale, and averaged over all the units' covariates. The
    covariates' slopes follow them, on the link scale. A "weibull" outcome ends with the log hazard
    ratios ``log_hr[class<k>]``, against the last class, and ``log_hr[<covariate>]``.

    Attributes
    ----------
    outcome, family : str
    """

    def __init__(self, method: Method, outcome: Outcome, right: str) -> None:
        self.outcome, self.family, self._levels = outcome.name, outcome.family, outcome.levels
        self._heading = [("Outcome", f"{self.outcome} ({self.family})")]
        self._means_title = "Class Probabilities" if self._levels else "Class Means"
        if outcome.adjusted:
            self._heading.append(("Covariates", f"{right} ({outcome.link} link)"))
            self._means_title = f"Adjusted {self._means_title}"
        first, variables, rows = method.first, outcome.variables, outcome.variables.rows
        # A likelihood must let the covariates predict the class too, or it would confound the two.
        gate = right if method.is_likelihood else INTERCEPT
        last = LastStep(first, variables, gate, outcome.components)
        equations = method.solve(last)
        # Without covariates one row stands for all.
        averaged = rows if outcome.adjusted else rows.take(np.zeros(1, dtype=int), np.ones(1))
        fit = Fit(Problem(last.likelihood, Sample(averaged, variables.moments)), last.working)
        self.K, self.classes = first.K, first.fit.problem.classes
        tests = EqualityTests(method, outcome, fit, {"all classes": range(self.K), **self._pairs()})
        of_estimates, of_tests = influences(first, equations, tests.equations)
        are_plain_means = not (method.is_likelihood or outcome.adjusted)
        covariance = of_estimates.covariance(last.bread, variables.nobs, are_plain_means)

        def reported(working: Array) -> Array:
            return outcome.reported(Fit(fit.problem, working))

        estimates = pd.Series(reported(fit.working), outcome.names(self.classes))
        moved = np.setdiff1d(np.arange(len(fit.working)), fit.likelihood.parameters_of(0))
        jacobian = covariance.differentiate(reported, fit.working, moved)
        super().__init__(method, variables, estimates, jacobian, covariance)
        shares = fit.likelihood.class_probabilities(fit.state, averaged)
        self._shares = np.average(shares, 1, averaged.weights)
        self._variance = float(np.cov(rows.responses[:, 0], aweights=rows.weights, ddof=0))
        self._count, self._slopes = self.K * max(len(self._levels), 1), list(outcome.slopes)
        picks = np.eye(len(estimates))
        self._hazards = picks[self._count + len(self._slopes) :]
        # These rows (K, len(params)) pick what is compared between classes, for a numeric outcome.
        self._compared = picks[: self.K]
        if outcome.has_hazards:  # mean times are extrapolated, and too skewed to be compared
            self._compared = np.insert(self._hazards[: self.K - 1], self.K - 1, 0.0, axis=0)
        self._support, self._notes = outcome.support, [*outcome.notes, *self._notes]
        self._equality = tests.table(of_tests.variance(), self._degrees)
        self._notes.append("The omnibus and pairwise tests are score tests.")
        if len(untested := self._equality.index[self._equality["pvalue"].isna()]):
            self._notes.append(
                f"No p-value for {list_names([*untested])}: the outcome is too rare or too skewed "
                "for classes of this size, or the fit or its clusters cannot tell."
            )
        if self.method == "bch":
            self._check_range(*outcome.bounds)
        at_limit = np.isclose(estimates.to_numpy()[:, None], outcome.bounds, atol=1e-4).any(1)
        self._warn_of_problems(at_limit & (np.arange(len(estimates)) < self._count))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return intervals, with the limits in the columns 0 and 1.

        They are symmetric on the logit scale for probabilities, and on the log scale for counts.
        Within one error of a bound, where those scales would make them boundless, they are Wald
        intervals cut at the bound. An estimate out of range keeps its plain Wald interval.
        """
        limits, (low, high) = super().conf_int(alpha), self._support
        values, errors = self.params.to_numpy(), self.bse.to_numpy()
        gap = np.minimum(values - low, high - values)
        inside = (np.arange(len(values)) < self._count) & (gap > -1e-8)
        stretched = interval(values, errors, self._support, critical_value(alpha, self.df_resid)).T
        bounded = np.where((gap > errors)[:, None], stretched, limits.clip(low, high))
        limits.loc[inside] = bounded[inside]
        return limits

    def _check_range(self, low: float, high: float) -> None:
        means = self._estimates.iloc[: self._count]
        excess = np.maximum(low - means, means - high)
        if not len(outside := means[excess > 1e-8]):
            return
        found = list_names([f"{name} = {value:.3g}" for name, value in outside.items()])
        note = f"A BCH estimate is out of range for {self.outcome!r}: {found}."
        # A class with no cases has hardly any error of its own, so it must miss by a case too.
        case = 1 / (self._shares * self.nobs).repeat(self._count // self.K)
        if (excess > np.fmax(_BEYOND_CHANCE * self.bse.iloc[: self._count], case)).any():
            self.problems.append(
                f"{note} Negative BCH weights seldom do that much by chance. The outcome may be "
                "related to the responses within a class, which biases every method: make it a "
                "response of the fit, or add classes."
            )
        else:
            self._notes.append(f"{note} Negative BCH weights do that by chance near a limit.")

    @property
    def class_means(self) -> pd.DataFrame:
        """A row for each class, with its mean or with each level's probability."""
        values = self._estimates.to_numpy()[: self._count].reshape(self.K, -1)
        columns = list(self._levels) or [self.outcome]
        return pd.DataFrame(values, self.classes, columns, copy=True)

    @np.errstate(all="ignore")
    def effect_sizes(self) -> pd.DataFrame:
        """Return the standardised difference of each pair of classes; NaN for a survival time.

        For means it is Cohen's ``d``: the difference over the pooled SD within the classes, whose
        variance is the outcome's less that of the class means. For probabilities p it is Cohen's
        ``h``, the difference in 2 arcsin sqrt(p), in a column ``h[<level>]`` for each level.
        """
        means = self.class_means.to_numpy()
        if self._support == UNIT:
            scaled = 2 * np.arcsin(np.sqrt(means.clip(0, 1)))
            columns = [f"h[{level}]" for level in self._levels] or ["h"]
        else:
            between = self._shares @ (means - self._shares @ means) ** 2
            within = np.nan if len(self._hazards) else self._variance - between
            scaled, columns = means / np.sqrt(within), ["d"]
        pairs = self._pairs()
        return pd.DataFrame([scaled[a] - scaled[b] for a, b in pairs.values()], [*pairs], columns)

    def _pairs(self) -> dict[str, tuple[int, int]]:
        pairs = combinations(range(self.K), 2)
        return {f"{self.classes[k]} - {self.classes[other]}": (k, other) for k, other in pairs}

    @np.errstate(all="ignore")
    def odds_ratios(self, alpha: float = 0.05, reference: Hashable = None) -> pd.DataFrame:
        """Return each class's odds of the outcome over those of a reference class.

        The odds are of 1 against 0, or of each level against the first. They are those of
        `class_means`, and so averaged over any covariates. A probability of 0 gives no ratio.
        There is no ``pvalue`` where either class expects under 12 of either answer under the
        null; `pairwise_tests` still holds there.

        Parameters
        ----------
        reference : optional
            A class's name or, if none has that name, its number from 1. By default the last.
        """
        if self._support != UNIT:
            raise InputError(
                f"odds_ratios needs a binary or categorical outcome, and not {self.family!r}. "
                "See effect_sizes()."
            )
        (base, others), p = self._reference(reference), self.class_means.to_numpy()
        steps = self._jacobian[: self._count].reshape(*p.shape, -1)
        if not self._levels:
            p, steps = np.hstack([1 - p, p]), np.hstack([-steps, steps])
        # A log odds ratio is far from normal if a cell of its table expects few cases.
        cases = np.outer(self._shares, self._shares @ p) * self.nobs
        cases = np.delete(np.minimum(cases, cases[base]), base, axis=0)
        support = support_of_cases(np.minimum(cases[:, 1:], cases[:, :1]).ravel())
        p = np.where(p > 1e-8, p, np.nan)

        def contrasted(logs: Array) -> Array:
            odds = logs[:, 1:] - logs[:, :1]
            return np.concatenate(np.delete(odds - odds[base], base, axis=0))

        index = pd.Index(others, name="class")
        if self._levels:
            index = pd.MultiIndex.from_product([index, self._levels[1:]], names=["class", "level"])
        covariance = self._covariance.of(contrasted(steps / p[..., None]))
        values = pd.Series(contrasted(np.log(p)), index)
        logs = Wald(values, covariance, self._degrees, support)
        return as_estimates(ratios(logs, alpha), alpha).assign(pvalue=logs.pvalues)

    def hazard_ratios(self, alpha: float = 0.05, reference: Hashable = None) -> pd.DataFrame:
        """Return each class's hazard over that of a reference class, then the covariates' ratios.

        The classes share the Weibull shape, so the ratios hold at every time.

        Parameters
        ----------
        reference : optional
            A class's name or, if none has that name, its number from 1. By default the last.
        """
        table = self._hazard_table(alpha, reference)
        return as_estimates(table, alpha).assign(pvalue=table["p"])

    def _hazard_table(self, alpha: float, reference: Hashable = None) -> pd.DataFrame:
        if not len(self._hazards):
            raise InputError(f'hazard_ratios needs family="weibull", and not {self.family!r}.')
        base, others = self._reference(reference)
        classes = np.delete(self._compared - self._compared[base], base, axis=0)
        rows = np.vstack([classes, self._hazards[self.K - 1 :]])
        return ratios(self._contrasts(rows, pd.Index([*others, *self._slopes])), alpha)

    def omnibus_test(self) -> pd.Series:
        """Test that all the classes are alike: the score ``statistic``, ``df`` and ``pvalue``."""
        return self._equality.iloc[0].copy()

    def pairwise_tests(self) -> pd.DataFrame:
        """Test each pair of classes, as `omnibus_test` does all.

        Returns
        -------
        DataFrame
            ``statistic``, ``df``, ``pvalue``, and ``pvalue_holm`` adjusted for the number of
            pairs. For a numeric outcome, the ``difference`` and its ``error`` come first; for a
            "weibull" one, that is the log of the hazard ratio.
        """
        tests = self._equality.iloc[1:].copy()
        # statsmodels' multipletests collects garbage, which takes longer than the whole analysis.
        ascending = tests["pvalue"].sort_values()
        tests["pvalue_holm"] = (ascending * np.arange(len(tests), 0, -1)).cummax().clip(upper=1)
        if not self._levels:
            contrasts = [self._compared[a] - self._compared[b] for a, b in self._pairs().values()]
            differences = self._contrasts(np.vstack(contrasts), tests.index)
            tests.insert(0, "difference", differences.params)
            tests.insert(1, "error", differences.bse)
        return tests

    def renumbered(self, order: Sequence[int]) -> Wald:
        K, order, matrix = self.K, list(order), np.eye(len(self._estimates))
        matrix[: self._count] = matrix[np.arange(self._count).reshape(K, -1)[order].ravel()]
        if len(self._hazards):
            logs = self._compared[order]
            matrix[-len(self._hazards) :][: K - 1] = logs[:-1] - logs[-1]
        return self._contrasts(matrix, self._estimates.index)

    def _sections(self, alpha: float) -> dict[str, pd.DataFrame]:
        table, df = self.table(alpha), self.df_resid
        slopes = table.iloc[self._count :][: len(self._slopes)]
        hazards = self._hazard_table(alpha) if len(self._hazards) else table[:0]
        return {
            self._means_title: estimates_table(table.iloc[: self._count, :4], alpha),
            "Covariate Effects": estimates_table(slopes, alpha, df),
            f"Hazard Ratios, against {self.classes[-1]}": estimates_table(hazards, alpha, df),
            "Omnibus Test": format_tests(self._equality.iloc[:1]),
            "Pairwise Tests": format_tests(self.pairwise_tests()),
        }


class DistalOutcomes(Mapping[str, DistalResults]):
    """Each outcome's `DistalResults`, by name, from the units that have that outcome.

    The tables are those of `DistalResults`, stacked under an outer index level, ``outcome``.
    """

    def __init__(self, results: Mapping[str, DistalResults]) -> None:
        self._results = results

    def __getitem__(self, name: str) -> DistalResults:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def _stacked(self, table: Callable[[DistalResults], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({name: table(self[name]) for name in self}, names=["outcome"])

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._stacked(lambda result: result.params)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._stacked(lambda result: result.bse)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return intervals, with the limits in the columns 0 and 1."""
        return self._stacked(lambda result: result.conf_int(alpha))

    @property
    def class_means(self) -> pd.DataFrame:
        """A row for each class, and a column for each outcome, or ``outcome[level]``."""
        tables = [
            result.class_means.add_prefix(f"{name}[").add_suffix("]")
            if result.family == "categorical"
            else result.class_means.set_axis([name], axis=1)
            for name, result in self.items()
        ]
        return pd.concat(tables, axis=1)

    def omnibus_test(self) -> pd.DataFrame:
        """Test that all the classes are alike, in a row for each outcome."""
        return self._stacked(lambda result: result.omnibus_test().to_frame().T).droplevel(1)

    def pairwise_tests(self) -> pd.DataFrame:
        """Test each pair of classes. Holm's adjustment is within each outcome."""
        return self._stacked(DistalResults.pairwise_tests)

    def effect_sizes(self) -> pd.DataFrame:
        """Return the effect size of each pair of classes."""
        return self._stacked(DistalResults.effect_sizes)

    def summary(self, alpha: float = 0.05, *, digits: int | None = None) -> Report:
        """Join the outcomes' summaries, with intervals of level 1 - alpha.

        `digits` sets the decimals; by default each row shows two digits of its error.
        """
        reports = {name: result.summary(alpha) for name, result in self.items()}
        header = [line for report in reports.values() for line in report.header]
        tables = {f"{title} ({y})": x for y in self for title, x in reports[y].cells.items()}
        notes = dict.fromkeys(note for report in reports.values() for note in report.notes)
        return Report(header, tables, list(notes), digits)

    def __repr__(self) -> str:
        return f"<DistalOutcomes of {', '.join(self)}>"


def _by_outcome(
    keyword: str, given: Value | Mapping[str, Value], names: Sequence[str]
) -> Callable[[str], Value | None]:
    """Return each outcome's value of an argument that may be a mapping by outcome."""
    if not isinstance(given, Mapping):
        return lambda _: given
    if odd := [name for name in given if name not in names]:
        raise InputError(f"{keyword} names {odd[0]!r}, which is not among the outcomes.")
    return given.get


def distal(
    fit: Fit,
    outcome: str | list[str],
    method: str = "bch",
    family: FamilyLike | Mapping[str, FamilyLike] | None = None,
    covariates: str | None = None,
    assignment: str = "modal",
    data: Data | None = None,
    *,
    event: str | Mapping[str, str] | None = None,
    missing_values: Codes = None,
    eval_env: EvalEnv = 0,
) -> DistalResults | DistalOutcomes:
    """Compare the classes on an outcome, allowing for errors of classification.

    Parameters
    ----------
    outcome : str or list of str
        A column, or an expression such as ``"np.log(income)"``. A list gives `DistalOutcomes`,
        and `family` and `event` may then be dicts by outcome.
    method : {"bch", "ml", "two-step", "naive"}
        "bch" assumes nothing about the outcome's distribution; "ml" and "two-step" need the
        right `family`.
    family : str or family, optional
        "categorical", or any family of `Mixture`. By default text and categoricals are
        categorical, 0 and 1 binomial, and other numbers Gaussian, except that "ml" and
        "two-step" take overdispersed whole numbers from 0 as negative binomial.
    covariates : str, optional
        A right side to adjust for, with slopes common to the classes.
    event : str, optional
        For a survival time, the column that is 1 where it was observed and 0 where it was
        censored. The family is then by default "weibull", which adds `hazard_ratios`.
    assignment, data, missing_values, eval_env
        As for `membership`.

    Returns
    -------
    DistalResults
        With `params` (the class means first), `bse`, `omnibus_test`, `pairwise_tests`,
        `effect_sizes`, `odds_ratios` and `summary`.
    """
    namespace = design.capture(eval_env, reference=2)  # the caller of the results' method
    names = list(outcome) if isinstance(outcome, list | tuple | pd.Index) else [outcome]
    if not (names and all(isinstance(x, str) for x in names) and len({*names}) == len(names)):
        raise InputError(
            "outcome must be one column's name or an expression, or a list of different ones. "
            "Pass other data as data=."
        )
    if not isinstance(covariates, str | None):
        raise InputError(f'covariates must be text such as "~ age + sex", not {covariates!r}.')
    family_of, event_of = _by_outcome("family", family, names), _by_outcome("event", event, names)
    right = INTERCEPT if covariates is None else design.right_side(covariates)
    results = {}
    with np.errstate(all="ignore"):
        first = FirstStep(fit)
        columns = Columns(first.observations, data, missing_values, namespace)
        for name in names:
            variables = read_outcome(columns, name, family_of(name), event_of(name), right)
            chosen = choose_method(first, variables, method, assignment)
            model = Outcome(first.K, variables, right, family_of(name), chosen.is_likelihood)
            results[name] = DistalResults(chosen, model, right)
    return results[outcome] if isinstance(outcome, str) else DistalOutcomes(results)
