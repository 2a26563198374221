"""The three models that users fit, on one `GenericLikelihoodModel` base."""

from frmpy.models.base import MixtureModel
from frmpy.models.lca import LCA
from frmpy.models.multivariate import MixtureMVN
from frmpy.models.univariate import Mixture
