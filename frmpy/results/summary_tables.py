"""The tables of a fit's summary, which together fit a few screens whatever the model's size.

Coefficients have a row each, under their names in `params`. What the classes each have one of, such
as an SD, has one row with the classes side by side. Tables are added in the order of printing, and
each is cut to the lines that those before it have left.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from frmpy.core import Fit
from frmpy.exceptions import InputError
from frmpy.inference.quantities import coefficient_table, natural_table
from frmpy.inference.transitions import labelled_tables
from frmpy.latent.transitions import MOVE
from frmpy.linalg import Array
from frmpy.parameters import Parameter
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
    natural : DataFrame
        The whole `natural_table`.
    lines : int or None
        The room for all the tables. None prints every estimate in a row of its own.

    Attributes
    ----------
    cells : dict of str to DataFrame
    """

    def __init__(self, fit: Fit, natural: pd.DataFrame, alpha: float, lines: int | None) -> None:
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
            entries = {entry.name: entry for entry in fit.likelihood.parameters.entries}
            owners = [entries[name] for name in table.index]
            cells = _annotated(self._in_rows(table, fit.df_resid), owners, fit)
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
        table = self._section("further")
        cells = _annotated(self._in_rows(table), table["entry"], self._fit)
        self._add("Further Distributional Parameters", cells, _NATURAL, most=_MOST_PARAMETERS)

    def add_moves(self) -> None:
        """Add any chain's transition matrix, or one for each of a few waves or groups."""
        if not self._fit.likelihood.latent.changes or len(self._classes) == 1:
            return
        if self._full and len(table := natural_table(self._fit, self._alpha, "moves")):
            self._add("Transition Probabilities", self._in_rows(table))
            return
        for where, table in labelled_tables(self._fit, None, self._alpha).items():
            reading = f"from Row to Column, {where}" if where else "from Row to Column"
            cells = self._by_class(table, table.index)
            self._add(f"Transition Probabilities ({reading})", cells, "transition_probs()")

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

    def add_spread(self) -> None:
        """Add SDs and correlations, loadings and the like. Shared ones are shown once."""
        for title, table in self._section("spread").groupby("title", sort=False):
            if self._full:
                self._add(title, self._in_rows(table))
                continue
            table.index = [f"{p.kind}({p.column or p.response})" for p in table["entry"]]
            is_shared = _is_shared(table, len(self._classes))
            if len(apart := table[~is_shared]):
                labels = [self._classes[entry.k - 1] for entry in apart["entry"]]
                cells = self._by_class(apart, zip(apart.index, labels, strict=True))
                self._add(title, cells, _NATURAL, list(apart["kind"][~apart.index.duplicated()]))
            shared = table[is_shared & ~table.index.duplicated()]
            title = f"{title}, Shared by All Classes" if len(self._classes) > 1 else title
            self._add(title, self._in_rows(shared), _NATURAL, list(shared["kind"]))

    def add_items(self) -> None:
        """Add the probabilities of items without covariates; of a binary item, only the second."""
        table, title = self._section("items"), "Item Probabilities"
        if self._full or table.empty:
            self._add(title, self._in_rows(table))
            return
        cells = self._by_class(table, [(p.column, self._classes[p.k - 1]) for p in table["entry"]])
        items = pd.Series({entry.column: entry.response for entry in table["entry"]})
        items = items[items.duplicated() | (items.map(items.value_counts()) != 2)]
        responses = self._fit.observations.recipe.responses
        items = items.sort_values(key=lambda names: names.map(responses.index), kind="stable")
        self._add(title, cells.loc[items.index], "item_probs()", list(items))

    def _section(self, name: str) -> pd.DataFrame:
        return self._natural[self._natural["section"] == name]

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


def _is_shared(table: pd.DataFrame, K: int) -> Array:
    """Say which rows (m,) belong to no class, or are of a kind that is the same in all K."""
    by_row = table["estimate"].groupby(level=0)
    same = np.isclose(table["estimate"], by_row.transform("first"), rtol=1e-9, atol=0)
    differing = table["kind"][~same | (by_row.transform("size") < K)]
    return ~table["kind"].isin(differing).to_numpy() | [p.k is None for p in table["entry"]]


def _names_responses(fit: Fit) -> bool:
    """Say whether predictors number the responses, and those have names that would say more."""
    responses = fit.observations.recipe.responses
    numbered = any(predictor.suffix == "d1" for predictor in fit.problem.predictors)
    return numbered and not all(name.endswith(f"[{j}]") for j, name in enumerate(responses))


def _annotated(cells: pd.DataFrame, entries: Iterable[Parameter], fit: Fit) -> pd.DataFrame:
    """Add the names of the class and the response that each row's name has in numbers."""
    classes = dict(enumerate(fit.problem.classes, 1)) | {None: ""}
    columns = {}
    if fit.problem.names:
        columns["Class"] = [
            f"{classes[p.k]} to {classes[p.other]}" if p.k and p.kind == MOVE else str(classes[p.k])
            for p in entries
        ]
    if _names_responses(fit):
        columns["Response"] = [entry.response for entry in entries]
    return cells.assign(**{heading: column for heading, column in columns.items() if any(column)})
