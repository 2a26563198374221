"""Finite mixture models, specified by formulas and reported like regressions."""

from importlib import import_module
from types import ModuleType

from frmpy import datasets, families
from frmpy.covariance import us_sigma, us_theta
from frmpy.exceptions import (
    DegenerateFitError,
    FormulaError,
    IdentificationWarning,
    InputError,
    SpuriousFitWarning,
)
from frmpy.latent import entropy, posterior_probs
from frmpy.models import LCA, Mixture, MixtureMVN, load
from frmpy.report import Report
from frmpy.results import MixtureResults
from frmpy.results.markov import MarkovResults
from frmpy.results.pooled import pool
from frmpy.selection.compare import compare
from frmpy.selection.lmr import lmr_test
from frmpy.selection.lrt import bootstrap_lrt

__version__ = "0.4.0"

__all__ = [
    "LCA",
    "DegenerateFitError",
    "FormulaError",
    "IdentificationWarning",
    "InputError",
    "MarkovResults",
    "Mixture",
    "MixtureMVN",
    "MixtureResults",
    "Report",
    "SpuriousFitWarning",
    "bootstrap_lrt",
    "compare",
    "datasets",
    "entropy",
    "families",
    "lmr_test",
    "load",
    "pool",
    "posterior_probs",
    "us_sigma",
    "us_theta",
]


def __getattr__(name: str) -> ModuleType:
    # scikit-learn is optional and slow to import, so the estimator is loaded on first use.
    if name == "sklearn":
        return import_module("frmpy.sklearn")
    raise AttributeError(f"module 'frmpy' has no attribute {name!r}")
