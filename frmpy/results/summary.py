"""The printed summary of a fit.

It has the model's lines, then the tables of `summary_tables`, and last a note for anything that
bears on how far they can be trusted.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from frmpy.components.predictors import Predictor
from frmpy.core import Fit
from frmpy.data import INTERCEPT
from frmpy.inference.identification import (
    coincidence_note,
    identification_note,
    missing_errors_note,
    moves_on_boundary,
    unseen_moves_notes,
)
from frmpy.inference.priors import prior_note
from frmpy.inference.quantities import coefficient_table, natural_table
from frmpy.inference.small_classes import withheld_notes
from frmpy.observations import Observations
from frmpy.report import Report, class_key, imputation_notes, list_names
from frmpy.results.base import LikelihoodResults
from frmpy.results.summary_tables import SummaryTables
from frmpy.specification import Specification

_MOST_LINES = 120
# The most entries of a list in the header or in a note, and the most that are spelt out of
# links and of constraints.
_MOST_LISTED, _MOST_LINKS, _MOST_EQUATIONS = 24, 12, 4


def summary(
    self: LikelihoodResults,
    alpha: float = 0.05,
    *,
    digits: int | None = None,
    full: bool = False,
    yname: str | None = None,
    xname: Sequence[str] | None = None,
    title: str | None = None,
) -> Report:
    """Summarise the fit: the model, its coefficients, its classes and any cautions.

    SDs, correlations, loadings and item probabilities have the classes side by side, with
    errors in parentheses, and what all the classes share is printed once. So do coefficients,
    past 60 of them. A long table is cut, and its title names the method that has all of it.

    Parameters
    ----------
    alpha : float
        Intervals have the level 1 - alpha.
    digits : int, optional
        The decimals in the tables. By default each row shows two digits of its error.
    full : bool
        Cut nothing, and give every estimate a row of its own, with its interval.
    yname, xname, title : optional
        As in statsmodels, names for the response, for each entry of `params` and for the whole.

    Returns
    -------
    Report
        Print it, or export it with ``to_docx``, ``to_excel``, ``as_markdown``, ``as_latex``,
        ``as_html`` or ``as_csv``. A notebook shows it for the results themselves.
    """
    fit, specification = self._with_errors(), self.model.specification
    if fit.problem.too_large_note:
        estimates = self.params.to_frame("estimate").assign(error=np.nan)
    else:
        estimates = self._tests.table(alpha)
    natural = natural_table(fit, alpha)
    lines = [("Title", title), ("Response", yname), *_header(fit, specification)]
    header = [(label, text) for label, text in lines if text]
    notes = _notes(fit, list(natural.index[natural["boundary"]]) + moves_on_boundary(fit))
    notes += withheld_notes(coefficient_table(fit, estimates))
    if distance := fit.far_outlier:
        notes.append(
            f"A row lies {distance:.1f} SDs from the others, and may distort the fit. "
            f"Check it, or {specification.robust_advice}."
        )
    room = _MOST_LINES - len(Report(header, {}, notes).as_text().splitlines())
    tables = SummaryTables(fit, natural, alpha, None if full else room)
    tables.add_coefficients(estimates, xname)
    tables.add_further()
    tables.add_moves()
    tables.add_sizes()
    tables.add_spread()
    tables.add_items()
    return Report(header, tables.cells, notes, digits)


def _header(fit: Fit, specification: Specification) -> list[tuple[str, str]]:
    prior = fit.problem.prior
    figures = {"logLik": fit.record.llf, "AIC": fit.criterion("aic"), "BIC": fit.criterion("bic")}
    method = [f"penalised ML (prior = {prior:g})" if prior else "ML"]
    method += [f"{name}: {value:.3f}".rstrip("0").rstrip(".") for name, value in figures.items()]
    return [
        ("Family", fit.problem.label),
        ("Links", "; ".join(_links(fit.problem.predictors))),
        ("Formula", "; ".join(_formulas(fit, specification) + _options(fit, specification))),
        ("Data", f"{specification.data_name} ({'; '.join(_counts(fit.observations))})"),
        ("Method", "   ".join(method)),
    ]


def _links(predictors: Sequence[Predictor]) -> list[str]:
    links = [
        f"{predictor.name} = {predictor.link}"
        for predictor in predictors
        if predictor.explicit or not predictor.other
    ]
    if len(links) <= _MOST_LINKS:
        return links
    # Each kind of parameter has its link once, unless that differs by class or response.
    used = Counter(kind for kind, _ in {(p.kind, p.link) for p in predictors})
    by_kind = (f"{p.kind if used[p.kind] == 1 else p.name} = {p.link}" for p in predictors)
    return list(dict.fromkeys(by_kind))


def _formulas(fit: Fit, specification: Specification) -> list[str]:
    recipe, formula, options = fit.observations.recipe, specification.formula, specification.options
    columns = {p.design: p.columns for p in fit.problem.predictors}
    columns |= {key: tuple(design.columns) for key, design in recipe.designs.items()}

    def side(key: str) -> str:
        return key if formula else " + ".join(columns.get(key, [key]))

    left = recipe.responses
    main = "1" if specification.main == INTERCEPT else side(specification.main)
    formulas = [formula or f"{' + '.join(left)} ~ {main}"]
    if len(left) > _MOST_LISTED:
        formulas = [f"{' + '.join([*left[:5], '...', left[-1]])} ~ {main}"]
    keys = {**specification.keywords, "random effects": options.get("random")}
    if moves := options.get("transitions"):
        keys |= {"transition": moves["own"], "transition_shared": moves["shared"]}
    formulas += [f"{name} ~ {side(key)}" for name, key in keys.items() if key]
    return formulas + [f"{name} ~ {right}" for name, right in options.get("direct", {}).items()]


def _options(fit: Fit, specification: Specification) -> list[str]:
    options, restrictions = specification.options, fit.likelihood.restrictions
    populations = []
    if by := options.get("by"):
        # No formula reaches these, so the groups always share them.
        entries = fit.likelihood.parameters.entries
        kinds = {p.kind for p in entries if not (p.response or p.other)} - {"theta"}
        invariant = [*by["invariant"], *sorted(kinds)] if by["within"] else ["all"]
        populations = [f"{by['column']} (invariant: {list_names(invariant or ['none'])})"]
    fixed = {**restrictions.values, **dict.fromkeys(options.get("ruled_out", ()), float("-inf"))}
    equations = restrictions.written_constraints
    lists = {
        "dependent": [" with ".join(pair) for pair in options.get("dependent", ())],
        "by": populations,
        "equal": [*specification.equal, *map(" = ".join, restrictions.ties)],
        "fixed": [f"{name} = {value:g}" for name, value in fixed.items()],
        "constraints": [list_names(equations, _MOST_EQUATIONS)] if equations else [],
    }
    return [f"{name}: {list_names(given, _MOST_LISTED)}" for name, given in lists.items() if given]


def _counts(observations: Observations) -> list[str]:
    counts = [f"Number of observations: {observations.n_rows:.10g}"]
    if "groups" in observations.roles:
        counts.append(f"{observations.groups_word}: {observations.nobs:.10g}")
    if dropped := observations.dropped:
        reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
        counts.append(f"rows dropped: {sum(dropped.values())} [{reasons}]")
    roles = [role for role in observations.roles if role not in ("groups", "time", "sets")]
    return counts + [role.replace("_", " ") for role in roles]


def _response_notes(fit: Fit) -> list[str]:
    observations, notes = fit.observations, class_key(fit.problem.names)
    names, counts = observations.recipe.responses, observations.missing_responses
    if known := fit.likelihood.labelled:
        notes = [" ".join([*notes, f"Known: {sum(known):.1%}."])]
    if (K := fit.likelihood.K) > fit.likelihood.regular_classes:
        notes.append(f"Class {K} is the noise: a uniform class for outliers.")
    if any(predictor.suffix == "d1" for predictor in fit.problem.predictors):
        numbered = [f"d{j} = {name}" for j, name in enumerate(names, 1)]
        notes.append(f"Responses: {list_names(numbered)}.")
    notes += [note for part in fit.likelihood.components for note in part.notes]
    if gaps := [f"{n:.10g} {name}" for name, n in zip(names, counts, strict=True) if n]:
        notes.append(f"Missing responses in the rows used: {list_names(gaps, _MOST_LISTED)}.")
    return notes


def _chain_note(fit: Fit) -> str:
    """Say what a chain's figures count, and how its times were read."""
    if not (chain := fit.observations.recipe.chain):
        return ""
    note = "The theta parameters give the class that a series begins in."
    if chain.is_stationary:
        note = "Each series begins in the chain's stationary distribution."
    note += " Class sizes count rows."
    by_series = chain.has_groups and fit.observations.sample_size == fit.observations.nobs
    note += f" BIC takes the number of {'series' if by_series else 'rows'} as n."
    if chain.clock.unit != "rows":
        note += f" {chain.clock.describe(chain.has_groups)}"
    if missed := fit.observations.missed_visits:
        note += f" Missed visits: {missed:.10g}."
    return note


def _crossing_note(fit: Fit) -> str:
    """Say where only the order of the classes tells which is which."""
    if not fit.record.crossable:
        return ""
    note = (
        f"The data cannot tell which class is which across the levels of {fit.record.crossable}: "
        "classes that trade places within a level fit about as well. The estimates assume that "
        "they keep their order."
    )
    if gain := fit.record.gain_by_crossing:
        note += (
            f" Letting them cross raises the log-likelihood by {gain:.2f}, which is within chance; "
            'fit(assign="best") does so.'
        )
    return note


def _notes(fit: Fit, on_boundary: list[str]) -> list[str]:
    boundary = f"On the boundary, with no standard error: {list_names(on_boundary)}."
    notes = [
        f"Entropy: {fit.classification.relative_entropy:.3f}" if fit.likelihood.K > 1 else "",
        fit.record.replication_note if fit.likelihood.K > 1 else "",
        fit.record.assignment_note,
        _crossing_note(fit),
        fit.problem.too_large_note or fit.errors.description,
        fit.record.convergence_note,
        fit.record.spurious_note,
        prior_note(fit),
        identification_note(fit),
        coincidence_note(fit),
        boundary if on_boundary else "",
        missing_errors_note(fit),
        _chain_note(fit),
        *unseen_moves_notes(fit),
        *_response_notes(fit),
        *imputation_notes(fit.observations.dropped, fit.observations.recipe.variables),
    ]
    return [note for note in notes if note]
