"""A mixture's likelihood: components and a latent structure, with their exact derivatives."""

from frmpy.likelihood.derivatives import Derivatives, WeightedDerivatives
from frmpy.likelihood.mixture import Chunk, Expectation, MixtureLikelihood
