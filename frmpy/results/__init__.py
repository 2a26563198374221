"""What users get back: `MixtureResults`, and the labelled objects that its methods return."""

from frmpy.results.results import MixtureResults
