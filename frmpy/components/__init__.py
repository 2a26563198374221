"""The factors of each class's density, each for some of the responses."""

from frmpy.components.base import Component, Response
from frmpy.components.categorical import Categorical, Items
from frmpy.components.choice import Choice
from frmpy.components.elliptical import Elliptical
from frmpy.components.factors import FactorAnalysers
from frmpy.components.gaussian import Gaussian
from frmpy.components.loglinear import LogLinear
from frmpy.components.multivariate import Multivariate
from frmpy.components.ordinal import Ordinal
from frmpy.components.part import Part
from frmpy.components.predictors import Predictor
from frmpy.components.random_effects import RandomEffects
from frmpy.components.regression import Regression
from frmpy.components.scale_regression import ScaleRegression
