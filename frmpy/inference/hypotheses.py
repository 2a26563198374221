"""Wald tests of linear hypotheses, in the forms that statsmodels returns.

statsmodels' own code would go wrong for our names, for parameters on a boundary, and for
covariates far from zero, so the contrasts are carried into working coordinates here.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from frmpy import design
from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.inference import terms
from frmpy.inference.small_classes import guarded, least_support, parameter_support
from frmpy.inference.wald import JointTest, Wald, joint_tests
from frmpy.linalg import Array

# Anything that patsy reads as a constraint, such as "mu1_x = mu2_x" or a matrix.
Hypothesis = str | ArrayLike | Mapping[str, float]


def contrast_covariance(fit: Fit, matrix: Array) -> Array:
    """Return the covariance (m, m) of a matrix (m, P) times the public parameters."""
    return fit.covariance.of(fit.likelihood.parameters.working_derivatives(matrix.T).T)


def departures(fit: Fit, hypothesis: Hypothesis, cov_p: ArrayLike | None = None) -> Wald:
    """Return how far the estimates are from each equation of a hypothesis."""
    matrix, constants = design.linear_constraint(fit.likelihood.parameters.names, hypothesis)
    covariance = (
        contrast_covariance(fit, matrix) if cov_p is None else matrix @ np.asarray(cov_p) @ matrix.T
    )
    gaps, support = pd.Series(matrix @ fit.params - constants.ravel()), parameter_support(fit)
    return Wald(gaps, covariance, fit.degrees_of_freedom, least_support(matrix, support))


def t_test(fit: Fit, hypothesis: Hypothesis, cov_p: ArrayLike | None) -> ContrastResults:
    """Test each equation of a hypothesis."""
    found = departures(fit, hypothesis, cov_p)
    effects = design.linear_constraint(fit.likelihood.parameters.names, hypothesis)[0] @ fit.params
    common = {"effect": effects, "sd": found.bse.to_numpy(), "df_denom": fit.df_resid}
    if fit.df_resid is None:
        result = ContrastResults(statistic=found.tvalues.to_numpy(), distribution="norm", **common)
    else:
        result = ContrastResults(t=found.tvalues.to_numpy(), **common)
    result.pvalue = guarded(result.pvalue, found.support.squeeze())
    return result


def wald_test(
    fit: Fit,
    hypothesis: Hypothesis,
    cov_p: ArrayLike | None,
    invcov: ArrayLike | None,
    df_constraints: int | None,
    scalar: bool,
) -> ContrastResults:
    """Test all the equations of a hypothesis at once."""
    found = departures(fit, hypothesis, cov_p)
    if invcov is not None:
        gaps = found.params.to_numpy()
        chi2, df = gaps @ np.asarray(invcov) @ gaps, len(gaps)
    elif found.bse.hasnans:
        raise InputError("The hypothesis involves a parameter that has no standard error.")
    else:
        chi2, df, *_ = found.joint_test()
    if df > (fit.errors.design_df or df):
        raise InputError(
            f"The hypothesis has {df} constraints, but {fit.errors.n_clusters} clusters can test "
            f"at most {fit.errors.design_df} at once."
        )
    df, shape = df_constraints or df, () if scalar else (1, 1)
    if fit.df_resid is not None:
        test = JointTest.of(chi2, df, fit.degrees_of_freedom)
        result = ContrastResults(F=np.full(shape, test.F)[()], df_denom=test.df_denom, df_num=df)
    else:
        statistic = np.full(shape, chi2)[()]
        result = ContrastResults(
            chi2=statistic, df_denom=df, statistic=statistic, distribution="chi2", distargs=(df,)
        )
    result.pvalue = guarded(result.pvalue, found.support.min())
    return result


def _tests(fit: Fit, hypotheses: Mapping[str, Hypothesis]) -> pd.DataFrame:
    return joint_tests({name: departures(fit, own) for name, own in hypotheses.items()})


def equality_tests(fit: Fit, term: str) -> pd.DataFrame:
    """Test that a term is the same in every class: jointly, and for each of several responses."""
    contrasts = terms.equality_contrasts(fit.problem, term)
    joint = {"joint": np.vstack(list(contrasts.values()))}
    return _tests(fit, joint | contrasts if len(contrasts) > 1 else joint)


def term_tests(
    fit: Fit,
    skip_single: bool,
    extra_constraints: Sequence[tuple[str, Hypothesis]],
    combine_terms: Sequence[str],
) -> WaldTestResults:
    """Test that each term is zero; the arguments are those of statsmodels' wald_test_terms."""
    names, known = fit.likelihood.parameters.names, terms.term_parameters(fit.problem)
    chosen = {term: own for term, own in known.items() if len(own) > 1 or not skip_single}
    for part in combine_terms:
        chosen[part] = [name for term, own in known.items() if part in term for name in own]
        if not chosen[part]:
            raise InputError(f"combine_terms holds {part!r}, which is in no term's name.")
    fixed = fit.likelihood.restrictions.fixed
    hypotheses: dict[str, Hypothesis] = {
        term: np.array([terms.contrast(names, name) for name in free])
        for term, own in chosen.items()
        if (free := [name for name in dict.fromkeys(own) if name not in fixed])
    }
    table = _tests(fit, hypotheses | dict(extra_constraints))
    if fit.df_resid is not None:
        table["statistic"] = table.pop("F")
    table.insert(2, "df_constraint", table.pop("df"))
    return WaldTestResults(None, "chi2" if fit.df_resid is None else "F", None, table=table)


def log_odds_ratios(fit: Fit, reference: int) -> Wald:
    """Return each gating covariate's effect on each class's log-odds against one, from 1."""
    if not (contrasts := terms.odds_contrasts(fit.problem, reference)):
        raise InputError('Odds ratios need covariates on the classes, such as theta="~ z".')
    matrix = np.array(list(contrasts.values()))
    index = pd.MultiIndex.from_tuples(list(contrasts), names=["class", "term"])
    logs, support = pd.Series(matrix @ fit.params, index), parameter_support(fit)
    covariance = contrast_covariance(fit, matrix)
    return Wald(logs, covariance, fit.degrees_of_freedom, least_support(matrix, support))
