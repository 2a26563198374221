"""Every figure. matplotlib is imported only when one is drawn.

Each figure is one function of a `Fit`, which `MixtureResults` offers as a method.
"""

from frmpy.plots.criteria import plot_criteria

__all__ = ["plot_criteria"]
