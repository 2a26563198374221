"""The figures of several fits as the cells of a report, for grids and comparisons alike."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from frmpy.core.fit import CRITERIA, DESIGN_CRITERIA
from frmpy.exceptions import InputError
from frmpy.report import Count, Number, PValue

# Criteria this close are one model under two names, as VVV and EEE are at K=1.
TIE = 1e-4
ABSENT = "-"
_EVERY_CRITERION = (*CRITERIA, *DESIGN_CRITERIA)

# How a column of numbers is printed: its title, its decimals (0 for a count), and its meaning for
# the note under a paper's table.
_FIGURES = {
    "K": ("Classes", 0, ""),
    "df": ("Parameters", 0, ""),
    "effective_df": ("Eff. df", 1, "effective number of parameters"),
    "llf": ("Log-likelihood", 2, ""),
    "aic": ("AIC", 1, "Akaike information criterion"),
    "bic": ("BIC", 1, "Bayesian information criterion"),
    "sabic": ("SABIC", 1, "sample-size adjusted BIC"),
    "caic": ("CAIC", 1, "consistent AIC"),
    "icl": ("ICL", 1, "integrated completed likelihood"),
    "daic": ("DAIC", 1, "design-based AIC"),
    "dbic": ("DBIC", 1, "design-based BIC"),
    "entropy": ("Entropy", 3, ""),
    "smallest": ("Smallest", 3, ""),
    "smallest_percent": ("Smallest class (%)", 1, ""),
    "agreed": ("Agreed", 0, ""),
    "vlmr_pvalue": ("VLMR p", 3, "Vuong-Lo-Mendell-Rubin test against one class fewer"),
    "lmr_pvalue": ("LMR p", 3, "adjusted Lo-Mendell-Rubin test against one class fewer"),
    "pvalue": ("BLRT p", 3, "bootstrap likelihood-ratio test against one class fewer"),
    "lr_stat": ("LR", 2, "likelihood-ratio chi-square against the model named"),
    "lr_df": ("LR df", 0, ""),
    "lr_pvalue": ("LR p", 3, ""),
}


def check_criterion(criterion: str, by_design: bool) -> str:
    """Return the name of a criterion as the table spells it, with or without a survey design."""
    known, name = [*CRITERIA, *(DESIGN_CRITERIA if by_design else ())], str(criterion).lower()
    if name not in known:
        fault = "needs sampling_weights or clusters" if name in DESIGN_CRITERIA else "is not known"
        raise InputError(f"criterion={criterion!r} {fault}; use {', '.join(known)}.")
    return name


def shown_criteria(
    criteria: str | Sequence[str] | None,
    by_design: bool,
    usual: Sequence[str] = ("aic", "bic", "sabic"),
) -> list[str]:
    """Return the criteria asked for, or else the `usual` ones and any design-based ones."""
    default = [*usual, *(DESIGN_CRITERIA if by_design else ())]
    given = default if criteria is None else np.atleast_1d(criteria).tolist()
    return list(dict.fromkeys(check_criterion(name, by_design) for name in given))


def as_cells(
    table: pd.DataFrame, names: Iterable[str], rivals: pd.DataFrame, small_pvalues: bool = False
) -> pd.DataFrame:
    """Put some columns under their titles, and mark each criterion's lowest among `rivals`.

    With `small_pvalues`, one below 0.001 keeps its digits.
    """
    cells = {}
    for name in names:
        title, decimals, _ = _FIGURES[name]
        values, is_test = table[name].astype(float), name.endswith("pvalue")
        kind = PValue if is_test else Number if decimals else Count
        lowest = rivals[name].min() + TIE if name in _EVERY_CRITERION else np.nan
        best = (values <= lowest) & table.index.isin(rivals.index)
        places = None if is_test and small_pvalues else decimals
        pairs = zip(values, np.where(best, "*", "").tolist(), strict=True)
        cells[title] = [kind(x, places, mark, missing=ABSENT) for x, mark in pairs]
    return pd.DataFrame(cells, table.index, dtype=object)


def legend(names: Iterable[str]) -> str:
    """Return the note that explains the marks, and spells out the titles of these columns."""
    figures = [_FIGURES[name] for name in names]
    meanings = [f"{title.removesuffix(' p')}, {text}" for title, _, text in figures if text]
    marks = "* marks the lowest value of each criterion."
    return f"{marks} {'; '.join(meanings)}." if meanings else marks
