"""The latent structures, which give the classes their probabilities and infer them from data."""

from frmpy.latent.base import Latent
from frmpy.latent.chain import Chain
from frmpy.latent.gate import Gate
from frmpy.latent.posterior import entropy, posterior_probs
