"""Finding the maximum: starts, EM, the race between them, and the finish with scipy."""

from frmpy.estimation.conclusion import Solution
from frmpy.estimation.effort import MAX_STARTS
from frmpy.estimation.multistart import Multistart
from frmpy.estimation.polish import TOLERANCE, Optimum, polish
from frmpy.estimation.screening import DEGENERATE, REGULAR, SPURIOUS

__all__ = [
    "DEGENERATE",
    "MAX_STARTS",
    "REGULAR",
    "SPURIOUS",
    "TOLERANCE",
    "Multistart",
    "Optimum",
    "Solution",
    "polish",
]
