"""The printed summary of a fit.

It has the model's lines, then the coefficients, then the other parameters on their natural scale,
and last a note for anything that bears on how far they can be trusted.
"""

from collections.abc import Sequence

import pandas as pd

from frmpy.components import FactorAnalysers, Multivariate
from frmpy.core import Fit
from frmpy.data import INTERCEPT
from frmpy.exceptions import InputError
from frmpy.inference.identification import (
    boundaries,
    coincidence_note,
    identification_note,
    missing_errors_note,
    prior_note,
)
from frmpy.inference.quantities import SECTIONS, coefficient_table, natural_table
from frmpy.report import Report, estimates_table, format_number, imputation_notes, list_names
from frmpy.specification import Specification

_MOST_LINKS = 24
# With more responses than the first, the summary shows as many as the second.
_MOST_RESPONSES, _SHOWN_RESPONSES = 100, 5


def summarise(
    fit: Fit,
    specification: Specification,
    estimates: pd.DataFrame,
    alpha: float,
    yname: str | None,
    xname: Sequence[str] | None,
    title: str | None,
) -> Report:
    """Lay out the model, the estimates, the classes and anything that the reader must know.

    The `estimates` are those of `Wald.table`, or only its first column if a fit has no errors.
    """

    def formatted(table: pd.DataFrame, df_resid: float | None = None) -> pd.DataFrame:
        if fit.problem.too_large_note:
            return table["estimate"].map("{:#.4g}".format).to_frame("Estimate")
        return estimates_table(table, alpha, df_resid)

    natural = [natural_table(fit, alpha, section) for section in SECTIONS]
    (further, spread, items), coefficients = natural, coefficient_table(fit, estimates)
    if left_out := set(_left_out(fit)):
        hidden = [p.name for p in fit.likelihood.parameters.entries if p.response in left_out]
        coefficients, spread = coefficients.drop(hidden, errors="ignore"), spread[:0]
    if xname is not None:
        if len(xname) != len(names := estimates.index):
            raise InputError(f"xname needs a name for each of the {len(names)} entries of params.")
        coefficients = coefficients.rename(dict(zip(names, xname, strict=True)))
    owner = "Random-Effect" if specification.options.get("random") else "Class"
    spreads = f"{owner} SDs and Correlations"
    if "student" in specification.options:
        spreads = "Class Scales and Correlations"
    if specification.options.get("factors"):
        spreads = "Loadings and Uniquenesses"
    sections = {
        "Regression Coefficients": formatted(coefficients, fit.df_resid),
        "Further Distributional Parameters": formatted(further),
        "Class Sizes": _class_sizes(fit),
        spreads: formatted(spread),
        "Item Probabilities": formatted(items),
    }
    on_boundary = [name for table in natural for name in table.index[table["boundary"]]]
    shown = {heading: table for heading, table in sections.items() if len(table)}
    given = [(label, text) for label, text in (("Title", title), ("Response", yname)) if text]
    notes = _notes(fit, on_boundary)
    if distance := fit.far_outlier:
        notes.append(
            f"A row lies {distance:.1f} SDs from the others, and may distort the fit. "
            f"Check it, or {specification.robust_advice}."
        )
    return Report(given + _header(fit, specification), shown, notes)


def _left_out(fit: Fit) -> Sequence[str]:
    """Return the responses of wide data that the summary does not show."""
    names, part = fit.observations.recipe.responses, fit.likelihood.components[0].regular
    wide = len(names) > _MOST_RESPONSES and isinstance(part, Multivariate)
    return names[_SHOWN_RESPONSES:] if wide else ()


def _header(fit: Fit, specification: Specification) -> list[tuple[str, str]]:
    observations, formula = fit.observations, specification.formula
    links = [f"{predictor.name} = {predictor.link}" for predictor in fit.problem.predictors]
    if len(links) > (most := _SHOWN_RESPONSES if _left_out(fit) else _MOST_LINKS):
        links = [*links[: most - 1], "...", links[-1]]

    def side(key: str) -> str:
        return key if formula else " + ".join(observations.recipe.designs[key].columns)

    main = "1" if specification.main == INTERCEPT else side(specification.main)
    formulas = [formula or f"{' + '.join(observations.recipe.responses)} ~ {main}"]
    if left_out := _left_out(fit):
        shown = [*observations.recipe.responses[:_SHOWN_RESPONSES], "...", left_out[-1]]
        formulas = [f"{' + '.join(shown)} ~ {main}"]
    formulas += [f"{name} ~ {side(key)}" for name, key in specification.keywords.items()]
    if random := specification.options.get("random"):
        formulas.append(f"random effects ~ {side(random)}")
    options = specification.options
    formulas += [f"{name} ~ {right}" for name, right in options.get("direct", {}).items()]
    if pairs := [" with ".join(pair) for pair in options.get("dependent", ())]:
        formulas.append(f"dependent: {list_names(pairs, _MOST_LINKS)}")
    if by := options.get("by"):
        # No formula reaches these, so the groups always share them.
        kinds = {p.kind for p in fit.likelihood.parameters.entries if not p.response} - {"theta"}
        invariant = [*by["invariant"], *sorted(kinds)] if by["within"] else ["all"]
        formulas.append(f"by: {by['column']} (invariant: {list_names(invariant or ['none'])})")
    fixed, ties = fit.likelihood.restrictions
    if equal := [*specification.equal, *map(" = ".join, ties)]:
        formulas.append(f"equal: {list_names(equal, _MOST_LINKS)}")
    if held := [f"{name} = {value:g}" for name, value in fixed.items()]:
        formulas.append(f"fixed: {list_names(held, _MOST_LINKS)}")

    counts = [f"Number of observations: {observations.n_rows:.10g}"]
    if "groups" in observations.roles:
        counts.append(f"groups: {observations.nobs:.10g}")
    if dropped := observations.dropped:
        reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
        counts.append(f"rows dropped: {sum(dropped.values())} [{reasons}]")
    counts += [role.replace("_", " ") for role in observations.roles if role != "groups"]

    prior = fit.problem.prior
    figures = {"logLik": fit.record.llf, "AIC": fit.criterion("aic"), "BIC": fit.criterion("bic")}
    method = [f"penalised ML (prior = {prior:g})" if prior else "ML"]
    method += [f"{name}: {value:.3f}".rstrip("0").rstrip(".") for name, value in figures.items()]
    return [
        ("Family", fit.problem.label),
        *([("Links", "; ".join(links))] if links else []),
        ("Formula", "; ".join(formulas)),
        ("Data", f"{specification.data_name} ({'; '.join(counts)})"),
        ("Method", "   ".join(method)),
    ]


def _class_sizes(fit: Fit) -> pd.DataFrame:
    table = fit.classification.table(fit.problem.classes)
    whole = (table["modal_count"] % 1 == 0).all()
    columns = {
        "Share": ("share", 3),
        "Posterior count": ("posterior_count", 1),
        "Modal count": ("modal_count", 0 if whole else 1),
        "Avg. posterior": ("avg_posterior", 3),
    }
    text = {name: [format_number(x, d) for x in table[key]] for name, (key, d) in columns.items()}
    return pd.DataFrame(text, index=table.index)


def _response_notes(fit: Fit) -> list[str]:
    observations, notes = fit.observations, []
    names, counts = observations.recipe.responses, observations.missing_responses
    if known := fit.likelihood.labelled:
        numbered = [f"{k} = {name}" for k, name in enumerate(fit.problem.names, 1)]
        notes.append(f"Classes: {list_names(numbered, _MOST_LINKS)}. Known: {sum(known):.1%}.")
    if (K := fit.likelihood.K) > fit.likelihood.regular_classes:
        notes.append(f"Class {K} is the noise: a uniform class for outliers.")
    if any(predictor.suffix == "d1" for predictor in fit.problem.predictors):
        numbered = [f"d{j} = {name}" for j, name in enumerate(names, 1)]
        most = _SHOWN_RESPONSES if _left_out(fit) else _MOST_LINKS
        notes.append(f"Responses: {list_names(numbered, most)}.")
        joint = isinstance(fit.likelihood.components[0].regular, Multivariate)
        kinds = {predictor.kind for predictor in fit.problem.predictors if joint}
        if "nu" in kinds:
            notes.append("Each sd is a scale. The SD is sqrt(nu / (nu - 2)) times it, if nu > 2.")
        if "sigma" in kinds:
            notes.append("Each sd is that at the average of its covariates.")
    if _left_out(fit):
        factors = isinstance(fit.likelihood.components[0].regular, FactorAnalysers)
        notes.append(
            f"Only the first {_SHOWN_RESPONSES} responses' means are shown. For the rest, see "
            f"class_means{', loadings, uniquenesses' * factors} and params."
        )
    if gaps := [f"{n:.10g} {name}" for name, n in zip(names, counts, strict=True) if n]:
        notes.append(f"Missing responses in the rows used: {list_names(gaps, _MOST_LINKS)}.")
    return notes


def _notes(fit: Fit, on_boundary: list[str]) -> list[str]:
    boundary = f"On the boundary, with no standard error: {list_names(on_boundary)}."
    # Missing errors that another note accounts for need no second mention.
    missing = "" if fit.arbitrary.any() else missing_errors_note(fit)
    notes = [
        f"Entropy: {fit.classification.relative_entropy:.3f}" if fit.likelihood.K > 1 else "",
        fit.record.replication_note if fit.likelihood.K > 1 else "",
        fit.record.assignment_note,
        fit.problem.too_large_note or fit.errors.description,
        fit.record.convergence_note,
        fit.record.spurious_note,
        prior_note(fit),
        identification_note(fit),
        coincidence_note(fit),
        boundary if on_boundary else "",
        missing if missing and not boundaries(fit)[1] else "",
        *_response_notes(fit),
        *imputation_notes(fit.observations.dropped, fit.observations.recipe.variables),
    ]
    return [note for note in notes if note]
