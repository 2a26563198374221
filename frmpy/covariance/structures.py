"""The 14 covariance structures, named by which of volume, shape and orientation are shared.

A class's covariance is its volume times Q A Q', for a diagonal shape A of determinant 1 and a
rotation Q (Banfield and Raftery, 1993, Biometrics 49; the names are mclust's). Two more restrict
VVV by entries: the classes share only their variances, or only their covariances.
"""

from typing import NamedTuple

from frmpy.compiled.layouts import Sharing, dense
from frmpy.exceptions import InputError
from frmpy.linalg import Array, Dense, Diagonal


class Structure(NamedTuple):
    """Whether each factor is Equal across classes, Varying, or the Identity."""

    volume: str
    shape: str
    orientation: str

    @property
    def name(self) -> str:
        return "".join(self)

    @property
    def shares(self) -> str:
        """The entries that the classes of a `PARTLY_SHARED` structure share; otherwise ""."""
        return ""

    @property
    def diagonal(self) -> bool:
        return self.orientation == "I"

    @property
    def algebra(self) -> Dense:
        """How the covariances are stored and multiplied: (D, c) each, with c = D or 1."""
        return Diagonal() if self.diagonal else Dense()

    @property
    def free_volumes(self) -> bool:
        """Whether one class's covariance can be multiplied by a number, and the others' not."""
        return self.volume == "V" and not self.shares

    @property
    def needs_axes(self) -> bool:
        """Whether the classes share exactly one of shape and orientation."""
        return not self.diagonal and self.shape != self.orientation

    def sharing(self, scale: Array) -> Sharing:
        """Return the structure as compiled code takes it, for responses divided by `scale` (D,)."""
        volume, shape, orientation = map("IEV".index, self)
        return Sharing(volume, shape, orientation, dense(scale))

    def nested_in(self, other: "Structure") -> bool:
        """Whether `other` can express every set of covariances that this one can."""
        if other.shares:
            uncorrelated = self.diagonal and other.shares == "covariances"
            return self.shares == other.shares or "V" not in self or uncorrelated
        return all("IEV".index(a) <= "IEV".index(b) for a, b in zip(self, other, strict=True))

    def spare_rows(self, D: int) -> int:
        """Return the rows that a class's own covariance needs, beyond those for its means."""
        if self.orientation == "V":
            return D
        return int("V" in self)

    def spare_rows_in_all(self, K: int, D: int) -> int:
        """Return the rows that all the covariances need, beyond those for the means."""
        return max(K * self.spare_rows(D), 1 if self.diagonal else D)


class _EqualVariances(Structure):
    shares = "variances"


class _EqualCovariances(Structure):
    shares = "covariances"


PARTLY_SHARED = {kind.shares: kind(*"VVV") for kind in (_EqualVariances, _EqualCovariances)}
# Every structure comes after those nested in it.
_NAMES = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"
STRUCTURES = {name: Structure(*name) for name in _NAMES.split()}


def find_structure(name: object) -> Structure:
    """Return the structure with this mclust name."""
    if not isinstance(name, str) or name not in STRUCTURES:
        raise InputError(f"model={name!r} is not a covariance structure; use one of {_NAMES}.")
    return STRUCTURES[name]
