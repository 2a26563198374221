"""Likelihoods in the form that compiled runs take, with their room to work in.

Compiled code allocates nothing, so only one thread at a time may use a form. A leading 1 in a shape
makes a batch of one run.
"""

from typing import NamedTuple

import numpy as np

from frmpy.compiled.layouts import CovarianceRoom, Flags, Floats, Gaps, Integers, Sharing


class NormalClasses(NamedTuple):
    """K normal classes, with r covariates and covariances (D, c).

    Attributes
    ----------
    log_volume : float
        What the responses' units and 2 pi add to a log-determinant.
    ridge : (D,) ndarray
        The variance that is added to each response.
    rounding : (D or 0,) ndarray
        The variance that each one's rounding would give; empty if no class can be too narrow.
    matrices : (4, K, D, c) ndarray
        The covariances, precisions, scatters and axes.
    has_log_sd : bool
        Whether the state holds the log of one response's SD, in place of its variance.
    """

    sharing: Sharing
    log_volume: float
    ridge: Floats
    rounding: Floats
    slopes: Floats
    matrices: Floats
    pivots: Floats
    spare: CovarianceRoom
    has_log_sd: bool = False

    @classmethod
    def of(
        cls, K: int, r: int, sharing: Sharing, log_volume: float, ridge: Floats, rounding: Floats
    ) -> "NormalClasses":
        D, c = len(ridge), sharing.columns
        # NaN says that there is no guess at the axes yet.
        room = np.empty((K, D, r)), np.full((4, K, D, c), np.nan), np.empty((1, K, D))
        return cls(sharing, log_volume, ridge, rounding, *room, CovarianceRoom.of(K, D, c))


class Incomplete(NamedTuple):
    """The u units with gaps, among those of `NormalClasses`.

    Attributes
    ----------
    z : (r + D, u) ndarray
        Their covariates and responses, to which `gaps` refers.
    positions, left_out : (u,) ndarray
        Where they are, and what their missing responses would have taken from their log-densities.
    """

    z: Floats
    gaps: Gaps
    positions: Integers
    left_out: Floats
    filled: Floats
    measures: Floats
    blocks: Floats
    gradients: Floats

    @classmethod
    def of(
        cls, normals: NormalClasses, z: Floats, gaps: Gaps, positions: Integers, left_out: Floats
    ) -> "Incomplete":
        (_, K, D, c), u = normals.matrices.shape, len(positions)
        room = map(np.empty, [(K, D, u), (3, K, u), (K, gaps.block_size(c)), (D, u)])
        return cls(z, gaps, positions, left_out, *room)


class ItemClasses(NamedTuple):
    """K classes of J categorical items with L levels in all.

    Attributes
    ----------
    levels : (J + 1,) ndarray
        Where each item's levels begin.
    is_shared : (J,) ndarray
        Whether all classes have the same probabilities for an item.
    """

    levels: Integers
    is_shared: Flags
    roots: Floats
    probabilities: Floats

    @classmethod
    def of(cls, K: int, levels: Integers, is_shared: Flags) -> "ItemClasses":
        return cls(levels, is_shared, *np.empty((2, 1, K, levels[-1])))


class ClosedForm(NamedTuple):
    """Normal classes or items, whose log-densities are linear in fixed features of the units.

    Attributes
    ----------
    features : (F, U) ndarray
        They are `padded`, and the first is the constant. A unit with gaps has zeros.
    rows_needed : (K,) ndarray
    """

    features: Floats
    rows_needed: Floats
    responses: int
    normals: NormalClasses | None = None
    categories: ItemClasses | None = None
    incomplete: Incomplete | None = None

    def room(self, K: int, M: int) -> tuple[np.ndarray, ...]:
        """Return the arrays that `closed_form.run` works in, for a state (K, M)."""
        F, U = self.features.shape
        return (
            np.empty((K, F)),  # coefficients
            np.empty((K, F)),  # sums
            np.empty((1, K, U)),  # resp
            np.empty((2, U)),  # units
            np.empty((3, K)),  # counts
            np.ones((1, K)),  # narrowness
            np.zeros((1, K), bool),  # too_fine
            np.empty((1, K * M)),  # image
            np.empty(1),  # objective
            np.empty((2, 1), np.int64),  # codes
        )
