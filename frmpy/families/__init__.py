"""Univariate distributions for the classes of `frmpy.Mixture` and the indicators of `frmpy.LCA`."""

from frmpy.families.base import Family
from frmpy.families.beta import Beta, BetaBinomial
from frmpy.families.circular import VonMises
from frmpy.families.continuous import Gamma, Gaussian, LogNormal, StudentT, Weibull, WeibullPH
from frmpy.families.discrete import Binomial, NegativeBinomial, Poisson, Zero
from frmpy.families.inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from frmpy.families.lookup import FamilyLike, family_from_state, family_state, find_family

__all__ = [
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "LogNormal",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
    "VonMises",
    "Weibull",
    "WeibullPH",
    "Zero",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
