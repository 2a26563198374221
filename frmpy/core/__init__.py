"""The two nouns of frmpy: a `Problem` is a likelihood with its data, and a `Fit` its solution.

Models make problems, `estimation.search` turns a problem into a fit, and every answer is a
function of a fit.
"""

from frmpy.core.fit import Fit, NotForThisModelError
from frmpy.core.problem import Problem, Sample
from frmpy.core.record import SearchRecord
from frmpy.core.survey import ErrorSettings
