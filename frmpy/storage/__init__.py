"""Saved fits. A *state* is plain values under explicit keys, in a file or in a pickle alike.

`formats` writes and reads the present version, `upgrades` brings older states up to it, and
`archive` puts a state into a zip file.
"""

from frmpy.storage.archive import Destination, State, read_state, write_state
from frmpy.storage.formats import fit_state, model_state, read_fit, read_model
from frmpy.storage.upgrades import FORMAT_VERSION, upgraded_fit
