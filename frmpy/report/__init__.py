"""Reports: labelled lines, titled tables and notes, in every format that a paper needs.

A table is a DataFrame of *cells*: text, or a `Number` that knows how it is printed. `cells` defines
those and `tables` makes tables of them. `grid` lays one out, and `markup`, `latex`, `word` and
`excel` write it. So every format shows the same digits, and each escapes users' text in one place.
"""

from frmpy.report.cells import Cell, Count, Number, PValue
from frmpy.report.report import Report, checked_digits
from frmpy.report.tables import as_estimates, estimates_table, side_by_side, table_of
from frmpy.report.wording import class_key, imputation_notes, list_names
