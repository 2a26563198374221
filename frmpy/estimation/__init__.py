"""Finding the maximum: `search` takes a problem through starts, EM and scipy to its fit."""

from frmpy.estimation.options import SearchOptions
from frmpy.estimation.search import search
