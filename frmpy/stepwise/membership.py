"""Who belongs to the classes: a multinomial regression of class on covariates."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from frmpy import design
from frmpy.core import ErrorSettings, Fit, Problem, Sample
from frmpy.core.fit import Sums
from frmpy.core.labels import class_number
from frmpy.exceptions import InputError
from frmpy.inference import predictions
from frmpy.inference.intervals import Prediction, get_prediction
from frmpy.inference.margins import MarginalEffects, get_margeff
from frmpy.inference.small_classes import clear_shares
from frmpy.inference.wald import Wald, joint_tests, ratios
from frmpy.linalg import Array
from frmpy.report import as_estimates, estimates_table
from frmpy.stepwise.first import FirstStep
from frmpy.stepwise.last import LastStep
from frmpy.stepwise.methods import Method, choose_method
from frmpy.stepwise.results import StepwiseResults, format_tests
from frmpy.stepwise.variables import Columns
from frmpy.stepwise.variance import influences
from frmpy.typing import Codes, Data, EvalEnv

# Log-odds with this error have an interval from never to always. Fewer units may be outliers.
_VAGUE_ERROR, _VAGUE_UNITS = 5.0, 3


class MembershipResults(StepwiseResults):
    """`params` holds ``theta<k>_<column>``: effects on class k's log-odds against `reference`."""

    def __init__(self, method: Method, last: LastStep, right: str, reference: int) -> None:
        (influence,) = influences(first := method.first, method.solve(last))
        self.formula, self.reference = f"class ~ {right}", reference
        self._against = str(first.fit.problem.classes[reference - 1])
        self._heading = [("Formula", self.formula), ("Reference", self._against)]
        K, parameters, variables = first.K, last.likelihood.parameters, last.variables
        described = variables.recipe.designs[right]
        self._columns, self._terms = described.columns, dict(described.terms)
        others = [k for k in range(K) if k != reference - 1]
        against = self._rebasing(K, reference, range(K))  # the gate's own reference is last
        names = [f"theta{k + 1}_{column}" for k in others for column in self._columns]
        estimates = pd.Series(against @ parameters.to_public(last.working), names)
        jacobian = against @ parameters.public_steps(np.eye(len(names)))
        covariance = influence.covariance(last.bread, variables.nobs)
        super().__init__(method, variables, estimates, jacobian, covariance)
        self.logit_slopes = [*estimates.index[np.tile(self._columns, K - 1) != "Intercept"]]
        # The last step is itself a fit, of a gate alone, and predicts as any fit does.
        sample = Sample(variables.observations(), variables.moments)
        problem = Problem(last.likelihood, sample, last.logits, names=self.names)
        errors = ErrorSettings(use_t=self.df_resid is not None, design_df=self._degrees.design)
        sums = Sums(covariance, first.fit.classification)
        self._fit = Fit(problem, last.working, errors=errors, sums=sums)
        support = clear_shares(self._fit) * self.nobs / len(self._columns)
        self.support = support[others].clip(max=support[reference - 1]).repeat(len(self._columns))
        self._check_separation(variables.rows.designs[right], others)
        self._warn_of_problems()

    def _check_separation(self, x: Array, others: list[int]) -> None:
        """Judge the log-odds at the rows (u, m), whose errors no coding of the terms changes."""
        blocks = self.cov_params().to_numpy().reshape(len(others), x.shape[1], len(others), -1)
        variances = np.array([((x @ blocks[i, :, i]) * x).sum(1) for i in range(len(others))])
        vague = variances > _VAGUE_ERROR**2
        if len(classes := np.array(others)[vague.sum(1) >= _VAGUE_UNITS]):
            self.problems.append(
                "The covariates nearly separate the classes: the log-odds of "
                f"{', '.join(str(self.classes[k]) for k in classes)} against {self._against} "
                f"have an error above {_VAGUE_ERROR:g} for {vague.any(0).sum()} rows. A class is "
                "probably all but absent at some values, so those odds ratios and Wald tests mean "
                "little. Compare the classes with distal(), or merge levels."
            )

    def odds_ratios(self, alpha: float = 0.05, reference: Hashable = None) -> pd.DataFrame:
        """Return the table of `MixtureResults.odds_ratios`, by default against `reference`."""
        reference = self.reference if reference is None else class_number(reference, self.classes)
        against = self._rebasing(self.reference, reference, range(self.K))
        labels = [label for k, label in enumerate(self.classes, 1) if k != reference]
        index = pd.MultiIndex.from_product([labels, self._columns], names=["class", "term"])
        odds = ratios(self._contrasts(against, index), alpha)
        odds = odds[index.get_level_values("term") != "Intercept"]
        return as_estimates(odds, alpha).assign(pvalue=odds["p"])

    def predict(self, newdata: Data | None = None) -> pd.DataFrame:
        """Return the class probabilities at the covariates of each row; NaN if it lacks one."""
        return predictions.predict(self._fit, newdata, "prior")

    def get_prediction(self, newdata: Data | None = None) -> Prediction:
        """Predict as `predict` does, with errors and with intervals between 0 and 1."""
        return get_prediction(self._fit, newdata, "prior")

    def get_margeff(
        self, at: str = "overall", method: str = "dydx", *, dummy: bool = False
    ) -> MarginalEffects:
        """Return the effects on the class probabilities; see `MixtureResults.get_margeff`."""
        return get_margeff(self._fit, at, method, dummy=dummy)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test that each term has no effect on any class: columns statistic, df and pvalue."""
        count = len(self._estimates)
        picks = np.eye(count).reshape(self.K - 1, -1, count)
        terms = {term: np.concatenate(picks[:, list(at)]) for term, at in self._terms.items()}
        terms.pop("Intercept", None)
        return joint_tests({term: self._contrasts(rows) for term, rows in terms.items()})

    def _rebasing(self, old: int, new: int, order: Sequence[int]) -> Array:
        """Return the map from log-odds against class `old` to those against `new`, from 1.

        The classes are put in `order`, from 0, before `new` is looked up.
        """
        picks = np.eye(len(order))[list(order)]
        of_classes = np.delete(np.delete(picks - picks[new - 1], new - 1, axis=0), old - 1, axis=1)
        return np.kron(of_classes, np.eye(len(self._columns)))

    def renumbered(self, order: Sequence[int]) -> Wald:
        matrix = self._rebasing(self.reference, self.reference, order)
        return self._contrasts(matrix, self._estimates.index)

    def _sections(self, alpha: float) -> dict[str, pd.DataFrame]:
        columns = np.tile(self._columns, self.K - 1)
        logits = estimates_table(self.table(alpha), alpha, self.df_resid)
        odds = estimates_table(ratios(self, alpha).loc[:, :"upper"], alpha)
        if self.names:
            others = [str(label) for k, label in enumerate(self.classes, 1) if k != self.reference]
            logits["Class"] = odds["Class"] = np.repeat(others, len(self._columns))
        return {
            "Log-Odds of Membership": logits,
            "Odds Ratios": odds[columns != "Intercept"].drop(columns="Est.Error"),
            "Wald Tests of Terms": format_tests(self.wald_test_terms()),
        }


def membership(
    fit: Fit,
    formula: str,
    method: str = "ml",
    assignment: str = "modal",
    data: Data | None = None,
    *,
    reference: Hashable = None,
    missing_values: Codes = None,
    eval_env: EvalEnv = 0,
) -> MembershipResults:
    """Regress the latent class on covariates, allowing for errors of classification.

    The fit's weights, groups, clusters and strata carry over. Units that lack a variable are
    dropped and counted.

    Parameters
    ----------
    formula : str
        A right side, such as ``"~ age + sex"``.
    method : {"ml", "bch", "two-step", "naive"}
        "naive" is biased, and is there for comparison. If the responses depend within the
        classes on one of the variables, or on something correlated with it, "two-step"
        replaces "ml" and "bch", with a warning.
    assignment : {"modal", "proportional"}
        Whether a unit goes to its likeliest class, or is shared by its posteriors.
    data : DataFrame, optional
        Further columns, matched to the fitted rows by index. The fit keeps a snapshot of its
        frame, so pass here any column added or changed since. With groups it may have one
        row a group, and the groups' column as a column or as its index.
    reference : optional
        The class that the others are compared with, as for `odds_ratios`; by default the last.
    missing_values : list, or dict of lists by column, optional
        Codes to read as missing, besides those of the fit. ``[]`` says that all are real.
    eval_env : int or mapping
        Where to find the formula's functions; by default among the caller's variables.

    Returns
    -------
    MembershipResults
        With `params`, `bse`, `odds_ratios`, `predict`, `wald_test_terms` and `summary`.
    """
    namespace = design.capture(eval_env, reference=2)  # the caller of the results' method
    if not isinstance(formula, str):
        raise InputError(f'formula must be text such as "~ age + sex", not {formula!r}.')
    first = FirstStep(fit)
    reference = first.K if reference is None else class_number(reference, first.fit.problem.classes)
    with np.errstate(all="ignore"):
        right = design.right_side(formula)
        variables = Columns(first.observations, data, missing_values, namespace).read("", right)
        if not variables.recipe.designs[right].columns:
            raise InputError(f"The formula {formula!r} has no terms.")
        chosen = choose_method(first, variables, method, assignment)
        return MembershipResults(chosen, LastStep(first, variables, right, []), right, reference)
