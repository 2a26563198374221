"""The figures of several fits as the cells of a report, for grids and comparisons alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.core.fit import CRITERIA, DESIGN_CRITERIA
from frmpy.exceptions import InputError
from frmpy.report import Count, Number, PValue

# Criteria this close are one model under two names, as VVV and EEE are at K=1.
TIE = 1e-4
ABSENT = "-"
_EVERY_CRITERION = (*CRITERIA, *DESIGN_CRITERIA)


class Figure(NamedTuple):
    """How a column of numbers is printed.

    Attributes
    ----------
    decimals : int
        0 for a count.
    meaning : str
        For the note under a paper's table.
    """

    title: str
    decimals: int
    meaning: str = ""


_FIGURES = {
    "K": Figure("Classes", 0),
    "df": Figure("Parameters", 0),
    "effective_df": Figure("Eff. df", 1, "effective number of parameters"),
    "llf": Figure("Log-likelihood", 2),
    "aic": Figure("AIC", 1, "Akaike information criterion"),
    "bic": Figure("BIC", 1, "Bayesian information criterion"),
    "sabic": Figure("SABIC", 1, "sample-size adjusted BIC"),
    "caic": Figure("CAIC", 1, "consistent AIC"),
    "icl": Figure("ICL", 1, "integrated completed likelihood"),
    "daic": Figure("DAIC", 1, "design-based AIC"),
    "dbic": Figure("DBIC", 1, "design-based BIC"),
    "entropy": Figure("Entropy", 3),
    "smallest": Figure("Smallest", 3),
    "smallest_percent": Figure("Smallest class (%)", 1),
    "agreed": Figure("Agreed", 0),
    "vlmr_pvalue": Figure("VLMR p", 3, "Vuong-Lo-Mendell-Rubin test against one class fewer"),
    "lmr_pvalue": Figure("LMR p", 3, "adjusted Lo-Mendell-Rubin test against one class fewer"),
    "pvalue": Figure("BLRT p", 3, "bootstrap likelihood-ratio test against one class fewer"),
    "lr_stat": Figure("LR", 2, "likelihood-ratio chi-square against the model named"),
    "lr_df": Figure("LR df", 0),
    "lr_pvalue": Figure("LR p", 3),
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
        pairs = zip(values, best, strict=True)
        cells[title] = [kind(x, places, "*" * own, missing=ABSENT) for x, own in pairs]
    return pd.DataFrame(cells, table.index, dtype=object)


def legend(names: Iterable[str]) -> str:
    """Return the note that explains the marks, and spells out the titles of these columns."""
    figures = [_FIGURES[name] for name in names if _FIGURES[name].meaning]
    meanings = "; ".join(f"{own.title.removesuffix(' p')}, {own.meaning}" for own in figures)
    return "* marks the lowest value of each criterion." + f" {meanings}." * bool(figures)
