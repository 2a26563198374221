"""From the caller's data and formulas to plain arrays.

`learn` reads the data once and gives a `Table` of arrays, and a `Recipe` that
builds the same columns from new data. Only this package imports patsy, which parses formulas,
chooses contrasts and supplies spline bases. No patsy object outlives a call, because none can be
pickled.
"""

from frmpy.design.binding import capture
from frmpy.design.frames import as_frame
from frmpy.design.learning import learn, learn_arrays
from frmpy.design.matrices import Design
from frmpy.design.missing import MissingValues
from frmpy.design.recipe import Recipe
from frmpy.design.screening import screen_matrix
from frmpy.design.series import Series, learn_series
from frmpy.design.syntax import linear_constraint, right_side, split_formula
from frmpy.design.table import Table
