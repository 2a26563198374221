"""The scores that units would have if their classes were known, and sums of their outer products.

A latent structure turns these into the scores and the missing information of the observed data
(Louis, 1982, "Finding the observed information matrix when using the EM algorithm", JRSS B 44).
The scores are linear in a unit's *features*, which are often the same in two classes. So only the
features' outer products are summed over units, and they are mapped to the parameters at the end.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from frmpy.components.part import Part, UnitDerivatives
from frmpy.linalg import Array
from frmpy.parameters import ParameterMap, slices

# A term of the missing information: the two classes that it contrasts, or None for all of it.
Term = tuple[int, int] | None


class OuterProducts:
    """The sum of the outer products of columns (F, m), which are kept while they are fewer than F.

    The list `total` holds the sum (F, F) for any earlier columns.
    """

    def __init__(self, columns: list[Array], total: list[Array]) -> None:
        if columns and sum(block.shape[1] for block in columns) >= len(columns[0]):
            joined = np.hstack(columns) if columns[1:] else columns[0]
            columns, total = [], [*total, joined @ joined.T]
        self.columns, self.total = columns, total and [sum(total[1:], total[0])]

    def __add__(self, other: "OuterProducts") -> "OuterProducts":
        return OuterProducts(self.columns + other.columns, self.total + other.total)

    def transformed(self, linear: Callable[[Array], Array]) -> Array:
        """Return the sum for the columns' images under a linear map."""
        columns = np.hstack(self.columns) if self.columns else np.empty((len(self.total[0]), 0))
        if self.total:
            return linear(linear(self.total[0] + columns @ columns.T).T)
        images = linear(columns)
        return images @ images.T


# Each term's products, with whether each part's features are common to its two classes.
MissingInformation = dict[tuple[Term, tuple[bool, ...]], OuterProducts]


class ScoreMaps:
    """The linear maps from the parts' features to scores, at one point.

    Parameters
    ----------
    parts : sequence of Part
        The latent structure, then the components.
    coordinates, kernels : sequence
        Each part's local coordinates and kernel.
    room : int
        The maps are stored as matrices if they hold no more numbers than this.

    Attributes
    ----------
    K, P, F : int
        The numbers of classes, of working parameters, and of all the parts' features.
    used, pulls : sequence of ndarray
        For each class, the p parameters that it uses, and their effects (p, q) on its coordinates.
    latent_used, latent_pull : ndarray
        The same for the latent structure's coordinates in all classes, (p,) and (p, K q).
    slots, feature_slots : list of slice
        Each part's place among a class's coordinates, and among the features.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        parameters: ParameterMap,
        coordinates: Sequence[Array],
        kernels: Sequence[object],
        room: int,
    ) -> None:
        self._at = list(zip(parts, coordinates, kernels, strict=True))
        widths = [part.n_features for part in parts]
        self.K, self.P, self.F = len(coordinates[0]), len(parameters), sum(widths)
        self.slots = slices([local.shape[1] for local in coordinates])
        self.feature_slots = slices(widths)
        self._owners = np.arange(len(widths)).repeat(widths)  # the part of each feature
        self.latent_used, self.latent_pull = parameters.pull_part(slice(None), self.slots[0])
        by_class = [parameters.pull_part(slice(k, k + 1), slice(None)) for k in range(self.K)]
        self.used, self.pulls = zip(*by_class, strict=True)
        self._matrices: list[Array] = []
        if self.F * sum(map(len, self.used)) <= room:
            self._matrices = [self.to_scores(k, np.eye(self.F)) for k in range(self.K)]

    def classes(self, k: int) -> list[int]:
        """Return the class that stands for k in each part.

        No parameter enters a noise class's density, so its neighbour's features can fill its slots.
        """
        return [min(k, len(local) - 1) for _, local, _ in self._at]

    def to_scores(self, k: int, features: Array) -> Array:
        """Map all the parts' features (F, m) to scores (p, m) by the parameters class k uses."""
        if self._matrices:
            return self._matrices[k] @ features
        triples = zip(self._at, self.classes(k), self.feature_slots, strict=True)
        scores = [
            part.to_scores(local, kernel, j, features[slot])
            for (part, local, kernel), j, slot in triples
        ]
        return self.pulls[k] @ np.vstack(scores)

    def add_missing(self, hessian: Array, missing: MissingInformation) -> None:
        """Move terms of the missing information into a Hessian (P, P), freeing each in turn."""
        while missing:
            (pair, common), products = missing.popitem()
            if pair is None:
                hessian += products.transformed(np.asarray)
            else:
                used, difference = self._difference(*pair, common)
                hessian[used[:, None], used] += products.transformed(difference)

    def _difference(
        self, k: int, other: int, common: Sequence[bool]
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return two classes' parameters, and the map from `ClassScores.contrast` to scores."""
        differs = ~np.array(common)[self._owners]
        rows = np.where(differs, self.F - 1 + differs.cumsum(), np.arange(self.F))
        used = np.flatnonzero(np.bincount(np.concatenate([self.used[k], self.used[other]])))
        first, second = used.searchsorted(self.used[k]), used.searchsorted(self.used[other])

        def difference(features: Array) -> Array:
            scores = np.zeros((len(used), features.shape[1]))
            scores[first] = self.to_scores(k, features[: self.F])
            scores[second] -= self.to_scores(other, features[rows])
            return scores

        return used, difference


class ClassScores(NamedTuple):
    """The derivatives of one chunk's units, in each class.

    Attributes
    ----------
    parts : sequence of UnitDerivatives
    weights : (U,) ndarray
    """

    maps: ScoreMaps
    parts: Sequence[UnitDerivatives]
    weights: Array

    def features(self, k: int, units: Array | None = None) -> Array:
        """Return the features (F, u) in class k of some units, or of all."""
        units = np.arange(self.weights.shape[-1]) if units is None else units
        pairs = zip(self.parts, self.maps.classes(k), strict=True)
        return np.concatenate([part.features(j, units) for part, j in pairs], dtype=float)

    def contrast(self, k: int, other: int, units: Array, factors: Array) -> MissingInformation:
        """Sum the outer products of the difference between two classes' scores, over some units.

        Each unit (u,) counts with its weight times its factor. The columns are class k's features,
        and then those of the other class that differ.
        """
        triples = zip(self.parts, self.maps.classes(k), self.maps.classes(other), strict=True)
        first, second = [], []
        for part, j, other_j in triples:
            first.append(part.features(j, units))
            if not part.common:
                second.append(part.features(other_j, units))
        columns = np.concatenate(first + second, dtype=float)
        columns *= np.sqrt(factors * self.weights[units])
        common = tuple(part.common for part in self.parts)
        return {((k, other), common): OuterProducts([columns], [])}
