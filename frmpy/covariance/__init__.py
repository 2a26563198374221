"""The 14 covariance structures of mclust: their table, M-steps and coordinates."""

from frmpy.covariance.coordinates import (
    Coordinates,
    Correlations,
    coordinates_of,
    us_sigma,
    us_theta,
)
from frmpy.covariance.estimate import estimate_covariances
from frmpy.covariance.structures import PARTLY_SHARED, STRUCTURES, Structure, find_structure
