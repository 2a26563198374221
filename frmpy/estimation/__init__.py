"""Finding the maximum: `search` takes a problem through starts, EM and scipy to its fit."""

from frmpy.estimation.search import SearchOptions, search
