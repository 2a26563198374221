"""The tables of a fit's summary, which together fit a few screens whatever the model's size.

Coefficients have a row each, under their names in `params`. What the classes each have one of, such
as an SD, has one row with the classes side by side. Tables are added in the order of printing, and
each is cut to the lines that those before it have left.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from frmpy.components import Items
from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.inference.quantities import coefficient_table, natural_table
from frmpy.inference.transitions import labelled_tables
from frmpy.latent import Chain
from frmpy.latent.transitions import MOVE
from frmpy.report import Count, Number, estimates_table, side_by_side, table_of
from frmpy.report.grid import PANEL_GROUPS

# The most rows of a table of named parameters. More coefficients than this go side by side.
_MOST_PARAMETERS = 60
# The rows that a table keeps when there is no room, and when it is too long to show a fair part of.
_GLIMPSE, _HOPELESS = 5, 500
_NATURAL = "natural_params()"


class SummaryTables:
    """Collects the tables, as `Report` takes them.

    Parameters
    ----------
    natural : mapping of str to DataFrame
        The `natural_table` of each section.
    lines : int or None
        The room for all the tables. None prints every estimate in a row of its own.

    Attributes
    ----------
    cells : dict of str to DataFrame
    """

    def __init__(
        self, fit: Fit, natural: Mapping[str, pd.DataFrame], alpha: float, lines: int | None
    ) -> None:
        self._fit, self._natural, self._alpha = fit, natural, alpha
        self._full, self._lines = lines is None, lines or 0
        self._classes = fit.problem.classes[: fit.likelihood.regular_classes]
        self.cells: dict[str, pd.DataFrame] = {}

    def add_coefficients(self, estimates: pd.DataFrame, xname: Sequence[str] | None) -> None:
        """Add the rows of `fixef`, from the `estimates` of all the parameters."""
        fit, title = self._fit, "Regression Coefficients"
        if xname is not None and len(xname) != len(estimates):
            raise InputError(
                f"xname needs a name for each of the {len(estimates)} entries of params."
            )
        table = coefficient_table(fit, estimates)
        if self._full or xname is not None or len(table) <= _MOST_PARAMETERS:
            cells = annotated(self._in_rows(table, fit.df_resid), fit)
            names = {} if xname is None else dict(zip(estimates.index, xname, strict=True))
            self._add(title, cells.rename(names))
            return
        # A shared coefficient is every class's, and so it appears in each column.
        places = {
            (f"{p.prefix(None)}_{entry.column}", fit.problem.classes[p.k - 1]): entry
            for p in fit.problem.predictors
            if p.explicit
            for entry in p.parameters
        }
        cells = self._by_class(table.loc[[entry.name for entry in places.values()]], places)
        if _names_responses(fit):
            cells["Response", ""] = pd.Series({row: p.response for (row, _), p in places.items()})
        self._add(title, cells, "fixef()", most=_MOST_PARAMETERS)

    def add_further(self) -> None:
        """Add the parameters that have no formula, on their natural scale."""
        cells = annotated(self._in_rows(self._natural["further"]), self._fit)
        self._add("Further Distributional Parameters", cells, _NATURAL, most=_MOST_PARAMETERS)

    def add_moves(self) -> None:
        """Add any chain's transition matrix, or one for each of a few waves or groups."""
        if not isinstance(chain := self._fit.likelihood.latent, Chain) or len(chain.initial) == 1:
            return
        if self._full and chain.transitions.constant:
            table = natural_table(self._fit, self._alpha, "moves")
            self._add("Transition Probabilities", self._in_rows(table))
            return
        for where, table in labelled_tables(self._fit, None, self._alpha).items():
            title = f"Transition Probabilities (from Row to Column{f', {where}' * bool(where)})"
            self._add(title, self._by_class(table, table.index), "transition_probs()")

    def add_sizes(self) -> None:
        """Add the main columns of `classification_table`."""
        table = self._fit.classification.table(self._fit.problem.classes)
        whole = (table["modal_count"] % 1 == 0).all()
        cells = {
            "Share": [Number(x, 3) for x in table["share"]],
            "Posterior count": [Count(x, 1) for x in table["posterior_count"]],
            "Modal count": [Count(x, 0 if whole else 1) for x in table["modal_count"]],
            "Avg. posterior": [Number(x, 3) for x in table["avg_posterior"]],
        }
        self._add("Class Sizes", pd.DataFrame(cells, table.index))

    def add_spread(self, title: str) -> None:
        """Add SDs and correlations, or loadings and uniquenesses. Shared ones are shown once."""
        table = self._natural["spread"]
        if self._full or table.empty:
            self._add(title, self._in_rows(table))
            return
        # These quantities have only their names, such as sd2(x), to say whose they are.
        parts = table.index.str.extract(r"^([a-z]+)(\d*)(.*)", flags=re.DOTALL)
        table = table.assign(kind=list(parts[0]), k=list(parts[1]), row=list(parts[0] + parts[2]))
        alike = [kind for kind, rows in table.groupby("kind") if _is_shared(rows)]
        apart, shared = (table[table["kind"].isin(alike) == flag] for flag in (False, True))
        if len(apart):
            labels = [self._classes[int(k) - 1] for k in apart["k"]]
            cells = self._by_class(apart, zip(apart["row"], labels, strict=True))
            self._add(title, cells, _NATURAL, list(apart.drop_duplicates("row")["kind"]))
        shared = shared.drop_duplicates("row").set_index("row").rename_axis(None)
        title += ", Shared by All Classes" * (len(self._classes) > 1)
        self._add(title, self._in_rows(shared), _NATURAL, list(shared["kind"]))

    def add_items(self) -> None:
        """Add the probabilities of items without covariates; of a binary item, only the second."""
        table, title = self._natural["items"], "Item Probabilities"
        if self._full or table.empty:
            self._add(title, self._in_rows(table))
            return
        parts = self._fit.likelihood.components
        items = [part for part in parts if isinstance(part, Items) and part.constant]
        places = [(row, k) for own in items for k in self._classes for row in own.outcomes]
        cells = self._by_class(table, places)
        names = pd.Series([name for own in items for name, _ in own.cells], cells.index)
        names = names[names.duplicated() | (names.map(names.value_counts()) != 2)]
        responses = self._fit.observations.recipe.responses
        names = names.sort_values(key=lambda own: own.map(responses.index), kind="stable")
        self._add(title, cells.loc[names.index], "item_probs()", list(names))

    def _in_rows(self, table: pd.DataFrame, df_resid: float | None = None) -> pd.DataFrame:
        if self._fit.problem.too_large_note:
            return table_of(table["estimate"].to_frame("Estimate"))
        return estimates_table(table, self._alpha, df_resid)

    def _by_class(
        self, table: pd.DataFrame, places: Iterable[tuple[str, Hashable]]
    ) -> pd.DataFrame:
        """Set side by side a table's estimates, given the row and the class of each."""
        table = table.set_axis(pd.MultiIndex.from_tuples(list(places)))
        rows, present = table.index.unique(0), table.index.unique(1)
        classes = [k for k in self._fit.problem.classes if k in present]
        return side_by_side(*(table[x].unstack().loc[rows, classes] for x in ("estimate", "error")))

    def _add(
        self,
        title: str,
        cells: pd.DataFrame,
        whole: str = "",
        blocks: Sequence[Hashable] = (),
        most: int | None = None,
    ) -> None:
        """Add a table, which is cut if a method has the `whole` of it.

        It keeps the `most` rows, or else those that there is room for. Where it can, the cut falls
        between rows whose entries in `blocks` differ.
        """
        classes = len(cells.columns) // 2 if cells.columns.nlevels > 1 else 1
        # Each panel also takes its headings, its title and a blank line.
        panels, above = -(-classes // PANEL_GROUPS), cells.columns.nlevels + 2
        room = most // panels if most else self._lines // panels - above
        kept = _GLIMPSE if len(cells) > _HOPELESS else max(room, _GLIMPSE)
        if whole and not self._full and len(cells) > kept:
            whole = "summary(full=True)" if self._fit.problem.too_large_note else whole
            ends = [j for j in range(1, len(blocks[: kept + 1])) if blocks[j] != blocks[j - 1]]
            kept = max(ends, default=kept)
            title, cells = f"{title} ({kept} of {len(cells):,} rows; {whole} has all)", cells[:kept]
        if len(cells):
            self.cells[title] = cells
            self._lines -= panels * (above + len(cells))


def _is_shared(table: pd.DataFrame) -> bool:
    """Say whether every class has the same estimates of one kind, but for rounding error."""
    values = table["estimate"].to_numpy().reshape(table["k"].nunique(), -1)
    return np.allclose(values, values[0], rtol=1e-9, atol=0)


def _names_responses(fit: Fit) -> bool:
    """Say whether predictors number the responses, and those have names that would say more."""
    responses = fit.observations.recipe.responses
    numbered = any(predictor.suffix == "d1" for predictor in fit.problem.predictors)
    return numbered and not all(name.endswith(f"[{j}]") for j, name in enumerate(responses))


def annotated(cells: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    """Add the names of the class and the response that each parameter's name has in numbers."""
    classes = {k: str(name) for k, name in enumerate(fit.problem.classes, 1)}
    owners = {f"theta{k}": (name, "") for k, name in classes.items()}
    for predictor in fit.problem.predictors:
        owners[predictor.name] = classes[predictor.k], predictor.response
        owners[predictor.prefix(None)] = "", predictor.response
    for p in fit.likelihood.parameters.entries:
        move = f" to {classes[p.other]}" if p.kind == MOVE else ""
        owners[p.name] = classes[p.k] + move if p.k else "", p.response
    found = [owners.get(name, ("", "")) for name in cells.index]
    columns = {
        "Class": [label for label, _ in found] if fit.problem.names else [],
        "Response": [response for _, response in found] if _names_responses(fit) else [],
    }
    return cells.assign(**{heading: column for heading, column in columns.items() if any(column)})
