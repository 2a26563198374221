"""How the sample was drawn: clusters with replacement, independently within strata.

The design is that of all the rows given. A cluster whose rows were all left out, by ``subset=`` or
for missing values, was drawn like any other, and counts with a score of zero.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from frmpy.design.groups import read_groups
from frmpy.exceptions import InputError
from frmpy.linalg import Array
from frmpy.observations import Observations


class Strata(NamedTuple):
    """The H strata of the G clusters that have a fitted unit.

    Attributes
    ----------
    codes : (G,) ndarray
        Each cluster's stratum from 0, ascending.
    copies : (G,) ndarray
        How many clusters each stands for: 1, or the frequency weight of an unclustered unit.
    sizes : (H,) ndarray
        The clusters drawn in each stratum, with or without a fitted unit.
    """

    codes: Array
    copies: Array
    sizes: Array

    def resample(self, rng: np.random.Generator) -> Array:
        """Draw m - 1 of each stratum's m clusters, and return the multipliers (G,) of the weights.

        This is the bootstrap of Rao and Wu (1988). A stratum's only cluster is dropped or doubled,
        which gives its total the variance that the sandwich does.
        """
        drawn, by_stratum = [], np.split(self.copies, np.flatnonzero(np.diff(self.codes)) + 1)
        for copies, m in zip(by_stratum, self.sizes, strict=True):
            if (draws := round(m) - 1) < 1:
                drawn.append(2.0 * rng.integers(2, size=len(copies)))
            else:  # the last outcome takes what is left: the clusters with no fitted unit
                counts = rng.multinomial(draws, np.append(copies / m, 0.0))[:-1]
                drawn.append(counts * m / draws / copies)
        return np.concatenate(drawn)


def read_design(observations: Observations, groups: object, strata: object) -> tuple[Array, Strata]:
    """Return each unit's cluster (U,) and the strata, from `cov_kwds`, of which either may be None.

    Clusters are nested in strata, so a label may recur in another stratum.
    """
    rows = observations.rows.units
    of_unit, labels = np.zeros(len(rows), dtype=int), np.zeros(1)
    if strata is not None:
        of_unit, labels = pd.factorize(observations.unit_values("strata", strata))
    within = np.arange(len(rows))
    if groups is not None:
        within = pd.factorize(observations.unit_values("cluster groups", groups))[0]
    clusters, pairs = pd.factorize(of_unit.astype(np.int64) * len(rows) + within, sort=True)
    codes, copies = pairs // len(rows), np.ones(len(pairs))
    if groups is None and "freq_weights" in observations.roles:
        sampling = rows.extras.get("sampling_weights")
        copies[clusters] = rows.weights / (1.0 if sampling is None else rows.per_unit(sampling))
    sizes = np.bincount(codes, copies)
    if (drawn := _clusters_drawn(observations, groups, strata)) is not None:
        sizes = np.fmax(sizes, drawn.reindex(labels).to_numpy(float))
    elif strata is not None and observations.before_subset is not None:
        raise InputError(
            "With subset=, the design needs the rows outside the subset too. Give the strata, "
            "and any groups and freq_weights, as names of columns."
        )
    return clusters, Strata(codes, copies, sizes)


def _clusters_drawn(observations: Observations, groups: object, strata: object) -> pd.Series | None:
    """Count each stratum's clusters in all the rows given; None if some are known only in part."""
    frame, recipe = observations.before_subset, observations.recipe
    frame = observations.frame if frame is None else frame
    index = observations.table.index if frame is None else frame.index

    def along_all(given: object) -> pd.Series | None:
        if isinstance(given, str):
            return None if frame is None else frame.get(given)
        if isinstance(given, pd.Series) and not given.index.equals(index):
            covers = given.index.is_unique and index.isin(given.index).all()
            return given.reindex(index) if covers else None
        return pd.Series(given) if np.asarray(given).shape == index.shape else None

    if groups is None and "groups" in observations.roles:
        units = along_all(observations.role_columns.get("groups"))
    else:
        units = along_all(np.arange(len(index)) if groups is None else groups)
    layers = along_all(np.zeros(len(index)) if strata is None else strata)
    counts = along_all(np.ones(len(index)))
    if "freq_weights" in observations.roles:
        given = along_all(observations.role_columns.get("freq_weights"))
        counts = counts if given is None and groups is not None else given
    if units is None or layers is None or counts is None:
        return None
    stratum, labels = read_groups(str(layers.name or "strata"), layers, recipe.declared)
    cluster = read_groups(str(units.name or "cluster groups"), units, recipe.declared).codes
    copies = pd.to_numeric(counts, errors="coerce").to_numpy(float, na_value=np.nan)
    known = np.flatnonzero((stratum >= 0) & (cluster >= 0) & (copies > 0))
    pairs = stratum[known].astype(np.int64) * len(index) + cluster[known]
    known = known[~pd.Index(pairs).duplicated()]
    sizes = np.bincount(stratum[known], copies[known] if groups is None else None, len(labels))
    return pd.Series(sizes, labels.to_numpy())
