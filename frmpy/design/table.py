"""One data set as the arrays that a likelihood reads, with the way back to the caller's rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.data.rows import Timeline
from frmpy.design.lags import Lags, Past
from frmpy.design.plain import decode_index, encode_index
from frmpy.typing import State


class Missed(NamedTuple):
    """Missed visits: rows of the kept groups that have all but a response. See `Table`."""

    rows: np.ndarray
    designs: dict[str, np.ndarray]
    extras: dict[str, np.ndarray]


@dataclass(eq=False)
class Table:
    """The n rows that are kept of the caller's N.

    Attributes
    ----------
    index : pandas.Index, (N,)
        The labels of all the caller's rows.
    kept : ndarray of int, (n,)
        Ascending positions in `index`.
    responses : ndarray, (n, D), in Fortran order
        NaN where missing. A categorical item holds the positions of its levels.
    designs : dict of str to ndarray, (n, m)
        By right side. That of "1" is a read-only view which takes no memory.
    extras : dict of str to ndarray, (n,)
        By role. Floats, except that "groups" holds positions in `group_labels`.
    group_labels : pandas.Index, (G,), or None
        In order of first appearance.
    covariates : DataFrame, (n, v)
        The raw variables of the right sides, under the kept rows' labels.
    dropped : dict of str to int
        The other rows, each counted under the first reason that applies.
    row_groups : ndarray of int, (N,), or None
        The position in `group_labels` of every row, kept or not; -1 if its group is not there.
    missed : Missed or None
    timeline : Timeline or None
        The steps of a chain, without weights.
    past : Past or None
        What any lags were taken from.
    """

    index: pd.Index
    kept: np.ndarray
    responses: np.ndarray
    designs: dict[str, np.ndarray]
    extras: dict[str, np.ndarray]
    group_labels: pd.Index | None
    covariates: pd.DataFrame
    dropped: dict[str, int]
    row_groups: np.ndarray | None = None
    missed: Missed | None = None
    timeline: Timeline | None = None
    past: Past | None = None

    def set_past(self, lags: Lags, past: Past) -> None:
        """Keep what the lags were taken from, and leave out each response that lacks one."""
        self.past = past
        self.responses[lags.lacking(past, self.kept)] = np.nan

    def with_missed(self) -> "Table":
        """Append the missed visits, for predictions: the weights and covariates are left out."""
        if self.missed is None:
            return self
        rows, designs, extras = self.missed
        kept = np.concatenate([self.kept, rows])
        return replace(
            self,
            kept=kept,
            responses=np.pad(self.responses, [(0, len(rows)), (0, 0)], constant_values=np.nan),
            designs={key: np.vstack([self.designs[key], x]) for key, x in designs.items()},
            extras={role: np.concatenate([self.extras[role], x]) for role, x in extras.items()}
            | ({} if self.row_groups is None else {"groups": self.row_groups[kept]}),
            missed=None,
        )

    def to_state(self) -> State:
        """Give the state as dicts, lists, strings, numbers and numeric arrays."""
        missed = self.missed
        return {
            "index": encode_index(self.index),
            "kept": self.kept,
            "responses": self.responses,
            "designs": [[key, None if key == "1" else x] for key, x in self.designs.items()],
            "extras": dict(self.extras),
            "group_labels": None if self.group_labels is None else encode_index(self.group_labels),
            "covariates": [encode_index(pd.Index(x)) for _, x in self.covariates.items()],
            "dropped": list(self.dropped.items()),
            "row_groups": self.row_groups,
            "missed": missed and missed._asdict() | {"designs": list(missed.designs.items())},
            "timeline": self.timeline and _timeline_state(self.timeline),
            "past": self.past and self.past.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> "Table":
        """Invert `to_state`."""
        index, kept, labels = decode_index(state["index"]), state["kept"], state["group_labels"]
        ones, missed = np.broadcast_to(1.0, (len(kept), 1)), state["missed"]
        values = map(decode_index, state["covariates"])
        columns = {x.name: pd.Series(x, dtype=x.dtype) for x in values}
        covariates = pd.DataFrame(columns, index=pd.RangeIndex(len(kept)))
        if line := state["timeline"]:
            designs = dict(line["first"]), dict(line["later"])
            line = Timeline.of(line["bounds"], line["rows"], line["times"], *designs)
        return cls(
            index,
            kept,
            np.asfortranarray(state["responses"]),
            {key: ones if x is None else x for key, x in state["designs"]},
            dict(state["extras"]),
            None if labels is None else decode_index(labels),
            covariates.set_axis(index[kept]),
            dict(state["dropped"]),
            state["row_groups"],
            missed and Missed(missed["rows"], dict(missed["designs"]), dict(missed["extras"])),
            line,
            Past.from_state(past) if (past := state.get("past")) else None,
        )


def _timeline_state(line: Timeline) -> State:
    return {
        "rows": line.steps.extras["row"],
        "bounds": line.edges,
        "times": line.steps.extras.get("time"),
        "first": list(line.first.designs.items()),
        "later": list(line.steps.designs.items()),
    }
