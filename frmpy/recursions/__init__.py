"""The recursions of a Markov chain along many series at once, as pure functions of arrays."""

from frmpy.recursions.forward_backward import ChainProbabilities, Pass, backward, forward
from frmpy.recursions.lanes import Lanes, scan
from frmpy.recursions.paths import best_path, random_path
