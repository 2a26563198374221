"""Every figure. matplotlib is imported only when one is drawn.

`figures` gathers a fit's numbers, with the help of `figure_data`. The other modules draw arrays.
"""

from frmpy.plots.criteria import plot_criteria

__all__ = ["plot_criteria"]
