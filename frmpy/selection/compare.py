"""Fits side by side: information criteria, and likelihood-ratio tests where they are valid."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import chdtrc, softmax

from frmpy.core import Fit
from frmpy.core.fit import CRITERIA, DESIGN_CRITERIA
from frmpy.exceptions import InputError, warn
from frmpy.inference.quantities import undetermined_parameters
from frmpy.inference.small_classes import TOO_FEW, guarded, parameter_support
from frmpy.linalg import Array
from frmpy.report import Report
from frmpy.selection.comparable import ARRANGEMENT, LIKELIHOOD, Results, difference, fits_of
from frmpy.selection.lmr import SHORTFALL
from frmpy.selection.nesting import is_regularly_nested
from frmpy.selection.tables import ABSENT, as_cells, legend, shown_criteria


class Comparison(pd.DataFrame):
    """What `compare` returns: a DataFrame that can also lay itself out for a paper."""

    def summary(
        self, criteria: str | Sequence[str] | None = None, digits: int | None = None
    ) -> Report:
        """Return the fits side by side, with any likelihood-ratio tests, as journals print them.

        Parameters
        ----------
        criteria : str or sequence of str, optional
            By default AIC, BIC and SABIC, and with sampling weights or clusters DAIC and DBIC too.
        digits : int, optional
            The decimals, as for every `frmpy.Report`.
        """
        names = ["K", "df", "llf", *shown_criteria(criteria, "dbic" in self), "entropy"]
        tests = ["lr_stat", "lr_df", "lr_pvalue"] if self["lr_df"].notna().any() else []
        cells = as_cells(self, names + tests, self)
        notes = [legend(names + tests)]
        if tests:
            nulls = self["lr_null"].map(str).where(self["lr_df"].notna(), ABSENT)
            cells.insert(len(names), "Against", nulls)
        if tests and "lr_scale" in self:
            notes.append("LR has Satorra and Bentler's scaling.")
        cells.index = pd.Index([str(label) for label in self.index], name="Model")
        notes += self.attrs.get("untested", [])
        return Report([], {"Model Comparison": cells}, notes, digits)


def compare(*results: Results, names: Sequence[Hashable] | None = None) -> Comparison:
    """Compare fits to the same rows and responses.

    Parameters
    ----------
    *results : MixtureResults
    names : sequence, optional
        A label for each; by default model1, model2 and so on.

    Returns
    -------
    Comparison
        A DataFrame, whose ``summary()`` is the table for a paper.
        A row for each fit: ``K``, ``llf``, ``df``, the criteria (smaller is better), ``entropy``,
        and for AIC and BIC the difference from the best and the weight. ``lr_stat``, ``lr_df``
        and ``lr_pvalue`` test the fit against ``lr_null``, the largest of the others nested in it.
        With sampling weights or clusters there are also ``effective_df``, ``daic`` and ``dbic``,
        which are then the ones to go by, with their differences and weights. The test is then
        Satorra and Bentler's: ``lr_stat`` is the likelihood ratio divided by ``lr_scale``.

    Notes
    -----
    The tests are NaN wherever the chi-square does not hold: between numbers of classes, families
    or sets of random effects (see `bootstrap_lrt`); with a prior; when a tested parameter other
    than a probability is on a boundary; and when a fit is not identified, has classes that
    coincide, or is not at a sound maximum. For nested fits, the summary's note gives the reason. A
    test also needs the same clusters and strata, the rows and responses in the same order, and a
    positive scale; a warning says which of these is lacking. A test of a class that is too small
    for its parameters has a statistic but no p-value.
    """
    labels = [f"model{i + 1}" for i in range(len(results))] if names is None else list(names)
    if not results:
        raise InputError("compare needs at least one fit.")
    if not len(labels) == len(set(labels)) == len(results):
        raise InputError(f"names must hold {len(results)} different labels, not {names!r}.")
    fits = dict(zip(labels, fits_of(*results), strict=True))
    untested = []
    for (one, first), (other, second) in combinations(fits.items(), 2):
        if reason := difference(first, second, LIKELIHOOD):
            raise InputError(f"{one} and {other} were fitted to different {reason}.")
        a, b = first.likelihood, second.likelihood
        could_nest = a.K == b.K and a.df != b.df
        if could_nest and (reason := difference(first, second, ARRANGEMENT)):
            untested.append(
                f"{one} and {other} have no likelihood-ratio test, since they have different "
                f"{reason}."
            )
            warn(untested[-1], UserWarning)

    by_design = any(fit.survey_design for fit in fits.values())
    sizes = [fit.problem.sample.nobs for fit in fits.values()]
    if not np.allclose(sizes, n := max(sizes)):
        untested.append(f"Every criterion takes the {n:,.10g} rows as n, as a chain's do.")
    rows = [
        {"K": fit.likelihood.regular_classes, **fit_statistics(fit, by_design, n)}
        for fit in fits.values()
    ]
    table = pd.DataFrame(rows, labels)
    for criterion in ("aic", "bic", *(DESIGN_CRITERIA if by_design else ())):
        table[f"delta_{criterion}"] = table[criterion] - table[criterion].min()
        table[f"{criterion}_weight"] = softmax(-table[criterion].to_numpy() / 2)
    tests = [_test(label, fits, untested) for label in fits]
    columns = ["lr_null", "lr_stat", "lr_df", "lr_pvalue", "lr_scale"]
    tested = pd.DataFrame(tests, labels, columns).iloc[:, : 4 + by_design]
    comparison = Comparison(table.join(tested))
    comparison.attrs["untested"] = untested
    return comparison


def fit_statistics(fit: Fit, by_design: bool, n: float | None = None) -> dict[str, float]:
    """Return the log-likelihood, the number of parameters, the criteria and the entropy."""
    criteria = {name: fit.criterion(name, n) for name in CRITERIA}
    if by_design:
        criteria["effective_df"] = fit.effective_df
        criteria |= {name: fit.criterion(name, n) for name in DESIGN_CRITERIA}
    entropy = fit.classification.relative_entropy
    return {"llf": fit.record.llf, "df": fit.likelihood.df, **criteria, "entropy": entropy}


def _test(
    name: Hashable, fits: Mapping[Hashable, Fit], notes: list[str]
) -> tuple[Hashable, float, float, float, float]:
    """Test a fit against the largest of the others that allows it, and add to the `notes`."""
    large = fits[name]
    for label, small in sorted(fits.items(), key=lambda pair: -len(pair[1].working)):
        is_alike = not difference(small, large, ARRANGEMENT)
        if not (is_alike and is_regularly_nested(small.problem, large.problem)):
            continue
        # The tested parameters (P,) are those that the larger fit alone frees.
        free = set(small.likelihood.parameters.names) - set(small.likelihood.restrictions.names)
        tested = np.array([x not in free for x in large.likelihood.parameters.names])
        if obstacle := _obstacle(small, large, tested):
            notes.append(f"{label} and {name} have no likelihood-ratio test, since {obstacle}.")
            continue
        p, P, scale = len(small.working), len(large.working), 1.0
        if large.survey_design:
            scale = (P * large.scaling_factor - p * small.scaling_factor) / (P - p)
        if scale <= 0:
            warn(
                f"The scaled test against {label} has a scale of {scale:.3g}, which is not "
                "positive, so it has no statistic. Use the larger fit's wald_test.",
                UserWarning,
            )
        gain = max(large.record.llf - small.record.llf, 0.0)
        statistic = 2 * gain / scale if scale > 0 else np.nan
        pvalue, support = chdtrc(P - p, statistic), parameter_support(large)[tested]
        if pvalue >= 0 and np.isnan(guarded(pvalue, support.min(initial=np.inf))):
            pvalue = np.nan
            notes.append(f"The test of {name} has no p-value, since {TOO_FEW}; use bootstrap_lrt.")
        elif undetermined_parameters(large)[tested].any():
            notes.append(
                f"In {name}, some tested probabilities are estimated as 0 or 1, so the p-value "
                "is approximate; bootstrap_lrt can check it."
            )
        return label, statistic, P - p, pvalue, scale
    return np.nan, np.nan, np.nan, np.nan, np.nan


def _obstacle(small: Fit, large: Fit, tested: Array) -> str:
    """Say why the likelihood ratio of two nested fits is not chi-square, if it is not."""
    for fit in (small, large):
        faults = {
            "one has a prior": fit.problem.prior,
            "one is too large to be checked": fit.problem.too_large_note,
            "one has a spurious maximum": fit.record.spurious,
            "their classes are numbered differently": fit.record.swapped,
            "one has not converged": not fit.record.converged,
        }
        if fault := next((fault for fault, found in faults.items() if found), ""):
            return fault
    if large.record.llf < small.record.llf - SHORTFALL:
        return "the larger model missed its maximum; fit it with like= the smaller"
    if small.arbitrary.any() or large.arbitrary.any():
        return "one is not identified, or has classes that coincide"
    # A small probability is often estimated as zero though the null model puts it inside its range,
    # and the ratio stays finite, unlike a Wald statistic. Other boundaries change its distribution.
    likelihood, steps = large.likelihood, np.eye(len(large.working))
    has_logits = [likelihood.latent.changes]
    has_logits += [all(x.levels for x in part.responses) for part in likelihood.components]
    logits = [j for i, has in enumerate(has_logits) if has for j in likelihood.parameters_of(i)]
    is_logit = likelihood.parameters.public_steps(steps[:, logits]).any(1)
    if undetermined_parameters(large)[tested & ~is_logit].any():
        return "a tested parameter is on a boundary"
    return ""
