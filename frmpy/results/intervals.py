"""`Prediction`, at the path that the manual gives it."""

from frmpy.inference.intervals import Prediction

__all__ = ["Prediction"]
