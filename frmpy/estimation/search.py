"""The one entry to estimation: from a `Problem` to its `Fit`.

Fits, bootstraps, profiles and stepwise analyses differ only in their `SearchOptions`.
"""

import numpy as np

from frmpy.core import Fit, Problem
from frmpy.data import one_blas_thread
from frmpy.estimation.assignment import from_baseline
from frmpy.estimation.climbing import climb
from frmpy.estimation.multistart import maximise
from frmpy.estimation.options import SearchOptions
from frmpy.typing import Seed


def search(problem: Problem, options: SearchOptions, rng: Seed = 0) -> Fit:
    """Return the fit at the best regular maximum found, or else at the best spurious one.

    Raises
    ------
    DegenerateFitError
        If every start collapses.
    """
    with np.errstate(all="ignore"), one_blas_thread():
        if partition := options.partition:
            return partition.numbered(climb(problem, partition.start(problem.likelihood), options))
        if options.start is not None:
            return climb(problem, options.start, options)
        if problem.baseline:
            return from_baseline(problem, options, rng)
        return maximise(problem, options, rng)
