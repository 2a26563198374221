"""The recursions of a Markov chain along many series, as pure functions of arrays."""

from frmpy.recursions.forward_backward import ChainProbabilities, expected_counts, infer
from frmpy.recursions.paths import best_path, random_path
