"""The record of a search, and what a summary says of it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

# The kinds of start that owe nothing to any other.
INDEPENDENT = ("k-means", "random", "given")
# The kind of a last start that climbed from the maximum of all those before it, in a simpler model.
FROM_BASELINE = "from baseline"
# In log-likelihood: closer maxima are the same one.
SAME_MAXIMUM = 0.01


def is_replicated(agreed: int, tried: int) -> bool:
    """Say whether enough of the independent starts agree on a maximum for it to be believed.

    Where only a small share agree, the likelihood is rugged, and a rarer maximum is often higher.
    """
    return agreed >= min(max(5, tried / 4), 25)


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
        return (self.gain_by_reassigning > 0) * (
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
    def replicated(self) -> bool:
        return is_replicated(self.agreed, len(self._independent_statuses()))

    @property
    def replication_note(self) -> str:
        tried, searched = len(self._independent_statuses()), "move" in self.starts["kind"]
        if set(self.starts["kind"]) <= {"given", FROM_BASELINE} and tried <= 1:
            return "The fit climbed from the start that it was given, and searched for no other."
        verdict = "Replicated" if self.replicated else "Not replicated"
        note = f"{verdict}: {self.agreed} of {tried} starts reached the best maximum."
        if searched and not self.replicated:
            note = (
                f"The best maximum was not replicated within the search's budget: of {tried} "
                f"independent starts, {self.agreed} reached it. Fit again with other values of "
                "rng, until the highest log-likelihood recurs."
            )
        if FROM_BASELINE in self.starts["kind"]:
            note += " The starts were for a simpler model, from whose maximum this fit climbed."
        spurious = self.starts["status"].count("spurious")
        return note + f" Set aside as spurious: {spurious}." * bool(spurious)

    @property
    def convergence_note(self) -> str:
        note = f"The fit has not converged: its scaled gradient is {self.gradient:.2g}."
        return "" if self.converged else note

    @property
    def spurious_note(self) -> str:
        return self.spurious * (
            "This maximum may be spurious: a class is one outlier, is a few rows very close "
            "together, or sits on one value of a rounded response. Compare fewer classes or equal "
            "variances; columns with few distinct values suit lca()."
        )
