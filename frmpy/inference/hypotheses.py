"""Wald tests of linear hypotheses, in the forms that statsmodels returns.

statsmodels' own code would go wrong for our names, for parameters on a boundary, and for
covariates far from zero, so the contrasts are carried into working coordinates here.

Each `Parameter` carries its kind, class, response and term. Tests of a term, of equality across
classes and of odds are matrices of contrasts built from those fields.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from frmpy import design
from frmpy.core import Fit, Problem
from frmpy.exceptions import InputError
from frmpy.inference.predictions import unwrapped
from frmpy.inference.small_classes import guarded, least_support, parameter_support
from frmpy.inference.wald import JointTest, Wald, joint_tests
from frmpy.linalg import Array
from frmpy.parameters import CONSTANTS, Parameter
from frmpy.report import list_names

# Anything that patsy reads as a constraint, such as "mu1_x = mu2_x" or a matrix.
Hypothesis = str | ArrayLike | Mapping[str, float]


def contrast_covariance(fit: Fit, matrix: Array) -> Array:
    """Return the covariance (m, m) of a matrix (m, P) times the public parameters."""
    return fit.covariance.of(fit.likelihood.parameters.working_derivatives(matrix.T).T)


def _departures(fit: Fit, hypothesis: Hypothesis, cov_p: ArrayLike | None = None) -> Wald:
    """Return how far the estimates are from each equation of a hypothesis."""
    matrix, constants = design.linear_constraint(fit.likelihood.parameters.names, hypothesis)
    covariance = (
        contrast_covariance(fit, matrix) if cov_p is None else matrix @ np.asarray(cov_p) @ matrix.T
    )
    gaps = unwrapped(matrix @ fit.params - constants.ravel(), np.zeros(1), _are_angles(fit, matrix))
    support = least_support(matrix, parameter_support(fit))
    return Wald(pd.Series(gaps), covariance, fit.degrees_of_freedom, support)


def _are_angles(fit: Fit, matrix: Array) -> Array:
    """Say which contrasts (m, P) are of directions, so that whole turns make no difference."""
    weights = matrix[:, fit.likelihood.angles]
    return weights.any(1) & (weights % 1 == 0).all(1)


def t_test(fit: Fit, hypothesis: Hypothesis, cov_p: ArrayLike | None) -> ContrastResults:
    """Test each equation of a hypothesis."""
    found = _departures(fit, hypothesis, cov_p)
    effects = design.linear_constraint(fit.likelihood.parameters.names, hypothesis)[0] @ fit.params
    z, errors = found.tvalues.to_numpy(), found.bse.to_numpy()
    test = {"statistic": z, "distribution": "norm"} if fit.df_resid is None else {"t": z}
    result = ContrastResults(effect=effects, sd=errors, df_denom=fit.df_resid, **test)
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
    found = _departures(fit, hypothesis, cov_p)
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


def _by_class(problem: Problem) -> dict[tuple[str, str], list[list[Parameter]]]:
    """Return, by kind and response, the coefficients of each class that has that parameter."""
    found = defaultdict(list)
    for predictor in (p for p in problem.predictors if not p.other):  # a move is no one class's
        found[predictor.kind, predictor.response].append(predictor.parameters)
    found["theta", ""].insert(problem.likelihood.latent.reference, [])  # its logit is zero
    # The logits of plain items have no predictors.
    predicted, logits = set(found), defaultdict(list)
    for p in problem.likelihood.parameters.entries:
        if p.kind == "mu" and ("mu", p.response) not in predicted:
            logits[p.response].append(p)
    classes = range(1, problem.likelihood.regular_classes + 1)
    for item, of_item in logits.items():
        found["mu", item] = [[p for p in of_item if p.k in (k, None)] for k in classes]
    return found


def _contrast(names: Sequence[str], plus: str | None, minus: str | None = None) -> Array:
    """Return the weights (P,) of one parameter less another; None stands for zero."""
    return np.array([(name == plus) - (name == minus) for name in names], dtype=float)


def _is_called(parameter: Parameter, term: str) -> bool:
    """Say whether a user's term, column, kind of parameter or response covers a parameter."""
    kind, parts = parameter.kind, (parameter.term, parameter.column)
    names = [kind, *parts, *(f"{kind}_{part}" for part in parts)]
    if kind == "mu":
        names.append(parameter.response)
    return "".join(term.split()) in ("".join(name.split()) for name in names)


def test_equal(fit: Fit, term: str) -> pd.DataFrame:
    """Test that a term has the same coefficients in every class.

    A class whose formula lacks the term has zero for it. Classes must differ in something
    else, or the test would be one of the number of classes, which it is not valid for.

    Parameters
    ----------
    term : str
        A term or column of the means, such as "x" or "Intercept"; one of another parameter,
        such as "sigma_w" or "theta_z"; a whole parameter, such as "sigma"; or a response
        or item.

    Returns
    -------
    DataFrame
        Wald's chi-square ``statistic``, ``df`` and ``pvalue``, in the row "joint" and, if
        the term is in several responses, in a row for each. Under `use_t` the p-value is
        that of the further columns ``F`` and ``df_denom``.
    """
    if fit.likelihood.K == 1:
        raise InputError("test_equal needs two or more classes.")
    known, names = _by_class(fit.problem), fit.likelihood.parameters.names
    everything = [p for classes in known.values() for of_class in classes for p in of_class]
    if not (kinds := [p.kind for p in everything if _is_called(p, str(term))]):
        choices = [p.term if p.kind == "mu" else f"{p.kind}_{p.term}" for p in everything]
        listed = list(dict.fromkeys([*choices, *(p.response or p.kind for p in everything)]))
        raise InputError(f"{term!r} is not a term of this model; use {list_names(listed, 30)}.")
    wanted, contrasts = next((kind for kind in ("mu", "theta") if kind in kinds), kinds[0]), {}
    for (kind, response), classes in known.items():
        first, *others = [{p.column: p.name for p in ps if _is_called(p, term)} for ps in classes]
        pairs = dict.fromkeys((x.get(c), first.get(c)) for x in others for c in first | x)
        if kind == wanted and (rows := [_contrast(names, a, b) for a, b in pairs if a != b]):
            contrasts[response or kind] = np.array(rows)
    if not contrasts:
        raise InputError(f"The model already holds {term!r} equal across classes.")
    joint = {"joint": np.vstack(list(contrasts.values()))}
    matrices = joint | contrasts if len(contrasts) > 1 else joint
    return joint_tests({name: _departures(fit, matrix) for name, matrix in matrices.items()})


def _term_parameters(problem: Problem) -> dict[str, list[str]]:
    """Return the parameters of each predictor's terms, then of terms in several predictors."""
    single: dict[str, list[str]] = {}
    pooled: dict[str, dict[str, None]] = defaultdict(dict)
    for predictor in problem.predictors:
        for term in dict.fromkeys(predictor.terms) if predictor.explicit else ():
            members = [p for p in predictor.parameters if p.term == term]
            prefix = predictor.prefix(predictor.k if any(p.k for p in members) else None)
            single[f"{prefix}_{term}"] = names = [p.name for p in members]
            if term not in CONSTANTS:
                pooled[f"{term} (every {predictor.kind})"] |= dict.fromkeys(names)
    return single | {label: [*x] for label, x in pooled.items() if [*x] not in single.values()}


def wald_test_terms(
    fit: Fit,
    skip_single: bool = False,
    extra_constraints: Sequence[tuple[str, Hypothesis]] | None = None,
    combine_terms: Sequence[str] | None = None,
    scalar: bool = True,
) -> WaldTestResults:
    """Test that each term is zero: in each predictor, and then in all of one kind at once.

    The arguments are statsmodels'. The rows have names such as "mu2d1_C(g)" and
    "C(g) (every mu)".
    """
    names, known = fit.likelihood.parameters.names, _term_parameters(fit.problem)
    chosen = {term: known[term] for term in known if len(known[term]) > 1 or not skip_single}
    for part in combine_terms or ():
        chosen[part] = [name for term in known if part in term for name in known[term]]
        if not chosen[part]:
            raise InputError(f"combine_terms holds {part!r}, which is in no term's name.")
    fixed = fit.likelihood.restrictions.fixed
    hypotheses: dict[str, Hypothesis] = {
        term: np.array([_contrast(names, name) for name in free])
        for term, members in chosen.items()
        if (free := [name for name in dict.fromkeys(members) if name not in fixed])
    }
    hypotheses |= dict(extra_constraints or ())
    table = joint_tests({name: _departures(fit, given) for name, given in hypotheses.items()})
    if fit.df_resid is not None:
        table["statistic"] = table.pop("F")
    table.insert(2, "df_constraint", table.pop("df"))
    return WaldTestResults(None, "chi2" if fit.df_resid is None else "F", None, table=table)


def log_odds_ratios(fit: Fit, reference: int) -> Wald:
    """Return each gating covariate's effect on each class's log-odds against one, from 1."""
    logits = [{p.column: p.name for p in logit} for logit in _by_class(fit.problem)["theta", ""]]
    base, names = logits[reference - 1], fit.likelihood.parameters.names
    contrasts = {
        (label, column): _contrast(names, logit.get(column), base.get(column))
        for label, logit in zip(fit.problem.classes, logits, strict=True)
        for column in logit | base
        if logit is not base and column not in CONSTANTS
    }
    if not contrasts:
        raise InputError('Odds ratios need covariates on the classes, such as theta="~ z".')
    matrix = np.array(list(contrasts.values()))
    index = pd.MultiIndex.from_tuples(list(contrasts), names=["class", "term"])
    logs, covariance = pd.Series(matrix @ fit.params, index), contrast_covariance(fit, matrix)
    support = least_support(matrix, parameter_support(fit))
    return Wald(logs, covariance, fit.degrees_of_freedom, support)
