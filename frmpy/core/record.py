"""The record of a search, and what a summary says of it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from frmpy.linalg import Array

# The kinds of start that owe nothing to any other.
INDEPENDENT = ("k-means", "random", "given")
# The kind of a last start that climbed from the maximum of all those before it, in a simpler model.
FROM_BASELINE = "from baseline"
# In log-likelihood: maxima closer than the first are the same, and than the second are rivals.
SAME_MAXIMUM, NEARLY_AS_HIGH = 0.01, 2.0


class SearchRecord(NamedTuple):
    """How a search ended. The defaults describe parameters that were not fitted.

    Attributes
    ----------
    llf : float
        Without any prior; `objective` includes it.
    gradient : float
        The largest entry of the scaled gradient.
    starts : mapping of str to sequence
        The columns of `MixtureResults.starts`.
    gain_by_reassigning : float
        How much higher the maximum is if other classes take the formulas for single classes.
    swapped : bool
        Whether other classes have taken them all the same, for want of any other maximum.
    crossable : str
        The factors within whose levels the data would let classes trade places.
    gain_by_crossing : float
        How much higher the maximum is if they do.
    """

    llf: float = np.nan
    objective: float = np.nan
    converged: bool = False
    gradient: float = np.nan
    iterations: int = 0
    method: str = "none"
    spurious: bool = False
    allow_spurious: bool = False
    requested_starts: int | None = None
    starts: Mapping[str, Sequence[float | str]] = {}
    assign: str = "same"
    gain_by_reassigning: float = 0.0
    swapped: bool = False
    crossable: str = ""
    gain_by_crossing: float = 0.0

    @property
    def merit(self) -> tuple[bool, float]:
        """A key that puts accepted maxima above the others, and then higher ones above lower."""
        return self.allow_spurious or not self.spurious, self.objective

    @property
    def assignment_note(self) -> str:
        if self.swapped:
            return (
                "The classes are not numbered as in the model without its restrictions and "
                "keywords for single classes: those suit another class, which has taken them. So "
                "the two models have no likelihood-ratio test."
            )
        if not self.gain_by_reassigning > 0:
            return ""
        return (
            "The classes are those of the model without its keywords for single classes. Giving "
            "those keywords to other classes raises the log-likelihood by "
            f'{self.gain_by_reassigning:.2f}; fit(assign="best") does so.'
        )

    def _independent_statuses(self) -> list[float | str]:
        pairs = zip(self.starts["kind"], self.starts["status"], strict=True)
        return [status for kind, status in pairs if kind in INDEPENDENT]

    @property
    def agreed(self) -> int:
        """The independent starts that reached the maximum; moves and warm starts never count."""
        return self._independent_statuses().count("best")

    @property
    def _has_quorum(self) -> bool:
        """Whether a quarter of the independent starts agree, and at least five; or else 25."""
        return self.agreed >= min(max(5, len(self._independent_statuses()) / 4), 25)

    @property
    def _has_moved(self) -> bool:
        return "move" in self.starts["kind"] or "warm" in self.starts["kind"]

    def _maxima(self) -> Array:
        """Return the distinct heights at which runs settled on a regular maximum, highest first."""
        pairs = zip(self.starts["llf"], self.starts["status"], strict=True)
        heights = [llf for llf, status in pairs if status in ("best", "local maximum")]
        ordered = -np.sort(-np.array(heights, float))
        return ordered[-np.diff(ordered, prepend=np.inf) > 5 * SAME_MAXIMUM]

    @property
    def replicated(self) -> bool:
        """Whether there is no reason to think that another seed might well find a higher maximum.

        Without a quorum, moves must have been tried. On real data, the maxima that are then beaten
        are mostly those that few starts reached, where many runs end irregular or at other maxima.
        """
        if self._has_quorum:
            return True
        if not self._has_moved or self.requested_starts:
            return False
        statuses = self.starts["status"]
        irregular = (statuses.count("spurious") + statuses.count("degenerate")) / len(statuses)
        return self.agreed + 1 >= max(8 * irregular, len(self._maxima()) / 10)

    @property
    def replication_note(self) -> str:
        tried = len(self._independent_statuses())
        if set(self.starts["kind"]) <= {"given", FROM_BASELINE} and tried <= 1:
            return "The fit climbed from the start that it was given, and searched for no other."
        note = f"{self.agreed} of {tried} starts reached the best maximum"
        if not self.replicated:
            note = f"Not replicated: {note}. Fit again with more starts or other values of rng."
        elif self._has_quorum and not (np.diff(self._maxima()[:2]) > -NEARLY_AS_HIGH).any():
            note = f"Replicated: {note}."
        elif not self.agreed:
            note += ", which came from moving the classes of others."
        else:
            note += ", and moving its classes found none higher." if self._has_moved else "."
        if FROM_BASELINE in self.starts["kind"]:
            note += " The starts were for a simpler model, from whose maximum this fit climbed."
        if spurious := self.starts["status"].count("spurious"):
            note += f" Set aside as spurious: {spurious}."
        return note

    @property
    def convergence_note(self) -> str:
        note = f"The fit has not converged: its scaled gradient is {self.gradient:.2g}."
        return "" if self.converged else note

    @property
    def spurious_note(self) -> str:
        if not self.spurious:
            return ""
        return (
            "This maximum may be spurious: a class is one outlier, is a few rows very close "
            "together, or sits on one value of a rounded response. Compare fewer classes or equal "
            "variances; columns with few distinct values suit lca()."
        )
