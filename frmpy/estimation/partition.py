"""Class memberships that are given, such as another fit's, and the starts that follow from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from frmpy.core import Fit
from frmpy.core.labels import exchangeable_sets, matching, overlap, similarity
from frmpy.data import LocalSource, Rows, Source
from frmpy.estimation.em import MOST_REFITS, PADDING
from frmpy.exceptions import DegenerateFitError
from frmpy.likelihood import MixtureLikelihood
from frmpy.linalg import Array

_MOST_UNITS = 10_000
# A class that keeps half of its units, or doubles, is this similar to what it was.
LEAST_SIMILARITY = 0.5**0.5


class Partition:
    """Units with their class memberships, which `memberships` gives (K, U) for any of its rows."""

    def __init__(self, source: Source, memberships: Callable[[Rows], Array]) -> None:
        self._source, self._memberships = source, memberships

    @classmethod
    def of(cls, fit: Fit, source: Source | None = None) -> "Partition":
        """Return a fit's posteriors, for its own units or for others with the same columns."""
        score = fit.likelihood.scorer(fit.state)
        return cls(source or fit.problem.source, lambda rows: score(rows)[0].T)

    def states(self, likelihood: MixtureLikelihood, orders: Sequence[Sequence[int]]) -> Array:
        """Return states (S, K, M), in each of which class k is fitted to class ``order[k]``."""
        source, memberships = self._source, self._memberships
        sizes = source.chunks().total(lambda rows: memberships(rows) @ rows.weights) + PADDING

        def boosts(rows: Rows) -> Array:
            """Draw as many units of a small class as of a large one."""
            return 1 + sizes.mean() / sizes @ memberships(rows)

        def keys(rows: Rows) -> Array:
            order, boost = likelihood.sampling_keys(likelihood.prepare(rows))
            return np.array([order, boost * boosts(rows)])

        if isinstance(source, LocalSource) and source.n_units <= _MOST_UNITS:
            rows, weights = source.rows, source.rows.weights
        else:
            rows = source.sample(_MOST_UNITS, source.chunks().transform(keys))
            weights = rows.weights / boosts(rows)
        resp = (memberships(rows) + PADDING / source.total_weight) * weights
        chunk, states = likelihood.prepare(rows), []
        for order in orders:
            state = likelihood.initial[None]
            # Scoring steps are short, and a close regression leaves sigma far from where it began.
            for _ in range(MOST_REFITS):
                previous, state = state, likelihood.fit_to(resp[None, list(order)], state, chunk)
                if not np.abs(state - previous).max() > 0.1:
                    break
            states.append(state[0])
        return np.array(states)

    def start(self, likelihood: MixtureLikelihood, order: Sequence[int] | None = None) -> Array:
        """Return working parameters (P,) fitted to the memberships."""
        (state,) = self.states(likelihood, [range(likelihood.K) if order is None else order])
        if not np.isfinite(state).all():
            raise DegenerateFitError("A starting class has too few rows for its own parameters.")
        return likelihood.to_working(state)

    def similarity(self, fit: Fit) -> Array:
        """Return the `similarity` (K, K) of our classes to the fit's."""
        memberships, score = self._memberships, fit.likelihood.scorer(fit.state)
        sums = self._source.chunks().total(
            lambda rows: overlap(memberships(rows), score(rows)[0].T, rows.weights)
        )
        return similarity(*sums)

    def matched_to_labels(self, likelihood: MixtureLikelihood) -> "Partition":
        """Return the same classes, in the order that agrees best with the units' known labels."""
        if not likelihood.labelled:
            return self
        # The labelled units may have no starting class, so a model of those classes places them.
        score = likelihood.scorer(likelihood.to_state(self.start(likelihood)))
        K, known = likelihood.regular_classes, len(likelihood.labelled)

        def shared_units(rows: Rows) -> Array:
            members = rows.known_classes == np.c_[:K]
            return (members * rows.weights) @ score(without_labels(rows))[0][:, :K]

        first = matching(self._source.chunks().total(shared_units), [list(range(K))])[:known]
        order = [*first, *(k for k in range(likelihood.K) if k not in first)]
        memberships = self._memberships
        return Partition(self._source, lambda rows: memberships(rows)[order])

    def numbered(self, fit: Fit) -> Fit:
        """Return the fit with our numbers for its classes, as far as they can trade places."""
        return fit.reordered(matching(self.similarity(fit), exchangeable_sets(fit.likelihood)))


def without_labels(rows: Rows) -> Rows:
    """Return the rows with no class known."""
    return replace(rows, extras={role: x for role, x in rows.extras.items() if role != "labels"})
