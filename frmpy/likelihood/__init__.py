"""A mixture's likelihood: components joined by Bayes' rule and Louis's identity."""

from frmpy.likelihood.derivatives import Derivatives, WeightedDerivatives
from frmpy.likelihood.markov import MarkovLikelihood
from frmpy.likelihood.markov_derivatives import derivatives_of
from frmpy.likelihood.mixture import Chunk, Expectation, MixtureLikelihood
from frmpy.likelihood.posterior import entropy, posterior_probs
